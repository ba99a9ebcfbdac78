"""The Cramér-Rao bound: the inverse of Fisher's information, E[score score'], at the true value."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from estcli.graph.arrays import broadcast, sum_to
from estcli.graph.derivatives import directional
from estcli.graph.expr import Array, constant, variable, walk
from estcli.graph.structure import substitute
from estcli.inference.expect import expect
from estcli.inference.gaussian.law import information as normal_information
from estcli.inference.gaussian.recognize import Jacobian
from estcli.inference.target import Variable
from estcli.inference.transforms import Layout
from estcli.options import Options
from estcli.solvers.risk.experiment import Experiment

SINGULAR = 1e-12  # the least eigenvalue of an information matrix scaled to a unit diagonal
NOTED_ERROR = 1e-5  # relative: a rougher bound gets a note


class _Irregular(Exception):
    """Why the bound doesn't hold."""


def cramer_rao_bounds(
    experiment: Experiment, at: Mapping[str, np.ndarray], options: Options, notes: list[str]
) -> dict[str, Array] | None:
    """For each quantity g, the diagonal of g' I^-1 g'."""
    unknowns = Layout([x.symbol for x in experiment.model.unknowns])
    try:
        free = _free_directions(experiment.model.unknowns, unknowns)
        parts = [_information(y, experiment, unknowns, free, at, options) for y in experiment.model.observed]
        information, error = np.sum(parts, 0)
        scale = np.sqrt(np.diag(information))
        if not np.isfinite(information).all():
            raise _Irregular("the information is infinite, or undefined, at the true value")
        if not scale.all() or np.linalg.eigvalsh(information / scale / scale[:, None])[0] < SINGULAR:
            raise _Irregular("the information is singular: to first order, the data say nothing of some unknown")
    except _Irregular as why:
        notes.append(f"There is no Cramér-Rao bound: {why}.")
        return None
    bounds, roughest = {}, 0.0
    for name, g in experiment.quantities.items():
        slopes = free @ Jacobian(g, unknowns).at(at).reshape(unknowns.size, -1) / scale[:, None]
        solved = np.linalg.solve(information / scale / scale[:, None], slopes)
        bound, sizes = (slopes * solved).sum(0), np.abs(solved) / scale[:, None]
        roughest = np.fmax.reduce((sizes * (error @ sizes)).sum(0) / bound, initial=roughest)
        bounds[name] = bound.reshape(g.shape)
    if roughest > NOTED_ERROR:
        notes.append(f"The Cramér-Rao bound is simulated, to about {roughest:.1%}.")
    return bounds


def _free_directions(variables: tuple[Variable, ...], unknowns: Layout) -> np.ndarray:
    """A row for each way in which the unknowns can move. On a simplex, the last entry makes up for any other."""
    directions, places = np.eye(unknowns.size), unknowns.split(np.arange(unknowns.size))
    for x in variables:
        if x.distribution.support.is_discrete:
            raise _Irregular(f"`{x.name}` is discrete")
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
) -> np.ndarray:
    """That of one observed variable in the free directions, and its error. It adds over draws, given their parents."""
    law, repeats = y.distribution, 1.0
    for node in walk([law.log_density(y.symbol)]):
        margin = node.args[1].names if node.op and node.op.name == "guard" else frozenset()
        if y.name in margin and not margin.isdisjoint(at):
            raise _Irregular(f"the support of `{y.name}` moves with the unknowns")
    if law.names <= at.keys():
        repeats, y = y.symbol.size / math.prod(law.shape), replace(y, symbol=variable(y.name, law.shape))
        if normal := law.gaussian():
            information = repeats * free @ normal_information(normal, law.shape, unknowns, at) @ free.T
            return np.stack([information, np.zeros(information.shape)])

    terms = broadcast(law.log_density(y.symbol), y.shape[: len(y.shape) - len(law.event_shape)])
    directions = [list(map(constant, unknowns.split(row).values())) for row in free]
    scores = [substitute(directional(terms, unknowns.symbols, direction), at) for direction in directions]
    rows, columns = np.triu_indices(len(scores))
    products = [scores[i] * scores[j] for i, j in zip(rows, columns, strict=True)]
    variables = [replace(x, symbol=y.symbol) if x.name == y.name else x for x in experiment.variables]
    found = expect(variables, [sum_to(g, ()) for g in products + scores], options)

    matrices = np.zeros((2, len(scores), len(scores)))
    matrices[:, rows, columns] = matrices[:, columns, rows] = np.array([mean[:2] for mean in found[: len(rows)]]).T
    for mean, variance in zip(found[len(rows) :], np.diag(matrices[0]), strict=True):
        if abs(mean.value) > 2 * mean.error + 1e-6 * math.sqrt(variance * terms.size):
            raise _Irregular(f"the score of `{y.name}` doesn't average 0, as at a jump or on a boundary")
    return repeats * matrices
