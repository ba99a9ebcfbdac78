"""Writing a formula: as text in the spec's language, or as LaTeX. Both lay it out alike."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import sympy as sp

from estcli.symbolic.functions import (
    HALF,
    NAMES,
    ONE,
    Decimal,
    Formula,
    Gamma,
    IfZero,
    NoFormula,
    Phi_inv,
    Where,
    evaluate,
    inside_absolute,
    uses,
)
from estcli.symbolic.regions import Symbols


class Binding(IntEnum):
    CHOICE = 0
    OR = 1
    AND = 2
    COMPARISON = 3
    SUM = 4
    PRODUCT = 5
    POWER = 6
    ATOM = 7


class Written(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM


class Call(sp.Function):
    """(name, *arguments): a function of the spec language that only a finished formula holds, such as `sigmoid`."""


def call(name: str, *args: Formula) -> Formula:
    return Call(sp.Symbol(name), *args)


def _is_negative(term: Formula) -> bool:
    return bool(term.as_coeff_Mul()[0].is_extended_negative)


def _is_truth(f: Formula) -> bool:
    return f in (0, 1) or (f.func in (Where, IfZero) and all(map(_is_truth, f.args[1:])))


_NEGATED = {">=": "<", "<=": ">", "==": "!="}


class Text:
    """The spec's language."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self._written: dict[Formula, Written] = {}

    def __call__(self, f: Formula) -> str:
        return self.write(f).text

    def write(self, f: Formula) -> Written:
        if f not in self._written:
            self._written[f] = self._laid_out(f)
        return self._written[f]

    def at_least(self, f: Formula, binding: Binding) -> str:
        return self.bound(self.write(f), binding)

    def bound(self, written: Written, binding: Binding) -> str:
        return written.text if written.binding >= binding else self.bracketed(written.text)

    def _laid_out(self, f: Formula) -> Written:
        if f.is_Symbol:
            return Written(self.name(f))
        if f.is_Add:
            return self._sum(f)
        if f.is_Integer and f >= 0:
            return Written(str(f))
        if f.is_Mul or f.is_Pow or f.is_Rational or f.func is Gamma or f == -sp.oo:
            return self._product(*f.as_coeff_mul(rational=False))
        if f in (sp.pi, sp.E, sp.oo):
            return Written(self.constant(f))
        if f.func is IfZero and f.args[1:] == (1, 0):
            return self.indicator(self.comparison(f))
        if f.func in (Where, IfZero):
            return self.choice(f)
        return self._function(f)

    def _function(self, f: Formula) -> Written:
        inner = inside_absolute(f)
        if inner is not None:
            return self.call("abs", [inner])
        if f.func is Call:
            return self.call(f.args[0].name, f.args[1:])
        if f.func is sp.log and f.args[0].func is Gamma:
            return self.call("lgamma", f.args[0].args)
        if f.func is Phi_inv and (1 - f.args[0]).count_ops() < f.args[0].count_ops():
            return self.call("Q_inv", [1 - f.args[0]])
        if f.func not in NAMES:
            raise NoFormula(f"it needs {f.func.__name__}, which the spec language lacks")
        return self.call(NAMES[f.func], f.args)

    def _sum(self, f: Formula) -> Written:
        """Positive terms come first, and a common denominator is taken out if that is shorter."""

        def signed(term: Formula) -> tuple[bool, str]:
            if _is_negative(term) and not self(-term).startswith("-"):
                return True, self.at_least(-term, Binding.PRODUCT)
            if self(term).startswith("-") and self.write(term).binding == Binding.SUM:
                return True, self(term)[1:]
            return False, self.at_least(term, Binding.PRODUCT)

        terms = sorted(f.args, key=lambda term: (signed(term)[0], *self._place(term.as_coeff_Mul()[1])))
        text = self.at_least(terms[0], Binding.SUM)
        for is_negative, size in map(signed, terms[1:]):
            text += f" {'-' if is_negative else '+'} {size}"
        content, primitive = f.primitive()
        if all(map(_is_negative, terms)):
            content, primitive = -content, -primitive
        if content.q > 1 or (content < 0 and len(terms) > 2):
            whole = self._product(content, (primitive,))
            if sum(term.as_coeff_Mul()[0].q > 1 for term in terms) > 1 and len(whole.text) <= len(text) + 4:
                return whole
        return Written(text, Binding.SUM)

    def _place(self, term: Formula) -> tuple[bool, bool, int, str]:
        base, k = term.as_base_exp()
        degree = int(k) if k.is_Integer else 1
        return term == 1, not uses(term, self.symbols.unknowns), -degree, self(term).lstrip("(")

    def _product(self, number: Formula, factors: Sequence[Formula]) -> Written:
        if not number.is_Rational:
            return Written("-" + self.constant(sp.oo), Binding.SUM)
        sides: dict[int, list[tuple[Formula, Formula]]] = {1: [], -1: []}
        radicands, log_gammas = ONE, []
        for factor in factors:
            base, k = (factor, ONE) if factor.func is sp.exp else factor.as_base_exp()
            if base.is_Add and k.is_Integer:
                content, base = base.primitive()
                if all(map(_is_negative, base.args)) or (number < 0 and k == 1 and any(map(_is_negative, base.args))):
                    content, base = -content, -base
                number *= content**k
            if k in (HALF, -HALF):
                if base.is_Integer and k > 0 and number.q % base == 0:
                    number, k = number * base, -k
                radicands = sp.Mul(*sp.Mul.make_args(radicands), sp.Pow(base, 2 * k), evaluate=False)
            elif base.func is Gamma and self.takes_log_of(base):
                log_gammas.append(k * sp.log(base))
            elif all(map(_is_negative, sp.Add.make_args(k))):
                sides[-1].append((base, -k))
            else:
                sides[1].append((base, k))
        self._join_factorials(sides[1], sides[-1])
        for powers in sides.values():
            for k in {k for _, k in powers if not k.is_number}:
                bases = [base for base, other in powers if other == k]
                powers[:] = [pair for pair in powers if pair[1] != k] + [(sp.Mul(*bases), k)]
        above, below = ([self._power(*factor) for factor in sorted(sides[side], key=self._order)] for side in (1, -1))
        if radicands != 1:
            parts = [part for part in radicands.args if part != 1]
            is_divisor = all(part.as_base_exp()[1] < 0 or (part.is_Rational and part < 1) for part in parts)
            parts = [1 / part for part in parts] if is_divisor else parts
            inner = sp.Mul(*(part for part in parts if part.is_Rational)), [p for p in parts if not p.is_Rational]
            (below if is_divisor else above).append(self.root(self._product(*inner)))
        if log_gammas:
            is_divisor = all(map(_is_negative, log_gammas))
            (below if is_divisor else above).append(self.call("exp", [sp.Add(*log_gammas) * (-1) ** is_divisor]))
        above = [Written(str(abs(number.p)))] * (abs(number.p) != 1 or not above) + above
        below = [Written(str(number.q))] * (number.q != 1) + below
        whole = self.quotient(above, below) if below else self.times(above)
        return whole if number > 0 else Written("-" + self.bound(whole, Binding.PRODUCT), Binding.SUM)

    def _join_factorials(self, above: list[tuple[Formula, Formula]], below: list[tuple[Formula, Formula]]) -> None:
        """n!/(k! (n - k)!) becomes a binomial coefficient."""
        tops, bottoms = ([base for base, k in side if base.func is Gamma and k == 1] for side in (above, below))
        for top, (first, second) in itertools.product(tops, itertools.combinations(bottoms, 2)):
            if first.args[0] + second.args[0] - top.args[0] == 1:
                k = min(first.args[0] - 1, second.args[0] - 1, key=lambda count: len(self(count)))
                above[above.index((top, ONE))] = (call("choose", top.args[0] - 1, k), ONE)
                below[:] = [factor for factor in below if factor[0] not in (first, second)]
                return

    def _order(self, factor: tuple[Formula, Formula]) -> tuple[int, bool, bool, bool, str]:
        """Numbers, letters, the data, the unknowns, functions, and last the exponential."""
        base, k = factor
        whole = sp.Tuple(base, k)
        return (
            (base.func is sp.exp) + base.is_Function,
            uses(whole, self.symbols.unknowns),
            not base.is_number,
            bool(base.args),
            f"{uses(whole, self.symbols.variables):d}{self(base.args[0] if base.func is Gamma else base)}",
        )

    def _power(self, base: Formula, k: Formula) -> Written:
        written = self.gamma(base.args[0]) if base.func is Gamma else self.write(base)
        return written if k == 1 else self.power(self.bound(written, Binding.ATOM), k)

    def comparison(self, f: Formula, is_negated: bool = False) -> Written:
        """The test of a Where or an IfZero, with the variables on the left."""
        terms = sp.Add.make_args(f.args[0])
        moving = [term for term in terms if uses(term, self.symbols.variables)] or [terms[-1]]
        left, relation = sp.Add(*moving), ">=" if f.func is Where else "=="
        right = left - f.args[0]
        if all(map(_is_negative, moving)):
            left, right, relation = -left, -right, relation.replace(">", "<")
        elif right == 0:
            right = -sp.Add(*filter(_is_negative, moving))
            left += right
        others = [value for value in self.symbols.values.get(left, ()) if value != right]
        if is_negated and f.func is IfZero and len(others) == 1:
            right, is_negated = others[0], False
        if left in self.symbols.labels and right.is_number:
            other = self.label(self.symbols.labels[left][float(evaluate(right, {}))])
        else:
            other = self.at_least(right, Binding.SUM)
        relation = self.relation(_NEGATED[relation] if is_negated else relation)
        return Written(f"{self.at_least(left, Binding.SUM)} {relation} {other}", Binding.COMPARISON)

    def choice(self, f: Formula) -> Written:
        rows = []
        while f.func in (Where, IfZero):
            yes, no = f.args[1:]
            is_rising = self.relation(">=") in self.comparison(f).text
            is_swapped = f.func is Where and no.func is not Where and (yes.func is Where or is_rising)
            rows.append((no if is_swapped else yes, self.comparison(f, is_swapped)))
            f = yes if is_swapped else no
        return self.cases(rows, f)

    def condition(self, f: Formula) -> Written:
        """A formula whose values are 1 and 0, as the condition under which it is 1."""
        if f.is_number:
            return Written(f"1 {self.relation('>' if f else '<')} 0", Binding.COMPARISON)
        if f.is_Symbol:  # its values are 0 and 1
            f = IfZero(f - 1, 1, 0)
        if not _is_truth(f):
            raise NoFormula("it is no condition")
        yes, no = f.args[1:]
        if yes.is_number and no.is_number:
            return self.comparison(f, is_negated=bool(no))
        if not (yes.is_number or no.is_number):
            sides = [self._joined(Binding.AND, self.comparison(f, i == 2), self.condition(f.args[i])) for i in (1, 2)]
            return self._joined(Binding.OR, *sides)
        fixed, rest = (yes, no) if yes.is_number else (no, yes)
        test = self.comparison(f, is_negated=(fixed == 1) != yes.is_number)
        parts = [test, self.condition(rest)]
        if self.relation("<") in test.text and parts[1].binding == Binding.COMPARISON and not fixed:
            parts.reverse()  # the lower end first
        return self._joined(Binding.OR if fixed else Binding.AND, *parts)

    def _joined(self, binding: Binding, *parts: Written) -> Written:
        return Written(self.word(binding.name.lower()).join(self.bound(part, binding) for part in parts), binding)

    # What differs between the notations.

    def name(self, symbol: sp.Symbol) -> str:
        return symbol.name

    def label(self, text: str) -> str:
        return f"'{text}'" if '"' in text else f'"{text}"'

    def constant(self, f: Formula) -> str:
        return {sp.pi: "pi", sp.E: "exp(1)", sp.oo: "inf"}[f]

    def word(self, text: str) -> str:
        return f" {text} "

    def relation(self, sign: str) -> str:
        return sign

    def bracketed(self, text: str) -> str:
        return f"({text})"

    def indicator(self, test: Written) -> Written:
        return test

    def call(self, name: str, args: Sequence[Formula]) -> Written:
        return Written(f"{name}({', '.join(map(self, args))})")

    def takes_log_of(self, gamma: Formula) -> bool:
        """The language has `factorial` and `lgamma`, but no gamma function."""
        return not self.symbols.is_whole(gamma.args[0])

    def gamma(self, z: Formula) -> Written:
        return self.call("factorial", [z - 1])

    def root(self, inner: Written) -> Written:
        return Written(f"sqrt({inner.text})")

    def power(self, base: str, k: Formula) -> Written:
        return Written(f"{base}^{self.at_least(k, Binding.ATOM)}", Binding.POWER)

    def times(self, factors: Sequence[Written]) -> Written:
        if len(factors) == 1:
            return factors[0]
        return Written("*".join(self.bound(factor, Binding.PRODUCT) for factor in factors), Binding.PRODUCT)

    def quotient(self, above: Sequence[Written], below: Sequence[Written]) -> Written:
        top, bottom = self.bound(self.times(above), Binding.PRODUCT), self.bound(self.times(below), Binding.POWER)
        return Written(f"{top}/{bottom}", Binding.PRODUCT)

    def cases(self, rows: Sequence[tuple[Formula, Written]], otherwise: Formula) -> Written:
        text = self(otherwise)
        for i, (value, test) in enumerate(reversed(rows)):
            text = f"{self.at_least(value, Binding.OR)} if {test.text} else {self.bracketed(text) if i else text}"
        return Written(text, Binding.CHOICE)


