"""`--draws`: equally weighted draws from the posterior, in the spec's terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import Inapplicable, Invalid
from estcli.graph.expr import Array
from estcli.graph.pairs import join
from estcli.graph.program import evaluate
from estcli.inference.integrate.measure import Measure
from estcli.inference.montecarlo.posterior import DEFAULT_TOLERANCE
from estcli.inference.normalize import normalize_on_circles
from estcli.options import MOST_DRAWN, Options

if TYPE_CHECKING:
    from estcli.model.build import Problem
    from estcli.model.model import Model


def check_drawable(problem: Problem, count: int) -> None:
    """Before the work starts."""
    if problem.spec.filtered:
        message = "Under `filtered` each step has a posterior of its own, so --draws has no joint one to draw from."
        raise Inapplicable(message, problem.spec.keys["filtered"].location)
    size = sum(x.size for x in problem.model.complete.reported.values())
    if count * size > MOST_DRAWN:
        raise Invalid(f"--draws may hold {MOST_DRAWN:,} numbers, which here is {MOST_DRAWN // size:,} draws.")


def posterior_draws(problem: Problem, posterior: Measure, count: int, options: Options) -> dict[str, np.ndarray]:
    """[draw, *shape] of each name that has an estimate.

    A sample at tolerance t is worth 1/t^2 independent draws, so a larger one is made where more are asked for.
    """
    model, rng = problem.model.complete, np.random.default_rng([options.seed, count])
    if posterior.is_sampled and count * (options.tolerance or DEFAULT_TOLERANCE) ** 2 > 1:
        posterior = normalize_on_circles(model.log_joint(), replace(options, tolerance=count**-0.5))
    unknowns = posterior.draw(rng, count)
    shown = {name: x for name, x in model.reported.items() if model.shows(name)}
    values = {name: np.broadcast_to(evaluate(x, unknowns), (count, *x.shape)) for name, x in shown.items()}
    return as_written(problem, model, values)


def as_written(problem: Problem, model: Model, draws: Mapping[str, Array]) -> dict[str, np.ndarray]:
    """Draws [draw, *shape], with complex numbers for pairs, labels for their numbers, and 0 for a reference label."""
    variables, written = {x.name: x for x in model.variables}, {}
    for name, values in draws.items():
        x, levels = variables.get(name), problem.levels.get(name)
        if name in problem.complex_shapes:
            values = join(np.reshape(values, (len(values), *problem.complex_shapes[name], 2)))
        elif x and x.labels:
            values = np.array(x.labelled(values), str)
        if x and levels and levels.reference is not None:
            values = np.insert(values, levels.reference, 0, axis=1)
        written[name] = np.asarray(values)
    return written
