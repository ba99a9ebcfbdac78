"""The one place that chooses how the confusion matrix of simple hypotheses is found."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from estcli.errors import NotConverged
from estcli.model.model import Model
from estcli.solvers.lrt.decision.rules import Rule
from estcli.solvers.lrt.exact.outcomes import list_outcomes
from estcli.solvers.lrt.several.constellation import constellation_of, polygon_confusion, shifted_confusion
from estcli.solvers.lrt.several.counting import listed_confusion, sampled_confusion
from estcli.solvers.lrt.several.decision import Confusion
from estcli.solvers.lrt.several.plane import plane_confusion


def find_confusion(models: Sequence[Model], rule: Rule, seed: int) -> Confusion | None:
    """By the best method that fits. None if the data cost too much to draw."""
    points = constellation_of(models)
    if points is not None and points.shape[1] <= 2 and rule.name != "costs":
        return polygon_confusion(points, rule)
    with suppress(NotConverged):
        if found := plane_confusion(models, rule, points):
            return found
    if points is not None:
        return shifted_confusion(points, rule, seed)
    if outcomes := list_outcomes(models):
        return listed_confusion(outcomes, rule)
    return sampled_confusion(models, rule, seed)
