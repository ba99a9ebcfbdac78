"""Families that count successes and events."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from estcli.distributions.base import Condition
from estcli.distributions.entries import aligned
from estcli.distributions.family import Family, WithTails
from estcli.distributions.parameters import COUNT, LOGIT, NONNEGATIVE, POSITIVE, PROBABILITY, parameter
from estcli.distributions.support import INFINITY, ONE, ZERO, Support, integers
from estcli.distributions.trials import is_modest, log_binomial, log_multisets, log_negative_binomial, log_sequence
from estcli.graph.arithmetic import guard, maximum, minimum, sigmoid, square, where
from estcli.graph.expr import Array, Expr, Shape
from estcli.graph.rewrite.factored import log_complement, log_of
from estcli.graph.rewrite.identities import complement
from estcli.graph.special.deviance import log_poisson
from estcli.graph.special.gamma import log_choose
from estcli.graph.special.normal import Phi
from estcli.graph.special.tails import log_beta_below, log_gamma_above, log_gamma_below

LARGEST_COUNT = 1e18  # NumPy draws counts as 64-bit integers


def draw_poisson(rng: np.random.Generator, rate: Array, size: Shape) -> Array:
    """Past NumPy's limit the skewness is under 1e-9, and a normal serves."""
    counts = rng.poisson(np.minimum(rate, LARGEST_COUNT), size)
    return np.where(rate > LARGEST_COUNT, rate + (counts - LARGEST_COUNT) * np.sqrt(rate / LARGEST_COUNT), counts)


def as_count(n: Array) -> Array:
    return np.round(n).astype(np.int64)


def log_odds(p: Expr) -> Expr:
    return p.args[0] if p.op is sigmoid else log_of(p) - log_complement(p)


class Binomial(WithTails):
    """The successes in n independent trials."""

    name, support_text = "binomial", "y = 0, ..., n"
    density_text = "choose(n, y)*p^y*(1 - p)^(n - y), with p = sigmoid(logit)"
    n: Expr = parameter(n=COUNT)
    p: Expr = parameter(p=PROBABILITY, logit=LOGIT)

    @property
    def support(self) -> Support:
        return integers(ZERO, self.n)

    def log_inside(self, y: Expr) -> Expr:
        return log_binomial(y, self.n - y, self.n, self.p)

    def log_allowed(self, y: Expr) -> Expr:
        if self.p.is_constant and np.isin(self.p.value, (0, 1)).any():
            return guard(super().log_allowed(y), where(self.log_inside(y) > -np.inf, 0, -1))
        return super().log_allowed(y)

    def log_below(self, y: Expr) -> Expr:
        return log_beta_below(self.n - y, y + 1, -log_odds(self.p))

    def log_above(self, y: Expr) -> Expr:
        return log_beta_below(y + 1, self.n - y, log_odds(self.p))

    def moments(self) -> tuple[Expr, Expr]:
        return self.n * self.p, self.n * self.p * complement(self.p)

    def stein_kernel(self, y: Expr) -> Expr:
        return y * complement(self.p)

    def of_total(self, add: Callable[[Expr], Expr]) -> Binomial | None:
        return None if self.p.shape else Binomial(n=add(self.n), p=self.p)

    def log_saturated(self, y: Expr) -> Expr:
        return log_binomial(y, self.n - y, self.n, y / maximum(self.n, 1))

    def sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return rng.binomial(as_count(values["n"]), values["p"], size)


class Bernoulli(Binomial):
    """One trial: 1 with probability p, and otherwise 0."""

    name, support_text = "bernoulli", "y = 0, 1"
    density_text = "p^y*(1 - p)^(1 - y), with p = sigmoid(logit)"
    n = ONE
    p: Expr = parameter(p=PROBABILITY, logit=LOGIT)

    def log_inside(self, y: Expr) -> Expr:
        if self.p.op in (sigmoid, Phi) and self.p.size > 1:
            return log_of(self.p.op((2 * y - 1) * self.p.args[0]))  # by symmetry, one function serves both outcomes
        return log_sequence(y, 1 - y, self.p)

    def log_below(self, y: Expr) -> Expr:
        return log_complement(self.p)

    def log_above(self, y: Expr) -> Expr:
        return log_of(self.p)

    def sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return rng.random(size) < values["p"]


