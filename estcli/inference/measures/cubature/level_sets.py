"""P(g < t) on a lattice, to the lattice's own order of accuracy.

Along each line of the lattice the density is its trigonometric interpolant, which is integrated exactly up to the
roots of g - t. The lines run in the direction in which g changes most, so what they sum to is smooth across them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from estcli.formula.expr import Expr
from estcli.formula.program import Program
from estcli.inference.measures.integrand.density import take
from estcli.numerics.roots import find_roots

if TYPE_CHECKING:
    from estcli.inference.measures.cubature.lattice import Lattice

LEFT_OUT = {1: 1e-14, 2: 1e-12, 3: 1e-9}  # the mass of the lightest lines, by the number of coordinates


class LevelSets:
    def __init__(self, lattice: Lattice, quantity: Expr) -> None:
        self.grid, integrand = lattice.found.grid, lattice.integrand
        self._layout, self._program = integrand.layout, Program(integrand.pull(quantity))
        self._cases = take(lattice.cases, self.grid.frames.owner)
        self._lay_lines(lattice, self._steepest_axes())
        self._places = np.tile(np.arange(self._width, dtype=float), (len(self._rows), 1))
        self._heights = self._along(np.arange(len(self._rows))[:, None], self._places).copy()
        self._move_to_turning_points()

    def _move_to_turning_points(self) -> None:
        """Put a node on each peak and trough of g, so that a thin set such as |a - b| < 0.001 isn't stepped over."""
        slopes = np.sign(np.diff(self._heights))
        lines, nodes = np.nonzero(slopes[:, :-1] * slopes[:, 1:] < 0)
        if not lines.size:
            return
        signs, places, step = slopes[lines, nodes, None], nodes + 1.0, 1.0
        for _ in range(13):
            step /= 4
            trials = places[:, None] + step * np.arange(-3, 4)
            heights = np.fmax(signs * self._along(lines[:, None], trials), -np.inf)
            places = trials[np.arange(len(lines)), heights.argmax(1)]
        self._places[lines, nodes + 1], self._heights[lines, nodes + 1] = places, self._along(lines, places)

    def _at(self, rows: np.ndarray, u: np.ndarray) -> np.ndarray:
        values = self._program({**take(self._cases, rows), **self._layout.split(u)})[0]
        return np.broadcast_to(values, u.shape[:-1])

    def _steepest_axes(self) -> np.ndarray:
        frames, size = self.grid.frames, len(self.grid.stretch)
        rows = np.arange(len(frames.owner))[:, None, None]
        u = frames.place(rows, np.eye(size)[:, None] * np.array([-1.5, 0, 1.5])[:, None])
        values = self._at(rows, np.broadcast_to(u, (len(rows), size, 3, size)))
        return np.nan_to_num(np.abs(np.diff(values)).sum(2)).argmax(1)

    def _lay_lines(self, lattice: Lattice, axes: np.ndarray) -> None:
        """Each line's weights become a row of a matrix, with a zero at either end."""
        grid, (rows, steps) = self.grid, self.grid.unpack(lattice.found.keys)
        axis = axes[rows]
        place = steps[np.arange(len(rows)), axis]
        line_keys = lattice.found.keys - (place << grid.shifts[axis])
        _, first, line = np.unique(line_keys, return_index=True, return_inverse=True)
        column = place - place[first][line] + 1
        self._width = int(column.max() + 2) | 1
        weights = np.zeros((len(first), self._width))
        weights[line, column] = lattice.weights
        totals = np.sort(weights.sum(1))
        matters = weights.sum(1) >= totals[np.searchsorted(np.cumsum(totals), LEFT_OUT[steps.shape[1]])]
        first, weights = first[matters], weights[matters]

        self._rows, self._first, axis = rows[first], place[first] - 1, axis[first]
        self._stretch = grid.stretch[axis]
        self._origin = grid.frames.place(
            self._rows, grid.z(steps[first]) * (np.arange(steps.shape[1]) != axis[:, None])
        )
        self._direction = grid.frames.root[self._rows, :, axis]
        spectrum = np.fft.rfft(weights)
        self._totals = spectrum[:, 0].real
        self._integrals = (spectrum[:, 1:] / (1j * np.pi * np.arange(1, spectrum.shape[1]))).T.copy()
        self._at_start = self._integrals.real.sum(0)

    def _along(self, lines: np.ndarray, places: np.ndarray) -> np.ndarray:
        z = self.grid._replace(stretch=self._stretch[lines]).z(self._first[lines] + places)
        return self._at(self._rows[lines], self._origin[lines] + z[..., None] * self._direction[lines])

    def below(self, levels: np.ndarray) -> np.ndarray:
        is_below = self._heights < levels[:, None, None]
        which, lines, cells = np.nonzero(is_below[..., 1:] != is_below[..., :-1])
        level = levels[which]
        roots = find_roots(
            lambda places, rows: level[rows] - self._along(lines[rows], places),
            (self._places[lines, cells], self._places[lines, cells + 1]),
            (level - self._heights[lines, cells], level - self._heights[lines, cells + 1]),
            1e-9,
        )
        turn, waves = np.exp(2j * np.pi / self._width * roots), np.zeros(len(roots), complex)
        for coefficients in self._integrals[::-1]:  # Horner's rule
            waves += coefficients[lines]
            waves *= turn
        up_to = self._totals[lines] * roots / self._width + waves.real - self._at_start[lines]
        signed = np.where(is_below[which, lines, cells], up_to, -up_to)
        return is_below[..., -1] @ self._totals + np.bincount(which, signed, len(levels))
