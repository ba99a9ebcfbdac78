"""Cutting the supports along a density's flat walls, kinks and jumps, into cells inside which it is smooth.

A wall that bounds one entry alone only narrows its range. Planes at any angle are followed by their vertical
decomposition (Chazelle and others, 1991). In each of its cells x[0] lies between two numbers, x[1] between two affine
functions of x[0], and so on, so that a cell is the image of the whole space under logs and logits, as a support is.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.distributions.catalogue import make_family
from estcli.distributions.support import LINE, Support, greater_end, lesser_end
from estcli.graph.analysis.breakpoints import JUMPS, NOT_SMOOTH, PIECEWISE, breakpoints, narrow_peaks, vanishing_factors
from estcli.graph.arithmetic import absolute, maximum, minimum, subtract, where
from estcli.graph.arrays import broadcast, flatten, order_statistic, rank_of, stack
from estcli.graph.expr import Expr, before_reshape, constant, fresh_variable, reshape, walk
from estcli.graph.structure import degree, entry, rewrite, split_guards, variables
from estcli.inference.gaussian.recognize import affine_form
from estcli.inference.integrate.events import event_margin, smooth_form
from estcli.inference.target import Target, Variable
from estcli.inference.transforms import Layout, Transform, unconstrain
from estcli.numerics.ordering import distinct, nearest_ranks

MOST_SLOPES = 4_000_000  # entries of one margin's Jacobian
MOST_PROBES = 4000  # points at which cells are sought
MOST_WALLS = 40_000  # after a variable is eliminated
MOST_BRANCHINGS = 5  # of one formula, each of which doubles its branches
MOST_RANKED = 4  # entries of a list, each of which is a branch of its greatest, least or median
MOST_ROOTS = 32  # of one curved breakpoint, each of which adds a cell
THINNEST = 1e-13  # relative: planes that are closer are one plane, rounded in two ways
PROBE_SHARES = np.sqrt([2, 7, 13]) % 1  # independent irrationals, so that no probe lies on a plane of round numbers


class Cells(NamedTuple):
    """`supports` replace the unknowns' own. Those of `layout` have the whole line there, and their cells have `ends`.

    ends[k] is the low and the high end of the entry at `order[k]`, each a constant and a slope for each earlier entry.
    A number that differs from cell to cell is a variable of `cases`.
    """

    supports: Mapping[str, Support]
    layout: Layout = Layout([])
    order: Sequence[int] = ()
    ends: Sequence[Sequence[Sequence[Expr]]] = ()
    cases: Mapping[str, np.ndarray] = {}
    quantities: Sequence[Expr] = ()  # whose flat breakpoints and bumps lie between cells too
    are_smooth: bool = False  # whether those have no others

    def transform(self, symbols: Mapping[str, Expr]) -> Transform:
        """For the symbols that stand for the unknowns of `layout`."""
        scalars = [fresh_variable() for _ in self.order]
        entries = []
        for x, ends in zip(scalars, self.ends, strict=True):
            low, high = (
                where(absolute(c[0]) < np.inf, sum(map(Expr.__mul__, c[1:], scalars), c[0]), infinity)
                for c, infinity in zip(ends, (-np.inf, np.inf), strict=True)
            )
            entries.append((x, Support(low, high)))
        flat = make_family("flat", [], {})
        inside = unconstrain([Variable(x, flat) for x in scalars], {x.name: support for x, support in entries})
        placed = [scalars[k] for k in np.argsort(self.order)]
        old = [symbols[x.name] for x in self.layout.symbols]
        values = {
            u.name: reshape(stack(placed[part]), u.shape) if u.shape else placed[part.start]
            for u, part in zip(old, self.layout.slices.values(), strict=True)
        }
        inverses = [entry(u, i) for u in old for i in range(u.size)]
        return Transform(scalars, values, [inverses[place] for place in self.order], constant(0)).then(inside)


WHOLE = Cells({})


def narrow(target: Target, unknowns: Iterable[Variable]) -> Cells:
    """Each fixed range, narrowed to the walls that bound one entry alone."""
    fixed = [x for x in unknowns if _has_fixed_range(x)]
    return _within(fixed, _ranges(target, fixed))


def _within(fixed: Sequence[Variable], ranges: Sequence[np.ndarray]) -> Cells:
    supports = {}
    for x, (low, high) in zip(fixed, ranges, strict=True):
        written = _written_range(x)
        if (low < high).all() and ((low != written[0]) | (high != written[1])).any():
            supports[x.name] = Support(constant(low.reshape(x.shape)), constant(high.reshape(x.shape)))
    return Cells(supports)


def cut(target: Target, unknowns: Sequence[Variable], most: float, quantities: Sequence[Expr] = ()) -> Cells:
    """At most so many cells, for a few unknowns. If the kinks would make more, then only the walls are followed."""
    fixed = [x for x in unknowns if _has_fixed_range(x)]
    narrowed = _within(fixed, ranges := _ranges(target, fixed))
    layout, (bare, margins) = Layout([x.symbol for x in fixed]), split_guards(target.log_value)
    if not fixed:
        return narrowed
    box = np.hstack(ranges)
    walls, curved = _planes(margins, layout)
    zeros = [point.zero for point in breakpoints([bare], layout.slices, PIECEWISE)]
    zeros += [factor for margin in curved for factor in vanishing_factors(margin, layout.slices)]
    kinks = _planes([branch for zero in zeros for branch in branches(zero)], layout)[0]
    edges, curved = _edges_of(quantities, unknowns)
    walls, kinks, edges = (planes[_crosses(planes, box)] for planes in (walls, kinks, edges))
    for planes, followed in (
        (np.vstack([kinks, edges]), quantities if len(edges) else ()),
        (kinks[:0], ()),
    ):
        uses = np.count_nonzero(np.vstack([walls, planes])[:, 1:], axis=0)
        chosen = Layout([x for x in layout.symbols if uses[layout.slices[x.name]].any()])
        if not chosen.size:
            return narrowed
        # The entry that most planes use goes innermost, where they cut without meeting.
        places = layout.places(chosen.symbols)
        order = np.argsort(uses[places], kind="stable")
        columns = np.append(0, 1 + places[order])
        sides = np.vstack([walls[:, columns], _sides(box[:, places[order]])])
        found = _decompose(sides, planes[:, columns], most)
        if found is not None and len(found):
            cases: dict[str, np.ndarray] = {}
            ends = [
                [[_by_case(c, cases) for c in end[: k + 1]] for end in pair]
                for k, pair in enumerate(np.moveaxis(found, 0, -1))
            ]
            supports = {**narrowed.supports, **dict.fromkeys(chosen.slices, LINE)}
            return Cells(supports, chosen, order.tolist(), ends, cases, followed, bool(followed) and not curved)
    return narrowed


def _edges_of(quantities: Sequence[Expr], unknowns: Sequence[Variable]) -> tuple[np.ndarray, list[Expr]]:
    """The planes on which they kink, jump or have a narrow peak, and the formulas of any curved breakpoints."""
    fixed = [x for x in unknowns if _has_fixed_range(x)]
    layout, numbers = Layout([x.symbol for x in fixed]), [x for x in quantities if event_margin(x) is None]
    zeros = [point.zero for point in breakpoints(numbers, [x.name for x in unknowns], NOT_SMOOTH)]
    events = [smooth_form(x) for x in quantities if x not in numbers]
    zeros += events + [point.zero for point in breakpoints(events, layout.slices, JUMPS)]
    edges, curved = _planes([_flattened(branch, fixed) for zero in zeros for branch in branches(zero)], layout)
    peaks = [_flattened(zero, fixed) for zero in bumps(quantities, layout.slices)]
    return np.vstack([edges, _planes(peaks, layout)[0]]), curved


def sharing_cells(quantity: Expr, others: Sequence[Expr], unknowns: Sequence[Variable]) -> list[Expr]:
    """Quantities that one set of cells serves: this one, and the others whose planes lie within those of one of them.

    The cells are then no more than that one needs alone, as for the two expected losses of an A/B test.
    """

    def planes_of(x: Expr) -> frozenset[bytes]:
        """Empty if it has a curved breakpoint."""
        planes, curved = _edges_of([x], unknowns)
        if curved or not len(planes):
            return frozenset()
        leading = planes[np.arange(len(planes)), 1 + (planes[:, 1:] != 0).argmax(1)]
        return frozenset(plane.tobytes() for plane in planes / leading[:, None] + 0.0)

    if not others or not (own := planes_of(quantity)):
        return [quantity]
    planes = {x: planes_of(x) for x in others}
    widest = max((found for found in planes.values() if found >= own), key=len, default=own)
    return [quantity, *(x for x, found in planes.items() if found and found <= widest)]


def between_data(target: Target) -> Cells:
    """Supports for the scalar unknowns that data yet to be drawn bound directly, as in uniform(low, high)."""
    unknowns, supports = {x.name: x for x in target.unknowns}, dict[str, Support]()
    for margin in split_guards(target.log_value)[1]:
        if margin.op is not subtract or len(margin.names & unknowns.keys()) != 1:
            continue
        for side, arg in enumerate(margin.args):
            data = margin.args[1 - side]
            x = unknowns.get(before_reshape(arg).name)
            if x and not x.shape and _has_fixed_range(x) and data.names and arg.names.isdisjoint(data.names):
                support = supports.get(x.name, x.distribution.support)
                if side:
                    supports[x.name] = support._replace(high=lesser_end(support.high, order_statistic(data, 0)))
                else:
                    supports[x.name] = support._replace(low=greater_end(support.low, order_statistic(data, -1)))
    return Cells(supports)


def branches(x: Expr, depth: int = MOST_BRANCHINGS) -> list[Expr]:
    """What x may be, as each of its outermost few uses of abs, min, max and median takes one of its sides."""
    last, sides = next(((node, sides) for node in walk([x])[::-1] if (sides := _sides_of(node))), (x, ()))
    if not (sides and depth):
        return [x]

    def taking(side: Expr) -> list[Expr]:
        return branches(rewrite([x], lambda node: broadcast(side, last.shape) if node is last else node)[0], depth - 1)

    return [branch for side in sides for branch in taking(side)]


def _sides_of(node: Expr) -> Sequence[Expr]:
    """The formulas among which this node chooses, if they are few."""
    if not node.names:
        return ()
    if rank_of(node) is not None and node.args[0].size <= MOST_RANKED:
        return [entry(node.args[0], i) for i in range(node.args[0].size)]
    return (node.args[0], -node.args[0]) if node.op is absolute else node.args if node.op in (minimum, maximum) else ()


def bumps(quantities: Sequence[Expr], names: Collection[str]) -> list[Expr]:
    """The formulas, affine or of one variable, at whose zeros a quantity may have a narrow peak."""
    zeros = (point.zero for point in narrow_peaks(list(map(smooth_form, quantities)), names))
    return [zero for zero in zeros if degree(zero, names) == 1 or (len(zero.names) == 1 and not zero.shape)]


def _flattened(zero: Expr, fixed: Sequence[Variable]) -> Expr:
    """A formula of one scalar unknown changes sign on planes, however curved it is. This has the same zeros."""
    x = next((x for x in fixed if zero.names == {x.name} and not x.shape), None)
    if x is None or zero.shape or degree(zero, zero.names) <= 1:
        return zero
    from estcli.univariate.signs import find_signs
    from estcli.univariate.span import Span

    signs = find_signs(zero, Span.of(x.symbol, x.distribution.support), {})
    if not signs.is_complete.all() or len(signs.low) > MOST_ROOTS:
        return zero
    return x.symbol - constant(signs.low[1:]) if len(signs.low) > 1 else constant(1)


def _walls_of(target: Target, symbols: Sequence[Expr]) -> list[np.ndarray]:
    """For each variable, [low or high, entry]: the ends that walls set to each entry on its own."""
    ends = {x.name: np.array([[-np.inf], [np.inf]]).repeat(x.size, 1) for x in symbols}
    for margin in dict.fromkeys(split_guards(target.log_value)[1]):
        if not margin.names or not margin.names <= ends.keys():
            continue
        layout = Layout(list(variables(margin).values()))
        planes = _planes([margin], layout)[0]
        planes = planes[np.count_nonzero(planes[:, 1:], axis=1) == 1]
        for name, part in layout.slices.items():
            rows, entries = np.nonzero(planes[:, 1:][:, part])
            slopes = planes[rows, 1 + part.start + entries]
            roots = -planes[rows, 0] / slopes
            np.maximum.at(ends[name][0], entries[slopes > 0], roots[slopes > 0])
            np.minimum.at(ends[name][1], entries[slopes < 0], roots[slopes < 0])
    return list(ends.values())


def _has_fixed_range(x: Variable) -> bool:
    support = x.distribution.support
    return support.low.is_constant and support.high.is_constant and not (support.is_discrete or support.ties_entries)


def _written_range(x: Variable) -> np.ndarray:
    return np.array([np.broadcast_to(end.value, x.shape).ravel() for end in x.distribution.support[:2]])


def _ranges(target: Target, fixed: Sequence[Variable]) -> list[np.ndarray]:
    pairs = zip(map(_written_range, fixed), _walls_of(target, [x.symbol for x in fixed]), strict=True)
    return [np.array([np.maximum(written[0], walls[0]), np.minimum(written[1], walls[1])]) for written, walls in pairs]


def _planes(formulas: Iterable[Expr], layout: Layout) -> tuple[np.ndarray, list[Expr]]:
    """A row (constant, slopes) for each entry of those that are affine in these variables alone, and the others."""
    rows, others = [np.empty((0, 1 + layout.size))], []
    for x in dict.fromkeys(x for x in formulas if x.names):
        if x.names <= layout.slices.keys() and degree(x, x.names) <= 1 and layout.size * x.size <= MOST_SLOPES:
            rows.append(np.vstack(affine_form(flatten(x), layout)).T)
        else:
            others.append(x)
    planes = np.vstack(rows)
    return planes[np.isfinite(planes).all(1) & planes[:, 1:].any(1)], others


def _crosses(planes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Whether each plane has some of the box on either side."""
    terms = np.nan_to_num(planes[:, None, 1:] * box, posinf=np.inf, neginf=-np.inf)
    slack = THINNEST * np.abs(planes[:, 0])
    return (planes[:, 0] + terms.min(1).sum(1) < -slack) & (planes[:, 0] + terms.max(1).sum(1) > slack)


