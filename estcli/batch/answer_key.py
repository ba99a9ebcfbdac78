"""Passing many small specs at once, as in an answer key whose problems differ only in their numbers.

A spec passes here only if it expects nothing but its one unknown's values, and the batch proves each to be within
tolerance, error and all. Every other spec is then checked on its own, so no verdict depends on its neighbours.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from estcli.batch.expect import keys_in
from estcli.batch.judge import Subject, compare, verdict_of
from estcli.errors import Failure
from estcli.model.build import Problem, build_problem
from estcli.options import Options
from estcli.outcome import Outcome, blank
from estcli.results import Estimate
from estcli.run import attempt
from estcli.solvers.stacked_estimates import METHODS, curves_of, estimates_of
from estcli.spec.reader import read_spec
from estcli.univariate.batch import Batch

LARGEST_SPEC = 10_000  # bytes


class Candidate(NamedTuple):
    problem: Problem
    curves: dict[str, Batch]


def passes_among(paths: Sequence[str]) -> list[Outcome | None]:
    """The verdict on each spec that passes, and None for each that has yet to be checked."""
    read = {i: attempt(partial(_candidate, path)) for i, path in enumerate(paths)}
    candidates = {i: candidate for i, candidate in read.items() if isinstance(candidate, Candidate)}
    found = attempt(lambda: estimates_of([candidate.curves for candidate in candidates.values()]))
    verdicts: list[Outcome | None] = [None] * len(paths)
    if isinstance(found, Failure):
        return verdicts
    for (i, candidate), estimates in zip(candidates.items(), found, strict=True):
        if estimates.keys() == candidate.curves.keys():
            verdict = attempt(partial(_pass, candidate.problem, estimates))
            verdicts[i] = None if isinstance(verdict, Failure) else verdict
    return verdicts


def _candidate(path: str) -> Candidate | None:
    if not os.path.isfile(path) or os.path.getsize(path) > LARGEST_SPEC:
        return None
    spec = read_spec(path)
    if spec.expect is None or not isinstance(spec.expect.value, dict) or spec.data.files or spec.derived:
        return None
    if spec.predict or not spec.likelihood:
        return None
    commands = [name for name in spec.expect.value if name != "tolerance"]
    plain_keys = {*METHODS, *spec.prior, "value", "tolerance", "rel", "abs"}
    if len(spec.prior) != 1 or not set(commands) <= METHODS.keys() or not set(keys_in(spec.expect)) <= plain_keys:
        return None
    problem = build_problem(spec)
    _ = problem.level  # a mistake in it makes the spec invalid
    curves = curves_of(problem.model, commands)
    return Candidate(problem, curves) if curves else None


def _pass(problem: Problem, estimates: dict[str, Estimate]) -> Outcome | None:
    spec = problem.spec
    (name,) = spec.prior

    def run(command: str, _: Options) -> Outcome:
        return blank(spec.file, command) | {"estimates": {name: {"value": estimates[command].value}}}

    comparisons = compare(spec.expect, Subject(run, Options(), partial(problem.expected, names={})))
    for comparison in comparisons:
        error = 4 * estimates[comparison.entry.name].error  # this batch's error, and that of the spec on its own
        for pair in comparison.pairs:
            if pair.allowance is None or not abs(pair.result - pair.expected) + error <= pair.allowance:
                return None
    return (
        verdict_of(spec.file, comparisons)
        | {"notes": list(problem.notes)}
        | ({"title": spec.title} if spec.title else {})
    )
