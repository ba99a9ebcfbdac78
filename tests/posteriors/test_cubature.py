"""Two and three continuous unknowns, against closed forms and one-dimensional integrals."""

import numpy as np
import pytest
from scipy import integrate, special, stats


def assert_follows(found, law, rel=1e-7):
    assert abs(found["value"] - law.mean()) <= found["error"] <= 10 * rel * law.std()
    assert found["sd"] == pytest.approx(law.std(), rel=rel, abs=0)
    assert [found["median"], *found["interval"]] == pytest.approx(
        law.ppf([0.5, 0.025, 0.975]), abs=10 * rel * law.std()
    )


@pytest.mark.parametrize("unit", [1, 1e-12, 1e12])
def test_three_skewed_unknowns(run, unit):
    result = run("mmse", f"""
        prior: {{a: "gamma(2, scale={unit:e})", p: "beta(1, 2)", v: "inverse_gamma(4, 3)"}}
        likelihood: {{k: "poisson(a/{unit:e})", n: "binomial(9, p)", y: "normal(0, var=v)"}}
        observation: {{k: [1, 3], n: 2, y: [1, -2]}}
    """)  # fmt: skip
    laws = {"a": stats.gamma(6, scale=unit / 3), "p": stats.beta(3, 9), "v": stats.invgamma(5, scale=5.5)}
    for name, law in laws.items():
        assert_follows(result["estimates"][name], law)


def test_simplex_with_its_covariance_and_evidence(run):
    result = run("mmse", """
        prior: {p: "dirichlet([1, 0.5, 2])"}
        likelihood: {y: "multinomial(12, p)"}
        observation: {y: [7, 0, 5]}
        derived: {leads: "p[0] > p[2]"}
    """)  # fmt: skip
    assert result["covariance"]["matrix"] == pytest.approx(stats.dirichlet([8, 0.5, 7]).cov(), rel=1e-8)
    assert result["log_evidence"] == pytest.approx(stats.dirichlet_multinomial([1, 0.5, 2], 12).logpmf([7, 0, 5]))
    leads = result["estimates"]["leads"]
    assert abs(leads["value"] - stats.beta(8, 7).sf(0.5)) <= leads["error"] < 1e-7


def test_events_and_kinked_quantities(run):
    result = run("mmse", """
        prior: {a: "uniform(0, 1)", b: "uniform(0, 1)"}
        likelihood: {y: "binomial(20, a)", z: "binomial(15, b)"}
        observation: {y: 8, z: 9}
        derived: {better: b > a, both: a > 0.4 and b > 0.5, lift: b/a}
    """)["estimates"]  # fmt: skip
    a, b = stats.beta(9, 13), stats.beta(10, 7)
    better = integrate.quad(lambda x: a.pdf(x) * b.sf(x), 0, 1, epsabs=1e-13)[0]
    for name, exact in {"better": better, "both": a.sf(0.4) * b.sf(0.5), "lift": b.mean() * 21 / 8}.items():
        assert abs(result[name]["value"] - exact) <= result[name]["error"] < 1e-6
    assert result["better"].keys() == {"value", "error", "sd"}
    below = integrate.quad(lambda x: a.pdf(x) * b.cdf(result["lift"]["median"] * x), 0, 1, epsabs=1e-11)[0]
    assert below == pytest.approx(0.5, abs=1e-8)


@pytest.mark.parametrize(
    ("prior", "law", "derived"),
    [
        ("{low: flat, high: flat}", "uniform(low, high)", "{w: high - low}"),
        ("{c: flat, w: 'flat(0, inf)'}", "uniform(c - w/2, c + w/2)", "{high: c + w/2}"),
    ],
)
def test_corner_of_a_support(run, prior, law, derived):
    result = run("mmse", f"""
        prior: {prior}
        likelihood: {{y: "{law}"}}
        observation: {{y: [3, 7, 4, 6, 2, 5, 8, 4]}}
        derived: {derived}
    """)["estimates"]  # fmt: skip
    assert_follows(result["w"], stats.betaprime(2, 6, loc=6, scale=6), rel=1e-6)
    assert_follows(result["high"], stats.lomax(6, loc=8, scale=6), rel=1e-6)


