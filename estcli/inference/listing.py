"""Listing a discrete sample space: every outcome that has any probability to speak of, under any of some models.

Exchangeable draws are listed as tallies of how often each value came up, so 200 Bernoulli trials make 201 outcomes,
each in rising order and with the mass of all its orderings. Pilot draws say where an endless range may be cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from estcli.distributions.support import Support, union
from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.graph.special.gamma import lgamma
from estcli.inference.montecarlo.draws import Values, draw_variables
from estcli.inference.target import Variable, prior_target, support_box

MOST_OUTCOMES, MOST_NUMBERS = 1_100_000, 25_000_000
PILOT_DRAWS, PILOT_NUMBERS = 2000, 200_000
STRETCHES = (8, 4, 2, 1, 0.5, 0.25)  # how far a range goes past the pilot's draws, in their span: the most that fits
LEAST_SPAN = 16  # steps, added to that span, since a rare count may be 0 in every pilot draw
TAIL_FACTOR = 150  # the mass beyond a cut is taken to be at most this many times the mass at it
MOST_MISSING = 1e-8  # of the total probability


class Outcomes(NamedTuple):
    values: dict[str, np.ndarray]
    log_masses: np.ndarray  # [model, outcome]
    log_missing: float  # a bound on the mass of those not listed
    accuracy: float = 1e-11  # relative, of a mass

    def take(self, which: np.ndarray) -> Outcomes:
        values = {name: rows[which] for name, rows in self.values.items()}
        return self._replace(values=values, log_masses=self.log_masses[:, which])

    def without_rarest(self, log_mass: float) -> Outcomes:
        """Less as many as together have no more than this mass."""
        order = np.argsort(self.log_masses.max(0))
        totals = np.logaddexp.accumulate(self.log_masses.max(0)[order])
        count = int(np.searchsorted(totals, log_mass))
        log_missing = np.logaddexp(self.log_missing, totals[:count].max(initial=-np.inf))
        return self.take(order[count:])._replace(log_missing=float(log_missing))


class _Table(NamedTuple):
    """The outcomes of one variable, a row each."""

    rows: np.ndarray
    is_at_cut: np.ndarray
    tallied: np.ndarray | None = None  # the values that the columns count, if the rows are tallies


class _Range(NamedTuple):
    values: np.ndarray
    is_at_cut: np.ndarray


def is_exchangeable(y: Variable, variables: Sequence[Variable]) -> bool:
    """Whether y is a list of draws from one law, which no other variable uses."""
    is_alike = len(y.shape) == 1 and y.symbol.size > 1 and not y.distribution.shape
    return is_alike and all(y.name not in x.distribution.names for x in variables)


def list_outcomes(
    models: Sequence[Sequence[Variable]],
    names: Sequence[str] | None = None,
    *,
    unordered: Collection[str] = (),
    most: float = MOST_OUTCOMES,
    log_masses_of: Callable[[Values], np.ndarray] | None = None,
) -> Outcomes | None:
    """The outcomes of the named variables, or of all. None if they are too many, or don't hold all the mass.

    `unordered` names those whose order the caller ignores. Models with further variables need `log_masses_of`, which
    removes them: it maps outcomes, each in the one order given, to [model, outcome].
    """
    names = names or [y.name for y in models[0]]
    versions = [[next(y for y in model if y.name == name) for model in models] for name in names]
    if not all(y.distribution.support.is_discrete for ys in versions for y in ys):
        return None
    tallied = [ys[0].name in unordered and all(map(is_exchangeable, ys, models)) for ys in versions]
    size = sum(ys[0].symbol.size for ys in versions)
    most, count = min(most, MOST_NUMBERS / size), min(PILOT_DRAWS, max(16, PILOT_NUMBERS // size))
    pilots = [draw_variables(model, np.random.default_rng(0), count) for model in models]
    drawn = [np.concatenate([pilot[name].reshape(count, -1) for pilot in pilots]) for name in names]
    if not all(np.isfinite(rows).all() for rows in drawn):
        return None
    supports = [_support(ys, models) for ys in versions]
    for stretch in STRETCHES:
        tables: list[_Table] = []
        for ys, support, rows, is_tallied in zip(versions, supports, drawn, tallied, strict=True):
            room = most / math.prod(len(table.rows) for table in tables)
            table = _tallies(support, rows, stretch, room) if is_tallied else _entries(ys, support, rows, stretch, room)
            if table is None:
                break
            tables.append(table)
        else:
            log_masses_of = log_masses_of or _log_masses(models)
            return _weighed([ys[0].symbol for ys in versions], tables, log_masses_of)
    return None


def _log_masses(models: Sequence[Sequence[Variable]]) -> Callable[[Values], np.ndarray]:
    program = Program(*(prior_target(model).log_value for model in models), over=[y.symbol for y in models[0]])
    return lambda values: np.array(program(values))


def _weighed(
    symbols: Sequence[Expr], tables: Sequence[_Table], log_masses_of: Callable[[Values], np.ndarray]
) -> Outcomes | None:
    """Every combination of the tables' rows."""
    choices = np.indices([len(table.rows) for table in tables]).reshape(len(tables), -1)
    values, log_orderings, is_at_cut = {}, np.zeros(choices.shape[1]), np.zeros(choices.shape[1], bool)
    for y, table, choice in zip(symbols, tables, choices, strict=True):
        rows = table.rows
        if table.tallied is not None:
            log_orderings += (math.lgamma(y.size + 1) - lgamma.value(rows + 1).sum(1))[choice]
            rows = np.repeat(np.tile(table.tallied, len(rows)), rows.ravel().astype(int))
        values[y.name] = rows.reshape(-1, *y.shape)[choice]
        is_at_cut |= table.is_at_cut[choice]
    log_masses = np.fmax(log_masses_of(values), -np.inf) + log_orderings
    log_missing = math.log(TAIL_FACTOR) + float(np.logaddexp.reduce(log_masses[:, is_at_cut], 1, initial=-np.inf).max())
    if not max(math.exp(min(log_missing, 0)), *np.abs(np.exp(log_masses).sum(1) - 1)) <= MOST_MISSING:
        return None
    return Outcomes(values, log_masses, log_missing).take(log_masses.max(0) > -np.inf)


