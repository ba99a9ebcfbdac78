"""Likelihood-ratio tests: a rule, applied to the law of the statistic under each hypothesis."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from estcli.errors import NotConverged
from estcli.model.model import Model
from estcli.options import Options
from estcli.results import LrtResult
from estcli.solvers.lrt.decision.assembly import assemble
from estcli.solvers.lrt.decision.rules import Rule, choose_rule
from estcli.solvers.lrt.methods import detectors
from estcli.solvers.lrt.observed import is_censored, log_likelihoods, log_ratio_of, statistic_of

if TYPE_CHECKING:
    from estcli.model.build import Problem

CENSORED = "The error rates are left out: censored data can't be drawn again without knowing how they were censored."
TOO_COSTLY = "The error rates are left out: no exact method fits, and drawing the data again costs too much."


def solve(problem: Problem, options: Options) -> LrtResult:
    """The decision at the observation, and how often the test errs."""
    hypotheses, test = problem.hypotheses, problem.test
    if any(hypothesis.model.unknowns for hypothesis in hypotheses):
        return importlib.import_module("estcli.solvers.lrt.composite").solve(problem, options)
    rule = choose_rule(test, hypotheses, options)
    names, models = [own.name for own in hypotheses], [own.model for own in hypotheses]
    if len(hypotheses) > 2:
        return _among_several(names, models, rule, options)

    seen = log_likelihoods(models)
    observed = log_ratio_of(seen), statistic_of(test, models[0])
    failure = None
    if not is_censored(models[0]):
        depth = max((-own.value for own in seen or () if own.value > -float("inf")), default=0.0)
        for detector in detectors(models, test.statistic, depth, options.seed):
            try:
                return assemble(names, rule, detector, options, *observed)
            except NotConverged as reason:
                failure = reason
    if (rule.needs_laws or seen is None) and not is_censored(models[0]):
        raise failure or NotConverged("No exact method fits this test, and drawing its data costs too much.")
    result = assemble(names, rule, None, options, *observed)
    return result._replace(notes=[CENSORED if is_censored(models[0]) else TOO_COSTLY])


def _among_several(names: Sequence[str], models: Sequence[Model], rule: Rule, options: Options) -> LrtResult:
    from estcli.solvers.lrt.several import assemble_several, find_confusion

    seen = log_likelihoods(models)
    if not options.wants("confusion", "p_error", "bayes_risk"):
        return assemble_several(names, rule, seen, None)
    confusion = None if is_censored(models[0]) else find_confusion(models, rule, options.seed)
    if confusion is None and seen is None:
        raise NotConverged("No exact method fits this test, and drawing its data costs too much.")
    result = assemble_several(names, rule, seen, confusion)
    return result if confusion else result._replace(notes=[CENSORED if is_censored(models[0]) else TOO_COSTLY])
