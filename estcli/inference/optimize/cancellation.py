"""Points beside a 0/0, such as (exp(-b t) - exp(-a t)) / (a - b) has at a = b, where climbs end on mere rounding.

The function is smooth across such a point, so its values there come from the cubic through two steps to each side.
"""

from __future__ import annotations

import numpy as np

from estcli.inference.optimize.ascent import Ascent, Candidates
from estcli.inference.optimize.objective import Objective
from estcli.inference.optimize.surface import Surface

GAP = (
    2e-3  # of the typical sizes. The cubic's bias is its fourth power, and a gradient's rounding 1e-16 over its square
)
SHARP = 1e-6  # a standard error over the typical size. Every peak of mere rounding is narrower
AMPLIFIED = 100.0  # times the rounding error one step away, which a formula that doesn't cancel hardly changes
CUBIC = np.array([-1, 4, 4, -1]) / 6  # the value at 0, from those at -2, -1, 1 and 2


def step_aside(objective: Objective, points: np.ndarray) -> np.ndarray:
    """In natural coordinates. It is unlike in any two, so that it crosses a = b, and keeps clear of the bounds."""
    x, (low, high) = points[..., objective.places], objective.box[:, objective.places]
    step = GAP * (np.abs(x) + 0.1 * objective.scale) * np.cos(2.4 * np.arange(objective.size))
    return np.where((low < x + step) & (x + step < high), step, -step)


def is_cancelling(objective: Objective, points: np.ndarray) -> np.ndarray:
    """Whether the rounding is far greater than one step away, and accounts for the height, as it doesn't on a pole."""
    pairs = np.array([points, points + objective.lifted(step_aside(objective, points))])
    (rounding, usual), (value, beside) = objective.rounding(pairs), objective.values(pairs)
    return ~(rounding <= AMPLIFIED * usual) & np.isfinite(usual + beside) & ~(value - 10 * rounding > beside + 1)


def clear_of_rounding(ascent: Ascent, ends: Candidates, floor: float) -> None:
    """Move each end above the floor whose height is a cancelling formula's to one side, as an unfinished climb."""
    objective, scale = ascent.objective, ascent.starts.scale[ascent.places]
    is_sharp = (ends.spread[:, ascent.places] < SHARP * scale).any(1)
    rows = np.flatnonzero((ends.values > floor) & (is_sharp | ends.is_level.any(1) | ~ends.is_converged))
    if not rows.size or objective.is_concave:
        return
    rows = rows[is_cancelling(objective, ends.points[rows])]
    if rows.size:
        ends.points[rows] += objective.lifted(step_aside(objective, ends.points[rows]))
        ends.values[rows], ends.is_converged[rows] = ascent.screen(ends.points[rows]), False


class Bridged(Surface):
    """The cubic through a surface's values at one and two steps to each side."""

    def __init__(self, surface: Surface, step: np.ndarray) -> None:
        self._surface, self.width, self._steps = surface, surface.width, np.outer([-2, -1, 1, 2], step)
        self.cost = surface.cost

    def value(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        value = np.tensordot(CUBIC, [self._surface.value(x + step, given) for step in self._steps], 1)
        return np.where(value < np.inf, value, -np.inf)

    def gradient(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        return np.tensordot(CUBIC, [self._surface.gradient(x + step, given) for step in self._steps], 1)

    def derivatives(self, x: np.ndarray, given: np.ndarray, basis: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        found = [self._surface.derivatives(x + step, given, basis) for step in self._steps]
        slopes, hessians = zip(*found, strict=True)
        return np.tensordot(CUBIC, slopes, 1), np.tensordot(CUBIC, hessians, 1)
