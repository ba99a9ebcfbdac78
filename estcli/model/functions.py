"""The functions and operators of the formula language."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from estcli.errors import Invalid
from estcli.graph import arithmetic, arrays, matrices, special
from estcli.graph.arithmetic import equal, where
from estcli.graph.expr import Expr, check_size, constant, describe_shape, reshape
from estcli.graph.rewrite import stable


@dataclass(frozen=True)
class Function:
    build: Callable[..., Expr]
    count: int | None = 1  # of its arguments; None for one or more


def truth(x: Expr) -> Expr:
    """1 where x is not 0, and 0 where it is."""
    return x if x.op in (arithmetic.less, arithmetic.less_equal, equal) else 1 - equal(x, 0)


def whole_number(x: Expr, what: str, least: float = -np.inf) -> int:
    if not x.is_constant or x.shape:
        raise Invalid(f"{what} must be one fixed number, and may not use an unknown.")
    if not (np.isfinite(x.value) and x.value % 1 == 0 and x.value >= least):
        bound = f", at least {least:g}" if np.isfinite(least) else ""
        raise Invalid(f"{what} must be a whole number{bound}, not {x.value:g}.")
    return int(x.value)


def _length(n: Expr, function: str, rank: int = 1) -> int:
    length = whole_number(n, f"The length given to `{function}`", 1)
    try:
        check_size((length,) * rank)
    except Invalid as error:
        raise Invalid(f"`{function}({length:g})` is too large. {error.message}") from None
    return length


def _extreme(pairwise: Callable[[Expr, Expr], Expr], rank: int) -> Function:
    return Function(lambda *xs: reduce(pairwise, xs) if len(xs) > 1 else arrays.order_statistic(xs[0], rank), None)


def _list(x: Expr, function: str) -> Expr:
    if len(x.shape) != 1:
        raise Invalid(f"`{function}` needs a list, and this is {describe_shape(x.shape)}.")
    return x


def _toeplitz(v: Expr) -> Expr:
    check_size(_list(v, "toeplitz").shape * 2)
    places = np.arange(v.size)
    return arrays.rearrange(v, lambda x: x[abs(places - places[:, None])])


def _diag(v: Expr) -> Expr:
    if len(v.shape) == 2:
        return matrices.diagonal(v)
    check_size(_list(v, "diag").shape * 2)
    return where(np.eye(v.size), v, 0)


def _columns(*columns: Expr) -> Expr:
    rows = arrays.stack([_list(x, "columns") if x.shape else reshape(x, (1,)) for x in columns])
    return matrices.transpose(rows)


def _linspace(first: Expr, last: Expr, n: Expr) -> Expr:
    length = _length(n, "linspace")
    if first.is_constant and last.is_constant:
        return constant(np.linspace(first.value, last.value, length))
    return first + (last - first) * np.linspace(0, 1, length)


def _index(labels: Expr) -> Expr:
    if not labels.is_constant:
        raise Invalid("`index` numbers fixed labels, such as a data column, and may not use an unknown.")
    _, first, inverse = np.unique(labels.value, return_index=True, return_inverse=True)
    return constant(np.argsort(np.argsort(first))[inverse].reshape(labels.shape))


def _len(x: Expr) -> Expr:
    return constant(x.shape[0] if x.shape else 1)


_ELEMENTARY = "expm1 log1p log2 log10 sqrt sign floor ceil sin cos tan asin acos atan tanh logit"
_SPECIAL = "Phi_inv Q_inv lgamma"
_EXPONENTIAL = (
    arithmetic.exp,
    arithmetic.sinh,
    arithmetic.cosh,
    arithmetic.sigmoid,
    special.erf,
    special.erfc,
    special.Phi,
)

FUNCTIONS: dict[str, Function] = {
    **{name: Function(getattr(arithmetic, name)) for name in _ELEMENTARY.split()},
    **{name: Function(getattr(special, name)) for name in _SPECIAL.split()},
    **{op.name: Function(stable.folding(op)) for op in _EXPONENTIAL},
    "Q": Function(lambda z: stable.folding(special.Phi)(-z)),
    "log": Function(stable.logarithm),
    "ln": Function(stable.logarithm),
    "abs": Function(arithmetic.absolute),
    "round": Function(arithmetic.nearest),
    "atan2": Function(arithmetic.atan2, 2),
    "factorial": Function(stable.folding(special.factorial)),
    "choose": Function(stable.folding(special.choose), 2),
    "bessel_i": Function(stable.folding(special.bessel_i), 2),
    "min": _extreme(arithmetic.minimum, 0),
    "max": _extreme(arithmetic.maximum, -1),
    "sum": Function(lambda x: arrays.sum_to(x, ())),
    "prod": Function(arrays.prod),
    "mean": Function(lambda x: arrays.sum_to(x, ()) / x.size),
    "median": Function(arrays.median),
    "len": Function(_len),
    "cumsum": Function(arrays.cumsum),
    "range": Function(lambda n: constant(np.arange(_length(n, "range"), dtype=float))),
    "linspace": Function(_linspace, 3),
    "ones": Function(lambda n: constant(np.ones(_length(n, "ones")))),
    "eye": Function(lambda n: constant(np.eye(_length(n, "eye", 2)))),
    "diag": Function(_diag),
    "toeplitz": Function(_toeplitz),
    "transpose": Function(matrices.transpose),
    "inv": Function(matrices.inv),
    "cholesky": Function(matrices.cholesky),
    "columns": Function(_columns, None),
    "index": Function(_index),
}

OPERATORS: dict[str, Callable[..., Expr]] = {
    "+": arithmetic.add,
    "-": stable.difference,
    "*": stable.product,
    "/": stable.quotient,
    "^": stable.folding(arithmetic.power),
    "%": arithmetic.remainder,
    "@": matrices.matmul,
    "neg": arithmetic.negative,
    "<": arithmetic.less,
    "<=": arithmetic.less_equal,
    ">": lambda a, b: a > b,
    ">=": lambda a, b: a >= b,
    "==": equal,
    "!=": lambda a, b: 1 - equal(a, b),
    "and": lambda a, b: truth(a) * truth(b),
    "or": lambda a, b: where(truth(a), 1, truth(b)),
    "not": lambda a: equal(a, 0),
    "if": lambda condition, yes, no: where(truth(condition), yes, no),
}
