"""Laplace's approximation about each mode: a centre, and axes that make the density there about a standard normal.

Every rule and sampler starts from these. None of them trusts the approximation itself.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.analysis.breakpoints import is_periodic
from estcli.graph.arithmetic import where
from estcli.graph.expr import Array, Expr, fresh_variable, walk
from estcli.graph.special.logs import log_parts
from estcli.graph.structure import rewrite, substitute, variables
from estcli.inference.integrate.integrand import Integrand, Values, case_count, crossed, take
from estcli.inference.optimize.surface import Surface
from estcli.inference.transforms import Layout
from estcli.numerics.newton import MOST_STEPS, Climb, climb
from estcli.numerics.ordering import distinct
from estcli.numerics.roots import find_boundaries

FARTHEST = 1e70  # of a step, and its inverse the shortest
SCAN_WORK = 3e7  # elementwise operations spent on one look at many points
MOST_SCANNED, MOST_REFITTED = 6, 12  # coordinates
MOST_SCANNED_WORK = 2e5  # of one evaluation
LONGEST_SCAN, LONGEST_LOG_SCAN = 1e6, 30.0  # in the mode's sd, and in a coordinate that is a log
MOST_SIDE_MODES = 300
PART_CLIMBS = 96  # shared among the parts of mixtures: twice those of the global search, which they stand in for
SIDE_DEPTH = 80.0  # how far below the top a peak of a scan may be, and still matter once all coordinates are free
HEAVY_DEPTH = 20.0  # and how far, to hold a share of the mass above any rule's error
LEVEL = 1e-9  # a change of the log density that may be rounding
LONGEST_LOG_STEP = 3.0  # a longer one may leap to where the density is only rounding


class Modes(NamedTuple):
    """Each maps a standard z to the coordinates centre + root @ z, in its own case. They are sorted by case."""

    case: np.ndarray
    centre: np.ndarray  # [mode, coordinate]
    root: np.ndarray  # [mode, coordinate, axis]
    log_peak: np.ndarray

    @property
    def size(self) -> int:
        """How many modes there are."""
        return len(self.case)

    @property
    def log_volume(self) -> np.ndarray:
        return np.linalg.slogdet(self.root)[1]

    @property
    def log_mass(self) -> np.ndarray:
        return self.log_peak + self.log_volume + self.centre.shape[1] * np.log(2 * np.pi) / 2

    @property
    def is_resolved(self) -> np.ndarray:
        """Whether each axis is longer than the spacing of doubles."""
        return (np.abs(self.root) > 1e-15 * np.abs(self.centre[..., None])).any(1).all(1) & (self.log_volume > -np.inf)

    @property
    def heaviest(self) -> Modes:
        return self.only([self.log_mass.argmax()])

    @property
    def rivals(self) -> np.ndarray:
        """The rows of the heaviest mode's case."""
        return np.flatnonzero(self.case == self.heaviest.case)

    @property
    def widths(self) -> np.ndarray:
        """The sd of each coordinate, given the others."""
        return 1 / np.linalg.norm(np.linalg.inv(self.root), axis=1)

    def only(self, rows: Array) -> Modes:
        return Modes(*(field[rows] for field in self))

    def joined(self, other: Modes) -> Modes:
        return Modes(*map(np.concatenate, zip(self, other, strict=True)))

    def coordinates(self, rows: Array, z: np.ndarray) -> np.ndarray:
        """Of each z, about its own mode."""
        if self.size == 1:
            return self.centre[0] + z @ self.root[0].T
        return self.centre.take(rows, 0) + np.einsum("...ij,...j->...i", self.root.take(rows, 0), z)

    def standardized(self, rows: Array, u: np.ndarray) -> np.ndarray:
        """The inverse of `coordinates`."""
        inverse = self._replace(centre=np.zeros(self.centre.shape), root=np.linalg.inv(self.root))
        return inverse.coordinates(rows, u - self.centre[rows])

    def pairs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The pairs of rows that share a case, the earlier first, in groups that repeat no row on either side."""
        lags = range(1, np.bincount(self.case).max(initial=0))
        earlier = [np.flatnonzero(self.case[lag:] == self.case[:-lag]) for lag in lags]
        return [(rows, rows + lag) for lag, rows in zip(lags, earlier, strict=True)]

    def distinct(self) -> Modes:
        """Each case's modes, highest first, less those within one sd of a higher one."""
        modes = self.only(np.lexsort((-self.log_peak, self.case)))
        modes = modes.only(np.isfinite(modes.log_mass))
        is_kept = np.ones(modes.size, bool)
        for higher, lower in modes.pairs():
            is_kept[lower] &= np.square(modes.standardized(higher, modes.centre[lower])).sum(1) > 1
        return modes.only(is_kept)


