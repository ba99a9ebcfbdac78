"""Other values of the unknowns, beside the true one: data are drawn at them, and rough estimates are read off them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import guarded
from estcli.graph.arrays import sum_to
from estcli.graph.expr import constant
from estcli.graph.program import Program
from estcli.inference.space import Layout
from estcli.inference.target import support_box
from estcli.model.model import Model
from estcli.numerics.adaptive import finite

# Distances are in typical errors.
NEAR = {1: (41, 60.0), 2: (89, 8.0)}  # by the number of unknown values: how many near nodes, and how far they reach
NEAR_PER_UNKNOWN, RADIUS, MAX_UNKNOWNS = 12, 3.0, 12  # where there are more
MAX_FAR, FAR_SPACING, NARROW = 192, 0.4, 5  # the near nodes are enough for a range that is narrow
LOG_FACTORS = -5, 15  # the least and greatest by which a scale moves
IRRATIONALS = 0.5 + np.sqrt([1.25, 2, 3, 7, 11, 13, 17, 19, 23, 29, 31])  # the golden ratio first


class Places(NamedTuple):
    """The nodes around each true value, or around one for all. The first node is the true value itself."""

    values: np.ndarray  # [draw, node, entry]
    log_prior: np.ndarray  # -inf too where the data's law is illegal
    volumes: np.ndarray  # for a quadrature over the near nodes, or over the far ones; 0 outside the prior


class Nodes:
    """The near ones are the truth plus sinh(t) typical errors, for evenly spread t. A scale moves by factors instead.

    The far ones are spread over each bounded unknown's whole range, where a rival peak may lie.
    """

    def __init__(
        self, model: Model, rng: np.random.Generator, truth: np.ndarray, errors: np.ndarray, most: int
    ) -> None:
        """From some true values and an estimator's errors there. Neither kind has many more than `most`."""
        self.layout = Layout([x.symbol for x in model.unknowns])
        self._low, self._high = map(self.layout.pack, support_box(model.unknowns))
        self._supports = [x.distribution.support for x in model.unknowns for _ in range(x.symbol.size)]
        self._simplexes = simplexes(model)
        self._is_discrete = np.array([own.is_discrete for own in self._supports])
        self._is_scale = (self._low >= 0) & np.isinf(self._high) & ~self._is_discrete & (truth > 0).all(axis=0)

        most = most if self.layout.size <= MAX_UNKNOWNS else 0
        axes = self._axes(truth, errors)
        widths = (self._high - self._low) / np.linalg.norm(axes, axis=0)
        self._offsets, self._stretch = _near(axes, widths.max(), most)
        self._offsets[:, self._is_discrete] = np.round(self._offsets[:, self._is_discrete])
        self._offsets[:, self._is_scale] = np.clip(self._offsets[:, self._is_scale], *LOG_FACTORS)
        most = min(3 * most, MAX_FAR)
        lines = {i: line for i, width in enumerate(widths) if (line := self._line(i, width, most)) is not None}
        if self.layout.size == 1 and model.has_proper_prior and np.isinf(widths[0]) and not lines:
            draws = self.layout.pack(model.simulate(rng, 1000, data=False))  # a prior may have narrow peaks of its own
            lines[0] = np.quantile(draws, _evenly(most // 8, 1)[:, 0], method="nearest")
        self._far, self._far_volumes = self._spread(lines, most)
        self.spread = {name for name, own in self.layout.split(self._far).items() if not np.isnan(own).all()}
        self.near, self.far = slice(len(self._offsets)), slice(len(self._offsets), None)

        names = {x.name for x in model.unknowns}
        conditions = [own for y in model.observed for own in y.distribution.conditions() if own.margin.names <= names]
        terms = [guarded(constant(0), conditions), *(x.distribution.log_mass(x.symbol) for x in model.unknowns)]
        self._log_prior = Program(sum((sum_to(x, ()) for x in terms), constant(0)), over=self.layout.symbols)

    @property
    def count(self) -> int:
        return len(self._offsets) + len(self._far)

    def drop_far(self) -> None:
        self._far, self._far_volumes, self.spread = self._far[:0], self._far_volumes[:0], set()

    def _axes(self, truth: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """A square root of the errors' mean square, with the outliers pulled in. A table's values have no near ones."""
        errors = finite(errors) * [own.values is None for own in self._supports]
        errors = np.where(self._is_scale, np.log(np.fmax(1 + errors / truth, 0.1)), errors)
        typical = np.clip(errors, *np.quantile(errors, [0.05, 0.95], axis=0))
        return np.linalg.qr(typical, mode="r") / len(errors) ** 0.5

    def _spread(self, lines: dict[int, np.ndarray], most: int) -> tuple[np.ndarray, np.ndarray]:
        """The far nodes, with these values for some entries and NaN for those that stay at the truth, and volumes."""
        sizes = [len(line) for line in lines.values()]
        count = min(math.prod(sizes), most) if lines else 0
        far, volumes = np.full((count, self.layout.size), np.nan), np.ones(count)
        grid = (_evenly(count, len(lines)) * sizes).T.astype(int)
        if count == math.prod(sizes):
            grid = np.indices(sizes).reshape(len(lines), count)
        for (entry, line), places in zip(lines.items(), grid, strict=True):
            far[:, entry] = line[places]
            volumes *= 1 if self._supports[entry].values or len(line) < 2 else np.abs(np.gradient(line)[places])
        return far, volumes

    def _line(self, entry: int, width: float, most: int) -> np.ndarray | None:
        """Values across an entry's range, if it is bounded. They are closest at its ends, where peaks are narrow."""
        support, low, high = self._supports[entry], self._low[entry], self._high[entry]
        if table := support.listed(most):
            return np.array(table)
        if not NARROW < width < np.inf:
            return None
        line = low + (high - low) * np.sin(np.pi / 2 * _evenly(int(min(width / FAR_SPACING, most)), 1)[:, 0]) ** 2
        return np.round(line) if support.is_discrete else line

    def around(self, truth: np.ndarray) -> Places:
        values, is_inside = np.empty((self.layout.size, len(truth), self.count)), True
        for entry, own in enumerate(values):
            true, offsets, far = truth[:, entry, None], self._offsets[:, entry], self._far[:, entry]
            low, high = self._low[entry], self._high[entry]
            own[:, self.near] = true + (true * np.expm1(offsets) if self._is_scale[entry] else offsets)
            own[:, self.far] = np.where(np.isnan(far), true, far)
            is_inside &= (low <= own) & (own <= high)
            np.clip(own[:, 1:], low, high, out=own[:, 1:])
        values = np.moveaxis(values, 0, 2)
        for entries in self._simplexes:
            values[:, 1:, entries] /= values[:, 1:, entries].sum(axis=2, keepdims=True)
        log_prior = np.fmax(self._log_prior(self.layout.split(values))[0], -np.inf)
        volumes = np.append(self._stretch * np.exp(self._offsets @ self._is_scale), self._far_volumes)
        return Places(values, log_prior, volumes * (is_inside & np.isfinite(log_prior)))


def simplexes(model: Model) -> list[np.ndarray]:
    """The places, among all the unknown numbers, of each group that adds up to 1."""
    layout = Layout([x.symbol for x in model.unknowns])
    places = layout.split(np.arange(layout.size))
    groups = [places[x.name].reshape(-1, x.shape[-1]) for x in model.unknowns if x.distribution.support.is_simplex]
    return [entries for own in groups for entries in own]


def _near(axes: np.ndarray, width: float, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Offsets, the first of them 0, and the volume for which each stands. Fewer nodes reach less far."""
    size = axes.shape[1]
    usual, reach = NEAR.get(size, (NEAR_PER_UNKNOWN * size + 1, RADIUS / size**0.5))
    count = min(usual, most | 1) if axes.any() else 1
    reach = max(np.fmin(reach ** ((count / usual) ** (0.5 / size)), width), min(2, reach))
    t = np.roll(2 * _evenly(count, size) - 1, -(count // 2), axis=0) * np.arcsinh(reach)
    return np.sinh(t) @ axes, np.cosh(t).prod(axis=1)


def _evenly(count: int, size: int) -> np.ndarray:
    """A Kronecker sequence in the unit cube, symmetric about its centre."""
    steps = np.resize([1 / max(count, 1), *IRRATIONALS], size)
    return (0.5 + np.outer(np.arange(count) - (count - 1) / 2, steps)) % 1
