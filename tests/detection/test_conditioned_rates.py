"""Error rates by conditioning, against closed forms and SciPy's quadrature."""

import math

import numpy as np
import pytest
from detection_cases import assert_exact
from scipy import integrate, special, stats

ON_OFF = "hypotheses: {h0: {given: {g: 0}}, h1: {given: {g: 1}}}"


def spec(latent, likelihood, test, more=""):
    return (
        f"latent: {{{latent}}}\n" * bool(latent) + f"likelihood: {{{likelihood}}}\n{ON_OFF}\ntest: {{{test}}}\n{more}"
    )


@pytest.fixture
def rates(run):
    """The tolerance is for the area under the ROC, which may be sampled."""
    return lambda *parts: run("lrt", spec(*parts), "--tolerance", 0.1)


def mean_over(law, f):
    """E f(X), in pieces between far quantiles."""
    edges = [*law.ppf([0, 1e-12, 1e-6, 1e-3, 0.1, 0.5]), *law.isf([0.1, 1e-3, 1e-6, 1e-12, 1e-25])]
    return sum(
        integrate.quad(lambda x: law.pdf(x) * f(x), a, b, epsabs=0, epsrel=1e-11, limit=200)[0]
        for a, b in zip(edges, edges[1:], strict=False)
    )


@pytest.mark.parametrize(
    ("power", "total_signal"),
    [
        ("exponential(mean=8)", stats.expon(scale=64)),
        ("{dist: 'exponential(mean=8)', size: 8}", stats.gamma(8, scale=8)),
        ("'gamma(shape=2, scale=5)'", stats.gamma(2, scale=40)),
        ("{dist: 'gamma(shape=2, scale=5)', size: 8}", stats.gamma(16, scale=5)),
        ("'lognormal(mu=2, sigma=0.5)'", stats.lognorm(0.5, scale=8 * math.e**2)),
    ],
    ids=["Swerling 1", "Swerling 2", "Swerling 3", "Swerling 4", "lognormal"],
)
def test_fluctuating_targets(rates, power, total_signal):
    pulses = "z: {dist: 'rice(nu=g*sqrt(p), sigma=1)', size: 8}"
    result, t = rates(f"p: {power}", pulses, "statistic: sum(z^2), alpha: 1e-8"), stats.chi2.isf(1e-8, 16)
    assert_exact(result, threshold=t, type_ii=mean_over(total_signal, lambda x: stats.ncx2.cdf(t, 16, x)))


def test_a_count_of_crossings_is_a_mixture_of_binomial_laws(rates):
    result = rates(
        "j: bernoulli(0.01)", "y: {dist: 'normal(2*g, var=1 + 8*j)', size: 9}", "statistic: sum(y > 2), threshold: 6.5"
    )
    assert_exact(result, type_i=np.dot([0.99, 0.01], stats.binom.sf(6, 9, stats.norm.sf([2, 2 / 3]))))


def test_a_count_over_an_uncertain_background(rates):
    result = rates(
        "b: 'gamma(shape=9, rate=3)'", "y: {dist: 'poisson(b + 3*g)', size: 6}", "statistic: sum(y), threshold: 150"
    )
    assert_exact(result, type_i=stats.nbinom.sf(150, 9, 1 / 3))


def cell_averaging(t, n):
    return (1 + t / n) ** -n


def of_two_halves(t, n, k):
    """The terms k < n of this series give the smallest-of detector's rate, and the rest the greatest-of's."""
    return 2 * np.sum(special.comb(n - 1 + k, k) * (2 + t / n) ** -(n + k))


def ranked(t, n, k):
    return np.prod((n - np.arange(k)) / (n - np.arange(k) + t))


CELLS = "cell: 'exponential(mean=n*(1 + 20*g))', near: {dist: 'exponential(mean=n)', size: 16}"


@pytest.mark.parametrize(
    ("level", "passes"),
    [
        ("mean(near)", lambda t: cell_averaging(t, 16)),
        ("min(mean(near[:8]), mean(near[8:]))", lambda t: of_two_halves(t, 8, np.arange(8))),
        ("max(mean(near[:8]), mean(near[8:]))", lambda t: of_two_halves(t, 8, np.arange(8, 200))),
        ("sort(near)[11]", lambda t: ranked(t, 16, 12)),
        ("sort(concat(near[:6], near[10:]))[8]", lambda t: ranked(t, 12, 9)),
        ("mean(sort(near)[:12])", lambda t: np.prod(1 / (1 + t / 12 * (12 - np.arange(12)) / (16 - np.arange(12))))),
    ],
)
def test_a_cfar_detector_is_blind_to_the_noise_level(rates, level, passes):
    result = rates("n: 'lognormal(mu=0, sigma=2)'", CELLS, f"statistic: 'cell/({level})', threshold: 60")
    assert_exact(result, type_i=passes(60), power=passes(60 / 21))


def test_a_floor_under_the_level_keeps_the_noise_in_play(rates):
    result = rates("n: 'uniform(0.5, 2)'", CELLS, "statistic: 'cell/(mean(near) + 1e-4)', threshold: 30")
    assert_exact(
        result, type_i=cell_averaging(30, 16) * mean_over(stats.uniform(0.5, 1.5), lambda n: np.exp(-3e-3 / n))
    )


def test_an_order_statistic_of_cells_with_interferers(rates):
    cells = "y: 'exponential(mean=1 + 20*g*(range(13) == 0) + 50*(range(13) > 10))'"
    result = rates("", cells, "statistic: 'y[0]/sort(y[1:])[8]', threshold: 25")

    def has_nine_below(x):
        return sum(
            stats.binom.pmf(j, 2, -np.expm1(-x / 51)) * stats.binom.sf(8 - j, 10, -np.expm1(-x)) for j in range(3)
        )

    assert_exact(result, type_i=mean_over(stats.expon(), lambda cell: has_nine_below(cell / 25)))


