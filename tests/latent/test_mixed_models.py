"""Linear mixed models, against the dense normal likelihood and the closed forms of balanced designs."""

import numpy as np
import pytest
from scipy import optimize, stats

SD = "'flat(0, inf)'"


@pytest.fixture
def fit(run, tmp_path):
    def fit(spec, *arguments, command="ml", **columns):
        rows = [columns, *zip(*columns.values(), strict=True)]
        (tmp_path / "d.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return run(command, f"data: d.csv\n{spec}", *arguments)

    return fit


def values(result, *names):
    assert result["status"] == "ok", result
    return np.array([result["estimates"][name]["value"] for name in names])


def same(labels):
    return np.equal.outer(labels, labels)


def dense(y, X, V, restricted):
    """The log likelihood at the generalised least-squares coefficients, or integrated over them."""
    information = X.T @ np.linalg.solve(V, X)
    coefficients = np.linalg.solve(information, X.T @ np.linalg.solve(V, y))
    volume = -np.linalg.slogdet(information / (2 * np.pi))[1] / 2
    return stats.multivariate_normal.logpdf(y, X @ coefficients, V) + restricted * volume


@pytest.mark.parametrize("restricted", [False, True], ids=["ml", "reml"])
@pytest.mark.parametrize("design", ["nested", "crossed"])
def test_two_unbalanced_factors(fit, design, restricted):
    rng = np.random.default_rng(1)
    g, x = rng.integers(15, size=70), rng.normal(size=70)
    h = g % 5 if design == "nested" else rng.integers(5, size=70)
    y = 3 + x + 1.5 * rng.normal(size=15)[g] + 3 * rng.normal(size=5)[h] + rng.normal(size=70)
    fixed = "a: flat, b: flat, "
    spec = (
        f"prior: {{{fixed * (not restricted)}sg: {SD}, sh: {SD}, s: {SD}}}\n"
        f"latent: {{{fixed * restricted}u: {{dist: 'normal(0, sd=sg)', per: g}},"
        " v: {dist: 'normal(0, sd=sh)', per: h}}\n"
        "likelihood: {y: 'normal(a + b*x + u[g] + v[h], sd=s)'}"
    )
    result, X = fit(spec, g=g, h=h, x=x, y=y), np.column_stack([np.ones(70), x])

    def covariance(sds):
        return sds[0] ** 2 * same(g) + sds[1] ** 2 * same(h) + sds[2] ** 2 * np.eye(70)

    best = optimize.minimize(lambda sds: -dense(y, X, covariance(sds), restricted), [1, 1, 1], jac="3-point", tol=1e-7)
    assert values(result, "sg", "sh", "s") == pytest.approx(np.abs(best.x), rel=1e-5)
    assert result["log_likelihood"] == pytest.approx(-best.fun, abs=1e-8)

    # Henderson's predictor, whose variance under REML includes that of the coefficients.
    sds, u = values(result, "sg", "sh", "s"), result["latent"]["u"]
    loadings, weights = sds[0] ** 2 * np.equal.outer(np.array(u["labels"], int), g), np.linalg.inv(covariance(sds))
    projection = weights - weights @ X @ np.linalg.solve(X.T @ weights @ X, X.T @ weights)
    variances = sds[0] ** 2 - np.diag(loadings @ (projection if restricted else weights) @ loadings.T)
    assert u["value"] == pytest.approx(loadings @ projection @ y, abs=1e-8)
    assert u["sd"] == pytest.approx(np.sqrt(variances), rel=1e-8)


ONE_WAY = (
    f"prior: {{tau: {SD}, s: {SD}}}\nlatent: {{mu: flat, u: {{dist: 'normal(0, sd=tau)', per: g}}}}\n"
    "likelihood: {y: 'normal(mu + u[g], sd=s)'}"
)


@pytest.mark.parametrize("groups", [6, 4000])
def test_a_variance_on_the_boundary_is_exactly_0(fit, groups):
    y = np.random.default_rng(2).normal(size=(groups, 3))
    y -= y.mean(1, keepdims=True) / 2
    result = fit(ONE_WAY, g=np.repeat(np.arange(groups), 3), y=y.ravel())
    assert values(result, "tau", "s").tolist() == [0, pytest.approx(y.std(ddof=1), rel=1e-10)]
    assert result["on_boundary"]


def test_two_variances_at_0_need_no_barrier(fit):
    y = np.random.default_rng(6).normal(size=(5, 4))
    y -= (y.mean(0) + y.mean(1, keepdims=True)) * 0.9
    spec = ONE_WAY.replace("tau: ", f"t: {SD}, tau: ").replace("u[g]", "u[g] + v[h]")
    spec = spec.replace("mu: flat", "mu: flat, v: {dist: 'normal(0, sd=t)', per: h}")
    result = fit(spec, g=np.arange(20) // 4, h=np.arange(20) % 4, y=y.ravel())
    assert values(result, "t", "tau", "s").tolist() == [0, 0, pytest.approx(y.std(ddof=1), rel=1e-12)]
    assert result["estimates"]["t"]["error"] == result["estimates"]["tau"]["error"] == 0


def test_a_small_variance_that_a_sample_of_the_groups_hides(fit):
    y = np.random.default_rng(3).normal(size=(3000, 3))
    means, within = y.mean(1, keepdims=True), y.var(1, ddof=1).mean()
    y += means * (np.sqrt((within / 3 + 0.03**2) / means.var(ddof=1)) - 1)
    result = fit(ONE_WAY, g=np.repeat(np.arange(3000), 3), y=y.ravel())
    assert values(result, "tau", "s") == pytest.approx([0.03, within**0.5], rel=1e-8)


def test_a_long_nest_by_reml_is_the_analysis_of_variance(fit):
    rng = np.random.default_rng(4)
    y = 2 * rng.normal(size=(1200, 1, 1)) + rng.normal(size=(1200, 3, 1)) + rng.normal(size=(1200, 3, 2))
    spec = (
        f"prior: {{s1: {SD}, s2: {SD}, s: {SD}}}\n"
        "latent:\n  mu: flat\n  u: {dist: 'normal(mu, sd=s1)', per: school}\n"
        "  v: {dist: 'normal(u[school], sd=s2)', per: room}\nlikelihood: {y: 'normal(v[room], sd=s)'}"
    )
    result = fit(spec, school=np.arange(y.size) // 6, room=np.arange(y.size) // 2, y=y.ravel())
    pupils, rooms, schools = y.var(2, ddof=1).mean(), y.mean(2).var(1, ddof=1).mean(), y.mean((1, 2)).var(ddof=1)
    expected = np.sqrt([schools - rooms / 3, rooms - pupils / 2, pupils])
    assert values(result, "s1", "s2", "s") == pytest.approx(expected, rel=1e-9)


def test_a_correlation_of_1(fit):
    rng = np.random.default_rng(5)
    g, x = np.repeat(np.arange(10), 4), np.tile([-3.0, -1, 1, 3], 10)
    noise = np.outer(rng.normal(size=10), [1, -1, -1, 1]).ravel()  # it moves no group's line
    y = rng.normal(size=10)[g] * (3 + x) + noise
    spec = (
        f"let: {{G: '[[s0^2, r*s0*s1], [r*s0*s1, s1^2]]'}}\n"
        f"prior: {{b: {{dist: flat, size: 2}}, s0: {SD}, s1: {SD}, r: 'flat(-1, 1)', s: {SD}}}\n"
        "latent: {u: {dist: 'multivariate_normal(b, G)', per: g}}\nlikelihood: {y: 'normal(u[g, 0] + u[g, 1]*x, sd=s)'}"
    )
    result, X = fit(spec, g=g, x=x, y=y), np.column_stack([np.ones(40), x])

    def minus_log(p):
        return -dense(y, X, np.outer(X @ p[:2], X @ p[:2]) * same(g) + p[2] ** 2 * np.eye(40), False)

    best = optimize.minimize(minus_log, [3, 1, 1], jac="3-point", tol=1e-7)
    assert values(result, "s0", "s1", "s", "r") == pytest.approx([*best.x, 1], rel=1e-5)
    assert result["on_boundary"]


def test_the_risk_of_generalised_least_squares_is_exact(run):
    spec = """
        let: {g: [0, 1, 1, 2, 2, 2]}
        prior: {mu: flat}
        latent: {u: {dist: "normal(0, sd=2)", size: 3}}
        likelihood: {y: "normal(mu + u[g], sd=1)"}
        risk: {at: {mu: 7}, estimators: {ml: }}
    """
    risk = run("risk", spec)["estimators"]["ml"]["mu"]
    assert risk["mse"] == pytest.approx(1 / sum(1 / (4 + 1 / n) for n in (1, 2, 3)), rel=1e-10)
