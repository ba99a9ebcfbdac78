"""Removing variables from an expectation in closed form.

Variables that a quantity doesn't depend on drop out. By iterated expectation, one that no other uses drops out of a
sum of independent terms, or of that sum's square, given the terms' means and variances. And normal variables that
enter only through a few linear forms are replaced by as many standard normal ones as those forms have rank.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from estcli.graph.analysis.affine import linear_arguments
from estcli.graph.analysis.entrywise import is_elementwise, rebuilt
from estcli.graph.arithmetic import square
from estcli.graph.arrays import broadcast, concatenate, flatten, part
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Array, Expr, constant, fresh_variable, reshape, walk
from estcli.graph.matrices import matmul
from estcli.graph.program import Program
from estcli.graph.structure import degree, replaced, substitute
from estcli.inference.expect.integrand import is_costly
from estcli.inference.gaussian.least_squares import Span
from estcli.inference.gaussian.recognize import coloured
from estcli.inference.target import Variable, ancestors_first
from estcli.method import Method
from estcli.numerics.precision import EPSILON

MOST_SLOPES = 20_000_000  # in one matrix
MOST_TERMS = 4  # nonlinear functions of one list under a square: each pair takes an integral for each entry
MOST_FORMS = 200  # linear forms of normal values whose rank is sought
MOST_RANK = 3  # past this they would be sampled anyway
ROUNDING = 1e-13  # a slope this small beside the terms that made it is one that cancelled

MOMENTS = Method("exact moments", "A sum of independent terms, or its square, needs only their means and variances.")


class Problem(NamedTuple):
    variables: tuple[Variable, ...]  # each after its ancestors
    quantity: Expr
    uses_moments: bool = False  # then it is NaN where a moment doesn't exist, and not only where it has no value
    rounding: Array = 0.0  # of the sum, before any square


class _Sum(NamedTuple):
    """A sum of terms, given the variables that are left."""

    mean: Expr
    variance: Expr
    slope_size: float = 0.0  # the greatest total of the slopes that were met
    rounding: Array = 0.0


def simplified(variables: Sequence[Variable], g: Expr) -> Problem:
    """A quantity with the same mean, over as few variables as closed forms leave."""
    if is_costly(g):
        return Problem(tuple(ancestors_first(variables, of=g.names)), g)
    problem = _by_moments(variables, g)
    return _by_normal_forms(problem) or problem


def _linear_nodes(g: Expr, names: Collection[str], atoms: Collection[Expr] = ()) -> set[Expr]:
    """The nodes that are affine, with constant slopes, in the named variables and in these functions of them."""
    found = set(atoms)
    for node in walk([g]):
        if node.name in names:
            found.add(node)
        elif node.op is not None and not node.names.isdisjoint(names) and linear_arguments(node, names) is not None:
            fixed = [arg for arg in node.args if arg not in found]
            if all(arg.names.isdisjoint(names) if node.op.is_linear else arg.is_constant for arg in fixed):
                found.add(node)
    return found


def _slopes(g: Expr, symbols: Sequence[Expr]) -> list[np.ndarray]:
    """[entry of g, entry of the symbol] for each symbol, of a g whose slopes are constant."""
    seed = fresh_variable(g.shape)
    slopes = Program(*gradient(g, symbols, seed), over=[seed])({seed.name: np.eye(g.size).reshape(-1, *g.shape)})
    return [slope.reshape(g.size, -1) for slope in slopes]


def _by_moments(variables: Sequence[Variable], g: Expr) -> Problem:
    """E[a^2 + v | parents] = E[a | parents]^2 + Var(a | parents) + E[v | parents], for one leaf after another."""
    is_square = g.op is square
    start = found = _Sum(g.args[0] if is_square else g, constant(np.zeros(g.shape)))
    kept: set[str] = set()  # the parents of variables that stay
    for y in reversed(ancestors_first(variables, of=g.names)):
        step = None if y.name in kept else _without(y, found, is_square)
        kept |= set() if step else y.distribution.names
        found = step or found
    mean, variance = found.mean, found.variance
    if (
        is_square and variance.is_constant and np.isinf(variance.value).any()
    ):  # the mean may not exist, and can't matter
        found = found if mean.is_constant else start
        mean = constant(np.where(np.isinf(variance.value), 0, mean.value)) if mean.is_constant else mean
    if found is not start:
        g = square(mean) + variance if is_square else mean
    return Problem(tuple(ancestors_first(variables, of=g.names)), g, found is not start, found.rounding)


def _without(y: Variable, given: _Sum, needs_variance: bool) -> _Sum | None:
    """The same, given y's parents in its place. None unless the sum is affine in functions of y's draws."""
    law, a, variance = y.distribution, given.mean, given.variance
    if law.is_sequence and not law.gaussian():  # only a short normal one has all its moments at hand
        return None
    terms = _terms(y, a) if y.name in a.names else []
    if terms is None or degree(variance, [y.name]) > 1 or (needs_variance and len(terms) > MOST_TERMS):
        return None
    if y.name in variance.names:
        variance = substitute(variance, {y.name: broadcast(law.mean(), y.shape)})
    if not terms:
        return given._replace(variance=variance)
    if a.size * max(a.size, y.symbol.size * math.prod(law.event_shape)) > MOST_SLOPES:
        return None
    means = [broadcast(law.mean(), y.shape) if term.name else entry_means(y, term) for term in terms]
    symbols = [fresh_variable(y.shape) for _ in terms]
    (a,) = replaced([a], {node: symbols[i] for i, term in enumerate(terms) for node in _copies(a, term)})
    slopes = [np.where(np.abs(slope) > ROUNDING * given.slope_size, slope, 0) for slope in _slopes(a, symbols)]
    rounding = given.rounding
    for term, symbol, mean, slope in zip(terms, symbols, means, slopes, strict=True):
        if mean.is_constant:
            is_lacking = ~np.isfinite(mean.value)
            if is_lacking.any() and not term.name:  # an integral that failed, which a simulation will judge
                return None
            mean = constant(np.where(is_lacking, 0, mean.value))
            rounding = rounding + 8 * EPSILON * (np.abs(slope) @ np.abs(mean.value).ravel()).reshape(a.shape)
            a += np.where((slope != 0) @ is_lacking.ravel(), np.nan, 0).reshape(a.shape)
        a = substitute(a, {symbol.name: mean})
    for i, j in combinations_with_replacement(range(len(terms)), 2) if needs_variance else ():
        is_variance = bool(terms[i].name) and i == j
        covariance = law.variance() if is_variance else entry_means(y, (terms[i] - means[i]) * (terms[j] - means[j]))
        if not (is_variance or np.isfinite(covariance.value).all()):
            return None
        variance += (1 if i == j else 2) * reshape(_quadratic(y, slopes[i], slopes[j], covariance), a.shape)
    return _Sum(a, variance, max(given.slope_size, *(np.abs(slope).sum(1).max() for slope in slopes)), rounding)


def _copies(a: Expr, term: Expr) -> list[Expr]:
    """Two variables of one name are the same."""
    return [node for node in walk([a]) if node.name == term.name] if term.name else [term]


def _terms(y: Variable, a: Expr) -> list[Expr] | None:
    """y itself, and functions of each of its independent entries, in all of which a is affine."""
    law, reached, functions = y.distribution, {a}, []
    is_list = y.symbol.size > 1 and not (law.names or law.event_shape)
    for node in reversed(walk([a])):
        if node in reached and y.name in node.names and not node.name:
            if linear_arguments(node, [y.name]) is not None:
                reached.update(node.args)
            elif is_list and node.names == {y.name} and node.shape == y.shape and is_elementwise(node, y.symbol):
                functions.append(node)
            else:
                return None
    if a not in _linear_nodes(a, [y.name], functions):
        return None
    return [y.symbol] * any(node.name == y.name for node in reached) + functions


def entry_means(y: Variable, f: Expr) -> Expr:
    """Of a function of each of y's independent entries."""
    return broadcast(y.distribution.expectation(lambda value: rebuilt(f, y.symbol, value, {})), y.shape)


