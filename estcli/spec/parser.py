"""Formula text to syntax, by precedence climbing. The precedence is Python's, with `^` for powers."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from itertools import count

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec import limits
from estcli.spec.slips import MISSING_COMMA, formula_slip, split_number
from estcli.spec.suggestions import quote
from estcli.spec.syntax import Array, Call, Entry, Formula, Index, Label, Listing, Name, Number, Slice, children
from estcli.spec.tokens import Locate, Token, tokenize

_IF, _OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _SIGN, _POWER = range(1, 10)
_BINDING = {
    "if": _IF,
    "or": _OR,
    "and": _AND,
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], _COMPARE),
    **dict.fromkeys("+-", _SUM),
    **dict.fromkeys("*/%@", _PRODUCT),
    "^": _POWER,
}
_TOO_DEEP = f"This formula is nested deeper than the limit of {limits.FORMULA_DEPTH}. Name its parts under `let`."


def parse_formula(text: str, location: Location) -> Formula:
    """Parse a formula that starts at `location` and stays on its line."""

    def locate(offset: int) -> Location:
        return Location(location.file, location.line, location.column and location.column + offset)

    return parse_located(text, locate)


def parse_located(text: str, locate: Locate) -> Formula:
    if len(text) > limits.FORMULA_CHARACTERS:
        raise Invalid(
            f"This formula is longer than the limit of {limits.FORMULA_CHARACTERS:,} characters. "
            "Name its long lists under `let`.",
            locate(0),
        )
    for items in re.finditer(r"(?<![\w\])])\[([^\[\]()]*)\]", text):
        if slip := split_number(items[1]):
            raise Invalid(slip[1], locate(items.start(1) + slip[0]))
    parser = _Parser(tokenize(text, locate), locate)
    formula = parser.expression()
    if parser.token.kind != "end":
        raise parser.unexpected()
    if len(parser.tokens) > 50:  # nothing shorter can be deep
        _check_extent(formula, locate(0))
    return formula


def _check_extent(formula: Formula, location: Location) -> None:
    """A long sum is deep with no brackets, and nested chains of comparisons double at each level."""
    level, size = [formula], 0
    for depth in count(1):
        level = [child for part in level for child in children(part)]
        size += len(level)
        if not level:
            return
        if depth >= limits.FORMULA_DEPTH or size > limits.FORMULA_CHARACTERS:
            raise Invalid(_TOO_DEEP, location)


class _Parser:
    def __init__(self, tokens: list[Token], locate: Locate) -> None:
        self.tokens, self.locate = tokens, locate
        self.position = self.depth = 0
        self.token = tokens[0]

    def take(self) -> Token:
        taken = self.token
        self.position += 1
        self.token = self.tokens[self.position]
        return taken

    def accept(self, kind: str) -> bool:
        return self.token.kind == kind and bool(self.take())

    def unexpected(self) -> Invalid:
        previous = self.tokens[self.position - 1] if self.position else None
        return Invalid(formula_slip(previous, self.token), self.locate(self.token.offset))

    def call(self, function: str, token: Token, *arguments: Formula) -> Call:
        return Call(function, arguments, {}, self.locate(token.offset))

    def expression(self, weakest: int = _IF) -> Formula:
        """An operand, and all the operators after it that bind at least as tightly as `weakest`."""
        self.depth += 1
        if self.depth > limits.FORMULA_DEPTH:
            raise Invalid(_TOO_DEEP, self.locate(self.token.offset))
        left = self.signed() if self.token.kind in ("-", "+", "not") else self.indexed(self.atom())
        while (binding := _BINDING.get(self.token.kind, 0)) >= weakest:
            if binding == _IF:
                left = self.conditional(left)
            elif binding == _COMPARE:
                left = self.comparisons(left)
            else:
                operator = self.take()
                right = self.expression(_SIGN if binding == _POWER else binding + 1)
                left = self.call(operator.kind, operator, left, right)
        self.depth -= 1
        return left

    def signed(self) -> Formula:
        sign = self.take()
        if sign.kind == "not":
            return self.call("not", sign, self.expression(_NOT))
        operand = self.expression(_SIGN)
        if sign.kind == "+":
            return operand
        if isinstance(operand, Number):
            return Number(-operand.value, f"-{operand.text}", self.locate(sign.offset))
        return self.call("neg", sign, operand)

    def conditional(self, then: Formula) -> Formula:
        keyword = self.take()
        condition = self.expression(_OR)
        if not self.accept("else"):
            raise Invalid("This `if` needs an `else`: write `a if condition else b`.", self.locate(keyword.offset))
        return self.call("if", keyword, condition, then, self.expression())

    def comparisons(self, left: Formula) -> Formula:
        chain: Formula | None = None
        while chain is None or _BINDING.get(self.token.kind) == _COMPARE:
            operator = self.take()
            right = self.expression(_SUM)
            link = self.call(operator.kind, operator, left, right)
            chain, left = link if chain is None else self.call("and", operator, chain, link), right
        return chain

    def atom(self) -> Formula:
        if self.token.kind not in ("number", "imaginary", "name", "label", "(", "["):
            raise self.unexpected()
        token = self.take()
        location = self.locate(token.offset)
        if token.kind in ("number", "imaginary"):
            if math.isinf(value := float(token.text.rstrip("jJ"))):
                raise Invalid(f"{quote(token.text)} is beyond 1.8e308, the largest number. Write `inf`.", location)
            if token.kind == "imaginary":
                return Array(np.array(complex(0, value)), location, lambda _: location)
            return Number(value, token.text, location)
        if token.kind == "label":
            return Label(token.text[1:-1], location)
        if token.kind == "[":
            return Listing(tuple([self.item() for _ in self.items(token, "]")]), location)
        if token.kind == "(":
            inner = self.expression()
            self.close(token, ")")
            return inner
        if self.token.kind == "(":
            return self.arguments(token.text.replace("scipy.stats.", "scipy."), location)
        if token.text.lower() == ".nan":
            raise Invalid("NaN is not a value. Leave it out, or use a data file with `missing: drop`.", location)
        return Number(math.inf, "inf", location) if token.text.lower() == ".inf" else Name(token.text, location)

    def close(self, opener: Token, closer: str) -> None:
        if self.token.kind in ("end", ")", "]") and self.token.kind != closer:
            raise Invalid(f"This `{opener.text}` is never closed: a `{closer}` is missing.", self.locate(opener.offset))
        if not self.accept(closer):
            raise self.unexpected()

    def items(self, opener: Token, closer: str) -> Iterator[None]:
        """Pause at the start of each item between commas."""
        while self.token.kind not in (closer, "end"):
            yield
            if not self.accept(","):
                break
        self.close(opener, closer)

    def item(self) -> Formula:
        """An entry of a list, where `1.2 -0.5` is a slip and no subtraction."""
        first = self.position + (self.token.kind in ("-", "+"))
        match self.tokens[first : first + 3]:
            case [("number", text, start), ("-" | "+", _, sign), ("number", _, digits)]:
                if start + len(text) < sign == digits - 1:
                    raise Invalid(MISSING_COMMA, self.locate(sign))
        return self.expression()

    def arguments(self, function: str, location: Location) -> Call:
        positional: list[Formula] = []
        named: dict[str, Entry[Formula]] = {}
        for _ in self.items(self.take(), ")"):
            token = self.token
            if token.kind == "name" and self.tokens[self.position + 1].kind == "=":
                if token.text in named:
                    raise Invalid(f"{quote(token.text)} is given twice.", self.locate(token.offset))
                self.take(), self.take()
                named[token.text] = Entry(token.text, self.expression(), self.locate(token.offset))
                continue
            positional.append(self.expression())
            if named and self.token.kind in (",", ")"):
                message = "This argument follows a named one, so it needs a name too. Decimals take a point: 1.5."
                raise Invalid(message, self.locate(token.offset))
        return Call(function, tuple(positional), named, location)

    def indexed(self, target: Formula) -> Formula:
        while self.token.kind == "[":
            opener = self.take()
            indices = tuple([self.index() for _ in self.items(opener, "]")])
            if not indices:
                raise Invalid("An index is missing between these brackets.", self.locate(opener.offset))
            target = Index(target, indices, self.locate(opener.offset))
        return target

    def index(self) -> Formula | Slice:
        start = None if self.token.kind == ":" else self.expression()
        if start is not None and self.token.kind != ":":
            return start
        stop, step = self.slice_part(), self.slice_part()
        return Slice(start, stop, step)

    def slice_part(self) -> Formula | None:
        return self.expression() if self.accept(":") and self.token.kind not in (":", ",", "]") else None
