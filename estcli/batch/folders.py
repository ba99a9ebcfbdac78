"""Finding the specs that a call names."""

from __future__ import annotations

import heapq
import itertools
import os
from collections.abc import Iterator, Sequence

SUFFIXES = (".yaml", ".yml")
PAGE = 10_000


def find_specs(paths: Sequence[str], shard: tuple[int, int] = (1, 1)) -> Iterator[str]:
    """Files as given and folders' specs in order of name. Shard I of N takes every Nth, starting from the Ith."""
    index, count = shard
    specs = (spec for path in paths for spec in (specs_in(path) if os.path.isdir(path) else [path]))
    return itertools.islice(specs, index - 1, None, count)


def specs_in(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The specs at any depth. Hidden files and folders are passed over, and so is a link back to a folder above."""
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        for name in _names_in(folder):
            path = os.path.join(folder, name)
            if os.path.isdir(path):
                yield from specs_in(path, above | {real})
            elif name.lower().endswith(SUFFIXES):
                yield path
    except OSError:
        yield folder  # reading it as a spec reports why it can't be opened


def _names_in(folder: str) -> Iterator[str]:
    """In order, a page at a time, so that a folder of any size takes the same memory."""
    last = ""
    while True:
        with os.scandir(folder) as entries:
            page = heapq.nsmallest(PAGE, (entry.name for entry in entries if entry.name > last))
        yield from (name for name in page if not name.startswith("."))
        if len(page) < PAGE:
            return
        last = page[-1]
