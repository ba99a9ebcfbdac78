"""Weighted points, from a rule or a sampler. At each one the linear part is an exact normal law."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import broadcast, concatenate, flatten
from estcli.graph.expr import Array, Expr, constant
from estcli.graph.program import Program
from estcli.graph.special.normal import Phi
from estcli.inference.gaussian.conditional import Conditional
from estcli.inference.integrate.events import as_band, event_margin
from estcli.inference.integrate.integrand import Integrand, Values, case_count, take
from estcli.inference.target import Target

Cdf = Callable[[np.ndarray], np.ndarray]

NEGLIGIBLE = 1e-13  # a probability that rounding alone could make
ROUNDED_AWAY = 1e-7  # one at which an unknown may round to an end of its support, and overflow a formula
LEVEL = 1e-14  # a spread, beside the mean, that some tens of roundings make
GREATEST_SQUARE = 1e270  # in units of the scale: a rule stops here, short of where a variance would overflow


def generic_direction(size: int) -> np.ndarray:
    """Fixed numbers between -1 and 1, in line with no direction that a model is likely to have."""
    return np.cos(np.arange(size) ** 1.5 + 0.5)


class Spread(NamedTuple):
    """A quantity's mean, and at each point its mean deviation from that, and its mean squared deviation."""

    mean: np.ndarray
    deviations: np.ndarray
    squares: np.ndarray


class Points:
    """At coordinates u, each in its `case`. Means and sds have one axis over a quantity's entries."""

    def __init__(self, integrand: Integrand, u: np.ndarray, case: Array, log_weights: Array = 0.0) -> None:
        self.integrand, self.linear, self.u, self.case, self.count = integrand, integrand.linear, u, case, len(u)
        self.log_weights, top = log_weights, np.max(log_weights)
        weights = np.broadcast_to(np.exp(log_weights - top), self.count)
        self.weights, self.log_total = weights / weights.sum(), float(top + np.log(weights.sum()))
        self.cost = self.count * integrand.work  # in elementwise operations

    @staticmethod
    def listed(values: Values, log_weights: Array = 0.0) -> Points:
        """Points that are given by the values of their variables, and belong to no density."""
        count = case_count(values)
        return Points(
            Integrand(Target((), (), {})).with_cases(values), np.empty((count, 0)), np.arange(count), log_weights
        )

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        return self.integrand.values(self.u, self.case)

    @cached_property
    def conditional(self) -> Conditional:
        assert self.linear is not None
        return self.linear.given(self.values, self.count)

    def uses_linear(self, quantity: Expr) -> bool:
        return self.linear is not None and not self.linear.names.isdisjoint(quantity.names)

    def evaluate(self, quantity: Expr, z: np.ndarray | None = None) -> np.ndarray:
        """[point, entry], with the linear part at its mean, or at these standard normal values."""
        values = self.values
        if self.uses_linear(quantity):
            law = self.conditional
            values = values | law.layout.split(law.mean if z is None else law.at(z))
        return np.broadcast_to(Program(flatten(quantity))(values)[0], (self.count, quantity.size))

    def probes(self, quantity: Expr) -> np.ndarray:
        """Values that show a quantity's size at each point: [1 or 2, point, entry]."""
        if not self.uses_linear(quantity):
            return self.evaluate(quantity)[None]
        z = np.sqrt(2) * generic_direction(self.conditional.layout.size)
        return np.stack([self.evaluate(quantity, z), self.evaluate(quantity, -z)])

    def conditional_moments(self, quantity: Expr) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the sd at each point."""
        if not self.uses_linear(quantity):
            return self.evaluate(quantity), np.broadcast_to(0.0, (self.count, quantity.size))
        margin = event_margin(quantity)
        if margin is None:
            return self.evaluate(quantity), np.sqrt(self.conditional.variances(quantity))
        if band := as_band(quantity):
            mean, sd = self.conditional_moments(broadcast(band.value, quantity.shape))
            low, high = ((np.broadcast_to(end.value, quantity.shape).ravel() - mean) / sd for end in band[::2])
            side = np.where(low + high > 0, -1, 1)  # the smaller tails keep their digits
            chance = np.where(sd > 0, side * (Phi.value(side * high) - Phi.value(side * low)), self.evaluate(quantity))
            return chance.clip(0), np.sqrt(chance.clip(0) * (1 - chance))
        mean, sd = self.conditional_moments(margin)
        chance = np.where(sd > 0, Phi.value(-mean / sd), self.evaluate(quantity))
        return chance, np.sqrt(chance * np.where(sd > 0, Phi.value(mean / sd), 0))

    def deviations(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted mean of each column, and what is left. Values at points of negligible weight may be NaN."""
        origin = means[self.weights.argmax()]
        offsets = means - origin
        if not math.isfinite(offsets.sum()):
            is_undefined = ~np.isfinite(offsets)
            is_rare = (self.weights @ np.isnan(offsets) < NEGLIGIBLE) & (self.weights @ is_undefined < ROUNDED_AWAY)
            offsets = np.where(is_undefined & is_rare, 0, offsets)
        shift = self.weights @ offsets
        offsets -= shift
        return origin + shift, offsets

    def spread(self, quantity: Expr) -> Spread:
        means, sds = self.conditional_moments(quantity)
        mean, deviations = self.deviations(means)
        squares = np.square(deviations)
        return Spread(mean, deviations, squares + sds**2 if self.uses_linear(quantity) else squares)

    def moments(self, quantity: Expr) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the sd."""
        mean, _, squares = self.spread(quantity)
        return mean, np.sqrt(self.weights @ squares)

    def covariance(self, quantities: Sequence[Expr]) -> np.ndarray:
        """That of the conditional means, plus the mean of the linear part's conditional covariance."""
        joined = concatenate(quantities)
        means = self.evaluate(joined)
        deviations = self.deviations(means)[1]
        matrix = deviations.T * self.weights @ deviations
        users = [x for x in quantities if self.uses_linear(x)]
        if not users:
            return matrix
        law, (rows,) = self.conditional, np.nonzero([x in users for x in quantities for _ in range(x.size)])
        if all(x.name for x in users):
            places = law.layout.places(users)
            matrix[np.ix_(rows, rows)] += law.mean_covariance(self.weights)[np.ix_(places, places)]
            return matrix
        for z in np.eye(law.layout.size):
            loadings = self.evaluate(joined, z) - means
            matrix += loadings.T * self.weights @ loadings
        return matrix

    def smooth_cdf(self, scalar: Expr) -> Cdf | None:
        """The distribution function of a scalar that varies, where a rule can do better than to count its points."""
        return None

    def completed(self, rows: np.ndarray, z: np.ndarray) -> dict[str, np.ndarray]:
        """All the unknowns at some of the points, each with the linear part at its own standard normal values."""
        if not self.linear:
            return take(self.values, rows)
        order, inside = np.argsort(rows), np.empty(z.shape)
        distinct, starts = np.unique(rows[order], return_index=True)
        for row, draws in zip(distinct, np.split(order, starts[1:]), strict=True):
            inside[draws] = self.conditional.at(z[draws], row)
        return take(self.values, rows) | self.linear.layout.split(inside)


