"""With discrete data of few enough outcomes, every one is scored, and the error rates are exact sums."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estcli.model.model import Model
from estcli.solvers.lrt.composite.scorer import RESOLUTION, Scorer
from estcli.solvers.lrt.composite.scores import Data, log_ratios
from estcli.solvers.lrt.exact.outcomes import Outcomes, list_outcomes, outcomes_detector
from estcli.solvers.lrt.law import Detector

MOST_FITS, MOST_INTEGRALS = 40_000, 12_000
MARGIN = 16  # the outcomes left out are this much less likely than the tails, in log probability
ACCURACY = 1e-8  # of a score


def evidence_outcomes(scorer: Scorer) -> Outcomes | None:
    """With their masses averaged over each hypothesis's prior."""
    scores = [replace(own, options=replace(own.options, tolerance=ACCURACY)) for own in scorer.scores]

    def log_masses(data: Data) -> np.ndarray:
        return Scorer(scores).in_full(data)

    found = list_outcomes([own.model for own in scores], MOST_INTEGRALS, log_masses)
    return found and found._replace(accuracy=ACCURACY)


def listed_detector(scorer: Scorer, null: Model | None, levels: Sequence[float]) -> Detector | None:
    """A generalised test has a `null` at its fit. No tail of interest is much below exp(-level)."""
    if null is None:
        outcomes = evidence_outcomes(scorer)
        return outcomes and outcomes_detector(outcomes, log_ratios(*outcomes.log_masses), RESOLUTION)
    if (outcomes := list_outcomes([null])) is None:
        return None
    log_allowed = -max(levels) - MARGIN
    outcomes = outcomes.without_rarest(log_allowed)
    if outcomes.log_masses.size > MOST_FITS or outcomes.log_missing > log_allowed + MARGIN / 2:
        return None
    return outcomes_detector(outcomes, log_ratios(*scorer.in_full(outcomes.values)), RESOLUTION)
