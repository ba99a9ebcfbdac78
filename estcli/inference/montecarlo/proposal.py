"""A mixture of Student t laws that is fitted to a density by its own weighted draws (Cappé and others, 2008).

It starts with one part about each mode. While the weights stay uneven, new parts go where they are greatest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from estcli.inference.integrate.integrand.density import Integrand
from estcli.inference.integrate.mass.frames import Frames
from estcli.inference.integrate.mass.located import Located
from estcli.inference.montecarlo.draws import GROUPS

MOST_PARTS = 300
ROUNDS = 8
NEW_PARTS = 2  # in each round
MOST_SPLIT = 24  # coordinates, past which the draws of a round are too few to fit several parts
WIDE_SHARE, WIDE_DF, WIDENING = 0.1, 3.0, 1.5  # a defensive part, which keeps the weights bounded in a long tail


class Batch(NamedTuple):
    owner: np.ndarray
    u: np.ndarray
    log_weights: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()

    @property
    def efficiency(self) -> float:
        return float(np.nan_to_num(1 / np.square(self.weights).sum() / len(self.u))) if len(self.u) else 0.0


class Proposal:
    def __init__(self, integrand: Integrand, frames: Frames, shares: np.ndarray) -> None:
        self.integrand, self.frames, self.size = integrand, frames, integrand.size
        shares = shares / shares.sum()
        self.shares = 0.9 * shares + 0.1 * shares**0.25 / (shares**0.25).sum()
        self._df = 6.0 + 2 * self.size

    def draw(self, rng: np.random.Generator, count: int) -> Batch:
        part, is_wide = rng.choice(len(self.shares), count, p=self.shares), rng.random(count) < WIDE_SHARE
        df = np.where(is_wide, WIDE_DF, self._df)
        radii = np.where(is_wide, WIDENING, 1) * np.sqrt(df / rng.chisquare(df))
        u = rng.standard_normal((count, self.size)) * radii[:, None]
        for i, (centre, root) in enumerate(zip(self.frames.centre, self.frames.root, strict=True)):
            u[part == i] = centre + u[part == i] @ root.T
        owner = self.frames.owner[part]
        return Batch(owner, u, self.integrand.log_density(u, owner) - self.log_density(owner, u))

    def log_density(self, owner: np.ndarray, u: np.ndarray) -> np.ndarray:
        """Of the mixture within each draw's own case."""
        found = np.full(len(u), -np.inf)
        for rows, _, log_part in self._parts(owner, u):
            found[rows] = np.logaddexp(found[rows], log_part)
        return found

    def _parts(self, owner: np.ndarray, u: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each part: the draws in its case, where they are in its frame, and its term of the log density."""
        for i, log_share in enumerate(np.log(self.shares) - self.frames.log_volume):
            (rows,) = np.nonzero(owner == self.frames.owner[i])
            z = self.frames.only([i]).locate(0, u[rows])
            squares = np.einsum("ij,ij->i", z, z)
            narrow = math.log1p(-WIDE_SHARE) + self._log_t(squares, self._df)
            wide = math.log(WIDE_SHARE / WIDENING**self.size) + self._log_t(squares / WIDENING**2, WIDE_DF)
            yield rows, z, log_share + np.logaddexp(narrow, wide)

    def _log_t(self, squares: np.ndarray, df: float) -> np.ndarray:
        height = math.lgamma((df + self.size) / 2) - math.lgamma(df / 2) - self.size / 2 * math.log(df * math.pi)
        return height - (df + self.size) / 2 * np.log1p(squares / df)

    def fitted(self, batch: Batch, *, may_grow: bool = True) -> Proposal:
        """Each part moves to the moments of the draws that it accounts for, as far as their number supports."""
        weights, total = np.minimum(batch.weights, len(batch.u) ** -0.5), self.log_density(batch.owner, batch.u)
        frames, shares = self.frames.only(np.arange(len(self.shares))), 0.05 * self.shares
        for i, (rows, z, log_part) in enumerate(self._parts(batch.owner, batch.u)):
            own = weights[rows] * np.exp(log_part - total[rows])
            if own.sum() > 1e-9:
                shares[i] += own.sum()
                own /= own.sum()
                trust, mean = 1 / (1 + (4 + self.size**2 / 2) * own @ own), own @ z
                spread = trust * ((z - mean).T * own @ (z - mean)) + (1 - trust) * np.eye(self.size)
                frames.centre[i] += frames.root[i] @ mean / (1 + self.size * own @ own)
                frames.root[i] = frames.root[i] @ np.linalg.cholesky(spread)
        for row in np.argsort(-batch.log_weights)[: NEW_PARTS * (may_grow and self.size <= MOST_SPLIT)]:
            distances = np.linalg.norm(frames.locate(np.arange(len(shares)), batch.u[row]), axis=1)
            nearest = frames.only([np.where(frames.owner == batch.owner[row], distances, np.inf).argmin()])
            frames = frames.joined(nearest._replace(centre=(nearest.centre + 3 * batch.u[row]) / 4))
            shares = np.append(shares, 0.05)
        return Proposal(self.integrand, frames, shares)


def adapt(located: Located, rng: np.random.Generator) -> tuple[Proposal, Batch]:
    """The best proposal met, and a batch from it. Fitting stops once it no longer gains."""
    integrand, masses = located.integrand, np.exp(located.frames.log_mass - located.frames.log_mass.max())
    proposal = Proposal(integrand, located.frames.only(masses > 1e-12), masses[masses > 1e-12])
    count = GROUPS * (32 if integrand.work > 2e4 else 64)
    best = _, batch = proposal, proposal.draw(rng, count)
    for number in range(ROUNDS if batch.efficiency > 0.002 else 0):
        proposal = proposal.fitted(batch, may_grow=number > 0)
        batch, before = proposal.draw(rng, count), best[1].efficiency
        if batch.efficiency > 0.7 * before:
            best = proposal, batch
        needs_parts = batch.weights.max() > 10 / count and integrand.size <= MOST_SPLIT
        if not (needs_parts or 1.15 * before < batch.efficiency < 0.6):
            break
    return best
