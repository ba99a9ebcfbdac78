"""An order statistic of a list, or the greater or lesser of two values, as one variable."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from estcli.detection.laws.conditioning.statistic import Statistic, parameters_of, scalar_with
from estcli.detection.laws.conditioning.totals import ALIKE, diagonal
from estcli.detection.laws.order_statistics import Ranked, has_closed_tails
from estcli.distributions.base import Distribution
from estcli.distributions.shifts import shifted
from estcli.distributions.support import Event, Support, union
from estcli.graph.analysis.affine import linear_combination
from estcli.graph.arithmetic import logaddexp, maximum, minimum
from estcli.graph.arrays import rank_of, sum_to
from estcli.graph.expr import Array, Expr, Shape, constant, fresh_variable, walk
from estcli.graph.program import Program
from estcli.graph.structure import degree, entry, replaced
from estcli.inference.target import Variable


class Extreme(Distribution):
    """The greater of two independent values is below y where both are. The lesser is above y where both are."""

    def __init__(self, first: Distribution, second: Distribution, is_greater: bool) -> None:
        self.laws, self.is_greater = (first, second), is_greater

    @property
    def support(self) -> Support:
        return union([law.support for law in self.laws])

    def _log_beaten(self, law: Distribution, y: Expr) -> Expr:
        return law.log_cdf(y) if self.is_greater else law.log_survival(y)

    def log_density(self, y: Expr) -> Expr:
        return logaddexp(*(a.log_density(y) + self._log_beaten(b, y) for a, b in (self.laws, self.laws[::-1])))

    def log_probability(self, event: Event) -> Expr:
        is_below, (first, second) = event.low.equals(-np.inf), self.laws
        if not (is_below or event.high.equals(np.inf)):
            return super().log_probability(event)
        own, other = first.log_probability(event), second.log_probability(event)
        if is_below == self.is_greater:
            return own + other
        return logaddexp(own, self._log_beaten(first, event.high if is_below else event.low) + other)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        first, second = (law.draw(rng, values, count, shape) for law in self.laws)
        return np.maximum(first, second) if self.is_greater else np.minimum(first, second)


def with_extreme(statistic: Statistic, x: Variable) -> Statistic | None:
    """If x and another scalar are used only through the greater or the lesser of a multiple of each."""
    by_name = {y.name: y for y in statistic.variables if not y.shape}
    for node in walk(statistic.uses([x.name])):
        if node.op not in (maximum, minimum) or node.shape or x.name not in node.names or len(node.names) != 2:
            continue
        laws = [_affine_law(arg, by_name) for arg in node.args]
        if laws[0] and laws[1] and _is_only_use(statistic, node):
            extreme = scalar_with(Extreme(laws[0], laws[1], node.op is maximum))
            return statistic.with_nodes({node: extreme.symbol}, [extreme])
    return None


def _affine_law(x: Expr, scalars: Mapping[str, Variable]) -> Distribution | None:
    if len(x.names) != 1 or not x.names <= scalars.keys() or degree(x, x.names) != 1:
        return None
    law, (offset, parts) = scalars[min(x.names)].distribution, linear_combination(x)
    slope = float(sum(weights.sum() for weights in parts.values()))
    return shifted(law, constant(offset), constant(slope)) if slope and has_closed_tails(law) else None


def _is_only_use(statistic: Statistic, node: Expr) -> bool:
    uses = replaced(statistic.uses(node.names), {node: fresh_variable(node.shape)})
    return all(x.names.isdisjoint(node.names) for x in uses)


def with_rank(statistic: Statistic, y: Variable, reduced: Callable[[Statistic], Statistic]) -> Statistic | None:
    """If y is used only through one order statistic, of like terms that `reduced` makes one variable each."""
    for node in walk(statistic.uses([y.name])):
        rank = rank_of(node) if node.names == {y.name} else None
        if rank is None or not _is_only_use(statistic, node) or not _are_alike(node.args[0], y):
            continue
        term = reduced(Statistic((y,), entry(node.args[0], 0)))
        law = _affine_law(term.formula, {x.name: x for x in term.variables if not x.shape})
        if law is None and degree(node.args[0], [y.name]) == 1 and not y.distribution.shape:
            law = _law_of_entry(term.formula, y)
        if law is not None:
            count = node.args[0].size
            ranked = scalar_with(Ranked(law, rank, count - 1 - rank, count))
            return statistic.with_nodes({node: ranked.symbol}, [ranked])
    return None


def _law_of_entry(term: Expr, y: Variable) -> Distribution | None:
    """Of a term that is affine in just one entry."""
    offset, parts = linear_combination(term)
    slopes = sum(parts.values())
    if np.count_nonzero(slopes) != 1 or not has_closed_tails(y.distribution):
        return None
    return shifted(y.distribution, constant(offset), constant(np.sum(slopes)))


def _are_alike(terms: Expr, y: Variable) -> bool:
    """Whether each term is the same polynomial of entries of its own, which are independent and of one law."""
    lists = [x for x in parameters_of(y.distribution) if x.size > 1]
    if y.distribution.event_shape or degree(terms, [y.name]) > 2 or any(x.names or np.ptp(x.value) for x in lists):
        return False
    numbers = np.arange(1.0, terms.size + 1)
    found = diagonal([sum_to(terms * numbers**power, ()) for power in range(3)], y.symbol)
    if found is None or np.ptp(Program(terms)({y.name: np.zeros(y.shape)})[0]):
        return False
    is_used = (found.a != 0).any(0) | (found.b != 0).any(0)
    weights = (found.a if found.a.any() else found.b)[:, is_used]
    owners = np.rint(weights[1] / weights[0])
    expected = owners ** np.arange(3.0)[:, None]
    is_same = all(np.allclose(x[:, is_used], x[0, is_used][:1] * expected, ALIKE, 0) for x in (found.a, found.b))
    return is_same and np.array_equal(np.sort(owners), numbers.repeat(len(owners) // terms.size))
