"""The first look along each ray, kept to the distances at which the formula's values mean something.

Far out, or very near an anchor, a formula overflows or cancels. What lies beyond that reach is left to `ends`.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from estcli.line.anchors import Marks, anchor
from estcli.line.cells import Cells, Rays, pairs
from estcli.line.curve import Curve
from estcli.line.ladder import rungs

TRUSTED = 1e-3  # the rounding that a value may have, relative to itself or to 1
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


class Scan(NamedTuple):
    rays: Rays
    marks: Marks
    cells: Cells
    tips: Tips


def scan(curve: Curve) -> Scan:
    """The last small problem is remembered, since its maximum and its mass are often wanted one after the other."""
    return _remembered(curve) if curve.count == 1 and curve.form.cost < 1e4 else _scan(curve)


@lru_cache(maxsize=1)
def _remembered(curve: Curve) -> Scan:
    return _scan(curve)


def _scan(curve: Curve) -> Scan:
    rays, marks = anchor(curve)
    few = marks.thinned(curve)
    distance = rungs(rays, few.turns, np.concatenate([few.breaks, few.kinks], 1))
    offset, is_sample = distance * np.sign(rays.length)[:, None], distance == distance
    value, slope = np.full((2, *distance.shape), np.nan)
    value[is_sample], slope[is_sample] = rays.at(curve.form.value_and_slope, is_sample.nonzero()[0], offset[is_sample])
    if not distance.size:
        none = np.zeros((2, 0))
        return Scan(rays, marks, Cells(rays.owner, none, none, none), Tips(rays.owner, *none, none[0], none[0] > 0))
    is_kept, tips = _reach(rays, offset, value, slope)

    # Cells go in the order of the range, so a ray that runs down is read backwards.
    places = np.arange(distance.size).reshape(distance.shape)
    places = np.where(rays.length[:, None] < 0, places[:, ::-1], places).ravel()
    places = places[(is_kept & is_sample).ravel()[places]]
    ray = places // distance.shape[1]
    both = pairs(ray, offset.ravel()[places])
    places = places[both]
    return Scan(rays, marks, Cells(ray[both[0]], offset.take(places), value.take(places), slope.take(places)), tips)


def _extremes(is_live: np.ndarray) -> np.ndarray:
    return np.array([is_live.argmax(1), is_live.shape[1] - 1 - is_live[:, ::-1].argmax(1)])


def _reach(rays: Rays, offset: np.ndarray, value: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, Tips]:
    """Which samples to keep, and the tips beyond which the rest must be inferred."""
    every, columns = np.arange(len(offset)), np.arange(offset.shape[1])
    is_finite = np.isfinite(value)
    is_finite[:, 0] &= rays.curve.is_discrete
    is_live = _trusted(rays, offset, value, is_finite)
    first, last = ends = _extremes(is_live)
    is_noisy = ends != _extremes(is_finite)
    units = np.abs(offset[every, ends]) / rays.unit
    has_two = is_live.any(1) & (last > first)
    has_inner = has_two & (is_noisy[0] | (units[0] <= _DEEP) | (value[every, first - 1] == np.inf))
    has_inner &= not rays.curve.is_discrete
    is_infinite = has_two & np.isinf(rays.length)
    is_far, is_outermost = units[1] >= _FAR, last == (offset == offset).sum(1) - 1

    def growth(tip: np.ndarray, inward: np.ndarray) -> np.ndarray:
        return (value[every, tip] - value[every, inward]) / np.abs(np.log(offset[every, tip] / offset[every, inward]))

    inward, outward = growth(first, np.minimum(first + 1, last)), growth(last, last - 1)
    has_outer = is_infinite & (is_noisy[1] | is_outermost | (is_far & (outward < _SUMMABLE)))

    # Where a formula stops while it still matters, the gap after the last rung may hold a peak, or a real end.
    stops_early = has_inner & ~is_noisy[0] & (first > 1) & (inward > 1e-9)
    stops_short = is_infinite & ~has_outer & ~(outward < _STEEP) & (units[1] > 2.0**-20)
    side, ray = np.array([stops_early, stops_short]).nonzero()
    if len(ray):
        columns_of_cliff = np.array([ends[side, ray], ends[side, ray] + 2 * side - 1])
        is_moved = _move_to_overflow(rays, ray, columns_of_cliff, (side == 0) | is_far[ray], (offset, value, slope))
        ends[side[is_moved], ray[is_moved]] = columns_of_cliff[1, is_moved]
        has_outer[ray[(side == 1) & (is_moved | is_far[ray])]] = True

    is_kept = (columns >= (first * has_inner)[:, None]) & ((columns <= last[:, None]) | ~has_outer[:, None])
    is_kept[:, 0] |= np.isfinite(value[:, 0]) & ~is_noisy[0]
    is_outer, ray = np.array([has_inner, has_outer]).nonzero()
    growths = np.array([growth(first, np.minimum(first + 1, last)), growth(last, last - 1)])
    tip = ends[is_outer, ray]
    return is_kept, Tips(ray, offset[ray, tip], value[ray, tip], growths[is_outer, ray], is_outer == 1)


def _trusted(rays: Rays, offset: np.ndarray, value: np.ndarray, is_finite: np.ndarray) -> np.ndarray:
    """The finite samples that rounding hasn't swamped. A ray whose two extremes are sound is taken to be sound."""
    every, ends = np.arange(len(offset)), _extremes(is_finite)
    is_swamped = rays.noise(every, offset[every, ends]) > TRUSTED * np.fmax(np.abs(value[every, ends]), 1)
    doubted = (is_swamped.any(0) & is_finite.any(1)).nonzero()[0]
    if not len(doubted):
        return is_finite
    own = is_finite[doubted]
    noise = np.full(own.shape, np.inf)
    noise[own] = rays.noise(doubted[own.nonzero()[0]], offset[doubted][own])
    allowed = np.maximum(TRUSTED * np.fmax(np.abs(value[doubted]), 1), 100 * noise.min(1, keepdims=True))
    is_trusted = is_finite.copy()
    is_trusted[doubted] = own & (noise <= allowed)
    return is_trusted


def _move_to_overflow(
    rays: Rays, ray: np.ndarray, columns: np.ndarray, is_extreme: np.ndarray, samples: tuple[np.ndarray, ...]
) -> np.ndarray:
    """Whether f stops between two columns by overflow. If so, the second sample moves back to where it is finite."""
    offset, value, slope = samples
    form, every = rays.curve.form, np.arange(len(ray))
    start, dead = offset[ray, columns]
    live = start
    for _ in range(4):
        steps = live * (dead / live) ** np.linspace(0, 1, 17)[:, None]
        stop = np.maximum(np.isfinite(rays.at(form.values, ray, steps)[0]).argmin(0), 1)
        live, dead = steps[stop - 1, every], steps[stop, every]
    live = np.trunc(live) if rays.curve.is_discrete else live
    sizes = np.abs(np.concatenate([x.reshape(len(ray), -1) for x in rays.at(form.parts, ray, live)], 1))
    is_moved = (is_extreme | ((sizes > 1e280) & (sizes < np.inf)).any(1)) & (live != start)
    live = live * (start / live) ** 0.2  # clear of the last few digits that underflow leaves
    place, live = (ray[is_moved], columns[1, is_moved]), (np.trunc(live) if rays.curve.is_discrete else live)[is_moved]
    offset[place] = live
    value[place], slope[place] = rays.at(form.value_and_slope, place[0], live)
    return is_moved
