"""Locating each problem's breakpoints, and grading a first grid geometrically away from the chief ones.

Those are the origins: finite ends, jumps, poles and narrow peaks. The formula is evaluated in the offset from the
nearest origin, so 1 - x keeps its digits at 1e-200 from 1, and a spread of 1e-3 keeps them near 1e9.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Array
from estcli.numerics.grouped import repeats
from estcli.numerics.precision import EPSILON, HUGE, SLACK
from estcli.univariate.batch import Batch
from estcli.univariate.cells import COSTLY, REMOTE, Segments, crossings
from estcli.univariate.formula import MOST_BATCH_TURNS, MOST_ORIGINS, Kind, Zeros
from estcli.univariate.rounding import LEVEL
from estcli.univariate.spacing import neighbours

_NARROW, _MOST_NARROW = (
    1e-5,
    16,
)  # a peak this share of the breakpoints' extent wide loses five digits without an origin
_MOST_SAMPLED, _MOST_BATCH_SAMPLED = 400, 32  # breakpoints of each kind
_SAMPLING_WORK = 2e7  # plain operations that one problem's breakpoints may take

# The grid, as powers of two, for a thorough search and for a large batch. It reaches 2^830 = 1e250 each way. Outward
# the exponents grow by a third, so that a bound over a cell still shows a power-law tail to fall.
_INWARD = {True: (4, 5, 6, 8, 11, 15, 20, 27, 36, 48, 64, 100, 250, 830), False: (4, 7, 12, 20, 36, 64, 830)}
_OUTWARD = {
    True: (-3, -2, -1, 0, 1, 2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48, 64, 85, 113, 150, 200, 266, 354, 470, 625, 830),
    False: (-2, -1, 0, 1, 2, 4, 7, 12, 20, 36, 64, 110, 200, 400, 830),
}
_EVEN = {True: 8, False: 4}  # equal parts of a finite segment
_NEAREST, _FURTHEST = 1e-305, HUGE
_BLIND_RANGE = 1e100  # a part with no bounds has a numerical method of its own, which needs room beyond its parameters
_BENT = 1e-2  # a second difference of f that shows a normal peak to be under ten steps wide
_LEAST_SAMPLED = 5  # the extremes and the quartiles
_BOUND_COST = 10  # of bounds on f and its slope, in values


class Locations(NamedTuple):
    """Where each kind of feature is: a row for each problem, rising, and padded with NaN."""

    breaks: np.ndarray
    kinks: np.ndarray
    turns: np.ndarray

    def thinned(self, batch: Batch) -> Locations:
        """As many as are worth a sample each."""
        most = (
            int(min(max(_SAMPLING_WORK / batch.formula.cost, _LEAST_SAMPLED), _MOST_SAMPLED))
            if batch.is_thorough
            else _MOST_BATCH_SAMPLED
        )
        if batch.formula.has_bounds:  # each sample then costs a bound too, and the bounds find what lies between
            most = min(most, max(int(_SAMPLING_WORK / _BOUND_COST / batch.formula.cost), _MOST_NARROW))
        turns = _spread(self.turns, most if batch.is_thorough else MOST_BATCH_TURNS)
        return Locations(_spread(self.breaks, max(most, MOST_ORIGINS)), _spread(self.kinks, most), turns)


def locate(batch: Batch) -> tuple[Segments, Locations]:
    """Breaks and finite ends are origins, and so are the other breakpoints at which f is highest."""
    kinds, program = batch.formula.affine
    places = [
        _by_problem(batch, x, output.size)
        for x, output in zip(program(batch.shared | batch.varying), program.outputs, strict=True)
    ]
    locations = _locations(batch, list(zip(kinds, places, strict=True)))
    segments = _segments(batch, locations.thinned(batch))
    curved = []
    if batch.formula.curved.zeros and len(segments.owner):
        known = np.concatenate(locations.thinned(batch), 1)
        if batch.is_thorough and not batch.is_discrete and batch.formula.denominators[0].zeros:
            extremes, poles = _extremes_of_denominators(segments, known)
            known, curved = np.concatenate([known, extremes], 1), [(Kind.BREAK, poles)] * bool(poles.size)
        curved += _roots(segments, known, batch.formula.curved)
    if not curved:
        return segments, locations
    locations = _locations(batch, [*zip(Kind, locations, strict=True), *curved])
    return _segments(batch, locations.thinned(batch)), locations


def _by_problem(batch: Batch, places: Array, size: int) -> np.ndarray:
    rows = places.reshape(-1, size)
    return rows if len(rows) == batch.count else rows.repeat(batch.count, 0)


def _locations(batch: Batch, found: list[tuple[Kind, np.ndarray]]) -> Locations:
    none = np.empty((batch.count, 0))
    groups = ([places for its_kind, places in found if its_kind is kind] for kind in Kind)
    return Locations(*(_distinct(batch, np.concatenate(group, 1)) if group else none for group in groups))


def _distinct(batch: Batch, places: np.ndarray) -> np.ndarray:
    """Those strictly inside the range, each once."""
    return _compact(np.where((places > batch.low[:, None]) & (places < batch.high[:, None]), places, np.nan))


def _compact(places: np.ndarray) -> np.ndarray:
    if places.shape[1] > 1:
        places.sort(1)
        places[:, 1:][places[:, 1:] == places[:, :-1]] = np.nan
        places.sort(1)
    return places[:, ~np.isnan(places).all(0)]


def _spread(places: np.ndarray, most: int) -> np.ndarray:
    """At most so many of each row, evenly by rank."""
    if places.shape[1] <= most:
        return places
    last = np.maximum((~np.isnan(places)).sum(1, keepdims=True) - 1, 0)
    return _compact(np.take_along_axis(places, np.rint(np.linspace(0, 1, most) * last).astype(int), 1))


def _worth_an_origin(batch: Batch, places: np.ndarray) -> np.ndarray:
    """Offsets keep their digits only near their origin, so origins go to the highest turn and to narrow peaks."""
    if places.shape[1] <= 1:
        return places
    owner, origins = np.arange(batch.count)[:, None], np.rint(places) if batch.is_discrete else places
    is_careful = batch.is_thorough and batch.formula.cost < COSTLY and not batch.is_discrete
    step = _NARROW * (np.fmax.reduce(places, 1) - np.fmin.reduce(places, 1))[:, None]
    offsets = np.array([0, -1, 1] if is_careful else [0])[:, None, None] * np.nan_to_num(step)
    middle, *sides = batch.at(batch.formula.values, owner, origins, offsets)[0]
    rank = np.where(np.isnan(places), -np.inf, np.fmax(middle, -HUGE))
    best = places[owner, rank.argmax(1)[:, None]]
    if not is_careful:
        return best
    is_narrow = 2 * middle - sides[0] - sides[1] > _BENT + LEVEL * np.abs(middle)
    order = np.argsort(np.where(is_narrow, -rank, np.inf), 1, kind="stable")[:, :_MOST_NARROW]
    return np.concatenate([best, np.where(is_narrow, places, np.nan)[owner, order]], 1)


def _segments(batch: Batch, locations: Locations) -> Segments:
    low, high = batch.low[:, None], batch.high[:, None]
    others = np.concatenate([locations.kinks, locations.turns], 1)
    origins = np.concatenate([low, high, _spread(locations.breaks, MOST_ORIGINS), _worth_an_origin(batch, others)], 1)
    origins = np.where(np.isfinite(origins), np.rint(origins) if batch.is_discrete else origins, np.nan) + 0.0
    origins[np.isnan(origins).all(1), 0] = 0.0
    origins[~(batch.low <= batch.high) | (batch.low == np.inf) | (batch.high == -np.inf)] = np.nan
    origins = _compact(origins)
    known = np.concatenate([origins, others], 1)
    extent = np.fmax.reduce(known, 1, initial=-np.inf) - np.fmin.reduce(known, 1, initial=np.inf)

    # Each origin has a segment down and a segment up, which meet its neighbours' half way.
    gaps = origins[:, 1:] - origins[:, :-1]
    halves = np.floor(gaps / 2) if batch.is_discrete else gaps / 2
    lengths = np.empty((*origins.shape, 2))
    lengths[:, :, 0], lengths[:, :, 1] = low - origins, high - origins
    lengths[:, 1:, 0] = halves - gaps
    np.copyto(lengths[:, :-1, 1], halves, where=~np.isnan(halves))
    owner, column, side = (np.abs(lengths) > 0).nonzero()
    length = lengths[owner, column, side]
    unit = np.where(np.isinf(length), np.where(extent > 0, extent, 1.0)[owner], np.abs(length))
    return Segments(batch, owner, origins[owner, column], length, unit)


def _extremes_of_denominators(segments: Segments, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where they turn, which parts a close pair of zeros; and those places at which they are 0 up to rounding."""
    batch, (denominators, slopes) = segments.batch, segments.batch.formula.denominators
    extremes = dict(_roots(segments, known, slopes)).get(Kind.TURN, known[:, :0])
    if not extremes.size:
        return extremes, extremes
    offsets = np.zeros(extremes.shape), np.zeros(extremes.shape)
    bounds = batch.over(denominators.exact, np.arange(batch.count)[:, None], extremes, offsets)
    is_zero = np.any([((low <= 0) & (high >= 0)).reshape(extremes.shape) for low, high in bounds], 0)
    return extremes, _compact(np.where(is_zero, extremes, np.nan))


