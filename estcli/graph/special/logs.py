"""Taking logarithms and complements by the form of an expression, so that they neither underflow nor cancel."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from estcli.graph.analysis.signs import is_nonnegative, is_positive_constant
from estcli.graph.arithmetic import (
    add,
    chain,
    divide,
    exp,
    expm1,
    log,
    log1p,
    multiply,
    negative,
    power,
    rising,
    sigmoid,
    softplus,
    sqrt,
    square,
    subtract,
    where,
)
from estcli.graph.expr import Array, Expr, Interval, Operation
from estcli.graph.special.normal import Phi, erf, erfc, log_Phi
from estcli.graph.structure import is_same


def _log1mexp(x: Array) -> Array:
    x = np.minimum(x, 0.0)
    return np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


# log(1 - exp(x)), and -inf from x = 0 on.
log1mexp = Operation(
    "log1mexp", _log1mexp, lambda _, x: (-1 / expm1(-x),), lambda x: (_log1mexp(x[1]), _log1mexp(x[0])), lambda x: (x,)
)
# log(1 - exp(-exp(t))), which is t itself long before exp(t) underflows.
log_inverse_cloglog = rising(
    "log_inverse_cloglog",
    lambda t: np.where(t < -40, t, _log1mexp(-np.exp(t))),
    lambda out, t: exp(t - out - exp(t)),
)


def _log_mix(*args: Array) -> Array:
    terms = [np.where(w > 0, np.log(w) + x, -np.inf) for w, x in zip(args[::2], args[1::2], strict=True)]
    return functools.reduce(np.logaddexp, terms)


def _mix_partials(out: Expr, *args: Expr) -> tuple[Expr, ...]:
    ratios = [exp(x - out) for x in args[1::2]]
    return tuple(slope for w, ratio in zip(args[::2], ratios, strict=True) for slope in (ratio, chain(w, ratio)))


def _mix_bounds(*args: Interval) -> Interval:
    return _log_mix(*(arg[0] for arg in args)), _log_mix(*(arg[1] for arg in args))


_mix = Operation("log_mix", _log_mix, _mix_partials, _mix_bounds, cost=30)


def log_mix(weights: Sequence[Expr], logs: Sequence[Expr]) -> Expr:
    """log(sum of weight * exp(log)) for weights of at least 0, with the right slope in a weight that is 0."""
    return _mix(*(x for pair in zip(weights, logs, strict=True) for x in pair))


def is_reciprocal(x: Expr) -> bool:
    return x.op is divide and x.args[0].equals(1)


def squared(x: Expr) -> Expr:
    return x.args[0] if x.op is sqrt else 1 / squared(x.args[1]) if is_reciprocal(x) else square(x)


def as_share(p: Expr) -> tuple[Expr, Expr] | None:
    """(a, b), if p is a / (a + b)."""
    if p.op is divide and p.args[1].op is add:
        a, (first, second) = p.args[0], p.args[1].args
        for same, other in ((first, second), (second, first)):
            if is_same(a, same):
                return a, other
    return None


def _may_underflow(x: Expr, depth: int = 4) -> bool:
    """Whether it has a factor that falls exponentially, and whose logarithm is known."""
    if x.op in (multiply, divide) and depth:
        pairs = zip(x.args, x.args[::-1], strict=True)
        return any(_may_underflow(a, depth - 1) and is_nonnegative(a) and is_positive_constant(b) for a, b in pairs)
    return x.op in (exp, sigmoid, Phi, erfc) or (x.op is power and is_positive_constant(x.args[0]))


def taken_from_one(x: Expr) -> Expr | None:
    """p, if x is 1 - p."""
    if x.op is negative and x.args[0].op is expm1:
        return exp(x.args[0].args[0])
    return x.args[1] if x.op is subtract and x.args[0].equals(1) and x.args[1].shape == x.shape else None


def complement(p: Expr) -> Expr:
    """1 - p."""
    if p.op in (sigmoid, Phi):
        return p.op(-p.args[0])
    if p.op is erf:
        return erfc(p.args[0])
    if p.op is exp:
        return -expm1(p.args[0])
    if (other := taken_from_one(p)) is not None:
        return other
    return share[1] / p.args[1] if (share := as_share(p)) else 1 - p


def log_of(x: Expr) -> Expr:
    """log x, for x of at least 0."""
    if x.op is sigmoid:
        return -softplus(-x.args[0])
    if x.op is Phi:
        return log_Phi(x.args[0])
    if x.op is sqrt:
        return 0.5 * log_of(x.args[0])
    if x.op is where and x.args[0].is_constant:
        return where(x.args[0], log_of(x.args[1]), log_of(x.args[2]))
    if (other := taken_from_one(x)) is not None:
        return _log_of_one_minus(other)
    if share := as_share(x):
        return -log1p(share[1] / share[0])
    if x.op is erfc:
        return math.log(2) + log_Phi(-math.sqrt(2) * x.args[0])
    if x.op is power and _may_underflow(x):
        return x.args[1] * log(x.args[0])
    if x.op in (multiply, divide) and _may_underflow(x):
        return (add if x.op is multiply else subtract)(*map(log_of, x.args))
    return -log_of(x.args[1]) if is_reciprocal(x) and x.args[1].shape == x.shape else log(x)


def _log_of_one_minus(p: Expr) -> Expr:
    if p.op in (sigmoid, Phi, erf):
        return log_of(complement(p))
    return log1mexp(p.args[0]) if p.op is exp else log1p(-p)


def log_complement(p: Expr) -> Expr:
    """log(1 - p)."""
    if p.op is exp:
        return log1mexp(p.args[0])
    return log1p(-p) if p.is_constant else log_of(complement(p))
