"""A primal interior-point method (Fiacco and McCormick, 1968), for maxima on boundaries and kinks and for none at all.

For a weight m, the central path is the maximum of

    f with its kinks rounded over a width m  +  m (a barrier at each margin)  -  m (a penalty away from an anchor),

which is interior and unique even where f has a corner or a ridge. As m falls tenfold at each stage the point converges
to a maximum, and is extrapolated there, or it keeps moving away. Its standard errors tell the rest: they settle for a
regular component, shrink for one held by a boundary or a kink, and grow as 1/sqrt(m) where only the penalty holds it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.arithmetic import log, log1p, maximum, sqrt, square
from estcli.graph.arrays import concatenate, sum_to
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.graph.program import Program
from estcli.inference.optimize.active_set import rounding_in_se, sharpness
from estcli.inference.optimize.maxima import Outcome
from estcli.inference.optimize.objective import Objective, indicator
from estcli.inference.optimize.smoothing import smoothed
from estcli.inference.transforms import Layout
from estcli.numerics.newton import Climb, climb
from estcli.numerics.precision import EPSILON

WEIGHTS = 10.0 ** -np.arange(1, 15)
DECISIVE_WEIGHT = 1.1e-9  # a direction that a penalty this weak still rules is level
PENALTY_GROWTH = 2.6  # of a standard error in one stage: most of the sqrt(10) that it has under the penalty alone
ACTIVE_SHRINKAGE = 0.6  # of a margin in one stage: 1/10 if active, 1/sqrt(10) if only weakly, and 1 if not at all
STEADY_GROWTH = 0.7, 1.5  # of a standard error in one stage. Outside these, the component has none
LEAVING_RATIO = 0.6  # of one stage's step to the last: 1/10 or 1/sqrt(10) if it converges, and about 1 or more if not
CONVERGED, EXACT = 1e-4, 1e-10  # errors, in standard errors, at which a limit is accepted, and needs no more stages
VALUE_ERROR = 1e-10  # of a limit's extrapolated value
INWARD_SHARES = np.array([0, 1e-12, 1e-9, 1e-6, 1e-3, 0.03])
EXTREME = 1e40  # times a typical size: the fourth powers in a Hessian will soon overflow
LARGEST_LOG = np.log(np.finfo(float).max)
MOST_WHITENED = 200  # coordinates. Past this, forming the Hessian in a basis is most of the cost
MOST_CELLS = 12


def relaxed(objective: Objective, f: Expr, margins: Sequence[Expr], weight: Expr, width: Expr) -> Expr:
    """f with its kinks rounded over the width, plus the weight times a barrier at each margin."""
    moving, size_of = _relative_margins(objective, margins), objective.scales.size_of
    smooth, *soft = (smoothed(x, objective.names, width, size_of) for x in (f, *moving))
    # Unlike a plain logarithm, this barrier fades with distance, so it pushes nothing to infinity.
    barriers = [sum_to(log1p(10 / maximum(x, 1e-150)), ()) * min(1, objective.size / x.size) for x in soft]
    others = [margin for margin in margins if objective.names.isdisjoint(margin.names)]
    return smooth - weight * sum(barriers, constant(0)) + indicator([*soft, *others])


def _relative_margins(objective: Objective, margins: Sequence[Expr]) -> list[Expr]:
    return [x / objective.scales.size_of(x) for x in margins if not objective.names.isdisjoint(x.names)]


class Limit(NamedTuple):
    """Where each row's path led, in natural coordinates."""

    outcome: np.ndarray
    x: np.ndarray
    error: np.ndarray
    value: np.ndarray
    root: np.ndarray
    on_boundary: np.ndarray
    is_held: np.ndarray  # the coordinates that have no standard error
    is_undetermined: np.ndarray  # those along which it is level, or keeps rising
    inside: np.ndarray  # where the path began, well clear of every margin


