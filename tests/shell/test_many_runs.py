"""`--by`, `--each`, labels in sweeps, the spec `-`, and outputs that would overwrite an input."""

import json
from xml.etree import ElementTree

import pytest

MEAN = """\
data: lots.csv
prior: {m: flat, s: "flat(0, inf)"}
likelihood: {y: "normal(m, sd=s)"}
"""
LOTS = "lot,year,y\nnorth east,2023,1\nB,2023,10\nnorth east,2024,3\nB,2024,14\nB,2024,15\n"


@pytest.fixture
def many(cli, write_spec):
    """The JSON objects and the exit code of a spec that stands beside lots.csv."""

    def many(command, text, *arguments, lots=LOTS, each=None):
        write_spec(lots, "lots.csv")
        table = ["--each", write_spec(each, "rows.csv")] if each else []
        result = cli(command, write_spec(text), "--format", "json", "--jobs", 1, *table, *arguments)
        return [json.loads(line) for line in result.stdout.splitlines()], result.exit_code

    return many


def values(outcomes, name="m"):
    return [round(x["estimates"][name]["value"], 9) if x["status"] == "ok" else x["status"] for x in outcomes]


def test_each_label_gets_its_own_rows_in_order_of_first_appearance(many):
    outcomes, code = many("ml", MEAN, "--by", "lot")
    assert ([x["set"] for x in outcomes], values(outcomes), code) == ([{"lot": "north east"}, {"lot": "B"}], [2, 13], 0)
    assert not outcomes[0]["notes"]
    outcomes, _ = many("ml", MEAN, "--by", "year", "--by", "lot")
    assert outcomes[3]["set"] == {"year": 2024, "lot": "B"} and values(outcomes) == ["no_answer"] * 3 + [14.5]


def test_a_group_that_fails_costs_only_its_own_result(many):
    outcomes, code = many("ml", MEAN, "--by", "lot", lots="lot,y\nA,1\nA,x2\nB,1\nB,2\nC,NA\nC,4\nC,6\nD,3\n")
    assert (values(outcomes), code) == (["invalid", 1.5, "invalid", "no_answer"], 3)
    assert [outcomes[i]["line"] for i in (0, 2)] == [3, 6]


def test_groups_follow_where_and_missing(many):
    spec = MEAN.replace("lots.csv", "{file: lots.csv, missing: drop, where: y < top}") + "let: {top: 15}"
    lots = LOTS + "C,2024,20\nC,2024,22\nB,2024,NA\nNA,2024,5\n"
    assert values(many("ml", spec, "--by", "lot", lots=lots)[0]) == [2, 12]
    assert values(many("ml", spec, "--by", "lot", "--sweep", "top=15,99", lots=lots)[0]) == [
        2,
        2,
        12,
        13,
        "invalid",
        21,
    ]


@pytest.mark.parametrize(
    ("spec", "arguments", "words"),
    [
        (MEAN, ["--by", "lots"], "Did you mean `lot`"),
        (MEAN + "observation: {y: [1, 2]}", ["--by", "lot"], "no effect"),
        (MEAN.replace("data: lots.csv", "observation: {y: [1, 2]}"), ["--by", "lot"], "has no `data`"),
        (MEAN, ["--by", "lot", "--by", "lot"], "twice"),
    ],
)
def test_groups_that_cannot_be_had_are_refused(many, spec, arguments, words):
    outcomes, code = many("ml", spec, *arguments)
    assert code == 2 and all(words in outcome["message"] for outcome in outcomes)


def test_each_row_sets_names_and_one_that_fails_costs_only_itself(many, first):
    spec = first.replace("p=x", "p=c*x") + "let: {c: 1}"
    outcomes, code = many("ml", spec, each='who,y,c\nAnn,4,1/2\nBo,2.5,1\nCy,,1\nDi,"[2, 8]",1\n')
    assert (values(outcomes, "x"), code) == ([0.5, "invalid", "invalid", 0.2], 2)
    assert outcomes[0]["set"] == {"who": "Ann", "y": 4, "c": "1/2"} and "no value for `y`" in outcomes[2]["message"]
    assert values(many("ml", spec, each="y;c\n4;0,5\n")[0], "x") == [0.5]


