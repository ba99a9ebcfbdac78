"""The keys of a distribution's long form."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, TypeVar

from estcli.errors import Invalid
from estcli.spec import syntax
from estcli.spec.kinds import (
    FLAG,
    TEXT,
    Context,
    Fields,
    Keys,
    Kind,
    converted,
    either,
    exactly_one,
    mapping,
    record,
    section,
    sequence,
)
from estcli.spec.parser import parse_formula
from estcli.spec.suggestions import quote
from estcli.spec.syntax import Entry, Formula, Label, Law, Name, Node, Row
from estcli.spec.values import FORMULA, RANGE

T = TypeVar("T")


def rows(entries: Sequence[Entry[T]], context: Context) -> tuple[Row[T], ...]:
    """A table's keys are numbers if every one of them reads as a number, and otherwise they are all labels."""
    numbers = [number for entry in entries if (number := _numeric_key(entry, context))]
    keys: Sequence[Formula] = numbers
    if len(numbers) < len(entries) or all(isinstance(number, Name) for number in numbers):
        context.labels.update(entry.name for entry in entries)
        keys = [Label(entry.name, entry.location) for entry in entries]
    seen: dict[object, str] = {}
    for entry, key in zip(entries, keys, strict=True):
        if (identity := key.value if isinstance(key, syntax.Number) else entry.name) in seen:
            raise Invalid(f"{quote(entry.name)} is given twice, once as {quote(seen[identity])}.", entry.location)
        seen[identity] = entry.name
    return tuple(Row(entry.name, key, entry.value) for entry, key in zip(entries, keys, strict=True))


def _numeric_key(entry: Entry[Any], context: Context) -> Formula | None:
    if re.fullmatch(r"\d+-\d+", entry.name):  # a class such as 18-25
        return None
    try:
        key = parse_formula(entry.name, entry.location)
    except Invalid:
        return None
    words = [part for part in syntax.walk(key) if isinstance(part, Name | Label)]
    return key if all(isinstance(word, Name) and word.text in context.constants for word in words) else None


def _table(kind: Kind[T]) -> Kind[tuple[Row[T], ...]]:
    entries = section(kind, are_names=False)

    def read(entry: Entry[Node], context: Context) -> tuple[Row[T], ...]:
        if not mapping(entry):
            raise Invalid(f"{quote(entry.name)} needs at least one entry.", entry.location)
        return rows(list(entries.read(entry, context).values()), context)

    return Kind(read, entries.schema)


def _density(formula: Formula, key: Entry[Node]) -> syntax.Density:
    if not isinstance(key.value.value, str):
        advice = "or a table that gives each value: {0: 0.4, 1: 0.6}" if "pmf" in key.name else "of the variable's name"
        raise Invalid(f"`{key.name}` is not a list but a formula, {advice}.", key.value.location)
    return syntax.Density(formula, "pmf" in key.name, "log" in key.name, key.value.location)


DENSITY = converted(FORMULA, _density)
_MASS: Kind[syntax.Density | syntax.Table] = either(
    DENSITY, converted(_table(FORMULA), lambda found, key: syntax.Table(found, "log" in key.name, key.value.location))
)
_HINT = "A family's arguments go in its call, as in `normal(mean=0, sd=1)`, and a table goes under `pmf`."
_FORMS = ("dist", "pdf", "logpdf", "pmf", "logpmf", "mixture", "cases")


def _law(fields: Fields, entry: Entry[Node]) -> Law:
    if ("by" in fields) != ("cases" in fields):
        raise Invalid("`by` names a discrete variable and `cases` lists its values. Give both.", entry.location)
    form = fields[exactly_one(entry, _FORMS)]
    if "cases" in fields:
        form = syntax.Cases(fields["by"], form, mapping(entry)["cases"].location)
    if "reference" in fields and "per" not in fields:
        message = "`reference` is one of the labels of `per`. Add the column, as in `per: site`."
        raise Invalid(message, mapping(entry)["reference"].location)
    kept = ("support", "size", "normalize", "ordered", "circular", "per", "reference")
    return Law(form, entry.value.location, **{key: fields[key] for key in kept if key in fields})


def _selector(formula: Formula, entry: Entry[Node]) -> Name | syntax.Index:
    if not isinstance(formula, Name | syntax.Index):
        raise Invalid(
            "`by` is a name, or an entry such as `s[k-1]`. Give a formula a name under `let`.", entry.value.location
        )
    return formula


def _mixture(parts: tuple[tuple[Formula, Law], ...], entry: Entry[Node]) -> syntax.Mixture:
    return syntax.Mixture(tuple(weight for weight, _ in parts), tuple(law for _, law in parts), entry.location)


# A law may hold laws, so these two are defined by reference.
LAW: Kind[Law] = Kind(lambda entry, context: DEFINITIONS["law"].read(entry, context), {"$ref": "#/$defs/law"})
_PART = Kind(lambda entry, context: DEFINITIONS["part"].read(entry, context), {"$ref": "#/$defs/part"})

_KEYS: Keys = {
    "dist": (FORMULA, "A family, such as normal(mean=0, sd=2), perhaps shifted and scaled."),
    "pdf": (DENSITY, "A density, as a formula of the variable's own name."),
    "logpdf": (DENSITY, "The logarithm of a density."),
    "pmf": (_MASS, "Probabilities: a formula on the integers, or a table of numbers or labels."),
    "logpmf": (_MASS, "The logarithms of probabilities."),
    "mixture": (converted(sequence(_PART), _mixture), "A list of distributions, each with a weight."),
    "by": (converted(FORMULA, _selector), "The discrete variable that chooses among the cases."),
    "cases": (_table(LAW), "A distribution for each value of the variable named by `by`."),
    "support": (RANGE, "[low, high], ends included. It truncates a family."),
    "size": (FORMULA, "The number of independent values."),
    "ordered": (FLAG, "No entry of the list is below the one before."),
    "normalize": (FLAG, "Find the constant that makes the total 1."),
}
_BY_LABEL: Keys = {
    "per": (FORMULA, "A column: there is one value for each of its labels, and d[site] gives each row's."),
    "reference": (
        converted(TEXT, lambda text, entry: Label(text, entry.value.location)),
        "The label whose value is fixed at 0, or first.",
    ),
}
DEFINITIONS: dict[str, Kind[Any]] = {
    "law": either(
        converted(FORMULA, lambda formula, entry: Law(formula, entry.value.location)),
        record({**_KEYS, "circular": (FLAG, "The range wraps, as an angle's does."), **_BY_LABEL}, _law, hint=_HINT),
    ),
    "part": record(
        {"weight": (FORMULA, "This part's probability."), **_KEYS},
        lambda fields, entry: (fields["weight"], _law(fields, entry)),
        required=["weight"],
    ),
}
