"""Derived quantities that are true or false, or rounded, as the level sets of a continuous formula."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from estcli.graph.arithmetic import (
    absolute,
    ceil,
    equal,
    floor,
    less,
    less_equal,
    maximum,
    minimum,
    multiply,
    nearest,
    subtract,
    where,
)
from estcli.graph.expr import Expr, Operation, fresh_variable, walk
from estcli.graph.program import evaluate
from estcli.graph.structure import degree, is_same, rewrite

LEAST = 5e-324  # the least positive double, which moves a margin that is 0 on a whole region to the side that holds


def event_margin(quantity: Expr) -> Expr | None:
    """For comparisons, joined by `and`, `or` and `not`, the expression that is below 0 where they hold."""
    op, args = quantity.op, quantity.args
    if op is less:
        return args[0] - args[1]
    if op is less_equal:
        return args[0] - args[1] - LEAST
    if op is subtract and args[0].equals(1) and args[1].shape == quantity.shape:
        return _negated(args[1])
    if op is equal and args[1].equals(0) and args[0].shape == quantity.shape:
        return _negated(args[0])
    if op is multiply:
        return _joined(maximum, *args)
    if op is where and args[1].equals(1) and args[1].size == 1:
        return _joined(minimum, args[0], args[2])
    return None


def _joined(join: Operation, first: Expr, second: Expr) -> Expr | None:
    if (a := event_margin(first)) is None or (b := event_margin(second)) is None:
        return None
    return join(a, b)


def _negated(event: Expr) -> Expr | None:
    margin = event_margin(event)
    return None if margin is None else -margin - LEAST


class Band(NamedTuple):
    low: Expr
    value: Expr
    high: Expr


def as_band(event: Expr) -> Band | None:
    """Of `a < g < b` or `abs(g) < c`, with constant ends. A continuous g is never at one of them."""
    comparisons = (less, less_equal)
    if event.op in comparisons and event.args[0].op is absolute and event.args[1].is_constant:
        return Band(-event.args[1], event.args[0].args[0], event.args[1])
    if event.op is multiply and all(part.op in comparisons for part in event.args):
        for first, second in (event.args, event.args[::-1]):
            (low, value), (same, high) = first.args, second.args
            if is_same(value, same) and low.is_constant and high.is_constant:
                return Band(low, value, high)
    return None


class Staircase(NamedTuple):
    """A quantity that is `outer` of a whole `number`, which is floor(`inner`) except where that jumps."""

    inner: Expr
    number: Expr
    outer: Expr

    @property
    def rise(self) -> float:
        """Of one step."""
        return float(np.ptp(evaluate(self.outer, {self.number.name: np.arange(2.0)})))


def as_staircase(quantity: Expr) -> Staircase | None:
    """Of a scalar that is affine in one use of floor, ceil or round, such as 5*round(g/5)."""
    shifts, number = {floor: 0, nearest: 0.5, ceil: 1}, fresh_variable()
    node = next((node for node in walk([quantity])[::-1] if node.op in shifts and node.names), None)
    if node is None or node.op is None or node.shape or quantity.shape:
        return None
    (outer,) = rewrite([quantity], lambda x: number if x is node else x)
    is_affine = outer.names == number.names and degree(outer, number.names) == 1
    return Staircase(node.args[0] + shifts[node.op], number, outer) if is_affine else None


def smooth_form(quantity: Expr) -> Expr:
    """An event's margin, and any other quantity itself."""
    margin = event_margin(quantity)
    return quantity if margin is None else margin


def is_normal_given_rest(quantity: Expr, names: Collection[str]) -> bool:
    """Whether a quantity's law follows in closed form from that of a normal block of these unknowns."""
    band = as_band(quantity)
    is_of_block = band is not None and all(name in names for name in band.value.names)
    return degree(band.value if band and is_of_block else smooth_form(quantity), names) <= 1
