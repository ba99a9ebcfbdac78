"""Linear unknowns that each of many snapshots has anew, through a design that all share, as at an array of sensors.

In units of the noise, snapshot t leaves the residuals b[t] + s[t] A, where A depends on the other unknowns. The best
s[t] is -b[t] A' (A A')^-1, and given the others its covariance is (A A')^-1. So one small inverse serves any number of
snapshots (Golub and LeVeque, 1979, "Extensions and uses of the variable projection algorithm").
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from estcli.distributions.catalogue import make_family
from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.arithmetic import log, sqrt, square
from estcli.graph.arrays import concatenate, flatten, rearrange
from estcli.graph.derivatives import directional
from estcli.graph.expr import Array, Expr, constant, fresh_variable, reshape
from estcli.graph.matrices import cholesky, diagonal, inv, matmul, transpose
from estcli.graph.program import Program
from estcli.graph.special.normal import LOG_ROOT_TAU
from estcli.graph.structure import degree, substitute, substitute_once
from estcli.graph.sums import total
from estcli.inference.gaussian.least_squares import lengths_of
from estcli.inference.gaussian.recognize import NormalFactor, linear_unknowns, whitened
from estcli.inference.target import Factor, Target, Variable, factor_of
from estcli.inference.transforms import Layout
from estcli.numerics.householder import triangular_factor

SAME_DESIGN = 1e-12  # relative to its largest entry


class Snapshots:
    """`best` has each amplitude as a formula of the other unknowns, and `profile` is the target with those in place.

    `places` is [snapshot, amplitude] in `layout`, and `rows` is [snapshot, reading] in the noises' residuals.
    """

    def __init__(
        self, target: Target, layout: Layout, places: np.ndarray, noises: Sequence[NormalFactor], rows: np.ndarray
    ) -> None:
        self.layout, self.places, self._rows = layout, places, rows
        (first, *others), width = noises, places.shape[1]
        # An sd that every reading shares doesn't move the fit.
        is_shared = not others and first.law.sd is not None and first.law.sd.size == 1
        self._sd = reshape(first.law.sd, ()) if is_shared and first.law.sd is not None else constant(1)
        laws = [noise.law._replace(sd=None) if is_shared else noise.law for noise in noises]
        self._residuals = concatenate(
            [whitened(noise.residual, law, noise.factor.counts) for noise, law in zip(noises, laws, strict=True)]
        )
        # Snapshot i moves its amplitude i, so one derivative gives the whole design.
        self._design = rearrange(self._change(np.eye(*places.shape)), lambda x: x[rows[:width]])
        self._inverse = inv(matmul(self._design, transpose(self._design)))
        offsets = rearrange(substitute(self._residuals, layout.split(np.zeros(layout.size))), lambda x: x[rows])
        self._gain = -matmul(transpose(self._design), self._inverse)
        self.best = self._by_name(flatten(matmul(offsets, self._gain)), np.argsort(places, axis=None))
        is_long = len(rows) > rows.shape[1] and rows.size == self._residuals.size and first.factor.counts is None
        if is_shared and is_long and offsets.is_constant:
            factors = (self._compressed(offsets.value) if x is first.factor else x for x in target.factors)
            target = replace(target, factors=tuple(factors))
        self.profile = self._with_best(target)

    @property
    def covariance(self) -> Expr:
        """Of one snapshot's amplitudes, given the other unknowns."""
        return square(self._sd) * self._inverse

    @property
    def marginal(self) -> Target:
        """The target with the amplitudes integrated out."""
        log_root = total(log(diagonal(cholesky(self._inverse)))) + self.places.shape[1] * (log(self._sd) + LOG_ROOT_TAU)
        return replace(self.profile, factors=(*self.profile.factors, Factor(len(self.places) * log_root)))

    @property
    def sds(self) -> dict[str, Expr]:
        """Of each amplitude, given the other unknowns."""
        sds = self._sd * sqrt(diagonal(self._inverse))
        return self._by_name(sds, np.argsort(self.places, axis=None) % self.places.shape[1])

    def root(self, point: Mapping[str, Array]) -> np.ndarray:
        """R with R R' the covariance of one snapshot's amplitudes, given the other unknowns."""
        design, sd = Program(self._design, self._sd)(point)
        return np.asarray(np.asarray(sd)[..., None, None] * np.linalg.inv(triangular_factor(design.mT)))

    def condition(self, points: Mapping[str, Array]) -> np.ndarray:
        """The design's condition number, with each amplitude in its own units."""
        (design,) = Program(self._design)(points)
        return np.asarray(np.linalg.cond(np.nan_to_num(design / lengths_of(design)[..., None])))

    def is_shared(self, points: Mapping[str, Array]) -> bool:
        """Whether all the snapshots do have one design. A random direction at some random points shows that."""
        direction = np.random.default_rng(0).uniform(1, 2, (1, self.places.shape[1]))
        changes = Program(self._change(direction))(points)[0][..., self._rows]
        gaps, sizes = np.ptp(changes, axis=-2).max(-1), np.abs(changes).max((-2, -1))
        return bool(np.isfinite(gaps).any() and not (gaps > SAME_DESIGN * sizes).any())

    def _change(self, direction: np.ndarray) -> Expr:
        """Of the residuals, as the amplitudes move by direction[snapshot, amplitude]."""
        flat = np.empty(self.layout.size)
        flat[self.places] = direction
        change = directional(
            self._residuals, self.layout.symbols, list(map(constant, self.layout.split(flat).values()))
        )
        return substitute(change, self.layout.split(0 * flat))

    def _compressed(self, offsets: np.ndarray) -> Factor:
        """The fit sees the data only in b' b. So the rows of its root can stand for the snapshots, each for several."""
        share = len(offsets) / offsets.shape[1]
        fewer = constant(triangular_factor(offsets) / np.sqrt(share))
        law = make_family("normal", [-matmul(matmul(fewer, self._gain), self._design)], {"sd": self._sd})
        return factor_of(Variable(fresh_variable(fewer.shape), law), fewer, np.full(fewer.shape, share))

    def _by_name(self, values: Expr, sources: np.ndarray) -> dict[str, Expr]:
        return {name: rearrange(values, itemgetter(own)) for name, own in self.layout.split(sources).items()}

    def _with_best(self, target: Target) -> Target:
        done: dict[Expr, Expr] = {}

        def put(f: Expr) -> Expr:
            return substitute_once(f, self.best, done)

        def factor_with_best(factor: Factor) -> Factor:
            law = factor.distribution and factor.distribution.rebuilt(put)
            value = None if factor.value is None else put(factor.value)
            prior_of = None if factor.prior_of in self.best else factor.prior_of
            return Factor(put(factor.log_value), law, value, factor.counts, prior_of)

        factors = [x for x in target.factors if not (x.log_value.equals(0) and x.prior_of in self.best)]
        return Target(
            tuple(x for x in target.unknowns if x.name not in self.best),
            tuple(map(factor_with_best, factors)),
            {name: x for name, x in target.start.items() if name not in self.best},
        )


