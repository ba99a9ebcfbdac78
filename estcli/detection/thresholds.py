"""Finding the threshold at which a chance that falls with it meets one that rises, across any atoms on the way."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.base import ROUNDING, Chance, Law, Split, atom_between
from estcli.errors import NotConverged

Sides = Callable[[Sequence[Split], float], tuple[Chance, Chance]]

MAX_STEPS = 400
FARTHEST = 1e4  # times what the slope suggests, that a threshold may be off
ROUGH, NARROW = 1e-3, 1e-6
CLOSE = 1e-11  # two chances whose logarithms differ by less than this are equal


class Cut(NamedTuple):
    """A threshold. The test says H1 above it, and at it with probability `share` if it is randomised."""

    t: float
    error: float = 0.0
    share: float = 0.0


class _Probe(NamedTuple):
    """The gap, log(falling / rising), just below t and at t. `share` is what closes it, if it changes sign there."""

    t: float
    before: float
    after: float
    error: float
    share: float
    is_atom: bool

    @property
    def is_low(self) -> bool:
        return self.after > CLOSE

    @property
    def gap(self) -> float:
        """On the side that faces the crossing."""
        return self.after if self.is_low else self.before

    @property
    def is_high(self) -> bool:
        return self.before < -CLOSE or (self.is_atom and self.after + CLOSE < self.before <= CLOSE)


def balance(laws: Sequence[Law], sides: Sides, log_odds: float = 0.0, most: float = math.inf) -> Cut:
    """The smallest t at which the first of `sides` is at most the second.

    `sides(splits, share)` gives the two for the test that says H1 with probability `share` at t. The search is
    quickest where the log of their ratio, plus `log_odds`, is the log odds of a tail. It starts no higher than `most`.
    """
    lowest, highest = (_probe(laws, sides, t) for t in (-math.inf, math.inf))
    if not lowest.is_low:
        return Cut(-math.inf, share=lowest.share)
    if highest.before > CLOSE:
        return Cut(math.inf, share=highest.share)
    found, slope = _search(laws, sides, log_odds, most)
    step = found.before - found.after  # with no atom, a narrow one is the statistic's rounding at t
    doubt = found.error + max(found.after, -found.before, 0) + (step if step < NARROW and not found.is_atom else 0)
    is_at_atom = found.is_atom and step > 4 * doubt + CLOSE
    rounding = ROUNDING * abs(found.t) + laws[0].resolution
    error = min(doubt, 1) / slope
    if found.is_atom and NARROW < found.error < 0.5:
        return Cut(found.t, rounding + _reach_over_atoms(laws, sides, found, error / 2), found.share)
    return Cut(found.t, rounding + (0 if is_at_atom else error), found.share)


def _reach_over_atoms(laws: Sequence[Law], sides: Sides, found: _Probe, least: float) -> float:
    """How far off the crossing may be, given the chances' errors. Between uneven atoms, no slope tells that."""
    reach = 0.0
    for side in (1, -1):
        probe, distance = found, 0.0
        while (-probe.after if side > 0 else probe.before) < found.error and distance < FARTHEST * least:
            distance = max(least, 1.25 * distance)
            probe = _probe(laws, sides, found.t + side * distance)
        reach = max(reach, distance)
    return reach


def _probe(laws: Sequence[Law], sides: Sides, t: float) -> _Probe:
    """A rough split will do, unless the gap is within a few times its error."""
    probe = _measured([law.rough_split(t, ROUGH) for law in laws], sides, t)
    is_clear = max(probe.after, -probe.before) > 10 * probe.error + CLOSE
    return probe if is_clear else _measured([law.split(t) for law in laws], sides, t)


def _measured(splits: Sequence[Split], sides: Sides, t: float) -> _Probe:
    before, after = sides(splits, 1.0), sides(splits, 0.0)
    gaps = [0.0 if falling.log == rising.log else falling.log - rising.log for falling, rising in (before, after)]
    top = max(chance.log for chance in (*before, *after))
    excess, deficit = (float(np.exp(a.log - top) - np.exp(b.log - top)) for a, b in (before, after[::-1]))
    share = deficit / (excess + deficit) if gaps[1] < -CLOSE and excess > 0 else float(gaps[1] < -CLOSE < gaps[0])
    error = sum(min(chance.relative_error, 1.0) for chance in after)
    return _Probe(t, gaps[0], gaps[1], error, share, any(split.is_atom for split in splits))


def _deviations(log_odds: float) -> float:
    """Roughly the normal deviate of a tail with these log odds, which is nearly linear in the threshold."""
    return 1.5 * log_odds / (math.sqrt(1 + abs(log_odds)) + 1) if math.isfinite(log_odds) else log_odds


class _Bracket:
    """What the probes so far say of the crossing: the range that holds it, and how fast the excess falls there."""

    def __init__(self, reach: float) -> None:
        self.low, self.high = -math.inf, math.inf
        self.reach, self.slope = reach, 1 / reach
        self._last: tuple[float, float] | None = None

    def next_after(self, probe: _Probe, excess: float) -> float:
        """A secant step. Where those stall, it doubles while the range is open, and halves it once it is closed."""
        t, last, self._last = probe.t, self._last, (probe.t, excess)
        self.low, self.high = (t, self.high) if probe.is_low else (self.low, t)
        if last is not None and abs(excess - last[1]) > probe.error:
            fall = (last[1] - excess) / (t - last[0])
            self.slope = fall if 0 < fall < math.inf else self.slope
        is_stalled = math.isinf(excess) or (last is not None and abs(excess) > 0.6 * abs(last[1]))
        step = excess / self.slope
        if math.isfinite(self.high - self.low):
            return t + step if self.holds(t + step) and not is_stalled else (self.low + self.high) / 2
        length = self.reach if math.isinf(step) else min(max(abs(step), self.reach * is_stalled), 8 * self.reach)
        self.reach = max(self.reach, 2 * length)
        return t + math.copysign(length, probe.gap)

    def holds(self, t: float) -> bool:
        return self.low < t < self.high


def _search(laws: Sequence[Law], sides: Sides, log_odds: float, most: float) -> tuple[_Probe, float]:
    """The probe at the crossing, and how fast the gap falls there. Steps land on atoms while any is left in reach."""
    centre, spread, target = laws[0].centre, laws[0].spread, _deviations(log_odds)
    bracket = _Bracket(min(spread, max(1 + abs(most), 2 * abs(centre) ** 0.5)))
    t = min(centre - target * spread, most) if len(laws) == 1 else most
    atom = atom_between(laws, t, -math.inf, math.inf)
    last_high: _Probe | None = None
    for _ in range(MAX_STEPS):
        probe = _probe(laws, sides, t if atom is None else atom)
        t = bracket.next_after(probe, _deviations(probe.gap + log_odds) - target)
        slope = bracket.slope * math.sqrt(1 + abs(log_odds)) / 0.75
        if not (probe.is_low or probe.is_high):
            return probe, slope
        atom = atom_between(laws, t, bracket.low, bracket.high)
        if atom is None and abs(probe.gap) < min(probe.error / 8, 1e-8):
            return probe, slope
        last_high = last_high if probe.is_low else probe
        if not bracket.holds(t if atom is None else atom):
            return last_high or probe, slope
    raise NotConverged("The search for the test's threshold did not settle.")
