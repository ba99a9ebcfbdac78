"""Integrals and sums of a costly vector function that is known only by its values, in few calls on many points.

The range is cut at the function's breakpoints, and each piece is measured from the nearer one. Toward a breakpoint and
toward infinity, a few probes go only as far as the test of growth needs to sum what lies beyond them, or to show that
it diverges. The rest is left to the panels, and a pole that they come upon becomes one more breakpoint.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from estcli.numerics.grouped import take
from estcli.numerics.growth import Verdict, integral_growth
from estcli.numerics.precision import EPSILON, SLACK, TINY
from estcli.univariate.panels import (
    Integrand,
    Panels,
    Quadrature,
    Totals,
    Values,
    divide,
    refine,
)
from estcli.univariate.spacing import is_wide, neighbours

Function = Callable[[np.ndarray], np.ndarray]

# Stages of a path: in the log of the distance, out from the bulk's width or in from a segment's length.
_OUTWARD, _INWARD = np.array([0, 1.5, 3, 6, 12, 24, 48, 96]), np.array([12, 24, 48, 96, 192, 384, 600, 600])
_SETTLED = 12  # a tail that is still growing nearer than this may only be the side of a wide peak
_PROBES = np.linspace(0, 1, 5)
_CLOSEST = 1e3 * EPSILON  # to a breakpoint, relative to it: the distance then keeps three digits
_LOG_SPAN = 3.0  # of a first panel in the logarithm
_MOST_POLES = 2  # that the panels may come upon. Where there are more, one that diverges still decides
_SAME_PLACE = 4 * SLACK
_POINTS_PER_PANEL = 24  # its 17 nodes, and a third more for the panels that were split to make it


class Integral(NamedTuple):
    """For each component. A value that diverges is inf, -inf or NaN. An error that is unknown is inf."""

    value: np.ndarray
    error: np.ndarray


def integrate_function(
    f: Function,
    low: float,
    high: float,
    edges: Sequence[float] | np.ndarray,
    breakpoints: Sequence[float] | np.ndarray = (),
    *,
    is_lattice: bool = False,
    tolerance: float = 1e-9,
    allowed: Function | None = None,
    most_points: int = 40_000,
) -> Integral:
    """The integral from low to high of f, which maps points [n] to [n, component], or its sum over those integers.

    `edges` are a few points that span the bulk. At `breakpoints`, and at finite ends, f may jump or have a pole.
    `allowed` maps rough totals to the errors that may remain; by default, `tolerance` of each integral of |f|.
    """
    given, places = np.asarray(edges, float), np.asarray(breakpoints, float)
    poles = 0
    while True:
        function = _Function(f, low, high, given, places, is_lattice)
        function.tolerance, function.most_panels, function.of_totals = (
            tolerance,
            most_points / _POINTS_PER_PANEL,
            allowed,
        )
        found, pole = function.integrate()
        if pole is None or poles == _MOST_POLES:
            return found
        places, poles = np.append(places, pole), poles + 1


class _Function(Integrand):
    """Each breakpoint is the origin of a segment on either side, which reaches half way to the next."""

    order, most_split, has_origins = 17, 16, True
    of_totals: Function | None

    def __init__(
        self, f: Function, low: float, high: float, edges: np.ndarray, breakpoints: np.ndarray, is_lattice: bool
    ) -> None:
        self.f, self.is_lattice = f, is_lattice
        if is_lattice:
            low, high, edges = np.ceil(low), np.floor(high), np.rint(edges)
            edges = np.concatenate([edges, np.ceil(breakpoints) - 1, np.rint(breakpoints), np.floor(breakpoints) + 1])
            breakpoints = breakpoints[:0]
        singular = np.concatenate([breakpoints[(low < breakpoints) & (breakpoints < high)], [low, high]])
        self.edges = edges[(low <= edges) & (edges <= high) & np.isfinite(edges)]
        known = np.append(self.edges, singular[np.isfinite(singular)])
        known = known if len(known) else np.zeros(1)
        bulk = self.edges if len(self.edges) > 1 else known
        self.width = float(np.ptp(bulk)) or 1.0

        # A tail is measured from the outermost point that is known.
        origins = np.sort(np.append(singular[np.isfinite(singular)], [known.min(), known.max()]))
        origins = origins[np.append(True, np.diff(origins) > _SAME_PLACE * np.abs(origins[1:]))]
        gaps = np.diff(origins)
        halves = np.floor(gaps / 2) if is_lattice else gaps / 2
        lengths = np.array([[low - origins[0], *(halves - gaps)], [*halves, high - origins[-1]]]).T.ravel()
        is_real = np.abs(lengths) > _SAME_PLACE * np.abs(origins.repeat(2)) * (not is_lattice)
        is_real[0] |= not is_real.any()
        self.origin, self.length = origins.repeat(2)[is_real], lengths[is_real]
        self.is_singular = (np.abs(self.origin[:, None] - singular) <= _SAME_PLACE * np.abs(self.origin[:, None])).any(
            1
        ) & (not is_lattice)
        self.owner = np.zeros(len(self.origin), int)
        self.ends = np.array([[low], [high]]) - self.origin
        self.unit = np.where(np.isinf(self.length), np.copysign(self.width, self.length), self.length)
        self.unit = np.where(np.isinf(self.length) & is_lattice, np.copysign(np.ceil(self.width), self.unit), self.unit)
        self.diverges = np.zeros((1, 1), bool)  # until the first values show how many components there are
        self.elsewhere: np.ndarray | float = 0.0  # what the panels don't hold
        self.undefined: np.ndarray | float = 0.0  # inf or NaN for a component that has such values on a stretch

    def at(self, segment: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """[component, *offset.shape]. Neighbouring panels share a node, and it is asked for once."""
        if not offset.size:
            return np.zeros((len(self.diverges), *offset.shape))
        points, places = np.unique((self.origin[segment] + offset).ravel(), return_inverse=True)
        return np.asarray(self.f(points)).T[:, places].reshape(-1, *offset.shape)

    def values(self, segment: np.ndarray, x: np.ndarray) -> Values:
        values = self.at(segment, x)
        is_finite = np.isfinite(values)
        if not is_finite.all():
            is_stretch = (~is_finite).sum(1, keepdims=True) > (0 if self.is_lattice else 2)
            self.undefined = self.undefined + np.where(is_stretch & ~is_finite, values, 0).sum((1, 2))
            values = np.where(is_finite, values, 0)
        self.diverges = self.diverges | ~np.isfinite(self.undefined + np.zeros(len(values)))[:, None]
        logs = np.log(np.abs(values))
        log_f = logs.max(0)
        return Values(log_f, np.where(log_f > -np.inf, logs - log_f, 0), np.sign(values))

    def rounding(self, segment: np.ndarray, x: np.ndarray) -> np.ndarray:
        """That of origin + x, for a function that changes like a power of x."""
        return EPSILON * np.abs(self.origin[segment] / x) * (not self.is_lattice)

    def allowed(self, totals: Totals) -> np.ndarray:
        if self.of_totals is None:
            return self.tolerance * totals.size
        rough = (totals.total * np.exp(totals.log_scale))[:, 0] + self.elsewhere
        return self.of_totals(np.where(np.isfinite(rough), rough, 0))[:, None] * np.exp(-totals.log_scale)

    def integrate(self) -> tuple[Integral, float | None]:
        """The integral, and the place of any pole that kept it from converging."""
        (inner,), (outer,) = self.is_singular.nonzero(), np.isinf(self.length).nonzero()
        closest = np.maximum(_CLOSEST * np.abs(self.origin), np.abs(self.unit) * np.exp(-_INWARD[1]))
        closest = np.where(self.is_singular, np.minimum(closest, np.abs(self.unit) / 4), 0)
        found = refine(self, self._bulk(closest))
        allowed = (self.allowed(found.totals) * np.exp(found.totals.log_scale))[:, 0]
        segment, is_outer = np.append(inner, outer), np.arange(len(inner) + len(outer)) >= len(inner)
        stop, remainder = self._follow(segment, is_outer, allowed / (2 * len(segment) or 1))
        self.elsewhere = remainder.value
        self.diverges[:, 0] |= ~np.isfinite(remainder.value)

        start = np.where(is_outer, self.unit[segment], np.copysign(closest[segment], self.unit[segment]))
        edges = np.sort([start, stop], 0)
        counts = np.ceil(np.abs(np.log(stop / start)) / _LOG_SPAN).astype(int)
        is_more = np.where(
            is_outer, np.abs(stop) > np.abs(start), np.abs(stop) < np.abs(start) * (1 - EPSILON / _CLOSEST)
        )
        more = divide(take(Panels(segment, edges, is_wide(edges)), is_more), counts[is_more], self.is_lattice)
        found = refine(self, more, (found.sums, found.nodes))
        log_scale, total, _, error = (row[:, 0] for row in found.totals)
        value = total * np.exp(log_scale) + remainder.value + self.undefined
        error = np.where(np.isfinite(value), error * np.exp(log_scale) + remainder.error, 0)
        return Integral(value, error), self._pole(found)

    def _bulk(self, closest: np.ndarray) -> Panels:
        """Each segment up to its unit, cut at the given edges."""
        side = np.sign(self.unit)[:, None]
        # An origin that is no breakpoint is as good as the double beside it.
        nearest = np.maximum(closest, 0 if self.is_lattice else TINY)[:, None]
        inside = np.clip((self.edges - self.origin[:, None]) * side, nearest, np.abs(self.unit[:, None]))
        offsets = np.sort(np.concatenate([nearest, inside, np.abs(self.unit[:, None])], 1) * side, 1)
        segment = np.arange(len(side)).repeat(offsets.shape[1])
        places = neighbours(segment, offsets.ravel())
        if not places.size:  # a single integer
            return Panels(np.zeros(1, int), np.zeros((2, 1)), np.zeros(1, bool))
        return Panels(segment[places[0]], offsets.ravel()[places], np.zeros(places.shape[1], bool))

    def _follow(self, segment: np.ndarray, is_outer: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, Integral]:
        """How far each path must go, and the sum of what lies beyond."""
        stop, rows = np.zeros(len(segment)), np.arange(len(segment))
        value, error = np.zeros((2, len(allowed), len(segment)))
        unit, origin = self.unit[segment], self.origin[segment]
        deepest = np.log(np.abs(unit) / np.maximum(_CLOSEST * np.abs(origin), TINY))
        deepest = np.where(is_outer, np.inf, np.maximum(deepest, np.log(4)))
        for stage in range(1, len(_OUTWARD)):
            if not len(rows):
                break
            last = np.minimum(np.where(is_outer[rows], _OUTWARD[stage], _INWARD[stage]), deepest[rows])
            first = np.where(is_outer[rows], _OUTWARD[stage - 1], last * 2 / 3)
            u = first[:, None] + (last - first)[:, None] * _PROBES
            offset = unit[rows, None] * np.exp(np.where(is_outer[rows, None], u, -u))
            offset = np.rint(offset) if self.is_lattice else offset
            values = self.at(segment[rows, None], offset)
            found = self._beyond(values, offset, origin[rows], is_outer[rows], last)
            # Where f stops being a number, the stage before was the last that could be read.
            is_read = ~(np.isnan(values[:, :, -1]) & ~self.diverges).any(0) | (stage == 1)
            rows, last = rows[is_read], last[is_read]
            stop[rows], value[:, rows], error[:, rows] = offset[is_read, -1], *(x[:, is_read] for x in found)
            diverges = self.diverges | np.isinf(value).any(1, keepdims=True)
            rows = rows[(~(error[:, rows] <= allowed[:, None]) & ~diverges).any(0) & (last < deepest[rows])]
        return stop, Integral(value.sum(1), error.sum(1))

    def _beyond(
        self, values: np.ndarray, offset: np.ndarray, origin: np.ndarray, is_outer: np.ndarray, depth: np.ndarray
    ) -> Integral:
        """[component, path]: the integral past the last of these probes."""
        log_distance = np.log(np.abs(offset))
        u = np.where(is_outer[:, None], log_distance, -log_distance)
        log_mass = np.log(np.abs(values)) + log_distance
        noise = self.tolerance + 4 * EPSILON * np.abs(origin[:, None] / offset)
        growth = integral_growth(log_mass, u, noise)
        size = np.exp(growth.log_remainder)
        size *= np.where(size > 0, np.exp(-growth.rate * (u[:, -1] - u[np.arange(len(u)), growth.last])), 1)
        keeps_sign = (np.sign(values) == np.sign(values[..., -1:])).all(-1)
        is_finite = growth.verdict == Verdict.FINITE
        is_infinite = (growth.verdict == Verdict.INFINITE) & (~is_outer | (depth > _SETTLED))
        # Rounding has no trend, and nor has a tail that is still turning. Neither matters if it is light enough.
        bound = np.exp(np.fmax.reduce(log_mass, -1)) * _INWARD[-1]
        value = np.where(is_finite, size, np.where(is_infinite, np.inf, 0)) * np.sign(values[..., -1])
        error = np.where(is_finite, size * np.where(keeps_sign, growth.error, 2), np.where(is_infinite, 0, bound))
        return Integral(np.where(is_finite | is_infinite, value, 0), np.where(np.isnan(error), np.inf, error))

    def _pole(self, found: Quadrature) -> float | None:
        """The highest node of the worst panel that is too rough although splitting has brought it down to rounding."""
        sums, totals = found.sums, found.totals
        excess = sums.error * np.exp(sums.log_scale - totals.log_scale) / self.allowed(totals)
        excess = np.fmax.reduce(np.where(self.diverges, 0, excess), 0)
        x = self.origin[sums.segment] + sums.highest[0]
        is_tiny = sums.edges[1] - sums.edges[0] < 100 * _CLOSEST * np.maximum(np.abs(x), np.abs(sums.edges[0]))
        excess = np.where(is_tiny & (excess > 1) & (not self.is_lattice), excess, 0)
        return float(x[excess.argmax()]) if excess.any() else None
