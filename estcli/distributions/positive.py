"""Families of lifetimes, waiting times and scales."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from estcli.distributions.base import Energy
from estcli.distributions.family import LocationScale, WithTails
from estcli.distributions.parameters import POSITIVE, REAL, RECIPROCAL, Spelling, parameter
from estcli.distributions.support import INFINITY, ONE, POSITIVE_LINE, Support
from estcli.graph.arithmetic import atan, atan2, chain, exp, expm1, log, log1p, sqrt, square, strict_guard, where
from estcli.graph.expr import Array, Expr, Operand, Shape, constant
from estcli.graph.rewrite.factored import log_of
from estcli.graph.rewrite.identities import squared
from estcli.graph.special.deviance import log_gamma_density
from estcli.graph.special.gamma import lgamma
from estcli.graph.special.logs import log_inverse_cloglog
from estcli.graph.special.normal import erf, erfc, log_Phi, log_phi
from estcli.graph.special.tails import log_gamma_above, log_gamma_below


class Exponential(LocationScale):
    """The wait for the first event of a Poisson process."""

    name, support_text = "exponential", "y >= 0"
    density_text = "rate*exp(-rate*y), with mean = scale = 1/rate"
    scale: Expr = parameter(rate=RECIPROCAL, mean=POSITIVE, scale=POSITIVE)
    standard_moments = 1, 1
    numpy_sampler = "standard_exponential"

    def standard_log_density(self, z: Expr) -> Expr:
        return -z

    def standard_log_above(self, z: Expr) -> Expr:
        return -z

    def moments_from(self, low: Expr) -> tuple[Expr, Expr]:
        return low + self.scale, self.variance()

    def of_total(self, add: Callable[[Expr], Expr]) -> Gamma | None:
        return Gamma(shape=1, scale=self.scale).of_total(add)

    def energy(self) -> Energy:
        return Energy(constant(2), self.scale / 2)


class Gamma(LocationScale):
    """The sum of `shape` exponential waits."""

    name, support_text = "gamma", "y >= 0"
    density_text = "rate^shape*y^(shape - 1)*exp(-rate*y) / Gamma(shape), with scale = 1/rate"
    order: Expr = parameter(shape=POSITIVE)
    scale: Expr = parameter(rate=RECIPROCAL, scale=POSITIVE)
    numpy_sampler = "standard_gamma"

    def standard_log_density(self, z: Expr) -> Expr:
        return log_gamma_density(self.order, z)

    def standard_log_below(self, z: Expr) -> Expr:
        return log_gamma_below(self.order, z)

    def standard_log_above(self, z: Expr) -> Expr:
        return log_gamma_above(self.order, z)

    @property
    def standard_moments(self) -> tuple[Operand, Operand]:
        return self.order, self.order

    def of_total(self, add: Callable[[Expr], Expr]) -> Gamma | None:
        return None if self.scale.shape else Gamma(shape=add(self.order), scale=self.scale)

    def energy(self) -> Energy:
        return Energy(2 * self.order, self.scale / 2)


class ChiSquared(Gamma):
    """The sum of df squared standard normals."""

    name = "chi_squared"
    density_text = "y^(df/2 - 1)*exp(-y/2) / (2^(df/2)*Gamma(df/2))"
    order: Expr = parameter(df=Spelling(POSITIVE, lambda df: df / 2))
    scale = constant(2)


class InverseGamma(LocationScale):
    """The reciprocal of a gamma(shape, rate=scale). Moments exist below order `shape`."""

    name, support_text = "inverse_gamma", "y >= 0"
    density_text = "scale^shape*y^(-shape - 1)*exp(-scale/y) / Gamma(shape)"
    order: Expr = parameter(shape=POSITIVE)
    scale: Expr = parameter(scale=POSITIVE)

    def standard_log_density(self, z: Expr) -> Expr:
        return log_gamma_density(self.order + 2, 1 / z) + (log(self.order) + log1p(self.order))

    def standard_log_below(self, z: Expr) -> Expr:
        return log_gamma_above(self.order, 1 / z)

    def standard_log_above(self, z: Expr) -> Expr:
        return log_gamma_below(self.order, 1 / z)

    @property
    def standard_moments(self) -> tuple[Operand, Operand]:
        a = self.order
        return where(a > 1, 1 / (a - 1), np.inf), where(a > 2, 1 / (square(a - 1) * (a - 2)), np.inf)

    def standard_sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return 1 / rng.standard_gamma(values["order"], size)


class Lognormal(WithTails):
    """The exponential of a normal(mean=mu, sd=sigma)."""

    name, support_text, support = "lognormal", "y >= 0", POSITIVE_LINE
    density_text = "exp(-((log(y) - mu)/sigma)^2/2) / (y*sigma*sqrt(2*pi)), with var = sigma^2"
    mu: Expr = parameter(mu=REAL)
    sigma: Expr = parameter(sigma=POSITIVE, var=Spelling(POSITIVE, sqrt))
    numpy_sampler = "lognormal"

    def log_inside(self, y: Expr) -> Expr:
        if y.is_constant:
            return strict_guard(log_phi((log(y) - self.mu) / self.sigma) - log(y) - log_of(self.sigma), y)
        # Completing the square leaves y in one place, so that bounds hold up to 0 and to infinity.
        variance = squared(self.sigma)
        return log_phi((log(y) - self.mu + variance) / self.sigma) + (variance / 2 - self.mu - log_of(self.sigma))

    def log_below(self, y: Expr) -> Expr:
        return log_Phi((log(y) - self.mu) / self.sigma)

    def log_above(self, y: Expr) -> Expr:
        return log_Phi((self.mu - log(y)) / self.sigma)

    def moments(self) -> tuple[Expr, Expr]:
        mean = exp(self.mu + squared(self.sigma) / 2)
        return mean, expm1(squared(self.sigma)) * exp(2 * self.mu + squared(self.sigma))


class HalfNormal(LocationScale):
    """The absolute value of a normal(mean=0, sd=scale)."""

    name, support_text = "half_normal", "y >= 0"
    density_text = "sqrt(2/pi)*exp(-(y/scale)^2/2) / scale"
    scale: Expr = parameter(scale=POSITIVE)
    standard_moments = math.sqrt(2 / math.pi), 1 - 2 / math.pi

    def standard_log_density(self, z: Expr) -> Expr:
        return log_phi(z) + math.log(2)

    def standard_log_below(self, z: Expr) -> Expr:
        return where(z < 1, log(erf(z / math.sqrt(2))), log1p(-erfc(z / math.sqrt(2))))

    def standard_log_above(self, z: Expr) -> Expr:
        return where(z < 1, log1p(-erf(z / math.sqrt(2))), log_Phi(-z) + math.log(2))

    def standard_sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return np.abs(rng.standard_normal(size))

    def energy_of_square(self) -> Energy:
        return Energy(ONE, squared(self.scale))


class HalfCauchy(LocationScale):
    """The absolute value of a cauchy(0, scale). It has no mean."""

    name, support_text = "half_cauchy", "y >= 0"
    density_text = "2 / (pi*scale*(1 + (y/scale)^2))"
    scale: Expr = parameter(scale=POSITIVE)
    standard_moments = np.inf, np.inf

    def standard_log_density(self, z: Expr) -> Expr:
        return math.log(2 / math.pi) - log1p(square(z))

    def standard_log_below(self, z: Expr) -> Expr:
        return where(z < 1, log(2 / math.pi * atan(z)), log1p(-2 / math.pi * atan2(1, z)))

    def standard_log_above(self, z: Expr) -> Expr:
        return self.standard_log_below(1 / z)

    def standard_sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return np.abs(rng.standard_cauchy(size))


class Weibull(LocationScale):
    """A lifetime whose hazard is a power of age."""

    name, support_text = "weibull", "y >= 0"
    density_text = "(shape/scale)*(y/scale)^(shape - 1)*exp(-(y/scale)^shape)"
    order: Expr = parameter(shape=POSITIVE)
    scale: Expr = parameter(scale=POSITIVE)
    numpy_sampler = "weibull"

    def standard_log_density(self, z: Expr) -> Expr:
        return chain(self.order - 1, log(z)) - z**self.order + log(self.order)

    def standard_log_below(self, z: Expr) -> Expr:
        return log_inverse_cloglog(self.order * log(z))

    def standard_log_above(self, z: Expr) -> Expr:
        return -(z**self.order)

    @property
    def standard_moments(self) -> tuple[Operand, Operand]:
        first, second = lgamma(1 + 1 / self.order), lgamma(1 + 2 / self.order)
        return exp(first), exp(2 * first) * expm1(second - 2 * first)


class Pareto(LocationScale):
    """A power law. Moments exist below order `shape`."""

    name, support_text = "pareto", "y >= minimum"
    density_text = "shape*minimum^shape / y^(shape + 1)"
    order: Expr = parameter(shape=POSITIVE)
    scale: Expr = parameter(minimum=POSITIVE)

    @property
    def support(self) -> Support:
        return Support(self.scale, INFINITY)

    def standard_log_density(self, z: Expr) -> Expr:
        return log(self.order) - (self.order + 1) * log(z)

    def standard_log_above(self, z: Expr) -> Expr:
        return -self.order * log(z)

    @property
    def standard_moments(self) -> tuple[Operand, Operand]:
        a = self.order
        return where(a > 1, a / (a - 1), np.inf), where(a > 2, a / (square(a - 1) * (a - 2)), np.inf)

    def standard_sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return 1 + rng.pareto(values["order"], size)
