"""Cutting each problem's range into cells on which the formula is known well enough.

`scan` takes the first samples. `subdivide` then splits cells until a caller's test settles each one, by interval
bounds while their budget lasts and by estimates after that. Maxima, integrals and signs differ only in that test.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estcli.numerics.grouped import group_max, join, take
from estcli.univariate.batch import Batch
from estcli.univariate.breakpoints import Locations, grid_distances, locate
from estcli.univariate.cells import Cells, Segments, cut, is_narrow, order_of, sampled
from estcli.univariate.cutoffs import Cutoffs, Samples, find_cutoffs
from estcli.univariate.enclosure import Enclosure, enclose, highest_edge
from estcli.univariate.rounding import LEVEL
from estcli.univariate.spacing import dividing_points, is_wide, neighbours

# Budgets for one problem, in plain operations and in cells: each is a few tenths of a second.
_PROOF_WORK, _MOST_PROVED = 4e7, 150_000
_SEARCH_WORK, _MOST_SEARCHED, _LEAST_SEARCHED = 2e8, 400_000, 2_000
_BLIND_WORK, _BLIND_CELLS = 4e6, 2_000  # of the first look at a formula with no bounds
_BATCH_CELLS = 3_000  # for each problem of a large batch
_CALL_CELLS, _CALL_WORK = 400, 2e5  # what the calls of one round cost
_MOST_DIVES = 64  # splits of the highest cell: some six reach one turn among thousands
_CLEAR = 1e-6  # a change of f that shows which way it goes
_OFTEN = 0.2  # of a batch's problems
_CROWDED = 1_500  # open cells. Bounds that leave so many are too loose to settle them, as where terms cancel
_NEAR, _FAR = 1e-4, 8  # in units: outside these, such cells are left to estimates

Judge = Callable[[Cells, Enclosure, np.ndarray], np.ndarray]  # with upper bounds; True for a cell to split


class Scan(NamedTuple):
    segments: Segments
    locations: Locations
    cells: Cells
    cutoffs: Cutoffs


def scan(batch: Batch) -> Scan:
    segments, locations = locate(batch)
    few = locations.thinned(batch)
    distance = grid_distances(segments, few.turns, np.concatenate([few.breaks, few.kinks], 1))
    offset, is_sample = distance * np.sign(segments.length)[:, None], ~np.isnan(distance)
    value, slope = np.full((2, *distance.shape), np.nan)
    value[is_sample], slope[is_sample] = segments.at(
        batch.formula.value_and_slope, is_sample.nonzero()[0], offset[is_sample]
    )
    if not distance.size:
        none = np.zeros((2, 0))
        cutoffs = Cutoffs(segments.owner, none[0], none[0], none[0], none[0] > 0)
        return Scan(segments, locations, Cells(segments.owner, none, none, none), cutoffs)
    is_kept, cutoffs = find_cutoffs(segments, Samples(offset, value, slope))

    # Cells go in the order of the range, so a segment that runs down is read backwards.
    places = np.arange(distance.size).reshape(distance.shape)
    order = np.where(segments.length[:, None] < 0, places[:, ::-1], places).ravel()
    kept = order[(is_kept & is_sample).take(order)]
    places = kept[neighbours(kept // distance.shape[1], offset.take(kept))]
    cells = Cells(places[0] // distance.shape[1], offset.take(places), value.take(places), slope.take(places))
    return Scan(segments, locations, cells, cutoffs)


class Subdivision(NamedTuple):
    cells: Cells  # in the order of the range
    upper: np.ndarray  # of f on each cell
    is_proved: np.ndarray  # for each problem: interval bounds settled every cell
    is_finished: np.ndarray  # for each problem: no cell was left open


def _split(segments: Segments, cells: Cells, parts: int) -> Cells:
    source, offset = dividing_points(
        cells.offset, np.full(len(cells.segment), parts), is_wide(cells.offset), segments.batch.is_discrete
    )
    return sampled(segments, cells.segment[source], offset, source)


def subdivide(segments: Segments, cells: Cells, is_open: Judge, locations: Locations | None = None) -> Subdivision:
    """Of a formula with several peaks, any turn in `locations` may be another, so no estimate passes over one."""
    batch, cost = segments.batch, segments.batch.formula.cost
    if batch.is_thorough and not batch.formula.has_bounds:
        cells = _densely(segments, cells, min(_BLIND_CELLS, int(_BLIND_WORK / cost)))
    proof = _proof_budget(segments, cells)
    most = min(max(_SEARCH_WORK / cost, _LEAST_SEARCHED), _MOST_SEARCHED) if batch.is_thorough else _BATCH_CELLS
    search = np.full(batch.count, float(most))
    is_proved, is_finished = np.ones((2, batch.count), bool)
    turns = _unsampled_turns(segments, cells, locations)
    has_turns = bool((turns < np.inf).any())
    if has_turns and batch.formula.has_bounds:
        cells = _best_first(segments, cells, turns)
    elif has_turns:
        is_finished = np.count_nonzero(turns < np.inf, 1) <= most
        (rows,) = np.nonzero(_holds_turn(segments, cells, turns) & is_finished[segments.owner[cells.segment]])
        segment = cells.segment[rows]
        offsets = turns[segments.owner[segment]] - segments.origin[segment, None]
        cells = cut(segments, cells, rows, np.rint(offsets) if batch.is_discrete else offsets)
    settled: list[Cells] = []
    uppers = []
    while True:
        owner = segments.owner[cells.segment]
        proof -= np.bincount(owner, minlength=batch.count)
        is_bounded = (proof >= 0)[owner]
        judged = cells
        if len(owner) > _CROWDED and settled:
            judged, is_flat = _without_rounding(segments, cells)
            is_flat &= (np.bincount(owner, is_flat, batch.count) > _CROWDED / 3)[owner]
            is_bounded &= ~is_flat & ~_is_remote_and_straight(segments, judged)
        is_doubtful = has_turns and batch.formula.has_bounds and _holds_turn(segments, cells, turns)
        known = enclose(segments, judged, is_bounded | is_doubtful)
        has_inside = ~is_narrow(segments, cells.offset)
        upper = np.where(has_inside, known.upper(cells), highest_edge(cells))
        has_overflowed = (upper == np.inf) & ~(np.fmin(*cells.value) < np.inf)
        goes_on = is_open(cells, known, upper) & has_inside & ~has_overflowed
        if not is_bounded.all():
            is_proved[owner[~is_bounded]] = False
            search -= np.bincount(owner, ~is_bounded, batch.count)
            is_finished[owner[goes_on & (search < 0)[owner]]] = False
            goes_on &= is_finished[owner]
        count = np.count_nonzero(goes_on)
        settled.append(take(cells, ~goes_on) if count else cells)
        uppers.append(upper[~goes_on])
        if not count:
            break
        # A call costs as much as a few hundred cheap cells, so few cells are split many ways.
        parts = min(max(min(_CALL_CELLS, _CALL_WORK / cost) // count, 4), 16) if batch.is_thorough else 4
        cells = _split(segments, take(cells, goes_on), int(parts))
    cells, upper = join(settled), np.concatenate(uppers)
    if len(settled) > 1:
        order = order_of(cells.segment, cells.offset)
        cells, upper = take(cells, order), upper[order]
    return Subdivision(cells, upper, is_proved, is_finished)


def _proof_budget(segments: Segments, cells: Cells) -> np.ndarray:
    """The cells that each problem may bound. In a batch, only those whose samples may have missed a peak get any."""
    batch, formula = segments.batch, segments.batch.formula
    most = min(_PROOF_WORK / formula.cost, _MOST_PROVED) if formula.has_bounds else 0.0
    if batch.is_thorough or not formula.may_hide_peaks:
        return np.full(batch.count, most * batch.is_thorough)
    has_dip = _has_dip(segments, cells)
    # Where many problems show several peaks, one that doesn't may only have been lucky.
    return min(most, _BATCH_CELLS) * (has_dip | (has_dip.mean() > _OFTEN)) + 0.0


def _has_dip(segments: Segments, cells: Cells) -> np.ndarray:
    """Whether each problem's samples show several peaks."""
    width = cells.offset[1] - cells.offset[0]
    steps = np.stack([cells.slope[0] * width, cells.value[1] - cells.value[0], cells.slope[1] * width], 1).ravel()
    is_clear = np.abs(steps) > _CLEAR
    owner, is_rising = segments.owner[cells.segment].repeat(3)[is_clear], steps[is_clear] > 0
    is_dip = ~is_rising[:-1] & is_rising[1:] & (owner[1:] == owner[:-1])
    return np.bincount(owner[1:], is_dip, segments.batch.count) > 0


