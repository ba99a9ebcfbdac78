"""YAML text to a tree of Nodes. Scalars stay text, and no tag is obeyed."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any
from unicodedata import normalize

import yaml

from estcli.errors import Invalid, Location
from estcli.spec import limits
from estcli.spec.long_lists import LongList, blank_out, find_long_lists
from estcli.spec.slips import yaml_slip
from estcli.spec.suggestions import quote
from estcli.spec.syntax import Entry, Node
from estcli.spec.text import location_at

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # some platforms build PyYAML without libyaml
_ODD_SPACES = "[\u00a0\u2000-\u200b\u2028\u2029\u202f\u205f\u2060\u3000\ufeff\x85]"
_TOO_DEEP = f"Lists and mappings are nested deeper than the limit of {limits.NESTING}."
_CURLY_VALUE = r'(?<=: )[“„]([^“”"\n]*)[”“](?=[ \r]*(?:[,}#]|$))(?![^\n]*")'


def compose(text: str, file: str) -> tuple[Node | None, list[Invalid]]:
    """The file's one document, and the slips that left the rest of it readable."""
    if not text.isascii():  # one character for one, so that offsets hold
        text = re.sub(_CURLY_VALUE, r'"\1"', re.sub(_ODD_SPACES, " ", text), flags=re.MULTILINE)
    if "```" in text:  # the fence of a spec copied from a page becomes a comment
        text = re.sub(r"(?m)^```", "###", text)
    lists = find_long_lists(text)
    try:
        while True:
            composer = _Composer(blank_out(text, lists), file, lists)
            root = composer.document()
            if len(composer.claimed) == len(lists):
                return root, composer.slips
            lists = composer.claimed  # the others were parts of formulas or comments
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text, file) from None
    except (yaml.YAMLError, UnicodeError):
        control = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]|\Z", text)
        location = location_at(file, text, control.start() if control else 0)
        raise Invalid("YAML allows no control characters. Remove this one.", location) from None


def _explained(error: yaml.MarkedYAMLError, text: str, file: str) -> Invalid:
    problem = " ".join(filter(None, [error.problem, error.context]))
    is_unclosed = any(word in problem for word in ("flow", "quoted scalar", "simple key"))
    mark = error.context_mark if is_unclosed and error.context_mark else error.problem_mark
    assert mark is not None
    lines = re.split(r"\r\n?|\n", text, maxsplit=mark.line + 1)
    line, column = min(mark.line, len(lines) - 1), mark.column
    if "mapping values" in problem and line and re.match(r"\s*\w+(:\S|[^:#]*$)", lines[line - 1]):
        line, column = line - 1, len(lines[line - 1]) - len(lines[line - 1].lstrip())  # where the colon is lacking
    if "nesting depth" in problem:  # libyaml's own limit, which it may meet first as it reads ahead
        return Invalid(_TOO_DEEP, Location(file, line + 1, column + 1))
    advice = yaml_slip(lines[line], problem)
    return Invalid(f"This is not valid YAML ({error.problem}). {advice}", Location(file, line + 1, column + 1))


