"""A list from the formula of one of its rows, and that formula from the list.

The formula of a row is a *template*. It holds a variable for whatever differs from row to row, and that variable's
*feed* is the list of its values, along a first axis.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from estcli.graph.arithmetic import where
from estcli.graph.arrays import broadcast, rearrange, sum_to
from estcli.graph.expr import MAX_ELEMENTS, SHAPING, Expr, Role, Shape, constant, fresh_variable, reshape
from estcli.graph.stacking import Stacking, stacked
from estcli.graph.structure import substitute, variables

MOST_FORMS = 200  # of the rows of one list
MOST_TERMS = 4096  # of a sum inside one row

Feeds: TypeAlias = Mapping[Expr, Expr]
Index: TypeAlias = tuple[np.ndarray, ...]  # for each axis of a node, positions [row or 1, *the template's shape]


def rows_at(x: Expr, index: Any) -> Expr:
    """x[index]."""
    return rearrange(x, lambda v: v[index])


def by_rows(template: Expr, feeds: Feeds) -> Expr:
    """[row, *shape], with one row if no feed is used. Elementwise steps stay such, so that analyses can read them."""
    fed = {x.name: rows for x, rows in feeds.items()}
    found: dict[Expr, Expr] = {}

    def lifted(node: Expr) -> Expr:
        if node not in found:
            found[node] = lift(node)
        return found[node]

    def lift(node: Expr) -> Expr:
        if node.names.isdisjoint(fed):
            return node
        if node.op is None:
            return fed[node.name]
        is_fixed = all(name in fed and fed[name].is_constant for name in node.names)  # then it folds, in chunks
        if node.op.partials and not is_fixed:
            return node.op(*map(lifted, node.args))
        if node.role in SHAPING:
            rows = lifted(node.args[0])
            return (reshape if node.role is Role.RESHAPE else broadcast)(rows, (rows.shape[0], *node.shape))
        symbols = variables(node).values()
        return stacked(
            node, {x: x for x in symbols if x.name not in fed}, {x: fed[x.name] for x in symbols if x.name in fed}
        )

    return reshape(template, (1, *template.shape)) if template.names.isdisjoint(fed) else lifted(template)


class NoTemplate(Exception):
    """The rows of a list have no short formulas."""


class Form(NamedTuple):
    """Rows that have the same templates."""

    rows: np.ndarray
    templates: list[Expr]
    feeds: dict[Expr, Expr]
    reads: dict[Expr, tuple[str, np.ndarray]]  # holder -> a named variable, and [row or 1, *shape] of its flat entries


def forms_of(lists: Sequence[Expr], shape: Shape, rows: np.ndarray, names: Collection[str]) -> Iterator[Form]:
    """The templates of these flat rows, of lists whose first axes are `shape`, down to the entries of `names`."""
    pending = [rows]
    for _ in range(MOST_FORMS):
        rows, reader = pending.pop(), _Reader(names)
        index = np.unravel_index(rows, shape) if len(shape) > 1 else (rows,) * len(shape)
        try:
            templates = [reader.rows_of(x, index) for x in lists]
            yield Form(rows, templates, reader.feeds, reader.reads)
        except _Unlike as unlike:
            pending += [rows[~unlike.is_like_first], rows[unlike.is_like_first]]
        if not pending:
            return
    raise NoTemplate


class _Unlike(Exception):
    def __init__(self, is_like_first: np.ndarray) -> None:
        self.is_like_first = is_like_first


def like_first(patterns: np.ndarray) -> np.ndarray:
    """Whether each row equals the first."""
    return (patterns == patterns[:1]).all(tuple(range(1, patterns.ndim)))


def _shared(patterns: np.ndarray) -> np.ndarray:
    """The one row that they all are."""
    is_like = like_first(patterns)
    if not is_like.all():
        raise _Unlike(is_like)
    return patterns[0]


def _with_axes(index: Index, sizes: Shape, rank: int) -> tuple[Index, Index]:
    """The index with further axes of these sizes at its end, and one that runs along each of them."""
    mesh = np.ix_(*map(np.arange, sizes))
    return (
        tuple(i.reshape(i.shape + (1,) * len(sizes)) for i in index),
        tuple(i.reshape((1,) * (1 + rank) + i.shape) for i in mesh),
    )


def _against(index: Index, shape: Shape, rank: int) -> Index:
    """The index into an argument that was broadcast."""
    zero = np.zeros((1,) * (1 + rank), int)
    return tuple(i if size > 1 else zero for i, size in zip(index[len(index) - len(shape) :], shape, strict=True))


def _unravelled(places: np.ndarray, shape: Shape) -> Index:
    return np.unravel_index(places, shape) if len(shape) > 1 else (places,) * len(shape)


def _sum_over_last(terms: Expr, sizes: Shape) -> Expr:
    kept = terms.shape[: len(terms.shape) - len(sizes)]
    return reshape(sum_to(broadcast(terms, kept + sizes), kept + (1,) * len(sizes)), kept)


class _Reader:
    """Pushes a choice of entries down to the named variables."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        self.feeds: dict[Expr, Expr] = {}
        self.reads: dict[Expr, tuple[str, np.ndarray]] = {}
        self._found: dict[tuple[object, ...], tuple[Index, Expr]] = {}

    def rows_of(self, x: Expr, rows: Index) -> Expr:
        inner = x.shape[len(rows) :]
        outer, mesh = _with_axes(rows, inner, 0)
        return broadcast(self.at(x, outer + mesh, len(inner)), inner)

    def at(self, node: Expr, index: Index, rank: int) -> Expr:
        """The template of node[index], with `rank` axes."""
        key = (node, rank, *(id(i) if i.size > 1 else i.item() for i in index))
        if key not in self._found:
            self._found[key] = index, self._template(node, index, rank)  # a kept index keeps its id
        return self._found[key][1]

    def _template(self, node: Expr, index: Index, rank: int) -> Expr:
        shape = np.broadcast_shapes((1,) * (1 + rank), *(i.shape for i in index))
        if node.names.isdisjoint(self.names):
            return self._fed(node, index, rank)
        if math.prod(shape) > MAX_ELEMENTS:
            raise NoTemplate
        if node.op is None:
            holder = fresh_variable(shape[1:])
            self.reads[holder] = node.name, np.ravel_multi_index(index, node.shape) if index else np.zeros(shape, int)
            return holder
        if node.op.partials or node.role in (Role.INTEGRAL, Role.BROADCAST):
            args = [self.at(arg, _against(index, arg.shape, rank), rank) for arg in node.args]
            return args[0] if node.role is Role.BROADCAST else node.op(*args)
        if node.op.moves_entries:
            return self._moved(node, index, rank)
        if node.role in (Role.SUM, Role.MATMUL):
            return self._summed(node, index, rank)
        if node.role is Role.CONVOLUTION:
            return self._convolved(node, index, rank)
        if isinstance(node.op, Stacking):
            return self._stacked(node, node.op, index, rank)
        raise NoTemplate

    def _fed(self, node: Expr, index: Index, rank: int) -> Expr:
        if node.is_constant:  # a broadcast constant differs along fewer axes than it has
            index = _against(index, tuple(2 * bool(stride) for stride in np.asarray(node.value).strides), rank)
        if not index:
            return reshape(node, (1,) * rank)
        rows = rearrange(node, lambda v: v[index])
        if rows.shape[0] == 1:
            return reshape(rows, rows.shape[1:])
        if rows.is_constant and like_first(rows.value).all():
            return constant(rows.value[0])
        holder = fresh_variable(rows.shape[1:])
        self.feeds[holder] = rows
        return holder

    def _moved(self, node: Expr, index: Index, rank: int) -> Expr:
        assert node.op is not None
        first = node.args[0]
        if node.role is Role.RESHAPE and [n for n in node.shape if n > 1] == [n for n in first.shape if n > 1]:
            long = (i for i, size in zip(index, node.shape, strict=True) if size > 1)
            zero = np.zeros((1,) * (1 + rank), int)
            return self.at(first, tuple(next(long) if size > 1 else zero for size in first.shape), rank)
        starts = np.cumsum([0, *(arg.size for arg in node.args)])
        numbers = [np.arange(a, a + arg.size).reshape(arg.shape) for a, arg in zip(starts, node.args, strict=False)]
        places = np.asarray(node.op.value(*numbers))[index] + np.zeros((1,) * (1 + rank), int)
        if len(node.args) == 1:
            return self.at(first, _unravelled(places, first.shape), rank)
        sources, found = _shared(np.searchsorted(starts, places, "right") - 1), None
        for source in np.unique(sources):
            is_its, arg = sources == source, node.args[source]
            any_one = places.reshape(len(places), -1)[:, is_its.argmax()].reshape(-1, *[1] * rank)
            part = self.at(arg, _unravelled(np.where(is_its, places, any_one) - starts[source], arg.shape), rank)
            found = part if found is None else where(1.0 * is_its, part, found)
        assert found is not None
        return found

    def _summed(self, node: Expr, index: Index, rank: int) -> Expr:
        first = node.args[0]
        axes = [1] if node.role is Role.MATMUL else [i for i, n in enumerate(first.shape) if n != node.shape[i]]
        sizes = tuple(first.shape[axis] for axis in axes)
        if math.prod(sizes) > MOST_TERMS:
            raise NoTemplate
        outer, mesh = _with_axes(index, sizes, rank)
        of_first = tuple(mesh[axes.index(axis)] if axis in axes else i for axis, i in enumerate(outer))
        terms = self.at(first, of_first, rank + len(sizes))
        if node.role is Role.MATMUL:
            terms = terms * self.at(node.args[1], (mesh[0], outer[1]), rank + 1)
        return _sum_over_last(terms, sizes)

    def _convolved(self, node: Expr, index: Index, rank: int) -> Expr:
        long, short = node.args
        if short.size > MOST_TERMS:
            raise NoTemplate
        (start,), (tap,) = _with_axes(index, short.shape, rank)
        terms = self.at(long, (start + short.size - 1 - tap,), rank + 1) * self.at(short, (tap,), rank + 1)
        return _sum_over_last(terms, short.shape)

    def _stacked(self, node: Expr, op: Stacking, index: Index, rank: int) -> Expr:
        row, *inner = index
        rows = row.reshape(len(row), -1)
        if (rows != rows[:, :1]).any():
            raise NoTemplate
        values = {
            x.name: self.rows_of(arg, () if arg.shape == x.shape else (rows[:, 0],))
            for x, arg in zip(op.symbols, node.args, strict=True)
        }
        template, places = substitute(op.template, values), tuple(map(_shared, inner))
        return rearrange(template, lambda v: v[places]) if places else reshape(template, (1,) * rank)
