"""The functions that formulas need beyond SymPy's, and the numerical value of any formula.

SymPy's own `Piecewise`, `Max` and `gamma` try to prove things whenever they are built, which is slow. These don't.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
import sympy as sp

from estcli.graph.expr import Array, constant
from estcli.model.functions import FUNCTIONS

Formula: TypeAlias = Any  # a SymPy expression
Points: TypeAlias = Mapping[sp.Symbol, Array]

ZERO, ONE, HALF = sp.S.Zero, sp.S.One, sp.S.Half
LARGEST_FACTORIAL = 20  # that is written as a number
CANCELLED = 1e-12  # a sum this small beside its terms is their rounding error


class NoFormula(Exception):
    """The search found none. The message says why, as a clause."""


class Decimal(sp.Symbol):
    """A number with no short exact form. The algebra carries it as a letter, named by its digits."""


class Phi(sp.Function):
    """The standard normal's cdf."""

    @classmethod
    def eval(cls, z: Formula) -> Formula:
        if isinstance(z, Phi_inv):
            return z.args[0]
        return {sp.oo: ONE, -sp.oo: ZERO, ZERO: HALF}.get(z)

    def fdiff(self, argindex: int = 1) -> Formula:
        return sp.exp(-(self.args[0] ** 2) / 2) / sp.sqrt(2 * sp.pi)


class Phi_inv(sp.Function):
    @classmethod
    def eval(cls, p: Formula) -> Formula:
        return ZERO if p == HALF else None


class Gamma(sp.Function):
    @classmethod
    def eval(cls, z: Formula) -> Formula:
        return sp.gamma(z) if (2 * z).is_Integer and z <= LARGEST_FACTORIAL + 1 else None

    def fdiff(self, argindex: int = 1) -> Formula:
        return self * sp.polygamma(0, self.args[0])


class Switch(sp.Function):
    """A function with two smooth branches."""

    def branches(self) -> tuple[Formula, Formula, Formula]:
        """A margin, the value where that is at least 0, and the value elsewhere."""
        raise NotImplementedError


class Where(Switch):
    @classmethod
    def eval(cls, margin: Formula, yes: Formula, no: Formula) -> Formula:
        if yes == no:
            return yes
        return (yes if evaluate(margin, {}) >= 0 else no) if margin.is_number else None

    def branches(self) -> tuple[Formula, Formula, Formula]:
        return self.args


class Extreme(Switch):
    side: int  # 1 for the greatest argument, and -1 for the least

    @classmethod
    def eval(cls, *args: Formula) -> Formula:
        flat = {inner for arg in args for inner in (arg.args if isinstance(arg, cls) else (arg,))}
        numbers = sorted((arg for arg in flat if arg.is_number), key=lambda arg: cls.side * evaluate(arg, {}))
        others = sorted(flat.difference(numbers), key=sp.default_sort_key)
        if numbers and numbers[-1] == cls.side * sp.oo:
            return numbers[-1]
        kept = others if others and numbers[-1:] == [-cls.side * sp.oo] else numbers[-1:] + others
        return kept[0] if len(kept) == 1 else None if tuple(kept) == args else cls(*kept)

    def branches(self) -> tuple[Formula, Formula, Formula]:
        first, second, *rest = self.args
        return self.side * (first - second), self.func(first, *rest), self.func(second, *rest)


class Greatest(Extreme):
    side = 1


class Least(Extreme):
    side = -1


class IfZero(sp.Function):
    """(gap, yes, no): a choice by the value of a discrete variable."""

    @classmethod
    def eval(cls, gap: Formula, yes: Formula, no: Formula) -> Formula:
        if gap == 0 or yes == no:
            return yes
        return no if gap.is_number else None


def absolute(z: Formula) -> Formula:
    return Greatest(z, -z)


def inside_absolute(f: Formula) -> Formula | None:
    """z, if f is |z|."""
    if isinstance(f, Greatest) and len(f.args) == 2 and sp.expand(f.args[0] + f.args[1]) == 0:
        return f.args[f.args[0].could_extract_minus_sign()]
    return None


