"""Regular maxima of several unknowns, against closed forms and independent solvers."""

import itertools

import mpmath
import numpy as np
import pytest
import yaml
from scipy import optimize, special, stats

POSITIVE = "flat(0, inf)"


def spec(prior, likelihood, y, let=None, **others):
    lists = {name: np.asarray(value).tolist() for name, value in (let or {}).items()}
    parts = {"prior": prior, "likelihood": {"y": likelihood}, "observation": {"y": np.asarray(y).tolist()}}
    return yaml.safe_dump(parts | ({"let": lists} if let else {}) | others, sort_keys=False)


def values(result, *names):
    return np.hstack([result["estimates"][name]["value"] for name in names])


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_gamma_fit_is_within_its_error_in_any_unit(run, unit):
    y = np.random.default_rng(1).gamma(2.5, unit, 20)
    with mpmath.workdps(40):
        mean = mpmath.fsum(y) / len(y)
        gap = mpmath.log(mean) - mpmath.fsum(map(mpmath.log, y)) / len(y)
        shape = mpmath.findroot(lambda k: mpmath.log(k) - mpmath.digamma(k) - gap, 2.5)
    result = run("ml", spec({"k": POSITIVE, "r": POSITIVE}, "gamma(k, rate=r)", y, derived={"mean": "k/r"}))
    for name, exact in {"k": shape, "r": shape / mean, "mean": mean}.items():
        own = result["estimates"][name]
        assert abs(own["value"] - exact) <= own["error"] <= 1e-9 * own["se"]
    assert result["estimates"]["mean"]["se"] == pytest.approx(float(mean / mpmath.sqrt(shape * len(y))), rel=1e-8)


def test_ill_conditioned_polynomial_keeps_the_digits_of_qr(run):
    x = np.linspace(3, 9, 50)
    y = np.sin(x) + 0.01 * np.random.default_rng(2).normal(size=50)
    with mpmath.workdps(60):
        columns = mpmath.matrix([[mpmath.mpf(own) ** k for k in range(9)] for own in x])
        exact = np.array(mpmath.qr_solve(columns, y.tolist())[0], float).ravel()
    names = [f"b{k}" for k in range(9)]
    mean = " + ".join(f"b{k}*x^{k}" for k in range(9))
    result = run("ml", spec(dict.fromkeys(names, "flat") | {"s": POSITIVE}, f"{mean} + normal(0, sd=s)", y, {"x": x}))
    assert values(result, *names) == pytest.approx(exact, rel=1e-6)
    assert (np.abs(values(result, *names) - exact) <= [result["estimates"][name]["error"] for name in names]).all()


CURVES = {
    "a*exp(b/(x + c))": (np.linspace(50, 125, 16), [0.006, 6000, 350], 2),
    "a/(1 + exp(b - c*x))": (np.arange(1950, 2020), [5e6, 398, 0.2], 5e4),
    "a*exp(-((x - b)/3e-9)^2) + c": (np.linspace(4e-7, 7e-7, 300), [4e-3, 6.33e-7, 1e-3], 2e-4),
    "a*x/(1 + b*x + c*x^2)": (np.linspace(10, 900, 40), [3, 4e-3, 2e-5], 1),
}


@pytest.mark.parametrize("curve", CURVES)
def test_curve_is_fitted_with_no_start(run, curve):
    x, truth, noise = CURVES[curve]

    def mean(ratios):
        return eval(curve.replace("^", "**"), {"exp": np.exp, "x": x, **dict(zip("abc", ratios * truth, strict=True))})

    y = mean(np.ones(3)) + noise * np.random.default_rng(3).normal(size=len(x))
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    fit = optimize.least_squares(lambda ratios: (mean(ratios) - y) / noise, np.ones(3), jac="cs", **tight)
    prior = dict.fromkeys("abc", "flat") | {"s": POSITIVE}
    result = run("ml", spec(prior, f"{curve} + normal(0, sd=s)", y, {"x": x}))
    assert values(result, *"abc") == pytest.approx(fit.x * truth, rel=1e-6)


@pytest.mark.parametrize(("count", "amplitude"), [(300, 0.6), (2500, 0.2)])
def test_faint_tone_is_found_among_its_many_peaks(run, count, amplitude):
    t = np.arange(count)
    y = amplitude * np.cos(1.9 * t + 1) + np.random.default_rng(4).normal(size=count)
    prior = {"a": POSITIVE, "w": "flat(0, pi)", "p": "flat(-pi, pi)"}
    result = run("ml", spec(prior, f"a*cos(w*range({count}) + p) + normal(0, 1)", y))
    fit = optimize.least_squares(
        lambda p: p[0] * np.cos(p[1] * t + p[2]) - y, [amplitude, 1.9, 1], jac="cs", ftol=1e-15
    )
    assert values(result, "w") == pytest.approx(fit.x[1], rel=1e-7)


