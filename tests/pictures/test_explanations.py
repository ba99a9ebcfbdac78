"""`--explain`, and the notation that it prints."""

import json

import pytest
import yaml

from estcli.cli.examples import examples
from estcli.outcome import RESULT_FIELDS


def explained(run, command, prior, likelihood, more=""):
    text = f"prior:\n  x: {prior}\nlikelihood:\n  y: {likelihood}\nobservation: {{y: [1, 2, 3]}}\n{more}"
    return run(command, text, "--explain")["explanation"]


def test_arguments_supports_and_draws_are_spelt_out(run):
    found = explained(run, "map", "student_t(4)", "uniform(0, x)")
    assert "x ~ student_t(df=4, loc=0, scale=1)" in found["Model"]
    assert "  observed: a list of 3, continuous, from 0 to x" in found["Model"]
    assert found["Observation"] == ["y: 3 independent draws, identically distributed: [1, 2, 3]"]
    assert found["Computed"] == ["map: the maximum over x of log f(x) + sum of 3 terms log f(y[i] | x)"]
    assert len(found["Method"]) > 1


def test_a_density_keeps_only_the_side_equations_that_it_needs(run):
    found = explained(run, "ml", "flat(0, inf)", "exponential(mean=2*x)")
    assert "  f(y) = rate*exp(-rate*y), where 1/rate = (2*x)" in found["Model"]


@pytest.mark.parametrize(
    "formula",
    ["-x^2", "(-x)^2", "x - (x - 1)", "x/(2*x)", "(x^2)^3", "x^-2", "(1 if x > 0 else 2)*x", "not (x > 1 or x < 0)"],
)
def test_formulas_keep_their_brackets(run, formula):
    assert f"g = {formula}" in explained(run, "ml", "flat", "normal(x, sd=1)", f"derived:\n  g: {formula}")["Model"]


def test_a_spec_with_no_answer_is_explained_too(run):
    assert "x ~ cauchy(loc=0, scale=1)" in explained(run, "lmmse", "cauchy(0, 1)", "normal(x, sd=1)")["Model"]


@pytest.mark.parametrize("path", examples(), ids=lambda path: path.stem)
def test_each_method_in_the_gallery_has_its_reason(cli, path):
    for command in RESULT_FIELDS.keys() & yaml.safe_load(path.read_text("utf-8"))["expect"]:
        rough = () if command in ("map", "ml") else ("--tolerance", 0.1)
        result = json.loads(cli(command, path, "--format", "json", "--explain", *rough).stdout)
        assert result["status"] != "ok" or result["explanation"]["Method"][1:], result["method"]
