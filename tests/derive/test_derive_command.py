"""What `derive` shows, what it refuses to show, and how `check` reads it."""

import json
import re

import pytest
import sympy as sp
from scipy import integrate

from estcli.symbolic.estimators import Estimators
from estcli.symbolic.functions import Where

FIRST = "prior: {x: {pdf: 2*x, support: [0, 1]}}\nlikelihood: {y: geometric(p=x)}\n"
LATE = "let: {w: 3, unused: 1}\nprior: {x: 'uniform(0, w)'}\nlikelihood: {y: 'uniform(0, x)'}\n"
HARD = "prior: {x: 'uniform(1, 2)'}\nlikelihood: {y: exponential(mean=x)}\n"


def test_the_first_example_reads_as_in_a_book(cli, write_spec):
    page = re.sub(r"\s+", " ", cli("derive", write_spec(FIRST), "--explain").stdout)
    assert "posterior y*(y + 1)*(y + 2)*x^2*(1 - x)^(y - 1)/2 for 0 <= x <= 1" in page
    assert "map x = 2/(y + 1) ml x = 1/y mmse x = 3/(y + 3) lmmse none: `y` has no finite variance" in page
    assert "f(x, y) = 2*x^2*(1 - x)^(y - 1)" in page
    assert "d/dx log f(x, y) = 2/x - (y - 1)/(1 - x)" in page


def test_latex_has_the_working_and_escapes_the_title(cli, write_spec):
    sheet = cli("derive", write_spec(LATE + "title: 50% of x_1 & \\input{y}"), "--format", "latex").stdout
    assert r"\section*{50\% of x\_1 \& \textbackslash{}input\{y\}}" in sheet
    assert r"\int_{y}^{3} f(x, y) \, dx" in sheet
    assert r"\hat{x}_{\mathrm{MMSE}} = \frac{3 - y}{\log\left(\frac{3}{y}\right)}" in sheet


def test_symbols_on_the_command_line_stay_letters(run):
    result = run("derive", LATE, "--symbols", "w")
    assert (result["formulas"]["mmse"], result["symbols"]) == ({"x": "(w - y)/log(w/y)"}, {"w": 3})
    assert "no `v`" in run("derive", LATE, "--symbols", "v")["message"]


def test_a_letter_where_a_number_is_needed_is_a_located_mistake(run):
    result = run(
        "derive", "let:\n  n: 3\n  t: range(n)\nsymbols: [n]\nprior: {a: flat}\nlikelihood: {y: 'normal(a*t, sd=1)'}"
    )
    assert (result["status"], result["line"]) == ("invalid", 3)
    assert "`symbols`" in result["message"]


def test_an_integral_with_no_closed_form_gives_a_table_and_a_plot(cli, write_spec):
    shown = cli("derive", write_spec(HARD), "--format", "json", "--plot")
    result = json.loads(shown.stdout)
    assert result["formulas"]["mmse"] is None and result["formulas"]["ml"] == {"x": "min(2, max(1, y))"}
    assert len(result["values"]["at"]["y"]) >= 7 and "MMSE" in shown.stderr
    for y, mean in zip(result["values"]["at"]["y"], result["values"]["mmse"]["x"], strict=True):
        first, total = (
            integrate.quad(lambda x, k=k, y=y: x**k * 2.718281828459045 ** (-y / x), 1, 2)[0] for k in (0, -1)
        )
        assert mean == pytest.approx(first / total, rel=1e-5)


y, w = sp.symbols("y w")
SLIPS = {
    "by a part in 100,000": y * sp.Rational(100_001, 100_000),
    "in a thin piece": Where(y - 1, Where(y - sp.Rational(10_001, 10_000), y, 2), y),
    "at an end of the range": Where(y - sp.Rational(29_999, 10_000), 1, y),
    "but at the letter's own value": y * w / 3,
}


@pytest.mark.parametrize("slip", SLIPS)
def test_a_wrong_formula_is_never_shown(run, monkeypatch, slip):
    def wrong(self):
        return self._answer([y], [])._replace(written=[self.write(SLIPS[slip])])

    monkeypatch.setattr(Estimators, "map", wrong)
    result = run("derive", LATE, "--symbols", "w")
    assert result["formulas"]["map"] is None and result["formulas"]["ml"] == {"x": "y"}
    assert "disagrees" in result["missing"]["map"]
    assert result["values"]["map"]["x"] == pytest.approx(result["values"]["at"]["y"], rel=1e-5)


def test_a_formula_can_be_pasted_into_risk(run):
    formula = run("derive", LATE)["formulas"]["lmmse"]["x"]
    risk = run("risk", LATE + f"risk: {{estimators: {{mine: {{x: '{formula}'}}}}}}")["estimators"]["mine"]["x"]
    assert risk["mse"] == pytest.approx(3 / 7, abs=risk["error"] + 1e-9)


@pytest.mark.parametrize(
    ("expected", "status"),
    [
        ("(y - w)/(log(y) - log(w))", "ok"),
        ("{formula: (3 - y)/log(3/y), at: {y: [0.5, 2]}}", "ok"),
        ("(3 - y)/log(3/y)", "failed"),  # it is wrong at other values of the letter
        ("(w - y)/log(w/z)", "invalid"),
    ],
)
def test_check_compares_formulas_by_value(run, expected, status):
    spec = LATE + "symbols: [w]\nexpect:\n  derive:\n    formulas:\n      mmse:\n        x: " + expected
    assert run("check", spec)["status"] == status


def test_without_sympy_it_says_what_to_install(run, monkeypatch):
    monkeypatch.setattr("estcli.solvers.derive.find_spec", lambda name: None)
    result = run("derive", FIRST)
    assert result["status"] == "invalid" and "pip install sympy" in result["message"]


@pytest.mark.parametrize("command", ["map", "ml", "mmse"])
def test_an_estimator_with_no_observation_points_here(run, command):
    assert "estcli derive" in run(command, FIRST)["message"]
