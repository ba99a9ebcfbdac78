"""Running what a spec's `expect` names, and the verdict on what comes out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from estcli.batch.expect import Pair, Tolerance, entries, expected_status, keys_in, pairs, require_known
from estcli.batch.numbers import ValueOf
from estcli.model.scope import plain_number
from estcli.options import Options
from estcli.outcome import EXIT_CODES, RESULT_FIELDS, Outcome, blank, failure_in, place_name, plain
from estcli.run import SIDE_BY_SIDE, combined, is_fault
from estcli.spec.suggestions import Mistakes
from estcli.spec.syntax import Entry, Node, Section, Spec


class Subject(NamedTuple):
    """A spec as `check` sees it: what its commands give, and what a formula of its names is worth."""

    run: Callable[[str, Options], Outcome]
    options: Options
    value_of: ValueOf = plain_number


class Comparison(NamedTuple):
    """One command's entry under `expect`, and what the command gave. With another status, nothing is paired."""

    entry: Entry[Node]
    outcome: Outcome
    pairs: list[Pair]

    @property
    def has_status(self) -> bool:
        return self.outcome["status"] == expected_status(self.entry)


def judge(spec: Spec, subject: Subject) -> Outcome:
    if comparisons := compare(spec.expect, subject):
        return verdict_of(spec.file, comparisons)
    solved = combined(spec.file, every_result(spec, subject))
    if solved["status"] in ("invalid", "not_converged"):
        return blank(spec.file, "check") | failure_in(solved)
    return blank(spec.file, "check") | {"method": solved["method"], "compared": 0, "failures": []}


def every_result(spec: Spec, subject: Subject) -> dict[str, Outcome]:
    return {name: subject.run(name, subject.options) for name in (*SIDE_BY_SIDE, *(["risk"] if spec.risk else []))}


def compare(expect: Node | None, subject: Subject) -> list[Comparison]:
    commands: Section[Node] = entries(expect, "`expect`") if expect else {}
    tolerance, comparisons, mistakes = Tolerance().within(commands), [], Mistakes()
    for entry in commands.values():
        with mistakes:
            require_known(entry, (*RESULT_FIELDS, "tolerance"), "`expect`")
            if entry.name != "tolerance":
                comparisons.append(_compare_one(entry, subject, tolerance))
    mistakes.raise_any()
    return comparisons


def _compare_one(entry: Entry[Node], subject: Subject, tolerance: Tolerance) -> Comparison:
    status, keys = expected_status(entry), frozenset(keys_in(entry.value))
    fields = keys | {"value", "error"} if keys and status == "ok" else None
    outcome = subject.run(entry.name, replace(subject.options, fields=fields, roc="roc" in keys))
    found = pairs(outcome, entry.value, tolerance, subject.value_of) if outcome["status"] == status else []
    return Comparison(entry, outcome, found)


def verdict_of(path: str, comparisons: list[Comparison]) -> Outcome:
    """An unexpected mistake or failure to converge keeps its own status. Any other difference is `failed`."""
    failures = [failure for comparison in comparisons for failure in _failures(comparison)]
    verdict = blank(path, "check")
    faults = [c.outcome for c in comparisons if not c.has_status and is_fault(c.outcome | {"applies": True})]
    if faults:
        verdict |= failure_in(max(faults, key=lambda outcome: EXIT_CODES[outcome["status"]]))
    elif failures:
        fields = ", ".join(f"{failure['command']} {failure['field']}" for failure in failures[:5])
        message = f"Not as expected: {fields}{', ...' if len(failures) > 5 else '.'}"
        verdict |= {"status": "failed", "message": message, "file": path}
        verdict |= {"line": failures[0]["line"], "column": failures[0]["column"]}
    return verdict | {
        "method": ", ".join(comparison.entry.name for comparison in comparisons),
        "compared": sum(max(len(comparison.pairs), 1) for comparison in comparisons),
        "failures": failures,
    }


def _failures(comparison: Comparison) -> list[dict[str, Any]]:
    entry, outcome = comparison.entry, comparison.outcome

    def failure(where: Entry[Node] | Node, field: str, expected: Any, result: Any, **more: Any) -> dict[str, Any]:
        place = {"command": entry.name, "field": field, "line": where.location.line, "column": where.location.column}
        return place | {"expected": plain(expected), "result": result, **more}

    if not comparison.has_status:
        status = expected_status(entry)
        return [failure(entry, "status", status, outcome["status"], tolerance=None, message=outcome.get("message"))]
    return [
        failure(pair.node, place_name(pair.place), pair.expected, pair.result, tolerance=plain(pair.allowance))
        for pair in comparison.pairs
        if not pair.agrees
    ]
