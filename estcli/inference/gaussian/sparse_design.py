"""The design matrix Z of rows that are affine in some effects e, held without its zeros.

A look-up such as `u[batch]` is one `Lookup`, whatever the number of batches. It is found by one directional derivative,
since no row uses two of its entries (Curtis, Powell and Reid, 1974). Columns that most rows use are kept dense.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.arrays import add_by_group, concatenate, flatten, part, rearrange
from estcli.graph.derivatives import directional
from estcli.graph.expr import Expr, constant, fresh_variable, reshape
from estcli.graph.matrices import matmul, transpose
from estcli.graph.stacking import for_each_row
from estcli.graph.structure import degree, pick, substitute, variables
from estcli.inference.gaussian.least_squares import RANK_TOLERANCE
from estcli.inference.gaussian.recognize import affine_form
from estcli.inference.transforms import Layout
from estcli.numerics.householder import triangular_factor

MOST_DENSE = 20_000_000  # numbers in the dense columns of one variable
MOST_COLUMNS = 16  # of a matrix of effects that are each tried as a look-up
SPARSE = 1 / 8  # the share of entries in use below which picking them beats a matrix product


class TooDense(Exception):
    """The effects are tied together in more numbers than memory allows."""


class Lookup(NamedTuple):
    """Each row's slope in one effect. A row that uses none has the effect -1, and slope 0."""

    effects: np.ndarray
    slopes: Expr


class Symmetric(NamedTuple):
    """Some entries of a symmetric matrix, each on one side of the diagonal only. Those at one place add up."""

    first: np.ndarray
    second: np.ndarray
    values: Expr


class Design(NamedTuple):
    """The rows offset + Z e. A list of effects ends with one more entry, a 0 for the effect -1."""

    offset: Expr
    lookups: Sequence[Lookup]
    columns: np.ndarray  # the effects that have dense columns
    dense: Expr  # [column, row]

    def at(self, effects: Expr) -> Expr:
        rows = sum((slopes * entries_at(effects, places) for places, slopes in self.lookups), self.offset)
        return rows + matmul(entries_at(effects, self.columns), self.dense) if self.columns.size else rows

    def score(self, size: int) -> Expr:
        """-Z' offset, as a list of `size` effects."""
        shares = [(places, slopes * self.offset) for places, slopes in self.lookups]
        shares += [(self.columns, matmul(self.dense, self.offset))] if self.columns.size else []
        return -sum((add_by_group(x, places % size, size) for places, x in shares), constant(np.zeros(size)))

    def gram(self, weights: Expr | float = 1.0) -> Iterator[Symmetric]:
        """The parts of Z' diag(weights) Z."""
        for a, b in itertools.combinations_with_replacement(self.lookups, 2):
            yield merged([Symmetric(a.effects, b.effects, weights * a.slopes * b.slopes)])
        if self.columns.size:
            dense = weights * self.dense
            for places, slopes in self.lookups:
                first, second = np.broadcast_arrays(self.columns[:, None], places)
                yield merged([Symmetric(first.ravel(), second.ravel(), flatten(dense * slopes))])
            first, second = np.triu_indices(self.columns.size)
            products = rearrange(matmul(dense, transpose(self.dense)), lambda x: x[first, second])
            yield Symmetric(self.columns[first], self.columns[second], products)

    def only(self, rows: np.ndarray) -> Design:
        """Those that a mask picks."""
        lookups = [Lookup(places[rows], pick(slopes, rows)) for places, slopes in self.lookups]
        return Design(pick(self.offset, rows), lookups, self.columns, rearrange(self.dense, lambda x: x[:, rows]))

    def renumbered(self, numbers: np.ndarray) -> Design:
        lookups = [Lookup(numbers[places], slopes) for places, slopes in self.lookups]
        return self._replace(lookups=lookups, columns=numbers[self.columns])


def entries_at(x: Expr, places: np.ndarray) -> Expr:
    return rearrange(x, lambda entries: entries[places])


