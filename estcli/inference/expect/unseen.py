"""What plain draws miss: values beyond the largest, remote poles, and rare outcomes on which a quantity has no value.

Each is found by conditional Monte Carlo. Most of a draw is kept, and the rest is integrated along a line, moved to a
pole, or held at the ends of its support. By Tonelli's theorem, a mean that is infinite given a random part is infinite.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.analysis.affine import linear_arguments
from estcli.graph.analysis.breakpoints import EVERY_KIND, breakpoints, singularity, vanishing_together
from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.arithmetic import log, square
from estcli.graph.arrays import broadcast, concatenate, flatten, part
from estcli.graph.budget import Exhausted, budget
from estcli.graph.expr import Expr, Singularity, constant, fresh_variable, walk
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import substitute
from estcli.inference.expect.integrand import NEGLIGIBLE, Integrand
from estcli.inference.expect.lines import Line, integrate_along
from estcli.inference.gaussian.recognize import Jacobian
from estcli.inference.montecarlo.draws import Values, draw_variables
from estcli.inference.target import Variable, ancestors_first, prior_target, support_box
from estcli.inference.transforms import Layout
from estcli.numerics.growth import Verdict, integral_growth
from estcli.numerics.precision import EPSILON

BULK = np.array([-1.0, 0, 1])  # of t, in the draws' spread
LINES = 2  # along single entries of each variable
PILOT_DRAWS = 64
MOST_POINTS, MOST_WORK = 3000, 5e8  # on one line, and on all the lines of a check
SLIGHT = 1e-7  # an excess, beside the level, that no simulation could resolve
NEWTON_STEPS, MOST_SLOPES = 12, 250_000  # to a pole, and in the Jacobian of its conditions
APPROACH = np.logspace(-2, -8, 7)  # of the distance to a pole: any nearer, rounding would blur its order
LOG_REMOTE, RADII = -230.0, 2.0 ** np.arange(-40, 340)  # a probability of 1e-100, and where a tail may fall to it
HELD_SETS, HELD_DRAWS = 8, 8  # the first entries of held sets, and also their sizes; and the draws for each set


class Unseen(NamedTuple):
    """For each column."""

    excess: np.ndarray  # E[max(|g| - level, 0)]
    undefined: np.ndarray  # the probability of no value, to its order of magnitude


def unseen_by_draws(
    variables: Sequence[Variable], integrand: Integrand, levels: np.ndarray, rng: np.random.Generator
) -> Unseen:
    """The greatest that any of the conditional means gives. `levels` are the largest sizes that were drawn."""
    drawn = draw_variables(variables, rng, PILOT_DRAWS)
    excess, undefined = _along_lines(variables, drawn, integrand, levels, rng)
    excess = np.where(_has_infinite_pole(variables, drawn, integrand), np.inf, excess)
    return Unseen(excess, np.maximum(undefined, _undefined_at_ends(variables, drawn, integrand)))


def heaviest_tails(variables: Sequence[Variable], integrand: Integrand, sizes: np.ndarray) -> np.ndarray:
    """For each column of a typical size, the greatest Pareto k that its tail can keep up. Draws may suggest more.

    A power tail reaches size p^-k with probability p. So its bound over all but a remote p of each variable bounds k.
    """
    (low, high), t = support_box(variables), fresh_variable()
    for x in (x for x in ancestors_first(variables) if not x.distribution.event_shape):
        for ends, side, log_tail in ((low, -1, x.distribution.log_cdf), (high, 1, x.distribution.log_survival)):
            if np.isinf(ends[x.name]).any():
                ((_, logs),) = Program(log_tail(side * t), over=[t]).bounds(low | {t.name: RADII}, high)
                radius = RADII[(logs.reshape(len(RADII), -1) < LOG_REMOTE).all(1)].min(initial=np.inf)
                ends[x.name] = np.where(np.isinf(ends[x.name]), side * radius, ends[x.name])
    return np.log(np.abs(integrand.bounds(low, high)).max(0) / sizes) / -LOG_REMOTE


def _leaves(variables: Sequence[Variable], integrand: Integrand) -> list[Variable]:
    """The variables that the integrand uses, and no other variable does."""
    parents = frozenset[str]().union(*(x.distribution.names for x in variables))
    return [y for y in variables if y.name in integrand.names and y.name not in parents]


def _along_lines(
    variables: Sequence[Variable], drawn: Values, integrand: Integrand, levels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The fields of `Unseen`, given all but one coordinate of a draw."""

    def columns(values: np.ndarray) -> np.ndarray:
        values = values[:, : len(levels)]
        return np.hstack([np.fmax(np.abs(values) - levels, 0), np.isnan(values)])

    def allowed(totals: np.ndarray) -> np.ndarray:
        least = np.append(SLIGHT * levels, np.full(len(levels), NEGLIGIBLE))
        return np.append(totals[0] / 100, np.maximum(totals[1:] / 10, totals[0] * least))

    found = [np.zeros(2 * len(levels))]
    with contextlib.suppress(Exhausted), budget(MOST_WORK):
        for line in _lines_through_draws(variables, drawn, integrand, rng) if wild_nodes(integrand.outer) else ():
            totals, _ = integrate_along(line, integrand, columns, allowed, SLIGHT, MOST_POINTS)
            if 0 < totals[0] < np.inf:
                found.append(np.nan_to_num(totals[1:] / totals[0], posinf=np.inf))
    return np.asarray(np.max(found, 0)).reshape(2, -1)


