"""How far each estimator errs: the mean and the mean square of estimate minus truth.

The `experiment` is the law of a fresh sample, at a true value or with the truth drawn from the prior. `estimators` are
expressions of that sample, and `expect` averages their errors. `information` gives the Cramér-Rao bound.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import Inapplicable, NoAnswer, NotConverged
from estcli.graph.arithmetic import square
from estcli.graph.expr import Array, Expr
from estcli.inference.expect import NEGLIGIBLE, TOLERANCE, Expected, expect
from estcli.method import joined
from estcli.numerics.precision import EPSILON
from estcli.options import Options
from estcli.results import Risk, RiskResult
from estcli.solvers.risk.estimators import Estimator, estimators_of, posterior_for
from estcli.solvers.risk.experiment import Experiment
from estcli.solvers.risk.information import cramer_rao

if TYPE_CHECKING:
    from estcli.model.build import Problem

NOTED_ERROR = 1e-5  # relative: a rougher Cramér-Rao bound gets a note


def solve(problem: Problem, options: Options) -> RiskResult:
    if problem.spec.filtered:
        raise Inapplicable(
            "`risk` compares estimates from all the readings, so remove `filtered`. For a linear chain, `lmmse` gives"
            " the filter's MSE at each step, and needs no observation.",
            problem.spec.keys["filtered"].location,
        )
    at, notes = problem.risk.at, list[str]()
    experiment = Experiment(problem.model, problem.risk)
    estimators = estimators_of(experiment, options, notes)
    posterior = posterior_for(experiment, estimators, options) if at is None and not experiment.circles else None
    losses: dict[tuple[Estimator, str], tuple[Expr, Expr]] = {}
    equal_means: dict[Expr, Expr] = {}
    for estimator in estimators.values():
        for x, estimate in estimator.estimates.items():
            losses[estimator, x] = direct = _losses(experiment.error(x, estimate))
            if posterior:
                averaged = _losses(estimate - posterior.means[x], posterior.variances[x])
                equal_means.update(zip(direct, averaged, strict=True))
                losses[estimator, x] = averaged if posterior.helps(estimate) else direct
    quantities = [*dict.fromkeys(g for pair in losses.values() for g in pair)]
    truths = expect(experiment.variables, list(experiment.truth.values()), options)
    centres = {x: _finite(mean.value) for x, mean in zip(experiment.truth, truths, strict=True)}
    for x, centre in centres.items():
        if posterior:  # the risk of guessing the prior mean needs only the prior, and so makes a control variate
            direct = _losses(centre - experiment.truth[x])
            equal_means.update(zip(direct, _losses(centre - posterior.means[x], posterior.variances[x]), strict=True))
    found = expect(
        experiment.variables,
        quantities,
        options,
        units={error: estimator.typical_errors[x] for (estimator, x), (error, _) in losses.items()},
        log_marginal=posterior.log_marginal if posterior else None,
        equal_means=equal_means,
        proposals=lambda: experiment.proposals([estimator.pilot_errors for estimator in estimators.values()]),
    )
    means = dict(zip(quantities, found, strict=True))
    risks: dict[str, dict[str, Risk] | None] = dict.fromkeys(problem.risk.estimators or estimators)
    for name, estimator in estimators.items():
        averages = {x: [means[g] for g in losses[estimator, x]] for x in estimator.estimates}
        risks[name] = _risks(name, estimator, averages, centres, notes)
    if (shortfall := max(mean.shortfall for mean in found)) > 1:
        reached = 100 * shortfall * (options.tolerance or TOLERANCE)
        notes.append(f"The simulation stopped at its limit, with a standard error of up to {reached:.3g}%.")
    crlb = _bounds(experiment, options, notes) if at is not None and options.wants("crlb") else None
    shown = at and {x.name: x.labelled(at[x.name]) for x in experiment.model.unknowns}
    method = joined("; ", [mean.method for mean in found])
    return RiskResult(risks, method, notes, shown, crlb, None if at else centres)


def _bounds(experiment: Experiment, options: Options, notes: list[str]) -> Mapping[str, Array] | None:
    try:
        found = cramer_rao(experiment, experiment.quantities, options)
    except (NoAnswer, NotConverged) as failure:
        notes.append(failure.message)
        return None
    notes += found.notes
    shares = [np.ravel(error / found.crlb[name]) for name, error in found.error["crlb"].items()]
    if (roughest := np.fmax.reduce(np.concatenate([[0], *shares]))) > NOTED_ERROR:
        notes.append(f"The Cramér-Rao bound is simulated, to about {roughest:.1%}.")
    return found.crlb


def _losses(error: Expr, variance: Expr | None = None) -> tuple[Expr, Expr]:
    """Quantities whose means are the bias and the mean square error.

    Over the prior they may be averaged over the posterior first (Rao and Blackwell): the error is then measured from
    the posterior mean, and its square gains the posterior variance.
    """
    return error, square(error) if variance is None else square(error) + variance


def _risks(
    name: str,
    estimator: Estimator,
    averages: Mapping[str, list[Expected]],
    centres: Mapping[str, Array],
    notes: list[str],
) -> dict[str, Risk] | None:
    """One estimator's, with a note for each that is missing or infinite. `centres` are the means of the truth."""
    if (failing := max(np.max(bias.undefined) for bias, _ in averages.values())) > NEGLIGIBLE:
        why = f" On one of them: {estimator.failure.message}" if estimator.failure else ""
        notes.append(f"`{name}` has no risk: no value was found on a share {failing:.3g} of the samples.{why}")
        return None
    risks = {}
    for x, (first, second) in averages.items():
        bias, mse = np.where(np.isnan(second.value), np.nan, _finite(first.value)), second.value
        if np.isinf(mse).any():
            notes.append(f"`{name}` has infinite risk for `{x}`: its squared error has a pole or a tail with no mean.")
        if np.isnan(mse).any():
            notes.append(
                f"The risk of `{name}` for `{x}` is infinite, or rests on errors too rare and large to average."
            )
        variance = np.where(np.isinf(mse), np.inf, np.maximum(mse - bias**2, 0))
        rounding = 4 * EPSILON * (np.nan_to_num(np.abs(centres[x])) + estimator.typical_errors[x])  # of a difference
        error = second.error + 2 * rounding * np.sqrt(mse)
        bias_error = np.where(np.isnan(bias), np.nan, first.error + rounding)
        risks[x] = Risk(mse, bias, variance, _finite(error), centres[x] + bias, bias_error)
    return risks


def _finite(values: Array) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)
