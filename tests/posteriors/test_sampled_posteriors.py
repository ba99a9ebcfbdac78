"""Importance sampling and Markov chains, against conjugate forms and one-dimensional integrals."""

import numpy as np
import pytest
from scipy import linalg, special, stats

from estcli.inference.montecarlo import leapfrog
from estcli.inference.montecarlo.density import Density
from estcli.numerics.diagnostics import pareto_k, r_hat


def rates(counts):
    """The matrix hides that they are independent, so they are sampled."""
    return f"""
        prior: {{rate: {{dist: "gamma(0.7, rate=1)", size: {len(counts)}}}}}
        likelihood: {{k: poisson((eye({len(counts)}) + 1e-30) @ rate)}}
        observation: {{k: {counts.tolist()}}}
    """


@pytest.mark.parametrize(("size", "method"), [(5, "importance sampling"), (60, "Hamiltonian Monte Carlo")])
def test_skewed_rates(run, size, method):
    counts = np.arange(size) % 3
    result, law = run("mmse", rates(counts)), stats.gamma(0.7 + counts, scale=0.5)
    rate = {name: np.array(field) for name, field in result["estimates"]["rate"].items()}
    assert result["method"] == method
    assert np.all(rate["error"] <= 0.03 * rate["sd"])
    assert np.all(np.abs(rate["value"] - law.mean()) <= 1.5 * rate["error"])  # 4.5 standard errors
    assert rate["sd"] == pytest.approx(law.std(), rel=0.07)
    assert result["log_evidence"] == pytest.approx(stats.nbinom.logpmf(counts, 0.7, 0.5).sum(), abs=0.1)


def test_seed_and_tolerance(run):
    text = rates(3 + np.arange(4))
    first, again, other, finer = (
        run("mmse", text, *options)["estimates"]["rate"] for options in ([], [], ["--seed", 1], ["--tolerance", 0.0025])
    )
    assert first == again and first["value"] != other["value"]
    assert np.all(np.array(finer["error"]) <= 0.0075 * np.array(finer["sd"]))


def test_centred_hierarchy_with_a_funnel(run):
    counts = np.array([3, 5, 4, 2, 4, 6, 3, 4])
    result = run("mmse", f"""
        prior: {{tau: half_normal(1), z: {{dist: "normal(1.3, sd=tau)", size: 8}}}}
        likelihood: {{k: poisson(exp(z + 1e-30*sum(z)))}}  # which ties the entries, so that they are sampled
        observation: {{k: {counts.tolist()}}}
    """)  # fmt: skip
    tau, z = (np.arange(400) + 0.5) / 100, np.linspace(-7, 7, 701)
    chances = stats.poisson.pmf(counts[:, None, None], np.exp(1.3 + tau[:, None] * z)) @ stats.norm.pdf(z)
    exact, found = np.average(tau, weights=stats.halfnorm.pdf(tau) * chances.prod(0)), result["estimates"]["tau"]
    assert abs(found["value"] - exact) <= 1.3 * found["error"] <= 0.04 * found["sd"]


def test_separate_modes_get_their_own_weights(run):
    result = run("mmse", """
        prior: {a: "laplace(0.5, 2)", rate: {dist: "gamma(2, rate=1)", size: 4}}
        likelihood: {y: "normal(a^2, sd=0.3)", k: poisson(rate)}
        observation: {y: 9, k: [1, 2, 3, 4]}
    """)  # fmt: skip
    a, found = np.linspace(-4, 4, 8001), result["estimates"]["a"]
    exact = np.average(a, weights=stats.laplace.pdf(a, 0.5, 2) * stats.norm.pdf(9, a**2, 0.3))
    assert abs(found["value"] - exact) <= 1.3 * found["error"] <= 0.04 * found["sd"]


def test_too_many_discrete_values_to_list(run):
    result = run("mmse", """
        prior: {on: {dist: bernoulli(0.3), size: 26}}
        likelihood: {y: "normal(sum(on), sd=2)"}
        observation: {y: 13}
        derived: {count: sum(on)}
    """)  # fmt: skip
    k, count = np.arange(27), result["estimates"]["count"]
    log_weights = stats.binom.logpmf(k, 26, 0.3) + stats.norm.logpdf(13, k, 2)
    assert abs(count["value"] - special.softmax(log_weights) @ k) <= 1.3 * count["error"] <= 0.05 * count["sd"]
    assert result["log_evidence"] == pytest.approx(special.logsumexp(log_weights), abs=0.05)


def test_chains_that_cannot_mix_give_no_result(run):
    result = run("mmse", """
        prior: {s: {pmf: {-1: 0.5, 1: 0.5}, size: 24}}
        likelihood: {y: "normal(s[1:]*s[:23], sd=0.2)"}
        observation: {y: ones(23)}
    """)  # fmt: skip
    assert result["status"] == "not_converged"


