"""What the readers of binary files share: unpacking within the limit on size, and the messages for failing to."""

from __future__ import annotations

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os.path import basename, splitext
from typing import NamedTuple

from estcli.errors import Invalid, Location
from estcli.spec import limits
from estcli.spec.text import too_large

WORKBOOKS = (".xlsx", ".xlsm")


class PlainName(NamedTuple):
    stem: str
    suffix: str  # in lower case


def plain_name(file: str) -> PlainName:
    """The file's name, less any `.gz`."""
    stem, suffix = splitext(basename(file))
    if suffix.lower() == ".gz":
        stem, suffix = splitext(stem)
    return PlainName(stem, suffix.lower())


def unzipped(raw: bytes, file: str) -> bytes:
    if splitext(file)[1].lower() != ".gz":
        return raw
    import gzip

    with unless_damaged(file, "compressed by gzip"), gzip.open(io.BytesIO(raw)) as stream:
        check_unpacked(stream.seek(limits.DATA_BYTES + 1), file)  # which counts the bytes without keeping them
        stream.seek(0)
        return stream.read()


def check_unpacked(size: float, file: str) -> None:
    if size > limits.DATA_BYTES:
        raise too_large(f"{basename(file)}, once unpacked,", limits.DATA_BYTES, Location(file))


def check_array(shape: Iterable[int], file: str, item_bytes: int = 8) -> None:
    """A header may ask for any amount of memory, so it is checked first. Every number is held in 8 bytes or more."""
    if math.prod(map(int, shape)) * max(item_bytes, 8) > limits.DATA_BYTES:
        raise too_large(f"An array in {basename(file)}", limits.DATA_BYTES, Location(file))


def require_extra(package: str, extra: str, file: str) -> None:
    import importlib.util

    if importlib.util.find_spec(package) is None:
        message = f"Reading {basename(file)} needs {package}: install estcli[{extra}], or save the table as CSV."
        raise Invalid(message, Location(file))


@contextmanager
def unless_damaged(file: str, origin: str) -> Iterator[None]:
    try:
        yield
    except Invalid:
        raise
    except Exception:  # each parser, archive and decompressor has errors of its own
        raise Invalid(f"{basename(file)} is damaged, or was not {origin}.", Location(file)) from None
