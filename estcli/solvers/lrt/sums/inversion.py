"""A tail from the transform of a tilted sum.

P(S > t) = E exp(tilt (S - t)) times q, where q = E'[exp(-tilt (S - t)); S > t] under the tilted law is of moderate
size. By Fourier inversion q is the integral of E' exp(iu (S - t)) / (2 pi (tilt + iu)), which the trapezoid rule
gives up to aliases a period away. A smooth filter ends the sum: that converges faster than any power of the cut-off
where the density of S is smooth at t (Vandeven, 1991), and as a power, which is extrapolated, where it isn't.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.solvers.lrt.sums.tilted import Tilted

MAX_WORK = 1 << 21  # frequencies times distinct terms
_CUT_OFFS = 2.0 ** (-np.arange(7) / 2)


class Shares(NamedTuple):
    """q, and the tilted mass at t, with an error that holds for both."""

    above: float
    at: float = 0.0
    error: float = 0.0


class Lattice(NamedTuple):
    origin: float
    step: float


class Site(NamedTuple):
    """Where a tilt is used: at thresholds from `low` to `high`, near which the law has detail `width` wide."""

    tilt: float
    low: float
    high: float
    width: float
    resolution: float
    count: float  # of terms
    most: int  # frequencies that are worth their cost


def period_for(tilted: Tilted, site: Site) -> float:
    """A period at which Chernoff's bound on the aliases from either side is 1e-13 of q."""
    depth = 30 + math.log1p(site.tilt * site.width)
    shifts = 8 / math.sqrt(tilted.variance + site.tilt**-2) * 2.0 ** -np.arange(-2, 9)
    lower = np.append(shifts[shifts < site.tilt][:8], site.tilt)
    above = (tilted.cumulants(shifts) + depth) / shifts + tilted.mean - site.low
    below = (tilted.cumulants(-lower) + depth) / lower + site.high - tilted.mean
    return float(max(np.nanmin(np.append(above, np.inf)), np.nanmin(below)))


class Inversion:
    """The tail of a tilted sum, less that of the part `apart`, which is summed by other means."""

    def __init__(self, tilted: Tilted, site: Site, lattice: Lattice | None = None, apart: Tilted | None = None):
        self.tilted, self.site, self.lattice, self.apart = tilted, site, lattice, apart
        self.period = period_for(tilted, site)
        self.most = min(site.most, max(MAX_WORK // tilted.distinct, 1024))
        self.whole = math.inf  # on a lattice, the size at which no frequency is left out
        if lattice is not None and self.period < math.inf:
            self.whole = _round_size(self.period / lattice.step / 2)
            self.period = 2 * self.whole * lattice.step
        if not min(4 * self.period / site.width, self.whole) <= self.most:
            raise NotConverged("The statistic's terms spread too widely to be summed exactly.")
        size = _round_size(4 * self.period / site.width)
        if size < self.whole:
            size = max(
                size,
                _round_size(
                    min(tilted.last_revival(2 * np.pi * self.whole / self.period) * self.period / 2, self.most)
                ),
            )
        self._grow(size)

    def _grow(self, size: int) -> None:
        self.size = int(min(size, self.most, self.whole))
        self.frequencies = 2 * np.pi / self.period * np.arange(self.size + (self.size == self.whole))
        tolerance = 1e-15 if self.size < 8192 else 1e-12
        self.transform = self.tilted.transform(self.period, len(self.frequencies), tolerance)
        if self.apart is not None:
            phases = np.exp(1j * self.frequencies * (self.apart.mean - self.tilted.mean))
            share = math.exp(log_share(self.apart, self.tilted, self.site.tilt))
            self.transform -= share * phases * self.apart.transform(self.period, self.size, tolerance)
        self.transform[[0, -1]] /= 2
        self.transform *= 2 / self.period
        self.noise = 10 * tolerance + 4e-16 * self.site.count
        fractions = np.arange(self.size) / self.size
        self.filters = None if self.size == self.whole else np.exp(-36 * (fractions / _CUT_OFFS[:, None]) ** 8)

    def shares(self, t: float, slack: float, tolerance: float) -> Shares:
        """More frequencies are taken while that is worth its cost. Enough is an error within `slack`, or `tolerance` of q."""
        while True:
            found, change = self._summed(t)
            work = self.size * self.tilted.distinct
            wanted = max(tolerance, 1e-10 if work <= 2048 else 1e-8 if work <= 16384 else 2e-7)
            if change <= max(wanted * found.above, slack) or self.size >= min(self.most, self.whole):
                return found
            self._grow(4 * self.size)

    def _summed(self, t: float) -> tuple[Shares, float]:
        """The shares, and the part of their error that more frequencies would lessen."""
        z = self.site.tilt + 1j * self.frequencies
        if self.lattice is None:
            waves = self.transform * np.exp(-1j * self.frequencies * (t - self.tilted.mean))
            terms = (waves / z)[None]
        else:
            origin, step = self.lattice
            first = origin + step * (math.floor((t + self.site.resolution - origin) / step) + 1)
            waves = step * self.transform * np.exp(-1j * self.frequencies * (first - self.tilted.mean))
            is_on = first - step >= t - self.site.resolution
            above = waves * math.exp(-self.site.tilt * (first - t)) / -np.expm1(-z * step)
            terms = np.stack([above, is_on * waves * np.exp(1j * self.frequencies * step)])
        noise = self.noise * float(np.abs(terms).sum() + (self.apart is not None)) + 1e-13 / (
            1 + self.site.tilt * self.site.width
        )
        if self.filters is None:
            values, change, error = terms.real.sum(1), 0.0, 0.0
        else:
            sequences = terms.real @ self.filters.T
            value, change, error = _limit(sequences[0])
            values = np.append(value, sequences[1:, 0])
        at = float(values[1]) if len(values) > 1 and values[1] > noise + error else 0.0
        return Shares(max(float(values[0]), 0.0), at, error + noise), change if change > noise else 0.0

    def atoms_near(self, t: float) -> np.ndarray:
        if self.lattice is None:
            return np.empty(0)
        origin, step = self.lattice
        return origin + step * (round((t - origin) / step) + np.arange(-1, 2))


def log_share(part: Tilted, whole: Tilted, tilt: float) -> float:
    """The log of the tilted mass of a part of a law."""
    return part.log_bound(tilt, whole.mean) - whole.log_scale


def _round_size(least: float) -> int:
    return 1 << max(6, math.ceil(math.log2(max(least, 1))))


def _limit(values: np.ndarray) -> tuple[float, float, float]:
    """From the filtered sums, finest first: their limit, how much that still changes, and its error."""
    change = 3 * float(np.abs(values[1:3] - values[0]).max())
    ratios = np.diff(values)[:-1] / np.diff(values)[1:]
    if ratios.min() > 0.1 and ratios.max() < 0.9 and np.ptp(ratios) < 0.15:
        limits = _shanks(values[::-1])[::-1]
        drift = float(np.abs(limits[1:] - limits[0]).max())
        # A singular point a distance d away looks like one at t, but for a drift of order d^2; it costs order d.
        error = drift + 2 * math.sqrt(drift * abs(values[0] - limits[0]))
        if error < change:
            return float(limits[0]), drift, error
    return float(values[0]), change, change


def _shanks(values: np.ndarray) -> np.ndarray:
    """Remove two geometric transients from a sequence, by Wynn's epsilon algorithm."""
    before, column = np.zeros(len(values) + 1), values
    for _ in range(4):
        before, column = column, before[1:-1] + 1 / np.diff(column)
    return column
