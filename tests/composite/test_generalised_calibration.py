"""A generalised test's threshold: simulated over many modes, or by a large-sample law only where that holds."""

import numpy as np
import pytest
from scipy import special, stats


@pytest.mark.parametrize("seed", [0, 1])
def test_a_search_over_cells_is_sampled_in_every_one(run, seed):
    spec = """
        prior: {k: "flat_integer(0, 11)", a: "flat(0, inf)"}
        likelihood: {y: "a*(range(12) == k) + normal(0, sd=1)"}
        hypotheses: {noise: {given: {a: 0, k: 0}}, target: {}}
        test: {alpha: 1e-6}
    """
    result, edge = run("lrt", spec, "--seed", seed), stats.norm.isf(-np.expm1(np.log1p(-1e-6) / 12))
    assert abs(result["log_threshold"] - edge**2 / 2) <= result["error"]["log_threshold"] < 0.3
    assert result["plain_rule"]["statistic"] == "max(y)"


def censored(alternative, more=""):
    """Censored data can't be drawn again, so only a large-sample law can calibrate them."""
    return f"""
        hypotheses:
          one: {{likelihood: {{y: exponential(rate=1)}}}}
          other: {{likelihood: {{y: {alternative}}}}}
        observation: {{y: {{values: [0.1, 0.2, 0.4, 0.5, 3, 5, 6], right_censored: [0, 0, 0, 0, 0, 0, 1]}}}}
        {more}
    """


def test_wilks_law_stands_in_for_a_null_nested_under_another_name(run):
    result = run("lrt", censored('"weibull(shape=k, scale=s)"', 'prior: {k: "flat(0, inf)", s: "flat(0, inf)"}'))
    assert result["log_threshold"] == pytest.approx(stats.chi2.isf(0.05, 2) / 2)


def test_a_null_on_the_boundary_has_the_even_mixture_of_chi_squared_laws(run):
    result = run("lrt", censored("exponential(mean=m)", 'prior: {m: "flat(1, inf)"}'))
    assert result["log_threshold"] == pytest.approx(stats.chi2.isf(0.1, 1) / 2)


@pytest.mark.parametrize(
    ("alternative", "prior"),
    [
        (
            "{mixture: [{weight: w, dist: exponential(rate=1)}, {weight: 1 - w, dist: exponential(rate=r)}]}",
            '{w: "flat(0, 1)", r: "flat(0.01, 100)"}',
        ),
        ('"lognormal(m, sigma=s)"', '{m: flat, s: "flat(0, inf)"}'),
    ],
    ids=["not identified", "not nested"],
)
def test_no_threshold_is_given_where_wilks_law_does_not_hold(run, alternative, prior):
    spec = censored(alternative, f"prior: {prior}")
    result = run("lrt", spec)
    assert result["status"] == "not_converged" and "Wilks" in result["message"]
    assert run("lrt", spec, "--threshold", 10)["status"] == "ok"


def test_the_fit_of_class_probabilities_has_its_exact_p_value(run):
    spec = """
        prior: {p: "dirichlet([1, 1, 1])"}
        likelihood: {y: categorical(p)}
        hypotheses: {stated: {given: {p: [0.3, 0.3, 0.4]}}, other: {}}
        test: {composite: maximize}
        observation: {y: {values: [0, 1, 2], counts: [14, 5, 11]}}
    """
    p = np.array([0.3, 0.3, 0.4])
    counts = np.array([(a, b, 30 - a - b) for a in range(31) for b in range(31 - a)] + [(14, 5, 11)])
    logs = special.xlogy(counts, counts / 30 / p).sum(1)
    exact = stats.multinomial.pmf(counts[:-1], 30, p) @ (logs[:-1] >= logs[-1] - 1e-9)
    result = run("lrt", spec)
    assert abs(result["p_value"] - exact) <= result["error"]["p_value"] < 1e-5
