"""Weighted points, from a rule or a sampler. At each one the linear block is an exact normal law."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.formula.arrays import flatten
from estcli.formula.expr import Expr
from estcli.formula.program import Program
from estcli.formula.special.normal import Phi, Phi_inv
from estcli.formula.structure import entry
from estcli.inference.measures.events import event_margin
from estcli.inference.measures.integrand.density import LOG_WEIGHT, Integrand, Values, take
from estcli.inference.measures.integrand.linear import Conditional
from estcli.inference.space import Layout
from estcli.inference.target import Variable
from estcli.numerics.quantiles import Cdf, invert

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
    """Means, sds and quantiles come with one axis over the quantity's entries."""

    coordinates: np.ndarray  # where a rule has put them

    def __init__(self, integrand: Integrand, values: Values, log_weights: np.ndarray) -> None:
        self.integrand, self.block, self.values, self.count = integrand, integrand.block, values, len(log_weights)
        top = log_weights.max()
        weights = np.exp(log_weights - top)
        self.weights, self.log_total = weights / weights.sum(), float(top + np.log(weights.sum()))

    @property
    def cost(self) -> float:
        """In elementwise operations."""
        return self.count * self.integrand.work

    @cached_property
    def conditional(self) -> Conditional:
        assert self.block is not None
        return self.block.given(self.values, self.count)

    def uses_block(self, quantity: Expr) -> bool:
        return self.block is not None and not self.block.names.isdisjoint(quantity.names)

    def evaluate(self, quantity: Expr, z: np.ndarray | None = None) -> np.ndarray:
        """(points, entries), with the block at its mean, or at these standard normal values."""
        values = dict(self.values)
        if self.block and self.uses_block(quantity):
            mean, root, _ = self.conditional
            used = Layout([x for x in self.block.layout.symbols if x.name in quantity.names])
            places = self.block.places(used)
            values |= used.split(mean[:, places] if z is None else mean[:, places] + root[:, places] @ z)
        return np.broadcast_to(Program(flatten(quantity))(values)[0], (self.count, quantity.size))

    def probes(self, quantity: Expr) -> np.ndarray:
        """Values that show a quantity's size at each point: (1 or 2, points, entries)."""
        if not (self.block and self.uses_block(quantity)):
            return self.evaluate(quantity)[None]
        z = np.sqrt(2) * scattered(self.block.layout.size)
        return np.stack([self.evaluate(quantity, z), self.evaluate(quantity, -z)])

    def laws(self, quantity: Expr) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the sd at each point."""
        if not (self.block and self.uses_block(quantity)):
            return self.evaluate(quantity), np.zeros((self.count, 1))
        if (margin := event_margin(quantity)) is not None:
            mean, sd = self.laws(margin)
            chance = np.where(sd > 0, Phi.value(-mean / sd), self.evaluate(quantity))
            return chance, np.sqrt(chance * np.where(sd > 0, Phi.value(mean / sd), 0))
        loadings = self.block.loadings(quantity, self.values, self.conditional.root)
        return self.evaluate(quantity), np.sqrt(np.einsum("nij,nij->ni", loadings, loadings))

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
        if self.block:
            places = np.concatenate([np.arange(layout.size)[layout.slices[x.name]] for x in self.block.unknowns])
            roots = np.concatenate(self.conditional.root * np.sqrt(self.weights)[:, None, None], axis=1)
            matrix[np.ix_(places, places)] += roots @ roots.T
        return matrix

    def frequencies(self, symbol: Expr) -> list[dict[float, float]]:
        """Value -> probability, for each entry of a discrete unknown."""
        columns = (np.unique(column, return_inverse=True) for column in self.evaluate(symbol).T)
        return [dict(zip(own.tolist(), np.bincount(i, self.weights).tolist(), strict=True)) for own, i in columns]

    def smooth_cdf(self, scalar: Expr) -> Cdf | None:
        """The distribution function of a scalar, where a rule can do better than to count its points."""
        return None

    def quantiles(self, quantity: Expr, levels: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
        """(entries, levels). A guess saves work."""
        means, sds = self.laws(quantity)
        if self.count == 1:
            return means[0, :, None] + sds[0, :, None] * Phi_inv.value(levels)
        sds = np.broadcast_to(sds, means.shape)
        found = np.full((quantity.size, len(levels)), np.nan)
        for i in np.flatnonzero(self.weights @ np.isnan(means) < NEGLIGIBLE).tolist():
            mean, sd = means[:, i], sds[:, i]
            cdf = self._mixture_cdf(mean, sd) if sd.any() else self.smooth_cdf(entry(quantity, i))
            if cdf is None:
                found[i] = self.counted_quantiles(mean, levels)
            elif guess is not None and np.ptp(guess[i]) > 0:
                found[i] = invert(cdf, levels, guess[i])
            else:
                counted = self.counted_quantiles(mean, np.append(levels, [0.01, 0.99]))
                start = counted[:-2] + self.counted_quantiles(sd, np.array([0.5])) * Phi_inv.value(levels)
                found[i] = invert(cdf, levels, start, 1e-3 * (np.ptp(counted[-2:]) + self.weights @ sd))
            if cdf and not sd.any():
                found[i] = self._onto_atoms(mean, found[i])
        return found

    def _onto_atoms(self, values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """A root search ends only beside a jump of the cdf, such as that of max(x, 0) at its least value."""
        for end in (np.nanmin(values), np.nanmax(values)):
            if np.count_nonzero(values == end) > self.count / 100:
                quantiles = np.where(np.abs(quantiles - end) < 1e-7 * np.ptp(quantiles), end, quantiles)
        return quantiles

    def counted_quantiles(self, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        order = np.argsort(values)
        rows = order[np.minimum(np.searchsorted(np.cumsum(self.weights[order]), levels - NEGLIGIBLE), self.count - 1)]
        if LOG_WEIGHT not in self.values or not (is_thinned := self.values[LOG_WEIGHT][rows] != 0).any():
            return values[rows]
        # A node of a thinned range stands for the values on either side of it.
        distinct, place = np.unique(values, return_inverse=True)
        masses = np.bincount(place, self.weights)
        between = np.interp(levels, np.cumsum(masses) - masses / 2, distinct)
        between = between if (distinct % 1).any() else between.round()
        return np.where(is_thinned & (len(distinct) > 100), between, values[rows])

    def _mixture_cdf(self, mean: np.ndarray, sd: np.ndarray) -> Cdf:
        matters = self.weights > NEGLIGIBLE / self.count
        mean, sd, weights = mean[matters], sd[matters], self.weights[matters]
        return lambda t: np.where(sd > 0, Phi.value((t[:, None] - mean) / sd), t[:, None] >= mean) @ weights

    def extreme_values(self, reach: float) -> dict[str, np.ndarray]:
        """Values of all the unknowns at the points, with the block out to about `reach` sd."""
        if not self.block:
            return dict(self.values)
        rng, count = np.random.default_rng(0), 2000
        z = rng.standard_normal((count, self.block.layout.size)) * reach ** rng.random((count, 1))
        return self._completed(rng.integers(self.count, size=count), z)

    def resampled(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        """Independent draws of all the unknowns."""
        rows = rng.choice(self.count, count, p=self.weights)
        return self._completed(rows, rng.standard_normal((count, self.block.layout.size if self.block else 0)))

    def _completed(self, rows: np.ndarray, z: np.ndarray) -> dict[str, np.ndarray]:
        """Some of the points, with the block at these standard normal values."""
        if not self.block:
            return take(self.values, rows)
        (mean, root, _), order = self.conditional, np.argsort(rows)
        distinct, starts = np.unique(rows[order], return_index=True)
        for row, own in zip(distinct, np.split(order, starts[1:]), strict=True):
            z[own] = mean[row] + z[own] @ root[row].T
        return take(self.values, rows) | self.block.layout.split(z)
