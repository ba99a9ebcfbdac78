"""Batches of maxima, and the coordinates that they climb in."""

import textwrap
from dataclasses import replace

import numpy as np
import pytest

from estcli.graph.arithmetic import chain
from estcli.graph.arrays import sum_to
from estcli.graph.expr import constant, variable
from estcli.graph.program import evaluate
from estcli.inference.optimize import maximize_each
from estcli.inference.target import Factor
from estcli.inference.transforms import compress_tails, unconstrain
from estcli.model.build import build_problem
from estcli.spec.reader import read_spec

Y = np.random.default_rng(0).normal(size=(400, 5))
MEAN, MEDIAN = Y.mean(1), np.median(Y, 1)
CLIPPED = np.maximum(MEAN, 0)


@pytest.fixture
def model(write_spec):
    with np.errstate(all="ignore"):
        yield lambda text: build_problem(read_spec(str(write_spec(textwrap.dedent(text))))).model


@pytest.mark.parametrize(
    ("a", "b", "law", "exact_a", "exact_b"),
    [
        ("flat", "flat(0, inf)", "normal(a, sd=b)", MEAN, Y.std(1)),
        ("flat(0, inf)", "flat(0, inf)", "normal(a, sd=b)", CLIPPED, np.sqrt(((Y - CLIPPED[:, None]) ** 2).mean(1))),
        ("flat", "flat(0, inf)", "laplace(a, b)", MEDIAN, np.abs(Y - MEDIAN[:, None]).mean(1)),
        ("flat", "flat", "uniform(a, b)", Y.min(1), Y.max(1)),
        (
            "discrete_uniform(0, 4)",
            "flat",
            "normal(b*(range(5) == a), 1)",
            np.abs(Y).argmax(1),
            Y[range(400), np.abs(Y).argmax(1)],
        ),
    ],
)
def test_each_data_set_gets_its_own_maximiser(model, a, b, law, exact_a, exact_b):
    text = f'{{prior: {{a: "{a}", b: "{b}"}}, likelihood: {{y: {{dist: "{law}", size: 5}}}}}}'
    each = maximize_each(model(text).log_likelihood(of_new_data=True), {"y": Y})
    assert not each.failed.any()
    assert each.point["a"] == pytest.approx(exact_a, abs=1e-8) and each.point["b"] == pytest.approx(exact_b, abs=1e-8)


def test_separated_data_sets_fail_and_give_their_supremum(model):
    target = model('{prior: {a: flat, b: flat}, likelihood: {y: "bernoulli(logit=a + b*range(4))"}}')
    each = maximize_each(target.log_likelihood(of_new_data=True), {"y": np.array([[0, 0, 1, 1], [0, 1, 1, 0]])})
    assert each.failed.tolist() == [True, False]
    assert each.log_value == pytest.approx([0, -4 * np.log(2)], abs=1e-8)


@pytest.mark.parametrize("is_composed", [False, True])
def test_coordinates_invert_and_carry_the_jacobian(model, is_composed):
    space = unconstrain(
        model("""
            prior: {b: "flat(a, a + c)", a: "flat(-inf, 2)", c: "flat(0, inf)", p: "dirichlet([1, 1, 1])"}
            likelihood: {y: "normal(b + p[0], 1)"}
        """).unknowns
    )
    if is_composed:
        space = space.then(compress_tails(space.coordinates, np.array([2, np.inf, 0.5, 3, np.inf])))

    def free(coordinates):
        return np.hstack(list(space.to_values(coordinates).values()))[:-1]

    point = np.array([0.3, -1, 0.5, 1, -2])
    jacobian = [(free(point + step) - free(point - step)) / 2e-6 for step in 1e-6 * np.eye(5)]
    assert space.to_coordinates(space.to_values(point)) == pytest.approx(point)
    assert evaluate(space.log_jacobian, space.coordinates.split(point)) == pytest.approx(np.linalg.slogdet(jacobian)[1])


def test_phase_is_found_on_both_sides_of_its_wrap(model):
    text = """
        prior: {a: "flat(0, inf)", p: "flat(-pi, pi)"}
        likelihood: {y: "normal(a*cos(2*pi*range(5)/5 + p), 1)"}
    """
    target, exact = model(text).log_likelihood(of_new_data=True), np.fft.fft(Y)[:, 1] * 2 / 5
    for rows in (slice(200), slice(200, None)):  # the second round builds on the first
        point = maximize_each(target, {"y": Y[rows]}).point
        assert point["a"] * np.exp(1j * point["p"]) == pytest.approx(exact[rows], abs=1e-7)


def test_maximum_just_inside_a_bound_is_not_put_on_it(model):
    target = model('{prior: {m: "flat(0, inf)"}, likelihood: {y: "normal(m, 1)"}}').log_likelihood(of_new_data=True)
    y = np.outer([-1, 1], np.geomspace(1e-6, 1, 40)).ravel()
    exact = -np.square(np.minimum(y, 0)) / 2 - np.log(2 * np.pi) / 2
    assert maximize_each(target, {"y": y}).log_value == pytest.approx(exact, abs=1e-11)


@pytest.mark.parametrize(
    ("prior", "mean"),
    [("a: flat, b: flat", "a*cos(w*t) + b*sin(w*t)"), ('a: "flat(0, inf)", b: "flat(-pi, pi)"', "a*cos(w*t + b)")],
)
def test_highest_of_near_equal_peaks_in_noise(model, prior, mean):
    y = np.random.default_rng(1).normal(size=(600, 16))
    angles = np.linspace(0.3, 2.8, 1501)[:, None] * np.arange(16)
    spans = np.linalg.qr(np.stack([np.cos(angles), np.sin(angles)], -1))[0]
    exact = (np.square(y @ spans).sum(2).max(0) - np.square(y).sum(1)) / 2 - 8 * np.log(2 * np.pi)
    text = f'{{let: {{t: range(16)}}, prior: {{{prior}, w: "flat(0.3, 2.8)"}}, likelihood: {{y: "normal({mean}, 1)"}}}}'
    each = maximize_each(model(text).log_likelihood(of_new_data=True), {"y": y})
    assert (each.log_value < exact - 1e-4).mean() < 0.01  # one climb from the best start misses about 4%


def test_guard_with_a_kink_inside_a_weighted_sum(model):
    law = '{prior: {a: "flat(0, 1)", b: "flat(0, 1)"}, likelihood: {y: "categorical([a*b, a*(1 - b), 1 - a])"}}'
    plain, counts = model(law).log_likelihood(of_new_data=True), variable("counts", (3,))
    terms = plain.factors[-1].distribution.log_density(constant([0, 1, 2]))
    target = replace(plain, factors=(*plain.factors[:-1], Factor(sum_to(chain(counts, terms), ()))))
    point = maximize_each(target, {"counts": np.array([[2, 3, 5], [1, 1, 6]])}).point
    assert [*point["a"], *point["b"]] == pytest.approx([0.5, 0.25, 0.4, 0.5])
