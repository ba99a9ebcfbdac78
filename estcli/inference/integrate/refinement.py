"""A measure from deterministic rules. Each answer is refined until two agree, and their difference is its error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.expr import Array, Expr
from estcli.graph.structure import entry
from estcli.inference.integrate.cells import bumps, sharing_cells
from estcli.inference.integrate.cubature import Lattice
from estcli.inference.integrate.enumerate import MILESTONE, RULE_ERROR, growth_of_sum
from estcli.inference.integrate.events import Staircase, as_staircase, event_margin, is_normal_given_rest, smooth_form
from estcli.inference.integrate.integrand import LOG_WEIGHT
from estcli.inference.integrate.level_sets import on_steps, quantiles
from estcli.inference.integrate.locate import Located, locate
from estcli.inference.integrate.measure import Approximation, Expectation, totals_disagree
from estcli.inference.integrate.nested import MOST_NESTED
from estcli.inference.integrate.points import Points
from estcli.inference.integrate.product import Product
from estcli.inference.integrate.rule_sequences import (
    MOST_LINEAR_NUMBERS,
    Answer,
    Nested,
    Question,
    depth_of,
    methods_for,
)
from estcli.inference.integrate.unseen import in_corners, in_slabs
from estcli.inference.integrate.weighted import Weighted
from estcli.method import Method, joined
from estcli.numerics.growth import integral_growth
from estcli.numerics.precision import EPSILON
from estcli.options import Options

# By the number of coordinates. Differences are in sd between the last two rules, of which the finer is far better.
TOLERANCES = {1: 1e-10, 2: 1e-9, 3: 1e-7}
GOOD_ENOUGH = {1: 1e-7, 2: 1e-7, 3: 1e-5}  # at the end of one method's budget, to spare trying the next
WORST = 0.03  # an error past which sampling would do better
QUANTILE_ALLOWANCE = 300  # level sets converge half as fast in the exponent, and have no reported error to keep small
MOST_CROSSINGS = 1e7  # a staircase's steps times the points of the rule that settled the unknowns
FAINTEST = 1e-25  # a weight that only a slow tail makes a rule reach
LARGEST = 1e200  # of an unknown that a rule may use
SHELLS, SHELL_WIDTH = 5, 15.0  # of a tail, and the width of each in the log of a deviation
SHELL_ERROR = 0.02  # relative: a shell holds a whole number of a lattice's steps, of which it has fifty or more

SUM = Method("exact sum", "Discrete unknowns with few enough values that matter are summed over.")
WHY_CLOSED = "Unknowns that enter linearly, with normal noise and normal or flat priors, integrate exactly."


class Unsettled(NotConverged):
    """The rules didn't agree within their budgets."""


