"""lmmse against closed forms, and against the textbook formula in exact or extended arithmetic."""

import math

import mpmath
import numpy as np
import pytest
from pytest import approx


def spec(prior, likelihood, observation=None, **more):
    sections = {"prior": prior, "likelihood": likelihood, "observation": observation, **more}
    lines = (
        f"{key}:\n" + "".join(f"  {line.strip()}\n" for line in text.split(";"))
        for key, text in sections.items()
        if text
    )
    return "".join(lines)


def assert_scalar(fields, mean, variance, cross, mean_y, variance_y, y):
    gain = cross / variance_y
    exact = mean + gain * (y - mean_y)
    assert abs(fields["value"] - exact) <= fields["error"] + 4e-16 * abs(exact)
    assert fields["error"] <= 1e-7 * math.sqrt(variance)
    assert fields["gain"] == approx([gain], rel=1e-9, abs=1e-12)
    assert fields["offset"] == approx(mean - gain * mean_y, rel=1e-9, abs=1e-12)
    assert fields["mse"] == approx(variance - gain * cross, rel=1e-8)


E = math.e
# The prior, the likelihood, then E[X], Var(X), Cov(X, Y), E[Y] and Var(Y).
MODELS = {
    "random variance": ("x: gamma(shape=3, rate=2)", "y: poisson(4*x)", 1.5, 0.75, 3, 6, 18),
    "beta and binomial": ("x: beta(2, 3)", "y: binomial(10, x)", 0.4, 0.04, 0.4, 4, 6),
    "square": ("x: exponential(rate=1)", "y: x^2 + normal(0, 1)", 1, 1, 4, 2, 21),
    "cube": ("x: normal(0, 1)", "y: x^3 + normal(0, 1)", 0, 1, 3, 0, 16),
    "fifth power": ("x: normal(0, 1)", "y: x^5 + normal(0, 1)", 0, 1, 15, 0, 946),
    "square of a sign": ("x: {pmf: {-1: 0.5, 1: 0.5}}", "y: x + x^2 + normal(0, 1)", 0, 1, 1, 1, 2),
    "exponential": ("x: normal(0, 1)", "y: exp(x) + normal(0, 1)", 0, 1, E**0.5, E**0.5, E * E - E + 1),
    "limiter": ("x: normal(0, 1)", "y: sign(x)", 0, 1, (2 / math.pi) ** 0.5, 0, 1),
    "random scale": ("s: uniform(1, 2); x: normal(1, sd=s)", "y: normal(x, sd=s)", 1, 7 / 3, 7 / 3, 1, 14 / 3),
    "square with a random scale": (
        *("s: uniform(0, 1); x: normal(1, sd=s)", "y: x^2 + normal(0, 1)"),
        *(1, 1 / 3, 2 / 3, 4 / 3, 4 / 3 + 3 / 5 - 1 / 9 + 1),
    ),
    "square of a count": ("r: uniform(0, 1); x: bernoulli(r)", "y: x^2 + normal(0, 1)", 0.5, 0.25, 0.25, 0.5, 1.25),
    "product of five": (
        "x: normal(1, 1); a: uniform(0, 2); b: exponential(rate=1); c: normal(1, 1); d: poisson(1)",
        *("y: x*a*b*c*d + normal(0, 1)", 1, 1, 1, 1, 64 / 3),
    ),
    "phase": (
        "x: normal(2, 1); p: uniform(0, pi/2)",
        "y: x*cos(p)",
        2,
        1,
        2 / math.pi,
        4 / math.pi,
        2.5 - 16 / math.pi**2,
    ),
    "label as a nuisance": (
        "s: {pmf: {on: 0.5, off: 0.5}}; x: normal(1, 1)",
        *('y: {by: s, cases: {on: "normal(x, sd=1)", off: "normal(0, sd=2)"}}', 1, 1, 0.5, 0.5, 3.25),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_observed_number(run, name):
    prior, likelihood, *moments = MODELS[name]
    assert_scalar(run("lmmse", spec(prior, likelihood, "y: 1"))["estimates"]["x"], *moments, 1)


@pytest.mark.parametrize("seed", range(12))
def test_error_covers_at_any_scale_and_origin(run, seed):
    rng = np.random.default_rng(seed)
    k, n = rng.integers(1, 4), rng.integers(1, 6)
    h, sd, noise = rng.normal(size=(n, k)), 10 ** rng.uniform(-6, 6, k), 10 ** rng.uniform(-4, 3, n)
    noise[: seed % 2] = 0
    mean = rng.normal(size=k) * 10.0 ** rng.integers(0, 10)
    y = h @ (mean + sd * rng.normal(size=k)) + noise * rng.normal(size=n)
    laws = [f"y{i}: {h[i].tolist()} @ x" + f" + normal(0, sd={noise[i]!s})" * bool(noise[i]) for i in range(n)]
    laws = [law.replace(": ", ': "') + '"' for law in laws]
    seen = ";".join(f"y{i}: {y[i]!s}" for i in range(n))
    x = run("lmmse", spec(f"x: normal({mean.tolist()}, sd={sd.tolist()})", ";".join(laws), seen))["estimates"]["x"]
    with mpmath.workdps(60):
        h, mean, y = map(mpmath.matrix, (h, mean, y))
        prior, extra = (mpmath.diag(own) ** 2 for own in (sd, noise))
        gain = prior * h.T * (h * prior * h.T + extra) ** -1
        exact, cov = mean + gain * (y - h * mean), prior - gain * h * prior
        for i in range(k):
            assert abs(x["value"][i] - exact[i]) <= x["error"][i]
            assert x["mse"][i] == approx(float(cov[i, i]), rel=1e-6, abs=1e-25 * sd[i] ** 2)


def test_an_observed_variable_may_use_another(run):
    result = run("lmmse", spec("x: normal(0, 1)", "a: normal(x, sd=1); b: normal(x + 2*a, sd=1)", "a: 1; b: 5"))
    assert result["estimates"]["x"]["gain"] == approx([-1 / 3, 1 / 3])  # b - 2a is a second reading of x


def test_thinned_counts(run):
    result = run("lmmse", spec("x: gamma(shape=2, rate=1)", "n: poisson(x); k: binomial(n, 0.3)", "n: 5; k: 1"))
    assert result["estimates"]["x"]["gain"] == approx([0.5, 0], abs=1e-12)


def test_singular_covariance_gives_the_gain_of_least_norm(run):
    model = "x: normal(0, 1); z: normal(0, 1)", "a: x; b: 2*x; c: normal(z, sd=1)"
    result = run("lmmse", spec(*model, "a: 0.3; b: 0.6; c: 1"))
    assert result["estimates"]["x"]["gain"] == approx([0.2, 0.4, 0], abs=1e-12)
    assert result["estimates"]["z"]["value"] == approx(0.5)
    assert run("lmmse", spec(*model, "a: 0.3; b: 0.7; c: 1"))["reason"] == "impossible_observation"


def test_multinomial_counts_have_a_singular_covariance(run):
    p = run("lmmse", spec("p: dirichlet([1, 2, 3])", "y: multinomial(10, p)", "y: [5, 4, 1]"))["estimates"]["p"]
    assert p["value"] == approx([6 / 16, 6 / 16, 4 / 16])
    assert np.array(p["gain"]) == approx((np.eye(3) - 1 / 3) / 16)


def test_counts_are_repeats(run):
    model = "x: gamma(shape=2, rate=1)", "y: poisson(x)"
    counted = run("lmmse", spec(*model, "y: {values: [0, 3], counts: [2, 1]}"))["estimates"]["x"]
    assert (counted["value"], counted["gain"]) == (approx(5 / 4), approx([1 / 4] * 3))
    huge = run("lmmse", spec(*model, "y: {values: [0, 3], counts: [2e9, 1e9]}"))["estimates"]["x"]
    assert huge["value"] == approx((2 + 3e9) / (1 + 3e9), rel=1e-12)


def test_many_observations_need_no_square_matrix(run):
    n = 100_000
    text = spec("b: normal(0, sd=2)", "y: b*t + normal(0, 1)", "y: 3*t", let=f"t: linspace(-1, 1, {n})")
    squares = np.square(np.linspace(-1, 1, n)).sum()
    assert run("lmmse", text)["estimates"]["b"]["value"] == approx(3 * squares / (squares + 1 / 4), rel=1e-12)


@pytest.mark.parametrize("n", [200, 1500])
def test_many_nonlinear_observations(run, n):
    t = np.linspace(0.1, 3, n)
    text = spec(
        "k: exponential(rate=1)", "y: exp(-k*t) + normal(0, sd=0.1)", "y: exp(-t/2)", let=f"t: linspace(0.1, 3, {n})"
    )
    mean = 1 / (1 + t)
    cov = 1 / (1 + t + t[:, None]) - np.outer(mean, mean) + 0.01 * np.eye(len(t))
    exact = 1 + (mean**2 - mean) @ np.linalg.solve(cov, np.exp(-t / 2) - mean)
    k = run("lmmse", text)["estimates"]["k"]
    assert abs(k["value"] - exact) <= k["error"] <= 1e-6


@pytest.mark.parametrize(
    ("prior", "n", "centre"), [("discrete_uniform(0, 299)", 300, 149.5), ("uniform(-1, 19)", 20, 9)]
)
def test_steps_of_a_change_point_have_full_rank(run, prior, n, centre):
    t = np.arange(n)
    text = spec(f"k: {prior}", "y: (t >= k) + normal(0, sd=1)", "y: 1*(t >= 13)", let=f"t: range({n})")
    mean = (t + 1) / n
    cov = np.minimum.outer(mean, mean) - np.outer(mean, mean) + np.eye(n)
    exact = centre + mean * (t + 1 - n) / 2 @ np.linalg.solve(cov, (t >= 13) - mean)
    k = run("lmmse", text)["estimates"]["k"]
    assert abs(k["value"] - exact) <= k["error"] <= 1e-4


def test_many_products_are_exact(run):
    prior = 'x: {dist: "normal(1, 1)", size: 50}; h: {dist: "uniform(0, 2)", size: 50}'
    x = run("lmmse", spec(prior, "y: h*x + normal(0, 1)"))["estimates"]["x"]
    assert "value" not in x
    assert np.array(x["gain"]) == approx(np.eye(50) * 3 / 8)


def test_derived_quantities_are_estimated_or_explained(run):
    derived = "double: 2*x; grown: exp(x); wild: 1/x"
    result = run("lmmse", spec("x: normal(0, 1)", "y: normal(x, sd=1)", "y: 2", derived=derived))
    assert result["estimates"]["double"]["value"] == approx(2)
    assert_scalar(result["estimates"]["grown"], E**0.5, E * E - E, E**0.5, 0, 2, 2)
    assert result["estimates"]["wild"]["value"] is None
    assert "`wild`" in result["notes"][0]


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        ("x: student_t(2)", "y: normal(x, sd=1)"),
        ("x: student_t(4)", "y: normal(x^2, sd=1)"),
        ("x: exponential(rate=1)", "y: normal(exp(x/2), sd=1)"),
        ("x: uniform(0, 1)", "y: exponential(rate=x)"),
        ("x: normal(0, 1); s: half_cauchy(1)", "y: normal(x, sd=s)"),
    ],
)
def test_a_missing_moment_is_no_answer(run, prior, likelihood):
    assert run("lmmse", spec(prior, likelihood, "y: 1"))["reason"] == "no_variance"


