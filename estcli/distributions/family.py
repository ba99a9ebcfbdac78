"""Named families. Each states its parameters and its mathematics inside its support; the guards are added here."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar, Self

import numpy as np

from estcli.distributions.base import Condition, Distribution
from estcli.distributions.entries import aligned
from estcli.distributions.parameters import Parameter, shown
from estcli.distributions.support import (
    INFINITY,
    LINE,
    MINUS_INFINITY,
    ONE,
    POSITIVE_LINE,
    ZERO,
    Event,
    Support,
    is_infinite,
    on_lattice,
)
from estcli.errors import Inapplicable, Invalid
from estcli.graph.analysis.signs import whole_inputs
from estcli.graph.arithmetic import absolute, exp, log, logaddexp, maximum, strict_guard, where, within
from estcli.graph.arrays import broadcast, filled
from estcli.graph.expr import Array, Expr, Operand, Shape, as_expr
from estcli.graph.rewrite.factored import log_of
from estcli.graph.rewrite.identities import is_reciprocal, squared
from estcli.graph.special.logs import log1mexp
from estcli.graph.structure import entry

CANCELLING = 1e-5  # two log tails this close leave their difference fewer than eleven digits
LEVEL = 1e-3  # a log density that changes by less than this has a fourth-order Gauss error below rounding


class Family(Distribution):
    """`arguments` are as the spec names them. Each declared parameter becomes an attribute, in its standard form."""

    name: ClassVar[str]
    support_text: ClassVar[str]
    density_text: ClassVar[str]
    parameters: ClassVar[dict[str, Parameter]] = {}
    numpy_sampler: ClassVar[str]  # the method of NumPy's Generator that draws it, unless it has its own `sample`

    def __init_subclass__(cls) -> None:
        cls.parameters = {name: x for name, x in vars(cls).items() if isinstance(x, Parameter)} or cls.parameters

    def __init__(self, **arguments: Operand) -> None:
        self.arguments = {name: as_expr(argument) for name, argument in arguments.items()}
        for attribute, parameter in self.parameters.items():
            setattr(self, attribute, parameter.read(self.arguments))

    @classmethod
    def signature(cls) -> str:
        return f"{cls.name}({', '.join(map(str, cls.parameters.values()))})"

    def ingredients(self) -> Iterator[Expr]:
        return iter(self.arguments.values())

    def rebuilt(self, change: Callable[[Expr], Expr]) -> Self:
        return type(self)(**{name: change(argument) for name, argument in self.arguments.items()})

    def of_entry(self, shape: Shape, index: int) -> Self | None:
        if self.event_shape or any(x.domain.rank for p in self.parameters.values() for x in p.spellings.values()):
            return super().of_entry(shape, index)
        return type(self)(**{name: entry(broadcast(x, shape), index) for name, x in self.arguments.items()})

    def relations(self) -> dict[str, Condition]:
        """What the parameters must satisfy together, under the words that say so."""
        return {}

    def conditions(self) -> list[Condition]:
        of_each = [each for parameter in self.parameters.values() for each in parameter.conditions(self.arguments)]
        return of_each + list(self.relations().values())

    def whole_arguments(self) -> dict[str, str]:
        spellings = {name: spelling for x in self.parameters.values() for name, spelling in x.spellings.items()}
        whole = {name: x for name, x in self.arguments.items() if x.names and spellings[name].domain.is_whole}
        return {used: f"`{name}` of `{self.name}`" for name, x in whole.items() for used in whole_inputs(x) or ()}

    def check_arguments(self) -> None:
        """Raise Invalid for arguments that are illegal whatever the variables are."""
        for parameter in self.parameters.values():
            parameter.check(self.name, self.arguments)
        _ = self.shape  # it raises if the sizes don't match
        for words, (margin, is_strict, _) in self.relations().items():
            if margin.is_constant and not (margin.value > 0 if is_strict else margin.value >= 0).all():
                given = ", ".join(f"{name}={shown(x)}" for name, x in self.arguments.items())
                raise Invalid(f"In `{self.name}({given})`, {words}.")

    @abstractmethod
    def log_inside(self, y: Expr) -> Expr:
        """The log density on the support, ends included, at legal parameters."""

    def log_density(self, y: Expr) -> Expr:
        support = self.support
        inside = within(self.log_inside(y), y, support.low, support.high)
        return filled(self.if_legal(on_lattice(inside, y, support) if y.is_constant else inside), y.shape)

    def moments(self) -> tuple[Expr, Expr] | None:
        """The mean and the variance, if they have a closed form."""
        return None

    def mean(self) -> Expr:
        return closed[0] if self.is_proper and (closed := self.moments()) else super().mean()

    def variance(self) -> Expr:
        return closed[1] if self.is_proper and (closed := self.moments()) else super().variance()

    def sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        """Draws of that size. `values` holds legal values of each parameter, in order."""
        return getattr(rng, self.numpy_sampler)(*values.values(), size=size)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        if not self.is_proper:
            raise Inapplicable(f"This `{self.name}` is improper, so nothing can be drawn from it: give a proper prior.")
        size = (count, *shape)
        *arrays, log_legal = aligned([*(getattr(self, x) for x in self.parameters), self.if_legal(ZERO)], values, shape)
        is_legal = log_legal == 0
        if not is_legal.any():
            return np.full(size, np.nan)
        if not is_legal.all():
            # NumPy refuses a whole call for one illegal entry, so a legal one stands in for those.
            is_legal = np.broadcast_to(is_legal, size)
            arrays = [np.where(is_legal, x, np.broadcast_to(x, size).flat[is_legal.argmax()]) for x in arrays]
        return np.where(is_legal, self.sample(rng, size, **dict(zip(self.parameters, arrays, strict=True))), np.nan)


class WithTails(Family):
    """A family whose two tails have formulas. On a lattice they are given integers."""

    @abstractmethod
    def log_below(self, y: Expr) -> Expr:
        """log P(Y <= y), inside the support."""

    @abstractmethod
    def log_above(self, y: Expr) -> Expr:
        """log P(Y > y), inside the support."""

    def log_probability(self, event: Event) -> Expr:
        low, high = event.low, event.high
        if self.support.is_discrete:
            first, high = event.integers()
            low = first - 1
        if event.low.equals(-np.inf):
            return self.if_legal(self._tail(high, is_above=False))
        if event.high.equals(np.inf):
            return self.if_legal(self._tail(low, is_above=True))
        return self.if_legal(strict_guard(self.log_across(low, high), where(low < high, 1, 0)))

    def stein_kernel(self, y: Expr) -> Expr | None:
        """For a count, the affine k, if any, such that the total of (Y - mean) f(Y) from y upward is k(y) f(y)."""
        return None

    def moments_from(self, low: Expr) -> tuple[Expr, Expr] | None:
        if (kernel := self.stein_kernel(low)) is None:
            return None
        gain = where(kernel > 0, kernel * exp(self.log_inside(low) - self.log_between(low, INFINITY)), 0)
        mean = self.mean() + gain
        spread = self.stein_kernel(mean)
        assert spread is not None
        return mean, maximum(spread + gain * (low - 1 - mean), 0)

    def log_across(self, low: Expr, high: Expr) -> Expr:
        """log P(low < Y <= high), from whichever tail is the smaller."""
        below, above = self._tail(low, is_above=False), self._tail(low, is_above=True)
        is_left = below < above
        whole = where(is_left, self._tail(high, is_above=False), above)
        part = where(is_left, below, self._tail(high, is_above=True))
        difference = where(whole > -np.inf, whole + log1mexp(part - whole), -np.inf)
        if self.support.is_discrete:
            return difference
        # Across a narrow range the two tails cancel, and the two-point Gauss rule is exact to rounding.
        width = high - low
        first, second = (self.log_inside(low + width * (0.5 + side / 12**0.5)) for side in (-1, 1))
        is_inside = (low >= self.support.low) * (high <= self.support.high) * (width < np.inf)
        is_narrow = is_inside * (whole - part < CANCELLING) * (absolute(first - second) < LEVEL)
        return where(is_narrow, logaddexp(first, second) + log(width / 2), difference)

    def _tail(self, y: Expr, *, is_above: bool) -> Expr:
        support = self.support
        before, after = (ZERO, MINUS_INFINITY) if is_above else (MINUS_INFINITY, ZERO)
        tail = self.log_above(y) if is_above else self.log_below(y)
        if y.is_constant or not is_infinite(support.high) or support.is_discrete:
            tail = where(y >= support.high, after, tail)
        if y.is_constant or not is_infinite(support.low):
            tail = where(y < support.low if support.is_discrete else y <= support.low, before, tail)
        return tail


class LocationScale(WithTails):
    """The law of loc + scale * Z. The family states Z's mathematics, in the `standard_` methods."""

    loc: Expr = ZERO
    scale: Expr

    @property
    def support(self) -> Support:
        return LINE if "loc" in self.parameters else POSITIVE_LINE

    @abstractmethod
    def standard_log_density(self, z: Expr) -> Expr: ...

    def standard_log_below(self, z: Expr) -> Expr:
        return log1mexp(self.standard_log_above(z))

    def standard_log_above(self, z: Expr) -> Expr:
        return self.standard_log_below(-z)

    @property
    @abstractmethod
    def standard_moments(self) -> tuple[Operand, Operand]:
        """The mean and the variance."""

    def standard_sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        """Given the values of its parameters other than `loc` and `scale`."""
        return getattr(rng, self.numpy_sampler)(*values.values(), size=size)

    def standardized(self, y: Expr) -> Expr:
        gap = y if self.loc is ZERO else y - self.loc
        return gap * self.scale.args[1] if is_reciprocal(self.scale) else gap / self.scale

    def log_inside(self, y: Expr) -> Expr:
        return self.standard_log_density(self.standardized(y)) - log_of(self.scale)

    def log_below(self, y: Expr) -> Expr:
        return self.standard_log_below(self.standardized(y))

    def log_above(self, y: Expr) -> Expr:
        return self.standard_log_above(self.standardized(y))

    def moments(self) -> tuple[Expr, Expr]:
        mean, variance = self.standard_moments
        return filled(self.loc + self.scale * mean, self.shape), filled(squared(self.scale) * variance, self.shape)

    def sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        loc, scale = values.pop("loc", self.loc.value), values.pop("scale", self.scale.value)
        return loc + scale * self.standard_sample(rng, size, **values)

    def location_scale(self) -> tuple[Expr, Expr, Distribution]:
        arguments = dict(self.arguments)
        for attribute, standard in (("loc", ZERO), ("scale", ONE)):
            if (parameter := self.parameters.get(attribute)) is not None:
                arguments = {name: x for name, x in arguments.items() if name not in parameter.spellings}
                arguments[next(iter(parameter.spellings))] = standard
        return self.loc, self.scale if "scale" in self.parameters else ONE, type(self)(**arguments)
