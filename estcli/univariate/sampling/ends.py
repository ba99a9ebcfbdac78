"""What happens beyond the reach of the samples, at poles and in tails: the one place that says what diverges.

With u the logarithm of the distance (or minus it, toward a pole), a power law is a straight line in f against u.
Its slope decides: exp(f) is unbounded if f keeps rising, and has a finite total if f + log(distance) keeps falling.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.precision import EPSILON
from estcli.univariate.sampling.cells import Cells, Rays, take
from estcli.univariate.sampling.reach import Tips
from estcli.univariate.sampling.rounding import TRUSTED, part_sizes

_POINTS = 12
_INSIDE = 1e-6  # a step from an edge, relative to its place
_STRAIGHT = 1e-3  # a change of slope within which a tail counts as a power law
_LEVEL = 1e-9  # a slope within this of the critical one is the critical one

UNDERFLOWS = (
    "Where the answer seems to lie, a formula overflows, or rounds to 0 although it isn't 0. "
    "Write it in logarithms (`logpdf`, `logit=`), or without the difference that cancels."
)


class Trend(NamedTuple):
    """f at points that step back from each tip, evenly in u. The first axis is over the points."""

    offset: np.ndarray
    value: np.ndarray
    stride: np.ndarray  # from each point to the next
    growth: np.ndarray  # df/du over that stride
    blur: np.ndarray  # the rounding of that growth


class Remainders(NamedTuple):
    """The integral of exp(f) |x - centre|^k beyond an offset near each tip, with a row for each k."""

    offset: np.ndarray
    log_size: np.ndarray  # inf where it diverges
    error: np.ndarray  # relative


def _trend(rays: Rays, tips: Tips) -> Trend:
    half_way = np.abs(np.log(np.abs(tips.offset) / rays.unit[tips.ray])) / 2
    stride = np.maximum(half_way / _POINTS, 0.02) * np.where(tips.is_outer, -1, 1)
    offset = tips.offset * np.exp(stride * np.arange(_POINTS)[:, None])
    offset = np.rint(offset) if rays.curve.is_discrete else offset
    value, noise = rays.at(rays.curve.form.values, tips.ray, offset)[0], rays.noise(tips.ray, offset)
    strides = np.abs(np.log(offset[1:] / offset[:-1]))
    return Trend(offset, value, strides, (value[:-1] - value[1:]) / strides, (noise[:-1] + noise[1:]) / strides)


def rises_for_ever(rays: Rays, tips: Tips) -> np.ndarray:
    """Whether f grows without bound beyond each tip, rather than levelling off."""
    is_rising = tips.growth > _LEVEL
    if is_rising.any():
        trend = _trend(rays, take(tips, is_rising))
        slowing = np.maximum(trend.growth[1] - trend.growth[0], 0) / trend.stride[0].clip(max=1) + trend.blur[0]
        is_steady = (trend.growth[:6] > 0).all(0)
        is_rising[is_rising] = is_steady & (trend.growth[0] > 3 * slowing + _LEVEL) & ~_peters_out(trend)
    return is_rising


def _peters_out(trend: Trend) -> np.ndarray:
    """Whether the growth falls as a power of u that has a finite total, as that of -1 / log(x) does."""
    rates = np.log(trend.growth[1:4] / trend.growth[:3]) / trend.stride[:3]
    blur = (trend.blur[0] + EPSILON * np.abs(trend.value[0])) / trend.growth[0]
    spans = 1 / rates
    return (rates > 1e3 * blur).all(0) & ((spans[0] - spans[1]) / trend.stride[0] < 0.9)


def mass_growth(growth: np.ndarray, is_outer: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """d/du of log(exp(f) |x - centre|^k distance), the integrand over u."""
    return growth + np.where(is_outer, 1 + powers, -1)


def remainders(rays: Rays, tips: Tips, centre: np.ndarray, powers: np.ndarray, log_bulk: np.ndarray) -> Remainders:
    """A tail that wavers has no rate. It diverges if, even this far out, it is as heavy as the bulk."""
    trend = _trend(rays, tips)
    change = trend.growth[:-1] - trend.growth[1:]
    drift = np.fmin(np.abs(change) + trend.blur[:-1], np.inf)[:-1]
    is_straight = drift.min(0) < _STRAIGHT
    # Rounding swamps the furthest points of some formulas, and the nearest aren't yet on the line.
    best = np.where(is_straight, (drift + 1e-12 * np.arange(len(drift))[:, None]).argmin(0), 0)
    every = np.arange(len(best))
    rates = -mass_growth(trend.growth[best + np.arange(3)[:, None], every][:, None], tips.is_outer, powers)
    length, error = _length(rates, trend.stride[best, every], drift[best, every], trend.blur[best, every])

    lever = np.abs(rays.origin[tips.ray] - centre + trend.offset)
    log_integrand = trend.value + np.log(np.abs(trend.offset)) + powers[:, None] * np.log(np.maximum(lever, 1e-300))
    offset = trend.offset[best, every]
    error += np.where(tips.is_outer, powers * np.abs(1 - np.abs(offset) / lever[best, every]), 0)
    log_size = np.where(length == np.inf, np.inf, log_integrand[:, best, every] + np.log(length))

    wavers = ~is_straight & ((change[:-1] * change[1:] < 0).sum(0) > 1)
    is_heavy = np.fmax.reduce(log_integrand, 1) > log_bulk - 3
    log_size = np.where(wavers, np.where(is_heavy, np.inf, np.fmax.reduce(log_integrand[:, :4], 1)), log_size)
    return Remainders(offset, np.fmax(log_size, -np.inf), np.where(wavers, 1, np.fmin(error, 1)))


def troughs_diverge(rays: Rays, tips: Tips, powers: np.ndarray) -> np.ndarray:
    """For each k and tip, whether a lower bound on f, which runs straight under an oscillation, has no total."""
    distant = tips.offset * np.array([[1e-1], [1e-4]])
    box = np.sort([distant, 2 * distant], 0)
    ((low, _), *_) = rays.curve.over(rays.curve.form.values, rays.owner[tips.ray], rays.origin[tips.ray], box)
    is_known = tips.is_outer & np.isfinite(low).all(0) & (np.abs(distant[1]) > 1e3 * rays.unit[tips.ray])
    return is_known & (mass_growth((low[0] - low[1]) / np.log(1e3), tips.is_outer, powers) > -_LEVEL)


def _length(
    rates: np.ndarray, stride: np.ndarray, drift: np.ndarray, blur: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What is left of an integrand over u, as a multiple of its last value, and the relative error of that.

    It has fallen at these rates m over the last three strides, the last first. If 1 / m grows along u with slope b,
    what is left is 1 / m / (1 - b): exact for a power of the distance (b = 0) and of its logarithm (b = 1 / q).
    """
    rate, spans = rates[0], 1 / rates
    # A mean rate over a stride is not quite the rate at its middle.
    spans = spans + (spans[0] - spans[1]) ** 2 * rates / 12
    bends = (spans[:-1] - spans[1:]) / stride
    bend, earlier = np.where(np.abs(rates[0] - rates[1]) > 2 * blur, bends, 0)
    is_logarithmic = (bend > 0.01) & (drift < _STRAIGHT)
    length = np.where(is_logarithmic, (spans[0] + bend * stride / 2) / (1 - bend), 1 / rate)
    error = np.where(
        is_logarithmic, 30 * np.abs(bend - earlier) / (1 - bend) + 100 * blur / rate, np.abs(bend) + drift / rate
    )
    diverges = (rate <= np.minimum(3 * drift, 10 * _STRAIGHT) + _LEVEL) | ((bend > 0.999) & (rate < 0.1))
    # Where rounding stops the samples early, a tail that is bending down ever faster has a total, of unknown size.
    gains = rates[:-1] - rates[1:]
    is_unknown = diverges & (gains[0] > gains[1] + 2 * blur) & (gains[1] > _STRAIGHT + 2 * blur)
    return np.select([is_unknown, diverges], [1, np.inf], length), np.where(is_unknown, 1, np.abs(error))


