"""One maximum for each of many data sets, all climbing as one batch.

A pilot sample gets the widest search. Like data have like maxima, so the pilot's maxima then serve as starts for the
rest, which get the least effort that did as well on the whole pilot. Where peaks are near equal, each row also climbs
from every start that is higher than its neighbours (Törn and Viitanen's topographical method) and may yet be the best.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Array
from estcli.graph.program import Program
from estcli.inference.gaussian.recognize import normal_factor
from estcli.inference.optimize.ascent import Ascent, Candidates, feasible_points
from estcli.inference.optimize.centred import CentredProblem
from estcli.inference.optimize.finish import Finisher
from estcli.inference.optimize.maxima import DECISIVE, SAME_VALUE, TIE, EachMaximum, Outcome
from estcli.inference.optimize.multistart import explore
from estcli.inference.optimize.objective import Objective
from estcli.inference.optimize.periodogram import frequency_grids
from estcli.inference.optimize.starts import Starts
from estcli.inference.optimize.variable_projection import LeastSquares, least_squares
from estcli.inference.target import Target
from estcli.inference.transforms import Layout


class Effort(NamedTuple):
    """For each data set: how many of the pilot's maxima and of random points to screen, and how many to climb from."""

    known: int
    drawn: int
    climbs: int


PLAIN, WIDEST = Effort(0, 0, 1), Effort(0, 256, 12)
SECOND = Effort(256, 32, 4)  # for the few rows whose first end is doubtful
EFFORTS = [Effort(8, 0, 1), Effort(64, 0, 1), Effort(8, 8, 1), Effort(256, 0, 1), Effort(1024, 0, 1), SECOND, WIDEST]
MANY_KNOWN = 256  # the fewest that tell near-equal peaks apart
MOST_RIVALS = 8
PILOT_WORK = 2e4  # data sets times the cost of a Hessian
RARE = 0.1  # a share of the rows
MOST_LISTED = 512  # combinations of the discrete unknowns
SLICE, PILOT_SLICE = 1 << 19, 1 << 22  # numbers in the points of one slice of the batch, and of the pilot


