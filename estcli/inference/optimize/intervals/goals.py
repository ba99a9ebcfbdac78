"""The ends of profile intervals around one peak, whose region is where the target is above a level.

Each end is a goal: to maximise one quantity, or its negative, over that region. Three methods share the work:
chords where the region is nearly an ellipsoid, tracing the profile where it is long or curved, and the barrier path
where it has corners. A crest too thin for any of them is followed by holding one coordinate.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.graph.arithmetic import chain, divide
from estcli.graph.arrays import concatenate, sum_to
from estcli.graph.expr import Expr, constant, fresh_variable, walk
from estcli.graph.program import Program
from estcli.inference.optimize.finish.barrier import Barrier
from estcli.inference.optimize.finish.path import follow
from estcli.inference.optimize.finish.peak import Outcome, Peak
from estcli.inference.optimize.finish.regular import regular_peak
from estcli.inference.optimize.intervals.tracing import Tracer
from estcli.inference.optimize.problem.surface import Surface
from estcli.inference.optimize.search import Search
from estcli.numerics.roots import find_roots

POLE = 1e10  # standard errors. A path that rose this far and never converged is climbing a pole
SLOW_WORK = 3e7  # goals times the cost of a Hessian, past which only chords are tried
MOST_DIVISORS = 64


class _Found(NamedTuple):
    """What one method made of some goals."""

    heights: np.ndarray  # NaN where it failed
    is_sure: np.ndarray  # where not, the height stands unless a later method is sure
    points: np.ndarray  # any that it reached inside the region


class Goals:
    """A goal is a row of weights for the quantities, with one entry of -1 or 1. The negatives come first."""

    def __init__(self, search: Search, quantities: Expr, level: float, least: np.ndarray, most: np.ndarray) -> None:
        self.climber, self.objective, self.natural = search.climber, search.objective, search.refiner.natural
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
        slopes, nearby = (self.surface.gradient(own, self._given(peak)) for own in (x, x + 1e-3 * self.natural.scale))
        is_open = ((slopes != 0) | (nearby != 0)).any(1) & np.isfinite(heights)
        heights, visited = np.where(is_open, np.nan, heights), [peak.point[None]]
        for method in self._methods(peak):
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

    def _methods(self, peak: Peak) -> list[Callable[[Peak, np.ndarray, np.ndarray], _Found]]:
        """The likeliest to succeed goes first."""
        if peak.crest is not None:
            return [self._by_chords, self._by_holding, self._by_tracing]
        if peak.outcome != Outcome.ATTAINED and not self.objective.has_kinks:
            return [self._by_tracing, self._by_path]
        if peak.outcome != Outcome.ATTAINED or peak.has_no_se[self.natural.places].any():
            return [self._by_path, self._by_tracing]
        return [self._by_chords, self._by_tracing, self._by_path]

    def _is_too_slow(self, rows: np.ndarray) -> bool:
        return bool(rows.size * self.natural.surface.width * self.natural.places.size > SLOW_WORK)

    def _by_chords(self, peak: Peak, rows: np.ndarray, slopes: np.ndarray) -> _Found:
        """Venzon and Moolgavkar (1988), with the peak's Hessian throughout: step to the end of each quadratic model."""
        places, f, fixed = self.natural.places, self.natural.surface, peak.point[self.natural.fixed]
        root, given, x = peak.root[places], self._given(peak)[rows], np.tile(peak.inside, (rows.size, 1))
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

    def _by_holding(self, peak: Peak, rows: np.ndarray, slopes: np.ndarray) -> _Found:
        """Along a thin crest, the ends of the coordinate that follows it, by fitting the rest at each value."""
        natural, found = self.natural, _failed(peak, rows)
        place, is_free = natural.places[peak.crest], np.arange(natural.places.size) != peak.crest
        own = np.flatnonzero(signs := self.rows[rows, place])

        def excess(values: np.ndarray, _: np.ndarray) -> np.ndarray:
            points = np.where(np.arange(peak.point.size) == place, values[:, None], peak.point)
            fits = [regular_peak(natural, point, is_free) for point in points]
            return np.array([np.nan if fit is None else fit.value - self.level for fit in fits])

        reach = np.linalg.norm(peak.root[place]) * np.sqrt(2 * (peak.value - self.level))
        ends = peak.point[place] + signs[own] * reach * np.array([[0.7], [1.5]])
        inner, outer = excess(ends[0], own), excess(ends[1], own)
        roots = find_roots(excess, (ends[0], ends[1]), (inner, outer), peak.noise * reach)
        found.heights[own] = np.where(np.abs(excess(roots, own)) < 100 * peak.noise, signs[own] * roots, np.nan)
        return found._replace(is_sure=~np.isnan(found.heights))

    def _by_path(self, peak: Peak, rows: np.ndarray, slopes: np.ndarray) -> _Found:
        """The level is one more margin, and the barrier path finds the goal's maximum inside them all."""
        if self._is_too_slow(rows):
            return _failed(peak, rows)
        x, given = np.tile(peak.point[self.natural.places], (rows.size, 1)), self._given(peak)[rows]
        units = self._units(peak, slopes)
        given[:, -self.weights.size :] /= units[:, None]
        limit = follow(self._barrier, x, given, peak.inside[None])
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
        return _Found(heights, ~np.isnan(heights), points)

    def _units(self, peak: Peak, slopes: np.ndarray) -> np.ndarray:
        """Roughly the standard error of each goal, as if the unknowns were uncorrelated."""
        places, scale = self.natural.places, self.natural.scale
        spread = np.linalg.norm(peak.root[places], axis=1)
        spread = np.where(peak.has_no_se[places], scale / self.objective.draw_count**0.5, spread)
        units = np.linalg.norm(slopes * np.minimum(spread, scale + np.abs(peak.point[places])), axis=1)
        return np.where((units > 0) & (units < np.inf), units, 1)

    @cached_property
    def _barrier(self) -> Barrier:
        margins = [*self.objective.margins, self.objective.bare - self.level]
        return Barrier(self.natural, self.goal, margins, [self.weights])

    @cached_property
    def _tracer(self) -> Tracer:
        return Tracer(self.climber, self.quantities, self.level, *self.range)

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

        def divisor(shares: np.ndarray, rows: np.ndarray) -> np.ndarray:
            (values,) = self._divisors(self.objective.layout.split(below[rows] + shares[:, None] * way[rows]))
            return values[np.arange(rows.size), crossed[rows]]

        every, ends = np.arange(crossed.size), (np.zeros(crossed.size), np.ones(crossed.size))
        zeros = below + find_roots(divisor, ends, (divisor(ends[0], every), divisor(ends[1], every)))[:, None] * way
        far, near = (self._at(zeros + np.array([-gap, gap])[:, None, None] * way) for gap in (1e-7, 1e-11))
        return (near > 1e3 * np.abs(far).max(0)).any((0, 1))


def _failed(peak: Peak, rows: np.ndarray) -> _Found:
    return _Found(np.full(rows.size, np.nan), np.zeros(rows.size, bool), np.empty((0, peak.point.size)))
