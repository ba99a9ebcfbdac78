"""Laws on finitely many values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from estcli.detection.laws.base import Chance, Detector, Law, Split, nearest_between
from estcli.graph.expr import Array
from estcli.method import Method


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

    def atoms(self, reach: float, most: int) -> tuple[np.ndarray, np.ndarray]:
        is_near = (np.abs(self.values) < reach) & (np.exp(self.log_masses) > 0)
        values, masses = self.values[is_near], np.exp(self.log_masses[is_near])
        starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > self.resolution)
        return values[starts], np.add.reduceat(masses, starts) if starts.size else masses

    def log_tails(self, levels: np.ndarray, side: int) -> np.ndarray:
        start, stop = self.places(levels)
        logs = self._above[stop] if side > 0 else self._below[start]
        return np.array([logs, np.logaddexp(logs + np.log(self.accuracy), self.log_missing)])

    def error_of_mean(self, deviations: np.ndarray) -> float:
        """That of the mean of a probability for each value, from their deviations about it."""
        return self.accuracy + math.exp(self.log_missing)

    def mid_rank(self, t: np.ndarray) -> np.ndarray:
        """P(S < t) + P(S = t)/2."""
        start, stop = self.places(t)
        return (np.exp(self._below[start]) + np.exp(self._below[stop])) / 2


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
    """P(S1 > S0) + P(S1 = S0)/2, which for samples is the Mann-Whitney statistic."""
    wins, losses = null.mid_rank(alternative.values), 1 - alternative.mid_rank(null.values)
    area = float(np.exp(alternative.log_masses) @ wins)
    return Chance.of(min(area, 1.0), alternative.error_of_mean(wins - area) + null.error_of_mean(losses - area) + 1e-14)
