"""Many independent draws, through their sufficient statistics.

If one draw's log density is a sum of terms a(x) T(y), then that of them all is the sum of a(x) sum(T(y)), and a bound
on each draw is a bound on min(y) or max(y): the Fisher-Neyman factorisation. Each statistic is a symbol, named by its
text. A list among the parameters, such as a regression's, is a column: a symbol for its entry beside the draw.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np
import sympy as sp

from estcli.graph.analysis.entrywise import only_pads
from estcli.graph.expr import Expr
from estcli.symbolic.functions import (
    ONE,
    ZERO,
    Formula,
    Greatest,
    IfZero,
    NoFormula,
    Switch,
    absolute,
    evaluate,
    inside_absolute,
    symbols_of,
    uses,
)
from estcli.symbolic.notation import Latex, Text, latex_name
from estcli.symbolic.piecewise import Piece, cells
from estcli.symbolic.polynomials import cancelled, coefficients
from estcli.symbolic.products import exponential, logarithm
from estcli.symbolic.regions import Region, Symbols
from estcli.symbolic.translation import Translator, elementwise, exact

MOST_LISTED = 24  # entries of a list that is written out in a formula
Terms = dict[Formula, Formula]  # a function of the draw -> its multiple


class NotSummable(NoFormula):
    """The draws can't be taken together, though they might be one by one."""

    def __init__(self, is_in_pieces: bool = False) -> None:
        super().__init__("the draws don't reduce to a few sums")
        self.is_in_pieces = is_in_pieces  # whether each draw would bring its own breakpoints


