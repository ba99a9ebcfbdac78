"""A formula as c exp(t), where t holds whatever could overflow or underflow, and the logarithms that this gives."""

from __future__ import annotations

from functools import reduce

import numpy as np

from estcli.graph.analysis.entrywise import only_pads
from estcli.graph.analysis.signs import is_nonnegative, is_positive_constant
from estcli.graph.arithmetic import (
    absolute,
    add,
    chain,
    divide,
    exp,
    log,
    log1p,
    logaddexp,
    maximum,
    minimum,
    multiply,
    negative,
    power,
    sign,
    softplus,
    sqrt,
    square,
    subtract,
    where,
)
from estcli.graph.arrays import filled, is_total
from estcli.graph.expr import Array, Expr, Operation, Role, walk
from estcli.graph.intervals import valley
from estcli.graph.rewrite.identities import (
    ONE,
    ZERO,
    Factored,
    as_share,
    complement,
    difference_of_exponentials,
    finite,
    identity_of,
    is_reciprocal,
    leaves_doubles,
    sum_of_cdfs,
    taken_from_one,
)
from estcli.graph.special.logs import log1mexp, log_mix
from estcli.graph.special.normal import erf
from estcli.graph.structure import entry, rewrite

PLAIN_POWER = 4  # inside a sum, a whole power up to this is left as it is
MOST_TERMS = 16  # of a `sum` that is written out
_POWERS = {negative: 1, absolute: 1, square: 2, sqrt: 0.5}
SMALLEST = 1e-290  # a smaller value may have lost digits to underflow


def _log_size(x: Array) -> Array:
    return np.log(np.fmin(np.abs(x), np.inf))


# It has no breaks: with its sign put back, the value is smooth where it crosses 0.
_log_of_size = Operation("log_size", _log_size, lambda _, x: (1 / x,), valley(_log_size))
# The same with its slope left out, for a value with no bounds: that slope proves nothing, and may be an integral.
_log_of_blind_size = Operation("log_size", _log_size, lambda *_: (None,))
_sign_of = Operation("sign_of", np.sign, lambda *_: (None,), lambda x: (np.sign(x[0]), np.sign(x[1])))
# Two ways to the same value. The first is exact for small whole numbers, and the second holds where it overflows.
either = Operation(
    "either",
    lambda plain, safe: np.where((np.abs(plain) > SMALLEST) & (np.abs(plain) < np.inf), plain, safe),
    lambda *_: (None, 1),
    lambda _, safe: safe,
)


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
    c, t = _factors(f)
    c, powers = _powers_out(c, depth=32)
    return c, powers + t


def _factors(f: Expr) -> Factored:
    found: dict[Expr, Factored] = {}
    for node in walk([f]):
        found[node] = _factor(node, [found[arg] for arg in node.args]) or (node, ZERO)
    return found[f]


def sign_and_log_size(x: Expr) -> tuple[Expr, Expr]:
    """The sign of x and log |x|, which hold where x itself overflows or underflows."""
    c, t = _factors(rewrite([x], _with_sign_outside)[0])
    sign, size = _of_plain_factors(c)
    return filled(sign, x.shape), filled(size + t, x.shape)


def log_size(x: Expr) -> Expr:
    """log |x|. It is inf where x is undefined."""
    size = sign_and_log_size(x)[1]
    return where(size <= np.inf, size, np.inf)


def _with_sign_outside(node: Expr) -> Expr:
    """A density's powers have positive bases, but a quantity's may not: (n - 3)^k has a value for a whole k."""
    if node.op is not power or _is_whole(node.args[1]) or is_nonnegative(node.args[0]):
        return node
    base, k = node.args
    return where(base < 0, (-1) ** k, 1) * absolute(base) ** k


def _is_whole(k: Expr) -> bool:
    return k.is_constant and not (k.value % 1).any()


def _of_plain_factors(c: Expr) -> tuple[Expr, Expr]:
    """Factors that are each held by a double may still have a product that is not."""
    if c.op in (multiply, chain, divide):
        (sign, size), (other_sign, other_size) = map(_of_plain_factors, c.args)
        return sign * other_sign, size - other_size if c.op is divide else size + other_size
    if c.op in (absolute, negative, square) or (c.op is power and _is_whole(c.args[1])):
        sign, size = _of_plain_factors(c.args[0])
        return c.op(sign, *c.args[1:]), chain(c.args[1] if c.op is power else _POWERS[c.op], size)
    has_bounds = all(node.op.bounds for node in walk([c]) if node.op)
    return _sign_of(c), _log_of_size(c) if has_bounds else _log_of_blind_size(c)


def log_by_factors(x: Expr) -> Expr:
    c, t = factored(x)
    return filled(log(c) + t, x.shape)


