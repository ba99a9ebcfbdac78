"""Each group's integral over its own latent entries, as a node of the graph with derivatives of every order.

With weights w = exp(h) / M at the nodes of a rule, the derivative of log M is E[h'], and that of a mean E[g] is
E[g' + (g - E[g]) h'] (Louis, 1982). Both are sums over the nodes that gave M, which are kept for the last arguments.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial, reduce
from itertools import accumulate
from typing import Protocol, TypeAlias

import numpy as np

from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints
from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.analysis.signs import is_concave
from estcli.graph.arithmetic import GUARDS, chain, exp, logaddexp, where
from estcli.graph.arrays import broadcast, concatenate, flatten, part, rearrange, sum_to
from estcli.graph.derivatives import gradient, rounding
from estcli.graph.expr import Array, Expr, Operation, apply, constant, fresh_variable, reshape, walk
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import degree, estimated, is_same, split_guards, substitute, variables
from estcli.inference.groups.forms import with_tables
from estcli.inference.groups.rules import (
    Design,
    Effort,
    Frame,
    Rule,
    drawn,
    frame_at_modes,
    frame_of_counts,
    settled_rules,
)
from estcli.inference.groups.terms import Coordinate
from estcli.inference.transforms import Layout

NUMBERS = 1 << 15  # in one array of a formula's values, which then stays in the cache
MOST_WEIGHTS = 1 << 19  # of the points that share a lattice, at its usual size
SEARCHING = 3  # values of a count that are tried, on the ladder and at the lattice's edge, for each node with mass
OUTSIDE = -1e100  # times its distance from the walls: a count's height where it has no density

Values: TypeAlias = Mapping[str, Array]


class Integral(Protocol):
    """Of exp(h) over some coordinates, where h has an entry for each of their units, which uses no other unit."""

    log_totals: Expr
    accuracy: float  # of each, once its rule has settled

    def mean(self, quantity: Expr, groups: np.ndarray) -> Expr:
        """Of a flat list, each entry of which uses only that one of the groups."""


class Listed:
    """A sum over a few values, written out."""

    accuracy = 0.0

    def __init__(self, h: Expr, x: Expr, values: Sequence[float]) -> None:
        self._listed = np.array(values, float)
        self._values = [{x.name: np.full(x.shape, value)} for value in values]
        self._logs = [substitute(h, value) for value in self._values]
        self.log_totals = reduce(logaddexp, self._logs)

    def mean(self, quantity: Expr, groups: np.ndarray) -> Expr:
        chances = (rearrange(exp(log - self.log_totals), lambda x: x[groups]) for log in self._logs)
        return sum(map(chain, chances, (substitute(quantity, value) for value in self._values)), constant(0))

    def draw(self, rng: np.random.Generator, values: Values, shape: tuple[int, int]) -> np.ndarray:
        """[copy, point, entry]: so many copies, at each of so many values of the other variables."""
        chances = Program(*(exp(log - self.log_totals) for log in self._logs))(values)
        shares = rng.random((*shape, self.log_totals.size))
        places = sum((below <= shares for below in accumulate(chances[:-1])), np.zeros(shares.shape, int))
        return np.take(self._listed, places)


class Halved:
    """The sum of the integrals to either side of each group's one kink, in the log of the distance from it."""

    def __init__(self, h: Expr, x: Coordinate, kink: Expr, effort: Effort) -> None:
        self._sides = [{x.name: kink + side * exp(x.symbol)} for side in (1, -1)]
        self._halves = [
            quadrature(substitute(h, side) + flatten(x.symbol), [x], constant(0), effort) for side in self._sides
        ]
        self.log_totals = logaddexp(*(half.log_totals for half in self._halves))
        self.accuracy = self._halves[0].accuracy

    def mean(self, quantity: Expr, groups: np.ndarray) -> Expr:
        chances = (rearrange(exp(half.log_totals - self.log_totals), lambda x: x[groups]) for half in self._halves)
        means = (
            half.mean(substitute(quantity, at), groups) for half, at in zip(self._halves, self._sides, strict=True)
        )
        return sum(map(chain, chances, means), constant(0))


