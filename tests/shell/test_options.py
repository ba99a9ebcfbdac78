"""Every option acts, or is an error."""

import pytest

SIMPLE = """
    likelihood: {y: "normal(a, sd=1)"}
    hypotheses: {noise: {given: {a: 0}}, signal: {given: {a: 2}}}
"""
THREE = SIMPLE.replace("}}}", "}}, loud: {given: {a: 4}}}")
FITTED = """
    prior: {a: flat}
    likelihood: {y: "normal(a, sd=1)"}
    hypotheses: {noise: {given: {a: 0}}, signal: {}}
    observation: {y: [1, 2]}
"""


@pytest.mark.parametrize(
    ("command", "option", "value"),
    [
        *((command, "--level", 0.9) for command in ("map", "lmmse", "lrt", "risk", "check")),
        *((command, "--side", "upper") for command in ("map", "lmmse", "lrt", "risk")),
        *(("map", option, 1) for option in ("--seed", "--tolerance")),
        ("mmse", "--alpha", 0.1),
    ],
)
def test_an_option_of_another_command_is_refused_with_those_that_take_it(run, first, command, option, value):
    outcome = run(command, first, option, value)
    assert outcome["status"] == "invalid" and f"{option} would have no effect on `{command}`" in outcome["message"]
    assert "solve" in outcome["message"]


@pytest.mark.parametrize("arguments", [["--alpha", 0.1], ["--threshold", 0], ["--rule", "ml"], ["--roc"]])
def test_solve_refuses_a_tests_option_where_there_is_no_test(run, first, arguments):
    assert "this spec has no test" in run("solve", first, *arguments)["message"]
    assert run("solve", SIMPLE, *arguments)["status"] == "ok"


def test_solve_refuses_a_level_where_there_is_no_estimate(run, first):
    assert run("solve", SIMPLE, "--level", 0.9)["status"] == "invalid"
    assert run("solve", first, "--level", 0.9)["results"]["ml"]["level"] == 0.9


@pytest.mark.parametrize("spec", [THREE, FITTED], ids=["three hypotheses", "a fitted unknown"])
def test_a_test_with_no_roc_refuses_the_option_but_not_a_plot(run, spec):
    assert "--roc would have no effect" in run("lrt", spec, "--roc")["message"]
    assert run("lrt", spec, "--plot")["status"] == "ok"


def test_a_sweeps_table_refuses_an_roc_that_json_can_hold(cli, run, write_spec):
    spec = SIMPLE + "    observation: {y: 1}"
    assert cli("lrt", write_spec(spec), "--sweep", "y=1,2", "--roc").exit_code == 2
    assert all("roc" in outcome for outcome in run("lrt", spec, "--sweep", "y=1,2", "--roc"))


@pytest.mark.parametrize(("option", "value"), [("--data", "a.csv"), ("--find", "y=1:2"), ("--until", "x=1")])
def test_a_second_file_or_search_is_not_passed_over(run, first, option, value):
    assert run("map", first, option, value, option, value)["message"] == f"Give {option} once."


def test_a_plot_that_is_not_saved_is_an_error(cli, write_spec, first, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr("estcli.solvers.pictures.posterior_pictures", lambda *_: [])
    result = cli("map", write_spec(first), "--save-plot", tmp_path / "x.png")
    assert result.exit_code == 2 and "nothing to draw" in result.stderr and "0.5 ≈ 1/2" in result.stdout


@pytest.mark.parametrize("arguments", [["--set", "spare=2"], ["--find", "spare=1:2", "--until", "x=0.4"]])
def test_a_name_that_nothing_uses_cannot_be_varied(run, first, arguments):
    spec = first + "let: {spare: 1, twice: 2*spare}"
    outcome = run("map", spec, *arguments)
    assert (outcome["status"], outcome["line"]) == ("invalid", 7)
    assert run("map", spec, "--set", "spare=2", "--set", "y=twice")["estimates"]["x"]["value"] == pytest.approx(2 / 5)


def test_derive_takes_a_rule_only_where_there_is_a_test(run, first):
    pytest.importorskip("sympy")
    assert "19/20" in run("derive", SIMPLE, "--alpha", 0.05)["formulas"]["rule"]
    assert "this spec has no test" in run("derive", first, "--alpha", 0.05)["message"]


@pytest.mark.parametrize("arguments", [["--format", "latex", "--explain"], ["--sweep", "y=1,2", "--plot"], ["--roc"]])
def test_derive_refuses_what_it_would_not_show(cli, write_spec, first, arguments):
    assert cli("derive", write_spec(first), *arguments).exit_code == 2


def test_a_name_that_only_picks_rows_can_be_varied(run, tmp_path):
    (tmp_path / "d.csv").write_text("y\n1\n2\n6\n")
    spec = 'let: {most: 9}\ndata: {file: d.csv, where: y < most}\nprior: {x: flat}\nlikelihood: {y: "normal(x, sd=1)"}'
    assert run("ml", spec, "--set", "most=3")["estimates"]["x"]["value"] == pytest.approx(1.5)
