"""Where a function in pieces is greatest, as a formula of its other variables.

On each smooth stretch the maximum is at an end or at a root of the derivative. Which of those candidates wins can
change only where one leaves its stretch or two are equally high, so one sample from each cell between those places
decides. Several variables are taken in turn: the best value of one is put back, and the next is maximised.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import sympy as sp

from estcli.symbolic.budget import Exhausted, first_found
from estcli.symbolic.functions import ZERO, Formula, NoFormula, Points, Switch, is_undefined, uses
from estcli.symbolic.piecewise import Cell, Piece, as_cuts, as_lattice, assembled, cells, pieces, radicands
from estcli.symbolic.polynomials import cancelled
from estcli.symbolic.products import logarithm
from estcli.symbolic.regions import Region, at, count
from estcli.symbolic.roots import roots
from estcli.symbolic.series import step_ratio
from estcli.symbolic.simplify import Simplifier

TIE = 1e-9  # two log values this close, relative to their size, are equal but for a root's rounding
MOST_ORDERS = 3  # in which several variables are tried


class Candidate(NamedTuple):
    place: Formula
    log_value: Formula  # of its piece, still in x
    conditions: tuple[Formula, ...]  # margins under which the place is in that piece
    is_stationary: bool = False
    plateau: tuple[Formula, Formula] | None = None  # the ends, if it is the middle of a level stretch


class Maximum(NamedTuple):
    places: dict[sp.Symbol, Formula]
    slopes: list[tuple[sp.Symbol, Formula]]  # of the log value, on each stretch, in the order worked
    has_plateau: bool


def maximum(piece: Piece, variables: Sequence[sp.Symbol], region: Region) -> Maximum:
    """The region holds the values that the other variables may have."""
    orders = itertools.islice(itertools.permutations(variables), MOST_ORDERS)
    return first_found(partial(_in_turn, piece, order, region) for order in orders)


def _in_turn(piece: Piece, variables: Sequence[sp.Symbol], region: Region) -> Maximum:
    x, *later = variables
    lattice = as_lattice(piece, x, region)
    ways = [(piece, x in region.symbols.values)]
    if lattice is not None:
        ways.insert(0, (lattice, False))
    search, place = first_found(partial(_searched, way, x, region, is_listed) for way, is_listed in ways)
    if not later:
        return Maximum({x: place}, search.slopes, search.has_plateau)
    rest = _in_turn(piece.given({x: place}), later, region)
    place = Simplifier(region)(place.xreplace(rest.places))
    return Maximum({x: place} | rest.places, search.slopes + rest.slopes, search.has_plateau or rest.has_plateau)


def _searched(piece: Piece, x: sp.Symbol, region: Region, is_listed: bool) -> tuple[_Search, Formula]:
    search = _Search(piece, x, region, is_listed)
    return search, search.best()


class _Search:
    """For one variable."""

    def __init__(self, piece: Piece, x: sp.Symbol, region: Region, is_listed: bool) -> None:
        self.is_listed = is_listed  # whether its values are tried one by one
        self.x, self.region, self.simplest = x, region, Simplifier(region)
        self.slopes: list[tuple[sp.Symbol, Formula]] = []
        self.has_plateau = False
        moving = sp.Mul(*(factor for factor in sp.Mul.make_args(piece.value) if uses(factor, [x])))
        self.candidates = list(self._candidates(Piece(moving, piece.margins)))
        if not self.candidates:
            raise NoFormula(f"no maximum over `{x}` was found")

    def _candidates(self, piece: Piece) -> Iterator[Candidate]:
        x, region = self.x, self.region
        for value in region.symbols.values[x] if self.is_listed else ():
            for part in pieces(piece.given({x: value}), Region(region.symbols)):
                if part.value != 0:
                    yield Candidate(value, logarithm(part.value, Region(region.symbols, part.margins)), part.margins)
        if not self.is_listed:
            outer = Region(region.symbols, (margin for margin in region.margins if not uses(margin, [x])))
            found = [candidate for cell in cells(piece, x, outer) for candidate in self._in_cell(cell)]
            yield from found
            for left, right in itertools.permutations(found, 2):
                if (
                    left.plateau
                    and right.plateau
                    and left.plateau[1] == right.plateau[0]
                    and left.log_value == right.log_value
                ):
                    ends = left.plateau[0], right.plateau[1]
                    yield Candidate(sum(ends) / 2, left.log_value, left.conditions + right.conditions, plateau=ends)

    def _in_cell(self, cell: Cell) -> Iterator[Candidate]:
        x, log_value = self.x, logarithm(cell.value, cell.region)

        def candidate(place: Formula, is_stationary: bool = False) -> Candidate:
            gaps = [place - low for low in cell.lows] + [high - place for high in cell.highs]
            return Candidate(place, log_value, (*cell.margins, *radicands(place), *map(cancelled, gaps)), is_stationary)

        is_whole = x in self.region.symbols.integers
        slope = step_ratio(cell.value, x, cell.region) - 1 if is_whole else _derivative(log_value, x)
        if not is_whole:
            self.slopes.append((x, slope))
        if cancelled(slope) == 0 and cell.lows and cell.highs and not is_whole:
            low, high = cell.ends()
            yield Candidate((low + high) / 2, log_value, cell.conditions, plateau=(low, high))
            return
        for root in self._roots(slope, cell):
            yield candidate(sp.floor(self.simplest.smooth(root + 1)) if is_whole else root, is_stationary=True)
        yield from map(candidate, (*cell.lows, *cell.highs))

    def _roots(self, slope: Formula, cell: Cell) -> tuple[Formula, ...]:
        found = roots(slope, self.x)
        if found is None and not _keeps_its_sign(slope, self.x, cell):
            raise NoFormula(f"the derivative in `{self.x}` has no roots in closed form")
        return found or ()

    def best(self) -> Formula:
        margins = [margin for c in self.candidates for margin in c.conditions if self.region.holds(margin) is None]
        if not self.is_listed:
            try:
                return self._among(self.candidates, margins)
            except Exhausted:
                raise
            except NoFormula:  # the best place jumps
                pass
        is_best = self._winners(self.region.points(as_cuts(margins, self.region)))
        rivals = [c for c, row in zip(self.candidates, is_best, strict=True) if row.any() or c.place.is_number]
        heights = [c.log_value.xreplace({self.x: c.place}) for c in rivals]
        gaps = [a - b for a, b in itertools.combinations(heights, 2)]
        gaps = [self.simplest.smooth(gap) for gap in gaps if not (is_undefined(gap) or gap.has(sp.oo, -sp.oo))]
        return self._among(self.candidates, margins + gaps)

    def _among(self, candidates: list[Candidate], margins: list[Formula]) -> Formula:
        cuts = as_cuts(margins, self.region)
        points = self.region.points(cuts)
        rows: dict[Formula, np.ndarray] = {}
        for c, is_best in zip(candidates, self._winners(points), strict=True):
            if is_best.any():
                place = self.simplest(c.place)
                rows[place] = rows.get(place, False) | is_best
                self.has_plateau |= c.plateau is not None
        if not rows:
            raise NoFormula(f"no maximum over `{self.x}` was found")
        found = assembled(list(rows), np.array(list(rows.values())), cuts, points)
        return self.simplest.with_simple_tests(found) if found.has(Switch) else found

    def _winners(self, points: Points) -> np.ndarray:
        """(candidates, points): whether each is a maximum there. Of a level top, only the whole one's middle counts."""
        places = np.array([at(c.place, points) for c in self.candidates])
        heights = np.full((len(self.candidates), count(points)), -np.inf)
        for c, place, row in zip(self.candidates, places, heights, strict=True):
            is_inside = np.isfinite(place)
            for margin in c.conditions:
                is_inside &= at(margin, points) >= 0
            height = at(c.log_value, {**points, self.x: place})
            row[:] = np.where(is_inside & ~np.isnan(height), height, -np.inf)
        top = heights.max(axis=0)
        is_best = (heights > -np.inf) & ((heights == top) | (top - heights <= TIE * (1 + np.abs(top))))
        widths = np.array([at(c.plateau[1] - c.plateau[0] if c.plateau else ZERO, points) for c in self.candidates])
        is_best &= widths >= np.max(widths, axis=0, where=is_best, initial=0)
        # Where a stationary point has run off to infinity, there may be no maximum, and any formula will do.
        is_stationary = np.array([c.is_stationary for c in self.candidates])
        return is_best & ~np.isinf(places[is_stationary]).any(axis=0)


def _keeps_its_sign(slope: Formula, x: sp.Symbol, cell: Cell) -> bool:
    """Along x, though perhaps not the same sign for all data."""
    points = cell.region.points()
    low, high = (at(end, points) for end in cell.ends())
    if not (np.isfinite(low) & np.isfinite(high)).all():
        return bool(cell.region.sign(slope))
    signs = np.sign([at(slope, {**points, x: low + share * (high - low)}) for share in np.linspace(0.001, 0.999, 25)])
    return not ((signs > 0).any(axis=0) & (signs < 0).any(axis=0)).any()


def _derivative(f: Formula, x: sp.Symbol) -> Formula:
    """Branches that don't depend on x are constants."""
    fixed = {part: sp.Dummy() for part in f.atoms(Switch) if not uses(part, [x])}
    slope = f.xreplace(fixed).diff(x).xreplace({symbol: part for part, symbol in fixed.items()})
    if slope.has(sp.Derivative, sp.Subs, sp.polygamma):
        raise NoFormula(f"the derivative in `{x}` has no roots in closed form")
    return slope
