"""Finding which coordinates a maximum holds at a bound, or at a kink at 0 as the lasso's are.

Each step maximises the quadratic model within the bounds, and on one side of each kink, by block pivoting (Júdice and
Pires, 1994). That takes a few Hessians where the barrier path takes a hundred, and pulls on no other coordinate.
"""

from __future__ import annotations

import numpy as np

from estcli.inference.maxima.natural import Natural, rounding_in_se
from estcli.inference.maxima.surface import Surface

MOST_STEPS = 12
MOST_PIVOTS = 12
NUDGE = 1e-30  # times the scale: a point on one side of a kink at 0
FRACTIONS = 3.0 ** -np.arange(6)


class ActiveSet:
    """`count` is the number of coordinates that could be held, which is 0 where there are kinks of other kinds."""

    def __init__(self, natural: Natural, surface: Surface) -> None:
        objective, self.surface, self.scale = natural.objective, surface, natural.scale
        self.low, self.high = natural.box
        self.is_kinked = np.isin(natural.places, objective.places(objective.kinked_at_zero or []))
        self.is_kinked &= (self.low < 0) & (self.high > 0)
        can_hold = self.is_kinked | np.isfinite(self.low) | np.isfinite(self.high)
        self.count = 0 if objective.kinked_at_zero is None else int(can_hold.sum())

    def active_set(self, x: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """A point near the maximum and the coordinates held there, or None if the steps stall."""
        value = self.surface.value(x, given)
        for _ in range(MOST_STEPS if self.count and value > -np.inf else 0):
            slope, low, high = self._orthant(x, given)
            curvature = -self.surface.derivatives(x[None], given[None], None)[1][0]
            if (target := _box_maximum(x, slope, curvature, low, high)) is None:
                return None
            is_held = self._is_at_stop(target)
            trials = np.vstack([target, x + FRACTIONS[1:, None] * (target - x)])
            values = self.surface.value(trials, given)
            if slope @ (target - x) < 1e-6 and values[0] > value - 1e-6:
                return target, is_held
            if not values.max() > value:
                return None
            x, value = trials[values.argmax()], values.max()
        return None

    def holds(self, x: np.ndarray, given: np.ndarray, is_held: np.ndarray) -> bool:
        """Whether the value clearly falls as any held coordinate moves off. If it is level there, it may be a ridge."""
        if not is_held.any():
            return True
        down, up = self._slopes(x, given)
        rise = np.maximum(np.where(x > self.low, -down, -np.inf), np.where(x < self.high, up, -np.inf))
        sharp = np.sqrt(np.abs(np.diag(self.surface.derivatives(x[None], given[None], None)[1][0])))
        steep = 1 / (self.scale + np.abs(x))  # a slope that changes the value by 1 over a typical distance
        doubt = (1e-10 + 100 * rounding_in_se(x, sharp)) * sharp + 1e-8 * np.minimum(sharp, steep) + 1e-14 * steep
        return bool((rise < -doubt)[is_held].all())

    def is_on_boundary(self, x: np.ndarray) -> bool:
        return bool(((x == self.low) | (x == self.high)).any())

    def inside(self, x: np.ndarray) -> np.ndarray:
        """A point just clear of the bounds."""
        step = 1e-4 * np.minimum(self.scale, self.high - self.low) / self.surface.width
        return x + step * (1.0 * (x == self.low) - (x == self.high))

    def _is_at_stop(self, x: np.ndarray) -> np.ndarray:
        return (x == self.low) | (x == self.high) | (self.is_kinked & (x == 0))

    def _slopes(self, x: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient just below, and just above, each kink at 0."""
        nudge = NUDGE * self.scale * (x == 0) * np.array([self.low < 0, self.high > 0])
        return self.surface.gradient(x - nudge[0], given), self.surface.gradient(x + nudge[1], given)

    def _orthant(self, x: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gradient and the bounds on one side of each kink: the present side, or from 0 the one that is higher."""
        down, up = self._slopes(x, given)
        is_above = np.where(self.is_kinked, np.where(x == 0, up > -down, x > 0), x < self.high)
        low, high = np.where(self.is_kinked & is_above, 0, self.low), np.where(self.is_kinked & ~is_above, 0, self.high)
        return np.where(is_above, up, down), low, high


def _box_maximum(
    x: np.ndarray, slope: np.ndarray, curvature: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray | None:
    """Of the quadratic model about x. Coordinates that pass a bound are held, and those that pull away freed."""
    sizes = np.sqrt(np.abs(np.diag(curvature))) + 1e-100
    if not np.isfinite(sizes + slope).all():
        return None
    target = x + slope / sizes**2
    for _ in range(MOST_PIVOTS):
        at_low, at_high = target <= low, target >= high
        is_free, target = ~(at_low | at_high), np.select([at_low, at_high], [low, high], x)
        own = sizes[is_free]
        # The ridge keeps a singular model solvable. Whether the maximum is regular is judged afterwards.
        matrix = curvature[np.ix_(is_free, is_free)] / np.outer(own, own) + 1e-14 * np.eye(own.size)
        target[is_free] += np.linalg.solve(matrix, (slope - curvature @ (target - x))[is_free] / own) / own
        pull = np.where(is_free, 0, slope - curvature @ (target - x))
        clipped, target = np.clip(target, low, high), target + pull / sizes**2
        if np.array_equal(target <= low, at_low) and np.array_equal(target >= high, at_high):
            break
    return clipped
