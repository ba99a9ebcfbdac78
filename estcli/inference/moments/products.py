"""Reading a model's nonlinear parts as products, as far as they are, so that little is left to integrate."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.analysis.signs import is_positive_constant
from estcli.graph.arithmetic import add, chain, divide, multiply, negative, power, square, where
from estcli.graph.arrays import broadcast
from estcli.graph.expr import BILINEAR, Array, Expr, apply, constant, walk
from estcli.inference.factorize import connected
from estcli.inference.moments.expansion import features
from estcli.inference.moments.polynomial_chaos import MAX_DEGREE
from estcli.inference.target import Variable, ancestors_first


class Product(NamedTuple):
    multiply: Callable[[Array, Array], Array]
    a: Expr
    b: Expr


class Group(NamedTuple):
    """Features, with their variables and those variables' ancestors, parents first."""

    members: list[Variable]
    features: list[Expr]


def as_product(feature: Expr) -> Product | None:
    assert feature.op is not None
    base = feature.args[0]
    if feature.op.linear_in == BILINEAR:
        return Product(feature.op.value, *feature.args)
    if feature.op is square:
        return Product(np.multiply, base, base)
    for degree in range(3, MAX_DEGREE + 1) if feature.op is power else ():
        if feature.args[1].equals(degree):
            base = broadcast(base, feature.shape)
            return Product(np.multiply, base ** constant(degree // 2), base ** constant(degree - degree // 2))
    return None


def _always_zero(x: Expr) -> np.ndarray:
    """The entries that a constant factor of 0 makes 0."""
    is_zero: dict[Expr, np.ndarray] = {}
    for node in walk([x]):
        found = node.value == 0 if node.is_constant else np.zeros((), bool)
        if node.op and (node.op.moves_entries or node.op in (add, multiply, negative, square)):
            found = node.op.value(*(1.0 * ~is_zero[arg] for arg in node.args)) == 0
        elif node.op is power and is_positive_constant(node.args[1]):
            found = is_zero[node.args[0]]
        is_zero[node] = np.broadcast_to(found, node.shape)
    return is_zero[x]


class Products:
    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = variables
        self._rewritten: dict[Expr, Expr] = {}

    def ancestors(self, x: Expr) -> list[Variable]:
        return ancestors_first(self.variables, of=x.names)

    def are_independent(self, a: Expr, b: Expr) -> bool:
        return set(self.ancestors(a)).isdisjoint(self.ancestors(b))

    def rewritten(self, x: Expr) -> Expr:
        """With each quotient or choice of independent parts as products. A node always becomes the same node."""
        new = self._rewritten
        for node in walk([x]):
            if node not in new:
                args = tuple(new[arg] for arg in node.args)
                new[node] = self._split(
                    node if node.op is None or args == node.args else apply(node.op, args, node.shape)
                )
        return new[x]

    def _split(self, node: Expr) -> Expr:
        if node.op not in (divide, where):
            return node
        first, *rest = node.args
        if not (first.names and any(x.names for x in rest) and all(self.are_independent(first, x) for x in rest)):
            return node
        if node.op is divide:
            is_idle = _always_zero(first)  # there the reciprocal need have no moments, as in a*t/(h + t) at t = 0
            return first * (1 / (where(constant(is_idle), 1, rest[0]) if is_idle.any() else rest[0]))
        is_chosen = where(first, 1, 0)
        return broadcast(chain(is_chosen, rest[0]) + chain(1 - is_chosen, rest[1]), node.shape)

    def atoms(self, feature: Expr) -> list[Expr]:
        """The parts that must be integrated for the feature to be a polynomial of them and of variables."""
        if (product := as_product(feature)) is None:
            return [feature]
        inner = [
            atom for factor in dict.fromkeys(product[1:]) for part in features(factor) for atom in self.atoms(part)
        ]
        return [feature] if inner and not self.are_independent(product.a, product.b) else inner

    def groups(self, nonlinear: Iterable[Expr]) -> list[Group]:
        """Independent of each other."""
        names = {feature: [x.name for x in self.ancestors(feature)] for feature in nonlinear}
        used = dict.fromkeys(name for ancestors in names.values() for name in ancestors)
        return [
            Group(ancestors_first(self.variables, of=group), [f for f in names if names[f][0] in group])
            for group in connected(list(used), names.values())
        ]
