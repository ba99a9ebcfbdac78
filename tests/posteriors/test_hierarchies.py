"""Posteriors whose list of effects is integrated out group by group, against conjugate forms on a grid."""

import numpy as np
import pytest
from scipy import special, stats

EXPOSURES, COUNTS = np.array([9.4, 1.6, 6.3, 12.6, 0.5, 3.1, 1.0, 1.0]), np.array([5, 0, 5, 14, 3, 19, 1, 1])


def agrees(found, exact):
    return np.all(np.abs(np.array(found["value"]) - exact) <= np.array(found["error"]))


def gamma_rates(log_shapes):
    """The weights of a grid of shapes with an exponential prior, the evidence, and each rate's law at each shape."""
    shapes = np.exp(log_shapes)[:, None]
    likelihood = stats.nbinom.pmf(COUNTS, shapes, 1 / (1 + EXPOSURES)).prod(1)
    masses = likelihood * np.exp(log_shapes - shapes[:, 0]) * (log_shapes[1] - log_shapes[0])
    return masses / masses.sum(), masses.sum(), stats.gamma(shapes + COUNTS, scale=1 / (1 + EXPOSURES))


@pytest.mark.parametrize(
    "law", ['dist: "gamma(shape=a, rate=1)"', 'logpdf: "(a - 1)*log(r) - r - lgamma(a)", support: [0, inf]']
)
def test_gamma_rates_as_a_family_or_a_formula(run, law):
    result = run("mmse", f"""
        prior: {{a: exponential(rate=1), r: {{{law}, size: 8}}}}
        likelihood: {{k: "poisson(r*{EXPOSURES.tolist()})"}}
        observation: {{k: {COUNTS.tolist()}}}
        derived: {{root: "sqrt(r[5])", gap: "r[6] - r[7]", is_worse: "r[6] > r[7]"}}
    """)  # fmt: skip
    log_shapes = np.linspace(-6, 3, 400)
    (weights, evidence, rates), found = gamma_rates(log_shapes), result["estimates"]
    mean = weights @ rates.mean()
    assert result["method"].startswith("adaptive quadrature group by group")
    assert agrees(found["a"], weights @ np.exp(log_shapes)) and agrees(found["r"], mean)
    assert max(found["r"]["error"]) < 1e-4
    assert found["r"]["sd"] == pytest.approx(np.sqrt(weights @ rates.moment(2) - mean**2), rel=1e-5)
    assert result["log_evidence"] == pytest.approx(np.log(evidence), abs=result["log_evidence_error"])
    assert weights @ rates.cdf(found["r"]["median"]) == pytest.approx(0.5, abs=0.02)
    root = np.exp(special.gammaln(np.exp(log_shapes) + 19.5) - special.gammaln(np.exp(log_shapes) + 19)) / 4.1**0.5
    assert agrees(found["root"], weights @ root)
    # The last two groups are alike, and yet independent.
    assert abs(found["is_worse"]["value"] - 0.5) < 0.02
    assert found["gap"]["sd"] == pytest.approx(np.sqrt(2 * weights @ rates.var()[:, 6]), rel=0.04)
    between = weights @ (rates.mean()[:, 6] - mean[6]) ** 2
    assert result["covariance"]["matrix"][7][8] == pytest.approx(between, rel=1e-4)


def test_beta_shares_with_mass_where_they_round_to_one(run):
    y = np.array([10, 10, 10, 0, 10, 9, 0, 10])
    result = run("mmse", f"""
        prior: {{k: "gamma(shape=2, rate=10)", p: {{dist: "beta(0.7*k, 0.3*k)", size: 8}}}}
        likelihood: {{y: "binomial(10, p)"}}
        observation: {{y: {y.tolist()}}}
    """)  # fmt: skip
    k = np.exp(np.linspace(-12, 2, 600))[:, None]
    weights = (k * stats.gamma.pdf(k, 2, scale=0.1))[:, 0] * stats.betabinom.pmf(y, 10, 0.7 * k, 0.3 * k).prod(1)
    weights /= weights.sum()
    assert "group by group" in result["method"]
    assert agrees(result["estimates"]["k"], weights @ k[:, 0])
    assert agrees(result["estimates"]["p"], weights @ ((0.7 * k + y) / (k + 10)))


