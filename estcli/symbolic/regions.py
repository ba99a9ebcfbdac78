"""Regions that inequalities describe, and the sign of a formula over one.

A sign is read from sample points, not proved. They are placed as in a cylindrical algebraic decomposition (Collins,
1975): each variable in turn is sampled between every two roots of the inequalities, and of the differences between
the later variables' roots. So no cell is missed for being thin. A wrong sign costs a formula its check, no more.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import sympy as sp

from estcli.graph.expr import Array
from estcli.symbolic.functions import Formula, Points, evaluate, symbols_of
from estcli.symbolic.roots import roots

SAMPLES = 600
MOST_PROJECTED = 7  # roots of one variable whose differences are followed; their count is squared at each level
SPREAD = 3.5  # of the log of a sample's distance from a root, so that samples come within 1e-5 of it and go to 1e5


@dataclass
class Symbols:
    """What the symbols of one problem stand for. A letter has a value for each setting at which formulas must hold."""

    settings: int
    letters: dict[sp.Symbol, np.ndarray] = field(default_factory=dict)
    variables: list[sp.Symbol] = field(default_factory=list)  # each after those that its range uses
    unknowns: set[sp.Symbol] = field(default_factory=set)
    integers: set[sp.Symbol] = field(default_factory=set)
    values: dict[sp.Symbol, tuple[Formula, ...]] = field(default_factory=dict)  # of a variable that has only a few
    labels: dict[sp.Symbol, dict[float, str]] = field(default_factory=dict)
    latex: dict[sp.Symbol, str] = field(default_factory=dict)  # of a symbol whose name is no plain word
    aliases: list[dict[sp.Symbol, Formula]] = field(default_factory=list)  # other ways to write statistics
    products: dict[sp.Symbol, sp.Symbol] = field(default_factory=dict)  # a sum of logarithms -> its exponential
    shorthands: dict[Formula, sp.Symbol] = field(default_factory=dict)  # for whole formulas of statistics
    samples: dict[object, Points] = field(default_factory=dict)

    def add_variable(self, symbol: sp.Symbol, is_first: bool = False) -> None:
        if symbol not in self.variables:
            self.variables.insert(0 if is_first else len(self.variables), symbol)
            self.samples.clear()

    def define(self, symbol: sp.Symbol, value: Formula) -> None:
        """A variable that is another name for a formula of those before it."""
        self.values[symbol] = (value,)
        self.add_variable(symbol)

    def add_letter(self, symbol: sp.Symbol, values: np.ndarray) -> None:
        self.letters[symbol] = values
        self.samples.clear()
        if not (values % 1).any():
            self.integers.add(symbol)

    def variables_in(self, *formulas: Formula) -> list[sp.Symbol]:
        used = frozenset().union(*map(symbols_of, formulas))
        return [symbol for symbol in self.variables if symbol in used]

    def is_whole(self, f: Formula) -> bool:
        """Whether its form shows that it takes only whole values."""
        if f.is_Add or f.is_Mul or f.func.__name__ in ("Greatest", "Least"):
            return all(map(self.is_whole, f.args))
        if f.is_Pow:
            return self.is_whole(f.base) and f.exp.is_Integer and f.exp > 0
        return f.is_Integer or f in self.integers or f.func in (sp.floor, sp.ceiling)


class Region:
    """Where each of the margins is at least 0."""

    def __init__(self, symbols: Symbols, margins: Iterable[Formula] = ()) -> None:
        self.symbols, self.margins = symbols, tuple(dict.fromkeys(margins))

    def where(self, *margins: Formula) -> Region:
        return Region(self.symbols, (*self.margins, *margins))

    def points(self, cuts: Sequence[Formula] = ()) -> Points:
        """Samples of it, on each side of each cut."""
        key = frozenset(self.margins), frozenset(cuts)
        if key not in self.symbols.samples:
            self.symbols.samples[key] = _sample(self.symbols, self.margins, cuts)
        return self.symbols.samples[key]

    @property
    def is_empty(self) -> bool:
        return count(self.points()) == 0

    def values(self, f: Formula, cuts: Sequence[Formula] = ()) -> np.ndarray:
        """At the samples where it is defined."""
        values = at(f, self.points(cuts))
        return values[~np.isnan(values)]

    def sign(self, f: Formula) -> int:
        """1 if f is nowhere negative here, -1 if it is nowhere positive, and otherwise 0."""
        values = np.atleast_1d(evaluate(f, {})) if f.is_number else self.values(f)
        return 1 if (values >= 0).all() else -1 if (values <= 0).all() else 0

    def holds(self, margin: Formula) -> bool | None:
        """Whether the margin is at least 0 all over the region, or nowhere in it. None if it is in a part."""
        if margin in self.margins:
            return True
        is_met = self.values(margin, [margin]) >= 0
        return True if is_met.all() else None if is_met.any() else False

    def is_mostly_positive(self, f: Formula) -> bool:
        """For an integral's convergence, which may fail at an edge of the range."""
        values = self.values(f)
        return bool(2 * np.count_nonzero(values > 0) > values.size)


