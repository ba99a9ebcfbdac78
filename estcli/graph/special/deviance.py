"""Poisson and gamma densities in the deviance form, which keeps its digits at large counts.

Loader, "Fast and accurate computation of binomial probabilities" (2000).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from estcli.graph.arithmetic import chain, exp, log
from estcli.graph.expr import Array, Curvature, Expr, Interval, Operation
from estcli.graph.intervals import clipped, corners
from estcli.graph.special.gamma import (
    LARGE,
    digamma_shortfall,
    lgamma,
    lgamma_value,
    polygamma_value,
    stirling_error,
)
from estcli.graph.special.normal import LOG_ROOT_TAU


def _deviance(k: Array, m: Array) -> Array:
    result = m / k
    log_ratio = np.log(result)
    result -= 1  # in place: on a million draws, fresh memory costs more than the arithmetic
    result -= log_ratio
    result *= k
    if math.isnan(result.sum()):
        return np.where((k == 0) | (log_ratio == np.inf), m, np.where(k == np.inf, k, result))
    return result


def _deviance_of_log(k: Array, log_m: Array) -> Array:
    t = log_m - np.log(k)
    result = k * (np.expm1(t) - t)
    if math.isnan(result.sum()):
        return np.where((k == 0) | (t == np.inf), np.exp(log_m), np.where(k == np.inf, k, result))
    return result


def _valley_bounds(f: Callable[[Array, Array], Array], level: Callable[[Array], Array]) -> Callable[..., Interval]:
    """For f(k, m), convex in each, and 0 where m = level(k)."""

    def bounds(k: Interval, m: Interval) -> Interval:
        k, m = clipped(k), clipped(m, level(0.0))
        least = np.where(m[0] > level(k[1]), f(k[1], m[0]), np.where(m[1] < level(k[0]), f(k[0], m[1]), 0.0))
        return least, corners(f, k, m)[1]

    return bounds


# deviance(k, m) = k log(k / m) + m - k, and deviance_of_log(k, log m) is the same.
deviance_of_log = Operation(
    "deviance_of_log",
    _deviance_of_log,
    lambda _, k, log_m: (log(k) - log_m, exp(log_m) - k),
    _valley_bounds(_deviance_of_log, np.log),
    turns=lambda k, log_m: (log_m - log(k),),
    cost=8,
    curvature=Curvature.CONVEX,
)
deviance = Operation(
    "deviance",
    _deviance,
    lambda _, k, m: (None if k.is_constant else log(k / m), 1 - chain(k, 1 / m)),
    _valley_bounds(_deviance, lambda k: k),
    breaks=lambda _, m: (m,),
    turns=lambda k, m: (m - k,),
    curvature=Curvature.CONVEX,
    simplify=lambda k, m: m if k.equals(0) else deviance_of_log(k, m.args[0]) if m.op is exp else None,
    cost=8,
)


def _log_gamma_density(shape: Array, x: Array) -> Array:
    k = shape - 1
    is_large = k >= LARGE
    if is_large.any():
        far = -_deviance(k, x) - (stirling_error(k) + np.log(k) / 2 + LOG_ROOT_TAU)
        if is_large.all():
            return far
    near = np.where(x == np.inf, -np.inf, chain.value(k, np.log(x)) - x - lgamma_value(shape))
    return np.where(is_large, far, near) if is_large.any() else near


def _best_shape(x: Array) -> Array:
    """Solve digamma(shape) = log x by Newton's method, from Minka's start."""
    target = np.log(x)
    shape = np.where(target > -2.22, x + 0.5, -1 / (target + np.euler_gamma))
    for _ in range(3):
        step = (polygamma_value(shape, 0) - target) / polygamma_value(shape, 1)
        shape = np.where(np.isfinite(step), shape - step, shape)
    return shape


def _density_bounds(shape: Interval, x: Interval) -> Interval:
    """It has one peak along each argument, and its ridge falls, so the box's highest point is on a lower edge."""
    shape, x = clipped(shape), clipped(x)
    most = _log_gamma_density(shape[0], np.clip(shape[0] - 1, *x))
    if shape[0] is not shape[1]:
        best = np.clip(_best_shape(x[0]), np.maximum(shape[0], 1e-300), shape[1])
        most = np.fmax(most, _log_gamma_density(best, x[0]))
    return corners(_log_gamma_density, shape, x)[0], most


def _log_ratio_value(a: Array, b: Array) -> Array:
    return np.where(np.abs(a - b) < b / 2, np.log1p((a - b) / b), np.log(a) - np.log(b))


def _excess_ratio_value(k: Array, x: Array) -> Array:
    return np.where((k == 0) | (x == np.inf), -1.0, (k - x) / x)


# log(a / b) and k / x - 1, with all their digits near 0, where the slopes at a large shape must balance.
_log_ratio = Operation(
    "log_ratio",
    _log_ratio_value,
    lambda _, a, b: (1 / a, -1 / b),
    lambda a, b: corners(_log_ratio_value, clipped(a), clipped(b)),
    cost=10,
)
_excess_ratio = Operation(
    "excess_ratio",
    _excess_ratio_value,
    lambda _, k, x: (1 / x, -chain(chain(k, 1 / x), 1 / x)),
    lambda k, x: corners(_excess_ratio_value, k, clipped(x)),
    cost=6,
)


def _with_known_shape(shape: Expr, x: Expr) -> Expr | None:
    """The gamma function is then worked out once."""
    if not shape.is_constant:
        return None
    if (shape.value >= 1).all():
        peak, fall = peak_and_fall(shape, x)
        return peak - fall
    return chain(shape - 1, log(x)) - x - lgamma(shape) if (shape.value < 1000).all() else None


# log(x^(shape - 1) exp(-x) / Gamma(shape))
log_gamma_density: Operation = Operation(
    "log_gamma_density",
    _log_gamma_density,
    lambda _, shape, x: (_log_ratio(x, shape) + digamma_shortfall(0)(shape), _excess_ratio(shape - 1, x)),
    _density_bounds,
    breaks=lambda _, x: (x,),
    turns=lambda shape, x: (x - shape + 1,),
    simplify=_with_known_shape,
    cost=80,
)


def peak_and_fall(shape: Expr, x: Expr) -> tuple[Expr, Expr]:
    """`log_gamma_density` is the first less the second, for shape >= 1. The first, which is the costly one, has no x.

    So a Poisson probability is that at its own count, less the deviance.
    """
    return log_gamma_density(shape, shape - 1), deviance(shape - 1, x)


def log_poisson(k: Expr, mean: Expr) -> Expr:
    """log(mean^k exp(-mean) / k!), smooth in k."""
    return log_gamma_density(k + 1, mean)
