"""Following the barrier path to its limit: a maximum on a boundary or a kink, or the reason why there is none.

As the weight m falls tenfold at each stage, the point converges to a maximum, and is extrapolated there, or it keeps
moving away. Its standard errors tell the rest: they settle for a regular component, shrink for one held by a
boundary or a kink, and grow as 1/sqrt(m) where only the pull holds it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.inference.optimize.finish.barrier import Barrier
from estcli.inference.optimize.finish.natural import rounding_in_se, sharpness
from estcli.inference.optimize.finish.peak import Outcome
from estcli.numerics.newton import Climb, climb
from estcli.numerics.precision import EPSILON

WEIGHTS = 10.0 ** -np.arange(1, 15)
DECISIVE_WEIGHT = 1.1e-9  # a direction that a pull this weak still rules is flat
NUDGES = np.array([0, 1e-12, 1e-9, 1e-6, 1e-3, 0.03])
EXTREME = 1e40
MOST_WHITENED = 200  # coordinates. Past this, forming the Hessian in a basis is most of the cost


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
    is_loose: np.ndarray  # whether a coordinate's spread grew as the pull's would
    is_leaving: np.ndarray  # whether it moved away from the anchor, and nearly as far as the time before


def follow(
    barrier: Barrier,
    x: np.ndarray,
    given: np.ndarray,
    inward: np.ndarray,
    anchor: np.ndarray | None = None,
    weights: np.ndarray = WEIGHTS,
) -> Limit:
    """From each row of x, which may lie on a boundary: `inward` is a point on the inner side."""
    path = _Path(barrier, x, given, inward, x if anchor is None else anchor, weights[0])
    for stage, weight in enumerate(weights):
        if path.rows.size:
            path.advance(stage, weight)
    limit = path.limit
    # Near an end, the formula's own rounding can lead the extrapolation a little astray, or past it.
    (low, high), near = barrier.natural.box, 10 * limit.error + 1e-12 * barrier.natural.scale
    room = np.minimum(limit.x - low, high - limit.x)
    is_astray = (room < near * limit.is_held * limit.on_boundary[:, None]) & (np.abs(room) > limit.error)
    limit.error[is_astray] = 2 * np.abs(room[is_astray])
    for end in (0.0, *barrier.natural.box):  # a limit within its error of 0 or of an end is that number
        is_there = (np.abs(limit.x - end) <= limit.error) & (limit.outcome == Outcome.ATTAINED)[:, None]
        limit.x[is_there] = np.broadcast_to(end, limit.x.shape)[is_there]
        limit.is_held[is_there] |= np.ndim(end) > 0
    exact = barrier.exact.value(limit.x, given)
    return limit._replace(value=np.where(np.abs(exact - limit.value) < 1e-7, exact, limit.value))


class _Path:
    """The rows still being followed, and the best account so far of every row."""

    def __init__(
        self, barrier: Barrier, x: np.ndarray, given: np.ndarray, inward: np.ndarray, anchor: np.ndarray, weight: float
    ) -> None:
        self.barrier, self.given, self.anchor, self.rows = barrier, given, anchor, np.arange(len(x))
        self.natural, self.draw_count = barrier.natural, barrier.natural.objective.draw_count
        self.reach, self.noise = self.natural.scale + np.abs(anchor), 64 * EPSILON * self.draw_count
        self.narrowing = np.full(len(x), min(0.1, 100 / self.draw_count))  # a kink's width, over the weight
        self.error_scale = self.reach  # what errors are compared with: the spread at the first stage
        x = self._inside(x, inward, weight)
        value, unknown, no = barrier.exact.value(x, given), np.full(x.shape, np.nan), np.zeros(x.shape, bool)
        self.last = _Stage(x, unknown, value, unknown, unknown, barrier.margins(x, given), no, no)
        outcome, root = np.full(len(x), Outcome.UNCONVERGED), np.tile(np.eye(x.shape[1]), (len(x), 1, 1))
        self.limit = Limit(*map(np.copy, (outcome, x, unknown, value, root, no[:, 0], no, no, x)))

    def _inside(self, x: np.ndarray, inward: np.ndarray, weight: float) -> np.ndarray:
        """The best start a little inward. Rounding the kinks of a margin narrows the region, and may be cut back."""
        trials = x[:, None] + NUDGES[:, None] * (inward - x)[:, None]
        for _ in range(12):
            values = self.barrier.surface.value(trials, self._parameters(weight)[:, None])
            if not (is_outside := values.max(1) == -np.inf).any():
                break
            self.narrowing[is_outside] /= 10
        return trials[self.rows, values.argmax(1)]

    def _parameters(self, weight: float) -> np.ndarray:
        own = np.column_stack([np.full(self.rows.size, weight), weight * self.narrowing[self.rows]])
        return np.concatenate([self.given[self.rows], self.anchor[self.rows], self.reach[self.rows], own], 1)

    def advance(self, stage: int, weight: float) -> None:
        rows, limit, end = self.rows, self.limit, self._climb(weight)
        now = self._stage(end)
        if not stage:
            self.error_scale, now = np.minimum(now.spread, self.reach), now._replace(step=np.nan * now.step)
        grain = rounding_in_se(now.x, now.sharp)
        is_spike = self._is_spike(now, end.gain, grain)
        is_converged = ~is_spike & (end.gain <= np.maximum(1e-2 * weight, 4 * grain**2))
        is_done = is_spike | self._record(now, end.root, is_converged, stage, weight)
        is_done |= (stage >= 2) & (~is_converged | (grain**2 > 1e-4 * weight))  # stalled, or at the limit of doubles
        is_stuck = is_spike | (~is_converged & (limit.outcome[rows] == Outcome.UNCONVERGED))
        limit.x[rows[is_stuck]] = now.x[is_stuck]
        limit.value[rows[is_stuck]] = np.fmax(now.value, self.last.value)[is_stuck]
        limit.outcome[rows[is_spike]] = Outcome.SPIKE
        self.rows, self.last = rows[~is_done], _Stage(*(part[~is_done] for part in now))

    def _climb(self, weight: float) -> Climb:
        surface, last, parameters = self.barrier.surface, self.last, self._parameters(weight)
        guesses = last.x[:, None] + np.array([0, 0.1, 0.3, 1])[:, None] * np.nan_to_num(last.step)[:, None]
        x = guesses[np.arange(len(guesses)), surface.value(guesses, parameters[:, None]).argmax(1)]
        basis = self.limit.root[self.rows] if x.shape[1] <= MOST_WHITENED else None
        # Off a curved ridge the Hessian gains a curvature as large as the slope, which must stay below the pull's.
        tolerance = 1e-6 * weight if self.natural.objective.is_concave else 1e-5 * weight**2
        return climb(
            surface,
            x,
            parameters,
            tolerance=tolerance,
            limit=100,
            noise=self.noise,
            basis=basis,
        )

    def _stage(self, end: Climb) -> _Stage:
        given, step, spread = self.given[self.rows], end.x - self.last.x, end.spread
        is_outward = (step * (end.x - self.anchor[self.rows]) > 0) & (np.abs(step) > 1e-4 * self.reach[self.rows])
        return _Stage(
            x=end.x,
            step=step,
            value=self.barrier.exact.value(end.x, given),
            spread=spread,
            sharp=sharpness(end.root),
            margins=self.barrier.margins(end.x, given),
            is_loose=spread > 2.6 * self.last.spread,
            is_leaving=is_outward & (step / self.last.step > 0.6),
        )

    def _is_spike(self, now: _Stage, gain: np.ndarray, grain: np.ndarray) -> np.ndarray:
        """Whether it was still rising where doubles run out, or fits every draw to within rounding."""
        draws = self.draw_count
        is_extreme = (np.abs(now.x) > EXTREME * self.natural.scale).any(1)
        is_extreme |= ((now.margins > 0) & (now.margins < 1 / EXTREME)).any(1)
        is_extreme |= (gain == np.inf) & (now.value > np.log(EXTREME) * draws / 2)
        is_extreme |= (grain > 0.01) & (gain > 0.1 * grain**2)
        return (is_extreme & (gain > 1e-3)) | (grain > 0.25 * np.sqrt(draws))

    def _extrapolated(self, now: _Stage) -> tuple[np.ndarray, np.ndarray]:
        """The limit by Aitken's rule, and what rounding can do to it."""
        ratio = np.clip(np.nan_to_num(now.step / self.last.step, nan=0.1), 0, 0.7)
        x = now.x + np.nan_to_num(now.step) * ratio / (1 - ratio)
        grain = rounding_in_se(x, np.minimum(now.sharp, 1 / self.error_scale[self.rows]))[:, None]
        return x, 8 * EPSILON * (np.abs(x) + np.abs(np.nan_to_num(self.last.step))) + 2 * grain * now.spread

    def _record(self, now: _Stage, root: np.ndarray, is_converged: np.ndarray, stage: int, weight: float) -> np.ndarray:
        """Judge each row that converged at this stage, and say which are finished."""
        last, limit, rows, error_scale = self.last, self.limit, self.rows, self.error_scale[self.rows]
        (x, rounding), growth = self._extrapolated(now), now.spread / last.spread
        error = 3 * np.abs(x - limit.x[rows]) + rounding
        is_leaving, is_loose = now.is_leaving & last.is_leaving, now.is_loose & last.is_loose
        is_drifting = is_leaving.any(1) & now.is_loose.any(1)
        is_attained = ~is_drifting & ~is_loose.any(1)
        # Towards a finite end, as a scale goes to 0, all becomes level, and what drifts along with it stays finite.
        is_bounded = np.isfinite(np.where(now.step > 0, self.natural.box[1], self.natural.box[0]))
        is_runaway = is_drifting & ~(is_leaving & is_bounded).any(1)
        is_unconverged = (stage < 2) | (is_attained & ~(error <= 1e-4 * error_scale + 20 * rounding).all(1))
        # Under the weakest pulls, rounding may hide that a spread is still changing.
        was_held = limit.is_held[rows] & (weight < 1e-10)
        account = Limit(
            outcome=np.select(
                [is_unconverged, is_attained, is_runaway],
                [Outcome.UNCONVERGED, Outcome.ATTAINED, Outcome.RUNAWAY],
                Outcome.FLAT,
            ),
            x=x,
            error=error,
            value=now.value + (now.value - last.value) / 9 * (stage > 0),
            root=root,
            on_boundary=(now.margins < 0.6 * last.margins).any(1),
            is_held=was_held | (now.sharp > 1.5 * last.sharp) | (growth < 0.7) | (growth > 1.5),
            is_loose=np.where(is_runaway[:, None], is_leaving, is_loose | is_leaving),
            inside=limit.inside[rows] if stage else now.x,
        )
        for part, new in zip(limit, account, strict=True):
            part[rows[is_converged]] = new[is_converged]
        is_still = (error <= 1e-10 * error_scale + 64 * EPSILON * np.abs(x)) & (growth < 1.1)
        is_steady = is_still.all(1) & (stage >= 4)
        return is_converged & np.where(is_attained, is_steady, weight < max(DECISIVE_WEIGHT, 100 * self.noise))
