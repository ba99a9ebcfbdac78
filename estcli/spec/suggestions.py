"""Helping with mistakes: the likely fix, and several mistakes reported at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar
from unicodedata import normalize

from estcli.errors import Invalid

MAX_MISTAKES = 20
Synonyms = Mapping[str, str]  # other tools' words -> those of ours that they may mean, the likeliest first

A = TypeVar("A")
B = TypeVar("B")


def closest(word: str, choices: Iterable[str], synonyms: Synonyms | None = None, cutoff: float = 0.65) -> str | None:
    """The choice that was probably meant, if one is near."""
    from difflib import get_close_matches

    folded = {choice.casefold(): choice for choice in choices}
    word = normalize("NFKC", word[:100]).casefold()
    usual = [
        ours for theirs, meanings in (synonyms or {}).items() if word in theirs.split() for ours in meanings.split()
    ]
    near = [meant for meant in (word, *usual) if meant in folded] or get_close_matches(word, folded, 1, cutoff)
    return folded[near[0]] if near else None


def suggest(word: str, choices: Iterable[str], synonyms: Synonyms | None = None) -> str:
    """The sentence " Did you mean `x`?", or "" if no choice is near."""
    near = closest(word, choices, synonyms)
    return "" if near is None else f" Did you mean `{near}`?"


def quote(text: str, width: int = 60) -> str:
    """The user's text for a message: on one line, and cut if long."""
    shown = " ".join(text[: width + 1].split())
    return f"`{shown}`" if len(text) <= width else f"`{shown[: width - 3]}...`"


def listed(words: Iterable[str], last: str = "and", most: int = 24) -> str:
    quoted = [quote(word) for word in words]
    if len(quoted) > most:
        quoted[most:] = [f"{len(quoted) - most} more"]
    return f"{', '.join(quoted[:-1])} {last} {quoted[-1]}" if len(quoted) > 1 else "".join(quoted)


def each(work: Callable[[A], B], items: Iterable[A]) -> list[B]:
    """The work done on every item, with all their mistakes reported together."""
    results, mistakes = [], Mistakes()
    for item in items:
        try:
            results.append(work(item))
        except Invalid as mistake:
            mistakes.add(mistake)
    mistakes.raise_any()
    return results


class Mistakes:
    """`with mistakes:` records an Invalid and goes on. `raise_any` raises the first, carrying the others."""

    def __init__(self) -> None:
        self.found: dict[object, Invalid] = {}

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Invalid):
            self.add(error)
        return isinstance(error, Invalid)

    def add(self, error: Invalid) -> None:
        for mistake in (error, *error.others):
            self.found.setdefault((mistake.message, mistake.location), mistake)
        if len(self.found) >= MAX_MISTAKES:
            self.raise_any()

    def raise_any(self) -> None:
        if self.found:
            first, *others = sorted(self.found.values(), key=_reading_order)[:MAX_MISTAKES]
            raise type(first)(first.message, first.location, [Invalid(e.message, e.location) for e in others])


def _reading_order(error: Invalid) -> tuple[bool, int, int]:
    place = error.location
    return (False, place.line, place.column or 0) if place and place.line else (True, 0, 0)
