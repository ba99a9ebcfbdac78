"""The thresholds that give a sequential test its error rates, or a CUSUM chart its run length."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.base import Chance, Seen
from estcli.detection.sequential.steps import Step
from estcli.detection.sequential.walk import Passage, first_passage
from estcli.errors import NotConverged
from estcli.numerics.roots import find_brackets, find_root

CLOSE = 1e-11  # of two log thresholds, or two log probabilities
MOST_ROUNDS = 200
NUDGE = 1e-3  # of a log threshold, over which a rate's slope is taken


class RunLength(NamedTuple):
    """Page (1954): a CUSUM is a series of sequential tests between 0 and its threshold, until one ends at the top."""

    null: Passage
    alternative: Passage

    @staticmethod
    def at(steps: Sequence[Step], threshold: float) -> RunLength:
        return RunLength(first_passage(steps[0], -threshold, 0), first_passage(steps[1], 0, threshold))

    @property
    def alarm_rates(self) -> list[Chance]:
        """One over the mean draws to an alarm, under each hypothesis."""
        cycles = (self.null.draws, self.alternative.rival_top), (self.alternative.draws, self.alternative.top)
        return [
            top.widened(top.log + math.log(draws.error / draws.value)).times(1 / draws.value) for draws, top in cycles
        ]


def cusum_threshold(steps: Sequence[Step], run_length: float) -> Seen:
    """The least log threshold with at least this run length. By Lorden's inequality it is below log(run_length)."""

    def rate(threshold: float) -> tuple[Chance, float]:
        found = RunLength.at(steps, threshold)
        return found.alarm_rates[0], found.alternative.least_top

    least = 4 * max(steps[1].slack, CLOSE)
    return _least_barrier(rate, 1 / run_length, least, max(math.log(run_length), least), steps[1])[1]


def sequential_thresholds(steps: Sequence[Step], alpha: float, beta: float) -> tuple[Seen, Seen]:
    """The narrowest log thresholds with at most these errors.

    Moving either one outward lowers its own error and raises the other. So if each in turn is moved just as far as its
    own error needs, they rise to the narrowest pair, which lies within Wald's bounds, log(beta) and log(1 / alpha).
    `tops` are the upper barriers of each hypothesis's own walk.
    """
    targets = np.array([beta, alpha])
    passage = cache(lambda true, low, high: first_passage(steps[true], low, high))

    def rate(true: int, other_top: float, top: float) -> tuple[Chance, float]:
        found = passage(true, -other_top, top)
        return found.rival_top, found.least_top

    def gaps(tops: np.ndarray) -> np.ndarray:
        return np.array([rate(true, tops[1 - true], tops[true])[0].log for true in (0, 1)]) - np.log(targets)

    tops, found = _too_narrow(gaps, np.log(targets[::-1]), -np.log(targets)), [Seen(0.0)] * 2
    for _ in range(MOST_ROUNDS):
        before = tops.copy()
        for true in (1, 0):
            own, most = partial(rate, true, tops[1 - true]), max(tops[true], -math.log(targets[true]))
            tops[true], found[true] = _least_barrier(own, targets[true], tops[true], most, steps[true])
        if (tops - before <= [each.error for each in found]).all():
            error = (found[0].error + found[1].error) / max(1 - alpha - beta, CLOSE)
            low, high = -found[0].value, found[1].value
            if low >= high:  # one draw is enough, and any threshold between these will do
                low = high = (low + high) / 2
            return Seen(low, error), Seen(high, error)
    raise NotConverged("The search for the test's thresholds did not settle.")


def _too_narrow(gaps: Callable[[np.ndarray], np.ndarray], least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Barriers at which both errors are just too great, which puts them inside the narrowest pair (Wijsman, 1960).

    By Wald's approximation an error's logarithm falls as fast as its barrier rises.
    """
    tops, margin = most, math.inf
    while CLOSE < (size := np.abs(gaps(tops)).max()) < margin / 2:
        tops, margin = np.clip(tops + gaps(tops), least, most), size
    while (trial := np.maximum(tops - size - CLOSE, least)).tolist() != least.tolist() and gaps(trial).min() <= 0:
        size = 4 * size + CLOSE
    return trial


def _least_barrier(
    rate: Callable[[float], tuple[Chance, float]], target: float, least: float, most: float, step: Step
) -> tuple[float, Seen]:
    """Where a chance that falls as the barrier rises is first at most the target.

    `rate` also says how far the barrier can rise without a change. The second value is the one to report: among atoms,
    the next that is reached.
    """
    rate, enough = cache(rate), []

    def excess(barrier: float) -> float:
        chance = rate(barrier)[0]
        gap = chance.log - math.log(target)
        noise = CLOSE if step.is_discrete else max(chance.relative_error / 2, CLOSE)
        if gap > noise:
            return gap
        enough.append(barrier)
        return min(gap, -CLOSE) if step.is_discrete or gap < -noise else 0.0

    def shortfall(barrier: float) -> float:
        """0 too where the very next atom is enough, so that no jump need be bisected."""
        gap = excess(barrier)
        return 0.0 if step.is_discrete and gap > 0 and excess(rate(barrier)[1] + step.slack) <= 0 else gap

    if (gap := shortfall(least)) > 0:  # by Wald's approximation, the barrier must rise by about that much
        along = np.vectorize(lambda barrier, _: shortfall(barrier), otypes=[float])
        near, far = find_brackets(along, np.array([least]), gap, most).ends
        find_root(shortfall, near.item(), far.item(), max(step.slack, CLOSE))
    barrier = min(enough, default=most)
    chance, reached = rate(barrier)
    if step.is_discrete and chance.relative_error < math.sqrt(CLOSE):
        return barrier, Seen(reached, 4 * step.slack)
    slope = (chance.log - rate(barrier + NUDGE)[0].log) / NUDGE
    return barrier, Seen(
        barrier, 4 * max(step.slack, CLOSE) + (2 * chance.relative_error / slope if slope > 0 else 0.0)
    )
