"""`v[i]`, `v[1:]` and `m[i, j]`, where an index may be a list or an unknown."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.errors import Invalid
from estcli.graph.arithmetic import chain, equal, where
from estcli.graph.arrays import rearrange, sum_last
from estcli.graph.expr import Expr, check_size, common_shape, describe_shape, reshape


def indexed(target: Expr, indices: Sequence[Expr | slice]) -> Expr:
    if len(indices) > len(target.shape):
        raise Invalid(f"This is {describe_shape(target.shape)}, which can't take {len(indices)} index(es).")
    if all(isinstance(index, slice) or index.is_constant for index in indices):
        fixed = tuple(_fixed(index, size) for index, size in zip(indices, target.shape, strict=False))
        lists = [index for index in fixed if not isinstance(index, slice)]
        sliced = target.shape[len(fixed) :] + tuple(
            len(range(size)[index])
            for index, size in zip(fixed, target.shape, strict=False)
            if isinstance(index, slice)
        )
        check_size(common_shape(*(index.shape for index in lists)) + sliced)
        picked = rearrange(target, lambda x: x[fixed])
        if not picked.size:
            raise Invalid("This slice is empty.")
        return picked
    for axis, index in reversed(list(enumerate(indices))):
        if isinstance(index, slice) or index.is_constant:
            target = indexed(target, [slice(None)] * axis + [index])
        else:
            target = _at_unknown(target, axis, index)
    return target


def _fixed(index: Expr | slice, size: int) -> np.ndarray | slice:
    if isinstance(index, slice):
        return index
    places = np.asarray(index.value)
    wrong = places[(places % 1 != 0) | (places >= size) | (places < -size)]
    if wrong.size:
        raise Invalid(f"There is no entry {wrong[0]:g}: indices are whole numbers, from 0 to {size - 1} here.")
    return places.astype(int)


def _at_unknown(target: Expr, axis: int, index: Expr) -> Expr:
    """A sum over the entries, of which one is kept. An index that names none gives NaN, and so density 0."""
    before, (size, *after) = target.shape[:axis], target.shape[axis:]
    entries = rearrange(target, lambda x: np.moveaxis(x, axis, -1))
    entries = reshape(entries, (*before, *[1] * len(index.shape), *after, size))
    is_chosen = equal(reshape(index, (*index.shape, *[1] * len(after), 1)), np.arange(size))
    return where(sum_last(is_chosen), sum_last(chain(is_chosen, entries)), np.nan)
