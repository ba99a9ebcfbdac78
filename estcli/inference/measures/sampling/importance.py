"""Adaptive importance sampling from a mixture of Student t laws, one about each mode."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from estcli.formula.expr import Expr
from estcli.inference.measures.integrand.density import take
from estcli.inference.measures.mass.frames import Frames
from estcli.inference.measures.mass.located import Located
from estcli.inference.measures.measure import Approximation
from estcli.inference.measures.points import Points
from estcli.inference.measures.sampling.draws import GROUPS, MOST_NUMBERS, Sample, rough_sample, shortfall, tolerance
from estcli.inference.measures.scales import Scales
from estcli.method import Method
from estcli.numerics.diagnostics import pareto_k
from estcli.options import Options

MOST_PARTS = 300
ROUNDS = 6
LEAST_EFFICIENCY = 0.05
WORST_K = 0.6
MOST_EFFORT = 30  # draws for each effective one, past which chains are the quicker way
WIDE_SHARE, WIDE_DF, WIDENING = 0.1, 3.0, 1.5  # a defensive part, which keeps the weights bounded in a long tail
LEAST_WORK = 2e8  # elementwise operations: where draws are this cheap, more are taken than the tolerance needs

IMPORTANCE = Method(
    "importance sampling", "Quadrature is out of reach, and a fitted proposal passed the check on its weights."
)


class Batch(NamedTuple):
    part: np.ndarray
    u: np.ndarray
    log_weights: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()

    @property
    def efficiency(self) -> float:
        return float(np.nan_to_num(1 / np.square(self.weights).sum() / len(self.part)))


class Proposal:
    def __init__(self, located: Located, frames: Frames, shares: np.ndarray) -> None:
        self.located, self.frames, self.size = located, frames, located.integrand.size
        shares = shares / shares.sum()
        self.shares = 0.9 * shares + 0.1 * shares**0.25 / (shares**0.25).sum()
        self._df = 6.0 + 2 * self.size

    @classmethod
    def about_modes(cls, located: Located) -> Proposal:
        masses = np.exp(located.frames.log_mass - located.frames.log_mass.max())
        return cls(located, located.frames.only(masses > 1e-12), masses[masses > 1e-12])

    def draw(self, rng: np.random.Generator, count: int) -> Batch:
        part, is_wide = rng.choice(len(self.shares), count, p=self.shares), rng.random(count) < WIDE_SHARE
        df = np.where(is_wide, WIDE_DF, self._df)
        radii = np.where(is_wide, WIDENING, 1) * np.sqrt(df / rng.chisquare(df))
        u = rng.standard_normal((count, self.size)) * radii[:, None]
        for i, (centre, root) in enumerate(zip(self.frames.centre, self.frames.root, strict=True)):
            u[part == i] = centre + u[part == i] @ root.T
        owner = self.frames.owner[part]
        return Batch(
            part, u, self.located.integrand.log_density(u, take(self.located.cases, owner)) - self.log_density(owner, u)
        )

    def log_density(self, owner: np.ndarray, u: np.ndarray) -> np.ndarray:
        """Of the mixture within each draw's own case."""
        found, frames = np.empty(len(u)), self.frames
        inverses, log_shares = np.linalg.inv(frames.root), np.log(self.shares) - frames.log_volume
        for case in np.unique(owner):
            rows, (parts,) = owner == case, np.nonzero(frames.owner == case)
            own, total = u[rows].T.copy(), -np.inf
            for i in parts:
                z = inverses[i] @ (own - frames.centre[i, :, None])
                squares = np.einsum("ij,ij->j", z, z)
                narrow = math.log1p(-WIDE_SHARE) + self._log_t(squares, self._df)
                wide = math.log(WIDE_SHARE / WIDENING**self.size) + self._log_t(squares / WIDENING**2, WIDE_DF)
                total = np.logaddexp(total, log_shares[i] + np.logaddexp(narrow, wide))
            found[rows] = total
        return found

    def _log_t(self, squares: np.ndarray, df: float) -> np.ndarray:
        height = math.lgamma((df + self.size) / 2) - math.lgamma(df / 2) - self.size / 2 * math.log(df * math.pi)
        return height - (df + self.size) / 2 * np.log1p(squares / df)

    def fitted(self, batch: Batch) -> Proposal:
        """Each part moves to the moments of its own draws, as far as their effective number supports."""
        weights = np.minimum(batch.weights, len(batch.part) ** -0.5)
        centres, roots = self.frames.centre.copy(), self.frames.root.copy()
        for i in np.flatnonzero(np.bincount(batch.part, weights) > 1e-9):
            own, z = weights[batch.part == i], (batch.u[batch.part == i] - centres[i]) @ np.linalg.inv(roots[i]).T
            own = own / own.sum()
            trust, mean = 1 / (1 + (4 + self.size**2 / 2) * np.square(own).sum()), own @ z
            spread = trust * ((z - mean).T * own @ (z - mean)) + (1 - trust) * np.eye(self.size)
            centres[i] += roots[i] @ mean / (1 + self.size * np.square(own).sum())
            roots[i] = roots[i] @ np.linalg.cholesky(spread)
        shares = np.bincount(batch.part, weights, len(centres)) + 0.05 * self.shares
        return Proposal(self.located, self.frames._replace(centre=centres, root=roots), shares)


