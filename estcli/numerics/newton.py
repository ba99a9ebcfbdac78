"""Damped Newton ascent, for a whole batch of problems or starts at once."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np

from estcli.numerics.precision import EPSILON

STRETCHES = np.array([4, 2, 0.5, 0.25])
SHRINKS = 4.0 ** -np.arange(2, 6)
DAMPINGS = np.array([1e-10, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1, 10, 100])
CREEPS = 30.0 ** -np.arange(2, 12)
MOST_STEPS, MOST_APPROACHES = 60, 30
MOST_PIVOTS = 12
LAPACK_HALF = 24  # of the rows, past which matrix products beat an inverse that ignores the triangle
FREE_STEPS = 10  # before any row is given up: it takes a few to leave a plateau
HOPELESS = 5.0  # below the best, after rising at the present pace for all the steps that are left


class Smooth(Protocol):
    """A function of x (..., d) and of fixed parameters `given` (..., m), whose batch axes broadcast."""

    def value(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        """-inf where it is undefined."""

    def derivatives(self, x: np.ndarray, given: np.ndarray, basis: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """V' gradient and V' Hessian V, for the columns V of `basis`, or the identity."""


class Climb(NamedTuple):
    """Where each row ended."""

    x: np.ndarray
    value: np.ndarray
    gain: np.ndarray  # the rise that the last Newton step promised; inf where the derivatives weren't finite
    root: np.ndarray  # R R' inverts minus the Hessian, its eigenvalues made positive where they weren't
    is_concave: np.ndarray  # whether they all were

    @property
    def spread(self) -> np.ndarray:
        """The standard error of each coordinate."""
        return np.sqrt(np.square(self.root).sum(-1))


def climb(
    f: Smooth,
    x: np.ndarray,
    given: np.ndarray | None = None,
    *,
    tolerance: float = 1e-9,
    limit: int = MOST_STEPS,
    max_step: np.ndarray | float = np.inf,
    noise: np.ndarray | float = 0.0,
    basis: np.ndarray | None = None,
    to_beat: float | None = None,
) -> Climb:
    """Ascend from each row of x, until Newton's step promises less than `tolerance` or nothing rises any more.

    `max_step` caps one step in each coordinate, and `noise` is the rounding of the values, if it is known to be large.
    With a `basis` for each row, each Hessian is formed in the basis that whitened the one before. As in a QR solve,
    the rounding error then grows with the square root of its condition number only. A basis with fewer
    columns than x keeps the row within their span. With `to_beat` the rows are starts of one problem, and one that
    creeps far below that value, or below a row that has converged, is given up.
    """
    x, count, size = x.copy(), len(x), (x if basis is None else basis).shape[-1]
    given = np.empty((count, 0)) if given is None else given
    root = np.tile(np.eye(size), (count, 1, 1)) if basis is None else basis.copy()
    end = Climb(x, f.value(x, given).copy(), np.full(count, np.inf if size else 0.0), root, np.full(count, not size))
    rows = np.flatnonzero(np.isfinite(end.value) & (size > 0))
    for done in range(limit):
        if not rows.size:
            break
        step = _Step(f, x[rows], given[rows], end.value[rows], None if basis is None else root[rows], max_step)
        floor = np.maximum(noise[rows] if isinstance(noise, np.ndarray) else noise, 32 * EPSILON * np.abs(step.value))
        is_done = (step.gain <= tolerance) | ((step.gain <= floor) & (step.gain > end.gain[rows] / 4))
        has_moved = step.take(is_blind=is_done | (step.gain <= floor), floor=floor) & ~is_done
        x[rows], end.value[rows], end.gain[rows] = step.best, step.best_value, step.gain
        end.is_concave[rows] = step.is_concave
        root[rows[step.is_finite]] = step.root[step.is_finite]
        goes_on = step.is_finite & (has_moved | step.needs_whitening)
        if to_beat is not None and done >= FREE_STEPS:
            best = end.value[end.gain <= tolerance].max(initial=to_beat)
            hope = step.best_value + (limit - done) * (step.best_value - step.value)
            goes_on &= (hope > best - HOPELESS) | (step.is_concave & (step.gain < 0.01))
        rows = rows[goes_on]
    return end


def approach(
    value: Callable[[np.ndarray], np.ndarray],
    gradient: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    root: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """Ascend by BFGS from one point near a peak, where Hessians are dear and R R' roughly inverts minus the Hessian."""
    inverse, slope, start = root @ root.T, gradient(x), x
    for _ in range(MOST_APPROACHES):
        step = inverse @ slope
        if not step @ slope / 2 > tolerance:
            break
        x, before = x + step, slope
        change = before - (slope := gradient(x))
        if not (curvature := step @ change) > 0:
            break
        keep = np.eye(x.size) - np.outer(step, change) / curvature
        inverse = keep @ inverse @ keep.T + np.outer(step, step) / curvature
    return x if value(x) > value(start) else start


