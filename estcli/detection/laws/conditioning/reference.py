"""A value over the greater or the lesser of two sums whose laws have no closed form, as in Weibull clutter.

Given the value c, the statistic passes t where the reference level is below c / t. The sums are independent, so the
chance of that is a product of tails, each from the sum's own exact method.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from estcli.detection.laws.base import Chance, Detector, Law, Remembered, Split
from estcli.detection.laws.conditioning.mixture import MixtureLaw
from estcli.detection.laws.conditioning.statistic import CONDITIONED, Solve, Statistic
from estcli.graph.arithmetic import divide, maximum, minimum
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Expr
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import degree
from estcli.inference.expect.probabilities import CostlyAverage
from estcli.inference.montecarlo.draws import draw_variables
from estcli.inference.target import Variable, support_box


def law_against_extreme(statistic: Statistic, solve: Solve) -> Law | None:
    """For independent continuous variables, and a statistic none of whose parts can be negative."""
    variables, formula = statistic
    if formula.op is not divide or formula.args[1].op not in (maximum, minimum):
        return None
    value, level = formula.args
    cells = [x for x in variables if x.name in level.names]
    others = [x for x in variables if x not in cells]
    if len(others) != 1 or others[0].shape or value.names != {others[0].name}:
        return None
    cell, model = others[0], Statistic.of(cells, level).as_model()
    if any(x.distribution.support.is_discrete or x.distribution.event_shape for x in variables):
        return None
    slopes = _slopes(level.args, cells)
    bounds = Program(value, *level.args).bounds(*support_box(variables))
    if slopes is None or slopes.all(0).any() or any(not low >= 0 for low, *_ in bounds):
        return None
    is_alike = len(cells) == 1 and not cells[0].distribution.shape and np.array_equal(*np.sort(slopes))
    is_alike = is_alike and all(degree(x, x.names) == 1 and not evaluate(x, _zeros(cells)) for x in level.args)
    found = [solve([model, model], x) for x in level.args[: 2 - is_alike]]
    laws = [Remembered(detector.null) for detector in found if detector]
    if len(laws) < len(found):
        return None

    def given(x: float) -> Detector:
        law = _Over(float(evaluate(value, {cell.name: x})), laws[0], laws[-1], level.op is maximum)
        return Detector(CONDITIONED, [law])

    average = CostlyAverage([cell], [value])
    return MixtureLaw(average, cache(given), 0, given(average.typical).null)


def _zeros(cells: Sequence[Variable]) -> dict[str, np.ndarray]:
    return {x.name: np.zeros(x.shape) for x in cells}


def _slopes(sums: Sequence[Expr], cells: Sequence[Variable]) -> np.ndarray | None:
    """[sum, entry], at a random point. A polynomial's slope is 0 there only in the entries that it doesn't use."""
    if any(degree(each, each.names) > 2 for each in sums):
        return None
    point = {name: rows[0] for name, rows in draw_variables(cells, np.random.default_rng(0), 1).items()}
    rows = (Program(*gradient(each, [x.symbol for x in cells]))(point) for each in sums)
    return np.array([np.concatenate([np.ravel(slope) for slope in row]) for row in rows])


class _Over(Law):
    """That of a number over the greater, or the lesser, of two independent positive values."""

    def __init__(self, number: float, first: Law, second: Law, is_greater: bool) -> None:
        self.number, self.laws, self.is_greater = number, (first, second), is_greater
        self.centre = self.spread = number / (max if is_greater else min)(first.centre, second.centre)

    def split(self, t: float) -> Split:
        return self.rough_split(t, 0.0)

    def rough_split(self, t: float, tolerance: float) -> Split:
        if not 0 < t < math.inf or not self.number:
            return Split.at_infinity(math.inf if t > 0 else -math.inf)._replace(is_atom=False)
        splits = (law.rough_split(self.number / t, tolerance) for law in self.laws)
        first, second = ((x.says_first(), x.above)[:: 1 if self.is_greater else -1] for x in splits)
        both, either = _product(first[0], second[0]), first[1].plus(_product(first[0], second[1]))
        passes, fails = (both, either) if self.is_greater else (either, both)
        return Split(fails, Chance(), passes, is_atom=False)


def _product(a: Chance, b: Chance) -> Chance:
    return a.times_exp(b.log).widened(a.log_bound + b.log_error)
