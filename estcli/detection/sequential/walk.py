"""How a random walk from 0 leaves an interval: after how many draws, and how often at the top.

Paths that take only the step's atoms are carried forward exactly, since rounding their places to a grid would change
which of them stop. Whatever else there is goes to the integral equation in `galerkin`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.base import ROUNDING, Chance, Seen
from estcli.detection.sequential import galerkin
from estcli.detection.sequential.steps import Step
from estcli.errors import NotConverged

NEGLIGIBLE = 1e-13  # of the chance that is sought: the walk is followed until no more than this is left
MOST_STATES = 1500  # of a lattice, between the barriers
MOST_LATTICE_DRAWS = 2**23
MOST_VISITS = 1_000_000  # places at which scattered atoms are followed
MOST_SOURCES = 300  # the same, where each also feeds the integral equation
MOST_ROUNDS = 20_000
PRODUCT_GAIN = 8  # a product of matrices runs about this much faster, for its operations, than one with a vector


class Passage(NamedTuple):
    draws: Seen  # their mean number
    top: Chance  # of leaving at or above the upper barrier
    rival_top: Chance  # the same under the other hypothesis
    least_top: float  # the upper barrier may rise to here and stop the same paths


class _Followed(NamedTuple):
    """What the paths on atoms gave. The `outcomes` are those of `galerkin.Mesh`."""

    outcomes: np.ndarray
    places: np.ndarray  # of those that were followed no further
    masses: np.ndarray
    least_top: float


def first_passage(step: Step, low: float, high: float) -> Passage:
    """A place within rounding of a barrier counts as beyond it. If the barriers cross, the first draw decides."""
    low, top = low + step.slack, high - step.slack
    if step.is_discrete:
        outcomes, errors, least_top = _on_atoms(step, min(low, top), top)
    else:
        (outcomes, errors), least_top = _on_line(step, min(low, top), top), high
        errors += step.slack * outcomes
    errors += (step.accuracy + ROUNDING) * outcomes[0] * outcomes
    if not (errors <= 0.1 * np.maximum(outcomes, NEGLIGIBLE)).all():
        raise NotConverged("The test takes too many draws, or its steps are too uneven, to reach a known accuracy.")
    own, rival = (Chance.of(max(value, 0), error) for value, error in zip(outcomes[1:], errors[1:], strict=True))
    return Passage(Seen(outcomes[0], errors[0]), own, rival.times_exp(-top), max(least_top, high))


def _on_line(step: Step, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """The visits less those on atoms solve the same equation, from what one step changes of those."""
    visited, weights, _ = _scattered(step, low, high, MOST_SOURCES)
    places, masses = _merged(np.concatenate(visited), np.concatenate(weights), step.slack)
    known = _outcomes(step, high, places, masses)
    if low == high:
        return known, np.zeros(3)

    def source(mesh: galerkin.Mesh) -> np.ndarray:
        changes = (mass * mesh.change_by_step(place) for place, mass in zip(places, masses, strict=True))
        return sum(changes, mesh.points(np.zeros(1), np.ones(1)))

    return galerkin.solve(step, low, high, source, known)


def _on_atoms(step: Step, low: float, high: float) -> tuple[np.ndarray, np.ndarray, float]:
    spacing = _spacing(step, high - low)
    if spacing:
        known, places, masses, least_top = _on_lattice(step, low, high, spacing)
    else:
        visited, weights, least_top = _scattered(step, low, high, MOST_VISITS)
        known = _outcomes(step, high, np.concatenate(visited[:-1]), np.concatenate(weights[:-1]))
        places, masses = visited[-1], weights[-1]
    if _is_done(known, masses):
        return known, masses.sum() * np.array([known[0], 1, 1]), least_top
    outcomes, errors = galerkin.solve(step, low, high, lambda mesh: mesh.points(places, masses), known)
    # Polynomials blur the atoms, so at each later draw one of them may fall on the wrong side of a barrier.
    blurred = masses.max() / masses.sum() * (outcomes[0] - known[0])
    return outcomes, errors + min(blurred, masses.sum()) * np.array([outcomes[0], 1, 1]), high


def _is_done(outcomes: np.ndarray, masses: np.ndarray) -> bool:
    return bool(masses.sum() <= NEGLIGIBLE * max(outcomes[1:].min(), NEGLIGIBLE**2))


def _outcomes(step: Step, high: float, places: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Of one draw from each of these places."""
    return np.array([np.ones(len(places)), step.beyond(high - places), step.rival_beyond(high - places)]) @ masses


