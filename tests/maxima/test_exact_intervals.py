"""Exact intervals, against their textbook forms, and their coverage."""

import numpy as np
import pytest
from scipy import stats

TAILS = np.array([0.05, 0.95])
POSITIVE, SHARE, WHOLE = "flat(0, inf)", "flat(0, 1)", "flat_integer(1, inf)"


def spec(prior, law, seen, rest=""):
    return f'prior: {{x: "{prior}"}}\nlikelihood: {{y: "{law}"}}\nobservation: {{y: {seen}}}\nlevel: 0.9\n{rest}'


@pytest.mark.parametrize(
    ("prior", "law", "seen", "ends"),
    [
        (SHARE, "binomial(59, x)", 0, [0, 1 - 0.05 ** (1 / 59)]),
        (SHARE, "binomial([10, 20, 5], x)", [3, 4, 0], stats.beta.ppf(TAILS, [7, 8], [29, 28])),
        (SHARE, "geometric(x)", [3, 5, 1], stats.beta.ppf(TAILS, 3, [7, 6])),
        (POSITIVE, "poisson(x)", "{values: [0, 1, 2], counts: [9, 6, 2]}", stats.gamma.ppf(TAILS, [10, 11]) / 17),
        # Every total up to 4 gives the estimate 0.
        (POSITIVE, "poisson(x + 1.5)", [0, 2, 1], [0, stats.gamma.ppf(0.95, 5) / 3 - 1.5]),
        (POSITIVE, "exponential(rate=x)", [1, 2.5], stats.gamma.ppf(TAILS, 2) / 3.5),
        (POSITIVE, "rayleigh(x)", [1, 2.5, 3], np.sqrt(16.25 / stats.chi2.isf(TAILS, 6))),
        (POSITIVE, "laplace(0, x)", -2, 2 / stats.expon.isf(TAILS)),
        (POSITIVE, "uniform(-x, x)", [1, 2.5, -3], 3 / (1 - TAILS) ** (1 / 3)),
        (POSITIVE, "normal(1, sd=x)", [2, 1.5, 4], np.sqrt(10.25 / stats.chi2.isf(TAILS, 3))),
        (POSITIVE, "normal(x, sd=1)", [-0.2, 0.1, -0.5], [0, stats.norm.ppf(0.95) / 3**0.5]),
        ("flat", "cauchy(x, 1)", 2, 2 + stats.cauchy.ppf(TAILS)),
        ("flat", "x + exponential(rate=2)", [1, 2.5, 3], 1 + np.log(TAILS) / 6),
        (WHOLE, "discrete_uniform(1, x)", [19, 40, 42, 60], [60, np.floor(60 / 0.05**0.25)]),
    ],
)
def test_one_unknown(run, prior, law, seen, ends):
    x = run("ml", spec(prior, law, seen))["estimates"]["x"]
    assert (x["interval_method"], x["interval"]) == ("exact", pytest.approx(ends, rel=1e-8))


def test_a_population_from_recaptures_though_two_sizes_tie(run):
    sizes = np.arange(82, 2000)
    law = stats.hypergeom(sizes, 50, 40)
    kept = sizes[(law.cdf(8) >= 0.05) & (law.sf(7) >= 0.05)]
    assert run("ml", spec(WHOLE, "hypergeometric(x, 50, 40)", 8))["estimates"]["x"]["interval"] == [kept[0], kept[-1]]


@pytest.mark.parametrize(
    "text",
    [
        spec("flat", "cauchy(x, 1)", [1, 2, 4]),
        spec(POSITIVE, "poisson(x*[1, 2, 3] + 1.5)", [4, 2, 8]),
        spec(POSITIVE, "exponential(mean=x)", "{values: [3, 4], right_censored: [0, 1]}"),
        spec(POSITIVE, "poisson(x)", 4, "intervals: profile"),
    ],
)
def test_with_no_sufficient_number_or_on_request_it_is_a_profile(run, text):
    assert run("ml", text)["estimates"]["x"]["interval_method"] == "profile"


@pytest.mark.parametrize(("count", "as_low"), [(9, 9), (1, 3)])
def test_one_count_over_an_uncertain_background(run, count, as_low):
    """The background's own count is negative binomial, and every total up to 3 gives the estimate 0."""

    def cdf(n, signal):
        return stats.nbinom.pmf(np.arange(n + 1), 100, 30 / 31) @ stats.poisson.cdf(n - np.arange(n + 1), signal)

    x = run("ml", spec(POSITIVE, "poisson(x + b)", count, "latent: {b: 'gamma(100, rate=30)'}"))["estimates"]["x"]
    low, high = x["interval"]
    assert x["interval_method"] == "exact" and cdf(as_low, high) == pytest.approx(0.05)
    assert low == 0 if count == 1 else cdf(count - 1, low) == pytest.approx(0.95)


def test_one_reading_with_an_uncertain_offset(run):
    x = run("ml", spec("flat", "normal(x + u, sd=3)", 7, "latent: {u: 'normal(1, sd=4)'}"))["estimates"]["x"]
    assert (x["interval_method"], x["interval"]) == ("exact", pytest.approx(stats.norm.ppf(TAILS, 6, 5)))


