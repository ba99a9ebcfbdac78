"""The trapezoid rule on ever finer lattices, which converges geometrically where the density is smooth."""

from __future__ import annotations

import numpy as np

from estcli.graph.expr import Expr
from estcli.inference.integrate.cubature.lattice import Flood, Grid, flood_apart
from estcli.inference.integrate.cubature.level_sets import GridPoints, Lines
from estcli.inference.integrate.cubature.refinement import Refinement
from estcli.inference.integrate.integrand.density import Integrand, case_count
from estcli.inference.integrate.mass.located import Located
from estcli.inference.integrate.points import Points
from estcli.method import Method

DEPTHS = {1: 36.0, 2: 30.0, 3: 24.0}  # how far below the peak the log of the integrand is followed
POINTS = {1: 4e3, 2: 2.5e5, 3: 2e6}  # the most in one lattice about one mode
LEAST_POINTS = {1: 5e2, 2: 6e3, 3: 3e4}
MOST_POINTS = 5e6


class TrapezoidRules(Refinement):
    method = Method(
        "trapezoid cubature", "At most three continuous unknowns need integrating, and their density is smooth."
    )

    def __init__(self, located: Located) -> None:
        super().__init__(located)
        frames, depth = located.frames, DEPTHS[self.size]
        self._floor = np.max(frames.log_peak + frames.log_volume) - depth
        heavy_modes = np.exp(np.minimum(0, frames.log_mass - self._floor - depth / 2)).sum()
        wanted = POINTS[self.size] * max(1, heavy_modes / 4) + 10 * len(frames.owner)
        self._budget = min(wanted, self._most_points(LEAST_POINTS[self.size]), MOST_POINTS)
        self._coarsest = np.inf  # the longest step that resolves the modes which have lost their own frames
        self._last: Flood | None = None

    def pilot(self) -> Points | None:
        for step in (1.0, 1.8):
            self._last = self._last or self._flooded(Grid(self.located.frames, step, np.full(self.size, 4.0)))
        return self._last and Lattice(self.integrand, self._last)

    def _next(self) -> Points | None:
        if self._last is None:
            self.pilot()
        ratio = 0.5 if self.size == 1 else 0.71
        while last := self._last:
            finest = last.grid.step * (len(last.keys) / self._budget) ** (1 / self.size)
            # The first rule leaves room for a second, if need be by being coarser than the pilot.
            step = min(max(last.grid.step * ratio, 0 if self.rules else 1.05 * finest / ratio), self._coarsest)
            if step < finest:
                break
            stretch = np.maximum(_stretch(last), last.grid.stretch if self.rules or self._coarsest < np.inf else 0)
            self._last = self._flooded(Grid(last.grid.frames, step, stretch))
            if self._last and step <= self._coarsest:  # else modes have merged, which it is too coarse to resolve
                return Lattice(self.integrand, self._last)
        return None

    def _flooded(self, grid: Grid) -> Flood | None:
        """From the modes, the last lattice, and at first also from points far along the rays."""
        frames, last, tails, scales = grid.frames, self._last, self.located.tails, self.located.scales
        seeds = [(np.arange(len(frames.owner)), frames.centre), *([(last.rows, last.u)] if last else [])]
        if tails and not self.rules:
            far_points = tails.far_points()
            distances = [np.abs(frames.only([row]).locate(0, far_points)).max(1) for row in frames.rivals]
            seeds.append((frames.rivals[np.argmin(distances, 0)], far_points))
        floors = np.full(case_count(self.integrand.cases), self._floor)
        found = flood_apart(self.integrand, grid, seeds, floors, scales, 1.5 * self._budget, are_apart=bool(last))
        self._coarsest = min(self._coarsest, found.coarsest.min() if found else np.inf)
        return found


def _stretch(found: Flood) -> np.ndarray:
    """Where the steps start to lengthen: early for a long tail, but beyond the bulk, which a curve may spread wide."""
    sums = np.cumsum(np.exp(found.log_weights - found.log_weights.max()))
    distances = np.abs(found.grid.z(found.grid.unpack(found.keys)[1]))
    typical = distances[np.searchsorted(sums, (np.arange(500) + 0.5) / 500 * sums[-1])]
    bulk, tail = np.quantile(typical, [0.8, 0.99], axis=0)
    return np.maximum(np.clip(70 / distances.max(0), 2.5, 8), 2 * bulk * (tail < 3 * bulk))


class Lattice(GridPoints):
    def __init__(self, integrand: Integrand, found: Flood) -> None:
        super().__init__(integrand, found.u, found.grid.frames.owner[found.rows], found.log_weights)
        self.grid, self.keys = found.grid, found.keys

    def lines(self, scalar: Expr) -> Lines:
        """Each frame has its own axis. Each line has a zero at either end."""
        grid, frames, (rows, steps) = self.grid, self.grid.frames, self.grid.unpack(self.keys)
        axis = self.steepest_axis(scalar, frames.centre, 1.5 * frames.root.mT, frames.owner)[rows]
        place = steps[np.arange(len(rows)), axis]
        _, first, line = np.unique(self.keys - (place << grid.shifts[axis]), return_index=True, return_inverse=True)
        column = place - place[first][line] + 1
        samples = np.zeros((len(first), int(column.max() + 2) | 1))
        samples[line, column] = self.weights

        rows, axis, start = rows[first], axis[first], place[first] - 1
        origin = frames.place(rows, grid.z(steps[first]) * (np.arange(steps.shape[1]) != axis[:, None]))
        direction, stretch, owner = frames.root[rows, :, axis], grid.stretch[axis], frames.owner[rows]

        def position(lines: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            z = grid._replace(stretch=stretch[lines]).z(start[lines] + places)
            return origin[lines] + z[..., None] * direction[lines], owner[lines]

        return Lines(samples, samples.shape[1], position)
