"""The gamma function and its kin. Differences of large values go through Stirling's series, and never cancel."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from estcli.graph.arithmetic import log
from estcli.graph.expr import Array, Expr, Interval, Operation
from estcli.graph.intervals import clipped, corners, decreasing, increasing, valley
from estcli.graph.special.normal import LOG_ROOT_TAU
from estcli.graph.special.scalar import SMALL, over_arrays

LARGE = 12  # from here on, the series below gives every digit
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)
_LEAST_AT = 1.4616321449683623  # where the gamma function is least


lgamma_value = over_arrays(math.lgamma, "gammaln")
_factorial = over_arrays(lambda x: math.gamma(x + 1), "factorial")


@cache
def _series(order: int) -> list[float]:
    return [c * (-1) ** order * math.perm(2 * k + order, order) for k, c in enumerate(_STIRLING)][::-1]


def stirling_error(x: Array, order: int = 0) -> Array:
    """That derivative of lgamma(x) - (x - 1/2) log x + x - log sqrt(2 pi), for x >= LARGE."""
    inverse = 1 / x
    step, (first, second, *others) = inverse * inverse, _series(order)
    total = first * step + second
    for coefficient in others:
        total *= step
        total += coefficient
    return total * inverse ** (order + 1)


def _log_slope(x: Array, order: int) -> Array:
    """That derivative of log x."""
    return (-1) ** (order - 1) * math.factorial(order - 1) * (1 / x) ** order if order else np.log(x)


def polygamma_value(x: Array, order: int) -> Array:
    """That derivative of the digamma function."""
    if (x < 0).any() or (x.size > SMALL and not order):
        from scipy.special import digamma, zeta

        return (-1) ** (order + 1) * math.factorial(order) * zeta(order + 1, x) if order else digamma(x)
    steps = _log_slope(x[..., None] + np.arange(LARGE), order + 1) @ np.ones(LARGE)
    far = x + LARGE
    return _log_slope(far, order) - _log_slope(far, order + 1) / 2 + stirling_error(far, order + 1) - steps


def _gap(a: Array, b: Array, order: int) -> Array:
    """polygamma(a + b) - polygamma(a)."""
    growth = np.log1p(b / a)
    first, second = (_log_slope(a, n) * np.expm1(-n * growth) if n else growth for n in (order, order + 1))
    far = first - second / 2 + (stirling_error(a + b, order + 1) - stirling_error(a, order + 1))
    if (a >= LARGE).all():
        return far
    return np.where(a >= LARGE, far, polygamma_value(a + b, order) - polygamma_value(a, order))


def log_beta_value(a: Array, b: Array) -> Array:
    small, large = np.minimum(a, b), np.maximum(a, b)
    log_small = lgamma_value(np.minimum(small, LARGE))  # larger values go unused, and equal ones cost less
    near = log_small + lgamma_value(np.minimum(large, LARGE)) - lgamma_value(np.minimum(a + b, 2 * LARGE))
    if (large < LARGE).all():
        return near
    shared = stirling_error(large) - stirling_error(a + b) - (large - 0.5) * np.log1p(small / large)
    both = LOG_ROOT_TAU + stirling_error(small) - small * np.log1p(large / small) - np.log(small) / 2
    far = shared + np.where(small < LARGE, log_small + small * (1 - np.log(a + b)), both)
    return np.where(large < LARGE, near, np.where(large == np.inf, -np.inf, far))


def _unknown_below_zero(x: Interval, ends: Interval) -> Interval:
    return np.where(x[0] < 0, np.nan, ends[0]), np.where(x[0] < 0, np.nan, ends[1])


@cache
def polygamma(order: int) -> Operation:
    def value(x: Array) -> Array:
        return polygamma_value(x, order)

    def bounds(x: Interval) -> Interval:
        ends = [value(end) for end in clipped(x)]
        return _unknown_below_zero(x, (np.minimum(*ends), np.maximum(*ends)))

    return Operation("polygamma", value, lambda _, x: (polygamma(order + 1)(x),), bounds, lambda x: (x,), cost=100)


@cache
def digamma_shortfall(order: int) -> Operation:
    """That derivative of log x - digamma(x), which is monotone for x > 0 and falls to 0."""

    def value(x: Array) -> Array:
        far = _log_slope(x, order + 1) / 2 - stirling_error(x, order + 1)
        near = np.where(x > 0, _log_slope(x, order) - polygamma_value(np.abs(x), order), (-1) ** order * np.inf)
        return np.where(x >= LARGE, far, near)

    bounds = (increasing if order % 2 else decreasing)(value, 1e-60)
    return Operation("digamma_shortfall", value, lambda _, x: (digamma_shortfall(order + 1)(x),), bounds, cost=120)


@cache
def _polygamma_gap(order: int) -> Operation:
    def value(a: Array, b: Array) -> Array:
        return _gap(a, b, order)

    def bounds(a: Interval, b: Interval) -> Interval:
        return corners(value, clipped(a, 1e-60, 1e300), clipped(b, 1e-60, 1e300))

    return Operation(
        "polygamma_gap",
        value,
        lambda _, a, b: (_polygamma_gap(order + 1)(a, b), polygamma(order + 1)(a + b)),
        bounds,
        cost=250,
    )


lgamma = Operation(
    "lgamma",
    lgamma_value,
    lambda _, x: (polygamma(0)(x),),
    lambda x: _unknown_below_zero(x, valley(lgamma_value, _LEAST_AT)(x)),
    breaks=lambda x: (x,),
    turns=lambda x: (x - _LEAST_AT,),
    cost=50,
)
log_beta = Operation(
    "log_beta",
    log_beta_value,
    lambda _, a, b: (-_polygamma_gap(0)(a, b), -_polygamma_gap(0)(b, a)),
    lambda a, b: decreasing(log_beta_value)(clipped(a), clipped(b)),
    cost=200,
)


def log_choose(n: Expr, k: Expr) -> Expr:
    """For -1 < k < n + 1."""
    return -log_beta(k + 1, n - k + 1) - log(n + 1)


def _choose(n: Array, k: Array) -> Array:
    inside = np.exp(-log_beta_value(k + 1, n - k + 1)) / (n + 1)
    is_inside = (k > -1) & (n - k > -1) & (n > -1)
    if not is_inside.all():
        from scipy.special import binom

        inside = np.where(is_inside, inside, binom(n, k))
    return np.where((n % 1 == 0) & (k % 1 == 0), np.round(inside), inside)


def _choose_bounds(n: Interval, k: Interval) -> Interval:
    """It rises with n and peaks at k = n / 2. Past 0 <= k <= n it is 0 at the integers, and swings between them."""
    is_plain = (k[0] >= 0) & (k[1] <= n[0])
    peak = _choose(n[1], np.clip(np.clip(n[1] / 2, k[0], k[1]), 0, n[1]))
    least = np.minimum(*(_choose(n[0], np.clip(end, 0, n[0])) for end in k))
    return np.where(is_plain, least, -1.0), np.where(n[0] >= 0, np.maximum(peak, 1), np.nan)


factorial = Operation(
    "factorial",
    _factorial,
    lambda out, x: (out * polygamma(0)(x + 1),),
    lambda x: _unknown_below_zero((x[0] + 1, x[1] + 1), valley(_factorial, _LEAST_AT - 1)(x)),
    lambda x: (x + 1,),
    cost=50,
)
choose = Operation(
    "choose",
    _choose,
    lambda out, n, k: (out * _polygamma_gap(0)(n - k + 1, k), out * (polygamma(0)(n - k + 1) - polygamma(0)(k + 1))),
    _choose_bounds,
    cost=250,
)
