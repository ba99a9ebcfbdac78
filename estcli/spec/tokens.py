"""The words of a formula, with pasted typography read as its plain form."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple
from unicodedata import normalize

from estcli.errors import Invalid, Location
from estcli.spec.suggestions import quote

Locate = Callable[[int], Location]  # an offset in the formula -> its place in the file

KEYWORDS = frozenset(["and", "or", "not", "if", "else"])
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
NAME = rf"[^\W\d{_RAISED}](?:[^\W{_RAISED}]|[\u0300-\u036f])*"
UNSIGNED = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_DATE = r"\d{4}([-/])\d\d\1\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?)?"

_TOKEN = re.compile(
    rf"""\s*(?:(?P<imaginary>{UNSIGNED}[jJ]\b)
    |(?P<number>[1-9][0-9]*(?:_[0-9]{{3}})+(?![0-9])|{UNSIGNED})
    |(?P<name>{NAME}(?:(?:\.{NAME}){{1,3}}(?=\s*\())?|\.(?:inf|Inf|INF|nan|NaN|NAN)\b|∞)
    |(?P<label>"[^"]*"|'[^']*')
    |(?P<power>⁻?[{_RAISED}]+)
    |(?P<symbol>\*\*|[<>=!]=|&&|\|\||\S))""",
    re.VERBOSE,
)
# One character for one, so that columns hold.
TYPOGRAPHY = str.maketrans("−–—‐‑×·⋅∗÷⁄∕“”„‘’（）［］，．０１２３４５６７８９", '-----****///"""\'\'()[],.0123456789')
_SPELLINGS = {"**": "^", "≤": "<=", "≥": ">=", "≠": "!=", "⩽": "<=", "⩾": ">=", "∞": ".inf"}


class Token(NamedTuple):
    kind: str  # number, imaginary, name, label or end; a symbol or keyword is its own kind
    text: str
    offset: int


def is_name(text: str) -> bool:
    return (text.isidentifier() if text.isascii() else bool(re.fullmatch(NAME, text))) and text not in KEYWORDS


def is_date(text: str) -> bool:
    """Whether it has the form of an ISO 8601 date, perhaps with a time and a zone. Slashes may stand for hyphens."""
    return bool(re.fullmatch(_DATE, text))


def tokenize(text: str, locate: Locate) -> list[Token]:
    tokens = []
    for match in _TOKEN.finditer((text if text.isascii() else text.translate(TYPOGRAPHY)).rstrip()):
        kind = match.lastgroup or ""
        word, offset = match[kind], match.start(kind)
        if kind == "power":
            exponent = normalize("NFKC", word).replace("−", "-")
            tokens += [Token("^", "^", offset), Token("number", exponent, offset)]
            continue
        if kind == "number" and word[0] == "0" and word[1:2].isdigit():
            raise Invalid(
                f"{quote(word)} has a leading zero. Write a number with a decimal point and no thousands "
                "separators, as in 1000 or 1.05.",
                locate(offset),
            )
        word = text[offset : match.end()] if kind == "label" else _SPELLINGS.get(word, word)
        is_symbol = kind == "symbol" or word in KEYWORDS
        tokens.append(Token(word if is_symbol else kind, normalize("NFC", word), offset))
    return [*tokens, Token("end", "", len(text.rstrip()))]
