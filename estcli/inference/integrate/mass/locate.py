"""Before any rule or sampler: list the cases, and find the modes in each."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.graph.expr import Expr
from estcli.inference.integrate.events import smooth_form
from estcli.inference.integrate.integrand.density import Integrand, Values, case_count
from estcli.inference.integrate.integrand.linear import Block
from estcli.inference.integrate.integrand.pieces import cut, kinks
from estcli.inference.integrate.mass.cases import crossed, list_cases
from estcli.inference.integrate.mass.frames import Frames
from estcli.inference.integrate.mass.located import Located
from estcli.inference.integrate.mass.modes import climbed, find_frames, with_side_modes
from estcli.inference.integrate.mass.search import Search

CASE_WORK = 3e9  # elementwise operations for one visit to every case
NEWTON_VISITS = 40  # how many evaluations' worth it takes to find a mode, for each coordinate
MOST_NUMBERS = 2.5e7  # in the list of cases
MOST_FRAMES = 40_000
MOST_PIECES = 400


def locate(search: Search, block: Block | None, quantities: Sequence[Expr], *, in_pieces: bool) -> Located | None:
    """None where the discrete unknowns have too many values to list."""
    plain = Integrand(search.target, block)
    most = _most_cases(plain, search.discrete.size)
    # In fewer dimensions, nested quadrature deals with a quantity's breaks at less cost to all the rest.
    rough = [x for x in quantities if plain.size > 2 and kinks([smooth_form(x)])]
    pieces = cut(search.target, block, rough, min(MOST_PIECES, most / search.lattice.count) if in_pieces else 1)
    integrand = Integrand(search.target, block, pieces.supports) if pieces.supports else plain
    is_short = search.lattice.count <= most / 8
    starts, known = search.starts(integrand) if integrand.size or not is_short else ({}, 0)
    if block:
        block.check_identified(search.objective.unknowns.split(search.scatter[:8]) if block.outer.unknowns else {})

    def find(discrete: Values) -> tuple[Integrand, Frames]:
        own = integrand.with_cases(crossed([discrete, *pieces.cases]))
        count = case_count(own.cases)
        climbs = 6 if count == 1 and own.size < 30 else 2 if count < 1000 else 1
        return own, find_frames(own, starts, climbs, min(known, 1000 // count))

    listed = list_cases(search.axes, search.discrete, np.empty(0) if is_short else search.best_discrete, most, find)
    if listed is None:
        return None
    if not listed[1].owner.size:
        search.refuse()
    integrand, frames = _recentred(*listed)
    return Located(search, integrand, with_side_modes(integrand, frames))


def locate_one_case(search: Search, block: Block | None) -> Located:
    """With the discrete unknowns held at the likeliest values found, as a start for chains that will move them."""
    case = search.discrete.split(search.best_discrete[None])
    integrand = Integrand(search.target, block, cut(search.target, block).supports).with_cases(case)
    starts, known = search.starts(integrand)
    frames = find_frames(integrand, starts, 2, known)
    return Located(search, *_recentred(integrand, frames)) if frames.owner.size else search.refuse()


def _most_cases(integrand: Integrand, entries: int) -> float:
    """That time and memory allow, with so many discrete entries in each."""
    visit = integrand.work * (1 + NEWTON_VISITS * integrand.size**2)
    return max(8, min(CASE_WORK / visit, MOST_NUMBERS / (1 + entries), MOST_FRAMES if integrand.size else np.inf))


def _recentred(integrand: Integrand, frames: Frames) -> tuple[Integrand, Frames]:
    """Fit a hierarchy's coordinates to the likelihood at the heaviest mode, and find the modes again."""
    for _ in range(2 if integrand.changes else 0):
        top = frames.heaviest
        better = integrand.recentred_at(top.centre[0], top.owner[0])
        moved = climbed(better, frames.owner, better.coordinates(integrand.values(frames.centre, frames.owner)))
        if moved.owner.size:
            integrand, frames = better, moved
    return integrand, frames
