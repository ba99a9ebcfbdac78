"""Population Monte Carlo: a mixture of Student t laws, fitted to a density by its own weighted draws.

Cappé, Douc, Guillin, Marin and Robert, "Adaptive importance sampling in general mixture classes" (2008). It starts with
one part about each mode. While the weights stay uneven, new parts go where they are greatest.
"""

from __future__ import annotations

import math

import numpy as np

from estcli.inference.montecarlo.density import Density, Modes
from estcli.inference.montecarlo.draws import Draws, Values
from estcli.inference.montecarlo.importance import Mixture

MOST_PARTS = 300
ROUNDS = 8
NEW_PARTS = 2  # in each round
MOST_SPLIT = 24  # coordinates, past which the draws of a round are too few to fit several parts
WIDE_SHARE, WIDE_DF, WIDENING = 0.1, 3.0, 1.5  # a defensive share of each part, which bounds weights in a long tail


class StudentParts:
    """Each part has fixed discrete entries, and coordinates centre + root @ z, where z is t or a wider t."""

    def __init__(self, discrete: np.ndarray, centre: np.ndarray, root: np.ndarray) -> None:
        self.discrete, self.centre, self.root = discrete, centre, root
        self.count, self.size = centre.shape
        self._inverse, self._log_volume = np.linalg.inv(root), np.linalg.slogdet(root)[1]
        self._df = 6.0 + 2 * self.size

    def draw(self, rng: np.random.Generator, copies: np.ndarray) -> Values:
        is_wide = rng.random(copies.sum()) < WIDE_SHARE
        df = np.where(is_wide, WIDE_DF, self._df)
        radii = np.where(is_wide, WIDENING, 1) * np.sqrt(df / rng.chisquare(df))
        z = np.split(rng.standard_normal((len(radii), self.size)) * radii[:, None], copies.cumsum()[:-1])
        u = [centre + rows @ root.T for centre, root, rows in zip(self.centre, self.root, z, strict=True)]
        return {"u": np.concatenate(u), "discrete": np.repeat(self.discrete, copies, 0)}

    def standardized(self, part: int, u: np.ndarray) -> np.ndarray:
        return (u - self.centre[part]) @ self._inverse[part].T

    def log_densities(self, values: Values) -> np.ndarray:
        logs = np.full((len(values["u"]), self.count), -np.inf)
        for part in range(self.count):
            rows = np.flatnonzero((values["discrete"] == self.discrete[part]).all(1))
            z = self.standardized(part, values["u"][rows])
            squares = np.einsum("ij,ij->i", z, z)
            narrow = math.log1p(-WIDE_SHARE) + self._log_t(squares, self._df)
            wide = math.log(WIDE_SHARE / WIDENING**self.size) + self._log_t(squares / WIDENING**2, WIDE_DF)
            logs[rows, part] = np.logaddexp(narrow, wide) - self._log_volume[part]
        return logs

    def _log_t(self, squares: np.ndarray, df: float) -> np.ndarray:
        height = math.lgamma((df + self.size) / 2) - math.lgamma(df / 2) - self.size / 2 * math.log(df * math.pi)
        return height - (df + self.size) / 2 * np.log1p(squares / df)


class Proposal:
    """Its draws' values are the coordinates, and then the discrete entries."""

    def __init__(self, density: Density, parts: StudentParts, masses: np.ndarray) -> None:
        shares = masses / masses.sum()
        flattened = shares**0.25 / (shares**0.25).sum()  # a light mode's mass is only roughly known
        self.density, self.parts = density, parts
        self.mixture = Mixture([parts], 0.9 * shares + 0.1 * flattened, defensive=0)

    def draw(self, rng: np.random.Generator, count: int) -> Draws:
        mixed = self.mixture.draw(rng, count)
        u, discrete = mixed.values["u"], mixed.values["discrete"]
        log_weights = self.density.log_density(u, discrete) - mixed.log_density
        return Draws(np.hstack([u, discrete]), log_weights, self_normalized=True)

    def fitted(self, draws: Draws, *, may_grow: bool = True) -> Proposal:
        """One step of EM: each part moves to the moments of its share of the draws, as far as their number supports."""
        parts, size = self.parts, self.parts.size
        u, discrete = np.split(draws.values, [size], 1)
        truncated = np.minimum(draws.weights / len(u), len(u) ** -0.5)  # Ionides, "Truncated importance sampling", 2008
        responsibilities = self.mixture.weigh({"u": u, "discrete": discrete}).ratios * self.mixture.shares
        centre, root, masses = parts.centre.copy(), parts.root.copy(), 0.05 * self.mixture.shares
        for part, weights in enumerate(truncated * responsibilities.T):
            if weights.sum() > 1e-9:
                masses[part] += weights.sum()
                weights, z = weights / weights.sum(), parts.standardized(part, u)
                trust, mean = 1 / (1 + (4 + size**2 / 2) * weights @ weights), weights @ z
                spread = trust * ((z - mean).T * weights @ (z - mean)) + (1 - trust) * np.eye(size)
                centre[part] += root[part] @ mean / (1 + size * weights @ weights)
                root[part] = root[part] @ np.linalg.cholesky(spread)
        heaviest = np.argsort(-draws.weights)[: NEW_PARTS if may_grow and size <= MOST_SPLIT else 0]
        nearest = responsibilities[heaviest].argmax(1)
        grown = StudentParts(
            np.concatenate([parts.discrete, discrete[heaviest]]),
            np.concatenate([centre, (centre[nearest] + 3 * u[heaviest]) / 4]),
            np.concatenate([root, root[nearest]]),
        )
        return Proposal(self.density, grown, np.append(masses, np.full(len(heaviest), 0.05)))


def adapt(density: Density, modes: Modes, rng: np.random.Generator) -> tuple[Proposal, Draws]:
    """The best proposal met, and draws from it. Fitting stops once it no longer gains."""
    masses = np.exp(modes.log_mass - modes.log_mass.max())
    kept = masses > 1e-12
    proposal = Proposal(density, StudentParts(modes.discrete[kept], modes.centre[kept], modes.root[kept]), masses[kept])
    count = 2048 if density.work > 2e4 else 4096
    draws = proposal.draw(rng, count)
    best = proposal, draws
    for number in range(ROUNDS if draws.efficiency > 0.002 else 0):
        proposal = proposal.fitted(draws, may_grow=number > 0)
        draws, before = proposal.draw(rng, count), best[1].efficiency
        if draws.efficiency > 0.7 * before:
            best = proposal, draws
        needs_parts = draws.weights.max() > 10 and density.size <= MOST_SPLIT
        if not (needs_parts or 1.15 * before < draws.efficiency < 0.6):
            break
    return best
