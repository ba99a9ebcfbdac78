"""The modified Bessel function of the first kind."""

from __future__ import annotations

import numpy as np

from estcli.graph.arithmetic import exp, square, where
from estcli.graph.expr import Array, Expr, Interval, Operation
from estcli.graph.intervals import clipped
from estcli.graph.special.differences import differenced
from estcli.graph.special.gamma import lgamma_value, stirling_error
from estcli.graph.special.normal import LOG_ROOT_TAU

FAR = 25.0  # where the expansion in 1 / x starts to give every digit


def _log_by_series(order: Array, x: Array) -> Array:
    quarter = x * x / 4
    total = np.zeros(quarter.shape)
    for k in range(int(12 + 1.4 * min(x.max(), 2 * FAR)), 0, -1):
        total += 1
        total *= quarter
        total /= k * (order + k)
    return np.log1p(total) - x


def _log_hankel_series(order: Array, x: Array) -> Array:
    """log(I(order, x) exp(-x) sqrt(2 pi x)) by its expansion in 1 / x, for a small order."""
    total = np.zeros(x.shape)
    for k in range(int(4 + 17 * np.sqrt(FAR / x.min())), 0, -1):
        total += 1
        total /= x
        total *= ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k)
    return np.log1p(total)


def _log_by_hankel(order: Array, x: Array) -> Array:
    constant_part = lgamma_value(order + 1) + order * np.log(2) - LOG_ROOT_TAU
    return _log_hankel_series(order, x) - (order + 0.5) * np.log(x) + constant_part


def _log_by_debye(order: Array, x: Array) -> Array:
    """The expansion in 1 / hypot(order, x): NIST Digital Library of Mathematical Functions, 10.41."""
    r = np.hypot(order, x)
    p = (order / r) ** 2
    series = (3 - 5 * p) / 24 + ((81 - 462 * p + 385 * p * p) / 1152) / r
    series = series + (30375 - 369603 * p + 765765 * p * p - 425425 * p**3) / 414720 / r / r
    rise = x * (x / (r + order))  # r - order
    of_large_order = (
        stirling_error(order) - 2 * x * order / (r + x + order) - order * np.log1p(rise / (2 * order))
    ) - np.log(r / order) / 2
    of_large_x = order * (order / (r + x) - np.log((order + r) / 2)) + lgamma_value(order + 1)
    return np.where(order > 100, of_large_order, of_large_x - LOG_ROOT_TAU - np.log(r) / 2) + np.log1p(series / r)


def _log_by_scipy(order: Array, x: Array) -> Array:
    from scipy.special import ive

    scaled = ive(order, x)
    direct = np.log(scaled) + lgamma_value(order + 1) - order * np.log(x / 2)
    return np.where((scaled > 1e-290) & (np.hypot(order, x) < 1e4), direct, _log_by_debye(order, x))


def _log_reduced(order: Array, x: Array) -> Array:
    x = np.broadcast_to(np.abs(x), np.broadcast(order, x).shape)
    result = np.where(x == np.inf, -np.inf, np.full(x.shape, np.nan))
    is_near = (x <= FAR) | (x * x <= 100 * (order + 1))
    is_far, is_small = ~is_near & (x + order < np.inf), order <= 4
    for place, method in (
        (is_near, _log_by_series),
        (is_far & is_small, _log_by_hankel),
        (is_far & ~is_small, _log_by_scipy),
    ):
        if (place := place & np.isfinite(order)).any():
            result[place] = method(np.broadcast_to(order, x.shape)[place] if np.ndim(order) else order, x[place])
    return result[()]


def _reduced_bounds(order: Interval, x: Interval) -> Interval:
    """It falls with the order, and from order -1/2 on with x too. With x added it always rises with x."""
    near, far = clipped(x)
    lowest = np.maximum(order[0], -1 + 1e-16)
    least, most = _log_reduced(order[1], far), _log_reduced(lowest, near)
    if (falls := lowest >= -0.5).all():
        return least, most
    return (
        np.where(falls, least, _log_reduced(order[1], near) - (far - near)),
        np.where(falls, most, _log_reduced(lowest, far) + (far - near)),
    )


