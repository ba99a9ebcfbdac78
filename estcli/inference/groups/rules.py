"""Adaptive quadrature of every group at once: one lattice, moved and scaled to each group's mode.

This is the scheme of Naylor and Smith (1982), with the stretched trapezoid rule of `integrate.cubature` in the place of
Gauss-Hermite's. It takes about as many nodes for a normal shape, and far fewer for a skewed one such as a frailty's,
and each rule holds the one of twice its step. Where the integrand is smooth, halving the step squares the error
(Trefethen and Weideman, 2014). A latent count takes the same lattice with a whole step, which is exact at a step of 1.

Arrays have the axes [node, point, group, coordinate], or the last of these. A point is one value of the unknowns.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from estcli.numerics.newton import inverse_root
from estcli.numerics.precision import EPSILON

# The log of each group's integrand, at some of the points and these nodes. It is -inf where it is undefined.
LogIntegrand: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]
# The same at one node for each group, with its gradient and its Hessian.
Expansion: TypeAlias = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


class Design(NamedTuple):
    step: float  # the first, in sd
    agreement: float  # of a rule's log total with that of twice its step. Its own error is about the square of this
    depth: float  # how far below a group's peak its integrand is followed
    typical_nodes: int  # with the evaluations that find the mode
    most_nodes: int
    halvings: int = 0  # of the step, after it has settled
    is_rough: bool = False  # then mass that goes on beyond the nodes is left out, and the rule stands
    most_halved: float = np.inf  # nodes, if the step is to stop shrinking sooner than the lattice stops growing

    @property
    def finer(self) -> Design:
        """For a rule that checks this one."""
        return self._replace(
            depth=self.depth + DEEPER, most_nodes=4 * self.most_nodes, halvings=1, most_halved=2 * self.most_halved
        )

    @property
    def rough(self) -> Design:
        """For a search, which also tries absurd values of the unknowns, and finishes on the full rule."""
        coarser = self._replace(step=QUICK.step, agreement=QUICK.agreement) if self.step < QUICK.step else self
        return coarser._replace(depth=self.depth - DEEPER, most_nodes=2 * self.typical_nodes, is_rough=True)

    @property
    def accuracy(self) -> float:
        """About the mass below the floor."""
        return float(10 * np.exp(-self.depth))


# By the number of coordinates. A normal density has the error exp(-2 pi^2 / step^2), so the first rule settles it.
DESIGNS = {
    1: Design(0.5, 2e-5, 27.0, 40, 3000),
    2: Design(0.55, 2e-4, 22.0, 450, 8000),
    3: Design(0.7, 3e-3, 17.0, 3000, 25_000),
}
WHOLE = Design(1.0, 1e-10, 30.0, 60, 20_000)  # a count's range may end where it has mass, so nothing is squared
# For a posterior, which asks at thousands of points, most of them faint, and needs about seven digits.
QUICK, QUICK_WHOLE = Design(0.7, 1e-3, 19.0, 30, 5000, most_halved=600), WHOLE._replace(agreement=1e-7, depth=19.0)
MOST_COORDINATES = max(DESIGNS)
STRETCH = 6.0  # in sd: from here on the steps lengthen
FARTHEST = 1e70  # in sd: from a step in the likelihood to the end of a prior as wide as any that a test of tails tries
SHARED = 1.5  # times its typical nodes: past this, a lattice grows only for the points that need it
PRIOR_REACH, MOST_REACH = 7.0, 100.0  # in the prior's sd and in the mode's: how far other modes are looked for
DEEPER = 8.0  # the floor of a rule that checks another, so that it shows what lies below the other's
HOPELESS = 3.0  # a fall of the log likelihood, over the root of the number of groups
MOST_VALUES_HELD = 1 << 20  # by a lattice that its points share
KEY_BITS = 20
ERRATIC = 0.1  # a change from the rule of twice the step. Where one node has all the mass, it is log 2 or more

MOST_STEPS = 60  # of Newton's method
NEAR_MODE = 0.1  # the rise that a step promises. It is taken unchecked, and then ends within about 0.1 sd
FIRST_GUESSES = np.outer(3.0 ** np.arange(-1, 7), [1, -1]).ravel()  # for a group that has no density at 0
LADDER = 4.0 ** np.arange(21)  # distances from the ends of a count's range
RUNGS_TRIED = (6, 9)  # a group's ladder ends at one of these if it has begun to fall there
ZOOM = np.linspace(0, 1, 7)
RESOLVED = 1.0  # a fall of the log, from a count's best trial to the next, which shows that they lie about 1 sd apart


class Effort(NamedTuple):
    is_quick: bool = False
    is_finer: bool = False

    def design(self, coordinates: int, *, is_whole: bool) -> Design:
        design = WHOLE if is_whole else DESIGNS[coordinates]
        if self.is_quick and coordinates == 1:
            design = QUICK_WHOLE if is_whole else QUICK
        return design.finer if self.is_finer else design


class Frame(NamedTuple):
    """Each group's nodes are centre + root @ z."""

    centre: np.ndarray
    root: np.ndarray
    is_whole: bool = False  # then `root` is a power of 2, and nodes between the integers don't count

    def at(self, points: np.ndarray) -> Frame:
        return self._replace(centre=self.centre[points], root=self.root[points])

    def nodes(self, t: np.ndarray) -> np.ndarray:
        z = t if self.is_whole else STRETCH * np.sinh(t / STRETCH)
        return sum((self.root[..., i] * z[..., i, None] for i in range(z.shape[-1])), self.centre)

    def logs(self, log_f: LogIntegrand, points: np.ndarray, t: np.ndarray) -> np.ndarray:
        """The integrand for a unit of t."""
        u = self.nodes(t)
        if self.is_whole:
            logs = log_f(points, u)
            return np.where(np.floor(u[..., 0]) == u[..., 0], logs, -np.inf) if (t % 1).any() else logs
        return log_f(points, u) + np.log(np.cosh(t / STRETCH)).sum(-1)

    def log_cell(self, step: float) -> np.ndarray:
        """The volume about a node, before the stretch."""
        lengths = step * np.einsum("...ii->...i", self.root)
        return np.log(np.maximum(lengths, 1) if self.is_whole else lengths).sum(-1)


