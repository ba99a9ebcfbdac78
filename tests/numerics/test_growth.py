"""The test of growth, on paths whose integrals are known in closed form."""

import numpy as np
import pytest

from estcli.numerics.growth import Verdict, integral_growth, supremum_growth

FINITE, UNDECIDED, INFINITE = Verdict
PATHS = [np.linspace(280, 570, 12), np.linspace(20, 40, 5), np.linspace(12, 24, 9)]

# log g(u), and the log of its integral beyond u
CONVERGENT = {
    "power": (lambda u: -2 * u, lambda u: -2 * u - np.log(2)),
    "barely": (lambda u: -0.001 * u, lambda u: -0.001 * u + np.log(1000)),
    "cauchy": (lambda u: u - np.logaddexp(0, 2 * u), lambda u: np.log(np.arctan(np.exp(-u)))),
    "log squared": (lambda u: -2 * np.log(u), lambda u: -np.log(u)),
    "log to 1.1": (lambda u: -1.1 * np.log(u + 3), lambda u: -0.1 * np.log(u + 3) + np.log(10)),
    "power and log": (lambda u: np.log(u) - u / 2, lambda u: np.log(2 * u + 4) - u / 2),
}
DIVERGENT = {
    "critical": lambda u: 0 * u + 3,
    "critical from above": lambda u: np.log1p(np.exp(-u)),
    "mean of a cauchy": lambda u: 2 * u - np.logaddexp(0, 2 * u),
    "x log x": lambda u: -np.log(u),
    "root of log": lambda u: -np.log(u) / 2,
    "log": lambda u: np.log(u),
    "power": lambda u: 0.01 * u,
    "exponential": lambda u: np.exp(u),
}


@pytest.mark.parametrize("u", PATHS)
@pytest.mark.parametrize("name", CONVERGENT)
def test_a_remainder_is_within_its_error(name, u):
    log_mass, log_remainder = CONVERGENT[name]
    found = integral_growth(log_mass(u), u)
    assert found.verdict == FINITE
    assert abs(np.expm1(log_remainder(u[found.last]) - found.log_remainder)) <= found.error + 1e-12
    assert found.error < 0.1


@pytest.mark.parametrize("u", PATHS)
@pytest.mark.parametrize("name", DIVERGENT)
def test_divergence(name, u):
    assert integral_growth(DIVERGENT[name](u), u).verdict == INFINITE


def test_a_tail_that_has_not_settled_is_undecided():
    u = np.linspace(0, 6, 7)
    turning_down, turning_up = u - np.exp(u - 7), np.logaddexp(-u, u - 14)
    assert (integral_growth(np.array([turning_down, turning_up]), u).verdict == UNDECIDED).all()


@pytest.mark.parametrize("noise", [1e-12, 1e-6, 1e-3, 0.1, 1])
def test_noise_never_gives_a_wrong_verdict(noise):
    u = PATHS[1]
    errors = np.random.default_rng(0).uniform(-noise, noise, (500, len(u)))
    for log_mass in DIVERGENT.values():
        assert (integral_growth(log_mass(u) + errors, u, noise).verdict != FINITE).all()
    for name in ("power", "cauchy", "log squared", "power and log"):
        assert (integral_growth(CONVERGENT[name][0](u) + errors, u, noise).verdict != INFINITE).all()


def test_unknown_and_swamped_points_are_left_out():
    u = np.arange(10.0)
    error = np.where(u > 6, 10, 0)
    found = integral_growth(np.array([np.where(u > 6, np.nan, -u), -u + error / 2, u * np.nan]), u, error)
    assert found.verdict.tolist() == [FINITE, FINITE, UNDECIDED]
    assert found.log_remainder[:2] == pytest.approx(-u[found.last[:2]])


def test_an_oscillation_is_judged_by_its_trend():
    u = PATHS[0]
    swing = np.log(1.5 + np.sin(np.exp(u)))
    assert integral_growth(swing + np.array([[-1], [0], [1]]) * u, u).verdict.tolist() == [FINITE, UNDECIDED, INFINITE]


@pytest.mark.parametrize("u", PATHS)
def test_suprema(u):
    bounded = [-np.exp(-u), -1 / u, -u, 0 * u, np.arctan(u), np.where(u < u[-2], u, -np.inf)]
    unbounded = [u / 100, np.log(u), np.sqrt(u), np.exp(u), u + np.exp(-u), np.where(u < u[-2], u, np.inf)]
    assert supremum_growth(np.array(bounded), u).verdict.tolist() == [FINITE] * 6
    assert supremum_growth(np.array(unbounded), u).verdict.tolist() == [INFINITE] * 6
