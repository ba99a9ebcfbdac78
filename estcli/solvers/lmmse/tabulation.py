"""A conditional moment that is itself an integral, read from a table of its values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estcli.graph.analysis.entrywise import only_pads
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Array, Expr, Operation, apply, fresh_variable, reshape, walk
from estcli.graph.program import Program
from estcli.graph.structure import rewrite
from estcli.inference.target import Variable, support_box
from estcli.numerics import chebyshev

PANELS = (8, 32)  # of equal width, tried in turn
TOLERANCE = 1e-11  # of a panel's last coefficients, beside its values and beside the moment's whole change


def has_integral(x: Expr) -> bool:
    return any(node.op and node.op.name.startswith("integral") for node in walk([x]))


def tabulated(moment: Expr, variables: Sequence[Variable]) -> Expr:
    """The moment as a piecewise polynomial of the one bounded formula that it moves with, or else remembered."""
    if not (moment.names and has_integral(moment)):
        return moment
    t = fresh_variable()
    for argument in reversed(walk([moment])):
        if argument.names and not has_integral(argument) and (f := _as_scalar(moment, argument, t)) is not None:
            ((low, high),) = Program(argument).bounds(*support_box(variables))
            table = _table(Program(f), t.name, np.min(low), np.max(high))
            if table:
                return broadcast(table(argument), moment.shape)
            break
    return rewrite([moment], _remembering)[0]


def _remembering(node: Expr) -> Expr:
    """An integral that keeps its values, since each mean and covariance asks for it on much the same lattice."""
    if (op := node.op) is None or op.name != "integral":
        return node
    known: dict[bytes, float] = {}

    def value(*args: Array) -> Array:
        points = np.stack(np.broadcast_arrays(*args), -1)
        rows = points.reshape(-1, len(args))
        keys = [row.tobytes() for row in rows]
        if new := list({key: i for i, key in enumerate(keys) if key not in known}.values()):
            known.update(zip((keys[i] for i in new), op.value(*rows[new].T).tolist(), strict=True))
        return np.reshape([known[key] for key in keys], points.shape[:-1])[()]

    return apply(replace(op, value=value), node.args, node.shape)


def _as_scalar(x: Expr, argument: Expr, t: Expr) -> Expr | None:
    """f(t), where each entry of x is the same function f of that entry of the argument."""
    new = {argument: t}
    for node in walk([x]):
        if node.is_constant and node.size == 1:
            new[node] = reshape(node, ())
        elif node.op and node not in new and all(arg in new for arg in node.args):
            if only_pads(node):
                new[node] = new[node.args[0]]
            elif node.op.partials or node.op.name == "integral":
                new[node] = node.op(*(new[arg] for arg in node.args))
    return new.get(x)


def _table(f: Program, name: str, low: float, high: float) -> Operation | None:
    for count in PANELS if 0 < high - low < np.inf else ():
        width = (high - low) / count
        (values,) = f({name: low + width * (np.arange(count)[:, None] + (chebyshev.NODES + 1) / 2).ravel()})
        rows = chebyshev.interpolate(values := values.reshape(count, -1))
        if (np.abs(rows[:, -3:]).sum(axis=1) <= TOLERANCE * np.minimum(np.abs(values).max(1), np.ptp(values))).all():
            break
    else:
        return None

    def value(x: Array) -> Array:
        place = (np.ravel(x) - low) / width
        panel = np.clip(np.nan_to_num(place).astype(int), 0, count - 1)
        return chebyshev.evaluate(rows[panel], 2 * (place - panel)[:, None] - 1).reshape(np.shape(x))

    return Operation("table", value, lambda *_: (None,), cost=4 * chebyshev.ORDER, accuracy=TOLERANCE)
