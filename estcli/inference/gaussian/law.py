"""The joint law of normal variables, as means and square roots of covariances, and its Fisher information."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import Gaussian
from estcli.graph.arithmetic import square
from estcli.graph.arrays import broadcast, concatenate
from estcli.graph.expr import Array, Expr, Shape
from estcli.graph.program import evaluate
from estcli.graph.structure import degree
from estcli.inference.gaussian.recognize import Jacobian, affine_form
from estcli.inference.target import Variable
from estcli.inference.transforms import Layout
from estcli.numerics.householder import triangular_factor

MOST_CORRELATED = 3000  # values in one dense covariance, whose factor then takes about a second


class NormalLaw(NamedTuple):
    """Independent rows, each mean + root @ Z for standard normal Z. One root may serve all the rows."""

    mean: np.ndarray  # [row, entry]
    root: np.ndarray  # [row or 1, entry, entry]

    def whitened(self, x: np.ndarray) -> np.ndarray:
        """root^-1 x, for x[row, entry]."""
        if self.root.shape[-1] == 1:
            return x / self.root[:, 0]
        if len(self.root) == 1:
            return np.linalg.solve(self.root[0], x.T).T
        return np.linalg.solve(self.root, x[..., None])[..., 0]

    def loadings(self, weights: np.ndarray) -> np.ndarray:
        """L[..., value] such that weights @ (y - mean) = L @ Z, for weights[..., value] on the flattened values."""
        rows = weights.reshape(*weights.shape[:-1], *self.mean.shape)
        return np.einsum("...ri,rij->...rj", rows, self.root).reshape(weights.shape)


def normal_form(y: Variable) -> Gaussian | None:
    """That of a continuous normal variable whose spread is known, and whose mean is affine in any other variables."""
    form = y.distribution.gaussian()
    if form is None or y.distribution.support.is_discrete:
        return None
    has_fixed_spread = not any(spread is not None and spread.names for spread in (form.sd, form.cov))
    return form if has_fixed_spread and degree(form.mean, form.mean.names) <= 1 else None


def law_of_rows(y: Variable, width: int | None = None) -> NormalLaw:
    """For a variable that has a `normal_form`: a row for each draw, or for `width` entries. A mean that varies is 0."""
    form, width = normal_form(y), width or math.prod(y.distribution.event_shape)
    assert form is not None
    mean = np.zeros(y.shape) if form.mean.names else np.broadcast_to(form.mean.value, y.shape)
    if form.cov is not None:
        return NormalLaw(mean.reshape(-1, width), np.linalg.cholesky(form.cov.value)[None])
    assert form.sd is not None
    sd = np.broadcast_to(np.abs(form.sd.value), y.shape).reshape(-1, width)
    return NormalLaw(mean.reshape(-1, width), (sd[:1] if (sd == sd[0]).all() else sd)[..., None] * np.eye(width))


def joint_law(ys: Sequence[Variable], latent: Sequence[Variable] = ()) -> NormalLaw | None:
    """All their values as one row, if they are jointly normal with the latent ones, and few enough.

    Where means use other values, y = c + B y + R Z, and so y = (I - B)^-1 (c + R Z).
    """
    if latent:
        whole, size = joint_law([*ys, *latent]), sum(y.symbol.size for y in ys)
        return whole and NormalLaw(whole.mean[:, :size], triangular_factor(whole.root[0, :size].T).T[None])
    layout, forms = Layout([y.symbol for y in ys]), [form for y in ys if (form := normal_form(y))]
    if len(forms) < len(ys) or layout.size > MOST_CORRELATED:
        return None
    means = concatenate([broadcast(form.mean, y.shape) for y, form in zip(ys, forms, strict=True)])
    if not means.names <= layout.slices.keys():
        return None
    root, start = np.zeros((layout.size, layout.size)), 0
    for law in map(law_of_rows, ys):
        for block in np.broadcast_to(law.root, (len(law.mean), *law.root.shape[1:])):
            root[start : start + len(block), start : start + len(block)] = block
            start += len(block)
    if not means.names:
        return NormalLaw(means.value[None], root[None])
    offset, slopes = affine_form(means, layout)
    solved = np.linalg.solve(np.eye(layout.size) - slopes.T, np.column_stack([offset, root]))
    return NormalLaw(solved[None, :, 0], solved[None, :, 1:])


def covariance_of(law: Gaussian) -> Expr:
    """Each entry's variance, or a row's covariance matrix."""
    if law.cov is not None:
        return law.cov
    assert law.sd is not None
    return square(law.sd)


def information(law: Gaussian, shape: Shape, unknowns: Layout, at: Mapping[str, Array]) -> np.ndarray:
    """Fisher's, in a value of this shape: m' C^-1 m' + tr(C^-1 C' C^-1 C') / 2, where a prime is a derivative.

    That is the formula of Slepian and Bangs (Kay, "Estimation Theory", 1993, section 3.9).
    """

    def slopes(x: Expr) -> np.ndarray:
        return Jacobian(x, unknowns).at(at)

    def gram(rows: np.ndarray) -> np.ndarray:
        return np.inner(rows.reshape(unknowns.size, -1), rows.reshape(unknowns.size, -1))

    if law.sd is not None:
        mean, spread = (slopes(broadcast(x, shape)) / evaluate(law.sd, at) for x in (law.mean, law.sd))
        return gram(mean) + 2 * gram(spread)
    assert law.cov is not None
    white = np.linalg.inv(np.linalg.cholesky(evaluate(law.cov, at)))
    from_mean = gram(slopes(broadcast(law.mean, shape)) @ white.T)
    if not law.cov.names:
        return from_mean
    return from_mean + math.prod(shape[:-1]) * gram(white @ slopes(law.cov) @ white.T) / 2
