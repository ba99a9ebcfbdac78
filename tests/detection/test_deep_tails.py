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
