"""Small matrices, one for each step of a sequence.

They have the shape [row, column, step], so that NumPy's inner loops run along the steps. A last axis of length 1 is a
matrix that every step shares.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.graph.arithmetic import log, sqrt
from estcli.graph.arrays import rearrange, sum_to
from estcli.graph.expr import BILINEAR, Array, Expr, Operation, apply, constant, reshape
from estcli.graph.intervals import increasing
from estcli.graph.matrices import invert, lower_factor

LARGE_PRODUCT = 1000  # multiplications at one step, from which a BLAS call for each step pays


def identity(size: int) -> Expr:
    return constant(np.eye(size)[..., None])


def steps_last(x: Expr) -> Expr:
    """[step, row, column] as [row, column, step]."""
    if x.shape[0] == 1 or x.size == x.shape[0]:
        return reshape(x, (*x.shape[1:], x.shape[0]))
    return rearrange(x, lambda v: np.ascontiguousarray(np.moveaxis(v, 0, -1)))


def steps_first(x: Expr) -> Expr:
    """The inverse of `steps_last`."""
    if x.size == x.shape[-1]:
        return reshape(x, (x.shape[-1], *x.shape[:-1]))
    return rearrange(x, lambda v: np.moveaxis(v, -1, 0))


def _swap(x: Array) -> Array:
    return x.swapaxes(-3, -2)


_transposed = Operation(
    "transposed",
    _swap,
    bounds=increasing(_swap),
    pullback=lambda _, cotangent, __: transposed(cotangent),
    is_linear=True,
    moves_entries=True,
)


def transposed(x: Expr) -> Expr:
    return x if x.shape[:2] == (1, 1) else apply(_transposed, (x,), (x.shape[1], x.shape[0], x.shape[2]))


def multiply_steps(a: Array, b: Array) -> Array:
    """`times`, on arrays."""
    if a.shape[-2] == 1:
        return a * b
    if a.shape[-1] == b.shape[-1] and a.shape[-3] * a.shape[-2] * b.shape[-2] > LARGE_PRODUCT:
        left, right = (np.ascontiguousarray(np.moveaxis(x, -1, -3)) for x in (a, b))
        return np.moveaxis(left @ right, -3, -1)
    if a.shape[-1] == 1 < b.shape[-1]:  # one BLAS call for each column
        return _swap(a[..., None, :, :, 0] @ _swap(b))
    if b.shape[-1] == 1 < a.shape[-1]:
        return _swap(b)[..., None, :, :, 0] @ a
    return np.einsum("...ijn,...jkn->...ikn", a, b)


def _product_pullback(node: Expr, cotangent: Expr, i: int) -> Expr:
    a, b = node.args
    return sum_to(times(transposed(a), cotangent) if i else times(cotangent, transposed(b)), node.args[i].shape)


_times = Operation("times", multiply_steps, pullback=_product_pullback, linear_in=BILINEAR, cost=2)


def times(a: Expr, *others: Expr) -> Expr:
    """The matrix product at each step."""
    for b in others:
        shape = (a.shape[0], b.shape[1], max(a.shape[2], b.shape[2]))
        a = apply(_times, (a, b), shape)
    return a


def _determinant_of_two(x: Array) -> Array:
    return x[..., :1, :1, :] * x[..., 1:, 1:, :] - x[..., :1, 1:, :] * x[..., 1:, :1, :]


def _invert(x: Array) -> Array:
    """LAPACK takes a microsecond for each matrix, which the smallest needn't."""
    if x.shape[-2] == 1:
        return 1 / x
    if x.shape[-2] == 2:
        return _swap(x[..., ::-1, ::-1, :]) * (np.array([[[1], [-1]], [[-1], [1]]]) / _determinant_of_two(x))
    return np.moveaxis(invert(np.moveaxis(x, -1, -3)), -3, -1)


