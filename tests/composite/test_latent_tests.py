"""Generalised tests and Bayes factors with latent variables, and with priors of both kinds."""

import numpy as np
import pytest
from scipy import stats

POSITIVE = '"flat(0, inf)"'
COUNT = """
    prior: {s: "flat(0, inf)", b: "gamma(shape=16, rate=5)"}
    likelihood: {y: poisson(b*(1 + s))}
    hypotheses: {background: {given: {s: 0}}, signal: {}}
"""
GROUPS, EACH = 5, 4
Y = np.array(
    [
        [9.1, 10.4, 9.8, 8.7],
        [11.2, 10.1, 12, 11.4],
        [10.3, 9.2, 10.9, 10],
        [12.9, 11.8, 12.2, 13.6],
        [12, 12.8, 11.1, 12.4],
    ]
)


def test_a_proper_prior_is_integrated_out_beside_a_flat_one(run):
    result = run("lrt", COUNT + "    observation: {y: 12}\n    test: {at: {s: 2}, alpha: 0.01}")
    assert result["p_value"] == pytest.approx(stats.nbinom.sf(11, 16, 5 / 6))
    assert result["fits"] == {"background": {}, "signal": {"s": pytest.approx(12 / 3.2 - 1)}}
    maximised = run("lrt", COUNT + "    observation: {y: 12}\n    test: {composite: maximize}")
    assert maximised["p_value"] == pytest.approx(1)
    assert result["power"] == pytest.approx(stats.nbinom.sf(stats.nbinom.isf(0.01, 16, 5 / 6), 16, 5 / 8))


def test_independent_rates_are_integrated_apart_over_every_outcome(run):
    result = run(
        "lrt",
        """
        prior: {a: exponential(1), b: exponential(1)}
        likelihood: {first: poisson(a), second: poisson(b)}
        hypotheses: {same: {given: {b: a}}, differ: {}}
        """,
    )
    i, j = np.indices((150, 150))
    same, differ = stats.binom.pmf(i, i + j, 0.5) * (2 / 3) ** (i + j) / 3, 0.5 ** (i + j + 2)
    assert result["type_i"] == pytest.approx(same[differ > same].sum(), rel=1e-7)


def mixed(prior, latent, given, y=Y, test="{}"):
    return f"""
        let: {{g: {np.repeat(range(GROUPS), EACH).tolist()}, x: g > 2}}
        prior: {{tau: {POSITIVE}, s: {POSITIVE}, {prior}}}
        latent: {{u: {{dist: "normal(0, sd=tau)", per: g}}, {latent}}}
        likelihood: {{y: "normal(mu + d*x + u[g], sd=s)"}}
        observation: {{y: {y.ravel().tolist()}}}
        hypotheses: {{h0: {{given: {{{given}}}}}, h1: {{}}}}
        test: {test}
    """


def assert_within_error(result, name, value, share):
    assert result[name] == pytest.approx(value, abs=1.3 * result["error"][name])
    assert result["error"][name] < share * value


@pytest.mark.parametrize(
    ("prior", "latent"), [("mu: flat, d: flat", ""), ("", "mu: flat, d: flat")], ids=["ML", "REML"]
)
def test_a_variance_at_zero_has_the_p_value_of_the_f_test(run, prior, latent):
    """In a balanced design either ratio rises with F, once it is above 1."""
    means = Y.mean(1)
    between = EACH * (3 * means[:3].var() + 2 * means[3:].var()) / (GROUPS - 2)
    result = run("lrt", mixed(prior, latent, "tau: 0"), "--tolerance", 0.03)
    assert_within_error(result, "p_value", stats.f.sf(between / Y.var(1, ddof=1).mean(), 3, 15), 0.15)


def test_few_clusters_have_the_p_value_and_power_of_the_t_test_on_their_means(run):
    """That is so where the clusters differ so much that no fit of their variance is 0."""
    y, at = Y + 40 * np.array([[1], [-1], [0], [2], [4]]), "{at: {mu: 0, d: 300, tau: 100, s: 1}}"
    result = run("lrt", mixed("mu: flat, d: flat", "", "d: 0", y, at), "--tolerance", 0.03)
    assert_within_error(result, "p_value", stats.ttest_ind(y.mean(1)[:3], y.mean(1)[3:]).pvalue, 0.15)
    assert result["p_value_wilks"] < result["p_value"] / 3
    assert_within_error(result, "power", stats.ncf.sf(stats.f.isf(0.05, 1, 3), 1, 3, 9 * 6 / 5), 0.2)


