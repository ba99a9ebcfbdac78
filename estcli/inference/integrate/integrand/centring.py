"""Removing the funnel from a hierarchy that is written centred.

An unknown whose prior is about normal(a, b) given its parents, and whose likelihood is about
exp(pull x - weight x^2 / 2), is written as its conditional mean plus its conditional sd times a new coordinate.
With no weight this is the non-centred form, and with much it is the centred one, entry by entry.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import Distribution
from estcli.graph.arithmetic import absolute, cosh, exp, log, log1p, logit, sign, sinh, sqrt, square, where
from estcli.graph.arrays import broadcast
from estcli.graph.derivatives import directional, gradient
from estcli.graph.expr import Array, Expr, constant, fresh_variable
from estcli.graph.matrices import cholesky, diagonal, inv, matmul, transpose
from estcli.graph.program import Program
from estcli.graph.sums import total


class DataTerm(NamedTuple):
    """The normal form of what the data say of each entry of one coordinate."""

    weight: np.ndarray
    pull: np.ndarray
    axes: np.ndarray | None = None  # where the data couple the entries, these are of combinations: its columns


class Change(NamedTuple):
    """A change of one coordinate, in terms of its own symbol and of the unknown's parents."""

    old: Expr  # of the new coordinate
    new: Expr  # of the old coordinate
    log_jacobian: Expr
    log_prior: Expr | None  # the prior's term, where it can be had without the cancellation in (x - a) / b
    spread: Expr  # the prior's sd of each entry, or 0 where they aren't independent
    margin: Expr  # positive where the old coordinate still resolves the new one


def data_term(likelihood: Expr, u: Expr, point: Mapping[str, Array], spread: Array) -> DataTerm:
    """From the likelihood's slope and curvature at a point.

    Entries that the data see only in combination are turned to the curvature's own axes if they share one prior sd.
    Otherwise they get the lesser weights that leave them their true variances.
    """
    (slope,), direction = gradient(likelihood, [u]), fresh_variable(u.shape)
    program = Program(slope, directional(slope, [u], [direction]), over=[direction])
    slopes, hessian = program({**point, direction.name: np.eye(u.size).reshape(-1, *u.shape)})
    b = np.broadcast_to(spread, u.shape).ravel()
    curvature = -hessian.reshape(u.size, -1)
    weight, scaled = curvature.diagonal(), b[:, None] * curvature * b
    if b.all() and np.isfinite(scaled).all():
        sizes, axes = np.linalg.eigh(scaled)
        if np.size(spread) == 1 and len(u.shape) == 1 and np.count_nonzero(scaled) > u.size:
            weight = sizes.clip(0) / b**2
            return DataTerm(weight, slopes[0] @ axes + weight * (point[u.name] @ axes), axes)
        weight = (1 / (np.square(axes) @ (1 / (1 + sizes.clip(0)))) - 1) / b**2
    weight = weight.reshape(u.shape)
    pull = slopes[0] + weight * point[u.name]
    is_peaked = (weight > 0) & np.isfinite(pull)
    return DataTerm(np.where(is_peaked, weight, 0), np.where(is_peaked, pull, 0))


def recentre(u: Expr, prior: Distribution, data: DataTerm) -> Change | None:
    """None for a prior with no known location and spread in its coordinate."""
    support, form = prior.support, prior.location_scale()
    if form and support.low.equals(-np.inf) and support.high.equals(np.inf):
        if prior.event_shape:
            return _correlated(u, *form, data) if u.shape == prior.event_shape else None
        change, standard = _independent(u, form[0], form[1], data)
        log_prior = total(form[2].log_density(standard) - log(sqrt(square(form[1]))))
        return change._replace(log_prior=log_prior, margin=constant(1))
    is_positive = support.high.equals(np.inf)
    if prior.event_shape or not support.low.equals(0) or not (is_positive or support.high.equals(1)):
        return None
    if form and is_positive:
        return _independent(u, log(form[1]), constant(1), data)[0]
    mean = prior.mean()
    variance = log1p(prior.variance() / square(mean if is_positive else mean * (1 - mean)))
    location, is_known = log(mean) - variance / 2 if is_positive else logit(mean), variance < np.inf
    return _independent(u, where(is_known, location, 0), where(is_known, sqrt(variance), 1), data)[0]


def compress_tails(u: Expr, centre: np.ndarray, spread: np.ndarray) -> Change:
    """centre + spread sinh(u), under which a tail that falls as a power falls exponentially."""
    z = (u - centre) / spread
    new = sign(z) * log(absolute(z) + sqrt(1 + square(z)))
    return Change(centre + spread * sinh(u), new, total(log(spread * cosh(u))), None, constant(0), constant(1))


def _independent(u: Expr, a: Expr, b: Expr, data: DataTerm) -> tuple[Change, Expr]:
    """The change, and (old - a) / b."""
    weight, pull, axes = data

    def turned(x: Expr, *, back: bool = False) -> Expr:
        return x if axes is None else matmul(broadcast(x, u.shape), constant(axes.T if back else axes))

    shrinkage = 1 / sqrt(1 + square(b) * weight)
    shift = square(shrinkage) * b * (pull - weight * turned(a))
    old = square(shrinkage) * (turned(a) + square(b) * pull) + b * shrinkage * u  # a + b * standard would cancel
    change = Change(
        old=turned(old, back=True),
        new=(turned(u - a) / b - shift) / shrinkage,
        log_jacobian=total(broadcast(log(square(b * shrinkage)) / 2, u.shape)),
        log_prior=None,
        spread=b,
        margin=b - 1e-6 * exp(sqrt(square(a)) / 8),
    )
    return change, turned(shift + shrinkage * u, back=True)


def _correlated(u: Expr, a: Expr, b: Expr, unit: Distribution, data: DataTerm) -> Change:
    """The same for a + b @ z, where z has the conditional precision I + b' W b."""
    root = cholesky(matmul(transpose(b) * data.weight, b) + np.eye(u.size))
    inverse = inv(root)
    shift = matmul(inverse, matmul(broadcast(data.pull - data.weight * a, u.shape), b))
    standard = matmul(shift + u, inverse)
    log_volume = total(log(square(diagonal(b)))) / 2
    return Change(
        old=a + matmul(b, standard),
        new=matmul(matmul(inv(b), u - a), root) - shift,
        log_jacobian=log_volume - total(log(diagonal(root))),
        log_prior=total(unit.log_density(standard)) - log_volume,
        spread=constant(0),
        margin=constant(1),
    )
