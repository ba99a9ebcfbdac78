"""Mass that lies between the samples, or beyond where a formula rounds to 0."""

import math

import numpy as np
import pytest
from scipy import special, stats

from estcli.graph.arithmetic import absolute, cos, exp, guard, log, where
from estcli.graph.expr import variable
from estcli.graph.sums import total
from estcli.univariate.integrals import integrate
from estcli.univariate.mass import Mass
from estcli.univariate.span import Span


def spec(prior, likelihood, y):
    prior = prior if prior.startswith("{") else f'"{prior}"'
    return f'prior:\n  x: {prior}\nlikelihood:\n  y: "{likelihood}"\nobservation:\n  y: {y}\n'


NOTCH, BUMP = 2 * math.sqrt(0.03), 0.5 * special.i0e(5e5)
NEAR_LINE = "normal(mean=x, sd=1)"


@pytest.mark.parametrize(
    ("model", "mean"),
    [
        (("normal(1, sd=200)", "normal(sin(x), sd=0.01)", 0), 1),
        (("uniform(0, 1000)", "bernoulli(floor(x) % 10 == 0)", 1), 495.5),
        (("uniform(0, 100)", "bernoulli(0.4 + 0.5*exp(-1e6*sin(pi*(x - 0.3))^2))", 1), 50 - 0.2 * BUMP / (0.4 + BUMP)),
        (("uniform(0, 20)", "bernoulli(abs(x^2 - 13.2*x + 43.55) > 0.02)", 1), (200 - 6.6 * NOTCH) / (20 - NOTCH)),
        (("beta(1e-6, 1e-6)", "binomial(5, x)", 0), 1e-6 / (5 + 2e-6)),
        (("normal(1000, sd=1)", "bernoulli(0.5*exp(-x))", 1), 999),
        (("normal(1000, sd=1)", "bernoulli(1/(1 + exp(x)))", 1), 999),
        (("poisson(5000)", "bernoulli(0.5^x)", 1), 2500),
        (('{pdf: "mean(exp(-(x - [0, 1, 5])^2/2))/sqrt(2*pi)"}', NEAR_LINE, 205), 105),
        (('{logpdf: "log(x^2*exp(-x)/2)", support: [0, inf]}', "poisson(x)", 5000), 2501.5),
    ],
)
def test_all_the_mass_is_found(run, model, mean):
    assert run("mmse", spec(*model))["estimates"]["x"]["value"] == pytest.approx(mean, rel=1e-9)


@pytest.mark.parametrize("command", ["map", "mmse"])
def test_a_formula_that_rounds_to_zero_is_no_boundary(run, command):
    result = run(command, spec('{pdf: "(1 - sinh(x)^2/cosh(x)^2)/2"}', NEAR_LINE, 50))
    assert result["status"] == "not_converged"
    assert "rounds to 0" in result["message"]


@pytest.mark.parametrize(
    "model", [("flat(0, inf)", "normal(cos(x), sd=0.1)", 2), ("flat(0, inf)", "beta_binomial(5000, x, x)", 2400)]
)
def test_a_tail_that_wavers_or_levels_off_is_improper(run, model):
    assert run("mmse", spec(*model))["reason"] == "improper_posterior"


def test_a_far_break_does_not_hide_the_scale_of_a_batch():
    x, far = variable("x"), variable("far")
    log_f = guard(where(x < far, 0, 1) + log(x) - x, x)
    found = integrate(log_f, Span(x, 0, np.inf), {"far": np.geomspace(1e20, 1e200, 30)})
    assert found.log_total == pytest.approx(0, abs=1e-9)


def test_the_spread_of_a_strong_rice_signal_has_a_standard_error(run):
    result = run("ml", spec("flat(0, inf)", "rice(1e6, x)", "[1000001, 999999]"))
    assert result["estimates"]["x"]["se"] == pytest.approx(0.5)


@pytest.mark.parametrize(("df", "nc"), [(0.05, 10), (2, 1), (40, 3000)])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_censored_noncentral_chi_squared_has_its_far_tails(run, df, nc, side):
    law = stats.ncx2(df, nc)
    y = (law.ppf if side == "left" else law.isf)(1e-6)
    seen = f"{{values: [{y}], {side}_censored: [1]}}"
    result = run("mmse", spec(f"{{pmf: {{{nc}: 1}}}}", f"noncentral_chi_squared({df}, x)", seen))
    assert result["log_evidence"] == pytest.approx(math.log(1e-6), rel=1e-10)


