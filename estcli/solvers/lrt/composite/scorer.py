"""Scoring drawn data under every hypothesis, as long as that stays cheap enough to do many thousands of times."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estcli.errors import NotConverged
from estcli.formula.budget import budget
from estcli.inference.maxima import Point
from estcli.inference.space import Layout
from estcli.model.model import Model
from estcli.solvers.lrt.composite.scores import Data, Score

WORK_TO_START, WORK_PER_DRAW = 3e8, 6e4
MOST_NUMBERS = 1000  # in one data set; more can't be scored within the work allowed
BATCH_NUMBERS = 4_000_000


class Scorer:
    def __init__(self, scores: Sequence[Score], models: Sequence[Model]) -> None:
        self.scores = [replace(own, model=model) for own, model in zip(scores, models, strict=True)]
        self.layout = Layout([y.symbol for y in models[0].observed])
        self.is_discrete = all(y.distribution.support.is_discrete for y in models[0].observed)
        self.largest_batch = BATCH_NUMBERS // self.layout.size
        if self.layout.size > MOST_NUMBERS:
            raise NotConverged("There are too many observations to draw and score them again.")
        parents = {name for model in models for y in model.observed for name in y.distribution.names}
        self._exchangeable = {
            ys[0].name
            for ys in zip(*(model.observed for model in models), strict=True)
            if len(ys[0].shape) == 1 and ys[0].name not in parents and not any(y.distribution.shape for y in ys)
        }

    def __call__(self, data: Data) -> tuple[np.ndarray, Point]:
        """[hypothesis, draw], and the last hypothesis's maximisers."""
        table = self.layout.pack(
            {name: np.sort(own) if name in self._exchangeable else own for name, own in data.items()}
        )
        score, places = Score.roughly_each, np.arange(len(table))
        if self.is_discrete:  # Each distinct data set is scored once, and in full, since ties need every digit.
            score, (table, places) = Score.each, np.unique(table, axis=0, return_inverse=True)
        with budget(WORK_TO_START + WORK_PER_DRAW * len(places)):
            logs, points = zip(*(score(own, self.layout.split(table)) for own in self.scores), strict=True)
        if np.isnan(logs).any():
            raise NotConverged("The ratio of some possible data couldn't be found to a known accuracy.")
        return np.array(logs)[:, places], {name: own[places] for name, own in points[-1].items()}
