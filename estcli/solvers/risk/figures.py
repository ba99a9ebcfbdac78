"""The fields of the result, from the averages of an experiment."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.graph.arrays import broadcast
from estcli.graph.expr import Array
from estcli.graph.structure import degree, substitute
from estcli.inference.target import ancestors_first
from estcli.results import Risk
from estcli.solvers.lmmse.integration import integrate_mean
from estcli.solvers.risk.experiment import NEGLIGIBLE, Averages, Experiment


def risks_of(
    name: str, experiment: Experiment, averages: Averages, centres: Mapping[str, Array], notes: list[str]
) -> dict[str, Risk] | None:
    """One estimator's, with a note for each that is missing or infinite. `centres` are the means of the truth."""
    estimator, columns = (
        experiment.estimators[name],
        experiment.per_column([own == name for own in experiment.estimators]),
    )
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


def prior_means(experiment: Experiment) -> dict[str, Array]:
    """By iterated expectation as far as the means are affine. NaN where there is none."""
    model = experiment.model
    means = {x.name: broadcast(x.distribution.mean(), x.shape) for x in model.unknowns}
    found = {}
    for name, quantity in zip(experiment.layout.slices, experiment.quantities, strict=True):
        while quantity.names and degree(quantity, quantity.names) <= 1:
            quantity = substitute(quantity, means)
        mean = quantity.value
        if quantity.names:
            mean = integrate_mean(ancestors_first(model.unknowns, of=quantity.names), quantity, experiment.options)[0]
        found[name] = np.where(np.isfinite(mean), mean, np.nan)
    return found
