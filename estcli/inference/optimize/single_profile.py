"""Profile-likelihood intervals of one unknown: the range of each quantity where the target is above a level."""

from __future__ import annotations

import numpy as np

from estcli.graph.arithmetic import chain, guard
from estcli.graph.arrays import sum_to
from estcli.graph.expr import Expr, fresh_variable
from estcli.inference.target import Target
from estcli.univariate.maximum import Outcome, find_peaks
from estcli.univariate.signs import find_signs
from estcli.univariate.span import Span


def single_extent(target: Target, quantities: Expr, level: float) -> np.ndarray:
    """(low, high) for each entry of a list whose first entry is the unknown."""
    (unknown,) = target.unknowns
    span, excess = Span.of(unknown.symbol, unknown.distribution.support), target.log_value - level
    signs = find_signs(excess, span, {})
    is_inside = signs.sign >= 0
    ends = np.full((quantities.size, 2), np.nan)
    if not is_inside.any():
        return ends
    lows, highs = signs.low[is_inside], signs.high[is_inside]
    ends[0] = lows.min(), highs.max()
    weights, low, high = fresh_variable(quantities.shape), fresh_variable(), fresh_variable()
    goal = sum_to(chain(weights, quantities), ())
    stretch = span._replace(low=low, high=high)
    if span.values is not None:
        goal, stretch = guard(goal, excess), span
    for side, sign in enumerate((-1, 1)) if quantities.size > 1 else ():
        goals = np.repeat(sign * np.eye(quantities.size)[1:], len(lows), 0)
        given = {weights.name: goals, low.name: np.resize(lows, len(goals)), high.name: np.resize(highs, len(goals))}
        peaks = find_peaks(goal, stretch, given)
        heights = np.where(np.isin(peaks.outcome, (Outcome.POLE, Outcome.UNBOUNDED)), np.inf, peaks.log_value)
        ends[1:, side] = sign * heights.reshape(-1, len(lows)).max(1)
    return ends