class _Lattice(NamedTuple):
    """Where each entry of a variable may lie, whatever the other variables are."""

    low: np.ndarray
    high: np.ndarray
    step: np.ndarray
    table: np.ndarray | None = None  # [entry, value]; NaN for a value that moves with other variables


def _support(ys: Sequence[Variable], models: Sequence[Sequence[Variable]]) -> _Lattice:
    def fixed(x: Expr | None, otherwise: float) -> np.ndarray:
        return np.broadcast_to(otherwise if x is None or x.names else x.value, ys[0].shape).ravel()

    support: Support = union([y.distribution.support for y in ys])
    lows, highs = zip(*map(support_box, models), strict=True)
    low, high = (np.array([np.ravel(box[ys[0].name]) for box in boxes]) for boxes in (lows, highs))
    table = None if support.values is None else np.stack([fixed(value, np.nan) for value in support.values], 1)
    return _Lattice(low.min(0), high.max(0), fixed(support.step, 1.0), table)


def _range(lattice: _Lattice, entry: int, drawn: np.ndarray, stretch: float, most: float) -> _Range | None:
    if lattice.table is not None:
        values = np.unique(np.append(lattice.table[entry], drawn))
        return _Range(values[~np.isnan(values)], np.zeros(len(values), bool)[~np.isnan(values)])
    step, least, greatest = lattice.step[entry], drawn.min(), drawn.max()
    margin = math.ceil(stretch * ((greatest - least) / step + LEAST_SPAN))
    room = np.floor(np.array([least - lattice.low[entry], lattice.high[entry] - greatest]) / step + 1e-9)
    below, above = np.minimum(room, margin)
    count = round((greatest - least) / step + below + above) + 1
    if count > most:
        return None
    is_at_cut = np.zeros(count, bool)
    is_at_cut[0] |= below < room[0]
    is_at_cut[-1] |= above < room[1]
    return _Range(least + step * (np.arange(count) - below), is_at_cut)


def _entries(
    ys: Sequence[Variable], lattice: _Lattice, drawn: np.ndarray, stretch: float, most: float
) -> _Table | None:
    """Every combination of the entries' values. One row of class counts keeps its total."""
    forms = [y.distribution.trials() for y in ys]
    totals = {float(form[0].value) if form and not (form[0].names or form[0].shape) else None for form in forms}
    total = totals.pop() if len(totals) == 1 and len(ys[0].shape) == 1 else None
    return _product(lambda entry: _range(lattice, entry, drawn[:, entry], stretch, most), drawn.shape[1], total, most)


def _tallies(lattice: _Lattice, drawn: np.ndarray, stretch: float, most: float) -> _Table | None:
    """Every way in which the draws can fall on the values: class counts, whose total is the number of draws."""
    # Even two draws of k values have k^2 / 2 tallies.
    kinds = _range(lattice, 0, drawn.ravel(), stretch, math.sqrt(2 * most))
    if kinds is None:
        return None
    size, counts = drawn.shape[1], _Lattice(np.zeros(1), np.full(1, drawn.shape[1]), np.ones(1))

    def counts_of(kind: int) -> _Range | None:
        return _range(counts, 0, (drawn == kinds.values[kind]).sum(1), stretch, most)

    table = _product(counts_of, len(kinds.values), size, min(most, MOST_NUMBERS / len(kinds.values)))
    return table and _Table(table.rows, table.is_at_cut | table.rows[:, kinds.is_at_cut].any(1), kinds.values)


def _product(range_of: Callable[[int], _Range | None], size: int, total: float | None, most: float) -> _Table | None:
    """The Cartesian product of some ranges, or its part with a given total, in which the last entry is what is left."""
    ranges: list[_Range] = []
    sums, links = np.zeros(1), []
    for entry in range(size - (total is not None)):
        values = range_of(entry)
        if values is None:
            return None
        counts = np.full(len(sums), len(values.values))
        if total is not None:
            counts = np.searchsorted(values.values, total - sums, "right")
        if counts.sum() > most:
            return None
        parents = np.repeat(np.arange(len(sums)), counts)
        places = np.arange(len(parents)) - np.repeat(counts.cumsum() - counts, counts)
        sums = sums[parents] + values.values[places]
        ranges.append(values)
        links.append((parents, places))
    rows, is_at_cut, current = np.empty((len(sums), size)), np.zeros(len(sums), bool), np.arange(len(sums))
    if total is not None:
        rows[:, -1] = total - sums
    for entry in reversed(range(len(links))):
        parents, places = links[entry]
        rows[:, entry] = ranges[entry].values[places[current]]
        is_at_cut |= ranges[entry].is_at_cut[places[current]]
        current = parents[current]
    return _Table(rows, is_at_cut)
