import math

import numpy as np
import pytest
from scipy import special, stats

from estcli.errors import NotConverged
from estcli.graph.arithmetic import absolute, chain, cos, exp, floor, guard, log, log1p, remainder, sign, sin
from estcli.graph.arrays import stack
from estcli.graph.expr import constant, variable
from estcli.graph.sums import total
from estcli.univariate.integrals import integrate, quantiles
from estcli.univariate.mass import Mass
from estcli.univariate.span import Span

x, inf, pi = variable("x"), np.inf, np.pi
LINE, POSITIVE, UNIT, COUNTS = Span(x, -inf, inf), Span(x, 0, inf), Span(x, 0, 1), Span(x, 1, inf, step=1)
NORMAL = -(x**2) / 2

TOTALS = {
    "far and narrow": (-(((x - 1e9) / 1e-3) ** 2), LINE, 1e-3 * pi**0.5),
    "pole with a fifth of its mass within 1e-70": (-0.99 * log1p(-x), UNIT, 100),
    "pole inside": (-log(absolute(3 * x - 1)) / 2, UNIT, (2 + 2 * 2**0.5) / 3),
    "poles that cancel in the formula": (-log(1 - x**2) / 2, Span(x, -1, 1), pi),
    "steep beside 1": (1e12 * log(x), UNIT, 1 / (1e12 + 1)),
    "slow tail": (-1.01 * log(x), Span(x, 1, inf), 100),
    "overflow in the formula": (log(exp(x) / (1 + exp(x)) ** 2), LINE, 1),
    "low narrow bump": (log(1 + 0.1 * exp(-(((x - 0.3) / 1e-6) ** 2))), UNIT, 1 + 1e-7 * pi**0.5),
    "steps": (-floor(x), POSITIVE, 1 / (1 - math.exp(-1))),
    "a thousand peaks": (20 * cos(2000 * pi * x), UNIT, special.i0(20)),
    "zeta": (-1.5 * log(x), COUNTS, special.zeta(1.5)),
    "long geometric sum": (-1e-7 * x, COUNTS, 1 / math.expm1(1e-7)),
    "odd terms only": (guard(-1e-3 * x, remainder(x, 2) - 0.5), COUNTS, 0.5 / math.sinh(1e-3)),
    "a trillion equal terms": (0 * x, Span(x, 1, 1e12, step=1), 1e12),
    "one term of an endless sum": (chain(x - 1, -inf), COUNTS, 1),
    "table": (log(x), Span(x, 1, 4, values=[4, 1, 2.5]), 7.5),
}


@pytest.mark.parametrize(("log_f", "span", "exact"), TOTALS.values(), ids=TOTALS)
def test_the_total_is_within_its_error(log_f, span, exact):
    mass = Mass(log_f, span)
    assert abs(mass.log_total - math.log(exact)) <= mass.error + 2e-15 and mass.error < 1e-9
    assert mass.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("log_f", "span"),
    [
        (-log(x), UNIT),
        (-log(x) - (x - 30) ** 2, POSITIVE),
        (-log(x), COUNTS),
        (-log(x) - log(log(x)), Span(x, 3, inf)),
        (log(exp(x) / (1 + exp(x))), LINE),
        (5 * cos(x), LINE),
    ],
)
def test_a_total_that_diverges_is_infinite(log_f, span):
    assert Mass(log_f, span).log_total == inf


@pytest.mark.parametrize("q", [1.1, 2, 5])
def test_a_tail_or_pole_that_falls_as_a_power_of_the_logarithm(q):
    for span in (Span(x, math.e, inf), Span(x, 0, 1 / math.e)):
        found = integrate(-log(x) - q * log(absolute(log(x))), span, {})
        assert abs(found.log_total[0] + math.log(q - 1)) <= found.error[0] < (1e-2 if q < 2 else 1e-6)


@pytest.mark.parametrize("df", [1, 1.01, 2, 2.01])
def test_moments_exist_just_past_their_limits(df):
    mass = Mass(-(df + 1) / 2 * log1p((x - 5) ** 2 / df), LINE)
    assert mass.mean == pytest.approx(5 if df > 1 else np.nan, rel=1e-9, nan_ok=True)
    assert mass.variance == pytest.approx(df / (df - 2) if df > 2 else inf, rel=1e-9)


def test_expectations_of_a_list_cover_their_errors():
    cases = [
        (exp(x), math.exp(0.5), math.e * (math.e - 1)),
        (exp(12 * x), math.exp(72), math.exp(288) - math.exp(144)),  # its mass is 12 and 24 sd out
        (x**10, 945, 654729075 - 945**2),
        (sign(x), 0, 1),
        (sin(40 * x), 0, 0.5),
        (log(absolute(x)), -(np.euler_gamma + math.log(2)) / 2, pi**2 / 8),
        (x > 30, stats.norm.sf(30), stats.norm.sf(30)),
        (absolute(x - 1) < 1e-9, 2e-9 * stats.norm.pdf(1), 2e-9 * stats.norm.pdf(1)),
    ]
    quantities, means, variances = zip(*cases, strict=True)
    found = Mass(NORMAL, LINE).expect(stack(quantities))
    assert (np.abs(found.mean - means)[:-1] <= found.error[:-1] + 1e-13 * np.abs(means[:-1])).all()
    assert (found.error <= 1e-9 * np.sqrt(variances)).all()
    assert found.variance == pytest.approx(variances, rel=1e-6, abs=0)


