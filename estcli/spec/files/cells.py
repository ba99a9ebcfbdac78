"""How a cell spells a number, a bound, a unit or a gap."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from estcli.spec.tokens import TYPOGRAPHY, UNSIGNED, is_date

TEXT = np.dtypes.StringDType()
PADDING = " \t\u00a0\u202f\u200b\0\x1a"  # NUL and Ctrl-Z end the records of old exports
GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>")  # in lower case
BOUND = re.compile(r"[<>]=?|[≤≥]")  # before the limit of a censored reading


def _number(point: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}\s']\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}})"
    return re.compile(rf"[-+]?(?:(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[ed][-+]?\d+)?|inf|infinity)", re.I)


_NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
_PLAIN = {".": str.maketrans("dD", "ee", ",'"), ",": str.maketrans(",dD", ".ee", ".'")}

_COMPLEX = rf"(?:[-+]?{UNSIGNED}\s*(?=[-+]))?(?:[-+]\s*)?{UNSIGNED}[ij]"  # as Python, MATLAB and R write one

_SYMBOL = r"[kMGmµμunpcdh]?(?:[smghlLAVWKJNSFΩ]|Hz|Pa|dB[mV]?|mol|Wh|Ah|eV|bar|[Oo]hms?)|[%‰$€£]|°.?|pp[mb]|rpm|psi"
_WORD = (
    r"(?:kilo|centi|milli|micro|nano)?(?:sec|second|volt|amp|ampere|watt|meter|metre|gram|liter|litre)s?|hertz|kelvin"
    r"|(?:min|minute|hr|hour|day|week|month|year|deg|degree|rad|radian|count|cycle|unit|lb)s?|percent|celsius|deg ?[cf]"
)
_FACTOR = rf"(?:{_SYMBOL}|(?i:{_WORD}))(?:\^?-?[1-4]|[²³])?"
_UNIT = rf"[(\[]?(?:1/)?{_FACTOR}(?:[/*· ]{_FACTOR})*[)\]]?"  # slow to compile, and seldom needed


def tidy(cell: str) -> str:
    return (cell if cell.isascii() else cell.translate(TYPOGRAPHY).replace("∞", "inf")).strip()


def marks(cell: str) -> str:
    """The decimal marks under which a cell is a number: "." for 1.5, ".," for 12 and for 1,234, "" for text."""
    cell = tidy(cell)
    return ("." if _NUMBER["."].fullmatch(cell) else "") + ("," if _NUMBER[","].fullmatch(cell) else "")


def number(cell: str, mark: str) -> float:
    """The value of a cell for which `marks` holds this mark."""
    return float("".join(tidy(cell).translate(_PLAIN[mark]).split()))


def complex_number(cell: str) -> complex | None:
    """The value of a cell such as 1.5+2i or (1.5+2j)."""
    if not cell.rstrip(" )").endswith(("i", "j")):
        return None
    text = tidy(cell).replace("+-", "-")  # numpy.savetxt writes (1+-2j)
    text = text[1:-1].strip() if text[0] + text[-1] == "()" else text
    return complex("".join(text.split())[:-1] + "j") if re.fullmatch(_COMPLEX, text) else None


def plain_numbers(cells: np.ndarray, mark: str | None) -> np.ndarray:
    """Many cells at once. It raises ValueError unless each is written as Python would, but for its decimal mark."""
    if any((np.strings.find(cells, sign) >= 0).any() for sign in ("_." if mark == "," else "_")):
        raise ValueError("a separator of thousands")
    return (np.strings.replace(cells, ",", ".") if mark == "," else cells).astype(float)


def gaps_in(cells: np.ndarray) -> np.ndarray:
    lowered = np.strings.lower(cells)
    return np.logical_or.reduce([lowered == gap for gap in GAPS])


def is_gap(cell: str) -> bool:
    return cell.strip(PADDING).lower() in GAPS


def is_value(cell: str) -> bool:
    """Whether it is a number, a censored reading such as <0.25, or a date."""
    return bool(marks(unbounded(cell))) or is_date(cell.strip()) or complex_number(cell) is not None


def is_text(cell: str) -> bool:
    return not is_gap(cell) and not is_value(cell)


def is_unit(cell: str) -> bool:
    return bool(re.fullmatch(_UNIT, cell))


def unbounded(cell: str) -> str:
    return cell.lstrip("<>=≤≥ ") if BOUND.match(cell.lstrip()) else cell


def shown_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some of these cells can be read with it alone, and none with the other alone."""
    shown = {found for cell in set(cells) if len(found := marks(unbounded(cell))) == 1}
    return shown.pop() if len(shown) == 1 else None
