import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _quiet_floating_point():
    """As in a solve, infinities and NaN are ordinary values here."""
    with np.errstate(all="ignore"):
        yield
