"""The linear estimator of least mean square error, from a model's moments or from given ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import Failure, Inapplicable, NoAnswer, NotConverged
from estcli.graph.expr import Expr, constant, variable
from estcli.graph.structure import substitute
from estcli.inference.gaussian.covariance import covariance_root
from estcli.inference.moments.best_linear import Estimator, Reading, best_linear
from estcli.inference.moments.expansion import Expansion, NoVariance, RelativeErrors, expand, features
from estcli.inference.moments.propagation import Propagation
from estcli.inference.transforms import Layout
from estcli.method import Method, joined
from estcli.model.joint import JointModel
from estcli.model.legality import illegal_variable
from estcli.model.model import Model, Observed
from estcli.model.problem import Moments
from estcli.numerics.precision import EPSILON
from estcli.options import Options
from estcli.results import Covariance, Estimate, LmmseResult

if TYPE_CHECKING:
    from estcli.model.build import Problem

MAX_DRAWN = 500  # values in one draw of the whole model
EXACT = Method("exact moments", "The model is affine or polynomial, so its moments follow from those of its parts.")
GIVEN = Method("given moments", "The spec gives the means and covariances.")
INTEGRATED = Method("moments by", "Some mean or variance is no low polynomial, so it is averaged over the prior.")


def solve(problem: Problem, options: Options) -> LmmseResult:
    """E[X] + Cov(X, Y) Cov(Y)^-1 (y - E[Y])."""
    predictions, result = problem.predictions, _of_model(problem, options)
    if predictions is None:
        return result
    from estcli.solvers.predictions import estimated_apart

    notes = list(result.notes)

    def estimate(name: str, model: Model) -> Estimate | None:
        if any(x.labels and x.name == name for x in model.unknowns):
            raise Inapplicable("It is a label, and lmmse estimates numbers.")
        if not model.steps:
            estimator = from_model(model, [model.derived[name]], options)
            return _estimates(model.derived, estimator, model.observation is not None)[name]
        from estcli.solvers.sequences import linear_estimates

        own = linear_estimates(problem, model, [], model.derived)
        notes.extend(own.notes)
        return own.estimates[name]

    predicted = estimated_apart(predictions, problem.model, estimate, notes)
    return result._replace(estimates={**result.estimates, **predicted}, notes=notes)


def _of_model(problem: Problem, options: Options) -> LmmseResult:
    """Each derived quantity that isn't affine is estimated apart, so that the rest share neither its cost nor fate."""
    unknowns, derived, is_seen = _quantities(problem)
    if problem.moments is None and problem.model.steps:
        from estcli.solvers.sequences import linear_estimates

        model = problem.model.complete
        _check_applies(model)
        return linear_estimates(problem, model, unknowns, derived)
    affine = {x.name: x for x in unknowns} | {name: x for name, x in derived.items() if not features(x)}
    estimator = _estimator(problem, list(affine.values()) or [constant(0)], options)
    estimates: dict[str, Estimate | None] = {**dict.fromkeys([*(x.name for x in unknowns), *derived])}
    estimates |= _estimates(affine, estimator, is_seen)
    notes = list(estimator.notes)
    if problem.moments is None:
        circular = [x.name for x in problem.model.unknowns if x.is_circular]
        notes += [f"A linear estimate takes the circular `{name}` as a number in its range." for name in circular]
    for name in (name for name in derived if name not in affine):
        try:
            estimates |= _estimates({name: derived[name]}, _estimator(problem, [derived[name]], options), is_seen)
        except Failure as failure:
            notes.append(f"`{name}` has no estimate. {failure.message}")
    layout = Layout(unknowns)
    root = estimator.error_root[: layout.size]
    covariance = Covariance(layout.labels, root @ root.T) if unknowns and options.wants("covariance") else None
    return LmmseResult(estimates, estimator.method, notes, covariance, estimator.observed)


def _quantities(problem: Problem) -> tuple[Sequence[Expr], dict[str, Expr], bool]:
    """The unknowns that are numbers, the derived quantities, and whether there is an observation."""
    if moments := problem.moments:
        derived = {name: substitute(x, moments.observation or {}) for name, x in moments.derived.items()}
        return moments.unknowns, derived, moments.observation is not None
    model = (problem.model.as_written or problem.model).complete
    unknowns = [x.symbol for x in model.unknowns if model.shows(x.name) and not x.labels]
    derived = {name: x for name, x in model.reported.items() if name in model.derived}
    if not (unknowns or derived or problem.predictions):
        x = next(x for x in model.unknowns if model.shows(x.name))
        raise Inapplicable(f"lmmse estimates numbers, and `{x.name}` is a label. Use `map` or `mmse`.", x.location)
    return unknowns, derived, model.observation is not None


