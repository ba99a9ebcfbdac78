"""The likelihood-ratio test: a rule, applied to the law of the statistic under each hypothesis."""

from __future__ import annotations

from typing import TYPE_CHECKING

from estcli.detection.binary import CENSORED, between_two, sampling_for
from estcli.detection.laws.base import Sampling
from estcli.detection.laws.choice import detector_methods
from estcli.detection.observed import is_censored, log_likelihoods
from estcli.detection.plain import simple_rule
from estcli.detection.rules import CRITERIA, as_called, choose_rule
from estcli.options import Options
from estcli.results import LrtResult

if TYPE_CHECKING:
    from estcli.model.build import Problem


def solve(problem: Problem, options: Options) -> LrtResult:
    """The decision at the observation, and how often the test errs."""
    models = [hypothesis.model for hypothesis in problem.hypotheses]
    if any(model.unknowns for model in models) or as_called(problem.test, options).rule in CRITERIA:
        from estcli.detection import composite

        return composite.solve(problem, options)
    rule = choose_rule(problem.test, problem.hypotheses, options)
    seen, obstacle = log_likelihoods(models), CENSORED if is_censored(models[0]) else None
    if len(models) == 2:
        methods = detector_methods(models, problem.test.statistic, sampling_for(problem, rule, options, seen))
        return between_two(problem, rule, options, seen, obstacle, methods, lambda _, at: simple_rule(problem, at))

    from estcli.detection.m_ary import confusion_methods
    from estcli.detection.m_ary.decision import among_several

    sampling = Sampling(options.seed, options.tolerance)
    return among_several(rule, options, seen, obstacle, confusion_methods(models, rule, sampling))
