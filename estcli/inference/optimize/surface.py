"""An expression compiled for Newton's method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from estcli.graph.arithmetic import chain
from estcli.graph.arrays import sum_to
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Array, Expr, constant, fresh_variable, walk
from estcli.graph.program import CHUNK, Program
from estcli.inference.optimize.rows import in_blocks
from estcli.inference.transforms import Layout

BLOCK = 1 << 17  # numbers in the largest array of a block's Hessian
LEAST_BLOCK_ROWS = 4096
LARGEST_CHUNK = 1 << 21
PLAIN_COST = 50  # of a row of a usual formula and its derivatives, in plain operations


class Surface:
    """A scalar expression as a function of the symbols in `moving`, laid flat, with those in `fixed` as parameters."""

    def __init__(self, f: Expr, moving: Layout, fixed: Sequence[Expr] = ()) -> None:
        self.moving, self.fixed = moving, Layout(fixed)
        self.width = width(f)
        self._f, self._blocks = in_blocks(f, max(LEAST_BLOCK_ROWS, BLOCK // max(1, moving.size)))
        # With many unknowns, a product with a matrix of data is only fast for many points at a time.
        self._chunk = min(max(CHUNK, width(self._f) * (moving.size // 4)), LARGEST_CHUNK)
        self._directions = Layout([fresh_variable(x.shape) for x in moving.symbols])

    @cached_property
    def cost(self) -> float:
        """In rows of a usual formula: the width, or more for a long formula or costly operations such as integrals."""
        nodes = walk([self._f, *self._slopes])
        return max(self.width, sum(node.size * node.op.cost for node in nodes if node.op) / PLAIN_COST)

    def value(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        (value,) = self._mean(self._value, self._values(x, given))
        value = np.broadcast_to(value, np.broadcast_shapes(x.shape[:-1], given.shape[:-1]))
        return np.where(value < np.inf, value, -np.inf)

    def gradient(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        return self.moving.join(self._mean(self._gradient, self._values(x, given)))

    def derivatives(self, x: np.ndarray, given: np.ndarray, basis: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The Hessian comes as its product with each direction, all directions being one batch."""
        directions = np.eye(self.moving.size) if basis is None else basis.swapaxes(1, 2)
        values = self._values(x[:, None], given[:, None]) | self._directions.split(directions)
        parts, count = self._mean(self._hessian, values), len(self.moving.symbols)
        slope, products = self.moving.join([part[:, 0] for part in parts[:count]]), self.moving.join(parts[count:])
        if basis is not None:
            slope, products = np.einsum("bi,bij->bj", slope, basis), products @ basis
        return slope, (products + products.swapaxes(1, 2)) / 2

    def _values(self, x: np.ndarray, given: np.ndarray) -> dict[str, Array]:
        return self.moving.split(x) | self.fixed.split(given)

    def _mean(self, program: Program, values: Mapping[str, Array]) -> list[Array]:
        if len(self._blocks) == 1:
            return program(values)
        totals = program({**values, **self._blocks[0]})
        for block in self._blocks[1:]:
            totals = [total + part for total, part in zip(totals, program({**values, **block}), strict=True)]
        return [total / len(self._blocks) for total in totals]

    @cached_property
    def _slopes(self) -> list[Expr]:
        return gradient(self._f, self.moving.symbols)

    @cached_property
    def _value(self) -> Program:
        return Program(self._f, chunk=self._chunk)

    @cached_property
    def _gradient(self) -> Program:
        return Program(*self._slopes, over=self.moving.symbols, chunk=self._chunk)

    @cached_property
    def _hessian(self) -> Program:
        pairs = zip(self._slopes, self._directions.symbols, strict=True)
        along = sum((sum_to(chain(slope, direction), ()) for slope, direction in pairs), constant(0))
        outputs = *self._slopes, *gradient(along, self.moving.symbols)
        # One chunk should hold all the directions of a row, since they share most of the work. A transposed block
        # of data is wider than anything else, but is not repeated for each direction.
        widest = width(self._f)
        chunk = min(max(CHUNK, widest * self.moving.size), LARGEST_CHUNK) * max(1, width(*outputs) // widest)
        return Program(*outputs, over=(*self.moving.symbols, *self._directions.symbols), chunk=chunk)


def width(*roots: Expr) -> int:
    """The size of the largest value that must be computed."""
    return max((node.size for node in walk(roots) if node.op is not None), default=1)
