"""A test: the densities with the decision region and the errors shaded, and the ROC curve."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from estcli.detection.rules import SEQUENTIAL
from estcli.digits import Accuracy, reading
from estcli.graph.expr import Expr
from estcli.graph.program import Program, evaluate
from estcli.inference.normalize import normalize_each
from estcli.model.model import Model
from estcli.options import Options
from estcli.outcome import Outcome
from estcli.picture import Kind, Picture, Series
from estcli.solvers.pictures.axes import Axis, axis_over, heights
from estcli.solvers.pictures.fits import MAX_PICTURES, fit_pictures
from estcli.solvers.pictures.fitted import Fitted

if TYPE_CHECKING:
    from estcli.model.build import Problem

DRAWS, DRAWN_NUMBERS, BINS, SCATTERED = 40_000, 4_000_000, 70, 1500
SIMULATED_PATHS = 4
SMALL_ERROR = 1e-3  # a type I error below this is lost on a linear axis


def decision_pictures(problem: Problem, result: Outcome, options: Options) -> list[Picture]:
    if result.get("rule") in SEQUENTIAL:
        return [_course(problem, result, options)]
    models = {h.name: _fitted(h.model, result.get("fits", {}).get(h.name, {})) for h in problem.hypotheses}
    drawable = {name: model for name, model in models.items() if model.complete.has_proper_prior}
    observed, found = problem.hypotheses[0].model.observed, []
    if problem.hypotheses[0].value and observed[-1].complex_shape == ():
        found.append(_scatter(problem.hypotheses[0].whole, options))
    elif drawable and sum(y.symbol.size for y in observed) == 1:
        found.append(_densities(drawable, result, options))
    elif len(drawable) == len(models) == 2 and (detector := _detector(problem, models, result)):
        found.append(_simulated_densities(models, *detector, options))
    elif "fits" in result:
        for h in problem.hypotheses:
            estimates = {name: {"value": value} for name, value in result["fits"].get(h.name, {}).items()}
            model, scope = h.model.without_idle_unknowns(), problem.scope(h.name)
            found += fit_pictures(Fitted(problem, model, scope, h.name, {"estimates": estimates}, options))[:1]
        single = [y for y in observed if y.symbol.size == 1 and drawable == models]
        for y in single[:MAX_PICTURES]:
            found.append(_densities({name: _alone(model, y.name) for name, model in models.items()}, result, options))
    if "confusion" in result:
        found.append(_confusion(result["confusion"]))
    if "roc" in result:
        found.append(_roc(result))
    return found


def _course(problem: Problem, result: Outcome, options: Options) -> Picture:
    """The path of a sequential test between its thresholds. With no observation, a few under each hypothesis."""
    from estcli.detection.sequential.path import observed_path, path_of

    is_cusum, rng = result["rule"] == "cusum", np.random.default_rng(options.seed)
    levels = np.ravel(result["log_threshold"]).tolist()
    low, high = (-np.inf, *levels) if is_cusum else levels
    seen = observed_path(problem, is_cusum=is_cusum)
    paths = [("observed", seen)] if seen else []
    longest = min(int(4 * max(np.array(result.get("mean_draws") or [result["delay"]], float).clip(0, DRAWS))), DRAWS)
    for h in () if seen else problem.one_draw.hypotheses * SIMULATED_PATHS:
        paths.append((f"under {h.name}", path_of(problem, h.model.simulate(rng, longest), is_cusum=is_cusum)))
    series: list[Series] = []
    for label, path in paths:
        count = (path.stop(low, high) or (None,))[0]
        values = np.append(0, np.nan_to_num(path.values[:count], posinf=high, neginf=low))
        is_new = all(label != other.label for other in series)
        series.append(Series(label, np.arange(len(values)), values, like=None if is_new else label))
    end = max(len(each.x) for each in series)
    for name, level in zip(result["hypotheses"][-len(levels) :], levels, strict=True):
        series.append(Series(f"say {name}", [0, end], [level, level]))
    title = "CUSUM" if is_cusum else "Sequential test"
    markers = [("stopped at", result["stopped_at"])] if result.get("stopped_at") else []
    return Picture(title + " (simulated)" * (not seen), "draws", "S" if is_cusum else "log L", series, markers)


def _fitted(model: Model, fit: Mapping[str, Any]) -> Model:
    values = {x.name: np.array(fit[x.name], float) for x in model.unknowns if x.name in fit and not x.labels}
    return model.given(values).without_idle_unknowns()


def _alone(model: Model, name: str) -> Model:
    """The model of one observed variable, given what was seen of the others."""
    model = model.given({other: seen.values for other, seen in (model.observation or {}).items() if other != name})
    return replace(model, observed=tuple(y for y in model.observed if y.name == name))


def _densities(models: Mapping[str, Model], result: Outcome, options: Options) -> Picture:
    first = next(iter(models.values()))
    (y,), rng = first.observed, np.random.default_rng(options.seed)
    seen = first.observation[y.name] if first.observation else None
    observed = [] if seen is None or seen.is_censored else seen.values.ravel().tolist()
    draws = [model.simulate(rng, 4000)[y.name] for model in models.values()]
    shown = np.append(np.concatenate([_bulk(sample) for sample in draws]), observed)
    cuts = np.array([] if y.labels else result.get("region", []), float).ravel()
    cuts = cuts[np.abs(cuts - shown.mean()) < 2 * np.ptp(shown)]
    axis = axis_over(y, np.append(shown, cuts), [model.observed[0].distribution.support for model in models.values()])
    data = {y.name: axis.values.reshape(-1, *y.shape)}
    curves = [
        Series(name, axis.places, heights(_log_density(model, data, options)), axis.kind)
        for name, model in models.items()
    ]
    markers = [("observed", axis.place_of(y.labels[value] if y.labels else value)) for value in observed]
    if "region" not in result:
        return Picture("Density under each hypothesis", y.name, axis.measure, curves, markers, axis.categories)
    says_second, null = _is_in(axis, result["region"]), str(result["hypotheses"][0])
    inner = cuts[(axis.values[0] < cuts) & (cuts < axis.values[-1])]
    markers += [("boundary", cut) for cut in inner[:8].tolist()]
    title = result.get("rule_in_words") or "Decision region and errors"
    return Picture(
        title[0].upper() + title[1:],
        y.name,
        axis.measure,
        _with_errors(curves, null, says_second),
        markers,
        axis.categories,
    )


def _scatter(model: Model, options: Options) -> Picture:
    """The constellation diagram: the last observed variable, one complex value, as it may be received."""
    y = model.observed[-1]
    drawn = model.simulate(np.random.default_rng(options.seed), SCATTERED)[y.name]
    series = [Series("simulated", drawn[:, 0], drawn[:, 1], "points")]
    if model.observation:
        real, imaginary = model.observation[y.name].values
        series.append(Series("observed", [real], [imaginary], "points"))
    return Picture("Received values", f"real({y.name})", f"imag({y.name})", series)


def _bulk(draws: np.ndarray) -> np.ndarray:
    """Quantiles, without the far tails of a heavy-tailed law."""
    values = np.nanquantile(draws, [0.001, *np.linspace(0.05, 0.95, 19), 0.999], method="nearest")
    return values[np.abs(values - values[10]) <= 2 * (values[-2] - values[1])]


def _log_density(model: Model, data: Mapping[str, np.ndarray], options: Options) -> np.ndarray:
    if model.unknowns:
        return normalize_each(model.log_joint(of_new_data=True), data, [], options).log_total
    if model.latent:
        return Program(model.log_joint(of_new_data=True).log_value, over=[model.observed[0].symbol])(data)[0].ravel()
    (y,) = model.observed
    return Program(y.distribution.log_mass(y.symbol), over=[y.symbol])(data)[0].ravel()


def _is_in(axis: Axis, region: Sequence[Any]) -> np.ndarray:
    if axis.categories:
        return np.isin(axis.categories, region)
    low, high = np.array(region, float).reshape(-1, 2).T
    return ((low <= axis.values[:, None]) & (axis.values[:, None] <= high)).any(axis=1)


def _with_errors(curves: Sequence[Series], null: str, says_second: np.ndarray) -> list[Series]:
    series = list(curves)
    for curve in curves:
        label, is_wrong = ("type I error", says_second) if curve.label == null else ("type II error", ~says_second)
        kind: Kind = "area" if curve.kind == "line" else "points"
        series.append(Series(label, curve.x, np.where(is_wrong, curve.y, np.nan), kind, curve.label))
    return series


def _detector(problem: Problem, models: Mapping[str, Model], result: Outcome) -> tuple[str, Expr, Any, Any] | None:
    """The name and formula of what the test compares with a threshold, the threshold, and the observed value."""
    if problem.test.statistic is not None:
        return "statistic", problem.test.statistic, result.get("threshold"), result.get("statistic")
    if any(h.model.without_idle_unknowns().unknowns for h in problem.hypotheses):
        return None
    first, second = (model.log_joint(of_new_data=True).log_value for model in models.values())
    return "log likelihood ratio", second - first, result.get("log_threshold"), result.get("log_ratio")


def _simulated_densities(
    models: Mapping[str, Model], name: str, detector: Expr, threshold: Any, observed: Any, options: Options
) -> Picture:
    rng, size = np.random.default_rng(options.seed), sum(y.symbol.size for y in next(iter(models.values())).observed)
    count = min(DRAWS, max(DRAWN_NUMBERS // size, 200))
    draws = [np.broadcast_to(evaluate(detector, model.simulate(rng, count)), count) for model in models.values()]
    markers = [(label, x) for label, x in (("observed", observed), ("threshold", threshold)) if isinstance(x, float)]
    shown = np.concatenate([_bulk(sample) for sample in draws] + [[x for _, x in markers]])
    shown = np.append(shown[np.isfinite(shown)], [] if np.isfinite(shown).any() else 0)
    cut, width = threshold if isinstance(threshold, float) else shown.max(), (np.ptp(shown) or 1) / BINS
    edges = cut + width * np.arange((shown.min() - cut) // width - 2, (shown.max() - cut) // width + 4)
    # A value at the threshold goes to the first hypothesis, so bins hold their right edge.
    counts = [np.histogram(-sample, -edges[::-1])[0][::-1] for sample in draws]
    curves = [
        Series(label, edges.repeat(2)[1:-1], (tally / count / width).repeat(2))
        for label, tally in zip(models, counts, strict=True)
    ]
    series = _with_errors(curves, curves[0].label, (edges[:-1] >= cut).repeat(2))
    return Picture(f"The {name} under each hypothesis (simulated)", name, "density", series, markers)


def _confusion(confusion: Mapping[str, Mapping[str, float]]) -> Picture:
    errors = [sum(p for said, p in row.items() if said != true) for true, row in confusion.items()]
    bars = Series("probability of error", np.arange(len(errors)), errors, "bars")
    names = [] if list(confusion) == list(map(str, range(len(errors)))) else list(confusion)
    return Picture("Errors", "true hypothesis", "probability of error", [bars], categories=names)


def _roc(result: Outcome) -> Picture:
    type_i, power = (np.array(result["roc"][field], float) for field in ("type_i", "power"))
    series, test = [Series("ROC", type_i, power)], result.get("randomized", result)
    is_log = 0 < test.get("type_i", 1) < SMALL_ERROR
    if is_log:
        is_shown = type_i >= test["type_i"] / 1000
        series = [Series("ROC", type_i[is_shown], power[is_shown])]
    if "type_i" in test and "type_ii" in test:
        series.append(Series("this test", [test["type_i"]], [1 - test["type_ii"]], "points"))
    title = "ROC"
    if "auc" in result:
        title += f", with area {reading(result['auc'], Accuracy(result).error(('auc',))).with_error}"
    return Picture(title, "type I error", "power", series, is_log_x=is_log)
