"""Operations whose derivatives have no closed form, and come from central differences."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np

from estcli.graph.expr import Array, Expr, Operation

_WIDTHS = 4  # of the central differences that are extrapolated: the error is then of order 8 in the step
_ACCURACY = (1e-14, 1e-10, 1e-8, 1e-6)  # by the order of the derivative
Steps = Callable[..., Sequence[Array]]


def _central(order: int) -> list[tuple[int, float]]:
    """The offsets and weights of the narrowest central difference."""
    weights = reduce(np.convolve, [[1, -2, 1]] * (order // 2), np.array([-0.5, 0, 0.5] if order % 2 else [1.0]))
    return [(i - len(weights) // 2, weight) for i, weight in enumerate(weights) if weight]


def _share(width: int, widths: int) -> float:
    """Richardson's weight for one of the widths 1, 2, ...: its Lagrange polynomial in width^2, at 0."""
    return math.prod(j**2 / (j**2 - width**2) for j in range(1, widths + 1) if j != width) if width <= widths else 0


@cache
def _stencil(orders: tuple[int, ...]) -> tuple[Array, Array]:
    """The offsets (points, arguments), and two rows of weights: the rule's, and those of a cruder one."""
    weights: dict[tuple[int, ...], Array] = defaultdict(float)
    for width in range(1, _WIDTHS + 1):
        shares = np.array([_share(width, _WIDTHS), _share(width, _WIDTHS - 1)]) / width ** sum(orders)
        for point in itertools.product(*map(_central, orders)):
            weights[tuple(width * offset for offset, _ in point)] += shares * math.prod(w for _, w in point)
    return np.array(list(weights)), np.array(list(weights.values())).T


def _difference(f: Callable[..., Array], orders: tuple[int, ...], args: Array, steps: Array) -> Array:
    """At each column of `args`. Where the two rules disagree beyond rounding, the steps shrink until they don't."""
    offsets, weights = _stencil(orders)
    best, least = np.full(args.shape[1], np.nan), np.full(args.shape[1], np.inf)
    steps = np.exp2(np.floor(np.log2(steps)))  # a power of 2 is added exactly, so the points are evenly spaced
    unsettled = np.flatnonzero(np.isfinite(f(*args) + steps[np.flatnonzero(orders)].sum(0)))
    for shrink in 0.25 ** np.arange(24):
        if not unsettled.size:
            break
        h = np.where(np.array(orders)[:, None] > 0, shrink * steps[:, unsettled], 1.0)
        values = f(*(args[:, None, unsettled] + offsets.T[:, :, None] * h[:, None]))
        volume = np.prod(h ** np.array(orders)[:, None], 0)
        fine, crude = weights @ (values - values[0]) / volume
        noise = 1e-15 * (np.abs(weights[0]) @ np.abs(values)) / volume
        error = np.abs(fine - crude) + noise
        is_better = error < least[unsettled]
        best[unsettled[is_better]], least[unsettled[is_better]] = fine[is_better], error[is_better]
        is_settled = (error <= np.maximum(1e-8 * np.abs(fine), 4 * noise)) | (error > 2 * least[unsettled])
        unsettled = unsettled[~(is_settled & np.isfinite(error))]
    return best


def differenced(name: str, f: Callable[..., Array], steps: Steps) -> Callable[[tuple[int, ...]], Operation]:
    """The operation for each of f's partial derivatives, by their order in each argument.

    `steps(*args)` gives a first step for each argument: about 2% of the distance over which f is smooth.
    """

    @cache
    def partial(orders: tuple[int, ...]) -> Operation:
        def value(*args: Array) -> Array:
            if not any(orders):
                return f(*args)
            both = np.array(np.broadcast_arrays(*args, *steps(*args)))
            return _difference(f, orders, *both.reshape(2, len(args), -1)).reshape(both.shape[1:])[()]

        higher = [(*orders[:i], order + 1, *orders[i + 1 :]) for i, order in enumerate(orders)]

        def partials(_: Expr, *args: Expr) -> tuple[Expr | None, ...]:
            return tuple(
                None if x.is_constant else partial(raised)(*args) for x, raised in zip(args, higher, strict=True)
            )

        points = len(_stencil(orders)[0])
        return Operation(name, value, partials, cost=500 * points, accuracy=_ACCURACY[min(sum(orders), 3)])

    return partial


def shape_step(shape: Array) -> Array:
    """A shape parameter's effect is smooth over its own size when small, and over its square root when large."""
    return 0.02 * shape / np.sqrt(1 + shape)
