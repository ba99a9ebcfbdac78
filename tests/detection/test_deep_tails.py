"""Thresholds beyond the depth to which the densities are first followed."""

import numpy as np
import pytest
from detection_cases import assert_exact, between
from scipy import special, stats

EXPONENTIALS = "exponential(rate=1)", "exponential(rate=0.5)"


@pytest.mark.parametrize(
    ("laws", "test", "size", "exact"),
    [
        (("normal(0, 1)", "normal(1, sd=1)"), "{statistic: sum(y^2), threshold: 1e5}", 2, -5e4),
        (EXPONENTIALS, "{statistic: max(y), threshold: 1e5}", 3, np.log(3) - 1e5),
        (EXPONENTIALS, "{statistic: sum(y), threshold: 1e6}", 2, np.log1p(1e6) - 1e6),
        (
            ("poisson(1)", "poisson(2)"),
            "{statistic: sum(y), threshold: 5000}",
            3,
            special.logsumexp(stats.poisson.logpmf(np.arange(5001, 5100), 3)),
        ),
    ],
)
def test_a_tail_is_found_however_deep_the_threshold(run, laws, test, size, exact):
    result = run("lrt", between(*laws, test, size))
    assert result.get("type_i") is None
    assert_exact(result, log_type_i=exact)


@pytest.mark.parametrize("size", [1, 3])
def test_a_threshold_past_a_bounded_ratio_is_never_passed(run, size):
    result = run("lrt", between("laplace(0, 1)", "laplace(1, 1)", "{threshold: 100}", size))
    assert (result["type_i"], result["log_type_i"]) == (0, "-inf")


def test_a_logarithm_that_is_not_known_is_left_out(run):
    result = run("lrt", between(*EXPONENTIALS, "{statistic: y, threshold: 1e30}"))
    assert result.get("log_type_i") is None
    assert "`log_type_i` is left out" in result["notes"][0]


def test_the_region_reaches_a_far_threshold(run):
    result = run("lrt", between("normal(0, 1)", "normal(1, sd=1)", "{statistic: y, threshold: 1e7}"))
    assert result["region"] == [[pytest.approx(1e7), "inf"]]


@pytest.mark.parametrize(("gap", "threshold"), [(1e-7, 2), (1e-7, 1.2)])
def test_normal_means_that_nearly_agree_have_a_bound_on_a_far_tail(run, gap, threshold):
    edge = np.log(threshold) / gap + gap / 2
    result = run("lrt", between("normal(0, 1)", f"normal({gap}, sd=1)", f"{{threshold: {threshold}}}"))
    assert "region" not in result and "log_type_i" not in result
    assert stats.norm.logsf(edge) < float(result["notes"][0].split()[-1].rstrip(".")) < -1e12


@pytest.mark.parametrize(
    ("laws", "test", "size", "field", "log_exact"),
    [
        (EXPONENTIALS, "{statistic: sum(y), threshold: 1e-200}", 3, "type_ii", 3 * np.log(0.5e-200) - np.log(6)),
        (EXPONENTIALS, "{statistic: log(sum(y)), threshold: -400}", 3, "type_ii", -1200 - np.log(48)),
        (EXPONENTIALS, "{statistic: abs(y - 1), threshold: 1e-200}", None, "type_ii", np.log(1e-200) - 0.5),
        (EXPONENTIALS[::-1], "{alpha: 1e-100}", 3, "type_i", np.log(1e-100)),
        (("cauchy(0, 1)", "cauchy(1, 1)"), "{statistic: y, threshold: 1e200}", None, "type_i", -np.log(np.pi * 1e200)),
        (("gamma(2, rate=1)", "gamma(3, rate=1)"), "{threshold: 1e20}", None, "type_i", -2e20),
        (("lognormal(0, 1)", "lognormal(1e-3, 1)"), "{threshold: 2}", None, "type_i", stats.norm.logsf(693.15)),
    ],
)
def test_a_tail_that_rounding_hides_has_a_bound_and_is_not_called_0(run, laws, test, size, field, log_exact):
    result = run("lrt", between(*laws, test, size))
    assert result.get(f"log_{field}") is None
    assert result.get(field) is None or result["error"][field] > abs(result[field] - np.exp(log_exact))
    (note,) = (own for own in result["notes"] if f"`log_{field}`" in own)
    assert log_exact < float(note.split()[-1].rstrip(".")) < -30
