"""Fitting many small problems at once: the groups, rows or points of one spec, or the like specs of a folder."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from estcli.batch.call import Call
from estcli.errors import Failure
from estcli.inference.target import Target
from estcli.model.build import Problem
from estcli.run import Runner, attempt
from estcli.spec.syntax import Spec

FITS = ("map", "ml")


def fits_asked(call: Call, spec: Spec) -> list[str]:
    """The commands whose maxima are most of the work, and may be found for many problems together."""
    has_several = len(spec.prior) > 1 or any(x.value.size or x.value.per for x in spec.prior.values())
    is_plain = not (spec.latent or spec.joint or spec.hypotheses or spec.start or spec.level or spec.side)
    if not (has_several and is_plain) or call.search or call.update or call.options.level or call.options.side:
        return []
    expected = spec.expect.value if spec.expect and isinstance(spec.expect.value, dict) else {}
    commands = expected.keys() - {"tolerance"} if call.command == "check" else {call.command}
    return sorted(commands) if commands <= set(FITS) else []


def fit_together(call: Call, runners: Sequence[Runner]) -> list[bool]:
    """Leave with each problem the maxima that were found, and say which now have all that they need."""
    from estcli.inference.optimize import maximize_together

    problems = [runner.problem for runner in runners if isinstance(runner.problem, Problem)]
    for command in FITS:
        tried = {x: attempt(partial(_target, x, command)) for x in problems if command in fits_asked(call, x.spec)}
        targets = {problem: target for problem, target in tried.items() if isinstance(target, Target)}
        found = attempt(partial(maximize_together, list(targets.values())))
        for problem, maxima in zip(targets, () if isinstance(found, Failure) else found, strict=False):
            problem.maxima |= {command: maxima} if maxima else {}
    return [
        isinstance(x.problem, Problem) and x.problem.maxima.keys() == set(fits_asked(call, x.spec)) for x in runners
    ]


def _target(problem: Problem, command: str) -> Target:
    return problem.model.log_likelihood() if command == "ml" else problem.model.log_joint()
