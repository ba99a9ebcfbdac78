"""A fit over its data: the mean against a covariate, or the density over a histogram."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from estcli.distributions.base import Distribution
from estcli.errors import Location
from estcli.graph.arrays import broadcast
from estcli.graph.expr import fresh_variable, walk
from estcli.graph.program import evaluate
from estcli.inference.target import Variable
from estcli.model.mentions import mentions, names_behind
from estcli.model.model import Model, Observed
from estcli.picture import Picture, Series
from estcli.solvers.pictures.axes import axis_over, heights

if TYPE_CHECKING:
    from estcli.model.build import Problem

MIN_DRAWS, MIN_HISTOGRAM = 3, 8
MAX_POINTS, MAX_PICTURES = 2000, 3


def fit_pictures(problem: Problem, model: Model, name: str, point: Mapping[str, Any]) -> list[Picture]:
    """At a value for each unknown. `name` says whose fit it is."""
    if not model.observation or any(x.labels or point.get(x.name) is None for x in model.unknowns):
        return []
    values = {x.name: np.array(point[x.name], float) for x in model.unknowns}
    if any(np.isnan(value).any() for value in values.values()):
        return []
    values |= {y: seen.values for y, seen in model.observation.items()}
    found = []
    for y in model.observed:
        seen, law = model.observation[y.name], y.distribution.given(values)
        if len(y.shape) != 1 or y.symbol.size < MIN_DRAWS or y.labels:
            continue
        if law.shape or (seen.counts is None and y.symbol.size < MIN_HISTOGRAM):
            found.append(_mean_over_points(problem, y, law, seen, name))
        else:
            found.append((_cdf_over_bounds if seen.is_censored else _density_over_histogram)(y, law, seen, name))
    return found[:MAX_PICTURES]


def _mean_over_points(problem: Problem, y: Variable, law: Distribution, seen: Observed, name: str) -> Picture:
    mean = evaluate(broadcast(law.mean(), y.shape))
    if not np.isfinite(mean).all():
        mean = law.quantile(np.full((1, *y.shape), 0.5), {}, y.shape)[0]
    uses_list = any(node.is_constant and node.size > 1 and np.ptp(node.value) for node in walk([y.distribution.mean()]))
    covariates = _covariates(problem, y) if uses_list else {}
    if len(covariates) > 1 or (not covariates and y.symbol.size > 100):
        label, x = "fitted value", mean
    else:
        label, x = next(iter(covariates.items()), ("position in the list", np.arange(y.symbol.size)))
    rows = np.argsort(x, kind="stable")[:: -(-len(x) // MAX_POINTS)]
    is_censored = np.broadcast_to(seen.at_least != seen.at_most, y.shape)[rows]
    kinds = ("observed", rows[~is_censored]), ("censored", rows[is_censored])
    series = [Series(kind, x[chosen], seen.values[chosen], "points") for kind, chosen in kinds if len(chosen)]
    return Picture(f"Fit to {y.name}", label, y.name, [*series, Series(f"{name} fit", x[rows], mean[rows])])


def _covariates(problem: Problem, y: Variable) -> dict[str, np.ndarray]:
    """The known lists, one entry to an observation, that y's law names. A `let` counts by what it is made of."""
    spec = problem.spec
    definitions = {**spec.let, **spec.derived}
    names = [x for x in names_behind(spec.likelihood.get(y.name), definitions) if x in definitions or spec.data.has(x)]
    values = {name: problem.value_of(name, y.location or Location(spec.file)) for name in names}
    lists = {name: x.value for name, x in values.items() if x.is_constant and x.shape == y.shape}
    found: dict[str, np.ndarray] = {}
    for name, x in lists.items():
        if not (lists.keys() - {name}) & {*mentions(definitions.get(name))}:
            days = problem.days(values[name])
            found |= {name: x} if days is None else {f"{name}, in days since the first": days}
    return found


def _density_over_histogram(y: Variable, law: Distribution, seen: Observed, name: str) -> Picture:
    weights = np.ones(y.shape) if seen.counts is None else seen.counts
    ends = np.quantile(seen.values, [0.002, 0.998] if y.symbol.size > 500 else [0, 1], method="nearest")
    axis, value = axis_over(y, ends, [law.support]), fresh_variable()
    fitted = heights(np.broadcast_to(evaluate(law.log_density(value), {value.name: axis.values}), axis.values.shape))
    if axis.kind == "bars":
        values, places = np.unique(seen.values, return_inverse=True)
        data = Series("observed", values, np.bincount(places, weights) / weights.sum(), "bars")
        return Picture(
            f"Fit to {y.name}", y.name, "probability", [data, Series(f"{name} fit", axis.values, fitted, "points")]
        )
    bins = int(np.clip(1.5 * y.symbol.size**0.4, 5, 60))
    counts, edges = np.histogram(seen.values, bins, tuple(ends), weights=weights)
    data = Series("observed", edges.repeat(2)[1:-1], (counts / weights.sum() / np.diff(edges)).repeat(2), "area")
    return Picture(f"Fit to {y.name}", y.name, axis.measure, [data, Series(f"{name} fit", axis.values, fitted)])


def _cdf_over_bounds(y: Variable, law: Distribution, seen: Observed, name: str) -> Picture:
    """Censored data put the share at or below a value between two bounds: those surely, and those possibly there."""
    assert seen.at_least is not None and seen.at_most is not None
    weights = np.ones(y.shape) if seen.counts is None else seen.counts
    ends = np.concatenate([seen.at_least, seen.at_most])
    ends = ends[np.isfinite(ends)]
    axis, value = axis_over(y, [ends.min(), ends.max()], [law.support]), fresh_variable()
    series = []
    for label, bounds in (("share surely below", seen.at_most), ("share possibly below", seen.at_least)):
        order = np.argsort(bounds)
        shares = np.append(0, weights[order].cumsum() / weights.sum())
        series.append(Series(label, axis.values, shares[np.searchsorted(bounds[order], axis.values, "right")]))
    series.append(Series(f"{name} fit", axis.values, heights(evaluate(law.log_cdf(value), {value.name: axis.values}))))
    return Picture(f"Fit to {y.name}", y.name, "cumulative probability", series)
