"""Adaptive Gauss-Lobatto quadrature: the one loop that splits panels until an integral or a sum is resolved.

A panel's error is taken from the last Chebyshev coefficients of the polynomial through its nodes. That is the error of
the polynomial, so its integral, which is exact to twice the degree, is far better. In each round every panel is split
whose error is above its share of what is allowed, unless rounding explains it. On the integers the nodes are whole
numbers and the weights are Euler-Maclaurin's.

Everything is batched. A panel lies in a segment, and a segment belongs to a problem. An integrand has several
components, and each panel's sums have a scale of their own, so a total of exp(-1e6) is as accurate as one of 1.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from estcli.numerics.grouped import group_max, join, take
from estcli.numerics.lobatto import Lobatto
from estcli.numerics.precision import EPSILON, HUGE, SLACK
from estcli.univariate.spacing import between, dividing_points, is_wide, neighbours

ORDER = 24
_DENSE = 2.0**45  # beyond this distance, rounding a node to an integer moves it by less than the rule's error
_MOST_ROUNDS = 60  # halving so often goes from a segment to a double
_SLIGHT = 1e-2  # a relative error that rounding may explain; a jump or a missed peak gives more
_STALLED = 1e-7  # a relative error below this, that doesn't halve in two rounds, is the integrand's own noise

_ROUGH = (1e-7, 1e-3)  # relative errors up to which halves, and thirds, are likely to do; beyond them, quarters
_AROUND_PEAK = 12  # parts of a panel that may hide a peak: a fall between nodes goes as the square of their spacing
_FROM_ORIGIN, _CLOSE = 1e-6, 2.0**-12  # of a panel's far edge: where it starts at its origin, and where it is then cut

rule_of = cache(Lobatto)


class Panels(NamedTuple):
    """Intervals, each to be measured in its coordinate or in the logarithm of that. The last axis is over them."""

    segment: np.ndarray
    edges: np.ndarray  # [2, panel]
    is_logarithmic: np.ndarray


class Values(NamedTuple):
    """Component k of an integrand is signs[k] * exp(log_f + log_factors[k]). Each ends in the axes [node, panel]."""

    log_f: np.ndarray
    log_factors: np.ndarray | None = None
    signs: np.ndarray | None = None


class Nodes(NamedTuple):
    """[node, panel]."""

    x: np.ndarray
    log_f: np.ndarray
    mass: np.ndarray  # the first component times the weight, in units of its panel's scale


class Sums(NamedTuple):
    """What the rule gives on each panel. Those with a first axis over the components are in units of exp(log_scale)."""

    segment: np.ndarray
    edges: np.ndarray
    is_logarithmic: np.ndarray
    log_scale: np.ndarray
    total: np.ndarray
    size: np.ndarray  # the total of the absolute value
    error: np.ndarray
    noise: np.ndarray  # the relative error that splitting can't remove; NaN until it is needed
    highest: np.ndarray  # [4, panel], at the highest inner node: x, log f, the size of its slope, and the overshoot

    @property
    def panels(self) -> Panels:
        return Panels(self.segment, self.edges, self.is_logarithmic)


class Totals(NamedTuple):
    """[component, problem], in units of exp(log_scale)."""

    log_scale: np.ndarray
    total: np.ndarray
    size: np.ndarray
    error: np.ndarray


class Integrand(ABC):
    """What the loop needs to know of a batch of problems."""

    owner: np.ndarray  # the problem of each segment
    ends: np.ndarray  # [2, segment]. Panels of a lattice share their edges at half weight, and these count in full
    is_lattice: bool
    diverges: np.ndarray  # [component, problem]: these need no accuracy
    tolerance: float
    most_panels: float  # of one problem
    order = ORDER
    most_split = np.inf  # in one round. The worst go first
    free_panels = 0.0  # so many cost less than a round of the loop, and are split in twice as many parts
    has_origins = False  # whether coordinates are offsets from points that may be singular
    may_hide_peaks = False  # whether nothing but the nodes shows how high log f is between them

    @abstractmethod
    def values(self, segment: np.ndarray, x: np.ndarray) -> Values:
        """At x[node, panel]."""

    def rounding(self, segment: np.ndarray, x: np.ndarray) -> np.ndarray:
        """A bound on the error of log f."""
        return np.zeros(x.shape)

    def allowed(self, totals: Totals) -> np.ndarray:
        """The error that may remain, in the same units."""
        return self.tolerance * totals.size

    def cut(self, panels: Panels) -> Panels:
        """New panels, cut again at any breakpoints that are known inside them."""
        return panels

    def is_narrow(self, edges: np.ndarray) -> np.ndarray:
        """Whether a panel's nodes are all the points that it has."""
        a, b = edges
        is_narrow = b - a <= np.maximum(SLACK * np.abs(a), (self.order - 1) * self.is_lattice)
        return is_narrow | (a == 0) | (b == 0) if self.has_origins and not self.is_lattice else is_narrow


