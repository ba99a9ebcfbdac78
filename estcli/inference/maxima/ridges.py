"""Telling a level ridge from one that rises for ever. Far out along either, all looks flat and rounding rules.

So the barrier path is followed again, with its pull coming from the middle of the ranges, and in unconstrained
coordinates, where a ridge such as a b = 1 is straight. On a level ridge the point comes to rest, and on a rising one
it keeps moving away.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.inference.maxima.barrier import Barrier
from estcli.inference.maxima.climber import Coordinates
from estcli.inference.maxima.natural import Natural
from estcli.inference.maxima.path import Outcome
from estcli.inference.maxima.starts import Starts

FAR = 1e7  # times a component's typical size


class Verdict(NamedTuple):
    outcome: Outcome  # ATTAINED also where the point goes to a finite end
    point: np.ndarray  # far along the ridge, or else a start for the maximum
    value: float
    is_loose: np.ndarray


class Ridges(Coordinates):
    def __init__(self, starts: Starts, natural: Natural) -> None:
        objective = starts.objective
        super().__init__(objective, objective.space)
        self.starts, self.natural = starts, natural
        self.layout, self.pull = objective.space.coordinates, objective.space.pull
        self.scale = np.where(self.reach == np.inf, natural.scale, 1)
        self.box = np.outer([-np.inf, np.inf], self.scale)
        self._barrier = Barrier(starts, self, objective.bare, objective.margins)

    def follow(self, point: np.ndarray) -> Verdict:
        """Along the ridge through this point, and along the one nearest to the middle: the higher of the two."""
        natural, points = self.natural, np.array([point, point])
        middle = self.starts.admitted(natural.lifted(self.starts.middle()[:, natural.places], point))
        anchor = self.enter(middle) + 0.3 * self.scale * np.random.default_rng(0).standard_normal(self.scale.size)
        x, anchors = np.concatenate([self.enter(point[None]), anchor]), np.repeat(anchor, 2, 0)
        limit = self._barrier.follow(x, points[:, natural.fixed], anchors, anchors)
        values = np.where(limit.outcome < Outcome.SPIKE, limit.value + 1e-7 * (limit.outcome == Outcome.FLAT), -np.inf)
        row = int(values.argmax())
        outcome, is_loose = Outcome(limit.outcome[row]), limit.is_loose[row]
        if outcome == Outcome.RUNAWAY:
            is_loose = is_loose & np.isinf(np.where(limit.x[row] > anchor[0], natural.box[1], natural.box[0]))
            outcome = outcome if is_loose.any() else Outcome.ATTAINED
        moved = self.leave(limit.inside if outcome == Outcome.ATTAINED else limit.x, points)[row]
        return Verdict(outcome, moved, float(limit.value[row]), natural.lifted_sizes(1.0 * is_loose) > 0)
