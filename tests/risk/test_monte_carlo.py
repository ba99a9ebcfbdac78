"""Weighted draws, the loop that adds them, the defensive mixture and the listing, against closed forms."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from estcli.distributions.catalogue import make_family
from estcli.graph.budget import spend
from estcli.graph.expr import as_expr, variable
from estcli.inference.listing import list_outcomes
from estcli.inference.montecarlo.draws import Draws, draw_until
from estcli.inference.montecarlo.importance import Laws, Mixture
from estcli.inference.target import Variable


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def drawn(family, shape=(), name="y", **parameters):
    return Variable(variable(name, shape), make_family(family, [], {k: as_expr(x) for k, x in parameters.items()}))


@pytest.mark.parametrize("index", [1.5, 2.5, 20])
def test_the_error_covers_the_mean_of_a_power_tail(index):
    average = Draws(stats.pareto(index).rvs((20_000, 100), random_state=1)).mean()
    assert np.mean(np.abs(average.value - index / (index - 1)) <= average.error) >= 0.95


def test_a_tail_with_no_mean_gives_no_number():
    cauchy = stats.cauchy.rvs(size=50_000, random_state=1)
    value = Draws(np.column_stack([cauchy, cauchy**2])).mean().value
    assert np.isnan(value[0]) and value[1] == np.inf


def test_the_loop_stops_at_its_goal_or_at_its_budget():
    rng = np.random.default_rng(0)

    def draw(count):
        spend(count)
        return Draws(rng.standard_normal((count, 1)))

    def shortfall(draws):
        return draws.mean().standard_error[0] / 0.01

    draws, ratio = draw_until(draw, shortfall, 100, batch=1000)
    assert ratio <= 1 and 9_000 < len(draws) < 14_000
    draws, ratio = draw_until(draw, shortfall, 100, work=2000)
    assert ratio > 2 and len(draws) <= 2000


def test_a_mixture_reaches_a_deep_tail_and_tuning_sharpens_it():
    rng = np.random.default_rng(0)
    mixture = Mixture([Laws([drawn("normal", mean=variable("m"), sd=1)], {"m": np.arange(0.0, 45, 5)})])
    errors = []
    for _ in range(2):
        mixed = mixture.draw(rng, 20_000)
        is_in = mixed.values["y"] > 10
        log_value, error = Draws(is_in[:, None], mixed.log_ratios[:, 0]).log_probability(is_in)
        assert abs(log_value - stats.norm.logsf(10)) <= 3 * error
        mixture.tune(mixed, (is_in * mixed.ratios[:, 0])[:, None])
        errors.append(error)
    assert errors[1] < errors[0] / 2


def test_the_parts_are_control_variates():
    mixture = Mixture([Laws([drawn("normal", mean=variable("m"), sd=1)], {"m": np.linspace(0, 4, 9)})])
    mixed = mixture.draw(np.random.default_rng(0), 4000)
    average = Draws(np.exp(mixed.values["y"])[:, None], mixed.log_ratios[:, 0], mixed.controls).mean()
    assert abs(average.value - math.exp(0.5)) <= average.error < 1e-3


@pytest.mark.parametrize(
    ("y", "unordered", "count", "mean", "variance"),
    [
        (drawn("bernoulli", (200,), p=0.2), ["y"], 201, 40, 32),
        (drawn("bernoulli", (5000,), p=0.2), ["y"], None, 1000, 800),
        (drawn("bernoulli", (6,), p=0.5), [], 64, 3, 1.5),
        (drawn("poisson", (3,), rate=2), ["y"], None, 6, 6),
        (drawn("poisson", (2,), rate=np.array([0.001, 300])), ["y"], None, 300.001, 300.001),
        (drawn("multinomial", (3,), n=10, p=np.array([0.2, 0.3, 0.5])), [], 66, 10, 0),
    ],
)
def test_a_listing_holds_all_the_mass(y, unordered, count, mean, variance):
    outcomes = list_outcomes([[y]], unordered=unordered)
    masses, totals = np.exp(outcomes.log_masses[0]), outcomes.values["y"].sum(1)
    assert count in (None, len(masses))
    assert (masses @ totals, masses @ (totals - mean) ** 2) == approx((mean, variance), rel=1e-8)


def test_a_listing_declines_what_it_cannot_hold():
    assert list_outcomes([[drawn("poisson", (30,), rate=5)]], unordered=["y"]) is None
    assert list_outcomes([[drawn("normal", mean=0, sd=1)]]) is None
