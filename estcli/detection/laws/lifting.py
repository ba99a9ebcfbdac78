"""Seeing an expression over many draws as one function of a single draw, with a row of parameters for each."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import broadcast, sum_to
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Expr, Shape, apply, constant, fresh_variable, reshape, walk
from estcli.graph.program import evaluate
from estcli.graph.structure import degree, variables

_MOVES = ("gather", "reshape", "broadcast")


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
        if node.name or (node.op and node.op.name in _MOVES and node.args[0] in moved):
            moved.add(node)
    leaves = [x] if x in moved else [arg for node in nodes if node not in moved for arg in node.args if arg in moved]
    if len(x.names) != 1 or any(math.prod(leaf.shape[rank:]) != 1 for leaf in leaves):
        return None
    ((name, symbol),) = variables(x).items()
    numbers = {name: np.arange(symbol.size, dtype=float).reshape(symbol.shape)}
    if any(leaf.shape[:rank] != x.shape for leaf in leaves):
        return None
    entries = [evaluate(leaf, numbers).ravel() for leaf in dict.fromkeys(leaves)]
    if any((own != entries[0]).any() for own in entries):
        return None
    new = {leaf: reshape(draw, leaf.shape[rank:]) for leaf in leaves}
    columns: dict[str, np.ndarray] = {}
    for node in nodes:
        if node.op is None or node in moved:
            continue
        if node.shape[:rank] != x.shape or not (node.op.partials or node.op.name in ("reshape", "broadcast", "sum")):
            return None
        args = tuple(new[arg] if arg.names else _parameter(arg, node.shape, rank, columns) for arg in node.args)
        rebuild = {"reshape": reshape, "broadcast": broadcast, "sum": sum_to}.get(node.op.name)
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


def weighted_parts(statistic: Expr) -> tuple[float, dict[Expr, np.ndarray]]:
    """A scalar as an offset plus the sum of weights times parts, taken through every linear step at its top."""
    nodes, spine, parts = walk([statistic]), set(), {}
    reached = {statistic}
    for node in reversed(nodes):
        if node in reached and node.names:
            if _is_linear(node):
                spine.add(node)
                reached.update(node.args)
            else:
                parts[node] = fresh_variable(node.shape)
    new = dict(parts)
    for node in nodes:
        if node in spine and node.op is not None:
            new[node] = apply(node.op, tuple(new.get(arg, arg) for arg in node.args), node.shape)
    zeros = {symbol.name: np.zeros(symbol.shape) for symbol in parts.values()}
    slopes = gradient(new[statistic], list(parts.values()))
    return float(evaluate(new[statistic], zeros)), {
        part: np.ravel(evaluate(slope, zeros)) for part, slope in zip(parts, slopes, strict=True)
    }


def _is_linear(node: Expr) -> bool:
    if node.op is None:
        return False
    stand_ins = tuple(fresh_variable(arg.shape) if arg.names else arg for arg in node.args)
    alone = Expr(node.shape, node.op, stand_ins)
    return degree(alone, alone.names) <= 1


def distinct_rows(columns: Mapping[str, np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """One row of each kind, and the kind of every row. Rows that differ only by rounding are of one kind."""
    kinds = np.zeros(size, np.int64)
    for column in columns.values():
        for values in column.reshape(size, -1).T:
            order = np.argsort(values)
            finite = np.abs(values[np.isfinite(values)])
            noise = 2e-15 * (np.abs(values[order][1:]) + (np.median(finite) if finite.size else 0))
            gaps = np.diff(values[order])
            ranks = np.empty(size, np.int64)
            ranks[order] = np.cumsum(np.append(0, (gaps > noise) | np.isinf(gaps)))
            kinds = np.unique(kinds * size + ranks, return_inverse=True)[1]
    if not columns:
        return np.zeros(1, int), kinds
    return np.unique(kinds, return_index=True)[1], kinds
