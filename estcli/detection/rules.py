"""The decision rules: which one a call asks for, and what it says given the likelihoods."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from estcli.detection.laws.base import ROUNDING
from estcli.errors import Invalid
from estcli.model.problem import Hypothesis, Test
from estcli.options import Options

GENERALISED_ALPHA = 0.05
SEQUENTIAL = ("sequential", "cusum")
CRITERIA = ("aic", "bic")


class Rule(NamedTuple):
    """A test with its defaults filled in."""

    name: str  # ml, map, threshold, costs, neyman_pearson, minimax, aic or bic
    hypotheses: tuple[str, ...]  # their names
    priors: np.ndarray | None
    costs: np.ndarray | None  # [said][true]
    threshold: float | None = None
    alpha: float | None = None
    has_own_statistic: bool = False
    penalties: np.ndarray | None = None  # what a criterion takes from each log likelihood
    bits: int = 0  # of a constellation's symbols, which are the hypotheses in the order of their bits

    @property
    def needs_laws(self) -> bool:
        return self.name in ("neyman_pearson", "minimax")

    def by_name(self, values: Iterable[Any]) -> dict[str, Any]:
        return dict(zip(self.hypotheses, values, strict=True))


def as_called(test: Test, options: Options) -> Test:
    """With the call's choice of rule in the place of the spec's. A criterion compares maximised likelihoods."""
    if test.rule in SEQUENTIAL and options.rule is None:
        return _sequential_as_called(test, options)
    if (options.rule, options.threshold, options.alpha) != (None, None, None):
        test = replace(test, rule=options.rule, threshold=options.threshold, alpha=options.alpha)
    if test.rule in CRITERIA and test.composite == "integrate":
        raise Invalid(
            f"`{test.rule}` compares the best fits, so it can't go with `composite: integrate`.", test.location
        )
    return replace(test, composite="maximize") if test.rule in CRITERIA else test


def _sequential_as_called(test: Test, options: Options) -> Test:
    """--alpha replaces a sequential test's, and --threshold sets a CUSUM's."""
    if options.alpha is not None:
        if test.beta is None:
            raise Invalid("--alpha can replace only the `alpha` of a sequential test that has a `beta`.", test.location)
        test = replace(test, alpha=options.alpha)
    if options.threshold is not None:
        if test.rule != "cusum":
            raise Invalid("A sequential test has two thresholds, so --threshold can't set them.", test.location)
        test = replace(test, threshold=options.threshold, run_length=None)
    if test.threshold is not None and not 1 < test.threshold < np.inf:
        raise Invalid("A CUSUM's `threshold` is on the ratio, not its logarithm, and must exceed 1.", test.location)
    return test


def choose_rule(test: Test, hypotheses: Sequence[Hypothesis], options: Options, *, generalised: bool = False) -> Rule:
    """The rule that the call asks for, or else the spec, or else the default."""
    test = as_called(test, options)
    probabilities = [hypothesis.probability for hypothesis in hypotheses]
    priors = None if None in probabilities else np.array(probabilities, dtype=float)
    default = "ml" if priors is None else "map"
    if generalised and len(hypotheses) == 2:
        default = "neyman_pearson"
    elif generalised and len({hypothesis.model.free_count for hypothesis in hypotheses}) > 1:
        default = "bic"
    name = _rule_name(test) or default
    alpha = GENERALISED_ALPHA if name == "neyman_pearson" and test.alpha is None else test.alpha
    names = tuple(hypothesis.name for hypothesis in hypotheses)
    rule = Rule(
        name, names, priors, test.costs, test.threshold, alpha, test.statistic is not None, bits=hypotheses[0].bits
    )
    problem = _misfit(rule, len(hypotheses), generalised)
    if problem:
        raise Invalid(problem, test.location)
    if name in CRITERIA:
        return rule._replace(penalties=np.array([hypothesis.model.penalty(name) for hypothesis in hypotheses]))
    return rule


def _rule_name(test: Test) -> str | None:
    if test.alpha is not None:
        return "neyman_pearson"
    if test.threshold is not None:
        return "threshold"
    if test.rule is not None:
        return test.rule
    return None if test.costs is None else "costs"


def _misfit(rule: Rule, count: int, generalised: bool) -> str | None:
    if count > 2 and (rule.name not in ("ml", "map", "costs", *CRITERIA) or rule.has_own_statistic):
        return f"With {count} hypotheses the test takes `rule: ml`, `map`, `aic` or `bic`, or a matrix of `costs`."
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
    if rule.costs is not None and count == 2 and (min(regrets(rule)) < 0 or max(regrets(rule)) == 0):
        return "A wrong decision must cost more than the right one: the matrix is costs[said][true]."
    return None


def cost_matrix(rule: Rule) -> np.ndarray:
    return 1 - np.eye(len(rule.hypotheses)) if rule.costs is None else rule.costs


def regrets(rule: Rule) -> tuple[float, float]:
    """What a false alarm and a miss cost beyond the right decision."""
    costs = cost_matrix(rule)
    return float(costs[1, 0] - costs[0, 0]), float(costs[0, 1] - costs[1, 1])


def log_weights_of(rule: Rule, count: int) -> np.ndarray:
    if rule.penalties is not None:
        return -rule.penalties
    return np.zeros(count) if rule.name == "ml" or rule.priors is None else np.log(rule.priors)


def log_scores(rule: Rule, log_likelihoods: np.ndarray) -> np.ndarray:
    """What the rule maximises, on a log scale, for log_likelihoods[hypothesis, ...]."""
    scores = np.where(np.isnan(log_likelihoods), -np.inf, np.minimum(log_likelihoods, 1e300))
    scores = (scores.T + log_weights_of(rule, len(scores))).T
    if rule.name != "costs" or rule.costs is None:
        return scores
    # Only the cost beyond the best decision for each truth counts, and without the rest small risks keep their digits.
    top = np.maximum(scores.max(0), -1e300)
    return -top - np.log(np.tensordot(rule.costs - rule.costs.min(0), np.exp(scores - top), 1) + 1e-300)


def best(found: np.ndarray, slack: float = 0.0) -> np.ndarray:
    """Which log_scores are the greatest, up to rounding."""
    top = found.max(0)
    return found >= top - slack - 16 * ROUNDING * (np.abs(top) + 4)


def decide(rule: Rule, log_likelihoods: np.ndarray, slack: float = 0.0) -> np.ndarray:
    """The hypothesis said, ties going to the earlier."""
    return best(log_scores(rule, log_likelihoods), slack).argmax(0)
