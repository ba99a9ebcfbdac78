"""A few seeds of the generator, each of which asks one piece of mathematics in several ways."""

import pytest
from generate import attempt

OVERFLOW_FAR_OUT = 80332  # a linear unknown's law overflows along a ray, where no mass is left
SMALL_UNITS_BESIDE_AN_OFFSET = 400213  # one unknown's log is far from 0, and rounding blurs another


@pytest.mark.parametrize("seed", [*range(6), OVERFLOW_FAR_OUT, SMALL_UNITS_BESIDE_AN_OFFSET])
def test_equivalent_specs_agree(seed, tmp_path):
    trial = attempt(seed, tmp_path)
    assert not trial.wrong
    assert any(outcome["status"] == "ok" for outcome in trial.outcomes)
