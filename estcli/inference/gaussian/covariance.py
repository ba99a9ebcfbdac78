"""Square roots and whitening of covariance matrices that may be singular, or have entries in unlike units."""

from __future__ import annotations

import numpy as np

from estcli.numerics.precision import EPSILON

ROUGHEST = 1e-6  # an eigenvalue above this share of the largest is real, however poorly the matrix is known


def covariance_root(cov: np.ndarray, error: float = 0.0) -> np.ndarray:
    """R with R' R = cov, for each of a stack of matrices that may be singular. Rows past the rank are exactly 0."""
    sd, values, vectors = correlation_axes(cov, error)
    return np.sqrt(values)[..., None] * vectors * sd[..., None, :]


def correlation_axes(cov: np.ndarray, error: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scales, and the eigenvalues (rising) and eigenvectors (rows) of cov in them, so that units decide no rank.

    An eigenvalue within the relative error of cov is 0.
    """
    sd = np.sqrt(np.maximum(np.diagonal(cov, axis1=-2, axis2=-1), 0))
    sd = np.where(sd > 0, sd, 1)
    values, vectors = np.linalg.eigh(cov / sd[..., None] / sd[..., None, :])
    is_real = values > ((16 + cov.shape[-1] ** 0.5) * EPSILON + min(error, ROUGHEST)) * values[..., -1:]
    return sd, np.where(is_real, values, 0), vectors.swapaxes(-1, -2)


def whitening(cov: np.ndarray, error: float) -> tuple[np.ndarray, np.ndarray]:
    """Matrices T with T cov T' diagonal, and which of its entries are 1 and not 0.

    The rows with no noise are orthonormal, and orthogonal to the others, so that a gain of least norm stays so.
    """
    if cov.shape[-1] == 1:
        return 1 / np.sqrt(np.where(cov > 0, cov, 1)), cov[..., 0] > 0
    sd, values, vectors = correlation_axes(cov, error)
    is_noisy = values > 0
    rows = vectors / sd[..., None, :] / np.sqrt(np.where(is_noisy, values, 1))[..., None]
    if is_noisy.all():
        return rows, is_noisy
    null = np.linalg.qr(rows.swapaxes(-1, -2))[0].swapaxes(-1, -2) * ~is_noisy[..., None]
    return np.where(is_noisy[..., None], rows - rows @ null.swapaxes(-1, -2) @ null, null), is_noisy
