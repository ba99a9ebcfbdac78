"""Each way in which several unknowns can have no maximum, and near misses that have one."""

import math

import pytest

PAIR = "{a: flat, b: flat}"
SCALED = '{a: flat, b: "flat(0, inf)"}'
POSITIVE = '{a: "flat(0, inf)", b: "flat(0, inf)"}'


def spec(prior, likelihood, y):
    return f'prior: {prior}\nlikelihood: {{y: "{likelihood}"}}\nobservation: {{y: {y}}}'


@pytest.mark.parametrize(
    ("prior", "likelihood", "y", "reason", "named"),
    [
        (PAIR, "bernoulli(logit=a + b*[1, 2, 3, 4])", [0, 0, 1, 1], "not_attained", "b"),
        (PAIR, "bernoulli(Phi(a + b*[2001, 2002, 2003, 2004]))", [0, 0, 1, 1], "not_attained", "b"),
        (PAIR, "poisson(exp(a + b*[0, 0, 1, 1]))", [3, 4, 0, 0], "not_attained", "b"),
        (POSITIVE, "negative_binomial(a, a/(a + b))", [2, 3, 2, 3, 4], "not_attained", "a"),
        (POSITIVE, "a*[1, 2, 3]/(b + [1, 2, 3]) + normal(0, 1)", [1, 2.1, 3.4], "not_attained", "ab"),
        ('{a: "flat_integer(1, inf)", b: "flat(0, 1)"}', "binomial(a, b)", [10, 18, 35, 27], "not_attained", "a"),
        ('{a: "flat(0, inf)", b: "flat(0, 1)"}', "negative_binomial(a, b)", [2, 3, 2, 3, 4], "not_attained", "a"),
        (POSITIVE, "a*(1 - exp(-b*[1, 2, 3])) + normal(0, 1)", [1, 2.1, 3.4], "not_attained", "a"),
        (PAIR, "normal(a*exp(b), sd=0.1)", [1, 2], "not_identified", "ab"),
        (PAIR, "normal(a + 2*b, 1)", [1, 2], "not_identified", "ab"),
        (PAIR, "normal(a^2 + b^2, sd=0.1)", 4, "not_identified", "ab"),
        (PAIR, "normal(exp(a + b^2)*[1, 2, 3], sd=1e-4)", [1, 2, 3.5], "not_identified", "ab"),
        (POSITIVE, "normal(a*b, sd=1e-6)", 6, "not_identified", "ab"),
        (SCALED, "laplace(a, b)", [1, 2, 4, 9], "not_identified", "a"),
        (PAIR, "b*cos(range(4) + a) + normal(0, 1)", [1, 0, -1, -1], "not_identified", "a"),
        (SCALED, "normal(a, sd=b)", [4.5, 4.5], "unbounded", "b"),
        (PAIR, "normal(a, sd=exp(b))", [2, 2, 2], "unbounded", "b"),
        (POSITIVE, "gamma(a, rate=b)", [2, 2, 2], "unbounded", "a"),
        (POSITIVE, "weibull(a, b)", [0, 1, 2], "unbounded", "a"),
        (PAIR, "a + b*[0, 1, 2] + uniform(-1, 1)", [0, 9, 0], "impossible_observation", ""),
    ],
)
def test_reason_and_the_unknowns_at_fault(run, prior, likelihood, y, reason, named):
    result = run("ml", spec(prior, likelihood, y))
    assert (result["status"], result["reason"]) == ("no_answer", reason)
    assert all(f"`{name}`" in result["message"] for name in named)


@pytest.mark.parametrize(
    ("prior", "likelihood", "y", "a", "b"),
    [
        (SCALED, "laplace(a, b)", [1, 2, 4, 9, 11], 4, 3.4),
        (SCALED, "normal(a, sd=b)", [1, 1 + 2**-30], 1 + 2**-31, 2**-31),
        (PAIR, "uniform(a, b)", [1e9 + 1, 1e9 + 3, 1e9 + 2], 1e9 + 1, 1e9 + 3),
        (SCALED, "normal([a, b], sd=[1e4, 1])", [1e-3, -1], 1e-3, 0),
        (POSITIVE, "normal(a + b, 1)", -3e-6, 0, 0),
        (PAIR, "normal([a + b, a + 1.000001*b], 1)", [3, 3.000002], 1, 2),
        ('{a: flat, b: "flat(a, inf)"}', "normal([a, b], 1)", [3, 1], 2, 2),
        ('{a: "flat(0, 1)", b: "flat(0, 1)"}', "binomial(10, [a, b])", [0, 10], 0, 1),
    ],
)
def test_near_miss_is_answered(run, prior, likelihood, y, a, b):
    estimates = run("ml", spec(prior, likelihood, y))["estimates"]
    for name, exact in (("a", a), ("b", b)):
        assert abs(estimates[name]["value"] - exact) <= estimates[name]["error"] <= 1e-5 * (exact or 1e-5)


def test_maximum_that_is_flat_on_top_has_no_standard_error(run):
    estimates = run("ml", spec(PAIR, "normal([a^2, b], 1)", [0, 2]))["estimates"]
    assert abs(estimates["a"]["value"]) <= estimates["a"]["error"] and estimates["a"].get("se") is None
    assert estimates["b"]["se"] == pytest.approx(1)


