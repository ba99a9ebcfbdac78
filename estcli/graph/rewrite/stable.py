"""Arithmetic as a spec writes it, in forms that neither overflow nor cancel."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.graph import special
from estcli.graph.analysis.entrywise import only_pads
from estcli.graph.analysis.signs import is_positive_constant
from estcli.graph.arithmetic import (
    add,
    divide,
    exp,
    log,
    log1p,
    multiply,
    power,
    sigmoid,
    subtract,
    where,
)
from estcli.graph.expr import Expr, Operation, constant, walk
from estcli.graph.program import evaluate
from estcli.graph.rewrite.factored import (
    SMALLEST,
    Folded,
    either,
    factored,
    is_vast,
    log_by_factors,
    log_of,
    with_logs_inside,
)
from estcli.graph.rewrite.identities import (
    as_share,
    complement,
    has_complement,
    identity_of,
    leaves_doubles,
    taken_from_one,
)
from estcli.graph.structure import rewrite

CANCELLED = 1e-2  # a difference this small beside its terms has lost digits
MOST_EXPONENT = 1e6  # beyond this, the rounding of a logarithm takes too many digits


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
    a, b = (x.formula if isinstance(x, Folded) and identity_of(x.formula).complement else x for x in (a, b))
    if plain.is_constant:
        if not all(x.op or x.equals(1) for x in (a, b)) or np.all(
            np.abs(plain.value) > CANCELLED * np.abs(evaluate(a))
        ):
            return plain
        return _refolded(constant(np.zeros(plain.shape)), Expr(plain.shape, subtract, (a, b)))
    p = a if b.equals(1) else b
    if not (a.equals(1) or b.equals(1)) or p.shape != plain.shape or not has_complement(p):
        return plain
    return -complement(p) if p is a else complement(p)


def logarithm(x: Expr) -> Expr:
    """`log(1 + exp(z))` and `log(cosh(z))` hold beyond z = 709, and `log(1 + x)` keeps its digits near 0."""
    if taken_from_one(x) is not None:
        return log_of(x)
    if leaves_doubles(x) or is_vast(x) or (x.op is add and _bases(x) == []):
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
    bases = _bases(a, b)
    if bases is None or (a.is_constant and not share):
        return plain
    safe = (
        sigmoid(log_by_factors(a) - log_by_factors(share[1])) if share else exp(log_by_factors(a) - log_by_factors(b))
    )
    for base in dict.fromkeys(bases):
        safe = where(base > 0, safe, plain)
    return safe


def _bases(*sums: Expr) -> list[Expr] | None:
    """If these are sums of exponentials, positive numbers and powers to unknown exponents: the bases that may be 0."""
    bases, terms = [], list(sums)
    while terms:
        x = terms.pop()
        if x.op is add or only_pads(x):
            terms += x.args
        elif x.op is power and not is_positive_constant(x.args[0]) and not x.args[1].is_constant:
            bases.append(x.args[0])
        elif not (x.op is exp or (is_positive_constant(x.args[0] if x.op is power else x) and not is_vast(x))):
            return None
    return bases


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
    return any(identity_of(node).overflows or (node.op is power and not _is_low_power(node)) for node in walk([x]))


def _is_low_power(x: Expr) -> bool:
    return x.args[1].is_constant and bool(abs(x.args[1].value).max() < 20)


def _through_logarithms(op: Operation, a: Expr, b: Expr) -> Expr:
    plain = op(a, b)
    if a.is_constant and b.is_constant:
        return _refolded(plain, Expr(plain.shape, op, (a, b)))
    (c, s), (other_c, t) = factored(a), factored(b)
    return either(plain, op(c, other_c) * exp(s + t if op is multiply else s - t))
