"""Logarithms of complements and of mixtures, as operations of their own."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from estcli.graph.arithmetic import (
    chain,
    exp,
    expm1,
    log,
    logaddexp,
    rising,
)
from estcli.graph.expr import Array, Curvature, Expr, Interval, Operation, apply, reshape
from estcli.graph.intervals import increasing


def _log1mexp(x: Array) -> Array:
    x = np.minimum(x, 0.0)
    return np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


# log(1 - exp(x)), and -inf from x = 0 on.
log1mexp = Operation(
    "log1mexp",
    _log1mexp,
    lambda _, x: (-1 / expm1(-x),),
    lambda x: (_log1mexp(x[1]), _log1mexp(x[0])),
    lambda x: (x,),
    curvature=Curvature.CONCAVE,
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


_mix = Operation("log_mix", _log_mix, _mix_partials, _mix_bounds, cost=30, is_mixture=True)


def log_mix(weights: Sequence[Expr], logs: Sequence[Expr]) -> Expr:
    """log(sum of weight * exp(log)) for weights of at least 0, with the right slope in a weight that is 0."""
    return _mix(*(x for pair in zip(weights, logs, strict=True) for x in pair))


def mixed_terms(x: Expr) -> list[tuple[Expr, Expr]]:
    """The weights and logs of a `log_mix`. Nothing for any other node."""
    return list(zip(x.args[::2], x.args[1::2], strict=True)) if x.op is _mix else []


def log_parts(x: Expr) -> list[Expr]:
    """The logs of the terms, if x is the log of a sum of exponentials, as a mixture's log density is."""
    if x.op is _mix:
        return [log(w) + part for w, part in mixed_terms(x)]
    return list(x.args) if x.op is logaddexp else []


def _log_sum_exp(x: Array) -> Array:
    most = np.nan_to_num(x.max(-1), posinf=0, neginf=0)
    return most + np.log(np.exp(x - most[..., None]).sum(-1))


def _shares(node: Expr, cotangent: Expr, _: int) -> Expr:
    return chain(reshape(cotangent, (*node.shape, 1)), exp(node.args[0] - reshape(node, (*node.shape, 1))))


_summed_logs = Operation(
    "logsumexp",
    _log_sum_exp,
    bounds=increasing(_log_sum_exp),
    pullback=_shares,
    cost=30,
    curvature=Curvature.CONVEX,
    is_increasing=True,
    is_symmetric=True,
    is_mixture=True,
)


def log_sum_exp(x: Expr) -> Expr:
    """log(sum(exp(x))) along the last axis."""
    return apply(_summed_logs, (x,), x.shape[:-1])
