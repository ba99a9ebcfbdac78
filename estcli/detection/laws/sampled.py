"""The law of any statistic of any data, by Monte Carlo.

For log L, the data come from the mixture of the hypotheses, and each draw serves them all with its importance weight.
Any other statistic is drawn under each hypothesis. A tail that too few draws reach is left to subset simulation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.base import (
    ROUNDING,
    Chance,
    Detector,
    Law,
    Sampling,
    Split,
    log_of,
    nearest_between,
    rates_at,
)
from estcli.detection.laws.tables import Table, area_between, running_log_sums
from estcli.detection.observed import log_ratio_expression, log_ratios
from estcli.errors import NotConverged
from estcli.graph.expr import Expr, variable
from estcli.graph.program import Program
from estcli.inference.montecarlo.draws import STANDARD_ERRORS, UNSEEN, Draws, Values, draw_until, draw_variables
from estcli.inference.montecarlo.importance import Laws, Mixture
from estcli.inference.montecarlo.subset_simulation import SubsetSimulation
from estcli.method import Method
from estcli.model.model import Model

NUMBERS = 16_000_000  # drawn under each hypothesis, at the default tolerance
FEWEST_DRAWS, FIRST_DRAWS, MOST_DRAWS = 1000, 250_000, 500_000
BATCH_NUMBERS = 1 << 20
RARE = 0.045  # a probability below this, which is just under the usual alpha, has RARE_SLACK times the tolerance
RARE_SLACK = 3
AREA_SLACK = 1.4  # an area uses all pairs of draws, and needs only half as many
SMALL_TAIL = 0.3  # below which a tail gains nothing by being divided by the total of the weights
NO_EXACT_METHOD = "No exact method fits, so the data are drawn again, and each probability has its sampling error."
IMPORTANCE_SAMPLING = Method("importance sampling", NO_EXACT_METHOD)
SAMPLING = Method("sampling, with splitting in the tails", NO_EXACT_METHOD)


class Samples(Table):
    """The law estimated from independent draws of the statistic. NaN draws count as -inf.

    With `log_weights`, the log of the law's density over that of the draws, it is an importance sample. A small tail is
    then the plain mean of its weights: dividing by their total would add the noise of the heavy ones elsewhere.
    """

    def __init__(self, values: np.ndarray, log_weights: np.ndarray | None = None, resolution: float = 0.0) -> None:
        self.count = len(values)
        log_weights = np.zeros(self.count) if log_weights is None else log_weights
        log_total = log_weights.max() + math.log(np.exp(log_weights - log_weights.max()).sum())
        self.log_mean_weight = float(log_total) - math.log(self.count)
        super().__init__(np.fmax(values, -np.inf), log_weights - log_total, resolution)
        self._squares_below, self._squares_above = running_log_sums(2 * self.log_masses)

    def split(self, t: float) -> Split:
        start, stop = self.places(t)
        below, at, above, _ = super().split(t)
        is_atom = bool(stop - start > 1)
        at_squares = np.logaddexp.reduce(2 * self.log_masses[start:stop], initial=-np.inf)
        at = Chance(at.log, math.log(STANDARD_ERRORS) + at_squares / 2 if is_atom else -math.inf)
        sides = (
            (above, self._squares_above[stop], self._squares_below[stop], stop, 1),
            (below, self._squares_below[start], self._squares_above[start], start, -1),
        )
        for tail, squares, _, edge, side in sides:
            if tail.plus(at).value < SMALL_TAIL:
                variance = Chance(squares).minus(Chance(2 * tail.log).times(1 / self.count))
                tail, scale = self._with_error(tail, variance.log, edge), self.log_mean_weight
                return Split.of_tail(at.times_exp(scale), tail.times_exp(scale), side, is_atom)
        # The variance of a self-normalised share p is the sum of w^2 (1 - p)^2 inside it, and of w^2 p^2 outside.
        above, below = (
            self._with_error(tail, np.logaddexp(inside + 2 * tail.complement().log, outside + 2 * tail.log), edge)
            for tail, inside, outside, edge, _ in sides
        )
        return Split(below, at, above, is_atom)

    def error_of_mean(self, deviations: np.ndarray) -> float:
        return max(STANDARD_ERRORS * float(np.linalg.norm(np.exp(self.log_masses) * deviations)), 1 / self.count)

    def _with_error(self, tail: Chance, log_variance: float, edge: int) -> Chance:
        """The error is no less than what may lie unseen beside the draws at the tail's edge."""
        log_unseen = log_of(UNSEEN) + self.log_masses[max(edge - 1, 0) : edge + 1].max()
        return Chance(tail.log, float(max(math.log(STANDARD_ERRORS) + log_variance / 2, log_unseen)))


