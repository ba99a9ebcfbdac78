"""Evaluating expressions, at points or over intervals, for a whole batch at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from estcli.graph.budget import CALL, spend
from estcli.graph.expr import Array, Expr, Interval, Operation, Shape, first_equals

if TYPE_CHECKING:
    from estcli.graph.kernels import Call, Step

CHUNK = 1 << 15  # numbers in one intermediate array: small enough to stay in the cache
WIDEST_CHUNK = 1 << 20  # the same, where smaller ones would spend most of their time on calls
LARGE = 1000  # numbers in the average call, from which the order of their memory matters
COLUMN_ADVANTAGE = 4  # how many times longer NumPy's inner loops must become, to pay for turning the arrays


class Program:
    """Expressions compiled together: what they share is computed once, and a large batch goes through in chunks.

    Each variable's value is its shape with any batch axes in front. Every output has the broadcast batch axes of
    all the variables that any output uses, and of those in `over`, used or not. It may be a read-only view.
    """

    def __init__(self, *outputs: Expr, over: Sequence[Expr] = (), chunk: int = CHUNK) -> None:
        self.outputs = outputs
        self._nodes: list[Expr] = []  # of each slot
        self._variables: dict[str, tuple[int, int]] = {}  # name -> slot, rank
        steps: list[tuple[Operation, tuple[int, ...], int]] = []
        slot_of: dict[Expr, int] = {}
        self.width = 1  # the size of the largest intermediate value
        self.work = 0.0  # of one evaluation, in plain operations on one number
        for node, first in first_equals((*outputs, *over)).items():
            slot_of[node] = slot = len(self._nodes) if first is node else slot_of[first]
            if first is node:
                self._nodes.append(node)
                if op := node.op:
                    steps.append((op, tuple(map(slot_of.__getitem__, node.args)), slot))
                    size = math.prod(node.shape)
                    self.work += size * op.cost
                    if size > self.width:
                        self.width = size
                elif node.name:
                    self._variables[node.name] = slot, len(node.shape)
        self._constants = [node.value for node in self._nodes]
        self.calls = sum(op.calls for op, _, _ in steps)
        points = 2 * CALL * self.calls / max(self.work, 1)  # whose arithmetic takes twice as long as the calls
        self._chunk = max(chunk, int(min(points * self.width, WIDEST_CHUNK)))
        self._results = [slot_of[output] for output in outputs]
        needed = set(self._results)
        self._steps: list[Step] = []  # with the slots that each step is the last to read
        for op, args, slot in reversed(steps):
            self._steps.append((op, args, slot, [arg for arg in args if arg not in needed]))
            needed.update(args)
        self._steps.reverse()
        self._calls: list[Call] = [(op.value, args, slot, spent) for op, args, slot, spent in self._steps]
        self._large_calls: dict[tuple[bool, bool], tuple[list[Call], bool]] = {}

    def __call__(self, values: Mapping[str, Any]) -> list[Array]:
        """The outputs' values. Names that no output uses are ignored."""
        arrays = {name: np.asarray(values[name], dtype=float) for name in self._variables}
        self._is_hopeful = True  # until a chunk has a NaN. No call's rounding depends on an earlier one
        return self._in_chunks(self._evaluate_batch, [arrays], self.outputs)

    def bounds(self, low: Mapping[str, Any], high: Mapping[str, Any]) -> list[Interval]:
        """Intervals that hold the outputs over a box. A variable that `high` leaves out is the point in `low`."""
        lows = {name: np.asarray(low[name], dtype=float) for name in self._variables}
        highs = {name: np.asarray(high[name], dtype=float) for name in self._variables if name in high}
        doubled = tuple(output for output in self.outputs for _ in range(2))
        ends = self._in_chunks(lambda chunk, _: self.enclose(*chunk), [lows, highs], doubled)
        return list(zip(ends[::2], ends[1::2], strict=True))

    def evaluate(self, arrays: dict[str, Array]) -> list[Array]:
        """For a loop: of exactly its variables, as arrays, with no chunks, no budget and no broadcasting."""
        return self._run(self._calls, arrays)

    def _evaluate_batch(self, inputs: list[dict[str, Array]], batch: Shape) -> list[Array]:
        """A large one goes through `kernels`. Their values are those of the plain calls, up to the order of sums."""
        if math.prod(batch) * self.work < LARGE * len(self._calls) + 1:
            return self._run(self._calls, inputs[0])
        from estcli.graph.kernels import calls_of

        lengths = [size for size in batch if size > 1] or [1]
        by_columns = lengths[0] >= COLUMN_ADVANTAGE * (self._row_length or lengths[-1])
        if (kind := (by_columns, self._is_hopeful)) not in self._large_calls:
            self._large_calls[kind] = calls_of(
                self._steps, self._nodes, self._results, by_columns=by_columns, is_hopeful=self._is_hopeful
            )
        calls, may_make_nan = self._large_calls[kind]
        found = self._run(calls, inputs[0])
        if may_make_nan and any(math.isnan(x.min(initial=0)) for x in found):
            self._is_hopeful = False
            return self._evaluate_batch(inputs, batch)
        return found

    @cached_property
    def _row_length(self) -> float:
        from estcli.graph.kernels import row_length

        return row_length(self._nodes)

    def _run(self, calls: list[Call], arrays: dict[str, Array]) -> list[Array]:
        slots = self._constants.copy()
        for name, array in arrays.items():
            slots[self._variables[name][0]] = array
        for value, args, slot, spent in calls:
            if len(args) == 2:
                slots[slot] = value(slots[args[0]], slots[args[1]])
            elif len(args) == 1:
                slots[slot] = value(slots[args[0]])
            else:
                slots[slot] = value(*[slots[arg] for arg in args])
            for arg in spent:
                slots[arg] = None
        return [slots[slot] for slot in self._results]

    def enclose(self, lows: dict[str, Array], highs: dict[str, Array]) -> list[Array]:
        """The same for bounds: each output's low end, then its high end."""
        slots: list[Any] = [(value, value) for value in self._constants]
        for name, low in lows.items():
            slots[self._variables[name][0]] = low, highs.get(name, low)
        varying = {self._variables[name][0] for name, high in highs.items() if high is not lows[name]}
        for op, args, slot, spent in self._steps:
            boxes = [slots[arg] for arg in args]
            if varying.isdisjoint(args):
                slots[slot] = (op.value(*[box[0] for box in boxes]),) * 2
            else:
                low, high = op.bounds(*boxes) if op.bounds else (np.nan * op.value(*[box[0] for box in boxes]),) * 2
                slots[slot] = np.fmax(low, -np.inf), np.fmin(high, np.inf)
                varying.add(slot)
            for arg in spent:
                slots[arg] = None
        return [end for slot in self._results for end in slots[slot]]

    def _batch_shape(self, name: str, array: Array) -> Shape:
        return tuple(array.shape[: array.ndim - self._variables[name][1]])

    def _in_chunks(
        self,
        run: Callable[[list[dict[str, Array]], Shape], list[Array]],
        inputs: list[dict[str, Array]],
        outputs: tuple[Expr, ...],
    ) -> list[Array]:
        shapes = {self._batch_shape(name, array) for arrays in inputs for name, array in arrays.items()}
        batch = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        wanted = [batch + output.shape for output in outputs]
        load = math.prod(batch) * self.width
        if load <= 2 * self._chunk or max(batch, default=1) == 1:
            spend(math.prod(batch) * self.work + CALL * len(self._steps))
            found = zip(run(inputs, batch), wanted, strict=True)
            return [x if x.shape == shape else np.broadcast_to(x, shape) for x, shape in found]

        axis = next(i for i, size in enumerate(batch) if size > 1)
        step = max(1, batch[axis] * self._chunk // load)
        results = [np.empty(shape) for shape in wanted]

        def cut(name: str, array: Array, rows: slice) -> Array:
            own_axis = axis - len(batch) + len(self._batch_shape(name, array))
            return array if own_axis < 0 or array.shape[own_axis] == 1 else array[(slice(None),) * own_axis + (rows,)]

        for start in range(0, batch[axis], step):
            rows = slice(start, start + step)
            piece = [{name: cut(name, array, rows) for name, array in arrays.items()} for arrays in inputs]
            for result, x in zip(results, self._in_chunks(run, piece, outputs), strict=True):
                result[(slice(None),) * axis + (rows,)] = x
        return results


def evaluate(x: Expr, values: Mapping[str, Any] | None = None) -> Array:
    """One expression, once. To evaluate again and again, keep a `Program`."""
    return x.value if x.is_constant else Program(x)(values or {})[0]
