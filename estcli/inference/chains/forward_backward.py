"""The forward-backward and Viterbi recursions of a finite chain, as one scan in two semirings (Rabiner, 1989).

The log weight of a path is a sum of tables, each over a window of `depth` + 1 steps. A state of the recursion is the
last `depth` steps, oldest first, so a step's table is [state, next value]. Everything stays a logarithm, and nothing
underflows. Arrays end in the axes [step, problem].

The log total's gradient in the tables is their marginal probabilities, and its Hessian is their covariance. That is
found by the same recursions on dual numbers, which are held as complex ones (the expectation semiring of Eisner, 2002).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from estcli.numerics.precision import EPSILON
from estcli.numerics.scan import Recursion, Steps, fold, scan

CACHED = 1 << 17  # numbers in one array operation: few enough to stay in the cache
LOOP_WORK = 6000  # a join of more numbers than this takes longer than a turn of the plain loop
LEAST_RADIX = 4
TIE = 1e3 * EPSILON  # times the size of the log weights that are compared
NOTHING = -1e290  # a log weight that stands for -inf where that would be subtracted

Add = Callable[[np.ndarray, int], np.ndarray]  # a semiring's sum along an axis; its product is +


def log_sum(x: np.ndarray, axis: int) -> np.ndarray:
    top = np.maximum(x.real.max(axis, keepdims=True), NOTHING)
    weights = x.real - top
    total = np.exp(weights, out=weights).sum(axis)
    found = np.log(total) + top.squeeze(axis)
    if np.iscomplexobj(x):
        return found + 1j * ((weights * x.imag).sum(axis) / np.maximum(total, 1))
    return found


def greatest(x: np.ndarray, axis: int) -> np.ndarray:
    return x.max(axis)


class Tables(tuple[np.ndarray, ...]):
    """Of a run of steps. Each has an axis for each component at each step of the window, long or not."""


class _Semiring(Recursion):
    """Elements and states are log weights, and a log scale that keeps the greatest of those at 0."""

    axis = -2

    def __init__(self, add: Add, window: tuple[int, ...], states: int, problems: int) -> None:
        self.add, self.window, self.states = add, window, states
        self.work = states * math.prod(window) * problems

    def radix(self, count: int) -> int:
        return count + 1 if self.work > LOOP_WORK else max(LEAST_RADIX, count * self.work // CACHED)

    def take(self, fields: Steps, steps: slice) -> Steps:
        taken = super().take(fields, steps)
        if not isinstance(fields, Tables):
            return taken
        table = reduce(np.add, map(np.ascontiguousarray, taken))
        if table.shape[:-2] != self.window:
            table = np.broadcast_to(table, self.window + table.shape[-2:])
        return table.reshape(self.states, -1, *table.shape[-2:]), np.zeros((1, 1))

    def apply(self, state: Steps, element: Steps) -> Steps:
        """The state may have an axis in front, for the state before a stretch."""
        (weights, scale), (table, added) = state, element
        values = table.shape[1]
        old = weights.reshape(*weights.shape[:-3], values, -1, 1, *weights.shape[-2:])
        new = self.add(old + table.reshape(values, -1, *table.shape[1:]), -5)
        new = new.reshape(*weights.shape[:-2], *new.shape[-2:])
        top = np.maximum(new.real.reshape(-1, *new.shape[-2:]).max(0), NOTHING)
        new -= top
        return new, scale + added + top

    def join(self, first: Steps, second: Steps) -> Steps:
        if first[0].shape[1] != self.states:
            first = self.apply((np.log(np.eye(self.states))[..., None, None], 0.0), first)
        return self.apply(first, second)


class _Maps(Recursion):
    """An element gives the next state for each state."""

    def radix(self, count: int) -> int:
        return max(LEAST_RADIX, count * 8 // CACHED)

    def apply(self, state: Steps, element: Steps) -> Steps:
        return (np.take_along_axis(element[0], state[0], 0),)

    def join(self, first: Steps, second: Steps) -> Steps:
        return self.apply(first, second)


class Run(NamedTuple):
    length: int
    tables: Tables


class Trellis:
    """`step` has the number of values of each component. Before the first step, each has its first value."""

    def __init__(self, runs: Sequence[Run], step: tuple[int, ...], depth: int) -> None:
        self.runs, self.step, self.depth = runs, step, depth
        self.values, self.count = math.prod(step), sum(run.length for run in runs)
        self.states, self.window = self.values**depth, step * (depth + 1)
        self.problems = max(table.shape[-1] for run in runs for table in run.tables)

    def _semiring(self, add: Add) -> _Semiring:
        return _Semiring(add, self.window, self.states, self.problems)

    @property
    def _start(self) -> Steps:
        return np.log(np.eye(1, self.states))[0, :, None, None], np.zeros((1, 1))

    def log_total(self) -> np.ndarray:
        semiring, state = self._semiring(log_sum), self._start
        for length, tables in self.runs:
            state = fold(semiring, state, tables, length)
        return (log_sum(state[0], 0) + state[1])[0]

    def _scanned(self, add: Add, state: Steps, runs: Sequence[Run]) -> list[np.ndarray]:
        semiring, found = self._semiring(add), []
        for length, tables in runs:
            states = scan(semiring, state, tables, length)
            state = semiring.take(states, slice(length, None))
            found.append(states[0])
        return found

    def _backward(self, add: Add) -> list[np.ndarray]:
        """For each run, the weight of all that follows each of its steps. It is the forward recursion in a mirror."""
        order = [*np.arange(len(self.window)).reshape(-1, len(self.step))[::-1].ravel(), -2, -1]
        mirrored = [Run(n, Tables(x.transpose(order)[..., ::-1, :] for x in tables)) for n, tables in self.runs[::-1]]
        found = self._scanned(add, (np.zeros((self.states, 1, 1)), np.zeros((1, 1))), mirrored)[::-1]
        states = np.arange(self.states).reshape([self.values] * self.depth).T.ravel()
        return [(x if self.depth == 1 else x[states])[:, -2::-1] for x in found]

    def _scores(self, later: Sequence[np.ndarray] | None) -> Iterator[tuple[int, slice, np.ndarray]]:
        """In chunks of each run: [state, next value], the weight of a step and of all that follows it."""
        semiring = self._semiring(greatest)
        size = max(1, CACHED // (self.states * self.values * self.problems))
        for i, (length, tables) in enumerate(self.runs):
            for steps in (slice(start, min(start + size, length)) for start in range(0, length, size)):
                table = semiring.take(tables, steps)[0]
                shape = (self.states // self.values, self.values, steps.stop - steps.start)
                after = np.zeros((*shape, 1)) if later is None else later[i][:, steps].reshape(*shape, -1).copy()
                scores = table.reshape(self.values, *shape[:2], *table.shape[-2:]) + after
                yield i, steps, scores.reshape(self.states, *scores.shape[2:])

    def marginals(self, *, is_filtered: bool = False) -> list[list[np.ndarray]]:
        """The probability of each entry of each table, or its sum over the steps that share it."""
        earlier = self._scanned(log_sum, self._start, self.runs)
        found = [[np.zeros((*x.shape[:-1], self.problems), x.dtype) for x in run.tables] for run in self.runs]
        for i, steps, scores in self._scores(None if is_filtered else self._backward(log_sum)):
            logs = (scores + earlier[i][:, None, steps]).reshape(-1, *scores.shape[-2:])
            chances = np.exp(logs.real - logs.real.max(0))
            chances /= chances.sum(0)
            if np.iscomplexobj(logs):
                chances = chances * (1 + 1j * (logs.imag - (chances * logs.imag).sum(0)))
            chances = chances.reshape(self.window + chances.shape[-2:])
            for total in found[i]:
                summed = tuple(axis for axis, size in enumerate(total.shape[:-1]) if size == 1)
                total[..., steps if total.shape[-2] > 1 else slice(None), :] += chances.sum(summed, keepdims=True)
        return found

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """[step, problem, draw]: the values of independent paths, each step drawn given the last."""
        paths = np.empty((self.count, self.problems, count), np.min_scalar_type(self.values))
        state, problem, step = np.zeros(paths.shape[1:], int), np.arange(self.problems)[:, None], 0
        for _, _, scores in self._scores(self._backward(log_sum)):
            running = np.cumsum(np.exp(scores - log_sum(scores, 1)[:, None]), 1)[:, :-1]
            for shares in running.transpose(2, 1, 3, 0):
                value = (shares[:, problem, state] <= rng.random(state.shape)).sum(0)
                paths[step], state, step = value, (state * self.values + value) % self.states, step + 1
        return paths

    def _best_moves(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each move starts a best way to the end, and [state, problem, step] the state after the first such."""
        is_best = np.concatenate([_is_best(scores) for _, _, scores in self._scores(self._backward(greatest))], 2)
        kind = np.min_scalar_type(self.states + self.values)
        choices = self.values - (is_best * np.arange(self.values, 0, -1, dtype=kind)[:, None, None]).max(1, initial=1)
        following = (np.arange(self.states) * self.values % self.states).astype(kind)[:, None, None] + choices
        return is_best, following.swapaxes(1, 2)

    def best_path_of_each(self) -> np.ndarray:
        """[problem, step]: the values along a path of greatest weight."""
        return _followed(self._best_moves()[1], 0)[:, 1:] % self.values

    def best_paths(self, most: int) -> list[np.ndarray]:
        """The values along the paths of greatest weight, in lexicographic order. There is one problem."""
        is_best, following = self._best_moves()
        paths = [_followed(following, 0)[0]]
        while len(paths) < most:
            states = paths[-1]
            is_left = is_best[states[:-1], :, np.arange(self.count), 0]
            is_left &= np.arange(self.values) > states[1:, None] % self.values
            if not is_left.any():
                break
            step = np.flatnonzero(is_left.any(1))[-1]
            state = states[step] * self.values % self.states + is_left[step].argmax()
            paths.append(np.concatenate([states[: step + 1], _followed(following[..., step + 1 :], state)[0]]))
        return [states[1:] % self.values for states in paths]

    def log_weight(self, path: np.ndarray) -> float:
        """Of these values, for the one problem."""
        places = np.unravel_index(np.concatenate([np.zeros(self.depth, int), path]), self.step)
        total, start = 0.0, 0
        for length, tables in self.runs:
            index = [x[start + k : start + k + length] for k in range(self.depth + 1) for x in places]
            for table in tables:
                total += np.broadcast_to(table[..., 0], (*self.window, length))[(*index, np.arange(length))].sum()
            start += length
        return total


def _followed(following: np.ndarray, state: int) -> np.ndarray:
    """[problem, step]: this state, and each that follows it."""
    start = np.full((1, following.shape[1], 1), state, following.dtype)
    return scan(_Maps(), (start,), (following,), following.shape[-1])[0][0].astype(int)


def _is_best(scores: np.ndarray) -> np.ndarray:
    top = scores.max(1, keepdims=True)
    return scores >= top - TIE * (1 + np.abs(top))
