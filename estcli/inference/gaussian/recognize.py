"""Recognising a normal linear model: its residuals, the unknowns that enter them affinely, and their slopes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import Gaussian
from estcli.graph.arrays import broadcast
from estcli.graph.derivatives import directional
from estcli.graph.expr import Array, Expr, common_shape, constant, fresh_variable
from estcli.graph.matrices import cholesky, inv, matmul, transpose
from estcli.graph.program import CHUNK, Program, evaluate
from estcli.graph.structure import degree
from estcli.inference.target import Factor, Target, Variable, ancestors_first
from estcli.inference.transforms import Layout


class NormalFactor(NamedTuple):
    """A factor in which a residual, the value less its mean, is normal."""

    factor: Factor
    law: Gaussian
    residual: Expr

    @property
    def whitened(self) -> Expr:
        """The residual in units of its noise, with each draw weighted by how often it was seen."""
        return whitened(self.residual, self.law, self.factor.counts)


def normal_factor(factor: Factor) -> NormalFactor | None:
    law = factor.distribution.gaussian() if factor.distribution else None
    if law is None or factor.value is None:
        return None
    residual = factor.value - law.mean
    shape = residual.shape if law.sd is None else common_shape(residual.shape, law.sd.shape)
    return NormalFactor(factor, law, broadcast(residual, shape))


class Jacobian:
    """The exact derivatives of f in each component of some variables."""

    def __init__(self, f: Expr, symbols: Layout) -> None:
        directions = Layout([fresh_variable(x.shape) for x in symbols.symbols])
        change = directional(f, symbols.symbols, directions.symbols) if symbols.size else constant(np.zeros(f.shape))
        self._program = Program(change, over=directions.symbols, chunk=max(CHUNK, f.size * symbols.size))
        self._units, self._shape = directions.split(np.eye(symbols.size)), (symbols.size, *f.shape)

    def __call__(self, values: Mapping[str, Array], count: int) -> np.ndarray:
        """[point, component, *f.shape] at `count` points. Each value has one batch axis in front."""
        (change,) = self._program({name: np.expand_dims(value, 1) for name, value in values.items()} | self._units)
        return np.broadcast_to(change, (count, *self._shape))

    def at(self, point: Mapping[str, Array]) -> np.ndarray:
        """[component, *f.shape] at one point."""
        return self({name: np.expand_dims(value, 0) for name, value in point.items()}, 1)[0]


def affine_form(f: Expr, symbols: Layout) -> tuple[np.ndarray, np.ndarray]:
    """b and A such that f = b + x @ A, for a list f that is affine in these variables and uses no other."""
    origin = symbols.split(np.zeros(symbols.size))
    return np.asarray(evaluate(f, origin)), Jacobian(f, symbols).at(origin)


def jointly_affine(
    formulas: Sequence[Expr], candidates: Iterable[Variable], allows: Callable[[set[str]], bool] = lambda _: True
) -> list[Variable]:
    """All the candidates, or else a large set of them, in which every formula is affine. Long lists go first."""

    def fits(unknowns: list[Variable]) -> bool:
        names = {x.name for x in unknowns}
        return all(degree(f, names) <= 1 for f in formulas) and allows(names)

    candidates = list(candidates)
    if not candidates or fits(candidates):
        return candidates
    chosen: list[Variable] = []
    for x in sorted(candidates, key=lambda x: -x.symbol.size):
        if fits([*chosen, x]):
            chosen.append(x)
    return chosen


def linear_unknowns(target: Target, allows: Callable[[set[str]], bool]) -> tuple[list[Variable], list[NormalFactor]]:
    """A large set that is normal given the other unknowns, among those that `allows` passes, and its factors."""
    noises, barred = [], set[str]()
    for factor in target.factors:
        noise = normal_factor(factor)
        if noise is None:
            barred |= factor.log_value.names
        else:
            noises.append(noise)
            barred.update(*(spread.names for spread in (noise.law.sd, noise.law.cov) if spread is not None))

    candidates = [x for x in target.unknowns if x.name not in barred and _is_on_the_line(x)]
    chosen = jointly_affine([noise.residual for noise in noises], candidates, allows)
    # A parent stays with its children, whose prior would otherwise lose the form that recentring needs.
    priors = {noise.factor.prior_of: noise.residual.names for noise in noises if noise.factor.prior_of}
    for x in ancestors_first(target.unknowns)[::-1]:
        if x not in chosen:
            chosen = [parent for parent in chosen if parent.name not in priors.get(x.name, ())]
    return chosen, [noise for noise in noises if any(x.name in noise.residual.names for x in chosen)]


def _is_on_the_line(x: Variable) -> bool:
    support = x.distribution.support
    return not support.is_discrete and support.is_endless


def whitened(x: Expr, law: Gaussian, counts: np.ndarray | None = None) -> Expr:
    """A residual in units of the noise: its sum of squares is that of counts * x' C^-1 x, for the law's covariance C.

    A law with neither `sd` nor `cov` leaves the units as they are.
    """
    if law.cov is not None:
        x = matmul(x, transpose(inv(cholesky(law.cov))))
    elif law.sd is not None:
        x = x / law.sd
    return x if counts is None else x * np.sqrt(counts if law.cov is None else counts[..., None])


def coloured(z: Expr, law: Gaussian) -> Expr:
    """Standard normal values as the law's noise: the inverse of `whitened`."""
    if law.cov is not None:
        return matmul(z, transpose(cholesky(law.cov)))
    return z if law.sd is None else z * law.sd
