"""The law of any statistic of discrete data that have few enough outcomes to list, whatever their dependence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from estcli.detection.laws.base import ROUNDING, Detector
from estcli.detection.laws.tables import Table, tables_detector
from estcli.detection.observed import has_counts
from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.inference.listing import Outcomes, list_outcomes
from estcli.method import Method
from estcli.model.model import Model

LISTED = Method("exact sums over every outcome", "The data have few enough outcomes to add them all.")


def outcomes_of(models: Sequence[Model], **choices: Any) -> Outcomes | None:
    """Of the observed variables, if they are discrete and few enough."""
    if has_counts(models[0]):
        return None
    names = [y.name for y in models[0].observed]
    return list_outcomes([model.variables for model in models], names, **choices)


def listed_detector(models: Sequence[Model], statistic: Expr | None) -> Detector | None:
    """For log L, or for the statistic given."""
    outcomes = outcomes_of(models)
    if outcomes is None:
        return None
    null, alternative = outcomes.log_masses
    values = alternative - null if statistic is None else Program(statistic)(outcomes.values)[0]
    values = np.fmax(values, -np.inf)
    size = np.abs(values[np.isfinite(values) & (np.maximum(null, alternative) > -40)]).max(initial=0)
    return outcomes_detector(outcomes, values, 16 * ROUNDING * (size + 100 * (statistic is None)))


def outcomes_detector(outcomes: Outcomes, statistic: np.ndarray, resolution: float) -> Detector:
    laws = [
        Table(statistic, masses - np.logaddexp.reduce(masses), resolution, outcomes.accuracy, outcomes.log_missing)
        for masses in outcomes.log_masses
    ]
    return tables_detector(LISTED, laws)
