"""One observed variable, as rows whose noise is white or absent."""

from __future__ import annotations

import numpy as np

from estcli.graph.derivatives import EPSILON
from estcli.model.model import Observed
from estcli.solvers.lmmse.expansion import Expansion, correlation_axes
from estcli.solvers.lmmse.regression import Rows


class Reading:
    """An observed variable: `signal` plus noise that is uncorrelated with everything else.

    `noise` has a covariance matrix for each draw, or one for them all. Where a draw was seen `count` times, its row
    is the sum over the root of the count, which has the same noise and leaves a gain's norm as it is.
    """

    def __init__(self, signal: Expansion, noise: np.ndarray, noise_error: float, seen: Observed | None) -> None:
        self.signal, self.size, self.width = signal, signal.mean.size, noise.shape[-1]
        self.mean = signal.mean.ravel()
        self.seen = self.mean if seen is None else np.ravel(seen.values)
        self.error = signal.error.ravel() + EPSILON * np.abs(self.seen)  # of seen - mean
        self.counts = None if seen is None or seen.counts is None else np.ravel(seen.counts)
        self._weights = 1.0 if self.counts is None else np.sqrt(self.counts)[:, None]
        self._matrices, is_noisy = _whitening(noise.reshape(-1, self.width, self.width), noise_error)
        self._is_noisy = np.broadcast_to(is_noisy, (self.size // self.width, self.width)).ravel()

    def rows(self, loadings: np.ndarray) -> Rows:
        """`loadings` are the signal's, with its entries flattened."""
        sizes = np.abs(self._matrices)
        return Rows(
            self._times(self._matrices, loadings).T,
            self._times(sizes, np.linalg.norm(loadings, axis=0)),
            self._is_noisy,
            self._times(self._matrices, self.seen - self.mean),
            self._times(sizes, self.error),
        )

    def gain(self, gain_on_rows: np.ndarray) -> np.ndarray:
        """The gain on each listed entry, all its repeats together."""
        return self._times(self._matrices.swapaxes(-1, -2), gain_on_rows)

    def gain_of_each_repeat(self, gain: np.ndarray, *, repeated: bool) -> np.ndarray:
        if self.counts is None:
            return gain
        shared = gain.reshape(len(gain), -1, self.width) / np.maximum(self.counts, 1)[:, None]
        return (np.repeat(shared, self.counts.astype(int), axis=1) if repeated else shared).reshape(len(gain), -1)

    def _times(self, matrices: np.ndarray, values: np.ndarray) -> np.ndarray:
        draws = values.reshape(*values.shape[:-1], self.size // self.width, self.width) * self._weights
        if self.width == 1:
            return (draws * matrices[..., 0]).reshape(values.shape)
        result = draws @ matrices[0].T if len(matrices) == 1 else matrices @ draws[..., None]
        return result.reshape(values.shape)


def _whitening(cov: np.ndarray, error: float) -> tuple[np.ndarray, np.ndarray]:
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