def test_counts_with_an_endless_range(run):
    y = np.array([3, 0, 7, 4, 4, 2])
    found = run("mmse", f"""
        prior: {{lam: "gamma(shape=2, rate=0.1)", n: {{dist: poisson(lam), size: 6}}}}
        likelihood: {{y: "binomial(n, 0.4)"}}
        observation: {{y: {y.tolist()}}}
        derived: {{all: sum(n)}}
    """)["estimates"]  # fmt: skip
    lam = stats.gamma(2 + y.sum(), scale=1 / (0.1 + 0.4 * 6))
    assert agrees(found["lam"], lam.mean()) and agrees(found["n"], y + 0.6 * lam.mean())
    assert found["n"]["sd"] == pytest.approx(np.sqrt(0.6 * lam.mean() + 0.36 * lam.var()) * np.ones(6), rel=1e-5)
    assert agrees(found["all"], y.sum() + 3.6 * lam.mean())


def test_long_list_beside_sampled_unknowns(run):
    """Thinned Poisson counts are Poisson, so each rate has a gamma posterior."""
    arm, y = np.arange(40) % 4, np.random.default_rng(0).poisson(3, 40)
    result = run("mmse", f"""
        let: {{arm: {arm.tolist()}}}
        prior: {{lam: {{dist: "gamma(shape=2, rate=0.5)", size: 4}}, n: {{dist: "poisson(lam[arm])", size: 40}}}}
        likelihood: {{y: "binomial(n, 0.5)"}}
        observation: {{y: {y.tolist()}}}
    """, "--tolerance", 0.03)  # fmt: skip
    means = (2 + np.bincount(arm, y)) / 5.5
    assert result["method"] == "sums group by group, importance sampling"
    assert agrees(result["estimates"]["lam"], means) and agrees(result["estimates"]["n"], y + 0.5 * means[arm])


@pytest.mark.parametrize(
    ("spread", "reason"), [("log_uniform(0, 5)", "improper_posterior"), ("half_cauchy(1)", "no_mean")]
)
def test_groups_that_any_wide_spread_fits(run, spread, reason):
    result = run("mmse", f"""
        prior: {{tau: "{spread}", u: {{dist: "normal(0, sd=tau)", size: 5}}}}
        likelihood: {{k: "binomial(3, logit=u)"}}
        observation: {{k: [0, 3, 0, 3, 3]}}
    """)  # fmt: skip
    assert result["reason"] == reason


def test_one_informative_group_leaves_the_spread_a_mean_and_no_variance(run):
    found = run("mmse", """
        prior: {tau: half_cauchy(1), u: {dist: "normal(0, sd=tau)", size: 5}}
        likelihood: {k: "binomial(3, logit=u)"}
        observation: {k: [0, 3, 0, 3, 1]}
    """)["estimates"]  # fmt: skip
    tau, t = np.exp(np.linspace(-9, 22, 300))[:, None], np.linspace(-36, 36, 3000)
    u = 1e-5 * np.sinh(t)
    prior = stats.norm.pdf(u, 0, tau) * np.gradient(u)
    none, one = special.expit(-u) ** 3, special.expit(u) * special.expit(-u) ** 2
    weights = (tau / (1 + tau**2))[:, 0] * (prior @ none) ** 4 * (prior @ one)
    assert found["tau"]["value"] == pytest.approx(np.average(tau[:, 0], weights=weights), rel=1e-4)
    means = [np.average(prior @ (u * f) / (prior @ f), weights=weights) for f in (none, one)]
    assert found["u"]["value"][::4] == pytest.approx(means, rel=1e-4)
    assert found["tau"]["sd"] == found["u"]["sd"][0] == "inf" and found["u"]["sd"][4] < 3