def _sides(box: np.ndarray) -> np.ndarray:
    """The finite ends of a box, as walls."""
    units = np.eye(box.shape[1])
    walls = np.vstack([np.column_stack([-box[0], units]), np.column_stack([box[1], -units])])
    return walls[np.isfinite(walls[:, 0])]


def _by_case(column: np.ndarray, cases: dict[str, np.ndarray]) -> Expr:
    if (column == column[0]).all():
        return constant(column[0])
    symbol = fresh_variable()
    cases[symbol.name] = column
    return symbol


def _decompose(walls: np.ndarray, planes: np.ndarray, most: float) -> np.ndarray | None:
    """[cell, variable, low or high, constant and slopes], where every wall is positive. None if they are too many.

    A sweep finds them all: the cells that meet one slice go on tiling the slices beside it until one of them ends.
    """
    size, every = walls.shape[1] - 1, distinct(np.vstack([walls, planes]), 0)
    shadows = [walls]  # the region as the first k + 1 variables see it, by Fourier-Motzkin elimination
    for k in range(size - 1, 0, -1):
        slopes, roots = _solved(shadows[0], k)
        lows, highs = roots[slopes > 0], roots[slopes < 0]
        if len(lows) * len(highs) > MOST_WALLS:
            return None
        gaps = _difference(highs[:, None], lows).reshape(-1, size + 1)
        shadows.insert(0, np.vstack([shadows[0][slopes == 0], gaps]))
    sizes = np.abs(every[:, :1] / every[:, 1:])
    units = [float(nearest_ranks(x, 0.5)) if x.size else 1.0 for x in (x[(x > 0) & (x < np.inf)] for x in sizes.T)]
    cells, probes = np.empty((0, size, 2, size + 1)), 0

    def meeting(point: np.ndarray, k: int) -> list[int]:
        """The cells that meet the slice through the first k entries of the point, which starts with a 1."""
        nonlocal cells, probes
        if k == size:
            probes, ends = probes + 1, cells @ point
            (holding,) = np.nonzero(((ends[..., 0] <= point[1:]) & (point[1:] <= ends[..., 1])).all(1))
            cells = cells if holding.size else np.concatenate([cells, _cell_at(every, point)[None]])
            return [holding[0] if holding.size else len(cells) - 1]
        slopes, roots = _solved(shadows[k], k)
        gaps = [((roots[slopes > 0] @ point).max(initial=-np.inf), (roots[slopes < 0] @ point).min(initial=np.inf))]
        found: list[int] = []
        while gaps and probes <= MOST_PROBES and len(cells) <= most:
            low, high = gaps.pop()
            if not high - low > THINNEST * (units[k] + np.nan_to_num(abs(low), posinf=0)):
                continue
            probe = point.copy()
            probe[k + 1] = x = _inside(low, high, units[k], PROBE_SHARES[k])
            met = meeting(probe, k + 1)
            if met:
                ends = cells[met, k] @ point
                gaps += [(low, min(x, ends[:, 0].max())), (max(x, ends[:, 1].min()), high)]
                found += met
        return found

    meeting(np.eye(size + 1)[0], 0)
    return cells if probes <= MOST_PROBES and len(cells) <= most else None


