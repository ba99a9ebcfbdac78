"""The confusion matrix as a sum over outcomes: all of them, or an importance sample."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from estcli.detection.laws.base import Chance, Sampling
from estcli.detection.laws.listed import LISTED
from estcli.detection.laws.sampled import (
    BATCH_NUMBERS,
    IMPORTANCE_SAMPLING,
    NUMBERS,
    Limits,
    draw_until_precise,
    drawable,
    size_of,
)
from estcli.detection.m_ary.decision import Confusion, Rates, losses
from estcli.detection.rules import Rule, decide, log_weights_of
from estcli.graph.expr import constant
from estcli.graph.special.normal import Phi
from estcli.inference.listing import Outcomes
from estcli.inference.montecarlo.draws import STANDARD_ERRORS, UNSEEN, Draws, Values
from estcli.inference.montecarlo.importance import Laws, Mixture
from estcli.model.model import Model

DRAWS_EACH = 250_000  # under each hypothesis, where they are few
BOUNDARY_WORK = 60_000_000  # densities of draws under the parts of all the mixtures
SELDOM = 30  # draws, below which their own spread doesn't show an estimate's error


def listed_confusion(outcomes: Outcomes | None, rule: Rule, slack: float = 0.0) -> Confusion | None:
    if outcomes is None:
        return None
    said, masses = decide(rule, outcomes.log_masses, slack), np.exp(outcomes.log_masses)
    matrix = np.array([np.bincount(said, row, len(masses)) / row.sum() for row in masses])
    return Confusion(matrix, outcomes.accuracy * matrix + np.exp(outcomes.log_missing), LISTED)


def sampled_confusion(models: Sequence[Model], rule: Rule, sampling: Sampling) -> Rates | None:
    expanded = drawable(models)
    if expanded is None:
        return None
    count, size = len(models), size_of(expanded[0])
    each = min(DRAWS_EACH, 4 * NUMBERS // (count**2 * max(size, 4)))
    if each < 100:
        return None
    limits = Limits(count * each / 2, count * each, count * each, max(1, BATCH_NUMBERS // max(size, count)))
    return pooled_confusion(Mixture([Laws(model.observed) for model in expanded], defensive=0), rule, sampling, limits)


def pooled_confusion(mixture: Mixture, rule: Rule, sampling: Sampling, limits: Limits) -> Rates:
    """From an even mixture of the hypotheses. Each draw serves them all, weighted by their densities over its own."""
    rng, count = sampling.generator(0), mixture.count

    def draw(size: int) -> Draws:
        mixed = mixture.draw(rng, size)
        return Draws(np.column_stack([decide(rule, mixed.log_ratios.T), mixed.ratios]))

    def confusion_of(draws: Draws) -> Confusion:
        said = draws.values[:, 0].astype(int)
        matrix, squares = np.array(
            [_sums(said, weights / weights.sum(), count) for weights in draws.values.T[1:]]
        ).swapaxes(0, 1)
        # The variance of a self-normalised share p is the sum of w^2 (1 - p)^2 inside it, and of w^2 p^2 outside.
        variances = squares * (1 - matrix) ** 2 + (squares.sum(1, keepdims=True) - squares) * matrix**2
        error = np.maximum(STANDARD_ERRORS * np.sqrt(variances), UNSEEN * count / len(draws))
        return Confusion(matrix, error, IMPORTANCE_SAMPLING)

    def rates_of(draws: Draws) -> list[Chance]:
        matrix, error, _ = confusion_of(draws)
        return list(map(Chance.of, matrix.flat, error.flat))

    draws = draw_until_precise(draw, rates_of, sampling, limits)
    matrix, error, method = confusion_of(draws)
    return Rates(_mean_losses(rule, draws), method, np.array([np.minimum(matrix, 1), error]))


def _mean_losses(rule: Rule, draws: Draws) -> dict[str, np.ndarray]:
    """With the errors of the draws' own losses. The sum of the matrix's errors would be far too large."""
    if rule.priors is None:
        return {}
    said, weights = draws.values[:, 0].astype(int), draws.values[:, 1:] / draws.values[:, 1:].sum(0)
    trues, found = np.arange(len(rule.priors)), {}
    for name, table in losses(rule, trues, trues[:, None]).items():  # [said, true]
        loss = table[said]
        means = (weights * loss).sum(0)
        error = STANDARD_ERRORS * np.linalg.norm((weights * (loss - means)) @ rule.priors)
        unseen = UNSEEN * len(trues) / len(draws) * (np.ptp(1.0 * table, axis=0) * rule.priors).max()
        found[name] = np.array([means @ rule.priors, max(error, unseen)])
    return found


def _sums(said: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Of the weights and of their squares, for each decision."""
    return np.array([np.bincount(said, terms, count) for terms in (weights, weights**2)])


