"""Profile-likelihood intervals of several unknowns: the range of each quantity where the target is above a level.

Each end is a goal: to maximise one quantity, or its negative, over that region. Three methods share the work:
chords where the region is nearly an ellipsoid, tracing the profile where it is long or curved, and the barrier path
where it has corners.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.formula.arithmetic import chain, divide
from estcli.formula.arrays import concatenate, sum_to
from estcli.formula.expr import Expr, constant, fresh_variable, walk
from estcli.formula.program import Program
from estcli.inference.maxima.barrier import Barrier
from estcli.inference.maxima.lattice import FARTHEST, FEW_AXES, Axis
from estcli.inference.maxima.path import Outcome
from estcli.inference.maxima.refine import Peak, distinct
from estcli.inference.maxima.search import Search
from estcli.inference.maxima.surface import Surface
from estcli.inference.maxima.tracing import Tracer

POLE = 1e10  # standard errors. A path that rose this far and never converged is climbing a pole
SLOW_WORK = 3e7  # goals times the cost of a Hessian, past which only chords are tried
MOST_DIVISORS = 64


def profile_extent(search: Search, quantities: Expr, top: float, depth: float) -> np.ndarray:
    """(low, high) for each entry of a list, over the points within `depth` of `top`, or NaN if not reached."""
    objective, lattice, level = search.objective, search.starts.lattice, top - depth
    search.refine_down_to(depth)
    peaks = distinct([peak for peak in search.peaks if peak.outcome < Outcome.SPIKE and peak.value > level])
    peaks += _lattice_edges(search, peaks, level)
    ((least, most),) = Program(quantities).bounds(*map(objective.layout.split, objective.box))
    goals = _Goals(search, quantities, level, least, most)
    # The highest peak's ends must be known. A lesser one only ever widens the interval.
    heights = goals.heights(peaks[0])
    for peak in peaks[1:]:
        heights = np.where(np.isnan(heights), np.nan, np.fmax(heights, goals.heights(peak)))
    ends = np.column_stack([-heights[: quantities.size], heights[quantities.size :]])
    for place, axis in zip(lattice.places, lattice.axes, strict=True):
        ends[place] *= np.where(np.abs(axis.index(ends[place])) >= FARTHEST, np.inf, 1)
    return np.clip(ends, least[:, None], most[:, None])


class _Found(NamedTuple):
    """What one method made of some goals."""

    heights: np.ndarray  # NaN where it failed
    is_sure: np.ndarray  # where not, the height stands unless a later method is sure
    points: np.ndarray  # any that it reached inside the region


class _Goals:
    """A goal is a row of weights for the quantities, with one entry of -1 or 1. The negatives come first."""

    def __init__(self, search: Search, quantities: Expr, level: float, least: np.ndarray, most: np.ndarray) -> None:
        self.refiner, self.objective, self.natural = search.refiner, search.objective, search.refiner.natural
        self.quantities, self.level, self.range = quantities, level, (least, most)
        self.rows = np.concatenate([-np.eye(quantities.size), np.eye(quantities.size)])
        self.weights = fresh_variable(quantities.shape)
        self.goal = sum_to(chain(self.weights, quantities), ())
        self.surface = Surface(self.natural.pull(self.goal), self.natural.layout, [*self.objective.fixed, self.weights])
        self._quantities = Program(quantities, over=self.objective.layout.symbols)
        divisors = [node.args[1] for node in walk([quantities]) if node.op is divide and node.args[1].names]
        self._divisors = Program(concatenate([constant(1), *divisors]), over=self.objective.layout.symbols)

    def heights(self, peak: Peak) -> np.ndarray:
        """The most of each goal around one peak, with its discrete unknowns held."""
        heights = self._at(peak.point[None])[0]
        if not self.natural.places.size:
            return heights
        x = np.tile(peak.point[self.natural.places], (len(self.rows), 1))
        slopes, nearby = (self.surface.gradient(own, self._given(peak)) for own in (x, x + 1e-3 * self.refiner.scale))
        is_open = ((slopes != 0) | (nearby != 0)).any(1) & np.isfinite(heights)
        heights, visited = np.where(is_open, np.nan, heights), [peak.point[None]]
        methods = (
            (self._by_chords, self._by_tracing, self._by_path)
            if self._is_regular(peak)
            else (self._by_path, self._by_tracing)
        )
        for method in methods:
            if (rows := np.flatnonzero(is_open)).size:
                found = method(peak, rows, slopes[rows])
                heights[rows] = np.where(found.is_sure | np.isnan(heights[rows]), found.heights, heights[rows])
                is_open[rows[found.is_sure]] = False
                visited.append(found.points)
        # A quantity that moves in steps has no slope to follow, but shows its range at the ends of the others.
        inside = np.concatenate(visited)
        heights = np.where(np.isnan(heights), np.nan, np.fmax(heights, np.fmax.reduce(self._at(inside))))
        return np.where(self._has_pole(inside), np.inf, heights)

    def _at(self, points: np.ndarray) -> np.ndarray:
        (values,) = self._quantities(self.objective.layout.split(points))
        return np.concatenate([-values, values], -1)

    def _given(self, peak: Peak) -> np.ndarray:
        return np.concatenate([np.tile(peak.point[self.natural.fixed], (len(self.rows), 1)), self.rows], 1)

    def _is_regular(self, peak: Peak) -> bool:
        return peak.outcome == Outcome.ATTAINED and not peak.has_no_se[self.natural.places].any()

    def _is_too_slow(self, rows: np.ndarray) -> bool:
        return bool(rows.size * self.refiner.surface.width * self.natural.places.size > SLOW_WORK)

    def _by_chords(self, peak: Peak, rows: np.ndarray, slopes: np.ndarray) -> _Found:
        """Venzon and Moolgavkar (1988), with the peak's Hessian throughout: step to the end of each quadratic model."""
        places, f, fixed = self.natural.places, self.refiner.surface, peak.point[self.natural.fixed]
        root, given, x = peak.root[places], self._given(peak)[rows], np.tile(peak.point[places], (rows.size, 1))
        tolerance = 1e-10 + 10 * peak.noise + 4 * (peak.error[places] / np.linalg.norm(root, axis=1)).max()
        moving, lengths = np.arange(rows.size), np.full(rows.size, np.inf)
        for _ in range(30):
            if not moving.size:
                break
            slope, way = f.gradient(x[moving], fixed) @ root, self.surface.gradient(x[moving], given[moving]) @ root
            radius = np.sqrt(2 * (f.value(x[moving], fixed) - self.level) + np.square(slope).sum(1))
            step = slope + way * (radius / np.linalg.norm(way, axis=1))[:, None]
            x[moving] += step @ root.T
            before, lengths[moving] = lengths[moving], np.linalg.norm(step, axis=1)
            moving = moving[(tolerance <= lengths[moving]) & (lengths[moving] < 0.7 * before)]
        is_reached = lengths < tolerance
        heights = np.where(is_reached, self.surface.value(x, given), np.nan)
        return _Found(heights, is_reached, self.natural.lifted(x[is_reached], peak.point))

    def _by_path(self, peak: Peak, rows: np.ndarray, slopes: np.ndarray) -> _Found:
        """The level is one more margin, and the barrier path finds the goal's maximum inside them all."""
        if self._is_too_slow(rows):
            return _failed(peak, rows)
        x, given = np.tile(peak.point[self.natural.places], (rows.size, 1)), self._given(peak)[rows]
        units = self._units(peak, slopes)
        given[:, -self.weights.size :] /= units[:, None]
        limit = self._barrier.follow(x, given, peak.inside[None])
        is_unconverged = limit.outcome == Outcome.UNCONVERGED
        is_pole = (limit.outcome == Outcome.SPIKE) | (
            is_unconverged & (limit.value - self.surface.value(x, given) > POLE)
        )
        heights = np.where(is_pole, np.inf, np.where(is_unconverged, np.nan, limit.value * units))
        is_attained = limit.outcome == Outcome.ATTAINED  # a path that seems to run away may only have far to go
        return _Found(heights, is_attained, self.natural.lifted(limit.x[is_attained], peak.point))

    def _by_tracing(self, peak: Peak, rows: np.ndarray, slopes: np.ndarray) -> _Found:
        if self._is_too_slow(rows):
            return _failed(peak, rows)
        start = self.natural.lifted(peak.inside, peak.point)
        heights, points = self._tracer.trace(start, self.rows[rows], self._units(peak, slopes))
        # A log coordinate that has gone far towards a bound may be stuck there, so the path checks such an end.
        is_checked = self._is_regular(peak) & np.isfinite(heights) & self._tracer.has_neared_a_bound(start, points)
        return _Found(heights, ~np.isnan(heights) & ~is_checked, points)

    def _units(self, peak: Peak, slopes: np.ndarray) -> np.ndarray:
        """Roughly the standard error of each goal, as if the unknowns were uncorrelated."""
        places, scale = self.natural.places, self.refiner.scale
        spread = np.linalg.norm(peak.root[places], axis=1)
        spread = np.where(peak.has_no_se[places], scale / self.objective.draw_count**0.5, spread)
        units = np.linalg.norm(slopes * np.minimum(spread, scale + np.abs(peak.point[places])), axis=1)
        return np.where((units > 0) & (units < np.inf), units, 1)

    @cached_property
    def _barrier(self) -> Barrier:
        margins = [*self.objective.margins, self.objective.bare - self.level]
        return Barrier(self.refiner.starts, self.natural, self.goal, margins, [self.weights])

    @cached_property
    def _tracer(self) -> Tracer:
        return Tracer(self.objective, self.quantities, self.level, *self.range)

    def _has_pole(self, points: np.ndarray) -> np.ndarray:
        """The goals with no bound, because a divisor changes sign among these points, as in Fieller's ratio.

        A goal must grow as that 0 is neared, which one such as (1 - exp(c)) / c doesn't.
        """
        (divisors,) = self._divisors(self.objective.layout.split(points))
        crossed = np.flatnonzero((divisors < 0).any(0) & (divisors > 0).any(0))[:MOST_DIVISORS]
        if not crossed.size:
            return np.zeros(len(self.rows), bool)
        # Slightly off the line between the extremes, on which a numerator may be 0 by symmetry.
        aside = np.random.default_rng(0).dirichlet(np.ones(len(points))) @ points
        below, above = (
            0.999 * points[pick(divisors[:, crossed], 0)] + 0.001 * aside for pick in (np.argmin, np.argmax)
        )
        way = above - below
        for _ in range(50):
            middle = (below + above) / 2
            is_below = (
                self._divisors(self.objective.layout.split(middle))[0][np.arange(crossed.size), crossed, None] < 0
            )
            below, above = np.where(is_below, middle, below), np.where(is_below, above, middle)
        far, near = (self._at(below + np.array([-gap, gap])[:, None, None] * way) for gap in (1e-7, 1e-11))
        return (near > 1e3 * np.abs(far).max(0)).any((0, 1))


