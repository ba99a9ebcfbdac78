"""The law of a composite test's ratio, from data sets that are drawn again and scored.

A Bayes factor is the ratio of two densities, so it is sampled as a simple test's is. A generalised ratio is calibrated
by the parametric bootstrap at H0's fit, with importance sampling: the draws come from a defensive mixture of H0, and of
H1 at the fits of earlier data that reached the tail.

Those fits are found as in the cross-entropy method (Rubinstein and Kroese, "The Cross-Entropy Method", 2004), by
drawing from H1 at the fits of the data with the highest ratios so far. But a tail has many modes, such as the two sides
of a two-sided test or the cells of a search, and selection loses those that climb slowly. So each of some lineages
climbs alone. They also show what share of the tail the mixture may still miss, as in Good's (1953) estimate of unseen
species: that of the lineages which no other lineage's centre would have drawn.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from estcli.detection.composite.scorer import RESOLUTION, WORK_FOR_DRAWS, Scorer
from estcli.detection.composite.sources import laws_at
from estcli.detection.laws.base import Chance, Detector, Sampling, Split, log_of, rates_at
from estcli.detection.laws.sampled import (
    NO_EXACT_METHOD,
    Limits,
    Samples,
    draw_until_precise,
    goal_of,
    ratio_draws,
    ratio_laws,
)
from estcli.detection.laws.tables import tables_detector
from estcli.detection.m_ary.decision import Rates
from estcli.detection.m_ary.sampled import pooled_confusion
from estcli.detection.observed import log_ratios
from estcli.detection.rules import Rule
from estcli.errors import NotConverged
from estcli.inference.montecarlo.draws import UNSEEN, Draws, Values, draw_variables, joined
from estcli.inference.montecarlo.importance import Mixed, Mixture
from estcli.inference.optimize import Point
from estcli.method import Method
from estcli.model.model import Model

FIRST_DRAWS, MOST_DRAWS, MOST_IF_RARE = 8000, 400_000, 60_000
NULL_SHARE = 1 / 6  # of the draws, that come from H0 at the least
CLIMB_DRAWS, LINEAGES, MOST_CLIMBS = 1000, 250, 40
COVERS = 0.5  # a centre stands for a fit if it loses no more log likelihood: it is within a standard error
MOST_COPIES = 40  # of one lineage in a round
NEAR = 1.0  # a fit whose log ratio is this close to a level draws data past it often enough
STALL = 4  # rounds without a gain, after which a lineage is taken to be at the bound of the ratio
SLIGHT = 0.5  # of one error beside another: a smaller share gains little, at the square of the cost
REACHED = 20  # draws past a level are enough to tune the mixture to it


class _Marginals:
    """The parts of a mixture: each hypothesis's data, with its unknowns drawn from their prior."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.count = scorer, len(scorer.scores)

    def draw(self, rng: np.random.Generator, copies: np.ndarray) -> Values:
        models = [score.model for score in self.scorer.scores]
        drawn = [draw_variables(m.variables, rng, int(n)) for m, n in zip(models, copies, strict=True) if n]
        return {y.name: np.concatenate([data[y.name] for data in drawn]) for y in models[0].observed}

    def log_densities(self, values: Values) -> np.ndarray:
        return self.scorer.of_draws(values)[0].T


def _limits(scorer: Scorer) -> Limits:
    """Once the scorer has measured its cost."""
    first = min(FIRST_DRAWS, max(scorer.affordable_draws, scorer.fewest_draws))
    return Limits(first, MOST_DRAWS, MOST_IF_RARE, scorer.largest_batch, WORK_FOR_DRAWS)


def _marginals(scorer: Scorer) -> Mixture:
    mixture = Mixture([_Marginals(scorer)], defensive=0)
    scorer.measure(partial(mixture.draw, scorer.rng))
    return mixture


def sampled_confusion(scorer: Scorer, rule: Rule, sampling: Sampling) -> Rates:
    """Under Bayes factors."""
    return pooled_confusion(_marginals(scorer), rule, sampling, _limits(scorer))


def simulated_detector(scorer: Scorer, sampling: Sampling) -> Detector:
    if scorer.null is None:
        laws = _bayes_factor_laws(scorer, sampling)
    else:
        laws = [_Bootstrap(scorer, scorer.null, sampling).law()]
        laws += [_true_law(scorer, truth, laws[0], sampling) for truth in scorer.sources[1:]]
    method = Method(f"importance sampling, {laws[0].count:,} draws", NO_EXACT_METHOD)
    return tables_detector(method, laws)._replace(examples=scorer.last_examples)


