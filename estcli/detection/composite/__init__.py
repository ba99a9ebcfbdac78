"""Tests whose hypotheses leave unknowns free or have latent variables: Bayes factors, and generalised ratios.

`scores` removes each hypothesis's unknowns. This is the one place that chooses how the ratio's law is found: by
`linear` models, a `sufficient` statistic or another `exact` method, or else by `simulation` from the `sources`. Many
data sets are scored at once by a `scorer`, as `tallies` or in the canonical form of `random_effects` (or
`variance_components`) where that is cheaper. Where it costs too much, the large-sample law of `wilks` stands in, if it
holds. `power` adds the law under H1, where the test gives true values.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from estcli.detection.binary import CENSORED, between_two, sampling_for
from estcli.detection.composite import exact, power, simulation, wilks
from estcli.detection.composite.linear import NestedLaw, nested_linear
from estcli.detection.composite.one_sided import one_sided_linear
from estcli.detection.composite.random_effects import canonical_scorer
from estcli.detection.composite.scorer import RESOLUTION, scorer_of
from estcli.detection.composite.scores import Fit, Score, fits_at_observation, scores_of
from estcli.detection.composite.sources import drawn_at, flat_values
from estcli.detection.composite.sufficient import sufficient_detector
from estcli.detection.composite.whitening import whitened_models
from estcli.detection.criteria import with_scores
from estcli.detection.laws.base import Attempts, Detector, Law, Sampling, Seen
from estcli.detection.laws.choice import detector_methods
from estcli.detection.laws.gaussian import gaussian_detector
from estcli.detection.m_ary import plane_methods
from estcli.detection.m_ary.decision import Errors, among_several
from estcli.detection.m_ary.sampled import listed_confusion
from estcli.detection.m_ary.signals import signals_of
from estcli.detection.observed import is_censored, log_ratio_of
from estcli.detection.plain import Equivalent, traced_rule
from estcli.detection.rules import Rule, as_called, choose_rule
from estcli.detection.thresholds import Threshold, find_threshold
from estcli.errors import Inapplicable, NotConverged
from estcli.inference.optimize import Point
from estcli.method import Method, joined
from estcli.model.model import Model
from estcli.model.problem import Hypothesis
from estcli.options import Options
from estcli.results import LrtResult

if TYPE_CHECKING:
    from estcli.model.build import Problem

SAMPLED = 1e-4  # an error in a log ratio that only sampling leaves
GENERALISED = Method("generalised ratio", "The hypotheses leave unknowns free, and each is taken at its best fit.")
BAYES_FACTOR = Method("Bayes factor", "The hypotheses leave unknowns free, and their priors are averaged over.")
LATENT = Method("latent variables integrated out", "Each likelihood is their marginal, and new data draw them afresh.")
BY_WILKS = Method(
    "calibrated by Wilks's chi-squared approximation",
    "The data can't be drawn again at a fair cost, so the large-sample chi-squared law stands in.",
)
WILKS = "Wilks's threshold assumes many observations, and many groups if there are random effects."
NOT_BY_WILKS = (
    "The test has no threshold: its data can't be drawn again at a fair cost, and Wilks's approximation doesn't hold,"
    " since the null is no single inner point of the alternative. Give a `threshold`."
)
IMPROPER = "The error rates are left out: data can't be drawn from an improper prior."
AT_TRUE_VALUES = "The threshold and the p-value are those of the null at the values under `at`, not at its fit."
NOT_SINGLE = "The error rates are left out: they depend on the values of the free unknowns."


def solve(problem: Problem, options: Options) -> LrtResult:
    hypotheses, test = problem.hypotheses, as_called(problem.test, options)
    scores = scores_of(hypotheses, test, options)
    is_generalised = scores[0].is_maximised
    rule = choose_rule(test, hypotheses, options, generalised=is_generalised)
    fits = fits_at_observation(rule.hypotheses, scores)
    if len(hypotheses) == 2:
        result = _between_two(problem, scores, fits, rule, options)
    else:
        obstacle = NOT_SINGLE if is_generalised else _obstacle(scores)
        methods = _confusion_methods(hypotheses, scores, rule, options)
        result = among_several(rule, options, _log_scores(fits), obstacle, methods)
    kind = [GENERALISED] if is_generalised else [BAYES_FACTOR] * any(score.model.unknowns for score in scores)
    kind += [LATENT] * any(score.model.latent for score in scores)
    result = result._replace(method=joined("; ", [*kind, result.method]))
    result = with_scores(result, rule, [score.model for score in scores], _log_scores(fits))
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
    models = [score.model for score in scores]
    linear = whitened_models(models) or models if scores[0].is_maximised else []
    nested = nested_linear(linear) or one_sided_linear(linear) if linear else None
    df = nested.between if nested else wilks.degrees_of_freedom(scores)
    sampling = sampling_for(problem, rule, options, _log_scores(fits))
    truths = power.true_models(problem.test, [score.model for score in scores], scores[0].is_maximised)

    @cache
    def fixed() -> tuple[list[Model], Point]:
        """H0 as a generalised test is calibrated, then H1 if its true values are given, and the flat values held."""
        models = truths or [_fitted_null(problem, fits)]
        held = flat_values(models[0])
        return [model.given(held) for model in models], held

    @cache
    def limiting_law() -> Law | None:
        nuisance = [x.name for x in scores[0].model.unknowns]
        (null, *_), held = fixed()
        return wilks.limiting_law(null, scores[1].model.given(held), df, nuisance) if df else None

    def needs_simulation() -> bool:
        larger = scores[1].model
        return wilks.has_few_groups(larger) or (rule.needs_laws and wilks.is_doubtful(limiting_law(), larger))

    def stand_in() -> Detector | None:
        if statistic is not None or not scores[0].is_maximised:
            return None
        law = limiting_law()
        if law is None or wilks.is_doubtful(law, scores[1].model):
            raise NotConverged(NOT_BY_WILKS)
        return Detector(BY_WILKS, [law])

    def plain_rule(detector: Detector, threshold: Threshold) -> Equivalent | None:
        if nested:
            return nested.plain_rule(threshold, log_ratio.value if log_ratio else None)
        return detector.examples and traced_rule(problem, detector.examples, threshold)

    def methods() -> Attempts[Detector]:
        if nested and statistic is None and nested.size > 1:  # one number has a region too
            yield partial(power.nested_detector, nested, linear[0], *power.true_models(problem.test, linear, True)[1:])
        points, held = fixed() if scores[0].is_maximised else ([], {})
        sources = points or [score.model for score in scores]
        yield partial(exact.scored_number_detector, scores, sources, statistic)
        if statistic is not None:
            yield from detector_methods(sources, statistic, sampling)
            return
        if not points and not any(model.unknowns for model in sources):
            yield partial(gaussian_detector, sources, None)
        scorer = canonical_scorer(scores, points) if points else None
        scorer = scorer or scorer_of(scores, points, lambda: bool(points) and needs_simulation(), held)
        # Ties among discrete data need exact scores, which can't be had if even the observed one was sampled.
        if scorer and scorer.is_discrete and log_ratio and log_ratio.error > SAMPLED:
            return
        if scorer:
            yield partial(exact.listed_detector, scorer, _deepest_level(rule, log_ratio))
        yield partial(sufficient_detector, problem, scores, sources)
        if scorer:
            yield partial(simulation.simulated_detector, scorer, sampling)

    result = between_two(problem, rule, options, _log_scores(fits), _obstacle(scores), methods(), plain_rule, stand_in)
    if truths and fits and scores[0].model.unknowns and not nested:
        result = result._replace(notes=[*result.notes, AT_TRUE_VALUES])
    return result._replace(
        df=df,
        p_value_wilks=NestedLaw(df).split(log_ratio.value).above.value if df and log_ratio else None,
        notes=[*result.notes, WILKS] if result.method is BY_WILKS else result.notes,
    )


def _deepest_level(rule: Rule, log_ratio: Seen | None) -> float:
    """The greatest log ratio at which a rate will be read, or a bound on it."""
    log_threshold = -math.log(rule.alpha) if rule.alpha else 0.0 if rule.needs_laws else find_threshold(rule, ()).t
    return max(0, log_threshold, log_ratio.value if log_ratio else 0)


def _confusion_methods(
    hypotheses: Sequence[Hypothesis], scores: Sequence[Score], rule: Rule, options: Options
) -> Attempts[Errors]:
    """Under Bayes factors."""
    if not any(score.model.unknowns for score in scores):
        yield from plane_methods(signals_of(hypotheses), rule)
    scorer = scorer_of(scores)
    if scorer:
        yield lambda: listed_confusion(exact.evidence_outcomes(scorer), rule, RESOLUTION)
        yield partial(simulation.sampled_confusion, scorer, rule, Sampling(options.seed, options.tolerance))


def _log_scores(fits: Sequence[Fit] | None) -> list[Seen] | None:
    return None if fits is None else [fit.log_score for fit in fits]


def _obstacle(scores: Sequence[Score]) -> str | None:
    """Why the data can't be drawn again, if they can't."""
    if is_censored(scores[0].model):
        return CENSORED
    is_proper = all(x.distribution.is_proper for score in scores for x in score.model.variables)
    return None if is_proper or scores[0].is_maximised else IMPROPER


def _fitted_null(problem: Problem, fits: Sequence[Fit] | None) -> Model:
    null = problem.hypotheses[0]
    if null.model.unknowns and fits is None:
        raise Inapplicable(
            f"A generalised test is calibrated at the fit of `{null.name}`, which needs an `observation`."
            f" To design the test, give the true values, as in `test: {{at: {{{null.model.unknowns[0].name}: 1}}}}`.",
            problem.test.location,
        )
    return drawn_at(null.model, fits[0].point if fits else {})
