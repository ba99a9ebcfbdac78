"""Priors with density 1, which count as improper even between finite ends."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.distributions.base import Condition
from estcli.distributions.bounded import Between
from estcli.distributions.parameters import END, Domain, parameter
from estcli.distributions.support import ZERO, Support, integers
from estcli.errors import Inapplicable
from estcli.formula.expr import Array, Expr, Shape, constant

WHOLE_END = Domain("a whole number, or infinite", is_whole=True, may_be_infinite=True)


class Flat(Between):
    """No prior: the density is 1."""

    name, density_text, is_proper = "flat", "1", False
    low: Expr = parameter(-np.inf, low=END)
    high: Expr = parameter(np.inf, high=END)

    def relations(self) -> dict[str, Condition]:
        is_endless = self.low.equals(-np.inf) or self.high.equals(np.inf)
        return {} if is_endless and not (self.low.is_constant and self.high.is_constant) else super().relations()

    def log_inside(self, y: Expr) -> Expr:
        return ZERO

    def mean(self) -> Expr:
        return constant(np.full(self.shape, np.nan))

    variance = mean

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        raise Inapplicable(f"`{self.name}` is improper, so nothing can be drawn from it: give a proper distribution.")


class FlatInteger(Flat):
    """No prior, on the integers: each has weight 1."""

    name, support_text = "flat_integer", "y = low, ..., high"
    low: Expr = parameter(-np.inf, low=WHOLE_END)
    high: Expr = parameter(np.inf, high=WHOLE_END)

    @property
    def support(self) -> Support:
        return integers(self.low, self.high)

    def relations(self) -> dict[str, Condition]:
        return {"`low` must be at most `high`": Condition(self.high - self.low)} if super().relations() else {}
