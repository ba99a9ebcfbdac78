"""Marginal likelihoods that are integrated group by group, against closed forms and plain grids."""

import numpy as np
import pytest
from scipy import optimize, special, stats

RNG = np.random.default_rng(3)
GROUP = np.repeat(np.arange(12), 3)
COUNTS = RNG.poisson(np.exp(1 + RNG.normal(0, 0.8, 12))[GROUP])
READINGS = (RNG.laplace(0, 2, 12)[GROUP] + RNG.normal(0, 1, 36)).round(2)


def fitted(log_likelihood, start):
    found = optimize.minimize(
        lambda x: -log_likelihood(*x), start, method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-11}
    )
    return found.x, -found.fun


def fit(run, prior, latent, law, values):
    return run("ml", f"""
        let: {{g: {GROUP.tolist()}}}
        prior: {{{prior}}}
        latent: {{{latent}}}
        likelihood: {{y: "{law}"}}
        observation: {{y: {values.tolist()}}}
    """)  # fmt: skip


def check(result, names, log_likelihood):
    found = [result["estimates"][name]["value"] for name in names]
    exact, top = fitted(log_likelihood, np.round(found, 2))
    assert found == pytest.approx(exact, abs=2e-6)
    assert result["log_likelihood"] == pytest.approx(top, abs=1e-8)
    return exact


def test_normal_effects_in_counts(run):
    z = np.linspace(-8, 8, 321)
    weights = stats.norm.pdf(z)

    def by_node(a, tau):
        return stats.poisson.pmf(COUNTS.reshape(12, 3, 1), np.exp(a + tau * z)).prod(1) * weights / weights.sum()

    effects = 'u: {dist: "normal(0, sd=tau)", size: 12}'
    result = fit(run, 'a: flat, tau: "flat(0, inf)"', effects, "poisson(exp(a + u[g]))", COUNTS)
    a, tau = check(result, ["a", "tau"], lambda *x: np.log(by_node(*x).sum(1)).sum())
    assert result["latent"]["u"]["value"] == pytest.approx(
        by_node(a, tau) @ (tau * z) / by_node(a, tau).sum(1), abs=1e-5
    )


def test_gamma_frailties(run):
    totals = COUNTS.reshape(12, 3).sum(1)

    def log_likelihood(m, k):
        split = stats.multinomial.logpmf(COUNTS.reshape(12, 3), totals, [1 / 3] * 3)
        return (stats.nbinom.logpmf(totals, k, k / (k + 3 * m)) + split).sum()

    effects = 'z: {dist: "gamma(shape=k, rate=k)", size: 12}'
    result = fit(run, 'm: "flat(0, inf)", k: "flat(0, inf)"', effects, "poisson(m*z[g])", COUNTS)
    m, k = check(result, "mk", log_likelihood)
    assert result["latent"]["z"]["value"] == pytest.approx((k + totals) / (k + 3 * m), rel=1e-5)


def test_effects_with_a_kink(run):
    rows = READINGS.reshape(12, 3)

    def log_likelihood(a, b):
        """A Laplace effect plus a normal mean has a density of two exponentially modified halves."""
        d, s = rows.mean(1) - a, 3**-0.5
        within = stats.norm.logpdf(rows - rows.mean(1, keepdims=True)).sum() - 12 * stats.norm.logpdf(0, 0, s)
        return within + np.log(sum(stats.exponnorm.pdf(side * d, b / s, scale=s) for side in (1, -1)) / 2).sum()

    effects = 'u: {dist: "laplace(0, b)", size: 12}'
    check(fit(run, 'a: flat, b: "flat(0, inf)"', effects, "normal(a + u[g], sd=1)", READINGS), "ab", log_likelihood)


def test_several_kinks_in_a_group_are_refused_before_the_search(run, monkeypatch):
    monkeypatch.delattr("estcli.solvers.mode.maximize")
    effects = 'u: {dist: "normal(0, sd=s)", size: 12}'
    result = fit(run, 'a: flat, s: "flat(0, inf)"', effects, "laplace(a + u[g], 1)", READINGS)
    assert result["status"] == "not_converged" and "several kinks" in result["message"]


def test_hidden_counts_with_an_endless_range(run):
    seen = np.random.default_rng(1).binomial(np.random.default_rng(2).poisson(30, 12)[GROUP], 0.6)
    n = np.arange(120)

    def log_likelihood(lam, p):
        return np.log(stats.binom.pmf(seen.reshape(12, 3, 1), n, p).prod(1) @ stats.poisson.pmf(n, lam)).sum()

    result = fit(
        run, 'lam: "flat(0, inf)", p: "flat(0, 1)"', "n: {dist: poisson(lam), size: 12}", "binomial(n[g], p)", seen
    )
    found = [result["estimates"][name]["value"] for name in ("lam", "p")]
    exact, top = fitted(log_likelihood, found)
    assert found == pytest.approx(exact, rel=1e-5) and result["log_likelihood"] == pytest.approx(top, abs=1e-8)


def test_crossed_effects_are_sampled_within_their_error(run):
    y = np.array([3, 9, 1, 6])
    result = run("ml", f"""
        prior: {{a: flat}}
        latent: {{u: {{dist: "normal(0, sd=0.5)", size: 2}}, v: {{dist: "normal(0, sd=0.7)", size: 2}}}}
        likelihood: {{y: "poisson(exp(a + u[[0, 0, 1, 1]] + v[[0, 1, 0, 1]]))"}}
        observation: {{y: {y.tolist()}}}
    """)  # fmt: skip
    z, weights = special.roots_hermitenorm(60)

    def log_likelihood(a):
        given_u = stats.poisson.pmf(y[:, None, None], np.exp(a + 0.5 * z[:, None] + 0.7 * z))
        return np.log(
            weights @ (((given_u[0] * weights) @ given_u[2].T) * ((given_u[1] * weights) @ given_u[3].T)) @ weights
        )

    found = result["estimates"]["a"]
    assert abs(found["value"] - fitted(log_likelihood, [1.3])[0][0]) <= found["error"] + 1e-7 < 0.02
