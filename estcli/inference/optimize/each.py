"""One maximum for each of many data sets, all climbing as one batch.

A pilot sample gets the widest search. Like data have like maxima, so the pilot's maxima then serve as starts for the
rest, which get the least effort that did as well on the whole pilot.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Array
from estcli.graph.program import Program
from estcli.inference.optimize.climbs.climber import Climber, Ends, full_climber
from estcli.inference.optimize.climbs.feasible import feasible_points
from estcli.inference.optimize.climbs.frequencies import frequency_grids
from estcli.inference.optimize.climbs.multistart import TIE
from estcli.inference.optimize.finish.path import follow
from estcli.inference.optimize.finish.peak import Outcome
from estcli.inference.optimize.finish.refine import Refiner
from estcli.inference.optimize.found import EachMaximum
from estcli.inference.optimize.problem.objective import Objective
from estcli.inference.optimize.starts.points import Starts
from estcli.inference.space import Layout
from estcli.inference.target import Target


class Effort(NamedTuple):
    """For each data set: how many of the pilot's maxima and of random points to screen, and how many to climb from."""

    known: int
    drawn: int
    climbs: int


PLAIN, WIDEST = Effort(0, 0, 1), Effort(0, 256, 12)
SECOND = Effort(256, 32, 4)  # for the few rows whose first end is doubtful
EFFORTS = [Effort(8, 0, 1), Effort(64, 0, 1), Effort(8, 8, 1), Effort(256, 0, 3), SECOND, Effort(1024, 16, 8), WIDEST]
PILOT_WORK = 2e4  # data sets times the cost of a Hessian
RARE = 0.1  # a share of the rows
MOST_LISTED = 512  # combinations of the discrete unknowns
SLICE = 1 << 19  # numbers in the points of one slice of the batch


@lru_cache(maxsize=8)
def batch_for(target: Target) -> Batch:
    """A simulation comes in many rounds, which share what is compiled and what the pilots have shown."""
    return Batch(Objective(target))


