"""The unknowns' supports, as the image of coordinates that are free on the whole line."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import Support
from estcli.graph.arithmetic import exp, log, sigmoid, softplus, where
from estcli.graph.arrays import broadcast, rearrange, sum_to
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
        batches = [np.shape(part)[: np.ndim(part) - len(x.shape)] for x, part in zip(self.symbols, parts, strict=True)]
        flat = np.empty((*np.broadcast_shapes(*set(batches)), self.size))
        for x, part, batch in zip(self.symbols, parts, batches, strict=True):
            flat[..., self.slices[x.name]] = np.reshape(part, (*batch, x.size))
        return flat

    def pack(self, values: Mapping[str, Array]) -> np.ndarray:
        return self.join([values[x.name] for x in self.symbols])


class _Chart(NamedTuple):
    coordinate: Expr
    value: Expr  # of the coordinate, and of the variables that the support's ends use
    log_jacobian: Expr
    inverse: Expr  # the coordinate, of the unknown and of those variables


class Space:
    """Coordinates for the continuous unknowns: a log for one end, a logit for two, and log ratios for a simplex.

    `values` and `log_jacobian` are expressions of the symbols in `coordinates`, which has one for each continuous
    unknown. Discrete unknowns, and any other variable that an end uses, stay in them under their own names.
    `supports` replaces the support of the unknowns that it names.
    """

    def __init__(self, unknowns: Sequence[Variable], supports: Mapping[str, Support] | None = None) -> None:
        supports = {x.name: x.distribution.support for x in unknowns} | dict(supports or {})
        self.continuous = tuple(x for x in unknowns if not supports[x.name].is_discrete)
        self.discrete = tuple(x for x in unknowns if supports[x.name].is_discrete)
        self._charts = {x.name: _chart(x.symbol, supports[x.name]) for x in self.continuous}
        self.coordinates = Layout([chart.coordinate for chart in self._charts.values()])
        self.size = self.coordinates.size
        values: dict[str, Expr] = {}
        parents = {name: sorted(chart.value.names & self._charts.keys()) for name, chart in self._charts.items()}
        for name in TopologicalSorter(parents).static_order():
            values[name] = substitute(self._charts[name].value, values)
        self.values = {name: values[name] for name in self._charts}

    @cached_property
    def log_jacobian(self) -> Expr:
        """log |d values / d coordinates|. A simplex is measured by all its entries but the last."""
        return self.pull(sum((sum_to(chart.log_jacobian, ()) for chart in self._charts.values()), constant(0)))

    def pull(self, x: Expr) -> Expr:
        """An expression of the unknowns, as one of the coordinates."""
        return substitute(x, self.values)

    def to_values(self, flat: Array, others: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """The continuous unknowns at coordinates (..., size), given the discrete ones and any other variables."""
        return dict(zip(self.values, self._forward({**(others or {}), **self.coordinates.split(flat)}), strict=True))

    def to_coordinates(self, values: Mapping[str, Array]) -> np.ndarray:
        """The inverse of `to_values`: infinite at an end of a support, and NaN outside it."""
        return self.coordinates.join(self._backward(values))

    @cached_property
    def _forward(self) -> Program:
        return Program(*self.values.values())

    @cached_property
    def _backward(self) -> Program:
        return Program(*(chart.inverse for chart in self._charts.values()))


def _chart(x: Expr, support: Support) -> _Chart:
    if support.is_simplex:
        return _simplex_chart(x)
    u = fresh_variable(x.shape)
    has_low, has_high = (_is_finite(end) for end in (support.low, support.high))
    low, high = where(has_low, support.low, 0), where(has_high, support.high, 0)

    def by_ends(both: Expr, above: Expr, below: Expr, neither: Expr) -> Expr:
        return broadcast(where(has_low, where(has_high, both, above), where(has_high, below, neither)), x.shape)

    # Measuring from the nearer end keeps the distance to it accurate.
    between = where(u > 0, high - (high - low) * sigmoid(-u), low + (high - low) * sigmoid(u))
    return _Chart(
        u,
        by_ends(between, low + exp(u), high - exp(-u), u),
        by_ends(log(high - low) - softplus(u) - softplus(-u), u, -u, constant(0)),
        by_ends(log(x - low) - log(high - x), log(x - low), -log(high - x), x),
    )


def _is_finite(end: Expr) -> Expr:
    if end.op is where:
        return where(end.args[0], _is_finite(end.args[1]), _is_finite(end.args[2]))
    return constant(np.isfinite(end.value) if end.is_constant else 1.0)


def _simplex_chart(x: Expr) -> _Chart:
    """The coordinates are log(x_i / x_last), and the Jacobian is the product of all the entries."""
    rows, count = math.prod(x.shape[:-1]), x.shape[-1]
    u = fresh_variable((*x.shape[:-1], count - 1))
    logits = reshape(matmul(reshape(u, (rows, count - 1)), constant(np.eye(count - 1, count))), x.shape)
    log_entries = logits - log(sum_to(exp(logits), (*x.shape[:-1], 1)))
    inverse = log(rearrange(x, lambda a: a[..., :-1])) - log(rearrange(x, lambda a: a[..., -1:]))
    return _Chart(u, exp(log_entries), log_entries, inverse)
