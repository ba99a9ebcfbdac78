"""How near its origin, and how far out, each segment's values mean something.

Beyond such a cutoff a formula overflows, underflows or cancels, or the grid ends. `tails` infers what lies there.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.precision import SLACK
from estcli.numerics.roots import find_boundaries
from estcli.univariate.batch import FEW
from estcli.univariate.cells import COSTLY, REMOTE, Segments
from estcli.univariate.rounding import LEVEL, TRUSTED

_DEEP, _FAR = 2.0**-60, 2.0**100  # in units: only floating point makes a formula stop beyond these
_SUMMABLE = -1.5  # a far tail that falls by this power is taken to go on so
_STEEP = -8.0  # a tail that falls by this power has no need of what follows it
_CANCELLING = 1e-10  # relative rounding that shows a formula to be losing its digits
_BACK_OFF = 0.1  # of the way from an overflow to the sample before. Underflow is gradual over 5% of the exponent
_NOISIER = 100  # times the least rounding along a segment: two more digits are gone
_SECTIONS = 16


class Cutoffs(NamedTuple):
    """The last trusted sample of each segment toward its origin, or toward infinity."""

    segment: np.ndarray
    offset: np.ndarray
    value: np.ndarray
    growth: np.ndarray  # of f over the last cell, for each factor of e toward the limit
    is_outer: np.ndarray


class Samples(NamedTuple):
    """A row for each segment, going out from its origin, and padded with NaN."""

    offset: np.ndarray
    value: np.ndarray
    slope: np.ndarray

    def growth(self, ends: np.ndarray) -> np.ndarray:
        """Of f for each factor of e in the distance, over the cell that leads to each row's first and last column."""
        every, inner = np.arange(len(self.offset)), np.array([np.minimum(ends[0] + 1, ends[1]), ends[1] - 1])
        rise = self.value[every, ends] - self.value[every, inner]
        return rise / np.abs(np.log(self.offset[every, ends] / self.offset[every, inner]))


def find_cutoffs(segments: Segments, samples: Samples) -> tuple[np.ndarray, Cutoffs]:
    """Which samples to keep, and the cutoffs. Pairs are inner, then outer. A sample may be moved to an overflow."""
    offset, value, _ = samples
    every, columns = np.arange(len(offset)), np.arange(offset.shape[1])
    is_lost = _lost(segments, samples)
    was_infinite = value == np.inf
    value[is_lost] = np.nan
    is_finite = np.isfinite(value)
    is_finite[:, 0] &= segments.batch.is_discrete
    is_live, is_noisy = _trusted(segments, offset, value, is_finite)
    first, last = ends = _extremes(is_live)
    has_cutoff = _has_cutoffs(segments, samples, ends, is_noisy, was_infinite[every, first - 1])
    has_cutoff &= is_live.any(1)

    is_kept = (columns >= (first * has_cutoff[0])[:, None]) & ((columns <= last[:, None]) | ~has_cutoff[1, :, None])
    is_kept[:, 0] |= np.isfinite(value[:, 0]) & ~is_noisy[0]
    side, segment = has_cutoff.nonzero()
    fields = offset[every, ends], value[every, ends], samples.growth(ends)
    return is_kept, Cutoffs(segment, fields[0][has_cutoff], fields[1][has_cutoff], fields[2][has_cutoff], side == 1)


def _extremes(is_live: np.ndarray) -> np.ndarray:
    """The first and the last live column of each row."""
    return np.array([is_live.argmax(1), is_live.shape[1] - 1 - is_live[:, ::-1].argmax(1)])


def _lost(segments: Segments, samples: Samples) -> np.ndarray:
    """The samples that pass for values although they are none. Only the suspect ones are enclosed.

    Those are an inf beyond all the finite values, and a jump that leaves f no slope, as where x^2 overflows in
    x / sqrt(1 + x^2). Whatever lies further out than such a jump is lost too.
    """
    offset, value, slope = samples
    is_finite, is_endless = np.isfinite(value), np.isinf(segments.length)[:, None]
    jumps = np.zeros(value.shape, bool)
    jumps[:, 1:] = ~(np.abs(value[:, 1:] - value[:, :-1]) <= SLACK * np.abs(value[:, 1:]))
    jumps &= is_finite & ~(np.abs(slope) > 0) & is_endless & (np.abs(offset) > segments.unit[:, None])
    is_suspect = value == np.inf
    if is_suspect.any():
        columns, (first, last) = np.arange(value.shape[1]), _extremes(is_finite[:, 1:])[:, :, None] + 1
        falls = np.take_along_axis(slope * offset, last, 1) < 0
        is_inner = np.where(
            is_finite[:, 1:].any(1, keepdims=True), columns < first, np.abs(offset) < segments.unit[:, None] / REMOTE
        )
        is_suspect &= is_inner | ((columns > last) & (is_endless | falls))
        is_suspect[is_suspect] = segments.is_lost(is_suspect.nonzero()[0], offset[is_suspect])
    if jumps.any():
        jumps[jumps] = segments.is_lost(jumps.nonzero()[0], offset[jumps], only_range=True)
    return is_suspect | np.logical_or.accumulate(jumps, 1)


