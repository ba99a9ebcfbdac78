"""Operations that move or combine the entries of lists and matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from estcli.graph.arithmetic import equal, where
from estcli.graph.expr import (
    Array,
    Expr,
    Operation,
    Role,
    Shape,
    Singularity,
    apply,
    check_size,
    common_shape,
    constant,
    reshape,
)
from estcli.graph.intervals import increasing

Pullback = Callable[[Expr, Expr, int], Expr]


def _linear(name: str, value: Callable[..., Array], pullback: Pullback, **facts: Any) -> Operation:
    """A linear map with no negative coefficient."""
    return Operation(name, value, bounds=increasing(value), pullback=pullback, is_linear=True, **facts)


def _moving(name: str, value: Callable[..., Array], pullback: Pullback, **facts: Any) -> Operation:
    return _linear(name, value, pullback, moves_entries=True, **facts)


def is_column_major(x: Array) -> bool:
    """Whether its batch is innermost in memory, as `kernels` holds it. A result should then keep that order."""
    return bool(x.flags.fnc)


def flatten(x: Expr) -> Expr:
    return reshape(x, (x.size,))


def broadcast(x: Expr, shape: Shape) -> Expr:
    padded = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    return padded if padded.shape == shape else apply(_broadcasting(shape), (padded,), shape)


def filled(x: Expr, shape: Shape) -> Expr:
    """x, broadcast against that shape."""
    return x if x.shape == shape else broadcast(x, common_shape(x.shape, shape))


@cache
def _broadcasting(shape: Shape) -> Operation:
    return _moving(
        "broadcast",
        lambda x: np.broadcast_to(x, x.shape[: x.ndim - len(shape)] + shape),
        lambda node, cotangent, _: sum_to(cotangent, node.args[0].shape),
        zero_with=(0,),
        role=Role.BROADCAST,
    )


def sum_to(x: Expr, shape: Shape) -> Expr:
    """Sum over the axes along which `shape` would be broadcast to x's."""
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    axes = tuple(i - len(padded) for i, size in enumerate(padded) if size != x.shape[i])
    return reshape(apply(_summing(axes), (x,), padded) if axes else x, shape)


def sum_last(x: Expr) -> Expr:
    """Sum over the last axis."""
    return reshape(sum_to(x, (*x.shape[:-1], 1)), x.shape[:-1])


@cache
def _summing(axes: tuple[int, ...]) -> Operation:
    def value(x: Array) -> Array:
        # NumPy reduces a short last axis many times slower than BLAS does; long ones need its pairwise sum.
        if axes == (-1,) and x.shape[-1] <= 64 and x.size > 256 and not is_column_major(x):
            return (x.reshape(-1, x.shape[-1]) @ np.ones(x.shape[-1])).reshape(*x.shape[:-1], 1)
        return np.add.reduce(x, axes, keepdims=True)

    return _linear(
        "sum",
        value,
        lambda node, cotangent, _: broadcast(cotangent, node.args[0].shape),
        is_symmetric=True,
        role=Role.SUM,
    )


def is_total(node: Expr) -> bool:
    """Whether the node is the sum of all the entries of `node.args[0]`."""
    return node.role is Role.SUM and node.size == 1


def rearrange(x: Expr, move: Callable[[np.ndarray], Any]) -> Expr:
    """What `move` does to an array, where it only picks entries: an index, a slice, a diagonal."""
    if x.is_constant:
        return constant(move(np.asarray(x.value)))
    return _gather(flatten(x), np.asarray(move(np.arange(x.size).reshape(x.shape))))


def _gather(x: Expr, places: np.ndarray) -> Expr:
    if x.op is _sort and places.size == 1:
        return reshape(order_statistic(x.args[0], int(places.item())), places.shape)
    op = _moving(
        "gather",
        lambda v: v.T.take(places.T, 0).T if is_column_major(v) else v.take(places, -1),
        lambda _, cotangent, __: _scatter(cotangent, places, x.size),
        role=Role.GATHER,
    )
    return apply(op, (x,), places.shape)


def gathered_places(node: Expr) -> np.ndarray | None:
    """If the node picks entries of the list `node.args[0]`: their places, in the node's shape."""
    return node.op.value(np.arange(node.args[0].size)) if node.op and node.role is Role.GATHER else None


