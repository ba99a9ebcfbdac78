"""Integrating out, in closed form, the unknowns that enter linearly with normal or flat priors and normal noise.

Given the other unknowns, their log density is c - |A x + b|^2 / 2. With [A b] = QR, they are normal with mean
-R11^-1 R12 and covariance (R11' R11)^-1, and the integral is exp(c - R22^2 / 2) (2 pi)^(p/2) / |det R11|.
Long lists of group effects are integrated out first, group by group, which leaves A only a few columns.
This is the collapsed, or Rao-Blackwellised, form of the model (Casella and Robert, 1996).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import Gaussian
from estcli.errors import NoAnswer
from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.arithmetic import absolute, guard, log, square
from estcli.graph.arrays import broadcast, concatenate, flatten, part
from estcli.graph.derivatives import directional
from estcli.graph.expr import MAX_ELEMENTS, Array, Expr, constant, fresh_variable, reshape
from estcli.graph.matrices import cholesky, diagonal, inv, matmul, transpose, triangle
from estcli.graph.program import Program, evaluate
from estcli.graph.special.normal import LOG_ROOT_TAU
from estcli.graph.stacking import for_each_row, operation_count
from estcli.graph.structure import degree, substitute, variables
from estcli.graph.sums import total
from estcli.inference.gaussian.conditional import Conditional
from estcli.inference.gaussian.group_effects import GroupEffects, group_effects
from estcli.inference.gaussian.recognize import Jacobian, NormalFactor, linear_unknowns, whitened
from estcli.inference.target import Factor, Target, Variable, ancestors_first
from estcli.inference.transforms import Layout
from estcli.numerics.precision import EPSILON

GROUPED_ROW_WORK = 100  # for a row of data among group effects, where a QR takes about the cube of their number
SHORTEST_LIST = 4  # of further effects, such as slopes or schools. A shorter one is a few more columns of A
FEWEST_BLOCKS, LONGEST_BLOCK = 4, 64
MOST_INFLATION = 1e24  # of an effect's variance: it leaves the density eight digits
BLOCK_WORK = 8  # times the design's, for a point's density and law: both solve the blocks, by slow look-ups


class _Groups(NamedTuple):
    """Lists that are integrated out first, and the noises that are then left."""

    lists: Sequence[Variable]
    effects: GroupEffects
    left: Sequence[NormalFactor]


def linear_part(target: Target, allows: Callable[[set[str]], bool] = lambda _: True) -> LinearGaussian | None:
    """A large set of unknowns that can be integrated out together, among the sets of names that `allows` passes."""
    chosen, noises = linear_unknowns(target, allows)
    if not chosen:
        return None
    groups = _groups(chosen, noises)
    solved = [x for x in chosen if not groups or x not in groups.lists]
    fits_memory = (1 + sum(x.symbol.size for x in solved)) * sum(
        noise.residual.size for noise in noises
    ) <= MAX_ELEMENTS
    return LinearGaussian(target, solved, groups, noises) if fits_memory else None


def _groups(chosen: Sequence[Variable], noises: Sequence[NormalFactor]) -> _Groups | None:
    """As many of the longest lists with normal priors as fall into small blocks, if they are long enough to gain."""
    priors = {noise.factor.prior_of: noise for noise in noises}
    lists = sorted((x for x in chosen if x.name in priors and x.symbol.size > 1), key=lambda x: -x.symbol.size)
    longest = lists[: 1 + sum(x.symbol.size >= SHORTEST_LIST for x in lists[1:])]
    for lists in (longest[:count] for count in range(len(longest), 0, -1)):
        names, size = {x.name for x in lists}, sum(x.symbol.size for x in lists)
        users = [noise for noise in noises if not names.isdisjoint(noise.residual.names)]
        data = [noise for noise in users if noise.factor.prior_of not in names]
        if not data or size**3 < GROUPED_ROW_WORK * sum(noise.residual.size for noise in users):
            continue
        x, effects = lists[0], None
        if len(lists) == 1 and all(_is_entrywise(noise, x) for noise in users):
            effects = group_effects(x.symbol, priors[x.name].law, concatenate([noise.whitened for noise in data]))
        elif sum(noise.residual.size for noise in data) > size:  # else the fit can be exact, and rounding would count
            # A list that is shorter than the blocks which it makes, as a few large schools are, is cheaper as columns.
            effects = _in_blocks(lists, users, min(LONGEST_BLOCK, size // FEWEST_BLOCKS, lists[-1].symbol.size))
        if effects:
            standard = NormalFactor(Factor(constant(0)), Gaussian(constant(0), constant(1)), effects.residuals)
            return _Groups(lists, effects, [*(x for x in noises if names.isdisjoint(x.residual.names)), standard])
    return None


def _is_entrywise(noise: NormalFactor, x: Variable) -> bool:
    return noise.law.sd is not None and entries_used(noise.residual, x.symbol) is not None


def _in_blocks(lists: Sequence[Variable], noises: Sequence[NormalFactor], longest: int) -> GroupEffects | None:
    from estcli.inference.gaussian.mixed_model import MixedModel
    from estcli.inference.gaussian.sparse_design import TooDense

    try:
        return MixedModel(Target((), (), {}), lists, noises).group_effects(longest)
    except TooDense:
        return None


class LinearGaussian:
    """Unknowns that are normal given the others. `marginal` is the target with them integrated out."""

    def __init__(
        self, target: Target, solved: Sequence[Variable], groups: _Groups | None, noises: Sequence[NormalFactor]
    ) -> None:
        # With children before parents the priors' rows are triangular, so QR stays accurate when an sd is tiny.
        self._solved = Layout([x.symbol for x in ancestors_first(solved)[::-1]])
        self.layout = Layout([*(x.symbol for x in (groups.lists if groups else ())), *self._solved.symbols])
        self._effects, left = groups.effects if groups else None, groups.left if groups else noises
        self.names, size = frozenset(self.layout.slices), self._solved.size
        own_noise = self._effects.roots.size - self._effects.mean.size if self._effects else 0
        self.numbers = (1 + self.layout.size) * (1 + size) + own_noise  # in its law at one point
        self.has_blocks = own_noise > 0
        continuous = [x.name for x in target.unknowns if not x.distribution.support.is_discrete]
        self.is_linear = all(degree(noise.residual, continuous) <= 1 for noise in noises)  # in the other unknowns too
        self._is_proper = all(x.distribution.is_proper for x in solved)

        self._point, self._slopes = fresh_variable((size,)), list[Expr]()
        self._parts = {
            x.name: part(self._point, self._solved.slices[x.name].start, x.shape) for x in self._solved.symbols
        }
        rows = {noise.factor.prior_of or noise.factor: self._rows(noise) for noise in left}
        priors = [rows.pop(x.name, constant(np.zeros((x.size, size + 1)))) for x in self._solved.symbols]
        # The last row adds 1 to R22^2, which keeps R invertible when the fit is perfect.
        stacked = concatenate([*priors, *rows.values(), constant(np.eye(1, size + 1, size))])
        self._factor = triangle(reshape(stacked, (stacked.size // (size + 1), size + 1)))
        self.work = stacked.size * size // 16 + size * operation_count(*self._slopes)  # of the design and its QR
        self.work *= BLOCK_WORK if self.has_blocks else 1

        pivots = diagonal(self._factor)
        misfit = square(part(pivots, size, ())) - 1
        log_mass = -misfit / 2 - total(log(absolute(part(pivots, 0, (size,))))) + self.layout.size * LOG_ROOT_TAU
        log_mass = sum(map(_log_height, noises), log_mass + (self._effects.log_volume if self._effects else 0))
        absorbed = {noise.factor for noise in noises}
        factors = (*(factor for factor in target.factors if factor not in absorbed), Factor(log_mass))
        self.marginal = Target(tuple(x for x in target.unknowns if x.name not in self.names), factors, target.start)

    def _rows(self, noise: NormalFactor) -> Expr:
        """[A b] for one factor, in units of its noise. The sd divides last, so that a constant design is made once."""
        size, sd = self._solved.size, noise.law.sd
        residual = whitened(substitute(noise.residual, self._parts), noise.law._replace(sd=None), noise.factor.counts)
        direction, origin = fresh_variable((size,)), {self._point.name: np.zeros(size)}
        slope = substitute(directional(flatten(residual), [self._point], [direction]), origin)
        design = for_each_row(slope, direction, constant(np.eye(size)))
        self._slopes += [] if design.is_constant else [slope]
        offset = flatten(substitute(residual, origin))
        rows = transpose(reshape(concatenate([design, offset]), (size + 1, residual.size)))
        if sd is not None and sd.size > 1:
            return rows / reshape(broadcast(sd, residual.shape), (residual.size, 1))
        if sd is None:
            return rows
        return (_sufficient(rows, design, offset) if design.is_constant else rows) / reshape(sd, ())

    def check_identified(self, values: Mapping[str, Array]) -> None:
        """Refuse a direction that neither data nor priors restrain, given some values of the other unknowns."""
        if self._is_proper or not self.is_linear:
            return
        factor = self._factors(values)[0][..., :-1, :-1]
        is_free = np.abs(np.diagonal(factor, 0, -2, -1)) <= 1e-13 * np.linalg.norm(factor, axis=-2)
        is_free = is_free.reshape(-1, self._solved.size).all(0)
        if is_free.any():
            raise NoAnswer(
                "improper_posterior",
                f"The posterior has no finite total: the data can't tell {self._solved.labels[is_free.argmax()]} apart"
                " from the other unknowns, or say nothing of it, and its prior is flat. Give it a proper prior.",
            )

    def is_resolved(self, values: Mapping[str, Array]) -> Array:
        """False where group effects take up a column of A so fully that rounding is all that they leave of it."""
        if not (self._effects and self._solved.size):
            return True
        return (np.abs(evaluate(self._effects.inflation, values)) < MOST_INFLATION).all(-1)

    @cached_property
    def _factors(self) -> Program:
        """R, and its inverse."""
        return Program(self._factor, inv(self._factor))

    @cached_property
    def _effect_laws(self) -> tuple[Program, Jacobian]:
        assert self._effects is not None
        return Program(self._effects.mean, self._effects.roots), Jacobian(self._effects.mean, self._solved)

    def given(self, values: Mapping[str, Array], count: int) -> Conditional:
        """At `count` values of the other unknowns."""
        factor, inverse = (np.broadcast_to(x, (count, *self._factor.shape)) for x in self._factors(values))
        root, blocks, block_roots = inverse[:, :-1, :-1], np.empty((0, 1), int), np.empty((count, 0, 1, 1))
        mean = -(root @ factor[:, :-1, -1:])[..., 0]
        lengths = np.sqrt(np.einsum("nij,nij->nj", factor, factor))
        sizes = np.abs(mean) + np.sqrt(np.einsum("nij,nij->ni", root, root)) * np.abs(factor[:, -1, -1:])
        rounding = (lengths[:, :-1] * sizes).sum(1) + lengths[:, -1]
        if self._effects:
            (laws, slopes), point = self._effect_laws, {**values, **self._solved.split(mean)}
            (effect_mean, block_roots), blocks = laws(point), self._effects.blocks
            block_roots = np.broadcast_to(block_roots, (count, *self._effects.roots.shape))
            mean = np.hstack([np.broadcast_to(effect_mean, (count, self._effects.mean.size)), mean])
            root = np.hstack([slopes(point, count).mT @ root, root])
        return Conditional(self.layout, values, mean, root, blocks, block_roots, 8 * EPSILON * rounding)


def _sufficient(rows: Expr, design: Expr, offset: Expr) -> Expr:
    """As few rows as have the same sums of squares, where b is affine in the other unknowns: one QR serves for all."""
    others, size = Layout(list(variables(offset).values())), rows.shape[1] - 1
    if offset.size <= size + 2 * others.size or degree(offset, offset.names) > 1:
        return rows
    if not others.size:
        return triangle(rows)
    zeros = {x.name: np.zeros(x.shape) for x in others.symbols}
    slopes = Jacobian(offset, others).at(zeros)
    factor = triangle(constant(np.vstack([design.value.reshape(size, -1), slopes, evaluate(offset, zeros)]).T)).value
    last = matmul(constant(factor[:, size:]), concatenate([*others.symbols, constant(1)]))
    return transpose(reshape(concatenate([constant(factor[:, :size].T), last]), (size + 1, len(factor))))


def _log_height(noise: NormalFactor) -> Expr:
    """The log density of a factor where its residual is 0."""
    law, shape = noise.law, noise.residual.shape
    if law.sd is not None:
        each = -log(law.sd) - LOG_ROOT_TAU
    else:
        assert law.cov is not None
        each, shape = -total(log(diagonal(cholesky(law.cov)))) - shape[-1] * LOG_ROOT_TAU, shape[:-1]
    height = total(broadcast(each, shape), noise.factor.counts)
    assert noise.factor.distribution is not None
    return sum((total(guard(0, margin)) for margin in noise.factor.distribution.margins()), height)
