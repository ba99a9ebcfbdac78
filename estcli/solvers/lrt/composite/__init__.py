"""Tests whose hypotheses leave unknowns free: Bayes factors, and generalised ratios.

`scores` removes each hypothesis's unknowns. `methods` chooses how the ratio's law is found: exactly, by `linear`,
`one_number` or `listed`, or else by `simulation`, which draws from `proposals`. The last two score many data sets
through a `scorer`, in the form of `tallies` where that is shorter. `wilks` stands in where all that costs too much.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from estcli.errors import Inapplicable, NotConverged
from estcli.method import Method, joined
from estcli.model.model import Model
from estcli.options import Options
from estcli.results import LrtResult
from estcli.solvers.lrt.composite.linear import nested_linear
from estcli.solvers.lrt.composite.methods import detectors, find_confusion
from estcli.solvers.lrt.composite.scores import Fit, Score, fits_at_observation, scores_of
from estcli.solvers.lrt.composite.wilks import Wilks, degrees_of_freedom
from estcli.solvers.lrt.decision.assembly import CENSORED, TOO_COSTLY, assemble, assemble_first
from estcli.solvers.lrt.decision.rules import Rule, choose_rule
from estcli.solvers.lrt.law import Detector, Seen
from estcli.solvers.lrt.observed import is_censored, log_ratio_of, statistic_of
from estcli.solvers.lrt.several.assembly import assemble_several

if TYPE_CHECKING:
    from estcli.model.build import Problem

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
    names, scores = [own.name for own in hypotheses], scores_of(hypotheses, test, options)
    is_generalised = scores[0].is_maximised
    rule = choose_rule(test, hypotheses, options, generalised=is_generalised and len(names) == 2)
    fits = fits_at_observation(names, scores)
    if len(names) > 2:
        result = _among_several(names, scores, fits, rule)
    else:
        result = _between_two(problem, scores, fits, rule, options)
    result = result._replace(method=joined("; ", [GENERALISED if is_generalised else BAYES_FACTOR, result.method]))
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
    names, statistic = [own.name for own in problem.hypotheses], problem.test.statistic
    log_ratio, own_value = log_ratio_of(_log_scores(fits)), statistic_of(problem.test, scores[0].model)
    nested = nested_linear([own.model for own in scores]) if scores[0].is_maximised else None
    df = nested.between if nested else degrees_of_freedom(scores)
    wilks = {} if df is None else Wilks(df).fields(log_ratio)
    stand_in = Wilks(df) if df is not None and statistic is None and rule.needs_laws else None
    if (obstacle := _obstacle(scores)) is None:
        found = detectors(scores, nested, partial(_fitted_null, problem, fits), statistic, rule, own_value or log_ratio)
        try:
            return assemble_first(names, rule, found, options, log_ratio, own_value)._replace(**wilks)
        except NotConverged:
            if stand_in is None and (rule.needs_laws or fits is None):
                raise
    notes = [obstacle or TOO_COSTLY]
    if stand_in is None:
        return assemble(names, rule, None, options, log_ratio, own_value)._replace(notes=notes, **wilks)
    detector = Detector(BY_WILKS, [stand_in])
    result = assemble(names, rule, detector, Options(fields=frozenset({"threshold"})), log_ratio)
    return result._replace(notes=[*notes, WILKS], **wilks)


def _among_several(names: Sequence[str], scores: Sequence[Score], fits: Sequence[Fit] | None, rule: Rule) -> LrtResult:
    obstacle = NOT_SINGLE if scores[0].is_maximised else _obstacle(scores)
    confusion = None if obstacle else find_confusion(scores, rule)
    if confusion is None and fits is None:
        raise Inapplicable(f"With no `observation` there is nothing to give. {obstacle or TOO_COSTLY}")
    result = assemble_several(names, rule, _log_scores(fits), confusion)
    return result if confusion else result._replace(notes=[obstacle or TOO_COSTLY])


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