def _failed(peak: Peak, rows: np.ndarray) -> _Found:
    return _Found(np.full(rows.size, np.nan), np.zeros(rows.size, bool), np.empty((0, peak.point.size)))


def _lattice_edges(search: Search, peaks: list[Peak], level: float) -> list[Peak]:
    """The farthest discrete values above the level, and some between, where they were too many to try."""
    lattice, found = search.starts.lattice, []
    for place, axis in zip(lattice.places, lattice.axes, strict=True) if len(lattice.axes) <= FEW_AXES else ():
        for side in (-1, 1):
            first = max(peaks, key=lambda peak: side * peak.point[place]).point
            steps = _steps_outward(search, first, place, axis, side, level)
            found += steps
            if steps and search.objective.space.size:
                between = np.linspace(first, steps[-1], 10)[1:-1]
                found += list(search.climber.ascend(search.starts.admitted(between)).points)
    refined = [search.refiner.refine(point) for point in found]
    return [peak for peak in refined if peak.outcome < Outcome.SPIKE and peak.value > level]


def _steps_outward(
    search: Search, point: np.ndarray, place: int, axis: Axis, side: int, level: float
) -> list[np.ndarray]:
    """Points above the level, each the longest jump along one axis from the one before."""
    steps: list[np.ndarray] = []
    while True:
        values = axis.around(point[None, place])[0]
        values = values[side * values > side * point[place]]
        if not values.size:
            return steps
        trials = np.tile(point, (values.size, 1))
        trials[:, place] = values
        ends = search.climber.ascend(search.starts.admitted(trials))
        if not len(inside := ends.points[ends.values > level]):
            return steps
        steps.append(point := inside[(side * inside[:, place]).argmax()])
