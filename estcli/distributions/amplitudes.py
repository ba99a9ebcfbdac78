"""The amplitudes and powers of signals in Gaussian noise."""

from __future__ import annotations

import math

import numpy as np

from estcli.distributions.base import Energy
from estcli.distributions.family import LocationScale, WithTails
from estcli.distributions.parameters import NONNEGATIVE, POSITIVE, Spelling, parameter
from estcli.distributions.support import ONE, POSITIVE_LINE
from estcli.graph.arithmetic import exp, expm1, log, sqrt, square, where
from estcli.graph.expr import Array, Expr, Operand, Shape, constant
from estcli.graph.rewrite.factored import log_of
from estcli.graph.rewrite.identities import squared
from estcli.graph.special.bessel import bessel_slope, log_bessel_reduced
from estcli.graph.special.deviance import log_gamma_density
from estcli.graph.special.gamma import log_beta
from estcli.graph.special.logs import log_inverse_cloglog
from estcli.graph.special.marcum import log_noncentral_above, log_noncentral_below, log_noncentral_density
from estcli.graph.special.tails import log_gamma_above, log_gamma_below


class Rayleigh(LocationScale):
    """The length of a pair of independent normal(0, sd=sigma) values."""

    name, support_text = "rayleigh", "y >= 0"
    density_text = "y*exp(-(y/sigma)^2/2) / sigma^2"
    scale: Expr = parameter(sigma=POSITIVE)
    standard_moments = math.sqrt(math.pi / 2), 2 - math.pi / 2
    numpy_sampler = "rayleigh"

    def standard_log_density(self, z: Expr) -> Expr:
        return log(z) - 0.5 * square(z)

    def standard_log_below(self, z: Expr) -> Expr:
        return log_inverse_cloglog(2 * log(z) - math.log(2))

    def standard_log_above(self, z: Expr) -> Expr:
        return -0.5 * square(z)

    def energy_of_square(self) -> Energy:
        return Energy(constant(2), squared(self.scale))


class Nakagami(LocationScale):
    """The square root of a gamma with shape m and mean omega."""

    name, support_text = "nakagami", "y >= 0"
    density_text = "2*(m/omega)^m*y^(2*m - 1)*exp(-m*y^2/omega) / Gamma(m)"
    m: Expr = parameter(m=POSITIVE)
    scale: Expr = parameter(omega=Spelling(POSITIVE, sqrt))

    def standard_log_density(self, z: Expr) -> Expr:
        m = self.m
        return log_gamma_density(m + 0.5, m * square(z)) + (log(4 * math.pi * m) / 2 - log_beta(m, 0.5))

    def standard_log_below(self, z: Expr) -> Expr:
        return log_gamma_below(self.m, self.m * square(z))

    def standard_log_above(self, z: Expr) -> Expr:
        return log_gamma_above(self.m, self.m * square(z))

    @property
    def standard_moments(self) -> tuple[Operand, Operand]:
        m = self.m
        log_mean = where(m > 1e3, (1 / (192 * square(m)) - 1 / 8) / m, log(math.pi / m) / 2 - log_beta(m, 0.5))
        return exp(log_mean), -expm1(2 * log_mean)

    def standard_sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return np.sqrt(rng.standard_gamma(values["m"], size) / values["m"])

    def energy_of_square(self) -> Energy:
        return Energy(2 * self.m, squared(self.scale) / (2 * self.m))


class Rice(WithTails):
    """The length of a vector of length nu, plus normal(0, sd=sigma) noise in each of two coordinates."""

    name, support_text, support = "rice", "y >= 0", POSITIVE_LINE
    density_text = "y*exp(-(y^2 + nu^2)/(2*sigma^2))*bessel_i(0, y*nu/sigma^2) / sigma^2"
    nu: Expr = parameter(nu=NONNEGATIVE)
    sigma: Expr = parameter(sigma=POSITIVE)

    def log_inside(self, y: Expr) -> Expr:
        bessel = log_bessel_reduced(0, y * (self.nu / square(self.sigma)))
        return log(y) - 0.5 * square((y - self.nu) / self.sigma) + bessel - 2 * log_of(self.sigma)

    def log_below(self, y: Expr) -> Expr:
        return log_noncentral_below(2, square(self.nu / self.sigma), square(y / self.sigma))

    def log_above(self, y: Expr) -> Expr:
        return log_noncentral_above(2, square(self.nu / self.sigma), square(y / self.sigma))

    def moments(self) -> tuple[Expr, Expr]:
        x = square(self.nu / self.sigma) / 4
        laguerre = exp(log_bessel_reduced(0, x)) * (1 + 2 * x * (2 + bessel_slope(0, x)))
        mean = self.sigma * math.sqrt(math.pi / 2) * laguerre
        # For a strong signal the two moments cancel, and the series in (sigma / nu)^2 takes over.
        noise = square(self.sigma / self.nu)
        series = square(self.sigma) * (1 - noise / 2 * (1 + noise * (1 + 11 / 4 * noise)))
        return mean, where(noise < 5e-4, series, 2 * square(self.sigma) + square(self.nu) - square(mean))

    def sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return np.hypot(rng.normal(values["nu"], values["sigma"], size), rng.normal(0, values["sigma"], size))

    def energy_of_square(self) -> Energy:
        return Energy(constant(2), squared(self.sigma), squared(self.nu))


class NoncentralChiSquared(WithTails):
    """The sum of df squared unit normals whose squared means total nc."""

    name, support_text, support = "noncentral_chi_squared", "y >= 0", POSITIVE_LINE
    density_text = "exp(-(y + nc)/2)*(y/nc)^(df/4 - 1/2)*bessel_i(df/2 - 1, sqrt(nc*y)) / 2"
    df: Expr = parameter(df=POSITIVE)
    nc: Expr = parameter(nc=NONNEGATIVE)
    numpy_sampler = "noncentral_chisquare"

    def log_inside(self, y: Expr) -> Expr:
        return log_noncentral_density(self.df, self.nc, y)

    def log_below(self, y: Expr) -> Expr:
        return log_noncentral_below(self.df, self.nc, y)

    def log_above(self, y: Expr) -> Expr:
        return log_noncentral_above(self.df, self.nc, y)

    def moments(self) -> tuple[Expr, Expr]:
        return self.df + self.nc, 2 * self.df + 4 * self.nc

    def energy(self) -> Energy:
        return Energy(self.df, ONE, self.nc)
