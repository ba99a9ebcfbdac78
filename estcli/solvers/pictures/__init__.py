"""The pictures that go with a result, as numbers: `report.plots` draws them.

`fits` shows a `fitted` model over its data, as a `regression` on `covariates` or as `samples` of one law. `profiles`
and `posteriors` show what is known of each estimate, `decisions` a test, and `tabulated` what a result already holds.
`tracks` follow a sequence over its steps. `axes` chooses the values at which densities are shown.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from estcli.errors import Inapplicable, NotConverged
from estcli.inference.target import is_single
from estcli.options import Options
from estcli.outcome import Outcome, has_results
from estcli.picture import Picture
from estcli.solvers.pictures.decisions import decision_pictures
from estcli.solvers.pictures.fits import fit_pictures
from estcli.solvers.pictures.fitted import Fitted
from estcli.solvers.pictures.posteriors import posterior_pictures, quantity_pictures
from estcli.solvers.pictures.profiles import profile_pictures
from estcli.solvers.pictures.tabulated import bound_pictures, linear_pictures, risk_pictures
from estcli.solvers.presentation import with_labels

if TYPE_CHECKING:
    from estcli.model.build import Problem


def pictures(problem: Problem, command: str, outcome: Outcome, options: Options) -> list[Picture]:
    if command == "derive":
        from estcli.solvers.derive.pictures import estimator_pictures

        return estimator_pictures(problem, outcome, options)
    results = outcome["results"] if command == "solve" else {command: outcome}
    results = {name: result for name, result in results.items() if has_results(result)}
    estimates = {name: result["estimates"] for name, result in results.items() if "estimates" in result}
    found: list[Picture] = []
    if fitted := next((name for name in ("ml", "mmse", "map") if name in estimates), None):
        fits = {
            name: Fitted(problem, problem.model, problem.scope(), name, results[name], options) for name in estimates
        }
        found, shown = _tracks(fits.get("mmse") or fits.get("map") or fits[fitted])
        is_filtered = problem.spec.filtered and "mmse" in fits  # the other pictures draw whole paths
        found += [] if is_filtered else fit_pictures(fits[fitted], shown)
        found += profile_pictures(fits["ml"]) if list(estimates) == ["ml"] else []
        if list(estimates) != ["ml"] or (not found and is_single(problem.model.unknowns)):
            found += posterior_pictures(problem.model, estimates, options)
        if "mmse" in fits and not is_filtered:
            with suppress(NotConverged):  # a posterior that gives no draws
                found += quantity_pictures(fits["mmse"])
    elif estimates and not problem.moments and problem.model.steps:
        found, _ = _tracks(Fitted(problem, problem.model, problem.scope(), "lmmse", results["lmmse"], options))
    elif estimates:
        found += linear_pictures(problem, results["lmmse"])
    if "lrt" in results:
        found += decision_pictures(problem, results["lrt"], options)
    if "risk" in results:
        found += risk_pictures(results["risk"], problem.model.shows)
    if "crlb" in results:
        found += bound_pictures(results["crlb"])
    if not found:
        raise Inapplicable("this result has nothing to draw.")
    named = partial(with_labels, problem)
    found = [x._replace(title=named(x.title), x_label=named(x.x_label), y_label=named(x.y_label)) for x in found]
    if problem.complex_shapes:
        from estcli.solvers.complex_results import ComplexNames

        return list(map(ComplexNames(problem.complex_shapes).picture, found))
    return found


def _tracks(fit: Fitted) -> tuple[list[Picture], set[str]]:
    """With the observed variables that they show."""
    if not fit.model.steps:
        return [], set()
    from estcli.solvers.pictures.tracks import Tracks

    tracks = Tracks(fit)
    return tracks.pictures, tracks.shown
