"""Linear normal chains, against the joint normal law of all their states and readings."""

import numpy as np
import pytest
from chain_references import JointNormal
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize, stats

RNG = np.random.default_rng(3)
Y = np.round(np.cumsum(RNG.normal(0.3, 0.6, 23)) + RNG.normal(0, 1, 23), 2)
U = np.round(RNG.normal(size=23), 2)
SEEN = f"observation: {{y: {Y.tolist()}}}\n"
WALK = "  x[0]: normal(1, sd=2)\n  x[k]: normal(x[k-1], sd=0.5)\nlikelihood:\n  y: normal(x, sd=1)\n"
WALK_LAW = {"F": 1, "Q": 0.25, "H": 1, "R": 1, "m": [1], "P": 4}
TREND = {"F": [[1, 1], [0, 1]], "H": [1, 0], "R": 1, "m": [0, 0], "P": np.diag([9, 1])}

# The spec, the law of a state whose first components are those of x, and how many those are.
CHAINS = {
    "walk": ("prior:\n" + WALK, WALK_LAW, 1),
    "input": (
        f"let: {{u: {U.tolist()}}}\nprior:\n  x[0]: normal(1, sd=2)\n  x[k]: normal(0.9*x[k-1] + 2*u[k-1], var=0.3)\n"
        "likelihood:\n  y: normal(3*x, sd=1)\n",
        {"F": 0.9, "c": 2 * U[:-1, None], "Q": 0.3, "H": 3, "R": 1, "m": [1], "P": 4},
        1,
    ),
    "singular noise": (
        "prior:\n  x[0]: multivariate_normal([0, 0], diag([9, 1]))\n"
        "  x[k]: multivariate_normal([[1, 1], [0, 1]] @ x[k-1], [[0.1, 0.2], [0.2, 0.4]])\n"
        "likelihood:\n  y: normal(x[:, 0], sd=1)\n",
        TREND | {"Q": [[0.1, 0.2], [0.2, 0.4]]},
        2,
    ),
    "coupled": (
        "prior:\n  x[0]: normal(0, sd=3)\n  x[k]: x[k-1] + v[k-1]\n  v[0]: normal(0, sd=1)\n"
        "  v[k]: normal(v[k-1], var=0.1)\nlikelihood:\n  y: normal(x, sd=1)\n",
        TREND | {"Q": np.diag([0, 0.1])},
        1,
    ),
    "formula of a chain": (
        "let:\n  p[0]: 2\n  p[k]: p[k-1] + v[k-1]\nderived: {x: p - 2}\nprior:\n  v[0]: normal(0, sd=1)\n"
        "  v[k]: normal(v[k-1], var=0.1)\nlikelihood:\n  y: normal(p - 2, sd=1)\n",
        TREND | {"Q": np.diag([0, 0.1]), "P": np.diag([0, 1])},
        1,
    ),
    "filtered noise": (
        "derived:\n  x[0]: 2*w[0]\n  x[k]: 0.9*x[k-1] + w[k]\nprior:\n  w[k]: normal(0, sd=1)\n"
        "likelihood:\n  y: normal(x, sd=1)\n",
        WALK_LAW | {"F": 0.9, "Q": 1, "m": [0]},
        1,
    ),
    "steps that name a time twice": (
        "let: {dt: 'ones(23)/2'}\nprior:\n  x[0]: multivariate_normal([0, 0], diag([9, 1]))\n"
        "  x[k]: multivariate_normal([[1, dt[k]], [0, 1]] @ x[k-1], [[dt[k]^3/3, dt[k]^2/2], [dt[k]^2/2, dt[k]]])\n"
        "likelihood:\n  y: normal(x[:, 0], sd=1)\n",
        TREND | {"F": [[1, 0.5], [0, 1]], "Q": [[1 / 24, 1 / 8], [1 / 8, 1 / 2]]},
        2,
    ),
    "unknown drift": (
        "prior:\n  v: normal(0, sd=1)\n  x[0]: normal(0, sd=3)\n  x[k]: normal(x[k-1] + v, var=0.2)\n"
        "likelihood:\n  y: normal(x, sd=1)\n",
        TREND | {"Q": np.diag([0.2, 0])},
        1,
    ),
    "two lags": (
        "prior:\n  x[0]: normal(0, sd=1)\n  x[1]: normal(1.2*x[0], sd=0.5)\n"
        "  x[k]: normal(1.2*x[k-1] - 0.3*x[k-2], sd=0.5)\nlikelihood:\n  y: normal(x, sd=1)\n",
        {"F": [[1.2, -0.3], [1, 0]], "Q": np.diag([0.25, 0]), "H": [1, 0], "R": 1, "m": [0, 0], "P": np.diag([1, 0])},
        1,
    ),
    "no drift": ("prior:\n" + WALK.replace("sd=0.5", "sd=0"), WALK_LAW | {"Q": 0}, 1),
}


