import json
from xml.etree import ElementTree

import pytest


@pytest.mark.parametrize(
    ("expect", "status"),
    [
        ("map: {x: 1/2, unique: true, ties: null}", "ok"),
        ("map: {x: 0.5000004}", "ok"),
        ("map: {x: 0.500001}", "failed"),
        ("map: {x: {value: 0.51, tolerance: {rel: 0.02}}}", "ok"),
        ("map: {x: 0.51}, tolerance: {abs: 0.02}", "ok"),
        ("map: {x: 0.51, tolerance: {abs: 0.02}}, ml: {x: 0.34}", "failed"),
        ("map: {unique: false}", "failed"),
        ("map: {x: null}", "failed"),
        ("map: {x: [0.5]}", "failed"),
        ("map: {estimates: {x: {value: 0.5}}}", "ok"),
        ("mmse: {x: {median: 0.5, sd: {value: 0.19, tolerance: {rel: 0.01}}}}", "ok"),
        ("mmse: {x: {interval: [0.1466328, 0.8533672]}}", "ok"),
        ("mmse: {x: {interval: [0.1466328, 0.86]}}", "failed"),
        ("lmmse: {status: no_answer, reason: no_variance}", "ok"),
        ("lmmse: {status: no_answer, reason: no_mean}", "failed"),
        ("lmmse: {x: 0.5}", "failed"),
        ("map: {status: no_answer}", "failed"),
        ("lrt: {status: invalid}", "ok"),
        ("lrt: {power: 0.5}", "invalid"),
        ("map: {z: 0.5}", "invalid"),
        ("map: {uniqe: null}", "invalid"),
        ("map: {x: {sd: 0.2}}", "invalid"),
        ("mmsee: {x: 0.5}", "invalid"),
        ("map: {status: fine}", "invalid"),
        ("map: {x: 0.5, tolerance: {relative: 1}}", "invalid"),
        ("map: {x: half}", "invalid"),
        ("map: 0.5", "invalid"),
    ],
)
def test_expectations(cli, write_spec, first, expect, status):
    result = cli("check", write_spec(f"{first}expect: {{{expect}}}"), "--format", "json")
    assert json.loads(result.stdout)["status"] == status
    assert result.exit_code == {"ok": 0, "failed": 1, "invalid": 2}[status]


def test_an_expected_formula_may_use_the_specs_names(run, first):
    assert run("check", first + "let: {k: 3}\nexpect: {ml: {x: 1/k}}")["status"] == "ok"


def test_a_failure_says_where_what_and_by_how_much(cli, write_spec, first):
    log = cli("check", write_spec(first + "expect:\n  map:\n    x: 0.6\n")).stdout
    assert "spec.yaml:9:8" in log and "map x.value: expected 0.6, got 0.5 (tolerance 6e-07)" in log
    assert "1 spec: 0 passed, 1 failed" in log


def test_an_unreadable_spec_passes_if_it_expects_to_be_invalid(run):
    assert run("check", "priors: {}\nexpect: {map: {status: invalid, line: 1}}")["status"] == "ok"
    assert run("check", "priors: {}\nexpect: {map: {x: 1}}")["status"] == "invalid"


def test_with_no_expect_only_a_fault_fails(run, first):
    assert run("check", first)["status"] == "ok"
    assert run("check", first.replace("y: 3", "y: 0"))["status"] == "ok"
    assert run("check", first.replace("y: 3", "y: 2.5"))["status"] == "invalid"


def test_finding_no_specs_is_an_error(cli, tmp_path):
    assert cli("check", tmp_path).exit_code == 2


def test_junit_stays_well_formed(cli, write_spec, first, tmp_path):
    write_spec(first, "a.yaml")
    write_spec(first + "expect: {map: {x: 0.6}}", 'b<&\x01".yaml')
    write_spec('"]]>\\x02": 1', "c.yaml")
    cli("check", tmp_path, "--junit", tmp_path / "out" / "junit.xml")
    suite = ElementTree.parse(tmp_path / "out" / "junit.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [[child.tag for child in case] for case in suite] == [[], ["failure"], ["error"]]


def test_github_gets_annotations_and_json_stays_json(cli, write_spec, first, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    result = cli("check", write_spec(first + "expect: {map: {x: 0.6}}", "a,b.yaml"), "--format", "json")
    assert json.loads(result.stdout)["failures"][0]["expected"] == 0.6
    assert result.stderr.startswith("::error file=a%2Cb.yaml,line=7,col=19,")


@pytest.mark.parametrize(
    ("codec", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\n")]
)
def test_update_changes_only_the_stale_numbers(cli, tmp_path, first, codec, newline):
    text = f"# θ\nexpect:\n  map: {{x: 1/2}}  # exact\n  ml:\n    x:   STALE  # moved\n\n{first}".replace("\n", newline)
    text = "\ufeff" * codec.endswith("be") + text
    path = tmp_path / "spec.yaml"
    path.write_bytes(text.replace("STALE", "0.4").encode(codec))
    path.chmod(0o640)
    assert cli("check", path, "--update").exit_code == 0
    assert path.read_bytes() == text.replace("STALE", "0.333333333333").encode(codec)
    assert (path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (0o640, [path])


@pytest.mark.parametrize(
    "expect",
    [
        "",
        "# last line, unended",
        "expect:\n",
        "expect: {}\n",
        "expect:\n  tolerance: {rel: 1e-9}\n",
        "expect:\n  map:\n    status: no_answer\n    reason: unbounded\n",
        "expect:\n  mmse:\n    x:\n      interval:\n      - 1\n      - 2\n      - 3\n      sd:\n",
        "...\n",
    ],
)
def test_after_an_update_check_passes_and_another_changes_nothing(cli, run, write_spec, first, expect):
    path = write_spec(first + expect)
    assert cli("check", path, "--update").exit_code == 0
    text = path.read_text()
    cli("check", path, "--update")
    assert path.read_text() == text and text.startswith(first)
    assert run("check", text)["compared"] > 0 and run("check", text)["status"] == "ok"
    assert run("check", text.replace("y: 3", "y: 4").replace("x: 0.5", "x: 0.51"))["status"] == "failed"


@pytest.mark.parametrize(
    "change",
    [
        ("y: 3", "y: 0\nexpect: {map: {x: 0.4}}"),
        ("y: 3", "y: 2.5\nexpect: {map: {x: 0.4}}"),
        ("y: 3", "y: 3\nexpect: {map: &both {x: 0.5}, ml: *both}"),
        ("y: 3", "y: &three 3\nexpect: {map: {x: *three}}"),
    ],
)
def test_update_records_no_failure_and_never_touches_the_model(cli, write_spec, first, change):
    path = write_spec(first.replace(*change))
    assert cli("check", path, "--update").exit_code != 0
    assert path.read_text() == first.replace(*change)
