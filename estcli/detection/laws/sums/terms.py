"""What the law of a sum asks of its terms."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from estcli.detection.laws.sums.tilted import Tilted


class Terms(ABC):
    """Some terms of a sum. All but the first three fields are of their total, given that it is finite."""

    log_finite: float = 0.0  # the chance that every term is finite
    log_plus: float = -math.inf  # the expected numbers of terms that are +inf and -inf
    log_minus: float = -math.inf
    has_atoms: bool = False
    centre: float
    spread: float
    count: float
    resolution: float
    accuracy: float
    greatest_tilt: float = math.inf  # where the transform ends, if that is known

    @abstractmethod
    def highest(self) -> float:
        """The greatest value."""

    def log_at_highest(self) -> float:
        return -math.inf

    def log_left_out(self) -> float:
        """A bound on the expected number of terms that lie too deep in the upper tail to be kept."""
        return -math.inf

    @abstractmethod
    def tilted(self, tilt: float) -> Tilted | None:
        """None where the tilted law has no finite total."""

    @abstractmethod
    def negated(self) -> Terms: ...

    def clipped(self, radius: float) -> Terms:
        """The terms, with a value counted as infinite if it is farther than this from its law's centre."""
        return self


def spread_of(terms: Sequence[Terms]) -> float:
    """That of their sum. Where nearly all its mass is one atom, it is a length in keeping with the rounding."""
    spread, resolution = math.hypot(*(part.spread for part in terms)), sum(part.resolution for part in terms)
    return spread if spread > 1e3 * resolution else 1e12 * resolution or 1.0
