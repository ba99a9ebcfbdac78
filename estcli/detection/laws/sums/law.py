"""The law of a sum of independent terms, some of which may be infinite."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from estcli.detection.laws.base import Chance, Detector, Law, Split, log_of, nearest_between
from estcli.detection.laws.sums.tail import Tail
from estcli.detection.laws.sums.terms import Terms, spread_of
from estcli.errors import NotConverged
from estcli.method import Method

METHOD = Method(
    "exact law of the sum, through its saddle point",
    "The statistic is a sum of independent terms, whose law follows from that of each.",
)
ENOUGH = 5e-7  # a relative error past which another way is tried
WORST = 1e-3  # and one past which there is no result
SLIGHT = 1e-6  # unless the absolute error is below this, which sampling would not better
NONE_CLIPPED = 1e-15  # a chance of a clipped term so small that the same tail would only be found again
RADII = (16, 400)  # at which heavy tails are clipped, in units of the threshold's distance


class SumLaw(Law):
    """With a `slack`, an absolute error of that size is enough."""

    def __init__(self, terms: Sequence[Terms], slack: float = 0.0) -> None:
        self.terms, self.slack = terms, slack
        self.centre = sum(part.centre for part in terms)
        self.resolution = sum(part.resolution for part in terms)
        self.spread = spread_of(terms)
        self.log_finite = sum(part.log_finite for part in terms)
        self.log_minus = float(np.logaddexp.reduce([part.log_minus for part in terms]))
        self.log_plus = float(np.logaddexp.reduce([part.log_plus for part in terms]))
        self._is_heavy = {1: False, -1: False}
        self._tail = cache(lambda side: Tail(terms if side > 0 else [part.negated() for part in terms], slack))
        self._clipped = cache(lambda radius: SumLaw([part.clipped(radius) for part in terms], slack))

    def log_left_out(self, t: float, side: int) -> float:
        is_beyond_bulk = math.isfinite(t) and side * (t - self.centre) > 0 and self.log_finite > -math.inf
        return self._tail(side).log_left_out(side * t) if is_beyond_bulk else -math.inf

    def split(self, t: float) -> Split:
        return self.rough_split(t, 0.0)

    def rough_split(self, t: float, tolerance: float) -> Split:
        """A tail is accurate from its part side. Its complement mostly is too, and if not, the other side is tried."""
        best: Split | None = None
        for found in self._attempts(t, tolerance):
            best = _surer(best or found, found)
            if all(self._is_within(chance, ENOUGH + 3 * tolerance) for chance in (best.below, best.above)):
                return best
        if best is None or not all(self._is_usable(chance, tolerance) for chance in (best.below, best.above)):
            raise NotConverged("The law of the sum could not be found accurately.")
        return best

    def _is_within(self, chance: Chance, relative: float) -> bool:
        return chance.relative_error <= relative or (self.slack > 0 and chance.error <= 30 * self.slack)

    def _is_usable(self, chance: Chance, tolerance: float) -> bool:
        return self._is_within(chance, WORST + 3 * tolerance) or chance.error < SLIGHT

    def _attempts(self, t: float, tolerance: float) -> Iterator[Split]:
        if math.isinf(t) or self.log_finite == -math.inf:
            yield self._with_infinities(t, Split.at_infinity(t))
            return
        side = 1 if t >= self.centre else -1
        found = self._from_side(t, side, tolerance)
        if found:
            yield found
        is_small = found and (found.above if side > 0 else found.below).plus(found.at).log < -3
        if not is_small and (other := self._from_side(t, -side, tolerance)):
            yield other
        if found and found.above.relative_error + found.below.relative_error < 4 * ENOUGH:
            return
        distance = max(self.spread, abs(t - self.centre))
        for radius in RADII:
            found = self._with_clipping(t, side, radius * 2.0 ** math.ceil(math.log2(distance)), tolerance)
            if found:
                yield found

    def _from_side(self, t: float, side: int, tolerance: float) -> Split | None:
        try:
            at, beyond = self._tail(side).chances(side * t, tolerance)
        except NotConverged:
            self._is_heavy[side] = True
            return None
        return self._with_infinities(t, Split.of_tail(at, beyond, side))

    def _with_clipping(self, t: float, side: int, radius: float, tolerance: float) -> Split | None:
        """A term that is far enough out settles the matter alone, unless another is about as far the other way."""
        law, nearer = self._clipped(radius), self._clipped(radius / 2)
        if not any(self._is_heavy.values()) and self.log_finite - law.log_finite < NONE_CLIPPED:
            return None
        found = law._from_side(t, side, tolerance)
        log_error = float(np.logaddexp(law.log_plus + nearer.log_minus, law.log_minus + nearer.log_plus))
        return found and found.widened(log_error, log_error)

    def _with_infinities(self, t: float, finite: Split) -> Split:
        below, at, above = (chance.times_exp(self.log_finite) for chance in finite[:3])
        log_expected = float(np.logaddexp(self.log_minus, self.log_plus))
        if log_expected == -math.inf:
            return finite
        log_infinite = log_expected if log_expected < -40 else log_of(-math.expm1(self.log_finite))
        accuracy = sum(part.accuracy for part in self.terms)
        minus, plus = (
            Chance.of_log(log_infinite + log_side - log_expected, accuracy)
            for log_side in (self.log_minus, self.log_plus)
        )
        if t == -math.inf:
            return Split(below, minus, above.plus(plus))
        if t == math.inf:
            return Split(below.plus(minus), plus, above)
        return Split(below.plus(minus), at, above.plus(plus))

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        side = 1 if t >= self.centre else -1
        if self.log_finite == -math.inf or self._is_heavy[side] or not all(part.has_atoms for part in self.terms):
            return None
        t = min(max(t, low), high)
        atoms = side * self._tail(side).atoms_near(side * t)
        return nearest_between(np.sort(atoms), t, low, high)


def _surer(first: Split, second: Split) -> Split:
    below, at, above = (
        min(pair, key=lambda chance: chance.log_error) for pair in zip(first[:3], second[:3], strict=True)
    )
    return Split(below, at, above, at.log > -math.inf)


def area_of(null: Sequence[Terms], alternative: Sequence[Terms]) -> Chance:
    """P(S1 > S0) + P(S1 = S0)/2, from the law of S0 - S1, which is one more sum."""
    split = SumLaw([*null, *(part.negated() for part in alternative)], slack=2e-9).split(0.0)
    return split.says_first(0.5)


def sum_detector(terms: Sequence[Sequence[Terms]]) -> Detector:
    """From the terms under each hypothesis."""
    return Detector(METHOD, [SumLaw(parts) for parts in terms], partial(area_of, *terms))
