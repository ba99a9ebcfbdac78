"""A product of Fejér rules over the whole space, for a density with many modes that overlap, such as a weak tone's.

Each coordinate is centre + scale logit(s), with s = sin^2(angle / 2) at even steps of the angle from 0 to pi. Between
two ends s is the unknown's share of its range, so no points are spent on the long tails that a logit gives it.
"""

from __future__ import annotations

import numpy as np

from estcli.graph.expr import Expr
from estcli.inference.integrate.cubature.level_sets import GridPoints, Lines
from estcli.inference.integrate.cubature.refinement import Refinement
from estcli.inference.integrate.integrand.density import Integrand, case_count
from estcli.inference.integrate.mass.located import Located
from estcli.inference.integrate.points import Points
from estcli.method import Method

FEW_MODES = 3  # are better served by a lattice about each
CHEAP = 1e5  # points in a first rule, up to which it is used for any periodic density
MODE_DEPTH = 20.0  # how far below the heaviest mode's the log mass of one that matters can be
DEPTH = 45.0  # and the log weight of a point
ROUGH = 0.1  # of an axis, beside the roughest
GROWTH = 1.45
POINTS, MOST_POINTS = 2e6, 2e7  # in one rule: as a rule, and where the modes are so sharp that the first needs more


class ProductRules(Refinement):
    """Each axis starts with steps that miss no mode, and those whose marginal density is roughest get more."""

    method = Method("product cubature", "At most three continuous unknowns need integrating, over many modes.")

    def __init__(self, located: Located) -> None:
        super().__init__(located)
        frames, integrand = located.frames, self.integrand
        top, modes = frames.heaviest, frames.only(frames.log_mass >= frames.log_mass.max() - MODE_DEPTH)
        self._centre = np.where(integrand.is_bounded, 0, top.centre[0])
        reach = 3 * np.linalg.norm(top.root[0], axis=1) + np.ptp(modes.centre, 0) / 4
        self._scale = np.where(integrand.is_bounded, 1, np.minimum(reach, np.where(integrand.is_log, 1, np.inf)))
        widths = modes.widths / (2 * self._scale * np.cosh((modes.centre - self._centre) / (2 * self._scale)))
        self._counts = np.maximum(np.pi / 1.5 / widths.min(0), 16)
        self.has_many_modes = len(modes.owner) > FEW_MODES
        least = POINTS if self.has_many_modes else 2 * CHEAP
        wanted = np.clip(self._counts.prod() * GROWTH ** (2 * self.size), least, MOST_POINTS)
        self._budget = min(wanted, self._most_points(0))
        may_have_more = bool(located.search.objective.phases) and self._counts.prod() < CHEAP  # than the search found
        is_suited = integrand.is_bounded.any() and case_count(integrand.cases) == 1 and not integrand.is_rough
        self._is_exhausted = not (is_suited and (self.has_many_modes or may_have_more))

    def pilot(self) -> Points | None:
        return next(self._from_coarse_to_fine(1), None)

    def _next(self) -> Points | None:
        if self._counts.prod() * (1 if self.rules else GROWTH**self.size) > self._budget:
            return None
        grid = Product(self.integrand, self._centre, self._scale, self._counts.astype(int))
        roughness = grid.roughness()
        self._counts *= np.where(roughness > ROUGH * roughness.max(), GROWTH, 1.1)
        return grid


class Product(GridPoints):
    def __init__(self, integrand: Integrand, centre: np.ndarray, scale: np.ndarray, counts: np.ndarray) -> None:
        self.centre, self.scale, self.counts = centre, scale, counts
        self.nodes = [self._coordinate(i, np.arange(1, count)) for i, count in enumerate(counts)]
        log_steps = (np.log(k * _fejer_weights(count)) for k, count in zip(scale, counts, strict=True))
        log_weights = integrand.log_density_on_grid(self.nodes) + sum(np.ix_(*log_steps))
        is_live = log_weights > log_weights.max() - DEPTH
        u = np.stack([nodes[places] for nodes, places in zip(self.nodes, np.nonzero(is_live), strict=True)], 1)
        super().__init__(integrand, u, 0, log_weights[is_live])
        self.masses = np.exp(log_weights - self.log_total)

    def _coordinate(self, axis: int, places: np.ndarray) -> np.ndarray:
        half_angle = np.pi / 2 * np.clip(places / self.counts[axis], 1e-7, 1 - 1e-7)
        return self.centre[axis] + 2 * self.scale[axis] * np.log(np.tan(half_angle))

    def _samples(self, axis: int, is_used: np.ndarray) -> np.ndarray:
        """A period of the density in this axis's angle, as an odd function, on each line of the axes that are used."""
        masses = np.moveaxis(self.masses.sum(tuple(np.flatnonzero(~is_used)), keepdims=True), axis, -1)
        inner = masses.reshape(-1, masses.shape[-1]) / _square_wave(self.counts[axis])
        return np.hstack([np.pad(inner, [(0, 0), (1, 1)]), -inner[:, ::-1]])

    def roughness(self) -> np.ndarray:
        """For each axis, the largest of the last Fourier coefficients of its marginal density."""
        spectra = [np.abs(np.fft.rfft(self._samples(i, own)[0])) for i, own in enumerate(np.eye(len(self.nodes)) > 0)]
        return np.array([own[-3 - len(own) // 10 :].max() / own.max() for own in spectra])

    def lines(self, scalar: Expr) -> Lines:
        """The axes that it doesn't use are summed over first."""
        (axis,) = self.steepest_axis(scalar, self.u[[self.weights.argmax()]], np.diag(self.scale)[None], 0)
        is_along, symbols = np.arange(len(self.nodes)) == axis, self.integrand.layout.symbols
        is_used = is_along | [u.name in scalar.names for u in symbols for _ in range(u.size)]
        across = [own if is_kept else own[:1] for own, is_kept in zip(self.nodes, is_used & ~is_along, strict=True)]
        origin = np.stack(np.meshgrid(*across, indexing="ij"), -1).reshape(-1, len(across))

        def position(lines: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, int]:
            return np.where(is_along, self._coordinate(axis, places)[..., None], origin[lines]), 0

        return Lines(self._samples(axis, is_used), self.counts[axis], position)


def _fejer_weights(count: int) -> np.ndarray:
    """Of logit(s) at the inner nodes: the trapezoid rule's, corrected to integrate a sine series from 0 to pi."""
    return _square_wave(count) * 2 * np.pi / count / np.sin(np.pi * np.arange(1, count) / count)


def _square_wave(count: int) -> np.ndarray:
    """The sine series of 1, up to this frequency, at the inner nodes."""
    j = np.arange(count)
    return -np.fft.rfft(j % 2 * 4 / np.pi / j.clip(1), 2 * count).imag[1:count]
