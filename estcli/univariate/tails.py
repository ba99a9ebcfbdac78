"""What happens beyond the samples, at poles and in tails, by the test of growth along a path that leads there."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.grouped import take
from estcli.numerics.growth import Verdict, integral_growth, supremum_growth
from estcli.univariate.batch import Batch
from estcli.univariate.cells import AT_ORIGIN, Cells, Segments
from estcli.univariate.cutoffs import Cutoffs
from estcli.univariate.rounding import LEVEL

_POINTS = 12
_LEAST_STRIDE = 0.02
_MARGIN = 4  # on a first-order bound, and for an origin that is itself a rounding away from its pole
_LOG_RANGE = np.log(1400.0)  # of the doubles, in factors of e: no undecided tail adds up over more
_NEAR = 6.0  # in log mass: a power of up to 4 falls by 3 over an octave, and an oscillation is often 3 below its peak
_OUTSIDE = 1e-6  # a step past an edge, relative to its place, that no rounding of the edge explains

UNDERFLOWS = (
    "Where the answer seems to lie, a formula overflows, or rounds to 0 although it isn't 0. "
    "Write it in logarithms (`logpdf`, `logit=`), or without the difference that cancels."
)


class _Path(NamedTuple):
    """[cutoff, point]: from half way between a segment's unit and its cutoff, in the logarithm, up to that cutoff."""

    offset: np.ndarray
    u: np.ndarray
    value: np.ndarray
    error: np.ndarray


class Remainders(NamedTuple):
    """The integral of exp(f) beyond an offset near each cutoff: [k, cutoff], and in a tail times |offset|^k."""

    segment: np.ndarray
    is_outer: np.ndarray
    offset: np.ndarray
    verdict: np.ndarray
    log_size: np.ndarray  # where it is undecided, what it would be if it went on as heavy as it is
    error: np.ndarray  # relative


def _path(segments: Segments, cutoffs: Cutoffs) -> _Path:
    segment, direction = cutoffs.segment[:, None], np.where(cutoffs.is_outer, 1, -1)[:, None]
    half_way = np.abs(np.log(np.abs(cutoffs.offset[:, None]) / segments.unit[segment])) / 2
    stride = np.maximum(half_way / _POINTS, _LEAST_STRIDE) * direction
    offset = cutoffs.offset[:, None] * np.exp(stride * np.arange(1 - _POINTS, 1))
    offset = np.rint(offset) if segments.batch.is_discrete else offset
    value = segments.at(segments.batch.formula.values, segment, offset)[0]
    return _Path(offset, direction * np.log(np.abs(offset)), value, _MARGIN * segments.rounding(segment, offset))


def height_beyond(segments: Segments, cutoffs: Cutoffs) -> tuple[np.ndarray, np.ndarray]:
    """Whether f is bounded beyond each cutoff, and if so a bound on it there."""
    verdict, height = np.full(len(cutoffs.segment), Verdict.FINITE), cutoffs.value.copy()
    (rows,) = (cutoffs.growth > LEVEL).nonzero()
    if len(rows):
        rising = take(cutoffs, rows)
        path = _path(segments, rising)
        growth = supremum_growth(path.value, path.u, path.error)
        verdict[rows] = growth.verdict
        height[rows] = path.value[np.arange(len(rows)), growth.last] + np.exp(growth.log_remainder)
        if segments.batch.formula.is_periodic:
            upper = _envelopes(segments, rising, path)[1]
            is_bounded = rows[rising.is_outer & (supremum_growth(upper, path.u).verdict == Verdict.FINITE)]
            verdict[is_bounded], height[is_bounded] = Verdict.FINITE, cutoffs.value[is_bounded]
    return verdict, height


def remainders(segments: Segments, cutoffs: Cutoffs, powers: np.ndarray) -> Remainders:
    """`powers` is a column of the k."""
    if not len(cutoffs.segment):
        none = np.zeros((len(powers), 0))
        return Remainders(cutoffs.segment, cutoffs.is_outer, cutoffs.offset, none, none, none)
    path, every = _path(segments, cutoffs), np.arange(len(cutoffs.segment))
    log_factor = (1 + powers * cutoffs.is_outer)[..., None] * np.log(np.abs(path.offset))
    log_mass = path.value + log_factor
    growth = integral_growth(log_mass, path.u, path.error)
    # The panels stop at one place for all the moments.
    is_finite = growth.verdict == Verdict.FINITE
    last = np.where(is_finite[0], growth.last[0], _POINTS - 1)
    shift = np.where(growth.last == last, 0, growth.rate * (path.u[every, growth.last] - path.u[every, last]))
    as_it_is = np.fmax.reduce(log_mass[..., -4:], -1, initial=-np.inf) + _LOG_RANGE
    verdict = growth.verdict
    if segments.batch.formula.is_periodic:
        of_bounds = _of_oscillation(segments, cutoffs, path, log_factor)
        verdict = np.where(cutoffs.is_outer & (of_bounds != Verdict.UNDECIDED), of_bounds, verdict)
    log_size = np.where(
        verdict == Verdict.INFINITE, np.inf, np.where(is_finite, growth.log_remainder + shift, as_it_is)
    )
    error = np.where(is_finite, growth.error, 1)
    return Remainders(cutoffs.segment, cutoffs.is_outer, path.offset[every, last], verdict, log_size, error)


