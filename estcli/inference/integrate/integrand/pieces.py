"""Where the integrand isn't smooth: the walls that narrow a support, and the kinks and jumps that cut it in pieces."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from estcli.distributions.support import Support, greater_end, lesser_end
from estcli.graph.arithmetic import absolute, subtract, where
from estcli.graph.arrays import flatten, order_statistic, stack
from estcli.graph.derivatives import directional
from estcli.graph.expr import Expr, Shape, constant, fresh_variable, reshape, walk
from estcli.graph.program import Program
from estcli.graph.structure import degree, split_guards, variables
from estcli.inference.integrate.integrand.linear import Block
from estcli.inference.space import Layout
from estcli.inference.target import Target, Variable

ROUGH = ("abs", "sign", "floor", "ceil", "round", "remainder", "min", "max", "less", "less_equal", "guard", "atan2")
MOST_SLOPES = 4_000_000  # entries of one margin's Jacobian


class Pieces(NamedTuple):
    """Supports in the place of the unknowns' own, and the cases that give their ends."""

    supports: dict[str, Support]
    cases: list[dict[str, np.ndarray]]  # each is crossed with the others


def kinks(roots: Sequence[Expr]) -> list[Expr]:
    """Expressions that are 0 where a root jumps or kinks."""
    rough = [node for node in walk(roots) if node.op and node.op.name in (*ROUGH, "order_statistic")]
    found = [x for node in rough if node.op and node.op.breaks for x in node.op.breaks(*node.args)]
    return list(dict.fromkeys(factor for x in found for factor in _factors(x) if factor.names))


def _factors(x: Expr) -> list[Expr]:
    """A product is 0 where one of its factors is, such as y - m in (y - m) / s."""
    if x.op and x.op.name in ("multiply", "divide", "negative", "reshape", "broadcast"):
        return [factor for arg in x.args for factor in _factors(arg)]
    return [x]


def cut(target: Target, block: Block | None, quantities: Sequence[Expr] = (), most: float = 1) -> Pieces:
    """Narrow each fixed range to the walls that bound one entry alone, and cut it at like kinks into `most` pieces."""
    ranges = {
        x.name: _Range(x.shape, x.distribution.support)
        for x in (block.outer if block else target).unknowns
        if _has_fixed_range(x)
    }
    _narrow(target, ranges)
    for kink in kinks([target.log_value, *quantities]) if most > 1 else ():
        for name, entry, root, _ in _aligned_roots(kink, ranges):
            for i, cuts in enumerate(ranges[name].cuts):
                cuts.update(root[(entry == i) & (root > ranges[name].low[i]) & (root < ranges[name].high[i])].tolist())
    pieces = Pieces({}, [])
    for name, own in sorted(ranges.items(), key=lambda item: item[1].count):
        if 1 < own.count <= most:
            most /= own.count
            pieces.supports[name] = own.in_pieces(pieces.cases)
        elif own.is_narrowed:
            pieces.supports[name] = Support(constant(own.low.reshape(own.shape)), constant(own.high.reshape(own.shape)))
    return pieces


def between_data(target: Target) -> dict[str, Support]:
    """Supports for the scalar unknowns that data yet to be drawn bound directly, as in uniform(low, high)."""
    unknowns, supports = {x.name: x for x in target.unknowns}, dict[str, Support]()
    for margin in split_guards(target.log_value)[1]:
        if margin.op is not subtract or len(margin.names & unknowns.keys()) != 1:
            continue
        for side, own in enumerate(margin.args):
            names, data = own.names, margin.args[1 - side]
            x = unknowns.get(own.args[0].name if own.op and own.op.name == "reshape" else own.name)
            if x and not x.shape and _has_fixed_range(x) and data.names and names.isdisjoint(data.names):
                support = supports.get(x.name, x.distribution.support)
                if side:
                    supports[x.name] = support._replace(high=lesser_end(support.high, order_statistic(data, 0)))
                else:
                    supports[x.name] = support._replace(low=greater_end(support.low, order_statistic(data, -1)))
    return supports


def walled(target: Target, x: Variable) -> tuple[np.ndarray, np.ndarray]:
    """The ends that walls set to each entry of an unknown, on their own."""
    own = _Range(x.shape, Support(constant(-np.inf), constant(np.inf)))
    _narrow(target, {x.name: own})
    return own.low, own.high


def _narrow(target: Target, ranges: dict[str, _Range]) -> None:
    for margin in dict.fromkeys(split_guards(target.log_value)[1]):
        for name, entry, root, slope in _aligned_roots(margin, ranges):
            np.maximum.at(ranges[name].low, entry[slope > 0], root[slope > 0])
            np.minimum.at(ranges[name].high, entry[slope < 0], root[slope < 0])


def _has_fixed_range(x: Variable) -> bool:
    support = x.distribution.support
    return support.low.is_constant and support.high.is_constant and not (support.is_discrete or support.is_simplex)


class _Range:
    """The ends and the cuts of each entry of an unknown."""

    def __init__(self, shape: Shape, support: Support) -> None:
        self.shape = shape
        self._ends = np.array([np.broadcast_to(end.value, shape).ravel() for end in (support.low, support.high)])
        self.low, self.high = self._ends.copy()
        self.cuts: list[set[float]] = [set() for _ in self.low]

    @property
    def count(self) -> float:
        return float(np.prod([len(own) + 1.0 for own in self.cuts]))

    @property
    def is_narrowed(self) -> bool:
        return bool(((self.low != self._ends[0]) | (self.high != self._ends[1])).any() and (self.low < self.high).all())

    def in_pieces(self, cases: list[dict[str, np.ndarray]]) -> Support:
        lows, highs = [], []
        for low, cuts, high in zip(self.low, self.cuts, self.high, strict=True):
            edges, (start, stop) = np.array([low, *sorted(cuts), high]), (fresh_variable(), fresh_variable())
            cases.append({start.name: edges[:-1], stop.name: edges[1:]})
            lows.append(start)
            highs.append(stop)
        ends = [stack(own) if self.shape else own[0] for own in (lows, highs)]
        low, high = (reshape(end, self.shape) for end in ends)
        return Support(where(absolute(low) < np.inf, low, -np.inf), where(absolute(high) < np.inf, high, np.inf))


def _aligned_roots(margin: Expr, names: Collection[str]) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """For the entries of an affine margin that use just one entry of an unknown: that entry, the root and the slope."""
    if not margin.names or not margin.names <= set(names) or degree(margin, margin.names) > 1:
        return
    layout = Layout(list(variables(margin).values()))
    if layout.size * margin.size > MOST_SLOPES:
        return
    directions = Layout([fresh_variable(x.shape) for x in layout.symbols])
    margin = flatten(margin)
    program = Program(margin, directional(margin, layout.symbols, directions.symbols), over=directions.symbols)
    offsets, slopes = program(layout.split(np.zeros(layout.size)) | directions.split(np.eye(layout.size)))
    places, columns = np.nonzero((slopes != 0) & (np.count_nonzero(slopes, axis=0) == 1) & np.isfinite(offsets))
    for name, own in layout.slices.items():
        is_own = (own.start <= places) & (places < own.stop)
        slope = slopes[places[is_own], columns[is_own]]
        yield name, places[is_own] - own.start, -offsets[0, columns[is_own]] / slope, slope
