"""Cubature for many data sets at once, with vector integrands. Each data set is one more kind of case."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.arithmetic import square
from estcli.graph.expr import Expr
from estcli.inference.integrate.cubature import MOST_COORDINATES, Lattices
from estcli.inference.integrate.integrand import Integrand, Values, case_count, crossed
from estcli.inference.integrate.laplace import modes_from
from estcli.inference.integrate.points import Points
from estcli.numerics.grouped import group_log_sum, group_max

POINTS = 1e6  # in a batch of the usual problems. One that needs many more may have twenty times that
TYPICAL_POINTS = (1, 20, 200, 1500)  # for one case at a depth of 14, by the number of coordinates
MOST_RULES = 8
MOST_EXCESS = 300  # over those, at which a case is given up, so that it doesn't spend the others' budget
MARGIN = 7.0  # by which the lattices' depth exceeds minus the log of the tolerance
FIRST_STEP = 1.25  # in sd. It gives a normal density's total to 1e-5


class Weights(NamedTuple):
    """Points, with the data set that each belongs to and its share of that one's total."""

    points: Points
    data_set: np.ndarray
    shares: np.ndarray

    def mean(self, values: np.ndarray, count: int) -> np.ndarray:
        """[data set, column] of values [point, column]."""
        terms = np.where(self.shares[:, None] > 0, self.shares[:, None] * values, 0)
        return np.stack([np.bincount(self.data_set, column, count) for column in terms.T], 1)


class Integrals(NamedTuple):
    """For each data set. They are NaN where no two rules agreed."""

    log_total: np.ndarray
    means: np.ndarray  # [data set, entry of the quantities]
    error: np.ndarray  # the greatest change between the last two rules: of the log total, or of a mean in its sd


class BatchCubature:
    """An integrand whose target has data as variables. `capacity` is how many data sets fit in a batch, if any do."""

    def __init__(
        self, integrand: Integrand, starts: Values, tolerance: float, climbs: int = 1, discrete: Values | None = None
    ) -> None:
        """`discrete` lists every value of the discrete unknowns. Modes are sought from the best `climbs` starts."""
        self.integrand, self.starts, self.climbs, self.discrete = integrand, starts, climbs, discrete or {}
        self.tolerance, self.depth, self.capacity = tolerance, MARGIN - np.log(tolerance), 0
        if integrand.size <= MOST_COORDINATES:
            self._typical = TYPICAL_POINTS[integrand.size] * (self.depth / 14) ** (2 * integrand.size)
            self.capacity = int(POINTS / self._typical / case_count(self.discrete))

    def integrate(
        self, data: Values, quantities: Sequence[Expr] = (), keep: Callable[[Weights], None] | None = None
    ) -> Integrals:
        """One batch. `keep` is given the finer rule of the data sets as they settle, for further means."""
        count, width = case_count(data), 1 + sum(x.size for x in quantities)
        integrand = self.integrand.with_cases(crossed([data, self.discrete]))
        data_sets = np.repeat(np.arange(count), case_count(self.discrete))  # of each case
        found, last, error = np.full((count, width), np.nan), np.full((count, width), np.nan), np.full(count, np.nan)
        if not integrand.size:
            found[:, 0] = -np.inf
        for points, is_resolved in self._rules(integrand, data_sets, found):
            data_set = data_sets[points.case]
            log_totals = group_log_sum(points.log_weights, data_set, count)
            weights = Weights(points, data_set, np.exp(points.log_weights - log_totals[data_set]))
            moments = [_moments(weights, x, count) for x in quantities]
            answer = np.column_stack([log_totals, *(mean for mean, _ in moments)])
            scale = np.column_stack([np.ones(count), *(sd for _, sd in moments)])
            gaps = np.abs(answer - last) - 1e-12 * np.abs(answer)
            change = np.where(gaps <= 0, 0, gaps / scale).max(1) if integrand.size else np.zeros(count)
            is_settled = (change <= self.tolerance) & np.isfinite(log_totals)
            found[is_settled], error[is_settled] = answer[is_settled], change[is_settled]
            last = np.where(is_resolved[:, None], answer, np.nan)
            if keep and is_settled.any():
                keep(weights._replace(shares=np.where(is_settled[data_set], weights.shares, 0)))
        return Integrals(found[:, 0], found[:, 1:], error)

    def _rules(
        self, integrand: Integrand, data_sets: np.ndarray, found: np.ndarray
    ) -> Iterator[tuple[Points, np.ndarray]]:
        """Ever finer, for the data sets that are still NaN in `found`, and whether each resolves all their modes."""
        modes, count = modes_from(integrand, self.starts, self.climbs), len(found)
        if not modes.size:
            return
        if not integrand.size:
            yield Points(integrand, modes.centre, modes.case, modes.log_peak), np.ones(count, bool)
            return
        peaks = group_max(modes.log_peak + modes.log_volume, data_sets[modes.case], count)
        lattices = Lattices(integrand, modes, peaks[data_sets] - self.depth, 20 * POINTS)
        lattices.most_in_case = MOST_EXCESS * self._typical
        rule = lattices.first(FIRST_STEP)
        for _ in range(MOST_RULES):
            if rule is None:
                return
            yield rule, np.bincount(data_sets, ~lattices.resolves(rule), count) == 0
            is_lost = np.bincount(data_sets, lattices.is_lost, count) > 0
            lattices.keep((np.isnan(found[:, 0]) & ~is_lost)[data_sets])
            rule = lattices.finer()


def base_of(quantity: Expr) -> Expr:
    """The mean of a square follows from the normal law of its base."""
    return quantity.args[0] if quantity.op is square else quantity


def _moments(weights: Weights, quantity: Expr, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each data set's mean and sd."""
    means, sds = weights.points.conditional_moments(base_of(quantity))
    if quantity.op is square:
        means, sds = means**2 + sds**2, sds * np.sqrt(4 * means**2 + 2 * sds**2)
    mean = weights.mean(means, count)
    return mean, np.sqrt(weights.mean((means - mean[weights.data_set]) ** 2 + sds**2, count))
