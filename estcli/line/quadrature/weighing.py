"""Which cells hold mass that matters."""

from __future__ import annotations

import numpy as np

from estcli.formula.derivatives import EPSILON
from estcli.line.sampling.cells import Cells, Rays
from estcli.line.sampling.enclosure import Enclosure
from estcli.numerics.grouped import group_max

_HIDDEN = 1.0  # how far f may rise inside a cell, above both its edges


def _log_least(cells: Cells) -> np.ndarray:
    least = np.minimum(*cells.value)
    return np.where(least < np.inf, least, -np.inf)


def log_width(cells: Cells) -> np.ndarray:
    return np.log(cells.offset[1] - cells.offset[0])


class Weigher:
    """Bounds on the mass of cells, against the most that any one cell is known to hold: the floor.

    Arrays have a row for each power k of x - centre. What is `depth` below the floor in every row is negligible.
    """

    def __init__(self, rays: Rays, cells: Cells, powers: np.ndarray, depth: float) -> None:
        self.rays, self.powers, self.depth = rays, powers, depth
        self.diverges = np.zeros((len(powers), rays.curve.count), bool)
        self.recentre(cells)

    def recentre(self, cells: Cells) -> None:
        """Moments are taken about the heaviest cell, so that little cancels."""
        rays, owner = self.rays, self.rays.owner[cells.ray]
        self.centre = np.zeros(rays.curve.count)
        log_mass = np.fmax(_log_least(cells), np.fmax(*cells.value) - 1e3) + log_width(cells)
        heaviest = (log_mass == group_max(log_mass, owner, rays.curve.count)[owner]).nonzero()[0]
        higher = (cells.value[1, heaviest] > cells.value[0, heaviest]).astype(int)
        self.centre[owner[heaviest]] = rays.origin[cells.ray[heaviest]] + cells.offset[higher, heaviest]
        self.floor = np.full(self.diverges.shape, -np.inf)
        self.learn(cells)

    def levers(self, ray: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """log |x - centre|^k, at the further of any pair of edges."""
        if len(self.powers) == 1:
            return np.zeros((1, len(ray)))
        lever = np.abs(self.rays.origin[ray] - self.centre[self.rays.owner[ray]] + offset)
        return self.powers * np.log(np.maximum(lever if lever.ndim == 1 else np.maximum(*lever), 1e-300))

    def learn(self, cells: Cells) -> np.ndarray:
        """Raise the floor by what these cells hold, and give the log of their width times their levers."""
        log_size = log_width(cells) + self.levers(cells.ray, cells.offset)
        for floor, own in zip(self.floor, log_size + _log_least(cells), strict=True):
            np.fmax.at(floor, self.rays.owner[cells.ray], own)
        return log_size

    def shortfall(self, ray: np.ndarray, log_mass: np.ndarray) -> np.ndarray:
        """How far below the floor this is, in the moment to which it matters most."""
        floor = np.where(self.diverges, np.inf, self.floor)[:, self.rays.owner[ray]]
        return np.fmin.reduce(floor - log_mass, 0, initial=np.inf)

    def is_open(self, cells: Cells, _: Enclosure, upper: np.ndarray) -> np.ndarray:
        matters = self.shortfall(cells.ray, upper + self.learn(cells)) < self.depth
        edge = np.fmax(np.fmax(*cells.value), -1e308)
        return matters & (upper > edge + _HIDDEN + 64 * EPSILON * np.abs(edge))
