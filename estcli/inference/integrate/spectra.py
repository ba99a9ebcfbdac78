"""A sequence's prior as nearly independent waves, so that each can be non-centred as an effect is.

The cosine transform diagonalises a random walk's precision matrix Q, and nearly does so for any autoregression
(Ahmed, Natarajan and Rao, "Discrete cosine transform", 1974). With log p(x) = b'x - x'Qx / 2, the wave v has about the
precision v'Qv and the mean v'b / v'Qv. The data then pin the slow waves down, and leave the quick ones to the prior.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.distributions.stepwise import Piece, Stepwise
from estcli.graph.arithmetic import sqrt, square
from estcli.graph.derivatives import derivative
from estcli.graph.expr import Expr, constant
from estcli.graph.structure import substitute

FEWEST_STEPS = 4


class Spectrum(NamedTuple):
    axes: np.ndarray  # [step, wave]
    mean: Expr
    sd: Expr


def spectrum_of(prior: Stepwise) -> Spectrum | None:
    """For a sequence of numbers whose every step has a location and a scale, which use no other sequence."""
    if len(prior.shape) > 1 or len(prior.sequences) > 1 or (count := prior.shape[0]) < FEWEST_STEPS:
        return None
    axes = np.cos(np.pi * np.outer(np.arange(count) + 0.5, np.arange(count)) / count)
    axes /= np.linalg.norm(axes, axis=0)
    precision, pull = constant(0), constant(0)
    for piece in prior.pieces():
        step = _linear_step(prior, piece)
        if step is None:
            return None
        weights, intercept, scale = step
        rows = np.stack([axes[piece.steps.start - lag : piece.steps.stop - lag].T for lag in weights], -1)
        # As a sum of squares, by QR: a walk's level has no precision, and a difference would leave it some rounding.
        for combination in np.asarray(np.linalg.qr(rows, "r")).transpose(1, 2, 0):
            precision += square(_combined(weights, combination) / scale)
        pull += intercept / square(scale) * _combined(weights, rows.sum(1).T)
    return Spectrum(axes, pull / precision, 1 / sqrt(precision))


def _combined(weights: dict[int, Expr], rows: np.ndarray) -> Expr:
    return sum((weight * row for weight, row in zip(weights.values(), rows, strict=True)), constant(0))


def _linear_step(prior: Stepwise, piece: Piece) -> tuple[dict[int, Expr], Expr, Expr] | None:
    """(w, c, s), where the sum of w[lag] x[k - lag] is about c, give or take s. Data by step count as their mean."""
    form = piece.law.location_scale()
    if form is None:
        return None
    lags, typical = dict[Expr, int](), {prior.name: np.zeros(prior.shape)}
    for holder, feed in piece.feeds.items():
        source, lag = prior.lags.get(holder.name, ("", 0))
        if source == prior.name:
            lags[holder], typical[holder.name] = lag, np.zeros(holder.shape)
        elif feed.is_constant:
            typical[holder.name] = feed.value.mean(0)
        elif holder is not piece.value:
            return None
    location, scale = form[:2]
    if not scale.names.isdisjoint([prior.name, *(holder.name for holder in lags)]):
        return None
    weights = {0: constant(1)}
    for holder, lag in lags.items():
        weights[lag] = weights.get(lag, 0) - substitute(derivative(location, holder), typical)
    return weights, substitute(location, typical), substitute(scale, typical)
