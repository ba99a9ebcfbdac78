"""A probability model in numbers: the unknowns' priors, the likelihood, and what was seen."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from estcli.distributions.base import Distribution
from estcli.errors import Inapplicable, Invalid, Location
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Array, Expr, Operand, constant
from estcli.graph.structure import pick, substitute
from estcli.graph.sums import total
from estcli.inference.target import Factor, Target, Variable, ancestors_first, factor_of, prior_factor
from estcli.model.legality import illegal_variable
from estcli.model.memo import Memo
from estcli.record import record

if TYPE_CHECKING:
    from estcli.inference.marginalize import Marginal


@record
class Observed:
    """What was seen of one variable, in its shape. Where `at_least` is below `at_most`, only that interval was."""

    values: np.ndarray
    counts: np.ndarray | None = None  # how often each draw was seen; 0 only where a parameter is a list
    at_least: np.ndarray | None = None
    at_most: np.ndarray | None = None

    @property
    def is_censored(self) -> bool:
        return self.at_least is not None


@record
class Model:
    """Distributions are written in the variables' symbols, observed ones included, so they serve for new data too.

    The likelihood is marginal: the latent variables are integrated out of it.
    """

    unknowns: tuple[Variable, ...]  # in the prior's order
    observed: tuple[Variable, ...]  # in the likelihood's order
    observation: Mapping[str, Observed] | None
    derived: Mapping[str, Expr] = field(default_factory=dict)
    start: Mapping[str, np.ndarray] = field(default_factory=dict)
    location: Location | None = None
    memo: Memo = field(default_factory=Memo)
    events: frozenset[str] = frozenset()  # the derived quantities that are written as conditions
    latent: tuple[Variable, ...] = ()
    report: frozenset[str] | None = None  # the names that are asked for, if not all
    solved: Mapping[str, Expr] = field(default_factory=dict)  # latent variables that follow from the readings
    as_written: Model | None = None  # in which those are still latent

    @property
    def variables(self) -> tuple[Variable, ...]:
        """All that a simulation draws."""
        return self.unknowns + self.latent + self.observed

    @cached_property
    def complete(self) -> Model:
        """The model with its latent variables as unknowns. They are shown only where `report` names them."""
        if not (self.latent or self.solved):
            return self
        report = self.report or frozenset([*(x.name for x in self.unknowns), *self.derived])
        derived = {name: x for name, x in {**self.solved, **self.derived}.items() if name in report}
        return replace(self, unknowns=self.unknowns + self.latent, latent=(), solved={}, derived=derived, report=report)

    def shows(self, name: str) -> bool:
        return self.report is None or name in self.report

    @property
    def reported(self) -> dict[str, Expr]:
        """All the unknowns, then at the observation the derived quantities that are shown and use nothing latent."""
        latent = {x.name for x in self.latent}
        derived = {
            name: self.at_observation(quantity)
            for name, quantity in self.derived.items()
            if self.shows(name) and quantity.names.isdisjoint(latent)
        }
        return {unknown.name: unknown.symbol for unknown in self.unknowns} | derived

    @property
    def steps(self) -> int | None:
        """The length of its sequences, if a law is given step by step."""
        return next((x.shape[0] for x in self.variables if x.distribution.is_sequence), None)

    @property
    def has_proper_prior(self) -> bool:
        return all(unknown.distribution.is_proper for unknown in self.unknowns)

    @property
    def draw_count(self) -> float:
        """How many independent draws the likelihood holds."""
        counts = {name: seen.counts for name, seen in (self.observation or {}).items()}
        return sum(
            y.symbol.size // int(np.prod(y.distribution.event_shape))
            if (repeats := counts.get(y.name)) is None
            else repeats.sum()
            for y in self.observed
        )

    @property
    def free_count(self) -> int:
        """How many values a fit chooses. The last share of each simplex follows from the others."""
        return sum(x.symbol.size - x.distribution.support.is_simplex * math.prod(x.shape[:-1]) for x in self.unknowns)

    def penalty(self, criterion: str) -> float:
        """What `aic` or `bic` takes from the log likelihood. The entries of a vector seen once count as draws."""
        size = self.draw_count
        for y in self.observed:
            seen = (self.observation or {}).get(y.name)
            is_once = seen is None or seen.counts is None or seen.counts.sum() == 1
            if is_once and y.symbol.size == math.prod(y.distribution.event_shape):
                size += y.symbol.size - 1
        return self.free_count * (1 if criterion == "aic" else math.log(max(size, 1)) / 2)

    def at_observation(self, x: Expr) -> Expr:
        return substitute(x, {name: seen.values for name, seen in (self.observation or {}).items()})

    @cached_property
    def prior_factors(self) -> tuple[Factor, ...]:
        return tuple(self.memo.get(("prior", x.name), (x,), partial(prior_factor, x)) for x in self.unknowns)

    @cached_property
    def _observed_factors(self) -> tuple[Factor, ...]:
        if self.observation is None:
            names = ", ".join(y.name for y in self.observed)
            raise Inapplicable(
                f"There is no observation: add what was seen of {names} under `observation`."
                " For the estimators as formulas of any observation, use `estcli derive`.",
                self.location,
            )
        factors = []
        for y in self.observed:
            seen = self.observation[y.name]
            parents = {name: seen for name, seen in self.observation.items() if name in y.distribution.names}
            inputs = (y, seen, *parents.values())
            factors.append(self.memo.get(("likelihood", y.name), inputs, partial(_seen_factor, y, seen, parents)))
        return tuple(factors)

    def given(self, values: Mapping[str, Operand]) -> Model:
        """The model with these unknowns, or latent variables, fixed."""

        def fixed(x: Variable) -> Variable:
            return replace(x, distribution=x.distribution.given(values))

        return replace(
            self,
            unknowns=tuple(fixed(x) for x in self.unknowns if x.name not in values),
            latent=tuple(fixed(x) for x in self.latent if x.name not in values),
            observed=tuple(map(fixed, self.observed)),
            derived={name: substitute(quantity, values) for name, quantity in self.derived.items()},
            solved={name: substitute(root, values) for name, root in self.solved.items()},
        )

    def without_idle_unknowns(self) -> Model:
        """The model less the unknowns and latent variables that have no bearing on the data."""
        needed = ancestors_first(self.variables, of=[y.name for y in self.observed])
        unknowns, latent = (tuple(x for x in own if x in needed) for own in (self.unknowns, self.latent))
        return replace(self, unknowns=unknowns, latent=latent, derived={}, solved={})

    def prior_is_whole(self) -> bool:
        """Whether a proper prior has no real mass where a parameter is illegal."""
        return self.has_proper_prior and self.memo.get(
            "whole", self.variables, lambda: illegal_variable(self.variables) is None
        )

    def likelihood_factors(self, *, of_new_data: bool = False) -> tuple[Factor, ...]:
        if self.latent:
            factors = self.marginal(of_new_data=of_new_data).target.factors
            is_discrete = all(y.distribution.support.is_discrete for y in self.observed)
            if is_discrete and all(u.distribution.is_proper for u in self.latent):
                return tuple(replace(factor, is_probability=True) for factor in factors)
            return factors
        self._require_density()
        return tuple(factor_of(y, y.symbol) for y in self.observed) if of_new_data else self._observed_factors

    def marginal(self, *, of_new_data: bool = False) -> Marginal:
        """log f(y | x), the integral of f(y | u, x) f(u | x) over the latent variables u, with its error."""
        from estcli.inference.marginalize import marginalize

        def integrate() -> Marginal:
            factors = (*map(prior_factor, self.latent), *self.complete.likelihood_factors(of_new_data=of_new_data))
            return marginalize(Target(self.complete.unknowns, factors, self.start), [x.name for x in self.latent])

        return self._marginals.get(of_new_data, (), integrate)

    @cached_property
    def _marginals(self) -> Memo:
        return Memo()

    def _require_density(self) -> None:
        """Values that slide with a continuous unknown are seen with probability 0, so they have no likelihood.

        A normal chain's own noise gives them a density once the chain is integrated out.
        """
        chains = {x.name for x in self.unknowns if x.distribution.is_sequence and _has_normal_steps(x.distribution)}
        for y in self.observed:
            placing = [end for end in y.distribution.support.placing if end.names and end.names.isdisjoint(chains)]
            for x in self.unknowns if placing else ():
                slides = not all(gradient(end, [x.symbol])[0].equals(0) for end in placing if x.name in end.names)
                if slides and not x.distribution.support.is_discrete:
                    raise Inapplicable(
                        f"`{y.name}` follows the continuous `{x.name}` without noise, so it has no density."
                        " Use `lmmse`, add noise such as `+ normal(0, sd=0.001)`, or put the noise that it has under"
                        " `latent`, with an entry for each reading.",
                        y.location,
                    )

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
        """`count` draws of each unknown that isn't fixed and, with `data`, of each latent and observed variable."""
        values = dict(fixed or {})
        for x in ancestors_first(self.variables if data else self.unknowns):
            if x.name not in values:
                values[x.name] = x.distribution.draw(rng, values, count, x.shape)
        return values


