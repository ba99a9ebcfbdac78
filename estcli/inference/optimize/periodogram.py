"""Frequencies, whose hundreds of peaks no random start would find: a grid with six points to each peak.

Where that grid is too long to screen, only its points at the highest peaks of a periodogram are kept. For one wave in
white noise the periodogram is the profile likelihood itself (Rife and Boorstyn, 1974).
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arithmetic import cos, sin
from estcli.graph.arrays import concatenate
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.graph.program import Program
from estcli.graph.structure import degree, entry, is_same, rewrite, substitute
from estcli.inference.gaussian.least_squares import Span
from estcli.inference.gaussian.recognize import affine_form
from estcli.inference.optimize.ascent import Ascent
from estcli.inference.optimize.rows import sample_rows
from estcli.inference.optimize.variable_projection import LeastSquares
from estcli.inference.transforms import Layout
from estcli.numerics.fourier import fourier_sums
from estcli.numerics.roots import find_roots

SCAN_WORK = 3e6  # grid points times the cost of a value
MOST_BINS = 1 << 24  # of a periodogram
MOST_COMPONENTS = 12
MOST_PEAKS = 256
# A frequency is measured by its span: the radians between the first phase and the last. Evenly spaced times reach their
# Nyquist frequency at pi a row, and repeat the first peak at twice that, which the search must see.
EVEN_SPAN = 2.5 * np.pi
UNEVEN_SPAN = 40_000.0  # in all. Uneven times have no Nyquist frequency, so the search goes as far as is cheap
ON_STEP = 1e-6  # of a step: above the rounding of a Julian date in hundredths of a day
ON_SPAN = 1e-3  # radians: how nearly a value must give a peak's span
MARGIN = 1.5  # over a peak's height, of which a padded FFT may miss a fifth
TRUSTED_SHARE = 1 / 8  # of an endless range's search: the chance that its highest peak of mere noise lies within


class Lines(NamedTuple):
    """The highest peaks of a periodogram that bounds the fit of one wave at every frequency, the highest first."""

    values: np.ndarray  # NaN where a peak is at no one value of the range
    most_explained: np.ndarray  # of the energy, by a wave at each peak
    energy: float  # the sum of squares that the other terms leave


class Signal(NamedTuple):
    weights: np.ndarray  # [channel, entry of the phase]
    harmonic: int  # the multiple of the phase at which its peaks lie


class _Waves(NamedTuple):
    """Residuals with variables in the place of a phase's cosine and sine."""

    residuals: Expr
    symbols: Layout
    bare: Expr  # where those are 0
    background: Layout  # the linear unknowns that are then left


class Grid(NamedTuple):
    """Values of one component. In an endless range, a maximum outside `trusted` may be only the highest so far."""

    values: np.ndarray
    trusted: tuple[float, float] = (-np.inf, np.inf)
    unaliased: tuple[float, float] = (-np.inf, np.inf)  # up to the Nyquist frequency of times on a common step
    lines: Lines | None = None


def frequency_grids(ascent: Ascent, point: np.ndarray) -> dict[int, Grid]:
    """For each component that sets a frequency, values that turn the phases by about a radian from one to the next."""
    objective, grids = ascent.objective, {}
    for x in objective.continuous:
        phases = [phase for phase in objective.phases if x.name in phase.names]
        if not phases or x.name not in ascent.transform.values or x.symbol.size > MOST_COMPONENTS:
            continue
        for place in objective.layout.places([x.symbol]):
            grid = _Sweep(ascent, point, place, phases).grid()
            if len(grid.values) > 8 or grid.lines:
                grids[int(place)] = grid
    return grids


