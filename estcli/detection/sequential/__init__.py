"""Wald's sequential probability ratio test (1945) and Page's CUSUM (1954), with exact error rates and run lengths.

The running log ratio is a random walk, whose `steps` are those of one draw. `walk` finds how it leaves the interval
between two thresholds, with `galerkin` for steps that have a density. `design` finds the thresholds from what is asked
of them, and `path` follows the draws that were seen.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from estcli.detection.binary import Fields
from estcli.detection.laws.base import ROUNDING, Chance, Law, Seen, first_answer, log_of
from estcli.detection.laws.choice import exact_detector
from estcli.detection.laws.listed import listed_detector
from estcli.detection.rules import Rule
from estcli.detection.sequential.design import RunLength, cusum_threshold, sequential_thresholds
from estcli.detection.sequential.path import observed_path
from estcli.detection.sequential.steps import Step
from estcli.detection.sequential.walk import first_passage
from estcli.digits import reading
from estcli.errors import Invalid, NoAnswer
from estcli.method import Method
from estcli.model.problem import Test
from estcli.results import LrtResult

if TYPE_CHECKING:
    from estcli.model.build import Problem

ON_ATOMS = Method(
    "exact sums over the paths of the log ratio",
    "One draw's log ratio takes separate values, so paths can be added up.",
)
ON_LINE = Method(
    "integral equation of the running log ratio", "The draws are independent and alike, so it is a random walk."
)


def solve(problem: Problem, test: Test) -> LrtResult:
    """Where the test stops on the draws that were seen, how often it errs, and how long it takes."""
    hypotheses, is_cusum = problem.one_draw.hypotheses, test.rule == "cusum"
    probabilities = [hypothesis.probability for hypothesis in hypotheses]
    priors = None if None in probabilities else np.array(probabilities)
    rule = Rule(str(test.rule), tuple(hypothesis.name for hypothesis in hypotheses), priors, None)
    fields, laws, path = Fields(), _laws(problem, test), observed_path(problem, is_cusum=is_cusum)
    steps = [Step(laws, true, _reach(test)) for true in (0, 1)]
    low, high = _cusum(fields, test, steps) if is_cusum else _sequential(fields, test, steps, priors)
    if path is not None:
        count, said = path.stop(low.value, high.value) or (0, None)
        fields.put("stopped_at", count or math.nan)
        fields.put("decision", math.nan if said is None else rule.hypotheses[said])
        last = Seen(path.values[count - 1], path.rounding[count - 1])
        if is_cusum:
            fields.put("statistic", *last)
        else:
            fields.put_exp("ratio", last)
    first, second = rule.hypotheses
    if is_cusum:
        words = f"say {second} once S = max(0, S + log ratio) >= {reading(*high).text}"
    else:
        words = f"say {first} once log L <= {reading(*low).text}, and {second} once log L >= {reading(*high).text}"
    return fields.result(ON_ATOMS if all(step.is_discrete for step in steps) else ON_LINE, rule, words)


def _laws(problem: Problem, test: Test) -> Sequence[Law]:
    """Of one draw's log ratio. A sampled law won't do, since its errors add up over the draws."""
    models = [hypothesis.model for hypothesis in problem.one_draw.hypotheses]
    if len(models) != 2:
        raise Invalid(f"A {test.rule} test is between two hypotheses, not {len(models)}.", test.location)
    for x in (x for model in models for x in model.unknowns):
        raise Invalid(
            f"A {test.rule} test needs both hypotheses in full, but `{x.name}` is free. Set it under `given`.",
            x.location,
        )
    for x in (x for model in models for x in model.without_idle_unknowns().latent):
        raise Invalid(
            f"A {test.rule} test needs independent draws, but the latent `{x.name}` would tie them together."
            " If each draw has its own, write the law of a draw without it.",
            x.location,
        )
    laws = first_answer(partial(method, models, None) for method in (listed_detector, exact_detector)).laws
    if all(law.split(0).below.plus(law.split(0).above).log == -math.inf for law in laws):
        raise NoAnswer("not_identified", "The two hypotheses give a draw the same law, so the test never stops.")
    return laws


def _reach(test: Test) -> float:
    """The longest step that may matter. The bounds of Wald and of Lorden limit thresholds that are yet to be found."""
    if test.alpha is not None and test.beta is not None:
        return 1 - math.log(test.alpha) - math.log(test.beta)
    logs = np.log(test.thresholds or [test.run_length or test.threshold or 1])
    return 1 + float(np.abs(logs).sum())


def _given(threshold: float) -> Seen:
    return Seen(log_of(threshold), ROUNDING * abs(log_of(threshold)))


def _sequential(fields: Fields, test: Test, steps: Sequence[Step], priors: np.ndarray | None) -> tuple[Seen, Seen]:
    if test.thresholds is not None:
        low, high = map(_given, test.thresholds)
    else:
        assert test.alpha is not None and test.beta is not None
        low, high = sequential_thresholds(steps, test.alpha, test.beta)
    logs, errors = np.transpose([low, high])
    fields.put("log_threshold", logs, errors)
    fields.put("threshold", test.thresholds or np.exp(logs), np.exp(logs) * errors)
    # With equal thresholds, a tie goes to the first hypothesis.
    null = first_passage(steps[0], -high.value, -low.value)
    alternative = first_passage(steps[1], low.value, max(high.value, low.value + 2 * steps[1].slack))
    type_i, type_ii = alternative.rival_top, null.rival_top
    fields.put_chance("type_i", type_i, twin=True)
    fields.put_chance("type_ii", type_ii, twin=True)
    fields.put_chance("power", alternative.top)
    fields.put("mean_draws", *np.transpose([null.draws, alternative.draws]))
    if priors is not None:
        fields.put_chance("p_error", type_i.times(priors[0]).plus(type_ii.times(priors[1])))
    return low, high


def _cusum(fields: Fields, test: Test, steps: Sequence[Step]) -> tuple[Seen, Seen]:
    high = _given(test.threshold or 1) if test.run_length is None else cusum_threshold(steps, test.run_length)
    fields.put_exp("threshold", high)
    false_alarms, alarms = RunLength.at(steps, high.value).alarm_rates
    if steps[1].rival.split(0).above.log == -math.inf:
        false_alarms = Chance()
    for name, rate in (("run_length", false_alarms), ("delay", alarms)):
        mean = float(np.exp(-rate.log))
        fields.put(name, mean, mean * rate.relative_error if mean < math.inf else 0.0)
    return Seen(-math.inf), high