class Quadrature:
    """A finished integration."""

    def __init__(self, sums: Sums, totals: Totals, serial: np.ndarray, batches: list[Nodes]) -> None:
        self.sums, self.totals = sums, totals
        self.serial = serial  # each panel's number among all that were ever measured
        self._batches = batches

    @cached_property
    def nodes(self) -> Nodes:
        return take(join(self._batches), self.serial)


def refine(integrand: Integrand, panels: Panels, known: tuple[Sums, Nodes] | None = None) -> Quadrature:
    """Integrate over these panels. `known` are further ones that are already summed, such as remainders of tails."""
    sums, nodes = measure(integrand, panels)
    batches, count = [nodes], integrand.diverges.shape[1]
    if known is not None:
        sums, batches = join([sums, known[0]]), [nodes, known[1]]
    measured = len(sums.segment)
    serial, stalls, before = np.arange(measured), np.zeros(count), np.full(count, np.inf)
    for round_ in range(_MOST_ROUNDS + 1):
        owner = integrand.owner[sums.segment]
        totals, factor = add_up(integrand, sums)
        counts = np.bincount(owner, minlength=count)
        allowed = np.where(integrand.diverges, np.inf, 2 * integrand.allowed(totals) / counts)[:, owner]
        attainable = integrand.tolerance + 2 * EPSILON * np.abs(totals.log_scale[0, owner])
        excess = (sums.error - attainable * sums.size) * factor / allowed
        is_rough = excess > 1
        hides_peak = _hides_peak(integrand, sums, totals, allowed[0])
        if round_ == _MOST_ROUNDS or not (is_rough.any() or hides_peak.any()):
            break
        now = np.fmax.reduce(np.where(integrand.diverges, 0, totals.error / totals.size), 0)
        stalls, before = np.where((now > before / 2) & (now < _STALLED), stalls + 1, 0), now
        can_split = (counts < integrand.most_panels)[owner] & ~integrand.is_narrow(sums.edges)
        is_open = is_rough.any(0) & can_split & (stalls < 2)[owner]
        if round_:
            _learn_noise(integrand, sums, is_open)
        is_open &= (is_rough & ~(sums.error <= sums.noise * sums.size)).any(0)
        if np.count_nonzero(is_open) > integrand.most_split:
            worst = np.where(is_open, np.fmax.reduce(excess, 0), 0)
            is_open[np.argsort(-worst)[int(integrand.most_split) :]] = False
        is_open |= hides_peak & can_split
        if not is_open.any():
            break
        new, nodes = measure(integrand, _split(integrand, take(sums, is_open), hides_peak[is_open]))
        sums = join([take(sums, ~is_open), new])
        serial = np.append(serial[~is_open], measured + np.arange(len(new.segment)))
        measured += len(new.segment)
        batches.append(nodes)
    totals.error[:, owner[hides_peak & ~integrand.is_narrow(sums.edges)]] = np.inf
    return Quadrature(sums, totals, serial, batches)


