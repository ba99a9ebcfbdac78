"""The law of a statistic that is affine in one variable, the pivot, given up to three others.

Given those, P(S > t) is a tail of the pivot's own law, and P(S > t) itself is the mean of that. For a cell against a
reference level z, it is E[P(cell > t z)] (Gandhi and Kassam, "Analysis of CFAR Processors in Nonhomogeneous
Background", 1988).
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from estcli.detection.laws.base import ROUNDING, Chance, Law, Split, nearest_between
from estcli.detection.laws.conditioning.reduction import reduced
from estcli.detection.laws.conditioning.statistic import Statistic, scalar_with
from estcli.detection.laws.tables import Table
from estcli.distributions.shifts import shifted
from estcli.distributions.support import INFINITY, MINUS_INFINITY, ONE, Event
from estcli.errors import NotConverged
from estcli.graph.analysis.breakpoints import JUMPS, breakpoints
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.graph.program import Program
from estcli.graph.structure import degree, has_integral, substitute
from estcli.inference.expect.probabilities import log_expect
from estcli.inference.montecarlo.draws import draw_variables
from estcli.inference.target import Variable

PILOT_DRAWS, PILOT_NUMBERS = 400, 200_000
TAIL_ACCURACY = 1e-12  # of a family's tail, with the rounding of its argument
MOST_COMPLEMENTED = 0.9  # a tail whose complement then loses no more than a digit


def pivoted(statistic: Statistic) -> Statistic | None:
    """With the statistic as a variable of its own, the last. None if it is affine in no variable that can serve.

    Of those that can, the one that moves it most leaves the smoothest function of the others to average.
    """
    formula = statistic.formula
    leaves = [x for x in statistic.variables if not x.shape and not statistic.children(x)]
    slopes = {x: gradient(formula, [x.symbol])[0] for x in leaves if degree(formula, [x.name]) == 1}
    if not slopes:
        return None
    rng, size = np.random.default_rng(0), sum(x.symbol.size for x in statistic.variables)
    count = min(PILOT_DRAWS, max(16, PILOT_NUMBERS // size))
    drawn = draw_variables(statistic.variables, rng, count)
    moves = {}
    for x, slope in slopes.items():
        values = Program(slope, over=[x.symbol])(drawn)[0]
        if np.isfinite(values + drawn[x.name]).all() and values.all() and _can_serve(statistic, x, slope):
            moves[x] = np.median(np.abs(values * (drawn[x.name] - x.distribution.draw(rng, drawn, count, ()))))
    if not moves:
        return None
    pivot = max(moves, key=moves.__getitem__)
    own = scalar_with(shifted(pivot.distribution, substitute(formula, {pivot.name: 0.0}), slopes[pivot]))
    return reduced(Statistic.of([*statistic.variables, own], own.symbol))


def _can_serve(statistic: Statistic, x: Variable, slope: Expr) -> bool:
    """A continuous pivot must leave the statistic no atom, and a count must keep its atoms in fixed places."""
    support = x.distribution.support
    if has_integral(x.distribution.log_cdf(fresh_variable())) and len(statistic.variables) > 1:
        return False
    if support.is_discrete:
        is_fixed = not any(place.names for place in support.placing)
        return statistic.formula.names == {x.name} and support.step is not None and is_fixed
    counts = {y.name for y in statistic.variables if y.distribution.support.is_discrete}
    return counts.isdisjoint(slope.names) and not breakpoints([slope], slope.names, JUMPS)


class PivotLaw(Law):
    """That of a pivoted statistic."""

    def __init__(self, statistic: Statistic) -> None:
        *self.given, own = statistic.variables
        self.law, self.support = own.distribution, own.distribution.support
        drawn = draw_variables(statistic.variables, np.random.default_rng(0), PILOT_DRAWS)[own.name]
        if np.isnan(drawn).any():
            raise NotConverged("The statistic has no value for some values of the variables.")
        pilot = Table(drawn, np.full(PILOT_DRAWS, -math.log(PILOT_DRAWS)), 0.0)
        self.centre, self.spread = float(pilot.centre), float(pilot.spread)
        self.resolution = 4 * ROUNDING * (abs(self.centre) + self.spread) * self.support.is_discrete
        self._split = cache(self._split_at)

    def split(self, t: float) -> Split:
        return Split.at_infinity(t) if math.isinf(t) else self._split(t)

    def _split_at(self, t: float) -> Split:
        slack = self.resolution + ROUNDING * abs(t)
        atom = self.atom_near(t, t - slack, t + slack)
        place = constant(t if atom is None else atom)
        at = Chance() if atom is None else self._mean(self.law.log_mass(place))

        def beyond(side: int) -> Chance:
            ends = (place, INFINITY) if side > 0 else (MINUS_INFINITY, place)
            return self._mean(self.law.log_probability(Event(*ends, ONE, ONE)))

        side = 1 if t >= self.centre else -1
        tail = beyond(side)
        if tail.plus(at).value <= MOST_COMPLEMENTED:
            return Split.of_tail(at, tail, side, atom is not None)
        below, above = (beyond(-side), tail)[::side]
        return Split(below, at, above, atom is not None)

    def _mean(self, log_probability: Expr) -> Chance:
        log, error = log_expect(self.given, log_probability)
        if math.isnan(log + error):
            raise NotConverged("A tail of the statistic could not be worked out.")
        return Chance.of_log(log, error + TAIL_ACCURACY)

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        if self.support.step is None or self.support.origin is None:
            return None
        step, origin = float(self.support.step.value), float(self.support.origin.value)
        nearest = round((min(max(t, low), high) - origin) / step)
        return nearest_between(origin + step * (nearest + np.arange(-1.0, 2)), t, low, high)
