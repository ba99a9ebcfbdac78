"""Where an expression is positive, negative and zero; and from that, all the breakpoints of some expressions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Expr
from estcli.graph.structure import entry
from estcli.numerics.grouped import repeats, take
from estcli.numerics.precision import EPSILON, SLACK
from estcli.univariate.batch import Batch, groups_by_length, listing, make_batch
from estcli.univariate.breakpoints import locate
from estcli.univariate.cells import AT_ORIGIN, Cells, Segments, crossings, is_narrow
from estcli.univariate.enclosure import Enclosure
from estcli.univariate.formula import MOST_ORIGINS, Formula, Kind
from estcli.univariate.partition import scan, subdivide
from estcli.univariate.rounding import TRUSTED
from estcli.univariate.span import Given, Span

_UNDEFINED = 2.0  # stands for a sign of NaN, which wouldn't equal itself


class Signs(NamedTuple):
    """The longest stretches of one sign, problem by problem and in order. Roots are the ends that they share.

    A sign of 0 is zero up to rounding on the whole stretch. On a lattice the ends are its first and last values.
    """

    owner: np.ndarray
    low: np.ndarray
    high: np.ndarray
    sign: np.ndarray
    is_complete: np.ndarray  # for each problem: interval bounds show that no change of sign was missed


class Breakpoints(NamedTuple):
    """Places strictly inside the range: a rising row for each problem, padded with NaN."""

    singular: np.ndarray  # jumps, kinks and poles
    turns: np.ndarray  # where it is smooth, but may have a narrow peak or a steep step
    is_complete: np.ndarray  # for each problem: no singular place is missing


def find_breakpoints(outputs: Sequence[Expr], span: Span, given: Given) -> Breakpoints:
    """Of scalar expressions. Those that aren't affine in the variable are changes of sign, found by interval bounds."""
    batch = make_batch(outputs, span, given)
    if batch.table is not None:
        return Breakpoints(np.empty((batch.count, 0)), np.empty((batch.count, 0)), np.ones(batch.count, bool))
    locations = locate(replace(batch, is_thorough=True))[1]
    zeros = dict.fromkeys(x.zero for x in batch.formula.features if x.slope is None and x.kind is not Kind.TURN)
    is_endless = batch.formula.is_periodic and not np.isfinite(batch.high - batch.low).all()
    is_searched = sum(zero.size for zero in zeros) <= MOST_ORIGINS and not is_endless
    columns, is_complete = [locations.breaks, locations.kinks], np.full(batch.count, is_searched or not zeros)
    for zero in zeros if is_searched else ():
        for index in range(zero.size):
            formula = Formula([entry(zero, index)])
            found = _of_batch(replace(batch, formula=formula, is_thorough=formula.has_bounds or batch.is_thorough))
            _, column = repeats(np.bincount(found.owner, minlength=batch.count))
            changes = np.full((batch.count, column.max(initial=0) + 1), np.nan)
            changes[found.owner, column] = found.low
            columns.append(changes[:, 1:])
            is_complete &= found.is_complete
    every = np.arange(batch.count)[:, None]
    places = np.sort(np.concatenate([batch.position(every, np.hstack(columns[:2])), *columns[2:]], 1), 1)
    places[:, 1:][places[:, 1:] - places[:, :-1] <= SLACK * np.abs(places[:, 1:])] = np.nan
    places.sort(1)
    return Breakpoints(places[:, ~np.isnan(places).all(0)], batch.position(every, locations.turns), is_complete)


def find_signs(f: Expr, span: Span, given: Given) -> Signs:
    return _of_batch(make_batch([f], span, given))


def _of_batch(batch: Batch) -> Signs:
    parts, numbers = [], []
    for rows, group, is_short in groups_by_length(batch):
        found = _of_listing(group) if is_short else _of_search(group)
        parts.append(found._replace(owner=rows[found.owner]))
        numbers.append(rows)
    owner, low, high, sign, is_complete = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(owner, kind="stable")
    low, high = batch.position(owner, np.array([low, high]))[:, order]
    sign = np.where(sign == _UNDEFINED, np.nan, sign)[order]
    return Signs(owner[order], low, high, sign, is_complete[np.argsort(np.concatenate(numbers))])


def _runs(owner: np.ndarray, low: np.ndarray, high: np.ndarray, sign: np.ndarray, is_complete: np.ndarray) -> Signs:
    is_first = np.ones(len(owner), bool)
    is_first[1:] = (owner[1:] != owner[:-1]) | (sign[1:] != sign[:-1])
    return Signs(owner[is_first], low[is_first], high[np.roll(is_first, -1)], sign[is_first], is_complete)


