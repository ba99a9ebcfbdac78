"""Every operation's value against NumPy, its derivatives against differences, and its bounds against its values."""

import numpy as np
import pytest

from estcli.errors import Invalid
from estcli.graph import arithmetic as a
from estcli.graph import arrays, matrices
from estcli.graph.derivatives import derivative, directional, gradient, rounding
from estcli.graph.expr import constant, reshape, variable
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import degree, pick, split_guards, substitute

V = variable("v", (4,))
W = np.array([0.3, -1.2, 2.0, 0.7])
M = np.array([[1.0, -2.0, 0.5, 3.0], [0.2, 0.1, -1.0, 2.0]])


def square_matrix(v):
    return reshape(v, (2, 2)) + 5 * np.eye(2)


def gram(v):
    return matrices.matmul(square_matrix(v), matrices.transpose(square_matrix(v)))


def as_matrix(v):
    return v.reshape(2, 2) + 5 * np.eye(2)


UNARY = "exp expm1 sin cos tan sinh cosh tanh sign floor ceil square negative absolute"
CASES = {name: (getattr(a, name), getattr(np, name)) for name in UNARY.split()} | {
    "logs": (
        lambda v: a.log(v + 3) + a.log2(v + 4) * a.log10(v + 5),
        lambda v: np.log(v + 3) + np.log2(v + 4) * np.log10(v + 5),
    ),
    "roots": (lambda v: a.sqrt(v + 3) * a.log1p(v / 3), lambda v: np.sqrt(v + 3) * np.log1p(v / 3)),
    "arcs": (
        lambda v: a.asin(v / 3) * a.acos(v / 4) + a.atan(v),
        lambda v: np.arcsin(v / 3) * np.arccos(v / 4) + np.arctan(v),
    ),
    "atan2": (lambda v: a.atan2(v, v * W + 0.1), lambda v: np.arctan2(v, v * W + 0.1)),
    "sigmoid": (lambda v: a.sigmoid(v) + a.softplus(v), lambda v: 1 / (1 + np.exp(-v)) + np.logaddexp(0, v)),
    "logit": (lambda v: a.logit(0.5 + v / 6), lambda v: np.log((3 + v) / (3 - v))),
    "logaddexp": (lambda v: a.logaddexp(v, v * W), lambda v: np.logaddexp(v, v * W)),
    "quotient": (lambda v: (v + 1) / (v - W), lambda v: (v + 1) / (v - W)),
    "whole powers": (lambda v: v ** np.array([3, 4, -1, -2]), lambda v: v ** np.array([3, 4, -1, -2])),
    "real powers": (lambda v: (v + 3) ** v, lambda v: (v + 3) ** v),
    "remainder": (lambda v: a.remainder(3 * v, v + 2.5), lambda v: np.mod(3 * v, v + 2.5)),
    "extremes": (lambda v: a.minimum(v, W) * a.maximum(v, -v * W), lambda v: np.minimum(v, W) * np.maximum(v, -v * W)),
    "where": (lambda v: a.where(v > 0, a.sqrt(v), v * v), lambda v: np.where(v > 0, np.sqrt(abs(v)), v * v)),
    "broadcast": (lambda v: reshape(v, (4, 1)) * a.sin(v), lambda v: v[:, None] * np.sin(v)),
    "gather": (lambda v: arrays.rearrange(v, lambda x: x[[3, 0, 0]]) ** 3, lambda v: v[[3, 0, 0]] ** 3),
    "stack": (lambda v: arrays.stack([v, constant(W), v * v]), lambda v: np.stack([v, W, v * v])),
    "cumsum": (lambda v: arrays.cumsum(v * v), lambda v: np.cumsum(v * v)),
    "prod": (arrays.prod, np.prod),
    "median": (lambda v: arrays.median(v) * arrays.order_statistic(v, -1), lambda v: np.median(v) * v.max()),
    "matmul": (lambda v: matrices.matmul(constant(M), a.exp(v)), lambda v: M @ np.exp(v)),
    "dot": (lambda v: matrices.matmul(v, a.sin(v)), lambda v: v @ np.sin(v)),
    "inv": (lambda v: matrices.inv(square_matrix(v)), lambda v: np.linalg.inv(as_matrix(v))),
    "cholesky": (lambda v: matrices.cholesky(gram(v)), lambda v: np.linalg.cholesky(as_matrix(v) @ as_matrix(v).T)),
}


