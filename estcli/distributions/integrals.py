"""Probabilities, expectations and quantiles of any scalar law, by integrating or summing its density."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from estcli.distributions.entries import one_each
from estcli.distributions.support import ZERO, Event, Support, is_infinite
from estcli.graph.arithmetic import chain, exp, nearest, where
from estcli.graph.expr import Array, Expr, Operation, Shape, constant, fresh_variable
from estcli.univariate.nodes import expectation, log_integral
from estcli.univariate.span import Span

# At extreme parameters a density may seem to hold more than all its mass, or to have no total. That is no value.
_if_probability = Operation("if_probability", lambda log_p: np.where(log_p < 1e-3, log_p, np.nan), lambda *_: (1,))


class ScalarLaw(Protocol):
    """What these methods need of a Distribution."""

    @property
    def support(self) -> Support: ...

    @property
    def shape(self) -> Shape: ...

    @property
    def is_proper(self) -> bool: ...

    def log_density(self, y: Expr) -> Expr: ...

    def few_points(self) -> tuple[Expr, ...] | None: ...


def log_probability(law: ScalarLaw, event: Event) -> Expr:
    """For a law that is continuous, or on the integers."""
    y, support = fresh_variable(), law.support
    low, high = event.within(support)
    inside = log_integral(law.log_density(y), y, low, high, support.is_discrete)
    if law.is_proper:
        inside = _if_probability(inside)
    return where(low <= high if support.is_discrete else low < high, inside, -np.inf)


def expectation_of(law: ScalarLaw, quantity: Callable[[Expr], Expr]) -> Expr:
    support = law.support
    if not law.is_proper:
        return constant(np.full(law.shape, np.nan))
    if (values := support.values or law.few_points()) is not None:
        return sum((chain(quantity(y), exp(law.log_density(y))) for y in values), ZERO)
    k = fresh_variable()
    if support.step is None or support.origin is None:
        return expectation(quantity(k), law.log_density(k), k, support.low, support.high)
    low, high = (x if is_infinite(x) else nearest((x - support.origin) / support.step) for x in support[:2])
    y = support.origin + support.step * k
    return expectation(quantity(y), law.log_density(y), k, low, high, True)


def quantile(law: ScalarLaw, p: Array, values: Mapping[str, Array], shape: Shape) -> Array:
    from estcli.univariate.integrals import quantiles

    y, support = fresh_variable(), law.support
    lattice = [x for x in (support.step, support.origin) if x is not None]
    roots = [law.log_density(y), support.low, support.high, *(support.values or lattice)]
    (log_f, low, high, *rest), given, rows = one_each(roots, y, values, law.shape)
    step, origin = rest if lattice else (None, None)
    span = Span(y, low, high, step, origin, rest if support.values else None)
    # The axes along which the law varies go first, so that each problem has one row of probabilities.
    varying = (rows, *(1,) * (len(shape) - len(law.shape)), *law.shape)
    order = np.argsort([size == 1 for size in varying], kind="stable")
    moved = p.transpose(order)
    found = quantiles(log_f, span, given, moved.reshape(np.prod(varying), -1))
    return found.reshape(moved.shape).transpose(order.argsort())
