"""Goodness of fit and residuals, against their definitions and against bootstraps written out by hand."""

import csv

import numpy as np
import pytest
from scipy import integrate, special, stats

import estcli
from estcli.numerics.survival import kaplan_meier, turnbull
from estcli.solvers.goodness.anderson_darling import anderson_darling

POSITIVE, DRAWS = "flat(0, inf)", 40_000
X = np.arange(8.0)
LIVES = np.array([0.2, 0.9, 1.1, 1.3, 1.6, 2.0, 2.4, 3.1, 3.3, 4.0])


def spec(prior, law, seen, **rest):
    return {"prior": prior, "likelihood": {"y": law}, "observation": {"y": seen}, "let": {"x": X}, **rest}


def goodness(*arguments, **rest):
    return estcli.ml(spec(*arguments, **rest), goodness=True, tolerance=0.02).goodness


def textbook(u):
    u, n = np.sort(u), u.shape[-1]
    return -n - ((2 * np.arange(n) + 1) * (np.log(u) + np.log1p(-u[..., ::-1]))).mean(-1)


def spread(low, high, weights):
    """The statistic for intervals of cdf values, by quadrature."""

    def integrand(t):
        shares = np.where(high > low, np.clip((t - low) / np.maximum(high - low, 1e-300), 0, 1), t >= low)
        return (np.average(shares, weights=weights) - t) ** 2 / (t * (1 - t))

    return weights.sum() * integrate.quad(integrand, 0, 1, points=np.unique([low, high]), limit=200)[0]


def agrees(found, observed, simulated):
    return found.value == pytest.approx(observed, rel=1e-6) and (
        abs(found.p_value - np.mean(simulated >= observed - 1e-9)) < found.error + 0.005
    )


def test_the_statistic_is_the_textbooks_for_points_and_its_integral_for_intervals():
    low, high = np.array([[0, 0.1, 0.1, 0.35, 0.5, 0.8], [0.1, 0.4, 0.4, 0.35, 1, 0.8]])
    weights = np.array([1, 2, 1, 1, 3, 1.0])
    with np.errstate(all="ignore"):
        points = special.logit(np.array([[0.3, 1e-9, 0.9, 0.6]]))
        assert anderson_darling(points, points, np.ones((1, 4))) == pytest.approx(textbook(special.expit(points)))
        found = anderson_darling(special.logit([low]), special.logit([high]), weights[None])
    assert found == pytest.approx(spread(low, high, weights))


def test_a_line_with_error_bars_is_exact():
    y, sd = np.array([0.3, 0.8, 2.5, 2.6, 4.4, 4.7, 6.6, 6.5]), 0.2 + X / 20
    squares = np.polyfit(X, y, 1, w=1 / sd, full=True)[1][0]
    found = goodness({"a": "flat", "b": "flat"}, "normal(a + b*x, sd=0.2 + x/20)", y)
    assert found[:4] == ("chi_squared", pytest.approx(squares), 6, pytest.approx(stats.chi2.sf(squares, 6)))
    assert found.draws is None


def test_correlated_noise_of_known_size_is_whitened():
    y, cov = np.array([1, 2.5, 0.5]), np.array([[2, 1, 0], [1, 2, 1], [0, 1, 2.0]])
    weights = np.linalg.inv(cov)
    residual = y - weights.sum(0) @ y / weights.sum()
    found = goodness({"m": "flat"}, "multivariate_normal(m, cov)", y, let={"cov": cov})
    assert (found.value, found.df) == (pytest.approx(residual @ weights @ residual), 2)


def test_normality_allows_for_the_fitted_mean_and_sd():
    def statistic(y):
        return textbook(stats.norm.cdf(stats.zscore(y, -1)))

    y = LIVES**2
    found = goodness({"m": "flat", "s": POSITIVE}, "normal(m, sd=s)", y)
    assert found.statistic == "anderson_darling" and found.df is None
    assert agrees(found, statistic(y), statistic(np.random.default_rng(1).normal(size=(DRAWS, 10))))


def test_a_frequency_table_of_counts_is_drawn_count_by_count():
    def deviance(y):
        return 2 * special.xlogy(y, y / np.maximum(y.mean(-1, keepdims=True), 1e-9)).sum(-1)

    y = np.repeat([0, 1, 2, 4], [14, 6, 3, 2])
    found = goodness({"r": POSITIVE}, "poisson(r)", {"values": [0, 1, 2, 4], "counts": [14, 6, 3, 2]})
    assert (found.statistic, found.df) == ("deviance", 24)
    assert agrees(found, deviance(y), deviance(np.random.default_rng(1).poisson(y.mean(), (DRAWS, 25))))


