"""Chains with a few states, against a list of all their paths."""

import numpy as np
import pytest
from chain_references import every_path, log_markov, weights_of
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

Y = np.array([0.3, 1.9, 2.4, 0.8, -0.4, 1.1, 2.2])
SEEN = f"observation: {{y: {Y.tolist()}}}\n"
FIRST, MOVES = [0.5, 0.5, 0], [[0.7, 0.3, 0], [0, 0.6, 0.4], [0.5, 0.1, 0.4]]
CHAIN = f"  s[0]: categorical({FIRST})\n  s[k]: categorical(P[s[k-1]])\nlikelihood:\n  y: normal(s, sd=w)\n"
MARKOV = f"let: {{P: {MOVES}, w: 0.8}}\nprior:\n{CHAIN}"


def markov(y, w=0.8):
    paths = every_path(range(3), len(y))
    return paths, log_markov(paths, FIRST, MOVES) + stats.norm.logpdf(y, paths, w).sum(1)


def second_order(y):
    paths = every_path(range(2), len(y))
    chances = 0.1 + 0.5 * paths[:, 1:-1] + 0.3 * paths[:, :-2]
    log_prior = np.log(0.25) + stats.bernoulli.logpmf(paths[:, 2:], chances).sum(1)
    return paths, log_prior + stats.norm.logpdf(y, 2 * paths).sum(1)


def channel(y):
    paths = every_path([-3, -1, 1, 3], len(y))
    clean = 0.5 * paths
    clean[:, 1:] += 0.3 * paths[:, :-1]
    clean[:, 2:] -= 0.2 * paths[:, :-2]
    return paths, len(y) * np.log(0.25) + stats.norm.logpdf(y, clean, 0.4).sum(1)


def coupled(y):
    both = every_path(range(4), len(y))
    s, g = both // 2, both % 2
    log_prior = log_markov(g, [0.7, 0.3], [[0.9, 0.1], [0.2, 0.8]]) + np.log(0.5)
    log_prior += stats.bernoulli.logpmf(s[:, 1:], 0.2 + 0.4 * s[:, :-1] + 0.3 * g[:, 1:]).sum(1)
    return s, log_prior + stats.norm.logpdf(y, s + g, 0.5).sum(1)


CHAINS = {
    markov: MARKOV,
    second_order: "prior:\n  s[0]: bernoulli(0.5)\n  s[1]: bernoulli(0.5)\n"
    "  s[k]: bernoulli(0.1 + 0.5*s[k-1] + 0.3*s[k-2])\nlikelihood:\n  y: normal(2*s, sd=1)\n",
    channel: "prior:\n  s[k]: {pmf: {-3: 1/4, -1: 1/4, 1: 1/4, 3: 1/4}}\n"
    "likelihood:\n  y[0]: normal(0.5*s[0], sd=0.4)\n"
    "  y[1]: normal(0.5*s[1] + 0.3*s[0], sd=0.4)\n  y[k]: normal([-0.2, 0.3, 0.5] @ s[k-2:k+1], sd=0.4)\n",
    coupled: "prior:\n  g[0]: bernoulli(0.3)\n  g[k]: bernoulli(0.1 + 0.7*g[k-1])\n  s[0]: bernoulli(0.5)\n"
    "  s[k]: bernoulli(0.2 + 0.4*s[k-1] + 0.3*g[k])\nlikelihood:\n  y: normal(s + g, sd=0.5)\n",
}


@pytest.mark.parametrize("listed", CHAINS)
def test_best_path_and_marginals(run, listed):
    text, (paths, log_weights) = CHAINS[listed] + "derived: {total: sum(s)}\n" + SEEN, listed(Y)
    (weights, log_total), result = weights_of(log_weights), run("mmse", text)
    assert run("map", text)["estimates"]["s"]["value"] == paths[weights.argmax()].tolist()
    for value, chances in result["estimates"]["s"]["probabilities"].items():
        assert_allclose(chances, weights @ (paths == float(value)), rtol=1e-10)
    mean, total = weights @ paths.sum(1), result["estimates"]["total"]
    assert [total["value"], total["sd"] ** 2] == pytest.approx([mean, weights @ (paths.sum(1) - mean) ** 2])
    assert result["log_evidence"] == pytest.approx(log_total)


@pytest.mark.parametrize(
    "encoder",
    [
        "let:\n  p[0]: b[0]\n  p[k]: (p[k-1] + b[k]) % 2\n  a: 1 - 2*p\nprior:\n",
        "let:\n  a[0]: 1 - 2*b[0]\n  a[k]: a[k-1]*(1 - 2*b[k])\nprior:\n",
        "let: {a: 1 - 2*p}\nprior:\n  p[0]: b[0]\n  p[k]: (p[k-1] + b[k]) % 2\n",
    ],
)
def test_an_encoder_with_endless_memory(run, encoder):
    text = encoder + "  b[k]: bernoulli(0.3)\nlikelihood:\n  y: normal(a, sd=2)\n" + SEEN
    bits = every_path([0, 1], len(Y))
    weights, _ = weights_of(
        (stats.bernoulli.logpmf(bits, 0.3) + stats.norm.logpdf(Y, (-1) ** bits.cumsum(1), 2)).sum(1)
    )
    best, posterior = run("map", text), run("mmse", text)
    assert (best["estimates"]["b"]["value"], best["method"]) == (bits[weights.argmax()].tolist(), "Viterbi's algorithm")
    assert_allclose(posterior["estimates"]["b"]["value"], weights @ bits)


