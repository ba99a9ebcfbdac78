"""A statistic together with the variables that it rests on, and the ways to rewrite the two at once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.base import Detector
from estcli.distributions.base import Distribution
from estcli.distributions.shifts import shifted
from estcli.graph.analysis.affine import linear_combination
from estcli.graph.expr import Expr, constant, fresh_variable, reshape, walk
from estcli.graph.structure import degree, degrees, is_same, replaced
from estcli.inference.target import Variable, ancestors_first, without_atoms
from estcli.method import Method
from estcli.model.model import Model

CONDITIONED = Method(
    "exact by conditioning",
    "Given at most three numbers, each error rate is a tail of a known law, and that is averaged over them.",
)

Solve = Callable[[Sequence[Model], Expr | None], Detector | None]  # for log L, or for the statistic given


class Statistic(NamedTuple):
    """Latent, free and observed variables are all alike here: each is drawn given those before it."""

    variables: tuple[Variable, ...]
    formula: Expr

    @staticmethod
    def of(variables: Iterable[Variable], formula: Expr) -> Statistic:
        """Without the variables that have no bearing on it."""
        needed, put = without_atoms(ancestors_first(variables, of=formula.names))
        return Statistic(tuple(needed), put(formula))

    @staticmethod
    def pruned(variables: Iterable[Variable], formula: Expr) -> Statistic:
        """The same, of variables among which none is clipped."""
        return Statistic(tuple(ancestors_first(variables, of=formula.names)), formula)

    def as_model(self) -> Model:
        """One in which all the variables are observed."""
        return Model((), self.variables, None)

    def children(self, x: Variable) -> list[Variable]:
        return [y for y in self.variables if x.name in y.distribution.names]

    def uses(self, names: Collection[str]) -> list[Expr]:
        """Those of the formula and the laws' parameters that use a named variable."""
        found = [self.formula, *(x for y in self.variables for x in parameters_of(y.distribution))]
        return [x for x in found if not x.names.isdisjoint(names)]

    def with_nodes(self, new: Mapping[Expr, Expr], added: Iterable[Variable]) -> Statistic:
        """With formulas of the added variables in the place of some nodes."""
        shaped = {node: reshape(x, node.shape) for node, x in new.items()}
        variables = [with_nodes(x, shaped) for x in self.variables]
        return Statistic.pruned([*variables, *added], replaced([self.formula], shaped)[0])

    def with_symbols(self, new: Mapping[str, Expr], added: Iterable[Variable]) -> Statistic:
        """The same in the place of some variables."""
        return self.with_nodes({node: new[node.name] for node in walk(self.uses(new)) if node.name in new}, added)


def with_nodes(x: Variable, new: Mapping[Expr, Expr]) -> Variable:
    if all(x.distribution.names.isdisjoint(node.names) for node in new):
        return x
    return replace(x, distribution=x.distribution.rebuilt(lambda parameter: replaced([parameter], new)[0]))


def scalar_with(law: Distribution) -> Variable:
    return Variable(fresh_variable(), law)


def parameters_of(law: Distribution) -> Iterator[Expr]:
    for x in law.ingredients():
        yield from parameters_of(x) if isinstance(x, Distribution) else [x]


def affine_law(x: Expr, variables: Iterable[Variable]) -> Distribution | None:
    """That of a formula that is affine in one scalar variable, and uses nothing else."""
    scalars = {y.name: y for y in variables if not y.shape}
    if len(x.names) != 1 or not x.names <= scalars.keys() or degree(x, x.names) != 1:
        return None
    law, (offset, parts) = scalars[min(x.names)].distribution, linear_combination(x)
    slope = float(sum(weights.sum() for weights in parts.values()))
    return shifted(law, constant(offset), constant(slope)) if slope else None


def is_same_law(first: object, second: object) -> bool:
    """Whether two laws, or two things that they hold, are written alike."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, Distribution):
        return is_same_law(vars(first), vars(second))
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(is_same_law(first[key], second[key]) for key in first)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(is_same_law, first, second))
    if isinstance(first, Expr) and isinstance(second, Expr):
        return is_same(first, second)
    return bool(np.all(first == second))


def numbers_in(roots: list[Expr], names: Collection[str], most_degree: float) -> list[Expr] | None:
    """The outermost single numbers that are formulas of the named variables alone, of no more than this degree.

    None if the roots use those variables in any other way.
    """
    degree_of, reached, found = degrees(roots, names), set(roots), []
    for node in reversed(degree_of):
        if node not in reached or node.names.isdisjoint(names):
            continue
        if node.size == 1 and node.names.issubset(names) and degree_of[node] <= most_degree:
            found.append(node)
        elif node.op is None:
            return None
        else:
            reached.update(node.args)
    return found
