"""The points that matter of a lattice about each mode.

Each frame's axes are stretched by z = c sinh(t / c), so that even steps in t reach far into a heavy tail. Only the
points that matter are evaluated: the lattice is flooded outwards from its seeds until the integrand has died away.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.inference.integrate.integrand.density import Integrand
from estcli.inference.integrate.mass.frames import Frames, pairs
from estcli.inference.integrate.mass.scales import Scales
from estcli.inference.integrate.points import Points

BITS = {1: 20, 2: 20, 3: 15}  # of a key for each axis, by their number; the frame's number takes the rest
FARTHEST = 1e140  # in sd: a square of it, and the density that goes with it, are still doubles
FARTHEST_MASS = 1e40  # past this only the moments may still matter
MOST_AT_ONCE = 3  # frames of one case


class Grid(NamedTuple):
    """A point's key packs its frame and its whole number of steps along each axis."""

    frames: Frames
    step: float
    stretch: np.ndarray

    @property
    def bits(self) -> int:
        return BITS[len(self.stretch)]

    @property
    def middle(self) -> int:
        """What a key holds for no steps along an axis."""
        return 1 << (self.bits - 1)

    @property
    def shifts(self) -> np.ndarray:
        return self.bits * np.arange(len(self.stretch))

    @property
    def frame_shift(self) -> int:
        return self.bits * len(self.stretch)

    def unpack(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return keys >> self.frame_shift, ((keys[:, None] >> self.shifts) & (2 * self.middle - 1)) - self.middle

    def z(self, steps: np.ndarray) -> np.ndarray:
        # Off centre, a symmetric integrand can't hide an error by cancelling.
        return self.stretch * np.sinh((steps + 0.31) * (self.step / self.stretch))

    def nearest(self, rows: np.ndarray, u: np.ndarray) -> np.ndarray:
        steps = np.arcsinh(self.frames.locate(rows, u) / self.stretch) * (self.stretch / self.step) - 0.31
        places = np.clip(np.nan_to_num(steps).round(), 2 - self.middle, self.middle - 2).astype(np.int64)
        return (rows << self.frame_shift) + (places + self.middle) @ (1 << self.shifts)

    def log_cell(self, z: np.ndarray) -> np.ndarray:
        """The volume about each z, in its frame."""
        return np.log1p(np.square(z / self.stretch)) @ np.full(z.shape[1], 0.5) + z.shape[1] * np.log(self.step)


class Flood(NamedTuple):
    """The points of a grid that matter, in the order of their keys."""

    grid: Grid
    keys: np.ndarray
    rows: np.ndarray  # each point's frame
    u: np.ndarray
    log_weights: np.ndarray
    coarsest: np.ndarray  # for each frame, the longest step that resolves the other modes that it stands for


def flood_apart(
    integrand: Integrand,
    grid: Grid,
    seeds: list[tuple[np.ndarray, np.ndarray]],
    floors: np.ndarray,
    scales: Scales | None,
    budget: float,
    *,
    are_apart: bool = False,
) -> Flood | None:
    """All that connects to the seeds, which are frames and coordinates, above each case's floor of log density.

    Where the floods of two frames meet, the higher serves for both, with steps that stay short enough for the lower.
    `are_apart` says that a coarser lattice has done so already. None if the flood doesn't end within the budget.
    """
    rows, u = (np.concatenate(own) for own in zip(*seeds, strict=True))
    coarsest = np.full(len(grid.frames.owner), np.inf)
    # Among many modes, the highest goes first: otherwise each might flood the ground of all the others.
    is_first = np.diff(grid.frames.owner, prepend=-1) != 0
    is_used = is_first[rows] | (are_apart or np.bincount(grid.frames.owner).max() <= MOST_AT_ONCE)
    while True:
        frames, keys = grid.frames, grid.nearest(rows[is_used], u[is_used])
        found = _flood(integrand, grid, keys, floors[frames.owner], scales, budget)
        if found is None:
            return None
        absorbers = _absorbers(found)
        lost = np.flatnonzero(absorbers != np.arange(len(absorbers)))
        if not lost.size and is_used.all():
            return found._replace(coarsest=coarsest)
        lost = lost[frames.log_mass[lost] > floors[frames.owner[lost]] + 8]
        cells = np.linalg.norm(np.linalg.solve(frames.root[lost], frames.root[absorbers[lost]]), axis=1)  # in lost sd
        extent = (np.abs(frames.locate(absorbers[lost], frames.centre[lost])) * cells.clip(max=1)).max(0, initial=0)
        np.minimum.at(coarsest, absorbers[lost], 2.5 / cells.max(1))
        kept, renumbered = np.unique(absorbers, return_inverse=True)
        grid = grid._replace(frames=frames.only(kept), stretch=np.maximum(grid.stretch, extent))
        rows, coarsest, is_used = renumbered[rows], coarsest[kept], np.ones(len(rows), bool)


def _flood(
    integrand: Integrand,
    grid: Grid,
    seeds: np.ndarray,
    floors: np.ndarray,
    scales: Scales | None,
    budget: float,
) -> Flood | None:
    strides, frames = 1 << grid.shifts, grid.frames
    log_volume, floors = frames.log_volume, floors + len(strides) * np.log(grid.step)
    found, frontier, recent = [], _sorted_once(seeds), seeds[:0]
    while frontier.size:
        if (budget := budget - frontier.size) < 0:
            return None
        rows, steps = grid.unpack(frontier)
        z = grid.z(steps)
        u, owner = frames.place(rows, z), frames.owner[rows]
        log_weights = integrand.log_density(u, owner) + grid.log_cell(z) + log_volume[rows]
        margins = log_weights - floors[rows]
        if np.abs(z[margins >= 0]).max(initial=0) > FARTHEST_MASS:
            return None
        if scales and (doubtful := np.flatnonzero((margins < 0) & (margins > -700))).size:
            margins[doubtful] += scales.log_size(Points(integrand, u[doubtful], owner[doubtful]))
        is_live = (margins >= 0) & (np.abs(z).max(1) < FARTHEST)
        if np.abs(steps[is_live]).max(initial=0) >= grid.middle - 2:
            return None
        live = frontier[is_live]
        found.append((live, rows[is_live], u[is_live], log_weights[is_live]))
        # Breadth first, a live neighbour that isn't new lies in this layer or the last.
        around = _sorted_once((live + np.concatenate([strides, -strides])[:, None]).ravel())
        recent, frontier = frontier, around[~(_holds(frontier, around) | _holds(recent, around))]
    keys, rows, u, log_weights = (np.concatenate(field) for field in zip(*found, strict=True))
    order = np.argsort(keys, kind="stable")
    return Flood(grid, keys[order], rows[order], u[order], log_weights[order], np.empty(0)) if order.size else None


def _sorted_once(keys: np.ndarray) -> np.ndarray:
    """Many times faster than np.unique, which hashes integers."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]


def _holds(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    if not ordered.size:
        return np.zeros(len(keys), bool)
    return ordered[np.minimum(np.searchsorted(ordered, keys), ordered.size - 1)] == keys


def _absorbers(found: Flood) -> np.ndarray:
    """For each frame, the highest of its case whose flood has met its own, which may be itself."""
    frames, absorbers = found.grid.frames, np.arange(len(found.grid.frames.owner))
    if np.diff(frames.owner).all():
        return absorbers
    order = np.lexsort((found.log_weights, found.rows))
    last = np.searchsorted(found.rows[order], np.arange(len(frames.owner)), "right") - 1
    has_points = found.rows[order[last]] == np.arange(len(last))
    heaviest = np.where(has_points[:, None], found.u[order[last]], frames.centre)
    for first, second in pairs(frames.owner):
        is_met = _holds(found.keys, found.grid.nearest(first, heaviest[second]))
        is_met |= _holds(found.keys, found.grid.nearest(second, heaviest[first]))
        absorbers[second[is_met]] = first[is_met]
    while (absorbers != absorbers[absorbers]).any():
        absorbers = absorbers[absorbers]
    return absorbers
