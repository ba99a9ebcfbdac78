"""Integrating out, in closed form, the unknowns that enter linearly with normal or flat priors and normal noise.

Given the other unknowns, their log density is c - |A x + b|^2 / 2. With [A b] = QR, they are normal with mean
-R11^-1 R12 and covariance (R11' R11)^-1, and the integral is exp(c - R22^2 / 2) (2 pi)^(p/2) / |det R11|.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import Gaussian
from estcli.errors import NoAnswer
from estcli.formula.arithmetic import absolute, guard, log, square
from estcli.formula.arrays import broadcast, concatenate, flatten, part
from estcli.formula.derivatives import EPSILON, directional, gradient
from estcli.formula.expr import MAX_ELEMENTS, Array, Expr, common_shape, constant, fresh_variable, reshape, variable
from estcli.formula.matrices import cholesky, diagonal, inv, matmul, transpose
from estcli.formula.program import Program
from estcli.formula.special.normal import LOG_ROOT_TAU
from estcli.formula.structure import degree, substitute
from estcli.formula.sums import total
from estcli.inference.measures.integrand.stacking import for_each_row, triangle
from estcli.inference.space import Layout
from estcli.inference.target import Factor, Target, Variable, ancestors_first


class Conditional(NamedTuple):
    """The block is mean + root @ z for standard normal z, at each of many values of the other unknowns."""

    mean: np.ndarray
    root: np.ndarray
    rounding: np.ndarray  # a bound on the rounding error of the mean, in sd


class _Noise(NamedTuple):
    """A factor in which a residual is normal."""

    factor: Factor
    law: Gaussian
    residual: Expr


def find_block(target: Target, allows: Callable[[set[str]], bool]) -> Block | None:
    """A large set of unknowns that can be integrated out together, among the sets of names that `allows` passes."""
    noises, barred = [], set[str]()
    for factor in target.factors:
        law = factor.distribution.gaussian() if factor.distribution else None
        if law is None or factor.value is None:
            barred |= factor.log_value.names
        else:
            noises.append(_Noise(factor, law, factor.value - law.mean))
            barred.update(*(spread.names for spread in (law.sd, law.cov) if spread is not None))

    def fits(unknowns: list[Variable]) -> bool:
        names = {x.name for x in unknowns}
        return all(degree(noise.residual, names) <= 1 for noise in noises) and allows(names)

    chosen = [x for x in target.unknowns if x.name not in barred and _is_on_the_line(x)]
    if chosen and not fits(chosen):
        candidates, chosen = chosen, []
        for x in sorted(candidates, key=lambda x: -x.symbol.size):
            if fits([*chosen, x]):
                chosen.append(x)
    # A parent stays with its children, whose prior would otherwise lose the form that recentring needs.
    priors = {noise.factor.prior_of: noise.residual.names for noise in noises if noise.factor.prior_of}
    for x in ancestors_first(target.unknowns)[::-1]:
        if x not in chosen:
            chosen = [own for own in chosen if own.name not in priors.get(x.name, ())]
    size = sum(x.symbol.size for x in chosen)
    noises = [noise for noise in noises if any(x.name in noise.residual.names for x in chosen)]
    fits_memory = (size + 1) * sum(noise.residual.size for noise in noises) <= MAX_ELEMENTS
    return Block(target, chosen, noises) if chosen and fits_memory else None


def _is_on_the_line(x: Variable) -> bool:
    support = x.distribution.support
    return not support.is_discrete and support.low.equals(-np.inf) and support.high.equals(np.inf)


class Block:
    """`outer` is the target over the other unknowns, with these integrated out."""

    def __init__(self, target: Target, unknowns: Sequence[Variable], noises: Sequence[_Noise]) -> None:
        # With children before parents the priors' rows are triangular, so QR stays accurate when an sd is tiny.
        self.unknowns = ancestors_first(unknowns)[::-1]
        self.layout = Layout([x.symbol for x in self.unknowns])
        self.names = frozenset(self.layout.slices)
        self._point, size = fresh_variable((self.layout.size,)), self.layout.size
        self._parts = {x.name: part(self._point, self.layout.slices[x.name].start, x.shape) for x in self.unknowns}
        self.slopes: list[Expr] = []  # of the residuals whose design moves with the other unknowns
        self._inverse, self._units = Program(inv(variable("root", (size, size)))), constant(np.eye(size))

        rows = {noise.factor.prior_of or noise.factor: self._rows(noise) for noise in noises}
        priors = [rows.pop(x.name, constant(np.zeros((x.symbol.size, size + 1)))) for x in self.unknowns]
        # The last row adds 1 to R22^2, which keeps R invertible when the fit is perfect.
        stacked = concatenate([*priors, *rows.values(), constant(np.eye(1, size + 1, size))])
        self._factor = triangle(reshape(stacked, (stacked.size // (size + 1), size + 1)))
        pivots = diagonal(self._factor)
        misfit = square(part(pivots, size, ())) - 1
        log_mass = -misfit / 2 - total(log(absolute(part(pivots, 0, (size,)))))
        log_mass = sum(map(_log_height, noises), log_mass + size * LOG_ROOT_TAU)

        absorbed = {noise.factor for noise in noises}
        factors = (*(factor for factor in target.factors if factor not in absorbed), Factor(log_mass))
        self.outer = Target(tuple(x for x in target.unknowns if x.name not in self.names), factors, target.start)
        self.work = stacked.size * size // 16  # of one QR, in elementwise operations

    def _rows(self, noise: _Noise) -> Expr:
        """[A b] for one factor, in units of its noise."""
        size, law = self.layout.size, noise.law
        shape = noise.residual.shape if law.sd is None else common_shape(noise.residual.shape, law.sd.shape)
        residual = broadcast(substitute(noise.residual, self._parts), shape)
        if law.cov is not None:
            residual = matmul(residual, transpose(inv(cholesky(law.cov))))
        if noise.factor.counts is not None:
            counts = noise.factor.counts
            residual = residual * np.sqrt(counts if law.cov is None else counts[..., None])
        direction, origin = fresh_variable((size,)), {self._point.name: np.zeros(size)}
        slope = substitute(directional(flatten(residual), [self._point], [direction]), origin)
        design = for_each_row(slope, direction, self._units)
        self.slopes += [slope] * (not design.is_constant)
        rows = transpose(reshape(concatenate([design, substitute(residual, origin)]), (size + 1, residual.size)))
        if law.sd is None:
            return rows
        if law.sd.size > 1:
            return rows / reshape(broadcast(law.sd, shape), (residual.size, 1))
        if rows.is_constant and residual.size > size:
            rows = triangle(rows)  # as few rows as have the same sums of squares
        return rows / reshape(law.sd, ())

    def check_identified(self, values: Mapping[str, Array]) -> None:
        """Refuse a direction that neither data nor priors restrain, given some values of the other unknowns."""
        if self.slopes or all(x.distribution.is_proper for x in self.unknowns):
            return
        factor = self._program(values)[0][..., :-1, :-1]
        is_free = np.abs(np.diagonal(factor, 0, -2, -1)) <= 1e-13 * np.linalg.norm(factor, axis=-2)
        is_free = is_free.reshape(-1, self.layout.size).all(0)
        if is_free.any():
            raise NoAnswer(
                "improper_posterior",
                f"The posterior has no finite total: the data can't tell {self.layout.labels[is_free.argmax()]} apart"
                " from the other unknowns, or say nothing of it, and its prior is flat. Give it a proper prior.",
            )

    @cached_property
    def _program(self) -> Program:
        return Program(self._factor)

    def given(self, values: Mapping[str, Array], count: int) -> Conditional:
        """At `count` values of the other unknowns."""
        factor = np.broadcast_to(self._program(values)[0], (count, *self._factor.shape))
        root = self._inverse({"root": factor[:, :-1, :-1]})[0]
        mean = -(root @ factor[:, :-1, -1:])[..., 0]
        lengths = np.sqrt(np.einsum("nij,nij->nj", factor, factor))
        reach = np.abs(mean) + np.sqrt(np.einsum("nij,nij->ni", root, root)) * np.abs(factor[:, -1, -1:])
        return Conditional(mean, root, 8 * EPSILON * ((lengths[:, :-1] * reach).sum(1) + lengths[:, -1]))

    def places(self, some: Layout) -> np.ndarray:
        return np.concatenate([np.arange(self.layout.size)[self.layout.slices[name]] for name in some.slices])

    def loadings(self, quantity: Expr, values: Mapping[str, Array], root: np.ndarray) -> np.ndarray:
        """B such that an affine quantity, flattened, is its mean + B @ z."""
        used = Layout([x for x in self.layout.symbols if x.name in quantity.names])
        seed = fresh_variable((quantity.size,))
        by_entry = {name: np.expand_dims(value, 1) for name, value in values.items()}
        slopes = Program(*gradient(flatten(quantity), used.symbols, seed), over=[seed])

        return used.join(slopes(by_entry | {seed.name: np.eye(quantity.size)})) @ root[:, self.places(used)]


def _log_height(noise: _Noise) -> Expr:
    """The log density of a factor where its residual is 0."""
    law, shape = noise.law, noise.residual.shape
    if law.cov is not None:
        each, shape = -total(log(diagonal(cholesky(law.cov)))) - shape[-1] * LOG_ROOT_TAU, shape[:-1]
    else:
        assert law.sd is not None
        each, shape = -log(law.sd) - LOG_ROOT_TAU, common_shape(shape, law.sd.shape)
    height = total(broadcast(each, shape), noise.factor.counts)
    assert noise.factor.distribution is not None
    return sum((total(guard(0, margin)) for margin in noise.factor.distribution.margins()), height)
