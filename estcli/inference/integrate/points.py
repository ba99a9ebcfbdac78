"""Weighted points, from a rule or a sampler. At each one the linear block is an exact normal law."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import flatten
from estcli.graph.expr import Array, Expr
from estcli.graph.program import Program
from estcli.graph.special.normal import Phi
from estcli.inference.integrate.events import event_margin
from estcli.inference.integrate.integrand.conditional import Conditional
from estcli.inference.integrate.integrand.density import Integrand, Values, take
from estcli.inference.space import Layout
from estcli.inference.target import Variable

Cdf = Callable[[np.ndarray], np.ndarray]

NEGLIGIBLE = 1e-13  # a probability that rounding alone could make
ROUNDED_AWAY = 1e-7  # one at which an unknown may round to an end of its support, and overflow a formula


def scattered(size: int) -> np.ndarray:
    """Fixed numbers between -1 and 1, in line with no direction that a model is likely to have."""
    return np.cos(np.arange(size) ** 1.5 + 0.5)


class Spread(NamedTuple):
    """A quantity's mean, and at each point its mean deviation from that, and its mean squared deviation."""

    mean: np.ndarray
    deviations: np.ndarray
    squares: np.ndarray


class Points:
    """At coordinates u, each in the case `owner`. Means and sds have one axis over a quantity's entries."""

    def __init__(self, integrand: Integrand, u: np.ndarray, owner: Array, log_weights: Array = 0.0) -> None:
        self.integrand, self.block, self.u, self.owner, self.count = integrand, integrand.block, u, owner, len(u)
        self.values, top = integrand.values(u, owner), np.max(log_weights)
        weights = np.broadcast_to(np.exp(log_weights - top), self.count)
        self.weights, self.log_total = weights / weights.sum(), float(top + np.log(weights.sum()))
        self.cost = self.count * integrand.work  # in elementwise operations

    @cached_property
    def conditional(self) -> Conditional:
        assert self.block is not None
        return self.block.given(self.values, self.count)

    def uses_block(self, quantity: Expr) -> bool:
        return self.block is not None and not self.block.names.isdisjoint(quantity.names)

    def evaluate(self, quantity: Expr, z: np.ndarray | None = None) -> np.ndarray:
        """(points, entries), with the block at its mean, or at these standard normal values."""
        values = self.values
        if self.uses_block(quantity):
            law = self.conditional
            values = values | law.layout.split(law.mean if z is None else law.at(z))
        return np.broadcast_to(Program(flatten(quantity))(values)[0], (self.count, quantity.size))

    def probes(self, quantity: Expr) -> np.ndarray:
        """Values that show a quantity's size at each point: (1 or 2, points, entries)."""
        if not self.uses_block(quantity):
            return self.evaluate(quantity)[None]
        z = np.sqrt(2) * scattered(self.conditional.layout.size)
        return np.stack([self.evaluate(quantity, z), self.evaluate(quantity, -z)])

    def laws(self, quantity: Expr) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the sd at each point."""
        if not self.uses_block(quantity):
            return self.evaluate(quantity), np.broadcast_to(0.0, (self.count, quantity.size))
        if (margin := event_margin(quantity)) is not None:
            mean, sd = self.laws(margin)
            chance = np.where(sd > 0, Phi.value(-mean / sd), self.evaluate(quantity))
            return chance, np.sqrt(chance * np.where(sd > 0, Phi.value(mean / sd), 0))
        return self.evaluate(quantity), np.sqrt(self.conditional.variances(quantity))

    def deviations(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted mean of each column, and what is left. Values at points of negligible weight may be NaN."""
        origin = means[self.weights.argmax()]
        offsets = means - origin
        is_undefined = ~np.isfinite(offsets)
        if is_undefined.any():
            is_rare = (self.weights @ np.isnan(offsets) < NEGLIGIBLE) & (self.weights @ is_undefined < ROUNDED_AWAY)
            offsets = np.where(is_undefined & is_rare, 0, offsets)
        shift = self.weights @ offsets
        return origin + shift, offsets - shift

    def spread(self, quantity: Expr) -> Spread:
        means, sds = self.laws(quantity)
        mean, deviations = self.deviations(means)
        return Spread(mean, deviations, deviations**2 + sds**2)

    def moments(self, quantity: Expr) -> tuple[np.ndarray, np.ndarray]:
        mean, _, squares = self.spread(quantity)
        return mean, np.sqrt(self.weights @ squares)

    def covariance(self, unknowns: Sequence[Variable], others: Values) -> np.ndarray:
        """`others` gives the values of any of these that aren't the target's."""
        layout = Layout([x.symbol for x in unknowns])
        inside = self.block.layout.split(self.conditional.mean) if self.block else {}
        deviations = self.deviations(layout.pack({**self.values, **inside, **others}))[1]
        matrix = deviations.T * self.weights @ deviations
        if inside:
            places = np.concatenate([np.arange(layout.size)[layout.slices[name]] for name in inside])
            matrix[np.ix_(places, places)] += self.conditional.mean_covariance(self.weights)
        return matrix

    def smooth_cdf(self, scalar: Expr) -> Cdf | None:
        """The distribution function of a scalar that varies, where a rule can do better than to count its points."""
        return None

    def completed(self, rows: np.ndarray, z: np.ndarray) -> dict[str, np.ndarray]:
        """All the unknowns at some of the points, each with the block at its own row of standard normal values."""
        if not self.block:
            return take(self.values, rows)
        order, inside = np.argsort(rows), np.empty(z.shape)
        distinct, starts = np.unique(rows[order], return_index=True)
        for row, own in zip(distinct, np.split(order, starts[1:]), strict=True):
            inside[own] = self.conditional.at(z[own], row)
        return take(self.values, rows) | self.block.layout.split(inside)