def _hides_peak(integrand: Integrand, sums: Sums, totals: Totals, allowed: np.ndarray) -> np.ndarray:
    if not integrand.may_hide_peaks:
        return np.zeros(len(sums.segment), bool)
    overshoot, log_scale = sums.highest[3], totals.log_scale[0, integrand.owner[sums.segment]]
    return (overshoot > 1) & (sums.log_scale[0] + overshoot - log_scale > np.log(allowed))


def _learn_noise(integrand: Integrand, sums: Sums, is_open: np.ndarray) -> None:
    """The rounding of f and of the nodes, where it explains a panel that looks smooth, or swamps one that doesn't."""
    rows = (is_open & np.isnan(sums.noise)).nonzero()[0]
    if len(rows):
        x, log_f, steepness, _ = sums.highest[:, rows]
        of_f = integrand.rounding(sums.segment[rows], x)
        noise = of_f + EPSILON * np.abs(x) * steepness
        is_slight = (noise < _SLIGHT) & (sums.error[0, rows] < _SLIGHT * sums.size[0, rows])
        is_swamped = of_f > 1 + _SLIGHT * np.abs(log_f)
        sums.noise[rows] = np.where(is_slight, noise, np.where(is_swamped, np.inf, 0))


def _split(integrand: Integrand, sums: Sums, hides_peak: np.ndarray) -> Panels:
    """In more parts the rougher a panel is. One that is rough right from its origin goes over to the logarithm."""
    segment, edges, is_logarithmic = sums.panels
    roughness = np.fmax.reduce(sums.error / sums.size, 0)
    counts = np.where(hides_peak, _AROUND_PEAK, 2 + np.searchsorted(_ROUGH, roughness))
    if len(counts) < integrand.free_panels:
        counts *= 2
    if integrand.is_lattice:
        return divide(Panels(segment, edges, is_wide(edges)), counts, is_lattice=True)
    if not integrand.has_origins:
        return integrand.cut(divide(sums.panels, counts))
    near, far = np.sort(np.abs(edges), 0)
    from_origin, is_near = ~is_logarithmic & (near < _FROM_ORIGIN * far), np.abs(edges) == near
    close = np.sign(edges.sum(0)) * far * _CLOSE
    outer = Panels(segment, np.where(from_origin & is_near, close, edges), is_logarithmic | from_origin)
    inner = Panels(segment, np.where(is_near, edges, close), is_logarithmic)
    return integrand.cut(join([divide(outer, counts + from_origin), take(inner, from_origin)]))


def measure(integrand: Integrand, panels: Panels) -> tuple[Sums, Nodes]:
    """Apply the rule to each panel."""
    rule = rule_of(integrand.order)
    if integrand.is_lattice:
        panels = _fit_to_lattice(rule, panels)
    segment, edges, is_logarithmic = panels
    x = between(edges, rule.shares[:, None], is_logarithmic)
    x[-1] = edges[1]
    if integrand.is_lattice:
        x, rows = _lattice_rule(rule, panels, x, integrand.ends[:, segment])
    values = integrand.values(segment, x)
    terms, log_scale = _scaled(values, panels, x, integrand.is_lattice)
    if integrand.is_lattice:
        weights, tail = rows[0], np.einsum("jnp,knp->kjp", rows[1:], terms)
        total, size = (weights * terms).sum(1), (weights * np.abs(terms)).sum(1)
    else:
        weights, tail = rule.weights[:, None], rule.tail @ terms
        total, size = rule.weights @ terms, rule.weights @ np.abs(terms)
    error, noise = np.abs(tail).max(1), np.full(len(segment), np.nan)
    sums = Sums(*panels, log_scale, total, size, error, noise, _at_highest_node(x, values.log_f))
    return sums, Nodes(x, values.log_f, weights * terms[0])


