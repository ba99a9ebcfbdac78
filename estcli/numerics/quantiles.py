"""Quantiles of weighted values, and of distribution functions that are costly and known only to some accuracy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.numerics.roots import find_brackets, find_roots

Batched = Callable[[np.ndarray, np.ndarray], np.ndarray]  # points, and the problem that each belongs to -> values
MOST_STRIDES = 1100  # each four times the last, which spans all the doubles
SHORT = 1e-4  # in scales: the root of the accuracy to which a quantile is found
MET = 1e-10  # an excess of the log odds that counts as none


def counted_quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Along the last axis, the least values at which the weights, which total 1, reach the levels up to rounding."""
    return counted_inverse(values, weights)(levels)


def counted_inverse(values: np.ndarray, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The same as a function of the levels, with the values sorted once."""
    is_undefined = np.isnan(values) @ weights > 1e-13
    if weights.min() == weights.max():
        ordered, reached = np.sort(values), np.cumsum(weights)
    else:
        order = np.argsort(values)
        ordered, reached = np.take_along_axis(values, order, -1), np.cumsum(weights[order], -1)

    def at(levels: np.ndarray) -> np.ndarray:
        places = np.count_nonzero(reached[..., None, :-1] < levels[:, None] - 1e-13, -1)
        found = np.take_along_axis(ordered, np.broadcast_to(places, (*values.shape[:-1], len(levels))), -1)
        return np.where(is_undefined[..., None], np.nan, found)

    return at


def invert(cdf: Batched, levels: np.ndarray, guesses: np.ndarray, least_scales: np.ndarray) -> np.ndarray:
    """Solve cdf = levels on the logit scale, where it is nearly straight.

    Each problem has a row of guesses, whose distances give the scale. One in a gap between modes stays there.
    """

    def excess(t: np.ndarray, rows: np.ndarray) -> np.ndarray:
        below = np.clip(cdf(t, rows // len(levels)), 1e-300, 1 - 1e-16)
        return np.log(below / (1 - below) * (1 / levels[rows % len(levels)] - 1)) + 1e-12

    guess, scale = guesses.ravel(), np.maximum(_gaps(guesses), least_scales[:, None]).ravel()
    found, rows = guess.copy(), np.flatnonzero(scale)
    at_guess = excess(guess[rows], rows) if rows.size else np.zeros(0)
    is_unmet = ~(np.abs(at_guess) < MET)
    rows, at_guess = rows[is_unmet], at_guess[is_unmet]

    def of_unmet(t: np.ndarray, some: np.ndarray) -> np.ndarray:
        return excess(t, rows[some])

    steps = -np.clip(at_guess, -1, 1) * scale[rows] / 2  # the log odds rise by 2 or more from one guess to the next
    ends, values, _ = find_brackets(of_unmet, guess[rows], steps, value=at_guess, growth=4, most=MOST_STRIDES)
    # A guess from a coarser rule leaves a bracket so short that its chord needs no further value of the cdf.
    is_short = (np.abs(ends[1] - ends[0]) < SHORT * scale[rows]) & (values[0] * values[1] < 0)
    found[rows] = ends[0] + (ends[1] - ends[0]) * values[0] / (values[0] - values[1])
    rows, (a, b, fa, fb) = rows[~is_short], (x[~is_short] for x in (*ends, *values))
    found[rows] = find_roots(of_unmet, (a, b), (fa, fb), SHORT**2 * scale[rows])
    return found.reshape(guesses.shape)


def _gaps(quantiles: np.ndarray) -> np.ndarray:
    """The distance from each to the nearest other of its row that differs, or 0."""
    distances = np.abs(quantiles[:, None] - quantiles[..., None])
    return np.where(distances.any(2), np.where(distances > 0, distances, np.inf).min(2), 0)
