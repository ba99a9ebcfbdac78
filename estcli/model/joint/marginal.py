"""A smooth density integrated over several of its variables, as a node of the graph: a function of the others.

For M(x), the integral of exp(h(x, u)) over u, the derivative of log M is the mean of h' under exp(h) / M, and that
of a mean E[g] is E[g' + g h'] - E[g] E[h']. Each is a trapezoid sum on a lattice fitted to the peak of h.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from estcli.graph.derivatives import derivative
from estcli.graph.expr import Array, Expr, Operation
from estcli.graph.program import Program
from estcli.inference.optimize.surface import Surface
from estcli.inference.space import Space
from estcli.inference.target import Variable
from estcli.numerics.newton import climb

STEPS = (0.8, 0.55, 0.35, 0.2, 0.1)  # of the lattices, in sd at the peak
STRETCH, EXTENT = 3.0, 12.0  # a node t, up to EXTENT, lies STRETCH * sinh(t / STRETCH) sd out
AGREEMENT = 1e-7  # of two lattices' log totals. The rule converges geometrically, so the finer is far better
FINER = 0.7  # the means place a maximum, so they get a finer step still
MOST_NODES = 1e6


class _Lattices(NamedTuple):
    """One for each row of the other variables."""

    given: np.ndarray
    centre: np.ndarray
    root: np.ndarray
    step: np.ndarray  # NaN, like the total, where no two lattices agreed
    log_total: np.ndarray


class Marginal:
    """`log_total` is log M, for a log density that is smooth within the supports of the `integrated` variables."""

    def __init__(self, log_density: Expr, integrated: Sequence[Variable], others: Sequence[Expr]) -> None:
        space, self._others = Space(integrated), others
        self._h = space.pull(log_density) + space.log_jacobian
        self._surface = Surface(self._h, space.coordinates, others)
        self._last: _Lattices | None = None
        self._slopes = [self._mean(derivative(self._h, x)) for x in others]
        row = self._operation(lambda own: own.log_total, lambda _, *args: tuple(mean(*args) for mean in self._slopes))
        self.log_total = row(*others)

    def _mean(self, g: Expr) -> Operation:
        surface = self._surface
        program = Program(self._h, g, over=surface.moving.symbols)

        def value(own: _Lattices) -> np.ndarray:
            means = np.full(len(own.given), np.nan)
            for step in STEPS:
                for rows, u, log_weights in _nodes(own, np.flatnonzero(own.step == step), FINER * step):
                    h, entries = program(surface.moving.split(u) | surface.fixed.split(own.given[rows, None]))
                    weights = np.exp(h + log_weights - own.log_total[rows, None])
                    means[rows] = np.nansum(weights * entries, 1) / np.nansum(weights, 1)
            return means

        @cache
        def moments() -> list[Operation]:
            return [self._mean(derivative(g, x) + g * derivative(self._h, x)) for x in self._others]

        def partials(out: Expr, *args: Expr) -> tuple[Expr, ...]:
            return tuple(own(*args) - out * slope(*args) for own, slope in zip(moments(), self._slopes, strict=True))

        return self._operation(value, partials)

    def _operation(self, read: Callable[[_Lattices], np.ndarray], partials: Callable[..., tuple]) -> Operation:
        def value(*args: Array) -> Array:
            given = np.stack(np.broadcast_arrays(*args), -1)
            rows = given.reshape(-1, len(args))
            if self._last is None or not np.array_equal(self._last.given, rows):
                self._last = self._fitted(rows)
            return read(self._last).reshape(given.shape[:-1])[()]

        cost = 30 * (2 * EXTENT / STEPS[2]) ** self._surface.moving.size
        return Operation("marginal", value, partials, cost=cost, accuracy=1e-11)

    def _fitted(self, given: np.ndarray) -> _Lattices:
        count, size = len(given), self._surface.moving.size
        peak = climb(self._surface, np.zeros((count, size)), given, tolerance=1e-3, limit=20)
        own = _Lattices(given, peak.x, peak.root, np.full(count, np.nan), np.full(count, np.nan))
        is_open = (peak.gain < 0.1) & (np.abs(peak.value) < 10 / AGREEMENT)  # or rounding would hide the agreement
        totals = np.full(count, np.nan)
        for step in (step for step in STEPS if (2 * EXTENT / step) ** size < MOST_NODES):
            before = totals.copy()
            for rows, u, log_weights in _nodes(own, np.flatnonzero(is_open), step):
                terms = self._surface.value(u, given[rows, None]) + log_weights - peak.value[rows, None]
                totals[rows] = np.log(np.exp(terms).sum(1)) + peak.value[rows]
            is_settled = is_open & (np.abs(totals - before) < AGREEMENT)
            own.step[is_settled], own.log_total[is_settled] = step, totals[is_settled]
            is_open &= ~is_settled
        return own


def _nodes(lattices: _Lattices, rows: np.ndarray, step: float) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """A few of the rows at a time, with their nodes [row, node, coordinate] and the logs of their weights."""
    if not rows.size:
        return
    size, line = lattices.centre.shape[1], np.arange(-EXTENT, EXTENT, step) / STRETCH
    t = line[np.indices((line.size,) * size).reshape(size, -1).T]
    z, log_weights = STRETCH * np.sinh(t), np.log(step * np.cosh(t)).sum(1)
    for some in np.array_split(rows, min(rows.size, 1 + rows.size * len(t) // 100_000)):
        root = lattices.root[some]
        u = lattices.centre[some, None] + z @ root.swapaxes(1, 2)
        yield some, u, log_weights + np.linalg.slogdet(root)[1][:, None]
