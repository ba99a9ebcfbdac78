"""The maximum likelihood estimate, with its standard errors and profile intervals."""

from __future__ import annotations

import math

import numpy as np

from estcli.graph.arrays import concatenate
from estcli.graph.program import Program
from estcli.inference.affine import Jacobian
from estcli.inference.optimize import Maxima, extent, maximize
from estcli.inference.target import Target, support_box
from estcli.inference.transforms import Layout
from estcli.model.build import Problem
from estcli.model.model import Model
from estcli.options import Options
from estcli.results import Covariance, MlResult, Values
from estcli.solvers.mode import fields_at


def solve(problem: Problem, options: Options) -> MlResult:
    """The argmax of f(y | x) over the prior's support."""
    model = problem.model
    target = model.log_likelihood()
    maxima = maximize(target)
    free = sum(x.symbol.size - x.distribution.support.is_simplex * math.prod(x.shape[:-1]) for x in model.unknowns)
    result = MlResult(
        **fields_at(maxima, model),
        log_likelihood=maxima.log_value,
        aic=2 * free - 2 * maxima.log_value,
        bic=free * math.log(max(1, model.draw_count)) - 2 * maxima.log_value,
    )
    result = _with_standard_errors(result, model, maxima)
    level, side = options.level or problem.level, options.side or problem.side
    if level is None or not options.wants("estimates", "interval"):
        return result
    ends = _intervals(model, target, maxima, level, side)
    return _with_intervals(result._replace(level=level, side=side), model, ends)


def _with_standard_errors(result: MlResult, model: Model, maxima: Maxima) -> MlResult:
    """From the observed information, and for a derived quantity by the delta method."""
    root, layout = maxima.covariance_root, Layout([x.symbol for x in model.unknowns])
    has_se = np.zeros(layout.size, bool) if root is None else ~np.isnan(root).any(1)
    is_continuous = layout.join([np.full(x.shape, not x.distribution.support.is_discrete) for x in model.unknowns]) > 0
    notes = list(result.notes)
    if (is_lacking := is_continuous & ~has_se).any():
        place = "on a boundary" if maxima.on_boundary else "at a kink, or flat on top"
        notes.append(f"The maximum is {place}, so there is no standard error for {layout.named(is_lacking)}.")
    if root is None or not has_se.any():
        return result._replace(notes=notes)
    if not has_se.all():
        notes.append("The standard errors take the unknowns that have none as known.")
    errors = layout.split(np.linalg.norm(root, axis=1))
    for name in model.derived:
        slopes = Jacobian(model.reported[name], layout).at(maxima.points[0])
        changes = np.tensordot(root[has_se].T, slopes[has_se], 1)
        errors[name] = np.where((slopes[~has_se] != 0).any(0), np.nan, np.linalg.norm(changes, axis=0))
    estimates = {name: own and own._replace(se=_known(errors[name])) for name, own in result.estimates.items()}
    covariance = Covariance(list(np.array(layout.labels)[has_se]), root[has_se] @ root[has_se].T)
    return result._replace(estimates=estimates, notes=notes, covariance=covariance)


def _intervals(model: Model, target: Target, maxima: Maxima, level: float, side: str | None) -> np.ndarray:
    """Where the signed root of twice the fall in the profile is within the normal quantiles of the level."""
    from statistics import NormalDist

    quantities = concatenate(list(model.reported.values()))
    is_one_sided = side in ("lower", "upper")
    quantile = NormalDist().inv_cdf(level if is_one_sided else (1 + level) / 2)
    ends = extent(target, maxima, quantities, max(quantile**2 / 2, 1e-12))
    if not is_one_sided:
        return ends
    ((least, most),) = Program(quantities).bounds(*support_box(model.unknowns))
    ends = ends if quantile >= 0 else ends[:, ::-1]
    return np.column_stack([ends[:, 0], most] if side == "lower" else [least, ends[:, 1]])


def _with_intervals(result: MlResult, model: Model, ends: np.ndarray) -> MlResult:
    estimates, notes, start = dict(result.estimates), list(result.notes), 0
    if result.ties:
        notes.append("Each interval spans all the tied maxima.")
    labelled = {x.name for x in model.unknowns if x.labels}
    for name, quantity in model.reported.items():
        own, start = ends[start : start + quantity.size].reshape(*quantity.shape, 2), start + quantity.size
        if (estimate := estimates[name]) is None or name in labelled:
            continue
        if np.isnan(own).any():
            notes.append(f"The interval of `{name}` could not be found to a known accuracy, and is left out.")
        else:
            estimates[name] = estimate._replace(interval=own + 0.0)
    return result._replace(estimates=estimates, notes=notes)


def _known(values: np.ndarray) -> Values:
    """None in the place of a number that doesn't exist."""
    is_known = np.isfinite(values)
    if is_known.all():
        return values
    return np.where(is_known, values, np.array(None)).tolist() if is_known.any() else None
