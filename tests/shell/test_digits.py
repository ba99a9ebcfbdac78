import numpy as np
import pytest

from estcli.digits import rounded_up
from estcli.outcome import solved
from estcli.report.figures import Figures
from estcli.results import Estimate, LrtResult, MmseResult, Risk, RiskResult


def figures(value, error, sd=None):
    return Figures(solved("s.yaml", "mmse", MmseResult({"x": Estimate(value, error, sd=sd)}, "by hand")))


@pytest.mark.parametrize(
    ("value", "error", "sd", "shown"),
    [
        (0.5, 1e-16, 0.2, "0.5 ≈ 1/2"),
        (1 / 3, 1e-16, 0.2, "0.3333333333 ≈ 1/3"),
        (-19 / 37, 1e-12, 0.2, "-0.5135135135 ≈ -19/37"),
        (0.5 + 1e-9, 1e-12, 0.2, "0.500000001"),
        (0.503, 0.01, 0.2, "0.503 ± 0.010"),  # within its error of 1/2, as of many other fractions
        (0.4003, 0.005, 1, "0.4003 ± 0.0050"),
        (4.39682, 0.09, 3.3, "4.397 ± 0.091"),
        (123456.7, 40, 3000, "123457 ± 41"),
        (149.0, 0, 12, "149"),
        (1e9 + 0.001234, 2e-7, 1e-3, "1000000000.001234"),
        (1.23456789012e-12, 1e-27, 1e-13, "1.23456789e-12"),
        (-3e-17, 1e-15, 1, "0"),
        (0.00247, 0.0002, 1, "0.00247 ± 0.00020"),
        (2.47e-7, 2e-8, 1, "2.47e-7 ± 2.0e-8"),
        (-2e-5, 3.4e-4, 1, "-0.00002 ± 0.00034"),
        (0.123456789, 3e-8, 1, "0.1234568"),
        (0.99999999999997, 1e-12, 1, "1"),
        (2.5e300, 1e285, 1e299, "2.5e300"),
        (22621654211735.0, 41, None, "2.26216542117e13"),
        (np.inf, 0, 1, "inf"),
    ],
)
def test_a_value_shows_the_digits_that_its_error_supports(value, error, sd, shown):
    assert figures(value, error, sd).answer("estimates", "x", "value") == shown


def test_the_printed_value_and_error_cover_the_truth():
    rng = np.random.default_rng(0)
    values = rng.normal(size=2000) * 10 ** rng.uniform(-20, 14, 2000)
    for value, relative in zip(values, 10 ** rng.uniform(-9, 0.5, 2000), strict=True):
        error = abs(value) * relative
        shown = figures(float(value), float(error)).read("estimates", "x", "value")
        if shown.text.startswith("<"):
            assert value + error <= float(shown.text[1:]) * (1 + 1e-9)
        else:
            assert abs(float(shown.text) - value) + error <= float(shown.error) * (1 + 1e-6)
            assert float(shown.error) <= (1.2 if shown.is_uncertain else 7) * error


@pytest.mark.parametrize(("error", "shown"), [(1.2e-16, "2e-16"), (0.03, "0.03"), (0.091, "0.1"), (0, "0"), (41, "50")])
def test_an_error_is_rounded_up(error, shown):
    assert rounded_up(error, 1) == shown


def test_an_interval_keeps_two_digits_of_its_error():
    estimate = Estimate(83.0, 1.0, sd=9.0, median=82.0, interval=[65.6, 102.2], quantile_error=5.0)
    outcome = solved("s.yaml", "mmse", MmseResult({"x": estimate}, "by hand"))
    assert Figures(outcome).show("estimates", "x", "interval") == "[65.6, 102.2]"


@pytest.mark.parametrize(
    ("value", "error", "shown"),
    [
        (1e-6, 3e-3, "< 0.0031"),
        (0.0, 3e-5, "< 3e-5"),
        (1e-20, 1e-12, "< 1.1e-12"),
        (0.0, 5e-324, "< 1e-300"),
        (0, 0, "0"),
    ],
)
def test_a_probability_or_risk_that_may_be_positive_is_never_printed_as_zero(value, error, shown):
    test = solved("s.yaml", "lrt", LrtResult("by hand", type_ii=value, error={"type_ii": error}))
    assert Figures(test).show("type_ii") == shown
    if value:
        risk = solved("s.yaml", "risk", RiskResult({"ml": {"x": Risk(mse=value, error=error)}}, "by hand"))
        assert Figures(risk).show("estimators", "ml", "x", "mse") == shown
        assert figures(value, error, sd=value**0.5).show("estimates", "x", "value") == shown


def test_a_number_beyond_doubles_is_shown_from_its_logarithm():
    result = LrtResult("by hand", log_type_i=-1000 * np.log(10) + np.log(2.5), error={"log_type_i": 1e-9})
    assert Figures(solved("s.yaml", "lrt", result)).show("type_i") == "2.5e-1000"


def test_json_has_no_nan_and_spells_infinity():
    estimate = Estimate(np.array([np.nan, -np.inf]), probabilities={np.float64(1): np.float64(0.25), "a": 0.75})
    outcome = solved("s.yaml", "mmse", MmseResult({"x": estimate, "g": None}, "by hand"))
    assert outcome["estimates"] == {
        "x": {"value": [None, "-inf"], "probabilities": {"1": 0.25, "a": 0.75}},
        "g": {"value": None},
    }
