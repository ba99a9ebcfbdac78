"""Problems with many peaks: the answer is the highest, or there is none. References start from the true values."""

import numpy as np
import pytest
import yaml
from scipy import optimize

POSITIVE = "flat(0, inf)"
SHAPES = {
    "exp(-((x - {c})/{w})^2/2)": lambda z: np.exp(-(z**2) / 2),
    "1/(1 + ((x - {c})/{w})^2)": lambda z: 1 / (1 + z**2),
}


def spec(prior, law, x, y, **others):
    parts = {"let": {"x": x.tolist()}, "prior": prior, "likelihood": {"y": law}, "observation": {"y": y.tolist()}}
    return yaml.safe_dump(parts | others, sort_keys=False)


@pytest.mark.parametrize(("seed", "shape"), list(enumerate(SHAPES)))
def test_four_lines_are_all_found_and_sorted_whatever_the_start(run, seed, shape):
    rng, x = np.random.default_rng(seed), np.linspace(500, 700, 200)
    truth = np.array(
        [np.array([520, 570, 580, 660]) + rng.uniform(-2, 2, 4), rng.uniform(1, 3, 4), rng.uniform(3, 12, 4)]
    )

    def mean(p):
        centres, widths, heights = p[1:].reshape(3, 4, 1)
        return p[0] + (heights * SHAPES[shape]((x - centres) / widths)).sum(0)

    y = mean(np.append(2, truth)) + rng.normal(0, 0.3, x.size)
    exact = optimize.least_squares(lambda p: mean(p) - y, np.append(2, truth), xtol=1e-14, ftol=1e-14).x
    lines = " + ".join(f"h[{i}]*" + shape.format(c=f"c[{i}]", w=f"w[{i}]") for i in range(4))
    prior = {
        name: {"dist": law, "size": 4} for name, law in zip("cwh", ["flat(500, 700)", POSITIVE, POSITIVE], strict=True)
    }
    start = {"start": {"c": [690, 650, 600, 520]}} if seed else {}
    result = run("ml", spec(prior | {"b": "flat"}, f"normal(b + {lines}, sd=0.3)", x, y, **start))
    assert result["estimates"]["c"]["value"] == pytest.approx(exact[1:5], abs=1e-5)
    assert len(result["ties"]) == 24


@pytest.mark.parametrize("frequency", [0.8, 6.5, 30])
@pytest.mark.parametrize("angle", ["w*x", "x/w"])
def test_tone_beyond_the_mean_nyquist_frequency_of_uneven_times(run, frequency, angle):
    rng = np.random.default_rng(3)
    x = np.sort(rng.uniform(0, 100, 40))
    y = 2 * np.cos(frequency * x + 1) + rng.normal(0, 0.3, x.size)
    law = f"normal(a*cos({angle}) + b*sin({angle}), sd=0.3)"
    w = run("ml", spec({"w": POSITIVE, "a": "flat", "b": "flat"}, law, x, y))["estimates"]["w"]["value"]
    assert (w if angle == "w*x" else 1 / w) == pytest.approx(frequency, abs=0.01)


def test_highest_peak_of_noise_in_an_endless_range_is_no_answer(run):
    rng = np.random.default_rng(4)
    x, y = np.sort(rng.uniform(0, 100, 40)), rng.normal(size=40)
    text = spec({"w": POSITIVE, "a": "flat", "b": "flat"}, "normal(a*cos(w*x) + b*sin(w*x), 1)", x, y)
    assert run("ml", text)["status"] == "not_converged"


def test_chirp(run):
    x = np.arange(100)
    y = np.cos(0.4 * x + 0.008 * x**2 + 1) + np.random.default_rng(5).normal(0, 0.7, x.size)
    exact = optimize.least_squares(lambda p: p[0] * np.cos(p[1] * x + p[2] * x**2 + p[3]) - y, [1, 0.4, 0.008, 1]).x
    prior = {"a": POSITIVE, "w": "flat(0, pi)", "c": "flat(0, 0.015)", "p": "flat(-pi, pi)"}
    estimates = run("ml", spec(prior, "normal(a*cos(w*x + c*x^2 + p), sd=0.7)", x, y))["estimates"]
    assert [estimates[name]["value"] for name in "awcp"] == pytest.approx(exact, rel=1e-4)


def test_narrow_peak_is_found_beside_an_unrelated_unknown(run):
    text = """
        prior: {x: "flat(-5, 5)", m: flat}
        likelihood:
          y: {mixture: [{weight: 0.5, dist: "normal(x, sd=30)"}, {weight: 0.5, dist: "normal(x^3 + x, sd=1e-4)"}]}
          z: normal(m, sd=2)
        observation: {y: 10, z: 3}
    """
    estimates = run("ml", text)["estimates"]
    assert [estimates["x"]["value"], estimates["m"]["value"], estimates["m"]["se"]] == pytest.approx([2, 3, 2])


def test_independent_entries_tie_in_every_combination_and_mix_in_a_derived_interval(run):
    text = """
        prior: {a: {dist: flat, size: 2}}
        likelihood: {y: "normal(a^2, sd=0.1)"}
        observation: {y: [4, 9]}
        derived: {power: "a[0]^2 + a[1]^2"}
    """
    result = run("ml", text, "--level", 0.9)
    assert [tie["a"] for tie in result["ties"]] == [pytest.approx([a, b]) for a in (-2, 2) for b in (-3, 3)]
    assert result["estimates"]["power"]["interval"] == pytest.approx(13 + np.array([-1, 1]) * 0.164485363 * 2**0.5)


@pytest.mark.parametrize("second", ["b", "b + sin(a)"])
def test_peaks_that_rise_with_each_turn_are_not_attained(run, second):
    law = f"normal([sin(a)*a^2/(1 + a^2), {second}], 1)"
    assert run("ml", spec({"a": "flat", "b": "flat"}, law, np.zeros(1), np.array([2, 1])))["reason"] == "not_attained"


def test_probabilities_of_intervals_have_no_pole(run):
    text = """
        prior: {k: "flat(0, inf)", s: "flat(0, inf)"}
        likelihood: {y: "weibull(k, s)"}
        observation: {y: {at_least: [0, 10, 30, 60], at_most: [10, 30, 60, inf], counts: [2, 9, 14, 40]}}
    """
    assert run("ml", text)["unbounded"] is False