def lone_kink(h: Expr, block: Sequence[Coordinate]) -> Expr | None:
    """Where each group's integrand kinks or jumps, if it does so at just one value, as a Laplace prior does."""
    x = block[0].symbol
    zeros = [point.zero for point in breakpoints([h], [x.name], PIECEWISE) if point.source.op not in GUARDS]
    if len(block) > 1 or block[0].support or block[0].width > 1 or not zeros:
        return None
    zero = zeros[0]
    is_lone = all(is_same(zero, other) for other in zeros) and zero.shape == x.shape and degree(zero, [x.name]) == 1
    used = entries_used(flatten(zero), x) if is_lone else None
    if used is None or not np.array_equal(used, np.arange(x.size)):
        return None
    at_zero, at_one = (substitute(zero, {x.name: np.full(x.shape, value)}) for value in (0.0, 1.0))
    return at_zero / (at_zero - at_one)


def quadrature(h: Expr, block: Sequence[Coordinate], shortfall: Expr, effort: Effort) -> Quadrature:
    """Over continuous coordinates, or one count, which must keep each group's `shortfall` of its walls at 0."""
    support = block[0].support
    if support and support.low.is_constant and np.min(support.low.value) >= 0:
        h = with_tables(h, block[0].symbol)
    ends = [flatten(broadcast(end, block[0].symbol.shape)) for end in support[:2]] if support else []
    formulas = [h, where(h > -np.inf, h, OUTSIDE * (1 + shortfall)), *ends] if support else [h]
    design = effort.design(sum(x.width for x in block), is_whole=support is not None)
    return Quadrature(*_with_inputs(formulas, {x.name for x in block}), block, design)


