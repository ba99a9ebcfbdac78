"""Composite tests that are as exact as simple ones.

With one observed number the ratio is a function of that number. With few enough outcomes every one is scored.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estcli.detection.composite.scorer import RESOLUTION, WORK_FOR_ALL, Scorer
from estcli.detection.composite.scores import Score
from estcli.detection.laws.base import Detector
from estcli.detection.laws.listed import outcomes_detector, outcomes_of
from estcli.detection.laws.scalar import one_number_detector
from estcli.detection.observed import log_ratios
from estcli.distributions.support import union
from estcli.graph.budget import budget
from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.inference.listing import Outcomes
from estcli.inference.target import support_box
from estcli.model.model import Model
from estcli.univariate.interpolant import Domain

ACCURACY, LISTED_ACCURACY = 1e-10, 1e-8  # of a score
DEPTHS = (800.0, 120.0, 45.0)
DEPTHS_IF_NESTED = (60.0, 45.0)  # for an integral within a fit or within another integral
WORK_TO_FOLLOW = 6e8  # a ratio that takes more is lost in rounding somewhere, as where a fit runs off to infinity
MOST_FREE = 2  # numbers to maximise or integrate over. Two integrals are for counts only, which need few scores
PILOT = 400
MOST_FITS, MOST_INTEGRALS = 40_000, 24_000
MARGIN = 16  # the outcomes left out are this much less likely than the tails, in log probability


def scored_number_detector(
    scores: Sequence[Score], sources: Sequence[Model], statistic: Expr | None
) -> Detector | None:
    """Error rates refer to the `sources`: each hypothesis with its prior, or at the values of a generalised test."""
    domain = _domain(scores, sources)
    if domain is None:
        return None
    y = sources[0].observed[0]
    accuracy = ACCURACY
    if max(score.integrated_size for score in scores) > 1:  # cubature stops where it is told to
        accuracy = LISTED_ACCURACY
        scores = [replace(score, options=replace(score.options, tolerance=accuracy)) for score in scores]
    densities = [Score(source, False, scores[0].options) for source in sources]

    def curves(values: np.ndarray) -> list[np.ndarray]:
        data = {y.name: values.reshape(-1, *y.shape)}
        logs = [score.each(data)[0] for score in scores]
        first = log_ratios(*logs) if statistic is None else Program(statistic)(data)[0]
        return [first, *([x.each(data)[0] for x in densities] if scores[0].is_maximised else logs)]

    is_nested = any(score.integrated_size > (0 if score.is_maximised else 1) for score in scores)
    depths = DEPTHS_IF_NESTED if is_nested else DEPTHS
    with budget(WORK_FOR_ALL if domain.is_discrete else WORK_TO_FOLLOW):
        return one_number_detector(y.name, domain, curves, depths, statistic is None, accuracy)


def is_few(scores: Sequence[Score]) -> bool:
    """Whether the unknowns are few enough to be removed, to every digit, all along the range of a number."""
    is_count = scores[0].model.observed[0].distribution.support.is_discrete
    if max(score.integrated_size for score in scores) > (MOST_FREE if is_count else 1):
        return False
    return all(score.integrated_size + score.dimension * score.is_maximised <= MOST_FREE for score in scores)


def _domain(scores: Sequence[Score], sources: Sequence[Model]) -> Domain | None:
    """Where the number may lie for any value of the unknowns.

    None if more is observed, if its scores cost too much, or if its lattice or table moves with the unknowns.
    """
    models = [score.model for score in scores]
    y = models[0].observed[0]
    if models[0].draw_count != 1 or y.symbol.size != 1 or not is_few(scores):
        return None
    support = union([model.observed[0].distribution.support for model in models])
    if any(x.names for x in support.placing):
        return None
    boxes = [support_box(model.variables) for model in (*models, *sources)]
    ends = [float(np.ravel(end[y.name])[0]) for box in boxes for end in box]
    rng = np.random.default_rng(0)
    drawn = [model.simulate(rng, PILOT)[y.name] for model in sources]
    breakpoints = [x for pilot in drawn for x in np.nanquantile(pilot, [0.02, 0.5, 0.98], method="nearest")]
    breakpoints += [float(seen.values.flat[0]) for seen in (models[0].observation or {}).values()]
    step, origin = (None if x is None else float(np.ravel(x.value)[0]) for x in (support.step, support.origin))
    values = None if support.values is None else support.listed(len(support.values))
    return Domain(min(ends), max(ends), step, values, y.labels, np.unique(breakpoints + ends), origin or 0.0)


def evidence_outcomes(scorer: Scorer) -> Outcomes | None:
    """With their masses averaged over each hypothesis's prior."""
    scores = [replace(score, options=replace(score.options, tolerance=LISTED_ACCURACY)) for score in scorer.scores]
    found = outcomes_of([score.model for score in scores], most=MOST_INTEGRALS, log_masses_of=Scorer(scores).in_full)
    return found and found._replace(accuracy=LISTED_ACCURACY)


def _source_outcomes(scorer: Scorer) -> Outcomes | None:
    """Under the sources of a generalised test, whose masses are integrals if they have latent variables."""
    if not any(source.latent for source in scorer.sources):
        return outcomes_of(scorer.sources)
    return evidence_outcomes(Scorer([Score(source, False, scorer.scores[0].options) for source in scorer.sources]))


def listed_detector(scorer: Scorer, level: float) -> Detector | None:
    """No tail of interest is much below exp(-level)."""
    if scorer.null is None:
        outcomes = evidence_outcomes(scorer)
        if outcomes is None:
            return None
        ratios = log_ratios(*outcomes.log_masses)
    else:
        outcomes, log_allowed = _source_outcomes(scorer), -level - MARGIN
        outcomes = outcomes and outcomes.without_rarest(log_allowed)
        if (
            outcomes is None
            or len(outcomes.log_masses[0]) > MOST_FITS
            or outcomes.log_missing > log_allowed + MARGIN / 2
        ):
            return None
        ratios = log_ratios(*scorer.in_full(outcomes.values))
    return outcomes_detector(outcomes, ratios, RESOLUTION)._replace(examples=scorer.examples(outcomes.values, ratios))