def _estimator(problem: Problem, quantities: Sequence[Expr], options: Options) -> Estimator:
    if problem.moments is None:
        return from_model(problem.model.as_written or problem.model, quantities, options)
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


def from_model(model: Model, quantities: Sequence[Expr], options: Options) -> Estimator:
    model = model.complete
    _check_applies(model)
    if isinstance(model, JointModel) and not any(map(features, quantities)) and (exact := model.exact_moments()):
        return from_moments(exact, quantities)._replace(method=EXACT)
    try:
        moments, parts = _propagated(model, quantities, options)
    except NoVariance as lack:
        subject = f"`{lack.quantity.name}`" if lack.quantity.name else "The quantity"
        raise NoAnswer(
            "no_variance",
            f"{subject} has no finite variance under this model, so there is no linear estimator. `map` and `mmse`"
            " don't need one. Lighter tails or a narrower prior may give it one.",
        ) from None
    seen = model.observation or {}
    readings = {name: _reading(*part, moments.errors.noise, seen.get(name)) for name, part in parts.items()}
    method = joined(" ", [INTEGRATED, joined(" and ", moments.methods)]) if moments.methods else EXACT
    return best_linear([moments.expand(x) for x in quantities], readings, method, moments.errors)


def _reading(signal: Expansion, noise: np.ndarray, noise_error: float, seen: Observed | None) -> Reading:
    return Reading(signal, noise, noise_error, *((seen.values, seen.counts) if seen else (None, None)))


def _propagated(
    model: Model, quantities: Sequence[Expr], options: Options, *, draws_data: bool = False
) -> tuple[Propagation, dict[str, tuple[Expansion, np.ndarray]]]:
    """With each observed variable's signal and noise. Where those can't be integrated, a few data are drawn too."""
    joint = model.before_observing().log_prior() if isinstance(model, JointModel) else None
    try:
        moments = Propagation(model.unknowns + model.observed, quantities, options, joint=joint, draws_data=draws_data)
        return moments, {y.name: moments.signal_and_noise(y) for y in model.observed}
    except NotConverged:
        has_counts = any(seen.counts is not None for seen in (model.observation or {}).values())
        is_few = sum(x.symbol.size for x in model.unknowns + model.observed) <= MAX_DRAWN
        if draws_data or has_counts or not is_few or joint:
            raise
    return _propagated(model, quantities, options, draws_data=True)


def from_moments(moments: Moments, quantities: Sequence[Expr]) -> Estimator:
    """The quantities are affine."""
    layout, root = Layout(moments.unknowns + moments.observed), covariance_root(moments.cov)
    root = root[root.any(axis=1)]
    means, loadings, terms = layout.split(moments.mean), layout.split(root), np.arange(len(root))
    known = {name: Expansion(mean, EPSILON * np.abs(mean), terms, loadings[name]) for name, mean in means.items()}
    seen = moments.observation or {}
    readings = {y.name: Reading(known[y.name], np.zeros((1, 1)), 0.0, seen.get(y.name)) for y in moments.observed}
    targets = [expand(x, lambda leaf: known[leaf.name]) for x in quantities]
    return best_linear(targets, readings, GIVEN, RelativeErrors(16 * EPSILON * len(moments.cov)))


def _check_applies(model: Model) -> None:
    for x in model.unknowns:
        if not x.distribution.is_proper:
            message = f"lmmse needs the mean and variance of `{x.name}`, and an improper prior has none."
            raise Inapplicable(f"{message} Give it a proper prior, or use `ml` or `mmse`.", x.location)
    for y in model.observed:
        if y.labels:
            raise Inapplicable(
                f"lmmse is linear in the observation, and `{y.name}` is a label, not a number.", y.location
            )
        if model.observation and model.observation[y.name].is_censored:
            raise Inapplicable(f"lmmse needs the values of `{y.name}`, and some are censored.", y.location)
    if not model.prior_is_whole() and (illegal := illegal_variable(model.unknowns + model.observed)):
        raise Inapplicable(
            f"The prior has real mass where a parameter of `{illegal.name}` is illegal, so the moments that lmmse"
            " needs are undefined. Keep the prior to legal values, with `support`.",
            illegal.location,
        )
