"""Centring a target on its covariates, so that no engine sees the offset of a date, and wrapping its angles.

A list such as Julian dates is t = t0 + d, with t0 far greater than d. A sum that holds it splits in the same way,
into one offset and a list of deviations, and a new unknown takes the offset in:

    t - m                          m = m' + t0
    a + b t,  or  w t + phase      a = a' - b t0
    a cos(w t) + b sin(w t)        (a, b) = (a', b'), turned by w t0

The target is then written in the deviations alone, so nothing cancels, and its peaks are no longer thin spirals.
These are the stable parameters of Ross (1990), Nonlinear Estimation. Each change has a Jacobian of 1.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from estcli.distributions.bounded import Flat
from estcli.graph.arithmetic import add, cos, divide, multiply, negative, sin, subtract
from estcli.graph.arrays import broadcast, sum_to
from estcli.graph.derivatives import directional
from estcli.graph.expr import SHAPING, Expr, apply, constant, reshape, walk
from estcli.graph.program import evaluate
from estcli.graph.structure import rewrite, split_guards, substitute, substitute_once, variables
from estcli.inference.target import Factor, Target, Variable
from estcli.inference.transforms import Transform

REMOTE = 10  # half-ranges from 0. An intercept and a slope are then correlated by over 0.995
MOST_ENTRIES = 32  # of an unknown whose entries are examined one by one
_ZERO = constant(0)


class Angle(NamedTuple):
    """An unknown that the target uses only modulo `period`, and the range that it was given."""

    period: float
    low: np.ndarray
    high: np.ndarray


class Centred(NamedTuple):
    """The same problem in new unknowns, which have the old names. `transform` gives the old ones, angles unwrapped."""

    target: Target
    transform: Transform
    angles: Mapping[str, Angle]  # in `target` they are free on the whole line
    rotations: tuple[tuple[frozenset[str], Expr], ...] = ()  # pairs of amplitudes, and the angle that turned each


def centre(target: Target, least_turns: float = 1) -> Centred:
    """An angle is wrapped if its range has both ends and holds `least_turns`. With inf, none is."""
    angles = {x.name: angle for x in target.unknowns if (angle := _as_angle(target, x, least_turns))}
    target = _freed(target, angles)
    symbols = [x.symbol for x in target.unknowns]
    centred = Centred(target, Transform(symbols, {x.name: x for x in symbols}, symbols, _ZERO), angles)
    for _ in range(4 * MOST_ENTRIES):
        change = next(_changes(centred.target), None)
        if change is None:
            break
        centred = _applied(centred, change)
    return centred


def _as_angle(target: Target, x: Variable, least_turns: float) -> Angle | None:
    low, high = x.distribution.support[:2]
    if not (_is_movable(target, x) and low.is_constant and high.is_constant):
        return None
    if not np.isfinite(high.value - low.value).all():
        return None
    terms = [split_guards(f.log_value)[0] if f.prior_of == x.name else f.log_value for f in target.factors]
    waves = [node for node in walk(terms) if node.op in (sin, cos) and x.name in node.names]
    if not waves or x.name in _without_waves(terms):
        return None
    rates = []
    for wave, unit in product(waves, _units(x.symbol)):
        slopes = directional(wave.args[0], [x.symbol], [constant(unit)])
        if not slopes.is_constant:
            return None
        distinct = np.unique(np.abs(slopes.value[slopes.value != 0]))
        if distinct.size > 1:  # a frequency
            return None
        rates += list(distinct)
    harmonics = np.array(rates) / min(rates, default=1)
    if not rates or not np.allclose(harmonics, harmonics.round(), rtol=1e-13, atol=0):
        return None
    period = 2 * np.pi / min(rates)
    ends = (np.broadcast_to(end.value, x.shape) for end in (low, high))
    return Angle(period, *ends) if np.all(high.value - low.value >= (least_turns - 1e-12) * period) else None


def _without_waves(terms: list[Expr]) -> set[str]:
    """The variables that are used outside every sine and cosine."""
    rest = rewrite(terms, lambda node: constant(np.full(node.shape, 0.5)) if node.op in (sin, cos) else node)
    return set[str]().union(*(term.names for term in rest))


def _freed(target: Target, angles: Mapping[str, Angle]) -> Target:
    if not angles:
        return target
    unknowns = tuple(replace(x, distribution=Flat()) if x.name in angles else x for x in target.unknowns)

    def freed(factor: Factor) -> Factor:
        law = factor.distribution and Flat()
        bare = split_guards(factor.log_value)[0]
        return (
            Factor(bare, prior_of=factor.prior_of) if bare.names else replace(factor, log_value=bare, distribution=law)
        )

    return Target(unknowns, tuple(freed(f) if f.prior_of in angles else f for f in target.factors), target.start)


def _is_movable(target: Target, x: Variable) -> bool:
    """Whether it is continuous and short, and no other unknown's prior uses it."""
    support = x.distribution.support
    is_parent = any(x.name in other.distribution.names for other in target.unknowns)
    return not (support.is_discrete or support.ties_entries or is_parent) and x.symbol.size <= MOST_ENTRIES


