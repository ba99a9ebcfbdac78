import math

import mpmath
import numpy as np
import pytest
from detection_cases import assert_exact, between
from scipy import stats


@pytest.mark.parametrize("alpha", [0.05, 1e-12, 1e-300])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (0, 1e-12), (2**20, 2**-10), (0, 1e12)])
def test_a_shift_in_normal_noise_at_any_depth_and_scale(run, alpha, origin, unit):
    null, alternative = (f"normal({origin + shift * unit!r}, sd={unit!r})" for shift in (0, 3))
    result, z = run("lrt", between(null, alternative, f"{{alpha: {alpha}}}")), stats.norm.isf(alpha)
    assert_exact(result, log_threshold=3 * z - 4.5, power=stats.norm.sf(z - 3), auc=stats.norm.cdf(3 / 2**0.5))
    assert result["region"] == [[pytest.approx(origin + z * unit, rel=1e-9), "inf"]]


def test_beyond_doubles_the_logarithms_carry_the_result(run):
    result = run("lrt", between("normal(0, 1)", "normal(200, sd=1)", more="observation: {y: 500}"))
    assert result.get("type_i") is None and result.get("ratio") is None
    assert_exact(result, log_type_i=stats.norm.logsf(100), log_p_value=stats.norm.logsf(500), log_ratio=80000)


def test_a_far_second_root_is_in_the_region(run):
    sd = 1.001
    low, high = sorted(np.roots([(1 - sd**-2) / 2, sd**-2, -(sd**-2) / 2 - math.log(sd)]))
    result = run("lrt", between("normal(0, 1)", f"normal(1, sd={sd})"))
    assert result["region"] == [["-inf", pytest.approx(low)], [pytest.approx(high), "inf"]]
    assert result["rule_in_words"] == "say h1 when y < -1000 or y > 0.500751"


def test_a_pole_within_one_double_of_its_end_keeps_its_mass(run):
    # -log(1 - y) is exponential with rate b, and L > 1 where it passes 10 log 2.
    assert_exact(run("lrt", between("beta(1, 0.2)", "beta(1, 0.1)")), type_i=0.25, type_ii=0.5, auc=2 / 3)


def test_a_ratio_that_is_level_only_to_rounding_is_no_atom(run):
    result = run("lrt", between("normal(0, sd=2)", "normal(0, 1)", "{alpha: 1e-8}"))
    edge = 1e-8 * math.sqrt(2 * math.pi)
    assert result.get("randomized") is None
    assert_exact(result, type_i=1e-8, power=2e-8)
    assert result["region"] == [[pytest.approx(-edge), pytest.approx(edge)]]


@pytest.mark.parametrize(
    ("test", "threshold", "region", "randomized"),
    [
        ("{alpha: 0.2}", 2 / 3, [[2, 4]], [0.4, 0.2, 0.2]),
        ("{alpha: 0.7}", 0, [[1, 4]], [0.4, 0.7, 0]),
        ("{alpha: 0.5}", 0, [[1, 4]], None),
        ("{rule: minimax, costs: {false_alarm: 1, miss: 3}}", 2 / 3, [[2, 4]], [2 / 3, 1 / 3, 1 / 9]),
    ],
)
def test_supports_that_differ(run, test, threshold, region, randomized):
    result = run("lrt", between("uniform(0, 2)", "uniform(1, 4)", test, more="observation: {y: 3}"))
    assert (result["ratio"], result["decision"], result["p_value"]) == ("inf", "h1", 0)
    assert (result["threshold"], result["auc"]) == pytest.approx((threshold, 11 / 12))
    assert np.array(result["region"]) == pytest.approx(np.array(region))
    assert (result.get("randomized") and list(result["randomized"].values())) == pytest.approx(randomized)


def test_a_flat_stretch_is_an_atom(run):
    result = run("lrt", between("laplace(0, 1)", "laplace(1, 1)", "{alpha: 0.05}", more="observation: {y: 4}"))
    assert (result["tie"], result["decision"], result["region"], result["type_i"]) == (True, "h0", [], 0)
    assert result["randomized"]["probability"] == pytest.approx(0.1 * math.e)
    assert_exact(result, p_value=0.5 / math.e, auc=1 - 0.75 / math.e)