def _scattered(step: Step, low: float, high: float, most: int) -> tuple[list[np.ndarray], list[np.ndarray], float]:
    """The places and masses after each number of draws, until little is left or they are too many."""
    places, masses, least_top = [np.zeros(1)], [np.ones(1)], math.inf
    seen, total = set[float](), 0
    for _ in range(MOST_ROUNDS):
        reached, weights = np.add.outer(places[-1], step.atoms).ravel(), np.outer(masses[-1], step.masses).ravel()
        least_top = min(least_top, reached[reached > high].min(initial=math.inf))
        is_live = (reached > low) & (reached <= high) & (weights > NEGLIGIBLE**3)
        reached, weights = _merged(reached[is_live], weights[is_live], step.slack)
        places.append(reached)
        masses.append(weights)
        if step.is_discrete:
            total += len(reached)
        else:  # a place that is visited again feeds the equation at no further cost
            seen.update(np.rint(reached / (step.slack or 1)).tolist())
            total = len(seen)
        if weights.sum() < NEGLIGIBLE**3 or total + len(reached) * len(step.atoms) > most:
            break
    return places, masses, least_top if least_top < math.inf else high


def _merged(places: np.ndarray, masses: np.ndarray, slack: float) -> tuple[np.ndarray, np.ndarray]:
    """In order, with those that only rounding parts taken as one."""
    order = np.argsort(places)
    starts = np.flatnonzero(np.diff(places[order], prepend=-np.inf) > slack / 8)
    return places[order][starts], np.add.reduceat(masses[order], starts) if starts.size else masses


def _spacing(step: Step, span: float) -> float | None:
    """That of the lattice on which all the atoms lie, as they do for counts, if it has few points in the span."""
    if not span or not len(step.atoms):
        return None
    gaps = step.atoms - step.atoms.min()
    if len(gaps) == 1:
        return span + 1
    spacing = gaps.max() / round(gaps.max() / np.diff(np.sort(gaps)).min())
    is_lattice = np.abs(gaps - spacing * np.rint(gaps / spacing)).max() <= step.slack / 8
    return spacing if is_lattice and span / spacing < MOST_STATES else None


def _on_lattice(step: Step, low: float, high: float, spacing: float) -> _Followed:
    """After n draws the walk is on a lattice that has slid by n times `drift`, and its states are counted from `low`.

    A draw is one of four matrices, as the lowest and the highest state do or don't change. Three more columns add up
    the outcomes, the rival's in units of exp(phase), where the phase is the height of the lowest state above `low`.
    """
    drift = step.atoms[step.masses.argmax()] % spacing
    jumps = np.rint((step.atoms - drift) / spacing).astype(int)
    size = int((high - low) / spacing) + 1

    def lattice(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How many points have entered from below, the phase, and whether the highest state is under the barrier."""
        entered = np.ceil((draws * drift - low) / spacing) - 1
        phase = draws * drift - low - entered * spacing
        return entered.astype(int), phase, low + phase + (size - 1) * spacing <= high

    def matrix(starts: np.ndarray, enters: int, has_highest: int) -> np.ndarray:
        """The rows of these states."""
        found, state = np.zeros((len(starts), size + 3)), starts[:, None] + jumps + enters
        count = size - 1 + has_highest
        row, atom = np.nonzero((state >= 0) & (state < count))
        found[row, state[row, atom]] = step.masses[atom]
        is_top = state >= count
        rival = np.exp(np.where(is_top, high - low - spacing * state, -np.inf))
        found[:, size:] = np.column_stack(
            [np.ones(len(starts)), is_top @ step.masses + step.far_above, rival @ step.masses]
        )
        return found

    kinds = np.zeros((4, size + 3, size + 3))
    for kind, (enters, has_highest) in zip(kinds, np.ndindex(2, 2), strict=True):
        kind[:size] = matrix(np.arange(size), enters, has_highest)
        kind[size:, size:] = np.diag([1, 1, math.exp(drift - enters * spacing)])

    (first, entered), _, (_, has_highest) = lattice(np.arange(2))
    state, done, least_top = matrix(np.array([first]), entered - first, has_highest)[0], 1, math.inf
    while True:
        entries, phases, have_highest = lattice(np.arange(done, 2 * done + 64))
        state, done = _times_word(state, kinds, 2 * np.diff(entries) + have_highest[1:]), 2 * done + 63
        least_top = min(least_top, (low + phases + (size - 1 + have_highest) * spacing).min())
        outcomes = state[size:] * [1, 1, math.exp(-phases[-1])]
        if _is_done(outcomes, state[:size]) or done > MOST_LATTICE_DRAWS:
            return _Followed(outcomes, low + phases[-1] + spacing * np.arange(size), state[:size], least_top)


def _times_word(state: np.ndarray, matrices: np.ndarray, word: np.ndarray) -> np.ndarray:
    """The state times each matrices[letter] in turn.

    A sliding lattice spells few distinct words of any length, so neighbouring letters are multiplied in pairs, each
    distinct pair once, for as long as that saves work.
    """
    while len(word) > 1:
        if len(word) % 2:
            state, word = state @ matrices[word[0]], word[1:]
        pairs, shorter = np.unique(word[::2] * len(matrices) + word[1::2], return_inverse=True)
        if len(pairs) * len(state) > PRODUCT_GAIN * len(shorter):
            break
        matrices, word = matrices[pairs // len(matrices)] @ matrices[pairs % len(matrices)], shorter
    for letter in word:
        state = state @ matrices[letter]
    return state
