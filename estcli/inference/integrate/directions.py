"""The posterior of unknowns whose range wraps.

The mean of an angle is the direction of E[exp(i x)] (Mardia and Jupp, 2000, Directional Statistics). Its sd and its
quantiles are measured from there by the shorter arc.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arrays import concatenate
from estcli.graph.expr import Array, Expr, constant
from estcli.graph.program import Program
from estcli.graph.structure import substitute, variables
from estcli.inference.circular import Circle, Cut, circles_of, on_lines
from estcli.inference.integrate.integrand import case_count
from estcli.inference.integrate.measure import Approximation, Expectation, Measure
from estcli.inference.target import Target, Variable, is_single
from estcli.method import Method, joined

LEAST_RESULTANT = 1e-12  # a shorter E[exp(i x)] is the rounding of sines and cosines that cancel
FEWEST_NODES, DOUBLINGS = 32, 6  # past 1,024 nodes, panels that follow the peak cost less
MOST_NUMBERS = 1 << 18  # in the terms that are held at once

CIRCULAR = Method("circular mean", "A range wraps, so it was cut opposite the mean direction.")


class CircularMeasure(Measure):
    """A posterior, found twice: for the mean directions, and then cut opposite those."""

    def __init__(
        self, target: Target, quantities: Sequence[Expr], normalize: Callable[[Target, Sequence[Expr]], Measure]
    ) -> None:
        self.means = _mean_directions(target, normalize)
        self.centres = {name: mean.value for name, mean in self.means.items()}
        self.cut = Cut(target, self.centres)
        self._at_means = cache(partial(substitute, values=self.centres))
        asked = [*map(self.cut.of_quantity, quantities), *map(self._at_means, filter(self.cut.is_linear, quantities))]
        self.plain = normalize(self.cut.target, [x for x in asked if x.names])
        self.method, self.is_sampled = joined(", ", [self.plain.method, CIRCULAR]), self.plain.is_sampled
        self.notes = self.plain.notes

    def expect(self, quantity: Expr) -> Expectation:
        """One that is linear in the circular unknowns has its mean at theirs, and its sd is measured from there."""
        found = self.plain.expect(self.cut.of_quantity(quantity))
        if not self.cut.is_linear(quantity):
            return found
        rest = self._at_means(quantity)
        mean, error = self.plain.expect(rest)[:2] if rest.names else (rest.value, 0.0)
        others = {name: np.ones(x.shape) for name, x in variables(rest).items()}
        ends = ({name: x.value + side * x.error for name, x in self.means.items()} for side in (-1, 1))
        ((low, high),) = Program(substitute(quantity, others)).bounds(*ends)
        error = np.maximum(found.error, error + (high - low) / 2)
        mean = np.where(np.isfinite(error), mean, np.nan)
        return found._replace(mean=mean, error=error, sd=np.hypot(found.sd, found.mean - mean))

    def log_total(self) -> Approximation:
        return self.plain.log_total()

    def quantiles(self, quantity: Expr, probabilities: Sequence[float]) -> Approximation:
        return self.plain.quantiles(self.cut.of_quantity(quantity), probabilities)

    def covariance(self, quantities: Sequence[Expr]) -> Approximation:
        return self.plain.covariance(list(map(self.cut.of_quantity, quantities)))

    def probabilities(self, unknown: Variable) -> list[dict[float, float]] | None:
        return self.plain.probabilities(unknown)

    def resample(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        return self.cut.in_range(self.plain.resample(rng, count))

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        return self.cut.in_range(self.plain.draw(rng, count))

    def hpd(self, level: float) -> list[tuple[float, float]] | None:
        return self.plain.hpd(level)


def _mean_directions(
    target: Target, normalize: Callable[[Target, Sequence[Expr]], Measure]
) -> dict[str, Approximation]:
    """Where there is none, it is the middle of the range, with an infinite error."""
    circles, line = circles_of(target.unknowns), on_lines(target)
    if not is_single(target.unknowns):  # a peak that the written ends cut in two would be several to find and to follow
        from estcli.inference.optimize import find_modes

        modes = find_modes(line, 1, 1)
        if len(modes.log_values):
            line = Cut(target, {name: modes.points[name][0] for name in circles}).target
    measure, found = normalize(line, [circle.phasor for circle in circles.values()]), {}
    for name, circle in circles.items():
        mean, error = measure.expect(circle.phasor)[:2]
        resultant, error = np.linalg.norm(mean, axis=-1), np.linalg.norm(error + 0 * mean, axis=-1)
        is_balanced = resultant <= error + LEAST_RESULTANT
        if measure.is_sampled and np.any(is_balanced):
            raise NotConverged(f"The posterior of `{name}` is too nearly balanced round its circle for a sampled mean.")
        turns = np.where(is_balanced, np.inf, np.arcsin(error / resultant) / (2 * np.pi))
        direction = np.where(is_balanced, circle.middle, circle.direction(constant(mean)).value)
        found[name] = Approximation(direction, turns * circle.period)
    return found


def round_the_circle(
    target: Target, data: Mapping[str, np.ndarray], quantities: Sequence[Expr], tolerance: float
) -> np.ndarray:
    """[data set, the log total and then the means] of one smooth circular unknown; NaN where they don't settle.

    The trapezoid rule converges geometrically on a periodic function (Trefethen and Weideman, 2014). Its step is at
    most the sd of the sharpest bend that the log density has anywhere, and every other node gives a check.
    """
    (x,), count = target.unknowns, case_count(data)
    circle, program = Circle(x), Program(target.log_value, concatenate([constant(1), *quantities]), over=[x.symbol])
    found, nodes = np.full((count, program.outputs[1].size), np.nan), np.full(count, FEWEST_NODES)
    for size in (FEWEST_NODES << doubling for doubling in range(DOUBLINGS)):
        angles = circle.middle + circle.period * ((np.arange(size) + 0.5) / size - 0.5)
        (due,) = np.nonzero(nodes == size)
        for rows in np.array_split(due, 1 + due.size * size * found.shape[1] // MOST_NUMBERS) if due.size else ():
            logs, values = program({name: each[rows, None] for name, each in data.items()} | {x.name: angles})
            bend = np.abs(np.diff(logs, 2, append=logs[:, :2])).max(1)
            top = logs.max(1, keepdims=True)
            terms = np.exp(logs - top)[..., None] * values
            totals, gaps = terms.sum(1), np.abs(terms[:, ::2].sum(1) - terms[:, 1::2].sum(1))
            is_settled = (bend <= 1) & (gaps <= tolerance * np.abs(terms).sum(1)).all(1)
            means = totals / totals[:, :1]
            means[:, 0] = top[:, 0] + np.log(totals[:, 0] * circle.period / size)
            found[rows[is_settled]] = means[is_settled]
            doublings = np.ceil(np.log2(np.nan_to_num(bend, nan=np.inf)) / 2).clip(1, DOUBLINGS).astype(int)
            nodes[rows[~is_settled]] = size << doublings[~is_settled]
    return found
