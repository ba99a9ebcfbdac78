"""`risk` against closed forms: each method, the bound, and estimators that fail."""

import math

import pytest
from pytest import approx


def spec(prior, law, size=None, at=None, estimators="{ml: }"):
    y = f'{{dist: "{law}", size: {size}}}' if size else law
    risk = f"  at: {{x: {at}}}\n" * (at is not None) + f"  estimators: {estimators}\n"
    return f"prior:\n  x: {prior}\nlikelihood:\n  y: {y}\nrisk:\n{risk}"


def assert_mse(result, estimator, exact, accuracy):
    x = result["estimators"][estimator]["x"]
    assert abs(x["mse"] - exact) <= x["error"] <= accuracy * exact


# The spec, the estimator and its mean square error.
EXACT = {
    "a pole in the density": (spec("flat(0, inf)", "gamma(shape=0.2, scale=x)", at=2), "ml", 20),
    "a pole at 1": (spec("flat(0, inf)", "beta(1, x)", None, 0.4, "{own: {x: y}}"), "own", 2 / 3.36 - 0.8 / 1.4 + 0.16),
    "a power tail": (spec("flat", "student_t(2.5, loc=x)", at=1), "ml", 5),
    "a jump": (spec("flat", "normal(x, sd=1)", at=0, estimators="{own: {x: y > 1}}"), "own", math.erfc(0.5**0.5) / 2),
    "a wide count": (spec("flat(0, inf)", "poisson(x)", at=1e8), "ml", 1e8),
    "tiny units": (spec("flat", "laplace(x, 1e-12)", at=3e-12), "ml", 2e-24),
    "many trials": (spec("flat(0, 1)", "bernoulli(x)", 200, at=0.2), "ml", 0.0008),
    "an order that matters": (spec("flat(0, 1)", "bernoulli(x)", 6, 0.2, '{own: {x: "y[0]"}}'), "own", 0.16),
    "endless counts": (spec("flat(0, inf)", "poisson(x)", 3, at=2), "ml", 2 / 3),
    "over a prior": (spec("beta(2, 3)", "bernoulli(x)", 12, estimators="{mmse: }"), "mmse", 0.04 * 5 / 17),
    "a sharp measurement": (
        spec("normal(0, sd=1e3)", "normal(x, sd=1e-2)", estimators="{mmse: }"),
        "mmse",
        1 / (1e4 + 1e-6),
    ),
    "a discrete unknown": (spec("{pmf: {-1: 0.5, 1: 0.5}}", "normal(x, sd=1)"), "ml", 2 * math.erfc(0.5**0.5)),
    "counts with a fixed total": (
        spec("beta(1, 1)", "multinomial(10, [x, 1 - x])", estimators="{mmse: }"),
        *("mmse", 1 / 72),
    ),
    "a moving support": (spec("uniform(0, 1)", "uniform(0, x)"), "ml", 1 / 9),
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_risk(run, name):
    text, estimator, exact = EXACT[name]
    result = run("risk", text)
    assert result["method"].startswith("exact")
    assert_mse(result, estimator, exact, 1e-6)


def test_over_the_prior_mmse_is_unbiased_and_best(run):
    result = run("risk", "prior:\n  x: uniform(0, 2)\nlikelihood:\n  y: x + laplace(0, 0.5)")
    risks = {name: own["x"] for name, own in result["estimators"].items()}
    assert risks["mmse"]["mean"] == approx(result["prior_mean"]["x"]) == approx(1)
    assert risks["lmmse"]["mse"] == approx(1 / 5)
    assert min(risks, key=lambda name: risks[name]["mse"]) == "mmse"


def test_simulation_shares_its_draws_and_repeats(run):
    text = spec("flat(0, inf)", "exponential(mean=x)", 4, 3, "{ml: , own: {x: mean(y)}}")
    result = run("risk", text, "--tolerance", 0.02)
    assert_mse(result, "own", 9 / 4, 1e-9)
    assert_mse(result, "ml", 9 / 4, 1e-5)  # the formula's exact risk is a control variate
    assert result == run("risk", text, "--tolerance", 0.02)


def test_simulation_reaches_half_a_percent(run):
    result = run("risk", spec("flat(0, inf)", "uniform(0, x)", 5, 1, "{own: {x: max(y)}}"))
    assert_mse(result, "own", 2 / 42, 0.016)
    assert "crlb" not in result


@pytest.mark.parametrize(
    ("law", "size", "at", "bound"),
    [
        ("cauchy(x, 2)", 4, 0, 2),
        ("laplace(x, 3)", 3, 1, 3),
        ("normal(x, sd=x)", 2, 3, 1.5),
        ("poisson(x*[1, 2, 3])", None, 3, 0.5),
        ("multinomial(10, [x, x, 1 - 2*x])", None, 0.2, 0.006),
        ("multivariate_normal([0, 0], [[1, x], [x, 1]])", 5, 0.5, 0.75**2 / 1.25 / 5),
    ],
)
def test_cramer_rao_bound(run, law, size, at, bound):
    assert run("risk", spec("flat(0, 0.5)", law, size, at, "{own: {x: 0}}"))["crlb"]["x"] == approx(bound, rel=1e-8)


def test_proportions_attain_the_bound_on_a_simplex(run):
    result = run("risk", spec("dirichlet([1, 1, 1])", "multinomial(10, x)", at=[0.2, 0.3, 0.5]))
    assert result["crlb"]["x"] == approx([0.016, 0.021, 0.025]) == result["estimators"]["ml"]["x"]["mse"]


@pytest.mark.parametrize("size", [None, 3])
def test_infinite_risk_is_said(run, size):
    result = run("risk", spec("flat", "cauchy(x, 1)", size, 0, "{own: {x: mean(y)}}"))
    assert result["estimators"]["own"]["x"]["mse"] == "inf"
    assert "infinite" in result["notes"][0]


def test_a_pole_inside_the_range_is_integrated_or_found_to_diverge(run):
    result = run("risk", spec("flat", "normal(x, sd=1)", None, 0, "{a: {x: 1/(y - 1)}, b: {x: abs(y)^-0.25}}"))
    assert result["estimators"]["a"]["x"]["mse"] == "inf"
    assert_mse(result, "b", math.gamma(0.25) / 2**0.25 / math.pi**0.5, 1e-6)  # E|Z|^(-1/2)


def test_many_jumps_are_still_integrated(run):
    result = run("risk", spec("discrete_uniform(0, 60)", "normal(x, sd=0.5)"))
    # ML rounds y, and errs by k or more with probability Q(2k - 1) to each side that has room.
    exact = sum((2 * k - 1) * math.erfc((2 * k - 1) / 2**0.5) * (61 - k) / 61 for k in range(1, 6))
    assert result["method"].startswith("exact")
    assert_mse(result, "ml", exact, 1e-3)


@pytest.mark.parametrize("law", ["normal(x, sd=10)", "cauchy(x, 1)"])
def test_one_of_many_poles_is_reached(run, law):
    assert run("risk", spec("flat", law, None, 1, "{own: {x: tan(y)}}"))["estimators"]["own"]["x"]["mse"] == "inf"


@pytest.mark.parametrize(
    ("text", "estimator", "exact"),
    [
        (spec("flat", "uniform(x - 1, x + 1)", 10, 0), "ml", 2 / 132),  # the midrange
        (spec("flat", "laplace(x, 1)", 3, 0), "ml", 23 / 36),  # the median
        (spec("gamma(8, rate=4)", "poisson(x)", 20, estimators="{mmse: }"), "mmse", 2 / 24),
        (spec("normal(0, sd=2)", "normal(x, sd=1)", 30, estimators="{mmse: }"), "mmse", 4 / 121),
        (spec("flat(0, inf)", "uniform(0, x)", 8, 1, "{mmse: }"), "mmse", (7 / 6) ** 2 * 0.8 - 7 / 3 * 8 / 9 + 1),
    ],
)
def test_a_solved_estimator_is_within_its_error(run, text, estimator, exact):
    assert_mse(run("risk", text, "--tolerance", 0.01), estimator, exact, 0.035)


# Plain draws would need millions to reach half a percent on each of these.
RARE = {
    "a heavy tail": (spec("flat(0, inf)", "exponential(rate=x)", 3, 1), "ml", 2.5),
    "a rare rival": (spec("{pmf: {-1: 0.5, 1: 0.5}}", "normal(x, sd=0.5)", 4, 1), "ml", 2 * math.erfc(8**0.5)),
    "a heavy prior": (spec("inverse_gamma(4, 3)", "normal(0, var=x)", 10, estimators="{mmse: }"), "mmse", 1.5 / 8),
    "heavy-tailed data": (spec("flat", "student_t(3, x)", 4, 0, "{own: {x: mean(y)}}"), "own", 0.75),
    "one heavy side": (
        spec("flat", "lognormal(x, 1)", 3, 0, "{own: {x: mean(y)}}"),
        "own",
        (math.e**2 + 2 * math.e) / 3,
    ),
    "draws that underflow": (spec("flat(0, inf)", "beta(x, 1)", 10, 2), "ml", 2 / 3),
}


@pytest.mark.parametrize("name", RARE)
def test_rare_large_errors_are_drawn_more_often(run, name):
    text, estimator, exact = RARE[name]
    result = run("risk", text)
    assert_mse(result, estimator, exact, 0.03)
    assert not any("limit" in note for note in result["notes"])


def test_a_cauchy_mean_spoils_no_other_risk(run):
    text = spec("flat", "cauchy(x, 1)", 9, 0, "{ml: , median: {x: median(y)}, mean: {x: mean(y)}}")
    result = run("risk", text, "--tolerance", 0.02)
    assert_mse(result, "median", 0.40866, 0.07)  # the integral of 630 u^4 (1 - u)^4 cot(pi u)^2 from 0 to 1
    assert 2 / 9 < result["estimators"]["ml"]["x"]["mse"] < 0.40866
    assert result["estimators"]["mean"]["x"]["mse"] == "inf"


def test_the_known_linear_risk_sharpens_the_others(run):
    result = run("risk", spec("gamma(8, rate=4)", "poisson(x)", 20, estimators="{mmse: , lmmse: }"))
    assert_mse(result, "mmse", 2 / 24, 1e-3)


def test_a_simplex_is_simulated_to_half_a_percent(run):
    result = run("risk", spec("dirichlet([1, 1, 1, 1])", "multinomial(100, x)", at=[0.1, 0.2, 0.3, 0.4]))
    assert result["estimators"]["ml"]["x"]["mse"] == approx([0.0009, 0.0016, 0.0021, 0.0024], rel=0.016)
    assert not any("limit" in note for note in result["notes"])


def test_plain_draws_take_over_where_they_cost_less(run):
    assert_mse(run("risk", spec("flat(0, inf)", "uniform(0, x)", 12, 3, "{own: {x: 13*min(y)}}")), "own", 54 / 7, 0.016)


def test_draws_that_underflow_to_a_pole_do_not_spoil_the_risk(run):
    # About 0.3% of these samples hold a 0. As the shape tends to 0, -log(y) becomes exponential with that rate.
    result = run("risk", spec("flat(0, inf)", "gamma(x, rate=1)", 5, 0.01))
    assert result["estimators"]["ml"]["x"]["mse"] == approx(0.01**2 * 7 / 12, rel=0.08)


def test_a_simulated_mmse_is_unbiased_and_best(run):
    text = spec("normal(0, sd=3)", "student_t(5, x)", 6, estimators="{mmse: , map: , ml: }")
    risks = {name: own["x"] for name, own in run("risk", text, "--tolerance", 0.05)["estimators"].items()}
    assert risks["mmse"]["mean"] == 0
    assert min(risks, key=lambda name: risks[name]["mse"]) == "mmse"


def test_rare_outliers_are_no_infinite_risk(run):
    text = spec("flat", "normal(x, sd=1)", 2, 0, '{own: {x: "y[0] + 100*(y[1] > 2.8)"}}')
    assert_mse(run("risk", text, "--tolerance", 0.03), "own", 1 + 1e4 * math.erfc(2.8 / 2**0.5) / 2, 0.15)


@pytest.mark.parametrize(("law", "mean_square"), [("gumbel(0.5, 1)", 2.8053277), ("student_t(9, 0, 1)", 9 / 7)])
@pytest.mark.parametrize("seed", range(3))
def test_rare_outliers_of_many_sizes_are_no_power_tail(run, law, mean_square, seed):
    found = run("risk", f"""
        prior: {{x: flat}}
        likelihood: {{y: "uniform(-1, 1)", v: "{law}", k: "normal(x, sd=1)"}}
        risk: {{at: {{x: 0}}, estimators: {{own: {{x: "(y + 20*(abs(y^3) < 1e-9))*v"}}}}}}
    """, "--tolerance", 0.02, "--seed", seed)["estimators"]["own"]["x"]  # fmt: skip
    assert abs(found["mse"] - (1 / 3 + 400e-3) * mean_square) <= found["error"] < 0.2 * found["mse"]


def test_an_estimator_that_fails_on_some_samples_says_so(run):
    result = run("risk", spec("normal(0, 1)", "bernoulli(logit=x)", 4, 0, "{ml: , map: }"))
    assert result["estimators"]["ml"] is None
    assert "share 0.125" in result["notes"][0]  # all four alike
    assert result["estimators"]["map"]["x"]["bias"] == approx(0, abs=1e-9)


def test_a_joint_mass_function_answers_without_its_costly_ml(run):
    text = """
        joint:
          unknown: {x: [0, inf]}
          observed: {y: [0, x]}
          pmf: exp(-4)*2^x/(factorial(y)*factorial(x - y))
    """
    result = run("risk", text)
    assert_mse(result, "mmse", 2, 1e-6)  # x - y is poisson(2), whatever y is
    assert "`ml` is left out" in result["notes"][0]


def test_an_improper_prior_needs_a_true_value(run):
    result = run("risk", spec("flat", "normal(x, sd=1)"))
    assert result["status"] == "invalid"
    assert "at" in result["message"]
