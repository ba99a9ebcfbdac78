"""Scoring many data sets under every hypothesis, as long as that stays within a budget."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from estcli.detection.composite.scores import ROUGH, Data, Score
from estcli.detection.composite.tallies import Tally, tallied
from estcli.detection.composite.wilks import has_few_groups
from estcli.detection.laws.base import Examples
from estcli.detection.laws.draws import distinct_rows
from estcli.detection.laws.sampled import drawable, size_of
from estcli.detection.observed import log_ratios
from estcli.errors import NotConverged
from estcli.graph.budget import Exhausted, budget
from estcli.inference.optimize import Point
from estcli.inference.transforms import Layout
from estcli.model.model import Model

RESOLUTION = 1e-8  # log ratios this close are equal, up to the accuracy of the scores
WORK_TO_START = 3e8  # on a batch, beyond that on each data set
WORK_FOR_ALL, WORK_FOR_DRAWS = 3e9, 2e9  # to score every outcome, or the draws of a simulation: some seconds
WORK_FOR_NESTED = 3e10  # to fit fewer outcomes than any simulation would, where each step of a fit is an integral
CHEAP = 6e4  # the most work on each data set, where a large-sample law can stand in
COSTLY = 1.2e6  # and on each of a small sample, for which that law is poor
SMALL, MOST_NUMBERS = 100, 1000  # in one data set
FEWEST_DRAWS = 200  # of which ten are past a threshold at 5%, so that it can be located
COSTLY_IF_NEEDED = 2 * WORK_FOR_ALL / FEWEST_DRAWS  # on each data set, where the test has no threshold without them
# With few groups the large-sample law is far out, and every fit takes integrals: the pilot may cost some seconds.
FEWEST_IF_GROUPED, COSTLY_IF_GROUPED = 400, 6e8
PILOT_DRAWS, PILOT_IF_NEEDED = 160, 32  # enough to learn what scoring costs
BATCH_NUMBERS = 4_000_000


class Scorer:
    """It gives log scores [hypothesis, data set], and the last hypothesis's maximisers.

    A generalised test has `sources` with nothing free: its `null`, and then any true alternative. `is_needed()` says
    that no large-sample law can stand in for the simulation, which may then cost more. Flat latent variables are `held`
    at these values wherever data are drawn.
    """

    def __init__(
        self,
        scores: Sequence[Score],
        sources: Sequence[Model] = (),
        is_needed: Callable[[], bool] = bool,
        held: Point | None = None,
    ) -> None:
        observed = scores[0].model.observed
        self.scores, self.sources, self.layout = scores, sources, Layout([y.symbol for y in observed])
        self.null, self.held = sources[0] if sources else None, held or {}
        self.is_discrete = all(y.distribution.support.is_discrete for y in observed)
        self.largest_batch = BATCH_NUMBERS // self.layout.size
        self.rng = np.random.default_rng(scores[0].options.seed)
        self.is_needed, self.work_each = is_needed, 0.0  # on the last data sets
        self.fewest_draws = FEWEST_DRAWS
        self.last_examples: Examples | None = None
        self._most_work = COSTLY if self.layout.size <= SMALL else CHEAP

    def measure(self, draw: Callable[[int], object]) -> None:
        """Learn the cost of a data set from a pilot, which `draw` makes and scores."""
        if self.null and has_few_groups(self.scores[1].model):
            self._most_work, self.fewest_draws = COSTLY_IF_GROUPED, FEWEST_IF_GROUPED
            draw(PILOT_IF_NEEDED)
            return
        try:
            draw(PILOT_DRAWS)
        except Exhausted:
            if not self.is_needed():
                raise
            self._most_work = COSTLY_IF_GROUPED if self.scores[1].model.latent else COSTLY_IF_NEEDED
            draw(PILOT_IF_NEEDED)

    @property
    def affordable_draws(self) -> float:
        return max(WORK_FOR_DRAWS / max(self.work_each, 1), FEWEST_DRAWS)

    def in_full(self, outcomes: Data) -> np.ndarray:
        is_nested = self.null is not None and any(score.integrated_size for score in self.scores)
        with budget(WORK_FOR_NESTED if is_nested and len(self.layout.pack(outcomes)) <= FEWEST_DRAWS else WORK_FOR_ALL):
            return self._scored(Score.each, outcomes)[0]

    def of_draws(self, data: Data) -> tuple[np.ndarray, Point]:
        """Discrete data are scored in full, since ties need every digit, and so only once for each distinct set."""
        table = self.layout.pack(data)
        found: tuple[np.ndarray, Point]
        with budget(min(WORK_TO_START, len(table) * COSTLY) + len(table) * self._most_work) as work:
            if self.is_discrete:
                firsts, kinds = distinct_rows({"data": table}, len(table))
                logs, points = self._scored(Score.each, self.layout.split(table[firsts]))
                found = logs[:, kinds], {name: rows[kinds] for name, rows in points.items()}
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

    def _scored(self, score: Callable[[Score, Data], tuple[np.ndarray, Point]], data: Data) -> tuple[np.ndarray, Point]:
        logs, points = zip(*(score(hypothesis, data) for hypothesis in self.scores), strict=True)
        is_lost = self.null is not None and not (logs[-1] > -np.inf).any()  # no fit at all is a search that failed
        if is_lost or np.isnan(logs).any():
            raise NotConverged("The ratio of some possible data couldn't be found to a known accuracy.")
        return np.array(logs), points[-1]


def scorer_of(
    scores: Sequence[Score],
    sources: Sequence[Model] = (),
    is_needed: Callable[[], bool] = bool,
    held: Point | None = None,
) -> Scorer | None:
    """For new data, in the shortest form that can be drawn. None if there is none that is short enough."""
    models = drawable(tallied([*(score.model for score in scores), *sources], sources))
    if models is None or (size_of(models[0]) > MOST_NUMBERS and not is_needed()):
        return None
    scores = [replace(score, model=model) for score, model in zip(scores, models, strict=False)]
    return Scorer(scores, models[len(scores) :], is_needed, held)
