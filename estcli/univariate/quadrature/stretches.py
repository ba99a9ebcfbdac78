"""Gathering cells into the stretches that panels cover, and cutting these again."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.grouped import group_max, repeats
from estcli.numerics.precision import EPSILON
from estcli.univariate.quadrature.mass_bounds import MassBounds
from estcli.univariate.sampling.cells import Cells, Rays, divided, is_narrow, is_wide, join, pairs, take
from estcli.univariate.sampling.subdivision import Subdivision

# What one panel resolves to full accuracy: a change in the root of f's depth, or in the log of the distance.
_ROOT_DEPTH, _LOG_SPAN = 2.2, 2.2


class Stretches(NamedTuple):
    """Intervals of offsets, each to be measured in the distance or in its logarithm."""

    ray: np.ndarray
    edges: np.ndarray
    is_logarithmic: np.ndarray


class LeftOut(NamedTuple):
    """The cells that no stretch covers."""

    ray: np.ndarray
    edges: np.ndarray
    log_mass: np.ndarray  # a bound, for each k
    is_point: np.ndarray


def first_stretches(
    subdivision: Subdivision, bounds: MassBounds, turns: np.ndarray, tolerance: float
) -> tuple[Stretches, LeftOut]:
    """Neighbouring cells that matter, gathered into about as much as one panel resolves."""
    rays, cells = bounds.rays, subdivision.cells
    log_mass = subdivision.upper + bounds.learn(cells)
    is_point, is_plain = is_narrow(rays, cells.offset), _is_level_with_origin(rays, cells)
    matters = (bounds.shortfall(cells.ray, log_mass) < bounds.depth) & (rays.curve.is_discrete | ~is_point)
    is_plain &= np.bincount(cells.ray, matters & is_plain, len(rays.owner))[cells.ray] > 0
    matters |= is_plain & ~is_point
    cost = np.where(matters, _cost(cells, bounds, is_plain) * (-np.log(tolerance) / 25) ** 0.75, 0)

    # Panels have nodes at their ends, so one that starts at a turn sees a bump there however narrow it is.
    is_start = _starts_at_spike(cells) | _starts_at_turn(rays, cells, turns)
    if rays.curve.seeks_ripples:
        is_start |= _starts_at_extreme(cells)
    is_start[1:] |= (cells.ray[1:] != cells.ray[:-1]) | ~matters[:-1] | is_point[1:] | is_point[:-1]
    left_out = take(LeftOut(cells.ray, cells.offset, log_mass, is_point), ~matters)
    return _gathered(rays, cells, matters, is_plain, is_start, cost), left_out


def _cost(cells: Cells, bounds: MassBounds, is_plain: np.ndarray) -> np.ndarray:
    """The panels that each cell is likely to need. Light cells need less accuracy, and so fewer."""
    rays, owner = bounds.rays, bounds.rays.owner[cells.ray]
    log_distance, value = np.log(np.abs(cells.offset)), np.where(cells.value < np.inf, cells.value, -np.inf)
    log_mass = np.maximum(*(value + np.where(is_wide(cells.offset), log_distance, log_distance.mean(0))))
    shortfall = bounds.shortfall(cells.ray, log_mass + bounds.levers(cells.ray, cells.offset))
    # The square root of the depth below the top is in proportion to the distance from a normal peak.
    higher = np.maximum(*value)
    top = group_max(higher, owner, rays.curve.count)[owner]
    roots = np.sqrt(np.minimum(top - value, top - higher + bounds.depth))
    span = np.where(is_plain, 0, np.abs(log_distance[1] - log_distance[0])) / _LOG_SPAN
    span = 2 * span if rays.curve.is_discrete else span / (1 + np.minimum(np.maximum(shortfall, 0), 30) / 10)
    cost = np.fmax(np.abs(roots[1] - roots[0]) / _ROOT_DEPTH, span)
    return np.minimum(cost, np.where((shortfall > bounds.depth) & ~is_plain, 0.3, 40))


def _starts_at_turn(rays: Rays, cells: Cells, turns: np.ndarray) -> np.ndarray:
    offsets = turns[rays.owner] - rays.origin[:, None]
    return (cells.offset[0, :, None] == (np.rint(offsets) if rays.curve.is_discrete else offsets)[cells.ray]).any(1)


def _is_level_with_origin(rays: Rays, cells: Cells) -> np.ndarray:
    """The cells next to an origin, for as long as f stays near its value there. They need no logarithm."""
    is_down = rays.length[cells.ray] < 0
    number = np.arange(len(is_down))
    outward = np.where(is_down, -number, number) + 0.0
    is_inside = (cells.offset != 0).all(0) | rays.curve.is_discrete
    nearest = -group_max(np.where(is_inside, -outward, -np.inf), cells.ray, len(rays.owner))
    start = np.abs(np.where(np.isfinite(nearest), nearest, 0)).astype(int)[cells.ray]
    inner = is_down.astype(int)
    is_apart = ~(np.abs(cells.value[1 - inner, number] - cells.value[inner, start]) < 2)
    is_apart |= np.abs(cells.offset[1 - inner, number]) > 4 * rays.unit[cells.ray]
    is_apart |= np.abs(cells.offset[inner, start]) > 1e-12 * rays.unit[cells.ray]
    first_apart = -group_max(np.where(is_apart & is_inside, -outward, -np.inf), cells.ray, len(rays.owner))
    return is_inside & (outward < first_apart[cells.ray])


def _starts_at_extreme(cells: Cells) -> np.ndarray:
    """Whether f stops rising, or stops falling, at each cell's left edge."""
    rise = cells.value[1] - cells.value[0]
    direction = np.where(np.abs(rise) > 1e-12 * (1 + np.abs(cells.value[0])), np.sign(rise), 0)
    return np.append(True, direction[1:] != direction[:-1])[: len(rise)]


