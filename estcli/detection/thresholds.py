"""The threshold of a test between two hypotheses, written once on the laws of its statistic.

The ML, MAP and least-cost thresholds are constants. Neyman and Pearson's (1933) and the minimax threshold each lie
where a probability that falls with t meets one that rises. If the statistic has an atom there, they meet in a jump,
and a randomised test takes the share of it that closes the gap (Lehmann and Romano, Testing Statistical Hypotheses,
section 3.2).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.base import ROUNDING, Chance, Law, Split, atom_between, log_of, search_until_done
from estcli.detection.rules import Rule, cost_matrix, regrets
from estcli.errors import Inapplicable, NotConverged
from estcli.numerics.roots import find_brackets

# sides(splits, share) gives the falling and the rising probability of the test that says H1 with that chance at t.
Sides = Callable[[Sequence[Split], float], tuple[Chance, Chance]]

ROUGH = 1e-3  # the relative error that will do for a probe far from the crossing
LINEAR = 1e-6  # a relative error so small that the slope of the gap turns it into the threshold's
CLOSE = 1e-11  # two probabilities whose logarithms differ by less than this are equal
UNLOCATED = "The error rates are known too roughly to locate the test's threshold."


class Threshold(NamedTuple):
    """The test says H1 above t, and at t with probability `share` if it is randomised."""

    t: float
    error: float = 0.0
    share: float = 0.0


def find_threshold(rule: Rule, laws: Sequence[Law]) -> Threshold:
    """The rule's threshold, on the statistic's scale. There are no `laws` if the data can't be drawn again."""
    if not rule.needs_laws:
        t = _fixed_threshold(rule)
        return Threshold(t, ROUNDING * (abs(t) + (not rule.has_own_statistic)) if math.isfinite(t) else 0.0)
    if not laws:
        raise Inapplicable(
            "`alpha` and `minimax` need the test's error rates, and these data can't be drawn again: "
            "use `threshold`, `rule: ml` or `rule: map`."
        )
    if rule.alpha is not None:
        return neyman_pearson(laws[0], rule.alpha, is_ratio=not rule.has_own_statistic)
    return _minimax(rule, laws)


def rough_threshold(rule: Rule, laws: Sequence[Law]) -> float:
    """Where laws that are still being sampled put it."""
    return find_threshold(rule, [_Exact(law) for law in laws]).t


class _Exact(Law):
    """A law with its errors ignored."""

    def __init__(self, law: Law) -> None:
        self.law, self.centre, self.spread, self.resolution = law, law.centre, law.spread, law.resolution

    def split(self, t: float) -> Split:
        below, at, above, is_atom = self.law.split(t)
        return Split(Chance(below.log), Chance(at.log), Chance(above.log), is_atom)

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        return self.law.atom_near(t, low, high)


def _fixed_threshold(rule: Rule) -> float:
    if rule.threshold is not None:
        return rule.threshold if rule.has_own_statistic else log_of(rule.threshold)
    if rule.penalties is not None:
        return float(rule.penalties[1] - rule.penalties[0])
    if rule.name == "ml" or rule.priors is None:
        return 0.0
    false_alarm, miss = regrets(rule) if rule.name == "costs" else (1, 1)
    against, in_favour = rule.priors[0] * false_alarm, rule.priors[1] * miss
    return log_of(against) - log_of(in_favour) if in_favour > 0 else math.inf


@lru_cache(maxsize=1)  # the points of a sweep may share their null
def neyman_pearson(null: Law, alpha: float, *, is_ratio: bool = True) -> Threshold:
    """Neyman-Pearson: the smallest t with P(S > t | H0) <= alpha."""

    def sides(splits: Sequence[Split], share: float) -> tuple[Chance, Chance]:
        return splits[0].says_second(share).times(1 - alpha), splits[0].says_first(share).times(alpha)

    most = -math.log(alpha) - 1 if is_ratio else math.inf  # by Markov's inequality, T <= 1/alpha
    return _balance([null.anew()], sides, math.log(alpha) - math.log1p(-alpha), most)


