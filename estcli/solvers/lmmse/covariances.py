"""The covariances of a list of functions, from the measure of their variables' prior."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arrays import rearrange
from estcli.graph.derivatives import EPSILON
from estcli.graph.expr import Array, Expr
from estcli.graph.program import Program
from estcli.inference.integrate.choice import normalize
from estcli.inference.space import Layout, Space
from estcli.model.model import Model
from estcli.options import Options
from estcli.solvers.lmmse.expansion import covariance_root
from estcli.solvers.lmmse.sampling import ListMoments

VERY_FEW = 6  # entries, whose products are as cheaply integrated one by one as on a lattice
FEW, MAX_CHOSEN = 24, 200  # up to the first, every covariance is integrated
POOL, TAIL_RANKS = 50_000, np.array([0, 1, 3, 6, 12, 25, 50, 100, 200])  # draws, and those kept from each tail
DRAWN_NUMBERS, LATTICE_NUMBERS = 30_000_000, 30_000_000
NUMBERS_PER_PAIR = 50_000  # past this, a lattice costs more than the integrals that it would save
NEGLIGIBLE = 1e-7  # what is left of an entry, in its own sd: that variance is lost in rounding
AGREEMENT = 1e-11  # of a lattice's means and variances with the measure's, in sd
REACH = 5.0  # of a lattice, in asinh of the coordinates' sd


def measured_moments(prior: Model, values: Expr, options: Options, check: Callable[[Array], None]) -> ListMoments:
    """Means come first, so that the covariances are of centred values. `check` is shown each entry's sd."""
    measure = normalize(prior.log_prior(), options, [values])
    mean, error, sd = measure.expect(values)
    check(sd)
    sd = np.where(sd > 16 * EPSILON * np.abs(mean), sd, 0)  # any less is the rounding of a constant
    scale = np.where(sd > 0, sd, 1)
    standard = (values - mean) * ((sd > 0) / scale)
    chosen, axes, found = np.arange(values.size), np.eye(min(values.size, FEW)), None
    if values.size > VERY_FEW:
        pool = prior.simulate(np.random.default_rng(0), POOL)
        if values.size > FEW:
            chosen, axes = _spanning_entries(prior, standard, pool)
            standard = rearrange(standard, lambda x: x[chosen])
        most = min(LATTICE_NUMBERS, NUMBERS_PER_PAIR * values.size**2)
        found = _on_lattice(prior, standard, pool, sd[chosen] > 0, AGREEMENT + (error / scale)[chosen], most)
    cov, cov_error = found or _from_products(prior, standard, options)
    if not np.isfinite(cov_error):
        raise NotConverged("The covariances that lmmse needs could not be integrated to a known accuracy.")
    loadings = covariance_root(cov, cov_error) @ axes
    loadings = loadings[loadings.any(axis=1)]
    missed = np.abs(np.square(loadings).sum(0) - (sd > 0)).max()  # the share of a variance that the chosen leave out
    return ListMoments(mean, error, loadings * scale, max(missed, cov_error), measure.method)


def _from_products(prior: Model, scores: Expr, options: Options) -> tuple[np.ndarray, float]:
    """Of a list whose entries have means near 0, and its error relative to the largest entry."""
    rows, columns = np.triu_indices(scores.size)
    products = rearrange(scores, lambda x: x[rows]) * rearrange(scores, lambda x: x[columns])
    mean, error, _ = normalize(prior.log_prior(), options, [products]).expect(products)
    cov = np.zeros((scores.size, scores.size))
    cov[rows, columns] = cov[columns, rows] = mean
    return cov, float(error.max() / max(cov.max(), 1))


def _on_lattice(
    prior: Model, scores: Expr, pool: Mapping[str, Array], variances: np.ndarray, allowed: np.ndarray, most: int
) -> tuple[np.ndarray, float] | None:
    """One matrix product gives every covariance, on a trapezoid rule fine enough to match the known variances."""
    space = Space(prior.unknowns)
    if space.discrete:
        return None
    low, centre, high = np.nanquantile(space.to_coordinates(pool), [0.16, 0.5, 0.84], axis=0)
    program = Program(space.pull(prior.log_prior().log_value) + space.log_jacobian, space.pull(scores))
    count, before = 33, np.inf
    while count**space.size * program.width <= most:
        steps = np.linspace(-REACH, REACH, count)[np.indices([count] * space.size).reshape(space.size, -1).T]
        log_density, values = program(space.coordinates.split(centre + (high - low) / 2 * np.sinh(steps)))
        log_weights = np.nan_to_num(log_density, nan=-np.inf, neginf=-np.inf) + np.log(np.cosh(steps)).sum(axis=1)
        weights = np.exp(log_weights - log_weights.max())
        weights, values = weights[weights > 0] / weights.sum(), values[weights > 0]
        cov = values.T * weights @ values
        misses = np.maximum(np.abs(weights @ values), np.abs(np.diag(cov) - variances))
        # Symmetry can make every variance right while the covariances are not, so two rules must agree too.
        if (misses <= allowed).all() and np.abs(cov - before).max() <= allowed.max():
            return cov, float(2 * allowed.max())
        count, before = int(1.3 * count) + 1, cov
    return None


def _spanning_entries(prior: Model, standard: Expr, pool: Mapping[str, Array]) -> tuple[np.ndarray, np.ndarray]:
    """A few entries, and the rows that make all the others from them: smooth functions of few variables are alike."""
    count = int(np.clip(DRAWN_NUMBERS // standard.size, 32, 1024))
    layout = Layout([x.symbol for x in prior.unknowns])
    points = layout.pack(pool)
    extremes = np.argsort(points, axis=0)[[*TAIL_RANKS, *(-1 - TAIL_RANKS)]].ravel()
    (draws,) = Program(standard)(layout.split(points[np.concatenate([extremes[: count // 2], np.arange(count // 2)])]))
    draws = draws[np.isfinite(draws).all(axis=1)]
    rest = draws.copy()
    chosen: list[int] = []
    while len(chosen) < MAX_CHOSEN:  # Gram-Schmidt, on the entry that the chosen ones explain least
        squares = np.einsum("ij,ij->j", rest, rest)
        if chosen and squares.max() <= NEGLIGIBLE**2 * len(draws):
            break
        chosen.append(best := int(squares.argmax()))
        rest -= np.outer(rest[:, best], rest[:, best] @ rest / (squares[best] or 1))
    return np.array(chosen), np.linalg.pinv(draws[:, chosen]) @ draws
