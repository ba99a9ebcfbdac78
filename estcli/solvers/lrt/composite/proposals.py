"""Where a composite test's data are drawn from: mixtures that have each law of interest as a part.

A draw counts by that law's density over the mixture's, so no weight is large.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.formula.program import Program
from estcli.inference.maxima import Point
from estcli.model.model import Model
from estcli.solvers.lrt.composite.scorer import Scorer
from estcli.solvers.lrt.composite.scores import Data, log_ratios
from estcli.solvers.lrt.observed import log_density_of

PLAIN_SHARE = 1 / 6
CENTRES = 24  # fits kept for each level of interest
OUTLIERS = 2  # and those kept for lying far from them
CLIMB_DRAWS, CLIMB_SHARE, MOST_CLIMBS = 3000, 0.05, 40


class Drawn(NamedTuple):
    log_ratios: np.ndarray
    log_weights: np.ndarray  # [law, draw], each with a true mean of 1

    @property
    def is_usable(self) -> np.ndarray:
        return np.asarray(np.isfinite(self.log_ratios) & np.isfinite(self.log_weights[0]))

    def joined(self, other: Drawn) -> Drawn:
        return Drawn(*(np.concatenate(pair, -1) for pair in zip(self, other, strict=True)))


class Pooled:
    """Half from each hypothesis with its prior. The Bayes factor is the ratio of their densities."""

    def __init__(self, scorer: Scorer, rng: np.random.Generator) -> None:
        self.scorer, self.rng = scorer, rng

    def draw(self, count: int) -> Drawn:
        halves = [self.scorer.of_draws(own.model.simulate(self.rng, count // 2))[0] for own in self.scorer.scores]
        ratios = log_ratios(*np.concatenate(halves, 1))
        log_weights = np.log(2) - np.logaddexp(0, [ratios, -ratios])
        # The weights lie in [0, 2], and average 1 only if the ratio is that of the laws that were drawn from.
        if abs(np.exp(log_weights[0]).mean() - 1) > 6 / np.sqrt(count):
            raise NotConverged("The Bayes factors of simulated data don't agree with how they were drawn.")
        return Drawn(ratios, log_weights)


class Aimed:
    """A share from H0 at its fit, and the rest from H1 at each of some `centres`, which `aim` chooses."""

    def __init__(self, scorer: Scorer, null: Model, rng: np.random.Generator) -> None:
        self.scorer, self.null, self.alternative, self.rng = scorer, null, scorer.scores[1].model, rng
        self._null_density = Program(log_density_of(null))
        self._density = Program(self.alternative.log_likelihood(of_new_data=True).log_value)
        self._centres: Point = {}

    def draw(self, count: int) -> Drawn:
        return self._draw_with_fits(count)[0]

    def aim(self, levels: Callable[[Drawn], Sequence[float]]) -> None:
        """Centre on the fits of data whose log ratio reached each level, by the cross-entropy method.

        While a level is out of reach, each round draws from the fits of the last one's upper tail.
        """
        found: dict[int, Point] = {}
        for _ in range(MOST_CLIMBS if self.alternative.unknowns else 0):
            drawn, fits = self._draw_with_fits(CLIMB_DRAWS)
            if not drawn.is_usable.any():
                break
            reach, wanted = np.quantile(drawn.log_ratios[drawn.is_usable], 1 - CLIMB_SHARE), levels(drawn)
            for i, level in enumerate(wanted):
                if i not in found and level <= reach:
                    found[i] = self._resampled(drawn, fits, level, level)
            self._centres = self._resampled(drawn, fits, reach, max(wanted))
            if all(i in found or np.isinf(level) for i, level in enumerate(wanted)):
                break
        parts = [*found.values(), self._centres][:2]
        self._centres = {name: np.concatenate([part[name] for part in parts]) for name in self._centres}

    def _resampled(self, drawn: Drawn, fits: Point, level: float, goal: float) -> Point:
        """Fits of draws that reached the level, in proportion to their weight under H0.

        The tail may have a lesser mode, as in a two-sided test. Outlying fits climb it on their own, up to the goal.
        """
        ratios, is_usable = drawn.log_ratios, drawn.is_usable
        log_weights = np.where(is_usable & (ratios >= level), drawn.log_weights[0], -np.inf)
        weights = np.exp(log_weights - log_weights.max())
        rows = self.rng.choice(len(weights), CENTRES, p=weights / weights.sum())
        points = np.hstack([own.reshape(len(weights), -1) for own in fits.values()])
        rows = _with_outliers(points, rows, is_usable & (level / 4 <= ratios) & (ratios <= goal + 1))
        return {name: own[rows] for name, own in fits.items()}

    def _draw_with_fits(self, count: int) -> tuple[Drawn, Point]:
        centres = len(next(iter(self._centres.values()), ()))
        copies = int((1 - PLAIN_SHARE) * count) // centres if centres else 0
        plain = count - centres * copies
        data: Data = self.null.simulate(self.rng, plain)
        log_weights = np.zeros(count)
        if copies:
            repeated = {name: np.repeat(own, copies, 0) for name, own in self._centres.items()}
            more = self.alternative.simulate(self.rng, centres * copies, repeated)
            data = {name: np.concatenate([own, more[name]]) for name, own in data.items()}
            log_weights = -np.logaddexp(np.log(plain / count), np.log(copies / count) + self._log_odds(data))
        logs, fits = self.scorer.of_draws(data)
        return Drawn(log_ratios(*logs), np.fmax(log_weights, -np.inf)[None]), fits

    def _log_odds(self, data: Data) -> np.ndarray:
        """The log of the centres' summed densities over H0's."""
        rows = {name: own[:, None] for name, own in data.items()}
        each = np.fmax(self._density({**rows, **self._centres})[0], -np.inf)
        top = np.fmax(each.max(1), -1e300)
        return np.asarray(top + np.log(np.exp(each - top[:, None]).sum(1)) - self._null_density(data)[0])


def _with_outliers(points: np.ndarray, rows: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """The rows, and again and again that of the candidate farthest from all of them. Ranks make that free of units."""
    ranks = np.stack([np.searchsorted(np.sort(column), column) for column in points.T], 1)
    for _ in range(OUTLIERS):
        distances = np.abs(ranks[:, None] - ranks[rows]).sum(2).min(1)
        rows = np.append(rows, np.where(is_candidate, distances, -1).argmax())
    return rows
