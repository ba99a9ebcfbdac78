"""What the rules ask of a method: the law of the test's statistic under each hypothesis.

The statistic is log L, or the user's own in its own units. It may be infinite.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estcli.errors import NotConverged
from estcli.method import Method
from estcli.numerics.precision import EPSILON
from estcli.numerics.roots import find_brackets, find_roots

ROUNDING = 4 * EPSILON
DEFAULT_TOLERANCE = 0.01
MOST_EFFORT = 100  # so that a tolerance below 0.001 costs no more than that one

T = TypeVar("T")
LogTails = Callable[[np.ndarray, int], np.ndarray]
Attempts = Iterable[Callable[[], T | None]]  # methods, best first. One that doesn't fit gives None


def first_answer(attempts: Attempts[T]) -> T:
    """That of the first method that fits and reaches a known accuracy."""
    failure = NotConverged("No exact method fits this test, and drawing its data costs too much.")
    for attempt in attempts:
        try:
            answer = attempt()
            if answer is not None:
                return answer
        except NotConverged as reason:
            failure = reason
    raise failure


def search_until_done(
    f: Callable[[float], float | None],
    start: float,
    step_of: Callable[[float], float],
    growth: float,
    limits: tuple[float, float],
) -> None:
    """Drive the root finder on a costly function that keeps its own results, and gives None once it has what it needs.

    The first step is `step_of` the value at the start, and the steps grow until the sign changes or a limit is met.
    """

    def value(x: np.ndarray, if_done: float) -> np.ndarray:
        found = f(float(x[0]))
        return np.array([if_done if found is None else found])

    first = f(start)
    if first is None:
        return
    step = step_of(first)
    ends, values, is_found = find_brackets(
        lambda x, _: value(x, math.nan), np.array([start]), step, limits[int(step > 0)], np.array([first]), growth, 700
    )
    if is_found[0]:
        find_roots(lambda x, _: value(x, 0.0), ends, values, noise=0.0)


def log_of(x: float) -> float:
    return math.log(x) if x > 0 else -math.inf


class Chance(NamedTuple):
    """A probability and its absolute error, both as logarithms, so that no tail is too deep."""

    log: float = -math.inf
    log_error: float = -math.inf

    @staticmethod
    def of(value: float, error: float = 0.0) -> Chance:
        if math.isnan(value + error):
            raise NotConverged("A probability could not be worked out.")
        return Chance(log_of(value), log_of(error + ROUNDING * value))

    @staticmethod
    def of_log(log: float, relative_error: float = 0.0) -> Chance:
        if log == -math.inf:
            return Chance()
        return Chance(float(log), float(log) + log_of(relative_error + ROUNDING * (1 + abs(log))))

    @property
    def value(self) -> float:
        return float(np.exp(self.log))

    @property
    def error(self) -> float:
        return float(np.exp(self.log_error))

    @property
    def relative_error(self) -> float:
        return 0.0 if self.log_error == -math.inf else float(np.exp(self.log_error - self.log))

    @property
    def log_bound(self) -> float:
        """The log of the most that it can be."""
        return min(0.0, float(np.logaddexp(self.log, self.log_error)))

    def exceeds(self, other: Chance) -> bool:
        """Whether it is the greater, whatever their errors."""
        return bool(self.log > np.logaddexp(other.log, self.plus(other).log_error))

    def plus(self, other: Chance) -> Chance:
        return Chance(float(np.logaddexp(self.log, other.log)), float(np.logaddexp(self.log_error, other.log_error)))

    def minus(self, other: Chance) -> Chance:
        """0 if the other is larger."""
        log = self.log + log_of(-math.expm1(other.log - self.log)) if other.log < self.log else -math.inf
        return Chance(log, self.plus(other).log_error)

    def times(self, factor: float) -> Chance:
        return self.times_exp(log_of(factor))

    def times_exp(self, log_factor: float) -> Chance:
        return Chance(self.log + log_factor, self.log_error + log_factor)

    def widened(self, log_error: float) -> Chance:
        return self.plus(Chance(log_error=log_error))

    def complement(self) -> Chance:
        return Chance.of(max(0.0, -math.expm1(min(self.log, 0.0))), self.error)


class Split(NamedTuple):
    """P(S < t), P(S = t) and P(S > t), where equality is up to the statistic's rounding.

    Where S has no atom at t, `at` is only the mass that rounding or sampling can't place on either side.
    """

    below: Chance
    at: Chance
    above: Chance
    is_atom: bool = True

    def says_first(self, share: float = 0.0) -> Chance:
        """The chance of saying H0, for the test that says H1 above t and with probability `share` at t."""
        return self.below.plus(self.at.times(1 - share))

    def says_second(self, share: float = 0.0) -> Chance:
        return self.above.plus(self.at.times(share))

    def widened(self, log_below: float, log_above: float) -> Split:
        """With these added to the errors of its two sides."""
        return self._replace(below=self.below.widened(log_below), above=self.above.widened(log_above))

    @staticmethod
    def of_tail(at: Chance, beyond: Chance, side: int, is_atom: bool = True) -> Split:
        """From the chances at t and above it (side 1) or below it (-1)."""
        rest = at.plus(beyond).complement()
        return Split(rest, at, beyond, is_atom) if side > 0 else Split(beyond, at, rest, is_atom)

    @staticmethod
    def at_infinity(t: float) -> Split:
        """That of a finite statistic."""
        return Split(Chance.of(t > 0), Chance(), Chance.of(t <= 0))


class Law(ABC):
    """The distribution of the statistic under one hypothesis."""

    centre: float = 0.0  # a typical finite value
    spread: float = 1.0  # and a typical distance from it: searches start from these
    resolution: float = 0.0  # values this close are equal up to rounding

    @abstractmethod
    def split(self, t: float) -> Split:
        """Each part is accurate in relative terms. t may be infinite."""

    def rough_split(self, t: float, tolerance: float) -> Split:
        """A split that may stop at this relative error, where that saves work."""
        return self.split(t)

    def anew(self) -> Law:
        """An equal law that has been asked nothing, if laws of this kind can be equal.

        A split's last digits may depend on those before it. So what is remembered from one point of a sweep to the next
        is asked of such a law, and no result depends on which worker had the earlier points.
        """
        return self

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        """The atom nearest to t of those strictly between low and high, if there is one."""
        return None

    def atoms(self, reach: float, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The values and the masses of those that lie within `reach` of 0."""
        values = [-reach]
        while (atom := self.atom_near(values[-1], values[-1] + self.resolution, reach)) is not None:
            values.append(atom)
            if len(values) > most:
                raise NotConverged("The statistic takes too many separate values to follow each.")
        return np.array(values[1:]), np.array([self.split(t).at.value for t in values[1:]])

    def log_tails(self, levels: np.ndarray, side: int) -> np.ndarray:
        """[value or error, level]: the logs of the mass above (1) or below (-1) each level, and of its error."""
        splits = ((t, self.split(t)) for t in levels.tolist())
        return np.transpose([(x.above if side > 0 else x.below).widened(self.log_left_out(t, side)) for t, x in splits])

    def log_left_out(self, t: float, side: int) -> float:
        """A bound on the mass above (1) or below (-1) t that lies deeper in a tail than the law was followed."""
        return -math.inf


