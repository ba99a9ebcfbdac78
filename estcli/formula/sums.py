"""Summing over draws, with whatever the data alone decide worked out once.

The sum is pushed down the graph as far as it goes, so that a million draws may leave a few centred statistics.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.formula.arithmetic import add, chain, divide, multiply, negative, square, subtract
from estcli.formula.arrays import broadcast, order_statistic, sum_to
from estcli.formula.expr import Array, Expr, Shape, constant, reshape


class Draws:
    """The places that a sum runs over, each with a positive weight."""

    def __init__(self, shape: Shape, weights: np.ndarray | None = None) -> None:
        self.shape, self.weights = shape, weights
        self.count = float(np.prod(shape) if weights is None else weights.sum())
        self._totals: dict[Expr, Expr] = {}

    def mean(self, values: Array) -> float:
        return float(np.average(np.broadcast_to(values, self.shape), weights=self.weights))

    def total(self, x: Expr) -> Expr:
        if x not in self._totals:
            self._totals[x] = self._pushed(x)
        return self._totals[x]

    def _pushed(self, x: Expr) -> Expr:
        if x.size == 1:
            return self.count * scalar(x)
        rule = RULES.get(x.op.name) if x.op else None
        pushed = rule(x, self) if rule else None
        if pushed is not None:
            return pushed
        return sum_to(broadcast(x, self.shape) if self.weights is None else x * self.weights, ())


def total(x: Expr, weights: np.ndarray | None = None) -> Expr:
    """sum(weights * x)."""
    return Draws(x.shape if weights is None else weights.shape, weights).total(x)


def scalar(x: Expr) -> Expr:
    return reshape(x, ())


def _of_linear(x: Expr, draws: Draws) -> Expr:
    assert x.op is not None
    return x.op(*map(draws.total, x.args))


def _of_product(x: Expr, draws: Draws) -> Expr | None:
    assert x.op is not None
    a, b = x.args
    if b.size == 1:
        return x.op(draws.total(a), scalar(b))
    return x.op(scalar(a), draws.total(b)) if a.size == 1 and x.op is not divide else None


def _of_square(x: Expr, draws: Draws) -> Expr | None:
    (base,) = x.args
    if base.op in (divide, multiply) and base.args[1].size == 1:
        return base.op(draws.total(square(base.args[0])), square(scalar(base.args[1])))
    if base.op is subtract and base.args[0].is_constant and base.args[1].size == 1:
        data = base.args[0].value
        centre = draws.mean(data)
        # The centre is rounded to the data's magnitude, and the correction restores what that loses.
        correction = draws.mean(data - centre)
        spread = draws.mean((data - centre - correction) ** 2)
        return draws.count * (square(centre - scalar(base.args[1]) + correction) + spread)
    return None


def _least(margin: Expr) -> Expr:
    """The least entry, found among the data where one side of a difference is the same for every draw."""
    if margin.size > 1 and margin.op is subtract:
        a, b = margin.args
        if b.size == 1:
            return _least(a) - scalar(b)
        if a.size == 1:
            return scalar(a) - order_statistic(b, -1)
    return scalar(margin) if margin.size == 1 else margin if not margin.is_constant else constant(margin.value.min())


def _of_guard(x: Expr, draws: Draws) -> Expr:
    assert x.op is not None
    summed, margin = draws.total(x.args[0]), _least(x.args[1])
    return x.op(summed, margin) if not margin.shape else summed + sum_to(x.op(0, margin), ())


RULES: dict[str, Callable[[Expr, Draws], Expr | None]] = {
    **dict.fromkeys((add.name, subtract.name, negative.name), _of_linear),
    **dict.fromkeys((multiply.name, chain.name, divide.name), _of_product),
    "broadcast": lambda x, draws: draws.total(x.args[0]),
    "square": _of_square,
    "guard": _of_guard,
}
