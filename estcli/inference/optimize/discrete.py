"""The values that the discrete unknowns can take, the moves between them, and integer least squares."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.inference.gaussian.least_squares import reduced
from estcli.inference.optimize.objective import Objective
from estcli.inference.target import ancestors_first
from estcli.record import record

FARTHEST = 2.0**50  # an endless range is searched this many steps out
MOST_PARENT_VALUES = 100_000
FEW_AXES = 8  # components, for searching along each by itself
MOST_BOXED = 3  # components, for moving all at once
MOST_PAIRED = 40  # components, for moving two at once
BEAM_WIDTH = 4096
BEAM_OFFSETS = np.arange(-8, 9)  # the steps that are tried about each component's best real value


@record
class Axis:
    """One component: the values origin + step * i, or table[i], for the integers i from `first` to `last`."""

    first: float
    last: float
    origin: float = 0.0
    step: float = 1.0
    table: np.ndarray | None = None

    @property
    def count(self) -> float:
        return self.last - self.first + 1

    def value(self, index: np.ndarray) -> np.ndarray:
        index = np.clip(np.round(index), self.first, self.last)
        return self.origin + self.step * index if self.table is None else self.table[index.astype(int)]

    def index(self, value: np.ndarray) -> np.ndarray:
        return np.round((value - self.origin) / self.step) if self.table is None else np.searchsorted(self.table, value)

    def spaced(self, count: int) -> np.ndarray:
        """Every value, or `count` that are evenly spread."""
        return self.value(np.linspace(self.first, self.last, int(min(count, self.count))))

    def around(self, value: np.ndarray) -> np.ndarray:
        """For each value, all the others if they are few, or else those 1, 2, 4, ... steps to either side."""
        if self.count <= 16:
            return self.value(
                self.first + (self.index(value)[:, None] - self.first + np.arange(1, self.count)) % self.count
            )
        index = self.index(value)[:, None]
        longest = min(self.count, 64 * max(16, np.abs(index).max()))
        jumps = 2.0 ** np.arange(math.ceil(math.log2(longest)))
        return self.value(index + np.concatenate([jumps, -jumps]))


class Lattice:
    """The discrete components of a point. Ranges are wide enough for any value of the other unknowns."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self.places = objective.layout.places([x.symbol for x in objective.discrete])
        self._axes: dict[int, Axis] = {}
        for x in ancestors_first(objective.discrete):
            support, places = x.distribution.support, objective.layout.places([x.symbol])
            if support.values is not None:
                tables = np.concatenate([self._possible(value, x.symbol) for value in support.values]).T
                axes = [Axis(0, len(table) - 1, table=table) for table in map(np.unique, tables)]
            elif support.origin is not None and support.step is not None:
                origins, steps = (self._possible(part, x.symbol).T for part in (support.origin, support.step))
                axes = [self._steps(*entry, x.name) for entry in zip(places, origins, steps, strict=True)]
            self._axes.update(zip(places, axes, strict=True))
        self.axes = [self._axes[place] for place in self.places]
        self.count = math.prod(float(axis.count) for axis in self.axes)
        self.middle = np.array(
            [axis.value(np.array(0 if axis.count > 1e9 else (axis.first + axis.last) / 2)) for axis in self.axes]
        )

    def _possible(self, part: Expr, x: Expr) -> np.ndarray:
        """Rows of the values that a part of x's support takes, as the discrete unknowns in it vary."""
        layout = self._objective.layout
        places = layout.places([symbol for symbol in layout.symbols if symbol.name in part.names])
        if not self._axes.keys() >= set(places):
            raise NotConverged(
                f"The values that `{x.name}` can take move with a continuous unknown, so can't be listed."
            )
        count = int(MOST_PARENT_VALUES ** (1 / max(1, len(places))))
        parents = _product([self._axes[place].spaced(count) for place in places])
        points = np.zeros((len(parents), layout.size))
        points[:, places] = parents
        return Program(broadcast(part, x.shape))(layout.split(points))[0].reshape(-1, x.size)

    def _steps(self, place: int, origins: np.ndarray, steps: np.ndarray, name: str) -> Axis:
        origin, step = origins[np.abs(origins).argmin()], steps.min()
        multiples = np.concatenate([origins - origin, steps]) / step
        if not np.allclose(multiples, multiples.round(), rtol=1e-12, atol=1e-9):
            raise NotConverged(f"The values that `{name}` can take lie on no one grid, so can't be listed.")
        low, high = (np.clip((end[place] - origin) / step, -FARTHEST, FARTHEST) for end in self._objective.box)
        return Axis(np.ceil(low - 1e-9), max(np.ceil(low - 1e-9), np.floor(high + 1e-9)), origin, step)

    def every(self) -> np.ndarray:
        return _product([axis.spaced(int(axis.count)) for axis in self.axes])

    def nearest(self, values: np.ndarray) -> np.ndarray:
        return self._stacked(
            [axis.value(axis.index(column)) for axis, column in zip(self.axes, values.T, strict=True)], values
        )

    def draw(self, rng: np.random.Generator, sizes: np.ndarray) -> np.ndarray:
        """Evenly over a range that has ends, or at about these distances from an end or from 0."""
        columns = []
        for axis, size in zip(self.axes, sizes.T, strict=True):
            even = rng.uniform(axis.first - 0.5, axis.last + 0.5, size.shape)
            offset = size / axis.step * rng.choice([-1, 1], size.shape)
            near = np.clip(0, axis.first, axis.last) + np.where(axis.last <= 0, -1, 1) * np.abs(offset)
            near = np.where((axis.first < offset) & (offset < axis.last), offset, near)
            is_even = rng.random(size.shape) < (1 if axis.count < 1e4 else 0.5 if axis.count < FARTHEST / 2 else 0)
            columns.append(axis.value(np.where(is_even, even, near)))
        return self._stacked(columns, sizes)

    def neighbours(self, points: np.ndarray, breadth: float = 0) -> np.ndarray:
        """(points, moves, components): each point with one discrete component changed.

        With a `breadth`, also with two changed by a step each or, if there are few, with about that many changes: to
        every value in a box around the point, and along the whole range of each.
        """
        is_boxed = breadth > 0 and len(self.axes) <= MOST_BOXED
        steps = self._box(breadth) if is_boxed else self._pairs() if breadth else np.empty((0, len(self.axes)))
        moved = np.repeat(points[:, None], len(steps), 1)
        changes = [(place, axis.around(points[:, place])) for place, axis in zip(self.places, self.axes, strict=True)]
        for place, axis, step in zip(self.places, self.axes, steps.T, strict=True):
            moved[..., place] = axis.value(axis.index(points[:, place, None]) + step)
            if is_boxed:
                changes.append((place, np.tile(axis.spaced(int(breadth)), (len(points), 1))))
        places = np.concatenate([np.full(values.shape[1], place) for place, values in changes])
        single = np.repeat(points[:, None], max(1, places.size), 1)
        single[:, np.arange(places.size), places] = np.hstack([values for _, values in changes])
        return np.concatenate([single, moved], 1)

    def _box(self, count: float) -> np.ndarray:
        halves = (min(axis.count - 1, max(1, count ** (1 / len(self.axes)) // 2)) for axis in self.axes)
        return _product([np.arange(-half, half + 1) for half in halves])

    def _pairs(self) -> np.ndarray:
        """Among very many components, only of those next to each other."""
        units = np.eye(len(self.axes))
        first, second = np.nonzero(np.tri(len(units), k=-1) if len(units) <= MOST_PAIRED else np.eye(len(units), k=1))
        return np.concatenate([a * units[first] + b * units[second] for a in (-1, 1) for b in (-1, 1)])

    @staticmethod
    def _stacked(columns: list[np.ndarray], like: np.ndarray) -> np.ndarray:
        return np.stack(columns, 1) if columns else like


def k_best(columns: np.ndarray, offset: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    """[solution, axis]: values of the last components of x that make |offset + columns @ x| small, the best first.

    The K-best sphere decoder (Guo and Nilsson, 2006): a beam search down the triangular factor of the columns. It
    solves what single moves can't, such as symbols through a channel. The components before those are real.
    """
    count = len(axes)
    triangle = reduced(columns.T[None], offset[None, None])[0, -count - 1 : -1, -count - 1 :]
    chosen, costs = np.ones((1, 1)), np.zeros(1)
    for i, axis in reversed(list(enumerate(axes))):
        left = chosen @ triangle[i, i + 1 :]
        if axis.count <= BEAM_OFFSETS.size:
            options = np.tile(axis.spaced(BEAM_OFFSETS.size), (len(left), 1))
        else:
            middle = axis.index(-left / triangle[i, i]).clip(axis.first - BEAM_OFFSETS[0], axis.last - BEAM_OFFSETS[-1])
            options = axis.value(middle[:, None] + BEAM_OFFSETS)
        totals = costs[:, None] + np.square(left[:, None] + triangle[i, i] * options)
        kept = np.unravel_index(np.argsort(totals, axis=None)[:BEAM_WIDTH], totals.shape)
        chosen, costs = np.column_stack([options[kept], chosen[kept[0]]]), totals[kept]
    return chosen[:, :-1]


def _product(lists: list[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*lists, indexing="ij"), -1).reshape(-1, len(lists)) if lists else np.empty((1, 0))
