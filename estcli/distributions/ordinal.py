"""Ordered classes, and lists whose entries are in order."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from estcli.distributions.base import Condition, Distribution, column, per_draw
from estcli.distributions.entries import aligned
from estcli.distributions.family import WithTails
from estcli.distributions.parameters import REAL, parameter
from estcli.distributions.support import ZERO, Event, Support, integers
from estcli.errors import Invalid, NotConverged
from estcli.graph.arithmetic import chain, equal, guard, sigmoid, softplus, square
from estcli.graph.arrays import filled, rearrange, sum_last
from estcli.graph.expr import Array, Expr, Shape, common_shape, constant
from estcli.graph.special.logs import log1mexp


def rises(x: Expr) -> Expr:
    """Each entry less the one before, along the last axis."""
    return rearrange(x, lambda a: a[..., 1:]) - rearrange(x, lambda a: a[..., :-1])


def _entry_at(table: Expr, place: Expr) -> Expr:
    """table[place] along the last axis, and 0 where there is no such entry."""
    count = table.shape[-1]
    if place.is_constant and len(table.shape) == 1:
        is_inside = np.isin(place.value, np.arange(count))
        places = np.where(is_inside, place.value, 0).astype(int)
        return chain(constant(is_inside), rearrange(table, lambda a: a[places]))
    return sum_last(chain(equal(column(place), np.arange(count)), table))


class OrderedLogistic(WithTails):
    """The class between two cuts in which eta plus logistic noise falls: proportional odds."""

    name, support_text = "ordered_logistic", "y = 0, ..., len(cuts)"
    density_text = "sigmoid(cuts[y] - eta) - sigmoid(cuts[y - 1] - eta)"
    eta: Expr = parameter(eta=REAL)
    cuts: Expr = parameter(cuts=REAL._replace(rank=1))

    @property
    def shape(self) -> Shape:
        return common_shape(self.eta.shape, self.cuts.shape[:-1])

    @property
    def support(self) -> Support:
        return integers(ZERO, constant(self.cuts.shape[-1]))

    def relations(self) -> dict[str, Condition]:
        if self.cuts.shape[-1] == 1:
            return {}
        return {"no cut may be below the one before": Condition(rises(self.cuts), rank=1)}

    def log_inside(self, y: Expr) -> Expr:
        """sigmoid(a) - sigmoid(b) = sigmoid(a) sigmoid(-b) (1 - exp(b - a)), in which nothing cancels."""
        count = self.cuts.shape[-1]
        tails = chain(y < count, self.log_below(y)) + chain(y > 0, self.log_above(y - 1))
        return tails + _entry_at(log1mexp(-rises(self.cuts)), y - 1) if count > 1 else tails

    def log_below(self, y: Expr) -> Expr:
        return -softplus(self.eta - _entry_at(self.cuts, y))

    def log_above(self, y: Expr) -> Expr:
        return -softplus(_entry_at(self.cuts, y) - self.eta)

    def moments(self) -> tuple[Expr, Expr]:
        """From the chances of passing each cut."""
        above = sigmoid(column(self.eta) - self.cuts)
        mean = sum_last(above)
        return mean, sum_last((2 * np.arange(self.cuts.shape[-1]) + 1) * above) - square(mean)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        (thresholds,) = aligned([self.cuts - column(self.eta)], values, (*shape, 1))
        classes = (thresholds < rng.logistic(size=(count, *shape, 1))).sum(-1)
        return np.where((np.diff(thresholds) >= 0).all(-1), classes, np.nan)


class Ordered(Distribution):
    """Independent entries, given that none is below the one before.

    For n continuous entries with one law that has the probability 1/n!. For any others it isn't worked out, so the
    law counts as improper.
    """

    def __init__(self, base: Distribution, count: int) -> None:
        self.base, self.event_shape = base, (count,)

    @property
    def _is_exchangeable(self) -> bool:
        return not self.base.shape and not self.base.support.is_discrete

    @property
    def is_proper(self) -> bool:
        return self.base.is_proper and self._is_exchangeable

    @property
    def shape(self) -> Shape:
        return self.event_shape

    @property
    def support(self) -> Support:
        return self.base.support._replace(is_ordered=True)

    def _in_order(self, log_values: Expr, y: Expr) -> Expr:
        return per_draw(filled(log_values, y.shape), 1) + per_draw(guard(0, rises(y)), 1)

    def log_density(self, y: Expr) -> Expr:
        return self._in_order(self.base.log_density(y), y) + self.is_proper * math.lgamma(self.event_shape[0] + 1)

    def log_allowed(self, y: Expr) -> Expr:
        return self._in_order(self.base.log_allowed(y), y)

    def log_probability(self, event: Event) -> Expr:
        raise Invalid("An ordered list has no tails.")

    def mean(self) -> Expr:
        raise NotConverged("The moments of an ordered list have no closed form.")

    variance = mean

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        if self.base.is_proper and not self.is_proper:
            raise NotConverged("An ordered list can be drawn only if its entries are continuous, with one law.")
        return np.sort(self.base.draw(rng, values, count, shape))


def ordered(law: Distribution, shape: Shape) -> Distribution:
    """For a list of that shape."""
    if len(shape) != 1 or law.event_shape:
        raise Invalid("`ordered` is for a list of numbers. Give it a `size`, such as `size: 3`.")
    if law.support.low.shape or law.support.high.shape:
        raise Invalid("The entries of an `ordered` list share one range, but here its ends are lists.")
    in_order = Ordered(law, shape[0])
    if law.names and law.is_proper and not in_order.is_proper:
        raise Invalid("An `ordered` prior may use other unknowns only if its entries are continuous, with one law.")
    return in_order if shape[0] > 1 else law
