"""`check`'s verdicts for CI: in words, as JUnit XML, and as GitHub's annotations."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from estcli.outcome import Outcome
from estcli.report.text import one_line, printable
from estcli.report.writers import Writer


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
    return [*(() if verdict["status"] in ("ok", "failed") else mistakes_in(verdict)), *differences_in(verdict)]


class Annotations(Writer):
    """Workflow commands, which GitHub Actions shows on the lines that they name."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, outcome: Outcome) -> None:
        for file, line, column, message in complaints_in(outcome):
            properties = {"file": _from_workspace(file), "line": line, "col": column, "title": "estcli check"}
            listed = ",".join(f"{key}={_escaped(str(value), ':,')}" for key, value in properties.items() if value)
            print(f"::error {listed}::{_escaped(message)}", file=self.stream, flush=True)


def _from_workspace(file: str) -> str:
    """GitHub reads paths from the top of the repository, whichever folder the step ran in."""
    relative = os.path.relpath(file, os.environ.get("GITHUB_WORKSPACE", "."))
    return file if relative.startswith("..") else relative


def _escaped(text: str, also: str = "") -> str:
    return printable(text).translate({ord(c): f"%{ord(c):02X}" for c in f"%\n{also}"})


class Junit(Writer):
    """A test case for each spec. The totals come first in the file, so the cases wait in a temporary one."""

    def __init__(self, report: TextIO) -> None:
        self.report, self.counts, self.seconds = report, Counter[str](), 0.0
        self.cases = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115

    def write(self, outcome: Outcome) -> None:
        from xml.etree import ElementTree

        spec, status = one_line(outcome["spec"]), outcome["status"]
        folder = os.path.dirname(spec) or "specs"
        seconds = outcome.get("seconds", 0)
        case = ElementTree.Element("testcase", classname=folder, name=spec, file=spec, time=f"{seconds:.3f}")
        self.seconds += seconds
        self.counts["tests"] += 1
        if status != "ok":
            kind = "failure" if status == "failed" else "error"
            self.counts[kind] += 1
            problem = ElementTree.SubElement(case, kind, type=status, message=one_line(outcome["message"]))
            problem.text = printable("\n".join(f"{c.where}: {c.message}" for c in complaints_in(outcome)))
        self.cases.write(f"    {ElementTree.tostring(case, encoding='unicode')}\n")

    def close(self) -> None:
        totals = 'tests="{tests}" failures="{failure}" errors="{error}"'.format_map(self.counts)
        totals += f' time="{self.seconds:.3f}"'
        with self.report, self.cases:
            self.report.write(f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites {totals}>\n')
            self.report.write(f'  <testsuite name="estcli check" {totals} skipped="0">\n')
            self.cases.seek(0)
            shutil.copyfileobj(self.cases, self.report)
            self.report.write("  </testsuite>\n</testsuites>\n")
