"""Recurrences of formulas, chains for the general methods, mistakes, and how sequences are shown."""

import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

RNG = np.random.default_rng(5)
WALK = "prior:\n  x[0]: normal(0, sd=1)\n  x[k]: normal(x[k-1], sd=0.4)\n"


def values(result, *names):
    return np.array([result["estimates"][name]["value"] for name in names])


@pytest.mark.parametrize("start", ["mean(r^2)", "power"])
def test_garch(run, start):
    r = np.round(np.random.default_rng(5).normal(size=120) * np.repeat([0.5, 2, 0.7, 1.5], 30), 3)
    text = f"""
        let:
          power: mean(r^2)
          h[0]: {start}
          h[t]: w + a*r[t-1]^2 + b*h[t-1]
        prior: {{w: "flat(0, inf)", a: "flat(0, 1)", b: "flat(0, 1)"}}
        likelihood:
          r: normal(0, var=h)
        observation: {{r: {r.tolist()}}}"""

    def misfit(x):
        h = [np.mean(r**2)]
        for last in r[:-1]:
            h.append(x[0] + x[1] * last**2 + x[2] * h[-1])
        return -stats.norm.logpdf(r, 0, np.sqrt(h)).sum()

    best = optimize.minimize(misfit, [0.1, 0.3, 0.6], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-13})
    result = run("ml", text)
    assert_allclose(values(result, "w", "a", "b"), best.x, atol=1e-6)
    assert result["log_likelihood"] == pytest.approx(-best.fun)


def test_logistic_growth_and_a_derived_recurrence(run):
    def sizes(x):
        n = [10.0]
        for _ in range(19):
            n.append(n[-1] + x[0] * n[-1] * (1 - n[-1] / x[1]))
        return np.array(n)

    y = np.round(sizes([0.5, 300]) + RNG.normal(0, 5, 20), 1)
    text = f"""
        let:
          n[0]: 10
          n[k]: n[k-1] + r*n[k-1]*(1 - n[k-1]/K)
        prior: {{r: "flat(0, 1)", K: "flat(50, 1000)"}}
        likelihood:
          y: normal(n, sd=5)
        derived:
          total[0]: n[0]
          total[k]: total[k-1] + n[k]
        observation: {{y: {y.tolist()}}}"""
    best, result = (
        optimize.least_squares(lambda x: (sizes(x) - y) / 5, [0.5, 300], "3-point", xtol=1e-14),
        run("ml", text),
    )
    assert_allclose(values(result, "r", "K"), best.x, rtol=1e-6)
    assert_allclose(values(result, "total")[0], sizes(best.x).cumsum(), rtol=1e-6)


COUNTS = np.array([0, 2, 1, 4, 3, 6])
GRID = np.linspace(-6, 6, 601)


def on_grid(sd):
    """The posterior means of the log rates, and the log evidence, by sums over a fine grid."""
    step = GRID[1] - GRID[0]
    moves, readings = stats.norm.pdf(GRID, GRID[:, None], sd) * step, stats.poisson.pmf(COUNTS[:, None], np.exp(GRID))
    forward, backward = [stats.norm.pdf(GRID) * step * readings[0]], [np.ones(len(GRID))]
    for later, earlier in zip(readings[1:], readings[:0:-1], strict=True):
        forward.append(forward[-1] @ moves * later)
        backward.insert(0, moves @ (earlier * backward[0]))
    return np.multiply(forward, backward) @ GRID / forward[-1].sum(), np.log(forward[-1].sum())


def test_another_chain_is_within_its_error(run):
    result = run("mmse", WALK + f"likelihood:\n  y: poisson(exp(x))\nobservation: {{y: {COUNTS.tolist()}}}")
    (means, log_evidence), x = on_grid(0.4), result["estimates"]["x"]
    assert (np.abs(x["value"] - means) < x["error"]).all()
    assert abs(result["log_evidence"] - log_evidence) < result["log_evidence_error"]


def test_another_chain_under_latent_is_within_its_error(run):
    chain = WALK.replace("prior", "latent").replace("0.4", "s")
    seen = f"likelihood:\n  y: poisson(exp(x))\nobservation: {{y: {COUNTS.tolist()}}}"
    s = run("ml", "prior: {s: 'flat(0, inf)'}\n" + chain + seen)["estimates"]["s"]
    best = optimize.minimize_scalar(lambda sd: -on_grid(sd)[1], bounds=(0.1, 1))
    assert abs(s["value"] - best.x) < s["error"] < 0.01


