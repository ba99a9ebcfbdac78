"""Integrals of plain callables, against closed forms."""

import math

import numpy as np
import pytest

from estcli.univariate.functions import integrate_function
from estcli.univariate.panels import integrate_panels

INF = np.inf


def normal(x):
    return np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


def window(x):
    return normal(x) * (np.abs(x - 0.7321) < 1e-4)


def cdf(x):
    return math.erfc(-x / math.sqrt(2)) / 2


# f, low, high, edges, breakpoints, integral
CASES = {
    "normal": (normal, -INF, INF, [-3, 0, 3], [], 1),
    "far normal": (lambda x: normal(x - 1e6), -INF, INF, [1e6 - 3, 1e6 + 3], [], 1),
    "no edges": (normal, -INF, INF, [], [], 1),
    "cauchy": (lambda x: 1 / (1 + x**2), -INF, INF, [-10, 0, 10], [], math.pi),
    "heavy": (lambda x: x**-1.05, 1, INF, [2, 10], [], 20),
    "pole at an end": (lambda x: x**-0.9 * np.exp(-x), 0, INF, [0.1, 3], [], math.gamma(0.1)),
    "log pole": (lambda x: np.log(x) ** 2 * x**-0.9, 0, 1, [0.5], [], 2000),
    "two poles": (lambda x: (x * (1 - x)) ** -0.5, 0, 1, [0.3, 0.6], [], math.pi),
    "window": (window, -INF, INF, [-3, 3], [0.732, 0.7322], cdf(0.7322) - cdf(0.732)),
    "unannounced jump": (lambda x: normal(x) * (x > 0.37), -INF, INF, [-3, 3], [], cdf(-0.37)),
    "unannounced kink": (lambda x: np.abs(x - 0.3), -1, 1, [], [], 1.09),
    "unannounced pole": (lambda x: np.abs(x - 0.3) ** -0.5, -1, 1, [], [], 2 * (1.3**0.5 + 0.7**0.5)),
    "odd": (lambda x: x * normal(x - 1), -INF, INF, [-2, 4], [], 1),
    "tail": (lambda x: 1 / (1 + np.abs(x)), -INF, INF, [-1, 1], [0], INF),
    "negative pole": (lambda x: -normal(x) / x**2, -INF, INF, [-3, 3], [0], -INF),
    "unannounced divergence": (lambda x: normal(x) / (x - 0.3) ** 2, -INF, INF, [-3, 3], [], INF),
    "unannounced divergence at 0": (lambda x: normal(x) / x**2, -INF, INF, [-3, 2.2], [], INF),
    "endless poles": (lambda x: normal(x) * np.tan(x) ** 2, -INF, INF, [-3, 3], [], INF),
    "far pole": (lambda x: normal(x) / (x - 30) ** 2, -INF, INF, [-3, 3], [30], INF),
}


@pytest.mark.parametrize("name", CASES)
def test_integrals(name):
    f, low, high, edges, breakpoints, expected = CASES[name]
    (value,), (error,) = integrate_function(lambda x: f(x)[:, None], low, high, edges, breakpoints)
    assert value == expected or abs(value - expected) <= error + 1e-14 < 1e-6 * abs(expected)


@pytest.mark.parametrize(
    ("f", "low", "high", "expected"),
    [
        (lambda k: k**-2.0, 1, INF, math.pi**2 / 6),
        (lambda k: 0.999**k, 0, INF, 1000),
        (lambda k: k, 1, 1e9, 5e17 + 5e8),
        (lambda k: k, 3, 3, 3),
        (lambda k: k, 3, 4, 7),
        (lambda k: 0.5 ** np.abs(k), -INF, INF, 3),
        (lambda k: 1 / k, 1, INF, INF),
    ],
)
def test_sums(f, low, high, expected):
    (value,), (error,) = integrate_function(lambda k: f(k)[:, None], low, high, [1, 3, 10], is_lattice=True)
    assert value == expected or abs(value - expected) <= error + 1e-14 * expected < 1e-7 * expected


def test_one_component_may_diverge_while_the_others_are_found():
    found = integrate_function(lambda x: x[:, None] ** np.arange(5) / (1 + x[:, None] ** 2) ** 2, -INF, INF, [-3, 3])
    assert found.value[:3] == pytest.approx([math.pi / 2, 0, math.pi / 2], abs=1e-8)
    assert np.isnan(found.value[3]) and found.value[4] == INF


def test_each_group_of_panels_is_accurate_however_deep():
    low, high, group = np.array([-40.0, 0, 1000, 0]), np.array([0.0, 40, 2000, 1e4]), np.array([0, 0, 1, 2])
    centre = np.array([0, 0, 0, 3217.3])
    found = integrate_panels(lambda i, x: -((x - centre[i, None]) ** 2) / 2, low, high, group, 4, 1e-10)
    whole = math.log(2 * math.pi) / 2
    assert found.log_total == pytest.approx([whole, -5e5 - math.log(1000) - 1e-6, whole, -INF], abs=1e-9)
    assert np.exp(found.log_mass[group[found.segment] == 0]).sum() == pytest.approx(math.exp(whole))


def test_panels_on_a_lattice_hold_both_their_ends():
    low, high = np.array([5.0, 1, 1, 1]), np.array([5.0, 2, 100, 2.0**50])
    found = integrate_panels(lambda _, k: np.log(k), low, high, np.arange(4), 4, 1e-10, is_lattice=True)
    assert np.exp(found.log_total) == pytest.approx((low + high) * (high - low + 1) / 2, rel=1e-12)
