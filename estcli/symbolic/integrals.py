"""Integrating, or summing, a function in pieces over some of its variables."""

from __future__ import annotations

from collections.abc import Sequence

import sympy as sp

from estcli.symbolic.closed_forms import definite
from estcli.symbolic.functions import ZERO, Formula, uses
from estcli.symbolic.piecewise import Piece, cells, resolved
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
    if x in region.symbols.values:
        return sp.Add(*(resolved(piece.given({x: value}).everywhere, region) for value in region.symbols.values[x]))
    method = summed if x in region.symbols.integers else definite
    total = ZERO
    for cell in cells(piece, x, region):
        value = method(cell.value, x, *cell.ends(), cell.region)
        total += resolved(Piece(value, cell.conditions).everywhere, region)
    return total
