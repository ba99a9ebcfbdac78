"""The median, least or greatest of independent draws of one continuous law, as an observed variable of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence

from estcli.detection.observed import versions
from estcli.distributions.base import Distribution
from estcli.distributions.support import Support
from estcli.graph.arithmetic import add
from estcli.graph.arrays import rank_of
from estcli.graph.expr import Expr, before_reshape, fresh_variable, walk
from estcli.graph.structure import rewrite
from estcli.inference.target import Variable
from estcli.model.model import Model
from estcli.univariate.nodes import log_integral


class Ranked(Distribution):
    """Of `count` draws, the one that has so many others below and above it, or the mean of the pair that has."""

    def __init__(self, law: Distribution, below: int, above: int, count: int) -> None:
        self.law, self.below, self.above, self.count = law, below, above, count

    @property
    def support(self) -> Support:
        return self.law.support

    def log_density(self, y: Expr) -> Expr:
        """n! / (below! above!) F^below f (1 - F)^above. A pair lies at y - d and y + d, and d is integrated out."""
        log_ways = math.lgamma(self.count + 1) - math.lgamma(self.below + 1) - math.lgamma(self.above + 1)
        if self.below + 1 + self.above == self.count:
            return log_ways + self.law.log_density(y) + self._log_others(y, y)
        d = fresh_variable()
        log_pair = self.law.log_density(y - d) + self.law.log_density(y + d) + self._log_others(y - d, y + d)
        return log_ways + math.log(2) + log_integral(log_pair, d, 0, math.inf)

    def _log_others(self, low: Expr, high: Expr) -> Expr | float:
        log_below = self.below and self.below * self.law.log_cdf(low)
        return log_below + (self.above and self.above * self.law.log_survival(high))


def with_ranks(models: Sequence[Model], statistic: Expr) -> tuple[list[Model], Expr] | None:
    """The same problem with one number in place of each variable of which the statistic uses only that number."""
    if any(y.distribution.names for model in models for y in model.observed):
        return None
    if any(seen.counts is not None for seen in (models[0].observation or {}).values()):
        return None
    for ys in versions(models):
        name, last, number = ys[0].name, ys[0].symbol.size - 1, fresh_variable()
        if last == 0 or name not in statistic.names:
            continue
        for below, above in ((last // 2, last // 2), (0, last), (last, 0)):
            ranks = range(below, last - above + 1)
            new = _with_number(statistic, name, ranks, number)
            if name not in new.names and all(_can_rank(y.distribution, len(ranks) == 2) for y in ys):
                ranked = [_ranked(model, name, number, below, above) for model in models]
                return with_ranks(ranked, new) or (ranked, new)
    return None


def _can_rank(law: Distribution, is_pair: bool) -> bool:
    """F must be no integral itself. A pair's integral is lost in the rounding of y + d near any end but 0."""
    if law.shape or law.support.is_discrete:
        return False
    ends = {abs(float(end.value)) for end in law.support[:2]}
    is_closed_form = all(node.op.bounds for node in walk([law.log_cdf(fresh_variable())]) if node.op)
    return is_closed_form and (not is_pair or ends <= {0, math.inf})


def _with_number(statistic: Expr, name: str, ranks: range, number: Expr) -> Expr:
    """With the number in place of the mean of the variable's entries of these ranks, of which there are one or two."""

    def change(node: Expr) -> Expr:
        terms = node.args if node.op is add else (node,)
        found = {rank_of(term) for term in terms if term.args and before_reshape(term.args[0]).name == name}
        return len(ranks) * number if found == set(ranks) and len(terms) == len(ranks) else node

    return rewrite([statistic], change)[0]


def _ranked(model: Model, name: str, number: Expr, below: int, above: int) -> Model:
    observed = tuple(
        Variable(number, Ranked(y.distribution, below, above, y.symbol.size)) if y.name == name else y
        for y in model.observed
    )
    return Model(model.unknowns, observed, None)
