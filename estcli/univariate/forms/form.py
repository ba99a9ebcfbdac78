"""An expression of one variable, parted from its numbers. Problems of one form share its compiled programs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache, reduce

import numpy as np

from estcli.graph.arithmetic import ceil, chain, floor, maximum, nearest, power, remainder, where
from estcli.graph.arrays import order_statistic
from estcli.graph.derivatives import derivative, rounding
from estcli.graph.expr import Expr, Operation, Shape, apply, constant, variable, walk
from estcli.graph.program import Program
from estcli.graph.structure import rewrite, split_guards
from estcli.univariate.forms.features import (
    ANY,
    NEGATIVE,
    PERIODIC,
    POSITIVE,
    STEPS,
    Feature,
    Kind,
    find_features,
    with_exact_breaks,
)
from estcli.univariate.forms.shifting import OFFSET, X, affine_slopes, shifted, zeros_of

MOST_ANCHORED = 64  # entries of breaks that each get an anchor
MOST_BATCH_TURNS = 12  # that each problem of a batch samples
_BLIND_COST = 2000  # of a value with no bounds, such as a SciPy density, in plain operations

# A step is (operation, argument slots, shape). With no operation it is X, a parameter's name or a literal number.
Step = tuple[Operation | None, tuple[int, ...] | str | float, Shape]


def part(outputs: Sequence[Expr], x: Expr) -> tuple[tuple[Step, ...], tuple[int, ...], dict[str, Expr]]:
    """The steps that use x, the outputs' places among them, and the largest parts that don't, as parameters."""
    slots: dict[Expr, int] = {}
    steps: dict[Step, int] = {}
    parameters: dict[str, Expr] = {}

    def slot(node: Expr, is_exponent: bool = False) -> int:
        if node not in slots:
            number = float(node.value) if node.is_constant and not node.shape else np.nan
            if number in (0, 1, np.inf, -np.inf) or (is_exponent and number == number):
                return steps.setdefault((None, number, ()), len(steps))
            name = f"{POSITIVE if number > 0 else NEGATIVE if number < 0 else ANY}{len(parameters)}"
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
def form_of(steps: tuple[Step, ...], places: tuple[int, ...], is_integer: bool) -> Form:
    outputs = assemble(steps, places)
    return Form(rewrite(outputs, _on_integers) if is_integer else with_exact_breaks(outputs))


def _on_integers(node: Expr) -> Expr:
    return node.args[0] if node.op in (floor, ceil, nearest) and node.args[0].name == X.name else node


def _plain_product(node: Expr) -> Expr:
    """The chain rule's product needs no care for 0 times inf where one factor is a finite number other than 0."""
    is_safe = node.op is chain and any(map(_is_plain_number, node.args))
    return node.args[0] * node.args[1] if is_safe else node


def _is_plain_number(x: Expr) -> bool:
    if x.op is None:
        return x.name.startswith((POSITIVE, NEGATIVE)) or (x.is_constant and not x.shape and 0 < abs(x.value) < np.inf)
    return x.op.name in ("multiply", "divide", "negative", "reshape", "broadcast") and all(
        map(_is_plain_number, x.args)
    )


def is_bounded(f: Expr, x: Expr = X) -> bool:
    """Whether it has interval bounds in this variable."""
    return all(node.op.bounds for node in walk([f]) if node.op and x.name in node.names)


def _compiled(*outputs: Expr) -> Program:
    return Program(*rewrite(shifted(outputs), _plain_product), over=[OFFSET])


def _rounding_of(f: Expr) -> Program:
    return Program(*rewrite([rounding(shifted([f])[0])], _plain_product), over=[OFFSET])


class Form:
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
    def noise(self) -> Program:
        """A bound on the rounding of f."""
        return _rounding_of(self.f)

    @cached_property
    def slope_noise(self) -> Program:
        return _rounding_of(self.slope)

    @cached_property
    def parts(self) -> Program:
        """Every intermediate value."""
        return _compiled(*self.nodes)

    @cached_property
    def features(self) -> list[Feature]:
        return find_features(self.outputs)

    @cached_property
    def is_periodic(self) -> bool:
        """Whether part of it repeats, so that it may have more peaks than marks."""
        return any(node.op.name in PERIODIC for node in self.nodes if node.op)

    @cached_property
    def may_hide_peaks(self) -> bool:
        """Whether it has features that a batch's samples don't visit."""
        turns = sum(x.zero.size for x in _distinct(self.features) if x.kind is Kind.TURN)
        return turns > MOST_BATCH_TURNS or any(x.slope is None for x in self.features)

    @cached_property
    def affine(self) -> tuple[list[Kind], Program]:
        """The kinds of the affine features, and their places."""
        own = _distinct([feature for feature in self.features if feature.slope is not None])
        return [x.kind for x in own], Program(*(zeros_of(x.zero, x.slope) for x in own if x.slope is not None))

    @cached_property
    def limits(self) -> Program:
        """The range outside which affine guards make f -inf."""
        margins = split_guards(self.f)[1]
        slopes = affine_slopes(margins)
        ends = [[constant(-np.inf)], [constant(-np.inf)]]
        for margin in margins:
            for side, own in zip((1, -1), ends, strict=True) if margin in slopes else ():
                end = where(side * slopes[margin] > 0, side * zeros_of(margin, slopes[margin]), -np.inf)
                own += [] if end.equals(-np.inf) else [order_statistic(end, -1)]
        low, high = (reduce(maximum, own[1:] or own) for own in ends)
        return Program(low, -high)

    @cached_property
    def curved(self) -> tuple[list[Kind], Program]:
        """The kinds of the other features, where they are few enough to search for, and what is 0 at them."""
        own = [x for x in self.features if x.slope is None and x.zero.size <= MOST_ANCHORED]
        own = _distinct([x for x in own if x.kind is Kind.BREAK or is_bounded(x.zero)])
        return [x.kind for x in own], _compiled(*(x.zero for x in own))

    @cached_property
    def enclosure(self) -> tuple[list[bool], Program]:
        """f, its slope, then what shows a break with no anchor: a step that changes (True), or a zero crossed."""
        breaks = [x for x in self.features if x.kind is Kind.BREAK]
        is_anchored = sum(x.zero.size for x in breaks if x.slope is not None) <= MOST_ANCHORED
        signs = dict.fromkeys(_sign_of(x) for x in breaks if x.slope is None or not is_anchored)
        return [is_step for _, is_step in signs], _compiled(self.f, self.slope, *(sign for sign, _ in signs))

    @cached_property
    def edges(self) -> Program:
        """What changes sign wherever the formula changes."""
        return _compiled(*(x.zero for x in self.features if x.is_edge))


def _sign_of(feature: Feature) -> tuple[Expr, bool]:
    """A step that changes with this break, since rounding may hide the zero of sin(pi x) at a whole x; or its zero."""
    source = feature.source
    if source.op is remainder:
        return floor(source.args[0] / source.args[1]), True
    return (source, True) if source.op is not None and source.op.name in STEPS else (feature.zero, False)


def _distinct(features: list[Feature]) -> list[Feature]:
    """Each expression once, as the gravest kind that it is."""
    return list({x.zero: x for x in sorted(features, key=lambda x: -x.kind)}.values())
