"""Deciding among three or more hypotheses, and the result of such a test."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.binary import ONLY_LIKELIHOODS, TOO_COSTLY, Fields
from estcli.detection.laws.base import ROUNDING, Attempts, Seen, first_answer
from estcli.detection.rules import Rule, best, log_scores
from estcli.errors import Inapplicable, NoAnswer, NotConverged
from estcli.method import Method, joined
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
OVER_FADING = Method(
    "averaged over the fading",
    "The gain only turns and scales the signals, so its Laplace transform gives each region's mean probability.",
)
LARGEST_CONFUSION = 256  # hypotheses: the matrix of more would take a hundred megabytes to write


class Rows(NamedTuple):
    """Those of a confusion matrix for some true hypotheses."""

    trues: np.ndarray
    matrix: np.ndarray  # [true][said]
    error: np.ndarray


class ConfusionRows(NamedTuple):
    """A matrix that is made a few rows at a time, since it may be too large to hold."""

    blocks: Iterable[Rows]
    method: Method


class Confusion(NamedTuple):
    matrix: np.ndarray  # [true][said]
    error: np.ndarray
    method: Method

    @property
    def blocks(self) -> Iterable[Rows]:
        return [Rows(np.arange(len(self.matrix)), self.matrix, self.error)]


class Rates(NamedTuple):
    means: Mapping[str, np.ndarray]  # each of the `losses` -> its mean and error
    method: Method
    confusion: np.ndarray | None = None  # [value or error, true, said]


Errors = Confusion | ConfusionRows | Rates  # what a method finds


def method_for(is_faded: bool) -> Method:
    return joined(", ", [OVER_REGIONS, OVER_FADING]) if is_faded else OVER_REGIONS


def among_several(
    rule: Rule,
    options: Options,
    seen: Sequence[Seen] | None,
    obstacle: str | None,
    methods: Attempts[Errors],
) -> LrtResult:
    """`seen` are the log likelihoods at the observation. `obstacle` says why there are no error rates, if so."""
    fields, method = Fields(), Method("the likelihoods at the observation", ONLY_LIKELIHOODS)
    if seen is not None:
        _put_decision(fields, rule, *np.array(seen).T)
    elif obstacle:
        raise Inapplicable(f"With no `observation` there is nothing to give. {obstacle}")
    if obstacle:
        fields.notes.append(obstacle)
    elif options.wants("confusion", "p_error", "bayes_risk", "bit_error_rate"):
        try:
            found, wants_matrix = first_answer(methods), options.wants("confusion")
            rates = found if isinstance(found, Rates) else _rates_of(found, rule, wants_matrix)
            _put_rates(fields, rule, rates, wants_matrix)
            method = rates.method
        except NotConverged:
            if seen is None:
                raise
            fields.notes.append(TOO_COSTLY)
    return fields.result(method, rule, WORDS[rule.name])


def losses(rule: Rule, trues: np.ndarray, saids: np.ndarray) -> dict[str, np.ndarray]:
    """Each field that is a mean loss, with that of these decisions where these hypotheses are true."""
    flips = trues ^ saids
    found = {"p_error": flips > 0, "bayes_risk": flips > 0 if rule.costs is None else rule.costs[saids, trues]}
    return found | {"bit_error_rate": np.bitwise_count(flips) / rule.bits} if rule.bits else found


def _rates_of(confusion: Confusion | ConfusionRows, rule: Rule, keeps_matrix: bool) -> Rates:
    count = len(rule.hypotheses)
    kept = np.zeros((2, count, count)) if keeps_matrix and count <= LARGEST_CONFUSION else None
    means: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for trues, matrix, error in confusion.blocks:
        matrix, error = np.minimum(matrix, 1), error + ROUNDING * matrix
        if kept is not None:
            kept[:, trues] = matrix, error
        if rule.priors is not None:
            for name, loss in losses(rule, trues[:, None], np.arange(count)).items():
                means[name] += np.array([np.vecdot(matrix, loss), np.vecdot(error, abs(loss))]) @ rule.priors[trues]
    return Rates(means, confusion.method, kept)


def _put_rates(fields: Fields, rule: Rule, rates: Rates, wants_matrix: bool) -> None:
    if rates.confusion is not None:
        fields.put("confusion", *(rule.by_name(map(rule.by_name, rows.tolist())) for rows in rates.confusion))
    elif wants_matrix:
        fields.notes.append(f"`confusion` is left out: it would have {len(rule.hypotheses) ** 2:,} entries.")
    for name, (value, error) in rates.means.items():
        fields.put(name, value, error)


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