def _log_determinant(x: Array) -> Array:
    if x.shape[-2] <= 2:
        return np.log(x if x.shape[-2] == 1 else _determinant_of_two(x))
    sign, size = np.linalg.slogdet(np.moveaxis(x, -1, -3))
    return np.where(sign < 0, np.nan, size)[..., None, None, :]


_inverse = Operation(
    "inverse",
    _invert,
    pullback=lambda node, cotangent, _: -times(transposed(node), cotangent, transposed(node)),
    cost=4,
)
_log_det = Operation(
    "log_det",
    _log_determinant,
    pullback=lambda node, cotangent, _: cotangent * transposed(inverse(node.args[0])),
    cost=10,
)


def inverse(x: Expr) -> Expr:
    return apply(_inverse, (x,), x.shape)


def _solution_pullback(node: Expr, cotangent: Expr, i: int) -> Expr:
    matrix, known, _ = node.args
    if i == 1:
        return constant(np.zeros(known.shape))
    back = solved(transposed(matrix), transposed(known), cotangent)
    return sum_to(back if i else -times(back, transposed(node)), node.args[i].shape)


_solved = Operation(
    "solved", lambda _, known, b: multiply_steps(known, b), pullback=_solution_pullback, linear_in=((2,),), cost=2
)


def solved(matrix: Expr, its_inverse: Expr, b: Expr) -> Expr:
    """matrix^-1 b. For one column, its derivative takes no product of two whole matrices, as the inverse's would."""
    if matrix.shape[0] == 1:
        return b / matrix
    return apply(_solved, (matrix, its_inverse, b), (*b.shape[:2], max(matrix.shape[2], b.shape[2])))


def log_det(x: Expr) -> Expr:
    return log(x) if x.shape[0] == 1 else apply(_log_det, (x,), (1, 1, x.shape[2]))


_root = Operation("root", lambda x: np.moveaxis(lower_factor(np.moveaxis(x, -1, -3)), -3, -1), cost=10)


def lower_root(x: Expr) -> Expr:
    """The Cholesky factor at each step. It has no derivative."""
    return sqrt(x) if x.shape[0] == 1 else apply(_root, (x,), x.shape)


def at_steps(x: Expr, steps: slice) -> Expr:
    """x[..., steps], unless every step shares x."""
    return x if x.shape[-1] == 1 else _sliced(x, steps)


def _sliced(x: Expr, steps: slice) -> Expr:
    count = x.shape[-1]
    if (chosen := range(count)[steps]) == range(count):
        return x

    def value(v: Array) -> Array:
        return v[..., steps]

    op = Operation(
        "at_steps",
        value,
        bounds=increasing(value),
        pullback=lambda _, cotangent, __: placed([cotangent], [steps], count),
        is_linear=True,
        moves_entries=True,
        cost=0,
    )
    return apply(op, (x,), (*x.shape[:-1], len(chosen)))


def placed(parts: Sequence[Expr], places: Sequence[slice], count: int) -> Expr:
    """`count` steps, with each part at its place and 0 elsewhere."""

    def value(*arrays: Array) -> Array:
        whole = np.zeros((*np.broadcast_shapes(*{x.shape[:-1] for x in arrays}), count))
        for x, place in zip(arrays, places, strict=True):
            whole[..., place] = x
        return whole

    def pullback(node: Expr, cotangent: Expr, i: int) -> Expr:
        return sum_to(_sliced(cotangent, places[i]), node.args[i].shape)

    op = Operation("placed", value, bounds=increasing(value), pullback=pullback, is_linear=True)
    return apply(op, tuple(parts), (*parts[0].shape[:-1], count))


def in_turn(parts: Sequence[Expr], counts: Sequence[int]) -> Expr:
    """The parts one after another, each for so many steps."""
    if len(parts) == 1 and parts[0].shape[-1] == counts[0]:
        return parts[0]
    ends = np.cumsum(counts).tolist()
    return placed(parts, [slice(end - count, end) for end, count in zip(ends, counts, strict=True)], ends[-1])
