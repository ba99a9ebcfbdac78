"""Newton's method with an active set: the last digits of a maximum that is regular but for some held coordinates.

A coordinate may be held at a bound, or at a kink at 0 as the lasso's are. Each step of the approach maximises the
quadratic model within the bounds and on one side of each kink. The free coordinates are then finished by Newton's
method, and the peak is accepted only if it looks as its Hessian says and falls as each held coordinate moves off.
"""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

from estcli.graph.expr import fresh_variable, walk
from estcli.graph.matrices import inv
from estcli.graph.program import evaluate
from estcli.inference.optimize.maxima import Outcome, Peak
from estcli.inference.optimize.objective import Objective
from estcli.inference.optimize.surface import Surface
from estcli.numerics.jitter import fixed_uniforms
from estcli.numerics.newton import Climb, approach, box_maximum, climb
from estcli.numerics.precision import EPSILON

MOST_COLLINEAR = 1e13  # a standard error, over what it would be with the other unknowns known: 3 digits are left
MOST_PROBED = 6  # directions
MANY_UNKNOWNS = 6  # from here on a Hessian costs more than the several gradients that replace it
MANY_BOUNDS = 10  # of which some surely hold, so that plain Newton steps would only jam
MANY_ROWS = 10_000  # from here on each value is dear, and its rounding is well averaged
MOST_BOX_STEPS = 12
ONE_SIDE = 1e-30  # times the scale: a point beside a kink at 0
BESIDE, ON_BOUND = 1e-4, 1e-8  # distances from a bound: in typical sizes, and in standard errors
LEAST_CURVATURE = 1e-6  # an eigenvalue at a unit diagonal. A ridge's is about the error of the free coordinates
PROBE = 0.01  # standard errors: the value then falls by half its square, far above rounding
STEP_SHARES = 3.0 ** -np.arange(6)


