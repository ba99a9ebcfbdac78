"""Users' text, kept as text on any terminal."""

from __future__ import annotations

import codecs
import io
import re
import sys

# Control characters, marks that reorder text, and code points that UTF-8 or XML can't carry.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# The first character of GitHub's `::name::`, after any indent and colour, and of its `##[name]` and Azure's `##vso[`.
LOG_COMMAND = re.compile(r"^(?:\s|\x1b\[[\d;]*m)*:(?=:)|#(?=#(?:vso)?\[)", re.MULTILINE)
IN_ASCII = {"≈": "~", "─": "-", "−": "-", "×": "x", "≤": "<=", "≥": ">=", "±": "+/-", "…": "...", "·": "*", "→": "->"}


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that no escape sequence takes effect."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text.replace("\n", " ")).strip()


def inert(lines: str) -> str:
    """The lines with a backslash in whatever a CI runner would take for a command in its log."""
    return LOG_COMMAND.sub(r"\g<0>\\", lines)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spell_what_streams_lack() -> None:
    """Make standard output and error write in ASCII whatever their encoding has no character for."""
    codecs.register_error("estcli", _spelt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="estcli")


def _spelt(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(IN_ASCII.get(c) or ascii(c)[1:-1] for c in error.object[error.start : error.end]), error.end