def _envelopes(segments: Segments, cutoffs: Cutoffs, path: _Path) -> np.ndarray:
    """Samples of an oscillating tail fall by chance, but bounds over octaves run straight below and above them."""
    segment, batch = cutoffs.segment[:, None], segments.batch
    octaves = np.sort([path.offset / 2, path.offset], 0)
    bounds = batch.over(batch.formula.values, segments.owner[segment], segments.origin[segment], octaves)[0]
    return np.where(np.isfinite(bounds), bounds, np.nan)


def _of_oscillation(segments: Segments, cutoffs: Cutoffs, path: _Path, log_factor: np.ndarray) -> np.ndarray:
    """A tail diverges if its lower envelope does, or if the upper one does and the samples keep coming near it."""
    envelopes = _envelopes(segments, cutoffs, path)
    of_low, of_high = integral_growth(envelopes[:, None] + log_factor, path.u).verdict
    is_near = (path.value > envelopes[1] - _NEAR).reshape(-1, 2, _POINTS // 2).any(2).all(1)
    diverges = (of_low == Verdict.INFINITE) | ((of_high == Verdict.INFINITE) & is_near)
    return np.where(diverges, Verdict.INFINITE, np.minimum(of_high, Verdict.UNDECIDED))


def pole_verdicts(segments: Segments, segment: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Whether f is bounded at places away from every origin. The mean of two sides cancels the error of the place."""
    u = np.log(10) * np.arange(2, 2 + _POINTS)
    sides = offset[:, None] * (1 + np.array([-1, 1])[:, None, None] * np.exp(-u))
    value = segments.at(segments.batch.formula.values, segment[:, None], sides)[0]
    error = _MARGIN * segments.rounding(segment[:, None], sides).max(0)
    mean = np.where((value > -np.inf).all(0), value.mean(0), np.fmax(*value))
    return supremum_growth(mean, u, error).verdict


def diverges_at(batch: Batch, places: np.ndarray) -> np.ndarray:
    """For each problem, whether the total is infinite at any of its row of breakpoints, which have no samples."""
    owner, column = (~np.isnan(places)).nonzero()
    origin = places[owner, column]
    is_pole = batch.at(batch.formula.values, owner, origin, np.zeros(len(owner)))[0] == np.inf
    if not is_pole.any():
        return np.zeros(batch.count, bool)
    u = -np.log(AT_ORIGIN) * np.linspace(1, 2, 4)
    sides = np.array([-1, 1])[:, None, None] * np.exp(-u)
    value = batch.at(batch.formula.values, owner[is_pole, None], origin[is_pole, None], sides)[0]
    verdict = integral_growth(np.fmax(*value) - u, u).verdict
    return np.bincount(owner[is_pole], verdict == Verdict.INFINITE, batch.count) > 0


def false_edges(segments: Segments, cells: Cells, least: np.ndarray, is_mass: bool = False) -> np.ndarray:
    """For each problem, whether f is above `least` at a place where it only seems to stop, since it is lost beyond.

    For mass it is f plus the log of the distance from 0 that is compared.
    """
    is_live = np.isfinite(cells.value)
    edge, cell = (is_live & ~(cells.value[::-1] > -np.inf) & (cells.offset[::-1] != 0)).nonzero()
    segment, offset = cells.segment[cell], cells.offset[edge, cell]
    size = np.abs(segments.origin[segment] + offset)
    matters = cells.value[edge, cell] + (np.log(size) if is_mass else 0) > least[segments.owner[segment]]
    matters &= size > AT_ORIGIN * segments.unit[segment]
    if matters.any():
        step = np.maximum(
            cells.offset[1, cell] - cells.offset[0, cell], _OUTSIDE * size * (not segments.batch.is_discrete)
        )
        segment, outside = segment[matters], (offset + (1 - 2 * edge) * step)[matters]
        is_dead = ~(segments.at(segments.batch.formula.values, segment, outside)[0] > -np.inf)
        matters = is_dead & segments.is_lost(segment, outside)
    return np.bincount(segments.owner[segment[matters]], minlength=segments.batch.count) > 0
