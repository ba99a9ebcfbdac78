"""A fit must not depend on the origin of its covariates. References are profiles by least squares on centred times."""

import numpy as np
import pytest
import yaml
from scipy import optimize, special, stats

CHI = stats.chi2.ppf(0.9, 1)
ORIGINS = [1990, 2_460_000]
DAYS = np.sort(np.random.default_rng(0).uniform(0, 32, 24)).round(2)
CYCLE = (2 * np.sin(2 * np.pi * DAYS / 7.3 + 1) + np.random.default_rng(1).normal(0, 0.4, DAYS.size)).round(2)


def spec(prior, law, t, y, **others):
    parts = {"let": {"t": t.tolist()}, "prior": prior, "likelihood": {"y": law}, "observation": {"y": y.tolist()}}
    return yaml.safe_dump(parts | others, sort_keys=False)


def cycle_fit(period):
    """The coefficients of the sine and the cosine, and the deviance."""
    angles = 2 * np.pi * DAYS / period
    coefficients, squares = np.linalg.lstsq(np.column_stack([np.sin(angles), np.cos(angles)]), CYCLE)[:2]
    return coefficients, squares[0] / 0.4**2


PERIOD = optimize.brentq(lambda x: cycle_fit(x + 1e-5)[1] - cycle_fit(x - 1e-5)[1], 7, 7.6)
PERIOD_ENDS = [optimize.brentq(lambda x: cycle_fit(x)[1] - cycle_fit(PERIOD)[1] - CHI, PERIOD, end) for end in (7, 8)]
PHASE = {"a": "flat(0, inf)", "p": "flat(-pi, pi)"}


@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        (PHASE, "a*sin(2*pi*t/T + p)"),
        (PHASE | {"p": "flat(0, 360)"}, "a*cos(t*(2*pi/T) - p*pi/180)"),
        (PHASE | {"p": "flat(0, 6.28)"}, "a*sin(p + 2*pi*t/T)"),
        (PHASE | {"p": "flat(0, 1)"}, "a*sin(2*pi*(t/T - p))"),
        ({"a": "flat", "b": "flat"}, "a*sin(2*pi*t/T) - b*cos(2*pi*t/T)"),
    ],
)
def test_period_and_its_interval(run, origin, prior, mean):
    text = spec(prior | {"T": "flat(5, 10)"}, f"normal({mean}, sd=0.4)", origin + DAYS, CYCLE)
    result = run("ml", text, "--level", 0.9)
    assert result["unique"] and not result["on_boundary"]
    assert result["estimates"]["T"]["value"] == pytest.approx(PERIOD, abs=1e-7)
    assert result["estimates"]["T"]["interval"] == pytest.approx(PERIOD_ENDS, abs=1e-7)
    fitted = {name: estimate["value"] for name, estimate in result["estimates"].items()}
    curve = eval(mean, {"sin": np.sin, "cos": np.cos, "pi": np.pi, "t": origin + DAYS} | fitted)
    assert np.square(curve - CYCLE).sum() / 0.4**2 == pytest.approx(cycle_fit(PERIOD)[1], abs=1e-5)


def test_phase_whose_interval_wraps_spans_its_range(run):
    text = spec(PHASE | {"T": "flat(5, 10)"}, "normal(a*sin(2*pi*t/T + p), sd=0.4)", 1990 + DAYS, CYCLE)
    estimates = run("ml", text + "derived: {degrees: p*180/pi}", "--level", 0.9)["estimates"]
    assert estimates["p"]["interval"] == pytest.approx([-np.pi, np.pi])
    assert estimates["degrees"]["interval"] == pytest.approx([-180, 180])


def test_range_of_two_turns_has_two_ties(run):
    text = spec(PHASE | {"p": "flat(0, 4*pi)"}, "normal(a*sin(2*pi*t/7.3 + p), sd=0.4)", DAYS, CYCLE)
    phase = np.arctan2(*cycle_fit(7.3)[0][::-1])
    assert [tie["p"] for tie in run("ml", text)["ties"]] == pytest.approx([phase, phase + 2 * np.pi])


@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize("argument", ["(t - m)/h", "t/h + m"])
def test_rise_time_of_a_growth_curve(run, origin, argument):
    y = (5 * special.expit((DAYS - 15) / 3) + np.random.default_rng(2).normal(0, 0.3, DAYS.size)).round(2)

    def deviance(h):
        fit = optimize.least_squares(lambda p: (p[0] * special.expit((DAYS - p[1]) / h) - y) / 0.3, [5, 15], ftol=1e-14)
        return 2 * fit.cost

    best = optimize.minimize_scalar(deviance, (2, 4))
    ends = [optimize.brentq(lambda h: deviance(h) - best.fun - CHI, best.x, end) for end in (1, 6)]
    prior = {"a": "flat", "m": "flat", "h": "flat(0, inf)"}
    text = spec(prior, f"normal(a*sigmoid({argument}), sd=0.3)", origin + DAYS, y)
    h = run("ml", text, "--level", 0.9)["estimates"]["h"]
    assert [h["value"], *h["interval"]] == pytest.approx([best.x, *ends], rel=1e-6)


def test_shifted_unknown_keeps_its_prior(run):
    y, prior = 1e6 + np.array([0.3, 1.1, 0.8, 2.5, 1.4]), {"m": "normal(1e6, sd=0.5)", "s": "exponential(rate=1)"}
    estimates = run("map", spec(prior, "student_t(df=4, loc=m, scale=s)", y, y))["estimates"]
    best = optimize.minimize(
        lambda p: p[1] + 2 * p[0] ** 2 - stats.t.logpdf(y - 1e6, 4, *p).sum(), [1, 1], method="Nelder-Mead", tol=1e-10
    )
    assert [estimates["m"]["value"] - 1e6, estimates["s"]["value"]] == pytest.approx(best.x, abs=1e-6)


def test_unknown_that_is_written_from_a_distant_origin(run):
    y = (2 * np.exp(-0.1 * DAYS) + np.random.default_rng(3).normal(0, 0.3, DAYS.size)).round(2)
    exact = optimize.least_squares(lambda p: p[0] * np.exp(-p[1] * DAYS) - y, [2, 0.1], ftol=1e-14).x
    prior = {"a": "flat(0, inf)", "r": "flat(2460000, inf)"}
    estimates = run("ml", spec(prior, "normal(a*exp(-(r - 2460000)*t), sd=0.3)", DAYS, y))["estimates"]
    assert [estimates["a"]["value"], estimates["r"]["value"] - 2460000] == pytest.approx(exact, rel=1e-6)
