"""A measure from deterministic rules. Each answer is refined until two agree, and their difference is its error."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.expr import Expr
from estcli.inference.integrate.cubature.nested import NestedRules
from estcli.inference.integrate.cubature.product import Product, ProductRules
from estcli.inference.integrate.cubature.quantiles import quantiles
from estcli.inference.integrate.cubature.refinement import Answer, Question, Refinement
from estcli.inference.integrate.cubature.remainders import (
    between_points,
    beyond_last_points,
    rounding_noise,
    truncation,
)
from estcli.inference.integrate.cubature.trapezoid import TrapezoidRules
from estcli.inference.integrate.events import event_margin, is_normal_given_rest, smooth_form
from estcli.inference.integrate.integrand.pieces import kinks
from estcli.inference.integrate.mass.located import Located
from estcli.inference.integrate.measure import Approximation, Expectation
from estcli.inference.integrate.points import Points
from estcli.inference.integrate.weighted import Weighted
from estcli.method import Method, joined
from estcli.numerics.precision import EPSILON
from estcli.options import Options

# Differences in sd between the last two rules. The finer one is usually far closer to the truth.
TOLERANCES = {1: 1e-10, 2: 1e-9, 3: 1e-7}
GOOD_ENOUGH = {1: 1e-7, 2: 1e-7, 3: 2e-6}  # at the end of one method's budget, to spare trying the next
MOST_NESTED = 2  # coordinates: nesting three deep seldom fits in any budget
WORST = 0.03  # an error past which sampling would do better
QUANTILE_ALLOWANCE = 300  # level sets converge half as fast in the exponent, and have no reported error to keep small
FAINTEST = 1e-25  # a weight that only a slow tail makes a rule reach

SUM = Method("exact sum", "Discrete unknowns with few enough values that matter are summed over.")
WHY_CLOSED = "Unknowns that enter linearly, with normal noise and normal or flat priors, integrate exactly."


class Unsettled(NotConverged):
    """The rules didn't agree within their budgets."""


def _methods(located: Located) -> list[Refinement]:
    """In the order of trial. A lattice over many modes would be slower than the product, and miss some."""
    product = ProductRules(located)
    methods: list[Refinement] = [product] if product.pilot() else []
    if not (methods and product.has_many_modes):
        methods.append(TrapezoidRules(located))
    return [*methods, NestedRules(located)] if located.integrand.size <= MOST_NESTED else methods


