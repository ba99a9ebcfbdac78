"""Inverting a distribution function that is costly, and known only to some accuracy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.numerics.roots import find_roots

Cdf = Callable[[np.ndarray], np.ndarray]
MET = 2e-8  # an excess of the log odds that counts as none, where the cdf is too flat for Newton's method


def invert(cdf: Cdf, levels: np.ndarray, guess: np.ndarray, least_scale: float = 0.0) -> np.ndarray:
    """Solve cdf = levels on the logit scale, where it is nearly straight: by Newton's method, or else in a bracket.

    The distances between the guesses give the scale. A guess in an empty stretch between two modes stays there.
    """

    def excess(t: np.ndarray, rows: np.ndarray) -> np.ndarray:
        below = np.clip(cdf(t), 1e-300, 1 - 1e-16)
        return np.log(below / (1 - below) * (1 / levels[rows] - 1)) + 1e-12

    scale = np.maximum(_gaps(guess), least_scale)
    if not scale.all():
        return guess
    found, rows, stalled = guess.copy(), np.arange(len(levels)), np.zeros(len(levels), bool)
    for _ in range(5):
        t, nudge = found[rows], 1e-5 * scale[rows]
        before, after = excess(np.concatenate([t - nudge, t + nudge]), np.tile(rows, 2)).reshape(2, -1)
        is_met = np.maximum(np.abs(before), np.abs(after)) < MET
        step = np.where(is_met, 0, nudge * (before + after) / (after - before))
        stalled[rows] = ~(np.abs(step) < scale[rows])
        found[rows] -= step
        rows = rows[~stalled[rows] & (np.abs(step) > 2e-4 * scale[rows])]
        if not rows.size:
            break
    stalled[rows] = True
    if (rows := np.flatnonzero(stalled)).size:
        found[rows] = _bracketed(lambda t, own: excess(t, rows[own]), guess[rows], scale[rows])
    return found


def _bracketed(
    excess: Callable[[np.ndarray, np.ndarray], np.ndarray], guess: np.ndarray, scale: np.ndarray
) -> np.ndarray:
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
    """The distance from each to the nearest other that differs, or 0."""
    distances = np.abs(quantiles[:, None] - quantiles)
    return np.where(distances.any(1), np.where(distances > 0, distances, np.inf).min(1), 0)