class Cubature(Weighted):
    """Making one raises Unsettled unless the total, and the unknowns' means and sds, settle."""

    def __init__(self, located: Located, quantities: Sequence[Expr], options: Options) -> None:
        self.located, self.size, self.options = located, located.integrand.size, options
        self.notes: list[str] = []
        self._methods = methods_for(located)
        pilot = next(filter(None, (rules.pilot() for rules in self._methods)), None) if self.size else located.peaks
        if pilot is None:
            raise Unsettled("The posterior's mass couldn't be traced within the budget.")
        self.scales = located.survey(pilot, quantities)
        self._noise = self._rounding_noise(pilot)
        self._expectations: dict[Expr, Expectation] = {}
        self._in_cells: dict[Expr, Cubature | None] = {}
        self._core = self._settle(self._basics)
        self.points = self._core.points
        self._methods.sort(key=lambda rules: self.points not in rules.rules)  # the one that settled them goes first
        self.accuracy = self._core.change + 3 * self._noise + self._truncation()
        if not self.accuracy < WORST:
            raise Unsettled("The integral over the unknowns didn't settle to a known accuracy.")
        integrand = located.integrand
        parts = [*([SUM] if integrand.discrete else []), *(rules.method for rules in self._methods[:1])]
        if integrand.linear:
            name = "closed form for the linear Gaussian part" if parts else "closed form (linear and Gaussian)"
            parts.append(Method(name, WHY_CLOSED))
        self.method = joined(", ", parts)

    def _settle(
        self, ask: Question, allowance: float = 1, *, is_kinked: bool = False, is_event: bool = False
    ) -> Answer:
        """The answer that changed least from the rule before it, by the first method that is good enough."""
        if not self.size:
            return Answer(*ask(self.located.peaks, None), 0.0, self.located.peaks)
        answers: list[Answer] = []
        tolerance, enough = (allowance * limit[self.size] + 2 * self._noise for limit in (TOLERANCES, GOOD_ENOUGH))
        for rules in sorted(self._methods, key=lambda rules: is_kinked and not rules.follows_kinks):
            guess = answers[0].value if answers else None
            answer = rules.refine(
                ask, guess, tolerance, min(enough, WORST), is_kinked=is_kinked, is_cut=is_kinked or is_event
            )
            # A product covers the whole space, so an answer that contradicts it has missed a mode.
            if answer is not None and not (
                answers and isinstance(answers[0].points, Product) and answers[0].excludes(answer)
            ):
                answers.append(answer)
                if answer.change <= enough:
                    break
        if not answers:
            raise Unsettled("The integral over the unknowns didn't settle within the budget.")
        return min(answers, key=lambda answer: answer.change)

    def _basics(self, points: Points, _: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The log total, and the unknowns' means and sds."""
        unknowns = points.integrand.target.unknowns
        moments = np.hstack([np.empty((2, 0)), *(points.moments(x.symbol) for x in unknowns)])
        mean, sd, scale = self.scales.existing(self.scales.unknowns, *moments)
        # A discrete unknown that is all but certain has a tiny sd, made of mass below any rule's floor.
        least = [1e-3 * x.distribution.support.is_discrete for x in unknowns for _ in range(x.symbol.size)]
        scale = np.maximum(scale, least)
        return np.concatenate([[points.log_total], mean, sd]), np.concatenate([[1], scale, scale])

    def _rounding_noise(self, pilot: Points) -> float:
        """The noise in the log density, from its fourth differences, and that of the linear part's means."""
        top, integrand = self.located.modes.heaviest, pilot.integrand
        noise = 16 * EPSILON * (1 + (pilot.count > 1) * abs(top.log_peak[0]))  # a lone point's weight is exactly 1
        # An inner integral has a smooth error, which no differences show.
        noise += integrand.accuracy
        if integrand.size:
            u = top.coordinates(0, (0.7 + 1e-4 * np.arange(24))[:, None] * np.ones(integrand.size))
            jitter = np.abs(np.diff(integrand.log_density(u, top.case), 4))
            noise += np.nan_to_num(np.sort(jitter)[len(jitter) // 2], posinf=0)
            # Against an end of a support, doubles blur the density.
            noise += pilot.weights @ np.minimum(integrand.rounding(pilot.u, pilot.case, LARGEST), 1)
        return float(noise + (pilot.weights @ pilot.conditional.rounding if pilot.linear else 0))

    def _truncation(self) -> float:
        """What all the rules miss alike: mass below their floor, beyond doubles, or between a long range's nodes."""
        points, integrand = self.points, self.located.integrand
        lost = 100 * np.exp(-depth_of(integrand))
        if isinstance(self._methods[0] if self._methods else None, Nested):
            lost += TOLERANCES[MOST_NESTED]  # its rules leave the same faint lines unrefined
        if self.size and self._noise > 1e-10:
            # What lies just within the range of doubles shows about how much lies beyond it.
            lost += 15 * points.weights @ (integrand.rounding(points.u, points.case, LARGEST) > 0.1)
        if RULE_ERROR in integrand.cases:
            terms = points.weights * np.exp(self.scales.log_size(points))
            lost += abs(terms @ points.values[RULE_ERROR])
            if MILESTONE in integrand.cases:
                lost += 2 * np.nan_to_num(np.exp(growth_of_sum(points.values, np.log(terms), 1e-3).log_remainder))
        return float(lost)

    @property
    def rules(self) -> list[Points]:
        """From coarse to fine, up to the one that settled the unknowns. An exact sum is its own refinement."""
        return self._methods[0].rules if self.size else [self.points] * 2

    def log_total(self) -> Approximation:
        return Approximation(self.points.log_total, self.accuracy + 48 * EPSILON * abs(self.points.log_total))

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        from estcli.inference.integrate.sampled import sample
        from estcli.inference.montecarlo.resampling import moved

        points, integrand = self.points, self.points.integrand
        if LOG_WEIGHT in integrand.cases and count * points.weights @ (points.values[LOG_WEIGHT] != 0) > 1:
            options = replace(self.options, tolerance=min(count**-0.5, 0.01))  # a case stands for its neighbours too
            return sample(self.located.search, integrand.linear, (), options).draw(rng, count)
        if not self.size:
            return self.resample(rng, count)
        modes, parts = self.located.modes, []
        roots = modes.root[modes.log_mass > modes.log_mass.max() - np.log(count)]
        slices = 1 + int(count * (integrand.linear.numbers if integrand.linear else 1) // MOST_LINEAR_NUMBERS)
        for rows in np.array_split(rng.choice(points.count, count, p=points.weights), slices):
            case = np.broadcast_to(points.case, points.count)[rows]
            u = moved(rng, partial(integrand.log_density, case=case), points.u[rows], roots)
            z = rng.standard_normal((len(u), points.linear.layout.size if points.linear else 0))
            parts.append(Points(integrand, u, case).completed(np.arange(len(u)), z))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _needs_draws(self, quantity: Expr) -> bool:
        return bool(self.points.linear and not is_normal_given_rest(quantity, self.points.linear.names))

    @cached_property
    def _draws(self) -> Weighted:
        from estcli.inference.integrate.sampled import drawn_from

        self.notes.append("Derived quantities that aren't linear in the normal unknowns were sampled.")
        return drawn_from(self, self.options)

    def _is_smoothed(self, quantity: Expr) -> bool:
        """Whether it is an event of the linear part, whose chance given the rest has no jump at the event's edge."""
        return self.points.uses_linear(quantity) and event_margin(quantity) is not None

    def _is_kinked(self, quantity: Expr) -> bool:
        """Whether it has kinks or jumps that no lattice follows, and might step over unseen."""
        integrand = self.located.integrand
        if integrand.cells.are_smooth:
            return False
        return bool(integrand.breakpoints([smooth_form(quantity)]))

    def _has_bump(self, quantity: Expr) -> bool:
        return bool(bumps([quantity], [x.name for x in self.located.integrand.continuous]))

    def _staircase(self, quantity: Expr) -> Staircase | None:
        """If it rounds a smooth formula, to few enough steps that the chance of each can be had from level sets."""
        stairs, points, integrand = as_staircase(quantity), self.points, self.located.integrand
        continuous = {x.name for x in integrand.continuous}
        if stairs is None or not quantity.names <= continuous or integrand.breakpoints([stairs.inner]):
            return None
        is_few = np.ptp(points.evaluate(stairs.inner)) * points.count < MOST_CROSSINGS
        return stairs if is_few and isinstance(points, Lattice | Product) else None

    def _is_thin(self, quantity: Expr) -> bool:
        return self._has_bump(quantity) or (self._is_smoothed(quantity) and self._is_kinked(quantity))

    def _needs_cells(self, quantity: Expr, has_pole: bool) -> bool:
        """Whether it has breakpoints that the rules would miss."""
        integrand = self.located.integrand
        if integrand.cells.quantities or not integrand.varies(quantity):
            return False
        if self._is_smoothed(quantity):
            return self._is_thin(quantity)
        # In a cell with a moving end, even a smooth level set has corners.
        is_cornered = bool(integrand.cells.ends) and event_margin(quantity) is not None
        return has_pole or is_cornered or self._has_bump(quantity) or self._is_kinked(quantity)

    def _in_cells_of(self, quantity: Expr, has_pole: bool = False) -> Cubature | None:
        """The same measure, cut along the quantity's breakpoints too, if it needs that and they are flat."""
        if quantity not in self._in_cells and self._needs_cells(quantity, has_pole):
            whole, scales = self.located, self.scales
            waiting = [
                x
                for x in scales.listed
                if not (has_pole or x is quantity or x in self._in_cells or scales.has_pole[scales.places[x]].any())
                and self._needs_cells(x, False)
                and not self._needs_draws(x)
                and (scales.orders[scales.places[x]] == 2).all()
            ]
            served = sharing_cells(quantity, waiting, whole.integrand.continuous)
            located = locate(whole.search, whole.integrand.linear, in_cells=True, quantities=served, whole=whole)
            is_useful = located and (located.integrand.cells.are_smooth or (self._is_thin(quantity) and not has_pole))
            found = Cubature(located, served, self.options) if located and is_useful else None
            if found and totals_disagree(self.log_total(), found.log_total()):
                raise Unsettled("The cells along its breakpoints missed some of the posterior's mass.")
            self._in_cells |= dict.fromkeys(served if found else [quantity], found)
        return self._in_cells.get(quantity)

    def expect(self, quantity: Expr) -> Expectation:
        if quantity not in self._expectations:
            self._expectations[quantity] = self._expect(quantity)
        return self._expectations[quantity]

    def _expect(self, quantity: Expr) -> Expectation:
        places, orders = self.scales.places[quantity], self.orders(quantity)
        if not orders.any():
            return Expectation(*np.full((3, *quantity.shape), np.nan))
        if self._needs_draws(quantity):
            return self._draws.expect(quantity)
        if event_margin(quantity) is not None:
            chance, error = self.probability(quantity)
            return Expectation(chance, error, np.sqrt(chance * (1 - chance)))
        has_pole = bool(self.scales.has_pole[places].any())
        in_cells = self._in_cells_of(quantity, has_pole)
        if in_cells is not None:
            return in_cells._beside_pole(quantity, orders) if has_pole else in_cells.expect(quantity)

        stairs = self._staircase(quantity)

        def ask(points: Points, _: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            moments = on_steps(points, stairs).moments(stairs.outer) if stairs else points.moments(quantity)
            mean, sd, scale = self.scales.existing(quantity, *moments)
            return np.stack([mean, sd]), np.maximum(scale, stairs.rise if stairs else 0)

        if places.stop <= self.scales.unknowns.size:
            (mean, sd), (scale, _) = (field[1:].reshape(2, -1)[:, places] for field in self._core[:2])
            points, error = self.points, self.accuracy * scale
        else:
            answer = self._settle(ask, is_kinked=has_pole or (not stairs and self._is_kinked(quantity)))
            (mean, sd), points, error = answer.value, answer.points, self._error(answer)
            error = error + (0 if stairs else self._unseen(points, quantity))
        if points.weights.min() < FAINTEST:
            lost_mean, lost_variance = _beyond_last_points(points, quantity)
            error, sd = error + 2 * lost_mean, np.sqrt(sd**2 + lost_variance)
        return Expectation(*(x.reshape(quantity.shape) for x in (mean, error + 16 * EPSILON * np.abs(mean), sd)))

    def _beside_pole(self, quantity: Expr, orders: np.ndarray) -> Expectation:
        """In cells that end at its poles. Rounding hides the last of each, which counts in the error."""
        self.scales.orders[self.scales.places[quantity]] = orders
        mean, error, sd, _ = self.expect(quantity)
        sizes = np.abs(self.points.evaluate(quantity))
        top = np.where(sizes < np.inf, sizes, 0).max(0)
        # If the sizes within a factor of top^(1/4) of the top add little, so does what is left of the series.
        typical = self.scales.scale[self.scales.places[quantity]]
        is_near = (sizes < np.inf) & (sizes > top * (typical / top) ** 0.25)
        hidden = self.points.weights @ np.where(is_near, sizes, 0)
        if (hidden > WORST * typical)[orders > 0].any():
            raise Unsettled("Too much of it lies closer to a pole than doubles can resolve.")
        return Expectation(mean, error + hidden.reshape(quantity.shape), sd)

    def probability(self, chance: Expr) -> Approximation:
        if self._needs_draws(chance):
            return self._draws.probability(chance)
        margin, integrand = event_margin(chance), self.located.integrand
        in_cells = None if margin is None else self._in_cells_of(chance)
        if in_cells is not None:
            return in_cells.probability(chance)
        is_kinked = self._is_kinked(chance)
        has_edge = integrand.varies(chance) and not self.points.uses_linear(chance) and not integrand.cells.are_smooth

        def ask(points: Points, _: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            if margin is None or not has_edge or not isinstance(points, Lattice | Product):
                return np.append(points.moments(chance)[0], 0), np.ones(1)
            chances = [points.smooth_cdf(entry(margin, i))(np.zeros(1))[0] for i in range(margin.size)]
            # What may hide between the points falls from rule to rule, and so counts in their difference.
            return np.append(np.clip(chances, 0, 1), in_corners(points, margin)), np.ones(1)

        answer = self._settle(ask, 10, is_kinked=is_kinked, is_event=has_edge)
        error = self._error(answer)[0] + self._unseen(answer.points, chance)
        return Approximation(answer.value[:-1].reshape(chance.shape), error.reshape(chance.shape))

    def _unseen(self, points: Points, quantity: Expr) -> np.ndarray:
        """What each entry's mean may lack, where a rule doesn't follow its jumps."""
        is_blind = isinstance(points, Lattice | Product) and self._is_kinked(quantity)
        return in_slabs(points, quantity) if is_blind else np.zeros(quantity.size)

    def _error(self, answer: Answer) -> np.ndarray:
        if not answer.change < WORST:
            raise Unsettled("The mean of a derived quantity didn't settle to a known accuracy.")
        return (answer.change + self.accuracy) * answer.scale

    def covariance(self, quantities: Sequence[Expr]) -> Approximation:
        if any(map(self._needs_draws, quantities)):
            return self._draws.covariance(quantities)
        if all(x.name for x in quantities):
            return Approximation(self.points.covariance(quantities), 2 * self.accuracy)
        sd = np.concatenate([np.ravel(self.expect(x).sd) if x.names else np.zeros(x.size) for x in quantities])
        scale = np.where(np.isfinite(sd) & (sd > 0), sd, np.inf)

        def ask(points: Points, _: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            return points.covariance(quantities), np.outer(scale, scale)

        answer = self._settle(ask, is_kinked=any(map(self._is_kinked, quantities)))
        return Approximation(answer.value, answer.change + 2 * self.accuracy)

    def entry_quantiles(self, quantity: Expr, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._needs_draws(quantity):
            return self._draws.entry_quantiles(quantity, levels)
        in_cells = self._in_cells_of(quantity) if self._has_bump(quantity) else None
        if in_cells is not None:
            return in_cells.entry_quantiles(quantity, levels)

        stairs = self._staircase(quantity)

        def ask(points: Points, guess: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            points, scalar = (on_steps(points, stairs), stairs.outer) if stairs else (points, quantity)
            found = quantiles(points, scalar, levels, guess)
            return found, np.ptp(found, axis=1, keepdims=True) / 3

        answer = self._settle(ask, QUANTILE_ALLOWANCE)
        return answer.value, np.nan_to_num(answer.change * answer.scale) + self.accuracy * answer.scale


def _beyond_last_points(points: Points, quantity: Expr) -> np.ndarray:
    """What lies past a rule's last points of each entry's mean absolute deviation, and of its variance.

    Both are summed in shells of equal width in the log of the deviation, which the test of growth continues. The rule
    ends somewhere in the outermost, so that one is continued too.
    """
    _, deviations, squares = points.spread(quantity)
    lost = np.zeros((2, quantity.size))
    for i in range(quantity.size):
        sizes = np.where(squares[:, i] < np.inf, np.sqrt(squares[:, i]), np.abs(deviations[:, i]))
        is_counted = (points.weights > 0) & np.isfinite(sizes)
        weights, log_sizes = points.weights[is_counted], np.log(sizes[is_counted])
        shell = np.fmin((log_sizes.max(initial=-np.inf) - log_sizes) / SHELL_WIDTH, SHELLS).astype(int)
        if not weights @ (shell == SHELLS) > 0.99:
            continue
        factors = np.abs(deviations[is_counted, i]), squares[is_counted, i]
        sums = np.array([np.bincount(shell, weights * factor)[SHELLS - 1 :: -1] for factor in factors])
        growth = integral_growth(np.log(sums[:, :-1]), np.arange(SHELLS - 1), SHELL_ERROR)
        # From the integral beyond a shell's middle to the sum of the shells after it.
        after = np.exp(growth.log_remainder) * growth.rate / np.expm1(growth.rate)
        lost[:, i] = np.fmax(0, after - (sums * (np.arange(SHELLS) > growth.last[:, None])).sum(1))
    return lost
