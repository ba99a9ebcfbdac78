"""Scoring many data sets under every hypothesis, as long as that stays within a budget."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from estcli.detection.composite.scores import ROUGH, Data, Score
from estcli.detection.composite.tallies import Tally, tallied
from estcli.detection.laws.base import Examples
from estcli.detection.laws.draws import distinct_rows
from estcli.detection.laws.sampled import drawable, size_of
from estcli.detection.observed import log_ratios
from estcli.errors import NotConverged
from estcli.graph.budget import Exhausted, budget
from estcli.graph.program import evaluate
from estcli.inference.optimize import Point
from estcli.inference.transforms import Layout
from estcli.model.model import Model

RESOLUTION = 1e-8  # log ratios this close are equal, up to the accuracy of the scores
WORK_TO_START = 3e8  # on a batch, beyond that on each data set
WORK_FOR_ALL = 3e9  # to score every outcome, or all the draws of a simulation that is cheap
CHEAP = 6e4  # work on each data set, at which a simulation may draw as many as its accuracy needs
COSTLY, WORK_IF_COSTLY = 1.2e6, 1e9  # the most on each data set of a small sample, and on all of them then
SMALL, MOST_NUMBERS = 100, 1000  # in one data set
FEWEST_DRAWS = 200  # of which ten are past a threshold at 5%, so that it can be located
COSTLY_IF_NEEDED = 2 * WORK_FOR_ALL / FEWEST_DRAWS  # on each data set, where the test has no threshold without them
PILOT_DRAWS, PILOT_IF_NEEDED = 160, 32  # enough to learn what scoring costs
CHECKED = 1000  # draws. A mistake that they miss is in too few draws to show beside the sampling error
BATCH_NUMBERS = 4_000_000


class Scorer:
    """It gives log scores [hypothesis, data set], and the last hypothesis's maximisers.

    A generalised test has a `null` at its fit. `is_needed()` says that no large-sample law can stand in for the
    simulation, which may then cost more.
    """

    def __init__(
        self, scores: Sequence[Score], null: Model | None = None, is_needed: Callable[[], bool] = bool
    ) -> None:
        observed = scores[0].model.observed
        self.scores, self.null, self.layout = scores, null, Layout([y.symbol for y in observed])
        self.is_discrete = all(y.distribution.support.is_discrete for y in observed)
        self.largest_batch = BATCH_NUMBERS // self.layout.size
        self.rng = np.random.default_rng(scores[0].options.seed)
        self.is_needed, self.work_each = is_needed, 0.0  # on the last data sets
        self.last_examples: Examples | None = None
        self._most_work = COSTLY if self.layout.size <= SMALL else CHEAP

    def measure(self, draw: Callable[[int], object]) -> None:
        """Learn the cost of a data set from a pilot, which `draw` makes and scores."""
        try:
            draw(PILOT_DRAWS)
        except Exhausted:
            if not self.is_needed():
                raise
            self._most_work = COSTLY_IF_NEEDED
            draw(PILOT_IF_NEEDED)

    @property
    def affordable_draws(self) -> float:
        work = WORK_FOR_ALL if self.work_each <= CHEAP or self.is_needed() else WORK_IF_COSTLY
        return max(work / max(self.work_each, 1), FEWEST_DRAWS)

    def in_full(self, outcomes: Data) -> np.ndarray:
        with budget(WORK_FOR_ALL):
            return self._scored(Score.each, outcomes)[0]

    def of_draws(self, data: Data, keys: np.ndarray | None = None) -> tuple[np.ndarray, Point]:
        """Up to a constant for each data set. `keys` are from `keys_of`."""
        table = self.layout.pack(data)
        if self.is_discrete and not self.scores[0].is_maximised:
            keys = self._keys_at_prior_draws(self.layout.split(table))
        with budget(min(WORK_TO_START, len(table) * COSTLY) + len(table) * self._most_work) as work:
            if self.is_discrete:
                found = self._once_for_each(table, keys)
            else:
                found = self._scored(Score.roughly_each, self.layout.split(table))
        self.last_examples = self.examples(data, log_ratios(*found[0][:2]))
        self.work_each = work.spent / len(table)
        self._most_work = max(self._most_work, 4 * self.work_each)  # once begun, it goes on
        return found

    def examples(self, data: Data, ratios: np.ndarray) -> Examples | None:
        """Where there is one observed variable."""
        y, *others = self.scores[0].model.observed
        if others:
            return None
        rows = data[y.name].reshape(len(ratios), -1)
        if isinstance(y.distribution, Tally):
            return Examples(y.distribution.values, rows, ratios, RESOLUTION)
        return Examples(rows, np.ones(1), ratios, RESOLUTION if self.is_discrete or self.null else ROUGH)

    def _keys_at_prior_draws(self, data: Data) -> np.ndarray:
        points = [score.model.simulate(self.rng, 1, data=False) for score in self.scores]
        targets = [score.target(of_new_data=True).log_value for score in self.scores]
        return keys_of(np.column_stack([evaluate(x, {**at, **data}) for x, at in zip(targets, points, strict=True)]))

    def _once_for_each(self, table: np.ndarray, keys: np.ndarray | None) -> tuple[np.ndarray, Point]:
        """Discrete data are scored in full, since ties need every digit, and so only once for each kind.

        Data with the same sufficient statistics have the same ratios, fits and key. The converse nearly always holds
        too, unless a support moves with the unknowns. So one of each key is scored, and a sample checks the others.
        """
        if keys is not None:
            firsts, kinds = distinct_rows({"key": keys}, len(keys))
            checked = np.linspace(0, len(keys) - 1, min(CHECKED, len(keys) // 8), dtype=int)
            logs, points = self._scored(Score.each, self.layout.split(table[np.append(firsts, checked)]))
            ratios = log_ratios(logs[0], logs[1:]).T
            if np.allclose(ratios[kinds[checked]], ratios[len(firsts) :], rtol=0, atol=RESOLUTION):
                return logs[:, kinds], {name: rows[kinds] for name, rows in points.items()}
        table, places = np.unique(table, axis=0, return_inverse=True)
        logs, points = self._scored(Score.each, self.layout.split(table))
        return logs[:, places], {name: rows[places] for name, rows in points.items()}

    def _scored(self, score: Callable[[Score, Data], tuple[np.ndarray, Point]], data: Data) -> tuple[np.ndarray, Point]:
        logs, points = zip(*(score(hypothesis, data) for hypothesis in self.scores), strict=True)
        if np.isnan(logs).any():
            raise NotConverged("The ratio of some possible data couldn't be found to a known accuracy.")
        return np.array(logs), points[-1]


def keys_of(log_likelihoods: np.ndarray) -> np.ndarray:
    """For each data set, a mix of its likelihood ratios between any points of the hypotheses, [data set, point]."""
    ratios = np.nan_to_num(log_likelihoods[:, 1:] - log_likelihoods[:, :1], posinf=100, neginf=-100)
    return np.round(np.average(ratios, 1, np.sqrt(2 + np.arange(ratios.shape[1]))), 10)


def scorer_of(scores: Sequence[Score], null: Model | None, is_needed: Callable[[], bool] = bool) -> Scorer | None:
    """For new data, in the shortest form that can be drawn. None if there is none that is short enough."""
    models = drawable(tallied([score.model for score in scores] + ([null] if null else []), null))
    if models is None or (size_of(models[0]) > MOST_NUMBERS and not is_needed()):
        return None
    scores = [replace(score, model=model) for score, model in zip(scores, models, strict=False)]
    return Scorer(scores, null and models[-1], is_needed)
