"""Markov chains: Hamiltonian paths, Metropolis moves of the discrete unknowns, and jumps between modes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.derivatives import gradient
from estcli.graph.program import Program
from estcli.inference.integrate.integrand.density import take
from estcli.inference.integrate.mass.located import Located
from estcli.inference.integrate.measure import Approximation
from estcli.inference.integrate.points import Points
from estcli.inference.montecarlo import bridge
from estcli.inference.montecarlo.draws import DEFAULT_TOLERANCE, GROUPS, MOST_GROWTH, MOST_NUMBERS
from estcli.inference.montecarlo.proposal import Batch, Proposal
from estcli.inference.optimize.problem.lattice import Axis
from estcli.method import Method
from estcli.numerics.diagnostics import r_hat
from estcli.numerics.hamiltonian import Tuning, fitted_root, transition

WINDOWS = (20, 25, 40, 20)  # of warm-up; the last tunes the step alone
WORK = 3.5e10  # elementwise operations, at the default tolerance
CALL_WORK = 1e5  # what one evaluation costs beside its arithmetic
FEW_VALUES = 12
SHORTEST_STEP = 1e-4
LEAST_ITERATIONS = 120
MOST_DIVERGENT = 0.005
WORST_R_HAT = 1.02
HOPELESS = 100.0  # how many times its allowance the excess of R-hat over 1 can be, and still be worth a longer run

HAMILTONIAN = Method(
    "Hamiltonian Monte Carlo", "Quadrature is out of reach, and no fitted proposal matched the density well enough."
)
METROPOLIS = Method("Metropolis sampling", "The discrete unknowns have too many combinations to sum.")


class Trace(NamedTuple):
    """Each field has axes (iterations, chains) in front."""

    u: np.ndarray
    discrete: np.ndarray
    log_density: np.ndarray
    gradient: np.ndarray
    acceptance: np.ndarray
    is_divergent: np.ndarray


class Chains:
    """GROUPS chains, advanced together. Each run of draws starts with `warm_up`."""

    doubt: float
    _traces: list[Trace]

    def __init__(
        self, located: Located, proposal: Proposal, pilot: Batch, tolerance: float, rng: np.random.Generator
    ) -> None:
        integrand, search = located.integrand, located.search
        self.integrand, self.layout, self.axes = integrand, search.discrete, search.lattice.axes
        self.proposal, self.rng, self._has_modes = proposal, rng, len(located.frames.owner) > 1
        self.method = HAMILTONIAN if integrand.size else METROPOLIS
        self.first_count = max(LEAST_ITERATIONS * GROUPS, 0.7 / tolerance**2)
        self.budget = WORK * max(1, DEFAULT_TOLERANCE / tolerance) ** 2
        self._program = Program(integrand.log_value, *gradient(integrand.log_value, integrand.layout.symbols))
        # Flattened weights spread the starts over every mode, so that R-hat can tell if they never mix.
        flattened = np.exp((pilot.log_weights - pilot.log_weights.max()) / (2 + self.integrand.size / 4))
        rows = rng.choice(len(flattened), GROUPS, p=flattened / flattened.sum())
        self.u, self.discrete = pilot.u[rows], np.empty((GROUPS, 0))
        if self.axes:
            self.discrete = self.layout.pack(take(integrand.cases, pilot.owner[rows]))
            spread = search.lattice.draw(rng, 1 + np.abs(self.discrete))
            is_used = (self._log_density(self.u, spread) > -np.inf) & (np.arange(GROUPS) % 2 == 1)
            self.discrete = np.where(is_used[:, None], spread, self.discrete)
        self.could_move = False  # whether any discrete move has had a chance
        self._strides = np.maximum(1, np.abs(self.discrete).mean(0))
        root = proposal.frames.root[proposal.shares.argmax()]
        self.tuning = Tuning(root, 0.8 / max(1, self.integrand.size) ** 0.25, 1.9)

    def _spend(self, evaluations: float) -> None:
        self.budget -= evaluations * (GROUPS * self.integrand.work + CALL_WORK)
        if self.budget < 0:
            raise NotConverged(
                "The Markov chains didn't mix within the budget. The posterior may have modes far apart, or a narrow"
                " ridge or funnel: try tighter priors, an ordering of like components, or a larger --tolerance."
            )

    def _log_density(self, u: np.ndarray, discrete: np.ndarray) -> np.ndarray:
        return self.integrand.with_cases(self.layout.split(discrete)).log_density(u, slice(None))

    def _slope(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, *slopes = self._program(self.integrand.layout.split(u) | self.layout.split(self.discrete))
        joined = self.integrand.layout.join(slopes)
        return np.where(value < np.inf, value, -np.inf), np.where(np.isfinite(joined), joined, 0)

    def _advance(self) -> Trace:
        self._spend(1 + len(self.axes))
        if self.axes:
            height = self._sweep(self._log_density(self.u, self.discrete))
            if not self.integrand.size:
                return Trace(self.u, self.discrete, height, self.u, np.ones(GROUPS), np.zeros(GROUPS, bool))
        elif self._has_modes:
            self._jump(self._log_density(self.u, self.discrete))
        moved = transition(self._slope, self.u, self.tuning, self.rng)
        self._spend(2.5 * moved.steps)
        self.u = moved.x
        return Trace(self.u, self.discrete, *moved[1:-1])

    def _jump(self, height: np.ndarray) -> None:
        """An independent draw from the mixture about the modes, accepted by its weight."""
        offer = self.proposal.draw(self.rng, GROUPS)
        own = height - self.proposal.log_density(np.zeros(GROUPS, int), self.u)
        self.u = np.where((np.log(self.rng.random(GROUPS)) < offer.log_weights - own)[:, None], offer.u, self.u)

    def _sweep(self, height: np.ndarray) -> np.ndarray:
        """A move of each discrete entry. Some move another entry too, to get along a ridge or round a constraint."""
        for i, axis in enumerate(self.axes):
            offer = self.discrete.copy()
            offer[:, i] = self._moved(axis, offer[:, i], self._strides[i])
            j, is_paired = self.rng.integers(len(self.axes)), self.rng.random(GROUPS) < 0.25
            offer[is_paired, j] = self._moved(self.axes[j], offer[is_paired, j], self._strides[j])
            new = self._log_density(self.u, offer)
            self.could_move |= bool(((new > -np.inf) & (offer != self.discrete).any(1)).any())
            is_taken = np.log(self.rng.random(GROUPS)) < new - height
            self.discrete, height = np.where(is_taken[:, None], offer, self.discrete), np.where(is_taken, new, height)
        return height

    def _moved(self, axis: Axis, values: np.ndarray, stride: float) -> np.ndarray:
        """A symmetric proposal: any other of a few values, or a step of any size up to the stride."""
        index, rng = axis.index(values), self.rng
        if axis.count <= FEW_VALUES:
            turn = rng.integers(1, max(2, int(axis.count)), len(values))
            return axis.value(axis.first + (index - axis.first + turn) % axis.count)
        target = index + np.round((3 * stride) ** rng.random(len(values)) ** 0.5) * rng.choice([-1, 1], len(values))
        return axis.value(np.where((axis.first <= target) & (target <= axis.last), target, index))

    def run(self, iterations: int, acceptance: float | None = None) -> Trace:
        """With a target for the acceptance, the step is tuned on the way."""
        states = []
        for i in range(iterations):
            states.append(self._advance())
            if acceptance is not None:
                gap = np.nan_to_num(np.nanmean(states[-1].acceptance) - acceptance) / (1 - acceptance)
                step = self.tuning.step * np.exp(0.4 * max(gap, -2) / (1 + i / 4) ** 0.7)
                self.tuning = self.tuning._replace(step=float(np.clip(step, SHORTEST_STEP, 1.2)))
        return Trace(*map(np.stack, zip(*states, strict=True)))

    def grow(self, count: float) -> Points:
        """The doubt is how far R-hat exceeds its allowance. It is inf if paths diverge, or that excess doesn't fall."""
        done = sum(len(own.u) for own in self._traces)
        count = min(count, MOST_GROWTH * done * GROUPS or count)
        if count * (self.integrand.size + self.layout.size) > MOST_NUMBERS:
            raise NotConverged("The tolerance needs more draws than fit in memory.")
        self._traces.append(self.run(math.ceil(count / GROUPS) - done))
        trace = Trace(*map(np.concatenate, zip(*self._traces, strict=True)))
        if self.axes and not np.ptp(trace.discrete, axis=(0, 1)).any() and not self.could_move:
            raise NotConverged("The discrete unknowns have too many values to list, and the Markov chains can't move.")
        excess = (r_hat(np.concatenate([trace.u, trace.discrete], 2)).max() - 1) / (WORST_R_HAT - 1)
        is_hopeless = trace.is_divergent.mean() > MOST_DIVERGENT or excess >= max(3, 0.8 * self.doubt)
        self._traces, self.doubt, total = [trace], np.inf if is_hopeless else excess, trace.log_density.size
        u, discrete = (field.reshape(total, field.shape[2]) for field in trace[:2])
        return Points(self.integrand.with_cases(self.layout.split(discrete)), u, np.arange(total))

    def log_total(self) -> Approximation:
        return bridge.log_total(self._log_density, *self._traces[0][:3], self.rng)

    def warm_up(self, acceptance: float, patience: int) -> None:
        self._traces, self.doubt = [], HOPELESS
        for number, length in enumerate(WINDOWS, 1):
            trace = self.run(length * patience, acceptance)
            if self.tuning.step <= SHORTEST_STEP:
                raise NotConverged("The Markov chains can't move: the posterior is too sharp, or has no finite total.")
            if number == len(WINDOWS):
                break
            trace = Trace(*(field[len(field) // 4 :] for field in trace))
            is_sound = self._restart_stuck(trace)
            self._strides = np.maximum(1, trace.discrete[:, is_sound].std((0, 1)) / [axis.step for axis in self.axes])
            if self.integrand.size:
                self._retune(trace.u[:, is_sound], trace.gradient[:, is_sound], trace.acceptance, number > 1)

    def _restart_stuck(self, trace: Trace) -> np.ndarray:
        """Move the chains that are far below the rest, or can't move, to where others are. Says which were sound."""
        heights, rates = trace.log_density.mean(0), np.nan_to_num(trace.acceptance, nan=0.5).mean(0)
        floor = np.quantile(heights, 0.75) - 8 - 6 * np.median(trace.log_density.std(0))
        is_sound = (heights >= floor) & (rates >= np.median(rates) / 4)
        is_sound |= not is_sound.any()
        rows = np.where(is_sound, np.arange(GROUPS), self.rng.choice(np.flatnonzero(is_sound), GROUPS))
        self.u, self.discrete = self.u[rows], self.discrete[rows]
        return is_sound

    def _retune(self, u: np.ndarray, slopes: np.ndarray, acceptance: np.ndarray, is_settled: bool) -> None:
        """A new metric; longer paths where successive draws are alike, and shorter where most end beyond a wall."""
        size, duration = self.integrand.size, self.tuning.duration
        # With several modes, the spread between them is no guide to the moves within one.
        centred = u - (u.mean((0, 1)) if not self._has_modes else u.mean(0))
        likeness = ((centred[1:] * centred[:-1]).mean((0, 1)) / np.square(centred).mean((0, 1))).max()
        if np.isnan(acceptance).mean() > 0.5:
            duration /= 2
        elif is_settled and likeness > 0.55:
            duration *= 1.8
        root = fitted_root(self.tuning.root, centred.reshape(-1, size), slopes.reshape(-1, size))
        self.tuning = Tuning(root, self.tuning.step, min(duration, 12))
