"""The one place that chooses how the error rates of a composite test are found."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from estcli.formula.expr import Expr
from estcli.model.model import Model
from estcli.solvers.lrt.composite import exact, simulation
from estcli.solvers.lrt.composite.linear import NestedLaw
from estcli.solvers.lrt.composite.scorer import RESOLUTION, scorer_of
from estcli.solvers.lrt.composite.scores import Score
from estcli.solvers.lrt.decision.rules import Rule, find_cut
from estcli.solvers.lrt.law import Attempts, Detector, Seen
from estcli.solvers.lrt.several.counting import listed_confusion
from estcli.solvers.lrt.several.decision import Confusion


def detector_methods(
    scores: Sequence[Score],
    nested: NestedLaw | None,
    fitted_null: Callable[[], Model],
    statistic: Expr | None,
    rule: Rule,
    log_ratio: Seen | None,
) -> Attempts[Detector]:
    """`fitted_null` is asked for only where a generalised test's law needs it."""
    if nested and statistic is None and nested.size > 1:  # one number has a region too
        yield nested.detector
    null = fitted_null() if scores[0].is_maximised else None
    sources = [null] if null else [own.model for own in scores]
    yield partial(exact.scored_number_detector, scores, sources, statistic)
    if statistic is not None:
        yield partial(simulation.own_detector, sources, statistic, scores[0].options.seed)
    elif scorer := scorer_of(scores, null):
        log_threshold = -math.log(rule.alpha) if rule.alpha else 0.0 if rule.needs_laws else find_cut(rule, None).t
        yield partial(exact.listed_detector, scorer, max(0, log_threshold, log_ratio.value if log_ratio else 0))
        yield partial(simulation.ratio_detector, scorer, rule, log_ratio)


def confusion_methods(scores: Sequence[Score], rule: Rule) -> Attempts[Confusion]:
    """Under Bayes factors."""
    if scorer := scorer_of(scores, None):
        yield lambda: listed_confusion(exact.evidence_outcomes(scorer), rule, RESOLUTION)
        yield partial(exact.scored_number_confusion, scores, rule)
        yield partial(simulation.sampled_confusion, scorer, rule)
