"""Fitting the statistic and the log densities with polynomials, on panels that cover a whole continuous range.

Every anchor has a ray to each side, on which y = anchor ± exp(x). In x, a pole or a power tail is a straight line,
and any scale is a shift, so a few panels reach from the nearest double to the farthest.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.detection.axes.base import Survey
from estcli.detection.axes.domain import Curves, Domain, read_curves
from estcli.errors import NotConverged
from estcli.numerics import chebyshev
from estcli.numerics.grouped import group_max, repeats
from estcli.numerics.precision import EPSILON

FARTHEST = 1e150  # its square is still a double
VAST = 1e40  # a logarithm this large is as good as infinite, and soon overflows
COARSE = 1 / 64  # a panel on which doubles lie this far apart is divided no further
MAX_PANELS = 50_000
_EDGES = np.array([-np.inf, -40, -18, -8, -4, -2, 0, 2, 4, 6, 8, 11, 16, 32, 64, 128, 340, np.inf])
_INNER_EDGES = np.array([-1e5, -800, -40])


class Rays(NamedTuple):
    """In the order of y within each law. Nearer than `nearest` to its anchor, a ray's curves are extrapolated."""

    owner: np.ndarray
    anchor: np.ndarray
    side: np.ndarray
    nearest: np.ndarray
    farthest: np.ndarray


class Panels(NamedTuple):
    """On a panel, x = middle + half * u for u in [-1, 1]. `half` has its ray's sign, so y rises with u."""

    ray: np.ndarray
    middle: np.ndarray
    half: np.ndarray
    rows: np.ndarray  # [panel, curve, degree]; the densities are those of x
    noise: np.ndarray  # [panel, curve]


def rays_of(domain: Domain, count: int) -> Rays:
    points = domain.sorted_anchors(count)
    anchor = np.stack([points[:, :-1], points[:, 1:]], -1)
    farthest = np.broadcast_to(np.minimum(np.diff(points) / 2, FARTHEST)[..., None], anchor.shape)
    nearest = np.minimum(np.maximum(8 * np.spacing(np.abs(anchor)), 1 / FARTHEST), farthest / 2)
    owner, side = (np.broadcast_to(own, anchor.shape) for own in (np.arange(count)[:, None, None], [1.0, -1.0]))
    is_real = np.isfinite(anchor) & (farthest > 32 * np.spacing(np.abs(anchor)))  # anchors closer than that are one
    return Rays(owner[is_real], anchor[is_real], side[is_real], nearest[is_real], farthest[is_real])


class _Trials(NamedTuple):
    """Stretches of x still to be fitted. `before` is the misfit that each would have, had dividing gained little."""

    ray: np.ndarray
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
        return _Trials(self.ray[source], low, low + width, source, before)


def fit_panels(
    curves: Curves, rays: Rays, count: int, depth: float, accuracy: float, is_ratio: bool
) -> tuple[Panels, Survey]:
    """Divide panels until each curve's last coefficients are down to its rounding, or the densities below `depth`."""
    trials, done, surveyed, spent, unit = _first_trials(rays), [], [], 0, None
    while (ray := trials.ray).size:
        if (spent := spent + ray.size) > MAX_PANELS + 400 * count:
            raise NotConverged("The densities or the statistic are too irregular to follow.")
        x = trials.middle[:, None] + (trials.half * rays.side[ray])[:, None] * chebyshev.NODES
        values = _values_at(curves, rays, ray, x, is_ratio)
        if unit is None:
            unit = np.ones(count) if is_ratio else _typical(values, rays.owner[ray], count)
        sizes = _sizes(values, x, unit[rays.owner[ray]], is_ratio)
        fit = _fit(trials, values, sizes, _grain(trials, rays), unit[rays.owner[ray]], accuracy)
        weight = values[:, 1:].max(1)
        is_last = (trials.low >= _EDGES[-2]) & (rays.farthest[ray] == FARTHEST)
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
        done.append([field[is_final] for field in (ray, trials.middle, trials.half * rays.side[ray], fit.rows, noise)])
        surveyed.append([field[is_final | is_too_deep] for field in (values, rays.owner[ray], is_too_deep, is_last)])
        trials = trials.divided(np.where(is_final | is_too_deep, 0, np.where(fit.is_slow, 8, 2)), fit.misfit)
    panels = Panels(*map(np.concatenate, zip(*done, strict=True)))
    order = np.lexsort((panels.middle * rays.side[panels.ray], panels.ray))
    values, *of_panels = map(np.concatenate, zip(*surveyed, strict=True))
    return Panels(*(field[order] for field in panels)), Survey.of(values.swapaxes(0, 1), is_ratio, *of_panels)


