"""The trapezoid rule on a lattice about each mode, which converges geometrically where the integrand is smooth.

Each mode's axes are stretched by z = c sinh(t / c), so that even steps in t reach far into a heavy tail. Together with
the logs and logits of the coordinates, that is the double exponential rule (Takahasi and Mori, 1974). Only the points
that matter are evaluated: the lattice is flood-filled from its seeds until the integrand has died away.

Everything is batched over cases, so the same rules serve one posterior and many data sets at once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.inference.integrate.integrand import Integrand, case_count
from estcli.inference.integrate.laplace import Modes
from estcli.inference.integrate.level_sets import LevelSets, steepest_direction
from estcli.inference.integrate.points import Cdf, Points
from estcli.numerics.grouped import group_max
from estcli.numerics.ordering import nearest_ranks

BITS = {1: 20, 2: 20, 3: 15}  # of a key for each axis, by their number; the mode's number takes the rest
MOST_COORDINATES = max(BITS)
FARTHEST = 1e140  # in sd: a square of it, and the density that goes with it, are still doubles
FARTHEST_MASS = 1e40  # past this only the moments may still matter
MOST_AT_ONCE = 3  # modes of one case
FILL_WORK = 300  # elementwise operations spent on finding a point
OFFSET = 0.31  # of a step: off centre, a symmetric integrand can't hide an error by cancelling
FIRST_STRETCH = 4.0  # in sd, so that a normal density is nearly as it is


class Grid(NamedTuple):
    """A point's key packs its mode and its whole number of steps along each axis."""

    modes: Modes
    step: float
    stretch: np.ndarray

    @property
    def bits(self) -> int:
        return BITS[len(self.stretch)]

    @property
    def middle(self) -> int:
        """What a key holds for no steps along an axis."""
        return 1 << (self.bits - 1)

    @property
    def shifts(self) -> np.ndarray:
        return self.bits * np.arange(len(self.stretch))

    @property
    def mode_shift(self) -> int:
        return self.bits * len(self.stretch)

    def unpack(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each axis's steps lie together in memory, since NumPy is slow along a short last axis."""
        return keys >> self.mode_shift, ((keys >> self.shifts[:, None]) & (2 * self.middle - 1)).T - self.middle

    def z(self, steps: np.ndarray) -> np.ndarray:
        return self.stretch * np.sinh((steps + OFFSET) * (self.step / self.stretch))

    def nearest(self, rows: np.ndarray, u: np.ndarray) -> np.ndarray:
        steps = np.arcsinh(self.modes.standardized(rows, u) / self.stretch) * (self.stretch / self.step) - OFFSET
        places = np.clip(np.nan_to_num(steps).round(), 2 - self.middle, self.middle - 2).astype(np.int64)
        return (rows << self.mode_shift) + (places + self.middle) @ (1 << self.shifts)

    def log_cell(self, z: np.ndarray) -> np.ndarray:
        """The volume about each z, in its mode's units."""
        return np.log1p(np.square(z / self.stretch)) @ np.full(z.shape[1], 0.5) + z.shape[1] * np.log(self.step)


class Filled(NamedTuple):
    """The points of a grid that matter, in the order of their keys."""

    grid: Grid
    keys: np.ndarray
    rows: np.ndarray  # each point's mode
    u: np.ndarray
    log_weights: np.ndarray


class Lattice(Points):
    """One rule."""

    def __init__(self, integrand: Integrand, filled: Filled) -> None:
        super().__init__(integrand, filled.u, filled.grid.modes.case[filled.rows], filled.log_weights)
        self.grid, self.keys = filled.grid, filled.keys
        self.cost += self.count * FILL_WORK

    def smooth_cdf(self, scalar: Expr) -> Cdf:
        """On the lattice's lines, which about each mode run in the direction in which the scalar changes most."""
        grid, modes, integrand = self.grid, self.grid.modes, self.integrand
        pulled, (rows, steps) = integrand.transform.pull(scalar), grid.unpack(self.keys)
        neighbours = np.indices([3] * integrand.size).reshape(integrand.size, -1).T - 1
        # Of each opposite pair, the later one: its first entry that isn't 0 is 1.
        directions = steepest_direction(integrand, pulled, modes, neighbours[len(neighbours) // 2 + 1 :])
        place = steps[np.arange(len(rows)), directions.argmax(1)[rows]]
        lines = self.keys - place * (directions @ (1 << grid.shifts))[rows]
        _, first, line = np.unique(lines, return_index=True, return_inverse=True)
        least = -group_max(-place, line, len(first)).astype(int) - 1
        column = place - least[line]
        samples = np.zeros((len(first), int(column.max() + 2) | 1))  # with a zero at either end
        samples[line, column] = self.weights
        ends = group_max(column, line, len(first)).astype(int) + 1
        ends[ends == ends.max()] = samples.shape[1]  # so that each line's total is over a whole period
        rows, program = rows[first], Program(pulled)
        starts = steps[first] + (least - place[first])[:, None] * directions[rows]

        def on_lines(lines: np.ndarray, places: np.ndarray) -> np.ndarray:
            u = modes.coordinates(rows[lines], grid.z(starts[lines] + places[..., None] * directions[rows[lines]]))
            return np.broadcast_to(program(integrand.variables(u, modes.case[rows[lines]]))[0], u.shape[:-1])

        return LevelSets(samples, ends, on_lines, integrand.size).below


class Lattices:
    """Ever finer rules, each of at most `budget` points, down to each case's floor of log mass for a unit of z."""

    def __init__(self, integrand: Integrand, modes: Modes, floors: np.ndarray, budget: float) -> None:
        self.integrand, self.size, self.floors, self.budget = integrand, integrand.size, floors, budget
        self.log_size: Callable[[Points], np.ndarray] | None = None  # what lifts a point above the floor
        self.seeds: list[tuple[int, np.ndarray]] = []  # a case and coordinates, for the next rule to start from
        self.coarsest = np.full(case_count(integrand.cases), np.inf)  # the step that resolves the absorbed modes
        self.is_lost = np.zeros(len(floors), bool)  # the cases whose mass the last rule didn't follow to its end
        self.most_in_case = np.inf  # points
        self._grid = Grid(modes, np.inf, np.full(self.size, FIRST_STRETCH))
        self._least_stretch = np.zeros(self.size)
        self._last: Filled | None = None

    def first(self, step: float) -> Lattice | None:
        """None if the mass doesn't end within the budget."""
        return self._filled(self._grid._replace(step=step))

    def finer(self, *, has_successor: bool = False) -> Lattice | None:
        """The next rule, or None past the budget. To leave room for a successor, it may be coarser than the last."""
        if self._last is None:
            return None
        ratio = 0.5 if self.size == 1 else 0.71
        finest = self._grid.step * (len(self._last.keys) / self.budget) ** (1 / self.size)
        step = min(max(self._grid.step * ratio, 1.05 * finest / ratio * has_successor), self.coarsest.min())
        if step < finest:
            return None
        self._least_stretch = np.maximum(self._fitted_stretch(self._last), self._least_stretch)
        return self._filled(Grid(self._grid.modes, step, self._least_stretch))

    def resolves(self, rule: Lattice) -> np.ndarray:
        """For each case, whether the last rule has all its mass, and steps short enough for the absorbed modes."""
        return (rule.grid.step <= self.coarsest) & ~self.is_lost

    def keep(self, is_open: np.ndarray) -> None:
        """Go on with these cases only."""
        is_kept = is_open[self._grid.modes.case]
        self._grid = self._grid._replace(modes=self._grid.modes.only(is_kept))
        self.coarsest[~is_open] = np.inf
        if self._last is not None:
            rows = self._last.rows
            keys, rows, u, log_weights = (field[is_kept[rows]] for field in self._last[1:])
            keys = keys + ((np.cumsum(is_kept)[rows] - 1 - rows) << self._grid.mode_shift)
            self._last = Filled(self._grid, keys, keys >> self._grid.mode_shift, u, log_weights) if keys.size else None

    def _fitted_stretch(self, last: Filled) -> np.ndarray:
        """Where steps start to lengthen: early for a long tail, but beyond the bulk, which a curve may spread wide.

        A tail that ends soon after its last hundredth is a plateau with a cliff, as a vague prior gives the log of a
        variance. Long steps would blur the cliff.
        """
        log_weights = last.log_weights - self.floors[last.grid.modes.case[last.rows]]
        sums = np.cumsum(np.exp(log_weights - log_weights.max()))
        distances = np.abs(last.grid.z(last.grid.unpack(last.keys)[1]))
        typical = distances[np.searchsorted(sums, (np.arange(500) + 0.5) / 500 * sums[-1])]
        bulk, tail = nearest_ranks(typical, [0.8, 0.99])
        end = distances.max(0)
        return np.max([np.clip(70 / end, 2.5, 8), 2 * bulk * (tail < 3 * bulk), tail * (end < 2 * tail)], 0)

    def _filled(self, grid: Grid) -> Lattice | None:
        """From the modes, the seeds and the last rule. Where two modes' fills meet, the higher absorbs the other."""
        modes, last = grid.modes, self._last
        seeds = [(np.arange(modes.size), modes.centre), *([(last.rows, last.u)] if last else [])]
        for case, u in self.seeds:
            rivals = np.flatnonzero(modes.case == case)
            distances = [np.abs(modes.only([row]).standardized(0, u)).max(1) for row in rivals]
            seeds += [(rivals[np.argmin(distances, 0)], u)] if rivals.size else []
        rows, u = (np.concatenate(field) for field in zip(*seeds, strict=True))
        # Among many modes, the highest goes first: otherwise each might fill the ground of all the others.
        is_first = np.diff(modes.case, prepend=-1) != 0
        is_used = is_first[rows] | (last is not None or np.bincount(modes.case).max() <= MOST_AT_ONCE)
        while True:
            modes, self._last = grid.modes, self._flood_fill(grid, grid.nearest(rows[is_used], u[is_used]))
            if self._last is None:
                return None
            absorbers = _absorbers(self._last)
            lost = np.flatnonzero(absorbers != np.arange(modes.size))
            if not lost.size and is_used.all():
                self._grid = grid
                return Lattice(self.integrand, self._last)
            lost = lost[modes.log_mass[lost] > self.floors[modes.case[lost]] + 8]
            steps = np.linalg.norm(np.linalg.solve(modes.root[lost], modes.root[absorbers[lost]]), axis=1)  # in lost sd
            extents = np.abs(modes.standardized(absorbers[lost], modes.centre[lost])) * steps.clip(max=1)
            np.minimum.at(self.coarsest, modes.case[lost], 2.5 / steps.max(1))
            self._least_stretch = np.maximum(self._least_stretch, extents.max(0, initial=0))
            kept, renumbered = np.unique(absorbers, return_inverse=True)
            grid = Grid(modes.only(kept), grid.step, np.maximum(grid.stretch, self._least_stretch))
            rows, is_used = renumbered[rows], np.ones(len(rows), bool)

    def _flood_fill(self, grid: Grid, seeds: np.ndarray) -> Filled | None:
        """Breadth first, all the points above the floor that connect to the seeds."""
        strides, modes, integrand, budget = 1 << grid.shifts, grid.modes, self.integrand, 1.5 * self.budget
        log_volume, floors = modes.log_volume, self.floors[modes.case] + self.size * np.log(grid.step)
        found, frontier, recent = [], _unseen(seeds), seeds[:0]
        counts, self.is_lost[:] = np.zeros(len(self.floors), int), False
        while frontier.size:
            budget -= frontier.size
            if budget < 0:
                return None
            rows, steps = grid.unpack(frontier)
            z = grid.z(steps)
            u, case = modes.coordinates(rows, z), modes.case[rows]
            log_weights = integrand.log_density(u, case) + grid.log_cell(z) + log_volume[rows]
            margins = log_weights - floors[rows]
            distances = np.abs(z).max(1)
            self.is_lost[case[(margins >= 0) & (distances > FARTHEST_MASS)]] = True
            (below,) = np.nonzero((margins < 0) & (margins > -700))
            if self.log_size and below.size:
                margins[below] += self.log_size(Points(integrand, u[below], case[below]))
            is_live = (margins >= 0) & (distances < FARTHEST)
            self.is_lost[case[is_live & (np.abs(steps).max(1) >= grid.middle - 2)]] = True
            counts += np.bincount(case, minlength=len(counts))
            self.is_lost |= counts > self.most_in_case
            is_live &= ~self.is_lost[case]
            live = frontier[is_live]
            found.append((live, u.compress(is_live, 0), log_weights[is_live]))
            # A live neighbour that isn't new lies in this layer or the last.
            around = (live + np.concatenate([strides, -strides])[:, None]).ravel()
            recent, frontier = frontier, _unseen(around, frontier, recent)
        keys, u, log_weights = (np.concatenate(field) for field in zip(*found, strict=True))
        rows, order = keys >> grid.mode_shift, np.argsort(keys, kind="stable")
        order = order[~self.is_lost[modes.case[rows[order]]]]
        return Filled(grid, *(field.take(order, 0) for field in (keys, rows, u, log_weights))) if order.size else None


def _unseen(keys: np.ndarray, *seen: np.ndarray) -> np.ndarray:
    """The distinct keys that aren't among those seen, in order. One sort does it, with a last bit to mark the new."""
    marked = np.concatenate([keys, *seen]).view(np.uint64)
    marked <<= 1
    marked[: len(keys)] |= 1
    marked.sort(kind="stable")  # which merges the runs that are in order already
    is_new = (marked.astype(np.uint8) & 1).view(bool)
    marked >>= 1
    is_new[1:] &= marked[1:] != marked[:-1]
    return marked.compress(is_new).view(np.int64)


def _holds(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    if not ordered.size:
        return np.zeros(len(keys), bool)
    return ordered[np.minimum(np.searchsorted(ordered, keys), ordered.size - 1)] == keys


def _absorbers(found: Filled) -> np.ndarray:
    """For each mode, the highest of its case whose fill has met its own, which may be itself."""
    modes, absorbers = found.grid.modes, np.arange(len(found.grid.modes.case))
    if np.diff(modes.case).all():
        return absorbers
    order = np.lexsort((found.log_weights, found.rows))
    last = np.searchsorted(found.rows[order], np.arange(len(modes.case)), "right") - 1
    has_points = found.rows[order[last]] == np.arange(len(last))
    heaviest = np.where(has_points[:, None], found.u[order[last]], modes.centre)
    for first, second in modes.pairs():
        is_met = _holds(found.keys, found.grid.nearest(first, heaviest[second]))
        is_met |= _holds(found.keys, found.grid.nearest(second, heaviest[first]))
        absorbers[second[is_met]] = first[is_met]
    while (absorbers != absorbers[absorbers]).any():
        absorbers = absorbers[absorbers]
    return absorbers
