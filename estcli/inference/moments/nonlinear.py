"""Moments of nonlinear functions of some variables: by `normalize` on their prior, or from its draws."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.analysis.entrywise import is_elementwise
from estcli.graph.arrays import broadcast, concatenate, rearrange
from estcli.graph.expr import Array, Expr, variable
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import has_integral, substitute
from estcli.inference.gaussian.covariance import covariance_root
from estcli.inference.moments.expansion import Expansion, NoVariance, check_loadings, from_roots
from estcli.inference.moments.polynomial_chaos import Terms
from estcli.inference.montecarlo.draws import MOST_NUMBERS, STANDARD_ERRORS, Draws, draw_until, draw_variables
from estcli.inference.target import Target, Variable, prior_target
from estcli.inference.transforms import Layout
from estcli.method import Method
from estcli.numerics.precision import EPSILON
from estcli.options import Options

MAX_WIDE, MAX_ENTRIES = 3, 16  # for quadrature and sums: values that are continuous or endless, and all values
ENTRY_ERROR = 1e-11  # relative, of an integral over one entry
MOST_DENSE = 1200  # entries whose covariances are all integrated: their eigenvectors then take a third of a second
SKELETON_POOL, SKELETON_NUMBERS = 50_000, 10_000_000  # draws of the variables, and numbers in those of the list
ROUGHEST = 3e-3  # relative error of integrated covariances: sampling does as well
FIRST_DRAWS, BATCH_NUMBERS = 10_000, 2_000_000
TOLERANCE = 0.01  # the default `--tolerance`
SHARE = 0.16  # of the tolerance, for each moment: an estimate gathers the errors of several moments

ENTRYWISE = Method("quadrature over each entry", "It acts on each entry of a list of independent values by itself.")
SAMPLING = Method("sampling the prior", "Quadrature is out of reach, so the model is drawn from directly.")


class Integrated(NamedTuple):
    expansions: list[Expansion]
    relative_error: float  # of the covariances
    method: Method
    is_sampled: bool = False


class _Moments(NamedTuple):
    """Of one list."""

    mean: np.ndarray
    error: np.ndarray
    loadings: np.ndarray  # [term, entry]
    relative_error: float
    method: Method


def nonlinear_mean(variables: Sequence[Variable], quantity: Expr, options: Options) -> tuple[Array, Array, Method]:
    """The mean, its error, and the method."""
    from estcli.inference.expect import NEGLIGIBLE, expect

    (found,) = expect(variables, [quantity], replace(options, tolerance=SHARE * (options.tolerance or TOLERANCE)))
    if np.isnan(found.value).any() or (found.undefined > NEGLIGIBLE).any():
        raise NotConverged("A variance that lmmse needs could not be averaged over the prior, and may not exist.")
    return found.value, found.error, found.method


def nonlinear_moments(
    variables: Sequence[Variable],
    quantities: Sequence[Expr],
    terms: Terms,
    options: Options,
    density: Target | None = None,
    *,
    by_sampling: bool = False,
) -> Integrated:
    """The variables come after their ancestors. `density` is their joint one, where it is had without their laws."""
    if _is_entrywise(variables, quantities):
        return _entry_by_entry(variables[0], quantities, terms)
    names = frozenset(x.name for x in variables)
    variables, values = _without_formulas(variables, concatenate(quantities))
    layout = Layout([variable(str(i), x.shape) for i, x in enumerate(quantities)])

    def check(sd: np.ndarray) -> None:
        _require_variances(quantities, layout.split(sd).values())

    found = None
    if _suits_quadrature(variables) and not by_sampling:
        with contextlib.suppress(NotConverged):
            found = _by_quadrature(variables, density or prior_target(variables), values, check, options)
    found = found or _by_sampling(variables, values, options)
    numbers = terms.new(len(found.loadings), names)
    parts = zip(*(layout.split(x).values() for x in (found.mean, found.error, found.loadings)), strict=True)
    expansions = [Expansion(mean, error, numbers, rows) for mean, error, rows in parts]
    return Integrated(expansions, found.relative_error, found.method, found.method is SAMPLING)


def _without_formulas(variables: Sequence[Variable], quantity: Expr) -> tuple[list[Variable], Expr]:
    """The variables and the quantity, with a formula in the place of each variable that has no noise."""
    formulas: dict[str, Expr] = {}
    for x in variables:
        values = x.distribution.support.values
        if values and len(values) == 1:
            formulas[x.name] = broadcast(substitute(values[0], formulas), x.shape)
    kept = [replace(x, distribution=x.distribution.given(formulas)) for x in variables if x.name not in formulas]
    return kept, substitute(quantity, formulas)


def _suits_quadrature(variables: Sequence[Variable]) -> bool:
    """Beyond it, the prior's own draws are better than any posterior sampler's."""
    wide = 0
    for x in variables:
        support = x.distribution.support
        is_short = support.is_discrete and not (support.low.equals(-np.inf) or support.high.equals(np.inf))
        wide += 0 if is_short else x.symbol.size - support.is_simplex
    return wide <= MAX_WIDE and sum(x.symbol.size for x in variables) <= MAX_ENTRIES


def _by_quadrature(
    variables: Sequence[Variable], density: Target, values: Expr, check: Callable[[np.ndarray], None], options: Options
) -> _Moments:
    """`check` is shown each entry's sd."""
    from estcli.inference.normalize import normalize

    measure = normalize(density, options, [values], may_sample=False)
    mean, error, sd, _ = measure.expect(values)
    check(sd)
    sd = np.where(sd > 16 * EPSILON * np.abs(mean), sd, 0)  # any less is the rounding of a constant
    scale, chosen, axes = np.where(sd > 0, sd, np.inf), np.arange(values.size), None
    if values.size > MOST_DENSE:
        chosen, axes = _skeleton(variables, (values - mean) / scale)
        values = rearrange(values, lambda entries: entries[chosen])
        measure = normalize(density, options, [values], may_sample=False)
    cov, cov_error = measure.covariance([values])
    root = covariance_root(cov / scale[chosen] / scale[chosen, None], cov_error)
    root = root[root.any(axis=1)]
    root = root if axes is None else root @ axes
    relative_error = max(cov_error, np.abs(np.square(root).sum(0) - (sd > 0)).max())
    if not relative_error < ROUGHEST:
        raise NotConverged("The covariances that lmmse needs could not be integrated to a known accuracy.")
    return _Moments(mean, error, root * sd, float(relative_error), measure.method)


