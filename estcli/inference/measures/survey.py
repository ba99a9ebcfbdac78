"""Before any rule or sampler: find the mass, and find what diverges."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NoReturn

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.formula.expr import Expr
from estcli.formula.program import Program
from estcli.inference.maxima import find_modes, maximize
from estcli.inference.maxima.landscape import Landscape
from estcli.inference.maxima.lattice import Lattice
from estcli.inference.maxima.starts import Starts
from estcli.inference.measures.frames import Frames, case_count, climbed, find_frames
from estcli.inference.measures.integrand import Integrand, Values, take
from estcli.inference.measures.linear import Block
from estcli.inference.measures.pieces import cut
from estcli.inference.measures.points import Points
from estcli.inference.measures.sums import SHELL, crossed, diverges_in_sum, list_cases
from estcli.inference.measures.tails import REACH, Tails, improper, orders_at_poles
from estcli.inference.space import Layout
from estcli.inference.target import Target

CASE_WORK = 3e9  # elementwise operations for one visit to every case
NEWTON_VISITS = 40  # how many evaluations' worth it takes to find a mode, for each coordinate
MOST_NUMBERS = 2.5e7  # in the list of cases
MOST_FRAMES = 40_000
MOST_PIECES = 400
SCATTER = 400


class Scout:
    """Starting points for a target, found once and shared by every method that is tried."""

    def __init__(self, target: Target) -> None:
        self.target, self.landscape = target, Landscape(target)
        self.discrete = Layout([x.symbol for x in self.landscape.space.discrete])

    @cached_property
    def lattice(self) -> Lattice:
        return Lattice(self.landscape)

    @cached_property
    def scatter(self) -> np.ndarray:
        starts = Starts(self.landscape)
        return np.concatenate([starts.hinted(starts.middle(), self.target.start), starts.draw(SCATTER)])

    @cached_property
    def modes(self) -> np.ndarray:
        found = [self.landscape.unknowns.pack(mode.point) for mode in find_modes(self.target)]
        return np.reshape(found, (-1, self.landscape.unknowns.size))

    def starts(self, integrand: Integrand) -> tuple[Values, int]:
        """Values of the unknowns, and how many of the first are known to be worth a climb.

        The global search is left out where it has nothing to add, or would only run down a hierarchy's funnel.
        """
        is_plain = integrand.block.has_fixed_design if integrand.block else self.landscape.is_concave
        modes = self.scatter[:0] if is_plain or integrand.moves else self.modes
        return self.landscape.unknowns.split(np.concatenate([modes, self.scatter])), len(modes) + 1

    def refuse(self) -> NoReturn:
        """No density was found anywhere. The search for a maximum knows whether there is none."""
        try:
            maximize(self.target)
        except NoAnswer as failure:
            if failure.reason == "impossible_observation":
                raise
        raise NotConverged("No values of the unknowns were found at which the posterior has any mass. Try `start`.")


def survey(scout: Scout, block: Block | None, quantities: Sequence[Expr], *, in_pieces: bool) -> Site | None:
    """None where the discrete unknowns have too many values to list."""
    plain = Integrand(scout.target, block, {})
    visit = plain.work * (1 + NEWTON_VISITS * plain.size**2)
    most = min(CASE_WORK / visit, MOST_NUMBERS / (1 + scout.discrete.size), MOST_FRAMES if plain.size else np.inf)
    most_pieces = min(MOST_PIECES, most / scout.lattice.count) if in_pieces else 1
    pieces = cut(plain.outer, quantities, most_pieces)
    integrand = Integrand(scout.target, block, pieces.supports) if pieces.supports else plain
    is_short = scout.lattice.count <= most / 8
    starts, known = scout.starts(integrand) if integrand.size or not is_short else ({}, 0)
    if block:
        block.check_identified(starts if integrand.size else scout.landscape.unknowns.split(scout.scatter))

    def find(discrete: Values) -> tuple[Values, Frames]:
        cases = crossed([discrete, *pieces.cases])
        if case_count(cases) == 1:
            return cases, find_frames(integrand, cases, starts, 6 if integrand.size < 30 else 2, known)
        return cases, find_frames(integrand, cases, starts, 2, min(known, 4000 // case_count(cases)))

    centre = np.empty(0) if is_short else best_discrete(scout)
    listed = list_cases(scout.lattice.axes, scout.discrete, centre, max(most, 8), find)
    if listed is None:
        return None
    if not listed[1].owner.size:
        if is_short and not integrand.size:
            raise NoAnswer(
                "impossible_observation", "The observation has probability 0 for every value of the unknowns."
            )
        scout.refuse()
    return Site(*recentred(integrand, *listed))


def survey_one_case(scout: Scout, block: Block | None) -> Site:
    """With the discrete unknowns held at the likeliest values found, as a start for chains that will move them."""
    integrand = Integrand(scout.target, block, cut(block.outer if block else scout.target, (), 1).supports)
    case, (starts, known) = scout.discrete.split(best_discrete(scout)[None]), scout.starts(integrand)
    frames = find_frames(integrand, case, starts, 2, known)
    return Site(*recentred(integrand, case, frames)) if frames.owner.size else scout.refuse()


def best_discrete(scout: Scout) -> np.ndarray:
    """The discrete unknowns at the likeliest start."""
    starts = scout.landscape.unknowns.split(np.concatenate([scout.modes, scout.scatter]))
    heights = Program(scout.target.log_value)(starts)[0]
    return scout.discrete.pack(starts)[np.where(heights < np.inf, heights, -np.inf).argmax()]


def recentred(integrand: Integrand, cases: Values, frames: Frames) -> tuple[Integrand, Values, Frames]:
    """Fit a hierarchy's coordinates to the likelihood at the heaviest mode, and find the modes again."""
    for _ in range(2 if integrand.moves else 0):
        top, own = frames.log_mass.argmax(), take(cases, frames.owner)
        better = integrand.weighed_at(frames.centre[top], take(own, top))
        moved = climbed(better, cases, frames.owner, better.coordinates(integrand.values(frames.centre, own)))
        if moved.owner.size:
            integrand, frames = better, moved
    return integrand, cases, frames


