"""Hamiltonian Monte Carlo, with all the chains advanced together as one batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Slope = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # points -> log density (or -inf) and its gradient

DIVERGENT = 200.0  # an error in energy that only an unstable integration makes
MOST_STEPS = 128


class Tuning(NamedTuple):
    root: np.ndarray  # moves are isotropic in z, where x = root @ z
    step: float
    duration: float


class Transition(NamedTuple):
    x: np.ndarray
    log_density: np.ndarray
    gradient: np.ndarray
    acceptance: np.ndarray  # NaN where the path ended beyond a wall, which says nothing of the step's length
    is_divergent: np.ndarray
    steps: int


def transition(f: Slope, x: np.ndarray, tuning: Tuning, rng: np.random.Generator) -> Transition:
    """One leapfrog path from each row, and Metropolis's choice. Some chains draw short steps, to enter any neck."""
    steps = min(MOST_STEPS, math.ceil(tuning.duration * rng.uniform(0.6, 1.4) / tuning.step))
    step = tuning.step * np.where(rng.random((len(x), 1)) < 0.85, rng.uniform(0.8, 1.15, (len(x), 1)), 0.25)
    start = log_density, gradient = f(x)
    end, momentum = x, rng.standard_normal(x.shape)
    energy, worst = np.einsum("ij,ij->i", momentum, momentum) / 2 - log_density, np.zeros(len(x))
    kick = step / 2 * (gradient @ tuning.root)
    for _ in range(steps):
        momentum = momentum + kick
        end = end + step * (momentum @ tuning.root.T)
        log_density, gradient = f(end)
        kick = step / 2 * (gradient @ tuning.root)
        momentum += kick
        error = np.einsum("ij,ij->i", momentum, momentum) / 2 - log_density - energy
        worst = np.where(log_density > -np.inf, np.maximum(worst, error), worst)
    is_divergent, chance = ~(worst < DIVERGENT), np.nan_to_num(np.exp(-np.maximum(error, 0)))
    is_taken = rng.random(len(x)) < chance
    return Transition(
        np.where(is_taken[:, None], end, x),
        np.where(is_taken, log_density, start[0]),
        np.where(is_taken[:, None], gradient, start[1]),
        np.where((log_density > -np.inf) | is_divergent, chance, np.nan),
        is_divergent,
        steps + 1,
    )


def fitted_root(root: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """A root of the geometric mean of the draws' covariance and the inverse of their gradients'.

    For a normal law that is exact from any draws that span the space (Seyboldt and others, nutpie's metric).
    """
    z, slopes = np.linalg.solve(root, (x - x.mean(0)).T), ((gradient - gradient.mean(0)) @ root).T
    ridge = np.eye(len(root)) * len(root) / 20
    spread, steepness = ((own @ own.T + ridge) / len(x) for own in (z, slopes))
    factor = np.linalg.cholesky(spread)
    sizes, axes = np.linalg.eigh(factor.T @ steepness @ factor)
    return root @ factor @ axes / np.clip(sizes, 0.1, 1e4) ** 0.25
