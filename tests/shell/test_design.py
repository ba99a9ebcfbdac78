"""`solve`, `--set`, `--data`, `--sweep` and `--find`."""

import numpy as np
import pytest
from scipy import stats

LEVEL_IN_NOISE = """
    let: {n: 10, level: 0.5}
    likelihood: {y: {dist: "normal(mean=a, sd=1)", size: n}}
    hypotheses: {noise: {given: {a: 0}}, signal: {given: {a: level}}}
    test: {alpha: 1e-6}
"""
NOISY_READING = """
    let: {s: 1}
    prior: {x: "normal(0, sd=1)"}
    likelihood: {y: "normal(x, sd=s)"}
    observation: {y: 1}
"""


def test_solve_gives_each_estimate_or_its_reason(run, first):
    outcome = run("solve", first)
    results = outcome["results"]
    assert [results[c]["estimates"]["x"]["value"] for c in ("map", "ml", "mmse")] == pytest.approx(
        [1 / 2, 1 / 3, 1 / 2]
    )
    assert (outcome["status"], results["lmmse"]["reason"], results["lrt"]["applies"]) == ("ok", "no_variance", False)


def test_set_replaces_a_name_and_an_observation(run):
    outcome = run("mmse", NOISY_READING, "--set", "s=sqrt(3)", "--set", "y=[2, 4]")
    assert outcome["estimates"]["x"]["value"] == pytest.approx(6 / 5)


def test_data_comes_from_standard_input_for_every_worker(cli, write_spec):
    path = write_spec("prior: {x: flat}\nlikelihood:\n  y: normal(x, sd=1)")
    assert cli("ml", path, path, "--data", "-", "--jobs", 2, stdin="y\n1\n2\n").stdout.count("1.5 ≈ 3/2") == 2


@pytest.mark.parametrize(("sweep", "ys"), [("y=1:7:4", [1, 3, 5, 7]), ("y=2,10/2,max(1,4)", [2, 5, 4])])
def test_a_sweep_gives_a_result_for_each_value(run, first, sweep, ys):
    outcomes = run("mmse", first, "--sweep", sweep)
    assert [outcome["set"] for outcome in outcomes] == [{"y": y} for y in ys]
    assert [outcome["estimates"]["x"]["value"] for outcome in outcomes] == pytest.approx([3 / (y + 3) for y in ys])


def test_two_sweeps_make_a_grid(run):
    outcomes = run("map", NOISY_READING, "--sweep", "s=1,2", "--sweep", "y=5,10")
    assert [outcome["estimates"]["x"]["value"] for outcome in outcomes] == pytest.approx([2.5, 5, 1, 2])


def test_a_sweep_is_one_table_and_goes_on_past_a_failure(cli, write_spec, first):
    result = cli("map", write_spec(first), "--sweep", "y=0,3,7")
    rows = [line.split()[:2] for line in result.stdout.splitlines()]
    assert result.exit_code == 3 and all(row in rows for row in (["0", "no"], ["3", "0.5"], ["7", "0.25"]))


def test_find_gives_the_smallest_sample_and_the_weakest_level(run):
    distance = stats.norm.isf(1e-6) + stats.norm.ppf(0.9)
    sample = run("lrt", LEVEL_IN_NOISE, "--find", "n=1:1000", "--integer", "--until", "power=0.9")
    level = run("lrt", LEVEL_IN_NOISE, "--find", "level=0.1:5", "--until", "power=0.9")
    assert sample["set"] == {"n": np.ceil((distance / 0.5) ** 2)}
    assert abs(level["set"]["level"] - distance / np.sqrt(10)) <= level["found"]["error"] < 1e-5


def test_find_sees_the_first_tooth_of_a_count_tests_power(run):
    spec = """
        let: {n: 10}
        likelihood: {k: "binomial(n=n, p=p)"}
        hypotheses: {old: {given: {p: 0.1}}, new: {given: {p: 0.25}}}
        test: {alpha: 0.05}
    """
    n = np.arange(1, 200)
    power = stats.binom.sf(stats.binom.isf(0.05, n, 0.1), n, 0.25)
    outcome = run("lrt", spec, "--find", "n=1:200", "--integer", "--until", "power=0.8")
    assert outcome["set"] == {"n": n[power >= 0.8][0]}


def test_find_reaches_a_field_of_an_estimate(run):
    outcome = run("mmse", NOISY_READING, "--find", "s=0.01:10", "--until", "x.sd=0.6")
    assert outcome["set"]["s"] == pytest.approx(0.75)


def test_find_reaches_a_component(run):
    spec = NOISY_READING.replace('"normal(0, sd=1)"', '"normal(0, sd=[5, 1])"').replace("{y: 1}", "{y: [1, 2]}")
    assert run("mmse", spec, "--find", "s=0.01:10", "--until", "x[1].sd=0.6")["set"]["s"] == pytest.approx(0.75)


def test_a_target_out_of_reach_says_how_near_it_came(run):
    outcome = run("lrt", LEVEL_IN_NOISE, "--find", "n=1:20", "--integer", "--until", "power=0.9")
    assert outcome["status"] == "no_answer" and "nearest at n = 20" in outcome["message"]


def test_a_misspelt_field_gets_a_suggestion(run):
    outcome = run("lrt", LEVEL_IN_NOISE, "--find", "level=1:2", "--until", "powr=0.9")
    assert outcome["status"] == "invalid" and "`power`" in outcome["message"]


@pytest.mark.parametrize(("target", "boundary"), [(1, 0.5), (2, 1.5)])
def test_a_field_that_stays_at_the_target_reaches_it_where_that_starts(run, target, boundary):
    spec = "prior:\n  x: discrete_uniform(0, 2)\nlikelihood:\n  y: normal(x, sd=1)\nobservation: {y: 0}"
    found = run("map", spec, "--find", "y=-3:4", "--until", f"x={target}")
    assert found["estimates"]["x"]["value"] == target
    assert abs(found["set"]["y"] - boundary) <= found["found"]["error"] < 1e-9
