"""Maxima on boundaries and kinks, and the reason where there is no maximum, by following one path to its limit.

For a weight m, the path is at the maximum of

    f with its kinks rounded over a width m  +  m (a barrier at each margin)  -  m (a pull towards an anchor),

which is smooth, interior and unique. As m falls tenfold at each stage, the point converges to a maximum of f, and
is extrapolated there, or it keeps moving away. Its standard errors tell the rest: they settle for a regular
component, shrink for one held by a boundary or a kink, and grow as 1/sqrt(m) where only the pull holds it.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from estcli.formula.arithmetic import log, log1p, maximum, sqrt, square
from estcli.formula.arrays import concatenate, sum_to
from estcli.formula.expr import Expr, constant, fresh_variable
from estcli.formula.program import Program
from estcli.inference.maxima.kinks import rounded
from estcli.inference.maxima.landscape import walls
from estcli.inference.maxima.natural import Natural, graininess, sharpness
from estcli.inference.maxima.starts import Starts
from estcli.inference.maxima.surface import Surface
from estcli.numerics.newton import EPSILON, climb

WEIGHTS = 10.0 ** -np.arange(1, 15)
DECISIVE_WEIGHT = 1.1e-9  # a direction that a pull this weak still rules is flat
NUDGES = np.array([0, 1e-12, 1e-9, 1e-6, 1e-3, 0.03])
EXTREME = 1e40
MOST_WHITENED = 200  # coordinates. Past this, forming the Hessian in a basis is most of the cost


class Outcome(IntEnum):
    ATTAINED, FLAT, RUNAWAY, SPIKE, UNSETTLED = range(5)


class Limit(NamedTuple):
    """Where each row's path led."""

    outcome: np.ndarray
    x: np.ndarray
    error: np.ndarray
    value: np.ndarray
    root: np.ndarray
    on_boundary: np.ndarray
    is_held: np.ndarray  # the coordinates that have no standard error
    is_loose: np.ndarray  # those that are flat, or run away
    inside: np.ndarray  # where the path began, well clear of every margin


class _Stage(NamedTuple):
    x: np.ndarray
    step: np.ndarray  # from the stage before
    value: np.ndarray
    spread: np.ndarray
    sharp: np.ndarray
    margins: np.ndarray
    was_loose: np.ndarray
    was_leaving: np.ndarray


