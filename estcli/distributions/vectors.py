"""Families whose one draw is a list."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from estcli.distributions.base import Condition, Distribution, Gaussian, column, per_draw, row
from estcli.distributions.counts import as_count
from estcli.distributions.entries import aligned
from estcli.distributions.family import Family
from estcli.distributions.parameters import COUNT, POSITIVE, PROBABILITY, REAL, parameter
from estcli.distributions.support import LINE, ONE, ZERO, Event, Support, integers, on_lattice
from estcli.distributions.tables import TOLERANCE, OfClasses
from estcli.distributions.trials import is_modest
from estcli.errors import Inapplicable, Invalid
from estcli.graph.arithmetic import absolute, chain, guard, log, multiply, sqrt, square, within
from estcli.graph.arrays import filled, sum_last
from estcli.graph.expr import Array, Expr, Operand, Shape, common_shape, constant, describe_shape, reshape
from estcli.graph.matrices import LARGE, cholesky, diagonal, inv, matmul, transpose
from estcli.graph.program import evaluate
from estcli.graph.rewrite.factored import log_of
from estcli.graph.special.deviance import log_gamma_density, log_poisson
from estcli.graph.special.gamma import lgamma
from estcli.graph.special.normal import LOG_ROOT_TAU
from estcli.graph.structure import variables
from estcli.numerics.precision import EPSILON


def _share_covariance(p: Expr) -> Expr:
    return column(p) * (np.eye(p.shape[-1]) - row(p))


class VectorFamily(Family):
    """The last parameter has an entry, or a column, for each entry of a draw."""

    def __init__(self, **arguments: Operand) -> None:
        super().__init__(**arguments)
        self.event_shape = getattr(self, list(self.parameters)[-1]).shape[-1:]

    def log_density(self, y: Expr) -> Expr:
        support = self.support
        edges = within(ZERO, y, support.low, support.high)
        edges = on_lattice(edges, y, support) if y.is_constant else edges
        return self.if_legal(self.log_inside(y) + per_draw(filled(edges, y.shape), 1))

    def log_probability(self, event: Event) -> Expr:
        raise Invalid(f"`{self.name}` is a vector family, so it can't be truncated or censored")


class MultivariateNormal(VectorFamily):
    """Correlated normal values. A singular covariance has no density, but still has moments."""

    name, support_text, support = "multivariate_normal", "any list y", LINE
    density_text = "exp(-(y - mean) @ inv(cov) @ (y - mean)/2) / sqrt(det(2*pi*cov))"
    loc: Expr = parameter(mean=REAL)
    cov: Expr = parameter(cov=REAL._replace(rank=2))

    @property
    def shape(self) -> Shape:
        return common_shape(self.loc.shape, self.event_shape)

    def check_arguments(self) -> None:
        if len(self.cov.shape) == 2 and self.loc.shape[-1:] not in ((), self.event_shape):
            raise Invalid(f"`mean` is {describe_shape(self.loc.shape)}, but `cov` is {describe_shape(self.cov.shape)}")
        super().check_arguments()
        check_covariance(self.cov)

    def _factored(self) -> tuple[Expr, Expr]:
        """(s, C) with cov = s C. A multiple of a known matrix is then factored only once."""
        if self.cov.op is multiply:
            for factor, matrix in (self.cov.args, self.cov.args[::-1]):
                if factor.size == 1 and matrix.is_constant and matrix.value.flat[0] > 0:
                    return reshape(factor, ()), matrix
        return ONE, self.cov

    def conditions(self) -> list[Condition]:
        factor, matrix = self._factored()
        if matrix.is_constant:
            return POSITIVE.conditions(factor)
        if matrix.shape == self.event_shape * 2 and _is_structured(matrix):
            from estcli.graph.covariances import pivots

            return [Condition(x, is_strict=True, rank=1) for x in pivots(matrix)]
        return [Condition(diagonal(cholesky(matrix)), is_strict=True, rank=1)]

    def log_inside(self, y: Expr) -> Expr:
        factor, matrix = self._factored()
        if matrix.is_constant and _correlation_spectrum(matrix.value)[0] <= _rounding(matrix.value):
            raise Inapplicable(
                "`cov` is singular, so this `multivariate_normal` has no density. Only `lmmse` can use it"
            )
        (size,), root, residual = self.event_shape, cholesky(matrix), y - self.loc
        rows = reshape(residual, (residual.size // size, size))
        if not matrix.is_constant and _is_structured(matrix):
            from estcli.graph.covariances import log_normal_kernel

            return reshape(log_normal_kernel(rows, matrix), residual.shape[:-1]) - size * LOG_ROOT_TAU
        white = reshape(matmul(rows, transpose(inv(root))), residual.shape)
        log_volume = sum_last(log(diagonal(root))) + size * (log_of(factor) / 2 + LOG_ROOT_TAU)
        return -0.5 * sum_last(square(white)) / factor - log_volume

    def moments(self) -> tuple[Expr, Expr]:
        return filled(self.loc, self.event_shape), self.cov

    def _root(self) -> Expr:
        factor, matrix = self._factored()
        root = cholesky(matrix)
        if matrix.is_constant and not np.isfinite(root.value).all():
            sizes, axes = np.linalg.eigh(matrix.value)
            root = constant(axes * np.sqrt(np.maximum(sizes, 0)))
        return sqrt(factor) * root

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        noise = rng.standard_normal((count, math.prod(shape[:-1]), shape[-1]))
        root = evaluate(self._root(), values).swapaxes(-1, -2)
        mixed = noise.reshape(-1, shape[-1]) @ root if root.ndim == 2 else noise @ root
        return aligned([self.loc], values, shape)[0] + mixed.reshape(count, *shape)

    def gaussian(self) -> Gaussian:
        return Gaussian(self.mean(), cov=self.cov)

    def location_scale(self) -> tuple[Expr, Expr, Distribution]:
        return self.mean(), self._root(), MultivariateNormal(mean=0, cov=np.eye(self.event_shape[0]))


def _is_structured(cov: Expr) -> bool:
    """Whether `graph.covariances` has a quicker way than to invert the Cholesky factor."""
    from estcli.graph.pencils import pencil_of

    return cov.shape[-1] >= LARGE or (cov.shape[-1] > 2 and pencil_of(cov) is not None)


def _rounding(matrix: Array) -> float:
    return 4 * len(matrix) * EPSILON


def _correlation_spectrum(cov: Array) -> Array:
    """The eigenvalues with the units taken out, least first."""
    sd = np.sqrt(np.abs(np.diagonal(cov)))
    sd = np.where(sd > 0, sd, 1.0)
    return np.linalg.eigvalsh(cov / sd / sd[:, None])


def check_covariance(cov: Expr, is_complex: bool = False) -> None:
    """Symmetric, and if a constant, positive semidefinite. A formula's symmetry is tried at one arbitrary point."""
    trial = {
        name: np.linspace(0.3, 0.7, x.size).reshape(x.shape) / (1 + i / 7)
        for i, (name, x) in enumerate(variables(cov).items())
    }
    # A sequence's rule holds a nameless variable for `Q[k]`, whose own entries aren't at hand here.
    trial |= {name: x @ x.T for name, x in trial.items() if name.startswith("#") and x.shape == cov.shape}
    matrix = evaluate(cov, trial)
    sd = np.sqrt(np.abs(np.diagonal(matrix)))
    if len(faults := np.argwhere(np.abs(matrix - matrix.T) > 1e-9 * (np.outer(sd, sd) + np.abs(matrix)))):
        i, j = faults[0]
        if is_complex:  # this is its real form
            raise Invalid(f"`cov` must be Hermitian, but cov[{i // 2}][{j // 2}] is not conj(cov[{j // 2}][{i // 2}])")
        raise Invalid(f"`cov` must be symmetric, but cov[{i}][{j}] and cov[{j}][{i}] differ")
    if cov.is_constant and _correlation_spectrum(matrix)[0] < -1e3 * _rounding(matrix):
        raise Invalid("`cov` must be positive semidefinite, but it gives some combination a negative variance")


