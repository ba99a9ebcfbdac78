"""Each special function's value, derivatives and interval bounds, against mpmath."""

import mpmath as mp
import numpy as np
import pytest

from estcli.graph import special
from estcli.graph.derivatives import derivative
from estcli.graph.expr import variable
from estcli.graph.program import Program
from estcli.graph.special.gamma import log_beta
from estcli.graph.special.normal import log_Phi
from estcli.graph.special.tails import log_beta_below, log_gamma_above

X = variable("x")
CASES = {  # the function, mpmath's, the points, and the tolerance of the derivatives
    "erf": (special.erf, mp.erf, [-2, 1e-9, 0.5, 4], 1e-12),
    "erfc": (special.erfc, mp.erfc, [-2, 0.5, 20], 1e-12),
    "Phi": (special.Phi, mp.ncdf, [-30, -0.5, 3], 1e-12),
    "Q": (special.Q, lambda x: mp.ncdf(-x), [-2, 0.5, 30], 1e-12),
    "Phi_inv": (special.Phi_inv, lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), [1e-6, 0.3, 0.99], 1e-12),
    "Q_inv": (special.Q_inv, lambda p: mp.sqrt(2) * mp.erfinv(1 - 2 * p), [1e-6, 0.3], 1e-12),
    "log_Phi": (log_Phi, lambda x: mp.log(mp.ncdf(x)), [-100, -36, -6.1, -5.9, 0.1, 5], 1e-8),
    "lgamma": (special.lgamma, lambda x: mp.log(abs(mp.gamma(x))), [-2.5, 1e-5, 0.7, 11.9, 1e8], 1e-12),
    "factorial": (special.factorial, mp.factorial, [0, 0.3, 5, 100], 1e-12),
    "choose in n": (lambda x: special.choose(x, 3), lambda x: mp.binomial(x, 3), [3.5, 7, 1e6], 1e-9),
    "choose in k": (lambda x: special.choose(20, x), lambda x: mp.binomial(20, x), [0, 3.5, 17], 1e-12),
    "log_beta": (lambda x: log_beta(x, 2.5), lambda x: mp.log(mp.beta(x, 2.5)), [1e-4, 3, 12.5, 1e12], 1e-12),
    "bessel_i": (lambda x: special.bessel_i(0, x), lambda x: mp.besseli(0, x), [-3, 0.1, 300], 1e-12),
    "bessel_i in order": (lambda x: special.bessel_i(x, 3), lambda x: mp.besseli(x, 3), [0.3, 5], 1e-6),
    "gamma tail in shape": (
        lambda x: log_gamma_above(x, 3),
        lambda x: mp.log(mp.gammainc(x, 3, mp.inf, True)),
        [0.05, 2.5],
        1e-6,
    ),
    "beta tail in a": (
        lambda x: log_beta_below(x, 2, 0),
        lambda x: mp.log(mp.betainc(x, 2, 0, 0.5, True)),
        [0.3, 4],
        1e-6,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_three_derivatives(name):
    ours, theirs, points, tolerance = CASES[name]
    orders = [ours(X)]
    for _ in range(3):
        orders.append(derivative(orders[-1], X))
    with mp.workdps(40):
        wanted = np.array([[float(own) for own in mp.diffs(theirs, mp.mpf(x), 3)] for x in points]).T
    found = Program(*orders)({"x": points})
    np.testing.assert_allclose(found[0], wanted[0], rtol=1e-12)
    np.testing.assert_allclose(found[1:], wanted[1:], rtol=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_bounds_hold_the_value_and_two_derivatives(name):
    ours, _, points, _ = CASES[name]
    slope = derivative(ours(X), X)
    program, rng = Program(ours(X), slope, derivative(slope, X)), np.random.default_rng(0)
    low, high = np.sort(rng.choice(points, (2, 40)) * rng.uniform(0.5, 1, (2, 40)), 0)
    found = program({"x": low + (high - low) * rng.random((10, 40))})
    for value, (least, most) in zip(found, program.bounds({"x": low}, {"x": high}), strict=True):
        assert ((least <= value + 1e-11 * np.abs(value)) & (value - 1e-11 * np.abs(value) <= most)).all()


def test_whole_numbers_give_exact_counts():
    counts = Program(special.choose(52, X), special.choose(5, X), special.factorial(X))({"x": [0, 5, 7]})
    assert np.array(counts).tolist() == [[1, 2598960, 133784560], [1, 1, 0], [1, 120, 5040]]
