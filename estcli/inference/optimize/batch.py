"""One maximum for each of many data sets, all climbing as one batch.

A pilot sample gets the widest search. Like data have like maxima, so the pilot's maxima then serve as starts for the
rest, which get the least effort that did as well on the whole pilot.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Array
from estcli.graph.program import Program
from estcli.inference.optimize.ascent import Ascent, Candidates, feasible_points
from estcli.inference.optimize.centred import CentredProblem
from estcli.inference.optimize.finish import Finisher
from estcli.inference.optimize.maxima import EachMaximum, Outcome
from estcli.inference.optimize.multistart import TIE, explore
from estcli.inference.optimize.objective import Objective
from estcli.inference.optimize.periodogram import frequency_grids
from estcli.inference.optimize.starts import Starts
from estcli.inference.target import Target
from estcli.inference.transforms import Layout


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


class Batch:
    """A row of a table holds one problem's data."""

    def __init__(self, target: Target) -> None:
        self.written = Objective(target)
        self.data, self._efforts = Layout(self.written.data), list(EFFORTS)
        self._example = np.zeros(self.data.size)
        self._known = np.empty((0, self.written.unknowns.size))  # maxima of pilots, the highest of each first

    def maximize(self, values: Mapping[str, Array]) -> EachMaximum:
        table = np.atleast_2d(self.data.pack(values))
        self._example = table[0]
        size = int(np.clip(PILOT_WORK / self.ascent.hessian_cost / self._copies, 16, 128))
        size = 128 if self._grids else size // 4 if len(self._known) else size  # rival frequencies win only seldom
        ends = self._piloted(table[:size], len(table) > size)
        if len(table) > size:
            ends = ends.joined(self._checked(table[size:], self._efforts[0]))
        lost = np.flatnonzero(ends.values == -np.inf)
        if lost.size:
            ends.put(lost, self.ascent.climb(feasible_points(self.starts, self.starts.draw(1, table[lost]))))
        failed = self._finish(ends)
        return EachMaximum(self.written.point(self._problem.written(ends.points)), ends.values, failed)

    @cached_property
    def _problem(self) -> CentredProblem:
        self.written.example = self.data.split(self._example)
        return CentredProblem(self.written, 1)

    @property
    def objective(self) -> Objective:
        return self._problem.objective

    @cached_property
    def _finisher(self) -> Finisher:
        return Finisher(Starts(self.objective))

    @property
    def starts(self) -> Starts:
        return self._finisher.starts

    @property
    def ascent(self) -> Ascent:
        return self._finisher.ascent

    @cached_property
    def _listed(self) -> np.ndarray | None:
        """Every combination of the discrete unknowns, if they are few."""
        return self.starts.lattice.every() if self.starts.lattice.count <= MOST_LISTED else None

    @property
    def _copies(self) -> int:
        return 1 if self._listed is None else len(self._listed)

    @cached_property
    def _grids(self) -> dict[int, np.ndarray]:
        grids = frequency_grids(self.ascent, self.starts.middle(self._example[None])[0])
        return {place: grid.values for place, grid in grids.items()}

    @cached_property
    def _heights(self) -> Program:
        return Program(self.objective.constrained, over=self.objective.layout.symbols)

    def _piloted(self, pilot: np.ndarray, has_more: bool) -> Candidates:
        """The pilot's maxima. Efforts that fall short of them, with no help from a row's own, are struck off."""
        every = self._search(pilot, PLAIN if self.objective.is_concave and self._listed is not None else WIDEST)
        ends = every.best_of_each(len(pilot))
        owners = self._learn(every, len(pilot)) if has_more else None
        while has_more and len(self._efforts) > 1:
            gaps = (self._best(pilot, self._efforts[0], owners).values - ends.values)[ends.is_converged]
            if (gaps < -TIE).sum() <= 2 * (gaps > 0.01).sum():  # the widest search misses some peaks too
                break
            del self._efforts[0]
        return ends

    def _learn(self, every: Candidates, count: int) -> np.ndarray:
        """Keep each row's distinct maxima, and say from which row each start is, or -1 if from an earlier pilot."""
        values = np.where(every.is_converged, every.values, -np.inf).reshape(count, -1)
        order = np.argsort(-values)
        ranks, owners = np.nonzero(np.diff(np.take_along_axis(values, order, 1), prepend=np.inf).T < -TIE)
        points = every.points.reshape(count, values.shape[1], -1)[owners, order[owners, ranks]]
        # No climb leaves the very end of a range, where a log coordinate has no slope.
        places = self.ascent.places
        low, high = self.objective.box[:, places]
        room = 0.05 * np.minimum(self.starts.scale[places], high - low)
        points[:, places] = np.clip(points[:, places], low + room, high - room)
        owners = np.append(np.full(len(self._known), -1), owners)
        self._known = np.concatenate([self._known, self.starts.admitted(points)[:, : self._known.shape[1]]])
        return owners

    def _checked(self, table: np.ndarray, effort: Effort) -> Candidates:
        """A row that found nothing tries again. So does one on a bound or a ridge, if that is rare."""
        ends = self._best(table, effort)
        is_odd = (ends.is_level.any(1) | ~ends.is_converged) & (not self.objective.is_concave)
        rows = np.flatnonzero((ends.values == -np.inf) | (is_odd & (is_odd.mean() < RARE)))
        if rows.size:
            again = self._best(table[rows], SECOND)
            rises = again.values > ends.values[rows]
            ends.put(rows[rises], again.take(rises))
        return ends

    def _best(self, table: np.ndarray, effort: Effort, owners: np.ndarray | None = None) -> Candidates:
        load = self._copies * (effort.drawn * self._spread + 4 * effort.climbs) * self.objective.layout.size
        count = 1 if owners is not None else min(len(table), 1 + len(table) * (load + effort.known) // SLICE)
        first, *others = (
            self._search(rows, effort, owners).best_of_each(len(rows)) for rows in np.array_split(table, count)
        )
        return first.joined(*others)

    @property
    def _spread(self) -> int:
        """How many times as many random points it takes to cover the frequencies."""
        return 1 + sum(map(len, self._grids.values())) // 32

    def _search(self, table: np.ndarray, effort: Effort, owners: np.ndarray | None = None) -> Candidates:
        """The ends of every climb, row after row."""
        effort = PLAIN if self._listed is not None and not self.ascent.size else effort
        trials = [self.starts.middle(table)[:, None]]
        if effort.known and len(self._known):
            trials.append(self._likeliest(table, effort, owners))
        if effort.drawn:
            drawn = self.starts.draw(effort.drawn * self._spread, table, grids=self._grids)
            trials.append(drawn.reshape(len(table), -1, drawn.shape[1]))
        ends = explore(self.ascent, np.concatenate(trials, 1), effort.climbs, self._listed)
        return self.ascent.walk(ends, breadth=3**2) if self._listed is None else ends  # a step each way in two

    def _likeliest(self, table: np.ndarray, effort: Effort, owners: np.ndarray | None) -> np.ndarray:
        """For each row, the best known start in each of some bands, which keep different frequencies apart."""
        # Where too few are known, more are made by taking each component from a different one.
        known = self._known[: effort.known]
        picks = self.starts.rng.integers(len(known), size=(effort.known - len(known), known.shape[1]))
        known = np.concatenate([known, np.take_along_axis(known, picks, 0)])
        # With the starts on the outer axis, what doesn't depend on the data is computed once for each.
        (heights,) = self._heights(self.objective.unknowns.split(known[:, None]) | self.data.split(table[None]))
        heights = np.where(heights < np.inf, heights, -np.inf)
        if owners is not None:
            owned = np.flatnonzero(owners[: effort.known] >= 0)
            heights[owned, owners[owned]] = -np.inf
        order = np.argsort(known[:, next(iter(self._grids), 0)])
        bands = np.array_split(order, min(len(known), 3 * effort.climbs - 2))
        best = known[np.stack([band[heights[band].argmax(0)] for band in bands], 1)]
        return np.concatenate([best, np.repeat(table[:, None], len(bands), 1)], 2)

    def _finish(self, ends: Candidates) -> np.ndarray:
        """Settle the rows whose climb didn't end on a plain peak, and say which have no maximum."""
        objective, failed = self.objective, ends.values == -np.inf
        rows = np.flatnonzero((~ends.is_converged | ends.is_level.any(1) | bool(objective.kinks)) & ~failed)
        if rows.size and not objective.kinks:
            rows = rows[~self._is_put_on_bounds(ends, rows)]
        for some in np.array_split(rows, 1 + rows.size * objective.layout.size // SLICE) if rows.size else ():
            points = ends.points[some]
            limit = self._finisher.interior_point.follow(points, self._finisher.inward(points))
            ends.points[some], ends.values[some] = objective.lifted(limit.x, points), limit.value
            failed[some] = limit.outcome != Outcome.ATTAINED
        return failed

    def _is_put_on_bounds(self, ends: Candidates, rows: np.ndarray) -> np.ndarray:
        """Move each row that is level only where it nears an end of a range to that end, if it rises all the way."""
        some, objective, (low, high) = ends.take(rows), self.objective, self.objective.box
        nearest = np.where(some.points - low < high - some.points, low, high)
        is_there = some.is_level & (np.abs(some.points - nearest) < some.spread * 100)
        points = np.where(is_there, nearest, some.points)
        values, inward = objective.values(points), (some.points - points)[:, objective.places]
        # Just inside the end, since at a scale of 0 the slope itself may be 0.
        slopes = objective.surface.gradient(
            points[:, objective.places] + 1e-4 * inward, points[:, objective.fixed_places]
        )
        is_put = some.is_converged & (is_there == some.is_level).all(1) & (slopes * inward <= 0).all(1)
        is_put &= (values > some.values - 1e-12) & (values < some.values + TIE)
        ends.points[rows[is_put]], ends.values[rows[is_put]] = points[is_put], values[is_put]
        return is_put
