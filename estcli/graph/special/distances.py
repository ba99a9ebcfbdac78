"""The total distance from many numbers to one, in time logarithmic in their count."""

from __future__ import annotations

import numpy as np

from estcli.graph.expr import Array, Expr, Operation, Singularity, constant
from estcli.graph.intervals import increasing, valley


def total_distance(data: np.ndarray, weights: np.ndarray, x: Expr) -> Expr:
    """sum(weights * abs(data - x)): convex, and linear between neighbouring data."""
    order = np.argsort(data)
    knots, running = data[order], np.concatenate([[0], np.cumsum(weights[order])])
    slopes = 2 * running - running[-1]  # before each knot, then after the last
    middle = int(np.searchsorted(slopes, 0)) - 1
    # Summed outward from the median, every term is positive.
    rises = np.abs(slopes[1:-1]) * np.diff(knots)
    heights = np.concatenate([np.cumsum(rises[:middle][::-1])[::-1], [0], np.cumsum(rises[middle:])])
    heights += weights @ np.abs(data - knots[middle])

    def value(at: Array) -> Array:
        stretch = np.searchsorted(knots, at)
        inner = np.where(stretch <= middle, stretch, stretch - 1)
        return heights[inner] + slopes[stretch] * (at - knots[inner])

    def slope_value(at: Array) -> Array:
        return (slopes[np.searchsorted(knots, at)] + slopes[np.searchsorted(knots, at, "right")]) / 2

    def breaks(at: Expr) -> tuple[Expr, ...]:
        return (constant(knots) - at,)

    slope = Operation(
        "total_sign", slope_value, lambda *_: (None,), increasing(slope_value), breaks, singularity=Singularity.STEP
    )
    return Operation(
        "total_distance",
        value,
        lambda _, at: (slope(at),),
        valley(value, knots[middle]),
        breaks,
        singularity=Singularity.KINK,
    )(x)
