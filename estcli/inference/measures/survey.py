"""Before any rule or sampler: find the mass, and find what diverges."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NoReturn

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.formula.expr import Expr
from estcli.formula.program import Program
from estcli.inference.maxima import maximize
from estcli.inference.maxima.landscape import Landscape
from estcli.inference.maxima.lattice import Axis, Lattice
from estcli.inference.maxima.starts import Starts
from estcli.inference.measures.frames import Frames, case_count, climbed, find_frames, unclimbed
from estcli.inference.measures.integrand import Integrand, Values, operation_count, take
from estcli.inference.measures.linear import Block
from estcli.inference.measures.pieces import cut
from estcli.inference.measures.points import Points, event_margin
from estcli.inference.measures.sums import SHELL, crossed, diverges_in_sum, list_cases
from estcli.inference.measures.tails import REACH, Tails, improper, orders_at_poles
from estcli.inference.space import Layout
from estcli.inference.target import Target, Variable

CASE_WORK = 3e9  # elementwise operations for one visit to every case
NEWTON_VISITS = 40  # how many evaluations' worth it takes to find a mode, for each coordinate
MOST_NUMBERS = 2.5e7  # in the list of cases
MOST_FRAMES = 40_000
MOST_PIECES = 400
SCATTER = 400
SHORT_REACH = 1e9  # for a spike, whose width must stay well above the spacing of doubles
LONGEST_RIDGE = 1e12
MOST_MODES = 48
MODE_DEPTH = 45.0  # how far below the highest a wide mode can be, and still hold mass
SEARCH_WORK = 6e4  # of one evaluation, past which a few climbs stand in for the global search


class Scout:
    """Starting points for a target, found once and shared by every method that is tried."""

    def __init__(self, target: Target) -> None:
        self.target, self.landscape = target, Landscape(target)
        self.discrete = Layout([x.symbol for x in self.landscape.space.discrete])

    @cached_property
    def lattice(self) -> Lattice:
        return Lattice(self.landscape)

    def axes_of(self, x: Variable) -> list[Axis]:
        """The values that each entry of a discrete unknown can take."""
        return self.lattice.axes[self.discrete.slices[x.name]]

    @cached_property
    def scatter(self) -> np.ndarray:
        starts = Starts(self.landscape)
        return np.concatenate([starts.hinted(starts.middle(), self.target.start), starts.draw(SCATTER)])

    @cached_property
    def modes(self) -> np.ndarray:
        from estcli.inference.maxima.survey import Survey

        ends = Survey(self.target).ends
        return ends.points[ends.values > ends.values.max(initial=-np.inf) - MODE_DEPTH][:MOST_MODES]

    @cached_property
    def _is_open(self) -> bool:
        """Whether walls leave room enough for random starts to land between them."""
        return bool((self.heights(self.scatter[:40]) > -np.inf).any())

    def heights(self, points: np.ndarray) -> np.ndarray:
        heights = Program(self.target.log_value)(self.landscape.unknowns.split(points))[0]
        return np.broadcast_to(np.where(heights < np.inf, heights, -np.inf), len(points))

    def starts(self, integrand: Integrand) -> tuple[Values, int]:
        """Values of the unknowns, and how many of the first are known to be worth a climb.

        The global search is left out where it has nothing to add, or would only run down a hierarchy's funnel.
        """
        is_plain = not integrand.block.slopes if integrand.block else self.landscape.is_concave and self._is_open
        is_costly = integrand.size > 3 and operation_count(*self.landscape.sketch) > SEARCH_WORK
        modes = self.scatter[:0] if is_plain or is_costly or integrand.moves else self.modes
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
    # In fewer dimensions, nested quadrature deals with a quantity's breaks at less cost to all the rest.
    rough = [x for x in quantities if event_margin(x) is None and plain.size > 2]
    pieces = cut(scout.target, block, rough, most_pieces)
    integrand = Integrand(scout.target, block, pieces.supports) if pieces.supports else plain
    is_short = scout.lattice.count <= most / 8
    starts, known = scout.starts(integrand) if integrand.size or not is_short else ({}, 0)
    if block:
        block.check_identified(starts if integrand.size else scout.landscape.unknowns.split(scout.scatter))

    def find(discrete: Values) -> tuple[Values, Frames]:
        cases = crossed([discrete, *pieces.cases])
        if case_count(cases) == 1:
            return cases, find_frames(integrand, cases, starts, 6 if integrand.size < 30 else 2, known)
        count = case_count(cases)
        return cases, find_frames(integrand, cases, starts, 2 if count < 1000 else 1, min(known, 1000 // count))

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
    integrand = Integrand(scout.target, block, cut(scout.target, block).supports)
    case, (starts, known) = scout.discrete.split(best_discrete(scout)[None]), scout.starts(integrand)
    frames = find_frames(integrand, case, starts, 2, known)
    return Site(*recentred(integrand, case, frames)) if frames.owner.size else scout.refuse()


def best_discrete(scout: Scout) -> np.ndarray:
    """The discrete unknowns at the likeliest start."""
    points = np.concatenate([scout.modes, scout.scatter])
    return scout.discrete.pack(scout.landscape.unknowns.split(points[scout.heights(points).argmax()]))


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
            self._check_ridge()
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
        integrand, frames, own = self.integrand, self.frames, take(self.cases, self.frames.owner)
        has_run_off = (integrand.rounding(frames.centre, own, REACH / 1e10) > 0.01) | ~frames.is_resolved
        if has_run_off.any():
            far = frames.only([np.where(has_run_off, frames.log_peak, -np.inf).argmax()])
            near = unclimbed(
                integrand, self.cases, far.owner, np.where(integrand.is_log, far.centre.clip(-2, 2), far.centre)
            )
            if near.owner.size:
                Tails(integrand, self.cases, near, far.centre, SHORT_REACH).check_total()
            self.frames = near if has_run_off.all() else frames.only(~has_run_off)
            if not self.frames.owner.size:
                raise NotConverged("The posterior is narrower than doubles can resolve, or has no finite total.")

    def _check_ridge(self) -> None:
        """A ridge that only rounding brings to an end is far longer than it is wide, whatever the units."""
        top = self.frames.only([self.frames.log_mass.argmax()])
        spread = np.linalg.norm(top.root[0], axis=1)
        axes, lengths, _ = np.linalg.svd(top.root[0] / spread[:, None])
        is_endless = lengths[0] > LONGEST_RIDGE * lengths[-1] and (spread > 1e4 * np.abs(top.centre)).any()
        if is_endless and not all(x.distribution.is_proper for x in self.integrand.target.unknowns):
            raise improper(
                self.integrand, take(self.cases, top.owner), top.centre[0], top.centre[0] + axes[:, 0] * spread
            )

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