def test_a_periodic_likelihood_leaves_a_light_tail_proper(run):
    x = np.linspace(-5, 40, 20_001)
    weights = stats.gumbel_r.pdf(x) * stats.cauchy.pdf(2, np.sin(3 * x))
    result = run("mmse", spec("gumbel(0, 1)", "cauchy(sin(3*x), 1)", 2))
    assert result["estimates"]["x"]["value"] == pytest.approx(weights @ x / weights.sum(), rel=1e-9)


X = variable("x")
FAR_POLES = {
    "crossed": 1 / (X * X - 2),
    "touched": 1 / (1 + cos(X)),
    "touched by a polynomial": 1 / (X * X - 2.6 * X + 1.69),
    "a close pair": 1 / absolute(X * X - 2.6 * X + 1.6899),
    "one of many": total(absolute(X - np.linspace(2, 3, 100)) ** np.where(np.arange(100) == 51, -2, -0.1)),
}


@pytest.mark.parametrize("name", FAR_POLES)
def test_a_pole_leaves_no_mean_however_light_the_density_is_there(name):
    assert np.isnan(Mass(-50 * X * X, Span(X, -np.inf, np.inf)).expect(FAR_POLES[name]).mean)


def test_a_low_narrow_bump_with_no_breakpoint_is_found():
    mass = Mass(log(1 + 0.01 * exp(-(X**4 - 4 * X * X + 4) / 1e-6)) - X * X, Span(X, 0, 2))
    grid = np.linspace(1.4, 1.43, 30_001)
    bump = 0.01 * np.trapezoid(np.exp(-((grid**2 - 2) ** 2) / 1e-6 - grid**2), grid)
    assert mass.log_total == pytest.approx(math.log(math.sqrt(math.pi) / 2 * math.erf(2) + bump), abs=1e-12)


def test_each_bump_of_a_long_list_is_in_its_mean():
    centres, width = np.linspace(-2, 2, 100), 5e-4
    found = Mass(-X * X / 2, Span(X, -np.inf, np.inf)).expect(X + 0.02 * exp(-(((X - centres) / width) ** 2) / 2))
    bumps = 0.02 * width * math.sqrt(2 * math.pi) * stats.norm.pdf(centres, scale=math.hypot(1, width))
    assert found.mean == pytest.approx(bumps, abs=1e-11)


def test_a_narrow_part_with_no_bounds_and_a_curved_location_is_found(run):
    parts = '[{weight: 0.5, dist: "normal(x, sd=10)"}, {weight: 0.5, dist: "scipy.hypsecant(x^2/50, 1e-4)"}]'
    text = f'prior: {{x: "uniform(0, 100)"}}\nlikelihood:\n  y: {{mixture: {parts}}}\nobservation: {{y: 20.3}}\n'
    assert run("map", text)["estimates"]["x"]["value"] == pytest.approx(math.sqrt(20.3 * 50), rel=1e-9)


def test_a_line_among_too_many_channels_to_sample_is_found(run):
    text = """
let:
  t: linspace(1, 20000, 20000)
  s: sin(7.3*t*t)*(abs(t - 12366) > 30) + 30*exp(-(t - 12366)^2/4)
prior: {x: "uniform(0, 20000)"}
likelihood: {y: "normal(30*exp(-(t - x)^2/4), sd=1)"}
observation: {y: s}
"""
    assert run("map", text)["estimates"]["x"]["value"] == pytest.approx(12366, abs=1e-6)


def test_a_zero_on_the_flank_of_a_bump_does_not_hide_the_bump(run):
    """The squared deviation vanishes where the bump crosses its mean, and a sample lands just there."""
    text = """
        prior: {y: "uniform(-1, 3)"}
        derived: {g: y + 20*exp(-((y - 0.2)/0.00044)^2)}
    """
    area, of_square = 20 * 0.00044 * np.pi**0.5 / 4, 400 * 0.00044 * (np.pi / 2) ** 0.5 / 4
    variance = 4 / 3 + of_square - area**2 + 2 * (0.2 - 1) * area
    assert run("mmse", text)["estimates"]["g"]["sd"] ** 2 == pytest.approx(variance, rel=1e-9)
