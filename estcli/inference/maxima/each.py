"""One maximum for each of many data sets, all climbing as one batch."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.formula.expr import Array
from estcli.inference.maxima.climber import Ends, full_climber
from estcli.inference.maxima.feasible import feasible_points
from estcli.inference.maxima.found import EachMaximum, Point
from estcli.inference.maxima.frequencies import frequency_grids
from estcli.inference.maxima.multistart import walk_lattice
from estcli.inference.maxima.objective import Objective
from estcli.inference.maxima.path import Outcome
from estcli.inference.maxima.refine import Refiner
from estcli.inference.maxima.starts import Starts
from estcli.inference.space import Layout

EFFORTS = ((0, 1), (8, 1), (32, 4), (256, 12))  # random points screened, and climbs from the best of them
PILOT_WORK = 2e4  # data sets times the cost of a Hessian
MOST_LISTED = 512  # combinations of the discrete unknowns
SLICE = 1 << 19  # numbers in the points of one slice of the batch


def maximize_batch(objective: Objective, values: Mapping[str, Array], start: Point) -> EachMaximum:
    """A pilot sample gets the widest search, and the rest the least effort that did as well on all of that sample."""
    columns = Layout([*objective.data, *(x for x in objective.unknowns.symbols if x.name in start)])
    table = np.atleast_2d(columns.pack({**values, **start}))
    batch = _Batch(objective, columns, table[0])
    pilot = table[: int(np.clip(PILOT_WORK / batch.climber.work / batch.copies, 16, 128))]
    ends = batch.search(pilot, *EFFORTS[0 if objective.is_concave and batch.is_listed else -1])
    if len(pilot) < len(table):
        batch.typical = np.median(ends.points[:, : objective.unknowns.size], axis=0)
        floor = np.where(ends.is_converged, ends.values - 1e-6, -np.inf)
        effort = next((own for own in EFFORTS[:-1] if (batch.search(pilot, *own).values >= floor).all()), EFFORTS[-1])
        ends = ends.joined(batch.search(table[len(pilot) :], *effort))
    if (lost := np.flatnonzero(ends.values == -np.inf)).size:
        ends.put(lost, batch.search(table[lost], *EFFORTS[-2]))
    if (lost := np.flatnonzero(ends.values == -np.inf)).size:
        inside = feasible_points(batch.starts, batch.starts.draw(1, table[lost, : batch.data_size]))
        ends.put(lost, batch.climber.ascend(inside))
    failed = batch.finish(ends)
    return EachMaximum(objective.point(ends.points), ends.values, failed)


class _Batch:
    """A row of a table holds one problem's data, then its hints."""

    def __init__(self, objective: Objective, columns: Layout, example: np.ndarray) -> None:
        self.objective, self.columns = objective, columns
        self.data_size = objective.layout.size - objective.unknowns.size
        self.starts = Starts(objective, example=Layout(objective.data).split(example))
        self.climber = full_climber(self.starts)
        self.is_listed = self.starts.lattice.count <= MOST_LISTED
        self.copies = int(self.starts.lattice.count) if self.is_listed else 1
        self.grids = frequency_grids(self.climber, self.starts.middle(example[None, : self.data_size])[0])
        self.typical: np.ndarray | None = None  # a maximiser like those of the pilot sample

    def search(self, table: np.ndarray, pool: int, climbs: int) -> Ends:
        pool *= 1 + sum(map(len, self.grids.values())) // 32
        load = len(table) * self.copies * (pool + 3) * self.objective.layout.size
        parts = [self._search(own, pool, climbs) for own in np.array_split(table, min(len(table), 1 + load // SLICE))]
        return Ends(*map(np.concatenate, zip(*parts, strict=True)))

    def _search(self, table: np.ndarray, pool: int, climbs: int) -> Ends:
        size, lattice = self.objective.layout.size, self.starts.lattice
        if not self.climber.space.size and self.is_listed:
            pool, climbs = 0, 1
        trials = np.repeat(self._trials(table, pool)[:, None], self.copies, 1)
        if self.is_listed:
            trials[..., lattice.places] = lattice.every()[:, None]
        if trials.shape[2] > climbs:
            heights = self.climber.screen(trials.reshape(-1, size)).reshape(len(table), self.copies, -1)
            trials = np.take_along_axis(trials, np.argsort(-heights, axis=2)[:, :, :climbs, None], 2)
        ends = self.climber.ascend(trials.reshape(-1, size))
        if not self.is_listed:
            ends = walk_lattice(self.climber, ends, in_pairs=True)
        # A regular maximum is preferred to a spike, and the first to its ties.
        values, is_converged = ends.values.reshape(len(table), -1), ends.is_converged.reshape(len(table), -1)
        values = np.where(is_converged | ~is_converged.any(1, keepdims=True) | (climbs == 1), values, -np.inf)
        best = (values >= values.max(1, keepdims=True) - 1e-12 * (1 + np.abs(values))).argmax(1)
        return ends.take(np.arange(len(table)) * values.shape[1] + best)

    def _trials(self, table: np.ndarray, pool: int) -> np.ndarray:
        """(problems, starts, components)."""
        data, starts = table[:, : self.data_size], self.starts
        plain = [starts.middle(data)]
        if self.typical is not None:
            plain.append(starts.admitted(np.concatenate([np.tile(self.typical, (len(data), 1)), data], 1)))
        if self.columns.size > self.data_size:
            plain.append(starts.hinted(plain[-1], self.columns.split(table)))
        if not pool:
            return np.stack(plain, 1)
        drawn = starts.draw(pool, data)
        for place, grid in self.grids.items():
            drawn[:, place] = starts.rng.choice(grid, len(drawn))
        return np.concatenate([np.stack(plain, 1), drawn.reshape(len(data), pool, -1)], 1)

    def finish(self, ends: Ends) -> np.ndarray:
        """Follow the barrier path wherever the climb didn't end on a plain peak, and say which rows have no maximum."""
        failed = ends.values == -np.inf
        rows = np.flatnonzero((~ends.is_converged | ends.is_wide | self.objective.has_kinks) & ~failed)
        if not rows.size:
            return failed
        refiner = Refiner(self.starts)
        for some in np.array_split(rows, min(rows.size, 1 + rows.size * self.objective.layout.size // SLICE)):
            natural, points = refiner.natural, ends.points[some]
            limit = refiner.barrier.follow(points[:, natural.places], points[:, natural.fixed], refiner.inward(points))
            ends.points[some], ends.values[some] = natural.lifted(limit.x, points), limit.value
            failed[some] = limit.outcome != Outcome.ATTAINED
        return failed
