"""Shifts, truncations, mixtures, cases, tables, formulas and vector families, against closed forms."""

import numpy as np
import pytest
from family_table import family
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import ive

from estcli.distributions.custom import custom
from estcli.distributions.mixtures import Mixture, cases
from estcli.distributions.shifts import shifted
from estcli.distributions.tables import Exact, table
from estcli.distributions.truncation import truncated
from estcli.errors import Invalid
from estcli.graph.arithmetic import cosh, exp, expm1, sinh, where
from estcli.graph.arrays import sum_last
from estcli.graph.derivatives import derivative
from estcli.graph.expr import as_expr, constant, variable
from estcli.graph.program import Program, evaluate
from estcli.graph.special import bessel_i, factorial

Y, T = variable("y"), variable("t")
INF = np.inf


def numbers(*values):
    return [as_expr(x) for x in values]


def pdf(formula, low=-INF, high=INF, *, is_discrete=False, normalize=False):
    return custom(Y, as_expr(formula), False, is_discrete, *numbers(low, high), normalize)


class Affine:
    """offset + scale * (a SciPy law), for a scale below 0."""

    def __init__(self, law, offset, scale):
        self.law, self.offset, self.scale = law, offset, scale

    def cdf(self, y):
        return self.law.sf((y - self.offset) / self.scale)

    def pdf(self, y):
        return self.law.pdf((y - self.offset) / self.scale) / -self.scale

    def ppf(self, p):
        return self.offset + self.scale * self.law.isf(p)

    def stats(self):
        return self.offset + self.scale * self.law.mean(), self.scale**2 * self.law.var()


def halves(t):
    """Two triangles that add up to a uniform."""
    parts = [family("triangular", low=0, mode=mode, high=t) for mode in (0, t)]
    return Mixture(numbers(0.5, 0.5), parts)


CONTINUOUS = {  # each at t = 2
    "noise": (lambda t: shifted(family("normal", mean=1, sd=3), t, -t), stats.norm(0, 6)),
    "scaled": (lambda t: shifted(family("gamma", shape=3, rate=1), t, t), stats.gamma(3, 2, 2)),
    "reflected": (lambda t: shifted(family("gamma", shape=3, rate=1), t, -t), Affine(stats.gamma(3), 2, -2)),
    "truncated": (lambda t: truncated(family("normal", mean=t, sd=1), *numbers(1, 4)), stats.truncnorm(-1, 2, 2)),
    "far out": (lambda t: truncated(family("normal", mean=0, sd=1), 30 * t, constant(INF)), stats.truncnorm(60, INF)),
    "nearly flat": (lambda t: truncated(family("normal", mean=t, sd=1e9), *numbers(0, 1)), stats.uniform()),
    "cut uniform": (lambda t: truncated(family("uniform", low=0, high=5), t, constant(9)), stats.uniform(2, 3)),
    "cut formula": (lambda t: truncated(pdf(exp(-Y), 0), constant(-1), t), stats.truncexpon(2)),
    "mixture": (halves, stats.uniform(0, 2)),
    "cases": (
        lambda t: cases(t, numbers(1, 2), [family("cauchy", loc=0, scale=1), family("exponential", mean=t)]),
        stats.expon(0, 2),
    ),
    "formula": (lambda t: pdf(2 * Y / t**2, 0, t), stats.triang(1, 0, 2)),
    "polynomial": (lambda t: pdf((Y - 1) ** 2 * (1 + t - Y), 1, 1 + t, normalize=True), stats.beta(3, 2, 1, 2)),
    "normalised": (lambda t: pdf(Y**7 * exp(-Y / t), 0, normalize=True), stats.gamma(8, scale=2)),
}


@pytest.mark.parametrize("t", [T, constant(2)], ids=["free", "known"])
@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_law_matches_scipy(name, t):
    law, peer = CONTINUOUS[name][0](t), CONTINUOUS[name][1]
    levels = np.array([0.02, 0.4, 0.9])
    points = peer.ppf(levels)
    logs = Program(law.log_density(Y), law.log_cdf(Y), law.log_survival(Y))({"y": points, "t": 2})
    assert_allclose(np.exp(logs), [peer.pdf(points), levels, 1 - levels], rtol=1e-9)
    # SciPy's variance 60 sd out is the difference of two moments near 3600.
    assert_allclose(Program(law.mean(), law.variance())({"t": 2}), peer.stats(), rtol=1e-8, atol=1e-8)
    assert_allclose(law.quantile(levels, {"t": np.array(2.0)}), points, rtol=1e-8)
    drawn = law.draw(np.random.default_rng(0), {"t": np.full(300, 2.0)}, 300, (4,))
    assert_allclose((drawn.reshape(-1, 1) <= points).mean(0), levels, atol=0.06)  # 4 sd