def test_three_parameter_gamma_on_its_way_to_a_normal(run):
    # The data are skewed to the left, and a gamma only to the right.
    prior = '{k: "flat(1, inf)", s: "flat(0, inf)", g: flat}'
    result = run("ml", spec(prior, "g + gamma(k, scale=s)", [82.5, 88, 91.8, 94.4, 96.3, 97.1, 98.4, 99.2, 99.9]))
    assert result["reason"] == "not_attained" and "`k` and `g` go off to infinity" in result["message"]


@pytest.mark.parametrize(("low", "high"), [([0, 1], [2, 3]), ([-1, 0], [1, 5])])
def test_overlapping_intervals_leave_the_mean_anywhere_in_the_overlap(run, low, high):
    result = run("ml", spec(SCALED, "normal(a, sd=b)", f"{{at_least: {low}, at_most: {high}}}"))
    assert result["reason"] == "not_identified" and "`a`" in result["message"]


def test_pole_at_an_edge_far_from_the_estimate(run):
    # For a shape below -1 the density is infinite at its upper end, which needs a scale above the greatest draw.
    y = [0.9, 7.1, 4.8, 2.6, 3.7, 0.5, 3.3, 0.2, 1.9, 5.6, 0.1, 1.4, 0.6, 152.5, 0.4]
    assert run("ml", spec(SCALED, "scipy.genpareto(a, 0, b)", y))["unbounded"]


def test_pole_where_a_part_of_a_mixture_sharpens_by_its_shape(run):
    parts = '[{weight: 0.5, dist: "weibull(a, b)"}, {weight: 0.5, dist: "weibull(5, 500)"}]'
    y = [22.8, 19, 3.9, 54.7, 10.9, 1.9, 342, 400, 588, 495, 326, 569]
    result = run("ml", f"prior: {POSITIVE}\nlikelihood: {{y: {{mixture: {parts}}}}}\nobservation: {{y: {y}}}")
    assert result["unbounded"] and "`a` goes to infinity" in result["notes"][0]


@pytest.mark.parametrize("angle", ["t + a", "t + a*pi/180", "t - a/1000"])
def test_phase_with_no_bounds_repeats(run, angle):
    text = spec(SCALED, f"normal(b*cos({angle}), sd=0.3)", [0.9, -1.2, -2.1, -0.3, 1.9, 0.6])
    result = run("ml", text + "\nlet: {t: [0.1, 1.2, 2.3, 3.6, 5.1, 6.4]}")
    assert result["reason"] == "not_identified" and "along `a`" in result["message"]


def test_two_rates_that_meet_where_the_formula_is_zero_over_zero(run):
    # With a = b this is a gamma density of shape 2, whose best rate is 2 over the mean.
    law = '{pdf: "a*b/(a - b)*(exp(-b*y) - exp(-a*y))", support: [0, inf]}'
    result = run("ml", f"prior: {POSITIVE}\nlikelihood: {{y: {law}}}\nobservation: {{y: [1, 1.2, 0.8, 2]}}")
    assert all(abs(own["value"] - 1.6) <= own["error"] < 1e-7 for own in result["estimates"].values())


def test_written_dispersion_of_zero_is_not_lost_in_rounding(run):
    # The counts vary less than a Poisson's, which is the limit as a goes to 0.
    pmf = "exp(lgamma(y + 1/a) - lgamma(1/a) - lgamma(y + 1))*(1/(1 + a*b))^(1/a)*(a*b/(1 + a*b))^y"
    law = f'{{pmf: "{pmf}", support: [0, inf]}}'
    result = run("ml", f"prior: {POSITIVE}\nlikelihood: {{y: {law}}}\nobservation: {{y: [3, 4, 5, 4, 3, 4]}}")
    a, b = result["estimates"].values()
    assert a["value"] == 0 and abs(b["value"] - 23 / 6) <= b["error"] < 1e-5


@pytest.mark.parametrize(
    ("prior", "parts"),
    [
        (POSITIVE, ["gamma(a, rate=b)", "gamma(60, rate=7)"]),
        (POSITIVE, ["gamma(a, scale=b)", "gamma(60, rate=7)"]),
        (PAIR, ["normal(a, sd=exp(b))", "normal(8, 1)"]),
    ],
)
def test_pole_that_two_unknowns_reach_together(run, prior, parts):
    y = [2.4, 2.7, 2.9, 3.0, 3.2, 3.3, 3.8, 7.1, 7.9, 8.3, 9.4]
    mixture = [{"weight": 0.5, "dist": part} for part in parts]
    assert run("ml", f"prior: {prior}\nlikelihood: {{y: {{mixture: {mixture}}}}}\nobservation: {{y: {y}}}")["unbounded"]


def test_separation_with_a_guessing_rate(run):
    prior = '{a: flat, b: flat, g: "flat(0, 1)"}'
    result = run("ml", spec(prior, "bernoulli(g + (1 - g)*sigmoid(a + b*range(8)))", [0, 1, 0, 0, 1, 1, 1, 1]))
    assert result["reason"] == "not_attained"


@pytest.mark.parametrize(("angle", "lowest"), [("a*t", "0.7"), ("2*pi*t/a", "8.9")])
def test_frequency_on_whole_days_with_gaps_repeats(run, angle, lowest):
    t = [0, 1, 4, 9, 11, 17, 30, 38, 52, 53, 71]
    y = [round(math.cos(0.702 * day), 2) for day in t]
    result = run("ml", spec(POSITIVE, f"normal(b*cos({angle}), sd=0.1)", y) + f"\nlet: {{t: {t}}}")
    assert result["reason"] == "not_identified" and f"`a` = {lowest}" in result["message"]
