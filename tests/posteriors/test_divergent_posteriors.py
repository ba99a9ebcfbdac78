"""Posteriors with no total, no mean or no variance, and their near misses."""

import math

import pytest

SCALE_FREE = '{m: flat, s: "log_uniform(0, inf)"}'


def spec(prior, law, seen, derived="{}"):
    return f'prior: {prior}\nlikelihood: {{y: "{law}"}}\nobservation: {{y: {seen}}}\nderived: {derived}'


@pytest.mark.parametrize(
    ("prior", "law", "seen", "reason"),
    [
        (SCALE_FREE, "normal(m, sd=s)", 4.7, "improper_posterior"),
        (SCALE_FREE, "normal(m, sd=s)", [0.3, 0.3, 0.3], "improper_posterior"),
        (SCALE_FREE, "gumbel(m, s)", [1.2, 1.2, 1.2], "improper_posterior"),
        (SCALE_FREE, "normal(m, var=s^2 + 0.01)", [10, -20, 5, 31, -7, 2, 16], "improper_posterior"),
        ("{a: flat, b: flat}", "normal(a + 2*b, sd=1)", [3, 4], "improper_posterior"),
        ("{a: flat, b: flat}", "poisson(exp(a + 2*b))", [3, 4], "improper_posterior"),
        ('{a: "flat(0, inf)", b: "flat(0, inf)"}', "poisson(a*b)", [3, 4], "improper_posterior"),
        ("{a: flat, b: flat}", "bernoulli(logit=a + b*range(4))", [0, 0, 1, 1], "improper_posterior"),
        ('{n: "flat_integer(1, inf)", p: "uniform(0, 1)"}', "binomial(n, p)", [5, 7, 6], "improper_posterior"),
        (
            '{a: "uniform(0, 1)", p: {pdf: 1/(1 - p), support: [0, 1], normalize: true}}',
            "normal(a + p, sd=1)",
            1,
            "improper_posterior",
        ),
        (SCALE_FREE, "normal(m, sd=s)", [4.5, 6], "no_mean"),
        (SCALE_FREE, "logistic(m, s)", [4.5, 6], "no_mean"),
        ('{n: "flat_integer(1, inf)", p: "beta(2, 1)"}', "binomial(n, p)", [5, 7, 6], "no_mean"),
        ('{a: "uniform(0, 1)", b: "uniform(0, 1)"}', "uniform(0, a + b)", 3, "impossible_observation"),
        ("{a: bernoulli(0.5), b: bernoulli(0.5)}", "a + b", 3, "impossible_observation"),
    ],
)
def test_reason_for_no_answer(run, prior, law, seen, reason):
    result = run("mmse", spec(prior, law, seen))
    assert (result["status"], result.get("reason")) == ("no_answer", reason)


def test_missing_mean_gives_the_median_and_interval(run):
    # Student's t with one degree of freedom: 5.25 +- 0.75 tan(0.475 pi).
    message = run("mmse", spec(SCALE_FREE, "normal(m, sd=s)", [4.5, 6]))["message"]
    assert "5.25" in message and "[-4.27965, 14.7797]" in message


@pytest.mark.parametrize("law", ["normal(m, sd=s)", "logistic(m, s)"])
def test_three_values_give_means_and_no_variances(run, law):
    result = run("mmse", spec(SCALE_FREE, law, [1, 2, 3]))
    m = result["estimates"]["m"]
    assert abs(m["value"] - 2) <= m["error"] < 1e-6
    assert m["sd"] == result["estimates"]["s"]["sd"] == result["mse"] == "inf"
    assert result["covariance"]["matrix"] == [["inf", None], [None, "inf"]]


def test_derived_quantities_without_means_leave_the_rest(run):
    derived = "{level: exp(m), precision: 1/s^2, log_m: log(m)}"
    result = run("mmse", spec(SCALE_FREE, "normal(m, sd=s)", [1, 2, 3, 2, 1, 3], derived))
    assert result["estimates"]["log_m"] == {"value": None}
    assert result["estimates"]["level"]["value"] is None
    assert result["estimates"]["level"]["median"] == pytest.approx(math.exp(2), rel=1e-8)
    assert result["estimates"]["precision"]["value"] == pytest.approx(5 / 4, rel=1e-8)
    assert len(result["notes"]) == 2


def test_unknowns_far_from_unit_size_are_not_taken_for_runaways(run):
    result = run("mmse", """
        prior: {v: "inverse_gamma(5, 1e-17)", m: flat}
        likelihood: {y: "normal(0, var=v)", z: "laplace(m, 3e8)"}
        observation: {y: 4e-9, z: -5e10}
    """)["estimates"]  # fmt: skip
    assert [result["v"]["value"], result["m"]["value"]] == pytest.approx([4e-18, -5e10], rel=1e-8, abs=0)