def test_line_narrower_than_the_sampling_of_a_long_table(run, tmp_path):
    x = np.linspace(400, 700, 20_000)
    y = 5 * np.exp(-(((x - 589.3) / 0.03) ** 2)) + np.random.default_rng(5).normal(size=len(x))
    np.savez(tmp_path / "line.npz", x=x, y=y)
    result = run(
        "ml",
        """
        data: line.npz
        prior: {a: flat, m: flat, w: "flat(0, inf)"}
        likelihood: {y: "a*exp(-((x - m)/w)^2) + normal(0, 1)"}
        """,
    )
    assert values(result, "m") == pytest.approx(589.3, abs=0.02)


def test_long_table_is_summed_in_blocks_with_every_row_counted_once(run, tmp_path):
    rng = np.random.default_rng(6)
    columns = np.column_stack([np.ones(30_011), rng.normal(size=(30_011, 11))])
    y = 1.0 * (rng.random(30_011) < special.expit(columns[:, 1]))
    np.savez(tmp_path / "long.npz", X=columns, y=y)
    result = run("ml", "{data: long.npz, prior: {b: {dist: flat, size: 12}}, likelihood: {y: bernoulli(logit=X @ b)}}")
    p = special.expit(columns @ values(result, "b"))
    assert np.abs(columns.T @ (y - p)).max() < 1e-8
    assert result["log_likelihood"] == pytest.approx(stats.bernoulli.logpmf(y, p).sum(), rel=1e-12)
    information = columns.T * (p * (1 - p)) @ columns
    assert result["estimates"]["b"]["se"] == pytest.approx(np.sqrt(np.diag(np.linalg.inv(information))), rel=1e-7)


def test_least_absolute_deviations_match_the_linear_programme(run):
    rng = np.random.default_rng(7)
    columns = np.column_stack([np.ones(41), 100 * rng.normal(size=(41, 2))])
    y = columns @ [1, 2, 3] + rng.laplace(size=41)
    equalities, bounds = np.hstack([columns, np.eye(41), -np.eye(41)]), [(None, None)] * 3 + [(0, None)] * 82
    exact = optimize.linprog(np.repeat([0, 1], [3, 82]), A_eq=equalities, b_eq=y, bounds=bounds).x[:3]
    result = run("ml", spec({"b": {"dist": "flat", "size": 3}, "s": POSITIVE}, "laplace(X @ b, s)", y, {"X": columns}))
    assert values(result, "b") == pytest.approx(exact, rel=1e-9)
    assert result["estimates"]["b"].get("se") is None and not result["on_boundary"]


def test_lasso_with_orthogonal_columns_is_soft_thresholding(run):
    y = np.linspace(-3, 3.3, 30)
    result = run("map", spec({"b": {"dist": "laplace(0, 1)", "size": 30}}, "b + normal(0, 1)", y))
    assert values(result, "b") == pytest.approx(np.sign(y) * np.maximum(np.abs(y) - 1, 0), rel=1e-9, abs=0)


def test_nonnegative_least_squares_lands_exactly_on_its_bounds(run):
    rng = np.random.default_rng(8)
    columns, y = rng.normal(size=(40, 15)), rng.normal(size=40)
    result = run("ml", spec({"b": {"dist": POSITIVE, "size": 15}}, "X @ b + normal(0, 1)", y, {"X": columns}))
    exact = optimize.nnls(columns, y)[0]
    assert values(result, "b") == pytest.approx(exact, rel=1e-8, abs=0) and result["on_boundary"]
    assert [se is None for se in result["estimates"]["b"]["se"]] == list(exact == 0)


@pytest.mark.parametrize("mean", ["a + b*max(x - c, 0)", "(a if x < c else a + b*(x - c))"])
def test_broken_stick_can_break_at_a_data_point(run, mean):
    x = np.arange(20)
    y = 1 + 0.5 * np.maximum(x - 8, 0) - (x == 8)
    result = run("ml", spec({"a": "flat", "b": "flat", "c": "flat(1, 17)"}, f"{mean} + normal(0, 1)", y, {"x": x}))
    exact = np.linalg.lstsq(np.column_stack([np.ones(20), np.maximum(x - 8, 0)]), y)[0]
    assert values(result, *"abc") == pytest.approx([*exact, 8], rel=1e-8)


