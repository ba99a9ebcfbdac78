"""A spec file to its syntax."""

from __future__ import annotations

from pathlib import Path

from estcli.errors import Invalid, Location
from estcli.spec.data import Data
from estcli.spec.kinds import Context, Fields, at_most_one, record
from estcli.spec.nodes import compose
from estcli.spec.sections import SPEC_KEYS
from estcli.spec.slips import mapping_slip
from estcli.spec.suggestions import Mistakes
from estcli.spec.syntax import Entry, Node, Spec
from estcli.spec.text import read_spec_text


def _one_model(fields: Fields, entry: Entry[Node]) -> Fields:
    for key in ("prior", "likelihood"):
        at_most_one(entry, [key, "joint", "moments"])
    return fields


SPEC = record(SPEC_KEYS, _one_model)


def read_spec(path: str | Path) -> Spec:
    return parse_spec(read_spec_text(path), str(path))


def parse_spec(text: str, file: str) -> Spec:
    """The spec in `text`. Its data files are found relative to `file`, and read when first used."""
    mistakes = Mistakes()
    root = compose(text, file, mistakes)
    if root is None or not root.value:
        raise Invalid("The spec is empty. It needs a `prior` and a `likelihood`.", Location(file, 1, 1))
    if not isinstance(root.value, dict):
        is_list = isinstance(root.value, tuple)
        found, advice = ("a list", mapping_slip(None)) if is_list else ("plain text", mapping_slip(str(root.value)))
        raise Invalid(
            f"A spec is a YAML mapping with keys such as `prior`, but this is {found}. {advice}", root.location
        )
    let = root.value["let"].value.value if "let" in root.value else None
    context = Context(file, text, constants={"pi", "e", "inf", *(let if isinstance(let, dict) else ())})
    with mistakes:
        fields = SPEC.read(Entry("", root, root.location), context)
    mistakes.raise_any()
    return Spec(file, text, root.value, **{"data": Data(), **fields})