class InteriorPoint:
    """With `holds_steps`, a path keeps to one cell of the steps, in which the objective is smooth."""

    def __init__(self, objective: Objective, *, holds_steps: bool) -> None:
        self.objective, coordinates = objective, objective.natural.coordinates
        f, walls, steps = objective.cell if holds_steps else (objective.bare, [], {})
        margins, self._steps = [*objective.margins, *walls], Layout(list(steps))
        weight, width = fresh_variable(), fresh_variable()
        anchor, radius = fresh_variable((objective.size,)), fresh_variable((objective.size,))
        away = square((concatenate(coordinates.symbols) - anchor) / radius)
        penalty = sum_to(sqrt(1 + square(log(1 + away))) - 1 + log1p(away), ())
        path = relaxed(objective, f, margins, weight, width) - weight * penalty
        self.surface = objective.compiled(path, [*steps, anchor, radius, weight, width])
        self.exact = objective.compiled(f + indicator(margins), list(steps))
        relative = concatenate([constant(1), *_relative_margins(objective, margins)])
        self._margins = Program(objective.natural.pull(relative), over=coordinates.symbols)
        self._step_values = Program(*steps.values(), over=objective.layout.symbols)

    def margins(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        return self._margins(self.exact.moving.split(x) | self.exact.fixed.split(given))[0]

    def given(self, points: np.ndarray) -> np.ndarray:
        """The fixed variables, and the values of the steps that are held."""
        fixed = points[:, self.objective.fixed_places]
        steps = self._step_values(self.objective.layout.split(points))
        return np.column_stack([fixed, self._steps.join(steps)]) if steps else fixed

    def follow(
        self, points: np.ndarray, inward: np.ndarray, anchors: np.ndarray | None = None, stages: slice = slice(None)
    ) -> Limit:
        """From each point, which may lie on a boundary: `inward` has one on the inner side."""
        objective, places, given = self.objective, self.objective.places, self.given(points)
        anchors, weights = points if anchors is None else anchors, WEIGHTS[stages]
        path = _Path(self, points[:, places], given, inward[:, places], anchors[:, places], weights[0])
        for stage, weight in enumerate(weights):
            if path.rows.size:
                path.advance(stage, weight)
        limit, (low, high) = path.limit, objective.box[:, places]
        # Near an end, the formula's own rounding can lead the extrapolation a little astray, or past it.
        room, near = np.minimum(limit.x - low, high - limit.x), 10 * limit.error + 1e-12 * objective.scale
        is_astray = (room < near * limit.is_held * limit.on_boundary[:, None]) & (np.abs(room) > limit.error)
        limit.error[is_astray] = 2 * np.abs(room[is_astray])
        for end in (0.0, low, high):  # a limit within its error of 0 or of an end is that number
            is_there = (np.abs(limit.x - end) <= limit.error) & (limit.outcome == Outcome.ATTAINED)[:, None]
            limit.x[is_there] = np.broadcast_to(end, limit.x.shape)[is_there]
            limit.is_held[is_there] |= np.ndim(end) > 0
        exact = self.exact.value(limit.x, given)
        return limit._replace(value=np.where(np.abs(exact - limit.value) < 1e-7, exact, limit.value))

    def follow_across_cells(self, point: np.ndarray, inward: np.ndarray) -> Limit:
        """From one point, which first steps off any wall that it is on, and on across the walls that the path meets."""
        objective = self.objective
        aside = objective.lifted(objective.scale * np.random.default_rng(0).standard_normal(objective.size))
        sides = point + np.array([[1], [-1]]) * (1e-6 * (inward - point) + 1e-10 * aside)
        best = self.follow(sides[None, objective.values(sides).argmax()], inward[None])
        for _ in range(MOST_CELLS):
            if best.outcome[0] != Outcome.ATTAINED or not best.on_boundary[0]:
                break
            across = objective.lifted(best.x + 1e-4 * (best.x - best.inside), point)
            if objective.values(across)[0] == -np.inf:
                return best
            limit = self.follow(across, across)
            if not (limit.outcome[0] < Outcome.NOT_CONVERGED and limit.value[0] > best.value[0] + 1e-9):
                break
            best = limit
        return best._replace(on_boundary=np.array([False]))  # a step is no boundary


class _Stage(NamedTuple):
    x: np.ndarray
    step: np.ndarray  # from the stage before
    value: np.ndarray
    spread: np.ndarray
    sharp: np.ndarray
    margins: np.ndarray
    is_widening: np.ndarray  # whether a coordinate's spread grew as the penalty's would
    is_leaving: np.ndarray  # whether it moved away from the anchor, and nearly as far as the time before


class _Path:
    """The rows still being followed, and the best account so far of every row."""

    def __init__(
        self,
        method: InteriorPoint,
        x: np.ndarray,
        given: np.ndarray,
        inward: np.ndarray,
        anchor: np.ndarray,
        weight: float,
    ) -> None:
        self.method, self.given, self.anchor, self.rows = method, given, anchor, np.arange(len(x))
        self.objective, self.draw_count = method.objective, method.objective.draw_count
        self.radius, self.noise = self.objective.scale + np.abs(anchor), 64 * EPSILON * self.draw_count
        self.narrowing = np.full(len(x), min(0.1, 100 / self.draw_count))  # a kink's width, over the weight
        self.error_scale = self.radius  # what errors are compared with: the spread at the first stage
        x = self._inside(x, inward, weight)
        value, unknown, no = method.exact.value(x, given), np.full(x.shape, np.nan), np.zeros(x.shape, bool)
        self.last = _Stage(x, unknown, value, unknown, unknown, method.margins(x, given), no, no)
        outcome, root = np.full(len(x), Outcome.NOT_CONVERGED), np.tile(np.eye(x.shape[1]), (len(x), 1, 1))
        self.limit = Limit(*map(np.copy, (outcome, x, unknown, value, root, no[:, 0], no, no, x)))

    def _inside(self, x: np.ndarray, inward: np.ndarray, weight: float) -> np.ndarray:
        """The best start a little inward. Rounding the kinks of a margin narrows the region, and may be cut back."""
        trials = x[:, None] + INWARD_SHARES[:, None] * (inward - x)[:, None]
        for _ in range(12):
            values = self.method.surface.value(trials, self._parameters(weight)[:, None])
            if not (is_outside := values.max(1) == -np.inf).any():
                break
            self.narrowing[is_outside] /= 10
        return trials[self.rows, values.argmax(1)]

    def _parameters(self, weight: float) -> np.ndarray:
        weights = np.column_stack([np.full(self.rows.size, weight), weight * self.narrowing[self.rows]])
        return np.concatenate([self.given[self.rows], self.anchor[self.rows], self.radius[self.rows], weights], 1)

    def advance(self, stage: int, weight: float) -> None:
        rows, limit, end = self.rows, self.limit, self._climb(weight)
        now = self._stage(end)
        if not stage:
            self.error_scale, now = np.minimum(now.spread, self.radius), now._replace(step=np.nan * now.step)
        resolution = rounding_in_se(now.x, now.sharp)
        is_unbounded = self._is_unbounded(now, end.gain, resolution)
        is_converged = ~is_unbounded & (end.gain <= np.maximum(1e-2 * weight, 4 * resolution**2))
        is_done = is_unbounded | self._record(now, end.root, is_converged, stage, weight)
        is_done |= (stage >= 2) & (
            ~is_converged | (resolution**2 > 1e-4 * weight)
        )  # stalled, or at the limit of doubles
        is_stuck = is_unbounded | (~is_converged & (limit.outcome[rows] == Outcome.NOT_CONVERGED))
        limit.x[rows[is_stuck]] = now.x[is_stuck]
        limit.value[rows[is_stuck]] = np.fmax(now.value, self.last.value)[is_stuck]
        limit.outcome[rows[is_unbounded]] = Outcome.UNBOUNDED
        self.rows, self.last = rows[~is_done], _Stage(*(field[~is_done] for field in now))

    def _climb(self, weight: float) -> Climb:
        surface, last, parameters = self.method.surface, self.last, self._parameters(weight)
        guesses = last.x[:, None] + np.array([0, 0.1, 0.3, 1])[:, None] * np.nan_to_num(last.step)[:, None]
        x = guesses[np.arange(len(guesses)), surface.value(guesses, parameters[:, None]).argmax(1)]
        basis = self.limit.root[self.rows] if x.shape[1] <= MOST_WHITENED else None
        # Off a curved ridge the Hessian gains a curvature as large as the slope, which must stay below the penalty's.
        tolerance = 1e-6 * weight if self.objective.is_concave else 1e-5 * weight**2
        return climb(surface, x, parameters, tolerance=tolerance, limit=100, noise=self.noise, basis=basis)

    def _stage(self, end: Climb) -> _Stage:
        given, step, spread = self.given[self.rows], end.x - self.last.x, end.spread
        is_outward = (step * (end.x - self.anchor[self.rows]) > 0) & (np.abs(step) > 1e-4 * self.radius[self.rows])
        return _Stage(
            x=end.x,
            step=step,
            value=self.method.exact.value(end.x, given),
            spread=spread,
            sharp=sharpness(end.root),
            margins=self.method.margins(end.x, given),
            is_widening=spread > PENALTY_GROWTH * self.last.spread,
            is_leaving=is_outward & (step / self.last.step > LEAVING_RATIO),
        )

    def _is_unbounded(self, now: _Stage, gain: np.ndarray, resolution: np.ndarray) -> np.ndarray:
        """Whether it was still rising where doubles run out, or fits every draw to within rounding."""
        draws = self.draw_count
        is_extreme = (np.abs(now.x) > EXTREME * self.objective.scale).any(1)
        is_extreme |= ((now.margins > 0) & (now.margins < 1 / EXTREME)).any(1)
        is_extreme |= (gain == np.inf) & (now.value > np.log(EXTREME) * draws / 2)
        is_extreme |= (resolution > 0.01) & (gain > 0.1 * resolution**2)
        is_fitting = now.value > -LARGEST_LOG * draws  # as a point on a pole is, in any units
        return is_fitting & ((is_extreme & (gain > 1e-3)) | (resolution > 0.25 * np.sqrt(draws)))

    def _extrapolated(self, now: _Stage) -> tuple[np.ndarray, np.ndarray]:
        """The limit by Aitken's extrapolation, and what rounding can do to it."""
        ratio = np.clip(np.nan_to_num(now.step / self.last.step, nan=0.1), 0, 0.7)
        x = now.x + np.nan_to_num(now.step) * ratio / (1 - ratio)
        resolution = rounding_in_se(x, np.minimum(now.sharp, 1 / self.error_scale[self.rows]))[:, None]
        return x, 8 * EPSILON * (np.abs(x) + np.abs(np.nan_to_num(self.last.step))) + 2 * resolution * now.spread

    def _record(self, now: _Stage, root: np.ndarray, is_converged: np.ndarray, stage: int, weight: float) -> np.ndarray:
        """Judge each row that converged at this stage, and say which are finished."""
        last, limit, rows, error_scale = self.last, self.limit, self.rows, self.error_scale[self.rows]
        (x, rounding), growth = self._extrapolated(now), now.spread / last.spread
        error = 3 * np.abs(x - limit.x[rows]) + rounding
        is_leaving, is_widening = now.is_leaving & last.is_leaving, now.is_widening & last.is_widening
        is_drifting = is_leaving.any(1) & now.is_widening.any(1)
        is_attained = ~is_drifting & ~is_widening.any(1)
        # Towards a finite end, as a scale goes to 0, all becomes level, and what drifts along with it stays finite.
        is_bounded = np.isfinite(np.where(now.step > 0, *self.objective.box[::-1, self.objective.places]))
        is_runaway = is_drifting & ~(is_leaving & is_bounded).any(1)
        is_unconverged = (stage < 2) | (is_attained & ~(error <= CONVERGED * error_scale + 20 * rounding).all(1))
        # Under the weakest penalties, rounding may hide that a spread is still changing.
        was_held = limit.is_held[rows] & (weight < 1e-10)
        least, most = STEADY_GROWTH
        latest = Limit(
            outcome=np.select(
                [is_unconverged, is_attained, is_runaway],
                [Outcome.NOT_CONVERGED, Outcome.ATTAINED, Outcome.NOT_ATTAINED],
                Outcome.NOT_IDENTIFIED,
            ),
            x=x,
            error=error,
            value=now.value + (now.value - last.value) / 9 * (stage > 0),
            root=root,
            on_boundary=(now.margins < ACTIVE_SHRINKAGE * last.margins).any(1),
            is_held=was_held | (now.sharp > most * last.sharp) | (growth < least) | (growth > most),
            is_undetermined=np.where(is_runaway[:, None], is_leaving, is_widening | is_leaving),
            inside=limit.inside[rows] if stage else now.x,
        )
        for field, new in zip(limit, latest, strict=True):
            field[rows[is_converged]] = new[is_converged]
        is_still = (error <= EXACT * error_scale + 64 * EPSILON * np.abs(x)) & (growth < 1.1)
        is_steady = is_still.all(1) & (stage >= 4)
        return is_converged & np.where(is_attained, is_steady, weight < max(DECISIVE_WEIGHT, 100 * self.noise))
