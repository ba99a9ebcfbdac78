"""Linear Gaussian models, and those that are so given their variances."""

import json

import numpy as np
import pytest
from scipy import integrate, stats


def listed(x):
    return json.dumps(np.asarray(x).tolist())


@pytest.mark.parametrize(("rows", "size"), [(2, 5), (30, 3), (60, 40)])
def test_linear_gaussian_model_is_exact(run, rows, size):
    rng = np.random.default_rng(rows)
    design, y, prior_mean = rng.normal(size=(rows, size)), rng.normal(size=rows), rng.normal(size=size)
    prior_cov, noise = 0.7 ** np.abs(np.subtract.outer(range(size), range(size))), rng.uniform(0.5, 2, rows)
    result = run("mmse", f"""
        let: {{H: {listed(design)}}}
        prior: {{x: "multivariate_normal({listed(prior_mean)}, toeplitz(0.7^range({size})))"}}
        likelihood: {{y: "normal(H @ x, sd={listed(noise)})"}}
        observation: {{y: {listed(y)}}}
        derived: {{gap: "x[1] - x[0]", rises: "x[1] > x[0]"}}
    """)  # fmt: skip
    marginal = design @ prior_cov @ design.T + np.diag(noise**2)
    gain = prior_cov @ design.T @ np.linalg.inv(marginal)
    mean, cov = prior_mean + gain @ (y - design @ prior_mean), prior_cov - gain @ design @ prior_cov
    gap = stats.norm(mean[1] - mean[0], np.sqrt(cov[0, 0] + cov[1, 1] - 2 * cov[0, 1]))
    x = result["estimates"]["x"]
    assert result["method"].startswith("closed form")
    assert np.all(np.abs(x["value"] - mean) <= x["error"]) and max(x["error"]) < 1e-10
    assert result["covariance"]["matrix"] == pytest.approx(cov, abs=1e-12)
    assert result["log_evidence"] == pytest.approx(stats.multivariate_normal(design @ prior_mean, marginal).logpdf(y))
    assert result["estimates"]["gap"]["interval"] == pytest.approx(gap.interval(0.95), rel=1e-10)
    assert result["estimates"]["rises"]["value"] == pytest.approx(gap.sf(0), rel=1e-10)


def test_counts_repeat_their_values(run):
    result = run("mmse", """
        prior: {a: "normal(1, sd=2)", b: "normal(0, sd=1)"}
        likelihood: {y: "normal(a + b, sd=0.5)"}
        observation: {y: {values: [2, 3], counts: [3, 1]}}
    """)  # fmt: skip
    marginal = stats.multivariate_normal(np.ones(4), 5 + 0.25 * np.eye(4))
    assert result["log_evidence"] == pytest.approx(marginal.logpdf([2, 2, 2, 3]), rel=1e-12)
    assert result["estimates"]["b"]["value"] == pytest.approx(1.25 / (5 + 0.25 / 4), rel=1e-12)


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 4000)])
def test_regression_with_unknown_noise_has_student_marginals(run, unit, origin):
    x = origin + np.arange(9.0)
    y = unit * (0.5 * np.arange(9) + np.random.default_rng(0).normal(size=9))
    result = run("mmse", f"""
        let: {{x: {listed(x)}}}
        prior: {{a: flat, b: flat, v: "log_uniform(0, inf)"}}
        likelihood: {{y: "normal(a + b*x, var=v)"}}
        observation: {{y: {listed(y)}}}
    """)  # fmt: skip
    fit = stats.linregress(x, y)
    slope = stats.t(7, fit.slope, fit.stderr)
    variance = stats.invgamma(3.5, scale=np.sum((y - fit.intercept - fit.slope * x) ** 2) / 2)
    for name, law in (("b", slope), ("v", variance)):
        found = result["estimates"][name]
        assert abs(found["value"] - law.mean()) <= found["error"] + 1e-12 * law.mean() <= 1e-8 * law.std()
        assert [found["sd"], *found["interval"]] == pytest.approx([law.std(), *law.interval(0.95)], rel=1e-8, abs=0)
    assert "log_evidence" not in result


