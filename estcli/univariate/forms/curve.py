"""A batch of problems of one form: its parameters' values, and each problem's range."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from estcli.graph.arrays import stack
from estcli.graph.expr import Array, Expr, Interval, as_expr
from estcli.graph.program import Program
from estcli.graph.structure import substitute, variables
from estcli.graph.sums import VERY_MANY, with_sorted_distances
from estcli.univariate.forms.form import Form, form_of, part
from estcli.univariate.forms.shifting import OFFSET, ORIGIN
from estcli.univariate.span import Given, Span

FEW = 8  # problems that each get the whole search
_SLACK = 1e-9  # of a step: an end this close to the lattice is on it
_MOST_PROBLEMS = 1500  # in one chunk, so that its arrays stay near the cache

Table = TypeVar("Table", bound=tuple)


@dataclass(frozen=True, eq=False)
class Curve:
    """Problems are numbered from 0, and arrays that belong to them carry that number as their `owner`.

    On a lattice the form's variable is the integer k, and so are `low` and `high`: see `position`.
    """

    form: Form
    shared: dict[str, Array]
    own: dict[str, Array]  # parameters with an axis over the problems
    low: np.ndarray
    high: np.ndarray
    lattice: np.ndarray | None  # each problem's origin and step
    table: np.ndarray | None  # each problem's values
    is_thorough: bool  # whether to spend on proof, or only to search well

    @property
    def count(self) -> int:
        return len(self.low)

    @property
    def is_discrete(self) -> bool:
        return self.lattice is not None or self.table is not None

    @property
    def seeks_ripples(self) -> bool:
        """Whether to look for low peaks too: the formula may have some that no mark shows, and time can be spent."""
        return self.is_thorough and (self.form.is_periodic or any(x.slope is None for x in self.form.features))

    def position(self, owner: Array, k: Array) -> Array:
        """The span's own variable, from the form's."""
        return k if self.lattice is None else self.lattice[owner, 0] + self.lattice[owner, 1] * k

    def _inputs(self, owner: Array, origin: Array, offset: Array) -> dict[str, Array]:
        own = {name: values[owner] for name, values in self.own.items()}
        return {**self.shared, **own, ORIGIN.name: origin, OFFSET.name: offset}

    def at(self, program: Program, owner: Array, origin: Array, offset: Array) -> list[Array]:
        if not np.size(offset):
            return [np.zeros(np.shape(offset) + output.shape) for output in program.outputs]
        return program(self._inputs(owner, origin, offset))

    def over(self, program: Program, owner: Array, origin: Array, offsets: Array) -> list[Interval]:
        return program.bounds(self._inputs(owner, origin, offsets[0]), {OFFSET.name: offsets[1]})

    def chunks(self) -> Iterator[Curve]:
        width = sum(values[0].size for values in self.own.values())
        size = int(np.clip(20_000 // (width + 1), 1, _MOST_PROBLEMS))
        for start in range(0, self.count, size):
            yield self if self.count <= size else self.take(slice(start, start + size))

    def take(self, rows: Array) -> Curve:
        return replace(
            self,
            own={name: values[rows] for name, values in self.own.items()},
            low=self.low[rows],
            high=self.high[rows],
            lattice=None if self.lattice is None else self.lattice[rows],
            table=None if self.table is None else self.table[rows],
        )

    def solve_each(self, solve: Callable[[Curve], Table]) -> Table:
        """A named tuple of arrays over the problems. Problems with the same numbers are solved once."""
        if self.count <= FEW:
            return solve(self)
        ranges = [self.low, self.high, self.lattice, self.table]
        columns = [x.reshape(self.count, -1) for x in (*ranges, *self.own.values()) if x is not None]
        rows = np.ascontiguousarray(np.hstack(columns))
        _, firsts, copies = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True)
        found = solve(self.take(firsts))
        return type(found)(*(field[copies] for field in found))


def make_curve(outputs: Sequence[Expr], span: Span, given: Given) -> Curve:
    """The problems of scalar expressions over a span."""
    is_lattice = span.step is not None and span.values is None
    ends = [span.low, span.high]
    if span.values is not None:
        ends.append(stack([as_expr(value) for value in span.values]))
    elif span.step is not None:
        origin, step = as_expr(0 if span.origin is None else span.origin), as_expr(span.step)
        ends += [origin, step]
        if not (origin.equals(0) and step.equals(1)):
            outputs = [substitute(f, {span.x.name: origin + step * span.x}) for f in outputs]
    steps, places, parameters = part(outputs, span.x)
    nodes = [*map(as_expr, ends), *parameters.values()]
    values, count = _evaluated(nodes, given)
    low, high, *rest = (
        np.broadcast_to(x, (count, *node.shape)) for x, node in zip(values[: len(ends)], nodes, strict=False)
    )
    if is_lattice:
        low, high = np.ceil((low - rest[0]) / rest[1] - _SLACK), np.floor((high - rest[0]) / rest[1] + _SLACK)
    numbers = dict(zip(parameters, values[len(ends) :], strict=True))
    own = {name: x for name, x in numbers.items() if x.ndim > len(parameters[name].shape)}
    form = form_of(steps, places, is_lattice)
    return Curve(
        form,
        {name: x for name, x in numbers.items() if name not in own},
        own,
        low,
        high,
        np.stack(rest, 1) if is_lattice else None,
        None if span.values is None else rest[0],
        is_thorough=count <= FEW,
    )


def make_density(outputs: Sequence[Expr], span: Span, given: Given) -> Curve:
    """The same for a log density, whose range ends where its guards say so."""
    curve = make_curve(outputs, span, given)
    if curve.form.cost >= VERY_MANY:
        curve = make_curve([with_sorted_distances(outputs[0]), *outputs[1:]], span, given)
    if curve.is_discrete:
        return curve
    low, high = curve.form.limits({**curve.shared, **curve.own})
    return replace(curve, low=np.fmax(curve.low, low), high=np.fmin(curve.high, high))


def _evaluated(nodes: list[Expr], given: Given) -> tuple[list[Array], int]:
    """Each node's value, with an axis over the problems only if they differ in it, and how many problems there are."""
    if all(node.is_constant for node in nodes):
        return [node.value for node in nodes], 1
    batched = {name for name, x in variables(*nodes).items() if np.ndim(given[name]) > len(x.shape)}
    groups = [[node for node in nodes if batched.isdisjoint(node.names) == is_shared] for is_shared in (True, False)]
    values = {node: x for group in groups for node, x in zip(group, Program(*group)(given), strict=True)}
    return [values[node] for node in nodes], len(values[groups[1][0]]) if groups[1] else 1
