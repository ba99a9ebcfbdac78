"""The bound of a marginal likelihood, against marginal laws that are known in closed form or by plain quadrature."""

import numpy as np
import pytest
from scipy import special, stats

POSITIVE, STEP = '"flat(0, inf)"', 1e-5
NODES, WEIGHTS = special.roots_hermitenorm(80)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def slopes(f, at):
    return np.array([(f(at + step) - f(at - step)) / (2 * STEP) for step in STEP * np.eye(len(at))])


def of_covariance(cov, at):
    changes = np.linalg.solve(cov(at), slopes(cov, at))
    return np.einsum("aij,bji->ab", changes, changes) / 2


def of_masses(mass, at):
    return slopes(mass, at) / mass(at) @ slopes(mass, at).T


def assert_bounds(result, information, accuracy=1e-6):
    for name, bound in zip(result["information"]["names"], np.linalg.inv(information).diagonal(), strict=True):
        assert abs(result["crlb"][name] - bound) <= result["error"]["crlb"][name] + 1e-7 * bound < accuracy * bound


def test_lots_of_unequal_size(run):
    lots = np.repeat(range(6), [1, 1, 2, 2, 4, 9])
    result = run(
        "crlb",
        f"""
        let: {{lot: {lots.tolist()}}}
        prior: {{mu: flat, tau: {POSITIVE}, s: {POSITIVE}}}
        latent: {{u: {{dist: "normal(mu, sd=tau)", size: 6}}}}
        likelihood: {{y: "normal(u[lot], sd=s)"}}
        risk: {{at: {{mu: 1000, tau: 1, s: 2}}}}
        """,
    )
    information = np.zeros((3, 3))
    information[0, 0] = np.sum(1 / (1 + 4 / np.bincount(lots)))
    information[1:, 1:] = of_covariance(lambda x: x[0] ** 2 * (lots[:, None] == lots) + x[1] ** 2 * np.eye(19), [1, 2])
    assert_bounds(result, information)


@pytest.mark.parametrize("noise", [0, 0.7])
def test_an_autoregression_seen_directly_or_in_noise(run, noise):
    chain, k = '{"x[0]": "normal(0, sd=1)", "x[k]": "normal(a*x[k-1], sd=q)"}', np.arange(60)
    laws = f'latent: {chain}\nlikelihood: {{y: "normal(x, sd={noise})"}}' if noise else f"likelihood: {chain}"
    result = run("crlb", f"steps: 60\nprior: {{a: flat, q: {POSITIVE}}}\n{laws}\nrisk: {{at: {{a: 0.8, q: 0.5}}}}")

    def cov(x):
        effects = np.tril(x[0] ** abs(k[:, None] - k)) * np.where(k, x[1], 1)
        return effects @ effects.T + noise**2 * np.eye(60)

    assert_bounds(result, of_covariance(cov, [0.8, 0.5]))


def test_counts_with_gamma_rates_are_negative_binomial(run):
    result = run(
        "crlb",
        f"""
        prior: {{k: {POSITIVE}, r: {POSITIVE}}}
        latent: {{rate: {{dist: "gamma(k, rate=r)", size: 100}}}}
        likelihood: {{y: poisson(rate)}}
        risk: {{at: {{k: 3, r: 0.5}}}}
        """,
    )
    assert_bounds(result, 100 * of_masses(lambda x: stats.nbinom.pmf(range(300), x[0], x[1] / (1 + x[1])), [3, 0.5]))


def test_binary_answers_in_groups(run):
    result = run(
        "crlb",
        f"""
        prior: {{b: flat, tau: {POSITIVE}}}
        latent: {{u: {{dist: "normal(b, sd=tau)", size: 30}}}}
        likelihood: {{y: "bernoulli(sigmoid(u[floor(range(150)/5)]))"}}
        risk: {{at: {{b: 0.3, tau: 1.2}}}}
        """,
    )

    def masses(x):
        return stats.binom.pmf(np.arange(6)[:, None], 5, special.expit(x[0] + x[1] * NODES)) @ WEIGHTS

    assert_bounds(result, 30 * of_masses(masses, [0.3, 1.2]))


def test_a_frequency_from_unknown_symbols(run):
    """Every sample is a kind of its own, so the Hessian is simulated. BPSK's score is imag(y) tanh(real(y)), scaled."""
    text = """
        prior: {w: "flat(-0.1, 0.1)"}
        latent: {x: {dist: psk(2), size: 40}}
        likelihood: {y: "exp(1j*w*range(40))*x + complex_normal(0, var=2)"}
        risk: {at: {w: 0.01}}
    """
    assert_bounds(run("crlb", text), [[np.tanh(1 + NODES) ** 2 @ WEIGHTS * np.sum(np.arange(40) ** 2)]], 0.03)


@pytest.mark.parametrize("kind", ["pam", "psk"])
def test_unknown_symbols_are_summed_out_of_a_fit(run, kind):
    y, points = (
        np.array([1 + 0.2j, -0.3 + 1.1j, -0.9]),
        np.arange(-3, 4, 2) / 5**0.5 if kind == "pam" else 1j ** np.arange(4),
    )
    text = f"""
        prior: {{gain: "flat(0.5, 2)"}}
        latent: {{x: {{dist: {kind}(4), size: 3}}}}
        likelihood: {{y: "gain*x + complex_normal(0, var=1)"}}
        observation: {{y: [1+0.2j, -0.3+1.1j, -0.9]}}
    """
    result = run("ml", text)
    masses = np.exp(-(abs(y[:, None] - result["estimates"]["gain"]["value"] * points) ** 2)) / np.pi
    assert result["log_likelihood"] == pytest.approx(np.log(masses.mean(1)).sum())
    value = result["latent"]["x"]["value"]
    assert (value if kind == "pam" else value["re"]) == pytest.approx(masses @ points.real / masses.sum(1))


@pytest.mark.parametrize(
    ("latent", "law", "reason"),
    [
        ("normal(0, sd=a)", "normal(u, sd=b)", "not_identified"),
        ("gamma(2, rate=a)", "poisson(u*b)", "not_identified"),
        ("exponential(rate=a)", "b + u + exponential(1)", "irregular"),
        ("bernoulli(0.5)", "uniform(a + u, a + u + b)", "irregular"),
    ],
)
def test_a_marginal_likelihood_may_have_no_bound(run, latent, law, reason):
    text = f'prior: {{a: {POSITIVE}, b: {POSITIVE}}}\nlatent: {{u: "{latent}"}}\nlikelihood: {{y: "{law}"}}'
    assert run("crlb", text, "--at", "a=1", "--at", "b=2")["reason"] == reason