class _Sweep:
    """The phases, as one component of a point moves over its range."""

    def __init__(self, ascent: Ascent, point: np.ndarray, place: int, phases: list[Expr]) -> None:
        self.ascent, self.objective, self.point, self.place, self.phases = (
            ascent,
            ascent.objective,
            point,
            place,
            phases,
        )
        self.low, self.high = self.objective.box[:, place]
        self.affordable, self.scale = max(64, int(SCAN_WORK / ascent.cost)), ascent.starts.scale[place]
        self.longest = max(phases, key=lambda phase: phase.size)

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
        if turned[-1] > self.affordable and self._signals:
            return self._at_peaks(coarse, self._signals)._replace(trusted=trusted, unaliased=unaliased)
        if turned[-1] > 30 * self.affordable:
            raise self._too_many(turned[-1])
        return Grid(np.interp(np.arange(0.5, turned[-1]), turned, coarse), trusted, unaliased)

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
        if not self._signals:
            return least, np.inf, np.inf
        most = max(UNEVEN_SPAN, 4 * least)
        steps = _common_steps(_scaled(self._times(values)), int(most / np.pi))
        if steps is None:
            return most, max(least, TRUSTED_SHARE * most), np.inf
        return max(least, EVEN_SPAN * steps), np.inf, np.pi * steps

    def _times(self, values: np.ndarray) -> np.ndarray:
        """How far each entry of the longest phase turns between the first and the last of these values."""
        return np.diff(self.at(self.longest, values[[0, -1]]), axis=0)[0]

    def _at_peaks(self, coarse: np.ndarray, signals: list[Signal]) -> Grid:
        """The values about each signal's highest peaks. Spans are measured from that of the point."""
        turns, (base,) = self._times(coarse), self.at(self.longest, self.point[[self.place]])
        times, ends = _scaled(turns), [int(turns.argmin()), int(turns.argmax())]
        fan = entry(self.longest, ends[1]) - entry(self.longest, ends[0])

        def span(values: np.ndarray) -> np.ndarray:
            return np.asarray(self.at(fan, values)[:, 0] - (base[ends[1]] - base[ends[0]]))

        def values_at(wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Which of these spans each value gives, and the values."""
            goals, left = np.nonzero(np.diff(spans > wanted[:, None], axis=1))
            gaps = spans[left] - wanted[goals], spans[left + 1] - wanted[goals]
            return goals, find_roots(
                lambda x, rows: span(x) - wanted[goals[rows]], (coarse[left], coarse[left + 1]), gaps, noise=ON_SPAN
            )

        spans, kept, lines = span(coarse), [], None
        for weights, harmonic in signals:
            weights = weights * (turns != 0) * np.exp(1j * harmonic * base)
            found = _periodogram(times, weights, harmonic * spans.min(), harmonic * spans.max())
            if found is None:
                raise self._too_many(np.ptp(spans))
            peaks = highest_peaks(found.shares, min(self.affordable // 10, MOST_PEAKS) // harmonic**2)
            kept.append(values_at((found.top_of(peaks)[:, None] / harmonic + np.arange(-3, 4)).ravel())[1])
            if self.is_of_one_line and peaks.size:
                goals, values = values_at(found.top_of(peaks))
                tops = np.full(peaks.size, np.nan)
                tops[goals] = values
                tops[np.bincount(goals, minlength=peaks.size) > 1] = np.nan
                most = MARGIN * 2 * times.size / self._left.size * found.shares[peaks]  # a real wave has two peaks
                lines = Lines(tops, most, float(self._left @ self._left))
        return Grid(np.unique(np.concatenate(kept)), lines=lines)

    def _too_many(self, radians: float) -> NotConverged:
        name, peaks = self.objective.unknowns.named(np.arange(len(self.point)) == self.place), radians / (2 * np.pi)
        return NotConverged(f"The range of {name} holds about {peaks:.2g} peaks, too many to search. Narrow it.")

    @cached_property
    def _signals(self) -> list[Signal]:
        """Unless the score tells all, the data too, and at twice the frequency, where a square would put its peak."""
        score = [] if self._waves is None else [Signal(self._score(self._waves)[None], 1)]
        channels = None if self.is_of_one_line else self._channels()
        return score if channels is None else [*score, Signal(channels, 1), Signal(channels, 2)]

    def _channels(self) -> np.ndarray | None:
        """[channel, entry of the phase], of the first observation that the phase runs along, less their means."""
        lengths = tuple(length for length in self.longest.shape if length > 1)
        for seen in (x.value for x in self.objective.target.factors if x.value is not None and x.value.is_constant):
            for axis in (axis for axis in range(len(seen.shape)) if seen.shape[axis:][: len(lengths)] == lengths):
                rows = seen.value.reshape(math.prod(seen.shape[:axis]), self.longest.size, -1)
                rows = rows.swapaxes(1, 2).reshape(-1, self.longest.size)
                return np.asarray(rows - rows.mean(1, keepdims=True))
        return None

    @cached_property
    def _waves(self) -> _Waves | None:
        """If the search is by least squares, and the residuals are linear in the phase's cosine and sine."""
        if not isinstance(self.ascent, LeastSquares):
            return None
        symbols = {op: fresh_variable(self.longest.shape) for op in (cos, sin)}

        def freed(node: Expr) -> Expr:
            return symbols[node.op] if node.op in symbols and is_same(node.args[0], self.longest) else node

        (residuals,) = rewrite([self.ascent.residuals], freed)
        waves = Layout(list(symbols.values()))
        if degree(residuals, waves.slices) != 1:
            return None
        bare = substitute(residuals, {name: np.zeros(self.longest.shape) for name in waves.slices})
        return _Waves(residuals, waves, bare, Layout([x for x in self.ascent.linear.symbols if x.name in bare.names]))

    def _score(self, waves: _Waves) -> np.ndarray:
        """w such that a faint wave changes the sum of squares by Re sum(w exp(i phase)): the matched filter's input.

        It has any known envelope, code or weights in it, and none of what the other linear terms explain.
        """
        slopes = gradient(waves.residuals, waves.symbols.symbols, constant(self._left))
        point = self.point.copy()
        is_zero = np.flatnonzero(point[: self.objective.unknowns.size] == 0)  # as amplitudes are
        point[is_zero] = self.ascent.starts.scale[is_zero]
        of_cos, of_sin = Program(*slopes)(self.objective.layout.split(point))
        return np.ravel(of_cos - 1j * of_sin)

    @cached_property
    def _left(self) -> np.ndarray:
        """The residuals with no wave, and the other linear terms fitted."""
        assert self._waves is not None
        point, background = self.objective.layout.split(self.point), self._waves.background
        bare = substitute(self._waves.bare, {name: x for name, x in point.items() if name not in background.slices})
        if not background.size:
            return np.asarray(bare.value)
        offset, columns = affine_form(bare, background)
        return Span(columns).outside(offset)

    @cached_property
    def is_of_one_line(self) -> bool:
        """Whether the fit is of one wave on one channel, with a free amplitude and phase, and no other search."""
        waves, ascent = self._waves, self.ascent
        if waves is None or not (isinstance(ascent, LeastSquares) and ascent.is_exact) or self.objective.fixed:
            return False
        searched = ascent.places[ascent.places != self.place]
        amplitudes = ascent.linear.size - waves.background.size
        is_polar = amplitudes == searched.size == 1 and bool(self.objective.periods[searched].all())
        is_cartesian = amplitudes == 2 and not searched.size and waves.symbols.slices.keys() <= waves.residuals.names
        is_plain = waves.bare.size <= 2 * self.longest.size and waves.residuals.names.isdisjoint(
            ascent.transform.values
        )
        return (is_polar or is_cartesian) and is_plain


def _scaled(turns: np.ndarray) -> np.ndarray:
    """As times from 0 to 1."""
    return np.asarray((turns - turns.min()) / np.ptp(turns))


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
        from fractions import Fraction

        steps *= max(2, Fraction(times[misses.argmax()] * steps).limit_denominator(most // steps).denominator)
    return None


class _Periodogram(NamedTuple):
    """The share of a signal's energy that a wave takes, at the spans first + step * k."""

    shares: np.ndarray
    first: float
    step: float

    def top_of(self, peaks: np.ndarray) -> np.ndarray:
        """The span at the top of the parabola through each peak's amplitude and its neighbours'."""
        before, at, after = (np.sqrt(self.shares.take(peaks + side, mode="clip")) for side in (-1, 0, 1))
        offsets = np.nan_to_num((after - before) / (4 * at - 2 * before - 2 * after))
        return np.asarray(self.first + self.step * (peaks + offsets))


def _periodogram(times: np.ndarray, weights: np.ndarray, low: float, high: float) -> _Periodogram | None:
    """The sum over channels of |sum(weights * exp(i span times))|^2, between two spans. None if they are too far apart.

    Times on a common step need one padded FFT, which then repeats.
    """
    steps = _common_steps(times, int(high - low))
    size = 1 << (2 * steps).bit_length() if steps else 0
    step = 2 * np.pi * steps / size if steps else np.pi / 2
    first, count = math.floor(low / step), math.ceil((high - low) / step) + 1
    if max(count, size) > MOST_BINS:
        return None
    power = np.zeros(size or count)
    for channel in weights:
        if steps:
            sums = np.zeros(size, complex)
            np.add.at(sums, np.rint(times * steps).astype(int), channel)
            sums = np.fft.ifft(sums, norm="forward", out=sums)
        else:
            shifted, groups = channel * np.exp(1j * first * step * times), np.zeros(times.size, int)
            re, im = (
                fourier_sums(times * step / (2 * np.pi), part, groups, 1, 1 << count.bit_length(), 0.05)[0, :count]
                for part in (shifted.real, shifted.imag)
            )
            sums = re + 1j * im
        power += np.square(sums.real) + np.square(sums.imag)
    power = np.resize(np.roll(power, -first), count) if steps else power
    return _Periodogram(power / (times.size * np.vdot(weights, weights).real), first * step, step)


def highest_peaks(heights: np.ndarray, count: int) -> np.ndarray:
    """The places of the highest local maxima of a list."""
    padded = np.pad(heights, 1, constant_values=-np.inf)
    peaks = np.flatnonzero((heights >= padded[:-2]) & (heights >= padded[2:]))
    if peaks.size > MOST_PEAKS * count > 0:
        peaks = peaks[np.argpartition(-heights[peaks], count)[:count]]
    return peaks[np.argsort(-heights[peaks])[:count]]