def _true_law(scorer: Scorer, truth: Model, null: Samples, sampling: Sampling) -> Samples:
    """Under H1 at its true values, with as many plain draws as the power at the null's threshold needs.

    The threshold's own error moves the power too. By default no draws go to an error that is slight beside that.
    """
    threshold, doubt = sampling.levels([null])[0], 0.0 if sampling.tolerance else sampling.threshold_error([null])

    def draw(count: int) -> Draws:
        return Draws(log_ratios(*scorer.of_draws(draw_variables(truth.variables, scorer.rng, count))[0])[:, None])

    def law_of(draws: Draws) -> Samples:
        return Samples(draws.values[:, 0], None, RESOLUTION)

    def rates_of(draws: Draws) -> list[Chance]:
        law = law_of(draws)
        low, high = (law.split(threshold + side * doubt).above.value for side in (1, -1))
        return [rate for rate in rates_at([null, law], threshold)[1:] if rate.error > SLIGHT * (high - low) / 2]

    return law_of(draw_until_precise(draw, rates_of, sampling, _limits(scorer)))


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


class _Scored(NamedTuple):
    """Data sets, with their fits under H1."""

    data: Values
    fits: Point
    log_ratios: np.ndarray  # -inf where it is infinite, or the data are impossible under H0: no fit leads on from there

    def take(self, rows: np.ndarray) -> _Scored:
        data, fits = ({name: column[rows] for name, column in table.items()} for table in (self.data, self.fits))
        return _Scored(data, fits, self.log_ratios[rows])

    @staticmethod
    def joined(parts: Sequence[_Scored]) -> _Scored:
        def stacked(tables: Sequence[Values]) -> Values:
            return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

        data, fits, ratios = zip(*parts, strict=True)
        return _Scored(stacked(data), stacked(fits), np.concatenate(ratios))


