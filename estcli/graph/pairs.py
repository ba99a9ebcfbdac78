"""Complex arithmetic on pairs of real expressions, so that the graph, its bounds and its breakpoints stay real.

A complex array is stored as NumPy stores it: each real part is followed by its imaginary part.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.graph.analysis.signs import is_nonnegative
from estcli.graph.arithmetic import atan2, chain, cos, exp, log, sin, sqrt, square
from estcli.graph.arrays import filled, from_halves, half, rearrange, sum_last
from estcli.graph.expr import Array, Expr, Operand, Operation, Shape, apply, as_expr, common_shape, constant, reshape
from estcli.graph.matrices import inv, transpose

MOST_MULTIPLIED = 16  # a whole power up to this stays a polynomial

_complex = Operation("complex", lambda re, im: join(np.stack(np.broadcast_arrays(re, im), -1)))


def split(values: Array) -> np.ndarray:
    """Numbers as real pairs, along a new last axis."""
    return np.stack([np.real(values), np.imag(values)], -1).astype(float, copy=False)


def join(pairs: Array) -> Array:
    """The complex numbers whose parts lie along the last axis. An infinite part leaves the other as it is."""
    return np.ascontiguousarray(pairs, float).view(complex)[..., 0]


class Complex(Expr):
    """re + j im, in the shape that a spec sees. It is never a part of another node: only `re`, `im` and `pairs` are."""

    __slots__ = ("_pairs", "exponent", "im", "re")

    def __init__(self, re: Operand, im: Operand, pairs: Expr | None = None) -> None:
        shape = common_shape(as_expr(re).shape, as_expr(im).shape)
        self.re, self.im, self._pairs = filled(as_expr(re), shape), filled(as_expr(im), shape), pairs
        self.exponent: Complex | None = None  # w, if this was written as exp(w)
        if self.re.is_constant and self.im.is_constant:
            super().__init__(shape, value=_complex.value(self.re.value, self.im.value)[()])
        else:
            super().__init__(shape, _complex, (self.re, self.im))

    @staticmethod
    def of_pairs(pairs: Expr, shape: Shape) -> Complex:
        """From any expression whose entries are the parts of a complex array of that shape, in order."""
        pairs = reshape(pairs, (*shape, 2))
        return Complex(half(pairs, 0), half(pairs, 1), pairs)

    @property
    def pairs(self) -> Expr:
        """The real expression, with a last axis of length 2."""
        if self._pairs is None:
            self._pairs = from_halves(self.re, self.im)
        return self._pairs

    def by_parts(self, linear: Callable[[Expr], Expr]) -> Complex:
        """The image under a real linear map."""
        return Complex(linear(self.re), linear(self.im))


def number(values: Array) -> Expr:
    """A constant, real or complex."""
    return Complex(np.real(values), np.imag(values)) if np.iscomplexobj(values) else constant(values)


def promoted(x: Expr) -> Complex:
    return x if isinstance(x, Complex) else Complex(x, 0)


def as_real(x: Expr) -> Expr:
    """What the engines work on: a complex value's pairs, and a real one itself."""
    return x.pairs if isinstance(x, Complex) else x


def linear(f: Callable[..., Expr], *args: Expr) -> Expr:
    """f, which is linear in all its arguments together."""
    if not any(isinstance(x, Complex) for x in args):
        return f(*args)
    zs = [promoted(x) for x in args]
    return Complex(f(*(z.re for z in zs)), f(*(z.im for z in zs)))


def bilinear(f: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    """f, which is a product of some kind."""
    if isinstance(a, Complex) and isinstance(b, Complex):
        return Complex(f(a.re, b.re) - f(a.im, b.im), f(a.re, b.im) + f(a.im, b.re))
    return linear(lambda x: f(x, b), a) if isinstance(a, Complex) else linear(lambda x: f(a, x), b)


def plus(a: Expr, b: Expr) -> Expr:
    return linear(Expr.__add__, a, b)


def minus(a: Expr, b: Expr) -> Expr:
    return linear(Expr.__sub__, a, b)


def times(a: Expr, b: Expr) -> Expr:
    return bilinear(Expr.__mul__, a, b)


def over(a: Expr, b: Expr) -> Expr:
    if isinstance(b, Complex):
        return over(times(a, conjugate(b)), squared_modulus(b))
    return linear(lambda x: x / b, a)


def conjugate(z: Expr) -> Expr:
    return Complex(z.re, -z.im) if isinstance(z, Complex) else z


def squared_modulus(z: Expr) -> Expr:
    if not isinstance(z, Complex):
        return square(z)
    if z.exponent is not None:
        return exp(2 * z.exponent.re)
    return square(z.re) + square(z.im) if z._pairs is None else sum_last(square(z.pairs))


def modulus(z: Complex) -> Expr:
    return constant(np.abs(z.value)) if z.is_constant else sqrt(squared_modulus(z))


def angle(z: Expr) -> Expr:
    """From -pi to pi."""
    return atan2(promoted(z).im, promoted(z).re)


def exponential(w: Complex) -> Complex:
    size = exp(w.re)
    z = Complex(size * cos(w.im), size * sin(w.im))
    z.exponent = w
    return z


def logarithm(z: Expr) -> Complex:
    """The principal value."""
    if not isinstance(z, Complex) and is_nonnegative(z):
        return Complex(log(z), 0)
    return Complex(log(modulus(promoted(z))), angle(z))


def power(z: Expr, w: Expr) -> Expr:
    """The principal value, exp(w log z). A whole power has no branch cut, and is written without one if it can be."""
    is_whole = w.is_constant and not isinstance(w, Complex) and not np.any(w.value % 1)
    if is_whole and isinstance(z, Complex) and z.exponent is not None:
        return exponential(promoted(times(w, z.exponent)))
    if is_whole and not w.shape and abs(w.value) <= MOST_MULTIPLIED:
        product: Expr = Complex(np.ones(z.shape), 0)
        for digit in f"{abs(int(w.value)):b}":
            product = times(product, product)
            product = times(product, z) if digit == "1" else product
        return product if w.value >= 0 else over(constant(1), product)
    return exponential(promoted(bilinear(chain, w, logarithm(z))))


def real_matrix(m: Complex) -> Expr:
    """The matrix that does to interleaved parts what m does to complex lists: each entry is [[re, -im], [im, re]]."""
    rows, columns = m.shape
    blocks = from_halves(from_halves(m.re, m.im), from_halves(-m.im, m.re))  # [row, column, part of each]
    return rearrange(blocks, lambda x: x.swapaxes(1, 2).reshape(2 * rows, 2 * columns))


def complex_matrix(m: Expr) -> Complex:
    """The reverse of `real_matrix`."""
    return Complex(rearrange(m, lambda x: x[::2, ::2]), rearrange(m, lambda x: x[1::2, ::2]))


def _determinant_pullback(node: Expr, cotangent: Expr, _: int) -> Expr:
    """Jacobi's formula. A function with a complex derivative d takes the cotangent c to c conj(d)."""
    m = Complex.of_pairs(node.args[0], node.args[0].shape[:-1])
    slopes = times(Complex.of_pairs(node, ()), complex_matrix(inv(real_matrix(m))).by_parts(transpose))
    return as_real(times(Complex.of_pairs(cotangent, ()), conjugate(slopes)))


_determinant = Operation(
    "complex_det", lambda m: split(np.linalg.det(join(m))), pullback=_determinant_pullback, cost=60
)


def determinant(m: Complex) -> Complex:
    return Complex.of_pairs(apply(_determinant, (m.pairs,), (2,)), ())