DISCRETE = {  # each at t = 2, with its values and their probabilities
    "table": (lambda t: table(numbers(3, -1), numbers(t, 6), True), [-1, 3], [0.75, 0.25]),
    "shifted table": (
        lambda t: shifted(table(numbers(1, 2), numbers(0.3, 0.7), False), t / 20, t / 10),
        [0.3, 0.5],
        [0.3, 0.7],
    ),
    "reflected": (
        lambda t: shifted(family("binomial", n=2, p=0.25), t / 5, -t / 20),
        [0.2, 0.3, 0.4],
        [1 / 16, 6 / 16, 9 / 16],
    ),
    "flattened": (lambda t: shifted(family("poisson", rate=3), t, t - 2), [2], [1]),
    "truncated": (lambda t: truncated(family("poisson", rate=t), *numbers(0.5, 3)), [1, 2, 3], [3 / 8, 3 / 8, 2 / 8]),
    "cut table": (
        lambda t: truncated(table(numbers(1, 2, 5), numbers(0.5, 0.2, 0.3), False), t, constant(9)),
        [2, 5],
        [0.4, 0.6],
    ),
    "mixture": (
        lambda t: Mixture([t / 10, 1 - t / 10], [Exact(constant(0.5)), family("bernoulli", p=0.25)]),
        [0, 0.5, 1],
        [0.6, 0.2, 0.2],
    ),
    "exact": (lambda t: Exact(t / 20 + 0.2 - 0.3), [0], [1]),
    "categorical": (lambda t: family("categorical", p=t * np.array([0.1, 0.15, 0.25])), [0, 1, 2], [0.2, 0.3, 0.5]),
    "formula": (lambda t: pdf(t**-Y, 1, 3, is_discrete=True, normalize=True), [1, 2, 3], [4 / 7, 2 / 7, 1 / 7]),
}


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_law_has_these_values(name):
    law, values, probabilities = DISCRETE[name][0](T), *map(np.array, DISCRETE[name][1:])
    running, at = np.cumsum(probabilities), {"y": values, "t": 2}
    logs = Program(law.log_mass(Y), law.log_between(Y, Y), law.log_cdf(Y), law.log_survival(Y))(at)
    assert_allclose(np.exp(logs), [probabilities, probabilities, running, 1 - running], atol=1e-12)
    assert (evaluate(law.log_mass(Y), {"y": values + 0.01, "t": 2}) == -INF).all()
    mean = values @ probabilities
    assert_allclose(Program(law.mean(), law.variance())(at), [mean, (values - mean) ** 2 @ probabilities], atol=1e-12)
    drawn = law.draw(np.random.default_rng(0), {"t": np.full(2000, 2.0)}, 2000, ())
    assert_allclose(np.isclose(drawn[:, None], values).mean(0), probabilities, atol=0.045)  # 4 sd


@pytest.mark.parametrize("low", [-5, 1, 4])
@pytest.mark.parametrize(
    ("name", "arguments", "peer"),
    [
        ("normal", {"mean": T, "sd": 3}, stats.norm(2, 3)),
        ("exponential", {"mean": T}, stats.expon(0, 2)),
        ("poisson", {"rate": T}, stats.poisson(2)),
        ("binomial", {"n": 9, "p": T / 10}, stats.binom(9, 0.2)),
        ("pascal", {"successes": 2, "p": T / 4}, stats.nbinom(2, 0.5, 2)),
    ],
)
def test_moments_above_a_point(name, arguments, peer, low):
    law = truncated(family(name, **arguments), *numbers(low, INF))
    mean, second = (peer.expect(f, lb=max(low, peer.support()[0]), conditional=True) for f in (np.array, np.square))
    assert_allclose(Program(law.mean(), law.variance())({"t": 2}), [mean, second - mean**2], rtol=1e-7)


