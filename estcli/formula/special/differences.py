"""Rows whose derivatives have no closed form, and come from central differences."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from estcli.formula.expr import Array, Expr, Operation

_REACH = 4  # nine points along each argument: the error is of order 8 in the first two derivatives
_ACCURACY = (1e-14, 1e-10, 1e-8, 1e-6)  # by the order of the derivative
Steps = Callable[..., Sequence[Array]]


@cache
def _weights(order: int, reach: int) -> Array:
    """For each offset, that derivative at 0 of its Lagrange polynomial among the offsets within `reach`."""
    weights = np.zeros(2 * _REACH + 1)
    for offset in range(-reach, reach + 1):
        others = [other for other in range(-reach, reach + 1) if other != offset]
        slope = np.poly(others)[-1 - order] * math.factorial(order)
        weights[offset + _REACH] = slope / math.prod(offset - other for other in others)
    return weights


@cache
def _stencil(orders: tuple[int, ...]) -> tuple[Array, Array]:
    """The offsets (points, arguments), and two rows of weights: the rule's, and those of a cruder one."""
    offsets = np.array(list(itertools.product(*(range(-_REACH, _REACH + 1) if n else (0,) for n in orders))))
    weights = np.array(
        [
            math.prod(_weights(n, reach)[offsets[:, i] + _REACH] for i, n in enumerate(orders) if n)
            for reach in (_REACH, _REACH - 1)
        ]
    )
    return offsets[weights[0] != 0], weights[:, weights[0] != 0]


def _difference(f: Callable[..., Array], orders: tuple[int, ...], args: Array, steps: Array) -> Array:
    """At each column of `args`. Where the two rules disagree beyond rounding, the steps shrink until they don't."""
    offsets, weights = _stencil(orders)
    best, least = np.full(args.shape[1], np.nan), np.full(args.shape[1], np.inf)
    steps = np.exp2(np.floor(np.log2(steps)))  # a power of 2 is added exactly, so the points are evenly spaced
    open_ = np.flatnonzero(np.isfinite(f(*args) + steps[np.flatnonzero(orders)].sum(0)))
    for shrink in 0.25 ** np.arange(24):
        if not open_.size:
            break
        h = np.where(np.array(orders)[:, None] > 0, shrink * steps[:, open_], 1.0)
        values = f(*(args[:, None, open_] + offsets.T[:, :, None] * h[:, None]))
        volume = np.prod(h ** np.array(orders)[:, None], 0)
        fine, crude = weights @ (values - values[0]) / volume
        noise = 1e-15 * (np.abs(weights[0]) @ np.abs(values)) / volume
        error = np.abs(fine - crude) + noise
        is_better = error < least[open_]
        best[open_[is_better]], least[open_[is_better]] = fine[is_better], error[is_better]
        is_settled = (error <= np.maximum(1e-8 * np.abs(fine), 4 * noise)) | (error > 2 * least[open_])
        open_ = open_[~(is_settled & np.isfinite(error))]
    return best


def differenced(name: str, f: Callable[..., Array], steps: Steps) -> Callable[[tuple[int, ...]], Operation]:
    """The rows of f's partial derivatives, by their order in each argument.

    `steps(*args)` gives a first step for each argument: about 2% of the distance over which f is smooth.
    """

    @cache
    def row(orders: tuple[int, ...]) -> Operation:
        def value(*args: Array) -> Array:
            if not any(orders):
                return f(*args)
            both = np.array(np.broadcast_arrays(*args, *steps(*args)))
            return _difference(f, orders, *both.reshape(2, len(args), -1)).reshape(both.shape[1:])[()]

        higher = [(*orders[:i], order + 1, *orders[i + 1 :]) for i, order in enumerate(orders)]

        def partials(_: Expr, *args: Expr) -> tuple[Expr | None, ...]:
            return tuple(None if x.is_constant else row(own)(*args) for x, own in zip(args, higher, strict=True))

        points, accuracy = (2 * _REACH + 1) ** np.count_nonzero(orders), _ACCURACY[min(sum(orders), 3)]
        return Operation(name, value, partials, cost=500 * int(points), accuracy=accuracy)

    return row


def shape_step(shape: Array) -> Array:
    """A shape parameter's effect is smooth over its own size when small, and over its square root when large."""
    return 0.02 * shape / np.sqrt(1 + shape)
