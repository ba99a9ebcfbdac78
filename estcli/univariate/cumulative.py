"""The inverse cdf of exp(f), for each problem of a batch."""

from __future__ import annotations

import numpy as np

from estcli.graph.expr import Expr
from estcli.univariate.forms.curve import Curve, make_density
from estcli.univariate.quadrature.cumulative import SAME, Cumulative
from estcli.univariate.quadrature.refinement import refine
from estcli.univariate.quadrature.survey import survey
from estcli.univariate.sampling.listed import groups_by_length, listing
from estcli.univariate.span import Given, Span

_MOST_SOLVED = 20_000  # quantiles of one problem; more are read from a fine table


def quantiles(log_f: Expr, span: Span, given: Given, p: np.ndarray) -> np.ndarray:
    """The least x with F(x) >= p, for a row of probabilities for each problem. NaN where there is no finite total."""
    curve = make_density([log_f], span, given)
    shares = p.reshape(curve.count, -1)
    found = np.empty(shares.shape)
    for rows, own, is_short in groups_by_length(curve):
        found[rows] = (_listed_quantiles if is_short else _panel_quantiles)(own, shares[rows])
    return found.reshape(p.shape)


def _listed_quantiles(curve: Curve, p: np.ndarray) -> np.ndarray:
    points, every = listing(curve), np.arange(curve.count)[:, None]
    value = points.values()[0]
    mass = np.cumsum(np.exp(value - value.max(1, keepdims=True)), 1)
    keys = 2 * every + np.nan_to_num(mass / mass[:, -1:], nan=1)
    found = points.positions.take(np.searchsorted(keys.ravel(), 2 * every + np.maximum(p - SAME, SAME)), mode="clip")
    return np.where(mass[:, -1:] > 0, found, np.nan)


def _panel_quantiles(curve: Curve, p: np.ndarray) -> np.ndarray:
    found = survey(curve, 0, 1e-9)
    panels, totals = refine(found, 1e-9)
    rows = ((totals.total[0] > 0) & ~found.diverges[0]).nonzero()[0]
    result = np.full(p.shape, np.nan)
    if not len(rows):
        return result
    cumulative = Cumulative(found, panels)
    if curve.count == 1 and p.size > _MOST_SOLVED and not curve.is_discrete:
        return cumulative.read_off(p)
    owner = rows.repeat(p.shape[1])
    ray, offset = cumulative.invert(owner, p[rows].ravel())
    result[rows] = curve.position(owner, found.rays.origin[ray] + offset).reshape(len(rows), -1)
    return result