class _Bootstrap:
    """Draws from a mixture of H0 at its fit, and of H1 at each of some centres."""

    def __init__(self, scorer: Scorer, null: Model, sampling: Sampling) -> None:
        self.scorer, self.sampling, self.alternative = scorer, sampling, scorer.scores[1].model.given(scorer.held)
        self.null = laws_at(null)
        self.mixture = Mixture([self.null])
        self.held_out: dict[float, np.ndarray] = {}  # level -> the log weights of its lineages, each without its own

    def law(self) -> Samples:
        self.scorer.measure(self._draw)
        if self.alternative.unknowns and self.scorer.affordable_draws >= CLIMB_DRAWS / 2:
            self._centre_on(self._climb())
        draws = draw_until_precise(self._draw, self._rates, self.sampling, _limits(self.scorer))
        return _BootstrapLaw(draws, self.held_out)

    def _score(self, mixed: Mixed) -> tuple[Draws, _Scored]:
        scores, fits = self.scorer.of_draws(mixed.values)
        ratios, log_weights = log_ratios(*scores), mixed.log_ratios[:, 0]
        usable = np.where(np.isfinite(ratios + log_weights), ratios, -np.inf)
        return Draws(ratios[:, None], log_weights), _Scored(mixed.values, fits, usable)

    def _draw(self, count: int) -> Draws:
        self.mixed = self.mixture.draw(self.scorer.rng, count)
        draws, self.last = self._score(self.mixed)
        return draws

    def _rates(self, draws: Draws) -> list[Chance]:
        """The mixture's shares are tuned to them on the way, for the draws to come."""
        law = _BootstrapLaw(draws)
        levels = self.sampling.levels([law])
        rates, is_in = rates_at([law], *levels), self.last.log_ratios[:, None] >= np.array(levels) - RESOLUTION
        if self.mixture.count > 1 and is_in.sum(0).min() >= REACHED:
            log_terms = np.where(is_in, self.mixed.log_ratios[:, :1], -np.inf)
            shortfalls = np.array([rate.relative_error / goal_of(rate, self.sampling) for rate in rates])
            self.mixture.tune(self.mixed, np.exp(log_terms - log_terms.max(0)), np.minimum(shortfalls, 10) ** 2)
        return rates

    def _climb(self) -> dict[float, _Scored]:
        """For each level of interest, the data nearest to it in each lineage that reached it."""
        batches = [self._draw(CLIMB_DRAWS)]
        tops = np.argsort(-self.last.log_ratios)[: min(LINEAGES, np.isfinite(self.last.log_ratios).sum())]
        history, lineage, rounds = self.last.take(tops), np.arange(len(tops)), np.zeros(len(tops))
        for climb in range(MOST_CLIMBS + 1):
            levels = [t for t in self.sampling.levels([_BootstrapLaw(joined(batches))]) if math.isfinite(t)]
            best = _least_in_each(lineage, -history.log_ratios)
            rising = np.flatnonzero(history.log_ratios[best] < max(levels, default=-np.inf) - NEAR)
            rising = rising[rounds[best[rising]] > climb - STALL]
            if climb == MOST_CLIMBS or not rising.size:
                break
            centres = laws_at(self.alternative, history.take(best[rising]).fits)
            copies = np.full(len(rising), min(CLIMB_DRAWS // len(rising), MOST_COPIES))
            mixed = Mixture([self.null, centres], np.append(0, copies), 0).weigh(centres.draw(self.scorer.rng, copies))
            draws, scored = self._score(mixed)
            batches.append(draws)
            history, lineage = _Scored.joined([history, scored]), np.append(lineage, np.repeat(rising, copies))
            rounds = np.append(rounds, np.full(len(draws), climb + 1))
        found = {}
        for level in levels:
            nearest = _least_in_each(lineage, np.abs(history.log_ratios - level))
            goal = min(level, history.log_ratios.max(initial=-np.inf))
            found[level] = history.take(nearest[history.log_ratios[best] >= goal - NEAR])
        return found

    def _centre_on(self, found: dict[float, _Scored]) -> None:
        """Take as few of the fits as stand for them all, each with a share that grows with how many that is."""
        kept, shares = [], [np.zeros(1)]
        for level, scored in found.items():
            if not scored.log_ratios.size:
                continue
            logs = np.fmax(laws_at(self.alternative, scored.fits).log_densities(scored.data), -np.inf)
            logs = logs - self.null.log_densities(scored.data)  # [data set, centre]
            centres, counts = _cover(logs >= logs.diagonal()[:, None] - COVERS)
            kept.append(scored.take(centres))
            shares.append(np.sqrt(counts) / np.sqrt(counts).sum())
            others = np.where((np.arange(len(logs))[:, None] == centres) & (counts == 1), -np.inf, logs[:, centres])
            log_mixture = np.logaddexp.reduce(others + np.log(shares[-1] * (1 - NULL_SHARE) / len(found)), 1)
            self.held_out[level] = -np.logaddexp(log_mixture, math.log(NULL_SHARE))
        if kept:
            parts = [self.null, laws_at(self.alternative, _Scored.joined(kept).fits)]
            self.mixture = Mixture(parts, np.concatenate(shares), NULL_SHARE)


def _least_in_each(group: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The row of each group's least key, and of equals the first."""
    order = np.lexsort((keys, group))
    return order[np.diff(group[order], prepend=-1) > 0]


def _cover(covers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Greedy set cover of the rows by the columns: those chosen, and how many rows each adds."""
    chosen, counts = [], []
    while covers.any():
        chosen.append(int(covers.sum(0).argmax()))
        counts.append(covers[:, chosen[-1]].sum())
        covers = covers[~covers[:, chosen[-1]]]
    return np.array(chosen), np.array(counts)


class _BootstrapLaw(Samples):
    """Data whose weight is so great that a few of them would make up the whole estimate may never have been drawn."""

    def __init__(self, draws: Draws, held_out: Mapping[float, np.ndarray] | None = None) -> None:
        super().__init__(draws.values[:, 0], draws.log_weights, RESOLUTION)
        self.held_out = held_out or {}

    def split(self, t: float) -> Split:
        split = super().split(t)
        if not self.held_out or math.isinf(t):
            return split
        log_tail = split.says_second(1).log
        log_weights = self.held_out[min(self.held_out, key=lambda level: abs(level - t))]
        missed = int((log_weights > log_tail + math.log(self.count / UNSEEN)).sum())
        log_missed = log_tail + log_of(missed + 2 * math.sqrt(missed)) - math.log(max(len(log_weights) - missed, 1))
        return split.widened(log_missed, log_missed)
