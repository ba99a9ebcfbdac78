"""Where the mass of exp(f) lies, which of its moments exist, and the first panels for integrating it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.formula.derivatives import EPSILON
from estcli.line.anchors import Marks
from estcli.line.cells import Cells, Rays, divided, is_narrow, is_wide, pairs, take
from estcli.line.curve import Curve
from estcli.line.ends import Remainders, mass_growth, remainders
from estcli.line.scan import Tips, scan
from estcli.line.sift import Enclosure, Sifted, sift
from estcli.numerics.grouped import group_max

_HIDDEN = 1.0  # how far f may rise inside a cell, above both its edges
_FALLING = -0.02  # a tip whose mass falls faster than this power needs no closer look if it is negligible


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


class Survey(NamedTuple):
    """Arrays with a first axis over k are about the integral of exp(f) (x - centre)^k."""

    rays: Rays
    marks: Marks
    powers: np.ndarray
    centre: np.ndarray
    diverges: np.ndarray  # for each k and problem
    stretches: Stretches
    tips: Tips  # those beyond which there is mass that counts
    beyond: Remainders
    left_out: LeftOut
    is_proved: np.ndarray
    is_finished: np.ndarray


class _Weigher:
    """Bounds on the mass of cells, against the most that any one cell is known to hold."""

    def __init__(self, rays: Rays, cells: Cells, powers: np.ndarray, depth: float) -> None:
        self.rays, self.powers, self.depth = rays, powers, depth
        self.diverges = np.zeros((len(powers), rays.curve.count), bool)
        self.recentre(cells)

    def recentre(self, cells: Cells) -> None:
        """Moments are taken about the heaviest cell, so that little cancels."""
        rays, owner = self.rays, self.rays.owner[cells.ray]
        self.centre = np.zeros(rays.curve.count)
        log_mass = np.fmax(self._log_least(cells), np.fmax(*cells.value) - 1e3) + self._log_width(cells)
        heaviest = (log_mass == group_max(log_mass, owner, rays.curve.count)[owner]).nonzero()[0]
        higher = (cells.value[1, heaviest] > cells.value[0, heaviest]).astype(int)
        self.centre[owner[heaviest]] = rays.origin[cells.ray[heaviest]] + cells.offset[higher, heaviest]
        self.floor = np.full(self.diverges.shape, -np.inf)
        self.learn(cells)

    def _log_least(self, cells: Cells) -> np.ndarray:
        least = np.minimum(*cells.value)
        return np.where(least < np.inf, least, -np.inf)

    def _log_width(self, cells: Cells) -> np.ndarray:
        return np.log(cells.offset[1] - cells.offset[0])

    def levers(self, ray: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """log |x - centre|^k, at the further of any pair of edges."""
        if len(self.powers) == 1:
            return np.zeros((1, len(ray)))
        lever = np.abs(self.rays.origin[ray] - self.centre[self.rays.owner[ray]] + offset)
        return self.powers * np.log(np.maximum(lever if lever.ndim == 1 else np.maximum(*lever), 1e-300))

    def learn(self, cells: Cells) -> np.ndarray:
        """Raise the floor by what these cells hold, and give the log of their width times their levers."""
        log_size = self._log_width(cells) + self.levers(cells.ray, cells.offset)
        for floor, own in zip(self.floor, log_size + self._log_least(cells), strict=True):
            np.fmax.at(floor, self.rays.owner[cells.ray], own)
        return log_size

    def shortfall(self, ray: np.ndarray, log_mass: np.ndarray) -> np.ndarray:
        """How far below the floor this is, in the moment to which it matters most."""
        floor = np.where(self.diverges, np.inf, self.floor)[:, self.rays.owner[ray]]
        return np.fmin.reduce(floor - log_mass, 0, initial=np.inf)

    def is_open(self, cells: Cells, _: Enclosure, upper: np.ndarray) -> np.ndarray:
        matters = self.shortfall(cells.ray, upper + self.learn(cells)) < self.depth
        edge = np.fmax(np.fmax(*cells.value), -1e308)
        return matters & (upper > edge + _HIDDEN + 64 * EPSILON * np.abs(edge))


def survey(curve: Curve, moments: int, tolerance: float) -> Survey:
    rays, marks, cells, tips = scan(curve)
    powers = np.arange(moments + 1)[:, None]
    weigher = _Weigher(rays, cells, powers, 10 - np.log(tolerance))
    tips = _weighty(tips, weigher)
    if len(tips.ray):
        power, tip = (_beyond(tips, weigher).log_size == np.inf).nonzero()
        weigher.diverges[power, rays.owner[tips.ray[tip]]] = True
    if (cells.value == np.inf).any():
        weigher.diverges[0] |= _is_infinite_somewhere(cells, weigher)
    weigher.diverges = np.logical_or.accumulate(weigher.diverges)
    sifted = sift(rays, cells, weigher.is_open)
    if len(sifted.upper) > len(cells.ray):
        weigher.recentre(sifted.cells)
    tips = take(tips, ~weigher.diverges[0, rays.owner[tips.ray]])
    beyond = _beyond(tips, weigher)
    stretches, left_out = _first_stretches(sifted, weigher, marks.thinned(curve).turns, tolerance)
    return Survey(
        rays,
        marks,
        powers,
        weigher.centre,
        weigher.diverges,
        _within_reach(rays, stretches, tips, beyond.offset),
        tips,
        beyond,
        left_out,
        sifted.is_proved,
        sifted.is_finished,
    )


def _is_infinite_somewhere(cells: Cells, weigher: _Weigher) -> np.ndarray:
    """Whether f is inf on a stretch. One that begins where the mass has run out is only an overflow."""
    rays, is_infinite = weigher.rays, (cells.value == np.inf) & ~is_narrow(weigher.rays, cells.offset)
    owner, count = rays.owner[cells.ray], rays.curve.count
    beside = np.where(is_infinite[0], cells.value[1], cells.value[0]) + np.log(cells.offset[1] - cells.offset[0])
    is_border = (is_infinite[0] != is_infinite[1]) & (beside > -np.inf)
    is_light = is_border & (beside < weigher.floor[0, owner] - weigher.depth)
    infinite, light, borders = (np.bincount(owner, x, count) for x in (is_infinite.any(0), is_light, is_border))
    return (infinite > 0) & ((light == 0) | (light < borders))


def _weighty(tips: Tips, weigher: _Weigher) -> Tips:
    log_mass = tips.value + np.log(np.abs(tips.offset)) + weigher.levers(tips.ray, tips.offset)
    is_falling = mass_growth(tips.growth, tips.is_outer, weigher.powers[-1]) < _FALLING
    return take(tips, ~is_falling | (weigher.shortfall(tips.ray, log_mass) < weigher.depth + 5))


def _beyond(tips: Tips, weigher: _Weigher) -> Remainders:
    if not len(tips.ray):
        return Remainders(tips.offset, *np.zeros((2, len(weigher.powers), 0)))
    owner = weigher.rays.owner[tips.ray]
    return remainders(weigher.rays, tips, weigher.centre[owner], weigher.powers, weigher.floor[:, owner])


def _first_stretches(
    sifted: Sifted, weigher: _Weigher, turns: np.ndarray, tolerance: float
) -> tuple[Stretches, LeftOut]:
    """Neighbouring cells that matter, gathered into about as much as one panel resolves."""
    rays, cells = weigher.rays, sifted.cells
    log_size = weigher.learn(cells)
    is_point = is_narrow(rays, cells.offset)
    is_plain = _is_level_with_origin(rays, cells)
    matters = (weigher.shortfall(cells.ray, sifted.upper + log_size) < weigher.depth) & (
        rays.curve.is_discrete | ~is_point
    )
    is_plain &= np.bincount(cells.ray, matters & is_plain, len(rays.owner))[cells.ray] > 0
    matters |= is_plain & ~is_point
    owner = rays.owner[cells.ray]
    left_out = take(LeftOut(cells.ray, cells.offset, sifted.upper + log_size, is_point), ~matters)

    # The square root of the depth below the top is in proportion to the distance from a normal peak.
    log_distance = np.log(np.abs(cells.offset))
    finite = np.where(cells.value < np.inf, cells.value, -np.inf)
    height = (
        finite
        + np.where(is_wide(cells.offset), log_distance, log_distance.mean(0))
        + weigher.levers(cells.ray, cells.offset)[:, None]
    )
    depth = np.array([weigher.shortfall(cells.ray, height[:, edge]) for edge in (0, 1)])
    is_light = depth.min(0) > weigher.depth
    top = group_max(np.maximum(*finite), owner, rays.curve.count)[owner]
    heaviest = np.sqrt(np.minimum(top - finite, weigher.depth + np.maximum(top - np.maximum(*finite), 0)))
    ease = 1 + np.clip(depth.min(0), 0, 30) / 10
    span = np.where(is_plain, 0, np.abs(log_distance[1] - log_distance[0]))
    cost = np.fmax(np.abs(heaviest[1] - heaviest[0]) / 2.2, span / (1.1 if rays.curve.is_discrete else 2.2 * ease))
    cost *= (-np.log(tolerance) / 25) ** 0.75
    cost = np.where(is_light & ~is_plain, np.minimum(cost, 0.3), np.minimum(cost, 40))
    # Panels have nodes at their ends, so one that starts at a turn sees a bump there however narrow it is.
    is_start = _starts_at_spike(cells)
    turn_offsets = turns[owner] - rays.origin[cells.ray, None]
    is_start |= (cells.offset[0, :, None] == (np.rint(turn_offsets) if rays.curve.is_discrete else turn_offsets)).any(1)
    is_start[1:] |= (cells.ray[1:] != cells.ray[:-1]) | ~matters[:-1] | is_point[1:] | is_point[:-1]
    return _gathered(rays, cells, matters, is_plain, is_start, np.where(matters, cost, 0)), left_out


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


def _starts_at_spike(cells: Cells) -> np.ndarray:
    """Whether each cell's left edge stands above its neighbours by more than its own slope explains."""
    rise, width = cells.value[1] - cells.value[0], cells.offset[1] - cells.offset[0]
    explained = np.abs(cells.slope[0, 1:]) * np.minimum(width[1:], width[:-1])
    return np.append(True, explained < np.minimum(rise[:-1], -rise[1:]) / 2)[: len(rise)]


def _gathered(
    rays: Rays, cells: Cells, matters: np.ndarray, is_plain: np.ndarray, is_start: np.ndarray, cost: np.ndarray
) -> Stretches:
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


def _within_reach(rays: Rays, stretches: Stretches, tips: Tips, reach: np.ndarray) -> Stretches:
    """Without what the remainders cover."""
    if not len(reach):
        return stretches
    limits = np.tile([[-np.inf], [np.inf]], len(rays.owner))
    limits[(tips.is_outer == (reach > 0)).astype(int), tips.ray] = reach
    edges = np.clip(stretches.edges, *limits[:, stretches.ray])
    return take(stretches._replace(edges=edges), edges[1] > edges[0])