def test_thin_ring(run):
    result = run("mmse", """
        prior: {x: "normal(1, sd=2)", y: "normal(0, sd=2)"}
        likelihood: {d: "normal(sqrt(x^2 + y^2), sd=0.05)"}
        observation: {d: 2}
    """)  # fmt: skip

    def weighted(r):
        weight = r / 4 * np.exp(-(r**2 + 1) / 8) * stats.norm.pdf(2, r, 0.05)
        return weight * np.array([special.i0(r / 4), r * special.i1(r / 4)])

    total, moment = integrate.quad_vec(weighted, 1.5, 2.5, epsrel=1e-12)[0]
    assert abs(result["estimates"]["x"]["value"] - moment / total) <= result["estimates"]["x"]["error"] < 1e-6
    assert result["log_evidence"] == pytest.approx(np.log(total), abs=1e-7)


@pytest.mark.parametrize("place", [1.5, 12])
def test_narrow_mode_beside_a_wide_one(run, place):
    result = run("mmse", f"""
        prior:
          a: {{mixture: [{{weight: 0.5, dist: "normal(0, 1)"}}, {{weight: 0.5, dist: "normal({place}, sd=0.001)"}}]}}
          b: gamma(3, rate=1)
        likelihood: {{y: "normal(a, sd=5)", k: poisson(b)}}
        observation: {{y: 4, k: 3}}
    """)  # fmt: skip
    centres, variances = np.array([0, place]), np.array([1, 1e-6])
    means = centres + variances / (variances + 25) * (4 - centres)
    exact = np.average(means, weights=stats.norm.pdf(4, centres, np.sqrt(variances + 25)))
    assert abs(result["estimates"]["a"]["value"] - exact) <= result["estimates"]["a"]["error"] < 1e-6


def test_kinks_at_the_data(run):
    y = np.array([0.3, -1.1, 2.4, 0.9, 0.5, 1.7, -0.2])
    result = run("mmse", f"""
        prior: {{m: flat, s: "log_uniform(0, inf)"}}
        likelihood: {{y: "laplace(m, s)"}}
        observation: {{y: {y.tolist()}}}
    """)["estimates"]  # fmt: skip

    def weighted(m):
        spread = np.abs(y - m).sum()
        return spread**-7 * np.array([1, m, spread / 6])

    total, *sums = integrate.quad_vec(weighted, -np.inf, np.inf, points=y, epsrel=1e-12)[0]
    for name, exact in zip("ms", np.array(sums) / total, strict=True):
        assert abs(result[name]["value"] - exact) <= result[name]["error"] < 1e-8


def test_median_among_curved_kinks(run):
    """The panels are cut at the quantile, and a node on a cut must not be counted on the wrong side of it."""
    t = np.array([8, 9, 26, 78, 86, 145, 164, 265, 312, 314, 342, 407, 448, 653, 681, 782, 865, 985, 1000]) / 100
    y = np.array([301, 159, 178, 203, 172, 164, 164, 39, 105, 115, 145, 67, -16, 143, 122, 93, 131, -13, -50]) / 100
    found = run("mmse", f"""
        let: {{t: {t.tolist()}}}
        prior: {{r: "gamma(5, scale=0.06)", s: exponential(mean=0.5)}}
        likelihood: {{y: "laplace(2*exp(-r*t), s)"}}
        observation: {{y: {y.tolist()}}}
    """)["estimates"]["r"]  # fmt: skip
    r = np.linspace(0, 1.5, 150_001)
    spread = np.abs(y - 2 * np.exp(-r[:, None] * t)).sum(1)
    density = stats.gamma(5, scale=0.06).pdf(r) * spread**-9 * special.kv(18, np.sqrt(8 * spread))  # s integrated out
    cdf = integrate.cumulative_trapezoid(density, initial=0)
    exact = np.interp([0.5, 0.025, 0.975], cdf / cdf[-1], r)
    assert [found["median"], *found["interval"]] == pytest.approx(exact, abs=2e-8)