def _trusted(
    segments: Segments, offset: np.ndarray, value: np.ndarray, is_finite: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The finite samples that rounding hasn't swamped, and whether it ends each segment, inward and outward.

    Those that it has swamped beyond the sound ones become NaN.
    """
    batch, every, size = segments.batch, np.arange(len(offset)), np.abs(value).clip(1)
    is_suspect = is_finite
    if batch.count > FEW or not batch.is_thorough or batch.formula.cost >= COSTLY:
        # A segment whose extremes are sound is taken to be. At the innermost the bound may overflow, or vanish with
        # a residual that has cancelled to 0, so those a little further out speak for it.
        first, last = _extremes(is_finite)
        tried = np.minimum([first, first + 2, last], last)
        cancels = segments.rounding(every, offset[every, tried]) > _CANCELLING * size[every, tried]
        is_suspect = is_finite & cancels.any(0)[:, None]
    error = np.zeros(offset.shape)
    error[is_suspect] = segments.rounding(is_suspect.nonzero()[0], offset[is_suspect])
    if not (error > _CANCELLING * size).any():
        return is_finite, np.zeros((2, len(every)), bool)
    # A formula that is noisy everywhere is judged against its best.
    least = np.where(np.isfinite(value), error, np.inf).min(1, keepdims=True)
    is_swamped = error > np.maximum(TRUSTED * size, _NOISIER * least)

    # Past a remote sample that is swamped, or that vanished as its digits did, a value looks sound only by chance.
    cancels, is_gone = error[:, 1:-1] > _CANCELLING * size[:, 1:-1], ~np.isfinite(value)
    # A dip between two samples with all their digits is no such loss: it was placed on a zero of the integrand.
    is_clean, is_zero = ~is_gone & (error <= _CANCELLING * size), np.zeros(value.shape, bool)
    is_zero[:, 1:-1] = is_clean[:, :-2] & is_clean[:, 2:] & (value[:, 1:-1] < np.minimum(value[:, :-2], value[:, 2:]))
    inward, outward = is_swamped & ~is_zero, is_swamped & ~is_zero
    inward[:, :-2] |= is_gone[:, :-2] & cancels & (value[:, 1:-1] < value[:, 2:])
    outward[:, 2:] |= is_gone[:, 2:] & cancels & (value[:, 1:-1] < value[:, :-2])
    outward &= not batch.formula.is_periodic  # a far sample of that may fall beside a zero, and the next not
    units = np.abs(offset) / segments.unit[:, None]
    inner = np.where(inward & (units < 1 / REMOTE), units, -1).max(1)
    outer = np.where(outward & (units > REMOTE), units, np.inf).min(1)
    is_noise = (is_finite & is_swamped) | (units <= inner[:, None]) | (units >= outer[:, None])
    is_live = is_finite & ~is_noise
    first, last = _extremes(is_live)
    columns = np.arange(offset.shape[1])
    value[is_noise & ((columns < first[:, None]) | (columns > last[:, None])) & is_live.any(1, keepdims=True)] = np.nan
    return is_live, is_noise[every, np.clip([first - 1, last + 1], 0, columns[-1])]


def _has_cutoffs(
    segments: Segments, samples: Samples, ends: np.ndarray, is_noisy: np.ndarray, is_beside_inf: np.ndarray
) -> np.ndarray:
    """Whether f only seems to stop at each end of its live samples. Such an end may be moved further on."""
    every, (first, last), (inward, outward) = np.arange(len(is_beside_inf)), ends, samples.growth(ends)
    units = np.abs(samples.offset[every, ends]) / segments.unit
    is_far, is_outermost = units[1] >= _FAR, last == (~np.isnan(samples.offset)).sum(1) - 1
    is_live = (last > first) & np.isfinite(samples.value[every, last])
    is_endless = is_live & np.isinf(segments.length)
    has_inner = is_live & (is_noisy[0] | (units[0] <= _DEEP) | is_beside_inf) & (not segments.batch.is_discrete)
    has_outer = is_endless & (is_noisy[1] | is_outermost | (is_far & (outward < _SUMMABLE)))

    # Where a formula stops while it still matters, the gap after the last sample may hold a peak, or a real end.
    stops_early = has_inner & ~is_noisy[0] & (first > 1) & (inward > LEVEL)
    stops_short = is_endless & ~has_outer & ~(outward < _STEEP) & (units[1] > 1 / REMOTE**2)
    side, segment = np.array([stops_early, stops_short]).nonzero()
    if not len(segment):
        return np.array([has_inner, has_outer])
    column = ends[side, segment] + 2 * side - 1
    start, dead = samples.offset[segment, ends[side, segment]], samples.offset[segment, column]
    is_false = (side == 0) | is_far[segment] | segments.is_lost(segment, dead)
    has_outer[segment[(side == 1) & is_false]] = True
    offset = _last_sound(segments, segment[is_false], start[is_false], dead[is_false])
    is_moved = is_false.nonzero()[0][offset != start[is_false]]
    side, segment, column, offset = (
        side[is_moved],
        segment[is_moved],
        column[is_moved],
        offset[offset != start[is_false]],
    )
    ends[side, segment], samples.offset[segment, column] = column, offset
    moved = segments.at(segments.batch.formula.value_and_slope, segment, offset)
    samples.value[segment, column], samples.slope[segment, column] = moved
    return np.array([has_inner, has_outer])


def _last_sound(segments: Segments, segment: np.ndarray, start: np.ndarray, dead: np.ndarray) -> np.ndarray:
    """An offset a little before f is lost, between one where it is sound and one where it isn't."""

    def is_sound(share: np.ndarray, rows: np.ndarray) -> np.ndarray:
        offset = start[rows] * (dead[rows] / start[rows]) ** share
        value = segments.at(segments.batch.formula.values, segment[rows], offset)[0]
        return np.isfinite(value) & ~segments.is_lost(segment[rows], offset, only_range=True)

    share, _ = find_boundaries(
        is_sound, np.zeros(len(start)), np.ones(len(start)), 1 / _SECTIONS**2, sections=_SECTIONS
    )
    offset = start * (dead / start) ** (share * (1 - _BACK_OFF))
    return np.trunc(offset) if segments.batch.is_discrete else offset