def test_only_a_monotone_function_takes_the_ends_of_the_unknown(run):
    found = run("ml", spec(SHARE, "binomial(19, x)", 9, "derived: {wait: 1/x, spread: x*(1 - x)}"))["estimates"]
    assert found["wait"]["interval"] == pytest.approx(1 / stats.beta.ppf(TAILS, [9, 10], [11, 10])[::-1])
    assert [found[name]["interval_method"] for name in ("wait", "spread")] == ["exact", "profile"]


def test_a_life_test_with_no_failures_has_a_bound_but_no_estimate(run):
    text = spec(POSITIVE, "weibull(2, x)", "{values: [3, 4], right_censored: 1}")
    x = run("ml", text, "--side", "lower")["estimates"]["x"]
    assert (x["value"], x["interval"]) == ("inf", [pytest.approx(5 / np.log(10) ** 0.5), "inf"])
    assert run("ml", text)["reason"] == "not_attained"


def test_weighted_regression_with_noise_known_up_to_a_factor(run, cli, write_spec):
    t, y, weight = np.arange(6.0), np.array([1.2, 1.9, 3.4, 3.8, 5.5, 5.7]), np.array([1, 1, 4, 4, 2, 2])
    text = f"""
        let: {{t: {t.tolist()}}}
        prior: {{a: flat, b: flat, tau: "flat(0, inf)"}}
        likelihood: {{y: "normal(a + b*t, precision=tau*{weight.tolist()})"}}
        observation: {{y: {y.tolist()}}}
        derived: {{at_9: a + 9*b, root: -a/b}}
        level: 0.9
    """
    line, unit = np.polyfit(t, y, 1, w=weight**0.5, cov="unscaled")
    squares = weight @ (y - np.polyval(line, t)) ** 2
    se = np.sqrt([9, 1] @ unit @ [9, 1] * squares / 4)
    found = run("ml", text)["estimates"]
    assert found["at_9"]["interval"] == pytest.approx(np.polyval(line, 9) + se * stats.t.ppf(TAILS, 4))
    assert found["tau"]["interval"] == pytest.approx(stats.chi2.ppf(TAILS, 4) / squares)
    assert "Intervals: exact for a, b, tau, at_9; by profile likelihood for root." in cli("ml", write_spec(text)).stdout


def intervals(results):
    return np.array([result["estimates"]["x"]["interval"] for result in results], float).T


@pytest.mark.parametrize(
    ("prior", "law", "chances", "truths"),
    [
        (SHARE, "binomial(12, x)", lambda y, x: stats.binom.pmf(y, 12, x), np.linspace(0, 1, 501)),
        (POSITIVE, "poisson(x + 1.2)", lambda y, x: stats.poisson.pmf(y, x + 1.2), np.linspace(0, 6, 501)),
    ],
)
def test_counts_are_covered_at_every_true_value_where_a_profile_falls_short(run, prior, law, chances, truths):
    def least_coverage(rest):
        low, high = intervals(run("ml", spec(prior, law, 0, rest), "--sweep", "y=0:12:13", "-j", 1))
        covers = (low <= truths[:, None]) & (truths[:, None] <= high)
        return (covers * chances(np.arange(13), truths[:, None])).sum(1).min()

    assert least_coverage("") >= 0.9 > least_coverage("intervals: profile")


def test_the_mean_of_five_readings_is_covered_as_often_as_claimed(run):
    """The interval shifts and scales with the data, so one of them gives those of all the simulated samples."""
    y = np.array([9.8, 10.6, 10.1, 9.2, 11.0])
    text = spec("flat", "normal(x, sd=s)", y.tolist()).replace("prior: {", 'prior: {s: "flat(0, inf)", ')
    low, high = (intervals([run("ml", text)])[:, 0] - y.mean()) / y.std()
    samples = np.random.default_rng(0).normal(size=(100_000, 5))
    misses = -samples.mean(1) / samples.std(1)
    assert np.mean((low <= misses) & (misses <= high)) == pytest.approx(0.9, abs=0.003)


@pytest.mark.parametrize(
    ("law", "others", "estimate", "standard"),
    [
        ("exponential(mean=x)", "", lambda y: y.mean(-1), stats.expon),
        ("uniform(0, x)", "", lambda y: y.max(-1), stats.uniform),
        ("normal(m, sd=x)", "m: flat, ", lambda y: y.std(-1), stats.norm),
    ],
)
def test_a_scale_from_three_readings_is_missed_as_often_on_each_side(run, law, others, estimate, standard):
    y = np.array([0.8, 2.6, 1.1])
    text = spec(POSITIVE, law, y.tolist()).replace("prior: {", "prior: {" + others)
    low, high = intervals([run("ml", text)])[:, 0] / estimate(y)
    estimates = estimate(standard.rvs(size=(100_000, 3), random_state=0))
    assert [np.mean(low * estimates > 1), np.mean(high * estimates < 1)] == pytest.approx([0.05, 0.05], abs=0.0025)
