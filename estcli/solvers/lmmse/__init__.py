"""The linear estimator of least mean square error.

`propagation` passes moments down the model, each as an `expansion`: a mean, with loadings on uncorrelated terms.
`products` finds the parts that `polynomials` can multiply exactly, and `integration` takes the rest to `covariances`
(quadrature) or to `sampling`, after `tabulation` of a moment that is itself an integral. `estimator` whitens the
observed variables (`readings`) and solves one `regression`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import Failure, Inapplicable
from estcli.graph.expr import Expr, variable
from estcli.graph.structure import substitute
from estcli.inference.space import Layout
from estcli.options import Options
from estcli.results import Covariance, Estimate, LmmseResult
from estcli.solvers.lmmse.estimator import Estimator, from_model, from_moments
from estcli.solvers.lmmse.expansion import features

if TYPE_CHECKING:
    from estcli.model.build import Problem


def solve(problem: Problem, options: Options) -> LmmseResult:
    """E[X] + Cov(X, Y) Cov(Y)^-1 (y - E[Y]).

    Each derived quantity that isn't affine is estimated apart, so that the rest share neither its cost nor its fate.
    """
    unknowns, derived, is_seen = _quantities(problem)
    affine = {x.name: x for x in unknowns} | {name: x for name, x in derived.items() if not features(x)}
    estimator = _estimator(problem, list(affine.values()), options)
    estimates: dict[str, Estimate | None] = {**dict.fromkeys([*(x.name for x in unknowns), *derived])}
    estimates |= _estimates(affine, estimator, is_seen)
    notes = list(estimator.notes)
    for name in (name for name in derived if name not in affine):
        try:
            estimates |= _estimates({name: derived[name]}, _estimator(problem, [derived[name]], options), is_seen)
        except Failure as failure:
            notes.append(f"`{name}` has no estimate. {failure.message}")
    layout = Layout(unknowns)
    root = estimator.error_root[: layout.size]
    covariance = Covariance(layout.labels, root @ root.T) if options.wants("covariance") else None
    return LmmseResult(estimates, estimator.method, notes, covariance, estimator.observed)


def _quantities(problem: Problem) -> tuple[Sequence[Expr], dict[str, Expr], bool]:
    """The unknowns that are numbers, the derived quantities, and whether there is an observation."""
    if moments := problem.moments:
        derived = {name: substitute(x, moments.observation or {}) for name, x in moments.derived.items()}
        return moments.unknowns, derived, moments.observation is not None
    model = problem.model
    unknowns = [x.symbol for x in model.unknowns if not x.labels]
    if not unknowns and not model.derived:
        x = model.unknowns[0]
        raise Inapplicable(f"lmmse estimates numbers, and `{x.name}` is a label. Use `map` or `mmse`.", x.location)
    return unknowns, {name: model.at_observation(x) for name, x in model.derived.items()}, model.observation is not None


def _estimator(problem: Problem, quantities: Sequence[Expr], options: Options) -> Estimator:
    if problem.moments is None:
        return from_model(problem.model, quantities, options)
    if any(features(x) for x in quantities):
        raise Inapplicable("`moments` give the moments of linear formulas only.")
    return from_moments(problem.moments, quantities)


def _estimates(quantities: Mapping[str, Expr], estimator: Estimator, is_seen: bool) -> dict[str, Estimate]:
    layout = Layout([variable(name, x.shape) for name, x in quantities.items()])
    mse = np.square(estimator.error_root).sum(axis=1)
    values, errors, offsets, mses = map(layout.split, (estimator.value, estimator.error, estimator.offset, mse))
    return {
        name: Estimate(
            value=values[name] if is_seen else None,
            error=errors[name],
            gain=estimator.gain[layout.slices[name]].reshape(*x.shape, -1),
            offset=offsets[name],
            mse=mses[name],
        )
        for name, x in quantities.items()
    }
