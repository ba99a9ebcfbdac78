"""Fitting the statistic and the log densities with polynomials, on panels that cover a whole continuous range.

Every anchor has an arm to each side, on which y = anchor ± exp(x). In x, a pole or a power tail is a straight line,
and any scale is a shift, so a few panels reach from the nearest double to the farthest.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.numerics import chebyshev
from estcli.numerics.grouped import group_max, repeats
from estcli.solvers.lrt.domain import Curves, Domain, read_curves

EPSILON = float(np.finfo(float).eps)
FARTHEST = 1e150  # its square is still a double
VAST = 1e40
MAX_PANELS = 30_000
_EDGES = np.array([-np.inf, -40, -18, -8, -4, -2, 0, 2, 4, 6, 8, 11, 16, 32, 64, 128, np.inf])
_INNER_EDGES = np.array([-1e5, -800, -40])


class Arms(NamedTuple):
    """In the order of y within each law. Nearer than `nearest` to its anchor, an arm's curves are extrapolated."""

    owner: np.ndarray
    anchor: np.ndarray
    side: np.ndarray
    nearest: np.ndarray
    farthest: np.ndarray


class Panels(NamedTuple):
    """On a panel, x = middle + half * u for u in [-1, 1]. `half` has its arm's sign, so y rises with u."""

    arm: np.ndarray
    middle: np.ndarray
    half: np.ndarray
    rows: np.ndarray  # [panel, curve, degree]; the densities are those of x
    noise: np.ndarray  # [panel, curve]


def arms_of(domain: Domain, count: int) -> Arms:
    points = domain.sorted_anchors(count)
    anchor = np.stack([points[:, :-1], points[:, 1:]], -1)
    farthest = np.broadcast_to(np.minimum(np.diff(points) / 2, FARTHEST)[..., None], anchor.shape)
    nearest = np.minimum(np.maximum(8 * np.spacing(np.abs(anchor)), 1 / FARTHEST), farthest / 2)
    owner, _, end = np.indices(anchor.shape)
    is_real = np.isfinite(anchor) & (farthest > 32 * np.spacing(np.abs(anchor)))  # anchors closer than that are one
    return Arms(*(field[is_real] for field in (owner, anchor, 1.0 - 2 * end, nearest, farthest)))


def fit_panels(curves: Curves, arms: Arms, count: int, depth: float, accuracy: float, is_ratio: bool) -> Panels:
    """Divide panels until each curve's last coefficients are down to its rounding, or the densities below `depth`."""
    arm, low, high = _first_panels(arms)
    before, done, spent, unit = np.full((len(arm), 1), np.inf), [], 0, None
    while arm.size:
        if (spent := spent + arm.size) > MAX_PANELS + 400 * count:
            raise NotConverged("The densities or the statistic are too irregular to follow.")
        middle, half = (low + high) / 2, (high - low) / 2 * arms.side[arm]
        x = middle[:, None] + half[:, None] * chebyshev.NODES
        values = _values_at(curves, arms, arm, x)
        values[:, 1:] += x[:, None]
        # A logarithm this large is as good as infinite, and soon overflows.
        is_vast = (np.abs(values) > VAST).all(-1) & (is_ratio | (np.arange(values.shape[1]) > 0))
        values[is_vast] *= np.inf
        weight = values[:, 1:].max(1)
        if unit is None:
            unit = np.ones(count) if is_ratio else _typical(values[:, 0], weight, arms.owner[arm], count)
        rows, is_mixed = _interpolated(values)
        tail = np.abs(rows[..., -3:]).max(-1)
        size = _sizes(values, x, unit[arms.owner[arm]], is_ratio)
        spacing = np.spacing(np.abs(arms.anchor[arm]) + np.exp(middle)) / np.maximum(np.exp(middle), arms.nearest[arm])
        # A curve whose fit no longer improves has reached its own noise, if that is no more than rounding explains.
        explained = 1e-10 * size + (32 * spacing / np.abs(half))[:, None] * np.abs(rows[..., 1:3]).sum(-1)
        explained[:, 0] += 1e-10 * unit[arms.owner[arm]]
        is_fitted = (tail <= (4 * EPSILON + accuracy) * size) | ((tail <= explained) & (tail > before / 2))
        tops = values[:, 1:].max(2)
        # Rounding is relative to a panel's largest value, which must not dwarf those where the mass is.
        is_steep = (size[:, 1:] > 30 * (np.abs(tops) + np.abs(x[:, :1]) + 10)).any(1)
        is_fitted, top = is_fitted.all(1) & ~is_mixed & ~is_steep, tops.max(1)
        is_void = (top < -depth) & (np.maximum(weight[:, 0], weight[:, -1]) >= top)
        is_lost = ~is_fitted & (
            (np.abs(half) < 64 * np.maximum(spacing, np.spacing(np.abs(middle))))
            | ((top < -600) & (np.abs(half) < 1e-3))
        )
        rows[is_lost] = chebyshev.interpolate(values[is_lost, :, 9:10].repeat(chebyshev.ORDER, -1))
        noise = np.where(is_lost[:, None], 0, 4 * tail) + (8 * EPSILON + accuracy) * size
        is_final = (is_fitted | is_lost) & ~is_void
        done.append(
            [field[is_final] for field in (arm, middle, half, np.nan_to_num(rows, False, 0, np.inf, -np.inf), noise)]
        )
        # A kink or a jump gains little from each division, so its panel is divided more finely.
        is_slow = is_mixed | ((tail > before / 30) & (tail > explained)).any(1)
        source, place = repeats(parts := np.where(is_fitted | is_lost | is_void, 0, np.where(is_slow, 8, 2)))
        low, high = (low[source] + (high - low)[source] * k / parts[source] for k in (place, place + 1))
        arm, before = arm[source], (tail / np.maximum(parts, 1)[:, None] * 2)[source]
    panels = Panels(*map(np.concatenate, zip(*done, strict=True)))
    order = np.lexsort((panels.middle * arms.side[panels.arm], panels.arm))
    return Panels(*(field[order] for field in panels))