def is_pole(rays: Rays, ray: int, offset: float) -> bool:
    """At a maximum away from every anchor: whether f is infinite there, or rises steadily as rounding closes in."""
    steps = abs(offset) * np.array([[-1], [1]]) * 10.0 ** np.array([-13, -11, -9])
    value = rays.at(rays.curve.form.values, ray, offset + steps)[0]
    near, far = (value[:, :-1] - value[:, 1:]).T
    return bool(((near > 1e-3) & (far < 2 * near)).any() or (value == np.inf).any())


def false_edges(rays: Rays, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where f seems to stop only because its formula underflows or cancels to 0: the ray, the place, and f there.

    A little inside a real edge of a support, f still has its digits.
    """
    is_live = np.isfinite(cells.value)
    edge, cell = (is_live & ~is_live[::-1]).nonzero()
    ray, offset, value = cells.ray[cell], cells.offset[edge, cell], cells.value[edge, cell]
    place = rays.origin[ray] + offset
    inside = offset if rays.curve.is_discrete else offset + (2 * edge - 1) * _INSIDE * np.abs(place)
    (noise,) = rays.at(rays.curve.form.noise, ray, inside)
    is_false = ~(noise <= TRUSTED * np.maximum(1, _INSIDE * np.abs(value))) & (np.abs(place) > 1e-50 * rays.unit[ray])
    if is_false.any():
        # The bound on rounding overflows for other reasons too, so then some part must be about to underflow.
        sizes = part_sizes(rays, ray, inside)
        is_false &= (noise < np.inf) | ((sizes > 0) & (sizes < 1e-300)).any(1)
        is_false &= np.abs(rays.at(rays.curve.form.values, ray, inside)[0] - value) < 1 + 1e-5 * np.abs(value)
    return ray[is_false], place[is_false], value[is_false]
