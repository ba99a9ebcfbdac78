"""A result with `no_mean` keeps its other estimates, through every output."""

import csv
import io

import numpy as np
import pytest

from estcli.errors import NoAnswer
from estcli.method import Method
from estcli.results import Estimate, MmseResult
from estcli.solvers import mmse

SPEC = """\
let: {k: 1}
prior: {a: "normal(0, sd=1)", b: "normal([0, 0], sd=1)"}
likelihood: {y: "normal(k*a + b, sd=1)"}
observation: {y: [1, 2]}
"""


@pytest.fixture(autouse=True)
def without_means(monkeypatch):
    """`a` has no mean, and a median of k. Of `b`, the second entry has none."""

    def solve(problem, options):
        k = float(problem.value_of("k", None).value)
        a = Estimate(median=k, interval=[k - 12.5, k + 12.5], quantile_error=1e-12)
        value, error, sd = np.array([[0.25, np.nan], [1e-14, np.nan], [0.5, np.nan]])
        b = Estimate(value, error, sd=sd, median=[0.25, 0.75], interval=[[-1.0, 1.5], [-7.0, 8.5]])
        raise NoAnswer("no_mean", "a has no mean.", MmseResult({"a": a, "b": b}, Method("by hand"), level=0.95))

    monkeypatch.setattr(mmse, "solve", solve)


def rows(result):
    return [line.split() for line in result.stdout.splitlines()]


def test_json_has_the_status_and_the_estimates(run):
    outcome = run("mmse", SPEC)
    assert (outcome["status"], outcome["reason"]) == ("no_answer", "no_mean")
    assert [outcome["estimates"][name]["value"] for name in "ab"] == [None, [0.25, None]]


def test_the_table_has_the_reason_and_then_the_estimates(cli, write_spec):
    result = cli("mmse", write_spec(SPEC), "--plot", "--explain")
    assert result.exit_code == 3 and result.stdout.index("No answer: a has no mean.") < result.stdout.index("0.25")
    assert ["a", "none", "1", "[-11.5,", "13.5]"] in rows(result) and "median = 0.75" in result.stdout


def test_csv_has_a_row_for_each_component(cli, write_spec):
    sheet = csv.DictReader(io.StringIO(cli("mmse", write_spec(SPEC), "--format", "csv").stdout))
    found = [(row["name"], row["value"], row["median"], row["reason"]) for row in sheet]
    assert found == [("a", "", "1.0", "no_mean"), ("b[0]", "0.25", "0.25", "no_mean"), ("b[1]", "", "0.75", "no_mean")]


def test_solve_and_a_sweep_show_the_median(cli, write_spec):
    result = cli("solve", write_spec(SPEC))
    assert result.exit_code == 0 and "none (median 0.75)" in result.stdout
    assert "none (median 3)" in cli("mmse", write_spec(SPEC), "--sweep", "k=2,3", "--jobs", 1, columns=200).stdout


def test_a_search_may_aim_at_the_median(run):
    assert run("mmse", SPEC, "--find", "k=0:9", "--until", "a.median=4")["set"] == {"k": pytest.approx(4)}
    assert run("mmse", SPEC, "--find", "k=0:9", "--until", "a=4")["reason"] == "no_mean"


@pytest.mark.parametrize(
    ("expect", "status"),
    [
        ("status: no_answer, a: {value: null, median: 1}, b: [0.25, null]", "ok"),
        ("status: no_answer, a: {median: 2}", "failed"),
        ("status: no_answer, a: 1", "failed"),
        ("b: [0.25, null]", "failed"),
    ],
)
def test_check_compares_the_estimates(run, expect, status):
    assert run("check", f"{SPEC}expect: {{mmse: {{{expect}}}}}")["status"] == status


def test_update_records_the_estimates_but_no_new_lack_of_a_mean(cli, write_spec):
    path = write_spec(SPEC)
    assert cli("check", path, "--update").exit_code == 0
    assert "mmse: {status: no_answer, reason: no_mean, a: {median: 1}, b: [0.25, null]}" in path.read_text()
    path.write_text(path.read_text().replace("median: 1", "median: 5"))
    assert cli("check", path, "--update").exit_code == 0 and "median: 1" in path.read_text()
    assert cli("check", write_spec(SPEC + "expect: {mmse: {a: 1}}"), "--update").exit_code == 1
