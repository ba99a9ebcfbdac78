"""A product of Fejér's second rule over the whole space, for mass that is spread through it.

It serves many modes that overlap, as a weak tone's aliases do, where those that no search found count too. It also
serves a ridge that runs from one side of a box to another, which logits bend.

Each coordinate is centre + scale logit(s), with s = sin^2(angle / 2) at even steps of the angle from 0 to pi. Between
two ends s is the unknown's share of its range, so no points are spent on the long tails that a logit gives it. A
lattice of the same reach takes up to forty times as long.
"""

from __future__ import annotations

import numpy as np

from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.inference.integrate.integrand import Integrand, take
from estcli.inference.integrate.laplace import Modes
from estcli.inference.integrate.level_sets import LevelSets, steepest_direction
from estcli.inference.integrate.points import Cdf, Points

DEPTH = 45.0  # how far below the greatest the log weight of a point that matters can be
FIRST_STEP = 1.5  # in sd of the narrowest mode, so that none is missed
NODE_WORK = 50  # elementwise operations on each node of the grid, though most of them may have no mass
LEAST_NODES = 16
GROWTH, SLOW_GROWTH = 1.45, 1.1  # of the nodes on an axis: a rough one, and any other
ROUGH = 0.1  # of an axis, beside the roughest


class Products:
    """Ever finer rules for one case. The axes whose marginal density is roughest get the most nodes."""

    def __init__(self, integrand: Integrand, modes: Modes) -> None:
        self.integrand, self.top = integrand, modes.heaviest
        self.centre = np.where(integrand.is_bounded, 0, self.top.centre[0])
        spread = 3 * np.linalg.norm(self.top.root[0], axis=1) + np.ptp(modes.centre, 0) / 4
        self.scale = np.where(integrand.is_bounded, 1, np.minimum(spread, np.where(integrand.is_log, 1, np.inf)))
        angles = modes.widths / (2 * self.scale * np.cosh((modes.centre - self.centre) / (2 * self.scale)))
        self.counts = np.maximum(np.pi / FIRST_STEP / angles.min(0), LEAST_NODES)  # of the next rule

    def finer(self) -> Product:
        rule = Product(self, self.counts.astype(int))
        roughness = rule.roughness()
        self.counts *= np.where(roughness > ROUGH * roughness.max(), GROWTH, SLOW_GROWTH)
        return rule


class Product(Points):
    def __init__(self, rules: Products, counts: np.ndarray) -> None:
        self.rules, self.counts = rules, counts
        self.nodes = [self._coordinate(i, np.arange(1, count)) for i, count in enumerate(counts)]
        log_steps = (np.log(k * _fejer_weights(count)) for k, count in zip(rules.scale, counts, strict=True))
        log_weights = _log_density_on_grid(rules.integrand, self.nodes) + sum(np.ix_(*log_steps))
        is_live = log_weights > log_weights.max() - DEPTH
        u = np.stack([nodes[places] for nodes, places in zip(self.nodes, np.nonzero(is_live), strict=True)], 1)
        super().__init__(rules.integrand, u, 0, log_weights[is_live])
        self.cost += log_weights.size * NODE_WORK
        self.masses = np.exp(log_weights - self.log_total)

    def _coordinate(self, axis: int, places: np.ndarray) -> np.ndarray:
        half_angle = np.pi / 2 * np.clip(places / self.counts[axis], 1e-7, 1 - 1e-7)
        return self.rules.centre[axis] + 2 * self.rules.scale[axis] * np.log(np.tan(half_angle))

    def _samples(self, axis: int, is_used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lines of the axes that are used, and on each a period of the density in this axis's angle, made odd."""
        masses = np.moveaxis(self.masses.sum(tuple(np.flatnonzero(~is_used)), keepdims=True), axis, -1)
        inner = masses.reshape(-1, masses.shape[-1]) / _square_wave(self.counts[axis])
        (lines,) = np.nonzero(inner.max(1) > inner.max() * np.exp(-DEPTH))  # beside a ridge, most have no mass
        return lines, np.hstack([np.pad(inner[lines], [(0, 0), (1, 1)]), -inner[lines, ::-1]])

    def roughness(self) -> np.ndarray:
        """For each axis, the largest of the last Fourier coefficients of its marginal density."""
        marginals = (self._samples(i, axis)[1][0] for i, axis in enumerate(np.eye(len(self.nodes)) > 0))
        spectra = [np.abs(np.fft.rfft(marginal)) for marginal in marginals]
        return np.array([spectrum[-3 - len(spectrum) // 10 :].max() / spectrum.max() for spectrum in spectra])

    def smooth_cdf(self, scalar: Expr) -> Cdf:
        """Along the axis on which it changes most within the density's width. Those it doesn't use are summed over."""
        integrand, pulled, top = self.integrand, self.integrand.transform.pull(scalar), self.rules.top
        along_axes = top._replace(root=np.diag(top.widths[0] * np.min(self.rules.scale / 2 / top.widths))[None])
        is_along = steepest_direction(integrand, pulled, along_axes, np.eye(integrand.size, dtype=int))[0] > 0
        is_used = is_along | [u.name in pulled.names for u in integrand.layout.symbols for _ in range(u.size)]
        across = [x if is_kept else x[:1] for x, is_kept in zip(self.nodes, is_used & ~is_along, strict=True)]
        axis, program = int(is_along.argmax()), Program(pulled)
        kept, samples = self._samples(axis, is_used)
        origin = np.stack(np.meshgrid(*across, indexing="ij"), -1).reshape(-1, len(across))[kept]

        def on_lines(lines: np.ndarray, places: np.ndarray) -> np.ndarray:
            u = np.where(is_along, self._coordinate(axis, places)[..., None], origin[lines])
            return np.broadcast_to(program(integrand.variables(u, 0))[0], u.shape[:-1])

        return LevelSets(samples, np.full(len(samples), self.counts[axis]), on_lines, integrand.size).below


def _log_density_on_grid(integrand: Integrand, nodes: list[np.ndarray]) -> np.ndarray:
    """Each coordinate has an axis of its own, so that what uses few of them is computed once. The longest is first."""
    order, variables = np.argsort([-len(x) for x in nodes]), take(integrand.cases, 0)
    axes = dict(zip(order, np.ix_(*(nodes[i] for i in order)), strict=True))
    for u in integrand.layout.symbols:
        entries = np.stack(np.broadcast_arrays(*(axes[i] for i in integrand.layout.places([u]))), -1)
        variables[u.name] = entries.reshape(entries.shape[:-1] + u.shape)
    return np.broadcast_to(integrand.log_density_of(variables), [len(nodes[i]) for i in order]).transpose(
        np.argsort(order)
    )


def _fejer_weights(count: int) -> np.ndarray:
    """Of logit(s) at the inner nodes: the trapezoid rule's, corrected to integrate a sine series from 0 to pi."""
    return _square_wave(count) * 2 * np.pi / count / np.sin(np.pi * np.arange(1, count) / count)


def _square_wave(count: int) -> np.ndarray:
    """The sine series of 1, up to this frequency, at the inner nodes."""
    j = np.arange(count)
    return -np.fft.rfft(j % 2 * 4 / np.pi / j.clip(1), 2 * count).imag[1:count]
