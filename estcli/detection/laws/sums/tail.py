"""The upper tail of a sum of finite terms: the tilt that suits a threshold, and the method that suits the terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from estcli.detection.laws.base import ROUNDING, Chance, log_of
from estcli.detection.laws.sums.atoms import Listing, lattice_of, listing_of, log_largest_atom, merged
from estcli.detection.laws.sums.inversion import Inversion, LatticeInversion, Shares, Window, log_share
from estcli.detection.laws.sums.saddle import eased, saddle_point
from estcli.detection.laws.sums.terms import Terms, spread_of
from estcli.detection.laws.sums.tilted import Points, Tilted, TiltedPoints, TiltedSum

CLEAR = 16  # times the rounding: a distance that it leaves clear
MOST_LISTED = 1_200_000
FEW_STEPS = 2000  # of a lattice across the window, which are then cheap to resolve
NO_ATOMS, SLIGHT_ATOM = 1e-14, 1e-10  # the tilted mass of all the atoms, and of the largest, that may be smoothed over
MOST_FREQUENCIES = 1 << 18


class Tail:
    """P(S = t) and P(S > t). With a `slack`, an absolute error of that size is enough."""

    def __init__(self, terms: Sequence[Terms], slack: float = 0.0) -> None:
        self.terms, self.slack = terms, slack
        self.centre, self.spread = sum(part.centre for part in terms), spread_of(terms)
        self.resolution = sum(part.resolution for part in terms)
        self.accuracy, self.high = sum(part.accuracy for part in terms), sum(part.highest() for part in terms)
        self.most_listed = MOST_LISTED // 10 if slack else MOST_LISTED
        self._saddles: list[_Saddle] = []

    @cached_property
    def _log_at_high(self) -> float:
        return sum(part.log_at_highest() for part in self.terms)

    @cached_property
    def _log_left_out(self) -> float:
        return float(np.logaddexp.reduce([part.log_left_out() for part in self.terms]))

    def log_left_out(self, t: float) -> float:
        """All that was left out is one bound, and Chernoff's on it at any tilt in use is another."""
        saddles = self._saddles[-2:] if t < self.high else []
        bounds = [saddle.tilted.log_bound(saddle.window.tilt, t) + saddle.tilted.log_left_out() for saddle in saddles]
        return min([self._log_left_out, *bounds])

    def chances(self, t: float, tolerance: float = 0.0) -> tuple[Chance, Chance]:
        if t > self.high + self.resolution:
            return Chance(), Chance()
        if t >= self.high - self.resolution:
            if self._log_at_high > -math.inf:
                return Chance.of_log(self._log_at_high, self.accuracy), Chance()
            # Rounding hides how much lies between t and the greatest value, but it is less than a little before.
            t = self.high - CLEAR * self.resolution
            saddle = self._saddle(t)
            return Chance(), Chance(log_error=saddle.tilted.log_bound(saddle.window.tilt, t))
        saddle = self._saddle(t)
        log_bound = saddle.tilted.log_bound(saddle.window.tilt, t)
        if log_bound < log_of(self.slack) - 15:
            return Chance(), Chance(log_error=log_bound)
        window, found = saddle.window, saddle.shares(t, float(np.exp(log_of(self.slack) - log_bound)), tolerance)
        hazard = window.tilt + (0 if saddle.tilted.is_discrete and not saddle.unresolved else 1 / window.width)
        accuracy = max(self.accuracy, saddle.tilted.accuracy)
        relative = accuracy + hazard * self.resolution / 8 + ROUNDING * (abs(log_bound) + window.tilt * abs(t))
        return (
            Chance.of(found.at, relative * found.at + found.at_error).times_exp(log_bound),
            Chance.of(found.above, relative * found.above + found.above_error).times_exp(log_bound),
        )

    def atoms_near(self, t: float) -> np.ndarray:
        if t >= self.high - self.resolution:
            return np.array([self.high] if self._log_at_high > -math.inf else [])
        atoms = self._saddle(t).methods[0][0].atoms_near(t)
        return atoms[atoms <= self.high + self.resolution]

    def _saddle(self, t: float) -> _Saddle:
        usable = [saddle for saddle in self._saddles if saddle.window.low <= t <= saddle.window.high]
        if not usable:
            self._saddles = [*self._saddles[-3:], _Saddle(self, *self._window_for(t))]
        return (usable or self._saddles)[-1]

    def _window_for(self, t: float) -> tuple[Tilted, Window]:
        distance = min(abs(t - self.centre), 10 * (self.high - t))
        spread = max(min(self.spread, 10 * (self.high - t)), 1e-3 * distance)
        tilt, tilted = saddle_point(self.terms, t, math.copysign(distance, t - self.centre) / spread, spread)
        width = min(math.sqrt(tilted.variance + tilt**-2), max(spread, distance))
        count, most = sum(part.count for part in self.terms), MOST_FREQUENCIES // (8 if self.slack else 1)
        radius = max(0.7 * width, min(2 * width, (self.high - t) / 2))  # of the thresholds that this tilt will serve
        window = Window(tilt, t - radius, t + radius, width, self.resolution + ROUNDING * abs(t), count, most)
        return eased(self.terms, tilted, window)