def _signs_of(batch: Batch, owner: np.ndarray, origin: np.ndarray, offset: np.ndarray, value: np.ndarray) -> np.ndarray:
    """On the line, a point is 0 only if its slope is too: otherwise it is a root, and may count for either side."""
    sign = np.where(np.isnan(value), _UNDEFINED, np.sign(value))
    small = np.abs(value) < TRUSTED
    if small.any():
        place = np.broadcast_to(owner, value.shape)[small], np.broadcast_to(origin, value.shape)[small], offset[small]
        (noise,) = batch.at(batch.formula.rounding, *place)
        is_zero = np.abs(value[small]) <= 4 * np.where(noise < np.inf, noise, 0)
        if is_zero.any() and not batch.is_discrete:
            (slope,), (noise,) = batch.at(batch.formula.slopes, *place), batch.at(batch.formula.slope_rounding, *place)
            is_zero &= ~(np.abs(slope) > 4 * noise)
        sign[small] = np.where(is_zero, 0, np.where(value[small] > 0, 1, -1))
    return sign


def _of_listing(batch: Batch) -> Signs:
    points = listing(batch)
    is_point = ~np.isnan(points.points)
    owner, place = is_point.nonzero()[0], points.points[is_point]
    sign = _signs_of(batch, owner, place, np.zeros(len(place)), points.at(batch.formula.values)[0][is_point])
    return _runs(owner, place, place, sign, np.ones(batch.count, bool))


def _edge_signs(segments: Segments, cells: Cells) -> np.ndarray:
    return _signs_of(
        segments.batch, segments.owner[cells.segment], segments.origin[cells.segment], cells.offset, cells.value
    )


def _of_search(batch: Batch) -> Signs:
    segments, _, cells, _ = scan(batch)

    def is_open(part: Cells, known: Enclosure, upper: np.ndarray) -> np.ndarray:
        a, b = _edge_signs(segments, part)
        is_simple = known.is_monotone & (a * b == -1) & (not batch.is_discrete)
        may_cross = (upper >= 0) & (known.lower(part) <= 0) & ~known.is_monotone & (np.abs(a) == 1)
        return np.where(a == b, may_cross, ~is_simple)

    subdivision = subdivide(segments, cells, is_open)
    cells, sign = subdivision.cells, _edge_signs(segments, subdivision.cells)
    owner, place = segments.owner[cells.segment], segments.origin[cells.segment] + cells.offset
    if batch.is_discrete:
        low = high = place.T.ravel()
    else:
        middle = segments.origin[cells.segment] + _changes(segments, cells, sign)
        low, high = np.array([place[0], middle]).T.ravel(), np.array([middle, place[1]]).T.ravel()
    found = _runs(owner.repeat(2), low, high, sign.T.ravel(), subdivision.is_proved)
    return _to_the_ends(batch, found if batch.is_discrete else _without_points(found))


def _changes(segments: Segments, cells: Cells, sign: np.ndarray) -> np.ndarray:
    """Where in each cell its left edge's sign gives way to its right edge's."""
    offset = np.where(np.abs(cells.offset[0]) < np.abs(cells.offset[1]), *cells.offset)
    rows = ((sign[0] * sign[1] == -1) & ~is_narrow(segments, cells.offset)).nonzero()[0]
    crossed, program = take(cells, rows), segments.batch.formula.values
    offset[rows] = crossings(
        crossed.offset, crossed.value, lambda at, rows: segments.at(program, crossed.segment[rows], at)[0], segments
    )
    return np.where(np.abs(offset) < AT_ORIGIN * segments.unit[cells.segment], 0.0, offset)


def _without_points(found: Signs) -> Signs:
    """A stretch no wider than rounding is only the point between its neighbours."""
    is_wide = found.high - found.low > 4 * EPSILON * np.abs(found.low)
    found = _runs(found.owner[is_wide], found.low[is_wide], found.high[is_wide], found.sign[is_wide], found.is_complete)
    is_next = found.owner[1:] == found.owner[:-1]
    found.low[1:][is_next] = found.high[:-1][is_next]
    return found


def _to_the_ends(batch: Batch, found: Signs) -> Signs:
    """Beyond the samples, the sign is taken to stay as it was."""
    is_first = np.append(True, found.owner[1:] != found.owner[:-1])[: len(found.owner)]
    is_last = np.roll(is_first, -1)
    found.low[is_first], found.high[is_last] = batch.low[found.owner[is_first]], batch.high[found.owner[is_last]]
    return found