def _skeleton(variables: Sequence[Variable], scores: Expr) -> tuple[np.ndarray, np.ndarray]:
    """Some entries of a long list, and the rows that make all the others from them: an interpolative decomposition.

    It is found by QR with column pivoting (Cheng, Gimbutas, Martinsson and Rokhlin, 2005) on draws of the list. The
    extreme ones of many are among those, since the tails need entries of their own.
    """
    from scipy.linalg import qr, solve_triangular

    layout, count = Layout([x.symbol for x in variables]), int(np.clip(SKELETON_NUMBERS // scores.size, 32, MOST_DENSE))
    points = layout.pack(draw_variables(variables, np.random.default_rng(0), SKELETON_POOL))
    ranks = 2 ** np.arange(8) - 1
    extremes = np.argsort(points, axis=0)[[*ranks, *(-1 - ranks)]].ravel()[: count // 2]
    (draws,) = Program(scores)(layout.split(points[np.concatenate([extremes, np.arange(count - len(extremes))])]))
    r, order = qr(draws[np.isfinite(draws).all(axis=1)], mode="r", pivoting=True)
    rank = max(1, int((np.abs(r.diagonal()) > np.sqrt(EPSILON * count)).sum()))  # what is left is lost in a variance
    return order[:rank], solve_triangular(r[:rank, :rank], r[:rank])[:, np.argsort(order)]


def _by_sampling(variables: Sequence[Variable], values: Expr, options: Options) -> _Moments:
    """A sample's means and covariances err together, so `relative_error` stands for both, and `error` is rounding."""
    if has_integral(values):
        raise NotConverged("The moments that lmmse needs are integrals of integrals, and didn't settle.")
    program, rng = Program(values), np.random.default_rng(options.seed)
    width = max(program.width, *(x.symbol.size for x in variables))
    if FIRST_DRAWS * values.size > MOST_NUMBERS:
        raise NotConverged(f"The moments of {values.size:,} nonlinear values are too costly to sample.")

    def draw(count: int) -> Draws:
        return Draws(program(draw_variables(variables, rng, count))[0])

    # Covariances have a standard error of about 1 / sqrt(draws), so their number is known beforehand.
    count = min(max((SHARE * (options.tolerance or TOLERANCE)) ** -2, FIRST_DRAWS), MOST_NUMBERS / (1 + values.size))
    draws, _ = draw_until(draw, lambda _: 0, count, batch=max(1, BATCH_NUMBERS // width))
    mean = draws.values.mean(0)
    deviations = (draws.values - mean) * (np.ptp(draws.values, axis=0) > 0)
    cov = deviations.T @ deviations / len(draws)
    sd = np.sqrt(cov.diagonal())
    squares = np.square(deviations / np.where(sd > 0, sd, 1), out=deviations)
    if not np.isfinite(cov).all() or not np.isfinite(draws.mean(squares.max(1)[:, None]).value).all():
        raise NotConverged("A moment that lmmse needs rests on a few extreme draws of the prior, and may not exist.")
    root = covariance_root(cov)
    relative_error = STANDARD_ERRORS * max(draws.standard_error(squares).max(), len(draws) ** -0.5)
    rounding = EPSILON * np.sqrt(len(draws)) * (np.abs(mean) + sd)
    return _Moments(mean, rounding, root[root.any(axis=1)], relative_error, SAMPLING)


def _require_variances(quantities: Sequence[Expr], spreads: Iterable[Array]) -> None:
    for quantity, spread in zip(quantities, spreads, strict=True):
        if not np.isfinite(spread).all():
            raise NoVariance(quantity)


def _is_entrywise(variables: Sequence[Variable], quantities: Sequence[Expr]) -> bool:
    """Whether entry i of each quantity is a function of entry i alone, of one list of independent values."""
    x = variables[0]
    if len(variables) > 1 or x.symbol.size < 2 or x.distribution.event_shape:
        return False
    return all(g.shape == x.shape and is_elementwise(g, x.symbol) for g in quantities)


def _entry_by_entry(x: Variable, quantities: Sequence[Expr], terms: Terms) -> Integrated:
    from estcli.inference.expect.closed_forms import entry_means

    count = len(quantities)
    check_loadings(count * x.symbol.size, x.shape)
    means = [evaluate(entry_means(x, quantity)) for quantity in quantities]
    cov = np.zeros((*x.shape, count, count))
    for i, j in combinations_with_replacement(range(count), 2):
        product = (quantities[i] - means[i]) * (quantities[j] - means[j])
        cov[..., i, j] = cov[..., j, i] = evaluate(entry_means(x, product))
    spreads = [np.sqrt(cov[..., i, i]) for i in range(count)]
    _require_variances(quantities, spreads)
    roots = covariance_root(cov.reshape(-1, count, count), ENTRY_ERROR)
    numbers = terms.new(count * x.symbol.size, x.symbol.names)
    errors = [ENTRY_ERROR * (np.abs(mean) + spread) for mean, spread in zip(means, spreads, strict=True)]
    expansions = [from_roots(means[i], errors[i], numbers, roots[..., i, None]) for i in range(count)]
    return Integrated(expansions, ENTRY_ERROR, ENTRYWISE)