@pytest.mark.parametrize(
    ("prior", "likelihood", "observation", "word"),
    [
        ("x: flat(0, 1)", "y: normal(x, sd=1)", "y: 1", "improper"),
        ("x: normal(1, 1)", "y: normal(0, sd=x)", "y: 1", "illegal"),
        ("x: uniform(1, 2)", "y: exponential(mean=x)", "y: {at_least: 2}", "censored"),
        ("x: uniform(0, 1)", "y: {pmf: {heads: x, tails: 1 - x}}", "y: heads", "label"),
    ],
)
def test_a_model_that_lmmse_does_not_fit_is_invalid(run, prior, likelihood, observation, word):
    result = run("lmmse", spec(prior, likelihood, observation))
    assert result["status"] == "invalid"
    assert word in result["message"]


def test_given_moments_in_very_different_units(run):
    result = run(
        "lmmse",
        """
        moments:
          unknown: [x]
          observed: [a, b, c]
          mean: {x: 0, a: 0, b: 0, c: 5}
          cov: [[1, 1e-9, 1e9, 0], [1e-9, 2e-18, 1, 0], [1e9, 1, 2e18, 0], [0, 0, 0, 0]]
        observation: {a: 1e-9, b: 2e9, c: 5}
        derived: {shifted: x + 1, squared: x^2}
        """,
    )["estimates"]
    assert result["x"]["gain"] == approx([1e9 / 3, 1e-9 / 3, 0], rel=1e-12, abs=1e-25)
    assert (result["shifted"]["value"], result["squared"]["value"]) == (approx(2), None)


