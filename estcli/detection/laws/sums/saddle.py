"""Choosing the tilt under which a threshold lies in the bulk of a sum's law."""

from __future__ import annotations

import math
from collections.abc import Sequence

from estcli.detection.laws.base import search_until_done
from estcli.detection.laws.sums.inversion import Window, period_for
from estcli.detection.laws.sums.terms import Terms
from estcli.detection.laws.sums.tilted import Tilted, TiltedSum
from estcli.errors import NotConverged

CLOSE = 0.3  # in widths: a tilt that misses the saddle point by this magnifies rounding by only 5%
LARGEST_LOG_TILT = 350.0  # its square is still a double
LONG_PERIOD = 70  # in widths
MOST_LOSS = 4.0  # the log of the factor by which easing a tilt may magnify rounding


def _tilted(terms: Sequence[Terms], tilt: float) -> Tilted | None:
    parts = [part.tilted(tilt) for part in terms]
    return None if None in parts else TiltedSum([part for part in parts if part is not None])


def saddle_point(terms: Sequence[Terms], t: float, deviation: float, spread: float) -> tuple[float, Tilted]:
    """Roughly the z at which E exp(z (S - t)) / z is least, where the tilted mean is t + 1/z (Daniels, 1954).

    t is `deviation` spreads from the centre. If the transform ends before that z, the result is near its end.
    """
    short: list[tuple[float, Tilted]] = []  # the tilts that leave the mean short of that, in rising order
    found: list[tuple[float, Tilted]] = []
    beyond = [math.inf]

    def excess(log_tilt: float) -> float | None:
        """Of the tilted mean, in widths of the integrand. None once a tilt will do."""
        tilt = math.exp(log_tilt)
        tilted, widths = _tilted(terms, tilt), math.inf
        if tilted is not None and math.isfinite(tilted.mean + tilted.variance):
            widths = (tilted.mean - 1 / tilt - t) / math.sqrt(tilted.variance + tilt**-2)
        if tilted is not None and widths <= CLOSE:
            (found if widths >= -CLOSE else short).append((tilt, tilted))
        else:
            beyond.append(tilt)
        for low, below in short[-1:]:
            if (beyond[-1] - low) * (t + 1 / low - below.mean) < 0.5:  # the most that the log bound can still fall
                found.append((low, below))
        return None if found else math.asinh(widths)

    half = min(deviation, 30) / 2
    # The start is the saddle point of a gamma sum whose transform ends where this one's does, or else of a normal sum.
    skew = 0.5 / (spread * min(part.greatest_tilt for part in terms))
    start = -math.log((skew - half + math.hypot(skew + half, 1)) * spread)
    least = math.log(1e-3 / (spread * max(1, abs(deviation))))

    def step_of(widths: float) -> float:
        """Newton's for a normal sum, and half as much again, so as to bracket the root."""
        return -math.copysign(min(1.5 * abs(widths) / math.hypot(2 * half, 2), math.log(4)), widths)

    search_until_done(excess, start, step_of, 1.4, (least, LARGEST_LOG_TILT))
    if not found:
        raise NotConverged("The statistic's terms have tails too heavy to be summed exactly.")
    return found[0]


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
        shorter = period_for(other, gentler)
        if not shorter < 0.85 * period:
            break
        tilted, window, period = other, gentler, shorter
    return tilted, window
