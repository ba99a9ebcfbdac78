"""Files to bytes, and bytes to text."""

from __future__ import annotations

import json
import os
import sys

from estcli.errors import Invalid, Location
from estcli.spec import limits
from estcli.spec.suggestions import closest

STANDARD_INPUT = "<stdin>"  # its name in messages and results


def read_standard_input(limit: int) -> bytes:
    raw = sys.stdin.buffer.read(limit + 1) if sys.stdin else b""
    if len(raw) > limit:
        raise too_large("Standard input", limit)
    return raw


def read_bytes(path: str, limit: int, location: Location | None) -> bytes:
    """A file's contents. `location` is where the file was asked for."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe, whose length shows only on reading
            raw = file.read(size or limit + 1) if size <= limit else b""
    except FileNotFoundError:
        raise Invalid(f"There is no file `{path}`.{_similar_file(path)}", location) from None
    except (OSError, ValueError) as error:
        raise Invalid(f"`{path}` can't be read: {getattr(error, 'strerror', error)}.", location) from None
    if max(size, len(raw)) > limit:
        raise too_large(f"`{path}`", limit, location)
    return raw


def too_large(subject: str, limit: int, location: Location | None = None) -> Invalid:
    return Invalid(f"{subject} is larger than the limit of {limit // 2**20:,} MB.", location)


def _similar_file(path: str) -> str:
    """Names are compared without their extensions, which many files share."""
    from pathlib import Path

    wanted = Path(path)
    neighbours = sorted(wanted.parent.glob("*"), key=lambda other: other.suffix == wanted.suffix)
    names = {other.stem: other.name for other in neighbours if other.suffix == wanted.suffix or other.suffix != ".yaml"}
    near = closest(wanted.stem, names)
    return f" Did you mean `{names[near]}`?" if near else ""


def decode(raw: bytes) -> tuple[str, str]:
    """A spec's text and its codec. YAML is Unicode, and tells its encodings apart as JSON does."""
    codec = json.detect_encoding(raw)
    return raw.decode(codec), codec


def read_spec_text(path: str) -> str:
    return spec_text(read_bytes(path, limits.SPEC_BYTES, Location(path)), path)


def spec_text(raw: bytes, path: str) -> str:
    try:
        text = decode(raw)[0]
    except UnicodeDecodeError as error:
        location = Location(path, raw.count(b"\n", 0, error.start) + 1)
        cause = "a binary file, not a spec" if b"\0" in raw else "not UTF-8 or UTF-16 text. Save the spec as UTF-8"
        raise Invalid(f"This is {cause}.", location) from None
    if "\0\0" in text:
        raise Invalid("This is a binary file, not a spec.", Location(path, 1))
    return text


def decode_data(raw: bytes, file: str) -> str:
    """A data file's text, from UTF-8, UTF-16 or Windows-1252."""
    if raw.isascii() and b"\0" not in raw:  # the first two agree on it, and it is not the third
        return raw.decode("ascii")
    from charset_normalizer import from_bytes

    # The first that fits is wanted. Judged as prose, by more than its first byte, a table in UTF-8 may pass for cp1252.
    best = from_bytes(
        raw, steps=1, chunk_size=1, threshold=10, cp_isolation=["utf_8", "utf_16", "cp1252"], preemptive_behaviour=False
    ).best()
    if best is None:
        raise not_text(file)
    return str(best)


def not_text(file: str) -> Invalid:
    return Invalid(
        f"{os.path.basename(file)} is a binary file, or text in none of UTF-8, Windows-1252 and UTF-16 with a"
        " byte-order mark. Save it as CSV in UTF-8.",
        Location(file),
    )


def location_at(file: str, text: str, offset: int) -> Location:
    return Location(file, text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset))
