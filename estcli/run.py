"""Spec and command -> outcome. The one place where an exception becomes a status."""

from __future__ import annotations

import importlib
import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from estcli.errors import BadOption, Failure, NotConverged
from estcli.model.build import Problem, build_problem
from estcli.options import Options
from estcli.outcome import EXIT_CODES, Outcome, blank, failed, failure_in, solved
from estcli.results import Result
from estcli.solvers.presentation import presented
from estcli.spec.syntax import Spec

T = TypeVar("T")
SIDE_BY_SIDE = ("map", "ml", "mmse", "lmmse", "lrt")
BUFFER = 512  # numbers. NumPy copies a broadcast operand whose rows are shorter, which for long rows doubles the time


def attempt(work: Callable[[], T]) -> T | Failure:
    """What the work returns, or why it returned nothing."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            np.setbufsize(BUFFER)  # until the errstate ends
            return work()
    except Exception as fault:
        return as_failure(fault)


def as_failure(fault: Exception) -> Failure:
    """With ESTCLI_DEBUG=1, a fault of estcli's own is raised again instead."""
    if isinstance(fault, Failure):
        return fault
    if isinstance(fault, MemoryError):
        return NotConverged("The machine ran out of memory on this spec.")
    if os.environ.get("ESTCLI_DEBUG") == "1":
        raise fault
    cause = f"{type(fault).__name__}: {str(fault)[:200]}"
    return NotConverged(f"A fault in estcli stopped the work ({cause}). Set ESTCLI_DEBUG=1 to see where.")


class Runner:
    """Runs any number of commands on one spec, whose Problem it builds once. `earlier` ran it with other settings."""

    def __init__(self, spec: Spec, earlier: Runner | None = None) -> None:
        self.spec = spec
        self.results: dict[str, Result | Failure] = {}  # each command's last
        before = earlier.problem if earlier and isinstance(earlier.problem, Problem) else None
        self.problem: Problem | Failure = attempt(lambda: build_problem(spec, before))
        self._as_solved: dict[str, Result | Failure] = {}  # each command's last, with all the unknowns' free entries

    @property
    def notes(self) -> list[str]:
        """What happened in reading the data."""
        return [] if isinstance(self.problem, Failure) else list(self.problem.notes)

    def run(self, command: str, options: Options) -> Outcome:
        file, problem = self.spec.file, self.problem
        if isinstance(problem, Failure):
            return failed(file, command, problem)
        if command == "solve":
            options = replace(options, is_side_by_side=True)
            return combined(file, {name: self.run(name, options) for name in SIDE_BY_SIDE}) | {"notes": self.notes}
        result = attempt(lambda: _solve(command, problem, options))
        self._as_solved[command] = result
        if problem.complex_shapes:
            from estcli.solvers.complex_results import ComplexNames

            result = attempt(partial(ComplexNames(problem.complex_shapes).told, result))
        self.results[command] = presented(problem, result)
        outcome = _outcome(file, command, self.results[command])
        if outcome["status"] != "invalid":
            outcome["notes"] = [*self.notes, *outcome["notes"]]
        return outcome

    def with_explanation(self, outcome: Outcome) -> Outcome:
        from estcli.solvers.explain import explain

        return self._adding(outcome, "explanation", lambda problem: explain(problem, outcome["command"], outcome))

    def with_pictures(self, outcome: Outcome, options: Options) -> Outcome:
        from estcli.solvers.pictures import pictures

        whole = self._whole(outcome)
        return self._adding(outcome, "pictures", lambda problem: pictures(problem, whole["command"], whole, options))

    def _whole(self, outcome: Outcome) -> Outcome:
        """With the estimates as the model has its unknowns."""
        if "results" in outcome:
            return outcome | {"results": {name: self._whole(part) for name, part in outcome["results"].items()}}
        if outcome.keys().isdisjoint(("estimates", "estimators", "crlb")):
            return outcome
        return outcome | _outcome(self.spec.file, outcome["command"], self._as_solved[outcome["command"]])

    def _adding(self, outcome: Outcome, field: str, work: Callable[[Problem], object]) -> Outcome:
        """The result stands even if this addition to it fails."""
        problem = self.problem
        if isinstance(problem, Failure):
            return outcome
        addition = attempt(lambda: work(problem))
        if isinstance(addition, BadOption):
            return failed(self.spec.file, outcome["command"], addition)
        if isinstance(addition, Failure):
            return outcome | {"notes": [*outcome["notes"], f"No {field}: {addition.message}"]}
        return outcome | {field: addition}


def _solve(command: str, problem: Problem, options: Options) -> Result:
    problem.check_likelihood(command)
    result: Result = importlib.import_module(f"estcli.solvers.{command}").solve(problem, options)
    return result


def _outcome(file: str, command: str, result: Result | Failure) -> Outcome:
    return failed(file, command, result) if isinstance(result, Failure) else solved(file, command, result)


def is_fault(outcome: Outcome) -> bool:
    """Whether this is a mistake or a failure to converge, and not merely a command that has nothing to say."""
    return outcome["status"] in ("invalid", "not_converged") and outcome.get("applies", True)


def combined(file: str, results: dict[str, Outcome]) -> Outcome:
    """Several commands side by side: `ok` when one of them answers and none is at fault."""
    answered = [command for command, result in results.items() if result["status"] == "ok"]
    outcome = blank(file, "solve") | {"method": ", ".join(answered) or "none", "results": results}
    deciding = [result for result in results.values() if is_fault(result) or not answered]
    if not deciding:
        return outcome
    worst = max(deciding, key=lambda result: (is_fault(result), EXIT_CODES[result["status"]]))
    return outcome | failure_in(worst)