class Rule(NamedTuple):
    """For some of the points. A log total is NaN where the mass didn't end within the budget, or is only rounding."""

    points: np.ndarray
    frame: Frame
    t: np.ndarray  # [node, coordinate]
    step: float
    weights: np.ndarray  # [node, point, group]. Each group's total 1
    log_totals: np.ndarray

    def only(self, is_kept: np.ndarray) -> Rule:
        weights, log_totals = self.weights[:, is_kept], self.log_totals[is_kept]
        return Rule(self.points[is_kept], self.frame.at(is_kept), self.t, self.step, weights, log_totals)


def frame_at_modes(expansion: Expansion, shape: tuple[int, int, int]) -> Frame:
    """By Newton's method from 0, with a step length for each group. The coordinates have about the prior's scale."""
    points, u = np.arange(shape[0]), np.zeros(shape)
    value, slope, hessian = expansion(points, u)
    for guess in FIRST_GUESSES:
        if not (is_outside := value == -np.inf).any():
            break
        u[is_outside] = guess
        value, slope, hessian = expansion(points, u)
    centre, roots, lengths = np.empty(shape), np.empty(hessian.shape), np.ones(value.shape)
    for _ in range(MOST_STEPS):
        root = inverse_root(-hessian.reshape(-1, *hessian.shape[2:])).reshape(hessian.shape)
        is_concave = np.isfinite(root).all((2, 3))
        root = np.where(is_concave[..., None, None], root, np.eye(shape[2]))
        whitened = np.einsum("...ij,...i->...j", root, slope)
        gain = np.square(whitened).sum(-1) / 2
        step = np.einsum("...ij,...j->...i", root, whitened)
        is_near = is_concave & (gain < NEAR_MODE)
        centre[points], roots[points] = np.where(is_near[..., None], u + step, u), root
        is_open = ~is_near & (gain * lengths > EPSILON * (1 + np.abs(value))) & (gain < np.inf)
        (kept,) = np.nonzero(is_open.any(1))
        if not kept.size:
            break
        points, u, value, slope, hessian = points[kept], u[kept], value[kept], slope[kept], hessian[kept]
        lengths, step, gain, is_open = lengths[kept], step[kept], gain[kept], is_open[kept]
        trial = u + lengths[..., None] * step
        found = expansion(points, trial)
        rise = found[0] - value
        is_taken = is_open & (rise > 0)
        for old, new in zip((u, value, slope, hessian), (trial, *found), strict=True):
            old[is_taken] = new[is_taken]
        # Down the wall of an exponential, each step rises by more than it promised, and is far too short.
        lengths = np.where(is_taken, np.where(rise > 1.1 * gain, 2 * lengths, np.minimum(1, 4 * lengths)), lengths / 8)
    return Frame(centre, roots)