def field(result, name, key):
    values = np.array(result["estimates"][name][key], float)
    return values.reshape(len(values), -1) if values.ndim else values


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("is_filtered", [False, True])
def test_means_and_spreads(run, name, is_filtered):
    text, law, size = CHAINS[name]
    text, joint = text + SEEN + "filtered: true\n" * is_filtered, JointNormal(Y, **law)
    mean, sd = (x[:, :size] for x in (joint.filtered() if is_filtered else joint.smoothed()))
    posterior, linear = run("mmse", text), run("lmmse", text)
    assert_allclose(field(posterior, "x", "value"), mean, atol=1e-9)
    assert_allclose(field(posterior, "x", "sd"), sd, atol=1e-9)
    assert posterior["log_evidence"] == pytest.approx(joint.log_evidence(), abs=1e-9)
    assert_allclose(field(linear, "x", "value"), mean, atol=1e-9)
    assert_allclose(field(linear, "x", "mse"), sd**2, atol=1e-9)
    if not is_filtered:
        assert_allclose(field(run("map", text), "x", "value"), mean, atol=1e-9)


def test_a_complex_chain_has_independent_parts(run):
    text = f"""
        let: {{a: {Y.tolist()}, b: {U.tolist()}}}
        prior:
          h[0]: complex_normal(1 + 1j, 8)
          h[k]: complex_normal(h[k-1], 0.5)
        likelihood:
          y: complex_normal(h, 2)
        observation: {{y: a + 1j*b}}"""
    result = run("mmse", text)["estimates"]["h"]
    (real, sd), (imag, _) = (np.squeeze(JointNormal(part, **WALK_LAW).smoothed()) for part in (Y, U))
    assert_allclose([result["value"]["re"], result["value"]["im"], result["sd"]], [real, imag, np.sqrt(2) * sd])


def test_a_drawn_quantity_of_a_constant_and_a_path(run):
    text, law, _ = CHAINS["unknown drift"]
    result, (mean, cov) = run("mmse", text + "derived: {p: v*sum(x)}\n" + SEEN), JointNormal(Y, **law).given()
    expected = mean[1] * mean[::2].sum() + cov[1, ::2].sum()
    assert abs(field(result, "p", "value") - expected) < field(result, "p", "error") < 0.01 * expected


def test_a_constant_keeps_its_covariance_and_the_sequence_has_none(run):
    text, law, _ = CHAINS["unknown drift"]
    result, (mean, sd) = run("mmse", text + SEEN), JointNormal(Y, **law).smoothed()
    assert result["covariance"]["names"] == ["v"]
    assert_allclose([field(result, "v", "value"), field(result, "v", "sd")], [mean[0, 1], sd[0, 1]])


