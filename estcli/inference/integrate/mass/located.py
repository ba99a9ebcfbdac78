"""An integrand whose mass has been found, and what is known to diverge in it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from estcli.distributions.base import Distribution
from estcli.errors import NoAnswer, NotConverged
from estcli.graph.arrays import concatenate
from estcli.graph.expr import Expr
from estcli.inference.integrate.integrand.density import Integrand
from estcli.inference.integrate.mass.cases import SHELL, diverges_in_sum
from estcli.inference.integrate.mass.frames import Frames
from estcli.inference.integrate.mass.modes import climbed, unclimbed
from estcli.inference.integrate.mass.poles import orders_at_poles
from estcli.inference.integrate.mass.scales import Scales
from estcli.inference.integrate.mass.search import Search
from estcli.inference.integrate.mass.tails import REACH, Tails, improper
from estcli.inference.integrate.points import Points, scattered
from estcli.inference.space import Layout

SHORT_REACH = 1e9  # for a spike, whose width must stay well above the spacing of doubles
BLURRED, LOST = 1e-9, 0.01  # shifts of a mode by rounding, past which it is checked, and dropped
LONGEST_RIDGE = 1e12
FAR_OUT = 15.0  # in sd of the heaviest mode: mass beyond it may lie along a direction that no ray took


class Located:
    """Making one raises NoAnswer if the total is seen to be infinite. `scales` is None until `survey` has run."""

    def __init__(self, search: Search, integrand: Integrand, frames: Frames) -> None:
        self.search, self.integrand, self.frames = search, integrand, frames
        self.scales: Scales | None = None
        self.tails: Tails | None = None
        if integrand.size:
            self._drop_runaways()
            self._check_ridge()
            self.tails = Tails(integrand, self.frames)
        if diverges_in_sum(integrand.cases, self.frames.owner, self.frames.log_mass):
            names = " and ".join(x.name for x in integrand.space.discrete)
            raise NoAnswer(
                "improper_posterior",
                f"The posterior has no finite total: its sum over {names} grows without bound."
                " A prior that falls off faster, or more data, would give it one.",
            )

    def _drop_runaways(self) -> None:
        """A climb that ran to the limit of doubles found a spike of no mass, or else mass without end.

        Rays have no room out there, so they start from moderate coordinates and pass through its end.
        """
        integrand, frames = self.integrand, self.frames
        rounding = np.where(frames.is_resolved, integrand.rounding(frames.centre, frames.owner, REACH / 1e10), np.inf)
        is_sound = rounding < BLURRED
        if is_sound.all():
            return
        far = frames.only([np.where(is_sound, -np.inf, frames.log_peak).argmax()])
        moderate = np.where(integrand.is_log, far.centre.clip(-2, 2), far.centre)
        near = unclimbed(integrand, far.owner, frames.only(is_sound).heaviest.centre if is_sound.any() else moderate)
        if near.owner.size:
            Tails(integrand, near, far.centre, REACH if far.is_resolved else SHORT_REACH)
        self.frames = frames.only(rounding < LOST) if (rounding < LOST).any() else near
        if not self.frames.owner.size:
            raise NotConverged("The posterior is narrower than doubles can resolve, or has no finite total.")

    def _check_ridge(self) -> None:
        """A ridge that only rounding brings to an end is far longer than it is wide, whatever the units."""
        top = self.frames.heaviest
        spread = np.linalg.norm(top.root[0], axis=1)
        axes, lengths, _ = np.linalg.svd(top.root[0] / spread[:, None])
        is_endless = lengths[0] > LONGEST_RIDGE * lengths[-1] and (spread > 1e4 * np.abs(top.centre)).any()
        if is_endless and not all(x.distribution.is_proper for x in self.integrand.target.unknowns):
            raise improper(self.integrand, top.owner[0], top.centre[0], top.centre[0] + axes[:, 0] * spread)

    def survey(self, points: Points, quantities: Sequence[Expr]) -> Scales:
        """From a first set of points: check the total again towards their outliers, and take the quantities' scales."""
        if self.tails and self.tails.integrand is self.integrand and self.integrand.size > 1:
            z = self.frames.heaviest.locate(0, points.u)
            if np.abs(z).max() > FAR_OUT:
                heaviest = [(points.weights * np.square(z).sum(1) ** power).argmax() for power in (1, 2, 4)]
                outliers = points.u[[*heaviest, *z.argmin(0)[:3], *z.argmax(0)[:3]]]
                self.tails = Tails(self.integrand, self.frames, outliers)
        self.scales = Scales(points, quantities, lambda quantity: self._orders(quantity, points))
        return self.scales

    def compress_tails(self) -> None:
        """Change to coordinates that a sampler can cover, if an unknown on the line has a heavy tail or prior."""
        old, tails, frames = self.integrand, self.tails, self.frames
        plain = [x for x in old.space.continuous if x.name not in old.changes and old.space.values[x.name].op is None]
        if not (tails and plain):
            return
        joined = Layout([x.symbol for x in plain])
        indices = joined.split(tails.indices(concatenate(joined.symbols)))
        if heavy := [x.name for x in plain if indices[x.name].min() < np.inf or _has_no_variance(x.distribution)]:
            new = self.integrand = old.with_compressed_tails(heavy, tails.centre, 3 * tails.spread)
            self.frames = climbed(new, frames.owner, new.coordinates(old.values(frames.centre, frames.owner)))

    @cached_property
    def peaks(self) -> Points:
        """One point for each frame."""
        return Points(self.integrand, self.frames.centre, self.frames.owner, self.frames.log_mass)

    def _orders(self, quantity: Expr, points: Points) -> np.ndarray:
        """How many of the mean and the variance exist, for each entry. Poles are sought between the points."""
        orders, frames, cases = np.full(quantity.size, 2), self.frames, self.integrand.cases
        orders = self.tails.orders(quantity) if self.tails else orders
        if SHELL in cases:
            for i, size in enumerate(np.log(np.abs(self.peaks.probes(quantity)).max(0)).T):
                lost = sum(diverges_in_sum(cases, frames.owner, frames.log_mass + k * size) for k in (1, 2))
                orders[i] = min(orders[i], 2 - lost)
        return np.minimum(orders, orders_at_poles(quantity, points, self._far_out))

    @cached_property
    def _far_out(self) -> Points:
        """A point beside the heaviest mode, clear of any symmetry, and points far beyond its mass."""
        if (tails := self.tails) is None:
            return Points(self.integrand, np.empty((1, 0)), self.frames.heaviest.owner)
        near = tails.centre + scattered(tails.size) * tails.spread / 10
        return Points(tails.integrand, np.vstack([near, tails.far_points()]), tails.owner)


def _has_no_variance(prior: Distribution) -> bool:
    return prior.is_proper and not prior.names and not np.isfinite(prior.variance().value).all()
