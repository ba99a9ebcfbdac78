"""Features of a statistic or a density that are far narrower than the law, wherever the formula puts them."""

import numpy as np
import pytest
from detection_cases import assert_exact, between
from scipy import optimize, stats

NULL, ALTERNATIVE = "normal(0, 1)", "normal(1, sd=1)"


@pytest.mark.parametrize(
    ("inner", "inverse", "centre", "width"),
    [
        ("y^3", np.cbrt, 0.392, 1e-3),
        ("y^3", np.cbrt, -2.5, 1e-6),
        ("exp(y)", np.log, 1.7, 1e-5),
        ("sinh(y)", np.arcsinh, 0.3, 1e-4),
        ("y", np.positive, 0.7321, 1e-7),
    ],
)
def test_a_statistic_that_also_fires_in_a_thin_window(run, inner, inverse, centre, width):
    test = f'{{statistic: "y + 100*(abs({inner} - {centre}) < {width})", threshold: 9}}'
    low, high = inverse([centre - width, centre + width])
    result = run("lrt", between(NULL, ALTERNATIVE, test))
    assert result["region"] == [pytest.approx([low, high], rel=1e-12), [pytest.approx(9), "inf"]]
    exact = (high - low) * stats.norm.pdf(np.linspace(low, high, 3)) @ [1, 4, 1] / 6 + stats.norm.sf(9)  # by Simpson
    assert result["type_i"] == pytest.approx(exact, rel=1e-7)


@pytest.mark.parametrize(("inner", "inverse"), [("y", np.positive), ("y^3", np.cbrt), ("exp(y)", np.log)])
def test_a_statistic_with_a_narrow_smooth_bump(run, inner, inverse):
    def excess(x):
        return inverse(x) + 100 * np.exp(-(((x - 0.7533) / 2e-4) ** 2)) - 9

    ends = inverse([optimize.brentq(excess, 0.7533, 0.7533 + side * 0.01, xtol=1e-15) for side in (-1, 1)])
    test = f'{{statistic: "y + 100*exp(-(({inner} - 0.7533)/2e-4)^2)", threshold: 9}}'
    result = run("lrt", between(NULL, ALTERNATIVE, test))
    assert result["type_i"] == pytest.approx(np.diff(stats.norm.cdf(ends))[0] + stats.norm.sf(9), rel=1e-8)


def test_a_thin_window_counts_in_each_term_of_a_sum(run):
    chance = np.diff(stats.norm.cdf(np.cbrt([0.391, 0.393])))[0]
    result = run("lrt", between(NULL, ALTERNATIVE, '{statistic: "sum(abs(y^3 - 0.392) < 1e-3)", threshold: 1.5}', 30))
    assert result["type_i"] == pytest.approx(stats.binom.sf(1, 30, chance), rel=1e-9)


def test_a_thin_window_among_many_counts(run):
    test = '{statistic: "y + 1e6*(abs(y^2 - 1003456^2) < 3e6)", threshold: 1.5e6}'
    result = run("lrt", between("poisson(1e6)", "poisson(1.001e6)", test))
    assert result["type_i"] == pytest.approx(stats.poisson.pmf([1003455, 1003456, 1003457], 1e6).sum(), rel=1e-7)


def test_a_thin_decision_region_among_three_hypotheses(run):
    spec = """
        hypotheses:
          left: {likelihood: {y: "logistic(-1, 1)"}}
          right: {likelihood: {y: "logistic(1, 1)"}}
          spiked:
            likelihood:
              y: {mixture: [{weight: 1e-5, dist: "uniform(0.3, 0.300001)"}, {weight: 0.99999, dist: "logistic(1, 1)"}]}
    """
    exact = np.diff(stats.logistic.cdf([0.3, 0.300001], -1))[0]
    assert run("lrt", spec)["confusion"]["left"]["spiked"] == pytest.approx(exact, rel=1e-7)


def test_a_ratio_that_levels_off_is_never_passed_however_its_law_is_named(run):
    result = run("lrt", between("scipy.laplace(0, 1)", "scipy.laplace(1, 1)", "{alpha: 0.05}"))
    assert (result["type_i"], result["error"]["type_i"]) == (0, 0)


def test_a_density_written_as_a_difference_keeps_its_far_tail(run):
    result = run("lrt", between('{pdf: "(1 - tanh(y)^2)/2"}', "normal(3, sd=3)", "{statistic: y, alpha: 1e-12}"))
    assert_exact(result, threshold=stats.logistic.isf(1e-12) / 2)


@pytest.mark.parametrize("threshold", [6, 9, 12])
def test_a_density_that_cancels_in_its_tail_has_an_error_that_says_so(run, threshold):
    law = '{pdf: "2*(1 - (1 - exp(-2*y))*(1 + 0*y))", support: [0, inf]}'
    result = run("lrt", between(law, "exponential(1)", f"{{statistic: y, threshold: {threshold}}}"))
    assert abs(result["type_i"] - np.exp(-2 * threshold)) <= result["error"]["type_i"]


def test_a_region_that_rounding_hides_is_left_out(run):
    result = run("lrt", between("rice(nu=1, sigma=1)", "rice(nu=1.00000001, sigma=1)", "{threshold: 1e300}"))
    assert "region" not in result and "never" not in result["rule_in_words"]