@pytest.mark.parametrize(("table", "words"), [("y,cc\n1,2\n", "`cc` of --each"), ("who\nAnn\n", "no effect")])
def test_a_column_that_sets_nothing_is_refused(many, first, table, words):
    outcomes, code = many("ml", first, each=table)
    assert code == 2 and words in outcomes[0]["message"]


def test_check_may_use_the_names_of_a_row(many, first, cli, tmp_path):
    spec = first + "expect: {map: {x: 2/(y + 1)}, ml: {x: key}}"
    outcomes, code = many("check", spec, "--junit", tmp_path / "report.xml", each="y,key\n4,0.25\n5,0.3\n3,1/3\n")
    assert ([x["status"] for x in outcomes], code) == (["ok", "failed", "ok"], 1)
    names = [case.get("name") for case in ElementTree.parse(tmp_path / "report.xml").iter("testcase")]
    assert names[1].endswith("[y = 5, key = 0.3]")
    log = cli("check", tmp_path / "spec.yaml", "--each", tmp_path / "rows.csv").stdout
    assert "With y = 5, key = 0.3: ml x" in log and "3 runs: 2 passed, 1 failed" in log


def test_check_may_expect_a_label_of_a_row_or_use_that_of_a_group(many):
    spec = "likelihood: {y: 'normal(a, sd=1)'}\nhypotheses: {off: {given: {a: 0}}, on: {given: {a: 1}}}\n"
    outcomes, _ = many("check", spec + "expect: {lrt: {decision: said}}", each="y,said\n0.2,off\n0.7,on\n0.9,off\n")
    assert [x["status"] for x in outcomes] == ["ok", "ok", "failed"]
    expect = """expect: {ml: {m: '13 if lot == "B" else 2', s: sqrt(mean((y - mean(y))^2))}}"""
    assert many("check", MEAN + expect, "--by", "lot")[1] == 0
    assert many("check", MEAN + expect, "--by", "lot", "--update")[1] == 2


@pytest.mark.parametrize("written", ["'\"B\"'", "B"])
def test_sweeps_take_bare_labels(many, written):
    spec = MEAN.replace("lots.csv", "{file: lots.csv, where: lot == which}") + f"let: {{which: {written}}}"
    labels = "north east,B" if '"' in written else '"north east",B'
    assert values(many("ml", spec, "--sweep", f"which={labels}")[0]) == [2, 13]


def test_an_observed_label_may_hold_a_space(many):
    spec = "prior: {p: 'uniform(0, 1)'}\nlikelihood: {y: {pmf: {not sure: p, sure: 1 - p}}}"
    assert values(many("map", spec, "--sweep", "y=not sure,sure")[0], "p") == [1, 0]


def test_the_spec_may_come_on_standard_input(cli, first, write_spec, monkeypatch):
    assert json.loads(cli("map", "-", "--format", "json", stdin=first).stdout)["estimates"]["x"]["value"] == 0.5
    monkeypatch.chdir(write_spec(LOTS, "lots.csv").parent)
    assert len(cli("ml", "-", "--by", "lot", "--format", "json", "--jobs", 2, stdin=MEAN).stdout.splitlines()) == 2
    wrong = cli("map", "-", stdin=first.replace("p=x", "p=z"))
    assert wrong.exit_code == 2 and "<stdin>:4" in wrong.stderr and "4 |   y: geometric(p=z)" in wrong.stderr
    assert cli("check", "-", stdin=first + "expect: {ml: {x: 1/4}}").exit_code == 1
    assert "only once" in cli("ml", "-", "--data", "-", stdin=MEAN).stderr


@pytest.mark.parametrize("name", ["lots.csv", "rows.csv", "link.xml"])
def test_no_output_overwrites_an_input(many, tmp_path, name):
    (tmp_path / "link.xml").symlink_to("lots.csv")
    (outcome,), code = many("check", MEAN + "let: {c: 1}", "--junit", tmp_path / name, each="c\n1\n")
    assert code == 2 and "would overwrite" in outcome["message"]
    assert ((tmp_path / "lots.csv").read_text(), (tmp_path / "rows.csv").read_text()) == (LOTS, "c\n1\n")
