"""The expression graph: nodes, and the operations that they apply.

A node has a fixed `shape`. Its value may carry any number of batch axes in front of that shape, and these
broadcast between variables as in NumPy, so operations only ever touch trailing axes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from enum import Enum, Flag
from functools import cache
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from estcli.errors import Invalid
from estcli.record import record

Array: TypeAlias = Any  # a float array or a NumPy scalar
Shape: TypeAlias = tuple[int, ...]
Interval: TypeAlias = tuple[Array, Array]
Operand: TypeAlias = "Expr | float | np.ndarray"

MAX_ELEMENTS = 50_000_000
BILINEAR = ((0,), (1,))  # the `linear_in` of a product

_NO_NAMES: frozenset[str] = frozenset()
_NUMBERS = (float, int)
_SERIAL = attrgetter("serial")
_serials = itertools.count()
_operators: dict[str, Operation] = {}


class Singularity(Enum):
    """What an operation does at a breakpoint."""

    POLE = "has a pole, or meets the edge of its domain"
    KINK = "is continuous, with a jump in its slope"
    STEP = "jumps, and is constant in between"
    JUMP = "jumps"
    TURN = "is smooth, but may have a narrow peak or a steep step"


class Sign(Flag):
    """A set of the signs that a value may have."""

    NEGATIVE, ZERO, POSITIVE = 1, 2, 4
    NONPOSITIVE, NONZERO, NONNEGATIVE, ANY = 3, 5, 6, 7


class Curvature(Flag):
    """What is known of a function's curvature. An affine one is both convex and concave."""

    UNKNOWN, CONVEX, CONCAVE, AFFINE = 0, 1, 2, 3


class Role(Enum):
    """The kind of an operation that is made anew for each shape, index or integrand, so that `is` can't tell it."""

    RESHAPE = "keeps the entries in their order"
    BROADCAST = "repeats the entries along axes of length 1"
    GATHER = "picks entries of a list"
    PAIRING = "takes one half of a last axis of length 2, or makes such an axis of two arrays"
    SUM = "adds along axes, which it keeps with length 1"
    MATMUL = "multiplies two matrices"
    CONVOLUTION = "slides a short list along a long one, and adds their products wherever it lies inside"
    SAMPLED = "passes on an average over many draws, which is smooth, and too costly to scan or to bound"
    INTEGRAL = "integrates a formula for each entry of its arguments"
    INTEGRAL_OF_LISTS = "integrates one formula of its whole arguments"


SHAPING = (Role.RESHAPE, Role.BROADCAST)


@record
class Operation:
    """All that is known of one operation. Calling an elementwise one makes a node.

    `partials(out, *args)` gives an elementwise operation's derivative in each argument, None for 0. Any other
    has `pullback(node, cotangent, i)`, the cotangent of argument i or None. `bounds` maps the arguments' intervals to
    one that holds the value; NaN stands for "unknown". `breaks(*args)` are expressions that are 0 where the value
    jumps, kinks or has a pole, and `turns(*args)` where it is smooth but may peak. `simplify(*args)` may offer an equal
    node.

    The fields from `is_linear` on are what `analysis` reads. Each default claims nothing.
    """

    name: str
    value: Callable[..., Array]
    partials: Callable[..., tuple[Operand | None, ...]] | None = None
    bounds: Callable[..., Interval] | None = None
    breaks: Callable[..., tuple[Expr, ...]] | None = None
    turns: Callable[..., tuple[Expr, ...]] | None = None
    simplify: Callable[..., Expr | None] | None = None
    pullback: Callable[[Expr, Expr, int], Expr | None] | None = None
    cost: float = 1  # of one value, in plain NumPy operations
    calls: float = 1  # of NumPy in one evaluation, however small the batch
    accuracy: float = 0  # the relative error of a value, beyond one rounding
    is_linear: bool = False  # in all its arguments together
    linear_in: tuple[tuple[int, ...], ...] = ()  # sets of arguments in which it is linear while the others are fixed
    moves_entries: bool = False  # each entry of the value is a copy of one entry of an argument
    singularity: Singularity = Singularity.POLE  # at its `breaks`
    is_periodic: bool = False  # it repeats without end, or its breaks do
    zero_with: tuple[int, ...] = ()  # it is 0 only where one of these arguments is
    sign: Sign = Sign.ANY  # of the exact value, whatever the arguments are
    keeps_whole: bool = False  # whole arguments give a whole value
    curvature: Curvature = Curvature.UNKNOWN  # in its last argument, or in all of them if it `is_increasing`
    is_increasing: bool = False  # in each argument, though perhaps not strictly
    is_symmetric: bool = False  # in the entries that it combines
    is_mixture: bool = False  # the logarithm of a sum of parts, each of which may have a peak of its own
    homogeneity: tuple[float, ...] = ()  # scaling an argument by c scales the value by c to this power
    role: Role | None = None
    integrand: Callable[..., Expr] | None = None  # of an integral, at one node: it shows how the arguments are used
    estimate: Callable[..., Expr] | None = None  # a cheaper node, which may stand in for it while a search climbs

    def __call__(self, *operands: Operand) -> Expr:
        args = tuple([x if isinstance(x, Expr) else constant(x) for x in operands])
        shape = args[0].shape
        for other in args:
            if other.shape != shape:
                shape = common_shape(*[arg.shape for arg in args])
                return apply(self, tuple([_with_rank(arg, len(shape)) for arg in args]), shape)
        return apply(self, args, shape)


def operator(op: Operation) -> Operation:
    """Let a Python operator on `Expr` stand for this operation."""
    _operators[op.name] = op
    return op


