"""A deep tail by subset simulation (Au and Beck, "Estimation of small failure probabilities in high dimensions by
subset simulation", 2001), which is also called multilevel splitting.

P(S > t) is the product of P(S > next level | S > level) over rising levels. Particles that pass a level are copied, and
Metropolis moves that keep them above it spread the copies out. Independent replicates share only the levels, so the
scatter of their estimates gives the error.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import broadcast
from estcli.graph.expr import Expr, Shape
from estcli.graph.program import Program
from estcli.inference.montecarlo.draws import UNSEEN, draw_variables
from estcli.inference.target import Variable, ancestors_first

REPLICATES = 32
STUDENT = 4.0  # for the coverage of three standard errors, with so few replicates and such skewed estimates
SURVIVORS = 0.25
MOVES = 3  # rounds at each level
LEVEL_WORK = 500_000  # numbers in all the particles
MOST_LEVELS = 100  # which reach 1e-60
PARTICLES, FEWEST_PARTICLES = 1200, 30  # in each replicate
MOST_EFFORT = 16


class Stage(NamedTuple):
    """For each replicate: the statistic of its particles, all above `level`, and its log chance of being there."""

    level: float
    values: np.ndarray
    log_chances: np.ndarray


class Tail(NamedTuple):
    """P(S = t) and P(S > t), each with its error, in units of exp(log_scale)."""

    log_scale: float
    at: tuple[float, float]
    above: tuple[float, float]


class SubsetSimulation:
    """Values of the statistic within `resolution` are equal. `effort` multiplies the number of particles."""

    def __init__(
        self, variables: Sequence[Variable], statistic: Expr, resolution: float, rng: np.random.Generator, effort: float
    ) -> None:
        self.variables, self.resolution, self.rng = ancestors_first(variables), resolution, rng
        self.is_independent = not any(y.distribution.names for y in self.variables)
        logs = [broadcast(y.distribution.log_density(y.symbol), _draw_shape(y)) for y in self.variables]
        self.program = Program(statistic, *logs, over=[y.symbol for y in variables])
        numbers = sum(y.symbol.size for y in variables)
        self.size = int(np.clip(effort, 0.25, MOST_EFFORT) * min(PARTICLES, LEVEL_WORK / (REPLICATES * numbers)))
        self.stages: list[Stage] = []
        self.strides = {True: 0.3, False: 0.3}  # of fresh draws, and of differences

    def tail(self, t: float) -> Tail:
        if self.size < FEWEST_PARTICLES:
            return Tail(0.0, (0.0, 0.0), (0.0, 1.0))
        if not self.stages:
            drawn = draw_variables(self.variables, self.rng, REPLICATES * self.size)
            self.particles = {name: np.array(rows) for name, rows in drawn.items()}
            self.values, self.logs = self._read(self.particles)
            self.stages.append(Stage(-math.inf, self.values.reshape(REPLICATES, -1).copy(), np.zeros(REPLICATES)))
        while self._may_reach(t):
            level = self._next_level()
            if level >= t - self.resolution:
                break
            self._climb(level)
        stage = [stage for stage in self.stages if stage.level < t - self.resolution][-1]
        top = float(stage.log_chances.max())
        shares = np.exp(stage.log_chances - top)
        at = shares * (abs(stage.values - t) <= self.resolution).mean(1)
        above = shares * (stage.values > t + self.resolution).mean(1)
        unseen = UNSEEN * float(shares.mean()) / self.size if np.count_nonzero(above) < REPLICATES / 2 else 0.0
        return Tail(top, _mean_of(at), _mean_of(above, unseen))

    def values_near(self, t: float) -> np.ndarray:
        """Those of the particles that serve t, so far."""
        below = [stage for stage in self.stages if stage.level < t]
        return below[-1].values.ravel() if below else np.empty(0)

    def _may_reach(self, t: float) -> bool:
        """Not if the levels are closing in on a bound short of t."""
        steps = np.diff([stage.level for stage in self.stages[1:]][-4:])
        is_closing_in = len(steps) == 3 and (steps[1:] < 0.7 * steps[:-1]).all()
        is_bounded = is_closing_in and t > self.stages[-1].level + 10 * steps[-1]
        return len(self.stages) < MOST_LEVELS and not is_bounded

    def _next_level(self) -> float:
        """Infinite where the particles can't be told apart any more."""
        values = np.sort(self.values)
        lower = values[values < values[-1] - self.resolution]
        return min(values[int((1 - SURVIVORS) * len(values))], lower[-1]) + self.resolution if lower.size else math.inf

    def _climb(self, level: float) -> None:
        is_above = self.values.reshape(REPLICATES, -1) > level
        # A replicate with no survivor has estimated 0, and borrows particles that no longer count.
        pools = [
            np.flatnonzero(rows) + i * self.size if rows.any() else np.flatnonzero(is_above)
            for i, rows in enumerate(is_above)
        ]
        chosen = np.concatenate([np.resize(self.rng.permutation(pool), self.size) for pool in pools])
        self.particles = {name: rows[chosen] for name, rows in self.particles.items()}
        self.values, self.logs = self.values[chosen], [rows[chosen] for rows in self.logs]
        for is_fresh in (True, False, False) * MOVES:
            self._move(is_fresh, level)
        log_chances = self.stages[-1].log_chances + np.log(is_above.mean(1))
        self.stages.append(Stage(level, self.values.reshape(REPLICATES, -1).copy(), log_chances))

    def _move(self, is_fresh: bool, level: float) -> None:
        """A Metropolis step, in which draws are made afresh, or moved along the difference of two other particles."""
        count, stride = REPLICATES * self.size, self.strides[is_fresh]
        proposal, masks = self._proposal(is_fresh, stride)
        values, logs = self._read(proposal)
        changes = [new - old for new, old in zip(logs, self.logs, strict=True)]
        if is_fresh:  # the density of a fresh draw cancels against that of proposing it
            changes = [np.where(masks[rows.shape[1:]], 0, rows) for rows in changes]
        elif self.is_independent:  # each draw then takes or refuses its rows step
            for y, rows in zip(self.variables, changes, strict=True):
                is_kept = rows > -self.rng.standard_exponential(rows.shape)
                proposal[y.name] = _chosen(is_kept, proposal[y.name], self.particles[y.name])
            (values, logs), changes = self._read(proposal), []
        gain = sum(rows.reshape(count, -1).sum(1) for rows in changes)
        is_taken = (values > level) & (gain > -self.rng.standard_exponential(count))
        olds, news = [self.values, *self.logs, *self.particles.values()], [values, *logs, *proposal.values()]
        for old, new in zip(olds, news, strict=True):
            old[is_taken] = new[is_taken]
        self.strides[is_fresh] = min(1.0, max(1e-3, stride * math.exp(2 * (is_taken.mean() - 0.4))))

    def _proposal(self, is_fresh: bool, stride: float) -> tuple[dict[str, np.ndarray], dict[Shape, np.ndarray]]:
        """With the draws that change. Variables of one shape change in the same places, where they mostly interact."""
        count, proposal, masks = REPLICATES * self.size, dict(self.particles), {}
        others, lengths = self.rng.integers(count, size=(2, count)), stride * self.rng.lognormal(-0.5, 1.2, count)
        moves_all = self.rng.random(count) < (1 if self.is_independent else 0.5)
        for y in self.variables:
            shape, now = _draw_shape(y), self.particles[y.name]
            shares = np.full(count, min(0.75, 1.5 / math.prod(shape)))
            if is_fresh:
                other, shares = y.distribution.draw(self.rng, proposal, count, y.shape), np.maximum(stride, shares / 2)
            else:
                step = now[others[0]] - now[others[1]]
                if self.is_independent:  # a draw that answers for its rows step needs that to be symmetric alone
                    step = _chosen(self.rng.random((count, *shape)) < 0.5, step, -step)
                if not y.distribution.support.is_discrete:
                    step, shares = (lengths * step.T).T, np.maximum(moves_all, shares)
                other = now + step
            if shape not in masks:
                masks[shape] = (self.rng.random((*shape[::-1], count)) < shares).T
            proposal[y.name] = _chosen(masks[shape], other, now)
        return proposal, masks

    def _read(self, particles: dict[str, np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        """The statistic, and the log density of every draw."""
        values, *logs = (np.where(np.isnan(rows), -np.inf, rows) for rows in self.program(particles))
        return values, logs


def _draw_shape(y: Variable) -> Shape:
    return y.shape[: len(y.shape) - len(y.distribution.event_shape)]


def _mean_of(estimates: np.ndarray, unseen: float = 0.0) -> tuple[float, float]:
    return float(estimates.mean()), STUDENT * float(estimates.std(ddof=1)) / math.sqrt(REPLICATES) + unseen


def _chosen(mask: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The new draws where the mask is set, and the old ones elsewhere."""
    return np.where(mask.reshape(mask.shape + (1,) * (new.ndim - mask.ndim)), new, old)
