"""A reading without noise has a likelihood only where it is seen with positive probability."""

import pytest
from scipy import stats


def spec(reading):
    return f"""
        prior: {{a: "normal(0, 1)", b: "normal(1, sd=2)"}}
        likelihood: {{y: "{reading}"}}
        observation: {{y: 1}}
    """


@pytest.mark.parametrize("reading", ["a + b", "2*a if a > 0 else -a", "a + poisson(3)"])
@pytest.mark.parametrize("command", ["map", "ml", "mmse"])
def test_one_that_follows_a_continuous_unknown_points_to_lmmse(run, command, reading):
    result = run(command, spec(reading))
    assert result["status"] == "invalid"
    assert "lmmse" in result["message"]


def test_a_quantised_one_has_a_posterior(run):
    result = run("mmse", '{prior: {a: "normal(0, 1)"}, likelihood: {y: floor(a)}, observation: {y: 1}}')
    assert result["estimates"]["a"]["value"] == pytest.approx(stats.truncnorm.mean(1, 2), rel=1e-9)


def test_a_bernoulli_prior_is_a_test_like_a_table(run):
    result = run("lrt", '{prior: {h: bernoulli(0.25)}, likelihood: {y: "normal(h, sd=1)"}, observation: {y: 2}}')
    assert (result["decision"], result["threshold"]) == ("1", pytest.approx(3))
