"""`--explain`, and the notation that it prints."""

from pathlib import Path

import pytest

BASICS = Path(__file__).parents[2] / "specs" / "basics"
GALLERY = [BASICS / f"{name}.yaml" for name in ("first-success", "joint-table", "two-sensors-from-moments")]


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


@pytest.mark.parametrize("path", GALLERY, ids=lambda path: path.stem)
def test_each_method_in_the_gallery_has_its_reason(run, path):
    result = run("solve", path.read_text("utf-8"), "--explain")
    lines = result["explanation"]["Method"]
    for command, own in result["results"].items():
        if own["status"] == "ok":
            assert (lines + [""])[lines.index(f"{command}: {own['method']}") + 1].startswith("  ")