def test_one_sided_bound(run):
    result = run("mmse", """
        prior: {a: "gamma(2, rate=1)", b: "gamma(3, rate=1)"}
        likelihood: {k: "poisson([a, b])"}
        observation: {k: [1, 4]}
        derived: {both: a + b}
        level: 0.9
        side: lower
    """)  # fmt: skip
    assert result["estimates"]["both"]["interval"] == [pytest.approx(stats.gamma(10, scale=0.5).ppf(0.1), 1e-8), "inf"]


def test_every_alias_of_a_frequency_counts(run):
    t, y = np.array([0, 1.1, 2.7, 7.9, 13.2]), np.array([1.0, -0.7, 0.1, 0.9, -0.5])
    found = run("mmse", f"""
        prior: {{w: "uniform(0, 10)", rate: "gamma(2, rate=1)"}}
        likelihood: {{y: "normal(cos(w*{t.tolist()}), sd=0.15)", k: poisson(rate)}}
        observation: {{y: {y.tolist()}, k: 3}}
    """)["estimates"]["w"]  # fmt: skip
    w = np.linspace(0, 10, 100_001)
    density = stats.norm.pdf(y, np.cos(w[:, None] * t), 0.15).prod(1)
    assert found["value"] == pytest.approx(integrate.simpson(w * density) / integrate.simpson(density), rel=1e-8)


def test_pole_at_one_keeps_the_mass_that_rounds_to_it(run):
    found = run("mmse", """
        prior: {rate: "gamma(2, rate=1)", p: "beta(2, 0.1)"}
        likelihood: {k: poisson(rate), y: "binomial(3, p)"}
        observation: {k: 2, y: 3}
    """)["estimates"]["p"]  # fmt: skip
    assert abs(found["value"] - 5 / 5.1) <= found["error"] < 1e-8


def test_greatest_of_a_short_list(run):
    found = run("mmse", """
        prior: {x: {dist: "beta(30, 40)", size: 3}}
        derived: {greatest: max(x)}
    """)["estimates"]["greatest"]  # fmt: skip
    exact = integrate.quad(lambda t: 1 - stats.beta(30, 40).cdf(t) ** 3, 0, 1, epsabs=1e-13)[0]
    assert abs(found["value"] - exact) <= found["error"] < 1e-7


@pytest.mark.parametrize(("rounding", "shift"), [("floor", 0), ("round", 0.5), ("ceil", 1)])
def test_rounded_sum(run, rounding, shift):
    found = run("mmse", f"""
        prior: {{a: "gamma(5, 1)", b: "gamma(7, 1)"}}
        derived: {{even: "2*{rounding}((a + b)/2)"}}
    """)["estimates"]["even"]  # fmt: skip
    values = 2 * np.arange(60)
    law = stats.rv_discrete(values=(values, np.diff(stats.gamma(12).cdf(values + 2 - 2 * shift), prepend=0)))
    assert abs(found["value"] - law.mean()) <= found["error"] < 1e-7
    assert found["sd"] == pytest.approx(law.std(), rel=1e-7)
    assert [found["median"], *found["interval"]] == list(law.ppf([0.5, 0.025, 0.975]))


def test_rounding_of_a_formula_that_rests_on_a_step(run):
    found = run("mmse", """
        prior: {a: "logistic(0, 0.1)", b: "gamma(5, rate=50)"}
        derived: {is_up: "ceil(max(a, 0)*b/100)"}
    """)["estimates"]["is_up"]  # fmt: skip
    assert abs(found["value"] - 0.5) <= found["error"] < 1e-2


def test_ridge_across_a_box(run):
    """Only a*b is measured. Given it, c has its prior, and the product of two uniform values has density -log(t)."""
    result = run("mmse", """
        prior: {a: "uniform(0, 1)", b: "uniform(0, 1)", c: "beta(2, 3)"}
        likelihood: {y: "binomial(400, a*b)", k: "binomial(1, a*b*c)"}
        observation: {y: 120, k: 1}
        derived: {both: a*b}
    """)  # fmt: skip
    totals = [-np.exp(special.betaln(a, 281)) * (special.digamma(a) - special.digamma(a + 281)) for a in (122, 123)]
    for name, exact in {"both": totals[1] / totals[0], "c": 0.5}.items():
        assert abs(result["estimates"][name]["value"] - exact) <= result["estimates"][name]["error"] < 1e-6
    assert result["method"] == "product cubature"


