"""Bayes factors and generalised tests, against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

from estcli.detection.laws.sampled import Samples
from estcli.detection.thresholds import neyman_pearson

T_TEST = """
    prior: {{mu: "flat(-inf, {most})", sigma: "flat(0, inf)"}}
    likelihood: {{y: "normal(mu, sd=sigma)"}}
    hypotheses: {{centred: {{given: {{mu: 0}}}}, offset: {{}}}}
    observation: {{y: {y}}}
"""


def level_in_noise(prior, y="", size=1, test="{}"):
    return f"""
        likelihood: {{y: {{dist: "normal(a, sd=1)", size: {size}}}}}
        hypotheses: {{noise: {{given: {{a: 0}}}}, signal: {{given: {{a: "{prior}"}}}}}}
        test: {test}
        {f"observation: {{y: {y}}}" if y else ""}
    """


def assert_covered(result, field, exact, relative):
    # A sampled error is 3 standard errors, so half as much again makes a chance miss too rare to matter.
    assert abs(result[field] - exact) <= 1.5 * result["error"][field] + 1e-14
    assert result["error"][field] <= relative * abs(exact)


@pytest.mark.parametrize(
    ("y", "most", "relative"),
    [
        ([1.9, -0.4, 2.6, 0.7], "inf", 1e-9),
        ([5.1, 4.2, 6.3, 5.5, 4.6, 5.9], "inf", 1e-9),
        (np.round(np.sin(np.arange(3000) ** 2) + 0.2, 3).tolist(), "inf", 1e-6),
        ([5.1, 4.2, 6.3, 5.5, 4.6, 5.9], 1e6, 0.3),  # a bounded mean is no linear model, so this one is simulated
    ],
)
def test_the_generalised_test_of_a_mean_is_students(run, y, most, relative):
    result = run("lrt", T_TEST.format(y=y, most=most))
    t, p_value = stats.ttest_1samp(y, 0)
    log_ratio = len(y) / 2 * np.log1p(t**2 / (len(y) - 1))
    assert result["log_ratio"] == pytest.approx(log_ratio, rel=1e-10)
    assert result["p_value_wilks"] == pytest.approx(stats.chi2.sf(2 * log_ratio, 1), rel=1e-9)
    assert result["fits"]["offset"] == pytest.approx({"mu": np.mean(y), "sigma": np.std(y)})
    assert_covered(result, "p_value", p_value, relative)


def test_a_null_on_the_boundary_has_half_of_wilks_p_value(run):
    result = run("lrt", level_in_noise("flat(0, inf)", [0.9, 0.2, 1.4, 0.5], size=4))
    assert_covered(result, "p_value", stats.norm.sf(1.5), 0.03)
    assert result["p_value_wilks"] == pytest.approx(2 * stats.norm.sf(1.5))


@pytest.mark.parametrize(("prior", "relative"), [("flat", 1e-9), ("flat(-100, 100)", 0.01)])
def test_a_generalised_threshold_is_found_deep_in_the_tail(run, prior, relative):
    result = run("lrt", level_in_noise(prior, size=3, test="{alpha: 1e-9, composite: maximize}"))
    assert_covered(result, "log_threshold", stats.chi2.isf(1e-9, 1) / 2, relative)


def test_one_count_has_an_exact_generalised_p_value(run):
    result = run(
        "lrt",
        """
        likelihood: {k: poisson(3.2 + s)}
        hypotheses: {background: {given: {s: 0}}, source: {given: {s: "flat(0, inf)"}}}
        observation: {k: 19}
        """,
    )
    assert_covered(result, "p_value", stats.poisson.sf(18, 3.2), 1e-7)
    assert result["region"] == [[7, "inf"]]


@pytest.mark.parametrize(("size", "relative"), [(1, 1e-6), (3, 0.03)])
def test_a_bayes_factors_error_rates_average_over_the_prior(run, size, relative):
    result = run("lrt", level_in_noise("normal(0, sd=2)", size=size, test="{threshold: 1.5}"))
    spread = (
        1 + 4 * size
    )  # of the standardised mean z under the signal, where L = exp(z^2 (1 - 1/spread)/2)/sqrt(spread)
    z = np.sqrt(2 * np.log(1.5 * np.sqrt(spread)) / (1 - 1 / spread))
    assert_covered(result, "type_i", 2 * stats.norm.sf(z), relative)
    assert_covered(result, "power", 2 * stats.norm.sf(z / np.sqrt(spread)), relative)
    assert_covered(result, "auc", 2 / np.pi * np.arctan(np.sqrt(spread)), relative)


def test_an_improper_prior_is_integrated_only_if_shared(run):
    shared = """
        prior: {rate: "log_uniform(0, inf)"}
        likelihood: {a: poisson(rate), b: poisson(k*rate)}
        hypotheses: {same: {given: {k: 1}}, double: {given: {k: 2}}}
        test: {composite: integrate}
        observation: {a: 3, b: 9}
    """
    assert run("lrt", shared)["ratio"] == pytest.approx(2**9 * (2 / 3) ** 12, rel=1e-9)
    refused = run("lrt", level_in_noise("flat", [1], test="{composite: integrate}"))
    assert refused["status"] == "invalid"
    assert "improper" in refused["message"]


def test_censored_data_are_calibrated_by_wilks(run):
    result = run(
        "lrt",
        """
        likelihood: {life: exponential(mean=m)}
        hypotheses: {rated: {given: {m: 10}}, other: {given: {m: "flat(0, inf)"}}}
        observation: {life: {values: [1, 2, 4, 5], right_censored: [0, 0, 0, 1]}}
        """,
    )
    assert result["log_ratio"] == pytest.approx(3 * np.log(10 / 4) - 3 + 1.2)
    assert result["log_threshold"] == pytest.approx(stats.chi2.isf(0.05, 1) / 2)
    assert "Wilks" in result["method"]
    assert result.get("type_i") is None


def test_separated_data_still_have_a_ratio(run):
    result = run(
        "lrt",
        """
        prior: {a: flat, b: flat}
        likelihood: {y: "bernoulli(logit=a + b*[1, 2, 3, 4])"}
        hypotheses: {level: {given: {b: 0}}, trend: {}}
        observation: {y: [0, 0, 1, 1]}
        """,
    )
    assert_covered(result, "log_ratio", 4 * np.log(2), 1e-5)
    assert_covered(result, "p_value", 8 / 16 - 2 / 16 - 4 / 16, 1e-6)


def test_an_energy_detector_against_a_random_level(run):
    result = run("lrt", level_in_noise("normal(0, sd=2)", size=2, test="{statistic: mean(y)^2, alpha: 1e-3}"))
    threshold = stats.chi2.isf(1e-3, 1) / 2
    assert_covered(result, "threshold", threshold, 0.03)
    assert_covered(result, "power", stats.chi2.sf(result["threshold"] / 4.5, 1), 0.05)


def test_three_hypotheses_with_a_free_unknown(run):
    result = run(
        "lrt",
        """
        likelihood: {k: "binomial(10, p)"}
        hypotheses:
          fair: {probability: 1/3, given: {p: 0.5}}
          heavy: {probability: 1/3, given: {p: 0.9}}
          any: {probability: 1/3, given: {p: "uniform(0, 1)"}}
        observation: {k: 2}
        """,
    )
    k = np.arange(11)
    masses = np.array([special.comb(10, k) / 2**10, stats.binom.pmf(k, 10, 0.9), np.full(11, 1 / 11)])
    assert result["posterior"]["any"] == pytest.approx(masses[2, 2] / masses[:, 2].sum(), rel=1e-9)
    assert_covered(result, "p_error", 1 - masses.max(0).sum() / 3, 1e-6)


def test_three_hypotheses_about_one_continuous_number(run):
    result = run(
        "lrt",
        """
        likelihood: {y: "normal(m, sd=1)"}
        hypotheses:
          none: {given: {m: 0}}
          weak: {given: {m: "normal(0, var=3)"}}
          strong: {given: {m: "normal(0, var=15)"}}
        """,
    )
    inner, outer = np.sqrt(2 * np.log(2) / (1 - 1 / 4)), np.sqrt(2 * np.log(2) / (1 / 4 - 1 / 16))
    for true, sd in (("none", 1), ("weak", 2), ("strong", 4)):
        exact = -2 * np.diff(stats.norm.sf(np.array([0, inner, outer, np.inf]) / sd))
        found, error = (np.array(list(own["confusion"][true].values())) for own in (result, result["error"]))
        assert (abs(found - exact) <= 1.5 * error).all()
        assert error.max() < 0.01


def test_analysis_of_variance_is_the_f_test_even_with_a_redundant_unknown(run):
    groups = [[6.1, 5.2, 7.3], [8.0, 7.1, 9.4], [5.5, 6.6, 6.0]]
    result = run(
        "lrt",
        f"""
        let: {{group: {np.repeat([0, 1, 2], 3).tolist()}}}
        prior: {{mu: flat, v: "flat(0, inf)"}}
        likelihood: {{y: "normal(mu + effect[group], var=v)"}}
        hypotheses: {{same: {{given: {{effect: [0, 0, 0]}}}}, differ: {{given: {{effect: {{dist: flat, size: 3}}}}}}}}
        observation: {{y: {np.ravel(groups).tolist()}}}
        """,
    )
    assert result["df"] == 2
    assert_covered(result, "p_value", stats.f_oneway(*groups).pvalue, 1e-5)


def test_a_linear_model_is_designed_with_no_observation(run):
    spec = T_TEST.format(y=0, most="inf").replace("observation: {y: 0}", "test: {alpha: 1e-8}")
    result = run("lrt", spec.replace('"normal(mu, sd=sigma)"', '{dist: "normal(mu, sd=sigma)", size: 10}'))
    assert_covered(result, "log_threshold", 5 * np.log1p(stats.t.isf(5e-9, 9) ** 2 / 9), 1e-9)


def test_two_counts_have_an_exact_p_value_at_the_nulls_fit(run):
    result = run(
        "lrt",
        """
        prior: {r: "flat(0, inf)"}
        likelihood: {a: poisson(r), b: poisson(q)}
        hypotheses: {same: {given: {q: r}}, differ: {given: {q: "flat(0, inf)"}}}
        observation: {a: 3, b: 9}
        """,
    )
    a, b = np.indices((80, 80))
    logs = special.xlogy(a, a) + special.xlogy(b, b) - special.xlogy(a + b, (a + b) / 2)
    masses = stats.poisson.pmf(a, 6) * stats.poisson.pmf(b, 6)
    assert_covered(result, "p_value", masses[logs >= logs[3, 9] - 1e-9].sum(), 1e-6)


def test_ten_thousand_trials_are_tallied_and_listed(run):
    result = run(
        "lrt",
        """
        likelihood: {y: bernoulli(p)}
        hypotheses: {fair: {given: {p: 0.5}}, biased: {given: {p: "flat(0, 1)"}}}
        observation: {y: {values: [0, 1], counts: [5100, 4900]}}
        """,
    )
    assert_covered(result, "p_value", 2 * stats.binom.cdf(4900, 10_000, 0.5), 1e-6)


def test_many_unbounded_counts_are_tallied_and_simulated(run):
    result = run(
        "lrt",
        """
        likelihood: {y: poisson(r)}
        hypotheses: {rated: {given: {r: 0.5}}, other: {given: {r: "flat(0, inf)"}}}
        observation: {y: {values: [0, 1, 2, 3, 4], counts: [109, 65, 22, 3, 1]}}
        """,
    )
    total = np.arange(400)
    logs = special.xlogy(total, total / 100) - total
    assert_covered(result, "p_value", stats.poisson.pmf(total, 100)[logs >= logs[122]].sum(), 0.05)


def test_both_modes_of_a_deep_tail_are_sampled_within_their_error_over_seeds(run):
    spec = """
        likelihood: {y: exponential(rate=r)}
        hypotheses: {rated: {given: {r: 1}}, other: {given: {r: "flat(0, inf)"}}}
        observation: {y: [10, 10, 20]}
    """
    twin = -3 * special.lambertw(-40 / 3 * np.exp(-40 / 3)).real  # the small total with the same ratio as 40
    exact = stats.gamma.sf(40, 3) + stats.gamma.cdf(twin, 3)
    results = [run("lrt", spec, "--seed", seed) for seed in range(6)]
    z = np.array([3 * (own["p_value"] - exact) / own["error"]["p_value"] for own in results])
    assert stats.chi2.ppf(1e-4, 6) < z @ z < stats.chi2.isf(1e-4, 6)


def test_counts_whose_support_moves_are_not_taken_for_one_another(run):
    result = run(
        "lrt",
        """
        likelihood: {y: "discrete_uniform(1, n)"}
        hypotheses: {rated: {given: {n: 10}}, other: {given: {n: "flat_integer(1, inf)"}}}
        observation: {y: [1, 2, 3, 4, 5, 6, 7, 7, 3, 2, 1, 4, 5]}
        """,
    )
    assert_covered(result, "p_value", 0.7**13, 0.1)


def test_a_tail_that_is_mostly_one_outcome_keeps_its_share_of_the_draws(run):
    result = run(
        "lrt",
        """
        likelihood: {y: poisson(r)}
        hypotheses: {rated: {given: {r: 0.5}}, other: {given: {r: "flat(0, inf)"}}}
        observation: {y: {values: [0], counts: [60]}}
        """,
    )
    total = np.arange(400)
    logs = special.xlogy(total, total / 30) - total
    assert_covered(result, "p_value", stats.poisson.pmf(total, 30)[logs >= 0].sum(), 0.1)


def test_a_bayes_factor_of_many_counts_reaches_its_accuracy(run):
    result = run(
        "lrt",
        """
        likelihood: {y: {dist: poisson(r), size: 8}}
        hypotheses: {rated: {given: {r: 1}}, other: {given: {r: "gamma(2, rate=1)"}}}
        """,
    )
    total = np.arange(400)
    null, alternative = stats.poisson.pmf(total, 8), stats.nbinom.pmf(total, 2, 1 / 9)
    assert_covered(result, "type_i", null[alternative > null].sum(), 0.03)
    assert_covered(result, "type_ii", alternative[alternative <= null].sum(), 0.03)


def test_a_search_over_frequency_is_simulated_since_wilks_does_not_hold(run):
    result = run(
        "lrt",
        """
        let: {t: range(8)}
        likelihood: {y: "a*cos(w*t) + normal(0, sd=1)"}
        hypotheses: {noise: {given: {a: 0, w: 1}}, tone: {given: {a: flat, w: "flat(0.5, 2.5)"}}}
        test: {alpha: 0.01}
        """,
    )
    tones = np.cos(np.outer(np.arange(8), np.linspace(0.5, 2.5, 100)))
    fits = np.random.default_rng(0).standard_normal((100_000, 8)) @ (tones / np.linalg.norm(tones, axis=0))
    size = np.mean((fits**2).max(1) / 2 > result["log_threshold"])
    assert size == pytest.approx(0.01, rel=0.15)  # Wilks's threshold has 0.02


def test_three_bayes_hypotheses_about_many_counts_are_sampled(run):
    result = run(
        "lrt",
        """
        likelihood: {y: {dist: poisson(r), size: 4}}
        hypotheses:
          rated: {given: {r: 1}}
          vague: {given: {r: "gamma(2, rate=1)"}}
          high: {given: {r: "gamma(9, rate=2)"}}
        """,
        "--tolerance",
        0.004,
    )
    total = np.arange(600)
    masses = np.array([stats.poisson.pmf(total, 4), stats.nbinom.pmf(total, 2, 0.2), stats.nbinom.pmf(total, 9, 1 / 3)])
    found, error = (own["confusion"]["vague"]["vague"] for own in (result, result["error"]))
    assert abs(found - masses[1, masses.argmax(0) == 1].sum()) <= 1.5 * error <= 0.02 * found


@pytest.mark.parametrize("law", ['"scipy.poisson(a)"', "{pmf: a^y*exp(-a)/factorial(y), support: [0, inf]}"])
def test_one_count_is_scored_no_farther_out_than_its_mass_reaches(run, law):
    spec = f"""
        likelihood: {{y: {law}}}
        hypotheses: {{known: {{given: {{a: 2}}}}, free: {{given: {{a: "exponential(mean=3)"}}}}}}
        test: {{threshold: 2}}
    """
    y = np.arange(200)
    null, alternative = stats.poisson.pmf(y, 2), stats.geom.pmf(y + 1, 0.25)
    result = run("lrt", spec)
    assert_covered(result, "type_i", null[alternative > 2 * null].sum(), 1e-6)
    assert_covered(result, "power", alternative[alternative > 2 * null].sum(), 1e-6)


def test_a_sampled_threshold_has_an_error_that_reaches_the_atoms_in_doubt():
    """P(S > 0) is just over alpha, so the threshold is 1, but about half of all samples put it at 0."""
    for seed in range(8):
        values = np.random.default_rng(seed).choice([0.0, 1.0, 2.0], 20_000, p=[0.9499, 0.04, 0.0101])
        with np.errstate(all="ignore"):
            cut = neyman_pearson(Samples(values, resolution=1e-8), 0.05)
        assert abs(cut.t - 1) <= cut.error < 2
