"""Independent draws, and a statistic that has one term for each: log L always, and many a detector."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.distributions.support import union
from estcli.formula.arithmetic import chain, equal
from estcli.formula.arrays import broadcast, sum_last
from estcli.formula.derivatives import derivative
from estcli.formula.expr import Expr, Shape, constant, fresh_variable, walk
from estcli.formula.program import Program, evaluate
from estcli.formula.structure import degree
from estcli.inference.target import Variable
from estcli.model.model import Model
from estcli.solvers.lrt.domain import Curves, Domain
from estcli.solvers.lrt.lifting import distinct_rows, lift, weighted_parts

MOST_ANCHORS = 60


class Draws(NamedTuple):
    """The draws of one observed variable, gathered by law. `columns` has a row of parameters for each law."""

    name: str
    outputs: Sequence[Expr]  # of `draw` and the columns: the statistic's term, then each log density
    draw: Expr
    columns: Mapping[str, np.ndarray]
    domain: Domain
    counts: np.ndarray

    def curves(self) -> Curves:
        program = Program(*self.outputs, over=[self.draw])
        return lambda y, law: program({self.draw.name: y} | {name: own[law] for name, own in self.columns.items()})

    def take(self, laws: np.ndarray, counts: np.ndarray) -> Draws:
        arrays = {name: own[laws] for name, own in self.domain._asdict().items() if isinstance(own, np.ndarray)}
        columns = {name: own[laws] for name, own in self.columns.items()}
        return self._replace(columns=columns, domain=self.domain._replace(**arrays), counts=counts)


def independent_draws(models: Sequence[Model], statistic: Expr | None) -> list[Draws] | None:
    """The draws that the statistic uses, log L if none is given. None if they or it have no such form."""
    if any(y.distribution.names for model in models for y in model.observed):
        return None
    offset, parts = weighted_parts(statistic) if statistic is not None else (0.0, {})
    if any(len(part.names) > 1 for part in parts) or not np.isfinite(offset):
        return None
    found = []
    for ys in versions(models):
        own = {part: weights for part, weights in parts.items() if ys[0].name in part.names and weights.any()}
        if statistic is not None and not own:
            continue
        seen = (models[0].observation or {}).get(ys[0].name)
        counts = np.ones(draw_shape(ys[0]))
        counts = np.ravel(counts if seen is None or seen.counts is None else seen.counts).astype(float)
        is_vector = any(y.distribution.event_shape for y in ys)
        draws = (None if own else _trials(ys, counts)) if is_vector else _scalars(ys, own, counts)
        if draws is None:
            return None
        found.append(draws)
    if offset and found:
        term, *densities = found[0].outputs
        found[0] = found[0]._replace(outputs=[term + offset / found[0].counts.sum(), *densities])
    return found or None


def draw_shape(y: Variable) -> Shape:
    return y.shape[: len(y.shape) - len(y.distribution.event_shape)]


def versions(models: Sequence[Model]) -> Iterator[list[Variable]]:
    """Each observed variable, as every hypothesis has it."""
    for y in models[0].observed:
        yield [own for model in models for own in model.observed if own.name == y.name]


def _scalars(ys: Sequence[Variable], parts: Mapping[Expr, np.ndarray], counts: np.ndarray) -> Draws | None:
    draw, columns, outputs = fresh_variable(), {}, []
    support, size = union([y.distribution.support for y in ys]), ys[0].symbol.size
    for y in ys:
        own = y.distribution.support
        is_sparser = own.step is not None and not all(
            np.array_equal(a.value, b.value)
            for a, b in ((own.step, support.step), (own.origin, support.origin))
            if a is not None and b is not None
        )
        log_density = y.distribution.log_mass if is_sparser else y.distribution.log_density
        if not y.distribution.shape:
            outputs.append(log_density(draw))
        elif lifted := lift(broadcast(log_density(y.symbol), y.shape), draw):
            outputs.append(lifted.function)
            columns |= lifted.columns
        else:
            return None
    term, is_used = (constant(0), np.zeros(size, bool)) if parts else (outputs[1] - outputs[0], counts > 0)
    for part, weights in parts.items():
        lifted = lift(part, draw)
        if lifted is None or np.bincount(lifted.entries).max() > 1:
            return None
        weight = fresh_variable()
        for name, column in (lifted.columns | {weight.name: weights}).items():
            columns[name] = np.zeros((size, *column.shape[1:]))
            columns[name][lifted.entries] = column
        term, is_used = term + chain(weight, lifted.function), is_used | (columns[weight.name] != 0)
    used = np.flatnonzero(is_used)
    firsts, kinds = distinct_rows({name: own[used] for name, own in columns.items()}, len(used))
    rows, outputs = used[firsts], [term, *outputs]
    columns = {name: own[rows] for name, own in columns.items()}

    def each(x: Expr | None) -> np.ndarray | None:
        return None if x is None else np.broadcast_to(x.value, ys[0].shape).ravel()[rows]

    ends = [each(end) for y in ys for end in y.distribution.support[:2]]
    anchors = np.stack(np.broadcast_arrays(*ends, *affine_zeros(outputs, draw, columns)), 1)
    anchors = anchors[:, np.isfinite(anchors).any(0)]
    anchors = anchors[:, list({column.tobytes(): i for i, column in enumerate(anchors.T)}.values())[:MOST_ANCHORS]]
    values = None if support.values is None else np.stack([each(value) for value in support.values], 1)  # type: ignore[misc]
    domain = Domain(*map(each, support[:3]), values, ys[0].labels, anchors, each(support.origin))
    return Draws(ys[0].name, outputs, draw, columns, domain, np.bincount(kinds, counts[used]))


def affine_zeros(outputs: Sequence[Expr], draw: Expr, columns: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Where an expression that is affine in the draw, and at whose zero a curve may kink, jump or peak, is 0."""
    marks = [
        mark
        for node in walk(outputs)
        if node.op is not None and not node.shape and draw.name in node.names
        for find in (node.op.breaks, node.op.turns)
        if find is not None
        for mark in find(*node.args)
        if not mark.shape and degree(mark, [draw.name]) == 1
    ]
    zeros = []
    for mark in marks:
        program, zero = Program(mark, derivative(mark, draw)), np.zeros(())
        for _ in range(2):  # the second step mends the first one's rounding
            value, slope = program({**columns, draw.name: zero})
            zero = zero - value / slope
        zeros.append(zero + 0.0)
    return zeros


