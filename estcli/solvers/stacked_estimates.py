"""The bare estimates of many small problems at once, where they differ only in their numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from estcli.graph.expr import Expr
from estcli.graph.structure import substitute
from estcli.inference.target import Target, is_single
from estcli.inference.unknown import span_of
from estcli.model.model import Model
from estcli.results import Estimate
from estcli.univariate.batch import Batch, make_density
from estcli.univariate.span import Given
from estcli.univariate.stacking import family_of, plain_means, plain_modes, solve_stacked

METHODS = {"map": plain_modes, "ml": plain_modes, "mmse": plain_means}


def curves_of(
    model: Model, commands: Sequence[str], seen: Mapping[str, Expr] | None = None, numbers: Given | None = None
) -> dict[str, Batch]:
    """What each command maximises or integrates. There are none unless the one unknown is a single number.

    A model may stand for many, in which what is `seen` and the laws' parameters are formulas of some `numbers`.
    """
    if not is_single(model.unknowns) or model.latent or model.unknowns[0].is_circular:
        return {}

    def curve(objective: Callable[..., Target]) -> Batch:
        target = objective(model, of_new_data=seen is not None)
        if seen is None:
            return make_density([target.log_value], span_of(target), {})
        return family_of(substitute(target.log_value, seen), span_of(target), numbers or {})

    objectives = {command: Model.log_likelihood if command == "ml" else Model.log_joint for command in commands}
    curves = {objective: curve(objective) for objective in set(objectives.values())}
    return {command: curves[objective] for command, objective in objectives.items()}


def estimates_of(problems: Sequence[dict[str, Batch]]) -> list[dict[str, Estimate]]:
    """Each problem's value and error by command, less those that aren't plain."""
    estimates: list[dict[str, Estimate]] = [{} for _ in problems]
    for command, method in METHODS.items():
        rows = [i for i, curves in enumerate(problems) if command in curves]
        for i, found in zip(rows, solve_stacked([problems[i][command] for i in rows], method), strict=True):
            if np.isfinite(found).all():
                estimates[i][command] = Estimate(*found.tolist())
    return estimates
