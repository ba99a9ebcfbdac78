"""A family's parameters: their names in a spec, and the values that they may take."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from estcli.distributions.base import Condition
from estcli.distributions.support import ROUNDING
from estcli.errors import Invalid
from estcli.graph.analysis.signs import whole_inputs
from estcli.graph.arithmetic import absolute, nearest, sigmoid
from estcli.graph.expr import Array, Expr, Sign, constant, describe_shape
from estcli.graph.pairs import Complex
from estcli.graph.special.normal import Phi


class Domain(NamedTuple):
    words: str
    low: float = -np.inf
    high: float = np.inf
    is_strict: bool = False  # the low end is left out
    is_whole: bool = False
    may_be_infinite: bool = False
    rank: int = 0  # 1 for a list, 2 for a matrix
    may_be_complex: bool = False

    def holds(self, x: Array) -> Array:
        if self.may_be_complex:
            return np.isfinite(x)
        is_inside = (x > self.low if self.is_strict else x >= self.low) & (x <= self.high)
        is_near_whole = np.abs(x - np.round(x)) <= 1e-14 * np.abs(x) if self.is_whole else True
        return is_inside & np.where(np.isfinite(x), is_near_whole, self.may_be_infinite)

    def conditions(self, x: Expr) -> list[Condition]:
        """Those that the form of x doesn't already meet."""
        is_positive = x.op is not None and x.op.sign in (Sign.POSITIVE if self.is_strict else Sign.NONNEGATIVE)
        found = []
        if self.low > -np.inf and not (is_positive and self.low <= 0):
            found.append(Condition(x - self.low, self.is_strict, self.rank))
        if self.high < np.inf and not (x.op in (sigmoid, Phi) and self.high >= 1):
            found.append(Condition(self.high - x, False, self.rank))
        if self.is_whole and x.names and whole_inputs(x) is None:
            found.append(Condition(ROUNDING * absolute(x) - absolute(x - nearest(x))))
        return found


REAL = Domain("a finite number")
END = Domain("a number", may_be_infinite=True)
POSITIVE = Domain("a finite number above 0", 0, is_strict=True)
NONNEGATIVE = Domain("a finite number of at least 0", 0)
PROBABILITY = Domain("from 0 to 1", 0, 1)
CHANCE = Domain("above 0 and at most 1", 0, 1, is_strict=True)
INTEGER = Domain("a whole number", is_whole=True)
WHOLE_END = Domain("a whole number, or infinite", is_whole=True, may_be_infinite=True)
COUNT = Domain("a whole number of at least 0", 0, is_whole=True)


class Spelling(NamedTuple):
    """One way to give a parameter. Unless `convert` is None, it maps the argument to the standard form."""

    domain: Domain
    convert: Callable[[Expr], Expr] | None = None
    needs_name: bool = False  # no book means this one by position


class Parameter:
    def __init__(self, spellings: dict[str, Spelling], default: float | None) -> None:
        self.spellings, self.default = spellings, default

    def __str__(self) -> str:
        return "|".join(self.spellings) + ("" if self.default is None else f"={self.default:g}")

    def read(self, arguments: Mapping[str, Expr]) -> Expr:
        for name, spelling in self.spellings.items():
            if name in arguments:
                x = arguments[name]
                if spelling.domain.is_whole and x.is_constant:
                    x = constant(np.where(spelling.domain.holds(x.value), np.round(x.value), x.value))
                return spelling.convert(x) if spelling.convert else x
        return constant(self.default)

    def conditions(self, arguments: Mapping[str, Expr]) -> list[Condition]:
        given = [(spelling.domain, arguments[name]) for name, spelling in self.spellings.items() if name in arguments]
        return [condition for domain, x in given for condition in domain.conditions(x)]

    def check(self, family: str, arguments: Mapping[str, Expr]) -> None:
        for name, x in arguments.items():
            if name not in self.spellings:
                continue
            domain, subject = self.spellings[name].domain, f"`{name}` of `{family}`"
            if isinstance(x, Complex) and not domain.may_be_complex:
                raise Invalid(
                    f"{subject} must be real, and this is complex. Take its `abs`, `real`, `imag` or `angle`."
                )
            is_square = len(x.shape) == 2 and x.shape[0] == x.shape[1]
            if (domain.rank == 1 and not x.shape) or (domain.rank == 2 and not is_square):
                wanted = "a list" if domain.rank == 1 else "a square matrix"
                raise Invalid(f"{subject} must be {wanted}, and this is {describe_shape(x.shape)}.")
            if x.is_constant and (faults := np.asarray(x.value)[~domain.holds(x.value)]).size:
                raise Invalid(
                    f"{subject} must be {domain.words}, but {'one entry' if x.shape else 'it'} is {faults[0]:.15g}."
                )


def shown(x: Expr) -> str:
    """An argument, for a message."""
    if x.is_constant and len(x.shape) < 2 and x.size <= 8:
        numbers = ", ".join(f"{number:.15g}" for number in np.ravel(x.value))
        return f"[{numbers}]" if x.shape else numbers
    return x.name if x.name.isidentifier() else "..."


def parameter(default: float | None = None, **spellings: Domain | Spelling) -> Any:
    """Declare a parameter in a family's body, under each of its names."""
    return Parameter({name: x if isinstance(x, Spelling) else Spelling(x) for name, x in spellings.items()}, default)


RECIPROCAL = Spelling(POSITIVE, lambda x: 1 / x)
LOGIT = Spelling(END, sigmoid, needs_name=True)
