"""Where a composite test's data are drawn from: mixtures that have each law of interest as a part.

A draw counts by that law's density over the mixture's, so no weight is large.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.composite.scorer import RESOLUTION, Scorer, keys_of
from estcli.detection.composite.scores import log_ratios
from estcli.detection.observed import log_density_of
from estcli.errors import NotConverged
from estcli.graph.program import Program
from estcli.inference.optimize import Point
from estcli.model.model import Model

PLAIN_SHARE = 1 / 6  # of the draws, that come from H0 at the least
CENTRES = 48  # fits kept for each level of interest
OUTLIERS = 2  # and those kept for lying far from them
CLIMB_DRAWS, CLIMB_SHARE, MOST_CLIMBS = 1000, 0.05, 40
REACHED = 20  # draws past a level are enough, once the climb has stalled


class Drawn(NamedTuple):
    log_ratios: np.ndarray
    log_weights: np.ndarray  # [law, draw], each with a true mean of 1

    def reaches(self, level: float) -> np.ndarray:
        """Which draws have a finite log ratio of at least this, and are possible under H0."""
        return np.asarray(np.isfinite(self.log_ratios + self.log_weights[0]) & (self.log_ratios >= level - RESOLUTION))

    def joined(self, other: Drawn) -> Drawn:
        return Drawn(*(np.concatenate(pair, -1) for pair in zip(self, other, strict=True)))


def draw_from_both(scorer: Scorer, count: int) -> Drawn:
    """Half from each hypothesis with its prior. The Bayes factor is the ratio of their densities."""
    halves = [scorer.of_draws(own.model.simulate(scorer.rng, count // 2))[0] for own in scorer.scores]
    ratios = log_ratios(*np.concatenate(halves, 1))
    log_weights = np.log(2) - np.logaddexp(0, [ratios, -ratios])
    # The weights lie in [0, 2], and average 1 only if the ratio is that of the laws that were drawn from.
    if abs(np.exp(log_weights[0]).mean() - 1) > 6 / np.sqrt(count):
        raise NotConverged("The Bayes factors of simulated data don't agree with how they were drawn.")
    return Drawn(ratios, log_weights)


class Mixture:
    """H0 at its fit, and H1 at each of some centres. `aim` chooses the centres, and `tune` their shares."""

    def __init__(self, scorer: Scorer, null: Model) -> None:
        self.scorer, self.null, self.alternative, self.rng = scorer, null, scorer.scores[1].model, scorer.rng
        self._null_density = Program(log_density_of(null))
        self._density = Program(self.alternative.log_likelihood(of_new_data=True).log_value)
        self._centres: Point = {}
        self._shares = np.empty(0)  # of the centres. H0 has the rest

    def draw(self, count: int) -> Drawn:
        copies = np.ceil(count * self._shares).astype(int)
        plain = count - int(copies.sum())
        data = self.null.simulate(self.rng, plain)
        log_weights, keys = np.zeros(count), None
        if self._centres:
            repeated = {name: np.repeat(own, copies, 0) for name, own in self._centres.items()}
            more = self.alternative.simulate(self.rng, count - plain, repeated)
            data = {name: np.concatenate([own, more[name]]) for name, own in data.items()}
            rows = {name: own[:, None] for name, own in data.items()}
            logs = np.column_stack([self._null_density(data)[0], self._density({**rows, **self._centres})[0]])
            logs = np.fmax(logs, -np.inf) - np.nanmax(logs, 1, keepdims=True)
            log_mixture = np.log(np.exp(logs) @ np.append(plain, copies) / count)
            self._log_parts = logs - log_mixture[:, None]  # each part's density over the mixture's
            log_weights, keys = np.fmax(self._log_parts[:, 0], -np.inf), keys_of(logs)
        scores, self._fits = self.scorer.of_draws(data, keys)
        self._last = Drawn(log_ratios(*scores), log_weights[None])
        return self._last

    def aim(self, levels: Callable[[Drawn], Sequence[float]]) -> None:
        """Centre on the fits of data whose log ratio reached each level, by the cross-entropy method.

        While a level is out of reach, each round draws from the fits of the last one's upper tail.
        """
        found: dict[int, Point] = {}
        reach = -np.inf
        for _ in range(MOST_CLIMBS if self.alternative.unknowns else 0):
            drawn = self.draw(CLIMB_DRAWS)
            if not (ratios := np.sort(drawn.log_ratios[drawn.reaches(-np.inf)])).size:
                break
            before, reach, wanted = reach, np.quantile(ratios, 1 - CLIMB_SHARE), levels(drawn)
            for i, level in enumerate(wanted):
                if i not in found and level - RESOLUTION <= (reach if reach > before else ratios[-REACHED:][0]):
                    found[i] = self._resampled(level, level)
            self._centre_on([self._resampled(reach, max(wanted))])
            if all(i in found or np.isinf(level) for i, level in enumerate(wanted)):
                break
        if self._centres:
            self._centre_on([*found.values(), self._centres][:2])

    def tune(self, goals: Mapping[float, float]) -> None:
        """Share the draws out so that few reach the goals, which map each level to its tail's relative error.

        Only the centres that are the likeliest source of some draw in a tail are kept.
        """
        drawn, tails = self._last, []
        for level, goal in goals.items():
            if not self._centres or (is_in := drawn.reaches(level)).sum() < REACHED:
                return
            log_weights = drawn.log_weights[0, is_in]
            weights = np.exp(log_weights - np.logaddexp.reduce(log_weights))
            tails.append(((weights / goal) ** 2, np.exp(self._log_parts[is_in])))
        shares = _best_shares(np.append(PLAIN_SHARE, self._shares), tails)
        kept = np.unique(np.concatenate([(parts * shares)[:, 1:].argmax(1) for _, parts in tails]))
        columns = np.append(0, kept + 1)
        self._shares = _best_shares(shares[columns], [(squares, parts[:, columns]) for squares, parts in tails])[1:]
        self._centres = {name: own[kept] for name, own in self._centres.items()}

    def _centre_on(self, parts: Sequence[Point]) -> None:
        self._centres = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        count = len(parts) * (CENTRES + OUTLIERS)
        self._shares = np.full(count, (1 - PLAIN_SHARE) / count)

    def _resampled(self, level: float, goal: float) -> Point:
        """Fits of the last draws that reached the level, in proportion to their weight under H0.

        The tail may have a lesser mode, as in a two-sided test. Outlying fits climb it on their own, up to the goal.
        """
        drawn = self._last
        log_weights = np.where(drawn.reaches(level), drawn.log_weights[0], -np.inf)
        weights = np.exp(log_weights - log_weights.max())
        rows = self.rng.choice(len(weights), CENTRES, p=weights / weights.sum())
        points = np.hstack([own.reshape(len(weights), -1) for own in self._fits.values()])
        rows = _with_outliers(points, rows, drawn.reaches(level / 4) & ~drawn.reaches(goal + 1))
        return {name: own[rows] for name, own in self._fits.items()}


def _best_shares(shares: np.ndarray, tails: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """A tail's second moment is the sum of squares / (parts @ shares) over its draws, which is convex in the shares.

    Scaling each share by the root of its marginal gain lessens the sum of the moments' squares.
    """
    for _ in range(20):
        gains = np.zeros(len(shares))
        for squares, parts in tails:
            densities = parts @ shares
            gains += np.sum(squares / densities) * ((squares / densities**2) @ parts)
        shares = shares * np.sqrt(gains / (shares @ gains))
        shares[0] = max(shares[0], PLAIN_SHARE)
        shares /= shares.sum()
    return shares


def _with_outliers(points: np.ndarray, rows: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """The rows, and again and again that of the candidate farthest from all of them. Ranks make that free of units."""
    ranks = np.stack([np.searchsorted(np.sort(column), column) for column in points.T], 1)
    for _ in range(OUTLIERS):
        distances = np.abs(ranks[:, None] - ranks[rows]).sum(2).min(1)
        rows = np.append(rows, np.where(is_candidate, distances, -1).argmax())
    return rows
