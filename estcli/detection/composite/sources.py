"""A hypothesis as a source of new data, at given values of its unknowns. Its latent variables are drawn afresh."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from estcli.detection.composite.linear import is_unbounded
from estcli.errors import Inapplicable
from estcli.graph.arrays import broadcast
from estcli.graph.expr import constant
from estcli.graph.program import Program
from estcli.graph.rewrite.statistics import with_statistics
from estcli.graph.structure import degree
from estcli.inference.montecarlo.draws import Values
from estcli.inference.montecarlo.importance import Laws
from estcli.inference.optimize import Point, maximize
from estcli.inference.target import Variable, ancestors_first
from estcli.model.model import Model

if TYPE_CHECKING:
    from estcli.distributions.stepwise import Stepwise

NEAR_ZERO, INWARD = 1e-100, 1e-9  # how far inside an end of 0 a value is put, and inside any other as a share of it


def drawn_at(model: Model, values: Point) -> Model:
    """With nothing free. A latent variable whose variance is 0 there is its mean."""
    values = {x.name: values[x.name] for x in model.unknowns + model.latent if x.name in values}
    fixed = model.given(values)
    for x in ancestors_first(fixed.latent):
        normal = x.distribution.gaussian()
        if normal and any(spread is not None and spread.equals(0) for spread in normal[1:]):
            model = model.given({x.name: broadcast(normal.mean, x.shape)})
    return _with_fitted_starts(model.given(_inside(model, values)))


def _inside(model: Model, values: Point) -> Point:
    """A fit may lie where a latent law is only a limit, as at a correlation of 1. One beside it has the same draws."""
    used, moved = {name for x in model.latent for name in x.distribution.names}, dict(values)
    for x in model.unknowns:
        support = x.distribution.support
        ends = {1: support.low, -1: support.high} if x.name in used and not support.is_discrete else {}
        for inward, end in ends.items():
            if end.is_constant and np.isfinite(end.value).all():
                inner = end.value + inward * np.maximum(INWARD * np.abs(end.value), NEAR_ZERO)
                moved[x.name] = inward * np.maximum(inward * moved[x.name], inward * inner)
    return moved


def flat_values(model: Model) -> Point:
    """Those at which to hold the flat latent variables of a model with nothing free.

    The ratio is the same for any values of those that only shift normal data. Others are fitted like unknowns.
    """
    flat = tuple(x for x in model.latent if not (x.distribution.is_proper or x.distribution.is_sequence))
    users = [y.distribution for y in model.variables if any(x.name in y.distribution.names for x in flat)]
    names, normal = {x.name for x in flat}, [law for user in users if (law := user.gaussian())]
    spreads = [spread for law in normal for spread in law[1:] if spread is not None]
    is_linear = all(degree(law.mean, names) <= 1 for law in normal) and all(names.isdisjoint(x.names) for x in spreads)
    if len(normal) == len(users) and is_linear and all(map(is_unbounded, flat)):
        return {x.name: np.zeros(x.shape) for x in flat}
    if model.observation is None:
        raise Inapplicable(
            f"`{flat[0].name}` is latent and flat, so data can be drawn only at its fit to an `observation`."
        )
    rest = tuple(x for x in model.latent if x not in flat)
    return maximize(replace(model, unknowns=flat, latent=rest, start={}).log_likelihood()).points[0]


def _with_fitted_starts(model: Model) -> Model:
    """Nothing can be drawn from a chain's flat start, so it is held at its estimate."""
    if model.observation is None or all(x.distribution.is_proper for x in model.latent if x.distribution.is_sequence):
        return model
    from estcli.inference.chains import chain_in

    chain = chain_in(model.complete.log_joint())
    if chain is None or not chain.is_fixed:
        return model
    paths = {name: path.value for name, path in chain.mode().items()}

    def started(x: Variable) -> Variable:
        law = x.distribution
        return replace(x, distribution=cast("Stepwise", law).started_at(paths)) if law.is_sequence else x

    return replace(model, latent=tuple(map(started, model.latent)))


class MarginalLaws:
    """The law of a model's data at each row of its unknowns, with the latent variables integrated out."""

    def __init__(self, model: Model, parameters: Values) -> None:
        self.model, self.parameters = model, _inside(model, parameters)
        self.count = max(map(len, parameters.values()), default=1)
        log_density = sum((factor.log_value for factor in model.likelihood_factors(of_new_data=True)), constant(0))
        self._log_density = Program(with_statistics(log_density, {y.name for y in model.observed}))

    def draw(self, rng: np.random.Generator, copies: np.ndarray) -> Values:
        values = {name: np.repeat(rows, copies, 0) for name, rows in self.parameters.items()}
        for x in ancestors_first(self.model.latent + self.model.observed):
            values[x.name] = x.distribution.draw(rng, values, int(copies.sum()), x.shape)
        return {y.name: values[y.name] for y in self.model.observed}

    def log_densities(self, values: Values) -> np.ndarray:
        data = {y.name: values[y.name][:, None] for y in self.model.observed}
        (logs,) = self._log_density(data | dict(self.parameters))
        return np.broadcast_to(logs, (len(values[self.model.observed[0].name]), self.count))


def laws_at(model: Model, parameters: Values | None = None) -> Laws | MarginalLaws:
    return MarginalLaws(model, parameters or {}) if model.latent else Laws(model.observed, parameters)
