"""Where a line of nested quadrature crosses a wall of the support, or a kink or jump of what is integrated."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from estcli.graph.arrays import concatenate
from estcli.graph.expr import Expr, constant
from estcli.graph.program import Program
from estcli.graph.structure import split_guards
from estcli.inference.integrate.integrand.density import Integrand
from estcli.inference.integrate.integrand.pieces import kinks
from estcli.inference.integrate.mass.frames import Frames
from estcli.inference.integrate.points import scattered
from estcli.numerics.roots import find_roots

WALL, OWN, OTHER = range(3)  # the kinds of break: of the support, of the quantity asked about, or of the density

Place = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]  # panels, t (panels, nodes) -> frames, z


class Breaks:
    """Expressions that change sign at the breaks. Each is heeded at the innermost level that moves it."""

    def __init__(self, integrand: Integrand, frames: Frames, own: Sequence[Expr]) -> None:
        self.integrand, self.frames = integrand, frames
        bare, walls = split_guards(integrand.target.log_value)
        inside = integrand.block.names if integrand.block else frozenset()
        groups = enumerate([[constant(1), *walls], own, kinks([bare])])
        kinds, breaks = zip(
            *((kind, x) for kind, group in groups for x in group if x.names.isdisjoint(inside)), strict=True
        )
        self._kinds = np.repeat(kinds, [x.size for x in breaks])
        self._program = Program(integrand.pull(concatenate(breaks)))

        size, frame = integrand.size, np.arange(len(frames.owner))[:50, None, None]
        z = 2 * (scattered(8 * size).reshape(8, 1, size) + np.eye(size + 1, size, -1))
        values = self._values(frame, np.broadcast_to(z, (len(frame), *z.shape)))
        is_moved = (np.abs(values[:, :, 1:] - values[:, :, :1]) > 0).any((0, 1))
        self._levels = (is_moved * np.arange(1, size + 1)[:, None]).max(0) - 1

    def _values(self, frame: np.ndarray, z: np.ndarray) -> np.ndarray:
        (values,) = self._program(self.integrand.variables(self.frames.place(frame, z), self.frames.owner[frame]))
        return np.broadcast_to(values, (*z.shape[:-1], len(self._kinds)))

    def crossings(self, level: int, place: Place, t: np.ndarray, heeded: np.ndarray) -> np.ndarray:
        """A root between the five probes t of each panel, or NaN, given the kinds of break that each heeds.

        A panel that one wall shuts out heeds none, unless it heeds them all.
        """
        found, (columns,) = np.full(len(t), np.nan), np.nonzero(self._levels == level)
        kinds = self._kinds[columns]
        (panels,) = np.nonzero(heeded[:, np.unique(kinds)].any(1))
        if not panels.size:
            return found
        t, heeded = t[panels], heeded[panels]
        values = self._values(*place(panels, t))[..., columns]
        is_positive = values >= 0
        is_open = np.all(np.any(is_positive[..., kinds == WALL], axis=1), axis=1) | heeded[:, OTHER]
        is_crossed = np.diff(is_positive, axis=1) & ~np.isnan(np.diff(values, axis=1))
        is_crossed &= (heeded[:, kinds] & is_open[:, None])[:, None]
        (rows,), gaps = np.nonzero(is_crossed.any((1, 2))), np.array([1, 2, 0, 3])  # the middle ones first
        gap = gaps[np.any(is_crossed[rows][:, gaps], axis=2).argmax(1)]
        column = is_crossed[rows, gap].argmax(1)

        def negated(x: np.ndarray, i: np.ndarray) -> np.ndarray:
            return -self._values(*place(panels[rows[i]], x[:, None]))[np.arange(len(i)), 0, columns[column[i]]]

        ends, heights = (t[rows, gap], t[rows, gap + 1]), (-values[rows, gap, column], -values[rows, gap + 1, column])
        found[panels[rows]] = find_roots(negated, ends, heights, 1e-13)
        return found