class _Composer:
    """Builds from the parser's events, so that a limit stops the work as soon as it is passed."""

    def __init__(self, text: str, file: str, lists: dict[int, LongList]) -> None:
        self.next_event: Callable[[], Any] = _Loader(text).get_event
        self.text, self.file, self.lists = text, file, lists
        self.claimed: dict[int, LongList] = {}
        self.slips: list[Invalid] = []
        self.anchors: dict[str, Node] = {}
        self.extents: dict[Node, tuple[int, int]] = {}
        self.count = self.aliased = 0
        self.section = ""  # the top-level key being read; some need each entry of a list as a Node

    def document(self) -> Node | None:
        roots: list[Node] = []
        while not isinstance(event := self.next_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                roots.append(self.node(event, 0))
                if len(roots) > 1 and roots[-1].value:
                    raise Invalid("A second YAML document starts here. A file holds one spec.", roots[-1].location)
        return roots[0] if roots else None

    def node(self, event: Any, depth: int) -> Node:
        start = event.start_mark
        location = Location(self.file, start.line + 1, start.column + 1)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event.anchor or "", location, depth)
        if event.tag:
            shown = event.tag.replace("tag:yaml.org,2002:", "!!")
            raise Invalid(f"A spec takes no YAML tags, such as {quote(shown)}. Write a value or a formula.", location)
        self.count += 1
        if self.count > limits.VALUES:
            message = f"The spec has more than the limit of {limits.VALUES:,} values outside lists of plain numbers."
            raise Invalid(f"{message} Put long lists in a data file.", location)
        if depth > limits.NESTING:
            raise Invalid(_TOO_DEEP, location)
        if not isinstance(event, yaml.CollectionStartEvent):
            node = Node(event.value, location, start.index, event.end_mark.index, bool(event.style))
        else:
            node = self.collection(event, location, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def alias(self, anchor: str, location: Location, depth: int) -> Node:
        if anchor not in self.anchors:
            raise Invalid(f"The YAML alias `*{anchor}` has no complete anchor `&{anchor}` before it.", location)
        size, height = self.extent(self.anchors[anchor])
        if depth + height > limits.NESTING:
            raise Invalid(_TOO_DEEP, location)
        self.aliased += size
        if self.aliased > limits.ALIASED_VALUES:
            message = f"Aliases expand to more than the limit of {limits.ALIASED_VALUES:,} values. Use `let` names."
            raise Invalid(message, location)
        return self.anchors[anchor]

    def extent(self, node: Node) -> tuple[int, int]:
        """How many values a node stands for, and how deeply they are nested in it."""
        if isinstance(node.value, str):
            return 1 + len(node.value) // 8, 0
        if node not in self.extents:
            items = node.value if isinstance(node.value, tuple) else [entry.value for entry in node.value.values()]
            keys = node.value if isinstance(node.value, dict) else ()
            sizes, heights = zip((1, 0), *map(self.extent, items), strict=True)
            size = sum(1 + len(key) // 8 for key in keys) + (0 if node.numbers is None else node.numbers.size)
            self.extents[node] = size + sum(sizes), 1 + max(heights)
        return self.extents[node]

    def collection(self, opening: Any, location: Location, depth: int) -> Node:
        start, is_flow = opening.start_mark.index, bool(opening.flow_style)
        items: list[Node] = []
        while type(event := self.next_event()) not in (yaml.SequenceEndEvent, yaml.MappingEndEvent):
            if depth == 1 and items:
                self.section = str(items[-1].value) if len(items) % 2 else ""
            items.append(self.node(event, depth))
        end = event.end_mark.index if is_flow or not items else max(start, items[-1].end)
        if is_flow:
            self.check_commas(items)
        if isinstance(opening, yaml.MappingStartEvent):
            return Node(self.entries(items), location, start, end, is_flow=is_flow)
        opener = self.text.find("[" if is_flow else "-", opening.end_mark.index - 1)  # past any anchor
        long = self.lists.get(opener) if self.section not in ("expect", "joint") else None
        if long and len(items) == (0 if is_flow else 1):
            self.claimed[opener] = long
            return Node((), location, opener, long.end, is_flow=is_flow, numbers=long.numbers)
        return Node(tuple(items), location, start, end, is_flow=is_flow)

    def check_commas(self, items: list[Node]) -> None:
        """In `{dist: normal(0, 1)}` YAML ends the value at the comma."""
        for item in items[:-1]:
            text = item.value
            if isinstance(text, str) and text.count("(") > text.count(")") and self.text[item.end] == ",":
                raise Invalid(
                    f"Inside brackets YAML ends a value at a comma, which cuts this formula short at {quote(text)}. "
                    'Put the whole formula in quotes, as in {dist: "normal(mean=0, sd=2)"}.'
                    + (" A list or a range takes square brackets: [0, 1]." if text.startswith("(") else ""),
                    item.location,
                )

    def entries(self, items: list[Node]) -> dict[str, Entry[Node]]:
        entries: dict[str, Entry[Node]] = {}
        written: dict[str, Location] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key.value, str):
                raise Invalid("A key is a name or a label, not a list or a mapping.", key.location)
            name = normalize("NFC", key.value)
            if name == "<<" and not key.is_quoted:
                for merged in value.value if isinstance(value.value, tuple) else [value]:
                    if not isinstance(merged.value, dict):
                        raise Invalid("`<<` merges a mapping, or a list of them: `<<: *anchor`.", key.location)
                    entries |= {other: entry for other, entry in merged.value.items() if other not in entries}
            elif name in written:
                message = f"{quote(name)} is given twice, here and on line {written[name].line}. Keep one."
                self.slips.append(Invalid(message, key.location))
            else:
                written[name] = key.location
                entries[name] = Entry(name, value, key.location)
        return entries
