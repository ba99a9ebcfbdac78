"""A `joint` section as an ordinary model: by the chain rule, each variable has a law given those before it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from estcli.distributions import compose
from estcli.distributions.base import Distribution
from estcli.distributions.catalogue import make_family
from estcli.distributions.factored import factored
from estcli.distributions.polynomials import gauss_sum, is_polynomial
from estcli.errors import Invalid, Location, NoAnswer
from estcli.formula.arithmetic import equal, exp, log, where, within
from estcli.formula.arrays import concatenate
from estcli.formula.expr import Array, Expr, Operand, constant, describe_shape, fresh_variable, reshape, walk
from estcli.formula.program import Program, evaluate
from estcli.formula.structure import substitute
from estcli.inference.target import Factor, Target, Variable
from estcli.model.indexing import indexed
from estcli.model.model import Model
from estcli.model.problem import Moments
from estcli.options import Options
from estcli.spec import syntax

if TYPE_CHECKING:
    from estcli.model.scope import Scope

TOTAL_TOLERANCE = 1e-6
MAX_GRAPH = 20_000  # nodes of a formula that a Gauss sum may repeat
PROBES = 4096  # points at which the density and the ranges are checked


def joint_law(scope: Scope, joint: syntax.JointDensity | syntax.JointTable, name: str) -> Distribution:
    names = _names(joint)
    place = names.index(name)
    earlier = [scope.resolve(other, joint.location) for other in names[:place]]
    if isinstance(joint, syntax.JointTable):
        return _from_table(scope, joint, earlier)
    return _density(scope, joint).conditional(earlier)


@dataclass(frozen=True, eq=False)
class JointModel(Model):
    """A model that keeps the density as written, which is cheaper than its conditionals and can be bounded."""

    density: _Density = field(kw_only=True)

    @cached_property
    def log_density(self) -> Expr:
        return self.density.log_density([x.symbol for x in (*self.unknowns, *self.observed)])

    def prior_is_whole(self) -> bool:
        return True

    def before_observing(self) -> JointModel:
        """Every variable as an unknown, with the joint density as their prior."""
        return replace(self, unknowns=self.unknowns + self.observed, observed=(), observation={})

    def log_prior(self) -> Target:
        return super().log_prior() if self.observed else self.log_joint()

    def exact_moments(self) -> Moments | None:
        """Those of a polynomial density."""
        if (found := self.density.moments()) is None:
            return None
        unknowns, observed = (tuple(x.symbol for x in own) for own in (self.unknowns, self.observed))
        seen = {name: own.values for name, own in (self.observation or {}).items()} or None
        return Moments(unknowns, observed, *found, seen, self.derived)

    def log_joint(self, *, of_new_data: bool = False) -> Target:
        if not of_new_data and self.observation is None:
            return super().log_joint()
        log_value = self.log_density if of_new_data else self.at_observation(self.log_density)
        return Target(self.unknowns, (Factor(log_value),), self.start)

    def given(self, values: Mapping[str, Operand]) -> Model:
        return Model(**_fields(self)).given(values)

    def without_idle_unknowns(self) -> Model:
        return replace(self, derived={})


def with_joint_density(model: Model, scope: Scope, joint: syntax.JointDensity | syntax.JointTable) -> Model:
    """The model with its density, where that is of the whole observation: one exact value of each variable."""
    variables = model.unknowns + model.observed
    is_plain = all(seen.counts is None and not seen.is_censored for seen in (model.observation or {}).values())
    is_as_written = all(getattr(own, "law", None) is joint for own in map(scope.definitions.get, _names(joint)))
    if isinstance(joint, syntax.JointTable) or not (is_plain and is_as_written) or any(x.shape for x in variables):
        return model
    if [x.name for x in variables] != _names(joint):
        return model
    return JointModel(**_fields(model), density=_density(scope, joint))


def _names(joint: syntax.JointDensity | syntax.JointTable) -> list[str]:
    return [*joint.unknown, *joint.observed]


def _fields(model: Model) -> dict:
    return {own.name: getattr(model, own.name) for own in fields(Model)}


def _log(density: Expr) -> Expr:
    """Taken factor by factor, so that a far tail doesn't underflow."""
    factor, exponent = factored(density)
    return log(factor) + exponent


class _Axis(NamedTuple):
    symbol: Expr
    low: Expr
    high: Expr


