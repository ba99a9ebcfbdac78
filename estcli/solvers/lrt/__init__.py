"""Likelihood-ratio tests: a rule, applied to the law of the statistic under each hypothesis.

`law` is the interface between the two halves. On one side, `methods` chooses how the laws are found: by `exact`
methods, which read the problem's `structure` and rest on `axes` and `sums`, or else by `sampling`. On the other,
`decision` reads the threshold and the error rates from them. Three or more hypotheses go to `several`, and
hypotheses with free unknowns to `composite`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from estcli.errors import NotConverged
from estcli.model.model import Model
from estcli.options import Options
from estcli.results import LrtResult
from estcli.solvers.lrt.decision.assembly import CENSORED, NO_METHOD, TOO_COSTLY, assemble, assemble_first
from estcli.solvers.lrt.decision.rules import Rule, choose_rule
from estcli.solvers.lrt.methods import detectors
from estcli.solvers.lrt.observed import is_censored, log_likelihoods, log_ratio_of, statistic_of

if TYPE_CHECKING:
    from estcli.model.build import Problem


def solve(problem: Problem, options: Options) -> LrtResult:
    """The decision at the observation, and how often the test errs."""
    hypotheses, test = problem.hypotheses, problem.test
    if any(hypothesis.model.unknowns for hypothesis in hypotheses):
        from estcli.solvers.lrt import composite

        return composite.solve(problem, options)
    rule = choose_rule(test, hypotheses, options)
    names, models = [own.name for own in hypotheses], [own.model for own in hypotheses]
    if len(hypotheses) > 2:
        return _among_several(names, models, rule, options)

    seen = log_likelihoods(models)
    observed = log_ratio_of(seen), statistic_of(test, models[0])
    if is_censored(models[0]):
        return assemble(names, rule, None, options, *observed)._replace(notes=[CENSORED])
    try:
        return assemble_first(names, rule, detectors(models, test.statistic, options.seed), options, *observed)
    except NotConverged:
        if rule.needs_laws or seen is None:
            raise
    return assemble(names, rule, None, options, *observed)._replace(notes=[TOO_COSTLY])


def _among_several(names: Sequence[str], models: Sequence[Model], rule: Rule, options: Options) -> LrtResult:
    from estcli.solvers.lrt.several.assembly import assemble_several
    from estcli.solvers.lrt.several.methods import find_confusion

    seen = log_likelihoods(models)
    if not options.wants("confusion", "p_error", "bayes_risk"):
        return assemble_several(names, rule, seen, None)
    confusion = None if is_censored(models[0]) else find_confusion(models, rule, options.seed)
    if confusion is None and seen is None:
        raise NotConverged(NO_METHOD)
    result = assemble_several(names, rule, seen, confusion)
    return result if confusion else result._replace(notes=[CENSORED if is_censored(models[0]) else TOO_COSTLY])
