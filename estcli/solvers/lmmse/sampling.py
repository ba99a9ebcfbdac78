"""Moments from draws of the prior, for functions of more variables than quadrature can take."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.derivatives import EPSILON
from estcli.graph.expr import Array, Expr
from estcli.graph.program import Program
from estcli.method import Method
from estcli.model.model import Model
from estcli.numerics.diagnostics import pareto_k
from estcli.options import Options
from estcli.solvers.lmmse.expansion import covariance_root
from estcli.solvers.lmmse.tabulation import has_integral

SAMPLING = Method("sampling the prior", "Quadrature is out of reach, so the model is drawn from directly.")
DRAWS, MIN_DRAWS, MAX_DRAWS = 400_000, 10_000, 40_000_000
TOLERANCE = 0.01  # the `--tolerance` at which there are DRAWS draws
BATCH_NUMBERS, MAX_NUMBERS, MAX_PRODUCTS = 2_000_000, 200_000_000, 5e10
HEAVY = 0.85  # a Pareto k past which a sample's mean can't be trusted


class ListMoments(NamedTuple):
    mean: np.ndarray
    error: np.ndarray
    loadings: np.ndarray
    relative_error: float  # of the covariances
    method: Method


def _batches(prior: Model, values: Expr, options: Options, most: float) -> Iterator[np.ndarray]:
    """Each has a row for each draw."""
    if has_integral(values):
        raise NotConverged("The moments that lmmse needs are integrals of integrals, and didn't settle.")
    program, rng = Program(values), np.random.default_rng(options.seed)
    width = max(program.width, values.size, *(x.symbol.size for x in prior.unknowns))
    wanted = round(DRAWS * (TOLERANCE / (options.tolerance or TOLERANCE)) ** 2)
    count = int(min(wanted, MAX_DRAWS, MAX_NUMBERS / width, most))
    if count < min(MIN_DRAWS, wanted):
        raise NotConverged(f"The moments of {values.size:,} nonlinear values are too costly to sample.")
    count, step = max(count, MIN_DRAWS), max(1, BATCH_NUMBERS // width)
    for done in range(0, count, step):
        yield program(prior.simulate(rng, min(step, count - done)))[0].reshape(-1, values.size)


def _require_light_tail(sizes: list[np.ndarray]) -> None:
    joined = np.concatenate(sizes)
    if not np.isfinite(joined).all() or pareto_k(joined) > HEAVY:
        raise NotConverged("A moment that lmmse needs rests on a few extreme draws of the prior, and may not exist.")


def sampled_mean(prior: Model, quantity: Expr, options: Options) -> tuple[Array, Array]:
    """With an error of 3 standard errors."""
    sums, sizes = np.zeros((2, quantity.size)), []
    for batch in _batches(prior, quantity, options, np.inf):
        sums += batch.sum(axis=0), np.square(batch).sum(axis=0)
        sizes.append(np.abs(batch).max(axis=1))
    _require_light_tail(sizes)
    mean, square = sums / (count := sum(map(len, sizes)))
    error = 3 * np.sqrt(np.maximum(square - mean**2, 0) / count) + np.abs(mean) / count
    return mean.reshape(quantity.shape), error.reshape(quantity.shape)


def sampled_moments(prior: Model, values: Expr, options: Options) -> ListMoments:
    """Values are measured from the first batch's mean, in its sd.

    A sample's means and covariances err together, so `relative_error` stands for both, and `error` is only rounding.
    """
    gram, sums = np.zeros((values.size, values.size)), np.zeros((2, values.size))
    sizes: list[np.ndarray] = []
    for batch in _batches(prior, values, options, MAX_PRODUCTS / values.size**2):
        if not sizes:
            centre, scale = batch.mean(axis=0), np.where(np.ptp(batch, axis=0) > 0, batch.std(axis=0), 1)
        standard = (batch - centre) / scale
        gram += standard.T @ standard
        squares = np.square(standard)
        sums += standard.sum(axis=0), np.square(squares).sum(axis=0)
        sizes.append(squares.max(axis=1))
    _require_light_tail(sizes)
    shift, fourth = sums / (count := sum(map(len, sizes)))
    cov = gram / count - np.outer(shift, shift)
    variance, root = np.maximum(np.diag(cov), 0), covariance_root(cov)
    relative_error = 3 * np.sqrt(np.max(fourth / variance**2, where=variance > 0, initial=1) / count)
    mean = centre + scale * shift
    return ListMoments(
        mean,
        EPSILON * np.sqrt(count) * (np.abs(mean) + scale),
        root[root.any(axis=1)] * scale,
        relative_error,
        SAMPLING,
    )