def _scatter(x: Expr, places: np.ndarray, size: int) -> Expr:
    """Add each entry of x into its place in a list of zeros."""
    order = np.argsort(places, axis=None, kind="stable")
    targets, starts = np.unique(places.ravel()[order], return_index=True)

    is_sorted = bool((np.diff(places.ravel()) >= 0).all())
    is_even = is_sorted and order.size and np.array_equal(starts * size, np.arange(size) * order.size)

    def value(v: Array) -> Array:
        if is_even:  # groups of one length, one after another
            return (v.reshape(-1, order.size // size) @ np.ones(order.size // size)).reshape(*v.shape[:-1], size)
        result = np.zeros((*v.shape[:-1], size))
        v = v if is_sorted else v.take(order, -1)
        result[..., targets] = v if starts.size == order.size else np.add.reduceat(v, starts, -1)
        return result

    op = _linear("scatter", value, lambda _, cotangent, __: _gather(cotangent, places.ravel()))
    return apply(op, (flatten(x),), (size,))


def add_by_group(x: Expr, groups: np.ndarray, count: int) -> Expr:
    """The total of x's entries in each of `count` groups. `groups` numbers each entry's, in x's shape."""
    return _scatter(x, groups, count)


def part(x: Expr, start: int, shape: Shape) -> Expr:
    """The entries of a list from `start` on, as many as fill `shape`."""
    return _gather(x, np.arange(start, start + math.prod(shape)).reshape(shape))


def _join(*lists: Array) -> Array:
    batch = np.broadcast_shapes(*{v.shape[:-1] for v in lists})
    return np.concatenate([v if v.shape[:-1] == batch else np.broadcast_to(v, batch + v.shape[-1:]) for v in lists], -1)


_concatenate = _moving(
    "concatenate",
    _join,
    lambda node, cotangent, i: part(cotangent, sum(arg.size for arg in node.args[:i]), node.args[i].shape),
)


def concatenate(parts: Sequence[Expr]) -> Expr:
    """All the entries of the parts, as one list."""
    if len(parts) == 1:
        return flatten(parts[0])
    return apply(_concatenate, tuple(map(flatten, parts)), (sum(x.size for x in parts),))


def stack(rows: Sequence[Expr]) -> Expr:
    """The rows, broadcast to one shape, along a new first axis."""
    shape = common_shape(*(row.shape for row in rows))
    check_size((len(rows), *shape))
    return reshape(concatenate([broadcast(row, shape) for row in rows]), (len(rows), *shape))


def _halving(index: int) -> Operation:
    def pullback(node: Expr, cotangent: Expr, _: int) -> Expr:
        zeros = constant(np.zeros(node.shape))
        return from_halves(zeros, cotangent) if index else from_halves(cotangent, zeros)

    return _moving("half", lambda x: x[..., index], pullback, role=Role.PAIRING)


_HALVES = _halving(0), _halving(1)
_from_halves = _moving(
    "from_halves",
    lambda a, b: np.stack(np.broadcast_arrays(a, b), -1),
    lambda _, cotangent, i: half(cotangent, i),
    role=Role.PAIRING,
)


def half(x: Expr, index: int) -> Expr:
    """x[..., index], for a last axis of length 2."""
    return x.args[index] if x.op is _from_halves else apply(_HALVES[index], (x,), x.shape[:-1])


def from_halves(first: Expr, second: Expr) -> Expr:
    """Two arrays of one shape, side by side along a new last axis."""
    return apply(_from_halves, (first, second), (*first.shape, 2))


def _reverse(x: Expr) -> Expr:
    return rearrange(x, lambda v: v[..., ::-1])


_cumsum: Operation = _linear(
    "cumsum", lambda x: np.cumsum(x, -1), lambda _, cotangent, __: _reverse(cumsum_last(_reverse(cotangent)))
)


def cumsum_last(x: Expr) -> Expr:
    """Along the last axis."""
    return apply(_cumsum, (x,), x.shape)


def cumsum(x: Expr) -> Expr:
    return cumsum_last(flatten(x))


def _product_pullback(node: Expr, cotangent: Expr, _: int) -> Expr:
    (x,) = node.args
    is_zero = equal(x, 0)
    nonzero = where(is_zero, 1, x)
    return cotangent * where(sum_last(is_zero) - is_zero, 0, prod(nonzero) / nonzero)


def _product_bounds(x: tuple[Array, Array]) -> tuple[Array, Array]:
    most = np.prod(np.maximum(-x[0], x[1]), -1)
    return np.where((x[0] >= 0).all(-1), np.prod(x[0], -1), -most), most


_prod = Operation(
    "prod", lambda x: np.prod(x, -1), bounds=_product_bounds, pullback=_product_pullback, is_symmetric=True
)


def prod(x: Expr) -> Expr:
    return apply(_prod, (flatten(x),), ())


def order_statistic(x: Expr, rank: int) -> Expr:
    """The entry that sorting would put at `rank`: 0 for the least, -1 for the greatest."""
    return reshape(x, ()) if x.size == 1 else apply(_ranking(rank), (flatten(x),), ())


def rank_of(node: Expr) -> int | None:
    """If the node is an order statistic, of the list `node.args[0]`: its rank, from 0 for the least."""
    if node.op is None or node.op.name != "order_statistic":
        return None
    return int(node.op.value(np.arange(node.args[0].size)))


@cache
def _ranking(rank: int) -> Operation:
    def value(x: Array) -> Array:
        return x.min(-1) if rank == 0 else x.max(-1) if rank == -1 else np.partition(x, rank, -1)[..., rank]

    def pullback(node: Expr, cotangent: Expr, _: int) -> Expr:
        is_chosen = equal(node.args[0], node)
        return is_chosen * (cotangent / sum_last(is_chosen))

    def breaks(x: Expr) -> tuple[Expr, ...]:
        """It kinks where the chosen entry meets a neighbour in the order."""
        place = rank % x.size
        neighbours = [other for other in (place - 1, place + 1) if 0 <= other < x.size]
        return tuple(order_statistic(x, other) - order_statistic(x, rank) for other in neighbours)

    return Operation(
        "order_statistic",
        value,
        bounds=increasing(value),
        pullback=pullback,
        breaks=breaks,
        singularity=Singularity.KINK,
        is_symmetric=True,
    )


@cache
def _reordering(is_inverse: bool) -> Operation:
    """Of (v, x): v's entries moved as sorting moves those of x, or moved back."""

    def value(v: Array, x: Array) -> Array:
        v, x = np.broadcast_arrays(v, x)
        order = x.argsort(-1, kind="stable")
        return np.take_along_axis(v, order.argsort(-1) if is_inverse else order, -1)

    def bounds(v: tuple[Array, Array], x: tuple[Array, Array]) -> tuple[Array, Array]:
        zeros = np.zeros(x[0].shape)
        return v[0].min(-1, keepdims=True) + zeros, v[1].max(-1, keepdims=True) + zeros

    def pullback(node: Expr, cotangent: Expr, i: int) -> Expr:
        return constant(np.zeros(node.shape)) if i else _reordered(cotangent, node.args[1], not is_inverse)

    return Operation(
        "reorder", value, bounds=bounds, pullback=pullback, breaks=lambda _, x: _gaps(x), singularity=Singularity.JUMP
    )


def _reordered(v: Expr, x: Expr, is_inverse: bool) -> Expr:
    return apply(_reordering(is_inverse), (broadcast(v, x.shape), x), x.shape)


def _gaps(x: Expr) -> tuple[Expr]:
    """Between neighbours in the order."""
    return (rearrange(sort_last(x), lambda v: v[..., 1:]) - rearrange(sort_last(x), lambda v: v[..., :-1]),)


_sort = Operation(
    "sort",
    np.sort,
    bounds=increasing(np.sort),
    pullback=lambda node, cotangent, _: _reordered(cotangent, node.args[0], is_inverse=True),
    breaks=_gaps,
    singularity=Singularity.KINK,
    cost=8,
)


def sort_last(x: Expr) -> Expr:
    """In rising order along the last axis. One entry of a sorted list is an `order_statistic`."""
    return x if x.shape[-1] == 1 else apply(_sort, (x,), x.shape)


def is_sorting(x: Expr) -> bool:
    return x.op is _sort


def median(x: Expr) -> Expr:
    upper = order_statistic(x, x.size // 2)
    return upper if x.size % 2 else (order_statistic(x, x.size // 2 - 1) + upper) / 2
