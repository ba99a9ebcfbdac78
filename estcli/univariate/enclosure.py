"""What f can do inside a cell: the natural interval extension, tightened by the mean-value form (Moore, 1966).

Interval bounds on f and on its slope prove it. Without them, the values and slopes at the cell's edges stand in, and
are believed only as far as they fit a curve that bends one way.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.grouped import take
from estcli.univariate.cells import Cells, Segments


class Enclosure(NamedTuple):
    """What is known of f on each cell."""

    low: np.ndarray
    high: np.ndarray
    rise: np.ndarray  # the most that it can climb from left to right, at its steepest over the whole width
    fall: np.ndarray

    def upper(self, cells: Cells) -> np.ndarray:
        return _apex(self.high, cells.value, self.rise, self.fall)

    def lower(self, cells: Cells) -> np.ndarray:
        return -_apex(-self.low, -cells.value, self.fall, self.rise)

    @property
    def is_monotone(self) -> np.ndarray:
        return (self.rise == 0) | (self.fall == 0)


def _apex(high: np.ndarray, value: np.ndarray, rise: np.ndarray, fall: np.ndarray) -> np.ndarray:
    """The mean-value bound: where the steepest lines from the two edges meet."""
    a, b = value
    share = rise / (rise + fall)
    tent = np.fmin(np.fmin(a + rise, b + fall), a * (1 - share) + (b + fall) * share)
    return np.fmax(np.fmin(high, tent), np.fmax(np.fmax(a, b), -np.inf))


def _bounded(segments: Segments, cells: Cells) -> Enclosure:
    are_steps, program = segments.batch.formula.enclosure
    (low, high), slope, *signs = segments.batch.over(
        program, segments.owner[cells.segment], segments.origin[cells.segment], cells.offset
    )
    is_smooth = np.isfinite(cells.value).all(0)
    for is_step, (least, most) in zip(are_steps, signs, strict=True):
        breaks = least != most if is_step else (least < 0) & (most >= 0)
        is_smooth &= ~breaks.reshape(len(is_smooth), -1).any(1)
    width = cells.offset[1] - cells.offset[0]
    rise, fall = np.where(is_smooth, np.maximum((slope[1], -slope[0]), 0) * width, np.inf)
    return Enclosure(low, high, rise, fall)


def estimated(cells: Cells) -> Enclosure:
    """Slopes are taken to lie between the edges', or if the chord doesn't, as far beyond all three as they differ."""
    chord = cells.value[1] - cells.value[0]
    tangents = cells.slope * (cells.offset[1] - cells.offset[0])
    tangents = np.where(np.isfinite(tangents + cells.value), tangents, np.nan)
    least, most = np.fmin(*tangents), np.fmax(*tangents)
    chord = np.where(np.isfinite(chord), chord, least)
    bends_twice = (chord < least) | (chord > most)
    least, most = np.fmin(least, chord), np.fmax(most, chord)
    spread = np.where(bends_twice, most - least, 0.0)
    unknown = np.full(len(chord), np.inf)
    return Enclosure(-unknown, unknown, np.fmax(most + spread, 0), np.fmax(spread - least, 0))


def _estimated_beside_edges(cells: Cells) -> Enclosure:
    """A cell with one finite edge is bounded by its tangent there."""
    known = estimated(cells)
    is_outside = ~(cells.value > -np.inf)
    if not is_outside.any():
        return known
    high = np.where(is_outside[0], cells.value[1] + known.fall, cells.value[0] + known.rise)
    rise, fall = np.where(is_outside.any(0), np.inf, (known.rise, known.fall))
    return Enclosure(known.low, np.where(is_outside.any(0), np.fmax(high, -np.inf), np.inf), rise, fall)


def enclose(segments: Segments, cells: Cells, is_bounded: np.ndarray) -> Enclosure:
    if len(is_bounded) and is_bounded.all():
        return _bounded(segments, cells)
    known = _estimated_beside_edges(cells)
    if is_bounded.any():
        for field, proved in zip(known, _bounded(segments, take(cells, is_bounded)), strict=True):
            field[is_bounded] = proved
    return known


def highest_edge(cells: Cells) -> np.ndarray:
    return np.fmax(np.fmax(*cells.value), -np.inf)
