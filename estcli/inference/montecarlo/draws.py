"""A measure from random draws. Its errors are 3 standard errors, from the spread between independent groups."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.expr import Expr
from estcli.inference.integrate.integrand.density import Integrand
from estcli.inference.integrate.mass.located import Located
from estcli.inference.integrate.measure import Approximation, Expectation
from estcli.inference.integrate.points import Points
from estcli.inference.integrate.weighted import Weighted
from estcli.inference.target import Target
from estcli.method import Method
from estcli.numerics.diagnostics import pareto_k, with_pareto_tail
from estcli.numerics.quantiles import counted_quantiles
from estcli.options import Options

DEFAULT_TOLERANCE = 0.01  # a standard error, in sd
GROUPS = 64  # draw i is in group i mod this: a chain, or a share of independent draws
MOST_NUMBERS = 6e7  # in all the draws that are kept
MOST_GROWTH = 4  # of their number in one step, since the errors that call for it are themselves rough
HEAVIEST_TAIL = 0.85  # a Pareto k past which a mean may not exist, and the spread of its estimate means nothing
SLOW_MEAN, SLOW_VARIANCE = 1.8, 3.5  # tail indices below which the draws' own mean, or variance, is mostly too small
HEAVY_KURTOSIS = 9.0  # of the draws, past which the tail index is looked up


def standard_errors(points: Points, deviations: np.ndarray) -> np.ndarray:
    """Of the weighted mean of each column."""
    terms = (points.weights[:, None] * deviations).reshape(-1, GROUPS, deviations.shape[1]).sum(0)
    # With its variance estimated from 63 degrees of freedom, 3 of these still cover 99.7%.
    return 1.04 * np.sqrt(np.square(terms).sum(0) * GROUPS / (GROUPS - 1))


class Sample(Weighted):
    """`tolerance` is the standard error, in sd, that its means have reached."""

    def __init__(
        self, located: Located, points: Points, tolerance: float, method: Method, evidence: Callable[[], Approximation]
    ) -> None:
        assert located.scales is not None
        self.located, self.scales, self.points, self.tolerance = located, located.scales, points, tolerance
        self.method, self._evidence, self.notes = method, evidence, []

    def log_total(self) -> Approximation:
        evidence = self._evidence()
        self.notes.append(f"log_evidence was sampled, and is within {evidence.error:.2g}.")
        return evidence

    def expect(self, quantity: Expr) -> Expectation:
        points, weights, tails = self.points, self.points.weights, self.located.tails
        mean, deviations, squares = points.spread(quantity)
        error, variance = 3 * standard_errors(points, deviations), weights @ squares
        orders = self.scales.orders[self.scales.places[quantity]]
        is_whole = (np.abs((mean + deviations).round() - mean - deviations) < 1e-12).all(0)
        # Three draws in an outcome that none has shown would move a count or an event this far.
        error += 3 * is_whole * np.square(weights).sum()

        is_heavy = (orders > 0) & (weights @ np.square(squares) > HEAVY_KURTOSIS * variance**2) | (orders == 1)
        indices = tails.indices(quantity) if tails and is_heavy.any() else np.full(quantity.size, np.inf)
        for i in np.flatnonzero(np.isfinite(mean) & (orders > 0)):
            if orders[i] == 2 and indices[i] < SLOW_VARIANCE:
                variance[i] = weights @ with_pareto_tail(np.sqrt(squares[:, i]), weights, indices[i], 2)[0]
            elif indices[i] < SLOW_MEAN and (found := self._heavy_mean(mean[i] + deviations[:, i], indices[i])):
                mean[i], error[i] = found
            elif not (is_whole[i] or self.scales.lacks_a_mean):
                _check_tail(weights * np.abs(deviations[:, i]), HEAVIEST_TAIL + 0.3 * (orders < 2).any())
        mean, sd, _ = self.scales.existing(quantity, mean, np.sqrt(variance))
        return Expectation(*(own.reshape(quantity.shape) for own in (mean, error, sd)))

    def _heavy_mean(self, values: np.ndarray, index: float) -> Approximation | None:
        """With the tails' part taken from their known index, if the draws have reached them."""
        weights = self.points.weights
        (median,) = counted_quantiles(values, weights, np.array([0.5]))
        sizes, doubt = with_pareto_tail(np.abs(values - median), weights, index, 1)
        offsets = np.sign(values - median) * sizes
        shift = weights @ offsets
        error = 3 * standard_errors(self.points, (offsets - shift)[:, None])[0] + doubt
        return Approximation(median + shift, error) if doubt else None

    def probability(self, chance: Expr) -> Approximation:
        mean, deviations, _ = self.points.spread(chance)
        error = 3 * standard_errors(self.points, deviations)
        return Approximation(mean.reshape(chance.shape), error.reshape(chance.shape))

    def entry_quantiles(self, quantity: Expr, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The error is how far a quantile moves when its level moves inwards by 3 standard errors."""
        shifts = 3 * self.tolerance * np.sqrt(levels * (1 - levels))
        moved = levels + np.where(levels < 0.5, 1, -1) * np.minimum(shifts, 0.4)
        points, block = self.points, self.points.block
        z = np.random.default_rng(0).standard_normal((points.count, block.layout.size)) if block else None
        both = np.concatenate([levels, moved])
        found = np.array(
            [counted_quantiles(own, points.weights, both) for own in points.evaluate(quantity, z).T.copy()]
        )
        found, beside = np.split(found, 2, axis=1)
        return found, 1.3 * np.abs(beside - found)


def _check_tail(terms: np.ndarray, heaviest: float) -> None:
    if terms.max() > 0.01 * terms.sum() and pareto_k(terms) > heaviest:
        raise NotConverged("A sampled mean rests on a few extreme draws, and may not exist.")


def drawn_from(rule: Weighted, options: Options) -> Sample:
    """Independent draws from a rule and its normal block, for a quantity with no closed form."""
    points, tolerance, size = rule.points, options.tolerance or DEFAULT_TOLERANCE, rule.scales.joined.size
    assert points.block is not None
    count = GROUPS * int(max(1.3 / tolerance**2, min(2e5, 4e6 / size)) / GROUPS + 1)
    if count * size > MOST_NUMBERS:
        raise NotConverged(f"A tolerance of {tolerance:g} sd needs more draws than fit in memory.")
    rng = np.random.default_rng(options.seed)
    rows = rng.choice(points.count, count, p=points.weights)
    draws = points.completed(rows, rng.standard_normal((count, points.block.layout.size)))
    as_cases = Points(Integrand(Target((), (), {})).with_cases(draws), np.empty((count, 0)), np.arange(count))
    return Sample(rule.located, as_cases, tolerance, rule.method, rule.log_total)
