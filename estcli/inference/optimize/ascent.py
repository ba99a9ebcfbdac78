"""Local ascent from many points at once: by Newton's method in unconstrained coordinates, and by discrete moves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.arithmetic import minimum, square
from estcli.graph.arrays import sum_to
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.inference.optimize.maxima import SAME_VALUE
from estcli.inference.optimize.smoothing import smoothed
from estcli.inference.optimize.starts import Starts
from estcli.inference.optimize.surface import Surface
from estcli.inference.transforms import Transform, unconstrain
from estcli.numerics.newton import Smooth, climb
from estcli.numerics.precision import EPSILON

LONGEST_LOG_STEP = 3.0  # longer steps in a log or a logit land where the function is level to rounding
KINK_WIDTHS = (1e-1, 1e-2, 1e-3, 1e-4)  # relative to the size of the kink's argument
CLEARANCES = (1e-1, 1e-2, 1e-4, 1e-6, 1e-9)  # relative to the size of a margin
CLIMB_WORK = 1.5e5  # starts times the cost of a Hessian, in one round
CONVERGED_GAIN = 1e-6  # a climb whose next step promises less is within 0.002 standard errors of its peak
SAME_POINT = 0.02  # standard errors: ten times that
NO_INFORMATION = 30.0  # a standard error in a log or a logit, or over a typical size: the data say nothing of it


class Candidates(NamedTuple):
    """Where climbs ended, a row for each."""

    points: np.ndarray
    values: np.ndarray
    spread: np.ndarray  # roughly each component's standard error
    is_converged: np.ndarray  # whether it converged, on a peak wider than the spacing of doubles
    is_level: np.ndarray  # whether each component is hardly determined, as near a boundary or along a ridge

    @staticmethod
    def unclimbed(points: np.ndarray, values: np.ndarray) -> Candidates:
        count = len(points)
        return Candidates(points, values, np.zeros(points.shape), np.ones(count, bool), np.zeros(points.shape, bool))

    def take(self, rows: np.ndarray | slice | list[int]) -> Candidates:
        return Candidates(*(field[rows] for field in self))

    def put(self, rows: np.ndarray | list[int], new: Candidates) -> None:
        for field, values in zip(self, new, strict=True):
            field[rows] = values

    def joined(self, *others: Candidates) -> Candidates:
        return Candidates(*map(np.concatenate, zip(self, *others, strict=True)))

    def like(self, row: int) -> np.ndarray:
        """Which rows ended on the same peak as this one."""
        is_near = (
            np.abs(self.points - self.points[row]) <= SAME_POINT * np.maximum(self.spread, self.spread[row])
        ).all(1)
        return is_near & (np.abs(self.values - self.values[row]) <= SAME_VALUE + 1e-12 * abs(self.values[row]))

    def distinct_rows(self, most: int) -> np.ndarray:
        """The highest, one for each peak."""
        order = np.argsort(-self.values, kind="stable")[: 20 * most]
        order = order[np.isfinite(self.values[order])]
        ranked, is_left, kept = self.take(order), np.ones(order.size, bool), list[int]()
        while is_left.any() and len(kept) < most:
            kept.append(int(is_left.argmax()))
            is_left &= ~ranked.like(kept[-1])
            is_left[kept[-1]] = False
        return order[kept]

    def distinct(self, most: int) -> Candidates:
        return self.take(self.distinct_rows(most))

    def outermost(self, places: np.ndarray) -> np.ndarray:
        """The rows that are least or greatest in one of these components."""
        points = self.points[:, places]
        return np.union1d(points.argmin(0), points.argmax(0)) if points.size else np.empty(0, int)

    def best_of_each(self, count: int) -> Candidates:
        """Of `count` equal runs of rows. A regular maximum is preferred to a pole, and the first to its ties."""
        values, is_converged = self.values.reshape(count, -1), self.is_converged.reshape(count, -1)
        values = np.where(is_converged | ~is_converged.any(1, keepdims=True), values, -np.inf)
        best = (values >= values.max(1, keepdims=True) - 1e-12 * (1 + np.abs(values))).argmax(1)
        return self.take(np.arange(count) * values.shape[1] + best)


class Ascent:
    """Climbs a surface over the coordinates of a transform, once for each of `widths` in turn.

    The surface's parameters are the discrete unknowns, any data, and the width. `cost` is that of one value.
    """

    def __init__(self, starts: Starts, transform: Transform, surface: Smooth, cost: float, widths: Sequence[float]):
        self.starts, self.objective, self.transform, self.surface = starts, starts.objective, transform, surface
        self.size, self.widths, layout = transform.size, widths, starts.objective.layout
        self.places = layout.places(x for x in layout.symbols if x.name in transform.values)
        self._others = layout.places(x.symbol for x in self.objective.continuous if x.name not in transform.values)
        self.max_step = np.where(transform.is_log, LONGEST_LOG_STEP, np.inf)
        self.cost, self.hessian_cost = cost, cost * (self.size + 1) + self.size**3 / 20

    @staticmethod
    def of(starts: Starts, f: Expr, width: Expr, widths: Sequence[float]) -> Ascent:
        """Over all the continuous unknowns."""
        transform = unconstrain(starts.objective.continuous)
        surface = Surface(transform.pull(f), transform.coordinates, [*starts.objective.fixed, width])
        return Ascent(starts, transform, surface, surface.cost, widths if width.name in f.names else (0.0,))

    def enter(self, points: np.ndarray) -> np.ndarray:
        return self.objective.to_coordinates(self.transform, points)

    def leave(self, coordinates: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self.objective.to_points(self.transform, coordinates, points)

    def given(self, points: np.ndarray, stage: int = -1) -> np.ndarray:
        return np.column_stack([points[:, self.objective.fixed_places], np.full(len(points), self.widths[stage])])

    def screen(self, points: np.ndarray) -> np.ndarray:
        """The values at points with any batch axes."""
        rows = points.reshape(-1, points.shape[-1])
        return self.surface.value(self.enter(rows), self.given(rows)).reshape(points.shape[:-1])

    def best_of_each(self, trials: np.ndarray, count: int) -> np.ndarray:
        """The highest `count` of each problem's trials [problem, trial, component]. The first wins a tie."""
        if trials.shape[1] <= count:
            return trials
        if self.objective.discrete:
            values = self.screen(trials)
        else:  # a problem's trials have the same data
            coordinates = self.enter(trials.reshape(-1, trials.shape[2])).reshape(*trials.shape[:2], self.size)
            values = self.surface.value(coordinates, self.given(trials[:, 0])[:, None])
        return np.take_along_axis(trials, np.argsort(-values, kind="stable")[:, :count, None], 1)

    def climb(self, points: np.ndarray, limit: int = 40, floor: float | None = None) -> Candidates:
        """With a `floor`, the rows are rivals, and those that have no hope of reaching it or the best stop early."""
        if not self.size or not len(points):
            return Candidates.unclimbed(points.copy(), self.screen(points).copy() if len(points) else np.empty(0))
        coordinates = self.enter(points)
        for stage in range(len(self.widths)):
            given = self.given(points, stage)
            end = climb(self.surface, coordinates, given, limit=limit, max_step=self.max_step, to_beat=floor)
            coordinates, limit = end.x, min(limit, 20)  # a narrower rounding moves the peak only a little
        points = self.leave(coordinates, points)
        spread = np.abs(self.leave(coordinates + np.minimum(end.spread, self.max_step), points) - points)
        points = self.objective.wrapped(points)
        sizes = self.starts.scale[self.places] + np.abs(points[:, self.places])
        is_wide = (end.spread > NO_INFORMATION) & self.transform.is_log
        if is_wide.shape != sizes.shape:  # as on a simplex
            is_wide = np.asarray(is_wide.any(1, keepdims=True))
        is_wide = is_wide | (spread[:, self.places] > 3 * NO_INFORMATION * sizes)
        is_level = np.repeat(~end.is_concave[:, None], points.shape[1], 1)
        is_level[:, self.places] |= is_wide
        # Near an end of its support, a coordinate's spread says nothing of the component's.
        spread[:, self.places] += is_wide.any(1, keepdims=True) * 1e-5 * sizes
        spread[:, self._others] = np.inf
        is_resolved = (spread > 2 * EPSILON * np.abs(points))[:, self.places].all(1)
        is_converged = (end.gain < CONVERGED_GAIN) & is_resolved
        return Candidates(points, end.value, spread, is_converged, is_level)

    def walk(self, walkers: Candidates, breadth: float = 0) -> Candidates:
        """Each row moves to its best discrete neighbour, the continuous unknowns fitted again, while that is higher."""
        lattice, rows = self.starts.lattice, np.arange(len(walkers.points))
        walkers = walkers.take(rows)
        for _ in range(50 + 3 * len(lattice.axes)):
            if not rows.size or not lattice.axes:
                break
            tried = max(3, int(CLIMB_WORK / self.hessian_cost / min(rows.size, 8))) if self.size else 1
            moves = self.best_of_each(lattice.neighbours(walkers.points[rows], breadth), tried)
            ends = self.climb(moves.reshape(-1, moves.shape[2]), 20)
            best = ends.take(np.arange(rows.size) * moves.shape[1] + ends.values.reshape(rows.size, -1).argmax(1))
            rises = best.values - 1e-14 * np.abs(best.values) > walkers.values[rows]
            rows = rows[rises]
            walkers.put(rows, best.take(rises))
        return walkers


