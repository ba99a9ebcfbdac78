"""Risk by simulation, with the same draws for every estimator."""

from __future__ import annotations

import math

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.budget import budget, spend
from estcli.graph.expr import Expr, constant
from estcli.graph.program import Program
from estcli.graph.structure import substitute
from estcli.inference.space import Layout
from estcli.numerics.adaptive import finite
from estcli.solvers.risk.estimators import Solved
from estcli.solvers.risk.experiment import Averages, Experiment, draw_data
from estcli.solvers.risk.nodes import Nodes
from estcli.solvers.risk.proposal import NODE_WORK, Proposal
from estcli.solvers.risk.rough import Rough
from estcli.solvers.risk.subsampling import Subsampler
from estcli.solvers.risk.summary import statistics
from estcli.solvers.risk.tally import Tally, averages, joined

TOLERANCE = 0.005  # the standard error of a mean square error, relative to it
PILOT_DRAWS, TUNING_DRAWS, LEAST_DRAWS, MAX_DRAWS = 100, 3_000, 10_000, 4_000_000
GROWTH = 3  # of the number of draws, at most, from one round to the next
BATCH_NUMBERS, MAX_KEPT = 2_000_000, 20_000_000
MAX_WORK = 12e9  # at the default tolerance
ROUND_SHARE = 0.7  # of the work that is left, since a round may cost more than was planned
NODES_WORK = 30_000  # of the density at all the nodes of one draw, beyond twice that of the draw itself
DRAWING_WORK, AVERAGING_WORK = 20, 300  # of one drawn number, and of one error
USUAL_VARIANCES = 0.3, 4  # of one draw's term, relative to the squared risk; a batch's own is taken within these
BIAS_SHARE = 0.2  # of the risk, added to each squared error in adapting: small errors too make up the bias
RAREST_RIVAL = 1e-7  # the probability that a far node beats all the near ones, below which the far ones are dropped


