"""The statistic of Anderson and Darling (1952), for the readings' cdf values.

A^2 = n times the integral of (G(t) - t)^2 / (t (1 - t)), where G is the share of cdf values at or below t. A count,
or a censored reading, has a whole interval of cdf values, and is spread evenly over it: the nonrandomised transform of
Czado, Gneiting and Held (2009). G is then piecewise linear, and the integral has a closed form on each piece.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.graph.arithmetic import softplus
from estcli.graph.budget import spend
from estcli.graph.expr import Array
from estcli.graph.program import CHUNK
from estcli.model.model import Model
from estcli.solvers.goodness.censoring import ends_in
from estcli.solvers.goodness.readings import Tails, reading_weights

NARROW = 1e-7  # of cdf values: an interval that counts as a point, since its slope would leave rounding in the others'
SORTING = 60  # the work on each reading, in plain operations


class AndersonDarling:
    def __init__(self, model: Model) -> None:
        self.model, self.tails = model, [Tails(y, model.latent) for y in model.observed]

    def __call__(self, values: Mapping[str, Array]) -> np.ndarray:
        parts = []
        for tails in self.tails:
            y, seen = tails.y, (self.model.observation or {})[tails.y.name]
            low, high = (x.reshape(len(x), -1) for x in tails.log_odds(values, *ends_in(values, y.name, seen)))
            weights = np.broadcast_to(reading_weights(y, seen).ravel(), low.shape)
            if not y.distribution.support.is_discrete:  # the fit puts an end of the support at a reading, not by chance
                moves = [bool(end.names) for end in y.distribution.support[:2]]
                weights = weights * ~((moves[0] & (high < np.log(NARROW))) | (moves[1] & (low > -np.log(NARROW))))
            parts.append((low, high, weights))
        tables = np.array([np.concatenate(own, 1) for own in zip(*parts, strict=True)])
        chunks = np.array_split(tables, min(tables.shape[1], 1 + tables[0].size // CHUNK), 1)
        return np.concatenate([anderson_darling(*chunk) for chunk in chunks])


def anderson_darling(low: np.ndarray, high: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of [data set, reading], given the log odds of the ends of each reading's cdf values."""
    spend(SORTING * low.size)
    low, high = np.where(weights > 0, low, 0), np.where(weights > 0, high, 0)
    count = weights.sum(1, keepdims=True)
    shares, widths = weights / count, np.exp(_log_share(high)) - np.exp(_log_share(low))
    is_point = widths < NARROW
    inner = np.where(np.abs(low) < np.abs(high), low, high)
    knots, jumps, bends = inner, shares, np.zeros(low.shape)
    if not is_point.all():
        slopes = np.where(is_point, 0, shares / widths)
        knots = np.hstack([np.where(is_point, inner, low), np.where(is_point, inner, high)])
        jumps, bends = np.hstack([shares * is_point, bends]), np.hstack([slopes, -slopes])
    order = np.argsort(knots)
    knots, jumps, bends = (np.take_along_axis(x, order, 1) for x in (knots, jumps, bends))

    # Past each knot G(t) - t = a + b t, and its square over t (1 - t) is a^2 / t + (a + b)^2 / (1 - t) - b^2.
    edges = np.pad(knots, ((0, 0), (1, 1)), constant_values=((0, 0), (-np.inf, np.inf)))
    log_places = _log_share(edges)
    places = np.exp(log_places)
    a = np.pad(np.cumsum(jumps - bends * places[:, 1:-1], 1), ((0, 0), (1, 0)))
    b = np.pad(np.cumsum(bends, 1), ((0, 0), (1, 0))) - 1
    steps = np.diff(log_places), -np.diff(_log_share(-edges)), -np.diff(places)
    terms = (
        np.where(np.isfinite(step), factor**2 * step, 0) for factor, step in zip((a, a + b, b), steps, strict=True)
    )
    return np.where(np.isnan(widths).any(1), np.nan, count[:, 0] * np.sum(list(terms), (0, 2)))


def _log_share(log_odds: np.ndarray) -> np.ndarray:
    return -softplus.value(-log_odds)