def _trials(ys: Sequence[Variable], counts: np.ndarray) -> Draws | None:
    """Class counts, as that many draws of a class."""
    forms = [y.distribution.trials() for y in ys]
    trials = [
        (np.broadcast_to(evaluate(n), y.shape[:-1]).ravel(), evaluate(p))
        for y, form in zip(ys, forms, strict=True)
        if form
        for n, p in [form]
    ]
    if len(trials) < len(ys) or any((n != trials[0][0]).any() for n, _ in trials):
        return None
    draw, classes = fresh_variable(), np.arange(ys[0].shape[-1], dtype=float)
    logs = [fresh_variable(classes.shape) for _ in ys]
    columns = {
        x.name: np.log(np.broadcast_to(p, ys[0].shape)).reshape(-1, len(classes))
        for x, (_, p) in zip(logs, trials, strict=True)
    }
    densities = [sum_last(chain(equal(draw, classes), x)) for x in logs]
    rows, kinds = distinct_rows(columns, len(counts))
    totals = np.bincount(kinds, counts * trials[0][0])
    domain = Domain(0.0, classes[-1], values=tuple(classes))
    return Draws("", [densities[1] - densities[0], *densities], draw, columns, domain, totals).take(
        rows[totals > 0], totals[totals > 0]
    )
