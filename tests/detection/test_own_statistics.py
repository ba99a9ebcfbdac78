import math

import numpy as np
import pytest
from detection_cases import assert_exact, between
from scipy import stats

ENERGY = stats.chi2.isf(1e-6, 16)


def shifted(statistic, alpha, size=16, noise="normal({}, sd=1)"):
    return between(noise.format(0), noise.format(1.5), f'{{statistic: "{statistic}", alpha: {alpha}}}', size)


@pytest.mark.parametrize(
    ("statistic", "threshold"),
    [
        ("sum(y^2)", ENERGY),
        ("y @ y", ENERGY),
        ("1e-15*mean(y^2) - 1e-15", 1e-15 * (ENERGY / 16 - 1)),
        ("sqrt(sum(y^2))", ENERGY**0.5),
        ("10*log10(mean(y*y))", 10 * math.log10(ENERGY / 16)),
    ],
)
def test_an_energy_detector_in_any_units(run, statistic, threshold):
    assert_exact(run("lrt", shifted(statistic, 1e-6)), threshold=threshold, type_ii=stats.ncx2.cdf(ENERGY, 16, 36))


def test_a_two_sided_mean(run):
    z = stats.norm.isf(0.5e-9)
    result = run("lrt", shifted("abs(mean(y))", 1e-9))
    assert_exact(result, threshold=z / 4, type_ii=stats.norm.cdf(z - 6) - stats.norm.cdf(-z - 6))


def test_a_function_that_only_touches_its_threshold_at_an_atom(run):
    result = run("lrt", between("poisson(1)", "poisson(2)", "{statistic: abs(sum(y) - 5), threshold: 0}", 5))
    assert_exact(result, type_i=1 - stats.poisson.pmf(5, 5), type_ii=stats.poisson.pmf(5, 10))


def test_a_rising_function_keeps_the_area_under_the_curve(run):
    assert_exact(run("lrt", shifted("exp(sum(y))", 0.01, 4)), auc=stats.norm.cdf(3 / 2**0.5))


def test_a_function_with_endless_crossings_is_sampled(run):
    assert_exact(run("lrt", shifted("sum(y) % 1", 0.25, 2)), 2, threshold=0.75)


def test_a_quotient_of_quadratic_forms(run):
    edge = stats.f.isf(1e-4, 1, 7)
    result = run("lrt", shifted("56*mean(y)^2/sum((y - mean(y))^2)", 1e-4, 8))
    assert_exact(result, threshold=edge, type_ii=stats.ncf.cdf(edge, 1, 7, 18))


def test_a_sign_detector_is_randomised(run):
    result = run("lrt", shifted("sum(y > 0)", 0.01, 20) + 'observation: {y: "linspace(-1, 4, 20)"}')
    assert (result["statistic"], result["decision"]) == (16, "h1")
    assert_exact(result, threshold=15, type_i=stats.binom.sf(15, 20, 0.5), p_value=stats.binom.sf(15, 20, 0.5))
    assert result["randomized"]["type_i"] == pytest.approx(0.01)


def test_a_mean_of_cauchy_draws(run):
    edge = stats.cauchy.isf(0.05)
    assert_exact(run("lrt", shifted("mean(y)", 0.05, 10, "cauchy({}, 1)")), 5, power=stats.cauchy.sf(edge - 1.5))


@pytest.mark.parametrize(
    ("likelihood", "statistic"),
    [
        ("{cell: exponential(mean=1 + snr), near: {dist: exponential(1), size: 16}}", "cell/mean(near)"),
        ("{y: rayleigh(sqrt(1 + snr*(range(17) == 0)))}", "y[0]^2/mean(y[1:]^2)"),
    ],
)
def test_a_cell_averaging_detector(run, likelihood, statistic):
    spec = f"""
        likelihood: {likelihood}
        hypotheses: {{noise: {{given: {{snr: 0}}}}, target: {{given: {{snr: 20}}}}}}
        test: {{statistic: "{statistic}", alpha: 1e-6}}
    """
    factor = 16 * (1e-6 ** (-1 / 16) - 1)
    assert_exact(run("lrt", spec), threshold=factor, power=(1 + factor / 16 / 21) ** -16)


