"""A target laid out for searching: one flat point, the bare objective, and the constraints that its guards make."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from estcli.graph.arithmetic import cos, guard, sin, subtract
from estcli.graph.arrays import concatenate, order_statistic, sum_to
from estcli.graph.expr import MAX_ELEMENTS, Array, Expr, constant, walk
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import split_guards, variables
from estcli.inference.optimize.problem.concavity import is_concave
from estcli.inference.optimize.problem.kinks import is_kink, is_switch, kinked_variable, with_guards_as_switches
from estcli.inference.optimize.problem.rows import sampled
from estcli.inference.optimize.problem.surface import width
from estcli.inference.space import Layout, Space
from estcli.inference.target import Target, support_box

SAMPLE_ROWS = 1500


class Objective:
    """A point is every unknown's components, in the target's order, followed by any data that are still variables."""

    def __init__(self, target: Target) -> None:
        self.target, self.space = target, Space(target.unknowns)
        self.unknowns = Layout([x.symbol for x in target.unknowns])
        self.data = [x for name, x in variables(target.log_value).items() if name not in self.unknowns.slices]
        self.layout = Layout([*self.unknowns.symbols, *self.data])
        self.continuous = [x.symbol for x in self.space.continuous]
        self.fixed = [x.symbol for x in self.space.discrete] + self.data  # what Newton's method doesn't move
        self.names = frozenset(x.name for x in self.continuous)
        self.bare, margins = split_guards(target.log_value)
        self.margins = self._binding([_entrywise(margin) for margin in dict.fromkeys(margins)])
        self.indicator = indicator(self.margins)
        self.constrained = self.bare + self.indicator

    def _binding(self, margins: list[Expr]) -> list[Expr]:
        """Those that some value of the variables could make negative."""
        ends = [{x.name: np.full(x.shape, end) for x in self.layout.symbols} for end in (-np.inf, np.inf)]
        bounds = Program(*margins).bounds(*ends) if margins else []
        return [margin for margin, (least, _) in zip(margins, bounds, strict=True) if not np.all(least >= 0)]

    def places(self, symbols: Sequence[Expr]) -> np.ndarray:
        """Where these variables lie in a point."""
        return np.array([i for x in symbols for i in range(self.layout.size)[self.layout.slices[x.name]]], int)

    def point(self, flat: np.ndarray) -> dict[str, Array]:
        return {name: value[()] for name, value in self.unknowns.split(flat).items()}

    def replaced(self, points: np.ndarray, values: Mapping[str, Array]) -> np.ndarray:
        changed = self.layout.pack(self.layout.split(points) | dict(values))
        return changed if changed.shape == points.shape else np.broadcast_to(changed, points.shape).copy()

    @cached_property
    def is_concave(self) -> bool:
        """Whether the graph shows that, at given discrete unknowns, every local maximum is a global one."""
        return is_concave(self.bare, self.margins, self.names)

    @cached_property
    def has_convex_region(self) -> bool:
        return is_concave(constant(0), self.margins, self.names)

    @cached_property
    def has_kinks(self) -> bool:
        return any(is_kink(node, self.names) for node in walk([self.bare]))

    @cached_property
    def kinked_at_zero(self) -> list[Expr] | None:
        """The unknowns with a kink at 0, as under a Laplace prior, or None if there are kinks of any other kind."""
        found = [kinked_variable(node, self.names) for node in walk([self.bare]) if is_kink(node, self.names)]
        return None if None in found or self.switches else [x for x in found if x is not None]

    @cached_property
    def switched(self) -> Expr:
        return with_guards_as_switches(self.bare)

    @cached_property
    def switches(self) -> list[Expr]:
        """The comparisons and steps in `switched` that the continuous unknowns decide."""
        return [node for node in walk([self.switched]) if is_switch(node, self.names)]

    def branches(self, points: np.ndarray) -> np.ndarray:
        """For each point, the values of the discrete unknowns and of every switch."""
        return evaluate(concatenate([*self.fixed, *self.switches]), self.layout.split(points))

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
        return MAX_ELEMENTS if self.phases or self.fixed else max(SAMPLE_ROWS, 20 * self.space.size)

    @cached_property
    def sketch(self) -> tuple[Expr, Expr]:
        """`bare` and `indicator`, estimated from a sample of the rows if there are many."""
        return sampled(self.bare, self.sample_rows), sampled(self.indicator, self.sample_rows)

    @property
    def is_sketched(self) -> bool:
        return self.sketch[0] is not self.bare

    @cached_property
    def draw_count(self) -> int:
        """About how many numbers were observed."""
        return max(
            width(self.bare), sum(factor.value.size for factor in self.target.factors if factor.value is not None)
        )

    @cached_property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of each component, whatever the others are."""
        low, high = support_box(self.target.unknowns, self.data)
        return self.layout.pack(low), self.layout.pack(high)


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
