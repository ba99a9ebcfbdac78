"""A continuous axis. Every question is asked of the fitted polynomials, so the curves themselves may be costly."""

from __future__ import annotations

import numpy as np

from estcli.detection.axes.base import ABOVE, AT, BELOW, RULE, Axis, Nodes, Pieces
from estcli.detection.axes.domain import Curves, Domain
from estcli.detection.axes.panels import fit_panels, rays_of
from estcli.numerics import chebyshev
from estcli.numerics.grouped import group_max, repeats

_SCAN = -np.cos(np.linspace(0, np.pi, 48))
ATOM_MASS = 1e-5  # a smooth statistic is level to rounding on less than this, even at a peak


class ContinuousAxis(Axis):
    """Its cells are panels, with coordinate u."""

    def __init__(self, curves: Curves, domain: Domain, count: int, depth: float, accuracy: float, is_ratio: bool):
        self.count, self.depth, self.rays = count, depth, rays_of(domain, count)
        self.panels, self.survey = fit_panels(curves, self.rays, count, depth, accuracy, is_ratio)
        self.owner, self.hypothesis_count = self.rays.owner[self.panels.ray], self.panels.rows.shape[1] - 1
        self.statistic, self.noise = self.panels.rows[:, 0], self.panels.noise[:, 0]
        cells = np.arange(len(self.owner))
        whole = Pieces(cells, np.full(cells.shape, -1.0), np.ones(cells.shape), self.owner)
        masses = np.array([np.exp(self.nodes(whole, h).log_masses).sum(1) for h in range(self.hypothesis_count)])
        self.accuracy = 1e-13 + float(np.where(masses > 0, masses * self.panels.noise[:, 1:].T, 0).sum()) / count
        # Thresholds of log L matter where the densities overlap, and it may be far larger where only one has mass.
        weights = np.cumsum((masses.min(0) if is_ratio else masses.sum(0))[np.argsort(self.noise)])
        self.resolution = 4 * float(np.sort(self.noise)[np.searchsorted(weights, 0.9 * weights[-1])])
        is_level = np.abs(self.statistic[:, 1:]).sum(1) <= 2 * self.noise
        self.is_flat = np.isinf(self.statistic[:, 0])
        self._flatten_atoms(is_level, masses.max(0))
        self.pieces = self._monotone(whole, ~is_level)
        self.check_totals()

    def _flatten_atoms(self, is_level: np.ndarray, mass: np.ndarray) -> None:
        """Give one exact value to the panels of each stretch on which the statistic is truly constant."""
        ray, level = self.panels.ray, self.statistic[:, 0]
        fills_ray = np.bincount(ray, ~is_level)[ray] == 0
        is_wide = self.rays.farthest[ray] > 1e6 * self.rays.nearest[ray]
        reach = self.panels.middle + np.abs(self.panels.half)
        # A pole packs much mass so close to its anchor that any statistic is level there.
        is_at_pole = reach < group_max(np.where(mass > 0.01, reach, -np.inf), ray, len(self.rays.owner))[ray] - 18
        is_seed = is_level & (((mass > ATOM_MASS) & ~is_at_pole) | (fills_ray & is_wide))
        while (seeds := np.flatnonzero(is_seed & ~self.is_flat)).size:
            seeds = seeds[np.argsort(mass[seeds] / self.noise[seeds])]
            chosen = np.full(self.count, -1)
            chosen[self.owner[seeds]] = seeds
            seed = chosen[self.owner]
            joins = is_level & ~self.is_flat & (seed >= 0)
            joins &= np.abs(level - level[seed]) <= 2 * (self.noise + self.noise[seed])
            self.statistic[joins, 0], self.statistic[joins, 1:] = level[seed[joins]], 0
            self.is_flat |= joins
            noises = np.where(mass > ATOM_MASS, self.noise, 0)[chosen[chosen >= 0]]
            self.resolution = max(self.resolution, 2 * float(noises.max()))
        self.noise = np.where(self.is_flat, self.resolution, self.noise)

    def _monotone(self, whole: Pieces, is_sloped: np.ndarray) -> Pieces:
        """The panels, cut where the statistic turns."""
        cells = np.flatnonzero(is_sloped)
        rows = chebyshev.derivative(self.statistic[cells])
        slope = chebyshev.evaluate(rows, np.broadcast_to(_SCAN, (len(cells), len(_SCAN))))
        is_clear = np.abs(np.diff(slope)) > 50 * self.noise[cells, None]
        row, place = np.nonzero(np.diff(slope > 0) & is_clear)
        rising = rows[row] * np.where(slope[row, place] > 0, -1, 1)[:, None]
        turns = chebyshev.solve(rising, np.zeros(len(row)), _SCAN[place], _SCAN[place + 1]) if row.size else _SCAN[:0]
        cell, low = np.append(whole.cell, cells[row]), np.append(whole.low, turns)
        order = np.lexsort((low, cell))
        cell, low = cell[order], low[order]
        high = np.append(np.where(np.diff(cell) == 0, low[1:], 1.0), 1.0)
        return Pieces(cell, low, high, self.owner[cell])

    def nodes(self, pieces: Pieces, hypothesis: int) -> Nodes:
        width = (pieces.high - pieces.low)[:, None]
        u = pieces.low[:, None] + width * RULE.shares
        rows = np.concatenate([self.statistic[pieces.cell], self.panels.rows[pieces.cell, 1 + hypothesis]])
        statistic, log_density = np.split(chebyshev.evaluate(rows, np.concatenate([u, u])), 2)
        weights = width * np.abs(self.panels.half[pieces.cell, None]) * RULE.weights
        return Nodes(statistic, log_density, weights, np.broadcast_to(RULE.tail, (len(u), *RULE.tail.shape)))

    def divide(self, pieces: Pieces, parts: np.ndarray) -> Pieces:
        source, place = repeats(parts)
        cell, low, high, group = pieces.take(source)
        width = (high - low) / parts[source]
        high = np.where(place + 1 == parts[source], high, low + (place + 1) * width)
        return Pieces(cell, low + place * width, high, group)

    def ends(self, pieces: Pieces) -> np.ndarray:
        return chebyshev.evaluate(self.statistic[pieces.cell], np.stack([pieces.low, pieces.high], 1))

    def positions(self, pieces: Pieces) -> np.ndarray:
        ray, middle, half = (field[pieces.cell, None] for field in self.panels[:3])
        return self.rays.anchor[ray] + self.rays.side[ray] * np.exp(middle + half * np.stack(pieces[1:3], 1))

    def cut(self, pieces: Pieces, levels: np.ndarray) -> Pieces:
        ends, level, noise = self.ends(pieces), levels[self.owner[pieces.cell]], self.noise[pieces.cell]
        sides = AT + (ends > (level + noise)[:, None]).astype(int) - (ends < (level - noise)[:, None])
        is_whole = sides[:, 0] == sides[:, 1]
        whole = pieces._replace(group=sides[:, 0]).take(is_whole)
        if is_whole.all():
            return whole
        cell, low, high, _ = pieces.take(~is_whole)
        rises = (sides[:, 1] > sides[:, 0])[~is_whole]
        start, stop = np.where(rises, low, high), np.where(rises, high, low)
        wanted = np.concatenate([(level - noise)[~is_whole], (level + noise)[~is_whole]])
        roots = chebyshev.solve(self.statistic[np.tile(cell, 2)], wanted, np.tile(start, 2), np.tile(stop, 2))
        marks = [start, *np.split(roots, 2), stop]
        parts = [
            Pieces(cell, np.minimum(a, b), np.maximum(a, b), np.full(cell.shape, side))
            for side, a, b in zip((BELOW, AT, ABOVE), marks, marks[1:], strict=False)
        ]
        return Pieces.joined([whole, *(part.take(part.low < part.high) for part in parts)]).in_order()

    def is_atom(self, pieces: Pieces) -> np.ndarray:
        return self.is_flat[pieces.cell]

    is_exact = is_atom