class Barrier:
    """The paths of `objective` inside `margins`. A row's parameters are the landscape's fixed ones, then `extra`."""

    def __init__(
        self, starts: Starts, natural: Natural, objective: Expr, margins: Sequence[Expr], extra: Sequence[Expr] = ()
    ) -> None:
        landscape, layout = starts.landscape, natural.layout
        self.scale, self.draw_count = starts.scale[natural.places], landscape.draw_count
        self.box = [end[natural.places] for end in landscape.box]
        weight, width = fresh_variable(), fresh_variable()
        anchor, reach = fresh_variable((layout.size,)), fresh_variable((layout.size,))
        moving = [margin for margin in margins if not landscape.names.isdisjoint(margin.names)]
        relative = [margin / starts.size_of(margin) for margin in moving]
        smooth, *soft = (rounded(x, landscape.names, width, starts.size_of) for x in (objective, *relative))
        # Unlike a plain logarithm, this barrier fades with distance, so it pushes nothing to infinity.
        pushes = [
            sum_to(log1p(10 / maximum(margin, 1e-150)), ()) * min(1, layout.size / margin.size) for margin in soft
        ]
        others = [margin for margin in margins if margin not in moving]
        relaxed = natural.pull(smooth - weight * sum(pushes, constant(0)) + walls([*soft, *others]))
        away = square((concatenate(layout.symbols) - anchor) / reach)
        pull = sum_to(sqrt(1 + square(log(1 + away))) - 1 + log1p(away), ())
        fixed = [*landscape.fixed, *extra]
        self.surface = Surface(relaxed - weight * pull, layout, [*fixed, anchor, reach, weight, width])
        self.exact = Surface(natural.pull(objective + walls(margins)), layout, fixed)
        self._margins = Program(natural.pull(concatenate([constant(1), *relative])), over=layout.symbols)

    def follow(self, x: np.ndarray, given: np.ndarray, inward: np.ndarray, anchor: np.ndarray | None = None) -> Limit:
        """From each row of x, which may lie on a boundary: `inward` is a point on the inner side."""
        path = _Path(self, x, given, inward, x if anchor is None else anchor)
        for weight in WEIGHTS:
            if path.rows.size:
                path.advance(weight)
        return self._snapped(path.limit, given)

    def margins(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        return self._margins(self.exact.moving.split(x) | self.exact.fixed.split(given))[0]

    def _snapped(self, limit: Limit, given: np.ndarray) -> Limit:
        """A limit within its error of 0 or of an end is that number."""
        for end in (0.0, *self.box):
            is_there = (np.abs(limit.x - end) <= limit.error) & (limit.outcome == Outcome.ATTAINED)[:, None]
            limit.x[is_there] = np.broadcast_to(end, limit.x.shape)[is_there]
            limit.is_held[is_there] |= np.ndim(end) > 0
        exact = self.exact.value(limit.x, given)
        return limit._replace(value=np.where(np.abs(exact - limit.value) < 1e-7, exact, limit.value))


class _Path:
    """The rows still being followed, and the best account so far of every row."""

    def __init__(
        self, barrier: Barrier, x: np.ndarray, given: np.ndarray, inward: np.ndarray, anchor: np.ndarray
    ) -> None:
        self.barrier, self.given, self.anchor, self.rows = barrier, given, anchor, np.arange(len(x))
        self.reach = barrier.scale + np.abs(anchor)
        self.narrowing = np.full(len(x), 0.1)  # the width of a kink, over the weight
        for _ in range(12):
            trials = x[:, None] + NUDGES[:, None] * (inward - x)[:, None]
            values = barrier.surface.value(trials, self._parameters(WEIGHTS[0])[:, None])
            if np.isfinite(values.max(1)).all():
                break
            self.narrowing[~np.isfinite(values.max(1))] /= 10
        x, no = trials[self.rows, values.argmax(1)], np.zeros(x.shape, bool)
        value, unknown = barrier.exact.value(x, given), np.full(x.shape, np.nan)
        self.last = _Stage(x, unknown, value, unknown, unknown, barrier.margins(x, given), no, no)
        self.yardstick, self.noise = np.ones(x.shape), 64 * EPSILON * barrier.draw_count
        outcome, root = np.full(len(x), Outcome.UNSETTLED), np.tile(np.eye(x.shape[1]), (len(x), 1, 1))
        self.limit = Limit(
            outcome, x.copy(), unknown.copy(), value.copy(), root, no[:, 0].copy(), no.copy(), no.copy(), x.copy()
        )

    def _parameters(self, weight: float) -> np.ndarray:
        own = np.column_stack([np.full(self.rows.size, weight), weight * self.narrowing[self.rows]])
        return np.concatenate([self.given[self.rows], self.anchor[self.rows], self.reach[self.rows], own], 1)

    def advance(self, weight: float) -> None:
        barrier, rows, last, limit = self.barrier, self.rows, self.last, self.limit
        parameters, given = self._parameters(weight), self.given[rows]
        guesses = last.x[:, None] + np.array([0, 0.1, 0.3, 1])[:, None] * np.nan_to_num(last.step)[:, None]
        x = guesses[np.arange(rows.size), barrier.surface.value(guesses, parameters[:, None]).argmax(1)]
        basis = limit.root[rows] if x.shape[1] <= MOST_WHITENED else None
        end = climb(barrier.surface, x, parameters, tolerance=1e-6 * weight, limit=100, noise=self.noise, basis=basis)
        sharp, spread, step = sharpness(end), end.spread, end.x - last.x
        growth, ratio, grain = spread / last.spread, step / last.step, graininess(end.x, sharp)
        is_loose = growth > 2.6
        is_leaving = (ratio > 0.6) & (np.abs(step) > 1e-4 * self.reach[rows]) & (step * (end.x - self.anchor[rows]) > 0)
        value = barrier.exact.value(end.x, given)
        now = _Stage(end.x, step, value, spread, sharp, barrier.margins(end.x, given), is_loose, is_leaving)
        if weight == WEIGHTS[0]:
            self.yardstick, now = np.minimum(spread, self.reach), now._replace(step=np.full(step.shape, np.nan))

        is_level = end.gain <= np.maximum(1e-2 * weight, 4 * grain**2)
        is_extreme = (np.abs(end.x) > EXTREME * barrier.scale).any(1) | (np.abs(now.margins) < 1 / EXTREME).any(
            1, where=now.margins != 0
        )
        is_extreme |= (end.gain == np.inf) & (value > np.log(EXTREME) * barrier.draw_count / 2)
        is_spike = (end.gain > 1e-3) & (is_extreme | ((grain > 0.01) & (end.gain > 0.1 * grain**2)))
        is_spike |= grain > 0.25 * np.sqrt(barrier.draw_count)
        is_done = self._record(now, end.root, is_level & ~is_spike, weight)
        is_done |= is_spike | ((grain**2 > 1e-4 * weight) & (weight < 2e-3)) | (~is_level & (weight < 2e-3))
        stuck = is_spike | (~is_level & (limit.outcome[rows] == Outcome.UNSETTLED))
        limit.x[rows[stuck]], limit.value[rows[stuck]] = end.x[stuck], value[stuck]
        limit.outcome[rows[is_spike]], limit.value[rows[is_spike]] = Outcome.SPIKE, np.fmax(value, last.value)[is_spike]
        self.rows, self.last = rows[~is_done], _Stage(*(part[~is_done] for part in now))

    def _record(self, now: _Stage, root: np.ndarray, is_level: np.ndarray, weight: float) -> np.ndarray:
        """Extrapolate by Aitken's rule, judge each row that converged at this stage, and say which are finished."""
        last, limit, rows = self.last, self.limit, self.rows
        ratio = np.clip(np.nan_to_num(now.step / last.step, nan=0.1), 0, 0.7)
        x = now.x + np.nan_to_num(now.step) * ratio / (1 - ratio)
        error = 3 * np.abs(x - limit.x[rows]) + 8 * EPSILON * (np.abs(x) + np.abs(np.nan_to_num(last.step)))
        error += 2 * graininess(x, np.minimum(now.sharp, 1 / self.yardstick[rows]))[:, None] * now.spread
        growth = now.spread / last.spread
        is_leaving, is_loose = now.was_leaving & last.was_leaving, now.was_loose & last.was_loose
        outcome = np.where(is_loose.any(1), Outcome.FLAT, Outcome.ATTAINED)
        outcome = np.where(is_leaving.any(1) & now.was_loose.any(1), Outcome.RUNAWAY, outcome)
        is_close = (error <= 1e-10 * self.yardstick[rows] + 64 * EPSILON * np.abs(x)).all(1)
        is_known = (weight < 2e-3) & ((outcome != Outcome.ATTAINED) | (error <= 1e-4 * self.yardstick[rows]).all(1))
        account = Limit(
            np.where(is_known, outcome, Outcome.UNSETTLED),
            x,
            error,
            now.value + (now.value - last.value) / 9 * (weight < WEIGHTS[0]),
            root,
            (now.margins < 0.6 * last.margins).any(1),
            (now.sharp > 1.5 * last.sharp) | (growth < 0.7) | (growth > 1.5) | (limit.is_held[rows] & (weight < 1e-10)),
            np.where((outcome == Outcome.RUNAWAY)[:, None], is_leaving, is_loose),
            now.x if weight == WEIGHTS[0] else limit.inside[rows],
        )
        for part, new in zip(limit, account, strict=True):
            part[rows[is_level]] = new[is_level]
        is_steady = is_close & (growth < 1.1).all(1) & (weight < 2e-5)
        return is_level & np.where(
            outcome == Outcome.ATTAINED, is_steady, weight < max(DECISIVE_WEIGHT, 100 * self.noise)
        )
