"""The bare estimates of many small problems at once, where they differ only in their numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.inference.unknown import span_of
from estcli.model.model import Model
from estcli.results import Estimate
from estcli.univariate.batch import Batch, make_density
from estcli.univariate.stacking import plain_means, plain_modes, solve_stacked

METHODS = {"map": plain_modes, "ml": plain_modes, "mmse": plain_means}


def curves_of(model: Model, commands: Sequence[str]) -> dict[str, Batch]:
    """What each command maximises or integrates. There are none unless the one unknown is a single number."""
    if len(model.unknowns) != 1 or model.unknowns[0].shape:
        return {}
    objectives = {command: Model.log_likelihood if command == "ml" else Model.log_joint for command in commands}
    targets = {objective: objective(model) for objective in set(objectives.values())}
    curves = {objective: make_density([x.log_value], span_of(x), {}) for objective, x in targets.items()}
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
