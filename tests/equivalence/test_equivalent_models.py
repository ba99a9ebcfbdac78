"""A few seeds of the generator, each of which asks one piece of mathematics in several ways."""

import pytest
from generate import attempt

OVERFLOW_FAR_OUT = 80332  # a linear unknown's law overflows along a ray, where no mass is left


@pytest.mark.parametrize("seed", [*range(6), OVERFLOW_FAR_OUT])
def test_equivalent_specs_agree(seed, tmp_path):
    trial = attempt(seed, tmp_path)
    assert not trial.wrong
    assert any(outcome["status"] == "ok" for outcome in trial.outcomes)
