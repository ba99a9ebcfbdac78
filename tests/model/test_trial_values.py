"""The values of the unknowns at which a likelihood is checked."""

import pytest


@pytest.mark.parametrize("prior", ["gamma(0.001, rate=0.001)", "inverse_gamma(0.001, 0.001)", "lognormal(0, sigma=99)"])
def test_a_written_density_is_accepted_under_a_vague_prior(run, prior):
    spec = f"""
        prior:
          x: {prior}
        likelihood:
          y: {{pdf: x*exp(-x*y), support: [0, inf]}}
        observation: {{y: [3, 4, 5]}}
    """
    assert run("ml", spec)["estimates"]["x"]["value"] == pytest.approx(1 / 4)


def test_a_continuous_count_of_trials_is_refused(run):
    spec = """
        prior:
          n: uniform(10, 100)
        likelihood:
          y: binomial(n, 0.3)
        observation: {y: 7}
    """
    assert "must be a whole number" in run("ml", spec)["message"]
