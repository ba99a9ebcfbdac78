"""The Cramér-Rao bound at the true values: the least variance of an unbiased estimator. No estimator is run."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from estcli.errors import Inapplicable
from estcli.options import Options
from estcli.results import CrlbResult
from estcli.solvers.risk.experiment import Experiment
from estcli.solvers.risk.information import cramer_rao

if TYPE_CHECKING:
    from estcli.model.build import Problem


def solve(problem: Problem, options: Options) -> CrlbResult:
    model, risk = problem.model, problem.risk
    if risk.at is None:
        name = model.unknowns[0].name
        raise Inapplicable(
            f"The bound depends on the true values. Give them, as in `risk: {{at: {{{name}: 1}}}}` or --at {name}=1.",
            risk.location,
        )
    experiment = Experiment(model, replace(risk, estimators=None))
    quantities = {x.name: x.symbol for x in model.unknowns} | dict(model.derived)
    return cramer_rao(experiment, quantities, options)
