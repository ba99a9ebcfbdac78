"""Piecewise Chebyshev interpolation of a function g and some log densities, over the whole range of one variable.

The range is cut at its breakpoints. From each, a segment runs to either side, on which y = origin ± exp(x). In x a pole
or a power tail is a straight line, and any scale is a shift, so a few panels reach from the nearest double to the
farthest. A panel is split until the last coefficients of each curve are down to its rounding (Trefethen,
"Approximation Theory and Approximation Practice", 2013). The curves are known only by their values, and may be costly.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from estcli.errors import NotConverged
from estcli.numerics import chebyshev
from estcli.numerics.grouped import group_max, repeats
from estcli.numerics.precision import EPSILON

# curves(y, owner) gives g and then each log density, where y[i] is of the problem owner[i].
Curves: TypeAlias = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]

FARTHEST = 1e150  # its square is still a double
VAST = 1e40  # a logarithm this large is as good as infinite, and soon overflows
COARSE = 1 / 64  # a panel on which doubles lie this far apart is divided no further
MOST_PANELS = 50_000
_EDGES = np.array([-np.inf, -40, -18, -8, -4, -2, 0, 2, 4, 6, 8, 11, 16, 32, 64, 128, 340, np.inf])  # the first, in x
_INNER_EDGES = np.array([-1e5, -800, -40])  # and those nearer to the origin than any double


class Domain(NamedTuple):
    """An interval, a lattice or a table of values. For a batch of problems, the fields have a first axis for them."""

    low: Any = -np.inf
    high: Any = np.inf
    step: Any = None  # of a lattice, which holds a finite end or else `origin`
    values: Any = None
    labels: Mapping[float, str] | None = None
    breakpoints: Any = ()  # where a curve may kink, jump or peak, and points near the mass. NaN is none
    origin: Any = 0.0

    @property
    def is_discrete(self) -> bool:
        return self.step is not None or self.values is not None

    def first_value(self) -> np.ndarray:
        """A point of each problem's domain: for a lattice, the one from which its steps are counted."""
        return np.where(np.isfinite(self.low), self.low, np.where(np.isfinite(self.high), self.high, self.origin))

    def knots(self, count: int) -> np.ndarray:
        """A row for each problem: its low end, its breakpoints in order, and its high end. Repeats pad the rows."""
        low, high = (np.broadcast_to(np.asarray(end, float), (count,))[:, None] for end in (self.low, self.high))
        points = np.atleast_2d(np.asarray(self.breakpoints, float))
        points = np.concatenate([np.broadcast_to(points, (count, points.shape[1])), low, high], 1)
        is_useful = np.isfinite(points) & (low <= points) & (points <= high)
        first = np.take_along_axis(points, is_useful.argmax(1)[:, None], 1)
        points = np.where(is_useful, points, np.where(is_useful.any(1, keepdims=True), first, 0.0))
        return np.concatenate([low, np.sort(points), high], 1)

    def take(self, problems: np.ndarray | int) -> Domain:
        return self._replace(**{name: x[problems] for name, x in self._asdict().items() if isinstance(x, np.ndarray)})