@pytest.mark.parametrize(("log_f", "g"), [(NORMAL, 1 / x), (NORMAL, log(x)), (-2 * log1p(x**2), exp(x))])
def test_a_mean_that_diverges_or_is_undefined_is_nan(log_f, g):
    assert np.isnan(Mass(log_f, LINE).expect(g).mean)


def test_a_probability_keeps_its_digits_below_the_least_double():
    assert Mass(NORMAL, LINE).log_probability(x > 60) == pytest.approx(stats.norm.logsf(60), abs=1e-10)


def test_quantiles_of_the_unknown_and_of_derived_quantities():
    p, mass = [0.001, 0.5, 0.975], Mass(NORMAL, LINE)
    assert mass.quantiles(p) == pytest.approx(stats.norm.ppf(p), abs=1e-10)
    assert mass.quantiles(p, exp(-x)) == pytest.approx(stats.lognorm.ppf(p, 1), rel=1e-10)
    assert mass.quantiles(p, (x - 1) ** 2) == pytest.approx(stats.ncx2.ppf(p, 1, 1), rel=1e-7)
    assert mass.quantiles(p, floor(absolute(x))).tolist() == [0, 0, 2]


def test_quantiles_on_a_long_lattice_are_exact():
    p, mass = np.array([0.025, 0.5, 0.975]), Mass(-1e-8 * x, COUNTS)
    assert mass.quantiles(p).tolist() == np.ceil(-np.log1p(-p) / 1e-8).tolist()
    level = Mass(0 * x, Span(x, -5e6, 5e6 - 1, step=1))
    assert level.quantiles([0.5]).tolist() == [-1]  # F is exactly 1/2 there
    assert level.quantiles([0.5], absolute(x)).tolist() == [2.5e6]


@pytest.mark.parametrize(
    ("log_f", "span", "exact"),
    [
        (NORMAL, LINE, [stats.norm.interval(0.9)]),
        (-x, POSITIVE, [(0, math.log(10))]),
        (0 * x, UNIT, [(0.05, 0.95)]),
        (-log(x * (1 - x)) / 2, UNIT, [(0, math.sin(0.225 * pi) ** 2), (math.cos(0.225 * pi) ** 2, 1)]),
        (-absolute(absolute(x) - 100), LINE, [(c - math.log(10), c + math.log(10)) for c in (-100, 100)]),
    ],
)
def test_highest_density_regions(log_f, span, exact):
    assert np.array(Mass(log_f, span).hpd(0.9)) == pytest.approx(np.array(exact), abs=1e-9)


@pytest.mark.parametrize("count", [1000, 20_000])
def test_thousands_of_kinks_are_integrated_exactly(count):
    y = np.sort(np.random.default_rng(0).laplace(size=count))
    slopes = count - 2.0 * np.arange(1, count)
    at_kinks = -np.abs(y - y[0]).sum() + np.append(0, np.cumsum(slopes * np.diff(y)))
    higher = np.maximum(at_kinks[:-1], at_kinks[1:]) - at_kinks.max()
    pieces = np.exp(higher) * np.diff(y) * special.exprel(-np.abs(slopes) * np.diff(y))
    found = Mass(total(-absolute(constant(y) - x)), LINE).log_total
    assert found == pytest.approx(at_kinks.max() + math.log(pieces.sum()), abs=1e-9)


def test_a_density_that_is_all_rounding_is_refused():
    with pytest.raises(NotConverged):
        Mass(NORMAL - (x - 1e20) ** 2, LINE)


def test_a_batch_has_each_problems_total_mean_and_quantile():
    rng, a, b = np.random.default_rng(0), variable("a"), variable("b")
    shape, rate = 10 ** rng.uniform(-1.5, 4, 2000), 10 ** rng.uniform(-12, 12, 2000)
    given, log_f = {"a": shape, "b": rate}, (a - 1) * log(b * x) - b * x
    found = integrate(log_f, POSITIVE, given, moments=2)
    assert found.is_converged.all()
    assert found.log_total == pytest.approx(special.gammaln(shape) - np.log(rate), abs=1e-9)
    assert found.mean == pytest.approx(shape / rate, rel=1e-10, abs=0)
    assert found.variance == pytest.approx(shape / rate**2, rel=1e-9, abs=0)
    medians = quantiles(log_f, POSITIVE, given, np.full((2000, 1), 0.5))[:, 0]
    assert medians == pytest.approx(special.gammaincinv(shape, 0.5) / rate, rel=1e-7, abs=0)


def test_a_batch_may_mix_empty_short_long_and_endless_lattices():
    high = np.array([0, 1, 50, 1000, 1e7, inf] * 2)
    found = integrate(-2 * log(x), Span(x, 1, variable("high"), step=1), {"high": high})
    assert np.exp(found.log_total) == pytest.approx(pi**2 / 6 - special.polygamma(1, high + 1), abs=1e-12)
