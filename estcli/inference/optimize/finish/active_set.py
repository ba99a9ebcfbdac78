"""Finding which coordinates a maximum holds at a bound, or at a kink at 0 as the lasso's are.

Each step maximises the quadratic model within the bounds, and on one side of each kink, by block pivoting (Júdice and
Pires, 1994). That takes a few Hessians where the barrier path takes a hundred, and pulls on no other coordinate.
"""

from __future__ import annotations

import numpy as np

from estcli.inference.optimize.finish.natural import Natural, rounding_in_se
from estcli.inference.optimize.finish.peak import Outcome, Peak
from estcli.inference.optimize.finish.regular import regular_peak

MOST_STEPS = 12
MOST_PIVOTS = 12
NUDGE = 1e-30  # times the scale: a point on one side of a kink at 0
FRACTIONS = 3.0 ** -np.arange(6)


class ActiveSet:
    """`count` is the number of coordinates that could be held, which is 0 where there are kinks of other kinds."""

    def __init__(self, natural: Natural) -> None:
        self.natural, objective, self.surface, self.scale = natural, natural.objective, natural.surface, natural.scale
        self.low, self.high = natural.box
        self.is_kinked = np.isin(natural.places, objective.places(objective.kinked_at_zero or []))
        self.is_kinked &= (self.low < 0) & (self.high > 0)
        can_hold = self.is_kinked | np.isfinite(self.low) | np.isfinite(self.high)
        self.count = 0 if objective.kinked_at_zero is None else int(can_hold.sum())

    def peak(self, point: np.ndarray) -> Peak | None:
        """The peak, if it is regular but for the coordinates that are held."""
        natural, given = self.natural, point[self.natural.fixed]
        if (x := self._approached(point[natural.places], given)) is None:
            return None
        is_held = (x == self.low) | (x == self.high) | (self.is_kinked & (x == 0))
        peak = regular_peak(natural, natural.lifted(x, point), ~is_held)
        if peak is None or not self._holds(peak.point[natural.places], given, is_held):
            return None
        return self._marked(peak, is_held)

    def level_peak(self, limit: Peak) -> Peak | None:
        """Where a barrier path neared a bound too slowly, as the slope and the curvature are both 0 there."""
        natural, x = self.natural, limit.point[self.natural.places]
        ends = np.where(x - self.low < self.high - x, self.low, self.high)
        is_held = limit.has_no_se[natural.places] & (np.abs(x - ends) < 0.05 * self.scale)
        if not (limit.outcome == Outcome.UNCONVERGED and limit.on_boundary and is_held.any()):
            return None
        peak = regular_peak(natural, natural.lifted(np.where(is_held, ends, x), limit.point), ~is_held)
        if peak is None or peak.value < limit.value - limit.noise:
            return None
        return self._marked(peak._replace(error=peak.error + np.abs(peak.point - limit.point)), is_held)

    def _marked(self, peak: Peak, is_held: np.ndarray) -> Peak:
        natural, x = self.natural, peak.point[self.natural.places]
        inward = 1.0 * (x == self.low) - (x == self.high)
        is_at_end = (peak.point == natural.objective.box).any(0)  # as the last entry of a simplex may be
        return peak._replace(
            has_no_se=peak.has_no_se | (natural.lifted(1.0 * is_held) > 0) | is_at_end,
            inside=x + inward * 1e-4 * np.minimum(self.scale, self.high - self.low) / self.surface.width,
            on_boundary=bool(inward.any()),
        )

    def _approached(self, x: np.ndarray, given: np.ndarray) -> np.ndarray | None:
        """A point near the maximum, with the held coordinates in place, or None if the steps stall."""
        value = self.surface.value(x, given)
        for _ in range(MOST_STEPS if self.count and value > -np.inf else 0):
            slope, low, high = self._orthant(x, given)
            curvature = -self.surface.derivatives(x[None], given[None], None)[1][0]
            if (target := _box_maximum(x, slope, curvature, low, high)) is None:
                return None
            trials = np.vstack([target, x + FRACTIONS[1:, None] * (target - x)])
            values = self.surface.value(trials, given)
            if slope @ (target - x) < 1e-6 and values[0] > value - 1e-6:
                return target
            if not values.max() > value:
                return None
            x, value = trials[values.argmax()], values.max()
        return None

    def _holds(self, x: np.ndarray, given: np.ndarray, is_held: np.ndarray) -> bool:
        """Whether the value clearly falls as any held coordinate moves off. If it is level there, it may be a ridge."""
        if not is_held.any():
            return True
        down, up = self._slopes(x, given)
        rise = np.maximum(np.where(x > self.low, -down, -np.inf), np.where(x < self.high, up, -np.inf))
        sharp = np.sqrt(np.abs(np.diag(self.surface.derivatives(x[None], given[None], None)[1][0])))
        steep = 1 / (self.scale + np.abs(x))  # a slope that changes the value by 1 over a typical distance
        doubt = (1e-10 + 100 * rounding_in_se(x, sharp)) * sharp + 1e-8 * np.minimum(sharp, steep) + 1e-14 * steep
        return bool((rise < -doubt)[is_held].all())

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
