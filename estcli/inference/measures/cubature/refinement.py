"""Sequences of ever finer rules for one located, each made when it is first asked for."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from estcli.inference.measures.cubature.lattice import Flood, Grid, Lattice, LogSize, flood_apart
from estcli.inference.measures.mass.frames import case_count
from estcli.inference.measures.mass.located import Located
from estcli.inference.measures.points import Points
from estcli.inference.measures.scales import Scales

DEPTHS = {1: 36.0, 2: 30.0, 3: 24.0}  # how far below the peak the log of the integrand is followed
POINTS = {1: 4e3, 2: 2.5e5, 3: 2e6}  # the most in one lattice about one mode
LEAST_POINTS = {1: 5e2, 2: 6e3, 3: 3e4}  # allowed however costly each one is
MOST_POINTS = 5e6
LATTICE_WORK = 3e9  # elementwise operations for one lattice
MOST_BLOCK_NUMBERS = 4e7


class OverBudget(Exception):
    """A rule needs more evaluations than it may have."""


class Refinement(ABC):
    def __init__(self) -> None:
        self.rules: list[Points] = []
        self._is_exhausted = False

    @abstractmethod
    def _next(self) -> Points | None:
        """None once the budget is spent."""

    def _begin_question(self, needed: int) -> int:
        """The number of the rule to start from."""
        return max(0, len(self.rules) - needed)

    def from_coarse_to_fine(self, needed: int) -> Iterator[Points]:
        """The rules for a new question, which must be put to at least `needed` of them."""
        number = self._begin_question(needed)
        while points := self.rule(number):
            yield points
            number += 1

    def rule(self, number: int) -> Points | None:
        while len(self.rules) <= number and not self._is_exhausted:
            points = self._next()
            self._is_exhausted = points is None
            self.rules += [points] if points else []
        return self.rules[number] if number < len(self.rules) else None


class TrapezoidRules(Refinement):
    """`pilot` is a coarse lattice that follows the density alone; the rules follow the moments too."""

    def __init__(self, located: Located) -> None:
        super().__init__()
        self.located, self.size = located, located.integrand.size
        self.scales: Scales | None = None
        self._floor = np.max(located.frames.log_peak + located.frames.log_volume) - DEPTHS[self.size]
        self._coarsest = np.inf  # the longest step that resolves the modes which have lost their own frames
        self._budget = self._most_points()
        pilots = (self._flooded(Grid(located.frames, step, np.full(self.size, 4.0)), None, None) for step in (1.0, 1.8))
        self._last = next(filter(None, pilots), None)
        self.pilot = Lattice(located.integrand, located.cases, self._last) if self._last else None

    def _most_points(self) -> float:
        """In one lattice: as many as its modes call for, within what time and memory allow."""
        frames, integrand = self.located.frames, self.located.integrand
        heavy = np.exp(np.minimum(0, frames.log_mass - self._floor - DEPTHS[self.size] / 2)).sum()
        wanted = POINTS[self.size] * max(1, heavy / 4) + 10 * len(frames.owner)
        affordable = max(LEAST_POINTS[self.size], LATTICE_WORK / integrand.work)
        storable = MOST_BLOCK_NUMBERS / (1 + integrand.block.layout.size) ** 2 if integrand.block else np.inf
        return min(wanted, affordable, storable, MOST_POINTS)

    def _next(self) -> Points | None:
        if self._last is None or self.scales is None:
            return None
        old = self._last.grid
        ratio = 0.5 if self.size == 1 else 0.71
        finest = old.step * (len(self._last.keys) / self._budget) ** (1 / self.size)
        # The first rule leaves room for a second, if need be by being coarser than the pilot.
        step = min(max(old.step * ratio, 0 if self.rules else 1.05 * finest / ratio), self._coarsest)
        if step < finest:
            return None
        stretch = np.maximum(_stretch(self._last), old.stretch if self.rules or self._coarsest < np.inf else 0)
        self._last = self._flooded(Grid(old.frames, step, stretch), self._last, self.scales.log_size)
        if self._last and self._last.grid.step > self._coarsest:
            self.rules.clear()
            return self._next()
        if self._last is None:
            return None
        is_last = len(self._last.keys) > self._budget * ratio**self.size
        if is_last and not self.rules and self.pilot and self.pilot.found.grid.step <= self._coarsest:
            self.rules.append(self.pilot)
        return Lattice(self.located.integrand, self.located.cases, self._last)

    def _flooded(self, grid: Grid, before: Flood | None, log_size: LogSize | None) -> Flood | None:
        located, rows = self.located, np.arange(len(grid.frames.owner))
        seeds = [(rows, grid.frames.centre)] + ([(before.rows, before.u)] if before else [])
        if not self.rules:
            far_points, frames = located.far_points(), grid.frames
            rivals = np.flatnonzero(frames.owner == frames.owner[frames.log_mass.argmax()])
            distances = [np.abs(frames.only([row]).locate(np.zeros(1, int), far_points)).max(1) for row in rivals]
            seeds.append((rivals[np.argmin(distances, 0)], far_points))
        floors = np.full(case_count(located.cases), self._floor)
        found = flood_apart(
            located.integrand, located.cases, grid, seeds, floors, log_size, 1.5 * self._budget, are_apart=bool(before)
        )
        if found:
            self._coarsest = min(self._coarsest, found.coarsest.min())
        return found


def _stretch(found: Flood) -> np.ndarray:
    """Where the steps start to lengthen: early for a long tail, but beyond the bulk, which a curve may spread wide."""
    sums = np.cumsum(np.exp(found.log_weights - found.log_weights.max()))
    distances = np.abs(found.grid.z(found.grid.unpack(found.keys)[1]))
    typical = np.sort(distances[np.searchsorted(sums, (np.arange(500) + 0.5) / 500 * sums[-1])], axis=0)
    is_spread = typical[-5] < 3 * typical[400]
    return np.maximum(np.clip(70 / distances.max(0), 2.5, 8), 2 * typical[400] * is_spread)
