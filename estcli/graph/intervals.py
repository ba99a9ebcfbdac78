"""Interval arithmetic on pairs of arrays. Rounding is not directed: callers leave a margin for it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.graph.expr import Array, Interval

Function = Callable[..., Array]
Rule = Callable[..., Interval]


def clipped(x: Interval, low: float = 0.0, high: float = np.inf) -> Interval:
    """The part of an interval that is in a function's domain. A point stays one object, which `corners` relies on."""
    first = np.minimum(np.maximum(x[0], low), high)
    return first, first if x[0] is x[1] else np.minimum(np.maximum(x[1], low), high)


def increasing(f: Function, low: float = -np.inf, high: float = np.inf) -> Rule:
    """For a function that rises with every argument, and is defined on [low, high]."""
    if (low, high) == (-np.inf, np.inf):
        return lambda *args: (f(*(arg[0] for arg in args)), f(*(arg[1] for arg in args)))
    unlimited = increasing(f)
    return lambda x: unlimited(clipped(x, low, high))


def decreasing(f: Function, low: float = -np.inf, high: float = np.inf) -> Rule:
    rising = increasing(f, low, high)
    return lambda *args: rising(*args)[::-1]


def valley(f: Function, bottom: float = 0.0) -> Rule:
    """For a function that falls until `bottom`, then rises."""
    return lambda x: (f(np.minimum(np.maximum(bottom, x[0]), x[1])), np.maximum(f(x[0]), f(x[1])))


def corners(f: Function, a: Interval, b: Interval) -> Interval:
    """For a function that is monotone in each argument when the other is held."""
    values = [f(x, y) for x in (a[:1] if a[0] is a[1] else a) for y in (b[:1] if b[0] is b[1] else b)]
    low = high = values[0]
    for value in values[1:]:
        low, high = np.fmin(low, value), np.fmax(high, value)
    return low, high


def product(a: Interval, b: Interval) -> Interval:
    return corners(np.multiply, a, b)


def bilinear(f: Function) -> Rule:
    """For a sum of products of entries, by midpoints and radii (Rump, 1999)."""

    def rule(a: Interval, b: Interval) -> Interval:
        (a_middle, a_radius), (b_middle, b_radius) = (((x[0] + x[1]) / 2, (x[1] - x[0]) / 2) for x in (a, b))
        middle = f(a_middle, b_middle)
        radius = f(np.abs(a_middle), b_radius) + f(a_radius, np.abs(b_middle) + b_radius)
        return middle - radius, middle + radius

    return rule


def quotient(a: Interval, b: Interval) -> Interval:
    if b[0] is b[1]:
        return corners(np.divide, a, b)
    has_pole = (b[0] < 0) & (b[1] > 0)
    # The signs of zero make 1/0 the infinity on the interval's own side.
    reciprocal = np.where(has_pole, -np.inf, -1 / (0.0 - b[1])), np.where(has_pole, np.inf, 1 / (b[0] + 0.0))
    return product(a, reciprocal)


def power(base: Interval, exponent: Interval) -> Interval:
    low, high = corners(np.power, (np.maximum(base[0], 0.0), np.maximum(base[1], 0.0)), exponent)
    has_negative = base[0] < 0
    if not has_negative.any():
        return low, high
    least, most = corners(np.power, (np.maximum(-base[1], 0.0), np.abs(base[0])), exponent)
    is_fixed = exponent[0] == exponent[1]
    is_even, is_odd = (is_fixed & (exponent[0] % 2 == remainder) for remainder in (0, 1))
    left_low, left_high = np.where(is_even, least, -most), np.where(is_odd, -least, most)
    has_left = has_negative & (is_even | is_odd | ~is_fixed)
    only_left = has_left & (base[1] < 0)
    return (
        np.where(only_left, left_low, np.where(has_left, np.minimum(low, left_low), low)),
        np.where(only_left, left_high, np.where(has_left, np.maximum(high, left_high), high)),
    )


def _reaches(x: Interval, point: float, period: float) -> Array:
    return np.floor((x[1] - point) / period) >= (x[0] - point) / period


def wave(f: Function, crest: float) -> Rule:
    """For the sine and the cosine."""

    def rule(x: Interval) -> Interval:
        a, b = f(x[0]), f(x[1])
        return (
            np.where(_reaches(x, crest + np.pi, 2 * np.pi), -1.0, np.minimum(a, b)),
            np.where(_reaches(x, crest, 2 * np.pi), 1.0, np.maximum(a, b)),
        )

    return rule


def tangent(x: Interval) -> Interval:
    has_pole = _reaches(x, np.pi / 2, np.pi)
    return np.where(has_pole, -np.inf, np.tan(x[0])), np.where(has_pole, np.inf, np.tan(x[1]))


def angle(y: Interval, x: Interval) -> Interval:
    crosses_cut = (x[0] <= 0) & (y[0] <= 0) & (y[1] >= 0)
    low, high = corners(np.arctan2, y, x)
    return np.where(crosses_cut, -np.pi, low), np.where(crosses_cut, np.pi, high)


def remainder(a: Interval, b: Interval) -> Interval:
    first, last = map(np.floor, quotient(a, b))
    low, high = product((first, first), b)
    wraps = (first != last) | ~np.isfinite(first)
    return np.where(wraps, np.minimum(b[0], 0), a[0] - high), np.where(wraps, np.maximum(b[1], 0), a[1] - low)


def choice(condition: Interval, yes: Interval, no: Interval) -> Interval:
    always, never = (condition[0] > 0) | (condition[1] < 0), (condition[0] == 0) & (condition[1] == 0)
    return (
        np.where(always, yes[0], np.where(never, no[0], np.minimum(yes[0], no[0]))),
        np.where(always, yes[1], np.where(never, no[1], np.maximum(yes[1], no[1]))),
    )
