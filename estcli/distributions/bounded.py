"""Families between two ends."""

from __future__ import annotations

import math

import numpy as np

from estcli.distributions.base import Condition, Distribution
from estcli.distributions.family import Family, WithTails
from estcli.distributions.parameters import END, INTEGER, NONNEGATIVE, POSITIVE, REAL, WHOLE_END, Domain, parameter
from estcli.distributions.support import ONE, ZERO, Event, Support, integers
from estcli.distributions.trials import log_beta_density
from estcli.graph.arithmetic import log, log1p, logit, maximum, sin, square, where
from estcli.graph.expr import Array, Expr, Shape, constant
from estcli.graph.special.bessel import log_bessel_reduced
from estcli.graph.special.tails import log_beta_below


class Between(Family):
    """A family from `low` to `high`."""

    support_text = "low <= y <= high"
    low: Expr
    high: Expr
    is_discrete = False

    @property
    def support(self) -> Support:
        return (integers if self.is_discrete else Support)(self.low, self.high)

    def relations(self) -> dict[str, Condition]:
        words = "`low` must be at most `high`" if self.is_discrete else "`low` must be below `high`"
        return {words: Condition(self.high - self.low, is_strict=not self.is_discrete)}


class Uniform(Between):
    """Every value between the ends is equally likely."""

    name, density_text = "uniform", "1 / (high - low)"
    low: Expr = parameter(low=REAL)
    high: Expr = parameter(high=REAL)
    numpy_sampler = "uniform"

    def log_inside(self, y: Expr) -> Expr:
        return -log(self.high - self.low)

    def log_probability(self, event: Event) -> Expr:
        low, high = event.within(self.support)
        return self.if_legal(log(maximum(high - low, 0) / (self.high - self.low)))

    def moments(self) -> tuple[Expr, Expr]:
        return (self.low + self.high) / 2, square(self.high - self.low) / 12

    def location_scale(self) -> tuple[Expr, Expr, Distribution]:
        return self.low, self.high - self.low, Uniform(low=0, high=1)


class DiscreteUniform(Between):
    """Each integer from low to high is equally likely."""

    name, support_text, is_discrete = "discrete_uniform", "y = low, ..., high", True
    density_text = "1 / (high - low + 1)"
    low: Expr = parameter(low=INTEGER)
    high: Expr = parameter(high=INTEGER)

    def log_inside(self, y: Expr) -> Expr:
        return -log(self.high - self.low + 1)

    def log_probability(self, event: Event) -> Expr:
        first, last = event.within(self.support)
        return self.if_legal(log(maximum(last - first + 1, 0) / (self.high - self.low + 1)))

    def moments(self) -> tuple[Expr, Expr]:
        return (self.low + self.high) / 2, (self.high - self.low) * (self.high - self.low + 2) / 12

    def sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return values["low"] + np.floor((values["high"] - values["low"] + 1) * rng.random(size))


class LogUniform(Between):
    """The logarithm is uniform. With low = 0 or high = inf it is the improper prior 1/y."""

    name, density_text = "log_uniform", "1 / (y*log(high/low))"
    low: Expr = parameter(low=NONNEGATIVE)
    high: Expr = parameter(high=Domain("above 0", 0, is_strict=True, may_be_infinite=True))

    @property
    def is_proper(self) -> bool:
        return not any(x.is_constant and np.isin(x.value, (0, np.inf)).any() for x in (self.low, self.high))

    def _log_ratio(self, low: Expr, high: Expr) -> Expr:
        return where(high < 2 * low, log1p(maximum(high - low, 0) / low), log(high) - log(low))

    def log_inside(self, y: Expr) -> Expr:
        return -log(y) - (log(self._log_ratio(self.low, self.high)) if self.is_proper else 0)

    def log_probability(self, event: Event) -> Expr:
        return self.if_legal(log(self._log_ratio(*event.within(self.support)) / self._log_ratio(self.low, self.high)))

    def moments(self) -> tuple[Expr, Expr]:
        width = self._log_ratio(self.low, self.high)
        mean = (self.high - self.low) / width
        narrow = square(mean * width) / 12 * (1 - square(width) / 60 * (1 - square(width) / 42))
        return mean, where(width < 0.03, narrow, mean * ((self.low + self.high) / 2 - mean))

    def sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return np.exp(rng.uniform(np.log(values["low"]), np.log(values["high"]), size))


