"""Many polynomials on [-1, 1] at once, each a row of Chebyshev coefficients.

`numpy.polynomial` has the same, but importing it takes 4 ms, as long as a small solve.
"""

from __future__ import annotations

import numpy as np

ORDER = 20
_DEGREES = np.arange(ORDER)
_ANGLES = np.pi * (ORDER - 0.5 - _DEGREES) / ORDER
NODES = np.cos(_ANGLES)
_FROM_VALUES = np.cos(np.outer(_ANGLES, _DEGREES)) * np.where(_DEGREES, 2, 1) / ORDER
# T_k' = 2k (T_{k-1} + T_{k-3} + ...), with T_0 counted half.
_DERIVATIVE = np.tril(np.subtract.outer(_DEGREES, _DEGREES) % 2) * np.outer(_DEGREES, np.where(_DEGREES, 2, 1))


def interpolate(values: np.ndarray) -> np.ndarray:
    """The polynomials through these values at NODES."""
    level = values[..., ORDER // 2]
    rows = (values - level[..., None]) @ _FROM_VALUES  # so that a constant comes out exactly
    rows[..., 0] += level
    return rows


def derivative(rows: np.ndarray) -> np.ndarray:
    return rows @ _DERIVATIVE


def evaluate(rows: np.ndarray, u: np.ndarray) -> np.ndarray:
    """Each row at its own row of points, by Clenshaw's recurrence. Only the constant term may be infinite."""
    twice, b1, b2 = 2 * u, np.zeros(u.shape), np.zeros(u.shape)
    for column in rows.T[:0:-1, :, None]:
        b2 -= twice * b1
        b1, b2 = np.subtract(column, b2, out=b2), b1
    return rows[:, :1] + (u * b1 - b2)