def _has_infinite_pole(variables: Sequence[Variable], drawn: Values, integrand: Integrand) -> np.ndarray:
    """Whether each column's mean diverges where k > 1 conditions hold at once, which no line through a draw meets.

    Gauss-Newton steps lead there from the middle of the draws. At a distance t, the mass for each unit of log t is t^k.
    """
    is_infinite = np.zeros(integrand.layout.size, bool)
    moved = Layout([y.symbol for y in variables if not y.distribution.support.is_discrete])
    names = {x.name for x in moved.symbols}
    middle = {name: np.quantile(rows, 0.5, axis=0, method="nearest") for name, rows in drawn.items()}
    for pole in breakpoints([integrand.outer], names, {Singularity.POLE}):
        zeros = vanishing_together(pole.zero, names)
        is_entrywise = all(x.shape == pole.zero.shape for x in zeros)  # then the first entry stands for the rest
        conditions = concatenate([part(flatten(x), 0, ()) for x in zeros] if is_entrywise else zeros)
        if not (conditions.names <= drawn.keys() and 1 < conditions.size <= MOST_SLOPES / moved.size):
            continue
        jacobian, start = Jacobian(conditions, moved), moved.pack(middle)
        root, rank, change = start, 0, np.full(moved.size, np.inf)
        with contextlib.suppress(np.linalg.LinAlgError):
            for _ in range(NEWTON_STEPS):
                point = middle | moved.split(root)
                change, _, rank, _ = np.linalg.lstsq(jacobian.at(point).T, evaluate(conditions, point), EPSILON**0.5)
                root = root - change
        if rank < 2 or not np.abs(change).max() < APPROACH[-1] * np.abs(start - root).max():
            continue
        path = {name: np.broadcast_to(x, (len(APPROACH), *x.shape)) for name, x in middle.items()}
        path |= moved.split(root + APPROACH[:, None] * (start - root))
        (log_density,) = Program(prior_target(variables).log_value)(path)
        sizes = np.abs(integrand(path, log_density > -np.inf)[:, : len(is_infinite)]).T
        rounding = 8 * EPSILON * np.abs(root).max() / np.abs(start - root).max() / APPROACH
        growth = integral_growth(np.log(sizes) + log_density + rank * np.log(APPROACH), -np.log(APPROACH), rounding)
        is_infinite |= growth.verdict == Verdict.INFINITE
    if not is_infinite.any():
        return is_infinite
    return is_infinite & ~np.isfinite(np.subtract(*integrand.bounds(*support_box(variables))))