@pytest.mark.parametrize("start", ["flat", "normal(0, sd=1e9)"])
def test_a_line_from_a_flat_or_vague_start_is_least_squares(run, start):
    text = f"prior:\n  x[0]: {start}\n  x[k]: x[k-1] + v[k-1]\n  v[0]: {start}\n  v[k]: v[k-1]\n"
    result = run("mmse", text + "likelihood:\n  y: normal(x, sd=0.001)\n" + SEEN)
    design = np.vander(np.arange(len(Y)), 2)
    hat = design @ np.linalg.pinv(design)
    assert_allclose(field(result, "x", "value")[:, 0], hat @ Y, atol=1e-10)
    assert_allclose(field(result, "x", "sd")[:, 0], 0.001 * np.sqrt(hat.diagonal()), rtol=1e-9)


def test_a_flat_start_that_no_reading_settles(run):
    text = "prior:\n  x[0]: flat\n  x[k]: normal(x[k-1], sd=1)\n  b: flat\nlikelihood:\n  y: normal(x + b, sd=1)\n"
    assert run("mmse", text + SEEN)["reason"] == "improper_posterior"


def test_gaps_keep_their_rows(run, tmp_path):
    y = np.where(np.isin(np.arange(len(Y)), [0, 7, 8, 9, 21, 22]), np.nan, Y)
    (tmp_path / "y.csv").write_text("t,y\n" + "".join(f"{k},{'' if np.isnan(v) else v}\n" for k, v in enumerate(y)))
    result, joint = run("mmse", "data: {file: y.csv, missing: unobserved}\nprior:\n" + WALK), JointNormal(y, **WALK_LAW)
    assert_allclose([field(result, "x", "value"), field(result, "x", "sd")], joint.smoothed())
    assert result["log_evidence"] == pytest.approx(joint.log_evidence())


def test_derived_quantities(run):
    derived = "derived:\n  average: mean(x)\n  step: diff(x)\n  size: exp(x)\n  above: x > 3\n  peak: max(x)\n"
    result, (mean, cov) = run("mmse", "prior:\n" + WALK + derived + SEEN), JointNormal(Y, **WALK_LAW).given()
    differences, sd = np.diff(np.eye(len(Y)), axis=0), np.sqrt(cov.diagonal())
    assert field(result, "average", "sd") == pytest.approx(np.sqrt(cov.mean()))
    assert_allclose(field(result, "step", "sd")[:, 0] ** 2, (differences @ cov @ differences.T).diagonal())
    assert_allclose(field(result, "size", "value")[:, 0], np.exp(mean + sd**2 / 2))
    assert_allclose(field(result, "above", "value")[:, 0], stats.norm.sf(3, mean, sd), rtol=1e-9)
    peak = np.random.default_rng(0).multivariate_normal(mean, cov, 400_000).max(1).mean()
    assert abs(field(result, "peak", "value") - peak) < field(result, "peak", "error") + 0.003


def test_a_long_run_settles_at_the_riccati_solution(run):
    text, law, _ = CHAINS["singular noise"]
    result = run("lmmse", text + "steps: 30000\nfiltered: true\n")
    ahead = linalg.solve_discrete_are(np.transpose(law["F"]), [[1], [0]], law["Q"], 1)
    steady = ahead - np.outer(ahead[0], ahead[0]) / (ahead[0, 0] + 1)
    assert_allclose(field(result, "x", "mse")[100:], np.tile(steady.diagonal(), (29900, 1)), rtol=1e-10)


LATENT = "latent:\n" + WALK.replace("sd=0.5", "sd=s") + SEEN


def at_spread(s):
    return JointNormal(Y, **WALK_LAW | {"Q": s**2})


def test_ml_of_a_latent_chain(run):
    result = run("ml", "prior: {s: 'flat(0, inf)'}\n" + LATENT)
    best = optimize.minimize_scalar(lambda s: -at_spread(s).log_evidence(), (0.3, 1), tol=1e-10)
    assert field(result, "s", "value") == pytest.approx(best.x, rel=1e-6)
    assert result["log_likelihood"] == pytest.approx(-best.fun)
    assert_allclose(result["latent"]["x"]["value"], at_spread(best.x).smoothed()[0][:, 0], atol=1e-6)


