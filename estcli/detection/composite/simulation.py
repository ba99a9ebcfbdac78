"""The law of a composite test's ratio, from data sets that are drawn again and scored.

A Bayes factor is the ratio of two densities, so it is sampled as a simple test's is. A generalised ratio is calibrated
by the parametric bootstrap at H0's fit, with importance sampling: the draws come from a defensive mixture of H0, and of
H1 at the fits of earlier draws that reached the tail. Those are found by the cross-entropy method (Rubinstein and
Kroese, "The Cross-Entropy Method", 2004).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from estcli.detection.composite.scorer import RESOLUTION, Scorer, keys_of
from estcli.detection.laws.base import Chance, Detector, Sampling
from estcli.detection.laws.sampled import (
    NO_EXACT_METHOD,
    Limits,
    Samples,
    draw_until_precise,
    goal_of,
    rates_at,
    ratio_draws,
    ratio_laws,
)
from estcli.detection.laws.tables import tables_detector
from estcli.detection.m_ary.decision import Confusion
from estcli.detection.m_ary.sampled import pooled_confusion
from estcli.detection.observed import log_ratios
from estcli.detection.rules import Rule
from estcli.errors import NotConverged
from estcli.inference.montecarlo.draws import UNSEEN, Draws, Values, draw_variables
from estcli.inference.montecarlo.importance import PART_WORK, Laws, Mixture
from estcli.inference.optimize import Point
from estcli.method import Method
from estcli.model.model import Model

FIRST_DRAWS, MOST_DRAWS, MOST_IF_RARE = 8000, 400_000, 60_000
NULL_SHARE = 1 / 6  # of the draws, that come from H0 at the least
CLIMB_DRAWS, ELITE_SHARE, MOST_CLIMBS = 1000, 0.05, 40  # a round of the cross-entropy method, and its upper tail
FEWEST_CENTRES, MOST_CENTRES = 48, 600  # fits kept for each level of interest
OUTLIERS = 2  # and those kept for lying far from them
REACHED = 20  # draws past a level are enough to aim at it


class _Marginals:
    """The parts of a mixture: each hypothesis's data, with its unknowns drawn from their prior."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.count = scorer, len(scorer.scores)

    def draw(self, rng: np.random.Generator, copies: np.ndarray) -> Values:
        models = [score.model for score in self.scorer.scores]
        drawn = [draw_variables(m.unknowns + m.observed, rng, int(n)) for m, n in zip(models, copies, strict=True) if n]
        return {y.name: np.concatenate([data[y.name] for data in drawn]) for y in models[0].observed}

    def log_densities(self, values: Values) -> np.ndarray:
        return self.scorer.of_draws(values)[0].T


def _limits(scorer: Scorer) -> Limits:
    """Once the scorer has measured its cost."""
    affordable = scorer.affordable_draws
    most = (min(count, affordable) for count in (FIRST_DRAWS, MOST_DRAWS, MOST_IF_RARE))
    return Limits(next(most), next(most), next(most), scorer.largest_batch)


def _marginals(scorer: Scorer) -> Mixture:
    mixture = Mixture([_Marginals(scorer)], defensive=0)
    mixture.draw(scorer.rng, scorer.pilot_draws)
    return mixture


def sampled_confusion(scorer: Scorer, rule: Rule, sampling: Sampling) -> Confusion:
    """Under Bayes factors."""
    return pooled_confusion(_marginals(scorer), rule, sampling, _limits(scorer))


def simulated_detector(scorer: Scorer, sampling: Sampling) -> Detector:
    if scorer.null is None:
        laws = _bayes_factor_laws(scorer, sampling)
    else:
        laws = [_Bootstrap(scorer, scorer.null, sampling).law()]
    return tables_detector(Method(f"importance sampling, {laws[0].count:,} draws", NO_EXACT_METHOD), laws)


def _bayes_factor_laws(scorer: Scorer, sampling: Sampling) -> list[Samples]:
    def rates_of(draws: Draws) -> list[Chance]:
        laws = ratio_laws(draws, RESOLUTION)
        return rates_at(laws, *sampling.levels(laws))

    draw = partial(ratio_draws, _marginals(scorer), scorer.rng)
    laws = ratio_laws(draw_until_precise(draw, rates_of, sampling, _limits(scorer)), RESOLUTION)
    # The weights lie in [0, 2], and average 1 only if the ratio is that of the laws that were drawn from.
    if abs(math.expm1(laws[0].log_mean_weight)) > UNSEEN / math.sqrt(laws[0].count):
        raise NotConverged("The Bayes factors of simulated data don't agree with how they were drawn.")
    return laws