@pytest.mark.parametrize("seed", range(4))
def test_sampled_moments_report_an_error_that_covers(run, seed):
    rng = np.random.default_rng(seed)
    h, y = rng.normal(size=(8, 5)) / 3, rng.poisson(1.5, 8)
    prior = 'b: {dist: "normal(0, 1)", size: 5}'
    text = spec(prior, "y: poisson(exp(H @ b))", f"y: {y.tolist()}", let=f"H: {h.tolist()}")
    mean = np.exp(np.square(h).sum(axis=1) / 2)
    cov = np.outer(mean, mean) * np.expm1(h @ h.T) + np.diag(mean)
    exact = h.T * mean @ np.linalg.solve(cov, y - mean)
    result = run("lmmse", text, "--seed", seed)
    assert "sampling" in result["method"]
    b = result["estimates"]["b"]
    assert (np.abs(b["value"] - exact) <= b["error"]).all()
    assert max(b["error"]) < 0.3


def test_a_switch_between_affine_means_is_summed_exactly(run):
    prior = "k: discrete_uniform(0, 2); a: exponential(rate=1); b: exponential(mean=2)"
    a = run("lmmse", spec(prior, "y: poisson(a if k > 0 else b)", "y: 1"))["estimates"]["a"]
    assert_scalar(a, 1, 1, 2 / 3, 4 / 3, 4 - 16 / 9 + 4 / 3, 1)


