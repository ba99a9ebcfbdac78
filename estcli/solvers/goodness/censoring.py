"""How new readings would have been censored, as far as the data show it, and the likelihood of what would be seen.

Readings in classes are put in the same classes. Otherwise a censored unit keeps its limit, and one that was seen draws
a limit beyond its value from the Kaplan-Meier estimate of the limits' law: the conditional bootstrap of Davison and
Hinkley (Bootstrap Methods and their Application, 1997, section 3.5).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from estcli.distributions.support import INFINITY, MINUS_INFINITY
from estcli.errors import Inapplicable
from estcli.graph.arithmetic import chain, equal, where
from estcli.graph.arrays import broadcast, concatenate, flatten
from estcli.graph.expr import Array, common_shape, constant, variable
from estcli.graph.structure import pick
from estcli.graph.sums import total
from estcli.inference.target import Factor, Variable
from estcli.model.model import Model, Observed
from estcli.numerics.survival import kaplan_meier

KINDS = EXACT, ABOVE, BELOW, BETWEEN = range(4)
FEW_VALUES = 16


def data_of(model: Model) -> dict[str, np.ndarray]:
    """The observation, as the values of the variables that a censored one takes up."""
    values = dict[str, np.ndarray]()
    for name, seen in (model.observation or {}).items():
        is_exact = seen.at_least is None or seen.at_most is None
        values |= {name: seen.values} if is_exact else _as_values(name, seen.at_least, seen.at_most)
    return values


def _as_values(name: str, low: Array, high: Array) -> dict[str, np.ndarray]:
    """All finite, so that no term that is left out has an undefined slope."""
    kind = np.select([low == high, high == np.inf, low == -np.inf], [EXACT, ABOVE, BELOW], BETWEEN)
    first, last = np.where(kind == BELOW, high, low), np.where(kind == ABOVE, low, high)
    return {name: first, f"{name}.last": last, f"{name}.kind": 1.0 * kind}


def ends_in(values: Mapping[str, Array], name: str, seen: Observed) -> tuple[np.ndarray, np.ndarray]:
    """Those of the interval in which each reading lies."""
    if not seen.is_censored:
        return values[name], values[name]
    kind = values[f"{name}.kind"]
    return np.where(kind == BELOW, -np.inf, values[name]), np.where(kind == ABOVE, np.inf, values[f"{name}.last"])


def censoring_of(y: Variable, seen: Observed) -> Classes | Limits | None:
    """None for exact readings, unless they are many draws of a few values, whose tallies are quicker to fit."""
    low, high, step = seen.at_least, seen.at_most, y.distribution.support.step
    weights = np.ones(y.shape) if seen.counts is None else seen.counts
    if low is None or high is None:
        law = y.distribution
        values = (
            None if law.event_shape else law.support.listed(min(y.symbol.size // math.prod(law.shape) // 2, FEW_VALUES))
        )
        return Classes(y, weights, *[np.unique(values)] * 2) if values and len(values) > 1 else None
    step_size = float(np.min(step.value)) if step is not None and step.is_constant else 0.0
    cuts = np.union1d([low - step_size, high], [-np.inf, np.inf])
    is_between = (low < high) & np.isfinite(high - low)
    if (np.searchsorted(cuts, high) - np.searchsorted(cuts, low - step_size) == 1).all():
        return Classes(y, weights, cuts[:-1] + step_size, cuts[1:])
    if is_between.any():
        raise Inapplicable(f"The intervals of `{y.name}` overlap, so how a new reading would be seen isn't known.")
    return Limits(y, weights, low, high)


class Classes(NamedTuple):
    """They cover the support, in order. The likelihood needs only their tallies: by row, where rows differ."""

    y: Variable
    weights: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def recorded(self, values: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """What would be seen of these values [data set, *shape]."""
        places, shape = np.searchsorted(self.high[:-1], values), self.y.distribution.shape
        count, rows = len(self.low), np.arange(math.prod(shape)).reshape(shape)
        cells = (np.arange(len(values)) * count + places.T).T * rows.size + rows
        weights = np.broadcast_to(self.weights, values.shape)
        tallies = np.bincount(cells.ravel(), weights.ravel(), len(values) * count * rows.size)
        seen = _as_values(self.y.name, self.low[places], self.high[places])
        return seen | {f"{self.y.name}.tallies": tallies.reshape(-1, count, *shape)}

    def factor(self) -> Factor:
        """The log likelihood of what `recorded` gives."""
        law = self.y.distribution
        low, high = (constant(x[1:-1].reshape(-1, *[1] * len(law.shape))) for x in (self.low, self.high))
        if np.array_equal(self.low, self.high):
            logs = [law.log_density(constant(value)) for value in self.low]
        else:
            logs = [law.log_between(MINUS_INFINITY, constant(self.high[0]))]
            logs += [law.log_between(low, high)] if len(self.low) > 2 else []
            logs += [law.log_between(constant(self.low[-1]), INFINITY)]
        parts = concatenate([broadcast(x, common_shape(x.shape, law.shape)) for x in logs])
        tallies = variable(f"{self.y.name}.tallies", (len(self.low), *law.shape))
        return Factor(total(chain(flatten(tallies), parts)))


class Limits(NamedTuple):
    """Each reading is exact, or is censored on one side."""

    y: Variable
    weights: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def recorded(self, values: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """What would be seen of these values [data set, *shape]."""
        own = np.where(np.isfinite(self.low), self.low, self.high)
        upper = _upper_limits(own, self.high == np.inf, self.weights, rng.random(values.shape))
        lower = -_upper_limits(-own, self.low == -np.inf, self.weights, rng.random(values.shape))
        is_above, is_below = values >= upper, (values <= lower) & (values < upper)
        low = np.where(is_above, upper, np.where(is_below, -np.inf, values))
        return _as_values(self.y.name, low, np.where(is_above, np.inf, np.where(is_below, lower, values)))

    def factor(self) -> Factor:
        """The log likelihood of what `recorded` gives."""
        y, law, kind = self.y.symbol, self.y.distribution, variable(f"{self.y.name}.kind", self.y.shape)
        terms = law.log_density(y)
        if (self.high == np.inf).any():
            terms = where(equal(kind, ABOVE), law.log_between(y, INFINITY), terms)
        if (self.low == -np.inf).any():
            terms = where(equal(kind, BELOW), law.log_between(MINUS_INFINITY, y), terms)
        return Factor(total(pick(broadcast(terms, y.shape), self.weights > 0)))


def _upper_limits(values: np.ndarray, is_censored: np.ndarray, weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """By inverting their estimated law beyond each value."""
    times, outlasting = kaplan_meier(values[weights > 0], is_censored[weights > 0], weights[weights > 0])
    own = outlasting[np.searchsorted(times, values).clip(max=len(times) - 1)]
    places = np.searchsorted(-outlasting, -uniform * own, "right")
    return np.where(is_censored, values, np.append(times, np.inf)[places])
