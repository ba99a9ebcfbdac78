"""Two operations that put a least-squares problem on the graph: stacking an expression's values, and QR."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.graph.arrays import sum_to
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Array, Expr, Operation, apply, fresh_variable, walk
from estcli.graph.matrices import inv, matmul, transpose
from estcli.graph.program import Program
from estcli.graph.structure import variables
from estcli.numerics.householder import triangular_factor


def operation_count(*roots: Expr) -> int:
    """About how many operations on single numbers one evaluation takes, with any elementwise function as one."""
    steps = [(node.size, node.op) for node in walk(roots) if node.op and node.op.name != "reshape"]
    return sum(size * (1 if op.partials else int(op.cost)) for size, op in steps)


def for_each_row(f: Expr, symbol: Expr, rows: Expr) -> Expr:
    """The values of f as the symbol takes each of the rows, along a new first axis."""
    return _stacked(f, {x: x for name, x in variables(f).items() if name != symbol.name}, {symbol: rows})


def _stacked(f: Expr, shared: Mapping[Expr, Expr], by_row: Mapping[Expr, Expr]) -> Expr:
    """Each mapping takes a variable of f to what it stands for. The rows become one more batch axis."""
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
        slopes = _stacked(slope, {x: now[x] for x in shared}, {x: now[x] for x in by_row} | {seed: cotangent})
        return sum_to(slopes, symbols[i].shape) if symbols[i] in shared else slopes

    return apply(Operation("stacked", value, pullback=pullback), args, (args[-1].shape[0], *f.shape))


def _triangle_pullback(factor: Expr, cotangent: Expr, _: int) -> Expr:
    """Seeger and others, "Auto-differentiating linear algebra" (2017), with no cotangent for Q."""
    size, inverse = factor.shape[0], inv(factor)
    lower = matmul(factor, transpose(cotangent)) * (np.tri(size) - np.eye(size) / 2)
    return matmul(matmul(factor.args[0], inverse), matmul(lower + transpose(lower), transpose(inverse)))


_triangle = Operation("triangle", triangular_factor, pullback=_triangle_pullback)


def triangle(m: Expr) -> Expr:
    """R of M = QR, for a matrix with at least as many rows as columns. Its diagonal may have either sign."""
    return apply(_triangle, (m,), (m.shape[1], m.shape[1]))