def test_a_ratio_that_levels_off_in_its_tail_still_has_a_region(run):
    result = run("lrt", between("half_cauchy(1)", "half_cauchy(1.1)", "{alpha: 1e-9}"))
    assert result["region"] == [[pytest.approx(stats.halfcauchy.isf(1e-9)), "inf"]]


def test_a_billion_trials(run):
    n, p, q = 10**9, 0.3, 0.3001
    last = math.floor(n * math.log((1 - p) / (1 - q)) / math.log(q * (1 - p) / (p * (1 - q))))
    result = run("lrt", between(f"binomial({n}, {p})", f"binomial({n}, {q})"))
    assert result["region"] == [[last + 1, n]]
    assert result["type_i"] == pytest.approx(stats.binom.sf(last, n, p), rel=1e-7)
    assert result["type_ii"] == pytest.approx(stats.binom.cdf(last, n, q), rel=1e-7)


def test_a_count_with_a_power_tail(run):
    null, alternative = "{pmf: 6/(pi*y)^2, support: [1, inf]}", "{pmf: 2^-y, support: [1, inf]}"
    result = run("lrt", between(null, alternative, more="observation: {y: 50}"))
    assert result["rule_in_words"] == "say h1 when 2 <= y <= 5"
    tail = float(mpmath.zeta(2, 51) / mpmath.zeta(2))
    assert_exact(result, type_i=6 / math.pi**2 * sum(k**-2 for k in range(2, 6)), p_value=1 - tail)


def test_labels_that_one_hypothesis_lacks(run):
    null, alternative = "{pmf: {a: 0.5, b: 0.3, c: 0.2}}", "{pmf: {d: 0.1, b: 0.4, c: 0.5}}"
    result = run("lrt", between(null, alternative, "{alpha: 0.3}"), "--roc")
    assert sorted(result["region"]) == ["c", "d"]
    assert result["roc"]["type_i"] == pytest.approx([0, 0, 0.2, 0.5, 1])
    assert result["roc"]["power"] == pytest.approx([0, 0.1, 0.6, 1, 1])
    assert_exact(result, auc=0.81)


@pytest.mark.parametrize(("size", "digits"), [(None, 5), (2, 2)])
def test_the_area_of_counts_with_a_pole_and_a_long_tail_is_within_its_error(run, size, digits):
    y = np.arange(2_000_000)
    null, alternative = (stats.nbinom(0.1 * (size or 1), p) for p in (1e-5, 5e-7))
    area = null.pmf(y) @ (1 - np.cumsum(masses := alternative.pmf(y)) + masses / 2)
    spec = between("negative_binomial(0.1, 1e-5)", "negative_binomial(0.1, 5e-7)", size=size)
    assert_exact(run("lrt", spec), digits, auc=area)


@pytest.mark.parametrize("size", [None, 4])
def test_errors_cover_a_density_whose_constant_is_rounded(run, size):
    shift = (size or 1) ** 0.5
    rounded = "{pdf: 0.398942*exp(-y^2/2)}"
    assert_exact(run("lrt", between(rounded, "normal(1, 1)", size=size)), 4, type_i=stats.norm.sf(shift / 2))
    result = run("lrt", between(rounded, "normal(1, 1)", "{alpha: 0.01}", size))
    assert_exact(result, 4, log_threshold=shift * stats.norm.isf(0.01) - shift**2 / 2)


@pytest.mark.parametrize("shift", [1e-6, 1e-11])
def test_a_ratio_that_barely_varies_has_no_atom(run, shift):
    result = run("lrt", between("normal(0, 1)", f"normal({shift}, 1)", "{rule: ml}"))
    assert abs(result["type_i"] - stats.norm.sf(shift / 2)) <= result["error"]["type_i"] <= 1e-14 / shift
