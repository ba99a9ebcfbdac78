"""Reading the maxima from a finished search: each unbroken run of samples at the top is one of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.grouped import group_max, repeats
from estcli.numerics.precision import SLACK
from estcli.univariate.branch_and_bound import Searched
from estcli.univariate.cells import Segments, crossings
from estcli.univariate.rounding import TRUSTED

_DIP = 8  # tolerances, by which f must fall between two maxima
_OUTWARD = np.array([[-1], [1]])
_WIDE = 64 * SLACK  # a level run is a plateau only if it is far wider than the rounding of its ends
_AT_ZERO = 1e-100  # where a search for a plateau's end at an origin stops


class Points(NamedTuple):
    """Samples in the order of the range."""

    segment: np.ndarray
    offset: np.ndarray
    value: np.ndarray
    slope: np.ndarray

    def place(self, segments: Segments, index: np.ndarray) -> np.ndarray:
        return segments.origin[self.segment[index]] + self.offset[index]


class Maximizers(NamedTuple):
    """The maxima of all the problems, in order. Pairs have a first axis over the left side and the right."""

    owner: np.ndarray
    segment: np.ndarray
    offset: np.ndarray  # of the best sample
    run: np.ndarray  # the outermost places whose value is at the top
    bracket: np.ndarray  # the nearest places at which f certainly rises, and certainly falls
    noise: np.ndarray  # of the slope
    plateau: np.ndarray  # its two ends, or NaN
    is_endless: np.ndarray  # for each side, whether the run goes on to infinity


def find_maximizers(segments: Segments, searched: Searched) -> Maximizers:
    points = Points(searched.cells.segment.repeat(2), *(field.T.ravel() for field in searched.cells[1:]))
    owners = segments.owner[points.segment]
    is_near = (points.value >= (searched.top - searched.tolerance)[owners]) & np.isfinite(points.value)
    decline = _last_decline(segments, points, is_near)
    near = (is_near & (np.abs(points.offset) <= decline[points.segment])).nonzero()[0]
    is_first = _starts_run(segments, points, near, searched)
    run = np.array([near[is_first], near[np.roll(is_first, -1)]])
    owner = owners[run[0]]
    bracket, noise = _bracket(segments, points, near, is_first, run)
    inner, number = _ranges(np.maximum(bracket[0], run[0]), np.minimum(bracket[1], run[1]))
    best = _gentlest(points, inner, number == 0)

    def is_past_end(index: np.ndarray) -> np.ndarray:
        return np.append(owners, -1)[index] != owner

    is_endless = is_past_end(run + _OUTWARD) & (segments.length[points.segment[run]] == _OUTWARD * np.inf)
    is_endless &= decline[points.segment[run]] == np.inf
    level, is_open = bracket - _OUTWARD, is_past_end(bracket)
    bracket = np.where(is_open, level, bracket)
    plateau = np.full(run.shape, np.nan)
    wide = _wide(segments, points, level)
    if len(wide) and (segments.batch.formula.edges.outputs or is_open[:, wide].all(0).any()):
        floor = (searched.top - searched.tolerance)[owner[wide]]
        edges = [_plateau_edge(segments, points, level[i, wide], bracket[i, wide], floor, noise[wide]) for i in (0, 1)]
        plateau[:, wide] = np.where((is_endless & is_open)[:, wide], _OUTWARD * np.inf, edges)
        plateau[:, np.isnan(plateau).any(0)] = np.nan
    run, bracket = points.place(segments, run), points.place(segments, bracket)
    return Maximizers(owner, points.segment[best], points.offset[best], run, bracket, noise, plateau, is_endless)


def _last_decline(segments: Segments, points: Points, is_near: np.ndarray) -> np.ndarray:
    """For each segment, the distance from which f is seen only to fall toward a limit that rounds to the top, or inf.

    The limit is then below the peak, though only the slope has the digits to show it.
    """
    batch, count = segments.batch, len(segments.owner)
    distance, length = np.abs(points.offset), segments.length[points.segment]
    last_low = group_max(np.where(is_near, -1, distance), points.segment, count)
    (rows,) = (np.isinf(length) & (distance > last_low[points.segment])).nonzero()
    if not len(rows):
        return np.full(count, np.inf)
    segment, offset, side = points.segment[rows], points.offset[rows], np.sign(length[rows])
    (noise,) = segments.at(batch.formula.slope_rounding, segment, offset)
    rises, falls = (sign * side * points.slope[rows] > 2 * noise for sign in (1, -1))
    if falls.any():  # a term of the slope may underflow, and leave it with the wrong sign
        low, high = segments.exactly(batch.formula.slope_in_range, segment, offset)[0]
        rises, falls = rises & ((low > 0) | (high < 0)), falls & ((low > 0) | (high < 0))
    is_after = falls & (distance[rows] > group_max(np.where(rises, distance[rows], 0), segment, count)[segment])
    return -group_max(np.where(is_after, -distance[rows], -np.inf), segment, count)


def _starts_run(segments: Segments, points: Points, near: np.ndarray, searched: Searched) -> np.ndarray:
    """Rounding makes the samples at the top flicker, so only a dip that it can't explain parts two runs of them."""
    owner = segments.owner[points.segment]
    depth = searched.top[owner] - points.value
    is_dip = ~(depth <= _DIP * searched.tolerance[owner])
    is_first = np.ones(len(near), bool)
    is_same = owner[near[1:]] == owner[near[:-1]]
    if (is_same & (np.diff(np.cumsum(is_dip)[near]) > 0)).any():
        (rows,) = (is_dip & (depth < TRUSTED)).nonzero()
        is_dip[rows] = depth[rows] > _DIP * segments.rounding(points.segment[rows], points.offset[rows])
    is_first[1:] = ~is_same | (np.diff(np.cumsum(is_dip)[near]) > 0)
    return is_first


