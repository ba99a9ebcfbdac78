"""Ratios and logarithms of exponentials, written out as in a book, hold where the exponentials overflow."""

import pytest

DOSES = "let: {x: [1, 2, 3, 4, 5, 6], z: 'b[0] + b[1]*x'}\nprior: {b: {dist: flat, size: 2}}\n"


@pytest.mark.parametrize(
    "law",
    [
        '"bernoulli(exp(b[0] + b[1]*x)/(1 + exp(b[0] + b[1]*x)))"',
        '"bernoulli(e^z/(e^z + 1))"',
        '{logpmf: "y*z - log(1 + exp(z))", support: [0, 1]}',
    ],
)
def test_separated_outcomes_have_no_estimate(run, law):
    spec = DOSES + f"likelihood: {{y: {law}}}\nobservation: {{y: [0, 0, 0, 1, 1, 1]}}"
    assert run("ml", spec)["reason"] == "not_attained"
    assert run("mmse", spec)["status"] != "ok"


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("3*exp(x)/(2 + exp(x))", 3),
        ("exp(x)/(exp(x) + exp(x - 1) + 1)", 0.7310585786300049),
        ("log(exp(x) + exp(x)) - x", 0.6931471805599453),
    ],
)
def test_values_past_the_overflow(run, formula, value):
    spec = f"""
        prior: {{x: flat}}
        likelihood: {{y: "normal(x, sd=1)"}}
        observation: {{y: 2000}}
        derived: {{g: "{formula}"}}
    """
    assert run("ml", spec)["estimates"]["g"]["value"] == pytest.approx(value, rel=1e-11)
