"""Averages of a chain's long lists over the posterior of its few parameters, on that posterior's own weighted points.

The lists are smooth in the parameters, so they need no analysis of their own, and one pass serves every entry.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from estcli.graph.expr import Array, Expr
from estcli.graph.program import Program
from estcli.inference.integrate.measure import Approximation
from estcli.inference.integrate.refinement import Cubature

if TYPE_CHECKING:
    from estcli.inference.integrate.points import Points
    from estcli.inference.integrate.weighted import Weighted

Statistic = Callable[..., np.ndarray]  # of the weights [point], and of each list's values [point, *shape]

MOST_WORK = 5e8  # plain operations: a few seconds of recursions
FAINT_MASS = 1e-9  # that the coarser of two rules leaves out, so that their difference shows a tail that matters
FAINTEST_MASS = 1e-14  # that the finer leaves out
BATCHES, STUDENT = 10, 4.1  # of draws, and the quantile of t on 9 degrees of freedom that matches 3 normal sd
LEAST_BATCH, MOST_BATCH = 20, 1000


def averaged(
    measure: Weighted, lists: Sequence[Expr], statistic: Statistic, most_numbers: float, seed: int
) -> Approximation:
    """By the finest two rules that hold at most so many of the lists' numbers, or else by batches of draws."""
    program = Program(*lists)
    affordable = min(most_numbers / max(x.size for x in lists), MOST_WORK / max(program.work, 1))

    def at(values: Mapping[str, Array], weights: np.ndarray) -> np.ndarray:
        found = (np.broadcast_to(v, (len(weights), *x.shape)) for v, x in zip(program(values), lists, strict=True))
        return statistic(weights / weights.sum(), *found)

    def on_rule(rule: Points, left_out: float) -> np.ndarray:
        rows = _heavy_rows(rule.weights, left_out)
        return at({name: x[rows] for name, x in rule.values.items()}, rule.weights[rows])

    if isinstance(measure, Cubature) and not any(map(measure.points.uses_linear, lists)):
        rules = [rule for rule in measure.rules if len(_heavy_rows(rule.weights, FAINTEST_MASS)) <= affordable]
        if len(rules) > 1:
            coarse, fine = on_rule(rules[-2], FAINT_MASS), on_rule(rules[-1], FAINTEST_MASS)
            return Approximation(fine, 2 * np.abs(fine - coarse))
    rng, size = np.random.default_rng(seed), int(np.clip(affordable / BATCHES, LEAST_BATCH, MOST_BATCH))
    batches = np.array([at(measure.resample(rng, size), np.ones(size)) for _ in range(BATCHES)])
    reused = BATCHES * size * np.square(measure.points.weights).sum() if measure.is_sampled else 0
    return Approximation(batches.mean(0), STUDENT * np.sqrt(batches.var(0, ddof=1) * (1 + reused) / BATCHES))


def _heavy_rows(weights: np.ndarray, left_out: float) -> np.ndarray:
    order = np.argsort(weights)
    return order[np.cumsum(weights[order]) > left_out]
