"""Rewriting a graph in the distance from an origin, so that 1 - x at x = 1 - t is exactly t."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.graph.analysis.affine import affine_slopes
from estcli.graph.arithmetic import (
    chain,
    equal,
    less,
    less_equal,
    log,
    log1p,
    where,
)
from estcli.graph.expr import Array, Expr, Operation, apply, constant, variable, walk
from estcli.graph.intervals import increasing
from estcli.graph.structure import rewrite

X, ORIGIN, OFFSET = variable("x"), variable("origin"), variable("offset")
_COMPARISONS = (less, less_equal, equal)


def _log_of_pair(u: Array, one_more: Array) -> Array:
    return np.where(u < -0.5, np.log(one_more), np.log1p(u))


# log(1 + u), from whichever of u and 1 + u keeps its digits.
_log_pair = Operation(
    "log_pair",
    _log_of_pair,
    lambda _, u, one_more: (where(u < -0.5, 0, 1 / one_more), where(u < -0.5, 1 / one_more, 0)),
    increasing(lambda u, one_more: _log_of_pair(u, np.maximum(one_more, 0.0))),
    breaks=lambda _, one_more: (one_more,),
)


# An affine u, made exactly 0 where an affine distance is.
_pin = Operation(
    "pin",
    lambda u, distance: np.where(distance == 0, 0.0, u),
    lambda *_: (1, None),
    lambda u, _: u,
    simplify=lambda u, distance: u if distance.equals(1) and not distance.shape else None,
    linear_in=((0, 1),),
)


def at_point(nodes: Sequence[Expr], point: Expr) -> list[Expr]:
    return rewrite(nodes, lambda node: point if node.name == X.name else node)


def against_zero(node: Expr) -> Expr:
    """Comparisons and logarithms, written on the differences that decide them."""
    if X.name not in node.names:
        return node
    if node.op is log1p and node.args[0] in affine_slopes(node.args, X.name):
        return _log_pair(node.args[0], 1 + node.args[0])
    if node.op is log and node.size == 1 and node.args[0] in affine_slopes(node.args, X.name):
        return _log_pair(node.args[0] - 1, node.args[0])
    if node.op in _COMPARISONS and not any(arg.equals(0) for arg in node.args):
        difference = node.args[0] - node.args[1]
        return node.op(difference, 0) if difference in affine_slopes([difference], X.name) else node
    return node


def shifted(roots: Sequence[Expr]) -> list[Expr]:
    """The roots at X = ORIGIN + OFFSET. Each affine part is its value at the origin, plus a slope times the offset."""
    roots = rewrite(roots, against_zero)
    slopes = affine_slopes(roots, X.name)
    new = {
        node: _moved(base, slope)
        for (node, slope), base in zip(slopes.items(), at_point(list(slopes), ORIGIN), strict=True)
    }
    for node in walk(roots):
        if node not in new and node.op is not None and X.name in node.names:
            new[node] = apply(node.op, tuple([new.get(arg, arg) for arg in node.args]), node.shape)
    return [new.get(root, root) for root in roots]


def _moved(base: Expr, slope: Expr) -> Expr:
    return base - OFFSET if slope.equals(-1) else base + chain(slope, OFFSET)


def zeros_of(affine: Expr, slope: Expr) -> Expr:
    """Where each entry of an affine expression is 0: not finite if it has no slope."""
    return -at_point([affine], constant(0))[0] / slope


def pinned(affine: Expr, slope: Expr) -> Expr:
    """The same expression, which rounding can't keep from being 0 at its computed zero."""
    return _pin(affine, X - zeros_of(affine, slope))
