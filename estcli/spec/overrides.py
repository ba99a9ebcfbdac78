"""`--set`, `--at` and `--data`: a changed spec that shares everything else, loaded data too, with the original."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.data import Data
from estcli.spec.parser import parse_formula
from estcli.spec.suggestions import listed, quote, suggest
from estcli.spec.syntax import Array, Entry, Formula, Label, Listing, Number, Observation, Risk, Spec, Test
from estcli.spec.tokens import is_date, is_name

Setting: TypeAlias = float | complex | str | list[Any]  # text is a formula or a label

_QUOTES_OR_LIST = re.compile(r"""^\[|(["']).*\1""")
# The section that has a command's `at`.
TRUE_VALUES = {"risk": "risk", "crlb": "risk", "simulate": "risk", "lrt": "test", "solve": "test"}


def settable_names(spec: Spec, command: str) -> list[str]:
    return [*spec.let, *spec.observed_names, *(spec.prior if command in TRUE_VALUES else ())]


def with_settings(spec: Spec, settings: Mapping[str, Setting], command: str = "", *, are_varied: bool = False) -> Spec:
    """Replace `let` names and observed values, and true values if the command uses them.

    Where they `are_varied`, as in a sweep, a word that names nothing is a label.
    """
    if not settings:
        return spec
    let, observation, observed = dict(spec.let), dict(spec.observation), spec.observed_names
    for name, value in settings.items():
        location = Location(f"--set {name}")
        if _is_label(spec, name, value, are_varied):
            formula: Formula = Label(normalize("NFC", str(value)), location)
        else:
            formula = _formula(name, value, location)
        if name in let:
            let[name] = Entry(name, formula, let[name].location)
        elif name in observed:
            observation[name] = Entry(name, Observation(location, formula), location)
        elif name in settable_names(spec, command):
            spec = with_true_values(spec, {name: value}, command)
        else:
            choices = [*let, *observed]
            advice = suggest(name, choices) or (f" This spec has {listed(choices)}." if choices else "")
            message = f"{quote(name)} can't be set: it is neither a `let` name nor an observed variable.{advice}"
            raise Invalid(message, Location(spec.file))
    return replace(spec, let=let, observation=observation)


def _is_label(spec: Spec, name: str, value: Setting, are_varied: bool) -> bool:
    """Whether a value is a label that lacks its quotes."""
    if isinstance(value, str) and value in spec.labels and name not in spec.let:
        return not is_name(value)  # the model knows a word for one of the variable's own labels
    if _holds_label(spec, name) and isinstance(value, int | float | str):
        return not (_QUOTES_OR_LIST.search(str(value)) or _holds_label(spec, str(value)))
    if not (are_varied and name in spec.let and isinstance(value, str) and is_name(value)):
        return False
    defined = (*spec.let, *spec.prior, *spec.latent, *spec.derived, *spec.observed_names, "pi", "e", "inf")
    return not (value in defined or spec.data.has(value))


def _holds_label(spec: Spec, name: str) -> bool:
    return name in spec.let and isinstance(spec.let[name].value, Label)


def with_true_values(spec: Spec, values: Mapping[str, Setting], command: str) -> Spec:
    """Replace or add entries of `risk.at` or `test.at`."""
    if not values:
        return spec
    places = {name: Location(f"--at {name}") for name in values}
    at = {name: Entry(name, _formula(name, values[name], place), place) for name, place in places.items()}
    if TRUE_VALUES[command] == "test":
        test = spec.test or Test(Location(spec.file))
        return replace(spec, test=replace(test, at={**test.at, **at}))
    risk = spec.risk or Risk({}, {}, Location(spec.file))
    return replace(spec, risk=replace(risk, at={**risk.at, **at}))


def _formula(name: str, value: Setting, location: Location) -> Formula:
    if isinstance(value, str):
        try:
            return Label(value, location) if is_date(value) else parse_formula(value, location)
        except Invalid as error:
            raise Invalid(f"In {quote(f'{name}={value}')}: {error.message}", location) from None
    values = np.asarray(value)
    if values.dtype.kind in "UT":
        labels = [Label(x, location) if isinstance(x, str) else _formula(name, x, location) for x in values.tolist()]
        return Listing(tuple(labels), location)
    if values.dtype.kind not in "biufc" or not values.size or np.isnan(values).any():
        raise Invalid(f"{quote(name)} takes a number, a list or a formula, with nothing missing.", location)
    if values.shape or values.dtype.kind == "c":
        return Array(values + 0.0, location, lambda _: location, values.dtype == bool)
    return Number(float(values), f"{float(values):.15g}", location)


def with_data(spec: Spec, data: Data) -> Spec:
    """Replace the data files. The spec's options for them still hold."""
    if spec.data.files:
        data = data.read_like(spec.data.files[0])
    return replace(spec, data=data)
