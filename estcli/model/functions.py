"""The functions and operators of the formula language."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from estcli.errors import Invalid
from estcli.graph import arithmetic, matrices, pairs, special
from estcli.graph.analysis.signs import is_nonnegative
from estcli.graph.arithmetic import equal, where
from estcli.graph.expr import Expr, constant
from estcli.graph.rewrite import stable
from estcli.graph.special import waves
from estcli.model import array_functions as lists
from estcli.model.array_functions import checked_shape
from estcli.model.array_functions import whole_number as whole_number
from estcli.record import record


@record
class Function:
    """What a call in a formula builds, and the arguments that it takes."""

    build: Callable[..., Expr]
    count: int | None = 1  # of its arguments; None for one or more
    optional: int = 0  # how many more it may take
    has_axis: bool = False  # whether it takes `axis=`, which `build` gets as a number from 0


def truth(x: Expr) -> Expr:
    """1 where x is not 0, and 0 where it is."""
    return x if x.op in (arithmetic.less, arithmetic.less_equal, equal) else 1 - equal(x, 0)


def _extreme(pairwise: Callable[[Expr, Expr], Expr], of_list: Callable[..., Expr]) -> Function:
    def build(*xs: Expr, axis: lists.Axis = None) -> Expr:
        if len(xs) > 1 and axis is not None:
            raise Invalid("`min` and `max` take `axis` with one argument. With several they are elementwise.")
        return reduce(pairwise, xs) if len(xs) > 1 else of_list(xs[0], axis)

    return Function(build, None, has_axis=True)


def _power(base: Expr, exponent: Expr) -> Expr:
    """An even power of a length, such as `abs(z)^2` or `norm(v)^2`, is a polynomial."""
    is_even = exponent.is_constant and not np.any(exponent.value % 2)
    if is_even and base.op is arithmetic.sqrt and is_nonnegative(base.args[0]):
        base, exponent = base.args[0], exponent / 2
    return stable.folding(arithmetic.power)(base, exponent)


def _bessel_j(order: Expr, x: Expr) -> Expr:
    if not order.is_constant:
        raise Invalid("The order of `bessel_j` must be fixed, and may not use an unknown.")
    return waves.bessel_j(order, x)


def _range(n: Expr) -> Expr:
    length = constant(whole_number(n, "The length given to `range`", 1))
    return constant(np.arange(*checked_shape(length, "range"), dtype=float))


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
    "bessel_j": Function(_bessel_j, 2),
    "sinc": Function(waves.sinc),
    "hypot": Function(lambda a, b: pairs.modulus(pairs.Complex(a, b)), 2),
    "deg2rad": Function(lambda x: x * (np.pi / 180)),
    "rad2deg": Function(lambda x: x * (180 / np.pi)),
    "db2pow": Function(lambda x: _power(constant(10), x / 10)),
    "pow2db": Function(lambda x: 10 * arithmetic.log10(x)),
    "real": Function(lambda z: pairs.promoted(z).re),
    "imag": Function(lambda z: pairs.promoted(z).im),
    "conj": Function(pairs.conjugate),
    "angle": Function(pairs.angle),
    "min": _extreme(arithmetic.minimum, lists.least),
    "max": _extreme(arithmetic.maximum, lists.greatest),
    "sum": Function(lists.total, has_axis=True),
    "prod": Function(lists.product, has_axis=True),
    "mean": Function(lists.mean, has_axis=True),
    "median": Function(lists.median, has_axis=True),
    "quantile": Function(lists.quantile, 2, has_axis=True),
    "var": Function(lists.variance, has_axis=True),
    "sd": Function(lambda x, axis=None: arithmetic.sqrt(lists.variance(x, axis)), has_axis=True),
    "norm": Function(lists.norm, has_axis=True),
    "logsumexp": Function(lists.logsumexp, has_axis=True),
    "softmax": Function(lists.softmax, has_axis=True),
    "len": Function(_len),
    "cumsum": Function(lists.cumsum, has_axis=True),
    "sort": Function(lists.sort, has_axis=True),
    "cummin": Function(partial(lists.running_extreme, arithmetic.minimum), has_axis=True),
    "cummax": Function(partial(lists.running_extreme, arithmetic.maximum), has_axis=True),
    "diff": Function(lists.diff, optional=1, has_axis=True),
    "conv": Function(lists.conv, 2),
    "fft": Function(lists.fft, optional=1, has_axis=True),
    "range": Function(_range),
    "linspace": Function(lists.linspace, 3),
    "zeros": Function(lambda n: constant(np.zeros(checked_shape(n, "zeros")))),
    "ones": Function(lambda n: constant(np.ones(checked_shape(n, "ones")))),
    "concat": Function(lists.concat, None, has_axis=True),
    "reshape": Function(lists.reshaped, None),
    "eye": Function(lambda n: constant(np.eye(checked_shape(n, "eye", 2)[0]))),
    "diag": Function(lists.diag),
    "toeplitz": Function(lists.toeplitz),
    "columns": Function(lists.columns, None),
    "outer": Function(lists.outer, 2),
    "kron": Function(lists.kron, 2),
    "transpose": Function(matrices.transpose),
    "trace": Function(lists.trace),
    "det": Function(lambda m: matrices.det(lists.a_square(m, "det"))),
    "inv": Function(matrices.inv),
    "solve": Function(lists.solve, 2),
    "cholesky": Function(matrices.cholesky),
    "index": Function(_index),
}

OPERATORS: dict[str, Callable[..., Expr]] = {
    "+": arithmetic.add,
    "-": stable.difference,
    "*": stable.product,
    "/": stable.quotient,
    "^": _power,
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
