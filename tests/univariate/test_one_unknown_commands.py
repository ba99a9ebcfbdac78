import numpy as np
import pytest
from scipy import integrate, stats


def spec(prior, likelihood, y):
    return f'prior:\n  x: "{prior}"\nlikelihood:\n  y: "{likelihood}"\nobservation:\n  y: {y}\n'


@pytest.mark.parametrize(
    ("command", "model", "reason", "words"),
    [
        ("ml", ("uniform(0, 1)", "uniform(0, x)", 2), "impossible_observation", "widen the prior of `x`"),
        ("mmse", ("uniform(0, 1)", "uniform(0, x)", 2), "impossible_observation", "widen the prior of `x`"),
        ("ml", ("flat(0, inf)", "normal(1, sd=x)", 1), "unbounded", "The likelihood grows without bound at `x` = 0"),
        ("map", ("flat(0, inf)", "exponential(rate=x)", 0), "unbounded", "as `x` goes to inf"),
        ("ml", ("flat", "bernoulli(logit=x)", 0), "not_attained", "as `x` goes to -inf"),
        ("ml", ("flat", "normal(max(x, 2), 1)", 0), "not_identified", "every `x` from -inf to 2"),
        ("ml", ("flat", "normal(cos(x), 1)", 0.5), "not_identified", "again and again"),
        ("mmse", ("flat", "bernoulli(logit=x)", 0), "improper_posterior", "Give `x` a proper prior"),
    ],
)
def test_having_no_answer_is_explained(run, command, model, reason, words):
    result = run(command, spec(*model))
    assert (result["status"], result["reason"]) == ("no_answer", reason)
    assert words in result["message"]


def test_a_pole_is_the_map_estimate_only_of_a_proper_posterior(run):
    proper = run("map", spec("beta(0.5, 3)", "bernoulli(x)", 0))
    assert (proper["estimates"]["x"]["value"], proper["unbounded"]) == (0, True)
    assert run("map", spec("log_uniform(0, inf)", "poisson(x)", 0))["reason"] == "unbounded"


@pytest.mark.parametrize("command", ["map", "mmse"])
def test_the_method_says_whether_the_search_was_complete(run, command):
    assert "complete by interval bounds" in run(command, spec("normal(0, 1)", "cauchy(x, 1)", 3))["method"]
    assert "not proved complete" in run(command, spec("scipy.norm(0, 1)", "cauchy(x, 1)", 3))["method"]


def test_a_narrow_peak_is_found_in_a_density_with_no_bounds(run):
    result = run("mmse", spec("scipy.norm(0, 1000)", "scipy.norm(x, 1e-6)", 517.3))
    x = result["estimates"]["x"]
    assert abs(x["value"] - 517.3) <= x["error"] and x["sd"] == pytest.approx(1e-6, rel=1e-8)


@pytest.mark.parametrize(
    ("law", "high"),
    [("{pdf: exp(-y/x), support: [0, 1], normalize: true}", 1), ("{dist: exponential(mean=x), support: [0, 2]}", 2)],
)
def test_moments_of_inner_integrals_hold_where_their_scale_reaches_zero(run, law, high):
    def moment(i, j):
        return integrate.quad(lambda x: x**i * stats.truncexpon.moment(j, high / x, scale=x), 1e-12, 1)[0]

    gain = (moment(1, 1) - moment(0, 1) / 2) / (moment(0, 2) - moment(0, 1) ** 2)
    found = run("lmmse", f"prior: {{x: 'uniform(0, 1)'}}\nlikelihood: {{y: {law}}}")
    assert found["estimates"]["x"]["gain"] == pytest.approx([gain], rel=1e-7)


@pytest.mark.parametrize(
    ("likelihood", "y"),
    [("poisson(tan(x))", "[0, 0]"), ("bernoulli(tan(x))", "[1, 1, 0]"), ("normal(cos(x) - 1, sd=0.3)", "0.5")],
)
def test_a_maximum_that_recurs_without_end_is_not_identified(run, likelihood, y):
    assert run("ml", spec("flat", likelihood, y))["reason"] == "not_identified"


def test_a_borrowed_density_that_cancels_at_a_tiny_shape_has_a_mean(run):
    y = [2.2444, 0.5912, -1.4245, 0.2274, 2.9195]
    both = integrate.quad_vec(lambda k: k ** np.arange(1, 3) * np.exp(-k) * stats.exponnorm.pdf(y, k).prod(), 1e-5, 50)[
        0
    ]
    x = run("mmse", spec("gamma(2, rate=1)", "scipy.exponnorm(x)", y))["estimates"]["x"]
    assert x["value"] == pytest.approx(both[1] / both[0], rel=1e-7)


def test_the_error_covers_a_kink_inside_a_borrowed_density(run):
    y = [0.4938, 0.4701, 1.0192, 0.9857, 1.4016]
    x = run("ml", spec("flat(0, inf)", "scipy.loglaplace(3.25, scale=x)", y))["estimates"]["x"]
    assert abs(x["value"] - np.median(y)) <= x["error"] < 1e-11


@pytest.mark.parametrize(
    ("likelihood", "y"),
    [("negative_binomial(x, x/(x + 3000))", "[3000, 3010, 2990]"), ("beta_binomial(5000, 0.3*x, 0.7*x)", 1510)],
)
def test_counts_with_no_overdispersion_have_no_best_concentration(run, likelihood, y):
    assert run("ml", spec("flat(0, inf)", likelihood, y))["reason"] == "not_attained"


def test_a_peak_that_only_the_slope_shows_is_found_although_that_slope_cancels(run):
    x = run("ml", spec("flat", "normal(sinh(x)/cosh(x), sd=1)", "1 - 2^-30"))["estimates"]["x"]
    assert abs(x["value"] - np.arctanh(1 - 2.0**-30)) <= x["error"] < 1e-4


@pytest.mark.parametrize("share", [0.1, 0.3, 0.37, 0.5, 0.81])
@pytest.mark.parametrize("n", [700, 5000, 123_457])
def test_no_rounding_makes_a_peak_on_the_way_to_the_binomial(run, n, share):
    likelihood = f"beta_binomial({n}, {share}*x, {1 - share}*x)"
    assert run("ml", spec("flat(0, inf)", likelihood, round(n * share) + 3))["reason"] == "not_attained"
