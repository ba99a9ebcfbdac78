"""Integrating, or summing, a function in pieces over some of its variables."""

from __future__ import annotations

from collections.abc import Sequence

import sympy as sp

from estcli.symbolic.closed_forms import definite
from estcli.symbolic.functions import ZERO, Formula, uses
from estcli.symbolic.piecewise import Piece, as_lattice, cells, resolved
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
    method = summed if x in region.symbols.integers else definite
    total = ZERO
    for cell in cells(piece, x, region):
        value = method(cell.value, x, *cell.ends(), cell.region)
        total += resolved(Piece(value, cell.conditions).everywhere, region)
    return total