def _forward(name: str) -> Callable[[Expr, Operand], Expr]:
    return lambda self, other: _operators[name](self, other)


def _reflected(name: str) -> Callable[[Expr, Operand], Expr]:
    return lambda self, other: _operators[name](other, self)


class Expr:
    """A constant (`value`), a variable (`name`), or `op` applied to `args`. `==` is identity."""

    __slots__ = ("args", "name", "names", "op", "serial", "shape", "value")
    __array_ufunc__ = None

    def __init__(
        self,
        shape: Shape,
        op: Operation | None = None,
        args: tuple[Expr, ...] = (),
        value: Array = None,
        name: str = "",
    ) -> None:
        self.shape, self.op, self.args, self.value, self.name = shape, op, args, value, name
        self.serial = next(_serials)
        names = frozenset([name]) if name else _NO_NAMES
        for arg in args:
            if not arg.names <= names:
                names = names | arg.names if names else arg.names
        self.names: frozenset[str] = names  # the variables that it uses

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def role(self) -> Role | None:
        return self.op.role if self.op else None

    @property
    def is_constant(self) -> bool:
        return self.value is not None

    def equals(self, number: float) -> bool:
        """Whether this is a constant with that number in every place."""
        if self.value is None:
            return False
        if not self.shape:
            return bool(self.value == number)
        return self.value.size > 0 and bool(self.value.flat[0] == number and (self.value == number).all())

    def __repr__(self) -> str:
        return f"{self.op.name}{self.args!r}" if self.op else self.name or np.array2string(self.value, threshold=6)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value")

    def __neg__(self) -> Expr:
        return _operators["negative"](self)

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __lt__, __gt__ = _forward("less"), _reflected("less")
    __le__, __ge__ = _forward("less_equal"), _reflected("less_equal")


def constant(value: Any) -> Expr:
    if isinstance(value, _NUMBERS):
        return Expr((), None, (), np.float64(value))
    array = np.asarray(value, dtype=float)
    return Expr(array.shape, value=array[()])


def variable(name: str, shape: Shape = ()) -> Expr:
    """A free variable. Two of one name are the same variable."""
    check_size(shape)
    return Expr(shape, name=name)


def fresh_variable(shape: Shape = ()) -> Expr:
    """A variable whose name no spec can use."""
    return variable(f"#{next(_serials)}", shape)


def as_expr(operand: Operand) -> Expr:
    return operand if isinstance(operand, Expr) else constant(operand)


def apply(op: Operation, args: tuple[Expr, ...], shape: Shape) -> Expr:
    """The node `op(*args)`, folded to a constant where no variable is involved."""
    if shape:
        check_size(shape)
    for arg in args:
        if arg.value is None:
            break
    else:
        return constant(op.value(*[arg.value for arg in args]))
    if op.simplify is not None:
        simpler = op.simplify(*args)
        if simpler is not None and (simpler.shape == shape or simpler.is_constant):
            return simpler if simpler.shape == shape else constant(np.broadcast_to(simpler.value, shape))
    return Expr(shape, op, args)


def check_size(shape: Shape) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise Invalid(f"This needs an array of {math.prod(shape):.3g} numbers, and the limit is {MAX_ELEMENTS:,}.")


def describe_shape(shape: Shape) -> str:
    if len(shape) < 2:
        return f"a list of {shape[0]}" if shape else "a single number"
    return "a " + " × ".join(map(str, shape)) + " matrix"


def common_shape(*shapes: Shape) -> Shape:
    distinct = [*dict.fromkeys(filter(None, shapes))]
    if len(distinct) < 2:
        return distinct[0] if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        raise Invalid(f"The sizes don't match: {' and '.join(map(describe_shape, distinct))}.") from None


def before_reshape(x: Expr) -> Expr:
    return x.args[0] if x.role is Role.RESHAPE else x


def reshape(x: Expr, shape: Shape) -> Expr:
    x = before_reshape(x)
    return x if x.shape == shape else apply(_reshaping(len(x.shape), shape), (x,), shape)


@cache
def _reshaping(rank: int, shape: Shape) -> Operation:
    def value(x: Array) -> Array:
        return x.reshape(x.shape[: x.ndim - rank] + shape)

    return Operation(
        "reshape",
        value,
        bounds=lambda x: (value(x[0]), value(x[1])),
        pullback=lambda node, cotangent, _: reshape(cotangent, node.args[0].shape),
        is_linear=True,
        moves_entries=True,
        zero_with=(0,),
        role=Role.RESHAPE,
    )


def _with_rank(x: Expr, rank: int) -> Expr:
    """Pad a shape with leading ones, so that batch axes stay clear of it. Constants have no batch axes."""
    return x if x.is_constant else reshape(x, (1,) * (rank - len(x.shape)) + x.shape)


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every node under the roots, each after its arguments."""
    seen = set(roots)
    nodes = list(seen)
    for node in nodes:  # which grows meanwhile
        for arg in node.args:
            if arg not in seen:
                seen.add(arg)
                nodes.append(arg)
    nodes.sort(key=_SERIAL)
    return nodes


def first_equals(roots: Iterable[Expr]) -> dict[Expr, Expr]:
    """For every node, in the order of `walk`, the first one that is written alike (value numbering)."""
    first: dict[Expr, Expr] = {}
    known: dict[Hashable, Expr] = {}
    for node in walk(roots):
        if node.op:
            first[node] = known.setdefault((node.op, *map(first.__getitem__, node.args)), node)
        else:
            first[node] = known.setdefault(node.name or (node if node.shape else node.value.tobytes()), node)
    return first
