"""Rays from anchors, and the cells that they are cut into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from estcli.graph.expr import Array
from estcli.graph.program import Program
from estcli.numerics.grouped import repeats
from estcli.numerics.precision import EPSILON
from estcli.numerics.roots import find_roots
from estcli.univariate.forms.curve import Curve

WIDE = 3.0  # the ratio of a cell's two distances past which it is measured in their logarithm
_NUDGES = 1 + 1e-9 * np.array([-1, 0, 1])
Rows = TypeVar("Rows", bound=tuple)


class Rays(NamedTuple):
    """Stretches that cover each problem's range, in order. A point is a ray's origin plus an offset along it."""

    curve: Curve
    owner: np.ndarray
    origin: np.ndarray
    length: np.ndarray  # negative for a ray that runs down from its origin, and perhaps infinite
    unit: np.ndarray  # a guess at the scale of its offsets

    def at(self, program: Program, ray: Array, offset: Array) -> list[Array]:
        return self.curve.at(program, self.owner[ray], self.origin[ray], offset)

    def noise(self, ray: Array, offset: Array) -> Array:
        """A bound on the rounding of f. Where that overflows nothing is known against the value, and it is 0."""
        (noise,) = self.at(self.curve.form.noise, ray, offset)
        noise = np.where(noise < np.inf, noise, 0)
        if self.curve.form.has_bounds or self.curve.is_discrete:
            return noise
        # A part with no bounds may cancel inside. That shows in the second difference over so short a step.
        below, at, above = self.at(self.curve.form.values, ray, np.multiply.outer(_NUDGES, offset))[0]
        return np.maximum(noise, np.nan_to_num(np.abs(below - at + above - at), posinf=0))


class Cells(NamedTuple):
    """Intervals of offsets. The first axis is over their two edges, and the last over the cells."""

    ray: np.ndarray
    offset: np.ndarray
    value: np.ndarray
    slope: np.ndarray


def take(table: Rows, rows: np.ndarray) -> Rows:
    """Some entries of a named tuple of arrays, along their last axis."""
    rows = rows.nonzero()[0] if rows.dtype == bool else rows
    return type(table)(*[field.take(rows, -1) for field in table])


def join(tables: Sequence[Rows]) -> Rows:
    return (
        tables[0] if len(tables) == 1 else type(tables[0])(*[np.concatenate(x, -1) for x in zip(*tables, strict=True)])
    )


def order_of(ray: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The order along the range. Complex numbers sort by one part and then the other, and stably by merging runs."""
    return np.argsort(ray + 1j * (edges[0] / 2 + edges[1] / 2), kind="stable")


def is_narrow(rays: Rays, edges: np.ndarray) -> np.ndarray:
    """Whether nothing lies between two offsets. An origin itself is a point apart from its ray."""
    a, b = edges
    width = b - a
    is_rounded = width <= 16 * EPSILON * np.abs(a)
    return is_rounded | (width <= 1) if rays.curve.is_discrete else is_rounded | (a == 0) | (b == 0)


def is_wide(edges: np.ndarray) -> np.ndarray:
    a, b = edges
    return ((a > 0) & (b > WIDE * a)) | ((b < 0) & (a < WIDE * b))


def between(edges: np.ndarray, share: Array, is_logarithmic: np.ndarray) -> np.ndarray:
    """The offset at this share of the way across, in the distance or in its logarithm."""
    a, b = edges
    linear = a * (1 - share) + b * share
    return np.where(is_logarithmic, a * (b / a) ** share, linear) if is_logarithmic.any() else linear


def divided(rays: Rays, edges: np.ndarray, counts: np.ndarray, is_logarithmic: np.ndarray) -> tuple[Array, Array]:
    """Points that cut each interval into equal parts, its edges included: whose each is, and its offset."""
    source, number = repeats(counts + 1)
    own, share = edges.take(source, 1), number / counts[source]
    offset = np.where(share == 1, own[1], between(own, share, is_logarithmic[source]))
    return source, np.rint(offset) if rays.curve.is_discrete else offset


def pairs(group: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The places of neighbouring points that are in one group, and apart."""
    first = ((group[1:] == group[:-1]) & (offset[1:] > offset[:-1])).nonzero()[0]
    return first + np.array([[0], [1]])


def sampled(rays: Rays, ray: np.ndarray, offset: np.ndarray, group: np.ndarray) -> Cells:
    """The cells between neighbouring points of each group."""
    value, slope = rays.at(rays.curve.form.value_and_slope, ray, offset)
    places = pairs(group, offset)
    return Cells(ray[places[0]], offset[places], value[places], slope[places])


def cut(rays: Rays, cells: Cells, rows: np.ndarray, offsets: np.ndarray) -> Cells:
    """The cells, with those of `rows` cut at a row of rising offsets each."""
    if not len(rows):
        return cells
    a, b = cells.offset[:, rows, None]
    points = np.concatenate([a, np.minimum(np.maximum(offsets, a), b), b], 1)
    is_new = np.ones(points.shape, bool)
    is_new[:, 1:] = points[:, 1:] > points[:, :-1]
    group = rows[is_new.nonzero()[0]]
    is_kept = np.ones(len(cells.ray), bool)
    is_kept[rows] = False
    merged = join([take(cells, is_kept), sampled(rays, cells.ray[group], points[is_new], group)])
    return take(merged, order_of(merged.ray, merged.offset))


def crossings(edges: np.ndarray, values: np.ndarray, f: Callable[[Array, Array], Array], rays: Rays) -> np.ndarray:
    """The offset in each interval at which `f(offset, rows) > 0` changes truth; on a lattice, one beside it."""
    is_logarithmic = is_wide(edges)
    resolution = np.maximum(EPSILON * np.abs(edges).min(0), 0.25 * rays.curve.is_discrete) / (edges[1] - edges[0])

    def offset_at(share: Array, rows: Array) -> Array:
        offset = between(edges[:, rows], share, is_logarithmic[rows])
        return np.rint(offset) if rays.curve.is_discrete else offset

    ends = np.zeros(edges.shape[1]), np.ones(edges.shape[1])
    shares = find_roots(
        lambda share, rows: f(offset_at(share, rows), rows), ends, tuple(values), np.maximum(resolution, EPSILON / 8)
    )
    return offset_at(shares, slice(None))
