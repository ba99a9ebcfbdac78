"""Deciding among three or more hypotheses."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.method import Method
from estcli.solvers.lrt.decision.rules import Rule
from estcli.solvers.lrt.law import ROUNDING

OVER_REGIONS = Method(
    "exact integrals over the decision regions",
    "The decision rests on at most two numbers, so each hypothesis's region can be integrated.",
)


class Confusion(NamedTuple):
    matrix: np.ndarray  # [true][said]
    error: np.ndarray
    method: Method


def log_weights_of(rule: Rule, count: int) -> np.ndarray:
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
