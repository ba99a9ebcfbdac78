"""Sums of terms that each take finitely many values: on a lattice, or listed one by one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.sums.inversion import Lattice, Shares, Window
from estcli.detection.laws.sums.tilted import Points, TiltedPoints
from estcli.numerics.grouped import group_log_sum, group_max, repeats

LEAST = -36.0  # the log of the least tilted mass that is listed


def merged(points: Points, resolution: float) -> Points:
    """In order of law and value, with values that are equal up to rounding as one."""
    points = points.take(np.lexsort((points.values, points.law)))
    is_new = np.append(True, (np.diff(points.law) != 0) | (np.diff(points.values) > resolution))
    # Values that lie closer than rounding in a long row are not all one.
    from_first = points.values - points.values[is_new][np.cumsum(is_new) - 1]
    is_new[1:] |= np.diff(from_first // (4 * resolution)) > 0
    log_masses = group_log_sum(points.log_masses, np.cumsum(is_new) - 1, int(is_new.sum()))
    return points.take(is_new)._replace(log_masses=log_masses)


def lattice_of(parts: Sequence[TiltedPoints], points: Points, resolution: float) -> Lattice | None:
    """The lattice that holds the sum of the parts, if there is one. `points` are all theirs, merged."""
    order = np.lexsort((-points.log_masses, points.law))
    bases = points.values[order[np.flatnonzero(np.diff(points.law, prepend=-1))]]
    gaps = np.concatenate([part.gaps() for part in parts])
    offsets = points.values - bases[points.law]
    spans = np.abs(offsets)
    gaps = np.append(gaps[gaps > resolution], np.diff(points.values)[np.diff(points.law) == 0])
    step = float(gaps.min()) if gaps.size else 1.0
    for _ in range(4):
        # The step is refitted on ever longer spans, so that its rounding never adds up to a whole step.
        for most in 30.0 ** np.arange(1, 8):
            places = np.where(spans < most * step, np.rint(offsets / step), 0)
            fitted = float(offsets @ places / (places @ places)) if places.any() else step
            step = fitted if abs(fitted - step) <= 2 * resolution else step
        misses = offsets - step * np.rint(offsets / step)
        is_off = np.abs(misses) > 2 * resolution * (1 + spans / spans.mean())
        if not is_off.any():
            bases += np.bincount(points.law, np.exp(points.log_masses) * misses)
            each = np.split(bases, np.cumsum([len(part.counts) for part in parts])[:-1])
            origin = sum(part.origin(base) for part, base in zip(parts, each, strict=True))
            return Lattice(origin, step) if step > 20 * resolution and math.isfinite(origin) else None
        from fractions import Fraction

        ways = Fraction(spans[is_off].min() / step).limit_denominator(3000).denominator
        if ways == 1:
            break
        step /= ways
    return None


def log_largest_atom(points: Points) -> float:
    """Roughly the sum's largest mass, where only equal counts of every value give equal sums."""
    rates = points.counts[points.law] * np.exp(points.log_masses)
    each = np.bincount(points.law, np.where(rates < 1, -rates, -np.log(2 * np.pi * rates + 1.1) / 2))
    by_counts = each + np.log(2 * np.pi * points.counts + 1.1) / 2
    by_order = points.counts * group_max(points.log_masses, points.law, len(points.counts))
    return float(np.where(points.counts <= 1, by_order, np.clip(by_counts, by_order, 0)).sum())


class _Factor(NamedTuple):
    """Options that each use up some of one law's terms."""

    options: Points  # with the number of terms used in place of the law
    law: int
    terms: int  # 0 where each option is a whole term, so that there is nothing to count