class _Density:
    """`marginals[k]` is the density of the first k variables, before it is divided by its total, `marginals[0]`."""

    def __init__(self, scope: Scope, joint: syntax.JointDensity) -> None:
        self.joint, self.is_discrete, self._place = joint, joint.density.is_discrete, joint.density.location
        symbols = {name: fresh_variable() for name in _names(joint)}
        with scope.binding(symbols):
            self.axes = [self._axis(scope, symbols, name) for name in symbols]
            formula = scope.numbers(joint.density.formula)
        if formula.shape:
            raise Invalid(f"A joint density is a single number, not {describe_shape(formula.shape)}.", self._place)
        self.marginals = [exp(formula) if joint.density.is_log else formula]
        points, self._is_in_order = self._probes()
        self._check_sign(points)
        self._depth = 0  # of the integrals inside integrals
        for axis in reversed(self.axes[1:]):
            self.marginals.insert(0, self._integral(self.marginals[0], axis))
        total, error = (
            (evaluate(self._integral(self.marginals[0], self.axes[0])), 0) if self._depth < 2 else self._cubature()
        )
        self.total = _checked_total(float(total), joint.normalize, self._place, error)
        self.marginals.insert(0, constant(self.total))

    def _cubature(self) -> tuple[float, float]:
        """The total and its error, over all the variables at once."""
        from estcli.inference.measures.choice import normalize

        flat = "flat_integer" if self.is_discrete else "flat"
        unknowns = tuple(Variable(x, make_family(flat, ends, {})) for x, *ends in self.axes)
        try:
            measure = normalize(Target(unknowns, (Factor(self._log_kernel),), {}), Options())
        except NoAnswer as failure:
            return 0.0 if failure.reason == "impossible_observation" else math.inf, 0.0
        log_total, error = measure.log_total()
        return math.exp(log_total), error

    @property
    def _log_kernel(self) -> Expr:
        log_value = _log(self.marginals[-1])
        for axis in self.axes:
            log_value = within(log_value, *axis)
        return log_value

    def _axis(self, scope: Scope, symbols: Mapping[str, Expr], name: str) -> _Axis:
        ends = {**self.joint.unknown, **self.joint.observed}[name].value
        low, high = scope.numbers(ends.low), scope.numbers(ends.high)
        for later in itertools.dropwhile(name.__ne__, symbols):
            if symbols[later].name in low.names | high.names:
                raise Invalid(
                    f"The range of `{name}` may use only the variables before it, not `{later}`.", ends.location
                )
        if low.shape or high.shape or (low >= high if not self.is_discrete else low > high).equals(1):
            raise Invalid("A range is two numbers, [low, high], with low below high.", ends.location)
        return _Axis(symbols[name], low, high)

    def _probes(self) -> tuple[dict[str, Array], bool]:
        """Points all over the region, its faces and corners included, and whether no range is ever empty."""
        rng = np.random.default_rng(0)
        points: dict[str, Array] = {}
        is_inside = np.ones(PROBES, bool)
        for symbol, *ends in self.axes:
            low, high = Program(*ends)(points)
            share = np.clip(rng.uniform(-0.1, 1.1, PROBES), 0, 1)
            reach = np.exp(rng.normal(0, 2, PROBES))
            free = np.where(np.isfinite(high), high - reach, np.where(share < 0.5, reach, -reach))
            x = np.where(
                np.isfinite(high - low), low + share * (high - low), np.where(np.isfinite(low), low + reach, free)
            )
            points[symbol.name] = x = np.round(x) if self.is_discrete else x
            is_inside &= low - high <= 1e-12 * np.abs(low)
            is_inside &= (low <= x) & (x <= high) if self.is_discrete else True
        return {name: x[is_inside] for name, x in points.items()}, bool(is_inside.all())

    def _check_sign(self, points: Mapping[str, Array]) -> None:
        values = np.atleast_1d(evaluate(self.marginals[-1], points))
        values = np.where(np.isfinite(values), values, 0)
        if values.min(initial=0) < -1e-12 * np.abs(values).max(initial=0):
            worst = int(values.argmin())
            place = ", ".join(
                f"{name} = {x[worst]:.4g}" for name, x in zip(_names(self.joint), points.values(), strict=True)
            )
            raise Invalid(f"The joint density is negative: {values[worst]:.4g} at {place}.", self._place)

    def _integral(self, f: Expr, axis: _Axis) -> Expr:
        if (exact := self._gauss_sum(f, axis)) is not None:
            return exact
        from estcli.line.nodes import log_integral

        self._depth += 1
        return exp(log_integral(_log(f), *axis, self.is_discrete))

    def _gauss_sum(self, f: Expr, axis: _Axis) -> Expr | None:
        """A polynomial's integral is a short Gauss sum, which is exact and is a polynomial of the ends in its turn."""
        is_fit = self._is_in_order and not self.is_discrete and len(walk([f])) <= MAX_GRAPH
        return gauss_sum(f, *axis) if is_fit and is_polynomial(f, *axis) else None

    def _polynomial_mean(self, quantity: Expr) -> Array | None:
        f: Expr | None = quantity * self.marginals[-1]
        for axis in reversed(self.axes):
            f = None if f is None else self._gauss_sum(f, axis)
        return None if f is None else f.value / self.total

    def moments(self) -> tuple[Array, Array] | None:
        values = concatenate([axis.symbol for axis in self.axes])
        if (mean := self._polynomial_mean(values)) is None:
            return None
        cov = self._polynomial_mean(reshape(values - mean, (values.size, 1)) * (values - mean))
        return None if cov is None else (mean, cov)

    def _in(self, x: Expr, symbols: Sequence[Expr]) -> Expr:
        return substitute(x, {axis.symbol.name: symbol for axis, symbol in zip(self.axes, symbols, strict=False)})

    def conditional(self, earlier: Sequence[Expr]) -> Distribution:
        if lists := [x.name for x in earlier if x.shape]:
            raise Invalid(f"With a joint density, only the last variable may be a list, not `{lists[0]}`.", self._place)
        k = len(earlier)
        symbol, *ends = self.axes[k]
        log_value = _log(self.marginals[k + 1]) - _log(self.marginals[k])
        log_value, low, high = (self._in(x, earlier) for x in (log_value, *ends))
        return compose.custom(symbol, log_value, True, self.is_discrete, low, high, False)

    def log_density(self, symbols: Sequence[Expr]) -> Expr:
        return self._in(self._log_kernel - math.log(self.total), symbols)