class Limits(NamedTuple):
    """On a simulation at the default tolerance: its first draws, and the most for a common and for a rare event."""

    first: float
    most: float
    most_if_rare: float
    batch: float
    work: float = math.inf


def drawable(models: Sequence[Model]) -> list[Model] | None:
    """The models with every repeat that `counts` stands for as an entry of its own. None if they have no such form."""
    seen = models[0].observation or {}
    counted = {name: data.counts for name, data in seen.items() if data.counts is not None}
    laws = [(y.name, y.distribution) for model in models for y in model.observed]
    if any(law.names & counted.keys() or (name in counted and law.shape != law.event_shape) for name, law in laws):
        return None

    def expanded(model: Model) -> Model:
        observed = tuple(
            replace(y, symbol=variable(y.name, (int(counted[y.name].sum()), *y.distribution.event_shape)))
            if y.name in counted
            else y
            for y in model.observed
        )
        return replace(model, observed=observed, observation=None)

    most = NUMBERS / FEWEST_DRAWS
    if sum(counts.sum() for counts in counted.values()) > most or size_of(expanded(models[0])) > most:
        return None
    return [expanded(model) for model in models]


def size_of(model: Model) -> int:
    """The numbers in one data set, with its latent ones."""
    return sum(y.symbol.size for y in model.latent + model.observed)


