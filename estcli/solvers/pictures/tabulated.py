"""Pictures of a result's own numbers: a linear estimator, and estimators' risks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from estcli.outcome import Outcome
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
        seen = [float(own.values.flat[0]) for own in (problem.model.observation or {}).values()]
        draws = problem.model.simulate(np.random.default_rng(0), 300)
        ends = np.array([np.min(draws[y]), np.max(draws[y])])
        points = [Series("draws from the model", draws[y].ravel(), draws[name], "points")] if name in draws else []
    x = np.array([min([ends[0], *seen]), max([ends[1], *seen])])
    line = Series("LMMSE", x, gain[0] * x + offset)
    return Picture(
        f"Linear estimator of {name}, with MSE {mse:.4g}", y, name, [*points, line], [("observed", v) for v in seen]
    )


def risk_pictures(result: Outcome) -> list[Picture]:
    """For each unknown, summed over its entries."""
    risks = {name: own for name, own in result["estimators"].items() if own}
    found = []
    for x in dict.fromkeys(x for own in risks.values() for x in own):
        fields = {name: own[x] for name, own in risks.items() if x in own}
        sums = {
            name: [np.sum(np.array(own.get(key), float)) for key in ("mse", "variance")] for name, own in fields.items()
        }
        if not (sums := {name: own for name, own in sums.items() if np.isfinite(own).all()}):
            continue
        places, (mse, variance) = np.arange(len(sums)), np.transpose(list(sums.values()))
        series = [Series("MSE", places, mse, "bars"), Series("variance", places, variance, "bars")]
        if x in result.get("crlb", {}):
            series.append(Series("Cramer-Rao bound", [-0.5, len(sums) - 0.5], [np.sum(result["crlb"][x])] * 2))
        found.append(Picture(f"Risk for {x}", "estimator", "mean square error", series, categories=list(sums)))
    return found[: 2 * MAX_SERIES]