def _unsampled_turns(segments: Segments, cells: Cells, locations: Locations | None) -> np.ndarray:
    """All the turns of each problem that shows several peaks, if they were too many to sample. Rows end in inf."""
    batch = segments.batch
    if locations is None or not batch.is_thorough or locations.thinned(batch).turns is locations.turns:
        return np.empty((batch.count, 0))
    return np.where(_has_dip(segments, cells)[:, None] & ~np.isnan(locations.turns), locations.turns, np.inf)


def _best_first(segments: Segments, cells: Cells, turns: np.ndarray) -> Cells:
    """Split the cell with turns whose bound is highest, again and again: a high sample rules out the others."""

    def upper_of(part: Cells) -> np.ndarray:
        holds = _holds_turn(segments, part, turns) & ~is_narrow(segments, part.offset)
        return np.where(holds, enclose(segments, part, holds).upper(part), -np.inf)

    upper = upper_of(cells)
    for _ in range(_MOST_DIVES):
        owner, count = segments.owner[cells.segment], segments.batch.count
        is_best = upper == group_max(upper, owner, count)[owner]
        is_best &= upper > group_max(highest_edge(cells), owner, count)[owner] + 1
        if not is_best.any():
            break
        parts = _split(segments, take(cells, is_best), 4)
        cells, upper = join([take(cells, ~is_best), parts]), np.append(upper[~is_best], upper_of(parts))
    return take(cells, order_of(cells.segment, cells.offset))