def frame_of_counts(height: LogIntegrand, low: np.ndarray, high: np.ndarray) -> Frame:
    """The best of a ladder of values, and then of ever finer ones between its neighbours.

    `height` also rises towards the values that have a density, where there is none.
    """
    points, rungs = np.arange(len(low)), np.append(0, LADDER)[:, None, None]
    anchors = [(low, 1)] if np.isfinite(low).all() else [(np.zeros(low.shape), 1), (np.zeros(low.shape), -1)]
    trials = np.sort(np.concatenate([np.clip(anchor + side * rungs, low, high) for anchor, side in anchors]), 0)
    trials = trials[: 1 + np.argmax((trials == trials[-1]).all((1, 2)))]
    has_fallen = np.zeros(low.shape, bool)
    for reach in RUNGS_TRIED if len(anchors) == 1 else ():
        if reach < len(trials):
            has_fallen |= np.diff(height(points, trials[reach - 2 : reach, ..., None]), axis=0)[0] < 0
            trials[reach:] = np.where(has_fallen, trials[reach - 1], trials[reach:])
            trials = trials[:reach] if has_fallen.all() else trials
    centre, stride = np.empty(low.shape), np.empty(low.shape)
    while points.size:
        heights = height(points, trials[..., None])
        best = heights.argmax(0)[None]
        (middle,), (top,) = np.take_along_axis(trials, best, 0), np.take_along_axis(heights, best, 0)
        below = np.where(trials < middle, trials, trials[0]).max(0)
        above = np.where(trials > middle, trials, trials[-1]).min(0)
        fall = top - np.where((trials == below) | (trials == above), heights, np.inf).min(0)
        gap = np.maximum(np.maximum(middle - below, above - middle), 1)
        centre[points], stride[points] = middle, 2 ** np.floor(np.log2(np.maximum(gap / 2, 1)))
        (kept,) = np.nonzero(((gap > 2) & ~(fall < RESOLVED) & (top > -np.inf)).any(1))
        points, trials = points[kept], np.round(below[kept] + ZOOM[:, None, None] * (above - below)[kept])
    return Frame(centre[..., None], stride[..., None, None], is_whole=True)


