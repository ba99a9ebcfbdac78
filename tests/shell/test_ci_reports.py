"""What `check` leaves for a CI service: its log, annotations, step summary and JUnit file."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import pytest

from estcli.report import verdicts

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs named pipes, signals and /proc")
WITH_A_GAP = """
    data: {file: d.csv, missing: drop}
    prior: {x: flat}
    likelihood: {y: "normal(x, sd=1)"}
    expect: {ml: {x: 2}}
"""


@pytest.fixture
def github(cli, tmp_path, monkeypatch):
    """The runner's variables are set, and this is the file of its step summary."""
    summary = tmp_path / "summary.md"
    for name, value in {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": tmp_path, "GITHUB_STEP_SUMMARY": summary}.items():
        monkeypatch.setenv(name, str(value))
    return summary


def test_the_readers_notes_reach_every_report(cli, run, write_spec, tmp_path, github):
    (tmp_path / "d.csv").write_text("y,z\n1,1\n,2\n3,3\n")
    (note,) = run("ml", WITH_A_GAP)["notes"]
    assert run("check", WITH_A_GAP)["notes"] == [note]
    result = cli("check", write_spec(WITH_A_GAP), "--junit", tmp_path / "junit.xml", columns=500)
    assert result.exit_code == 0 and f"Note: {note}" in result.stdout and "::notice file=spec.yaml," in result.stdout
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//system-out").text == note
    assert note in github.read_text()


@pytest.mark.parametrize("form", ["table", "json", "csv"])
@pytest.mark.parametrize("label", ["a\n::warning::b", "a" * 60 + " ::warning::" + "b" * 60, "a ##[warning]b"])
def test_no_label_passes_for_a_workflow_command(cli, write_spec, label, form):
    spec = f"""
        likelihood: {{y: "normal(a, sd=1)"}}
        hypotheses: {{quiet: {{given: {{a: 0}}}}, {json.dumps(label)}: {{given: {{a: 2}}}}}}
        observation: {{y: 3}}
        expect: {{lrt: {{decision: quiet}}}}
    """
    result = cli("check", write_spec(spec), "--format", form)
    assert result.exit_code == 1 and "warning" in result.stdout and "##[" not in result.output
    assert not any(line.lstrip().startswith("::") for line in result.output.splitlines())
    if form == "json":
        assert json.loads(result.stdout)["failures"][0]["result"] == label


def test_the_step_summary_lists_more_failures_than_github_annotates(cli, write_spec, first, tmp_path, github):
    github.write_text("An earlier command's summary.\n")
    for i in range(12):
        write_spec(first + "expect: {map: {x: 0.6}}", f"specs/<b>{i}.yaml")
    cli("check", tmp_path / "specs", "--jobs", 1)
    lines = github.read_text().splitlines()
    assert lines[0] == "An earlier command's summary." and "12 specs: 0 passed, 12 failed (12 values compared)" in lines
    assert [line[:4] for line in lines if "<b>" in line] == ["    "] * 12


def test_a_step_summary_keeps_to_its_size(cli, write_spec, first, github, monkeypatch):
    monkeypatch.setattr(verdicts, "SUMMARY_BYTES", 10)
    cli("check", write_spec(first + "expect: {map: {x: 0.6}}"))
    assert "The log has 1 more." in github.read_text() and "expected" not in github.read_text()


@pytest.mark.parametrize(
    ("file", "shown"), [(r"C:\data\a.yaml", r"C:\data\a.yaml"), (r"D:\a\specs\a.yaml", "specs/a.yaml")]
)
def test_an_annotation_takes_a_spec_on_any_windows_drive(monkeypatch, file, shown):
    with monkeypatch.context() as windows:
        windows.setenv("GITHUB_WORKSPACE", r"D:\a")
        windows.setattr(verdicts, "PurePath", PureWindowsPath)
        windows.setattr(os.path, "abspath", str)
        found = verdicts._from_workspace(file)
    assert found == shown


@pytest.fixture
def stuck(start, write_spec, first, tmp_path):
    """A check that has passed one spec, and whose worker waits for ever on the next, a pipe that no one writes to."""
    write_spec(first, "specs/a.yaml")
    os.mkfifo(tmp_path / "specs" / "b.yaml")
    process = start("check", "specs", "--format", "json", "--jobs", 2, "--junit", "junit.xml")
    assert json.loads(process.stdout.readline())["status"] == "ok"
    yield process
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


@on_linux
@pytest.mark.parametrize(("stop", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_check_that_is_stopped_leaves_a_report_that_says_so(stuck, tmp_path, stop, code):
    stuck.send_signal(stop)
    assert stuck.wait() == code
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert suite.get("errors") == "1" and "stopped" in suite.find("testcase/error").get("message")


@on_linux
def test_workers_end_with_a_parent_that_is_killed(stuck):
    stuck.kill()
    stuck.communicate(timeout=60)  # its workers hold its output open for as long as they live


@on_linux
@pytest.mark.parametrize("may_give_away", [True, False])
def test_update_keeps_a_files_owner(cli, write_spec, first, monkeypatch, may_give_away):
    path = write_spec(first + "expect: {map: {x: 0.6000000}}")
    real_stat, given = Path.stat, []

    def stat(self, **options):
        fields = real_stat(self, **options)
        return os.stat_result((*fields[:4], 4321, 4321, *fields[6:])) if self == path else fields

    def chown(draft, *owner):
        if not may_give_away:
            raise PermissionError
        given.append(owner)

    inode = path.stat().st_ino
    monkeypatch.setattr(Path, "stat", stat)
    monkeypatch.setattr(os, "chown", chown)
    assert cli("check", path, "--update").exit_code == 0 and path.read_text() == first + "expect: {map: {x: 0.5}}"
    assert given == [(4321, 4321)] if may_give_away else path.stat().st_ino == inode
