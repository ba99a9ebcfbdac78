"""A measure from deterministic rules. Each answer is refined until two agree, and their difference is its error."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.formula.derivatives import EPSILON
from estcli.formula.expr import Expr
from estcli.inference.measures.cubature.refinement import DEPTHS, OverBudget, Refinement, TrapezoidRules
from estcli.inference.measures.integrand.density import take
from estcli.inference.measures.mass.cases import SHELL, thinning_error
from estcli.inference.measures.mass.located import Located
from estcli.inference.measures.measure import Approximation, Expectation
from estcli.inference.measures.points import Points, event_margin, is_normal_given_rest
from estcli.inference.measures.scales import Scales
from estcli.inference.measures.weighted import Weighted
from estcli.options import Options

# Differences in sd between the last two rules. The finer one is usually far closer to the truth.
TOLERANCES = {1: 1e-10, 2: 1e-9, 3: 1e-7}
GOOD_ENOUGH = {1: 1e-7, 2: 1e-7, 3: 2e-6}  # at the end of one method's budget, to spare trying the next
MOST_NESTED = 2  # coordinates: nesting three deep seldom fits in any budget
CHEAP_WORK = 3e7  # elementwise operations in a rule, past which less is asked of it
WORST = 0.03  # an error past which sampling would do better
QUANTILE_ALLOWANCE = 300  # level sets converge half as fast in the exponent, and have no reported error to keep small

Question = Callable[[Points, "np.ndarray | None"], tuple[np.ndarray, np.ndarray]]  # last answer -> answer, scale


class Unsettled(NotConverged):
    """The rules didn't agree within their budgets."""


class _Answer(NamedTuple):
    value: np.ndarray
    scale: np.ndarray
    change: float  # in units of the scale
    points: Points
    refinement: Refinement | None


def _refine(
    refinement: Refinement, ask: Question, guess: np.ndarray | None, tolerance: float, enough: float
) -> _Answer | None:
    """Up the rules until two agree. Where the budget ends first, the error is taken to fall only slowly."""
    answer, before = None, 0.0
    with contextlib.suppress(OverBudget):
        for count, points in enumerate(refinement.from_coarse_to_fine()):
            value, scale = ask(points, guess)
            if count and guess is not None:
                gaps = np.abs(value - guess) - 8 * EPSILON * np.abs(value)
                change = float(np.max(gaps / scale, initial=0, where=gaps > 0))
                change = change if (np.isfinite(value) == np.isfinite(guess)).all() else np.inf
                if change <= min(enough, tolerance * max(1, points.cost / CHEAP_WORK) ** 2):
                    return _Answer(value, scale, change, points, refinement)
                answer, before = (
                    _Answer(value, scale, max(2 * change, min(before / 2, 10 * change)), points, refinement),
                    change,
                )
            guess = value
    return answer


