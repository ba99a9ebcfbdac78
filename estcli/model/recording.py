"""From drawn values back to the columns that the spec observes: the inverse of its `observation`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from estcli.errors import Inapplicable, Invalid, Location
from estcli.graph.expr import Expr, variable
from estcli.graph.pairs import as_real, split
from estcli.graph.program import Program, evaluate
from estcli.model.build import Problem
from estcli.model.labels import Labels
from estcli.model.mentions import mentions, names_behind
from estcli.model.scope import Scope
from estcli.numerics.roots import find_boundaries
from estcli.spec import syntax
from estcli.spec.data import Data, DataFile
from estcli.spec.suggestions import listed

Columns = dict[str, np.ndarray]

WHOLE = 1e-12  # relative: a solved cell this near a whole number is one


def reading(spec: syntax.Spec, columns: Columns) -> syntax.Spec:
    """The spec with these columns as its data."""
    if not columns:
        return spec
    like = spec.data.files[0]
    file = DataFile(like.path, like.location or Location(spec.file), has_exact_labels=True, frame=columns)
    return replace(spec, data=Data((file,)), group=None)


class Record:
    """The columns that a spec uses, with a row for each draw. Those of the design stay, and the others are written.

    Rows with `counts` are repeated. A reading stands in each of the `gaps` that `missing: unobserved` keeps.
    """

    def __init__(self, problem: Problem) -> None:
        self.spec, data = problem.spec, problem.data
        self.gaps = {name: gaps for name in data.used if (gaps := data.unobserved(name)) is not None}
        data = data.filled(self.gaps) if self.gaps else data
        self.columns: Columns = {name: _cells(data, name) for name in data.used}
        self._let = {name: entry.value for name, entry in self.spec.let.items()}
        laws = (self.spec.prior, self.spec.latent, self.spec.likelihood, self.spec.joint, self.spec.steps)
        formulas = (laws, tuple(self._let.get(name) for name in names_behind(laws, self._let)))
        self._design = set(names_behind(laws, self._let)) - set(self.spec.observed_names)
        self._design |= set(mentions(formulas, headers_only=True))
        for seen in self.spec.observation.values():
            if header := self._scope().header(seen.value.counts) if seen.value.counts else None:
                self._repeat_rows(header)

    def _repeat_rows(self, header: str) -> None:
        counts = self.columns[header].astype(int)
        self.columns[header] = np.ones(counts.shape)
        for table in (self.columns, self.gaps):
            table |= {name: np.repeat(x, counts, 0) for name, x in table.items() if x.shape[:1] == counts.shape}

    def _scope(self) -> _Open:
        return _Open(Data((DataFile("", None, frame=self.columns),) if self.columns else ()), Labels(), self._let)

    def _sources(self, formula: syntax.Formula) -> list[str]:
        """The columns that a formula reads, less those of the design."""
        return [name for name in names_behind(formula, self._let) if name in self.columns and name not in self._design]

    def write(self, name: str, values: np.ndarray) -> bool:
        """Make the columns say that these values were seen, uncensored. False if no column gives the variable."""
        entry = self.spec.observation.get(name)
        here = syntax.Name(name, Location(self.spec.file))
        seen = entry.value if entry else syntax.Observation(here.location, here)
        formulas = [x for x in (seen.values, seen.at_least, seen.at_most) if x is not None]
        if self.columns.keys().isdisjoint(names_behind(tuple(formulas), self._let)):
            return False
        for formula in formulas:
            if not self._solve(formula, values):
                columns = [x for x in names_behind(formula, self._let) if x in self.columns]
                raise Inapplicable(
                    f"A drawn `{name}` doesn't determine new values of {listed(columns)}. To simulate it, observe a"
                    " column of its own, which no distribution uses.",
                    formula.location,
                )
        written = {column for formula in formulas for column in self._sources(formula)}
        for flag in filter(None, (seen.right_censored, seen.left_censored)):
            if written.isdisjoint(self._sources(flag)):
                self._from_like_rows(flag, np.zeros(values.shape))
        return True

    def _solve(self, formula: syntax.Formula, values: np.ndarray) -> bool:
        sources, scope = self._sources(formula), self._scope()
        if not sources:
            return False
        if header := scope.header(scope.meaning(formula)):
            self.columns[header] = values.reshape(self.columns[header].shape)
            return True
        if all(self.columns[name].dtype.kind == "f" for name in sources):
            scope.open = {name: variable(name, self.columns[name].shape) for name in sources}
            with suppress(Invalid):  # some functions take only fixed numbers
                f = as_real(scope.any_numbers(formula))
                if not scope.is_condition(formula):
                    real = split(values) if np.iscomplexobj(values) else values
                    return self._rearranged(f, real, sources) or self._inverted(f, real, sources)
        return self._from_like_rows(formula, values)

    def _rearranged(self, f: Expr, values: np.ndarray, sources: list[str]) -> bool:
        """For a formula that only gathers cells, as [east, north] does. Numbering the cells shows where each goes."""
        ends = np.cumsum([self.columns[name].size for name in sources])
        numbers = np.split(np.arange(float(ends[-1])), ends[:-1])
        numbered = {name: x.reshape(self.columns[name].shape) for name, x in zip(sources, numbers, strict=True)}
        places = np.ravel(evaluate(f, numbered))
        if not np.array_equal(np.sort(places), np.arange(ends[-1])):
            return False
        cells = values.ravel()[np.argsort(places)]
        self.columns |= {name: cells[x.astype(int)] for name, x in numbered.items()}
        return True

    def _inverted(self, f: Expr, values: np.ndarray, sources: list[str]) -> bool:
        """For a monotone function of each cell of one column, such as its log: by bisection, from the old cells."""
        (name, *others), program, wanted = sources, Program(f), values.ravel()
        old = self.columns[name]
        if others or f.size != old.size or wanted.size != old.size:
            return False

        def at(cells: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
            trial = old.flatten()
            trial[rows] = cells
            return np.ravel(program({name: trial.reshape(old.shape)})[0])[rows]

        start = old.ravel()
        side = np.sign(wanted - at(start))

        def is_short(cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return side[rows] * (wanted[rows] - at(cells, rows)) > 0

        nudge = 1e-6 * (np.abs(start) + np.abs(start).mean())
        direction = side * np.where(at(start + nudge) < at(start), -1, 1)
        is_before_zero = (direction * start < 0) & ~is_short(0 * start, np.arange(start.size))  # as 1/x may be
        far = np.where(is_before_zero, 0, np.where(direction < 0, -1, 1) * np.finfo(float).max)
        cells = np.where(side == 0, start, find_boundaries(is_short, start, far)[1])
        is_whole = np.abs(cells - cells.round()) <= WHOLE * (np.abs(cells) + np.abs(start))
        self.columns[name] = np.where(is_whole & (at(cells.round()) == wanted), cells.round(), cells).reshape(old.shape)
        return True

    def _from_like_rows(self, formula: syntax.Formula, values: np.ndarray) -> bool:
        """For a formula with few values, as `status == "dead"` has: the cells of an old row that gave the same."""
        sources, before = self._sources(formula), self._scope().fixed(formula, "An observation")
        known, rows = np.unique(before, return_index=True)
        if any(self.columns[name].shape != before.shape for name in sources) or not np.isin(values, known).all():
            return False
        donors = rows[np.searchsorted(known, values.reshape(before.shape))]
        self.columns |= {name: self.columns[name].ravel()[donors] for name in sources}
        return True

    def with_gaps(self) -> Columns:
        """NaN, or the empty label, in each."""
        blanks = {name: "" if self.columns[name].dtype.kind in "UT" else np.nan for name in self.gaps}
        return self.columns | {name: np.where(x, blanks[name], self.columns[name]) for name, x in self.gaps.items()}


class _Open(Scope):
    """A scope in which some columns are variables."""

    open: dict[str, Expr] | None = None

    def column(self, name: str, location: Location) -> Expr:
        return self.open[name] if self.open and name in self.open else super().column(name, location)


def _cells(data: Data, name: str) -> np.ndarray:
    column = data.cells(name)
    if column.kind == "flags":
        return column.numbers() == 1
    if censored := column.censored():
        return censored[0]
    return column.cells if column.empty.any() and column.kind == "numbers" else data.column(name)
