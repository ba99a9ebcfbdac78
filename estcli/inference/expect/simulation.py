"""Means by simulation, with the same draws for every quantity.

The draws come from a defensive mixture of the model, the caller's proposals, and where a tail is heavy, the model with
one entry far out. Its parts, and the quantities whose means are known, serve as control variates. What lies beyond
the largest draw is integrated along a few lines, which shows a thin window or a pole that no draw came near.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.budget import budget, spend
from estcli.inference.expect.integrand import NEGLIGIBLE, TOLERANCE, Expected, Integrand
from estcli.inference.expect.lines import mean_excess
from estcli.inference.montecarlo.draws import (
    STANDARD_ERRORS,
    UNSEEN,
    Average,
    Draws,
    draw_until,
)
from estcli.inference.montecarlo.importance import Mixed, Mixture, Parts, Tails
from estcli.inference.target import Variable, ancestors_first, support_box
from estcli.method import Method
from estcli.options import Options

FIRST_DRAWS, MOST_DRAWS = 2000, 4_000_000
FIRST_WORK = 3e6  # where draws are this cheap, more are taken at first
VERDICT_DRAWS = 30_000  # the least on which a tail is called too heavy
MOST_WORK = 12e9  # at the default tolerance
DRAWING_WORK, AVERAGING_WORK = 20, 100  # of one drawn number, and of one column
BATCH_NUMBERS = 2_000_000
SLOW_TAIL, HEAVY_TAIL = 0.4, 0.6  # estimates of Pareto's k that may be, and that are, past 0.5: no variance
FAR_SHARE = 0.05  # of a mean, beyond the first round's draws: more than a tail with a variance leaves there
ALLOWANCE = 1.5  # how far the allowance for a tail may take an error past the tolerance's 3 standard errors
SOLVER_ERROR = 1e-6  # relative, of costly parts and known means: it stays where controls leave no variance
UNKNOWN = 0.5  # an error this large, beside a quantity's size, leaves no digit

REASON = "The sample space is too large to integrate or sum over, so it is drawn from."


def simulated_means(
    variables: Sequence[Variable], integrand: Integrand, proposals: Sequence[Parts], options: Options
) -> list[Expected]:
    """Draws are added until each mean that exists is known to the tolerance, or a limit is met."""
    variables = variables if proposals else ancestors_first(variables, of=integrand.names)
    simulation = _Simulation(variables, integrand, proposals, options)
    draws, shortfall = simulation.run()
    if np.isnan(shortfall):
        draws, shortfall = simulation.run()
    (value, error, *_), size, unseen = simulation.average, simulation.size, simulation.unseen
    if (np.isfinite(value) & (simulation.tolerance * size / 10 < unseen) & (unseen < np.inf)).any():
        unseen = np.where(np.isinf(unseen), unseen, _beyond_the_draws(variables, integrand, draws, simulation.rng))
    # A column that no draw has moved, such as a rare event's, is known only by the rule of three.
    is_level = np.ptp(np.nan_to_num(draws.values), axis=0) == 0
    error = error + is_level * UNSEEN / len(draws) * simulation.range + STANDARD_ERRORS * unseen + SOLVER_ERROR * size
    value = np.where((STANDARD_ERRORS * unseen <= UNKNOWN * size) | (size == 0) | np.isinf(value), value, np.nan)
    value = np.where(np.isinf(unseen), np.where((draws.values < 0).any(0), np.nan, np.inf), value)
    method = Method(f"simulation of {len(draws):,} draws", REASON)
    return integrand.results(value, error, simulation.undefined, method, shortfall)


class _Simulation:
    """`average`, `undefined` and `size` describe the draws so far, and `unseen` what lay beyond the first round's."""

    average: Average
    undefined: np.ndarray
    size: np.ndarray
    unseen: np.ndarray

    def __init__(
        self, variables: Sequence[Variable], integrand: Integrand, proposals: Sequence[Parts], options: Options
    ) -> None:
        self.variables, self.integrand, self.proposals = variables, integrand, proposals
        self.rng, self.tolerance = np.random.default_rng(options.seed), options.tolerance or TOLERANCE
        self.work = MOST_WORK * max(1, TOLERANCE / self.tolerance) ** 2
        self._numbers = sum(x.symbol.size for x in variables)
        self._draw_work = DRAWING_WORK * self._numbers + AVERAGING_WORK * integrand.layout.size
        if FIRST_DRAWS * self._draw_work > self.work:
            raise NotConverged(f"Each draw takes {self._numbers:,} numbers, which is too many to simulate.")
        least, greatest = integrand.bounds(*support_box(variables))
        self._is_bounded = np.isfinite(greatest - least)
        self.range = np.where(self._is_bounded, greatest - least, 0)
        self._tails = Tails(variables, is_weighed=bool(proposals))
        self._mixture, self._is_trial = Mixture([self._tails, *proposals]), True

    def run(self) -> tuple[Draws, float]:
        """The shortfall is NaN if the first round showed that another mixture is better, which the next run uses."""
        first = FIRST_DRAWS if self.integrand.solved else max(FIRST_DRAWS, FIRST_WORK / self._draw_work)
        batch = max(BATCH_NUMBERS // (self._numbers + self._mixture.count), FIRST_DRAWS // 10)
        return draw_until(self._draw, self._shortfall, first, most=MOST_DRAWS, work=self.work, batch=batch)

    def _draw(self, count: int) -> Draws:
        with budget(np.inf) as weighing:
            mixed = self._mixture.draw(self.rng, count)
        weights = np.exp(mixed.log_ratios[:, 0])
        with budget(np.inf) as evaluating:
            spend(count * self._draw_work)
            values, known = np.hsplit(self.integrand(mixed.values, weights > 1e-30), [self.integrand.layout.size])
        self._last: tuple[Mixed, np.ndarray] = mixed, weights[:, None] * values
        self._overhead = 1 + weighing.spent / evaluating.spent
        controls = weights[:, None] * np.nan_to_num(known, posinf=0, neginf=0)
        if self._mixture.count > 1:
            controls = np.hstack([mixed.controls, controls])
        return Draws(values, mixed.log_ratios[:, 0], controls)

    def _shortfall(self, draws: Draws) -> float:
        is_defined = np.isfinite(draws.values)
        values = np.where(is_defined, draws.values, 0)
        self.average, self.undefined = draws.mean(values, self._is_bounded), draws.weights @ ~is_defined / len(draws)
        self.size = np.maximum(draws.weights @ np.abs(values) / len(draws), self.integrand.units)
        if self._is_trial:
            self.unseen = _beyond_the_draws(self.variables, self.integrand, draws, self.rng)
        is_judged = (self.undefined <= NEGLIGIBLE) & (self.size > 0) & np.isfinite(self.unseen)
        ratios = np.fmax(self.average.standard_error, self.average.error / STANDARD_ERRORS / ALLOWANCE)
        ratios = ratios / (self.tolerance * self.size)
        ratios = np.where(np.isfinite(self.average.value), ratios, np.inf if len(draws) < VERDICT_DRAWS else 0)
        ratios = np.where(is_judged, ratios, 0)
        if self._is_trial:
            self._is_trial = False
            if better := self._better_mixture(draws, values, is_judged, ratios):
                self._mixture = better
                return np.nan
        if self._mixture.count > 1 and ratios.max() > 1:
            mixed, terms = self._last
            is_slow = (ratios > 1) & np.isfinite(ratios)
            self._mixture.tune(mixed, terms[:, is_slow], ratios[is_slow] ** 2)
        return float(ratios.max())

    def _better_mixture(
        self, draws: Draws, values: np.ndarray, is_judged: np.ndarray, ratios: np.ndarray
    ) -> Mixture | None:
        """One that reaches into the tails where they matter, or plain draws where weighing costs more than it saves."""
        # Weighted draws judge the plain variance, since they see its rare errors.
        variances = draws.weights @ np.square(values - self.average.value) / len(draws) ** 2
        plain = np.max(variances / (self.tolerance * self.size) ** 2, where=is_judged, initial=0)
        has_far_part = (is_judged & (self.unseen > FAR_SHARE * self.size)).any()
        tail = self.average.tail.max(where=is_judged, initial=0)
        is_wasteful = self._mixture.count > 1 and 1 + plain < (ratios.max() ** 2 - 1) * self._overhead / 2
        if is_wasteful and not has_far_part and tail < HEAVY_TAIL:
            return Mixture([Tails(self.variables, is_weighed=False)])
        is_slow = ratios.max() > 1 and tail > SLOW_TAIL and bool(self.integrand.solved)
        if has_far_part or is_slow or tail > HEAVY_TAIL or len(draws) * ratios.max() ** 2 > MOST_DRAWS / 4:
            tails = Tails(self.variables, is_weighed=bool(self.proposals), reaches=True)
            return Mixture([tails, *self.proposals]) if tails.count > 1 else None
        return None


def _beyond_the_draws(
    variables: Sequence[Variable], integrand: Integrand, draws: Draws, rng: np.random.Generator
) -> np.ndarray:
    largest = np.abs(np.nan_to_num(draws.values, posinf=0, neginf=0)).max(0)
    return mean_excess(variables, integrand, largest, rng)