def adapt(located: Located, rng: np.random.Generator) -> tuple[Proposal, Batch]:
    """The best proposal met, and a batch from it. Fitting stops once it no longer gains."""
    proposal, count = Proposal.about_modes(located), GROUPS * (32 if located.integrand.work > 2e4 else 64)
    best = proposal, proposal.draw(rng, count)
    batch = best[1]
    for _ in range(ROUNDS if batch.efficiency > 0.002 else 0):
        proposal = proposal.fitted(batch)
        batch, before = proposal.draw(rng, count), best[1].efficiency
        if batch.efficiency > 0.7 * before:
            best = proposal, batch
        if 0.3 < batch.efficiency < 1.15 * before or batch.efficiency > 0.6 or not batch.efficiency:
            break
    return best


def sample_by_importance(
    proposal: Proposal, pilot: Batch, quantities: Sequence[Expr], options: Options, rng: np.random.Generator
) -> Sample | None:
    """None where the weights are too uneven, or their Pareto k too high, for the errors to be trusted."""
    located, integrand = proposal.located, proposal.located.integrand
    if pilot.efficiency < LEAST_EFFICIENCY:
        return None

    def as_points(batch: Batch) -> Points:
        # A draw of no weight keeps its place in its group, but moves to where nothing overflows.
        rows = np.where(batch.weights > 1e-30, np.arange(len(batch.u)), batch.log_weights.argmax())
        values = integrand.values(batch.u[rows], take(located.cases, proposal.frames.owner[batch.part[rows]]))
        return Points(integrand, values, batch.log_weights)

    reach = pilot.weights * np.square((pilot.u - pilot.weights @ pilot.u) / pilot.u.std(0)).sum(1) ** 2
    located.check_rays(pilot.u[np.argsort(reach)[-6:]])
    scales, batches = Scales(as_points(pilot), quantities, located), []
    width = scales.joined.size + (integrand.block.layout.size**2 if integrand.block else 0)
    wanted = max(0.8 / tolerance(options) ** 2 / pilot.efficiency, min(LEAST_WORK / integrand.work, 6e5 / width), 4096)
    count, doublings = 0, 0
    most = min(MOST_NUMBERS / width, max(wanted + 1, MOST_EFFORT / tolerance(options) ** 2))
    while wanted < most and doublings < 3:
        batches.append(proposal.draw(rng, GROUPS * math.ceil((wanted - count) / GROUPS)))
        batch = Batch(*map(np.concatenate, zip(*batches, strict=True)))
        points, count = as_points(batch), len(batch.u)
        if batch.efficiency < LEAST_EFFICIENCY / 2:
            return None
        if scales.lacks_a_mean:
            return rough_sample(points, scales, options)
        # Weights that are all slight can't do harm, whatever the shape of their tail.
        is_trusted = points.weights.max() < 10 / count or pareto_k(points.weights) < WORST_K
        factor = shortfall(points, scales, options) if is_trusted else np.inf
        if factor <= 1:
            return Sample(points, scales, options, IMPORTANCE, partial(_evidence, points))
        wanted, doublings = count * (1.15 * factor if is_trusted else 2), doublings + (factor > 4)
    return None


def _evidence(points: Points) -> Approximation:
    """The mean weight."""
    error = 3 * float(np.sqrt(np.square(points.weights - 1 / points.count).sum()))
    return Approximation(points.log_total - math.log(points.count), error)