class Scales:
    """Rough places and sizes of the unknowns and of some quantities, from a first set of points.

    `judge` gives, for each entry of a quantity, its `orders`: how many of its mean and variance exist, or UNDECIDED.
    It also says whether the entry has a pole. The rules don't follow one, so that it can't spoil the other answers.
    """

    UNDECIDED = -1

    def __init__(
        self, points: Points, quantities: Sequence[Expr], judge: Callable[[Expr], tuple[np.ndarray, np.ndarray]]
    ) -> None:
        symbols = [x.symbol for x in points.integrand.target.unknowns]
        self.unknowns = concatenate(symbols) if symbols else constant(np.empty(0))
        groups = [self.unknowns, *(quantity for quantity in quantities if quantity.names and quantity not in symbols)]
        self.joined, self.listed = concatenate(groups), [*symbols, *groups[1:]]
        self.orders, self.has_pole = map(np.concatenate, zip(*map(judge, groups), strict=True))
        ends = np.cumsum([quantity.size for quantity in self.listed])
        self.places = {x: slice(end - x.size, end) for x, end in zip(self.listed, ends, strict=True)}
        self.places[self.unknowns] = slice(self.unknowns.size)

        probes = points.probes(self.joined)
        self.centre = np.nan_to_num(probes[:, points.weights.argmax()].mean(0))
        # The mean of a square root is finite for all but the very heaviest tails.
        distances = np.abs(probes - self.centre)
        self.scale = 1.5 * np.square(_finite_mean(points.weights, np.sqrt(distances)))
        sd = np.sqrt(_finite_mean(points.weights, np.square(distances)))
        self.scale = np.where(self.orders == 2, np.fmax(self.scale, sd), self.scale)
        # A quantity such as cos(x)^2 + sin(x)^2 varies only by its rounding, which no rule can settle.
        self._is_level = (self.scale < LEVEL * np.abs(self.centre)) & (np.arange(len(sd)) >= self.unknowns.size)
        self.scale[(self.scale == 0) | self._is_level] = np.inf

    @property
    def lacks_a_mean(self) -> bool:
        return not self.orders[: self.unknowns.size].all()

    def log_size(self, points: Points) -> np.ndarray:
        """The log of how much more than its mass a point adds to the moments that exist. It is smooth."""
        orders = np.where(self.has_pole, 0, self.orders)
        offsets = np.abs(points.probes(self.joined) - self.centre) / self.scale
        sizes = np.square(offsets).mean(0) + 1
        sizes[:, orders == 1] = np.hypot.reduce(offsets[..., orders == 1], initial=1)
        logs = np.log(np.nan_to_num(sizes, nan=1, posinf=1e300) @ (orders > 0) + 1) - np.log1p(len(orders))
        return np.where((sizes[:, orders == 2] > GREATEST_SQUARE).any(1), -np.inf, logs)

    def existing(self, quantity: Expr, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, or NaN; the sd, or inf; and a finite scale by which to judge their errors."""
        orders, scale = self.orders[self.places[quantity]], self.scale[self.places[quantity]]
        is_level = self._is_level[self.places[quantity]] & (sd < LEVEL * np.abs(mean))
        scale = np.where(is_level, np.abs(mean), np.where(orders > 1, sd, scale))
        return np.where(orders > 0, mean, np.nan), np.where(orders > 1, sd, np.inf), scale


def _finite_mean(weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Over the probes and the points of [probe, point, entry], where what is undefined or infinite counts as 0."""
    return np.mean(weights @ (sizes if math.isfinite(sizes.sum()) else np.nan_to_num(sizes, posinf=0)), 0)
