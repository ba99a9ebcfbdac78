"""Keys with an index, such as `x[0]` and `x[k]`, gathered into one definition of `x`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from estcli.errors import Invalid
from estcli.spec import syntax
from estcli.spec.kinds import Context, Kind, check_name, mapping, section
from estcli.spec.suggestions import each, quote
from estcli.spec.syntax import Entry, Node, Section
from estcli.spec.tokens import NAME, is_name

_INDEXED = rf"({NAME})\s*\[\s*(.*?)\s*\]"


def with_formulas_by_step(kind: Kind[Any]) -> Kind[Section[Any]]:
    return _section(kind, syntax.Recurrence)


def with_laws_by_step(kind: Kind[syntax.Law]) -> Kind[Section[syntax.Law]]:
    return _section(kind, lambda *fields: syntax.Law(syntax.Chain(*fields), fields[-1]))


def _section(kind: Kind[Any], build: Callable[..., Any]) -> Kind[Section[Any]]:
    entries = section(kind, are_names=False)

    def read(entry: Entry[Node], context: Context) -> Section[Any]:
        each(_check_key, mapping(entry).values())
        keys: dict[str, list[Entry[Any]]] = {}
        for key in entries.read(entry, context).values():
            keys.setdefault(_parts(key)[0], []).append(key)
        return {found.name: found for found in each(lambda name: _gathered(name, keys[name], build), keys)}

    return Kind(read, entries.schema)


def check_steps(spec: Entry[Node]) -> None:
    """That `steps` and `filtered` have a sequence to act on."""
    keys = mapping(spec)
    sections = [
        keys[key].value for key in ("prior", "latent", "likelihood", "let", "derived", "hypotheses") if key in keys
    ]
    for key in (keys[key] for key in ("steps", "filtered") if key in keys):
        if not any(map(_has_index, sections)):
            raise Invalid(
                f"`{key.name}` is for sequences, and no key here has an index, as `x[0]` and `x[k]` do.", key.location
            )


def _has_index(node: Node) -> bool:
    keys = node.value.values() if isinstance(node.value, dict) else ()
    return any(_parts(key)[1] is not None or _has_index(key.value) for key in keys)


def _parts(key: Entry[Any]) -> tuple[str, str | None]:
    match = re.fullmatch(_INDEXED, key.name) if "[" in key.name else None
    return (match[1], match[2]) if match else (key.name, None)


def _check_key(key: Entry[Node]) -> None:
    name, index = _parts(key)
    check_name(Entry(name, key.value, key.location))
    if index is not None and not (re.fullmatch("[0-9]{1,6}", index) or is_name(index)):
        raise Invalid(
            f"The index of a key is a whole number or a name. Write `{name}[0]` for the first entry, and `{name}[k]`"
            f" for the rest, in terms of `{name}[k-1]`.",
            key.location,
        )


def _gathered(name: str, keys: list[Entry[Any]], build: Callable[..., Any]) -> Entry[Any]:
    if len(keys) == 1 and keys[0].name == name:
        return keys[0]
    given: dict[int | None, Entry[Any]] = {}  # the rule is under None
    for key in keys:
        index = _parts(key)[1]
        if index is None:
            raise Invalid(f"`{name}` is defined both as a whole and entry by entry. Keep one.", key.location)
        if (step := int(index) if index.isdigit() else None) in given:
            raise Invalid(f"{quote(key.name)} defines the same entries as {quote(given[step].name)}.", key.location)
        given[step] = key
    if None not in given:
        raise Invalid(f"`{name}` has first entries, but no rule for the rest. Add `{name}[k]`.", keys[-1].location)
    rule = given.pop(None)
    if lacking := [step for step in range(len(given)) if step not in given]:
        message = f"`{name}[{lacking[0]}]` is missing. The first entries are given one by one, from `{name}[0]`."
        raise Invalid(message, given[max(step or 0 for step in given)].location)
    first = tuple(given[step] for step in range(len(given)))
    return Entry(name, build(first, _parts(rule)[1], rule, rule.location), keys[0].location)
