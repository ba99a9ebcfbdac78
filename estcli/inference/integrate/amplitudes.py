"""A posterior with each snapshot's amplitudes integrated out in closed form, and put back when they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from estcli.distributions.catalogue import make_family
from estcli.errors import NotConverged
from estcli.graph.arrays import concatenate
from estcli.graph.expr import Array, Expr, reshape
from estcli.graph.matrices import diagonal
from estcli.graph.program import evaluate
from estcli.inference.gaussian.snapshots import Snapshots
from estcli.inference.integrate.collapsed import Predicted
from estcli.inference.integrate.measure import Approximation, Expectation, Measure
from estcli.inference.target import Target, Variable
from estcli.method import Method, joined

INTEGRATED = Method(
    "amplitudes in closed form", "Each snapshot has linear unknowns of its own, which are normal given the others."
)


MOST_EAGER = 256  # amplitudes whose moments join the first integral. More wait for a second, which may not be needed


class WithAmplitudes(Measure):
    """No quantity may use an amplitude. Given the other unknowns each is normal, as a prediction might be."""

    def __init__(
        self, snapshots: Snapshots, quantities: Sequence[Expr], normalize: Callable[[Target, Sequence[Expr]], Measure]
    ) -> None:
        self.snapshots, marginal, variances = snapshots, snapshots.marginal, diagonal(snapshots.covariance)
        # A covariance that is 0 but for rounding would never settle, so each has its two variances added.
        self._within = snapshots.covariance + variances + reshape(variances, (variances.size, 1))
        sds, self._predicted = snapshots.sds, dict[str, Measure]()
        self._laws = {
            x.name: Variable(x, make_family("normal", [snapshots.best[x.name]], {"sd": sds[x.name]}))
            for x in snapshots.layout.symbols
        }
        self._moments = {name: Predicted.moments_of(x) for name, x in self._laws.items()}
        needed = [*quantities, self._within, *(x for moments in self._moments.values() for x in moments)]
        self._for_amplitudes = cache(lambda: normalize(marginal, [x for x in needed if x.names]))
        self.rest = self._for_amplitudes() if snapshots.layout.size <= MOST_EAGER else normalize(marginal, quantities)
        self.method, self.is_sampled = joined(", ", [self.rest.method, INTEGRATED]), self.rest.is_sampled
        self.notes = self.rest.notes

    def _measure(self, quantity: Expr) -> Measure:
        def refuse(_: Expr) -> Measure:
            raise NotConverged(f"The posterior was not made for a function of `{name}`.")

        name = next((name for name in self._laws if name in quantity.names), None)
        if name is None:
            return self.rest
        if name not in self._predicted:
            self._predicted[name] = Predicted(self._laws[name], self._moments[name], self._for_amplitudes(), refuse)
        return self._predicted[name]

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
        means = [self._moments[x.name][0] if x.name in self._moments else x for x in quantities]
        measure, within = self._for_amplitudes(), self._within
        matrix, error = measure.covariance(means)
        block = within.value if within.is_constant else measure.expect(within).mean
        block = block - (np.diag(block) + np.diag(block)[:, None]) / 3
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
