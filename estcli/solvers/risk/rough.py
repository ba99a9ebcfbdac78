"""Rough errors of the estimators that need solving, at a small share of a solver's cost.

They are linear in the truth, in the formulas' errors and in means over the nodes, as fitted to solved draws.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.adaptive import finite
from estcli.solvers.risk.estimators import Solved
from estcli.solvers.risk.experiment import Experiment
from estcli.solvers.risk.nodes import Nodes
from estcli.solvers.risk.proposal import Draws, relative

WILD = 100  # times its median: past this a formula's error, as of a Cauchy mean, says nothing of the others
SHARP = 30  # a power of the target that leaves only its highest peaks
BLUNT = 1.0  # the same for far nodes, which are too sparse to show a peak's height, and more so in several unknowns


class Reading(NamedTuple):
    """A row for each draw, and but for `features` the experiment's columns."""

    truth: np.ndarray
    errors: np.ndarray  # of each formula, and of the best node for the other estimators
    doubts: np.ndarray  # the variance among that node's close rivals
    features: np.ndarray


class Rough:
    def __init__(self, experiment: Experiment, nodes: Nodes) -> None:
        self.experiment, self.nodes = experiment, nodes
        self.solvers = [own for own in experiment.estimators.values() if isinstance(own, Solved)]
        self.is_rough = experiment.per_column([own in self.solvers for own in experiment.estimators.values()])
        self._coefficients: np.ndarray | None = None

    def read(self, draws: Draws) -> Reading:
        experiment, columns = self.experiment, self.experiment.columns
        at_nodes = experiment.quantities_at(self.nodes.layout.split(draws.places.values))
        truth = np.broadcast_to(at_nodes[:, 0, columns], (len(draws.densities), len(columns)))
        errors, doubts = experiment.estimates(draws.data, without=self.solvers) - truth, np.zeros(truth.shape)
        limit = WILD * np.median(abs(finite(errors)), axis=0)
        features = [np.clip(errors, -limit, limit)[:, ~self.is_rough], np.ones((len(errors), 1))]
        if experiment.at is None:
            features.append(at_nodes[:, 0])
        node_errors, log_prior = finite(at_nodes - at_nodes[:, :1]), draws.places.log_prior
        powers = np.full(self.nodes.count, BLUNT / max(len(self.nodes.spread), 1))
        powers[self.nodes.near] = SHARP
        for uses_prior in sorted({own.uses_prior for own in self.solvers}) if self.nodes.count > 1 else ():
            heights = draws.log_likelihoods + np.where(uses_prior | np.isneginf(log_prior), log_prior, 0)
            modes = node_errors[np.arange(len(heights)) % len(node_errors), heights.argmax(axis=1)]
            features += [modes, *self._means(heights, draws.places.volumes, node_errors)]
            rivals = relative((heights - heights.max(axis=1, keepdims=True)) * powers)
            variance = _mean(rivals, node_errors**2) - _mean(rivals, node_errors) ** 2
            errors = np.where(self.is_rough, modes[:, columns], errors)
            doubts = np.fmax(doubts, self.is_rough * variance[:, columns])
        return Reading(truth, errors, doubts, finite(np.hstack(features)))

    def _means(self, heights: np.ndarray, volumes: np.ndarray, errors: np.ndarray) -> list[np.ndarray]:
        """Of the errors that the nodes would have as estimates. That under the target is about the posterior mean's.

        Under higher powers of the target they tend to the mode's, and under a low one they follow the score.
        """
        near, far = self.nodes.near, self.nodes.far
        target = relative(heights[:, near])
        means = [_mean(x * volumes[:, near], errors[:, near]) for x in (target, target**2, (target**2) ** 2)]
        means.append(_mean(relative(heights[:, near] / SHARP), errors[:, near]))
        if self.nodes.spread:
            means.append(_mean(relative(heights[:, far]) * volumes[:, far], errors[:, far]))
        return means

    def errors(self, errors: np.ndarray, features: np.ndarray) -> np.ndarray:
        """These errors, with the fitted ones for the estimators that need solving."""
        errors = errors.copy()
        if self._coefficients is not None:
            errors[:, self.is_rough] = features @ self._coefficients
        return errors

    def fit(self, errors: np.ndarray, features: np.ndarray, weights: np.ndarray) -> None:
        """To the errors of full solutions, with a weight for each."""
        fits = [_median_fit(features, errors[:, i], weights[:, i]) for i in np.flatnonzero(self.is_rough)]
        self._coefficients = np.column_stack(fits)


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
        if np.abs(misses).sum() <= 1e-6 * np.abs(targets).sum():
            break
        weighted = (rows / scale).T / (np.abs(misses) + 1e-3 * np.abs(targets).mean())
        found = found + np.linalg.lstsq(weighted @ rows / scale, weighted @ misses, rcond=1e-10)[0] / scale
    return found
