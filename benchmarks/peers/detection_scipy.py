"""Neyman-Pearson test, Rayleigh against Rice, by convolving the binned log-likelihood ratio."""

import json

import numpy as np
from scipy import special, stats

step, size = 1e-3, 2**16
r = np.linspace(0, 14, 200_001)
edges = np.interp((np.arange(size + 1) - 0.5) * step, np.log(special.i0(1.5 * r)), r)
grid = (np.arange(size) + 0.5) * step - 8 * 1.5**2 / 2


def sum_cdf(dist):
    return np.cumsum(np.fft.irfft(np.fft.rfft(np.diff(dist.cdf(edges))) ** 8))


threshold = grid[0] + step * np.interp(1 - 1e-6, np.maximum.accumulate(sum_cdf(stats.rayleigh())), np.arange(size))
miss = np.interp(threshold, grid, sum_cdf(stats.rice(1.5)))
print(json.dumps({"log_threshold": threshold, "miss": miss}))
