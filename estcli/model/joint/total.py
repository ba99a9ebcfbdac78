"""The rule that a joint density or table totals 1."""

from __future__ import annotations

import math

from estcli.errors import Invalid, Location

TOTAL_TOLERANCE = 1e-6


def checked_total(total: float, normalize: bool, place: Location, error: float = 0.0) -> float:
    if not 0 < total < math.inf:
        raise Invalid(f"The joint distribution totals {total:g}, so it can't be made to total 1.", place)
    if not normalize and abs(total - 1) > TOTAL_TOLERANCE + error:
        raise Invalid(f"The joint distribution totals {total:.7g}, not 1. Correct it, or add `normalize: true`.", place)
    return 1.0 if abs(total - 1) <= error else total
