"""Tails of log L by importance sampling from f0^(1 - tilt) f1^tilt, which lies between the hypotheses.

Each entry, given those that it depends on, is picked from a few candidates drawn under both hypotheses, in proportion
to its weight. The product of the candidates' mean weights then makes the whole draw's weight unbiased.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from estcli.detection.laws.base import Chance
from estcli.detection.laws.draws import draw_shape, versions
from estcli.detection.laws.tables import STANDARD_ERRORS, UNSEEN
from estcli.graph.arrays import broadcast
from estcli.graph.program import Program
from estcli.model.model import Model, ancestors_first

CANDIDATES = 3  # under each hypothesis
WORK = 1_500_000  # numbers picked at one tilt
BATCH = 100_000
MOST_TILTS = 5
_TILTS = np.array([0.001, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.999])


def can_tilt(models: Sequence[Model]) -> bool:
    """Whether the hypotheses agree on what one draw is, and on an order in which to make them."""
    places = {y.name: place for place, y in enumerate(ancestors_first(models[0].observed))}
    return all(
        draw_shape(first) == draw_shape(second)
        and all(places[name] < places[first.name] for name in second.distribution.names)
        for first, second in versions(models)
    )


class Tilting:
    def __init__(self, models: Sequence[Model], resolution: float, seed: int) -> None:
        pairs = {ys[0].name: ys for ys in versions(models)}
        self.pairs = [pairs[y.name] for y in ancestors_first(models[0].observed)]
        self.programs = [
            Program(*(broadcast(y.distribution.log_density(y.symbol), draw_shape(y)) for y in pair))
            for pair in self.pairs
        ]
        self.size = sum(y.symbol.size for y in models[0].observed)
        self.resolution, self.rng = resolution, np.random.default_rng([seed, 2])
        self.samples: dict[float, np.ndarray] = {}

    def chances(self, hypothesis: int, side: int, t: float) -> tuple[Chance, Chance]:
        """P(log L = t), and the probability on that side of t."""
        ratios, log_weights = self._sample_for(t)
        log_weights = log_weights + hypothesis * ratios
        is_at, is_beyond = np.abs(ratios - t) <= self.resolution, side * (ratios - t) > self.resolution
        if is_beyond.sum() < 100 or (side > 0) != (hypothesis == 0):  # toward the other hypothesis, weights fall
            return Chance(), Chance(log_error=0.0)
        top = float(log_weights[is_at | is_beyond].max())
        at, beyond = (np.where(own, np.exp(log_weights - top), 0) for own in (is_at, is_beyond))
        errors = [STANDARD_ERRORS * float(own.std()) / math.sqrt(len(own)) for own in (at, beyond)]
        return (
            Chance.of(at.mean(), errors[0]).times_exp(top),
            Chance.of(beyond.mean(), errors[1] + UNSEEN / len(beyond)).times_exp(top),
        )

    @cached_property
    def _medians(self) -> np.ndarray:
        count = min(200, WORK // (10 * self.size) + 5)
        return np.maximum.accumulate([np.median(self._drawn(tilt, count)[0]) for tilt in _TILTS])

    def _sample_for(self, t: float) -> np.ndarray:
        for sample in self.samples.values():
            if 0.15 < (sample[0] > t).mean() < 0.85:
                return sample
        tilt = round(float(np.interp(t, self._medians, _TILTS)), 3)
        if len(self.samples) >= MOST_TILTS:
            tilt = min(self.samples, key=lambda own: abs(own - tilt))
        if tilt not in self.samples:
            count = max(1, BATCH // self.size)
            self.samples[tilt] = np.concatenate([self._drawn(tilt, count) for _ in range(WORK // BATCH)], 1)
        return self.samples[tilt]

    def _drawn(self, tilt: float, count: int) -> np.ndarray:
        """For each draw, log L and the log of its weight under H0."""
        values: dict[str, np.ndarray] = {}
        ratios, log_weights = np.zeros(count), np.zeros(count)
        for pair, program in zip(self.pairs, self.programs, strict=True):
            y = pair[0]
            options = np.array([own.distribution.draw(self.rng, values, count, y.shape) for own in pair * CANDIDATES])
            first, second = (np.where(np.isnan(own), -np.inf, own) for own in program(values | {y.name: options}))
            terms = second - first
            shares = np.nan_to_num(2 / (np.exp(-tilt * terms) + np.exp((1 - tilt) * terms))).cumsum(0)
            picks = (shares[:-1] < shares[-1] * self.rng.random(shares.shape[1:])).sum(0)[None]
            entry_picks = picks.reshape(picks.shape + (1,) * (options.ndim - picks.ndim))
            values[y.name] = np.take_along_axis(options, entry_picks, 0)[0]
            ratios += np.take_along_axis(terms, picks, 0).reshape(count, -1).sum(1)
            log_weights += np.log(shares[-1] / len(options)).reshape(count, -1).sum(1)
        is_lost = ~np.isfinite(ratios + log_weights)
        return np.where(is_lost, [[0.0], [-np.inf]], [ratios, log_weights - tilt * ratios])
