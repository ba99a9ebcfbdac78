"""How far each estimator errs: at a true value, or on average over the prior.

`preparation` makes the `estimators`, each a function of a batch of data sets, and an `experiment` that holds them with
the law of the data. `exact` integrates or sums their errors where it can. Otherwise a `simulation` draws from a
`proposal`, corrects `rough` errors by solving some draws (`subsampling`), and keeps a `tally`. The proposal and the
rough errors rest on `nodes` around the true value, and on a `summary` of the density. Heavy tails add `outliers`.
`figures` makes the result, and `information` the Cramér-Rao bound.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from estcli.options import Options
from estcli.results import RiskResult
from estcli.solvers.risk.exact import exact_averages
from estcli.solvers.risk.figures import prior_means, risks_of
from estcli.solvers.risk.information import cramer_rao_bounds
from estcli.solvers.risk.preparation import prepare
from estcli.solvers.risk.simulation import simulated_averages

if TYPE_CHECKING:
    from estcli.model.build import Problem


def solve(problem: Problem, options: Options) -> RiskResult:
    """The mean, mean square and variance of estimate minus truth."""
    at, notes = problem.risk.at, list[str]()
    experiment = prepare(problem.model, problem.risk, options, notes)
    averages = exact_averages(experiment) or simulated_averages(experiment)
    centres = prior_means(experiment) if at is None else experiment.layout.split(experiment.truth)
    risks = {
        name: risks_of(name, experiment, averages, centres, notes) if name in experiment.estimators else None
        for name in problem.risk.estimators or experiment.estimators
    }
    crlb = cramer_rao_bounds(experiment, at, notes) if at is not None and options.wants("crlb") else None
    shown = at and {x.name: x.labelled(at[x.name]) for x in experiment.model.unknowns}
    return RiskResult(risks, averages.method, [*notes, *averages.notes], shown, crlb, None if at else centres)