COV = np.array([[2, 0.6, 0], [0.6, 1, -0.3], [0, -0.3, 0.5]])
P = np.array([0.1, 0.15, 0.25])
VECTORS = {  # each at t = 2
    "normal": (
        lambda: family("multivariate_normal", mean=T * P, cov=T * COV),
        stats.multivariate_normal(2 * P, 2 * COV),
    ),
    "free cov": (lambda: family("multivariate_normal", mean=0, cov=T + COV), stats.multivariate_normal(0 * P, 2 + COV)),
    "noise": (
        lambda: shifted(family("multivariate_normal", mean=P, cov=COV), T, T * P),
        stats.multivariate_normal(2 + 2 * P * P, 4 * np.outer(P, P) * COV),
    ),
    "dirichlet": (lambda: family("dirichlet", alpha=10 * T * P), stats.dirichlet(20 * P)),
    "multinomial": (lambda: family("multinomial", n=9, p=T * P), stats.multinomial(9, 2 * P)),
    "many trials": (lambda: family("multinomial", n=9000, p=T * P), stats.multinomial(9000, 2 * P)),
}


@pytest.mark.parametrize("name", VECTORS)
def test_vector_family_matches_scipy(name):
    law, peer = VECTORS[name][0](), VECTORS[name][1]
    mean, cov = (x() if callable(x) else x for x in (peer.mean, peer.cov))
    drawn = law.draw(np.random.default_rng(0), {"t": np.full(2000, 2.0)}, 2000, (2, 3)).reshape(-1, 3)
    wanted = [(peer.logpmf if law.support.is_discrete else peer.logpdf)(y) for y in drawn[:4]]
    assert_allclose(evaluate(law.log_density(constant(drawn[:4])), {"t": 2}), wanted, atol=1e-10)
    assert_allclose(evaluate(law.log_density(variable("y", (3,))), {"t": 2, "y": drawn[:4]}), wanted, atol=1e-10)
    assert_allclose(evaluate(law.mean(), {"t": 2}), mean)
    assert_allclose(evaluate(law.variance(), {"t": 2}), cov)
    assert_allclose(np.cov(drawn.T), cov, atol=0.1 * cov.max())


def test_a_singular_normal_has_moments_and_draws_but_no_density():
    law = family("multivariate_normal", mean=[0, 1], cov=[[1, 2], [2, 4]])
    drawn = law.draw(np.random.default_rng(0), {}, 5, (2,))
    assert_allclose(drawn[:, 1], 1 + 2 * drawn[:, 0])
    with pytest.raises(Invalid, match="singular"):
        law.log_density(constant([0, 1]))


@pytest.mark.parametrize(
    ("formula", "y", "wanted"),
    [
        (exp(-(Y**2) / 2) + 3 * exp(-((Y - 1) ** 2) / 2), 100, -4900.5 + np.log(3)),
        ((exp(-2 * Y) - exp(-Y)) / (1 - 2), 900, -900),
        (300**Y * exp(-Y) / factorial(Y), 300, stats.poisson.logpmf(300, 300)),
        (where(Y < 0, exp(Y), 2**-Y), 2000, -2000 * np.log(2)),
        (2 * Y**-3 / (1 + Y) ** 2, 1e200, np.log(2) - 1000 * np.log(10)),
        (1 / cosh(Y), 800, np.log(2) - 800),
        (Y / expm1(Y) * sinh(Y / 4), 4000, np.log(2000) - 3000),
        (bessel_i(1, Y) * exp(-Y), 900, np.log(ive(1, 900))),
        (sum_last(P * exp(-P * Y)), 2, np.log(P @ np.exp(-2 * P))),
    ],
)
def test_a_formula_neither_underflows_nor_overflows(formula, y, wanted):
    assert_allclose(evaluate(pdf(formula).log_density(constant([y, y]))), [wanted, wanted], rtol=1e-12)


def test_a_mixture_has_its_slope_at_a_weight_of_zero():
    law = Mixture([T, 1 - T], [family("normal", mean=mean, sd=1) for mean in (1, 0)])
    assert evaluate(derivative(law.log_density(constant(2)), T), {"t": 0}) == pytest.approx(np.exp(1.5) - 1)


def test_ml_may_search_the_closure_of_where_a_formula_is_positive():
    allowed = pdf(where(Y < 1, 2 * Y, 0), 0, 3).log_allowed(Y)
    assert evaluate(allowed, {"y": [-0.1, 0, 0.5, 1, 1.1]}).tolist() == [-INF, 0, 0, 0, -INF]


