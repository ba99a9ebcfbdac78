"""Before any rule or sampler: find the mass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NoReturn

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.formula.expr import Expr
from estcli.formula.program import Program
from estcli.inference.maxima import maximize
from estcli.inference.maxima.problem.lattice import Axis, Lattice
from estcli.inference.maxima.problem.objective import Objective
from estcli.inference.maxima.starts.points import Starts
from estcli.inference.measures.events import smooth_form
from estcli.inference.measures.integrand.density import Integrand, Values, operation_count, take
from estcli.inference.measures.integrand.linear import Block
from estcli.inference.measures.integrand.pieces import cut, kinks, walled
from estcli.inference.measures.mass.cases import SHORT, crossed, list_cases
from estcli.inference.measures.mass.frames import Frames, case_count
from estcli.inference.measures.mass.located import Located
from estcli.inference.measures.mass.modes import climbed, find_frames
from estcli.inference.measures.mass.side_modes import with_side_modes
from estcli.inference.space import Layout
from estcli.inference.target import Target, Variable

CASE_WORK = 3e9  # elementwise operations for one visit to every case
NEWTON_VISITS = 40  # how many evaluations' worth it takes to find a mode, for each coordinate
MOST_NUMBERS = 2.5e7  # in the list of cases
MOST_FRAMES = 40_000
MOST_PIECES = 400
SCATTER = 400
MOST_MODES = 48
MODE_DEPTH = 45.0  # how far below the highest a wide mode can be, and still hold mass
SEARCH_WORK = 6e4  # of one evaluation, past which a few climbs stand in for the global search


class Search:
    """Starting points for a target, found once and shared by every method that is tried."""

    def __init__(self, target: Target) -> None:
        self.target, self.objective = target, Objective(target)
        self.discrete = Layout([x.symbol for x in self.objective.space.discrete])

    def check_recession(self) -> None:
        """A concave log density with no maximum never falls along some direction, so its total is infinite.

        Such a direction, as with partly separated outcomes, may be one that no ray of `tails` takes.
        """
        laws = [factor.distribution for factor in self.target.factors if factor.log_value.names]
        is_normal = all(law is not None and (law.gaussian() or not law.is_proper) for law in laws)
        is_proper = all(x.distribution.is_proper for x in self.target.unknowns)
        if is_proper or is_normal or self.discrete.size or not self.objective.is_concave:
            return
        try:
            maximize(self.target)
        except NotConverged:
            return
        except NoAnswer as failure:
            if failure.reason in ("not_attained", "unbounded"):
                raise NoAnswer("improper_posterior", f"The posterior has no finite total. {failure.message}") from None

    @cached_property
    def lattice(self) -> Lattice:
        return Lattice(self.objective)

    @cached_property
    def axes(self) -> list[Axis]:
        """The lattice's axes, less what walls shut out of the long ones: thinning can't follow a jump."""
        axes = []
        for x in self.objective.space.discrete:
            own = self.axes_of(x)
            if max(axis.count for axis in own) > SHORT and own[0].table is None:
                for i, (axis, low, high) in enumerate(zip(own, *walled(self.target, x), strict=True)):
                    first, last = np.clip([axis.index(low), axis.index(high)], axis.first, axis.last)
                    own[i] = replace(axis, first=first, last=max(first, last))
            axes += own
        return axes

    def axes_of(self, x: Variable) -> list[Axis]:
        """The values that each entry of a discrete unknown can take."""
        return self.lattice.axes[self.discrete.slices[x.name]]

    @cached_property
    def scatter(self) -> np.ndarray:
        starts = Starts(self.objective)
        return np.concatenate([starts.hinted(starts.middle(), self.target.start), starts.draw(SCATTER)])

    @cached_property
    def modes(self) -> np.ndarray:
        from estcli.inference.maxima.search import Search as MaximumSearch

        ends = MaximumSearch(self.target).ends
        return ends.points[ends.values > ends.values.max(initial=-np.inf) - MODE_DEPTH][:MOST_MODES]

    @cached_property
    def _is_open(self) -> bool:
        """Whether walls leave room enough for random starts to land between them."""
        return bool((self.heights(self.scatter[:40]) > -np.inf).any())

    def heights(self, points: np.ndarray) -> np.ndarray:
        heights = Program(self.target.log_value)(self.objective.unknowns.split(points))[0]
        return np.broadcast_to(np.where(heights < np.inf, heights, -np.inf), len(points))

    def is_plain(self, integrand: Integrand) -> bool:
        """Whether one climb will do: the density is concave, or only a linear model's variances are left."""
        return not integrand.block.slopes if integrand.block else self.objective.is_concave and self._is_open

    def starts(self, integrand: Integrand) -> tuple[Values, int]:
        """Values of the unknowns, and how many of the first are known to be worth a climb.

        The global search is left out where it has nothing to add, or would only run down a hierarchy's funnel.
        """

        is_costly = integrand.size > 3 and operation_count(*self.objective.sketch) > SEARCH_WORK
        modes = self.scatter[:0] if self.is_plain(integrand) or is_costly or integrand.changes else self.modes
        return self.objective.unknowns.split(np.concatenate([modes, self.scatter])), len(modes) + 1

    def refuse(self) -> NoReturn:
        """No density was found anywhere. The search for a maximum knows whether there is none."""
        try:
            maximize(self.target)
        except NoAnswer as failure:
            if failure.reason == "impossible_observation":
                raise
        raise NotConverged("No values of the unknowns were found at which the posterior has any mass. Try `start`.")


