"""`--explain`: the model as it was understood, what was computed, and why by that method.

`notation` writes formulas and laws back as text, and `methods` holds the reason for each method.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import Failure
from estcli.formula.expr import Expr, describe_shape
from estcli.inference.target import Variable
from estcli.model.model import Model, Observed
from estcli.outcome import Outcome
from estcli.solvers.explain.methods import reasons
from estcli.solvers.explain.notation import MAX_SHOWN, density_line, law_lines, numbers, written
from estcli.spec import syntax

if TYPE_CHECKING:
    from estcli.model.build import Problem


def explain(spec: syntax.Spec, problem: Problem, command: str, outcome: Outcome) -> dict[str, list[str]]:
    """Heading -> lines."""
    results = outcome["results"] if command == "solve" else {command: outcome}
    results = {name: result for name, result in results.items() if result.get("applies", True)}
    model = None
    if spec.hypotheses and "lrt" in results:
        model = problem.hypotheses[-1].model
    elif not spec.moments:
        model = problem.model
    sections = {
        "Model": list(_model_lines(spec, problem, model)),
        "Hypotheses": list(_hypothesis_lines(spec)) if "lrt" in results else [],
        "Observation": [_observation_line(y, model) for y in model.observed] if model else [],
        "Computed": [line for name in results for line in _computed(name, problem, model, results[name])],
        "Method": [line for name, result in results.items() for line in reasons(name, result)],
    }
    return {heading: lines for heading, lines in sections.items() if lines}


def _model_lines(spec: syntax.Spec, problem: Problem, model: Model | None) -> Iterator[str]:
    if moments := problem.moments:
        for role, symbols in (("unknown", moments.unknowns), ("observed", moments.observed)):
            yield from (f"{x.name} ({role}): {describe_shape(x.shape)}" for x in symbols)
        yield f"mean {numbers(moments.mean)}"
        yield f"cov {numbers(moments.cov)}"
    if isinstance(spec.joint, syntax.JointDensity):
        yield f"joint {density_line(spec.joint.density)}" + ", normalised" * spec.joint.normalize
        for name, ends in {**spec.joint.unknown, **spec.joint.observed}.items():
            yield f"  {name} from {written(ends.value.low)} to {written(ends.value.high)}"
    elif spec.joint and model:
        yield f"joint table {written(spec.joint.table)}"
        yield from (f"  {x.name}: {_support(x)}" for x in model.unknowns + model.observed)
    variables = {x.name: x for x in (model.unknowns + model.observed if model else ())}
    for name, entry in {**spec.prior, **spec.likelihood}.items():
        first, *rest = law_lines(name, entry.value)
        yield from (f"{name} ~ {first}", *rest)
        if (x := variables.get(name)) and not (spec.hypotheses and x.distribution.names - variables.keys()):
            yield f"  {'unknown' if name in spec.prior else 'observed'}: {describe_shape(x.shape)}, {_support(x)}"
    for name, definition in {**spec.let, **spec.derived}.items():
        yield f"{name} = {written(definition.value)}{_value(problem, definition)}"


def _value(problem: Problem, definition: syntax.Entry[syntax.Formula]) -> str:
    try:
        x = problem.value_of(definition.name, definition.location)
    except Failure:  # it uses a name that only a hypothesis gives
        return ""
    return f" = {numbers(x.value)}" if x.is_constant and isinstance(definition.value, syntax.Call) else ""


def _support(x: Variable) -> str:
    support = x.distribution.support
    if x.labels:
        return f"one of {', '.join(x.labels.values())}"
    if support.values and all(value.is_constant and not value.shape for value in support.values):
        return f"one of {numbers(np.array([value.value for value in support.values]))}"
    kind = "discrete" if support.is_discrete else "continuous"
    if support.step is not None and support.origin is not None and support.step.equals(1) and support.origin.equals(0):
        kind = "whole"
    extras = ", with a total of 1" * support.is_simplex + ", with an improper prior" * (not x.distribution.is_proper)
    return f"{kind}, from {_end(support.low)} to {_end(support.high)}{extras}"


def _end(end: Expr) -> str:
    if end.is_constant:
        return numbers(end.value.flat[0] if end.equals(end.value.flat[0]) else end.value)
    return end.name or f"an end that moves with {', '.join(sorted(end.names))}"


def _hypothesis_lines(spec: syntax.Spec) -> Iterator[str]:
    for name, entry in spec.hypotheses.items():
        own = entry.value
        yield name + (f", with probability {written(own.probability)}" if own.probability else "")
        for changed, law in {**own.given, **own.likelihood}.items():
            first, *rest = law_lines(changed, law.value)
            yield from (f"  {changed}: {first}", *(f"  {line}" for line in rest))
        if not (own.given or own.likelihood):
            yield "  the model as written"


def _draws(y: Variable, seen: Observed | None) -> int:
    if seen is not None and seen.counts is not None:
        return int(seen.counts.sum())
    return y.symbol.size // int(np.prod(y.distribution.event_shape))


def _observation_line(y: Variable, model: Model) -> str:
    seen = (model.observation or {}).get(y.name)
    count = _draws(y, seen)
    kind = (
        "identically distributed"
        if y.distribution.shape == y.distribution.event_shape
        else "each with its own parameters"
    )
    draws = f"{y.name}: " + ("1 draw" if count == 1 else f"{count:,} independent draws, {kind}")
    if seen is None:
        return f"{draws}, not yet seen"
    if seen.is_censored:
        censored = (seen.at_least != seen.at_most) * (1 if seen.counts is None else seen.counts)
        return f"{draws}, {int(np.sum(censored)):,} censored"
    if y.labels:
        shown = [y.labels[value] for value in np.ravel(seen.values)[:MAX_SHOWN]]
        return f"{draws}: {', '.join(shown)}{', ...' if y.symbol.size > MAX_SHOWN else ''}"
    return f"{draws}: {numbers(seen.values)}" + ("" if seen.counts is None else f", counted {numbers(seen.counts)}")


def _log_terms(model: Model, variables: tuple[Variable, ...]) -> str:
    terms = []
    for x in variables:
        count, parents = _draws(x, (model.observation or {}).get(x.name)), ", ".join(sorted(x.distribution.names))
        term = f"log f({x.name}{'[i]' * (count > 1)}{f' | {parents}' if parents else ''})"
        terms.append(f"sum of {count:,} terms {term}" if count > 1 else term)
    return " + ".join(terms)


def _computed(command: str, problem: Problem, model: Model | None, result: Outcome) -> list[str]:
    if command == "lmmse" or model is None:
        return ["lmmse: E[X] + Cov(X, Y) Cov(Y)^-1 (y - E[Y]), for the unknowns X and all the observed values Y"]
    unknowns, data = (", ".join(x.name for x in own) for own in (model.unknowns, model.observed))
    log_joint = _log_terms(model, model.unknowns + model.observed)
    if command == "map":
        return [f"map: the maximum over {unknowns} of {log_joint}"]
    if command == "ml":
        return [f"ml: the maximum over {unknowns}, within the prior's support, of {_log_terms(model, model.observed)}"]
    if command == "mmse":
        return [
            f"mmse: for each unknown x, (integral of x g) / (integral of g), over {unknowns}",
            f"  log g = {log_joint}",
        ]
    if command == "risk":
        over = f"{data}, at the true value" if problem.risk.at else f"{unknowns} and {data}"
        return [f"risk: the mean of estimate - truth, and of its square, over {over}"]
    return list(_test_lines(problem, data, result))


def _test_lines(problem: Problem, data: str, result: Outcome) -> Iterator[str]:
    names, test = [own.name for own in problem.hypotheses], problem.spec.test
    if len(names) > 2:
        yield f"lrt: f({data} | h) for each hypothesis h, weighted by the rule's probabilities and costs"
    elif test and test.statistic:
        yield f"lrt: says {names[1]} where {written(test.statistic)} is above the threshold"
    else:
        yield f"lrt: says {names[1]} where f({data} | {names[1]}) / f({data} | {names[0]}) is above the threshold"
    for own in problem.hypotheses:
        if free := ", ".join(x.name for x in own.model.without_idle_unknowns().unknowns):
            is_maximised = "fits" in result or "df" in result or not own.model.has_proper_prior
            yield f"  under {own.name}, f is {'maximised' if is_maximised else 'averaged'} over {free}"
