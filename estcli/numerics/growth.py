"""The test of growth along a path: whether an integral, or a supremum, is finite, infinite or undecided.

A path runs to infinity or into a pole. Its coordinate u rises along it: the log of the distance, or toward a pole
minus that. Let g(u) be the mass for each unit of u (a density times the distance), and m = -(log g)' its rate of decay.
A power of the distance has a constant rate, and a power of its logarithm has m = c / (u - u0). So the last three
rates are continued as

    m(u) = limit + c / (u - u0),

which is rational extrapolation. A rate that settles geometrically moves less than this says, so in either case the
rates to come lie between the last one and the limit.

- If they are all above 0 the integral is finite, and if none is, it is infinite (the ratio test).
- If the limit is 0, then 1 / m is a line of slope b = 1 / c and g = (u - u0)^(-1/b). The integral is finite if and
  only if m > 0 and b < 1 (Raabe's test), and what is left of it is g / (m (1 - b)).
- Anything else is undecided, as is any verdict that the stated errors of the values could change. The exception is
  the critical case, such as 1 / x: what is known to lie within RESOLUTION of it, and may be it, is taken to be it.

A function is bounded above if the integral of its slope is finite, so the same test serves a supremum.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from estcli.numerics.precision import EPSILON

RESOLUTION = 1e-3  # of an exponent. x^-1.001 still has half of its integral beyond the largest double
_HORIZON = 100  # strides for which a drift of the rate that isn't slowing is continued
_LOGARITHMIC = 0.01  # the limit is 0 if it is below this share of the last rate: a hundred times the fit's own error
_WINDOW = 4  # points, which give the three rates that the three parameters need
_WAVERING = 8  # points in which two reversals of the drift show an oscillation


class Verdict(IntEnum):
    FINITE = 0
    UNDECIDED = 1
    INFINITE = 2  # in this order, so that the verdict on a sum is the greatest of its terms'


class Growth(NamedTuple):
    """For each path."""

    verdict: np.ndarray
    rate: np.ndarray  # of decay in u at the end. A moment of order k of the distance has this rate less k
    last: np.ndarray  # the furthest point whose value was clear enough to use
    log_remainder: np.ndarray  # of the integral, or the rise, beyond that point: inf or NaN unless it is finite
    error: np.ndarray  # of the remainder, relative; 1 where only its order of magnitude is known


class _Trend(NamedTuple):
    """The last three rates of each path, the furthest first."""

    rates: np.ndarray  # [3, path]
    rounding: np.ndarray  # of each rate
    strides: np.ndarray  # in u, over which each is the mean

    @property
    def drifts(self) -> np.ndarray:
        return self.rates[:-1] - self.rates[1:]

    @property
    def drift_rounding(self) -> np.ndarray:
        return self.rounding[:-1] + self.rounding[1:]

    @property
    def gaps(self) -> np.ndarray:
        return (self.strides[:-1] + self.strides[1:]) / 2


def integral_growth(log_mass: np.ndarray, u: np.ndarray, error: np.ndarray | float = 0.0) -> Growth:
    """Whether the integral of exp(log_mass) du is finite. The last axis runs along the path, and all three broadcast.

    Give four points or more, about evenly spaced in u and as far out as the values mean something. `error` bounds
    their absolute errors. A value that is unknown, as after an overflow, is NaN: inf and -inf are believed.
    """
    log_mass, u, error = np.broadcast_arrays(log_mass, u, error)
    shape, count = log_mass.shape[:-1], log_mass.shape[-1]
    if count < _WINDOW:
        raise ValueError(f"The test of growth needs {_WINDOW} points.")
    log_mass, u, error = (x.reshape(-1, count) for x in (log_mass, u, error))
    paths = np.arange(len(log_mass))
    with np.errstate(all="ignore"):
        rates, rounding, strides = _slopes(-log_mass, u, error)
        end = _last_known(log_mass)
        last = _clearest(rates, rounding, end, np.isinf(log_mass))
        window = np.maximum(last - np.arange(1, _WINDOW)[:, None], 0)
        trend = _Trend(
            np.where(last >= _WINDOW - 1, rates[paths, window], np.nan), rounding[paths, window], strides[paths, window]
        )
        verdict, length, relative = _extrapolate(trend)
        rate, log_remainder = trend.rates[0], log_mass[paths, last] + np.log(length)
        relative = relative + error[paths, last]

        rows = _oscillates(rates, rounding, end).nonzero()[0]
        if len(rows):
            verdict[rows], rate[rows], log_remainder[rows] = _fit_line(log_mass[rows], u[rows], end[rows])
            last[rows], relative[rows] = end[rows], 1

    is_extreme = np.isinf(log_mass[paths, end])
    extreme = log_mass[paths, end][is_extreme]
    verdict[is_extreme] = np.where(extreme > 0, Verdict.INFINITE, Verdict.FINITE)
    rate[is_extreme], log_remainder[is_extreme], relative[is_extreme] = -extreme, extreme, 0
    last[is_extreme] = end[is_extreme]
    log_remainder = np.choose(verdict, [log_remainder, np.nan, np.inf])
    return Growth(*(x.reshape(shape) for x in (verdict, rate, last, log_remainder, np.fmin(relative, 1))))


def supremum_growth(values: np.ndarray, u: np.ndarray, error: np.ndarray | float = 0.0) -> Growth:
    """Whether a function, such as a log density, is bounded above along each path. It takes five points or more.

    One that ends falling, or level to within its error, is bounded, and has no rise left.
    """
    values, u, error = np.broadcast_arrays(values, u, error)
    with np.errstate(all="ignore"):
        slopes, rounding, _ = _slopes(values, u, error)
        is_rising = slopes > rounding
        # A slope that its rounding hides is unknown, unless that rounding is too slight to hide a rise.
        is_spent = (slopes < -rounding) | (~is_rising & (rounding < RESOLUTION)) | (values[..., 1:] == -np.inf)
        log_slopes = np.where(is_rising, np.log(slopes), np.where(is_spent, -np.inf, np.nan))
        log_slopes = np.where(values[..., 1:] == np.inf, np.inf, log_slopes)
        middles = (u[..., 1:] + u[..., :-1]) / 2
        found = integral_growth(log_slopes, middles, np.where(is_rising, rounding / (slopes - rounding), 0))
    # The remainder starts half a stride early, so it is only a bound on the rise.
    return found._replace(last=found.last + 1, error=np.ones(found.error.shape))


def _slopes(values: np.ndarray, u: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Over each stride: the mean slope, its rounding, and the stride's length."""
    strides = u[..., 1:] - u[..., :-1]
    error = error + 4 * EPSILON * np.where(np.isfinite(values), np.abs(values) + np.abs(u), 0)
    return (values[..., 1:] - values[..., :-1]) / strides, (error[..., 1:] + error[..., :-1]) / strides, strides