def merged(parts: Sequence[Symmetric]) -> Symmetric:
    """Their sum, with each place once, first <= second, and without the effect -1."""
    first, second = (np.concatenate([x[side] for x in parts]) for side in (0, 1))
    first, second, size = np.minimum(first, second), np.maximum(first, second), max(first.max(), second.max()) + 1
    keys, groups = np.unique(np.where(first < 0, -1, first * size + second), return_inverse=True)
    values = add_by_group(concatenate([x.values for x in parts]), groups, keys.size)
    if keys[0] < 0:
        keys, values = keys[1:], rearrange(values, lambda x: x[1:])
    return Symmetric(keys // max(size, 1), keys % max(size, 1), values)


def design_of(rows: Expr, effects: Layout) -> Design:
    """Of a list that is affine in the effects. Raises TooDense."""
    origin = effects.split(np.zeros(effects.size))
    lookups, columns, dense = list[Lookup](), [np.empty(0, int)], [constant([])]
    for x in (x for x in effects.symbols if x.name in rows.names):
        start, direction = effects.slices[x.name].start, fresh_variable(x.shape)
        slopes = substitute(directional(rows, [x], [direction]), origin)
        found = _lookups(rows, x, slopes, direction)
        if found is None:
            matrix = substitute(dense_slopes(rows, Layout([x])), origin)
            found = _lookups_in(matrix)
            if found is None:
                columns.append(start + np.arange(x.size))
                dense.append(matrix)
        lookups += [Lookup(np.where(places < 0, -1, start + places), own) for places, own in found or ()]
    numbers = np.concatenate(columns)
    return Design(substitute(rows, origin), lookups, numbers, reshape(concatenate(dense), (numbers.size, rows.size)))


def dense_slopes(rows: Expr, effects: Layout) -> Expr:
    """[effect, row], for rows that are affine in the effects. Raises TooDense."""
    if effects.size * rows.size > MOST_DENSE:
        raise TooDense
    direction = fresh_variable((effects.size,))
    parts = [part(direction, effects.slices[x.name].start, x.shape) for x in effects.symbols]
    slopes = substitute(directional(rows, effects.symbols, parts), effects.split(np.zeros(effects.size)))
    return for_each_row(slopes, direction, constant(np.eye(effects.size)))


def _lookups(rows: Expr, x: Expr, slopes: Expr, direction: Expr) -> list[Lookup] | None:
    """If each row uses one entry of x, or one of each of its columns."""
    if x.size == 1:
        return None
    if (places := entries_used(rows, x)) is not None:
        return [Lookup(places, substitute(slopes, {direction.name: np.ones(x.shape)}))]
    widths = [math.prod(x.shape[axis:]) for axis in range(len(x.shape) - 1, 0, -1)]  # complex values have one more axis
    tried = ((width, entries_used(rows, x, np.arange(x.size) // width)) for width in widths if width <= MOST_COLUMNS)
    width, units = next((found for found in tried if found[1] is not None), (0, None))
    if units is None:
        return None
    directions = (np.resize(unit, x.shape) for unit in np.eye(width))
    return [
        Lookup(np.where(units < 0, -1, units * width + column), substitute(slopes, {direction.name: along}))
        for column, along in enumerate(directions)
    ]


def _lookups_in(matrix: Expr) -> list[Lookup] | None:
    """If [effect, row] is fixed and mostly 0, as that of `u[home] - u[away]` is."""
    most = np.count_nonzero(matrix.value, axis=0).max() if matrix.is_constant else np.inf
    if most > SPARSE * matrix.shape[0]:
        return None
    places = np.argsort(matrix.value == 0, axis=0, kind="stable")[:most]
    slopes = np.take_along_axis(matrix.value, places, 0)
    return [Lookup(np.where(own == 0, -1, at), constant(own)) for at, own in zip(places, slopes, strict=True)]


def compressed(design: Design) -> Design:
    """Fewer rows with the same sum of squares, if the slopes are fixed and the offset is affine in a few variables.

    A cell is the rows that use the same effects. It keeps an orthonormal basis of its look-ups' slopes, by
    Gram-Schmidt done twice, and what that leaves of the other columns in all the cells becomes one triangle.
    """
    offset, lookups, columns, dense = design
    others = Layout(list(variables(offset).values()))
    width = 1 + others.size + columns.size
    is_fixed = dense.is_constant and all(x.slopes.is_constant for x in lookups) and degree(offset, offset.names) <= 1
    if not is_fixed or width * offset.size > MOST_DENSE:
        return design
    cells, first = np.zeros(offset.size, int), np.zeros(1, int)
    for places, _ in lookups:
        _, first, cells = np.unique(cells * (places.max() + 2) + places, return_index=True, return_inverse=True)
    if 2 * (first.size * len(lookups) + width) > offset.size:
        return design

    basis: list[np.ndarray] = []
    for lookup in lookups:
        left = _projected(_projected(lookup.slopes.value, basis, cells)[1], basis, cells)[1]
        before, after = (np.sqrt(np.bincount(cells, x * x)) for x in (lookup.slopes.value, left))
        basis.append(left / np.where(after > RANK_TOLERANCE * before, after, np.inf)[cells])
    level, slopes = affine_form(offset, others) if others.size else (offset.value, np.empty((0, offset.size)))
    between, within = zip(*(_projected(x, basis, cells) for x in (*dense.value, *slopes, level)), strict=True)
    matrix = np.hstack([between, triangular_factor(np.transpose(within)).T])
    shorter = [
        Lookup(
            np.append(np.tile(places[first], len(basis)), np.full(width, -1)),
            constant(np.append(_projected(own.value, basis, cells)[0], np.zeros(width))),
        )
        for places, own in lookups
    ]
    weights = concatenate([*others.symbols, constant(1)])
    return Design(matmul(weights, constant(matrix[columns.size :])), shorter, columns, constant(matrix[: columns.size]))


def _projected(x: np.ndarray, basis: Sequence[np.ndarray], cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its coordinates in each cell's basis, and what that leaves of it."""
    coordinates: list[np.ndarray] = [np.empty(0)]
    for unit in basis:
        coordinates.append(np.bincount(cells, unit * x))
        x = x - unit * coordinates[-1][cells]
    return np.concatenate(coordinates), x