_LATEX_FUNCTIONS = {
    **{name: "\\" + name for name in ["exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "max", "min", "Phi"]},
    **{"a" + name: "\\arc" + name for name in ("sin", "cos", "tan")},
    "lgamma": r"\log\Gamma",
    "Phi_inv": r"\Phi^{-1}",
    "Q": "Q",
    "Q_inv": "Q^{-1}",
}
_LATEX_FENCES = {"abs": ("|", "|"), "floor": (r"\lfloor ", r"\rfloor"), "ceil": (r"\lceil ", r"\rceil")}
_LATEX_ESCAPES = {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}


def latex_text(text: str) -> str:
    return re.sub(r"[\\^~#$%&_{}]", lambda match: _LATEX_ESCAPES.get(match[0], "\\" + match[0]), text)


def latex_name(name: str) -> str:
    """`theta` is Greek, `s0` and `s_w` have a subscript, and a longer word is upright."""
    entry = re.fullmatch(r"(.+)\[(.+)\]", name)
    if entry:
        return f"{{{latex_name(entry[1])}}}_{{{entry[2]}}}"
    parts = re.fullmatch(r"([A-Za-z]+)(\d+|_[A-Za-z0-9]+)?", name)
    stem = sp.latex(sp.Symbol(parts[1])) if parts else ""
    if not parts or not re.fullmatch(r"[A-Za-z]|\\[A-Za-z]+", stem):
        return rf"\mathrm{{{latex_text(name)}}}"
    return f"{stem}_{{{parts[2].lstrip('_')}}}" if parts[2] else stem


class Latex(Text):
    def name(self, symbol: sp.Symbol) -> str:
        if symbol.name[0] in "\"'":
            return self.label(symbol.name[1:-1])
        return self.symbols.latex.get(symbol) or (
            symbol.name if isinstance(symbol, Decimal) else latex_name(symbol.name)
        )

    def label(self, text: str) -> str:
        return rf"\text{{{latex_text(text)}}}"

    def constant(self, f: Formula) -> str:
        return {sp.pi: r"\pi", sp.E: "e", sp.oo: r"\infty"}[f]

    def word(self, text: str) -> str:
        return rf" \text{{ {text} }} "

    def relation(self, sign: str) -> str:
        return {">=": r"\ge", "<=": r"\le", "==": "=", "!=": r"\ne"}.get(sign, sign)

    def bracketed(self, text: str) -> str:
        return rf"\left({text}\right)"

    def indicator(self, test: Written) -> Written:
        return Written(rf"\mathbf{{1}}[{test.text}]")

    def call(self, name: str, args: Sequence[Formula]) -> Written:
        if name in _LATEX_FENCES:
            opening, closing = _LATEX_FENCES[name]
            return Written(rf"\left{opening}{self(args[0])}\right{closing}")
        if name == "choose":
            return Written(rf"\binom{{{self(args[0])}}}{{{self(args[1])}}}")
        function = _LATEX_FUNCTIONS.get(name, rf"\operatorname{{{latex_text(name)}}}")
        return Written(function + self.bracketed(", ".join(map(self, args))))

    def takes_log_of(self, gamma: Formula) -> bool:
        return False

    def gamma(self, z: Formula) -> Written:
        if self.symbols.is_whole(z):
            return Written(self.at_least(z - 1, Binding.ATOM) + "!", Binding.POWER)
        return Written(r"\Gamma" + self.bracketed(self(z)))

    def root(self, inner: Written) -> Written:
        return Written(rf"\sqrt{{{inner.text}}}")

    def power(self, base: str, k: Formula) -> Written:
        return Written(f"{{{base}}}^{{{self(k)}}}", Binding.POWER)

    def times(self, factors: Sequence[Written]) -> Written:
        if len(factors) == 1:
            return factors[0]
        texts = [self.bound(factor, Binding.PRODUCT) for factor in factors]
        joins = [r" \cdot " if text.lstrip("{")[0].isdigit() else r" \, " for text in texts[1:]]
        return Written(
            texts[0] + "".join(join + text for join, text in zip(joins, texts[1:], strict=True)), Binding.PRODUCT
        )

    def quotient(self, above: Sequence[Written], below: Sequence[Written]) -> Written:
        return Written(rf"\frac{{{self.times(above).text}}}{{{self.times(below).text}}}", Binding.PRODUCT)

    def cases(self, rows: Sequence[tuple[Formula, Written]], otherwise: Formula) -> Written:
        lines = [rf"{self(value)} & \text{{if }} {test.text}" for value, test in rows]
        lines.append(rf"{self(otherwise)} & \text{{otherwise}}")
        return Written(r"\begin{cases} " + r" \\ ".join(lines) + r" \end{cases}", Binding.CHOICE)