def box_maximum(
    x: np.ndarray, slope: np.ndarray, curvature: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The maximum within a box of the quadratic with this slope, and minus this Hessian, at x. Batch axes go first.

    Block principal pivoting (Júdice and Pires, 1994): coordinates that pass a bound are held on it, and those that pull
    away from one are freed.
    """
    sizes, identity = np.sqrt(np.abs(np.einsum("...ii->...i", curvature))) + 1e-100, np.eye(x.shape[-1])
    # The ridge keeps a singular model solvable.
    matrix = curvature / sizes[..., None] / sizes[..., None, :] + 1e-14 * identity
    slope, least, most = slope / sizes, (low - x) * sizes, (high - x) * sizes
    trial = slope
    for _ in range(MOST_PIVOTS):
        at_low, at_high = trial <= least, trial >= most
        system = np.where((at_low | at_high)[..., None], identity, matrix)
        step = np.linalg.solve(system, np.select([at_low, at_high], [least, most], slope)[..., None])
        trial = step[..., 0] + np.where(at_low | at_high, slope - (matrix @ step)[..., 0], 0)
        if np.array_equal(trial <= least, at_low) and np.array_equal(trial >= most, at_high):
            break
    return np.where(at_low, low, np.where(at_high, high, np.clip(x + step[..., 0] / sizes, low, high)))


class _Step:
    """One iteration: the quadratic model at each row, and a search along the steps that it suggests."""

    def __init__(
        self,
        f: Smooth,
        x: np.ndarray,
        given: np.ndarray,
        value: np.ndarray,
        basis: np.ndarray | None,
        max_step: np.ndarray | float,
    ) -> None:
        self.f, self.x, self.given, self.value, self.max_step = f, x, given, value, max_step
        self.best, self.best_value = x.copy(), value.copy()
        gradient, hessian = f.derivatives(x, given, basis)
        self.is_finite = np.isfinite(np.einsum("bij->b", hessian) + np.einsum("bi->b", gradient))
        gradient[~self.is_finite], hessian[~self.is_finite] = 0, 0
        # The gradient sets the scale of a coordinate in which the function is straight.
        scale = np.maximum(np.sqrt(np.abs(np.einsum("bii->bi", hessian))), 1e-6 * np.abs(gradient))
        scale[scale < 1e-140] = 1
        self.scale, self.basis, self.slope = scale, basis, gradient / scale
        self.curvature = -hessian / scale[:, :, None] / scale[:, None, :]
        root = inverse_root(self.curvature)
        largest = np.einsum("bij,bij->b", root, root)
        self.is_concave = self.is_finite & (largest < 1e15)
        self.needs_whitening = ~(largest < 1e3 * scale.shape[1]) & (basis is not None)
        self._sizes, self._axes = np.empty(scale.shape), np.empty(root.shape)  # the eigensystems, where needed
        if (bent := ~self.is_concave).any():
            self._sizes[bent], self._axes[bent] = sizes, axes = _absolute_eigensystem(self.curvature[bent])
            root[bent] = axes / np.sqrt(sizes)[:, None, :]
        whitened = np.einsum("bij,bi->bj", root, self.slope)
        self.gain = np.where(self.is_finite, np.einsum("bi,bi->b", whitened, whitened) / 2, np.inf)
        self.root = root / scale[:, :, None] if basis is None else basis @ (root / scale[:, :, None])
        self.newton = np.einsum("bij,bj->bi", self.root, whitened)

    def take(self, is_blind: np.ndarray, floor: np.ndarray) -> np.ndarray:
        """Move to the best step tried, and say which rows moved. A blind row's gain is below the rounding."""
        newton = self._capped(self.newton)
        trial = self.x + newton
        value = self.f.value(trial, self.given)
        is_taken = (value > self.value) | (is_blind & (value >= self.value - floor))
        self.best[is_taken], self.best_value[is_taken] = trial[is_taken], value[is_taken]
        agreement = (value - self.value) / self.gain
        doubtful = self.is_finite & ~is_blind & ~((agreement > 0.5) & (agreement < 1.2))
        if (rows := np.flatnonzero(doubtful)).size:
            self._try(rows, newton[rows, None] * STRETCHES[:, None])
            rows = rows[~self.is_concave[rows] | (self.best_value - self.value < 0.3 * self.gain)[rows]]
        if rows.size:
            damped = self._capped(self._damped(rows))
            self._try(rows, np.concatenate([newton[rows, None] * SHRINKS[:, None], damped], 1))
            if (stuck := self.best_value[rows] <= self.value[rows]).any():
                ways = np.stack([newton[rows[stuck]], damped[stuck, -1]], 1)
                self._try(rows[stuck], np.concatenate([ways * creep for creep in CREEPS], 1))
        # Jammed against a wall or a kink, the rises dwindle while the promise stays.
        return (is_taken & is_blind) | (self.best_value - self.value > 1e-6 * np.minimum(self.gain, 1))

    def _capped(self, steps: np.ndarray) -> np.ndarray:
        if np.all(self.max_step == np.inf):
            return steps
        return steps / np.maximum(1, (np.abs(steps) / self.max_step).max(-1, keepdims=True))

    def _damped(self, rows: np.ndarray) -> np.ndarray:
        """Levenberg-Marquardt steps, one for each damping."""
        if (concave := rows[self.is_concave[rows]]).size:
            self._sizes[concave], self._axes[concave] = _absolute_eigensystem(self.curvature[concave])
        sizes, axes = self._sizes[rows], self._axes[rows]
        along = self.slope[rows, None] @ axes / (sizes[:, None] + DAMPINGS[:, None])
        steps = along @ axes.swapaxes(1, 2) / self.scale[rows, None]
        return steps if self.basis is None else steps @ self.basis[rows].swapaxes(1, 2)

    def _try(self, rows: np.ndarray, steps: np.ndarray) -> None:
        trials = self.x[rows, None] + steps
        values = self.f.value(trials, self.given[rows, None])
        every, top = np.arange(rows.size), values.argmax(1)
        rises = values[every, top] > self.best_value[rows]
        self.best[rows[rises]], self.best_value[rows[rises]] = trials[every, top][rises], values[every, top][rises]


def _absolute_eigensystem(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sizes, axes = np.linalg.eigh(np.clip(matrix, -1e100, 1e100))
    return np.maximum(np.abs(sizes), 1e-15 * np.maximum(1, np.abs(sizes).max(-1, keepdims=True))), axes


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """The upper triangular R with R' M R = I for each M. One that isn't positive definite gets NaN or inf."""
    half = matrix.shape[-1] // 2
    if not half:
        return 1 / np.sqrt(matrix)
    if len(matrix) < half <= LAPACK_HALF:  # too few matrices to share the cost of the calls below
        with suppress(np.linalg.LinAlgError):
            return np.linalg.inv(np.linalg.cholesky(matrix).mT)
    root = np.zeros(matrix.shape)
    root[:, :half, :half] = first = inverse_root(matrix[:, :half, :half])
    coupling = first.swapaxes(1, 2) @ matrix[:, :half, half:]
    root[:, half:, half:] = second = inverse_root(matrix[:, half:, half:] - coupling.swapaxes(1, 2) @ coupling)
    root[:, :half, half:] = -first @ coupling @ second
    return root
