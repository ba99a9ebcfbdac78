"""What every distribution offers, and the general ways to get it from the density."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from estcli.distributions.support import INFINITY, MINUS_INFINITY, ONE, ZERO, Event, Support, on_lattice
from estcli.graph.arithmetic import guard, square, strict_guard, within
from estcli.graph.arrays import broadcast, filled, sum_to
from estcli.graph.expr import Array, Expr, Operand, Shape, common_shape, reshape
from estcli.graph.structure import substitute, variables

FEW = 24  # points


class Gaussian(NamedTuple):
    """A normal law: independent entries with this `sd`, or rows with this `cov`."""

    mean: Expr
    sd: Expr | None = None
    cov: Expr | None = None


class Energy(NamedTuple):
    """The sum of `df` squared normal values of variance `noise`, whose squared means total `signal`.

    That is `noise` times a chi-squared value of noncentrality signal / noise. `df` need not be whole.
    """

    df: Expr
    noise: Expr
    signal: Expr = ZERO


class Condition(NamedTuple):
    """Parameters are legal where the margin is at least 0, or above 0 if it is strict."""

    margin: Expr
    is_strict: bool = False
    rank: int = 0  # how many trailing axes belong to one draw


class Distribution(ABC):
    """A law whose parameters are expressions. List parameters give independent entries, and broadcast with `y`.

    Its attributes hold those expressions and the laws that it is made of, alone or in tuples.
    """

    event_shape: Shape = ()  # of one draw: (k,) for a vector family
    is_sequence = False  # whether it is given step by step, along its first axis
    is_complex = False  # whether its values are, so that the engines need its `complex_laws.in_pairs`

    @property
    @abstractmethod
    def support(self) -> Support: ...

    @abstractmethod
    def log_density(self, y: Expr) -> Expr:
        """One entry for each draw in y, with all constants: -inf off the support or at illegal parameters.

        On a lattice it stays smooth between the points where y is a variable; `log_mass` doesn't.
        """

    def ingredients(self) -> Iterator[Expr | Distribution]:
        for held in vars(self).values():
            for x in held if isinstance(held, tuple) else (held,):
                if isinstance(x, (Expr, Distribution)):
                    yield x

    def inner_laws(self) -> Iterator[Distribution]:
        return (x for x in self.ingredients() if isinstance(x, Distribution))

    @property
    def is_proper(self) -> bool:
        return all(law.is_proper for law in self.inner_laws())

    @property
    def shape(self) -> Shape:
        """The shape of a value, as far as the parameters set it. It ends with `event_shape`."""
        return common_shape(*(x.shape for x in self.ingredients()))

    @property
    def names(self) -> frozenset[str]:
        """The variables that its parameters use."""
        return frozenset().union(*[x.names for x in self.ingredients()])

    @property
    def parents(self) -> frozenset[str]:
        """Those of its variables that are drawn before it: all, unless sequences use each other."""
        return self.names

    def symbols(self) -> dict[str, Expr]:
        """Those variables, by name."""
        inner = (x.symbols() if isinstance(x, Distribution) else variables(x) for x in self.ingredients())
        names = self.names
        return {name: x for symbols in inner for name, x in symbols.items() if name in names}

    def given(self, values: Mapping[str, Operand]) -> Self:
        """The same law, with numbers or expressions in the place of some of those variables."""
        return self if self.names.isdisjoint(values) else self.rebuilt(lambda x: substitute(x, values))

    def rebuilt(self, change: Callable[[Expr], Expr]) -> Self:
        """The same kind of law, with change(x) for each expression x that it or an inner law holds."""

        def put(held: Any) -> Any:
            if isinstance(held, tuple):
                return tuple(map(put, held))
            if isinstance(held, Distribution):
                return held.rebuilt(change)
            return change(held) if isinstance(held, Expr) else held

        law = copy.copy(self)
        vars(law).update({name: put(held) for name, held in vars(self).items()})
        return law

    def of_entry(self, shape: Shape, index: int) -> Self | None:
        """The law of one flattened entry of a list of that shape, if the entries are independent and it can be had."""
        return None if self.shape else self

    def conditions(self) -> list[Condition]:
        return [condition for law in self.inner_laws() for condition in law.conditions()]

    def whole_arguments(self) -> dict[str, str]:
        """The variables that must take whole values, each with words for the argument that needs it."""
        return {name: words for law in self.inner_laws() for name, words in law.whole_arguments().items()}

    def margins(self) -> list[Expr]:
        """Expressions that are all at least 0 where the parameters are legal."""
        return [condition.margin for condition in self.conditions()]

    def if_legal(self, log_value: Expr) -> Expr:
        return guarded(log_value, self.conditions())

    def check(self, values: Mapping[str, Array]) -> None:
        """Raise Invalid where what the user wrote goes negative or doesn't total 1, in a batch of the variables."""
        for law in self.inner_laws():
            law.check(values)

    def log_mass(self, y: Expr) -> Expr:
        """The log density at any real y: -inf between the points of a lattice."""
        return on_lattice(self.log_density(y), y, self.support)

    def log_allowed(self, y: Expr) -> Expr:
        """0 on the closure of the set where the density is positive, and -inf elsewhere, written with guards."""
        support = self.support
        inside = within(broadcast(ZERO, common_shape(y.shape, self.shape)), y, support.low, support.high)
        return self.if_legal(per_draw(inside, len(self.event_shape)))

    def log_probability(self, event: Event) -> Expr:
        """log P(event), accurate in either tail. The ends may be infinite."""
        from estcli.distributions.integrals import log_probability

        return log_probability(self, event)

    def log_cdf(self, y: Expr) -> Expr:
        """log P(Y <= y), for any real y."""
        return self.log_probability(Event(MINUS_INFINITY, y))

    def log_survival(self, y: Expr) -> Expr:
        """log P(Y > y), for any real y."""
        return self.log_probability(Event(y, INFINITY, without_low=ONE))

    def log_between(self, low: Expr, high: Expr) -> Expr:
        """log P(low <= Y <= high)."""
        return self.log_probability(Event(low, high))

    def few_points(self) -> tuple[Expr, ...] | None:
        """Those of a short, fixed lattice, over which a sum is written out.

        With one variable a sum node is quicker. With more, it would have to be evaluated all over a cubature's grid.
        """
        low, high, step = self.support[:3]
        has_one_variable = sum(x.size for x in self.symbols().values()) == 1
        if step is None or has_one_variable or any(x.shape or x.names for x in (low, high, step)):
            return None
        steps = np.round((high.value - low.value) / step.value)
        return tuple(low + k * step for k in range(int(steps) + 1)) if 0 <= steps < FEW else None

    def expectation(self, quantity: Callable[[Expr], Expr]) -> Expr:
        """E[quantity(Y)] for each entry, by integrating or summing the density."""
        from estcli.distributions.integrals import expectation_of

        return filled(expectation_of(self, quantity), self.shape)

    def mean(self) -> Expr:
        """Not finite where it doesn't exist."""
        return self.expectation(lambda y: y)

    def variance(self) -> Expr:
        """Elementwise, or a vector family's covariance. Not finite where it doesn't exist."""
        centre = self.mean()
        return self.expectation(lambda y: square(y - centre))

    def moments_from(self, low: Expr) -> tuple[Expr, Expr] | None:
        """The mean and variance given Y >= low, a point of the support, if they have a closed form."""
        return None

    def quantile(self, p: Array, values: Mapping[str, Array], shape: Shape = ()) -> Array:
        """The least y with P(Y <= y) >= p. `p` is (count, *shape), and the other variables are as in `draw`."""
        from estcli.distributions.integrals import quantile

        return quantile(self, np.asarray(p, dtype=float), values, shape)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        """An array (count, *shape), given the other variables, each with no batch axis or one of `count`.

        It holds NaN where the parameters are illegal.
        """
        return self.quantile(rng.random((count, *shape)), values, shape)

    def without_atoms(self) -> tuple[Distribution, Callable[[Expr], Expr]]:
        """(Z, g) such that Y = g(Z), where Z is continuous or discrete, and not partly each."""
        return self, lambda z: z

    def gaussian(self) -> Gaussian | None:
        """Its normal form, if it has one."""
        return None

    def energy(self) -> Energy | None:
        """Its form as a sum of squared normal values, if it has one."""
        return None

    def energy_of_square(self) -> Energy | None:
        """The same for the square of an amplitude."""
        return None

    def trials(self) -> tuple[Expr, Expr] | None:
        """(n, p), if a value is the class counts of n independent draws with these probabilities."""
        return None

    def of_total(self, add: Callable[[Expr], Expr]) -> Distribution | None:
        """The law of the total of its draws, if that has a closed form. `add` totals a parameter over the draws."""
        return None

    def log_saturated(self, y: Expr) -> Expr | None:
        """For counts that have a deviance: the log density at parameters under which each draw is its own mean."""
        return None

    def constellation(self) -> np.ndarray | None:
        """Its values in the order of their bits, if they are the equally likely symbols of a modulation."""
        return None

    def location_scale(self) -> tuple[Expr, Expr, Distribution] | None:
        """(a, b, Z) such that Y = a + b Z, or a + b @ Z for a vector family, with Z as free of parameters as can be."""
        return None


def column(x: Expr) -> Expr:
    """x with a last axis of length 1."""
    return reshape(x, (*x.shape, 1)) if x.shape else x


def row(x: Expr) -> Expr:
    """x with an axis of length 1 before its last."""
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1])) if x.shape else x


def per_draw(x: Expr, rank: int) -> Expr:
    """Sum over the last `rank` axes."""
    kept = x.shape[: len(x.shape) - rank]
    return reshape(sum_to(x, kept + (1,) * rank), kept) if rank else x


def guarded(log_value: Expr, conditions: Sequence[Condition]) -> Expr:
    for margin, is_strict, rank in conditions:
        barrier = strict_guard if is_strict else guard
        log_value = log_value + per_draw(barrier(0, margin), rank) if rank else barrier(log_value, margin)
    return log_value


def of_rows(law: Distribution, values: Mapping[str, Array], rows: Array) -> dict[str, Array]:
    """The law's variables, in those rows of the batch."""
    symbols = law.symbols()
    arrays = {name: np.asarray(values[name]) for name in symbols}
    return {name: x[rows] if x.ndim > len(symbols[name].shape) and len(x) > 1 else x for name, x in arrays.items()}
