"""Profile-likelihood intervals of several unknowns: the range of each quantity where the target is above a level."""

from __future__ import annotations

import numpy as np

from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.inference.optimize.finish.peak import Outcome, Peak, distinct
from estcli.inference.optimize.intervals.goals import Goals
from estcli.inference.optimize.problem.lattice import FARTHEST, FEW_AXES, Axis
from estcli.inference.optimize.search import Search


def profile_extent(search: Search, quantities: Expr, top: float, depth: float) -> np.ndarray:
    """(low, high) for each entry of a list, over the points within `depth` of `top`, or NaN if not reached."""
    objective, lattice = search.objective, search.starts.lattice
    search.refine_down_to(depth)
    ((least, most),) = Program(quantities).bounds(*map(objective.layout.split, objective.box))
    region = _Region(search, Goals(search, quantities, top - depth, least, most))
    for place, axis in zip(lattice.places, lattice.axes, strict=True) if len(lattice.axes) <= FEW_AXES else ():
        region.extend_along(place, axis)
    ends = region.ends()
    for place, axis in zip(lattice.places, lattice.axes, strict=True):
        ends[place] *= np.where(np.abs(axis.index(ends[place])) >= FARTHEST, np.inf, 1)
    return np.clip(ends, least[:, None], most[:, None])


class _Region:
    """The peaks above the level, the highest first, and the most of each goal around each."""

    def __init__(self, search: Search, goals: Goals) -> None:
        self.search, self.goals = search, goals
        self.points: list[np.ndarray] = []
        self.heights: list[np.ndarray] = []
        self._add(distinct([peak for peak in search.peaks if peak.outcome < Outcome.SPIKE]))

    def ends(self) -> np.ndarray:
        """The highest peak's ends must be known. A lesser one only ever widens the interval."""
        heights = np.where(np.isnan(self.heights[0]), np.nan, np.fmax.reduce(self.heights))
        return heights.reshape(2, -1).T * [-1, 1]

    def extend_along(self, place: int, axis: Axis) -> None:
        """Among discrete values that were too many to try: out to the farthest, then to the best for each goal."""
        first = axis.index(self.points[0][place])
        for side in (-1, 1):
            point = max(self.points, key=lambda point: side * point[place])
            while len(inside := self._moved(point, place, _beyond(axis, point[place], side))):
                self._add([self.search.refiner.refine(point := inside[(side * inside[:, place]).argmax()])])
        indices = axis.index(np.array(self.points)[:, place])
        step = min(np.ptp(indices), 4 * abs(first)) if self.search.objective.space.size else 0
        while step > 1:
            step = np.ceil(step / 2)
            for row in np.unique(np.nan_to_num(self.heights, nan=-np.inf).argmax(0)):
                values = axis.value(axis.index(self.points[row][place]) + np.array([-step, step]))
                values = np.setdiff1d(values, np.array(self.points)[:, place])
                self._add([self.search.refiner.refine(own) for own in self._moved(self.points[row], place, values)])

    def _add(self, peaks: list[Peak]) -> None:
        for peak in peaks:
            if peak.outcome < Outcome.SPIKE and peak.value > self.goals.level:
                self.points.append(peak.point)
                self.heights.append(self.goals.heights(peak))

    def _moved(self, point: np.ndarray, place: int, values: np.ndarray) -> np.ndarray:
        """The point with each of these values and the continuous unknowns fitted again, if it is above the level."""
        trials = np.tile(point, (values.size, 1))
        trials[:, place] = values
        if not values.size:
            return trials
        ends = self.search.climber.ascend(self.search.starts.admitted(trials))
        return ends.points[ends.values > self.goals.level]


def _beyond(axis: Axis, value: float, side: int) -> np.ndarray:
    values = axis.around(np.array([value]))[0]
    return values[side * values > side * value]
