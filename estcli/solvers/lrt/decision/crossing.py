"""Finding the threshold at which a chance that falls with it meets one that rises, across any atoms on the way."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.solvers.lrt.law import ROUNDING, Chance, Law, Split, atom_between

Sides = Callable[[Sequence[Split], float], tuple[Chance, Chance]]

MAX_STEPS = 400
ROUGH = 1e-3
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
    doubt = found.error + max(found.after, -found.before, 0)
    is_at_atom = found.is_atom and found.before - found.after > 4 * doubt + CLOSE
    rounding = ROUNDING * abs(found.t) + laws[0].resolution
    return Cut(found.t, rounding + (0 if is_at_atom else min(doubt, 1) / slope), found.share)


def _probe(laws: Sequence[Law], sides: Sides, t: float) -> _Probe:
    """A sketch will do, unless the gap is within a few times its error."""
    probe = _measured([law.sketch(t, ROUGH) for law in laws], sides, t)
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


def _search(laws: Sequence[Law], sides: Sides, log_odds: float, most: float) -> tuple[_Probe, float]:
    """Secant steps, kept inside a bracket once there is one, which land on atoms while any is left in it.

    Gives the probe at the crossing, and how fast the gap falls there.
    """
    low, high, reach = -math.inf, math.inf, min(laws[0].spread, max(1 + abs(most), abs(laws[0].centre) ** 0.5 * 2))
    target, slope = _deviations(log_odds), 1 / reach
    t = min(laws[0].centre - target * laws[0].spread, most) if len(laws) == 1 else most
    t = t if (atom := atom_between(laws, t, low, high)) is None else atom
    last: tuple[float, float] | None = None
    best: _Probe | None = None
    for _ in range(MAX_STEPS):
        probe = _probe(laws, sides, t)
        gap = probe.after if probe.is_low else probe.before
        excess = _deviations(gap + log_odds) - target
        low, high = (t, high) if probe.is_low else (low, t)
        best = best if probe.is_low and best is not None and not best.is_low else probe
        if last is not None and abs(excess - last[1]) > probe.error:
            fall = (last[1] - excess) / (t - last[0])
            slope = fall if 0 < fall < math.inf else slope
        is_stalled = math.isinf(excess) or (last is not None and abs(excess) > 0.6 * abs(last[1]))
        last, step = (t, excess), excess / slope
        if math.isinf(high - low):
            step = math.copysign(reach if math.isinf(step) else np.clip(abs(step), reach * is_stalled, 8 * reach), gap)
            reach = max(reach, 2 * abs(step))
        elif is_stalled or not low < t + step < high:
            step = (low + high) / 2 - t
        is_found = not (probe.is_low or probe.is_high)
        atom = None if is_found else atom_between(laws, t + step, low, high)
        if is_found or (atom is None and abs(gap) < min(probe.error / 8, 1e-8)):
            best = probe
            break
        t = t + step if atom is None else atom
        if not low < t < high:
            break
    else:
        raise NotConverged("The search for the test's threshold did not settle.")
    return best, slope * math.sqrt(1 + abs(log_odds)) / 0.75
