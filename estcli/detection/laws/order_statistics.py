"""An order statistic of independent draws of one continuous law, as an observed variable of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from estcli.detection.observed import versions
from estcli.distributions.base import Distribution
from estcli.distributions.shifts import Shifted
from estcli.distributions.support import Event, Support, union
from estcli.graph.arithmetic import add
from estcli.graph.arrays import rank_of
from estcli.graph.expr import Array, Expr, Shape, before_reshape, fresh_variable
from estcli.graph.special.tails import log_beta_below
from estcli.graph.structure import has_integral, rewrite
from estcli.inference.target import Variable
from estcli.model.model import Model
from estcli.univariate.nodes import log_integral


class Selected(Distribution):
    """One of some independent draws, chosen by its place in their order."""

    @property
    def support(self) -> Support:
        return union([law.support for law in self.inner_laws()])

    def location_scale(self) -> tuple[Expr, Expr, Distribution] | None:
        """Those of the first law among the draws."""
        form = next(self.inner_laws()).location_scale()
        return form and (form[0], form[1], Shifted(self, -form[0] / form[1], 1 / form[1]))


class Ranked(Selected):
    """Of `count` draws, the one that has so many others below and above it, or the mean of the pair that has."""

    def __init__(self, law: Distribution, below: int, above: int, count: int) -> None:
        self.law, self.below, self.above, self.count = law, below, above, count

    def log_density(self, y: Expr) -> Expr:
        """n! / (below! above!) F^below f (1 - F)^above. A pair lies at y - d and y + d, and d is integrated out."""
        log_ways = math.lgamma(self.count + 1) - math.lgamma(self.below + 1) - math.lgamma(self.above + 1)
        if self.below + 1 + self.above == self.count:
            return log_ways + self.law.log_density(y) + self._log_others(y, y)
        d = fresh_variable()
        log_pair = self.law.log_density(y - d) + self.law.log_density(y + d) + self._log_others(y - d, y + d)
        return log_ways + math.log(2) + log_integral(log_pair, d, 0, math.inf)

    def log_probability(self, event: Event) -> Expr:
        """F(Y) of one draw's rank has a beta law."""
        is_below = event.low.equals(-math.inf)
        if self.below + 1 + self.above < self.count or not (is_below or event.high.equals(math.inf)):
            return super().log_probability(event)
        y = event.high if is_below else event.low
        log_odds = self.law.log_cdf(y) - self.law.log_survival(y)
        if is_below:
            return log_beta_below(self.below + 1, self.above + 1, log_odds)
        return log_beta_below(self.above + 1, self.below + 1, -log_odds)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        draws = np.sort(self.law.draw(rng, values, count, (*shape, self.count)))
        return draws[..., self.below : self.count - self.above].mean(-1)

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
    """A pair's integral is lost in the rounding of y + d near any end but 0."""
    if law.shape or not has_closed_tails(law):
        return False
    return not is_pair or {abs(float(end.value)) for end in law.support[:2]} <= {0, math.inf}


def has_closed_tails(law: Distribution) -> bool:
    """Whether it is continuous, with a distribution function that is no integral."""
    return not law.support.is_discrete and not has_integral(law.log_cdf(fresh_variable()))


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