class Quadrature:
    """The `formulas` are h and, for a count, a height that leads to its mass, and its two ends.

    They have a variable for each of the `inputs`, the greatest parts that are free of the coordinates, so that those
    are worked out once.
    """

    def __init__(
        self, formulas: Sequence[Expr], inputs: Mapping[Expr, Expr], block: Sequence[Coordinate], design: Design
    ) -> None:
        (self._h, *self._for_counts), self._parts, self._block, self._design = formulas, inputs, block, design
        self._count, self._size, self._names = self._h.size, sum(x.width for x in block), {x.name for x in block}
        self._inputs, self._packed = Layout(list(inputs.values())), concatenate([constant([]), *inputs])
        self._weights, self.accuracy = fresh_variable(self._h.shape), design.accuracy
        self._last: tuple[np.ndarray, list[Rule]] | None = None
        self.log_totals = apply(self._operation, tuple(inputs), self._h.shape)

    @cached_property
    def _program(self) -> Program:
        return Program(self._h, over=[x.symbol for x in self._block])

    @cached_property
    def _operation(self) -> Operation:
        @lru_cache(maxsize=4)  # one node serves all the arguments
        def slopes(node: Expr, cotangent: Expr) -> Expr:
            return self._slopes(concatenate(node.args), cotangent)

        def pullback(node: Expr, cotangent: Expr, i: int) -> Expr:
            return part(slopes(node, cotangent), sum(x.size for x in node.args[:i]), node.args[i].shape)

        def at_one_node(*args: Expr) -> Expr:
            given = {x.name: arg for x, arg in zip(self._inputs.symbols, args, strict=True)}
            return substitute(self._h, given | {x.name: np.ones(x.symbol.shape) for x in self._block})

        return Operation(
            "group_integrals",
            lambda *arrays: self._log_totals(self._inputs.join(arrays)),
            pullback=pullback,
            cost=self._design.typical_nodes * self._program.work / self._count * (SEARCHING if self._for_counts else 1),
            accuracy=self.accuracy,
            integrand=at_one_node,
            estimate=None if self._design.is_rough else lambda *args: apply(self._rough, args, self._h.shape),
        )

    @cached_property
    def _rough(self) -> Operation:
        formulas = [estimated(self._h), *self._for_counts]
        return Quadrature(formulas, self._parts, self._block, self._design.rough)._operation

    def mean(self, quantity: Expr, groups: np.ndarray) -> Expr:
        others = [x for name, x in variables(quantity).items() if name not in self._names]
        weighted = chain(rearrange(self._weights, lambda x: x[groups]), quantity)
        return self._summed([weighted], [Layout(others)])(self._packed, concatenate([constant([]), *others]))

    def draw(self, rng: np.random.Generator, values: Values, shape: tuple[int, int]) -> np.ndarray:
        """[copy, point, entry]: so many copies, at each of so many values of the other variables."""
        points = np.broadcast_to(evaluate(self._packed, values), (shape[1], self._inputs.size))
        u = np.empty((*shape, self._count, self._size))
        distinct, kinds = np.unique(points, axis=0, return_inverse=True)  # draws from a cubature's nodes repeat
        for rule in self._new_rules(distinct):
            members, own = np.nonzero(kinds.reshape(-1, 1) == rule.points)
            step = max(1, MOST_WEIGHTS // (len(rule.t) * self._count))
            for some in (slice(start, start + step) for start in range(0, len(members), step)):
                repeated = rule._replace(points=members[some], frame=rule.frame.at(own[some]))
                u[:, members[some]] = drawn(rng, partial(self._logs, self._program, points), repeated, shape[0])
        return u.reshape(*shape, -1)

    @cached_property
    def _slopes(self) -> Callable[..., Expr]:
        """Of the packed arguments and a cotangent."""
        seed = fresh_variable(self._h.shape)
        return self._summed(gradient(self._h, self._inputs.symbols, chain(self._weights, seed)), [Layout([seed])])

    def _summed(self, terms: Sequence[Expr], others: Sequence[Layout]) -> Callable[..., Expr]:
        """The sums over the nodes of terms that are linear in the weights, end to end.

        The result takes the packed arguments, and then a flat list for each of `others`.
        """
        layouts, outputs = [self._inputs, *others], Layout([fresh_variable(x.shape) for x in terms])
        program = cache(lambda: Program(*terms, over=[self._weights], chunk=MOST_WEIGHTS))

        @cache
        def derivative(i: int) -> Callable[..., Expr]:
            seeded = sum((sum_to(x, ()) for x in map(chain, outputs.symbols, terms)), constant(0))
            direct = gradient(seeded, layouts[i].symbols)
            if i:
                return self._summed(direct, [*others, outputs])
            (g,), centre = gradient(seeded, [self._weights]), fresh_variable(self._h.shape)
            mean = self._summed([chain(self._weights, g)], [*others, outputs])
            by_weights = gradient(self._h, self._inputs.symbols, chain(self._weights, g - centre))
            both = self._summed(list(map(Expr.__add__, direct, by_weights)), [*others, outputs, Layout([centre])])
            return lambda *args: both(*args, mean(*args))

        op = Operation(
            "group_means",
            lambda *arrays: self._sum(program(), layouts, outputs, arrays),
            pullback=lambda node, cotangent, i: derivative(i)(*node.args, cotangent),
            cost=self._design.typical_nodes * self._program.work / outputs.size,
        )
        return lambda *args: apply(op, args, (outputs.size,))

    def _sum(self, program: Program, layouts: Sequence[Layout], outputs: Layout, arrays: Sequence[Array]) -> np.ndarray:
        """The batch axes of the packed arguments are the points. Any others, such as directions, share their rules."""
        batch = np.broadcast_shapes(*(x.shape[:-1] for x in arrays))
        arrays = [x.reshape((1,) * (len(batch) + 1 - x.ndim) + x.shape) for x in arrays]
        of_points, count = arrays[0].shape[:-1], math.prod(arrays[0].shape[:-1])
        order = np.argsort(np.equal(of_points, 1), kind="stable")

        def by_point(x: np.ndarray) -> np.ndarray:
            own = np.broadcast_shapes(x.shape[:-1], of_points)
            own = own if own == of_points else batch
            moved = np.broadcast_to(x, (*own, x.shape[-1])).transpose(*order, -1)
            return moved.reshape(count, math.prod(own) // count, x.shape[-1])

        arrays, sums = list(map(by_point, arrays)), np.empty((count, math.prod(batch) // count, outputs.size))
        for rule in self._rules(arrays[0][:, 0]):
            given = {
                k: v for layout, x in zip(layouts, arrays, strict=True) for k, v in layout.split(x[rule.points]).items()
            }
            totals: list[Array] = [0.0] * len(outputs.symbols)
            stride = max(1, NUMBERS // (len(rule.points) * program.width))
            for nodes in (slice(start, start + stride) for start in range(0, len(rule.t), stride)):
                at_nodes = self._coordinates(rule.frame.nodes(rule.t[nodes, None, None])[:, :, None])
                found = program(given | at_nodes | {self._weights.name: rule.weights[nodes, :, None]})
                totals = [total + x.sum(0) for total, x in zip(totals, found, strict=True)]
            sums[rule.points] = outputs.join(totals)
        return sums.reshape(*np.take(batch, order).astype(int), -1).transpose(*np.argsort(order), -1)

    def _log_totals(self, packed: np.ndarray) -> np.ndarray:
        points = packed.reshape(math.prod(packed.shape[:-1]), packed.shape[-1])
        found = np.empty((len(points), self._count))
        for rule in self._rules(points):
            found[rule.points] = rule.log_totals
        return found.reshape(*packed.shape[:-1], self._count)

    def _rules(self, points: np.ndarray) -> list[Rule]:
        if self._last is None or not np.array_equal(points, self._last[0], equal_nan=True):
            self._last = None  # frees the old ones first
            self._last = points.copy(), list(self._new_rules(points))
        return self._last[1]

    def _new_rules(self, points: np.ndarray) -> Iterator[Rule]:
        most = max(1, MOST_WEIGHTS // (self._design.typical_nodes * self._count))
        for start in range(0, len(points), most):
            some = points[start : start + most]
            log_f, frame = partial(self._logs, self._program, some), self._frame(some)
            noise = partial(self._rounding_at, some)
            for rule in settled_rules(log_f, noise, frame, self._design, is_concave=self._is_concave):
                yield rule._replace(points=start + rule.points)

    def _frame(self, points: np.ndarray) -> Frame:
        shape = len(points), self._count
        if not self._for_counts:
            return frame_at_modes(partial(self._expanded, points), (*shape, self._size))
        heights, ends = self._count_programs
        low, high = (np.broadcast_to(end, shape) for end in ends(self._inputs.split(points)))
        return frame_of_counts(partial(self._logs, heights, points), low, high)

    def _logs(self, program: Program, points: np.ndarray, rows: np.ndarray, u: np.ndarray) -> np.ndarray:
        return _defined(program(self._inputs.split(points[rows]) | self._coordinates(u))[0])

    def _rounding_at(self, points: np.ndarray, rows: np.ndarray, u: np.ndarray) -> np.ndarray:
        return self._rounding(self._inputs.split(points[rows]) | self._coordinates(u))[0]

    def _expanded(
        self, points: np.ndarray, rows: np.ndarray, u: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        value, *slopes = self._expansion(self._inputs.split(points[rows]) | self._coordinates(u))
        joined = np.concatenate([x.reshape(*value.shape, -1) for x in slopes], -1).reshape(*value.shape, -1, self._size)
        return _defined(value), joined[:, :, 0], joined[:, :, 1:]

    def _coordinates(self, u: np.ndarray) -> dict[str, np.ndarray]:
        ends = np.cumsum([x.width for x in self._block])
        return {
            x.name: u[..., end - x.width : end].reshape(u.shape[:-2] + x.symbol.shape)
            for x, end in zip(self._block, ends, strict=True)
        }

    @cached_property
    def _rounding(self) -> Program:
        return Program(rounding(sum_to(self._h, ())), over=[x.symbol for x in self._block])

    @cached_property
    def _is_concave(self) -> bool:
        return is_concave([split_guards(self._h)[0]], self._names)

    @cached_property
    def _expansion(self) -> Program:
        """h, its gradient and each row of its Hessian. The groups are independent, so one pass serves them all."""
        symbols = [x.symbol for x in self._block]
        slopes, rows = gradient(self._h, symbols), []
        for x, slope in zip(self._block, slopes, strict=True):
            for unit in np.eye(x.width):
                rows += gradient(slope, symbols, constant(np.tile(unit, x.units).reshape(slope.shape)))
        return Program(self._h, *slopes, *rows, over=symbols)

    @cached_property
    def _count_programs(self) -> tuple[Program, Program]:
        return Program(self._for_counts[0], over=[self._block[0].symbol]), Program(*self._for_counts[1:])


def _defined(logs: np.ndarray) -> np.ndarray:
    """An overflow, like a NaN, is rounding at an end of a support, and counts as density 0."""
    return np.where(logs < np.inf, logs, -np.inf)


def _with_inputs(roots: Sequence[Expr], names: set[str]) -> tuple[list[Expr], Mapping[Expr, Expr]]:
    """The roots with a variable for each greatest part that is free of these names, and each part's variable."""
    inputs: dict[Expr, Expr] = {}
    new: dict[Expr, Expr] = {}

    def replaced(node: Expr) -> Expr:
        if node in new or node.is_constant or node.op is None and node.name in names:
            return new.get(node, node)
        core = node
        while core.op is not None and core.op.moves_entries and len(core.args) == 1 and core.args[0].size == 1:
            core = core.args[0]
        if core not in inputs:
            inputs[core] = fresh_variable(core.shape)
        return inputs[core] if core is node else broadcast(reshape(inputs[core], ()), node.shape)

    for node in walk(roots):
        if node.op is not None and not node.names.isdisjoint(names):
            new[node] = apply(node.op, tuple(map(replaced, node.args)), node.shape)
    return list(map(replaced, roots)), inputs
