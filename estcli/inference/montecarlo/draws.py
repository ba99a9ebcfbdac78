"""Weighted draws, their averages with errors, and the one loop that draws until those errors are small enough."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from estcli.graph.budget import budget
from estcli.graph.expr import Array
from estcli.inference.target import Variable, ancestors_first
from estcli.numerics.diagnostics import hill_estimates
from estcli.record import record

Values: TypeAlias = Mapping[str, np.ndarray]  # name -> an array with one axis over draws in front

STANDARD_ERRORS = 3  # in a sampled result's `error`
UNSEEN = 6.0  # an event that n plain draws never show has a probability under this / n, but for a chance of e^-6
MOST_NUMBERS = 6e7  # in all the draws that are kept: half a gigabyte
MOST_GROWTH = 4  # of the number of draws in one round, since the errors that call for it are themselves rough
FOLDS = 8  # the controls' slopes for each of these shares of the draws are fitted to the others
RIDGE = 1e-8  # on those slopes, relative to each control's own variance: the controls may be collinear
HEAVY_KURTOSIS = 30.0  # twice a squared normal value's. Below it, a tail adds nothing that the variance misses
HEAVIEST_TAIL = 0.85  # a Pareto k from which a sample can't tell a finite mean (k < 1) from an infinite one
SAME_TAIL = 0.3  # relative: 3 standard errors of a Hill estimate from 100 values
TAIL_DRAWS = 100_000  # the most from which a tail's k is estimated


def draw_variables(
    variables: Iterable[Variable], rng: np.random.Generator, count: int, fixed: Mapping[str, Array] | None = None
) -> dict[str, Array]:
    """Ancestral sampling: each variable that isn't fixed, given those before it. NaN where a parameter is illegal."""
    values = dict(fixed or {})
    for x in ancestors_first(variables):
        if x.name not in values:
            values[x.name] = x.distribution.draw(rng, values, count, x.shape)
    return values


class Average(NamedTuple):
    """For each column. Where the tail is too heavy, the value is infinite if that is plain, and otherwise NaN."""

    value: np.ndarray
    error: np.ndarray  # 3 standard errors, and an allowance for the tail beyond the largest draw
    standard_error: np.ndarray


@record
class Draws:
    """A weight is the density of interest over the one that was drawn from, so weights average 1.

    Where that ratio is known only up to a factor, they are `self_normalized`. `controls` have the mean 0 under the
    law that was drawn from. With `chains`, draw i is a state of Markov chain i mod chains; else draws are independent.
    """

    values: np.ndarray  # [draw, column]
    log_weights: np.ndarray | None = None  # [draw]; None for plain draws
    controls: np.ndarray | None = None  # [draw, control]
    self_normalized: bool = False
    chains: int = 0

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        """The numbers kept for each draw."""
        return 1 + self.values.shape[1] + (0 if self.controls is None else self.controls.shape[1])

    @cached_property
    def weights(self) -> np.ndarray:
        if self.log_weights is None:
            return np.ones(len(self))
        if not self.self_normalized:
            return np.exp(self.log_weights)
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.mean()

    @property
    def efficiency(self) -> float:
        """Kish's effective number of draws, as a share of their number. 0 if none has any weight."""
        return float(np.nan_to_num(self.weights.mean() ** 2 / np.square(self.weights).mean()))

    def log_mean_weight(self) -> tuple[float, float]:
        """The log of the factor that self-normalising took out, and its error."""
        assert self.log_weights is not None
        error = STANDARD_ERRORS * float(self.weights.std()) / math.sqrt(len(self))
        return float(np.logaddexp.reduce(self.log_weights)) - math.log(len(self)), error

    def log_probability(self, is_in: np.ndarray) -> tuple[float, float]:
        """Of an event however rare, and its relative standard error. -inf and inf if no draw is in it."""
        logs = np.zeros(len(self)) if self.log_weights is None else self.log_weights
        top = logs[is_in].max(initial=-np.inf)
        if top == -np.inf:
            return -np.inf, np.inf
        terms = np.exp(np.where(is_in, logs - top, -np.inf))
        mean, log_scale = terms.mean(), self.log_mean_weight()[0] if self.self_normalized and logs.any() else 0.0
        deviations = terms / mean - (self.weights if self.self_normalized else 1)
        return float(top + math.log(mean) - log_scale), float(self.standard_error(deviations[:, None])[0])

    def mean(self, values: np.ndarray | None = None, is_bounded: Array = False, heaviest: Array = np.inf) -> Average:
        """Of each column of `values` [draw, column], or of the draws' own.

        A bounded column has no power tail, and no column's has a Pareto k past `heaviest`.
        """
        values = self.values if values is None else values
        if not self.weights.all():
            values = np.where(self.weights[:, None] > 0, values, 0)
        terms = self.weighted(values)
        if self.controls is not None and self.controls.size:
            terms = terms - _explained(self.controls, np.where(np.isfinite(terms), terms, 0))
        value = terms.mean(0)
        deviations = terms - (self.weights[:, None] * value if self.self_normalized else value)
        standard_error = self.standard_error(deviations)
        error = STANDARD_ERRORS * standard_error

        powers = values - value  # squared in place, and then again
        second = self.weights @ np.square(powers, out=powers)
        fourth = self.weights @ np.square(powers, out=powers)
        is_light = fourth * len(self) <= HEAVY_KURTOSIS * second**2
        heaviest = np.broadcast_to(np.where(is_bounded, 0, np.maximum(heaviest, 0)), len(value))
        for i in np.flatnonzero(~is_light & np.isfinite(value)):
            tail, limit = _tail(values[:TAIL_DRAWS, i], self.weights[:TAIL_DRAWS]) if heaviest[i] else (0, 0)
            if (tail := np.fmin(tail, heaviest[i])) < HEAVIEST_TAIL:
                # The largest term z is as uncertain as a Poisson count of 1, and a tail adds z k / (1 - k) past it.
                error[i] += STANDARD_ERRORS * np.abs(deviations[:, i]).max() / len(self) / (1 - tail)
            else:
                value[i], error[i] = limit, np.nan
        return Average(value, error, standard_error)

    def weighted(self, values: np.ndarray) -> np.ndarray:
        """Each row of [draw, column] times its weight."""
        return values if self.log_weights is None else self.weights[:, None] * values

    def standard_error(self, deviations: np.ndarray) -> np.ndarray:
        """Of the mean of each column of terms that average 0. Chains are independent of each other."""
        if not self.chains:
            return np.sqrt(np.einsum("ij,ij->j", deviations, deviations)) / len(self)
        means = deviations.reshape(-1, self.chains, deviations.shape[1]).mean(0)
        # Student's t has the normal's quantile z at about z (1 + (z^2 + 1) / 4 df).
        widening = 1 + (STANDARD_ERRORS**2 + 1) / (4 * (self.chains - 1))
        return widening * means.std(0, ddof=1) / math.sqrt(self.chains)


