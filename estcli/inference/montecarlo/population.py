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
ROUNDS = 12
EVEN_WEIGHT = 10.0  # times the mean: weights that are all below it can do no harm, whatever the shape of their tail
HOPELESS = 0.004  # an efficiency that leaves a round about ten draws to fit to
NEGLIGIBLE = 1e-12  # the mass of a mode that gets no part, beside the heaviest's
NEW_PARTS = 4  # in each round
DIFFERENCE_STEP = 1e-3  # in a part's own sd
MOST_SPLIT = 24  # coordinates, past which the draws of a round are too few to fit several parts
FLATTENED = 0.3  # of the draws go to the parts almost evenly, so that a light one explores its neighbourhood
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
        logs = np.full((len(values["u"]), self.count), -np.inf, order="F")
        for part in range(self.count):
            rows = (values["discrete"] == self.discrete[part]).all(1) if self.discrete.size else slice(None)
            z = self.standardized(part, values["u"][rows])
            squares = np.einsum("ij,ij->i", z, z)
            narrow = math.log1p(-WIDE_SHARE) + self._log_t(squares, self._df)
            wide = math.log(WIDE_SHARE / WIDENING**self.size) + self._log_t(squares / WIDENING**2, WIDE_DF)
            logs[rows, part] = wide + np.log1p(np.exp(np.maximum(narrow - wide, -50))) - self._log_volume[part]
        return logs

    def _log_t(self, squares: np.ndarray, df: float) -> np.ndarray:
        height = math.lgamma((df + self.size) / 2) - math.lgamma(df / 2) - self.size / 2 * math.log(df * math.pi)
        return height - (df + self.size) / 2 * np.log1p(squares / df)


class Proposal:
    """Its draws' values are the coordinates, and then the discrete entries."""

    def __init__(self, density: Density, parts: StudentParts, masses: np.ndarray) -> None:
        shares = masses / masses.sum()
        flattened = shares**0.25 / (shares**0.25).sum()
        self.density, self.parts = density, parts
        self.mixture = Mixture([parts], (1 - FLATTENED) * shares + FLATTENED * flattened, defensive=0)

    def draw(self, rng: np.random.Generator, count: int) -> Draws:
        mixed = self.mixture.draw(rng, count)
        u, discrete = mixed.values["u"], mixed.values["discrete"]
        log_weights = self.density.log_density(u, discrete) - mixed.log_density
        return Draws(np.hstack([u, discrete]), log_weights, self_normalized=True)

    @property
    def can_grow(self) -> bool:
        return 0 < self.parts.size <= MOST_SPLIT

    def influence(self, draws: Draws) -> np.ndarray:
        """Each draw's share of the total weight, plus its greatest share of a coordinate's variance."""
        u, weights = draws.values[:, : self.parts.size], truncated_weights(draws)
        squares = np.square(u - weights @ u)
        return np.asarray(draws.weights / len(u) * (1 + np.nan_to_num(squares / (weights @ squares)).max(1, initial=0)))

    def misses_a_region(self, draws: Draws) -> bool:
        """Whether one draw stands for so much that a part is needed there, as in the neck of a funnel."""
        is_heavy = draws.weights > EVEN_WEIGHT
        standard_error = len(draws) ** -0.5  # of a mean, in sd: one draw should move nothing by more
        return bool(self.can_grow and is_heavy.any() and self.influence(draws)[is_heavy].max() > standard_error)

    def fitted(self, draws: Draws, *, may_grow: bool = True) -> Proposal:
        """One step of EM: each part moves to the moments of its share of the draws, as far as their number supports."""
        parts, size = self.parts, self.parts.size
        u, discrete = np.split(draws.values, [size], 1)
        truncated = truncated_weights(draws)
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
        heaviest = np.argsort(-self.influence(draws))[: NEW_PARTS if may_grow and self.can_grow else 0]
        nearest = responsibilities[heaviest].argmax(1)
        grown = StudentParts(
            np.concatenate([parts.discrete, discrete[heaviest]]),
            np.concatenate([centre, u[heaviest]]),
            np.concatenate([root, self._local_roots(u[heaviest], discrete[heaviest], root[nearest])]),
        )
        return Proposal(self.density, grown, np.append(masses, np.full(len(heaviest), 0.05)))

    def _local_roots(self, u: np.ndarray, discrete: np.ndarray, roots: np.ndarray) -> np.ndarray:
        """Roots of the inverse curvature at each point, no more than twice as wide as the given ones."""
        count, size = u.shape
        if not u.size:
            return roots
        steps = DIFFERENCE_STEP * np.swapaxes(roots, 1, 2)
        points = np.concatenate([u[:, None] + steps, u[:, None] - steps], 1).reshape(-1, size)
        slopes = self.density.slope(points, np.repeat(discrete, 2 * size, 0))[1].reshape(count, 2, size, size)
        curvature = (slopes[:, 1] - slopes[:, 0]) @ roots / (2 * DIFFERENCE_STEP)
        sizes, axes = np.linalg.eigh((curvature + np.swapaxes(curvature, 1, 2)) / 2)
        return np.asarray(roots @ axes / np.sqrt(np.clip(np.abs(sizes), 0.25, 1 / DIFFERENCE_STEP))[:, None])


def truncated_weights(draws: Draws) -> np.ndarray:
    """Cut at the root of their number (Ionides, "Truncated importance sampling", 2008), and totalling 1."""
    weights = np.minimum(draws.weights, len(draws) ** 0.5)
    return np.asarray(weights / weights.sum())


def typical_efficiency(draws: Draws) -> float:
    """That which is left once the few outlying weights have parts of their own."""
    return float(np.nan_to_num(1 / np.square(truncated_weights(draws)).sum() / len(draws)))


def adapt(density: Density, modes: Modes, rng: np.random.Generator) -> tuple[Proposal, Draws]:
    """The best proposal met, and draws from it. Fitting stops once it no longer gains."""
    masses = np.exp(modes.log_mass - modes.log_mass.max())
    kept = masses > NEGLIGIBLE
    proposal = Proposal(density, StudentParts(modes.discrete[kept], modes.centre[kept], modes.root[kept]), masses[kept])
    count = 2048 if density.work > 2e4 else 4096
    draws = proposal.draw(rng, count)
    best = proposal, draws
    # Fewer effective draws than coordinates can't even place a centre.
    least = HOPELESS if proposal.can_grow else max(HOPELESS, density.size / count)
    for number in range(ROUNDS if typical_efficiency(draws) > least else 0):
        proposal = proposal.fitted(draws, may_grow=number > 0)
        draws, before = proposal.draw(rng, count), typical_efficiency(best[1])
        efficiency = typical_efficiency(draws)
        if efficiency > 0.7 * before:
            best = proposal, draws
        if not (proposal.misses_a_region(draws) or 1.15 * before < efficiency < 0.6):
            break
    return best
