"""Fits that have a short way: lines built up, laws with closed totals, and models written by their covariance."""

import numpy as np
import pytest
import yaml
from scipy import optimize, special, stats

from estcli.graph.covariances import diagonal_blocks, log_normal_kernel
from estcli.graph.derivatives import gradient
from estcli.graph.expr import constant, fresh_variable
from estcli.graph.pencils import pencil_of
from estcli.graph.program import Program
from estcli.inference.optimize import multistart

POSITIVE = "flat(0, inf)"
X = np.arange(300.0)


def spec(prior, law, y, **let):
    let = {name: np.asarray(value).tolist() for name, value in let.items()}
    y = y if isinstance(y, dict) else y.tolist()
    parts = {"prior": prior, "likelihood": {"y": law}, "observation": {"y": y}} | ({"let": let} if let else {})
    return yaml.safe_dump(parts, sort_keys=False)


def best(log_likelihood, start):
    options = {"xatol": 1e-9, "fatol": 1e-11, "maxfev": 5000}
    found = optimize.minimize(lambda p: -log_likelihood(*p), start, method="Nelder-Mead", options=options)
    return found.x, -found.fun


def lines(p):
    heights, centres, widths = np.reshape(p[1:], (3, -1, 1))
    return p[0] + (heights * np.exp(-(((X - centres) / widths) ** 2) / 2)).sum(0)


def lines_spec(y, count, law="normal({}, sd=1)", width=POSITIVE):
    ranges = {"h": POSITIVE, "c": "flat(0, 300)", "w": width}
    prior = {"b": POSITIVE} | {name: {"dist": dist, "size": count} for name, dist in ranges.items()}
    mean = " + ".join(["b", *(f"h[{i}]*exp(-((x - c[{i}])/w[{i}])^2/2)" for i in range(count))])
    return spec(prior, law.format(mean), y, x=X)


@pytest.fixture
def rounds(monkeypatch):
    """Has an entry for each batch of climbs from random starts."""
    made, climb = [], multistart.MultiStart._climb
    monkeypatch.setattr(multistart.MultiStart, "_climb", lambda self, x: made.append(len(x)) or climb(self, x))
    return made


@pytest.mark.parametrize("is_count", [False, True])
def test_clear_lines_need_no_other_starts(run, rounds, is_count):
    rng, truth = np.random.default_rng(1), [50, 90, 200, 60, 60, 150, 162, 3, 4, 5]
    y = rng.poisson(lines(truth)) if is_count else rng.normal(lines(truth))

    def residuals(p):
        return np.sign(lines(p) - y) * np.sqrt(2 * special.kl_div(y, lines(p))) if is_count else lines(p) - y

    exact = optimize.least_squares(residuals, truth, xtol=1e-14, ftol=1e-14).x
    result = run("ml", lines_spec(y, 3, "poisson({})" if is_count else "normal({}, sd=1)"))
    estimates = result["estimates"]
    assert sorted(estimates["c"]["value"]) == pytest.approx(exact[4:7], abs=1e-4)
    assert len(result["ties"]) == 6 and not rounds


def test_a_line_left_over_calls_for_the_whole_search(run, rounds):
    y = np.random.default_rng(2).normal(lines([5, 20, 12, 10, 60, 150, 240, 3, 2, 4]))
    exact = optimize.least_squares(lambda p: lines(p) - y, [5, 20, 10, 60, 240, 3, 4], xtol=1e-14, ftol=1e-14).x
    assert sorted(run("ml", lines_spec(y, 2))["estimates"]["c"]["value"]) == pytest.approx(exact[3:5], abs=1e-4)
    assert rounds


def test_the_signs_of_clear_lines_widths_are_ties(run):
    y = np.random.default_rng(3).normal(lines([5, 20, 30, 60, 150, 3, 4]))
    assert len(run("ml", lines_spec(y, 2, width="flat"))["ties"]) == 8


