import itertools
import math

import mpmath
import numpy as np
import pytest
from detection_cases import assert_exact, between
from scipy import integrate, special, stats

# In each, some function of a draw is gamma with this shape and with rate r.
GAMMA_KIN = [
    (0.3, "gamma(0.3, rate={r}*1e9)"),
    (1, "weibull(2.5, {r}^-0.4)"),
    (1, "pareto({r}, 1e6)"),
    (1, "laplace(3, 1/{r})"),
    (0.5, "lognormal(1, var=1/{r})"),
    (0.5, "normal(7, precision={r})"),
    (1, "gumbel(log({r}), 1)"),
]


@pytest.mark.parametrize(("size", "rate", "alpha"), [(2, 0.05, 1e-9), (3, 6, 1e-4), (400, 0.3, 1e-40)])
@pytest.mark.parametrize(("shape", "law"), GAMMA_KIN)
def test_sums_that_are_gamma(run, shape, law, size, rate, alpha):
    k, is_upper = shape * size, rate < 1
    edge = stats.gamma.isf(alpha, k) if is_upper else stats.gamma.ppf(alpha, k)
    result = run("lrt", between(law.format(r=1), law.format(r=rate), f"{{alpha: {alpha}}}", size))
    assert_exact(
        result,
        log_threshold=(1 - rate) * edge + k * math.log(rate),
        type_ii=stats.gamma.cdf(edge * rate, k) if is_upper else stats.gamma.sf(edge * rate, k),
    )
    assert_exact(result, 5, auc=special.betainc(k, k, max(rate, 1) / (1 + rate)))


def test_a_million_draws_far_beyond_doubles(run):
    n, edge = 10**6, 10**6 * mpmath.log(2) / 0.5
    exact = (n - 1) * mpmath.log(edge) - edge - mpmath.loggamma(n)
    exact += mpmath.log(sum(mpmath.ff(n - 1, j) / edge**j for j in range(120)))
    assert_exact(run("lrt", between("exponential(1)", "exponential(rate=0.5)", size=n)), 9, log_type_i=float(exact))


def test_two_laplace_draws_with_a_tie_at_the_threshold(run):
    # Each term is -1 or 1 with chances 1/2 and 1/(2e), and between them has density exp(-(1 + s)/2)/4.
    low, high = 0.5, 0.5 / math.e
    between_them = 1 - low - high
    both = integrate.quad(lambda s: math.exp(-(1 + s) / 2) / 4 * (math.exp(-(1 - s) / 2) / 2 - high), -1, 1)[0]
    above = high**2 + 2 * high * between_them + both
    result = run("lrt", between("laplace(0, 1)", "laplace(1, 1)", more="observation: {y: [-3, 5]}"))
    assert result["tie"]
    assert_exact(result, type_i=above, p_value=above + 2 * low * high, type_ii=above + 2 * low * high)


@pytest.mark.parametrize("threshold", [1.3, 4, 30])
def test_two_cauchy_draws_whose_ratio_has_a_singular_density(run, threshold):
    def passes(level):
        """P(L > level | H0) for one draw, between the roots of 1 + y^2 = level (1 + (y - 2)^2)."""
        roots = np.roots([1 - level, 4 * level, 1 - 5 * level])
        inside = 0 if np.iscomplex(roots).any() else np.ptp(np.arctan(roots.real)) / math.pi
        return inside if level > 1 else 1 - inside

    def given_first(angle):
        y = math.tan(angle)
        return passes(threshold * (1 + (y - 2) ** 2) / (1 + y**2)) / math.pi

    levels = threshold * np.array([3 - 8**0.5, 3 + 8**0.5])
    roots = np.concatenate([np.roots([1 - level, 4 * level, 1 - 5 * level]) for level in levels])
    edges = sorted([-math.pi / 2, *np.arctan(roots[np.isreal(roots)].real), math.pi / 2])
    exact = float(mpmath.quad(lambda angle: given_first(float(angle)), edges, maxdegree=7))
    assert_exact(run("lrt", between("cauchy(0, 1)", "cauchy(2, 1)", f"{{threshold: {threshold}}}", 2)), type_i=exact)


def test_a_log_ratio_with_no_mean_keeps_its_other_tail(run):
    # Under H1 a term is as large as exp(-y) for a Cauchy y. Between two thresholds, P1 / P0 lies between them too.
    spec = between("gumbel(0, 1)", "cauchy(0, 1)", "{threshold: t}", 20, "let: {t: 1}")
    low, high = run("lrt", spec, "--sweep", "t=1,1.01")
    assert 1 < (high["type_ii"] - low["type_ii"]) / (low["type_i"] - high["type_i"]) < 1.01


def test_terms_that_may_be_infinite(run):
    result = run("lrt", between("uniform(0, 2)", "uniform(1, 4)", "{alpha: 0.01}", 5))
    assert result["randomized"]["probability"] == pytest.approx(0.32)
    assert_exact(result, type_ii=3**-5, log_threshold=5 * math.log(2 / 3))


