"""Moments of nonlinear functions of a few variables, from the measure of their prior."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.formula.arithmetic import absolute
from estcli.formula.arrays import broadcast, concatenate, rearrange
from estcli.formula.expr import Array, Expr, variable, walk
from estcli.formula.program import Program, evaluate
from estcli.formula.structure import substitute
from estcli.inference.measures.choice import normalize
from estcli.inference.space import Layout
from estcli.inference.target import Variable
from estcli.model.model import Model
from estcli.options import Options
from estcli.solvers.lmmse.expansion import Expansion, check_loadings, covariance_root, from_roots
from estcli.solvers.lmmse.polynomials import Terms
from estcli.solvers.lmmse.sampling import SAMPLING, ListMoments, sampled_mean, sampled_moments

FEW = 24  # up to this many numbers, every covariance is integrated
MAX_CHOSEN = 80
POOL, TAIL_RANKS = 100_000, np.array([0, 1, 3, 6, 12, 25, 50, 100, 200])  # draws, and those kept from each tail
MAX_CONTINUOUS, MAX_ENTRIES = 3, 16  # of the variables, for quadrature and sums
ENTRYWISE, ENTRY_ERROR = "quadrature over each entry", 1e-11
DRAWN_NUMBERS = 30_000_000
NEGLIGIBLE = 1e-7  # what is left of an entry, in its own sd: that variance is lost in rounding


class Integrated(NamedTuple):
    expansions: list[Expansion]
    relative_error: float  # of the covariances
    method: str


def _without_formulas(prior: Model, quantity: Expr) -> tuple[Model, Expr]:
    """The variables' law and the quantity, with a formula in the place of each variable that has no noise."""
    formulas: dict[str, Expr] = {}
    for x in prior.unknowns:
        values = x.distribution.support.values
        if values and len(values) == 1:
            formulas[x.name] = broadcast(substitute(values[0], formulas), x.shape)
    return prior.given(formulas) if formulas else prior, substitute(quantity, formulas)


def integrate_mean(variables: Sequence[Variable], quantity: Expr, options: Options) -> tuple[Array, Array, str]:
    """The mean, its error, and the method."""
    if _is_entrywise(variables, [quantity]):
        mean, size = (_expect_entries(variables[0], x) for x in (quantity, absolute(quantity)))
        return mean, ENTRY_ERROR * size, ENTRYWISE
    prior, quantity = _without_formulas(Model(tuple(variables), (), None), quantity)
    if not _is_in_reach(prior):
        return *sampled_mean(prior, quantity, options), SAMPLING
    measure = normalize(prior.log_prior(), options, [quantity])
    mean, error, _ = measure.expect(quantity)
    return mean, error, measure.method


def integrate_moments(prior: Model, quantities: Sequence[Expr], terms: Terms, options: Options) -> Integrated:
    """The variables come after their ancestors."""
    if _is_entrywise(prior.unknowns, quantities):
        return _entry_by_entry(prior.unknowns[0], quantities, terms)
    prior, values = _without_formulas(prior, concatenate(quantities))
    layout = Layout([variable(str(i), x.shape) for i, x in enumerate(quantities)])
    found = None
    if _is_in_reach(prior):
        with contextlib.suppress(NotConverged):
            found = _by_measure(
                prior, values, options, lambda sd: _require_variances(quantities, layout.split(sd).values())
            )
    *arrays, relative_error, method = found or sampled_moments(prior, values, options)
    own = terms.new_block(len(arrays[-1]))
    parts = zip(*(layout.split(x).values() for x in arrays), strict=True)
    return Integrated([Expansion(mean, error, own, rows) for mean, error, rows in parts], relative_error, method)


def _is_in_reach(prior: Model) -> bool:
    """Of quadrature. Beyond it, the prior's own draws are better than any sampler's."""
    sizes = [
        (x.symbol.size - x.distribution.support.is_simplex, x.distribution.support.is_discrete) for x in prior.unknowns
    ]
    return (
        sum(n for n, is_discrete in sizes if not is_discrete) <= MAX_CONTINUOUS
        and sum(n for n, _ in sizes) <= MAX_ENTRIES
    )


