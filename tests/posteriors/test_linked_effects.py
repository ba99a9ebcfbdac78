"""Normal effects that are correlated or nested, against the normal law of all the variables written out."""

import numpy as np
import pytest
from scipy import linalg, stats

from estcli.inference.gaussian.linear_model import linear_part
from estcli.model.build import Problem
from estcli.model.loading import load_spec

GROUPS, COV = 30, np.array([[4, 1.2], [1.2, 1]])
RNG = np.random.default_rng(5)
GROUP = np.concatenate([[1], RNG.integers(2, GROUPS, 119)])  # group 0 has no reading, and group 1 has one
TIME, SCHOOL = RNG.uniform(0, 3, GROUP.size).round(2), np.arange(GROUPS) % 7
Y = (3 + RNG.normal(0, 2, GROUPS)[GROUP] + RNG.normal(0, 1, GROUPS)[GROUP] * TIME + RNG.normal(size=120)).round(2)
LEVELS = np.eye(GROUPS)[GROUP]
SLOPES = LEVELS * TIME[:, None]
# m, then the schools, then the groups, as sums of independent standard normal values.
NESTS = np.block([[np.eye(8), np.zeros((8, GROUPS))], [np.eye(8)[1 + SCHOOL], np.eye(GROUPS)]])
NESTS[1:, 0] = 1
NESTS *= [10, *[2] * 7, *[0.5] * GROUPS]

# The effects, the mean, a derived quantity; then the prior covariance, the design and that quantity's weights.
MODELS = {
    "correlated": (
        f'u: {{dist: "multivariate_normal([0, 0], {COV.tolist()})", size: {GROUPS}}}',
        "m + u[g, 0] + u[g, 1]*t",
        "m + u[2, 0] + 3*u[2, 1] - u[1, 1]",
        linalg.block_diag(100, *[COV] * GROUPS),
        np.column_stack([np.ones(120), np.stack([LEVELS, SLOPES], 2).reshape(120, -1)]),
        {0: 1, 5: 1, 6: 3, 4: -1},
    ),
    "two lists": (
        f'u: {{dist: "normal(m, sd=2)", size: {GROUPS}}}, v: {{dist: "normal(0, sd=1)", size: {GROUPS}}}',
        "u[g] + v[g]*t",
        "v[3] - v[4]",
        linalg.block_diag(100 + np.diag([0] + [4] * GROUPS), np.eye(GROUPS)),
        np.column_stack([np.zeros(120), LEVELS, SLOPES]),
        {34: 1, 35: -1},
    ),
    "nested": (
        f'u: {{dist: "normal(m, sd=2)", size: 7}}, v: {{dist: "normal(u[school], sd=0.5)", size: {GROUPS}}}',
        "v[g]",
        "v[0] - u[0]",
        NESTS @ NESTS.T,
        np.column_stack([np.zeros((120, 8)), LEVELS]),
        {8: 1, 1: -1},
    ),
}


def spec(effects, mean, derived, noise="1.5", more=""):
    return f"""
        let: {{g: {GROUP.tolist()}, t: {TIME.tolist()}, school: {SCHOOL.tolist()}}}
        prior: {{m: "normal(0, sd=10)", {effects}{more}}}
        likelihood: {{y: "normal({mean}, sd={noise})"}}
        observation: {{y: {Y.tolist()}}}
        derived: {{q: "{derived}"}}
    """


def conditioned(prior, design, sd):
    """The posterior's mean and covariance, and the log evidence."""
    readings = design @ prior @ design.T + sd**2 * np.eye(len(Y))
    gain = np.linalg.solve(readings, design @ prior).T
    return gain @ Y, prior - gain @ design @ prior, stats.multivariate_normal(cov=readings).logpdf(Y)


def listed(result, field):
    return np.concatenate([np.ravel(x[field]) for name, x in result["estimates"].items() if name in "muv"])


