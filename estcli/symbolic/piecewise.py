"""Formulas in pieces: taking one apart into smooth cells, and putting the simplest one together again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from estcli.symbolic.functions import (
    ZERO,
    Extreme,
    Formula,
    Greatest,
    IfZero,
    Least,
    NoFormula,
    Points,
    Switch,
    Where,
    is_undefined,
    uses,
)
from estcli.symbolic.polynomials import cancelled, coefficients
from estcli.symbolic.products import powers_of, product_of
from estcli.symbolic.regions import Region, at, count
from estcli.symbolic.roots import first_switch, roots

FEW_LISTED = 4  # values that are always taken one by one
SAME = 1e-10  # two values of formulas this close, relative to their size, differ only by rounding


class Piece(NamedTuple):
    """A function that is `value` where every margin is at least 0, and is 0 elsewhere."""

    value: Formula
    margins: tuple[Formula, ...] = ()

    def times(self, other: Piece) -> Piece:
        return Piece(self.value * other.value, tuple(dict.fromkeys(self.margins + other.margins)))

    def given(self, values: dict[sp.Symbol, Formula]) -> Piece:
        margins = [margin.xreplace(values) for margin in self.margins]
        if any(Where(margin, 1, 0) == 0 for margin in margins if margin.is_number):
            return Piece(ZERO)
        return Piece(self.value.xreplace(values), tuple(margin for margin in margins if not margin.is_number))

    def with_cuts_as_margins(self) -> Piece:
        """A factor that is 0 to one side, such as (y < x), is a part of the range."""
        factors, margins = [], list(self.margins)
        for factor in sp.Mul.make_args(self.value):
            while factor.func is Where and 0 in factor.args[1:]:
                margin, yes, no = factor.args
                margins.append(margin if no == 0 else -margin)
                factor = yes if no == 0 else no
            factors.append(factor)
        return Piece(sp.Mul(*factors), tuple(margins))

    @property
    def everywhere(self) -> Formula:
        value = self.value
        for margin in self.margins:
            value = Where(margin, value, 0)
        return value


class Cell(NamedTuple):
    """A smooth value for x from the greatest of `lows` to the least of `highs`, where the other margins hold."""

    value: Formula
    lows: tuple[Formula, ...]
    highs: tuple[Formula, ...]
    margins: tuple[Formula, ...]  # free of x
    region: Region

    @property
    def conditions(self) -> tuple[Formula, ...]:
        """Where it is not empty: the Fourier-Motzkin elimination of x."""
        real = [radicand for end in (*self.lows, *self.highs) for radicand in radicands(end)]
        return (*self.margins, *real, *(high - low for low in self.lows for high in self.highs))

    def ends(self) -> tuple[Formula, Formula]:
        return resolved(Greatest(-sp.oo, *self.lows), self.region), resolved(Least(sp.oo, *self.highs), self.region)


def radicands(f: Formula) -> list[Formula]:
    """Margins under which f's roots are real."""
    return sorted((part.base for part in f.atoms(sp.Pow) if not part.exp.is_Integer), key=sp.default_sort_key)


def opposite(margin: Formula, region: Region) -> Formula:
    """A margin that holds where this one doesn't, but perhaps on the boundary of a continuous variable."""
    whole = margin.as_content_primitive()[1]
    return -whole - 1 if region.symbols.is_whole(whole) else -margin


def resolved(f: Formula, region: Region) -> Formula:
    """f, less the branches that are never taken in the region."""
    if not f.has(Switch):
        return f
    if isinstance(f, Where):
        margin = resolved(f.args[0], region)
        holds = region.holds(margin)
        if holds is not None:
            return resolved(f.args[1 if holds else 2], region)
        sides = region.where(margin), region.where(opposite(margin, region))
        return Where(margin, *(resolved(option, side) for option, side in zip(f.args[1:], sides, strict=True)))
    args = [resolved(arg, region) for arg in f.args]
    if isinstance(f, Extreme):
        for arg in reversed(list(args)):
            others = [other for other in args if other is not arg]
            if others and region.holds(f.side * (f.func(*others) - arg)):
                args.remove(arg)
    return f.func(*args)


