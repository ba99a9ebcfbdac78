"""Integrals and sums as nodes of the graph: functions of the integrand's other variables, with derivatives.

Both are made of W(h, g), the integral of g exp(h). Its derivative in a parameter is W(h, g' + g h'), plus what
moving ends and moving jumps sweep over (Leibniz's rule).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from estcli.graph.arithmetic import absolute, add, chain, equal, exp, subtract, where
from estcli.graph.arrays import broadcast, concatenate, sum_to
from estcli.graph.derivatives import gradient, rounding
from estcli.graph.expr import (
    SHAPING,
    Array,
    Expr,
    Operand,
    Operation,
    Role,
    Shape,
    apply,
    as_expr,
    common_shape,
    constant,
    fresh_variable,
    reshape,
    walk,
)
from estcli.graph.special.differences import differenced
from estcli.graph.structure import entry, substitute, variables
from estcli.numerics.precision import SLACK, TINY
from estcli.univariate.batch import make_density
from estcli.univariate.formula import MOST_ORIGINS, Kind, Step, assemble, find_features, part, with_exact_breaks
from estcli.univariate.integrals import TOLERANCE, integrate_batch, log_terms
from estcli.univariate.shifting import OFFSET, ORIGIN, X, shifted, zeros_of
from estcli.univariate.span import Span

_TOLERANCE = 1e-9
_COST = 30_000  # of one integral, in plain operations
_ACCURACY = 1e-12
_HAIR = TINY  # an offset at which a formula has its one-sided limit

# A derivative's terms may cancel everywhere. What rounding leaves of them is 0, and not a rough batch to resolve.
_above_noise = Operation(
    "above_noise",
    lambda g, noise: np.where((np.abs(g) < 4 * noise + 1e-305) & (noise < np.inf), 0, g),
    lambda *_: (1, None),
    lambda g, _: g,
)
_STEP = 0.02  # of a parameter, for a derivative by differences of high order


def log_integral(log_integrand: Expr, x: Expr, low: Operand, high: Operand, is_discrete: bool = False) -> Expr:
    """log of the integral, or the sum over the integers, of exp(log_integrand): inf where it diverges."""
    return _node([log_integrand], x, as_expr(low), as_expr(high), is_discrete)


def expectation(
    quantity: Expr, log_weight: Expr, x: Expr, low: Operand, high: Operand, is_discrete: bool = False
) -> Expr:
    """The mean of the quantity under the normalised weight: NaN where it has none."""
    log_total = log_integral(log_weight, x, low, high, is_discrete)
    log_density = log_weight - where(log_total < np.inf, log_total, -np.inf)  # so that it diverges too
    return _node([log_density, quantity], x, as_expr(low), as_expr(high), is_discrete)


def _node(integrand: Sequence[Expr], x: Expr, low: Expr, high: Expr, is_discrete: bool) -> Expr:
    """log W(h, 1) for [h], and W(h, g) for [h, g]. Lists are integrated entry by entry."""
    shape = common_shape(*(f.shape for f in (*integrand, low, high)))
    steps, places, parameters = part(integrand, x)
    scalar = _as_scalars(steps, places)
    if scalar is not None:
        return broadcast(
            _Integral.of(*scalar, is_discrete).op(*(_bare(arg) for arg in (low, high, *parameters.values()))), shape
        )
    if not shape:
        return apply(_Integral.of(steps, places, is_discrete).op, (low, high, *parameters.values()), ())
    entries = []
    for index in range(math.prod(shape)):
        *terms, first, last = (entry(broadcast(whole, shape), index) for whole in (*integrand, low, high))
        entries.append(_node(terms, x, first, last, is_discrete))
    return reshape(concatenate(entries), shape)


def _bare(x: Expr) -> Expr:
    return reshape(x, ()) if x.size == 1 else x


def _as_scalars(steps: Sequence[Step], places: Sequence[int]) -> tuple[tuple[Step, ...], tuple[int, ...]] | None:
    """The steps of one entry, if every entry has the same."""
    scalars: list[Step] = []
    slots: list[int] = []
    for op, what, shape in steps:
        args = what if isinstance(what, tuple) else ()
        if op is not None and op.role in SHAPING:
            if op.role is Role.RESHAPE and _bare_shape(steps[args[0]][2]) != _bare_shape(shape):
                return None
            slots.append(slots[args[0]])
            continue
        if op is not None and op.partials is None and op.role is not Role.INTEGRAL:
            return None
        slots.append(len(scalars))
        scalars.append((op, what if op is None else tuple(slots[arg] for arg in args), ()))
    return tuple(scalars), tuple(slots[place] for place in places)


def _bare_shape(shape: Shape) -> Shape:
    return tuple(itertools.dropwhile(lambda size: size == 1, shape))


class _Integral:
    """The operation for one formula of integrand. Its arguments are the two ends, then the parameters."""

    def __init__(self, steps: tuple[Step, ...], places: tuple[int, ...], is_discrete: bool) -> None:
        self.is_discrete = is_discrete
        self.x, self.ends = fresh_variable(), (fresh_variable(), fresh_variable())
        # Fresh names keep this integrand's variables apart from those of any graph that holds it.
        names = {what: fresh_variable(shape) for op, what, shape in steps if isinstance(what, str) and what != X.name}
        self.symbols = (*self.ends, *names.values())
        self.in_x = assemble(
            [(op, names[what].name if what in names else what, shape) for op, what, shape in steps], places
        )
        self.integrand = [substitute(f, {X.name: self.x}) for f in self.in_x]
        self.factor = [_above_noise(g, rounding(g)) if g.op in (add, subtract) else g for g in self.integrand[1:]]
        is_elementwise = not any(symbol.shape for symbol in self.symbols)
        self.op = Operation(
            "integral",
            self._value,
            pullback=self._pullback,
            cost=_COST,
            accuracy=_ACCURACY,
            role=Role.INTEGRAL if is_elementwise else Role.INTEGRAL_OF_LISTS,
        )

        if is_elementwise and not is_discrete and self._has_curved_jump():
            # Leibniz's rule would need the place of that jump, which no formula gives.
            of_orders = differenced(
                "integral", self._value, lambda *args: [_STEP * np.where(x, np.abs(x), 1) for x in args]
            )
            self.op = replace(of_orders((0,) * len(self.symbols)), cost=_COST, accuracy=_ACCURACY, role=Role.INTEGRAL)

    def _has_curved_jump(self) -> bool:
        return any(x.slope is None and x.zero.names != {X.name} and x.is_step for x in find_features(self.in_x))

    @staticmethod
    @lru_cache(maxsize=256)
    def of(steps: tuple[Step, ...], places: tuple[int, ...], is_discrete: bool) -> _Integral:
        return _Integral(steps, places, is_discrete)

    def _value(self, *args: Array) -> Array:
        leading = [np.shape(arg)[: np.ndim(arg) - len(x.shape)] for arg, x in zip(args, self.symbols, strict=True)]
        axes = np.broadcast_shapes(*leading)
        if not math.prod(axes):
            return np.zeros(axes)
        given = {
            x.name: np.broadcast_to(arg, axes + x.shape).reshape(-1, *x.shape) if has_axes else arg
            for arg, x, has_axes in zip(args, self.symbols, leading, strict=True)
        }
        log_f, factor = self.integrand[0], self.factor
        span = Span(self.x, *self.ends, step=1 if self.is_discrete else None)
        with np.errstate(all="ignore"):
            batch = make_density(log_terms(log_f, *factor), span, given)
            found = integrate_batch(replace(batch, is_thorough=not axes), 0, _TOLERANCE if axes else TOLERANCE)
            value = found.log_total
            if factor:  # what has cancelled to within its error is 0, and not noise for an outer method to chase
                value = np.where(value < found.log_size + np.log(4 * SLACK), 0, found.sign * np.exp(value))
        return np.where(found.is_converged, value, np.nan).reshape(axes)[()]

    def _pullback(self, node: Expr, cotangent: Expr, i: int) -> Expr:
        values = {symbol.name: arg for symbol, arg in zip(self.symbols, node.args, strict=True)}
        out = fresh_variable()
        partial = _elementwise(self._partial(i, out), {**values, out.name: node})
        if node.role is Role.INTEGRAL_OF_LISTS:
            return chain(cotangent, partial)
        return sum_to(broadcast(chain(cotangent, partial), node.shape), node.args[i].shape)

    def _partial(self, i: int, out: Expr) -> Expr:
        """In one argument, as an expression of the symbols and of the node's value."""
        symbol, (h, *factor) = self.symbols[i], self.integrand
        total = constant(np.zeros(symbol.shape))
        if i >= len(self.ends):
            (slope,) = gradient(h, [symbol])
            g = gradient(factor[0], [symbol])[0] + chain(factor[0], slope) if factor else slope
            total = (
                _node([h if factor else h - out, g], self.x, *self.ends, self.is_discrete) if not g.equals(0) else total
            )
        return total if self.is_discrete else total + self._swept(i, out)

    def _swept(self, i: int, out: Expr) -> Expr:
        symbol, (low, high) = self.symbols[i], self.ends
        h, *factor = shifted(with_exact_breaks(self.in_x))
        density = chain(factor[0], exp(_defined(h))) if factor else exp(_defined(h) - out)

        def beside(place: Expr, side: int) -> Expr:
            limit = substitute(density, {ORIGIN.name: place, OFFSET.name: side * _HAIR})
            return where(absolute(place) < np.inf, limit, 0)

        if i < len(self.ends):
            return where(low < high, beside(high, -1) if i else -beside(low, 1), 0)
        total, jumps = constant(np.zeros(symbol.shape)), self._jumps()
        for number, place in enumerate(jumps):
            if symbol.name in place.names:
                is_new = math.prod(
                    (1 - equal(place, other) for other in jumps[:number]), start=(low < place) * (place < high)
                )
                step = where(is_new, beside(place, -1) - beside(place, 1), 0)
                total = total + chain(step, gradient(place, [symbol])[0])
        return total

    def _jumps(self) -> list[Expr]:
        """Where the integrand may jump, of the places that are affine in x and move with the parameters."""
        places = [
            broadcast(zeros_of(x.zero, x.slope), x.zero.shape)
            for x in find_features(self.in_x)
            if x.is_edge and x.kind is Kind.BREAK and x.slope is not None and x.zero.size <= MOST_ORIGINS
        ]
        return [entry(zeros, index) for zeros in places if zeros.names for index in range(zeros.size)]


def _defined(log_value: Expr) -> Expr:
    return where(log_value > -np.inf, log_value, -np.inf)


def _elementwise(x: Expr, values: dict[str, Expr]) -> Expr:
    """A formula of scalars, applied to each entry of these values."""
    if all(values[name].shape == symbol.shape for name, symbol in variables(x).items()):
        return substitute(x, values)
    new: dict[Expr, Expr] = {}
    for node in walk([x]):
        new[node] = node.op(*(new[arg] for arg in node.args)) if node.op else values.get(node.name, node)
    return new[x]
