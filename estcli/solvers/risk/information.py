"""The Cramér-Rao bound: the inverse of Fisher's information, E[score score'], at the true value."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.graph.arrays import part
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.graph.matrices import matmul
from estcli.inference import fisher
from estcli.inference.fisher import irregular
from estcli.inference.gaussian.recognize import Jacobian
from estcli.inference.target import Variable
from estcli.inference.transforms import Layout
from estcli.method import Method, joined
from estcli.options import Options
from estcli.results import Covariance, CrlbResult, Values
from estcli.solvers.risk.experiment import Experiment
from estcli.spec.suggestions import listed

# The least eigenvalue of an information matrix scaled to a unit diagonal. An axis is as good as the first integrals,
# 1e-9, so a null direction keeps an eigenvalue of about the square of that.
ILL_CONDITIONED, SINGULAR = 1e-4, 1e-16
ROUNDING = 1e-13  # relative, of a sum of products of derivatives
TOO_ROUGH = "The information isn't known well enough to invert it. Try a smaller --tolerance."


def cramer_rao(experiment: Experiment, quantities: Mapping[str, Expr], options: Options) -> CrlbResult:
    """For each quantity g, the diagonal of g' I^-1 g'. Raises NoAnswer where the theorem doesn't hold."""
    model, at, methods = experiment.model, experiment.at or {}, list[Method]()
    unknowns = Layout([x.symbol for x in model.unknowns])

    def in_directions(rows: np.ndarray) -> np.ndarray:
        step = fresh_variable((len(rows),))
        change = matmul(step, constant(rows))
        moved = model.given(
            {x.name: part(change, unknowns.slices[x.name].start, x.shape) + at[x.name] for x in unknowns.symbols}
        )
        *matrices, method = fisher.information(moved.latent, moved.observed, step, options)
        methods.append(method)
        found = np.array(matrices)
        if not np.isfinite(found).all():
            raise irregular("the information is infinite, or undefined, at the true value")
        if (np.diag(found[0]) < 0).any():
            raise NotConverged(TOO_ROUGH)
        found[1] += ROUNDING * np.sqrt(np.outer(np.diag(found[0]), np.diag(found[0])))
        return np.asarray(found)

    free = _free_directions(model.unknowns, unknowns)
    names = [unknowns.labels[place] for place in free.argmax(1)]
    information, error = matrix, matrix_error = in_directions(free)
    scale = np.sqrt(np.diag(information))
    sizes, axes = np.linalg.eigh(np.nan_to_num(information / scale / scale[:, None]))
    least = sizes[0]
    if scale.all() and least < ILL_CONDITIONED:
        # Along its own axes nothing cancels, so a slope over Julian dates keeps its digits.
        free = axes.T / scale @ free
        information, error = in_directions(free)
        scale = np.sqrt(np.diag(information))
        least = scale.min() ** 2 * np.linalg.eigvalsh(np.nan_to_num(information / scale / scale[:, None]))[0]
    if least < -len(free) * ROUNDING:  # a simulated Hessian need not be definite
        raise NotConverged(TOO_ROUGH)
    if not least > SINGULAR:
        silent = [name for name, weight in zip(names, axes[:, 0], strict=True) if abs(weight) > ILL_CONDITIONED]
        raise NoAnswer(
            "not_identified",
            "There is no Cramér-Rao bound: the information is singular. To first order, the data say nothing of "
            f"{'a combination of ' * (len(silent) > 1)}{listed(silent, most=6)}.",
        )

    bounds, errors, notes = dict[str, Values](), dict[str, Values](), []
    for name, g in quantities.items():
        slopes = np.full((unknowns.size, g.size), np.nan)
        if g.names <= at.keys() and name not in model.events:
            slopes = Jacobian(g, unknowns).at(at).reshape(unknowns.size, -1)
        if not np.isfinite(slopes).all():
            notes.append(f"`{name}` has no bound: it is no smooth function of the unknowns alone at the true values.")
            bounds[name] = None
            continue
        slopes = free @ slopes / scale[:, None]
        solved = np.linalg.solve(information / scale / scale[:, None], slopes)
        bound, weights = (slopes * solved).sum(0), np.abs(solved) / scale[:, None]
        rounding = ROUNDING * bound / math.sqrt(least)  # of the slopes, along the axis in which most cancels
        bounds[name] = bound.reshape(g.shape)
        errors[name] = ((weights * (error @ weights)).sum(0) + rounding).reshape(g.shape)
        if (errors[name] > bound.reshape(g.shape) / 2).any():
            raise NotConverged(TOO_ROUGH)
    return CrlbResult(
        bounds,
        Covariance(names, matrix),
        joined("; ", methods),
        notes,
        {x.name: at[x.name] for x in model.unknowns},
        {"crlb": errors, "information": {"matrix": matrix_error}},
    )


def _free_directions(variables: tuple[Variable, ...], unknowns: Layout) -> np.ndarray:
    """A row for each way in which the unknowns can move. On a simplex, the last entry makes up for any other."""
    directions, places = np.eye(unknowns.size), unknowns.split(np.arange(unknowns.size))
    for x in variables:
        if x.distribution.support.is_discrete:
            raise irregular(f"`{x.name}` is discrete")
        for entries in places[x.name].reshape(-1, x.shape[-1]) if x.distribution.support.is_simplex else ():
            directions[entries, entries[-1]] -= 1
    return directions[directions.any(axis=1)]
