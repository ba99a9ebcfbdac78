"""Where a formula isn't smooth. Kinks are rounded off over a width that can shrink to 0, and switches are held."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter

import numpy as np

from estcli.graph import arithmetic as ops
from estcli.graph.arithmetic import absolute, maximum, minimum, sqrt, square, where
from estcli.graph.arrays import part, rearrange
from estcli.graph.expr import Expr, constant
from estcli.graph.structure import rewrite

# The stretch of its argument, about its value, over which a step function keeps that value.
STEPS = {ops.floor: (0.0, 1.0), ops.ceil: (-1.0, 0.0), ops.nearest: (-0.5, 0.5)}


def is_kink(node: Expr, names: frozenset[str]) -> bool:
    return (node.op in (absolute, maximum, minimum) or _is_order_statistic(node)) and not names.isdisjoint(node.names)


def is_switch(node: Expr, names: frozenset[str]) -> bool:
    return node.op in (ops.less, ops.less_equal, ops.sign, *STEPS) and not names.isdisjoint(node.names)


def _is_order_statistic(node: Expr) -> bool:
    return node.op is not None and node.op.name == "order_statistic"


def kinked_variable(kink: Expr, names: frozenset[str]) -> Expr | None:
    """x, if the kink is |x| up to factors that use none of the names."""
    if kink.op is not absolute:
        return None
    node = kink.args[0]
    while node.op is not None:
        users = [arg for arg in node.args if not names.isdisjoint(arg.names)]
        is_scaling = node.op in (ops.multiply, ops.negative) or node.op.name == "reshape"
        if len(users) > 1 or not (is_scaling or (node.op is ops.divide and users[0] is node.args[0])):
            return None
        (node,) = users
    return node


def margins_of_branch(switch: Expr, value: Expr) -> list[Expr]:
    """Expressions that are at least 0 wherever the switch has this value."""
    if switch.op in STEPS:
        below, above = STEPS[switch.op]
        return [switch.args[0] - (value + below), value + above - switch.args[0]]
    if switch.op is ops.sign:
        return [value * switch.args[0]]
    return [(2 * value - 1) * (switch.args[1] - switch.args[0])]


def with_guards_as_switches(f: Expr) -> Expr:
    """A guard that is left inside f, as in one part of a mixture, makes a jump and not a constraint."""
    guards = ops.guard, ops.strict_guard
    return rewrite([f], lambda x: where(x.args[1] >= 0, x.args[0], -np.inf) if x.op in guards else x)[0]


def rounded(f: Expr, names: frozenset[str], width: Expr, size_of: Callable[[Expr], float]) -> Expr:
    """f with each |z| as sqrt(z^2 + h^2), h being `width` times the size of z, and likewise min, max and median."""

    def smooth(node: Expr) -> Expr:
        if not is_kink(node, names):
            return node
        h, args = width * size_of(node), node.args
        if node.op is absolute:
            return sqrt(square(args[0]) + square(h))
        if node.op in (maximum, minimum):
            return _soft_extreme(args[0], args[1], h, constant(node.op is maximum))
        assert node.op is not None
        return part(_soft_sorted(args[0], h), int(node.op.value(np.arange(args[0].size))), ())

    return rewrite([f], smooth)[0]


def _soft_extreme(a: Expr, b: Expr, h: Expr, is_max: Expr) -> Expr:
    gap = sqrt(square(a - b) + square(h))
    return where(gap < np.inf, (a + b + (2 * is_max - 1) * gap) / 2, where(is_max, maximum(a, b), minimum(a, b)))


def _soft_sorted(x: Expr, h: Expr) -> Expr:
    """By Batcher's bitonic network. In each round an entry meets a partner, and the lower place takes the lesser."""
    own = np.arange(x.size)
    for level in range(1, (x.size - 1).bit_length() + 1):
        for mask in [2**level - 1, *(2**lower for lower in reversed(range(level - 1)))]:
            partners = np.where(own ^ mask < x.size, own ^ mask, own)
            met = _soft_extreme(x, rearrange(x, itemgetter(partners)), h, constant(partners < own))
            x = where(constant(partners == own), x, met)
    return x
