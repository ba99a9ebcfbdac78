import numpy as np
import pytest
from scipy import integrate, stats


def equally_likely(count, likelihood, more=""):
    table = ", ".join(f"{k}: 1/{count}" for k in range(count))
    return f"prior: {{k: {{pmf: {{{table}}}}}}}\nlikelihood: {likelihood}\n{more}"


def matrices(result):
    return (np.array([list(row.values()) for row in own["confusion"].values()]) for own in (result, result["error"]))


def assert_confusion(result, expected, digits=6):
    found, error = matrices(result)
    assert (np.abs(found - expected) <= error + 1e-12 * expected).all()
    assert (error <= 10.0**-digits * expected + 1e-300).all()


def between_edges(law, edges):
    return np.where(law.cdf(edges[..., 1:]) < 0.5, np.diff(law.cdf(edges)), -np.diff(law.sf(edges)))


def levels(count, noise):
    return between_edges(noise, np.r_[-np.inf, np.arange(count - 1) + 0.5, np.inf] - np.arange(count)[:, None])


@pytest.mark.parametrize(
    ("side", "noise", "law", "test"),
    [
        (8, "normal(0, sd=0.3)", stats.norm(0, 0.3), ""),
        (4, "normal(0, sd=30)", stats.norm(0, 30), ""),
        (8, "laplace(0, 0.2)", stats.laplace(0, 0.2), ""),
        (2, "cauchy(0, 0.1)", stats.cauchy(0, 0.1), "test: {costs: 1 - eye(4)}"),
    ],
)
def test_qam_is_two_decisions_between_levels(run, side, noise, law, test):
    likelihood = f'{{i: "floor(k/{side}) + {noise}", q: "k % {side} + {noise}"}}'
    assert_confusion(run("lrt", equally_likely(side**2, likelihood, test)), np.kron(*[levels(side, law)] * 2))


@pytest.mark.parametrize("count", [3, 16])
def test_psk_sent_as_a_waveform_has_craigs_error_rate(run, count):
    result = run("lrt", equally_likely(count, f'{{y: "cos(2*pi*(k/{count} + range(16)/4)) + normal(0, sd=0.4)"}}'))
    distance = np.sin(np.pi / count) * 8**0.5 / 0.4
    craig = integrate.quad(lambda t: np.exp(-((distance / np.sin(t)) ** 2) / 2), 0, np.pi - np.pi / count, epsabs=0)[0]
    assert result["p_error"] == pytest.approx(craig / np.pi, rel=1e-8)


@pytest.mark.parametrize(
    "likelihood",
    [
        "{y: rayleigh(2^k)}",
        '{y: {dist: "normal(0, var=4^k)", size: 2}}',
        '{y: "multivariate_normal([0, 0], 4^k*[[1, 0.9], [0.9, 1]])"}',
    ],
)
def test_regions_that_are_rings(run, likelihood):
    variances = np.array([1, 4, 16])
    squares = np.r_[0, -2 * np.log(4) / np.diff(1 / variances), np.inf]
    assert_confusion(run("lrt", equally_likely(3, likelihood)), -np.diff(np.exp(-squares / 2 / variances[:, None])))


@pytest.mark.parametrize("size", [1, 2, 3])
def test_counts(run, size):
    rates = size * np.array([1, 4, 16])
    edges = np.r_[-1, np.floor(np.diff(rates) / np.log(4)), np.inf]
    result = run("lrt", equally_likely(3, f"{{y: {{dist: poisson(4^k), size: {size}}}}}"))
    assert_confusion(result, between_edges(stats.poisson(rates[:, None]), edges))


def test_costs_move_the_boundaries_and_ties_go_to_the_earlier(run):
    more = "test: {costs: [[0, 4, 4], [1, 0, 1], [1, 1, 0]]}\nobservation: {y: 0.5}"
    result = run("lrt", equally_likely(3, '{y: "uniform(0, max(k, 1))"}', more))
    assert (result["decision"], result["tie"]) == ("1", False)
    assert next(matrices(result)) == pytest.approx(np.array([[0, 1, 0], [0, 1, 0], [0, 0.5, 0.5]]))
    assert result["bayes_risk"] == pytest.approx(0.5)
    result = run("lrt", equally_likely(3, '{y: "uniform(0, max(k, 1))"}', "observation: {y: 0.5}"))
    assert (result["decision"], result["tie"]) == ("0", True)


def test_a_value_seen_without_noise(run):
    result = run("lrt", equally_likely(3, "{y: k % 2}", "observation: {y: 0}"))
    assert (result["decision"], result["tie"], result["p_error"]) == ("0", True, pytest.approx(1 / 3))


def test_orthogonal_signals_are_sampled_at_their_boundaries(run):
    result = run("lrt", equally_likely(4, '{y: "8*(range(4) == k) + normal(0, 1)"}'))
    exact = integrate.quad(lambda x: stats.norm.pdf(x - 8) * -np.expm1(3 * stats.norm.logcdf(x)), -5, 15, epsabs=0)[0]
    assert abs(result["p_error"] - exact) <= result["error"]["p_error"] <= 0.05 * exact


def test_many_draws_are_sampled(run):
    means = np.array([1, 2, 4])
    edges = np.r_[0, -6 * np.log(2) / np.diff(1 / means), np.inf]
    found, error = matrices(run("lrt", equally_likely(3, "{y: {dist: exponential(mean=2^k), size: 6}}")))
    # Three standard errors are passed now and then among nine entries, and four are not.
    assert (np.abs(found - between_edges(stats.gamma(6, scale=means[:, None]), edges)) <= 4 / 3 * error).all()
    assert error.max() < 0.01


@pytest.mark.parametrize(
    ("y", "p_error"),
    [
        ('{pdf: "1 + 0.9*cos(2*pi*(100*y + k/3))", support: [0, 1]}', 2 / 3 - 0.9 * np.sin(np.pi / 3) / np.pi),
        ('"normal(50*k*(abs(x - 0.37) < 1e-4), 1)"', 2 / 3 * (1 - np.ptp(stats.norm.cdf([0.3699, 0.3701])))),
    ],
)
def test_regions_that_are_finer_than_the_first_grid(run, y, p_error):
    result = run("lrt", equally_likely(3, f'{{x: "normal(0, 1)", y: {y}}}'))
    assert abs(result["p_error"] - p_error) <= result["error"]["p_error"] <= 1e-7
