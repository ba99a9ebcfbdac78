"""The result of a test between two hypotheses, from its rule, the statistic's laws and the observation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from estcli.detection.laws.base import (
    ROUNDING,
    Attempts,
    Chance,
    Detector,
    Law,
    Sampling,
    Seen,
    Split,
    first_answer,
    log_of,
    rates_at,
)
from estcli.detection.observed import log_ratio_of, statistic_of
from estcli.detection.roc import roc_curve
from estcli.detection.rules import Rule, cost_matrix
from estcli.detection.thresholds import CLOSE, Threshold, find_threshold, least_favourable, rough_threshold
from estcli.digits import reading
from estcli.errors import NotConverged
from estcli.method import Method
from estcli.numerics.precision import EPSILON
from estcli.options import Options
from estcli.results import LrtResult, Randomized

if TYPE_CHECKING:
    from estcli.detection.plain import Equivalent
    from estcli.model.build import Problem

TINY = float(np.finfo(float).tiny)
BESIDE = 32  # resolutions: a smooth statistic, even at a peak, has over twice the mass within these as within two
RATES = (
    "type_i",
    "type_ii",
    "power",
    "log_type_i",
    "log_type_ii",
    "p_error",
    "bayes_risk",
    "randomized",
    "bit_error_rate",
)
CENSORED = "The error rates are left out: censored data can't be drawn again without knowing how they were censored."
TOO_COSTLY = "The error rates are left out: no exact method fits, and drawing the data again costs too much."
ONLY_LIKELIHOODS = "The decision needs only the likelihoods at the observation."


class Fields:
    """A result's fields as they are found, each with its error."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.errors: dict[str, Any] = {}
        self.notes: list[str] = []

    def put(self, name: str, value: Any, error: Any = None) -> None:
        self.values[name] = value
        if error is not None and value is not None:
            self.errors[name] = error

    def put_exp(self, name: str, log: Seen) -> None:
        """A positive number and its `log_` twin."""
        value = _held(log.value)
        self.put(name, value, value * math.expm1(min(log.error + ROUNDING, 700)) if value and value < math.inf else 0.0)
        self.put(f"log_{name}", log.value, log.error if math.isfinite(log.value) else 0.0)

    def put_chance(self, name: str, chance: Chance, *, twin: bool = False) -> None:
        log = min(chance.log, 0.0)
        self.put(name, _held(log), max(chance.error, math.ulp(0) * (chance.log_error > log)))
        if twin and chance.log_error > log:
            self.notes.append(f"`log_{name}` is left out: it is known only to be below {chance.log_bound:.3g}.")
        elif twin:
            self.put(f"log_{name}", log, max(chance.relative_error, -EPSILON * log) if log > -math.inf else 0.0)

    def result(self, method: Method, rule: Rule, words: str) -> LrtResult:
        return LrtResult(method, self.notes, rule.hypotheses, rule.name, words, error=self.errors, **self.values)


def _held(log: float) -> float | None:
    """exp(log), or None where that is a finite number that no double holds."""
    value = float(np.exp(log))
    return value if math.isinf(log) or TINY <= value < math.inf else None


def sampling_for(problem: Problem, rule: Rule, options: Options, log_scores: Sequence[Seen] | None) -> Sampling:
    """Aimed at the rule's threshold and at the observed statistic."""

    def levels(laws: Sequence[Law]) -> list[float]:
        seen = statistic_of(problem.test, problem.hypotheses[0].model) or log_ratio_of(log_scores)
        return [rough_threshold(rule, laws), *([seen.value] if seen else [])]

    return Sampling(options.seed, options.tolerance, levels, lambda laws: find_threshold(rule, laws).error)


def between_two(
    problem: Problem,
    rule: Rule,
    options: Options,
    log_scores: Sequence[Seen] | None,
    obstacle: str | None,
    methods: Attempts[Detector],
    plain_rule: Callable[[Detector, Threshold], Equivalent | None],
    stand_in: Callable[[], Detector | None] = lambda: None,
) -> LrtResult:
    """The result from the first method whose laws reach a known accuracy, or else one with no error rates.

    `obstacle` says why the data can't be drawn again, if so. A `stand_in` then gives the threshold alone.
    """
    observed = log_ratio_of(log_scores), statistic_of(problem.test, problem.hypotheses[0].model)

    def result_by(method: Callable[[], Detector | None]) -> LrtResult | None:
        detector = method()
        return detector and _assemble(rule, detector, options, plain_rule, *observed)

    failure = None
    try:
        if obstacle is None:
            return first_answer(partial(result_by, method) for method in methods)
    except NotConverged as reason:
        failure = reason
    detector = stand_in() if rule.needs_laws else None
    if failure and detector is None and (rule.needs_laws or log_scores is None):
        raise failure
    result = _assemble(rule, detector, Options(fields=frozenset({"threshold"})), plain_rule, *observed)
    return result._replace(notes=[obstacle or TOO_COSTLY])


