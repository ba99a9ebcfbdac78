"""Where a formula isn't smooth. Kinks are rounded off over a width that can shrink to 0, and switches are held."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter

import numpy as np

from estcli.formula.arithmetic import (
    absolute,
    ceil,
    divide,
    floor,
    less,
    less_equal,
    maximum,
    minimum,
    multiply,
    nearest,
    negative,
    sign,
    sqrt,
    square,
    where,
)
from estcli.formula.arrays import concatenate, part, rearrange
from estcli.formula.expr import Expr, apply, constant, reshape, walk

# The stretch of its argument, about its value, over which a step function keeps that value.
STEPS = {floor: (0.0, 1.0), ceil: (-1.0, 0.0), nearest: (-0.5, 0.5)}


def is_kink(node: Expr, names: frozenset[str]) -> bool:
    return (node.op in (absolute, maximum, minimum) or _is_order_statistic(node)) and not names.isdisjoint(node.names)


def is_switch(node: Expr, names: frozenset[str]) -> bool:
    return node.op in (less, less_equal, sign, *STEPS) and not names.isdisjoint(node.names)


def _is_order_statistic(node: Expr) -> bool:
    return node.op is not None and node.op.name == "order_statistic"


def kinked_variable(kink: Expr, names: frozenset[str]) -> Expr | None:
    """x, if the kink is |x| up to factors that use none of the names."""
    if kink.op is not absolute:
        return None
    node = kink.args[0]
    while node.op is not None:
        users = [arg for arg in node.args if not names.isdisjoint(arg.names)]
        is_scaling = node.op in (multiply, negative) or node.op.name == "reshape"
        if len(users) > 1 or not (is_scaling or (node.op is divide and users[0] is node.args[0])):
            return None
        (node,) = users
    return node


def margins_of_branch(switch: Expr, value: Expr) -> list[Expr]:
    """Expressions that are at least 0 wherever the switch has this value."""
    if switch.op in STEPS:
        below, above = STEPS[switch.op]
        return [switch.args[0] - (value + below), value + above - switch.args[0]]
    if switch.op is sign:
        return [value * switch.args[0]]
    return [(2 * value - 1) * (switch.args[1] - switch.args[0])]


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
    """f with each |z| as sqrt(z^2 + h^2), h being `width` times the size of z, and likewise min, max and median."""

    def smooth(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
        if not is_kink(node, names):
            return None
        h = width * size_of(node)
        if node.op is absolute:
            return sqrt(square(args[0]) + square(h))
        if node.op in (maximum, minimum):
            return _soft_extreme(args[0], args[1], h, constant(node.op is maximum))
        assert node.op is not None
        return _soft_order_statistic(args[0], int(node.op.value(np.arange(args[0].size))), h)

    return replaced(f, smooth)


def _soft_extreme(a: Expr, b: Expr, h: Expr, is_max: Expr) -> Expr:
    gap = sqrt(square(a - b) + square(h))
    return where(gap < np.inf, (a + b + (2 * is_max - 1) * gap) / 2, where(is_max, maximum(a, b), minimum(a, b)))


def _soft_order_statistic(x: Expr, rank: int, h: Expr) -> Expr:
    """By a network of pairwise comparisons: a knock-out for an extreme, and otherwise a whole sort."""
    if 0 < rank < x.size - 1:
        own = np.arange(x.size)
        for partners in _sorting_network(x.size):
            other = rearrange(x, itemgetter(partners))
            x = where(constant(partners == own), x, _soft_extreme(x, other, h, constant(partners < own)))
        return part(x, rank, ())
    while (half := x.size // 2) > 0:
        winners = _soft_extreme(part(x, 0, (half,)), part(x, half, (half,)), h, constant(rank > 0))
        x = concatenate([winners, part(x, 2 * half, (1,))]) if x.size % 2 else winners
    return reshape(x, ())


def _sorting_network(count: int) -> list[np.ndarray]:
    """Batcher's bitonic sort, as each entry's partner in each round. The lower place takes the lesser value."""
    own, masks = np.arange(count), []
    for level in range(1, (count - 1).bit_length() + 1):
        masks += [2**level - 1, *(2**lower for lower in reversed(range(level - 1)))]
    return [np.where(own ^ mask < count, own ^ mask, own) for mask in masks]