def test_the_greatest_and_the_least_of_many_cells(run):
    edge = stats.norm.isf(1e-12 / 2 / 1000)
    inside = stats.norm.cdf(edge - 1.5) - stats.norm.cdf(-edge - 1.5)
    assert_exact(run("lrt", shifted("max(abs(y))", 1e-12, 1000)), threshold=edge, type_ii=inside**1000)
    assert_exact(run("lrt", shifted("min(y)", 1e-8, 8)), power=stats.norm.sf(stats.norm.isf(0.1) - 1.5) ** 8)


def test_a_statistic_of_no_exact_form_is_sampled_into_its_tail(run):
    result = run(
        "lrt", between("normal(0, 1)", "normal(2, sd=1)", "{statistic: log(median(exp(y + 1))), threshold: 2.8}", 5)
    )
    assert "sampling" in result["method"]
    assert_exact(result, 0.5, type_i=stats.binom.sf(2, 5, stats.norm.sf(1.8)))
    assert_exact(result, 2, type_ii=stats.binom.cdf(2, 5, stats.norm.sf(-0.2)))


def test_a_median_has_an_exact_law(run):
    result = run("lrt", between("cauchy(0, 1)", "cauchy(2, 1)", "{statistic: abs(median(y)), threshold: 30}", 9))
    assert_exact(result, type_i=2 * stats.binom.sf(4, 9, stats.cauchy.sf(30)))
    result = run("lrt", between("laplace(0, 1)", "laplace(3, 1)", "{statistic: median(y), threshold: 3}", 2))
    assert_exact(result, type_i=2 * math.exp(-6), type_ii=0.5)


@pytest.mark.parametrize(
    ("level", "size", "means"),
    [
        ("median", 7, [1 / 7, 1 / 6, 1 / 5, 1 / 4]),
        ("median", 6, [1 / 6, 1 / 5, 1 / 4, 1 / 6]),
        ("max", 3, [1 / 3, 1 / 2, 1]),
        ("min", 3, [1 / 3]),
    ],
)
def test_an_order_statistic_detector_is_exact(run, level, size, means):
    """By Renyi's representation, the level is a sum of independent exponentials with these means."""
    spec = f"""
        likelihood: {{cell: exponential(mean=m), near: {{dist: exponential(1), size: {size}}}}}
        hypotheses: {{noise: {{given: {{m: 1}}}}, target: {{given: {{m: 200}}}}}}
        test: {{statistic: cell/{level}(near), threshold: 100}}
    """
    type_i, power = (math.prod(1 / (1 + t * mean) for mean in means) for t in (100, 0.5))
    assert_exact(run("lrt", spec), type_i=type_i, power=power)


def test_a_median_beside_another_use_of_its_draws_is_not_independent_of_it(run):
    result = run(
        "lrt", between("exponential(1)", "exponential(mean=2)", "{statistic: median(y) - min(y), threshold: 1}", 3)
    )
    assert_exact(result, 1, type_i=math.exp(-2), power=math.exp(-1))


def test_few_discrete_outcomes_are_listed_for_any_statistic(run):
    result = run("lrt", between("binomial(9, 0.2)", "binomial(9, 0.6)", "{statistic: median(y), threshold: 4}", 3))
    high = stats.binom.sf(4, 9, np.array([0.2, 0.6]))
    assert_exact(result, type_i=stats.binom.sf(1, 3, high[0]), type_ii=stats.binom.cdf(1, 3, high[1]))


def test_dependent_draws_are_sampled_into_both_tails(run):
    spec = """
        likelihood: {u: {dist: exponential(rate=a), size: 4}, v: exponential(rate=a*u)}
        hypotheses: {fast: {given: {a: 1}}, slow: {given: {a: 0.02}}}
    """
    edge = 8 * math.log(50) / 0.98
    assert_exact(run("lrt", spec), 0.4, type_i=stats.gamma.sf(edge, 8), type_ii=stats.gamma.cdf(edge / 50, 8))