def modes_from(integrand: Integrand, starts: Values, climbs: int, known: int = 0, limit: int = MOST_STEPS) -> Modes:
    """Climb, in each case, from the first `known` of the starts and from the best `climbs` of the others.

    The starts are values of the unknowns, shared by the cases. A case with no density at any of them gets no mode.
    """
    count = case_count(integrand.cases)
    cases = np.arange(count)
    if not integrand.size:
        u = np.empty((count, 0))
        modes = Modes(cases, u, np.empty((count, 0, 0)), integrand.log_density(u, cases))
        return modes.only(modes.log_peak > -np.inf)
    screened = max(climbs + 4, int(SCAN_WORK / integrand.work / count)) if climbs else 0
    tried = take(starts, slice(known + screened))
    u = integrand.transform.to_coordinates(tried | take(integrand.cases, cases[:, None]))
    u = np.broadcast_to(np.where(np.isfinite(u) & ~integrand.is_changed, u, 0), (count, *u.shape[-2:]))
    heights = integrand.log_density(u, cases[:, None])
    is_known = (np.arange(u.shape[1]) < known) & (heights > -np.inf)
    best = np.argsort(np.where(is_known, -np.inf, -heights), kind="stable")[:, : known + climbs]
    case, column = np.nonzero(heights[cases[:, None], best] > -np.inf)
    return climbed(integrand, case, u[case, best[case, column]], limit)


