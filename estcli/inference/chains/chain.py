"""What a linear normal chain and a finite one both offer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.distributions.bounded import Flat, FlatInteger
from estcli.graph.expr import Array, Expr
from estcli.inference.chains.states import States
from estcli.inference.chains.terms import Window
from estcli.inference.target import Factor, Target, Variable, support_box
from estcli.method import Method


class Law(NamedTuple):
    """Of each entry of a quantity, given the readings and the other unknowns."""

    mean: Expr
    variance: Expr
    is_normal: bool = False
    values: Expr | None = None  # [*shape, value]
    chances: Expr | None = None
    quantile: Callable[[float], Array] | None = None  # at the level of this standard normal score
    accuracy: float = 0.0  # relative, beyond the chain's rounding


class Chain(ABC):
    """Some of a target's unknowns, which can be integrated out step by step. Formulas may use the others."""

    method: Method

    def __init__(self, target: Target, window: Window, *, is_filtered: bool) -> None:
        self.target, self.is_filtered, self.states = target, is_filtered, States(target, window.sequences)
        self.window = Window([*window.sequences, *self.states.variables], window.constants)
        self.factors = [factor for factor in target.factors if uses(factor, window.names)]

    @property
    @abstractmethod
    def log_total(self) -> Expr:
        """Of the factors that use the chain."""

    @abstractmethod
    def check(self) -> None:
        """Raise the reason why there is no posterior, for a chain that uses no other variable."""

    @abstractmethod
    def law_of(self, quantity: Expr) -> Law | None:
        """None if it has no closed form."""

    @abstractmethod
    def mode(self) -> dict[str, Expr]:
        """The likeliest path, given the other unknowns."""

    @abstractmethod
    def rounding(self, values: Mapping[str, Array]) -> float:
        """The relative rounding error of the recursions, at these values of the other unknowns."""

    @abstractmethod
    def paths(self, rng: np.random.Generator, values: Mapping[str, Array], count: int) -> dict[str, Array]:
        """[point, draw, *shape]: draws of the unknowns, given all the readings, at each of a batch of points."""

    @cached_property
    def is_fixed(self) -> bool:
        """Whether its factors use no other variable."""
        return all(factor.log_value.names <= self.window.names for factor in self.factors)

    @cached_property
    def others(self) -> tuple[Variable, ...]:
        return tuple(self._freed(x) for x in self.target.unknowns if x.name not in self.window.names)

    @cached_property
    def marginal(self) -> Target:
        factors = [factor for factor in self.target.factors if factor not in self.factors]
        start = {x.name: self.target.start[x.name] for x in self.others if x.name in self.target.start}
        return Target(self.others, (*factors, Factor(self.log_total)), start)

    def _freed(self, x: Variable) -> Variable:
        """A prior that uses the chain has gone into its total, and leaves only a range."""
        if x.distribution.names.isdisjoint(self.window.names):
            return x
        low, high = (ends[x.name] for ends in support_box(self.target.unknowns))
        kind = FlatInteger if x.distribution.support.is_discrete else Flat
        return replace(x, distribution=kind(low=low, high=high))


def uses(factor: Factor, names: Collection[str]) -> bool:
    return factor.prior_of in names or not factor.log_value.names.isdisjoint(names)
