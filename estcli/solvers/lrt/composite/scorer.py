"""Scoring many data sets under every hypothesis, as long as that stays within a budget."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from estcli.errors import NotConverged
from estcli.formula.budget import budget
from estcli.inference.maxima import Point
from estcli.inference.space import Layout
from estcli.solvers.lrt.composite.scores import Data, Score
from estcli.solvers.lrt.structure.draws import versions

RESOLUTION = 1e-8  # log ratios this close are equal, up to the accuracy of the scores
WORK_TO_START, WORK_PER_DRAW = 3e8, 6e4
WORK_FOR_ALL = 3e9  # to score every outcome
MOST_NUMBERS = 1000  # in one data set; more can't be scored within the work allowed
BATCH_NUMBERS = 4_000_000


class Scorer:
    """It gives log scores [hypothesis, data set], and the last hypothesis's maximisers."""

    def __init__(self, scores: Sequence[Score]) -> None:
        self.scores, models = scores, [own.model for own in scores]
        self.layout = Layout([y.symbol for y in models[0].observed])
        self.is_discrete = all(y.distribution.support.is_discrete for y in models[0].observed)
        self.largest_batch = BATCH_NUMBERS // self.layout.size
        if self.layout.size > MOST_NUMBERS:
            raise NotConverged("There are too many observations to draw and score them again.")
        parents = {name for model in models for y in model.observed for name in y.distribution.names}
        self._exchangeable = {
            ys[0].name
            for ys in versions(models)
            if len(ys[0].shape) == 1 and ys[0].name not in parents and not any(y.distribution.shape for y in ys)
        }

    def in_full(self, outcomes: Data) -> tuple[np.ndarray, Point]:
        return self._scored(Score.each, outcomes, WORK_FOR_ALL)

    def of_draws(self, data: Data) -> tuple[np.ndarray, Point]:
        """Each distinct discrete data set is scored once, and in full, since ties need every digit."""
        table = self.layout.pack(
            {name: np.sort(own) if name in self._exchangeable else own for name, own in data.items()}
        )
        work = WORK_TO_START + WORK_PER_DRAW * len(table)
        if not self.is_discrete:
            return self._scored(Score.roughly_each, self.layout.split(table), work)
        table, places = np.unique(table, axis=0, return_inverse=True)
        logs, points = self._scored(Score.each, self.layout.split(table), work)
        return logs[:, places], {name: own[places] for name, own in points.items()}

    def _scored(
        self, score: Callable[[Score, Data], tuple[np.ndarray, Point]], data: Data, work: float
    ) -> tuple[np.ndarray, Point]:
        with budget(work):
            logs, points = zip(*(score(own, data) for own in self.scores), strict=True)
        if np.isnan(logs).any():
            raise NotConverged("The ratio of some possible data couldn't be found to a known accuracy.")
        return np.array(logs), points[-1]
