"""What measures made of weighted points have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arithmetic import maximum, minimum
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Array, Expr
from estcli.inference.integrate.events import event_margin
from estcli.inference.integrate.locate import Located
from estcli.inference.integrate.measure import MOST_LISTED, Approximation, Measure
from estcli.inference.integrate.points import Points, Scales
from estcli.inference.target import Variable


class Weighted(Measure):
    located: Located
    scales: Scales
    points: Points
    accuracy: float  # of the unknowns' means, in sd

    @abstractmethod
    def entry_quantiles(self, quantity: Expr, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[entry, level], and the errors."""

    def resample(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        points = self.points
        rows = rng.choice(points.count, count, p=points.weights)
        return points.completed(rows, rng.standard_normal((count, points.linear.layout.size if points.linear else 0)))

    def orders(self, quantity: Expr) -> np.ndarray:
        """How many of each entry's mean and variance exist."""
        orders = self.scales.orders[self.scales.places[quantity]]
        if (orders == Scales.UNDECIDED).any():
            raise NotConverged("A tail falls too slowly, or too unevenly, to tell whether a mean and an sd exist.")
        return orders

    def quantiles(self, quantity: Expr, probabilities: Sequence[float]) -> Approximation:
        levels, shape = np.array(probabilities), (*quantity.shape, len(probabilities))
        if event_margin(quantity) is not None:
            return Approximation(1.0 * (levels > 1 - self.expect(quantity).mean[..., None]), np.zeros(shape))
        if quantity.op in (minimum, maximum):
            limit, inner = sorted(quantity.args, key=lambda x: bool(x.names))
            if limit.is_constant and event_margin(inner) is None:
                # Quantiles pass through a rising function, and the argument's have no kink to be found.
                value, error = self.quantiles(broadcast(inner, quantity.shape), probabilities)
                low, middle, high = quantity.op.value([value - error, value, value + error], limit.value[..., None])
                return Approximation(middle, np.where(low == high, 0, error))
        value, error = self.entry_quantiles(quantity, levels)
        return Approximation(value.reshape(shape), np.broadcast_to(error, value.shape).reshape(shape))

    def probabilities(self, unknown: Variable) -> list[dict[float, float]] | None:
        if not unknown.distribution.support.is_discrete:
            return None
        axes = self.located.search.axes_of(unknown)
        if max(axis.count for axis in axes) > MOST_LISTED:
            return None
        tables = []
        for axis, column in zip(axes, self.points.evaluate(unknown.symbol).T, strict=True):
            values, place = np.unique(column, return_inverse=True)
            seen = zip(values.tolist(), np.bincount(place, self.points.weights).tolist(), strict=True)
            tables.append(dict.fromkeys(axis.spaced(MOST_LISTED).tolist(), 0.0) | dict(seen))
        return tables