def _by_measure(prior: Model, values: Expr, options: Options, check_spreads: Callable[[Array], None]) -> ListMoments:
    """Means come first, so that the covariances are of centred values."""
    measure = normalize(prior.log_prior(), options, [values])
    mean, error, sd = measure.expect(values)
    check_spreads(sd)
    scale = np.where(sd > 0, sd, 1)
    standard = (values - mean) / scale
    chosen, axes = (
        (np.arange(values.size), np.eye(values.size)) if values.size <= FEW else _skeleton(prior, standard, options)
    )
    cov, cov_error = _covariance(prior, rearrange(standard, lambda x: x[chosen]), options)
    if not np.isfinite(cov_error):
        raise NotConverged("The covariances that lmmse needs could not be integrated to a known accuracy.")
    loadings = covariance_root(cov) @ axes
    loadings = loadings[loadings.any(axis=1)]
    missed = np.abs(np.square(loadings).sum(0) - (sd > 0)).max()  # the share of a variance that the chosen leave out
    return ListMoments(mean, error, loadings * scale, max(missed, cov_error), measure.method)


def _covariance(prior: Model, scores: Expr, options: Options) -> tuple[np.ndarray, float]:
    """Of a list whose entries have means near 0, and its error relative to the largest entry."""
    rows, columns = np.triu_indices(scores.size)
    products = rearrange(scores, lambda x: x[rows]) * rearrange(scores, lambda x: x[columns])
    mean, error, _ = normalize(prior.log_prior(), options, [products]).expect(products)
    cov = np.zeros((scores.size, scores.size))
    cov[rows, columns] = cov[columns, rows] = mean
    return cov, float(error.max() / max(cov.max(), 1))


def _require_variances(quantities: Sequence[Expr], spreads: Iterable[Array]) -> None:
    for quantity, spread in zip(quantities, spreads, strict=True):
        if not np.isfinite(spread).all():
            names = " and ".join(f"`{name}`" for name in sorted(quantity.names))
            subject = names if quantity.name else f"a function of {names} that it needs"
            raise NoAnswer("no_variance", f"{subject} has no variance")


def _is_entrywise(variables: Sequence[Variable], quantities: Sequence[Expr]) -> bool:
    """Whether entry i of each quantity is a function of entry i alone, of one list of independent values."""
    x = variables[0]
    if len(variables) > 1 or x.symbol.size < 2 or x.distribution.event_shape:
        return False
    return all(node.shape == x.shape and (node.name or node.op.partials) for node in walk(quantities) if node.names)  # type: ignore[union-attr]


def _expect_entries(x: Variable, quantity: Expr) -> np.ndarray:
    from estcli.distributions.integrals import expectation_of

    def at(value: Expr) -> Expr:
        new: dict[Expr, Expr] = {}
        for node in walk([quantity]):
            new[node] = node.op(*map(new.__getitem__, node.args)) if node.op else value if node.name else node
        return new[quantity]

    return np.broadcast_to(evaluate(expectation_of(x.distribution, at)), x.shape)


def _entry_by_entry(x: Variable, quantities: Sequence[Expr], terms: Terms) -> Integrated:
    count = len(quantities)
    check_loadings(count * x.symbol.size, x.shape)
    means = [_expect_entries(x, quantity) for quantity in quantities]
    cov = np.zeros((*x.shape, count, count))
    for i, j in combinations_with_replacement(range(count), 2):
        cov[..., i, j] = cov[..., j, i] = _expect_entries(x, (quantities[i] - means[i]) * (quantities[j] - means[j]))
    spreads = [np.sqrt(cov[..., i, i]) for i in range(count)]
    _require_variances(quantities, spreads)
    roots, own = covariance_root(cov.reshape(-1, count, count)), terms.new_block(count * x.symbol.size)
    errors = [ENTRY_ERROR * (np.abs(mean) + spread) for mean, spread in zip(means, spreads, strict=True)]
    expansions = [from_roots(means[i], errors[i], own, roots[..., i, None]) for i in range(count)]
    return Integrated(expansions, ENTRY_ERROR, ENTRYWISE)


def _skeleton(prior: Model, standard: Expr, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """A few entries, and the rows that make all the others from them: smooth functions of few variables are alike."""
    count = int(np.clip(DRAWN_NUMBERS // standard.size, 32, 1024))
    layout = Layout([x.symbol for x in prior.unknowns])
    pool = layout.pack(prior.simulate(np.random.default_rng(options.seed), POOL))
    extremes = np.argsort(pool, axis=0)[[*TAIL_RANKS, *(-1 - TAIL_RANKS)]].ravel()
    (draws,) = Program(standard)(layout.split(pool[np.concatenate([extremes[: count // 2], np.arange(count // 2)])]))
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
