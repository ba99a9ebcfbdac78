"""A measure from random draws. Its errors are 3 standard errors, from the spread between independent groups."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from estcli.errors import NotConverged
from estcli.formula.expr import Expr
from estcli.inference.measures.integrand.density import Integrand
from estcli.inference.measures.measure import Approximation, Expectation
from estcli.inference.measures.points import Points, is_normal_given_rest
from estcli.inference.measures.scales import Scales
from estcli.inference.measures.weighted import Weighted
from estcli.numerics.diagnostics import pareto_k
from estcli.options import Options

DEFAULT_TOLERANCE = 0.01  # a standard error, in sd
GROUPS = 64  # draw i is in group i mod this: a chain, or a share of independent draws
MOST_NUMBERS = 6e7  # in all the draws that are kept
HEAVIEST_TAIL = 0.85  # a Pareto k past which a mean may not exist, and the spread of its estimate means nothing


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
            means, sds = points.laws(quantity)
            deviations = points.deviations(means)[1]
            sd = np.sqrt(points.weights @ (deviations**2 + sds**2))
            is_judged = (sd > 0) & (scales.orders[scales.places[quantity]] > 0)
            worst = np.max(standard_errors(points, deviations) / sd, initial=worst, where=is_judged)
    return float(worst / tolerance(options)) ** 2


class Sample(Weighted):
    def __init__(
        self, points: Points, scales: Scales, options: Options, method: str, evidence: Callable[[], Approximation]
    ) -> None:
        self.points, self.scales, self.options, self.method, self._evidence = points, scales, options, method, evidence

    def log_total(self) -> Approximation:
        evidence = self._evidence()
        self.notes = (*self.notes, f"log_evidence was sampled, and is within {evidence.error:.2g}.")
        return evidence

    def expect(self, quantity: Expr) -> Expectation:
        points = self.points
        means, sds = points.laws(quantity)
        mean, deviations = points.deviations(means)
        mean, sd, _ = self.scales.existing(quantity, mean, np.sqrt(points.weights @ (deviations**2 + sds**2)))
        # Three draws in an outcome that none has shown would move a count or an event this far.
        is_whole = (means == means.round()).all(0)
        error = 3 * standard_errors(points, deviations) + 3 * is_whole * np.square(points.weights).sum()
        is_judged = np.isfinite(mean) & ~is_whole & (not self.scales.lacks_a_mean)
        for terms in (points.weights[:, None] * np.abs(deviations)).T[is_judged]:
            if terms.max() > 0.01 * terms.sum() and pareto_k(terms) > HEAVIEST_TAIL + 0.3 * np.isinf(sd).any():
                raise NotConverged("A sampled mean rests on a few extreme draws, and may not exist.")
        return Expectation(*(own.reshape(quantity.shape) for own in (mean, error, sd)))

    def probability(self, chance: Expr) -> Approximation:
        mean, deviations = self.points.deviations(self.points.laws(chance)[0])
        error = 3 * standard_errors(self.points, deviations)
        return Approximation(mean.reshape(chance.shape), error.reshape(chance.shape))

    def _quantiles(self, quantity: Expr, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = self.points.quantiles(quantity, levels)
        return found, 3 * tolerance(self.options) * np.ptp(found, axis=1, keepdims=True)


def rough_sample(points: Points, scales: Scales, options: Options) -> Sample:
    """Where an unknown has no mean, draws serve only to give a rough median and interval."""

    def no_evidence() -> Approximation:
        raise NotConverged("The posterior's tails are too heavy for its total to be sampled.")

    return Sample(points, scales, replace(options, tolerance=0.02), "a rough sample", no_evidence)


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
    return Sample(draws, scales, options, "independent draws", lambda: Approximation(points.log_total, 0.0))