@pytest.fixture(params=CASES)
def case(request):
    build, reference = CASES[request.param]
    with np.errstate(all="ignore"):
        yield build(V), reference, np.random.default_rng(1).uniform(-2, 2, (6, 4))


def test_values_in_a_batch(case):
    f, reference, points = case
    np.testing.assert_allclose(evaluate(f, {"v": points}), [reference(v) for v in points], rtol=1e-12)


def test_first_and_second_derivatives(case):
    f, _, points = case
    direction, step = np.array([0.5, -1.0, 0.25, 2.0]), 1e-6
    for _ in range(2):
        slope = directional(f, [V], [constant(direction)])
        ahead, behind = (Program(f, over=[V])({"v": points + s * direction})[0] for s in (step, -step))
        got = Program(slope, over=[V])({"v": points})[0]
        np.testing.assert_allclose(got, (ahead - behind) / (2 * step), rtol=1e-5, atol=1e-7)
        f = slope


@pytest.mark.parametrize("width", [1e-3, 0.4])
def test_bounds_hold_the_values(case, width):
    f, _, points = case
    ((low, high),) = Program(f).bounds({"v": points - width}, {"v": points + width})
    inside = evaluate(f, {"v": points + np.random.default_rng(2).uniform(-width, width, (300, *points.shape))})
    assert (inside >= low - 1e-12 * abs(low)).all()
    assert (inside <= high + 1e-12 * abs(high)).all()


def test_chunks_change_nothing():
    x = variable("x")
    f = arrays.sum_to(a.cos(x * V), ())
    xs, vs = np.linspace(0, 1, 50)[:, None], np.random.default_rng(0).normal(size=(70, 4))
    np.testing.assert_allclose(
        Program(f, chunk=16)({"x": xs, "v": vs})[0], np.cos(xs[..., None] * vs).sum(-1), atol=1e-14
    )


def test_a_bad_matrix_spares_the_rest_of_its_batch():
    m = variable("m", (2, 2))
    with np.errstate(all="ignore"):
        inverse, factor = Program(matrices.inv(m), matrices.cholesky(m))({"m": [4 * np.eye(2), -np.ones((2, 2))]})
    np.testing.assert_allclose([inverse[0], factor[0]], [np.eye(2) / 4, 2 * np.eye(2)])
    assert np.isnan(inverse[1]).all()
    assert np.isnan(factor[1]).any()


def test_rounding_covers_a_cancellation():
    x = variable("x")
    value, bound = Program(f := (x + 1e9) - 1e9, rounding(f))({"x": 0.1})
    assert 0 < abs(value - 0.1) <= bound < 1e-6


def test_degree():
    x, y = variable("x"), variable("y")
    assert [degree(f, ["x"]) for f in (y, x * a.exp(y) / 2, x * x + x, x**3, a.exp(x), 1 / x)] == [
        0,
        1,
        2,
        3,
        np.inf,
        np.inf,
    ]


def test_guards_become_constraints():
    x = variable("x")
    bare, margins = split_guards(a.within(x * x, x, constant(1), constant(3)) + x)
    assert evaluate(bare, {"x": 5}) == 30
    assert sorted(evaluate(margin, {"x": 5}) for margin in margins) == [-2, 4]


def test_substitution_and_picking():
    x = variable("x")
    f = a.exp(x * W)
    np.testing.assert_allclose(substitute(derivative(f, x), {"x": 2.0}).value, W * np.exp(2 * W))
    np.testing.assert_allclose(evaluate(pick(f, W > 0), {"x": 2}), np.exp(2 * W[W > 0]))
    assert gradient(f, [V])[0].equals(0)


def test_an_oversized_array_is_refused_before_it_is_made():
    with pytest.raises(Invalid, match="limit"):
        constant(np.ones((10**5, 1))) + np.ones(10**5)