def _minimax(rule: Rule, laws: Sequence[Law]) -> Threshold:
    """The t at which the expected cost is the same under both hypotheses."""
    (false_alarm, miss), costs = regrets(rule), cost_matrix(rule)
    lead = float(costs[0, 0] - costs[1, 1])

    def sides(splits: Sequence[Split], share: float) -> tuple[Chance, Chance]:
        return (
            splits[0].says_second(share).times(false_alarm).plus(Chance.of(max(lead, 0))),
            splits[1].says_first(share).times(miss).plus(Chance.of(max(-lead, 0))),
        )

    return _balance(laws, sides, most=0.0)


def least_favourable(rule: Rule, log_threshold: float) -> np.ndarray:
    """The prior under which the rule of least expected cost has this threshold."""
    false_alarm, miss = regrets(rule)
    odds = np.nan_to_num(log_threshold + log_of(miss) - log_of(false_alarm))
    return np.exp(-np.logaddexp(0, [-odds, odds]))


class _Probe(NamedTuple):
    """The gap, log(falling / rising), just below t and at t. `share` is what closes it, if it changes sign there."""

    t: float
    before: float
    after: float
    error: float
    share: float
    is_atom: bool
    is_surely_past: bool  # whether the gap at t is negative, whatever the probabilities' errors
    is_surely_short: bool  # and whether that just below t is positive

    @property
    def is_low(self) -> bool:
        return self.after > CLOSE

    @property
    def is_high(self) -> bool:
        return self.before < -CLOSE or (self.is_atom and self.after + CLOSE < self.before <= CLOSE)

    @property
    def miss(self) -> float:
        """How far the gap is from closing."""
        return max(self.after, -self.before, 0.0)


def _balance(laws: Sequence[Law], sides: Sides, log_odds: float = 0.0, most: float = math.inf) -> Threshold:
    """The smallest t at which the first of `sides` is at most the second.

    The search is quickest where the gap plus `log_odds` is the log odds of a tail. It starts no higher than `most`.
    """
    search = _Search(laws, sides, log_odds)
    lowest, highest = search.probe(-math.inf), search.probe(math.inf)
    if not lowest.is_low:
        return Threshold(-math.inf, share=lowest.share)
    if highest.before > CLOSE:
        return Threshold(math.inf, share=highest.share)
    found = search.crossing(most)
    return Threshold(found.t, ROUNDING * abs(found.t) + laws[0].resolution + search.error_of(found), found.share)


def _deviations(log_odds: float) -> float:
    """Roughly the normal deviate of a tail with these log odds, which is nearly linear in the threshold."""
    return 1.5 * log_odds / (math.sqrt(1 + abs(log_odds)) + 1) if math.isfinite(log_odds) else log_odds


