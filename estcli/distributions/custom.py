"""A density or a mass function that the user wrote as a formula."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from estcli.distributions.base import Condition, Distribution, Gaussian
from estcli.distributions.entries import aligned, at_each
from estcli.distributions.location_scale import varying_terms, without_scale, written_as
from estcli.distributions.polynomials import gauss_sum, is_polynomial
from estcli.distributions.real import Normal
from estcli.distributions.support import (
    INFINITY,
    LINE,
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
from estcli.graph.analysis.breakpoints import PIECEWISE, singular_nodes
from estcli.graph.analysis.entrywise import is_elementwise, rebuilt
from estcli.graph.analysis.signs import is_nonnegative
from estcli.graph.arithmetic import (
    absolute,
    ceil,
    divide,
    exp,
    floor,
    guard,
    log,
    maximum,
    square,
    subtract,
    where,
    within,
)
from estcli.graph.arrays import filled
from estcli.graph.derivatives import derivative
from estcli.graph.expr import Array, Expr, Operand, Shape, constant, fresh_variable, walk
from estcli.graph.program import evaluate
from estcli.graph.rewrite.factored import factored, log_of, with_logs_inside
from estcli.graph.special.logs import log1mexp, log_mix
from estcli.graph.structure import degree, substitute

if TYPE_CHECKING:
    from estcli.distributions.antiderivative import Tail


class Custom(Distribution):
    """The density is factor * exp(exponent - log_total), all formulas of `symbol`, a variable of its own."""

    def __init__(self, symbol: Expr, factor: Expr, exponent: Expr, bounds: Support) -> None:
        self.symbol, self.factor, self.exponent = symbol, factor, exponent
        self.low, self.high, self.is_discrete = bounds.low, bounds.high, bounds.is_discrete
        self.log_total, self.is_normalized, self.has_total = ZERO, False, True
        self.is_analytic = False  # whether the formula, as written, has no kink or jump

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
        is_piecewise = singular_nodes([self.factor, self.exponent], self.symbol.names, PIECEWISE)
        if not (is_piecewise or self.is_discrete):
            return super().log_allowed(y)
        nudge = 1e-15 * absolute(y) + 1e-60
        is_positive = ZERO
        for place in (y,) if self.is_discrete else (y - nudge, y, y + nudge):
            is_positive = maximum(is_positive, at_each(self.log_formula, self.symbol, place) > -np.inf)
        return guard(super().log_allowed(y), is_positive - 0.5)

    def log_probability(self, event: Event) -> Expr:
        """Of one tail in closed form, if the formula shows one. Otherwise it is an integral."""
        is_upper, is_lower = event.high.equals(np.inf), event.low.equals(-np.inf)
        if (closed := self._closed_tail(self.is_normalized)) is None:
            return super().log_probability(event)
        tail, log_left = closed
        low, high = (lesser_end(greater_end(end, self.low), self.high) for end in event[:2])
        near, far = (at_each(tail.log_value, self.symbol, x) for x in ((low, high) if tail.is_upper else (high, low)))
        if is_upper if tail.is_upper else is_lower:
            inside = near + log1mexp(log_left - near) if self.is_normalized else near
        elif is_lower if tail.is_upper else is_upper:
            inside = log1mexp(far)
        else:
            inside = near + log1mexp(far - near)
        if self.symbol.name not in self.factor.names and not is_nonnegative(self.factor):
            inside = guard(inside, self.factor)
        return self.if_legal(where(low < high, inside - self.log_total, -np.inf))

    def _closed_tail(self, is_total_unknown: bool) -> tuple[Tail, Expr] | None:
        """With the log of what is left of it at its far end. An unknown total that is a number is integrated, once."""
        if not (self.is_analytic and is_elementwise(self.log_formula, self.symbol)):
            return None
        if is_total_unknown and not (self.names and self.has_total):
            return None
        from estcli.distributions.antiderivative import closed_tail, log_left_over

        tail = closed_tail(self.log_formula, self.exponent, self.symbol, self.low, self.high)
        if tail is None:
            return None
        log_left = log_left_over(tail, self.symbol, self.low, self.high) if is_total_unknown else constant(-np.inf)
        return None if log_left is None else (tail, log_left)

    def location_scale(self) -> tuple[Expr, Expr, Distribution] | None:
        return _location_scale(self, self.factor, self.exponent, self.log_total, self.has_total)

    def _read_location_scale(self) -> tuple[Expr, Expr, Distribution] | None:
        """Where the formula, on the whole line, uses its variable only as (y - a) / b, or as y - a."""
        if self.is_discrete or not (is_infinite(self.low) and is_infinite(self.high)):
            return None
        centred, standard = fresh_variable(), fresh_variable()
        location, parts = written_as(subtract, self.symbol, centred, [self.factor, self.exponent])
        if location is None:
            return None
        scale, scaled = written_as(divide, centred, standard, parts)
        symbol, scale, (factor, exponent) = (centred, ONE, parts) if scale is None else (standard, scale, scaled)
        shape = Custom(symbol, factor if symbol.name in factor.names else ONE, varying_terms(exponent, symbol), LINE)
        if self.has_total and not shape.names and not shape.shape:  # the parameters only made the constant
            shape.normalize()
            return location, scale, shape
        law = copy.copy(self)
        law.symbol, law.exponent = symbol, exponent
        law.factor = factor * (scale if is_nonnegative(scale) else absolute(scale))
        return location, scale, law

    def _shifted_shape(self) -> tuple[Expr, Expr, Distribution] | None:
        """That form, where it leaves one integral or one quantile function for all values of the parameters."""
        form = self.location_scale() if self.names else None
        if form and not form[2].names:
            return form
        return _scaled_shape(self, self.factor, self.exponent, self.has_total) if self.names else None

    def _read_scaled_shape(self) -> tuple[Expr, Expr, Distribution] | None:
        """The same where the scale is written as a rate or a variance, or the support starts at 0."""
        is_on_line = is_infinite(self.low)
        if self.is_discrete or not (self.has_total and is_infinite(self.high) and (is_on_line or self.low.equals(0))):
            return None
        z, inside = fresh_variable(), self.exponent + log_of(self.factor)
        location, (centred,) = written_as(subtract, self.symbol, z, [inside]) if is_on_line else (None, [inside])
        z, location = (self.symbol, ZERO) if location is None else (z, location)
        found = without_scale(z, centred)
        if found is None or found[1].names != z.names or found[1].shape:
            return None
        shape = Custom(z, ONE, found[1], LINE if is_on_line else Support(ZERO, INFINITY))
        shape.normalize()
        return (location, found[0], shape) if np.isfinite(shape.log_total.value) and shape.has_total else None

    def mean(self) -> Expr:
        form = self._shifted_shape()
        return filled(form[0] + form[1] * form[2].mean(), self.shape) if form else super().mean()

    def variance(self) -> Expr:
        form = self._shifted_shape()
        return filled(square(form[1]) * form[2].variance(), self.shape) if form else super().variance()

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        if (form := self._shifted_shape()) is None:
            return super().draw(rng, values, count, shape)
        (median,) = form[2].quantile([0.5], {})  # the density there shows whether the parameters are legal
        log_height = at_each(self.log_formula, self.symbol, form[0] + form[1] * median)
        location, scale, log_height = aligned([*form[:2], log_height], values, shape)
        return np.where(log_height > -np.inf, location + scale * form[2].draw(rng, {}, count, shape), np.nan)

    def log_integral(self) -> Expr:
        if points := self.few_points():
            return log_mix([ONE] * len(points), [at_each(self.log_formula, self.symbol, y) for y in points])
        from estcli.univariate.nodes import log_integral

        return log_integral(self.log_formula, self.symbol, self.low, self.high, self.is_discrete)

    def normalize(self) -> None:
        closed = self._closed_tail(is_total_unknown=True)
        self.log_total = self.log_integral() if closed is None else log1mexp(closed[1])
        self.is_normalized = True
        if self.log_total.equals(np.inf):
            self._leave_improper()

    def _leave_improper(self) -> None:
        self.log_total, self.has_total = ZERO, False

    def _is_known_to_total_one(self, values: Mapping[str, Array]) -> bool:
        return False

    def check(self, values: Mapping[str, Array]) -> None:
        """A normalised formula whose total is infinite at all these values is taken for an improper prior."""
        from estcli.distributions.totals import Written, check_sign, check_unit_total

        written = Written(*(getattr(self, field) for field in Written._fields))
        check_sign(written, values)
        if not self.is_normalized:
            if not self._is_known_to_total_one(values):
                check_unit_total(written, values)
            return
        log_totals = evaluate(self.log_total, values)
        if (log_totals == np.inf).all():
            self._leave_improper()
        elif (log_totals == -np.inf).all():
            raise Invalid(f"The {self.word} is 0 all over its support, so it can't be normalised.")
        elif np.isnan(log_totals).all():
            raise NotConverged(f"The total of the {self.word} couldn't be found, so it can't be normalised.")


@lru_cache(maxsize=64)
def _location_scale(law: Custom, *_state: object) -> tuple[Expr, Expr, Distribution] | None:
    """Kept outside the law, whose copies take over all that it holds. Normalising changes the state."""
    return law._read_location_scale()


@lru_cache(maxsize=64)
def _scaled_shape(law: Custom, *_state: object) -> tuple[Expr, Expr, Distribution] | None:
    return law._read_scaled_shape()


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


class WrittenNormal(Custom):
    """The exponent is quadratic, on the whole line, and the factor is constant: a normal law, however it is written."""

    def __init__(self, symbol: Expr, factor: Expr, exponent: Expr, bounds: Support) -> None:
        super().__init__(symbol, factor, exponent, bounds)
        # About the written location the slope is most often 0 by its form, and the mean is then that very formula.
        offset = fresh_variable()
        location, (quadratic,) = written_as(subtract, symbol, offset, [exponent])
        location, offset = (ZERO, symbol) if location is None else (location, offset)
        slope = derivative(quadratic, offset)
        pull, precision = (substitute(x, {offset.name: 0}) for x in (slope, -derivative(slope, offset)))
        mean = location if pull.equals(0) else location + pull / precision
        self.normal = Normal(mean=filled(mean, self.shape), precision=precision)

    def conditions(self) -> list[Condition]:
        logs = [node.args[0] for node in walk([self.exponent]) if node.op is log]
        return self.normal.conditions() + [Condition(x, is_strict=True) for x in (self.factor, *logs) if x.names]

    def log_integral(self) -> Expr:
        at_mean = self.normal.mean()
        return rebuilt(self.log_formula, self.symbol, at_mean, {}) - self.normal.log_density(at_mean)

    def log_density(self, y: Expr) -> Expr:
        return filled(self.if_legal(self.normal.log_inside(y)), y.shape)

    def log_probability(self, event: Event) -> Expr:
        return self.if_legal(self.normal.log_probability(event))

    def mean(self) -> Expr:
        return self.normal.mean()

    def variance(self) -> Expr:
        return self.normal.variance()

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        return self.normal.draw(rng, values, count, shape)

    def gaussian(self) -> Gaussian:
        return self.normal.gaussian()

    def location_scale(self) -> tuple[Expr, Expr, Distribution]:
        return self.normal.location_scale()


def _is_quadratic(law: Custom) -> bool:
    y = law.symbol
    if law.is_discrete or not (is_infinite(law.low) and is_infinite(law.high)) or y.name in law.factor.names:
        return False
    return degree(law.exponent, y.names) == 2 and is_elementwise(law.exponent, y)


def _may_be_legal(law: Distribution) -> bool:
    """Whether no parameter is illegal whatever the variables are, as the precision of exp(y^2) is."""
    return not law.if_legal(ZERO).is_constant or bool((law.if_legal(ZERO).value == 0).all())


def custom(
    symbol: Expr, formula: Expr, is_log: bool, is_discrete: bool, low: Expr, high: Expr, normalize: bool = False
) -> Distribution:
    """`symbol` is a scalar variable that stands for the value. The formula's lists give independent entries."""
    y = fresh_variable()
    formula = substitute(formula, {symbol.name: y})
    bounds = integers(ceil(low), floor(high)) if is_discrete else Support(low, high)
    if bounds.is_empty:
        raise Invalid("This `support` is empty. It is written [low, high], with low below high.")
    if not (is_log or is_discrete) and is_polynomial(formula, y, low, high):
        law: Custom = Polynomial(y, formula, ZERO, bounds)
    else:
        factor, exponent = (ONE, with_logs_inside(formula)) if is_log else factored(formula)
        law = Custom(y, factor, exponent, bounds)
        law.is_analytic = not is_discrete and not singular_nodes([formula], formula.names, PIECEWISE)
        if _is_quadratic(law):
            normal = WrittenNormal(y, factor, exponent, bounds)
            law = normal if _may_be_legal(normal) else law
    if normalize:
        law.normalize()
    return law
