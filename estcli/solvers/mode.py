"""What `map` and `ml` both report: the unknowns and the derived quantities at a maximum."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.graph.expr import Array, Expr
from estcli.graph.program import evaluate
from estcli.inference.optimize import Maxima, maximize
from estcli.inference.target import Target, Variable
from estcli.model.model import Model
from estcli.numerics.precision import EPSILON
from estcli.options import Options
from estcli.results import Estimate
from estcli.spec.suggestions import listed

if TYPE_CHECKING:
    from estcli.model.build import Problem
    from estcli.solvers.predictions import PluggedIn

MOST_MOVED = 300  # entries that are moved by their errors one at a time. Those of a longer list move together


def mode_of(model: Model, target: Target) -> Maxima:
    """The maxima of a model's likelihood or posterior density."""
    for step in model.marginal().steps if model.latent else ():
        step.check()
    try:
        maxima = maximize(target)
    except (NoAnswer, NotConverged) as failure:
        is_degenerate = not isinstance(failure, NoAnswer) or failure.reason != "impossible_observation"
        if is_degenerate and (advice := _advice_on_effects(model)):
            failure.message += f" {advice}"
            failure.args = (failure.message,)
        raise
    if (maxima.unbounded or maxima.plateau is not None) and (advice := _advice_on_effects(model)):
        maxima = maxima._replace(notes=[*maxima.notes, advice])
    if not model.latent:
        return maxima
    from estcli.solvers.latent import with_integral_error

    return with_integral_error(maxima, model)


def _advice_on_effects(model: Model) -> str:
    """Effects that are maximised over let their spread shrink to 0, and their level trade with an intercept."""
    names = {x.name for x in model.unknowns}
    effects = [
        x.name
        for x in model.unknowns
        if x.shape and x.distribution.is_proper and len(names) > 1 and (x.distribution.names & names or _is_normal(x))
    ]
    if not effects:
        return ""
    are, them = ("are", "them") if len(effects) > 1 else ("is", "it")
    return f"If {listed(effects)} {are} random from group to group, move {them} to `latent`, to be integrated out."


def _is_normal(x: Variable) -> bool:
    return x.distribution.gaussian() is not None


def plugged_in(problem: Problem) -> PluggedIn | None:
    if problem.predictions is None:
        return None
    from estcli.solvers.predictions import PluggedIn

    return PluggedIn(problem.predictions, problem.model)


def fields_at(maxima: Maxima, model: Model, options: Options) -> dict[str, Any]:
    """The fields of a `map` result."""
    estimates: dict[str, Estimate | None] = {}
    notes, point = list(maxima.notes), maxima.points[0]
    for x in model.unknowns:
        estimates[x.name] = Estimate(_shown(x, point[x.name]), None if x.labels else maxima.error[x.name])
    for name in filter(model.shows, model.derived):
        quantity = model.reported.get(name)
        estimates[name] = None if quantity is None else _derived(quantity, maxima, model)
        if quantity is None:
            notes.append(f"`{name}` uses a latent variable, so only `mmse` and `lmmse` estimate it.")
        elif estimates[name] is None:
            notes.append(f"`{name}` is undefined at the estimate.")
    ties = [{x.name: _shown(x, tie[x.name]) for x in model.unknowns} for tie in maxima.points]
    latent = None
    if (model.latent or model.solved) and (options.wants("latent") or options.residuals):
        from estcli.solvers.latent import latent_estimates

        latent = latent_estimates(model, maxima, options, notes)
    return {
        "estimates": estimates,
        "latent": latent,
        "method": maxima.method,
        "notes": notes,
        "unique": len(ties) == 1 and maxima.plateau is None,
        "ties": ties if len(ties) > 1 else None,
        "plateau": maxima.plateau,
        "on_boundary": maxima.on_boundary,
        "unbounded": maxima.unbounded,
    }


def _derived(quantity: Expr, maxima: Maxima, model: Model) -> Estimate | None:
    """Its error is what the unknowns' errors can do to it together, which at an end of its domain is not linear."""
    point = maxima.points[0]
    value = evaluate(quantity, point)
    if np.isnan(value).any():
        return None
    error = 4 * EPSILON * np.abs(np.nan_to_num(value, posinf=0, neginf=0))
    for x in model.unknowns:
        if x.name in quantity.names and x.symbol.size > MOST_MOVED:
            scattered = np.random.default_rng(0).choice([-1.0, 1.0], (4, *x.shape))
            moves = maxima.error[x.name] * np.concatenate([scattered, np.ones((1, *x.shape))])
            moved = evaluate(quantity, {**point, x.name: point[x.name] + moves})
            error = error + np.nan_to_num(np.abs(moved - value), posinf=0).sum(0)
        elif x.name in quantity.names:
            steps = np.diag(np.ravel(maxima.error[x.name])).reshape(-1, *x.shape)
            moved = evaluate(quantity, {**point, x.name: point[x.name] + np.array([steps, -steps])})
            error = error + np.nan_to_num(np.abs(moved - value), posinf=0).max(0).sum(0)
    return Estimate(value, error)


def _shown(x: Variable, value: Array) -> Any:
    if x.labels:
        return x.labelled(value)
    is_whole = x.distribution.support.is_discrete and np.all(value % 1 == 0) and np.all(np.abs(value) < 2**53)
    return np.asarray(value).astype(int)[()] if is_whole else value
