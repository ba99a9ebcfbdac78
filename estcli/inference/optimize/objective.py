"""A target laid out for searching: one flat point, the bare objective, and the constraints that its guards make."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from estcli.graph.analysis.signs import is_concave
from estcli.graph.arithmetic import cos, guard, sin, subtract
from estcli.graph.arrays import order_statistic, sum_to
from estcli.graph.derivatives import rounding
from estcli.graph.expr import MAX_ELEMENTS, Array, Expr, constant, walk
from estcli.graph.program import Program
from estcli.graph.structure import degree, split_guards, variables
from estcli.inference.optimize.maxima import Outcome, Peak
from estcli.inference.optimize.rows import sampled
from estcli.inference.optimize.scales import Scales
from estcli.inference.optimize.smoothing import Cell, kinked_variable, kinks_in, with_steps_held
from estcli.inference.optimize.surface import Surface, width
from estcli.inference.target import Target, support_box
from estcli.inference.transforms import Layout, Transform, drop_last_entries
from estcli.numerics.precision import EPSILON

SAMPLE_ROWS = 1500
MOST_CORNER_AXES = 3  # such as a guessing rate and a lapse rate


class Objective:
    """A point is every unknown's components, in the target's order, followed by any data that are still variables.

    `periods` names the unknowns that are angles, and `example` has typical values of the data. A maximum is finished in
    the `natural` coordinates, which are the continuous components as written: no transform costs digits there.
    """

    def __init__(
        self, target: Target, periods: Mapping[str, float] | None = None, example: Mapping[str, Array] | None = None
    ) -> None:
        self.target, self.example = target, example or {}
        self.continuous = [x for x in target.unknowns if not x.distribution.support.is_discrete]
        self.discrete = [x for x in target.unknowns if x.distribution.support.is_discrete]
        self.names = frozenset(x.name for x in self.continuous)
        self.unknowns = Layout([x.symbol for x in target.unknowns])
        self.data = [x for name, x in variables(target.log_value).items() if name not in self.unknowns.slices]
        self.layout = Layout([*self.unknowns.symbols, *self.data])
        self.fixed = [x.symbol for x in self.discrete] + self.data  # what Newton's method doesn't move
        self.periods = self.layout.join([np.full(x.shape, (periods or {}).get(x.name, 0)) for x in self.layout.symbols])

        self.natural = drop_last_entries(self.continuous)
        self.size, self.fixed_places = self.natural.size, self.layout.places(self.fixed)
        simplexes = [x.symbol for x in self.continuous if x.distribution.support.is_simplex]
        self._simplexes = [self.layout.places([x]).reshape(-1, x.shape[-1]) for x in simplexes]
        is_last = np.isin(np.arange(self.layout.size), [place for rows in self._simplexes for place in rows[:, -1]])
        places = self.layout.places(x.symbol for x in self.continuous)
        self.places = places[~is_last[places]]  # of the natural coordinates

        self.bare, margins = split_guards(target.log_value)
        binding = self._binding([_entrywise(margin) for margin in dict.fromkeys(margins)])
        self.margins = [margin for margin in binding if not self._is_implied(margin)]
        self.indicator = indicator(self.margins)
        self.constrained = self.bare + self.indicator

    def _binding(self, margins: list[Expr]) -> list[Expr]:
        """Those that some value of the variables could make negative."""
        ends = [{x.name: np.full(x.shape, end) for x in self.layout.symbols} for end in (-np.inf, np.inf)]
        bounds = Program(*margins).bounds(*ends) if margins else []
        return [margin for margin, (least, _) in zip(margins, bounds, strict=True) if not np.all(least >= 0)]

    def _is_implied(self, margin: Expr) -> bool:
        """Whether the unknowns' ranges keep it at 0 or above, as they keep g + (1 - g) * sigmoid(x) below 1.

        A barrier there would only feel its rounding. Where it is affine in an unknown, it is least at an end of that
        one's range, and bounds taken at each end don't suffer from the unknown's being used twice.
        """
        if len(margin.names & self.names) < 2:
            return False
        low, high = map(self.layout.split, self.box)
        bounded = [x.name for x in self.continuous if not x.shape and np.isfinite(high[x.name] - low[x.name])]
        affine = [name for name in bounded if degree(margin, {name}) == 1][:MOST_CORNER_AXES]
        choices = itertools.product(*([(name, low[name]), (name, high[name])] for name in affine))
        program, corners = Program(margin), map(dict, choices)
        return bool(affine) and all(np.all(program.bounds(low | x, high | x)[0][0] >= 0) for x in corners)

    def point(self, flat: np.ndarray) -> dict[str, Array]:
        return {name: value[()] for name, value in self.unknowns.split(flat).items()}

    def replaced(self, points: np.ndarray, values: Mapping[str, Array]) -> np.ndarray:
        changed = self.layout.pack(self.layout.split(points) | dict(values))
        return changed if changed.shape == points.shape else np.broadcast_to(changed, points.shape).copy()

    def lifted(self, coordinates: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
        """The points, moved to these natural coordinates. With no points, the change that these steps make in one."""
        shape = (*coordinates.shape[:-1], self.layout.size)
        whole = np.broadcast_to(0.0 if points is None else points, shape).copy()
        whole[..., self.places] = coordinates
        for places in self._simplexes:
            whole[..., places[:, -1]] = (points is not None) - whole[..., places[:, :-1]].sum(-1)
        return whole

    def to_coordinates(self, transform: Transform, points: np.ndarray) -> np.ndarray:
        """A point on an end of its range is put just inside."""
        if not transform.size:
            return np.empty((len(points), 0))
        coordinates = transform.to_coordinates(self.layout.split(points))
        return np.where(np.isinf(coordinates), 30 * np.sign(coordinates), coordinates)

    def to_points(self, transform: Transform, coordinates: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The points, moved to these coordinates."""
        return self.replaced(points, transform.to_values(coordinates, self.layout.split(points)))

    def wrapped(self, points: np.ndarray) -> np.ndarray:
        """With each angle in one fixed turn, whose ends are at no simple fraction of it, where a peak might be."""
        if not self.periods.any():
            return points
        turns = np.floor(points / self.periods + np.sqrt(0.2))
        return np.where(self.periods > 0, points - turns * self.periods, points)

    def compiled(self, f: Expr, extra: Sequence[Expr] = ()) -> Surface:
        """In the natural coordinates, with the fixed variables and then `extra` as parameters."""
        return Surface(self.natural.pull(f), self.natural.coordinates, [*self.fixed, *extra])

    @cached_property
    def surface(self) -> Surface:
        """The objective itself, with every row of data and no kink rounded."""
        return self.compiled(self.constrained)

    def values(self, points: np.ndarray) -> np.ndarray:
        return self.surface.value(points[..., self.places], points[..., self.fixed_places])

    def rounding(self, points: np.ndarray) -> np.ndarray:
        """A bound on the rounding error of the value."""
        return self._rounding(self.layout.split(points))[0]

    @cached_property
    def _rounding(self) -> Program:
        return Program(rounding(self.sketch[0]), over=self.layout.symbols)

    def peak(self, outcome: Outcome, point: np.ndarray, value: float, noise: float = 0.0) -> Peak:
        """One with no errors as yet."""
        noise += 16 * EPSILON * (abs(value) + self.draw_count)
        is_discrete, zeros = np.isin(np.arange(point.size), self.fixed_places), np.zeros(point.size)
        root = np.zeros((point.size, self.size))
        return Peak(outcome, point, float(value), noise, zeros, root, is_discrete, zeros > 0, point)

    def scales_in(self, roots: Sequence[Expr]) -> Scales:
        return Scales(self.unknowns, roots, self.margins, self.example)

    @cached_property
    def scales(self) -> Scales:
        return self.scales_in([self.sketch[0]])

    @cached_property
    def scale(self) -> np.ndarray:
        """The typical size of each natural coordinate."""
        return self.scales.typical[self.places]

    @cached_property
    def box(self) -> np.ndarray:
        """[2, component]: the least and the greatest value of each, whatever the others are."""
        return np.array([self.layout.pack(ends) for ends in support_box(self.target.unknowns, self.data)])

    @cached_property
    def is_concave(self) -> bool:
        """Whether the graph shows that, at given discrete unknowns, every local maximum is a global one."""
        return is_concave([self.bare, *self.margins], self.names)

    @cached_property
    def has_walls(self) -> bool:
        """Whether any constraint is more than the ends of the unknowns' ranges."""
        bounds = Program(*self.margins).bounds(*map(self.layout.split, self.box))
        return not all(np.all(least >= 0) for least, _ in bounds)

    @cached_property
    def kinks(self) -> list[Expr]:
        return kinks_in(self.bare, self.names)

    @cached_property
    def kinked_at_zero(self) -> list[Expr] | None:
        """The unknowns with a kink at 0, as under a Laplace prior, or None if there are kinks of any other kind."""
        found = [kinked_variable(node, self.names) for node in self.kinks]
        return None if None in found or self.cell.steps else [x for x in found if x is not None]

    @cached_property
    def cell(self) -> Cell:
        return with_steps_held(self.bare, self.names)

    @cached_property
    def angles(self) -> list[Expr]:
        """The arguments of sines and cosines that the continuous unknowns move."""
        nodes = [node.args[0] for node in walk([self.bare]) if node.op in (sin, cos)]
        return [node for node in dict.fromkeys(nodes) if not self.names.isdisjoint(node.names)]

    @cached_property
    def phases(self) -> list[Expr]:
        """The angles that are lists."""
        return [angle for angle in self.angles if angle.size > 1]

    @cached_property
    def sample_rows(self) -> int:
        """How many rows are enough to search on. A faint tone or a change point shows only in all of them."""
        return MAX_ELEMENTS if self.phases or self.fixed else max(SAMPLE_ROWS, 20 * self.size)

    @cached_property
    def sketch(self) -> tuple[Expr, Expr]:
        """`bare` and `indicator`, estimated from a sample of the rows if there are many."""
        return sampled(self.bare, self.sample_rows), sampled(self.indicator, self.sample_rows)

    @property
    def has_estimate(self) -> bool:
        """Whether the sketch has a cheaper operation in the place of a costly one."""
        return any(node.op and node.op.estimate for node in walk([self.bare]))

    @property
    def is_sketched(self) -> bool:
        return self.sketch[0] is not self.bare

    @cached_property
    def draw_count(self) -> int:
        """About how many numbers were observed."""
        seen = sum(factor.value.size for factor in self.target.factors if factor.value is not None)
        return max(width(self.bare), seen)


def indicator(margins: Sequence[Expr]) -> Expr:
    """0 where every margin is at least 0, and -inf elsewhere."""
    return sum((sum_to(guard(0, margin), ()) for margin in margins), constant(0))


def _entrywise(margin: Expr) -> Expr:
    """a - max(v) has kinks, and a - v states the same constraint without them."""
    if margin.op is not subtract or not margin.args[1].args:
        return margin
    entries = margin.args[1].args[0]
    is_greatest = entries.size > 1 and margin.args[1].op is order_statistic(entries, -1).op
    return margin.args[0] - entries if is_greatest else margin
