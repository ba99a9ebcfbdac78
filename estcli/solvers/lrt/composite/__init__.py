"""Tests whose hypotheses leave unknowns free: Bayes factors, and generalised ratios."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from estcli.errors import Inapplicable, NotConverged
from estcli.formula.expr import Expr
from estcli.model.model import Model
from estcli.options import Options
from estcli.results import LrtResult
from estcli.solvers.lrt import CENSORED, TOO_COSTLY
from estcli.solvers.lrt.composite import simulation
from estcli.solvers.lrt.composite.exact import exact_detector
from estcli.solvers.lrt.composite.scores import Fit, Score, fits_at_observation, scores_of
from estcli.solvers.lrt.composite.wilks import Wilks, degrees_of_freedom
from estcli.solvers.lrt.decision.assembly import assemble
from estcli.solvers.lrt.decision.rules import Rule, choose_rule
from estcli.solvers.lrt.law import Detector, Seen
from estcli.solvers.lrt.observed import is_censored, log_ratio_of, statistic_of

if TYPE_CHECKING:
    from estcli.model.build import Problem

WILKS = "Wilks's threshold assumes many observations, and a null that is an inner point of the alternative."
IMPROPER = "The error rates are left out: data can't be drawn from an improper prior."


def solve(problem: Problem, options: Options) -> LrtResult:
    hypotheses, test = problem.hypotheses, problem.test
    names, scores = [own.name for own in hypotheses], scores_of(hypotheses, test, options)
    is_generalised = scores[0].is_maximised
    rule = choose_rule(test, hypotheses, options, generalised=is_generalised and len(names) == 2)
    fits = fits_at_observation(names, scores)
    if len(names) > 2:
        result = _among_several(names, scores, fits, rule, options)
    else:
        result = _between_two(problem, scores, fits, rule, options)
    kind = "generalised ratio" if is_generalised else "Bayes factor"
    result = result._replace(method=f"{kind}; {result.method}")
    if fits is None or not is_generalised:
        return result
    return result._replace(
        fits={name: fit.shown for name, fit in zip(names, fits, strict=True)},
        error={**(result.error or {}), "fits": {name: fit.errors for name, fit in zip(names, fits, strict=True)}},
        notes=[*result.notes, *(note for fit in fits for note in fit.notes)],
    )


def _between_two(
    problem: Problem, scores: Sequence[Score], fits: Sequence[Fit] | None, rule: Rule, options: Options
) -> LrtResult:
    names, null, statistic = [own.name for own in problem.hypotheses], scores[0].model, problem.test.statistic
    log_ratio = log_ratio_of(_log_scores(fits))
    observed = log_ratio, statistic_of(problem.test, null)
    df = degrees_of_freedom(scores) if scores[0].is_maximised else None
    wilks = {} if df is None else Wilks(df).fields(log_ratio)

    obstacle = _obstacle(scores)
    failure = NotConverged("No exact method fits this test, and drawing its data costs too much.")
    if obstacle is None:
        sources = _sources(problem, scores, fits)
        for detector in _detectors(scores, sources, statistic, rule, observed[1] or log_ratio, options):
            try:
                return assemble(names, rule, detector, options, *observed)._replace(**wilks)
            except NotConverged as reason:
                failure = reason
    notes = [obstacle or TOO_COSTLY]
    if df is not None and statistic is None and rule.needs_laws:
        fields = frozenset({"threshold"})
        detector = Detector("calibrated by Wilks's chi-squared approximation", [Wilks(df)])
        result = assemble(names, rule, detector, Options(fields=fields), *observed)
        notes.append(WILKS)
    elif obstacle is None and (rule.needs_laws or fits is None):
        raise failure
    else:
        result = assemble(names, rule, None, options, *observed)
    return result._replace(notes=notes, **wilks)


def _log_scores(fits: Sequence[Fit] | None) -> list[Seen] | None:
    return None if fits is None else [fit.log_score for fit in fits]


def _obstacle(scores: Sequence[Score]) -> str | None:
    """Why the data can't be drawn again, if they can't."""
    if is_censored(scores[0].model):
        return CENSORED
    return None if all(own.is_maximised or own.model.has_proper_prior for own in scores) else IMPROPER


def _sources(problem: Problem, scores: Sequence[Score], fits: Sequence[Fit] | None) -> list[Model]:
    """The models that error rates refer to: each hypothesis with its prior, or H0 alone at its fit."""
    null = scores[0].model
    if not scores[0].is_maximised:
        return [own.model for own in scores]
    if null.unknowns and fits is None:
        raise Inapplicable(
            f"A generalised test is calibrated at the fit of `{problem.hypotheses[0].name}`, which needs an"
            f" `observation`. To design the test, fix `{null.unknowns[0].name}` under `given`.",
            problem.test.location,
        )
    return [null.given(fits[0].point) if fits else null]


def _detectors(
    scores: Sequence[Score],
    sources: Sequence[Model],
    statistic: Expr | None,
    rule: Rule,
    seen: Seen | None,
    options: Options,
) -> Iterator[Detector]:
    """The methods that fit, best first."""
    with suppress(NotConverged):
        if detector := exact_detector(scores, sources, statistic, options):
            yield detector
    with suppress(NotConverged):
        if statistic is not None:
            detector = simulation.own_detector(sources, statistic, options.seed)
        else:
            detector = simulation.ratio_detector(scores, sources, rule, seen, options.seed)
        if detector:
            yield detector


def _among_several(
    names: Sequence[str], scores: Sequence[Score], fits: Sequence[Fit] | None, rule: Rule, options: Options
) -> LrtResult:
    from estcli.solvers.lrt.several import assemble_several

    obstacle = _obstacle(scores)
    if scores[0].is_maximised:
        obstacle = "The error rates are left out: they depend on the values of the free unknowns."
    confusion = None
    with suppress(NotConverged):
        confusion = None if obstacle else simulation.confusion(scores, rule, options.seed)
    if confusion is None and fits is None:
        raise Inapplicable(f"With no `observation` there is nothing to give. {obstacle or TOO_COSTLY}")
    result = assemble_several(names, rule, _log_scores(fits), confusion)
    return result if confusion else result._replace(notes=[obstacle or TOO_COSTLY])