class _ShiftedNoise:
    """The parts of a mixture: unit white noise about each centre. Densities are relative to that about 0."""

    def __init__(self, centres: np.ndarray) -> None:
        self.centres, self.count = centres, len(centres)

    def draw(self, rng: np.random.Generator, copies: np.ndarray) -> Values:
        means = np.repeat(self.centres, copies, 0)
        return {"y": means + rng.standard_normal(means.shape)}

    def log_densities(self, values: Values) -> np.ndarray:
        return values["y"] @ self.centres.T - (self.centres**2).sum(1) / 2


def boundary_confusion(points: np.ndarray, rule: Rule, sampling: Sampling) -> Confusion:
    """For signals in unit white noise, by importance sampling with mean translation.

    The noise is centred on the true point, and on the nearest point of its boundary with each of the others.
    """
    rng, count = sampling.generator(0), len(points)
    most = count * np.clip(BOUNDARY_WORK / count**3, 20, 400_000 / count)
    limits = Limits(most / 2, most, most, BATCH_NUMBERS // count)
    rows = [_boundary_row(points - point, true, rule, rng, sampling, limits) for true, point in enumerate(points)]
    matrix, error = np.array(rows).swapaxes(0, 1)
    return Confusion(matrix, error, IMPORTANCE_SAMPLING)


def _boundary_row(
    offsets: np.ndarray, true: int, rule: Rule, rng: np.random.Generator, sampling: Sampling, limits: Limits
) -> np.ndarray:
    """The probability of each decision, and its error. `offsets` are those of the points from the true one."""
    count, log_weights = len(offsets), np.maximum(log_weights_of(rule, len(offsets)), -700)
    share = np.nan_to_num(np.clip(0.5 + (log_weights[true] - log_weights) / (offsets**2).sum(1), 0, 1))
    distances, is_wrong = share * np.linalg.norm(offsets, axis=1), np.arange(count) != true
    # Half of the draws go where the errors are, and the rest are shared out evenly.
    nearness = np.exp(-np.abs(distances**2 - distances[is_wrong].min() ** 2) / 2)
    mixture = Mixture([_ShiftedNoise(offsets * share[:, None])], nearness / nearness.sum() + 1 / count, defensive=0)
    # An outcome seldom drawn is known only to be no likelier than beating the true hypothesis alone.
    bounds = Phi(constant(-distances)).value if rule.name != "costs" else 1.0

    def draw(size: int) -> Draws:
        mixed = mixture.draw(rng, size)
        said = decide(rule, _ShiftedNoise(offsets).log_densities(mixed.values).T)
        return Draws(said[:, None], mixed.log_ratios[:, true])

    def row_of(draws: Draws) -> np.ndarray:
        said = draws.values[:, 0].astype(int)
        chances, squares = _sums(said, draws.weights / len(draws), count)
        errors = STANDARD_ERRORS * np.sqrt(squares)
        unseen = np.minimum(bounds, SELDOM / (len(draws) * mixture.shares[true]))
        errors = np.where(np.bincount(said, minlength=count) < SELDOM, np.maximum(errors, unseen), errors)
        if chances[is_wrong].sum() < 0.5:
            chances[true], errors[true] = 1 - chances[is_wrong].sum(), np.linalg.norm(errors[is_wrong])
        return np.array([chances, errors])

    def rates_of(draws: Draws) -> list[Chance]:
        chances, errors = row_of(draws)[:, is_wrong]
        return [*map(Chance.of, chances, errors), Chance.of(chances.sum(), math.hypot(*errors))]

    return row_of(draw_until_precise(draw, rates_of, sampling, limits))
