"""A generalised test's power at true values, and the choice of a model's order by AIC or BIC."""

import math

import numpy as np
import pytest
from scipy import stats


def spec(prior, law, size, null, test, more=""):
    y = f'{{dist: "{law}", size: {size}}}' if size else f'"{law}"'
    hypotheses = f"{{h0: {{given: {{{null}}}}}, h1: {{}}}}"
    return f"prior: {{{prior}}}\nlikelihood: {{y: {y}}}\nhypotheses: {hypotheses}\ntest: {{{test}}}\n{more}"


SCALE = 's: "flat(0, inf)"'
T_TEST = spec(f"d: flat, {SCALE}", "normal(d, sd=s)", "n", "d: 0", "at: {d: 1, s: 2}", "let: {n: 10}")


@pytest.mark.parametrize(("n", "d"), [(2, 1), (10, 0), (10, 1.5), (400, 1)])
def test_a_t_test_has_the_noncentral_law(run, n, d):
    result, edge = run("lrt", T_TEST, "--set", f"n={n}", "--at", f"d={d}"), stats.f.isf(0.05, 1, n - 1)
    missed = stats.ncf.cdf(edge, 1, n - 1, n * d**2 / 4) if d else 0.95
    assert abs(result["type_ii"] - missed) <= result["error"]["type_ii"] + 1e-12 * missed < 1e-7 * missed


def test_a_sample_size_is_found(run):
    assert run("lrt", T_TEST, "--find", "n=3:500", "--integer", "--until", "power=0.8")["set"] == {"n": 34}


@pytest.mark.parametrize(("n", "d", "alpha"), [(3, 1, 0.05), (10, 0, 0.3), (10, -1.5, 1e-4), (400, 1, 0.05)])
def test_a_one_sided_t_test_has_the_noncentral_t_law(run, n, d, alpha):
    half = "-inf, 0" if d < 0 else "0, inf"
    text = spec(f'd: "flat({half})", {SCALE}', "normal(d, sd=s)", n, "d: 0", f"alpha: {alpha}, at: {{d: {d}, s: 2}}")
    result, edge = run("lrt", text), stats.t.isf(alpha, n - 1)
    assert result["type_ii"] == pytest.approx(stats.nct.cdf(edge, n - 1, abs(d) * n**0.5 / 2), rel=1e-7)
    assert result["log_threshold"] == pytest.approx(n / 2 * math.log1p(edge**2 / (n - 1)), rel=1e-9)


@pytest.mark.parametrize("y", [[0.3, 1.2, 2.1, 0.9], [0.3, -1.2, 0.4, 0.2]])
def test_a_one_sided_p_value_is_half_the_two_sided_one_or_1(run, y):
    result = run(
        "lrt", spec(f'd: "flat(0, inf)", {SCALE}', "normal(d, sd=s)", 4, "d: 0", "", f"observation: {{y: {y}}}")
    )
    assert result["p_value"] == pytest.approx(stats.ttest_1samp(y, 0).pvalue / 2 if sum(y) > 0 else 1)


def test_a_null_within_a_half_line_is_no_one_sided_test(run):
    text = spec('d: "flat(0, inf)"', "normal(d, sd=1)", 4, "d: 0.2", "at: {d: 1}")
    assert "one-sided" not in run("lrt", text, "--tolerance", 0.1)["method"]


def test_one_value_stands_for_all_of_a_list_of_effects(run):
    prior, law = f"m: flat, d: {{dist: flat, size: 2}}, {SCALE}", "normal(m + concat([0], d)[floor(range(15)/5)], sd=s)"
    result = run("lrt", spec(prior, law, None, "d: 0", "at: {m: 0, d: [1, 2], s: 1}"))
    assert result["power"] == pytest.approx(stats.ncf.sf(stats.f.isf(0.05, 2, 12), 2, 12, 10))