def _starts_at_spike(cells: Cells) -> np.ndarray:
    """Whether each cell's left edge stands above its neighbours by more than its own slope explains."""
    rise, width = cells.value[1] - cells.value[0], cells.offset[1] - cells.offset[0]
    explained = np.abs(cells.slope[0, 1:]) * np.minimum(width[1:], width[:-1])
    return np.append(True, explained < np.minimum(rise[:-1], -rise[1:]) / 2)[: len(rise)]


def _gathered(
    rays: Rays, cells: Cells, matters: np.ndarray, is_plain: np.ndarray, is_start: np.ndarray, cost: np.ndarray
) -> Stretches:
    """A stretch ends before each start, and wherever another panel's worth of cost has been spent."""
    total = np.cumsum(cost)
    is_start[1:] |= is_plain[1:] != is_plain[:-1]
    before = total - cost
    since = total - cost / 2 - np.maximum.accumulate(np.where(is_start, before, 0))
    is_start[1:] |= np.floor(since[1:]) != np.floor(since[:-1])
    is_stop = np.append(is_start[1:] | ~matters[1:], True)[: len(cost)]
    first, last = (is_start & matters).nonzero()[0], (is_stop & matters).nonzero()[0]
    edges = np.array([cells.offset[0, first], cells.offset[1, last]])
    is_logarithmic = is_wide(edges) & ~is_plain[first]
    counts = np.maximum(np.ceil(total[last] - before[first] - 0.4), 1).astype(int)
    return parted(rays, Stretches(cells.ray[first], edges, is_logarithmic), counts)


def parted(rays: Rays, stretches: Stretches, counts: np.ndarray) -> Stretches:
    """Each stretch in so many equal parts."""
    source, offset = divided(rays, stretches.edges, counts, stretches.is_logarithmic)
    places = pairs(source, offset)
    source, edges = source[places[0]], offset[places]
    return Stretches(stretches.ray[source], edges, stretches.is_logarithmic[source] & is_wide(edges))


def split(rays: Rays, stretches: Stretches, counts: np.ndarray) -> Stretches:
    """The same, but one that is rough right from its origin goes over to the logarithm, to close in on it."""
    ray, edges, is_logarithmic = stretches
    if rays.curve.is_discrete:
        return parted(rays, Stretches(ray, edges, is_wide(edges)), counts)
    near, far = np.sort(np.abs(edges), 0)
    from_origin, is_near = ~is_logarithmic & (near < 1e-6 * far), np.abs(edges) == near
    close = np.sign(edges.sum(0)) * far * 2.0**-12
    outer = Stretches(ray, np.where(from_origin & is_near, close, edges), is_logarithmic | from_origin)
    inner = Stretches(ray, np.where(is_near, edges, close), is_logarithmic)
    return join([parted(rays, outer, counts + from_origin), take(inner, from_origin)])


def cut_at_corners(rays: Rays, stretches: Stretches, corners: np.ndarray, most: float = 32) -> Stretches:
    """Kinks or breaks that were too many to sample become edges, in a stretch that holds at most so many."""
    keys = (np.arange(len(corners))[:, None] + 1j * corners)[corners == corners]
    origin = rays.origin[stretches.ray]
    ends = rays.owner[stretches.ray] + 1j * (origin + stretches.edges)
    first, stop = np.searchsorted(keys, ends[0], "right"), np.searchsorted(keys, ends[1], "left")
    inside = np.where(stop - first <= most, np.maximum(stop - first, 0), 0)
    source, number = repeats(inside + 2)
    a, b = stretches.edges[:, source]
    corner = np.clip(keys.imag.take(first[source] + number - 1, mode="clip") - origin[source], a, b)
    offset = np.where(number == 0, a, np.where(number > inside[source], b, corner))
    places = pairs(source, offset)
    source, edges = source[places[0]], offset[places]
    # The nodes at a break's two sides must each see their own side of it.
    edges += np.abs(edges) * EPSILON * np.array([[2], [-2]]) * (inside[source] > 0)
    return take(Stretches(stretches.ray[source], edges, stretches.is_logarithmic[source]), edges[1] > edges[0])
