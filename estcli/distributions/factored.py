"""Reading a user's formula of one number as a density."""

from __future__ import annotations

from functools import reduce

import numpy as np

from estcli.distributions.base import filled
from estcli.distributions.entries import only_pads
from estcli.distributions.support import INFINITY, ONE, ZERO
from estcli.graph.analysis.signs import is_nonnegative
from estcli.graph.arithmetic import (
    absolute,
    add,
    chain,
    cosh,
    divide,
    exp,
    expm1,
    log,
    logaddexp,
    maximum,
    minimum,
    multiply,
    negative,
    power,
    rising,
    sigmoid,
    sign,
    sinh,
    sqrt,
    square,
    subtract,
    tanh,
    where,
)
from estcli.graph.expr import Expr, walk
from estcli.graph.sizes import either, sign_and_log_size
from estcli.graph.special.bessel import bessel_i, log_bessel_reduced
from estcli.graph.special.gamma import choose, factorial, lgamma, log_choose
from estcli.graph.special.logs import log_mix, log_of
from estcli.graph.special.normal import Phi, erf, erfc, log_Phi
from estcli.graph.structure import entry, rewrite

Factored = tuple[Expr, Expr]
PLAIN_POWER = 4  # inside a sum, a whole power up to this is left as it is
MOST_TERMS = 16  # of a `sum` that is written out
# An exponent that can be taken from -inf. Unlike `max`, it shows no kink that a search would go and look at.
_finite = rising("finite", lambda t: np.maximum(t, -1e300), lambda *_: ONE)
BEYOND_DOUBLES = (exp, expm1, cosh, sinh, sigmoid, Phi, erf, erfc, bessel_i, factorial, choose)
_POWERS = {negative: 1, absolute: 1, square: 2, sqrt: 0.5}


class Folded(Expr):
    """A constant, with the formula that gave it. Where no double holds it, as with 200!, its `factors` still do."""

    __slots__ = ("factors", "formula")

    def __init__(self, x: Expr, formula: Expr, factors: Factored | None = None) -> None:
        super().__init__(x.shape, value=x.value)
        self.formula, self.factors = formula, factors


def is_vast(x: Expr) -> bool:
    """Whether it is a constant, such as 100! or its reciprocal, whose partners in a product may well overflow."""
    if isinstance(x, Folded) and x.factors:
        return True
    return x.is_constant and 100 < abs(np.log10(np.abs(x.value).max(initial=0))) < np.inf


def factored(f: Expr) -> Factored:
    """(c, t) with f = c exp(t), where t holds whatever could underflow or overflow, and c holds the sign."""
    found: dict[Expr, Factored] = {}
    for node in walk([f]):
        found[node] = _factor(node, [found[arg] for arg in node.args]) or (node, ZERO)
    c, t = _powers_out(found[f][0], depth=32)
    return c, t + found[f][1]


def log_by_factors(x: Expr) -> Expr:
    c, t = factored(x)
    return filled(log(c) + t, x.shape)


def with_logs_inside(f: Expr) -> Expr:
    """f, with the logarithm of anything that could underflow or overflow taken factor by factor."""

    def change(node: Expr) -> Expr:
        if node.op is not log or not any(own.op in BEYOND_DOUBLES for own in walk(node.args)):
            return node
        return log_by_factors(node.args[0])

    return rewrite([f], change)[0]