def test_symbols_through_a_complex_channel_written_with_conv(run):
    text = """
        prior:
          a[k]: psk(4)
        likelihood:
          y: complex_normal(conv(a, [1, 0.8j])[:5], 0.7)
        observation: {y: [1+0.1j, 0.1+1.4j, -1.5+0.1j, 0.2-0.3j, 0.9+0.9j]}"""
    y, paths = np.array([1 + 0.1j, 0.1 + 1.4j, -1.5 + 0.1j, 0.2 - 0.3j, 0.9 + 0.9j]), every_path([1, 1j, -1, -1j], 5)
    clean = paths + 0.8j * np.pad(paths[:, :-1], [(0, 0), (1, 0)])
    weights, _ = weights_of(-np.square(np.abs(y - clean)).sum(1) / 0.7)
    for command, expected in (("map", paths[weights.argmax()]), ("mmse", weights @ paths)):
        result = run(command, text)
        assert_allclose([*result["estimates"]["a"]["value"].values()], [expected.real, expected.imag], atol=1e-12)
        assert result["method"] in ("Viterbi's algorithm", "forward-backward recursion")


def test_risk_of_the_best_path_is_its_error_rate(run):
    """With independent bits, each is decided alone."""
    text = "steps: 40\nprior:\n  b[k]: bernoulli(0.5)\nlikelihood:\n  y: normal(2*b, sd=1)\nrisk: {estimators: {map: }}"
    risk = run("risk", text, "--tolerance", 0.03)["estimators"]["map"]["b"]
    assert np.mean(np.abs(risk["mse"] - stats.norm.sf(1)) < risk["error"]) > 0.95
    assert max(risk["error"]) < 0.02


def test_filtered(run):
    result = run("mmse", MARKOV + "filtered: true\n" + SEEN)
    lists = [markov(Y[: k + 1]) for k in range(len(Y))]
    assert_allclose(result["estimates"]["s"]["value"], [weights_of(logs)[0] @ paths[:, -1] for paths, logs in lists])


def test_a_state_may_return_from_below_the_least_double(run):
    """The state never changes. The first half of the readings put it at odds of exp(-2000), and the rest undo that."""
    text = "prior:\n  s[0]: bernoulli(0.5)\n  s[k]: bernoulli(s[k-1])\nlikelihood:\n  y: normal(2*s - 1, sd=1)\n"
    result = run("mmse", text + "observation:\n  y: concat(-ones(1000), ones(1000), [0.5])")
    assert_allclose(result["estimates"]["s"]["value"], special.expit(1), rtol=1e-9)


def test_labels_and_ties(run):
    text = """
        prior:
          sky[0]: {pmf: {clear: 0.5, wet: 0.5}}
          sky[k]: {by: "sky[k-1]", cases: {clear: {pmf: {clear: 0.8, wet: 0.2}}, wet: {pmf: {clear: 0.2, wet: 0.8}}}}
        likelihood:
          coat: {by: sky, cases: {clear: bernoulli(0.3), wet: bernoulli(0.7)}}
        observation: {coat: [0, 1]}"""
    assert sorted(tie["sky"] for tie in run("map", text)["ties"]) == [["clear", "clear"], ["wet", "wet"]]
    wet = (0.8 * 0.21 + 0.2 * 0.09) / (1.6 * 0.21 + 0.2 * 0.58)
    assert run("mmse", text)["estimates"]["sky"]["probabilities"]["wet"] == pytest.approx([wet, 1 - wet])


def test_readings_that_no_path_gives(run):
    text = MARKOV.replace("normal(s, sd=w)", "s") + "observation: {y: [0, 2, 2]}"
    assert [run(command, text)["reason"] for command in ("map", "mmse")] == ["impossible_observation"] * 2


def test_ml_of_a_latent_chain(run):
    result = run("ml", f"let: {{P: {MOVES}}}\nprior: {{w: 'flat(0, inf)'}}\nlatent:\n{CHAIN}{SEEN}")
    best = optimize.minimize_scalar(lambda w: -weights_of(markov(Y, w)[1])[1], (0.3, 0.6), tol=1e-10)
    assert result["estimates"]["w"]["value"] == pytest.approx(best.x, rel=1e-6)
    paths, log_weights = markov(Y, best.x)
    assert_allclose(result["latent"]["s"]["probabilities"]["2"], weights_of(log_weights)[0] @ (paths == 2), atol=1e-6)