@pytest.mark.parametrize("name", MODELS)
def test_known_variances(run, name):
    *text, prior, design, weights = MODELS[name]
    result, (mean, cov, log_evidence) = run("mmse", spec(*text)), conditioned(prior, design, 1.5)
    assert listed(result, "value") == pytest.approx(mean, abs=1e-10)
    assert result["covariance"]["matrix"] == pytest.approx(cov, abs=1e-10)
    assert result["log_evidence"] == pytest.approx(log_evidence, abs=1e-9)
    w = np.bincount(list(weights), list(weights.values()), len(mean))
    q = result["estimates"]["q"]
    assert [q["value"], q["sd"]] == pytest.approx([w @ mean, np.sqrt(w @ cov @ w)], abs=1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_draws_of_the_blocks_have_the_covariance(write_spec, name):
    *text, prior, design, _ = MODELS[name]
    with np.errstate(all="ignore"):
        linear = linear_part(Problem(load_spec(write_spec(spec(*text)))).model.log_joint())
    law = linear.given({}, 1)
    order = law.layout.places(sorted(law.layout.symbols, key=lambda x: x.name))
    responses = (law.at(np.eye(len(prior)), 0) - law.mean)[:, order]
    assert linear.has_blocks
    assert responses.T @ responses == pytest.approx(conditioned(prior, design, 1.5)[1], abs=1e-10)


def test_unknown_noise(run):
    *text, prior, design, _ = MODELS["correlated"]
    result = run("mmse", spec(*text, noise="s", more=', s: "half_normal(2)"'))
    sds = np.linspace(0.4, 2.4, 61)
    means, _, logs = map(np.array, zip(*(conditioned(prior, design, s) for s in sds), strict=True))
    weights = np.exp(logs - logs.max()) * stats.halfnorm(scale=2).pdf(sds)
    assert listed(result, "value") == pytest.approx(weights @ means / weights.sum(), abs=1e-7)
    assert result["estimates"]["s"]["value"] == pytest.approx(weights @ sds / weights.sum(), abs=1e-7)


def test_many_latent_lines_are_integrated_out(run, monkeypatch):
    """The groups are alike, so each has the same normal law of its readings."""
    monkeypatch.setattr("estcli.inference.normalize.CUBATURE_WORK", 0)
    rng, times, groups = np.random.default_rng(2), np.arange(4), 400
    lines = np.column_stack([np.ones(4), times])
    y = (rng.multivariate_normal([0, 0], COV, groups) @ lines.T + rng.normal(size=(groups, 4))).round(2)
    found = run("mmse", f"""
        let: {{g: floor(range({y.size})/4), t: {np.tile(times, groups).tolist()}}}
        prior: {{s: half_normal(2)}}
        latent: {{u: {{dist: "multivariate_normal([0, 0], {COV.tolist()})", size: {groups}}}}}
        likelihood: {{y: "normal(u[g, 0] + u[g, 1]*t, sd=s)"}}
        observation: {{y: {y.ravel().tolist()}}}
    """)["estimates"]["s"]  # fmt: skip
    sds = np.linspace(0.7, 1.4, 141)
    laws = (stats.multivariate_normal(cov=lines @ COV @ lines.T + s**2 * np.eye(4)) for s in sds)
    logs = np.array([law.logpdf(y).sum() for law in laws]) + stats.halfnorm(scale=2).logpdf(sds)
    weights = np.exp(logs - logs.max())
    assert found["value"] == pytest.approx(weights @ sds / weights.sum(), abs=1e-8)


def test_heavy_tail_of_the_spread_of_few_schools(run):
    """With a flat mean and five schools, the density of their spread falls as its fourth power."""
    school = np.arange(20) % 5
    found = run("mmse", f"""
        let: {{g: {(GROUP % 20).tolist()}, school: {school.tolist()}}}
        prior:
          m: flat
          t: flat(0, inf)
          u: {{dist: "normal(m, sd=t)", size: 5}}
          v: {{dist: "normal(u[school], sd=1)", size: 20}}
        likelihood: {{y: "normal(v[g], sd=2)"}}
        observation: {{y: {Y.tolist()}}}
        derived: {{variance: t^2}}
    """)["estimates"]  # fmt: skip
    counts = np.bincount(GROUP % 20)
    weights = 1 / (1 + 4 / counts)
    precisions = np.bincount(school, weights)
    means = np.bincount(school, weights * np.bincount(GROUP % 20, Y) / counts) / precisions
    t = np.exp(np.arange(-30, 30, 0.1))
    w = 1 / (t[:, None] ** 2 + 1 / precisions)
    misfit = (w * (means - (w @ means / w.sum(1))[:, None]) ** 2).sum(1)
    masses = t * np.sqrt(w.prod(1) / w.sum(1)) * np.exp(-misfit / 2)
    assert found["t"]["value"] == pytest.approx(masses @ t / masses.sum(), rel=1e-7)
    assert found["variance"]["value"] == pytest.approx(masses @ t**2 / masses.sum(), rel=1e-5)
    assert found["variance"]["sd"] == "inf"
