"""SciPy's laws, so far out that SciPy's own logarithms underflow."""

import math

import mpmath as mp
import pytest

from estcli.distributions.catalogue import make_family
from estcli.graph.expr import constant


def law(name, *shapes):
    return make_family(f"scipy.{name}", [constant(x) for x in shapes], {})


def normal_inverse_gaussian(z, a, b):
    r = mp.hypot(1, z)
    return a * mp.besselk(1, a * r) / (mp.pi * r) * mp.exp(mp.sqrt(a * a - b * b) + b * z)


def kolmogorov(z):
    with mp.workdps(1500):
        return 8 * z * mp.fsum((-1) ** (k + 1) * k * k * mp.exp(-2 * k * k * z * z) for k in range(1, 1500))


DENSITIES = [
    ("boltzmann", 900, (1.5, 1000), lambda k, r, n: (1 - mp.exp(-r)) * mp.exp(-r * k) / (1 - mp.exp(-r * n))),
    ("dlaplace", -2000, (0.8,), lambda k, a: mp.tanh(a / 2) * mp.exp(-a * abs(k))),
    ("foldnorm", 60, (2,), lambda z, c: mp.npdf(z - c) + mp.npdf(z + c)),
    ("hypsecant", -900, (), lambda z: mp.sech(z) / mp.pi),
    ("invweibull", 0.01, (2,), lambda z, c: c * z ** (-c - 1) * mp.exp(-(z**-c))),
    ("johnsonsb", 0.999, (1, 9), lambda z, a, b: b / (z * (1 - z)) * mp.npdf(a + b * mp.log(z / (1 - z)))),
    ("johnsonsu", 500, (1, 9), lambda z, a, b: b / mp.hypot(1, z) * mp.npdf(a + b * mp.asinh(z))),
    ("kstwobign", 30, (), kolmogorov),
    ("kstwobign", 0.035, (), kolmogorov),
    ("laplace", 1000, (), lambda z: mp.exp(-z) / 2),
    ("laplace", 740, (), lambda z: mp.exp(-z) / 2),
    ("levy", 1e-4, (), lambda z: mp.exp(-1 / (2 * z)) / mp.sqrt(2 * mp.pi * z**3)),
    ("levy_l", -1e-4, (), lambda z: mp.exp(1 / (2 * z)) / mp.sqrt(-2 * mp.pi * z**3)),
    ("logser", 5000, (0.6,), lambda k, p: -(p**k) / (k * mp.log(1 - p))),
    ("moyal", -9, (), lambda z: mp.exp(-(z + mp.exp(-z)) / 2) / mp.sqrt(2 * mp.pi)),
    ("norminvgauss", 2000, (1.25, 0.5), normal_inverse_gaussian),
    ("pareto", 100, (200,), lambda z, b: b / z ** (b + 1)),
    ("planck", 3000, (0.5,), lambda k, r: (1 - mp.exp(-r)) * mp.exp(-r * k)),
    ("rice", 70, (2,), lambda z, b: z * mp.exp(-(z * z + b * b) / 2) * mp.besseli(0, z * b)),
    (
        "skellam",
        -900,
        (15, 8),
        lambda k, a, b: mp.exp(-a - b) * (a / b) ** (k / 2) * mp.besseli(-k, 2 * mp.sqrt(a * b)),
    ),
    ("zipf", 1000, (150,), lambda k, a: k**-a / mp.zeta(a)),
]


@pytest.mark.parametrize(("name", "z", "shapes", "density"), DENSITIES)
def test_a_density_goes_on_past_underflow(name, z, shapes, density):
    expected = float(mp.log(density(*map(mp.mpf, (z, *shapes)))))
    assert expected < -700
    assert law(name, *shapes).log_density(constant(z)).value == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("name", "shapes", "side", "z", "probability"),
    [
        ("gamma", (2,), "above", 2000, 2001 * mp.exp(-2000)),
        ("gamma", (300,), "below", 2, mp.gammainc(300, 0, 2, regularized=True)),
        ("laplace", (), "below", -1000, mp.exp(-1000) / 2),
        ("beta", (2, 400), "above", 0.9, mp.betainc(400, 2, 0, 0.1, regularized=True)),
        ("t", (300,), "above", 1000, mp.betainc(150, 0.5, 0, mp.mpf(300) / 1_000_300, regularized=True) / 2),
        ("rice", (1e-9,), "above", 8, mp.exp(-32)),
        ("poisson", (3,), "above", 400, mp.gammainc(401, 0, 3, regularized=True)),
        ("poisson", (2000,), "below", 5, mp.gammainc(6, 2000, regularized=True)),
    ],
)
def test_a_tail_goes_on_past_underflow(name, shapes, side, z, probability):
    found = getattr(law(name, *shapes), f"log_{side}")(constant(z)).value
    assert found == pytest.approx(float(mp.log(probability)), rel=1e-11)


@pytest.mark.parametrize(("name", "shapes", "z"), [("rice", (2,), -1), ("planck", (0.5,), 2.5), ("pareto", (3,), 0.5)])
def test_the_support_still_ends(name, shapes, z):
    assert law(name, *shapes).log_density(constant(z)).value == -math.inf


def test_an_outlier_does_not_move_a_laplace_location(run):
    spec = "{prior: {m: flat}, likelihood: {y: scipy.laplace(m)}, observation: {y: [0, 1, 2, 3, 1000]}}"
    assert run("ml", spec)["estimates"]["m"]["value"] == pytest.approx(2, abs=1e-6)


def test_a_von_mises_prior_covers_one_turn(run):
    def weight(a):
        return mp.exp(2 * mp.cos(a)) * mp.npdf(3, a, 5)

    mean = mp.quad(lambda a: a * weight(a), [-mp.pi, mp.pi]) / mp.quad(weight, [-mp.pi, mp.pi])
    spec = "{prior: {a: scipy.vonmises(2)}, likelihood: {y: 'normal(a, sd=5)'}, observation: {y: 3}}"
    assert run("mmse", spec)["estimates"]["a"]["value"] == pytest.approx(float(mean))
