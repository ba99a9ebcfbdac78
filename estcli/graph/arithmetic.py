"""Arithmetic, comparisons, choices and the elementary functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from estcli.graph import intervals
from estcli.graph.expr import (
    BILINEAR,
    Array,
    Curvature,
    Expr,
    Operand,
    Operation,
    Sign,
    Singularity,
    constant,
    operator,
)
from estcli.graph.intervals import decreasing, increasing, valley

CONVEX, CONCAVE = Curvature.CONVEX, Curvature.CONCAVE


def _simpler_sum(a: Expr, b: Expr) -> Expr | None:
    return b if a.equals(0) else a if b.equals(0) else None


def _simpler_product(a: Expr, b: Expr) -> Expr | None:
    factor, other = (a, b) if a.is_constant else (b, a)
    return other if factor.equals(1) else factor if factor.equals(0) else None


def _simpler_chain(a: Expr, b: Expr) -> Expr | None:
    factor = a if a.is_constant else b
    is_safe = factor.is_constant and not factor.shape and math.isfinite(factor.value)
    return a * b if is_safe else None


def _simpler_power(base: Expr, exponent: Expr) -> Expr | None:
    if exponent.equals(2):
        return square(base)
    if exponent.equals(0.5):
        return sqrt(base)
    return base if exponent.equals(1) else constant(1) if exponent.equals(0) else None


def _power(base: Array, exponent: Array) -> Array:
    """A small whole power is a product, which is many times faster than `pow`."""
    if exponent.size > 1 and (base < 0).any() and not (exponent % 1).any():  # `pow` is slow for a negative base
        return np.power(np.abs(base), exponent) * np.where((base < 0) & (exponent % 2 == 1), -1, 1)
    if exponent.ndim or exponent not in (3, 4, -1, -2, -3):
        return np.power(base, exponent)
    product = math.prod([base] * abs(int(exponent)))
    return product if exponent > 0 else 1 / product


def _chain(a: Array, b: Array) -> Array:
    product = a * b
    return np.where((a == 0) | (b == 0), 0.0, product) if math.isnan(np.vdot(product, product)) else product


def _itself(x: Expr, *_: Expr) -> tuple[Expr]:
    return (x,)


def _difference(a: Expr, b: Expr) -> tuple[Expr]:
    return (a - b,)


def _level(*args: Expr) -> tuple[None, ...]:
    return (None,) * (len(args) - 1)


def rising(
    name: str, f: Callable[[Array], Array], slope: Callable[[Expr, Expr], Expr], *domain: float, **facts: Any
) -> Operation:
    """An increasing function, with `slope(out, x)`. It breaks at the ends of its `domain`: low, then high."""
    return Operation(
        name,
        f,
        lambda out, x: (slope(out, x),),
        increasing(f, *domain),
        breaks=(lambda x: tuple(x - end for end in domain)) if domain else None,
        is_increasing=True,
        **facts,
    )


add = operator(Operation("add", np.add, lambda *_: (1, 1), increasing(np.add), simplify=_simpler_sum, is_linear=True))
subtract = operator(
    Operation(
        "subtract",
        np.subtract,
        lambda *_: (1, -1),
        lambda a, b: (a[0] - b[1], a[1] - b[0]),
        simplify=lambda a, b: a if b.equals(0) else -b if a.equals(0) else None,
        is_linear=True,
    )
)
negative: Operation = operator(
    Operation(
        "negative",
        np.negative,
        lambda *_: (-1,),
        decreasing(np.negative),
        simplify=lambda x: x.args[0] if x.op is negative else None,
        is_linear=True,
        zero_with=(0,),
    )
)
multiply: Operation = operator(
    Operation(
        "multiply",
        np.multiply,
        lambda _, a, b: (b, a),
        intervals.product,
        simplify=_simpler_product,
        linear_in=BILINEAR,
        zero_with=(0, 1),
        keeps_whole=True,
        homogeneity=(1, 1),
    )
)
# A product in which 0 times anything is 0, as the chain rule needs across a branch not taken, and 0 log 0.
chain = Operation(
    "chain",
    _chain,
    lambda _, a, b: (b, a),
    lambda a, b: intervals.corners(_chain, a, b),
    simplify=_simpler_chain,
    linear_in=BILINEAR,
    zero_with=(0, 1),
    homogeneity=(1, 1),
)
divide = operator(
    Operation(
        "divide",
        np.divide,
        lambda out, _, b: (1 / b, None if b.is_constant else -out / b),
        intervals.quotient,
        breaks=lambda _, b: (b,),
        simplify=lambda a, b: a if b.equals(1) else None,
        linear_in=((0,),),
        homogeneity=(1, -1),
        zero_with=(0,),
    )
)
square = Operation(
    "square",
    np.square,
    lambda _, x: (2 * x,),
    valley(np.square),
    turns=_itself,
    zero_with=(0,),
    sign=Sign.NONNEGATIVE,
    keeps_whole=True,
    curvature=CONVEX,
    homogeneity=(2,),
)
power = operator(
    Operation(
        "power",
        _power,
        lambda out, a, b: (chain(b, a ** (b - 1)), None if b.is_constant else chain(out, log(a))),
        intervals.power,
        breaks=lambda a, b: () if b.is_constant and np.all((b.value >= 0) & (b.value % 1 == 0)) else (a,),
        turns=_itself,
        simplify=_simpler_power,
    )
)

sqrt = rising(
    "sqrt",
    np.sqrt,
    lambda out, _: 0.5 / out,
    0,
    zero_with=(0,),
    sign=Sign.NONNEGATIVE,
    curvature=CONCAVE,
    homogeneity=(0.5,),
)
exp = rising("exp", np.exp, lambda out, _: out, sign=Sign.POSITIVE, curvature=CONVEX)
expm1 = rising("expm1", np.expm1, lambda _, x: exp(x), zero_with=(0,), curvature=CONVEX)
log1p = rising("log1p", np.log1p, lambda _, x: 1 / (1 + x), -1, curvature=CONCAVE)
log: Operation = Operation(
    "log",
    np.log,
    lambda _, x: (1 / x,),
    increasing(np.log, 0),
    breaks=_itself,
    simplify=lambda x: x.args[0] if x.op is exp else None,
    curvature=CONCAVE,
    is_increasing=True,
)
log2 = rising("log2", np.log2, lambda _, x: 1 / math.log(2) / x, 0, curvature=CONCAVE)
log10 = rising("log10", np.log10, lambda _, x: 1 / math.log(10) / x, 0, curvature=CONCAVE)
sigmoid: Operation = rising(
    "sigmoid", lambda x: 1 / (1 + np.exp(-x)), lambda out, x: out * sigmoid(-x), sign=Sign.POSITIVE
)


def _softplus(x: Array) -> Array:
    tail = np.asarray(np.copysign(x, -1.0))
    np.log1p(np.exp(tail, out=tail), out=tail)  # in place: fresh memory costs as much as the exponential
    tail += np.maximum(x, 0)
    return tail[()]


softplus = rising(
    "softplus",
    _softplus,
    lambda _, x: sigmoid(x),
    sign=Sign.POSITIVE,
    curvature=CONVEX,
)
logaddexp = Operation(
    "logaddexp",
    np.logaddexp,
    lambda _, a, b: (sigmoid(a - b), sigmoid(b - a)),
    increasing(np.logaddexp),
    curvature=CONVEX,
    is_increasing=True,
    is_mixture=True,
)

sin: Operation = Operation("sin", np.sin, lambda _, x: (cos(x),), intervals.wave(np.sin, np.pi / 2), is_periodic=True)
cos: Operation = Operation("cos", np.cos, lambda _, x: (-sin(x),), intervals.wave(np.cos, 0), is_periodic=True)
tan = Operation(
    "tan", np.tan, lambda out, _: (1 + out**2,), intervals.tangent, breaks=lambda x: (cos(x),), is_periodic=True
)
asin = rising("asin", np.arcsin, lambda _, x: 1 / sqrt((1 - x) * (1 + x)), -1, 1)
acos = Operation(
    "acos", np.arccos, lambda _, x: (-1 / sqrt((1 - x) * (1 + x)),), decreasing(np.arccos, -1, 1), asin.breaks
)
atan = rising("atan", np.arctan, lambda _, x: 1 / (1 + x**2))
atan2 = Operation(
    "atan2",
    np.arctan2,
    lambda _, y, x: (x / (x**2 + y**2), -y / (x**2 + y**2)),
    intervals.angle,
    _itself,
    singularity=Singularity.JUMP,
)
sinh: Operation = rising("sinh", np.sinh, lambda _, x: cosh(x))
cosh: Operation = Operation(
    "cosh", np.cosh, lambda _, x: (sinh(x),), valley(np.cosh), turns=_itself, sign=Sign.POSITIVE, curvature=CONVEX
)
tanh = rising("tanh", np.tanh, lambda _, x: 1 / cosh(x) ** 2)

sign = Operation("sign", np.sign, _level, increasing(np.sign), _itself, singularity=Singularity.STEP)
absolute = Operation(
    "abs",
    np.abs,
    lambda _, x: (sign(x),),
    valley(np.abs),
    _itself,
    singularity=Singularity.KINK,
    zero_with=(0,),
    sign=Sign.NONNEGATIVE,
    keeps_whole=True,
    curvature=CONVEX,
    homogeneity=(1,),
)


def _rounding(name: str, f: Callable[[Array], Array], wave: Operation) -> Operation:
    """A staircase, whose steps lie at the zeros of wave(pi x)."""
    return Operation(
        name, f, _level, increasing(f), lambda x: (wave(np.pi * x),), singularity=Singularity.STEP, is_periodic=True
    )


def _extreme(name: str, f: np.ufunc, partials: Callable[..., tuple[Expr, Expr]], curvature: Curvature) -> Operation:
    return Operation(
        name,
        f,
        partials,
        increasing(f),
        _difference,
        singularity=Singularity.KINK,
        keeps_whole=True,
        curvature=curvature,
        is_increasing=True,
    )


floor = _rounding("floor", np.floor, sin)
ceil = _rounding("ceil", np.ceil, sin)
nearest = _rounding("round", np.round, cos)
remainder = Operation(
    "remainder",
    np.mod,
    lambda _, a, b: (1, -floor(a / b)),
    intervals.remainder,
    lambda a, b: (sin(np.pi * a / b),),
    singularity=Singularity.JUMP,
    is_periodic=True,
)
minimum = _extreme("min", np.minimum, lambda _, a, b: (a <= b, b < a), CONCAVE)
maximum = _extreme("max", np.maximum, lambda _, a, b: (a >= b, b > a), CONVEX)


def _ordering(name: str, compare: np.ufunc) -> Operation:
    return Operation(
        name,
        lambda a, b: 1.0 * compare(a, b),
        _level,
        lambda a, b: (1.0 * compare(a[1], b[0]), 1.0 * compare(a[0], b[1])),
        _difference,
        singularity=Singularity.STEP,
        sign=Sign.NONNEGATIVE,
    )


less = operator(_ordering("less", np.less))
less_equal = operator(_ordering("less_equal", np.less_equal))
equal = Operation(
    "equal",
    lambda a, b: 1.0 * (a == b),
    _level,
    lambda a, b: (1.0 * ((a[0] == b[1]) & (a[1] == b[0])), 1.0 * ((a[0] <= b[1]) & (b[0] <= a[1]))),
    _difference,
    singularity=Singularity.STEP,
    sign=Sign.NONNEGATIVE,
)
where: Operation = Operation(
    "where",
    np.where,
    lambda _, condition, *__: (None, where(condition, 1, 0), where(condition, 0, 1)),
    intervals.choice,
    simplify=lambda condition, yes, no: yes if condition.equals(1) else no if condition.equals(0) else None,
    linear_in=((1, 2),),
    keeps_whole=True,
)


def _guarding(compare: np.ufunc) -> Operation:
    def value(log_value: Array, margin: Array) -> Array:
        return np.where(compare(margin, 0), log_value, -np.inf)

    def simplify(log_value: Expr, margin: Expr) -> Expr | None:
        return log_value if margin.is_constant and compare(margin.value, 0).all() else None

    return Operation(
        "guard",
        value,
        lambda *_: (1, None),
        increasing(value),
        lambda _, margin: (margin,),
        simplify=simplify,
        singularity=Singularity.JUMP,
    )


# guard(log_value, margin) is the log value where margin >= 0, and -inf elsewhere. The strict one needs margin > 0.
guard = _guarding(np.greater_equal)
strict_guard = _guarding(np.greater)
GUARDS = (guard, strict_guard)


def within(log_value: Expr, x: Expr, low: Expr, high: Expr) -> Expr:
    """The log value where low <= x <= high, and -inf elsewhere."""
    if not low.equals(-np.inf):
        log_value = guard(log_value, x - low)
    return log_value if high.equals(np.inf) else guard(log_value, high - x)


def logit(p: Operand) -> Expr:
    return log(p) - log1p(negative(p))
