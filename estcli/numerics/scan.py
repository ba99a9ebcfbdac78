"""The associative scan: every state of a recursion, in a number of array operations that grows as log n.

It equals the plain loop

    states = [start]
    for element in elements:
        states.append(apply(states[-1], element))

wherever applying `join(a, b)` is applying a and then b. The steps are joined in blocks, all blocks at once. A scan of
the blocks gives the state at the head of each, and the states inside them follow (Blelloch, "Prefix sums and their
applications", 1990). Kalman's filter, the forward recursion, Viterbi's and a linear recurrence differ only in what an
element is (Särkkä and García-Fernández, 2021; Hassan, Särkkä and García-Fernández, 2021).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

SCAN_CALLS = 300  # of NumPy, in a scan of some thousand steps with a short rule

Steps: TypeAlias = tuple[Any, ...]  # the fields of many elements or states, each with an axis over them


class Recursion(ABC):
    """Fields are NumPy arrays with the steps along `axis`. One of length 1 there is the same at every step."""

    axis = -1

    @abstractmethod
    def join(self, first: Steps, second: Steps) -> Steps: ...

    @abstractmethod
    def apply(self, state: Steps, element: Steps) -> Steps: ...

    def radix(self, count: int) -> int:
        """The steps in a block. More than `count` gives the plain loop, which never joins."""
        return 2

    def take(self, fields: Steps, steps: slice) -> Steps:
        place = self._place(steps)
        return tuple(x if x.shape[self.axis] == 1 else x[place] for x in fields)

    def weave(self, columns: Sequence[Steps], radix: int, count: int) -> Steps:
        """`count` states, of which column j holds those at j, j + radix and so on."""
        woven = []
        for parts in zip(*columns, strict=True):
            shape = list(np.broadcast_shapes(*{x[self._place(slice(1))].shape for x in parts}))
            shape[self.axis] = count
            woven.append(np.empty(shape, np.result_type(parts[0], parts[-1])))
            for j, x in enumerate(parts):
                woven[-1][self._place(slice(j, None, radix))] = x
        return tuple(woven)

    def _place(self, steps: slice) -> tuple[Any, ...]:
        return (..., steps, *[slice(None)] * (-1 - self.axis))


def _blocks(recursion: Recursion, elements: Steps, count: int, radix: int) -> Steps:
    end = count - count % radix
    return reduce(recursion.join, (recursion.take(elements, slice(j, end, radix)) for j in range(radix)))


def scan(recursion: Recursion, start: Steps, elements: Steps, count: int) -> Steps:
    """The start, and the state after each of `count` elements."""
    radix, heads = min(recursion.radix(count), count + 1), start
    if 1 < radix <= count:
        heads = scan(recursion, start, _blocks(recursion, elements, count, radix), count // radix)
    columns = [heads]
    for j in range(radix - 1):
        states = recursion.take(columns[-1], slice(len(range(j, count, radix))))
        columns.append(recursion.apply(states, recursion.take(elements, slice(j, count, radix))))
    return recursion.weave(columns, radix, count + 1)


def fold(recursion: Recursion, start: Steps, elements: Steps, count: int) -> Steps:
    """The last state alone."""
    radix = recursion.radix(count)
    if radix <= count:
        start = fold(recursion, start, _blocks(recursion, elements, count, radix), count // radix)
    for step in range(count - count % radix, count):
        start = recursion.apply(start, recursion.take(elements, slice(step, step + 1)))
    return start
