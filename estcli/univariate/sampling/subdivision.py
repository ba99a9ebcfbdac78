"""Splitting cells until each is settled: by interval bounds while their budget lasts, and by estimates after that."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estcli.univariate.sampling.cells import Cells, Rays, divided, is_narrow, is_wide, join, order_of, sampled, take
from estcli.univariate.sampling.enclosure import Enclosure, enclose, highest_edge

_PROOF_WORK, _MOST_PROVED = 4e7, 150_000  # plain operations, and cells
_SEARCH_WORK, _MOST_SEARCHED, _LEAST_SEARCHED = 2e8, 400_000, 2_000
_LEVEL = 1e-9  # a relative change across a cell that may be only rounding
_BATCH_CELLS = 3_000  # for each problem of a batch
_NEAR, _FAR, _MOST_FAR = 1e-4, 8, 1_500  # cells beyond these distances, in units, are given up when so many stay open
_BLIND_WORK, _BLIND_CELLS = 4e6, 2_000  # of the first look at a formula with no bounds


class Subdivision(NamedTuple):
    cells: Cells  # in the order of the range
    upper: np.ndarray  # of f on each cell
    is_proved: np.ndarray  # for each problem: interval bounds settled every cell
    is_finished: np.ndarray  # for each problem: no cell was left open


Judge = Callable[[Cells, Enclosure, np.ndarray], np.ndarray]  # with upper bounds; True for a cell to split


def _split(rays: Rays, cells: Cells, parts: int) -> Cells:
    source, offset = divided(rays, cells.offset, np.full(len(cells.ray), parts), is_wide(cells.offset))
    return sampled(rays, cells.ray[source], offset, source)


def subdivide(rays: Rays, cells: Cells, is_open: Judge) -> Subdivision:
    curve, cost = rays.curve, rays.curve.form.cost
    if curve.is_thorough and not curve.form.has_bounds:
        cells = _densely(rays, cells, min(_BLIND_CELLS, int(_BLIND_WORK / cost)))
    proof = _proof_budget(rays, cells)
    most = min(max(_SEARCH_WORK / cost, _LEAST_SEARCHED), _MOST_SEARCHED) if curve.is_thorough else _BATCH_CELLS
    search = np.full(curve.count, float(most))
    is_proved, is_finished = np.ones((2, curve.count), bool)
    settled: list[Cells] = []
    uppers = []
    while True:
        owner = rays.owner[cells.ray]
        proof -= np.bincount(owner, minlength=curve.count)
        is_bounded = (proof >= 0)[owner]
        judged = cells
        if len(owner) > _MOST_FAR and settled:
            judged = _without_noisy_slopes(rays, cells)
            is_bounded &= ~_is_remote_and_straight(rays, judged)
        known = enclose(rays, judged, is_bounded)
        has_inside = ~is_narrow(rays, cells.offset)
        upper = np.where(has_inside, known.upper(cells), highest_edge(cells))
        has_overflowed = (upper == np.inf) & ~(np.fmin(*cells.value) < np.inf)
        goes_on = is_open(cells, known, upper) & has_inside & ~has_overflowed
        if not is_bounded.all():
            is_proved[owner[~is_bounded]] = False
            search -= np.bincount(owner, ~is_bounded, curve.count)
            is_finished[owner[goes_on & (search < 0)[owner]]] = False
            goes_on &= is_finished[owner]
        count = np.count_nonzero(goes_on)
        settled.append(take(cells, ~goes_on) if count else cells)
        uppers.append(upper[~goes_on])
        if not count:
            break
        # A call costs as much as a few hundred cheap cells, so few cells are split many ways.
        parts = min(max(min(400, 2e5 / cost) // count, 4), 16) if curve.is_thorough else 4
        cells = _split(rays, take(cells, goes_on), int(parts))
    cells, upper = join(settled), np.concatenate(uppers)
    if len(settled) > 1:
        order = order_of(cells.ray, cells.offset)
        cells, upper = take(cells, order), upper[order]
    return Subdivision(cells, upper, is_proved, is_finished)


def _proof_budget(rays: Rays, cells: Cells) -> np.ndarray:
    """The cells that each problem may bound. In a batch, only those whose samples may have missed a peak get any."""
    curve, form = rays.curve, rays.curve.form
    most = min(_PROOF_WORK / form.cost, _MOST_PROVED) if form.has_bounds else 0.0
    if curve.is_thorough or not form.may_hide_peaks:
        return np.full(curve.count, most * curve.is_thorough)
    width = cells.offset[1] - cells.offset[0]
    steps = np.stack([cells.slope[0] * width, cells.value[1] - cells.value[0], cells.slope[1] * width], 1).ravel()
    is_clear = np.abs(steps) > 1e-6
    owner, is_rising = rays.owner[cells.ray].repeat(3)[is_clear], steps[is_clear] > 0
    peaks = np.bincount(owner[1:], is_rising[:-1] & ~is_rising[1:] & (owner[1:] == owner[:-1]), curve.count)
    # Where many problems show several peaks, one that doesn't may only have been lucky.
    return min(most, _BATCH_CELLS) * ((peaks > 1) | ((peaks > 1).mean() > 0.2)) + 0.0


def _without_noisy_slopes(rays: Rays, cells: Cells) -> Cells:
    """Along a level tail, a slope that is only rounding would promise a peak in every wide cell."""
    is_level = np.abs(cells.value[1] - cells.value[0]) < _LEVEL * (1 + np.abs(cells.value[0]))
    (rows,) = is_level.nonzero()
    (noise,) = rays.at(rays.curve.form.slope_noise, cells.ray[rows], cells.offset[:, rows])
    slope = cells.slope.copy()
    slope[:, rows] *= ~(np.abs(slope[:, rows]) <= 2 * noise)
    return cells._replace(slope=slope)


def _is_remote_and_straight(rays: Rays, cells: Cells) -> np.ndarray:
    """Where terms cancel far out, or near an origin as in sin(x) / x, bounds would need too many cells."""
    chord = cells.value[1] - cells.value[0]
    bend = np.abs(cells.slope * (cells.offset[1] - cells.offset[0]) - chord).max(0)
    is_straight = bend <= np.abs(chord) / 2 + _LEVEL * (1 + np.abs(cells.value[0]))
    units = np.abs(cells.offset[0]) / rays.unit[cells.ray]
    return is_straight & ((units > _FAR) | (units < _NEAR))


def _densely(rays: Rays, cells: Cells, count: int) -> Cells:
    """About so many cells in place of those at middling distances."""
    units = np.abs(cells.offset) / rays.unit[cells.ray]
    is_middling = (units.min(0) > 1e-4) & (units.max(0) < 1e4) & ~is_narrow(rays, cells.offset)
    parts = count // max(int(is_middling.sum()), 1)
    if parts < 2 or not is_middling.any():
        return cells
    cells = join([take(cells, ~is_middling), _split(rays, take(cells, is_middling), parts)])
    return take(cells, order_of(cells.ray, cells.offset))
