"""Means and variances of many quantities at once, on the panels of a total that is already known."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Array
from estcli.numerics.precision import EPSILON
from estcli.univariate.forms.curve import Curve
from estcli.univariate.forms.form import is_bounded
from estcli.univariate.quadrature.cumulative import Cumulative
from estcli.univariate.quadrature.panels import RULE

_TOLERANCE, _NOISE = 2e-10, 1e-12  # relative to the sd, and to the mean
_LOOSE = 8  # how much wider than its samples a quantity's bounds on a panel may be


class Moments(NamedTuple):
    """A mean that doesn't exist is NaN, and a variance that doesn't is inf."""

    mean: Array
    error: Array
    variance: Array


def on_nodes(values: np.ndarray, weights: np.ndarray) -> Moments:
    """Of each column."""
    centre = values[weights.argmax()]
    lead = weights @ (values - centre)
    mean, variance = centre + lead, weights @ (values - centre - lead) ** 2
    return Moments(mean, 4 * EPSILON * (weights @ np.abs(values)), variance)


def on_panels(cumulative: Cumulative, g: Curve, log_total: float) -> Moments:
    """Of each entry of g. The mean is NaN unless the panels resolve it, and miss none of it.

    Bounds on g show that. Where it has none, its values at the edges of what the panels leave out must do.
    """
    rays, panels, left_out = cumulative.rays, cumulative.panels, cumulative.found.left_out
    size, weights, program = g.form.f.size, cumulative.weights, g.form.values
    values = g.at(program, 0, rays.origin[panels.ray], panels.offset)[0].reshape(*weights.shape, size)
    values = _without_stray_nans(values, weights)
    mean, error, variance = on_nodes(values.reshape(-1, size), weights.ravel())
    is_sound = np.isfinite(variance) & (panels.edges[0] < panels.edges[1]).all()
    if is_bounded(g.form.f):
        low, high = (end.reshape(-1, size) for end in g.over(program, 0, rays.origin[panels.ray], panels.edges)[0])
        is_sound &= (high - low <= _LOOSE * np.ptp(values, axis=0) + 8 * EPSILON * np.abs(high)).all(0)
        outside = np.array(g.over(program, 0, rays.origin[left_out.ray], left_out.edges)[0])
    else:
        outside = g.at(program, 0, rays.origin[left_out.ray], left_out.edges)[0]
    log_furthest = np.log(np.fmax(*np.abs(outside.reshape(2, -1, size) - mean)))
    density = (weights / RULE.weights[:, None])[:, :, None]
    for power in (2, 1):
        tails = np.abs(np.tensordot(RULE.tail, density * (values - mean) ** power, 1)).max(0).sum(0)
        missed = np.nansum(np.exp(left_out.log_mass[0, :, None] - log_total + power * log_furthest), 0)
        is_sound &= tails + missed <= _TOLERANCE * np.sqrt(variance) ** power + (_NOISE * np.abs(mean)) ** power
    return Moments(np.where(is_sound, mean, np.nan), error + tails + missed, variance)


def _without_stray_nans(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A quantity may be undefined at an anchor, which is an end node, or where there is no mass to speak of."""
    if not np.isnan(values).any():
        return values
    values = np.where(
        np.isnan(values) & (weights < 1e-30)[:, :, None],
        values[np.unravel_index(weights.argmax(), weights.shape)],
        values,
    )
    for end in (0, -1):  # from the polynomial through the other nodes
        others = np.tensordot(np.delete(RULE.tail[-1], end), np.delete(values, end, 0), 1)
        values[end] = np.where(np.isnan(values[end]), -others / RULE.tail[-1, end], values[end])
    return values
