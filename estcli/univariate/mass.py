"""exp(f) of one problem, as a probability measure."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arithmetic import square, strict_guard
from estcli.graph.expr import Array, Expr
from estcli.graph.structure import entry, pick
from estcli.numerics.precision import EPSILON
from estcli.univariate.forms.curve import make_curve, make_density
from estcli.univariate.integrals import TOLERANCE, Integrals, integrate, sum_listing, summarize
from estcli.univariate.quadrature.cumulative import SAME, Cumulative
from estcli.univariate.quadrature.levels import highest_density, level_holding
from estcli.univariate.quadrature.means import Moments, on_nodes, on_panels
from estcli.univariate.quadrature.panels import RULE
from estcli.univariate.quadrature.refinement import refine
from estcli.univariate.quadrature.survey import survey
from estcli.univariate.sampling.ends import UNDERFLOWS
from estcli.univariate.sampling.listed import is_short, listing
from estcli.univariate.span import Given, Span

Evaluator = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of origins and offsets
_ROUGHEST = 1e-2  # relative error; the rounding of a huge log density may be more
_MOST_VALUES = 5e6  # of a list's entries at all the nodes, at one time


class Mass:
    """Check `log_total` first: it is inf where the total diverges, and -inf where there is no mass."""

    def __init__(self, log_f: Expr, span: Span, given: Given | None = None) -> None:
        self.log_f, self.span, self.given = log_f, span, given or {}
        self.curve = make_density([log_f], span, self.given)
        self.is_listed = self.is_complete = bool(is_short(self.curve)[0])
        if self.is_listed:
            found = sum_listing(listing(self.curve))
        else:
            self._survey = survey(self.curve, 2, TOLERANCE)
            if self._survey.underflows[0]:
                raise NotConverged(UNDERFLOWS)
            self._panels, totals = refine(self._survey, TOLERANCE)
            self.is_complete = bool(self._survey.is_proved[0])
            found = summarize(self._survey, totals)
        _require(found, "The total")
        self.log_total, self.error = float(found.log_total[0]), float(found.error[0])
        self.mean, self.mean_error, self.variance = (
            float(x[0]) for x in (found.mean, found.mean_error, found.variance)
        )

    @cached_property
    def _cumulative(self) -> Cumulative:
        return Cumulative(self._survey, self._panels)

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes in order, as origins and offsets, and their weights."""
        if not self.is_listed:
            return _nodes_of(self._cumulative)
        points = listing(self.curve)
        is_point = points.points[0] == points.points[0]
        origins = points.points[0, is_point]
        return origins, np.zeros(len(origins)), np.exp(points.values()[0][0, is_point] - self.log_total)

    @property
    def nodes(self) -> np.ndarray:
        return self.curve.position(0, self._places[0] + self._places[1])

    @property
    def weights(self) -> np.ndarray:
        return self._places[2]

    def _values_of(self, g: Expr) -> Evaluator:
        curve = make_curve([g], self.span, self.given)
        return lambda origin, offset: curve.at(curve.form.values, 0, origin, offset)[0]

    def expect(self, g: Expr) -> Moments:
        """In g's shape. An entry for which the total's panels won't do is integrated on its own."""
        if g is self.span.x:
            return Moments(self.mean, self.mean_error, self.variance)
        found = np.full((3, g.size), np.nan)
        block = max(int(_MOST_VALUES // len(self.weights)), 1)
        for start in range(0, g.size, block) if self.is_listed or not self.curve.is_discrete else ():
            is_chosen = (np.arange(g.size) // block == start // block).reshape(g.shape)
            found[:, start : start + block] = self._on_own_nodes(g if g.size <= block else pick(g, is_chosen))
        for i in (~np.isfinite(found).all(0)).nonzero()[0]:
            found[:, i] = self._on_its_own(entry(g, i))
        return Moments(*(row.reshape(g.shape)[()] for row in found))

    def _on_own_nodes(self, g: Expr) -> Moments:
        if not self.is_listed:
            return on_panels(self._cumulative, make_curve([g], self.span, self.given), self.log_total)
        origins, offsets, weights = (field[self.weights > 0] for field in self._places)
        found = on_nodes(self._values_of(g)(origins, offsets).reshape(len(weights), -1), weights)
        return found._replace(error=found.error + self.error * np.sqrt(found.variance))

    def _on_its_own(self, g: Expr) -> Moments:
        """Each moment is an integral with its own survey, which finds any mass that only g makes important."""
        values = self._values_of(g)(*self._places[:2])
        if self._is_undefined(values):
            return Moments(np.nan, np.nan, np.nan)
        if self.span.x.name not in g.names:
            return Moments(float(values[0]), 0.0, 0.0)
        mean, error = self._mean_of(g)
        if not np.isfinite(mean):
            return Moments(np.nan, np.nan, np.inf)
        error += EPSILON * abs(mean)
        if np.nanmax(np.abs(values - mean)) <= SAME * abs(mean) and mean:  # its variance would be that of rounding
            return Moments(mean, error, 0.0)
        return Moments(mean, error, float(np.fmin(self._mean_of(square(g - mean))[0], np.inf)))

    def _is_undefined(self, values: np.ndarray) -> bool:
        """Whether these values at the nodes are NaN on any mass. A panel's end may be a lone point of that kind."""
        is_nan = np.isnan(values)
        if not self.curve.is_discrete:
            is_nan[:: RULE.order] = is_nan[RULE.order - 1 :: RULE.order] = False
        return bool(self.weights[is_nan].sum() > SAME)

    def _mean_of(self, g: Expr) -> tuple[float, float]:
        found = integrate(self.log_f, self.span, self.given, factor=g)
        _require(found, "A mean")
        if found.log_size[0] == -np.inf:
            return 0.0, 0.0
        mean, size = (
            found.sign[0] * np.exp(found.log_total[0] - self.log_total),
            np.exp(found.log_size[0] - self.log_total),
        )
        return float(mean), float(found.error[0] * size + self.error * abs(mean))

    def log_probability(self, condition: Expr) -> float:
        """Of where the condition is above 0, accurate in relative terms however small."""
        found = integrate(strict_guard(self.log_f, condition), self.span, self.given)
        _require(found, "A probability")
        return min(float(found.log_total[0]) - self.log_total, 0.0)

    def quantiles(self, probabilities: Sequence[float], g: Expr | None = None) -> np.ndarray:
        """The least values of g, or of x, with F >= p."""
        return self.quantiles_with_errors(probabilities, g)[0]

    def quantiles_with_errors(self, probabilities: Sequence[float], g: Expr | None = None) -> tuple[Array, Array]:
        p = np.asarray(probabilities, float)
        if (g is None or g is self.span.x) and not self.is_listed:
            return self._monotone_quantiles(p, lambda origin, offset: self.curve.position(0, origin + offset), 1)
        at = self._values_of(self.span.x if g is None else g)
        origins, offsets, weights = self._places
        values = at(origins, offsets)
        if self._is_undefined(values):
            return np.full(len(p), np.nan), np.full(len(p), np.nan)
        if self.is_listed:
            return _weighted_quantiles(values, weights, p), np.zeros(len(p))
        steps = np.diff(values[values == values])
        slack = 8 * EPSILON * np.abs(values[values == values][1:])
        for direction in (1, -1):
            if not (direction * steps < -slack).any():
                return self._monotone_quantiles(p, at, direction)
        if self.curve.is_discrete:
            return self._lattice_quantiles(p, at), np.zeros(len(p))
        own = self._cumulative
        heights = -values.reshape(len(own.start), -1).T
        levels = [level_holding(own, heights, lambda ray, offset, _: -at(own.rays.origin[ray], offset), x) for x in p]
        return 0.0 - np.array([level.value for level in levels]), np.array([level.error for level in levels])

    def _monotone_quantiles(self, p: np.ndarray, at: Evaluator, direction: int) -> tuple[Array, Array]:
        """The quantiles a little below and above each p, as far as the mass is uncertain, enclose its own."""
        own = self._cumulative
        if self.curve.is_discrete:
            shares = np.tile(p if direction > 0 else 1 - p + 2 * SAME, 2)
        else:
            middle, blur = p if direction > 0 else 1 - p, max(self.error, 1e-13)
            shares = np.concatenate([middle - blur, middle + blur])
        ray, offset = own.invert(np.zeros(len(shares), int), shares)
        below, above = at(own.rays.origin[ray], offset).reshape(2, -1)
        value = below / 2 + above / 2
        rounding = 0 if self.curve.is_discrete else EPSILON * np.abs(value)
        return value, np.where(below == above, 0, np.abs(above - below) / 2) + rounding

    def _lattice_quantiles(self, p: np.ndarray, at: Evaluator) -> np.ndarray:
        """Panels in which g passes a quantile are split until they list their values."""
        own: Cumulative | None = self._cumulative
        while own is not None:
            if len(own.start) > 50_000:
                raise NotConverged("A derived quantity rises and falls too often for its quantiles to be found.")
            origins, offsets, weights = _nodes_of(own)
            values = at(origins, offsets)
            found = _weighted_quantiles(values, weights, p)
            rows = values.reshape(len(own.start), -1)
            low, high = rows.min(1)[:, None], rows.max(1)[:, None]
            own = own.finer(((low <= found) & (found <= high) & (low < high)).any(1))
        return found

    def hpd(self, level: float) -> list[tuple[float, float]]:
        """The intervals of highest density that hold this probability, for a continuous x."""
        return highest_density(self._cumulative, level, self.error)


def _nodes_of(cumulative: Cumulative) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    panels = cumulative.panels
    origins = cumulative.rays.origin[panels.ray].repeat(len(panels.offset))
    return origins, panels.offset.T.ravel(), cumulative.weights.T.ravel()


def _weighted_quantiles(values: np.ndarray, weights: np.ndarray, p: np.ndarray) -> np.ndarray:
    order = np.argsort(values, kind="stable")
    return values[order].take(np.searchsorted(np.cumsum(weights[order]), p - SAME), mode="clip")


def _require(found: Integrals, what: str) -> None:
    if not found.is_converged[0] or (found.error[0] > _ROUGHEST and found.log_size[0] < np.inf):
        raise NotConverged(f"{what} couldn't be integrated to a known accuracy: the density is too rough or noisy.")
