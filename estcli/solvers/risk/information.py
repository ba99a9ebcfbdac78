"""The Cramér-Rao bound: the inverse of Fisher's information, E[score score'], at the true value."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from estcli.errors import NoAnswer
from estcli.graph.arithmetic import GUARDS
from estcli.graph.arrays import broadcast, part, sum_to
from estcli.graph.derivatives import directional
from estcli.graph.expr import Expr, constant, fresh_variable, variable, walk
from estcli.graph.matrices import matmul
from estcli.graph.structure import substitute
from estcli.inference.expect import expect
from estcli.inference.gaussian.law import information as normal_information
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

NORMAL = Method("closed form for normal data", "Their information needs only the slopes of the mean and covariance.")


def _irregular(why: str) -> NoAnswer:
    return NoAnswer("irregular", f"There is no Cramér-Rao bound: {why}.")


def cramer_rao(experiment: Experiment, quantities: Mapping[str, Expr], options: Options) -> CrlbResult:
    """For each quantity g, the diagonal of g' I^-1 g'. Raises NoAnswer where the theorem doesn't hold."""
    model, at, methods = experiment.model, experiment.at or {}, list[Method]()
    unknowns = Layout([x.symbol for x in model.unknowns])

    def in_directions(rows: np.ndarray) -> np.ndarray:
        parts = [_information(y, experiment, unknowns, rows, at, options) for y in model.observed]
        methods.extend(method for _, method in parts)
        found = np.sum([matrices for matrices, _ in parts], 0)
        if not np.isfinite(found).all():
            raise _irregular("the information is infinite, or undefined, at the true value")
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
            raise _irregular(f"`{x.name}` is discrete")
        for entries in places[x.name].reshape(-1, x.shape[-1]) if x.distribution.support.is_simplex else ():
            directions[entries, entries[-1]] -= 1
    return directions[directions.any(axis=1)]


def _information(
    y: Variable,
    experiment: Experiment,
    unknowns: Layout,
    free: np.ndarray,
    at: Mapping[str, np.ndarray],
    options: Options,
) -> tuple[np.ndarray, Method]:
    """That of one observed variable in the free directions, and its error. It adds over draws, given their parents."""
    law, repeats = y.distribution, 1.0
    for node in walk([law.log_density(y.symbol)]):
        margin = node.args[1].names if node.op in GUARDS else frozenset()
        if y.name in margin and not margin.isdisjoint(at):
            raise _irregular(f"the support of `{y.name}` moves with the unknowns")
    step = fresh_variable((len(free),))
    change, origin = matmul(step, constant(free)), {step.name: np.zeros(step.shape)}
    is_alone = law.names <= at.keys()
    law = law.given(
        {x.name: part(change, unknowns.slices[x.name].start, x.shape) + at[x.name] for x in unknowns.symbols}
    )
    if is_alone:
        repeats, y = y.symbol.size / math.prod(law.shape), replace(y, symbol=variable(y.name, law.shape))
        if normal := law.gaussian():
            information = repeats * normal_information(normal, law.shape, Layout([step]), origin)
            return np.stack([information, np.zeros(information.shape)]), NORMAL

    terms = broadcast(law.log_density(y.symbol), y.shape[: len(y.shape) - len(law.event_shape)])
    scores = [substitute(directional(terms, [step], [constant(unit)]), origin) for unit in np.eye(len(free))]
    rows, columns = np.triu_indices(len(scores))
    products = [scores[i] * scores[j] for i, j in zip(rows, columns, strict=True)]
    variables = [replace(x, symbol=y.symbol) if x.name == y.name else x for x in experiment.variables]
    found = expect(variables, [sum_to(g, ()) for g in products + scores], options)

    matrices = np.zeros((2, len(scores), len(scores)))
    matrices[:, rows, columns] = matrices[:, columns, rows] = np.array([mean[:2] for mean in found[: len(rows)]]).T
    for mean, variance in zip(found[len(rows) :], np.diag(matrices[0]), strict=True):
        if abs(mean.value) > 2 * mean.error + 1e-6 * math.sqrt(variance * terms.size):
            raise _irregular(f"the score of `{y.name}` doesn't average 0, as at a jump or on a boundary")
    return repeats * matrices, joined("; ", [mean.method for mean in found])
