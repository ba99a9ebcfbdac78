"""Moments of nonlinear functions of a few variables, from the measure of their prior."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.analysis.entrywise import rebuilt
from estcli.graph.arithmetic import absolute
from estcli.graph.arrays import broadcast, concatenate
from estcli.graph.expr import Array, Expr, variable, walk
from estcli.graph.program import evaluate
from estcli.graph.structure import substitute
from estcli.inference.integrate.choice import normalize
from estcli.inference.space import Layout
from estcli.inference.target import Variable
from estcli.method import Method
from estcli.model.model import Model
from estcli.options import Options
from estcli.solvers.lmmse.covariances import measured_moments
from estcli.solvers.lmmse.expansion import Expansion, NoVariance, check_loadings, covariance_root, from_roots
from estcli.solvers.lmmse.polynomials import Terms
from estcli.solvers.lmmse.sampling import SAMPLING, sampled_mean, sampled_moments

MAX_WIDE, MAX_ENTRIES = 3, 16  # for quadrature and sums: values that are continuous or endless, and all values
ENTRYWISE = Method("quadrature over each entry", "It acts on each entry of a list of independent values by itself.")
ENTRY_ERROR = 1e-11


class Integrated(NamedTuple):
    expansions: list[Expansion]
    relative_error: float  # of the covariances
    method: Method


def _without_formulas(prior: Model, quantity: Expr) -> tuple[Model, Expr]:
    """The variables' law and the quantity, with a formula in the place of each variable that has no noise."""
    formulas: dict[str, Expr] = {}
    for x in prior.unknowns:
        values = x.distribution.support.values
        if values and len(values) == 1:
            formulas[x.name] = broadcast(substitute(values[0], formulas), x.shape)
    return prior.given(formulas) if formulas else prior, substitute(quantity, formulas)


def integrate_mean(variables: Sequence[Variable], quantity: Expr, options: Options) -> tuple[Array, Array, Method]:
    """The mean, its error, and the method."""
    if _is_entrywise(variables, [quantity]):
        mean, size = (_expect_entries(variables[0], x) for x in (quantity, absolute(quantity)))
        return mean, ENTRY_ERROR * size, ENTRYWISE
    prior, quantity = _without_formulas(Model(tuple(variables), (), None), quantity)
    if _is_in_reach(prior):
        with contextlib.suppress(NotConverged):
            measure = normalize(prior.log_prior(), options, [quantity])
            return *measure.expect(quantity)[:2], measure.method
    return *sampled_mean(prior, quantity, options), SAMPLING


def integrate_moments(
    prior: Model, quantities: Sequence[Expr], terms: Terms, options: Options, *, by_sampling: bool = False
) -> Integrated:
    """The variables come after their ancestors."""
    if _is_entrywise(prior.unknowns, quantities):
        return _entry_by_entry(prior.unknowns[0], quantities, terms)
    names = frozenset(x.name for x in prior.unknowns)
    prior, values = _without_formulas(prior, concatenate(quantities))
    layout = Layout([variable(str(i), x.shape) for i, x in enumerate(quantities)])

    def check(sd: Array) -> None:
        _require_variances(quantities, layout.split(sd).values())

    found = None
    if _is_in_reach(prior) and not by_sampling:
        with contextlib.suppress(NotConverged):
            found = measured_moments(prior, values, options, check)
    found = found or sampled_moments(prior, values, options)
    own = terms.new(len(found.loadings), names)
    parts = zip(*(layout.split(x).values() for x in (found.mean, found.error, found.loadings)), strict=True)
    expansions = [Expansion(mean, error, own, rows) for mean, error, rows in parts]
    return Integrated(expansions, found.relative_error, found.method)


def _is_in_reach(prior: Model) -> bool:
    """Of quadrature. Beyond it, the prior's own draws are better than any sampler's."""
    wide = 0
    for x in prior.unknowns:
        support = x.distribution.support
        is_short = support.is_discrete and not (support.low.equals(-np.inf) or support.high.equals(np.inf))
        wide += 0 if is_short else x.symbol.size - support.is_simplex
    return wide <= MAX_WIDE and sum(x.symbol.size for x in prior.unknowns) <= MAX_ENTRIES


def _require_variances(quantities: Sequence[Expr], spreads: Iterable[Array]) -> None:
    for quantity, spread in zip(quantities, spreads, strict=True):
        if not np.isfinite(spread).all():
            raise NoVariance(quantity)


def _is_entrywise(variables: Sequence[Variable], quantities: Sequence[Expr]) -> bool:
    """Whether entry i of each quantity is a function of entry i alone, of one list of independent values."""
    x = variables[0]
    if len(variables) > 1 or x.symbol.size < 2 or x.distribution.event_shape:
        return False
    moving = [node for node in walk(quantities) if node.names]
    return all(node.shape == x.shape and (node.op is None or node.op.partials) for node in moving)


def _expect_entries(x: Variable, quantity: Expr) -> np.ndarray:
    mean = x.distribution.expectation(lambda value: rebuilt(quantity, x.symbol, value, {}))
    return np.broadcast_to(evaluate(mean), x.shape)


def _entry_by_entry(x: Variable, quantities: Sequence[Expr], terms: Terms) -> Integrated:
    count = len(quantities)
    check_loadings(count * x.symbol.size, x.shape)
    means = [_expect_entries(x, quantity) for quantity in quantities]
    cov = np.zeros((*x.shape, count, count))
    for i, j in combinations_with_replacement(range(count), 2):
        cov[..., i, j] = cov[..., j, i] = _expect_entries(x, (quantities[i] - means[i]) * (quantities[j] - means[j]))
    spreads = [np.sqrt(cov[..., i, i]) for i in range(count)]
    _require_variances(quantities, spreads)
    roots = covariance_root(cov.reshape(-1, count, count), ENTRY_ERROR)
    own = terms.new(count * x.symbol.size, x.symbol.names)
    errors = [ENTRY_ERROR * (np.abs(mean) + spread) for mean, spread in zip(means, spreads, strict=True)]
    expansions = [from_roots(means[i], errors[i], own, roots[..., i, None]) for i in range(count)]
    return Integrated(expansions, ENTRY_ERROR, ENTRYWISE)
