"""`--set` and `--data`: a changed spec that shares everything else, loaded data included, with the original."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from estcli.errors import Invalid, Location
from estcli.spec.data import Data
from estcli.spec.parser import parse_formula
from estcli.spec.suggestions import listed, quote, suggest
from estcli.spec.syntax import Entry, Formula, Number, Observation, Spec


def with_settings(spec: Spec, settings: Mapping[str, str | float]) -> Spec:
    """Replace `let` names and observed values by formulas or numbers."""
    let, observation, observed = dict(spec.let), dict(spec.observation), spec.observed_names
    for name, value in settings.items():
        location = Location(f"--set {name}")
        formula = _formula(name, value, location)
        if name in let:
            let[name] = Entry(name, formula, let[name].location)
        elif name in observed:
            observation[name] = Entry(name, Observation(location, formula), location)
        else:
            choices = [*let, *observed]
            advice = suggest(name, choices) or (f" This spec has {listed(choices)}." if choices else "")
            message = f"{quote(name)} can't be set: it is neither a `let` name nor an observed variable.{advice}"
            raise Invalid(message, Location(spec.file))
    return replace(spec, let=let, observation=observation)


def _formula(name: str, value: str | float, location: Location) -> Formula:
    try:
        return (
            parse_formula(value, location) if isinstance(value, str) else Number(float(value), f"{value:g}", location)
        )
    except Invalid as error:
        raise Invalid(f"In {quote(f'{name}={value}')}: {error.message}", location) from None


def with_data(spec: Spec, data: Data) -> Spec:
    """Replace the data files. The spec's options for them still hold."""
    if spec.data.files:
        data = data.read_like(spec.data.files[0])
    return replace(spec, data=data)
