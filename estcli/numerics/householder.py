"""The R of a QR factorisation, accurate even where the rows are weighted over many powers of ten."""

from __future__ import annotations

import numpy as np

from estcli.numerics.precision import EPSILON

CANCELLATION = 1e8  # how much greater than its pivot the rest of a column may be before rows must be exchanged


def triangular_factor(matrices: np.ndarray) -> np.ndarray:
    """For matrices (..., rows, columns) with at least as many rows as columns. The diagonal may have either sign.

    LAPACK takes the rows in order, which is accurate unless far heavier ones come after those that it pivots on.
    """
    factors, count = np.asarray(np.linalg.qr(matrices, mode="r")), matrices.shape[-1]
    below = matrices[..., count - 1 :, :]
    heaviest = np.sqrt(np.einsum("...ij,...ij->...j", below, below))
    is_unsafe = (heaviest > CANCELLATION * np.abs(np.diagonal(factors, 0, -2, -1))).any(-1)
    if is_unsafe.any():
        factors[is_unsafe] = _with_row_pivots(matrices[is_unsafe])
    return factors


def _with_row_pivots(a: np.ndarray) -> np.ndarray:
    """Householder reflections with Powell and Reid's row exchanges (1969). An entry that is mere rounding becomes 0.

    Works in place on (batch, rows, columns), and keeps the reflections' vectors below the diagonal.
    """
    batch, count = np.arange(len(a)), a.shape[2]
    for j in range(count):
        column = a[:, j:, j]
        cancelled = (np.abs(a[:, j:, :j]) @ np.abs(a[:, :j, j, None]))[..., 0]
        column[np.abs(column) < 16 * EPSILON * cancelled] = 0
        pivots = j + np.abs(column).argmax(1)
        a[batch, pivots], a[:, j] = a[:, j].copy(), a[batch, pivots]

        head = column[:, 0].copy()
        column /= np.where(head == 0, 1, head)[:, None]
        length = np.linalg.norm(column, axis=1)
        column /= 1 + length[:, None]
        column[:, 0] = 1
        gain = (length > 0) + 1 / np.where(length > 0, length, np.inf)
        rest = a[:, j:, j + 1 :]
        rest -= column[:, :, None] * (gain[:, None, None] * (column[:, None] @ rest))
        column[:, 0] = -head * length
    return np.triu(a[:, :count])
