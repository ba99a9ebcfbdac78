"""A spec file to its syntax."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from estcli.errors import Invalid, Location
from estcli.spec.data import Data
from estcli.spec.kinds import Context, Fields, at_most_one, record
from estcli.spec.nodes import compose
from estcli.spec.sections import SPEC_KEYS
from estcli.spec.slips import mapping_slip
from estcli.spec.suggestions import Mistakes
from estcli.spec.syntax import Entry, Node, Section, Spec
from estcli.spec.text import read_spec_text


def _one_model(fields: Fields, entry: Entry[Node]) -> Fields:
    for key in ("prior", "likelihood"):
        at_most_one(entry, [key, "joint", "moments"])
    return fields


SPEC = record(SPEC_KEYS, _one_model)


class Document(NamedTuple):
    """A spec as YAML, whose `expect` can be read even if the rest is invalid."""

    file: str
    text: str
    keys: Section[Node]
    slips: list[Invalid]  # keys given twice, which are reported with the spec's other mistakes


def read_spec(path: str | Path) -> Spec:
    return spec_from(read_document(path))


def parse_spec(text: str, file: str) -> Spec:
    return spec_from(_document(text, file))


def read_document(path: str | Path) -> Document:
    return _document(read_spec_text(path), str(path))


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
    return Spec(file, text, keys, **{"data": Data(), **fields})
