"""Before any rule or sampler: list the cases, find the modes in each, and learn what diverges."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NoReturn

import numpy as np

from estcli.distributions.base import Distribution
from estcli.distributions.family import LocationScale
from estcli.errors import NoAnswer, NotConverged
from estcli.graph.analysis.signs import is_concave
from estcli.graph.arrays import concatenate, flatten
from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.graph.stacking import operation_count
from estcli.graph.structure import degree, split_guards
from estcli.inference.gaussian.linear_model import LinearGaussian
from estcli.inference.integrate.cells import cut, narrow
from estcli.inference.integrate.divergence import LARGEST, Tails, at_poles, improper, moment_orders, require_finite
from estcli.inference.integrate.enumerate import MILESTONE, Found, growth_of_sum, list_cases
from estcli.inference.integrate.integrand import Integrand, Values, case_count, crossed, take
from estcli.inference.integrate.laplace import (
    Modes,
    climbed,
    modes_from,
    unclimbed,
    with_modes_of_parts,
    with_side_modes,
)
from estcli.inference.integrate.points import Points, Scales, generic_direction
from estcli.inference.optimize import find_modes, maximize, scatter
from estcli.inference.optimize.discrete import Axis, Lattice
from estcli.inference.optimize.objective import Objective
from estcli.inference.target import Target, Variable, support_box
from estcli.inference.transforms import Layout
from estcli.numerics.newton import MOST_STEPS

SCATTER = 400
MOST_MAXIMA = 48
MODE_DEPTH = 45.0  # how far below the highest a wide mode can be, and still hold mass
HIERARCHY_CLIMBS = 24  # which stand in for the global search
MANY_COORDINATES = 30  # from which a Hessian and its factors are the chief cost of finding a mode
PILOT_STEPS = 15  # of a large hierarchy's first climbs. They creep in the prior's coordinates, and only show the next
FAR_BELOW = 1e5  # a log density so low may lie up the wall of an exponential, where Newton's steps are short
SEARCH_WORK = 6e4  # of one evaluation, past which a few climbs stand in for the global search

CASE_WORK = 3e9  # elementwise operations for one visit to every case
NEWTON_VISITS = 40  # how many evaluations' worth it takes to find a mode, for each coordinate
MOST_NUMBERS = 2.5e7  # in the list of cases
MOST_MODES = 40_000
MOST_CELLS = 400
LAPLACE_NOISE = 5e-3  # in the log of Laplace's approximation, from where Newton's method stops

SPIKE_RANGE = 1e9  # of the rays into a spike, whose width must stay well above the spacing of doubles
BLURRED, LOST = 1e-9, 0.01  # shifts of a mode by rounding, past which it is checked, and dropped
LONGEST_RIDGE = 1e12
SHELLS = (0.5, 1, 2, 4, 8)  # in sd
FAR_OUT = 15.0  # in sd of the heaviest mode: mass beyond it may lie along a direction that no ray took


class Search:
    """What `optimize` can say of a target: where to start, and which discrete values there are. It is asked once."""

    def __init__(self, target: Target) -> None:
        self.target, self.objective = target, Objective(target)
        self.discrete = Layout([x.symbol for x in target.unknowns if x.distribution.support.is_discrete])
        self.has_proper_prior = all(x.distribution.is_proper for x in target.unknowns)

    def check_recession(self) -> None:
        """A concave log density with no maximum never falls along some direction, so its total is infinite."""
        laws = [factor.distribution for factor in self.target.factors if factor.log_value.names]
        is_normal = all(law is not None and (law.gaussian() or not law.is_proper) for law in laws)
        if self.has_proper_prior or is_normal or self.discrete.size or not self.objective.is_concave:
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

    def axes_of(self, x: Variable) -> list[Axis]:
        """The values that each entry of a discrete unknown can take."""
        return self.lattice.axes[self.discrete.slices[x.name]]

    @cached_property
    def scatter(self) -> np.ndarray:
        return self.objective.unknowns.pack(scatter(self.target, SCATTER))

    @cached_property
    def maxima(self) -> np.ndarray:
        return self.objective.unknowns.pack(find_modes(self.target, MODE_DEPTH, MOST_MAXIMA).points)

    @cached_property
    def _is_open(self) -> bool:
        """Whether walls leave room enough for random starts to land between them."""
        return self._is_near or bool((self._heights(self.scatter[:40]) > -np.inf).any())

    @cached_property
    def _middle(self) -> np.ndarray:
        return self.objective.unknowns.pack(scatter(self.target, 0))

    @cached_property
    def _is_near(self) -> bool:
        """Whether the density is concave, with no walls, and the middle of the ranges is as good a start as any."""
        objective = self.objective
        is_unconfined = objective.is_concave and not (self.discrete.size or self.target.start or objective.has_walls)
        return is_unconfined and bool(self._heights(self._middle)[0] > -FAR_BELOW)

    @cached_property
    def best_discrete(self) -> np.ndarray:
        """The discrete unknowns at the likeliest start."""
        points = np.concatenate([self.maxima, self.scatter])
        return self.discrete.pack(self.objective.unknowns.split(points[self._heights(points).argmax()]))

    def _heights(self, points: np.ndarray) -> np.ndarray:
        heights = Program(self.target.log_value)(self.objective.unknowns.split(points))[0]
        return np.broadcast_to(np.where(heights < np.inf, heights, -np.inf), len(points))

    def is_plain(self, integrand: Integrand) -> bool:
        """Whether one climb will do: the density is concave, or only a linear model's variances are left."""
        return integrand.linear.is_linear if integrand.linear else self.objective.is_concave and self._is_open

    def needs_one_start(self, integrand: Integrand) -> bool:
        return not (integrand.linear or integrand.changes or integrand.is_rough) and self._is_near

    def starts(self, integrand: Integrand) -> tuple[Values, int]:
        """Values of the unknowns, and how many of the first are known to be worth a climb.

        The global search is left out where it has nothing to add, or would only run down a hierarchy's funnel.
        """
        if self.needs_one_start(integrand):
            return self.objective.unknowns.split(self._middle), 1
        is_costly = integrand.size > 3 and operation_count(*self.objective.sketch) > SEARCH_WORK
        maxima = self.scatter[:0] if self.is_plain(integrand) or is_costly or _is_hierarchy(integrand) else self.maxima
        return self.objective.unknowns.split(np.concatenate([maxima, self.scatter])), len(maxima) + 1

    def refuse(self) -> NoReturn:
        """No density was found anywhere. The search for a maximum knows whether there is none."""
        try:
            maximize(self.target)
        except NoAnswer as failure:
            if failure.reason == "impossible_observation":
                raise
        raise NotConverged("No values of the unknowns were found at which the posterior has any mass. Try `start`.")