def _limits(model: Model, laws: int = 1) -> Limits:
    most = laws * min(MOST_DRAWS, NUMBERS // size_of(model))
    return Limits(min(FIRST_DRAWS, most), most, most, BATCH_NUMBERS // size_of(model))


def draw_until_precise(
    draw: Callable[[int], Draws], rates_of: Callable[[Draws], Sequence[Chance]], sampling: Sampling, limits: Limits
) -> Draws:
    """Until each of the rates that will be reported is within the tolerance, or has had its share of the draws."""

    def shortfall(draws: Draws) -> float:
        worst = 0.0
        for rate in rates_of(draws):
            most = sampling.effort * (limits.most if rate.value > RARE else limits.most_if_rare)
            if rate.log > -math.inf:
                worst = max(worst, min(rate.relative_error / goal_of(rate, sampling), math.sqrt(most / len(draws))))
        return worst

    first, most, work = (sampling.effort * limit for limit in (limits.first, limits.most, limits.work))
    return draw_until(
        draw,
        shortfall,
        max(first, min(limits.first, FEWEST_DRAWS)),
        most=max(most, FEWEST_DRAWS),
        work=work,
        batch=limits.batch,
    )[0]


def goal_of(rate: Chance, sampling: Sampling) -> float:
    """The relative `error` that is asked of it."""
    is_eased = rate.value <= RARE and sampling.tolerance is None
    return STANDARD_ERRORS * sampling.standard_error * (RARE_SLACK if is_eased else 1)


def ratio_draws(mixture: Mixture, rng: np.random.Generator, count: int) -> Draws:
    """From a mixture of two hypotheses. The one column is log L, from which each hypothesis's weights follow."""
    return Draws(log_ratios(*mixture.draw(rng, count).log_ratios.T)[:, None])


def ratio_laws(draws: Draws, resolution: float) -> list[Samples]:
    """Under H0 a draw has the weight f0 / ((f0 + f1) / 2) = 2 / (1 + L), and under H1 it has 2 L / (1 + L)."""
    values = np.sort(draws.values[:, 0])
    return [Samples(values, math.log(2) - np.logaddexp(0, sign * values), resolution) for sign in (1, -1)]


def sampled_detector(models: Sequence[Model], statistic: Expr | None, sampling: Sampling) -> Detector | None:
    """For log L, or for the statistic given."""
    expanded = drawable(models)
    if expanded is None:
        return None
    if statistic is not None:
        null = sampled_law(expanded[0], statistic, sampling)
        laws = [null, *(sampled_law(model, statistic, sampling, null) for model in expanded[1:])]
        return Detector(SAMPLING, laws, partial(area_between, null.samples, laws[1].samples) if laws[1:] else None)

    def laws_of(draws: Draws) -> list[Samples]:
        return ratio_laws(draws, _resolution(draws, 4 * expanded[0].draw_count))

    def rates_of(draws: Draws) -> list[Chance]:
        laws = laws_of(draws)
        return rates_at(laws, *sampling.levels(laws))

    mixture = Mixture([Laws(model.observed) for model in expanded])
    draw = partial(ratio_draws, mixture, sampling.generator(0))
    samples = laws_of(draw_until_precise(draw, rates_of, sampling, _limits(expanded[0], 2)))
    log_ratio = log_ratio_expression(expanded)
    laws = [SampledLaw(law, model, log_ratio, sampling) for law, model in zip(samples, expanded, strict=True)]
    return Detector(IMPORTANCE_SAMPLING, laws, lambda: area_between(*samples))


def sampled_law(model: Model, statistic: Expr, sampling: Sampling, null: Law | None = None) -> SampledLaw:
    """Under H0, or under H1 if the `null` law is given. Unknowns are drawn from their priors."""

    def law_of(draws: Draws) -> Samples:
        return Samples(draws.values[:, 0], None, _resolution(draws))

    def rates_of(draws: Draws) -> list[Chance]:
        law = law_of(draws)
        if null is None:
            return rates_at([law], *sampling.levels([law]))
        return rates_at([null, law], sampling.levels([null])[0])[1:]

    draw = _statistic_drawer(model, statistic, sampling.generator(1 if null is None else 2))
    return SampledLaw(law_of(draw_until_precise(draw, rates_of, sampling, _limits(model))), model, statistic, sampling)


def _statistic_drawer(model: Model, statistic: Expr, rng: np.random.Generator) -> Callable[[int], Draws]:
    program = Program(statistic, over=[y.symbol for y in model.observed])

    def draw(count: int) -> Draws:
        values: Values = draw_variables(model.variables, rng, count)
        return Draws(np.fmax(program(values)[0], -np.inf)[:, None])

    return draw


def _resolution(draws: Draws, terms: float = 0.0) -> float:
    """The rounding of a statistic of this size, which sums so many terms of size 1."""
    sizes = np.abs(np.nan_to_num(draws.values[:FEWEST_DRAWS], posinf=0, neginf=0))
    return 64 * ROUNDING * (float(np.median(sizes)) + terms)


def pilot_law(model: Model, statistic: Expr) -> Samples:
    """The law, roughly."""
    count = int(np.clip(BATCH_NUMBERS // size_of(model), 50, FEWEST_DRAWS))
    return Samples(_statistic_drawer(model, statistic, np.random.default_rng(0))(count).values[:, 0])


def sampled_area(models: Sequence[Model], statistic: Expr | None, sampling: Sampling) -> Chance:
    """Where the laws are exact, and the area under the ROC has no exact form."""
    detector = sampled_detector(models, statistic, Sampling(sampling.seed, AREA_SLACK * sampling.standard_error))
    if detector is None or detector.area is None:
        raise NotConverged("No exact method fits, and drawing the data costs too much.")
    return detector.area()


def area_of_draws(statistics: Sequence[tuple[Model, Expr]], sampling: Sampling) -> Chance:
    """The same, where the statistic is written in other variables under each hypothesis."""
    if any(drawable([model]) is None for model, _ in statistics):
        raise NotConverged("No exact method fits, and drawing the data costs too much.")
    eased = Sampling(sampling.seed, AREA_SLACK * sampling.standard_error)
    null = sampled_law(*statistics[0], eased)
    return area_between(null.samples, sampled_law(*statistics[1], eased, null).samples)


class SampledLaw(Law):
    """The samples, and subset simulation where too few of them reach a tail."""

    def __init__(self, samples: Samples, model: Model, statistic: Expr, sampling: Sampling) -> None:
        self.samples, self.sampling = samples, sampling
        self.centre, self.spread, self.resolution = samples.centre, samples.spread, samples.resolution
        self.has_atoms = bool((np.diff(samples.values) <= self.resolution).mean() > 1e-3)
        variables, rng = model.variables, sampling.generator(3)
        self.tails = {
            side: SubsetSimulation(variables, side * statistic, self.resolution, rng, sampling.effort)
            for side in (1, -1)
        }

    def split(self, t: float) -> Split:
        split, side = self.samples.split(t), 1 if t >= self.centre else -1
        tail = split.above if side > 0 else split.below
        if math.isinf(t) or tail.value > RARE or tail.relative_error <= goal_of(tail, self.sampling):
            return split
        found = self.tails[side].tail(side * t)
        at, beyond = (Chance.of(*estimate).times_exp(found.log_scale) for estimate in (found.at, found.above))
        if (beyond.relative_error, beyond.log_error) < (tail.relative_error, tail.log_error):
            return Split.of_tail(at, beyond, side, self.has_atoms)
        return split

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        side = 1 if t >= self.centre else -1
        particles = np.sort(side * self.tails[side].values_near(side * t))
        atoms = [self.samples.atom_near(t, low, high), nearest_between(particles, t, low, high)]
        return min((atom for atom in atoms if atom is not None), key=lambda atom: abs(atom - t), default=None)
