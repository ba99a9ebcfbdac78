"""Random starting points, at the scales and places that the data and the model suggest."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from estcli.formula.arrays import concatenate
from estcli.formula.derivatives import directional
from estcli.formula.expr import Array, Expr, fresh_variable, walk
from estcli.formula.program import Program
from estcli.formula.structure import substitute
from estcli.inference.maxima.lattice import Lattice
from estcli.inference.maxima.magnitudes import Magnitudes, level, variation
from estcli.inference.maxima.objective import Objective
from estcli.inference.maxima.rows import sample_rows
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
        self._ends = {x.name: Program(x.distribution.support.low, x.distribution.support.high) for x in self._order}
        self._differences: dict[str, Program | None] = {}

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

    def draw(self, count: int, data: np.ndarray | None = None, names: Collection[str] | None = None) -> np.ndarray:
        """Random points, `count` for each row of data. Only the unknowns in `names` get more than a rough value."""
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
        program = self._differences_in(x)
        if program is None:
            return np.full(len(points), np.nan)
        unit = np.eye(1, x.size, place - self.objective.layout.slices[x.name].start).reshape(x.shape)
        at_zero = points.copy()
        at_zero[:, place] = 0
        offsets, slopes = program(self.objective.layout.split(at_zero) | {self._directions[x.name].name: unit})
        offsets, slopes = (np.broadcast_to(part, (len(points), part.shape[-1])) for part in (offsets, slopes))
        usable = np.flatnonzero(((slopes[:8] != 0) & (offsets[:8] != 0)).any(0))
        chosen = np.arange(len(points)), self.rng.choice(usable if usable.size else [0], len(points))
        at_zero[:, place] = -offsets[chosen] / slopes[chosen]
        # A second step takes out the first one's rounding, so that the value is a data point exactly.
        left = program(self.objective.layout.split(at_zero) | {self._directions[x.name].name: unit})[0]
        return at_zero[:, place] - np.broadcast_to(left, offsets.shape)[chosen] / slopes[chosen]

    @cached_property
    def _directions(self) -> dict[str, Expr]:
        return {x.name: fresh_variable(x.shape) for x in self.objective.continuous}

    def _differences_in(self, x: Expr) -> Program | None:
        """The largest expressions that are affine in x, and their slopes."""
        if x.name not in self._differences:
            nodes = [sample_rows(node, 32) for node in affine_arguments(self.roots, x.name)]
            joined = concatenate(nodes) if nodes else None
            self._differences[x.name] = (
                None if joined is None else Program(joined, directional(joined, [x], [self._directions[x.name]]))
            )
        return self._differences[x.name]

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
            low, high = (
                end.reshape(-1, *(1,) * (len(x.shape) - len(symbol.shape)), *symbol.shape)
                for end, symbol in zip(
                    self._ends[x.name](layout.split(points)), self._ends[x.name].outputs, strict=True
                )
            )
            inside = np.where(np.isfinite(low), low + size, np.where(np.isfinite(high), high - size, 0))
            inside = np.where(np.isfinite(high - low), low + fraction * (high - low), inside)
            value = np.where((low < value) & (value < high), value, inside)
            if x.distribution.support.is_simplex:
                value = value / value.sum(-1, keepdims=True)
            points[:, own] = value.reshape(len(points), x.symbol.size)
        return points


def affine_arguments(roots: Sequence[Expr], name: str) -> list[Expr]:
    """The nodes that are affine in a variable, hold a sum, and are the argument of something that is not affine."""
    has_sum: dict[Expr, bool] = {}  # for each affine node
    found: dict[Expr, None] = {}
    for node in walk(roots):
        users = [arg for arg in node.args if name in arg.names]
        if node.op is None:
            has_sum[node] = False
        elif users and all(arg in has_sum for arg in users) and _keeps_affine(node, users):
            has_sum[node] = node.op.name in ("add", "subtract") or any(has_sum[arg] for arg in users)
        elif users and node.op.breaks is not None and len(node.args) == 2 and node.op.name not in ("divide", "power"):
            found.update(dict.fromkeys(node.op.breaks(*node.args)))
        else:
            found.update(dict.fromkeys(arg for arg in users if has_sum.get(arg)))
    return list(found)


def _keeps_affine(node: Expr, users: list[Expr]) -> bool:
    assert node.op is not None
    if node.op.name in ("multiply", "chain", "matmul"):
        return len(users) == 1
    if node.op.name in ("divide", "where"):
        return node.args[node.op.name == "divide"] not in users
    return node.op.is_linear