class _Search:
    """The gap as a function for the root finder. It lands on atoms, so that a crossing in a jump is an exact root."""

    def __init__(self, laws: Sequence[Law], sides: Sides, log_odds: float) -> None:
        self.laws, self.sides, self.log_odds = laws, sides, log_odds
        self.low, self.high = -math.inf, math.inf  # the crossing lies between them
        self.visited: list[_Probe] = []
        self.found: _Probe | None = None

    def probe(self, t: float) -> _Probe:
        """A rough split will do, unless the gap is within a few times its error."""
        probe = self._measure([law.rough_split(t, ROUGH) for law in self.laws], t)
        if probe.miss > 10 * probe.error + CLOSE:
            return probe
        return self._measure([law.split(t) for law in self.laws], t)

    def _measure(self, splits: Sequence[Split], t: float) -> _Probe:
        before, after = self.sides(splits, 1.0), self.sides(splits, 0.0)
        gaps = [0.0 if falling.log == rising.log else falling.log - rising.log for falling, rising in (before, after)]
        top = max(chance.log for chance in (*before, *after))
        excess, deficit = (float(np.exp(a.log - top) - np.exp(b.log - top)) for a, b in (before, after[::-1]))
        share = deficit / (excess + deficit) if gaps[1] < -CLOSE and excess > 0 else float(gaps[1] < -CLOSE < gaps[0])
        error = sum(min(chance.relative_error, 1.0) for chance in after)
        is_atom = any(split.is_atom for split in splits)
        return _Probe(
            t, gaps[0], gaps[1], error, share, is_atom, after[1].exceeds(after[0]), before[0].exceeds(before[1])
        )

    def crossing(self, most: float) -> _Probe:
        centre, spread = self.laws[0].centre, self.laws[0].spread
        first = min(centre - _deviations(self.log_odds) * spread, most) if len(self.laws) == 1 else most
        unit = min(spread, max(1 + abs(most), 2 * abs(centre) ** 0.5))
        # A normal law's crossing is `excess` spreads away. The step goes a little farther, so as to bracket it.
        search_until_done(self._excess, first, lambda excess: 1.2 * unit * min(max(excess, -4), 4), 3, (-1e308, 1e308))
        if self.found is None and math.isinf(self.high - self.low):
            raise NotConverged("The search for the test's threshold did not settle.")
        return self.found or self._probe_at(self.high)

    def _probe_at(self, t: float) -> _Probe:
        return next(probe for probe in self.visited if probe.t == t)

    def _excess(self, t: float) -> float | None:
        """The gap in normal deviates, at t or at an atom beside it. None once the crossing is found."""
        while self.found is None and self.low < t < self.high:
            atom = atom_between(self.laws, t, self.low, self.high)
            self._visit(t if atom is None else atom, may_stop=atom is None)
        return None if self.found else self._in_deviations(self._probe_at(self.low if t <= self.low else self.high))

    def _visit(self, t: float, may_stop: bool) -> None:
        probe = self.probe(t)
        self.visited.append(probe)
        if not (probe.is_low or probe.is_high) or (may_stop and probe.miss < min(probe.error / 8, 1e-8)):
            self.found = probe
        elif probe.is_low:
            self.low = t
        else:
            self.high = t

    def _in_deviations(self, probe: _Probe) -> float:
        """Of the gap on the side that faces the crossing."""
        gap = probe.after if probe.is_low else min(probe.before, -CLOSE)
        return _deviations(gap + self.log_odds) - _deviations(self.log_odds)

    def error_of(self, found: _Probe) -> float:
        """How far off the crossing may be, given the errors of the probabilities."""
        jump = found.before - found.after  # with no atom, a narrow one is the statistic's rounding at t
        uncertainty = found.error + found.miss + (jump if jump < LINEAR and not found.is_atom else 0)
        if found.error > LINEAR:
            return max(
                self._distance_to_certainty(found, side, min(uncertainty, 1) / self._slope(found)) for side in (1, -1)
            )
        return 0.0 if found.is_atom and jump > 4 * uncertainty + CLOSE else min(uncertainty, 1) / self._slope(found)

    def _slope(self, found: _Probe) -> float:
        """Of the gap, from the nearest probe that is clear of the crossing."""
        clear = [probe for probe in self.visited if 2 * probe.error + found.miss + CLOSE < probe.miss < math.inf]
        nearest = min(clear, key=lambda probe: abs(probe.t - found.t), default=None)
        slope = abs(self._in_deviations(nearest) / (nearest.t - found.t)) if nearest else 1 / self.laws[0].spread
        return slope * math.sqrt(1 + abs(self.log_odds)) / 0.75  # the derivative of `_deviations`, inverted

    def _distance_to_certainty(self, found: _Probe, side: int, guess: float) -> float:
        """Going up (1) or down (-1), until the gap's sign is beyond doubt: the inverse of the tail's error band."""

        def is_certain(points: np.ndarray, _: np.ndarray) -> np.ndarray:
            probe = self.probe(float(points[0]))
            return np.array([probe.is_surely_past if side > 0 else probe.is_surely_short], float)

        if found.is_surely_past if side > 0 else found.is_surely_short:
            return 0.0
        bracket = find_brackets(
            is_certain, np.array([found.t]), side * guess / 2, value=np.zeros(1), growth=1.3, most=40
        )
        if not bracket.is_found[0]:
            raise NotConverged(UNLOCATED)
        return abs(float(bracket.ends[1][0]) - found.t)
