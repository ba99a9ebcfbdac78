"""Tests among three or more hypotheses, and the one place that chooses how their confusion matrix is found.

`decision` has the result. For known `signals` in normal noise the matrix comes from the boxes of a `grid`, or the
polygons of any `constellation`, either of them in `fading`. It comes from `regions` for any one or two `numbers`, and
is `sampled` for the rest.
Where the values of one unknown are too many for that, only the error rates are found, `averaged` over simulated data.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from estcli.detection.laws.base import Attempts, Sampling
from estcli.detection.m_ary import constellation, grid
from estcli.detection.m_ary.decision import Errors
from estcli.detection.m_ary.signals import MOST_MODELS, Signals, signals_of
from estcli.detection.rules import Rule, log_weights_of
from estcli.model.model import Model
from estcli.model.problem import Hypothesis

MOST_ALONG_A_LINE = 1024  # values of one unknown that may each get a model of their own, if the data are one number


def confusion_methods(hypotheses: Sequence[Hypothesis], rule: Rule, sampling: Sampling) -> Attempts[Errors]:
    """For hypotheses that leave nothing free."""
    signals = signals_of(hypotheses)
    yield from plane_methods(signals, rule)
    whole = hypotheses[0].whole
    is_one_number = sum(y.symbol.size for y in whole.observed) == 1
    if len(hypotheses) <= (MOST_ALONG_A_LINE if is_one_number else MOST_MODELS) or not hypotheses[0].value:
        points = None if signals is None or signals.fading else signals.points
        yield from _model_by_model([hypothesis.model for hypothesis in hypotheses], points, rule, sampling)
    if hypotheses[0].value:
        from estcli.detection.m_ary.averaged import averaged_rates

        yield partial(averaged_rates, hypotheses, rule, sampling)


def plane_methods(signals: Signals | None, rule: Rule) -> Attempts[Errors]:
    """Those that are exact for signals in a plane."""
    if signals is not None and signals.points.shape[1] <= 2 and rule.name != "costs":
        log_weights = log_weights_of(rule, len(signals.points))
        is_even = not np.ptp(log_weights)
        if is_even:
            yield partial(grid.grid_confusion, signals)
        if is_even or signals.fading is None:  # uneven weights would move the boundaries with the gain
            yield partial(constellation.polygon_confusion, signals, log_weights)


def _model_by_model(
    models: Sequence[Model], points: np.ndarray | None, rule: Rule, sampling: Sampling
) -> Attempts[Errors]:
    from estcli.detection.laws.listed import outcomes_of
    from estcli.detection.m_ary import regions, sampled

    if not models[0].observed[0].distribution.support.atoms:
        yield partial(regions.regions_confusion, models, rule, points)
    if points is not None:
        yield partial(sampled.boundary_confusion, points, rule, sampling)
    yield lambda: sampled.listed_confusion(outcomes_of(models), rule)
    yield partial(sampled.sampled_confusion, models, rule, sampling)
