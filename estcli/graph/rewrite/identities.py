"""For each function that overflows, underflows or saturates: its logarithm and its complement, in stable forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from estcli.graph.arithmetic import (
    absolute,
    add,
    cos,
    cosh,
    divide,
    exp,
    expm1,
    logaddexp,
    negative,
    rising,
    sigmoid,
    sin,
    sinh,
    softplus,
    sqrt,
    square,
    subtract,
    tanh,
    where,
)
from estcli.graph.expr import Expr, Operation, constant
from estcli.graph.special.bessel import bessel_i, log_bessel_reduced
from estcli.graph.special.gamma import choose, factorial, lgamma, log_choose
from estcli.graph.special.normal import Phi, erf, erfc, log_Phi
from estcli.graph.structure import is_same

Factored: TypeAlias = tuple[Expr, Expr]  # (c, t), for c exp(t): t holds what could overflow, and c the sign

ZERO, ONE = constant(0), constant(1)
# An exponent that can be taken from -inf. Unlike `max`, it shows no kink that a search would go and look at.
finite = rising("finite", lambda t: np.maximum(t, -1e300), lambda *_: ONE)


class Identity(NamedTuple):
    """Of f, each as a formula of f's arguments."""

    log: Callable[..., Expr] | None = None  # log f, where f is always positive
    factors: Callable[..., Factored | None] | None = None  # f as c exp(t), where it is not
    complement: Callable[..., Expr] | None = None  # 1 - f
    overflows: bool = False  # at everyday sizes of its argument


def difference_of_exponentials(s: Expr, t: Expr) -> Factored:
    """exp(s) - exp(t) = tanh((s - t) / 2) (exp(s) + exp(t)), in which nothing cancels."""
    return tanh((s - finite(t)) / 2), logaddexp(s, t)


def _of_bessel(order: Expr, z: Expr) -> Factored | None:
    if not (order.is_constant and (order.value >= 0).all()):
        return None
    return (z / 2) ** order / factorial(order), log_bessel_reduced(order, absolute(z)) + absolute(z)


def _of_choose(n: Expr, k: Expr) -> Factored:
    is_plain = (k >= 0) * (k <= n)
    return where(is_plain, 1, choose(n, k)), where(is_plain, log_choose(n, k), 0)


IDENTITIES: dict[Operation | None, Identity] = {
    exp: Identity(log=lambda x: x, complement=lambda x: -expm1(x), overflows=True),
    expm1: Identity(factors=lambda x: difference_of_exponentials(x, ZERO), overflows=True),
    cosh: Identity(log=lambda x: logaddexp(x, -x) - math.log(2), overflows=True),
    sinh: Identity(factors=lambda x: (tanh(x) / 2, logaddexp(x, -x)), overflows=True),
    tanh: Identity(complement=lambda x: 2 * sigmoid(-2 * x)),
    cos: Identity(complement=lambda x: 2 * square(sin(x / 2))),
    sigmoid: Identity(log=lambda x: -softplus(-x), complement=lambda x: sigmoid(-x)),
    Phi: Identity(log=log_Phi, complement=lambda z: Phi(-z)),
    erf: Identity(complement=erfc),
    erfc: Identity(log=lambda x: math.log(2) + log_Phi(-math.sqrt(2) * x)),
    bessel_i: Identity(factors=_of_bessel, overflows=True),
    factorial: Identity(factors=lambda x: (ONE, lgamma(x + 1))),
    choose: Identity(factors=_of_choose),
}
_NONE = Identity()


def identity_of(x: Expr) -> Identity:
    return IDENTITIES.get(x.op, _NONE)


def leaves_doubles(x: Expr) -> bool:
    """Whether the node's own function may be too large or too small for a double, where its logarithm is not."""
    return bool(identity_of(x).log or identity_of(x).factors)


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


def taken_from_one(x: Expr) -> Expr | None:
    """p, if x is 1 - p."""
    if x.op is negative and x.args[0].op is expm1:
        return exp(x.args[0].args[0])
    return x.args[1] if x.op is subtract and x.args[0].equals(1) and x.args[1].shape == x.shape else None


def has_complement(p: Expr) -> bool:
    """Whether 1 - p has a form of its own, which keeps its digits as p nears 1."""
    return bool(identity_of(p).complement) or (p.op is square and p.args[0].op is tanh)


def complement(p: Expr) -> Expr:
    """1 - p."""
    if rule := identity_of(p).complement:
        return rule(*p.args)
    if has_complement(p):
        return 1 / square(cosh(p.args[0].args[0]))
    if (other := taken_from_one(p)) is not None:
        return other
    share = as_share(p)
    return share[1] / p.args[1] if share else 1 - p


def normal_span(high: Expr, low: Expr) -> Factored:
    """Phi(high) - Phi(low), from whichever tail is the smaller."""
    is_right = high + low > 0
    return difference_of_exponentials(log_Phi(where(is_right, -low, high)), log_Phi(where(is_right, -high, low)))


def sum_of_cdfs(node: Expr) -> Factored | None:
    """Phi(a) - Phi(b), or a sum or difference of which each part is an `erf` or is 1, which is erf(inf)."""
    (a, b), side = node.args, 1 if node.op is add else -1
    if a.op is Phi and b.op is Phi and side < 0:
        return normal_span(a.args[0], b.args[0])
    ends = [x.args[0] if x.op is erf else constant(np.inf) for x in (a, b) if x.op is erf or x.equals(1)]
    if len(ends) < 2:
        return None
    high, low = math.sqrt(2) * ends[0], -side * math.sqrt(2) * ends[1]
    if a.op is not erf or b.op is not erf:
        return (2 * ONE, log_Phi(-low)) if b.op is erf else (2 * side * ONE, log_Phi(side * high))
    c, t = normal_span(high, low)
    return 2 * c, t
