"""A result with the steps that led to it, each in both notations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import sympy as sp

from estcli.symbolic.functions import Formula, IfZero, NoFormula
from estcli.symbolic.notation import Latex, Text
from estcli.symbolic.piecewise import Piece, cells
from estcli.symbolic.regions import Region, Symbols


class Both(NamedTuple):
    text: str
    latex: str

    def __add__(self, other: tuple) -> Both:  # type: ignore[override]
        return Both(self.text + other[0], self.latex + other[1])


class Answer(NamedTuple):
    """A formula, or one for each entry of each unknown. `where` is the condition under which they hold, if any."""

    formulas: Sequence[Formula]
    written: Sequence[Both]
    steps: Sequence[Both] = ()
    where: Both | None = None
    note: str | None = None
    rewritten: Callable[[], Sequence[Both]] | None = None  # a longer form, for when this one overflows


class Writer:
    def __init__(self, symbols: Symbols) -> None:
        self.symbols, self.text, self.latex = symbols, Text(symbols), Latex(symbols)

    def __call__(self, f: Formula) -> Both:
        if f.func is IfZero:
            return Both(self.text.choice(f).text, self.latex.choice(f).text)
        return Both(self.text(f), self.latex(f))

    def filled(self, text: str, latex: str, **parts: Formula | Both) -> Both:
        """The two templates, with <name> replaced by each part."""
        for name, part in parts.items():
            written = part if isinstance(part, Both) else self(part)
            text, latex = text.replace(f"<{name}>", written.text), latex.replace(f"<{name}>", written.latex)
        return Both(text, latex)

    def listed(self, parts: Sequence[Formula | Both], text: str = ", ", latex: str = ", ") -> Both:
        written = [part if isinstance(part, Both) else self(part) for part in parts]
        return Both(text.join(part.text for part in written), latex.join(part.latex for part in written))

    def condition(self, f: Formula) -> Both:
        return Both(self.text.condition(f).text, self.latex.condition(f).text)

    def ends(self, margins: Sequence[Formula], x: sp.Symbol, region: Region) -> tuple[Formula, Formula] | None:
        """Those of x, if the margins leave it one stretch."""
        try:
            found = list(cells(Piece(sp.S.One, tuple(margins)), x, Region(region.symbols)))
        except NoFormula:
            return None
        lows, highs = ({cell.ends()[side] for cell in found} for side in (0, 1))
        lows, highs = lows - highs, highs - lows
        return (lows.pop(), highs.pop()) if len(lows) == len(highs) == 1 else None

    def range(self, x: sp.Symbol, low: Formula, high: Formula) -> Both | None:
        if low.is_infinite and high.is_infinite:
            return None
        if high.is_infinite:
            return self.filled("<x> >= <low>", r"<x> \ge <low>", x=x, low=low)
        return self.listed([end for end in (low, x, high) if not end.is_infinite], " <= ", r" \le ")