def pieces(piece: Piece, region: Region, symbols: frozenset[sp.Symbol] | None = None) -> Iterator[Piece]:
    """The parts that aren't empty, and in which no branch depends on these symbols, or on any."""
    inside = region.where(*piece.margins)
    switch = first_switch(sp.Tuple(*piece.margins, piece.value), symbols)
    if inside.is_empty:
        return
    if switch is None:
        yield piece
        return
    margin, yes, no = switch.branches()
    is_in_range = any(margin.has(switch) for margin in piece.margins)
    holds = None if is_in_range else inside.holds(margin)
    for option, side, is_taken in ((yes, margin, True), (no, opposite(margin, region), False)):
        if holds in (None, is_taken):
            margins = (*piece.margins, side) if holds is None else piece.margins
            yield from pieces(Piece(piece.value, margins).given({switch: option}), region, symbols)


def cells(piece: Piece, x: sp.Symbol, region: Region) -> Iterator[Cell]:
    """The stretches of x on which a function is smooth and is not 0."""
    for part in pieces(piece, region, frozenset([x])):
        if part.value != 0:
            yield from _cells(part, x, region)


def _cells(piece: Piece, x: sp.Symbol, region: Region) -> Iterator[Cell]:
    inside = region.where(*piece.margins)
    ends: dict[int, list[Formula]] = {1: [], -1: []}
    for margin in piece.margins:
        found = roots(margin, x)
        if found is None:
            raise NoFormula(f"the range of `{x}` can't be solved for")
        for root in found:
            if not inside.values(root).size:
                continue
            line = coefficients(margin, x) or []
            side = (inside.sign(line[1]) if len(line) == 2 else 0) or inside.sign(x - root)
            if not side:
                for cut in (x - root, opposite(x - root, region)):
                    yield from _cells(Piece(piece.value, (*piece.margins, cut)), x, region)
                return
            if x in region.symbols.integers and not region.symbols.is_whole(root):
                root = sp.ceiling(root) if side > 0 else sp.floor(root)
            ends[side].append(root)
    others = tuple(margin for margin in piece.margins if not uses(margin, [x]))
    yield Cell(piece.value, tuple(dict.fromkeys(ends[1])), tuple(dict.fromkeys(ends[-1])), others, inside)


def as_lattice(piece: Piece, x: sp.Symbol, region: Region) -> Piece | None:
    """The function with x's range as margins, if x's listed values are a run of whole numbers that it treats alike."""
    values = region.symbols.values.get(x, ())
    is_run = len(values) > FEW_LISTED and all(value.is_Integer for value in values) and x in region.symbols.integers
    if not is_run or max(values) - min(values) >= len(values) or sp.Tuple(piece.value, *piece.margins).has(IfZero):
        return None
    return Piece(piece.value, (*piece.margins, x - min(values), max(values) - x))


def essential(margin: Formula, region: Region) -> Formula:
    """A margin of the same sign, less its factors of known sign."""
    if margin.has(Switch, sp.oo, -sp.oo) or is_undefined(margin):
        return margin
    kept, side = {}, 1
    for base, k in powers_of(margin, region).items():
        if base == 0:
            return ZERO
        sign = region.sign(base)
        if base.func is sp.log and not sign and k == 1:
            base = essential(base.args[0] - 1, region)
        if k.is_odd and (sign == 0 or (k > 0 and not region.values(base).all())):
            kept[base] = sp.S.One
        elif k.is_odd:
            side *= sign
    return side * product_of(kept)


def as_cuts(margins: Sequence[Formula], region: Region) -> list[Formula]:
    """Margins that change sign wherever these do. Those of one variable are solved for it."""
    cuts = []
    for margin in dict.fromkeys(margins):
        variables = region.symbols.variables_in(margin)
        found = roots(margin, variables[0]) if len(variables) == 1 else None
        cuts += [essential(margin, region)] if found is None else [variables[0] - root for root in found]
    return [cut for cut in dict.fromkeys(cuts) if not cut.is_number]


def are_same(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a == b) | (np.abs(a - b) < SAME * np.minimum(np.abs(a), np.abs(b)))