def log_of(x: Expr) -> Expr:
    """log x, for x of at least 0. It is left as it is unless some factor may underflow, or x is near 1 by its form."""
    if rule := identity_of(x).log:
        return rule(*x.args)
    if x.op is sqrt:
        return 0.5 * log_of(x.args[0])
    if x.op is where and x.args[0].is_constant:
        return where(x.args[0], log_of(x.args[1]), log_of(x.args[2]))
    if (p := taken_from_one(x)) is not None:
        return _log_of_one_minus(p)
    if share := as_share(x):
        return -log1p(share[1] / share[0])
    if _has_exponential_factor(x):
        return log_by_factors(x)
    return -log_of(x.args[1]) if is_reciprocal(x) and x.args[1].shape == x.shape else log(x)


def _has_exponential_factor(x: Expr, depth: int = 4) -> bool:
    """Whether it is a positive constant times a function whose logarithm is known."""
    if x.op in (multiply, divide) and depth:
        pairs = zip(x.args, x.args[::-1], strict=True)
        return any(_has_exponential_factor(a, depth - 1) and is_positive_constant(b) for a, b in pairs)
    return bool(identity_of(x).log) or (x.op is power and is_positive_constant(x.args[0]))


def _log_of_one_minus(p: Expr) -> Expr:
    if p.op is exp:
        return log1mexp(p.args[0])
    return log_of(complement(p)) if identity_of(p).complement else log1p(-p)


def log_complement(p: Expr) -> Expr:
    """log(1 - p)."""
    return _log_of_one_minus(p) if p.is_constant or p.op is exp else log_of(complement(p))


def with_logs_inside(f: Expr) -> Expr:
    """f, with the logarithm of anything that could underflow or overflow taken factor by factor."""

    def change(node: Expr) -> Expr:
        if node.op is not log or not any(leaves_doubles(x) or x.op is erf for x in walk(node.args)):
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
    if c.op is power and _is_whole(c.args[1]):
        return _of_whole_power(c.args[0], ZERO, c.args[1])
    return c, ZERO


def _of_whole_power(c: Expr, t: Expr, k: Expr) -> Factored:
    return where(k.value % 2 * (c < 0), -1, 1), chain(k, log(absolute(c)) + t)


def _factor(node: Expr, args: list[Factored]) -> Factored | None:
    if isinstance(node, Folded) and node.factors:
        return node.factors
    if node.op is None:
        return _of_plain_factors(node) if is_vast(node) else None
    if node.op is either:
        return args[1] if node.args[0].is_constant else args[0]
    if known := _by_identity(node):
        return known
    if node.op is power:
        return _of_power(*args[0], node.args[1])
    if all(t.equals(0) for _, t in args):
        return None
    (c, t), (other_c, other_t) = args[0], args[-1]
    if node.op in (multiply, chain, divide):
        return node.op(c, other_c), t - other_t if node.op is divide else t + other_t
    if node.op is subtract and c.equals(1) and other_c.equals(1):
        return difference_of_exponentials(t, other_t)
    if node.op in (add, subtract):
        return _of_sum([(c, t), (other_c if node.op is add else -other_c, other_t)])
    if is_total(node) and (terms := node.args[0]).size <= MOST_TERMS:
        factors, exponents = (filled(x, terms.shape) for x in (c, t))
        return _of_sum([(entry(factors, i), entry(exponents, i)) for i in range(terms.size)])
    if node.role is Role.RESHAPE and not (c.shape or t.shape):
        return c, t
    if node.op in (maximum, minimum) and is_nonnegative(c) and is_nonnegative(other_c):
        return ONE, node.op(log_of(c) + t, log_of(other_c) + other_t)
    if node.op is where:
        return where(node.args[0], args[1][0], other_c), where(node.args[0], args[1][1], other_t)
    if only_pads(node):
        return c, t
    return (node.op(c), _POWERS[node.op] * t) if node.op in _POWERS else None


def _by_identity(node: Expr) -> Factored | None:
    rules = identity_of(node)
    if rules.log:
        return ONE, rules.log(*node.args)
    if rules.factors:
        return rules.factors(*node.args)
    p = taken_from_one(node)
    if p is not None and identity_of(other := complement(p)).log:
        return _by_identity(other)
    return sum_of_cdfs(node) if node.op in (add, subtract) else None


def _of_sum(terms: list[Factored]) -> Factored:
    factors, exponents = zip(*terms, strict=True)
    if len(terms) == 2 and all(map(is_positive_constant, factors)):
        a, b = sorted((log(c) + t for c, t in terms), key=lambda x: not x.equals(0))
        return ONE, softplus(b) if a.equals(0) and not a.shape else logaddexp(a, b)
    if all(map(is_nonnegative, factors)):
        return ONE, log_mix(factors, exponents)
    most = finite(reduce(maximum, exponents))
    return reduce(add, (c * exp(t - most) for c, t in terms)), most


def _of_power(c: Expr, t: Expr, k: Expr) -> Factored:
    if _is_whole(k):
        return (c**k, k * t) if (np.abs(k.value) <= PLAIN_POWER).all() else _of_whole_power(c, t, k)
    if c.is_constant and (c.value < 0).any():
        return sign(c) ** k, chain(k, log(absolute(c)) + t)
    return ONE, chain(k, log_of(c) + t)
