"""Arithmetic as a spec writes it, in forms that neither overflow nor cancel."""

from __future__ import annotations

import numpy as np

from estcli.distributions.factored import factored, with_logs_inside
from estcli.formula import special
from estcli.formula.arithmetic import (
    absolute,
    add,
    cos,
    cosh,
    divide,
    exp,
    expm1,
    log,
    log1p,
    logaddexp,
    multiply,
    power,
    sigmoid,
    sign,
    sin,
    sinh,
    softplus,
    square,
    where,
)
from estcli.formula.expr import Expr, Operation, reshape, walk
from estcli.formula.sizes import Overflowed, either, is_vast, log_size
from estcli.formula.special.gamma import log_choose
from estcli.formula.special.logs import as_share, is_positive_constant, log_of, taken_from_one
from estcli.formula.structure import rewrite


def difference(a: Expr, b: Expr) -> Expr:
    """`1 - exp(-x)` and `1 - cos(x)` keep their digits near 0."""
    plain = a - b
    x = a if b.equals(1) else b
    if not (a.equals(1) or b.equals(1)) or x.op not in (exp, cos) or x.shape != plain.shape:
        return plain
    less_one = expm1(x.args[0]) if x.op is exp else -2 * square(sin(x.args[0] / 2))
    return less_one if x is a else -less_one


def logarithm(x: Expr) -> Expr:
    """`log(1 + exp(z))` holds beyond z = 709, and `log(1 + x)` keeps its digits near 0."""
    if isinstance(x, Overflowed):
        return log(sign(x)) + x.log_size
    if (log_x := _log_of_exponentials(x)) is not None:
        return log_x
    if taken_from_one(x) is not None:
        return log_of(x)
    for one, u in (x.args, x.args[::-1]) if x.op is add else ():
        if one.equals(1) and u.shape == x.shape and not _grows_fast(u):
            return log1p(u)
    return log(x)


def product(a: Expr, b: Expr) -> Expr:
    return _past_factorials(multiply, a, b)


def quotient(a: Expr, b: Expr) -> Expr:
    """`exp(z)/(1 + exp(z))`, a softmax and Hill's `t^h/(k^h + t^h)` are no inf/inf for large exponents."""
    if b.op is not add or not _grows_fast(b):
        return _past_factorials(divide, a, b)
    share = as_share(plain := a / b)
    if a.op is multiply and not share and a.args[1].op in (exp, power):
        return product(a.args[0], quotient(a.args[1], b))
    bases: list[Expr] = []
    log_a, log_b = _log_of_exponentials(a, bases), _log_of_exponentials(b, bases)
    if log_a is None or log_b is None or (a.is_constant and not share):
        return plain
    log_other = _log_of_exponentials(share[1], []) if share else None
    safe = exp(log_a - log_b) if log_other is None else sigmoid(log_a - log_other)
    for base in dict.fromkeys(bases):
        safe = where(base > 0, safe, plain)
    return safe


def _log_of_exponentials(x: Expr, bases: list[Expr] | None = None) -> Expr | None:
    """log x with no overflow, if x is a sum of exponentials and positive numbers.

    With `bases`, a power to an unknown exponent counts too, and its base, which must be positive, is added to them.
    """
    if x.op is exp or is_positive_constant(x):
        return log(x)
    if x.op is power and (is_positive_constant(x.args[0]) or (bases is not None and not x.args[1].is_constant)):
        if bases is not None:
            bases.append(x.args[0])
        return x.args[1] * log(x.args[0])
    if x.op is not None and x.op.name == "reshape":
        inner = _log_of_exponentials(x.args[0], bases)
        return None if inner is None else reshape(inner, x.shape)
    if x.op is not add:
        return None
    a, b = (_log_of_exponentials(arg, bases) for arg in x.args)
    if a is None or b is None:
        return None
    return softplus(b) if a.equals(0) and b.shape == x.shape else logaddexp(a, b)


def factorial(n: Expr) -> Expr:
    plain = special.factorial(n)
    return Overflowed(plain, special.lgamma(n + 1)) if _has_overflowed(plain, n) else plain


def choose(n: Expr, k: Expr) -> Expr:
    plain = special.choose(n, k)
    if not _has_overflowed(plain, n, k):
        return plain
    return Overflowed(plain, where(absolute(plain) < np.inf, log_size(plain), log_choose(n, k)))


def _has_overflowed(x: Expr, *args: Expr) -> bool:
    return x.is_constant and bool(np.isinf(x.value).any()) and all((arg.value >= 0).all() for arg in args)


def _past_factorials(op: Operation, a: Expr, b: Expr) -> Expr:
    """Any product with a factorial in it, since those overflow at everyday sizes. `1e200*x` stays affine."""
    is_prone = any(
        x.op in (special.factorial, special.choose, either)
        or isinstance(x, Overflowed)
        or (is_vast(x) and _grows_fast(other))
        for x, other in ((a, b), (b, a))
    )
    return _through_logarithms(op, a, b) if is_prone else op(a, b)


def past_overflow(quantity: Expr) -> Expr:
    """Each product of two fast-growing parts. It doubles the work, so it is for quantities that are only reported."""

    def change(node: Expr) -> Expr:
        is_prone = node.op in (multiply, divide) and all(map(_grows_fast, node.args))
        return _through_logarithms(node.op, *node.args) if node.op and is_prone else node

    return rewrite([with_logs_inside(quantity)], change)[0]


def _grows_fast(x: Expr) -> bool:
    return any(
        node.op in (exp, expm1, sinh, cosh, special.bessel_i) or (node.op is power and not _is_low_power(node))
        for node in walk([x])
    )


def _is_low_power(x: Expr) -> bool:
    return x.args[1].is_constant and bool(abs(x.args[1].value).max() < 20)


def _through_logarithms(op: Operation, a: Expr, b: Expr) -> Expr:
    (c, s), (other_c, t) = factored(a), factored(b)
    factor, exponent = op(c, other_c), s + t if op is multiply else s - t
    x = either(op(a, b), factor * exp(exponent))
    return Overflowed(x, log_size(factor) + exponent) if _has_overflowed(x) and other_c.value.all() else x