def _holds_turn(segments: Segments, cells: Cells, turns: np.ndarray) -> np.ndarray:
    keys = (np.arange(len(turns))[:, None] + 1j * turns)[turns < np.inf]
    low, high = segments.owner[cells.segment] + 1j * (segments.origin[cells.segment] + cells.offset)
    return np.searchsorted(keys, low, "right") < np.searchsorted(keys, high, "left")


def _without_rounding(segments: Segments, cells: Cells) -> tuple[Cells, np.ndarray]:
    """The cells without the slopes and changes that are only rounding, and which of them are then flat.

    Along a level tail those would promise a peak in every cell, however often it was split.
    """
    change = np.abs(cells.value[1] - cells.value[0])
    (rows,) = (change < LEVEL * (1 + np.abs(cells.value[0]))).nonzero()
    segment, offset = cells.segment[rows], cells.offset[:, rows]
    (of_slope,) = segments.at(segments.batch.formula.slope_rounding, segment, offset)
    of_change = segments.rounding(segment, offset).sum(0)
    value, slope, is_flat = cells.value.copy(), cells.slope.copy(), np.zeros(len(change), bool)
    slope[:, rows] *= ~(np.abs(slope[:, rows]) <= np.fmax(2 * of_slope, of_change / (offset[1] - offset[0])))
    is_flat[rows] = (change[rows] <= of_change) & ~slope[:, rows].any(0)
    value[1, is_flat] = value[0, is_flat]
    return cells._replace(value=value, slope=slope), is_flat


def _is_remote_and_straight(segments: Segments, cells: Cells) -> np.ndarray:
    """Where terms cancel far out, or near an origin as in sin(x) / x, bounds would need too many cells."""
    chord = cells.value[1] - cells.value[0]
    bend = np.abs(cells.slope * (cells.offset[1] - cells.offset[0]) - chord).max(0)
    is_straight = bend <= np.abs(chord) / 2 + LEVEL * (1 + np.abs(cells.value[0]))
    units = np.abs(cells.offset[0]) / segments.unit[cells.segment]
    return is_straight & ((units > _FAR) | (units < _NEAR))


def _densely(segments: Segments, cells: Cells, count: int) -> Cells:
    """About so many cells in place of those at middling distances."""
    units = np.abs(cells.offset) / segments.unit[cells.segment]
    is_middling = (units.min(0) > _NEAR) & (units.max(0) < 1 / _NEAR) & ~is_narrow(segments, cells.offset)
    parts = count // max(int(is_middling.sum()), 1)
    if parts < 2 or not is_middling.any():
        return cells
    cells = join([take(cells, ~is_middling), _split(segments, take(cells, is_middling), parts)])
    return take(cells, order_of(cells.segment, cells.offset))