@pytest.mark.parametrize("prior", ["flat", '"flat(0, inf)"'])
def test_clusters_with_known_variances_have_an_exact_power(run, prior):
    more = 'latent: {u: {dist: "normal(d, sd=0.5)", size: 30}}'
    result = run("lrt", spec(f"d: {prior}", "normal(u[floor(range(150)/5)], sd=1)", None, "d: 0", "at: {d: 0.4}", more))
    z, sides = 0.4 * math.sqrt(30 / 0.45), np.array([1, -1] if prior == "flat" else [1])
    assert result["power"] == pytest.approx(
        stats.norm.sf(stats.norm.isf(0.05 / len(sides)) - sides * z).sum(), rel=1e-8
    )


def test_unequal_known_noise_weighs_the_shift(run):
    x, sd = np.arange(5.0), np.arange(1, 6.0)
    text = spec("a: flat, b: flat", "normal(a + b*range(5), sd=1 + range(5))", None, "b: 0", "at: {a: 7, b: 2}")
    shift = 4 * np.sum((x - np.average(x, weights=sd**-2)) ** 2 / sd**2)
    assert run("lrt", text)["power"] == pytest.approx(stats.ncx2.sf(stats.chi2.isf(0.05, 1), 1, shift), rel=1e-8)


@pytest.mark.parametrize(("law", "size"), [("poisson(20*r)", None), ("poisson(10*r)", 2), ("poisson(r/5)", 100)])
def test_counts_have_their_power_exactly_or_within_its_error(run, law, size):
    result = run("lrt", spec('r: "flat(0, inf)"', law, size, "r: 1", "threshold: 7, at: {r: 1.6}"))
    k = np.arange(1, 200)
    power = stats.poisson.pmf(k[k * np.log(k / 20) - k + 20 > math.log(7)], 32).sum()
    assert abs(result["power"] - power) <= result["error"]["power"] + 1e-12 < (0.02 if size == 100 else 1e-6)


@pytest.mark.parametrize(
    ("prior", "at", "message"),
    [
        (f"d: flat, {SCALE}", "d: 1", "no true value for `s`"),
        (f"d: flat, {SCALE}", "d: 1, s: -1", "outside its prior's support"),
        (f"d: flat, {SCALE}", "d: 1, s: 1, e: 1", "no unknown"),
        ('d: "normal(0, sd=1)", s: "uniform(1, 2)"', "d: 1, s: 1", "composite: maximize"),
    ],
)
def test_wrong_true_values_are_refused(run, prior, at, message):
    result = run("lrt", spec(prior, "normal(d, sd=s)", 5, "d: 0", f"at: {{{at}}}"))
    assert result["status"] == "invalid" and message in result["message"] and result["line"]


Y = [0.3, 1.1, 1.7, 3.4, 3.7, 5.6, 5.9, 7.6]
ORDERS = f"""
    let: {{t: range(8)}}
    prior: {{a: flat, b: flat, c: flat, {SCALE}}}
    likelihood: {{y: "normal(a + b*t + c*t^2, sd=s)"}}
    observation: {{y: {Y}}}
    hypotheses: {{level: {{given: {{b: 0, c: 0}}}}, line: {{given: {{c: 0}}}}, curve: {{}}}}
"""


@pytest.mark.parametrize(("options", "charge"), [((), math.log(8)), (("--rule", "aic"), 2)])
def test_the_least_score_is_chosen(run, cli, write_spec, options, charge):
    squares = np.array([np.polyfit(range(8), Y, degree, full=True)[1][0] for degree in range(3)])
    scores = 8 * np.log(2 * np.pi * np.e * squares / 8) + charge * np.arange(2, 5)
    result = run("lrt", ORDERS, *options)
    assert result["decision"] == "line" and result["rule"] == ("aic" if options else "bic")
    assert [x[result["rule"]] for x in result["scores"].values()] == pytest.approx(scores)
    assert [x["weight"] for x in result["scores"].values()] == pytest.approx(
        np.exp(-scores / 2) / np.exp(-scores / 2).sum()
    )
    assert f"{scores[1]:.4f}" in cli("lrt", write_spec(ORDERS), *options).stdout


def test_a_criterion_between_two_hypotheses_has_error_rates(run):
    result = run("lrt", spec('d: "normal(0, sd=1)"', "normal(d, sd=1)", 50, "d: 0", "rule: bic"))
    assert result["type_i"] == pytest.approx(stats.chi2.sf(math.log(50), 1))