def test_two_change_points_match_enumeration(run):
    t = np.arange(40)
    y = np.random.default_rng(9).poisson(np.select([t < 10, t < 25], [3, 8], 2))

    def profile(cuts):
        return sum(special.xlogy(part.sum(), part.mean()) for part in np.split(y, cuts))

    prior = {"i": "discrete_uniform(1, 38)", "j": "discrete_uniform(i + 1, 39)", "r": {"dist": POSITIVE, "size": 3}}
    result = run("ml", spec(prior, "poisson(r[0] if t < i else r[1] if t < j else r[2])", y, {"t": t}))
    assert tuple(values(result, "i", "j")) == max(itertools.combinations(range(1, 40), 2), key=profile)


def test_population_size_on_an_endless_range_with_its_interval(run):
    y, sizes = np.array([20, 21, 22, 23, 24, 22, 19, 25]), np.arange(25, 500)
    profile = np.array([stats.binom.logpmf(y, n, y.mean() / n).sum() for n in sizes])
    result = run("ml", spec({"n": "flat_integer(1, inf)", "p": "flat(0, 1)"}, "binomial(n, p)", y, level=0.9))
    inside = sizes[profile > profile.max() - stats.chi2.ppf(0.9, 1) / 2]
    assert result["estimates"]["n"]["value"] == sizes[profile.argmax()]
    assert result["estimates"]["n"]["interval"] == [inside[0], inside[-1]]


def test_too_many_bits_to_list(run):
    y = np.random.default_rng(10).normal(size=30)
    result = run("map", spec({"b": {"pmf": {-1: 0.5, 1: 0.5}, "size": 30}}, "b + normal(0, 1)", y))
    assert values(result, "b").tolist() == np.sign(y).tolist()


def test_mixture_has_swapped_ties_and_spikes(run):
    rng = np.random.default_rng(11)
    y = np.concatenate([rng.normal(0, 1, 40), rng.normal(50, 2, 20)])
    prior = {"w": "flat(0, 1)", "a": "flat", "b": "flat", "s": POSITIVE, "t": POSITIVE}
    parts = [{"weight": "w", "dist": "normal(a, sd=s)"}, {"weight": "1 - w", "dist": "normal(b, sd=t)"}]
    result = run("ml", spec(prior, {"mixture": parts}, y))
    assert values(result, *"wabst") == pytest.approx([1 / 3, y[40:].mean(), y[:40].mean(), y[40:].std(), y[:40].std()])
    assert result["unbounded"] and [tie["w"] for tie in result["ties"]] == pytest.approx([1 / 3, 2 / 3])


def test_integers_on_a_narrow_ridge(run):
    columns, truth = np.array([[30, 29, 1], [29, 30, -1], [1, -1, 0.9]]), np.array([412, -377, 58])
    y = columns @ truth + [0.3, -0.4, 0.2]
    nearby = truth + np.array(list(itertools.product(range(-12, 13), repeat=3)))
    exact = nearby[np.square(nearby @ columns.T - y).sum(1).argmin()]
    prior = {"z": {"dist": "flat_integer(-inf, inf)", "size": 3}}
    assert values(run("ml", spec(prior, "H @ z + normal(0, 1)", y, {"H": columns})), "z").tolist() == exact.tolist()


def test_end_of_a_gap_in_the_support_is_a_boundary(run):
    parts = [{"weight": 0.5, "dist": "uniform(0, 1)"}, {"weight": 0.5, "dist": "uniform(5, 6)"}]
    result = run("ml", spec({"a": {"mixture": parts}, "b": "flat"}, "normal([a, b], 1)", [3.5, 1]))
    assert values(result, "a", "b") == pytest.approx([5, 1], rel=1e-10) and result["on_boundary"]


@pytest.mark.parametrize(
    ("extreme", "y", "exact"),
    [
        ("max(a)", [3, 3.2, 0, 1], [2.4, 2.4, 0]),
        ("min(a)", [9, 3, 3.2, 5], [9, 11.2 / 3, 11.2 / 3]),
        ("median(a)", [1, 1.2, 5, 0], [2.2 / 3, 2.2 / 3, 5]),
    ],
)
def test_maximum_where_two_entries_of_an_order_statistic_meet(run, extreme, y, exact):
    result = run("ml", spec({"a": {"dist": "flat", "size": 3}}, f"normal([a[0], a[1], a[2], {extreme}], 1)", y))
    assert values(result, "a") == pytest.approx(exact, abs=1e-8)


