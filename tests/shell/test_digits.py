import numpy as np
import pytest

from estcli.outcome import solved
from estcli.report.figures import Figures
from estcli.results import Estimate, LrtResult, MmseResult


def figures(value, error, sd=None):
    return Figures(solved("s.yaml", "mmse", MmseResult({"x": Estimate(value, error, sd=sd)}, "by hand")))


@pytest.mark.parametrize(
    ("value", "error", "sd", "shown"),
    [
        (0.5, 1e-16, 0.2, "0.5 ≈ 1/2"),
        (1 / 3, 1e-16, 0.2, "0.3333333333 ≈ 1/3"),
        (-19 / 37, 1e-12, 0.2, "-0.5135135135 ≈ -19/37"),
        (0.5 + 1e-9, 1e-12, 0.2, "0.500000001"),
        (0.503, 0.01, 0.2, "0.50"),  # within its error of 1/2, as of many other fractions
        (0.4003, 0.005, 1, "0.40"),
        (4.39682, 0.09, 3.3, "4.4"),
        (123456.7, 40, 3000, "1.235e5"),
        (149.0, 0, 12, "149"),
        (1e9 + 0.001234, 1e-6, 1e-3, "1000000000.001234"),
        (1.23456789012e-12, 1e-27, 1e-13, "1.23456789e-12"),
        (3e-17, 1e-15, 1, "0"),
        (0.99999999999997, 1e-12, 1, "1"),
        (2.5e300, 1e285, 1e299, "2.5e300"),
        (np.inf, 0, 1, "inf"),
    ],
)
def test_a_value_shows_the_digits_that_its_error_supports(value, error, sd, shown):
    assert figures(value, error, sd).answer("estimates", "x", "value") == shown


def test_the_last_digit_shown_is_never_finer_than_the_error():
    rng = np.random.default_rng(0)
    for value, relative in zip(
        rng.normal(size=500) * 10 ** rng.uniform(-20, 20, 500), 10 ** rng.uniform(-9, -1, 500), strict=True
    ):
        error = abs(value) * relative
        mantissa, _, power = (text := figures(value, error).show("estimates", "x", "value")).partition("e")
        unit = 10.0 ** (int(power or 0) - len(mantissa.partition(".")[2]))
        assert unit >= error and abs(float(text) - value) <= 5 * error


@pytest.mark.parametrize(("error", "shown"), [(1.2e-16, "2e-16"), (0.03, "0.03"), (0.091, "0.1"), (0, "0"), (41, "50")])
def test_an_error_is_rounded_up(error, shown):
    assert figures(1.0, error).error("estimates", "x", "error") == shown


def test_a_number_beyond_doubles_is_shown_from_its_logarithm():
    result = LrtResult("by hand", log_type_i=-1000 * np.log(10) + np.log(2.5), error={"log_type_i": 1e-9})
    assert Figures(solved("s.yaml", "lrt", result)).positive("type_i") == "2.5e-1000"


def test_json_has_no_nan_and_spells_infinity():
    estimate = Estimate(np.array([np.nan, -np.inf]), probabilities={np.float64(1): np.float64(0.25), "a": 0.75})
    outcome = solved("s.yaml", "mmse", MmseResult({"x": estimate, "g": None}, "by hand"))
    assert outcome["estimates"] == {
        "x": {"value": [None, "-inf"], "probabilities": {"1": 0.25, "a": 0.75}},
        "g": {"value": None},
    }
