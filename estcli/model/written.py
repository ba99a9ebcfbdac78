"""Arithmetic as a spec writes it, in forms that neither overflow nor cancel."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.distributions.factored import BEYOND_DOUBLES, Folded, factored, is_vast, log_by_factors, with_logs_inside
from estcli.graph import special
from estcli.graph.analysis.signs import is_positive_constant
from estcli.graph.arithmetic import (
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
    sin,
    sinh,
    softplus,
    square,
    subtract,
    where,
)
from estcli.graph.expr import Expr, Operation, constant, reshape, walk
from estcli.graph.program import evaluate
from estcli.graph.sizes import SMALLEST, either
from estcli.graph.special.logs import as_share, log_of, taken_from_one
from estcli.graph.structure import rewrite

CANCELLED = 1e-2  # a difference this small beside its terms has lost digits
MOST_EXPONENT = 1e6  # beyond this, the rounding of a logarithm takes too many digits
_SATURATING = (exp, sigmoid, special.Phi, special.erf)


def folding(op: Operation) -> Callable[..., Expr]:
    """The operation, whose constant results keep what is needed to go on beyond the range of a double."""

    def build(*args: Expr) -> Expr:
        plain = op(*args)
        if not all(arg.is_constant for arg in args) or np.isnan(plain.value).any():
            return plain
        formula = Expr(plain.shape, op, args)
        return Folded(plain, formula) if _is_held(plain).all() else _refolded(plain, formula)

    return build


def _is_held(x: Expr) -> np.ndarray:
    return (np.abs(x.value) > SMALLEST) & (np.abs(x.value) < np.inf)


def _refolded(plain: Expr, formula: Expr) -> Expr:
    """A constant worked out again through logarithms, where it has come out as 0, inf or NaN."""
    c, t = (constant(evaluate(x)) for x in factored(formula))
    x = either(plain, c * exp(t))
    is_lost = ~_is_held(x) & _is_held(c) & (np.abs(t.value) < MOST_EXPONENT)
    return Folded(x, formula, (c, t) if is_lost.any() else None)


def has_overflowed(x: Expr) -> bool:
    """Whether it is one number, too large for anything but a product or a logarithm."""
    return isinstance(x, Folded) and bool(x.factors) and not x.shape and bool(np.isinf(x.value))


def difference(a: Expr, b: Expr) -> Expr:
    """`1 - exp(-x)`, `1 - cos(x)` and the constant `Phi(9) - Phi(6)` keep their digits."""
    plain = a - b
    a, b = (x.formula if isinstance(x, Folded) and x.formula.op in _SATURATING else x for x in (a, b))
    if plain.is_constant:
        if not all(x.op or x.equals(1) for x in (a, b)) or np.all(
            np.abs(plain.value) > CANCELLED * np.abs(evaluate(a))
        ):
            return plain
        return _refolded(constant(np.zeros(plain.shape)), Expr(plain.shape, subtract, (a, b)))
    x = a if b.equals(1) else b
    if not (a.equals(1) or b.equals(1)) or x.op not in (exp, cos) or x.shape != plain.shape:
        return plain
    less_one = expm1(x.args[0]) if x.op is exp else -2 * square(sin(x.args[0] / 2))
    return less_one if x is a else -less_one


def logarithm(x: Expr) -> Expr:
    """`log(1 + exp(z))` and `log(cosh(z))` hold beyond z = 709, and `log(1 + x)` keeps its digits near 0."""
    if (log_x := _log_of_exponentials(x)) is not None:
        return log_x
    if taken_from_one(x) is not None or x.op in (special.Phi, special.erfc, sigmoid):
        return log_of(x)
    if x.op in BEYOND_DOUBLES or is_vast(x):
        return log_by_factors(x)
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
    if x.op is exp or (is_positive_constant(x) and not is_vast(x)):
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


def _past_factorials(op: Operation, a: Expr, b: Expr) -> Expr:
    """Any product with a factorial in it, since those overflow at everyday sizes. `1e200*x` stays affine."""
    is_prone = any(
        x.op in (special.factorial, special.choose, either)
        or (is_vast(x) and (other.is_constant or _grows_fast(other) or np.isinf(x.value).any()))
        for x, other in ((a, b), (b, a))
    )
    return _through_logarithms(op, a, b) if is_prone else op(a, b)


def past_overflow(quantity: Expr) -> Expr:
    """Each product of two fast-growing parts. It doubles the work, so it is kept out of the model's own laws."""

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
    plain = op(a, b)
    if a.is_constant and b.is_constant:
        return _refolded(plain, Expr(plain.shape, op, (a, b)))
    (c, s), (other_c, t) = factored(a), factored(b)
    return either(plain, op(c, other_c) * exp(s + t if op is multiply else s - t))
