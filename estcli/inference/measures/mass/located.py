"""An integrand whose mass has been found, and what is known to diverge in it."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from estcli.distributions.base import Distribution
from estcli.errors import NoAnswer, NotConverged
from estcli.formula.arrays import concatenate
from estcli.formula.expr import Expr
from estcli.inference.measures.integrand.density import Integrand, Values, take
from estcli.inference.measures.mass.cases import SHELL, diverges_in_sum
from estcli.inference.measures.mass.frames import Frames
from estcli.inference.measures.mass.modes import climbed, unclimbed
from estcli.inference.measures.mass.poles import orders_at_poles
from estcli.inference.measures.mass.tails import REACH, Tails, improper
from estcli.inference.measures.points import Points, scattered
from estcli.inference.space import Layout

SHORT_REACH = 1e9  # for a spike, whose width must stay well above the spacing of doubles
LONGEST_RIDGE = 1e12
FEW_MODES = 3


class Located:
    """An integrand with its cases and their frames. Making one raises NoAnswer if the total is seen to be infinite."""

    def __init__(self, integrand: Integrand, cases: Values, frames: Frames) -> None:
        self.integrand, self.cases, self.frames = integrand, cases, frames
        self._tails: Tails | None = None
        if integrand.size:
            self._drop_runaways()
            self._check_ridge()
            self.check_rays(None)
        if diverges_in_sum(cases, self.frames.owner, self.frames.log_mass):
            names = " and ".join(x.name for x in integrand.space.discrete)
            raise NoAnswer(
                "improper_posterior",
                f"The posterior has no finite total: its sum over {names} grows without bound."
                " A prior that falls off faster, or more data, would give it one.",
            )

    def _drop_runaways(self) -> None:
        """A climb that ran to the limit of doubles found a spike of no mass, or else mass without end."""
        integrand, frames, own = self.integrand, self.frames, take(self.cases, self.frames.owner)
        rounding = integrand.rounding(frames.centre, own, REACH / 1e10)
        has_run_off = (rounding > 0.01) | ~frames.is_resolved
        top = frames.log_mass.argmax()
        if not has_run_off[top] and rounding[top] > 1e-9:
            self._check_from_inside(frames.only([top]))
        if not has_run_off.any():
            return
        far = frames.only([np.where(has_run_off, frames.log_peak, -np.inf).argmax()])
        regular = frames.only(~has_run_off)
        logs = regular.centre[regular.log_mass.argmax()] if regular.owner.size else far.centre.clip(-2, 2)
        near = unclimbed(integrand, self.cases, far.owner, np.where(integrand.is_log, logs, far.centre))
        if near.owner.size:
            Tails(integrand, self.cases, near, far.centre, REACH if far.is_resolved else SHORT_REACH).check_total()
        self.frames = regular if regular.owner.size else near
        if not self.frames.owner.size:
            raise NotConverged("The posterior is narrower than doubles can resolve, or has no finite total.")

    def _check_from_inside(self, frame: Frames) -> None:
        """So near an end of a support that rays have no room, they start from where doubles resolve it better."""
        size, case = self.integrand.size, take(self.cases, frame.owner)
        shifts = 12 * np.concatenate([np.eye(size), -np.eye(size)]) * self.integrand.is_log
        u = frame.centre + shifts[self.integrand.rounding(frame.centre + shifts, case, REACH).argmin()]
        if (inside := unclimbed(self.integrand, self.cases, frame.owner, u)).owner.size:
            Tails(self.integrand, self.cases, inside, None).check_total()

    def _check_ridge(self) -> None:
        """A ridge that only rounding brings to an end is far longer than it is wide, whatever the units."""
        top = self.frames.heaviest
        spread = np.linalg.norm(top.root[0], axis=1)
        axes, lengths, _ = np.linalg.svd(top.root[0] / spread[:, None])
        is_endless = lengths[0] > LONGEST_RIDGE * lengths[-1] and (spread > 1e4 * np.abs(top.centre)).any()
        if is_endless and not all(x.distribution.is_proper for x in self.integrand.target.unknowns):
            raise improper(
                self.integrand, take(self.cases, top.owner), top.centre[0], top.centre[0] + axes[:, 0] * spread
            )

    def check_rays(self, outliers: np.ndarray | None) -> None:
        """Check the total again, with rays through these coordinates too."""
        if self._tails is None or self._tails.integrand is self.integrand:
            self._tails = Tails(self.integrand, self.cases, self.frames, outliers)
            self._tails.check_total()

    def compress_tails(self) -> None:
        """Change to coordinates that a sampler can cover, if an unknown on the line, or its prior, has no variance."""
        old, tails = self.integrand, self._tails
        plain = [x for x in old.space.continuous if x.name not in old.changes and old.space.values[x.name].op is None]
        if not (tails and plain):
            return
        joined = Layout([x.symbol for x in plain])
        orders = joined.split(tails.orders(concatenate(joined.symbols)))
        if heavy := [x.name for x in plain if orders[x.name].min() < 2 or _has_no_variance(x.distribution)]:
            self._compress(heavy, tails.centre, 3 * tails.spread)

    def compress_ends(self) -> None:
        """Change to tanh-sinh coordinates for the unknowns between two ends, if one case has many modes.

        A lattice keeps even steps to span those modes, and would spend most of them in the long tails of the logits.
        """
        bounded, size = self.integrand.bounded, self.integrand.size
        if bounded and np.bincount(self.frames.owner).max() > FEW_MODES:
            self._compress(bounded, np.zeros(size), np.full(size, 2.0))

    def _compress(self, names: list[str], centre: np.ndarray, spread: np.ndarray) -> None:
        values = self.integrand.values(self.frames.centre, take(self.cases, self.frames.owner))
        self.integrand = self.integrand.with_compressed_tails(names, centre, spread)
        self.frames = climbed(self.integrand, self.cases, self.frames.owner, self.integrand.coordinates(values))

    def far_points(self) -> np.ndarray:
        """Coordinates at all distances along the rays, in the case of the heaviest mode."""
        assert self._tails is not None
        u, old = self._tails.far_points(), self._tails.integrand
        if old is not self.integrand:
            u = self.integrand.coordinates(old.values(u, self._tails.case))
        return u[np.isfinite(u).all(1)]

    @cached_property
    def peaks(self) -> Points:
        """One point for each frame."""
        values = self.integrand.values(self.frames.centre, take(self.cases, self.frames.owner))
        return Points(self.integrand, values, self.frames.log_mass)

    def orders(self, quantity: Expr, points: Points) -> np.ndarray:
        """How many of the mean and the variance exist, for each entry. Poles are sought between the points."""
        orders = self._tails.orders(quantity) if self._tails else np.full(quantity.size, 2)
        if SHELL in self.cases:
            for i, size in enumerate(np.log(np.abs(self.peaks.probes(quantity)).max(0)).T):
                terms = (self.frames.log_mass + k * size for k in (1, 2))
                orders[i] = min(orders[i], 2 - sum(diverges_in_sum(self.cases, self.frames.owner, t) for t in terms))
        return np.minimum(orders, orders_at_poles(quantity, [points, self._far_out]))

    def tail_indices(self, quantity: Expr) -> np.ndarray:
        return self._tails.indices(quantity) if self._tails else np.full(quantity.size, np.inf)

    @cached_property
    def _far_out(self) -> Points:
        """A point beside the heaviest mode, clear of any symmetry, and points far beyond its mass."""
        top = self.frames.heaviest
        near = top.centre + scattered(self.integrand.size) @ top.root[0].T / 10
        u = np.concatenate([near, self.far_points()]) if self._tails else near
        values = self.integrand.values(u, take(self.cases, np.repeat(top.owner, len(u))))
        return Points(self.integrand, values, np.zeros(len(u)))


def _has_no_variance(prior: Distribution) -> bool:
    return prior.is_proper and not prior.names and not np.isfinite(prior.variance().value).all()
