"""Likelihood-ratio tests: a rule, applied to the law of the statistic under each hypothesis.

`law` is the interface between the two halves. On one side, `methods` chooses how the laws are found: by `exact`
methods, which read the problem's `structure` and rest on `axes` and `sums`, or else by `sampling`. On the other,
`decision` reads the threshold and the error rates from them. Three or more hypotheses go to `several`, and
hypotheses with free unknowns to `composite`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from estcli.options import Options
from estcli.results import LrtResult
from estcli.solvers.lrt.decision.assembly import CENSORED, between_two
from estcli.solvers.lrt.decision.rules import choose_rule
from estcli.solvers.lrt.methods import confusion_methods, detector_methods
from estcli.solvers.lrt.observed import is_censored, log_likelihoods

if TYPE_CHECKING:
    from estcli.model.build import Problem


def solve(problem: Problem, options: Options) -> LrtResult:
    """The decision at the observation, and how often the test errs."""
    models = [own.model for own in problem.hypotheses]
    if any(model.unknowns for model in models):
        from estcli.solvers.lrt import composite

        return composite.solve(problem, options)
    rule = choose_rule(problem.test, problem.hypotheses, options)
    seen, obstacle = log_likelihoods(models), CENSORED if is_censored(models[0]) else None
    if len(models) == 2:
        methods = detector_methods(models, problem.test.statistic, options.seed)
        return between_two(problem, rule, options, seen, obstacle, methods)

    from estcli.solvers.lrt.several.decision import among_several

    return among_several(rule, options, seen, obstacle, confusion_methods(models, rule, options.seed))
