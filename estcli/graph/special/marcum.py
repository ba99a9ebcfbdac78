"""The tails of the noncentral chi-squared law (Marcum's Q function).

The square root of such a value has a density close to a normal one of unit spread, whatever the parameters. So one
fixed Gauss rule, laid over the stretch on which that density falls by e^-50, gives the smaller tail to every digit.
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from estcli.graph.arithmetic import chain, exp, log, log1p, sqrt, square, where
from estcli.graph.expr import Array, Expr, Interval, Operation
from estcli.graph.special.bessel import bessel_slope, log_bessel_reduced
from estcli.graph.special.differences import differenced, shape_step
from estcli.graph.special.gamma import lgamma, lgamma_value

_DEPTH = 50.0


def log_noncentral_density(df: Expr, nc: Expr, y: Expr) -> Expr:
    half = df / 2
    # The slopes of the square roots are infinite at nc = 0 and cancel, so there the series stands in.
    term = nc * y / 4 / half
    weak = log1p(term * (1 + term * half / (2 * half + 2))) - (y + nc) / 2
    strong = log_bessel_reduced(half - 1, sqrt(nc * y)) - square(sqrt(y) - sqrt(nc)) / 2
    return where(term < 1e-5, weak, strong) + chain(half - 1, log(y / 2)) - (lgamma(half) + math.log(2))


@cache
def _rule() -> tuple[Array, Array]:
    """On [0, 1], with nodes crowded toward 0, near which the density may go as a fractional power."""
    nodes, weights = np.polynomial.legendre.leggauss(56)
    u = (nodes + 1) / 2
    return u**4, 2 * u**3 * weights


def _log_amplitude(df: Array, nu: Array, r: Array) -> Array:
    """The log density of r = sqrt(y), with nu = sqrt(nc)."""
    order = df / 2 - 1
    log_scale = order * math.log(2) + lgamma_value(df / 2)
    return log_bessel_reduced.value(order, nu * r) - (r - nu) ** 2 / 2 + (df - 1) * np.log(r) - log_scale


def _log_smaller_tail(df: Array, nu: Array, r: Array, is_upper: Array) -> Array:
    """Every argument has a last axis for the nodes.

    The lower tail is that of two more degrees of freedom, which has no pole at 0, plus twice its density in y.
    """
    df = np.where(is_upper, df, df + 2)
    slope = nu - r + np.maximum(df - 1, 0) / r + nu * bessel_slope.value(df / 2 - 1, nu * r)
    fall = np.where(is_upper, -slope, slope)
    length = np.fmin(2 * _DEPTH / (fall + np.hypot(fall, math.sqrt(2 * _DEPTH))), np.where(is_upper, np.inf, r))
    nodes, weights = _rule()
    logs = _log_amplitude(df, nu, np.where(is_upper, r, r - length) + length * nodes)
    top = logs.max(-1, keepdims=True)
    tail = top + np.log(length * (np.exp(logs - top) @ weights)[..., None])
    tail = np.where(is_upper, tail, np.logaddexp(tail, _log_amplitude(df, nu, r) - np.log(r)))
    return np.where(top > -np.inf, tail, -np.inf)[..., 0]


def _tail(name: str, is_above: bool) -> Operation:
    def value(df: Array, nc: Array, y: Array) -> Array:
        is_upper = y > df + nc
        smaller = _log_smaller_tail(*(x[..., None] for x in (df, np.sqrt(nc), np.sqrt(y), is_upper)))
        tail = np.where(is_upper == is_above, smaller, np.log1p(-np.exp(smaller)))
        return np.where((nc >= 0) & (y >= 0), tail, np.nan)

    def bounds(df: Interval, nc: Interval, y: Interval) -> Interval:
        near, far = (value(*(np.maximum(x, 0.0) for x in (df[1 - end], nc[1 - end], y[end]))) for end in (0, 1))
        return (far, near) if is_above else (near, far)

    def partials(out: Expr, df: Expr, nc: Expr, y: Expr) -> tuple[Expr | None, ...]:
        by_nc, by_y = (exp(log_noncentral_density(order, nc, y) - out) for order in (df + 2, df))
        by_df = None if df.is_constant else slopes((1, 0, 0))(df, nc, y)
        return (by_df, by_nc, -by_y) if is_above else (by_df, -by_nc, by_y)

    slopes = differenced(name, value, lambda df, nc, y: (shape_step(df), shape_step(nc), shape_step(y)))
    return Operation(name, value, partials, bounds, cost=3000, accuracy=1e-14)


# log P(Y <= y) and log P(Y > y), as functions of (df, nc, y).
log_noncentral_below, log_noncentral_above = _tail("log_noncentral_below", False), _tail("log_noncentral_above", True)