@pytest.mark.parametrize(("step", "exact"), [("floor", 2), ("round", 1.5), ("ceil", 1)])
def test_maximum_at_a_jump(run, step, exact):
    prior = {"a": "normal(0, 1)", "b": "normal(0, 1)"}
    result = run("map", spec(prior, f"normal([{step}(a), b], sd=0.1)", [2, 1]))
    assert values(result, "a", "b") == pytest.approx([exact, 100 / 101], rel=1e-8)


def test_shape_that_is_meaningless_at_zero(run):
    y = stats.genpareto.rvs(0.2, 0, 3, 50, random_state=12)
    law = {"pdf": "(1 + c*y/s)^(-1/c - 1)/s", "support": [0, "inf if c >= 0 else -s/c"]}
    shape, _, scale = stats.genpareto.fit(y, floc=0)
    assert values(run("ml", spec({"c": "flat", "s": POSITIVE}, law, y)), "c", "s") == pytest.approx(
        [shape, scale], abs=1e-3
    )


def test_huge_coefficient_of_a_power_law_is_no_spike(run):
    volts = np.repeat([26, 30, 34, 38], 8)
    y = 1e28 * volts**-17.7 * np.random.default_rng(13).weibull(0.8, 32)
    result = run("ml", spec({"k": POSITIVE, "a": POSITIVE, "n": "flat"}, "weibull(k, a/v^n)", y, {"v": volts}))
    assert result["status"] == "ok" and not result["unbounded"]


def test_two_integers_on_a_slanting_ridge(run):
    text = """
        prior: {n: "flat_integer(100, 5000)", k: "discrete_uniform(0, n)"}
        likelihood: {u: "hypergeometric(n, 60, 50)", v: "hypergeometric(n, k, 40)"}
        observation: {u: 7, v: 13}
    """
    n = np.arange(300, 600)[:, None]
    k = (13 * (n + 1) / 40).astype(int) - [0, 1]  # the best k for each n
    best = np.unravel_index(
        (stats.hypergeom.logpmf(7, n, 60, 50) + stats.hypergeom.logpmf(13, n, k, 40)).argmax(), k.shape
    )
    assert values(run("ml", text), "n", "k").tolist() == [n[best[0], 0], k[best]]


def test_simplex_at_a_vertex_has_no_standard_errors(run):
    result = run("ml", spec({"p": "dirichlet([1, 1])"}, "categorical(p)", [0, 0, 0]))
    assert values(result, "p").tolist() == [1, 0] and result["estimates"]["p"].get("se") is None


def test_two_tones_tie_with_all_their_unknowns_exchanged(run):
    text = """
        let: {t: range(24)}
        prior:
          w: {dist: "flat(0, pi)", size: 2}
          a: {dist: "flat(0, inf)", size: 2}
          p: {dist: "flat(-pi, pi)", size: 2}
        likelihood: {y: "a[0]*cos(w[0]*t + p[0]) + a[1]*cos(w[1]*t + p[1]) + normal(0, 1)"}
        observation: {y: "3*cos(0.7*t + 1) + 2*cos(2.1*t - 2)"}
    """
    assert [tie["w"] for tie in run("ml", text)["ties"]] == [pytest.approx([0.7, 2.1]), pytest.approx([2.1, 0.7])]


def test_weak_rice_signal_is_zero_though_slope_and_curvature_vanish_there(run):
    # With mean(y^4) above 2 mean(y^2)^2 the best fit is the Rayleigh one.
    y = np.array([0.4, 0.7, 0.9, 1.1, 1.3, 1.6, 2.0, 4.1])
    text = f"""
        prior: {{nu: "flat(0, inf)", s: "flat(0, inf)"}}
        likelihood: {{y: "rice(nu, s)"}}
        observation: {{y: {y.tolist()}}}
    """
    result = run("ml", text)
    assert result["estimates"]["nu"]["value"] == 0 and result["on_boundary"]
    assert result["estimates"]["s"]["value"] == pytest.approx(np.sqrt(np.mean(y**2) / 2), rel=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_two_decays_tie_with_their_swap_whatever_the_noise(run, seed):
    x = np.linspace(0.01, 5, 400)
    y = 4 * np.exp(-x) + 3 * np.exp(-8 * x) + np.random.default_rng(seed).normal(0, 0.05, x.size)
    text = f"""
        prior: {{a: flat, k: "flat(0, inf)", b: flat, l: "flat(0, inf)", s: "flat(0, inf)"}}
        let: {{x: {x.tolist()}}}
        likelihood: {{y: "a*exp(-k*x) + b*exp(-l*x) + normal(0, sd=s)"}}
        observation: {{y: {y.tolist()}}}
    """
    first, second = run("ml", text)["ties"]
    assert (first["a"], first["k"]) == pytest.approx((second["b"], second["l"]))
