"""What the analyses read from a formula's form agrees with its values."""

import numpy as np
import pytest

from estcli.graph.analysis.affine import affine_slopes, linear_combination
from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints
from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.analysis.signs import curvatures, sign_of
from estcli.graph.arithmetic import absolute, exp, log, maximum, minimum, sigmoid, softplus, square, where
from estcli.graph.arrays import cumsum, rearrange, sum_to
from estcli.graph.expr import Curvature, Sign, Singularity, constant, variable
from estcli.graph.program import evaluate

X, V = variable("x"), variable("v", (3,))
STEPS = [
    *(lambda a, b, f=f: f(a) for f in (absolute, square, sigmoid, softplus, lambda a: -a, lambda a: exp(a / 9))),
    *(lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, maximum, minimum),
    lambda a, b: where(X > 0.3, a, b),
]


def random_formula(rng, depth=3):
    if not depth:
        return X if rng.random() < 0.6 else constant(rng.choice([-2.0, 0.0, 0.5]))
    return STEPS[rng.integers(len(STEPS))](random_formula(rng, depth - 1), random_formula(rng, depth - 1))


def test_claimed_signs_and_curvatures_hold():
    rng, grid, claims = np.random.default_rng(0), np.linspace(-2, 2, 41), 0
    for _ in range(400):
        f = random_formula(rng)
        values = np.broadcast_to(evaluate(f, {"x": grid}), grid.shape)
        sign, (curvature,), bends = sign_of(f), curvatures([f], ["x"]), np.diff(values, 2)
        assert all({-1: Sign.NEGATIVE, 0: Sign.ZERO, 1: Sign.POSITIVE}[s] in sign for s in np.sign(values)), f
        assert Curvature.CONVEX not in curvature or bends.min() > -1e-12, f
        assert Curvature.CONCAVE not in curvature or bends.max() < 1e-12, f
        claims += bool(f.names) and sign is not Sign.ANY and curvature is not Curvature.UNKNOWN
    assert claims > 20


def test_breakpoints_are_the_simplest_factors():
    f = absolute(square(X - 2) * exp(X) / 7) + (X < 5) + log(1 + square(X)) + 1 / (X + 3)
    found = {(b.kind, float(-evaluate(b.zero, {"x": 0.0}))) for b in breakpoints([f], ["x"])}
    assert found == {(Singularity.KINK, 2), (Singularity.STEP, 5), (Singularity.POLE, -3)}
    assert len(breakpoints([f], ["x"], PIECEWISE)) == 2


def test_a_scalar_as_a_weighted_sum_of_its_parts():
    part = exp(V)
    offset, weights = linear_combination(sum_to(cumsum(part) / 2, ()) - 4)
    assert offset == -4 and list(weights) == [part]
    assert weights[part] == pytest.approx([1.5, 1, 0.5])


def test_slopes_of_affine_nodes():
    line, curve = cumsum(constant([1, 2, 3]) * X - 1), exp(X)
    slopes = affine_slopes([line, curve], "x")
    assert curve not in slopes and evaluate(slopes[line]) == pytest.approx([1, 3, 6])


def test_entries_used():
    assert entries_used(exp(rearrange(V, lambda v: v[[2, 2, 0]])) * X, V).tolist() == [2, 2, 0]
    assert entries_used(cumsum(V), V) is None
