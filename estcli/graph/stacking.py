"""An expression's values at each row of a matrix, as one node. It puts a design matrix on the graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field

import numpy as np

from estcli.graph.arrays import broadcast, sum_to
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Array, Expr, Operation, Role, apply, fresh_variable, walk
from estcli.graph.program import Program
from estcli.graph.structure import substitute, variables
from estcli.record import record


def operation_count(*roots: Expr) -> int:
    """About how many operations on single numbers one evaluation takes, with any elementwise function as one."""
    steps = [(node.size, node.op) for node in walk(roots) if node.op and node.role is not Role.RESHAPE]
    return sum(size * (1 if op.partials else int(op.cost)) for size, op in steps)


def for_each_row(f: Expr, symbol: Expr, rows: Expr) -> Expr:
    """The values of f as the symbol takes each of the rows, along a new first axis."""
    return stacked(f, {x: x for name, x in variables(f).items() if name != symbol.name}, {symbol: rows})


@record
class Stacking(Operation):
    """It evaluates `template` at each row. The arguments stand for its `symbols`, whole or row by row."""

    template: Expr = field(kw_only=True)
    symbols: tuple[Expr, ...] = field(kw_only=True)


def stacked(f: Expr, shared: Mapping[Expr, Expr], by_row: Mapping[Expr, Expr]) -> Expr:
    """Each mapping takes a variable of f to what it stands for. The rows become one more batch axis."""
    shape = (next(iter(by_row.values())).shape[0], *f.shape)
    shared, by_row = ({x: value for x, value in given.items() if x.name in f.names} for given in (shared, by_row))
    if not by_row:
        return broadcast(substitute(f, {x.name: value for x, value in shared.items()}), shape)
    symbols, args = (*shared, *by_row), (*shared.values(), *by_row.values())
    program = Program(f, over=symbols)

    def value(*arrays: Array) -> Array:
        return program(
            {
                x.name: np.expand_dims(array, array.ndim - len(x.shape)) if x in shared else array
                for x, array in zip(symbols, arrays, strict=True)
            }
        )[0]

    def pullback(node: Expr, cotangent: Expr, i: int) -> Expr:
        seed, now = fresh_variable(f.shape), dict(zip(symbols, node.args, strict=True))
        (slope,) = gradient(f, [symbols[i]], seed)
        slopes = stacked(slope, {x: now[x] for x in shared}, {x: now[x] for x in by_row} | {seed: cotangent})
        return sum_to(slopes, symbols[i].shape) if symbols[i] in shared else slopes

    op = Stacking("stacked", value, pullback=pullback, calls=program.calls, template=f, symbols=symbols)
    return apply(op, args, shape)