def _undefined_at_ends(variables: Sequence[Variable], drawn: Values, integrand: Integrand) -> np.ndarray:
    """The greatest P(held) P(no value | held), over sets of discrete entries that are held at their likelier ends.

    A maximum likelihood estimate fails to exist only on a face of the convex support (Barndorff-Nielsen, 1978): where
    a group's counts are all 0, or outcomes are separated. With the entries in order of their ends' probabilities, the
    likeliest such faces are runs. Those that are rarer than NEGLIGIBLE aren't tried.
    """
    leaves = [y for y in _leaves(variables, integrand) if y.distribution.support.is_discrete]
    leaves, size = [y for y in leaves if not y.distribution.event_shape], integrand.layout.size
    if not leaves or not (integrand.solved or wild_nodes(integrand.outer)):
        return np.zeros(size)
    layout, drawn = Layout([y.symbol for y in leaves]), {name: rows[:HELD_DRAWS] for name, rows in drawn.items()}
    lists = []
    for ends in zip(*((y.distribution.support.low, y.distribution.support.high) for y in leaves), strict=True):
        logs = [y.distribution.log_density(end) for y, end in zip(leaves, ends, strict=True)]
        lists += [concatenate([broadcast(x, y.shape) for x, y in zip(xs, leaves, strict=True)]) for xs in (ends, logs)]
    low, log_low, high, log_high = Program(*lists, over=[x.symbol for x in variables])(drawn)
    log_low, log_high = np.where(np.isfinite(low), log_low, -np.inf), np.where(np.isfinite(high), log_high, -np.inf)
    costs, ends = -np.fmax(log_low, log_high), np.where(log_high > log_low, high, low)
    typical = np.median(costs, 0)
    order = np.argsort(typical, kind="stable")[: np.count_nonzero(typical < -np.log(NEGLIGIBLE))]
    starts, totals = np.unique(typical[order], return_index=True)[1], np.append(0, np.cumsum(typical[order]))
    shares = np.zeros(size)
    for start in starts[np.unique(np.linspace(0, len(starts) - 1, HELD_SETS).astype(int))] if len(starts) else ():
        spent = -np.log(NEGLIGIBLE) * np.linspace(0.3, 1, HELD_SETS)  # plain draws show what is likelier
        stops = np.unique(np.searchsorted(totals, totals[start] + spent, "right") - 1)
        is_held = np.array([np.isin(np.arange(layout.size), order[start:stop]) for stop in stops])[:, None]
        values = {name: np.concatenate([rows] * len(stops)) for name, rows in drawn.items()}
        values |= layout.split(np.where(is_held, ends, layout.pack(drawn)).reshape(-1, layout.size))
        chances = np.exp(-np.where(is_held, costs, 0).sum(-1))
        is_undefined = ~np.isfinite(integrand(values, chances.ravel() > 0)[:, :size]).reshape(*chances.shape, size)
        shares = np.maximum(shares, (chances[..., None] * is_undefined).mean(1).max(0))
    return shares


def wild_nodes(g: Expr) -> list[Expr]:
    """Those that aren't continuous and piecewise polynomial. Without one, g holds nothing narrow or remote."""

    def is_tame(node: Expr) -> bool:
        is_product = node.op is square or (node.op is not None and len(node.op.linear_in) > 1)
        return is_product or linear_arguments(node, node.names) is not None or singularity(node) is Singularity.KINK

    return [node for node in walk([g]) if node.op is not None and not is_tame(node)]


def _lines_through_draws(
    variables: Sequence[Variable], drawn: Values, integrand: Integrand, rng: np.random.Generator
) -> Iterator[Line]:
    """Each has the law of t given the rest of one draw, where t shifts one entry of a variable, or all, or scales them.

    Only continuous variables that no other uses are moved.
    """
    t = fresh_variable()
    for y in _leaves(variables, integrand):
        support, size = y.distribution.support, y.symbol.size
        if support.is_discrete or support.ties_entries:
            continue
        rows = drawn[y.name].reshape(PILOT_DRAWS, size)
        spread = np.ptp(np.quantile(rows, [0.16, 0.84], axis=0), axis=0)
        shifts = [spread * (np.arange(size) == entry) for entry in _entries(y, integrand, rng)]
        for number, shift in enumerate([*shifts, spread / size**0.5, None] if size > 1 else shifts):
            point = {name: values[number] for name, values in drawn.items()}
            low, high = (np.broadcast_to(evaluate(end, point), y.shape).ravel() for end in (support.low, support.high))
            if shift is None:
                start, step, log_jacobian, edges = (
                    np.zeros(size),
                    rows[number],
                    (size - 1) * log(t),
                    1 + BULK / size**0.5 / 2,
                )
            else:
                start, step, log_jacobian, edges = rows[number], shift, constant(0), BULK
            ends = np.sort([(low - start) / step, (high - start) / step], 0)[:, step != 0]
            first, last = ends[0].max(initial=0 if shift is None else -np.inf), ends[1].min(initial=np.inf)
            values = {name: constant(value) for name, value in point.items()}
            values[y.name] = start.reshape(y.shape) + step.reshape(y.shape) * t
            log_density = (
                substitute(prior_target([y]).log_value, values)
                + log_jacobian
                - evaluate(prior_target([y]).log_value, point)
            )
            yield Line(t, values, log_density, float(first), float(last), edges.clip(first, last))


def _entries(y: Variable, integrand: Integrand, rng: np.random.Generator) -> list[int]:
    """Those that a breakpoint singles out, and then others at random."""
    singled: list[int] = []
    for found in breakpoints([integrand.outer], [y.name], EVERY_KIND):
        used = entries_used(found.zero, y.symbol) if found.zero.size < y.symbol.size else None
        singled += [] if used is None else used[used >= 0].tolist()
    count = max(LINES if not integrand.solved else 1, min(len(set(singled)), PILOT_DRAWS - 2))
    return list(dict.fromkeys([*singled, *rng.permutation(y.symbol.size)[:count].tolist()]))[:count]
