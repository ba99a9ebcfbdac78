"""Proportional odds, and priors in order."""

import numpy as np
import pytest
from family_table import family
from scipy import optimize, special

from estcli.graph.expr import constant, variable
from estcli.graph.program import evaluate

CUTS, ETA = np.array([-1.0, 0.5, 2.0]), np.array([-0.7, 0.3])


def chances(eta, cuts):
    return np.diff(special.expit(cuts - eta[:, None]), prepend=0, append=1)


def test_classes_tails_moments_and_draws():
    law, classes, table = family("ordered_logistic", eta=ETA, cuts=CUTS), np.arange(4), chances(ETA, CUTS)
    grid, y = np.tile(classes[:, None], 2), variable("y", (2,))
    assert pytest.approx(table) == np.exp(law.log_density(constant(grid)).value).T
    assert pytest.approx(table) == np.exp(evaluate(law.log_density(y), {"y": grid})).T
    assert pytest.approx(table.cumsum(1)) == np.exp(evaluate(law.log_cdf(y), {"y": grid})).T
    assert law.mean().value == pytest.approx(table @ classes)
    assert law.variance().value == pytest.approx(table @ classes**2 - (table @ classes) ** 2)
    drawn = law.draw(np.random.default_rng(0), {}, 20_000, (2,))
    assert (drawn[..., None] == classes).mean(0) == pytest.approx(table, abs=0.012)


def test_a_class_far_in_a_tail_keeps_its_digits():
    law = family("ordered_logistic", eta=-900, cuts=CUTS)
    assert law.log_density(constant(2)).value == pytest.approx(-900 + np.log(np.exp(-0.5) - np.exp(-2)), rel=1e-14)


def test_proportional_odds_regression(run):
    rng = np.random.default_rng(1)
    t = rng.normal(size=80).round(2)
    y = ((1.2 * t + rng.logistic(size=80))[:, None] > CUTS).sum(1)
    best = optimize.minimize(lambda p: -np.log(chances(p[0] * t, p[1:])[np.arange(80), y]).sum(), [1.2, *CUTS])
    found = run(
        "ml",
        f"""
        prior: {{b: flat, cuts: {{dist: flat, size: 3, ordered: true}}}}
        likelihood: {{y: "ordered_logistic(b*{t.tolist()}, cuts)"}}
        observation: {{y: {y.tolist()}}}
        """,
    )["estimates"]
    assert [found["b"]["value"], *found["cuts"]["value"]] == pytest.approx(best.x, abs=1e-4)


@pytest.mark.parametrize(
    ("law", "means"),
    [
        ("normal(0, 1)", np.array([-1, 1]) / np.pi**0.5),
        ("uniform(2, 5)", [3, 4]),
        ("exponential(1)", [0.5, 1.5]),
        ("-exponential(1)", [-1.5, -0.5]),
    ],
)
def test_an_ordered_prior_is_the_law_of_order_statistics(run, law, means):
    found = run(
        "mmse",
        f"""
        prior: {{x: {{dist: "{law}", size: 2, ordered: true}}}}
        likelihood: {{y: bernoulli(0.25 + 0*sum(x))}}
        observation: {{y: 1}}
        """,
    )
    assert found["estimates"]["x"]["value"] == pytest.approx(means)
    assert found["log_evidence"] == pytest.approx(np.log(0.25))


def test_ordered_means_are_pooled_where_the_data_fall(run):
    text = """
        prior: {x: {dist: flat, size: 4, ordered: true}}
        likelihood: {y: "normal(x, 1)"}
        observation: {y: [1, 3, 2, 5]}
    """
    assert run("ml", text)["estimates"]["x"]["value"] == pytest.approx([1, 2.5, 2.5, 5])
    assert "Give it a `size`" in run("ml", text.replace("size: 4, ", ""))["message"]
