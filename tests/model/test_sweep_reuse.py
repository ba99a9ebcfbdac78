"""A later point of a sweep compiles only what the swept name reaches, and still gives its own answer."""

import pytest
from scipy import stats

from estcli.model.build import build_problem
from estcli.spec.overrides import with_settings

NORMAL = """
    let: {m: 1, v: s^2, s: 2, noise: 1}
    prior: {x: "normal(m, var=v)"}
    likelihood: {y: "normal(x, sd=noise)"}
    observation: {y: 3}
"""


@pytest.mark.parametrize(
    ("name", "same_prior", "same_law", "same_likelihood"),
    [("y", True, True, False), ("noise", True, False, False), ("s", False, False, False)],
)
def test_what_is_compiled_again(problem, name, same_prior, same_law, same_likelihood):
    first = problem(NORMAL)
    before = first.model.log_joint().factors
    second = build_problem(with_settings(first.spec, {name: 5.0}), first)
    after = second.model.log_joint().factors
    assert (after[0] is before[0], after[1] is before[1]) == (same_prior, same_likelihood)
    assert (second.model.observed[0].distribution is first.model.observed[0].distribution) == same_law


def test_each_point_of_a_grid_has_its_own_posterior_mean(run):
    points = run("mmse", NORMAL, "--sweep", "s=1,2,3", "--sweep", "y=0,4", "--set", "m=noise+1", "--jobs", 1)
    exact = [2 + s**2 / (s**2 + 1) * (y - 2) for s in (1, 2, 3) for y in (0, 4)]
    assert [point["estimates"]["x"]["value"] for point in points] == pytest.approx(exact, abs=1e-9)


def test_a_mistake_at_one_point_stays_there(run):
    points = run("map", NORMAL, "--sweep", "noise=-1,1,0,2", "--jobs", 1)
    assert [point["status"] for point in points] == ["invalid", "ok", "invalid", "ok"]
    assert [point["estimates"]["x"]["value"] for point in points[1::2]] == pytest.approx([2.6, 2])


def test_a_prior_set_from_the_data_follows_them(run):
    text = """
        prior: {x: "normal(2*w, sd=1)"}
        likelihood: {w: "normal(0, sd=1)", y: "normal(x, sd=1)"}
        observation: {w: 0, y: 3}
    """
    points = run("mmse", text, "--sweep", "w=1,5", "--jobs", 1)
    assert [point["estimates"]["x"]["value"] for point in points] == pytest.approx([2.5, 6.5])


def test_each_hypothesis_follows_the_sample_size(run):
    text = """
        let: {n: 1}
        likelihood: {y: {dist: "normal(a, sd=1)", size: n}}
        hypotheses: {noise: {given: {a: 0}}, signal: {given: {a: 1}}}
        test: {alpha: 0.01}
    """
    powers = [point["power"] for point in run("lrt", text, "--sweep", "n=1,4,9", "--jobs", 1)]
    assert powers == pytest.approx(stats.norm.sf(stats.norm.isf(0.01) - [1, 2, 3]))
