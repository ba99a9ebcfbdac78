"""The parts of a partition: segments that are measured from origins, and the cells that they are cut into."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Array, Interval
from estcli.graph.program import Program
from estcli.numerics.grouped import join, take
from estcli.numerics.precision import EPSILON, SLACK
from estcli.numerics.roots import find_roots
from estcli.univariate.batch import Batch
from estcli.univariate.rounding import is_lost
from estcli.univariate.spacing import between, is_wide, neighbours

REMOTE = 300  # in units: beyond this, or within its reciprocal, a sample is far from the problem's scale
_NUDGES = 1 + 1e-9 * np.array([-1, 0, 1])  # a second difference over these is below eps, so it shows only rounding
AT_ORIGIN = 1e-60  # in units: only the grid's last two samples are nearer, and they stand for the origin
COSTLY = 1e4  # plain operations for one value, from which a hundred samples cost more than the calls around them


class Segments(NamedTuple):
    """Intervals that cover each problem's range, in order. A point is a segment's origin plus an offset along it."""

    batch: Batch
    owner: np.ndarray
    origin: np.ndarray
    length: np.ndarray  # negative for a segment that runs down from its origin, and perhaps infinite
    unit: np.ndarray  # a guess at the scale of its offsets

    def at(self, program: Program, segment: Array, offset: Array) -> list[Array]:
        return self.batch.at(program, self.owner[segment], self.origin[segment], offset)

    def rounding(self, segment: Array, offset: Array) -> Array:
        """A first-order bound on the error of f, or 0 where that bound overflows: `is_lost` must judge such a value."""
        (noise,) = self.at(self.batch.formula.rounding, segment, offset)
        noise = np.where(noise < np.inf, noise, 0)
        if self.batch.formula.has_bounds or self.batch.is_discrete:
            return noise
        # A part with no bounds may cancel inside. That shows in the second difference over so short a step.
        below, at, above = self.at(self.batch.formula.values, segment, np.multiply.outer(_NUDGES, offset))[0]
        return np.maximum(noise, np.nan_to_num(np.abs(below - at + above - at), posinf=0))

    def is_lost(self, segment: Array, offset: Array, *, only_range: bool = False) -> Array:
        """Whether the computed f is only the work of overflow or underflow, or unless `only_range`, of cancellation."""
        formula = self.batch.formula
        program = formula.value_in_range if only_range else formula.exact_value
        return is_lost(*self.exactly(program, segment, offset)[0])

    def exactly(self, program: Program, segment: Array, offset: Array) -> list[Interval]:
        """Intervals that hold the exact values at points, for a program that is rounded outward."""
        return self.batch.over(program, self.owner[segment], self.origin[segment], (offset, np.array(offset)))


class Cells(NamedTuple):
    """Intervals of offsets. The first axis is over their two edges, and the last over the cells."""

    segment: np.ndarray
    offset: np.ndarray
    value: np.ndarray
    slope: np.ndarray


def order_of(segment: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The order along the range. Complex numbers sort by one part and then the other, and stably by merging runs."""
    return np.argsort(segment + 1j * (edges[0] / 2 + edges[1] / 2), kind="stable")


def is_narrow(segments: Segments, edges: np.ndarray) -> np.ndarray:
    """Whether nothing lies between two offsets. An origin itself is a point apart from its segment."""
    a, b = edges
    width = b - a
    is_rounded = width <= SLACK * np.abs(a)
    return is_rounded | (width <= 1) if segments.batch.is_discrete else is_rounded | (a == 0) | (b == 0)


def sampled(segments: Segments, segment: np.ndarray, offset: np.ndarray, group: np.ndarray) -> Cells:
    """The cells between neighbouring points of each group."""
    value, slope = segments.at(segments.batch.formula.value_and_slope, segment, offset)
    places = neighbours(group, offset)
    return Cells(segment[places[0]], offset[places], value[places], slope[places])


def cut(segments: Segments, cells: Cells, rows: np.ndarray, offsets: np.ndarray) -> Cells:
    """The cells, with those of `rows` cut at a row of rising offsets each."""
    if not len(rows):
        return cells
    a, b = cells.offset[:, rows, None]
    points = np.concatenate([a, np.minimum(np.maximum(offsets, a), b), b], 1)
    is_new = np.ones(points.shape, bool)
    is_new[:, 1:] = points[:, 1:] > points[:, :-1]
    group = rows[is_new.nonzero()[0]]
    is_kept = np.ones(len(cells.segment), bool)
    is_kept[rows] = False
    merged = join([take(cells, is_kept), sampled(segments, cells.segment[group], points[is_new], group)])
    return take(merged, order_of(merged.segment, merged.offset))


def crossings(
    edges: np.ndarray, values: np.ndarray, f: Callable[[Array, Array], Array], segments: Segments
) -> np.ndarray:
    """The offset in each interval at which `f(offset, rows) > 0` changes truth; on a lattice, one beside it."""
    is_logarithmic = is_wide(edges)
    resolution = np.maximum(EPSILON * np.abs(edges).min(0), 0.25 * segments.batch.is_discrete) / (edges[1] - edges[0])

    def offset_at(share: Array, rows: Array) -> Array:
        offset = between(edges[:, rows], share, is_logarithmic[rows])
        return np.rint(offset) if segments.batch.is_discrete else offset

    ends = np.zeros(edges.shape[1]), np.ones(edges.shape[1])
    shares = find_roots(
        lambda share, rows: f(offset_at(share, rows), rows), ends, tuple(values), np.maximum(resolution, EPSILON / 8)
    )
    return offset_at(shares, slice(None))