def snapshots_in(target: Target) -> Iterator[Snapshots]:
    """For each axis of the longest linear unknown that parts the readings. `is_shared` must still be asked."""
    linear, noises = linear_unknowns(target, lambda _: True)
    names = [x.name for x in target.unknowns]
    if not linear or all(degree(noise.residual, names) <= 1 for noise in noises):
        return
    if not any(x.shape and x.name in noise.residual.names for x in linear for noise in noises):
        return
    longest = max((x.symbol for x in linear), key=lambda x: x.size)
    noises = [noise for noise in noises if any(x.name in noise.residual.names for x in linear if x.shape)]
    for axis, count in enumerate(longest.shape):
        if not 1 < longest.size <= count**2:
            continue
        # Each reading's snapshot. A list of amplitudes belongs if, along some axis, it parts its readings likewise.
        residuals = concatenate([noise.whitened for noise in noises])
        owners = entries_used(residuals, longest, np.indices(longest.shape)[axis].ravel())
        if owners is None:
            continue
        numbers = {longest.name: np.indices(longest.shape)[axis]}
        for x in (x.symbol for x in linear if x.symbol is not longest):
            for own in (own for own, length in zip(np.indices(x.shape), x.shape, strict=True) if length == count):
                used = entries_used(residuals, x, own.ravel())
                if used is not None and np.all((used == owners) | (np.minimum(used, owners) < 0)):
                    numbers[x.name], owners = own, np.maximum(used, owners)
                    break
        layout = Layout([x.symbol for x in linear if x.name in numbers])
        places, rows = (_by_snapshot(x, count) for x in (layout.pack(numbers).astype(int), owners))
        if places is None or rows is None:
            continue
        if len(layout.symbols) < len(names) and places.shape[1] <= count and places.shape[1] < rows.shape[1]:
            yield Snapshots(target, layout, places, noises, rows)


def _by_snapshot(owners: np.ndarray, count: int) -> np.ndarray | None:
    """[snapshot, the places that it owns], if each owns as many. -1 is no owner."""
    sizes = np.bincount(owners[owners >= 0], minlength=count)
    if sizes.min() < max(sizes.max(), 1):
        return None
    return np.argsort(owners, kind="stable")[-sizes.sum() :].reshape(count, -1)
