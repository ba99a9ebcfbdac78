"""Sums over independent entries whose laws have closed forms, each as one variable.

A weighted sum of normal values is normal, and some counts add up within their family. An `Energy` is a scaled
noncentral chi-squared value: the square of a normal, Rayleigh, Rice or Nakagami one, or an exponential or gamma one
itself. Energies in the same noise add their degrees of freedom and their signals.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.conditioning.statistic import Statistic, numbers_in, scalar_with
from estcli.distributions.amplitudes import NoncentralChiSquared
from estcli.distributions.base import Distribution, Energy, Gaussian
from estcli.distributions.positive import Gamma
from estcli.distributions.real import Normal
from estcli.distributions.shifts import Shifted
from estcli.distributions.support import ONE, ZERO
from estcli.graph.analysis.entrywise import only_pads
from estcli.graph.arithmetic import absolute, sqrt, square
from estcli.graph.arrays import broadcast, flatten, stack
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Expr, Shape, constant, fresh_variable, reshape, walk
from estcli.graph.program import Program
from estcli.graph.rewrite.identities import squared
from estcli.graph.structure import degree, entry, is_same, pick, replaced, substitute
from estcli.graph.sums import total
from estcli.inference.target import Variable

MOST_TOTALS = 8  # of one list. With more, neither conditioning nor inversion gains anything
ALIKE = 1e-11  # relative: coefficients that differ by less are the same but for rounding
FAR = 2.0**40  # a step so long that a polynomial's slope at 0 is lost beside its curvature's


class Diagonal(NamedTuple):
    """Polynomials c + sum(b y + a y^2) of a list y, with a and b as [polynomial, entry]."""

    nodes: Sequence[Expr]
    a: np.ndarray
    b: np.ndarray
    at: Callable[[np.ndarray], Sequence[np.ndarray]]  # their values at a flat y


class _Term(NamedTuple):
    variable: Variable
    weights: np.ndarray  # in each polynomial


class ScaledChiSquared(Shifted):
    """The law of an energy that holds a signal."""

    def __init__(self, form: Energy) -> None:
        super().__init__(NoncentralChiSquared(df=form.df, nc=form.signal / form.noise), ZERO, absolute(form.noise))
        self.df, self.noise, self.signal = form

    def energy(self) -> Energy:
        return Energy(self.df, self.noise, self.signal)


def law_of(form: Energy) -> Distribution:
    return Gamma(shape=form.df / 2, scale=2 * form.noise) if form.signal.equals(0) else ScaledChiSquared(form)


def diagonal(nodes: Sequence[Expr], y: Expr) -> Diagonal | None:
    """None if some polynomial has a product of two entries, which then shows in its curvature along a random line."""
    line = 1 + np.cos(np.arange(y.size) ** 2.0) / 2
    gradients = [flatten(gradient(node, [y])[0]) for node in nodes]
    if any(x.names - {y.name} for x in gradients):
        return None
    slopes = Program(*gradients, over=[y])
    probes = FAR * np.array([np.zeros(y.size), np.ones(y.size), line]).reshape(3, *y.shape)
    b, along_ones, along_line = np.stack(slopes({y.name: probes}), 1)
    a = (along_ones - b) / (2 * FAR)
    if not (np.abs((along_line - b) / (2 * FAR) - a * line) <= ALIKE * np.abs(a)).all():
        return None
    return Diagonal(nodes, a, b, lambda values: Program(*nodes)({y.name: values.reshape(y.shape)}))


def with_totals(statistic: Statistic, y: Variable) -> Statistic | None:
    """If y is used only through sums of its entries, or of their squares."""
    law = y.distribution
    if law.event_shape or law.is_sequence or not (y.shape or law.gaussian() or law.energy_of_square()):
        return None
    if statistic.children(y):
        return _with_totals(statistic, y)
    found = _alone_with_totals(y, statistic.formula)
    return found and Statistic.pruned([*statistic.variables, *found.variables], found.formula)


@lru_cache(maxsize=8)
def _alone_with_totals(y: Variable, formula: Expr) -> Statistic | None:
    """A sweep over the law of a target changes nothing in that of the data given the target."""
    return _with_totals(Statistic((y,), formula), y)


def _with_totals(statistic: Statistic, y: Variable) -> Statistic | None:
    for most_degree in (2, 1):
        nodes = numbers_in(statistic.uses([y.name]), [y.name], most_degree)
        found = nodes and diagonal(nodes, y.symbol)
        if simpler := found and (y.shape or found.a.any()) and in_totals(statistic, y, found):
            return simpler
    return None


def in_totals(statistic: Statistic, y: Variable, polynomials: Diagonal) -> Statistic | None:
    """Entries that all the polynomials weigh alike make one total."""
    nodes, a, b, at = polynomials
    is_square = a.any(0)
    centre = np.where(is_square, -_leading(b, a) / (2 * _leading(a, a)), 0)
    if (np.abs(b + 2 * a * centre) > ALIKE * np.abs(b))[:, is_square].any():
        return None
    terms = [_squares(y, a, centre), _sums(y, b * ~is_square)]
    if terms[0] is None or terms[1] is None:
        return None
    sums = [constant(float(np.ravel(value)[0])) for value in at(centre)]
    for variable, weights in terms[0] + terms[1]:
        sums = [x + weight * variable.symbol if weight else x for x, weight in zip(sums, weights, strict=True)]
    return statistic.with_nodes(dict(zip(nodes, sums, strict=True)), [term.variable for term in terms[0] + terms[1]])


def _leading(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each entry, x in the first polynomial that has a weight on it."""
    return x[(weights != 0).argmax(0), np.arange(x.shape[1])]


