"""The prior, likelihood and posterior of one unknown, or the marginals of several, with the estimates marked."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from estcli.errors import Failure
from estcli.graph.arrays import flatten, rearrange
from estcli.graph.expr import Expr
from estcli.graph.program import Program, evaluate
from estcli.inference.integrate.measure import Measure
from estcli.inference.montecarlo.draws import draw_variables
from estcli.inference.normalize import normalize, normalize_on_circles
from estcli.inference.target import Target, Variable
from estcli.inference.transforms import Layout
from estcli.model.model import Model
from estcli.options import Options
from estcli.picture import Picture, Series
from estcli.solvers.pictures.axes import axis_over, heights
from estcli.solvers.pictures.fitted import Fitted

Estimates: TypeAlias = Mapping[str, Mapping[str, Mapping[str, Any]]]  # command -> name -> field -> value

MAX_MARGINALS = 8
SHARES = np.concatenate([[0.002, 0.01], np.linspace(0.03, 0.97, 24), [0.99, 0.998]]).tolist()
CENTRES = (("MMSE", "value"), ("median", "median"))
WIDEST_PRIOR = 6  # times the posterior's range: a wider prior is shown only in part


def posterior_pictures(model: Model, estimates: Estimates, options: Options) -> list[Picture]:
    if len(model.unknowns) == 1 and not model.unknowns[0].shape and model.observed:
        return [_one_unknown(model, estimates, options)]
    plain = [x for x in model.unknowns if not x.is_by_step(model.steps)]  # a sequence has its track
    entries = [(x, i) for x in plain for i in range(min(x.symbol.size, MAX_MARGINALS))]
    entries = sorted(entries, key=lambda entry: entry[1])[:MAX_MARGINALS]
    entries.sort(key=lambda entry: model.unknowns.index(entry[0]))
    posterior = _measure(model.log_joint(), options, normalize_on_circles) if entries else None
    found = [_marginal(posterior, x, i, estimates) for x, i in entries] if posterior else []
    return [picture._replace(title=_title(picture.x_label, model), is_small=True) for picture in found]


def _title(name: str, model: Model) -> str:
    return f"{'Posterior' if model.observed else 'Distribution'} of {name}"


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
    """From quantiles, which every method gives."""
    (name, quantity), markers = _entry(x, entry), _markers(x, entry, estimates)
    title = name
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
    return Picture(title, name, "density", [_from_quantiles(posterior.quantiles(quantity, SHARES).value)], markers)


def quantity_pictures(fit: Fitted) -> Iterator[Picture]:
    """The posterior of each derived or predicted number, from draws."""
    model, predictions = fit.model.complete, fit.problem.predictions
    quantities = {name: x for name, x in model.reported.items() if name in model.derived and name not in model.events}
    variables = predictions.variables if predictions else ()
    if predictions:
        skipped = predictions.events | {x.name for x in variables if x.labels}
        quantities |= {name: x for name, x in predictions.quantities.items() if name not in skipped}
    quantities = {name: x for name, x in quantities.items() if x.names and not x.shape}
    if not quantities:
        return
    count = len(next(iter(fit.draws.values())))
    drawn = draw_variables(variables, np.random.default_rng(fit.options.seed), count, fit.draws)
    for name, quantity in islice(quantities.items(), MAX_MARGINALS):
        values, fields = evaluate(quantity, drawn), fit.result["estimates"][name]
        values = values[np.isfinite(values)]
        markers = [(label, fields[field]) for label, field in CENTRES if isinstance(fields.get(field), float)][:1]
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) < len(values) / 100:
            series, measure = Series("posterior", distinct, counts / len(values), "bars"), "probability"
        else:
            series, measure = _from_quantiles(np.quantile(values, SHARES)), "density"
        yield Picture(_title(name, model), name, measure, [series], markers, is_small=True)


def _from_quantiles(edges: np.ndarray) -> Series:
    """The density between two is their share over their distance."""
    return Series("posterior", (edges[1:] + edges[:-1]) / 2, heights(np.log(np.diff(SHARES) / np.diff(edges))))
