"""Tests whose hypotheses leave unknowns free: Bayes factors, and generalised ratios.

`scores` removes each hypothesis's unknowns. This is the one place that chooses how the ratio's law is found: by
`linear` models or another `exact` method, or else by `simulation`, which draws from `proposals`. Many data sets are
scored at once by a `scorer`, with a `prior_rule` or as `tallies` where that is cheaper. Wilks's law is the last resort.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from estcli.detection.binary import CENSORED, between_two
from estcli.detection.composite import exact, simulation
from estcli.detection.composite.linear import NestedLaw, nested_linear
from estcli.detection.composite.scorer import RESOLUTION, scorer_of
from estcli.detection.composite.scores import Fit, Score, fits_at_observation, scores_of
from estcli.detection.laws.base import Attempts, Detector, Seen
from estcli.detection.m_ary.counting import listed_confusion
from estcli.detection.m_ary.decision import Confusion, among_several
from estcli.detection.observed import is_censored, log_ratio_of
from estcli.detection.rules import Rule, choose_rule
from estcli.detection.thresholds import find_threshold
from estcli.errors import Inapplicable
from estcli.method import Method, joined
from estcli.model.model import Model
from estcli.options import Options
from estcli.results import LrtResult

if TYPE_CHECKING:
    from estcli.model.build import Problem

SAMPLED = 1e-4  # an error in a log ratio that only sampling leaves
GENERALISED = Method("generalised ratio", "The hypotheses leave unknowns free, and each is taken at its best fit.")
BAYES_FACTOR = Method("Bayes factor", "The hypotheses leave unknowns free, and their priors are averaged over.")
BY_WILKS = Method(
    "calibrated by Wilks's chi-squared approximation",
    "The data can't be drawn again at a fair cost, so the large-sample chi-squared law stands in.",
)
WILKS = "Wilks's threshold assumes many observations, and a null that is an inner point of the alternative."
IMPROPER = "The error rates are left out: data can't be drawn from an improper prior."
NOT_SINGLE = "The error rates are left out: they depend on the values of the free unknowns."


def solve(problem: Problem, options: Options) -> LrtResult:
    hypotheses, test = problem.hypotheses, problem.test
    scores = scores_of(hypotheses, test, options)
    is_generalised = scores[0].is_maximised
    rule = choose_rule(test, hypotheses, options, generalised=is_generalised and len(hypotheses) == 2)
    fits = fits_at_observation(rule.hypotheses, scores)
    if len(hypotheses) == 2:
        result = _between_two(problem, scores, fits, rule, options)
    else:
        obstacle = NOT_SINGLE if is_generalised else _obstacle(scores)
        result = among_several(rule, options, _log_scores(fits), obstacle, _confusion_methods(scores, rule))
    result = result._replace(method=joined("; ", [GENERALISED if is_generalised else BAYES_FACTOR, result.method]))
    if fits is None or not is_generalised:
        return result
    return result._replace(
        fits=rule.by_name(fit.shown for fit in fits),
        error={**(result.error or {}), "fits": rule.by_name(fit.errors for fit in fits)},
        notes=[*result.notes, *(note for fit in fits for note in fit.notes)],
    )


def _between_two(
    problem: Problem, scores: Sequence[Score], fits: Sequence[Fit] | None, rule: Rule, options: Options
) -> LrtResult:
    statistic, log_ratio = problem.test.statistic, log_ratio_of(_log_scores(fits))
    nested = nested_linear([own.model for own in scores]) if scores[0].is_maximised else None
    df = nested.between if nested else _degrees_of_freedom(scores)
    methods = _detector_methods(problem, scores, fits, rule, nested)
    stand_in = Detector(BY_WILKS, [NestedLaw(df)]) if df and statistic is None and rule.needs_laws else None
    result = between_two(problem, rule, options, _log_scores(fits), _obstacle(scores), methods, stand_in)
    return result._replace(
        df=df,
        p_value_wilks=NestedLaw(df).split(log_ratio.value).above.value if df and log_ratio else None,
        notes=[*result.notes, WILKS] if result.method is BY_WILKS else result.notes,
    )


def _detector_methods(
    problem: Problem, scores: Sequence[Score], fits: Sequence[Fit] | None, rule: Rule, nested: NestedLaw | None
) -> Attempts[Detector]:
    statistic, log_ratio = problem.test.statistic, log_ratio_of(_log_scores(fits))
    if nested and statistic is None and nested.size > 1:  # one number has a region too
        yield nested.detector
    null = _fitted_null(problem, fits) if scores[0].is_maximised else None
    sources = [null] if null else [own.model for own in scores]
    yield partial(exact.scored_number_detector, scores, sources, statistic)
    if statistic is not None:
        yield partial(simulation.own_detector, sources, statistic, scores[0].options.seed)
    elif scorer := scorer_of(scores, null):
        if scorer.is_discrete and log_ratio and log_ratio.error > SAMPLED:
            return  # ties among discrete data need exact scores, and even one of these had to be sampled
        log_threshold = (
            -math.log(rule.alpha) if rule.alpha else 0.0 if rule.needs_laws else find_threshold(rule, None).t
        )
        yield partial(exact.listed_detector, scorer, max(0, log_threshold, log_ratio.value if log_ratio else 0))
        yield partial(simulation.ratio_detector, scorer, rule, log_ratio)


def _confusion_methods(scores: Sequence[Score], rule: Rule) -> Attempts[Confusion]:
    """Under Bayes factors."""
    if scorer := scorer_of(scores, None):
        yield lambda: listed_confusion(exact.evidence_outcomes(scorer), rule, RESOLUTION)
        yield partial(exact.scored_number_confusion, scores, rule)
        yield partial(simulation.sampled_confusion, scorer, rule)


def _degrees_of_freedom(scores: Sequence[Score]) -> int | None:
    """Of the chi-squared law to which 2 log L tends, by Wilks's theorem.

    None where that has nothing to say: the alternative is no larger, or frees a discrete unknown.
    """
    discrete = [{x.name for x in own.model.unknowns if x.distribution.support.is_discrete} for own in scores]
    df = scores[1].dimension - scores[0].dimension
    return df if scores[0].is_maximised and df > 0 and discrete[0] == discrete[1] else None


def _log_scores(fits: Sequence[Fit] | None) -> list[Seen] | None:
    return None if fits is None else [fit.log_score for fit in fits]


def _obstacle(scores: Sequence[Score]) -> str | None:
    """Why the data can't be drawn again, if they can't."""
    if is_censored(scores[0].model):
        return CENSORED
    return None if all(own.is_maximised or own.model.has_proper_prior for own in scores) else IMPROPER


def _fitted_null(problem: Problem, fits: Sequence[Fit] | None) -> Model:
    null = problem.hypotheses[0]
    if null.model.unknowns and fits is None:
        raise Inapplicable(
            f"A generalised test is calibrated at the fit of `{null.name}`, which needs an `observation`."
            f" To design the test, fix `{null.model.unknowns[0].name}` under `given`.",
            problem.test.location,
        )
    return null.model.given(fits[0].point) if fits else null.model