class Refined(Law):
    """A law that a search may ask roughly, and whose final splits are found with more care."""

    def __init__(self, rough: Law, split: Callable[[float], Split], log_tails: LogTails | None = None) -> None:
        self.rough, self._split, self._log_tails = rough, split, log_tails
        self.centre, self.spread, self.resolution = rough.centre, rough.spread, rough.resolution

    def split(self, t: float) -> Split:
        return self._split(t)

    def rough_split(self, t: float, tolerance: float) -> Split:
        return self.rough.rough_split(t, tolerance) if tolerance else self.split(t)

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        return self.rough.atom_near(t, low, high)

    def log_tails(self, levels: np.ndarray, side: int) -> np.ndarray:
        return (self._log_tails or super().log_tails)(levels, side)

    def log_left_out(self, t: float, side: int) -> float:
        return self.rough.log_left_out(t, side)


class Remembered(Law):
    """A law that finds each split only once."""

    def __init__(self, law: Law) -> None:
        self.law, self._split = law, cache(law.rough_split)
        self.centre, self.spread, self.resolution = law.centre, law.spread, law.resolution

    def split(self, t: float) -> Split:
        return self._split(t, 0.0)

    def rough_split(self, t: float, tolerance: float) -> Split:
        return self._split(t, tolerance)

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        return self.law.atom_near(t, low, high)