def _has_normal_steps(law: Distribution) -> bool:
    return all(step.gaussian() or not step.is_proper for step in law.inner_laws())


def _seen_factor(y: Variable, seen: Observed, parents: Mapping[str, Observed]) -> Factor:
    if censored := [name for name, seen in parents.items() if seen.is_censored]:
        raise Invalid(f"`{y.name}` depends on `{censored[0]}`, whose exact values were not seen.", y.location)
    if parents:
        y = replace(y, distribution=y.distribution.given({name: seen.values for name, seen in parents.items()}))
    if seen.at_least is None or seen.at_most is None:
        return factor_of(y, constant(seen.values), seen.counts)
    return _censored_factor(y.distribution, seen.at_least, seen.at_most, seen.counts)


def _total_where(terms: Expr, rows: np.ndarray, counts: np.ndarray | None) -> Expr:
    return total(pick(terms, rows), None if counts is None else counts[rows])


def _censored_factor(
    distribution: Distribution, low: np.ndarray, high: np.ndarray, counts: np.ndarray | None
) -> Factor:
    """Each kind of entry is summed apart, so that a one-sided one costs a single tail."""
    is_exact, has_low, has_high = low == high, np.isfinite(low), np.isfinite(high)
    is_seen = np.ones(low.shape, bool) if counts is None else counts > 0
    at_least, at_most, infinity = constant(low), constant(high), constant(np.inf)
    kinds = (
        (is_exact, lambda: distribution.log_density(at_least)),
        (has_low & ~has_high, lambda: distribution.log_between(at_least, infinity)),
        (~has_low & has_high, lambda: distribution.log_between(-infinity, at_most)),
        (has_low & has_high & ~is_exact, lambda: distribution.log_between(at_least, at_most)),
    )
    totals = [_total_where(terms(), rows & is_seen, counts) for rows, terms in kinds if (rows & is_seen).any()]
    return Factor(sum(totals, constant(0)))