def test_the_greater_of_two_order_statistics_of_complex_cells(rates):
    cells = "cell: 'complex_normal(0, var=1 + 20*g)', near: {dist: 'complex_normal(0, var=1)', size: 12}"
    level = "max(sort(abs(near[:6])^2)[3], sort(abs(near[6:])^2)[3])"
    result = rates("", cells, f"statistic: 'abs(cell)^2/{level}', threshold: 25")
    assert_exact(result, type_i=mean_over(stats.expon(), lambda x: stats.binom.sf(3, 6, -np.expm1(-x / 25)) ** 2))


def test_the_greater_of_two_sums_of_amplitudes(rates):
    cells = "cell: 'rayleigh(1 + 4*g)', near: {dist: 'rayleigh(1)', size: 4}"
    result = rates("", cells, "statistic: 'cell/max(sum(near[:2]), sum(near[2:]))', threshold: 6")

    def is_below(x):
        """The distribution function of the sum of two Rayleigh values."""
        return integrate.quad(
            lambda u: stats.rayleigh.pdf(u) * -np.expm1(-((x - u) ** 2) / 2), 0, x, epsrel=1e-12, epsabs=0
        )[0]

    nodes, weights = special.roots_genlaguerre(60, 0)
    assert_exact(
        result, type_i=sum(w * is_below(math.sqrt(2 * x) / 6) ** 2 for x, w in zip(nodes, weights, strict=True))
    )


def test_a_cross_correlator_of_any_length(rates):
    receivers = "y1: 'normal(g*s, sd=1)', y2: 'normal(g*s, sd=1)'"
    result = rates("s: {dist: 'normal(0, var=0.1)', size: 20000}", receivers, "statistic: sum(y1*y2), threshold: 900")
    law = stats.chi2(20_000)  # the product is ((y1 + y2)^2 - (y1 - y2)^2) / 4
    assert_exact(result, type_ii=mean_over(stats.chi2(20_000), lambda x: law.cdf((1800 + x) / 1.2)), digits=7)


def test_students_t_as_a_statistic_of_ones_own(rates):
    result = rates("", "y: {dist: 'normal(g, sd=1)', size: 12}", "statistic: sqrt(12)*mean(y)/sd(y), alpha: 1e-9")
    assert_exact(result, threshold=stats.t.isf(1e-9, 11))


@pytest.mark.parametrize("test", ["statistic: 'sum(y*cos(w))^2 + sum(y*sin(w))^2', alpha: 1e-6", "alpha: 1e-6"])
def test_a_tone_of_unknown_phase(rates, test):
    result = rates("p: 'uniform(-pi, pi)'", "y: 'normal(g*cos(w + p), sd=1)'", test, "let: {w: pi*range(64)/4}")
    assert_exact(result, type_ii=stats.ncx2.cdf(-2 * math.log(1e-6), 2, 32))


def test_a_normal_signal_in_normal_noise_is_a_quadratic_form(rates):
    result = rates("a: 'complex_normal(0, var=3)'", "z: {dist: 'complex_normal(g*a, var=1)', size: 8}", "alpha: 1e-6")
    assert_exact(result, power=1e-6 ** (1 / 25))


def test_a_sufficient_number_gives_the_rates_and_the_plain_rule(rates):
    result = rates("a: rayleigh(1)", "y: {dist: 'normal(g*a, sd=1)', size: 9}", "alpha: 1e-6")
    z = stats.norm.isf(1e-6)
    assert_exact(result, type_ii=mean_over(stats.rayleigh(), lambda a: stats.norm.cdf(z - 3 * a)))
    assert (result["plain_rule"]["statistic"], result["plain_rule"]["region"]) == (
        "mean(y)",
        [[pytest.approx(z / 3), "inf"]],
    )


def test_no_number_stands_for_data_whose_ratio_it_does_not_give(rates):
    result = rates("a: rayleigh(2)", "z: {dist: 'rice(nu=g*a, sigma=1)', size: 4}", "alpha: 0.1")
    assert "sampling" in result["method"]


def test_diversity_in_fading_that_the_receiver_knows(rates):
    result = rates("", "h: {dist: 'rayleigh(sqrt(0.5))', size: 4}, y: 'normal(h*(2*g - 1), var=0.005)'", "rule: ml")
    mu, k = math.sqrt(100 / 101), np.arange(4)
    assert_exact(result, type_i=((1 - mu) / 2) ** 4 * np.sum(special.comb(3 + k, k) * ((1 + mu) / 2) ** k))


@pytest.mark.parametrize("gain", ["tanh((n - 4)/0.001)", "sigmoid((4 - n)/0.001)", "(1 + 1e-30*n^40)"])
def test_a_dependence_that_shows_only_in_a_tail_is_kept(rates, gain):
    functions = {"t": lambda n: np.tanh(1e3 * (n - 4)), "s": lambda n: special.expit(1e3 * (4 - n))}
    f = functions.get(gain[0], lambda n: 1 + 1e-30 * n**40)
    cells = "n: 'normal(0, sd=1)', v: 'exponential(mean=1 + g)'"
    result = rates("", cells, f"statistic: '{gain}*v', threshold: 0.5")

    def passes(n):
        return stats.norm.pdf(n) * (math.exp(-0.5 / f(n)) if f(n) > 1e-4 else 0)

    edges = [-12, -6, -4, 0, 3.98, 4, 4.02, 6, 12]
    pieces = (
        integrate.quad(passes, a, b, epsabs=0, epsrel=1e-12, limit=200)[0]
        for a, b in zip(edges, edges[1:], strict=False)
    )
    assert_exact(result, type_i=sum(pieces))