class _Bootstrap:
    """Draws from a mixture of H0 at its fit, and of H1 at each of some centres."""

    def __init__(self, scorer: Scorer, null: Model, sampling: Sampling) -> None:
        self.scorer, self.sampling, self.alternative = scorer, sampling, scorer.scores[1].model
        self.null = Laws(null.observed)
        self.mixture = Mixture([self.null])

    def law(self) -> Samples:
        self._draw(self.scorer.pilot_draws)
        if self.alternative.unknowns and self.scorer.affordable_draws >= CLIMB_DRAWS / 2:
            self._aim()
        return _law_of(draw_until_precise(self._draw, self._rates, self.sampling, _limits(self.scorer)))

    def _draw(self, count: int) -> Draws:
        self.mixed = self.mixture.draw(self.scorer.rng, count)
        keys = keys_of(self.mixed.log_ratios) if self.scorer.is_discrete and self.mixture.count > 1 else None
        scores, self.fits = self.scorer.of_draws(self.mixed.values, keys)
        self.last = Draws(log_ratios(*scores)[:, None], self.mixed.log_ratios[:, 0])
        return self.last

    def _reaches(self, level: float) -> np.ndarray:
        """Which of the last draws have a finite log ratio of at least this, and are possible under H0."""
        values = self.last.values[:, 0]
        return np.asarray(np.isfinite(values + self.mixed.log_ratios[:, 0]) & (values >= level - RESOLUTION))

    def _rates(self, draws: Draws) -> list[Chance]:
        """The mixture's shares are tuned to them on the way, for the draws to come."""
        law = _law_of(draws)
        levels = self.sampling.levels([law])
        rates, is_in = rates_at([law], *levels), np.stack([self._reaches(level) for level in levels], 1)
        if self.mixture.count > 1 and is_in.sum(0).min() >= REACHED:
            log_terms = np.where(is_in, self.mixed.log_ratios[:, :1], -np.inf)
            shortfalls = np.array([rate.relative_error / goal_of(rate, self.sampling) for rate in rates])
            self.mixture.tune(self.mixed, np.exp(log_terms - log_terms.max(0)), np.minimum(shortfalls, 10) ** 2)
        return rates

    def _aim(self) -> None:
        """While a level is out of reach, each round draws from the fits of the last one's upper tail."""
        found: dict[int, Point] = {}
        reach, elite = -np.inf, None
        for _ in range(MOST_CLIMBS):
            draws = self._draw(CLIMB_DRAWS)
            ratios = np.sort(draws.values[self._reaches(-np.inf), 0])
            if not ratios.size:
                break
            before, reach = reach, np.quantile(ratios, 1 - ELITE_SHARE)
            highest = reach if reach > before else ratios[-REACHED:][0]  # that can be aimed at, even after a stall
            levels = self.sampling.levels([_law_of(draws)])
            for i, level in enumerate(levels):
                if i not in found and level - RESOLUTION <= highest:
                    found[i] = self._centres(level, level)
            elite = self._centres(reach, max(levels))
            self._centre_on([elite])
            if all(i in found or np.isinf(level) for i, level in enumerate(levels)):
                break
        if elite is not None:
            self._centre_on([*found.values(), elite][:2])

    def _centre_on(self, groups: Sequence[Point]) -> None:
        centres = {name: np.concatenate([group[name] for group in groups]) for name in groups[0]}
        sizes = [len(next(iter(group.values()))) for group in groups]
        shares = np.append(0, np.repeat(np.reciprocal(sizes, dtype=float), sizes))
        self.mixture = Mixture([self.null, Laws(self.alternative.observed, centres)], shares, NULL_SHARE)

    def _centres(self, level: float, goal: float) -> Point:
        """Fits of the last draws that reached the level, chosen in proportion to their weight under H0.

        There are as many as cost half as much to weigh as a draw does to score: a costly search has many peaks to
        cover. The tail may have a lesser mode, as in a two-sided test. Outlying fits climb it, up to the goal.
        """
        work_of_one = PART_WORK + 5 * self.scorer.layout.size
        count = int(np.clip(self.scorer.work_each / 2 / work_of_one, FEWEST_CENTRES, MOST_CENTRES))
        log_weights = np.where(self._reaches(level), self.mixed.log_ratios[:, 0], -np.inf)
        weights = np.exp(log_weights - log_weights.max())
        rows = np.unique(self.scorer.rng.choice(len(weights), count, p=weights / weights.sum()))
        points = np.hstack([fits.reshape(len(weights), -1) for fits in self.fits.values()])
        rows = _with_outliers(points, rows, self._reaches(level / 4) & ~self._reaches(goal + 1))
        return {name: fits[rows] for name, fits in self.fits.items()}


def _law_of(draws: Draws) -> Samples:
    return Samples(draws.values[:, 0], draws.log_weights, RESOLUTION)


def _with_outliers(points: np.ndarray, rows: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """The rows, and again and again that of the candidate farthest from all of them. Ranks make that free of units."""
    ranks = np.stack([np.searchsorted(np.sort(column), column) for column in points.T], 1)
    for _ in range(OUTLIERS):
        distances = np.abs(ranks[:, None] - ranks[rows]).sum(2).min(1)
        rows = np.append(rows, np.where(is_candidate, distances, -1).argmax())
    return rows
