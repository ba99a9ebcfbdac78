"""The likelihood-ratio test: a rule, applied to the law of the statistic under each hypothesis."""

from __future__ import annotations

from typing import TYPE_CHECKING

from estcli.detection.binary import CENSORED, between_two, sampling_for
from estcli.detection.laws.base import Sampling
from estcli.detection.laws.choice import detector_methods
from estcli.detection.observed import is_censored, log_likelihoods
from estcli.detection.rules import CRITERIA, SEQUENTIAL, as_called, choose_rule
from estcli.errors import Inapplicable
from estcli.options import Options
from estcli.results import LrtResult

if TYPE_CHECKING:
    from estcli.detection.plain import Equivalent
    from estcli.detection.thresholds import Threshold
    from estcli.model.build import Problem

MOST_UNASKED = 16  # values of a family, among which `solve` tests without being asked to


def solve(problem: Problem, options: Options) -> LrtResult:
    """The decision at the observation, and how often the test errs."""
    if (test := as_called(problem.test, options)).rule in SEQUENTIAL:
        from estcli.detection import sequential

        return sequential.solve(problem, test)
    hypotheses = problem.hypotheses
    if options.is_side_by_side and _is_estimation(problem):
        raise Inapplicable(f"The unknown has {len(hypotheses):,} values. `estcli lrt` tests among them.")
    if _needs_scores(problem) or test.rule in CRITERIA:
        from estcli.detection import composite

        return composite.solve(problem, options)
    rule = choose_rule(problem.test, hypotheses, options)
    seen, obstacle = log_likelihoods(hypotheses), CENSORED if is_censored(hypotheses[0].whole) else None
    if len(hypotheses) == 2:
        models = [hypothesis.model for hypothesis in hypotheses]
        methods = detector_methods(models, problem.test.statistic, sampling_for(problem, rule, options, seen))
        return between_two(problem, rule, options, seen, obstacle, methods, lambda _, at: _plain_rule(problem, at))

    from estcli.detection.m_ary import confusion_methods
    from estcli.detection.m_ary.decision import among_several

    sampling = Sampling(options.seed, options.tolerance)
    return among_several(rule, options, seen, obstacle, confusion_methods(hypotheses, rule, sampling))


def _needs_scores(problem: Problem) -> bool:
    """Whether a likelihood takes a fit or an integral. A design on a statistic of many values needs none."""
    first = problem.hypotheses[0].whole
    if problem.test.statistic is not None and first.observation is None and first.draw_count > 1:
        return any(hypothesis.model.unknowns for hypothesis in problem.hypotheses)
    return not all(hypothesis.is_simple for hypothesis in problem.hypotheses)


def _plain_rule(problem: Problem, threshold: Threshold) -> Equivalent | None:
    from estcli.detection.plain import simple_rule

    return simple_rule(problem, threshold)


def _is_estimation(problem: Problem) -> bool:
    """Whether the hypotheses are only the many values of a count or the like, and the spec asks for no test."""
    first = problem.hypotheses[0]
    is_lattice = bool(first.value) and first.whole.unknowns[0].distribution.support.values is None
    return is_lattice and len(problem.hypotheses) > MOST_UNASKED and not (first.bits or problem.spec.test)
