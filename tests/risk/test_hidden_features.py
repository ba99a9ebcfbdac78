"""Thin windows, remote poles and heavy tails in an estimator's error: each is seen, or the error allows for it."""

import math

import pytest
from scipy import integrate, special, stats
from test_estimator_risk import assert_mse, spec


def own(formula, name="x"):
    return f'{{own: {{{name}: "{formula}"}}}}'


def window(low, high, height, slope=1.0):
    """What adding this height on a window adds to E[(slope Z + ...)^2], for a standard normal Z."""
    return integrate.quad(lambda z: stats.norm.pdf(z) * (2 * height * slope * z + height**2), low, high)[0]


GLITCH = "{0} + 100*(abs({0} - 0.7321) < 0.001)"
EXACT = {
    "a window": (spec("flat", "normal(x, sd=1)", None, 0, own(GLITCH.format("y"))), 1 + window(0.7311, 0.7331, 100)),
    "in the mean": (
        spec("flat", "normal(x, sd=2)", 4, 0, own(GLITCH.format("mean(y)"))),
        1 + window(0.7311, 0.7331, 100),
    ),
    "in each term": (
        spec("flat", "normal(x, sd=1)", 4, 0, own("sum(1e4*(abs(y) < 1e-8))")),
        4e8 * special.erf(1e-8 / 2**0.5) * (1 + 3 * special.erf(1e-8 / 2**0.5)),
    ),
    "over the prior": (  # y is standard normal, and E[x | y] = 0.36 y
        spec("normal(0, sd=0.6)", "normal(x, sd=0.8)", None, None, own(GLITCH.format("y"))),
        0.64 + window(0.7311, 0.7331, 100, 0.64),
    ),
    "a smooth bump": (
        spec("flat", "normal(x, sd=1)", None, 0, own("100*exp(-((y - 0.7)/1e-5)^2)")),
        1e4 * stats.norm.pdf(0.7, 0, math.hypot(1, 5e-6)) * 5e-6 * (2 * math.pi) ** 0.5,
    ),
    "one count of many": (
        spec("flat(0, inf)", "poisson(x)", None, 1e6, own("1e6 + 1e3*(y == 1000777)")),
        1e6 * stats.poisson.pmf(1000777, 1e6),
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_thin_feature_is_integrated(run, name):
    text, exact = EXACT[name]
    found = run("risk", text)["estimators"]["own"]["x"]
    assert found["mse"] == pytest.approx(exact, rel=1e-7) and found["error"] < 1e-6 * exact


@pytest.mark.parametrize(
    ("law", "size", "at", "formula"),
    [
        ("normal(x, sd=1)", 4, 3, "1/mean(y)"),
        ("normal(x, sd=1)", 4, 100, "1/mean(y)"),
        ("laplace(x, 1)", 6, 9, "1/mean(y)"),
        ("normal(x, sd=1)", 5, 4, "1/median(y)"),
        ("normal(x, sd=0.1)", 2, 2, "y[0]/y[1]"),
        ("normal(x, sd=1)", 2, 7, "1/sqrt(sum(y^2))"),
        ("normal(x, sd=1)", 4, 10, "1/sqrt((y[0] - 1)^2 + (y[1] - 2)^2)"),
        ("laplace(x, 1)", 5, 9, "1/(abs(y[0] - 30) + abs(mean(y) + 20))"),
        ("gamma(5, rate=x)", 3, 1, "1/sqrt(mean((y - mean(y))^2))"),
        ("normal(x, sd=1)", None, 1, "exp(0.3*y^2)"),
        ("cauchy(x, 1)", 3, 1, "median(y)"),
    ],
)
def test_an_infinite_risk_is_no_number(run, law, size, at, formula):
    assert run("risk", spec("flat", law, size, at, own(formula)))["estimators"]["own"]["x"]["mse"] == "inf"


def test_a_pole_that_the_data_cannot_reach_is_harmless(run):
    exact = 1 + 1 / 80 - math.log(10 / 8)  # E[(1/y - 1)^2] for y uniform on [8, 10]
    text = spec("flat", "uniform(x + 7, x + 9)", 6, 1, own("1/y[0] + 0*median(y)"))
    assert_mse(run("risk", text), "own", exact, 0.01)


def test_a_pole_in_three_conditions_leaves_a_finite_risk(run):
    text = spec("flat", "normal(x, sd=1)", 4, 0, own("1/sqrt(sum((y[0:3] - 4)^2))"))
    assert_mse(run("risk", text), "own", stats.ncx2.expect(lambda q: 1 / q, (3, 48)), 0.02)


GROUPS = "let: {g: [0, 0, 0, 0, 0, 1, 1, 1, 1, 1]}\n"
RARE = {
    "a group with no counts": (
        GROUPS + "prior: {a: flat, b: flat}\nlikelihood: {y: poisson(exp(a + b*g))}\n"
        "risk: {at: {a: 1.3, b: 1}, estimators: {ml: }}",
        math.exp(-5 * math.exp(1.3)),
    ),
    "over the prior": (
        GROUPS + 'prior: {x: "uniform(2.99, 3.01)"}\nlikelihood: {y: poisson(x + 4*g)}\n'
        f"risk: {{estimators: {own('log(sum(y*(1 - g)))')}}}",
        math.exp(-15),
    ),
    "the log of a negative mean": (
        spec("flat", "normal(x, sd=1)", 9, 1.7, own("log(mean(y)) + 1e-3*median(y)")),
        stats.norm.sf(5.1),
    ),
}


@pytest.mark.parametrize("name", RARE)
def test_samples_without_an_estimate_are_found_though_no_draw_meets_one(run, name):
    text, share = RARE[name]
    result = run("risk", text, "--tolerance", 0.05)
    assert list(result["estimators"].values()) == [None]
    assert float(result["notes"][0].split("a share ")[1].split()[0]) == pytest.approx(share, rel=0.3)


def test_a_solved_estimate_of_a_ratio_has_infinite_risk(run):
    result = run("risk", """
        prior: {m: flat, s: "flat(0, inf)"}
        likelihood: {y: {dist: "normal(m, sd=s)", size: 10}}
        derived: {cv: s/m}
        risk: {at: {m: 5, s: 1}, estimators: {ml: , own: {cv: 0.2}}}
    """)["estimators"]["ml"]  # fmt: skip
    assert result["cv"]["mse"] == "inf" and abs(result["m"]["mse"] - 0.1) <= result["m"]["error"]


def test_a_window_that_no_draw_meets_is_not_passed_over(run):
    text = spec("flat", "normal(x, sd=1)", 5, 0, own("median(y) + 1e4*(abs(median(y) - 0.3) < 1e-8)"))
    result = run("risk", text, "--tolerance", 0.02)
    assert result["estimators"]["own"]["x"]["mse"] is None and "too rare" in result["notes"][0]


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        (spec("flat", "laplace(x, 1)", 5000, 0, own("mean(y)")), 2 / 5000),
        (spec("cauchy(0, 1)", "normal(x, sd=1)", 3, None, own("mean(y)")), 1 / 3),
        (spec("flat", "lognormal(x, sigma=2)", 10, 1, own("mean(log(y))")), 0.4),
        (spec("gamma(3, rate=1)", "poisson(x)", 50, None, own("mean(y)")), 3 / 50),
        (spec("flat", "multivariate_normal([x, x], [[1, 0.5], [0.5, 2]])", None, 3, own("mean(y)")), 1),
        (spec("flat", "normal(x, sd=1)", 3, 1, own("prod(y)")), 7),
        (spec("flat(0, inf)", "exponential(mean=x)", 2, 1, own("sqrt(y[0]*y[1])")), 2 - math.pi / 2),
    ],
)
def test_sums_and_few_numbers_need_no_simulation(run, text, exact):
    assert_mse(run("risk", text), "own", exact, 1e-6)


