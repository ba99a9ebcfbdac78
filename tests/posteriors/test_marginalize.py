"""Targets with some unknowns integrated out: their values, derivatives and errors, against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

from estcli.errors import NotConverged
from estcli.graph.derivatives import derivative
from estcli.graph.program import evaluate
from estcli.inference.marginalize import marginalize
from estcli.model.build import build_problem
from estcli.spec.reader import read_spec

T = np.array([0.4, 1.0, 2.7])


@pytest.fixture
def without(write_spec):
    def without(names, prior, likelihood, observation):
        text = f'prior: {{t: "flat(0, inf)", {prior}}}\nlikelihood: {{{likelihood}}}\nobservation: {{{observation}}}'
        with np.errstate(all="ignore"):
            return marginalize(build_problem(read_spec(str(write_spec(text)))).model.log_joint(), names)

    return without


def negative_binomial(k, shape):
    return lambda t: stats.nbinom.logpmf(k, shape, t / (1 + t))


@pytest.mark.parametrize(
    ("names", "prior", "likelihood", "observation", "exact"),
    [
        pytest.param(
            ["u"], 'u: "normal(1, sd=t)"', 'y: "normal(u, sd=2)"', "y: 4",
            lambda t: stats.norm.logpdf(4, 1, np.hypot(t, 2)), id="linear and normal",
        ),
        pytest.param(["u"], 'u: "gamma(3, rate=t)"', "k: poisson(u)", "k: 4", negative_binomial(4, 3), id="one scalar"),
        pytest.param(
            ["u", "v"], 'u: "gamma(3, rate=t)", v: "gamma(2, rate=t)"', "k: poisson(u + v)", "k: 4",
            negative_binomial(4, 5), id="two together",
        ),
        pytest.param(
            ["u"], 'u: {dist: "gamma(2, rate=t)", size: 2}', "k: poisson(sum(u))", "k: 1",
            negative_binomial(1, 4), id="a short list",
        ),
        pytest.param(
            ["u", "v"], 'u: "gamma(3, rate=t)", v: "gamma(2, rate=t)"', "k: poisson(u), m: poisson(v)", "k: 4, m: 0",
            lambda t: negative_binomial(4, 3)(t) + negative_binomial(0, 2)(t), id="two apart",
        ),
        pytest.param(
            ["n"], "n: poisson(t)", 'k: "binomial(n, 0.3)"', "k: 2",
            lambda t: stats.poisson.logpmf(2, 0.3 * t), id="an endless count",
        ),
        pytest.param(
            ["z"], "z: {dist: bernoulli(t/4), size: 3}", 'y: "normal(z, sd=1)"', "y: [0.1, 2, -1]",
            lambda t: sum(np.log(t / 4 * stats.norm.pdf(y, 1) + (1 - t / 4) * stats.norm.pdf(y)) for y in (0.1, 2, -1)),
            id="labels",
        ),
        pytest.param(
            ["u"], 'u: "uniform(0, t)"', 'y: "normal(u, sd=1)"', "y: 1",
            lambda t: np.log((special.ndtr(t - 1) - special.ndtr(-1)) / t), id="a moving end",
        ),
        pytest.param(
            ["next"], 'next: "weibull(2, t)"', "k: poisson(t)", "k: 3",
            lambda t: stats.poisson.logpmf(3, t), id="a prediction",
        ),
    ],
)  # fmt: skip
def test_value_error_and_two_derivatives(without, names, prior, likelihood, observation, exact):
    marginal = without(names, prior, likelihood, observation)
    (t,) = marginal.target.unknowns
    first = derivative(marginal.target.log_value, t.symbol)
    with np.errstate(all="ignore"):
        value, slope, curvature = (
            evaluate(x, {"t": T}) for x in (marginal.target.log_value, first, derivative(first, t.symbol))
        )
        error = marginal.error({"t": T})
    assert np.all(np.abs(value - exact(T)) <= error + 1e-14) and np.all(error < 1e-6)
    h = 1e-4  # central differences are then good to about 1e-7 and 1e-6
    assert slope == pytest.approx((exact(T + h) - exact(T - h)) / (2 * h), abs=1e-6)
    assert curvature == pytest.approx((exact(T + h) - 2 * exact(T) + exact(T - h)) / h**2, abs=2e-5)


def test_long_coupled_list_is_refused(without):
    with pytest.raises(NotConverged, match="`u`"):
        without(["u"], "u: {dist: poisson(t), size: 9}", "k: poisson(sum(u))", "k: 1")
