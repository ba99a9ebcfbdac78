"""A probability model in numbers: the unknowns' priors, the likelihood, and what was seen."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np

from estcli.errors import Inapplicable, Location
from estcli.formula.arithmetic import where
from estcli.formula.arrays import broadcast
from estcli.formula.expr import Array, Expr, as_expr, constant
from estcli.formula.structure import substitute
from estcli.formula.sums import total
from estcli.inference.target import Factor, Target, Variable


@dataclass(frozen=True, eq=False)
class Observed:
    """What was seen of one variable, in its shape. Where `at_least` is below `at_most`, only that interval was."""

    values: np.ndarray
    counts: np.ndarray | None = None  # how often each draw was seen, all positive
    at_least: np.ndarray | None = None
    at_most: np.ndarray | None = None

    @property
    def is_censored(self) -> bool:
        return self.at_least is not None


@dataclass(frozen=True, eq=False)
class Model:
    """Distributions are written in the variables' symbols, observed ones included, so they serve for new data too."""

    unknowns: tuple[Variable, ...]  # in the prior's order
    observed: tuple[Variable, ...]  # in the likelihood's order
    observation: Mapping[str, Observed] | None
    derived: Mapping[str, Expr] = field(default_factory=dict)
    start: Mapping[str, np.ndarray] = field(default_factory=dict)
    location: Location | None = None

    @property
    def reported(self) -> dict[str, Expr]:
        """The unknowns, then the derived quantities at the observation."""
        derived = {name: self.at_observation(quantity) for name, quantity in self.derived.items()}
        return {unknown.name: unknown.symbol for unknown in self.unknowns} | derived

    @property
    def has_proper_prior(self) -> bool:
        return all(unknown.distribution.is_proper for unknown in self.unknowns)

    @property
    def draw_count(self) -> float:
        """How many independent draws the likelihood holds."""
        counts = {name: seen.counts for name, seen in (self.observation or {}).items()}
        return sum(
            y.symbol.size // int(np.prod(y.distribution.event_shape))
            if (own := counts.get(y.name)) is None
            else own.sum()
            for y in self.observed
        )

    def at_observation(self, x: Expr) -> Expr:
        return substitute(x, {name: seen.values for name, seen in (self.observation or {}).items()})

    @cached_property
    def prior_factors(self) -> tuple[Factor, ...]:
        return tuple(replace(_factor(x, x.symbol), prior_of=x.name) for x in self.unknowns)

    @cached_property
    def _observed_factors(self) -> tuple[Factor, ...]:
        if self.observation is None:
            names = ", ".join(y.name for y in self.observed)
            raise Inapplicable(
                f"there is no observation: add what was seen of {names} under `observation`", self.location
            )
        return tuple(self._seen_factor(y, self.observation[y.name]) for y in self.observed)

    def _seen_factor(self, y: Variable, seen: Observed) -> Factor:
        distribution = y.distribution.given({name: own.values for name, own in (self.observation or {}).items()})
        if seen.at_least is None or seen.at_most is None:
            return _factor(replace(y, distribution=distribution), constant(seen.values), seen.counts)
        between = distribution.log_between(constant(seen.at_least), constant(seen.at_most))
        terms = where(seen.at_least == seen.at_most, distribution.log_density(constant(seen.values)), between)
        return Factor(total(terms, seen.counts))

    def likelihood_factors(self, *, of_new_data: bool = False) -> tuple[Factor, ...]:
        return tuple(_factor(y, y.symbol) for y in self.observed) if of_new_data else self._observed_factors

    def log_prior(self) -> Target:
        return Target(self.unknowns, self.prior_factors, self.start)

    def log_joint(self, *, of_new_data: bool = False) -> Target:
        """log f(y | x) f(x), at the observation or with the observed variables left free."""
        return Target(self.unknowns, self.prior_factors + self.likelihood_factors(of_new_data=of_new_data), self.start)

    def log_likelihood(self, *, of_new_data: bool = False) -> Target:
        """log f(y | x), where the prior's density is positive."""
        allowed = tuple(Factor(total(x.distribution.log_allowed(x.symbol)), prior_of=x.name) for x in self.unknowns)
        return Target(self.unknowns, allowed + self.likelihood_factors(of_new_data=of_new_data), self.start)

    def simulate(
        self, rng: np.random.Generator, count: int, fixed: Mapping[str, Array] | None = None, *, data: bool = True
    ) -> dict[str, Array]:
        """`count` draws of each unknown that isn't fixed and, with `data`, of each observed variable."""
        values = dict(fixed or {})
        for x in ancestors_first(self.unknowns + self.observed if data else self.unknowns):
            if x.name not in values:
                values[x.name] = x.distribution.draw(rng, values, count, x.shape)
        return values


def ancestors_first(variables: Iterable[Variable]) -> list[Variable]:
    """The variables, each after those that its distribution uses."""
    by_name = {x.name: x for x in variables}
    parents = {name: sorted(x.distribution.names & by_name.keys()) for name, x in by_name.items()}
    return [by_name[name] for name in TopologicalSorter(parents).static_order()]


def _factor(x: Variable, value: Expr, counts: np.ndarray | None = None) -> Factor:
    draws = x.shape[: len(x.shape) - len(x.distribution.event_shape)]
    return Factor(
        total(broadcast(as_expr(x.distribution.log_density(value)), draws), counts), x.distribution, value, counts
    )