def test_rows_with_counts_are_the_same_as_repeated_rows():
    rows = {"x": [1, 1, 2, 3, 3], "y": [0, 2, 1, 5, 1], "n": [3, 1, 2, 1, 2]}
    repeated = {name: np.repeat(rows[name], rows["n"]) for name in "xy"}
    counted = goodness(
        {"r": POSITIVE}, "poisson(r*x)", {"values": rows["y"], "counts": rows["n"]}, let={"x": rows["x"]}
    )
    listed = goodness({"r": POSITIVE}, "poisson(r*x)", repeated["y"], let={"x": repeated["x"]})
    assert (counted.value, counted.df) == (pytest.approx(listed.value), listed.df)
    assert counted.p_value == pytest.approx(listed.p_value, abs=counted.error + listed.error)


def test_many_draws_of_a_few_values_are_fitted_by_their_tallies():
    def deviance(y):
        return 2 * (stats.binom.logpmf(y, 3, y / 3) - stats.binom.logpmf(y, 3, y.mean(-1, keepdims=True) / 3)).sum(-1)

    y = np.repeat(np.arange(4), [8, 6, 4, 3])
    found = goodness({"p": "flat(0, 1)"}, "binomial(3, p)", y)
    assert agrees(found, deviance(y), deviance(np.random.default_rng(1).binomial(3, y.mean() / 3, (DRAWS, 21))))


def test_hardy_and_weinbergs_proportions():
    def shares(counts):
        p = (counts[..., :1] + counts[..., 1:2] / 2) / 30
        return np.concatenate([p**2, 2 * p * (1 - p), (1 - p) ** 2], -1)

    def deviance(counts):
        return 2 * special.xlogy(counts, counts / np.maximum(30 * shares(counts), 1e-300)).sum(-1)

    y = np.array([12, 10, 8])
    found = goodness({"p": "flat(0, 1)"}, "multinomial(30, [p^2, 2*p*(1 - p), (1 - p)^2])", y)
    assert found.df == 1
    assert agrees(found, deviance(y), deviance(np.random.default_rng(1).multinomial(30, shares(y), DRAWS)))


def test_a_life_test_that_stops_at_a_fixed_time():
    def statistic(lives):
        seen = np.minimum(lives, 3)
        low = -np.expm1(-seen * (lives < 3).sum(-1, keepdims=True) / seen.sum(-1, keepdims=True))
        with np.errstate(all="ignore"):
            odds = special.logit([low, np.where(lives < 3, low, 1)])
            return anderson_darling(*odds, np.ones(low.shape))

    seen = np.minimum(LIVES, 3)
    found = goodness({"m": POSITIVE}, "exponential(mean=m)", {"values": seen, "right_censored": 1 * (LIVES >= 3)})
    simulated = np.random.default_rng(1).exponential(seen.sum() / 7, (DRAWS, 10))
    assert agrees(found, statistic(LIVES[None])[0], statistic(simulated))


def test_readings_in_classes():
    ends, counts = np.array([0, 1, 2, 3, np.inf]), np.array([9, 14, 5, 2.0])
    result = estcli.ml(
        spec({"m": POSITIVE}, "exponential(mean=m)", {"at_least": ends[:-1], "at_most": ends[1:], "counts": counts}),
        goodness=True,
        tolerance=0.02,
    )
    cdf = stats.expon.cdf(ends, scale=result.estimates["m"].value)
    assert result.goodness.value == pytest.approx(spread(cdf[:-1], cdf[1:], counts))
    expected = 30 * np.diff(cdf)  # Pearson's test is another, but of nearly the same few cells
    assert result.goodness.p_value == pytest.approx(stats.chisquare(counts, expected, ddof=1).pvalue, abs=0.03)


def test_a_reading_at_the_fitted_end_of_a_support_is_left_out():
    found = goodness({"top": POSITIVE}, "uniform(0, top)", LIVES)
    assert agrees(found, textbook(LIVES[:-1] / 4), textbook(np.random.default_rng(1).random((DRAWS, 9))))


def test_a_recurrence_is_judged_by_its_innovations():
    y = np.array([0.5, 1.4, 0.2, -0.9, -1.6, 0.3, 0.8, 2.2, 1.1, -0.4])
    slope = y[1:] @ y[:-1] / (y[:-1] @ y[:-1])
    chain = {"y[0]": "normal(0, sd=1)", "y[k]": "normal(a*y[k-1], sd=1)"}
    result = estcli.ml(spec({"a": "flat"}, "", y, likelihood=chain), goodness=True, residuals=True, tolerance=0.05)
    innovations = y - slope * np.append(0, y[:-1])
    assert result.goodness.value == pytest.approx(textbook(stats.norm.cdf(innovations)))
    assert result.residuals["residual"] == pytest.approx(innovations) and result.goodness.p_value > 0.1


