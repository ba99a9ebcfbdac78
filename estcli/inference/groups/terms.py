"""A log density as lists of terms, with the one unit of each latent list that each term uses.

A unit is an entry of a list, or a row of a matrix whose entries go together, as a group's intercept and slope do.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.distributions.support import Support
from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.arithmetic import GUARDS, add, chain, divide, multiply, negative, subtract
from estcli.graph.arrays import broadcast, concatenate, flatten, rearrange, sum_last
from estcli.graph.expr import SHAPING, Expr, Role, constant, reshape, walk
from estcli.graph.structure import pick, substitute
from estcli.graph.sums import total

MOST_VALUES = 32  # of an entry whose sum is written out


class Entangled(Exception):
    """The latent entries don't fall into small groups."""


class Coordinate(NamedTuple):
    """A latent list, freed of its support unless it is discrete."""

    symbol: Expr
    units: int  # they lie one after another
    support: Support | None = None  # of a discrete one

    @property
    def name(self) -> str:
        return self.symbol.name

    @property
    def width(self) -> int:
        return self.symbol.size // self.units

    def places(self, units: np.ndarray) -> np.ndarray:
        """Of the entries of these units."""
        return (units[:, None] * self.width + np.arange(self.width)).ravel()


class Term(NamedTuple):
    rows: Expr  # a flat list
    units: Mapping[str, np.ndarray]  # for each coordinate that it uses: the unit of each row, or -1 for none


