"""Fourier sums over unevenly spaced points."""

from __future__ import annotations

import numpy as np

OVERSAMPLING = 4


def fourier_sums(
    turns: np.ndarray, weights: np.ndarray, groups: np.ndarray, count: int, size: int, tolerance: float = 1e-16
) -> np.ndarray:
    """[g, k] is the sum over group g of weights * exp(2 pi i k turns), for k < size.

    Each point goes to the nearest place on an even grid, and its offset enters through the Taylor series of the
    exponential, at one FFT a term (Anderson and Dahleh, 1996). The error is `tolerance` times the total weight.
    """
    grid = OVERSAMPLING * size
    nearest = np.rint(turns * grid)
    offsets = turns * grid - nearest
    places = groups * grid + (-nearest % grid).astype(np.int64)
    angles = 2j * np.pi / grid * np.arange(size)
    sums, factor = np.zeros((count, size), complex), np.ones(size, complex)
    angle, bound, order = 2 * np.pi / OVERSAMPLING * np.abs(offsets).max(initial=0), 1.0, 0
    while bound > tolerance:
        sums += factor * np.fft.rfft(np.bincount(places, weights, count * grid).reshape(count, grid))[:, :size]
        order += 1
        weights, factor, bound = weights * offsets, factor * angles / order, bound * angle / order
    return sums
