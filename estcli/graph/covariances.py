"""The log determinant of a positive definite matrix C, and products with its inverse, from its Cholesky factor L.

Each operation takes both C and L. Its value reads only L, and its derivative goes straight to C, by
d log det C = tr(C^-1 dC) and d C^-1 = -C^-1 dC C^-1 (Giles, 2008). A Hessian then takes two matrix products for each
direction, and a value takes none. A matrix that its form shows to be block diagonal is taken a block at a time,
and one of the `pencils` is not factored at all.
"""

from __future__ import annotations

from functools import cache, lru_cache, partial

import numpy as np

from estcli.graph.arithmetic import add, divide, multiply, subtract, where
from estcli.graph.arrays import broadcast, rearrange, sum_last
from estcli.graph.expr import Array, Expr, Operation, apply, constant, walk
from estcli.graph.matrices import LARGE, cholesky, diagonal, invert, matmul, transpose
from estcli.graph.pencils import pencil_of


def _inverse_factor(factor: Array) -> Array:
    """By halves, so that nearly all the work is in matrix products."""
    if factor.shape[-1] <= LARGE:
        return invert(factor)
    half, inverse = factor.shape[-1] // 2, np.zeros(factor.shape)
    inverse[..., :half, :half] = first = _inverse_factor(factor[..., :half, :half])
    inverse[..., half:, half:] = second = _inverse_factor(factor[..., half:, half:])
    inverse[..., half:, :half] = -second @ (factor[..., half:, :half] @ first)
    return inverse


def _precision_value(_: Array, factor: Array) -> Array:
    inverse = _inverse_factor(factor)
    return inverse.mT @ inverse


def _solve(rows: Array, _: Array, factor: Array) -> Array:
    """Forward and then back substitution, a block at a time."""
    x = np.broadcast_to(rows, (*np.broadcast_shapes(rows.shape[:-2], factor.shape[:-2]), *rows.shape[-2:])).copy()
    blocks = [(first, first + LARGE) for first in range(0, factor.shape[-1], LARGE)]
    inverses = [invert(factor[..., a:b, a:b]) for a, b in blocks]
    for (a, b), inverse in zip(blocks, inverses, strict=True):
        x[..., a:b] = (x[..., a:b] - x[..., :a] @ factor[..., a:b, :a].mT) @ inverse.mT
    for (a, b), inverse in zip(blocks[::-1], inverses[::-1], strict=True):
        x[..., a:b] = (x[..., a:b] - x[..., b:] @ factor[..., b:, a:b]) @ inverse
    return x


def _precision_pullback(node: Expr, cotangent: Expr, i: int) -> Expr | None:
    return None if i else matmul(node, matmul(-cotangent, node))


def _log_det_pullback(node: Expr, cotangent: Expr, i: int) -> Expr | None:
    return None if i else cotangent * apply(_precision, node.args, node.args[0].shape)


def _solved_pullback(node: Expr, cotangent: Expr, i: int) -> Expr | None:
    if i == 2:
        return None
    back = apply(_solved, (cotangent, *node.args[1:]), node.shape)
    return matmul(transpose(-node), back) if i else back


_precision = Operation("precision", _precision_value, pullback=_precision_pullback, homogeneity=(-1,), cost=30)
_log_det = Operation(
    "log_det",
    lambda _, factor: 2 * np.log(np.diagonal(factor, 0, -2, -1)).sum(-1),
    pullback=_log_det_pullback,
    homogeneity=(0,),
)
_solved = Operation("solved", _solve, pullback=_solved_pullback, linear_in=((0,),), homogeneity=(1, -1), cost=1000)


def log_det(cov: Expr) -> Expr:
    return apply(_log_det, (cov, cholesky(cov)), ())


def solved(rows: Expr, cov: Expr) -> Expr:
    """rows @ inv(cov), for a matrix of rows."""
    return apply(_solved, (rows, cov, cholesky(cov)), rows.shape)


@lru_cache(maxsize=8)
def diagonal_blocks(cov: Expr) -> list[tuple[np.ndarray, Expr]]:
    """Sets of rows with no covariance between them, each with its own matrix. Small ones are joined, to save calls."""
    is_linked, size = np.broadcast_to(_may_be_nonzero(cov), cov.shape), cov.shape[0]
    is_left, sets = np.ones(size, bool), [np.zeros(size, bool)]
    while is_left.any():
        if min(sets[-1].sum(), is_left.sum()) >= LARGE:
            sets.append(np.zeros(size, bool))
        reached = np.arange(size) == is_left.argmax()
        while reached.any():
            sets[-1] |= reached
            is_left &= ~reached
            reached = is_linked[reached].any(0) & is_left
    if len(sets) == 1:
        return [(np.arange(size), cov)]
    return [(rows, _block(cov, rows)) for rows in map(np.flatnonzero, sets)]


def _may_be_nonzero(matrix: Expr) -> np.ndarray:
    found: dict[Expr, np.ndarray] = {}
    for node in walk([matrix]):
        args = [found[arg] for arg in node.args]
        if node.is_constant:
            found[node] = np.asarray(node.value != 0)
        elif node.op in (add, subtract):
            found[node] = args[0] | args[1]
        elif node.op in (multiply, divide):
            found[node] = args[0] & args[1] if node.op is multiply else args[0]
        elif node.op is where and node.args[0].is_constant:
            found[node] = np.where(*args)
        else:
            found[node] = np.array(True)
    return found[matrix]


def _block(matrix: Expr, rows: np.ndarray) -> Expr:
    """matrix[rows][:, rows], with the choice pushed below the elementwise operations."""

    def chosen(entries: np.ndarray) -> np.ndarray:
        return entries[np.ix_(*(rows if length > 1 else [0] for length in entries.shape))]

    @cache
    def below(node: Expr) -> Expr:
        if node.size == 1:
            return node
        return node.op(*map(below, node.args)) if node.op and node.op.partials else rearrange(node, chosen)

    return broadcast(below(matrix), (rows.size, rows.size))


def pivots(cov: Expr) -> list[Expr]:
    """Lists whose entries are all positive exactly where the matrix is positive definite."""
    if (pencil := pencil_of(cov)) is not None:
        return [broadcast(pencil.variances, (cov.shape[0] - 1,)), broadcast(pencil.first_variance, (1,))]
    return [diagonal(cholesky(block)) for _, block in diagonal_blocks(cov)]


def log_normal_kernel(residuals: Expr, cov: Expr) -> Expr:
    """-(r C^-1 r' + log det C) / 2, for each row r."""
    if (pencil := pencil_of(cov)) is not None:
        return pencil.log_kernel(residuals)
    total = constant(0)
    for columns, block in diagonal_blocks(cov):
        own = residuals if block is cov else rearrange(residuals, partial(np.take, indices=columns, axis=1))
        total += sum_last(own * solved(own, block)) + log_det(block)
    return -0.5 * total
