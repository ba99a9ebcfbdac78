"""Information criteria: Akaike's (1974) and Schwarz's (1978), which charge a fit for each value that it was free in."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.detection.laws.base import Seen
from estcli.detection.rules import Rule
from estcli.model.model import Model
from estcli.results import Criteria, LrtResult


def with_scores(result: LrtResult, rule: Rule, models: Sequence[Model], seen: Sequence[Seen] | None) -> LrtResult:
    """Under `aic` or `bic`, each hypothesis's scores at the observation. `seen` are the greatest log likelihoods."""
    if rule.penalties is None or seen is None:
        return result
    logs, errors = np.array(seen).T
    aic, bic = ([2 * model.penalty(name) for model in models] - 2 * logs for name in ("aic", "bic"))
    weights = np.exp(logs - rule.penalties - np.logaddexp.reduce(logs - rule.penalties))
    weight_errors = weights * (errors + weights @ errors)
    notes = [*result.notes]
    if rule.priors is not None:
        notes.append(f"`{rule.name}` doesn't use the hypotheses' probabilities. `rule: map` does.")
    return result._replace(
        scores=rule.by_name(map(Criteria, logs, aic, bic, weights)),
        error={
            **(result.error or {}),
            "scores": rule.by_name(map(Criteria, errors, 2 * errors, 2 * errors, weight_errors)),
        },
        notes=notes,
    )
