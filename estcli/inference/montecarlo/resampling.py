"""Equally weighted draws from weighted points."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

SWEEPS = 24  # Metropolis steps for each draw. A third are short ones, of which nine in ten are accepted
STEPS = np.array([1.4, 0.5, 0.1])  # in sd: the first is near the best for a normal density of up to three coordinates


def systematic(rng: np.random.Generator, weights: np.ndarray, count: int) -> np.ndarray:
    """Rows in random order, of which none is taken twice unless its weight exceeds 1/count (Kitagawa, 1996)."""
    order = rng.permutation(len(weights))
    sums = np.cumsum(weights[order])
    places = np.searchsorted(sums, (np.arange(count) + rng.random()) / count * sums[-1])
    return rng.permutation(order.take(places, mode="clip"))


def moved(
    rng: np.random.Generator, log_density: Callable[[np.ndarray], np.ndarray], u: np.ndarray, roots: np.ndarray
) -> np.ndarray:
    """Resample-move (Gilks and Berzuini, 2001): Metropolis steps take draws [draw, coordinate] off a rule's nodes.

    They start in the right law to the rule's accuracy, and keep it, so they need not mix between modes. Each step's
    shape is one of `roots` [mode, coordinate, axis], chosen whatever the draw is, which keeps the proposal symmetric.
    """
    height = log_density(u)
    for step in np.resize(STEPS, SWEEPS):
        shapes = roots[rng.integers(len(roots), size=len(u))]
        trial = u + step * (shapes @ rng.standard_normal((*u.shape, 1)))[..., 0]
        new = log_density(trial)
        is_taken = new - height > -rng.standard_exponential(len(u))
        u, height = np.where(is_taken[:, None], trial, u), np.where(is_taken, new, height)
    return u