def joined(batches: Sequence[Draws]) -> Draws:
    def field(arrays: list[Array]) -> Array:
        return None if arrays[0] is None else np.concatenate(arrays)

    if len(batches) == 1:
        return batches[0]
    return Draws(
        field([batch.values for batch in batches]),
        field([batch.log_weights for batch in batches]),
        field([batch.controls for batch in batches]),
        batches[0].self_normalized,
        batches[0].chains,
    )


def draw_until(
    draw: Callable[[int], Draws],
    shortfall: Callable[[Draws], float],
    first: float,
    *,
    most: float = np.inf,
    work: float = np.inf,
    batch: float = np.inf,
) -> tuple[Draws, float]:
    """Add draws, at most `batch` in one call, until their shortfall is at most 1. Returns them all, and that shortfall.

    The shortfall is the worst ratio of a standard error to its goal, so its square is the factor by which the draws
    must grow. It is inf where that is unknown, and NaN where more draws wouldn't help. It is called once a round, and
    may tune the sampler for the next. Drawing also stops at `most` draws, and at the limits of counted work and memory.
    """
    kept: list[Draws] = []
    count, goal = 0, math.ceil(min(first, most))
    with budget(np.inf) as used:
        while True:
            size = math.ceil((goal - count) / max(1, math.ceil((goal - count) / batch)))
            while count < goal:
                kept.append(draw(min(size, goal - count)))
                count += len(kept[-1])
            draws = joined(kept)
            kept, ratio = [draws], shortfall(draws)
            limit = min(most, MOST_NUMBERS / draws.width, count * work / max(used.spent, 1))
            if not ratio > 1 or limit < 1.1 * count:
                return draws, ratio
            goal = int(min(count * np.clip(1.1 * ratio**2, 1.2, MOST_GROWTH), limit))


def _explained(controls: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The control variates' share of each term, by least squares.

    The slopes are cross-fitted: no draw has a part in its own, so averages stay unbiased and a misfit shows.
    """
    folds = [slice(start, None, FOLDS) for start in range(FOLDS)]
    centred, targets = controls - controls.mean(0), terms - terms.mean(0)
    grams = np.array([centred[rows].T @ centred[rows] for rows in folds])
    products = np.array([centred[rows].T @ targets[rows] for rows in folds])
    scale = np.sqrt(grams.sum(0).diagonal())
    scale = np.where(scale > 0, scale, np.inf)[:, None]
    others = (grams.sum(0) - grams) / scale / scale.T + RIDGE * np.eye(len(scale))
    slopes = np.linalg.solve(others, (products.sum(0) - products) / scale) / scale
    explained = np.empty(terms.shape)
    for rows, slope in zip(folds, slopes, strict=True):
        explained[rows] = controls[rows] @ slope
    return explained


def _tail(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The Pareto k of the values' tail, and what their mean is if that tail goes on: infinite, or NaN if unclear."""
    offsets = values - np.median(values)
    outer, middle, inner = hill_estimates(np.abs(offsets), weights / len(weights))
    k = outer if outer < middle / 2 else middle  # a cluster of outliers seems heavy only from below it
    extremes = offsets[np.argsort(-np.abs(offsets))[: math.isqrt(len(offsets))]]
    is_one_power_law = abs(inner - k) < SAME_TAIL * k and np.ptp(np.sign(extremes)) == 0
    return k, math.copysign(np.inf, extremes[0]) if is_one_power_law else np.nan
