"""Changes of variables, which compose: x = T(u), with the inverse and log |det dx/du|, all as expressions.

`unconstrain` frees the unknowns of their supports, `compress_tails` scales coordinates and draws in their far ends,
and `drop_last_entries` removes the one constraint of each simplex. `centring` removes the offsets of covariates.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np

from estcli.distributions.base import Support
from estcli.distributions.ordinal import rises
from estcli.distributions.support import is_infinite
from estcli.graph.arithmetic import absolute, cosh, exp, log, log1p, sigmoid, sign, sinh, softplus, sqrt, square, where
from estcli.graph.arrays import broadcast, concatenate, cumsum, part, rearrange, sum_to
from estcli.graph.expr import Array, Expr, constant, fresh_variable, reshape
from estcli.graph.matrices import matmul
from estcli.graph.program import Program
from estcli.graph.structure import substitute
from estcli.inference.target import Variable


class Layout:
    """Variables laid end to end along the last axis of one array, with any batch axes in front."""

    def __init__(self, symbols: Sequence[Expr]) -> None:
        self.symbols = tuple(symbols)
        self.slices: dict[str, slice] = {}
        self.size = 0
        for symbol in symbols:
            self.slices[symbol.name] = slice(self.size, self.size + symbol.size)
            self.size += symbol.size

    @property
    def labels(self) -> list[str]:
        """A name for each place: `x`, `slopes[0]` or `m[1, 2]`."""
        return [f"{x.name}{list(index) or ''}" for x in self.symbols for index in np.ndindex(x.shape)]

    def places(self, symbols: Iterable[Expr]) -> np.ndarray:
        """Where these of the variables lie."""
        return np.array([i for x in symbols for i in range(self.size)[self.slices[x.name]]], int)

    def named(self, is_chosen: np.ndarray) -> str:
        """The places that a mask picks, for a message."""
        names = [f"`{label}`" for label, chosen in zip(self.labels, is_chosen, strict=False) if chosen]
        if len(names) > 8:
            names[7:] = [f"{len(names) - 7} others"]
        return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "the unknowns"

    def split(self, flat: Array) -> dict[str, Array]:
        return {x.name: flat[..., self.slices[x.name]].reshape(flat.shape[:-1] + x.shape) for x in self.symbols}

    def join(self, parts: Sequence[Array]) -> np.ndarray:
        """One array from a value for each symbol, in order."""
        parts = list(map(np.asarray, parts))
        batches = [value.shape[: value.ndim - len(x.shape)] for x, value in zip(self.symbols, parts, strict=True)]
        shapes = set(batches)
        flat = np.empty((*(shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)), self.size))
        for x, value, batch in zip(self.symbols, parts, batches, strict=True):
            flat[..., self.slices[x.name]] = value.reshape(*batch, x.size)
        return flat

    def pack(self, values: Mapping[str, Array]) -> np.ndarray:
        return self.join([values[x.name] for x in self.symbols])


class Transform:
    """Some variables as functions of `coordinates`. Any other variable that they use keeps its own name.

    `values` has an expression of the coordinates for each variable, and `inverses` one of the variables for each
    coordinate. `is_log` marks the places that are a logarithm, a logit or a log ratio, and so have no units.
    """

    def __init__(
        self,
        coordinates: Sequence[Expr],
        values: Mapping[str, Expr],
        inverses: Sequence[Expr],
        log_jacobian: Expr,
        is_log: np.ndarray | None = None,
    ) -> None:
        self.coordinates, self.values, self.inverses = Layout(coordinates), dict(values), tuple(inverses)
        self.size, self.log_jacobian = self.coordinates.size, log_jacobian
        self.is_log = np.zeros(self.size, bool) if is_log is None else is_log

    def pull(self, x: Expr) -> Expr:
        """An expression of the variables, as one of the coordinates."""
        return substitute(x, self.values)

    def then(self, inner: Transform) -> Transform:
        """This transform, with some or all of its coordinates written in those of another."""
        old = {u.name: inverse for u, inverse in zip(self.coordinates.symbols, self.inverses, strict=True)}
        kept = [u for u in self.coordinates.symbols if u.name not in inner.values]
        return Transform(
            [*kept, *inner.coordinates.symbols],
            {name: inner.pull(value) for name, value in self.values.items()},
            [*(old[u.name] for u in kept), *(substitute(inverse, old) for inverse in inner.inverses)],
            inner.pull(self.log_jacobian) + inner.log_jacobian,
            np.concatenate([*(self.is_log[self.coordinates.slices[u.name]] for u in kept), inner.is_log]),
        )

    def to_values(self, flat: Array, others: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """The variables at coordinates (..., size), given any others that they use."""
        return dict(zip(self.values, self._forward({**(others or {}), **self.coordinates.split(flat)}), strict=True))

    def to_coordinates(self, values: Mapping[str, Array]) -> np.ndarray:
        """The inverse of `to_values`: infinite at an end of a support, and NaN outside it."""
        return self.coordinates.join(self._backward(values))

    @cached_property
    def _forward(self) -> Program:
        return Program(*self.values.values())

    @cached_property
    def _backward(self) -> Program:
        return Program(*self.inverses)


def unconstrain(unknowns: Sequence[Variable], supports: Mapping[str, Support] | None = None) -> Transform:
    """Free coordinates: a log for one end, a logit for two, log ratios for a simplex, log gaps for an order.

    There is one symbol for each continuous unknown, in order. `supports` replaces the supports that it names. A simplex
    is measured by all its entries but the last.
    """
    supports = {x.name: x.distribution.support for x in unknowns} | dict(supports or {})
    charts = {x.name: _chart(x.symbol, supports[x.name]) for x in unknowns if not supports[x.name].is_discrete}
    values: dict[str, Expr] = {}
    parents = {name: sorted(chart.values[name].names & charts.keys()) for name, chart in charts.items()}
    for name in TopologicalSorter(parents).static_order():
        values[name] = substitute(charts[name].values[name], values)
    return Transform(
        [chart.coordinates.symbols[0] for chart in charts.values()],
        {name: values[name] for name in charts},
        [chart.inverses[0] for chart in charts.values()],
        substitute(sum((chart.log_jacobian for chart in charts.values()), constant(0)), values),
        np.concatenate([np.empty(0, bool), *(chart.is_log for chart in charts.values())]),
    )


def compress_tails(coordinates: Layout, width: np.ndarray) -> Transform:
    """u = width * sinh(v): linear near 0, and a logarithm far out. A place whose width is inf stays as it is."""
    symbols, values, inverses, log_jacobian = [], {}, [], constant(0)
    for u, size in zip(coordinates.symbols, coordinates.split(width).values(), strict=True):
        v, is_moved, size = fresh_variable(u.shape), constant(np.isfinite(size)), np.where(np.isfinite(size), size, 1)
        symbols.append(v)
        values[u.name] = where(is_moved, size * sinh(v), v)
        z = absolute(u / size)
        inverses.append(where(is_moved, sign(u) * log1p(z + square(z) / (1 + sqrt(1 + square(z)))), u))
        log_jacobian += sum_to(broadcast(where(is_moved, log(size * cosh(v)), 0), u.shape), ())
    return Transform(symbols, values, inverses, log_jacobian, np.ones(coordinates.size, bool))


def drop_last_entries(unknowns: Sequence[Variable]) -> Transform:
    """The continuous unknowns as they are written, less the last entry of each simplex. It is affine."""
    coordinates, values, inverses = [], {}, []
    for x in unknowns:
        if x.distribution.support.is_simplex:
            count = x.shape[-1]
            head = fresh_variable((x.symbol.size // count, count - 1))
            entries = matmul(head, constant(np.column_stack([np.eye(count - 1), -np.ones(count - 1)])))
            values[x.name] = reshape(entries + np.eye(count)[-1], x.shape)
            coordinates.append(head)
            inverses.append(reshape(rearrange(x.symbol, lambda a: a[..., :-1]), head.shape))
        elif not x.distribution.support.is_discrete:
            coordinates.append(x.symbol)
            inverses.append(x.symbol)
    return Transform(coordinates, values, inverses, constant(0))


def _chart(x: Expr, support: Support) -> Transform:
    """Of one unknown. It still uses by name any other that the ends of the support use."""
    if support.is_simplex:
        return _simplex_chart(x)
    if support.is_ordered:
        return _ordered_chart(x, support.low, support.high)
    u = fresh_variable(x.shape)
    has_low, has_high = (_is_finite(end) for end in (support.low, support.high))
    low, high = where(has_low, support.low, 0), where(has_high, support.high, 0)

    def by_ends(both: Expr, above: Expr, below: Expr, neither: Expr) -> Expr:
        return broadcast(where(has_low, where(has_high, both, above), where(has_high, below, neither)), x.shape)

    # Measuring from the nearer end keeps the distance to it accurate.
    between = where(u > 0, high - (high - low) * sigmoid(-u), low + (high - low) * sigmoid(u))
    has_end = broadcast(has_low + has_high, x.shape)
    return Transform(
        [u],
        {x.name: by_ends(between, low + exp(u), high - exp(-u), u)},
        [by_ends(log(x - low) - log(high - x), log(x - low), -log(high - x), x)],
        sum_to(by_ends(log(high - low) - softplus(u) - softplus(-u), u, -u, constant(0)), ()),
        np.ravel(has_end.value) > 0 if has_end.is_constant else np.ones(x.size, bool),
    )


def _is_finite(end: Expr) -> Expr:
    if end.op is where:
        return where(end.args[0], _is_finite(end.args[1]), _is_finite(end.args[2]))
    return constant(np.isfinite(end.value) if end.is_constant else 1.0)


def _simplex_chart(x: Expr) -> Transform:
    """The coordinates are log(x_i / x_last), and the Jacobian is the product of all the entries."""
    rows, count = math.prod(x.shape[:-1]), x.shape[-1]
    u = fresh_variable((*x.shape[:-1], count - 1))
    logits = reshape(matmul(reshape(u, (rows, count - 1)), constant(np.eye(count - 1, count))), x.shape)
    log_entries = logits - log(sum_to(exp(logits), (*x.shape[:-1], 1)))
    inverse = log(rearrange(x, lambda a: a[..., :-1])) - log(rearrange(x, lambda a: a[..., -1:]))
    return Transform([u], {x.name: exp(log_entries)}, [inverse], sum_to(log_entries, ()), np.ones(u.size, bool))


def _ordered_chart(x: Expr, low: Expr, high: Expr) -> Transform:
    """The coordinates are the logs of the gaps between neighbours, a finite end among them.

    Between two ends the gaps are shares of the width. With none, the first entry is a coordinate itself.
    """
    u, count = fresh_variable(x.shape), x.size
    is_log, gaps = np.ones(count, bool), rises(x)
    if not (is_infinite(low) or is_infinite(high)):
        logits = concatenate([u, constant(0)])
        log_gaps = logits - log(sum_to(exp(logits), ())) + log(high - low)
        value, log_jacobian = low + cumsum(exp(part(log_gaps, 0, x.shape))), sum_to(log_gaps, ()) - log(high - low)
        inverse = log(rises(concatenate([low, x]))) - log(high - part(x, count - 1, ()))
    elif not is_infinite(low):
        value, log_jacobian, inverse = low + cumsum(exp(u)), sum_to(u, ()), log(rises(concatenate([low, x])))
    elif not is_infinite(high):
        value = high - rearrange(cumsum(rearrange(exp(u), np.flip)), np.flip)
        log_jacobian, inverse = sum_to(u, ()), log(rises(concatenate([x, high])))
    else:
        log_gaps, is_log[0] = part(u, 1, gaps.shape), False
        value, log_jacobian = cumsum(concatenate([part(u, 0, ()), exp(log_gaps)])), sum_to(log_gaps, ())
        inverse = concatenate([part(x, 0, ()), log(gaps)])
    return Transform([u], {x.name: value}, [inverse], log_jacobian, is_log)
