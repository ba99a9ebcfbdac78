import numpy as np
import pytest


@pytest.fixture(autouse=True)
def quiet_floating_point():
    """As in a solve: the searches meet overflow and NaN on purpose."""
    with np.errstate(all="ignore"):
        yield
