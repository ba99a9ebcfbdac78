"""A joint density as written: its checks, its marginals and its moments."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import Distribution
from estcli.distributions.catalogue import make_family
from estcli.distributions.custom import custom
from estcli.distributions.polynomials import gauss_sum, is_polynomial
from estcli.errors import Invalid, NoAnswer, NotConverged
from estcli.graph.analysis.breakpoints import JUMPS, singular_nodes
from estcli.graph.arithmetic import exp, log, within
from estcli.graph.arrays import concatenate
from estcli.graph.expr import Array, Expr, constant, describe_shape, fresh_variable, reshape, walk
from estcli.graph.program import Program, evaluate
from estcli.graph.rewrite.factored import factored
from estcli.graph.structure import substitute
from estcli.inference.target import Factor, Target, Variable
from estcli.model.formulas import Formulas
from estcli.model.joint.total import checked_total
from estcli.options import Options
from estcli.spec import syntax

MAX_GRAPH = 20_000  # nodes of a formula that a Gauss sum may repeat
PROBES = 4096  # points at which the density and the ranges are checked


def _log(density: Expr) -> Expr:
    """Taken factor by factor, so that a far tail doesn't underflow."""
    factor, exponent = factored(density)
    return log(factor) + exponent


class _Axis(NamedTuple):
    symbol: Expr
    low: Expr
    high: Expr


class JointDensity:
    """`marginals[k]` is the density of the first k variables, before it is divided by its total, `marginals[0]`."""

    def __init__(self, scope: Formulas, joint: syntax.JointDensity) -> None:
        self.joint, self.is_discrete, self._place = joint, joint.density.is_discrete, joint.density.location
        self.names = [*joint.unknown, *joint.observed]
        symbols = {name: fresh_variable() for name in self.names}
        with scope.binding(symbols):
            self.axes = [self._axis(scope, symbols, name) for name in symbols]
            formula = scope.numbers(joint.density.formula)
        if formula.shape:
            raise Invalid(f"A joint density is a single number, not {describe_shape(formula.shape)}.", self._place)
        self.marginals = [exp(formula) if joint.density.is_log else formula]
        points, self._is_in_order = self._probes()
        self._check_sign(points)
        self._integrals = 0  # that have no closed form
        for axis in reversed(self.axes[1:]):
            self.marginals.insert(0, self._integral(self.marginals[0], axis))
        total, error = self._total()
        self.total = checked_total(total, joint.normalize, self._place, error)
        self.marginals.insert(0, constant(self.total))

    def _total(self) -> tuple[float, float]:
        """With its error. An integral of integrals is slow, but surer than cubature across a jump."""
        has_jump = self.is_discrete or singular_nodes(self.marginals[-1:], self.marginals[-1].names, JUMPS)
        if self._integrals > 1 or (self._integrals and not has_jump):
            try:
                return self._cubature()
            except NotConverged:
                if self._integrals > 1:
                    raise
        return float(evaluate(self._integral(self.marginals[0], self.axes[0]))), 0.0

    def _variables(self, axes: Sequence[_Axis]) -> tuple[Variable, ...]:
        flat = "flat_integer" if self.is_discrete else "flat"
        return tuple(Variable(x, make_family(flat, ends, {})) for x, *ends in axes)

    def _cubature(self) -> tuple[float, float]:
        """The total and its error, over all the variables at once."""
        from estcli.inference.normalize import normalize

        try:
            measure = normalize(Target(self._variables(self.axes), (Factor(self._log_kernel),), {}), Options())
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

    def _axis(self, scope: Formulas, symbols: Mapping[str, Expr], name: str) -> _Axis:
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
            place = ", ".join(f"{name} = {x[worst]:.4g}" for name, x in zip(self.names, points.values(), strict=True))
            raise Invalid(f"The joint density is negative: {values[worst]:.4g} at {place}.", self._place)

    def _integral(self, f: Expr, axis: _Axis) -> Expr:
        if (exact := self._gauss_sum(f, axis)) is not None:
            return exact
        self._integrals += 1
        return exp(self._log_integral(_log(f), [axis]))

    def _log_integral(self, log_f: Expr, axes: Sequence[_Axis]) -> Expr:
        from estcli.inference.marginalize import marginalize

        target = Target(self._variables(axes), (Factor(log_f),), {})
        return marginalize(target, [axis.symbol.name for axis in axes]).target.log_value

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
        return custom(symbol, log_value, True, self.is_discrete, low, high, False)

    def log_density(self, symbols: Sequence[Expr]) -> Expr:
        return self._in(self._log_kernel - math.log(self.total), symbols)

    def log_likelihood(self, symbols: Sequence[Expr]) -> Expr:
        """The log density of the observed variables, given the unknowns."""
        return self._in(self._log_kernel - self._log_marginal(len(self.joint.unknown)), symbols)

    def _log_marginal(self, count: int) -> Expr:
        """Of the first variables. Where several integrals are left, they are quicker together than one by one."""
        if self._integrals > 1 and count < len(self.axes) - 1:
            return self._log_integral(_log(self.marginals[-1]), self.axes[count:])
        return _log(self.marginals[count])
