"""The search for the highest values of f: samples so placed that every global maximum is one of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.grouped import group_max
from estcli.numerics.precision import EPSILON
from estcli.univariate.sampling.cells import Cells, Rays, crossings, cut, is_narrow, take
from estcli.univariate.sampling.enclosure import Enclosure, estimated, highest_edge
from estcli.univariate.sampling.rounding import TRUSTED
from estcli.univariate.sampling.subdivision import subdivide

# Samples around a peak, in shares of its cell. They let the slope's bounds clear its sides, and they measure its error.
_AROUND = 2.0 ** -np.concatenate([np.arange(1, 25), np.arange(26, 56, 2)])
_FEW_AROUND = 2.0 ** -np.array([2, 5, 10, 20, 30, 40, 48])
_CLEAR_DIP = 1e-3  # a fall and rise of f that no rounding explains
_MOST_SURROUNDED = 16
_SQUARABLE = 1e150  # beyond this, terms of a slope underflow and leave the rest uncancelled
_BLIND_NOISE = 1e-10  # a part with no bounds comes from a numerical method of its own


class Searched(NamedTuple):
    cells: Cells
    top: np.ndarray  # for each problem: the highest finite value
    tolerance: np.ndarray  # within which two values are the same
    is_proved: np.ndarray
    is_finished: np.ndarray


def branch_and_bound(rays: Rays, cells: Cells) -> Searched:
    cells, peaks = _polished(rays, _without_noisy_tails(rays, cells), np.zeros(0, complex))
    best = _top(rays, cells)
    tolerance = _tolerance(rays, cells, best)

    def is_open(own: Cells, known: Enclosure, upper: np.ndarray) -> np.ndarray:
        np.maximum(best, _top(rays, own), out=best)
        owner = rays.owner[own.ray]
        margin = tolerance[owner]
        may_rise = upper > highest_edge(own) + margin
        if rays.curve.is_thorough:  # past a dip from an edge that is at the top, there may be a tie
            may_rise |= np.minimum(np.minimum(known.rise, known.fall), upper - known.lower(own)) > _CLEAR_DIP + margin
        return (upper >= best[owner] - margin) & may_rise

    first = best.copy()
    subdivision = subdivide(rays, cells, is_open)
    if len(subdivision.upper) > len(cells.ray):
        cells, _ = _polished(rays, subdivision.cells, peaks)
        best = _top(rays, cells)
        if (best > first + tolerance).any():
            tolerance = _tolerance(rays, cells, best)
    cells = _with_peaks_between_doubles(rays, cells, best, tolerance)
    return Searched(cells, best, tolerance, subdivision.is_proved, subdivision.is_finished)


def _with_peaks_between_doubles(rays: Rays, cells: Cells, top: np.ndarray, tolerance: np.ndarray) -> Cells:
    """A peak too narrow to sample, whose sides point as high as the top, ties with it up to rounding."""
    owner, spacing = rays.owner[cells.ray], np.spacing(np.abs(rays.origin[cells.ray] + cells.offset[0]))
    is_peak = (cells.slope[0] > 0) & (cells.slope[1] < 0) & (cells.offset[1] - cells.offset[0] <= 16 * spacing)
    reach = (cells.value + 16 * spacing * np.abs(cells.slope)).min(0)
    is_peak &= (highest_edge(cells) < (top - tolerance)[owner]) & (reach >= top[owner]) & (reach < np.inf)
    rows = (is_peak & (not rays.curve.is_discrete)).nonzero()[0]
    value = cells.value.copy()
    value[value[:, rows].argmax(0), rows] = top[owner[rows]]
    return cells._replace(value=value)


def _without_noisy_tails(rays: Rays, cells: Cells) -> Cells:
    """Where f levels off near the top, its rounding may grow past what is left of its rise, and would make peaks."""
    top = _top(rays, cells)[rays.owner[cells.ray]]
    size = np.maximum(np.abs(top), 1)
    length = rays.length[cells.ray]
    far = np.where(length > 0, cells.offset[1], cells.offset[0])
    is_close = np.isinf(length) & (np.abs(far) > 16 * rays.unit[cells.ray])
    rows = (is_close & (np.minimum(*cells.value) >= top - 8 * TRUSTED * size)).nonzero()[0]
    if not len(rows):
        return cells
    noise = rays.noise(cells.ray[rows], far[rows])
    is_noise = np.zeros(len(far), bool)
    is_level = np.abs(cells.value[1, rows] - cells.value[0, rows]) <= 4 * noise
    is_noise[rows] = is_level & ((noise > 16 * EPSILON * size[rows]) | (np.abs(far[rows]) > _SQUARABLE))
    reach = group_max(np.where(is_noise, 0, np.abs(far)), cells.ray, len(rays.owner))
    return take(cells, np.abs(far) <= reach[cells.ray])


def _top(rays: Rays, cells: Cells) -> np.ndarray:
    highest = np.fmax(*np.where(cells.value < np.inf, cells.value, np.nan))
    return group_max(highest, rays.owner[cells.ray], rays.curve.count)


def _tolerance(rays: Rays, cells: Cells, top: np.ndarray) -> np.ndarray:
    """A few times the rounding of f at each problem's best sample."""
    owner = rays.owner[cells.ray]
    edge, cell = ((cells.value == top[owner]) & (cells.value > -np.inf)).nonzero()
    owners, firsts = np.unique(owner[cell], return_index=True)
    noise = np.zeros(len(top))
    noise[owners] = rays.noise(cells.ray[cell[firsts]], cells.offset[edge[firsts], cell[firsts]])
    size = np.where(top > -np.inf, np.maximum(np.abs(top), 1), 1)
    noise += 0 if rays.curve.form.has_bounds else _BLIND_NOISE
    return 4 * np.minimum(EPSILON * size + noise, TRUSTED * size)


