"""Importance sampling: more draws of the data on which estimators err most, each with a weight that makes up for it.

Data that lead to a large error look like those of another true value. So they are drawn from a mixture q of the model
at the `nodes`, and weighted by p / q. Each part's q_j / q has the mean 1, which makes it a control variate too (Owen
and Zhou, "Safe and effective importance sampling", 2000). Over the prior, each stratum of it has its own share.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import broadcast
from estcli.graph.budget import spend
from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.model.model import Model
from estcli.numerics.adaptive import finite
from estcli.solvers.risk.estimators import Data
from estcli.solvers.risk.experiment import Experiment
from estcli.solvers.risk.nodes import Nodes, Places
from estcli.solvers.risk.outliers import Outliers
from estcli.solvers.risk.summary import Parts, statistics

PLAIN = 0.25  # the least share of draws at the truth itself, which bounds the weights
KEPT = 0.2  # of the first, wide shares in the adapted ones
MAX_STRATIFIED = 4
EDGES = np.array([0, *1 / (1 + np.exp(-np.arange(-15, 16))), 1])  # of a prior's strata, in probability
WIDE = np.diff(EDGES) ** 0.5 / np.sum(np.diff(EDGES) ** 0.5)  # their first shares
RIDGE = 0.03  # on the controls' slopes, in draws: a part that was hardly drawn gets none
NODE_WORK = 60  # of weighing one node, beyond the density there


class Draws(NamedTuple):
    """A row for each data set."""

    data: Data
    places: Places
    log_likelihoods: np.ndarray  # at each node
    densities: np.ndarray  # under each part, up to a factor
    strata: np.ndarray  # [stratified unknown, draw]


class Proposal:
    """Its parts are the model at each node, then halfway parts, and last those with `outliers`.

    In normal noise a rival peak wins where the noise goes halfway to it, so each far node has a part with that signal.
    """

    def __init__(self, experiment: Experiment, nodes: Nodes, log_likelihood: Expr) -> None:
        self.experiment, self.nodes, model = experiment, nodes, experiment.model
        self._of_data = statistics(log_likelihood, experiment.observed)
        self._of_nodes = Parts(self._of_data.rest, nodes.layout)
        symbols = [*self._of_nodes.layout.symbols, *self._of_data.layout.symbols]
        self._at_nodes = Program(self._of_nodes.rest, over=symbols)

        self._signals, every = _signals(model, nodes.spread), np.arange(nodes.count)
        self._outliers, halfway = Outliers(experiment, log_likelihood), every[nodes.far] if self._signals else every[:0]
        self._sources = np.append(every, [*halfway, *(0 for _ in self._outliers.parts)]).astype(int)  # each part's node
        self._first_outlying = len(every) + len(halfway)
        self._shares = _with_plain(np.ones(len(self._sources)))
        roots = [x for x in model.unknowns if not (x.shape or x.distribution.names or x.distribution.support.values)]
        self._stratified = roots[:MAX_STRATIFIED] if experiment.at is None else []
        self._strata_shares = np.tile(WIDE, (len(self._stratified), 1))
        self._slopes: np.ndarray | None = None

    def draw(self, rng: np.random.Generator, count: int) -> Draws:
        truth, strata = self._truths(rng, count)
        places = self.nodes.around(truth)
        # A node outside the prior may have no law of the data, and the truth stands in for it.
        sources = np.where(places.volumes[:, self._sources] > 0, self._sources, 0)
        sizes = rng.multinomial(count, self._shares)
        data = self._data(rng, places.values, sources, sizes)
        groups = [places.values[:, own] for own in (self.nodes.near, self.nodes.far)]
        log_likelihoods = np.hstack([self._log_likelihoods(data, own) for own in groups if own.size])
        log_parts = np.hstack([log_likelihoods, self._log_halfway(log_likelihoods, places.values)])
        log_parts = np.where(sources[:, : self._first_outlying] > 0, log_parts, log_likelihoods[:, :1])
        log_parts = np.hstack([log_parts, *self._outliers.log_densities(data)])
        # A draw that rounding has put on a pole, or off the support, is credited to the part that made it.
        odd = np.flatnonzero(~np.isfinite(log_parts.max(axis=1)))
        log_parts[odd] = np.log(np.searchsorted(sizes.cumsum(), odd, "right")[:, None] == np.arange(len(sizes)))
        spend(NODE_WORK * log_parts.size)
        return Draws(data, places, log_likelihoods, relative(log_parts), strata)

    def _truths(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """True values, and their strata."""
        strata, fixed = np.zeros((len(self._stratified), count), int), {}
        if self.experiment.at is not None:
            return self.nodes.layout.pack(self.experiment.at)[None], strata
        for x, shares, own in zip(self._stratified, self._strata_shares, strata, strict=True):
            own[:] = rng.choice(len(shares), count, p=shares)
            fixed[x.name] = x.distribution.quantile(rng.uniform(EDGES[own], EDGES[own + 1]), {})
        return self.nodes.layout.pack(self.experiment.model.simulate(rng, count, fixed, data=False)), strata

    def _data(self, rng: np.random.Generator, values: np.ndarray, sources: np.ndarray, sizes: np.ndarray) -> Data:
        """So many data sets from each part."""
        model, layout, parts = self.experiment.model, self.nodes.layout, np.arange(len(sizes)).repeat(sizes)
        rows = np.arange(len(parts)) % len(values)
        chosen = values[rows, sources[rows, parts]]
        groups = [(len(chosen), chosen)]
        if len(values) == 1 and not self._signals:  # a law that is inverted numerically takes one table for each part
            groups = [(size, values[0, source]) for size, source in zip(sizes, sources[0], strict=True) if size]
        drawn = [model.simulate(rng, size, layout.split(own)) for size, own in groups]
        data = {y.name: np.concatenate([own[y.name] for own in drawn]) for y in model.observed}
        self._outliers.insert(rng, data, parts - self._first_outlying)
        if (halfway := np.flatnonzero((self.nodes.count <= parts) & (parts < self._first_outlying))).size:
            rival, true = self._noiseless(chosen[halfway]), self._noiseless(values[rows[halfway], 0])
            for name, own in data.items():
                own[halfway] -= (rival[name] - true[name]) / 2
        return data

    def _noiseless(self, values: np.ndarray) -> Data:
        program = Program(*self._signals.values(), over=self.nodes.layout.symbols)
        return dict(zip(self._signals, program(self.nodes.layout.split(values)), strict=True))

    def _log_likelihoods(self, data: Data, values: np.ndarray) -> np.ndarray:
        """Of each data set at each of these nodes."""
        of_data = {name: x[:, None] for name, x in self._of_data.of(data).items()}
        values = values[:1] if (values == values[0]).all() else values  # those that are shared cost less
        return np.fmax(self._at_nodes(of_data | self._of_nodes.of(self.nodes.layout.split(values)))[0], -np.inf)

    def _log_halfway(self, log_likelihoods: np.ndarray, values: np.ndarray) -> np.ndarray:
        """It is the mean of those at the two ends, plus d^2/8 for their distance d in units of the noise."""
        if self._first_outlying == self.nodes.count:
            return log_likelihoods[:, :0]
        noiseless = self._noiseless(values[:, 0])
        at_truth, at_far = (self._log_likelihoods(noiseless, values[:, own]) for own in (slice(1), self.nodes.far))
        return (log_likelihoods[:, :1] + log_likelihoods[:, self.nodes.far]) / 2 + (at_truth - at_far) / 4

    def weights(self, draws: Draws) -> np.ndarray:
        return draws.densities[:, 0] / self._mixture(draws)

    def _mixture(self, draws: Draws) -> np.ndarray:
        return draws.densities @ self._shares / self._prior_weights(draws)

    def _prior_weights(self, draws: Draws) -> np.ndarray:
        return np.take_along_axis(np.diff(EDGES) / self._strata_shares, draws.strata, 1).prod(axis=0)

    def weighted(self, draws: Draws, errors: np.ndarray) -> np.ndarray:
        """Terms whose means are those of these errors' losses under the model."""
        terms = self.weights(draws)[:, None] * self.experiment.losses(errors)
        return terms if self._slopes is None else terms - self._controls(draws, errors) @ self._slopes

    def _controls(self, draws: Draws, errors: np.ndarray) -> np.ndarray:
        """Columns with the mean 0: each part's chance of having made the draw, each stratum, and each known risk."""
        known = self.experiment.known_mse
        risks = self.weights(draws)[:, None] * finite(errors**2 / known)[:, known > 0] - 1
        parts = (draws.densities / (draws.densities @ self._shares)[:, None] - 1) * self._shares
        strata = [np.eye(len(own))[x] - own for own, x in zip(self._strata_shares, draws.strata, strict=True)]
        return np.hstack([parts * np.sqrt(self._prior_weights(draws))[:, None], *strata, risks])

    def adapt(self, draws: Draws, errors: np.ndarray, sizes: np.ndarray) -> None:
        """Take shares that minimise the product of E[(weight * size)^2] over the columns, and slopes for the losses."""
        weights, shares, before = self.weights(draws), self._shares, self._mixture(draws)
        squares, ratios = (weights[:, None] * sizes) ** 2, draws.densities / (draws.densities @ shares)[:, None]
        for _ in range(10):
            change = ratios @ shares  # the new q over that of the draws
            terms = squares / change[:, None]
            importance = np.nan_to_num(terms / terms.sum(axis=0), nan=1 / len(terms)).sum(axis=1)
            shares = _with_plain(shares * (importance / change @ ratios) ** 0.5 + 1e-30)  # q stays above 0
        self._shares = (1 - KEPT) * shares + KEPT * _with_plain(np.ones(len(shares)))
        for own, strata in zip(self._strata_shares, draws.strata, strict=True):
            own[:] = (1 - KEPT) * _normalized(np.sqrt(own * np.bincount(strata, importance, len(own)))) + KEPT * WIDE

        change = self._mixture(draws) / before
        terms, controls = self.weights(draws)[:, None] * self.experiment.losses(errors), self._controls(draws, errors)
        gram = controls.T * change @ controls + RIDGE * np.eye(controls.shape[1])
        self._slopes = np.linalg.solve(gram, controls.T * change @ (terms - np.average(terms, 0, change)))


def relative(log_values: np.ndarray) -> np.ndarray:
    """The values over each row's greatest. The least become 0, since arithmetic is slow just above it."""
    return np.exp(np.fmax(log_values - log_values.max(axis=1, keepdims=True), -150)) - np.exp(-150.0)


def _signals(model: Model, spread: set[str]) -> dict[str, Expr]:
    """The mean of each observed variable, if all are normal, given the unknowns, with noise that these don't change."""
    unknowns, signals = {x.name for x in model.unknowns}, {}
    for y in model.observed:
        law = y.distribution.gaussian() if y.distribution.names <= unknowns else None
        if law is None or any(x is not None and x.names & spread for x in (law.sd, law.cov)):
            return {}
        signals[y.name] = broadcast(law.mean, y.shape)
    return signals


def _normalized(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()


def _with_plain(weights: np.ndarray) -> np.ndarray:
    """Shares in these proportions, but with enough for the first part."""
    return _normalized(np.append(max(weights[0], weights[1:].sum() * PLAIN / (1 - PLAIN)), weights[1:]))
