"""Sequences of ever finer rules, each made when it is first asked for, and refining an answer along one."""

from __future__ import annotations

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from estcli.inference.integrate.mass.located import Located
from estcli.inference.integrate.points import Points
from estcli.method import Method
from estcli.numerics.precision import EPSILON

RULE_WORK = 3e9  # elementwise operations for one rule
CHEAP_WORK = 3e7  # in a rule, past which less is asked of it
MOST_BLOCK_NUMBERS = 4e7

Question = Callable[[Points, "np.ndarray | None"], tuple[np.ndarray, np.ndarray]]  # last answer -> answer, scale


class OverBudget(Exception):
    """A rule needs more evaluations than it may have."""


class Answer(NamedTuple):
    value: np.ndarray
    scale: np.ndarray
    change: float  # in units of the scale
    points: Points

    def admits(self, other: Answer) -> bool:
        return _change(other.value, self.value, self.scale) <= 10 * (self.change + other.change)


class Refinement(ABC):
    method: Method
    follows_kinks = False

    def __init__(self, located: Located) -> None:
        self.located, self.integrand, self.size = located, located.integrand, located.integrand.size
        self.rules: list[Points] = []
        self._is_exhausted = False

    @abstractmethod
    def pilot(self) -> Points | None:
        """A rough rule for the density alone, which needs no scales. None if there is none within the budget."""

    @abstractmethod
    def _next(self) -> Points | None:
        """None once the budget is spent."""

    def _begin_question(self, needed: int) -> int:
        """The number of the rule to start from, for a question that must be put to at least `needed` of them."""
        return max(0, len(self.rules) - needed)

    def _most_points(self, least: float) -> float:
        """In one rule, as time and memory allow: `least` are affordable however costly each one is."""
        storable = MOST_BLOCK_NUMBERS / self.integrand.block.numbers if self.integrand.block else np.inf
        return min(max(least, RULE_WORK / self.integrand.work), storable)

    def _from_coarse_to_fine(self, needed: int) -> Iterator[Points]:
        for number in itertools.count(self._begin_question(needed)):
            if number == len(self.rules):
                if self._is_exhausted or (points := self._next()) is None:
                    self._is_exhausted = True
                    return
                self.rules.append(points)
            yield self.rules[number]

    def refine(
        self, ask: Question, guess: np.ndarray | None, tolerance: float, enough: float, *, is_kinked: bool
    ) -> Answer | None:
        """Take ever finer rules until two agree, or three where kinks make the errors erratic.

        Where the budget ends first, the error is taken to fall only slowly.
        """
        is_erratic = is_kinked and not self.follows_kinks
        answer, before = None, np.inf if is_erratic else 0.0
        with contextlib.suppress(OverBudget):
            for count, points in enumerate(self._from_coarse_to_fine(3 if is_erratic else 2)):
                value, scale = ask(points, guess)
                if count and guess is not None:
                    change = _change(value, guess, scale)
                    doubt = max(change, before) if is_erratic else change
                    if doubt <= min(enough, tolerance * max(1, points.cost / CHEAP_WORK) ** 2):
                        return Answer(value, scale, doubt, points)
                    earlier = before if is_erratic and before < np.inf else min(before / 2, 10 * change)
                    answer, before = Answer(value, scale, max(2 * change, earlier), points), change
                guess = value
        return answer


def _change(value: np.ndarray, before: np.ndarray, scale: np.ndarray) -> float:
    """The greatest, in units of the scale, beyond what rounding explains."""
    if (np.isfinite(value) != np.isfinite(before)).any():
        return np.inf
    gaps = np.abs(value - before) - 8 * EPSILON * np.abs(value)
    return float(np.max(gaps / scale, initial=0, where=gaps > 0))
