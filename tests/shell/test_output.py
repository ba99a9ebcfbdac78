import csv
import io
import json
import os
import re
from pathlib import Path

import pytest

from estcli.solvers import mmse

DETECTOR = """
    likelihood: {y: "normal(mean=a, sd=1)"}
    hypotheses: {noise: {given: {a: 0}}, signal: {given: {a: 2}}}
    test: {alpha: 0.05}
    observation: {y: 1.9}
"""
NUMBER = re.compile(r"-?\d[\d.]*(?:e-?\d+)?")


def sheet(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def test_a_page_has_the_title_then_the_answer_then_the_method(cli, write_spec, first):
    page = cli("ml", write_spec("title: Tosses\n" + first)).stdout
    assert page.index("Tosses") < page.index("0.3333333333 ≈ 1/3") < page.index("Method:")


def test_a_test_reads_rule_then_decision_then_errors(cli, write_spec):
    page = cli("lrt", write_spec(DETECTOR)).stdout
    assert page.index("say signal when y > 1.64") < page.index("Decision: signal") < page.index("0.05 (type I)")


def test_the_linear_estimator_is_a_formula(cli, write_spec):
    spec = "moments: {unknown: [x], observed: [y], mean: {x: 2, y: 2}, cov: [[2, 2], [2, 5]]}"
    assert "x = 0.4 y + 1.2" in cli("lmmse", write_spec(spec)).stdout


@pytest.mark.parametrize("command", ["map", "ml", "mmse", "solve"])
def test_sixty_columns_lose_no_digit(cli, write_spec, first, command):
    wide, narrow = (cli(command, write_spec("title: Tosses\n" + first), columns=width).stdout for width in (200, 60))
    assert max(map(len, narrow.splitlines())) <= 60
    assert set(NUMBER.findall(narrow)) == set(NUMBER.findall(wide))


def test_a_batch_goes_on_and_exits_with_the_highest_code(cli, write_spec, first):
    paths = [write_spec("priors: {}", "a.yaml"), write_spec(first.replace("y: 3", "y: 0"), "b.yaml"), write_spec(first)]
    result = cli("map", *paths, "missing.yaml", "--format", "json")
    statuses = [json.loads(line)["status"] for line in result.stdout.splitlines()]
    assert (statuses, result.exit_code) == (["invalid", "no_answer", "ok", "invalid"], 3)


def test_mistakes_come_together_with_their_lines_marked(cli, write_spec, first):
    result = cli("map", write_spec(first.replace("support", "suport").replace("observation", "observaton")))
    assert (result.exit_code, result.stdout) == (2, "")
    assert "spec.yaml:2:17" in result.stderr and "spec.yaml:5:1" in result.stderr
    assert "    2 |   x: {pdf: 2*x, suport: [0, 1]}\n      |                 ^\n" in result.stderr


def test_a_long_line_is_shown_around_its_mistake(cli, write_spec, first):
    lines = cli("map", write_spec(first.replace("y: 3", f"y: [{'3, ' * 200}oops!, 3]"))).stderr.splitlines()
    assert len(lines[-2]) <= 80 and lines[-2].index("oops!") <= lines[-1].index("^") <= lines[-2].index("!")


def test_a_fault_in_a_solver_is_a_status(run, first, monkeypatch):
    monkeypatch.delenv("ESTCLI_DEBUG")
    monkeypatch.setattr(mmse, "solve", lambda *_: 1 / 0)
    outcome = run("mmse", first)
    assert outcome["status"] == "not_converged" and "ZeroDivisionError" in outcome["message"]


def test_a_fault_in_a_table_costs_that_one_page(cli, write_spec, first, monkeypatch):
    monkeypatch.delenv("ESTCLI_DEBUG")
    monkeypatch.setattr("estcli.report.estimates.estimate_blocks", lambda _: 1 / 0)
    result = cli("map", write_spec(first), write_spec(first.replace("y: 3", "y: 0"), "b.yaml"))
    assert result.exit_code == 4 and "ZeroDivisionError" in result.stderr and "No answer" in result.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ["--level", "95"],
        ["--nonsense"],
        ["--sweep", "y=1:2"],
        ["--find", "y=1:2"],
        ["--shard", "3/2"],
        ["--set", "q=1"],
        ["--set", "y"],
        ["--set", "y=3 +"],
        ["--set", "y=1", "--sweep", "y=1,2"],
        ["--sweep", "y=1:2:0.5"],
        ["--sweep", "y=1,,2"],
        ["--find", "y=2:1", "--until", "x=0.5"],
        ["--find", "y=1:inf", "--until", "x=0.5"],
        ["--tolerance", "0"],
        ["--timeout", "-1"],
    ],
)
def test_a_wrong_call_is_json_too(cli, write_spec, first, arguments):
    result = cli("mmse", write_spec(first), *arguments, "--format", "json")
    assert (json.loads(result.stdout)["status"], result.exit_code) == ("invalid", 2)