_SETTING = sp.Symbol("#setting")


def count(points: Points) -> int:
    return len(points[_SETTING])


def at(f: Formula, points: Points) -> np.ndarray:
    return np.broadcast_to(evaluate(f, points), count(points))


def _breakpoints(symbols: Symbols, cuts: Sequence[Formula]) -> dict[sp.Symbol, list[Formula]]:
    """For each variable, the roots between which it is sampled, as formulas of the variables before it."""
    pending, found = list(cuts), {}
    for x in reversed(symbols.variables):
        cuts_of_x = [cut for cut in pending if x in symbols_of(cut)]
        pending = [cut for cut in pending if x not in symbols_of(cut)]
        found[x] = list(dict.fromkeys(root for cut in cuts_of_x for root in roots(cut, x) or ()))
        if len(found[x]) <= MOST_PROJECTED:
            gaps = (a - b for a, b in itertools.combinations(found[x], 2))
            pending += [gap for gap in gaps if _is_rational(gap)]
    return found


def _is_rational(f: Formula) -> bool:
    return all(map(_is_rational, f.args)) and (f.is_Atom or f.is_Add or f.is_Mul or (f.is_Pow and f.exp.is_Integer))


def _sample(symbols: Symbols, margins: Sequence[Formula], cuts: Sequence[Formula]) -> Points:
    rng = np.random.default_rng(0)
    settings = np.arange(SAMPLES) % symbols.settings
    points = {_SETTING: settings} | {letter: values[settings] for letter, values in symbols.letters.items()}
    breakpoints = _breakpoints(symbols, [*margins, *cuts])
    pending = list(margins)
    for i, x in enumerate(symbols.variables):
        if x in symbols.values:
            options: Array = np.stack([at(value, points) for value in symbols.values[x]], axis=1)
        else:
            options = _between([at(root, points) for root in breakpoints[x]], count(points), rng)
            options = np.round(options) if x in symbols.integers else options
        points = {symbol: np.repeat(values, options.shape[1]) for symbol, values in points.items()}
        points[x] = options.ravel()
        is_kept = np.isfinite(points[x])
        for margin in [margin for margin in pending if symbols_of(margin).isdisjoint(symbols.variables[i + 1 :])]:
            is_kept &= at(margin, points) >= 0
            pending.remove(margin)
        rows = rng.permutation(np.flatnonzero(is_kept))
        rows = np.resize(rows, SAMPLES) if rows.size else rows
        points = {symbol: values[rows] for symbol, values in points.items()}
    return points


def _between(breakpoints: list[np.ndarray], rows: int, rng: np.random.Generator) -> Array:
    """(rows, gaps): a value in each gap between the breakpoints, and one beyond each end. NaN where a gap is empty."""
    ends = np.sort(np.stack(breakpoints or [np.zeros(rows)], axis=1), axis=1)
    ends = np.fmax.accumulate(np.where(np.isfinite(ends), ends, np.nan), axis=1)
    ends = np.where(np.isnan(ends), np.nan_to_num(np.fmin.reduce(ends, axis=1, keepdims=True)), ends)
    odds = np.exp(SPREAD * rng.standard_normal((rows, ends.shape[1] + 1)))
    widths = np.diff(ends, axis=1)
    is_open = widths > 1e-9 * np.abs(ends[:, 1:])
    inner = np.where(is_open, ends[:, :-1] + widths / (1 + odds[:, 1:-1]), np.nan)
    return np.hstack([ends[:, :1] - odds[:, :1], inner, ends[:, -1:] + odds[:, -1:]])
