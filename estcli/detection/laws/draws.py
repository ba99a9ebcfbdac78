"""Independent draws, and a statistic that has one term for each: log L always, and many a detector."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.observed import draw_shape, versions
from estcli.distributions.support import Support, union
from estcli.graph.analysis.affine import linear_combination
from estcli.graph.analysis.entrywise import Lifted, lift
from estcli.graph.arithmetic import chain, equal
from estcli.graph.arrays import broadcast, sum_last
from estcli.graph.derivatives import rounding
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.graph.program import Program
from estcli.inference.target import Variable
from estcli.model.model import Model
from estcli.univariate.interpolant import Curves, Domain
from estcli.univariate.signs import find_breakpoints
from estcli.univariate.span import Span

MOST_BREAKPOINTS = 200  # of one law. The interpolant finds any other jump or kink that its nodes show


class Draws(NamedTuple):
    """The draws of one observed variable, gathered by law. `columns` has a row of parameters for each law."""

    name: str
    outputs: Sequence[Expr]  # of `draw` and the columns: the statistic's term, then each log density
    draw: Expr
    columns: Mapping[str, np.ndarray]
    domain: Domain
    counts: np.ndarray

    def curves(self) -> Curves:
        return self._reader(self.outputs)

    def rounding(self) -> Curves:
        """A bound on the error of each log density."""
        return self._reader([rounding(log_density) for log_density in self.outputs[1:]])

    def _reader(self, outputs: Sequence[Expr]) -> Curves:
        program = Program(*outputs, over=[self.draw])
        return lambda y, law: program({self.draw.name: y} | {name: rows[law] for name, rows in self.columns.items()})

    def take(self, laws: np.ndarray, counts: np.ndarray) -> Draws:
        columns = {name: rows[laws] for name, rows in self.columns.items()}
        return self._replace(columns=columns, domain=self.domain.take(laws), counts=counts)

    def with_breakpoints(self) -> Draws:
        """Those that the formulas show, beside the supports' ends."""
        domain, count = self.domain, len(self.counts)
        if domain.values is not None:
            return self
        low, high = fresh_variable(), fresh_variable()
        given = {**self.columns, low.name: domain.low, high.name: domain.high}
        singular, turns, _ = find_breakpoints(self.outputs, Span(self.draw, low, high), given)
        found = np.sort(np.hstack([singular, turns]))
        if found.shape[1] > MOST_BREAKPOINTS:
            found = found[:, np.linspace(0, found.shape[1] - 1, MOST_BREAKPOINTS).astype(int)]
        breakpoints = np.hstack([domain.breakpoints, np.broadcast_to(found, (count, found.shape[1]))])
        return self._replace(domain=domain._replace(breakpoints=breakpoints))


def independent_draws(models: Sequence[Model], statistic: Expr | None) -> list[Draws] | None:
    """The draws that the statistic uses, log L if none is given. None if they or it have no such form."""
    if any(y.distribution.names or y.distribution.support.atoms for model in models for y in model.observed):
        return None
    offset, parts = linear_combination(statistic) if statistic is not None else (0.0, {})
    if any(len(part.names) > 1 for part in parts) or not np.isfinite(offset):
        return None
    found = []
    for ys in versions(models):
        used_parts = {part: weights for part, weights in parts.items() if ys[0].name in part.names and weights.any()}
        if statistic is not None and not used_parts:
            continue
        seen = (models[0].observation or {}).get(ys[0].name)
        counts = np.ones(draw_shape(ys[0]))
        counts = np.ravel(counts if seen is None or seen.counts is None else seen.counts).astype(float)
        is_vector = any(y.distribution.event_shape for y in ys)
        draws = (None if used_parts else _trials(ys, counts)) if is_vector else _scalars(ys, used_parts, counts)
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
    lifted = [part for part in densities + terms if part is not None]
    if len(lifted) < len(densities + terms):
        return None
    null, alternative, *functions = (part.function for part in lifted)
    outputs = [sum(functions, constant(0)) if parts else alternative - null, null, alternative]
    used = np.unique(np.concatenate([part.entries for part in lifted[2:]])) if parts else np.flatnonzero(counts)
    columns = {name: column[used] for part in lifted for name, column in part.columns.items()}
    firsts, kinds = distinct_rows(columns, len(used))
    columns = {name: column[firsts] for name, column in columns.items()}
    domain = _domain(ys, support, used[firsts])
    return Draws(ys[0].name, outputs, draw, columns, domain, np.bincount(kinds, counts[used]))


def _log_density(y: Variable, support: Support, draw: Expr) -> Lifted | None:
    """On the common support, whose lattice may be finer than the variable's own."""
    narrower = y.distribution.support
    lattices = [[x.value for x in (each.step, each.origin) if x is not None] for each in (narrower, support)]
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


def _domain(ys: Sequence[Variable], support: Support, rows: np.ndarray) -> Domain:
    def each(x: Expr) -> np.ndarray:
        return np.broadcast_to(x.value, ys[0].shape).ravel()[rows]

    ends = [each(end) for y in ys for end in (y.distribution.support.low, y.distribution.support.high)]
    return Domain(
        low=each(support.low),
        high=each(support.high),
        step=None if support.step is None else each(support.step),
        values=None if support.values is None else np.stack([each(value) for value in support.values], 1),
        labels=ys[0].labels,
        breakpoints=np.stack(ends, 1),
        origin=0.0 if support.origin is None else each(support.origin),
    )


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


def distinct_rows(columns: Mapping[str, np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """One row of each kind, and the kind of every row. Rows that differ only by rounding are of one kind."""
    kinds = np.zeros(size, np.int64)
    for column in columns.values():
        for values in column.reshape(size, -1).T:
            order = np.argsort(values)
            finite = np.abs(values[np.isfinite(values)])
            noise = 2e-15 * (np.abs(values[order][1:]) + (np.median(finite) if finite.size else 0))
            gaps = np.diff(values[order])
            ranks = np.empty(size, np.int64)
            ranks[order] = np.cumsum(np.append(0, (gaps > noise) | np.isinf(gaps)))
            kinds = np.unique(kinds * size + ranks, return_inverse=True)[1]
    if not columns:
        return np.zeros(1, int), kinds
    return np.unique(kinds, return_index=True)[1], kinds