class _Saddle:
    """A tilted sum, with a method for its atoms and one for the rest, and the mass that each accounts for."""

    def __init__(self, tail: Tail, tilted: Tilted, window: Window) -> None:
        self.tail, self.tilted, self.window = tail, tilted, window
        self.unresolved = 0.0  # the mass of an atom that is smoothed over

    @cached_property
    def methods(self) -> list[tuple[Inversion | Listing, Tilted]]:
        parts = self.tilted.atoms()
        if parts:
            atoms = TiltedSum(parts)
            share = math.exp(min(log_share(atoms, self.tilted, self.window.tilt), 0))
            if share > NO_ATOMS and (method := self._for_atoms(parts, share)):
                rest = [] if self.tilted.is_discrete else [(Inversion(self.tilted, self.window, atoms), self.tilted)]
                return [(method, atoms), *rest]
        return [(Inversion(self.tilted, self.window), self.tilted)]

    def _for_atoms(self, parts: Sequence[TiltedPoints], share: float) -> Inversion | Listing | None:
        atoms, window = TiltedSum(parts), self.window
        each = 2 * window.resolution / window.terms
        points = merged(Points.joined([part.points for part in parts]), each)
        lattice, largest = lattice_of(parts, points, each), math.exp(log_largest_atom(points))
        gaps, sd = np.concatenate([part.gaps() for part in parts]), math.sqrt(atoms.variance)
        if gaps.size:  # some points stand for long runs of values
            largest = min(largest, float(np.median(gaps)) / sd)
        # Any few values lie on some fine lattice, but their sums leave most of it empty.
        if lattice is not None and lattice.step < 20 * window.resolution:
            largest, lattice = max(largest, lattice.step / sd), None  # the sum's rounding blurs its points
        if lattice is not None and (window.width < FEW_STEPS * lattice.step or largest * sd < 2 * lattice.step):
            return LatticeInversion(atoms, window, lattice)
        largest *= share
        if largest > SLIGHT_ATOM and self.tail.most_listed and (not gaps.size or largest > 1e-4):
            points = merged(Points.joined([part.every_point() for part in parts]), each)
            listing = listing_of(points, atoms.mean, window, self.tail.most_listed, largest / share)
            if listing:
                return listing
            self.tail.most_listed = 0
        self.unresolved = largest
        return None

    def shares(self, t: float, slack: float, tolerance: float) -> Shares:
        total = np.zeros(4)
        for method, part in self.methods:
            share = math.exp(log_share(part, self.tilted, self.window.tilt))
            total += share * np.array(
                method.shares(t, max(slack, self.unresolved / 100, 1e-10 * total[0]) / share, tolerance)
            )
        return Shares(total[0], total[1] + self.unresolved, total[2], total[3])
