"""What latent variables add to a maximum: the integral's error, and their own means given the data and the estimate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from estcli.errors import Failure, NotConverged
from estcli.graph.arithmetic import equal
from estcli.graph.program import Program, evaluate
from estcli.inference.optimize import Maxima
from estcli.inference.target import Variable
from estcli.method import joined
from estcli.model.model import Model
from estcli.numerics.precision import EPSILON
from estcli.options import Options
from estcli.results import Estimate

MOST_LISTED = 200  # values of a finite support, whose probabilities are each an integral


def with_integral_error(maxima: Maxima, model: Model) -> Maxima:
    """An error in the log likelihood moves its maximum by the covariance times that error's slope."""
    marginal, point = model.marginal(), maxima.points[0]
    if not np.isfinite(marginal.error(point)):
        raise NotConverged("The integral over the latent variables didn't settle at the estimate.")
    maxima = maxima._replace(method=joined("; ", filter(None, [marginal.method, maxima.method])))
    if maxima.covariance_root is None:
        return maxima
    shifts = marginal.shift(point, maxima.covariance_root)
    return maxima._replace(error={name: own + shifts[name] for name, own in maxima.error.items()})


def latent_estimates(model: Model, maxima: Maxima, options: Options, notes: list[str]) -> dict[str, Estimate]:
    """The empirical Bayes estimates, E[u | y, x] at the estimated x. Any that isn't reached is left out with a note."""
    found = {x.name: estimate for x in model.latent if (estimate := _from_integral(model, maxima, x))}
    try:
        found |= _from_posterior(model, maxima, [x for x in model.latent if x.name not in found], options)
    except Failure as failure:
        notes.append(f"The means of the latent variables weren't reached. {failure.message}")
    found = {x.name: found[x.name] for x in model.latent if x.name in found}
    point = maxima.points[0]
    for name, root in model.solved.items():
        if (root := model.at_observation(root)).names <= point.keys():
            value, moved = evaluate(root, point), evaluate(root, {x: point[x] + maxima.error[x] for x in point})
            found[name] = Estimate(value=value, error=np.abs(moved - value) + EPSILON * np.abs(value), sd=0 * value)
    return found


def _from_integral(model: Model, maxima: Maxima, x: Variable) -> Estimate | None:
    """By the rules that gave the likelihood. Its error is theirs, and what the estimate's own error does to it."""
    if x.is_circular:
        return None
    marginal, point = model.marginal(), maxima.points[0]
    values = None if x.distribution.event_shape else x.distribution.support.listed(MOST_LISTED)
    found = [marginal.moments(x.symbol), *(marginal.moments(equal(x.symbol, value)) for value in values or ())]
    moments = [each for each in found if each is not None]
    if len(moments) < len(found) or (values and x.is_by_step(model.steps)):
        return None
    mean, variance, *chances = Program(*moments[0], *(chance for chance, _ in moments[1:]))(point)
    if not np.isfinite(mean + variance).all():
        return None
    names = [(x.labels or {}).get(value, value) for value in values or ()]
    tables = [dict(zip(names, row, strict=True)) for row in np.reshape(chances, (len(names), x.symbol.size)).T.tolist()]
    probabilities = (tables if x.shape else tables[0]) if values else None
    if x.labels:
        return Estimate(probabilities=probabilities)
    sd, integral_error = np.sqrt(variance), marginal.error(point)  # while the rules at this point are still kept
    moved = evaluate(moments[0][0], {name: point[name] + maxima.error[name] for name in point})
    error = np.nan_to_num(np.abs(moved - mean)) + integral_error * sd + 16 * EPSILON * (np.abs(mean) + sd)
    return Estimate(value=mean, error=error, sd=sd, probabilities=probabilities)


def _from_posterior(model: Model, maxima: Maxima, wanted: list[Variable], options: Options) -> dict[str, Estimate]:
    if not wanted:
        return {}
    from estcli.inference.normalize import normalize_on_circles
    from estcli.solvers.mmse import Summary

    given = replace(model.complete.given(maxima.points[0]), start={})
    summary = Summary(normalize_on_circles(given.log_joint(), options), given, 0.5, None, options)
    return {x.name: summary.of_latent(x) for x in given.unknowns if any(x.name == own.name for own in wanted)}
