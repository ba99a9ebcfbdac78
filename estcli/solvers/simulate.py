"""New data from the model, as the columns that the spec reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from estcli.errors import Inapplicable, Invalid, NotConverged
from estcli.graph.expr import variable
from estcli.inference.montecarlo.draws import draw_variables
from estcli.inference.target import Variable, ancestors_first
from estcli.method import Method
from estcli.model.build import Problem, build_problem
from estcli.model.model import Model
from estcli.model.recording import Record, reading
from estcli.options import Options
from estcli.results import SimulateResult
from estcli.solvers.draws import as_written
from estcli.spec.suggestions import listed

SAME = 1e-9  # relative: of a value that was drawn, and the one that is read back through a formula

AT_TRUE_VALUES = Method("drawn at the true values", "Each variable is drawn given those that its distribution uses.")
FROM_PRIOR = Method("drawn from the prior", "No true values are given, so the unknowns are drawn first, once.")


def solve(problem: Problem, options: Options) -> SimulateResult:
    """One data set of the size and design of the spec's own, drawn at `risk.at`, or else from the prior."""
    old, record = problem.model, Record(problem)
    problem = build_problem(reading(problem.spec, record.columns))
    model, at = _with_a_draw_for_each_count(problem.model), problem.risk.at
    drawn = _draw(model, at, np.random.default_rng(options.seed))
    values = {name: x[0] for name, x in as_written(problem, model.variables, drawn).items()}
    apart = {y.name: values[y.name] for y in model.observed if not record.write(y.name, values[y.name])}
    _check_read_back(build_problem(reading(problem.spec, record.columns)).model, drawn, apart)
    data = record.with_gaps() | {name: np.atleast_1d(x) for name, x in apart.items()}
    return SimulateResult(
        data=data,
        at={x.name: values[x.name] for x in model.complete.unknowns if x.name in values},
        method=AT_TRUE_VALUES if at else FROM_PRIOR,
        notes=list(_notes(old, data, [name for name in apart if name in problem.spec.observation])),
    )


def _with_a_draw_for_each_count(model: Model) -> Model:
    def repeated(y: Variable) -> Variable:
        seen, law = (model.observation or {}).get(y.name), y.distribution
        if seen is None or seen.counts is None or (seen.counts == 1).all():
            return y
        if (
            law.shape != law.event_shape
            or y.complex_shape
            or any(y.name in x.distribution.names for x in model.observed)
        ):
            raise Inapplicable(f"For `simulate`, give the `counts` of `{y.name}` as a column.", y.location)
        return replace(y, symbol=variable(y.name, (int(seen.counts.sum()), *law.event_shape)))

    return replace(model, observed=tuple(map(repeated, model.observed)))


def _draw(model: Model, at: Mapping[str, np.ndarray] | None, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """[1, *shape] of each variable. One that the data don't depend on may be improper, and is then left out."""
    needed = ancestors_first(model.variables, of=[y.name for y in model.observed])
    fixed = {name: value[None] for name, value in (at or {}).items()}
    for x in needed:
        if x.name not in fixed and not x.distribution.is_proper:
            advice = f"Give true values, as in `--at {x.name}=1` or `risk: {{at: {{{x.name}: 1}}}}`."
            advice = "Move it to `prior`, and give its true value." if x in model.latent else advice
            raise Inapplicable(f"`{x.name}` has an improper prior, so it can't be drawn. {advice}", x.location)
    values = draw_variables(needed, rng, 1, fixed)
    for x in needed:
        if np.isnan(values[x.name]).any():
            source = "these true values" if at else "the values drawn from the prior"
            raise Invalid(f"At {source} a parameter of `{x.name}` is illegal.", x.location)
        if np.isinf(values[x.name]).any():
            raise NotConverged(f"A draw of `{x.name}` is beyond the range of doubles.")
    return values


def _check_read_back(model: Model, drawn: Mapping[str, np.ndarray], apart: Mapping[str, np.ndarray]) -> None:
    """That the spec, given the new columns, observes exactly what was drawn."""
    for y in model.observed:
        if y.name in apart:
            continue
        seen, values = (model.observation or {})[y.name], drawn[y.name][0]
        if seen.is_censored:
            raise Inapplicable(
                f"`{y.name}` is censored, and the spec doesn't say how a new sample would be.", y.location
            )
        if seen.values.shape != values.shape or not np.allclose(seen.values, values, SAME, SAME * np.std(values)):
            raise Inapplicable(
                f"The spec wouldn't read back what is drawn of `{y.name}`: its `observation` or `where` leaves some"
                " values out, or changes them.",
                y.location,
            )


def _notes(model: Model, data: Mapping[str, np.ndarray], inline: list[str]) -> Iterator[str]:
    if censored := [name for name, seen in (model.observation or {}).items() if seen.is_censored]:
        yield f"The new values of {listed(censored)} are exact: the spec doesn't say how they would be censored."
    if inline:
        yield f"To read these data back with --data, remove {listed(inline)} from `observation`."
    if any(x.ndim > 1 for x in data.values()) or len(set(map(len, data.values()))) > 1:
        yield "CSV holds no matrix, and no lists of different lengths. To read these back, use --output FILE.json."
