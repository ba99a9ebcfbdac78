"""The one place that chooses how the error rates of a composite test are found."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from estcli.errors import NotConverged
from estcli.formula.expr import Expr
from estcli.model.model import Model
from estcli.solvers.lrt.composite.linear import Nested
from estcli.solvers.lrt.composite.listed import evidence_outcomes, listed_detector
from estcli.solvers.lrt.composite.one_number import scored_number_confusion, scored_number_detector
from estcli.solvers.lrt.composite.scorer import RESOLUTION, Scorer
from estcli.solvers.lrt.composite.scores import Score
from estcli.solvers.lrt.composite.simulation import own_detector, ratio_detector, sampled_confusion
from estcli.solvers.lrt.composite.tallies import tallied
from estcli.solvers.lrt.decision.rules import Rule, find_cut
from estcli.solvers.lrt.law import Detector, Seen
from estcli.solvers.lrt.sampling.detector import drawable
from estcli.solvers.lrt.several.counting import listed_confusion
from estcli.solvers.lrt.several.decision import Confusion


def detectors(
    scores: Sequence[Score],
    nested: Nested | None,
    fitted_null: Callable[[], Model],
    statistic: Expr | None,
    rule: Rule,
    seen: Seen | None,
) -> Iterator[Detector]:
    """The methods that fit, best first. `fitted_null` is asked for only where a generalised test's law needs it."""
    models, seed = [own.model for own in scores], scores[0].options.seed
    if nested and statistic is None and nested.size > 1:  # one number has a region too
        yield nested.detector()
    null = fitted_null() if scores[0].is_maximised else None
    sources = [null] if null else models
    with suppress(NotConverged):
        if found := scored_number_detector(scores, sources, statistic):
            yield found
    if statistic is not None:
        if found := own_detector(sources, statistic, seed):
            yield found
    elif redrawn := _redrawn(scores, null):
        log_threshold = -math.log(rule.alpha) if rule.alpha else 0.0 if rule.needs_laws else find_cut(rule, None).t
        with suppress(NotConverged):
            if found := listed_detector(*redrawn, [0, log_threshold, seen.value if seen else 0]):
                yield found
        yield ratio_detector(*redrawn, rule, seen, seed)


def find_confusion(scores: Sequence[Score], rule: Rule) -> Confusion | None:
    """Under Bayes factors. None if the data cost too much to draw and score."""

    def listed() -> Confusion | None:
        redrawn = _redrawn(scores, None)
        outcomes = redrawn and evidence_outcomes(redrawn[0])
        return listed_confusion(outcomes, rule, RESOLUTION) if outcomes else None

    def sampled() -> Confusion | None:
        redrawn = _redrawn(scores, None)
        return redrawn and sampled_confusion(redrawn[0], rule, scores[0].options.seed)

    for method in (listed, lambda: scored_number_confusion(scores, rule), sampled):
        with suppress(NotConverged):
            if found := method():
                return found
    return None


def _redrawn(scores: Sequence[Score], null: Model | None) -> tuple[Scorer, Model | None] | None:
    """The scores and the null, for new data in the shortest form that can be drawn."""
    models = drawable(tallied([own.model for own in scores] + ([null] if null else []), null))
    if models is None:
        return None
    return Scorer([replace(own, model=model) for own, model in zip(scores, models, strict=False)]), null and models[-1]
