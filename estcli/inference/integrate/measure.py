"""A normalised Target: what can be asked of a posterior, whichever method found it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.expr import Array, Expr
from estcli.inference.target import Variable
from estcli.method import Method

AGREEMENT = 1e-6  # of two log totals, beyond their errors
MOST_LISTED = 10_000  # values whose probabilities are given one by one


class Approximation(NamedTuple):
    """A value and the absolute error that it stays within: for a sampled one, 3 standard errors."""

    value: Array
    error: Array


def totals_disagree(first: Approximation, second: Approximation) -> bool:
    """Whether two log totals of one density show that one of them has missed some mass."""
    return bool(abs(first.value - second.value) > 2 * (first.error + second.error) + AGREEMENT)


class Expectation(NamedTuple):
    """A quantity's mean, the error of that mean, and its sd, each in the quantity's shape.

    The mean is not finite where it doesn't exist or the quantity is undefined, and the sd is inf with no variance.
    """

    mean: Array
    error: Array
    sd: Array
    sd_error: Array = 0.0  # of a sampled sd. A rule's is covered by `error`


class Measure(ABC):
    """exp(log_value) divided by its total. A quantity is an expression of the unknowns, of any shape.

    `expect` and `covariance` take the unknowns, and the quantities for which the measure was made. A question that
    isn't answered to a known accuracy raises NotConverged, and leaves the measure fit for others.
    """

    method: Method
    notes: Sequence[str] = ()
    is_sampled = False

    @abstractmethod
    def log_total(self) -> Approximation:
        """The log of the total that was divided out."""

    @abstractmethod
    def expect(self, quantity: Expr) -> Expectation: ...

    def probability(self, chance: Expr) -> Approximation:
        """The mean of any expression that lies between 0 and 1."""
        return Approximation(*self.expect(chance)[:2])

    @abstractmethod
    def quantiles(self, quantity: Expr, probabilities: Sequence[float]) -> Approximation:
        """The least values with F >= p, for 0 < p < 1: the quantity's shape, then an axis over the probabilities."""

    @abstractmethod
    def covariance(self, quantities: Sequence[Expr]) -> Approximation:
        """Of their entries, flattened in order. Its one error is relative to the product of the two sds.

        The row of an entry with no variance means nothing.
        """

    def probabilities(self, unknown: Variable) -> list[dict[float, float]] | None:
        """Value -> probability for each component of an unknown, or None unless its support is finite."""
        return None

    def probabilities_by_value(self, unknown: Variable) -> dict[float, np.ndarray] | None:
        """The same, as each value's probabilities in the unknown's shape."""
        tables = self.probabilities(unknown)
        values = dict.fromkeys(value for table in tables or () for value in table)
        return {v: np.reshape([table.get(v, 0.0) for table in tables or ()], unknown.shape) for v in values} or None

    def resample(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        """Equally weighted draws of all the unknowns, each as [draw, *shape]."""
        raise NotConverged("The method that found this posterior gives no draws from it.")

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        """The same, for a user to keep: spread as the measure is, and not only over the points that stand for it."""
        return self.resample(rng, count)

    def hpd(self, level: float) -> list[tuple[float, float]] | None:
        """The intervals of highest density that hold this probability, if there is just one continuous unknown."""
        return None


class Each(NamedTuple):
    """The log total, and the mean of each quantity, for every data set of a batch. NaN where one has none."""

    log_total: np.ndarray
    means: list[np.ndarray]