def _scaled(values: Values, panels: Panels, x: np.ndarray, is_lattice: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each component's terms over the greatest of them, so that nothing overflows, and the log of their unit."""
    (a, b), is_logarithmic = panels.edges, panels.is_logarithmic
    top = np.fmax(values.log_f.max(0), -HUGE)
    logs, width = (values.log_f - top)[None], np.maximum(b - a, is_lattice)
    if is_logarithmic.any():
        logs = logs + np.log(np.where(is_logarithmic, x / a, 1))
        width = np.where(is_logarithmic, np.abs(np.log(b / a) * a), width)
    if values.log_factors is not None:
        logs = logs + values.log_factors
    greatest = np.fmax(logs.max(1), -HUGE)
    terms = np.exp(logs - greatest[:, None])
    if values.signs is not None:
        terms *= values.signs
    return terms, np.where(np.minimum(top, greatest) > -HUGE, top + np.log(width) + greatest, -np.inf)


def _at_highest_node(x: np.ndarray, log_f: np.ndarray) -> np.ndarray:
    """A parabola tops three even nodes by at most an eighth of their fall. A third allows for uneven spacing."""
    every, highest = np.arange(x.shape[1]), log_f.argmax(0)
    around = np.minimum(np.maximum(highest, 1), len(x) - 2) + np.array([[-1], [0], [1]])
    (before, middle, after), heights = x[around, every], log_f[around, every]
    fall = heights.max(0) - heights.min(0)
    overshoot = np.where(fall < np.inf, fall / 3, 0)
    return np.array([middle, heights[1], np.abs(heights[2] - heights[0]) / (after - before), overshoot])


def _fit_to_lattice(rule: Lobatto, panels: Panels) -> Panels:
    """Each made either short enough to list, or long enough for its nodes to be distinct integers."""
    steps = panels.edges[1] - panels.edges[0]
    is_short = steps < rule.shortest_smooth
    is_linear = is_short | (np.abs(panels.edges).min(0) < _DENSE)
    panels = panels._replace(is_logarithmic=panels.is_logarithmic & ~is_linear)
    is_middling = is_short & (steps >= rule.order)
    if not is_middling.any():
        return panels
    counts = np.ceil(steps[is_middling] / (rule.order - 2)).astype(int)
    return join([take(panels, ~is_middling), divide(take(panels, is_middling), counts, is_lattice=True)])


def _lattice_rule(rule: Lobatto, panels: Panels, x: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole nodes in place of these, and each panel's rows of weights and last coefficients."""
    _, (a, b), is_logarithmic = panels
    steps = np.maximum(b - a, 1)  # a lone point is both ends of one step
    nodes, rows = rule.on_lattices(np.where(is_logarithmic, _DENSE**2, steps))
    rows[0, [0, -1]] += ((panels.edges == ends) & (b > a)) / 2 / steps
    return np.where(is_logarithmic, np.rint(x), np.minimum(a + nodes, b)), rows


def add_up(integrand: Integrand, sums: Sums) -> tuple[Totals, np.ndarray]:
    """The totals, and what each panel's sums are multiplied by in them."""
    components, count = shape = integrand.diverges.shape
    group = np.arange(components)[:, None] * count + integrand.owner[sums.segment]
    groups = group.ravel()
    log_scale = group_max(sums.log_scale.ravel(), groups, components * count)
    log_scale[log_scale == -np.inf] = 0
    factor = np.exp(sums.log_scale - log_scale[group])
    total, size, error = (
        np.bincount(groups, (x * factor).ravel(), len(log_scale)).reshape(shape)
        for x in (sums.total, sums.size, sums.error)
    )
    rounding = EPSILON / 8 * len(sums.segment) / count * size  # of a long sum of like terms
    return Totals(log_scale.reshape(shape), total, size, error + rounding), factor


def divide(panels: Panels, counts: np.ndarray, is_lattice: bool = False) -> Panels:
    """Each panel in so many equal parts."""
    source, x = dividing_points(panels.edges, counts, panels.is_logarithmic, is_lattice)
    places = neighbours(source, x)
    source, edges = source[places[0]], x[places]
    return Panels(panels.segment[source], edges, panels.is_logarithmic[source] & is_wide(edges))


class Rule(NamedTuple):
    """Nodes and weights that resolve a positive integrand. Arrays of nodes are [panel, node]."""

    log_total: np.ndarray  # for each group
    error: np.ndarray  # of that total, relative. It is above the tolerance where the budget or rounding stopped it
    segment: np.ndarray  # for each panel: the given interval that it lies in
    edges: np.ndarray  # [2, panel]
    x: np.ndarray
    log_f: np.ndarray
    log_mass: np.ndarray  # log f plus the log of the weight
    serial: np.ndarray  # each panel's row among the rows of all the calls of log f, taken together


class _Positive(Integrand):
    may_hide_peaks = True

    def __init__(
        self,
        log_f: Callable[[np.ndarray, np.ndarray], np.ndarray],
        ends: np.ndarray,
        is_lattice: bool,
        log_floor: Callable[[np.ndarray], np.ndarray] | None,
    ) -> None:
        self.log_f, self.ends, self.is_lattice, self.log_floor = log_f, ends, is_lattice, log_floor
        width = ends[1] - ends[0]
        margin = np.minimum(SLACK / 2 * np.maximum(np.abs(ends), width), width / 4) * (not is_lattice)
        self.inside = ends + margin * np.array([[1], [-1]])

    def values(self, segment: np.ndarray, x: np.ndarray) -> Values:
        low, high = self.inside[:, segment]
        log_f = self.log_f(segment, np.minimum(np.maximum(x, low), high).T).T
        return Values(np.where(log_f < np.inf, log_f, -np.inf))

    def allowed(self, totals: Totals) -> np.ndarray:
        allowed = self.tolerance * totals.size
        if self.log_floor is None:
            return allowed
        log_floor = self.log_floor(totals.log_scale[0] + np.log(totals.size[0]))
        return np.fmax(allowed, np.exp(log_floor - totals.log_scale))


def integrate_panels(
    log_f: Callable[[np.ndarray, np.ndarray], np.ndarray],
    low: np.ndarray,
    high: np.ndarray,
    group: np.ndarray,
    count: int,
    tolerance: float,
    *,
    is_lattice: bool = False,
    order: int = ORDER,
    most_panels: float = 2000,
    log_floor: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Rule:
    """The integral of exp(log_f) over finite intervals, added up in `count` groups, each to a relative `tolerance`.

    `log_f(segment[panel], x[panel, node])` is told which interval each panel lies in, and is asked only just inside its
    ends, so it may jump there. On a lattice an interval is the integers from low to high. `log_floor` maps the groups'
    rough log totals to the log of an absolute error that is negligible in each. `most_panels` is for one group.
    """
    integrand = _Positive(log_f, np.array([low, high], float), is_lattice, log_floor)
    integrand.owner, integrand.diverges = group, np.zeros((1, count), bool)
    integrand.tolerance, integrand.order, integrand.most_panels = tolerance, order, most_panels
    found = refine(integrand, Panels(np.arange(len(low)), integrand.ends, np.zeros(len(low), bool)))
    sums, nodes, (log_scale, total, _, error) = found.sums, found.nodes, (row[0] for row in found.totals)
    log_mass = np.log(nodes.mass) + sums.log_scale[0]
    x = np.minimum(np.maximum(nodes.x, integrand.inside[0, sums.segment]), integrand.inside[1, sums.segment])
    relative = np.where(total > 0, error / total, 0)
    return Rule(
        log_scale + np.log(total), relative, sums.segment, sums.edges, x.T, nodes.log_f.T, log_mass.T, found.serial
    )