class Site:
    """An integrand with its cases and their frames. Making one raises NoAnswer if the total is seen to be infinite."""

    def __init__(self, integrand: Integrand, cases: Values, frames: Frames) -> None:
        self.integrand, self.cases, self.frames = integrand, cases, frames
        self._tails: Tails | None = None
        if integrand.size:
            self._drop_runaways()
            self.look_along(None)
        if diverges_in_sum(cases, self.frames.owner, self.frames.log_mass):
            names = " and ".join(x.name for x in integrand.space.discrete)
            raise NoAnswer(
                "improper_posterior",
                f"The posterior has no finite total: its sum over {names} grows without bound."
                " A prior that falls off faster, or more data, would give it one.",
            )

    def _drop_runaways(self) -> None:
        """A climb that ran to the limit of doubles found a spike of no mass, or else mass without end."""
        frames, own = self.frames, take(self.cases, self.frames.owner)
        has_run_off, top = self.integrand.rounding(frames.centre, own, REACH**2) > 0.01, frames.log_mass.argmax()
        if has_run_off[top]:
            far = frames.centre[top]
            raise improper(self.integrand, take(own, [top]), np.where(np.abs(far) > 25, 0, far), far)
        self.frames = frames.only(~has_run_off)

    def look_along(self, outliers: np.ndarray | None) -> None:
        """Check the total again, with rays through these coordinates too."""
        self._tails = Tails(self.integrand, self.cases, self.frames, outliers)
        self._tails.check_total()

    def waypoints(self) -> np.ndarray:
        assert self._tails is not None
        return self._tails.waypoints()

    @cached_property
    def peaks(self) -> Points:
        """One point for each frame."""
        values = self.integrand.values(self.frames.centre, take(self.cases, self.frames.owner))
        return Points(self.integrand, values, self.frames.log_mass)

    def orders(self, quantity: Expr, points: Points) -> np.ndarray:
        """How many of the mean and the variance exist, for each entry. Poles are sought between the points."""
        orders = self._tails.orders(quantity) if self._tails else np.full(quantity.size, 2)
        if SHELL in self.cases:
            for i, size in enumerate(np.log(np.abs(self.peaks.probes(quantity)).max(0)).T):
                terms = (self.frames.log_mass + k * size for k in (1, 2))
                orders[i] = min(orders[i], 2 - sum(diverges_in_sum(self.cases, self.frames.owner, t) for t in terms))
        return np.minimum(orders, orders_at_poles(quantity, points))
