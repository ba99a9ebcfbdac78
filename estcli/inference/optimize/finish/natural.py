"""The unknowns as written, which is where a maximum is finished: no change of coordinates costs digits there."""

from __future__ import annotations

import numpy as np

from estcli.graph.expr import Expr, constant, fresh_variable, reshape
from estcli.graph.matrices import inv, matmul
from estcli.graph.program import evaluate
from estcli.graph.structure import substitute
from estcli.inference.optimize.finish.peak import Outcome, Peak
from estcli.inference.optimize.problem.surface import Surface
from estcli.inference.optimize.starts.points import Starts
from estcli.inference.space import Layout
from estcli.numerics.precision import EPSILON


class Natural:
    """Coordinates that are the continuous components themselves, less the last entry of each simplex.

    `surface` is the objective itself, with every row of data and no kink rounded.
    """

    def __init__(self, starts: Starts) -> None:
        self.starts, self.objective = starts, (objective := starts.objective)
        self.fixed = objective.places(objective.fixed)
        self._whole: dict[str, Expr] = {}
        self._simplexes: list[np.ndarray] = []  # the places of each, a row for each draw
        symbols, places = [], []
        for x in objective.space.continuous:
            own = objective.places([x.symbol]).reshape(x.shape)
            symbols.append(self._head(x.symbol, own) if x.distribution.support.is_simplex else x.symbol)
            places += list((own[..., :-1] if x.name in self._whole else own).flat)
        self.layout, self.places = Layout(symbols), np.array(places, int)
        self.scale, self.box = starts.scale[self.places], np.array(objective.box)[:, self.places]
        self.surface = Surface(self.pull(objective.constrained), self.layout, objective.fixed)

    def _head(self, x: Expr, places: np.ndarray) -> Expr:
        count = x.shape[-1]
        head = fresh_variable((x.size // count, count - 1))
        spread = constant(np.column_stack([np.eye(count - 1), -np.ones(count - 1)]))
        self._whole[x.name] = reshape(matmul(head, spread) + np.eye(count)[-1], x.shape)
        self._simplexes.append(places.reshape(-1, count))
        return head

    def pull(self, x: Expr) -> Expr:
        return substitute(x, self._whole)

    def lifted(self, coordinates: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
        """The points, moved to these coordinates. With no points, the change that these steps make in one."""
        shape = (*coordinates.shape[:-1], self.objective.layout.size)
        whole = np.broadcast_to(0.0 if points is None else points, shape).copy()
        whole[..., self.places] = coordinates
        for places in self._simplexes:
            whole[..., places[:, -1]] = (points is not None) - whole[..., places[:, :-1]].sum(-1)
        return whole

    def values(self, points: np.ndarray) -> np.ndarray:
        return self.surface.value(points[..., self.places], points[..., self.fixed])

    def peak(self, outcome: Outcome, point: np.ndarray, value: float, noise: float = 0.0) -> Peak:
        """One with no errors as yet."""
        noise += 16 * EPSILON * (abs(value) + self.objective.draw_count)
        is_discrete, zeros = np.isin(np.arange(point.size), self.fixed), np.zeros(point.size)
        root = np.zeros((point.size, self.scale.size))
        return Peak(outcome, point, float(value), noise, zeros, root, is_discrete, zeros > 0, point[self.places])


def sharpness(root: np.ndarray) -> np.ndarray:
    """The square root of each diagonal entry of minus the Hessian, for each root of its inverse."""
    unit, spread = fresh_variable(root.shape[-2:]), np.linalg.norm(root, axis=-1)
    inverse = evaluate(inv(unit), {unit.name: root / spread[..., None]})
    return np.nan_to_num(np.linalg.norm(inverse, axis=-2), nan=1 / EPSILON) / spread


def rounding_in_se(x: np.ndarray, sharp: np.ndarray) -> np.ndarray:
    """How many standard errors rounding the point to doubles can move it."""
    return EPSILON * (sharp * np.abs(x)).sum(-1)
