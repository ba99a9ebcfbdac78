"""Least squares on arrays: the fit of a batch of designs by QR, and the span of some vectors by SVD.

With [A b] = QR, the x that makes |A x + b| least is -R11^-1 R12, and R22 is what A leaves of b (Golub, 1965). The
factorisation is the one that `linear_model` puts in the graph. Each vector is judged by its own length, in any units.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.householder import triangular_factor
from estcli.numerics.newton import box_maximum
from estcli.numerics.precision import EPSILON

RIDGE = 1e-11  # relative to a column's length: it makes dependent columns solvable
RANK_TOLERANCE = 1e-12  # of a singular value, relative to the largest, among vectors of length 1


def lengths_of(vectors: np.ndarray) -> np.ndarray:
    """Along the last axis, with 1 for a vector of zeros."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return np.where(lengths == 0, 1, lengths)


def reduced(columns: np.ndarray, others: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
    """R of [columns, others], each [problem, column, row]. Its lower right is what the first leave of the others.

    `lengths` are those of the columns before anything cancelled in them, if that is not their own.
    """
    (count, size, rows), width = columns.shape, columns.shape[1] + others.shape[1]
    matrix = np.zeros((count, width, max(rows + size, width)))
    matrix[:, :size, :rows], matrix[:, size:, :rows] = columns, others
    matrix[:, range(size), range(rows, rows + size)] = RIDGE * (lengths_of(columns) if lengths is None else lengths)
    return triangular_factor(matrix.mT)


class LinearFit(NamedTuple):
    coefficients: np.ndarray  # [problem, column]
    residuals: np.ndarray  # [problem, row]
    total: np.ndarray  # of their squares; NaN where the problem isn't finite
    columns: np.ndarray  # [problem, column, row]


def fit_columns(
    columns: np.ndarray, offset: np.ndarray, box: np.ndarray, lengths: np.ndarray | None = None
) -> LinearFit:
    """The coefficients between box[0] and box[1] that make |offset + coefficients @ columns| least."""
    size = columns.shape[1]
    triangle = reduced(columns, offset[:, None], lengths)[:, :size]
    is_sound = np.isfinite(triangle).all((1, 2)) & np.diagonal(triangle, 0, 1, 2).all(1)
    triangle[~is_sound] = np.eye(size, size + 1)
    coefficients = -np.linalg.solve(triangle[:, :, :size], triangle[:, :, size:])[:, :, 0]
    is_outside = is_sound & ((coefficients < box[0]) | (coefficients > box[1])).any(1)
    if is_outside.any():
        factor, free = triangle[is_outside, :, :size], coefficients[is_outside]
        coefficients[is_outside] = box_maximum(free, np.zeros(free.shape), factor.mT @ factor, *box)
    residuals = offset + (coefficients[:, None] @ columns)[:, 0]
    total = np.einsum("bi,bi->b", residuals, residuals) + np.einsum("bi,bi->b", offset, offset) * EPSILON**2
    return LinearFit(coefficients, residuals, np.where(is_sound, total, np.nan), columns)


class Span:
    """The space of some vectors [vector, entry]: vectors / lengths = (weights * sizes) @ basis, to the tolerance.

    `lengths` are those that the vectors had before anything cancelled in them. Each array may have batch axes in
    front; a direction that only some problems have is then 0 in the others. A vector that isn't finite adds none.
    """

    def __init__(
        self, vectors: np.ndarray, tolerance: float = RANK_TOLERANCE, lengths: np.ndarray | None = None
    ) -> None:
        self.lengths = lengths_of(vectors) if lengths is None else np.where(lengths > 0, lengths, 1)
        # LAPACK is far quicker on a tall matrix than on a wide one.
        basis, sizes, weights = np.linalg.svd(np.nan_to_num(vectors / self.lengths[..., None]).mT, full_matrices=False)
        is_kept = sizes > tolerance * sizes.max(-1, keepdims=True, initial=1)
        self.rank = rank = int(is_kept.sum(-1).max())
        self.sizes = np.where(is_kept, sizes, np.inf)[..., :rank]
        self.weights, self.basis = weights.mT[..., :rank], (basis.mT * is_kept[..., None])[..., :rank, :]

    @property
    def coordinates(self) -> np.ndarray:
        """[vector, direction]: the vectors in the orthonormal basis."""
        return self.lengths[..., None] * self.weights * np.nan_to_num(self.sizes, posinf=0)[..., None, :]

    @property
    def coefficients(self) -> np.ndarray:
        """[vector, direction]: the combination of the vectors that makes each direction of the basis."""
        return self.weights / self.sizes[..., None, :] / self.lengths[..., None]

    def outside(self, x: np.ndarray) -> np.ndarray:
        """What the vectors leave of each x[..., entry]."""
        rows = x.reshape(-1, x.shape[-1])
        return x - (rows @ self.basis.T @ self.basis).reshape(x.shape)

    def complement(self) -> np.ndarray:
        """[entry, direction]: an orthonormal basis of all that is outside."""
        return np.linalg.qr(self.basis.T, mode="complete")[0][:, self.rank :]
