"""The univariate distributions of scipy.stats."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import stats

from estcli.distributions.arguments import bind
from estcli.distributions.base import Condition, Distribution, filled, guarded
from estcli.distributions.family import WithTails
from estcli.distributions.parameters import END, POSITIVE, REAL, parameter
from estcli.distributions.shifts import Shifted
from estcli.distributions.support import ONE, ZERO, Span, Support, integers
from estcli.errors import Invalid
from estcli.formula.expr import Array, Expr, Operation, Shape, constant
from estcli.formula.special.differences import differenced
from estcli.spec.suggestions import suggest

LAWS = {name: x for name, x in vars(stats).items() if isinstance(x, stats.rv_continuous | stats.rv_discrete)}
LAWS.pop("poisson_binom", None)  # its one parameter is a whole list, where ours are elementwise


def _steps(*args: Array) -> list[Array]:
    """A first guess, which `differenced` shortens wherever it is too long."""
    return [0.02 * np.maximum(np.abs(x), 1) for x in args]


@cache
def _row(name: str, method: str, pick: int | None = None) -> Callable[..., Expr]:
    """One of a law's methods, or one entry of what it returns, as a function of expressions."""
    law = LAWS[name]

    def value(*args: Array) -> Array:
        found = getattr(law, method)(*args)
        return np.asarray(found if pick is None else found[pick], dtype=float)[()]

    rows = differenced(f"scipy.{name}.{method}", value, _steps)
    return lambda *args: rows((0,) * len(args))(*args) if args else constant(value())


@cache
def _legality(name: str) -> Operation:
    return Operation(
        "scipy.is_legal",
        lambda *args: np.where(np.isnan(LAWS[name].support(*args)[0]), -1.0, 1.0) + np.zeros(np.broadcast(*args).shape),
        lambda _, *args: (None,) * len(args),
    )


class Borrowed(WithTails):
    """A SciPy law at loc 0 and scale 1. Its derivatives come from differences, and it has no interval bounds."""

    key: str

    @property
    def shapes(self) -> list[Expr]:
        return [getattr(self, name) for name in self.parameters]

    @property
    def is_discrete(self) -> bool:
        return isinstance(LAWS[self.key], stats.rv_discrete)

    @property
    def support(self) -> Support:
        law = LAWS[self.key]
        if type(law)._get_support is stats.rv_continuous._get_support:  # the shapes don't move its ends
            low, high = constant(law.a), constant(law.b)
        else:
            low, high = (_row(self.key, "support", end)(*self.shapes) for end in (0, 1))
        return integers(low, high) if self.is_discrete else Support(low, high)

    def relations(self) -> dict[str, Condition]:
        return {"SciPy doesn't allow these values": Condition(_legality(self.key)(*self.shapes))} if self.shapes else {}

    def log_inside(self, y: Expr) -> Expr:
        return _row(self.key, "logpmf" if self.is_discrete else "logpdf")(y, *self.shapes)

    def log_below(self, y: Expr) -> Expr:
        return _row(self.key, "logcdf")(y, *self.shapes)

    def log_above(self, y: Expr) -> Expr:
        return _row(self.key, "logsf")(y, *self.shapes)

    def mean(self) -> Expr:
        return filled(_row(self.key, "mean")(*self.shapes), self.shape)

    def variance(self) -> Expr:
        return filled(_row(self.key, "var")(*self.shapes), self.shape)

    def sample(self, rng: np.random.Generator, own: Any, size: Shape) -> Array:
        shapes = [x.astype(int) if self.is_discrete and not (x % 1).any() else x for x in vars(own).values()]
        return LAWS[self.key].rvs(*shapes, size=size, random_state=rng)


def borrow(key: str, positional: Sequence[Expr], named: Mapping[str, Expr]) -> Distribution:
    """`scipy.KEY(...)`, with SciPy's own arguments."""
    name = f"scipy.{key}"
    if key not in LAWS:
        advice = suggest(key, LAWS).replace("`", "`scipy.", 1)
        raise Invalid(f"`{name}` is not a univariate distribution of scipy.stats.{advice}")
    shapes = {shape: parameter(None, **{shape: END}) for shape in (LAWS[key].shapes or "").replace(",", " ").split()}
    placing = {"loc": parameter(0, loc=REAL)}
    if isinstance(LAWS[key], stats.rv_continuous):
        placing["scale"] = parameter(1, scale=POSITIVE)
    arguments = bind(name, [*shapes.values(), *placing.values()], positional, named)
    for own in placing.values():
        own.check(name, arguments)
    loc, scale = arguments.pop("loc", ZERO), arguments.pop("scale", ONE)
    declared = {f"_{shape}": own for shape, own in shapes.items()}
    law = type(key, (Borrowed,), {"key": key, "name": name, **declared})(**arguments)
    law.check_arguments()
    return Scaled(law, loc, scale)


class Scaled(Shifted):
    """As in SciPy, a scale below 0 is illegal."""

    def _by_sign(self, rising: Expr, falling: Expr) -> Expr:
        return rising

    def conditions(self) -> list[Condition]:
        return super().conditions() + POSITIVE.conditions(self.scale)

    def log_density(self, y: Expr) -> Expr:
        return guarded(super().log_density(y), POSITIVE.conditions(self.scale))

    def log_probability(self, span: Span) -> Expr:
        return guarded(super().log_probability(span), POSITIVE.conditions(self.scale))