def test_function_without_a_mean_costs_the_list_nothing(run):
    result = run("mmse", f"""
        prior: {{a: exponential(rate=1), r: {{dist: "gamma(shape=a, rate=1)", size: 8}}}}
        likelihood: {{k: "poisson(r*{EXPOSURES.tolist()})"}}
        observation: {{k: {COUNTS.tolist()}}}
        derived: {{life: "1/r[1]"}}
    """)  # fmt: skip
    weights, _, rates = gamma_rates(np.linspace(-6, 3, 400))
    assert result["estimates"]["life"]["value"] is None and agrees(result["estimates"]["r"], weights @ rates.mean())


@pytest.mark.parametrize("rate", [0.001, 0.01, 0.1, 1])
def test_rounding_at_a_tiny_shape_passes_for_no_mass(run, rate):
    group, t = np.arange(12) % 4, np.random.default_rng(1).weibull(2, 12).round(2)
    result = run("mmse", f"""
        let: {{g: {group.tolist()}}}
        prior: {{k: exponential(rate={rate}), b: {{dist: "normal(0, var=1000)", size: 4}}}}
        likelihood: {{t: "weibull(k, exp(-b[g]/k))"}}
        observation: {{t: {t.tolist()}}}
    """)  # fmt: skip
    k, b = np.linspace(0.02, 12, 600)[:, None, None], np.linspace(-25, 25, 501)[:, None]
    rows = k * t ** (k - 1) * np.exp(b - np.exp(b) * t**k)
    weights = (rows.reshape(600, 501, 3, 4).prod(2) * np.exp(-(b**2) / 2000)).sum(1).prod(1)
    exact = np.average(k.ravel(), weights=weights * np.exp(-rate * k.ravel()))
    assert "group by group" in result["method"] and "sampling" not in result["method"]
    assert result["estimates"]["k"]["value"] == pytest.approx(exact, rel=1e-5)


def test_three_effects_beside_two_unknowns_are_integrated(run):
    """Errors in a covariate make a long curved ridge, along which chains don't mix under wide priors."""
    result = run("mmse", """
        prior: {a: "normal(0, sd=100)", b: "normal(0, sd=30)", x: "normal([10, 30, 45], sd=4)"}
        likelihood: {y: "binomial(60, logit=a + b*x)"}
        observation: {y: [15, 31, 44]}
    """)  # fmt: skip
    nodes, weights = special.roots_hermitenorm(200)
    x = np.array([10, 30, 45])[:, None] + 4 * nodes
    middle, b = np.meshgrid(np.linspace(-4, 4, 101), np.linspace(-0.05, 0.6, 261))
    a = middle - 28 * b
    chances = stats.binom.pmf([[15], [31], [44]], 60, special.expit(a[..., None, None] + b[..., None, None] * x))
    masses = (chances @ weights).prod(-1) * stats.norm.pdf(a, 0, 100) * stats.norm.pdf(b, 0, 30)
    assert "sampling" not in result["method"]
    assert result["estimates"]["b"]["value"] == pytest.approx(np.average(b, weights=masses), rel=1e-4)


def test_effects_beside_a_hierarchy_of_scalars(run):
    """The second scalar is non-centred by the curvature of a likelihood that holds the groups' integrals."""
    result = run("mmse", """
        prior: {m: "normal(0, sd=1)", w: "logistic(m, 0.5)", r: {dist: "gamma(2, rate=1)", size: 4}}
        likelihood: {k: "poisson(r*exp(w))"}
        observation: {k: [2, 3, 4, 7]}
    """)  # fmt: skip
    m, w = np.linspace(-7, 7, 281)[:, None], np.linspace(-6, 8, 281)
    masses = stats.nbinom.pmf([[2], [3], [4], [7]], 2, special.expit(-w)).prod(0)
    masses = masses * (stats.norm.pdf(m) * stats.logistic.pdf(w, m, 0.5)).sum(0)
    assert "group by group" in result["method"]
    assert result["estimates"]["w"]["value"] == pytest.approx(np.average(w, weights=masses), rel=1e-6)
