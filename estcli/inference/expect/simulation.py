"""Means by simulation, with the same draws for every quantity.

The draws come from a defensive mixture of the model and the caller's proposals. Its parts, and the quantities whose
means are known, serve as control variates. `unseen` adds what no draw came near.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.budget import budget, spend
from estcli.inference.expect.integrand import NEGLIGIBLE, TOLERANCE, Expected, Integrand
from estcli.inference.expect.unseen import Unseen, heaviest_tails, unseen_by_draws
from estcli.inference.montecarlo.draws import STANDARD_ERRORS, UNSEEN, Average, Draws, draw_until, draw_variables
from estcli.inference.montecarlo.importance import Laws, Mixture, Parts
from estcli.inference.target import Variable, ancestors_first, support_box
from estcli.method import Method
from estcli.options import Options

FIRST_DRAWS, MOST_DRAWS = 2000, 4_000_000
FIRST_WORK = 3e6  # where draws are cheap, more are taken at first
MOST_WORK = 12e9  # at the default tolerance
VERDICT_DRAWS = 30_000  # the least on which a tail is called too heavy
DRAWING_WORK, AVERAGING_WORK = 20, 100  # of one drawn number, and of one column
BATCH_NUMBERS = 2_000_000
WEIGHTLESS = 1e-30  # a draw that isn't worth solving
ALLOWANCE = 1.15  # how far the allowance for a tail may take an error past the tolerance's 3 standard errors
SOLVER_ERROR = 1e-6  # relative, of costly parts and known means: it stays where controls leave no variance
UNKNOWN = 0.5  # an error this large, beside a quantity's size, leaves no digit

REASON = "The sample space is too large to integrate or sum over, so it is drawn from."


def simulated_means(
    variables: Sequence[Variable], integrand: Integrand, proposals: Sequence[Parts], options: Options
) -> list[Expected]:
    """Draws are added until each mean that exists is known to the tolerance, or a limit is met."""
    simulation = _Simulation(
        variables if proposals else ancestors_first(variables, of=integrand.names), integrand, options
    )
    draws, shortfall = simulation.run(Mixture([Laws(variables), *proposals]) if proposals else None)
    if np.isnan(shortfall):
        draws, shortfall = simulation.run(None)
    (value, error, _), size, unseen = simulation.average, simulation.size, simulation.unseen.excess
    if (np.isfinite(value + unseen) & (STANDARD_ERRORS * unseen > simulation.tolerance * size)).any():
        unseen = np.where(np.isinf(unseen), unseen, simulation.beyond(draws).excess)  # later draws reached further
    # A column that no draw has moved, such as a rare event's, is known only by the rule of three.
    is_level = np.ptp(_finite(draws.values), axis=0) == 0
    error = error + is_level * UNSEEN / len(draws) * _finite(simulation.range) + SOLVER_ERROR * size
    value = np.where((STANDARD_ERRORS * unseen <= UNKNOWN * size) | (size == 0) | np.isinf(value), value, np.nan)
    value = np.where(np.isinf(unseen), np.where((draws.values < 0).any(0), np.nan, np.inf), value)
    method = Method(f"simulation of {len(draws):,} draws", REASON)
    return integrand.results(value, error + STANDARD_ERRORS * unseen, simulation.undefined, method, shortfall)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, posinf=0, neginf=0)


class _Simulation:
    """`average`, `undefined` and `size` describe the draws so far, and `unseen` what lay beyond the first round's."""

    average: Average
    undefined: np.ndarray
    size: np.ndarray
    unseen: Unseen

    def __init__(self, variables: Sequence[Variable], integrand: Integrand, options: Options) -> None:
        self.variables, self.integrand = variables, integrand
        self.rng, self.tolerance = np.random.default_rng(options.seed), options.tolerance or TOLERANCE
        self._work = MOST_WORK * max(1, TOLERANCE / self.tolerance) ** 2
        self._numbers = sum(x.symbol.size for x in variables)
        self._draw_work = DRAWING_WORK * self._numbers + AVERAGING_WORK * integrand.layout.size
        if FIRST_DRAWS * self._draw_work > self._work:
            raise NotConverged(f"Each draw takes {self._numbers:,} numbers, which is too many to simulate.")
        least, greatest = integrand.bounds(*support_box(variables))
        self.range, self._is_first_round = greatest - least, True

    def run(self, mixture: Mixture | None) -> tuple[Draws, float]:
        """The shortfall is NaN if the first round showed that plain draws cost less."""
        self._mixture = mixture
        first = FIRST_DRAWS if self.integrand.solved else max(FIRST_DRAWS, FIRST_WORK / self._draw_work)
        batch = max(BATCH_NUMBERS // (self._numbers + (mixture.count if mixture else 0)), 1)
        return draw_until(self._draw, self._shortfall, first, most=MOST_DRAWS, work=self._work, batch=batch)

    def beyond(self, draws: Draws) -> Unseen:
        return unseen_by_draws(self.variables, self.integrand, np.abs(_finite(draws.values)).max(0), self.rng)

    def _draw(self, count: int) -> Draws:
        with budget(np.inf) as weighing:
            mixed = self._mixture.draw(self.rng, count) if self._mixture else None
        drawn = mixed.values if mixed else draw_variables(self.variables, self.rng, count)
        weights = np.exp(mixed.log_ratios[:, :1]) if mixed else np.ones((count, 1))
        with budget(np.inf) as evaluating:
            spend(count * self._draw_work)
            values, known = np.hsplit(self.integrand(drawn, weights[:, 0] > WEIGHTLESS), [self.integrand.layout.size])
        if mixed is None:
            return Draws(values, None, _finite(known))
        self._last, self._overhead = (mixed, weights * values), 1 + weighing.spent / evaluating.spent
        return Draws(values, mixed.log_ratios[:, 0], np.hstack([mixed.controls, weights * _finite(known)]))

    def _shortfall(self, draws: Draws) -> float:
        values, is_first_round, self._is_first_round = _finite(draws.values), self._is_first_round, False
        self.average = draws.mean(values, np.isfinite(self.range))
        self.size = np.maximum(draws.weights @ np.abs(values) / len(draws), self.integrand.units)
        if not np.isfinite(self.average.value).all():  # rare outliers of many sizes can pass for a power tail
            heaviest = heaviest_tails(self.variables, self.integrand, self.size)
            self.average = draws.mean(values, np.isfinite(self.range), heaviest)
        if is_first_round:
            self.unseen = self.beyond(draws)
        undefined = draws.weights @ ~np.isfinite(draws.values) / len(draws)
        self.undefined = np.where(undefined * len(draws) >= 1, undefined, np.maximum(undefined, self.unseen.undefined))
        is_judged = (self.undefined <= NEGLIGIBLE) & (self.size > 0) & np.isfinite(self.unseen.excess)
        goals = np.where(is_judged, self.tolerance * self.size, np.inf)
        ratios = np.fmax(self.average.standard_error, self.average.error / STANDARD_ERRORS / ALLOWANCE) / goals
        ratios[is_judged & ~np.isfinite(self.average.value)] = np.inf if len(draws) < VERDICT_DRAWS else 0
        if self._mixture and ratios.max() > 1:
            # Weighted draws judge the plain variance, since they see its rare errors. It is rough, so count it twice.
            plain = np.max(draws.weights @ np.square((values - self.average.value) / goals) / len(draws) ** 2)
            if is_first_round and 2 * (1 + plain) < (ratios.max() ** 2 - 1) * self._overhead:
                return np.nan
            (mixed, terms), is_slow = self._last, (ratios > 1) & np.isfinite(ratios)
            self._mixture.tune(mixed, terms[:, is_slow], ratios[is_slow] ** 2)
        return float(ratios.max())
