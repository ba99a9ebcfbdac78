"""Recurrences as nodes of the graph: z[k + 1] = f(z[k], the feeds at k).

An affine one is a filter, and goes through the scan. Only another needs a loop over the steps. The derivative of
either is an affine recurrence that runs backward, the adjoint, so derivatives of every order are exact.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import lru_cache

import numpy as np

from estcli.graph.arithmetic import chain
from estcli.graph.arrays import broadcast, concatenate, flatten, stack, sum_last, sum_to
from estcli.graph.budget import CALL
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Array, Expr, Interval, Operation, apply, fresh_variable, reshape, walk
from estcli.graph.program import Program
from estcli.graph.rows import Feeds, by_rows, rows_at
from estcli.graph.stepwise import at_steps, multiply_steps, steps_first, steps_last, times, transposed
from estcli.graph.structure import degree, substitute, variables
from estcli.numerics.scan import SCAN_CALLS, Recursion, Steps, scan
from estcli.record import record

BACKWARD = slice(None, None, -1)
_SHARING = 30  # points of a batch that commonly share one call in the loop


@record
class Recurring(Operation):
    """Its node is [entry, 1, step]. `restated(args, before)` lists the same values, [step, entry] laid flat, each by
    the rule from those `before` it, [step, entry].
    """

    restated: Callable[[Sequence[Expr], Expr], Expr] = field(kw_only=True)


class _Affine(Recursion):
    """An element is (A, c), which takes z to A z + c."""

    def join(self, first: Steps, second: Steps) -> Steps:
        return multiply_steps(second[0], first[0]), *self.apply(first[1:], second)

    def apply(self, state: Steps, element: Steps) -> Steps:
        return (multiply_steps(element[0], state[0]) + element[1],)


def run_filter(slopes: Array, offsets: Array, start: Array) -> Array:
    """`filtered`, on arrays."""
    return scan(_Affine(), (start,), (slopes, offsets), offsets.shape[-1])[0]


def _filter_bounds(*boxes: Interval) -> Interval:
    """The filter of the middles, and one of how far the others may be from it."""
    middles, (of_slopes, of_offsets, of_start) = [(a + b) / 2 for a, b in boxes], [(b - a) / 2 for a, b in boxes]
    middle = run_filter(*middles)
    added = multiply_steps(of_slopes, np.abs(middle[..., :-1])) + of_offsets
    radius = run_filter(np.abs(middles[0]) + of_slopes, added, of_start)
    return middle - radius, middle + radius


@lru_cache(maxsize=8)
def _adjoint(slopes: Expr, cotangent: Expr) -> Expr:
    """The whole effect of each state: its own cotangent, and that of all the later ones through it."""
    backward = at_steps(cotangent, BACKWARD)
    later = at_steps(backward, slice(1, None))
    return at_steps(filtered(transposed(at_steps(slopes, BACKWARD)), later, at_steps(backward, slice(1))), BACKWARD)


def _filter_pullback(node: Expr, cotangent: Expr, i: int) -> Expr:
    effects = _adjoint(node.args[0], cotangent)
    if i:
        return at_steps(effects, slice(1, None) if i == 1 else slice(1))
    before = transposed(at_steps(node, slice(-1)))
    return sum_to(times(at_steps(effects, slice(1, None)), before), node.args[0].shape)


def _filter_restated(args: Sequence[Expr], before: Expr) -> Expr:
    slopes, offsets, start = args
    count, size = before.shape
    carried = sum_last(steps_first(slopes) * reshape(before, (count, 1, size)))
    return concatenate([start, carried + reshape(steps_first(offsets), before.shape)])


_filtered = Recurring(
    "filter",
    run_filter,
    bounds=_filter_bounds,
    pullback=_filter_pullback,
    linear_in=((1, 2),),
    cost=8,
    calls=SCAN_CALLS,
    restated=_filter_restated,
)


def filtered(slopes: Expr, offsets: Expr, start: Expr) -> Expr:
    """The start, and z = slopes z + offsets at each step. All are [row, column, step]."""
    return apply(_filtered, (slopes, offsets, start), (*offsets.shape[:2], offsets.shape[2] + 1))


def _slopes(rules: Sequence[Expr], states: Sequence[Expr]) -> Expr:
    """The Jacobian, as a template."""
    rows = []
    for rule in rules:
        for unit in np.eye(rule.size):
            rows.append(concatenate(gradient(sum_to(chain(unit, flatten(rule)), ()), states)))
    return stack(rows)


def _parted(whole: Expr, states: Sequence[Expr], steps: slice) -> dict[Expr, Expr]:
    """Each state's rows, from [entry, 1, step]."""
    rows, parts, start = steps_first(at_steps(whole, steps)), {}, 0
    for x in states:
        entries = slice(start, start + x.size)
        own = rows if len(states) == 1 else rows_at(rows, (slice(None), entries))
        parts[x], start = reshape(own, (rows.shape[0], *x.shape)), entries.stop
    return parts


def states_before(rules: Mapping[Expr, Expr], first: Sequence[Expr], feeds: Feeds, count: int) -> dict[Expr, Expr]:
    """The feed of each state over `count` steps, from its first value and the template of its next."""
    states, templates = list(rules), list(rules.values())
    size, names = sum(x.size for x in states), {x.name for x in states}
    start = reshape(concatenate(first), (size, 1, 1))
    if all(degree(template, names) <= 1 for template in templates):
        origin = {x.name: np.zeros(x.shape) for x in states}
        slopes = by_rows(substitute(_slopes(templates, states), origin), feeds)
        offsets = by_rows(reshape(substitute(concatenate(templates), origin), (size, 1)), feeds)
        whole = filtered(steps_last(slopes), steps_last(broadcast(offsets, (count, size, 1))), start)
    else:
        whole = _Loop(states, templates, feeds, count).node(start)
    return _parted(whole, states, slice(-1))


