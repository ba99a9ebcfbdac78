"""Random starting points, at the scales and places that the data and the model suggest."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from estcli.graph.arrays import broadcast
from estcli.graph.expr import Array, Expr
from estcli.graph.program import Program
from estcli.graph.structure import substitute
from estcli.inference.optimize.problem.lattice import Lattice
from estcli.inference.optimize.problem.objective import Objective
from estcli.inference.optimize.starts.centres import Centres
from estcli.inference.optimize.starts.magnitudes import Magnitudes, level, variation
from estcli.inference.target import Variable, ancestors_first

MOST_CENTRED = 40  # components; past this, one at a time says little about where they all belong


class Starts:
    """`roots` are the expressions to take scales from, and `example` gives typical values of any data variables."""

    def __init__(
        self, objective: Objective, roots: Sequence[Expr] = (), example: Mapping[str, Array] | None = None
    ) -> None:
        self.objective, self.rng = objective, np.random.default_rng(0)
        self.roots = list(roots) or [objective.sketch[0]]
        self.lattice = Lattice(objective)
        typical, hints = ([substitute(x, example or {}) for x in own] for own in (self.roots, objective.margins))
        symbols = objective.unknowns.symbols
        analyses = [Magnitudes(typical, hints, symbols, measure) for measure in (level, variation)]
        self.sizes = np.array([objective.unknowns.join([np.full(x.shape, a.of(x)) for x in symbols]) for a in analyses])
        self.scale = self.sizes.max(0)
        self._analysis, self._example = analyses[1], example or {}
        self._ends = {
            x.name: Program(*(broadcast(end, x.shape) for end in x.distribution.support[:2])) for x in self._order
        }
        self._centres: dict[str, Centres] = {}

    def size_of(self, node: Expr) -> float:
        return self._analysis.of(substitute(node, self._example))

    @cached_property
    def _order(self) -> list[Variable]:
        return ancestors_first(self.objective.target.unknowns)

    def middle(self, data: np.ndarray | None = None) -> np.ndarray:
        """A plain point for each row of data: 0, a typical distance from an end, or halfway between two."""
        points = self._blank(1, data)
        for x in self.objective.space.continuous:
            points[:, self.objective.layout.slices[x.name]] = np.nan
        points[:, self.lattice.places] = self.lattice.middle
        return self._admitted(points, np.broadcast_to(self.scale, (len(points), self.scale.size)), 0.5)

    def draw(
        self,
        count: int,
        data: np.ndarray | None = None,
        names: Collection[str] | None = None,
        grids: Mapping[int, np.ndarray] | None = None,
    ) -> np.ndarray:
        """Random points, `count` for each row of data, with any component that has a grid on it.

        Only the unknowns in `names` get more than a rough value.
        """
        points, rng = self._blank(count, data), self.rng
        shape = (len(points), self.scale.size)
        decades = rng.choice([0.3, 0.7, 1.5], (len(points), 1)) * rng.standard_normal(shape)
        sizes = self.sizes[rng.integers(2, size=len(points))] * 10**decades
        low, high = (end[: shape[1]] for end in self.objective.box)
        is_anywhere = np.isfinite(high - low) & (rng.random(shape) < 0.6)
        points[:, : shape[1]] = np.where(is_anywhere, np.nan, sizes * rng.choice([-1, 1], shape))
        points[:, self.lattice.places] = self.lattice.draw(rng, sizes[:, self.lattice.places])
        points = self._admitted(points, sizes, rng.random(shape))
        for x in self.objective.continuous if self.objective.space.size <= MOST_CENTRED else ():
            for place in self.objective.places([x]) if names is None or x.name in names else ():
                jitter = self.sizes[1, place] * 10 ** (rng.standard_normal(len(points)) - 0.7)
                centre = self.centres(points, x, place) + jitter * rng.choice([-1, 0, 1], len(points))
                is_used = (low[place] < centre) & (centre < high[place]) & (rng.random(len(points)) < 0.7)
                points[is_used, place] = centre[is_used]
        for place, grid in (grids or {}).items():
            points[:, place] = rng.choice(grid, len(points))
        return self._admitted(points, sizes, rng.random(shape))

    def hinted(self, points: np.ndarray, hint: Mapping[str, Array]) -> np.ndarray:
        """The points with the hint's values, except where one is outside its support."""
        return self.admitted(self.objective.replaced(points, hint))

    def admitted(self, points: np.ndarray) -> np.ndarray:
        """The points, with a random value in the place of any that isn't strictly inside its support."""
        shape = (len(points), self.scale.size)
        points[:, self.lattice.places] = self.lattice.nearest(points[:, self.lattice.places])
        return self._admitted(points, self.scale * self.rng.exponential(size=shape), self.rng.random(shape))

    def centres(self, points: np.ndarray, x: Expr, place: int) -> np.ndarray:
        """For each point, a value of one component at which a random difference in the model, such as y - x, is 0."""
        if x.name not in self._centres:
            self._centres[x.name] = Centres(self.roots, x, self.objective.layout)
        return self._centres[x.name].draw(points, place, self.rng)

    def _blank(self, count: int, data: np.ndarray | None) -> np.ndarray:
        data = np.empty((1, 0)) if data is None else data
        return np.repeat(np.concatenate([np.zeros((len(data), self.scale.size)), data], 1), count, 0)

    def _admitted(self, points: np.ndarray, sizes: np.ndarray, fractions: np.ndarray | float) -> np.ndarray:
        """A value that is outside its support moves that far inside one end, or that fraction between two."""
        layout, fractions = self.objective.layout, np.broadcast_to(fractions, sizes.shape)
        for x in self._order:
            if x.name not in self.objective.names:
                continue
            own, shape = layout.slices[x.name], (len(points), *x.shape)
            value, size, fraction = (part[:, own].reshape(shape) for part in (points, sizes, fractions))
            low, high = self._ends[x.name](layout.split(points))
            inside = np.where(np.isfinite(low), low + size, np.where(np.isfinite(high), high - size, 0))
            inside = np.where(np.isfinite(high - low), low + fraction * (high - low), inside)
            value = np.where((low < value) & (value < high), value, inside)
            if x.distribution.support.is_simplex:
                value = value / value.sum(-1, keepdims=True)
            points[:, own] = value.reshape(len(points), x.symbol.size)
        return points
