"""Users' text, kept as text on any terminal."""

from __future__ import annotations

import codecs
import io
import re
import sys

# Control characters but the line break, marks that reorder text, and code points that UTF-8 or XML can't carry.
UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
IN_ASCII = {"≈": "~", "─": "-", "−": "-", "×": "x", "≤": "<=", "≥": ">=", "±": "+/-", "…": "...", "·": "*", "→": "->"}


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that no escape sequence takes effect."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", " ").strip()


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
