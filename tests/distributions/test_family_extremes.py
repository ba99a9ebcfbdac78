"""Far tails, huge counts and the ends of supports, against mpmath and closed forms."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from family_table import family
from mpmath import inf, log, loggamma, mpf

from estcli.graph.arithmetic import exp, sigmoid
from estcli.graph.derivatives import derivative
from estcli.graph.expr import constant, variable, walk
from estcli.graph.program import evaluate
from estcli.graph.special import Phi
from estcli.graph.sums import total, with_sorted_distances

Y, Z = variable("y"), variable("z")


@pytest.fixture(autouse=True)
def _sixty_digits():
    with mp.workdps(60):
        yield


def log_choose(n, k):
    return loggamma(n + 1) - loggamma(k + 1) - loggamma(n - k + 1)


def log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


LOG_DENSITIES = {
    "student_t": lambda y, df: -(df + 1) / 2 * mp.log1p(y * y / df) - log_beta(df / 2, mpf(0.5)) - log(df) / 2,
    "gamma": lambda y, shape, rate: shape * log(rate) + (shape - 1) * log(y) - rate * y - loggamma(shape),
    "inverse_gamma": lambda y, shape, scale: shape * log(scale) - (shape + 1) * log(y) - scale / y - loggamma(shape),
    "lognormal": lambda y, mu, sigma: -(((log(y) - mu) / sigma) ** 2) / 2 - log(y * sigma * mp.sqrt(2 * mp.pi)),
    "nakagami": lambda y, m, omega: (
        log(2) + m * log(m / omega) + (2 * m - 1) * log(y) - m * y * y / omega - loggamma(m)
    ),
    "rice": lambda y, nu, sigma: (
        log(y / sigma**2 * mp.besseli(0, y * nu / sigma**2)) - (y * y + nu * nu) / 2 / sigma**2
    ),
    "noncentral_chi_squared": lambda y, df, nc: (
        log(mp.hyp0f1(df / 2, nc * y / 4, maxterms=10**6) / 2)
        - (y + nc) / 2
        + (df / 2 - 1) * log(y / 2)
        - loggamma(df / 2)
    ),
    "von_mises": lambda y, mean, kappa: kappa * mp.cos(y - mean) - log(2 * mp.pi * mp.besseli(0, kappa)),
    "beta": lambda y, a, b: (a - 1) * log(y) + (b - 1) * log(1 - y) - log_beta(a, b),
    "poisson": lambda y, rate: y * log(rate) - rate - loggamma(y + 1),
    "binomial": lambda y, n, p: log_choose(n, y) + y * log(p) + (n - y) * log(1 - p),
    "geometric": lambda y, p: log(p) + (y - 1) * log(1 - p),
    "negative_binomial": lambda y, successes, p: log_choose(y + successes - 1, y) + successes * log(p) + y * log(1 - p),
    "beta_binomial": lambda y, n, a, b: log_choose(n, y) + log_beta(a + y, b + n - y) - log_beta(a, b),
    "hypergeometric": lambda y, population, successes, draws: (
        log_choose(successes, y) + log_choose(population - successes, draws - y) - log_choose(population, draws)
    ),
}


@pytest.mark.parametrize(
    ("name", "y", "arguments", "tolerance"),
    [  # A tolerance above 1e-12 is the effect of rounding y or the mean: eps times their distance in counts.
        ("student_t", 2, {"df": 1e14}, 1e-12),
        ("student_t", 1e100, {"df": 0.01}, 1e-12),
        ("gamma", 1e15 + 3e7, {"shape": 1e15, "rate": 1}, 1e-8),
        ("gamma", 3e-12, {"shape": 1e-12, "rate": 1e12}, 1e-12),
        ("gamma", 1e-300, {"shape": 30, "rate": 1e-5}, 1e-12),
        ("inverse_gamma", 1.00001, {"shape": 1e10, "scale": 1e10}, 1e-10),
        ("inverse_gamma", 1e200, {"shape": 0.001, "scale": 0.001}, 1e-12),
        ("lognormal", 1e12, {"mu": 0, "sigma": 100}, 1e-12),
        ("nakagami", 1.0001, {"m": 1e8, "omega": 1}, 1e-11),
        ("nakagami", 1e-9, {"m": 0.2, "omega": 3}, 1e-12),
        ("rice", 50, {"nu": 1, "sigma": 1}, 1e-12),
        ("rice", 24.9, {"nu": 1, "sigma": 1}, 1e-12),
        ("rice", 25.1, {"nu": 1, "sigma": 1}, 1e-12),
        ("rice", 1e6 + 1, {"nu": 1e6, "sigma": 1}, 1e-12),
        ("noncentral_chi_squared", 2100, {"df": 2000, "nc": 100}, 1e-11),
        ("noncentral_chi_squared", 22000, {"df": 20000, "nc": 2000}, 1e-10),
        ("noncentral_chi_squared", 2100, {"df": 2000, "nc": 40}, 1e-11),
        ("noncentral_chi_squared", 1e5, {"df": 20, "nc": 1e5}, 1e-12),
        ("noncentral_chi_squared", 3, {"df": 2, "nc": 1e-5}, 1e-12),
        ("von_mises", 1.00001, {"mean": 1, "kappa": 1e10}, 1e-10),
        ("beta", 0.250001, {"a": 1e11, "b": 3e11}, 1e-9),
        ("beta", 2e-12, {"a": 2, "b": 1e12}, 1e-12),
        ("beta", 0.3, {"a": 1e-10, "b": 1e-10}, 1e-12),
        ("poisson", 1e12 + 1e6, {"rate": 1e12}, 1e-9),
        ("poisson", 3, {"rate": 1e-200}, 1e-12),
        ("binomial", 300_010_000, {"n": 1e9, "p": 0.3}, 1e-10),
        ("binomial", 3, {"n": 1e15, "p": 2e-15}, 1e-12),
        ("geometric", 1e12, {"p": 1e-12}, 1e-12),
        ("negative_binomial", 1e10 + 1e5, {"successes": 1e10, "p": 0.5}, 1e-10),
        ("negative_binomial", 5, {"successes": 1e-9, "p": 0.01}, 1e-12),
        ("beta_binomial", 7, {"n": 20, "a": 1e13, "b": 2e13}, 1e-12),
        ("beta_binomial", 4e8, {"n": 1e9, "a": 2, "b": 3}, 1e-12),
        ("beta_binomial", 4e8, {"n": 1e9, "a": 2e9, "b": 3e9}, 1e-10),
        ("hypergeometric", 3, {"population": 1e15, "successes": 1e14, "draws": 20}, 1e-12),
        ("hypergeometric", 1e8 + 1e4, {"population": 1e12, "successes": 1e11, "draws": 1e9}, 1e-10),
    ],
)
def test_log_density_keeps_its_digits(name, y, arguments, tolerance):
    wanted = float(LOG_DENSITIES[name](mpf(y), **{key: mpf(x) for key, x in arguments.items()}))
    for law in family(name, **arguments), family(name, **{key: variable(key) for key in arguments}):
        for point in Y, constant(y):
            found = evaluate(law.log_density(point), {"y": y, **arguments})
            assert found == pytest.approx(wanted, abs=tolerance, rel=1e-14)


def beyond(name, y, direction, width, **arguments):
    """log P(Y is beyond y), by quadrature over that many widths."""
    arguments = {key: mpf(x) for key, x in arguments.items()}
    top = LOG_DENSITIES[name](mpf(y), **arguments)
    with mp.workdps(35):
        scaled = mp.quad(
            lambda t: mp.exp(LOG_DENSITIES[name](y + direction * width * t, **arguments) - top),
            [0, 2, 8, 50],
            method="gauss-legendre",
            maxdegree=4,
        )
    return top + log(scaled * width)


@pytest.mark.parametrize(
    ("name", "arguments", "side", "y", "wanted"),
    [
        ("normal", {"mean": 0, "sd": 1}, "log_survival", 60, lambda: log(mp.ncdf(-60))),
        ("normal", {"mean": 0, "sd": 1}, "log_cdf", 9, lambda: mp.log1p(-mp.ncdf(-9))),
        (
            "student_t",
            {"df": 3},
            "log_survival",
            1e120,
            lambda: log(mp.betainc(1.5, 0.5, 0, mpf(3) / mpf(1e120) ** 2, True) / 2),
        ),
        ("student_t", {"df": 1e4}, "log_cdf", -50, lambda: beyond("student_t", -50, -1, 0.03, df=1e4)),
        ("cauchy", {"loc": 0, "scale": 1}, "log_survival", 1e200, lambda: -log(mp.pi * 1e200)),
        ("gumbel", {"loc": 0, "scale": 1}, "log_survival", 1000, lambda: -1000),
        ("gamma", {"shape": 2, "rate": 1}, "log_survival", 800, lambda: log(801) - 800),
        ("gamma", {"shape": 500, "rate": 1}, "log_cdf", 3, lambda: log(mp.gammainc(500, 0, 3, True))),
        (
            "gamma",
            {"shape": 1e10, "rate": 1},
            "log_cdf",
            1e10 - 6e5,
            lambda: beyond("gamma", 1e10 - 6e5, -1, 2e4, shape=1e10, rate=1),
        ),
        (
            "gamma",
            {"shape": 1e10, "rate": 1},
            "log_survival",
            1e10 + 4e5,
            lambda: beyond("gamma", 1e10 + 4e5, 1, 2e4, shape=1e10, rate=1),
        ),
        ("weibull", {"shape": 50, "scale": 1}, "log_cdf", 1e-10, lambda: 50 * log(1e-10)),
        ("half_normal", {"scale": 1}, "log_cdf", 1e-20, lambda: log(mp.erf(1e-20 / mp.sqrt(2)))),
        ("beta", {"a": 300, "b": 2}, "log_cdf", 0.01, lambda: 300 * log(0.01) + log(301 - 300 * mpf(0.01))),
        ("beta", {"a": 1e9, "b": 1e9}, "log_survival", 0.5006, lambda: beyond("beta", 0.5006, 1, 3e-7, a=1e9, b=1e9)),
        ("beta", {"a": 2, "b": 1e9}, "log_survival", 1e-6, lambda: 1e9 * mp.log1p(-1e-6) + mp.log1p(1e9 * mpf(1e-6))),
        ("poisson", {"rate": 2}, "log_survival", 400, lambda: log(mp.gammainc(401, 0, 2, True))),
        ("binomial", {"n": 5000, "p": 0.5}, "log_cdf", 1, lambda: log(5001) - 5000 * log(2)),
        ("rice", {"nu": 1, "sigma": 1}, "log_survival", 50, lambda: beyond("rice", 50, 1, 0.02, nu=1, sigma=1)),
    ],
)
def test_far_tails(name, arguments, side, y, wanted):
    found = evaluate(getattr(family(name, **arguments), side)(Y), {"y": y})
    assert found == pytest.approx(float(wanted()), rel=1e-11, abs=0)


@pytest.mark.parametrize(
    ("name", "arguments", "y", "density"),
    [
        ("gamma", {"shape": 1, "rate": 3}, 0, 3),
        ("gamma", {"shape": 0.5, "rate": 3}, 0, inf),
        ("gamma", {"shape": 20, "rate": 3}, 0, 0),
        ("inverse_gamma", {"shape": 2, "scale": 3}, 0, 0),
        ("lognormal", {"mu": 0, "sigma": 1}, 0, 0),
        ("weibull", {"shape": 1, "scale": 4}, 0, 0.25),
        ("weibull", {"shape": 0.5, "scale": 4}, 0, inf),
        ("nakagami", {"m": 0.5, "omega": 1}, 0, (2 / np.pi) ** 0.5),
        ("noncentral_chi_squared", {"df": 2, "nc": 0}, 0, 0.5),
        ("rice", {"nu": 0, "sigma": 1}, 0, 0),
        ("beta", {"a": 1, "b": 3}, 0, 3),
        ("beta", {"a": 3, "b": 0.5}, 1, inf),
        ("triangular", {"low": 0, "mode": 0, "high": 4}, 0, 0.5),
        ("triangular", {"low": 0, "mode": 4, "high": 4}, 4, 0.5),
        ("poisson", {"rate": 0}, 0, 1),
        ("poisson", {"rate": 0}, 1, 0),
        ("poisson", {"rate": 2}, -1, 0),
        ("bernoulli", {"p": 1}, 1, 1),
        ("bernoulli", {"p": 1}, 0, 0),
        ("binomial", {"n": 0, "p": 0.4}, 0, 1),
        ("binomial", {"n": 1e6, "p": 1}, 1e6, 1),
        ("geometric", {"p": 1}, 1, 1),
        ("negative_binomial", {"successes": 2.5, "p": 1}, 0, 1),
        ("hypergeometric", {"population": 5, "successes": 5, "draws": 5}, 5, 1),
    ],
)
def test_density_at_an_end(name, arguments, y, density):
    for law in family(name, **arguments), family(name, **{key: variable(key) for key in arguments}):
        for point in Y, constant(y):
            found = np.exp(evaluate(law.log_density(point), {"y": y, **arguments}))
            assert found == pytest.approx(float(density), rel=1e-13, abs=0)


@pytest.mark.parametrize(
    ("law", "y", "z", "wanted"),
    [
        (lambda: family("bernoulli", p=sigmoid(Z)), 0, 900, (-900, -1, 0)),
        (
            lambda: family("bernoulli", p=Phi(Z)),
            1,
            -1e4,
            (-5e7 - np.log(1e4 * (2 * np.pi) ** 0.5), 1e4 + 1e-4, 1e-8 - 1),
        ),
        (lambda: family("poisson", rate=exp(Z)), 2, -900, (-1800 - np.log(2), 2, 0)),
        (lambda: family("poisson", rate=Z), 0, 0, (0, -1, 0)),
        (lambda: family("binomial", n=4, p=Z), 4, 1, (0, 4, -4)),
        (lambda: family("noncentral_chi_squared", df=2, nc=Z), 6, 0, (-3 - np.log(2), 1, -9 / 8)),
    ],
)
def test_slopes_where_the_plain_formula_fails(law, y, z, wanted):
    f = law().log_density(constant(y))
    slope = derivative(f, Z)
    found = [evaluate(x, {"z": z}) for x in (f, slope, derivative(slope, Z))]
    assert found == pytest.approx(wanted, rel=1e-12, abs=1e-14)


def test_slope_in_a_huge_concentration_keeps_its_digits():
    slope = derivative(family("von_mises", mean=0, kappa=Z).log_density(constant(0)), Z)
    assert evaluate(slope, {"z": 1e10}) == pytest.approx(
        float(1 - mp.besseli(1, 1e10) / mp.besseli(0, 1e10)), rel=1e-13, abs=0
    )


def test_slope_in_a_huge_shape_keeps_its_digits():
    slope = derivative(family("gamma", shape=Z, rate=1).log_density(constant(1e10 + 1)), Z)
    assert evaluate(slope, {"z": 1e10}) == pytest.approx(float(log(1e10 + 1) - mp.digamma(1e10)), rel=1e-13, abs=0)


def test_a_count_of_trials_is_whole_or_illegal():
    halved, summed = (family("binomial", n=n, p=0.5) for n in (Z / 2, 2 * Z + 1))
    assert np.exp(evaluate(halved.log_density(constant(0)), {"z": [3, 4]})) == pytest.approx([0, 0.25])
    assert (halved.whole_arguments(), summed.whole_arguments()) == ({}, {"z": "`n` of `binomial`"})


def test_a_count_that_is_no_integer_has_density_zero():
    law = family("poisson", rate=2)
    assert evaluate(law.log_density(constant(2.5))) == evaluate(law.log_mass(Y), {"y": 2.5}) == -np.inf


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("normal", ["mean", "var"]),
        ("gamma", ["shape", "rate"]),
        ("gamma", ["shape", "scale"]),
        ("inverse_gamma", ["shape", "scale"]),
        ("exponential", ["rate"]),
        ("lognormal", ["mu", "sigma"]),
        ("rayleigh", ["sigma"]),
        ("nakagami", ["m", "omega"]),
        ("pareto", ["shape", "minimum"]),
        ("beta", ["a", "b"]),
        ("poisson", ["rate"]),
        ("geometric", ["p"]),
        ("negative_binomial", ["successes", "p"]),
    ],
)
def test_many_draws_reduce_to_a_few_statistics(name, arguments):
    law, rng = family(name, **{key: variable(key) for key in arguments}), np.random.default_rng(0)
    data = rng.poisson(3, 5000) + 1 if law.support.is_discrete else rng.uniform(0.1, 0.9, 5000)
    assert max(node.size for node in walk([total(law.log_density(constant(data)))])) < 20


def test_a_sum_of_squares_keeps_its_digits_far_from_the_origin():
    data = 1e9 + np.random.default_rng(0).normal(0, 1e-3, 200)
    found = evaluate(total(family("normal", mean=Z, sd=1e-3).log_density(constant(data))), {"z": 1e9})
    assert found == pytest.approx(float(sum(log(mp.npdf(mpf(y), 1e9, 1e-3)) for y in data)), rel=1e-13)


def test_a_sum_of_many_distances_equals_the_sum_of_its_terms():
    data, points = np.random.default_rng(0).normal(size=6000).round(5), np.array([-9, -0.305, 0.001, 0.5, 9])
    f = with_sorted_distances(total(family("laplace", loc=Z, scale=0.5).log_density(constant(data))))
    assert max(node.size for node in walk([f])) == 1
    gaps = data - points[:, None]
    assert evaluate(f, {"z": points}) == pytest.approx(-2 * np.abs(gaps).sum(1), rel=1e-13)
    assert evaluate(derivative(f, Z), {"z": points}) == pytest.approx(2 * np.sign(gaps).sum(1))


def test_common_densities_and_their_derivatives_import_no_scipy():
    script = """
import sys
from estcli.distributions.catalogue import FAMILIES, make_family
from estcli.graph.derivatives import derivative
from estcli.graph.expr import constant, variable
from estcli.graph.program import evaluate
z = variable("z")
for name in "normal gamma beta student_t poisson binomial rayleigh rice negative_binomial weibull".split():
    named = {next(iter(own.spellings)): z for own in FAMILIES[name].parameters.values()}
    f = make_family(name, [], named).log_density(variable("y"))
    evaluate(derivative(derivative(f, z), z), {"z": [0.01, 0.5, 30], "y": 1})
assert "scipy" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)