class Batch:
    """A row of a table holds one problem's data."""

    def __init__(self, target: Target) -> None:
        self.written = Objective(target)
        self.data, self._efforts = Layout(self.written.data), list(EFFORTS)
        self._example = np.zeros(self.data.size)
        self._known = np.empty((0, self.written.unknowns.size))  # maxima of pilots, the highest of each first
        self._widths = np.ones(self._known.shape[1])  # of a typical peak
        self._margin = 0.0  # how far below the best start a row's highest peak may start

    def maximize(self, values: Mapping[str, Array]) -> EachMaximum:
        table = np.atleast_2d(self.data.pack(values))
        self._example = table[0]
        size = int(np.clip(PILOT_WORK / self.ascent.hessian_cost / self._copies, 16, 128))
        size = (128 if self._grids else size) // (4 if len(self._known) else 1)  # rival frequencies win only seldom
        if len(self._known) and not self._grids:
            size = min(size, max(2, len(table) // 64))  # the widest search costs as much as dozens of climbs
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

    @cached_property
    def _squares(self) -> LeastSquares | None:
        """If it has the target's maximisers, and columns that all the data sets share."""
        objective = self.objective
        normals = [normal for normal in map(normal_factor, objective.target.factors) if normal]
        if objective.discrete or not all(x.law.mean.names.isdisjoint(self.data.slices) for x in normals):
            return None
        squares = least_squares(self.starts, self._example[None])
        return squares if squares is not None and squares.is_exact and squares.size and squares.linear.size else None

    def _piloted(self, pilot: np.ndarray, has_more: bool) -> Candidates:
        """The pilot's maxima. Efforts that fall short of them, with no help from a row's own, are struck off."""
        is_plain = self.objective.is_concave and self._listed is not None
        numbers = len(pilot) * (1 if is_plain else WIDEST.drawn) * self.objective.layout.size
        slices = np.array_split(pilot, min(len(pilot), 1 + numbers // PILOT_SLICE))
        every = Candidates.joined(*(self._search(rows, PLAIN if is_plain else WIDEST) for rows in slices))
        ends = every.best_of_each(len(pilot))
        if not has_more:
            return ends
        (owners, has_rivals), earlier = self._learn(every, len(pilot)), self._margin
        if has_rivals and not is_plain:
            self._efforts = [effort for effort in self._efforts if effort.known >= MANY_KNOWN or effort is WIDEST]
        while len(self._efforts) > 1:
            if has_rivals and not is_plain:
                rises = ends.values - self._screened(pilot, self._efforts[0].known, owners)[1].max(0)
                rises = rises[ends.is_converged & np.isfinite(rises)]
                margin = rises.max() - np.median(rises) + rises.std() if rises.size else 0
                self._margin = (earlier + margin) / 2 if earlier else margin  # later pilots are small
            tried = self._best(pilot, self._efforts[0], owners)
            gaps = (tried.values - ends.values)[ends.is_converged]
            _improve(ends, np.arange(len(pilot)), tried)
            if (gaps < -TIE).sum() <= (gaps > 0.01).sum() // 4:  # the widest search misses some peaks too
                break
            del self._efforts[0]
        return ends

    def _learn(self, every: Candidates, count: int) -> tuple[np.ndarray, bool]:
        """Keep each row's distinct maxima.

        Says from which row each known start is, or -1 if from an earlier pilot, and whether any peaks were near equal.
        """
        values = np.where(every.is_converged, every.values, -np.inf).reshape(count, -1)
        order = np.argsort(-values)
        ranks, owners = np.nonzero(np.diff(np.take_along_axis(values, order, 1), prepend=np.inf).T < -TIE)
        points = every.points.reshape(count, values.shape[1], -1)[owners, order[owners, ranks]]
        is_regular = every.is_converged & ~every.is_level.any(1)
        gaps = values.max(1, keepdims=True) - np.where(is_regular.reshape(count, -1), values, -np.inf)
        if is_regular.any():
            widths = np.median(every.spread[is_regular], 0)[: self._widths.size]
            self._widths = np.where(widths > 0, widths, np.inf)
        # No climb leaves the very end of a range, where a log coordinate has no slope.
        places = self.ascent.places
        low, high = self.objective.box[:, places]
        room = 0.05 * np.minimum(self.starts.scale[places], high - low)
        points[:, places] = np.clip(points[:, places], low + room, high - room)
        owners = np.append(np.full(len(self._known), -1), owners)
        self._known = np.concatenate([self._known, self.starts.admitted(points)[:, : self._known.shape[1]]])
        return owners, bool(((gaps > SAME_VALUE) & (gaps < DECISIVE)).any()) and self._copies == 1

    def _checked(self, table: np.ndarray, effort: Effort) -> Candidates:
        """A row that found nothing tries again. So does one on a bound or a ridge, if that is rare."""
        ends = self._best(table, effort)
        is_odd = (ends.is_level.any(1) | ~ends.is_converged) & (not self.objective.is_concave)
        rows = np.flatnonzero((ends.values == -np.inf) | (is_odd & (is_odd.mean() < RARE)))
        if rows.size:
            _improve(ends, rows, self._best(table[rows], SECOND))
        return ends

    def _best(self, table: np.ndarray, effort: Effort, owners: np.ndarray | None = None) -> Candidates:
        load = self._copies * (effort.drawn * self._spread + 4 * effort.climbs) * self.objective.layout.size
        count = 1 if owners is not None else min(len(table), 1 + len(table) * (load + effort.known) // SLICE)
        first, *others = (self._best_of_slice(rows, effort, owners) for rows in np.array_split(table, count))
        return first.joined(*others)

    def _best_of_slice(self, table: np.ndarray, effort: Effort, owners: np.ndarray | None) -> Candidates:
        if not (effort.known and len(self._known)):
            return self._search(table, effort).best_of_each(len(table))
        known, heights = self._screened(table, effort.known, owners)
        best = self._started(known, heights.argmax(0), table)
        ends = self._search(table, effort, best[:, None]).best_of_each(len(table))
        if self._margin:
            rivals, rows = self._rivals(known, heights)
            _improve(ends, rows, self.ascent.climb(self._started(known, rivals, table[rows])))
        return ends

    @property
    def _spread(self) -> int:
        """How many times as many random points it takes to cover the frequencies."""
        return 1 + sum(map(len, self._grids.values())) // 32

    def _search(self, table: np.ndarray, effort: Effort, *seeds: np.ndarray) -> Candidates:
        """The ends of every climb, row after row."""
        effort = PLAIN if self._listed is not None and not self.ascent.size else effort
        trials = [self.starts.middle(table)[:, None], *seeds]
        if effort.drawn:
            names = (self._squares or self.ascent).transform.values
            drawn = self.starts.draw(effort.drawn * self._spread, table, names, self._grids)
            trials.append(drawn.reshape(len(table), -1, drawn.shape[1]))
        ends = explore(self.ascent, np.concatenate(trials, 1), effort.climbs, self._listed)
        return self.ascent.walk(ends, breadth=3**2) if self._listed is None else ends  # a step each way in two

    def _screened(self, table: np.ndarray, count: int, owners: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Known starts, and their heights [start, row] up to a constant. No row may use one that it owns."""
        # Where too few are known, more are made by taking each component from a different one.
        known, rng = self._known[:count], np.random.default_rng(0)
        picks = rng.integers(len(known), size=(count - len(known), known.shape[1]))
        known = np.concatenate([known, np.take_along_axis(known, picks, 0)])
        if self._squares is not None:
            heights = self._squares.profile_heights(known, table)
        else:  # with the starts on the outer axis, what doesn't depend on the data is computed once for each
            (heights,) = self._heights(self.objective.unknowns.split(known[:, None]) | self.data.split(table[None]))
        heights = np.where(heights < np.inf, heights, -np.inf)
        if owners is not None:
            owned = np.flatnonzero(owners[:count] >= 0)
            heights[owned, owners[owned]] = -np.inf
        return known, heights

    def _started(self, known: np.ndarray, chosen: np.ndarray, table: np.ndarray) -> np.ndarray:
        points = np.column_stack([known[chosen], table])
        return points if self._squares is None else self.starts.admitted(self._squares.completed(points))

    def _rivals(self, known: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The starts but the best that top their neighbours and are within the margin, and the row of each."""
        places = (self._squares or self.ascent).places
        scaled = known[:, places] / self._widths[places]
        distances = np.square(scaled).sum(1) - 2 * scaled @ scaled.T  # squared, less a constant for each start
        neighbours = np.argsort(distances, axis=1)[:, : 2 * places.size + 7]
        starts, rows = np.nonzero(heights > heights.max(0) - self._margin)
        is_peak = heights[starts, rows] >= heights[neighbours[starts], rows[:, None]].max(1)
        is_peak &= starts != heights.argmax(0)[rows]
        order = np.lexsort((-heights[starts, rows][is_peak], rows[is_peak]))
        starts, rows = starts[is_peak][order], rows[is_peak][order]
        is_kept = np.arange(rows.size) - np.searchsorted(rows, rows) < MOST_RIVALS
        return starts[is_kept], rows[is_kept]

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


def _improve(ends: Candidates, rows: np.ndarray, others: Candidates) -> None:
    """Put in each of these rows the best of the others that is higher. A pole doesn't displace a regular maximum."""
    is_better = (others.values > ends.values[rows] + 1e-12) & (others.is_converged | ~ends.is_converged[rows])
    order = np.flatnonzero(is_better)[np.argsort(others.values[is_better])]
    ends.put(rows[order], others.take(order))
