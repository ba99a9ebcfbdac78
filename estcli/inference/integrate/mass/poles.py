"""Poles of a derived quantity inside the posterior's support, such as that of a / b where b takes both signs.

However slight the density is there, a pole of order 1 leaves no mean, and one of order 1/2 no variance.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.graph.arrays import concatenate, flatten
from estcli.graph.expr import Expr, walk
from estcli.graph.program import Program
from estcli.inference.integrate.integrand.density import Values, take
from estcli.inference.integrate.points import Points
from estcli.inference.target import Target
from estcli.numerics.roots import find_roots

GAPS = (1e-7, 1e-10)  # from a pole, in shares of the segment that holds it
BLOCK_REACHES = (3, 1e6)  # in sd: first within the mass, and then far out


def orders_at_poles(quantity: Expr, near: Points, far: Points) -> np.ndarray:
    """How many of the mean and the variance exist, for each entry, given the poles between the points of either set."""
    orders, target = np.full(quantity.size, 2), near.integrand.target
    continuous = [x.name for x in target.unknowns if not x.distribution.support.is_discrete]
    if not (zeros := _zeros(quantity)) or quantity.names.isdisjoint(continuous):
        return orders
    for points, reach in zip((near, far), BLOCK_REACHES, strict=True):
        powers = _Segments(target, continuous, concatenate(zeros), _extreme_values(points, reach)).powers(quantity)
        orders = np.minimum(orders, 2 - (powers > 0.49) - (powers > 0.99))
    return orders


def _extreme_values(points: Points, reach: float) -> Values:
    """All the unknowns at the points, with the block out to about `reach` sd."""
    if not points.block:
        return points.values
    rng, count = np.random.default_rng(0), 2000
    z = rng.standard_normal((count, points.block.layout.size)) * reach ** rng.random((count, 1))
    return points.completed(rng.integers(points.count, size=count), z)


def _zeros(quantity: Expr) -> list[Expr]:
    """Expressions that are 0 wherever the quantity may have a pole."""
    steps = [(node.op, node.args) for node in walk([quantity]) if node.op]
    if not any(op.name in ("divide", "power", "tan") for op, _ in steps):
        return []
    return [x for op, args in steps for find in (op.breaks, op.turns) if find for x in find(*args) if x.names]


class _Segments:
    """For each entry of `zeros` that takes both signs among the values, a segment between the likeliest of each."""

    def __init__(self, target: Target, continuous: Sequence[str], zeros: Expr, values: Values) -> None:
        self._continuous, self._zeros, self._log_density = continuous, Program(zeros), Program(target.log_value)
        signs, heights = self._zeros(values)[0], self._log_density(values)[0][:, None]
        below, above = (np.where((side * signs > 0) & np.isfinite(heights), heights, -np.inf) for side in (-1, 1))
        (self._columns,) = np.nonzero(np.minimum(below.max(0), above.max(0)) > -np.inf)
        self._starts, self._ends = (take(values, own[:, self._columns].argmax(0)) for own in (below, above))

    def _at(self, shares: np.ndarray, rows: np.ndarray) -> Values:
        a, b = take(self._starts, rows), take(self._ends, rows)
        return a | {name: a[name] + ((b[name] - a[name]).T * shares).T for name in self._continuous}

    def _zero(self, shares: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._zeros(self._at(shares, rows))[0][np.arange(len(rows)), self._columns[rows]]

    def powers(self, quantity: Expr) -> np.ndarray:
        """The order of each entry's worst pole, over 1 + the order of any zero that the density has there."""
        rows = np.arange(len(self._columns))
        if not rows.size:
            return np.zeros(quantity.size)
        ends = np.zeros(len(rows)), np.ones(len(rows))
        roots = find_roots(self._zero, ends, (self._zero(ends[0], rows), self._zero(ends[1], rows)))
        far, near = ([self._at(roots + side * gap, rows) for side in (-1, 1)] for gap in GAPS)
        sizes, log_ratio = Program(flatten(quantity)), np.log(GAPS[0] / GAPS[1])
        growth = [np.log(np.abs(sizes(b)[0] / sizes(a)[0])) / log_ratio for a, b in zip(far, near, strict=True)]
        # The mean of the two sides cancels the density's slope. It is NaN where there is no density.
        falls = [self._log_density(a)[0] - self._log_density(b)[0] for a, b in zip(far, near, strict=True)]
        vanishing = np.mean(falls, 0) / log_ratio
        powers = np.fmax(*growth) / (1 + np.where(vanishing < 0.05, 0, vanishing))[:, None]
        return np.fmax.reduce(powers, axis=0, initial=0)
