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
