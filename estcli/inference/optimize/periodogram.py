"""Frequencies, whose hundreds of peaks no random start would find: a grid with six points to each peak.

Where that grid is too long to screen, only its points at the highest peaks of the data's periodogram are kept.
"""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arrays import concatenate
from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.inference.optimize.ascent import Ascent
from estcli.inference.optimize.rows import sample_rows
from estcli.numerics.fourier import fourier_sums

SCAN_WORK = 3e6  # grid points times the cost of a value
MOST_GRID_POINTS = 4_000_000
MOST_COMPONENTS = 12
MOST_PEAKS = 256
# A frequency is measured by its span: the radians between the first phase and the last. Evenly spaced times reach their
# Nyquist frequency at pi a row, and repeat the first peak at twice that, which the search must see.
EVEN_SPAN = 2.5 * np.pi
UNEVEN_SPAN = 40_000.0  # in all. Uneven times have no Nyquist frequency, so the search goes as far as is cheap
ON_STEP = 1e-6  # of a step: above the rounding of a Julian date in hundredths of a day
TRUSTED_SHARE = 1 / 8  # of an endless range's search: the chance that its highest peak of mere noise lies within


class Grid(NamedTuple):
    """Values of one component. In an endless range, a maximum outside `trusted` may be only the highest so far."""

    values: np.ndarray
    trusted: tuple[float, float] = (-np.inf, np.inf)
    unaliased: tuple[float, float] = (-np.inf, np.inf)  # up to the Nyquist frequency of times on a common step


def frequency_grids(ascent: Ascent, point: np.ndarray) -> dict[int, Grid]:
    """For each component that sets a frequency, values that turn the phases by about a radian from one to the next."""
    objective, grids = ascent.objective, {}
    for x in objective.continuous:
        phases = [phase for phase in objective.phases if x.name in phase.names]
        if not phases or x.name not in ascent.transform.values or x.symbol.size > MOST_COMPONENTS:
            continue
        for place in objective.layout.places([x.symbol]):
            grid = _Sweep(ascent, point, place, phases).grid()
            if len(grid.values) > 8:
                grids[int(place)] = grid
    return grids


