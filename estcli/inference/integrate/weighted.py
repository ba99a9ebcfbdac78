"""What measures made of weighted points have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from estcli.graph.expr import Expr
from estcli.inference.integrate.events import event_margin
from estcli.inference.integrate.mass.located import Located
from estcli.inference.integrate.mass.scales import Scales
from estcli.inference.integrate.measure import MOST_LISTED, Approximation, Measure
from estcli.inference.integrate.points import Points
from estcli.inference.optimize.discrete import Axis
from estcli.inference.target import Variable


class Weighted(Measure):
    located: Located
    scales: Scales
    points: Points
    notes: list[str]

    @abstractmethod
    def entry_quantiles(self, quantity: Expr, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(entries, levels), and the errors."""

    @abstractmethod
    def probability(self, chance: Expr) -> Approximation:
        """The mean of any expression that lies between 0 and 1."""

    def quantiles(self, quantity: Expr, probabilities: Sequence[float]) -> Approximation:
        levels, shape = np.array(probabilities), (*quantity.shape, len(probabilities))
        if event_margin(quantity) is not None:
            return Approximation(1.0 * (levels > 1 - self.expect(quantity).mean[..., None]), np.zeros(shape))
        value, error = self.entry_quantiles(quantity, levels)
        return Approximation(value.reshape(shape), np.broadcast_to(error, value.shape).reshape(shape))

    def covariance(self) -> np.ndarray:
        return self.points.covariance(self.located.integrand.target.unknowns, {})

    def probabilities(self, unknown: Variable) -> list[dict[float, float]] | None:
        if not unknown.distribution.support.is_discrete:
            return None
        axes = self.located.search.axes_of(unknown)
        if max(axis.count for axis in axes) > MOST_LISTED:
            return None
        return list(map(self._table, axes, self.points.evaluate(unknown.symbol).T))

    def _table(self, axis: Axis, column: np.ndarray) -> dict[float, float]:
        values, place = np.unique(column, return_inverse=True)
        seen = zip(values.tolist(), np.bincount(place, self.points.weights).tolist(), strict=True)
        return dict.fromkeys(axis.spaced(MOST_LISTED).tolist(), 0.0) | dict(seen)