_densities: WeakKeyDictionary[Scope, _Density] = WeakKeyDictionary()


def _density(scope: Scope, joint: syntax.JointDensity) -> _Density:
    """One for all the variables of a scope, so that it is checked and totalled once."""
    if scope not in _densities:
        _densities[scope] = _Density(scope, joint)
    return _densities[scope]


def _checked_total(total: float, normalize: bool, place: Location, error: float = 0.0) -> float:
    if not 0 < total < math.inf:
        raise Invalid(f"The joint distribution totals {total:g}, so it can't be made to total 1.", place)
    if not normalize and abs(total - 1) > TOTAL_TOLERANCE + error:
        raise Invalid(f"The joint distribution totals {total:.7g}, not 1. Correct it, or add `normalize: true`.", place)
    return 1.0 if abs(total - 1) <= error else total


def _from_table(scope: Scope, joint: syntax.JointTable, earlier: Sequence[Expr]) -> Distribution:
    axes = [[scope.compile(row.key) for row in entry.value] for entry in {**joint.unknown, **joint.observed}.values()]
    table, shape, place = scope.fixed(joint.table, "`table`"), tuple(map(len, axes)), joint.table.location
    if table.shape != shape:
        raise Invalid(
            f"The table has an axis for each variable, unknown first, so it is {describe_shape(shape)}."
            f" This is {describe_shape(table.shape)}.",
            place,
        )
    if table.min() < 0:
        raise Invalid(f"The table has a negative probability, {table.min():g}.", place)
    _checked_total(float(table.sum()), joint.normalize, place)

    k = len(earlier)
    rows = table.reshape(math.prod(shape[:k]), shape[k], -1).sum(-1)
    # A row of probability 0 has no law of its own. It takes the first value, which no result depends on.
    rows[:, 0] += ~rows.any(axis=1)
    row = constant(0)
    for x, values in zip(earlier, axes, strict=False):
        row = row * len(values) + sum(where(equal(x, value), i, 0) for i, value in enumerate(values))
    chances = [indexed(constant(column), [row]) for column in (rows / rows.sum(axis=1, keepdims=True)).T]
    return compose.table(axes[k], chances, False)
