"""A posterior with each snapshot's amplitudes integrated out in closed form, and put back when they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from estcli.distributions.catalogue import make_family
from estcli.errors import NotConverged
from estcli.graph.arrays import concatenate
from estcli.graph.expr import Array, Expr
from estcli.graph.program import evaluate
from estcli.inference.gaussian.snapshots import Snapshots
from estcli.inference.integrate.collapsed import Predicted
from estcli.inference.integrate.measure import Approximation, Expectation, Measure
from estcli.inference.marginalize import Leaf
from estcli.inference.target import Target, Variable
from estcli.method import Method, joined

INTEGRATED = Method(
    "amplitudes in closed form", "Each snapshot has linear unknowns of its own, which are normal given the others."
)


class WithAmplitudes(Measure):
    """No quantity may use an amplitude. Given the other unknowns each is normal, as a prediction might be."""

    def __init__(
        self, snapshots: Snapshots, quantities: Sequence[Expr], normalize: Callable[[Target, Sequence[Expr]], Measure]
    ) -> None:
        self.snapshots, self._normalize, self._marginal = snapshots, normalize, snapshots.marginal
        self.rest, self._of_amplitude = normalize(self._marginal, quantities), cache(self._predicted)
        self.method, self.is_sampled = joined(", ", [self.rest.method, INTEGRATED]), self.rest.is_sampled
        self.notes = self.rest.notes

    def _predicted(self, x: Expr) -> Measure:
        def refuse(_: Expr) -> Measure:
            raise NotConverged(f"The posterior was not made for a function of `{x.name}`.")

        law = make_family("normal", [self.snapshots.best[x.name]], {"sd": self.snapshots.sds[x.name]})
        return Predicted(Leaf(Variable(x, law), self._marginal), self._normalize, refuse)

    def _measure(self, quantity: Expr) -> Measure:
        used = [x for x in self.snapshots.layout.symbols if x.name in quantity.names]
        return self._of_amplitude(used[0]) if used else self.rest

    def log_total(self) -> Approximation:
        return self.rest.log_total()

    def expect(self, quantity: Expr) -> Expectation:
        return self._measure(quantity).expect(quantity)

    def probability(self, chance: Expr) -> Approximation:
        return self._measure(chance).probability(chance)

    def quantiles(self, quantity: Expr, probabilities: Sequence[float]) -> Approximation:
        return self._measure(quantity).quantiles(quantity, probabilities)

    def probabilities(self, unknown: Variable) -> list[dict[float, float]] | None:
        return None if unknown.name in self.snapshots.best else self.rest.probabilities(unknown)

    def covariance(self, quantities: Sequence[Expr]) -> Approximation:
        """That of the conditional means, plus the mean of the covariance within each snapshot."""
        snapshots = self.snapshots
        if all(x.names.isdisjoint(snapshots.best) for x in quantities):
            return self.rest.covariance(quantities)
        means, within = [snapshots.best.get(x.name, x) for x in quantities], snapshots.covariance
        measure = self._normalize(self._marginal, [*means, within])
        matrix, error = measure.covariance(means)
        block = within.value if within.is_constant else measure.expect(within).mean
        rows = np.full(snapshots.layout.size, -1)
        for x, end in zip(quantities, np.cumsum([x.size for x in quantities]), strict=True):
            if x.name in snapshots.best:
                rows[snapshots.layout.slices[x.name]] = np.arange(end - x.size, end)
        rows, matrix = rows[snapshots.places], np.pad(matrix, (0, 1))  # the last row takes those not asked for
        matrix[rows[:, :, None], rows[:, None]] += block
        return Approximation(matrix[:-1, :-1], error)

    def resample(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        return self._completed(rng, self.rest.resample(rng, count), count)

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        return self._completed(rng, self.rest.draw(rng, count), count)

    def _completed(self, rng: np.random.Generator, rest: dict[str, Array], count: int) -> dict[str, Array]:
        snapshots = self.snapshots
        flat = np.array(evaluate(concatenate(list(snapshots.best.values())), rest))
        flat[:, snapshots.places] += rng.standard_normal((count, *snapshots.places.shape)) @ snapshots.root(rest).mT
        return rest | snapshots.layout.split(flat)
