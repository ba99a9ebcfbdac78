"""Whether random draws can be trusted: the weight of a tail, and the agreement of chains."""

from __future__ import annotations

import numpy as np

TAIL_SHARE = 0.04  # of the mass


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
    halves = np.concatenate([draws[:half], draws[half : 2 * half]], axis=1)
    # Drawing in the tails keeps the variances finite.
    offsets = halves - np.median(halves[:: 1 + half // 16], axis=(0, 1))
    typical = np.median(np.abs(offsets[:: 1 + half // 16]), axis=(0, 1))
    halves, factors = np.arcsinh(offsets / np.where(typical > 0, 3 * typical, 1)), []
    for x in (halves, np.abs(halves - halves.mean((0, 1)))):
        within, between = x.var(0, ddof=1).mean(0), x.mean(0).var(0, ddof=1)
        is_constant = within + between <= 1e-24
        factors.append(np.where(is_constant, 1, np.sqrt(1 - 1 / half + between / within)))
    return np.maximum(*factors)
