"""Posteriors of several unknowns on which a rule or a sampler can go wrong without a sign of it."""

import numpy as np
import pytest
from scipy import integrate, stats

from estcli.numerics.householder import triangular_factor

RANDOM_WALK = """
    prior: {w: {dist: "normal(0, 1)", size: 12}, s: "%s"}
    likelihood: {y: "normal(cumsum(w), sd=s)"}
    observation: {y: [3, -2, 4, 0, 5, -1, 6, 1, 8, 2, 9, 3]}
"""
BESIDE_COUNTS = """
    prior: {x: "%s", rates: {dist: "gamma(20, rate=1)", size: %d}}
    likelihood: {y: {dist: poisson(sum(rates))}}
    observation: {y: 50}
"""


def test_light_rows_survive_heavy_ones_below_them():
    # x is held to 5 by the heavy row, so the light one leaves a misfit of 3.
    factor = triangular_factor(np.array([[1.0, 2.0], [1e40, 5e40]]))
    assert abs(factor[1, 1]) == pytest.approx(3, rel=1e-14)


def test_state_space_model_whose_noise_may_vanish(run):
    y, steps = np.array([3, -2, 4, 0, 5, -1, 6, 1, 8, 2, 9, 3]), np.tri(12)

    def weight(s):
        return stats.halfnorm.pdf(s, scale=2) * stats.multivariate_normal.pdf(
            y, cov=steps @ steps.T + s**2 * np.eye(12)
        )

    mass, moment = integrate.quad_vec(lambda s: weight(s) * np.array([1, s]), 0, 20, epsrel=1e-11)[0]
    s = run("mmse", RANDOM_WALK % "half_normal(2)")["estimates"]["s"]
    assert s["value"] == pytest.approx(moment / mass, rel=1e-9)
    assert run("mmse", RANDOM_WALK % "log_uniform(0, inf)")["reason"] == "improper_posterior"


@pytest.mark.parametrize(("df", "others", "tolerance"), [(2.03, 1, 1e-4), (2.5, 4, 0.06), (2.1, 4, 0.06)])
def test_variance_that_only_just_exists(run, df, others, tolerance):
    x = run("mmse", BESIDE_COUNTS % (f"student_t({df})", others), "--tolerance", 0.015)["estimates"]["x"]
    assert x["sd"] == pytest.approx(np.sqrt(df / (df - 2)), rel=tolerance)


@pytest.mark.parametrize(("shape", "others", "most"), [(1.03, 1, 1e-3), (1.1, 4, 2.5)])
def test_mean_that_only_just_exists(run, shape, others, most):
    x = run("mmse", BESIDE_COUNTS % (f"pareto({shape}, 1)", others))["estimates"]["x"]
    assert abs(x["value"] - shape / (shape - 1)) <= x["error"] < most


@pytest.mark.parametrize("prior", ['"normal(30, sd=1)", size: 2', '"logistic(30, 1)", size: 5'])
def test_ratio_has_no_mean_however_far_out_its_pole(run, prior):
    estimates = run("mmse", f"""
        prior: {{a: {{dist: {prior}}}}}
        likelihood: {{y: "normal(a[0], sd=1)"}}
        observation: {{y: 30}}
        derived: {{ratio: "a[1] / a[0]", damped: "a[1] / (1 + a[0]^2)"}}
    """)["estimates"]  # fmt: skip
    assert estimates["ratio"]["value"] is None
    assert estimates["damped"]["value"] == pytest.approx(1 / 30, rel=0.01)


def test_thin_and_compound_events(run):
    estimates = run("mmse", """
        prior: {a: "beta(1, 1)", b: "beta(1, 1)"}
        likelihood: {x: "binomial(100, a)", y: "binomial(100, b)"}
        observation: {x: 20, y: 30}
        derived: {same: abs(b - a) < 0.001, either: a > 0.2 or not b < 0.3}
    """)["estimates"]  # fmt: skip
    a, b = stats.beta(21, 81), stats.beta(31, 71)
    same = integrate.fixed_quad(lambda t: a.pdf(t) * (b.cdf(t + 0.001) - b.cdf(t - 0.001)), 0, 1, n=200)[0]
    for name, exact in {"same": same, "either": 1 - a.cdf(0.2) * b.cdf(0.3)}.items():
        assert abs(estimates[name]["value"] - exact) <= estimates[name]["error"] < 1e-6


def test_aliases_off_the_axes_through_the_highest_mode(run):
    t, y = [4.325, 9.355, 12.7, 15.355, 28.459, 28.514], [-1.092, 1.141, 0.895, 1.042, 0.727, 0.802]
    w = run("mmse", f"""
        let: {{t: {t}}}
        prior: {{w: "uniform(0, 6)", phase: "uniform(-pi, pi)"}}
        likelihood: {{y: "normal(cos(w*t + phase), sd=0.3)"}}
        observation: {{y: {y}}}
    """)["estimates"]["w"]  # fmt: skip
    nodes, weights = np.polynomial.legendre.leggauss(12)
    ws = (np.arange(200)[:, None] + (nodes + 1) / 2).ravel() * 6 / 200
    angles = ws[:, None, None] * np.array(t) + np.linspace(-np.pi, np.pi, 80, endpoint=False)[:, None]
    masses = np.exp(-np.square(y - np.cos(angles)).sum(2) / 0.18).sum(1) * np.tile(weights, 200)
    assert abs(w["value"] - masses @ ws / masses.sum()) <= w["error"] < 1e-7