def rates_at(laws: Sequence[Law], threshold: float, *observed: float) -> list[Chance]:
    """The type I error and any p-value, then the type II error and the power if there is a second law."""
    rates = [laws[0].split(level).says_second(1) for level in (threshold, *observed)]
    for split in (law.split(threshold) for law in laws[1:]):
        rates += [split.says_first(), split.says_second(1)]
    return rates


def atom_between(laws: Sequence[Law], t: float, low: float, high: float) -> float | None:
    """Of the atoms of any of the laws that are clearly between low and high, the nearest to t."""
    resolution = max(law.resolution for law in laws)
    atoms = [law.atom_near(t, low + resolution, high - resolution) for law in laws]
    return min((atom for atom in atoms if atom is not None), key=lambda atom: abs(atom - t), default=None)


def nearest_between(values: np.ndarray, t: float, low: float, high: float) -> float | None:
    """`atom_near`, for sorted values."""
    inside = values[np.searchsorted(values, low, "right") : np.searchsorted(values, high)]
    if not inside.size:
        return None
    place = int(np.searchsorted(inside, t))
    return float(min(inside[max(place - 1, 0) : place + 1], key=lambda value: abs(value - t)))


class Region(NamedTuple):
    """The values of one observed number at which the test says H1."""

    values: Any  # as the result's `region`
    words: str  # such as "y > 1.645"
    error: Any = None  # in the shape of `values`


class Examples(NamedTuple):
    """Data sets of one variable that were scored, as values[..., draw] and how often each was drawn."""

    values: np.ndarray
    counts: np.ndarray
    log_ratios: np.ndarray
    accuracy: float  # of a log ratio


class Detector(NamedTuple):
    """A statistic's laws under H0 and H1. A generalised test has only the first."""

    method: Method
    laws: Sequence[Law]
    area: Callable[[], Chance] | None = None  # P(S1 > S0) + P(S1 = S0)/2
    region: Callable[[float, float], Region | None] | None = None  # where S > t, given t and the share at it
    bias: float = 0.0  # by which all the statistic's values may be off together
    examples: Examples | None = None
    plain_rule: Callable[[Any], Any] | None = None  # from the threshold, where the method itself shows one

    @property
    def null(self) -> Law:
        return self.laws[0]


class Sampling(NamedTuple):
    """What a call asks of any simulation."""

    seed: int = 0
    tolerance: float | None = None  # the relative standard error of each rate
    # The values at which rates will be read from these laws: the threshold, then any observed statistic.
    levels: Callable[[Sequence[Law]], Sequence[float]] = lambda _: [math.inf]
    threshold_error: Callable[[Sequence[Law]], float] = lambda _: 0.0  # that these laws leave

    @property
    def standard_error(self) -> float:
        return self.tolerance or DEFAULT_TOLERANCE

    @property
    def effort(self) -> float:
        """The factor on every limit of draws and work."""
        return min((DEFAULT_TOLERANCE / self.standard_error) ** 2, MOST_EFFORT)

    def generator(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])


class Seen(NamedTuple):
    """A number worked out from the observation, with its error."""

    value: float
    error: float = 0.0
