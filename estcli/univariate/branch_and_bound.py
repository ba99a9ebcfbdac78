"""Interval branch and bound (Moore and Skelboe): samples so placed that every global maximum is one of them.

Each change of the slope from rising to falling near the top is first solved for. A cell is then split for as long as
its upper bound reaches the best value so far, and stands above both its edges.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.grouped import group_max, take
from estcli.numerics.precision import EPSILON, SLACK
from estcli.univariate.breakpoints import Locations
from estcli.univariate.cells import COSTLY, Cells, Segments, crossings, cut, is_narrow
from estcli.univariate.enclosure import Enclosure, estimated, highest_edge
from estcli.univariate.partition import subdivide
from estcli.univariate.rounding import TRUSTED

# Samples around a peak, in shares of its cell. They let the slope's bounds clear its sides, and they measure its error.
_AROUND = 2.0 ** -np.concatenate([np.arange(1, 25), np.arange(26, 56, 2)])
_FEW_AROUND = 2.0 ** -np.array([2, 5, 10, 20, 30, 40, 48])
_MOST_SURROUNDED = 16  # peaks of each problem
_SQUARABLE = 1e150  # beyond this, terms of a slope underflow and leave the rest uncancelled
_BLIND_NOISE = 1e-10  # a part with no bounds comes from a numerical method of its own
_TAIL = 16  # in units: from here on, f is past all its breakpoints
CLOSE = 1e-6  # a value this near the top, in relative terms, may prove to tie with it


class Searched(NamedTuple):
    cells: Cells
    top: np.ndarray  # for each problem: the highest finite value
    tolerance: np.ndarray  # within which two values are the same
    is_proved: np.ndarray
    is_finished: np.ndarray


def branch_and_bound(segments: Segments, cells: Cells, locations: Locations) -> Searched:
    cells, peaks = _polished(segments, _without_noisy_tails(segments, cells), np.zeros(0, complex))
    best = _top(segments, cells)
    tolerance = _tolerance(segments, cells, best)

    def is_open(part: Cells, known: Enclosure, upper: np.ndarray) -> np.ndarray:
        np.maximum(best, _top(segments, part), out=best)
        owner = segments.owner[part.segment]
        margin = tolerance[owner]
        may_rise = upper > highest_edge(part) + margin
        if segments.batch.is_thorough:  # past a dip from an edge that is at the top, there may be a tie
            may_rise |= np.minimum(np.minimum(known.rise, known.fall), upper - known.lower(part)) > TRUSTED + margin
        return (upper >= best[owner] - margin) & may_rise

    first = best.copy()
    subdivision = subdivide(segments, cells, is_open, locations)
    if len(subdivision.upper) > len(cells.segment):
        cells, _ = _polished(segments, subdivision.cells, peaks)
        best = _top(segments, cells)
        if (best > first + tolerance).any():
            tolerance = _tolerance(segments, cells, best)
    cells = _with_peaks_between_doubles(segments, cells, best, tolerance)
    return Searched(cells, best, tolerance, subdivision.is_proved, subdivision.is_finished)


def _with_peaks_between_doubles(segments: Segments, cells: Cells, top: np.ndarray, tolerance: np.ndarray) -> Cells:
    """A peak too narrow to sample, whose sides point as high as the top, ties with it up to rounding."""
    owner, gap = segments.owner[cells.segment], SLACK * (np.abs(segments.origin[cells.segment] + cells.offset[0]))
    is_peak = (cells.slope[0] > 0) & (cells.slope[1] < 0) & (cells.offset[1] - cells.offset[0] <= gap)
    apex = (cells.value + gap * np.abs(cells.slope)).min(0)
    is_peak &= (highest_edge(cells) < (top - tolerance)[owner]) & (apex >= top[owner]) & (apex < np.inf)
    rows = (is_peak & (not segments.batch.is_discrete)).nonzero()[0]
    value = cells.value.copy()
    value[value[:, rows].argmax(0), rows] = top[owner[rows]]
    return cells._replace(value=value)


def _without_noisy_tails(segments: Segments, cells: Cells) -> Cells:
    """Where f levels off near the top, its rounding may grow past what is left of its rise, and would make peaks."""
    top = _top(segments, cells)[segments.owner[cells.segment]]
    size = np.maximum(np.abs(top), 1)
    length = segments.length[cells.segment]
    far = np.where(length > 0, cells.offset[1], cells.offset[0])
    is_close = np.isinf(length) & (np.abs(far) > _TAIL * segments.unit[cells.segment])
    rows = (is_close & (np.minimum(*cells.value) >= top - 8 * TRUSTED * size)).nonzero()[0]
    if not len(rows):
        return cells
    noise = segments.rounding(cells.segment[rows], far[rows])
    is_noise = np.zeros(len(far), bool)
    is_level = np.abs(cells.value[1, rows] - cells.value[0, rows]) <= 4 * noise
    is_noise[rows] = is_level & ((noise > SLACK * size[rows]) | (np.abs(far[rows]) > _SQUARABLE))
    furthest = group_max(np.where(is_noise, 0, np.abs(far)), cells.segment, len(segments.owner))
    return take(cells, np.abs(far) <= furthest[cells.segment])


def _top(segments: Segments, cells: Cells) -> np.ndarray:
    highest = np.fmax(*np.where(cells.value < np.inf, cells.value, np.nan))
    return group_max(highest, segments.owner[cells.segment], segments.batch.count)


def _tolerance(segments: Segments, cells: Cells, top: np.ndarray) -> np.ndarray:
    """A few times the rounding of f at each problem's best sample."""
    owner = segments.owner[cells.segment]
    edge, cell = ((cells.value == top[owner]) & (cells.value > -np.inf)).nonzero()
    owners, firsts = np.unique(owner[cell], return_index=True)
    noise = np.zeros(len(top))
    noise[owners] = segments.rounding(cells.segment[cell[firsts]], cells.offset[edge[firsts], cell[firsts]])
    size = np.where(top > -np.inf, np.maximum(np.abs(top), 1), 1)
    noise += 0 if segments.batch.formula.has_bounds else _BLIND_NOISE
    return 4 * np.minimum(EPSILON * size + noise, TRUSTED * size)


