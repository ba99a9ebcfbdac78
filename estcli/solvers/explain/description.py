"""The model, the hypotheses and the observation, as they were understood."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import Failure
from estcli.graph.expr import Expr, describe_shape
from estcli.graph.pairs import join
from estcli.inference.target import Variable
from estcli.model.model import Model, Observed
from estcli.solvers.explain.notation import MAX_SHOWN, density_line, law_lines, numbers, written
from estcli.spec import syntax

if TYPE_CHECKING:
    from estcli.model.build import Problem


def model_lines(problem: Problem, model: Model | None) -> Iterator[str]:
    spec = problem.spec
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
    variables = {x.name: x for x in (model.variables if model else ())}
    roles = dict.fromkeys(spec.prior, "unknown") | dict.fromkeys(spec.latent, "latent")
    for name, entry in {**spec.prior, **spec.latent, **spec.likelihood}.items():
        first, *rest = law_lines(name, entry.value)
        yield from (f"{name} ~ {first}", *rest)
        if (x := variables.get(name)) and not (spec.hypotheses and x.distribution.names - variables.keys()):
            yield f"  {roles.get(name, 'observed')}: {describe_shape(x.written_shape)}, {_support(x)}"
    for name, prediction in spec.predict.items():
        if isinstance(like := prediction.value, syntax.Like):
            changes = ", ".join(f"{x.name} = {written(x.value)}" for x in like.at.values())
            lines = [f"like {like.variable}" + f", at {changes}" * bool(changes)]
        else:
            lines = list(law_lines(name, like))
        yield from (f"{name} ~ {lines[0]}", *lines[1:], "  predicted: not yet seen")
    for name, definition in {**spec.let, **spec.derived}.items():
        heading = "" if isinstance(definition.value, syntax.Recurrence) else f"{name} = "
        yield f"{heading}{written(definition.value)}{_value(problem, definition)}"


def _value(problem: Problem, definition: syntax.Entry[syntax.Formula]) -> str:
    try:
        x = problem.value_of(definition.name, definition.location)
    except Failure:  # it uses a name that only a hypothesis gives
        return ""
    is_worked_out = x.is_constant and isinstance(definition.value, syntax.Call) and not problem.holds_labels(x)
    return f" = {numbers(x.value)}" if is_worked_out else ""


def _support(x: Variable) -> str:
    support = x.distribution.support
    if x.labels:
        return f"one of {', '.join(x.labels.values())}"
    if (points := x.distribution.constellation()) is not None:
        return f"one of {len(points):,} symbols"
    if x.complex_shape is not None:
        return "complex" + ", with an improper prior" * (not x.distribution.is_proper)
    if support.values and all(value.is_constant and not value.shape for value in support.values):
        return f"one of {numbers(np.array([value.value for value in support.values]))}"
    kind = "discrete" if support.is_discrete else "continuous"
    if support.step is not None and support.origin is not None and support.step.equals(1) and support.origin.equals(0):
        kind = "whole"
    extras = ", with a total of 1" * support.is_simplex + ", with an improper prior" * (not x.distribution.is_proper)
    return f"{kind}, from {_end(support.low)} to {_end(support.high)}{', which wraps' * x.is_circular}{extras}"


def _end(end: Expr) -> str:
    if end.is_constant:
        return numbers(end.value.flat[0] if end.equals(end.value.flat[0]) else end.value)
    return end.name or f"an end that moves with {', '.join(sorted(end.names))}"


def hypothesis_lines(spec: syntax.Spec) -> Iterator[str]:
    for name, entry in spec.hypotheses.items():
        hypothesis = entry.value
        yield name + (f", with probability {written(hypothesis.probability)}" if hypothesis.probability else "")
        for changed, law in {**hypothesis.given, **hypothesis.likelihood}.items():
            first, *rest = law_lines(changed, law.value)
            yield from (f"  {changed}: {first}", *(f"  {line}" for line in rest))
        if not (hypothesis.given or hypothesis.likelihood):
            yield "  the model as written"


def draw_count(y: Variable, seen: Observed | None) -> int:
    parts = 1 if y.complex_shape is None or y.distribution.event_shape else 2  # real draws in one that is written
    if seen is not None and seen.counts is not None:
        return int(seen.counts.sum()) // parts
    return y.symbol.size // int(np.prod(y.distribution.event_shape)) // parts


def observation_line(y: Variable, model: Model) -> str:
    seen = (model.observation or {}).get(y.name)
    count = draw_count(y, seen)
    kind = (
        "identically distributed"
        if y.distribution.shape == (y.distribution.event_shape or (() if y.complex_shape is None else (2,)))
        else "each with its own parameters"
    )
    draws = f"{y.name}: " + ("1 draw" if count == 1 else f"{count:,} independent draws, {kind}")
    if y.distribution.is_sequence:
        draws = f"{y.name}: a sequence of {y.shape[0]:,} steps"
    if seen is None:
        return f"{draws}, not yet seen"
    if seen.is_censored:
        censored = (seen.at_least != seen.at_most) * (1 if seen.counts is None else seen.counts)
        return f"{draws}, {int(np.sum(censored)):,} censored"
    if y.labels:
        shown = [y.labels[value] for value in np.ravel(seen.values)[:MAX_SHOWN]]
        return f"{draws}: {', '.join(shown)}{', ...' if y.symbol.size > MAX_SHOWN else ''}"
    if y.complex_shape is not None:
        return f"{draws}: {numbers(join(seen.values.reshape(*y.complex_shape, 2)))}"
    return f"{draws}: {numbers(seen.values)}" + ("" if seen.counts is None else f", counted {numbers(seen.counts)}")
