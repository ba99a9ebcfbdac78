"""A density or a mass function that the user wrote as a formula."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.distributions.base import Condition, Distribution
from estcli.distributions.entries import at_each
from estcli.distributions.factored import factored, with_logs_inside
from estcli.distributions.polynomials import gauss_sum, is_polynomial
from estcli.distributions.support import (
    ONE,
    ZERO,
    Event,
    Support,
    greater_end,
    integers,
    is_infinite,
    lesser_end,
    on_lattice,
)
from estcli.distributions.tables import TOLERANCE
from estcli.errors import Invalid, NotConverged
from estcli.graph.analysis.signs import is_nonnegative
from estcli.graph.arithmetic import absolute, ceil, exp, floor, guard, log, maximum, square, where, within
from estcli.graph.expr import Array, Expr, Operand, fresh_variable, walk
from estcli.graph.program import evaluate
from estcli.graph.special.logs import log_mix, log_of
from estcli.graph.structure import degree, substitute

_PIECEWISE = frozenset(("where", "less", "less_equal", "equal", "max", "min", "abs", "sign", "floor", "ceil", "round"))


class Custom(Distribution):
    """The density is factor * exp(exponent - log_total), all formulas of `symbol`, a variable of its own."""

    def __init__(self, symbol: Expr, factor: Expr, exponent: Expr, bounds: Support) -> None:
        self.symbol, self.factor, self.exponent = symbol, factor, exponent
        self.low, self.high, self.is_discrete = bounds.low, bounds.high, bounds.is_discrete
        self.log_total, self.is_normalized, self.has_total = ZERO, False, True

    @property
    def is_proper(self) -> bool:
        return self.has_total

    @property
    def names(self) -> frozenset[str]:
        return super().names - self.symbol.names

    @property
    def support(self) -> Support:
        return integers(self.low, self.high) if self.is_discrete else Support(self.low, self.high)

    @property
    def word(self) -> str:
        return "pmf" if self.is_discrete else "pdf"

    @property
    def log_formula(self) -> Expr:
        inside = self.exponent + log_of(self.factor)
        return inside if is_nonnegative(self.factor) else guard(inside, self.factor)

    def conditions(self) -> list[Condition]:
        ends = [] if is_infinite(self.low) or is_infinite(self.high) else [self.high - self.low]
        finite = [] if self.log_total.is_constant else [Condition(where(absolute(self.log_total) < np.inf, 1, -1))]
        return [Condition(gap, not self.is_discrete) for gap in ends] + finite

    def log_density(self, y: Expr) -> Expr:
        inside = within(at_each(self.log_formula, self.symbol, y) - self.log_total, y, self.low, self.high)
        return self.if_legal(on_lattice(inside, y, self.support) if y.is_constant else inside)

    def log_allowed(self, y: Expr) -> Expr:
        """A smooth formula is 0 only at single points. Any other is tried to either side as well, for the closure."""
        nodes = walk([self.factor, self.exponent])
        is_piecewise = any(x.op and x.op.name in _PIECEWISE and self.symbol.name in x.names for x in nodes)
        if not (is_piecewise or self.is_discrete):
            return super().log_allowed(y)
        nudge = 1e-15 * absolute(y) + 1e-60
        is_positive = ZERO
        for place in (y,) if self.is_discrete else (y - nudge, y, y + nudge):
            is_positive = maximum(is_positive, at_each(self.log_formula, self.symbol, place) > -np.inf)
        return guard(super().log_allowed(y), is_positive - 0.5)

    def log_integral(self) -> Expr:
        if points := self.few_points():
            return log_mix([ONE] * len(points), [at_each(self.log_formula, self.symbol, y) for y in points])
        from estcli.univariate.nodes import log_integral

        return log_integral(self.log_formula, self.symbol, self.low, self.high, self.is_discrete)

    def normalize(self) -> None:
        self.log_total = self.log_integral()
        self.is_normalized = True
        if self.log_total.equals(np.inf):
            self._leave_improper()

    def _leave_improper(self) -> None:
        self.log_total, self.has_total = ZERO, False

    def _is_known_to_total_one(self, values: Mapping[str, Array]) -> bool:
        return False

    def check(self, values: Mapping[str, Array]) -> None:
        """A normalised formula whose total is infinite at all these values is taken for an improper prior."""
        from estcli.distributions.totals import check_sign, check_unit_total

        check_sign(self, values)
        if not self.is_normalized:
            if not self._is_known_to_total_one(values):
                check_unit_total(self, values)
            return
        log_totals = evaluate(self.log_total, values)
        if (log_totals == np.inf).all():
            self._leave_improper()
        elif (log_totals == -np.inf).all():
            raise Invalid(f"The {self.word} is 0 all over its support, so it can't be normalised.")
        elif np.isnan(log_totals).all():
            raise NotConverged(f"The total of the {self.word} couldn't be found, so it can't be normalised.")


class Polynomial(Custom):
    """The factor is a polynomial between finite ends, and there is no exponent, so every integral is exact."""

    def _integral(self, quantity: Operand, low: Expr, high: Expr) -> Expr:
        return gauss_sum(self.factor * quantity, self.symbol, low, high) * exp(-self.log_total)

    def log_integral(self) -> Expr:
        return log(gauss_sum(self.factor, self.symbol, self.low, self.high))

    def _is_known_to_total_one(self, values: Mapping[str, Array]) -> bool:
        return bool((np.abs(evaluate(self.log_integral(), values)) <= TOLERANCE).all())

    def log_probability(self, event: Event) -> Expr:
        low, high = (lesser_end(greater_end(end, self.low), self.high) for end in event[:2])
        return self.if_legal(log(maximum(self._integral(1, low, greater_end(low, high)), 0)))

    def _unless_vanishing(self, moment: Expr) -> Expr:
        """A factor such as 2*y/x^2 on [0, x] overflows as its support shrinks. The moments are nothing by then."""
        if degree(self.factor, self.names) < np.inf:
            return moment
        least_width = 1e-290 ** (1 / (degree(self.factor, self.symbol.names) + 1))
        return where(self.high - self.low > least_width, moment, 0)

    def mean(self) -> Expr:
        return self.low + self._unless_vanishing(self._integral(self.symbol - self.low, self.low, self.high))

    def variance(self) -> Expr:
        return self._unless_vanishing(self._integral(square(self.symbol - self.mean()), self.low, self.high))


def custom(
    symbol: Expr, formula: Expr, is_log: bool, is_discrete: bool, low: Expr, high: Expr, normalize: bool = False
) -> Distribution:
    """`symbol` is a scalar variable that stands for the value. The formula's lists give independent entries."""
    own = fresh_variable()
    formula = substitute(formula, {symbol.name: own})
    bounds = integers(ceil(low), floor(high)) if is_discrete else Support(low, high)
    if bounds.is_empty:
        raise Invalid("This `support` is empty. It is written [low, high], with low below high.")
    if not (is_log or is_discrete) and is_polynomial(formula, own, low, high):
        law: Custom = Polynomial(own, formula, ZERO, bounds)
    else:
        law = Custom(own, *((ONE, with_logs_inside(formula)) if is_log else factored(formula)), bounds)
    if normalize:
        law.normalize()
    return law
