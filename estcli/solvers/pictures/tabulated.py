"""Pictures of a result's own numbers: a linear estimator, estimators' risks, and their bound."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations, islice
from typing import TYPE_CHECKING

import numpy as np

from estcli.inference.gaussian.covariance import covariance_root
from estcli.outcome import Outcome, value_at
from estcli.picture import Picture, Series

if TYPE_CHECKING:
    from estcli.model.build import Problem

MAX_SERIES, MAX_BARS, MAX_POINTS = 4, 40, 2000


def linear_pictures(problem: Problem, result: Outcome) -> list[Picture]:
    """The estimator as a line where one number is observed, and otherwise its gains."""
    rows: list[tuple[str, np.ndarray, float, float]] = []
    for name, fields in result["estimates"].items():
        if "gain" in fields:
            offsets, mses = np.array(fields["offset"], float), np.ravel(fields["mse"])
            labels = [f"{name}{list(index) or ''}" for index in np.ndindex(offsets.shape)]
            rows += zip(labels, np.reshape(fields["gain"], (len(labels), -1)), offsets.ravel(), mses, strict=True)
    rows, observed = rows[:MAX_SERIES], result["observed"]
    if (count := sum(observed.values())) == 1:
        return [_line(problem, next(iter(observed)), *row) for row in rows]
    places = np.arange(count)[:: -(-count // MAX_POINTS)]
    series = [Series(label, places, gain[places], "bars" if count <= MAX_BARS else "line") for label, gain, *_ in rows]
    names = [f"{y}[{i}]" if size > 1 else y for y, size in observed.items() for i in range(min(size, 13))]
    return [
        Picture("Gains of the linear estimator", "observed value", "gain", series, categories=names * (count <= 12))
    ]


def _line(problem: Problem, y: str, name: str, gain: np.ndarray, offset: float, mse: float) -> Picture:
    if moments := problem.moments:
        seen = [float(np.ravel(values)[0]) for values in (moments.observation or {}).values()]
        ends = moments.mean[-1] + 3 * np.sqrt(moments.cov[-1, -1]) * np.array([-1, 1])
        points = []
    else:
        seen = [float(observed.values.flat[0]) for observed in (problem.model.observation or {}).values()]
        draws = problem.model.simulate(np.random.default_rng(0), 300)
        ends = np.array([np.min(draws[y]), np.max(draws[y])])
        points = [Series("draws from the model", draws[y].ravel(), draws[name], "points")] if name in draws else []
    x = np.array([min([ends[0], *seen]), max([ends[1], *seen])])
    line = Series("LMMSE", x, gain[0] * x + offset)
    return Picture(
        f"Linear estimator of {name}, with MSE {mse:.4g}", y, name, [*points, line], [("observed", v) for v in seen]
    )


def risk_pictures(result: Outcome, shows: Callable[[str], bool]) -> list[Picture]:
    """One for each component of each unknown, since their units may differ."""
    estimators = {name: risks for name, risks in result["estimators"].items() if risks}
    shapes = {x: np.shape(risk.get("mse")) for risks in estimators.values() for x, risk in risks.items()}
    components = ((x, index) for x, shape in shapes.items() if shows(x) for index in np.ndindex(shape))
    found = (_risks(result, x, index) for x, index in components)
    return list(islice(filter(None, found), 2 * MAX_SERIES))


def _risks(result: Outcome, x: str, index: tuple[int, ...]) -> Picture | None:
    bars = {}
    for name in result["estimators"]:
        heights = np.array(
            [value_at(result, ("estimators", name, x, field, *index)) for field in ("mse", "variance")], float
        )
        if np.isfinite(heights).all():
            bars[name] = heights
    if not bars:
        return None
    places, (mse, variance) = np.arange(len(bars)), np.transpose(list(bars.values()))
    series = [Series("MSE", places, mse, "bars"), Series("variance", places, variance, "bars")]
    bound = value_at(result, ("crlb", x, *index))
    if isinstance(bound, float):
        series.append(Series("Cramer-Rao bound", [-0.5, len(bars) - 0.5], [bound] * 2))
    return Picture(f"Risk for {x}{list(index) or ''}", "estimator", "mean square error", series, categories=list(bars))


def bound_pictures(result: Outcome) -> list[Picture]:
    """The errors of an efficient estimator: their normal density, or for each pair of unknowns the ellipse of 95%."""
    names, information = result["information"]["names"], np.array(result["information"]["matrix"])
    scale = np.sqrt(information.diagonal())
    if len(names) == 1:
        z = np.linspace(-4, 4, 201)
        curve = Series("at the bound", z / scale, scale * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
        return [Picture("Error of an efficient estimator", f"error in {names[0]}", "density", [curve])]
    correlations, angles = information / scale / scale[:, None], np.linspace(0, 2 * np.pi, 201)
    circle, covariance = (
        np.sqrt(-2 * np.log(0.05)) * np.array([np.cos(angles), np.sin(angles)]),
        np.linalg.pinv(correlations),
    )

    def ellipse(pair: tuple[int, int]) -> Picture:
        block, (x, y) = np.ix_(pair, pair), (names[i] for i in pair)
        spreads = {"all unknown": covariance[block], "the others known": np.linalg.pinv(correlations[block])}
        curves = [
            Series(label, *(covariance_root(spread).T @ circle / scale[pair, None]))
            for label, spread in islice(spreads.items(), len(names) - 1)
        ]
        return Picture("95% of an efficient estimator's errors", f"error in {x}", f"error in {y}", curves)

    return list(map(ellipse, combinations(range(min(len(names), MAX_SERIES)), 2)))