def with_modes_of_parts(integrand: Integrand, modes: Modes, starts: Values) -> Modes:
    """Add the modes of a mixture's parts. A narrow part has no slope far from its peak until it is taken alone.

    Each choice of one part from every mixture is a case of one batch of climbs.
    """
    choices: dict[Expr, int] = {}  # a variable that picks a part for each entry, and the number of parts

    def chosen_part(node: Expr) -> Expr:
        parts = log_parts(node)
        if not parts or node.names.isdisjoint(integrand.layout.slices):
            return node
        choice = fresh_variable(node.shape)
        choices[choice] = len(parts)
        return reduce(lambda rest, i: where(choice < i, rest, parts[i]), range(1, len(parts)), parts[0])

    (log_value,) = rewrite([integrand.log_value], chosen_part)
    if not choices or sum(x.size * np.log(count) for x, count in choices.items()) > np.log(MOST_SIDE_MODES):
        return modes
    counts, top = [count for x, count in choices.items() for _ in range(x.size)], modes.heaviest
    picks = Layout(list(choices)).split(np.indices(counts).reshape(len(counts), -1).T)
    alone = integrand.with_density(log_value).with_cases(crossed([take(integrand.cases, top.case), picks]))
    ends = modes_from(alone, starts, max(2, PART_CLIMBS // case_count(picks))).centre
    ends = ends[integrand.log_density(ends, top.case) > top.log_peak - SIDE_DEPTH]
    return modes.joined(climbed(integrand, top.case.repeat(len(ends)), ends)).distinct() if len(ends) else modes


def with_side_modes(integrand: Integrand, modes: Modes) -> tuple[Modes, bool]:
    """Add the peaks that the one-variable engine finds on the line along each coordinate through the heaviest mode.

    It bounds the density between its nodes, so it finds a peak however narrow. The second result is False if a line
    has more peaks that hold mass than can be listed.
    """
    if not 0 < integrand.size <= MOST_SCANNED or integrand.work > MOST_SCANNED_WORK:
        return modes, True
    if any(node.op and node.op.integrand and not node.op.bounds for node in walk([integrand.log_value])):
        return modes, True  # nothing bounds the groups' integrals
    from estcli.univariate.mass import Mass
    from estcli.univariate.span import Span

    top, t, starts, is_listed = modes.heaviest, fresh_variable(), [], True
    centre, case, layout = top.centre[0], top.case[0], integrand.layout
    fixed = {name: value for name, value in take(integrand.cases, case).items() if name in integrand.log_value.names}
    for axis, width, is_log in zip(np.eye(integrand.size), top.widths[0], integrand.is_log, strict=True):
        origins, steps = layout.split(centre), layout.split(axis * width)
        line = {name: origins[name] + steps[name] * t if steps[name].any() else origins[name] for name in origins}
        length = LONGEST_LOG_SCAN / width if is_log else LONGEST_SCAN
        along = substitute(integrand.log_value, fixed | line)
        try:
            nodes = distinct(Mass(along, Span(t, -length, length)).nodes)
        except NotConverged:
            is_listed &= not is_periodic([along], [t.name])
            continue
        u = centre + nodes[:, None] * axis * width
        heights = integrand.log_density(u, case)
        is_new = ~(np.abs(np.diff(heights, prepend=np.inf)) < LEVEL)
        nodes, u, heights = nodes[is_new], u[is_new], heights[is_new]
        is_peak = heights[1:-1] > np.maximum(heights[:-2], heights[2:]).clip(top.log_peak - SIDE_DEPTH)
        is_other = (np.abs(nodes[1:-1]) > 1) | (heights[1:-1] > top.log_peak + 0.1)
        peaks = 1 + np.flatnonzero(is_peak & is_other)
        peaks = peaks[np.argsort(-heights[peaks])]
        starts += list(u[peaks[:MOST_SIDE_MODES]])
        is_listed &= not (heights[peaks[MOST_SIDE_MODES:]] > heights.max(initial=-np.inf) - HEAVY_DEPTH).any()
    if starts:
        modes = modes.joined(climbed(integrand, top.case.repeat(len(starts)), np.array(starts))).distinct()
    return modes, is_listed


class Newton:
    """Newton's method on an integrand, from many points at once."""

    def __init__(self, integrand: Integrand) -> None:
        fixed = [x for name, x in variables(integrand.log_value).items() if name not in integrand.layout.slices]
        self._integrand, self._surface = integrand, Surface(integrand.log_value, integrand.layout, fixed)

    def __call__(
        self,
        case: np.ndarray,
        u: np.ndarray,
        tolerance: float,
        basis: np.ndarray | None = None,
        limit: int = MOST_STEPS,
    ) -> Climb:
        fixed, integrand = self._surface.fixed, self._integrand
        given = fixed.pack(take(integrand.cases, case)) if fixed.size else None
        longest = np.where(integrand.is_log, LONGEST_LOG_STEP, np.inf)
        return climb(self._surface, u, given, tolerance=tolerance, limit=limit, max_step=longest, basis=basis)


def climbed(integrand: Integrand, case: np.ndarray, u: np.ndarray, limit: int = MOST_STEPS) -> Modes:
    """The distinct modes that Newton's method reaches from these coordinates, within so many steps."""
    end = Newton(integrand)(case, u, 1e-4, limit=limit)
    root = np.where(np.isfinite(np.linalg.slogdet(end.root)[1])[:, None, None], end.root, np.eye(integrand.size))
    modes = _rescaled(integrand, Modes(case, end.x, root, integrand.log_density(end.x, case)))
    has_stalled = (end.gain > 0.01).any() or (modes.root != root).any()
    modes = modes.distinct()
    if has_stalled and integrand.is_rough and integrand.size <= MOST_REFITTED and modes.is_resolved.all():
        # The old modes stay too, since a search at every scale may leap to another.
        modes = modes.joined(unclimbed(integrand, modes.case, _swept(integrand, modes))).distinct()
        modes = _refitted(integrand, modes).distinct()
    return _triangular(modes, integrand.is_log)


def unclimbed(integrand: Integrand, case: np.ndarray, u: np.ndarray) -> Modes:
    """Centres at these very coordinates, where they have any density."""
    modes = Modes(case, u, np.tile(np.eye(integrand.size), (len(u), 1, 1)), integrand.log_density(u, case))
    return _triangular(_rescaled(integrand, modes.only(modes.log_peak > -np.inf)), integrand.is_log)


def _swept(integrand: Integrand, modes: Modes) -> np.ndarray:
    """The centres after coordinate ascent, with steps of every size, which no kink can stall."""
    u, rows = modes.centre, np.arange(modes.size)
    multiples = np.concatenate([[0], *(sign * 2.5 ** np.arange(-34, 16) for sign in (1, -1))])
    for _ in range(int(np.clip(SCAN_WORK / (u.size * len(multiples) * integrand.work), 2, 12))):
        for i, axis in enumerate(np.eye(integrand.size)):
            sizes = np.abs(u[:, i, None]) + integrand.is_log[i] + (u[:, i, None] == 0)
            trials = u[:, None] + (sizes * multiples)[..., None] * axis
            u = trials[rows, integrand.log_density(trials, modes.case[:, None]).argmax(1)]
    return u


def _refitted(integrand: Integrand, modes: Modes) -> Modes:
    """Where Newton's method stalls on a kink or a wall, move each mode to the moments of weighted draws about it."""
    rng, size, count = np.random.default_rng(0), integrand.size, 60 * integrand.size
    case, centre, root, log_peak = modes
    for _ in range(int(np.clip(3 * SCAN_WORK / (modes.size * count * (integrand.work + 100)), 8, 20))):
        standard = rng.standard_normal((count, size))
        z = 1.3 * standard
        u = centre[:, None] + z @ root.mT
        weights = _tempered(integrand.log_density(u, case[:, None]) + np.square(standard).sum(1) / 2)
        offsets = z - (weights @ z)[:, None]
        root = root @ np.linalg.cholesky(offsets.mT * weights[:, None] @ offsets + 0.05 * np.eye(size))
        mean = np.einsum("fn,fnd->fd", weights, u)
        height = integrand.log_density(mean, case)
        is_inside = height > -np.inf
        centre, log_peak = np.where(is_inside[:, None], mean, centre), np.where(is_inside, height, log_peak)
    return Modes(case, centre, root, log_peak)


def _tempered(log_weights: np.ndarray) -> np.ndarray:
    """Each row's weights, raised to the highest power 2^-k that leaves a sixth of them effective."""
    powers = 2.0 ** -np.arange(30)[:, None, None]
    weights = np.nan_to_num(np.exp(powers * (log_weights - log_weights.max(1, keepdims=True)))) + 1e-100
    weights /= weights.sum(2, keepdims=True)
    is_even = np.square(weights).sum(2) < 6 / log_weights.shape[1]
    return weights[np.where(is_even.any(0), is_even.argmax(0), -1), np.arange(len(log_weights))]


def _triangular(modes: Modes, is_log: np.ndarray) -> Modes:
    """The same modes, turned so that each axis moves only the coordinates from its own on, with the logs first.

    A location may range over many powers of ten as its scale grows, and must not drag the log of that scale along.
    """
    order = np.argsort(~is_log, kind="stable")
    lower = np.linalg.qr(modes.root[:, order].mT).R.mT
    diagonal = np.einsum("bii->bi", lower)
    diagonal[...] = np.where(diagonal == 0, 1e-16 * np.linalg.norm(lower, axis=2), diagonal)
    return modes._replace(root=lower[:, np.argsort(order)])


def _rescaled(integrand: Integrand, modes: Modes) -> Modes:
    """Curvature misleads at a kink, a wall or a flat top, so each axis is held to how far the density extends."""
    axes = modes.root.mT
    steps = 2 * np.stack([axes, -axes], 2)
    heights = integrand.log_density(modes.centre[:, None, None] + steps, modes.case[:, None, None])
    falls = modes.log_peak[:, None, None] - heights  # 2 for a normal density
    is_resolved = (np.abs(axes) > 1e-14 * np.abs(modes.centre[:, None])).any(2)
    rows, columns = np.nonzero(~((falls.min(2) < 6) & (falls.max(2) > 0.5)) & is_resolved)
    if not rows.size:
        return modes
    lengths = extents(integrand, modes.centre[rows, None], modes.case[rows, None], steps[rows, columns], 2, 0.1)
    root = modes.root.copy()
    root[rows, :, columns] *= np.where(lengths.max(1) < FARTHEST / 2, lengths.max(1), lengths.min(1))[:, None]
    return modes._replace(root=root)


def extents(
    integrand: Integrand, origin: np.ndarray, case: Array, steps: np.ndarray, fall: float, accuracy: float
) -> np.ndarray:
    """The multiple of each step at which the log density has fallen by this much, to a relative accuracy."""
    shape = steps.shape[:-1]
    floor = np.broadcast_to(integrand.log_density(origin, case) - fall, shape).ravel()
    origin, steps = (np.broadcast_to(x, steps.shape).reshape(len(floor), -1) for x in (origin, steps))
    case = np.broadcast_to(case, shape).ravel()

    def holds(multiples: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return integrand.log_density(origin[rows] + multiples[:, None] * steps[rows], case[rows]) > floor[rows]

    return farthest(holds, len(floor), accuracy).reshape(shape)


def farthest(
    holds: Callable[[np.ndarray, np.ndarray], np.ndarray], count: int, accuracy: float, sections: int = 2
) -> np.ndarray:
    """The greatest distances at which a condition holds, by bisection of their logarithms, or by more `sections`."""
    ends = np.full(count, np.log(FARTHEST))
    return np.exp(find_boundaries(lambda x, rows: holds(np.exp(x), rows), -ends, ends, accuracy, sections=sections)[0])
