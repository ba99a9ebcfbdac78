"""The total, mean and variance of exp(f), for each problem of a batch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Expr
from estcli.graph.sizes import sign_and_log_size
from estcli.numerics.precision import EPSILON
from estcli.univariate.forms.curve import Curve, make_density
from estcli.univariate.quadrature.panels import Totals
from estcli.univariate.quadrature.refinement import refine
from estcli.univariate.quadrature.survey import Survey, survey
from estcli.univariate.sampling.listed import Listing, by_length
from estcli.univariate.span import Given, Span

TOLERANCE = 2e-11  # on the polynomial through a panel's nodes; its integral is far better
_ACCEPTED = 1e-5  # the relative error of a result that is still reported, with that error


class Integrals(NamedTuple):
    """With a factor, `log_total` is the log of the integral's absolute value. It is inf where that diverges.

    A mean that doesn't exist is NaN, and a variance that doesn't is inf.
    """

    log_total: np.ndarray
    sign: np.ndarray
    error: np.ndarray  # relative to the integral of the absolute value
    log_size: np.ndarray  # of the integral of the absolute value
    mean: np.ndarray
    mean_error: np.ndarray
    variance: np.ndarray
    is_converged: np.ndarray


def integrand(log_f: Expr, factor: Expr | None = None) -> list[Expr]:
    """The logarithm of the size of factor * exp(log_f), and with a factor, its sign."""
    if factor is None:
        return [log_f]
    sign, log_size = sign_and_log_size(factor)
    return [log_f + log_size, sign]


def integrate(
    log_f: Expr,
    span: Span,
    given: Given,
    moments: int = 0,
    factor: Expr | None = None,
    tolerance: float = TOLERANCE,
) -> Integrals:
    """The integral or sum of factor * exp(log_f), and the first `moments` of x under it."""
    return integrate_curve(make_density(integrand(log_f, factor), span, given), moments, tolerance)


def integrate_curve(curve: Curve, moments: int, tolerance: float) -> Integrals:
    def of_panels(own: Curve) -> Integrals:
        found = survey(own, moments, tolerance)
        return summarize(found, refine(found, tolerance)[1])

    return curve.solve_each(lambda chunk: by_length(chunk, sum_listing, of_panels))


def sum_listing(listing: Listing) -> Integrals:
    value, *factor = listing.values()
    if not listing.curve.is_discrete:
        value = np.full(value.shape, -np.inf)
    top = value.max(1)
    shift = np.where(np.isfinite(top), top, 0)
    sizes = np.exp(value - shift[:, None])
    weights = np.where(factor[0] < 0, -sizes, sizes) if factor else sizes
    total, size = weights.sum(1), sizes.sum(1)
    positions = np.nan_to_num(listing.positions)
    centre = positions[np.arange(len(top)), value.argmax(1)]
    lever = positions - centre[:, None]
    lead = (weights * lever).sum(1) / total
    variance = (weights * (lever - lead[:, None]) ** 2).sum(1) / total
    error = 16 * EPSILON * (1 + np.abs(shift))
    mean_error = error * np.sqrt(np.abs(variance)) + EPSILON * np.abs(centre + lead)
    log_total = np.where(top == np.inf, top, shift + np.log(np.abs(total)))
    return Integrals(
        log_total, np.sign(total), error, shift + np.log(size), centre + lead, mean_error, variance, top == top
    )


def _left_out(found: Survey, log_scale: np.ndarray) -> np.ndarray:
    """A bound on what no panel covers. A sliver at a jump counts, but one at an origin belongs to the remainders."""
    ray, edges, log_mass, is_point = found.left_out
    curve, owner = found.rays.curve, found.rays.owner[ray]
    is_empty = is_point & (curve.is_discrete | (edges == 0).any(0) | ~(log_mass < np.inf))
    mass = np.where(is_empty, 0, np.exp(log_mass - log_scale[:, owner]))
    return np.array([np.bincount(owner, row, curve.count) for row in mass])


def summarize(found: Survey, totals: Totals) -> Integrals:
    curve, every = found.rays.curve, np.arange(found.rays.curve.count)
    log_scale, total, size, error = totals
    error = error + _left_out(found, log_scale) + 8 * EPSILON * (1 + np.abs(log_scale[0])) * size
    accepted = _ACCEPTED + 1e-12 * np.abs(log_scale[0])  # a huge logarithm is known only in relative terms
    is_converged = found.is_finished & ~found.underflows
    is_converged &= ((error <= accepted * size) | found.diverges | (size == 0)).all(0)
    mean, mean_error, variance = np.full((3, curve.count), np.nan)
    if len(total) > 1:
        step = 1.0 if curve.lattice is None else curve.lattice[:, 1]
        unit = np.exp(log_scale - log_scale[0]) / total[0]
        lead = np.where(found.diverges[1], np.nan, total[1] * unit[1])
        mean = curve.position(every, found.centre + lead)
        spread = (error[1] + error[0] * size[1] / size[0]) * np.abs(unit[1])
        mean_error = step * spread + EPSILON * np.abs(mean)
        if len(total) > 2:
            variance = np.where(found.diverges[2], np.inf, step**2 * np.maximum(total[2] * unit[2] - lead**2, 0))
    log_total, log_size = np.where(found.diverges[0], np.inf, log_scale[0] + np.log(np.abs([total[0], size[0]])))
    relative = np.where(size[0] > 0, error[0] / size[0], 0)
    sign = np.where(found.diverges[0], np.nan if len(curve.form.outputs) > 1 else 1, np.sign(total[0]))
    return Integrals(log_total, sign, relative, log_size, mean, mean_error, variance, is_converged | found.diverges[0])
