"""A deep tail by splitting (Au and Beck, 2001): particles climb it level by level, and each step's share multiplies.

Independent teams of particles share only the levels, so the scatter of their estimates gives the error.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from estcli.formula.expr import Expr
from estcli.formula.program import Program
from estcli.inference.target import Variable
from estcli.model.model import Model
from estcli.solvers.lrt.law import Chance, nearest_between

TEAMS = 32
STUDENT = 3.3  # three standard errors' coverage, with so few teams
SURVIVORS = 0.25
MOVES = 4  # of each kind, for each variable and level
LEVEL_WORK = 500_000  # numbers in all the particles
MOST_LEVELS = 60


class Rung(NamedTuple):
    """The statistic of each team's particles, all above `level`, and each team's log estimate of being there."""

    level: float
    values: np.ndarray
    log_chances: np.ndarray


class Ladder:
    def __init__(self, model: Model, statistic: Expr, resolution: float, rng: np.random.Generator) -> None:
        self.model, self.resolution, self.rng = model, resolution, rng
        factors = model.likelihood_factors(of_new_data=True)
        self.program = Program(statistic, *(own.log_value for own in factors), over=[y.symbol for y in model.observed])
        size = sum(y.symbol.size for y in model.observed) * len(model.observed)
        self.team = min(2000, LEVEL_WORK // (TEAMS * size))
        self.rungs: list[Rung] = []
        self.strides = {(y.name, is_fresh): 0.3 for y in model.observed for is_fresh in (True, False)}

    def chances(self, t: float) -> tuple[Chance, Chance]:
        """P(S = t) and P(S > t)."""
        if self.team < 30:
            return Chance(), Chance(log_error=0.0)
        if not self.rungs:
            self.particles = self.model.simulate(self.rng, TEAMS * self.team)
            self.state = self._read(self.particles)
            self.rungs.append(Rung(-math.inf, self.state[0].reshape(TEAMS, -1).copy(), np.zeros(TEAMS)))
        while len(self.rungs) < MOST_LEVELS and (level := self._next_level()) < t - self.resolution:
            self._climb(level)
        rung = [own for own in self.rungs if own.level < t - self.resolution][-1]
        top = float(rung.log_chances.max())
        shares = np.exp(rung.log_chances - top)
        at, above = (
            shares * own.mean(1) for own in (abs(rung.values - t) <= self.resolution, rung.values > t + self.resolution)
        )
        errors = [STUDENT * float(own.std(ddof=1)) / math.sqrt(TEAMS) for own in (at, above)]
        unseen = 6 * float(shares.mean()) / self.team if np.count_nonzero(above) < TEAMS / 2 else 0.0
        return Chance.of(at.mean(), errors[0]).times_exp(top), Chance.of(above.mean(), errors[1] + unseen).times_exp(
            top
        )

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        below = [rung for rung in self.rungs if rung.level < t]
        return nearest_between(np.sort(below[-1].values, None), t, low, high) if below else None

    def _next_level(self) -> float:
        """Infinite where the particles can't be told apart any more."""
        values = np.sort(self.state[0])
        lower = values[values < values[-1] - self.resolution]
        return min(values[int((1 - SURVIVORS) * len(values))], lower[-1]) + self.resolution if lower.size else math.inf

    def _climb(self, level: float) -> None:
        is_above = self.state[0].reshape(TEAMS, -1) > level
        # A team with no survivor has estimated 0, and borrows particles that no longer count.
        pools = [
            np.flatnonzero(own) + i * self.team if own.any() else np.flatnonzero(is_above)
            for i, own in enumerate(is_above)
        ]
        chosen = np.concatenate([np.resize(self.rng.permutation(pool), self.team) for pool in pools])
        self.particles, self.state = {name: own[chosen] for name, own in self.particles.items()}, self.state[:, chosen]
        for _ in range(MOVES):
            for place, y in enumerate(self.model.observed):
                for is_fresh in (True, False):
                    self._move(place, y, is_fresh, level)
        log_chances = self.rungs[-1].log_chances + np.log(is_above.mean(1))
        self.rungs.append(Rung(level, self.state[0].reshape(TEAMS, -1).copy(), log_chances))

    def _move(self, place: int, y: Variable, is_fresh: bool, level: float) -> None:
        """A Metropolis step. Some draws are made afresh, or moved along the difference of two other particles."""
        now, count, stride = self.particles[y.name], TEAMS * self.team, self.strides[y.name, is_fresh]
        rank = len(y.distribution.event_shape)
        draws = (count, *y.shape[: len(y.shape) - rank]) + (1,) * rank
        few = min(1.0, 1.5 * count / math.prod(draws))
        if is_fresh:
            other, share = y.distribution.draw(self.rng, self.particles, count, y.shape), max(stride, few / 2)
        else:
            difference = now[self.rng.permutation(count)] - now[self.rng.permutation(count)]
            other, share = now + (1 if y.distribution.support.is_discrete else stride) * difference, few
            share = (
                share
                if y.distribution.support.is_discrete
                else np.where(self.rng.random((count,) + (1,) * len(y.shape)) < 0.5, few, 1)
            )
        proposal = np.where(self.rng.random(draws) < share, other, now)
        state = self._read(self.particles | {y.name: proposal})
        changes = state[1:] - self.state[1:]
        changes[place] = 0 if is_fresh else changes[place]
        is_taken = (state[0] > level) & (changes.sum(0) > -self.rng.standard_exponential(count))
        now[is_taken], self.state[:, is_taken] = proposal[is_taken], state[:, is_taken]
        self.strides[y.name, is_fresh] = min(1.0, max(1e-3, stride * math.exp(2 * (is_taken.mean() - 0.35))))

    def _read(self, particles: dict[str, np.ndarray]) -> np.ndarray:
        """The statistic and each variable's log density."""
        state = np.array(self.program(particles))
        return np.where(np.isnan(state), -np.inf, state)
