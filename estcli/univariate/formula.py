"""An expression of one variable, parted from its numbers, so that problems of one formula share its programs.

The formula also shows its breakpoints, each as the zeros of a simpler expression.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

import numpy as np

from estcli.graph.analysis.affine import affine_slopes
from estcli.graph.analysis.breakpoints import (
    EVERY_KIND,
    PIECEWISE,
    breakpoints,
    is_periodic,
    singularity,
    vanishing_factors,
)
from estcli.graph.arithmetic import (
    add,
    ceil,
    chain,
    divide,
    floor,
    maximum,
    multiply,
    nearest,
    negative,
    power,
    remainder,
    subtract,
    where,
)
from estcli.graph.arrays import order_statistic
from estcli.graph.derivatives import derivative, rounding
from estcli.graph.expr import (
    BILINEAR,
    SHAPING,
    Expr,
    Operation,
    Role,
    Shape,
    Sign,
    Singularity,
    apply,
    constant,
    variable,
    walk,
)
from estcli.graph.program import Program
from estcli.graph.structure import rewrite, split_guards
from estcli.univariate.rounding import rounded_outward
from estcli.univariate.shifting import OFFSET, X, against_zero, pinned, shifted, zeros_of

MOST_ORIGINS = 64  # breakpoints of one problem that each become an origin, with some 50 samples
MOST_BATCH_TURNS = 12  # that each problem of a large batch samples
_BLIND_COST = 2000  # of a value with no bounds, such as a SciPy density, in plain operations
_MOST_PARTS = 16  # entries of a mixture whose parts are each searched for a peak

# A parameter's name starts with its sign, so that problems which share a formula share that too.
_SIGNS = {"+": Sign.POSITIVE, "-": Sign.NEGATIVE}

# A step is (operation, argument slots, shape). With no operation it is X, a parameter's name or a literal number.
Step = tuple[Operation | None, tuple[int, ...] | str | float, Shape]


class Kind(IntEnum):
    """Of a breakpoint, the gravest first."""

    BREAK = 0  # a jump, a pole or the edge of a domain
    KINK = 1
    TURN = 2  # smooth, but perhaps the middle of a narrow peak or a steep step


_KINDS = {Singularity.KINK: Kind.KINK, Singularity.TURN: Kind.TURN}


class Feature(NamedTuple):
    """There is a breakpoint wherever an entry of `zero` is 0. `slope` is its slope, if it is affine."""

    zero: Expr
    kind: Kind
    slope: Expr | None
    source: Expr  # the node that has the breakpoint

    @property
    def is_edge(self) -> bool:
        """Whether one formula gives way to another there, so that a plateau may end."""
        return singularity(self.source) in PIECEWISE

    @property
    def is_step(self) -> bool:
        return singularity(self.source) is Singularity.STEP


def find_features(roots: Sequence[Expr]) -> list[Feature]:
    slopes, names = affine_slopes(roots, X.name), (X.name,)
    found = [
        (zero, _KINDS.get(kind, Kind.BREAK), source)
        for zero, kind, source in breakpoints(roots, names, EVERY_KIND, _sign_of_parameter)
        if source not in slopes
    ]
    for node in walk(roots):
        if X.name in node.names and node not in slopes:
            for zero in _turns(node, slopes):
                found += [(factor, Kind.TURN, node) for factor in vanishing_factors(zero, names, _sign_of_parameter)]
    slopes = affine_slopes([zero for zero, _, _ in found], X.name)
    return [Feature(zero, kind, slopes.get(zero), source) for zero, kind, source in found]


def _sign_of_parameter(name: str) -> Sign:
    return _SIGNS.get(name[0], Sign.ANY)


def _turns(node: Expr, slopes: dict[Expr, Expr]) -> Iterator[Expr]:
    """Those that no operation declares: the peak of each part of a mixture, and the 0 of an argument.

    That is of an affine argument, or of any in a part with no bounds, where nothing else would show a narrow peak.
    """
    op = node.op
    assert op is not None
    if op.is_mixture and node.size <= _MOST_PARTS:  # a narrow part may peak only a little above a broad one
        yield from (derivative(arg, X) for arg in node.args if X.name in arg.names and arg not in slopes)
    if not (op.breaks or op.turns or op.is_linear or op.linear_in == BILINEAR):
        yield from (arg for arg in node.args if arg in slopes or not op.bounds)


def with_exact_breaks(roots: Sequence[Expr]) -> list[Expr]:
    """The same expressions, in which each affine break is exactly 0 at the double that will be its origin."""
    roots = rewrite(roots, against_zero)
    inexact = {
        feature.zero: feature.slope
        for feature in find_features(roots)
        if feature.kind is Kind.BREAK and feature.slope is not None and not _is_plain(feature.zero)
    }
    return rewrite(roots, lambda node: pinned(node, inexact[node]) if node in inexact else node)


def _is_plain(affine: Expr) -> bool:
    """Whether it is X, plus or minus a number."""
    terms = [arg for arg in affine.args if X.name in arg.names] if affine.op in (add, subtract) else [affine]
    return len(terms) == 1 and all(node.op is None or node.role is Role.RESHAPE for node in walk(terms))


def part(outputs: Sequence[Expr], x: Expr) -> tuple[tuple[Step, ...], tuple[int, ...], dict[str, Expr]]:
    """The steps that use x, the outputs' places among them, and the largest parts that don't, as parameters."""
    slots: dict[Expr, int] = {}
    steps: dict[Step, int] = {}
    parameters: dict[str, Expr] = {}

    def slot(node: Expr, is_exponent: bool = False) -> int:
        if node not in slots:
            number = float(node.value) if node.is_constant and not node.shape else np.nan
            if number in (0, 1, np.inf, -np.inf) or (is_exponent and not np.isnan(number)):
                return steps.setdefault((None, number, ()), len(steps))
            sign = "+" if number > 0 else "-" if number < 0 else node.name[0] if node.name[:1] in _SIGNS else "?"
            name = f"{sign}{len(parameters)}"
            parameters[name] = node
            slots[node] = steps.setdefault((None, name, node.shape), len(steps))
        return slots[node]

    for node in walk(outputs):
        if x.name in node.names:
            args = tuple([slot(arg, i == 1 and node.op is power) for i, arg in enumerate(node.args)])
            slots[node] = steps.setdefault((node.op, args or X.name, node.shape), len(steps))
    places = tuple([slot(output) for output in outputs])
    return tuple(steps), places, parameters


def assemble(steps: Sequence[Step], places: Sequence[int]) -> list[Expr]:
    """The outputs again, in X and the parameters."""
    nodes: list[Expr] = []
    for op, what, shape in steps:
        if op is not None and isinstance(what, tuple):
            nodes.append(apply(op, tuple([nodes[i] for i in what]), shape))
        else:
            nodes.append(variable(what, shape) if isinstance(what, str) else constant(what))
    return [nodes[place] for place in places]


@lru_cache(maxsize=64)
def formula_of(steps: tuple[Step, ...], places: tuple[int, ...], is_integer: bool) -> Formula:
    outputs = assemble(steps, places)
    return Formula(rewrite(outputs, _on_integers) if is_integer else with_exact_breaks(outputs))


def _on_integers(node: Expr) -> Expr:
    return node.args[0] if node.op in (floor, ceil, nearest) and node.args[0].name == X.name else node


def _plain_product(node: Expr) -> Expr:
    """The chain rule's product needs no care for 0 times inf where one factor is a finite number other than 0."""
    is_safe = node.op is chain and any(map(_is_plain_number, node.args))
    return node.args[0] * node.args[1] if is_safe else node


