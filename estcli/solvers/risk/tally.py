"""A simulation's averages with their errors, and whether its tails are light enough for them to exist."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.method import Method
from estcli.numerics.adaptive import finite
from estcli.solvers.risk.experiment import NEGLIGIBLE, Averages, Experiment

FEW = 30  # the largest draws, which show whether a tail goes on or is a cluster of outliers
HEAVY = 0.85  # a tail exponent from which a sample can't tell a finite mean from an infinite one
VERDICT_DRAWS, TAIL_DRAWS = 30_000, 100_000  # the least on which a tail is called too heavy, and the most
KNOWN_ACCURACY = 1e-6  # of a risk from theory, and so of any that it controls
REASON = "The sample space is too large to integrate or sum over, so all estimators get the same draws."


class Tally(NamedTuple):
    """A row for each draw."""

    terms: np.ndarray  # whose means are the biases, and then the mean square errors
    errors: np.ndarray
    weights: np.ndarray  # of the draw
    repeats: np.ndarray  # how many draws its full solution stands for: 0 where its errors are rough


def joined(tallies: Sequence[Tally]) -> Tally:
    return Tally(*map(np.concatenate, zip(*tallies, strict=True)))


def averages(experiment: Experiment, tally: Tally, tolerance: float) -> tuple[Averages, float]:
    """With the largest relative standard error among them."""
    estimators, count = experiment.estimators.values(), len(tally.terms)
    bias, mse = tally.terms.mean(axis=0).reshape(2, -1)
    bias_error, standard_error = tally.terms.std(axis=0).reshape(2, -1) / count**0.5
    squares, weights = tally.errors[:TAIL_DRAWS].T ** 2, tally.weights[:TAIL_DRAWS] / min(count, TAIL_DRAWS)
    outer, middle, inner = np.array([_tail_exponents(own, weights) for own in squares]).T
    is_bounded = experiment.per_column([own.is_bounded for own in estimators])
    exponent = np.select([is_bounded, outer < middle / 2], [0.0, outer], middle)
    is_infinite = np.abs(inner / exponent - 1) < 0.3  # where it is heavy: the same law holds at both depths
    mse = np.select([exponent < HEAVY, is_infinite], [mse, np.inf], np.nan)
    bias = np.where(exponent < 2 * HEAVY, bias, np.nan)
    # A power tail has a share of its mean beyond the largest draw, which the spread of the draws doesn't show.
    error = 3 * (standard_error + tally.terms[:, len(mse) :].max(axis=0) / count * exponent / (1 - exponent))
    failing = tally.weights * tally.repeats @ ~np.isfinite(tally.errors) / count
    # The two would be equal for plain draws of a normal error.
    reached = finite(np.maximum(standard_error / mse, bias_error / np.sqrt(mse / 2))) * (failing <= NEGLIGIBLE)

    known = experiment.known_mse  # Theory stands in only for what lags, since shared draws make fairer comparisons.
    lags = np.isfinite(known) & (~np.isfinite(mse) | (reached > 1.5 * reached[np.isnan(known)].max(initial=tolerance)))
    mse[lags], bias[lags], error[lags], reached[lags] = known[lags], 0, 0, 0
    error += KNOWN_ACCURACY * mse
    reached[~np.isfinite(mse)] = np.inf if count < VERDICT_DRAWS else 0
    return Averages(bias, mse, error, failing, Method(f"simulation of {count:,} draws", REASON)), reached.max()


def _tail_exponents(values: np.ndarray, weights: np.ndarray) -> list[float]:
    """Hill's estimates of k in P(Z > z) ~ z^(-1/k), from ever more of the largest values. Z has a mean where k < 1.

    Each takes a least probability, and as many values as are worth a least number of plain draws. It is 0 where they
    are rare events above a floor of zeros, or reach a ceiling many times.
    """
    rows = np.flatnonzero(np.isfinite(values) & (weights > 0))
    rows = rows[np.argsort(-values[rows])]
    values, weights = values[rows], weights[rows]
    probabilities = weights.cumsum()
    worth = np.fmax.accumulate(probabilities**2 / np.square(weights).cumsum())
    found = []
    for draws, probability in ((FEW, 1e-6), (len(rows) ** 0.5, 1e-4), (len(rows) / 30, 2e-3)):
        depth = min(max((worth < draws).sum(), (probabilities < probability).sum()) + 1, len(rows) - 1)
        is_open = depth > 2 and values[depth] > 0 and values[0] > values[2]
        found.append(np.average(np.log(values[:depth] / values[depth]), weights=weights[:depth]) if is_open else 0.0)
    return found