def _roots(segments: Segments, known: np.ndarray, zeros: Zeros) -> list[tuple[Kind, np.ndarray]]:
    """The zeros of features that aren't affine, as far as the grid shows them. Only a thorough search seeks turns."""
    batch, kind_of = segments.batch, zeros.kinds
    is_wanted = (kind_of != Kind.TURN) | (batch.is_thorough and len(kind_of) <= MOST_ORIGINS)
    if not is_wanted.any():
        return []
    segment, edges, values, entry = _changes_of_sign(segments, known, zeros, is_wanted)
    if not len(segment):
        return []

    def zero(offset: np.ndarray, rows: np.ndarray) -> np.ndarray:
        entries = _side_by_side(segments.at(zeros.values, segment[rows], offset))
        return entries[np.arange(len(rows)), entry[rows]]

    offset = crossings(edges, values, zero, segments)
    # A turn's expression may change sign through a pole, and that is a breakpoint already.
    is_pole = np.abs(zero(offset, np.arange(len(segment)))) > np.abs(values).max(0)
    is_false = (is_pole & (kind_of[entry] == Kind.TURN)) | (
        np.abs(offset) > np.abs(segments.length[segment]) * (1 + LEVEL)
    )
    offset[np.abs(offset) <= SLACK * np.abs(segments.origin[segment])] = 0  # so that no sliver lies between the two
    roots = np.where(is_false & (not batch.is_discrete), np.nan, segments.origin[segment] + offset)
    owner = segments.owner[segment]
    _, column = repeats(np.bincount(owner, minlength=batch.count))
    found = np.full((len(Kind), batch.count, column.max() + 1), np.nan)
    found[kind_of[entry], owner, column] = roots
    return list(zip(Kind, found, strict=True))


