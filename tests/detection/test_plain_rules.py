"""The rule in the units of a plain statistic, borderline decisions, and the tolerance of sampled rates."""

import math

import numpy as np
import pytest
from detection_cases import between
from scipy import optimize, stats

INF = math.inf
Z = stats.norm.isf(0.01)


def assert_plain(result, statistic, region, digits=8):
    assert result["plain_rule"]["statistic"] == statistic
    found, error = np.array(result["plain_rule"]["region"], float), np.array(result["error"]["plain_rule"]["region"])
    is_finite = np.isfinite(region)
    assert np.array_equal(found[~is_finite], np.array(region)[~is_finite])
    found, region, error = (np.array(ends)[is_finite] for ends in (found, region, error))
    assert (np.abs(found - region) <= error + 1e-13 * np.abs(region)).all()
    assert (error <= 10.0**-digits * np.abs(region)).all()


@pytest.mark.parametrize(
    ("null", "alternative", "statistic", "region"),
    [
        ("normal(1, sd=2)", "normal(3, sd=2)", "mean(y)", [1 + 2 * Z / 3, INF]),
        ("normal(1, sd=2)", "normal(0, sd=2)", "mean(y)", [-INF, 1 - 2 * Z / 3]),
        ("normal(0, sd=1)", "normal(0, sd=2)", "sum(y^2)", [stats.chi2.isf(0.01, 9), INF]),
        ("normal(5, sd=1)", "normal(5, sd=0.5)", "sum((y - 5)^2)", [-INF, stats.chi2.ppf(0.01, 9)]),
        ("laplace(0, 1)", "laplace(0, 3)", "sum(abs(y))", [stats.gamma.isf(0.01, 9), INF]),
        ("beta(1, 1)", "beta(3, 1)", "sum(log(y))", [-stats.gamma.ppf(0.01, 9), INF]),
        ("exponential(1)", '{pdf: "3*exp(-3*y)", support: [0, inf]}', "mean(y)", [-INF, stats.gamma.ppf(0.01, 9) / 9]),
        ("poisson(2)", "poisson(3)", "sum(y)", [stats.poisson.isf(0.01, 18) + 1, INF]),
        ("bernoulli(0.8)", "bernoulli(0.3)", "sum(y)", [-INF, stats.binom.ppf(0.01, 9, 0.8) - 1]),
        ("uniform(0, 1)", "uniform(0, 2)", "max(y)", [1, INF]),
    ],
)
def test_nine_draws_are_judged_by_their_sufficient_statistic(run, null, alternative, statistic, region):
    assert_plain(run("lrt", between(null, alternative, "{alpha: 0.01}", 9)), statistic, [region])


@pytest.mark.parametrize("law", ["laplace({}, 1)", "logistic({}, 1)", "cauchy({}, 1)"])
def test_a_ratio_that_is_no_function_of_a_plain_statistic_has_no_plain_rule(run, law):
    assert "plain_rule" not in run("lrt", between(law.format(0), law.format(0.01), size=5))


def test_a_known_signal_is_correlated_under_its_own_name_or_as_weights(run):
    result = run("lrt", between("normal(0*s, 1)", "normal(s/2, 1)", "{alpha: 0.01}", more="let: {s: [2, -1, 2]}"))
    assert_plain(result, "sum(s*y)", [[3 * Z, INF]])
    seen = "observation: {y: [1, 1, 2]}"
    result = run("lrt", between("normal([0, 0, 0], 1)", "normal([2, -1, 2], 1)", "{alpha: 0.01}", more=seen))
    assert_plain(result, "sum(w*y)", [[1.5 * Z, INF]])
    assert (result["plain_rule"]["weights"], result["plain_rule"]["observed"]) == ([1, -0.5, 1], 2.5)


def test_tallied_draws_count_in_full(run):
    result = run(
        "lrt", between("poisson(1)", "poisson(2)", more="observation: {y: {values: [0, 3], counts: [600, 400]}}")
    )
    assert_plain(result, "sum(y)", [[math.ceil(1000 / math.log(2)), INF]])
    assert result["plain_rule"]["observed"] == 1200


