"""YAML scalars and lists read as formulas."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from functools import partial
from itertools import islice
from unicodedata import normalize

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.kinds import TEXT, Context, Kind, check_name
from estcli.spec.long_lists import COMMENT, uncommented
from estcli.spec.parser import parse_located
from estcli.spec.slips import STRAY_DASH, split_number, value_slip
from estcli.spec.suggestions import each, quote
from estcli.spec.syntax import Array, Entry, Formula, Label, Listing, Name, Node, Number, Range
from estcli.spec.text import location_at
from estcli.spec.tokens import UNSIGNED, Locate, is_date, is_name

PLAIN_NUMBER = re.compile(rf"[-+]?(?!0[0-9]){UNSIGNED}")
PLAIN_COMPLEX = rf"[-+]?(?:{UNSIGNED}[-+])?{UNSIGNED}j"
_DASH = re.compile(r"\n\s*([-–—])")


def read_formula(entry: Entry[Node], context: Context) -> Formula:
    node = entry.value
    if node.numbers is not None:
        return Array(node.numbers, node.location, partial(_locate_number, node, context))
    if isinstance(node.value, tuple):
        return _read_list(entry, node.value, context)
    if not isinstance(node.value, str):
        message = f"{quote(entry.name)} takes a number, a list or a formula here, not `key: value` entries."
        raise Invalid(message, node.location)
    text = node.value
    if PLAIN_NUMBER.fullmatch(text) and math.isfinite(value := float(text)):
        return Number(value, text, node.location)
    if text.endswith("j") and re.fullmatch(PLAIN_COMPLEX, text) and np.isfinite(z := complex(text)):
        return Array(np.array(z), node.location, lambda _: node.location)
    if context.labels and (label := normalize("NFC", text)) in context.labels and not is_name(label):
        return Label(label, node.location)
    if is_date(text):  # and no subtraction
        return Label(text, node.location)
    if text.strip() in ("", "~"):
        advice = " Put a space after the colon." if ":" in entry.name else ""
        raise Invalid(f"{quote(entry.name)} has no value.{advice}", entry.location)
    if slip := value_slip(context.text[node.start : node.end]) or value_slip(text):
        raise _stray_dash(node, context) if slip == STRAY_DASH else Invalid(slip, node.location)
    return parse_located(text, _locator(node, text, context))


def _read_list(entry: Entry[Node], nodes: tuple[Node, ...], context: Context) -> Formula:
    """A list of numbers, or of equally long lists of them, is one Array."""
    location = entry.value.location
    _check_list(entry.value, nodes, context)
    items = each(lambda node: read_formula(Entry(entry.name, node, node.location), context), nodes)
    values = (
        item.value if isinstance(item, Number) else item.values for item in items if isinstance(item, Number | Array)
    )
    numbers = [x for x in values if not np.ndim(x)]
    if numbers and len(numbers) == len(items):
        return Array(np.array(numbers), location, lambda index: nodes[index].location)
    rows = [item for item in items if isinstance(item, Array)]
    if rows and len(rows) == len(items) and len({row.values.shape for row in rows}) == 1 and rows[0].values.ndim < 8:
        width = rows[0].values.size
        return Array(np.array([row.values for row in rows]), location, lambda i: rows[i // width].locate(i % width))
    return Listing(tuple(items), location)


def _check_list(whole: Node, nodes: tuple[Node, ...], context: Context) -> None:
    """Refuse what YAML reads without complaint, but not as it was meant."""
    spans = [isinstance(node.value, str) and re.fullmatch(r"[\d.]+[-–][\d.]+", node.value) for node in nodes]
    if len(nodes) > 1 and all(spans) and str(nodes[0].value) not in context.labels:
        message = "These would subtract. For classes, observe {at_least: [...], at_most: [...]} with their two ends."
        raise Invalid(message, nodes[0].location)
    if not whole.is_flow:
        for node in nodes:
            if isinstance(node.value, str) and not node.is_quoted and _DASH.search(context.text, node.start, node.end):
                raise _stray_dash(node, context)
    elif all(isinstance(node.value, str) and not node.is_quoted for node in nodes):
        start = context.text.find("[", whole.start) + 1
        if slip := split_number(uncommented(context.text[start : whole.end - 1])):
            raise Invalid(slip[1], location_at(context.file, context.text, start + slip[0]))


def _stray_dash(node: Node, context: Context) -> Invalid:
    dash = _DASH.search(context.text, node.start, node.end)
    return Invalid(STRAY_DASH, location_at(context.file, context.text, dash.start(1) if dash else node.start))


def _locate_number(node: Node, context: Context, index: int) -> Location:
    found = re.compile(rf"{COMMENT}|([-+−]?[0-9.][-+−0-9.eE]*)").finditer(context.text, node.start, node.end)
    starts = (match.start() for match in found if match[1])
    return location_at(context.file, context.text, next(islice(starts, index, None)))


def _locator(node: Node, text: str, context: Context) -> Locate:
    """Where each character of a scalar was written, allowing for quotes, anchors, escapes and folded lines."""
    file, line, column = context.file, node.location.line or 1, node.location.column or 1
    if node.end - node.start == len(text) and "\n" not in context.text[node.start : node.end]:
        return lambda offset: Location(file, line, column + offset)
    written = context.text[node.start : node.end]
    line_starts = [1 - column, *(match.end() for match in re.finditer("\n", written))]
    prefix = re.match(r"""(&\S+\s+)?([|>].*|["'])?""", written)
    places, cursor = [], prefix.end() if prefix else 0
    for character in text:
        found = -1 if character.isspace() else written.find(character, cursor, cursor + 200)
        places.append(max(found, cursor))
        cursor = max(found + 1, cursor)

    def locate(offset: int) -> Location:
        place = places[offset] if offset < len(places) else cursor
        row = bisect_right(line_starts, place) - 1
        return Location(file, line + row, place - line_starts[row] + 1)

    return locate


def _read_range(entry: Entry[Node], context: Context) -> Range:
    match read_formula(entry, context):
        case Listing(items=(low, high)):
            return Range(low, high, entry.value.location)
        case Array(values=values, locate=locate) if values.shape == (2,):
            first, last = (Number(end, f"{end:g}", locate(i)) for i, end in enumerate(values.tolist()))
            return Range(first, last, entry.value.location)
    message = f"{quote(entry.name)} takes its two ends in square brackets, such as [0, 1] or [0, inf]."
    raise Invalid(message, entry.value.location)


def _read_name(entry: Entry[Node], context: Context) -> Name:
    name = Entry(normalize("NFC", TEXT.read(entry, context)), entry.value, entry.value.location)
    check_name(name)
    return Name(name.name, name.location)


FORMULA = Kind(read_formula, {"type": ["number", "string", "boolean", "array"]})
RANGE = Kind(_read_range, {"type": ["array", "string"], "minItems": 2, "maxItems": 2})
NAME = Kind(_read_name, {"type": "string"})
