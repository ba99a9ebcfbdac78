"""Means by simulation, with the same draws for every quantity.

The draws come from a defensive mixture of the model, the caller's proposals, and where a tail is heavy, the model with
one entry far out. Its parts, and the quantities whose means are known, serve as control variates. What lies beyond
the largest draw is integrated along a few lines, which shows a thin window or a pole that no draw came near.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.analysis.affine import linear_arguments
from estcli.graph.arithmetic import square
from estcli.graph.budget import Exhausted, budget, spend
from estcli.graph.expr import Singularity, walk
from estcli.inference.expect.integrand import NEGLIGIBLE, TOLERANCE, Expected, Integrand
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
HEAVY_TAIL = 0.4  # a Pareto k that may be 0.5, from which there is no variance
ALLOWANCE = 1.5  # how far the allowance for a tail may take an error past the tolerance's 3 standard errors
LINE_POINTS, LINE_WORK = 3000, 5e8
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
        is_heavy = (self.average.tail > HEAVY_TAIL) | (self.unseen > self.tolerance * self.size)
        is_heavy |= len(draws) * ratios**2 > MOST_DRAWS / 4
        if (is_heavy & is_judged).any():
            tails = Tails(self.variables, is_weighed=bool(self.proposals), reaches=True)
            return Mixture([tails, *self.proposals]) if tails.count > 1 else None
        # Weighted draws judge the plain variance, since they see its rare errors.
        variances = draws.weights @ np.square(values - self.average.value) / len(draws) ** 2
        plain = np.max(variances / (self.tolerance * self.size) ** 2, where=is_judged, initial=0)
        is_wasteful = self._mixture.count > 1 and 1 + 2 * plain < (ratios.max() ** 2 - 1) * self._overhead
        return Mixture([Tails(self.variables, is_weighed=False)]) if is_wasteful else None


def _is_tame(integrand: Integrand) -> bool:
    """Whether the quantities are continuous and piecewise polynomial, so that they hold nothing narrow or remote."""
    nodes = [node for node in walk([integrand.outer]) if node.op is not None]
    return all(
        node.op is square
        or linear_arguments(node, node.names) is not None
        or (node.op is not None and len(node.op.linear_in) > 1)
        or (node.op is not None and node.op.breaks is not None and node.op.singularity is Singularity.KINK)
        for node in nodes
    )


def _beyond_the_draws(
    variables: Sequence[Variable], integrand: Integrand, draws: Draws, rng: np.random.Generator
) -> np.ndarray:
    """An estimate of E[max(|g| - largest draw, 0)] for each column: its mean given all but one coordinate of a draw.

    That is conditional Monte Carlo. By Tonelli's theorem, a mean that is infinite along such a line is infinite.
    """
    largest = np.abs(np.nan_to_num(draws.values, posinf=0, neginf=0)).max(0)
    if _is_tame(integrand):
        return np.zeros(len(largest))
    from estcli.inference.expect.lines import integrate_along, lines_through_draws

    def excess(values: np.ndarray) -> np.ndarray:
        return np.fmax(np.abs(values) - largest, 0)

    def allowed(totals: np.ndarray) -> np.ndarray:
        return np.append(totals[0] / 100, np.maximum(totals[1:] / 10, totals[0] * largest / MOST_DRAWS))

    found = [np.zeros(len(largest))]
    with contextlib.suppress(Exhausted), budget(LINE_WORK):
        for line in lines_through_draws(variables, integrand, rng):
            totals, _ = integrate_along(line, integrand, excess, allowed, 1e-6, LINE_POINTS)
            if 0 < totals[0] < np.inf:
                found.append(np.nan_to_num(totals[1:] / totals[0], posinf=np.inf))
    return np.max(found, 0)
