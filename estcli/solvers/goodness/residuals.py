"""Each row's fitted mean, and its quantile residual: the standard normal value at its cdf (Dunn and Smyth, 1996).

A count, or a censored reading, has an interval of cdf values, and takes one at random. So under the model the residuals
are standard normal, whatever the family.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.expr import Array
from estcli.graph.program import evaluate
from estcli.inference.optimize import Point
from estcli.inference.target import Variable
from estcli.model.mentions import names_behind
from estcli.model.model import Model, Observed
from estcli.results import Estimate
from estcli.solvers.goodness.readings import Tails, of_each_reading, reading_weights

if TYPE_CHECKING:
    from estcli.model.build import Problem


class Residuals(NamedTuple):
    """In the variable's shape. NaN where a reading wasn't made, or a mean doesn't exist."""

    fitted: np.ndarray
    quantile: np.ndarray


def with_latent(model: Model, point: Point, latent: Mapping[str, Estimate] | None) -> dict[str, Array]:
    """The estimate, with each latent variable at its mean given the data, or if discrete at its likeliest value."""
    values = dict(point)
    for u in model.latent:
        estimate = (latent or {}).get(u.name)
        if estimate is None or (estimate.value is None and estimate.probabilities is None):
            raise NotConverged(f"The latent `{u.name}` has no estimate.")
        if (tables := estimate.probabilities) is None:
            values[u.name] = np.round(estimate.value) if u.distribution.support.is_discrete else estimate.value
            continue
        codes = {label: code for code, label in (u.labels or {}).items()}
        likeliest = [
            np.array([codes.get(value, value) for value in table], float)[np.argmax(list(table.values()), 0)]
            for table in ([tables] if isinstance(tables, Mapping) else tables)
        ]
        values[u.name] = np.reshape(likeliest, u.shape)
    return values


def residuals_of(y: Variable, model: Model, values: Mapping[str, Array], rng: np.random.Generator) -> Residuals:
    """`values` are those of the unknowns and the latent variables."""
    from scipy.special import ndtri_exp

    observation = model.observation or {}
    seen, values = observation[y.name], {**values, **{name: x.values for name, x in observation.items()}}
    y = replace(y, distribution=y.distribution.given({name: x for name, x in values.items() if name != y.name}))
    low, high = (seen.values if end is None else end for end in (seen.at_least, seen.at_most))
    ends, share = np.array(Tails(y).log_odds({}, low, high)), rng.random(y.shape)
    log_shares = np.log([share, 1 - share])
    below, above = (np.logaddexp(*(log_shares - np.logaddexp(0, side * ends))) for side in (-1, 1))
    quantile = np.where(below < above, ndtri_exp(below), -ndtri_exp(above))
    fitted = evaluate(of_each_reading(y, lambda law, _: law.mean()), {y.name: seen.values})
    fitted = np.where(np.isfinite(fitted) & (y.labels is None), fitted, np.nan)
    return Residuals(fitted, np.where(reading_weights(y, seen) > 0, quantile, np.nan))


def residual_columns(
    problem: Problem, point: Point, latent: Mapping[str, Estimate] | None, seed: int
) -> dict[str, np.ndarray]:
    """A row for each entry of each observed variable. A column that no variable needs is left out."""
    model, rng = problem.model, np.random.default_rng(seed)
    values = with_latent(model, point, latent)
    parts = [_columns(problem, y, residuals_of(y, model, values, rng)) for y in model.observed]
    names = (
        "variable",
        "row",
        "entry",
        "part",
        "line",
        "observed",
        "at_least",
        "at_most",
        "count",
        "fitted",
        "residual",
    )
    columns = {}
    for name in (name for name in names if any(name in part for part in parts)):
        own = [part.get(name, np.full(len(part["row"]), "" if name == "part" else np.nan)) for part in parts]
        columns[name] = np.concatenate(own)
    return columns


def _columns(problem: Problem, y: Variable, found: Residuals) -> dict[str, np.ndarray]:
    seen: Observed = (problem.model.observation or {})[y.name]
    weights = reading_weights(y, seen)
    rows, entries = np.indices((y.shape[0] if y.shape else 1, y.symbol.size // (y.shape[0] if y.shape else 1)))
    observed = np.array(y.labelled(seen.values)) if y.labels else np.where(weights > 0, seen.values, np.nan)
    columns = {"variable": np.full(y.shape, y.name), "row": rows + 1, "observed": observed}
    if y.complex_shape is not None:
        rows, entries = np.divmod(np.arange(y.symbol.size) // 2, math.prod(y.complex_shape[1:]))
        rows = rows.reshape((*y.complex_shape, 1)[0], -1)
        columns |= {"row": rows + 1, "part": np.resize(["re", "im"], y.shape)}
    if len(y.shape if y.complex_shape is None else y.complex_shape) > 1:
        columns["entry"] = entries + 1
    if (lines := _lines(problem, y.name)) is not None and len(lines) == len(rows):
        columns["line"] = lines[rows]
    if seen.at_least is not None and seen.at_most is not None:
        columns["observed"] = np.where(seen.at_least == seen.at_most, observed, np.nan)
        columns |= {"at_least": seen.at_least, "at_most": seen.at_most}
    if (weights != 1).any():
        columns["count"] = weights
    columns |= {"fitted": found.fitted, "residual": found.quantile}
    return {name: np.ravel(x) for name, x in columns.items()}


def _lines(problem: Problem, name: str) -> np.ndarray | None:
    """Those of the data file on which the variable's readings stand."""
    spec = problem.spec
    sources = names_behind(spec.observation[name], spec.let) if name in spec.observation else [name]
    return next((problem.data.cells(x).lines for x in sources if x in problem.data.used), None)