def free(law, null, alternative, size, test):
    return f"""
        likelihood: {{y: {{dist: "{law}", size: {size}}}}}
        hypotheses: {{h0: {{given: {{a: {null}}}}}, h1: {{given: {{a: "{alternative}"}}}}}}
        test: {test}
    """


def test_a_linear_model_is_judged_by_its_usual_statistic(run):
    assert_plain(run("lrt", free("normal(a, sd=2)", 0, "flat", 6, "{alpha: 0.02}")), "abs(z)", [[Z, INF]])


def test_a_one_sided_generalised_test_is_traced_to_the_mean(run):
    result = run("lrt", free("normal(a, sd=1)", 0, "flat(0, 50)", 4, "{alpha: 0.01}"))
    assert_plain(result, "mean(y)", [[Z / 2, INF]], digits=1.5)


def test_a_bayes_factor_is_traced_to_both_sides(run):
    edge = optimize.brentq(lambda m: stats.norm.pdf(m, 0, 1.25**0.5) - 3 * stats.norm.pdf(m, 0, 0.5), 0, 5, xtol=1e-14)
    result = run("lrt", free("normal(a, sd=1)", 0, "normal(0, sd=1)", 4, "{threshold: 3}"))
    assert_plain(result, "mean(y)", [[-INF, -edge], [edge, INF]], digits=2)


def test_listed_trials_are_traced_to_their_count(run):
    result = run("lrt", free("bernoulli(a)", 0.5, "uniform(0, 1)", 40, "{threshold: 1}"))
    first = int(np.argmax(stats.binom.pmf(np.arange(41), 40, 0.5) > 1 / 41))
    assert_plain(result, "sum(y)", [[-INF, first - 1], [41 - first, INF]])


def test_no_rule_is_traced_where_the_support_moves(run):
    assert "plain_rule" not in run("lrt", free("uniform(0, a)", 1, "flat(0, inf)", 5, "{alpha: 0.05}"))


SAMPLED = between("normal(0, 1)", "normal(1, sd=1)", "{statistic: log(median(exp(y + 1))), alpha: 0.1}", 3)
SAMPLED_THRESHOLD = 1 + stats.norm.ppf(stats.beta.isf(0.1, 2, 2))


def apart(alternative, test):
    """Two readings of one mean and an idle one that uses them, so that no sufficient statistic is sought."""
    return f"""
        likelihood: {{y: "normal(a, sd=1)", z: "normal(a, sd=1)", w: "normal(y, sd=1)"}}
        hypotheses: {{h0: {{given: {{a: 0}}}}, h1: {{given: {{a: "{alternative}"}}}}}}
        test: {test}
    """


def test_a_decision_within_the_thresholds_error_is_borderline(run):
    for offset, is_borderline in ((0, True), (0.05, None)):
        result = run("lrt", SAMPLED + f"observation: {{y: [-3, {SAMPLED_THRESHOLD - 1 + offset}, 3]}}")
        assert (result["tie"], result.get("borderline")) == (False, is_borderline)


@pytest.mark.parametrize(
    ("spec", "field", "exact"),
    [
        (SAMPLED, "threshold", SAMPLED_THRESHOLD),
        (apart("flat(0, 50)", "{alpha: 0.01}"), "log_threshold", Z**2 / 2),
        (
            apart("normal(0, sd=1)", "{threshold: 1}"),
            "type_i",
            stats.chi2.sf(np.log(3) * 3 / 2, 1),
        ),
    ],
    ids=["statistic", "generalised", "Bayes factor"],
)
def test_the_tolerance_tightens_what_is_sampled(run, spec, field, exact):
    loose, tight = (run("lrt", spec, "--tolerance", tolerance) for tolerance in (0.03, 0.007))
    assert tight["error"][field] < loose["error"][field] / 2
    assert tight["error"]["type_i"] <= 3.5 * 0.007 * tight["type_i"]
    assert all(abs(result[field] - exact) <= 1.5 * result["error"][field] for result in (loose, tight))
