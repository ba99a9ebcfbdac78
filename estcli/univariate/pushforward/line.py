"""For a continuous Y. Every question is put to a piecewise Chebyshev `interpolant` of g and the densities."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.numerics import chebyshev
from estcli.numerics.grouped import group_max
from estcli.numerics.lobatto import chebyshev as chebyshev_basis
from estcli.numerics.precision import EPSILON
from estcli.numerics.roots import find_roots
from estcli.univariate.interpolant import FARTHEST, Curves, Domain, Precision, interpolate, read_curves
from estcli.univariate.panels import ORDER, rule_of
from estcli.univariate.pushforward.base import (
    Pieces,
    Pushforward,
)

ATOM_MASS = 1e-5  # a smooth g is level to rounding on less than this, even at a peak
_SCAN = -np.cos(np.linspace(0, np.pi, 48))


class OnLine(Pushforward):
    """Its cells are the interpolant's panels, with a coordinate u from -1 to 1.

    `rounding` bounds the error of each log density, where its formula may cancel more than its size shows.
    """

    is_lattice = False

    def __init__(
        self, curves: Curves, domain: Domain, count: int, precision: Precision, rounding: Curves | None = None
    ) -> None:
        super().__init__(curves, domain, count, precision)
        self.fit, self.left_out = interpolate(curves, domain, count, precision)
        self.owner, self.rows = self.fit.segments.owner[self.fit.segment], self.fit.rows
        self.density_count = self.rows.shape[1] - 1
        self.rows[:, 1:, 0] += np.log(np.abs(self.fit.half))[:, None]
        self.noise, self.noises = self.fit.noise[:, 0], self.fit.noise[:, 1:]
        cells = np.arange(len(self.owner))
        whole = Pieces(cells, np.full(cells.shape, -1.0), np.ones(cells.shape), self.owner)
        at_nodes = _at_nodes(self.rows[:, 1:])
        masses = (np.exp(at_nodes) @ (2 * rule_of(ORDER).weights)).T
        if rounding is not None:
            bounds = read_curves(rounding, self.positions(whole), self.owner[:, None]).max(2).T
            self.noises = np.maximum(self.noises, np.where(np.isfinite(bounds), np.minimum(bounds, 1), 0))
        # The rounding that a logarithm's size explains goes with the logarithm, which is the caller's to judge.
        sizes = np.abs(at_nodes).max(2) + np.abs(self.fit.middle)[:, None]
        self.noises = np.where(self.noises > 100 * EPSILON * sizes, self.noises, 0)
        self.accuracy = 1e-13 + float(np.where(masses > 0, masses * self.fit.noise[:, 1:].T, 0).sum()) / count
        # Levels of a log ratio matter where the densities overlap, and it may be far larger where only one has mass.
        weights = np.cumsum((masses.min(0) if precision.is_ratio else masses.sum(0))[np.argsort(self.noise)])
        self.resolution = 4 * float(np.sort(self.noise)[np.searchsorted(weights, 0.9 * weights[-1])])
        is_level = np.abs(self.rows[:, 0, 1:]).sum(1) <= 2 * self.noise
        self.is_flat = np.isinf(self.rows[:, 0, 0])
        self._flatten_atoms(is_level, masses.max(0))
        self._whole = _at_nodes(self.rows).swapaxes(0, 1)
        self.pieces = self._monotone(whole, ~is_level)
        self._check_totals()

    def _flatten_atoms(self, is_level: np.ndarray, mass: np.ndarray) -> None:
        """Give one exact value to the panels of each stretch on which g is truly constant."""
        segments, segment, g = self.fit.segments, self.fit.segment, self.rows[:, 0]
        fills_segment = np.bincount(segment, ~is_level)[segment] == 0
        is_wide = segments.farthest[segment] > 1e6 * segments.nearest[segment]
        outer = self.fit.middle + np.abs(self.fit.half)
        # A pole packs much mass so close to its origin that any g is level there.
        is_at_pole = (
            outer < group_max(np.where(mass > 0.01, outer, -np.inf), segment, len(segments.owner))[segment] - 18
        )
        is_seed = is_level & (((mass > ATOM_MASS) & ~is_at_pole) | (fills_segment & is_wide))
        while (is_seed & ~self.is_flat).any():
            seeds = np.flatnonzero(is_seed & ~self.is_flat)
            seeds = seeds[np.argsort(mass[seeds] / self.noise[seeds])]
            chosen = np.full(self.count, -1)
            chosen[self.owner[seeds]] = seeds
            seed = chosen[self.owner]
            joins = is_level & ~self.is_flat & (seed >= 0)
            joins &= np.abs(g[:, 0] - g[seed, 0]) <= 2 * (self.noise + self.noise[seed])
            g[joins, 0], g[joins, 1:] = g[seed[joins], 0], 0
            self.is_flat |= joins
            noises = np.where(mass > ATOM_MASS, self.noise, 0)[chosen[chosen >= 0]]
            self.resolution = max(self.resolution, 2 * float(noises.max()))
        self.noise = np.where(self.is_flat, self.resolution, self.noise)

    def _monotone(self, whole: Pieces, is_sloped: np.ndarray) -> Pieces:
        """The panels, cut where g turns."""
        cells = np.flatnonzero(is_sloped)
        rows = chebyshev.derivative(self.rows[cells, 0])
        slope = chebyshev.evaluate(rows, np.broadcast_to(_SCAN, (len(cells), len(_SCAN))))
        row, place = np.nonzero(np.diff(slope > 0) & (np.abs(np.diff(slope)) > 50 * self.noise[cells, None]))
        turns = _roots(rows[row], np.zeros(len(row)), np.array([_SCAN[place], _SCAN[place + 1]]))
        cell, low = np.append(whole.cell, cells[row]), np.append(whole.low, turns)
        order = np.lexsort((low, cell))
        cell, low = cell[order], low[order]
        return Pieces(cell, low, np.append(np.where(np.diff(cell) == 0, low[1:], 1.0), 1.0), self.owner[cell])

    def read(self, cell: np.ndarray, x: np.ndarray, curves: Sequence[int]) -> np.ndarray:
        """Most rows are the nodes or the ends of a whole panel, whose values are kept."""
        is_whole = (x[:, 0] == -1) & (x[:, -1] == 1) & (x.shape[1] in (2, ORDER))
        found = np.empty((len(curves), *x.shape))
        if is_whole.any():
            points = slice(None, None, 1 if x.shape[1] == ORDER else ORDER - 1)
            found[:, is_whole] = [self._whole[curve, cell[is_whole], points] for curve in curves]
        if not is_whole.all():
            cell, x = cell[~is_whole], x[~is_whole]
            rows = np.concatenate([self.rows[cell, curve] for curve in curves])
            found[:, ~is_whole] = chebyshev.evaluate(rows, np.tile(x, (len(curves), 1))).reshape(len(curves), *x.shape)
        return found

    def positions(self, pieces: Pieces) -> np.ndarray:
        segments, segment = self.fit.segments, self.fit.segment[pieces.cell, None]
        x = self.fit.middle[pieces.cell, None] + self.fit.half[pieces.cell, None] * pieces.ends
        return segments.origin[segment] + segments.side[segment] * np.exp(x)

    def is_atom(self, pieces: Pieces) -> np.ndarray:
        return self.is_flat[pieces.cell]

    def _with_noise(self, cell: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.read(cell, x, [0])[0], self.noise[cell, None]

    def _crossings(self, cell: np.ndarray, ends: np.ndarray, level: np.ndarray, margin: np.ndarray) -> np.ndarray:
        return np.tile(_roots(self.rows[cell, 0], level + margin * self.noise[cell], ends), (2, 1))

    def _far_distances(self) -> np.ndarray:
        return np.geomspace(1e-20, FARTHEST, 171)


def _at_nodes(rows: np.ndarray) -> np.ndarray:
    """Polynomials at the rule's nodes. Only a constant term may be infinite."""
    return rows[..., :1] + rows[..., 1:] @ chebyshev_basis(rule_of(ORDER).nodes, rows.shape[-1]).T[1:]


def _roots(rows: np.ndarray, level: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Where each polynomial passes its level between its two ends."""
    rows, slopes = rows.copy(), chebyshev.derivative(rows)
    rows[:, 0] -= level

    def excess(u: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, slope = chebyshev.evaluate(np.concatenate([rows[which], slopes[which]]), np.tile(u, 2)[:, None]).reshape(
            2, -1
        )
        return value, slope

    values = chebyshev.evaluate(rows, ends.T).T
    roots = find_roots(excess, (ends[0], ends[1]), (values[0], values[1]), EPSILON)
    return np.clip(roots, ends.min(0), ends.max(0))
