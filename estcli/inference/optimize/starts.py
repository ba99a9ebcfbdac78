"""Random starting points, at the scales and places that the data and the model suggest.

Sizes come from `scales`. An unknown that the model compares with data, as it does m in x - m, also starts at their
values, which are its centres, and one with a prior also starts about that.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from estcli.distributions.support import Support
from estcli.graph.arithmetic import add, divide, power, subtract
from estcli.graph.arrays import broadcast, concatenate
from estcli.graph.derivatives import directional
from estcli.graph.expr import Expr, fresh_variable
from estcli.graph.program import Program
from estcli.graph.structure import degrees
from estcli.inference.optimize.discrete import Lattice
from estcli.inference.optimize.objective import Objective
from estcli.inference.optimize.rows import sample_rows
from estcli.inference.target import ancestors_first

MOST_CENTRED = 40  # components; past this, one at a time says little about where they all belong
DECADES = (0.3, 0.7, 1.5)  # the sd of a drawn size's common logarithm, one for each point
PRIOR_SHARE = 1 / 3  # of the points, which are drawn about the priors' centres
NO_DATA = np.empty((1, 0))  # one problem, whose data are constants


class Starts:
    """`roots` are the expressions to take scales and centres from, if not the whole objective."""

    def __init__(self, objective: Objective, roots: Sequence[Expr] = ()) -> None:
        self.objective, self.lattice = objective, Lattice(objective)
        self.roots = list(roots) or [objective.sketch[0]]
        self.scales = objective.scales_in(roots) if roots else objective.scales
        self.scale = self.scales.typical
        self._differences: dict[str, tuple[Program, Expr] | None] = {}

    @cached_property
    def rng(self) -> np.random.Generator:
        """A concave problem needs none, nor the time to import it."""
        return np.random.default_rng(0)

    def middle(self, data: np.ndarray = NO_DATA) -> np.ndarray:
        """A plain point for each row of data: a prior's centre, 0, a little off one end, or between two."""
        points = self._blank(1, data)
        points[:, : self.scale.size] = self._priors[0]
        points[:, self.lattice.places] = self.lattice.middle
        return self._admitted(points, np.broadcast_to(self.scale, (len(points), self.scale.size)), 0.5)

    def given(self) -> np.ndarray:
        """The spec's `start`, as one row or none."""
        start = self.objective.target.start
        return self.admitted(self.objective.replaced(self.middle(), start)) if start else self.middle()[:0]

    def draw(
        self,
        count: int,
        data: np.ndarray = NO_DATA,
        names: Collection[str] | None = None,
        grids: Mapping[int, np.ndarray] | None = None,
    ) -> np.ndarray:
        """Random points, `count` for each row of data, with any component that has a grid on it.

        Only the unknowns in `names` get more than a rough value.
        """
        objective, points, rng = self.objective, self._blank(count, data), self.rng
        shape = (len(points), self.scale.size)
        decades = rng.choice(DECADES, (len(points), 1)) * rng.standard_normal(shape)
        sizes = self.scales.sizes[rng.integers(2, size=len(points))] * 10**decades
        low, high = objective.box[:, : shape[1]]
        is_anywhere = np.isfinite(high - low) & (rng.random(shape) < 0.6)
        points[:, : shape[1]] = np.where(is_anywhere, np.nan, sizes * rng.choice([-1, 1], shape))
        points[:, self.lattice.places] = self.lattice.draw(rng, sizes[:, self.lattice.places])
        points = self._admitted(points, sizes, rng.random(shape))
        centred = [x.symbol for x in objective.continuous if names is None or x.name in names]
        for x in centred if objective.size <= MOST_CENTRED else ():
            for place in objective.layout.places([x]):
                if objective.periods[place]:
                    points[:, place] = objective.periods[place] * rng.uniform(-0.5, 0.5, len(points))
                    continue
                jitter = self.scales.sizes[1, place] * 10 ** (rng.standard_normal(len(points)) - 0.7)
                centre = self.centres(points, x, place) + jitter * rng.choice([-1, 0, 1], len(points))
                is_used = (low[place] < centre) & (centre < high[place]) & (rng.random(len(points)) < 0.7)
                points[is_used, place] = centre[is_used]
        from_prior = np.isfinite(self._priors).all(0) & (rng.random((len(points), 1)) < PRIOR_SHARE)
        if from_prior.any():
            points[:, : shape[1]][from_prior] = (self._priors[0] + self._priors[1] * rng.standard_normal(shape))[
                from_prior
            ]
        for place, grid in (grids or {}).items():
            points[:, place] = rng.choice(grid, len(points))
        return self._admitted(points, sizes, rng.random(shape))

    def admitted(self, points: np.ndarray) -> np.ndarray:
        """The points, with a random value in the place of any that isn't strictly inside its support."""
        shape = (len(points), self.scale.size)
        points[:, self.lattice.places] = self.lattice.nearest(points[:, self.lattice.places])
        return self._admitted(points, self.scale * self.rng.exponential(size=shape), self.rng.random(shape))

    def centres(self, points: np.ndarray, x: Expr, place: int) -> np.ndarray:
        """For each point, a value of one component at which a random difference such as y - x is 0, or NaN."""
        layout, compiled = self.objective.layout, self._compiled_differences(x)
        if compiled is None:
            return np.full(len(points), np.nan)
        (program, symbol), moved = compiled, points.copy()
        direction = {symbol.name: np.eye(1, x.size, place - layout.slices[x.name].start).reshape(x.shape)}
        moved[:, place] = 0
        offsets, slopes = program(layout.split(moved) | direction)
        usable = np.flatnonzero(((slopes[:8] != 0) & (offsets[:8] != 0)).any(0))
        chosen = np.arange(len(points)), self.rng.choice(usable if usable.size else [0], len(points))
        moved[:, place] = -offsets[chosen] / slopes[chosen]
        # A second step takes out the first one's rounding, so that the value is a data point exactly.
        return moved[:, place] - program(layout.split(moved) | direction)[0][chosen] / slopes[chosen]

    def _compiled_differences(self, x: Expr) -> tuple[Program, Expr] | None:
        """Some rows of those that hold x, with their slopes in a direction, and that direction's symbol."""
        if x.name not in self._differences:
            nodes = [sample_rows(node, 32) for node in differences_in(self.roots, x.name)]
            self._differences[x.name] = None
            if nodes:
                joined, direction = concatenate(nodes), fresh_variable(x.shape)
                program = Program(joined, directional(joined, [x], [direction]), over=[x])
                self._differences[x.name] = program, direction
        return self._differences[x.name]

    def _blank(self, count: int, data: np.ndarray) -> np.ndarray:
        return np.repeat(np.concatenate([np.zeros((len(data), self.scale.size)), data], 1), count, 0)

    @cached_property
    def _priors(self) -> np.ndarray:
        """[2, component]: the location and the scale of each prior that counts and has fixed ones, or NaN."""
        found, slices = np.full((2, self.scale.size), np.nan), self.objective.unknowns.slices
        for factor in self.objective.target.factors:
            law = factor.distribution if factor.prior_of in self.objective.names else None
            form = law.location_scale() if law and law.is_proper and not (law.names or law.event_shape) else None
            if form is not None and factor.prior_of and factor.value is not None:
                found[:, slices[factor.prior_of]] = [
                    np.broadcast_to(x.value, factor.value.shape).ravel() for x in form[:2]
                ]
        return found

    @cached_property
    def _ends(self) -> list[tuple[Expr, Support, Program]]:
        """Each continuous unknown after those that its support uses, with that support and its ends."""
        found = []
        for x in ancestors_first(self.objective.target.unknowns):
            support = x.distribution.support
            if not support.is_discrete:
                found.append((x.symbol, support, Program(*(broadcast(end, x.shape) for end in support[:2]))))
        return found

    def _admitted(self, points: np.ndarray, sizes: np.ndarray, fractions: np.ndarray | float) -> np.ndarray:
        """A value that is outside its support moves that far inside one end, or that fraction between two."""
        layout, fractions = self.objective.layout, np.broadcast_to(fractions, sizes.shape)
        for x, support, ends in self._ends:
            columns, shape = layout.slices[x.name], (len(points), *x.shape)
            value, size, fraction = (part[:, columns].reshape(shape) for part in (points, sizes, fractions))
            low, high = ends(layout.split(points))
            inside = np.where(
                np.isfinite(high - low), low + fraction * (high - low), np.clip(0, low + size, high - size)
            )
            value = np.where((low < value) & (value < high), value, inside)
            if support.is_simplex:
                value = value / value.sum(-1, keepdims=True)
            if support.is_ordered:
                value = _in_order(value, np.maximum(low, value - size), np.minimum(high, value + size))
            points[:, columns] = value.reshape(len(points), x.size)
        return points


def _in_order(lists: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Each row sorted or, if two of its entries are equal, spread evenly between these ends."""
    lists = np.sort(lists)
    even = np.linspace(low.min(1), high.max(1), lists.shape[1] + 2, axis=1)[:, 1:-1]
    return np.where((np.diff(lists) > 0).all(1, keepdims=True), lists, even)


def differences_in(roots: Sequence[Expr], name: str) -> list[Expr]:
    """The nodes that are affine in a variable, hold a sum, and are the argument of something that is not affine."""
    orders, sums = degrees(roots, {name}), set[Expr]()
    found: dict[Expr, None] = {}
    for node, order in orders.items():
        if order == 1 and (node.op in (add, subtract) or not sums.isdisjoint(node.args)):
            sums.add(node)
        elif order > 1 and node.op and node.op.breaks and len(node.args) == 2 and node.op not in (divide, power):
            found.update(dict.fromkeys(node.op.breaks(*node.args)))
        elif order > 1:
            found.update(dict.fromkeys(arg for arg in node.args if arg in sums))
    return list(found)
