"""What a user probably meant where a formula or the YAML stops making sense."""

from __future__ import annotations

import re

from estcli.spec.suggestions import quote
from estcli.spec.tokens import TYPOGRAPHY, UNSIGNED, Token

MISSING_COMMA = "A comma seems to be missing between these numbers. Write [1.2, -0.5], or 1.2 - 0.5 to subtract."
TILDE = "A spec has no `~`: a colon stands for it, as in `x: normal(mean=0, sd=1)`."
PLUS_MINUS = "Give the value alone, and its uncertainty as the `sd` of its distribution."
STRAY_DASH = (
    "YAML joins this line to the one above, so its dash would subtract. Start each entry of a list with a plain `-`, "
    "all in one column. To subtract, end the line above with the `-`."
)
_VALUES = ("number", "imaginary", "name", "label", "(", "[")
_SYMBOLS = {
    "~": TILDE,
    "=": "Write `==` to compare. Only an argument is named with `=`, as in `sd=2`.",
    ".": "A formula has no attributes or modules. Write `pi` or `transpose(m)`, and name files under `data`.",
    ",": "Decimals take a point (1.5), thousands take no separator (1500), and a list takes brackets ([1, 5]).",
    ";": "Separate values with commas. A matrix is a list of rows: [[1, 2], [3, 4]].",
    ":": "An argument is named with `=`, as in `sd=2`, and 0, 1, ..., n - 1 is `range(n)`.",
    "%": "Write a percentage as a fraction, such as 0.95.",
    "!": "Write `factorial(n)`, or `not` to negate.",
    "|": "Write `abs(x)` for |x|, and `or` for either. What a distribution is conditional on goes in its arguments.",
    "||": "Write `or`.",
    "&": "Write `and`.",
    "&&": "Write `and`.",
    "?": "Write `a if condition else b`.",
    "{": "Group with round brackets.",
    "\\": "Formulas are plain text, not LaTeX: write `sqrt(x)` and `a/b`.",
    "$": "A data column is written by its name alone.",
    "<": "Censored readings are written {values: [1.5, 0.2], left_censored: [0, 1]}, or as `<0.2` in a data file.",
    ">": "Censored readings are written {values: [15, 90], right_censored: [0, 1]}, or as `>90` in a data file.",
    "±": PLUS_MINUS,
    "√": "Write `sqrt(x)`.",
    '"': "This quote is never closed.",
    "'": "This quote is never closed. For a transpose, write `transpose(m)`.",
    ")": "It closes no bracket here.",
    "]": "It closes no bracket here.",
}


def formula_slip(previous: Token | None, token: Token) -> str:
    """Why `token` can't follow `previous`."""
    if previous is None:
        if token.kind == "end":
            return "A value is missing here."
        return f"A formula can't start with {quote(token.text)}. {_SYMBOLS.get(token.kind, '')}".strip()
    before, here = quote(previous.text), quote(token.text)
    if token.kind in ("end", ")", "]", ",") and previous.kind not in ("number", "imaginary", "name", "label", ")", "]"):
        return f"A value is missing after {before}. {_SYMBOLS['%'] if previous.kind == '%' else ''}".strip()
    if token.kind == "number" and token.text.startswith(".") or previous.kind == token.kind == "number":
        return f"A comma or an operator is missing between {before} and {here}."
    if previous.kind == "number" and token.kind == "name" and token.offset > previous.offset + len(previous.text):
        return f"An operator or a comma is missing between {before} and {here}. Leave out units, and write `*`."
    if previous.kind == "number" and token.text == "i":
        return f"An imaginary number is written `{previous.text}j`, and a product `{previous.text}*i`."
    if token.kind in _VALUES:
        return f"An operator or a comma is missing between {before} and {here}. A product needs `*`, as in `2*x`."
    if previous.kind == token.kind == "/":
        return "There is no `//`. Write `floor(a/b)`, or start a comment with `#`."
    return f"{here} can't follow {before}. {_SYMBOLS.get(token.kind, '')}".strip()


