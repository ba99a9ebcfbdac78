"""P(g < t) on a grid, to the grid's own order of accuracy.

Along each line of the grid the density is its trigonometric interpolant, which is integrated exactly up to the
roots of g - t. The lines run in the direction in which g changes most, so what they sum to is smooth across them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estcli.graph.arithmetic import maximum, minimum
from estcli.graph.arrays import concatenate
from estcli.graph.expr import Array, Expr, walk
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import entry, rewrite
from estcli.inference.integrate.events import event_margin
from estcli.inference.integrate.points import Cdf, Points
from estcli.numerics.roots import find_roots

LEFT_OUT = {1: 1e-14, 2: 1e-12, 3: 1e-9}  # the mass of the lightest lines, by the number of coordinates


class Lines(NamedTuple):
    """A place on a line is a number of steps from its start."""

    samples: np.ndarray  # (lines, period): of the density, whose interpolant has this period
    end: int  # the last place
    position: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, Array]]  # lines, places -> coordinates, cases


class GridPoints(Points, ABC):
    """Points that lie in lines along each axis."""

    @abstractmethod
    def lines(self, scalar: Expr) -> Lines:
        """Along the axis that `steepest_axis` chooses for this expression of the coordinates."""

    def steepest_axis(self, scalar: Expr, centres: np.ndarray, steps: np.ndarray, owner: Array) -> np.ndarray:
        """Of the steps (frames, axes, size), the one that best changes every branch of any min or max in the scalar.

        A branch that is constant along the lines would make their integrals jump from one to the next.
        """
        probes = centres[:, None, None] + steps[:, :, None] * np.array([-1, 0, 1])[:, None]
        values = evaluate(
            concatenate(_branches(scalar)), self.integrand.variables(probes, np.reshape(owner, (-1, 1, 1)))
        )
        changes = np.nan_to_num(np.abs(np.diff(np.broadcast_to(values, (*probes.shape[:3], values.shape[-1])), axis=2)))
        shares = np.nan_to_num(changes.sum(2) / changes.sum((1, 2))[:, None])
        return np.log(shares + 1e-3).sum(2).argmax(1)

    def smooth_cdf(self, scalar: Expr) -> Cdf:
        pulled = self.integrand.pull(scalar)
        program, lines = Program(pulled), self.lines(pulled)

        def g(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
            u, owner = lines.position(rows, places)
            return np.broadcast_to(program(self.integrand.variables(u, owner))[0], u.shape[:-1])

        return _LevelSets(lines, g, LEFT_OUT[self.integrand.size]).below

    def moments(self, quantity: Expr) -> tuple[np.ndarray, np.ndarray]:
        margin = event_margin(quantity)
        if margin is None or self.uses_block(quantity) or not self.integrand.varies(quantity):
            return super().moments(quantity)
        chances = np.clip([self.smooth_cdf(entry(margin, i))(np.zeros(1))[0] for i in range(margin.size)], 0, 1)
        return chances, np.sqrt(chances * (1 - chances))


def _branches(scalar: Expr, depth: int = 4) -> list[Expr]:
    """What the scalar may be, as each of its outermost few mins and maxes takes one argument or the other."""
    joins = [node for node in walk([scalar]) if node.op in (minimum, maximum) and not node.shape]
    if not (joins and depth):
        return [scalar]

    def taking(arg: Expr) -> list[Expr]:
        return _branches(rewrite([scalar], lambda node: arg if node is joins[-1] else node)[0], depth - 1)

    return [branch for arg in joins[-1].args for branch in taking(arg)]


class _LevelSets:
    def __init__(self, lines: Lines, g: Callable[[np.ndarray, np.ndarray], np.ndarray], left_out: float) -> None:
        masses = lines.samples[:, : lines.end].sum(1)
        ordered = np.sort(masses)
        (kept,) = np.nonzero(masses >= ordered[np.searchsorted(np.cumsum(ordered), left_out)])
        self._g, self._period = lambda rows, places: g(kept[rows], places), lines.samples.shape[1]
        spectrum = np.fft.rfft(lines.samples[kept])
        self._means = spectrum[:, 0].real / self._period
        self._waves = (
            spectrum[:, 1:] / (1j * np.pi * np.arange(1, spectrum.shape[1]))
        ).T.copy()  # of the antiderivative
        self._at_start, rows = self._waves.real.sum(0), np.arange(len(kept))
        self._totals = self._up_to(rows, np.full(len(kept), lines.end))
        self._places = np.tile(np.arange(lines.end + 1.0), (len(kept), 1))
        self._heights = self._g(rows[:, None], self._places).copy()
        self._move_to_turning_points()

    def _move_to_turning_points(self) -> None:
        """Put a node on each peak and trough of g, so that a thin set such as |a - b| < 0.001 isn't stepped over."""
        slopes = np.sign(np.diff(self._heights))
        lines, nodes = np.nonzero(slopes[:, :-1] * slopes[:, 1:] < 0)
        if not lines.size:
            return
        signs, places = slopes[lines, nodes, None], nodes + 1.0
        for step in 0.25 ** np.arange(1, 14):
            trials = places[:, None] + step * np.arange(-3, 4)
            heights = np.fmax(signs * self._g(lines[:, None], trials), -np.inf)
            places = trials[np.arange(len(lines)), heights.argmax(1)]
        self._places[lines, nodes + 1], self._heights[lines, nodes + 1] = places, self._g(lines, places)

    def _up_to(self, lines: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The integral of the interpolant from the start of each line."""
        turn, waves = np.exp(2j * np.pi / self._period * places), np.zeros(len(places), complex)
        for coefficients in self._waves[::-1]:  # Horner's rule
            waves += coefficients[lines]
            waves *= turn
        return self._means[lines] * places + waves.real - self._at_start[lines]

    def below(self, levels: np.ndarray) -> np.ndarray:
        is_below = self._heights < levels[:, None, None]
        crossings = is_below[..., 1:] != is_below[..., :-1]
        which, lines, cells = np.unravel_index(np.flatnonzero(crossings), crossings.shape)
        level = levels[which]
        roots = find_roots(
            lambda places, rows: level[rows] - self._g(lines[rows], places),
            (self._places[lines, cells], self._places[lines, cells + 1]),
            (level - self._heights[lines, cells], level - self._heights[lines, cells + 1]),
            1e-9,
        )
        signed = np.where(is_below[which, lines, cells], 1, -1) * self._up_to(lines, roots)
        return is_below[..., -1] @ self._totals + np.bincount(which, signed, len(levels))
