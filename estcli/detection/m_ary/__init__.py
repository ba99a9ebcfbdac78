"""Tests among three or more hypotheses, and the one place that chooses how their confusion matrix is found.

`decision` has the result. The matrix comes from `constellation` for known signals in normal noise, from `regions` for
any one or two `numbers`, and from `sampled` for the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from estcli.detection.laws.base import Attempts, Sampling
from estcli.detection.laws.listed import outcomes_of
from estcli.detection.m_ary import constellation, regions, sampled
from estcli.detection.m_ary.decision import Confusion
from estcli.detection.rules import Rule
from estcli.model.model import Model


def confusion_methods(models: Sequence[Model], rule: Rule, sampling: Sampling) -> Attempts[Confusion]:
    """For hypotheses that leave nothing free."""
    points = constellation.constellation_of(models)
    if points is not None and points.shape[1] <= 2 and rule.name != "costs":
        yield partial(constellation.polygon_confusion, points, rule)
    yield partial(regions.regions_confusion, models, rule, points)
    if points is not None:
        yield partial(sampled.boundary_confusion, points, rule, sampling)
    yield lambda: sampled.listed_confusion(outcomes_of(models), rule)
    yield partial(sampled.sampled_confusion, models, rule, sampling)