def _first_panels(arms: Arms) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    near, far = np.log(arms.nearest)[:, None], np.log(arms.farthest)[:, None]
    start = np.minimum(far, 0)
    edges = np.concatenate([near + _INNER_EDGES, np.clip(start + _EDGES, near, far)], 1)
    arm, place = np.nonzero(np.diff(edges) > 0)
    return arm, edges[arm, place], edges[arm, place + 1]


def _values_at(curves: Curves, arms: Arms, arm: np.ndarray, x: np.ndarray) -> np.ndarray:
    """[panel, curve, node]. Where no double is at x, the value is on the line in x through two that are near."""
    owner, anchor, side, nearest = (np.broadcast_to(field[arm, None], x.shape) for field in arms[:4])
    distance = np.exp(x)
    y = anchor + side * np.maximum(distance, nearest)
    values = read_curves(curves, y, owner)
    reached = np.abs(y - anchor)
    is_inner = distance < nearest
    missed = np.where(is_inner, x - np.log(reached), np.log(distance / reached))
    off = np.abs(missed) > 1e-13
    if off.any():
        stride = np.where(is_inner, reached, np.spacing(np.abs(y)))[off]
        other = y[off] + side[off] * stride
        slope = (read_curves(curves, other, owner[off]) - values[:, off]) / np.log1p(
            np.abs(other - y[off]) / reached[off]
        )
        slope[~np.isfinite(slope)] = 0
        # Inside the nearest double, only a density that behaves as a power is carried on as one.
        is_level = is_inner[off] & (np.abs(slope[1:]).max(0) < 0.01)
        values[:, off] += np.where(is_level, 0, slope) * missed[off]
    return np.moveaxis(values, 0, 1)


def _interpolated(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The polynomials, an infinite curve being a constant, and which panels have a curve that is partly infinite."""
    is_finite = np.isfinite(values).all(-1)
    rows = chebyshev.interpolate(np.where(is_finite[..., None], values, 0))
    rows[..., 0] = np.where(is_finite, rows[..., 0], values[..., 0])
    return rows, (~is_finite & (values != values[..., :1]).any(-1)).any(1)


def _sizes(values: np.ndarray, x: np.ndarray, unit: np.ndarray, is_ratio: bool) -> np.ndarray:
    """[panel, curve]: the magnitude of what each curve's rounding comes from."""
    bare = np.concatenate([values[:, :1], values[:, 1:] - x[:, None]], 1)
    size = np.where(np.isfinite(bare), np.abs(bare), 0).max(-1)
    size[:, 0] = np.maximum(size.max(1), 2) if is_ratio else np.maximum(size[:, 0], 1e-9 * unit)
    size[:, 1:] = np.maximum(size[:, 1:], 2) + np.abs(x[:, :1])
    return size


def _typical(statistic: np.ndarray, weight: np.ndarray, owner: np.ndarray, count: int) -> np.ndarray:
    """For each law, the statistic's magnitude where the mass is."""
    is_bulk = (weight > group_max(weight.max(1), owner, count)[owner, None] - 2) & np.isfinite(statistic)
    return np.maximum(group_max(np.where(is_bulk, np.abs(statistic), 0).max(1), owner, count), 1e-290)
