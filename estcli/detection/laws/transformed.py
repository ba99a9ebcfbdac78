"""Statistics built on ones whose law is known: a function of one, a quotient of two, or an order statistic."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from estcli.detection.laws.base import ROUNDING, Chance, Detector, Law, Split, nearest_between
from estcli.detection.laws.draws import entries_of, independent_draws
from estcli.detection.laws.independent import greatest_detector, ranked_detector
from estcli.detection.laws.order_statistics import with_ranks
from estcli.detection.laws.sampled import pilot_law
from estcli.errors import NotConverged
from estcli.graph.arithmetic import divide
from estcli.graph.arrays import order_statistic, rank_of
from estcli.graph.derivatives import derivative
from estcli.graph.expr import Expr, before_reshape, fresh_variable
from estcli.graph.program import Program
from estcli.graph.structure import replaced
from estcli.inference.target import support_box
from estcli.model.model import Model
from estcli.univariate.pushforward.base import ABOVE, AT, BELOW
from estcli.univariate.signs import find_signs
from estcli.univariate.span import Span

MOST_STRETCHES = 100


def compound_detector(
    models: Sequence[Model], statistic: Expr, detector_of: Callable[[Expr], Detector | None]
) -> Detector | None:
    core = core_of(statistic)
    if core is not statistic:
        found = detector_of(core)
        return found and function_detector(statistic, core, found)
    rank = rank_of(core)
    if rank is not None and rank == core.args[0].size - 1:
        return greatest_detector(entries_of(models, before_reshape(core.args[0])))
    if rank == 0:
        return detector_of(-order_statistic(-before_reshape(core.args[0]), -1))
    ranked = with_ranks(models, core)
    draws = ranked and independent_draws(*ranked)
    if draws:
        return ranked_detector(draws)
    if core.op is not divide or not _is_never_negative(models, core.args[1]):
        return None
    at = cache(lambda t: detector_of(core.args[0] - t * core.args[1]))
    pilots = [pilot_law(model, statistic) for model in models]
    found = at(pilots[0].centre or pilots[0].spread)
    return found and Detector(found.method, [_QuotientLaw(at, h, rough) for h, rough in enumerate(pilots)])


def core_of(x: Expr) -> Expr:
    """The innermost single number of which x is a function."""
    inner = list({arg for arg in x.args if arg.names})
    return core_of(inner[0]) if len(inner) == 1 and x.op and x.op.partials and not inner[0].shape else x


def _is_never_negative(models: Sequence[Model], x: Expr) -> bool:
    return all(Program(x).bounds(*support_box(model.observed))[0][0] >= 0 for model in models)


class _QuotientLaw(Law):
    """For D > 0, N / D > t where N - t D > 0, as with a cell-averaging detector."""

    def __init__(self, at: Callable[[float], Detector | None], hypothesis: int, rough: Law) -> None:
        self.at, self.hypothesis, self.rough = at, hypothesis, rough
        self.centre, self.spread, self.resolution = rough.centre, rough.spread, ROUNDING * rough.spread
        if max(rough.split(end).at.log for end in (-math.inf, math.inf)) > -math.inf:
            raise NotConverged("The statistic's divisor may be 0.")

    def split(self, t: float) -> Split:
        return self.rough_split(t, 0.0)

    def rough_split(self, t: float, tolerance: float) -> Split:
        if math.isinf(t):
            return Split.at_infinity(t)
        detector = self.at(t)
        if detector is None:
            raise NotConverged("The statistic has no exact law at this threshold.")
        return detector.laws[self.hypothesis].rough_split(0.0, tolerance)


def function_detector(statistic: Expr, core: Expr, inner: Detector) -> Detector:
    """For a statistic g(v), where v is its core, whose laws the inner detector has."""
    v = fresh_variable()
    (g,) = replaced([statistic], {core: v})
    outer, slope = _Function(g, v), _Function(derivative(g, v), v)
    turns = slope.stretches(0.0)[0]

    def area() -> Chance:
        """The inner statistic's, if g rises wherever there is mass."""
        bulk = inner.null.centre + inner.null.spread * np.linspace(-40, 40, 2001)
        jumps_down = (np.diff(outer.value(bulk)) < 0).any()
        falls = (_FunctionLaw(slope, law, turns[:0]).split(0.0).says_first().value > 1e-14 for law in inner.laws)
        if inner.area is None or jumps_down or any(falls):
            raise NotConverged("The area has no exact form.")
        return inner.area()

    return Detector(inner.method, [_FunctionLaw(outer, law, turns) for law in inner.laws], area)


