"""A regular maximum: Newton's method ends inside, on a peak that looks as its Hessian says."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.inference.maxima.natural import rounding_in_se, sharpness
from estcli.inference.maxima.surface import Surface
from estcli.numerics.newton import Climb, climb
from estcli.numerics.precision import EPSILON

MOST_COLLINEAR = 1e13  # a standard error, over what it would be with the other unknowns known
MOST_PROBED = 6


class Regular(NamedTuple):
    x: np.ndarray
    error: np.ndarray
    value: float
    noise: float  # the rounding of the value
    root: np.ndarray  # of the covariance


class Face:
    """A surface as a function of its free coordinates, the others being held as they are in x."""

    def __init__(self, surface: Surface, x: np.ndarray, is_free: np.ndarray) -> None:
        self.surface, self.x, self.is_free = surface, x, is_free

    def whole(self, free: np.ndarray) -> np.ndarray:
        x = np.tile(self.x, (*free.shape[:-1], 1))
        x[..., self.is_free] = free
        return x

    def value(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        return self.surface.value(self.whole(x), given)

    def gradient(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        return self.surface.gradient(self.whole(x), given)[..., self.is_free]

    def derivatives(self, x: np.ndarray, given: np.ndarray, basis: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        directions = np.zeros((len(x), self.x.size, x.shape[1]))
        directions[:, self.is_free] = np.eye(x.shape[1]) if basis is None else basis
        return self.surface.derivatives(self.whole(x), given, directions)


def final_gain(draw_count: int) -> float:
    """The standard errors are those of the last step's start, and change less with more data."""
    return float(min(1e-19 * draw_count**1.5, 1e-10))


def regular_maximum(f: Face, given: np.ndarray, scale: np.ndarray, draw_count: int) -> Regular | None:
    """None if Newton's method stalls, or ends on a ridge or on a peak too narrow for doubles."""
    x, given = f.x[None, f.is_free], given[None]
    if not x.size:
        return Regular(x[0], x[0], float(f.value(x, given)[0]), 0.0, np.empty((0, 0)))
    tolerance = final_gain(draw_count)
    noise, basis = 16 * EPSILON * draw_count, np.eye(x.size)[None]
    for _ in range(2):  # the second time knowing the rounding, if it hid the last steps
        end = climb(f, x, given, tolerance=tolerance, limit=20, noise=noise, basis=basis)
        sharp, gain = sharpness(end), end.gain[0]
        grain = rounding_in_se(end.x, sharp)[0]
        is_resolved = (sharp * end.spread).max() < MOST_COLLINEAR and grain < 0.25 * draw_count**0.5
        if not (end.is_concave[0] and is_resolved and gain < 1):
            return None
        scatter, drift = _scatter(f, end, given)
        if gain <= max(tolerance, noise) or not gain < 100 * scatter < np.inf:
            break
        x, basis, noise = end.x, end.root, 4 * scatter
    if not (gain <= max(tolerance, noise, scatter) < 4 and _is_quadratic(f, end, given, scale, scatter)):
        return None
    error = 4 * drift + 2 * grain * end.spread[0] + 2 * EPSILON * np.abs(end.x[0])
    return Regular(end.x[0], error, end.value[0], 2 * scatter, end.root[0])


def _scatter(f: Face, end: Climb, given: np.ndarray) -> tuple[float, np.ndarray]:
    """Rounding, measured: how the value, and the end of a Newton step, vary among points very near the maximum."""
    (x,), (root,), rng = end.x, end.root, np.random.default_rng(0)
    shape = (8 if f.surface.width < 10_000 else 3, x.size)
    near = x + 1e-8 * rng.standard_normal(shape) @ root.T + EPSILON * x * rng.integers(-1, 2, shape)
    steps = f.gradient(near, given) @ root @ root.T
    return float(np.ptp(np.append(f.value(near, given), end.value))), np.abs(near - x + steps).max(0)


def _is_quadratic(f: Face, end: Climb, given: np.ndarray, scale: np.ndarray, scatter: float) -> bool:
    """Whether the value falls as predicted along the least determined profiles. On a ridge it doesn't."""
    (root,), (spread,) = end.root, end.spread
    weakest = np.argsort(-spread / scale)[:MOST_PROBED]
    fall = min(300 * (scatter + EPSILON * (abs(end.value[0]) + 30)), max(0.5, 2 * scatter))
    steps = np.sqrt(2 * fall) * (root[weakest] @ root.T) / spread[weakest, None]
    falls = end.value - f.value(end.x + np.concatenate([steps, -steps]), given)
    return bool(((falls > fall / 2 - scatter) & (falls < 2 * fall + scatter)).all())
