"""`--draws`: equally weighted draws from the posterior, in the spec's terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import Inapplicable, Invalid
from estcli.graph.expr import Array, Expr
from estcli.graph.pairs import join
from estcli.graph.program import evaluate
from estcli.inference.integrate.measure import Measure
from estcli.inference.montecarlo.draws import draw_variables
from estcli.inference.montecarlo.posterior import DEFAULT_TOLERANCE
from estcli.inference.normalize import normalize_on_circles
from estcli.inference.target import Variable
from estcli.options import MOST_DRAWN, Options

if TYPE_CHECKING:
    from estcli.model.build import Problem


def check_drawable(problem: Problem, count: int) -> None:
    """Before the work starts."""
    if problem.spec.filtered:
        message = "Under `filtered` each step has a posterior of its own, so --draws has no joint one to draw from."
        raise Inapplicable(message, problem.spec.keys["filtered"].location)
    size = sum(x.size for x in (problem.model.complete.reported | _shown(problem)).values())
    if count * size > MOST_DRAWN:
        raise Invalid(f"--draws may hold {MOST_DRAWN:,} numbers, which here is {MOST_DRAWN // size:,} draws.")


def posterior_draws(problem: Problem, posterior: Measure, count: int, options: Options) -> dict[str, np.ndarray]:
    """[draw, *shape] of each name that has an estimate.

    A sample at tolerance t is worth 1/t^2 independent draws, so a larger one is made where more are asked for.
    """
    model, rng = problem.model.complete, np.random.default_rng([options.seed, count])
    if posterior.is_sampled and count * (options.tolerance or DEFAULT_TOLERANCE) ** 2 > 1:
        posterior = normalize_on_circles(model.log_joint(), replace(options, tolerance=count**-0.5))
    predicted = problem.predictions.variables if problem.predictions else ()
    drawn = draw_variables(predicted, rng, count, posterior.draw(rng, count))
    values = {name: np.broadcast_to(evaluate(x, drawn), (count, *x.shape)) for name, x in _shown(problem).items()}
    return as_written(problem, (*model.unknowns, *predicted), values)


def _shown(problem: Problem) -> dict[str, Expr]:
    model = problem.model.complete
    shown = {name: x for name, x in model.reported.items() if model.shows(name)}
    return {**shown, **(problem.predictions.quantities if problem.predictions else {})}


def as_written(problem: Problem, variables: Sequence[Variable], draws: Mapping[str, Array]) -> dict[str, np.ndarray]:
    """Draws [draw, *shape], with complex numbers for pairs, labels for their numbers, and 0 for a reference label."""
    by_name, written = {x.name: x for x in variables}, {}
    for name, values in draws.items():
        x, levels = by_name.get(name), problem.levels.get(name)
        if name in problem.complex_shapes:
            values = join(np.reshape(values, (len(values), *problem.complex_shapes[name], 2)))
        elif x and x.labels:
            values = np.array([x.labels.get(value, "") for value in values.flat]).reshape(values.shape)
        if x and levels and levels.reference is not None:
            values = np.insert(values, levels.reference, 0, axis=1)
        written[name] = np.asarray(values)
    return written
