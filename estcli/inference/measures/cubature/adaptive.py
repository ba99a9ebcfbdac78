"""A measure from deterministic rules. Each answer is refined until two agree, and their difference is its error."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.formula.derivatives import EPSILON
from estcli.formula.expr import Expr
from estcli.inference.measures.cubature.lattice import Lattice
from estcli.inference.measures.cubature.refinement import OverBudget, Refinement, TrapezoidRules
from estcli.inference.measures.cubature.remainders import beyond_last_points, rounding_noise, truncation
from estcli.inference.measures.events import event_margin, is_normal_given_rest, smooth_form
from estcli.inference.measures.integrand.pieces import kinks
from estcli.inference.measures.mass.located import Located
from estcli.inference.measures.measure import Approximation, Expectation
from estcli.inference.measures.points import Points
from estcli.inference.measures.scales import Scales
from estcli.inference.measures.weighted import Weighted
from estcli.method import Method, joined
from estcli.options import Options

# Differences in sd between the last two rules. The finer one is usually far closer to the truth.
TOLERANCES = {1: 1e-10, 2: 1e-9, 3: 1e-7}
GOOD_ENOUGH = {1: 1e-7, 2: 1e-7, 3: 2e-6}  # at the end of one method's budget, to spare trying the next
MOST_NESTED = 2  # coordinates: nesting three deep seldom fits in any budget
CHEAP_WORK = 3e7  # elementwise operations in a rule, past which less is asked of it
WORST = 0.03  # an error past which sampling would do better
QUANTILE_ALLOWANCE = 300  # level sets converge half as fast in the exponent, and have no reported error to keep small
FAINTEST = 1e-25  # a weight that only a slow tail makes a rule reach

SUM = Method("exact sum", "Discrete unknowns with few enough values that matter are summed over.")
TRAPEZOID = Method(
    "trapezoid cubature", "At most three continuous unknowns need integrating, and their density is smooth."
)
NESTED = Method(
    "nested adaptive quadrature", "At most three unknowns need integrating, and one lattice doesn't resolve them."
)
WHY_CLOSED = "Unknowns that enter linearly, with normal noise and normal or flat priors, integrate exactly."

Question = Callable[[Points, "np.ndarray | None"], tuple[np.ndarray, np.ndarray]]  # last answer -> answer, scale


class Unsettled(NotConverged):
    """The rules didn't agree within their budgets."""


class _Answer(NamedTuple):
    value: np.ndarray
    scale: np.ndarray
    change: float  # in units of the scale
    points: Points


def _refine(
    rules: Iterable[Points], ask: Question, guess: np.ndarray | None, tolerance: float, enough: float, is_erratic: bool
) -> _Answer | None:
    """Take ever finer rules until two agree, or three where the errors are erratic and two may agree by chance.

    Where the budget ends first, the error is taken to fall only slowly.
    """
    answer, before = None, np.inf if is_erratic else 0.0
    with contextlib.suppress(OverBudget):
        for count, points in enumerate(rules):
            value, scale = ask(points, guess)
            if count and guess is not None:
                change = _change(value, guess, scale)
                doubt = max(change, before / 2) if is_erratic else change
                if doubt <= min(enough, tolerance * max(1, points.cost / CHEAP_WORK) ** 2):
                    return _Answer(value, scale, doubt, points)
                doubt = doubt if doubt < np.inf else 10 * change
                answer, before = (
                    _Answer(value, scale, max(2 * change, doubt, min(before / 2, 10 * change)), points),
                    change,
                )
            guess = value
    return answer


def _change(value: np.ndarray, before: np.ndarray, scale: np.ndarray) -> float:
    """The greatest, in units of the scale, beyond what rounding explains."""
    if (np.isfinite(value) != np.isfinite(before)).any():
        return np.inf
    gaps = np.abs(value - before) - 8 * EPSILON * np.abs(value)
    return float(np.max(gaps / scale, initial=0, where=gaps > 0))


