"""Solving only some of a simulation's draws in full, where rough estimates of them all are cheap.

A draw is solved with a probability p that grows with its rough error. For any loss g, g(rough) + (g(full) - g(rough))/p
on the solved draws and g(rough) on the others has the mean of g(full), however poor the rough estimates are. This is
the difference estimator of survey sampling, and the spread of its terms gives its standard error.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.formula.budget import budget
from estcli.solvers.risk.estimators import Data, Estimator, Solved
from estcli.solvers.risk.grids import Grid

LEAST_PILOT = 100
LEAST_SHARE, MOST_SHARE = 0.01, 0.8  # of the draws that are solved
ADDED_VARIANCE = 0.15  # what subsampling may add to the simulation's own, as a share of it


class Errors(NamedTuple):
    """Estimate minus truth, with a row for each draw."""

    best: np.ndarray  # of the full solution where there is one
    rough: np.ndarray
    weights: np.ndarray  # 1/p

    def unbiased(self, loss: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return loss(self.rough) + self.weights * (loss(self.best) - loss(self.rough))


class Subsampler:
    """The errors of one estimator. Its first batch is solved in full, and shows whether rough estimates would pay.

    They come from one of the `formulas` (cheap estimators) that agrees with it on that batch, or else from a grid.
    """

    def __init__(self, estimator: Estimator, formulas: Sequence[Estimator]) -> None:
        self.estimator, self._is_first = estimator, True
        self._formulas = [own for own in formulas if list(own.quantities) == list(estimator.quantities)]
        self._rough: Callable[[Data, np.ndarray], np.ndarray] | None = None
        self._share, self._mse = LEAST_SHARE, np.ones(estimator.layout.size)

    def errors(self, data: Data, truths: Mapping[str, np.ndarray], chances: np.ndarray) -> Errors:
        """`chances` are uniform draws. Estimators share them, so that they solve the same draws as far as they can."""
        layout = self.estimator.layout
        truth = np.broadcast_to(layout.pack(truths), (len(chances), layout.size))
        if self._rough is None:
            with budget(np.inf) as work:
                full = self.estimator(data) - truth
            if self._is_first and len(full) >= LEAST_PILOT and np.isfinite(full).all():
                self._choose_rough(data, truth, full, work.spent)
            self._is_first = False
            return Errors(full, np.zeros(full.shape), np.ones(full.shape))

        rough = self._rough(data, truth) - truth
        sizes = (rough**2 / self._mse).max(axis=1)
        probabilities = np.fmin(self._share * (1 + sizes) / 2, 1)  # 1 where there is no rough estimate
        best, rows = rough.copy(), np.flatnonzero(chances < probabilities)
        if rows.size:
            best[rows] = self.estimator({name: values[rows] for name, values in data.items()}) - truth[rows]
        weights = np.broadcast_to(1 / probabilities[:, None], best.shape)
        return Errors(best, np.where(weights > 1, rough, 0), weights)

    def _choose_rough(self, data: Data, truth: np.ndarray, full: np.ndarray, full_work: float) -> None:
        if not isinstance(self.estimator, Solved):
            return
        self._mse = np.mean(full**2, axis=0)
        agreeing = [own for own in self._formulas if ((own(data) - truth - full) ** 2 <= 1e-10 * self._mse).all()]
        if agreeing:
            self._rough = lambda data, _: agreeing[0](data)
        elif Grid.fits(self.estimator):
            grid = Grid(self.estimator, full)
            with budget(np.inf) as work:
                rough = grid.estimates(data, truth) - truth
            has_estimate = np.isfinite(rough).all(axis=1, keepdims=True)
            gaps = np.where(has_estimate, full**2 - rough**2, 0)
            added = np.mean(gaps**2 * 2 / (1 + full**2 / self._mse), axis=0) / np.var(full**2, axis=0)
            self._share = max(added.max() / ADDED_VARIANCE, LEAST_SHARE)
            if self._share + np.mean(~has_estimate) + work.spent / full_work < MOST_SHARE:
                self._rough = grid.estimates
