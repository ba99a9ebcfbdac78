"""What latent variables add to a maximum: the integral's error, and their own means given the data and the estimate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from estcli.errors import Failure, NotConverged
from estcli.inference.optimize import Maxima
from estcli.inference.target import Variable
from estcli.inference.transforms import Layout
from estcli.model.model import Model
from estcli.options import Options
from estcli.results import Estimate


def with_integral_error(maxima: Maxima, model: Model) -> Maxima:
    """A smooth error e in the log likelihood moves its maximum by about e standard errors."""
    error = float(model.marginal().error(maxima.points[0]))
    if not np.isfinite(error):
        raise NotConverged("The integral over the latent variables didn't settle at the estimate.")
    if maxima.covariance_root is None or not error:
        return maxima
    se = Layout([x.symbol for x in model.unknowns]).split(np.linalg.norm(maxima.covariance_root, axis=1))
    return maxima._replace(error={name: own + error * np.nan_to_num(se[name]) for name, own in maxima.error.items()})


def latent_estimates(model: Model, maxima: Maxima, options: Options, notes: list[str]) -> dict[str, Estimate]:
    """The empirical Bayes estimates, E[u | y, x] at the estimated x. Any that isn't reached is left out with a note."""
    found: dict[str, Estimate] = {}
    try:
        found |= _from_posterior(model, maxima, [x for x in model.latent if x.name not in found], options)
    except Failure as failure:
        notes.append(f"The means of the latent variables weren't reached. {failure.message}")
    return {x.name: found[x.name] for x in model.latent if x.name in found}


def _from_posterior(model: Model, maxima: Maxima, wanted: list[Variable], options: Options) -> dict[str, Estimate]:
    if not wanted:
        return {}
    from estcli.inference.normalize import normalize
    from estcli.solvers.mmse import Summary

    given = replace(model.complete.given(maxima.points[0]), start={})
    summary = Summary(normalize(given.log_joint(), options), given, 0.5, None, options)
    return {x.name: summary.of_latent(x) for x in given.unknowns if any(x.name == own.name for own in wanted)}