def test_with_random_effects_a_reading_has_its_marginal_law_and_its_own_groups_residual():
    y, group = np.array([1.0, 2.1, 4.2, 5.0, 9.1, 7.2, 3.3, 3.0]), np.repeat(np.arange(4), 2)
    latent = {"u": {"dist": "normal(0, sd=tau)", "per": "group"}}
    prior = {"m": "flat", "tau": POSITIVE, "s": POSITIVE}
    model = spec(prior, "normal(m + u[group], sd=s)", y, let={"group": group}, latent=latent)
    result = estcli.ml(model, goodness=True, residuals=True, tolerance=0.1)
    within = np.square(np.diff(y)[::2]).mean() / 2
    means = y.reshape(4, 2).mean(1)
    fitted = (y.mean() + (means - y.mean()) * (1 - within / 2 / means.var()))[group]
    assert result.goodness.value == pytest.approx(textbook(stats.norm.cdf(stats.zscore(y))), rel=1e-5)
    assert result.goodness.p_value > 0.1
    assert result.residuals["residual"] == pytest.approx((y - fitted) / within**0.5, rel=1e-5)


def test_what_cannot_be_tested_leaves_the_fit_with_a_note():
    result = estcli.ml(spec({"r": POSITIVE}, "poisson(r)", 4), goodness=True)
    assert result.goodness.p_value is None and "nothing to test" in result.notes[-1]
    overlapping = {"at_least": [0, 1, 2], "at_most": [2, 3, 5]}
    result = estcli.ml(spec({"m": POSITIVE}, "exponential(mean=m)", overlapping), goodness=True)
    assert result.goodness.p_value is None and "overlap" in result.notes[-1]


WEIBULL = """
    data: {file: lives.csv, where: lot == "A"}
    prior: {s: "flat(0, inf)"}
    likelihood: {life: "weibull(2, s)"}
    goodness: true
"""


def test_the_table_the_file_and_the_seed(cli, write_spec, tmp_path):
    (tmp_path / "lives.csv").write_text("lot,life\nA,1\nB,7\nA,2\nA,>3\nA,2.5\n")
    path, out = write_spec(WEIBULL), tmp_path / "out.csv"
    shown = cli("ml", path, "--residuals", out, "--explain", "--tolerance", 0.05).stdout
    assert "Anderson-Darling 0." in shown and "among 400 data sets" in shown
    rows, scale = list(csv.DictReader(out.open())), np.sqrt(20.25 / 3)
    assert [row["line"] for row in rows] == ["2", "4", "5", "6"] and rows[2]["at_most"] == "inf"
    assert float(rows[0]["fitted"]) == pytest.approx(scale * special.gamma(1.5))
    least = stats.norm.ppf(stats.weibull_min.cdf([1, 2, 3, 2.5], 2, scale=scale))
    residuals = np.array([row["residual"] for row in rows], float)
    assert residuals[[0, 1, 3]] == pytest.approx(least[[0, 1, 3]]) and residuals[2] > least[2]
    first, again, other = (estcli.ml(path, seed=seed, tolerance=0.05).goodness.p_value for seed in (1, 1, 2))
    assert first == again != other
    assert cli("ml", path, "--residuals", tmp_path / "lives.csv").exit_code == 2


def test_the_residuals_of_counts_are_standard_normal_and_a_far_one_keeps_its_size():
    y = np.random.default_rng(1).poisson(0.7, 2000)
    residuals = estcli.ml(spec({"r": POSITIVE}, "poisson(r)", y), residuals=True).residuals["residual"]
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    residuals = estcli.ml(spec({"m": "flat"}, "normal(m, sd=1)", [-50, 0, 50]), residuals=True).residuals["residual"]
    assert residuals == pytest.approx([-50, 0, 50], abs=1e-9)


def test_the_estimates_of_survival_are_scipys():
    is_censored = np.arange(10) % 3 == 1
    data = stats.CensoredData.right_censored(LIVES, is_censored)
    expected = stats.ecdf(data).sf.evaluate(LIVES)
    assert kaplan_meier(LIVES, ~is_censored, np.ones(10))[1] == pytest.approx(expected)
    assert turnbull(LIVES, np.where(is_censored, np.inf, LIVES), np.ones(10))[1][:10] == pytest.approx(
        expected, abs=1e-4
    )
