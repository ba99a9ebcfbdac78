"""Independent draws, and a statistic that has one term for each: log L always, and many a detector."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.axes.domain import Curves, Domain
from estcli.detection.laws.lifting import Lifted, distinct_rows, lift, weighted_parts
from estcli.detection.observed import draw_shape, versions
from estcli.distributions.support import Support, union
from estcli.graph.arithmetic import chain, equal
from estcli.graph.arrays import broadcast, sum_last
from estcli.graph.derivatives import derivative
from estcli.graph.expr import Expr, constant, fresh_variable, walk
from estcli.graph.program import Program
from estcli.graph.structure import degree
from estcli.inference.target import Variable
from estcli.model.model import Model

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


def entries_of(models: Sequence[Model], terms: Expr) -> Draws | None:
    """The draws of one variable, if each entry of `terms` is a function of one of them."""
    ys = next(ys for ys in versions(models) if ys[0].name in terms.names)
    if any(y.distribution.names or y.distribution.event_shape for y in ys):
        return None
    return _scalars(ys, {terms: np.ones(terms.size)}, np.ones(ys[0].symbol.size))


def _scalars(ys: Sequence[Variable], parts: Mapping[Expr, np.ndarray], counts: np.ndarray) -> Draws | None:
    """With no weighted `parts`, the term is the log ratio."""
    draw, support = fresh_variable(), union([y.distribution.support for y in ys])
    densities = [_log_density(y, support, draw) for y in ys]
    terms = [_term(part, weights, draw, len(counts)) for part, weights in parts.items()]
    lifted = [own for own in densities + terms if own is not None]
    if len(lifted) < len(densities + terms):
        return None
    null, alternative, *functions = (own.function for own in lifted)
    outputs = [sum(functions, constant(0)) if parts else alternative - null, null, alternative]
    used = np.unique(np.concatenate([own.entries for own in lifted[2:]])) if parts else np.flatnonzero(counts)
    columns = {name: column[used] for own in lifted for name, column in own.columns.items()}
    firsts, kinds = distinct_rows(columns, len(used))
    columns = {name: column[firsts] for name, column in columns.items()}
    domain = _domain(ys, support, used[firsts], _affine_zeros(outputs, draw, columns))
    return Draws(ys[0].name, outputs, draw, columns, domain, np.bincount(kinds, counts[used]))


def _log_density(y: Variable, support: Support, draw: Expr) -> Lifted | None:
    """On the common support, whose lattice may be finer than the variable's own."""
    own = y.distribution.support
    lattices = [[x.value for x in (each.step, each.origin) if x is not None] for each in (own, support)]
    is_sparser = not all(map(np.array_equal, *lattices))
    log_density = y.distribution.log_mass if is_sparser else y.distribution.log_density
    if y.distribution.shape:
        return lift(broadcast(log_density(y.symbol), y.shape), draw)
    return Lifted(log_density(draw), np.empty(0, int), {})


def _term(part: Expr, weights: np.ndarray, draw: Expr, size: int) -> Lifted | None:
    """A weighted part of a statistic, with a row for each of the variable's entries, and the entries that it uses."""
    lifted, weight = lift(part, draw), fresh_variable()
    if lifted is None or np.bincount(lifted.entries).max() > 1:
        return None
    columns = {}
    for name, column in (lifted.columns | {weight.name: weights}).items():
        columns[name] = np.zeros((size, *column.shape[1:]))
        columns[name][lifted.entries] = column
    return Lifted(chain(weight, lifted.function), lifted.entries[weights != 0], columns)


def _domain(ys: Sequence[Variable], support: Support, rows: np.ndarray, zeros: Sequence[np.ndarray]) -> Domain:
    def each(x: Expr) -> np.ndarray:
        return np.broadcast_to(x.value, ys[0].shape).ravel()[rows]

    ends = [each(end) for y in ys for end in (y.distribution.support.low, y.distribution.support.high)]
    anchors = {own.tobytes(): own for own in np.broadcast_arrays(*ends, *zeros)}
    return Domain(
        low=each(support.low),
        high=each(support.high),
        step=None if support.step is None else each(support.step),
        values=None if support.values is None else np.stack([each(value) for value in support.values], 1),
        labels=ys[0].labels,
        anchors=np.stack(list(anchors.values())[:MOST_ANCHORS], 1),
        origin=0.0 if support.origin is None else each(support.origin),
    )


def _affine_zeros(outputs: Sequence[Expr], draw: Expr, columns: Mapping[str, np.ndarray]) -> list[np.ndarray]:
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
    forms = [form for y in ys if (form := y.distribution.trials())]
    if len(forms) < len(ys) or np.any(forms[0][0].value != forms[1][0].value):
        return None
    shape, draw = ys[0].shape, fresh_variable()
    classes, logs = np.arange(shape[-1], dtype=float), [fresh_variable(shape[-1:]) for _ in ys]
    null, alternative = (sum_last(chain(equal(draw, classes), x)) for x in logs)
    shares = [np.broadcast_to(p.value, shape).reshape(-1, shape[-1]) for _, p in forms]
    columns = {x.name: np.log(p) for x, p in zip(logs, shares, strict=True)}
    rows, kinds = distinct_rows(columns, len(counts))
    totals = np.bincount(kinds, counts * np.broadcast_to(forms[0][0].value, shape[:-1]).ravel())
    domain = Domain(0.0, classes[-1], values=tuple(classes))
    draws = Draws("", [alternative - null, null, alternative], draw, columns, domain, totals)
    return draws.take(rows[totals > 0], totals[totals > 0]) if totals.any() else None
