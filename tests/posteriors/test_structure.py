"""Posteriors that their structure makes smaller: independent blocks, predictions, and cells between flat kinks."""

import itertools

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

HIDDEN_PEAK = """
    prior: {x: "normal(0, sd=2)", z: "gamma(3, rate=1)"}
    likelihood:
      y: {mixture: [{weight: 0.5, dist: "normal(0, sd=30)"}, {weight: 0.5, dist: "normal(x^3 + x, sd=0.001)"}]}
      k: poisson(z*exp(%g*x))
    observation: {y: 10, k: 2}
"""
LIVES = np.array([41.0, 58, 73, 96, 120])
NEXT_LIFE = f"""
    prior: {{mu: flat, s: "log_uniform(0, inf)", next: "lognormal(mu, sigma=s)"}}
    likelihood: {{life: "lognormal(mu, sigma=s)"}}
    observation: {{life: {LIVES.tolist()}}}
    derived: {{lasts: next > 100}}
"""


def assert_within_error(found, exact, most):
    assert np.all(np.abs(np.subtract(found["value"], exact)) <= found["error"]) and np.max(found["error"]) < most


@pytest.mark.parametrize("coupling", [0, 0.05])
def test_second_unknown_does_not_hide_a_narrow_peak(run, coupling):
    def weighted(x):
        rate = np.exp(coupling * x)
        noise = stats.norm.pdf(10, 0, 30) + stats.norm.pdf(10, x**3 + x, 0.001)
        return stats.norm.pdf(x, 0, 2) * noise * rate**2 / (1 + rate) ** 5 * np.array([1, x])

    total, moment = integrate.quad_vec(weighted, -30, 30, points=[1.999, 2, 2.001], epsrel=1e-12)[0]
    assert_within_error(run("mmse", HIDDEN_PEAK % coupling)["estimates"]["x"], moment / total, 1e-7)


def test_entries_of_an_independent_list_keep_their_heavy_tails(run):
    totals = np.array([20.0, 30, 44, 52, 70])
    result = run("mmse", f"""
        prior: {{m: {{dist: "inverse_gamma(1.1, 1)", size: 5}}}}
        likelihood: {{t: "exponential(mean=m)"}}
        observation: {{t: {totals.tolist()}}}
        derived: {{rate: 1/m, first_is_less: "m[0] < m[1]"}}
    """)  # fmt: skip
    law, found = stats.invgamma(2.1, scale=1 + totals), result["estimates"]
    assert_within_error(found["m"], law.mean(), 1e-8)
    assert found["m"]["sd"] == pytest.approx(law.std(), rel=1e-9)
    assert found["rate"]["value"] == pytest.approx(2.1 / (1 + totals), rel=1e-10)
    assert_within_error(found["first_is_less"], stats.betaprime(2.1, 2.1).sf(21 / 31), 1e-7)
    assert result["covariance"]["matrix"] == pytest.approx(np.diag(law.var()), rel=1e-9)
    assert result["log_evidence"] == pytest.approx(stats.lomax.logpdf(totals, 1.1).sum(), rel=1e-11)


def test_prediction_without_a_mean_leaves_everything_else(run):
    logs, result = np.log(LIVES), run("mmse", NEXT_LIFE)
    law, found = stats.t(4, logs.mean(), logs.std(ddof=1) * np.sqrt(1.2)), result["estimates"]
    assert (result["status"], result["reason"], found["next"]["value"]) == ("no_answer", "no_mean", None)
    quantiles = np.exp(law.ppf([0.5, 0.025, 0.975]))
    assert np.abs([found["next"]["median"], *found["next"]["interval"]] - quantiles).max() < 1e-5
    assert_within_error(found["mu"], logs.mean(), 1e-8)
    assert_within_error(found["lasts"], law.sf(np.log(100)), 1e-8)


def test_predicted_counts_and_their_covariance_with_the_rate(run):
    result = run("mmse", """
        prior: {rate: "gamma(2, rate=1)", next: "poisson(rate*[1, 30])"}
        likelihood: {k: poisson(rate)}
        observation: {k: [4, 7]}
    """)  # fmt: skip
    exposures, found = np.array([1, 30]), result["estimates"]["next"]
    law = stats.nbinom(13, 3 / (3 + exposures))
    assert found["value"] + found["sd"] == pytest.approx([*law.mean(), *law.std()], rel=1e-10)
    assert [found["median"], *np.transpose(found["interval"]).tolist()] == law.ppf([[0.5], [0.025], [0.975]]).tolist()
    assert result["covariance"]["matrix"][0][1:] == pytest.approx(exposures * 13 / 9, rel=1e-9)


