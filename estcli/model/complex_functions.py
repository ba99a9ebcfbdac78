"""What the functions and operators of the formula language do with complex arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from estcli.errors import Invalid
from estcli.graph import matrices, pairs
from estcli.graph.arithmetic import cos, cosh, equal, multiply, sin, sinh, where
from estcli.graph.expr import Expr, constant
from estcli.graph.pairs import Complex, over, promoted, times
from estcli.model import array_functions
from estcli.model.array_functions import Axis, a_square
from estcli.model.functions import FUNCTIONS, OPERATORS, truth

Build = Callable[..., Expr]

LINEAR = "+ - neg sum mean cumsum concat columns transpose diag trace round"  # `round` too works on each part
LINEAR_IN_FIRST = "reshape diff"
BILINEAR = "@ outer kron conv"
AS_THEY_ARE = "real imag conj angle len var sd norm fft"


def _real_build(name: str) -> Build:
    return OPERATORS.get(name) or FUNCTIONS[name].build


def _linear(f: Build, *args: Expr, **named: int) -> Expr:
    return pairs.linear(partial(f, **named), *args)


def _linear_in_first(f: Build, z: Expr, *rest: Expr, **named: int) -> Expr:
    return pairs.linear(lambda part: f(part, *map(_real, rest), **named), z)


def _real(x: Expr) -> Expr:
    if isinstance(x, Complex):
        raise Invalid("A length or a condition must be real, and this is complex.")
    return x


def _sin(z: Complex) -> Complex:
    return Complex(sin(z.re) * cosh(z.im), cos(z.re) * sinh(z.im))


def _cos(z: Complex) -> Complex:
    return Complex(cos(z.re) * cosh(z.im), -sin(z.re) * sinh(z.im))


def _tanh(z: Complex) -> Expr:
    """By the addition formula, which holds where sinh and cosh overflow."""
    t, s, c = FUNCTIONS["tanh"].build(z.re), sin(z.im), cos(z.im)
    return over(Complex(t * c, s), Complex(c, t * s))


def _turned(z: Expr, quarters: int) -> Complex:
    """j z for 1, and -j z for -1."""
    return Complex(-quarters * promoted(z).im, quarters * promoted(z).re)


def _equal(a: Expr, b: Expr) -> Expr:
    return equal(promoted(a).re, promoted(b).re) * equal(promoted(a).im, promoted(b).im)


def _choice(condition: Expr, yes: Expr, no: Expr) -> Expr:
    return pairs.linear(partial(where, truth(_real(condition))), yes, no)


def _product(z: Expr, axis: Axis = None) -> Expr:
    return array_functions.folded_along(times, z, axis)


def _toeplitz(v: Complex) -> Complex:
    """Hermitian, with v as its first column."""
    symmetric = v.by_parts(array_functions.toeplitz)
    return Complex(symmetric.re, symmetric.im * (2 * np.tri(v.size) - 1))


def _of_matrix(name: str, m: Expr) -> Complex:
    """The real form of a complex matrix has the real form of its inverse, and of its Cholesky factor."""
    return pairs.complex_matrix(_real_build(name)(pairs.real_matrix(promoted(a_square(m, name)))))


def _solve(m: Expr, b: Expr) -> Expr:
    array_functions.check_system(m, b)
    inverse = _of_matrix("inv", m) if isinstance(m, Complex) else matrices.inv(m)
    return pairs.bilinear(matrices.matmul, inverse, b)


def _determinant(m: Complex) -> Complex:
    return pairs.determinant(promoted(a_square(m, "det")))


def _linspace(first: Expr, last: Expr, n: Expr) -> Expr:
    return pairs.linear(lambda *ends: array_functions.linspace(ends[0], ends[1], _real(n)), first, last)


OF_COMPLEX: dict[str, Build] = {
    **{name: partial(_linear, _real_build(name)) for name in LINEAR.split()},
    **{name: partial(_linear_in_first, _real_build(name)) for name in LINEAR_IN_FIRST.split()},
    **{name: partial(pairs.bilinear, _real_build(name)) for name in BILINEAR.split()},
    **{name: _real_build(name) for name in AS_THEY_ARE.split()},
    "*": partial(pairs.bilinear, multiply),
    "/": over,
    "^": pairs.power,
    "==": _equal,
    "!=": lambda a, b: 1 - _equal(a, b),
    "if": _choice,
    "abs": pairs.modulus,
    "exp": pairs.exponential,
    "sqrt": lambda z: pairs.power(z, constant(0.5)),
    "log": pairs.logarithm,
    "ln": pairs.logarithm,
    "log2": lambda z: over(pairs.logarithm(z), constant(math.log(2))),
    "log10": lambda z: over(pairs.logarithm(z), constant(math.log(10))),
    "sin": _sin,
    "cos": _cos,
    "tan": lambda z: _turned(_tanh(_turned(z, 1)), -1),
    "sinh": lambda z: _turned(_sin(_turned(z, 1)), -1),
    "cosh": lambda z: _cos(_turned(z, 1)),
    "tanh": _tanh,
    "prod": _product,
    "linspace": _linspace,
    "toeplitz": _toeplitz,
    "inv": partial(_of_matrix, "inv"),
    "cholesky": partial(_of_matrix, "cholesky"),
    "solve": _solve,
    "det": _determinant,
}


def of_complex(name: str) -> Build:
    if name not in OF_COMPLEX:
        raise Invalid(f"`{name}` needs real values, and this is complex. Take its `abs`, `real`, `imag` or `angle`.")
    return OF_COMPLEX[name]
