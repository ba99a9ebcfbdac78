"""The maximum a posteriori estimate."""

from __future__ import annotations

from estcli.model.build import Problem
from estcli.options import Options
from estcli.results import MapResult
from estcli.solvers.mode import fields_at, mode_of


def solve(problem: Problem, options: Options) -> MapResult:
    """The argmax of f(y | x) f(x), over all the unknowns together, in the variables as written."""
    model = problem.model
    return MapResult(**fields_at(mode_of(model, model.log_joint()), model, options))
