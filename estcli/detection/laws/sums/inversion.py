"""A tail from the transform of a tilted sum.

P(S > t) = E exp(tilt (S - t)) times q, where q = E'[exp(-tilt (S - t)); S > t] under the tilted law is of moderate
size. By Fourier inversion q is the integral of E' exp(iu (S - t)) / (2 pi (tilt + iu)), which the trapezoid rule
gives up to aliases a period away. A smooth filter ends the sum: that converges faster than any power of the cut-off
where the density of S is smooth at t (Vandeven, 1991), and as a power, which is extrapolated, where it isn't.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.sums.tilted import Tilted
from estcli.errors import NotConverged

MAX_WORK = 1 << 21  # frequencies times distinct terms
CHEAP_WORK = 2048  # the same, up to which a sum costs little more than its calls
ALIASES = 1e-13  # their bound, relative to q
_CUT_OFFS = 2.0 ** (-np.arange(7) / 2)


class Shares(NamedTuple):
    """q and the tilted mass at t, each with its error."""

    above: float
    above_error: float
    at: float = 0.0
    at_error: float = 0.0


class Lattice(NamedTuple):
    origin: float
    step: float


class Window(NamedTuple):
    """Where a tilt is used: at thresholds from `low` to `high`, near which the law has detail `width` wide."""

    tilt: float
    low: float
    high: float
    width: float
    resolution: float
    terms: float  # how many there are
    most: int  # frequencies that are worth their cost


@lru_cache(maxsize=2)  # it is asked in choosing a tilt, and again in using it
def period_for(tilted: Tilted, window: Window) -> float:
    """A period at which Chernoff's bound on the aliases from either side is negligible."""
    depth = -math.log(ALIASES) + math.log1p(window.tilt * window.width)
    shifts = 8 / math.sqrt(tilted.variance + window.tilt**-2) * 2.0 ** -np.arange(-2, 9)
    lower = np.append(shifts[shifts < window.tilt][:8], window.tilt)
    both = np.append(shifts, -lower)
    distances = (tilted.cumulants(both) + depth) / np.abs(both)
    above = np.fmin.reduce(distances[: len(shifts)], initial=np.inf) + tilted.mean - window.low
    below = np.fmin.reduce(distances[len(shifts) :]) + window.high - tilted.mean
    return float(max(above, below))