class _Function:
    """g(v) on the whole line. Where it is undefined, it passes no level."""

    def __init__(self, g: Expr, v: Expr) -> None:
        self.g, self.v, self.program = g, v, Program(g, over=[v])
        self.low, self.high = self.program.bounds({v.name: -np.inf}, {v.name: np.inf})[0][:2]
        self.stretches = cache(self._stretches)

    def value(self, x: np.ndarray) -> np.ndarray:
        return np.fmax(self.program({self.v.name: x})[0], -np.inf)

    def _stretches(self, t: float) -> tuple[np.ndarray, np.ndarray]:
        """The points at which g changes sides of t, and its side between them."""
        signs = find_signs(self.g - float(np.clip(t, -1e308, 1e308)), Span(self.v, -np.inf, np.inf), {})
        if len(signs.low) > MOST_STRETCHES:
            raise NotConverged("The statistic crosses its threshold too often to follow.")
        return signs.low[1:], AT + np.nan_to_num(signs.sign, nan=-1).astype(int)


class _FunctionLaw(Law):
    """At its `turns`, g may touch a level without crossing it, which matters where the inner law has an atom."""

    def __init__(self, outer: _Function, inner: Law, turns: np.ndarray) -> None:
        self.outer, self.inner = outer, inner
        self.touches = [atom for atom in map(self._atom_at, turns) if atom is not None]
        values = outer.value(inner.centre + inner.spread * np.array([0, -0.5, 0.5, 1]))
        values = np.append(values[np.isfinite(values)], [] if np.isfinite(values).any() else [0.0])
        self.centre, self.spread = float(values[0]), float(np.ptp(values)) or 1.0
        self.resolution = 4 * self.spread * inner.resolution / inner.spread + ROUNDING * abs(self.centre)

    def split(self, t: float) -> Split:
        roots, sides = self.outer.stretches(t)
        atoms = map(self._atom_at, roots)
        roots = np.array([root if atom is None else atom for root, atom in zip(roots, atoms, strict=True)])
        points = np.union1d(roots, self.touches)
        sides = sides[np.searchsorted(roots, [-np.inf, *points], "right")]
        splits = [self.inner.split(point) for point in (-math.inf, *points, math.inf)]
        parts = [Chance()] * 3
        for side, first, last in zip(sides, splits, splits[1:], strict=False):
            is_lower = last.below.log < first.above.log
            between = last.below.minus(first.says_first()) if is_lower else first.above.minus(last.says_second(1))
            parts[side] = parts[side].plus(between)
        for value, split in zip(self.outer.value(points), splits[1:], strict=False):
            side = AT if not split.is_atom or abs(value - t) <= self.resolution else ABOVE if value > t else BELOW
            parts[side] = parts[side].plus(split.at)
        is_atom = AT in sides or any(split.is_atom for split in splits[1:-1])
        # A stretch that is narrower than rounding is not found, though g's range shows that there may be one.
        is_missed = self.outer.low < t and BELOW not in sides, t < self.outer.high and ABOVE not in sides
        return Split(parts[BELOW], parts[AT], parts[ABOVE], is_atom).widened(*np.log(ROUNDING * np.array(is_missed)))

    def _atom_at(self, point: float) -> float | None:
        slack = 1e-11 * (abs(point) + self.inner.spread)
        return self.inner.atom_near(point, point - slack, point + slack)

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        points = [*self.outer.stretches(t)[0]] or [self.inner.centre]
        atoms = [
            self.inner.atom_near(x, *ends)
            for x in points
            for ends in ((-math.inf, x), (x - self.inner.resolution, math.inf))
        ]
        values = self.outer.value(np.array([atom for atom in atoms if atom is not None]))
        return nearest_between(np.sort(values), t, low, high)
