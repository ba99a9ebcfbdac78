"""Which cells hold mass that matters."""

from __future__ import annotations

import numpy as np

from estcli.numerics.grouped import group_max
from estcli.numerics.precision import EPSILON
from estcli.univariate.sampling.cells import Cells, Rays
from estcli.univariate.sampling.enclosure import Enclosure

_HIDDEN = 1.0  # how far f may rise inside a cell, above both its edges
_DIP = 3.0  # and how far it may both fall and rise there
_SMALL_DIP = 0.02  # less, where there may be peaks that no mark shows
_MANY_SCALES = 1e6
_CROWDED = 2000  # cells of one problem, in one round
SPARE_DEPTH = 10.0  # below the tolerance, since many cells may be left out


def _log_least(cells: Cells) -> np.ndarray:
    least = np.minimum(*cells.value)
    return np.where(least < np.inf, least, -np.inf)


def log_width(cells: Cells) -> np.ndarray:
    return np.log(cells.offset[1] - cells.offset[0])


def _skips_mass(cells: Cells) -> np.ndarray:
    """Whether a cell spans many scales, and the mass at each scale grows at its near edge but not at its far one."""
    a, b = cells.offset
    grows = cells.slope * cells.offset > -1
    runs_up, runs_down = (a > 0) & (b > _MANY_SCALES * a), (b < 0) & (a < _MANY_SCALES * b)
    return (runs_up & (grows[0] > grows[1])) | (runs_down & (grows[1] > grows[0]))


class MassBounds:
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
        log_mass[log_mass == np.inf] = -np.inf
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
        floor = np.where(self.diverges, np.inf, self.floor)[: len(log_mass), self.rays.owner[ray]]
        return np.fmin.reduce(floor - log_mass, 0, initial=np.inf)

    def is_open(self, cells: Cells, known: Enclosure, upper: np.ndarray) -> np.ndarray:
        """Whether a cell may hide a peak that matters: above both its edges, or beyond a dip from the higher one."""
        log_mass = upper + self.learn(cells)
        edge = np.fmax(np.fmax(*cells.value), -1e308)
        rounding = 64 * EPSILON * np.abs(edge)
        may_rise = (upper > edge + _HIDDEN + rounding) | _skips_mass(cells)
        may_rise &= self.shortfall(cells.ray, log_mass) < self.depth
        return may_rise | self._may_dip(cells, known, upper - known.lower(cells), log_mass, rounding)

    def _may_dip(
        self, cells: Cells, known: Enclosure, contrast: np.ndarray, log_mass: np.ndarray, rounding: np.ndarray
    ) -> np.ndarray:
        """A heavy tail may have dips without end. Its light and shallow ones are left to the panels, which see them."""
        curve = self.rays.curve
        dip = np.minimum(np.minimum(known.rise, known.fall), contrast)
        shortfall = self.shortfall(cells.ray, log_mass[:2])
        # A factor with no bounds adds nothing to the slope, so each of its changes looks like a small dip.
        has_whole_slope = curve.form.has_bounds or len(curve.form.outputs) == 1
        least = rounding + (_SMALL_DIP if curve.seeks_ripples and has_whole_slope else _DIP)
        may_dip = (dip > least) & (shortfall < self.depth - SPARE_DEPTH)
        if len(may_dip) > _CROWDED * curve.count:
            may_dip &= (shortfall < SPARE_DEPTH) | (contrast > _DIP)
        return may_dip
