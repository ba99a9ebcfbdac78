"""What holds of every test, on seeded pairs of laws."""

import numpy as np
import pytest
from detection_cases import assert_exact, between
from scipy import stats

KINDS = [
    ["normal({a}, sd={b})", "laplace({a}, 1)", "cauchy({a}, {b})", "logistic({a}, {b})", "uniform(-3, 2 + {b})"],
    ["gamma({b} + 1, rate=1)", "weibull(2, {b})", "lognormal({a}, sigma=1)", "rice({b}, 1)"],
    ["poisson(2*{b})", "geometric_failures(1/(1 + {b}))", "binomial(6, {b}/2.5)"],
]


@pytest.fixture(params=range(9))
def pair(request):
    rng = np.random.default_rng(request.param)
    laws = rng.choice(KINDS[request.param % 3], 2)
    laws = [law.format(a=round(rng.normal(), 2), b=round(rng.uniform(0.5, 2), 2)) for law in laws]
    return *laws, [None, 4, 7][request.param // 3]


def slack(*results):
    return sum(result["error"][name] for result in results for name in ("type_i", "type_ii"))


def test_raising_the_threshold_trades_one_error_for_the_other_and_map_errs_least(run, pair):
    spec = between(*pair[:2], "{threshold: t}", pair[2], "let: {t: 1}")
    results = run("lrt", spec, "--sweep", "t=0.1,1,3,8,100")
    type_i, type_ii = (np.array([result[name] for result in results]) for name in ("type_i", "type_ii"))
    assert (np.diff(type_i) <= slack(*results)).all() and (np.diff(type_ii) >= -slack(*results)).all()
    overall = 0.75 * type_i + 0.25 * type_ii  # for these probabilities the MAP threshold is 3
    assert overall[2] <= overall.min() + slack(*results)


def test_swapping_the_hypotheses_swaps_the_errors(run, pair):
    forward = run("lrt", between(pair[0], pair[1], "{threshold: 1.7}", pair[2]))
    backward = run("lrt", between(pair[1], pair[0], "{threshold: 1/1.7}", pair[2]))
    swapped = pytest.approx([backward["type_ii"], backward["type_i"]], rel=0, abs=slack(forward, backward))
    assert [forward["type_i"], forward["type_ii"]] == swapped


def test_no_statistic_beats_the_ratio_at_the_same_size(run, pair):
    ratio, other = (
        run("lrt", between(*pair[:2], f"{{alpha: 0.05{statistic}}}", pair[2]))
        for statistic in ("", ", statistic: sum(atan(y))")
    )
    misses = [(result.get("randomized") or result)["type_ii"] for result in (ratio, other)]
    assert misses[0] <= misses[1] + slack(ratio, other)


def test_minimax_balances_the_costs_at_the_least_favourable_prior(run):
    test = "{rule: minimax, costs: {false_alarm: 1, miss: 4}}"
    result = run("lrt", between("normal(0, 1)", "normal(1, sd=1)", test, 4))
    z = result["log_threshold"] / 2 + 1
    assert stats.norm.sf(z) == pytest.approx(4 * stats.norm.cdf(z - 2))
    prior = result["least_favourable"]
    assert prior["h0"] / (4 * prior["h1"]) == pytest.approx(result["threshold"])
    assert_exact(result, bayes_risk=stats.norm.sf(z))


def test_the_roc_lies_on_its_closed_form(run):
    roc = run("lrt", between("exponential(1)", "exponential(mean=4)", size=3), "--roc")["roc"]
    assert (roc["type_i"][0], roc["type_i"][-1]) == (0, 1) and np.diff(roc["power"]).max() < 0.05
    assert roc["power"] == pytest.approx(stats.gamma.sf(stats.gamma.isf(roc["type_i"], 3) / 4, 3), rel=1e-6)


def test_censored_data_give_the_ratio_and_the_decision_alone(run):
    observation = "observation: {y: {values: [1, 2], right_censored: [0, 1]}}"
    result = run("lrt", between("exponential(1)", "exponential(rate=2)", more=observation))
    assert_exact(result, log_ratio=np.log(2) - 3)
    assert result["decision"] == "h0" and result.get("type_i") is None and "censored" in result["notes"][0]


@pytest.mark.parametrize(
    ("test", "words"),
    [("{rule: map}", "`probability`"), ("{statistic: y}", "`alpha`"), ("{rule: minimax, costs: eye(2)}", "cost more")],
)
def test_a_rule_that_does_not_fit_is_refused_at_its_line(run, test, words):
    result = run("lrt", between("normal(0, 1)", "normal(1, sd=1)", test))
    assert (result["status"], result["line"]) == ("invalid", 4) and words in result["message"]