def settled_rules(
    log_f: LogIntegrand, rounding: LogIntegrand, frame: Frame, design: Design, *, is_concave: bool
) -> Iterator[Rule]:
    """A rule for each point: the first that agrees with that of twice its step, or the finest within the budget.

    `rounding` bounds that of a point's logs together. At absurd values of the unknowns, what is left of huge terms that
    cancel could pass for more mass than all the bulk has.
    """
    pending = [_Lattice(log_f, frame, _first_places(frame, design, is_concave), design)]
    while pending:
        lattice = pending.pop()
        if lattice.logs.size > MOST_VALUES_HELD and len(lattice.points) > 1:
            is_odd = np.arange(len(lattice.points)) % 2 == 1
            pending += [lattice.only(is_odd), lattice.only(~is_odd)]
            continue
        is_hopeless = lattice.is_hopeless
        if is_hopeless.any():
            yield lattice.only(is_hopeless).rule()[0]
            lattice = lattice.only(~is_hopeless)
        is_open = lattice.is_open.any(1)
        if is_open.any() and lattice.can_grow:
            if not is_open.all() and len(lattice.places) > SHARED * design.typical_nodes:
                pending.append(lattice.only(~is_open))
                lattice = lattice.only(is_open)
            pending.append(lattice.grown())
            continue
        rule, change = lattice.rule()
        is_settled = ~(change > design.agreement + 100 * EPSILON * np.abs(rule.log_totals)).any(1)
        if not frame.is_whole and (erratic := np.flatnonzero((change > ERRATIC).any(1))).size:
            is_noise = rounding(lattice.points[erratic], lattice.highest_nodes(erratic)) > 1
            rule.log_totals[erratic[is_noise]], is_settled[erratic[is_noise]] = np.nan, True
        is_done = (is_settled & (lattice.owed == 0)) | is_open | (not lattice.can_halve)
        if is_done.any():
            yield rule if is_done.all() else rule.only(is_done)
        if not is_done.all():
            lattice.owed = lattice.owed - is_settled
            pending.append(lattice.only(~is_done).halved())


def _first_places(frame: Frame, design: Design, is_concave: bool) -> np.ndarray:
    """A ball that holds a normal shape. For an integrand that may have several modes, it spans the prior."""
    reach, size = np.sqrt(2 * design.depth), frame.centre.shape[-1]
    if not (is_concave or frame.is_whole):
        spans = (PRIOR_REACH + np.abs(frame.centre)) / np.einsum("...ii->...i", frame.root)
        reach = max(reach, min(np.nanmax(spans, initial=0), MOST_REACH ** (1 / size)))
    radius = 1 + (reach if frame.is_whole else STRETCH * np.arcsinh(reach / STRETCH)) / design.step
    box = np.indices([2 * int(radius) + 1] * size).reshape(size, -1).T - int(radius)
    return box[np.square(box).sum(1) <= radius**2]


def drawn(rng: np.random.Generator, log_f: LogIntegrand, rule: Rule, copies: int) -> np.ndarray:
    """Exact draws for each group: nodes, by their weights, of the rule shifted by a random share of a step."""
    shift = rule.step * rng.random(rule.frame.centre.shape)
    if rule.frame.is_whole:
        shift = np.floor(shift * rule.frame.root[..., 0]) / rule.frame.root[..., 0]
    logs = rule.frame.logs(log_f, rule.points, rule.t[:, None, None] + shift)
    sums = np.cumsum(np.exp(logs - logs.max(0)), 0)
    places = [(sums < sums[-1] * rng.random(sums.shape[1:])).sum(0) for _ in range(copies)]
    return rule.frame.nodes(rule.t[places] + shift)


