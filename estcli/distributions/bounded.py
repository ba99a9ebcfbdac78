"""Continuous families between two ends."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from estcli.distributions.base import Condition, Distribution
from estcli.distributions.family import Family, WithTails
from estcli.distributions.parameters import NONNEGATIVE, POSITIVE, REAL, Domain, parameter
from estcli.distributions.support import ONE, ZERO, Span, Support, greater_end, lesser_end
from estcli.distributions.trials import log_beta_density
from estcli.errors import Invalid
from estcli.formula.arithmetic import log, log1p, logit, maximum, sin, square, where
from estcli.formula.expr import Array, Expr, Operand, Shape, constant
from estcli.formula.special.bessel import log_bessel_reduced
from estcli.formula.special.tails import log_beta_below


class Between(Family):
    """A family from `low` to `high`."""

    support_text = "low <= y <= high"
    low: Expr
    high: Expr

    @property
    def support(self) -> Support:
        return Support(self.low, self.high)

    def relations(self) -> dict[str, Condition]:
        return {"`low` must be below `high`": Condition(self.high - self.low, is_strict=True)}

    def clipped(self, span: Span) -> tuple[Expr, Expr]:
        return greater_end(span.low, self.low), lesser_end(span.high, self.high)


class Uniform(Between):
    """Every value between the ends is equally likely."""

    name, density_text = "uniform", "1 / (high - low)"
    low: Expr = parameter(low=REAL)
    high: Expr = parameter(high=REAL)

    def log_inside(self, y: Expr) -> Expr:
        return -log(self.high - self.low)

    def log_probability(self, span: Span) -> Expr:
        low, high = self.clipped(span)
        return self.if_legal(log(maximum(high - low, 0) / (self.high - self.low)))

    def mean(self) -> Expr:
        return (self.low + self.high) / 2

    def variance(self) -> Expr:
        return square(self.high - self.low) / 12

    def sample(self, rng: np.random.Generator, own: Any, size: Shape) -> Array:
        return rng.uniform(own.low, own.high, size)

    def location_scale(self) -> tuple[Expr, Expr, Distribution]:
        return self.low, self.high - self.low, Uniform(low=0, high=1)


class LogUniform(Between):
    """The logarithm is uniform. With low = 0 or high = inf it is the improper prior 1/y."""

    name, density_text = "log_uniform", "1 / (y*log(high/low))"
    low: Expr = parameter(low=NONNEGATIVE)
    high: Expr = parameter(high=Domain("above 0", 0, is_strict=True, may_be_infinite=True))

    def __init__(self, **arguments: Operand) -> None:
        super().__init__(**arguments)
        self.is_proper = not any(x.is_constant and np.isin(x.value, (0, np.inf)).any() for x in (self.low, self.high))

    def _log_ratio(self, low: Expr, high: Expr) -> Expr:
        return where(high < 2 * low, log1p(maximum(high - low, 0) / low), log(high) - log(low))

    def log_inside(self, y: Expr) -> Expr:
        return -log(y) - (log(self._log_ratio(self.low, self.high)) if self.is_proper else 0)

    def log_probability(self, span: Span) -> Expr:
        return self.if_legal(log(self._log_ratio(*self.clipped(span)) / self._log_ratio(self.low, self.high)))

    def mean(self) -> Expr:
        return (self.high - self.low) / self._log_ratio(self.low, self.high) if self.is_proper else constant(np.nan)

    def variance(self) -> Expr:
        mean, width = self.mean(), self._log_ratio(self.low, self.high)
        narrow = square(mean * width) / 12 * (1 - square(width) / 60 * (1 - square(width) / 42))
        return where(width < 0.03, narrow, mean * ((self.low + self.high) / 2 - mean))

    def sample(self, rng: np.random.Generator, own: Any, size: Shape) -> Array:
        if not self.is_proper:
            raise Invalid("An improper prior can't be drawn from: give `log_uniform` finite ends above 0.")
        return np.exp(rng.uniform(np.log(own.low), np.log(own.high), size))


class Triangular(Between, WithTails):
    """The density rises in a straight line to the mode, and falls in another."""

    name = "triangular"
    density_text = "2/(high - low) * ((y - low)/(mode - low) if y < mode else (high - y)/(high - mode))"
    low: Expr = parameter(low=REAL)
    mode: Expr = parameter(mode=REAL)
    high: Expr = parameter(high=REAL)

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

    def mean(self) -> Expr:
        return (self.low + self.mode + self.high) / 3

    def variance(self) -> Expr:
        return (square(self.high - self.low) + square(self.mode - self.low) + square(self.high - self.mode)) / 36

    def sample(self, rng: np.random.Generator, own: Any, size: Shape) -> Array:
        return rng.triangular(own.low, own.mode, own.high, size)


class Beta(WithTails):
    """A proportion, as if after a - 1 successes and b - 1 failures."""

    name, support_text, support = "beta", "0 <= y <= 1", Support(ZERO, ONE)
    density_text = "y^(a - 1)*(1 - y)^(b - 1) / B(a, b)"
    a: Expr = parameter(a=POSITIVE)
    b: Expr = parameter(b=POSITIVE)

    def log_inside(self, y: Expr) -> Expr:
        return log_beta_density(y, self.a, self.b)

    def log_below(self, y: Expr) -> Expr:
        return log_beta_below(self.a, self.b, logit(y))

    def log_above(self, y: Expr) -> Expr:
        return log_beta_below(self.b, self.a, -logit(y))

    def mean(self) -> Expr:
        return self.a / (self.a + self.b)

    def variance(self) -> Expr:
        return self.a * self.b / (square(self.a + self.b) * (self.a + self.b + 1))

    def sample(self, rng: np.random.Generator, own: Any, size: Shape) -> Array:
        return rng.beta(own.a, own.b, size)


class VonMises(Family):
    """An angle in radians, concentrated about `mean`."""

    name, support_text, support = "von_mises", "-pi <= y <= pi", Support(constant(-math.pi), constant(math.pi))
    density_text = "exp(kappa*cos(y - mean)) / (2*pi*bessel_i(0, kappa))"
    direction: Expr = parameter(mean=REAL)
    kappa: Expr = parameter(kappa=NONNEGATIVE)

    def log_inside(self, y: Expr) -> Expr:
        constant_part = log_bessel_reduced(0, self.kappa) + math.log(math.tau)
        return -2 * self.kappa * square(sin((y - self.direction) / 2)) - constant_part

    def sample(self, rng: np.random.Generator, own: Any, size: Shape) -> Array:
        return (rng.vonmises(own.direction, own.kappa, size) + math.pi) % math.tau - math.pi
