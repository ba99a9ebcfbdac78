"""Where the mass of exp(f) lies, which of its moments exist, and the first panels for integrating it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.line.forms.curve import Curve
from estcli.line.quadrature.stretches import LeftOut, Stretches, first_stretches
from estcli.line.quadrature.weighing import Weigher, log_width
from estcli.line.sampling.cells import Cells, Rays, is_narrow, take
from estcli.line.sampling.ends import Remainders, mass_growth, remainders
from estcli.line.sampling.reach import Tips
from estcli.line.sampling.scan import scan
from estcli.line.sampling.sift import sift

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


def survey(curve: Curve, moments: int, tolerance: float) -> Survey:
    rays, marks, cells, tips = scan(curve)
    weigher = Weigher(rays, cells, np.arange(moments + 1)[:, None], depth=10 - np.log(tolerance))
    tips = _weighty(tips, weigher)
    weigher.diverges = diverges = _diverges(cells, tips, weigher)
    sifted = sift(rays, cells, weigher.is_open)
    if len(sifted.upper) > len(cells.ray):
        weigher.recentre(sifted.cells)
    tips = take(tips, ~diverges[0, rays.owner[tips.ray]])
    beyond, sampled = _beyond(tips, weigher), marks.thinned(curve)
    stretches, left_out = first_stretches(sifted, weigher, sampled.turns, tolerance)
    stretches = _within_reach(rays, stretches, tips, beyond.offset)
    corners = [every for every, some in zip(marks[:2], sampled[:2], strict=True) if every is not some]
    return Survey(
        rays, corners, weigher.powers, weigher.centre, diverges, stretches, tips, beyond, left_out, *sifted[2:]
    )


def _diverges(cells: Cells, tips: Tips, weigher: Weigher) -> np.ndarray:
    found = np.zeros_like(weigher.diverges)
    power, tip = (_beyond(tips, weigher).log_size == np.inf).nonzero()
    found[power, weigher.rays.owner[tips.ray[tip]]] = True
    if (cells.value == np.inf).any():
        found[0] |= _is_infinite_somewhere(cells, weigher)
    return np.logical_or.accumulate(found)


def _is_infinite_somewhere(cells: Cells, weigher: Weigher) -> np.ndarray:
    """Whether f is inf on a stretch. One that begins where the mass has run out is only an overflow."""
    rays, is_infinite = weigher.rays, (cells.value == np.inf) & ~is_narrow(weigher.rays, cells.offset)
    owner, count = rays.owner[cells.ray], rays.curve.count
    beside = np.where(is_infinite[0], cells.value[1], cells.value[0]) + log_width(cells)
    is_border = (is_infinite[0] != is_infinite[1]) & (beside > -np.inf)
    is_light = is_border & (beside < weigher.floor[0, owner] - weigher.depth)
    infinite, light, borders = (np.bincount(owner, x, count) for x in (is_infinite.any(0), is_light, is_border))
    return (infinite > 0) & ((light == 0) | (light < borders))


def _weighty(tips: Tips, weigher: Weigher) -> Tips:
    log_mass = tips.value + np.log(np.abs(tips.offset)) + weigher.levers(tips.ray, tips.offset)
    is_falling = mass_growth(tips.growth, tips.is_outer, weigher.powers[-1]) < _FALLING
    return take(tips, ~is_falling | (weigher.shortfall(tips.ray, log_mass) < weigher.depth + 5))


def _beyond(tips: Tips, weigher: Weigher) -> Remainders:
    if not len(tips.ray):
        return Remainders(tips.offset, *np.zeros((2, len(weigher.powers), 0)))
    owner = weigher.rays.owner[tips.ray]
    return remainders(weigher.rays, tips, weigher.centre[owner], weigher.powers, weigher.floor[:, owner])


def _within_reach(rays: Rays, stretches: Stretches, tips: Tips, reach: np.ndarray) -> Stretches:
    """Without what the remainders cover."""
    if not len(reach):
        return stretches
    limits = np.tile([[-np.inf], [np.inf]], len(rays.owner))
    limits[(tips.is_outer == (reach > 0)).astype(int), tips.ray] = reach
    edges = np.clip(stretches.edges, *limits[:, stretches.ray])
    return take(stretches._replace(edges=edges), edges[1] > edges[0])
