"""Kinks, rounded off over a width that can shrink to 0."""

from __future__ import annotations

from collections.abc import Callable

from estcli.formula.arithmetic import absolute, maximum, minimum, sqrt, square
from estcli.formula.expr import Expr, apply, walk


def is_kink(node: Expr, names: frozenset[str]) -> bool:
    return node.op in (absolute, maximum, minimum) and not names.isdisjoint(node.names)


def rounded(f: Expr, names: frozenset[str], width: Expr, size_of: Callable[[Expr], float]) -> Expr:
    """f with each |z| as sqrt(z^2 + h^2), h being `width` times the size of z, and likewise min and max."""
    new: dict[Expr, Expr] = {}
    for node in walk([f]):
        args = tuple(new[arg] for arg in node.args)
        if is_kink(node, names):
            gap = args[0] if node.op is absolute else args[0] - args[1]
            soft = sqrt(square(gap) + square(width * size_of(node)))
            new[node] = soft if node.op is absolute else (sum(args) + (soft if node.op is maximum else -soft)) / 2
        else:
            new[node] = node if node.op is None or args == node.args else apply(node.op, args, node.shape)
    return new[f]
