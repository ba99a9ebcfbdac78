"""The confusion matrix as a sum over outcomes: all of them, or a sample."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from estcli.detection.laws.listed import METHOD, Outcomes
from estcli.detection.laws.sampled import FEWEST_DRAWS, WORK, affordable, drawable, simulated
from estcli.detection.laws.tables import IMPORTANCE_SAMPLING, STANDARD_ERRORS, UNSEEN
from estcli.detection.m_ary.decision import Confusion
from estcli.detection.observed import log_density_of
from estcli.detection.rules import Rule, decide
from estcli.model.model import Model


def listed_confusion(outcomes: Outcomes | None, rule: Rule, slack: float = 0.0) -> Confusion | None:
    if outcomes is None:
        return None
    said, masses = decide(rule, outcomes.log_masses, slack), np.exp(outcomes.log_masses)
    matrix = np.array([np.bincount(said, own, len(masses)) / own.sum() for own in masses])
    return Confusion(matrix, outcomes.accuracy * matrix + np.exp(outcomes.log_missing), METHOD)


def sampled_confusion(models: Sequence[Model], rule: Rule, seed: int) -> Confusion | None:
    expanded = drawable(models)
    if expanded is None or (count := affordable(expanded[0], 8 * WORK / len(models) ** 2) // 2) < FEWEST_DRAWS // 10:
        return None
    rng, densities = np.random.default_rng(seed), [log_density_of(model) for model in expanded]
    return pooled_confusion(rule, (simulated(model, densities, count, rng) for model in expanded))


def pooled_confusion(rule: Rule, batches: Iterable[np.ndarray]) -> Confusion:
    """From log_likelihoods[hypothesis, draw], for equally many draws under each hypothesis.

    Every draw serves every hypothesis, weighted by its density over the sum of them all.
    """
    sums, squares, count = np.zeros(()), np.zeros(()), 0.0
    for logs in batches:
        hypotheses, count = len(logs), count + logs.shape[1] / len(logs)
        said, weights = decide(rule, logs), np.exp(logs - logs.max(0))
        weights = np.nan_to_num(weights / weights.sum(0))
        first, second = (np.array([np.bincount(said, row, hypotheses) for row in own]) for own in (weights, weights**2))
        sums, squares = sums + first, squares + second
    totals, all_squares = np.sum(sums, 1, keepdims=True), np.sum(squares, 1, keepdims=True)
    matrix = sums / totals
    deviations = np.sqrt(squares * (1 - matrix) ** 2 + (all_squares - squares) * matrix**2) / totals
    return Confusion(matrix, np.maximum(STANDARD_ERRORS * deviations, UNSEEN / count), IMPORTANCE_SAMPLING)