def _last_known(values: np.ndarray) -> np.ndarray:
    return values.shape[1] - 1 - np.isnan(values)[:, ::-1].argmin(1)


def _clearest(rates: np.ndarray, rounding: np.ndarray, end: np.ndarray, is_infinite: np.ndarray) -> np.ndarray:
    """The point at which the rate is best known. Points beyond it may be left out only if they show nothing new."""
    drift, blur = np.abs(rates[:, 2:] - rates[:, 1:-1]), rounding[:, 2:] + rounding[:, 1:-1]
    points = np.arange(_WINDOW - 1, rates.shape[1] + 1)
    is_news = ((drift > blur) | is_infinite[:, _WINDOW - 1 :]) & (points <= end[:, None])
    is_allowed = (points >= np.where(is_news, points, 0).max(1, keepdims=True)) & (points <= end[:, None])
    uncertainty = np.where(is_allowed, np.fmin(drift + blur, np.inf), np.inf)
    # Rounding differs a little from point to point even where it is slight, so the furthest of the near-best wins.
    is_best = is_allowed & (uncertainty <= 4 * uncertainty.min(1, keepdims=True))
    return np.where(is_best, points, 0).max(1)


def _extrapolate(trend: _Trend) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The verdict; the remainder as a multiple of the last value; and its relative error."""
    rate, rounding, gaps = trend.rates[0], trend.rounding[0], trend.gaps
    (drift, earlier), (blur, earlier_blur) = trend.drifts, trend.drift_rounding
    is_drifting = np.abs(drift) > blur

    # With x = u - u0 at the three rates, the ratio of the two drifts is x3 / x1, and what is to come is drift * x2.
    ratio = (np.abs(drift) + blur) / np.maximum(np.abs(earlier) - earlier_blur, 0) * gaps[1] / gaps[0]
    strides_left = np.where(ratio < 1, np.minimum(gaps.sum(0) / gaps[0] / (1 - ratio) - 1, _HORIZON), _HORIZON)
    to_come = np.where(is_drifting, (drift + np.copysign(blur, drift)) * strides_left, 0)
    low, high = rate + np.minimum(to_come, 0) - rounding, rate + np.maximum(to_come, 0) + rounding
    # Rounding may hide the drift of a power of the logarithm, unless that would have b < 1, or be too far from u0.
    hidden = np.where(is_drifting, 0, 2 * blur)
    decays = (low > 0) & ((hidden < low**2 * gaps[0]) | (hidden * _HORIZON < low))
    is_bending_down = is_drifting & (earlier > earlier_blur) & (drift > earlier + blur + earlier_blur)
    is_critical = (low <= 0) & (high < RESOLUTION)
    grows = ((high <= 0) | is_critical) & ~is_bending_down

    b, b_error, span = _raabe(trend)
    is_logarithmic = is_drifting & (b * rate > 0) & (b_error < 2 * _LOGARITHMIC * b**2 * np.abs(rate) * gaps[0])
    decays = np.where(is_logarithmic, (rate > 0) & (b + b_error < 1 - RESOLUTION), decays)
    grows = np.where(is_logarithmic, (rate < 0) | (b - b_error > 1 - 2 * RESOLUTION), grows)
    verdict = np.where(decays, Verdict.FINITE, np.where(grows, Verdict.INFINITE, Verdict.UNDECIDED))

    # A drift that dies away at the rate `fade` moves the remainder as this change of a constant rate would.
    fade = np.where((ratio < 1) & (drift * earlier > 0), -np.log(ratio) / gaps[0], 0)
    change = np.where(is_drifting, drift * (1 / 2 + 1 / ((rate + fade) * gaps[0])), 0)
    length = np.where(is_logarithmic, (span + b * trend.strides[0] / 2) / (1 - b), 1 / np.maximum(rate + change, low))
    # A change of b over one stride goes on for about 1 / (m * stride) of them before the remainder is spent.
    of_logarithm = b_error * (1 + length / gaps[0]) / (1 - b) + rounding / rate
    of_power = (np.abs(change) + blur * (1 + is_drifting / ((rate + fade) * gaps[0]))) * length
    return verdict, length, np.where(is_logarithmic, of_logarithm, of_power)


def _raabe(trend: _Trend) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The slope b of 1 / m; how far it may be off, by its last change and its rounding; and 1 / m at the last rate."""
    spans = 1 / trend.rates
    b = (spans[0] - spans[1]) / trend.gaps[0]
    for _ in range(3):  # from a mean rate to the rate at the stride's middle, which is exact for the right b
        half = b * trend.strides * trend.rates / 2
        spans = np.where(half == 0, 1, half / np.tanh(half)) / trend.rates
        b, earlier = (spans[:-1] - spans[1:]) / trend.gaps
    return b, np.abs(b - earlier) + trend.drift_rounding[0] * spans[0] ** 2 / trend.gaps[0], spans[0]


