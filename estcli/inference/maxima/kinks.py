"""Kinks, rounded off over a width that can shrink to 0."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.formula.arithmetic import absolute, less, less_equal, maximum, minimum, sqrt, square, where
from estcli.formula.expr import Expr, apply, walk


def is_kink(node: Expr, names: frozenset[str]) -> bool:
    return node.op in (absolute, maximum, minimum) and not names.isdisjoint(node.names)


def is_switch(node: Expr, names: frozenset[str]) -> bool:
    return node.op in (less, less_equal) and not names.isdisjoint(node.names)


def with_guards_as_switches(f: Expr) -> Expr:
    """A guard that is left inside f, as in one part of a mixture, makes a jump and not a constraint."""

    def switch(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
        return where(args[1] >= 0, args[0], -np.inf) if node.op is not None and node.op.name == "guard" else None

    return replaced(f, switch)


def replaced(f: Expr, change: Callable[[Expr, tuple[Expr, ...]], Expr | None]) -> Expr:
    """f rebuilt from the leaves up. `change` sees each node as it was, with its new arguments, and may swap it."""
    new: dict[Expr, Expr] = {}
    for node in walk([f]):
        args = tuple(new[arg] for arg in node.args)
        if (offer := change(node, args)) is None:
            offer = node if node.op is None or args == node.args else apply(node.op, args, node.shape)
        new[node] = offer
    return new[f]


def rounded(f: Expr, names: frozenset[str], width: Expr, size_of: Callable[[Expr], float]) -> Expr:
    """f with each |z| as sqrt(z^2 + h^2), h being `width` times the size of z, and likewise min and max."""

    def smooth(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
        if not is_kink(node, names):
            return None
        gap = args[0] if node.op is absolute else args[0] - args[1]
        soft = sqrt(square(gap) + square(width * size_of(node)))
        if node.op is None or node.op is absolute:
            return soft
        blend = (args[0] + args[1] + (soft if node.op is maximum else -soft)) / 2
        return where(soft < np.inf, blend, node.op(*args))

    return replaced(f, smooth)
