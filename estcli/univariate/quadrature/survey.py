"""Where the mass of exp(f) lies, which of its moments exist, and the first panels for integrating it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.univariate.forms.curve import Curve
from estcli.univariate.quadrature.mass_bounds import SPARE_DEPTH, MassBounds, log_width
from estcli.univariate.quadrature.stretches import LeftOut, Stretches, first_stretches
from estcli.univariate.sampling.cells import Cells, Rays, is_narrow, take
from estcli.univariate.sampling.ends import Remainders, false_edges, mass_growth, remainders, troughs_diverge
from estcli.univariate.sampling.reach import Tips
from estcli.univariate.sampling.scan import scan
from estcli.univariate.sampling.subdivision import subdivide

_FALLING = -0.02  # a tip whose mass falls faster than this power needs no closer look if it is negligible


class Survey(NamedTuple):
    """Arrays with a first axis over k are about the integral of exp(f) (x - centre)^k."""

    rays: Rays
    corners: list[np.ndarray]  # kinks and breaks that were too many to sample
    powers: np.ndarray
    centre: np.ndarray
    diverges: np.ndarray  # for each k and problem
    stretches: Stretches
    tips: Tips  # those beyond which there is mass that counts
    beyond: Remainders
    left_out: LeftOut
    is_proved: np.ndarray
    is_finished: np.ndarray
    underflows: np.ndarray  # for each problem: mass that matters runs into a false edge


def survey(curve: Curve, moments: int, tolerance: float) -> Survey:
    rays, marks, cells, tips = scan(curve)
    bounds = MassBounds(rays, cells, np.arange(moments + 1)[:, None], depth=SPARE_DEPTH - np.log(tolerance))
    if curve.form.is_periodic:  # its last samples may fall by chance
        power, tip = troughs_diverge(rays, tips, bounds.powers).nonzero()
        bounds.diverges[power, rays.owner[tips.ray[tip]]] = True
    tips = _weighty(tips, bounds)
    bounds.diverges = diverges = _diverges(cells, tips, bounds)
    subdivision = subdivide(rays, cells, bounds.is_open)
    if len(subdivision.upper) > len(cells.ray):
        bounds.recentre(subdivision.cells)
    tips = take(tips, ~diverges[0, rays.owner[tips.ray]])
    beyond, sampled = _beyond(tips, bounds), marks.thinned(curve)
    stretches, left_out = first_stretches(subdivision, bounds, sampled.turns, tolerance)
    stretches = _within_reach(rays, stretches, tips, beyond.offset)
    corners = [every for every, some in zip(marks[:2], sampled[:2], strict=True) if every is not some]
    flags = subdivision.is_proved, subdivision.is_finished, _underflows(subdivision.cells, bounds)
    return Survey(rays, corners, bounds.powers, bounds.centre, diverges, stretches, tips, beyond, left_out, *flags)


def _underflows(cells: Cells, bounds: MassBounds) -> np.ndarray:
    if len(bounds.rays.curve.form.outputs) > 1:  # a factor may well cancel to 0
        return np.zeros(bounds.rays.curve.count, bool)
    ray, place, value = false_edges(bounds.rays, cells)
    matters = bounds.shortfall(ray, (value + np.log(np.abs(place)))[None]) < SPARE_DEPTH
    return np.bincount(bounds.rays.owner[ray], matters, bounds.rays.curve.count) > 0


def _diverges(cells: Cells, tips: Tips, bounds: MassBounds) -> np.ndarray:
    found = bounds.diverges.copy()
    power, tip = (_beyond(tips, bounds).log_size == np.inf).nonzero()
    found[power, bounds.rays.owner[tips.ray[tip]]] = True
    if (cells.value == np.inf).any():
        found[0] |= _is_infinite_somewhere(cells, bounds)
    return np.logical_or.accumulate(found)


def _is_infinite_somewhere(cells: Cells, bounds: MassBounds) -> np.ndarray:
    """Whether f is inf on a stretch. One that begins where the mass has run out is only an overflow."""
    rays, is_infinite = bounds.rays, (cells.value == np.inf) & ~is_narrow(bounds.rays, cells.offset)
    owner, count = rays.owner[cells.ray], rays.curve.count
    beside = np.where(is_infinite[0], cells.value[1], cells.value[0]) + log_width(cells)
    is_border = (is_infinite[0] != is_infinite[1]) & (beside > -np.inf)
    is_light = is_border & (beside < bounds.floor[0, owner] - bounds.depth)
    infinite, light, borders = (np.bincount(owner, x, count) for x in (is_infinite.any(0), is_light, is_border))
    return (infinite > 0) & ((light == 0) | (light < borders))


def _weighty(tips: Tips, bounds: MassBounds) -> Tips:
    log_mass = tips.value + np.log(np.abs(tips.offset)) + bounds.levers(tips.ray, tips.offset)
    is_falling = mass_growth(tips.growth, tips.is_outer, bounds.powers[-1]) < _FALLING
    return take(tips, ~is_falling | (bounds.shortfall(tips.ray, log_mass) < bounds.depth + 5))


def _beyond(tips: Tips, bounds: MassBounds) -> Remainders:
    if not len(tips.ray):
        return Remainders(tips.offset, *np.zeros((2, len(bounds.powers), 0)))
    owner = bounds.rays.owner[tips.ray]
    return remainders(bounds.rays, tips, bounds.centre[owner], bounds.powers, bounds.floor[:, owner])


def _within_reach(rays: Rays, stretches: Stretches, tips: Tips, reach: np.ndarray) -> Stretches:
    """Without what the remainders cover."""
    if not len(reach):
        return stretches
    limits = np.tile([[-np.inf], [np.inf]], len(rays.owner))
    limits[(tips.is_outer == (reach > 0)).astype(int), tips.ray] = reach
    edges = np.clip(stretches.edges, *limits[:, stretches.ray])
    return take(stretches._replace(edges=edges), edges[1] > edges[0])
