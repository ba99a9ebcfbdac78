"""Solving only some of a simulation's draws in full, since rough estimates of them all are cheap.

A draw is solved with a probability p that grows with its rough error. For any loss g, g(rough) + (g(full) - g(rough))/p
on the solved draws and g(rough) on the others has the mean of g(full), however poor the rough estimates are. This is
the difference estimator of survey sampling, and the spread of its terms gives its standard error.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.formula.budget import budget
from estcli.numerics.adaptive import finite
from estcli.solvers.risk.estimators import Solved
from estcli.solvers.risk.experiment import Experiment
from estcli.solvers.risk.nodes import Nodes
from estcli.solvers.risk.proposal import Draws, relative
from estcli.solvers.risk.tally import Tally

LEAST_SOLVED, SOLVED_PER_FEATURE, MAX_FITTED = 250, 4, 4000  # draws
LEAST_SHARE = 0.003
SHARP = 30  # a power of the target that leaves only its highest peaks
DOUBT = 20  # how much more the variance among those counts than a squared error, in choosing the draws to solve


class _Chosen(NamedTuple):
    """A row for each draw that is to be solved."""

    data: np.ndarray
    truth: np.ndarray
    features: np.ndarray
    masses: np.ndarray  # its weight over p
    levers: np.ndarray  # the same where the share is 1


class Subsampler:
    """Rough errors are linear in the formulas' errors and in means over the nodes, as fitted to the solved draws."""

    def __init__(self, experiment: Experiment, nodes: Nodes) -> None:
        self.experiment, self.nodes = experiment, nodes
        self._solvers = [own for own in experiment.estimators.values() if isinstance(own, Solved)]
        self._is_solved = experiment.per_column([own in self._solvers for own in experiment.estimators.values()])
        self._share, self._work, self._coefficients = 0.0, 0.0, np.zeros((0, 0))
        self._chosen: list[_Chosen] = []
        self._solved: list[tuple[np.ndarray, ...]] = []  # errors, and the last three fields of the chosen

    def choose(self, rng: np.random.Generator, draws: Draws, weights: np.ndarray, goal: int) -> tuple[np.ndarray, ...]:
        """Rough errors, and 1/p for the draws that it chooses to solve, of `goal` in all. It is 0 for the others."""
        experiment, columns = self.experiment, self.experiment.columns
        at_nodes = experiment.quantities_at(self.nodes.layout.split(draws.places.values))
        truth = np.broadcast_to(at_nodes[:, 0, columns], (len(weights), len(columns)))
        errors = experiment.estimates(draws.data, without=self._solvers) - truth
        if not self._solvers:
            self.last = errors, errors
            return errors, np.ones(len(errors))
        modes, doubts, means = self._read_off(draws, finite(at_nodes - at_nodes[:, :1]))
        modes, doubts = modes[:, columns[self._is_solved]], doubts[:, columns[self._is_solved]]
        features = finite(np.hstack([*means, errors[:, ~self._is_solved], np.ones((len(errors), 1))]))
        errors[:, self._is_solved] = modes
        self.last = errors, features
        errors = self.rough(*self.last)
        rough = errors[:, self._is_solved]

        squares = finite((rough**2 + modes**2 + DOUBT * doubts) / np.average(rough**2, 0, weights))
        sizes = weights * (1 + squares.mean(axis=1))
        sizes /= sizes.mean()
        least = max(LEAST_SOLVED, SOLVED_PER_FEATURE * features.shape[1]) / goal
        probabilities = np.minimum(max(self._share, least) * sizes, 1)
        repeats = (rng.random(len(errors)) < probabilities) / probabilities
        fields = experiment.observed.pack(draws.data), truth, features, weights * repeats, weights / sizes
        self._chosen.append(_Chosen(*(x[repeats > 0] for x in fields)))
        return errors, repeats

    def rough(self, errors: np.ndarray, features: np.ndarray) -> np.ndarray:
        """These errors, with the fitted ones for the estimators that need solving."""
        errors = errors.copy()
        if self._coefficients.size:
            errors[:, self._is_solved] = features @ self._coefficients
        return errors

    def solve(self, tally: Tally) -> None:
        """Solve the chosen draws as one batch, and correct the tally of all those that they were chosen from."""
        if not self._chosen:
            return
        chosen, rows = _Chosen(*map(np.concatenate, zip(*self._chosen, strict=True))), tally.repeats > 0
        with budget(np.inf) as work:
            errors = self.experiment.estimates(self.experiment.observed.split(chosen.data)) - chosen.truth
        gaps = self.experiment.losses(errors) - self.experiment.losses(tally.errors[rows])
        tally.terms[rows] += chosen.masses[:, None] * gaps
        tally.errors[rows] = errors
        self._work, self._chosen = work.spent / len(errors), []
        self._solved.append((errors, *chosen[2:]))

    def _read_off(self, draws: Draws, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """The error at the best node, the variance among its close rivals, and several means of the error.

        `errors` are those that each node would have as an estimate. Their mean under the target is about the posterior
        mean's error. Under higher powers of it they tend to the mode's, and under a low one they follow the score.
        """
        (_, log_prior, volumes), near, far = draws.places, self.nodes.near, self.nodes.far
        means, doubts = [], np.zeros(())
        for uses_prior in sorted({own.uses_prior for own in self._solvers}):
            heights = draws.log_likelihoods + np.where(uses_prior | np.isneginf(log_prior), log_prior, 0)
            modes = errors[np.arange(len(heights)) % len(errors), heights.argmax(axis=1)]
            sharp, target = relative(SHARP * heights), relative(heights[:, near])
            doubts = np.fmax(doubts, _mean(sharp, errors**2) - _mean(sharp, errors) ** 2)
            means += [modes, _mean(relative(heights[:, near] / SHARP), errors[:, near])]
            means += [_mean(x * volumes[:, near], errors[:, near]) for x in (target, target**2, (target**2) ** 2)]
            if volumes[:, far].size:
                means.append(_mean(relative(heights[:, far]) * volumes[:, far], errors[:, far]))
        return modes, doubts, means

    def refit(self, rough_work: float, rough_variance: float) -> None:
        """Fit to the solved draws, and take the share that gives the least variance for the work (Neyman's).

        The arguments are those of one draw that isn't solved, its variance being relative to the squared risk.
        """
        parts = [np.concatenate(own)[-MAX_FITTED:] for own in zip(*self._solved, strict=True)]
        if not parts or not (is_found := np.isfinite(parts[0]).all(axis=1)).any():
            return
        errors, features, masses, levers = (x[is_found] for x in parts)
        mse = np.average(errors**2, 0, masses)
        weights = (masses * levers)[:, None] * (errors**2 + mse)
        fits = [_median_fit(features, errors[:, i], weights[:, i]) for i in np.flatnonzero(self._is_solved)]
        self._coefficients = np.column_stack(fits)
        rough = self.rough(errors, features)
        gaps = finite((self.experiment.losses(errors) - self.experiment.losses(rough)) / np.append(mse**0.5, mse))
        variance = np.average(levers[:, None] * gaps**2, 0, masses).max()
        self._share = np.clip(np.sqrt(variance / rough_variance * rough_work / self._work), LEAST_SHARE, 2)


def _mean(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Over the nodes. `values` is [draw, node, entry], or the same for all the draws."""
    totals = weights @ values[0] if len(values) == 1 else (weights[:, None] @ values)[:, 0]
    return totals / weights.sum(axis=1, keepdims=True)


def _median_fit(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Least absolute deviations, by reweighted least squares: a few wrong peaks then spoil none of the others."""
    rows, targets = features * np.sqrt(weights)[:, None], targets * np.sqrt(weights)
    scale = np.where(rows.any(axis=0), np.linalg.norm(rows, axis=0), 1)
    found = np.eye(len(scale))[np.abs(targets[:, None] - rows).sum(axis=0).argmin()]  # the best feature by itself
    for _ in range(4):
        misses = targets - rows @ found
        roots = np.sqrt(np.abs(misses) + (1e-3 * np.abs(targets).mean() or 1))
        found = found + np.linalg.lstsq(rows / scale / roots[:, None], misses / roots, rcond=1e-5)[0] / scale
    return found