def _is_free(target: Target, x: Variable) -> bool:
    """Whether it has a flat prior on the whole line, which a shear or a rotation leaves as it is."""
    low, high = x.distribution.support[:2]
    has_prior = any(factor.log_value.names for factor in target.factors if factor.prior_of == x.name)
    return _is_movable(target, x) and low.equals(-np.inf) and high.equals(np.inf) and not has_prior


def _units(x: Expr) -> np.ndarray:
    return np.eye(x.size).reshape(x.size, *x.shape)


class _Split(NamedTuple):
    """A node as a scalar offset plus deviations."""

    offset: Expr
    deviations: Expr
    is_remote: bool = False  # whether the offset holds a covariate's


class _Change(NamedTuple):
    """Old unknowns in terms of new ones and back, and some nodes with what equals them in the new ones."""

    values: dict[str, Expr]
    inverses: dict[str, Expr]
    nodes: dict[Expr, Expr]
    turn: Expr | None = None  # the angle of a rotation


def _changes(target: Target) -> Iterator[_Change]:
    """For the innermost sums first."""
    nodes = walk([target.log_value])
    yield from _origins(target, nodes)
    if not any(node.is_constant and node.size > 1 and _split_constant(node).is_remote for node in nodes):
        return
    splits: dict[Expr, _Split] = {}
    for node in nodes:
        splits[node] = _split(node, splits)
        if node.names and node.size > 1 and splits[node].is_remote:
            yield from _shears(target, node, splits[node])
        if node.op in (add, subtract) and node.size > 1:
            yield from _rotations(target, node, splits)


def _origins(target: Target, nodes: list[Expr]) -> Iterator[_Change]:
    """An unknown that the likelihood uses only as x - c is measured from c, unless c is just one reading of it."""
    gaps = [node for node in nodes if node.op is subtract and node.args[0].name and not node.shape]
    for x in target.unknowns:
        found = [gap for gap in gaps if gap.args[0].name == x.name and gap.args[1].is_constant]
        if not found or not _is_movable(target, x):
            continue
        likelihood = walk([factor.log_value for factor in target.factors if factor.prior_of != x.name])
        users = {node for node in likelihood if any(arg.name == x.name for arg in node.args)}
        if not users or not users <= set(found):
            continue
        origin = min(users, key=lambda gap: gap.serial).args[1]
        found = [gap for gap in found if gap.args[1].equals(origin.value)]
        is_in_a_list = any(node.size > 1 and x.name in node.names for node in likelihood)
        if users < set(found) or (is_in_a_list and users == set(found)):
            yield _Change({x.name: x.symbol + origin}, {x.name: x.symbol - origin}, dict.fromkeys(found, x.symbol))