def _is_plain_number(x: Expr) -> bool:
    if x.op is None:
        return x.name[:1] in _SIGNS or (x.is_constant and not x.shape and 0 < abs(x.value) < np.inf)
    return (x.op in (multiply, divide, negative) or x.role in SHAPING) and all(map(_is_plain_number, x.args))


def is_bounded(f: Expr, x: Expr = X) -> bool:
    """Whether it has interval bounds in this variable."""
    return all(node.op.bounds for node in walk([f]) if node.op and x.name in node.names)


def _compiled(*outputs: Expr) -> Program:
    return Program(*rewrite(shifted(outputs), _plain_product), over=[OFFSET])


def _rounding_of(f: Expr) -> Program:
    return Program(*rewrite([rounding(shifted([f])[0])], _plain_product), over=[OFFSET])


def _enclosing(*outputs: Expr, only_range: bool = False) -> Program:
    """A program whose bounds at a point hold the exact values."""
    return Program(*rounded_outward(shifted(outputs), OFFSET.name, only_range=only_range), over=[OFFSET])


class Zeros:
    """Expressions whose zeros must be searched for, with the kind of breakpoint that each of their entries gives."""

    def __init__(self, zeros: Sequence[Expr], kinds: Sequence[Kind]) -> None:
        self.zeros, self.kinds = zeros, np.repeat(np.array(kinds, int), [zero.size for zero in zeros])

    @cached_property
    def values(self) -> Program:
        return _compiled(*self.zeros)

    @cached_property
    def exact(self) -> Program:
        return _enclosing(*self.zeros)


