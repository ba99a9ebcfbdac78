import numpy as np
import pytest
from scipy import special

from estcli.graph.arithmetic import absolute, exp, guard, log
from estcli.graph.derivatives import derivative, gradient
from estcli.graph.expr import constant, variable
from estcli.graph.program import Program, evaluate
from estcli.graph.sums import total
from estcli.univariate.nodes import expectation, log_integral

x, y, s, inf = variable("x"), variable("y"), variable("s"), np.inf
S = np.array([0.3, 0.8, 2.5])

# Each node, beside a formula for the same function of s.
CASES = {
    "scale": (log_integral(-(x**4) / s, x, -inf, inf), log(s) / 4 + np.log(2 * special.gamma(1.25))),
    "moving ends": (log_integral(s * x, x, -s, s**2), log((exp(s**3) - exp(-(s**2))) / s)),
    "moving guard": (log_integral(guard(-x, x - 2 * s), x, 0, inf), -2 * s),
    "guard at the end": (log_integral(guard(-x, s - x), x, 0, s), log(1 - exp(-s))),
    "moving kink": (log_integral(-absolute(x - s), x, 0, inf), log(2 - exp(-s))),
    "sum": (log_integral(-s * x, x, 0, inf, is_discrete=True), -log(1 - exp(-s))),
    "signed mean": (expectation(1 - x**2, -s * x, x, 0, inf), 1 - 2 / s**2),
    "mean to a moving end": (expectation(x * s, log(x), x, 0, s), 2 * s**2 / 3),
    "nested": (log_integral(log_integral(log(x * y), y, 0, x), x, 0, s), log(s**4 / 8)),
}


@pytest.mark.parametrize(("node", "formula"), CASES.values(), ids=CASES)
def test_value_slope_and_curvature_match_the_closed_form(node, formula):
    for _ in range(3):
        found, exact = Program(node, formula, over=[s])({"s": S})
        assert found == pytest.approx(exact, rel=1e-9, abs=1e-9)
        node, formula = derivative(node, s), derivative(formula, s)


def test_lists_are_integrated_entry_by_entry():
    rates, ends = constant([1.0, 2, 4]), constant([1, 3, inf])
    node = total(log_integral(-s * rates * x, x, 0, ends))
    formula = total(log(1 - exp(-s * rates * constant([1, 3, 1e9]))) - log(s * rates))
    assert evaluate(node, {"s": S}) == pytest.approx(evaluate(formula, {"s": S}), rel=1e-12)
    assert evaluate(derivative(node, s), {"s": S}) == pytest.approx(evaluate(derivative(formula, s), {"s": S}))


def test_a_list_may_be_summed_inside_the_integrand():
    v = variable("v", (2,))
    node = log_integral(log(total(exp(-v * x))), x, 0, inf)
    value, slope = Program(node, *gradient(node, [v]))({"v": [1.0, 4.0]})
    assert value == pytest.approx(np.log(1.25), rel=1e-12)
    assert slope == pytest.approx([-1 / 1.25, -1 / 20], rel=1e-10)


def test_a_node_with_nothing_free_is_a_constant():
    assert log_integral(-x, x, 0, inf).value == pytest.approx(0, abs=1e-14)
    assert log_integral(-log(x), x, 1, inf).value == inf
    assert np.isnan(expectation(x, -2 * log(x), x, 1, inf).value)
    assert np.isnan(expectation(exp(-x), 0 * x, x, 0, inf).value)


def test_a_jump_that_moves_along_a_curve_counts_in_the_slope():
    node = log_integral(log(1 + (x**2 < s)), x, 0, 2)
    assert evaluate(derivative(node, s), {"s": S}) == pytest.approx(0.5 / np.sqrt(S) / (2 + np.sqrt(S)), rel=1e-7)
