"""Hamiltonian Monte Carlo, with all the chains advanced together as one batch.

Each iteration is a `leapfrog` path. Discrete entries move by Metropolis steps, and chains jump between modes by
independent draws from a fitted proposal.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.inference.montecarlo import bridge
from estcli.inference.montecarlo.density import Axis
from estcli.inference.montecarlo.draws import Draws
from estcli.inference.montecarlo.leapfrog import Metric, State, Tuning, fitted_root, transition
from estcli.inference.montecarlo.population import Proposal
from estcli.numerics.diagnostics import r_hat

CHAINS = 64
WINDOWS = (20, 25, 40, 20)  # of warm-up; the last tunes the step alone
CALL_WORK = 1e5  # what one evaluation costs beside its arithmetic
MOST_REFUSED = 40 * CHAINS  # jumps in a row: a proposal that is this poor would take longer to mix than any run lasts
FEW_VALUES = 12  # of a discrete entry, for a move to propose any of them
SHORTEST_STEP = 1e-4
MOST_DIVERGENT = 0.005  # of the paths
WORST_R_HAT = 1.02
# The excess of R-hat over 1, in units of its allowance, falls as 1 / length. Above SLIGHT it must fall to the share
# STALLED of the last run's, and it must start below HOPELESS, to be worth a longer run.
SLIGHT, STALLED, HOPELESS = 3.0, 0.8, 100.0


class Trace(NamedTuple):
    """Each field has axes (iterations, chains) in front."""

    u: np.ndarray
    discrete: np.ndarray
    log_density: np.ndarray
    gradient: np.ndarray
    acceptance: np.ndarray
    is_divergent: np.ndarray


class Chains:
    """Each run of draws starts with `warm_up`. `work` limits all the runs together."""

    def __init__(
        self, proposal: Proposal, pilot: Draws, work: float, rng: np.random.Generator, has_modes: bool
    ) -> None:
        self.density, self.proposal, self.rng, self._has_modes = proposal.density, proposal, rng, has_modes
        self.size, self.axes, self._work_left = self.density.size, self.density.axes, work
        # Flattened weights spread the starts over every mode, so that R-hat can tell if they never mix.
        assert pilot.log_weights is not None
        flattened = np.exp((pilot.log_weights - pilot.log_weights.max()) / (2 + self.size / 4))
        rows = rng.choice(len(flattened), CHAINS, p=flattened / flattened.sum())
        self.u, self.discrete = np.split(pilot.values[rows], [self.size], 1)
        if self.axes:
            spread = np.stack(list(map(self._scattered, self.axes, self.discrete.T)), 1)
            is_used = (self.density.log_density(self.u, spread) > -np.inf) & (np.arange(CHAINS) % 2 == 1)
            self.discrete = np.where(is_used[:, None], spread, self.discrete)
        self._refused = 0  # jumps in a row that no chain took
        self._state: State | None = None  # after the last path, unless a chain has been moved since
        self._could_move = False  # whether any discrete move has had a chance
        self._strides = np.maximum(1, np.abs(self.discrete).mean(0))
        root = proposal.parts.root[proposal.mixture.shares.argmax()]
        self.tuning = Tuning(Metric(root), 0.8 / max(1, self.size) ** 0.25, 1.9)
        self._divergent: list[np.ndarray] = []
        self._heights: list[np.ndarray] = []
        self._disagreement, self._left_when_warm = HOPELESS, work

    @property
    def drawing_work(self) -> float:
        """That since the last warm-up."""
        return self._left_when_warm - self._work_left

    def _scattered(self, axis: Axis, values: np.ndarray) -> np.ndarray:
        """Any value of a finite range, or one as far from these as they are from 0."""
        if math.isfinite(axis.last - axis.first) and axis.last - axis.first < 1e9:
            return axis.value(self.rng.integers(int(axis.first), int(axis.last) + 1, CHAINS))
        return axis.value(axis.index(values + (1 + np.abs(values)) * self.rng.standard_normal(CHAINS)))

    def _spend(self, evaluations: float) -> None:
        self._work_left -= evaluations * (CHAINS * self.density.work + CALL_WORK)
        if self._work_left < 0:
            raise NotConverged(
                "The Markov chains didn't mix within the budget. The posterior may have modes far apart, or a narrow"
                " ridge or funnel: try tighter priors, an ordering of like components, or a larger --tolerance."
            )

    def _advance(self) -> Trace:
        self._spend(1 + len(self.axes))
        if self.axes:
            height, self._state = self._sweep(self.density.log_density(self.u, self.discrete)), None
            if not self.size:
                return Trace(self.u, self.discrete, height, self.u, np.ones(CHAINS), np.zeros(CHAINS, bool))
        state = self._state or State(self.u, *self.density.slope(self.u, self.discrete))
        if self._has_modes and not self.axes and self._refused < MOST_REFUSED:
            state = self._jump(state)
        moved = transition(self.density, state, self.discrete, self.tuning, self.rng)
        self._spend(2.5 * (moved.steps + 1))
        self._state, self.u = moved.state, moved.state.x
        return Trace(self.u, self.discrete, *moved.state[1:], moved.acceptance, moved.is_divergent)

    def _jump(self, state: State) -> State:
        """An independent draw from the mixture about the modes, accepted by its weight.

        Each chain is given a part of the mixture, by the parts' shares of the density where it is. An offer from that
        same part is left unmade, since a path moves as well there. So a light mode costs little.
        """
        mixture, rng = self.proposal.mixture, self.rng
        here = mixture.weigh({"u": state.x, "discrete": self.discrete})
        homes = (here.log_ratios + np.log(mixture.shares) + rng.gumbel(size=here.log_ratios.shape)).argmax(1)
        goals = rng.choice(mixture.count, CHAINS, p=mixture.shares)
        rows = np.flatnonzero(goals != homes)
        if not rows.size:
            return state
        rows = rows[np.argsort(goals[rows])]
        offer = mixture.weigh(self.proposal.parts.draw(rng, np.bincount(goals[rows], minlength=mixture.count)))
        offered = State(offer.values["u"], *self.density.slope(offer.values["u"], self.discrete[rows]))
        log_ratios = offered.log_density - offer.log_density - (state.log_density - here.log_density)[rows]
        is_taken = np.log(rng.random(rows.size)) < log_ratios
        self._refused = 0 if is_taken.any() else self._refused + rows.size
        state = State(*(field.copy() for field in state))
        for field, new in zip(state, offered, strict=True):
            field[rows[is_taken]] = new[is_taken]
        return state

    def _sweep(self, height: np.ndarray) -> np.ndarray:
        """A move of each discrete entry. Some move another entry too, to get along a ridge or round a constraint."""
        for i, axis in enumerate(self.axes):
            offer = self.discrete.copy()
            offer[:, i] = self._moved(axis, offer[:, i], self._strides[i])
            j, is_paired = int(self.rng.integers(len(self.axes))), self.rng.random(CHAINS) < 0.25
            offer[is_paired, j] = self._moved(self.axes[j], offer[is_paired, j], self._strides[j])
            new = self.density.log_density(self.u, offer)
            self._could_move |= bool(((new > -np.inf) & (offer != self.discrete).any(1)).any())
            is_taken = np.log(self.rng.random(CHAINS)) < new - height
            self.discrete, height = np.where(is_taken[:, None], offer, self.discrete), np.where(is_taken, new, height)
        return height

    def _moved(self, axis: Axis, values: np.ndarray, stride: float) -> np.ndarray:
        """A symmetric proposal: any other of a few values, or a step of any size up to the stride."""
        index, rng, count = axis.index(values), self.rng, axis.last - axis.first + 1
        if count <= FEW_VALUES:
            turn = rng.integers(1, max(2, int(count)), len(values))
            return axis.value(axis.first + (index - axis.first + turn) % count)
        target = index + np.round((3 * stride) ** rng.random(len(values)) ** 0.5) * rng.choice([-1, 1], len(values))
        return axis.value(np.where((axis.first <= target) & (target <= axis.last), target, index))

    def _tuned_run(self, iterations: int, acceptance: float) -> Trace:
        """The step is tuned on the way, towards that rate of acceptance."""
        states = []
        for i in range(iterations):
            states.append(self._advance())
            gap = np.nan_to_num(np.nanmean(states[-1].acceptance) - acceptance) / (1 - acceptance)
            step = self.tuning.step * np.exp(0.4 * max(gap, -2) / (1 + i / 4) ** 0.7)
            self.tuning = self.tuning._replace(step=float(np.clip(step, SHORTEST_STEP, 1.2)))
        return Trace(*map(np.stack, zip(*states, strict=True)))

    def draw(self, count: int) -> Draws:
        """At least so many more. Their values are the coordinates, and then the discrete entries."""
        states = np.empty((math.ceil(count / CHAINS), CHAINS, self.size + len(self.axes)))
        for state in states:
            trace = self._advance()
            state[:, : self.size], state[:, self.size :] = trace.u, trace.discrete
            self._divergent.append(trace.is_divergent)
            self._heights.append(trace.log_density)
        return Draws(states.reshape(-1, states.shape[2]), chains=CHAINS)

    def disagreement(self, draws: Draws) -> float:
        """The excess of R-hat over 1, in units of its allowance. NaN if paths diverge, or that excess doesn't fall."""
        states = draws.values.reshape(-1, CHAINS, draws.values.shape[1])
        if self.axes and not np.ptp(states[..., self.size :], axis=(0, 1)).any() and not self._could_move:
            raise NotConverged("The discrete unknowns have too many values to list, and the Markov chains can't move.")
        before, self._disagreement = self._disagreement, (r_hat(states).max() - 1) / (WORST_R_HAT - 1)
        is_stuck = self._disagreement >= max(SLIGHT, STALLED * before)
        return np.nan if is_stuck or np.concatenate(self._divergent).mean() > MOST_DIVERGENT else self._disagreement

    def log_total(self, draws: Draws) -> tuple[float, float]:
        u, discrete = np.split(draws.values.reshape(-1, CHAINS, draws.values.shape[1]), [self.size], 2)
        return bridge.log_total(self.density.log_density, u, discrete, np.stack(self._heights), self.rng)

    def warm_up(self, acceptance: float, patience: int) -> None:
        self._divergent, self._heights, self._disagreement = [], [], HOPELESS
        for number, length in enumerate(WINDOWS, 1):
            trace = self._tuned_run(length * patience, acceptance)
            if self.tuning.step <= SHORTEST_STEP:
                raise NotConverged("The Markov chains can't move: the posterior is too sharp, or has no finite total.")
            if number == len(WINDOWS):
                self._left_when_warm = self._work_left
                break
            trace = Trace(*(field[len(field) // 4 :] for field in trace))
            is_sound = self._restart_stuck(trace)
            for i, axis in enumerate(self.axes):
                self._strides[i] = max(1, axis.index(trace.discrete[:, is_sound, i]).std())
            if self.size:
                self._retune(trace.u[:, is_sound], trace.gradient[:, is_sound], trace.acceptance, number > 1)

    def _restart_stuck(self, trace: Trace) -> np.ndarray:
        """Move the chains that are far below the rest, or can't move, to where others are. Says which were sound."""
        heights, rates = trace.log_density.mean(0), np.nan_to_num(trace.acceptance, nan=0.5).mean(0)
        floor = np.quantile(heights, 0.75) - 8 - 6 * np.median(trace.log_density.std(0))
        is_sound = (heights >= floor) & (rates >= np.median(rates) / 4)
        is_sound |= not is_sound.any()
        rows = np.where(is_sound, np.arange(CHAINS), self.rng.choice(np.flatnonzero(is_sound), CHAINS))
        self.u, self.discrete, self._state = self.u[rows], self.discrete[rows], None
        return is_sound

    def _retune(self, u: np.ndarray, slopes: np.ndarray, acceptance: np.ndarray, is_settled: bool) -> None:
        """A new metric; longer paths where successive draws are alike, and shorter where most end beyond a wall."""
        size, duration = self.size, self.tuning.duration
        # With several modes, the spread between them is no guide to the moves within one.
        centred = u - (u.mean((0, 1)) if not self._has_modes else u.mean(0))
        likeness = ((centred[1:] * centred[:-1]).mean((0, 1)) / np.square(centred).mean((0, 1))).max()
        if np.isnan(acceptance).mean() > 0.5:
            duration /= 2
        elif is_settled and likeness > 0.55:
            duration *= 1.8
        root = fitted_root(self.tuning.metric.root, centred.reshape(-1, size), slopes.reshape(-1, size))
        self.tuning = Tuning(Metric(root), self.tuning.step, min(duration, 12))
