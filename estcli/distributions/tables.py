"""Laws with a finite list of values."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from estcli.distributions.base import Condition, Distribution, Gaussian, column
from estcli.distributions.entries import aligned
from estcli.distributions.family import Family
from estcli.distributions.parameters import NONNEGATIVE, PROBABILITY, parameter
from estcli.distributions.support import ROUNDING, ZERO, Event, Support, integers, magnitude
from estcli.errors import Invalid
from estcli.graph.arithmetic import absolute, chain, guard, log, maximum, minimum, square, where
from estcli.graph.arrays import filled, rearrange, stack, sum_last
from estcli.graph.expr import Array, Expr, Shape, common_shape, constant
from estcli.graph.program import evaluate
from estcli.graph.rewrite.factored import log_of

TOLERANCE = 1e-6  # how far a total may be from 1
NORMALIZE = " Correct them, or add `normalize: true`."


def side_by_side(entries: Sequence[Expr]) -> Expr:
    """The entries along a new last axis."""
    rows = stack(entries)
    return rearrange(rows, lambda x: np.moveaxis(x, 0, -1)) if len(rows.shape) > 1 else rows


def at_values(values: Mapping[str, Array], names: frozenset[str], row: int) -> str:
    """Words for one row of a batch, such as " at s = 2"."""
    shown = [
        f"{name} = {values[name][row % len(values[name])]:.4g}" for name in sorted(names) if values[name].ndim == 1
    ]
    return " at " + ", ".join(shown) if shown else ""


def check_shares(shares: Expr, values: Mapping[str, Array], subject: str, advice: str) -> None:
    """That they total 1 along the last axis, and that none is negative whatever the variables are.

    Values of the variables that make one negative, such as cutpoints out of order, are illegal, with density 0.
    """
    found = evaluate(shares, values)
    found = found if shares.names else found[None]
    totals = found.sum(-1)
    if len(faults := found[0][(found[0] < -ROUNDING) & (found == found[0]).all(0)]):
        raise Invalid(f"{subject} can't be negative, but one is {faults[0]:.7g}.")
    is_wrong = (np.abs(totals - 1) > TOLERANCE * np.abs(found).sum(-1)) | (np.isnan(totals) & shares.is_constant)
    if len(faults := np.argwhere(is_wrong)):
        place = at_values(values, shares.names, faults[0][0])
        raise Invalid(f"{subject} total {totals[tuple(faults[0])]:.7g}{place}, not 1.{advice}")


def pick(rng: np.random.Generator, shares: Array, size: Shape) -> Array:
    """Indices along the last axis, drawn with those probabilities."""
    running = np.cumsum(shares, -1)
    if running.size == running.shape[-1]:
        return np.searchsorted(running.ravel()[:-1], rng.random(size) * running.flat[-1], side="right")
    return (running[..., :-1] <= rng.random((*size, 1)) * running[..., -1:]).sum(-1)


class Table(Distribution):
    """Values and their probabilities, along the last axis. A number within `slack` of a value is that value."""

    def __init__(self, values: Expr, probabilities: Expr, slack: Expr = ZERO) -> None:
        self.values, self.probabilities, self.slack = values, probabilities, slack

    @property
    def shape(self) -> Shape:
        return common_shape(self.values.shape, self.probabilities.shape)[:-1]

    @property
    def support(self) -> Support:
        entries = tuple(
            rearrange(self.values, functools.partial(np.take, indices=i, axis=-1)) for i in range(self.values.shape[-1])
        )
        return Support(functools.reduce(minimum, entries), functools.reduce(maximum, entries), values=entries)

    def conditions(self) -> list[Condition]:
        return NONNEGATIVE._replace(rank=1).conditions(self.probabilities)

    def check(self, values: Mapping[str, Array]) -> None:
        check_shares(self.probabilities, values, "The probabilities", NORMALIZE)

    def _matches(self, y: Expr) -> Expr:
        return absolute(column(y) - self.values) <= self.slack

    def log_density(self, y: Expr) -> Expr:
        matches = self._matches(y)
        if matches.is_constant and (matches.value.sum(-1) == 1).all():
            return self.if_legal(sum_last(chain(matches, log_of(self.probabilities))))  # a sum over draws counts them
        return self.if_legal(log(sum_last(matches * self.probabilities)))

    def log_allowed(self, y: Expr) -> Expr:
        return self.if_legal(guard(0, sum_last(self._matches(y) * (self.probabilities > 0)) - 0.5))

    def log_probability(self, event: Event) -> Expr:
        low, high, without_low, without_high = map(column, event)
        is_after = where(without_low, low < self.values - self.slack, low <= self.values + self.slack)
        is_before = where(without_high, self.values + self.slack < high, self.values - self.slack <= high)
        return self.if_legal(log(sum_last(is_after * is_before * self.probabilities)))

    def mean(self) -> Expr:
        return sum_last(self.values * self.probabilities)

    def variance(self) -> Expr:
        return sum_last(square(self.values - column(self.mean())) * self.probabilities)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        size = (count, *shape)
        entries, shares = aligned([self.values, self.probabilities], values, (*shape, 1))
        places = pick(rng, shares, size)[..., None]
        drawn = np.take_along_axis(np.broadcast_to(entries, (*size, entries.shape[-1])), places, -1)[..., 0]
        return np.where((shares >= 0).all(-1), drawn, np.nan)


class Exact(Distribution):
    """A value seen without noise. A number within `slack` of it is that value."""

    def __init__(self, value: Expr) -> None:
        self.value, self.slack = value, ROUNDING * magnitude(value)

    @property
    def support(self) -> Support:
        return Support(self.value, self.value, values=(self.value,))

    def log_density(self, y: Expr) -> Expr:
        return guard(guard(0, y - self.value + self.slack), self.value - y + self.slack)

    log_allowed = log_density

    def log_probability(self, event: Event) -> Expr:
        return Table(side_by_side([self.value]), constant([1]), column(self.slack)).log_probability(event)

    def mean(self) -> Expr:
        return self.value

    def variance(self) -> Expr:
        return filled(ZERO, self.shape)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        return np.broadcast_to(aligned([self.value], values, shape)[0], (count, *shape)).copy()

    def gaussian(self) -> Gaussian:
        return Gaussian(self.value, sd=ZERO)


class OfClasses(Family):
    """A family with a list `p` of probabilities that total 1."""

    p: Expr

    def relations(self) -> dict[str, Condition]:
        return {"`p` must total 1": Condition(TOLERANCE - absolute(sum_last(self.p) - 1))}

    def check(self, values: Mapping[str, Array]) -> None:
        check_shares(self.p, values, "The entries of `p`", "")


class Categorical(OfClasses):
    """One of the classes 0, 1, ..., with probabilities p."""

    name, support_text, density_text = "categorical", "y = 0, ..., len(p) - 1", "p[y]"
    p: Expr = parameter(p=PROBABILITY._replace(rank=1))

    @property
    def _table(self) -> Table:
        return Table(constant(np.arange(self.p.shape[-1])), self.p)

    @property
    def shape(self) -> Shape:
        return self.p.shape[:-1]

    @property
    def support(self) -> Support:
        return integers(ZERO, constant(self.p.shape[-1] - 1))

    def log_inside(self, y: Expr) -> Expr:
        return self._table.log_density(y)

    def log_allowed(self, y: Expr) -> Expr:
        return self._table.log_allowed(y)

    def log_probability(self, event: Event) -> Expr:
        return self._table.log_probability(event)

    def moments(self) -> tuple[Expr, Expr]:
        return self._table.mean(), self._table.variance()

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        return self._table.draw(rng, values, count, shape)


def table(values: Sequence[Expr], probabilities: Sequence[Expr], normalize: bool = False) -> Distribution:
    entries, shares = side_by_side(values), side_by_side(probabilities)
    if normalize and shares.is_constant and not ((shares.value >= 0).all() and shares.value.sum(-1).all()):
        check_shares(shares, {}, "The probabilities", "")
    slack = ROUNDING * (absolute(entries) if entries.is_constant else side_by_side(list(map(magnitude, values))))
    return Table(entries, shares / column(sum_last(shares)) if normalize else shares, slack)
