"""Summing out a discrete vector whose entries are independent given the other unknowns, such as a mixture's labels.

If each factor uses it entry by entry, the sum over all its values is a product of short sums. What is left is a target
over the other unknowns, of which the entries' probabilities are derived quantities.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from estcli.graph.arithmetic import exp, logaddexp
from estcli.graph.arrays import broadcast, stack
from estcli.graph.expr import Expr, constant
from estcli.graph.structure import substitute
from estcli.graph.sums import total
from estcli.inference.integrate.integrand.entrywise import entries_used
from estcli.inference.integrate.mass.search import Search
from estcli.inference.integrate.measure import Approximation, Expectation, Measure
from estcli.inference.integrate.weighted import Weighted
from estcli.inference.target import Factor, Target, Variable
from estcli.method import Method, joined

MOST_VALUES = 32  # of one entry
FEWEST_COMBINATIONS = 300  # with fewer, they may as well be listed

BY_ENTRY = Method(
    "exact sum entry by entry", "Given the other unknowns, the entries of a discrete list are independent."
)


def sum_out(search: Search, quantities: Sequence[Expr], normalize: Callable[[Target], Weighted]) -> Measure | None:
    """None unless some discrete vector is separable, and no derived quantity uses it."""
    target = search.target
    for x in sorted(search.objective.discrete, key=lambda x: -x.symbol.size):
        axes = search.axes_of(x)
        if not x.shape or max(axis.count for axis in axes) > MOST_VALUES or any(x.name in q.names for q in quantities):
            continue
        values = np.unique(np.concatenate([axis.spaced(MOST_VALUES) for axis in axes]))
        users = [factor for factor in target.factors if x.name in factor.log_value.names or factor.prior_of == x.name]
        terms = [_by_entry(factor, x) for factor in users]
        if float(len(values)) ** min(x.symbol.size, 100) < FEWEST_COMBINATIONS or None in terms:
            continue
        term = broadcast(sum((term for term in terms if term is not None), constant(0)), x.shape)
        logs = [substitute(term, {x.name: np.full(x.shape, value)}) for value in values]
        log_sum = reduce(logaddexp, logs)
        chances = stack([exp(own - log_sum) for own in logs])
        factors = (*(factor for factor in target.factors if factor not in users), Factor(total(log_sum)))
        rest = Target(tuple(own for own in target.unknowns if own is not x), factors, target.start)
        return Separated(target, x, values, chances, normalize(rest))
    return None


def _by_entry(factor: Factor, x: Variable) -> Expr | None:
    """The factor's term for each entry of x, if no step of it mixes entries."""
    if factor.distribution is None or factor.value is None or factor.counts is not None:
        return None
    if factor.prior_of not in (x.name, None):
        return None
    term = factor.distribution.log_mass(factor.value)
    entries = entries_used(term, x.symbol) if term.shape == x.shape else None
    return term if entries is not None and (entries.ravel() == np.arange(term.size)).all() else None


class Separated(Measure):
    def __init__(self, target: Target, x: Variable, values: np.ndarray, chances: Expr, rest: Weighted) -> None:
        self.target, self.x, self.values, self.chances, self.rest = target, x, values, chances, rest
        self.method = joined(", ", filter(None, [BY_ENTRY, rest.method]))
        self.notes = rest.notes  # one list, which grows as questions are asked
        self._table, self._errors = (np.moveaxis(own, 0, -1) for own in rest.probability(chances))

    def log_total(self) -> Approximation:
        return self.rest.log_total()

    def expect(self, quantity: Expr) -> Expectation:
        if quantity is not self.x.symbol:
            return self.rest.expect(quantity)
        mean = self._table @ self.values
        gaps = np.abs(self.values - mean[..., None])
        error = (self._errors * gaps).sum(-1) + 1e-15 * np.abs(self.values).max()
        return Expectation(mean, error, np.sqrt((self._table * gaps**2).sum(-1)))

    def quantiles(self, quantity: Expr, probabilities: Sequence[float]) -> Approximation:
        if quantity is not self.x.symbol:
            return self.rest.quantiles(quantity, probabilities)
        places = (np.cumsum(self._table, -1)[..., None] < np.array(probabilities) - 1e-13).sum(-2)
        return Approximation(self.values[places], np.zeros(places.shape))

    def probabilities(self, unknown: Variable) -> list[dict[float, float]] | None:
        if unknown is not self.x:
            return self.rest.probabilities(unknown)
        return [dict(zip(self.values.tolist(), row, strict=True)) for row in self._table.reshape(-1, len(self.values))]

    def covariance(self) -> np.ndarray:
        """Given the rest the entries are independent, so off the diagonal only their conditional means covary."""
        points, x = self.rest.points, self.x
        means = self.values @ points.evaluate(self.chances).reshape(points.count, len(self.values), -1)
        matrix = points.covariance(self.target.unknowns, {x.name: means.reshape(-1, *x.shape)})
        start = sum(own.symbol.size for own in self.target.unknowns[: self.target.unknowns.index(x)])
        own = np.arange(start, start + x.symbol.size)
        matrix[own, own] = np.square(self.expect(x.symbol).sd).ravel()
        return matrix
