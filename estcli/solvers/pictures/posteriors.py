"""The prior, likelihood and posterior of one unknown, or the marginals of several, with the estimates marked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from estcli.errors import Failure
from estcli.graph.arrays import flatten, rearrange
from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.inference.integrate.measure import Measure
from estcli.inference.normalize import normalize, normalize_on_circles
from estcli.inference.target import Target, Variable
from estcli.inference.transforms import Layout
from estcli.model.model import Model
from estcli.options import Options
from estcli.picture import Picture, Series
from estcli.solvers.pictures.axes import axis_over, heights

Estimates: TypeAlias = Mapping[str, Mapping[str, Mapping[str, Any]]]  # command -> name -> field -> value

MAX_MARGINALS = 8
SHARES = np.concatenate([[0.002, 0.01], np.linspace(0.03, 0.97, 24), [0.99, 0.998]]).tolist()
WIDEST_PRIOR = 6  # times the posterior's range: a wider prior is shown only in part


def posterior_pictures(model: Model, estimates: Estimates, options: Options) -> list[Picture]:
    if len(model.unknowns) == 1 and not model.unknowns[0].shape:
        return [_one_unknown(model, estimates, options)]
    entries = [(x, i) for x in model.unknowns for i in range(min(x.symbol.size, MAX_MARGINALS))]
    entries = sorted(entries, key=lambda entry: entry[1])[:MAX_MARGINALS]
    entries.sort(key=lambda entry: model.unknowns.index(entry[0]))
    if list(estimates) == ["ml"]:
        found = [_normal_approximation(x, i, estimates) for x, i in entries]
        return [picture for picture in found if picture]
    posterior = _measure(model.log_joint(), options, normalize_on_circles)
    return [_marginal(posterior, x, i, estimates) for x, i in entries] if posterior else []


def _measure(
    target: Target, options: Options, integrate: Callable[[Target, Options], Measure] = normalize
) -> Measure | None:
    try:
        return integrate(target, options)
    except Failure:
        return None


def _markers(x: Variable, entry: int, estimates: Estimates) -> list[tuple[str, Any]]:
    """Each command's estimate, or the median where there is no mean."""
    markers = []
    for command, by_name in estimates.items():
        for label, field in ((command.upper(), "value"), ("median", "median")):
            values = np.broadcast_to(np.array(by_name.get(x.name, {}).get(field), object), x.shape)
            if values.flat[entry] is not None:
                markers.append((label, values.flat[entry]))
                break
    return markers


def _one_unknown(model: Model, estimates: Estimates, options: Options) -> Picture:
    (x,), joint = model.unknowns, model.log_joint()
    posterior, markers = _measure(joint, options), _markers(x, 0, estimates)
    axis = axis_over(
        x, [] if x.labels else _bulk(model, posterior, [value for _, value in markers], estimates, options)
    )
    log_values = (target.log_value for target in (model.log_prior(), model.log_likelihood(), joint))
    log_prior, log_likelihood, log_joint = Program(*log_values, over=[x.symbol])({x.name: axis.values})

    densities = {"prior": heights(log_prior)}
    if posterior:
        densities["posterior"] = heights(log_joint - posterior.log_total().value)
    top = np.nanmax(densities.get("posterior", np.ones(1)))
    if not model.has_proper_prior:
        densities = {"prior (improper, scaled)": _scaled(log_prior, top / 2)} | dict(list(densities.items())[1:])
    densities["likelihood (scaled)"] = _scaled(log_likelihood, 0.8 * top)
    title = "Prior, likelihood and posterior" if posterior else "Prior and likelihood"
    series = [Series(label, axis.places, density, axis.kind) for label, density in densities.items()]
    return Picture(title, x.name, axis.measure, series, [(n, axis.place_of(v)) for n, v in markers], axis.categories)


def _bulk(
    model: Model, posterior: Measure | None, values: list[float], estimates: Estimates, options: Options
) -> np.ndarray:
    """Values that the axis must show: the estimates, the posterior's quantiles, and the prior's if they are near."""
    (x,) = model.unknowns
    if posterior is None:
        se = float(estimates.get("ml", {}).get(x.name, {}).get("se") or 0)
        return np.add.outer(np.array(values, float), [-3 * se, 3 * se])
    quantiles = posterior.quantiles(x.symbol, SHARES).value
    margin = 3 * (quantiles[-3] - quantiles[2])  # heavy tails would leave the peak no room
    shown = np.append(np.clip(quantiles, quantiles[2] - margin, quantiles[-3] + margin), np.array(values, float))
    prior = _measure(model.log_prior(), options) if model.has_proper_prior else None
    wider = np.append(shown, prior.quantiles(x.symbol, [0.02, 0.98]).value if prior else [])
    return wider if np.ptp(wider) <= WIDEST_PRIOR * np.ptp(shown) else shown


def _scaled(log_values: np.ndarray, top: float) -> np.ndarray:
    return top * heights(log_values - np.max(log_values[np.isfinite(log_values)], initial=-np.inf))


def _entry(x: Variable, entry: int) -> tuple[str, Expr]:
    return Layout([x.symbol]).labels[entry], rearrange(flatten(x.symbol), lambda values: values[entry])


def _marginal(posterior: Measure, x: Variable, entry: int, estimates: Estimates) -> Picture:
    """From quantiles, which every method gives: the density between two is their share over their distance."""
    (name, quantity), markers = _entry(x, entry), _markers(x, entry, estimates)
    title = f"Posterior of {name}"
    if x.labels:
        axis, table = axis_over(x, []), (posterior.probabilities(x) or [{}] * x.symbol.size)[entry]
        bars = Series("posterior", axis.places, [table.get(value, 0.0) for value in axis.values.tolist()], "bars")
        return Picture(title, name, "probability", [bars], [(n, axis.place_of(v)) for n, v in markers], axis.categories)
    if x.distribution.support.is_discrete:
        shares = (np.arange(400) + 0.5) / 400
        values, counts = np.unique(posterior.quantiles(quantity, shares.tolist()).value, return_counts=True)
        if len(values) < len(shares) / 4:
            return Picture(
                title, name, "probability", [Series("posterior", values, counts / len(shares), "bars")], markers
            )
    edges = posterior.quantiles(quantity, SHARES).value
    curve = Series("posterior", (edges[1:] + edges[:-1]) / 2, heights(np.log(np.diff(SHARES) / np.diff(edges))))
    return Picture(title, name, "density", [curve], markers)


def _normal_approximation(x: Variable, entry: int, estimates: Estimates) -> Picture | None:
    fields = estimates["ml"][x.name]
    se = np.ravel(np.array(fields.get("se") or np.full(x.shape, np.nan), float))[entry]
    if not 0 < se < np.inf:
        return None
    name, z, markers = _entry(x, entry)[0], np.linspace(-3.5, 3.5, 101), _markers(x, entry, estimates)
    curve = Series("normal approximation", markers[0][1] + se * z, np.exp(-(z**2) / 2))
    return Picture(f"Likelihood of {name}, from its standard error", name, "relative likelihood", [curve], markers)
