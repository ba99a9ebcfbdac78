"""The experiment that a spec asks for: the model of a fresh sample, and the estimators that exist for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from estcli.errors import Failure, Inapplicable, NoAnswer, NotConverged
from estcli.graph.budget import Exhausted, budget
from estcli.graph.expr import Expr, variable
from estcli.graph.structure import degree, split_guards
from estcli.model import problem as asked
from estcli.model.legality import illegal_variable
from estcli.model.model import Model
from estcli.options import Options
from estcli.solvers.lmmse.tabulation import has_integral
from estcli.solvers.risk.estimators import Data, Estimator, Formulas, Maximizer, Solved, built_in
from estcli.solvers.risk.experiment import Experiment, draw_data

BUILT_IN = ("map", "ml", "mmse", "lmmse")
PROBES = 6  # data sets: an estimator that has a value on none of them is dropped before the work starts
MAX_PROBE_WORK = 1e8


def prepare(model: Model, risk: asked.Risk, options: Options, notes: list[str]) -> Experiment:
    """A note is added for each estimator that is left out."""
    model = _of_new_data(model, risk)
    quantities = _quantities(model, risk.estimators or {})
    estimators = _estimators(model, risk, quantities, options, notes)
    return Experiment(model, risk.at, quantities, estimators, options, risk.location)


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