def test_a_function_of_each_entry_needs_no_sampling(run):
    x = run("lmmse", spec('x: {dist: "normal(0, 1)", size: 30}', "y: sign(x) + normal(0, 1)"))["estimates"]["x"]
    assert np.array(x["gain"]) == approx(np.eye(30) / (2 * math.pi) ** 0.5, abs=1e-10)


def test_a_likelihood_given_by_its_density(run):
    text = spec("x: uniform(1, 2)", "y: {pdf: x*exp(-x*y), support: [0, inf]}", "y: 1")
    mean_y = math.log(2)
    assert_scalar(run("lmmse", text)["estimates"]["x"], 1.5, 1 / 12, 1 - 1.5 * mean_y, mean_y, 1 - mean_y**2, 1)


def test_a_count_times_an_independent_share(run):
    prior = "r: gamma(shape=2, rate=1); p: beta(1, 1)"
    result = run("lmmse", spec(prior, "n: poisson(r); k: binomial(n, p)", "n: 4; k: 3"))
    # k - n/2 is uncorrelated with n. Its variance is E[n^2]/12 + E[n]/6 = 1, and its covariance with p is 1/6.
    assert result["estimates"]["p"]["gain"] == approx([-1 / 12, 1 / 6])
    assert result["method"] == "exact moments"


def test_a_tone_with_many_uncorrelated_samples(run):
    # On [0, pi] the cosines are orthogonal, with variance 1/2, and Cov(w, cos(w t)) = -2/(pi t^2) for odd t.
    text = spec("w: uniform(0, pi)", "y: cos(w*t) + normal(0, var=0.5)", let="t: range(40) + 1")
    t = np.arange(1, 41)
    assert run("lmmse", text)["estimates"]["w"]["gain"] == approx(-2 / np.pi / t**2 * (t % 2), abs=1e-10)


def test_a_random_phase_hides_no_covariance(run):
    # Cov(y[i], y[j]) = E[cos(w (i - j))]/2 is 0 off the diagonal, and Cov(p, y[t]) = -E[sin(w t)].
    text = spec(
        "w: uniform(0, pi); p: uniform(-pi, pi)", "y: cos(w*t + p) + normal(0, var=0.5)", let="t: range(24) + 1"
    )
    t = np.arange(1, 25)
    assert run("lmmse", text)["estimates"]["p"]["gain"] == approx(-2 / np.pi / t * (t % 2), abs=1e-9)