class _Sweep:
    """The phases, as one component of a point moves over its range."""

    def __init__(self, ascent: Ascent, point: np.ndarray, place: int, phases: list[Expr]) -> None:
        self.objective, self.point, self.place, self.phases = ascent.objective, point, place, phases
        self.low, self.high = self.objective.box[:, place]
        self.affordable, self.scale = max(64, int(SCAN_WORK / ascent.cost)), ascent.starts.scale[place]
        self.longest = max(phases, key=lambda phase: phase.size)
        seen = [factor.value for factor in self.objective.target.factors if factor.value is not None]
        signals = [x.value.ravel() for x in seen if x.is_constant and x.shape == self.longest.shape]
        self.signal = signals[0] - signals[0].mean() if signals else None

    def at(self, phase: Expr, values: np.ndarray) -> np.ndarray:
        """[value, entry]"""
        points = np.tile(self.point, (len(values), 1))
        points[:, self.place] = values
        return Program(phase)(self.objective.layout.split(points))[0].reshape(len(values), -1)

    def grid(self) -> Grid:
        coarse = self._coarse()
        phases = self.at(concatenate([sample_rows(phase, 64) for phase in self.phases]), coarse)
        is_used = np.isfinite(phases).all(1)
        coarse, phases = coarse[is_used], phases[is_used]
        is_moved = np.ptp(phases, axis=0) > 0 if len(coarse) else is_used[:0]
        if not is_moved.any():
            return Grid(coarse[:0])
        phases, trusted, unaliased = phases[:, is_moved], Grid(coarse).trusted, Grid(coarse).unaliased
        spans = np.ptp(phases, axis=1) - np.ptp(phases, axis=1).min()
        is_endless = not np.isfinite(self.high - self.low) or spans.max() > 1e6 * self.longest.size
        if is_endless and spans.max() > EVEN_SPAN * self.longest.size:
            searched, believed, nyquist = self._spans_of_endless_range(coarse[spans <= EVEN_SPAN * self.longest.size])
            trusted, unaliased = (_within_span(coarse, spans, most) for most in (believed, nyquist))
            coarse, phases = coarse[spans <= searched], phases[spans <= searched]
        changes = np.diff(phases, axis=0)
        # Where all the phases turn together far faster than they fan out, another unknown is taken to follow that.
        turns, fanning = np.abs(changes).max(1, initial=0), np.ptp(changes, axis=1)
        turned = np.append(0, np.cumsum(turns if turns.sum() <= 8 * fanning.sum() + self.affordable else fanning))
        if turned[-1] > (30 * self.affordable if self.signal is None else MOST_GRID_POINTS):
            name = self.objective.unknowns.named(np.arange(len(self.point)) == self.place)
            peaks = turned[-1] / (2 * np.pi)
            raise NotConverged(f"The range of {name} holds about {peaks:.2g} peaks, too many to search. Narrow it.")
        values = np.interp(np.arange(0.5, turned[-1]), turned, coarse)
        return Grid(self._strongest(values, coarse), trusted, unaliased)

    def _coarse(self) -> np.ndarray:
        distances = self.scale * np.geomspace(1e-9, 1e9, 721)
        around = [centre + side * distances for centre in (0, self.low, self.high) for side in (-1, 1)]
        values = np.concatenate([*around, np.linspace(self.low, self.high, 257)])
        return np.unique(values[(self.low < values) & (values < self.high)])

    def _spans_of_endless_range(self, values: np.ndarray) -> tuple[float, float, float]:
        """How far to search, how far to trust a maximum, and the Nyquist frequency.

        Times on a common step, as whole days are, repeat every peak beyond that step's Nyquist frequency. The search
        then takes in the first repeat, so that the objective itself shows whether the two are tied.
        """
        least = EVEN_SPAN * self.longest.size
        if self.signal is None:
            return least, np.inf, np.inf
        most = max(UNEVEN_SPAN, 4 * least)
        steps = _common_steps(self._times(values)[0], int(most / np.pi))
        if steps is None:
            return most, max(least, TRUSTED_SHARE * most), np.inf
        return max(least, EVEN_SPAN * steps), np.inf, np.pi * steps

    def _times(self, values: np.ndarray) -> tuple[np.ndarray, list[int]]:
        """How fast each phase turns between two of these values, from 0 to 1, and which are the slowest and fastest."""
        times = np.diff(self.at(self.longest, values[[0, -1]]), axis=0)[0]
        return (times - times.min()) / np.ptp(times), [int(times.argmin()), int(times.argmax())]

    def _strongest(self, values: np.ndarray, coarse: np.ndarray) -> np.ndarray:
        """At the peaks of the periodogram, and at half their frequencies, where a square or an `abs` would put them."""
        if len(values) <= self.affordable or self.signal is None:
            return values
        times, ends = self._times(values)
        pieces = [piece for piece in np.array_split(coarse, 1 + coarse.size * times.size // 2**22) if piece.size]
        spans = np.concatenate([self.at(self.longest, piece)[:, ends] @ [-1, 1] for piece in pieces])
        spans = np.abs(np.interp(values, coarse, spans))
        amplitudes = _amplitudes(times, self.signal, 2 * spans.max())
        kept = []
        for harmonic in (1, 2):
            heights = np.interp(harmonic * spans, np.arange(len(amplitudes)), amplitudes)
            kept.append(
                highest_peaks(heights, min(self.affordable // 10, MOST_PEAKS) // harmonic**2)[:, None]
                + np.arange(-3, 4)
            )
        return values[np.unique(np.concatenate(kept).clip(0, len(values) - 1))]


def _within_span(values: np.ndarray, spans: np.ndarray, most: float) -> tuple[float, float]:
    """The nearest of the values, on each side of the least span, whose spans are greater than this."""
    beyond, centre = values[spans > most], values[spans.argmin()]
    return beyond[beyond < centre].max(initial=-np.inf), beyond[beyond > centre].min(initial=np.inf)


def _common_steps(times: np.ndarray, most: int) -> int | None:
    """The fewest equal steps from 0 to 1 that meet every time, if no more than `most` do."""
    steps = 1
    while steps <= most:
        misses = np.abs(times * steps - np.round(times * steps))
        if misses.max() < ON_STEP:
            return steps
        steps *= max(2, Fraction(times[misses.argmax()] * steps).limit_denominator(most // steps).denominator)
    return None


def _amplitudes(times: np.ndarray, signal: np.ndarray, span: float) -> np.ndarray:
    """|sum of signal * exp(i k times)| for the whole numbers k up to `span`."""
    groups = np.zeros(times.size, int)
    return np.abs(fourier_sums(times / (2 * np.pi), signal, groups, 1, 1 << int(span + 1).bit_length(), 0.05)[0])


def highest_peaks(heights: np.ndarray, count: int) -> np.ndarray:
    """The places of the highest local maxima of a list."""
    padded = np.pad(heights, 1, constant_values=-np.inf)
    peaks = np.flatnonzero((heights >= padded[:-2]) & (heights >= padded[2:]))
    return peaks[np.argsort(-heights[peaks])[:count]]
