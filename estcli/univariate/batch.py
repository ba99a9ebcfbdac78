"""A batch of problems of one formula: its parameters' values, and each problem's range.

One problem is a batch of one. What differs with the size of a batch is only the effort: see `is_thorough`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import stack
from estcli.graph.expr import Array, Expr, Interval, as_expr
from estcli.graph.program import Program
from estcli.graph.structure import substitute, variables
from estcli.graph.sums import VERY_MANY, with_sorted_distances
from estcli.numerics.grouped import Table, join, take
from estcli.record import record
from estcli.univariate.formula import Formula, formula_of, part
from estcli.univariate.shifting import OFFSET, ORIGIN
from estcli.univariate.span import Given, Span

FEW = 8  # problems that each get the whole search
_ON_LATTICE = 1e-9  # of a step: an end this close to the lattice is on it
_MOST_PROBLEMS, _MOST_NUMBERS = 1500, 20_000  # in one chunk, so that its arrays stay near the cache
_SHORT = 300  # values of a lattice that always cost less than a search
_LISTING_WORK = 3e5  # plain operations: about what the calls of one search cost


@record
class Batch:
    """Problems are numbered from 0, and arrays that belong to them carry that number as their `owner`.

    On a lattice the formula's variable is the integer k, and so are `low` and `high`: see `position`.
    """

    formula: Formula
    shared: dict[str, Array]
    varying: dict[str, Array]  # parameters with an axis over the problems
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
        """Whether to look for low peaks too: there may be some that no breakpoint shows, and time can be spent."""
        return self.is_thorough and (self.formula.is_periodic or any(x.slope is None for x in self.formula.features))

    def position(self, owner: Array, k: Array) -> Array:
        """The span's variable, from the formula's."""
        return k if self.lattice is None else self.lattice[owner, 0] + self.lattice[owner, 1] * k

    def _inputs(self, owner: Array, origin: Array, offset: Array) -> dict[str, Array]:
        varying = {name: values[owner] for name, values in self.varying.items()}
        return {**self.shared, **varying, ORIGIN.name: origin, OFFSET.name: offset}

    def at(self, program: Program, owner: Array, origin: Array, offset: Array) -> list[Array]:
        if not np.size(offset):
            return [np.zeros(np.shape(offset) + output.shape) for output in program.outputs]
        return program(self._inputs(owner, origin, offset))

    def over(self, program: Program, owner: Array, origin: Array, offsets: Array) -> list[Interval]:
        return program.bounds(self._inputs(owner, origin, offsets[0]), {OFFSET.name: offsets[1]})

    def chunks(self) -> Iterator[Batch]:
        width = sum(values[0].size for values in self.varying.values())
        size = int(np.clip(_MOST_NUMBERS // (width + 1), 1, _MOST_PROBLEMS))
        for start in range(0, self.count, size):
            yield self if self.count <= size else self.take(slice(start, start + size))

    def take(self, rows: Array) -> Batch:
        return replace(
            self,
            varying={name: values[rows] for name, values in self.varying.items()},
            low=self.low[rows],
            high=self.high[rows],
            lattice=None if self.lattice is None else self.lattice[rows],
            table=None if self.table is None else self.table[rows],
        )

    def problem(self, row: int) -> Batch:
        """One of them, as a batch of its own that gets the whole search."""
        own = {name: values[row] for name, values in self.varying.items()}
        lattice, table = (None if x is None else x[row, None] for x in (self.lattice, self.table))
        return Batch(
            self.formula, self.shared | own, {}, self.low[row, None], self.high[row, None], lattice, table, True
        )

    def solve_each(self, solve: Callable[[Batch], Table]) -> Table:
        """A named tuple of arrays over the problems. Problems with the same numbers are solved once."""
        if self.count <= FEW:
            return solve(self)
        ranges = [self.low, self.high, self.lattice, self.table]
        columns = [x.reshape(self.count, -1) for x in (*ranges, *self.varying.values()) if x is not None]
        rows = np.ascontiguousarray(np.hstack(columns))
        _, firsts, copies = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True)
        found = solve(self.take(firsts))
        return take(found, copies)


def make_batch(outputs: Sequence[Expr], span: Span, given: Given) -> Batch:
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
        low, high = np.ceil((low - rest[0]) / rest[1] - _ON_LATTICE), np.floor((high - rest[0]) / rest[1] + _ON_LATTICE)
    numbers = dict(zip(parameters, values[len(ends) :], strict=True))
    varying = {name: x for name, x in numbers.items() if x.ndim > len(parameters[name].shape)}
    formula = formula_of(steps, places, is_lattice)
    return Batch(
        formula,
        {name: x for name, x in numbers.items() if name not in varying},
        varying,
        low,
        high,
        np.stack(rest, 1) if is_lattice else None,
        None if span.values is None else rest[0],
        is_thorough=count <= FEW,
    )


def make_density(outputs: Sequence[Expr], span: Span, given: Given) -> Batch:
    """The same for a log density, whose range ends where its guards say so."""
    batch = make_batch(outputs, span, given)
    if batch.formula.cost >= VERY_MANY:
        batch = make_batch([with_sorted_distances(outputs[0]), *outputs[1:]], span, given)
    if batch.is_discrete:
        return batch
    low, high = batch.formula.limits({**batch.shared, **batch.varying})
    return replace(batch, low=np.fmax(batch.low, low), high=np.fmin(batch.high, high))


def _evaluated(nodes: list[Expr], given: Given) -> tuple[list[Array], int]:
    """Each node's value, with an axis over the problems only if they differ in it, and how many problems there are."""
    if all(node.is_constant for node in nodes):
        return [node.value for node in nodes], 1
    batched = {name for name, x in variables(*nodes).items() if np.ndim(given[name]) > len(x.shape)}
    groups = [[node for node in nodes if batched.isdisjoint(node.names) == is_shared] for is_shared in (True, False)]
    values = {node: x for group in groups for node, x in zip(group, Program(*group)(given), strict=True)}
    return [values[node] for node in nodes], len(values[groups[1][0]]) if groups[1] else 1