def _quadratic(y: Variable, left: np.ndarray, right: np.ndarray, covariance: Expr) -> Expr:
    """left C right' for each row, where C has a block for each of y's draws. It is inf where a block isn't finite."""
    event = y.distribution.event_shape
    width = math.prod(event)
    weights = (left.reshape(len(left), -1, width, 1) * right.reshape(len(left), -1, 1, width)).reshape(len(left), -1)
    blocks = flatten(broadcast(covariance, y.shape + event))
    if not blocks.is_constant:
        return matmul(constant(weights), blocks)
    is_lacking = ~np.isfinite(blocks.value)
    return constant(np.where((weights != 0) @ is_lacking, np.inf, weights @ np.where(is_lacking, 0, blocks.value)))


def _by_normal_forms(problem: Problem) -> Problem | None:
    """With y = mean + root z for each normal y, linear forms L z have the law of U S w, where L = U S V'."""
    g, noises, kept = problem.quantity, [], list[Variable]()
    for y in reversed(problem.variables):
        law = y.distribution.gaussian()
        spread = law and (law.sd if law.cov is None else law.cov)
        is_parent = any(y.name in x.distribution.names for x in kept)
        if law is None or spread is None or spread.names or is_parent or y.distribution.support.is_discrete:
            kept.append(y)
            continue
        noises.append(fresh_variable(y.shape))
        g = substitute(g, {y.name: broadcast(law.mean + coloured(noises[-1], law), y.shape)})
    names, count = {z.name for z in noises}, sum(z.size for z in noises)
    if count < 2 or names.isdisjoint(g.names):
        return None
    linear = _linear_nodes(g, names)
    under = (arg for node in walk([g]) if node not in linear for arg in node.args)
    forms = [node for node in dict.fromkeys([g, *under]) if node in linear]
    size = sum(form.size for form in forms)
    if size > MOST_FORMS or size * count > MOST_SLOPES:
        return None
    loadings = Span(np.hstack(_slopes(concatenate(forms), noises)), ROUNDING * count)
    if not 0 < loadings.rank <= min(MOST_RANK, count - 1):
        return None
    standard = _standard_normal(loadings.rank)
    changes = matmul(constant(loadings.coordinates), flatten(standard.symbol))
    zeros, starts = {z.name: np.zeros(z.shape) for z in noises}, np.cumsum([0, *(form.size for form in forms)])
    new = {
        x: substitute(x, zeros) + part(changes, int(start), x.shape) for x, start in zip(forms, starts, strict=False)
    }
    (g,) = replaced([g], new)
    return problem._replace(variables=tuple(ancestors_first([*kept, standard], of=g.names)), quantity=g)


@cache
def _standard_normal(size: int) -> Variable:
    """One variable for all quantities, so that they can share a rule's points."""
    from estcli.distributions.catalogue import make_family

    return Variable(
        fresh_variable((size,) if size > 1 else ()), make_family("normal", [], {"mean": constant(0), "sd": constant(1)})
    )
