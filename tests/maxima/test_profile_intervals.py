"""Profile intervals, against profiles in closed form."""

import numpy as np
import pytest
from scipy import optimize, stats

Y = np.array([9.8, 10.6, 10.1, 9.2, 11.0])
NORMAL = f"""
    prior: {{m: flat, s: "flat(0, inf)"}}
    likelihood: {{y: "normal(m, sd=s)"}}
    observation: {{y: {Y.tolist()}}}
    derived: {{v: s^2}}
    intervals: profile
"""
CHI = stats.chi2.ppf(0.9, 1)


def test_normal_mean_and_variance(run):
    estimates = run("ml", NORMAL, "--level", 0.9)["estimates"]
    half = Y.std() * np.sqrt(np.expm1(CHI / 5))
    ratios = [optimize.brentq(lambda r: 5 * (np.log(r) + 1 / r - 1) - CHI, 1, end) for end in (0.01, 100)]
    assert estimates["m"]["interval"] == pytest.approx([Y.mean() - half, Y.mean() + half], rel=1e-9)
    assert estimates["v"]["interval"] == pytest.approx(Y.var() * np.array(ratios), rel=1e-8)


def test_one_sided_bound_is_an_end_of_the_wider_interval(run):
    both = run("ml", NORMAL, "--level", 0.9)["estimates"]["s"]["interval"]
    assert run("ml", NORMAL, "--level", 0.95, "--side", "upper")["estimates"]["s"]["interval"] == pytest.approx(
        [0, both[1]]
    )
    low, high = run("ml", NORMAL, "--level", 0.95, "--side", "lower")["estimates"]["s"]["interval"]
    assert (low, high) == (pytest.approx(both[0]), "inf")


def test_interval_from_a_corner(run):
    text = '{prior: {a: flat, b: flat}, likelihood: {y: "uniform(a, b)"}, observation: {y: [2, 3, 6]}, level: 0.9}'
    estimates = run("ml", text)["estimates"]
    assert estimates["b"]["interval"] == pytest.approx([6, 2 + 4 * np.exp(CHI / 6)], rel=1e-8)


@pytest.mark.parametrize("divisor", [1, 5])
def test_ratio_has_fiellers_interval(run, divisor):
    text = f"""
        prior: {{a: flat, b: flat}}
        likelihood: {{y: "normal([a, b], 1)"}}
        observation: {{y: [3, {divisor}]}}
        derived: {{r: a/b}}
    """
    interval = run("ml", text, "--level", 0.9)["estimates"]["r"]["interval"]
    roots = sorted(np.roots([divisor**2 - CHI, -6 * divisor, 9 - CHI]))
    assert interval == (pytest.approx(roots, rel=1e-8) if divisor**2 > CHI else ["-inf", "inf"])


def test_derived_quantity_that_turns_inside_the_interval_of_one_unknown(run):
    text = '{prior: {m: flat}, likelihood: {y: "normal(m, 1)"}, observation: {y: 1}, derived: {power: m^2}, level: 0.9}'
    power = run("ml", text)["estimates"]["power"]
    assert (power["se"], *power["interval"]) == pytest.approx((2, 0, (1 + CHI**0.5) ** 2), abs=1e-9)


def test_return_level_is_bounded_though_its_formula_divides_by_a_shape_near_zero(run):
    text = """
        prior: {c: flat, s: flat}
        likelihood: {y: "normal([c, s], sd=[0.1, 1e-6])"}
        observation: {y: [0.05, 1]}
        derived: {z: s*(100^c - 1)/c}
    """
    shapes = 0.05 + 0.1 * np.array([-1, 1]) * CHI**0.5
    interval = run("ml", text, "--level", 0.9)["estimates"]["z"]["interval"]
    assert interval == pytest.approx((100**shapes - 1) / shapes, rel=1e-8)


def test_scale_from_one_failure_spans_many_decades(run):
    text = """
        prior: {k: "flat(0, inf)", s: "flat(0, inf)"}
        likelihood: {y: "weibull(k, s)"}
        observation: {y: {values: [500, 1000], right_censored: [0, 1], counts: [1, 20]}}
    """

    def profile(log_scale):
        def loss(k):
            failed, survived = k * (np.log([500, 1000]) - log_scale)
            return np.exp(failed) + 20 * np.exp(survived) - np.log(k / 500) - failed

        return -optimize.minimize_scalar(loss, bounds=(1e-3, 30), options={"xatol": 1e-12}).fun

    result = run("ml", text, "--level", 0.9)
    excess = [profile(end) - result["log_likelihood"] + CHI / 2 for end in np.log(result["estimates"]["s"]["interval"])]
    assert excess == pytest.approx([0, 0], abs=1e-8) and result["estimates"]["s"]["interval"][1] > 1e11


def test_interval_is_endless_where_the_limiting_model_fits_well_enough(run):
    y = np.array([0.1, 0.3, 0.5, 0.8, 1.0, 1.3, 1.9, 2.6])
    text = f"""
        prior: {{m: flat, s: "flat(0, inf)"}}
        likelihood: {{y: {{dist: "normal(m, sd=s)", support: [0, inf]}}}}
        observation: {{y: {y.tolist()}}}
    """
    result = run("ml", text, "--level", 0.9)
    assert stats.expon.logpdf(y, scale=y.mean()).sum() > result["log_likelihood"] - CHI / 2
    assert result["estimates"]["m"]["interval"][0] == "-inf" and result["estimates"]["s"]["interval"][1] == "inf"


