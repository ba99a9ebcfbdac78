"""Quadratic forms in normal values, whose transforms are in closed form."""

from __future__ import annotations

import math

import numpy as np

from estcli.detection.laws.base import ROUNDING
from estcli.detection.laws.sums.terms import Terms
from estcli.detection.laws.sums.tilted import Tilted


class Quadratic(Terms):
    """offset + the sum of `counts` copies of each a Z^2 + b Z, for independent standard normal Z.

    Only `b2`, the square of b, matters, and terms with equal a may share it out in any way.
    """

    def __init__(self, a: np.ndarray, b2: np.ndarray, counts: np.ndarray, offset: float) -> None:
        self.a, self.b2, self.counts, self.offset = a, b2, counts, offset
        self.centre, self.spread = offset + float(counts @ a), math.sqrt(counts @ (2 * a**2 + b2))
        self.greatest_tilt = 0.5 / greatest if (greatest := float(a.max())) > 0 else math.inf
        self.count, self.accuracy = float(counts.sum()), 1e-13
        self.resolution = 8 * ROUNDING * (abs(offset) + float(counts @ np.abs(a)) + self.spread)

    def highest(self) -> float:
        a, b2 = self.a, self.b2
        if self.greatest_tilt < math.inf or not ((a < 0) | ((a == 0) & (b2 == 0))).all():
            return math.inf
        return self.offset - float(self.counts[a < 0] @ (b2 / a)[a < 0]) / 4

    def tilted(self, tilt: float) -> Tilted | None:
        return _TiltedQuadratic(self, tilt) if tilt < self.greatest_tilt else None

    def negated(self) -> Terms:
        return Quadratic(-self.a, self.b2, self.counts, -self.offset)


class _TiltedQuadratic(Tilted):
    """Under a tilt each Z is normal again, so the sum is another quadratic form."""

    def __init__(self, form: Quadratic, tilt: float) -> None:
        room = 1 - 2 * tilt * form.a
        self.a, self.b2, self.counts, self.distinct = form.a / room, form.b2 / room**3, form.counts, len(room)
        self.mean = form.offset + float(self.counts @ (self.a + form.b2 * tilt * (1 - tilt * form.a) / room**2))
        self.variance = float(self.counts @ (2 * self.a**2 + self.b2))
        each = np.log1p(-2 * tilt * form.a) / 2 + tilt * self.a + form.b2 * (tilt / room) ** 2 / 2
        self.log_scale = -float(self.counts @ each)

    def _centred(self, z: np.ndarray) -> np.ndarray:
        """log E exp(z (a Z^2 + b Z - a)), summed over the terms."""
        w = -2 * self.a[:, None] * z
        return self.counts @ ((w - np.log1p(w)) / 2 + self.b2[:, None] * z**2 / (2 * (1 + w)))

    def cumulants(self, shifts: np.ndarray) -> np.ndarray:
        return np.where((2 * self.a[:, None] * shifts < 1).all(0), self._centred(shifts), np.inf)

    def transform(self, period: float, size: int, tolerance: float) -> np.ndarray:
        """The same at z = iu, in real arithmetic: NumPy's complex log1p loses the digits of a small argument."""
        u = 2 * np.pi / period * np.arange(size)
        v = -2 * self.a[:, None] * u
        linear = self.b2[:, None] * u**2 / (2 + 2 * v**2)
        log_modulus = self.counts @ (np.log1p(v**2) / -4 - linear)
        return np.exp(log_modulus + 1j * (self.counts @ ((v - np.arctan(v)) / 2 + linear * v)))
