"""Unknowns whose range wraps, as an angle's does. The engines work on a line, so the circle is cut open for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from estcli.distributions.catalogue import make_family
from estcli.graph.arithmetic import atan2, cos, guard, nearest, sin, square
from estcli.graph.arrays import from_halves, half
from estcli.graph.derivatives import directional
from estcli.graph.expr import Array, Expr, constant, walk
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import degree, split_guards, substitute_once, variables
from estcli.graph.sums import total
from estcli.inference.target import Factor, Target, Variable, prior_factor

WHOLE_TURNS = 1e-9  # how far from a whole number of turns the rounding of a phase may leave it


class Circle:
    """The range of a circular unknown."""

    def __init__(self, x: Variable) -> None:
        low, high = (np.broadcast_to(end.value, x.shape) for end in x.distribution.support[:2])
        self.unknown, self.middle, self.period = x, (low + high) / 2, high - low

    def arc(self, difference: Expr) -> Expr:
        """The shorter way round. In this form it has bounds, and no jump where an estimate passes an end."""
        angle = difference * (2 * np.pi / self.period)
        return atan2(sin(angle), cos(angle)) * (self.period / (2 * np.pi))

    def wrapped(self, x: Expr) -> Expr:
        """The same point, in the range."""
        return x - self.period * nearest((x - self.middle) / self.period)

    @cached_property
    def phasor(self) -> Expr:
        """The unknown as a point of the unit circle, along a new last axis."""
        angle = (self.unknown.symbol - self.middle) * (2 * np.pi / self.period)
        return from_halves(cos(angle), sin(angle))

    def direction(self, phasor: Expr) -> Expr:
        """The reverse."""
        return self.middle + atan2(half(phasor, 1), half(phasor, 0)) * (self.period / (2 * np.pi))


def circles_of(unknowns: Sequence[Variable]) -> dict[str, Circle]:
    return {x.name: Circle(x) for x in unknowns if x.is_circular}


def on_lines(target: Target) -> Target:
    """Cut at the written ends."""
    return replace(target, unknowns=tuple(replace(x, is_circular=False) for x in target.unknowns))


class Cut:
    """`target` is the same problem, with each circular unknown on a line: one turn about its centre."""

    def __init__(self, target: Target, centres: Mapping[str, Array]) -> None:
        self.circles = circles_of(target.unknowns)
        self.written = {name: circle.wrapped(circle.unknown.symbol) for name, circle in self.circles.items()}
        self._done: dict[Expr, Expr] = {}
        unknowns, start = {}, dict(target.start)
        for x in target.unknowns:
            law = x.distribution.rebuilt(self.of_written) if x.distribution.names & self.circles.keys() else None
            if circle := self.circles.get(x.name):
                ends = [constant(centres[x.name] + side * circle.period / 2) for side in (-1, 1)]
                law = make_family("uniform", ends, {})
                if x.name in start:
                    start[x.name] = centres[x.name] + circle.arc(constant(start[x.name] - centres[x.name])).value
            unknowns[x.name] = replace(x, distribution=law or x.distribution, is_circular=False)
        factors = [new for factor in target.factors for new in self._factors(factor, unknowns)]
        self.target = replace(target, unknowns=tuple(unknowns.values()), factors=tuple(factors), start=start)

    def _factors(self, factor: Factor, unknowns: Mapping[str, Variable]) -> list[Factor]:
        """A circular unknown's prior becomes a uniform one, and a factor that gives it its shape."""
        if factor.log_value.names.isdisjoint(self.circles):
            return [factor]
        if factor.prior_of not in self.circles:
            law = factor.distribution and factor.distribution.rebuilt(self.of_written)
            return [replace(factor, log_value=self.of_written(factor.log_value), distribution=law)]
        x, circle = unknowns[factor.prior_of], self.circles[factor.prior_of]
        shape, margins = split_guards(factor.log_value)
        ends = [{x.name: end.value + np.zeros(x.shape)} for end in circle.unknown.distribution.support[:2]]
        for margin in margins:
            if margin.names != {x.name} or not np.all(Program(margin).bounds(*ends)[0][0] >= 0):
                shape += total(guard(0, margin))
        uniform = prior_factor(x)
        if factor.distribution is None:  # only its support counts
            uniform = Factor(uniform.log_value, prior_of=x.name)
        shape = self.of_written(shape) + np.log(circle.period).sum()
        return [uniform, Factor(shape)] if shape.names else [replace(uniform, log_value=uniform.log_value + shape)]

    def of_written(self, f: Expr) -> Expr:
        """f of the values in the written ranges. A wave that repeats with them needs no wrapping, and stays smooth."""
        self._done |= {node: node for node in walk([f]) if node not in self._done and self._repeats(node)}
        return substitute_once(f, self.written, self._done)

    def _repeats(self, node: Expr) -> bool:
        """Whether it is a wave, or the square of one, that whole turns leave as it is. A random point shows that."""
        wave, period = (node.args[0], np.pi) if node.op is square else (node, 2 * np.pi)
        if wave.op not in (sin, cos) or degree(wave.args[0], self.circles) != 1:
            return False
        rng, phase = np.random.default_rng(0), wave.args[0]
        here = {name: rng.uniform(1, 2, (8, *x.shape)) for name, x in variables(phase).items()}
        there = {
            name: x + rng.integers(1, 5, x.shape) * self.circles[name].period if name in self.circles else x
            for name, x in here.items()
        }
        turns = (evaluate(phase, there) - evaluate(phase, here)) / period
        return bool(np.all(np.abs(turns - turns.round()) < WHOLE_TURNS))

    def is_linear(self, quantity: Expr) -> bool:
        """In the circular unknowns, with fixed slopes."""
        if degree(quantity, self.circles) != 1:
            return False
        symbols = [circle.unknown.symbol for circle in self.circles.values()]
        return directional(quantity, symbols, [constant(np.ones(x.shape)) for x in symbols]).is_constant

    def of_quantity(self, quantity: Expr) -> Expr:
        """One that is linear in the circular unknowns, such as a value in degrees, follows them past their ends."""
        return quantity if self.is_linear(quantity) else self.of_written(quantity)

    def in_range(self, point: Mapping[str, Array], slack: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """A value that is no more than `slack` past an end of its range is put on that end."""
        found = dict(point)
        for name, circle in self.circles.items():
            clipped = np.clip(point[name], circle.middle - circle.period / 2, circle.middle + circle.period / 2)
            is_near = np.abs(point[name] - clipped) <= (slack[name] if slack else 0)
            found[name] = np.where(is_near, clipped, evaluate(self.written[name], point))[()]
        return found
