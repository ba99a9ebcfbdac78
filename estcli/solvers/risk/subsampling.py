"""Solving only some of a simulation's draws in full, since rough estimates of them all are cheap.

A draw is solved with a probability p that grows with its rough error. For any loss g, g(rough) + (g(full) - g(rough))/p
on the solved draws and g(rough) on the others has the mean of g(full), however poor the rough estimates are. This is
the difference estimator of survey sampling, and the spread of its terms gives its standard error.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.graph.budget import budget
from estcli.numerics.adaptive import finite
from estcli.solvers.risk.estimators import Data
from estcli.solvers.risk.rough import Reading, Rough
from estcli.solvers.risk.tally import Tally

LEAST_SOLVED, SOLVED_PER_FEATURE, MAX_FITTED = 250, 4, 2500  # draws
SHARES = 0.003, 2.5  # the least and greatest mean of p, before p is cut to 1
ORDINARY = 0.4  # the share of the solved draws that are chosen whatever their rough errors, which may be wrong
DOUBT = 10  # how much more a doubt counts than a squared error, in choosing the others


class _Chosen(NamedTuple):
    """A row for each draw that is to be solved."""

    data: np.ndarray
    truth: np.ndarray
    features: np.ndarray
    masses: np.ndarray  # its weight over p
    levers: np.ndarray  # the same where the share is 1


class Subsampler:
    def __init__(self, rough: Rough) -> None:
        self.rough, self.experiment = rough, rough.experiment
        self.share, self.added_variance = 0.0, 0.0  # of the draws that are solved, and to a draw's relative variance
        self._works: list[float] = []  # of solving one, in each round
        self._chosen: list[_Chosen] = []
        self._solved: list[tuple[np.ndarray, ...]] = []  # errors, and the last three fields of the chosen

    @property
    def planned_work(self) -> float:
        """For each draw. A batch's cost varies with its hardest rows, so this takes the worst so far."""
        return min(self.share, 1) * max(self._works, default=0)

    def choose(
        self, rng: np.random.Generator, data: Data, reading: Reading, weights: np.ndarray, goal: int
    ) -> np.ndarray:
        """1/p for the draws that it chooses to solve, and 0 for the others. They are some of `goal` in all."""
        if not self.rough.solvers:
            return np.ones(len(weights))
        squares = self.rough.errors(reading.errors, reading.features) ** 2
        sizes = (np.maximum(squares, reading.errors**2) + DOUBT * reading.doubts) / np.average(squares, 0, weights)
        sizes = weights * finite(sizes[:, self.rough.is_rough]).mean(axis=1)
        sizes = ORDINARY * weights + (1 - ORDINARY) * np.nan_to_num(sizes / sizes.mean(), nan=1)
        least = max(LEAST_SOLVED, SOLVED_PER_FEATURE * reading.features.shape[1]) / goal
        probabilities = np.minimum(max(self.share, least) * sizes, 1)
        repeats = np.where(rng.random(len(weights)) < probabilities, 1 / probabilities, 0)
        fields = (
            self.experiment.observed.pack(data),
            reading.truth,
            reading.features,
            weights * repeats,
            weights / sizes,
        )
        self._chosen.append(_Chosen(*(x[repeats > 0] for x in fields)))
        return repeats

    def solve(self, rng: np.random.Generator, tally: Tally) -> None:
        """Solve the chosen draws as one batch, and correct the tally of all those that they were chosen from."""
        if not self._chosen:
            return
        chosen, rows = _Chosen(*map(np.concatenate, zip(*self._chosen, strict=True))), tally.repeats > 0
        order = rng.permutation(len(chosen.data))  # a batched solver learns from its first rows how hard they all are
        with budget(np.inf) as work:
            estimates = self.experiment.estimates(self.experiment.observed.split(chosen.data[order]))
        errors = estimates[np.argsort(order)] - chosen.truth
        gaps = self.experiment.losses(errors) - self.experiment.losses(tally.errors[rows])
        tally.terms[rows] += chosen.masses[:, None] * gaps
        tally.errors[rows] = errors
        self._works, self._chosen = [*self._works, work.spent / len(errors)], []
        self._solved.append((errors, *chosen[2:]))

    def refit(self, rough_work: float, rough_variance: float) -> None:
        """Fit to the solved draws, and take the share that gives the least variance for the work (Neyman's).

        The arguments are those of one draw that isn't solved, its variance being relative to the squared risk.
        """
        parts = [np.concatenate(own)[-MAX_FITTED:] for own in zip(*self._solved, strict=True)]
        if not parts or not (is_found := np.isfinite(parts[0]).all(axis=1)).any():
            return
        errors, features, masses, levers = (x[is_found] for x in parts)
        mse = np.average(errors**2, 0, masses)
        self.rough.fit(errors, features, (masses * levers)[:, None] * (errors**2 + mse))
        rough = self.rough.errors(errors, features)
        gaps = finite((self.experiment.losses(errors) - self.experiment.losses(rough)) / np.append(mse**0.5, mse))
        variance = np.average(levers[:, None] * gaps**2, 0, masses).max()
        self.share = np.clip(np.sqrt(finite(variance / rough_variance * rough_work / self._works[-1])), *SHARES)
        self.added_variance = variance * max(1 / self.share - 1, 0)
