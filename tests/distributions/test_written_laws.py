"""A density that is written out gets the same answers, and the same methods, as the family that it is."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from estcli.graph.program import evaluate
from estcli.graph.structure import has_integral
from estcli.model.build import build_problem
from estcli.model.loading import load_spec

NORMALS = [
    "pdf: 'exp(-((t - mu)/tau)^2/2)/(tau*sqrt(2*pi))'",
    "pdf: 'exp(-(mu - t)^2/(2*tau^2))/sqrt(2*pi*tau^2)'",
    "logpdf: '-(t^2 - 2*t*mu + mu^2)/tau^2/2 - log(tau) - log(2*pi)/2'",
    "pdf: 'exp(-(t - mu)*(t - mu)/tau^2/2)', normalize: true",
]


@pytest.mark.parametrize("law", NORMALS)
def test_a_written_normal_hierarchy_is_integrated_exactly(run, law):
    y, sd = np.array([3.1, 3.8, 3.8, 4.1]), np.array([1.4, 3.2, 2.2, 1.3])
    spec = f"""
        prior:
          mu: normal(0, sd=10)
          tau: half_normal(3)
          t: {{{law}, size: 4}}
        likelihood:
          y: normal(t, sd={sd.tolist()})
        observation: {{y: {y.tolist()}}}
    """

    def moment(power):
        def density(tau):
            marginal = stats.multivariate_normal(np.zeros(4), 100 + np.diag(sd**2 + tau**2))
            return tau**power * stats.halfnorm.pdf(tau, scale=3) * marginal.pdf(y)

        return integrate.quad(density, 0, 40, epsabs=0, epsrel=1e-10)[0]

    assert run("mmse", spec)["estimates"]["tau"]["value"] == pytest.approx(moment(1) / moment(0), rel=1e-7)


def test_a_written_scale_is_illegal_below_zero(run):
    spec = """
        prior: {s: flat}
        likelihood:
          y: {pdf: 'exp(-((y - 1)/s)^2/2)/(s*sqrt(2*pi))'}
        observation: {y: [0, 3]}
    """
    result = run("ml", spec)
    assert result["unique"] and result["estimates"]["s"]["value"] == pytest.approx(2.5**0.5)


def test_a_rate_that_the_prior_lets_go_negative_is_only_illegal_there(run):
    spec = """
        prior: {r: 'normal(0.5, sd=1)'}
        likelihood:
          y: {pdf: r*exp(-r*y), support: [0, inf]}
        observation: {y: [3, 4, 5]}
    """
    assert run("ml", spec)["estimates"]["r"]["value"] == pytest.approx(1 / 4)


@pytest.mark.parametrize("days", [1, 365.25])
def test_a_density_that_overflows_at_trial_values_is_accepted(run, days):
    entry, age = np.array([[50, 61, 55, 70, 66], [71, 77, 80, 82, 69]]) * days
    spec = f"""
        let: {{entry: {entry.tolist()}}}
        prior: {{b: 'flat(0, inf)'}}
        likelihood:
          y: {{pdf: '1e-4/{days}*exp(b*y - 1e-4/{days}/b*(exp(b*y) - exp(b*entry)))', support: [entry, inf]}}
        observation: {{y: {age.tolist()}}}
    """

    def misfit(b):
        law = stats.gompertz(1e-4 / b, scale=days / b)
        return -(law.logpdf(age) - law.logsf(entry)).sum()

    best = optimize.minimize_scalar(misfit, bounds=(0.05, 0.15), options={"xatol": 1e-10}).x
    assert run("ml", spec)["estimates"]["b"]["value"] == pytest.approx(best / days, rel=1e-6)


def test_cutpoints_out_of_order_are_illegal_values_and_no_mistake(run):
    spec = """
        prior: {a: flat, b: flat, c: flat}
        likelihood:
          y: categorical([Phi(a), Phi(b) - Phi(a), Phi(c) - Phi(b), 1 - Phi(c)])
        observation: {y: {values: [0, 1, 2, 3], counts: [10, 30, 40, 20]}}
    """
    estimates = run("ml", spec)["estimates"]
    assert [estimates[name]["value"] for name in "abc"] == pytest.approx(stats.norm.ppf([0.1, 0.4, 0.8]))


TAILS = {
    "weibull": ("k/s*(y/s)^(k - 1)*exp(-(y/s)^k)", "[0, inf]", stats.weibull_min(1.7, scale=3)),
    "log-logistic": ("(k/s)*(y/s)^(k - 1)/(1 + (y/s)^k)^2", "[0, inf]", stats.fisk(1.7, scale=3)),
    "lomax": ("k/s*(1 + y/s)^(-k - 1)", "[0, inf]", stats.lomax(1.7, scale=3)),
    "pareto": ("k*s^k/y^(k + 1)", "[s, inf]", stats.pareto(1.7, scale=3)),
    "gumbel": ("exp(-(y - k)/s - exp(-(y - k)/s))/s", "[-inf, inf]", stats.gumbel_r(1.7, 3)),
    "kumaraswamy": ("k*s*(y/9)^(k - 1)*(1 - (y/9)^k)^(s - 1)/9", "[0, 9]", None),
    "no closed form": ("y^(k - 1)*exp(-y/s)/s^k/exp(lgamma(k))", "[0, inf]", stats.gamma(1.7, scale=3)),
}


@pytest.mark.parametrize(("pdf", "support", "law"), TAILS.values(), ids=TAILS)
def test_tails_of_written_lifetimes(run, pdf, support, law):
    low, high = np.array([4, -np.inf, 3.5, 8.5, -1, 1]), np.array([np.inf, 5, 6, np.inf, np.inf, 1e3])
    spec = f"""
        prior: {{k: {{pmf: {{1.7: 1}}}}, s: {{pmf: {{3: 1}}}}}}
        likelihood:
          y: {{pdf: '{pdf}', support: {support}}}
        observation:
          y: {{at_least: {low.tolist()}, at_most: {high.tolist()}}}
    """
    survival = law.sf if law else lambda y: (1 - np.clip(y / 9, 0, 1) ** 1.7) ** 3
    assert run("ml", spec)["log_likelihood"] == pytest.approx(np.log(survival(low) - survival(high)).sum(), rel=1e-10)


def test_moments_of_a_written_law_that_shifts_and_scales(run):
    spec = """
        prior: {x: 'normal(1, sd=2)', s: 'uniform(1, 2)'}
        likelihood:
          y: {pdf: 'exp(-(y - x)/s - exp(-(y - x)/s))/s'}
        observation: {y: 3}
    """
    mean, variance = stats.gumbel_r.stats()
    result = run("lmmse", spec)
    gain = 4 / (4 + mean**2 / 12 + variance * 7 / 3)
    assert result["estimates"]["x"]["value"] == pytest.approx(1 + gain * (2 - 1.5 * mean), rel=1e-9)
    assert result["method"] == "exact moments"


@pytest.mark.parametrize(
    ("law", "shape", "location"),
    [
        ("pdf: 'exp(-abs(y - m)/s)/(2*s)'", stats.laplace, "m"),
        ("pdf: 'exp(-exp(-u)*abs(m - y))', normalize: true", stats.laplace, "m"),
        ("pdf: '3/8*(1 + (y - m)^2/(4*s^2))^-2.5/s'", stats.t(4), "m"),
        ("pdf: '3/8*(1 + ((y - m)/s)^2/4)^-2.5/s'", stats.t(4), "m"),
        ("pdf: 'y*exp(-y/s)/s^2', support: [0, inf]", stats.gamma(2), "0"),
        ("pdf: '(2/s)*(y/s)*exp(-(y/s)^2)', support: [0, inf]", stats.weibull_min(2), "0"),
        ("pdf: 's^3/2*y^-4*exp(-s/y)', support: [0, inf]", stats.invgamma(3), "0"),
    ],
)
def test_a_written_scale_leaves_one_integral_for_each_moment(write_spec, law, shape, location):
    path = write_spec(f"""
        let: {{s: exp(u)}}
        prior: {{m: "normal(0, sd=1)", u: "normal(0, sd=1)"}}
        likelihood:
          y: {{{law}}}
    """)
    (y,) = build_problem(load_spec(str(path))).model.observed
    moments = y.distribution.mean(), y.distribution.variance()
    exact = 0.7 * (location == "m") + np.exp(0.4) * shape.mean(), np.exp(0.8) * shape.var()
    assert not any(map(has_integral, moments))
    assert [evaluate(x, {"m": 0.7, "u": 0.4}) for x in moments] == pytest.approx(exact, rel=1e-9)