def locate(search: Search, block: Block | None, quantities: Sequence[Expr], *, in_pieces: bool) -> Located | None:
    """None where the discrete unknowns have too many values to list."""
    plain = Integrand(search.target, block, {})
    visit = plain.work * (1 + NEWTON_VISITS * plain.size**2)
    most = min(CASE_WORK / visit, MOST_NUMBERS / (1 + search.discrete.size), MOST_FRAMES if plain.size else np.inf)
    most = max(most, 8)
    most_pieces = min(MOST_PIECES, most / search.lattice.count) if in_pieces else 1
    # In fewer dimensions, nested quadrature deals with a quantity's breaks at less cost to all the rest.
    rough = [x for x in quantities if plain.size > 2 and kinks([smooth_form(x)])]
    pieces = cut(search.target, block, rough, most_pieces)
    integrand = Integrand(search.target, block, pieces.supports) if pieces.supports else plain
    is_short = search.lattice.count <= most / 8
    starts, known = search.starts(integrand) if integrand.size or not is_short else ({}, 0)
    if block:
        block.check_identified(search.objective.unknowns.split(search.scatter[:8]) if block.outer.unknowns else {})

    def find(discrete: Values) -> tuple[Values, Frames]:
        cases = crossed([discrete, *pieces.cases])
        if case_count(cases) == 1:
            return cases, find_frames(integrand, cases, starts, 6 if integrand.size < 30 else 2, known)
        count = case_count(cases)
        return cases, find_frames(integrand, cases, starts, 2 if count < 1000 else 1, min(known, 1000 // count))

    centre = np.empty(0) if is_short else best_discrete(search)
    listed = list_cases(search.axes, search.discrete, centre, most, find)
    if listed is None:
        return None
    if not listed[1].owner.size:
        if is_short and not integrand.size:
            raise NoAnswer(
                "impossible_observation", "The observation has probability 0 for every value of the unknowns."
            )
        search.refuse()
    integrand, cases, frames = recentred(integrand, *listed)
    return Located(integrand, cases, with_side_modes(integrand, cases, frames))


def locate_one_case(search: Search, block: Block | None) -> Located:
    """With the discrete unknowns held at the likeliest values found, as a start for chains that will move them."""
    integrand = Integrand(search.target, block, cut(search.target, block).supports)
    case, (starts, known) = search.discrete.split(best_discrete(search)[None]), search.starts(integrand)
    frames = find_frames(integrand, case, starts, 2, known)
    return Located(*recentred(integrand, case, frames)) if frames.owner.size else search.refuse()


def best_discrete(search: Search) -> np.ndarray:
    """The discrete unknowns at the likeliest start."""
    points = np.concatenate([search.modes, search.scatter])
    return search.discrete.pack(search.objective.unknowns.split(points[search.heights(points).argmax()]))


def recentred(integrand: Integrand, cases: Values, frames: Frames) -> tuple[Integrand, Values, Frames]:
    """Fit a hierarchy's coordinates to the likelihood at the heaviest mode, and find the modes again."""
    for _ in range(2 if integrand.changes else 0):
        top, own = frames.log_mass.argmax(), take(cases, frames.owner)
        better = integrand.recentred_at(frames.centre[top], take(own, top))
        moved = climbed(better, cases, frames.owner, better.coordinates(integrand.values(frames.centre, own)))
        if moved.owner.size:
            integrand, frames = better, moved
    return integrand, cases, frames
