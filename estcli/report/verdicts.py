"""`check`'s verdicts for CI: in words, as JUnit XML, and as GitHub's annotations and step summary."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, NamedTuple, TextIO

from estcli.errors import NotConverged
from estcli.outcome import Outcome, failed
from estcli.report.figures import Figures, point_of
from estcli.report.text import counted, one_line, printable
from estcli.report.writers import Writer

SUMMARY_BYTES = 500_000  # GitHub drops a step's summary of more than 1 MiB
UNFINISHED = "The check was stopped before its last spec."


class Complaint(NamedTuple):
    file: str
    line: int | None
    column: int | None
    message: str

    @property
    def where(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)


def mistakes_in(outcome: Outcome) -> Iterator[Complaint]:
    """The message of an outcome that isn't `ok`, and the other mistakes found with it."""
    for part in (outcome, *outcome.get("others", ())):
        yield Complaint(part.get("file") or outcome["spec"], part.get("line"), part.get("column"), part["message"])


def differences_in(verdict: Outcome) -> Iterator[Complaint]:
    """Each failed expectation, except one that only repeats the verdict's own message."""
    for failure in verdict.get("failures", ()):
        if verdict["status"] == "failed" or failure.get("message") != verdict["message"]:
            yield Complaint(verdict["spec"], failure["line"], failure["column"], _difference(failure))


def _difference(failure: dict[str, Any]) -> str:
    expected, result = (_shown(failure[side]) for side in ("expected", "result"))
    text = f"{failure['command']} {failure['field']}: expected {expected}, got {result}"
    if failure["tolerance"] is not None:
        text += f" (tolerance {float(failure['tolerance']):.2g})"
    return f"{text}. {failure['message']}" if failure.get("message") else text


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"a list of {len(value)}" if isinstance(value, list) and len(text) > 200 else text


def complaints_in(verdict: Outcome) -> list[Complaint]:
    found = [*(() if verdict["status"] in ("ok", "failed") else mistakes_in(verdict)), *differences_in(verdict)]
    return [complaint._replace(message=point_of(verdict) + complaint.message) for complaint in found]


class Notes:
    """Each note on a spec is given once, however many of its runs have it."""

    def __init__(self) -> None:
        self._spec, self._given = "", set[str]()

    def new_in(self, verdict: Outcome) -> list[str]:
        if verdict["spec"] != self._spec:
            self._spec, self._given = verdict["spec"], set()
        notes = [note for note in verdict["notes"] if note not in self._given]
        self._given.update(notes)
        return notes


class Tally:
    """How many specs had each verdict."""

    def __init__(self) -> None:
        self.statuses = Counter[str]()
        self.compared = self.updated = 0
        self.noun = "spec"

    def add(self, verdict: Outcome) -> None:
        self.statuses["passed" if verdict["status"] == "ok" else verdict["status"].replace("_", " ")] += 1
        self.compared += verdict.get("compared", 0)
        self.updated += bool(verdict.get("updated"))
        self.noun = "run" if "set" in verdict else self.noun

    @property
    def has_passed(self) -> bool:
        return set(self.statuses) <= {"passed"}

    def __str__(self) -> str:
        counts = {"passed": 0} | self.statuses | ({"updated": self.updated} if self.updated else {})
        summary = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        return f"{counted(self.statuses.total(), self.noun)}: {summary} ({counted(self.compared, 'value')} compared)"


class Annotations(Writer):
    """Workflow commands, which GitHub Actions shows on the lines that they name."""

    def __init__(self, stream: TextIO) -> None:
        self.stream, self.notes = stream, Notes()

    def write(self, outcome: Outcome) -> None:
        for complaint in complaints_in(outcome):
            self._annotate("error", complaint)
        for note in self.notes.new_in(outcome):
            self._annotate("notice", Complaint(outcome["spec"], None, None, note))

    def _annotate(self, level: str, complaint: Complaint) -> None:
        file, line, column, message = complaint
        properties = {"file": _from_workspace(file), "line": line, "col": column, "title": "estcli check"}
        listed = ",".join(f"{key}={_escaped(str(value), ':,')}" for key, value in properties.items() if value)
        print(f"::{level} {listed}::{_escaped(message)}", file=self.stream, flush=True)


def _from_workspace(file: str) -> str:
    """GitHub reads paths from the top of the repository, whichever folder the step ran in."""
    path, workspace = (PurePath(os.path.abspath(part)) for part in (file, os.environ.get("GITHUB_WORKSPACE", ".")))
    return path.relative_to(workspace).as_posix() if path.is_relative_to(workspace) else file


