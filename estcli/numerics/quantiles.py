"""Quantiles of weighted values, and of distribution functions that are costly and known only to some accuracy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.numerics.roots import find_brackets, find_roots

Batched = Callable[[np.ndarray, np.ndarray], np.ndarray]  # points, and the problem that each belongs to -> values
MOST_STRIDES = 1100  # each four times the last, which spans all the doubles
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
    (rows,) = np.nonzero(stalled)
    if rows.size:

        def of_stalled(t: np.ndarray, some: np.ndarray) -> np.ndarray:
            return excess(t, rows[some])

        at_guess = excess(guess[rows], rows)
        steps = np.where(at_guess > 0, -scale[rows], scale[rows]) / 8
        ends, values, _ = find_brackets(of_stalled, guess[rows], steps, value=at_guess, growth=4, most=MOST_STRIDES)
        found[rows] = find_roots(of_stalled, ends, values, 1e-8 * scale[rows])
    return found.reshape(guesses.shape)


def _gaps(quantiles: np.ndarray) -> np.ndarray:
    """The distance from each to the nearest other of its row that differs, or 0."""
    distances = np.abs(quantiles[:, None] - quantiles[..., None])
    return np.where(distances.any(2), np.where(distances > 0, distances, np.inf).min(2), 0)
