"""Least squares by variable projection (Golub and Pereyra, 1973), to find where the other methods should start.

The unknowns that enter the mean linearly are solved for by QR, so that only the others have to be searched.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.graph.arrays import broadcast, concatenate, flatten
from estcli.graph.expr import MAX_ELEMENTS, Array, Expr
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import split_guards, substitute
from estcli.inference.affine import Jacobian, jointly_affine
from estcli.inference.optimize.climbs.climber import Climber, Ends
from estcli.inference.optimize.problem.objective import Objective
from estcli.inference.optimize.problem.rows import sample_rows
from estcli.inference.optimize.starts.points import Starts
from estcli.inference.space import Layout, Space
from estcli.inference.target import Factor, ancestors_first
from estcli.numerics.precision import EPSILON

RIDGE = 1e-11  # relative to a column's length: it makes dependent columns solvable
BATCH = 1 << 19  # numbers in the matrices of one QR call


class Projection:
    """-n/2 log(sum of squares), as a function of the coordinates that don't enter linearly."""

    def __init__(self, residuals: Expr, linear: Layout, moving: Layout, fixed: Sequence[Expr], box: np.ndarray) -> None:
        self.linear, self.moving, self.fixed, self.box = linear, moving, Layout(fixed), box
        self.rows = residuals.size
        self._offset = Program(substitute(residuals, {x.name: np.zeros(x.shape) for x in linear.symbols}))
        self._columns, self._slopes = Jacobian(residuals, linear), Jacobian(residuals, moving)

    def solve(self, x: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best linear unknowns within their ends, and the sum of squares there, for rows of x."""
        step = max(1, BATCH // (self.rows * (self.linear.size + 1)))
        parts = [self._solve(x[i : i + step], given[i : i + step])[:2] for i in range(0, len(x), step)]
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def value(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        batch = x.shape[:-1]
        rows = (np.broadcast_to(own, (*batch, own.shape[-1])).reshape(int(np.prod(batch)), -1) for own in (x, given))
        return self.value_of(self.solve(*rows)[1]).reshape(batch)

    def value_of(self, totals: np.ndarray) -> np.ndarray:
        value = -self.rows / 2 * np.log(totals)
        return np.where(value < np.inf, value, -np.inf)

    def derivatives(self, x: np.ndarray, given: np.ndarray, basis: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Gauss-Newton, with Kaufman's (1975) Jacobian: what the linear columns leave of the plain one."""
        coefficients, total, residuals, columns = self._solve(x, given)
        span = np.linalg.qr(columns)[0][:, : self.rows]
        slopes = self._slopes(self._values(x, given) | self.linear.split(coefficients), len(x))
        slopes = slopes - slopes @ span @ span.swapaxes(1, 2)
        slopes = slopes if basis is None else basis.swapaxes(1, 2) @ slopes
        weight = -self.rows / total[:, None, None]
        return (weight * slopes @ residuals[:, :, None])[:, :, 0], weight * slopes @ slopes.swapaxes(1, 2)

    def _values(self, x: np.ndarray, given: np.ndarray) -> dict[str, Array]:
        return self.moving.split(x) | self.fixed.split(given)

    def _solve(self, x: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, ...]:
        values, count, size = self._values(x, given), len(x), self.linear.size
        offset = np.broadcast_to(self._offset(values)[0], (count, self.rows))
        columns = self._columns(values | self.linear.split(np.zeros((1, size))), count)
        lengths = np.sqrt(np.einsum("bij,bij->bi", columns, columns))
        lengths[lengths == 0] = 1
        matrix = np.zeros((count, size + 1, self.rows + size))  # with the offset as a last column, R holds Q' offset
        matrix[:, :size, : self.rows], matrix[:, size, : self.rows] = columns / lengths[:, :, None], offset
        matrix[:, :size, self.rows :] = RIDGE * np.eye(size)
        triangle = np.asarray(np.linalg.qr(matrix.swapaxes(1, 2), mode="r"))[:, :size]
        is_sound = np.isfinite(triangle).all((1, 2)) & np.isfinite(lengths).all(1)
        triangle[~is_sound] = np.eye(size, size + 1)
        solution = -np.linalg.solve(triangle[:, :, :size], triangle[:, :, size:])[:, :, 0] / lengths
        coefficients = np.clip(solution, *self.box)
        residuals = offset + (coefficients[:, None] @ columns)[:, 0]
        total = np.einsum("bi,bi->b", residuals, residuals) + np.einsum("bi,bi->b", offset, offset) * EPSILON**2
        return coefficients, np.where(is_sound, total, np.nan), residuals, matrix[:, :size].swapaxes(1, 2)


class Squares(Climber):
    """The fit of the observations to their locations. `is_whole` says that the likelihood has the same maximisers."""

    def __init__(self, objective: Objective, residuals: list[Expr], is_whole: bool, rows: int) -> None:
        self._parts = residuals
        self.residuals = joined = concatenate([sample_rows(flatten(own), rows) for own in residuals])
        linear = Layout(_linear_unknowns(objective, joined))
        used = ancestors_first(objective.target.unknowns, of=joined.names - linear.slices.keys())
        ends = {name for x in used for end in x.distribution.support[:2] for name in end.names}
        space = Space([x for x in used if x.name in (joined.names | ends) & objective.names - linear.slices.keys()])
        self._linear = objective.places(linear.symbols)
        box = np.array(objective.box)[:, self._linear]
        self.projection = Projection(space.pull(joined), linear, space.coordinates, objective.fixed, box)
        starts = Starts(objective, [joined])
        super().__init__(starts, space, self.projection, joined.size * (linear.size + 1))
        self.is_whole = is_whole

    def with_every_row(self) -> Squares:
        return Squares(self.objective, self._parts, self.is_whole, MAX_ELEMENTS)

    def ascend(self, points: np.ndarray, limit: int = 40) -> Ends:
        """The linear unknowns are filled in at the end."""
        ends = (
            super().ascend(points, limit) if self.space.size else Ends.unclimbed(points.copy(), np.empty(len(points)))
        )
        ends.points[:, self._linear], totals = self.projection.solve(self.enter(ends.points), self.given(points))
        return ends._replace(values=self.projection.value_of(totals))


def least_squares(starts: Starts) -> Squares | None:
    """The fit that the likelihood suggests, if a location in it varies from draw to draw."""
    objective = starts.objective
    middle = objective.layout.split(starts.middle()[0])
    located = {
        factor: location
        for factor in objective.target.factors
        if factor.prior_of is None
        and (location := _location(factor)) is not None
        and location.names & objective.unknowns.slices.keys()
    }
    if all(location.size == 1 for location in located.values()):
        return None
    residuals = [_residuals(factor, location, middle) for factor, location in located.items()]
    others = [factor for factor in objective.target.factors if factor not in located]
    is_alone = len(located) == 1 and not any(split_guards(factor.log_value)[0].names for factor in others)
    return Squares(objective, residuals, is_alone and _is_evenly_normal(next(iter(located))), objective.sample_rows)


def _location(factor: Factor) -> Expr | None:
    if factor.distribution is None or factor.value is None:
        return None
    if (form := factor.distribution.location_scale()) is not None:
        return form[0]
    # A count's one parameter may be its mean, as a Poisson rate is.
    first, *others = factor.distribution.ingredients()
    is_count = factor.distribution.support.step is not None and not others
    return first if is_count and isinstance(first, Expr) and factor.distribution.mean() is first else None


def _residuals(factor: Factor, location: Expr, middle: dict[str, Array]) -> Expr:
    assert factor.distribution is not None and factor.value is not None
    gaussian, weights = factor.distribution.gaussian(), 1.0
    if gaussian is not None and gaussian.sd is not None and gaussian.sd.names.isdisjoint(location.names):
        weights = np.nan_to_num(1 / evaluate(gaussian.sd, middle), nan=1, posinf=1)
    if factor.counts is not None:
        weights = weights * np.sqrt(factor.counts).reshape(
            factor.counts.shape + (1,) * len(factor.distribution.event_shape)
        )
    return broadcast((factor.value - location) * weights, factor.value.shape)


def _is_evenly_normal(factor: Factor) -> bool:
    gaussian = factor.distribution.gaussian() if factor.distribution else None
    if gaussian is None or gaussian.sd is None:
        return False
    return gaussian.sd.is_constant or (gaussian.sd.size == 1 and gaussian.sd.names.isdisjoint(gaussian.mean.names))


def _linear_unknowns(objective: Objective, residuals: Expr) -> list[Expr]:
    """Unknowns in which the residuals are jointly affine, and whose supports are plain ranges. Lists go first."""
    supports = {x.name: x.distribution.support for x in objective.target.unknowns}
    tied = {
        own for name, support in supports.items() for end in support[:2] for used in end.names for own in (name, used)
    }
    plain = [
        x for x in objective.space.continuous if x.name in residuals.names - tied and not supports[x.name].is_simplex
    ]
    return [x.symbol for x in jointly_affine([residuals], plain)]