@pytest.mark.parametrize(
    ("law", "words"),
    [
        (lambda: pdf(Y, 0, 3), "totals 4.5"),
        (lambda: pdf(exp(-T * Y), 0), "totals 0.5 at t = 2"),
        (lambda: pdf(1 / Y, 0, 1), "infinite"),
        (lambda: pdf(4 * Y - 1, 0, 1), "negative"),
        (lambda: pdf(Y - 1, 0, 3, normalize=True), "negative"),
        (lambda: pdf(2**-Y, 0, is_discrete=True), "totals 2"),
        (lambda: table(numbers(0, 1), numbers(-0.5, 1.5 + 0 * T), False), "negative, but one is -0.5"),
        (lambda: Mixture(numbers(0.7, 0.5), [pdf(1, 0, 1)] * 2), "total 1.2"),
        (lambda: Mixture(numbers(0.5, 0.5), [pdf(1, 0, 1), pdf(1, 0, 2)]), "totals 2"),
    ],
)
def test_a_wrong_total_is_refused(law, words):
    with pytest.raises(Invalid, match=words):
        law().check({"t": np.array([1.0, 2.0])})


def test_rounding_beside_a_root_is_not_a_negative_density():
    law = pdf(T * 5 / (5 - T) * (exp(-T * Y) - exp(-5 * Y)), 0)
    law.check({"t": np.array([0.7, 1.983, 9])})
    assert evaluate(law.mean(), {"t": 10}) == pytest.approx(1 / 5 + 1 / 10)


@pytest.mark.parametrize("formula", [1 / Y, 1 / (T + Y)])
def test_normalising_an_infinite_total_gives_an_improper_prior(formula):
    law = pdf(formula, 0, normalize=True)
    law.check({"t": np.array([1.0, 2.0])})
    assert not law.is_proper
    assert evaluate(law.log_density(Y), {"y": 1, "t": 0}) == 0


@pytest.mark.parametrize(("prior", "gain", "mse"), [("uniform(0, 1)", 1, 1 / 36), ("gamma(6, rate=2)", 0.8, 0.7)])
def test_a_polynomial_on_a_vanishing_support_has_a_variance(run, prior, gain, mse):
    x = run("lmmse", f"prior:\n  x: {prior}\nlikelihood:\n  y: {{pdf: 2*y/x^2, support: [0, x]}}")["estimates"]["x"]
    assert [*x["gain"], x["mse"]] == pytest.approx([gain, mse], rel=1e-10)  # E[Y | x] = 2x/3, and E[Y^2 | x] = x^2/2


def test_a_formula_may_pass_its_number_through_a_long_list():
    rates = np.arange(1.0, 21)
    law = pdf(sum_last(T * rates * exp(-T * rates * Y)) * constant([1, 2]) / 20, 0)
    wanted = [np.mean(2 * rates * np.exp(-2 * rates * y)) * scale for y, scale in ((0.1, 1), (0.4, 2))]
    assert_allclose(np.exp(evaluate(law.log_density(constant([0.1, 0.4])), {"t": 2})), wanted)
    with pytest.raises(Invalid, match="totals 2 at t = 3"):
        law.check({"t": np.array([3.0])})


def test_a_short_range_is_normalised_by_its_own_terms():
    law = truncated(family("binomial", n=9, p=T * variable("u")), *numbers(1, 4))
    wanted = stats.binom.pmf(2, 9, 0.3) / stats.binom.pmf([1, 2, 3, 4], 9, 0.3).sum()
    found = Program(law.log_density(constant(2)))({"t": [0.3, 0, 1e-200], "u": 1})[0]
    assert_allclose(np.exp(found), [wanted, 0, 4e-200], rtol=1e-12)


def test_a_short_pmf_with_one_unknown_has_exact_moments(run):
    spec = "prior:\n  r: uniform(0, 3)\nlikelihood:\n  y: {pmf: exp(-r*y), support: [0, 15], normalize: true}"
    nodes, weights = np.polynomial.legendre.leggauss(100)
    r, y = 1.5 * (nodes[:, None] + 1), np.arange(16)
    joint = weights[:, None] / 2 * np.exp(-r * y) / np.exp(-r * y).sum(1, keepdims=True)
    gap = y - (joint * y).sum()
    gain = (joint * r * gap).sum() / (joint * gap**2).sum()
    assert run("lmmse", spec)["estimates"]["r"]["gain"] == pytest.approx([gain], rel=1e-9)
