"""Partial non-centring, which removes the funnel from a hierarchy (Papaspiliopoulos, Roberts and Sköld, 2007).

An unknown whose prior is about normal(a, b) given its parents, and whose likelihood is about
exp(slope x - precision x^2 / 2), is written as its conditional mean plus its conditional sd times a new coordinate.
With no precision this is the non-centred form, and with much it is the centred one, entry by entry. Effects that a spec
has non-centred already, as s z, are treated alike: the likelihood is then taken to be of that product.

Any a and b give an exact change of variables, so a rough location and scale cost speed at worst, and never accuracy.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from estcli.distributions.base import ONE, Distribution
from estcli.distributions.entries import at_each
from estcli.graph.analysis.affine import affine_slopes, linear_arguments
from estcli.graph.arithmetic import (
    absolute,
    cosh,
    divide,
    exp,
    log,
    log1p,
    logit,
    multiply,
    sign,
    sinh,
    sqrt,
    square,
    where,
)
from estcli.graph.arrays import broadcast
from estcli.graph.derivatives import directional, gradient
from estcli.graph.expr import Array, Expr, constant, fresh_variable, reshape, walk
from estcli.graph.matrices import cholesky, diagonal, inv, matmul, transpose
from estcli.graph.program import Program
from estcli.graph.special.normal import LOG_ROOT_TAU
from estcli.graph.structure import is_same, split_guards, substitute
from estcli.graph.sums import total

if TYPE_CHECKING:
    from estcli.distributions.stepwise import Stepwise

LEAST_SCALE = 1e-6  # of the location's size: with less, the rounding in (x - a) / b shows in the prior's density


class NormalLikelihood(NamedTuple):
    """What the data say of each entry of one coordinate, as exp(slope x - precision x^2 / 2)."""

    precision: np.ndarray
    slope: np.ndarray
    axes: np.ndarray | None = None  # where the data couple the entries, these are of combinations: its columns

    def of_product(self, multiplier: float) -> NormalLikelihood:
        """What they say of the entries times a positive number."""
        inverse = 1 / multiplier if 0 < multiplier < np.inf else 0.0
        return self._replace(precision=self.precision * inverse**2, slope=self.slope * inverse)


class Change(NamedTuple):
    """A change of one coordinate. The old and the new one share a symbol, and the parents keep their names."""

    old: Expr  # of the new coordinate
    new: Expr  # of the old coordinate
    log_jacobian: Expr
    log_prior: Expr | None  # the prior's term, where it can be had without the cancellation in (x - a) / b
    scale: Expr  # the prior's sd of each entry, or 0 where they aren't independent
    margin: Expr  # positive where the old coordinate still resolves the new one
    axes: np.ndarray | None = None  # the combinations that are changed, where the prior chooses them


def normal_likelihood(
    log_likelihood: Expr, u: Expr, point: Mapping[str, Array], scale: Array, axes: np.ndarray | None
) -> NormalLikelihood:
    """From the likelihood's gradient and curvature at a point, along these axes if any are given.

    Entries that the data see only in combination are turned to the curvature's own axes if they share one prior sd.
    Otherwise they get the lesser precisions that leave them their true variances.
    """
    (first,), direction = gradient(log_likelihood, [u]), fresh_variable(u.shape)
    program = Program(first, directional(first, [u], [direction]), over=[direction])
    gradients, hessian = program({**point, direction.name: np.eye(u.size).reshape(-1, *u.shape)})
    b = np.broadcast_to(scale, u.shape).ravel()
    curvature = -hessian.reshape(u.size, -1)
    if axes is not None:
        precision = np.nan_to_num((axes * (curvature @ axes)).sum(0), posinf=0).clip(0)
        slope = np.nan_to_num(gradients[0] @ axes + precision * (point[u.name] @ axes), posinf=0, neginf=0)
        return NormalLikelihood(precision, slope * (precision > 0), axes)
    precision, scaled = curvature.diagonal(), b[:, None] * curvature * b
    if b.all() and np.isfinite(scaled).all():
        sizes, axes = np.linalg.eigh(scaled)
        if np.size(scale) == 1 and len(u.shape) == 1 and np.count_nonzero(scaled) > u.size:
            precision = sizes.clip(0) / b**2
            return NormalLikelihood(precision, gradients[0] @ axes + precision * (point[u.name] @ axes), axes)
        precision = (1 / (np.square(axes) @ (1 / (1 + sizes.clip(0)))) - 1) / b**2
    precision = precision.reshape(u.shape)
    slope = gradients[0] + precision * point[u.name]
    is_peaked = (precision > 0) & np.isfinite(slope)
    return NormalLikelihood(np.where(is_peaked, precision, 0), np.where(is_peaked, slope, 0))


def multiplier_of(z: Expr, log_likelihood: Expr) -> Expr | None:
    """The one number s, if the likelihood uses the list z only in the product s z."""
    copies, multipliers = set(), []
    for node in walk([log_likelihood]):
        places = [i for i, arg in enumerate(node.args) if arg in copies]
        if node.name == z.name or (places and node.op and node.op.moves_entries and len(node.args) == 1):
            copies.add(node)
        elif places:
            is_scaling = node.op is multiply or (node.op is divide and places == [0])
            if not is_scaling or (other := node.args[1 - places[0]]).size > 1 or z.name in other.names:
                return None
            multipliers.append(reshape(other, ()) if node.op is multiply else 1 / reshape(other, ()))
    return multipliers[0] if multipliers and all(is_same(multipliers[0], x) for x in multipliers) else None


def noncentre(u: Expr, prior: Distribution, data: NormalLikelihood, multiplier: Expr = ONE) -> Change | None:
    """For the coordinate u that frees an unknown of its support. None if the prior shows no location and scale.

    With a `multiplier`, the data speak of the unknown times that.
    """
    support, form = prior.support, prior.location_scale()
    is_on_line = support.is_endless
    if prior.is_sequence:
        return _by_waves(u, prior, data) if is_on_line else None
    if form and is_on_line:
        if prior.event_shape:
            return _correlated(u, *form, data) if u.shape == prior.event_shape else None
        change, standard = _independent(u, form[0], form[1], data, multiplier)
        log_prior = total(form[2].log_density(standard) - log(sqrt(square(form[1]))))
        return change._replace(log_prior=log_prior, margin=constant(1))
    is_positive = support.low.equals(0) and support.high.equals(np.inf)
    is_share = support.low.equals(0) and support.high.equals(1)
    if prior.event_shape or not (is_on_line or is_positive or is_share):
        return None
    if form and is_positive:
        return _independent(u, log(form[1]), constant(1), data)[0]
    written = None if is_share else _read_from_density(prior)
    if written is not None:
        return _independent(u, *written, data)[0]
    if is_on_line:
        return None
    mean = prior.mean()  # the lognormal or logit-normal law with about these moments
    variance = log1p(prior.variance() / square(mean if is_positive else mean * (1 - mean)))
    location, is_known = log(mean) - variance / 2 if is_positive else logit(mean), variance < np.inf
    return _independent(u, where(is_known, location, 0), where(is_known, sqrt(variance), 1), data)[0]


def _by_waves(u: Expr, prior: Distribution, data: NormalLikelihood) -> Change | None:
    from estcli.inference.integrate.spectra import spectrum_of

    spectrum = spectrum_of(cast("Stepwise", prior))
    if spectrum is None:
        return None
    change, _ = _independent(u, spectrum.mean, spectrum.sd, data._replace(axes=spectrum.axes), is_turned=True)
    return change._replace(axes=spectrum.axes)


def _read_from_density(prior: Distribution) -> tuple[Expr, Expr] | None:
    """The location and scale of a density that bends about the root of an affine part, as f((u - a) / b) / b does.

    Its height there is f(0) / b, which gives b however the formula is written. The constant is a normal law's.
    """
    v = fresh_variable()
    log_density = prior.log_density(exp(v)) + v if prior.support.low.equals(0) else prior.log_density(v)
    log_density = split_guards(log_density)[0]
    slopes = affine_slopes([log_density], v.name)
    for node in walk([log_density]):
        parts = [arg for arg in node.args if arg in slopes]
        if parts and node.op is not exp and linear_arguments(node, [v.name]) is None:  # exp bends about no one place
            location = -substitute(parts[0], {v.name: 0.0}) / slopes[parts[0]]
            return location, exp(-at_each(log_density, v, location) - LOG_ROOT_TAU)
    return None


def compress_tails(u: Expr, centre: np.ndarray, spread: np.ndarray) -> Change:
    """centre + spread sinh(u), under which a tail that falls as a power falls exponentially."""
    z = (u - centre) / spread
    new = sign(z) * log(absolute(z) + sqrt(1 + square(z)))
    return Change(centre + spread * sinh(u), new, total(log(spread * cosh(u))), None, constant(0), constant(1))


def _independent(
    u: Expr, a: Expr, b: Expr, data: NormalLikelihood, multiplier: Expr = ONE, *, is_turned: bool = False
) -> tuple[Change, Expr]:
    """The change, and (old - a) / b. If `is_turned`, a is of the data's axes already."""
    precision, slope, axes = square(multiplier) * data.precision, multiplier * data.slope, data.axes

    def turned(x: Expr, *, back: bool = False) -> Expr:
        return x if axes is None else matmul(broadcast(x, u.shape), constant(axes.T if back else axes))

    centre = a if is_turned else turned(a)
    gain = square(b) * precision
    shrinkage = 1 / sqrt(1 + gain)
    sd = b * shrinkage  # given the parents and the data
    pulled = sd * slope
    shift = pulled if a.equals(0) else sd * (slope - precision * centre)
    old = square(shrinkage) * centre + sd * (pulled + u)  # a + b * standard would cancel
    change = Change(
        old=turned(old, back=True),
        new=(turned(u) - a if is_turned else turned(u - a)) / sd - shift,
        log_jacobian=total(broadcast(log(square(b)) / 2, u.shape) - log1p(gain) / 2),
        log_prior=None,
        scale=b,
        margin=b - LEAST_SCALE * (1 + sqrt(square(a))),
    )
    return change, turned(shrinkage * (shift + u), back=True)


def _correlated(u: Expr, a: Expr, b: Expr, unit: Distribution, data: NormalLikelihood) -> Change:
    """The same for a + b @ z, where z has the conditional precision I + b' W b."""
    root = cholesky(matmul(transpose(b) * data.precision, b) + np.eye(u.size))
    inverse = inv(root)
    shift = matmul(inverse, matmul(broadcast(data.slope - data.precision * a, u.shape), b))
    standard = matmul(shift + u, inverse)
    log_volume = total(log(square(diagonal(b)))) / 2
    return Change(
        old=a + matmul(b, standard),
        new=matmul(matmul(inv(b), u - a), root) - shift,
        log_jacobian=log_volume - total(log(diagonal(root))),
        log_prior=total(unit.log_density(standard)) - log_volume,
        scale=constant(0),
        margin=constant(1),
    )
