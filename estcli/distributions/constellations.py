"""The equally likely symbols of a digital modulation, with a mean power of 1.

Symbol k carries the bits of k. They are Gray coded, so that the nearest symbols differ in one bit (Proakis and Salehi,
"Digital Communications", 2008, section 3.2).
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from estcli.distributions.base import Distribution, row
from estcli.distributions.complex_laws import ComplexFamily
from estcli.distributions.family import Family
from estcli.distributions.parameters import Domain, parameter
from estcli.distributions.support import ROUNDING, ZERO, Support
from estcli.errors import Invalid
from estcli.graph.arithmetic import guard, log, sqrt, square
from estcli.graph.arrays import sum_last
from estcli.graph.expr import Array, Expr, Shape, constant
from estcli.graph.pairs import split

MOST_SYMBOLS = 4096
ORDERS = [2**bits for bits in range(1, MOST_SYMBOLS.bit_length())]
POWER_OF_2 = Domain(f"a power of 2, from 2 to {MOST_SYMBOLS}", 2, MOST_SYMBOLS, is_whole=True)
POWER_OF_4 = Domain(f"a power of 4, from 4 to {MOST_SYMBOLS}", 4, MOST_SYMBOLS, is_whole=True)


def gray_coded(points: np.ndarray) -> np.ndarray:
    """Points that lie in a row, put in the order of their bits: the i-th has those of i xor (i >> 1)."""
    places = np.arange(len(points))
    return points[np.argsort(places ^ (places >> 1))]


def levels(count: int) -> np.ndarray:
    """Evenly spaced about 0 and rising, with a mean square of 1."""
    return np.arange(1 - count, count, 2) * math.sqrt(3 / (count**2 - 1))


class Modulation(Family):
    m: Expr
    orders = ORDERS

    @property
    def count(self) -> int:
        return int(self.m.value)

    def check_arguments(self) -> None:
        super().check_arguments()
        if self.m.names or self.m.shape or self.m.value not in self.orders:
            words = self.parameters["m"].spellings["m"].domain.words
            raise Invalid(f"`m` of `{self.name}` must be one fixed number: {words}.")


class Pam(Modulation):
    """One of m evenly spaced real levels, with a mean power of 1. Their Gray code rises from the lowest."""

    name, support_text, density_text = "pam", "y = (2*k + 1 - m)*sqrt(3/(m^2 - 1)), k < m", "1/m"
    m: Expr = parameter(m=POWER_OF_2)

    @property
    def support(self) -> Support:
        half_step = sqrt(3 / (square(self.m) - 1))
        top = (self.m - 1) * half_step
        return Support(-top, top, 2 * half_step, -top)

    def log_inside(self, y: Expr) -> Expr:
        return -log(self.m)

    def moments(self) -> tuple[Expr, Expr]:
        return ZERO, constant(1)

    def sample(self, rng: np.random.Generator, size: Shape, **values: Array) -> Array:
        return rng.choice(levels(self.count), size)

    def constellation(self) -> np.ndarray:
        return gray_coded(levels(self.count))


class ComplexModulation(Modulation, ComplexFamily):
    density_text = "1/m"
    offset, gain = 0j, 1 + 0j

    @abstractmethod
    def points(self) -> np.ndarray:
        """In the order of their bits."""

    def placed(self, offset: Expr, scale: Expr) -> Distribution:
        if any(x.names or x.shape or not np.isfinite(x.value) for x in (offset, scale)) or scale.value == 0:
            raise Invalid(
                f"`{self.name}` can be shifted and scaled only by fixed numbers, and not scaled by 0."
                f" Give the symbol a name of its own, as in `x: {self.name}({self.count})`, and use that."
            )
        law = type(self)(m=self.m)
        law.offset, law.gain = complex(offset.value), complex(scale.value)
        return law

    def in_pairs(self) -> Distribution:
        return Points(split(self.offset + self.gain * self.points()))


class Psk(ComplexModulation):
    """One of m evenly spaced points on the unit circle. Their Gray code runs anticlockwise from 1."""

    name, support_text = "psk", "y = exp(2j*pi*k/m), k < m"
    m: Expr = parameter(m=POWER_OF_2)

    def points(self) -> np.ndarray:
        return gray_coded(np.exp(2j * np.pi * np.arange(self.count) / self.count))


class Qam(ComplexModulation):
    """One of m points on a square grid, with a mean power of 1. The first half of the bits give the column, from the
    left, and the rest the row, from the top, each in Gray code."""

    name, support_text, orders = "qam", "y = (a + 1j*b)/sqrt(2), for a, b in pam(sqrt(m))", ORDERS[1::2]
    m: Expr = parameter(m=POWER_OF_4)

    def points(self) -> np.ndarray:
        side = gray_coded(levels(math.isqrt(self.count))) / math.sqrt(2)
        return np.ravel(side[:, None] - 1j * side)


class Points(Distribution):
    """Equally likely points[symbol, part] of the plane. Its support lists the values that either part may take."""

    event_shape = (2,)

    def __init__(self, points: np.ndarray) -> None:
        # Parts that differ only by rounding are made equal, or two pairs of listed values would be the same point.
        self.slack = 4 * ROUNDING * np.abs(points).max()
        points = np.where(np.abs(points) < self.slack, 0, points)
        parts = np.sort(points, axis=None)
        self.parts = parts[np.diff(parts, prepend=-np.inf) > 2 * self.slack]
        self.points = self.parts[np.searchsorted(self.parts, points, "right") - 1]

    @property
    def shape(self) -> Shape:
        return self.event_shape

    @property
    def support(self) -> Support:
        return Support(constant(self.parts[0]), constant(self.parts[-1]), values=tuple(map(constant, self.parts)))

    def log_density(self, y: Expr) -> Expr:
        return self.log_allowed(y) - math.log(len(self.points))

    def log_allowed(self, y: Expr) -> Expr:
        return guard(0, sum_last(sum_last(square(row(y) - self.points)) <= self.slack**2) - 0.5)

    def mean(self) -> Expr:
        centre = self.points.mean(0)
        return constant(np.where(np.abs(centre) < self.slack, 0, centre))

    def variance(self) -> Expr:
        return constant(np.cov(self.points.T, bias=True))

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        return rng.choice(self.points, (count, *shape[:-1]))

    def constellation(self) -> np.ndarray:
        return self.points
