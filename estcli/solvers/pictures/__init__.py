"""The pictures that go with a result, as numbers: `report.plots` draws them.

`posteriors` and `fits` serve the estimators, `decisions` a test, and `tabulated` what a result already holds. `axes`
chooses the values at which densities are shown.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from estcli.errors import Inapplicable
from estcli.options import Options
from estcli.outcome import Outcome, has_results
from estcli.picture import Picture
from estcli.solvers.pictures.decisions import decision_pictures
from estcli.solvers.pictures.fits import MIN_HISTOGRAM, fit_pictures
from estcli.solvers.pictures.posteriors import posterior_pictures
from estcli.solvers.pictures.tabulated import bound_pictures, linear_pictures, risk_pictures

if TYPE_CHECKING:
    from estcli.model.build import Problem


def pictures(problem: Problem, command: str, outcome: Outcome, options: Options) -> list[Picture]:
    if command == "derive":
        from estcli.solvers.derive.pictures import estimator_pictures

        return estimator_pictures(problem, outcome, options)
    results = outcome["results"] if command == "solve" else {command: outcome}
    results = {name: result for name, result in results.items() if has_results(result)}
    estimates = {name: result["estimates"] for name, result in results.items() if "estimates" in result}
    found = []
    if fitted := [name for name in estimates if name != "lmmse"]:
        point = {name: fields.get("value") for name, fields in estimates[fitted[0]].items()}
        if problem.model.draw_count > MIN_HISTOGRAM or any(y.distribution.shape for y in problem.model.observed):
            found += fit_pictures(problem, problem.model, fitted[0].upper(), point)
        found += posterior_pictures(problem.model, estimates, options)
    elif estimates:
        found += linear_pictures(problem, results["lmmse"])
    if "lrt" in results:
        found += decision_pictures(problem, results["lrt"], options)
    if "risk" in results:
        found += risk_pictures(results["risk"])
    if "crlb" in results:
        found += bound_pictures(results["crlb"])
    if not found:
        raise Inapplicable("this result has nothing to draw.")
    if problem.complex_shapes:
        from estcli.solvers.complex_results import ComplexNames

        return list(map(ComplexNames(problem.complex_shapes).picture, found))
    return found
