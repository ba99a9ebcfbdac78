"""How far each estimator errs: at a true value, or on average over the prior.

`estimators` makes each a function of a batch of data sets, and an `experiment` holds them with the law of the data.
`exact` integrates or sums their errors where it can, and `simulation` draws them otherwise. To solve fewer draws in
full, `subsampling` corrects rough estimates that `grids` reads off a `summary` of the density. `information` gives the
Cramér-Rao bound.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import Failure, Inapplicable, NoAnswer, NotConverged
from estcli.formula.arrays import broadcast
from estcli.formula.budget import Exhausted, budget
from estcli.formula.expr import Array, Expr, variable
from estcli.formula.structure import degree, split_guards, substitute
from estcli.inference.target import ancestors_first
from estcli.model.legality import illegal_variable
from estcli.model.model import Model
from estcli.options import Options
from estcli.results import Risk, RiskResult
from estcli.solvers.lmmse.integration import integrate_mean
from estcli.solvers.lmmse.sampling import has_integral
from estcli.solvers.risk.estimators import Data, Estimator, Formulas, Maximizer, Solved, built_in
from estcli.solvers.risk.exact import exact_averages
from estcli.solvers.risk.experiment import Averages, Experiment, draw_data
from estcli.solvers.risk.information import Information, Irregular
from estcli.solvers.risk.simulation import simulated_averages

if TYPE_CHECKING:
    from estcli.model import problem as asked
    from estcli.model.build import Problem

BUILT_IN = ("map", "ml", "mmse", "lmmse")
PROBES = 6  # data sets: an estimator that has a value on none of them is dropped before the work starts
MAX_PROBE_WORK = 1e8
NEGLIGIBLE = 1e-9  # a probability of failing that changes no digit


def solve(problem: Problem, options: Options) -> RiskResult:
    """The mean, mean square and variance of estimate minus truth."""
    at = problem.risk.at
    notes: list[str] = []
    model = _of_new_data(problem.model, problem.risk)
    formulas = problem.risk.estimators or dict.fromkeys(BUILT_IN)
    quantities = _quantities(model, formulas)
    estimators = _estimators(model, problem.risk, quantities, options, notes)
    experiment = Experiment(model, at, quantities, estimators, options, problem.risk.location)
    averages = exact_averages(experiment) or simulated_averages(experiment)

    centres = _prior_means(model, quantities, options) if at is None else experiment.layout.split(experiment.truth)
    risks: dict[str, Mapping[str, Risk] | None] = {**dict.fromkeys(problem.risk.estimators or estimators)}
    ends = np.cumsum([estimator.layout.size for estimator in estimators.values()])
    for (name, estimator), columns in zip(estimators.items(), np.split(np.arange(ends[-1]), ends[:-1]), strict=True):
        risks[name] = _risks(name, estimator, averages, columns, centres, notes)
    crlb = _bounds(experiment, at, notes) if at is not None and options.wants("crlb") else None
    shown = at and {x.name: x.labelled(at[x.name]) for x in model.unknowns}
    return RiskResult(risks, averages.method, [*notes, *averages.notes], shown, crlb, None if at else centres)


def _of_new_data(model: Model, risk: asked.Risk) -> Model:
    """The model of a fresh sample. Of the observation, only its size matters."""
    if risk.at is None:
        _require_proper_prior(model)
    users = [z.distribution.names for z in model.observed]
    users += [x.names for own in (risk.estimators or {}).values() for x in (own or {}).values()]
    observed = list(model.observed)
    for i, y in enumerate(observed):
        seen = (model.observation or {}).get(y.name)
        if seen and seen.is_censored:
            raise Inapplicable(
                f"`{y.name}` is censored, and the spec doesn't say how a new sample would be.", y.location
            )
        if seen and seen.counts is not None:
            if y.distribution.shape != y.distribution.event_shape or any(y.name in names for names in users):
                raise Inapplicable(f"For `risk`, give the `size` of `{y.name}` in place of `counts`.", y.location)
            observed[i] = replace(y, symbol=variable(y.name, (int(seen.counts.sum()), *y.distribution.event_shape)))
    return replace(model, observed=tuple(observed), observation=None)


def _require_proper_prior(model: Model) -> None:
    advice = f"or give a true value, as in `risk: {{at: {{{model.unknowns[0].name}: 1}}}}`."
    for x in model.unknowns:
        if not x.distribution.is_proper:
            raise Inapplicable(
                f"An improper prior can't be averaged over. Give `{x.name}` a proper one, {advice}", x.location
            )
    if not model.prior_is_whole() and (illegal := illegal_variable(model)):
        message = f"The prior has real mass where a parameter of `{illegal.name}` is illegal. Narrow it, {advice}"
        raise Inapplicable(message, illegal.location)


def _quantities(model: Model, formulas: Mapping[str, Mapping[str, Expr] | None]) -> dict[str, Expr]:
    """The unknowns that are numbers, and the derived quantities that some formula estimates."""
    named = {name for own in formulas.values() for name in own or ()}
    quantities = {x.name: x.symbol for x in model.unknowns if not x.labels}
    quantities |= {name: x for name, x in model.derived.items() if name in named}
    if not quantities or named - quantities.keys():
        x = next(x for x in model.unknowns if x.labels)
        raise Inapplicable(
            f"`{x.name}` is a label, which has no squared error. `lrt` gives its error rates.", x.location
        )
    for name, quantity in quantities.items():
        if not quantity.names.isdisjoint(y.name for y in model.observed):
            raise Inapplicable(f"`{name}` uses the data, so it has no true value to estimate.", model.location)
    return quantities


def _estimators(
    model: Model, risk: asked.Risk, quantities: Mapping[str, Expr], options: Options, notes: list[str]
) -> dict[str, Estimator]:
    """Those that exist, with a note for each that doesn't."""
    estimators: dict[str, Estimator] = {}
    failures: list[Failure] = []
    probes = draw_data(model, risk.at, np.random.default_rng(0), PROBES, risk.location)[0]
    for name, formulas in (risk.estimators or dict.fromkeys(BUILT_IN)).items():
        try:
            if formulas:
                estimator: Estimator = Formulas(quantities, formulas, model)
            else:
                estimator = built_in(name, quantities, model, options)
                _try_out(estimator, probes, is_named=risk.estimators is not None)
            estimators[name] = estimator
        except Failure as failure:
            failures.append(failure)
            notes.append(f"`{name}` is left out. {failure.message}")
    if not estimators:
        raise failures[0]
    if {"map", "ml"} <= estimators.keys() and _are_one(estimators["map"], estimators["ml"], probes):
        estimators["map"] = estimators["ml"]
    return estimators