READ = "likelihood:\n  y: normal(x, sd=1)\nobservation: {y: [1, 2, 3, 4]}\n"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (WALK.replace("k-1", "k+1") + READ, 3, "looks ahead"),
        (WALK.replace("x[k-1]", "mean(x)") + READ, 3, "looks ahead"),
        (WALK.replace("x[k-1]", "x[k]") + READ, 3, "same step"),
        (WALK.replace("k-1", "k-2") + READ, 3, "add `x[1]`"),
        ("prior:\n  x[k]: normal(x[k-1], sd=1)\n" + READ, 2, "add `x[0]`"),
        (WALK.replace("x[0]", "x[1]") + READ, 2, "`x[0]` is missing"),
        ("prior:\n  x[0]: normal(0, sd=1)\n" + READ, 2, "no rule"),
        (WALK.replace("x[k-1]", "x[k-1] + u[k]") + "let: {u: [1, 2, 3]}\n" + READ, 3, "past its end"),
        (WALK.replace("sd=0.4", "sd=2.5 - k") + READ, 3, "illegal at step 3"),
        (WALK + READ + "steps: 10000001", 7, "limit is 10,000,000"),
        (WALK + READ + "steps: 5", 6, "5"),
        (WALK + "likelihood:\n  y: normal(x, sd=1)\n", 3, "Add `steps"),
        ("prior: {x: flat}\n" + READ + "filtered: true", 5, "is for sequences"),
        (WALK + READ.replace("normal(x, sd=1)", "poisson(exp(x))") + "filtered: true", 7, "linear normal chain"),
    ],
)
def test_mistakes_are_located(run, text, line, words):
    result = run("mmse", text)
    assert (result["status"], result["line"]) == ("invalid", line)
    assert words in result["message"]


@pytest.mark.parametrize(("command", "section"), [("mmse", "prior"), ("ml", "latent")])
def test_csv_has_a_row_for_each_step(cli, write_spec, command, section):
    text = WALK.replace("prior", section) + READ
    text = text if section == "prior" else "prior: {s: 'flat(0, inf)'}\n" + text.replace("0.4", "s")
    rows = list(csv.DictReader(io.StringIO(cli(command, write_spec(text), "--format", "csv").stdout)))
    assert [row["name"] for row in rows][-4:] == ["x[0]", "x[1]", "x[2]", "x[3]"]
    assert np.all(np.diff([float(row["value"]) for row in rows[-4:]]) > 0)


@pytest.mark.parametrize(("level", "memory"), [(0.5, 1), (4, 1), (2, 0.7)])
def test_counts_on_a_long_path_of_unknown_roughness(run, level, memory):
    """Weak data and strong. As written, the path and its step's sd make a funnel in which chains don't mix."""
    rng, path = np.random.default_rng(1), [level]
    for _ in range(59):
        path.append(level + memory * (path[-1] - level) + rng.normal(0, 0.15))
    y = rng.poisson(np.exp(path))
    result = run("mmse", f"""
        prior:
          s: lognormal(log(0.2), sigma=0.5)
          x[0]: normal({level}, sd=1)
          x[k]: normal({level} + {memory}*(x[k-1] - {level}), sd=s)
        likelihood: {{y: poisson(exp(x))}}
        observation: {{y: {y.tolist()}}}
    """)  # fmt: skip
    x, sds, ends = level + np.linspace(-4, 3, 351), np.geomspace(0.025, 1, 40), []
    for sd in sds:
        moves = stats.norm.pdf(x, level + memory * (x[:, None] - level), sd) * (x[1] - x[0])
        first, *readings = stats.poisson.pmf(y[:, None], np.exp(x))
        forward = stats.norm.pdf(x, level) * (x[1] - x[0]) * first
        for reading in readings:
            forward = forward @ moves * reading
        ends.append(forward * stats.norm.pdf(np.log(sd / 0.2), 0, 0.5) * np.log(sds[1] / sds[0]))
    s, path = result["estimates"]["s"], result["estimates"]["x"]
    assert abs(s["value"] - np.average(sds, weights=np.sum(ends, 1))) < 1.3 * s["error"]
    assert abs(path["value"][-1] - np.average(x, weights=np.sum(ends, 0))) < 1.3 * path["error"][-1]
    assert abs(result["log_evidence"] - np.log(np.sum(ends))) < 1.3 * result["log_evidence_error"]
