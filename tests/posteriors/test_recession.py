"""Posteriors whose mass runs off along a slanted or curved path."""

import pytest


def spec(law, y):
    return f"""
        let: {{x: [1, 2, 3, 4, 5, 6]}}
        prior: {{a: flat, b: flat}}
        likelihood: {{y: "{law}"}}
        observation: {{y: {y}}}
    """


@pytest.mark.parametrize(
    ("law", "y"),
    [("binomial(3, logit=a + b*x)", [0, 0, 1, 3, 3, 3]), ("poisson(exp(a + b*x))", [0, 0, 0, 0, 0, 4])],
)
def test_partly_separated_data_leave_a_flat_prior_improper(run, law, y):
    assert run("mmse", spec(law, y))["reason"] == "improper_posterior"


def test_amplitude_that_grows_as_its_shape_dies_away_is_improper(run):
    result = run("mmse", spec("a*exp(-b*x) + normal(0, sd=0.1)", [2, 1.1, 0.5, 0.3, 0.1, 0.1]))
    assert result["reason"] == "improper_posterior" and "b goes to inf" in result["message"]