def test_order_constraint_keeps_its_digits(run):
    found = run("mmse", """
        prior: {p: {dist: "uniform(0, 1)", size: 3}}
        likelihood: {rises: "bernoulli(p[0] < p[1] and p[1] < p[2])"}
        observation: {rises: 1}
    """)["estimates"]["p"]  # fmt: skip
    law = stats.beta([1, 2, 3], [3, 2, 1])  # the order statistics of three uniform values
    assert_within_error(found, law.mean(), 1e-6)
    assert np.abs(found["median"] - law.median()).max() <= max(found["quantile_error"]) < 1e-4


def test_kinks_at_an_angle(run):
    x, y = np.arange(4.0), np.array([1.3, 1.1, 2.6, 2.2])
    found = run("mmse", f"""
        prior: {{a: flat, b: flat}}
        likelihood: {{y: "laplace(a + b*{x.tolist()}, 0.6)"}}
        observation: {{y: {y.tolist()}}}
    """)["estimates"]  # fmt: skip
    nodes, weights = np.polynomial.legendre.leggauss(40)

    def rule(kinks):
        edges = np.unique([*kinks, min(kinks) - 12, max(kinks) + 12])
        halves = np.diff(edges)[:, None] / 2
        return (edges[:-1, None] + halves * (1 + nodes)).ravel(), (halves * weights).ravel()

    sums = np.zeros(3)
    crossings = [(y[i] - y[j]) / (x[i] - x[j]) for i, j in itertools.combinations(range(4), 2)]
    for b, weight in zip(*rule(crossings), strict=True):
        a, inner = rule(y - b * x)
        masses = weight * inner * np.exp(-np.abs(y - a[:, None] - b * x).sum(1) / 0.6)
        sums += masses.sum(), masses @ a, masses.sum() * b
    for name, exact in zip("ab", sums[1:] / sums[0], strict=True):
        assert_within_error(found[name], exact, 1e-7)


def test_poles_and_bumps_of_derived_quantities(run):
    found = run("mmse", """
        prior: {a: "normal(0, sd=1)", b: "gamma(3, rate=1)"}
        likelihood: {k: "poisson(b + 0*sin(a))", y: "logistic(a - b, 1e9)"}
        observation: {k: 2, y: 0}
        derived: {root: 1/sqrt(abs(a)), steep: 2^(b/(a + 6)), bump: b + exp(-((a - 0.7533)/0.0002)^2)}
    """)["estimates"]  # fmt: skip
    assert_within_error(found["root"], special.gamma(0.25) / 2**0.25 / np.sqrt(np.pi), 1e-6)
    assert found["root"]["sd"] == "inf" and found["steep"]["value"] is None
    width = 0.0002 / np.sqrt(2)
    bump = 2.5 + width * np.sqrt(2 * np.pi) * stats.norm.pdf(0.7533, 0, np.hypot(1, width))
    assert_within_error(found["bump"], bump, 1e-8)


def test_event_with_a_narrow_bump(run):
    found = run("mmse", """
        prior: {a: "normal(0, sd=1)", b: "gamma(3, rate=1)"}
        likelihood: {y: "logistic(a*b, 1e12)"}
        observation: {y: 0}
        derived: {high: a + 20*exp(-((a - 0.2533)/0.00024)^2) > 1.2}
    """)["estimates"]["high"]  # fmt: skip
    low, high = (
        optimize.brentq(lambda a: a + 20 * np.exp(-(((a - 0.2533) / 0.00024) ** 2)) - 1.2, 0.2533, end, xtol=1e-15)
        for end in (0.25, 0.26)
    )
    assert_within_error(found, special.ndtr(-1.2) + special.ndtr(high) - special.ndtr(low), 1e-7)


def test_curved_pole_costs_only_its_own_mean(run):
    result = run("mmse", """
        prior: {a: "normal(0, sd=1)", b: "gamma(3, rate=1)", c: "beta(2, 2)"}
        likelihood: {y: "logistic(a*b*c, 1e9)"}
        observation: {y: 0}
        derived: {d: "abs(a*b - c)^-0.9"}
    """)  # fmt: skip
    assert result["status"] == "ok" and result["estimates"]["d"]["value"] is None
    assert_within_error(result["estimates"]["b"], 3, 1e-5)


