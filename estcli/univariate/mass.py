"""exp(f) of one problem, as a probability measure: the means and quantiles of any quantity under it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints, narrow_peaks
from estcli.graph.arithmetic import square, strict_guard
from estcli.graph.derivatives import rounding
from estcli.graph.expr import Array, Expr
from estcli.graph.structure import entry, pick
from estcli.numerics.precision import EPSILON, SLACK
from estcli.univariate.batch import Batch, is_short, make_batch, make_density
from estcli.univariate.cdf import SAME, PanelCdf
from estcli.univariate.formula import is_bounded
from estcli.univariate.integrals import TOLERANCE, Integrals, Integration, integrate
from estcli.univariate.level_sets import highest_density, level_holding
from estcli.univariate.panels import measure
from estcli.univariate.quadrature import RULE, cut_at_corners
from estcli.univariate.rounding import TRUSTED
from estcli.univariate.span import Given, Span
from estcli.univariate.tails import UNDERFLOWS

Evaluator = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of origins and offsets
_ROUGHEST = 1e-2  # relative error; the rounding of a huge log density may be more
_MOST_VALUES = 5e6  # of a list's entries at all the nodes, at one time
_MOST_PANELS = 50_000  # for the quantiles of a quantity on a lattice
_TOLERANCE, _NOISE = 2e-10, 1e-12  # of a quantity's mean on the total's panels: relative to its sd, and to itself
_DRAWN_AT_ONCE = 10_000
_LOOSE = 8  # how much wider than its samples a quantity's bounds on a panel may be


class Moments(NamedTuple):
    """A mean that doesn't exist is NaN, and a variance that doesn't is inf."""

    mean: Array
    error: Array
    variance: Array


class Mass:
    """Check `log_total` first: it is inf where the total diverges, and -inf where there is no mass."""

    def __init__(self, log_f: Expr, span: Span, given: Given | None = None) -> None:
        self.log_f, self.span, self.given = log_f, span, given or {}
        self.batch = make_density([log_f], span, self.given)
        self.is_listed = bool(is_short(self.batch)[0])
        self._integration = Integration(self.batch, self.is_listed, 2, TOLERANCE)
        found = self._integration.integrals
        _require(found, "The total")
        self.log_total, self.error = float(found.log_total[0]), float(found.error[0])
        self.mean, self.mean_error = float(found.mean[0]), float(found.mean_error[0])
        self.variance, self.is_complete = float(found.variance[0]), bool(found.is_complete[0])

    @property
    def _panels(self) -> PanelCdf:
        cdf = self._integration.cdf
        assert isinstance(cdf, PanelCdf)
        return cdf

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes in order, as origins and offsets, and their weights."""
        return self._integration.cdf.places()

    @property
    def nodes(self) -> np.ndarray:
        return self.batch.position(0, self._places[0] + self._places[1])

    @property
    def weights(self) -> np.ndarray:
        return self._places[2]

    def _values_of(self, g: Expr) -> Evaluator:
        batch = make_batch([g], self.span, self.given)
        return lambda origin, offset: batch.at(batch.formula.values, 0, origin, offset)[0]

    def expect(self, g: Expr) -> Moments:
        """In g's shape. An entry for which the total's panels won't do is integrated apart."""
        if g is self.span.x:
            return Moments(self.mean, self.mean_error, self.variance)
        found = np.full((3, g.size), np.nan)
        cdf = None if self.is_listed or self.batch.is_discrete else self._panels_for(g)
        block = max(int(_MOST_VALUES // (self.weights if cdf is None else cdf.weights).size), 1)
        for start in range(0, g.size if self.is_listed or cdf is not None else 0, block):
            is_chosen = (np.arange(g.size) // block == start // block).reshape(g.shape)
            found[:, start : start + block] = self._on_same_nodes(g if g.size <= block else pick(g, is_chosen), cdf)
        for i in (~np.isfinite(found).all(0)).nonzero()[0]:
            found[:, i] = self._on_new_nodes(entry(g, i))
        return Moments(*(row.reshape(g.shape)[()] for row in found))

    def _panels_for(self, g: Expr) -> PanelCdf | None:
        """The total's, cut at g's breakpoints so that no window or bump lies between nodes. None if any is curved."""
        names, cdf = self.span.x.names, self._panels
        if not (breakpoints([g], names, PIECEWISE) or narrow_peaks([g], names)):
            return cdf
        batch = make_batch([g], self.span, self.given)
        is_plain = is_bounded(batch.formula.f) and all(x.slope is not None for x in batch.formula.features)
        if g.size == 1 or not is_plain or (cdf.sums.edges[0] == cdf.sums.edges[1]).any():
            return None
        places = np.unique(np.concatenate([np.ravel(x) for x in batch.formula.affine[1](batch.shared)]))
        panels = cut_at_corners(cdf.integrand.segments, cdf.sums.panels, places[np.isfinite(places)][None], np.inf)
        return PanelCdf(cdf.integrand, *measure(cdf.integrand, panels))

    def _on_same_nodes(self, g: Expr, cdf: PanelCdf | None) -> Moments:
        if cdf is not None:
            return _on_panels(cdf, make_batch([g], self.span, self.given), self.log_total)
        origins, offsets, weights = (field[self.weights > 0] for field in self._places)
        found = _on_nodes(self._values_of(g)(origins, offsets).reshape(len(weights), -1), weights)
        return found._replace(error=found.error + self.error * np.sqrt(found.variance))

    def _on_new_nodes(self, g: Expr) -> Moments:
        """Each moment is an integral with a new partition, which finds any mass that only g makes important."""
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
        variance = np.nansum(self.weights * np.square(values - mean))
        noise = np.nansum(self.weights * self._values_of(rounding(g))(*self._places[:2]))
        if TRUSTED * np.sqrt(variance) < noise < TRUSTED * abs(mean):  # too noisy for new panels to resolve
            return Moments(mean, error + noise, float(variance))
        return Moments(mean, error, float(np.fmin(self._mean_of(square(g - mean))[0], np.inf)))

    def _is_undefined(self, values: np.ndarray) -> bool:
        """Whether these values at the nodes are NaN on any mass. A panel's end may be a lone point of that kind."""
        is_nan = np.isnan(values)
        if not self.batch.is_discrete:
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
            return self._monotone_quantiles(p, lambda origin, offset: self.batch.position(0, origin + offset), 1)
        at = self._values_of(self.span.x if g is None else g)
        origins, offsets, weights = self._places
        values = at(origins, offsets)
        if self._is_undefined(values):
            return np.full(len(p), np.nan), np.full(len(p), np.nan)
        if self.is_listed:
            return _weighted_quantiles(values, weights, p), np.zeros(len(p))
        defined = values[~np.isnan(values)]
        steps, slack = np.diff(defined), SLACK / 2 * np.abs(defined[1:])
        for direction in (1, -1):
            if not (direction * steps < -slack).any():
                return self._monotone_quantiles(p, at, direction)
        if self.batch.is_discrete:
            return self._lattice_quantiles(p, at), np.zeros(len(p))
        cdf = self._panels
        heights = -values.reshape(len(cdf.start), -1).T
        levels = [level_holding(cdf, heights, lambda panel, offset, _: -at(cdf.origin[panel], offset), x) for x in p]
        return 0.0 - np.array([level.value for level in levels]), np.array([level.error for level in levels])

    def _monotone_quantiles(self, p: np.ndarray, at: Evaluator, direction: int) -> tuple[Array, Array]:
        """The quantiles a little below and above each p, as far as the mass is uncertain, enclose it."""
        cdf = self._panels
        if self.batch.is_discrete:
            shares = np.tile(p if direction > 0 else 1 - p + 2 * SAME, 2)
        else:
            middle, margin = p if direction > 0 else 1 - p, max(self.error, SAME / 10)
            shares = np.concatenate([middle - margin, middle + margin])
        below, above = at(*cdf.invert(np.zeros(len(shares), int), shares)).reshape(2, -1)
        value = below / 2 + above / 2
        rounding = 0 if self.batch.is_discrete else EPSILON * np.abs(value)
        return value, np.where(below == above, 0, np.abs(above - below) / 2) + rounding

    def _lattice_quantiles(self, p: np.ndarray, at: Evaluator) -> np.ndarray:
        """Panels in which g passes a quantile are split until they list their values."""
        cdf: PanelCdf | None = self._panels
        while cdf is not None:
            if len(cdf.start) > _MOST_PANELS:
                raise NotConverged("A derived quantity rises and falls too often for its quantiles to be found.")
            origins, offsets, weights = cdf.places()
            values = at(origins, offsets)
            found = _weighted_quantiles(values, weights, p)
            rows = values.reshape(len(cdf.start), -1)
            low, high = rows.min(1)[:, None], rows.max(1)[:, None]
            cdf = cdf.finer(((low <= found) & (found <= high) & (low < high)).any(1))
        return found

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Of x, by inverting its distribution function."""
        shares = np.array_split(rng.random(count), 1 + count // _DRAWN_AT_ONCE)
        places = (self._integration.cdf.invert(np.zeros(len(p), int), p) for p in shares)
        return np.concatenate([self.batch.position(0, origin + offset) for origin, offset in places])

    def hpd(self, level: float) -> list[tuple[float, float]]:
        """The intervals of highest density that hold this probability, for a continuous x."""
        return highest_density(self._panels, level, self.error)


def _weighted_quantiles(values: np.ndarray, weights: np.ndarray, p: np.ndarray) -> np.ndarray:
    order = np.argsort(values, kind="stable")
    return values[order].take(np.searchsorted(np.cumsum(weights[order]), p - SAME), mode="clip")


def _require(found: Integrals, what: str) -> None:
    if found.underflows[0]:
        raise NotConverged(UNDERFLOWS)
    if not found.is_converged[0] or (found.error[0] > _ROUGHEST and found.log_size[0] < np.inf):
        raise NotConverged(f"{what} couldn't be integrated to a known accuracy: the density is too rough or noisy.")


def _on_nodes(values: np.ndarray, weights: np.ndarray) -> Moments:
    """Of each column."""
    centre = values[weights.argmax()]
    lead = weights @ (values - centre)
    mean, variance = centre + lead, weights @ (values - centre - lead) ** 2
    return Moments(mean, 4 * EPSILON * (weights @ np.abs(values)), variance)


def _on_panels(cdf: PanelCdf, g: Batch, log_total: float) -> Moments:
    """Of each entry of g. The mean is NaN unless the panels resolve it, and miss none of it.

    Bounds on g show that. Where it has none, its values at the edges of what the panels leave out must do.
    """
    segments, panels, left_out = cdf.integrand.segments, cdf.sums, cdf.integrand.left_out
    size, weights, program = g.formula.f.size, cdf.weights, g.formula.values
    values = g.at(program, 0, cdf.origin, cdf.nodes.x)[0].reshape(*weights.shape, size)
    values = _without_stray_nans(values, weights)
    mean, error, variance = _on_nodes(values.reshape(-1, size), weights.ravel())
    is_sound = np.isfinite(variance) & (panels.edges[0] < panels.edges[1]).all()
    if is_bounded(g.formula.f):
        low, high = (end.reshape(-1, size) for end in g.over(program, 0, cdf.origin, panels.edges)[0])
        is_sound &= (high - low <= _LOOSE * np.ptp(values, axis=0) + SLACK / 2 * np.abs(high)).all(0)
        outside = np.array(g.over(program, 0, segments.origin[left_out.segment], left_out.edges)[0])
    else:
        outside = g.at(program, 0, segments.origin[left_out.segment], left_out.edges)[0]
    log_furthest = np.log(np.fmax(*np.abs(outside.reshape(2, -1, size) - mean)))
    density = (weights / RULE.weights[:, None])[:, :, None]
    for power in (2, 1):
        tails = np.abs(np.tensordot(RULE.tail, density * (values - mean) ** power, 1)).max(0).sum(0)
        missed = np.nansum(np.exp(left_out.log_mass[0, :, None] - log_total + power * log_furthest), 0)
        is_sound &= tails + missed <= _TOLERANCE * np.sqrt(variance) ** power + (_NOISE * np.abs(mean)) ** power
    return Moments(np.where(is_sound, mean, np.nan), error + tails + missed, variance)


def _without_stray_nans(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A quantity may be undefined at an origin, which is an end node, or where there is no mass to speak of."""
    if not np.isnan(values).any():
        return values
    values = np.where(
        np.isnan(values) & (weights < EPSILON**2)[:, :, None],
        values[np.unravel_index(weights.argmax(), weights.shape)],
        values,
    )
    for end in (0, -1):  # from the polynomial through the other nodes
        others = np.tensordot(np.delete(RULE.tail[-1], end), np.delete(values, end, 0), 1)
        values[end] = np.where(np.isnan(values[end]), -others / RULE.tail[-1, end], values[end])
    return values