class Draws:
    """The draws of one observed variable. `y` stands for any one of them, and `n` for their count."""

    def __init__(self, name: str, size: int, n: Formula, symbols: Symbols, lists: Mapping[str, np.ndarray]) -> None:
        self.name, self.size, self.n, self.symbols = name, size, n, symbols
        self.lists = lists  # the spec's fixed lists, by name
        self.y = sp.Symbol(name)
        symbols.latex[self.y] = f"{{{latex_name(name)}}}_i" if len(name) > 1 else f"{name}_i"
        self.columns: dict[sp.Symbol, np.ndarray] = {}  # -> (settings, draws)
        self.letter_columns: set[sp.Symbol] = set()
        self.sums: dict[sp.Symbol, Formula] = {}  # statistic -> what is summed
        self.spreads: dict[sp.Symbol, Formula] = {}  # a sum of squares about a mean -> the same in plain sums
        self.extremes: dict[int, sp.Symbol] = {}  # 1 -> max(y), and -1 -> min(y)

    @property
    def statistics(self) -> list[sp.Symbol]:
        return [*self.sums, *self.spreads, *self.extremes.values()]

    def read(self, x: Expr, translator: Translator, letters: Mapping[str, np.ndarray]) -> Formula:
        """The entry of a parameter that belongs to one draw. `letters` holds each list letter's values."""
        if x.size == 1:
            return translator.number(x)
        if x.is_constant and x.shape == (self.size,):
            return self._column(x.value)
        if x.name in letters and x.shape == (self.size,):
            self.letter_columns.add(sp.Symbol(x.name))
            return self._add_column(x.name, letters[x.name], f"{{{latex_name(x.name)}}}_i")
        if x.op is None or (x.op.partials is None and not only_pads(x)):
            raise NotSummable
        args = [self.read(arg, translator, letters) for arg in x.args]
        return args[0] if only_pads(x) else elementwise(x.op)(*args)

    def _column(self, values: np.ndarray) -> Formula:
        if (values == values[0]).all():
            return exact(float(values[0]))
        names = [name for name, entries in self.lists.items() if np.array_equal(entries, values)]
        if self.size <= MOST_LISTED:
            entries = [exact(value) for value in values.tolist()]
            name = f"[{', '.join(map(Text(self.symbols), entries))}]"
            latex = rf"\left({', '.join(map(Latex(self.symbols), entries))}\right)_i"
        elif names:
            name, latex = names[0], f"{{{latex_name(names[0])}}}_i"
        else:
            raise NoFormula(f"a list of {self.size:,} numbers would have to be written out: give it a name under `let`")
        return self._add_column(name, np.tile(values, (self.symbols.settings, 1)), latex)

    def _add_column(self, name: str, values: np.ndarray, latex: str) -> sp.Symbol:
        column = sp.Symbol(name)
        if column not in self.columns:
            self.columns[column], self.symbols.latex[column] = values, latex
            samples = np.unique(np.quantile(values, np.linspace(0, 1, 9), method="nearest"))
            self.symbols.values[column] = tuple(map(sp.Rational, samples.tolist()))
            self.symbols.add_variable(column, is_first=True)
        return column

    def total(self, f: Formula, apart: Collection[sp.Symbol] = ()) -> Formula:
        """The sum of f over the draws. No statistic holds an unknown, and these others are taken out if they can be."""
        if self.y in self.symbols.values and any(uses(part, [self.y]) for part in f.atoms(IfZero)):
            cases = {value: f.xreplace({self.y: value}) for value in self.symbols.values[self.y]}
            rest = cases.pop(ZERO if ZERO in cases else list(cases)[-1])  # its count is n less the others'
            f = rest + sp.Add(*(IfZero(self.y - value, 1, 0) * (case - rest) for value, case in cases.items()))
        terms = {
            part: multiple
            for part, multiple in self._separated(f, frozenset(apart)).items()
            if cancelled(multiple) != 0
        }
        total = sp.Add(*(multiple * self._sum(part) for part, multiple in terms.items()))
        for part, multiple in terms.items():
            if (
                part**2 in terms
                and part != 1
                and uses(multiple, self.symbols.unknowns)
                and not uses(part, self.columns)
            ):
                total = total.xreplace({self._sum(part**2): self._spread(part) + self._sum(part) ** 2 / self.n})
        return total

    def moving_parts(self, f: Formula) -> list[Formula]:
        """The functions of the columns whose multiples in f depend on other variables."""
        terms = self._separated(f, frozenset(self.symbols.variables) - self.columns.keys())
        return [part for part, multiple in terms.items() if self.symbols.variables_in(multiple)]

    def _separated(self, f: Formula, apart: frozenset[sp.Symbol]) -> Terms:
        varying = {self.y, *self.columns}
        if not uses(f, varying):
            return {ONE: f}
        if f.is_Add:
            terms: Terms = defaultdict(lambda: ZERO)
            for arg in f.args:
                for part, multiple in self._separated(arg, apart).items():
                    terms[part] += multiple
            return terms
        if f.is_Mul:
            return functools.reduce(_product, (self._separated(arg, apart) for arg in f.args))
        is_mixed = uses(f, self.symbols.unknowns)
        if (is_mixed or uses(f, apart)) and f.is_Pow and f.exp.is_Integer and 0 < f.exp <= 4:
            return functools.reduce(_product, [self._separated(f.base, apart)] * int(f.exp))
        if not is_mixed:
            return {f: ONE}
        if f.func is sp.exp:
            fixed, moving = sp.expand(f.args[0]).as_independent(*varying, as_Add=True)
            if not uses(moving, self.symbols.unknowns):
                return {sp.exp(moving): sp.exp(fixed)}
        if f.is_Pow and f.base.is_Mul and not uses(f.exp, varying):
            fixed, moving = f.base.as_independent(*varying, as_Add=False)
            if not uses(moving**f.exp, self.symbols.unknowns):
                return {moving**f.exp: fixed**f.exp}
        raise NotSummable(f.has(Switch))

    def _sum(self, part: Formula) -> Formula:
        if part == 1:
            return self.n
        numbers = self.columns.keys() - self.letter_columns
        listed = sp.Mul(*(factor for factor in sp.Mul.make_args(part) if symbols_of(factor) <= numbers))
        if listed == part:
            return exact(float(self._values(part)[0].sum()))
        if not listed.is_Atom and self.size <= MOST_LISTED:
            number, part = (part / listed * self._column(self._values(listed)[0])).as_coeff_Mul()
            if number != 1:
                return number * self._sum(part)
        total = sp.Symbol(f"sum({Text(self.symbols)(part)})")
        if total in self.sums or total in self.symbols.letters:
            return total
        self.symbols.latex[total] = rf"\sum_i {Latex(self.symbols)(part)}"
        if not uses(part, [self.y]):
            self.symbols.add_letter(total, self._values(part).sum(axis=1))
            return total
        self.sums[total] = part
        self._add_statistic(total, self.symbols.is_whole(part) or part.func is IfZero)
        self._add_mean(total, Text(self.symbols)(part), Latex(self.symbols)(part))
        if part.func is sp.log:
            text, latex = (notation(self.symbols)(part.args[0]) for notation in (Text, Latex))
            self.symbols.products[total] = sp.Symbol(f"prod({text})")
            self.symbols.latex[self.symbols.products[total]] = rf"\prod_i {latex}"
        return total

    def _values(self, f: Formula) -> np.ndarray:
        """(settings, draws), for a formula of columns and letters."""
        letters = {letter: values[:, None] for letter, values in self.symbols.letters.items()}
        return np.broadcast_to(evaluate(f, letters | self.columns), (self.symbols.settings, self.size))

    def _add_statistic(self, statistic: sp.Symbol, is_whole: bool) -> None:
        self.symbols.add_variable(statistic)
        if is_whole:
            self.symbols.integers.add(statistic)

    def _add_mean(self, total: sp.Symbol, text: str, latex: str) -> None:
        mean = sp.Symbol(f"mean({text})")
        self.symbols.latex[mean] = (
            rf"\bar{{{latex_name(self.name)}}}" if text == self.name else rf"\overline{{{latex}}}"
        )
        if mean not in self.symbols.values:
            self.symbols.define(mean, total / self.n)
            self.symbols.aliases.append({total: self.n * mean})

    def _spread(self, part: Formula) -> sp.Symbol:
        text, latex = Text(self.symbols)(part), Latex(self.symbols)(part)
        square = f"({text} - mean({text}))^2"
        spread = sp.Symbol(f"sum({square})")
        if spread not in self.spreads:
            self.spreads[spread] = self._sum(part**2) - self._sum(part) ** 2 / self.n
            latex = rf"\left({latex} - {self.symbols.latex[sp.Symbol(f'mean({text})')]}\right)^2"
            self.symbols.latex[spread] = rf"\sum_i {latex}"
            self._add_statistic(spread, is_whole=False)
            self._add_mean(spread, square, latex)
        return spread

    def _extreme(self, side: int) -> sp.Symbol:
        if side not in self.extremes:
            word = "max" if side > 0 else "min"
            self.extremes[side] = sp.Symbol(f"{word}({self.name})")
            self.symbols.latex[self.extremes[side]] = rf"\{word}_i {self.symbols.latex[self.y]}"
            self._add_statistic(self.extremes[side], self.y in self.symbols.integers)
        if len(self.extremes) == 2:
            size = sp.Symbol(f"max(abs({self.name}))")
            self.symbols.shorthands[Greatest(self.extremes[1], -self.extremes[-1])] = size
            self.symbols.latex[size] = rf"\max_i \left|{self.symbols.latex[self.y]}\right|"
        return self.extremes[side]

    def likelihood_near_median(self, density: Piece, region: Region) -> Piece:
        """A function that has the likelihood's maximum, where that has a sum of distances |y - m|.

        That sum is least at the median M, and rises to each side, as does sum(|y - M|) + |m - M|.
        """
        inside = region.where(*density.margins)
        log_value = logarithm(density.value, inside)
        gaps = {part: inside_absolute(part) for part in log_value.atoms(Greatest) if uses(part, [self.y])}
        if len(gaps) != 1 or None in gaps.values() or self.columns or uses(sp.Tuple(*density.margins), [self.y]):
            raise NotSummable(True)
        ((part, gap),) = gaps.items()
        line = coefficients(gap, self.y)
        if line is None or len(line) != 2:
            raise NotSummable(True)
        median = sp.Symbol(f"median({self.name})")
        text = f"abs({self.name} - {median})"
        distance = sp.Symbol(f"sum({text})")
        self.symbols.latex[median] = rf"\operatorname{{median}}({latex_name(self.name)})"
        latex = rf"\left|{self.symbols.latex[self.y]} - {self.symbols.latex[median]}\right|"
        self.symbols.latex[distance] = rf"\sum_i {latex}"
        self.symbols.add_variable(median)
        self.symbols.add_variable(distance)
        self._add_mean(distance, text, latex)
        each = absolute(line[1]) * (distance + absolute(cancelled(line[0] / line[1]) + median)) / self.n
        margins = (*density.margins, distance)
        return Piece(exponential(self.total(log_value.xreplace({part: each})), region.where(*margins)), margins)

    def likelihood(self, density: Piece, region: Region, is_bounded: bool = False) -> Piece:
        """The product of one draw's density over them all. `is_bounded` states even the bounds that are fixed."""
        inside = region.where(*density.margins)
        margins = self._bounds(density.margins, region, is_bounded)
        log_value = self.total(logarithm(density.value, inside))
        margins += self.ranges(log_value, inside)
        return Piece(exponential(log_value, region.where(*margins)), margins)

    def _bounds(self, margins: tuple[Formula, ...], region: Region, is_bounded: bool) -> tuple[Formula, ...]:
        varying = {self.y, *self.columns}
        found = [margin for margin in margins if not uses(margin, varying)]
        of_draw = tuple(margin for margin in margins if uses(margin, [self.y]))
        if any(uses(margin, self.symbols.unknowns) for margin in set(margins).difference(found, of_draw)):
            raise NotSummable
        if not is_bounded and not uses(sp.Tuple(*of_draw), self.symbols.unknowns):
            return tuple(found)
        stretches = list(cells(Piece(ONE, of_draw), self.y, region))
        if len(stretches) != 1 or uses(sp.Tuple(*of_draw), self.columns):
            raise NotSummable
        ends = [(-1, low) for low in stretches[0].lows] + [(1, high) for high in stretches[0].highs]
        for side, end in ends:
            if is_bounded or uses(end, self.symbols.unknowns):
                self._extreme(side)
        found += [side * (end - extreme) for side, end in ends for extreme in self.extremes.values()]
        if len(self.extremes) == 2:
            found.append(self.extremes[1] - self.extremes[-1])
        return tuple(found)

    def ranges(self, f: Formula, inside: Region) -> tuple[Formula, ...]:
        """Margins that the sums in f always meet, given those of one draw."""
        margins = [spread for spread in self.spreads if uses(f, [spread])]
        counts = [total for total, part in self.sums.items() if part.func is IfZero and uses(f, [total])]
        margins += [self.n - sp.Add(*counts)] * bool(counts)
        for total, part in self.sums.items():
            if not uses(f, [total]):
                continue
            margins += [inside.sign(part) * total] * bool(inside.sign(part))
            if part.has(Switch, IfZero) or uses(part, self.columns):
                continue
            rise = (
                inside.sign(part.diff(self.y))
                if all(function.func in (sp.log, sp.exp) for function in part.atoms(sp.Function))
                else 0
            )
            ends = list(self.extremes.items())
            for margin in inside.margins:
                slope = margin.diff(self.y) if not margin.has(Switch, IfZero) else ZERO
                if abs(slope) == 1 and self.symbols.variables_in(margin) == [self.y]:
                    ends.append((-slope, self.y - slope * margin))
            bounds = [rise * side * (self.n * part.xreplace({self.y: end}) - total) for side, end in ends]
            margins += [bound for bound in bounds if bound != 0 and not bound.has(sp.zoo, sp.nan)]
        return tuple(margins)


def _product(a: Terms, b: Terms) -> Terms:
    terms: Terms = defaultdict(lambda: ZERO)
    for first, i in a.items():
        for second, j in b.items():
            terms[first * second] += i * j
    return terms
