"""What every distribution offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from estcli.formula.expr import Array, Expr, Operand, Shape


@dataclass(frozen=True)
class Support:
    """Where a value may lie, ends included. The ends are elementwise, and may use other variables."""

    low: Expr
    high: Expr
    step: Expr | None = None  # a lattice: origin + step * k for integers k, with step > 0
    origin: Expr | None = None
    values: tuple[Expr, ...] | None = None  # a table: these values, in the order written
    is_simplex: bool = False  # the last axis totals 1

    @property
    def is_discrete(self) -> bool:
        return self.step is not None or self.values is not None


@dataclass(frozen=True)
class Gaussian:
    """A normal law: independent entries with this `sd`, or rows with this `cov`."""

    mean: Expr
    sd: Expr | None = None
    cov: Expr | None = None


class Distribution(ABC):
    """A law whose parameters are expressions. List parameters give independent entries, and broadcast with `y`."""

    event_shape: Shape = ()  # of one draw: (k,) for a vector family
    is_proper: bool = True

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """The shape of a value, as far as the parameters set it. It ends with `event_shape`."""

    @property
    @abstractmethod
    def support(self) -> Support: ...

    @property
    @abstractmethod
    def names(self) -> frozenset[str]:
        """The variables that its parameters use."""

    @abstractmethod
    def given(self, values: Mapping[str, Operand]) -> Distribution:
        """The same law, with numbers or expressions in the place of some of those variables."""

    @abstractmethod
    def log_allowed(self, y: Expr) -> Expr:
        """0 on the closure of the set where the density is positive, and -inf elsewhere, written with guards."""

    @abstractmethod
    def log_density(self, y: Expr) -> Expr:
        """One entry for each draw in y, with all constants. Guards make it -inf off the support or at illegal parameters."""

    @abstractmethod
    def log_cdf(self, y: Expr) -> Expr:
        """log P(Y <= y), for any real y."""

    @abstractmethod
    def log_survival(self, y: Expr) -> Expr:
        """log P(Y > y), for any real y."""

    @abstractmethod
    def log_between(self, low: Expr, high: Expr) -> Expr:
        """log P(low <= Y <= high), accurate in either tail. The ends may be infinite."""

    @abstractmethod
    def mean(self) -> Expr:
        """Not finite where it doesn't exist."""

    @abstractmethod
    def variance(self) -> Expr:
        """Elementwise, or a vector family's covariance. Not finite where it doesn't exist."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        """An array (count, *shape), given the other variables, each with no batch axis or one of `count`."""

    @abstractmethod
    def margins(self) -> list[Expr]:
        """Expressions that are all at least 0 where the parameters are legal."""

    def gaussian(self) -> Gaussian | None:
        """Its normal form, if it has one."""
        return None

    def location_scale(self) -> tuple[Expr, Expr, Distribution] | None:
        """(a, b, Z) such that Y = a + b Z, or a + b @ Z for a vector family, with Z as free of parameters as can be."""
        return None
