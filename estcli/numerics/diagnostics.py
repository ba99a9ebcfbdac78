"""Whether random draws can be trusted: the weight of a tail, and the agreement of chains."""

from __future__ import annotations

import itertools

import numpy as np

BLOCK = 1 << 15  # numbers that stay in the cache


def pareto_k(values: np.ndarray) -> float:
    """The shape of a generalised Pareto law fitted to the largest values: moments exist below order 1 / k.

    Zhang and Stephens, "A new and efficient estimation method for the generalized Pareto distribution" (2009), on
    the tail that Vehtari and others choose in "Pareto smoothed importance sampling" (2024).
    """
    count = int(min(len(values) / 5, 3 * np.sqrt(len(values))))
    tail = np.sort(np.partition(values, -count - 1)[-count - 1 :])
    excess = tail[1:] - tail[0]
    if not excess[count // 4] > 0:
        return 0.0 if tail[0] > 0 else np.inf
    grid = 30 + int(np.sqrt(count))
    thetas = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * excess[count // 4])
    shapes = np.log1p(-thetas[:, None] * excess).mean(1)
    log_likelihoods = count * (np.log(-thetas / shapes) - shapes - 1)
    theta = np.average(thetas, weights=np.exp(log_likelihoods - log_likelihoods.max()))
    return float(np.log1p(-theta * excess).mean())


def hill_estimates(sizes: np.ndarray, probabilities: np.ndarray) -> list[float]:
    """Hill's (1975) estimates of k in P(Z > z) ~ z^(-1/k) from weighted draws, at three depths, the outermost first.

    Each takes a least probability, and as many values as are worth a least number of plain draws. It is 0 where they
    are rare events above a floor of zeros, or reach a ceiling many times.
    """
    rows = np.flatnonzero(np.isfinite(sizes) & (probabilities > 0))
    rows = rows[np.argsort(-sizes[rows])]
    sizes, probabilities = sizes[rows], probabilities[rows]
    beyond = probabilities.cumsum()
    worth = np.fmax.accumulate(beyond**2 / np.square(probabilities).cumsum())
    found = []
    for draws, probability in ((30, 1e-6), (len(rows) ** 0.5, 1e-4), (len(rows) / 30, 2e-3)):
        depth = min(max((worth < draws).sum(), (beyond < probability).sum()) + 1, len(rows) - 1)
        is_open = depth > 2 and sizes[depth] > 0 and sizes[0] > sizes[2]
        excesses = np.log(sizes[:depth] / sizes[depth]) if is_open else None
        found.append(0.0 if excesses is None else float(np.average(excesses, weights=probabilities[:depth])))
    return found


def r_hat(draws: np.ndarray) -> np.ndarray:
    """Split R-hat of (draws, chains, entries): the larger of those for location and for spread. 1 for a constant."""
    half = len(draws) // 2
    some = draws[:: 1 + half // 4].reshape(-1, draws.shape[2]).T.copy()
    centre = np.median(some, 1)
    typical = np.median(np.abs(some - centre[:, None]), 1)
    scale = 1 / np.where(typical > 0, 3 * typical, 1)
    means, variances = np.empty((2, 2, 2, *draws.shape[1:]))  # [location or spread, half, chain, entry]
    step = max(1, BLOCK // (half * draws.shape[2]))
    for k, first in itertools.product(range(2), range(0, draws.shape[1], step)):
        chains = slice(first, first + step)
        # Drawing in the tails keeps the variances finite.
        x = np.arcsinh((draws[k * half : (k + 1) * half, chains] - centre) * scale)
        for i, values in enumerate((x, np.abs(x))):
            means[i, k, chains], variances[i, k, chains] = values.mean(0), values.var(0, ddof=1)
    within, between = variances.mean((1, 2)), means.var((1, 2), ddof=1)
    return np.asarray(np.where(within + between <= 1e-24, 1, np.sqrt(1 - 1 / half + between / within)).max(0))