def _split_constant(node: Expr) -> _Split:
    """About one of its own values, so that the differences are exact."""
    values = np.ravel(node.value)
    low, high = values.min(), values.max()
    if not abs(low + high) > REMOTE * (high - low):
        return _Split(_ZERO, node)
    middle = values[np.abs(values - (low + high) / 2).argmin()]
    return _Split(constant(middle), node - middle, bool(high > low))


def _split(node: Expr, splits: Mapping[Expr, _Split]) -> _Split:
    if node.size <= 1:
        return _Split(reshape(node, ()), _ZERO) if node.size else _Split(_ZERO, node)
    if node.is_constant:
        return _split_constant(node)
    op, parts = node.op, [splits[arg] for arg in node.args]
    is_remote = any(part.is_remote for part in parts)
    if op is not None and op in (add, subtract, negative):
        return _Split(op(*(part.offset for part in parts)), op(*(part.deviations for part in parts)), is_remote)
    if op is not None and op in (multiply, divide) and node.args[1].size == 1:
        return _Split(op(parts[0].offset, parts[1].offset), op(parts[0].deviations, parts[1].offset), is_remote)
    if op is multiply and node.args[0].size == 1:
        return _Split(parts[0].offset * parts[1].offset, parts[0].offset * parts[1].deviations, is_remote)
    if op is not None and op.role in SHAPING:
        return parts[0]._replace(
            deviations=apply(op, (broadcast(parts[0].deviations, node.args[0].shape),), node.shape)
        )
    return _Split(_ZERO, node)


def _shears(target: Target, node: Expr, split: _Split) -> Iterator[_Change]:
    """A component that adds to the offset alone takes all of it in. Any prior allows that if it is a plain shift."""
    for x in target.unknowns:
        if x.name not in split.offset.names or not _is_movable(target, x):
            continue
        for unit in _units(x.symbol):
            slope, of_deviations = (directional(f, [x.symbol], [constant(unit)]) for f in split[:2])
            if not slope.is_constant or slope.equals(0) or not of_deviations.equals(0):
                continue
            rest = _without_component(split.offset, x.symbol, unit) / slope
            if rest.is_constant or _is_free(target, x):
                new = split.deviations + slope * sum_to(x.symbol * unit, ())
                values, inverses = ({x.name: x.symbol + sign * unit * rest} for sign in (-1, 1))
                yield _Change(values, inverses, {node: broadcast(new, node.shape)})


def _without_component(f: Expr, x: Expr, unit: np.ndarray) -> Expr:
    uses_others = any(
        not directional(f, [x], [constant(other)]).equals(0) for other in _units(x) if (other != unit).any()
    )
    return substitute(f, {x.name: x * (1 - unit) if uses_others else np.zeros(x.shape)})


class _Wave(NamedTuple):
    """A term of a sum: sign * amplitude * sin or cos(angle), whose amplitude is one component of a free unknown."""

    term: Expr
    sign: int
    symbol: Expr
    unit: np.ndarray
    wave: Expr

    @property
    def amplitude(self) -> Expr:
        return self.sign * sum_to(self.symbol * self.unit, ())


def _rotations(target: Target, node: Expr, splits: Mapping[Expr, _Split]) -> Iterator[_Change]:
    """A cosine and a sine of one remote angle, with free amplitudes."""
    terms = _terms(node, 1)
    waves = [wave for term, sign in terms if (wave := _as_wave(target, term, sign, splits))]
    for first, second in product(waves, waves):
        is_pair = first.wave.op is cos and second.wave.op is sin and _are_equal(first.wave.args[0], second.wave.args[0])
        if not is_pair or _are_equal(first.amplitude * first.sign, second.amplitude * second.sign):
            continue
        turn, deviations, _ = splits[first.wave.args[0]]
        if not turn.names.isdisjoint({first.symbol.name, second.symbol.name}):
            continue
        others = [sign * term for term, sign in terms if term not in (first.term, second.term)]
        values, inverses = (_turned(first, second, angle) for angle in (turn, -turn))
        rest = sum((substitute(term, values) for term in others), _ZERO)
        new = rest + first.amplitude * cos(deviations) + second.amplitude * sin(deviations)
        yield _Change(values, inverses, {node: broadcast(new, node.shape)}, turn)