class Batch:
    """A row of a table holds one problem's data."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.data = objective, Layout(objective.data)
        self._efforts, self._example = list(EFFORTS), np.zeros(self.data.size)
        self._known = np.empty((0, objective.unknowns.size))  # maxima of pilots, the highest of each first

    def maximize(self, values: Mapping[str, Array]) -> EachMaximum:
        table = np.atleast_2d(self.data.pack(values))
        self._example = table[0]
        size = int(np.clip(PILOT_WORK / self.climber.work / self._copies, 16, 128)) // (4 if len(self._known) else 1)
        size = 128 if self._grids else size  # rival frequencies win too seldom to show in fewer rows
        ends = self._piloted(table[:size], len(table) > size)
        if len(table) > size:
            ends = ends.joined(self._checked(table[size:], self._efforts[0]))
        if (lost := np.flatnonzero(ends.values == -np.inf)).size:
            starts = self.climber.starts
            ends.put(lost, self.climber.ascend(feasible_points(starts, starts.draw(1, table[lost]))))
        failed = self._finish(ends)
        return EachMaximum(self.objective.point(ends.points), ends.values, failed)

    @cached_property
    def climber(self) -> Climber:
        return full_climber(Starts(self.objective, example=self.data.split(self._example)))

    @cached_property
    def _copies(self) -> int:
        """Of each start: one for each combination of the discrete unknowns, if they are few."""
        return int(count) if (count := self.climber.starts.lattice.count) <= MOST_LISTED else 1

    @cached_property
    def _grids(self) -> dict[int, np.ndarray]:
        return frequency_grids(self.climber, self.climber.starts.middle(self._example[None])[0])

    @cached_property
    def _refiner(self) -> Refiner:
        return Refiner(self.climber)

    @cached_property
    def _heights(self) -> Program:
        return Program(self.objective.constrained, over=self.objective.layout.symbols)

    def _piloted(self, pilot: np.ndarray, has_more: bool) -> Ends:
        """The pilot's maxima. Efforts that fall short of them, with no help from a row's own, are struck off."""
        is_plain = self.objective.is_concave and self._copies == self.climber.starts.lattice.count
        every = self._search(pilot, PLAIN if is_plain else WIDEST)
        ends = _best_ends(every, len(pilot))
        owners = self._learn(every, len(pilot)) if has_more else None
        while has_more and len(self._efforts) > 1:
            gaps = (self._best(pilot, self._efforts[0], owners).values - ends.values)[ends.is_converged]
            if (gaps < -TIE).sum() <= 2 * (gaps > 0.01).sum():  # the widest search misses some peaks too
                break
            del self._efforts[0]
        return ends

    def _learn(self, every: Ends, count: int) -> np.ndarray:
        """Keep each row's distinct maxima, and say from which row each start is, or -1 if from an earlier pilot."""
        values = np.where(every.is_converged, every.values, -np.inf).reshape(count, -1)
        order = np.argsort(-values)
        ranks, owners = np.nonzero(np.diff(np.take_along_axis(values, order, 1), prepend=np.inf).T < -TIE)
        points = every.points.reshape(count, values.shape[1], -1)[owners, order[owners, ranks]]
        # No climb leaves the very end of a range, where a log coordinate has no slope.
        places, (low, high) = self.climber.places, self.objective.box
        room = 0.05 * np.minimum(self.climber.starts.scale[places], (high - low)[places])
        points[:, places] = np.clip(points[:, places], low[places] + room, high[places] - room)
        owners = np.append(np.full(len(self._known), -1), owners)
        self._known = np.concatenate([self._known, self.climber.starts.admitted(points)[:, : self._known.shape[1]]])
        return owners

    def _checked(self, table: np.ndarray, effort: Effort) -> Ends:
        """A row that found nothing tries again. So does one on a bound or a ridge, if that is rare."""
        ends = self._best(table, effort)
        is_odd = (ends.is_wide.any(1) | ~ends.is_converged) & (not self.objective.is_concave)
        if (rows := np.flatnonzero((ends.values == -np.inf) | (is_odd & (is_odd.mean() < RARE)))).size:
            again = self._best(table[rows], SECOND)
            rises = again.values > ends.values[rows]
            ends.put(rows[rises], again.take(rises))
        return ends

    def _best(self, table: np.ndarray, effort: Effort, owners: np.ndarray | None = None) -> Ends:
        load = self._copies * (effort.drawn * self._spread + 4 * effort.climbs) * self.objective.layout.size
        count = 1 if owners is not None else min(len(table), 1 + len(table) * (load + effort.known) // SLICE)
        parts = [_best_ends(self._search(own, effort, owners), len(own)) for own in np.array_split(table, count)]
        return Ends(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def _spread(self) -> int:
        """How many times as many random points it takes to cover the frequencies."""
        return 1 + sum(map(len, self._grids.values())) // 32

    def _search(self, table: np.ndarray, effort: Effort, owners: np.ndarray | None = None) -> Ends:
        """The ends of every climb, row after row."""
        climber, starts, size = self.climber, self.climber.starts, self.objective.layout.size
        is_listed = self._copies == starts.lattice.count
        effort = PLAIN if is_listed and not climber.space.size else effort
        trials = [starts.middle(table)[:, None]]
        if effort.known and len(self._known):
            trials.append(self._likeliest(table, effort, owners))
        if effort.drawn:
            drawn = starts.draw(effort.drawn * self._spread, table, grids=self._grids)
            trials.append(drawn.reshape(len(table), -1, size))
        points = np.repeat(np.concatenate(trials, 1)[:, None], self._copies, 1)
        if is_listed:
            points[..., starts.lattice.places] = starts.lattice.every()[:, None]
        points = climber.best_of_each(points.reshape(-1, *points.shape[2:]), effort.climbs)
        ends = climber.ascend(points.reshape(-1, size))
        return ends if is_listed else climber.walk(ends, breadth=3**2)  # at least a step each way in two components

    def _likeliest(self, table: np.ndarray, effort: Effort, owners: np.ndarray | None) -> np.ndarray:
        """For each row, the best known start in each of some bands, which keep different frequencies apart."""
        # Where too few are known, more are made by taking each component from a different one.
        known, rng = self._known[: effort.known], self.climber.starts.rng
        picks = rng.integers(len(known), size=(effort.known - len(known), known.shape[1]))
        known = np.concatenate([known, np.take_along_axis(known, picks, 0)])
        # With the starts on the outer axis, what doesn't depend on the data is computed once for each.
        (heights,) = self._heights(self.objective.unknowns.split(known[:, None]) | self.data.split(table[None]))
        heights = np.where(heights < np.inf, heights, -np.inf)
        if owners is not None:
            own = np.flatnonzero(owners[: effort.known] >= 0)
            heights[own, owners[own]] = -np.inf
        order = np.argsort(known[:, next(iter(self._grids), 0)])
        bands = np.array_split(order, min(len(known), 3 * effort.climbs - 2))
        best = known[np.stack([band[heights[band].argmax(0)] for band in bands], 1)]
        return np.concatenate([best, np.repeat(table[:, None], len(bands), 1)], 2)

    def _finish(self, ends: Ends) -> np.ndarray:
        """Settle the rows whose climb didn't end on a plain peak, and say which have no maximum."""
        failed = ends.values == -np.inf
        rows = np.flatnonzero((~ends.is_converged | ends.is_wide.any(1) | self.objective.has_kinks) & ~failed)
        rows = rows if self.objective.has_kinks or not rows.size else rows[~self._is_put_on_bounds(ends, rows)]
        for some in np.array_split(rows, 1 + rows.size * self.objective.layout.size // SLICE) if rows.size else ():
            refiner, natural, points = self._refiner, self._refiner.natural, ends.points[some]
            limit = follow(refiner.barrier, points[:, natural.places], points[:, natural.fixed], refiner.inward(points))
            ends.points[some], ends.values[some] = natural.lifted(limit.x, points), limit.value
            failed[some] = limit.outcome != Outcome.ATTAINED
        return failed

    def _is_put_on_bounds(self, ends: Ends, rows: np.ndarray) -> np.ndarray:
        """Move each row that is level only where it nears an end of a range to that end, if it rises all the way."""
        own, natural, (low, high) = ends.take(rows), self._refiner.natural, self.objective.box
        nearest = np.where(own.points - low < high - own.points, low, high)
        is_there = own.is_wide & (np.abs(own.points - nearest) < own.spread * 100)
        points = np.where(is_there, nearest, own.points)
        values, inward = natural.values(points), (own.points - points)[:, natural.places]
        # Just inside the end, since at a scale of 0 the slope itself may be 0.
        slopes = natural.surface.gradient(points[:, natural.places] + 1e-4 * inward, points[:, natural.fixed])
        is_put = own.is_converged & (is_there == own.is_wide).all(1) & (slopes * inward <= 0).all(1)
        is_put &= (values > own.values - 1e-12) & (values < own.values + TIE)
        ends.points[rows[is_put]], ends.values[rows[is_put]] = points[is_put], values[is_put]
        return is_put


def _best_ends(ends: Ends, count: int) -> Ends:
    """Of each of `count` rows. A regular maximum is preferred to a spike, and the first to its ties."""
    values, is_converged = ends.values.reshape(count, -1), ends.is_converged.reshape(count, -1)
    values = np.where(is_converged | ~is_converged.any(1, keepdims=True), values, -np.inf)
    best = (values >= values.max(1, keepdims=True) - 1e-12 * (1 + np.abs(values))).argmax(1)
    return ends.take(np.arange(count) * values.shape[1] + best)
