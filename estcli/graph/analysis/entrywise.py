"""Which entries of a list each value uses, and formulas over lists as one formula of a single entry."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import broadcast, sum_to
from estcli.graph.expr import SHAPING, Expr, Role, Shape, apply, constant, fresh_variable, reshape, walk
from estcli.graph.program import evaluate
from estcli.graph.structure import variables

_REBUILDERS: dict[Role | None, Callable[[Expr, Shape], Expr]] = {
    Role.RESHAPE: reshape,
    Role.BROADCAST: broadcast,
    Role.SUM: sum_to,
}


def entries_used(f: Expr, x: Expr, numbers: np.ndarray | None = None) -> np.ndarray | None:
    """For each entry of f, the entry of x that it uses, or -1. None if one of them uses several.

    With `numbers` for the entries of x, those that share a number count as one.
    The sums of 1, i and i^2 over the entries i that are used pass along the graph. Their variance is 0 for just one.
    """
    sums: dict[Expr, np.ndarray] = {}
    numbers = np.arange(x.size) if numbers is None else numbers
    for node in walk([f]):
        if node.name == x.name:
            sums[node] = np.reshape(numbers ** np.arange(3.0)[:, None], (3, *x.shape))
        elif node.op and x.name in node.names:
            if node.op.partials:
                count, first, second = reduce(np.add, [sums[arg] for arg in node.args if arg in sums])
            elif node.op.is_linear:
                count, first, second = node.op.value(*(sums.get(arg, np.zeros((3, *arg.shape))) for arg in node.args))
            elif node.role is Role.MATMUL and not all(arg in sums for arg in node.args):
                factors = (1.0 * (arg.value != 0) if arg.is_constant else np.ones(arg.shape) for arg in node.args)
                count, first, second = node.op.value(*map(sums.get, node.args, factors))
            else:
                return None
            if (count * second != first**2).any():
                return None
            sums[node] = np.stack(
                [np.broadcast_to(power / count.clip(1), node.shape) for power in (count, first, second)]
            )
    count, entries, _ = sums.get(f, np.zeros((3, *f.shape)))
    return np.where(count > 0, entries, -1).astype(int)


def only_pads(node: Expr) -> bool:
    """Whether the node only does what broadcasting would."""
    if node.role not in SHAPING:
        return False
    inner = node.args[0].shape
    return node.role is Role.BROADCAST or node.shape == (1,) * (len(node.shape) - len(inner)) + inner


def is_elementwise(f: Expr, symbol: Expr) -> bool:
    """Whether each entry of f is a formula of the symbol and of the same entry of each list."""
    nodes = (node for node in walk([f]) if symbol.name in node.names)
    return all(node.op is None or node.op.partials is not None or only_pads(node) for node in nodes)


def rebuilt(f: Expr, symbol: Expr, y: Expr, others: Mapping[Expr, Expr]) -> Expr:
    """An elementwise f with y for its symbol and some other nodes replaced, whatever their shapes."""
    new = dict(others)
    for node in walk([f]):
        if symbol.name in node.names and node not in others:
            args = [new.get(arg, arg) for arg in node.args]
            new[node] = y if node.op is None else args[0] if only_pads(node) else node.op(*args)
    return new.get(f, f)


class Lifted(NamedTuple):
    """Entry i of an expression is `function` of the variable's entry `entries[i]`, with row i of each column."""

    function: Expr
    entries: np.ndarray
    columns: dict[str, np.ndarray]


def lift(x: Expr, draw: Expr) -> Lifted | None:
    """x, an expression of one variable, as a function of the scalar `draw`. None if an entry uses several draws."""
    nodes, rank = walk([x]), len(x.shape)
    moved: set[Expr] = set()  # the variable, and rearrangements of it
    for node in nodes:
        if node.name or (node.op and node.op.moves_entries and moved.issuperset(node.args)):
            moved.add(node)
    leaves = [x] if x in moved else [arg for node in nodes if node not in moved for arg in node.args if arg in moved]
    if len(x.names) != 1 or any(math.prod(leaf.shape[rank:]) != 1 for leaf in leaves):
        return None
    ((name, symbol),) = variables(x).items()
    numbers = {name: np.arange(symbol.size, dtype=float).reshape(symbol.shape)}
    if any(leaf.shape[:rank] != x.shape for leaf in leaves):
        return None
    entries = [evaluate(leaf, numbers).ravel() for leaf in dict.fromkeys(leaves)]
    if any((other != entries[0]).any() for other in entries):
        return None
    new = {leaf: reshape(draw, leaf.shape[rank:]) for leaf in leaves}
    columns: dict[str, np.ndarray] = {}
    for node in nodes:
        if node.op is None or node in moved:
            continue
        if node.shape[:rank] != x.shape or not (node.op.partials or node.role in _REBUILDERS):
            return None
        args = tuple(new[arg] if arg.names else _parameter(arg, node.shape, rank, columns) for arg in node.args)
        rebuild = _REBUILDERS.get(node.role)
        new[node] = rebuild(args[0], node.shape[rank:]) if rebuild else apply(node.op, args, node.shape[rank:])
    return Lifted(new[x], entries[0].astype(int), columns)


def _parameter(x: Expr, shape: Shape, rank: int, columns: dict[str, np.ndarray]) -> Expr:
    """A constant in a node of this shape: itself if it is the same for every draw, or else a new column."""
    padded = np.reshape(x.value, (1,) * (len(shape) - len(x.shape)) + x.shape)
    rows = padded.reshape(-1, *padded.shape[rank:])
    if (rows == rows[0]).all():
        return constant(rows[0])
    symbol = fresh_variable(padded.shape[rank:])
    columns[symbol.name] = np.broadcast_to(padded, shape[:rank] + symbol.shape).reshape(-1, *symbol.shape)
    return symbol
