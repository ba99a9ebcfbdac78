"""The affine part of a formula: the linear steps at its top, what lies under them, and its slopes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from estcli.graph.arrays import broadcast
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Expr, apply, constant, fresh_variable, walk
from estcli.graph.program import evaluate

_ZERO, _ONE = constant(0), constant(1)


def linear_arguments(node: Expr, names: Collection[str]) -> tuple[int, ...] | None:
    """The places of the arguments in which a node is linear, if only those use the named variables."""
    if node.op is None:
        return None
    if node.op.is_linear:
        return tuple(range(len(node.args)))
    varying = {i for i, arg in enumerate(node.args) if not arg.names.isdisjoint(names)}
    return next((places for places in node.op.linear_in if varying.issubset(places)), None)


def affine_top(x: Expr, names: Collection[str]) -> tuple[list[Expr], list[Expr]]:
    """The linear steps at the top of x, arguments first, and the parts of which they make x an affine function.

    A part is one of the named variables, or a nonlinear function of them.
    """
    reached, steps, parts = {x}, [], []
    for node in reversed(walk([x])):
        if node not in reached or node.names.isdisjoint(names):
            continue
        if linear_arguments(node, names) is None:
            parts.append(node)
        else:
            steps.append(node)
            reached.update(node.args)
    return steps[::-1], parts[::-1]


def linear_combination(x: Expr) -> tuple[float, dict[Expr, np.ndarray]]:
    """A scalar as an offset plus a weighted sum of the entries of its parts. Each part has a flat list of weights."""
    steps, parts = affine_top(x, x.names)
    symbols = [fresh_variable(part.shape) for part in parts]
    new = dict(zip(parts, symbols, strict=True))
    for node in steps:
        assert node.op is not None
        new[node] = apply(node.op, tuple(new.get(arg, arg) for arg in node.args), node.shape)
    top, origin = new.get(x, x), {symbol.name: np.zeros(symbol.shape) for symbol in symbols}
    weights = [np.ravel(evaluate(slope, origin)) for slope in gradient(top, symbols)]
    return float(evaluate(top, origin)), dict(zip(parts, weights, strict=True))


def affine_slopes(roots: Sequence[Expr], name: str) -> dict[Expr, Expr]:
    """The slope of each node that is affine in one scalar variable. It broadcasts against the node."""
    slopes: dict[Expr, Expr] = {}
    for node in walk(roots):
        if node.name == name:
            slopes[node] = _ONE
        elif name in node.names and all(arg in slopes or name not in arg.names for arg in node.args):
            places = linear_arguments(node, (name,))
            if places is not None:
                slopes[node] = _slope(node, places, slopes)
    return slopes


def _slope(node: Expr, places: tuple[int, ...], slopes: dict[Expr, Expr]) -> Expr:
    """A linear step's slope is the same step, taken on the slopes of its arguments."""
    assert node.op is not None
    args = [slopes.get(arg, _ZERO) if i in places else arg for i, arg in enumerate(node.args)]
    if node.op.partials:
        return node.op(*args)
    if node.op.moves_entries and len(args) == 1 and not args[0].shape:
        return args[0]
    return apply(
        node.op, tuple(broadcast(new, old.shape) for new, old in zip(args, node.args, strict=True)), node.shape
    )