def test_rounding_is_not_taken_for_information(run):
    # E[y | x] is the same for every x.
    x = run("lmmse", spec("x: uniform(1, 5)", "y: dirichlet(x*[1, 2, 4])", "y: [0.2, 0.3, 0.5]"))["estimates"]["x"]
    assert (x["value"], x["gain"]) == (approx(3), approx([0, 0, 0], abs=1e-9))


def test_integrated_moments_keep_a_singular_covariance(run):
    prior, shares = "x: normal(0, 1)", "[sigmoid(x), sigmoid(-x)]"
    both = run("lmmse", spec(prior, f'y: "multinomial(9, {shares})"', "y: [7, 2]"))["estimates"]["x"]
    first = run("lmmse", spec(prior, "y: binomial(9, sigmoid(x))", "y: 7"))["estimates"]["x"]
    assert both["gain"] == approx([first["gain"][0] / 2, -first["gain"][0] / 2])
    assert both["value"] == approx(first["value"])


def test_the_data_are_drawn_too_where_their_conditional_mean_is_too_costly(run):
    text = """
        prior: {x: {dist: "uniform(1, 2)", size: 4}}
        likelihood:
          y: {pdf: exp(-y/sum(x))/sum(x), support: [0, inf]}
        observation: {y: 12}
    """
    x = run("lmmse", text, "--tolerance", 0.04)["estimates"]["x"]
    exact = 1.5 + (1 / 12) / (36 + 2 / 3) * 6  # Var(Y) = E[S^2] + Var(S), for the sum S
    assert abs(x["value"][0] - exact) <= x["error"][0] < 0.04


def test_a_phase_that_wraps_many_times_is_integrated(run):
    # E[y | x] and E[y^2 | x] are Fourier series in the phase, with the ratios of Bessel functions as their weights.
    k = np.arange(1, 40)
    ratios = np.array([float(mpmath.besseli(n, 4) / mpmath.besseli(0, 4)) for n in k.tolist()]) * (-1.0) ** k
    cross, variance_y = (ratios / k**2).sum() / math.pi, math.pi**2 / 3
    text = spec("x: uniform(0, 30)", "y: von_mises((2*pi*x + pi) % (2*pi) - pi, 4)", "y: 1")
    assert_scalar(run("lmmse", text)["estimates"]["x"], 15, 75, cross, 0, variance_y, 1)


def test_a_variance_of_many_unknowns_is_sampled(run):
    text = spec('x: normal(0, 1); v: {dist: "normal(0, sd=0.2)", size: 4}', "y: normal(x, var=exp(sum(v)))", "y: 2")
    x = run("lmmse", text, "--tolerance", 0.04)["estimates"]["x"]
    assert abs(x["value"] - 2 / (1 + math.exp(0.08))) <= x["error"] < 0.05


def test_a_density_whose_variance_is_lost_at_extreme_parameters(run):
    def average(f):
        return float(mpmath.quad(lambda t: f(t) * t * mpmath.exp(-t), [0, 1, 10, mpmath.inf]))

    mean, square = average(lambda t: t / (t + 1)), average(lambda t: t / (t + 2))
    cross = average(lambda t: t * t / (t + 1)) - 2 * mean
    text = spec("t: gamma(2, rate=1)", "y: {pdf: t*y^(t - 1), support: [0, 1]}", "y: 1")
    assert_scalar(run("lmmse", text)["estimates"]["t"], 2, 2, cross, mean, square - mean**2, 1)


def test_a_quotient_needs_no_moments_where_its_numerator_is_zero(run):
    """At t = 0 the mean is 0, though 1/(h + t) has no mean there."""
    text = """
        let: {t: [0, 2]}
        prior: {a: "uniform(0, 2)", h: "uniform(0, 1)"}
        likelihood: {y: "normal(a*t/(h + t), sd=0.5)"}
    """
    mean, square = 2 * np.log(1.5), 4 * (1 / 2 - 1 / 3)  # of 2/(h + 2)
    gain = mean / 3 / (4 / 3 * square - mean**2 + 0.25)
    assert run("lmmse", text)["estimates"]["a"]["gain"] == pytest.approx([0, gain], abs=1e-9)