def read_curves(curves: Curves, y: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """The curves as one array [curve, *y.shape]. A density that is NaN is 0, and such a g passes no level."""
    found = curves(y.ravel(), np.broadcast_to(owner, y.shape).ravel())
    values = np.array([np.broadcast_to(curve, (y.size,)) for curve in found], float).reshape(len(found), *y.shape)
    values[np.isnan(values)] = -np.inf
    return values


class Precision(NamedTuple):
    """How well the curves are known, and how far they are followed."""

    depth: float  # what lies below exp(-depth) in every density is left out
    accuracy: float = 0.0  # of the curves, beyond rounding. Those that have some are taken to be costly
    is_ratio: bool = True  # whether g is a difference of the log densities, and has their rounding


class LeftOut(NamedTuple):
    """Points beyond the depth at which the curves were followed."""

    owner: np.ndarray
    is_last: np.ndarray  # whether doubles end just past it
    values: np.ndarray  # [curve, point]

    @staticmethod
    def of(values: np.ndarray, owner: np.ndarray, is_last: np.ndarray) -> LeftOut:
        """From values[curve, panel, node], and the other fields for each panel."""
        is_finite = np.isfinite(values[0])
        panels = np.nonzero(is_finite)[0]
        return LeftOut(owner[panels], is_last[panels], values[:, is_finite])


class Segments(NamedTuple):
    """In the order of y within each problem. Nearer than `nearest` to the origin, the curves are extrapolated."""

    owner: np.ndarray
    origin: np.ndarray
    side: np.ndarray
    nearest: np.ndarray
    farthest: np.ndarray


class Interpolant(NamedTuple):
    """On a panel, x = middle + half * u for u in [-1, 1]. `half` has its segment's sign, so y rises with u."""

    segments: Segments
    segment: np.ndarray
    middle: np.ndarray
    half: np.ndarray
    rows: np.ndarray  # [panel, curve, degree]; the densities are those of x
    noise: np.ndarray  # [panel, curve]


def _segments_of(domain: Domain, count: int) -> Segments:
    points = domain.knots(count)
    origin = np.stack([points[:, :-1], points[:, 1:]], -1)
    farthest = np.broadcast_to(np.minimum(np.diff(points) / 2, FARTHEST)[..., None], origin.shape)
    nearest = np.minimum(np.maximum(8 * np.spacing(np.abs(origin)), 1 / FARTHEST), farthest / 2)
    owner, side = (np.broadcast_to(column, origin.shape) for column in (np.arange(count)[:, None, None], [1.0, -1.0]))
    is_real = np.isfinite(origin) & (farthest > 32 * np.spacing(np.abs(origin)))  # breakpoints closer than that are one
    return Segments(owner[is_real], origin[is_real], side[is_real], nearest[is_real], farthest[is_real])


class _Trials(NamedTuple):
    """Stretches of x still to be fitted. `before` is the misfit that each would have, had dividing gained little."""

    segment: np.ndarray
    low: np.ndarray
    high: np.ndarray
    parent: np.ndarray
    before: np.ndarray

    @property
    def middle(self) -> np.ndarray:
        return (self.low + self.high) / 2

    @property
    def half(self) -> np.ndarray:
        return (self.high - self.low) / 2

    def divided(self, parts: np.ndarray, misfit: np.ndarray) -> _Trials:
        source, place = repeats(parts)
        width = (self.high - self.low)[source] / parts[source]
        low, before = self.low[source] + place * width, misfit[source] / parts[source, None]
        return _Trials(self.segment[source], low, low + width, source, before)


def interpolate(curves: Curves, domain: Domain, count: int, precision: Precision) -> tuple[Interpolant, LeftOut]:
    """Divide panels until each curve's last coefficients are down to its rounding, or the densities are too deep."""
    segments, (depth, accuracy, is_ratio) = _segments_of(domain, count), precision
    trials, done, left_out, spent, unit = _first_trials(segments), [], [], 0, None
    while trials.segment.size:
        segment, spent = trials.segment, spent + trials.segment.size
        if spent > MOST_PANELS + 400 * count:
            raise NotConverged("The densities or the statistic are too irregular to follow.")
        x = trials.middle[:, None] + (trials.half * segments.side[segment])[:, None] * chebyshev.NODES
        values = _values_at(curves, segments, segment, x, is_ratio)
        if unit is None:
            unit = np.ones(count) if is_ratio else _typical(values, segments.owner[segment], count)
        sizes = _sizes(values, x, unit[segments.owner[segment]], is_ratio)
        fit = _fit(trials, values, sizes, _spacing(trials, segments), unit[segments.owner[segment]], accuracy)
        weight = values[:, 1:].max(1)
        is_last = (trials.low >= _EDGES[-2]) & (segments.farthest[segment] == FARTHEST)
        is_too_deep = is_last | (weight.max(1) < -depth) & (weight[:, [0, -1]].max(1) >= weight.max(1))
        # Rounding is relative to a panel's largest value, which must not dwarf those where the mass is.
        is_steep = (sizes[:, 1:] > 30 * (np.abs(values[:, 1:].max(2)) + np.abs(x[:, :1]) + 10)).any(1)
        is_fitted = fit.is_close & ~is_steep
        # What is left at a jump, or where a density underflows, is taken as level.
        is_level = ~is_fitted & (fit.is_coarse | ((weight.max(1) < -600) & (trials.half < 1e-3)))
        fit.rows[is_level], fit.misfit[is_level] = 0, 0
        fit.rows[is_level, :, 0] = values[is_level, :, chebyshev.ORDER // 2]
        noise = 4 * fit.misfit + (8 * EPSILON + accuracy) * sizes
        is_final = (is_fitted | is_level) & ~is_too_deep
        done.append(
            [
                field[is_final]
                for field in (segment, trials.middle, trials.half * segments.side[segment], fit.rows, noise)
            ]
        )
        left_out.append([field[is_too_deep] for field in (values, segments.owner[segment], is_last)])
        trials = trials.divided(np.where(is_final | is_too_deep, 0, np.where(fit.is_slow, 8, 2)), fit.misfit)
    segment, middle, *fields = map(np.concatenate, zip(*done, strict=True))
    order = np.lexsort((middle * segments.side[segment], segment))
    values, owner, is_last = map(np.concatenate, zip(*left_out, strict=True))
    found = Interpolant(segments, *(field[order] for field in (segment, middle, *fields)))
    return found, LeftOut.of(values.swapaxes(0, 1), owner, is_last)


class _Fit(NamedTuple):
    rows: np.ndarray
    misfit: np.ndarray  # [panel, curve]
    is_close: np.ndarray
    is_coarse: np.ndarray  # whether doubles lie too far apart to divide it
    is_slow: np.ndarray  # whether dividing gains little, as at a kink or a jump


def _fit(
    trials: _Trials, values: np.ndarray, sizes: np.ndarray, spacing: np.ndarray, unit: np.ndarray, accuracy: float
) -> _Fit:
    rows, is_mixed = _interpolated(values)
    misfit, is_coarse = np.abs(rows[..., -3:]).max(-1), spacing > COARSE
    explained = 1e-10 * sizes + 32 * spacing[:, None] * np.abs(rows[..., 1:3]).sum(-1)
    explained[:, 0] += 1e-10 * unit
    is_close = (misfit <= (4 * EPSILON + accuracy) * sizes) | _is_noise(trials, misfit, explained)
    is_close |= is_coarse[:, None] & (misfit < 1e-6 * sizes)
    is_slow = is_mixed | ((misfit > trials.before / 15) & (misfit > explained)).any(1)
    return _Fit(rows, misfit, is_close.all(1) & ~is_mixed, is_coarse, is_slow)


def _spacing(trials: _Trials, segments: Segments) -> np.ndarray:
    """The rounding of y on each panel, in u."""
    distance = np.exp(trials.middle)
    spacing = np.spacing(np.abs(segments.origin[trials.segment]) + distance) / np.maximum(
        distance, segments.nearest[trials.segment]
    )
    return np.asarray(np.maximum(spacing, np.spacing(np.abs(trials.middle))) / trials.half)


def _is_noise(trials: _Trials, misfit: np.ndarray, explained: np.ndarray) -> np.ndarray:
    """Whether a fit has reached its curve's column noise.

    Noise, unlike a kink, is as bad on a panel's neighbours. It must be what rounding explains, or matter little.
    """
    is_stuck = misfit > trials.before / 2
    stuck = np.stack([np.bincount(trials.parent, column)[trials.parent] for column in is_stuck.T], 1)
    is_slight = (misfit < 0.01) & (misfit * (trials.high - trials.low)[:, None] < 1e-10)
    return ((stuck >= 2) & (misfit <= explained)) | ((stuck >= 3) & is_slight)


def _first_trials(segments: Segments) -> _Trials:
    near, far = np.log(segments.nearest)[:, None], np.log(segments.farthest)[:, None]
    edges = np.concatenate([near + _INNER_EDGES, np.clip(np.minimum(far, 0) + _EDGES, near, far)], 1)
    segment, place = np.nonzero(np.diff(edges) > 0)
    return _Trials(
        segment, edges[segment, place], edges[segment, place + 1], segment, np.full((len(segment), 1), np.inf)
    )


def _values_at(curves: Curves, segments: Segments, segment: np.ndarray, x: np.ndarray, is_ratio: bool) -> np.ndarray:
    """[panel, curve, node], with the densities those of x. Where no double is at x, two near it give the value."""
    owner, origin, side, nearest = (np.broadcast_to(field[segment, None], x.shape) for field in segments[:4])
    distance = np.exp(x)
    y = origin + side * np.maximum(distance, nearest)
    values, reached = read_curves(curves, y, owner), np.abs(y - origin)
    missed = np.where(distance < nearest, x - np.log(reached), np.log(distance / reached))
    off = np.abs(missed) > 1e-13
    if off.any():
        other = y[off] + side[off] * np.where(distance < nearest, reached, np.spacing(np.abs(y)))[off]
        change, stride = read_curves(curves, other, owner[off]) - values[:, off], np.abs(other - y[off]) / reached[off]
        change[~np.isfinite(change)] = 0
        # A density that behaves as a power is a line in x, and any other is one in y.
        is_power = np.abs(change[1:]).max(0) > 0.01 * stride
        values[:, off] += change * np.where(is_power, missed[off] / np.log1p(stride), np.expm1(missed[off]) / stride)
    values[1:] += x
    is_vast = (np.abs(values) > VAST).all(-1)
    is_vast[0] &= is_ratio
    values[is_vast] *= np.inf
    return np.moveaxis(values, 0, 1)


def _interpolated(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The polynomials, an infinite curve being a constant, and which panels have a curve that is partly infinite."""
    is_finite = np.isfinite(values).all(-1)
    rows = chebyshev.interpolate(np.where(is_finite[..., None], values, 0))
    rows[..., 0] = np.where(is_finite, rows[..., 0], values[..., 0])
    return np.where(np.isnan(rows), 0, rows), (~is_finite & (values != values[..., :1]).any(-1)).any(1)


def _sizes(values: np.ndarray, x: np.ndarray, unit: np.ndarray, is_ratio: bool) -> np.ndarray:
    """[panel, curve]: the magnitude of what each curve's rounding comes from."""
    bare = np.concatenate([values[:, :1], values[:, 1:] - x[:, None]], 1)
    size = np.where(np.isfinite(bare), np.abs(bare), 0).max(-1)
    size[:, 0] = np.maximum(size.max(1), 2) if is_ratio else np.maximum(size[:, 0], 1e-9 * unit)
    size[:, 1:] = np.maximum(size[:, 1:], 2) + np.abs(x[:, :1])
    return size


def _typical(values: np.ndarray, owner: np.ndarray, count: int) -> np.ndarray:
    """For each problem, g's magnitude where the mass is."""
    g, weight = values[:, 0], values[:, 1:].max(1)
    is_bulk = (weight > group_max(weight.max(1), owner, count)[owner, None] - 2) & np.isfinite(g)
    return np.maximum(group_max(np.where(is_bulk, np.abs(g), 0).max(1), owner, count), 1e-290)
