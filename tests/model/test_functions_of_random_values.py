"""A function of a family, or of a latent variable, has the law that change of variables gives."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

Z = stats.norm(0.3, 1.2)
NOISE = "(a + normal(0, sd=1.2))"
CUBE_ROOT = np.cbrt(2.0)


def log_likelihood(run, law, seen, latent=""):
    """At a = 0.3, which is the only value that the prior allows."""
    result = run(
        "ml", f'prior:\n  a: {{pmf: {{0.3: 1}}}}\n{latent}likelihood:\n  y: "{law}"\nobservation:\n  y: {seen}\n'
    )
    assert result["status"] == "ok", result
    return result["log_likelihood"]


@pytest.mark.parametrize(
    ("law", "y", "density"),
    [
        (f"exp{NOISE}", 2, stats.lognorm(1.2, scale=math.exp(0.3)).pdf(2)),
        (f"10^({NOISE}/10)", 2, Z.pdf(10 * math.log10(2)) * 5 / math.log(10)),
        (f"abs{NOISE}", 2, stats.foldnorm(0.25, scale=1.2).pdf(2)),
        (f"1 + 3*{NOISE}^2", 7, stats.ncx2(1, 0.25**2, 1, 3 * 1.44).pdf(7)),
        (f"{NOISE}^3", -2, Z.pdf(-CUBE_ROOT) / 3 / CUBE_ROOT**2),
        (f"2/{NOISE}", -4, Z.pdf(-0.5) / 8),
        (f"tanh{NOISE}", 0.5, Z.pdf(math.atanh(0.5)) / 0.75),
        (f"sign{NOISE}", -1, Z.cdf(0)),
        (f"{NOISE} > 40", 1, Z.sf(40)),
        (f"5 if {NOISE} <= 1 else 7", 7, Z.sf(1)),
        (f"0.1*floor({NOISE}/0.1)", 0.7, Z.cdf(0.8) - Z.cdf(0.7)),
        (f"ceil{NOISE}", 1, Z.cdf(1) - Z.cdf(0)),
        (f"min(max(round{NOISE}, -2), 1)", 1, Z.sf(0.5)),
        (f"max(0, {NOISE})", 0, Z.cdf(0)),
        (f"2*min(max({NOISE}, -1), 1) + 0.1", 2.1, Z.sf(1)),
        (f"2*min(max({NOISE}, -1), 1) + 0.1", 1.1, Z.pdf(0.5) / 2),
        (f"abs(min(max({NOISE}, -1), 1))", 1, Z.sf(1) + Z.cdf(-1)),
        (f"sqrt(max(0, {NOISE}))", 2, 4 * Z.pdf(4)),
        ("a*cos(uniform(0, 2*pi))", 0.1, stats.arcsine(-0.3, 0.6).pdf(0.1)),
        ("logit(beta(a, 2))", 1, stats.beta(0.3, 2).pdf(1 / (1 + 1 / math.e)) * stats.logistic.pdf(1)),
        ("log(exponential(mean=a))", -1, stats.gumbel_l(math.log(0.3)).pdf(-1)),
        ("exponential(mean=2)^a", 1.5, stats.weibull_min(1 / 0.3, scale=2**0.3).pdf(1.5)),
        ("min(poisson(10*a), 4)", 4, stats.poisson(3).sf(3)),
        ("floor(poisson(10*a)/2)", 1, stats.poisson(3).pmf([2, 3]).sum()),
        ("(binomial(3, a) - 1)^2", 1, stats.binom(3, 0.3).pmf([0, 2]).sum()),
    ],
)
def test_the_density_follows_by_change_of_variables(run, law, y, density):
    assert log_likelihood(run, law, y) == pytest.approx(math.log(density), rel=1e-10)


@pytest.mark.parametrize(
    ("law", "seen", "chance"),
    [
        (f"{NOISE}^2", "{at_least: 4}", Z.sf(2) + Z.cdf(-2)),
        (f"1/{NOISE}", "{at_most: 2}", Z.cdf(0) + Z.sf(0.5)),
        (f"exp(max(0.1, {NOISE}))", "{at_most: 2}", Z.cdf(math.log(2))),
        (f"-min(1, {NOISE})", "{at_most: -1}", Z.sf(1)),
    ],
)
def test_a_censored_reading_has_the_chance_of_its_roots(run, law, seen, chance):
    assert log_likelihood(run, law, seen) == pytest.approx(math.log(chance), rel=1e-10)


@pytest.mark.parametrize(
    ("formula", "y", "density"),
    [
        ("a*w", 0.6, Z.pdf(2) / 0.3),
        ("a + w + w^3", 2.3, Z.pdf(1) / 4),
        ("w if w > 1 else 0", 0, Z.cdf(1)),
        ("w if w > 0 else 0.1*w", -0.1, 10 * Z.pdf(-1)),
    ],
)
def test_a_latent_variable_may_be_used_more_than_once(run, formula, y, density):
    latent = "latent:\n  w: normal(0.3, sd=1.2)\n"
    assert log_likelihood(run, formula, y, latent) == pytest.approx(math.log(density), rel=1e-10)


def test_signal_plus_noise_under_every_estimator(run):
    text = """
        prior: {x: "normal(0, sd=2)"}
        latent: {w: "normal(0, sd=1)"}
        likelihood: {y: x + w}
        observation: {y: 3}
        report: [x, w]
    """
    assert run("map", text)["latent"]["w"]["value"] == pytest.approx(0.6)
    for command in ("mmse", "lmmse"):
        estimates = run(command, text)["estimates"]
        assert [estimates[name]["value"] for name in "xw"] == pytest.approx([2.4, 0.6])


CLIPPED = 'prior:\n  a: normal(0, sd=1)\nlikelihood:\n  y: "max(0, a + normal(0, sd=1))"\n'


def test_the_information_of_a_clipped_reading_counts_its_atom(run):
    at_zero = stats.norm.pdf(0.5) ** 2 / stats.norm.cdf(-0.5)
    above = integrate.quad(lambda z: z**2 * stats.norm.pdf(z), -0.5, np.inf)[0]
    assert run("crlb", CLIPPED, "--at", "a=0.5")["crlb"]["a"] == pytest.approx(1 / (at_zero + above), rel=1e-8)


def test_the_information_of_a_quantiser_whose_scores_cancel_exactly(run):
    text = 'prior: {a: flat}\nlikelihood: {y: "0.5*floor((a + normal(0, sd=0.3))/0.5)"}'
    law, edges = stats.norm(1, 0.3), np.arange(-1, 3.1, 0.5)
    information = (np.diff(law.pdf(edges)) ** 2 / np.diff(law.cdf(edges))).sum()
    assert run("crlb", text, "--at", "a=1")["crlb"]["a"] == pytest.approx(1 / information, rel=1e-7)


def test_the_risk_of_a_clipped_reading_counts_its_atom(run):
    result = run("risk", CLIPPED + "risk:\n  at: {a: 0}\n  estimators:\n    plain: {a: y}\n")
    assert result["estimators"]["plain"]["a"]["mse"] == pytest.approx(0.5, rel=1e-8)


def test_the_linear_estimate_from_a_clipped_reading(run):
    variance = 1 - 1 / math.pi
    assert run("lmmse", CLIPPED)["estimates"]["a"]["gain"] == pytest.approx([0.5 / variance], rel=1e-6)


def test_a_test_on_a_clipped_reading(run):
    result = run("lrt", CLIPPED + "hypotheses:\n  h0: {given: {a: 0}}\n  h1: {given: {a: 1}}\ntest: {rule: ml}\n")
    for rate in ("type_i", "type_ii"):
        assert result[rate] == pytest.approx(stats.norm.cdf(-0.5), abs=3 * result["error"][rate])


@pytest.mark.parametrize(
    ("law", "words"),
    [
        (f"log{NOISE}", "no value where"),
        (f"sin{NOISE}", "up to 64 pieces"),
        ("sum(normal([a, 1], sd=1))", "each entry by itself"),
        ("sqrt(poisson(3))", "discrete value"),
        ("max(a, normal(0, sd=1))", "no density"),
    ],
)
def test_what_has_no_such_law_is_refused_at_its_line(run, law, words):
    result = run("ml", f'prior:\n  a: flat\nlikelihood:\n  y: "{law}"\nobservation:\n  y: 1\n')
    assert (result["status"], result["line"]) == ("invalid", 4)
    assert words in result["message"]
