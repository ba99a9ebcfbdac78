"""The maxima of many small targets that differ only in their numbers, as those of the groups of one table do.

They are stacked into one target whose constants are variables, so that it is differentiated and compiled once, and all
climb as one batch. Only a plain answer is given: one regular peak, on which most of a target's climbs ended. No target
of the stack may show a second peak, and the whole search must find the same for one of them, and no pole.

Each target gets few climbs, which would miss a narrow peak that it alone has. A form can hide one where a row's term
levels off, as those of a spectral line or of Student's t do. So it must be concave along each unknown, or its log.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from estcli.errors import Failure
from estcli.graph.expr import Expr, variable, walk
from estcli.graph.structure import replaced
from estcli.inference.optimize.ascent import SAME_POINT
from estcli.inference.optimize.finish import Finisher
from estcli.inference.optimize.maxima import ERRORS_APART, SAME_VALUE, Maxima, Peak
from estcli.inference.optimize.multistart import explore
from estcli.inference.optimize.objective import Objective
from estcli.inference.optimize.rows import padded
from estcli.inference.optimize.starts import Starts
from estcli.inference.target import Factor, Target
from estcli.method import Method

FEWEST = 4  # targets, with fewer of which the one whole search leaves nothing to gain
MOST_ROWS = 1024  # with more, the arithmetic outweighs the calls that a stack saves
MOST_UNKNOWNS = 12
LEAST_CLIMBS, MOST_CLIMBS, CLIMBS_IN_ALL = 6, 48, 384  # of one target, and the fewest of a stack
SCREENED = 5  # random points for each climb
DISTANCES = 1.5 ** np.arange(24)  # in standard errors: to ten thousand of them
ROUNDING = 1e-9  # relative, of a value far from the peak

TOGETHER = Method(
    "Newton from many starts, with like problems together",
    "The problems differ only in their numbers, and are concave along each unknown. None showed a second peak.",
)

Maximize = Callable[[Target], Maxima]


class _Member(NamedTuple):
    target: Target
    log_value: Expr  # with its sums padded
    constants: list[Expr]


def maximize_stacked(targets: Sequence[Target], maximize: Maximize) -> list[Maxima | None]:
    """None for each that needs a search of its own."""
    stacks: dict[Hashable, dict[int, _Member]] = {}
    for i, target in enumerate(targets):
        if ranges := _ranges(target):
            log_value = padded(target.log_value)
            form, constants = _form_of(log_value)
            if max((x.size for x in constants), default=0) <= MOST_ROWS * MOST_UNKNOWNS:
                stacks.setdefault((ranges, form), {})[i] = _Member(target, log_value, constants)
    found: dict[int, Maxima | None] = {}
    for stack in stacks.values():
        with suppress(Failure):
            found |= zip(stack, _maxima(list(stack.values()), maximize) if len(stack) >= FEWEST else (), strict=False)
    return [found.get(i) for i in range(len(targets))]


def _ranges(target: Target) -> Hashable:
    """What must be the same of the unknowns. None unless they are few and continuous, between fixed ends."""
    if target.start or target.steps or sum(x.symbol.size for x in target.unknowns) > MOST_UNKNOWNS:
        return None
    ranges = []
    for x in target.unknowns:
        support = x.distribution.support
        if support.is_discrete or support.ties_entries or support.low.names or support.high.names or x.is_circular:
            return None
        ranges.append((x.name, x.shape, support.low.value.tobytes(), support.high.value.tobytes()))
    return tuple(ranges)


def _form_of(f: Expr) -> tuple[Hashable, list[Expr]]:
    """All of it but the values of its constants, and those."""
    nodes = walk([f])
    places = {node.serial: place for place, node in enumerate(nodes)}
    form = tuple([(node.op, node.name, node.shape, *[places[arg.serial] for arg in node.args]) for node in nodes])
    return form, [node for node in nodes if node.is_constant]


def _stacked(members: Sequence[_Member]) -> tuple[Objective, np.ndarray]:
    """And a row of its data for each member. A constant that they all share stays one."""
    first, symbols, values = members[0], {}, {}
    for place, node in enumerate(first.constants):
        column = np.array([member.constants[place].value for member in members])
        if (column != column[0]).any():
            symbols[node] = variable(f"#constant{place}", node.shape)
            values[symbols[node].name] = column
    target = Target(first.target.unknowns, (Factor(replaced([first.log_value], symbols)[0]),), {})
    objective = Objective(target, example={name: column[0] for name, column in values.items()})
    seen = (sum(x.value.size for x in member.target.factors if x.value is not None) for member in members)
    objective.draw_count = max(objective.draw_count, *seen)
    columns = [values[x.name].reshape(len(members), -1) for x in objective.data]
    return objective, np.column_stack([np.empty((len(members), 0)), *columns])


def _maxima(members: Sequence[_Member], maximize: Maximize) -> list[Maxima | None]:
    objective, table = _stacked(members)
    if objective.kinks or objective.cell.steps or objective.angles or objective.draw_count > MOST_ROWS:
        return []
    peaks = _peaks(Finisher(Starts(objective)), table)
    pilot = next((i for i, peak in enumerate(peaks) if peak is not None), None)
    if pilot is None or not all(_is_concave_along_axes(objective, peak) for peak in [*filter(None, peaks)][:FEWEST]):
        return []
    if not _agrees(objective, peaks[pilot], maximize(members[pilot].target)):
        return []
    alone = cache(maximize)
    return [
        None if peak is None else _as_maxima(objective, peak, partial(alone, member.target))
        for member, peak in zip(members, peaks, strict=True)
    ]


def _peaks(finisher: Finisher, table: np.ndarray) -> list[Peak | None]:
    """Each row's, or none at all if any row has two."""
    starts, count = finisher.starts, len(table)
    climbs = int(np.clip(CLIMBS_IN_ALL // count, LEAST_CLIMBS, MOST_CLIMBS))
    drawn = starts.draw(SCREENED * climbs, table).reshape(count, SCREENED * climbs, -1)
    ends = explore(finisher.ascent, np.concatenate([starts.middle(table)[:, None], drawn], 1), climbs)
    best = ends.best_of_each(count)
    is_regular = (ends.is_converged & ~ends.is_level.any(1)).reshape(count, climbs)
    is_best = ends.values.reshape(count, climbs) > best.values[:, None] - SAME_VALUE
    size = finisher.objective.unknowns.size
    gaps = np.abs(ends.points.reshape(count, climbs, -1) - best.points[:, None])[..., :size]
    is_best &= (gaps <= SAME_POINT * best.spread[:, None, :size]).all(2)
    is_sound = best.is_converged & ~best.is_level.any(1)
    if (is_regular & ~is_best)[is_sound].any():
        return []
    rows = np.flatnonzero(is_sound & (2 * (is_regular & is_best).sum(1) >= climbs))
    found = dict(zip(rows.tolist(), finisher.newton.regular_peaks(best.points[rows]) if rows.size else (), strict=True))
    return [found.get(row) for row in range(count)]


def _is_concave_along_axes(objective: Objective, peak: Peak) -> bool:
    """Whether no value lies below its neighbours' chord, as each component moves alone, by steps or else by factors."""
    steps, point = np.concatenate([-DISTANCES[::-1], [0], DISTANCES]), peak.point
    moves = np.eye(point.size)[objective.places, None] * steps[:, None] * peak.se  # [axis, step, component]
    values = objective.values(np.stack([point + moves, point * np.exp(moves / np.where(point == 0, 1, point))]))
    before, here, after = values[..., :-2], values[..., 1:-1], values[..., 2:]
    chord = before + (after - before) * np.diff(steps)[:-1] / (steps[2:] - steps[:-2])
    has_dip = (here < chord - ROUNDING * (1 + np.abs(before) + np.abs(after))).any(-1)
    return not has_dip.all(0).any()


def _agrees(objective: Objective, peak: Peak | None, alone: Maxima) -> bool:
    assert peak is not None
    if len(alone.points) > 1 or alone.notes or alone.on_boundary or alone.unbounded:
        return False
    point, error = (objective.unknowns.pack(x) for x in (alone.points[0], alone.error))
    return bool((np.abs(peak.point[: point.size] - point) <= ERRORS_APART * (peak.error[: point.size] + error)).all())


def _as_maxima(objective: Objective, peak: Peak, alone: Callable[[], Maxima]) -> Maxima:
    def extent(quantities: Expr, depth: float) -> np.ndarray:
        own = alone().extent
        assert own is not None
        return own(quantities, depth)

    root = peak.root[: objective.unknowns.size]
    point, error = objective.point(peak.point), objective.point(peak.error)
    return Maxima([point], error, peak.value, TOGETHER, covariance_root=root, extent=extent)
