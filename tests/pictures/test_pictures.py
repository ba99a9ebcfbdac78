"""What the pictures hold, and that each can be drawn."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from estcli.model.build import build_problem
from estcli.options import Options
from estcli.report.plots.sweep import sweep_pictures
from estcli.solvers.pictures import pictures
from estcli.spec.reader import read_spec

FIRST = "prior: {x: {pdf: 2*x, support: [0, 1]}}\nlikelihood: {y: geometric(p=x)}\nobservation: {y: 3}"
LINE = """
    let: {t: [1, 2, 4, 5]}
    prior: {a: flat, b: flat}
    likelihood:
      y: a + b*t + normal(0, sd=2)
    observation: {y: [3, 5, 9, 11]}
"""
TEST = """
    likelihood:
      y: normal(a, sd=1)
    hypotheses: {noise: {given: {a: 0}}, signal: {given: {a: 2}}}
    test: {alpha: 0.05}
"""
LABELS = """
    title: "$5 [bold]swab\\e[31m"
    prior: {state: {pmf: {well: 0.9, ill: 0.1}}}
    likelihood:
      swab: {by: state, cases: {well: {pmf: {no: 0.9, yes: 0.1}}, ill: {pmf: {no: 0.2, yes: 0.8}}}}
    observation: {swab: yes}
"""


@pytest.fixture
def drawn(run, write_spec):
    def drawn(command, text, *arguments):
        outcome = run(command, text, *arguments)
        with np.errstate(all="ignore"):
            return pictures(build_problem(read_spec(str(write_spec(text)))), command, outcome, Options())

    return drawn


def curves(picture):
    return {series.label: series for series in picture.series}


def test_one_unknown_shows_its_densities_and_estimates(drawn):
    (picture,) = drawn("solve", FIRST)
    prior, posterior = curves(picture)["prior"], curves(picture)["posterior"]
    assert prior.y == approx(2 * prior.x)
    assert posterior.y == approx(stats.beta(3, 3).pdf(posterior.x), abs=1e-9)
    assert dict(picture.markers) == approx({"MAP": 1 / 2, "ML": 1 / 3, "MMSE": 1 / 2})


def test_a_regression_shows_its_fit_and_marginals(drawn):
    fit, _, slope = drawn("mmse", LINE)
    assert (fit.x_label, fit.y_label) == ("t", "y")
    assert curves(fit)["MMSE fit"].y == approx(1 + 2 * curves(fit)["MMSE fit"].x)
    (marginal,) = slope.series
    assert marginal.y == approx(stats.norm(2, 0.4**0.5).pdf(marginal.x), abs=0.01)


def test_the_shaded_areas_are_the_errors(drawn):
    densities, roc = drawn("lrt", TEST, "--roc")
    for label, exact in (("type I error", 0.05), ("type II error", stats.norm.cdf(stats.norm.isf(0.05) - 2))):
        area = curves(densities)[label]
        assert np.diff(area.x) @ np.nan_to_num(area.y[1:]) == approx(exact, abs=0.01)
    assert curves(roc)["this test"].x == approx([0.05])


def test_a_generalised_test_of_two_counts_shows_each_at_both_fits(drawn):
    text = """
        prior: {p: "flat(0, 1)", q: "flat(0, 1)"}
        likelihood: {a: "binomial(10, p)", b: "binomial(10, q)"}
        hypotheses: {same: {given: {q: p}}, different: {}}
        observation: {a: 2, b: 6}
    """
    _, second = drawn("lrt", text)
    for label, p in (("same", 0.4), ("different", 0.6)):
        assert curves(second)[label].y == approx(stats.binom(10, p).pmf(curves(second)[label].x), abs=1e-7)
    assert second.markers == [("observed", 6)]


def test_a_generalised_test_with_no_observation_shows_its_null(drawn):
    (picture,) = drawn("lrt", TEST.replace("signal: {given: {a: 2}}", "signal: {given: {a: flat}}"))
    assert list(curves(picture)) == ["noise", "type I error"]
    assert [x for _, x in picture.markers] == approx(stats.norm.interval(0.95))


def test_many_draws_show_the_law_of_the_log_ratio(drawn):
    (picture,) = drawn("lrt", TEST.replace("normal(a, sd=1)", '{dist: "normal(a, sd=2)", size: 4}'))
    signal = curves(picture)["signal"]
    assert signal.y == approx(stats.norm(2, 2).pdf(signal.x), abs=0.025)  # its mean is d^2/2, with d = 2


def test_a_sample_shows_its_fitted_density_or_survival(drawn):
    text = 'prior: {m: "flat(0, inf)"}\nlikelihood: {y: exponential(mean=m)}\nobservation:\n  y: '
    fit = curves(drawn("ml", text + "range(9) + 1")[0])["ML fit"]
    assert fit.y == approx(stats.expon(scale=5).pdf(fit.x))
    fit = curves(drawn("ml", text + "{values: range(9) + 1, right_censored: range(9) > 2}")[0])["ML fit"]
    assert fit.y == approx(stats.expon(scale=15).sf(fit.x))


def test_linear_estimators_and_risks_show_their_own_numbers(drawn):
    text = 'prior: {x: "normal(0, 1)"}\nlikelihood:\n  y: normal(x, sd=%s)'
    line = curves(drawn("lmmse", text % 1)[0])["LMMSE"]
    assert line.y == approx(line.x / 2)
    assert drawn("lmmse", text % [1, 1])[0].series[0].y == approx([1 / 3, 1 / 3])
    assert curves(drawn("risk", text % 1)[0])["MSE"].y == approx([0.5, 1, 0.5, 0.5])


def test_a_sweep_draws_the_estimator_against_the_observation(run):
    (picture,) = sweep_pictures(run("ml", FIRST, "--sweep", "y=2,4,5"))
    assert (picture.x_label, picture.y_label) == ("y", "x")
    assert picture.series[0].y == approx([1 / 2, 1 / 4, 1 / 5])


@pytest.mark.parametrize(("command", "text"), [("solve", FIRST), ("ml", LINE), ("lrt", TEST), ("solve", LABELS)])
def test_terminal_plots_fit_a_narrow_window(cli, write_spec, command, text):
    printed = cli(command, write_spec(text), "--plot", "--format", "json", columns=60).stderr
    assert "┌" in printed
    assert "\x1b" not in printed
    assert max(map(len, printed.splitlines())) <= 60


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_files_are_written_in_each_format(cli, write_spec, tmp_path, suffix, start):
    pytest.importorskip("matplotlib")
    path = tmp_path / f"plot.{suffix}"
    assert cli("map", write_spec(LABELS), "--save-plot", path).exit_code == 0
    assert path.read_bytes().startswith(start)


@pytest.mark.parametrize("name", ["plot.gif", "missing/plot.png"])
def test_a_bad_destination_is_refused(cli, write_spec, tmp_path, name):
    result = cli("map", write_spec(FIRST), "--save-plot", tmp_path / name)
    assert result.exit_code == 2
    assert "--save-plot" in result.stderr
