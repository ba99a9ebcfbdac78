"""Unknowns whose range wraps, against sums over a fine grid, which converge geometrically round a circle."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from estcli.graph.arithmetic import cos
from estcli.graph.pairs import split
from estcli.inference.normalize import normalize_each
from estcli.options import Options

PHASE = """
    prior: {phase: {dist: "%s", circular: true}}
    likelihood: {y: "exp(1j*phase) + complex_normal(0, var=0.8)"}
    observation: {y: %s}
"""
NEAR_PI = np.array([-0.9 + 0.5j, -1.3 - 0.6j, -0.4 + 0.7j, -1.1 - 0.3j])


def written(values):
    return f"[{', '.join(str(z).strip('()') for z in values)}]"


def summary(log_density, period=2 * np.pi):
    """The mean direction, and the sd and the 95% interval about it, from the midpoints of many steps."""
    arcs = period * ((np.arange(200_000) + 0.5) / 200_000 - 0.5)
    mean = np.angle(np.exp(log_density(arcs)) @ np.exp(2j * np.pi * arcs / period)) * period / (2 * np.pi)
    weights = np.exp(log_density(mean + arcs))
    weights /= weights.sum()
    return mean, np.sqrt(weights @ arcs**2), mean + np.interp([0.025, 0.975], weights.cumsum() - weights / 2, arcs)


def test_a_skewed_posterior_across_the_ends(run):
    text = PHASE % ("von_mises(-2, 3)", written(NEAR_PI)) + "    derived: {deg: rad2deg(phase), up: phase > 0}"
    text = text.replace("exp(1j*phase) +", "exp(1j*phase) + 0.3*exp(2j*phase) +")

    def log_density(x):
        mean = np.exp(1j * x) + 0.3 * np.exp(2j * x)
        return stats.vonmises.logpdf(x, 3, -2) - (np.abs(NEAR_PI[:, None] - mean) ** 2 / 0.8 + np.log(0.8 * np.pi)).sum(
            0
        )

    result, (mean, sd, interval) = run("mmse", text), summary(log_density)
    phase, deg, up = result["estimates"].values()
    assert [phase["value"], phase["sd"], *phase["interval"]] == pytest.approx([mean, sd, *interval], abs=1e-7)
    assert [deg["value"], deg["sd"], *deg["interval"]] == pytest.approx(np.rad2deg([mean, sd, *interval]), abs=1e-5)
    grid = np.pi * (np.arange(-50_000, 50_000) + 0.5) / 50_000
    density = np.exp(log_density(grid))
    assert up["value"] == pytest.approx(density[grid > 0].sum() / density.sum(), rel=1e-7)
    assert result["log_evidence"] == pytest.approx(np.log(2 * np.pi * density.mean()), abs=1e-9)


def test_a_maximum_at_the_ends_is_one_regular_point(run):
    result = run("ml", PHASE % ("flat(-pi, pi)", "[-1+0.5j, -1-0.5j]"), "--level", 0.95)
    phase, fall = result["estimates"]["phase"], stats.chi2.ppf(0.95, 1) / 2
    assert result["unique"] and not result["on_boundary"]
    assert [abs(phase["value"]), phase["se"]] == pytest.approx([np.pi, 5**-0.5])
    assert np.subtract(phase["interval"], phase["value"]) == pytest.approx(np.array([-1, 1]) * np.arccos(1 - fall / 5))


def test_an_hour_of_the_day_beside_other_unknowns(run):
    hours, counts = np.arange(0, 24, 3), np.array([14, 9, 4, 2, 1, 3, 7, 12])
    text = f"""
        let: {{t: {hours.tolist()}}}
        prior: {{peak: {{dist: "uniform(0, 24)", circular: true}}, a: "gamma(2, rate=0.5)"}}
        likelihood: {{y: "poisson(a*exp(cos(2*pi*(t - peak)/24)))"}}
        observation: {{y: {counts.tolist()}}}
    """

    def log_density(peak, shape=2, rate=0.5):
        waves = np.cos(2 * np.pi * np.subtract.outer(peak, hours) / 24)
        return waves @ counts - (counts.sum() + shape) * np.log(rate + np.exp(waves).sum(-1)) + 100

    mean, sd, interval = summary(log_density, 24)
    peak = run("mmse", text)["estimates"]["peak"]
    assert [peak["value"], peak["sd"], *peak["interval"]] == pytest.approx([mean + 24, sd, *interval + 24], abs=1e-5)
    assert peak["interval"][1] > 24

    peak = run("ml", text, "--level", 0.95)["estimates"]["peak"]
    top = log_density(peak["value"], 0, 0) - stats.chi2.ppf(0.95, 1) / 2
    ends = [optimize.brentq(lambda x: log_density(x, 0, 0) - top, peak["value"], end) for end in (18, 30)]
    assert peak["interval"] == pytest.approx(ends)


def test_a_likelihood_that_jumps_at_the_ends(run):
    text = """
        prior: {x: {dist: "uniform(0, 1)", circular: true}}
        likelihood: {y: "normal(x, sd=0.2)"}
        observation: {y: 0.9}
    """
    mean, sd, _ = summary(lambda x: stats.norm.logpdf(x % 1, 0.9, 0.2), 1)
    x = run("mmse", text)["estimates"]["x"]
    assert [x["value"], x["sd"]] == pytest.approx([mean % 1, sd], abs=1e-5)


def test_a_balanced_posterior_has_no_mean_direction(run):
    text = (PHASE % ("uniform(-pi, pi)", "[1+1j]")).replace("1j*phase", "2j*phase")
    assert run("mmse", text)["reason"] == "no_mean"
    assert [tie["phase"] for tie in run("map", text)["ties"]] == pytest.approx([np.pi / 8 - np.pi, np.pi / 8])


def test_risk_is_of_the_shorter_arc(run):
    text = """
        prior: {x: {dist: "uniform(-pi, pi)", circular: true}}
        likelihood: {y: "von_mises(x, 4)"}
        risk: {at: {x: 3}, estimators: {seen: {x: y}}}
    """
    risk = run("risk", text)["estimators"]["seen"]["x"]
    assert [risk["mse"], risk["bias"]] == pytest.approx([stats.vonmises(4).expect(np.square), 0], abs=1e-8)


@pytest.mark.parametrize("law", ["normal(0, 1)", "complex_flat", "discrete_uniform(0, 3)"])
def test_a_circle_needs_a_range(run, law):
    assert "continuous range with fixed ends" in run("map", PHASE % (law, "[1j]"))["message"]


@pytest.mark.parametrize("variance", [3, 0.02, 1e-6])
def test_many_posteriors_round_the_circle(problem, variance):
    """Each is von Mises. The sharpest are left to panels."""
    model = problem((PHASE % ("uniform(-pi, pi)", "[1j]")).replace("0.8", str(variance))).model
    y, phase = np.array([-1 + 0.01j, 0.3 - 0.9j, 1.1]), model.unknowns[0].symbol
    found = normalize_each(model.log_joint(of_new_data=True), {"y": split(y[:, None])}, [cos(phase)], Options())
    size = 2 * np.abs(y) / variance
    logs = np.log(special.i0e(size) / np.pi / variance) - (np.abs(y) - 1) ** 2 / variance
    assert found.log_total == pytest.approx(logs, abs=1e-6)
    assert found.means[0] == pytest.approx(special.i1e(size) / special.i0e(size) * y.real / np.abs(y), abs=1e-6)