def test_total_that_diverges_along_a_bent_ridge(run):
    # As the ratio nears 1 the curve becomes a line, and both of its amplitudes grow without bound.
    result = run("mmse", """
        let: {age: [1, 1.5, 2.5, 4, 5, 7, 9.5, 12, 15.5, 22.5]}
        prior: {top: "flat(0, inf)", rise: "flat(0, inf)", ratio: "uniform(0.5, 1)"}
        likelihood: {length: "normal(top - rise*ratio^age, sd=0.07)"}
        observation: {length: [1.8, 1.85, 2.02, 2.2, 2.2, 2.4, 2.45, 2.5, 2.6, 2.65]}
    """)  # fmt: skip
    assert result["reason"] == "improper_posterior" and "ratio goes to 1" in result["message"]


def test_effects_that_run_off_with_their_spread_have_no_mean(run):
    # A group with no successes fits any very low effect, and a half-Cauchy spread has no mean.
    result = run("mmse", """
        prior: {tau: half_cauchy(1), u: {dist: "normal(0, sd=tau)", size: 2}}
        likelihood: {k: "binomial(3, logit=u)"}
        observation: {k: [0, 0]}
    """)  # fmt: skip
    assert result["reason"] == "no_mean" and result["estimates"]["u"]["value"] is None


@pytest.mark.parametrize(
    "written",
    ['{dist: "lognormal(1.3, sigma=tau)", size: 5}',
     '{pdf: "exp(-(log(r) - 1.3)^2/(2*tau^2))/(r*tau*sqrt(2*pi))", support: [0, inf], size: 5}'],
)  # fmt: skip
def test_funnel_is_removed_from_a_family_or_a_formula(run, written):
    counts = np.array([3, 4, 4, 5, 3])
    found = run("mmse", f"""
        prior: {{tau: half_normal(1), r: {written}}}
        likelihood: {{k: poisson(r + 1e-30*sum(r))}}  # which ties the entries, so that they are sampled
        observation: {{k: {counts.tolist()}}}
    """)["estimates"]["tau"]  # fmt: skip
    tau, z = (np.arange(400) + 0.5) / 100, np.linspace(-7, 7, 701)
    chances = stats.poisson.pmf(counts[:, None, None], np.exp(1.3 + tau[:, None] * z)) @ stats.norm.pdf(z)
    exact = np.average(tau, weights=stats.halfnorm.pdf(tau) * chances.prod(0))
    assert abs(found["value"] - exact) <= 1.3 * found["error"] <= 0.04 * found["sd"]


def test_one_sided_bound_runs_to_the_end_of_the_range(run):
    result = run("mmse", """
        prior: {p: "beta(1, 1)"}
        likelihood: {k: "binomial(10, p)"}
        observation: {k: 0}
        side: upper
    """)  # fmt: skip
    assert result["estimates"]["p"]["interval"] == [0, pytest.approx(stats.beta(1, 11).ppf(0.95))]


def test_sampled_moments_that_only_just_exist(run):
    totals = np.array([20.0, 30, 44])
    result = run("mmse", f"""
        prior: {{m: {{dist: "log_uniform(0, inf)", size: 3}}, c: "lognormal(0, sigma=0.1)"}}
        likelihood: {{t: "gamma(shape=2.1, scale=m*c)"}}
        observation: {{t: {totals.tolist()}}}
    """)  # fmt: skip
    # m c is inverse gamma, and independent of c, whose law stays its prior.
    mean, square = (stats.invgamma(2.1).moment(k) * (totals * np.exp(0.005 * k)) ** k for k in (1, 2))
    found = result["estimates"]["m"]
    assert np.all(np.abs(found["value"] - mean) <= 1.5 * np.array(found["error"]))
    assert found["sd"] == pytest.approx(np.sqrt(square - mean**2), rel=0.12)  # 3 standard errors at most


@pytest.mark.parametrize(
    ("feature", "area"), [("exp(-((y - 4.6)/0.001)^2)", 0.001 * np.pi**0.5), ("(abs(y - 4.6) < 0.001)", 0.002)]
)
def test_a_thin_feature_counts_beside_a_normal_factor(run, feature, area):
    spec = f"""
        prior: {{y: exponential(mean=2), v: 'normal(0, sd=1)'}}
        likelihood: {{k: 'normal(v, sd=1)'}}
        observation: {{k: 1}}
        derived: {{g: '(y + 20*{feature})*v'}}
    """
    exact = (2 + 20 * area * stats.expon.pdf(4.6, scale=2)) / 2
    assert run("mmse", spec)["estimates"]["g"]["value"] == pytest.approx(exact, rel=1e-8)


