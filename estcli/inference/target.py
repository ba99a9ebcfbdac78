"""A log density over named unknowns: what gets maximised or integrated."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from estcli.distributions.base import Distribution
from estcli.errors import Location, NotConverged
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Array, Expr, Shape, constant, fresh_variable
from estcli.graph.program import Program
from estcli.graph.structure import pick, substitute
from estcli.graph.sums import total
from estcli.record import record


@record
class Variable:
    """An unknown or an observed variable, with its law given the others."""

    symbol: Expr
    distribution: Distribution
    location: Location | None = None
    labels: Mapping[float, str] | None = None  # the text for which each value stands, if its values are labels
    complex_shape: Shape | None = None  # if its entries are the parts of complex values: the shape of those
    is_circular: bool = False  # whether its range wraps

    @property
    def name(self) -> str:
        return self.symbol.name

    @property
    def shape(self) -> Shape:
        return self.symbol.shape

    def is_by_step(self, steps: int | None) -> bool:
        return self.shape[:1] == (steps,)

    @property
    def written_shape(self) -> Shape:
        """As the spec sees it."""
        return self.shape if self.complex_shape is None else self.complex_shape

    def labelled(self, value: Array) -> Any:
        """A value as the user knows it: with labels in the place of their numbers."""
        return value if self.labels is None else np.vectorize(self.labels.get, otypes=[object])(value).tolist()


@record
class Factor:
    """One scalar term of a log density.

    Where it is sum(counts * distribution.log_density(value)), those are given too, for methods that use the form.
    """

    log_value: Expr
    distribution: Distribution | None = None
    value: Expr | None = None
    counts: np.ndarray | None = None
    prior_of: str | None = None  # the unknown whose prior this is; None for a part of the likelihood
    is_probability: bool = False  # whether it is known to be a part of a marginal probability, which is at most 1


@record
class Target:
    """A sum of factors, to be taken over the unknowns' supports. A NaN in it means density 0.

    The unknowns are in the prior's order. Any other variable in it, such as data yet to be drawn, makes it a family
    of problems, which the batched methods solve for many values at once.
    """

    unknowns: tuple[Variable, ...]
    factors: tuple[Factor, ...]
    start: Mapping[str, np.ndarray]

    @property
    def steps(self) -> int | None:
        """The length of its sequences, if a law in it is given step by step."""
        laws = [*(x.distribution for x in self.unknowns), *(factor.distribution for factor in self.factors)]
        return next((law.shape[0] for law in laws if law is not None and law.is_sequence), None)

    @cached_property
    def log_value(self) -> Expr:
        return sum((factor.log_value for factor in self.factors), constant(0))

    @property
    def is_posterior(self) -> bool:
        """Whether the prior's shape counts, and not just its support."""
        return any(factor.prior_of and factor.distribution is not None for factor in self.factors)

    @property
    def is_bounded(self) -> bool:
        """Whether it is known to be at most 1: a marginal probability, within the unknowns' supports."""
        return not self.is_posterior and all(factor.is_probability or factor.prior_of for factor in self.factors)

    @property
    def subject(self) -> str:
        """For the start of a message."""
        return "The posterior density" if self.is_posterior else "The likelihood"


def factor_of(x: Variable, value: Expr, counts: np.ndarray | None = None) -> Factor:
    """The log density of x at a value, in which each draw was seen `counts` times."""
    terms = broadcast(x.distribution.log_density(value), x.shape[: len(x.shape) - len(x.distribution.event_shape)])
    log_value = total(terms) if counts is None else total(pick(terms, counts > 0), counts[counts > 0])
    return Factor(log_value, x.distribution, value, counts)


def prior_factor(x: Variable) -> Factor:
    if x.distribution.support.atoms:
        raise NotConverged(f"This needs an integral over `{x.name}`, which is partly continuous and partly discrete.")
    return replace(factor_of(x, x.symbol), prior_of=x.name)


def prior_target(variables: Sequence[Variable]) -> Target:
    """The joint density of variables that include all their ancestors."""
    return Target(tuple(variables), tuple(map(prior_factor, variables)), {})


def without_atoms(variables: Iterable[Variable]) -> tuple[list[Variable], Callable[[Expr], Expr]]:
    """The variables with each clipped one as it was before the clipping, and what that makes of a formula of them."""
    kept, values = [], dict[str, Expr]()
    for x in ancestors_first(variables):
        law = x.distribution.given(values)
        if law.support.atoms:
            law, of = law.without_atoms()
            x, name = replace(x, symbol=fresh_variable(x.shape)), x.name
            values[name] = of(x.symbol)
        kept.append(x if law is x.distribution else replace(x, distribution=law))
    return kept, lambda formula: substitute(formula, values)


def is_single(variables: Sequence[Variable]) -> bool:
    """Whether they are just one number."""
    return len(variables) == 1 and not variables[0].shape


def ancestors_first(variables: Iterable[Variable], of: Collection[str] | None = None) -> list[Variable]:
    """The variables, or only those named and their ancestors, each after those that its distribution uses."""
    return list(_ancestors_first(tuple(variables), None if of is None else frozenset(of)))


@lru_cache(maxsize=8)  # a model is asked again and again, and so is the null at each point of a sweep
def _ancestors_first(variables: tuple[Variable, ...], of: frozenset[str] | None) -> list[Variable]:
    by_name = {x.name: x for x in variables}
    parents: dict[str, list[str]] = {}
    pending = [name for name in reversed(by_name) if of is None or name in of]
    while pending:
        if (name := pending.pop()) not in parents:
            parents[name] = sorted(by_name[name].distribution.names & by_name.keys())
            pending += parents[name]
    if not any(parents.values()):
        return [by_name[name] for name in parents]
    from graphlib import TopologicalSorter

    before = {name: [x for x in used if x in by_name[name].distribution.parents] for name, used in parents.items()}
    return [by_name[name] for name in TopologicalSorter(before).static_order()]


def support_box(
    variables: Iterable[Variable], others: Iterable[Expr] = ()
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The least and the greatest value that each variable can take, or bounds on them, whatever the `others` are."""
    high: dict[str, Array] = {x.name: np.full(x.shape, np.inf) for x in others}
    low = {name: -end for name, end in high.items()}
    for x in ancestors_first(variables):
        ends = (broadcast(end, x.shape) for end in (x.distribution.support.low, x.distribution.support.high))
        (low[x.name], _), (_, high[x.name]) = Program(*ends).bounds(low, high)
    return low, high
