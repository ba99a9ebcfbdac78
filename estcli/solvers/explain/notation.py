"""Formulas and laws written back in the spec's notation, with every argument named."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

import numpy as np

from estcli.distributions.catalogue import FAMILIES
from estcli.spec import syntax

MAX_SHOWN = 6  # entries of a list
BINDING = {"if": 0, "or": 1, "and": 2, "not": 3, "neg": 7, "^": 8}
BINDING |= dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 4) | dict.fromkeys("+-", 5) | dict.fromkeys("*/%@", 6)
ATOM = 9
WORD = re.compile(r"\b[^\W\d]\w*\b(?!\()")


def numbers(values: np.ndarray) -> str:
    if not np.ndim(values) and np.iscomplexobj(values):
        return f"{values.imag:.12g}j" if not values.real else f"{values:.12g}"
    if not np.ndim(values):
        return f"{values:.12g}"
    if np.ndim(values) > 1 and values.size > 2 * MAX_SHOWN:
        return f"[a {' x '.join(map(str, values.shape))} matrix]"
    shown = ", ".join(map(numbers, values[:MAX_SHOWN]))
    return f"[{shown}]" if len(values) <= MAX_SHOWN else f"[{shown}, ... {len(values):,} in all]"


def written(formula: syntax.Formula, least: int = 0) -> str:
    """In brackets, unless it binds at least this tightly."""
    text, binding = _written(formula)
    return text if binding >= least else f"({text})"


def _written(formula: syntax.Formula) -> tuple[str, int]:
    match formula:
        case syntax.Number(text=text):
            return text, BINDING["neg"] if text.startswith("-") else ATOM
        case syntax.Name(text=text):
            return text, ATOM
        case syntax.Label(text=text):
            return f'"{text}"', ATOM
        case syntax.Array(values=values):
            is_sum = not values.shape and (values.real != 0 or values.imag < 0)
            return numbers(values), BINDING["+"] if is_sum else ATOM
        case syntax.Listing(items=items):
            return f"[{', '.join([*map(written, items[:MAX_SHOWN]), *['...'] * (len(items) > MAX_SHOWN)])}]", ATOM
        case syntax.Recurrence(first=first, rule=rule):
            return ", ".join(f"{key.name} = {written(key.value)}" for key in (*first, rule)), 0
        case syntax.Index(target=target, indices=indices):
            return f"{written(target, ATOM)}[{', '.join(map(_index, indices))}]", ATOM
        case syntax.Call(function=name, arguments=arguments) if name in BINDING:
            return _operation(name, arguments), BINDING[name]
    named = [f"{name}={written(x) if isinstance(x, syntax.Formula) else x}" for name, x in _arguments(formula).items()]
    positional = [] if formula.function in FAMILIES else list(map(written, formula.arguments))
    return f"{formula.function}({', '.join(positional + named)})", ATOM


def _index(index: syntax.Formula | syntax.Slice) -> str:
    if not isinstance(index, syntax.Slice):
        return written(index)
    return ":".join(written(end) if end else "" for end in (index.start, index.stop, *[index.step] * bool(index.step)))


def _operation(name: str, arguments: tuple[syntax.Formula, ...]) -> str:
    binding = BINDING[name]
    if name == "if":
        return f"{written(arguments[1], 1)} if {written(arguments[0], 1)} else {written(arguments[2])}"
    if len(arguments) == 1:
        return {"neg": "-", "not": "not "}[name] + written(arguments[0], binding)
    left = written(arguments[0], binding + (name == "^" or binding == BINDING["<"]))
    right = written(arguments[1], BINDING["neg"] if name == "^" else binding + 1)
    return f"{left}{name}{right}" if name in "*/^" else f"{left} {name} {right}"


def _arguments(call: syntax.Call) -> Mapping[str, syntax.Formula | str]:
    """A call's named arguments. A family's are all named, with its defaults among them."""
    named = {name: entry.value for name, entry in call.named.items()}
    if call.function not in FAMILIES:
        return named
    positional = iter(call.arguments)
    found: dict[str, syntax.Formula | str] = {}
    for parameter in FAMILIES[call.function].parameters.values():
        name = next((name for name in parameter.spellings if name in named), None)
        found[name or next(iter(parameter.spellings))] = (
            named[name] if name else next(positional, None) or f"{parameter.default:g}"
        )
    return found


def law_lines(name: str, law: syntax.Law) -> list[str]:
    """The law on its first line, then its parts and densities, indented."""
    first, *rest = _form_lines(name, law.form)
    if law.support:
        ends = f"[{written(law.support.low)}, {written(law.support.high)}]"
        first += f" on {ends}" if isinstance(law.form, syntax.Density) else f", truncated to {ends}"
    return [first + ", normalised" * law.normalize + ", in rising order" * law.ordered, *(f"  {line}" for line in rest)]


def density_line(density: syntax.Density) -> str:
    return f"{'log' * density.is_log}{'pmf' if density.is_discrete else 'pdf'} {written(density.formula)}"


def _form_lines(name: str, form: object) -> Iterator[str]:
    match form:
        case syntax.Density():
            yield density_line(form)
        case syntax.Table(rows=rows, is_log=is_log):
            yield f"{'log' * is_log}pmf {{{', '.join(f'{row.text}: {written(row.value)}' for row in rows)}}}"
        case syntax.Chain(first=first, rule=rule):
            yield "a sequence"
            for key in (*first, rule):
                yield from _headed(f"{key.name} ~ ", law_lines(key.name, key.value))
        case syntax.Mixture(weights=weights, parts=parts):
            yield "a mixture"
            for weight, part in zip(weights, parts, strict=True):
                yield from _headed(f"weight {written(weight)}: ", law_lines(name, part))
        case syntax.Cases(by=by, rows=cases):
            yield f"one law for each value of {written(by)}"
            for case in cases:
                yield from _headed(f"{case.text}: ", law_lines(name, case.value))
        case _:
            assert isinstance(form, syntax.Formula)
            yield written(form)
            for call in syntax.walk(form):
                if isinstance(call, syntax.Call) and call.function in FAMILIES:
                    yield _family_density(call, name if call is form else "u")


def _headed(heading: str, lines: list[str]) -> list[str]:
    return [heading + lines[0], *lines[1:]]


def _family_density(call: syntax.Call, value: str) -> str:
    """The family's own formula with the arguments put in. Of its side equations, those that still define something."""
    given = {name: x if isinstance(x, str) else written(x, ATOM) for name, x in _arguments(call).items()}
    formula, _, clauses = FAMILIES[call.function].density_text.partition(", with ")
    free = set(WORD.findall(formula)) - {*given, "y", "pi", "if", "else"}
    kept = []
    definitions = clauses.split(" and ") if free else []
    for clause in definitions:
        sides = [side for side in clause.split(" = ") if set(WORD.findall(side)) <= {*given, *free, "y"}]
        kept += [" = ".join(sorted(sides, key=given.__contains__))] * (len(sides) > 1)
    text = ", where ".join([formula, *kept])
    replacements = given | {"y": value}
    return f"f({value}) = {WORD.sub(lambda word: replacements.get(word[0], word[0]), text)}"
