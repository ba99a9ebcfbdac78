"""Logarithms of the incomplete gamma and beta functions: SciPy's in the bulk, and continued fractions beyond it.

The fractions are those of the NIST Digital Library of Mathematical Functions, 8.9 and 8.17.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from estcli.graph.arithmetic import exp, log, log1p, softplus, square
from estcli.graph.expr import Array, Expr, Interval, Operation
from estcli.graph.intervals import clipped, corners
from estcli.graph.special.deviance import log_gamma_density
from estcli.graph.special.differences import differenced, shape_step
from estcli.graph.special.gamma import log_beta, log_beta_value

_UNDERFLOW = 1e-250


def _fraction(first: Array, term: Callable[[int], tuple[Array, Array]]) -> Array:
    """first + a1 / (b1 + a2 / (b2 + ...)) with (a_n, b_n) = term(n), by Lentz's method."""
    value, forward, backward = first, first, 0.0
    for n in range(1, 2000):
        a, b = term(n)
        forward, backward = b + a / forward, 1 / (b + a * backward)
        value = value * (change := forward * backward)
        if n % 2 == 0 and not (np.abs(change - 1) > 4e-16).any():
            break
    return value


def _log_far_below(a: Array, x: Array) -> Array:
    fraction = _fraction(a, lambda n: (x * (n // 2 if n % 2 == 0 else -a - n // 2), a + n))
    return log_gamma_density.value(a + 1, x) - np.log(fraction / a)


def _log_far_above(a: Array, x: Array) -> Array:
    fraction = _fraction(x - a + 1, lambda n: (n * (a - n), x - a + 1 + 2 * n))
    return log_gamma_density.value(a, x) - np.log(fraction / x)


def _log_gamma_tails(a: Array, x: Array) -> tuple[Array, Array]:
    from scipy.special import gammainc, gammaincc

    a, x = np.broadcast_arrays(a, np.maximum(x, 0.0))
    below, above = gammainc(a, x), gammaincc(a, x)
    logs = np.asarray(np.log(below)), np.asarray(np.log(above))
    # At large shapes SciPy cuts its series short once it is 4.5 sd out.
    least = np.where(a > 1e4, 1e-4, _UNDERFLOW)
    for tail, log_tail, far, side in (
        (below, logs[0], _log_far_below, x < a),
        (above, logs[1], _log_far_above, x > a + 1),
    ):
        if (is_far := (tail < least) & side & (x > 0) & (x + a < np.inf)).any():
            log_tail[is_far] = far(a[is_far], x[is_far])
    rest = np.log1p(-np.exp(np.minimum(*logs)))
    return np.where(below > above, rest, logs[0]), np.where(below > above, logs[1], rest)


def _log_far_beta(a: Array, b: Array, odds: Array) -> Array:
    log_x, log_rest = -softplus.value(-odds), -softplus.value(odds)
    x = np.exp(log_x)

    def term(n: int) -> tuple[Array, float]:
        m = n // 2
        return (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) * x / ((a + n - 1) * (a + n)), 1.0

    n, density = a + b, log_gamma_density.value
    plain = a * log_x + b * log_rest - log_beta_value(a, b)
    centred = density(a + 1, n * x) + density(b + 1, n * np.exp(log_rest)) - density(n + 1, n) + np.log(a / n * b)
    return np.where(np.abs(odds) < 600, centred, plain) - np.log(a * _fraction(np.ones_like(x), term))


def _log_beta_below(a: Array, b: Array, odds: Array) -> Array:
    from scipy.special import betainc, betaincc, expit

    a, b, odds = np.broadcast_arrays(a, b, odds)
    is_left, x = odds <= 0, expit(-np.abs(odds))
    first, second = np.where(is_left, a, b), np.where(is_left, b, a)
    near = betainc(first, second, x)
    rest = np.asarray(1 - near)
    # betaincc is ten times slower than betainc, and is needed only where 1 - x would lose the digits of x.
    for place, f, args in (
        ((near > 0.9) & (x > 0.01), betainc, (second, first, 1 - x)),
        ((near > 0.9) & (x <= 0.01), betaincc, (first, second, x)),
    ):
        rest[place] = f(*(arg[place] for arg in args))
    below, above = np.where(is_left, near, rest), np.where(is_left, rest, near)
    result = np.where(below > above, np.log1p(-above), np.log(below))
    if (is_far := (below < _UNDERFLOW) & np.isfinite(odds + a + b)).any():
        result[is_far] = _log_far_beta(a[is_far], b[is_far], odds[is_far])
    return result


def _log_student_below(df: Array, t: Array) -> Array:
    tail = _log_beta_below(df / 2, 0.5, np.log(df) - 2 * np.log(np.abs(t))) - np.log(2)
    return np.where(t < 0, tail, np.log1p(-np.exp(tail)))


def _as_shapes(x: Interval) -> Interval:
    return clipped(x, 1e-300, 1e300)


def _gamma_tail(name: str, side: int) -> Operation:
    def value(a: Array, x: Array) -> Array:
        return _log_gamma_tails(a, x)[side]

    def bounds(a: Interval, x: Interval) -> Interval:
        a = _as_shapes(a)
        return value(a[1 - side], x[side]), value(a[side], x[1 - side])

    # The slope in the shape is E[log X | the tail] - E[log X]. It rises with x, and falls with the shape because
    # truncating the log-concave law of log X lessens its variance.
    slope = differenced(name, value, lambda a, x: (shape_step(a), 0.02 * np.minimum(x, np.sqrt(a + 1))))((1, 0))
    by_shape = replace(slope, bounds=lambda a, x: (slope.value(a[1], x[0]), slope.value(a[0], x[1])))
    return Operation(
        name,
        value,
        lambda out, a, x: (
            None if a.is_constant else by_shape(a, x),
            (1 - 2 * side) * exp(log_gamma_density(a, x) - out),
        ),
        bounds,
        cost=400,
        accuracy=1e-14,
    )


@cache
def _beta_slope(moving: int) -> Operation:
    """The slope in one shape. While the other shape is held, it is monotone in that one and in the odds."""
    slope = _beta_slopes((1 - moving, moving, 0))

    def bounds(a: Interval, b: Interval, odds: Interval) -> Interval:
        ends, held = (a, b) if moving == 0 else (b, a)
        found = [slope.value(*((x, held[0]) if moving == 0 else (held[0], x)), end) for x in ends for end in odds]
        blind = np.where(held[0] == held[1], 0, np.nan)
        return np.min(np.broadcast_arrays(*found), 0) + blind, np.max(np.broadcast_arrays(*found), 0) + blind

    return replace(slope, bounds=bounds)


def _beta_partials(out: Expr, a: Expr, b: Expr, odds: Expr) -> tuple[Expr | None, ...]:
    return (
        None if a.is_constant else _beta_slope(0)(a, b, odds),
        None if b.is_constant else _beta_slope(1)(a, b, odds),
        exp(-a * softplus(-odds) - b * softplus(odds) - log_beta(a, b) - out),
    )


def _beta_bounds(a: Interval, b: Interval, odds: Interval) -> Interval:
    a, b = _as_shapes(a), _as_shapes(b)
    return _log_beta_below(a[1], b[0], odds[0]), _log_beta_below(a[0], b[1], odds[1])


def log_student_density(df: Expr, t: Expr) -> Expr:
    return -(df + 1) / 2 * log1p(square(t) / df) - (log_beta(df / 2, 0.5) + log(df) / 2)


def _tail_step(shape: Array, other: Array) -> Array:
    """In the beta function the smaller shape sets the spread, so the larger may move in proportion."""
    return 0.02 * shape / np.sqrt(1 + np.minimum(shape, other))


_beta_slopes = differenced(
    "log_beta_below",
    _log_beta_below,
    lambda a, b, _: (_tail_step(a, b), _tail_step(b, a), 0.04 / np.sqrt(1 + np.minimum(a, b))),
)
_student_slopes = differenced("log_student_below", _log_student_below, lambda df, t: (df / 50, (1 + np.abs(t)) / 100))

# log P(X <= x) and log P(X > x) for a gamma(shape, rate=1), as functions of (shape, x).
log_gamma_below, log_gamma_above = _gamma_tail("log_gamma_below", 0), _gamma_tail("log_gamma_above", 1)
# log P(logit X <= odds) for a beta(a, b). Unlike x, the log odds keep their digits at both ends.
log_beta_below = Operation("log_beta_below", _log_beta_below, _beta_partials, _beta_bounds, cost=400, accuracy=1e-14)
log_student_below = Operation(
    "log_student_below",
    _log_student_below,
    lambda out, df, t: (
        None if df.is_constant else _student_slopes((1, 0))(df, t),
        exp(log_student_density(df, t) - out),
    ),
    lambda df, t: corners(_log_student_below, _as_shapes(df), t),
    cost=400,
    accuracy=1e-14,
)