@pytest.mark.parametrize("k", [0.2, 0.7, 1.2])
def test_pareto_k_finds_the_shape(k):
    assert pareto_k(stats.genpareto(k).rvs(100_000, random_state=1)) == pytest.approx(k, abs=0.15)


def test_r_hat_sees_one_chain_apart_in_place_or_in_spread():
    draws = np.random.default_rng(0).normal(size=(500, 8, 3))
    draws[:, 0] = draws[:, 0] * [1, 1, 3] + [0, 1, 0]
    assert (r_hat(draws) > 1.02).tolist() == [False, True, True]


def test_heavy_tail_keeps_its_mean_and_loses_its_variance(run):
    result = run("mmse", """
        prior: {x: "student_t(1.8, 3, 1)", rate: {dist: "gamma(2, rate=1)", size: 4}}
        likelihood: {k: poisson(rate)}
        observation: {k: [1, 2, 3, 4]}
    """)["estimates"]["x"]  # fmt: skip
    assert abs(result["value"] - 3) <= 1.3 * result["error"] and result["sd"] == "inf"
    assert result["interval"] == pytest.approx(stats.t(1.8, 3).interval(0.95), abs=0.3)


def test_hierarchy_whose_entries_the_data_couple(run):
    y = np.array([0.4, 1.9, 1.2, 2.8, 2.1, 0.3, 1.0, 2.6])
    result = run("mmse", f"""
        prior: {{tau: half_normal(1), step: {{dist: "normal(0.1, sd=tau)", size: 8}}}}
        likelihood: {{y: {{logpdf: "-2*abs(y - cumsum(step))^2 - log(pi/2)/2"}}}}
        observation: {{y: {y.tolist()}}}
    """)  # fmt: skip
    tau, t = (np.arange(300) + 0.5) / 60, np.arange(1, 9)
    marginals = [stats.multivariate_normal.pdf(y, 0.1 * t, x**2 * np.minimum.outer(t, t) + np.eye(8) / 4) for x in tau]
    weights, found = stats.halfnorm.pdf(tau) * marginals, result["estimates"]["tau"]
    assert abs(found["value"] - np.average(tau, weights=weights)) <= 1.3 * found["error"] <= 0.04 * found["sd"]
    assert result["log_evidence"] == pytest.approx(np.log(weights.sum() / 60), abs=0.03)


def test_chains_step_along_many_endless_counts(run):
    y = np.array([25.0, 31, 38, 22, 30, 41, 28, 35])
    found = run("mmse", f"""
        prior: {{n: {{dist: poisson(30), size: 8}}}}
        likelihood: {{y: "normal(n, sd=4)"}}
        observation: {{y: {y.tolist()}}}
    """, "--tolerance", 0.02)["estimates"]["n"]  # fmt: skip
    n = np.arange(100)
    exact = special.softmax(stats.poisson.logpmf(n, 30) + stats.norm.logpdf(y[:, None], n, 4), axis=1) @ n
    assert np.all(np.abs(found["value"] - exact) <= 1.3 * np.array(found["error"]))


@pytest.fixture
def jointly(monkeypatch):
    """The sampler gets a list that would otherwise be integrated out entry by entry."""
    monkeypatch.setattr("estcli.inference.normalize._is_worth_eliminating", lambda *_: False)


@pytest.mark.usefixtures("jointly")
def test_importance_sampling_grows_into_the_neck_of_a_ridge(run):
    """Where the three exposures nearly agree, the slope is almost free, in a long and thin neck."""
    found = run("mmse", """
        prior: {a: "normal(0, var=1000)", b: "normal(0, var=1000)", x: "normal([12, 27, 42], sd=9)"}
        likelihood: {y: "binomial([48, 34, 21], logit=a + b*x)"}
        observation: {y: [21, 20, 15]}
    """)["estimates"]["b"]  # fmt: skip
    # Given a and b the exposures are independent, and each logit is normal.
    u, logits = np.linspace(-6, 6, 240), np.linspace(-5, 5, 1501)
    b, centre = 0.02 * np.sinh(u)[:, None], 0.25 * np.sinh(np.linspace(-6, 6, 200))
    a, weights = centre - 27 * b, np.cosh(u)[:, None] * np.hypot(0.25, centre)
    weights = weights * stats.norm.pdf(a, 0, 1000**0.5) * stats.norm.pdf(b, 0, 1000**0.5)
    for n, y, x in ((48, 21, 12), (34, 20, 27), (21, 15, 42)):
        chances = stats.binom.pmf(y, n, special.expit(logits))
        for row, slope in enumerate(b.ravel()):
            z = (logits[::3] - (a[row] + slope * x)[:, None]) / max(9 * abs(slope), 0.015)
            weights[row] *= np.exp(-(z**2) / 2) @ chances[::3] / max(9 * abs(slope), 0.015)
    exact = np.average(b.ravel(), weights=weights.sum(1))
    sd = np.average((b.ravel() - exact) ** 2, weights=weights.sum(1)) ** 0.5
    assert abs(found["value"] - exact) <= found["error"] <= 0.04 * found["sd"]
    assert abs(found["sd"] - sd) <= found["sd_error"] < 0.15 * sd