class Cubature(Weighted):
    def __init__(self, located: Located, quantities: Sequence[Expr], options: Options) -> None:
        self.located, self.size, self.options = located, located.integrand.size, options
        lattices = TrapezoidRules(located) if self.size else None
        self._refinements: list[Refinement] = [lattices] if lattices else []
        pilot = self._pilot(lattices) if lattices else located.peaks
        self.scales = Scales(pilot, quantities, located.orders)
        if lattices:
            lattices.scales = self.scales
        self._noise = self._rounding(pilot)
        self._expectations: dict[Expr, Expectation] = {}
        self._core = self._settle(self._basics)
        self.points, self._refinements = (
            self._core.points,
            sorted(self._refinements, key=lambda own: own != self._core.refinement),
        )
        self.accuracy = self._core.change + 3 * self._noise + self._truncation()
        if not self.accuracy < WORST:
            raise Unsettled("The integral over the unknowns didn't settle to a known accuracy.")
        self.method = self._describe()

    def _pilot(self, first: TrapezoidRules) -> Points:
        if first.pilot is None:
            from estcli.inference.measures.cubature.nested import NestedRules

            rough = NestedRules(self.located, None).rule(0) if self.size <= MOST_NESTED else None
            if rough is None:
                raise Unsettled("The posterior's mass couldn't be traced within the budget.")
            pilot, u = rough, rough.coordinates
        else:
            pilot, u = first.pilot, first.pilot.coordinates
        z = self.located.frames.locate(np.full(len(u), self.located.frames.log_mass.argmax()), u)
        if np.abs(z).max() > 15 and self.size > 1:
            reach = np.square(z).sum(1)
            self.located.check_rays(
                u[[(pilot.weights * reach**k).argmax() for k in (1, 2, 4)] + [*z.argmin(0), *z.argmax(0)]]
            )
        return pilot

    def _all_refinements(self) -> Iterator[Refinement]:
        yield from self._refinements
        if self.size <= MOST_NESTED and len(self._refinements) == 1:
            from estcli.inference.measures.cubature.nested import NestedRules

            self._refinements.append(NestedRules(self.located, self.scales))
            yield self._refinements[-1]

    def _settle(self, ask: Question, allowance: float = 1) -> _Answer:
        """The answer that changed least from the rule before it, by the first method that is good enough."""
        if not self.size:
            return _Answer(*ask(self.located.peaks, None), 0.0, self.located.peaks, None)
        answers: list[_Answer] = []
        tolerance, enough = (allowance * own[self.size] + 2 * self._noise for own in (TOLERANCES, GOOD_ENOUGH))
        for refinement in self._all_refinements():
            guess = answers[0].value if answers else None
            answers += filter(None, [_refine(refinement, ask, guess, tolerance, min(enough, WORST))])
            if answers and answers[-1].change <= enough:
                break
        if not answers:
            raise Unsettled("The integral over the unknowns didn't settle within the budget.")
        return min(answers, key=lambda answer: answer.change)

    def _basics(self, points: Points, _: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        mean, sd, scale = self.scales.existing(self.scales.unknowns, *points.moments(self.scales.unknowns))
        # A discrete unknown that is all but certain has a tiny sd, made of mass below any rule's floor.
        scale = np.maximum(scale, 1e-3 * self._is_discrete)
        return np.concatenate([[points.log_total], mean, sd]), np.concatenate([[1], scale, scale])

    @cached_property
    def _is_discrete(self) -> np.ndarray:
        unknowns = self.located.integrand.target.unknowns
        return np.array([x.distribution.support.is_discrete for x in unknowns for _ in range(x.symbol.size)])

    def _rounding(self, pilot: Points) -> float:
        """The noise in the log density, from its fourth differences, and that of the block's means."""
        located, top = self.located, self.located.frames.only([self.located.frames.log_mass.argmax()])
        noise = 16 * EPSILON * (1 + abs(top.log_peak[0]))
        if self.size:
            u = top.place(np.zeros(1, int), (0.7 + 1e-4 * np.arange(24))[:, None] * np.ones(self.size))
            jitter = np.abs(np.diff(located.integrand.log_density(u, take(located.cases, top.owner)), 4))
            noise += np.nan_to_num(np.sort(jitter)[len(jitter) // 2], posinf=0)
            # Against an end of a support, doubles blur the density.
            rounding = located.integrand.rounding(pilot.coordinates, pilot.values, 1e200)
            noise += pilot.weights @ np.minimum(rounding, 1)
        return float(noise + (pilot.weights @ pilot.conditional.rounding if pilot.block else 0))

    def _truncation(self) -> float:
        """What all the rules leave out alike: mass below their floor, beyond the reach of doubles, or thinned."""
        lost = 0.0
        if self.size:
            lost += 100 * np.exp(-DEPTHS[self.size])
        if self.size and self._noise > 1e-10:
            # What lies just within the reach of doubles shows about how much lies beyond it.
            points = self.points
            lost += (
                15 * points.weights @ (self.located.integrand.rounding(points.coordinates, points.values, 1e200) > 0.1)
            )
        if SHELL in self.located.cases:
            lost += thinning_error(
                self.points.values, self.points.weights * np.exp(self.scales.log_size(self.points.values))
            )
        return float(lost)

    def _describe(self) -> str:
        integrand = self.located.integrand
        parts = ["exact sum"] * bool(integrand.space.discrete) + (
            [self._core.refinement.method] if self._core.refinement else []
        )
        if integrand.block:
            parts.append("closed form for the linear Gaussian part" if parts else "closed form (linear and Gaussian)")
        return ", ".join(parts)

    def log_total(self) -> Approximation:
        return Approximation(self.points.log_total, self.accuracy)

    def _needs_draws(self, quantity: Expr) -> bool:
        return bool(self.points.block and not is_normal_given_rest(quantity, self.points.block.names))

    @cached_property
    def _draws(self) -> Weighted:
        from estcli.inference.measures.sampling.draws import drawn_from

        self.notes = (*self.notes, "Derived quantities that aren't linear in the normal unknowns were sampled.")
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
            error = self.accuracy * scale
        else:
            answer = self._settle(ask)
            (mean, sd), error = answer.value, self._error(answer)
        return Expectation(*(own.reshape(quantity.shape) for own in (mean, error + 16 * EPSILON * np.abs(mean), sd)))

    def probability(self, chance: Expr) -> Approximation:
        answer = self._settle(lambda points, _: (points.moments(chance)[0], np.ones(chance.size)), 10)
        return Approximation(answer.value.reshape(chance.shape), self._error(answer).reshape(chance.shape))

    def _error(self, answer: _Answer) -> np.ndarray:
        if not answer.change < WORST:
            raise Unsettled("The mean of a derived quantity didn't settle to a known accuracy.")
        return (answer.change + self.accuracy) * answer.scale

    def _quantiles(self, quantity: Expr, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._needs_draws(quantity):
            return self._draws._quantiles(quantity, levels)

        def ask(points: Points, guess: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            found = points.quantiles(quantity, levels, guess)
            return found, np.ptp(found, axis=1, keepdims=True) / 3

        answer = self._settle(ask, QUANTILE_ALLOWANCE)
        return answer.value, np.nan_to_num(answer.change * answer.scale) + self.accuracy * answer.scale
