"""The NumPy calls that evaluate a large batch, where passes over memory cost more than the calls themselves.

NumPy's inner loop runs along one axis, and a broadcast along a short one is up to ten times slower than along a long
one. So many points of a narrow formula are held in column-major order, with the batch innermost. A value that is read
for the last time gives its memory to the result, and a product that is only summed is never stored.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from estcli.graph.arithmetic import chain, divide, multiply
from estcli.graph.expr import SHAPING, Array, Expr, Operation, Role

Step: TypeAlias = tuple[Operation, tuple[int, ...], int, list[int]]  # its arguments' slots, its own, and those it ends
Call: TypeAlias = tuple[Callable[..., Array], tuple[int, ...], int, list[int]]

LEAST_KEEPING = 0.8  # of the numbers, that come from operations which keep the order of their arguments' memory
LONGEST_DOT = 4096  # entries. A longer sum needs the accuracy of NumPy's pairwise order
SHORTEST_DOT = 48  # below which a call of BLAS for each row costs more than the product that it saves


def calls_of(
    steps: Sequence[Step], nodes: Sequence[Expr], results: Sequence[int], *, by_columns: bool, is_hopeful: bool
) -> tuple[list[Call], bool]:
    """The calls, and whether a NaN in a result may be of their making. `nodes` has the node of each slot.

    Hopeful calls take a `chain` for a plain product, wherever the NaN of 0 * inf would reach a result.
    """
    plain = _chains_that_show(steps) if is_hopeful else set()
    ops = {slot: multiply if slot in plain else op for op, _, slot, _ in steps}
    readers = Counter([*results, *(arg for _, args, _, _ in steps for arg in args)])
    # Any other operation may return a view of its argument, or keep it.
    is_own = {slot for slot, op in ops.items() if isinstance(op.value, np.ufunc)} - set(results)
    is_own -= {arg for _, args, slot, _ in steps if not _makes_new_array(ops[slot]) for arg in args}
    dotted = set() if by_columns else _summed_products(steps, ops, nodes, readers)
    calls: list[Call] = []
    for _, args, slot, spent in steps:
        op, node = ops[slot], nodes[slot]
        value: Callable[..., Array] = op.value
        if slot in dotted:
            value = _pair
            is_own -= set(args)  # the pair holds them until it is summed
        elif args[0] in dotted:
            value = _dot
        elif isinstance(value, np.ufunc):
            # The same variables give the same batch axes.
            free = [
                i
                for i, arg in enumerate(args)
                if arg in spent and arg in is_own and nodes[arg].shape == node.shape and nodes[arg].names == node.names
            ]
            if free and node.size > 1:
                value = partial(_in_place, value, free[0])
            elif by_columns:
                value = partial(value, order="F")
        elif by_columns and op.partials and op.role is None:
            value = partial(_transposed, value)
        calls.append((value, args, slot, spent))
    return calls, bool(plain)


def row_length(nodes: Sequence[Expr]) -> float:
    """That of the last axis, as a harmonic mean over all the numbers that are computed. 0 if there are no lists.

    It is inf where much of the work is on whole matrices or lists, which would be turned back to row-major order.
    """
    lists = [(node, node.op) for node in nodes if node.op and node.size > 1 and node.role not in SHAPING]
    keeping = [
        node for node, op in lists if op.partials or op.role in (Role.SUM, Role.GATHER, Role.MATMUL, Role.PAIRING)
    ]
    numbers = sum(node.size for node in keeping)
    if numbers < LEAST_KEEPING * sum(node.size for node, _ in lists):
        return np.inf
    return numbers and numbers / sum(node.size / [n for n in node.shape if n > 1][-1] for node in keeping)


def _makes_new_array(op: Operation) -> bool:
    return isinstance(op.value, np.ufunc) or op is chain or op.role in (Role.SUM, Role.MATMUL, Role.GATHER)


def _chains_that_show(steps: Sequence[Step]) -> set[int]:
    """The slots of the chains whose value goes only through arithmetic, which passes a NaN on."""
    hidden: set[int] = set()
    for op, args, slot, _ in reversed(steps):
        if slot in hidden or not (op.is_linear or op in (multiply, chain, divide) or op.role is Role.MATMUL):
            hidden.update(args)
    return {slot for op, _, slot, _ in steps if op is chain} - hidden


def _summed_products(
    steps: Sequence[Step], ops: dict[int, Operation], nodes: Sequence[Expr], readers: Counter[int]
) -> set[int]:
    """The slots of the products of two rows that nothing reads but a sum along those rows."""
    found = set()
    for op, (product, *_), slot, _ in steps:
        if op.role is Role.SUM and ops.get(product) is multiply and readers[product] == 1:
            *rows, length = nodes[product].shape
            are_rows = all(factor.shape[-1:] == (length,) for factor in nodes[product].args)
            if are_rows and nodes[slot].shape == (*rows, 1) and SHORTEST_DOT <= length <= LONGEST_DOT:
                found.add(product)
    return found


def _pair(a: Array, b: Array) -> tuple[Array, Array]:
    return a, b


def _dot(pair: tuple[Array, Array]) -> Array:
    return np.vecdot(*pair)[..., None]


def _in_place(ufunc: np.ufunc, place: int, *arrays: Array) -> Array:
    try:
        return ufunc(*arrays, out=arrays[place])
    except ValueError:  # an operation that ignores an argument leaves out that one's batch axes
        return ufunc(*arrays)


def _transposed(value: Callable[..., Array], *arrays: Array) -> Array:
    """An elementwise function of column-major arrays, which it sees as row-major ones."""
    rank = max(x.ndim for x in arrays)
    return value(*[x[(None,) * (rank - x.ndim)].T if x.ndim else x for x in arrays]).T