def _assemble(
    rule: Rule,
    detector: Detector | None,
    options: Options,
    plain_rule: Callable[[Detector, Threshold], Equivalent | None],
    log_ratio: Seen | None,
    statistic: Seen | None,
) -> LrtResult:
    """Every field that applies. With no detector the error rates are left out, and with no observation the decision."""
    fields, cut = Fields(), find_threshold(rule, detector.laws if detector else ())
    seen = statistic if rule.has_own_statistic else log_ratio
    biased = cut._replace(error=cut.error + (detector.bias if detector else 0.0))
    _put_threshold(fields, rule, biased if rule.needs_laws else cut)
    if log_ratio is not None:
        _put_ratio(fields, rule, log_ratio)
    if statistic is not None:
        fields.put("statistic", *statistic)
    if seen is not None:
        slack = seen.error + (detector.null.resolution if detector else 0.0) + (0 if rule.needs_laws else cut.error)
        is_tie = bool(seen.value == cut.t or abs(seen.value - cut.t) <= slack)
        fields.put("tie", is_tie)
        if not is_tie and abs(seen.value - cut.t) <= slack + (biased.error if rule.needs_laws else 0):
            fields.put("borderline", True)
        fields.put("decision", rule.hypotheses[int(seen.value > cut.t and not is_tie)])
    condition = _condition(rule, biased if rule.needs_laws else cut)
    if detector is not None:
        if options.wants(*RATES):
            _put_rates(fields, rule, detector, cut if rule.needs_laws else biased)
        _put_extras(fields, detector, options, seen)
        if options.tolerance and _misses_tolerance(detector, options.tolerance, cut, seen):
            fields.notes.append("Some error rates miss the tolerance: that would take more draws than are allowed.")
        if detector.region is not None and options.wants("region", "rule_in_words"):
            region = detector.region(cut.t, cut.share)
            if region is None:
                fields.notes.append("`region` is left out: part of it may lie where the ratio is lost in rounding.")
            else:
                fields.put("region", region.values, region.error)
                condition = region.words
        elif not rule.has_own_statistic and options.wants("plain_rule"):
            found = (detector.plain_rule or partial(plain_rule, detector))(cut._replace(error=biased.error))
            if found is not None and not found.contradicts(fields.values.get("decision") == rule.hypotheses[1]):
                fields.put("plain_rule", found.rule, {"region": found.errors})
    second = rule.hypotheses[1]
    words = f"{condition} say {second}" if condition in ("always", "never") else f"say {second} when {condition}"
    method = detector.method if detector else Method("the ratio of the likelihoods", ONLY_LIKELIHOODS)
    return fields.result(method, rule, words)


def _put_threshold(fields: Fields, rule: Rule, cut: Threshold) -> None:
    if rule.has_own_statistic:
        fields.put("threshold", cut.t, cut.error)
    else:
        fields.put_exp("threshold", Seen(cut.t, cut.error))
    if rule.threshold is not None:
        fields.put("threshold", rule.threshold, 0.0)
    if rule.name == "minimax":
        prior = least_favourable(rule, cut.t)
        fields.put("least_favourable", rule.by_name(prior), prior.prod() * cut.error + ROUNDING)


def _put_ratio(fields: Fields, rule: Rule, log_ratio: Seen) -> None:
    fields.put_exp("ratio", log_ratio)
    if rule.priors is not None:
        log_odds = log_ratio.value + np.log(rule.priors[1]) - np.log(rule.priors[0])
        if not math.isnan(log_odds):
            posterior = np.exp(-np.logaddexp(0, [log_odds, -log_odds]))
            errors = posterior * (posterior[::-1] * (log_ratio.error + ROUNDING * min(abs(log_odds), 800)) + ROUNDING)
            fields.put("posterior", rule.by_name(posterior), rule.by_name(errors))


def _put_rates(fields: Fields, rule: Rule, detector: Detector, cut: Threshold) -> None:
    # A threshold that was found from H0's law has that law's error already.
    null = _null_split_at(detector.null, cut._replace(error=0.0) if rule.alpha is not None else cut)
    alternative = _split_at(detector.laws[1], cut) if len(detector.laws) == 2 else None
    is_randomised = null.is_atom and cut.share > 0 and max(null.at.log, (alternative or null).at.log) > -math.inf
    share = 0.0 if is_randomised else cut.share
    type_i = null.says_second(share)
    alpha, miss = rule.alpha or 0.0, abs(type_i.value - (rule.alpha or 0.0))
    is_of_size = alpha > 0 and not is_randomised and miss <= type_i.error + 2 * CLOSE * alpha
    if is_of_size:
        null = null.widened(log_of(miss), log_of(miss))
        type_i = Chance(math.log(alpha), null.says_second(share).log_error)
    fields.put_chance("type_i", type_i, twin=True)
    if is_of_size:
        fields.put("type_i", alpha, type_i.error)
    if is_randomised:
        _put_randomised(fields, null, alternative, cut.share)
    if alternative is None:
        return
    type_ii = alternative.says_first(share)
    fields.put_chance("type_ii", type_ii, twin=True)
    fields.put_chance("power", alternative.says_second(share))
    if rule.priors is not None:
        p_error = type_i.times(rule.priors[0]).plus(type_ii.times(rule.priors[1]))
        fields.put_chance("p_error", p_error)
        if rule.bits:
            fields.put_chance("bit_error_rate", p_error)
    if rule.name == "minimax":
        fields.put("bayes_risk", *max(_expected_costs(rule, null, alternative, cut.share)))
    elif rule.priors is not None:
        fields.put("bayes_risk", *(rule.priors @ np.array(_expected_costs(rule, null, alternative, share))))