def test_a_fit_with_no_reading_noise_has_the_readings_as_its_path(run):
    y = np.cumsum(np.cumsum(U))
    text = "prior: {q: 'flat(0, inf)', r: 'flat(0, inf)'}\nlatent:\n  x[0]: flat\n  x[k]: normal(x[k-1], var=q)\n"
    result = run("ml", text + f"likelihood:\n  y: normal(x, var=r)\nobservation: {{y: {y.tolist()}}}")
    assert [field(result, name, "value") for name in "qr"] == pytest.approx([np.mean(np.diff(y) ** 2), 0])
    assert_allclose(result["latent"]["x"]["value"], y)


def test_a_path_is_averaged_over_its_parameter(run):
    result = run("mmse", "prior: {s: 'uniform(0.1, 2)'}\nreport: [s, x]\n" + LATENT)

    def moments(s):
        mean, sd = (x[-1, 0] for x in at_spread(s).smoothed())
        return np.exp(at_spread(s).log_evidence() + 40) * np.array([1, s, mean, mean**2 + sd**2])

    total, s, mean, square = integrate.fixed_quad(lambda s: np.transpose([*map(moments, s)]), 0.1, 2, n=60)[0]
    assert field(result, "s", "value") == pytest.approx(s / total, rel=1e-7)
    assert abs(field(result, "x", "value")[-1, 0] - mean / total) <= field(result, "x", "error")[-1, 0] < 1e-5
    assert field(result, "x", "sd")[-1, 0] ** 2 == pytest.approx(square / total - (mean / total) ** 2, rel=1e-5)


def test_regression_with_autocorrelated_errors_is_generalised_least_squares(run):
    text = f"""
        let: {{u: {U.tolist()}}}
        prior: {{a: flat, b: 'normal(0, sd=3)', s: 'uniform(0.6, 0.600001)'}}
        latent:
          e[0]: normal(0, sd=1)
          e[k]: normal(0.8*e[k-1], sd=s)
        likelihood:
          y: normal(a + b*u + e, sd=0.5)
        {SEEN}"""
    result, design = run("mmse", text), np.column_stack([np.ones(len(U)), U])
    weight = np.linalg.inv(linalg.toeplitz(0.8 ** np.arange(len(U))) + 0.25 * np.eye(len(U)))
    cov = np.linalg.inv(design.T @ weight @ design + np.diag([0, 1 / 9]))
    assert_allclose([field(result, name, "value") for name in "ab"], cov @ design.T @ weight @ Y, rtol=1e-5)
    assert_allclose(np.array(result["covariance"]["matrix"])[:2, :2], cov, rtol=1e-4)


def test_simple_hypotheses_on_a_latent_chain(run):
    result = run("lrt", LATENT + "hypotheses: {still: {given: {s: 0}}, drifting: {given: {s: 0.5}}}")
    assert result["log_ratio"] == pytest.approx(at_spread(0.5).log_evidence() - at_spread(0).log_evidence())


def test_a_generalised_test_of_a_long_chain_with_a_flat_start(run):
    y = np.round(np.cumsum(np.random.default_rng(1).normal(0.05, 1, 2500)), 3)
    text = f"""
        prior: {{v: flat, q: 'flat(0, inf)'}}
        latent:
          x[0]: flat
          x[k]: normal(x[k-1] + v, var=q)
        likelihood: {{y: x}}
        hypotheses: {{level: {{given: {{v: 0}}}}, trend: {{}}}}
        observation: {{y: {y.tolist()}}}"""
    result, steps = run("lrt", text), np.diff(y)
    assert result["log_ratio"] == pytest.approx(len(steps) / 2 * np.log(np.mean(steps**2) / steps.var()))
    assert result["log_threshold"] == pytest.approx(stats.chi2.isf(0.05, 1) / 2, rel=0.1)