def ascent_of(starts: Starts) -> Ascent:
    """Of the objective, or of its sample of rows, with any kinks rounded off less and less."""
    objective, width = starts.objective, fresh_variable()
    bare, indicator = objective.sketch
    f = smoothed(bare, objective.names, width, starts.scales.size_of) + indicator
    return Ascent.of(starts, f, width, KINK_WIDTHS)


def feasible_points(starts: Starts, points: np.ndarray | None = None) -> np.ndarray:
    """Phase one: from each point, or from random ones, make the margins' squared shortfalls least.

    It asks for less and less clearance, so that it ends as well inside as the region allows.
    """
    clearance = fresh_variable()
    relative = [margin / starts.scales.size_of(margin) for margin in starts.objective.margins]
    penalty = sum((sum_to(square(minimum(margin / clearance - 1, 0)), ()) for margin in relative), constant(0))
    ascent = Ascent.of(starts, -penalty, clearance, CLEARANCES)
    points = starts.draw(int(np.clip(CLIMB_WORK / ascent.hessian_cost, 2, 32))) if points is None else points.copy()
    rows = np.arange(len(points))
    for wanted in CLEARANCES:
        ascent.widths = (wanted,)
        ends = ascent.walk(ascent.climb(points[rows]))
        points[rows] = ends.points
        rows = rows[ends.values < -0.5]  # a shortfall below 1 leaves some of the clearance
        if not rows.size:
            break
    return points
