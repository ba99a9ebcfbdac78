"""A spec file to its syntax."""

from __future__ import annotations

import re
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

from estcli.errors import Invalid, Location
from estcli.spec.data import Data
from estcli.spec.kinds import Context, Fields, at_most_one, record
from estcli.spec.laws import DEFINITIONS
from estcli.spec.nodes import compose
from estcli.spec.sections import SPEC_KEYS
from estcli.spec.sequences import check_steps
from estcli.spec.slips import mapping_slip
from estcli.spec.suggestions import Mistakes, quote, suggest
from estcli.spec.syntax import Entry, Node, Section, Spec
from estcli.spec.text import read_spec_text
from estcli.spec.tokens import NAME

_DEFINING = ("prior", "latent", "likelihood", "let", "derived", "predict")


def _one_model(fields: Fields, entry: Entry[Node]) -> Fields:
    for key in ("prior", "latent", "likelihood"):
        at_most_one(entry, [key, "joint", "moments"])
    _check_unique(fields)
    at_most_one(entry, ["predict", "moments"])
    check_steps(entry)
    let = fields.get("let", {})
    for symbol in fields.get("symbols", ()):
        if symbol.text not in let:
            message = f"`symbols` lists names that `let` defines, and {quote(symbol.text)} is not one."
            raise Invalid(message + suggest(symbol.text, let), symbol.location)
    return fields


def _check_unique(fields: Fields) -> None:
    sections = {key: list(fields.get(key, {}).values()) for key in _DEFINING}
    if joint := fields.get("joint"):
        sections |= {"unknown": list(joint.unknown.values()), "observed": list(joint.observed.values())}
    if moments := fields.get("moments"):
        sections["moments"] = [Entry(x.text, None, x.location) for x in (*moments.unknown, *moments.observed)]
    first: dict[str, str] = {}
    mistakes = Mistakes()
    definitions = [(key, entry) for key, entries in sections.items() for entry in entries]
    for key, entry in sorted(definitions, key=lambda pair: pair[1].location.line):
        if entry.name in first:
            message = f"{quote(entry.name)} is defined twice: here under `{key}`, and {first[entry.name]}. Rename one."
            mistakes.add(Invalid(message, entry.location))
        first.setdefault(entry.name, f"under `{key}` on line {entry.location.line}")
    mistakes.raise_any()


SPEC = record(SPEC_KEYS, _one_model, hint="A section's own entries are indented below it.")


def json_schema() -> dict[str, Any]:
    """For editors."""
    definitions = {name: kind.schema for name, kind in DEFINITIONS.items()}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": "estcli spec", **SPEC.schema, "$defs": definitions}


class Document(NamedTuple):
    """A spec as YAML, whose `expect` can be read even if the rest is invalid."""

    file: str
    text: str
    keys: Section[Node]
    slips: list[Invalid]  # keys given twice, which are reported with the spec's other mistakes


def read_spec(path: str | PathLike[str]) -> Spec:
    return spec_from(read_document(path))


def parse_spec(text: str, file: str) -> Spec:
    return spec_from(_document(text, file))


def read_document(path: str | PathLike[str], text: str | None = None) -> Document:
    """With `text`, the path is only the spec's name."""
    return _document(read_spec_text(str(path)) if text is None else text, str(path))


def _document(text: str, file: str) -> Document:
    root, slips = compose(text, file)
    if root is None or not (root.value or root.numbers is not None):
        raise Invalid("The spec is empty. It needs a `prior` and a `likelihood`.", Location(file, 1, 1))
    if not isinstance(root.value, dict):
        words = root.value if isinstance(root.value, str) else None
        found = f"{'plain text' if words else 'a list'}. {mapping_slip(words)}"
        raise Invalid(f"A spec is a YAML mapping with keys such as `prior`, but this is {found}", root.location)
    return Document(file, text, root.value, slips)


def spec_from(document: Document) -> Spec:
    """Data files are found relative to the document's, and read when first used."""
    file, text, keys, slips = document
    let = keys["let"].value.value if "let" in keys else None
    context = Context(file, text, constants={"pi", "e", "inf", *(let if isinstance(let, dict) else ())})
    root, mistakes = Node(keys, Location(file, 1, 1), 0, len(text)), Mistakes()
    for slip in slips:
        mistakes.add(slip)
    with mistakes:
        fields = SPEC.read(Entry("", root, root.location), context)
    mistakes.raise_any()
    data, where = fields.pop("data", (Data(), ()))
    return Spec(file, text, keys, data, where, labels=frozenset(context.labels), **fields)


def readable_part(document: Document) -> tuple[Spec, set[str]]:
    """The data and the sound definitions of a spec that has mistakes, and the other names that it may define."""
    context = Context(document.file, document.text)
    kept = {key: entry for key, entry in document.keys.items() if key == "data"}
    unread: set[str] = set()
    for key, entry in document.keys.items():
        if key in _DEFINING and isinstance(definitions := entry.value.value, dict):
            sound = {name: x for name, x in definitions.items() if _is_sound(_holding(entry, {name: x}), context)}
            kept[key] = _holding(entry, sound)
            unread.update(word for name in definitions.keys() - sound.keys() for word in re.findall(NAME, name))
        elif key in (*_DEFINING, "hypotheses", "joint", "moments") or key not in SPEC_KEYS:
            unread.update(re.findall(NAME, document.text[entry.value.start : entry.value.end]))
    if suggest("data", document.keys.keys() - SPEC_KEYS.keys()):
        raise Invalid("The data's columns are not known.")
    return spec_from(Document(document.file, document.text, kept, [])), unread


def _holding(entry: Entry[Node], entries: Section[Node]) -> Entry[Node]:
    return replace(entry, value=replace(entry.value, value=entries))


def _is_sound(section: Entry[Node], context: Context) -> bool:
    try:
        SPEC_KEYS[section.name][0].read(section, context)
    except Invalid:
        return False
    return True