def _escaped(text: str, also: str = "") -> str:
    return printable(text).translate({ord(c): f"%{ord(c):02X}" for c in f"%{also}"})


class StepSummary(Writer):
    """Markdown for the page of a GitHub run, which shows only ten of a step's annotations."""

    def __init__(self, path: str) -> None:
        self.path, self.tally, self.given = path, Tally(), Notes()
        self.failures: list[str] = []
        self.notes: list[str] = []
        self.size = self.left_out = 0

    def write(self, outcome: Outcome) -> None:
        self.tally.add(outcome)
        for complaint in complaints_in(outcome):
            self._keep(self.failures, f"{complaint.where}: {complaint.message}", SUMMARY_BYTES)
        for note in self.given.new_in(outcome):
            self._keep(self.notes, f"{outcome['spec']}: {note}", SUMMARY_BYTES // 2)  # the rest is for failures

    def _keep(self, lines: list[str], text: str, limit: int) -> None:
        line = f"    {one_line(text)}\n"  # in an indented block, nothing is read as Markdown or HTML
        if self.size + len(line.encode()) > limit:
            self.left_out += 1
            return
        self.size += len(line.encode())
        lines.append(line)

    def close(self) -> None:
        self._append(str(self.tally))

    def abandon(self) -> None:
        self._append(f"{UNFINISHED} {self.tally}")

    def _append(self, verdict: str) -> None:
        parts = [f"### estcli check\n\n{verdict}\n"]
        for heading, lines in (("Failures", self.failures), ("Notes", self.notes)):
            if lines:
                parts.append(f"#### {heading}\n\n{''.join(lines)}")
        if self.left_out:
            parts.append(f"The log has {self.left_out:,} more.\n")
        try:
            with open(self.path, "a", encoding="utf-8") as summary:
                summary.write("\n".join(parts) + "\n")
        except OSError as error:  # as in a container that inherits the variable; the verdict doesn't rest on it
            print(f"The step summary can't be written: {error.strerror}.", file=sys.stderr)


class Junit(Writer):
    """A test case for each spec. The totals come first in the file, so the cases wait in a temporary one.

    Until the last spec is checked, the report holds an error that says so, in case this process is killed.
    """

    def __init__(self, path: str) -> None:
        self.report, self.counts, self.seconds = open(path, "w", encoding="utf-8"), Counter[str](), 0.0  # noqa: SIM115
        self.cases = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
        self.can_rewrite = self.report.seekable() and os.path.isfile(path)
        if self.can_rewrite:
            self._save(is_finished=False)

    def write(self, outcome: Outcome) -> None:
        self.cases.write(_test_case(outcome))
        self.seconds += outcome.get("seconds", 0)
        self.counts[outcome["status"]] += 1

    def close(self) -> None:
        with self.report, self.cases:
            self._save(is_finished=True)

    def abandon(self) -> None:
        with self.report, self.cases:
            self._save(is_finished=False)

    def _save(self, is_finished: bool) -> None:
        tests, failures = self.counts.total() + (not is_finished), self.counts["failed"]
        errors = tests - failures - self.counts["ok"]
        totals = f'tests="{tests}" failures="{failures}" errors="{errors}" time="{self.seconds:.3f}"'
        if self.can_rewrite:
            self.report.seek(0)
            self.report.truncate()
        self.report.write(f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites {totals}>\n')
        self.report.write(f'  <testsuite name="estcli check" {totals} skipped="0">\n')
        self.cases.seek(0)
        shutil.copyfileobj(self.cases, self.report)
        if not is_finished:
            self.report.write(_test_case(failed("estcli check", "check", NotConverged(UNFINISHED))))
        self.report.write("  </testsuite>\n</testsuites>\n")
        self.report.flush()


def _test_case(verdict: Outcome) -> str:
    from xml.etree import ElementTree

    spec, status = one_line(verdict["spec"]), verdict["status"]
    folder, seconds = os.path.dirname(spec) or "specs", verdict.get("seconds", 0)
    name = f"{spec} [{Figures(verdict).show('set')}]" if "set" in verdict else spec
    case = ElementTree.Element("testcase", classname=folder, name=name, file=spec, time=f"{seconds:.3f}")
    if status != "ok":
        kind = "failure" if status == "failed" else "error"
        problem = ElementTree.SubElement(case, kind, type=status, message=one_line(verdict["message"]))
        problem.text = "\n".join(printable(f"{c.where}: {c.message}") for c in complaints_in(verdict))
    if verdict["notes"]:
        ElementTree.SubElement(case, "system-out").text = "\n".join(map(printable, verdict["notes"]))
    return f"    {ElementTree.tostring(case, encoding='unicode')}\n"
