"""What a table says, and that it fits a screen."""

import math
import re

import numpy as np
import pytest
from scipy import stats

from estcli.outcome import solved
from estcli.report.pages import Pages
from estcli.results import Estimate, LrtResult, MmseResult, PlainRule, Risk, RiskResult

LONG = """
    prior: {m: {dist: "normal(0, sd=2)", size: 60}}
    likelihood: {y: "normal(m, sd=1)"}
    observation: {y: "linspace(-3, 3, 60)"}
"""
SIXTEEN_LEVELS = """
    prior: {s: "discrete_uniform(0, 15)"}
    likelihood: {y: "normal(s, sd=0.2)"}
    observation: {y: 3.4}
"""
ON_A_BOUNDARY = """
    prior: {p: "flat(0, 1)", m: "flat(0, inf)"}
    likelihood: {k: "binomial(20, p)", y: "normal(m, sd=1)"}
    observation: {k: 0, y: [4, 5]}
    derived: {square: p^2, twice: 2*m, high: m > 4, three: 3}
"""


@pytest.fixture
def page(capsys, monkeypatch):
    """The table of a result that is made by hand, with its spaces collapsed."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def page(command, result):
        Pages(is_batch=False).write(solved("s.yaml", command, result))
        return " ".join(capsys.readouterr().out.split())

    return page


def sampled_test(**fields):
    errors = {"threshold": 0.18, "type_i": 2e-4, "type_ii": 3e-3, "power": 3e-3}
    rates = {"type_i": 0.00247, "type_ii": 1e-4, "power": 0.9999}
    words = "say signal when the statistic > 3.72182"
    result = LrtResult("by hand", (), ["noise", "signal"], "neyman_pearson", words, threshold=3.72182, **rates)
    return result._replace(error=errors, **fields)


def test_a_sampled_rate_stands_beside_its_error(page):
    shown = page("lrt", sampled_test())
    assert "0.00247 ± 0.00020 (type I)" in shown and "< 0.0031 (type II)" in shown


def test_a_threshold_has_one_printed_value(page):
    assert re.findall(r"3\.7\d*(?: ± [\d.]+)?", page("lrt", sampled_test())) == ["3.72 ± 0.19"] * 2


def test_the_edge_of_a_region_is_printed_once(cli, write_spec):
    spec = """
        likelihood: {y: "normal(a, sd=1)"}
        hypotheses: {noise: {given: {a: 0}}, signal: {given: {a: 2}}}
        test: {alpha: 0.05}
    """
    assert len(re.findall(r"1\.64\d+", cli("lrt", write_spec(spec)).stdout)) == 1


@pytest.mark.parametrize("borderline", [True, None])
def test_a_decision_within_the_thresholds_error_says_so(page, borderline):
    shown = page("lrt", sampled_test(statistic=3.75, decision="signal", borderline=borderline))
    assert ("within the threshold's error" in shown) == bool(borderline)


def test_the_rule_leads_with_a_plain_statistic(page):
    plain = PlainRule("mean(y)", [[0.52, math.inf]], "mean(y) > 0.52", 0.61)
    shown = page("lrt", sampled_test(plain_rule=plain))
    assert "say signal when mean(y) > 0.52, that is, when" in shown and "mean(y) 0.61" in shown


def test_sampled_quantiles_show_their_own_error(page):
    estimate = Estimate(83.0, 0.5, sd=9.0, median=82.0, interval=[65.6, 102.2], quantile_error=5.0)
    shown = page("mmse", MmseResult({"x": estimate}, "by hand", log_evidence=-29.5321, log_evidence_error=0.0093))
    assert "83.00 9.00 82.0 [65.6, 102.2] 0.50 (5.0)" in shown and "-29.5321 ± 0.0093" in shown


@pytest.mark.parametrize(
    ("other", "least"),
    [(Risk(0.0, error=0.0), "b"), (Risk(1.01, error=0.02), "a, b (equal"), (Risk(1.1, error=0.02), "a")],
)
def test_the_least_risk_allows_for_the_errors(page, other, least):
    shown = page("risk", RiskResult({"a": {"x": Risk(1.0, error=0.02)}, "b": {"x": other}}, "by hand"))
    assert re.search(rf"least MSE {re.escape(least)} (Method|within)", shown)


@pytest.mark.parametrize("command", ["map", "ml", "mmse", "lmmse", "solve"])
def test_a_long_list_shows_its_ends_and_how_to_get_the_rest(cli, write_spec, command):
    path = write_spec(LONG)
    shown = cli(command, path).stdout
    assert "m[0]" in shown and "m[59]" in shown and "m[30]" not in shown and "53 of m; --format" in shown
    assert len(shown.splitlines()) < 50 and max(map(len, shown.splitlines()[1:])) <= 80
    assert "m[30]" in cli(command, path, "--format", "csv").stdout


def test_a_large_confusion_matrix_is_summarised_after_its_error_rate(cli, write_spec):
    shown = cli("lrt", write_spec(SIXTEEN_LEVELS)).stdout
    tail = stats.norm.sf(2.5)
    assert shown.index(f"P(error): {2 * tail * 15 / 16:.6g}") < shown.index(f"{2 * tail:.6g}") < shown.index("said")
    assert len(shown.splitlines()) < 30


def test_variances_in_unlike_units_are_not_added_up(cli, write_spec, first):
    assert "mean square error" in cli("mmse", write_spec(first)).stdout
    assert "mean square error" not in cli("mmse", write_spec(LONG)).stdout


def test_solve_gives_the_readers_note_once(cli, write_spec, tmp_path):
    (tmp_path / "d.csv").write_text("y,z\n1,1\n,2\n3,3\n")
    spec = 'data: {file: d.csv, missing: drop}\nprior: {x: "normal(0, sd=1)"}\nlikelihood: {y: "normal(x, sd=1)"}'
    assert cli("solve", write_spec(spec), columns=200).stdout.count("d.csv") == 1


def test_a_quantity_on_a_boundary_has_no_standard_error(run):
    errors = {name: fields.get("se") for name, fields in run("ml", ON_A_BOUNDARY)["estimates"].items()}
    se = pytest.approx(0.5**0.5)
    assert errors == {"p": None, "m": se, "square": None, "twice": pytest.approx(2**0.5), "high": None, "three": 0}


def test_a_bound_on_a_spread_starts_at_zero_whatever_its_prior(run):
    spec = "prior: {s: flat}\nlikelihood: {y: 'normal(0, sd=s)'}\nobservation: {y: [1, -2, 0.5]}"
    assert run("ml", spec, "--side", "upper")["estimates"]["s"]["interval"][0] == 0


def test_a_side_alone_asks_for_a_bound_which_starts_where_the_range_does(run):
    estimates = run("ml", ON_A_BOUNDARY, "--side", "upper")["estimates"]
    assert estimates["m"]["interval"] == pytest.approx([0, 4.5 + stats.norm.ppf(0.95) / 2**0.5])
    assert estimates["twice"]["interval"][0] == 0 and "interval" not in estimates["high"]


@pytest.mark.parametrize(
    ("law", "seen", "n"),
    [
        ("normal([m, m, m, m], sd=1)", "[1, 2, 4, 2]", 4),
        ("multivariate_normal([m, m, m, m], eye(4))", "[1, 2, 4, 2]", 4),
        ("multivariate_normal([m, m], eye(2))", "[[1, 2], [4, 2]]", 2),
    ],
)
def test_bic_counts_draws_or_a_single_vectors_entries(run, law, seen, n):
    result = run("ml", f'prior: {{m: flat}}\nlikelihood: {{y: "{law}"}}\nobservation: {{y: {seen}}}')
    assert result["bic"] == pytest.approx(np.log(n) - 2 * stats.norm.logpdf([1, 2, 4, 2], 2.25).sum())


def test_a_vectors_risks_share_one_table(page):
    risks = {"a": {"x": Risk([1.0, 4.0], error=[0, 0])}, "b": {"x": Risk([2.0, 3.0], error=[0, 0])}}
    shown = page("risk", RiskResult(risks, "by hand", crlb={"x": [0.5, 1.5]}))
    assert shown.count("num. error") == 1 and "x[0] b 2 0 x[1] a 4 0" in shown
    assert "least MSE of x[0] a least MSE of x[1] b Cramer-Rao bound [0.5, 1.5]" in shown


def test_with_no_observation_solve_leads_with_the_linear_estimator(cli, write_spec):
    spec = "moments: {unknown: [x], observed: [y], mean: {x: 2, y: 2}, cov: [[2, 2], [2, 5]]}"
    shown = cli("solve", write_spec(spec)).stdout
    assert shown.index("x = 0.4 y + 1.2") < shown.index("MSE") and shown.count("doesn't apply") == 1


def test_an_event_has_only_its_probability_and_a_positive_unknowns_bound_starts_at_zero(run):
    spec = """
        prior: {rate: "exponential(rate=1)"}
        likelihood: {k: "poisson(rate)"}
        observation: {k: 2}
        derived: {high: rate > 2}
    """
    estimates, posterior = run("mmse", spec, "--side", "upper")["estimates"], stats.gamma(3, scale=1 / 2)
    assert estimates["rate"]["interval"] == pytest.approx([0, posterior.ppf(0.95)])
    assert estimates["high"]["value"] == pytest.approx(posterior.sf(2))
    assert not estimates["high"].keys() & {"median", "interval"}


@pytest.mark.parametrize("command", ["mmse", "solve"])
def test_an_interval_with_no_mean_has_one_printed_value(cli, write_spec, command):
    spec = 'prior: {x: flat}\nlikelihood: {y: "cauchy(x, 20)"}\nobservation: {y: 7}'
    shown = cli(command, write_spec(spec)).stdout
    assert set(re.findall(r"261\.\d+", shown)) == {f"{stats.cauchy.ppf(0.975, 7, 20):.6g}"} and " none" in shown
