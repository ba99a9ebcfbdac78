"""Quantiles of weighted points: of a mixture of normal laws, of a rule's smooth cdf, or else by counting."""

from __future__ import annotations

import numpy as np

from estcli.graph.expr import Expr
from estcli.graph.special.normal import Phi, Phi_inv
from estcli.graph.structure import entry
from estcli.inference.integrate.integrand.density import LOG_WEIGHT
from estcli.inference.integrate.points import NEGLIGIBLE, Points
from estcli.numerics.quantiles import counted_quantiles, invert

BATCH = 20_000  # entries times points whose quantiles are sought together


def quantiles(points: Points, quantity: Expr, levels: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
    """(entries, levels), NaN for an entry that is undefined. A guess saves work."""
    means, sds = (own.T for own in points.laws(quantity))
    if points.count == 1:
        return means + sds * Phi_inv.value(levels)
    found = np.full((quantity.size, len(levels)), np.nan)
    guess = found if guess is None else guess
    is_defined, is_normal = np.isnan(means) @ points.weights < NEGLIGIBLE, sds.any(1)
    normal, rows = np.flatnonzero(is_defined & is_normal), points.weights > NEGLIGIBLE / points.count
    # Less than one batch goes entry by entry, so that `Phi` is asked for too few values to import SciPy.
    batches = min(normal.size * rows.sum() // BATCH or normal.size, normal.size)
    for own in np.array_split(normal, batches) if batches else ():
        found[own] = _of_mixtures(means[own][:, rows], sds[own][:, rows], points.weights[rows], levels, guess[own])
    for i in np.flatnonzero(is_defined & ~is_normal).tolist():
        found[i] = _of_scalar(points, entry(quantity, i), means[i], levels, guess[i])
    return found


def _of_mixtures(
    means: np.ndarray, sds: np.ndarray, weights: np.ndarray, levels: np.ndarray, guess: np.ndarray
) -> np.ndarray:
    def cdf(t: np.ndarray, entries: np.ndarray) -> np.ndarray:
        gaps = t[:, None] - means[entries]
        return Phi.value(np.where(sds[entries] > 0, gaps / sds[entries], np.copysign(np.inf, gaps))) @ weights

    if not (np.ptp(guess, axis=1) > 0).all():
        typical_sd = counted_quantiles(sds, weights, np.array([0.5]))
        guess = counted_quantiles(means, weights, levels) + typical_sd * Phi_inv.value(levels)
    return invert(cdf, levels, guess, 1e-3 * sds @ weights)


def _of_scalar(points: Points, scalar: Expr, values: np.ndarray, levels: np.ndarray, guess: np.ndarray) -> np.ndarray:
    cdf = points.smooth_cdf(scalar) if points.integrand.varies(scalar) else None
    if cdf is None:
        return _counted(points, values, levels)
    least_scale = 0.0
    if not np.ptp(guess) > 0:
        counted = counted_quantiles(values, points.weights, np.append(levels, [0.01, 0.99]))
        guess, least_scale = counted[:-2], 1e-3 * np.ptp(counted[-2:])
    (found,) = invert(lambda t, _: cdf(t), levels, guess[None], np.array([least_scale]))
    # A root search ends only beside a jump of the cdf, such as that of max(x, 0) at its least value.
    for end in (np.nanmin(values), np.nanmax(values)):
        if np.count_nonzero(values == end) > points.count / 100:
            found = np.where(np.abs(found - end) < 1e-7 * np.ptp(found), end, found)
    return found


def _counted(points: Points, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """A node of a thinned range of integers stands for the values on either side of it."""
    found = counted_quantiles(values, points.weights, levels)
    if LOG_WEIGHT not in points.values:
        return found
    distinct, place = np.unique(values, return_inverse=True)
    masses = np.bincount(place, points.weights)
    between = np.interp(levels, np.cumsum(masses) - masses / 2, distinct)
    is_thinned = ~np.isin(found, values[np.abs(points.values[LOG_WEIGHT]) < 1e-9])
    return np.where(is_thinned, between if (distinct % 1).any() else between.round(), found)