def _polished(segments: Segments, cells: Cells, known: np.ndarray) -> tuple[Cells, np.ndarray]:
    """The cells, cut where the slope turns from rising to falling near the top, and those as segment + i offset."""
    rows = ((cells.slope[0] >= 0) & (cells.slope[1] <= 0) & (cells.slope[0] != cells.slope[1])).nonzero()[0]
    turning = take(cells, rows)
    top = _top(segments, cells)[segments.owner[turning.segment]]
    is_promising = estimated(turning).upper(turning) >= top - CLOSE * (1 + np.abs(top))
    is_promising &= np.isfinite(turning.value).all(0) & ~is_narrow(segments, turning.offset)
    if len(known):
        is_promising &= ~np.isin(turning.segment + 1j * turning.offset, known).any(0)
    rows, turning = rows[is_promising], take(turning, is_promising)
    if not len(rows):
        return cells, known
    offset = np.where(turning.slope[0] == 0, *turning.offset)
    inside = (turning.slope != 0).all(0).nonzero()[0]
    segment, program = turning.segment[inside], segments.batch.formula.slopes
    offset[inside] = crossings(
        turning.offset[:, inside],
        turning.slope[:, inside],
        lambda at, rows: segments.at(program, segment[rows], at)[0],
        segments,
    )
    return cut(segments, cells, rows, _around(segments, turning, offset)), np.append(
        known, turning.segment + 1j * offset
    )


def _around(segments: Segments, cells: Cells, offset: np.ndarray) -> np.ndarray:
    batch = segments.batch
    offsets = offset[:, None]
    if batch.is_thorough and len(offset) <= _MOST_SURROUNDED * batch.count:
        shares = _AROUND if batch.formula.cost < COSTLY and len(offset) <= _MOST_SURROUNDED else _FEW_AROUND
        width = np.minimum(cells.offset[1] - cells.offset[0], 2 * np.abs(offset))
        offsets = offsets + width[:, None] * np.concatenate([-shares, [0], shares[::-1]])
    if batch.is_discrete:
        offsets = np.sort(np.concatenate([np.rint(offsets), offset[:, None] + np.array([-2, -1, 1, 2])], 1), 1)
    return offsets
