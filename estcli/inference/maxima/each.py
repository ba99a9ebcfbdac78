"""One maximum for each of many data sets, all climbing as one batch."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.formula.expr import Array
from estcli.inference.maxima.explore import walked
from estcli.inference.maxima.feasible import feasible_points
from estcli.inference.maxima.found import EachMaximum, Point
from estcli.inference.maxima.landscape import Landscape
from estcli.inference.maxima.path import Outcome
from estcli.inference.maxima.settle import Settler
from estcli.inference.maxima.starts import Starts
from estcli.inference.maxima.terrain import Ends, whole_terrain
from estcli.inference.maxima.waves import frequency_grids
from estcli.inference.space import Layout

EFFORTS = ((0, 1), (8, 1), (32, 4), (256, 12))  # random points screened, and climbs from the best of them
PILOT_WORK = 2e4  # data sets times the cost of a Hessian
MOST_LISTED = 512  # combinations of the discrete unknowns
SLICE = 1 << 19  # numbers in the points of one slice of the batch


def maximize_batch(landscape: Landscape, values: Mapping[str, Array], start: Point) -> EachMaximum:
    """A pilot sample gets the widest search, and the rest the least effort that did as well on all of that sample."""
    columns = Layout([*landscape.data, *(x for x in landscape.unknowns.symbols if x.name in start)])
    table = np.atleast_2d(columns.pack({**values, **start}))
    batch = _Batch(landscape, columns, table[0])
    pilot = table[: int(np.clip(PILOT_WORK / batch.terrain.work / batch.copies, 16, 128))]
    ends = batch.search(pilot, *EFFORTS[0 if landscape.is_concave and batch.is_listed else -1])
    if len(pilot) < len(table):
        batch.typical = np.median(ends.points[:, : landscape.unknowns.size], axis=0)
        floor = np.where(ends.is_level, ends.values - 1e-6, -np.inf)
        effort = next((own for own in EFFORTS[:-1] if (batch.search(pilot, *own).values >= floor).all()), EFFORTS[-1])
        ends = ends.joined(batch.search(table[len(pilot) :], *effort))
    if (lost := np.flatnonzero(ends.values == -np.inf)).size:
        ends.put(lost, batch.search(table[lost], *EFFORTS[-2]))
    if (lost := np.flatnonzero(ends.values == -np.inf)).size:
        inside = feasible_points(batch.starts, batch.starts.draw(1, table[lost, : batch.data_size]))
        ends.put(lost, batch.terrain.ascend(inside))
    failed = batch.finish(ends)
    return EachMaximum(landscape.point(ends.points), ends.values, failed)


class _Batch:
    """A row of a table holds one problem's data, then its hints."""

    def __init__(self, landscape: Landscape, columns: Layout, example: np.ndarray) -> None:
        self.landscape, self.columns = landscape, columns
        self.data_size = landscape.layout.size - landscape.unknowns.size
        self.starts = Starts(landscape, example=Layout(landscape.data).split(example))
        self.terrain = whole_terrain(self.starts)
        self.is_listed = self.starts.lattice.count <= MOST_LISTED
        self.copies = int(self.starts.lattice.count) if self.is_listed else 1
        self.grids = frequency_grids(self.terrain, self.starts.middle(example[None, : self.data_size])[0])
        self.typical: np.ndarray | None = None  # a maximiser like those of the pilot sample

    def search(self, table: np.ndarray, pool: int, climbs: int) -> Ends:
        pool *= 1 + sum(map(len, self.grids.values())) // 32
        load = len(table) * self.copies * (pool + 3) * self.landscape.layout.size
        parts = [self._search(own, pool, climbs) for own in np.array_split(table, min(len(table), 1 + load // SLICE))]
        return Ends(*map(np.concatenate, zip(*parts, strict=True)))

    def _search(self, table: np.ndarray, pool: int, climbs: int) -> Ends:
        size, lattice = self.landscape.layout.size, self.starts.lattice
        if not self.terrain.space.size and self.is_listed:
            pool, climbs = 0, 1
        trials = np.repeat(self._trials(table, pool)[:, None], self.copies, 1)
        if self.is_listed:
            trials[..., lattice.places] = lattice.every()[:, None]
        if trials.shape[2] > climbs:
            heights = self.terrain.screen(trials.reshape(-1, size)).reshape(len(table), self.copies, -1)
            trials = np.take_along_axis(trials, np.argsort(-heights, axis=2)[:, :, :climbs, None], 2)
        ends = self.terrain.ascend(trials.reshape(-1, size))
        if not self.is_listed:
            ends = walked(self.terrain, ends, in_pairs=True)
        # A regular maximum is preferred to a spike, and the first to its ties.
        values, is_level = ends.values.reshape(len(table), -1), ends.is_level.reshape(len(table), -1)
        values = np.where(is_level | ~is_level.any(1, keepdims=True) | (climbs == 1), values, -np.inf)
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
        rows = np.flatnonzero((~ends.is_level | ends.is_wide | self.landscape.has_kinks) & ~failed)
        if not rows.size:
            return failed
        settler = Settler(self.starts)
        for some in np.array_split(rows, min(rows.size, 1 + rows.size * self.landscape.layout.size // SLICE)):
            natural, points = settler.natural, ends.points[some]
            limit = settler.barrier.follow(points[:, natural.places], points[:, natural.fixed], settler.inward(points))
            ends.points[some], ends.values[some] = natural.lifted(limit.x, points), limit.value
            failed[some] = limit.outcome != Outcome.ATTAINED
        return failed