def test_event_with_a_thin_curved_arm(run):
    found = run("mmse", """
        prior: {y: "logistic(0.5, 1)", v: "-1 + 4*beta(2, 3)"}
        derived: {g: "(y + 20*exp(-((y - 0.9055)/0.0019)^2))*v > 1.6565"}
    """)["estimates"]["g"]  # fmt: skip

    def given(y):
        factor, v = y + 20 * np.exp(-(((y - 0.9055) / 0.0019) ** 2)), stats.beta(2, 3, -1, 4)
        return stats.logistic(0.5).pdf(y) * (v.sf if factor > 0 else v.cdf)(1.6565 / factor)

    edges = [-50, -1.6565, 1.6565 / 3, *(0.9055 + 0.0019 * np.arange(-8, 9, 2)), 50]
    exact = sum(integrate.quad(given, a, b, epsabs=1e-11)[0] for a, b in zip(edges, edges[1:], strict=False))
    assert abs(found["value"] - exact) <= found["error"] < 1e-6


def test_losses_with_one_kink_share_their_cells(run):
    found = run("mmse", """
        prior: {a: "lognormal(mu=0, sigma=0.1)", b: "lognormal(mu=0.1, sigma=0.2)"}
        derived: {gain: "max(b - a, 0)", loss: "max(2*a - 2*b, 0)", gap: abs(a - b), capped: "min(log(b/a), 0.3)"}
    """)["estimates"]  # fmt: skip
    spread, a, b = np.hypot(0.1, 0.2), np.exp(0.1**2 / 2), np.exp(0.1 + 0.2**2 / 2)
    d = np.log(b / a) / spread + spread / 2
    gain = b * stats.norm.cdf(d) - a * stats.norm.cdf(d - spread)  # Margrabe's formula
    for name, exact in {"gain": gain, "loss": 2 * (gain + a - b), "gap": 2 * gain + a - b}.items():
        assert abs(found[name]["value"] - exact) <= found[name]["error"] < 1e-7
    capped = [found["capped"]["interval"][0], found["capped"]["median"], found["capped"]["interval"][1]]
    assert capped == pytest.approx([stats.norm.ppf(0.025, 0.1, spread), 0.1, 0.3], abs=1e-6)


def test_cells_of_a_concave_density_on_a_tiny_scale(run):
    """A unit's distance from the cut overflows, so each cell must be climbed from the posterior's own bulk."""
    found = run("mmse", """
        prior: {a: flat, b: flat}
        likelihood: {j: "poisson(exp(1e6*a))", k: "poisson(exp(1e6*b))"}
        observation: {j: 4, k: 4}
        derived: {gap: "1e6*abs(a - b)"}
    """)["estimates"]["gap"]  # fmt: skip
    exact = stats.beta(4, 4).expect(lambda p: 2 * np.log(p / (1 - p)), lb=0.5)
    assert abs(found["value"] - exact) <= found["error"] + 1e-9 < 1e-6


def test_a_vague_prior_leaves_a_plateau_with_a_cliff(run):
    """The precision's mean lies where the prior cuts its plateau off, some twenty sd from the mode of its log."""
    y = np.array([-22.0, 0.5, 36, -30, 72, -57])
    result = run("mmse", f"""
        prior:
          between: gamma(shape=0.001, rate=0.001)
          within: gamma(shape=12, rate=6000)
        likelihood: {{y: "normal(0, var=1/between + 1/within)"}}
        observation: {{y: {y.tolist()}}}
    """)["estimates"]["between"]  # fmt: skip
    between, within = np.exp(np.linspace(-25, 12, 1500))[:, None], np.exp(np.linspace(-11, -3, 400))
    sd = np.sqrt(1 / between + 1 / within)[..., None]
    masses = stats.norm.pdf(y, 0, sd).prod(2) * stats.gamma.pdf(within, 12, scale=1 / 6000) * within
    masses = masses.sum(1) * between.ravel() ** 0.001 * np.exp(-0.001 * between.ravel())
    assert abs(result["value"] - np.average(between.ravel(), weights=masses)) <= result["error"] + 1e-9 < 1e-5
