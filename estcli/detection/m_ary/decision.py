"""Deciding among three or more hypotheses, and the result of such a test."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.binary import ONLY_LIKELIHOODS, TOO_COSTLY, Fields
from estcli.detection.laws.base import ROUNDING, Attempts, Seen, first_answer
from estcli.detection.rules import Rule, best, cost_matrix, log_scores
from estcli.errors import Inapplicable, NoAnswer, NotConverged
from estcli.method import Method
from estcli.options import Options
from estcli.results import LrtResult

WORDS = {
    "ml": "say the hypothesis under which the observation is likeliest",
    "map": "say the hypothesis of greatest posterior probability",
    "aic": "say the hypothesis of least AIC",
    "bic": "say the hypothesis of least BIC",
    "costs": "say the hypothesis of least expected cost",
}
OVER_REGIONS = Method(
    "exact integrals over the decision regions",
    "The decision rests on at most two numbers, so each hypothesis's region can be integrated.",
)


class Confusion(NamedTuple):
    matrix: np.ndarray  # [true][said]
    error: np.ndarray
    method: Method


def among_several(
    rule: Rule, options: Options, seen: Sequence[Seen] | None, obstacle: str | None, methods: Attempts[Confusion]
) -> LrtResult:
    """`seen` are the log likelihoods at the observation. `obstacle` says why there are no error rates, if so."""
    fields, method = Fields(), Method("the likelihoods at the observation", ONLY_LIKELIHOODS)
    if seen is not None:
        _put_decision(fields, rule, *np.array(seen).T)
    elif obstacle:
        raise Inapplicable(f"With no `observation` there is nothing to give. {obstacle}")
    if obstacle:
        fields.notes.append(obstacle)
    elif options.wants("confusion", "p_error", "bayes_risk"):
        try:
            matrix, error, method = first_answer(methods)
            _put_confusion(fields, rule, np.minimum(matrix, 1), error + ROUNDING * matrix)
        except NotConverged:
            if seen is None:
                raise
            fields.notes.append(TOO_COSTLY)
    return fields.result(method, rule, WORDS[rule.name])


def _put_confusion(fields: Fields, rule: Rule, matrix: np.ndarray, error: np.ndarray) -> None:
    fields.put("confusion", *(rule.by_name(map(rule.by_name, rows.tolist())) for rows in (matrix, error)))
    if rule.priors is not None:
        for name, costs in (("p_error", 1 - np.eye(len(matrix))), ("bayes_risk", cost_matrix(rule))):
            fields.put(name, rule.priors @ (costs.T * matrix).sum(1), rule.priors @ (abs(costs.T) * error).sum(1))


def _put_decision(fields: Fields, rule: Rule, logs: np.ndarray, errors: np.ndarray) -> None:
    error = 2 * float(errors[logs > logs.max() - 800].max(initial=0))
    is_best = best(log_scores(rule, logs), error)
    fields.put("decision", rule.hypotheses[int(is_best.argmax())])
    fields.put("tie", bool(is_best.sum() > 1))
    if rule.priors is not None:
        joint = np.minimum(logs, 1e300) + np.log(rule.priors)
        if joint.max() == -np.inf:
            raise NoAnswer("impossible_observation", "Only hypotheses of probability 0 allow the observation.")
        posterior = np.exp(joint - np.logaddexp.reduce(joint))
        fields.put("posterior", rule.by_name(posterior), rule.by_name(posterior * (error + ROUNDING)))
