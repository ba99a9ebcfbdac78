"""The functions of lists and matrices, each as NumPy or SciPy defines it. Unless one says so, it takes real values."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from estcli.errors import Invalid
from estcli.graph import arrays, matrices, pairs
from estcli.graph.arithmetic import exp, maximum, minimum, multiply, sqrt, where
from estcli.graph.arrays import rearrange
from estcli.graph.convolution import full_convolution
from estcli.graph.expr import Expr, Operation, Shape, check_size, constant, describe_shape, reshape
from estcli.graph.special.logs import log_sum_exp

MOST_ROWS = 2000  # that use unknowns, and are each sorted apart

Axis = int | None  # None stands for all the entries


def whole_number(x: Expr, what: str, least: float = -np.inf) -> int:
    if not x.is_constant or x.shape:
        raise Invalid(f"{what} must be one fixed number, and may not use an unknown.")
    if not (np.isfinite(x.value) and x.value % 1 == 0 and x.value >= least):
        bound = f", at least {least:g}" if np.isfinite(least) else ""
        raise Invalid(f"{what} must be a whole number{bound}, not {x.value:g}.")
    return int(x.value)


def checked_shape(n: Expr, function: str, rank: int = 1) -> Shape:
    """A length for each of `rank` axes, or a list of lengths."""
    lengths = map(constant, n.value) if n.is_constant and len(n.shape) == rank == 1 else [n] * rank
    shape = tuple(whole_number(length, f"The length given to `{function}`", 1) for length in lengths)
    try:
        check_size(shape)
    except Invalid as error:
        written = f"{shape[0]:g}" if not n.shape else "..."
        raise Invalid(f"`{function}({written})` is too large. {error.message}") from None
    return shape


def a_list(x: Expr, function: str) -> Expr:
    if len(x.shape) != 1:
        raise Invalid(f"`{function}` needs a list, and this is {describe_shape(x.shape)}.")
    return x


def a_square(m: Expr, function: str) -> Expr:
    if len(m.shape) != 2 or m.shape[0] != m.shape[1]:
        raise Invalid(f"`{function}` needs a square matrix, and this is {describe_shape(m.shape)}.")
    return m


# Reductions


def moved(x: Expr, source: int, destination: int) -> Expr:
    """As `numpy.moveaxis`."""
    rank = len(x.shape)
    return x if source % rank == destination % rank else rearrange(x, lambda v: np.moveaxis(v, source, destination))


def rows_along(x: Expr, axis: Axis) -> Expr:
    """x with that axis last."""
    return arrays.flatten(x) if axis is None else moved(x, axis, -1)


def _kept(x: Expr, axis: Axis) -> Shape:
    """The shape of a reduction that keeps its axis."""
    return () if axis is None else (*x.shape[:axis], 1, *x.shape[axis + 1 :])


def _count(x: Expr, axis: Axis) -> int:
    return x.size if axis is None else x.shape[axis]


def total(x: Expr, axis: Axis = None) -> Expr:
    summed = arrays.sum_to(x, _kept(x, axis))
    return summed if axis is None else reshape(summed, x.shape[:axis] + x.shape[axis + 1 :])


def mean(x: Expr, axis: Axis = None) -> Expr:
    return total(x, axis) / _count(x, axis)


def variance(x: Expr, axis: Axis = None) -> Expr:
    """With the divisor n - 1. Of complex values too."""
    if (count := _count(x, axis)) < 2:
        raise Invalid("`var` and `sd` divide by n - 1, so they need at least two values.")
    deviations = pairs.linear(lambda part: part - arrays.sum_to(part, _kept(x, axis)) / count, x)
    return total(pairs.squared_modulus(deviations), axis) / (count - 1)


def norm(x: Expr, axis: Axis = None) -> Expr:
    """Euclid's, or for a matrix Frobenius's. Of complex values too."""
    return sqrt(total(pairs.squared_modulus(x), axis))


def _by_rows(of_list: Callable[[Expr], Expr], x: Expr, axis: Axis) -> Expr:
    rows = rows_along(x, axis)
    if len(rows.shape) == 1:
        return of_list(rows)
    *shape, length = rows.shape
    if math.prod(shape) > MOST_ROWS:
        raise Invalid(f"With unknowns in them, at most {MOST_ROWS:,} rows can be put in order.")
    entries = arrays.flatten(rows)
    results = [of_list(arrays.part(entries, start, (length,))) for start in range(0, rows.size, length)]
    return reshape(arrays.concatenate(results), tuple(shape))


def _folded(pairwise: Operation, of_list: Callable[[Expr], Expr], x: Expr, axis: Axis) -> Expr:
    if axis is None or len(x.shape) == 1:
        return of_list(x)
    return folded_along(pairwise, x, axis)


def folded_along(pairwise: Callable[[Expr, Expr], Expr], x: Expr, axis: Axis) -> Expr:
    """The two halves of the axis are combined until one entry is left. Of complex values too."""

    def cut(whole: Expr, index: int | slice) -> Expr:
        return pairs.linear(lambda part: rearrange(part, lambda v: v[..., index]), whole)

    rows, odd = pairs.linear(lambda part: rows_along(part, axis), x), []
    while (length := rows.shape[-1]) > 1:
        odd += [cut(rows, -1)] if length % 2 else []
        rows = pairwise(cut(rows, slice(length // 2)), cut(rows, slice(length // 2, length // 2 * 2)))
    return reduce(pairwise, odd, cut(rows, 0))


def product(x: Expr, axis: Axis = None) -> Expr:
    return _folded(multiply, arrays.prod, x, axis)


def least(x: Expr, axis: Axis = None) -> Expr:
    return _folded(minimum, lambda v: arrays.order_statistic(v, 0), x, axis)


def greatest(x: Expr, axis: Axis = None) -> Expr:
    return _folded(maximum, lambda v: arrays.order_statistic(v, -1), x, axis)


def median(x: Expr, axis: Axis = None) -> Expr:
    if axis is None:
        return arrays.median(x)
    return constant(np.median(x.value, axis)) if x.is_constant else _by_rows(arrays.median, x, axis)


def quantile(x: Expr, p: Expr, axis: Axis = None) -> Expr:
    """By linear interpolation between order statistics: the seventh definition of Hyndman and Fan (1996)."""
    if not p.is_constant or len(p.shape) > 1 or not np.all((p.value >= 0) & (p.value <= 1)):
        raise Invalid("`quantile` takes the values, and then a fixed share from 0 to 1, or a list of shares.")
    if x.is_constant:
        return constant(np.quantile(x.value, p.value, axis))
    if p.shape:
        return arrays.stack([quantile(x, constant(share), axis) for share in p.value])
    rank, beyond = divmod(p.value * (_count(x, axis) - 1), 1)

    def of_list(v: Expr) -> Expr:
        below = arrays.order_statistic(v, int(rank))
        return (1 - beyond) * below + beyond * arrays.order_statistic(v, int(rank) + 1) if beyond else below

    return _by_rows(of_list, x, axis)


def logsumexp(x: Expr, axis: Axis = None) -> Expr:
    return log_sum_exp(rows_along(x, axis))


def softmax(x: Expr, axis: int = -1) -> Expr:
    if not x.shape:
        raise Invalid("`softmax` needs a list, and this is a single number.")
    return exp(x - reshape(logsumexp(x, axis), _kept(x, axis % len(x.shape))))


# Running totals and differences


def _running(of_rows: Callable[[Expr], Expr], x: Expr, axis: Axis) -> Expr:
    result = of_rows(rows_along(x, axis))
    return result if axis is None else moved(result, -1, axis)


def cumsum(x: Expr, axis: Axis = None) -> Expr:
    return _running(arrays.cumsum_last, x, axis)


def sort(x: Expr, axis: int = -1) -> Expr:
    if not x.shape:
        raise Invalid("`sort` needs a list, and this is a single number.")
    return _running(arrays.sort_last, x, axis % len(x.shape))


def running_extreme(pairwise: Operation, x: Expr, axis: Axis = None) -> Expr:
    """The scan of Hillis and Steele (1986): each round doubles the stretch that an entry has seen."""

    def scanned(rows: Expr) -> Expr:
        for doubling in range((rows.shape[-1] - 1).bit_length()):
            head, earlier, later = (_sliced(rows, ends) for ends in _stretches(1 << doubling))
            rows = concat(head, pairwise(earlier, later), axis=len(rows.shape) - 1)
        return rows

    return _running(scanned, x, axis)


def _stretches(lag: int) -> tuple[slice, ...]:
    return slice(lag), slice(-lag), slice(lag, None)


def _sliced(rows: Expr, ends: slice) -> Expr:
    return rearrange(rows, lambda v: v[..., ends])


def diff(x: Expr, order: Expr | None = None, axis: int = -1) -> Expr:
    count = 1 if order is None else whole_number(order, "The order of `diff`", 1)
    if not x.shape or x.shape[axis] <= count:
        raise Invalid(f"`diff` needs at least {count + 1} values, and this is {describe_shape(x.shape)}.")

    def differenced(rows: Expr) -> Expr:
        for _ in range(count):
            rows = _sliced(rows, slice(1, None)) - _sliced(rows, slice(-1))
        return rows

    return _running(differenced, x, axis)


# Making lists and matrices


def concat(*parts: Expr, axis: int = 0) -> Expr:
    """A number counts as a list of one."""
    shapes = [x.shape or (1,) for x in parts]
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        sizes = " and ".join(map(describe_shape, dict.fromkeys(x.shape for x in parts)))
        raise Invalid(f"`concat` can't join {sizes} along axis {axis}: their other lengths must agree.")
    if not axis:
        return reshape(arrays.concatenate(parts), (sum(shape[0] for shape in shapes), *shapes[0][1:]))
    return moved(concat(*(moved(x, axis, 0) for x in parts)), 0, axis)


def reshaped(x: Expr, *lengths: Expr) -> Expr:
    """Row by row. One length may be -1, for whatever the others leave."""
    joined = arrays.concatenate(lengths) if lengths else x
    if not (lengths and joined.is_constant):
        raise Invalid("`reshape` takes the values, and then fixed lengths, as in `reshape(v, [2, 3])`.")
    shape = [whole_number(constant(length), "A length given to `reshape`", -1) for length in joined.value]
    others = -math.prod(shape)
    if shape.count(-1) == 1 and others:
        shape[shape.index(-1)] = x.size // others
    if min(shape) < 1 or math.prod(shape) != x.size:
        asked = " × ".join(f"{length:g}" for length in joined.value)
        raise Invalid(f"`reshape` can't put {x.size:,} values into the shape {asked}.")
    return reshape(x, tuple(shape))


def toeplitz(v: Expr) -> Expr:
    check_size(a_list(v, "toeplitz").shape * 2)
    places = np.arange(v.size)
    return rearrange(v, lambda x: x[abs(places - places[:, None])])


def diag(v: Expr) -> Expr:
    if len(v.shape) == 2:
        return matrices.diagonal(v)
    check_size(a_list(v, "diag").shape * 2)
    return where(np.eye(v.size), v, 0)


def columns(*lists: Expr) -> Expr:
    return matrices.transpose(arrays.stack([a_list(x, "columns") if x.shape else reshape(x, (1,)) for x in lists]))


def linspace(first: Expr, last: Expr, n: Expr) -> Expr:
    (length,) = checked_shape(constant(whole_number(n, "The length given to `linspace`", 1)), "linspace")
    if first.is_constant and last.is_constant:
        return constant(np.linspace(first.value, last.value, length))
    return first + (last - first) * np.linspace(0, 1, length)


# Products


def outer(a: Expr, b: Expr) -> Expr:
    return reshape(a, (a.size, 1)) * arrays.flatten(b)


def kron(a: Expr, b: Expr) -> Expr:
    rank = max(len(a.shape), len(b.shape))
    first, second = ((1,) * (rank - len(x.shape)) + x.shape for x in (a, b))
    blocks = reshape(a, sum(((n, 1) for n in first), ())) * reshape(b, sum(((1, n) for n in second), ()))
    return reshape(blocks, tuple(n * m for n, m in zip(first, second, strict=True)))


def conv(a: Expr, b: Expr) -> Expr:
    return full_convolution(*(a_list(x, "conv") if x.shape else reshape(x, (1,)) for x in (a, b)))


def trace(m: Expr) -> Expr:
    if len(m.shape) != 2:
        raise Invalid(f"`trace` needs a matrix, and this is {describe_shape(m.shape)}.")
    return total(matrices.diagonal(m))


def check_system(m: Expr, b: Expr) -> None:
    if b.shape[:1] != a_square(m, "solve").shape[:1] or len(b.shape) > 2:
        raise Invalid(f"`solve` has {describe_shape(m.shape)}, so it needs {m.shape[0]} values or rows after it.")


def solve(m: Expr, b: Expr) -> Expr:
    check_system(m, b)
    return matrices.matmul(matrices.inv(m), b)


def fft(x: Expr, n: Expr | None = None, axis: int = -1) -> Expr:
    """Cut or padded to n values. With unknowns it is the product with the transform's matrix. Of complex values too."""
    if not x.shape:
        raise Invalid("`fft` needs a list, and this is a single number.")
    count = x.shape[axis]
    length = count if n is None else whole_number(n, "The length given to `fft`", 1)
    check_size((x.size // count, length))
    if x.is_constant:
        return pairs.number(np.fft.fft(x.value, length, axis))
    check_size((count, length))
    rows = pairs.linear(lambda part: reshape(rows_along(part, axis), (x.size // count, count)), x)
    spectra = pairs.bilinear(matrices.matmul, rows, pairs.number(np.fft.fft(np.eye(count), length)))
    others = tuple(size for i, size in enumerate(x.shape) if i != axis % len(x.shape))
    return pairs.linear(lambda part: moved(reshape(part, (*others, length)), -1, axis), spectra)