class _Loop:
    """Whatever uses no state is worked out for all the steps beforehand, and is an argument of the node."""

    def __init__(self, states: list[Expr], templates: list[Expr], feeds: Feeds, count: int) -> None:
        self.states, self.count = states, count
        self.inputs: dict[Expr, Expr] = {}  # holder -> [step or 1, *shape]
        names, new = {x.name for x in states}, dict[Expr, Expr]()

        def held(node: Expr) -> Expr:
            if node not in new and not node.is_constant:
                new[node] = fresh_variable(node.shape)
                self.inputs[new[node]] = by_rows(node, feeds)
            return new.get(node, node)

        for node in walk(templates):
            if not node.names.isdisjoint(names):
                new[node] = apply(node.op, tuple(map(held, node.args)), node.shape) if node.op else node
        self.rules = [held(template) for template in templates]
        self.program = Program(*self.rules)

    def node(self, start: Expr) -> Expr:
        size = sum(x.size for x in self.states)
        cost = (self.program.work + CALL / _SHARING * len(walk(self.rules))) / size
        has_bounds = all(node.op.bounds for node in walk(self.rules) if node.op)
        bounds = self._bounds if has_bounds else None
        calls = _SHARING * self.count * self.program.calls  # more than it makes, since its `cost` holds some too
        op = Recurring(
            "recurrence",
            self._value,
            bounds=bounds,
            pullback=self._pullback,
            cost=cost,
            calls=calls,
            restated=self._restated,
        )
        return apply(op, (start, *self.inputs.values()), (size, 1, self.count + 1))

    def _restated(self, args: Sequence[Expr], before: Expr) -> Expr:
        feeds = {x: broadcast(rows, (self.count, *x.shape)) for x, rows in zip(self.inputs, args[1:], strict=True)}
        feeds |= _parted(steps_last(reshape(before, (*before.shape, 1))), self.states, slice(None))
        return concatenate([args[0], broadcast(by_rows(concatenate(self.rules), feeds), before.shape)])

    def _prepared(self, start: Array, *arrays: Array) -> tuple[Array, list[Array], dict[str, Array]]:
        """The result [step, *batch, entry], each state's view of it, and each input with its steps in front."""
        inputs = {x.name: np.moveaxis(v, -1 - len(x.shape), 0) for x, v in zip(self.inputs, arrays, strict=True)}
        batches = [v.shape[1 : v.ndim - len(x.shape)] for x, v in zip(self.inputs, inputs.values(), strict=True)]
        whole = np.empty((self.count + 1, *np.broadcast_shapes(start.shape[:-3], *batches), start.shape[-3]))
        whole[0] = start[..., 0, 0]
        parts = np.split(whole, np.cumsum([x.size for x in self.states])[:-1], -1)
        views = [part.reshape(part.shape[:-1] + x.shape) for part, x in zip(parts, self.states, strict=True)]
        return whole, views, {name: np.broadcast_to(v, (self.count, *v.shape[1:])) for name, v in inputs.items()}

    def _columns(self, views: list[Array], inputs: dict[str, Array]) -> list[tuple[str, Array]]:
        columns = inputs | {x.name: view for x, view in zip(self.states, views, strict=True)}
        return [(name, columns[name]) for name in variables(*self.rules)]

    def _value(self, *arrays: Array) -> Array:
        whole, views, inputs = self._prepared(*arrays)
        columns = self._columns(views, inputs)
        for k in range(self.count):
            found = self.program.evaluate({name: column[k] for name, column in columns})
            for view, value in zip(views, found, strict=True):
                view[k + 1] = value
        return np.moveaxis(whole, 0, -1)[..., None, :]

    def _bounds(self, *boxes: Interval) -> Interval:
        ends = zip(*(np.broadcast_arrays(*box) for box in boxes), strict=True)
        (low, lows, low_inputs), (high, highs, high_inputs) = (self._prepared(*end) for end in ends)
        sides = self._columns(lows, low_inputs), self._columns(highs, high_inputs)
        for k in range(self.count):
            found = self.program.enclose(*({name: column[k] for name, column in side} for side in sides))
            for i, (below, above) in enumerate(zip(lows, highs, strict=True)):
                below[k + 1], above[k + 1] = found[2 * i : 2 * i + 2]
        return np.moveaxis(low, 0, -1)[..., None, :], np.moveaxis(high, 0, -1)[..., None, :]

    @lru_cache(maxsize=8)  # noqa: B019
    def _linearized(self, node: Expr) -> tuple[dict[Expr, Expr], Expr]:
        inputs = zip(self.inputs, node.args[1:], strict=True)
        feeds = {x: broadcast(rows, (self.count, *x.shape)) for x, rows in inputs} | _parted(
            node, self.states, slice(-1)
        )
        return feeds, steps_last(by_rows(_slopes(self.rules, self.states), feeds))

    def _pullback(self, node: Expr, cotangent: Expr, i: int) -> Expr:
        feeds, slopes = self._linearized(node)
        effects = _adjoint(slopes, cotangent)
        if not i:
            return at_steps(effects, slice(1))
        holder, seeds = list(self.inputs)[i - 1], [fresh_variable(x.shape) for x in self.states]
        first, *others = (gradient(rule, [holder], seed)[0] for rule, seed in zip(self.rules, seeds, strict=True))
        rows = by_rows(sum(others, first), feeds | _parted(effects, seeds, slice(1, None)))
        return sum_to(broadcast(rows, (self.count, *holder.shape)), node.args[i].shape)