class Dirichlet(VectorFamily):
    """Shares that total 1. The density is over all but the last of them."""

    name, support_text, support = "dirichlet", "y >= 0 with sum(y) = 1", Support(ZERO, ONE, is_simplex=True)
    density_text = "Gamma(sum(alpha))*prod(y^(alpha - 1) / Gamma(alpha))"
    alpha: Expr = parameter(alpha=POSITIVE._replace(rank=1))

    def log_inside(self, y: Expr) -> Expr:
        alpha, n = self.alpha, sum_last(self.alpha)
        if is_modest(alpha):
            inside = sum_last(chain(alpha - 1, log(y))) + (lgamma(n) - sum_last(lgamma(alpha)))
        else:
            # Gammas given their sum. The last term makes up for shares that total 1 only to within rounding.
            parts = sum_last(log_gamma_density(alpha, column(n) * y)) - log_gamma_density(n, n)
            inside = parts + (self.event_shape[0] - 1) * log(n) + (n * (sum_last(y) - 1) if y.is_constant else 0)
        return guard(inside, TOLERANCE - absolute(sum_last(y) - 1)) if y.is_constant else inside

    def moments(self) -> tuple[Expr, Expr]:
        weight = column(sum_last(self.alpha))
        return self.alpha / weight, _share_covariance(self.alpha / weight) / column(weight + 1)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        (alpha,), size = aligned([self.alpha], values, shape), (count, *shape)
        alpha = np.where(alpha > 0, alpha, np.nan)
        # A gamma of small shape underflows, but its logarithm doesn't.
        logs = np.log(rng.standard_gamma(alpha + 1, size)) - rng.standard_exponential(size) / alpha
        parts = np.exp(logs - logs.max(-1, keepdims=True))
        return parts / parts.sum(-1, keepdims=True)


