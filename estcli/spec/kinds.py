"""The kinds of value in a spec. Each knows how to read itself from a Node, and its JSON Schema."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from estcli.errors import Invalid
from estcli.spec.slips import mapping_slip
from estcli.spec.suggestions import Mistakes, each, listed, quote, suggest
from estcli.spec.syntax import Entry, Node, Section
from estcli.spec.tokens import is_name

T = TypeVar("T", covariant=True)
Fields = dict[str, Any]


@dataclass(eq=False, repr=False)
class Context:
    """The spec being read."""

    file: str
    text: str
    constants: set[str] = field(default_factory=set)  # names that a table's key may use
    labels: set[str] = field(default_factory=set)  # those of the tables read so far


class Kind(NamedTuple, Generic[T]):
    read: Callable[[Entry[Node], Context], T]  # the entry's name is the key that holds the value
    schema: dict[str, Any]


Keys = Mapping[str, tuple[Kind[Any], str]]  # key -> its kind and description

# Other tools' and books' words for our keys.
_SYNONYMS = {
    "obs observed evidence measurements": "observation",
    "parameters params unknowns": "prior",
    "random hidden nuisance effects": "latent",
    "constants const vars variables define": "let",
    "range bounds domain limits truncate lower upper": "support",
    "distribution family type": "dist",
    "n shape length": "size",
    "init initial guess p0 x0": "start",
    "name description": "title",
    "p prob prior": "probability",
    "pfa size_of_test significance": "alpha",
    "model": "likelihood",
    "forecast newdata": "predict",
    "density": "pdf",
    "confidence": "level",
    "path": "file",
    "filter subset query select": "where",
    "covariance": "cov",
    "censored": "right_censored",
    "w weights frequencies": "weight counts",
}


def mapping(entry: Entry[Node]) -> Section[Node]:
    """An entry's own entries. With nothing after the colon there are none."""
    node = entry.value
    if isinstance(node.value, Mapping):
        return node.value
    if node.value in ("", "~", "null"):
        return {}
    found = quote(node.value) if isinstance(node.value, str) else "a list"
    advice = mapping_slip(node.value if isinstance(node.value, str) else None)
    raise Invalid(f"{quote(entry.name)} holds `name: value` entries, but this is {found}. {advice}", node.location)


def _text(entry: Entry[Node], context: Context) -> str:
    if not isinstance(entry.value.value, str):
        raise Invalid(f"{quote(entry.name)} holds plain text. Put it in quotes.", entry.value.location)
    return entry.value.value


TEXT = Kind(_text, {"type": ["string", "number", "boolean", "null"]})


def choice(*words: str, synonyms: Mapping[str, str] | None = None) -> Kind[str]:
    def read(entry: Entry[Node], context: Context) -> str:
        word = _text(entry, context).strip()
        if word.lower() not in words:
            message = f"{quote(entry.name)} is {listed(words, 'or')}, not {quote(word) if word else 'empty'}."
            raise Invalid(message + suggest(word, words, synonyms), entry.value.location)
        return word.lower()

    return Kind(read, {"enum": list(words)})


_TRUTH = choice("true", "false", synonyms={"yes on 1": "true", "no off 0": "false"})
FLAG = Kind(lambda entry, context: _TRUTH.read(entry, context) == "true", {"type": "boolean"})


def section(kind: Kind[T], are_names: bool = True) -> Kind[Section[T]]:
    """A mapping whose keys the user chooses: names for formulas to use, or else any text."""

    def read_one(child: Entry[Node], context: Context) -> Entry[T]:
        if are_names:
            check_name(child)
        return Entry(child.name, kind.read(child, context), child.location)

    def read(entry: Entry[Node], context: Context) -> Section[T]:
        return {found.name: found for found in each(lambda child: read_one(child, context), mapping(entry).values())}

    return Kind(read, {"type": ["object", "null"], "additionalProperties": kind.schema})