class Inversion:
    """The tail of a tilted sum, less that of the part `apart`, which is summed by other means."""

    whole = math.inf  # the size at which no frequency is left out

    def __init__(self, tilted: Tilted, window: Window, apart: Tilted | None = None) -> None:
        self.tilted, self.window, self.apart = tilted, window, apart
        self.period = self._settle(period_for(tilted, window))
        self.most = min(window.most, max(MAX_WORK // tilted.distinct, 1024), self.whole)
        least = min(4 * self.period / window.width, self.whole)
        if not least <= self.most:
            raise NotConverged("The statistic's terms spread too widely to be summed exactly.")
        if least < self.whole:
            least = max(least, tilted.last_revival(2 * np.pi * self.whole / self.period) * self.period / 2)
        self._grow(_round_size(min(max(least, min(4 * least, CHEAP_WORK / tilted.distinct / 2)), self.most)))

    def _settle(self, period: float) -> float:
        return period

    def _grow(self, size: int) -> None:
        self.size = int(min(size, self.most))
        self.frequencies = 2 * np.pi / self.period * np.arange(self.size + (self.size == self.whole))
        tolerance = 1e-15 if self.size < 8192 else 1e-12
        self.transform = self.tilted.transform(self.period, len(self.frequencies), tolerance)
        if self.apart is not None:
            phases = np.exp(1j * self.frequencies * (self.apart.mean - self.tilted.mean))
            share = math.exp(log_share(self.apart, self.tilted, self.window.tilt))
            self.transform -= share * phases * self.apart.transform(self.period, self.size, tolerance)
        self.transform[[0, -1]] /= 2
        self.transform *= 2 / self.period
        self.rounding = 10 * tolerance + 4e-16 * self.window.terms
        self.filters = None if self.size == self.whole else _filters(self.size)

    def shares(self, t: float, slack: float, tolerance: float) -> Shares:
        """Frequencies are added while that is worth its cost, until the error is within `slack` or `tolerance` of q."""
        while True:
            found, change = self._shares(t)
            work = self.size * self.tilted.distinct
            wanted = max(tolerance, 1e-10 if work <= CHEAP_WORK else 1e-8 if work <= 8 * CHEAP_WORK else 2e-7)
            if change <= max(wanted * found.above, slack) or self.size >= self.most:
                return found
            self._grow(4 * self.size)

    def _shares(self, t: float) -> tuple[Shares, float]:
        """With the part of q's error that more frequencies would lessen."""
        above, error, change = self._integral(1 / (self.window.tilt + 1j * self.frequencies), t)
        return Shares(above, error), change

    def _integral(self, kernel: np.ndarray | float, t: float) -> tuple[float, float, float]:
        terms = kernel * self.transform * np.exp(-1j * self.frequencies * (t - self.tilted.mean))
        noise = self.rounding * float(np.abs(terms).sum() + (self.apart is not None))
        noise += ALIASES / (1 + self.window.tilt * self.window.width)
        value, change, error = (terms.real.sum(), 0, 0) if self.filters is None else _limit(self.filters @ terms.real)
        return max(float(value), 0.0), error + noise, change if change > noise else 0.0

    def atoms_near(self, t: float) -> np.ndarray:
        return np.empty(0)


class LatticeInversion(Inversion):
    """On a lattice the transform is periodic, so finitely many frequencies give every mass exactly."""

    def __init__(self, tilted: Tilted, window: Window, lattice: Lattice) -> None:
        self.origin, self.step = lattice
        super().__init__(tilted, window)

    def _settle(self, period: float) -> float:
        self.whole = _round_size(min(period / self.step / 2, 1e300))
        return 2 * self.whole * self.step

    def _shares(self, t: float) -> tuple[Shares, float]:
        tilt, step = self.window.tilt, self.step
        last = self.origin + step * math.floor((t + self.window.resolution - self.origin) / step)
        found = self._integral(step / -np.expm1(-(tilt + 1j * self.frequencies) * step), last + step)
        above, error, change = np.array(found) * math.exp(-tilt * (last + step - t))
        at, at_error, _ = self._integral(step, last) if last >= t - self.window.resolution else (0, 0, 0)
        if at > at_error:
            return Shares(above, error, at, at_error), change
        # A mass that the filter hasn't resolved, as at a pole, is smeared over both sides of t.
        return Shares(above, error + (at + at_error) * (self.filters is not None)), change

    def atoms_near(self, t: float) -> np.ndarray:
        return self.origin + self.step * (round((t - self.origin) / self.step) + np.arange(-1, 2))


def log_share(part: Tilted, whole: Tilted, tilt: float) -> float:
    """The log of the tilted mass of a part of a law."""
    return part.log_bound(tilt, whole.mean) - whole.log_scale


@lru_cache(maxsize=4)
def _filters(size: int) -> np.ndarray:
    """Exponential ones of order 8, as [cut-off, frequency]."""
    return np.exp(-36 * (np.arange(size) / size) ** 8 / _CUT_OFFS[:, None] ** 8)


def _round_size(least: float) -> int:
    return 1 << max(6, math.ceil(math.log2(max(least, 1))))


def _limit(values: np.ndarray) -> tuple[float, float, float]:
    """From the filtered sums, finest first: their limit, how much that still changes, and its error."""
    change = 3 * float(np.abs(values[1:3] - values[0]).max())
    steps = values[1:] - values[:-1]
    ratios = steps[:-1] / steps[1:]
    if ratios.min() > 0.1 and ratios.max() < 0.9 and np.ptp(ratios) < 0.15:
        limits = _shanks(values[::-1])[::-1]
        drift = float(np.abs(limits[1:] - limits[0]).max())
        # A singular point a distance d away looks like one at t, but for a drift of order d^2; it costs order d.
        error = drift + 5 * math.sqrt(drift * abs(values[0] - limits[0]))
        if error < change:
            return float(limits[0]), drift, error
    return float(values[0]), change, change


def _shanks(values: np.ndarray) -> np.ndarray:
    """Remove two geometric transients from a sequence, by Wynn's epsilon algorithm."""
    before, column = np.zeros(len(values) + 1), values
    for _ in range(4):
        before, column = column, before[1:-1] + 1 / np.diff(column)
    return column