class _Lattice:
    """Nodes in whole numbers of steps, and the integrand there. `owed` are the halvings due once a point settles."""

    def __init__(self, log_f: LogIntegrand, frame: Frame, places: np.ndarray, design: Design) -> None:
        self.log_f, self.frame, self.design, self.step = log_f, frame, design, design.step
        self.points, self.owed = np.arange(len(frame.centre)), np.full(len(frame.centre), design.halvings)
        self.size, self._layers = places.shape[1], 2
        self._hold(places, self._evaluate(places))

    def _hold(self, places: np.ndarray, logs: np.ndarray) -> None:
        self.places, self.logs = places, logs
        self._is_live = logs > logs.max(0) - self.design.depth
        self._has_mass = self._is_live.any((1, 2))
        keys, offsets = self._keys(places), self._keys(self._along_axes(self._spacing))
        self._is_edge = ~np.isin(keys[:, None] + offsets, keys).all(1)
        self.is_open = self._is_live[self._is_edge].any(0)  # [point, group]: its mass may go on beyond the nodes

    @property
    def _spacing(self) -> int:
        """A count with a short stride has a node only at every so many places."""
        return max(1, int(1 / (self.frame.root.min() * self.step))) if self.frame.is_whole else 1

    @property
    def is_hopeless(self) -> np.ndarray:
        """In a search, whether a point lies so far below the best one that it needs no better rule.

        A count's first lattice may miss most of its mass, and so shows nothing.
        """
        if not self.design.is_rough or self.frame.is_whole or len(self.points) == 1:
            return np.zeros(len(self.points), bool)
        heights = (self.logs.max(0) + self.frame.log_cell(1)).sum(1)
        return np.asarray(heights < heights.max() - HOPELESS * np.sqrt(self.logs.shape[2]))

    @property
    def can_grow(self) -> bool:
        is_near = self.frame.is_whole or np.abs(self.places).max() * self.step < STRETCH * np.log(FARTHEST)
        return is_near and len(self.places) <= self.design.most_nodes

    @property
    def can_halve(self) -> bool:
        is_exact = self.frame.is_whole and (self.frame.root * self.step <= 1).all()
        return (
            int(self._has_mass.sum()) << self.size <= min(self.design.most_nodes, self.design.most_halved)
            and not is_exact
        )

    def highest_nodes(self, rows: np.ndarray) -> np.ndarray:
        return self.frame.at(rows).nodes(self.step * self.places[self.logs[:, rows].argmax(0)])

    def only(self, is_kept: np.ndarray) -> _Lattice:
        some = copy.copy(self)
        some.points, some.owed, some.frame = self.points[is_kept], self.owed[is_kept], self.frame.at(is_kept)
        some.logs, some._is_live, some.is_open = self.logs[:, is_kept], self._is_live[:, is_kept], self.is_open[is_kept]
        some._has_mass = some._is_live.any((1, 2))
        return some

    def grown(self) -> _Lattice:
        """Outwards from its mass. On a line, each growth goes twice as far as the last."""
        self._add(self._has_mass & self._is_edge, self._along_axes(self._layers * self._spacing))
        self._layers *= 2 if self.size == 1 else 1
        return self

    def halved(self) -> _Lattice:
        self.places, self.step, self._layers = 2 * self.places, self.step / 2, 2
        self._add(self._has_mass, np.indices([3] * self.size).reshape(self.size, -1).T - 1)
        return self

    def rule(self) -> tuple[Rule, np.ndarray]:
        """And each log total's change from the rule of twice the step."""
        kept = self._has_mass if self._has_mass.any() else slice(1)
        places, weights = self.places[kept], self.logs[kept].copy()
        peaks = weights.max(0)
        weights -= np.where(peaks > -np.inf, peaks, 0)
        np.exp(weights, out=weights)
        totals, coarse = weights.sum(0), weights[(places % 2 == 0).all(1)].sum(0)
        log_cell = self.frame.log_cell(self.step)
        change = np.abs(np.log(coarse / totals) + self.frame.log_cell(2 * self.step) - log_cell)
        if self.frame.is_whole:
            change[self.frame.root[..., 0, 0] * self.step <= 1] = 0
        weights /= totals
        log_totals = np.where(self.is_open & (not self.design.is_rough), np.nan, peaks + np.log(totals) + log_cell)
        return Rule(self.points, self.frame, places * self.step, self.step, weights, log_totals), change

    def _evaluate(self, places: np.ndarray) -> np.ndarray:
        return self.frame.logs(self.log_f, self.points, places[:, None, None] * self.step)

    def _keys(self, places: np.ndarray) -> np.ndarray:
        return places @ (1 << KEY_BITS * np.arange(self.size))

    def _along_axes(self, reach: int) -> np.ndarray:
        return (np.arange(-reach, reach + 1)[:, None, None] * np.eye(self.size, dtype=int)).reshape(-1, self.size)

    def _add(self, is_source: np.ndarray, offsets: np.ndarray) -> None:
        """The nodes at these offsets from some of the others."""
        near = (self.places[is_source, None] + offsets).reshape(-1, self.size)
        first = np.unique(self._keys(np.concatenate([self.places, near])), return_index=True)[1] - len(self.places)
        new = near[first[first >= 0]]
        self._hold(np.concatenate([self.places, new]), np.concatenate([self.logs, self._evaluate(new)]))
