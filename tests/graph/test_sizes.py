"""A formula's sign and log size, against mpmath, where the value itself is beyond a double."""

import mpmath as mp
import numpy as np
import pytest

from estcli.graph.arithmetic import exp
from estcli.graph.expr import variable
from estcli.graph.program import Program
from estcli.graph.rewrite.factored import log_size, sign_and_log_size

X = variable("x")
FORMULAS = [
    lambda x, exp: -exp(3 * x) * x,
    lambda x, exp: (x * exp(x)) ** 3 / exp(-x),
    lambda x, exp: (x * exp(x)) ** -4,
    lambda x, exp: (x**2 * exp(x)) ** 1.5,
    lambda x, exp: (x**2) ** x,
    lambda x, exp: (0 * x - 1) ** x * (x - 2),
    lambda x, exp: (x - 2) ** (x + 1),
    lambda x, exp: exp(2 * x) - 3 * exp(-x) + 1,
]


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("x", [-901.0, -3.0, 4.0, 900.0])
def test_sign_and_log_size(formula, x):
    exact = formula(mp.mpf(x), mp.exp)
    with np.errstate(all="ignore"):
        sign, size = Program(*sign_and_log_size(formula(X, exp)))({"x": x})
    assert (sign, size) == (mp.sign(exact), pytest.approx(float(mp.log(abs(exact))), rel=1e-14))


def test_an_undefined_value_counts_as_infinite():
    with np.errstate(all="ignore"):
        assert Program(log_size(X**1.5))({"x": -2.0}) == [np.inf]