def _squares(y: Variable, weights: np.ndarray, centre: np.ndarray) -> list[_Term] | None:
    if not weights.any():
        return []
    normal = y.distribution.gaussian()
    if normal and normal.sd is not None:
        offset = normal.mean - centre.reshape(y.shape) if centre.any() else normal.mean
        return _energies(y, Energy(ONE, squared(normal.sd), squared(offset)), weights)
    form = y.distribution.energy_of_square()
    return None if form is None or centre.any() else _energies(y, form, weights)


def _sums(y: Variable, weights: np.ndarray) -> list[_Term] | None:
    if not weights.any():
        return []
    normal, form = y.distribution.gaussian(), y.distribution.energy()
    if form:
        return _energies(y, form, weights)
    sizes = _leading(weights, weights) if normal else np.ones(y.symbol.size)
    terms = []
    for rows in _groups(weights / np.where(sizes, sizes, 1)) or []:
        law: Distribution | None
        if normal:
            along = (sizes * rows).reshape(y.shape)
            law = _projected(normal, total(normal.mean * along), constant(along))
        else:
            is_alone = rows.sum() == 1
            law = (
                y.distribution.of_entry(y.shape, int(rows.argmax()))
                if is_alone
                else y.distribution.of_total(_total_over(rows, y))
            )
        if law is None:
            return None
        terms.append(_Term(scalar_with(law), weights[:, rows.argmax()] / sizes[rows.argmax()]))
    return terms or None


def _energies(y: Variable, form: Energy, weights: np.ndarray) -> list[_Term] | None:
    """Known noise levels go into the weights. Any others part the entries as their own constants do."""
    df, noise, signal = form
    if noise.is_constant and noise.size > 1:
        weights = weights * np.broadcast_to(noise.value, y.shape).ravel()
        noise, signal = ONE, signal if signal.equals(0) else signal / noise
    levels = levels_of([noise], y.shape)
    if levels is None:
        return None
    terms = []
    for rows in _groups(weights, *levels) or []:
        add, first = _total_over(rows, y), int(rows.argmax())
        level = entry(broadcast(noise, y.shape), first) if noise.size > 1 else reshape(noise, ())
        law = law_of(Energy(add(df), level, ZERO if signal.equals(0) else add(signal)))
        terms.append(_Term(scalar_with(law), weights[:, first]))
    return terms or None


def levels_of(parameters: Sequence[Expr], shape: Shape) -> list[np.ndarray] | None:
    """The flat lists of numbers by which alone these differ from entry to entry. None if they differ in other ways."""
    reached, levels = {x for x in parameters if x.size > 1}, []
    for node in reversed(walk(list(reached))):
        if node not in reached:
            continue
        if node.is_constant:
            levels.append(np.broadcast_to(node.value, shape).ravel())
        elif node.op and (node.op.partials or only_pads(node)):
            reached.update(arg for arg in node.args if arg.size > 1)
        else:
            return None
    return levels


def _total_over(rows: np.ndarray, y: Variable) -> Callable[[Expr], Expr]:
    def add(x: Expr) -> Expr:
        if x.size == 1:
            return float(rows.sum()) * reshape(x, ())
        x = broadcast(x, y.shape)
        return total(x if rows.all() else pick(x, rows.reshape(y.shape)))

    return add


def _groups(weights: np.ndarray, *levels: np.ndarray) -> list[np.ndarray] | None:
    """Masks of the entries that have some weight, and the same in every row. None if there are too many."""
    keys, is_left = np.vstack([weights, *levels]), weights.any(0)
    groups: list[np.ndarray] = []
    while is_left.any():
        if len(groups) == MOST_TOTALS:
            return None
        key = keys[:, [is_left.argmax()]]
        groups.append(is_left & (np.abs(keys - key) <= ALIKE * np.abs(key)).all(0))
        is_left = is_left & ~groups[-1]
    return groups


