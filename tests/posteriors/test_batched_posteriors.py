"""Log totals and means for many data sets at once."""

import numpy as np
import pytest
from scipy import stats

from estcli.inference.normalize import normalize_each
from estcli.model.build import build_problem
from estcli.options import Options
from estcli.spec.reader import read_spec


@pytest.fixture
def solve_each(write_spec):
    def solve_each(text, y):
        model = build_problem(read_spec(str(write_spec(text)))).model
        with np.errstate(all="ignore"):
            return normalize_each(
                model.log_joint(of_new_data=True), {"y": y}, [x.symbol for x in model.unknowns], Options()
            )

    return solve_each


def test_two_rates(solve_each):
    y = np.random.default_rng(0).poisson(2, (500, 2)).astype(float)
    each = solve_each('prior: {r: {dist: "gamma(2, rate=1)", size: 2}}\nlikelihood: {y: poisson(r)}', y)
    assert each.log_total == pytest.approx(stats.nbinom.logpmf(y, 2, 0.5).sum(1), abs=1e-4)
    assert each.means[0] == pytest.approx((2 + y) / 2, rel=1e-4)


def test_linear_gaussian(solve_each):
    y = np.random.default_rng(1).normal(size=(2000, 5))
    each = solve_each('prior: {x: {dist: "normal(0, 1)", size: 5}}\nlikelihood: {y: "normal(x, sd=2)"}', y)
    assert each.log_total == pytest.approx(stats.norm.logpdf(y, 0, np.sqrt(5)).sum(1), rel=1e-12)
    assert each.means[0] == pytest.approx(y / 5, abs=1e-12)


def test_both_ends_of_a_uniform(solve_each):
    y = np.random.default_rng(2).random((500, 8))
    each = solve_each('prior: {a: flat, b: flat}\nlikelihood: {y: {dist: "uniform(a, b)", size: 8}}', y)
    assert each.means[1] == pytest.approx(y.max(1) + np.ptp(y, axis=1) / 5, rel=1e-4)


def test_discrete_pair_with_an_impossible_data_set(solve_each):
    each = solve_each("prior: {a: bernoulli(0.2), b: bernoulli(0.5)}\nlikelihood: {y: a + b}", np.array([1.0, 3, 2]))
    assert np.exp(each.log_total) == pytest.approx([0.5, 0, 0.1])
    assert each.means[0] == pytest.approx([0.2, np.nan, 1], nan_ok=True)


def test_totals_alone_when_data_sets_settle_at_different_steps(write_spec):
    text = 'prior: {p: {dist: "uniform(0, 1)", size: 2}}\nlikelihood: {y: "binomial(20, p)"}'
    target = build_problem(read_spec(str(write_spec(text)))).model.log_joint(of_new_data=True)
    with np.errstate(all="ignore"):
        each = normalize_each(target, {"y": np.indices((21, 21), float).reshape(2, -1).T}, (), Options())
    assert each.log_total == pytest.approx(-np.log(21**2), abs=1e-3)
