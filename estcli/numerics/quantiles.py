"""Quantiles of weighted values, and of distribution functions that are costly and known only to some accuracy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.numerics.roots import find_roots

Batched = Callable[[np.ndarray, np.ndarray], np.ndarray]  # points, and the problem that each belongs to -> values
MET = 2e-8  # an excess of the log odds that counts as none, where the cdf is too flat for Newton's method


def counted_quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Along the last axis, the least values at which the weights, which total 1, reach the levels up to rounding."""
    order, is_undefined = np.argsort(values), np.isnan(values) @ weights > 1e-13
    is_short = np.cumsum(weights[order], -1)[..., None, :-1] < levels[:, None] - 1e-13
    found = np.take_along_axis(values, np.take_along_axis(order, np.count_nonzero(is_short, -1), -1), -1)
    return np.where(is_undefined[..., None], np.nan, found)


def invert(cdf: Batched, levels: np.ndarray, guesses: np.ndarray, least_scales: np.ndarray) -> np.ndarray:
    """Solve cdf = levels on the logit scale, where it is nearly straight: by Newton's method, or else in a bracket.

    Each problem has a row of guesses, whose distances give the scale. One in a gap between modes stays there.
    """

    def excess(t: np.ndarray, rows: np.ndarray) -> np.ndarray:
        below = np.clip(cdf(t, rows // len(levels)), 1e-300, 1 - 1e-16)
        return np.log(below / (1 - below) * (1 / levels[rows % len(levels)] - 1)) + 1e-12

    guess, scale = guesses.ravel(), np.maximum(_gaps(guesses), least_scales[:, None]).ravel()
    found, rows, stalled = guess.copy(), np.flatnonzero(scale), np.zeros(len(guess), bool)
    for _ in range(5):
        if not rows.size:
            break
        t, nudge = found[rows], 1e-5 * scale[rows]
        before, after = excess(np.concatenate([t - nudge, t + nudge]), np.tile(rows, 2)).reshape(2, -1)
        is_met = np.maximum(np.abs(before), np.abs(after)) < MET
        step = np.where(is_met, 0, nudge * (before + after) / (after - before))
        stalled[rows] = ~(np.abs(step) < scale[rows])
        found[rows] -= step
        rows = rows[~stalled[rows] & (np.abs(step) > 2e-4 * scale[rows])]
    stalled[rows] = True
    if (rows := np.flatnonzero(stalled)).size:
        found[rows] = _bracketed(lambda t, own: excess(t, rows[own]), guess[rows], scale[rows])
    return found.reshape(guesses.shape)


def _bracketed(excess: Batched, guess: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Step away from each guess, ever farther, until the excess changes sign."""
    rows = np.arange(len(guess))
    near, at_near = guess.copy(), excess(guess, rows)
    far, at_far, stride = near.copy(), at_near.copy(), np.where(at_near > 0, -scale, scale) / 8
    while rows.size:
        near[rows], at_near[rows] = far[rows], at_far[rows]
        far[rows] += stride[rows]
        at_far[rows] = excess(far[rows], rows)
        stride *= 4
        rows = rows[((at_far[rows] > 0) == (at_near[rows] > 0)) & np.isfinite(far[rows])]
    return find_roots(excess, (near, far), (at_near, at_far), 1e-8 * scale)


def _gaps(quantiles: np.ndarray) -> np.ndarray:
    """The distance from each to the nearest other of its row that differs, or 0."""
    distances = np.abs(quantiles[:, None] - quantiles[..., None])
    return np.where(distances.any(2), np.where(distances > 0, distances, np.inf).min(2), 0)
