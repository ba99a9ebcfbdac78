"""`estcli check`: one spec, from its path to its verdict."""

from __future__ import annotations

from estcli.batch.judge import Subject, compare, judge, verdict_of
from estcli.errors import Failure, Invalid
from estcli.model.loading import load_spec
from estcli.model.scope import plain_number
from estcli.options import Options
from estcli.outcome import Outcome, failed
from estcli.run import Runner
from estcli.spec.reader import read_document


def check(path: str, options: Options, update: bool = False) -> Outcome:
    try:
        spec = load_spec(path)
    except Invalid as mistake:
        return _check_invalid(path, mistake)
    runner = Runner(spec)
    value_of = plain_number if isinstance(runner.problem, Failure) else runner.problem.number
    subject = Subject(runner.run, options, value_of)
    if update:
        from estcli.batch.update import updated

        verdict = updated(spec, subject)
    else:
        verdict = judge(spec, subject)
    return verdict | {"notes": runner.notes} | ({"title": spec.title} if spec.title else {})


def _check_invalid(path: str, mistake: Invalid) -> Outcome:
    """A spec that can't be read still passes, if its YAML can be and it expects nothing else."""
    try:
        expect = read_document(path).keys.get("expect")
        subject = Subject(lambda command, _: failed(path, command, mistake), Options())
        comparisons = compare(expect.value if expect else None, subject)
    except Invalid:
        comparisons = []
    return verdict_of(path, comparisons) if comparisons else failed(path, "check", mistake)
