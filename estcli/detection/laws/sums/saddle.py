"""Choosing the tilt under which a threshold lies in the bulk of a sum's law."""

from __future__ import annotations

import math
from collections.abc import Sequence

from estcli.detection.laws.sums.inversion import Window, period_for
from estcli.detection.laws.sums.terms import Terms
from estcli.detection.laws.sums.tilted import Tilted, TiltedSum
from estcli.errors import NotConverged

LONG_PERIOD = 70  # in widths
MOST_LOSS = 4.0  # the log of the factor by which easing a tilt may magnify rounding


def _tilted(terms: Sequence[Terms], tilt: float) -> Tilted | None:
    parts = [own.tilted(tilt) for own in terms]
    return None if None in parts else TiltedSum([part for part in parts if part is not None])


def saddle_point(terms: Sequence[Terms], t: float, deviation: float, spread: float) -> tuple[float, Tilted]:
    """Roughly the z at which E exp(z (S - t)) / z is least, where the tilted mean is t + 1/z, by Newton's method.

    t is `deviation` spreads from the centre. If the transform ends before that z, the result is near its end.
    """
    half = min(deviation, 30) / 2
    tilt = (half + math.hypot(half, 1)) / spread
    low, high, stride = 0.0, math.inf, 4.0
    below: Tilted | None = None
    for attempt in range(150):
        tilted = _tilted(terms, tilt)
        excess = tilted.mean - 1 / tilt - t if tilted else math.inf
        width = math.sqrt(tilted.variance + tilt**-2) if tilted else math.nan
        if tilted and abs(excess) <= 0.3 * width < math.inf:
            return tilt, tilted
        low, high, below = (tilt, high, tilted) if excess < 0 else (low, tilt, below)
        if below and (high - low) * (t + 1 / low - below.mean) < 0.5:  # the most that the bound can still fall
            return low, below
        step = tilt - excess / width**2
        if low == 0 or high == math.inf:
            is_usable = tilt / stride < step < tilt * stride and abs(step - tilt) > 1e-3 * tilt and attempt < 8
            tilt, stride = step if is_usable else tilt * stride ** (1 if low else -1), min(2 * stride, 1e6)
        else:
            margin = (high - low) / 20
            tilt = step if low + margin < step < high - margin and attempt % 3 else math.sqrt(low * high)
        if not low < tilt < high or tilt * spread * max(1, abs(deviation)) < 1e-3:
            break
    raise NotConverged("The statistic's terms have tails too heavy to be summed exactly.")


def eased(terms: Sequence[Terms], tilted: Tilted, window: Window) -> tuple[Tilted, Window]:
    """Near the end of the transform the tilted law has a long tail, and a smaller tilt needs fewer frequencies."""
    t, period = (window.low + window.high) / 2, period_for(tilted, window)
    least = tilted.log_bound(window.tilt, t)
    # An atom at t would keep the bound level while the tail beyond it faded.
    while period > LONG_PERIOD * window.width and not tilted.is_discrete:
        gentler = window._replace(tilt=window.tilt * (1 - min(0.3, 2 / (window.tilt * window.width))))
        other = _tilted(terms, gentler.tilt)
        if other is None or other.log_bound(gentler.tilt, t) > least + MOST_LOSS:
            break
        if not (shorter := period_for(other, gentler)) < 0.85 * period:
            break
        tilted, window, period = other, gentler, shorter
    return tilted, window
