"""The names that a piece of syntax uses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import lru_cache

from estcli.spec import syntax


def mentions(part: object, headers_only: bool = False) -> Iterator[str]:
    """Its names, and the headers that it gives to `column`."""
    if isinstance(part, syntax.Formula | syntax.Law):
        return iter(_kept_mentions(part, headers_only))
    return _mentions(part, headers_only)


@lru_cache(maxsize=1024)
def _kept_mentions(part: syntax.Syntax, headers_only: bool) -> tuple[str, ...]:
    """Every point of a sweep asks about the same formulas."""
    return tuple(_mentions(part, headers_only))


def _mentions(part: object, headers_only: bool) -> Iterator[str]:
    if isinstance(part, syntax.Name):
        yield from () if headers_only else (part.text,)
    elif isinstance(part, syntax.Call) and part.function == "column":
        yield from (argument.text for argument in part.arguments if isinstance(argument, syntax.Label))
    elif isinstance(part, tuple | dict):
        for item in part.values() if isinstance(part, dict) else part:
            yield from mentions(item, headers_only)
    elif isinstance(part, syntax.Chain | syntax.Recurrence):
        yield from mentions(part.first, headers_only)
        yield from (name for name in mentions(part.rule, headers_only) if headers_only or name != part.index)
    elif is_dataclass(part):
        for field, value in vars(part).items():
            if field != "location" and value is not None:
                yield from mentions(value, headers_only)


def named_labels(part: object) -> Iterator[str]:
    """The labels that it writes out, other than in lists of values."""
    if isinstance(part, syntax.Label):
        yield part.text
    elif isinstance(part, tuple | dict):
        for item in part.values() if isinstance(part, dict) else part:
            yield from named_labels(item)
    elif isinstance(part, syntax.Syntax) and not isinstance(part, syntax.Listing):
        yield from named_labels(tuple(vars(part).values()))


def names_behind(part: object, definitions: Mapping[str, object]) -> list[str]:
    """Its names, the names in their definitions, and so on."""
    pending, found = list(mentions(part)), dict[str, None]()
    while pending:
        if (name := pending.pop()) not in found:
            found[name] = None
            pending += mentions(definitions.get(name))
    return list(found)


def names_using(names: Iterable[str], definitions: Mapping[str, object]) -> set[str]:
    """These names, those whose definitions use them, and so on."""
    users: dict[str, list[str]] = {}
    for user, definition in definitions.items():
        for name in mentions(definition):
            users.setdefault(name, []).append(user)
    pending, found = list(names), set()
    while pending:
        found.add(name := pending.pop())
        pending += users.pop(name, ())
    return found