class Poisson(WithTails):
    """The number of events, when `rate` of them are expected."""

    name, support_text, support = "poisson", "y = 0, 1, ...", integers(ZERO, INFINITY)
    density_text = "rate^y*exp(-rate) / factorial(y)"
    rate: Expr = parameter(rate=NONNEGATIVE)

    def log_inside(self, y: Expr) -> Expr:
        return log_poisson(y, self.rate)

    def log_below(self, y: Expr) -> Expr:
        return log_gamma_above(y + 1, self.rate)

    def log_above(self, y: Expr) -> Expr:
        return log_gamma_below(y + 1, self.rate)

    def moments(self) -> tuple[Expr, Expr]:
        return self.rate, self.rate

    def stein_kernel(self, y: Expr) -> Expr:
        return y

    def of_total(self, add: Callable[[Expr], Expr]) -> Poisson:
        return Poisson(rate=add(self.rate))

    def log_saturated(self, y: Expr) -> Expr:
        return log_poisson(y, y)

    def sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return draw_poisson(rng, values["rate"], size)


class Hypergeometric(Family):
    """The successes among `draws` items taken without replacement."""

    name, support_text = "hypergeometric", "y = max(0, draws + successes - population), ..., min(draws, successes)"
    density_text = "choose(successes, y)*choose(population - successes, draws - y) / choose(population, draws)"
    population: Expr = parameter(population=COUNT)
    successes: Expr = parameter(successes=COUNT)
    draws: Expr = parameter(draws=COUNT)

    @property
    def support(self) -> Support:
        return integers(maximum(self.draws + self.successes - self.population, 0), minimum(self.draws, self.successes))

    def relations(self) -> dict[str, Condition]:
        return {
            "`successes` must be at most `population`": Condition(self.population - self.successes),
            "`draws` must be at most `population`": Condition(self.population - self.draws),
        }

    def log_inside(self, y: Expr) -> Expr:
        # The law is symmetric in the successes and the draws. The rounding error follows the one called n.
        marked, n = (self.draws, self.successes) if is_modest(self.successes) else (self.successes, self.draws)
        whole, rest = self.population, self.population - marked
        if is_modest(n):
            return log_choose(marked, y) + log_choose(rest, n - y) - log_choose(whole, n)
        p = n / maximum(whole, 1)
        parts = log_binomial(y, marked - y, marked, p) + log_binomial(n - y, rest - (n - y), rest, p)
        return parts - log_binomial(n, whole - n, whole, p)

    def moments(self) -> tuple[Expr, Expr]:
        whole = self.population
        mean = self.draws * self.successes / maximum(whole, 1)
        return mean, mean * (whole - self.successes) * (whole - self.draws) / maximum(whole * (whole - 1), 1)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        if np.nanmax(aligned([self.population], values, shape)[0]) >= 1e9:  # NumPy's limit
            return self.quantile(rng.random((count, *shape)), values, shape)
        return super().draw(rng, values, count, shape)

    def sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        failures = values["population"] - values["successes"]
        return rng.hypergeometric(as_count(values["successes"]), as_count(failures), as_count(values["draws"]), size)


class BetaBinomial(Family):
    """A binomial whose p is drawn from a beta(a, b)."""

    name, support_text = "beta_binomial", "y = 0, ..., n"
    density_text = "choose(n, y)*B(a + y, b + n - y) / B(a, b)"
    n: Expr = parameter(n=COUNT)
    a: Expr = parameter(a=POSITIVE)
    b: Expr = parameter(b=POSITIVE)

    @property
    def support(self) -> Support:
        return integers(ZERO, self.n)

    def log_inside(self, y: Expr) -> Expr:
        n, a, b = self.n, self.a, self.b
        weight = a + b
        if is_modest(n, weight):
            return log_multisets(a, y) + log_multisets(b, n - y) - log_multisets(weight, n)
        # One of two negative binomials, given their sum. Any p gives the same; this one is near the three modes.
        p = weight / (weight + n)
        return log_negative_binomial(y, a, p) + log_negative_binomial(n - y, b, p) - log_negative_binomial(n, weight, p)

    def moments(self) -> tuple[Expr, Expr]:
        weight = self.a + self.b
        mean = self.n * self.a / (self.a + self.b)
        return mean, self.n * self.a * self.b * (weight + self.n) / (square(weight) * (weight + 1))

    def sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return rng.binomial(as_count(values["n"]), rng.beta(values["a"], values["b"], size))