class Listing:
    """Every value of the sum that matters, met in the middle of two lists.

    With Poisson numbers of terms, how often each value is taken is independent of the others. So the values are
    dealt to two halves, each half's sums are listed with the number of terms used, and pairs that use all are kept.
    """

    def __init__(self, halves: Sequence[Points], mean: float, dropped: float, window: Window) -> None:
        self.left, right = halves
        self.mean, self.dropped, self.window = mean, dropped, window
        self.keys = right.law + 1j * right.values  # complex numbers sort by one part, then the other
        starts = np.flatnonzero(np.diff(right.law))
        weighted = np.split(right.log_masses - window.tilt * right.values, starts + 1)
        self.log_tails = np.concatenate([np.logaddexp.accumulate(run[::-1])[::-1] for run in weighted])

    def _partners(self, t: float, shift: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """For each left entry, the first right one that takes the sum past t, and whether there is such a one."""
        places = np.searchsorted(self.keys, self.left.law + 1j * (t - self.mean - self.left.values), "right") + shift
        inside = np.clip(places, 0, len(self.keys) - 1)
        return inside, (inside == places) & (self.keys.real[inside] == self.left.law)

    def shares(self, t: float, slack: float, tolerance: float) -> Shares:
        tails = []
        for edge in (t + self.window.resolution, t - self.window.resolution):
            places, exists = self._partners(edge)
            logs = self.left.log_masses + self.window.tilt * (t - self.mean - self.left.values)
            tails.append(np.where(exists, np.exp(logs + self.log_tails[places]), 0))
        above = float(tails[0].sum())
        at, rounding = float((tails[1] - tails[0]).sum()), 1e-12 + 2e-15 * self.window.terms
        return Shares(above, self.dropped + rounding * above, at, (self.dropped + rounding * at) * (at > 0))

    def atoms_near(self, t: float) -> np.ndarray:
        found = []
        for shift, pick in ((-1, np.max), (0, np.min)):
            places, exists = self._partners(t, shift)
            if exists.any():
                found.append(self.mean + pick((self.left.values + self.keys.imag[places])[exists]))
        return np.array(found)


def listing_of(points: Points, mean: float, window: Window, most: int, worst: float) -> Listing | None:
    """None if halves of `most` entries would leave out more mass than `worst`. The points are merged and centred."""
    if (points.counts % 1).any() or len(points.values) > most // 20:
        return None
    factors = _factors(points)
    start = Points(np.zeros(1), np.zeros(1), np.zeros(1, int), points.counts)
    halves, dropped, first, last = [start, start], 0.0, 0, len(factors) - 1
    open_count, spent = 0, 0
    while first <= last:
        side = int(len(halves[1].values) < len(halves[0].values))
        place, ahead = (last, last - 1) if side else (first, first + 1)
        first, last = (first, ahead) if side else (ahead, last)
        factor = factors[place]
        # A law's count is settled at its last factor, unless the other half holds some of its factors too.
        behind = first - 1 if side else last + 1
        closes = not any(0 <= i < len(factors) and factors[i].law == factor.law for i in (ahead, behind))
        sums, lost = _extended(halves[side], factor, closes, min(most, (3 * most - spent) // (last - first + 2)))
        spent, dropped = spent + len(sums.values), dropped + lost
        if dropped > worst or not sums.values.size:
            return None
        halves[side] = merged(sums, window.resolution / window.terms)
        open_count = factor.terms if not closes else 0
    left, right = halves
    left = left._replace(law=open_count - left.law, log_masses=left.log_masses - _log_poisson(open_count, open_count))
    return Listing([left.take(np.arange(len(left.law))[::-1]), right], mean, dropped, window)


def _factors(points: Points) -> list[_Factor]:
    factors: list[_Factor] = []
    for law, count in enumerate(points.counts.astype(int).tolist()):
        of_law = points.take(points.law == law)
        if count <= 2:
            factors += [_Factor(of_law._replace(law=0 * of_law.law), -1 - len(factors) - i, 0) for i in range(count)]
            continue
        for value, log_mass in zip(*of_law.take(np.argsort(-of_law.log_masses))[:2], strict=True):
            rate = count * math.exp(log_mass)
            radius = 9 * math.sqrt(rate) + 25
            uses = np.arange(max(0, int(rate - radius)), min(count, int(rate + radius)) + 1)
            log_masses = np.array([_log_poisson(k, rate) for k in uses.tolist()])
            factors.append(_Factor(Points(uses * value, log_masses, uses, points.counts), law, count))
    return factors


def _log_poisson(k: int, rate: float) -> float:
    return (k * math.log(rate) if k else 0.0) - rate - math.lgamma(k + 1)


def _extended(half: Points, factor: _Factor, closes: bool, most: int) -> tuple[Points, float]:
    """Each entry with each option that leaves it mass enough, and a bound on the mass dropped."""
    options = factor.options.take(np.argsort(-factor.options.log_masses))
    log_norm = _log_poisson(factor.terms, factor.terms)
    if closes and factor.terms:
        option = np.full(factor.terms + 1, -1)
        option[options.law] = np.arange(len(options.law))
        entry = np.flatnonzero(option[factor.terms - half.law] >= 0)
        choice, dropped = option[factor.terms - half.law[entry]], 0.0
    else:
        for least in np.arange(LEAST, 0, 0.5):  # where there is no room for all, more of the rarest are dropped
            taken = np.searchsorted(-options.log_masses, half.log_masses - least - log_norm)
            if taken.sum() <= most:
                break
        rests = np.append(np.cumsum(np.exp(options.log_masses[::-1]))[::-1], 0)
        (entry, choice), dropped = repeats(taken), float(np.exp(half.log_masses - log_norm) @ rests[taken])
    uses = half.law[entry] + options.law[choice]
    log_masses = half.log_masses[entry] + options.log_masses[choice] - closes * log_norm
    sums = Points(half.values[entry] + options.values[choice], log_masses, uses * (not closes), half.counts)
    return sums.take(uses <= factor.terms), dropped
