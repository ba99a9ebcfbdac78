"""The Cramér-Rao bound: the inverse of Fisher's information, E[score score'], at the true value."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from estcli.distributions.base import Gaussian
from estcli.graph.arrays import broadcast, sum_to
from estcli.graph.derivatives import directional
from estcli.graph.expr import Array, Expr, constant, fresh_variable, walk
from estcli.graph.program import evaluate
from estcli.graph.structure import substitute
from estcli.inference.affine import Jacobian
from estcli.inference.space import Layout
from estcli.inference.target import Variable
from estcli.solvers.risk.exact import sample_space
from estcli.solvers.risk.experiment import Experiment
from estcli.solvers.risk.nodes import simplexes

DRAWN_NUMBERS = 4_000_000
SINGULAR = 1e-12  # the least eigenvalue of an information matrix scaled to a unit diagonal


class _Irregular(Exception):
    """Why the bound doesn't hold."""


def cramer_rao_bounds(
    experiment: Experiment, at: Mapping[str, np.ndarray], notes: list[str]
) -> dict[str, Array] | None:
    information = _Information(experiment, at)
    try:
        bounds = information.bounds()
    except _Irregular as why:
        notes.append(f"There is no Cramér-Rao bound: {why}.")
        return None
    notes += dict.fromkeys(information.notes)
    return bounds


class _Information:
    """Information adds over the observed variables, and over the independent draws of each."""

    def __init__(self, experiment: Experiment, at: Mapping[str, np.ndarray]) -> None:
        self.experiment, self.at = experiment, at
        self.unknowns = Layout([x.symbol for x in experiment.model.unknowns])
        self.notes: list[str] = []

    def bounds(self) -> dict[str, Array]:
        """For each quantity g, the diagonal of g' I^-1 g'."""
        model = self.experiment.model
        if discrete := [x.name for x in model.unknowns if x.distribution.support.is_discrete]:
            raise _Irregular(f"`{discrete[0]}` is discrete")
        information = np.sum([self._of(y) for y in model.observed], axis=0)
        free = self._free_directions()
        information = free @ information @ free.T
        scale = np.sqrt(np.diag(information))
        if not np.isfinite(information).all():
            raise _Irregular("the information is infinite, or undefined, at the true value")
        if not scale.all() or np.linalg.eigvalsh(scaled := information / scale / scale[:, None])[0] < SINGULAR:
            raise _Irregular("the information is singular: to first order, the data say nothing of some unknown")
        slopes = self.experiment.layout.join([self._jacobian(x) for x in self.experiment.quantities])
        slopes = free @ slopes / scale[:, None]
        return self.experiment.layout.split((slopes * np.linalg.solve(scaled, slopes)).sum(axis=0))

    def _free_directions(self) -> np.ndarray:
        """A row for each way in which the unknowns can move. On a simplex, the last entry makes up for any other."""
        directions = np.eye(self.unknowns.size)
        for entries in simplexes(self.experiment.model):
            directions[entries, entries[-1]] -= 1
        return directions[directions.any(axis=1)]

    def _jacobian(self, x: Expr) -> np.ndarray:
        return Jacobian(x, self.unknowns).at(self.at)

    def _of(self, y: Variable) -> np.ndarray:
        law, value = y.distribution, fresh_variable(y.distribution.event_shape)
        log_density = law.log_density(value)
        for node in walk([log_density]):
            margin = node.args[1].names if node.op and node.op.name == "guard" else frozenset()
            if value.name in margin and not margin.isdisjoint(self.at):
                raise _Irregular(f"the support of `{y.name}` moves with the unknowns")
        is_alone = law.names <= self.at.keys()
        repeats = y.symbol.size / math.prod(law.shape)
        if is_alone and (normal := law.gaussian()):
            return repeats * self._of_normal(normal, law.shape)
        if is_alone and not law.event_shape:
            return repeats * self._by_integration(y, value, log_density)
        return self._over_data_sets(y)

    def _of_normal(self, law: Gaussian, shape: tuple[int, ...]) -> np.ndarray:
        """m' C^-1 m' + tr(C^-1 C' C^-1 C') / 2, where a prime is a derivative."""
        count = self.unknowns.size
        if law.sd is not None:
            sd = evaluate(law.sd, self.at)
            mean, spread = ((self._jacobian(broadcast(x, shape)) / sd).reshape(count, -1) for x in (law.mean, law.sd))
            return mean @ mean.T + 2 * spread @ spread.T
        assert law.cov is not None
        white = np.linalg.inv(np.linalg.cholesky(evaluate(law.cov, self.at)))
        mean = (self._jacobian(broadcast(law.mean, shape)) @ white.T).reshape(count, -1)
        if not law.cov.names:
            return mean @ mean.T
        spread = (white @ self._jacobian(law.cov) @ white.T).reshape(count, -1)
        return mean @ mean.T + math.prod(shape[:-1]) * spread @ spread.T / 2

    def _by_integration(self, y: Variable, value: Expr, log_density: Expr) -> np.ndarray:
        law, symbols = y.distribution.given(self.at), self.unknowns.symbols
        units = [list(map(constant, self.unknowns.split(unit).values())) for unit in np.eye(self.unknowns.size)]
        scores = [substitute(directional(log_density, symbols, unit), self.at) for unit in units]

        def total(x: Expr) -> float:
            means = law.expectation(lambda draw: substitute(x, {value.name: draw}))
            return float(evaluate(broadcast(means, law.shape)).sum())

        information = np.zeros((len(scores), len(scores)))
        for i, j in zip(*np.triu_indices(len(scores)), strict=True):
            information[i, j] = information[j, i] = total(scores[i] * scores[j])
        for score, own in zip(scores, np.diag(information), strict=True):
            if abs(total(score)) > 1e-6 * math.sqrt(own * score.size):
                raise _Irregular(f"the score of `{y.name}` doesn't average 0, as at a jump or on a boundary")
        return information

    def _over_data_sets(self, y: Variable) -> np.ndarray:
        experiment = self.experiment
        outcomes = sample_space(experiment)
        data: Mapping[str, np.ndarray]
        weights: Array
        weights = np.nan_to_num(np.exp(experiment.log_density(outcomes.data) + outcomes.log_counts)) if outcomes else 0
        if outcomes and abs(np.sum(weights) - 1) < 1e-10:
            data = {name: values[weights > 0] for name, values in outcomes.data.items()}
            weights = weights[weights > 0]
        else:
            count = max(10_000, DRAWN_NUMBERS // experiment.observed.size)
            data, weights = experiment.draw(np.random.default_rng(experiment.options.seed), count), 1 / count
            self.notes.append(f"The Cramér-Rao bound is simulated, to about {3 * math.sqrt(2 / count):.1%}.")
        score = Jacobian(sum_to(y.distribution.log_density(y.symbol), ()), self.unknowns)
        scores = score({name: x[None] for name, x in self.at.items()} | {**data}, len(data[y.name]))
        return scores.T * weights @ scores