class Formula:
    """f, the first output, and any others that are wanted with it. Programs take ORIGIN, OFFSET and the parameters."""

    def __init__(self, outputs: Sequence[Expr]) -> None:
        self.outputs, self.f = outputs, outputs[0]
        self.nodes = [node for node in walk(outputs) if node.op is not None]

    @cached_property
    def cost(self) -> float:
        """Of one value, in plain operations, with whatever its slope needs that is dear."""
        dear = [node for node in walk([self.slope]) if X.name in node.names and node.op and not node.op.bounds]
        nodes = {*self.nodes, *dear}
        return 1 + sum(node.size * max(node.op.cost, 0 if node.op.bounds else _BLIND_COST) for node in nodes if node.op)

    @cached_property
    def has_bounds(self) -> bool:
        return is_bounded(self.f) and is_bounded(self.slope)

    @cached_property
    def slope(self) -> Expr:
        return derivative(self.f, X)

    @cached_property
    def values(self) -> Program:
        return _compiled(*self.outputs)

    @cached_property
    def slopes(self) -> Program:
        return _compiled(self.slope)

    @cached_property
    def value_and_slope(self) -> Program:
        return _compiled(self.f, self.slope)

    @cached_property
    def curvature(self) -> Program:
        return _compiled(derivative(self.slope, X))

    @cached_property
    def rounding(self) -> Program:
        """A first-order bound on the rounding error of f."""
        return _rounding_of(self.f)

    @cached_property
    def slope_rounding(self) -> Program:
        return _rounding_of(self.slope)

    @cached_property
    def exact_value(self) -> Program:
        return _enclosing(self.f)

    @cached_property
    def value_in_range(self) -> Program:
        """Its bounds allow only for overflow and underflow."""
        return _enclosing(self.f, only_range=True)

    @cached_property
    def slope_in_range(self) -> Program:
        return _enclosing(self.slope, only_range=True)

    @cached_property
    def features(self) -> list[Feature]:
        return find_features(self.outputs)

    @cached_property
    def is_periodic(self) -> bool:
        """Whether part of it repeats, so that it may have more peaks than breakpoints."""
        return is_periodic(self.outputs, (X.name,))

    @cached_property
    def may_hide_peaks(self) -> bool:
        """Whether it has features that a batch's samples don't visit."""
        turns = sum(x.zero.size for x in _distinct(self.features) if x.kind is Kind.TURN)
        return turns > MOST_BATCH_TURNS or any(x.slope is None for x in self.features)

    @cached_property
    def affine(self) -> tuple[list[Kind], Program]:
        """The kinds of the affine features, and their places."""
        features = _distinct([feature for feature in self.features if feature.slope is not None])
        return [x.kind for x in features], Program(
            *(zeros_of(x.zero, x.slope) for x in features if x.slope is not None)
        )

    @cached_property
    def limits(self) -> Program:
        """The range outside which affine guards make f -inf."""
        margins = split_guards(self.f)[1]
        slopes = affine_slopes(margins, X.name)

        def limit(side: int) -> Expr:
            ends = [where(side * slopes[x] > 0, side * zeros_of(x, slopes[x]), -np.inf) for x in margins if x in slopes]
            greatest = [order_statistic(end, -1) for end in ends if not end.equals(-np.inf)]
            return reduce(maximum, greatest) if greatest else constant(-np.inf)

        return Program(limit(1), -limit(-1))

    @cached_property
    def curved(self) -> Zeros:
        """The features that aren't affine, where they are few enough to search for."""
        features = [x for x in self.features if x.slope is None and x.zero.size <= MOST_ORIGINS]
        features = _distinct([x for x in features if x.kind is Kind.BREAK or is_bounded(x.zero)])
        return Zeros([x.zero for x in features], [x.kind for x in features])

    @cached_property
    def denominators(self) -> tuple[Zeros, Zeros]:
        """What is 0 at the curved poles, and its slopes. A zero that it only touches shows as no change of sign."""
        poles = (x for x in self.features if x.slope is None and singularity(x.source) is Singularity.POLE)
        zeros = list(dict.fromkeys(x.zero for x in poles if x.kind is Kind.BREAK and x.zero.size == 1))
        zeros = [zero for zero in zeros if is_bounded(zero)]
        slopes = [derivative(zero, X) for zero in zeros]
        return Zeros(zeros, [Kind.BREAK] * len(zeros)), Zeros(slopes, [Kind.TURN] * len(zeros))

    @cached_property
    def enclosure(self) -> tuple[list[bool], Program]:
        """f, its slope, then what shows a break with no origin: a step that changes (True), or a zero crossed."""
        breaks = [x for x in self.features if x.kind is Kind.BREAK]
        has_origins = sum(x.zero.size for x in breaks if x.slope is not None) <= MOST_ORIGINS
        signs = dict.fromkeys(_indicator(x) for x in breaks if x.slope is None or not has_origins)
        return [is_step for _, is_step in signs], _compiled(self.f, self.slope, *(sign for sign, _ in signs))

    @cached_property
    def edges(self) -> Program:
        """What changes sign wherever the formula changes."""
        return _compiled(*(x.zero for x in self.features if x.is_edge))


def _indicator(feature: Feature) -> tuple[Expr, bool]:
    """A step that changes with this break, since rounding may hide the zero of sin(pi x) at a whole x; or its zero."""
    source = feature.source
    if source.op is remainder:
        return floor(source.args[0] / source.args[1]), True
    return (source, True) if feature.is_step else (feature.zero, False)


def _distinct(features: list[Feature]) -> list[Feature]:
    """Each expression once, as the gravest kind that it is."""
    return list({x.zero: x for x in sorted(features, key=lambda x: -x.kind)}.values())