def test_a_thin_window_counts_in_an_event_of_a_normal_unknown(run):
    spec = """
        prior: {y: 'uniform(0, 1)', v: 'normal(0, sd=1)'}
        likelihood: {k: 'normal(v, var=1)'}
        observation: {k: 0}
        derived: {g: 'v + 20*(abs(y - 0.37) < 0.002) > 1'}
    """
    exact = 0.004 + 0.996 * stats.norm.sf(1, scale=0.5**0.5)
    assert run("mmse", spec)["estimates"]["g"]["value"] == pytest.approx(exact, rel=1e-6)


def test_a_low_bump_counts_beside_a_wide_trend(run):
    spec = """
        prior: {y: 'logistic(0, 1)'}
        likelihood: {k: 'normal(0*y, sd=1)'}
        observation: {k: 0}
        derived: {g: 'y + 2*exp(-((y - 2.2)/0.001)^2)'}
    """
    exact = 0.002 * np.pi**0.5 * stats.logistic.pdf(2.2)
    assert run("mmse", spec)["estimates"]["g"]["value"] == pytest.approx(exact, rel=1e-6)


def test_thin_windows_with_curved_edges(run):
    found = run("mmse", """
        prior: {y: "lognormal(log(2), sigma=0.5)", v: "gamma(3, rate=3)", u: "gamma(4, rate=4)", n: "normal(1, sd=1)"}
        likelihood: {k: "normal(n, sd=1)"}
        observation: {k: 1}
        let: {on_y: abs(y^3 - 54) < 0.001, on_both: abs(y*v - 3) < 0.0001}
        derived:
          by_normal: (y + 20*on_y)*n
          among_three: (y + 20*on_y)*u*v
          both_by_normal: (y + 20*on_both)*n
          both_among_three: (y + 20*on_both)*u
          steps: (y + 20*(y*v > 2.9999) - 20*(y*v > 3.0001))*u
    """)["estimates"]  # fmt: skip
    y, v = stats.lognorm(0.5, scale=2), stats.gamma(3, scale=1 / 3)
    on_y = np.diff(y.cdf(np.cbrt([53.999, 54.001]))).item()
    on_both = integrate.quad(lambda t: y.pdf(t) * (v.cdf(3.0001 / t) - v.cdf(2.9999 / t)), 0, np.inf, epsabs=1e-15)[0]
    for name in ("by_normal", "among_three"):
        assert_within_error(found[name], y.mean() + 20 * on_y, 1e-7)
    assert_within_error(found["both_by_normal"], y.mean() + 20 * on_both, 1e-5)
    for name in ("both_among_three", "steps"):
        assert_within_error(found[name], y.mean() + 20 * on_both, 0.2)


@pytest.mark.parametrize("event", ["-0.3 < m < 0.3", "abs(m) <= 0.3"])
def test_band_of_a_normal_unknown_stays_in_closed_form(run, event):
    y = np.array([0.4, -0.2, 0.9, 0.1, 0.6, 0.3])
    result = run("mmse", f"""
        prior: {{m: flat, s: "log_uniform(0, inf)"}}
        likelihood: {{y: "normal(m, sd=s)"}}
        observation: {{y: {y.tolist()}}}
        derived: {{is_near: "{event}"}}
    """)  # fmt: skip
    exact = np.diff(stats.t.cdf([-0.3, 0.3], 5, y.mean(), stats.sem(y)))[0]
    assert "closed form" in result["method"] and result["estimates"]["is_near"]["value"] == pytest.approx(exact)


def test_rows_reduce_to_sums_of_squares_beside_an_unknown_that_is_not_normal(run):
    x = np.linspace(0, 1, 400)
    y = 3 + 2 * x + np.sin(50 * x)
    text = f"""
        let: {{x: {x.tolist()}}}
        prior: {{a: "uniform(-50, 50)", b: flat}}
        likelihood: {{y: "normal(a + b*x, sd=0.7)"}}
        observation: {{y: {y.tolist()}}}
    """
    (slope, intercept), unscaled = np.polyfit(x, y, 1, cov="unscaled")
    estimates = run("mmse", text)["estimates"]
    assert [estimates[name]["value"] for name in "ba"] == pytest.approx([slope, intercept], rel=1e-9)
    assert [estimates[name]["sd"] for name in "ba"] == pytest.approx(0.7 * np.sqrt(np.diag(unscaled)), rel=1e-9)
