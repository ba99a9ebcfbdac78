"""Waves that die away: sinc, and Bessel's function of the first kind."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from estcli.graph.expr import Array, Interval, Operation

SERIES_TERMS = 18  # enough for 1e-16 where |pi x| < SERIES_RANGE
SERIES_RANGE = 3.0  # beyond it, the terms of Leibniz's rule no longer cancel


def _enclosure(f: Callable[[Array], Array], x: Interval, height: Array, slope: Array) -> Interval:
    """From the values at the ends, given the greatest size of f and of its derivative in between."""
    middle, reach = (f(x[0]) + f(x[1])) / 2, slope * (x[1] - x[0]) / 2
    return np.fmax(middle - reach, -height), np.fmin(middle + reach, height)


def _sinc_derivative(order: int, x: Array) -> Array:
    """Of sin(u) / u with u = pi x: by its Taylor series near 0, and elsewhere by u s^(n) + n s^(n-1) = sin^(n)(u)."""
    u = np.pi * np.asarray(x)
    value = np.sinc(x)
    if not order:
        return value
    waves = np.sin(u), np.cos(u)
    for n in range(1, order + 1):
        value = ((-1) ** (n // 2) * waves[n % 2] - n * value) / np.where(u == 0, 1, u)
    is_near, value = np.abs(u) < SERIES_RANGE, np.array(value)
    powers = range(order % 2, 2 * SERIES_TERMS, 2)
    terms = [(-1) ** ((k + order) // 2) / (math.factorial(k) * (k + order + 1)) for k in powers]
    value[is_near] = u[is_near] ** (order % 2) * np.polyval(terms[::-1], u[is_near] ** 2)
    return np.pi**order * value


def _sinc_height(order: int, x: Interval) -> Array:
    """The derivative is pi^n times the integral over [0, 1] of t^n cos(pi x t + n pi / 2), here also taken by parts."""
    nearest = np.maximum(np.maximum(x[0], -x[1]), 0) + 0.0
    return np.pi**order * np.minimum(1 / (order + 1), min(order + 1, 2) / (np.pi * nearest))


@cache
def _sinc(order: int) -> Operation:
    def value(x: Array) -> Array:
        return _sinc_derivative(order, x)

    return Operation(
        "sinc" + "'" * order,
        value,
        lambda _, x: (_sinc(order + 1)(x),),
        lambda x: _enclosure(value, x, _sinc_height(order, x), _sinc_height(order + 1, x)),
        turns=lambda x: (x,),
        cost=10 * (order + 1),
    )


sinc = _sinc(0)


def _bessel_j(order: Array, x: Array) -> Array:
    from scipy.special import jv

    return jv(order, x)


def _bessel_bounds(order: Interval, x: Interval) -> Interval:
    """|J| <= 1 for a whole or positive order (DLMF 10.14.1), and 2 J' is the difference of the orders beside it."""
    is_whole = order[0] % 1 == 0
    height, slope = (np.where(is_whole | (order[0] >= least), 1.0, np.inf) for least in (0, 1))
    return _enclosure(lambda end: _bessel_j(order[0], end), x, height, slope)


# The order is a constant.
bessel_j: Operation = Operation(
    "bessel_j",
    _bessel_j,
    lambda _, order, x: (None, (bessel_j(order - 1, x) - bessel_j(order + 1, x)) / 2),
    _bessel_bounds,
    breaks=lambda order, x: (x,) if np.any(order.value % 1) else (),
    turns=lambda _, x: (x,),
    cost=100,
    accuracy=1e-14,
)