@lru_cache(maxsize=1)  # the points of a sweep may share their null
def _null_split_at(null: Law, cut: Threshold) -> Split:
    return _split_at(null.anew(), cut)


def _split_at(law: Law, cut: Threshold) -> Split:
    """The split, with errors that cover the threshold's own."""
    below, at, above, is_atom = law.split(cut.t)
    is_atom = is_atom and not _is_only_rounding(law, cut.t, at)
    log_error = -math.inf if is_atom or cut.share else at.log
    if cut.error > 4 * (law.resolution + ROUNDING * (1 + abs(cut.t))):
        moved = law.split(cut.t + cut.error)
        here, there = (above, moved.above) if above.log < below.log else (moved.below, below.plus(at))
        log_error = float(np.logaddexp(log_error, here.minus(there).log))
    return Split(below, at, above, is_atom).widened(log_error, log_error)


def _is_only_rounding(law: Law, t: float, at: Chance) -> bool:
    """A statistic that barely varies rounds to t with some probability, as at an atom, but has as much beside it."""
    if math.isinf(t) or at.log == -math.inf:
        return False
    lower, upper = (law.split(t + side * BESIDE * law.resolution) for side in (-1, 1))
    return lower.says_second(1).minus(upper.above).exceeds(at.times(2))


def _put_randomised(fields: Fields, null: Split, alternative: Split | None, share: float) -> None:
    type_i = null.says_second(share)
    share_error = min(1.0, float(np.exp(type_i.log_error - null.at.log))) if null.at.log > -math.inf else ROUNDING
    type_ii: Any = None
    errors = {"probability": share_error, "type_i": type_i.error}
    if alternative is not None:
        missed = alternative.says_first(share)
        type_ii, errors["type_ii"] = missed.value, missed.error + share_error * alternative.at.value
    fields.put("randomized", Randomized(share, type_i.value, type_ii), errors)


def _expected_costs(rule: Rule, null: Split, alternative: Split, share: float) -> list[tuple[float, float]]:
    """The expected cost under each hypothesis, with its error."""
    found = []
    for costs, split in zip(cost_matrix(rule).T, (null, alternative), strict=True):
        said = split.says_first(share), split.says_second(share)
        found.append((costs @ [chance.value for chance in said], abs(costs) @ [chance.error for chance in said]))
    return found


def _put_extras(fields: Fields, detector: Detector, options: Options, seen: Seen | None) -> None:
    """What the test doesn't rest on. One of these that can't be had is left out, and the rest stand."""

    def p_value() -> None:
        if seen is not None and options.wants("p_value", "log_p_value"):
            split = _split_at(detector.null, Threshold(*seen))
            fields.put_chance("p_value", split.says_second(float(split.is_atom)), twin=True)

    def area() -> None:
        if detector.area is not None and options.wants("auc"):
            fields.put_chance("auc", detector.area())

    def curve() -> None:
        if options.roc and len(detector.laws) == 2:
            fields.put("roc", roc_curve(detector.laws, "log_threshold" in fields.values))

    for name, put in (("The p-value", p_value), ("The area under the ROC", area), ("The ROC", curve)):
        try:
            put()
        except NotConverged as failure:
            fields.notes.append(f"{name} is left out. {failure.message}")


def _misses_tolerance(detector: Detector, tolerance: float, cut: Threshold, seen: Seen | None) -> bool:
    """An error is three standard errors, and the draws stop within a tenth of their goal."""
    rates = rates_at(detector.laws, cut.t, *([seen.value] if seen else []))
    return any(rate.relative_error > 3.3 * tolerance for rate in rates)


def _condition(rule: Rule, cut: Threshold) -> str:
    if rule.has_own_statistic:
        return f"the statistic > {reading(cut.t, cut.error).text}"
    if abs(cut.t) >= 14 and math.isfinite(cut.t) or cut.error > 0.3:  # an error this large is lopsided in L
        return f"log L > {reading(cut.t, cut.error).text}"
    threshold = math.exp(cut.t)
    return f"L > {reading(threshold, threshold * math.expm1(cut.error) if math.isfinite(cut.t) else 0.0).text}"