def signum(z: Formula) -> Formula:
    return Where(z, Where(-z, 0, 1), -1)


def chosen(condition: Formula, yes: Formula, no: Formula) -> Formula:
    """`yes` where a formula of truth values is not 0, and `no` where it is."""
    if no is sp.nan:  # a branch that is never taken where the model has a density
        return yes
    for part in sp.preorder_traversal(condition):
        if isinstance(part, Where | IfZero):
            test, *options = part.args
            return part.func(test, *(chosen(condition.xreplace({part: option}), yes, no) for option in options))
    return IfZero(condition, no, yes)


def on_leaves(f: Formula, change: Callable[[Formula], Formula]) -> Formula:
    """A formula that chooses among others, with each of those changed."""
    if f.func in (Where, IfZero):
        return f.func(f.args[0], *(on_leaves(option, change) for option in f.args[1:]))
    return change(f)


def uses(f: Formula, symbols: Collection[sp.Symbol]) -> bool:
    return not symbols_of(f).isdisjoint(symbols)


@functools.lru_cache(maxsize=20_000)
def symbols_of(f: Formula) -> frozenset[sp.Symbol]:
    """As `free_symbols`, which SymPy works out afresh each time."""
    return frozenset([f]) if f.is_Symbol else frozenset().union(*map(symbols_of, f.args))


def is_undefined(f: Formula) -> bool:
    return f.has(sp.nan, sp.zoo, sp.I)


# Each function's name in the spec language.
NAMES: dict[type, str] = {
    **{function: function.__name__ for function in (sp.exp, sp.log, sp.sinh, sp.cosh, sp.tanh, sp.floor)},
    **{function: function.__name__ for function in (sp.sin, sp.cos, sp.tan, sp.asin, sp.acos, sp.atan, sp.atan2)},
    sp.ceiling: "ceil",
    sp.besseli: "bessel_i",
    sp.binomial: "choose",
    Phi: "Phi",
    Phi_inv: "Phi_inv",
    Greatest: "max",
    Least: "min",
}


def _in_language(name: str, *args: Array) -> Array:
    return FUNCTIONS[name].build(*map(constant, args)).value


def _sum(*terms: Array) -> Array:
    total = sum(terms)
    return np.where(np.abs(total) < CANCELLED * sum(map(np.abs, terms)), 0.0, total)


def _product(*factors: Array) -> Array:
    """0 log 0 is 0."""
    product = functools.reduce(np.multiply, factors)
    if not np.isnan(product).any():
        return product
    is_undefined = functools.reduce(np.logical_or, map(np.isnan, factors))
    return np.where(np.isnan(product) & ~is_undefined, 0.0, product)


_VALUES: dict[type, Callable[..., Array]] = {
    **{function: functools.partial(_in_language, name) for function, name in NAMES.items()},
    sp.Add: _sum,
    sp.Mul: _product,
    sp.Pow: np.power,
    sp.exp: np.exp,
    sp.log: np.log,
    Gamma: lambda z: np.exp(_in_language("lgamma", z)),
    Where: lambda margin, yes, no: np.where(margin >= 0, yes, no),
    IfZero: lambda gap, yes, no: np.where(gap == 0, yes, no),
}


def evaluate(f: Formula, points: Points) -> Array:
    """Its values, in floating point. NaN stands for any that is not real."""
    if f.is_Symbol:
        return np.float64(f.name) if isinstance(f, Decimal) else points[f]
    if not f.args:
        return np.float64(np.nan if f in (sp.I, sp.zoo) else float(f))
    if f.func is sp.log and f.args[0].func is Gamma:
        return _in_language("lgamma", evaluate(f.args[0].args[0], points))
    if f.func not in _VALUES:
        raise NoFormula(f"it needs the function {f.func}, which the spec language lacks")
    return _VALUES[f.func](*[evaluate(arg, points) for arg in f.args])
