"""Laws on finitely many values: an exact table, or samples with or without weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from estcli.detection.laws.base import Chance, Detector, Law, Split, log_of, nearest_between
from estcli.graph.expr import Array
from estcli.method import Method

STANDARD_ERRORS = 3
UNSEEN = 6  # a mass of this many draws' weight goes unseen about as rarely as three standard errors are passed
NO_EXACT_METHOD = "No exact method fits, so the data are drawn again, and each probability has its sampling error."
IMPORTANCE_SAMPLING = Method("importance sampling", NO_EXACT_METHOD)


class Table(Law):
    """A law with these atoms, whose log masses are each known to `accuracy`, and others of mass exp(log_missing)."""

    def __init__(
        self,
        values: np.ndarray,
        log_masses: np.ndarray,
        resolution: float,
        accuracy: float = 0.0,
        log_missing: float = -math.inf,
    ) -> None:
        kept = np.flatnonzero(log_masses > -np.inf)
        self.order = kept[np.argsort(values[kept], kind="stable")]
        self.values, self.log_masses = values[self.order], log_masses[self.order]
        self.resolution, self.accuracy, self.log_missing = resolution, accuracy, log_missing
        self._below, self._above = running_log_sums(self.log_masses)
        finite = np.isfinite(self.values)
        if finite.any():
            levels = _accumulated(self.log_masses[finite])
            places = np.searchsorted(levels, levels[-1] + np.log([0.16, 0.5, 0.84]))
            low, self.centre, high = self.values[finite][places]
            self.spread = (high - low) / 2 or float(np.ptp(self.values[finite])) or 1.0

    def places(self, t: Array) -> tuple[Array, Array]:
        """Where the values equal to t start and stop."""
        start = np.searchsorted(self.values, t - self.resolution)
        return start, np.searchsorted(self.values, t + self.resolution, "right")

    def split(self, t: float) -> Split:
        start, stop = self.places(t)
        at = np.logaddexp.reduce(self.log_masses[start:stop], initial=-np.inf)
        below, at, above = (Chance.of_log(log, self.accuracy) for log in (self._below[start], at, self._above[stop]))
        return Split(below, at, above).widened(self.log_missing, self.log_missing)

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        return nearest_between(self.values, t, low, high)

    def mid_rank(self, t: np.ndarray) -> np.ndarray:
        """P(S < t) + P(S = t)/2."""
        start, stop = self.places(t)
        return (np.exp(self._below[start]) + np.exp(self._below[stop])) / 2


class Samples(Table):
    """The law estimated from independent draws of the statistic. NaN draws count as -inf.

    With `log_weights`, the log of the law's density over that of the draws, it is an importance sample.
    """

    def __init__(self, values: np.ndarray, log_weights: np.ndarray | None = None, resolution: float = 0.0) -> None:
        self.count = len(values)
        log_weights = np.zeros(self.count) if log_weights is None else log_weights
        log_masses = log_weights - log_weights.max()
        log_masses -= np.log(np.exp(log_masses).sum())
        super().__init__(np.where(np.isnan(values), -np.inf, values), log_masses, resolution)
        self._squares_below, self._squares_above = running_log_sums(2 * self.log_masses)

    def split(self, t: float) -> Split:
        start, stop = self.places(t)
        below, at, above, _ = super().split(t)
        # One error serves the sum of any parts, so the atom carries its own only where it outweighs a side.
        at_squares = np.logaddexp.reduce(2 * self.log_masses[start:stop], initial=-np.inf)
        is_atom = bool(stop - start > 1)
        return Split(
            self._with_error(below, self._squares_below[start], self._squares_above[start], start),
            Chance(at.log, math.log(STANDARD_ERRORS) + at_squares / 2 if is_atom else -math.inf),
            self._with_error(above, self._squares_above[stop], self._squares_below[stop], stop),
            is_atom,
        )

    def _with_error(self, chance: Chance, log_own: float, log_others: float, edge: int) -> Chance:
        """The variance of a weighted share p is the sum of w^2 (1 - p)^2 inside it and of w^2 p^2 outside."""
        log_variance = np.logaddexp(log_own + 2 * chance.complement().log, log_others + 2 * chance.log)
        return Chance(chance.log, self._log_error(float(log_variance), edge))

    def _log_error(self, log_variance: float, edge: int) -> float:
        log_unseen = log_of(UNSEEN) + self.log_masses[max(edge - 1, 0) : edge + 1].max()
        return max(math.log(STANDARD_ERRORS) + log_variance / 2, float(log_unseen))


class UpperSamples(Samples):
    """An importance sample aimed at the upper tail, whose weights have a true mean of 1.

    That tail is the plain mean of its weights: dividing by their total would add the noise of the heavy ones below it.
    """

    def __init__(self, values: np.ndarray, log_weights: np.ndarray, resolution: float) -> None:
        super().__init__(values, log_weights, resolution)
        self.log_mean_weight = float(np.logaddexp.reduce(log_weights)) - math.log(self.count)

    def split(self, t: float) -> Split:
        found, stop = super().split(t), self.places(t)[1]
        if not -math.inf < found.above.log < math.log(0.3):
            return found
        squares = Chance(self._squares_above[stop]).minus(Chance(2 * found.above.log).times(1 / self.count))
        above = Chance(found.above.log, self._log_error(squares.log, stop))
        scale = self.log_mean_weight
        return Split.of_tail(found.at.times_exp(scale), above.times_exp(scale), 1, found.is_atom)


def running_log_sums(log_terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The logs of the sums of terms[:i] and of terms[i:], for i from 0 to their number."""
    return np.append(-np.inf, _accumulated(log_terms)), np.append(_accumulated(log_terms[::-1])[::-1], -np.inf)


def _accumulated(log_terms: np.ndarray) -> np.ndarray:
    """For terms that are at most 1. A plain sum is many times quicker, and serves once it is clear of underflow."""
    sums = np.log(np.cumsum(np.exp(log_terms)))
    start = np.searchsorted(sums, -600)
    sums[:start] = np.logaddexp.accumulate(log_terms[:start])
    return sums


def tables_detector(method: Method, laws: Sequence[Table]) -> Detector:
    return Detector(method, laws, partial(area_between, *laws) if len(laws) == 2 else None)


def area_between(null: Table, alternative: Table) -> Chance:
    """P(S1 > S0) + P(S1 = S0)/2. For samples, its error is that of a two-sample U-statistic."""
    wins, losses = null.mid_rank(alternative.values), 1 - alternative.mid_rank(null.values)
    area = float(np.exp(alternative.log_masses) @ wins)
    error = (
        null.accuracy + alternative.accuracy + math.exp(null.log_missing) + math.exp(alternative.log_missing) + 1e-14
    )
    for law, shares in ((alternative, wins), (null, losses)):
        if isinstance(law, Samples):
            deviation = float(np.linalg.norm(np.exp(law.log_masses) * (shares - area)))
            error += max(STANDARD_ERRORS * deviation, 1 / law.count)
    return Chance.of(min(area, 1.0), error)
