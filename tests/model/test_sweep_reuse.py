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
    [("y", True, True, False), ("noise", True, False, False), ("s", False, True, False)],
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


FLUCTUATING = """
    let: {snr: 2, k: 3, pulses: 4}
    latent: {echo: "exponential(mean=snr)"}
    likelihood: {r: {dist: "rice(nu=sqrt(2*echo), sigma=1)", size: pulses}}
    hypotheses: {noise: {given: {echo: 0}}, target: {}}
    test: {statistic: "sum(r^2)", alpha: 10^-k}
"""


def test_a_law_is_kept_while_only_its_parents_law_changes(problem):
    first = problem(FLUCTUATING)
    before = [hypothesis.model.observed[0] for hypothesis in first.hypotheses]
    second = build_problem(with_settings(first.spec, {"snr": 5.0}), first)
    assert [hypothesis.model.observed[0] for hypothesis in second.hypotheses] == before


@pytest.mark.parametrize("sweep", ["k=2:4:9", "snr=1:3:9", "pulses=1:9:9"])
def test_a_point_has_the_same_digits_whatever_came_before_it(run, sweep):
    points = run("lrt", FLUCTUATING, "--sweep", sweep, "--jobs", 1)
    for point in points[::-3]:
        ((name, value),) = point["set"].items()
        alone = run("lrt", FLUCTUATING, "--set", f"{name}={value}")
        assert [alone[field] for field in ("threshold", "power", "error")] == [
            point[field] for field in ("threshold", "power", "error")
        ]


def test_a_child_follows_the_length_of_its_parent(run):
    text = """
        let: {n: 1}
        latent: {u: {dist: "normal(0, sd=1)", size: n}}
        prior: {x: flat}
        likelihood: {y: "normal(x + sum(u), sd=1)"}
        observation: {y: 3}
    """
    points = run("ml", text, "--sweep", "n=1,3,8", "--jobs", 1)
    assert [point["estimates"]["x"]["se"] for point in points] == pytest.approx([2**0.5, 2, 3])


def test_cases_are_checked_against_each_points_support(run):
    text = """
        let: {most: 1}
        prior: {k: "discrete_uniform(0, most)"}
        likelihood: {y: {by: k, cases: {0: "normal(0, sd=1)", 1: "normal(1, sd=1)"}}}
        observation: {y: 3}
    """
    assert [point["status"] for point in run("map", text, "--sweep", "most=1,2", "--jobs", 1)] == ["ok", "invalid"]
