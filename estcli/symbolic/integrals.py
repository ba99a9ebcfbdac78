"""Integrating, or summing, a function in pieces over some of its variables."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np
import sympy as sp

from estcli.symbolic.budget import first_found
from estcli.symbolic.closed_forms import definite
from estcli.symbolic.functions import ZERO, Formula, uses
from estcli.symbolic.piecewise import FEW_LISTED, Cell, Piece, as_lattice, cells, pieces, resolved
from estcli.symbolic.regions import Region
from estcli.symbolic.series import summed


def integral(piece: Piece, variables: Sequence[sp.Symbol], region: Region) -> Formula:
    """Over these variables, the last first. The result holds for the others in the region, which doesn't use these."""
    for x in reversed(variables):
        outer = tuple(margin for margin in piece.margins if not uses(margin, [x]))
        inner = Piece(piece.value, tuple(margin for margin in piece.margins if uses(margin, [x])))
        piece = Piece(_over(inner, x, region.where(*outer)), outer)
    return resolved(piece.everywhere, region)


def _over(piece: Piece, x: sp.Symbol, region: Region) -> Formula:
    """A few values are added one by one, unless which of them count depends on other variables."""
    if x not in region.symbols.values:
        return _by_cells(piece, x, region)
    lattice = as_lattice(piece, x, region)
    if lattice is not None and piece.margins and piece.value.is_polynomial(x):
        return _by_cells(lattice, x, region)
    return sp.Add(*(resolved(piece.given({x: value}).everywhere, region) for value in region.symbols.values[x]))


def _by_cells(piece: Piece, x: sp.Symbol, region: Region) -> Formula:
    total = ZERO
    for cell in cells(piece, x, region):
        ways = [_between_ends, *[_case_by_case] * (len(cell.lows) > 1 or len(cell.highs) > 1)]
        value = first_found(partial(way, cell, x) for way in ways)
        total += resolved(Piece(value, cell.conditions).everywhere, region)
    return total


def _between_ends(cell: Cell, x: sp.Symbol) -> Formula:
    method = summed if x in cell.region.symbols.integers else definite
    return method(cell.value, x, *cell.ends(), cell.region)


def _case_by_case(cell: Cell, x: sp.Symbol) -> Formula:
    """An integral may have a closed form only once it is known which bound is the end."""
    symbols = cell.region.symbols
    total = ZERO
    for part in pieces(Piece(sp.Tuple(*cell.ends())), cell.region):
        inside = cell.region.where(*part.margins)
        counts = {y: np.unique(inside.values(y)) for y in symbols.variables_in(*part.margins) if y in symbols.integers}
        few = {y: [sp.Integer(int(value)) for value in seen] for y, seen in counts.items() if len(seen) <= FEW_LISTED}
        for choice in itertools.product(*few.values()):
            values = dict(zip(few, choice, strict=True))
            pins = tuple(side * (y - value) for y, value in values.items() for side in (1, -1))
            low, high = part.value.xreplace(values)
            case = Cell(cell.value.xreplace(values), (low,), (high,), cell.margins, inside.where(*pins))
            total += Piece(_between_ends(case, x), part.margins + pins).everywhere
    return total
