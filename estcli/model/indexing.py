"""`v[i]`, `v[1:]` and `m[i, j]`, where an index may be a list, a condition or an unknown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.errors import Invalid
from estcli.graph.arithmetic import chain, equal, where
from estcli.graph.arrays import rearrange, sum_last
from estcli.graph.expr import Expr, check_size, common_shape, describe_shape, reshape
from estcli.spec.suggestions import listed

_AS_NUMBERS = "To choose between two entries, write `v[1] if condition else v[0]`."


class Condition(NamedTuple):
    """An index that picks the entries where it holds."""

    holds: Expr


def indexed(target: Expr, indices: Sequence[Expr | Condition | slice]) -> Expr:
    """Each condition picks along its own axis, so `m[rows, columns]` with two of them is a matrix."""
    if len(indices) > len(target.shape):
        raise Invalid(f"This is {describe_shape(target.shape)}, which can't take {len(indices)} index(es).")
    for axis, index in enumerate(indices):
        if isinstance(index, Condition):
            target = _where_it_holds(target, axis, index.holds, is_alone=len(indices) == 1)
    return _at(target, [slice(None) if isinstance(index, Condition) else index for index in indices])


def _where_it_holds(target: Expr, axis: int, condition: Expr, is_alone: bool) -> Expr:
    if not condition.is_constant:
        raise Invalid(
            "A condition as an index picks the entries where it holds, so it must be fixed, and may not use"
            f" {listed(sorted(condition.names))}. To add up some entries, write `sum(v*(condition))`. {_AS_NUMBERS}"
        )
    if condition.shape != target.shape[axis : axis + 1] and not (is_alone and condition.shape == target.shape):
        raise Invalid(
            f"A condition as an index picks the entries where it holds. There are {target.shape[axis]:,} here, but the"
            f" condition is {describe_shape(condition.shape)}. {_AS_NUMBERS}"
        )
    if not condition.value.any():
        raise Invalid("This condition holds for no entry.")
    return rearrange(target, lambda x: x[(slice(None),) * axis + (condition.value != 0,)])


def _at(target: Expr, indices: Sequence[Expr | slice]) -> Expr:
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
            target = _at(target, [slice(None)] * axis + [index])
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
