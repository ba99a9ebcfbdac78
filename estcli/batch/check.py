"""`estcli check`: one task, from its path to its verdict."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from estcli.batch.call import Call, Task
from estcli.batch.judge import Subject, compare, judge, verdict_of
from estcli.errors import Failure, Invalid
from estcli.model.scope import plain_number
from estcli.options import Options
from estcli.outcome import Outcome, failed
from estcli.run import Runner
from estcli.spec.overrides import Setting
from estcli.spec.reader import read_document
from estcli.spec.syntax import Node


def check(call: Call, task: Task, runner_of: Callable[[Task], Runner]) -> Outcome:
    try:
        runner = runner_of(task)
    except Invalid as mistake:
        return _check_invalid(call, task, mistake)
    spec = runner.spec
    problem, answers = runner.problem, {name: x for name, x in task.settings.items() if name not in spec.let}
    value_of = plain_number if isinstance(problem, Failure) else partial(problem.expected, names=answers)
    subject = Subject(runner.run, call.options, value_of)
    if call.update:
        from estcli.batch.update import updated

        verdict = updated(spec, subject)
    else:
        verdict = judge(replace(spec, expect=_filled(spec.expect, task.settings)), subject)
    return verdict | {"notes": runner.notes} | ({"title": spec.title} if spec.title else {})


def _filled(node: Node | None, settings: Mapping[str, Setting]) -> Node | None:
    """An `expect` in which a value that is just a column's name is that column's text, such as a decision."""

    def fill(node: Node) -> Node:
        if isinstance(node.value, str):
            text = settings.get(node.value)
            return replace(node, value=text) if isinstance(text, str) else node
        if isinstance(node.value, tuple):
            return replace(node, value=tuple(map(fill, node.value)))
        return replace(node, value={name: replace(x, value=fill(x.value)) for name, x in node.value.items()})

    return fill(node) if node and settings else node


def _check_invalid(call: Call, task: Task, mistake: Invalid) -> Outcome:
    """A spec that can't be read still passes, if its YAML can be and it expects nothing else."""
    try:
        expect = read_document(task.path, call.texts.get(task.path)).keys.get("expect")
        subject = Subject(lambda command, _: failed(task.path, command, mistake), Options())
        comparisons = compare(_filled(expect.value if expect else None, task.settings), subject)
    except Invalid:
        comparisons = []
    return verdict_of(task.path, comparisons) if comparisons else failed(task.path, "check", mistake)
