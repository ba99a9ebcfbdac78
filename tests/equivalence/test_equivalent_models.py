"""A few seeds of the generator, each of which asks one piece of mathematics in several ways."""

import pytest
from generate import attempt


@pytest.mark.parametrize("seed", range(6))
def test_equivalent_specs_agree(seed, tmp_path):
    trial = attempt(seed, tmp_path)
    assert not trial.wrong
    assert any(outcome["status"] == "ok" for outcome in trial.outcomes)