def test_centred_hierarchy_needs_only_its_spread_integrated(run):
    y, se = np.array([12.0, -3, 5, 1, 9]), np.array([6.0, 4, 5, 7, 3])
    result = run("mmse", f"""
        prior: {{mu: "normal(0, sd=5)", tau: half_normal(4), theta: {{dist: "normal(mu, sd=tau)", size: 5}}}}
        likelihood: {{y: "normal(theta, sd={listed(se)})"}}
        observation: {{y: {listed(y)}}}
    """)  # fmt: skip

    def moments(tau):
        prior = 25 + tau**2 * np.eye(5)
        marginal = prior + np.diag(se**2)
        weight = stats.halfnorm.pdf(tau, scale=4) * stats.multivariate_normal.pdf(y, cov=marginal)
        return weight * np.array([1, tau, *prior @ np.linalg.solve(marginal, y)])

    total, *sums = integrate.quad_vec(moments, 0, 40, epsrel=1e-11)[0]
    found = [result["estimates"]["tau"]["value"], *result["estimates"]["theta"]["value"]]
    assert found == pytest.approx(np.array(sums) / total, rel=1e-9)
    assert result["log_evidence"] == pytest.approx(np.log(total), rel=1e-10)


def test_nonlinear_quantity_of_many_normal_unknowns_is_sampled_within_its_error(run):
    result = run("mmse", """
        prior: {x: {dist: "normal(0, 1)", size: 6}}
        likelihood: {y: "normal(x, sd=1)"}
        observation: {y: [2, 0, 0, 0, 0, 4]}
        derived: {energy: sum(x^2), ratio: "x[5]/x[0]"}
    """)  # fmt: skip
    energy = result["estimates"]["energy"]
    assert abs(energy["value"] - 8) <= energy["error"] <= 0.03 * energy["sd"]
    assert result["estimates"]["ratio"]["value"] is None
    assert result["estimates"]["x"]["value"] == pytest.approx([1, 0, 0, 0, 0, 2], abs=1e-13)


@pytest.mark.parametrize("is_centred", [True, False])
def test_many_group_effects_with_repeated_and_missing_groups(run, is_centred):
    rng, size = np.random.default_rng(3), 40
    group, x = rng.integers(size, size=70), rng.normal(size=70)
    y = 1 + 0.5 * x + rng.normal(size=size)[group] + 0.7 * rng.normal(size=70)
    prior, effect = ("normal(m, sd=t)", "u") if is_centred else ("normal(0, 1)", "m + t*u")
    result = run("mmse", f"""
        let: {{g: {listed(group)}, x: {listed(x)}}}
        prior: {{m: "normal(0, sd=3)", b: "normal(0, sd=2)", t: half_normal(2), u: {{dist: "{prior}", size: 40}}}}
        likelihood: {{y: "normal(effect[g] + b*x, sd=0.7)"}}
        observation: {{y: {listed(y)}}}
        derived: {{effect: {effect}}}
    """)  # fmt: skip
    design = np.eye(size)[group]

    def moments(t):
        effects = 9 + t**2 * np.eye(size)
        marginal = design @ effects @ design.T + 4 * np.outer(x, x) + 0.49 * np.eye(70)
        gain = effects @ design.T @ np.linalg.inv(marginal)
        squares = effects - gain @ design @ effects + np.outer(gain @ y, gain @ y)
        weight = stats.halfnorm.pdf(t, scale=2) * stats.multivariate_normal.pdf(y, cov=marginal)
        return weight * np.array([1, *gain @ y, *squares.ravel()])

    nodes, weights = np.polynomial.legendre.leggauss(90)
    total, *sums = 2 * weights @ np.array([moments(t) for t in 2 * (nodes + 1)])
    mean = np.array(sums[:size]) / total
    cov, found = np.reshape(sums[size:], (size, size)) / total - np.outer(mean, mean), result["estimates"]["effect"]
    assert found["value"] + found["sd"] == pytest.approx([*mean, *np.sqrt(cov.diagonal())], abs=1e-8)
    assert result["log_evidence"] == pytest.approx(np.log(total), abs=1e-8)
    assert not is_centred or np.array(result["covariance"]["matrix"])[3:, 3:] == pytest.approx(cov, abs=1e-8)


def test_group_effects_seen_once_leave_a_vanishing_noise_improper(run):
    result = run("mmse", f"""
        prior: {{s: "log_uniform(0, inf)", u: {{dist: "normal(0.3, sd=2)", size: 30}}}}
        likelihood: {{y: "normal(1.7*u, sd=s)"}}
        observation: {{y: {listed(np.random.default_rng(0).normal(0, 9, 30))}}}
    """)  # fmt: skip
    assert result["reason"] == "improper_posterior"


def test_data_far_from_the_prior_stay_exact(run):
    result = run("mmse", """
        prior: {a: "normal(0, 1)", b: "normal(0, 1)"}
        likelihood: {y: "normal([a, a + b], sd=1)"}
        observation: {y: [3e7, 1e7]}
    """)  # fmt: skip
    assert result["method"].startswith("closed form")
    assert abs(result["estimates"]["a"]["value"] - 1.4e7) <= result["estimates"]["a"]["error"] < 1e-5