def test_quantile_at_a_moving_bound_reports_its_own_error(run):
    result = run("mmse", """
        prior: {a: "uniform(0, 1)", b: "uniform(a, 1)", c: "uniform(b, 1)"}
        likelihood: {y: "bernoulli(0.5 + 0*c)"}
        observation: {y: 1}
    """)["estimates"]["c"]  # fmt: skip
    exact = 1 - np.exp(-stats.gamma(3).ppf([0.025, 0.975]))  # 1 - c is a product of three uniform values
    assert np.abs(result["interval"] - exact).max() <= result["quantile_error"] < 3e-3


def test_events_with_corners_among_three_unknowns(run):
    found = run("mmse", """
        prior: {a: "beta(1, 1)", b: "beta(1, 1)", c: "beta(1, 1)"}
        likelihood: {y: "binomial(100, [a, b, c])"}
        observation: {y: [30, 25, 36]}
        derived: {ordered: a < b < c, thin: abs(b - a) < 0.001 and abs(c - b) < 0.001}
    """)["estimates"]  # fmt: skip
    a, b, c = (stats.beta(1 + k, 101 - k) for k in (30, 25, 36))

    def weighted(t):
        thin = (a.cdf(t + 0.001) - a.cdf(t - 0.001)) * (c.cdf(t + 0.001) - c.cdf(t - 0.001))
        return b.pdf(t) * np.array([a.cdf(t) * c.sf(t), thin])

    for name, exact in zip(("ordered", "thin"), integrate.fixed_quad(weighted, 0, 1, n=200)[0], strict=True):
        assert abs(found[name]["value"] - exact) <= found[name]["error"] < 1e-3


def test_hundreds_of_aliases_all_count(run):
    t = np.array([10.592, 26.249, 38.042, 42.119, 43.123, 63.316, 65.387, 72.529])
    y = np.array([1.07, -0.871, 0.408, 0.947, -0.418, -0.628, -0.814, 0.356])
    found = run("mmse", f"""
        prior: {{w: "uniform(0, 10)", phase: "uniform(-pi, pi)"}}
        likelihood: {{y: "normal(cos(w*{t.tolist()} + phase), sd=0.4)"}}
        observation: {{y: {y.tolist()}}}
    """)["estimates"]["w"]  # fmt: skip
    w = np.linspace(0, 10, 20_001)
    density = sum(np.exp(-np.square(y - np.cos(w[:, None] * t + p)).sum(1) / 0.32) for p in np.arange(40) * np.pi / 20)
    below = integrate.cumulative_simpson(density, x=w, initial=0)
    assert found["value"] == pytest.approx(integrate.simpson(w * density, x=w) / below[-1], rel=1e-7)
    assert np.interp(found["interval"], w, below / below[-1]) == pytest.approx([0.025, 0.975], abs=1e-5)


def test_barely_finite_variance_does_not_overflow(run):
    x = run("mmse", BESIDE_COUNTS % ("pareto(2.03, 100)", 1))["estimates"]["x"]
    assert [x["value"], x["sd"]] == pytest.approx([203 / 1.03, stats.pareto(2.03, scale=100).std()], rel=1e-4)


def test_narrow_part_of_a_mixture_that_no_line_meets(run):
    result = run("mmse", """
        prior: {a: "normal(0, sd=10)", b: "normal(0, sd=10)", c: "normal(0, sd=10)"}
        let: {eye3: [[1, 0, 0], [0, 1, 0], [0, 0, 1]]}
        likelihood:
          y:
            mixture:
              - {weight: 0.5, dist: "multivariate_normal([a, b, c], 25*eye3)"}
              - {weight: 0.5, dist: "multivariate_normal([a*b/4 + 3, b - 4 + c^3/100, c + a], 1e-4*eye3)"}
        observation: {y: [1, 2, 3]}
    """, "--tolerance", 0.02)  # fmt: skip
    c = np.roots([0.01, -0.03, 0, -6, 26])  # where the narrow part fits exactly
    c = c[c.imag == 0].real
    a, b = 3 - c, 6 - c**3 / 100
    narrow = stats.norm.pdf([a, b, c], 0, 10).prod(0) / np.abs(b / 4 + a / 4 * 0.03 * c**2)
    wide = stats.norm.pdf([1, 2, 3], 0, np.sqrt(125)).prod()
    found = result["estimates"]["c"]
    assert abs(found["value"] - (narrow @ c + wide * 2.4) / (narrow.sum() + wide)) <= found["error"]


@pytest.mark.parametrize("turn", ["2*pi", 6.28])
def test_period_fitted_to_julian_dates(run, turn):
    rng = np.random.default_rng(1)
    days = rng.uniform(0, 60, 30).round(3)
    y = (1.5 * np.sin(2 * np.pi * days / 7.3 + 1) + rng.normal(0, 0.5, 30)).round(3)
    found = run("mmse", f"""
        let: {{t: {(2459000 + days).tolist()}}}
        prior: {{P: "uniform(5, 10)", phase: "uniform(0, {turn})"}}
        likelihood: {{y: "normal(1.5*sin(2*pi*t/P + phase), sd=0.5)"}}
        observation: {{y: {y.tolist()}}}
    """)["estimates"]  # fmt: skip
    period, phase = np.linspace(6.8, 7.8, 201), np.arange(256) * np.pi / 128
    waves = 1.5 * np.sin(2 * np.pi * days / period[:, None, None] + phase[:, None])
    weights = stats.norm.pdf(y, waves, 0.5).prod(2).sum(1)
    mean = np.average(period, weights=weights)
    assert found["P"]["value"] == pytest.approx(mean, abs=1e-8)
    assert found["P"]["sd"] == pytest.approx(np.average((period - mean) ** 2, weights=weights) ** 0.5, rel=1e-6)
    assert abs(found["phase"]["value"] - np.pi) <= found["phase"]["error"]