def _inside(low: float, high: float, unit: float, share: float) -> float:
    if high - low < np.inf:
        return low + share * (high - low)
    end, side = (low, 1) if low > -np.inf else (high, -1) if high < np.inf else (0.0, 1)
    return end + side * share * (unit + abs(end))


def _solved(planes: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The slopes in variable k, and where each plane with one is 0, as an affine function of the other variables."""
    slopes = planes[:, k + 1]
    roots = -planes / np.where(slopes == 0, 1, slopes)[:, None]
    roots[:, k + 1] = 0
    return slopes, roots


def _difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """With no remainder of rounding, which would make parallel planes meet."""
    return np.where(np.abs(a - b) > THINNEST * (np.abs(a) + np.abs(b)), a - b, 0)


def _cell_at(planes: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The last variable lies between the nearest planes. The cell reaches as far as those stay the nearest."""
    size = len(point) - 1
    ends = np.zeros((size, 2, size + 1))
    ends[:, :, 0] = -np.inf, np.inf
    for k in reversed(range(size)):
        slopes, roots = _solved(planes, k)
        offsets = roots @ point - point[k + 1]
        is_below, is_above = (slopes != 0) & (offsets < 0), (slopes != 0) & (offsets >= 0)
        bounds = [planes[slopes == 0]]
        for side, is_there in enumerate((is_below, is_above)):
            if is_there.any():
                ends[k, side] = roots[is_there][np.abs(offsets[is_there]).argmin()]
                bounds.append(_difference(roots[is_there], ends[k, side]))
        planes = np.vstack([*bounds, _difference(*ends[k])] if is_below.any() and is_above.any() else bounds)
    return ends