@pytest.mark.parametrize(
    ("priors", "tie", "has_variance"),
    [
        ('x: "student_t(3.5)", w: "laplace(x^2, 0.5)"', "0", False),
        ('x: "student_t(3.9)", w: {logpdf: "-log(cosh(w - x^2)) - log(pi)"}', "0", False),
        ('x: "student_t(0.7)", w: "student_t(0.7, 0, 5)"', "w - x^2", True),
        ('x: "student_t(0.5)", w: "student_t(0.5, 0, 5)"', "w - x^2", False),
    ],
)
@pytest.mark.usefixtures("jointly")
def test_variance_along_a_curve(run, priors, tie, has_variance):
    """w is about x^2, so it needs a fourth moment of x. A tie leaves x a tail of index 3 df + 2, and 3.5 is too few."""
    found = run("mmse", f"""
        prior: {{{priors}, r: {{dist: "gamma(2, rate=1)", size: 3}}}}
        likelihood: {{k: "poisson(r*(2 + tanh(w - x^2)))", d: "logistic({tie}, 1)"}}
        observation: {{k: [2, 3, 4], d: 0.5}}
    """, "--tolerance", 0.03)["estimates"]  # fmt: skip
    assert (found["w"]["sd"] != "inf", found["x"]["sd"] != "inf") == (has_variance, True)


@pytest.mark.usefixtures("jointly")
@pytest.mark.parametrize("effect", ["s*z", "z/(1/s)"])
def test_effects_that_are_written_non_centred_are_centred_where_the_data_are_strong(run, effect):
    """As written, each z is pinned to a curve in s, which importance sampling couldn't follow."""
    y = np.array([210, 950, 433, 1710, 388, 640, 120, 820, 515, 1290, 301, 707])
    result = run("mmse", f"""
        prior: {{s: half_normal(1), z: {{dist: "normal(0, sd=1)", size: 12}}}}
        likelihood: {{y: "poisson(500*exp({effect}))"}}
        observation: {{y: {y.tolist()}}}
    """)  # fmt: skip
    s, u = np.linspace(0.2, 3, 400), np.log(y / 500) + np.linspace(-7, 7, 101)[:, None] / np.sqrt(y)
    joint = stats.poisson.pmf(y, 500 * np.exp(u)) * stats.norm.pdf(u, 0, s[:, None, None])
    weights = stats.halfnorm.pdf(s) * joint.sum(1).prod(1)
    z = np.average((joint * u).sum(1) / joint.sum(1) / s[:, None], 0, weights)
    log_evidence = np.log(weights.sum() * (s[1] - s[0])) + np.log(u[1] - u[0]).sum()
    assert result["method"] == "importance sampling"
    assert result["log_evidence"] == pytest.approx(log_evidence, abs=1.3 * result["log_evidence_error"])
    for name, exact in (("s", np.average(s, weights=weights)), ("z", z)):
        found = result["estimates"][name]
        assert np.all(np.abs(found["value"] - exact) <= 1.3 * np.array(found["error"]))


def test_the_total_of_many_labels_comes_from_exact_draws(run):
    """Sites that may be occupied though nothing was seen there. Given the share, the count of those is binomial."""
    result = run("mmse", f"""
        prior: {{share: "beta(1, 1)", z: {{dist: bernoulli(share), size: 100}}}}
        likelihood: {{y: "binomial(3, 0.3*z)"}}
        observation: {{y: {[1] * 40 + [0] * 60}}}
        derived: {{occupied: sum(z)}}
    """)  # fmt: skip
    missed = np.arange(61)
    weights = special.comb(60, missed) * 0.7 ** (3 * missed) * special.beta(41 + missed, 61 - missed)
    law, found = stats.rv_discrete(values=(40 + missed, weights / weights.sum())), result["estimates"]["occupied"]
    assert "Metropolis" not in result["method"]
    assert abs(found["value"] - law.mean()) <= found["error"] < 0.06 * law.std()
    assert found["sd"] == pytest.approx(law.std(), rel=0.04)
    assert found["interval"] == pytest.approx(law.ppf([0.025, 0.975]), abs=1)