def _oscillates(rates: np.ndarray, rounding: np.ndarray, end: np.ndarray) -> np.ndarray:
    drift = rates[:, 1:] - rates[:, :-1]
    points = np.arange(2, rates.shape[1] + 1)
    is_clear = np.abs(drift) > np.maximum(rounding[:, 1:] + rounding[:, :-1], RESOLUTION)
    direction = np.where(is_clear & (points > end[:, None] + 2 - _WAVERING), np.sign(drift), 0)
    reversals = (direction[:, 1:] * direction[:, :-1] < 0).sum(1)
    return (reversals > 1) & (direction[np.arange(len(end)), np.maximum(end - 2, 0)] != 0)


def _fit_line(log_mass: np.ndarray, u: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For an oscillation: the verdict, rate and log remainder of the least-squares line, raised to the highest peak."""
    is_known = np.isfinite(log_mass)
    u, log_mass = np.where(is_known, u, np.nan), np.where(is_known, log_mass, np.nan)
    centred = u - np.nanmean(u, 1, keepdims=True)
    rate = -np.nansum(centred * log_mass, 1) / np.nansum(centred**2, 1)
    level = log_mass + rate[:, None] * (u - u[np.arange(len(u)), end, None])
    top = np.fmax.reduce(level, 1)
    # Errors within half the swing move a least-squares slope by at most this.
    blur = (top - np.fmin.reduce(level, 1)) / 2 * np.nansum(np.abs(centred), 1) / np.nansum(centred**2, 1)
    verdict = np.where(rate > blur, Verdict.FINITE, np.where(rate < -blur, Verdict.INFINITE, Verdict.UNDECIDED))
    return verdict, rate, top - np.log(rate - blur)