def _projected(law: Gaussian, mean: Expr, weights: Expr) -> Normal:
    """That of a weighted sum. A spread that the entries share stays outside the weights' own total."""
    if law.sd is not None and law.sd.size == 1:
        return Normal(mean=mean, var=total(square(weights)) * squared(reshape(law.sd, ())))
    from estcli.inference.gaussian.recognize import coloured

    z = fresh_variable(weights.shape)
    return Normal(mean=mean, var=total(square(gradient(coloured(z, law), [z], weights)[0])))


def with_projection(statistic: Statistic, y: Variable) -> Statistic | None:
    """If a normal list is used only through one weighted sum, whatever the weights depend on."""
    law, uses = y.distribution.gaussian(), statistic.uses([y.name])
    if law is None or not y.shape:
        return None
    for node in walk(uses):
        if node.size > 1 or y.name not in node.names:
            continue
        if degree(node, [y.name]) > 1:
            return None
        if not any(y.name in x.names for x in replaced(uses, {node: fresh_variable(node.shape)})):
            mean = reshape(substitute(node, {y.name: broadcast(law.mean, y.shape)}), ())
            projection = scalar_with(_projected(law, mean, gradient(node, [y.symbol])[0]))
            return statistic.with_nodes({node: projection.symbol}, [projection])
    return None


def with_pooled(statistic: Statistic, x: Variable) -> Statistic | None:
    """If x and another energy in the same noise are used only through their sum."""
    first = None if x.shape or len(statistic.variables) == 1 else x.distribution.energy()
    for other in statistic.variables if first else ():
        second = other.distribution.energy()
        if other is x or other.shape or not (first and second and is_same(first.noise, second.noise)):
            continue
        if x.name in other.distribution.names or other.name in x.distribution.names:
            continue
        both = Energy(stack([first.df, second.df]), first.noise, stack([first.signal, second.signal]))
        pair = Variable(fresh_variable((2,)), law_of(both))
        paired = statistic.with_symbols({x.name: entry(pair.symbol, 0), other.name: entry(pair.symbol, 1)}, [pair])
        found = with_totals(paired, pair)
        if found and len(found.variables) < len(statistic.variables):
            return found
    return None


def without_parent(statistic: Statistic, x: Variable) -> Statistic | None:
    """If x only sets another's mean, both being normal, or only sets another's signal, both being energies."""
    children = statistic.children(x)
    if x.shape or x.name in statistic.formula.names or len(children) != 1 or children[0].shape:
        return None
    (child,) = children
    parts = _with_normal_mean(x, child.distribution) or _with_fluctuating_signal(x, child.distribution)
    if parts is None:
        return None
    added = [scalar_with(law) for law in parts]
    return statistic.with_symbols({child.name: sum((part.symbol for part in added[1:]), added[0].symbol)}, added)


def _with_normal_mean(x: Variable, law: Distribution) -> list[Distribution] | None:
    own, other = x.distribution.gaussian(), law.gaussian()
    if not own or not other or own.sd is None or other.sd is None:
        return None
    if x.name in other.sd.names or degree(other.mean, [x.name]) > 1:
        return None
    variance = squared(other.sd) + squared(own.sd) * square(gradient(other.mean, [x.symbol])[0])
    return [Normal(mean=substitute(other.mean, {x.name: own.mean}), sd=sqrt(variance))]


def _with_fluctuating_signal(x: Variable, law: Distribution) -> list[Distribution] | None:
    """A signal c x is that of normal values in x's degrees of freedom, and so adds to the noise in just those.

    With two of them, this is Swerling's first case ("Probability of Detection for Fluctuating Targets", 1954).
    """
    own, other = x.distribution.energy(), law.energy()
    if not own or not other or own.df.names or other.df.names:
        return None
    if x.name in other.noise.names or degree(other.signal, [x.name]) > 1:
        return None
    gain, steady = gradient(other.signal, [x.symbol])[0], substitute(other.signal, {x.name: 0.0})
    spare = other.df - own.df
    if spare.value < 0 or (spare.value == 0 and not steady.equals(0)) or not _is_never_negative(gain, steady):
        return None
    lit = Energy(own.df, other.noise + gain * own.noise, ZERO if own.signal.equals(0) else gain * own.signal)
    return [law_of(lit), *([law_of(Energy(spare, other.noise, steady))] if spare.value else [])]


def _is_never_negative(*xs: Expr) -> bool:
    """Those that vary are legal signals for every x only if they aren't."""
    return all(x.names or x.value >= 0 for x in xs)