def test_normalised_hazard_law_with_censoring(run):
    rng = np.random.default_rng(4)
    life = np.minimum(rng.exponential(5, 80), rng.rayleigh(3, 80))
    t, is_alive = np.minimum(life, 4), life > 4
    exact, top = best(lambda c, a: np.log(c + a * t[~is_alive]).sum() - (c * t + a * t**2 / 2).sum(), [0.2, 0.1])
    law = {"pdf": "(c + a*y)*exp(-c*y - a*y^2/2)", "support": [0, np.inf], "normalize": True}
    seen = {"values": t.tolist(), "right_censored": "alive == 1"}
    result = run("ml", spec({"c": POSITIVE, "a": POSITIVE}, law, seen, alive=1 * is_alive))
    assert [result["estimates"][name]["value"] for name in "ca"] == pytest.approx(exact, rel=1e-5)
    assert result["log_likelihood"] == pytest.approx(top, abs=1e-8)


def test_normalised_hazard_law_whose_total_is_below_one(run):
    """A Gompertz hazard that falls leaves exp(a/b) of the lives without end."""
    t = np.random.default_rng(5).lognormal(0, 0.9, 60)

    def log_likelihood(a, b):
        return (np.log(a) + b * t - a / b * np.expm1(b * t) - np.log(-np.expm1(a / b) if b < 0 else 1)).sum()

    law = {"pdf": "a*exp(b*y)*exp(-a/b*(exp(b*y) - 1))", "support": [0, np.inf], "normalize": True}
    exact, top = best(lambda b: log_likelihood(0.6, b), [-0.2])
    result = run("ml", spec({"b": "flat(-3, 3)"}, law, t, a=0.6))
    assert exact[0] < 0 and result["estimates"]["b"]["value"] == pytest.approx(exact[0], rel=1e-5)
    assert result["log_likelihood"] == pytest.approx(top, abs=1e-8)


@pytest.mark.parametrize(("groups", "blocks"), [(1, 1), (10, 2), (1, 0), (10, 0)])
@np.errstate(all="ignore")
def test_normal_kernel_and_its_derivatives(groups, blocks):
    """Against d/ds of the dense formula, with the groups' rows interleaved. No blocks stands for a pencil."""
    rng, size, s = np.random.default_rng(6), 80, fresh_variable()
    k, r = np.arange(size), rng.normal(size=(2, size))
    shared = (k % groups == k[:, None] % groups) * np.exp(-np.abs(k - k[:, None]) / 30)
    noise = np.diag(np.geomspace(1, 1e6 if blocks else 3, size)) + (0 if blocks else 50)
    cov = s * constant(shared) + constant(noise - noise[0, 1]) + noise[0, 1]
    assert blocks == (0 if pencil_of(cov) else len(diagonal_blocks(cov)))
    kernel = log_normal_kernel(constant(r), cov)
    (slope,) = gradient(kernel, [s])
    found = Program(kernel, slope, *gradient(slope, [s]))({s.name: np.array([0.7, -9.0])})
    matrix = 0.7 * shared + noise
    ratio, solved = np.linalg.solve(matrix, shared), np.linalg.solve(matrix, r.T)
    exact = (
        stats.multivariate_normal(cov=matrix).logpdf(r) + size / 2 * np.log(2 * np.pi),
        np.trace(solved.T @ shared @ solved) / 2 - np.trace(ratio),
        np.trace(ratio @ ratio) - np.trace(solved.T @ shared @ ratio @ solved),
    )
    for ours, theirs in zip(found, exact, strict=True):
        assert ours[0] == pytest.approx(theirs, rel=1e-11)
    assert np.isnan(found[0][1]).all()


def test_random_intercepts_by_their_covariance(run):
    """A balanced one-way layout has its estimates in closed form."""
    rng, group = np.random.default_rng(7), np.arange(72) % 12
    y = rng.normal(rng.normal(3, 2, 12)[group])
    table = y.reshape(6, 12)
    within = table.var(0, ddof=1).mean()
    law = "multivariate_normal(m*ones(72), v*same + w*eye(72))"
    result = run("ml", spec({"m": "flat", "v": POSITIVE, "w": POSITIVE}, law, y, same=1 * (group == group[:, None])))
    exact = [y.mean(), table.mean(0).var() - within / 6, within]
    assert [result["estimates"][name]["value"] for name in "mvw"] == pytest.approx(exact, rel=1e-8)
