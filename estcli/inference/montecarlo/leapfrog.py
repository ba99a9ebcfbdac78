"""One transition of Hamiltonian Monte Carlo for a batch of chains, and the metric in which they move.

Neal, "MCMC using Hamiltonian dynamics" (2011), with paths of jittered length.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from estcli.inference.montecarlo.density import Density

MOST_STEPS = 128
DIVERGENT = 200.0  # an error in energy that only an unstable integration makes
MANY_COORDINATES, MOST_CONDITION = 100, 1e5  # for single precision to save time, and to keep two digits of each move


class Metric:
    """Moves are isotropic in z, where x = root @ z.

    A leapfrog path keeps volume and can be retraced whatever its kicks and drifts are, and its end is judged by the
    true energy. So where the root is well conditioned, single precision halves the time of these products at no cost.
    """

    def __init__(self, root: np.ndarray) -> None:
        self.root, self._sd = root, np.linalg.norm(root, axis=1)
        unit = root / self._sd[:, None]
        is_sound = len(root) >= MANY_COORDINATES and np.linalg.cond(unit, 1) < MOST_CONDITION
        self._unit = unit.astype(np.float32) if is_sound else unit

    def velocity(self, momentum: np.ndarray) -> np.ndarray:
        return (momentum.astype(self._unit.dtype, copy=False) @ self._unit.T) * self._sd

    def force(self, gradient: np.ndarray) -> np.ndarray:
        return (gradient * self._sd).astype(self._unit.dtype, copy=False) @ self._unit


class Tuning(NamedTuple):
    metric: Metric
    step: float
    duration: float


class State(NamedTuple):
    x: np.ndarray
    log_density: np.ndarray
    gradient: np.ndarray


class Transition(NamedTuple):
    state: State
    acceptance: np.ndarray  # NaN where the path ended beyond a wall, which says nothing of the step's length
    is_divergent: np.ndarray
    steps: int


def transition(
    density: Density, start: State, discrete: np.ndarray, tuning: Tuning, rng: np.random.Generator
) -> Transition:
    """One leapfrog path from each row, and Metropolis's choice. Some chains draw short steps, to enter any neck.

    Only the ends of a path need the density. On the way, an unstable integration shows in the kinetic energy.
    """
    metric, count = tuning.metric, len(start.x)
    steps = min(MOST_STEPS, math.ceil(tuning.duration * rng.uniform(0.6, 1.4) / tuning.step))
    step = tuning.step * np.where(rng.random((count, 1)) < 0.85, rng.uniform(0.8, 1.15, (count, 1)), 0.25)
    end, momentum = start.x, rng.standard_normal(start.x.shape)
    first = greatest = _kinetic(momentum)
    momentum += step / 2 * metric.force(start.gradient)
    for _ in range(steps - 1):
        end = end + step * metric.velocity(momentum)
        momentum += step * metric.force(density.gradient(end, discrete))
        greatest = np.maximum(greatest, _kinetic(momentum))
    end = end + step * metric.velocity(momentum)
    log_density, gradient = density.slope(end, discrete)
    error = _kinetic(momentum + step / 2 * metric.force(gradient)) - first + start.log_density - log_density
    is_divergent = ~(greatest < 2 * first + DIVERGENT) | ((log_density > -np.inf) & ~(error < DIVERGENT))
    chance = np.nan_to_num(np.exp(-np.maximum(error, 0)))
    is_taken = rng.random(count) < chance
    state = State(
        np.where(is_taken[:, None], end, start.x),
        np.where(is_taken, log_density, start.log_density),
        np.where(is_taken[:, None], gradient, start.gradient),
    )
    return Transition(state, np.where((log_density > -np.inf) | is_divergent, chance, np.nan), is_divergent, steps)


def _kinetic(momentum: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", momentum, momentum) / 2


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