class Multinomial(VectorFamily, OfClasses):
    """How many of n independent draws fall in each class."""

    name, support_text = "multinomial", "whole numbers y >= 0 with sum(y) = n"
    density_text = "factorial(n)*prod(p^y / factorial(y))"
    n: Expr = parameter(n=COUNT)
    p: Expr = parameter(p=PROBABILITY._replace(rank=1))

    @property
    def shape(self) -> Shape:
        return common_shape(column(self.n).shape, self.p.shape)

    @property
    def support(self) -> Support:
        return integers(ZERO, column(self.n))

    def log_inside(self, y: Expr) -> Expr:
        n = self.n
        if is_modest(n):
            inside = sum_last(chain(y, log_of(self.p))) + (lgamma(n + 1) - sum_last(lgamma(y + 1)))
        else:
            inside = sum_last(log_poisson(y, column(n) * self.p)) - log_poisson(n, n)
        return within(inside, sum_last(y), n, n)

    def trials(self) -> tuple[Expr, Expr]:
        return self.n, self.p

    def log_saturated(self, y: Expr) -> Expr:
        return sum_last(log_poisson(y, y)) - log_poisson(self.n, self.n)

    def log_allowed(self, y: Expr) -> Expr:
        return within(super().log_allowed(y), sum_last(y), self.n, self.n)

    def moments(self) -> tuple[Expr, Expr]:
        return column(self.n) * self.p, column(column(self.n)) * _share_covariance(self.p)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        n, p, log_legal = aligned([column(self.n), self.p, column(self.if_legal(ZERO))], values, shape)
        n, p = np.where(log_legal == 0, n, 0), np.where(log_legal == 0, p, 1.0)
        counts = rng.multinomial(as_count(n[..., 0]), p / p.sum(-1, keepdims=True), (count, *shape[:-1]))
        return np.where(log_legal == 0, counts, np.nan)
