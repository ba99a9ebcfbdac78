"""The decision rules, each written once on the laws of the statistic."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from estcli.detection.laws.base import ROUNDING, Chance, Detector, Law, Split, log_of
from estcli.detection.thresholds import Cut, balance
from estcli.errors import Inapplicable, Invalid
from estcli.model.problem import Hypothesis, Test
from estcli.options import Options

GENERALISED_ALPHA = 0.05


class Rule(NamedTuple):
    """A test with its defaults filled in."""

    name: str  # ml, map, threshold, costs, neyman_pearson or minimax
    hypotheses: tuple[str, ...]  # their names
    priors: np.ndarray | None
    costs: np.ndarray | None  # [said][true]
    threshold: float | None = None
    alpha: float | None = None
    has_own_statistic: bool = False

    @property
    def needs_laws(self) -> bool:
        return self.name in ("neyman_pearson", "minimax")

    def by_name(self, values: Iterable[Any]) -> dict[str, Any]:
        return dict(zip(self.hypotheses, values, strict=True))


def choose_rule(test: Test, hypotheses: Sequence[Hypothesis], options: Options, *, generalised: bool = False) -> Rule:
    """The rule that the call asks for, or else the spec, or else the default."""
    if (options.rule, options.threshold, options.alpha) != (None, None, None):
        test = replace(test, rule=options.rule, threshold=options.threshold, alpha=options.alpha)
    probabilities = [hypothesis.probability for hypothesis in hypotheses]
    priors = None if None in probabilities else np.array(probabilities, dtype=float)
    name = _rule_name(test, has_priors=priors is not None, generalised=generalised)
    alpha = GENERALISED_ALPHA if name == "neyman_pearson" and test.alpha is None else test.alpha
    names = tuple(hypothesis.name for hypothesis in hypotheses)
    rule = Rule(name, names, priors, test.costs, test.threshold, alpha, test.statistic is not None)
    if problem := _misfit(rule, len(hypotheses), generalised):
        raise Invalid(problem, test.location)
    return rule


def _rule_name(test: Test, *, has_priors: bool, generalised: bool) -> str:
    if test.alpha is not None:
        return "neyman_pearson"
    if test.threshold is not None:
        return "threshold"
    if test.rule is not None:
        return test.rule
    if test.costs is not None:
        return "costs"
    return "neyman_pearson" if generalised else "map" if has_priors else "ml"


def _misfit(rule: Rule, count: int, generalised: bool) -> str | None:
    if count > 2 and (rule.name not in ("ml", "map", "costs") or rule.has_own_statistic):
        return f"With {count} hypotheses the test takes `rule: ml`, `rule: map` or a matrix of `costs`."
    if rule.has_own_statistic and rule.name not in ("threshold", "neyman_pearson"):
        return "A `statistic` of your own goes with `alpha` or `threshold`."
    if rule.name in ("map", "costs") and rule.priors is None:
        use = "The MAP rule" if rule.name == "map" else "The rule of least expected cost"
        return f"{use} needs each hypothesis's `probability`; without them use `rule: ml` or `rule: minimax`."
    if rule.name == "minimax" and generalised:
        return "A generalised test has no single type II error, so it has no minimax rule: use `alpha` or `threshold`."
    if rule.name == "threshold" and not rule.has_own_statistic and (rule.threshold or 0) < 0:
        return "A likelihood ratio is never negative, so its `threshold` must be at least 0."
    if rule.costs is not None and rule.costs.shape != (count, count):
        return f"With {count} hypotheses, `costs` must be a {count} × {count} matrix: costs[said][true]."
    if rule.costs is not None and count == 2 and (min(_regrets(rule)) < 0 or max(_regrets(rule)) == 0):
        return "A wrong decision must cost more than the right one: the matrix is costs[said][true]."
    return None


def cost_matrix(rule: Rule) -> np.ndarray:
    return 1 - np.eye(len(rule.hypotheses)) if rule.costs is None else rule.costs


def _regrets(rule: Rule) -> tuple[float, float]:
    """What a false alarm and a miss cost beyond the right decision."""
    costs = cost_matrix(rule)
    return float(costs[1, 0] - costs[0, 0]), float(costs[0, 1] - costs[1, 1])


def find_cut(rule: Rule, detector: Detector | None) -> Cut:
    """The rule's threshold, on the statistic's scale."""
    if not rule.needs_laws:
        t = _fixed_threshold(rule)
        return Cut(t, ROUNDING * (abs(t) + (not rule.has_own_statistic)) if math.isfinite(t) else 0.0)
    if detector is None:
        raise Inapplicable(
            "`alpha` and `minimax` need the test's error rates, and these data can't be drawn again: "
            "use `threshold`, `rule: ml` or `rule: map`."
        )
    if rule.alpha is not None:
        return size_cut(detector.null, rule.alpha, is_ratio=not rule.has_own_statistic)
    return _minimax_cut(rule, detector.laws)


def _fixed_threshold(rule: Rule) -> float:
    if rule.threshold is not None:
        return rule.threshold if rule.has_own_statistic else log_of(rule.threshold)
    if rule.name == "ml" or rule.priors is None:
        return 0.0
    false_alarm, miss = _regrets(rule) if rule.name == "costs" else (1, 1)
    against, in_favour = rule.priors[0] * false_alarm, rule.priors[1] * miss
    return log_of(against) - log_of(in_favour) if in_favour > 0 else math.inf


def size_cut(null: Law, alpha: float, *, is_ratio: bool = True) -> Cut:
    """Neyman-Pearson: the smallest t with P(S > t | H0) <= alpha."""

    def sides(splits: Sequence[Split], share: float) -> tuple[Chance, Chance]:
        return splits[0].says_second(share).times(1 - alpha), splits[0].says_first(share).times(alpha)

    most = -math.log(alpha) - 1 if is_ratio else math.inf  # by Markov's inequality, T <= 1/alpha
    return balance([null], sides, math.log(alpha) - math.log1p(-alpha), most)


def _minimax_cut(rule: Rule, laws: Sequence[Law]) -> Cut:
    """The t at which the expected cost is the same under both hypotheses."""
    (false_alarm, miss), costs = _regrets(rule), cost_matrix(rule)
    lead = float(costs[0, 0] - costs[1, 1])

    def sides(splits: Sequence[Split], share: float) -> tuple[Chance, Chance]:
        return (
            splits[0].says_second(share).times(false_alarm).plus(Chance.of(max(lead, 0))),
            splits[1].says_first(share).times(miss).plus(Chance.of(max(-lead, 0))),
        )

    return balance(laws, sides, most=0.0)


def least_favourable(rule: Rule, log_threshold: float) -> np.ndarray:
    """The prior under which the rule of least expected cost has this threshold."""
    false_alarm, miss = _regrets(rule)
    odds = np.nan_to_num(log_threshold + log_of(miss) - log_of(false_alarm))
    return np.exp(-np.logaddexp(0, [-odds, odds]))
