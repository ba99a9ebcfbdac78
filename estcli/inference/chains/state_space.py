"""Linear equations in a window of steps -> the matrices of a state-space model, and the laws that its filter gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import rearrange, stack
from estcli.graph.derivatives import derivative
from estcli.graph.expr import Array, Expr, constant, reshape
from estcli.graph.matrices import matmul, transpose
from estcli.graph.program import Program, evaluate
from estcli.graph.recurrences import run_filter
from estcli.graph.rows import NoTemplate, by_rows, rows_at
from estcli.graph.stepwise import at_steps, identity, inverse, steps_last, times, transposed
from estcli.graph.structure import is_same, substitute
from estcli.inference.chains.kalman import Kalman, Normal, Run, sandwich
from estcli.inference.chains.terms import Slot, Term, Window
from estcli.numerics.precision import EPSILON

MOST_STATES = 120  # numbers in a state, and readings at one step
MOST_NUMBERS = 5e7  # in the covariances of all the steps
VAGUE = 1e4  # times the mean square change between readings: a start with more variance would cost as many digits
SINGULAR = 1e-13  # an eigenvalue of a matrix with a unit diagonal that is only rounding


class Equation(NamedTuple):
    """value = mean + noise, as templates of the term. A flat value has no `cov`."""

    term: Term
    value: Expr
    mean: Expr
    cov: Expr | None


class Start(NamedTuple):
    """The law of (1, d), as [step or 1, row, column]. Its covariance is root root'."""

    mean: np.ndarray
    root: np.ndarray
    free: np.ndarray  # directions that are still flat


def scaled_eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of symmetric matrices with their units taken out: the values, the vectors, and a column of the rows' units."""
    unit = np.sqrt(np.abs(np.einsum("...ii->...i", matrix)))
    unit = np.where(unit > 0, unit, 1)[..., None]
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix / unit / unit.mT))
    return values, vectors, unit


def root_of(cov: np.ndarray) -> np.ndarray:
    """With a column of zeros for each dimension that it lacks."""
    values, vectors, unit = scaled_eigen(cov)
    return unit * vectors * np.sqrt(np.where(values > SINGULAR, values, 0))[..., None, :]


def at_origin(template: Expr, slots: Sequence[Slot]) -> Expr:
    return substitute(template, {slot.symbol.name: 0.0 for slot in slots})


def slopes_of(template: Expr, own: Sequence[Slot], slots: Sequence[Slot]) -> Expr:
    """[entry, slot], of a list that is affine in its `own` slots."""
    zeros = constant(np.zeros(template.size))
    columns = [derivative(template, x.symbol) if x.symbol.name in template.names else zeros for x in slots]
    return at_origin(transpose(stack(columns)), own)


def _shared(x: np.ndarray) -> Expr:
    return constant(x[..., None])


def _at_step(run: range, step: int) -> np.ndarray:
    return 1.0 * (np.arange(run.start, run.stop) == step)[None, None]


def _mean_square_step(reading: Equation) -> float:
    values = by_rows(reading.value, reading.term.feeds)
    return (
        float(np.square(np.diff(values.value, axis=0)).mean()) if values.is_constant and values.shape[0] > 1 else np.inf
    )