class Cubature(Weighted):
    def __init__(self, located: Located, quantities: Sequence[Expr], options: Options) -> None:
        self.located, self.size, self.options = located, located.integrand.size, options
        self.notes, self._prefers_nested = [], False
        if self.size:
            located.compress_ends()
            self._lattices = TrapezoidRules(located)
            pilot = self._pilot()
            self.scales = self._lattices.scales = Scales(pilot, quantities, located)
        else:
            pilot = located.peaks
            self.scales = Scales(pilot, quantities, located)
        self._noise = rounding_noise(located, pilot)
        self._expectations: dict[Expr, Expectation] = {}
        self._core = self._settle(self._basics)
        self.points, self._prefers_nested = self._core.points, not isinstance(self._core.points, Lattice)
        self.accuracy = self._core.change + 3 * self._noise + truncation(located, self.points, self.scales, self._noise)
        if not self.accuracy < WORST:
            raise Unsettled("The integral over the unknowns didn't settle to a known accuracy.")
        self.method = self._describe()

    def _pilot(self) -> Points:
        """A first rough rule. Where it reaches far from the mode, the total is checked in those directions too."""
        pilot: Points | None = self._lattices.pilot
        if pilot is None and self.size <= MOST_NESTED:
            pilot = self._nested_rules(None).rule(0)
        if pilot is None:
            raise Unsettled("The posterior's mass couldn't be traced within the budget.")
        u = pilot.coordinates
        z = self.located.frames.heaviest.locate(np.zeros(1, int), u)
        if np.abs(z).max() > 15 and self.size > 1:
            reach = np.square(z).sum(1)
            heaviest = [(pilot.weights * reach**power).argmax() for power in (1, 2, 4)]
            self.located.check_rays(u[[*heaviest, *z.argmin(0), *z.argmax(0)]])
        return pilot

    def _refinements_for(self, is_kinked: bool) -> Iterator[Refinement]:
        """The method that settled the unknowns goes first, unless the question has kinks, which nesting follows."""
        if self.size > MOST_NESTED:
            yield self._lattices
        elif is_kinked or self._prefers_nested:
            yield self._nested
            yield self._lattices
        else:
            yield self._lattices
            yield self._nested

    @cached_property
    def _nested(self) -> Refinement:
        return self._nested_rules(self.scales)

    def _nested_rules(self, scales: Scales | None) -> Refinement:
        from estcli.inference.measures.cubature.nested import NestedRules

        return NestedRules(self.located, scales)

    def _settle(self, ask: Question, allowance: float = 1, *, is_kinked: bool = False) -> _Answer:
        """The answer that changed least from the rule before it, by the first method that is good enough."""
        if not self.size:
            return _Answer(*ask(self.located.peaks, None), 0.0, self.located.peaks)
        answers: list[_Answer] = []
        tolerance, enough = (allowance * own[self.size] + 2 * self._noise for own in (TOLERANCES, GOOD_ENOUGH))
        for refinement in self._refinements_for(is_kinked):
            guess = answers[0].value if answers else None
            is_erratic = is_kinked and refinement is self._lattices
            rules = refinement.from_coarse_to_fine(3 if is_erratic else 2)
            if answer := _refine(rules, ask, guess, tolerance, min(enough, WORST), is_erratic):
                answers.append(answer)
                if answer.change <= enough:
                    break
        if not answers:
            raise Unsettled("The integral over the unknowns didn't settle within the budget.")
        return min(answers, key=lambda answer: answer.change)

    def _is_kinked(self, quantity: Expr) -> bool:
        """Whether it has kinks or jumps that no lattice follows, and might step over unseen."""
        breaks = [] if self.points.uses_block(quantity) else kinks([smooth_form(quantity)])
        return any(map(self.located.integrand.varies, breaks))

    def _basics(self, points: Points, _: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        mean, sd, scale = self.scales.existing(self.scales.unknowns, *points.moments(self.scales.unknowns))
        # A discrete unknown that is all but certain has a tiny sd, made of mass below any rule's floor.
        scale = np.maximum(scale, 1e-3 * self._is_discrete)
        return np.concatenate([[points.log_total], mean, sd]), np.concatenate([[1], scale, scale])

    @cached_property
    def _is_discrete(self) -> np.ndarray:
        unknowns = self.located.integrand.target.unknowns
        return np.array([x.distribution.support.is_discrete for x in unknowns for _ in range(x.symbol.size)])

    def _describe(self) -> Method:
        integrand, parts = self.located.integrand, []
        if integrand.space.discrete:
            parts.append(SUM)
        if self.size:
            parts.append(NESTED if self._prefers_nested else TRAPEZOID)
        if integrand.block:
            name = "closed form for the linear Gaussian part" if parts else "closed form (linear and Gaussian)"
            parts.append(Method(name, WHY_CLOSED))
        return joined(", ", parts)

    def log_total(self) -> Approximation:
        return Approximation(self.points.log_total, self.accuracy)

    def _needs_draws(self, quantity: Expr) -> bool:
        return bool(self.points.block and not is_normal_given_rest(quantity, self.points.block.names))

    @cached_property
    def _draws(self) -> Weighted:
        from estcli.inference.measures.sampling.draws import drawn_from

        self.notes.append("Derived quantities that aren't linear in the normal unknowns were sampled.")
        return drawn_from(self.points, self.scales, self.options)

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
        def ask(points: Points, _: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            return points.moments(chance)[0], np.ones(chance.size)

        is_event = event_margin(chance) is not None
        answer = self._settle(ask, 10, is_kinked=is_event and self._is_kinked(chance))
        return Approximation(answer.value.reshape(chance.shape), self._error(answer).reshape(chance.shape))

    def _error(self, answer: _Answer) -> np.ndarray:
        if not answer.change < WORST:
            raise Unsettled("The mean of a derived quantity didn't settle to a known accuracy.")
        return (answer.change + self.accuracy) * answer.scale

    def entry_quantiles(self, quantity: Expr, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._needs_draws(quantity):
            return self._draws.entry_quantiles(quantity, levels)

        def ask(points: Points, guess: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            found = points.quantiles(quantity, levels, guess)
            return found, np.ptp(found, axis=1, keepdims=True) / 3

        answer = self._settle(ask, QUANTILE_ALLOWANCE)
        return answer.value, np.nan_to_num(answer.change * answer.scale) + self.accuracy * answer.scale
