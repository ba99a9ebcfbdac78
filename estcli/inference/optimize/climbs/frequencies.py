"""Frequencies, whose hundreds of peaks no random start would find: a grid with a few points to each peak."""

from __future__ import annotations

import itertools
import math

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arrays import concatenate
from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.inference.optimize.climbs.climber import Climber
from estcli.inference.optimize.problem.objective import Objective
from estcli.inference.optimize.problem.rows import sample_rows

SCAN_WORK = 3e6  # grid points times the cost of a value. Past it, a periodogram picks the points
PAIR_WORK = 5e9  # cells of two frequencies' table times the rows
MOST_GRID_POINTS = 4_000_000
MOST_COMPONENTS = 12


def frequency_grids(climber: Climber, point: np.ndarray) -> dict[int, np.ndarray]:
    """For each component that sets a frequency, values that turn the phases by about a radian from one to the next."""
    objective, grids = climber.objective, {}
    for x in objective.continuous:
        phases = [phase for phase in objective.phases if x.name in phase.names]
        for place in objective.places([x]) if phases and x.name in climber.names and x.size <= MOST_COMPONENTS else ():
            grid = _Sweep(climber, point, place, phases).grid()
            if len(grid) > 8:
                grids[int(place)] = grid
    return grids


def joint_peaks(climber: Climber, bases: np.ndarray, grids: dict[int, np.ndarray]) -> np.ndarray:
    """The bases, moved to where two frequencies in one phase, as in a chirp, together match the data best.

    The match is |sum y exp(i phase)|. With the phase as a sum of two parts, the whole table is one matrix product.
    """
    objective, found = climber.objective, [bases[:0]]
    for phase, pair in itertools.product(objective.phases, itertools.combinations(grids, 2)):
        sweeps = [_Sweep(climber, bases[0], place, [phase]) for place in pair]
        if any(np.ptp(sweep.at(phase, grids[sweep.place][[0, -1]]), axis=0).max() == 0 for sweep in sweeps):
            continue
        counts, signal = [len(grids[place]) for place in pair], _signal(objective, phase)
        if signal is None:
            continue
        if math.prod(counts) * phase.size > PAIR_WORK or max(math.prod(counts), sum(counts) * phase.size) > 1e7:
            raise sweeps[0].too_many(math.prod(counts) / 6)
        first, second = (np.exp(1j * sweep.at(phase, grids[sweep.place])) for sweep in sweeps)
        shared = np.exp(-1j * sweeps[0].at(phase, bases[:1, pair[0]]))
        match = np.abs(first * (shared * signal) @ second.T)
        for cell in np.argsort(-match, axis=None)[:64:4]:
            found.append(bases.copy())
            found[-1][:, pair] = [
                grids[place][i] for place, i in zip(pair, np.unravel_index(cell, counts), strict=True)
            ]
    return np.concatenate(found)


def _signal(objective: Objective, phase: Expr) -> np.ndarray | None:
    """The observations that go with a list of phases, less their mean."""
    seen = (factor.value for factor in objective.target.factors if factor.value is not None)
    values = next((own.value for own in seen if own.is_constant and own.shape == phase.shape), None)
    return None if values is None else values.ravel() - values.mean()


class _Sweep:
    """The phases, as one component of a point moves over its range."""

    def __init__(self, climber: Climber, point: np.ndarray, place: int, phases: list[Expr]) -> None:
        self.climber, self.objective = climber, climber.objective
        self.point, self.place, self.phases = point, place, phases
        self.low, self.high = (end[place] for end in self.objective.box)
        self.affordable = max(64, int(SCAN_WORK / climber.width))

    def at(self, phase: Expr, values: np.ndarray) -> np.ndarray:
        points = np.tile(self.point, (len(values), 1))
        points[:, self.place] = values
        return Program(phase)(self.objective.layout.split(points))[0].reshape(len(values), -1)

    def grid(self) -> np.ndarray:
        coarse = self._coarse()
        phases = self.at(concatenate([sample_rows(phase, 64) for phase in self.phases]), coarse)
        is_used = np.isfinite(phases).all(1)
        coarse, phases = coarse[is_used], phases[is_used]
        if len(coarse) < 2:
            return coarse
        is_moved = np.ptp(phases, axis=0) > 0
        phases = phases[:, is_moved] if is_moved.any() else phases
        # Where the range has no end, or a period reaches 0, go as far as twice the mean Nyquist frequency.
        rows, spans = max(phase.size for phase in self.phases), np.ptp(phases, axis=1)
        if not np.isfinite(self.high - self.low) or spans.max() > 1e6 * rows:
            is_used = spans <= spans.min() + 2.5 * np.pi * rows
            coarse, phases = coarse[is_used], phases[is_used]
        changes = np.diff(phases, axis=0)
        turns, fanning = np.abs(changes).max(1, initial=0), np.ptp(changes, axis=1)
        turned = np.append(0, np.cumsum(turns if turns.sum() <= 8 * fanning.sum() + self.affordable else fanning))
        if turned[-1] > MOST_GRID_POINTS:
            raise self.too_many(turned[-1])
        grid = np.interp(np.arange(0.5, turned[-1]), turned, coarse)
        return grid if len(grid) <= self.affordable else self._strongest(grid, coarse)

    def _coarse(self) -> np.ndarray:
        distances = self.climber.starts.scale[self.place] * np.geomspace(1e-9, 1e9, 721)
        around = [centre + side * distances for centre in (0, self.low, self.high) for side in (-1, 1)]
        values = np.concatenate([*around, np.linspace(self.low, self.high, 257)])
        return np.unique(values[(self.low < values) & (values < self.high)])

    def _strongest(self, grid: np.ndarray, coarse: np.ndarray) -> np.ndarray:
        """The points of the grid at the highest peaks of the data's periodogram, by an FFT of the data in fine bins."""
        phase = max(self.phases, key=lambda own: own.size)
        if (signal := _signal(self.objective, phase)) is None:
            if len(grid) > 30 * self.affordable:
                raise self.too_many(len(grid))
            return grid
        times = np.diff(self.at(phase, grid[[0, -1]]), axis=0)[0]
        first, last = times.argmin(), times.argmax()
        times = (times - times[first]) / (times[last] - times[first])
        gaps = np.concatenate(
            [self.at(phase, own)[:, [first, last]] @ [-1, 1] for own in np.array_split(coarse[::4], 16) if own.size]
        )
        frequencies = np.abs(np.interp(grid, coarse[::4], gaps))
        bins = 1 << int(np.log2(2 * frequencies.max() + 2) + 1)
        binned = np.bincount((times * (bins - 1)).round().astype(int), signal, bins)
        power = np.abs(np.fft.rfft(binned, 4 * bins))
        strength = np.interp(frequencies, np.arange(len(power)) * np.pi / 2 * (bins - 1) / bins, power)
        peaks = np.flatnonzero((strength >= np.roll(strength, 1)) & (strength >= np.roll(strength, -1)))
        peaks = peaks[np.argsort(-strength[peaks])[: self.affordable // 7]]
        return grid[np.unique(np.clip(peaks[:, None] + np.arange(-3, 4), 0, len(grid) - 1))]

    def too_many(self, radians: float) -> NotConverged:
        name = self.objective.unknowns.named(np.arange(len(self.point)) == self.place)
        return NotConverged(f"The range of {name} holds about {radians / 6:.2g} peaks, too many to search. Narrow it.")
