"""`--plot`: each estimator against the observation, whether or not it has a formula."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import Inapplicable
from estcli.options import Options
from estcli.outcome import Outcome
from estcli.picture import Picture, Series
from estcli.solvers.derive.numerical import Numbers
from estcli.solvers.derive.settings import Setting

if TYPE_CHECKING:
    from estcli.model.build import Problem

POINTS = 41
MOST_PICTURES = 4


def estimator_pictures(problem: Problem, outcome: Outcome, options: Options) -> list[Picture]:
    """Several observed numbers are placed by their mean."""
    numbers = Numbers(Setting(problem, {}), options, {})
    observed = numbers.setting.observed
    if not observed or any(y.labels for y in observed):
        raise Inapplicable("there is no range of numbers to draw the estimators over.")
    points = numbers.observations.spread(POINTS)
    places = np.array([np.concatenate([value.ravel() for value in data.values()]).mean() for data in points])
    order = np.argsort(places)
    names = ", ".join(y.name for y in observed)
    is_one_number = len(observed) == 1 and not observed[0].shape
    axis = names if is_one_number else f"mean of {names}"

    def series(label: str, values: list[float]) -> Series:
        return Series(label, places[order], np.array(values)[order], "line" if is_one_number else "points")

    found = []
    estimators = [
        name
        for name in ("map", "ml", "mmse", "lmmse")
        if outcome["formulas"].get(name) or name in outcome.get("values", {})
    ]
    for x in [x for x in numbers.unknowns if not (x.labels or x.shape)][:MOST_PICTURES] if estimators else ():
        curves = [series(name.upper(), [numbers.estimate(name, x, data)[0] for data in points]) for name in estimators]
        found.append(Picture(f"The estimate of {x.name}", axis, x.name, curves))
    if "log_ratio" in outcome["formulas"]:
        log_ratio = numbers.log_ratio({y.name: np.array([data[y.name] for data in points]) for y in observed})
        curve = series("log ratio", np.where(np.isfinite(log_ratio), log_ratio, np.nan).tolist())
        found.append(Picture("The log likelihood ratio", axis, "log L", [curve]))
    if not found:
        raise Inapplicable("this result has nothing to draw.")
    return found
