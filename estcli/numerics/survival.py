"""Nonparametric estimates of a law from censored readings."""

from __future__ import annotations

import numpy as np

MOST_SWEEPS, SETTLED = 2000, 1e-6  # of Turnbull's iteration, and the change in a probability that ends it


def kaplan_meier(times: np.ndarray, is_event: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and the share that outlasts each: the product-limit estimate (Kaplan and Meier, 1958)."""
    distinct, places = np.unique(times, return_inverse=True)
    at_risk = np.bincount(places, weights)[::-1].cumsum()[::-1]
    return distinct, np.cumprod(1 - np.bincount(places, weights * is_event) / at_risk)


def turnbull(low: np.ndarray, high: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the intervals (low, high], and the share that lies above each: Turnbull's (1976) self-consistency.

    An exact reading has low = high. The mass between two neighbouring ends is held at the upper one.
    """
    ends = np.unique(np.concatenate([low, high]))
    last = np.searchsorted(ends, high) + 1
    first = np.searchsorted(ends, low) + (low < high)
    masses = np.full(len(ends), 1 / len(ends))
    for _ in range(MOST_SWEEPS):
        below = np.append(0, masses.cumsum())
        shares = weights / (below[last] - below[first]) / weights.sum()
        gains = (np.bincount(first, shares, len(ends) + 1) - np.bincount(last, shares, len(ends) + 1)).cumsum()[:-1]
        masses, change = masses * gains, np.abs(masses * (gains - 1)).max()
        if change < SETTLED:
            break
    return ends, np.clip(1 - masses.cumsum(), 0, 1)