def test_a_tolerance_tightens_a_calibration(run):
    loose, tight = (run("lrt", mixed("mu: flat, d: flat", "", "d: 0"), "--tolerance", t) for t in (0.08, 0.02))
    assert tight["error"]["p_value"] < loose["error"]["p_value"] / 2


def test_restricted_likelihoods_with_other_fixed_effects_are_not_compared(run):
    result = run("lrt", mixed("", "mu: flat, d: flat", "d: 0"))
    assert (
        result["status"] == "invalid"
        and "`d` is a flat latent variable under some hypotheses only" in result["message"]
    )


def test_a_few_counts_with_a_latent_background_are_listed(run):
    result = run(
        "lrt",
        """
        prior: {p: "flat(0.1, 1)"}
        latent: {busy: bernoulli(0.2)}
        likelihood: {y: "binomial(6, p*(1 + busy)/2)", z: bernoulli(0.3 + 0.4*busy)}
        observation: {y: 6, z: 0}
        hypotheses: {low: {given: {p: 0.1}}, high: {}}
        """,
    )
    y, z, p = np.arange(7)[:, None, None], np.arange(2)[:, None], np.linspace(0.1, 1, 901)
    masses = sum(
        chance * stats.binom.pmf(y, 6, p * (1 + busy) / 2) * stats.bernoulli.pmf(z, 0.3 + 0.4 * busy)
        for busy, chance in enumerate((0.8, 0.2))
    )
    ratios = masses.max(2) / masses[..., 0]
    assert result["p_value"] == pytest.approx(masses[..., 0][ratios >= ratios[6, 0] * (1 - 1e-9)].sum())


def by_covariance(between, cov="vb + vw*eye(4)", test="{}"):
    return f"""
        prior: {{m: flat, vb: "{between}", vw: {POSITIVE}}}
        likelihood: {{y: "multivariate_normal(mean=m*ones(4), cov={cov})"}}
        observation: {{y: {(Y - 0.6 * Y.mean(1, keepdims=True)).tolist()}}}
        hypotheses: {{h0: {{given: {{vb: 0}}}}, h1: {{}}}}
        test: {test}
    """


@pytest.mark.parametrize("cov", ["vb + vw*eye(4)", "vw^2*eye(4) + 3*vb^2"])
def test_effects_that_are_written_as_a_covariance_have_the_laws_of_the_f_test(run, cov):
    result = run("lrt", by_covariance("flat(0, inf)", cov, "{at: {m: 0, vb: 1, vw: 1}}"))
    null, gain = stats.f(GROUPS - 1, GROUPS * (EACH - 1)), 1 + EACH * (3 if "^" in cov else 1)
    assert_within_error(result, "p_value", null.sf(0.16 * EACH * Y.mean(1).var(ddof=1) / Y.var(1, ddof=1).mean()), 0.1)
    assert_within_error(result, "power", null.sf(null.isf(0.05) / gain), 0.1)


def test_a_covariance_that_may_be_negative_is_tested_on_both_sides(run):
    result = run("lrt", by_covariance("flat"), "--tolerance", 0.05)

    def log_ratio(f):
        between, within = f * (GROUPS - 1), GROUPS * (EACH - 1)
        size = GROUPS * EACH
        return (size * np.log((between + within) / size) - GROUPS * np.log(between / GROUPS)) / 2

    null = stats.f(GROUPS - 1, GROUPS * (EACH - 1))
    ratios = log_ratio(null.ppf((np.arange(20_000) + 0.5) / 20_000))
    seen = log_ratio(0.16 * EACH * Y.mean(1).var(ddof=1) / Y.var(1, ddof=1).mean())
    assert_within_error(result, "p_value", (ratios > seen).mean(), 0.3)
