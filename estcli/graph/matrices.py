"""Linear algebra. A matrix with no inverse, or no Cholesky factor, gives NaN and spares the rest of its batch."""

from __future__ import annotations

import numpy as np

from estcli.errors import Invalid
from estcli.graph.arrays import is_column_major, rearrange
from estcli.graph.convolution import as_convolution
from estcli.graph.expr import BILINEAR, Array, Expr, Operation, Role, apply, constant, describe_shape, reshape
from estcli.graph.intervals import bilinear, increasing
from estcli.numerics.householder import triangular_factor

LARGE = 32  # rows, from which a factorisation costs more than the call that asks for it


def _swap(x: Array) -> Array:
    return x.swapaxes(-1, -2)


_transpose = Operation(
    "transpose",
    _swap,
    bounds=increasing(_swap),
    pullback=lambda _, cotangent, __: transpose(cotangent),
    is_linear=True,
    moves_entries=True,
)


def transpose(x: Expr) -> Expr:
    return x if len(x.shape) < 2 else apply(_transpose, (x,), (*x.shape[:-2], x.shape[-1], x.shape[-2]))


def _multiply(a: Array, b: Array) -> Array:
    """Where one side has no batch axes, the whole batch is one BLAS call."""
    if b.ndim == 2 and a.ndim > 2 and is_column_major(a):
        return (b.T @ a.T.reshape(len(b), -1)).reshape(b.shape[-1], *a.shape[-2::-1]).T
    if b.ndim == 2 and a.ndim > 2:
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[-1])
    if a.ndim == 2 and b.ndim > 2:
        return _swap(_multiply(_swap(b), a.T))
    return a * b if a.shape[-1] == 1 else a @ b


def _product_pullback(node: Expr, cotangent: Expr, i: int) -> Expr:
    a, b = node.args
    return matmul(transpose(a), cotangent) if i else matmul(cotangent, transpose(b))


_matmul = Operation(
    "matmul",
    _multiply,
    bounds=bilinear(_multiply),
    simplify=lambda a, b: constant(0) if a.equals(0) or b.equals(0) else None,
    pullback=_product_pullback,
    linear_in=BILINEAR,
    homogeneity=(1, 1),
    role=Role.MATMUL,
)


def matmul(a: Expr, b: Expr) -> Expr:
    if not (0 < len(a.shape) <= 2 and 0 < len(b.shape) <= 2) or a.shape[-1] != b.shape[0]:
        raise Invalid(
            f"`@` can't multiply {describe_shape(a.shape)} by {describe_shape(b.shape)}:"
            " the first needs as many columns as the second has rows."
        )
    if (product := as_convolution(a, b)) is not None:
        return product
    left = a if len(a.shape) == 2 else reshape(a, (1, a.size))
    right = b if len(b.shape) == 2 else reshape(b, (b.size, 1))
    return reshape(apply(_matmul, (left, right), (left.shape[0], right.shape[1])), a.shape[:-1] + b.shape[1:])


def invert(m: Array) -> Array:
    try:
        return np.linalg.inv(m)
    except np.linalg.LinAlgError:
        is_regular = np.isfinite(np.linalg.slogdet(m)[1])[..., None, None]
        return np.where(is_regular, np.linalg.inv(np.where(is_regular, m, np.eye(m.shape[-1]))), np.nan)


def lower_factor(m: Array) -> Array:
    try:
        return np.linalg.cholesky(m)
    except np.linalg.LinAlgError:
        if m.shape[-1] >= LARGE:
            return np.stack([lower_factor(one) for one in m]) if m.ndim > 2 else np.full(m.shape, np.nan)
        factor = np.zeros(m.shape)
        for j in range(m.shape[-1]):
            column = m[..., j:, j] - (factor[..., j:, :j] @ factor[..., j, :j, None])[..., 0]
            factor[..., j:, j] = column / np.sqrt(column[..., :1])
        return factor


def _factor_pullback(factor: Expr, cotangent: Expr, _: int) -> Expr:
    """Murray, "Differentiation of the Cholesky decomposition" (2016)."""
    size, inverse = factor.shape[0], inv(factor)
    lower = matmul(transpose(factor), cotangent) * (np.tri(size) - np.eye(size) / 2)
    result = matmul(transpose(inverse), matmul(lower, inverse))
    return (result + transpose(result)) / 2


_inv = Operation(
    "inv",
    invert,
    pullback=lambda node, cotangent, _: -matmul(transpose(node), matmul(cotangent, transpose(node))),
    homogeneity=(-1,),
)
_cholesky = Operation("cholesky", lower_factor, pullback=_factor_pullback, homogeneity=(0.5,))


def _of_square(op: Operation, m: Expr) -> Expr:
    if len(m.shape) != 2 or m.shape[0] != m.shape[1]:
        raise Invalid(f"`{op.name}` needs a square matrix, and this is {describe_shape(m.shape)}.")
    return apply(op, (m,), m.shape)


def inv(m: Expr) -> Expr:
    return _of_square(_inv, m)


def cholesky(m: Expr) -> Expr:
    """The lower factor."""
    return _of_square(_cholesky, m)


_det = Operation(
    "det", np.linalg.det, pullback=lambda node, cotangent, _: cotangent * node * transpose(inv(node.args[0])), cost=30
)


def det(m: Expr) -> Expr:
    """Of a square matrix. Its derivative is Jacobi's formula."""
    return apply(_det, (m,), ())


def diagonal(m: Expr) -> Expr:
    return rearrange(m, np.diagonal)


def _triangle_pullback(factor: Expr, cotangent: Expr, _: int) -> Expr:
    """Seeger and others, "Auto-differentiating linear algebra" (2017), with no cotangent for Q."""
    size, inverse = factor.shape[0], inv(factor)
    lower = matmul(factor, transpose(cotangent)) * (np.tri(size) - np.eye(size) / 2)
    return matmul(matmul(factor.args[0], inverse), matmul(lower + transpose(lower), transpose(inverse)))


_triangle = Operation("triangle", triangular_factor, pullback=_triangle_pullback)


def triangle(m: Expr) -> Expr:
    """R of M = QR, for a matrix with at least as many rows as columns. Its diagonal may have either sign."""
    return apply(_triangle, (m,), (m.shape[1], m.shape[1]))
