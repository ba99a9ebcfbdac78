"""The tails of one unknown's ML estimate, at any true value. They are known where it is a function of one number:

- of the one observed number, or of a sufficient total whose law has a closed form;
- of how far the data reach, where the unknown only moves an end of their support;
- of the sufficient statistic of an exponential family, whose law is that of a log likelihood ratio (`detection.laws`).

Which holds is read off the likelihood of data that are drawn near the estimate, so a density written as a formula
serves as well as a family.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arrays import broadcast, flatten
from estcli.graph.derivatives import derivative
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import substitute
from estcli.graph.sums import total
from estcli.inference.optimize import Maxima, maximize_each
from estcli.inference.target import Variable, factor_of
from estcli.model.model import Model, Observed
from estcli.solvers.intervals.monotone import is_monotone, spread_over
from estcli.solvers.quantities import range_of
from estcli.univariate.signs import find_signs
from estcli.univariate.span import Span

# (value of the unknown, side) -> log P(an estimate as low as this one) for side 1, or as high for side -1
LogTail: TypeAlias = Callable[[float, int], float]

PROBE_DEPTH = 2.0  # of the profile interval over which data are drawn: near where the limits will be
PROBES = np.linspace(0.02, 0.98, 5)  # shares of that interval, clear of its ends, where the law may be degenerate
DRAWN_READINGS = 2e4  # at each probe, in 2 to 24 data sets
ROUNDING = 1e-11  # of a log likelihood's size: what may be left of a difference that is 0
SAME_ESTIMATE = 1e-6  # of the profile interval's width
WORST_TAIL = 1e-5  # the relative error of a tail, past which a limit would not have six digits
LOG_NEGLIGIBLE = -30.0  # of a tail that is far below any level, whatever its error


class SamplingLaw:
    """The unknown is continuous, or on the integers. `data` has the observation, then data sets drawn at each probe."""

    def __init__(self, model: Model, maxima: Maxima) -> None:
        (x,) = model.unknowns
        self.model, self.maxima, self.seen = model, maxima, model.observation or {}
        self.x, self.name, self.is_whole = x.symbol, x.name, x.distribution.support.is_discrete
        self.estimate = float(maxima.points[0][x.name])
        self.low, self.high = map(float, range_of(x.symbol, model))
        self.near = self._likely_range()
        self.width = np.ptp(self.near)
        self.probes = self.near[0] + PROBES * self.width
        if self.is_whole:
            self.probes = np.round(self.probes)

        count = int(np.clip(DRAWN_READINGS / sum(y.symbol.size for y in model.observed), 2, 24))
        truths = np.repeat(self.probes, count)
        drawn = model.simulate(np.random.default_rng(0), truths.size, {x.name: truths})
        self.data = {name: np.concatenate([y.values[None], drawn[name]]) for name, y in self.seen.items()}
        factors = tuple(factor_of(y, y.symbol, self.seen[y.name].counts) for y in model.observed)
        factors = model.likelihood_factors(of_new_data=True) if model.latent else factors
        self.log_likelihood = sum((factor.log_value for factor in factors), constant(0))
        self._program = Program(self.log_likelihood, over=[x.symbol, *(y.symbol for y in model.observed)])

    def _likely_range(self) -> np.ndarray:
        """A profile interval, with finite ends and some width."""
        assert self.maxima.extent is not None
        ends, sides = self.maxima.extent(flatten(self.x), PROBE_DEPTH)[0], np.array([-1, 1])
        reach = np.abs(ends[np.isfinite(ends)] - self.estimate).max(initial=0) or abs(self.estimate) or 1.0
        ends = np.where(np.isfinite(ends), ends, self.estimate + sides * reach)
        return np.clip(ends + self.is_whole * sides, self.low, self.high)

    def _log_likelihoods(self, values: np.ndarray, rows: slice | list[int] = slice(None)) -> np.ndarray:
        """[value of the unknown, data set]"""
        return self._program({self.name: values[:, None]} | {name: y[None, rows] for name, y in self.data.items()})[0]

    def log_tail(self) -> LogTail | None:
        (y, *others), heights = self.model.observed, self._log_likelihoods(self.probes)
        is_possible = np.isfinite(heights)
        rounding = ROUNDING * (1 + np.abs(heights[is_possible]).max(initial=0))
        if not others:
            is_alone = y.symbol.size == 1 == self.model.draw_count
            number = (y, self.data[y.name].ravel()) if is_alone else self._sufficient_total(y, heights, rounding)
            found = number and self._of_one_number(*number)
            if found or self.model.latent:
                return found
        if any(end.names for y in self.model.observed for end in y.distribution.support[:2]):
            # Where the data are possible, the likelihood's shape must be the same for them all.
            falls = np.where(is_possible, heights - heights[is_possible.sum(1).argmax()], np.nan)
            differs = np.fmax.reduce(falls, 1) - np.fmin.reduce(falls, 1) > rounding
            return None if differs.any() else self._of_reach(is_possible[:, 0])
        if not is_possible.all():
            return None
        # In an exponential family log f(y | x) = a(x) T(y) + b(x) + c(y), so these double differences have rank 1.
        differences = heights - heights[:1] - heights[:, :1] + heights[0, 0]
        sizes = np.linalg.svd(differences, compute_uv=False) / np.sqrt(differences.size)
        return self._of_ratio(int(np.abs(differences[-1]).argmax())) if sizes[1] < rounding < sizes[0] else None

    def _sufficient_total(
        self, y: Variable, heights: np.ndarray, rounding: float
    ) -> tuple[Variable, np.ndarray] | None:
        """The total as a variable, and its value in each data set, if it has the same likelihood up to a factor."""
        counts = self.seen[y.name].counts
        law = y.distribution.of_total(lambda x: total(broadcast(x, y.shape), counts))
        if law is None:
            return None
        pooled = Variable(fresh_variable(), law)
        totals = (self.data[y.name] * (1 if counts is None else counts)).reshape(heights.shape[1], -1).sum(1)
        rest = heights - evaluate(law.log_density(constant(totals)), {self.name: self.probes})
        return (pooled, totals) if (np.ptp(rest, axis=0) < rounding).all() else None

    def _comparison(self, log_likelihood: Expr, side: int) -> Expr:
        """A function of the data that is at most 0 where the estimate is as low as this (1), or at least 0 (-1)."""
        if not self.is_whole:
            return substitute(derivative(log_likelihood, self.x), {self.name: self.estimate})
        here, beside = (substitute(log_likelihood, {self.name: self.estimate + step}) for step in (0, side))
        return side * (beside - here)

    def _of_one_number(self, y: Variable, values: np.ndarray) -> LogTail | None:
        """The event is the first of some candidates that agrees with the estimates at the values that were drawn."""
        observed, step = values[0], y.distribution.support.step
        nudge = float(np.min(step.value)) if step is not None and step.is_constant else np.ptp(values) / 1000
        values = np.unique([*values, observed - nudge, observed + nudge])
        alone = replace(self.model, observed=(y,), observation={y.name: Observed(np.full(y.shape, observed))})
        fits = maximize_each(alone.log_likelihood(of_new_data=True), {y.name: values.reshape(-1, *y.shape)})
        estimates, is_possible = fits.point[self.name], fits.log_value > -np.inf
        gaps = (estimates - estimates[values == observed]) / self.width
        programs = {}
        for side in (-1, 1):
            is_event = (side * gaps < SAME_ESTIMATE) | (estimates == estimates[values == observed])
            for stretches in self._stretches(y, observed, side):
                is_inside = ((stretches[:, :1] <= values) & (values <= stretches[:, 1:])).any(0)
                if (is_inside == is_event)[is_possible].all():
                    programs[side] = Program(*(self._log_between(y, *ends) for ends in stretches))
                    break
            else:
                return None
        return lambda value, side: float(np.logaddexp.reduce(np.ravel(programs[side]({self.name: value}))))

    def _log_between(self, y: Variable, low: float, high: float) -> Expr:
        """With latent variables it is the marginal likelihood of a reading that is censored to that interval."""
        if not self.model.latent:
            return y.distribution.log_between(constant(low), constant(high))
        if (low, high) == (-np.inf, np.inf):
            return constant(0)
        censored = Observed(self.seen[y.name].values, None, np.full(y.shape, low), np.full(y.shape, high))
        factors = replace(self.model, observation={y.name: censored}).likelihood_factors()
        return sum((factor.log_value for factor in factors), constant(0))

    def _stretches(self, y: Variable, observed: float, side: int) -> Iterator[np.ndarray]:
        """Each as [stretch, 2]: a tail, every value, and then those at which the likelihood falls on that side."""
        yield from np.array([[[-np.inf, observed]], [[observed, np.inf]], [[-np.inf, np.inf]]])
        number, support = fresh_variable(), y.distribution.given({self.name: self.probes[-1]}).support
        own = self.log_likelihood if self.model.latent else factor_of(y, y.symbol).log_value
        comparison = self._comparison(substitute(own, {y.name: broadcast(number, y.shape)}), side)
        signs = find_signs(side * comparison, Span.of(number, support), {})
        stretches = np.column_stack([signs.low, signs.high])[signs.sign <= 0]
        # The observed number is in the event, even if rounding puts it a little outside.
        stretches[np.abs(stretches - observed) < SAME_ESTIMATE * abs(observed)] = observed
        is_open = stretches == [support.low.value.min(), support.high.value.max()]
        yield np.where(is_open, [-np.inf, np.inf], stretches)

    def _of_reach(self, is_possible: np.ndarray) -> LogTail | None:
        """The estimate is the last value that allows the data. It is no farther out where they keep to its support."""
        sides = np.sign(self.probes[is_possible & (self.probes != self.estimate)] - self.estimate)
        if not sides.size or np.ptp(sides) or any(y.distribution.event_shape for y in self.model.observed):
            return None

        def log_within(value: float) -> Expr:
            terms = []
            for y in self.model.observed:
                low, high = y.distribution.given({self.name: value}).support[:2]
                terms.append(total(broadcast(y.distribution.log_between(low, high), y.shape), self.seen[y.name].counts))
            return sum(terms, constant(0))

        program = Program(log_within(self.estimate), log_within(self.estimate - sides[0] * self.is_whole))

        def log_tail(value: float, side: int) -> float:
            within, short = program({self.name: value})
            return float(within if side == sides[0] else np.log(-np.expm1(min(short, 0))))

        return log_tail

    def _of_ratio(self, other: int) -> LogTail | None:
        """`other` is a data set whose sufficient statistic differs from the observed one."""
        from estcli.detection.laws.choice import exact_detector

        rows = [0, other]
        heights = self._log_likelihoods(spread_over(self.low, self.high, self.near), rows)
        heights = heights[np.isfinite(heights).all(1)]
        if not is_monotone(heights[:, 1] - heights[:, 0], ROUNDING * np.abs(heights).max(1)[1:]):
            return None
        # On a bound or a lattice many statistics share the estimate. The last of them is where the comparison is 0.
        shares, pair = dict.fromkeys((-1, 1), 0.0), {name: y[rows] for name, y in self.data.items()}
        if self.is_whole or self.estimate in (self.low, self.high):
            for side in shares:
                first, second = evaluate(self._comparison(self.log_likelihood, side), pair)
                shares[side] = first / (first - second) if np.isfinite(first - second) else 0.0

        def log_tail(value: float, side: int) -> float:
            reference = self.probes[np.abs(self.probes - value).argmax()]
            models = [replace(self.model, derived={}).given({self.name: at}) for at in (value, reference)]
            detector = exact_detector(models, None)
            if detector is None:
                raise NotConverged("The sufficient statistic has no exact law.")
            ratios = np.diff(self._log_likelihoods(np.array([value, reference]), rows), axis=0)[0]
            split = detector.null.split(ratios[0] + shares[side] * (ratios[1] - ratios[0]))
            chance = split.says_first() if side * (reference - value) > 0 else split.says_second(1)
            if chance.relative_error > WORST_TAIL and chance.log_bound > LOG_NEGLIGIBLE:
                raise NotConverged("The law of the sufficient statistic is too rough.")
            return chance.log

        return log_tail
