"""Families on the whole line."""

from __future__ import annotations

import math

import numpy as np

from estcli.distributions.base import Gaussian
from estcli.distributions.family import LocationScale
from estcli.distributions.parameters import POSITIVE, REAL, Spelling, parameter
from estcli.graph.arithmetic import absolute, atan2, exp, log, log1p, softplus, sqrt, square, where
from estcli.graph.expr import Expr, Operand
from estcli.graph.rewrite.identities import squared
from estcli.graph.special.deviance import deviance_of_log
from estcli.graph.special.logs import log_inverse_cloglog
from estcli.graph.special.normal import hazard, hazard_excess, log_Phi, log_phi
from estcli.graph.special.tails import log_student_below, log_student_density


class Normal(LocationScale):
    """The Gaussian law."""

    name, support_text = "normal", "any y"
    density_text = "exp(-((y - mean)/sd)^2/2) / (sd*sqrt(2*pi)), with var = sd^2 and precision = 1/sd^2"
    loc: Expr = parameter(mean=REAL)
    scale: Expr = parameter(
        sd=POSITIVE, var=Spelling(POSITIVE, sqrt), precision=Spelling(POSITIVE, lambda x: 1 / sqrt(x))
    )
    standard_moments = 0, 1
    numpy_sampler = "standard_normal"

    def standard_log_density(self, z: Expr) -> Expr:
        return log_phi(z)

    def standard_log_below(self, z: Expr) -> Expr:
        return log_Phi(z)

    def moments_from(self, low: Expr) -> tuple[Expr, Expr]:
        z = self.standardized(low)
        return self.loc + self.scale * hazard(z), squared(self.scale) * (1 - hazard(z) * hazard_excess(z))

    def gaussian(self) -> Gaussian:
        return Gaussian(self.loc, sd=self.scale)


class StudentT(LocationScale):
    """Student's t: a normal with heavy tails. Moments exist below order df."""

    name, support_text = "student_t", "any y"
    density_text = "(1 + z^2/df)^(-(df + 1)/2) / (scale*sqrt(df)*B(df/2, 1/2)), with z = (y - loc)/scale"
    df: Expr = parameter(df=POSITIVE)
    loc: Expr = parameter(0, loc=REAL)
    scale: Expr = parameter(1, scale=POSITIVE)
    numpy_sampler = "standard_t"

    def standard_log_density(self, z: Expr) -> Expr:
        return log_student_density(self.df, z)

    def standard_log_below(self, z: Expr) -> Expr:
        return log_student_below(self.df, z)

    @property
    def standard_moments(self) -> tuple[Operand, Operand]:
        return where(self.df > 1, 0, np.nan), where(self.df > 2, 1 + 2 / (self.df - 2), np.inf)


class Cauchy(LocationScale):
    """Student's t with one degree of freedom. It has no mean."""

    name, support_text = "cauchy", "any y"
    density_text = "1 / (pi*scale*(1 + ((y - loc)/scale)^2))"
    loc: Expr = parameter(loc=REAL)
    scale: Expr = parameter(scale=POSITIVE)
    standard_moments = np.nan, np.inf
    numpy_sampler = "standard_cauchy"

    def standard_log_density(self, z: Expr) -> Expr:
        return -log1p(square(z)) - math.log(math.pi)

    def standard_log_below(self, z: Expr) -> Expr:
        return where(z < 0, log(atan2(1, -z) / math.pi), log1p(atan2(1, z) / -math.pi))


class Laplace(LocationScale):
    """The double exponential."""

    name, support_text = "laplace", "any y"
    density_text = "exp(-abs(y - loc)/scale) / (2*scale)"
    loc: Expr = parameter(loc=REAL)
    scale: Expr = parameter(scale=POSITIVE)
    standard_moments = 0, 2
    numpy_sampler = "laplace"

    def standard_log_density(self, z: Expr) -> Expr:
        return -absolute(z) - math.log(2)

    def standard_log_below(self, z: Expr) -> Expr:
        return where(z < 0, z - math.log(2), log1p(-0.5 * exp(-z)))


class Logistic(LocationScale):
    """The law whose cdf is the sigmoid."""

    name, support_text = "logistic", "any y"
    density_text = "exp(-z) / (scale*(1 + exp(-z))^2), with z = (y - loc)/scale"
    loc: Expr = parameter(loc=REAL)
    scale: Expr = parameter(scale=POSITIVE)
    standard_moments = 0, math.pi**2 / 3
    numpy_sampler = "logistic"

    def standard_log_density(self, z: Expr) -> Expr:
        return -softplus(z) - softplus(-z)

    def standard_log_below(self, z: Expr) -> Expr:
        return -softplus(-z)


class Gumbel(LocationScale):
    """The extreme-value law of maxima. For minima, negate it."""

    name, support_text = "gumbel", "any y"
    density_text = "exp(-z - exp(-z)) / scale, with z = (y - loc)/scale"
    loc: Expr = parameter(loc=REAL)
    scale: Expr = parameter(scale=POSITIVE)
    standard_moments = np.euler_gamma, math.pi**2 / 6
    numpy_sampler = "gumbel"

    def standard_log_density(self, z: Expr) -> Expr:
        return -deviance_of_log(1, -z) - 1

    def standard_log_below(self, z: Expr) -> Expr:
        return -exp(-z)

    def standard_log_above(self, z: Expr) -> Expr:
        return log_inverse_cloglog(-z)
