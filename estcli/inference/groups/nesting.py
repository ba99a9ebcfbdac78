"""Latent lists that are integrated out from the innermost, as classes are before their schools."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.graph.arithmetic import minimum
from estcli.graph.arrays import add_by_group, broadcast, flatten
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.graph.structure import split_guards
from estcli.inference.groups.integrals import Halved, Integral, Listed, Quadrature, lone_kink, quadrature
from estcli.inference.groups.rules import MOST_COORDINATES, Effort
from estcli.inference.groups.terms import MOST_VALUES, Coordinate, Entangled, Restriction, Term, fingerprints

MOST_NESTED = 3  # coordinates, one inside another, that a row may use: each multiplies its cost by some dozens


class _Level(NamedTuple):
    names: list[str]
    integral: Integral
    parents: Mapping[str, np.ndarray]  # for each outer coordinate, the unit that each of its groups lies in, or -1


class Nest:
    """Connected terms. Making one raises Entangled if their coordinates are crossed, or too many.

    `log_totals` has an entry for each outermost group.
    """

    def __init__(self, terms: Sequence[Term], coordinates: Sequence[Coordinate], effort: Effort) -> None:
        self.terms, self.coordinates, self._effort, self._levels = terms, coordinates, effort, list[_Level]()
        left, depths = sorted(coordinates, key=lambda x: (-x.units, x.support is not None)), dict[str, int]()
        while left:
            block = _innermost(left, terms)
            names, count = [x.name for x in block], block[0].units
            inner = [(term, _groups_of(term, names)) for term in terms if not term.units.keys().isdisjoint(names)]
            parents = _parents(inner, names, count)
            h = sum((_by_group(term.rows, groups, count) for term, groups in inner), constant(np.zeros(count)))
            values = block[0].support.listed(MOST_VALUES) if block[0].support else None
            depth = max(depths.get(name, 0) for name in names) + (not values) * sum(x.width for x in block)
            if depth > MOST_NESTED:
                raise Entangled
            depths |= {name: max(depth, depths.get(name, 0)) for name in parents}
            integral: Integral
            if values:
                integral = Listed(h, block[0].symbol, values)
            elif (kink := lone_kink(h, block)) is not None:
                integral = Halved(h, block[0], kink, effort)
            else:
                integral = quadrature(h, block, _shortfall(inner, h), effort)
            self._levels.append(_Level(names, integral, parents))
            terms = [
                *(term for term in terms if term.units.keys().isdisjoint(names)),
                Term(integral.log_totals, parents),
            ]
            left = [x for x in left if x.name not in names]
        self.log_totals, self.count = integral.log_totals, count
        self.accuracy = sum(level.integral.accuracy * level.integral.log_totals.size for level in self._levels)
        self.is_exact = not self.accuracy
        self.is_nested = len(self._levels) > 1
        # The one rule over single entries, if that is all there is.
        is_plain = not self.is_nested and sum(x.width for x in coordinates) == 1
        self.entrywise = integral if is_plain and isinstance(integral, Quadrature | Listed) else None

    @cached_property
    def outermost(self) -> dict[str, np.ndarray]:
        """For each coordinate, the outermost group of each of its units."""
        found = dict.fromkeys(self._levels[-1].names, np.arange(self.count))
        for level in self._levels[-2::-1]:
            found |= dict.fromkeys(level.names, self._through(level.parents, found))
        return found

    def groups_of(self, term: Term) -> np.ndarray:
        """The outermost group of each row. One that uses none counts with the first."""
        return self._through(term.units, self.outermost)

    @staticmethod
    def _through(units: Mapping[str, np.ndarray], groups: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.max([np.where(used < 0, 0, groups[name][used]) for name, used in units.items()], 0)

    def mean(self, term: Term) -> Expr:
        """Of each row, given the other variables. Raises Entangled if one uses several groups."""
        quantity, units = term.rows, dict(term.units)
        for level in self._levels:
            if not units.keys().isdisjoint(level.names):
                groups = _groups_of(Term(quantity, units), level.names)
                quantity = broadcast(level.integral.mean(quantity, groups), quantity.shape)
                for name, parents in level.parents.items():
                    units[name] = _agreed([parents[groups], units.get(name, parents[groups])])
        return quantity

    def representatives(self) -> np.ndarray:
        """For each group, the first with the same formula, as pupils who gave the same answers have."""
        if self.is_nested:
            return np.arange(self.count)
        columns, sums = (
            {x.name: np.arange(x.symbol.size) % x.width for x in self.coordinates},
            np.zeros(self.count, np.uint64),
        )
        for term in self.terms:
            np.add.at(sums, self.groups_of(term), fingerprints(term.rows, columns))
        _, first, kind = np.unique(sums, return_index=True, return_inverse=True)
        return first[kind]

    def only(self, groups: np.ndarray, representatives: np.ndarray) -> Part:
        """With these of the outermost groups, in rising order, which also stand for those that they represent."""
        is_kept = np.isin(np.arange(self.count), groups)
        shorter, renumbered, coordinates = {}, {}, []
        for x in self.coordinates:
            has_unit = is_kept[self.outermost[x.name]]
            units = np.cumsum(has_unit) - 1
            renumbered[x.name] = units = units if self.is_nested else units[representatives]
            symbol, count = fresh_variable((int(has_unit.sum()) * x.width,)), int(has_unit.sum())
            shorter[x.name] = symbol, x.places(units)
            coordinates.append((x, Coordinate(symbol, count), np.flatnonzero(has_unit)))
        restriction = Restriction(shorter)

        def cut(term: Term, rows: np.ndarray) -> Term:
            units = {
                shorter[name][0].name: np.where(used[rows] < 0, -1, renumbered[name][used[rows]])
                for name, used in term.units.items()
            }
            return Term(restriction(term.rows, rows), units)

        def with_support(old: Coordinate, new: Coordinate, units: np.ndarray) -> Coordinate:
            if old.support is None:
                return new
            low, high = (restriction(broadcast(end, old.symbol.shape), units) for end in old.support[:2])
            return new._replace(support=old.support._replace(low=low, high=high))

        kept = [(term, np.flatnonzero(is_kept[self.groups_of(term)])) for term in self.terms]
        terms = [cut(term, rows) for term, rows in kept if rows.size]
        return Part(Nest(terms, [with_support(*each) for each in coordinates], self._effort), groups, cut)


class Part(NamedTuple):
    """Some of the outermost groups, as a problem of their own."""

    nest: Nest
    groups: np.ndarray
    cut: Callable[[Term, np.ndarray], Term]  # some rows of a term of the whole, in its coordinates


def _innermost(left: Sequence[Coordinate], terms: Sequence[Term]) -> list[Coordinate]:
    """The first, which has the most units, and those continuous ones whose units go with its own."""
    first = left[0]

    def goes_with_first(x: Coordinate) -> bool:
        shared = [term.units for term in terms if {x.name, first.name} <= term.units.keys()]
        is_alike = x.units == first.units and x.support is None and first.support is None
        return is_alike and all(np.array_equal(units[x.name], units[first.name]) for units in shared)

    block = [first, *filter(goes_with_first, left[1:])]
    if sum(x.width for x in block) > MOST_COORDINATES:
        raise Entangled
    return block


def _agreed(choices: Sequence[np.ndarray]) -> np.ndarray:
    """The unit that they all name for each row, where they name any."""
    units = np.max(choices, 0)
    if any(((choice >= 0) & (choice != units)).any() for choice in choices):
        raise Entangled
    return units


def _groups_of(term: Term, names: Sequence[str]) -> np.ndarray:
    return np.maximum(_agreed([term.units[name] for name in names if name in term.units]), 0)


def _parents(inner: Sequence[tuple[Term, np.ndarray]], names: Sequence[str], count: int) -> dict[str, np.ndarray]:
    parents: dict[str, np.ndarray] = {}
    for term, groups in inner:
        for name in (name for name in term.units if name not in names):
            np.maximum.at(parents.setdefault(name, np.full(count, -1)), groups, term.units[name])
    for term, groups in inner:
        for name in parents.keys() & term.units.keys():
            _agreed([parents[name][groups], term.units[name]])
    return parents


def _by_group(rows: Expr, groups: np.ndarray, count: int) -> Expr:
    return rows if np.array_equal(groups, np.arange(count)) else add_by_group(rows, groups, count)


def _shortfall(inner: Sequence[tuple[Term, np.ndarray]], h: Expr) -> Expr:
    """How far each group's margins are below 0, in all."""
    found = constant(np.zeros(h.size))
    for term, groups in inner:
        for margin in split_guards(term.rows)[1]:
            if margin.size == term.rows.size:
                found -= _by_group(flatten(minimum(margin, 0)), groups, h.size)
    return found