def check_name(entry: Entry[Node]) -> None:
    if not is_name(entry.name):
        advice = "A name is letters, digits and `_`, starts with a letter, and is not `and or not if else`."
        if "|" in entry.name:
            advice = "Write the variable's name alone: its distribution shows what it depends on."
        elif any(sign in entry.name for sign in ":=~"):
            advice = mapping_slip(entry.name)
        raise Invalid(f"{quote(entry.name)} can't be a name. {advice}", entry.location)


def sequence(kind: Kind[T]) -> Kind[tuple[T, ...]]:
    """A list of one or more values. One value may stand without brackets."""

    def read(entry: Entry[Node], context: Context) -> tuple[T, ...]:
        node = entry.value
        if not node.value:
            raise Invalid(f"{quote(entry.name)} needs at least one entry.", entry.location)
        items = node.value if isinstance(node.value, tuple) else [node]
        return tuple(each(lambda item: kind.read(Entry(entry.name, item, item.location), context), items))

    return Kind(read, {"anyOf": [{"type": "array", "items": kind.schema, "minItems": 1}, kind.schema]})


def record(
    keys: Keys, build: Callable[[Fields, Entry[Node]], T], required: Sequence[str] = (), hint: str = ""
) -> Kind[T]:
    """A mapping with fixed keys, which are read in the order declared. `hint` is for a key that isn't one."""

    def read(entry: Entry[Node], context: Context) -> T:
        given, fields, mistakes = mapping(entry), {}, Mistakes()
        for before, key in zip([None, *given.values()], given.values(), strict=False):
            if key.name not in keys:
                mistakes.add(_unknown_key(key, before, entry.name, keys, hint))
        for name, (kind, _) in keys.items():
            if name in given:
                with mistakes:
                    fields[name] = kind.read(given[name], context)
        mistakes.raise_any()
        if lacking := [name for name in required if name not in given]:
            raise Invalid(f"{quote(entry.name)} needs {listed(lacking)}.", entry.location)
        return build(fields, entry)

    properties = {name: {"description": about, **kind.schema} for name, (kind, about) in keys.items()}
    schema = {"properties": properties, "required": list(required), "additionalProperties": False}
    return Kind(read, {"type": "object" if required else ["object", "null"], **schema})


def _unknown_key(key: Entry[Node], before: Entry[Node] | None, owner: str, keys: Keys, hint: str) -> Invalid:
    advice = suggest(key.name, keys, _SYNONYMS) or f" The keys here are {listed(keys)}. {hint}".rstrip()
    if owner in ("prior", "likelihood", "observation") and "dist" in keys:
        advice = f" `{owner}` is a section of its own, so it starts at the left margin."
    elif before and before.name in keys and before.value.value == "" and isinstance(key.value.value, str):
        advice = f" If it belongs to `{before.name}`, indent it."
    elif any(sign in key.name for sign in ":=~"):
        advice = f" {mapping_slip(key.name)}"
    elif key.name.isdigit() and key.value.value == "":
        advice = " Decimals take a point (1.5), and a list takes brackets."
    return Invalid(f"{quote(key.name)} is not a key of {quote(owner) if owner else 'a spec'}.{advice}", key.location)


def either(short: Kind[T], long: Kind[T]) -> Kind[T]:
    """A value with a long form, which is a mapping."""

    def read(entry: Entry[Node], context: Context) -> T:
        return (long if isinstance(entry.value.value, dict) else short).read(entry, context)

    return Kind(read, {"anyOf": [short.schema, long.schema]})


def converted(kind: Kind[Any], convert: Callable[[Any, Entry[Node]], T]) -> Kind[T]:
    return Kind(lambda entry, context: convert(kind.read(entry, context), entry), kind.schema)


def at_most_one(entry: Entry[Node], names: Sequence[str]) -> str | None:
    """Which of these keys, that exclude one another, the mapping has."""
    given = mapping(entry)
    present = [name for name in given if name in names]
    if len(present) > 1:
        raise Invalid(f"{listed(present)} don't go together. Keep one.", given[present[1]].location)
    return present[0] if present else None


def exactly_one(entry: Entry[Node], names: Sequence[str]) -> str:
    if name := at_most_one(entry, names):
        return name
    raise Invalid(f"{quote(entry.name)} needs one of {listed(names, 'or')}.", entry.location)