@pytest.mark.parametrize("n", [12, 400])
def test_draws_that_each_have_their_own_law(run, n):
    signal, sd = np.cos(0.37 * np.arange(n)), 1 + 0.5 * np.sin(0.37 * np.arange(n))
    law = f"lognormal({{}}*cos(0.37*range({n})), sigma=1 + 0.5*sin(0.37*range({n})))"
    result = run("lrt", between(law.format(0), law.format(6 / n**0.5), "{alpha: 1e-6}"))
    assert_exact(result, type_ii=stats.norm.cdf(stats.norm.isf(1e-6) - 6 / n**0.5 * np.linalg.norm(signal / sd)))


@pytest.mark.parametrize("n", [5, 2000])
def test_counts_with_different_exposures_stay_on_their_lattice(run, n):
    total, gain = (1.5 + np.cos(np.arange(n))).sum(), 1 + 4 / n**0.5
    law = f"poisson({{}}*(1.5 + cos(range({n}))))"
    result, last = run("lrt", between(law.format(1), law.format(gain), "{alpha: 1e-4}")), stats.poisson.isf(1e-4, total)
    assert_exact(result, type_i=stats.poisson.sf(last, total), type_ii=stats.poisson.cdf(last, gain * total))
    assert result["randomized"]["type_i"] == pytest.approx(1e-4)


@pytest.mark.parametrize("law", ["categorical({})", "multinomial(25, {})"])
def test_classes_whose_ratios_lie_on_no_lattice(run, law):
    p, q, seen = [0.4, 0.3, 0.2, 0.1], [0.15, 0.2, 0.3, 0.35], [6, 7, 7, 5]
    counts = np.array([(*k, 25 - sum(k)) for k in itertools.product(range(26), repeat=3) if sum(k) <= 25])
    ratios = np.log(q) - np.log(p)
    observation = seen if "multinomial" in law else f"{{values: [0, 1, 2, 3], counts: {seen}}}"
    result = run("lrt", between(law.format(p), law.format(q), more=f"observation: {{y: {observation}}}"))
    null, alternative = (stats.multinomial.pmf(counts, 25, own) for own in (p, q))
    assert_exact(
        result,
        type_i=null[counts @ ratios > 0].sum(),
        type_ii=alternative[counts @ ratios <= 0].sum(),
        p_value=null[counts @ ratios >= seen @ ratios - 1e-9].sum(),
    )


def test_alpha_equal_to_a_tail_takes_the_smallest_threshold(run):
    result = run("lrt", between("bernoulli(0.5)", "bernoulli(0.8)", "{alpha: 11/1024}", 10))
    assert result.get("randomized") is None
    assert_exact(result, type_i=11 / 1024, threshold=1.6**8 * 0.4**2)


def test_rare_events_keep_their_digits(run):
    result = run("lrt", between("bernoulli(1e-12)", "bernoulli(0.5)", "{alpha: 1e-20}", 10))
    assert_exact(result, type_i=stats.binom.sf(1, 10, 1e-12), type_ii=11 / 1024)


def test_variables_of_different_kinds_add(run):
    spec = """
        likelihood: {count: poisson(2 + 3*a), level: "normal(2*a, sd=1)"}
        hypotheses: {absent: {given: {a: 0}}, present: {given: {a: 1}}}
        test: {threshold: 1000}
    """
    k = np.arange(80)
    edges = (math.log(1000) + 5 - k * math.log(2.5)) / 2
    type_i, type_ii = (
        stats.poisson.pmf(k, 2) @ stats.norm.sf(edges),
        stats.poisson.pmf(k, 5) @ stats.norm.cdf(edges - 2),
    )
    assert_exact(run("lrt", spec), type_i=type_i, type_ii=type_ii)


def test_correlated_normal_vectors_with_different_means_and_covariances(run):
    # With cov doubled, log L rises with the squared whitened distance from -mean.
    cov, mean = np.array([[2, 1, 0.5], [1, 2, 1], [0.5, 1, 2]]), np.array([3, -2, 4])
    null, alternative = (
        f"multivariate_normal({m.tolist()}, {c.tolist()})" for m, c in ((0 * mean, cov), (mean, 2 * cov))
    )
    distance = mean @ np.linalg.solve(cov, mean)
    edge = stats.ncx2.isf(1e-8, 3, distance)
    assert_exact(
        run("lrt", between(null, alternative, "{alpha: 1e-8}")), type_ii=stats.ncx2.cdf(edge / 2, 3, 2 * distance)
    )


def test_a_normal_chain_is_one_correlated_vector(run):
    spec = """
        likelihood: {u: "normal(a, sd=1)", v: "normal(u/2 + a, sd=2)"}
        hypotheses: {absent: {given: {a: 0}}, present: {given: {a: 3}}}
        test: {alpha: 1e-6}
    """
    assert_exact(run("lrt", spec), type_ii=stats.norm.cdf(stats.norm.isf(1e-6) - 3 * 1.25**0.5))
