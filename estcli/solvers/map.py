"""The maximum a posteriori estimate."""

from __future__ import annotations

from estcli.model.build import Problem
from estcli.options import Options
from estcli.results import MapResult
from estcli.solvers.mode import fields_at, mode_of, plugged_in


def solve(problem: Problem, options: Options) -> MapResult:
    """The argmax of f(y | x) f(x), over all the unknowns together, in the variables as written."""
    predictions = plugged_in(problem)
    model = predictions.model if predictions else problem.model
    maxima = problem.maxima.get("map") or mode_of(model, model.log_joint())
    fields = fields_at(maxima, model, options)
    if problem.spec.filtered:
        fields["notes"] = [*fields["notes"], "`filtered` acts on `mmse` and `lmmse`. This path uses all the readings."]
    return MapResult(**predictions.completed(fields, maxima.points[0], options) if predictions else fields)
