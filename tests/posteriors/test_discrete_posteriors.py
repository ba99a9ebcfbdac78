"""Sums over discrete unknowns, against direct enumeration."""

import itertools

import numpy as np
import pytest
from scipy import special, stats


def test_noiseless_sum_of_two_endless_counts(run):
    result = run("mmse", """
        prior: {a: poisson(30), b: poisson(70)}
        likelihood: {total: a + b}
        observation: {total: 90}
    """)  # fmt: skip
    a, law = result["estimates"]["a"], stats.binom(90, 0.3)
    assert [a["value"], a["sd"]] == pytest.approx([law.mean(), law.std()], rel=1e-11)
    assert [a["median"], *a["interval"]] == list(law.ppf([0.5, 0.025, 0.975]))
    assert result["log_evidence"] == pytest.approx(stats.poisson.logpmf(90, 100), rel=1e-12)


def test_symbols_through_a_channel_with_memory(run):
    y = np.array([0.8, -0.1, 0.9, 1.6, -0.4, -1.2])
    result = run("mmse", f"""
        prior: {{s: {{pmf: {{-1: 0.4, 1: 0.6}}, size: 7}}}}
        likelihood: {{y: "normal(s[1:] + 0.5*s[:6], sd=0.8)"}}
        observation: {{y: {y.tolist()}}}
    """)  # fmt: skip
    s = np.array(list(itertools.product([-1, 1], repeat=7)))
    weights = (0.5 + 0.1 * s).prod(1) * stats.norm.pdf(y, s[:, 1:] + 0.5 * s[:, :6], 0.8).prod(1)
    chances = [table["1"] for table in result["estimates"]["s"]["probabilities"]]
    assert chances == pytest.approx(np.average(s == 1, 0, weights), rel=1e-11)
    assert result["covariance"]["matrix"] == pytest.approx(np.cov(s.T, aweights=weights, ddof=0), abs=1e-12)


def test_hundred_independent_symbols_are_summed_entry_by_entry(run):
    y = np.random.default_rng(0).normal(size=100)
    result = run("mmse", f"""
        prior: {{s: {{pmf: {{-1: 0.5, 1: 0.5}}, size: 100}}}}
        likelihood: {{y: "normal(s, sd=1)"}}
        observation: {{y: {y.tolist()}}}
    """)  # fmt: skip
    assert result["estimates"]["s"]["value"] == pytest.approx(np.tanh(y), abs=1e-13)
    assert result["estimates"]["s"]["median"] == np.sign(y).tolist()


def test_labels_with_an_unknown_share(run):
    y = np.array([0.1, 2.2, -0.5, 1.1, 3.0, 0.4, 1.9, -1.2, 0.8, 2.5])
    result = run("mmse", f"""
        prior: {{z: {{dist: bernoulli(w), size: 10}}, w: "beta(2, 2)"}}
        likelihood: {{y: "normal(2*z, sd=1)"}}
        observation: {{y: {y.tolist()}}}
    """)  # fmt: skip
    z = np.array(list(itertools.product([0, 1], repeat=10)))
    ones = z.sum(1)
    weights = stats.norm.pdf(y, 2 * z).prod(1) * special.beta(2 + ones, 12 - ones) / special.beta(2, 2)
    cov = np.cov(np.column_stack([z, (2 + ones) / 14]).T, aweights=weights, ddof=0)
    assert result["estimates"]["z"]["value"] == pytest.approx(np.average(z, 0, weights), rel=1e-9)
    assert np.array(result["covariance"]["matrix"])[:10] == pytest.approx(cov[:10], abs=1e-10)
    assert result["log_evidence"] == pytest.approx(np.log(weights.sum()), rel=1e-10)


def test_labelled_state_beside_a_continuous_unknown(run):
    result = run("mmse", """
        prior:
          state: {pmf: {good: 0.9, worn: 0.1}}
          rate: {by: state, cases: {good: "gamma(2, rate=2)", worn: "gamma(6, rate=1)"}}
        likelihood: {faults: poisson(rate)}
        observation: {faults: 4}
    """)  # fmt: skip
    weights = np.array([0.9 * stats.nbinom.pmf(4, 2, 2 / 3), 0.1 * stats.nbinom.pmf(4, 6, 1 / 2)])
    weights /= weights.sum()
    assert result["estimates"]["state"] == {"probabilities": pytest.approx({"good": weights[0], "worn": weights[1]})}
    assert result["estimates"]["rate"]["value"] == pytest.approx(weights @ [2, 5], rel=1e-9)
    assert result["covariance"]["names"] == ["rate"]


def test_endless_range_with_a_slow_tail(run):
    n = run("mmse", """
        prior: {n: "flat_integer(1, inf)", rate: "gamma(2, rate=1)"}
        likelihood: {serial: "discrete_uniform(1, n)", k: poisson(rate)}
        observation: {serial: [170000, 420000, 90000], k: 3}
    """)["estimates"]["n"]  # fmt: skip
    assert abs(n["value"] - special.zeta(2, 420000) / special.zeta(3, 420000)) <= n["error"] < 10
    assert n["sd"] == "inf"
    assert n["median"] == pytest.approx(420000 * np.sqrt(2), rel=1e-4)