def _side_by_side(outputs: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([x.reshape(len(x), -1) for x in outputs], 1)


def _changes_of_sign(
    segments: Segments, known: np.ndarray, zeros: Zeros, is_wanted: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Brackets, problem by problem: the segment, the two offsets, the two values, and which entry of the features.

    A sign counts only where rounding can't have made it, or a scale of 1e16 could come of a last bit.
    """
    batch = segments.batch
    # A zero may lie just where two segments meet, so one of them has a further sample.
    beyond = np.where(
        (segments.length > 0) & (segments.length < np.inf), segments.length * (1 + 1 / _EVEN[True] / 2), np.nan
    )
    offsets = np.column_stack(
        [grid_distances(segments, known, known[:, :0]) * np.sign(segments.length)[:, None], beyond]
    )
    offsets = np.sort(np.rint(offsets) if batch.is_discrete else offsets, 1)
    is_sample = ~np.isnan(offsets) & ((offsets != 0) | batch.is_discrete)
    segment, offset = is_sample.nonzero()[0], offsets[is_sample]
    bounds = segments.exactly(zeros.exact, segment, offset)
    low, high = (_side_by_side(ends) for ends in zip(*bounds, strict=True))
    entry, sample = (((low > 0) | (high < 0)) & is_wanted).T.nonzero()
    value = np.where(low > 0, low, high)[sample, entry]
    pair = neighbours(entry * len(segments.owner) + segment[sample], offset[sample])
    pair = pair[:, (value[pair[0]] > 0) != (value[pair[1]] > 0)]
    segment, edges, values, entry = segment[sample[pair[0]]], offset[sample[pair]], value[pair], entry[pair[0]]

    # An oscillating feature has zeros at every distance, and the far ones would only spoil the scale.
    is_far = np.abs(edges).max(0) > REMOTE * segments.unit[segment]
    is_kept = ~is_far | (np.bincount(entry, is_far, len(is_wanted)) <= 2 * batch.count)[entry]
    order = np.lexsort((np.abs(edges[0]), zeros.kinds[entry], segments.owner[segment]))
    order = order[is_kept[order]]
    order = order[repeats(np.bincount(segments.owner[segment[order]]))[1] < MOST_ORIGINS]
    return segment[order], edges[:, order], values[:, order], entry[order]


@cache
def _grids(is_thorough: bool) -> np.ndarray:
    """For a finite segment and for an infinite one, in units."""
    inward = np.append(0.0, 2.0 ** -np.array(_INWARD[is_thorough][::-1]))
    outward, count = 2.0 ** np.array(_OUTWARD[is_thorough]), _EVEN[is_thorough]
    even = np.append(np.arange(1, count + 1) / count, np.full(len(outward) - count, np.nan))
    return np.array([np.append(inward, even), np.append(inward, outward)])


def grid_distances(segments: Segments, locations: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """A row of rising distances for each segment, padded with NaN. Corners are sampled on both sides."""
    batch = segments.batch
    size, side = np.abs(segments.length)[:, None], np.sign(segments.length)[:, None]
    grid = _grids(batch.is_thorough)[np.isinf(segments.length).astype(int)]
    if not batch.formula.has_bounds:
        one = 1 / segments.unit[:, None]
        grid = np.clip(grid, np.minimum(one, 1) / _BLIND_RANGE, np.maximum(one, 1) * _BLIND_RANGE)
    distances = np.minimum(
        np.maximum(grid * segments.unit[:, None], _NEAREST), np.maximum(_FURTHEST, segments.unit[:, None])
    )
    distances[:, 0] = 0
    columns = [distances]
    if locations.shape[1] or corners.shape[1]:
        every = np.sort(np.concatenate([locations, corners], 1), 1)
        middles = every[:, 1:] / 2 + every[:, :-1] / 2
        plain, sharp = (
            (x[segments.owner] - segments.origin[:, None]) * side
            for x in (np.concatenate([locations, middles], 1), corners)
        )
        if batch.is_discrete:
            columns += [plain, np.ceil(sharp) - 1, np.rint(sharp), np.floor(sharp) + 1]
        else:
            columns += [plain, sharp * (1 - 4 * EPSILON), sharp * (1 + 4 * EPSILON)]
    distances = np.concatenate(columns, 1)
    if batch.is_discrete:
        distances = np.rint(distances)
    distances[(distances < 0) | (distances > size)] = np.nan
    distances.sort(1)
    distances[:, 1:][distances[:, 1:] == distances[:, :-1]] = np.nan
    distances.sort(1)
    return distances[:, : (~np.isnan(distances)).any(0).sum()]