def _reduced_slope(order: Array, x: Array) -> Array:
    slope = np.asarray(x / (2 * order + 2) * np.exp(_log_reduced(order + 1, x) - _log_reduced(order, x)) - 1)
    if (is_far := x > FAR * (1 + order**2)).any():
        order, x = (np.broadcast_to(arg, is_far.shape)[is_far] for arg in (order, x))
        slope[is_far] = np.expm1(_log_hankel_series(order + 1, x) - _log_hankel_series(order, x))
    return slope[()]


def _slope_partials(out: Expr, order: Expr, x: Expr) -> tuple[Expr | None, Expr]:
    ratio_over_x = exp(log_bessel_reduced(order + 1, x) - log_bessel_reduced(order, x)) / (2 * order + 2)
    in_order = None if order.is_constant else _reduced_slopes((1, 1))(order, x)
    near = ratio_over_x + (out + 1) * (bessel_slope(order + 1, x) - out)
    # Those two terms cancel to one part in x, and the expansion in 1 / x takes over.
    far = (order + 0.5 - (square(order) - 0.25) * (1 + 1.5 / x) / x) / square(x)
    return in_order, where(x > 1e4 * (1 + square(order)), far, near)


def _slope_bounds(order: Interval, x: Interval) -> Interval:
    """From order -1/2 on, the ratio rises with x and falls with the order."""
    blind = np.where(order[0] >= -0.5, 0, np.nan)
    near, far = clipped(x)
    return _reduced_slope(order[1], near) + blind, _reduced_slope(order[0], far) + blind


def _bessel_i(order: Array, x: Array) -> Array:
    from scipy.special import iv

    return np.where((x == np.inf) & np.isfinite(order), np.inf, iv(order, x))


def _bessel_bounds(order: Interval, x: Interval) -> Interval:
    """For x >= 0 it rises with x and falls with the order. An integer order makes it even or odd."""
    is_whole = (order[0] == order[1]) & (order[0] % 1 == 0)
    ends = _bessel_i(order[1], x[0]), _bessel_i(order[0], x[1])
    is_known = is_whole | ((order[0] >= 0) & (x[0] >= 0))
    middle = _bessel_i(order[0], np.clip(0.0, *x))
    least = np.where(is_whole, np.minimum(np.minimum(*ends), middle), ends[0])
    return np.where(is_known, least, np.nan), np.where(is_known, np.maximum(*ends), np.nan)


_reduced_slopes = differenced("log_bessel_reduced", _log_reduced, lambda order, x: ((order + 1) / 50, (1 + x) / 100))
_bessel_slopes = differenced("bessel_i", _bessel_i, lambda _, x: (0.02, np.minimum(x, 1) / 50))

# log(I(order, x) exp(-x) Gamma(order + 1) (2 / x)^order) for order > -1 and x >= 0: 0 at x = 0, and never large.
log_bessel_reduced: Operation = Operation(
    "log_bessel_reduced",
    _log_reduced,
    lambda _, order, x: (None if order.is_constant else _reduced_slopes((1, 0))(order, x), bessel_slope(order, x)),
    _reduced_bounds,
    cost=100,
)
# Its slope in x, I(order + 1, x) / I(order, x) - 1, which keeps its digits as the ratio nears 1.
bessel_slope: Operation = Operation("bessel_slope", _reduced_slope, _slope_partials, _slope_bounds, cost=200)
bessel_i: Operation = Operation(
    "bessel_i",
    _bessel_i,
    lambda _, order, x: (
        None if order.is_constant else _bessel_slopes((1, 0))(order, x),
        (bessel_i(order - 1, x) + bessel_i(order + 1, x)) / 2,
    ),
    _bessel_bounds,
    turns=lambda _, x: (x,),
    cost=150,
)
