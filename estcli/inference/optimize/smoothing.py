"""Making a formula smooth for Newton's method.

A kink is rounded off over a width that can shrink to 0, by hyperbolic smoothing: |z| becomes sqrt(z^2 + h^2). A step,
such as a comparison or `floor`, is held at its present value, and the cell in which it keeps that becomes a constraint.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from estcli.graph import arithmetic as ops
from estcli.graph.arithmetic import absolute, maximum, minimum, sqrt, square, where
from estcli.graph.arrays import part, rank_of, rearrange
from estcli.graph.expr import Expr, Role, constant, fresh_variable, walk
from estcli.graph.structure import rewrite, substitute

# The stretch of its argument, about its value, over which a step function keeps that value.
STEPS = {ops.floor: (0.0, 1.0), ops.ceil: (-1.0, 0.0), ops.nearest: (-0.5, 0.5)}


def kinks_in(f: Expr, names: frozenset[str]) -> list[Expr]:
    """Those of its value. One in a guard's margin only shapes the region, and rounding it could close that."""
    reached, found = {f}, []
    for node in reversed(walk([f])):
        if node in reached:
            reached.update(node.args[:1] if node.op in (ops.guard, ops.strict_guard) else node.args)
            if _is_kink(node, names):
                found.append(node)
    return found


def _is_kink(node: Expr, names: frozenset[str]) -> bool:
    return (node.op in (absolute, maximum, minimum) or rank_of(node) is not None) and not names.isdisjoint(node.names)


def _is_step(node: Expr, names: frozenset[str]) -> bool:
    return node.op in (ops.less, ops.less_equal, ops.sign, *STEPS) and not names.isdisjoint(node.names)


def kinked_variable(kink: Expr, names: frozenset[str]) -> Expr | None:
    """x, if the kink is |x| up to factors that use none of the names."""
    if kink.op is not absolute:
        return None
    node = kink.args[0]
    while node.op is not None:
        users = [arg for arg in node.args if not names.isdisjoint(arg.names)]
        is_scaling = node.op in (ops.multiply, ops.negative) or node.role is Role.RESHAPE
        if len(users) > 1 or not (is_scaling or (node.op is ops.divide and users[0] is node.args[0])):
            return None
        (node,) = users
    return node


def _margins_of_cell(step: Expr, value: Expr) -> list[Expr]:
    """Expressions that are at least 0 wherever the step has this value."""
    if step.op in STEPS:
        below, above = STEPS[step.op]
        return [step.args[0] - (value + below), value + above - step.args[0]]
    if step.op is ops.sign:
        return [value * step.args[0]]
    return [(2 * value - 1) * (step.args[1] - step.args[0])]


class Cell(NamedTuple):
    """A formula with a variable in the place of each step, and the margins within which those keep their values."""

    formula: Expr
    margins: list[Expr]
    steps: dict[Expr, Expr]  # variable -> the step for which it stands


def with_steps_held(f: Expr, names: frozenset[str]) -> Cell:
    """Those that the named variables move. A guard inside f, as in one part of a mixture, is a step too."""
    margins: list[Expr] = []
    steps: dict[Expr, Expr] = {}

    def held(node: Expr) -> Expr:
        if node.op in (ops.guard, ops.strict_guard):
            return where(held(node.args[1] >= 0), node.args[0], -np.inf)
        if not _is_step(node, names):
            return node
        symbol = fresh_variable(node.shape)
        steps[symbol] = substitute(node, {x.name: step for x, step in steps.items()})
        margins.extend(_margins_of_cell(node, symbol))
        return symbol

    return Cell(rewrite([f], held)[0], margins, steps)


def smoothed(f: Expr, names: frozenset[str], width: Expr, size_of: Callable[[Expr], float]) -> Expr:
    """f with each |z| as sqrt(z^2 + h^2), h being `width` times the size of z, and likewise min, max and median."""
    kept = set(walk([f])).difference(kinks_in(f, names))

    def smooth(node: Expr) -> Expr:
        if not _is_kink(node, names) or node in kept:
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
    places = np.arange(x.size)
    for level in range(1, (x.size - 1).bit_length() + 1):
        for mask in [2**level - 1, *(2**lower for lower in reversed(range(level - 1)))]:
            partners = np.where(places ^ mask < x.size, places ^ mask, places)
            met = _soft_extreme(x, rearrange(x, itemgetter(partners)), h, constant(partners < places))
            x = where(constant(partners == places), x, met)
    return x
