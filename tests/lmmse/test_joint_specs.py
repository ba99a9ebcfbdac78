"""`joint` specs under each command, against closed forms."""

import math

import pytest
from pytest import approx
from scipy import optimize, special

EXPONENTIAL = "joint: {unknown: {x: [0, inf]}, observed: {y: [x, inf]}, pdf: exp(-y)}\nobservation: {y: 3}"
SIMPLEX = """
    joint:
      unknown: {a: [0, 1], b: [0, 1 - a]}
      observed: {y: [0, 1 - a - b], z: [0, 1 - a - b - y]}
      pdf: a*b^2*(1 - a - b - y - z)
      normalize: true
    observation: {y: 0.1, z: 0.2}
"""
COUNTS = """
    joint:
      unknown: {n: [0, inf]}
      observed: {k: [0, n]}
      pmf: exp(-4)*2^n/factorial(k)/factorial(n - k)
    observation: {k: 3}
"""


def test_a_density_on_an_endless_wedge(run):
    # Given y, x is uniform on [0, y].
    assert run("mmse", EXPONENTIAL)["estimates"]["x"]["value"] == approx(1.5)
    assert run("mmse", EXPONENTIAL)["log_evidence"] == approx(math.log(3) - 3)
    assert run("map", EXPONENTIAL)["plateau"] == approx([0, 3])
    assert run("ml", EXPONENTIAL)["estimates"]["x"]["value"] == approx(3)
    assert run("lmmse", EXPONENTIAL)["estimates"]["x"]["gain"] == approx([0.5])


@pytest.mark.parametrize(("command", "share"), [("map", 1 / 4), ("mmse", 2 / 7), ("lmmse", 2 / 7)])
def test_four_variables(run, command, share):
    # Dirichlet(2, 3, 1, 1, 2): given y and z, a is 0.7 times a Beta(2, 5).
    assert run(command, SIMPLEX)["estimates"]["a"]["value"] == approx(0.7 * share, rel=1e-7)


def test_a_mass_function(run):
    # n - k is Poisson(2), and independent of k.
    for command in ("mmse", "lmmse"):
        assert run(command, COUNTS)["estimates"]["n"]["value"] == approx(5)
    assert run("ml", COUNTS)["ties"] == [{"n": 5}, {"n": 6}]


def test_a_table_of_three_variables_with_an_empty_row(run):
    text = """
        joint:
          unknown: {x: [0, 1, 5]}
          observed: {a: [0, 1], b: [0, 2]}
          table: [[[1, 2], [3, 4]], [[4, 1], [0, 5]], [[0, 0], [0, 0]]]
          normalize: true
        observation: {a: 1, b: 2}
    """
    assert run("mmse", text)["estimates"]["x"]["value"] == approx(5 / 9)
    assert run("ml", text)["estimates"]["x"]["value"] == 1


def test_a_table_of_labels_is_a_test(run):
    text = """
        joint:
          unknown: {state: [healthy, sick]}
          observed: {swab: [clear, flagged]}
          table: [[0.81, 0.09], [0.02, 0.08]]
        observation: {swab: flagged}
    """
    assert run("lrt", text)["ratio"] == approx(8)
    assert run("map", text)["estimates"]["state"]["value"] == "healthy"


@pytest.mark.parametrize(
    ("joint", "words"),
    [
        ("{unknown: {x: [0, 1]}, observed: {y: [0, x]}, pdf: x*y}", "0.125"),
        ("{unknown: {x: [0, 1]}, observed: {y: [0, 1]}, pdf: 4*x - 2*y}", "negative"),
        ("{unknown: {x: [0, y]}, observed: {y: [0, 1]}, pdf: 2}", "before"),
        ("{unknown: {x: [0, inf]}, observed: {y: [0, 1]}, pdf: y, normalize: true}", "inf"),
        ("{unknown: {x: [0, 1]}, observed: {y: [0, 1]}, table: [[0.5, 0.5], [0.1, 0.1]]}", "1.2"),
        ("{unknown: {x: [0, 1]}, observed: {y: [0, 1, 2]}, table: [[0.5, 0.3], [0.1, 0.1]]}", "2 × 3"),
    ],
)
def test_mistakes_are_located(run, joint, words):
    result = run("mmse", f"joint: {joint}\nobservation: {{y: 0}}")
    assert (result["status"], result["line"]) == ("invalid", 1)
    assert words in result["message"]


def test_a_far_tail_does_not_underflow(run):
    text = "joint: {unknown: {x: [0, inf]}, observed: {y: [x, inf]}, pdf: x*exp(-y)}\nobservation: {y: 3000}"
    assert run("mmse", text)["estimates"]["x"]["value"] == approx(2000)
    assert run("ml", text)["estimates"]["x"]["value"] == approx(3000)


def test_three_variables_that_are_no_polynomial(run):
    # x is Gamma(3, 1), and given x both y and z are exponential with rate x.
    text = """
        joint:
          unknown: {x: [0, inf]}
          observed: {y: [0, inf], z: [0, inf]}
          pdf: x^4*exp(-x*(1 + y + z))
          normalize: true
        observation: {y: 3, z: 1}
    """
    result = run("mmse", text)
    assert result["estimates"]["x"]["value"] == approx(1)
    assert result["log_evidence"] == approx(math.log(12 / 5**5))


def test_ml_from_two_observations_that_are_independent_given_the_unknown(run):
    text = """
        joint:
          unknown: {x: [0, inf]}
          observed: {y: [0, inf], z: [0, inf]}
          pdf: x^2*exp(-x*(1 + y + z))
        observation: {y: 1, z: 2}
    """
    x = run("ml", text)["estimates"]["x"]
    assert abs(x["value"] - 2 / 3) <= x["error"] < 1e-7  # two exponential draws of rate x


def test_ml_from_two_observations_that_are_coupled(run):
    # Over y and z, exp(-x (1 + y)(1 + z)) totals E1(x) / x, so the score is 1/x - 6 + exp(-x) / (x E1(x)).
    text = """
        joint:
          unknown: {x: [0, inf]}
          observed: {y: [0, inf], z: [0, inf]}
          pdf: x^4*exp(-x*(1 + y)*(1 + z))
          normalize: true
        observation: {y: 1, z: 2}
    """
    exact = optimize.brentq(lambda x: 1 / x - 6 + math.exp(-x) / (x * special.exp1(x)), 0.01, 1, xtol=1e-15)
    result = run("ml", text)
    assert abs(result["estimates"]["x"]["value"] - exact) <= result["estimates"]["x"]["error"] < 1e-8
    assert result["log_likelihood"] == approx(math.log(exact / special.exp1(exact)) - 6 * exact, rel=1e-9)
