"""How near its origin, and how far out, each ray's values mean something.

Beyond that reach a formula overflows, underflows or cancels, and `ends` infers what it would have been.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Array
from estcli.univariate.sampling.cells import Rays
from estcli.univariate.sampling.rounding import (
    extremes,
    falsely_infinite,
    overflows,
    part_sizes,
    past_a_silent_overflow,
    trusted,
)

_DEEP, _FAR = 2.0**-60, 2.0**100  # in units: only overflow or underflow makes a formula stop beyond these
_SUMMABLE = -1.5  # a far tail that falls by this power is taken to go on so
_STEEP = -8.0  # a tail that falls by this power has no need of what follows it


class Tips(NamedTuple):
    """The last trusted sample of each ray toward its origin, or toward infinity."""

    ray: np.ndarray
    offset: np.ndarray
    value: np.ndarray
    growth: np.ndarray  # of f over the last cell, for each factor of e toward the limit
    is_outer: np.ndarray


class Samples(NamedTuple):
    """Samples: a row for each ray, going out from its origin, and padded with NaN."""

    offset: np.ndarray
    value: np.ndarray
    slope: np.ndarray

    def growth(self, ends: np.ndarray) -> np.ndarray:
        """Of f for each factor of e in the distance, over the cell that leads to each ray's first and last column."""
        every, inner = np.arange(len(self.offset)), np.array([np.minimum(ends[0] + 1, ends[1]), ends[1] - 1])
        rise = self.value[every, ends] - self.value[every, inner]
        return rise / np.abs(np.log(self.offset[every, ends] / self.offset[every, inner]))


def find_reach(rays: Rays, samples: Samples) -> tuple[np.ndarray, Tips]:
    """Which samples to keep, and the tips beyond which the rest must be inferred. Pairs are inner, then outer."""
    offset, value, _ = samples
    every, columns = np.arange(len(offset)), np.arange(offset.shape[1])
    has_overflowed = past_a_silent_overflow(rays, *samples)
    value[has_overflowed | falsely_infinite(rays, *samples)] = np.nan
    is_finite = np.isfinite(value)
    is_finite[:, 0] &= rays.curve.is_discrete
    is_live, is_noisy = trusted(rays, offset, value, is_finite)
    first, last = ends = extremes(is_live)
    has_tip = _has_tips(rays, samples, ends, is_noisy, is_live.any(1) & (last > first))

    is_kept = (columns >= (first * has_tip[0])[:, None]) & ((columns <= last[:, None]) | ~has_tip[1, :, None])
    is_kept &= ~has_overflowed | (columns <= last[:, None] + 1)
    is_kept[:, 0] |= np.isfinite(value[:, 0]) & ~is_noisy[0]
    side, ray = has_tip.nonzero()
    return is_kept, Tips(
        ray, offset[every, ends][has_tip], value[every, ends][has_tip], samples.growth(ends)[has_tip], side == 1
    )


def _has_tips(rays: Rays, samples: Samples, ends: np.ndarray, is_noisy: np.ndarray, is_live: np.ndarray) -> np.ndarray:
    """Whether f only seems to stop at each end of its live samples. Such an end may be moved further on."""
    every, (first, last), (inward, outward) = np.arange(len(is_live)), ends, samples.growth(ends)
    units = np.abs(samples.offset[every, ends]) / rays.unit
    is_far, is_outermost = units[1] >= _FAR, last == (samples.offset == samples.offset).sum(1) - 1
    is_infinite = is_live & np.isinf(rays.length)
    has_inner = is_noisy[0] | (units[0] <= _DEEP) | (samples.value[every, first - 1] == np.inf)
    has_inner &= is_live & (not rays.curve.is_discrete)
    has_outer = is_infinite & (is_noisy[1] | is_outermost | (is_far & (outward < _SUMMABLE)))

    # Where a formula stops while it still matters, the gap after the last sample may hold a peak, or a real end.
    stops_early = has_inner & ~is_noisy[0] & (first > 1) & (inward > 1e-9)
    stops_short = is_infinite & ~has_outer & ~(outward < _STEEP) & (units[1] > 2.0**-20)
    side, ray = np.array([stops_early, stops_short]).nonzero()
    if len(ray):
        columns_of_cliff = np.array([ends[side, ray], ends[side, ray] + 2 * side - 1])
        is_moved = _move_to_overflow(rays, ray, columns_of_cliff, (side == 0) | is_far[ray], samples)
        ends[side[is_moved], ray[is_moved]] = columns_of_cliff[1, is_moved]
        has_outer[ray[(side == 1) & (is_moved | is_far[ray])]] = True
    return np.array([has_inner, has_outer])


def _last_sound(live: np.ndarray, dead: np.ndarray, parts: int, is_sound: Callable[[Array], Array]) -> np.ndarray:
    """The offset, to 2^-16 of the way between these in the logarithm, up to which something holds."""
    every = np.arange(len(live))
    for _ in range(int(16 // np.log2(parts))):
        steps = live * (dead / live) ** np.linspace(0, 1, parts + 1)[:, None]
        last = np.logical_and.accumulate(np.atleast_2d(is_sound(steps[1:-1]))).sum(0)
        live, dead = steps[last, every], steps[last + 1, every]
    return live


def _move_to_overflow(
    rays: Rays, ray: np.ndarray, columns: np.ndarray, is_extreme: np.ndarray, samples: Samples
) -> np.ndarray:
    """Whether f stops between two columns by overflow. If so, the second sample moves back to where it is finite."""
    offset, value, slope = samples
    form, (start, dead) = rays.curve.form, offset[ray, columns]
    live = _last_sound(start, dead, 16, lambda steps: np.isfinite(rays.at(form.values, ray, steps)[0]))
    before = overflows(rays, ray, start)
    if (overflows(rays, ray, live) > before).any():
        live = _last_sound(start, live, 2, lambda middle: overflows(rays, ray, middle[0]) <= before)
    live = np.trunc(live) if rays.curve.is_discrete else live
    sizes = part_sizes(rays, ray, live)
    is_moved = (is_extreme | ((sizes > 1e280) & (sizes < np.inf)).any(1)) & (live != start)
    live = live * (start / live) ** 0.2  # clear of the last few digits that underflow leaves
    place, live = (ray[is_moved], columns[1, is_moved]), (np.trunc(live) if rays.curve.is_discrete else live)[is_moved]
    offset[place] = live
    value[place], slope[place] = rays.at(form.value_and_slope, place[0], live)
    return is_moved
