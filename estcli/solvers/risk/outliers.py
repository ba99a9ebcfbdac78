"""Parts of a proposal for heavy-tailed data: each entry is, with some chance, replaced by an outlier."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.solvers.risk.estimators import Data
from estcli.solvers.risk.experiment import Experiment

HEAVY = 2.5  # a tail's 99.99% point over its 99% point, from the median: 2.2 for an exponential and 3 for Student's t5
DEEPEST = 25  # a depth is the log of an outlier's distance over the least one


class Outliers:
    """An outlier's distance from the median has a Pareto law that starts at the 80% point.

    A few far ones spoil a mean, and many nearer ones a median. There are no parts for light tails or dependent entries.
    """

    def __init__(self, experiment: Experiment, log_likelihood: Expr) -> None:
        self.y, *others = experiment.model.observed
        law = self.y.distribution.given(experiment.at or {})
        self.parts: list[tuple[float, float]] = []  # the chance, and the mean depth
        if others or experiment.at is None or not log_likelihood.names or law.event_shape or law.support.is_discrete:
            return
        self._median = np.median(experiment.pilot[self.y.name], axis=0)
        offsets = experiment.pilot[self.y.name] - self._median
        self._sides = [s for s in (-1, 1) if np.quantile(s * offsets, 0.9999) > HEAVY * np.quantile(s * offsets, 0.99)]
        self._least, near, far = np.quantile(abs(offsets), [0.8, 0.99, 0.9999])
        if self._sides and self._least > 0 and np.isfinite(depths := np.log([far, near] / self._least) / 2).all():
            self.parts = [(1 / (self.y.symbol.size + 1), depths[0]), (0.5, depths[1])] if near > self._least else []
            self._log_density = Program(law.log_density(self.y.symbol))

    def insert(self, rng: np.random.Generator, data: Data, parts: np.ndarray) -> None:
        """Into data sets drawn at the truth. `parts` has the part of each, or a negative number."""
        for part, (chance, mean) in enumerate(self.parts):
            own = data[self.y.name][parts == part]
            depths = rng.exponential(mean, own.shape) % DEEPEST
            outliers = self._median + rng.choice(self._sides, own.shape) * self._least * np.exp(depths)
            data[self.y.name][parts == part] = np.where(rng.random(own.shape) < chance, outliers, own)

    def log_densities(self, data: Data) -> Iterator[np.ndarray]:
        """A column for each part."""
        if not self.parts:
            return
        plain, offsets = np.exp(np.fmax(self._log_density(data)[0], -np.inf)), data[self.y.name] - self._median
        depths = np.log(abs(offsets) / self._least)
        is_outlier = np.isin(np.sign(offsets), self._sides) & (depths >= 0) & (depths < DEEPEST)
        for chance, mean in self.parts:
            wide = np.exp(-depths / mean) / (mean * -np.expm1(-DEEPEST / mean) * len(self._sides) * abs(offsets))
            mixed = (1 - chance) * plain + chance * np.where(is_outlier, wide, 0)
            yield np.log(mixed).reshape(len(mixed), -1).sum(axis=1, keepdims=True)