def test_continuous_unknown_ranges_over_every_value_of_an_endless_integer(run):
    text = """
        prior: {n: "flat_integer(1, inf)", p: "flat(0, 1)"}
        likelihood: {a: "binomial(n, p)", b: "binomial(n - a, p)", c: "binomial(n - a - b, p)"}
        observation: {a: 2600, b: 1500, c: 830}
    """
    result = run("ml", text, "--level", 0.9)
    left = np.arange(5000, 7000)[:, None] - [0, 2600, 4100]

    def excess(p):
        return stats.binom.logpmf([2600, 1500, 830], left, p).sum(1).max() - result["log_likelihood"] + CHI / 2

    assert [excess(end) for end in result["estimates"]["p"]["interval"]] == pytest.approx([0, 0], abs=1e-7)


def test_threshold_model_has_endless_intervals_towards_its_normal_limit(run):
    y = np.array([8.9, 9.4, 9.7, 9.9, 10.1, 10.4, 10.6, 11.1, 11.5, 12.4])
    text = f"""
        prior: {{m: flat, s: "flat(0, 1)", g: flat}}
        likelihood: {{y: "g + lognormal(m, sigma=s)"}}
        observation: {{y: {y.tolist()}}}
    """
    result = run("ml", text, "--level", 0.9)
    assert stats.norm.logpdf(y, y.mean(), y.std()).sum() > result["log_likelihood"] - CHI / 2
    ends = {name: own["interval"] for name, own in result["estimates"].items()}
    assert (ends["m"][1], ends["s"][0], ends["g"][0]) == ("inf", 0, "-inf")


def test_period_on_julian_dates(run):
    rng = np.random.default_rng(3)
    days = np.sort(rng.uniform(0, 300, 30)).round(2)
    y = 5 * np.sin(2 * np.pi * days / 4.23) + rng.normal(0, 2, 30)

    def deviance(period):
        columns = np.column_stack([np.sin(2 * np.pi * days / period), np.cos(2 * np.pi * days / period)])
        return np.linalg.lstsq(columns, y)[1][0] / 4

    text = f"""
        prior: {{a: flat, b: flat, T: "flat(4, 5)"}}
        let: {{t: {(days + 2450000).tolist()}}}
        likelihood: {{y: "a*sin(2*pi*t/T) + b*cos(2*pi*t/T) + normal(0, sd=2)"}}
        observation: {{y: {y.tolist()}}}
    """
    period = run("ml", text, "--level", 0.9)["estimates"]["T"]
    best = optimize.brentq(lambda x: deviance(x + 1e-6) - deviance(x - 1e-6), 4.22, 4.24)
    curvature = (deviance(best + 1e-5) + deviance(best - 1e-5) - 2 * deviance(best)) / 2e-10
    ends = [optimize.brentq(lambda x: deviance(x) - deviance(best) - CHI, best, end) for end in (4.2, 4.26)]
    assert abs(period["value"] - best) <= period["error"] + 1e-10 < 1e-8
    assert period["se"] == pytest.approx(curvature**-0.5, rel=1e-3)
    assert period["interval"] == pytest.approx(ends, abs=1e-8)


def test_slope_of_a_dose_response_that_may_be_a_step(run):
    # A step through the fifth dose fits within the cut, so the slope has no upper end.
    y = [13.1, 0.3, 2.4, 9.3, 10.7, 5.2, -5.6, 4.6, -3.3, 5, 10.4, 10.2, 26.1, 26.6, 28.1, 74.4, 74.5, 80.8]
    text = f"""
        prior: {{lo: flat, hi: flat, e: "flat(0, inf)", h: "flat(0, inf)", s: "flat(0, inf)"}}
        let: {{x: {np.repeat(10.0 ** np.arange(-9, -3), 3).tolist()}}}
        likelihood: {{y: "lo + (hi - lo)/(1 + (e/x)^h) + normal(0, sd=s)"}}
        observation: {{y: {y}}}
    """
    assert run("ml", text, "--level", 0.95)["estimates"]["h"]["interval"][1] == "inf"


@pytest.mark.parametrize(("seed", "level"), [(3, 0.999), (4, 0.95)])
def test_interval_of_a_faint_tone_spans_its_lesser_peaks(run, seed, level):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, 40, 24))
    y, grid = 0.6 * np.cos(1.3 * t) + rng.normal(0, 1, 24), np.linspace(0.2, 10, 10001)
    spans = np.linalg.qr(np.stack([np.cos(grid[:, None] * t), np.sin(grid[:, None] * t)], -1))[0]
    explained = np.square(y @ spans).sum(1)
    inside = grid[explained > explained.max() - stats.chi2.ppf(level, 1)]
    text = f"""
        let: {{t: {t.tolist()}}}
        prior: {{a: flat, b: flat, w: "flat(0.2, 10)"}}
        likelihood: {{y: "normal(a*cos(w*t) + b*sin(w*t), 1)"}}
        observation: {{y: {y.tolist()}}}
    """
    assert run("ml", text, "--level", level)["estimates"]["w"]["interval"] == pytest.approx(inside[[0, -1]], abs=1e-3)