# Whole values that would work out as arithmetic, but were hardly meant as such.
_VALUE_SLIPS = (
    (rf"[-+]?(?>{UNSIGNED})\s+[-+][0-9.][-+0-9.eE\s]*", MISSING_COMMA),
    (r"[-+0-9.eE]+j\s+[-+][0-9.][-+0-9.eEj\s]*", MISSING_COMMA),
    (rf"(?:- )?[-+]?{UNSIGNED}(?:\s*\n\s*- +[-+]?{UNSIGNED})+", STRAY_DASH),
    (rf"[-+]?{UNSIGNED} ?\+- ?{UNSIGNED}", f"This would subtract. {PLUS_MINUS}"),
    (
        r"\d\d?([-/])\d\d?\1(?:19|20)\d\d|(?:19|20)\d\d([-/])\d\d?\2\d\d?",
        "This looks like a date. Write it as 2024-03-01, or for arithmetic, put spaces around the signs.",
    ),
)


def value_slip(written: str) -> str | None:
    """What is wrong with a scalar, as it stands in the file."""
    if re.search(r"[a-df-ik-zA-DF-Z(]", written):  # as in most formulas, which then need no pattern compiled
        return None
    written = written.translate(TYPOGRAPHY).strip("|>'\" \t\r\n")
    return next((message for pattern, message in _VALUE_SLIPS if re.fullmatch(pattern, written)), None)


_SPLIT_NUMBER = r"[-+−]?(?:\d+,\d+|\d{1,3}(?:,\d{3})+(?:\.\d*)?|\d{1,3}(?:\.\d{3})+,\d+)(?:[eE][-+]?\d+)?"


def split_number(items: str) -> tuple[int, str] | None:
    """The offset and the message, if what stands between a list's brackets reads in two ways, as `1,200, 1,350` does.

    It does where spaces follow some commas, and each run of digits and commas between those could be one number.
    """
    if not re.search(r",\s+\S", items) or "[" in items or not re.search(r",\S", items):
        return None
    first = None
    for run in re.finditer(r"(?<![^\s])[-+−0-9.eE]++(?:,[-+−0-9.eE]++)+", items):
        if not re.fullmatch(_SPLIT_NUMBER, run[0]):
            return None
        first = first or run
    if first is None:
        return None
    return first.start(), (
        f"{quote(first[0])} may be one number or several. Decimals take a point (1.5), thousands take no separator "
        "(1200), and where one comma of a list has a space after it, all have."
    )


_ENTRY_SLIPS = (
    (r"^[^:]*~", TILDE),
    (r"^\s*\w+\s*=", "Write a colon in place of `=`, as in `n: 10`."),
    (r"^\s*\w+:[^\s:]", "Put a space after the colon."),
)
_YAML_SLIPS = (
    (r"^ *\t", "This line is indented with a tab. YAML indents with spaces only."),
    *_ENTRY_SLIPS,
    (r"\[[^(\]]*\)", "A range has square brackets at both ends, even infinite ones: [0, inf]."),
    (r"[,\[]\s*,", "A value is missing before this comma."),
    (r"^[^[]*\[[^[\]]*\]\s*\]\s*$", "There is one `]` too many."),
    (r"^\s*(title|source):.*: ", "Put text that holds a colon in quotes."),
    (r"[{\[].*\w\[", 'Inside brackets, put a formula that holds `[` or a comma in quotes: {pdf: "v[0]*x"}.'),
    (r""":\s+(\[.*\]|".*"|'.*')\s*[^\s,\]}#]""", "Put quotes around a whole formula that starts with `[` or a quote."),
    (r":\s+[@%`*&|>]", "Put a value that starts with this sign in quotes."),
    (r"^[^{]*: [^{]*: ", "Give each key a line of its own, and name arguments with `=`, as in `sd=2`."),
    (r"^\s*\w[^:]*$", "A key needs a colon and a space after it."),
)


def yaml_slip(line: str, problem: str) -> str:
    """Advice on a YAML error, from the line that the parser points at and its own words."""
    for pattern, advice in _YAML_SLIPS:
        if re.search(pattern, line[:300]):
            return advice
    if closer := re.search(r"',' or '(.)'", problem):
        return f"A closing `{closer[1]}` or a comma is missing."
    if "quoted scalar" in problem:
        return "Close the quote, and put a text that holds a backslash in single quotes."
    return "Check the indentation: the keys of one mapping start in the same column."


def mapping_slip(text: str | None) -> str:
    """Advice on a text, or a list (None), that stands where a mapping should."""
    if text is None:
        return "Leave out the dashes or brackets, and give each entry a name."
    found = (advice for pattern, advice in _ENTRY_SLIPS if re.search(pattern, text[:300]))
    return next(found, "Give it a name, on an indented line of its own, as in `x: ...`.")