class StateSpace:
    """A state holds each component now, and then as many earlier values of each as a later term needs.

    The window's constants, and `totals` further components, keep their values and add what their definitions give.
    But a constant with a flat or fixed law is no part of the state: as a regression coefficient, it is a part of d.
    """

    def __init__(
        self,
        window: Window,
        definitions: Sequence[Equation],
        readings: Sequence[Equation],
        totals: int = 0,
        wanted: Sequence[Slot] = (),
    ) -> None:
        self.window, self.definitions, self.readings = window, definitions, readings
        spreads = [x.cov.value for x in readings if x.cov is not None and x.cov.is_constant]
        self._has_noise = all(root_of(cov).any(0).all() for cov in spreads)
        self._coefficients = [i for i, x in enumerate(definitions) if self._is_coefficient(x)]
        self._outside = [slot for i in self._coefficients for slot in definitions[i].term.slots]
        now = [slot for i in range(window.size + totals) if (slot := Slot(0, i)) not in self._outside]
        needed = [*wanted, *(slot for x in readings for slot in x.term.slots)]
        needed += [Slot(lag - 1, component) for x in definitions for lag, component in x.term.slots if lag]
        earlier = {Slot(lag, slot.component) for slot in needed for lag in range(1, slot.lag + 1)}
        self.slots, self.size = [*now, *sorted(earlier)], len(now)
        self._starts = self._lone_noises()
        flags = [definitions[i].cov is not None for i, loading in self._starts.items() for _ in loading.T]
        self.precisions = np.array(flags, float)
        width = max(len(self.slots), 1 + len(flags), sum(x.value.size for x in readings))
        if width > MOST_STATES or width * len(self.slots) * window.count > MOST_NUMBERS:
            raise NoTemplate

    def _is_coefficient(self, definition: Equation) -> bool:
        term, _, mean, cov = definition
        is_constant = all(self.window.moving <= slot.component < self.window.size for slot in term.slots)
        is_fixed = cov is None or (self._has_noise and cov.is_constant and bool(np.isfinite(cov.value).all()))
        return is_constant and is_fixed and mean.is_constant and not term.feeds

    def _lone_noises(self) -> dict[int, np.ndarray]:
        """The definitions whose noise is a part of d, with their loadings.

        Given d, a first reading has only its own noise. So where that is 0, or is unknown and may come near 0, a
        proper start joins d only if it is vague. A state of one number loses no digits to any proper start.
        """
        spreads = [x.cov for x in self.readings if x.cov is not None]
        least, found = 0.0, {}
        if len(self.slots) == 1 or not self._has_noise:
            least = np.inf
        elif any(cov.names - self._fixed_feeds for cov in spreads):
            least = VAGUE * min(map(_mean_square_step, self.readings))
        for i, (term, value, _, cov) in enumerate(self.definitions):
            if cov is None:
                found[i] = np.eye(value.size)
            elif i in self._coefficients or (
                len(term.steps) == 1 and cov.is_constant and least < cov.value.max() < np.inf
            ):
                root = root_of(cov.value)
                found[i] = root[:, root.any(0)]
        return found

    @property
    def _fixed_feeds(self) -> set[str]:
        return {x.name for reading in self.readings for x, rows in reading.term.feeds.items() if rows.is_constant}

    def holding(self, slots: Sequence[Slot]) -> StateSpace:
        if set(slots) <= {*self.slots, *self._outside}:
            return self
        return StateSpace(self.window, self.definitions, self.readings, wanted=slots)

    @cached_property
    def kalman(self) -> Kalman:
        steps = self.window.runs([x.term for x in (*self.definitions, *self.readings)])
        runs = [Run(len(run), *self._transition(run), *self._reading(run)) for run in steps]
        return Kalman(runs, self.precisions, sum(len(x.term.steps) * x.value.size for x in self.readings))

    def _offset(self, template: Expr, slots: Sequence[Slot]) -> Expr:
        """What doesn't move with the state, in the columns for (1, d)."""
        offset = reshape(at_origin(template, slots), (template.size, 1)) * np.eye(1, 1 + len(self.precisions))
        if used := [slot for slot in self._outside if slot.symbol.name in template.names]:
            offset += matmul(slopes_of(template, slots, used), constant(self._selection(used)[1]))
        return offset

    @cached_property
    def _loadings(self) -> dict[int, np.ndarray]:
        """Of each definition whose noise is a part of d, in the columns for (1, d)."""
        firsts = np.cumsum([1, *(x.shape[1] for x in self._starts.values())])
        pairs = zip(self._starts.items(), firsts, strict=False)
        return {i: x @ np.eye(x.shape[1], firsts[-1], first) for (i, x), first in pairs}

    def _selection(self, slots: Sequence[Slot]) -> tuple[np.ndarray, np.ndarray]:
        """These slots are the first matrix times the state, plus the second times (1, d)."""
        of_start = np.zeros((len(slots), 1 + len(self.precisions)))
        for i in self._coefficients:
            term, value, mean, _ = self.definitions[i]
            rows = self._loadings[i] + np.outer(mean.value, np.eye(1, of_start.shape[1]))
            of_start += slopes_of(value, term.slots, slots).value.T @ rows
        return np.array([[1.0 * (slot == own) for own in self.slots] for slot in slots]), of_start

    def _transition(self, run: range) -> tuple[Expr, Expr, Expr]:
        """Components may use others of the same step, as u = B u + G z + c + noise. So u = (I - B)^-1 (G z + ...)."""
        size, now = self.size, self.slots[: self.size]
        before = [Slot(lag + 1, component) for lag, component in self.slots]
        kept = np.eye(size, len(self.slots)) * np.array([[slot.component >= self.window.moving] for slot in now])
        B, G, Q = _shared(np.zeros((size, size))), _shared(kept), _shared(np.zeros((size, size)))
        c = _shared(np.zeros((size, 1 + len(self.precisions))))
        for i, (term, value, mean, cov) in enumerate(self.definitions):
            if i in self._coefficients or not term.is_in(run):
                continue
            offset = self._offset(mean, term.slots)
            if i in self._starts:
                offset += self._loadings[i]
            place = _shared(slopes_of(value, term.slots, now).value.T)
            if not (within := slopes_of(mean, term.slots, now)).equals(0):
                B += times(place, steps_last(term.over(run, within)))
            G += times(place, steps_last(term.over(run, slopes_of(mean, term.slots, before))))
            c += times(place, steps_last(term.over(run, offset)))
            if cov is not None and i not in self._starts:
                Q += sandwich(place, steps_last(term.over(run, cov)))
            elif cov is None and (later := self._later_noise(value)) is not None:
                Q += sandwich(place, steps_last(later)) * _at_step(run, term.steps[0])
        into = _shared(np.eye(len(self.slots), size))
        into = into if B.equals(0) else times(into, inverse(identity(size) - B))
        shift = _shared(np.array([[1.0 * (slot == old) for old in before] for slot in self.slots]))
        return times(into, G) + shift, times(into, c), sandwich(into, Q)

    def _later_noise(self, value: Expr) -> Expr | None:
        """That of the same components at a later step. A flat value plus any noise is still flat, and with some noise
        its first reading needs none.
        """
        for term, later, _, cov in self.definitions:
            if cov is not None and len(term.steps) > 1 and is_same(later, value):
                return rows_at(by_rows(cov, term.feeds), slice(1))
        return None

    def _reading(self, run: range) -> tuple[Expr, Expr, Expr]:
        readings = [x for x in self.readings if x.term.is_in(run)]
        size, start = max(1, sum(x.value.size for x in readings)), 0
        H, R = _shared(np.zeros((size, len(self.slots)))), _shared(np.eye(size) * (not readings))
        y = _shared(np.zeros((size, 1 + len(self.precisions))))
        for term, value, mean, cov in readings:
            assert cov is not None
            place, unit = _shared(np.eye(size, value.size, -start)), constant(np.eye(value.size))
            H += times(place, steps_last(term.over(run, slopes_of(mean - value, term.slots, self.slots))))
            y += times(place, steps_last(term.over(run, self._offset(value - mean, term.slots))))
            R += sandwich(place, steps_last(term.over(run, cov) + (unit - term.over(run, unit))))
            start += value.size
        return H, y, R

    def _start_given(self, grams: np.ndarray) -> Start:
        """Where the readings say nothing of a direction, their matrix is only rounding there, in which a vague prior
        would be lost. So those directions are taken out, and left to the prior.
        """
        grams, prior = np.moveaxis(grams, -1, 0), np.diag(self.precisions)
        values, vectors, unit = scaled_eigen(grams[:, 1:, 1:])
        is_silent, basis = values < SINGULAR, vectors / unit  # the readings' information is diagonal in it
        precision = basis.mT @ prior @ basis + np.where(is_silent, 0, values)[..., None] * np.eye(len(prior))
        score = np.where(is_silent[..., None], 0, -basis.mT @ grams[:, 1:, :1])
        values, vectors, unit = scaled_eigen(precision)
        is_free, turn = (values < SINGULAR)[:, None], vectors / unit
        half = turn * np.where(is_free, 0, values[:, None] ** -0.5)
        basis = np.pad(basis, [(0, 0), (1, 0), (0, 0)])
        mean = basis @ half @ (half.mT @ score)
        mean[:, 0] = 1
        return Start(mean, basis @ half, basis @ turn * is_free)

    @cached_property
    def start(self) -> Start:
        """Given all the readings, of a model with no variable in it."""
        return self._start_given(self.kalman.gram.value)

    @cached_property
    def _running_grams(self) -> np.ndarray:
        return np.cumsum(self.kalman.grams().value, -1)

    @cached_property
    def _running_start(self) -> Start:
        return self._start_given(self._running_grams)

    @cached_property
    def log_total(self) -> Expr:
        if self.kalman.gram.names or not len(self.precisions):
            return self.kalman.log_total(self.kalman.start.mean)
        log_volume = 2 * np.linalg.slogdet(self.start.root[0, 1:])[1]
        return self.kalman.log_total(_shared(self.start.mean[0]), constant(log_volume))

    def law_at(self, slots: Sequence[Slot], slopes: Expr, steps: np.ndarray, *, is_filtered: bool) -> Normal:
        """Of `slopes` times these slots. What a flat start still leaves free has the mean NaN and the variance inf."""
        is_last = steps[0] == self.window.count - 1  # where the filter has had all the readings
        law = self.kalman.filtered if is_filtered or is_last else self.kalman.smoothed[0]
        if steps[-1] - steps[0] == len(steps) - 1:
            mean, cov = (at_steps(x, slice(steps[0], steps[-1] + 1)) for x in law)
        else:
            mean, cov = (rearrange(x, lambda v: v[..., steps]) for x in law)
        of_state, of_start = map(_shared, self._selection(slots))
        terms = times(of_state, mean) + of_start if self._outside else times(of_state, mean)
        mean, cov = times(slopes, terms), sandwich(times(slopes, of_state), cov)
        if not len(self.precisions):
            return Normal(mean, cov)
        if self.kalman.gram.names:
            return Normal(times(mean, self.kalman.start.mean), cov + sandwich(mean, self.kalman.start.cov))
        start = [x[steps] for x in self._running_start] if is_filtered else self.start
        best, root, free = (constant(np.moveaxis(x, 0, -1)) for x in start)
        spread = times(mean, root)
        found = Normal(times(mean, best), cov + times(spread, transposed(spread)))
        if not free.value.any():
            return found
        size = times(*(constant(np.abs(x.value)) for x in (slopes, terms, free))).value
        is_free = (np.abs(times(mean, free).value) > np.sqrt(SINGULAR) * size).any(1, keepdims=True)
        return Normal(found.mean + np.where(is_free, np.nan, 0), found.cov + np.where(is_free, np.inf, 0))

    def rounding(self, values: Mapping[str, Array], *, is_filtered: bool) -> float:
        """Each solve of I + P J, and that for d, loses digits with its condition. The scan is log n deep."""
        condition = 1.0
        if len(self.slots) > 1:
            condition += float(np.max(evaluate(self.kalman.smoothed[1], values)))
        if len(self.precisions):
            grams = self._running_grams if is_filtered else evaluate(self.kalman.gram, values)
            spectrum = scaled_eigen(np.moveaxis(grams, -1, -3)[..., 1:, 1:])[0]
            condition += 1 / spectrum[spectrum >= SINGULAR].min(initial=1)
        return float(16 * EPSILON * (condition + np.log2(self.window.count)))

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int) -> np.ndarray:
        """[point, draw, step, component], by forward sampling from the posterior's own transitions."""
        moves, law = self.kalman.transitions
        arrays = Program(moves, *law, *self.kalman.start)(values)
        slopes, mean, cov, best, spread = (x.reshape(-1, *x.shape[-3:]) for x in arrays)
        points, size, _, steps = mean.shape
        start = best[..., 0] + root_of(spread[..., 0]) @ rng.standard_normal((points, spread.shape[2], count))
        noise = root_of(np.moveaxis(cov, -1, 1)) @ rng.standard_normal((points, steps, size, count))
        offsets = np.ascontiguousarray(np.moveaxis(np.moveaxis(mean, -1, 1) @ start[:, None] + noise, 1, -1))
        states = run_filter(slopes, offsets, np.zeros((size, count, 1)))[..., 1:].transpose(0, 2, 3, 1)
        of_state, of_start = self._selection([Slot(0, i) for i in range(self.window.size)])
        return states @ of_state.T + (of_start @ start).mT[:, :, None]
