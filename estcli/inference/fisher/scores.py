"""Information as an average over the data: of the scores' products, or of minus the log likelihood's Hessian."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints
from estcli.graph.arithmetic import GUARDS
from estcli.graph.arrays import broadcast, sum_to
from estcli.graph.derivatives import directional, gradient
from estcli.graph.expr import Expr, constant, walk
from estcli.graph.program import evaluate
from estcli.graph.structure import entry, substitute
from estcli.inference.expect import NEGLIGIBLE, Expected, expect
from estcli.inference.montecarlo.draws import draw_variables
from estcli.inference.target import Target, Variable, factor_of, prior_factor, prior_target
from estcli.method import Method, joined
from estcli.options import Options

PILOT_DRAWS = 48  # data sets, on which the integral over the latent variables is checked
FEW_NUMBERS = 16  # of data. With more, the Hessian is a sum of many terms, and varies less than the scores' products


class Information(NamedTuple):
    matrix: np.ndarray
    error: np.ndarray
    method: Method


def irregular(why: str) -> NoAnswer:
    return NoAnswer("irregular", f"There is no Cramér-Rao bound: {why}.")


def of_conditional(y: Variable, parents: Sequence[Variable], step: Expr, options: Options) -> Information:
    """That of one variable given its parents. It adds over its draws."""
    _require_fixed_support(y, step)
    law = y.distribution
    terms = broadcast(law.log_density(y.symbol), y.shape[: len(y.shape) - len(law.event_shape)])
    scores = [_at_truth(directional(terms, [step], [constant(unit)]), step) for unit in np.eye(step.size)]
    quantities = [sum_to(g, ()) for g in _products(scores) + scores]
    return _from_means(expect(_true([*parents, y], step), quantities, options), step.size, y.name, terms.size)


def of_marginal(variables: Sequence[Variable], latent: Collection[str], step: Expr, options: Options) -> Information:
    """That of some observed variables together, with their latent ones integrated out."""
    from estcli.inference.marginalize import marginalize

    hidden, observed = [x for x in variables if x.name in latent], [x for x in variables if x.name not in latent]
    if all(u.distribution.support.is_discrete for u in hidden):  # an integral might smooth a moving edge away
        for y in observed:
            _require_fixed_support(y, step)
    factors = (*map(prior_factor, hidden), *(factor_of(y, y.symbol) for y in observed))
    marginal = marginalize(Target(tuple(hidden), factors, {}), latent)
    log_likelihood, drawn = marginal.target.log_value, _true(variables, step)
    (slope,) = gradient(log_likelihood, [step])
    score = _at_truth(slope, step)
    pilot = draw_variables(drawn, np.random.default_rng(0), PILOT_DRAWS + step.size)
    pilot = {y.name: pilot[y.name] for y in observed}
    accuracy = marginal.error(pilot | {step.name: np.zeros(step.shape)}).max()
    tried = np.broadcast_to(evaluate(score, pilot), (PILOT_DRAWS + step.size, step.size))
    if not np.isfinite(accuracy + tried).all():
        raise NotConverged("The integral over the latent variables didn't settle at the true values.")
    sds = np.sqrt(np.square(tried).mean(0))

    scores = [entry(score, i) for i in range(step.size)]
    quantities = _products(scores)
    # A direction with no information shows as a score of exactly 0, where the Hessian is 0 only on average.
    is_regular = sds.all() and np.linalg.matrix_rank(tried / sds, 1e-6) == step.size and _is_smooth(variables, step)
    if is_regular and sum(y.symbol.size for y in observed) > FEW_NUMBERS:
        rows = [_at_truth(gradient(entry(slope, i), [step])[0], step) for i in range(step.size)]
        quantities = [-entry(rows[i], j) for i, j in combinations_with_replacement(range(step.size), 2)]
    # The pilot's sizes are rough, so they serve only for the means that may be near 0.
    sizes = (np.outer(sds, sds) * (1 - np.eye(step.size)))[np.triu_indices(step.size)]
    units = dict(zip(quantities, sizes, strict=True)) | dict(zip(scores, sds, strict=True))
    quantities += [] if is_regular else scores
    means = expect(drawn, quantities, options, units=units, log_marginal=_at_truth(log_likelihood, step))
    if any(mean.undefined > NEGLIGIBLE for mean in means):
        raise NotConverged("The integral over the latent variables didn't settle for some of the data.")
    matrix, error, method = _from_means(means, step.size, observed[-1].name, 1)
    scale = np.sqrt(np.abs(np.diag(matrix)))
    return Information(matrix, error + 2 * accuracy * np.outer(scale, scale), joined("; ", [marginal.method, method]))


def _at_truth(x: Expr, step: Expr) -> Expr:
    return substitute(x, {step.name: np.zeros(step.shape)})


def _true(variables: Sequence[Variable], step: Expr) -> list[Variable]:
    return [replace(x, distribution=x.distribution.given({step.name: np.zeros(step.shape)})) for x in variables]


def _products(scores: Sequence[Expr]) -> list[Expr]:
    return [a * b for a, b in combinations_with_replacement(scores, 2)]


def _require_fixed_support(y: Variable, step: Expr) -> None:
    for node in walk([y.distribution.log_density(y.symbol)]):
        if node.op in GUARDS and {y.name, step.name} <= node.args[1].names:
            raise irregular(f"the support of `{y.name}` moves with the unknowns")


def _is_smooth(variables: Sequence[Variable], step: Expr) -> bool:
    """Whether no kink, jump or edge of the joint density moves with the unknowns."""
    points = breakpoints([prior_target(variables).log_value], step.names, PIECEWISE)
    return all(point.zero.names <= step.names for point in points)


def _from_means(means: Sequence[Expected], size: int, name: str, terms: int) -> Information:
    """From those of the matrix's upper triangle, and then of any scores, each a sum of so many terms."""
    rows, columns = np.triu_indices(size)
    matrices = np.zeros((2, size, size))
    matrices[:, rows, columns] = matrices[:, columns, rows] = np.array([mean[:2] for mean in means[: len(rows)]]).T
    for mean, variance in zip(means[len(rows) :], np.diag(matrices[0]), strict=False):
        if abs(mean.value) > 2 * mean.error + 1e-6 * math.sqrt(variance * terms):
            raise irregular(f"the score of `{name}` doesn't average 0, as at a jump or on a boundary")
    return Information(matrices[0], matrices[1], joined("; ", [mean.method for mean in means]))