class Listing(NamedTuple):
    """Every value of a table or a short lattice: a rising row for each problem, padded with NaN."""

    batch: Batch
    points: np.ndarray

    def at(self, program: Program) -> list[Array]:
        return self.batch.at(program, np.arange(self.batch.count)[:, None], self.points, np.zeros(self.points.shape))

    def values(self) -> list[Array]:
        """The formula's outputs, with f at -inf wherever it is undefined."""
        f, *others = self.at(self.batch.formula.values)
        return [np.where(np.isnan(self.points), -np.inf, np.fmax(f, -np.inf)), *others]

    @property
    def positions(self) -> np.ndarray:
        return self.batch.position(np.arange(self.batch.count)[:, None], self.points)


def is_short(batch: Batch) -> np.ndarray:
    if batch.table is not None:
        return np.ones(batch.count, bool)
    if batch.lattice is None:
        return ~(batch.low < batch.high)
    most = max(_SHORT, _LISTING_WORK / batch.formula.cost) if batch.is_thorough else _SHORT
    return ~(batch.high - batch.low >= most)


def listing(batch: Batch) -> Listing:
    if batch.table is not None:
        points = np.sort(batch.table, 1)
        points[:, 1:][points[:, 1:] == points[:, :-1]] = np.nan
        return Listing(batch, np.sort(points, 1))
    longest = np.fmax.reduce(batch.high - batch.low, initial=0)
    points = batch.low[:, None] + np.arange(int(longest) + 1)
    return Listing(batch, np.where((points <= batch.high[:, None]) & np.isfinite(points), points, np.nan))


def groups_by_length(batch: Batch) -> Iterator[tuple[np.ndarray, Batch, bool]]:
    """The batch in chunks of one kind: the problems' numbers, their batch, and whether their ranges are short."""
    start = 0
    for chunk in batch.chunks():
        short = is_short(chunk)
        for chosen, kind in ((short, True), (~short, False)):
            if chosen.any():
                yield start + chosen.nonzero()[0], chunk if chosen.all() else chunk.take(chosen), kind
        start += chunk.count


def by_length(batch: Batch, of_short: Callable[[Listing], Table], of_long: Callable[[Batch], Table]) -> Table:
    """Arrays over the problems, each solved by the method that suits its range."""
    if not batch.count:
        return of_short(listing(batch))
    groups = list(groups_by_length(batch))
    parts = [of_short(listing(group)) if short else of_long(group) for _, group, short in groups]
    if len(parts) == 1:
        return parts[0]
    return take(join(parts), np.argsort(np.concatenate([numbers for numbers, _, _ in groups])))