def _terms(node: Expr, sign: int) -> list[tuple[Expr, int]]:
    if node.op not in (add, subtract) or node.size == 1:
        return [(node, sign)]
    return _terms(node.args[0], sign) + _terms(node.args[1], sign if node.op is add else -sign)


def _as_wave(target: Target, term: Expr, sign: int, splits: Mapping[Expr, _Split]) -> _Wave | None:
    if term.op is not multiply:
        return None
    amplitude, wave = sorted(term.args, key=lambda arg: arg.size)
    if amplitude.size > 1 or wave.op not in (sin, cos) or not splits[wave.args[0]].is_remote:
        return None
    for x in target.unknowns:
        if amplitude.names == {x.name} and _is_free(target, x):
            for unit in _units(x.symbol):
                if _are_equal(reshape(amplitude, ()), sum_to(x.symbol * unit, ())):
                    return _Wave(term, sign, x.symbol, unit, wave)
    return None


def _are_equal(a: Expr, b: Expr) -> bool:
    """As formulas, which a random point shows."""
    rng = np.random.default_rng(0)
    point = {name: rng.uniform(1, 2, x.shape) for name, x in variables(a, b).items()}
    return a.shape == b.shape and np.allclose(evaluate(a, point), evaluate(b, point), rtol=1e-15, atol=0)


def _turned(first: _Wave, second: _Wave, angle: Expr) -> dict[str, Expr]:
    a, b = first.amplitude, second.amplitude
    values = {wave.symbol.name: wave.symbol for wave in (first, second)}
    for wave, amplitude in ((first, a * cos(angle) - b * sin(angle)), (second, a * sin(angle) + b * cos(angle))):
        values[wave.symbol.name] = values[wave.symbol.name] * (1 - wave.unit) + wave.sign * wave.unit * amplitude
    return values


def _applied(centred: Centred, change: _Change) -> Centred:
    target, moved = centred.target, partial(substitute_once, values=change.values, done=dict(change.nodes))
    unknowns = {x.name: x for x in target.unknowns}
    for name, inverse in change.inverses.items():
        if not _is_free(target, x := unknowns[name]):
            shift = substitute(inverse, {name: np.zeros(x.shape)})
            from estcli.distributions.shifts import shifted

            unknowns[name] = replace(x, distribution=shifted(x.distribution, shift, constant(1)))

    def moved_factor(factor: Factor) -> Factor:
        if factor.prior_of in change.values:
            law = factor.distribution and unknowns[factor.prior_of].distribution
            return replace(factor, log_value=moved(factor.log_value), distribution=law)
        law = factor.distribution and factor.distribution.rebuilt(moved)
        return replace(factor, log_value=moved(factor.log_value), distribution=law)

    start = {name: value for name, value in target.start.items() if name not in change.inverses}
    start |= {name: evaluate(x, target.start) for name, x in change.inverses.items() if x.names <= target.start.keys()}
    symbols = [unknowns[name].symbol for name in change.inverses]
    transform = centred.transform.then(Transform(symbols, change.values, list(change.inverses.values()), _ZERO))
    rotations = [(names, substitute(turn, change.values)) for names, turn in centred.rotations]
    rotations += [] if change.turn is None else [(frozenset(change.values), change.turn)]
    target = Target(tuple(unknowns.values()), tuple(map(moved_factor, target.factors)), start)
    return Centred(target, transform, centred.angles, tuple(rotations))