def assembled(options: Sequence[Formula], is_right: np.ndarray, cuts: Sequence[Formula], points: Points) -> Formula:
    """The simplest formula that picks a right option at each point. `is_right` is (options, points).

    That is one option, or one clipped to others by `max` and `min`, or else a decision tree on the cuts.
    """
    values = np.array([at(option, points) for option in options])
    sides = [(side, at(side, points) >= 0) for cut in cuts for side in (cut, -cut)]

    def needed(rows: np.ndarray) -> list[int]:
        """Options that cover these points, chosen greedily."""
        found, left = [], rows.copy()
        while left.any():
            found.append(int(np.argmax((is_right & left).sum(axis=1))))
            left &= ~is_right[found[-1]]
        return found

    def fits(value: np.ndarray, rows: np.ndarray) -> bool:
        return bool((is_right & are_same(values, value))[:, rows].any(axis=0).all())

    def may_clip(used: list[int]) -> bool:
        """A book clips to a constant or between plain terms. It lists other pieces case by case."""
        chosen = [options[i] for i in used]
        is_plain = [all(term.is_Atom or (-term).is_Atom for term in sp.Add.make_args(option)) for option in chosen]
        return sum(is_plain) >= len(chosen) - 1 or (len(chosen) <= 3 and any(option.is_number for option in chosen))

    def build(rows: np.ndarray) -> Formula:
        used = needed(rows)
        if len(used) == 1:
            return options[used[0]]
        for inner in sorted(used, key=lambda i: options[i].is_number) if may_clip(used) else ():
            lows = [
                i
                for i in used
                if i != inner and (values[i] >= values[inner])[rows & is_right[i] & ~is_right[inner]].all()
            ]
            highs = [i for i in used if i != inner and i not in lows]
            if fits(np.min([np.max(values[[inner, *lows]], axis=0), *values[highs]], axis=0), rows):
                return Least(Greatest(*(options[i] for i in (inner, *lows))), *(options[i] for i in highs))
        splits = [(side, holds) for side, holds in sides if (rows & holds).any() and (rows & ~holds).any()]
        if not splits:
            raise NoFormula("the ends of its pieces weren't found")

        def cost(split: tuple[Formula, np.ndarray]) -> tuple[int, int]:
            counts = len(needed(rows & split[1])), len(needed(rows & ~split[1]))
            return sum(counts), min(counts)

        side, holds = min(splits, key=cost)
        return Where(side, build(rows & holds), build(rows & ~holds))

    wanted = np.asarray(is_right.any(axis=0))
    if not wanted.any():
        raise NoFormula("it has no value anywhere")
    return build(wanted)


def smooth_parts(f: Formula, region: Region) -> tuple[list[Piece], list[Formula]]:
    """f's pieces where it is defined, and the cuts between them."""
    parts = list(pieces(Piece(f), region))
    cuts = as_cuts([margin for part in parts for margin in part.margins], region)
    return [part for part in parts if not is_undefined(part.value)], cuts


def rejoined(parts: Sequence[Piece], cuts: Sequence[Formula], region: Region) -> Formula:
    """The simplest formula with these pieces, in which equal neighbours are one."""
    points = region.points(cuts)
    is_inside = np.ones((len(parts), count(points)), bool)
    for row, part in zip(is_inside, parts, strict=True):
        for margin in part.margins:
            row &= at(margin, points) >= 0
    values = np.array([at(part.value, points) for part in parts])
    actual = values[np.argmax(is_inside, axis=0), np.arange(count(points))]
    is_alike = np.array([[a.value == b.value for b in parts] for a in parts])
    is_discrete = all(x in region.symbols.integers for x in region.symbols.variables_in(*cuts))
    is_right = (is_alike @ is_inside) | (are_same(values, actual) & is_inside.any(axis=0) & is_discrete)
    return assembled([part.value for part in parts], is_right, cuts, points)


def by_value(x: sp.Symbol, cases: dict[Formula, Formula]) -> Formula:
    """The formula that has these values at these values of x. The commonest is left for last."""
    results = list(cases.values())
    if results == list(cases) and len(results) > 1:
        return x
    f = last = max(reversed(results), key=results.count)
    for value, result in reversed(cases.items()):
        if result != last:
            f = IfZero(cancelled(x - value), result, f)
    return f
