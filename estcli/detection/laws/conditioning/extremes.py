"""The greater or lesser of two values, as one variable."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.detection.laws.conditioning.statistic import Statistic, affine_law, scalar_with
from estcli.detection.laws.order_statistics import Selected, has_closed_tails
from estcli.distributions.base import Distribution
from estcli.distributions.support import Event
from estcli.graph.arithmetic import logaddexp, maximum, minimum
from estcli.graph.expr import Array, Expr, Shape, fresh_variable, walk
from estcli.graph.structure import replaced
from estcli.inference.target import Variable


class Extreme(Selected):
    """The greater of two independent values is below y where both are. The lesser is above y where both are."""

    def __init__(self, first: Distribution, second: Distribution, is_greater: bool) -> None:
        self.laws, self.is_greater = (first, second), is_greater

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
    for node in walk(statistic.uses([x.name])):
        if node.op not in (maximum, minimum) or node.shape or x.name not in node.names or len(node.names) != 2:
            continue
        laws = [law for arg in node.args if (law := affine_law(arg, statistic.variables)) and has_closed_tails(law)]
        if len(laws) == 2 and _is_only_use(statistic, node):
            extreme = scalar_with(Extreme(laws[0], laws[1], node.op is maximum))
            return statistic.with_nodes({node: extreme.symbol}, [extreme])
    return None


def _is_only_use(statistic: Statistic, node: Expr) -> bool:
    uses = replaced(statistic.uses(node.names), {node: fresh_variable(node.shape)})
    return all(x.names.isdisjoint(node.names) for x in uses)
