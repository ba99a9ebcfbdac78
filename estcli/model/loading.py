"""Reading a spec so that mistakes in its form and in its meaning are reported together."""

from __future__ import annotations

from contextlib import suppress
from os import PathLike

from estcli.errors import Invalid, Location
from estcli.model.assembly import Assembler
from estcli.model.scope import Scope
from estcli.spec.reader import read_document, readable_part, spec_from
from estcli.spec.suggestions import Mistakes
from estcli.spec.syntax import Spec


def load_spec(path: str | PathLike[str], text: str | None = None) -> Spec:
    document = read_document(path, text)
    try:
        return spec_from(document)
    except Invalid as first:
        mistakes = Mistakes()
        mistakes.add(first)
        with suppress(Invalid):  # unreadable data, without which no name can be called undefined
            for mistake in _mistakes_in(*readable_part(document)):
                mistakes.add(mistake)
        mistakes.raise_any()
        raise


def _mistakes_in(spec: Spec, unread: set[str]) -> list[Invalid]:
    """Those of the readable definitions that don't follow from an unread one."""
    assembler = Assembler(spec)
    consequence = Invalid("")  # what uses an unread name fails without a word
    definitions = assembler.scope().definitions
    scope = Scope(assembler.data, assembler.labels, definitions, failed=dict.fromkeys(unread, consequence))
    found: list[Invalid] = []
    for name in definitions:
        try:
            scope.resolve(name, Location(spec.file))
        except Invalid as mistake:
            found += [Invalid(each.message, each.location) for each in (mistake, *mistake.others) if each.message]
    return found