class Triangular(Between, WithTails):
    """The density rises in a straight line to the mode, and falls in another."""

    name = "triangular"
    density_text = "2/(high - low) * ((y - low)/(mode - low) if y < mode else (high - y)/(high - mode))"
    low: Expr = parameter(low=REAL)
    mode: Expr = parameter(mode=REAL)
    high: Expr = parameter(high=REAL)
    numpy_sampler = "triangular"

    def relations(self) -> dict[str, Condition]:
        return super().relations() | {
            "`mode` must be at least `low`": Condition(self.mode - self.low),
            "`mode` must be at most `high`": Condition(self.high - self.mode),
        }

    def log_inside(self, y: Expr) -> Expr:
        rising, falling = (y - self.low) / (self.mode - self.low), (self.high - y) / (self.high - self.mode)
        height = where(y < self.mode, rising, where(self.mode < self.high, falling, 1))
        return log(height) - log((self.high - self.low) / 2)

    def _log_from(self, y: Expr, near: Expr, far: Expr, is_short: Expr) -> Expr:
        """log P(Y lies between the `near` end and y), where `is_short` says that y falls short of the mode."""
        mode, width = self.mode, far - near
        beyond = (mode - near + (y - mode) * (1 + (far - y) / (far - mode))) / width
        return log(where(is_short, square(y - near) / (width * (mode - near)), beyond))

    def log_below(self, y: Expr) -> Expr:
        return self._log_from(y, self.low, self.high, y <= self.mode)

    def log_above(self, y: Expr) -> Expr:
        return self._log_from(y, self.high, self.low, y >= self.mode)

    def moments(self) -> tuple[Expr, Expr]:
        mean = (self.low + self.mode + self.high) / 3
        return mean, (square(self.high - self.low) + square(self.mode - self.low) + square(self.high - self.mode)) / 36


class Beta(WithTails):
    """A proportion, as if after a - 1 successes and b - 1 failures."""

    name, support_text, support = "beta", "0 <= y <= 1", Support(ZERO, ONE)
    density_text = "y^(a - 1)*(1 - y)^(b - 1) / B(a, b)"
    a: Expr = parameter(a=POSITIVE)
    b: Expr = parameter(b=POSITIVE)
    numpy_sampler = "beta"

    def log_inside(self, y: Expr) -> Expr:
        return log_beta_density(y, self.a, self.b)

    def log_below(self, y: Expr) -> Expr:
        return log_beta_below(self.a, self.b, logit(y))

    def log_above(self, y: Expr) -> Expr:
        return log_beta_below(self.b, self.a, -logit(y))

    def moments(self) -> tuple[Expr, Expr]:
        return self.a / (self.a + self.b), self.a * self.b / (square(self.a + self.b) * (self.a + self.b + 1))


class VonMises(Family):
    """An angle in radians, concentrated about `mean`."""

    name, support_text, support = "von_mises", "-pi <= y <= pi", Support(constant(-math.pi), constant(math.pi))
    density_text = "exp(kappa*cos(y - mean)) / (2*pi*bessel_i(0, kappa))"
    direction: Expr = parameter(mean=REAL)
    kappa: Expr = parameter(kappa=NONNEGATIVE)

    def log_inside(self, y: Expr) -> Expr:
        constant_part = log_bessel_reduced(0, self.kappa) + math.log(math.tau)
        return -2 * self.kappa * square(sin((y - self.direction) / 2)) - constant_part

    def sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return (rng.vonmises(values["direction"], values["kappa"], size) + math.pi) % math.tau - math.pi


class Flat(Between):
    """No prior: the density is 1."""

    name, density_text, is_proper = "flat", "1", False
    low: Expr = parameter(-np.inf, low=END)
    high: Expr = parameter(np.inf, high=END)

    def relations(self) -> dict[str, Condition]:
        is_endless = self.low.equals(-np.inf) or self.high.equals(np.inf)
        return {} if is_endless and not (self.low.is_constant and self.high.is_constant) else super().relations()

    def log_inside(self, y: Expr) -> Expr:
        return ZERO


class FlatInteger(Flat):
    """No prior, on the integers: each has weight 1."""

    name, support_text, is_discrete = "flat_integer", "y = low, ..., high", True
    low: Expr = parameter(-np.inf, low=WHOLE_END)
    high: Expr = parameter(np.inf, high=WHOLE_END)