def _powers_out(c: Expr, depth: int) -> Factored:
    """Small whole powers stay as they are inside a sum, but as factors of the whole they go into the exponent too."""
    if c.op in (multiply, divide) and depth:
        (a, s), (b, t) = (_powers_out(arg, depth // 2) for arg in c.args)
        return c.op(a, b), s + t if c.op is multiply else s - t
    if c.op is square:
        return ONE, 2 * log(absolute(c.args[0]))
    if c.op is power and c.args[1].is_constant and not (c.args[1].value % 1).any():
        return _of_whole_power(c.args[0], ZERO, c.args[1])
    return c, ZERO


def _of_whole_power(c: Expr, t: Expr, k: Expr) -> Factored:
    return where(k.value % 2 * (c < 0), -1, 1), chain(k, log(absolute(c)) + t)


def _factor(node: Expr, args: list[Factored]) -> Factored | None:
    if isinstance(node, Folded) and node.factors:
        return node.factors
    if node.op is None:
        return sign_and_log_size(node) if is_vast(node) else None
    if node.op is either:
        return args[1] if node.args[0].is_constant else args[0]
    if own := _of_function(node, args):
        return own
    if all(t.equals(0) for _, t in args):
        return None
    (c, t), (other_c, other_t) = args[0], args[-1]
    if node.op in (multiply, divide):
        return node.op(c, other_c), t + other_t if node.op is multiply else t - other_t
    if node.op is subtract and c.equals(1) and other_c.equals(1):
        return _of_difference(t, other_t)
    if node.op in (add, subtract):
        return _of_sum([(c, t), (other_c if node.op is add else -other_c, other_t)])
    if node.op.name == "sum" and node.size == 1 and (terms := node.args[0]).size <= MOST_TERMS:
        factors, exponents = (filled(x, terms.shape) for x in (c, t))
        return _of_sum([(entry(factors, i), entry(exponents, i)) for i in range(terms.size)])
    if node.op.name == "reshape" and not (c.shape or t.shape):
        return c, t
    if node.op in (maximum, minimum) and is_nonnegative(c) and is_nonnegative(other_c):
        return ONE, node.op(log_of(c) + t, log_of(other_c) + other_t)
    if node.op is where:
        return where(node.args[0], args[1][0], other_c), where(node.args[0], args[1][1], other_t)
    if only_pads(node):
        return c, t
    return (node.op(c), _POWERS[node.op] * t) if node.op in _POWERS else None


def _of_sum(terms: list[Factored]) -> Factored:
    factors, exponents = zip(*terms, strict=True)
    if all(map(is_nonnegative, factors)):
        return ONE, log_mix(factors, exponents)
    most = _finite(reduce(maximum, exponents))
    return reduce(add, (c * exp(t - most) for c, t in terms)), most


def _of_difference(s: Expr, t: Expr) -> Factored:
    """exp(s) - exp(t) = tanh((s - t) / 2) (exp(s) + exp(t)), in which nothing cancels."""
    return tanh((s - _finite(t)) / 2), logaddexp(s, t)


def _of_normal_span(high: Expr, low: Expr) -> Factored:
    """Phi(high) - Phi(low), from whichever tail is the smaller."""
    is_right = high + low > 0
    return _of_difference(log_Phi(where(is_right, -low, high)), log_Phi(where(is_right, -high, low)))


def _of_error_functions(a: Expr, b: Expr, side: int) -> Factored | None:
    """a + side * b, where each is an `erf` or is 1, which is erf(inf)."""
    ends = [x.args[0] if x.op is erf else INFINITY for x in (a, b) if x.op is erf or x.equals(1)]
    if len(ends) < 2:
        return None
    high, low = 2**0.5 * ends[0], -side * 2**0.5 * ends[1]
    if a.op is not erf or b.op is not erf:
        return (2 * ONE, log_Phi(-low)) if b.op is erf else (2 * side * ONE, log_Phi(side * high))
    c, t = _of_normal_span(high, low)
    return 2 * c, t


def _of_function(node: Expr, args: list[Factored]) -> Factored | None:
    x = node.args[0]
    if node.op is exp:
        return ONE, x
    if node.op is subtract and x.op is Phi and node.args[1].op is Phi:
        return _of_normal_span(x.args[0], node.args[1].args[0])
    if node.op in (add, subtract) and (own := _of_error_functions(x, node.args[1], 1 if node.op is add else -1)):
        return own
    is_complement = node.op is subtract and x.equals(1) and node.args[1].op in (sigmoid, Phi)
    if node.op in (sigmoid, Phi, erfc) or is_complement:
        return ONE, log_of(node)
    if node.op in (cosh, sinh):
        return (ONE if node.op is cosh else tanh(x)) / 2, logaddexp(x, -x)
    if node.op is expm1:
        return _of_difference(x, ZERO)
    if node.op is bessel_i and x.is_constant and (x.value >= 0).all():
        z = node.args[1]
        return (z / 2) ** x / factorial(x), log_bessel_reduced(x, absolute(z)) + absolute(z)
    if node.op is factorial:
        return ONE, lgamma(x + 1)
    if node.op is choose:
        k = node.args[1]
        is_plain = (k >= 0) * (k <= x)
        return where(is_plain, 1, node), where(is_plain, log_choose(x, k), 0)
    return _of_power(*args[0], node.args[1]) if node.op is power else None


def _of_power(c: Expr, t: Expr, k: Expr) -> Factored:
    if k.is_constant and not (k.value % 1).any():
        return (c**k, k * t) if (np.abs(k.value) <= PLAIN_POWER).all() else _of_whole_power(c, t, k)
    if c.is_constant and (c.value < 0).any():
        return sign(c) ** k, chain(k, log(absolute(c)) + t)
    return ONE, chain(k, log_of(c) + t)
