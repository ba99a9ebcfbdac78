"""Exponential tilting: the law with density proportional to exp(tilt S) times that of S, which centres on a tail."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from estcli.numerics.fourier import fourier_sums
from estcli.numerics.grouped import group_log_sum

_SCAN_SIZE, _SCAN_STEP = 512, 0.125  # the step is in units of one over the widest term's sd
_FADED = -22.0  # the log of a transform too small to show in a tail


class Points(NamedTuple):
    """Laws given by points: each point's value, log mass and law, and how many terms follow each law."""

    values: np.ndarray
    log_masses: np.ndarray
    law: np.ndarray
    counts: np.ndarray

    def take(self, which: np.ndarray) -> Points:
        return Points(self.values[which], self.log_masses[which], self.law[which], self.counts)

    @staticmethod
    def joined(parts: Sequence[Points]) -> Points:
        firsts = np.cumsum([0, *(len(part.counts) for part in parts)])
        renumbered = [part._replace(law=part.law + first) for part, first in zip(parts, firsts, strict=False)]
        return Points(*map(np.concatenate, zip(*renumbered, strict=True)))


class Tilted(ABC):
    """A sum under a tilt. `log_scale` is log E exp(tilt (S - mean)) before tilting, where `mean` is that after it."""

    log_scale: float
    mean: float
    variance: float
    distinct: int = 1  # how many transforms of a single term its own takes
    is_discrete: bool = False
    accuracy: float = 0.0  # of the densities, where the tilt puts their mass

    @abstractmethod
    def cumulants(self, shifts: np.ndarray) -> np.ndarray:
        """log E exp(shift (S - mean))."""

    @abstractmethod
    def transform(self, period: float, size: int, tolerance: float) -> np.ndarray:
        """E exp(2 pi i k (S - mean) / period), for k < size."""

    def log_bound(self, tilt: float, t: float) -> float:
        """Chernoff's bound on P(S >= t) before tilting: log E exp(tilt (S - t))."""
        return self.log_scale + tilt * (self.mean - t)

    def log_left_out(self) -> float:
        """The mass that values too deep in a tail to be kept would have under the tilt."""
        return -math.inf

    def last_revival(self, highest: float) -> float:
        """The last frequency below `highest` at which the transform rises again, as it does near a lattice."""
        return 0.0

    def atoms(self) -> Sequence[TiltedPoints] | None:
        """The part of the law in which every term is at an atom."""
        return None


class TiltedPoints(Tilted):
    """A sum of terms that each take finitely many values. The masses given are those before tilting."""

    is_discrete = True

    def __init__(self, points: Points, tilt: float) -> None:
        values, log_masses, law, self.counts = points
        self.tilt = tilt
        self.distinct = laws = len(self.counts)
        log_tilted = log_masses + tilt * values
        shares = np.exp(log_tilted - group_log_sum(log_tilted, law, laws)[law])
        self.means = np.bincount(law, shares * values, laws) / np.bincount(law, shares, laws)
        offsets = values - self.means[law]
        self.log_scales = group_log_sum(log_masses + tilt * offsets, law, laws)
        self.points = self.centred(points)
        self.variances = np.bincount(law, shares * offsets**2, laws)
        self.log_scale, self.mean, self.variance = (
            float(self.counts @ each) for each in (self.log_scales, self.means, self.variances)
        )

    def centred(self, points: Points) -> Points:
        """The points tilted, with each law's values measured from its mean."""
        offsets = points.values - self.means[points.law]
        log_masses = points.log_masses + self.tilt * offsets - self.log_scales[points.law]
        return points._replace(values=offsets, log_masses=log_masses)

    def points_for(self, frequency: float, tolerance: float) -> Points:
        """Centred points that stand for the law up to this frequency."""
        return self.points

    def origin(self, bases: np.ndarray) -> float:
        """A value of the sum, given a centred value of each law."""
        return math.nan if (self.counts % 1).any() else self.mean + float(self.counts @ bases)

    def gaps(self) -> np.ndarray:
        """Distances between neighbouring values that the points themselves skip."""
        return np.empty(0)

    def every_point(self) -> Points:
        """The centred points, where none stands for its neighbours."""
        return self.points_for(math.inf, 1e-16)

    def cumulants(self, shifts: np.ndarray) -> np.ndarray:
        values, log_masses, law, counts = self.points
        return np.array([counts @ group_log_sum(log_masses + shift * values, law, len(counts)) for shift in shifts])

    def _each_transform(self, period: float, size: int, tolerance: float) -> np.ndarray:
        values, log_masses, law, counts = self.points_for(2 * np.pi * size / period, tolerance)
        sums = fourier_sums(values / period, np.exp(log_masses), law, len(counts), size, tolerance)
        return sums / sums[:, :1].real

    def transform(self, period: float, size: int, tolerance: float) -> np.ndarray:
        each = self._each_transform(period, size, tolerance / self.counts.sum())
        angles = np.unwrap(np.angle(each)) if (self.counts % 1).any() else np.angle(each)
        return np.exp(self.counts @ np.log(np.abs(each) + 1e-300) + 1j * (self.counts @ angles))

    def last_revival(self, highest: float) -> float:
        widest = math.sqrt(self.variances.max())
        if widest == 0:
            return 0.0
        step = _SCAN_STEP / widest
        # Between two frequencies of the scan, a term's transform may be larger by its curvature.
        moduli = np.abs(self._each_transform(2 * np.pi / step, _SCAN_SIZE, 1e-4)) + 1e-3
        bounds = self.counts @ np.log(np.minimum(moduli + self.variances[:, None] * step**2 / 8, 1))
        matters = (bounds > _FADED) & (step * np.arange(_SCAN_SIZE) <= highest)
        rises = np.diff(self.counts @ np.log(moduli))[matters[1:]] > 0
        return step * float(np.flatnonzero(matters)[-1] + 1) if rises.any() else 0.0


class TiltedSum(Tilted):
    """The sum of independent parts under one tilt."""

    def __init__(self, parts: Sequence[Tilted]) -> None:
        self.parts, self.is_discrete = parts, all(part.is_discrete for part in parts)
        self.log_scale, self.distinct = sum(part.log_scale for part in parts), sum(part.distinct for part in parts)
        self.accuracy = sum(part.accuracy for part in parts)
        self.mean, self.variance = sum(part.mean for part in parts), sum(part.variance for part in parts)

    def cumulants(self, shifts: np.ndarray) -> np.ndarray:
        return reduce(np.add, [part.cumulants(shifts) for part in self.parts])

    def transform(self, period: float, size: int, tolerance: float) -> np.ndarray:
        return reduce(np.multiply, [part.transform(period, size, tolerance) for part in self.parts])

    def log_left_out(self) -> float:
        return float(np.logaddexp.reduce([part.log_left_out() for part in self.parts]))

    def last_revival(self, highest: float) -> float:
        return max(self.parts, key=lambda part: part.variance).last_revival(highest)

    def atoms(self) -> Sequence[TiltedPoints] | None:
        each = [part.atoms() for part in self.parts]
        return None if None in each else [atoms for found in each for atoms in found or ()]
