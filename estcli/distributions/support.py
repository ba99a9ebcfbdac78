"""Sets of values: where a law lives, and the events whose probability is asked."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.arithmetic import (
    absolute,
    add,
    ceil,
    floor,
    guard,
    maximum,
    minimum,
    nearest,
    negative,
    subtract,
    where,
)
from estcli.graph.expr import Array, Expr, Operation, constant
from estcli.numerics.precision import EPSILON

ZERO, ONE, INFINITY, MINUS_INFINITY = constant(0), constant(1), constant(np.inf), constant(-np.inf)
ROUNDING = 8 * EPSILON  # two numbers this close, relative to their terms, are the same value
MOST_TERMS = 64  # of a sum that is taken apart; shared terms could double their count at each level


class Support(NamedTuple):
    """Where a value may lie, ends included. The ends are elementwise, and may use other variables."""

    low: Expr
    high: Expr
    step: Expr | None = None  # a lattice: origin + step * k for integers k, with step > 0
    origin: Expr | None = None
    values: tuple[Expr, ...] | None = None  # a table: these values, in the order written
    is_simplex: bool = False  # the last axis totals 1
    is_ordered: bool = False  # no entry of the list is below the one before
    atoms: tuple[Expr, ...] = ()  # values that have a probability of their own, in a law that is otherwise continuous

    @property
    def ties_entries(self) -> bool:
        """Whether it is less than the box between its ends."""
        return self.is_simplex or self.is_ordered

    @property
    def is_discrete(self) -> bool:
        return self.step is not None or self.values is not None

    @property
    def is_endless(self) -> bool:
        """Whether it has neither a low end nor a high one."""
        return self.low.equals(-np.inf) and self.high.equals(np.inf)

    def listed(self, most: int) -> list[float] | None:
        """Every value, if they are fixed: all those of a table, or up to `most` of a lattice."""
        if any(x.names for x in self.placing):
            return None
        if self.values is not None:
            return list(dict.fromkeys(value for x in self.values for value in np.ravel(x.value).tolist()))
        if self.step is None or self.low.names or self.high.names:
            return None
        low, high, step = np.min(self.low.value), np.max(self.high.value), np.min(self.step.value)
        return list(np.arange(low, high + step / 2, step).tolist()) if (high - low) / step < most else None

    @property
    def is_empty(self) -> bool:
        """Whether some entry has no room, whatever the variables are."""
        gap = self.high - self.low
        return gap.is_constant and not (gap.value >= 0 if self.is_discrete else gap.value > 0).all()

    @property
    def placing(self) -> list[Expr]:
        """What says where the values that have a probability lie."""
        return [x for x in (self.step, self.origin, *(self.values or ()), *self.atoms) if x is not None]


class Event(NamedTuple):
    """That a value lies from low to high. An end is left out where its flag is 1."""

    low: Expr
    high: Expr
    without_low: Expr = ZERO
    without_high: Expr = ZERO

    def integers(self) -> tuple[Expr, Expr]:
        """The first and the last in it."""
        first = where(self.without_low, floor(self.low) + 1, ceil(self.low))
        return first, where(self.without_high, ceil(self.high) - 1, floor(self.high))

    def holds(self, x: Expr) -> Expr:
        is_after = where(self.without_low, self.low < x, self.low <= x)
        return is_after * where(self.without_high, x < self.high, x <= self.high)

    def meet(self, other: Event) -> Event:
        """That both happen."""
        return Event(
            greater_end(self.low, other.low),
            lesser_end(self.high, other.high),
            maximum(self.without_low * (self.low >= other.low), other.without_low * (other.low >= self.low)),
            maximum(self.without_high * (self.high <= other.high), other.without_high * (other.high <= self.high)),
        )

    def within(self, support: Support) -> tuple[Expr, Expr]:
        """The ends of its part of a support that is continuous, or on the integers."""
        low, high = self.integers() if support.is_discrete else (self.low, self.high)
        return greater_end(low, support.low), lesser_end(high, support.high)


LINE = Support(MINUS_INFINITY, INFINITY)
POSITIVE_LINE = Support(ZERO, INFINITY)


def integers(low: Expr, high: Expr) -> Support:
    return Support(low, high, ONE, ZERO)


def is_infinite(end: Expr) -> bool:
    return end.equals(np.inf) or end.equals(-np.inf)


def greater_end(a: Expr, b: Expr) -> Expr:
    """max(a, b), in which an infinite end stays a constant."""
    return a if a.equals(np.inf) or b.equals(-np.inf) else b if is_infinite(a) or is_infinite(b) else maximum(a, b)


def lesser_end(a: Expr, b: Expr) -> Expr:
    return a if a.equals(-np.inf) or b.equals(np.inf) else b if is_infinite(a) or is_infinite(b) else minimum(a, b)


def magnitude(x: Expr) -> Expr:
    """The size of the terms that were added to make x, which sets its rounding error."""
    size, terms = ZERO, [x]
    for _ in range(MOST_TERMS):
        if not terms:
            break
        term = terms.pop()
        if term.op in (add, subtract, negative):
            terms += term.args
        else:
            size += absolute(term)
    return sum(map(absolute, terms), size)


def snapped(k: Expr, size: Expr) -> Expr:
    """k, or the integer that it misses by no more than the rounding of terms of this size."""
    return where(absolute(k - nearest(k)) <= ROUNDING * size, nearest(k), k)


def on_lattice(log_value: Expr, y: Expr, support: Support) -> Expr:
    """The log value where y is a point of the support's lattice, if it has one, and -inf elsewhere."""
    if support.step is None or support.origin is None:
        return log_value
    k = (y - support.origin) / support.step
    return guard(
        log_value, ROUNDING * (absolute(y) + absolute(support.origin)) / support.step - absolute(k - nearest(k))
    )


def _common_step(a: Array, b: Array) -> Array:
    """Euclid's algorithm, in which a remainder at the level of rounding is 0."""
    a, b = np.broadcast_arrays(np.abs(a), np.abs(b))
    first, noise = a, 1e-9 * np.minimum(a, np.where(b > 0, b, a))
    while (goes_on := b > noise).any():
        a, b = np.where(goes_on, b, a), np.where(goes_on, np.abs(a - b * np.round(a / b)), b)
    return first / np.round(first / a)


common_step = Operation("common_step", _common_step, lambda *_: (None, None))


def union(supports: Sequence[Support]) -> Support:
    """The least support that holds them all. They are all continuous or all discrete."""
    low = functools.reduce(lesser_end, (support.low for support in supports))
    high = functools.reduce(greater_end, (support.high for support in supports))
    points = [value for support in supports for value in support.values or ()]
    lattices = [
        (support.step, support.origin)
        for support in supports
        if support.step is not None and support.origin is not None
    ]
    if not lattices:
        distinct = {value.value.tobytes() if value.is_constant else value: value for value in points}
        return Support(low, high, values=tuple(distinct.values()) or None, is_simplex=supports[0].is_simplex)
    step, origin = lattices[0]
    for gap in [other for other, _ in lattices[1:]] + [
        x - origin for x in points + [other for _, other in lattices[1:]]
    ]:
        step = common_step(step, gap)
    return Support(low, high, step, origin)