def _polished(rays: Rays, cells: Cells, known: np.ndarray) -> tuple[Cells, np.ndarray]:
    """The cells, cut where the slope turns from rising to falling near the top, and those places as ray + i offset."""
    rows = ((cells.slope[0] >= 0) & (cells.slope[1] <= 0) & (cells.slope[0] != cells.slope[1])).nonzero()[0]
    own = take(cells, rows)
    top = _top(rays, cells)[rays.owner[own.ray]]
    is_promising = estimated(own).upper(own) >= top - 1e-6 * (1 + np.abs(top))
    is_promising &= np.isfinite(own.value).all(0) & ~is_narrow(rays, own.offset)
    if len(known):
        is_promising &= ~np.isin(own.ray + 1j * own.offset, known).any(0)
    rows, own = rows[is_promising], take(own, is_promising)
    if not len(rows):
        return cells, known
    offset = np.where(own.slope[0] == 0, *own.offset)
    inside = (own.slope != 0).all(0).nonzero()[0]
    ray, program = own.ray[inside], rays.curve.form.slopes
    offset[inside] = crossings(
        own.offset[:, inside], own.slope[:, inside], lambda at, rows: rays.at(program, ray[rows], at)[0], rays
    )
    return cut(rays, cells, rows, _around(rays, own, offset)), np.append(known, own.ray + 1j * offset)


def _around(rays: Rays, cells: Cells, offset: np.ndarray) -> np.ndarray:
    curve = rays.curve
    offsets = offset[:, None]
    if curve.is_thorough and len(offset) <= _MOST_SURROUNDED:
        shares = _AROUND if curve.form.cost < 1e4 else _FEW_AROUND
        width = np.minimum(cells.offset[1] - cells.offset[0], 2 * np.abs(offset))
        offsets = offsets + width[:, None] * np.concatenate([-shares, [0], shares[::-1]])
    if curve.is_discrete:
        offsets = np.sort(np.concatenate([np.rint(offsets), offset[:, None] + np.array([-2, -1, 1, 2])], 1), 1)
    return offsets