@pytest.mark.parametrize(("noise", "information"), [("normal(a + b*t, sd=1)", 1), ("logistic(a + b*t, 1)", 1 / 3)])
def test_a_slope_over_julian_dates_has_its_bound(run, noise, information):
    result = run("risk", f"""
        let: {{t: 2460000 + range(10)}}
        prior: {{a: flat, b: flat}}
        likelihood: {{y: "{noise}"}}
        risk: {{at: {{a: 5, b: 2}}, estimators: {{own: {{b: "sum((t - mean(t))*y)/82.5"}}}}}}
    """)  # fmt: skip
    assert result["crlb"]["b"] == pytest.approx(1 / 82.5 / information, rel=1e-6)
    assert abs(result["estimators"]["own"]["b"]["bias"]) <= result["estimators"]["own"]["b"]["bias_error"]


@pytest.mark.parametrize("law", ["normal(a + b, sd=1)", "poisson(a*b)", "laplace(a - b, 1)"])
def test_unknowns_that_the_data_confound_have_no_bound(run, law):
    result = run("risk", f"""
        prior: {{a: flat, b: flat}}
        likelihood: {{y: {{dist: "{law}", size: 4}}}}
        risk: {{at: {{a: 3, b: 0.7}}, estimators: {{own: {{a: mean(y)}}}}}}
    """)  # fmt: skip
    assert "crlb" not in result and "singular" in result["notes"][0]
