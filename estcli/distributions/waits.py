"""Families that count the trials, or the failures, up to some number of successes."""

from __future__ import annotations

import numpy as np

from estcli.distributions.counts import draw_poisson, log_odds
from estcli.distributions.family import WithTails
from estcli.distributions.parameters import CHANCE, NONNEGATIVE, POSITIVE, Domain, Spelling, parameter
from estcli.distributions.support import INFINITY, ONE, ZERO, Support, integers
from estcli.distributions.trials import log_negative_binomial, log_sequence
from estcli.graph.arithmetic import sigmoid, square
from estcli.graph.arrays import filled
from estcli.graph.expr import Array, Expr, Operand, Shape
from estcli.graph.rewrite.factored import log_complement, log_of
from estcli.graph.rewrite.identities import complement
from estcli.graph.special.logs import log1mexp
from estcli.graph.special.tails import log_beta_below


class NegativeBinomial(WithTails):
    """The failures before that many successes. Or a count whose variance is mean + mean^2/dispersion."""

    name, support_text = "negative_binomial", "y = 0, 1, ..."
    density_text = (
        "choose(y + successes - 1, y)*p^successes*(1 - p)^y,"
        " with successes = dispersion and p = successes/(successes + mean)"
    )
    successes: Expr = parameter(successes=POSITIVE, dispersion=Spelling(POSITIVE, needs_name=True))
    p: Expr = parameter(p=CHANCE, mean=Spelling(NONNEGATIVE, needs_name=True))
    counts_successes = False

    def __init__(self, **arguments: Operand) -> None:
        super().__init__(**arguments)
        if "mean" in arguments:
            self.p = sigmoid(log_of(self.successes) - log_of(self.arguments["mean"]))

    @property
    def least(self) -> Expr:
        return self.successes if self.counts_successes else ZERO

    @property
    def support(self) -> Support:
        return integers(self.least, INFINITY)

    def log_inside(self, y: Expr) -> Expr:
        if self.successes.equals(1):
            return log_sequence(ONE, y - self.least, self.p)
        return log_negative_binomial(y - self.least, self.successes, self.p)

    def log_below(self, y: Expr) -> Expr:
        if self.successes.equals(1):
            return log1mexp(self.log_above(y))
        return log_beta_below(self.successes, y - self.least + 1, log_odds(self.p))

    def log_above(self, y: Expr) -> Expr:
        if self.successes.equals(1):
            return (y - self.least + 1) * log_complement(self.p)
        return log_beta_below(y - self.least + 1, self.successes, -log_odds(self.p))

    def moments(self) -> tuple[Expr, Expr]:
        if "mean" in self.arguments:
            mean = filled(self.arguments["mean"], self.shape)
            return mean, mean + square(mean) / self.successes
        mean = self.successes * (ONE if self.counts_successes else complement(self.p)) / self.p
        return mean, self.successes * complement(self.p) / square(self.p)

    def stein_kernel(self, y: Expr) -> Expr:
        return (y - self.least) / self.p

    def sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        successes = values.get("successes", 1.0)
        failures = draw_poisson(rng, rng.standard_gamma(successes, size) * (1 - values["p"]) / values["p"], size)
        return failures + successes * self.counts_successes


class Pascal(NegativeBinomial):
    """The trials up to and including that many successes."""

    name, support_text = "pascal", "y = successes, successes + 1, ..."
    density_text = "choose(y - 1, successes - 1)*p^successes*(1 - p)^(y - successes)"
    successes: Expr = parameter(successes=Domain("a whole number of at least 1", 1, is_whole=True))
    p: Expr = parameter(p=CHANCE)
    counts_successes = True


class GeometricFailures(NegativeBinomial):
    """The failures before the first success."""

    name, density_text = "geometric_failures", "p*(1 - p)^y"
    successes = ONE
    p: Expr = parameter(p=CHANCE)


class Geometric(GeometricFailures):
    """The trials up to and including the first success."""

    name, support_text, density_text = "geometric", "y = 1, 2, ...", "p*(1 - p)^(y - 1)"
    counts_successes = True
