"""The result of a test among three or more hypotheses."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.errors import NoAnswer
from estcli.method import Method
from estcli.results import LrtResult
from estcli.solvers.lrt.decision.assembly import ONLY_LIKELIHOODS, Fields
from estcli.solvers.lrt.decision.rules import Rule, cost_matrix
from estcli.solvers.lrt.law import ROUNDING, Seen
from estcli.solvers.lrt.several.decision import Confusion, best, log_scores

WORDS = {
    "ml": "say the hypothesis under which the observation is likeliest",
    "map": "say the hypothesis of greatest posterior probability",
    "costs": "say the hypothesis of least expected cost",
}


def assemble_several(
    names: Sequence[str], rule: Rule, log_likelihoods: Sequence[Seen] | None, confusion: Confusion | None
) -> LrtResult:
    """With no observation the decision is left out, and with no confusion matrix the error rates."""
    fields = Fields()
    if log_likelihoods is not None:
        _put_decision(fields, names, rule, *np.array(log_likelihoods).T)
    if confusion is not None:
        matrix, error = np.minimum(confusion.matrix, 1), confusion.error + ROUNDING * confusion.matrix
        tables = (
            {true: dict(zip(names, row, strict=True)) for true, row in zip(names, own.tolist(), strict=True)}
            for own in (matrix, error)
        )
        fields.put("confusion", *tables)
        if rule.priors is not None:
            for name, costs in (("p_error", 1 - np.eye(len(names))), ("bayes_risk", cost_matrix(rule, len(names)))):
                fields.put(name, rule.priors @ (costs.T * matrix).sum(1), rule.priors @ (abs(costs.T) * error).sum(1))
    return LrtResult(
        method=confusion.method if confusion else Method("the likelihoods at the observation", ONLY_LIKELIHOODS),
        hypotheses=tuple(names),
        rule=rule.name,
        rule_in_words=WORDS[rule.name],
        error=fields.errors,
        **fields.values,
    )


def _put_decision(fields: Fields, names: Sequence[str], rule: Rule, logs: np.ndarray, errors: np.ndarray) -> None:
    error = 2 * float(errors[logs > logs.max() - 800].max(initial=0))
    is_best = best(log_scores(rule, logs), error)
    fields.put("decision", names[int(is_best.argmax())])
    fields.put("tie", bool(is_best.sum() > 1))
    if rule.priors is not None:
        joint = np.minimum(logs, 1e300) + np.log(rule.priors)
        if joint.max() == -np.inf:
            raise NoAnswer("impossible_observation", "Only hypotheses of probability 0 allow the observation.")
        posterior = np.exp(joint - np.logaddexp.reduce(joint))
        fields.put(
            "posterior", *(dict(zip(names, own, strict=True)) for own in (posterior, posterior * (error + ROUNDING)))
        )
