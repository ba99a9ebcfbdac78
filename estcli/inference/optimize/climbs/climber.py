"""The objective in unconstrained coordinates, where many starts climb at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import fresh_variable
from estcli.inference.optimize.problem.kinks import rounded
from estcli.inference.optimize.problem.surface import Surface
from estcli.inference.optimize.starts.points import Starts
from estcli.inference.space import Space
from estcli.numerics.newton import Smooth, climb
from estcli.numerics.precision import EPSILON

REACH = 3.0  # the longest step in a log or a logit. Longer ones land where the function is flat to rounding
KINK_WIDTHS = (1e-1, 1e-2, 1e-3, 1e-4)
TOLERANCE = 1e-9
CLIMB_WORK = 1.5e5  # starts times the cost of a Hessian, in one round


class Ends(NamedTuple):
    """Where climbs ended, a row for each."""

    points: np.ndarray
    values: np.ndarray
    spread: np.ndarray  # roughly each component's standard error
    is_converged: np.ndarray  # whether it converged, on a peak wider than the spacing of doubles
    is_wide: np.ndarray  # whether each component is hardly determined, as near a boundary or along a ridge

    @staticmethod
    def unclimbed(points: np.ndarray, values: np.ndarray) -> Ends:
        return Ends(points, values, np.zeros(points.shape), np.ones(len(points), bool), np.zeros(points.shape, bool))

    def take(self, rows: np.ndarray | slice) -> Ends:
        return Ends(*(part[rows] for part in self))

    def put(self, rows: np.ndarray, new: Ends) -> None:
        for part, own in zip(self, new, strict=True):
            part[rows] = own

    def joined(self, other: Ends) -> Ends:
        return Ends(*map(np.concatenate, zip(self, other, strict=True)))

    def like(self, row: int) -> np.ndarray:
        """Which rows ended on the same peak as this one."""
        margin = 0.02 * np.maximum(self.spread, self.spread[row])
        is_near = (np.abs(self.points - self.points[row]) <= margin).all(1)
        return is_near & (np.abs(self.values - self.values[row]) <= 1e-3 + 1e-12 * abs(self.values[row]))

    def distinct(self, most: int) -> Ends:
        """The highest rows, one for each peak."""
        order = np.argsort(-self.values, kind="stable")[: 20 * most]
        ends = self.take(order[np.isfinite(self.values[order])])
        is_left = np.ones(len(ends.values), bool)
        kept: list[int] = []
        while is_left.any() and len(kept) < most:
            kept.append(row := int(is_left.argmax()))
            is_left &= ~ends.like(row)
            is_left[row] = False
        return ends.take(np.array(kept, int))


class Climber:
    """Climbs a surface over the coordinates of a space. Discrete unknowns and any data are its parameters."""

    def __init__(self, starts: Starts, space: Space, surface: Smooth, width: float) -> None:
        self.starts, self.objective, self.space, self.surface = starts, starts.objective, space, surface
        self.names = {x.name for x in space.continuous}
        self.places = self.objective.places([x.symbol for x in space.continuous])
        self._fixed = self.objective.places(self.objective.fixed)
        self._others = np.setdiff1d(self.objective.places(self.objective.continuous), self.places)
        is_free = [space.values[x.name].name != "" for x in space.continuous]
        self.reach = np.repeat(np.where(is_free, np.inf, REACH), [x.size for x in space.coordinates.symbols])
        self.width, self.work = width, width * (space.size + 1) + space.size**3 / 20  # of a value, and of a Hessian
        self.stages: Sequence[Sequence[float]] = [()]  # further parameters, for each climb in turn

    def enter(self, points: np.ndarray) -> np.ndarray:
        if not self.space.size:
            return np.empty((len(points), 0))
        coordinates = self.space.to_coordinates(self.objective.layout.split(points))
        return np.where(np.isinf(coordinates), 30 * np.sign(coordinates), coordinates)

    def leave(self, coordinates: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self.objective.replaced(points, self.space.to_values(coordinates, self.objective.layout.split(points)))

    def given(self, points: np.ndarray, stage: int = -1) -> np.ndarray:
        return np.concatenate([points[:, self._fixed], np.tile(self.stages[stage], (len(points), 1))], 1)

    def screen(self, points: np.ndarray) -> np.ndarray:
        return self.surface.value(self.enter(points), self.given(points))

    def best_of_each(self, trials: np.ndarray, count: int) -> np.ndarray:
        """The highest `count` of each row's trials (rows, trials, components). The first wins a tie."""
        if trials.shape[1] <= count:
            return trials
        values = self.screen(trials.reshape(-1, trials.shape[2])).reshape(trials.shape[:2])
        return np.take_along_axis(trials, np.argsort(-values, kind="stable")[:, :count, None], 1)

    def resized(self, points: np.ndarray, place: int, *rounds: np.ndarray) -> np.ndarray:
        """Each point with the best size for one component. Each round lists the powers of ten to try it times."""
        low = np.nan_to_num(self.objective.box[0][place], neginf=0)
        for decades in rounds:
            trials = np.repeat(points[:, None], len(decades) + 1, 1)
            trials[:, 1:, place] = low + (points[:, place, None] - low) * 10**decades
            points = self.best_of_each(trials, 1)[:, 0]
        return points

    def ascend(self, points: np.ndarray, limit: int = 40) -> Ends:
        if not self.space.size:
            return Ends.unclimbed(points, self.screen(points))
        coordinates = self.enter(points)
        for stage in range(len(self.stages)):
            given = self.given(points, stage)
            end = climb(self.surface, coordinates, given, tolerance=TOLERANCE, limit=limit, reach=self.reach)
            coordinates, limit = end.x, min(limit, 20)  # a narrower rounding moves the peak only a little
        points, spread = self.leave(coordinates, points), end.spread
        nudge = np.minimum(spread, self.reach)
        widths = np.abs(self.leave(coordinates + nudge, points) - points)
        own, scale = np.abs(points[:, self.places]), self.starts.scale[self.places]
        is_wide = np.zeros(points.shape, bool) | ~end.is_concave[:, None]
        is_level = spread > 10 * self.reach
        is_level = is_level if is_level.shape == own.shape else is_level.any(1, keepdims=True)  # as on a simplex
        is_level = is_level | (widths[:, self.places] > 100 * (scale + own))
        is_wide[:, self.places] |= is_level
        # Near an end of its support, a component's spread in the coordinate says nothing of its own.
        widths[:, self.places] += is_level.any(1, keepdims=True) * 1e-5 * (scale + own)
        is_converged = (end.gain < 1e-6) & (widths[:, self.places] > 2 * EPSILON * own).all(1)
        widths[:, self._others] = np.inf
        return Ends(points, end.value, widths, is_converged, is_wide)

    def walk(self, walkers: Ends, breadth: float = 0) -> Ends:
        """Each row moves to its best discrete neighbour, the continuous unknowns fitted again, while that is higher."""
        lattice, rows = self.starts.lattice, np.arange(len(walkers.points))
        walkers = walkers.take(rows)
        for _ in range(50 + 3 * len(lattice.axes) if lattice.axes else 0):
            if not rows.size:
                break
            tried = max(3, int(CLIMB_WORK / self.work / min(rows.size, 8))) if self.space.size else 1
            moves = self.best_of_each(lattice.neighbours(walkers.points[rows], breadth), tried)
            ends = self.ascend(moves.reshape(-1, moves.shape[2]), 20)
            best = ends.take(np.arange(rows.size) * moves.shape[1] + ends.values.reshape(rows.size, -1).argmax(1))
            rises = best.values - 1e-14 * np.abs(best.values) > walkers.values[rows]
            walkers.put(rows := rows[rises], best.take(rises))
        return walkers


def full_climber(starts: Starts) -> Climber:
    """All the continuous unknowns climb, with any kinks rounded off less and less."""
    objective, width = starts.objective, fresh_variable()
    bare, walls = objective.sketch
    smooth = rounded(bare, objective.names, width, starts.size_of) + walls
    surface = Surface(objective.space.pull(smooth), objective.space.coordinates, [*objective.fixed, width])
    climber = Climber(starts, objective.space, surface, surface.cost)
    climber.stages = [(own,) for own in (KINK_WIDTHS if width.name in smooth.names else (0.0,))]
    return climber
