"""The total of a density from draws of it, by bridge sampling to a law fitted to other draws.

Meng and Wong, "Simulating ratios of normalizing constants via a simple identity" (1996).
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.inference.montecarlo.draws import STANDARD_ERRORS


def log_total(
    log_density: Callable[[np.ndarray, np.ndarray], np.ndarray],
    u: np.ndarray,
    discrete: np.ndarray,
    heights: np.ndarray,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """From draws (iterations, chains, entries) of the coordinates and the discrete unknowns, and their log density.

    The law is normal in the coordinates, and has the draws' own frequencies in each discrete entry.
    """
    half, chains = len(u) // 2, u.shape[1]
    fit_u, held_u, fit_discrete, held_discrete = (
        part.reshape(half * chains, x.shape[2]) for x in (u, discrete) for part in (x[:half], x[-half:])
    )
    mean = fit_u.mean(0)
    centred = fit_u - mean
    root = np.linalg.cholesky(centred.T @ centred / len(fit_u))

    def log_fitted(z: np.ndarray, discrete: np.ndarray) -> np.ndarray:
        """At the coordinates mean + root @ z."""
        value = -(np.einsum("ij,ij->i", z, z) + len(mean) * np.log(2 * np.pi)) / 2 - np.log(root.diagonal()).sum()
        for seen, column in zip(np.sort(fit_discrete.T), discrete.T, strict=True):
            value += np.log((np.searchsorted(seen, column, "right") - np.searchsorted(seen, column)) / len(seen))
        return value

    z, discrete = rng.standard_normal(fit_u.shape), rng.permuted(fit_discrete, axis=0)
    at_new = log_density(mean + z @ root.T, discrete) - log_fitted(z, discrete)
    at_held = heights[-half:].ravel() - log_fitted((held_u - mean) @ np.linalg.inv(root).T, held_discrete)
    estimate = np.median(at_held[at_held < np.inf])
    for _ in range(100):
        above, below = 1 / (1 + np.exp(estimate - at_new)), 1 / (1 + np.exp(at_held - estimate))
        estimate += np.log(above.mean() / below.mean()) / 2
    variance = sum((terms / terms.mean()).reshape(half, chains).mean(0).var(ddof=1) for terms in (above, below))
    return float(estimate), STANDARD_ERRORS * float(np.sqrt(variance / chains))
