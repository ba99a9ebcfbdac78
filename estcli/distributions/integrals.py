"""Probabilities and moments of any scalar law, by integrating or summing its density."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.distributions.base import Distribution
from estcli.distributions.family import filled, first_integer, last_integer
from estcli.distributions.support import ZERO, Span, Support, greater_end, is_infinite, lesser_end
from estcli.formula.arithmetic import chain, exp, nearest, square, where
from estcli.formula.expr import Expr, Operation, constant, fresh_variable
from estcli.line.nodes import expectation, log_integral

FEW = 24  # a sum over up to this many points is written out

# At extreme parameters a density may seem to hold more than all its mass, or to have no total. That is no value.
_if_probability = Operation("if_probability", lambda log_p: np.where(log_p < 1e-3, log_p, np.nan), lambda *_: (1,))


def log_probability(law: Distribution, span: Span) -> Expr:
    """For a law that is continuous, or on the integers."""
    y, support = fresh_variable(), law.support
    low, high = (first_integer(span), last_integer(span)) if support.is_discrete else span[:2]
    low, high = greater_end(low, support.low), lesser_end(high, support.high)
    inside = log_integral(law.log_density(y), y, low, high, support.is_discrete)
    if law.is_proper:
        inside = _if_probability(inside)
    return where(low <= high if support.is_discrete else low < high, inside, -np.inf)


def _few_points(support: Support) -> tuple[Expr, ...] | None:
    low, high, step = support[:3]
    if step is None or any(x.shape or not x.is_constant for x in (low, high, step)):
        return None
    steps = np.round((high.value - low.value) / step.value)
    return tuple(low + k * step for k in range(int(steps) + 1)) if steps < FEW else None


def expectation_of(law: Distribution, quantity: Callable[[Expr], Expr]) -> Expr:
    support = law.support
    if not law.is_proper:
        return constant(np.full(law.shape, np.nan))
    if (values := support.values or _few_points(support)) is not None:
        return sum((chain(quantity(y), exp(law.log_density(y))) for y in values), ZERO)
    k = fresh_variable()
    if support.step is None or support.origin is None:
        return expectation(quantity(k), law.log_density(k), k, support.low, support.high)
    low, high = (x if is_infinite(x) else nearest((x - support.origin) / support.step) for x in support[:2])
    y = support.origin + support.step * k
    return expectation(quantity(y), law.log_density(y), k, low, high, True)


def mean(law: Distribution) -> Expr:
    return filled(expectation_of(law, lambda y: y), law.shape)


def variance(law: Distribution) -> Expr:
    centre = law.mean()
    return filled(expectation_of(law, lambda y: square(y - centre)), law.shape)
