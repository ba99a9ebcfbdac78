"""A prior with real mass where a parameter is illegal has no total, so there is no evidence."""

import pytest


@pytest.mark.parametrize(("mean", "is_whole"), [(1, False), (5, False), (9, True)])
def test_evidence_needs_a_prior_that_keeps_parameters_legal(run, mean, is_whole):
    spec = f"""
        prior: {{s: "normal({mean}, sd=1)"}}
        likelihood: {{y: "normal(0, sd=s)"}}
        observation: {{y: [1, 3]}}
    """
    assert (run("mmse", spec).get("log_evidence") is not None) == is_whole
    assert run("lmmse", spec)["status"] == ("ok" if is_whole else "invalid")