def simulated_averages(experiment: Experiment) -> Averages:
    """Draws are added until each mean square error that exists is known to the tolerance, or a limit is met."""
    tolerance = experiment.options.tolerance or TOLERANCE
    rng, work = np.random.default_rng(experiment.options.seed), MAX_WORK * max(1, TOLERANCE / tolerance) ** 2
    simulation = _Simulation(experiment, rng, work, has_nodes=True)
    count, goal, tallies = 0, max(min(LEAST_DRAWS, simulation.affordable), TUNING_DRAWS), []
    while True:
        tallies.append(simulation.round(count, goal))
        count, (found, reached) = goal, averages(experiment, joined(tallies), tolerance)
        if reached <= 1.01 * tolerance:
            return found
        simulation.tune()
        if len(tallies) == 1 and 2 * tolerance < reached < np.inf and simulation.affordable > 10 * count:
            simulation = simulation.or_without_nodes()
        most = min(MAX_DRAWS, MAX_KEPT // len(experiment.columns), count + simulation.affordable)
        if most < 1.1 * count:
            note = f"The simulation stopped at its limit, with a standard error of up to {100 * reached:.3g}%."
            return found._replace(notes=(note,))
        goal = min(int(count * min(1.1 * (reached / tolerance) ** 2, GROWTH)), most)


class _Simulation:
    """Each round of draws tunes the proposal and the subsampling for the next. The first serves only for that."""

    def __init__(self, experiment: Experiment, rng: np.random.Generator, work: float, *, has_nodes: bool) -> None:
        self.experiment, self.rng = experiment, rng
        size = experiment.observed.size + experiment.layout.size
        self._own_work = DRAWING_WORK * size + AVERAGING_WORK * len(experiment.columns)
        if 2 * TUNING_DRAWS * self._own_work > work:
            raise NotConverged(f"Each draw takes {size:,} numbers, which is too many to simulate the risk.")
        self.proposal = self._first_proposal(has_nodes)
        self.rough = Rough(experiment, self.proposal.nodes)
        self.subsampler, self._work_left = Subsampler(self.rough), work
        self._batch = max(BATCH_NUMBERS // (size + self.proposal.nodes.count), 1)
        self.round(0, TUNING_DRAWS)
        self.tune()

    @property
    def affordable(self) -> int:
        """The draws of the next round."""
        return int(ROUND_SHARE * self._work_left / (self._rough_work + self.subsampler.planned_work))

    def or_without_nodes(self) -> _Simulation:
        """Nodes may cost more than they save. Weighted draws judge the plain variance, since they see rare errors."""
        if self._plain_variance * self._own_work > self._cost(self._variance) / 2:
            return self
        plain = _Simulation(self.experiment, self.rng, self._work_left, has_nodes=False)
        return plain if plain._cost(self._plain_variance) < self._cost(self._variance) else self

    def _cost(self, variance: float) -> float:
        """The work for each unit of precision."""
        return (variance + self.subsampler.added_variance) * (self._rough_work + self.subsampler.planned_work)

    def _first_proposal(self, has_nodes: bool) -> Proposal:
        experiment = self.experiment
        # Where the data's possible values move with a continuous unknown, no density compares two true values.
        continuous = {x.name for x in experiment.model.unknowns if not x.distribution.support.is_discrete}
        moves = any(x.names & continuous for y in experiment.model.observed for x in y.distribution.support.placing)
        log_likelihood = experiment.log_likelihood if has_nodes and not moves else constant(0)
        nodes = self._nodes(log_likelihood)
        proposal = Proposal(experiment, nodes, log_likelihood)
        if nodes.spread and nodes.near.stop > 1:
            draws = proposal.draw(self.rng, TUNING_DRAWS // 2)
            heights = draws.log_likelihoods + draws.places.log_prior
            near, far = (heights[:, own].max(axis=1) for own in (nodes.near, nodes.far))
            if np.mean(proposal.weights(draws) * (far > near + 1)) < RAREST_RIVAL:
                nodes.drop_far()
                return Proposal(experiment, nodes, log_likelihood)
        return proposal

    def _nodes(self, log_likelihood: Expr) -> Nodes:
        """They are scaled to the errors of the estimator that follows the data most closely."""
        experiment, estimators = self.experiment, self.experiment.estimators
        guide = estimators.get("ml") or max(estimators.values(), key=lambda x: (isinstance(x, Solved), x.layout.size))
        data, values = draw_data(experiment.model, experiment.at, self.rng, PILOT_DRAWS, experiment.location)
        layout = Layout([x.symbol for x in experiment.model.unknowns])
        truth = np.broadcast_to(layout.pack(values), (PILOT_DRAWS, layout.size))
        errors = layout.pack({**values, **guide.layout.split(guide(data))}) - truth
        # At a true value all the draws share their nodes, and what uses the unknowns alone is computed once.
        density = substitute(statistics(log_likelihood, experiment.observed).rest, experiment.at or {})
        most = int((NODES_WORK + 2 * self._own_work) / (Program(density).work + NODE_WORK))
        return Nodes(experiment.model, self.rng, truth, errors, most if log_likelihood.names else 0)

    def round(self, done: int, goal: int) -> Tally:
        counts = np.diff(np.linspace(done, goal, 1 + math.ceil((goal - done) / self._batch)).astype(int))
        with budget(np.inf) as work:
            tally = joined([self._draw(count, goal) for count in counts])
            spend(self._own_work * (goal - done))
            self._rough_work = work.spent / (goal - done)
            self.subsampler.solve(self.rng, tally)
        self._work_left -= work.spent
        return tally

    def _draw(self, count: int, goal: int) -> Tally:
        draws = self.proposal.draw(self.rng, count)
        reading, weights = self.rough.read(draws), self.proposal.weights(draws)
        errors, self._last = self.rough.errors(reading.errors, reading.features), (draws, reading)
        repeats = self.subsampler.choose(self.rng, draws.data, reading, weights, goal)
        return Tally(self.proposal.weighted(draws, errors), errors, weights, repeats)

    def tune(self) -> None:
        """Learn from the last batch."""
        (draws, reading), squares = self._last, slice(len(self.experiment.columns), None)
        terms = self.proposal.weighted(draws, self.rough.errors(reading.errors, reading.features))[:, squares]
        self._variance = finite(terms.var(axis=0) / terms.mean(axis=0) ** 2).max()
        self.subsampler.refit(self._rough_work, np.clip(self._variance, *USUAL_VARIANCES))
        errors = self.rough.errors(reading.errors, reading.features)
        losses, mse = self.experiment.losses(errors)[:, squares], abs(terms.mean(axis=0))
        self._plain_variance = finite(np.average((losses / mse - 1) ** 2, 0, self.proposal.weights(draws))).max()
        self.proposal.adapt(draws, errors, losses + reading.doubts + BIAS_SHARE * mse)