def test_csv_holds_the_numbers_of_json(cli, run, write_spec, first):
    (row,) = sheet(cli("mmse", write_spec(first), "--format", "csv"))
    x = run("mmse", first)["estimates"]["x"]
    assert [float(row[c]) for c in ("value", "sd", "interval_low", "interval_high")] == [
        x["value"],
        x["sd"],
        *x["interval"],
    ]


@pytest.mark.parametrize("title", ["=1+1", "+1+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_no_csv_cell_starts_a_formula_but_negative_numbers_stay(cli, write_spec, title):
    spec = f"title: {json.dumps(title)}\nprior: {{x: flat}}\nlikelihood:\n  y: normal(x, sd=1)\nobservation: {{y: -2}}"
    (row,) = sheet(cli("ml", write_spec(spec), "--format", "csv"))
    assert row["title"].lstrip()[0] not in "=+-@" and float(row["value"]) == pytest.approx(-2)


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_markup_and_escapes_stay_text(cli, write_spec, first, form):
    path = write_spec('title: "[red]a[/oops] :smile: \\e[2J\\x9b"\n' + first, "\x1b[31m.yaml")
    output = cli("map", path, path.with_name("\x1b]0;x\x07.yaml"), "--format", form).output
    assert "[red]a[/oops] :smile:" in output and not set(output) & set("\x1b\x9b\x07")


def test_an_ascii_terminal_gets_ascii(start, write_spec, first):
    process = start("map", write_spec("title: θ\n" + first), env={"PYTHONIOENCODING": "ascii"})
    assert "0.5 ~ 1/2" in process.communicate()[0].decode("ascii") and process.returncode == 0


@pytest.mark.parametrize("form", ["table", "json"])
def test_a_closed_pipe_ends_the_call_quietly(start, write_spec, first, form):
    reader, writer = os.pipe()
    os.close(reader)
    process = start("map", write_spec(first), "--format", form, stdout=writer)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == (b"", 141)


def imported(start, *arguments):
    log = start(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).communicate()[1].decode()
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_a_textbook_spec_imports_nothing_heavy(start):
    modules = imported(start, "map", Path(__file__).parents[2] / "specs/basics/first-success.yaml")
    assert "numpy" in modules
    assert not modules & {"scipy", "numpy.random", "multiprocessing", "matplotlib", "uniplot", "charset_normalizer"}


def test_a_small_fit_imports_no_other_family_and_no_masked_arrays(start, write_spec):
    write_spec("t\n1.2\n0.7\n2.9\n1.8\n", "t.csv")
    spec = "data: t.csv\nprior:\n  k: flat(0, inf)\n  s: flat(0, inf)\nlikelihood:\n  t: weibull(k, s)"
    modules = imported(start, "map", write_spec(spec))
    assert "numpy.random" in modules and not modules & {"numpy.ma", "pathlib", "estcli.distributions.amplitudes"}


def test_help_imports_no_numpy(start):
    modules = imported(start, "lrt", "--help")
    assert "click" in modules and "numpy" not in modules


def test_cells_take_two_lines_before_a_table_is_split(cli, write_spec):
    spec = "title: Level\nprior:\n  x: normal(0.3, sd=1.3)\nlikelihood:\n  y: normal(x, sd=0.7)\nobservation: {y: -1.1}"
    page = cli("solve", write_spec(spec)).stdout
    assert page.count("num. error") == 1 and max(map(len, page.splitlines())) <= 80


def test_a_name_wider_than_the_screen_costs_no_digit(cli, write_spec, first):
    page = cli("ml", write_spec(first.replace("x", "x" * 70)), columns=60).stdout
    assert "0.3333333333" in page and "0.272166" in page and "…" not in page


@pytest.mark.parametrize(("no_colour", "is_styled"), [("", True), ("1", False)])
def test_no_color_leaves_no_escape(cli, write_spec, first, monkeypatch, no_colour, is_styled):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": no_colour}.items():
        monkeypatch.setenv(name, value)
    assert ("\x1b[" in cli("ml", write_spec(first)).stdout) == is_styled


def test_data_that_has_no_effect_is_not_passed_over_in_silence(run, first, tmp_path):
    assert run("map", first, "--data", tmp_path / "today.csv")["status"] == "invalid"
    (tmp_path / "today.csv").write_text("y\n5\n")
    assert run("map", first, "--data", tmp_path / "today.csv")["status"] == "invalid"
    unobserved = DETECTOR.replace("observation: {y: 1.9}", "")
    assert run("lrt", unobserved, "--data", tmp_path / "today.csv")["decision"] == "signal"
    (tmp_path / "today.csv").write_text("volts,amps\n5,1\n")
    assert run("lrt", unobserved, "--data", tmp_path / "today.csv")["status"] == "invalid"
    assert "would have no effect" in run("map", first, "--data", tmp_path / "today.csv", "--set", "y=2")["message"]


def test_a_spec_with_no_command_gets_a_pointer(cli):
    assert "estcli solve tosses.yaml" in cli("tosses.yaml").stderr