def test_a_horseshoe_has_means_though_its_scales_have_no_variance(run):
    y = np.array([21, -9, 4, 0.4, -0.8, 1.1, 0.2, -1.4, 0.6, -0.1])
    found = run("mmse", f"""
        prior:
          tau: half_cauchy(0.5)
          scale: {{dist: half_cauchy(1), size: 10}}
          b: {{dist: "normal(0, sd=tau*scale)", size: 10}}
        likelihood: {{y: "normal(b, sd=1)"}}
        observation: {{y: {y.tolist()}}}
    """, "--tolerance", 0.03)["estimates"]  # fmt: skip
    tau, scale = np.exp(np.linspace(-9, 9, 181)), np.exp(np.linspace(-16, 16, 321))
    variance = 1 + (tau[:, None, None] * scale[:, None]) ** 2
    joint = stats.norm.pdf(y, 0, np.sqrt(variance)) * (scale * stats.halfcauchy.pdf(scale))[:, None]
    weights = tau * stats.halfcauchy.pdf(tau, scale=0.5) * joint.sum(1).prod(1)
    b = y * np.average((joint * (1 - 1 / variance)).sum(1) / joint.sum(1), 0, weights)
    assert np.all(np.abs(found["b"]["value"] - b) <= 1.3 * np.array(found["b"]["error"]))
    assert set(found["scale"]["sd"]) == {"inf"}


@pytest.mark.parametrize("condition", [1, 1e9], ids=["single precision", "double"])
def test_paths_keep_a_normal_law_whatever_its_units_and_correlations(condition):
    rng, size = np.random.default_rng(0), 120
    root = np.tril(rng.normal(size=(size, size)), -1) / 10 + np.diag(np.append(np.ones(size - 1), 1 / condition))
    root *= 10.0 ** rng.uniform(-60, 60, (size, 1))
    white = linalg.solve_triangular(root, np.eye(size), lower=True)

    def slope(x, _):
        z = x @ white.T
        return -np.square(z).sum(1) / 2, -z @ white

    density = Density(size, (), None, slope, lambda x, discrete: slope(x, discrete)[1], 0, 0)
    x = rng.normal(size=(500, size)) @ root.T
    state, tuning = leapfrog.State(x, *slope(x, None)), leapfrog.Tuning(leapfrog.Metric(root), 0.3, 1.6)
    for _ in range(10):
        state, acceptance, *_ = leapfrog.transition(density, state, None, tuning, rng)
    assert acceptance.mean() > 0.8
    assert stats.kstest(-2 * state.log_density, stats.chi2(size).cdf).pvalue > 0.001


def test_a_frequency_is_still_sought_beside_effects_that_are_written_non_centred(run):
    rng, t, group = np.random.default_rng(0), np.arange(120), np.arange(120) % 30
    y = rng.poisson(np.exp(3 + np.cos(2.3456 * t) + rng.normal(0, 0.2, 30)[group]))
    found = run("mmse", f"""
        let: {{t: range(120), g: {group.tolist()}}}
        prior:
          m: normal(0, sd=5)
          a: half_normal(2)
          w: uniform(0, 3)
          s: half_normal(1)
          z: {{dist: "normal(0, sd=1)", size: 30}}
        likelihood: {{y: "poisson(exp(m + a*cos(w*t) + s*z[g]))"}}
        observation: {{y: {y.tolist()}}}
    """, "--tolerance", 0.03)["estimates"]["w"]  # fmt: skip
    assert abs(found["value"] - 2.3456) < 4 * found["sd"] < 0.004


def test_a_group_integral_that_overflows_far_beyond_the_mass_shows_no_heavy_tail(run):
    """Overdispersed counts. Every prior is normal and the likelihood is bounded, so every moment exists."""
    rng = np.random.default_rng(0)
    x = rng.normal(0, 1, 200)
    y = rng.poisson(np.exp(0.7 + 0.4 * x))
    found = run("mmse", f"""
        let: {{x: {x.tolist()}}}
        prior: {{a: "normal(0, sd=5)", b: "normal(0, sd=5)", z: {{dist: "normal(0, sd=1)", size: 200}}}}
        likelihood: {{y: "poisson(exp(a + b*x + 0.138*z))"}}
        observation: {{y: {y.tolist()}}}
    """)["estimates"]["z"]  # fmt: skip
    (z, weights), a, b = special.roots_hermitenorm(12), np.linspace(0.3, 1.1, 33), np.linspace(0.05, 0.85, 33)
    means = np.exp(a[:, None, None, None] + b[:, None, None] * x[:, None] + 0.138 * z)
    joint = stats.poisson.pmf(y[:, None], means) * weights
    posterior = joint.sum(3).prod(2) * np.outer(stats.norm.pdf(a, 0, 5), stats.norm.pdf(b, 0, 5))
    assert found["value"] == pytest.approx(
        np.tensordot(posterior / posterior.sum(), joint @ z / joint.sum(3)), abs=1e-5
    )
    assert np.max(found["sd"]) < 1.1
