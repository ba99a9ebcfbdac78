"""The mean of a probability over the variables that it is conditioned on, to a relative accuracy however small it is.

Everything is in logarithms. For a formula, the mean is the total of a target like any other. A probability that is
costly to find is asked for on panels along one variable, only as far into that one's tails as could matter: what lies
beyond is at most the variable's own mass there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.graph.arrays import sum_to
from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.inference.marginalize import marginalize
from estcli.inference.montecarlo.draws import draw_variables
from estcli.inference.normalize import normalize
from estcli.inference.target import Factor, Target, Variable, prior_target, support_box
from estcli.options import Options
from estcli.univariate.panels import Rule, integrate_panels
from estcli.univariate.signs import find_breakpoints
from estcli.univariate.span import Span

PILOT_DRAWS, BULK = 1000, (0.002, 0.1, 0.5, 0.998)  # the quantiles that place the first panels
ORDER, MOST_PANELS = 16, 50  # each node is a problem of its own
MOST_LISTED = 200  # values of a discrete variable
FARTHEST = 690.0  # in the logarithm of the variable: it is then still a double
RUNGS = 2.0 ** np.arange(1, 13)  # of the panels beyond the bulk, in its half widths
NEGLIGIBLE = 1e-3  # of the tolerance: a mass that is left to the error
MOST_MISSING = 1e-6  # of the variable's total probability


def log_expect(variables: Sequence[Variable], log_probability: Expr) -> tuple[float, float]:
    """The log of the mean, and its relative error. Raises NotConverged past three continuous numbers."""
    if log_probability.is_constant:
        return float(log_probability.value), 0.0
    prior = prior_target(variables)
    try:
        measure = normalize(
            Target(prior.unknowns, (*prior.factors, Factor(log_probability)), {}), Options(), may_sample=False
        )
    except NoAnswer as failure:
        is_surely_zero = (
            len(variables) == 1 or Program(log_probability).bounds(*support_box(variables))[0][1] == -np.inf
        )
        if failure.reason == "impossible_observation" and is_surely_zero:
            return -math.inf, 0.0
        raise NotConverged("The conditional probability could not be averaged.") from None
    log_total, error = measure.log_total()
    return float(log_total), float(error)


class Averaged(NamedTuple):
    """A mean as the sum of its terms, from which the caller may take others that are in proportion."""

    values: np.ndarray  # of the variable
    log_terms: np.ndarray
    log_error: float


class CostlyAverage:
    """Over the last of some variables, a scalar. The others are integrated out of its density.

    The panels are the same for every probability, so that whatever was solved at their nodes serves again. `formulas`
    are those of the variable on which the probabilities depend, and their breakpoints cut the panels.
    """

    def __init__(self, variables: Sequence[Variable], formulas: Sequence[Expr]) -> None:
        *others, self.x = variables
        support, name = self.x.distribution.support, self.x.name
        log_density = marginalize(prior_target(variables), [x.name for x in others]).target.log_value
        self._density = Program(log_density, over=[self.x.symbol])
        drawn = draw_variables(variables, np.random.default_rng(0), PILOT_DRAWS)[name]
        bulk = np.quantile(drawn, BULK, method="nearest")
        self.typical, self.listed = float(bulk[2]), support.listed(MOST_LISTED)
        if self.listed is not None:
            return
        if support.is_discrete or not np.isfinite(bulk).all():
            raise NotConverged("The variable has too many values to condition on each.")
        low, high = (float(box[name]) for box in support_box(variables))
        # The coordinate is linear near the origin and logarithmic far from it, or all the way to a pole there.
        self.origin = low if low > -np.inf else bulk[2]
        self.unit, self.has_pole = abs(bulk[1] - self.origin), bool(self.log_density(np.array(low)) == np.inf)
        singular, turns, _ = find_breakpoints([sum_to(f, ()) for f in formulas], Span(self.x.symbol, low, high), {})
        first, _, middle, last = self._coordinate(bulk)
        ladder = [*(middle + (first - middle) * RUNGS), first, middle, last, *(middle + (last - middle) * RUNGS)]
        cuts = np.concatenate([ladder, self._coordinate(np.concatenate([singular[0], turns[0]]))])
        ends = self._coordinate(np.array([low, high])).clip(-FARTHEST, FARTHEST)
        self.edges = np.unique(cuts[~np.isnan(cuts)].clip(*ends))
        count = len(self.edges) - 1
        self.log_masses = integrate_panels(
            lambda _, t: self._log_weight(t),
            self.edges[:-1],
            self.edges[1:],
            np.arange(count),
            count,
            1e-8,
            most_panels=20,
        ).log_total
        if not abs(np.exp(self.log_masses).sum() - 1) < MOST_MISSING:
            raise NotConverged("The law of the variable to condition on could not be followed.")

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return np.fmax(self._density({self.x.name: values})[0], -np.inf)

    def _coordinate(self, values: np.ndarray) -> np.ndarray:
        return (np.log if self.has_pole else np.arcsinh)((values - self.origin) / self.unit)

    def _value(self, t: np.ndarray) -> np.ndarray:
        return self.origin + self.unit * (np.exp(t) if self.has_pole else np.sinh(t))

    def _log_weight(self, t: np.ndarray) -> np.ndarray:
        return self.log_density(self._value(t)) + np.log(self.unit) + (t if self.has_pole else np.log(np.cosh(t)))

    def __call__(self, log_probability: Callable[[float], float], tolerance: float) -> Averaged:
        if self.listed is not None:
            values = np.array([x for x in self.listed if self.log_density(np.array(x)) > -np.inf])
            return Averaged(values, self.log_density(values) + [log_probability(x) for x in values.tolist()], -math.inf)
        is_used = self.log_masses >= min(math.log(0.1), self.log_masses.max())
        log_floor = -math.inf
        while True:
            rule = self._integrate(log_probability, is_used, tolerance, log_floor)
            log_floor = float(rule.log_total[0]) + math.log(tolerance * NEGLIGIBLE)
            left = np.where(is_used, -np.inf, self.log_masses)
            if left.max() <= log_floor:
                break
            is_used[left.argmax()] = True
        log_skipped = log_floor + np.log(np.diff(self.edges)[is_used].sum())
        log_error = np.logaddexp.reduce([rule.log_total[0] + np.log(rule.error[0]), log_skipped, *left])
        is_live = rule.log_mass > -np.inf
        return Averaged(self._value(rule.x[is_live]), rule.log_mass[is_live], float(log_error))

    def _integrate(
        self, log_probability: Callable[[float], float], is_used: np.ndarray, tolerance: float, log_floor: float
    ) -> Rule:
        def log_f(_: np.ndarray, t: np.ndarray) -> np.ndarray:
            logs = self._log_weight(t)
            is_needed = logs > log_floor
            logs[is_needed] += [log_probability(x) for x in self._value(t[is_needed]).tolist()]
            return np.where(is_needed, logs, -np.inf)

        low, high = self.edges[:-1][is_used], self.edges[1:][is_used]
        group = np.zeros(len(low), int)
        return integrate_panels(log_f, low, high, group, 1, tolerance, order=ORDER, most_panels=MOST_PANELS)
