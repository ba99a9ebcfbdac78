"""A measure from random draws. Its errors are 3 standard errors, from the spread between independent groups."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from estcli.errors import NotConverged
from estcli.formula.expr import Expr
from estcli.inference.measures.events import is_normal_given_rest
from estcli.inference.measures.integrand.density import Integrand
from estcli.inference.measures.measure import Approximation, Expectation
from estcli.inference.measures.points import Points
from estcli.inference.measures.scales import Scales
from estcli.inference.measures.weighted import Weighted
from estcli.method import Method
from estcli.numerics.diagnostics import pareto_k, with_pareto_tail
from estcli.options import Options

DEFAULT_TOLERANCE = 0.01  # a standard error, in sd
GROUPS = 64  # draw i is in group i mod this: a chain, or a share of independent draws
MOST_NUMBERS = 6e7  # in all the draws that are kept
HEAVIEST_TAIL = 0.85  # a Pareto k past which a mean may not exist, and the spread of its estimate means nothing
SLOW_MEAN, SLOW_VARIANCE = 1.8, 3.5  # tail indices below which the draws' own mean, or variance, is mostly too small
UNEVEN = 5e-4  # one draw's share of a variance, past which the tail index is looked up


def tolerance(options: Options) -> float:
    return options.tolerance or DEFAULT_TOLERANCE


def standard_errors(points: Points, deviations: np.ndarray) -> np.ndarray:
    """Of the weighted mean of each column."""
    terms = (points.weights[:, None] * deviations).reshape(-1, GROUPS, deviations.shape[1]).sum(0)
    # With its variance estimated from 63 degrees of freedom, 3 of these still cover 99.7%.
    return 1.04 * np.sqrt(np.square(terms).sum(0) * GROUPS / (GROUPS - 1))


def shortfall(points: Points, scales: Scales, options: Options) -> float:
    """By what factor the number of draws must grow for every mean to reach the tolerance."""
    worst = 0.0
    for quantity in scales.listed:
        if not points.block or is_normal_given_rest(quantity, points.block.names):
            _, deviations, squares = points.spread(quantity)
            sd = np.sqrt(points.weights @ squares)
            is_judged = (sd > 0) & (scales.orders[scales.places[quantity]] > 0)
            worst = np.max(standard_errors(points, deviations) / sd, initial=worst, where=is_judged)
    return float(worst / tolerance(options)) ** 2


class Sample(Weighted):
    def __init__(
        self, points: Points, scales: Scales, options: Options, method: Method, evidence: Callable[[], Approximation]
    ) -> None:
        self.points, self.scales, self.options, self.method, self._evidence = points, scales, options, method, evidence
        self.notes = []

    def log_total(self) -> Approximation:
        evidence = self._evidence()
        self.notes.append(f"log_evidence was sampled, and is within {evidence.error:.2g}.")
        return evidence

    def expect(self, quantity: Expr) -> Expectation:
        points, weights = self.points, self.points.weights
        mean, deviations, squares = points.spread(quantity)
        error, variance = 3 * standard_errors(points, deviations), weights @ squares
        orders = self.scales.orders[self.scales.places[quantity]]
        is_whole = (np.abs((mean + deviations).round() - mean - deviations) < 1e-12).all(0)
        # Three draws in an outcome that none has shown would move a count or an event this far.
        error += 3 * is_whole * np.square(weights).sum()

        is_uneven = (orders > 0) & ((weights[:, None] * squares).max(0) > UNEVEN * variance) | (orders == 1)
        indices = self.scales.tail_indices(quantity) if is_uneven.any() else np.full(quantity.size, np.inf)
        for i in np.flatnonzero(np.isfinite(mean) & (orders > 0)):
            if orders[i] == 2 and indices[i] < SLOW_VARIANCE:
                variance[i] = weights @ with_pareto_tail(squares[:, i], weights, indices[i] / 2)[0]
            elif indices[i] < SLOW_MEAN and (found := self._heavy_mean(mean[i] + deviations[:, i], indices[i])):
                mean[i], error[i] = found
            elif not (is_whole[i] or self.scales.lacks_a_mean):
                _check_tail(weights * np.abs(deviations[:, i]), HEAVIEST_TAIL + 0.3 * (orders < 2).any())
        mean, sd, _ = self.scales.existing(quantity, mean, np.sqrt(variance))
        return Expectation(*(own.reshape(quantity.shape) for own in (mean, error, sd)))

    def _heavy_mean(self, values: np.ndarray, index: float) -> Approximation | None:
        """With the tails' part taken from their known index, if the draws have reached them."""
        weights = self.points.weights
        median = self.points.counted_quantiles(values, np.array([0.5]))[0]
        sizes, doubt = with_pareto_tail(np.abs(values - median), weights, index)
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
        shifts = 3 * tolerance(self.options) * np.sqrt(levels * (1 - levels))
        moved = levels + np.where(levels < 0.5, 1, -1) * np.minimum(shifts, 0.4)
        found, beside = np.split(self.points.quantiles(quantity, np.concatenate([levels, moved])), 2, axis=1)
        return found, 1.3 * np.abs(beside - found)


def _check_tail(terms: np.ndarray, heaviest: float) -> None:
    if terms.max() > 0.01 * terms.sum() and pareto_k(terms) > heaviest:
        raise NotConverged("A sampled mean rests on a few extreme draws, and may not exist.")


def rough_sample(points: Points, scales: Scales, options: Options) -> Sample:
    """Where an unknown has no mean, draws serve only to give a rough median and interval."""

    def no_evidence() -> Approximation:
        raise NotConverged("The posterior's tails are too heavy for its total to be sampled.")

    return Sample(points, scales, replace(options, tolerance=0.02), Method("a rough sample"), no_evidence)


def drawn_from(points: Points, scales: Scales, options: Options) -> Sample:
    """Independent draws from a rule and its normal block, for a quantity with no closed form."""
    target, size = points.integrand.target, scales.joined.size
    count = max(1.3 / tolerance(options) ** 2, min(2e5, 4e6 / size))
    if count * size > MOST_NUMBERS:
        raise NotConverged(f"A tolerance of {tolerance(options):g} sd needs more draws than fit in memory.")
    count = GROUPS * int(count / GROUPS + 1)
    draws = Points(
        Integrand(target, None, {}), points.resampled(np.random.default_rng(options.seed), count), np.zeros(count)
    )
    return Sample(draws, scales, options, Method("independent draws"), lambda: Approximation(points.log_total, 0.0))