class Cubature(Weighted):
    def __init__(self, located: Located, quantities: Sequence[Expr], options: Options) -> None:
        self.located, self.size, self.options, self.notes = located, located.integrand.size, options, []
        self._methods = _methods(located) if self.size else []
        pilot = next(filter(None, (own.pilot() for own in self._methods)), None) if self.size else located.peaks
        if pilot is None:
            raise Unsettled("The posterior's mass couldn't be traced within the budget.")
        self.scales = located.survey(pilot, quantities)
        self._noise = rounding_noise(located.frames.heaviest, pilot)
        self._expectations: dict[Expr, Expectation] = {}
        self._core = self._settle(self._basics)
        self.points = self._core.points
        self._methods.sort(key=lambda own: self.points not in own.rules)  # the one that settled them goes first
        self.accuracy = self._core.change + 3 * self._noise + truncation(self.points, self.scales, self._noise)
        if not self.accuracy < WORST:
            raise Unsettled("The integral over the unknowns didn't settle to a known accuracy.")
        self.method = self._describe()

    def _settle(self, ask: Question, allowance: float = 1, *, is_kinked: bool = False) -> Answer:
        """The answer that changed least from the rule before it, by the first method that is good enough."""
        if not self.size:
            return Answer(*ask(self.located.peaks, None), 0.0, self.located.peaks)
        answers: list[Answer] = []
        tolerance, enough = (allowance * own[self.size] + 2 * self._noise for own in (TOLERANCES, GOOD_ENOUGH))
        for method in sorted(self._methods, key=lambda own: is_kinked and not own.follows_kinks):
            guess = answers[0].value if answers else None
            if answer := method.refine(ask, guess, tolerance, min(enough, WORST), is_kinked=is_kinked):
                if answers and isinstance(answers[0].points, Product) and not answers[0].admits(answer):
                    continue  # it has missed a mode, since the product covers the whole space
                answers.append(answer)
                if answer.change <= enough:
                    break
        if not answers:
            raise Unsettled("The integral over the unknowns didn't settle within the budget.")
        return min(answers, key=lambda answer: answer.change)

    def _is_kinked(self, quantity: Expr) -> bool:
        """Whether it has kinks or jumps that no grid follows, and might step over unseen."""
        breaks = [] if self.points.uses_block(quantity) else kinks([smooth_form(quantity)])
        return any(map(self.located.integrand.varies, breaks))

    def _basics(self, points: Points, _: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The log total, and the unknowns' means and sds."""
        unknowns = points.integrand.target.unknowns
        moments = np.hstack([np.empty((2, 0)), *(points.moments(x.symbol) for x in unknowns)])
        mean, sd, scale = self.scales.existing(self.scales.unknowns, *moments)
        # A discrete unknown that is all but certain has a tiny sd, made of mass below any rule's floor.
        least = [1e-3 * x.distribution.support.is_discrete for x in unknowns for _ in range(x.symbol.size)]
        return np.concatenate([[points.log_total], mean, sd]), np.concatenate(
            [[1], np.tile(np.maximum(scale, least), 2)]
        )

    def _describe(self) -> Method:
        integrand = self.located.integrand
        parts = [*([SUM] if integrand.space.discrete else []), *(own.method for own in self._methods[:1])]
        if integrand.block:
            name = "closed form for the linear Gaussian part" if parts else "closed form (linear and Gaussian)"
            parts.append(Method(name, WHY_CLOSED))
        return joined(", ", parts)

    def log_total(self) -> Approximation:
        return Approximation(self.points.log_total, self.accuracy + 48 * EPSILON * abs(self.points.log_total))

    def _needs_draws(self, quantity: Expr) -> bool:
        return bool(self.points.block and not is_normal_given_rest(quantity, self.points.block.names))

    @cached_property
    def _draws(self) -> Weighted:
        from estcli.inference.integrate.sampled import drawn_from

        self.notes.append("Derived quantities that aren't linear in the normal unknowns were sampled.")
        return drawn_from(self, self.options)

    def expect(self, quantity: Expr) -> Expectation:
        if quantity not in self._expectations:
            self._expectations[quantity] = self._expect(quantity)
        return self._expectations[quantity]

    def _expect(self, quantity: Expr) -> Expectation:
        places = self.scales.places[quantity]
        if not self.scales.orders[places].any():
            return Expectation(*np.full((3, *quantity.shape), np.nan))
        if self._needs_draws(quantity):
            return self._draws.expect(quantity)
        if event_margin(quantity) is not None:
            chance, error = self.probability(quantity)
            return Expectation(chance, error, np.sqrt(chance * (1 - chance)))

        def ask(points: Points, _: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            mean, sd, scale = self.scales.existing(quantity, *points.moments(quantity))
            return np.stack([mean, sd]), scale

        if places.stop <= self.scales.unknowns.size:
            (mean, sd), (scale, _) = (own[1:].reshape(2, -1)[:, places] for own in self._core[:2])
            points, error = self.points, self.accuracy * scale
        else:
            answer = self._settle(ask, is_kinked=self._is_kinked(quantity))
            (mean, sd), points, error = answer.value, answer.points, self._error(answer)
        if points.weights.min() < FAINTEST:
            lost_mean, lost_variance = beyond_last_points(points, quantity)
            error, sd = error + 2 * lost_mean, np.sqrt(sd**2 + lost_variance)
        return Expectation(*(own.reshape(quantity.shape) for own in (mean, error + 16 * EPSILON * np.abs(mean), sd)))

    def probability(self, chance: Expr) -> Approximation:
        margin = event_margin(chance)
        is_kinked = margin is not None and self._is_kinked(chance)

        def ask(points: Points, _: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            # What may hide between the points falls from rule to rule, and so counts in their difference.
            hidden = between_points(points, margin) if margin is not None and self.size > MOST_NESTED else 0.0
            return np.append(points.moments(chance)[0], hidden * is_kinked), np.ones(1)

        answer = self._settle(ask, 10, is_kinked=is_kinked)
        return Approximation(answer.value[:-1].reshape(chance.shape), np.full(chance.shape, self._error(answer)[0]))

    def _error(self, answer: Answer) -> np.ndarray:
        if not answer.change < WORST:
            raise Unsettled("The mean of a derived quantity didn't settle to a known accuracy.")
        return (answer.change + self.accuracy) * answer.scale

    def entry_quantiles(self, quantity: Expr, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._needs_draws(quantity):
            return self._draws.entry_quantiles(quantity, levels)

        def ask(points: Points, guess: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            found = quantiles(points, quantity, levels, guess)
            return found, np.ptp(found, axis=1, keepdims=True) / 3

        answer = self._settle(ask, QUANTILE_ALLOWANCE)
        return answer.value, np.nan_to_num(answer.change * answer.scale) + self.accuracy * answer.scale