def locate(
    search: Search,
    linear: LinearGaussian | None,
    *,
    in_cells: bool,
    quantities: Sequence[Expr] = (),
    whole: Located | None = None,
) -> Located | None:
    """None where the discrete unknowns have too many values to list, or no cells follow these quantities.

    `whole` is the same density, where it has been located before without those cells.
    """
    target, tails = search.target, whole.tails if whole else None
    plain = Integrand(target, linear)
    visit = plain.work * (1 + NEWTON_VISITS * plain.size**2)
    most = max(8, min(CASE_WORK / visit, MOST_NUMBERS / (1 + search.discrete.size), MOST_MODES if plain.size else 1e9))
    if in_cells:
        cells = cut(target, plain.continuous, max(1, min(MOST_CELLS, most / search.lattice.count)), quantities)
    else:
        cells = narrow(target, plain.continuous)
    if quantities and not cells.quantities:
        return None
    integrand = Integrand(target, linear, cells) if cells.supports else plain
    is_short = search.lattice.count <= most / 8
    starts, known = search.starts(integrand) if integrand.size or not is_short else ({}, 0)
    if whole and search.needs_one_start(integrand):  # but each cell needs one of its own
        starts, known = whole.around_mode(), 0
    if linear:
        linear.check_identified(search.objective.unknowns.split(search.scatter[:8]) if linear.marginal.unknowns else {})

    def find(discrete: Values) -> Found:
        in_cases = integrand.with_cases(crossed([discrete, cells.cases]))
        count = case_count(in_cases.cases)
        climbs = 6 if count == 1 and integrand.size < MANY_COORDINATES else 2 if count < 1000 else 1
        if climbs == 6 and integrand.changes and not search.is_plain(integrand):
            climbs = HIERARCHY_CLIMBS
        elif count == 1 and known > 1 and search.objective.has_estimate:
            climbs = 0  # the global search had the cheap rules, and these would repeat it on the full ones
        limit = PILOT_STEPS if integrand.changes and integrand.size >= MANY_COORDINATES else MOST_STEPS
        return in_cases, modes_from(in_cases, starts, climbs, min(known, 1000 // count), limit)

    centre = np.empty(0) if is_short else search.best_discrete
    listed = list_cases(search.lattice.axes, search.discrete, centre, most, find)
    if listed is None:
        return None
    if not listed[1].size:
        search.refuse()
    integrand, modes = _noncentred(*listed)
    # The likelihood of a linear model's variances and correlations has only wide peaks, which the climbs find.
    supports = [x.distribution.support for x in plain.continuous]
    are_scales = all(x.low.equals(0) or (x.low.equals(-1) and x.high.equals(1)) for x in supports)
    has_only_scales = linear and linear.is_linear and are_scales
    if integrand.size and not (has_only_scales or search.objective.is_concave or _is_linear_regression(target)):
        modes = with_modes_of_parts(integrand, modes, starts)
        located = Located(search, integrand, *with_side_modes(integrand, modes), tails=tails)
        if not in_cells:  # a sampler has no way to cover the whole space
            located.require_every_mode()
        return located
    return Located(search, integrand, modes, tails=tails)


def _is_hierarchy(integrand: Integrand) -> bool:
    """Whether the search would only run down a funnel. Effects written as s z have none, but may leave it no rivals.

    That is so where, given the spreads, each likelihood is concave or has a location that is affine in the unknowns.
    """
    if not integrand.changes or integrand.changes.keys() - integrand.multipliers.keys():
        return bool(integrand.changes)
    names = {x.name for x in integrand.continuous}.difference(*(s.names for s in integrand.multipliers.values()))
    return all(
        (isinstance(law := factor.distribution, LocationScale) and degree(law.loc, names) <= 1)
        or is_concave([split_guards(factor.log_value)[0]], names)
        for factor in integrand.marginal.factors
        if not factor.prior_of
    )


def _is_linear_regression(target: Target) -> bool:
    """Whether each factor is a named family that shifts and scales, with parameters affine in the unknowns.

    Along a line its peaks then lie at the data, where climbs start, and are as wide as the noise: none is hidden.
    """
    names = [x.name for x in target.unknowns]
    return all(
        isinstance(law := factor.distribution, LocationScale) and all(degree(x, names) <= 1 for x in law.ingredients())
        for factor in target.factors
    )


def locate_one_case(search: Search, linear: LinearGaussian | None) -> Located:
    """With the discrete unknowns held at the likeliest values found, as a start for chains that will move them."""
    cells = narrow(search.target, (linear.marginal if linear else search.target).unknowns)
    integrand = Integrand(search.target, linear, cells).with_cases(search.discrete.split(search.best_discrete[None]))
    starts, known = search.starts(integrand)
    modes = modes_from(integrand, starts, 2, known)
    return Located(search, *_noncentred(integrand, modes)) if modes.size else search.refuse()


def _noncentred(integrand: Integrand, modes: Modes) -> Found:
    """Fit a hierarchy's coordinates to the likelihood at the heaviest mode, and find the modes again."""
    for _ in range(2 if integrand.changes else 0):
        top = modes.heaviest
        better = integrand.noncentred_at(top.centre[0], top.case[0])
        moved = _moved(modes, integrand, better)
        if moved.size and moved.log_mass.max() > top.log_mass[0] - MODE_DEPTH:  # else the climb lost the mode
            integrand, modes = better, moved
    return integrand, modes


def _moved(modes: Modes, old: Integrand, new: Integrand) -> Modes:
    return climbed(new, modes.case, new.transform.to_coordinates(old.values(modes.centre, modes.case)))


class Located:
    """Making one raises NoAnswer if the total is seen to be infinite. `scales` is None until `survey` has run."""

    def __init__(
        self,
        search: Search,
        integrand: Integrand,
        modes: Modes,
        has_every_mode: bool = True,
        tails: Tails | None = None,
    ) -> None:
        self.search, self.integrand, self.modes = search, integrand, modes
        self.has_every_mode = has_every_mode  # False where more were seen than could be listed
        self.scales: Scales | None = None
        self.tails: Tails | None = None
        if integrand.size:
            self._drop_runaways()
            self._check_ridge()
            self.tails = tails if tails and integrand.cells.cases else self._tails(None)
        if MILESTONE in integrand.cases:
            names = " and ".join(x.name for x in integrand.discrete)
            message = (
                f"The posterior has no finite total: its sum over {names} grows without bound."
                " A prior that falls off faster, or more data, would give it one."
            )
            require_finite(self._verdict_on_sum(0.0), lambda: NoAnswer("improper_posterior", message))

    def around_mode(self) -> Values:
        """Values of the unknowns on shells about the heaviest mode, out to where a normal density has no mass left."""
        top, size = self.modes.heaviest, self.integrand.size
        directions = np.indices([3] * size).reshape(size, -1).T - 1 + generic_direction(size) / 10
        z = np.concatenate([radius * directions for radius in SHELLS])
        return self.integrand.values(top.coordinates(0, z), top.case[0])

    def require_every_mode(self) -> None:
        if not self.has_every_mode:
            raise NotConverged(
                "The posterior has more separate peaks than can be integrated. If they are a wave's, measure its"
                " times from their middle, or give its phase a uniform prior over one whole turn."
            )

    def _tails(self, outliers: np.ndarray | None) -> Tails:
        """The level sets of a concave log density are convex, so its mass can leave only along straight rays."""
        integrand, modes, search = self.integrand, self.modes, self.search
        if integrand.cells.cases:  # the heaviest cell may be bounded, so the rays need the density as it was uncut
            top, narrowed = modes.heaviest, narrow(integrand.target, integrand.continuous)
            whole = Integrand(integrand.target, integrand.linear, narrowed).with_cases(integrand.cases)
            u = whole.transform.to_coordinates(integrand.values(top.centre, top.case))
            integrand, modes = whole, unclimbed(whole, top.case, u)
        tails = Tails(integrand, modes, outliers)
        if not (search.has_proper_prior or search.is_plain(integrand) or integrand.is_rough):
            tails.follow_ridges()
        return tails

    def _verdict_on_sum(self, log_factors: np.ndarray | float) -> int:
        cases, noise = take(self.integrand.cases, self.modes.case), LAPLACE_NOISE * bool(self.integrand.size)
        return int(growth_of_sum(cases, self.modes.log_mass + log_factors, noise / 5).verdict)

    def _drop_runaways(self) -> None:
        """A climb that ran to the limit of doubles found a spike of no mass, or else mass without end.

        Rays have no room out there, so they start from moderate coordinates and pass through its end.
        """
        integrand, modes = self.integrand, self.modes
        rounding = np.where(modes.is_resolved, integrand.rounding(modes.centre, modes.case, LARGEST / 1e10), np.inf)
        is_sound = rounding < BLURRED
        if is_sound.all():
            return
        row = np.where(is_sound, -np.inf, modes.log_peak).argmax()
        far = modes.only([row])
        near = modes.only(is_sound).heaviest if is_sound.any() else self._drawn_back(far, is_lost=rounding[row] >= LOST)
        if near.size and near.case == far.case:
            Tails(integrand, near, far.centre, LARGEST if far.is_resolved else SPIKE_RANGE)
        self.modes = modes.only(rounding < LOST) if (rounding < LOST).any() else near
        if not self.modes.size:
            raise NotConverged("The posterior is narrower than doubles can resolve, or has no finite total.")

    def _drawn_back(self, far: Modes, is_lost: bool) -> Modes:
        """A point at moderate coordinates. Those of a true mode stay, where rounding blurs them no more than the rest.

        An unknown in small units has a large log, and no mass lies where its log is moderate.
        """
        integrand = self.integrand
        u = np.where(integrand.is_log, far.centre.clip(-2, 2), far.centre)
        if not is_lost:
            one_kept = np.where(np.eye(integrand.size, dtype=bool), far.centre, u)
            rounding = integrand.rounding(np.concatenate([u, one_kept]), far.case[0], LARGEST / 1e10)
            u = np.where(rounding[1:] <= max(rounding[0], BLURRED), far.centre, u)
        return unclimbed(integrand, far.case, u)

    def _check_ridge(self) -> None:
        """A ridge that only rounding brings to an end is far longer than it is wide, whatever the units."""
        top = self.modes.heaviest
        spread = np.linalg.norm(top.root[0], axis=1)
        axes, lengths, _ = np.linalg.svd(top.root[0] / spread[:, None])
        is_endless = lengths[0] > LONGEST_RIDGE * lengths[-1] and (spread > 1e4 * np.abs(top.centre)).any()
        if is_endless and not self.search.has_proper_prior:
            raise improper(self.integrand, top, top.centre[0] + axes[:, 0] * spread)

    def survey(self, points: Points, quantities: Sequence[Expr]) -> Scales:
        """From a first set of points: check the total again towards their outliers, and take the quantities' scales."""
        if self.tails and self.tails.integrand is self.integrand and self.integrand.size > 1:
            z = self.modes.heaviest.standardized(0, points.u)
            if np.abs(z).max() > FAR_OUT:
                heaviest = [(points.weights * np.square(z).sum(1) ** power).argmax() for power in (1, 2, 4)]
                self.tails = self._tails(points.u[[*heaviest, *z.argmin(0)[:3], *z.argmax(0)[:3]]])
        return self.judged(points, quantities)

    def judged(self, points: Points, quantities: Sequence[Expr]) -> Scales:
        self.scales = Scales(points, quantities, lambda quantity: self._judge(quantity, points))
        return self.scales

    def _judge(self, quantity: Expr, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """How many of each entry's mean and variance exist, and whether it has a pole between the points."""
        verdicts, has_pole = at_poles(quantity, points, self._far_out)
        if self.tails:
            verdicts = np.maximum(verdicts, self.tails.verdicts(quantity))
        if MILESTONE in self.integrand.cases:
            log_sizes = np.log(np.abs(self.peaks.probes(quantity)).max(0)).T
            verdicts = np.maximum(verdicts, [[self._verdict_on_sum(k * x) for x in log_sizes] for k in (1, 2)])
        if verdicts.any():  # a bounded entry has every moment, however wildly it turns along a path
            ((low, high),) = Program(flatten(quantity)).bounds(*support_box(self.integrand.target.unknowns))
            verdicts, has_pole = (np.where(np.isfinite(high - low), False, x) for x in (verdicts, has_pole))
        return moment_orders(verdicts), has_pole & (not self.integrand.cells.are_smooth)

    def _far_out(self) -> Points:
        """A point beside the heaviest mode, clear of any symmetry, and points far beyond its mass."""
        tails = self.tails
        if tails is None:
            return Points(self.integrand, np.empty((1, 0)), self.modes.heaviest.case)
        near = tails.centre + generic_direction(tails.size) * tails.spread / 10
        return Points(tails.integrand, np.vstack([near, tails.far_points()]), tails.case)

    def compress_tails(self) -> None:
        """Change to coordinates that a sampler can cover, if an unknown on the line has a heavy tail or prior."""
        old, tails = self.integrand, self.tails
        plain = [x for x in old.continuous if not (old.marking([x.name]) & (old.is_log | old.is_changed)).any()]
        if not (tails and plain):
            return
        joined = Layout([x.symbol for x in plain])
        indices = joined.split(tails.indices(concatenate(joined.symbols)))
        heavy = [x.name for x in plain if indices[x.name].min() < np.inf or _has_no_variance(x.distribution)]
        if heavy:
            self.integrand = old.with_compressed_tails(heavy, tails.centre, 3 * tails.spread)
            self.modes = _moved(self.modes, old, self.integrand)

    @cached_property
    def peaks(self) -> Points:
        """One point for each mode."""
        return Points(self.integrand, self.modes.centre, self.modes.case, self.modes.log_mass)


def _has_no_variance(prior: Distribution) -> bool:
    if prior.is_sequence:
        return any(map(_has_no_variance, prior.inner_laws()))
    return prior.is_proper and not prior.names and not np.isfinite(prior.variance().value).all()
