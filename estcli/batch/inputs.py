"""The files that a call reads, none of which it may write."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from estcli.errors import Invalid
from estcli.spec.reader import read_document
from estcli.spec.syntax import Node

NAMING_FILES = ("data", "file", "samples")


def refuse_overwriting(
    outputs: Mapping[str, str], files: Iterable[str], specs: Iterable[str], texts: Mapping[str, str]
) -> None:
    """`outputs` maps flags to their paths. `files` are read as they are, and `specs` name further ones."""
    if len({os.path.realpath(path) for path in outputs.values()}) < len(outputs):
        raise Invalid(f"{' and '.join(outputs)} each need a file of their own.")
    existing = {flag: path for flag, path in outputs.items() if os.path.isfile(path)}
    if not existing:
        return
    for source in (*files, *(file for spec in specs for file in _files_of(spec, texts.get(spec)))):
        for flag, path in existing.items():
            if os.path.isfile(source) and os.path.samefile(source, path):
                raise Invalid(f"{flag} would overwrite {path}, which is an input. Give it another name.")


def _files_of(path: str, text: str | None) -> list[str]:
    """By its YAML alone, so that the data of a spec with a mistake are safe too. A pipe can be read only once."""
    named: list[str] = []
    if text is not None or os.path.isfile(path):
        with suppress(Invalid):
            named = [x for key, entry in read_document(path, text).keys.items() for x in _paths_in(entry.value, key)]
    return [path, *(os.path.join(os.path.dirname(path), name.strip().replace("\\", "/")) for name in named)]


def _paths_in(node: Node, key: str) -> Iterator[str]:
    if isinstance(node.value, tuple):
        for item in node.value:
            yield from _paths_in(item, key)
    elif not isinstance(node.value, str):
        for name, entry in node.value.items():
            yield from _paths_in(entry.value, name)
    elif key in NAMING_FILES:
        yield node.value