class ActiveSet:
    """Of an objective, or of another `surface` that stands for it."""

    def __init__(self, objective: Objective, surface: Surface | None = None) -> None:
        self.objective, self.f, self.scale = objective, surface or objective.surface, objective.scale
        self.low, self.high = objective.box[:, objective.places]
        kinked = objective.layout.places(objective.kinked_at_zero or [] if objective.kinks else [])
        self.is_kinked = np.isin(objective.places, kinked) & (self.low < 0) & (self.high > 0)
        self._holdable = int((self.is_kinked | np.isfinite(self.low) | np.isfinite(self.high)).sum())

    def peak(self, point: np.ndarray) -> Peak | None:
        """With nothing held, or with the set that the approach finds. The likelier is tried first."""
        objective = self.objective
        if objective.kinks or (objective.is_concave and self._holdable > MANY_BOUNDS):
            return self._held_peak(point)
        near = self._approached_by_bfgs(point)
        x = near[objective.places]
        if (np.minimum(x - self.low, self.high - x) < BESIDE * self.scale).any():  # where free steps would jam
            return self._held_peak(near) or self.regular_peak(near)
        return self.regular_peak(near) or self._held_peak(point)

    def _held_peak(self, point: np.ndarray) -> Peak | None:
        objective, given = self.objective, point[self.objective.fixed_places]
        x = self._approached_in_box(point[objective.places], given)
        if x is None:
            return None
        is_held = (x == self.low) | (x == self.high) | (self.is_kinked & (x == 0))
        peak = self.regular_peak(objective.lifted(x, point), is_held)
        return peak if peak is not None and self._holds(peak.point[objective.places], given, is_held) else None

    def regular_peak(self, point: np.ndarray, is_held: np.ndarray | None = None) -> Peak | None:
        """Of the free coordinates. None if Newton's method stalls, or ends on a ridge or a peak below rounding."""
        objective = self.objective
        is_held = np.zeros(objective.size, bool) if is_held is None else is_held
        if is_held.all():
            return self._marked(objective.peak(Outcome.ATTAINED, point, float(objective.values(point))), is_held)
        (peak,) = self.regular_peaks(point[None], ~is_held)
        return None if peak is None else self._marked(peak, is_held)

    def regular_peaks(self, points: np.ndarray, is_free: np.ndarray | None = None) -> list[Peak | None]:
        """The same from each of many points, which may have different data."""
        objective, draws, count = self.objective, self.objective.draw_count, len(points)
        is_free = np.ones(objective.size, bool) if is_free is None else is_free
        x, given, tolerance = points[:, objective.places], points[:, objective.fixed_places], _final_gain(draws)
        basis = np.tile(np.eye(is_free.size)[:, is_free], (count, 1, 1))
        noise, rows, peaks = np.full(count, 16 * EPSILON * draws), np.arange(count), dict[int, Peak]()
        for is_last in (False, True):  # the second time knowing the rounding, if it hid the last steps
            end = climb(self.f, x, given, tolerance=tolerance, limit=20, noise=noise, basis=basis)
            sharp, spread = sharpness(end.root[:, is_free]), end.spread
            resolution = rounding_in_se(end.x[:, is_free], sharp)
            is_sound = ((sharp * spread[:, is_free]).max(1) < MOST_COLLINEAR) & (resolution < 0.25 * draws**0.5)
            is_sound &= end.is_concave & (end.gain < 1)
            if not is_sound.any():
                break
            scatter, drift = self._scatter(end, given, is_free)
            is_noisy = (end.gain > tolerance) & (np.maximum(end.gain, 4 * scatter) > noise)
            is_noisy &= is_sound & (end.gain < 100 * scatter) & (scatter < np.inf)
            floor = np.maximum(np.where(is_noisy, 4 * scatter, np.maximum(noise, scatter)), tolerance)
            is_done = is_sound & (is_last | ~is_noisy) & (end.gain <= floor) & (floor < 4)
            is_done &= is_done.any() and self._is_quadratic(end, given, scatter)
            error = 4 * drift + (2 * resolution[:, None] + self._bias) * spread + 2 * EPSILON * np.abs(end.x) * is_free
            tops, errors = objective.lifted(end.x, points[rows]), np.abs(objective.lifted(error))
            roots = objective.lifted(end.root.swapaxes(1, 2)).swapaxes(1, 2)
            for i in np.flatnonzero(is_done):
                peak = objective.peak(Outcome.ATTAINED, tops[i], end.value[i], 2 * scatter[i])
                peaks[rows[i]] = peak._replace(error=errors[i], root=roots[i])
            if not is_noisy.any():
                break
            rows, x, given, basis, noise = (field[is_noisy] for field in (rows, end.x, given, end.root, 4 * scatter))
        return [peaks.get(row) for row in range(count)]

    @cached_property
    def _bias(self) -> float:
        """The relative error of the operations, which no scatter shows."""
        return max(node.op.accuracy if node.op else 0 for node in walk([self.objective.bare]))

    def _marked(self, peak: Peak, is_held: np.ndarray) -> Peak:
        if not is_held.any():
            return peak
        objective, x = self.objective, peak.point[self.objective.places]
        inward = 1.0 * (x == self.low) - (x == self.high)
        is_at_end = (peak.point == objective.box).any(0)  # as the last entry of a simplex may be
        inside = x + inward * 1e-4 * np.minimum(self.scale, self.high - self.low) / self.f.width
        return peak._replace(
            has_no_se=peak.has_no_se | (objective.lifted(1.0 * is_held) > 0) | is_at_end,
            inside=objective.lifted(inside, peak.point),
            on_boundary=bool(inward.any()),
        )

    def _scatter(self, end: Climb, given: np.ndarray, is_free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rounding, measured: how the value, and the end of a Newton step, vary among points very near each maximum."""
        x, given, across = end.x[:, None], given[:, None], end.root.swapaxes(1, 2)
        shifts, nudges = 3 * fixed_uniforms(2, 8 if self.f.cost < MANY_ROWS else 3, x.shape[-1]) - 1.5
        near = x + 1e-8 * shifts[:, : across.shape[1]] @ across
        near += EPSILON * x * is_free * np.rint(nudges)
        steps = np.where(is_free, self.f.gradient(near, given), 0) @ end.root @ across
        return np.ptp(np.column_stack([self.f.value(near, given), end.value]), 1), np.abs(near - x + steps).max(1)

    def _is_quadratic(self, end: Climb, given: np.ndarray, scatter: np.ndarray) -> np.ndarray:
        """Whether the value falls as predicted along the least determined profiles. On a ridge it doesn't."""
        root, spread, value, scatter = end.root, end.spread, end.value[:, None], scatter[:, None]
        count = min(MOST_PROBED if self.f.cost < MANY_ROWS else 2, root.shape[2])
        weakest = np.arange(len(root))[:, None], np.argsort(-spread / self.scale)[:, :count]
        fall = np.minimum(300 * (scatter + EPSILON * (np.abs(value) + 30)), np.maximum(0.5, 2 * scatter))
        steps = np.sqrt(2 * fall[..., None]) * (root[weakest] @ root.swapaxes(1, 2)) / spread[weakest][..., None]
        falls = value - self.f.value(end.x[:, None] + np.concatenate([steps, -steps], 1), given[:, None])
        return np.asarray(((falls > fall / 2 - scatter) & (falls < 2 * fall + scatter)).all(1))

    def _approached_by_bfgs(self, point: np.ndarray) -> np.ndarray:
        """With many rows and unknowns, the Hessian of a sample and the full gradient do all but the last step."""
        objective, x, given = self.objective, point[self.objective.places], point[self.objective.fixed_places]
        if not objective.is_sketched or x.size < MANY_UNKNOWNS:
            return point
        rough = climb(objective.compiled(objective.sketch[0]), x[None], given[None], limit=1)
        if not rough.is_concave[0]:
            return point
        value, gradient = partial(self.f.value, given=given), partial(self.f.gradient, given=given)
        if not objective.is_concave:  # an sd that the sample puts at 0 is stationary there for any data
            clearance = np.minimum(rough.spread[0], (self.high - self.low) / 2)
            x = np.clip(x, self.low + clearance, self.high - clearance)
        x = approach(value, gradient, x, rough.root[0], _final_gain(objective.draw_count) / 10)
        return objective.lifted(x, point)

    def _approached_in_box(self, x: np.ndarray, given: np.ndarray) -> np.ndarray | None:
        """A point near the maximum, with the held coordinates in place, or None if the steps stall."""
        value = self.f.value(x, given)
        if not self._holdable or self.objective.kinked_at_zero is None or value == -np.inf:
            return None
        for _ in range(MOST_BOX_STEPS):
            slope, low, high = self._orthant(x, given)
            curvature = self._curvature(x, given)
            if not np.isfinite(curvature.sum() + slope.sum()):
                return None
            target = box_maximum(x, slope, curvature, low, high)
            trials = np.vstack([target, x + STEP_SHARES[1:, None] * (target - x)])
            values = self.f.value(trials, given)
            if slope @ (target - x) < 1e-6 and values[0] > value - 1e-6:
                # Steps only near a bound at which there is no slope.
                reach = ON_BOUND / np.sqrt(np.abs(np.diag(curvature)))
                is_there = (np.abs(target - [self.low, self.high]) < reach) & (reach < BESIDE * self.scale)
                return np.select(list(is_there), [self.low, self.high], target)
            if not values.max() > value:
                return None
            x, value = trials[values.argmax()], values.max()
        return None

    def _holds(self, x: np.ndarray, given: np.ndarray, is_held: np.ndarray) -> bool:
        """Whether the value clearly falls as any held coordinate moves off. By its slope, or else by its curvature."""
        if not is_held.any():
            return True
        down, up = self._slopes(x, given)
        rise = np.maximum(np.where(x > self.low, -down, -np.inf), np.where(x < self.high, up, -np.inf))
        curvature = self._curvature(x, given)
        steep = 1 / (self.scale + np.abs(x))  # a slope that changes the value by 1 over a typical distance
        sharp = np.sqrt(np.abs(np.diag(curvature)))
        sharp = np.where(is_held & ~np.isfinite(sharp), steep, sharp)  # as where a bound leaves a law with no variance
        rounding = (1e-10 + 100 * rounding_in_se(x, sharp)) * sharp + 1e-8 * np.minimum(sharp, steep) + 1e-14 * steep
        is_level = is_held & ~(rise < -rounding)
        if not is_level.any():
            return True
        if not (rise <= rounding)[is_level].all() or self.is_kinked[is_level].any():
            return False
        return self._curves_down(x, given, curvature, is_level, ~is_held)

    def _curves_down(
        self, x: np.ndarray, given: np.ndarray, curvature: np.ndarray, is_level: np.ndarray, is_free: np.ndarray
    ) -> bool:
        """The second-order condition at bounds with no slope, as that of an sd is at 0. On a ridge it fails."""
        is_moving, sharp = is_level | is_free, np.sqrt(np.diag(curvature))
        unit = (curvature / sharp / sharp[:, None])[np.ix_(is_moving, is_moving)]
        if not (np.isfinite(unit).all() and np.linalg.eigvalsh(unit)[0] > LEAST_CURVATURE):
            return False
        steps = np.diag(np.where(is_level, PROBE / sharp, 0) * np.where(x == self.low, 1, -1))[is_level]
        falls = self.f.value(x, given) - self.f.value(x + steps, given)
        return bool(((falls > PROBE**2 / 4) & (falls < PROBE**2)).all())

    def _curvature(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        return -self.f.derivatives(x[None], given[None], None)[1][0]

    def _slopes(self, x: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient just below, and just above, each kink at 0."""
        nudge = ONE_SIDE * self.scale * (x == 0) * np.array([self.low < 0, self.high > 0])
        return self.f.gradient(x - nudge[0], given), self.f.gradient(x + nudge[1], given)

    def _orthant(self, x: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gradient and the bounds on one side of each kink: the present side, or from 0 the one that is higher."""
        down, up = self._slopes(x, given)
        is_above = np.where(self.is_kinked, np.where(x == 0, up > -down, x > 0), x < self.high)
        low, high = np.where(self.is_kinked & is_above, 0, self.low), np.where(self.is_kinked & ~is_above, 0, self.high)
        return np.where(is_above, up, down), low, high


def _final_gain(draw_count: int) -> float:
    """The standard errors are those of the last step's start, and change less with more data."""
    return float(min(1e-19 * draw_count**1.5, 1e-10))


def sharpness(root: np.ndarray) -> np.ndarray:
    """The square root of each diagonal entry of minus the Hessian, for each root of its inverse."""
    unit, spread = fresh_variable(root.shape[-2:]), np.linalg.norm(root, axis=-1)
    inverse = evaluate(inv(unit), {unit.name: root / spread[..., None]})
    return np.nan_to_num(np.linalg.norm(inverse, axis=-2), nan=1 / EPSILON) / spread


def rounding_in_se(x: np.ndarray, sharp: np.ndarray) -> np.ndarray:
    """How many standard errors rounding the point to doubles can move it."""
    return EPSILON * (sharp * np.abs(x)).sum(-1)