def _ranges(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    source, number = repeats(last - first + 1)
    return first[source] + number, number


def _gentlest(points: Points, index: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Of each group of these samples, the one with the least slope, and then the nearest to its origin."""
    steepness = np.fmin(np.abs(points.slope[index]), np.inf)
    return index[np.lexsort((np.abs(points.offset[index]), steepness, np.cumsum(is_first)))[is_first]]


def _bracket(
    segments: Segments, points: Points, near: np.ndarray, is_first: np.ndarray, run: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The samples up to which each run only rises, and from which it only falls; and the slope's rounding."""
    gentlest, maximizer, slope = _gentlest(points, near, is_first), np.cumsum(is_first) - 1, points.slope[near]
    (noise,) = segments.at(segments.batch.formula.slope_rounding, points.segment[gentlest], points.offset[gentlest])
    noise = 2 * np.where(noise < np.inf, noise, 0)
    rises = np.minimum(-group_max(np.where(slope > noise[maximizer], -np.inf, 1 - near), maximizer, len(noise)), run[1])
    falls = np.maximum(group_max(np.where(slope < -noise[maximizer], -np.inf, near + 1), maximizer, len(noise)), run[0])
    # They cross where samples just below the top lie between the last that rises and the first that falls.
    return np.where(rises > falls, [falls - 1, rises + 1], [rises, falls]).astype(int), noise


def _wide(segments: Segments, points: Points, level: np.ndarray) -> np.ndarray:
    """The maximizers whose level samples span more than rounding."""
    rows = (level[1] > level[0]).nonzero()[0]
    low, high = points.place(segments, level[:, rows])
    return rows[high - low > _WIDE * np.abs(low) + _AT_ZERO**2]


def lattice_ties(segments: Segments, maximizers: Maximizers) -> np.ndarray:
    """The first and last tie of each run. Where many values round alike, the slope tells them apart."""
    run, is_peak = maximizers.run, np.isnan(maximizers.plateau[0])
    ends = np.clip(np.where(is_peak, maximizers.bracket, maximizers.plateau + _OUTWARD), *run)
    rows = (is_peak & (run[1] - run[0] > 1) & (ends[1] - ends[0] <= 2)).nonzero()[0]
    segment, program = maximizers.segment[rows], segments.batch.formula.slopes
    gentlest = np.abs(segments.at(program, segment, maximizers.offset[rows])[0])
    at_ends = np.abs(segments.at(program, segment, ends[:, rows] - segments.origin[segment])[0])
    is_tied = at_ends <= (1 + TRUSTED) * gentlest + maximizers.noise[rows]
    ends[:, rows] = np.where(is_tied, ends[:, rows], segments.origin[segment] + maximizers.offset[rows])
    return ends


def _plateau_edge(
    segments: Segments, points: Points, inside: np.ndarray, outside: np.ndarray, floor: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Where f stops being level between two samples, if the formula changes there or the range ends. Otherwise NaN.

    A smooth formula that is level on an interval is level everywhere, so one that only seems to be has underflowed.
    """
    segment, offset = points.segment[inside], points.offset[inside]
    gap = segments.origin[points.segment[outside]] - segments.origin[segment] + points.offset[outside] - offset
    resolution = _resolution(segments, segment, offset)
    rows = ((np.abs(gap) > resolution) & _may_change(segments, segment, offset, np.abs(gap) + resolution)).nonzero()[0]

    def is_level(at: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        value, slope = segments.at(segments.batch.formula.value_and_slope, segment[rows[chosen]], at)
        return (value >= floor[rows[chosen]]) & (np.abs(slope) <= noise[rows[chosen]])

    edges = np.sort([offset[rows], offset[rows] + gap[rows]], 0)
    signs = np.sign(gap[rows]) * np.array([[1.0], [-1.0]])
    offset[rows] = crossings(edges, signs, lambda at, chosen: 2.0 * is_level(at, chosen) - 1, segments)
    if segments.batch.is_discrete:
        offset[rows] -= np.where(is_level(offset[rows], np.arange(len(rows))), 0, np.sign(gap[rows]))
    offset = np.where(np.abs(offset) < _AT_ZERO, 0.0, offset)
    is_edge = (inside == outside) | _changes(segments, segment, offset)
    return np.where(is_edge, segments.origin[segment] + offset, np.nan)


def _changes(segments: Segments, segment: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Whether the formula changes at each offset."""
    found = np.zeros(len(segment), bool)
    steps = (
        _resolution(segments, segment, offset)
        * (1 if segments.batch.is_discrete else _WIDE / SLACK / 4)
        * np.array([[-1], [1]])
    )
    for before, after in segments.at(segments.batch.formula.edges, segment, offset + steps):
        before, after = np.sign(before), np.sign(after)
        found |= (
            (before != after if segments.batch.is_discrete else before * after < 0).reshape(len(segment), -1).any(1)
        )
    return found


def _resolution(segments: Segments, segment: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The distance within which two places can't be told apart."""
    return np.maximum(
        2 * SLACK * (np.abs(segments.origin[segment]) + np.abs(offset) + _AT_ZERO), 1.0 * segments.batch.is_discrete
    )


def _may_change(segments: Segments, segment: np.ndarray, offset: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Whether the formula may change within this radius of each offset."""
    found = np.zeros(len(segment), bool)
    box = offset - radius, offset + radius
    for low, high in segments.batch.over(
        segments.batch.formula.edges, segments.owner[segment], segments.origin[segment], box
    ):
        found |= ((low <= 0) & (high >= 0) & (low < high)).reshape(len(segment), -1).any(1)
    return found
