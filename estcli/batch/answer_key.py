"""Passing many small specs at once, as in an answer key whose problems differ only in their numbers.

A spec passes here only if it expects nothing but its one unknown's values, and the batch proves each to be within
tolerance, error and all. Every other spec is then checked on its own, so no verdict depends on its neighbours.
Specs with one `Template` are built once. Any others are each built, and those of one formula are solved together.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from estcli.batch.expect import keys_in
from estcli.batch.judge import Subject, compare, verdict_of
from estcli.batch.numbers import ValueOf
from estcli.batch.templates import Template, alike
from estcli.errors import Failure, Invalid
from estcli.model.build import build_problem
from estcli.options import Options
from estcli.outcome import Outcome, blank
from estcli.results import Estimate
from estcli.run import attempt
from estcli.solvers.stacked_estimates import METHODS, curves_of, estimates_of
from estcli.spec.reader import parse_spec
from estcli.spec.syntax import Spec
from estcli.spec.text import read_spec_text
from estcli.univariate.batch import Batch

LARGEST_SPEC = 10_000  # bytes


class Candidate(NamedTuple):
    spec: Spec  # its own, or its template's
    curves: dict[str, Batch]
    value_of: ValueOf
    title: str | None
    notes: Sequence[str] = ()


def passes_among(paths: Sequence[str]) -> list[Outcome | None]:
    """The verdict on each spec that passes, and None for each that has yet to be checked."""
    candidates = _candidates(paths)
    found = attempt(lambda: estimates_of([candidate.curves for candidate in candidates.values()]))
    verdicts: list[Outcome | None] = [None] * len(paths)
    if isinstance(found, Failure):
        return verdicts
    for (i, candidate), estimates in zip(candidates.items(), found, strict=True):
        if estimates.keys() == candidate.curves.keys():
            verdict = attempt(partial(_pass, paths[i], candidate, estimates))
            verdicts[i] = None if isinstance(verdict, Failure) else verdict
    return verdicts


def _candidates(paths: Sequence[str]) -> dict[int, Candidate]:
    texts, found = dict(_small_texts(paths)), dict[int, Candidate | Failure | None]()
    for rows in alike(texts):
        together = attempt(partial(_of_template, paths[rows[0]], [texts[i] for i in rows]))
        found |= () if isinstance(together, Failure) else zip(rows, together, strict=True)
    found |= {i: attempt(partial(_on_its_own, paths[i], text)) for i, text in texts.items() if i not in found}
    return {i: candidate for i, candidate in found.items() if isinstance(candidate, Candidate)}


def _small_texts(paths: Sequence[str]) -> Iterator[tuple[int, str]]:
    for i, path in enumerate(paths):
        with suppress(Invalid, OSError):
            if os.path.isfile(path) and os.path.getsize(path) <= LARGEST_SPEC:
                yield i, read_spec_text(path)


def _commands(spec: Spec) -> list[str]:
    """Those that it expects, or none if it is no candidate."""
    if spec.expect is None or not isinstance(spec.expect.value, dict) or len(spec.prior) != 1 or not spec.likelihood:
        return []
    commands = [name for name in spec.expect.value if name != "tolerance"]
    plain_keys = {*METHODS, *spec.prior, "value", "tolerance", "rel", "abs"}
    is_plain = set(commands) <= METHODS.keys() and set(keys_in(spec.expect)) <= plain_keys
    return commands if is_plain and not (spec.data.files or spec.derived or spec.predict) else []


def _of_template(path: str, texts: Sequence[str]) -> Sequence[Candidate | None]:
    if not (commands := _commands(parse_spec(texts[0], path))):
        return [None] * len(texts)
    template = Template(path, texts)
    curves = curves_of(template.model, commands, template.seen, template.numbers)

    def candidate(row: int) -> Candidate:
        own = {command: batch.problem(row if batch.count > 1 else 0) for command, batch in curves.items()}
        return Candidate(template.spec, own, partial(template.expected, row), template.title(row))

    return [candidate(row) if curves else None for row in range(len(texts))]


def _on_its_own(path: str, text: str) -> Candidate | None:
    spec = parse_spec(text, path)
    if not (commands := _commands(spec)):
        return None
    problem = build_problem(spec)
    curves = curves_of(problem.model, commands)
    return Candidate(spec, curves, partial(problem.expected, names={}), spec.title, problem.notes) if curves else None


def _pass(path: str, candidate: Candidate, estimates: Mapping[str, Estimate]) -> Outcome | None:
    (name,) = candidate.spec.prior

    def run(command: str, _: Options) -> Outcome:
        return blank(path, command) | {"estimates": {name: {"value": estimates[command].value}}}

    comparisons = compare(candidate.spec.expect, Subject(run, Options(), candidate.value_of))
    for comparison in comparisons:
        error = 4 * estimates[comparison.entry.name].error  # this batch's error, and that of the spec on its own
        for pair in comparison.pairs:
            if pair.allowance is None or not abs(pair.result - pair.expected) + error <= pair.allowance:
                return None
    title = {"title": candidate.title} if candidate.title else {}
    return verdict_of(path, comparisons) | {"notes": list(candidate.notes)} | title
