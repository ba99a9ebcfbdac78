"""Importance sampling, for as long as the weights are even enough for its errors to be trusted."""

from __future__ import annotations

import math

import numpy as np

from estcli.inference.integrate.measure import Approximation
from estcli.inference.integrate.points import Points
from estcli.inference.montecarlo.draws import GROUPS, MOST_GROWTH, MOST_NUMBERS
from estcli.inference.montecarlo.proposal import Batch, Proposal
from estcli.method import Method
from estcli.numerics.diagnostics import pareto_k

LEAST_EFFICIENCY = 0.05
WORST_K = 0.6
MOST_EFFORT = 30  # draws for each effective one, past which chains are the quicker way
LEAST_WORK = 2e8  # elementwise operations: where draws are this cheap, more are taken than the tolerance needs


class Importance:
    method = Method(
        "importance sampling", "Quadrature is out of reach, and a fitted proposal passed the check on its weights."
    )

    def __init__(self, proposal: Proposal, pilot: Batch, tolerance: float, rng: np.random.Generator) -> None:
        self.proposal, self.rng, integrand = proposal, rng, proposal.integrand
        width = 1 + integrand.size + (integrand.block.numbers if integrand.block else 0)  # of one draw
        cheap = min(LEAST_WORK / integrand.work, 6e5 / width)
        self.first_count = max(0.8 / tolerance**2 / max(pilot.efficiency, 0.3), cheap, 4096)
        most = min(MOST_NUMBERS / width, max(self.first_count, MOST_EFFORT / tolerance**2))
        self._most = most if pilot.efficiency > LEAST_EFFICIENCY else 0
        self.batch, self.doubt = Batch(*(field[:0] for field in pilot)), np.inf

    def grow(self, count: float) -> Points | None:
        if count > self._most:
            return None
        count = min(count, MOST_GROWTH * len(self.batch.u) or count)
        new = self.proposal.draw(self.rng, GROUPS * math.ceil((count - len(self.batch.u)) / GROUPS))
        batch = self.batch = Batch(*map(np.concatenate, zip(self.batch, new, strict=True)))
        weights = batch.weights
        # Weights that are all slight can't do harm, whatever the shape of their tail.
        is_trusted = weights.max() < 10 / len(weights) or pareto_k(weights) < WORST_K
        self.doubt = 0 if is_trusted else np.inf
        if batch.efficiency < LEAST_EFFICIENCY / 2:
            return None
        # A draw of no weight keeps its place in its group, but moves to where nothing overflows.
        rows = np.where(weights > 1e-30, np.arange(len(weights)), weights.argmax())
        return Points(self.proposal.integrand, batch.u[rows], batch.owner[rows], batch.log_weights)

    def log_total(self) -> Approximation:
        """The mean weight."""
        log_weights, count = self.batch.log_weights, len(self.batch.u)
        error = 3 * float(np.linalg.norm(self.batch.weights - 1 / count))
        return Approximation(np.logaddexp.reduce(log_weights) - math.log(count), error)