class _Fit(NamedTuple):
    rows: np.ndarray
    misfit: np.ndarray  # [panel, curve]
    is_close: np.ndarray
    is_coarse: np.ndarray  # whether doubles lie too far apart to divide it
    is_slow: np.ndarray  # whether dividing gains little, as at a kink or a jump


def _fit(
    trials: _Trials, values: np.ndarray, sizes: np.ndarray, grain: np.ndarray, unit: np.ndarray, accuracy: float
) -> _Fit:
    rows, is_mixed = _interpolated(values)
    misfit, is_coarse = np.abs(rows[..., -3:]).max(-1), grain > COARSE
    explained = 1e-10 * sizes + 32 * grain[:, None] * np.abs(rows[..., 1:3]).sum(-1)
    explained[:, 0] += 1e-10 * unit
    is_close = (misfit <= (4 * EPSILON + accuracy) * sizes) | _is_noise(trials, misfit, explained)
    is_close |= is_coarse[:, None] & (misfit < 1e-6 * sizes)
    is_slow = is_mixed | ((misfit > trials.before / 15) & (misfit > explained)).any(1)
    return _Fit(rows, misfit, is_close.all(1) & ~is_mixed, is_coarse, is_slow)


def _grain(trials: _Trials, rays: Rays) -> np.ndarray:
    """The rounding of y on each panel, in u."""
    distance = np.exp(trials.middle)
    grain = np.spacing(np.abs(rays.anchor[trials.ray]) + distance) / np.maximum(distance, rays.nearest[trials.ray])
    return np.asarray(np.maximum(grain, np.spacing(np.abs(trials.middle))) / trials.half)


def _is_noise(trials: _Trials, misfit: np.ndarray, explained: np.ndarray) -> np.ndarray:
    """Whether a fit has reached its curve's own noise.

    Noise, unlike a kink, is as bad on a panel's neighbours. It must be what rounding explains, or matter little.
    """
    is_stuck = misfit > trials.before / 2
    stuck = np.stack([np.bincount(trials.parent, column)[trials.parent] for column in is_stuck.T], 1)
    is_slight = (misfit < 0.01) & (misfit * (trials.high - trials.low)[:, None] < 1e-10)
    return ((stuck >= 2) & (misfit <= explained)) | ((stuck >= 3) & is_slight)


def _first_trials(rays: Rays) -> _Trials:
    near, far = np.log(rays.nearest)[:, None], np.log(rays.farthest)[:, None]
    edges = np.concatenate([near + _INNER_EDGES, np.clip(np.minimum(far, 0) + _EDGES, near, far)], 1)
    ray, place = np.nonzero(np.diff(edges) > 0)
    return _Trials(ray, edges[ray, place], edges[ray, place + 1], ray, np.full((len(ray), 1), np.inf))


def _values_at(curves: Curves, rays: Rays, ray: np.ndarray, x: np.ndarray, is_ratio: bool) -> np.ndarray:
    """[panel, curve, node], with the densities those of x. Where no double is at x, two near it give the value."""
    owner, anchor, side, nearest = (np.broadcast_to(field[ray, None], x.shape) for field in rays[:4])
    distance = np.exp(x)
    y = anchor + side * np.maximum(distance, nearest)
    values, reached = read_curves(curves, y, owner), np.abs(y - anchor)
    missed = np.where(distance < nearest, x - np.log(reached), np.log(distance / reached))
    if (off := np.abs(missed) > 1e-13).any():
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
    """For each law, the statistic's magnitude where the mass is."""
    statistic, weight = values[:, 0], values[:, 1:].max(1)
    is_bulk = (weight > group_max(weight.max(1), owner, count)[owner, None] - 2) & np.isfinite(statistic)
    return np.maximum(group_max(np.where(is_bulk, np.abs(statistic), 0).max(1), owner, count), 1e-290)