def summands(f: Expr, names: Collection[str]) -> tuple[Expr, list[Expr]]:
    """A scalar f as the part that is free of these variables, plus the totals of some flat lists."""
    weights, free, lists = {f: constant(1)}, constant(0), []

    def pass_on(node: Expr, weight: Expr) -> None:
        weights[node] = weights[node] + weight if node in weights else weight

    for node in reversed(walk([f])):
        if node not in weights:
            continue
        weight, op = weights.pop(node), node.op
        varying = tuple(i for i, arg in enumerate(node.args) if not arg.names.isdisjoint(names))
        if node.names.isdisjoint(names):
            free += weight * total(node)
        elif node.role in (Role.SUM, *SHAPING):
            pass_on(node.args[0], weight * max(1, node.size // node.args[0].size))
        elif node.size == 1 and op in (add, subtract, negative):
            for i, arg in enumerate(node.args):
                pass_on(arg, -weight if op is not add and i == len(node.args) - 1 else weight)
        elif node.size == 1 and op is not None and op in (multiply, chain, divide) and varying in op.linear_in:
            pass_on(node.args[varying[0]], op(weight, reshape(node.args[1 - varying[0]], ())))
        elif node.size == 1 and op is not None and op in GUARDS:
            pass_on(node.args[0], weight)
            wall = flatten(op(0, node.args[1]))
            if 1 in varying:
                lists.append(wall)
            else:
                free += total(wall)
        else:
            lists.append(chain(weight, flatten(node)))
    return free, lists


def units_used(rows: Expr, x: Coordinate) -> np.ndarray | None:
    """The unit of x that each of the rows uses, or -1. None if one of them uses several."""
    return entries_used(rows, x.symbol, np.arange(x.symbol.size) // x.width)


def as_coordinate(symbol: Expr, support: Support | None, lists: Sequence[Expr]) -> Coordinate:
    """With the smallest units of which no row of these lists uses two: its entries, its rows, or all of it."""
    counts = [symbol.size] if support else [symbol.size, *symbol.shape[:1], 1]
    for count in counts:
        x = Coordinate(symbol, count, support)
        if all(units_used(rows, x) is not None for rows in lists if x.name in rows.names):
            return x
    raise Entangled


def as_term(rows: Expr, coordinates: Sequence[Coordinate]) -> Term:
    found = {x.name: units_used(rows, x) for x in coordinates if x.name in rows.names}
    units = {name: used for name, used in found.items() if used is not None}
    if len(units) < len(found):
        raise Entangled
    return Term(rows, units)


def as_terms(lists: Sequence[Expr], coordinates: Sequence[Coordinate]) -> list[Term]:
    """Each row of a term then uses all that term's coordinates. Lists that use the same units are added up."""
    merged: dict[tuple[int, tuple[tuple[str, bytes], ...]], Term] = {}
    pending = [as_term(rows, coordinates) for rows in lists]
    while pending:
        rows, units = pending.pop()
        x = next((x for x in coordinates if x.name in units and (units[x.name] < 0).any()), None)
        if x is None:
            key = rows.size, tuple((name, used.tobytes()) for name, used in units.items())
            merged[key] = Term(merged[key].rows + rows if key in merged else rows, units)
            continue
        is_used, without = units[x.name] >= 0, substitute(rows, {x.name: np.zeros(x.symbol.shape)})
        others = {name: used[~is_used] for name, used in units.items() if name != x.name}
        pending.append(Term(pick(without, ~is_used), others))
        if is_used.any():
            pending.append(Term(pick(rows, is_used), {name: used[is_used] for name, used in units.items()}))
    return list(merged.values())


class Restriction:
    """Some entries of formulas, in shorter latent lists that hold just the units which those entries use.

    `shorter` has, for each latent list, its new symbol and the new place of each old entry.
    """

    def __init__(self, shorter: Mapping[str, tuple[Expr, np.ndarray]]) -> None:
        self._shorter, self._done = shorter, dict[tuple[Expr, bytes], Expr]()

    def __call__(self, x: Expr, places: np.ndarray) -> Expr:
        """x.flat[places], in the shape of `places`. Raises Entangled at an operation that mixes a list's entries."""
        return reshape(broadcast(self._below(x, places.ravel()), (places.size,)), places.shape)

    def _below(self, node: Expr, places: np.ndarray) -> Expr:
        """The same, but a single number stays one."""
        key = node, places.tobytes()
        if key not in self._done:
            self._done[key] = self._rebuilt(node, places)
        return self._done[key]

    def _rebuilt(self, node: Expr, places: np.ndarray) -> Expr:
        op, is_latent = node.op, not node.names.isdisjoint(self._shorter)
        if node.size == 1 and not is_latent:
            return reshape(node, ())
        if node.name in self._shorter:
            symbol, new_places = self._shorter[node.name]
            return _gathered(symbol, new_places[places])
        if op is not None and op.partials is not None:
            return op(*(self._below(arg, np.broadcast_to(_numbers(arg), node.shape).flat[places]) for arg in node.args))
        if op is not None and op.moves_entries:
            return self._moved(node, places)
        if not is_latent:
            return _gathered(node, places)
        if node.role is Role.SUM:
            (arg,) = node.args
            axes = [i for i, size in enumerate(node.shape) if size != arg.shape[i]]
            summed = np.moveaxis(_numbers(arg), axes, range(-len(axes), 0)).reshape(node.size, -1)
            return sum_last(self(arg, summed[places]))
        if node.role is Role.MATMUL:
            (a, b), (rows, columns) = node.args, np.divmod(places, node.shape[1])
            return sum_last(self(a, _numbers(a)[rows]) * self(b, _numbers(b).T[columns]))
        raise Entangled

    def _moved(self, node: Expr, places: np.ndarray) -> Expr:
        """Each entry that is needed is worked out once, and then copied."""
        assert node.op is not None
        starts = np.cumsum([0, *(arg.size for arg in node.args)])
        numbers = node.op.value(*(start + _numbers(arg) for start, arg in zip(starts, node.args, strict=False)))
        sources, copies = np.unique(numbers.flat[places], return_inverse=True)
        if len(sources) == node.args[0].size == starts[-1] == 1:
            return self._below(node.args[0], sources)
        parts = np.split(sources, np.searchsorted(sources, starts[1:-1]))
        needed = [
            self(arg, part - start) for arg, part, start in zip(node.args, parts, starts, strict=False) if part.size
        ]
        return _gathered(concatenate(needed), copies)


def _numbers(x: Expr) -> np.ndarray:
    return np.arange(x.size).reshape(x.shape)


def _gathered(x: Expr, places: np.ndarray) -> Expr:
    is_whole = len(places) == x.size and (places == np.arange(x.size)).all()
    return flatten(x) if is_whole else rearrange(x, lambda entries: entries.flat[places])


def fingerprints(x: Expr, latent: Mapping[str, np.ndarray]) -> np.ndarray:
    """A 64-bit hash of the formula of each entry of x. Entries of a latent list that have one number count as one."""
    found: dict[Expr, np.ndarray] = {}
    for node in walk([x]):
        args, salt = [found[arg] for arg in node.args], node.serial
        if node.is_constant:
            found[node] = _mixed(np.array(node.value).view(np.uint64), 0)
        elif node.name:
            found[node] = _mixed(latent.get(node.name, _numbers(node)).reshape(node.shape), salt)
        elif node.op is not None and node.op.partials is not None:
            found[node] = _mixed(np.sum(np.broadcast_arrays(*map(_mixed, args, range(len(args)))), 0), salt)
        elif node.op is not None and (node.op.moves_entries or node.role is Role.MATMUL):
            found[node] = node.op.value(*args)
        elif node.role is Role.SUM:
            axes = tuple(i for i, size in enumerate(node.shape) if size == 1)
            found[node] = _mixed(args[0].sum(axes, keepdims=True), salt)
        else:
            found[node] = _mixed(_numbers(node), salt)
    return _mixed(found[x], 0)


def _mixed(numbers: np.ndarray, salt: int) -> np.ndarray:
    """SplitMix64 (Steele, Lea and Flood, 2014)."""
    z = np.ravel(numbers).astype(np.uint64) + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (z ^ (z >> np.uint64(31))).reshape(np.shape(numbers))
