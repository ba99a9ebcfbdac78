"""What the model compares an unknown with, as it does m with the data in x - m. Those values are good starts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.graph.arithmetic import add, divide, power, subtract
from estcli.graph.arrays import concatenate
from estcli.graph.derivatives import directional
from estcli.graph.expr import Expr, fresh_variable
from estcli.graph.program import Program
from estcli.graph.structure import degrees
from estcli.inference.optimize.problem.rows import sample_rows
from estcli.inference.space import Layout


class Centres:
    """Of one unknown, among the differences under some roots."""

    def __init__(self, roots: Sequence[Expr], x: Expr, layout: Layout) -> None:
        self.x, self.layout, self._direction = x, layout, fresh_variable(x.shape)
        self._program = None
        if nodes := [sample_rows(node, 32) for node in affine_arguments(roots, x.name)]:
            differences = concatenate(nodes)
            self._program = Program(differences, directional(differences, [x], [self._direction]))

    def draw(self, points: np.ndarray, place: int, rng: np.random.Generator) -> np.ndarray:
        """For each point, the value of one component at which a random difference is 0, or NaN if there is none."""
        if self._program is None:
            return np.full(len(points), np.nan)
        unit = np.eye(1, self.x.size, place - self.layout.slices[self.x.name].start).reshape(self.x.shape)
        direction, moved = {self._direction.name: unit}, points.copy()
        moved[:, place] = 0
        parts = self._program(self.layout.split(moved) | direction)
        offsets, slopes = (np.broadcast_to(part, (len(points), part.shape[-1])) for part in parts)
        usable = np.flatnonzero(((slopes[:8] != 0) & (offsets[:8] != 0)).any(0))
        chosen = np.arange(len(points)), rng.choice(usable if usable.size else [0], len(points))
        moved[:, place] = -offsets[chosen] / slopes[chosen]
        # A second step takes out the first one's rounding, so that the value is a data point exactly.
        left = np.broadcast_to(self._program(self.layout.split(moved) | direction)[0], offsets.shape)
        return moved[:, place] - left[chosen] / slopes[chosen]


def affine_arguments(roots: Sequence[Expr], name: str) -> list[Expr]:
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