def _try_out(estimator: Estimator, probes: Data, *, is_named: bool) -> None:
    """Raise the reason why a built-in estimator is left out, if there is one."""
    is_optional = not is_named and isinstance(estimator, Solved) and has_integral(estimator.family.log_value)
    try:
        with budget(MAX_PROBE_WORK if is_optional else np.inf):
            estimates = estimator(probes)
    except Exhausted:
        raise NotConverged(
            "Its density is an integral, so its risk would take minutes. To wait for it, name it under `estimators`."
        ) from None
    if np.isnan(estimates).all():
        raise estimator.failure or NoAnswer("no_mean", "It has no value on any of the samples tried.")


def _are_one(mode: Estimator, ml: Estimator, probes: Data) -> bool:
    """Under a level prior they have one objective. The probes tell if it has poles, which only `map` accepts."""
    if not (isinstance(mode, Maximizer) and isinstance(ml, Maximizer)):
        return False
    is_level = degree(split_guards(ml.model.log_prior().log_value)[0], [x.name for x in ml.model.unknowns]) == 0
    return is_level and np.allclose(mode(probes), ml(probes), rtol=1e-6, atol=0)


def _risks(
    name: str,
    estimator: Estimator,
    averages: Averages,
    columns: np.ndarray,
    centres: Mapping[str, Array],
    notes: list[str],
) -> dict[str, Risk] | None:
    if (failing := averages.failing[columns].max()) > NEGLIGIBLE:
        why = f" On one of them: {estimator.failure.message}" if estimator.failure else ""
        notes.append(f"`{name}` has no risk: no value was found on a share {failing:.3g} of the samples.{why}")
        return None
    risks = {}
    biases, mses, errors = (estimator.layout.split(x[columns]) for x in (averages.bias, averages.mse, averages.error))
    for x in estimator.quantities:
        bias, mse = np.where(np.isfinite(biases[x]) & ~np.isnan(mses[x]), biases[x], np.nan), mses[x]
        if np.isinf(mse).any():
            notes.append(f"`{name}` has infinite risk for `{x}`: its errors have too heavy a tail.")
        if np.isnan(mse).any():
            notes.append(
                f"The risk of `{name}` for `{x}` is infinite, or rests on errors too rare and large to average."
            )
        variance = np.where(np.isinf(mse), np.inf, np.maximum(mse - bias**2, 0))
        risks[x] = Risk(mse, bias, variance, np.where(np.isfinite(mse), errors[x], np.nan), centres[x] + bias)
    return risks


def _prior_means(model: Model, quantities: Mapping[str, Expr], options: Options) -> dict[str, Array]:
    """By iterated expectation as far as the means are affine. NaN where there is none."""
    means = {x.name: broadcast(x.distribution.mean(), x.shape) for x in model.unknowns}
    found = {}
    for name, quantity in quantities.items():
        while quantity.names and degree(quantity, quantity.names) <= 1:
            quantity = substitute(quantity, means)
        mean = quantity.value
        if quantity.names:
            mean = integrate_mean(ancestors_first(model.unknowns, of=quantity.names), quantity, options)[0]
        found[name] = np.where(np.isfinite(mean), mean, np.nan)
    return found


def _bounds(experiment: Experiment, at: Mapping[str, np.ndarray], notes: list[str]) -> dict[str, Array] | None:
    information = Information(experiment, at)
    try:
        bounds = information.bounds()
    except Irregular as why:
        notes.append(f"There is no Cramér-Rao bound: {why}.")
        return None
    notes += dict.fromkeys(information.notes)
    return bounds
