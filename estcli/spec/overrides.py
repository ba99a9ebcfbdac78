"""`--set`, `--at` and `--data`: a changed spec that shares everything else, loaded data too, with the original."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from estcli.errors import Invalid, Location
from estcli.spec.data import Data
from estcli.spec.parser import parse_formula
from estcli.spec.suggestions import listed, quote, suggest
from estcli.spec.syntax import Entry, Formula, Number, Observation, Risk, Spec, Test

TRUE_VALUES = {"risk": "risk", "crlb": "risk", "lrt": "test", "solve": "test"}  # the section that has a command's `at`


def with_settings(spec: Spec, settings: Mapping[str, str | float], command: str = "") -> Spec:
    """Replace `let` names and observed values by formulas or numbers, and true values if the command uses them."""
    let, observation, observed = dict(spec.let), dict(spec.observation), spec.observed_names
    for name, value in settings.items():
        location = Location(f"--set {name}")
        formula = _formula(name, value, location)
        if name in let:
            let[name] = Entry(name, formula, let[name].location)
        elif name in observed:
            observation[name] = Entry(name, Observation(location, formula), location)
        elif command in TRUE_VALUES and name in spec.prior:
            spec = with_true_values(spec, {name: value}, command)
        else:
            choices = [*let, *observed]
            advice = suggest(name, choices) or (f" This spec has {listed(choices)}." if choices else "")
            message = f"{quote(name)} can't be set: it is neither a `let` name nor an observed variable.{advice}"
            raise Invalid(message, Location(spec.file))
    return replace(spec, let=let, observation=observation)


def with_true_values(spec: Spec, values: Mapping[str, str | float], command: str) -> Spec:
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
