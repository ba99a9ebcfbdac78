"""What the names and indices in a sequence's formulas mean at one step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from estcli.errors import Invalid, Location
from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.arrays import rearrange, stack
from estcli.graph.expr import Expr, constant, fresh_variable, reshape, variable
from estcli.graph.pairs import Complex, linear
from estcli.graph.rows import by_rows
from estcli.model.formulas import Formulas, Joint, Piece, located
from estcli.model.functions import FUNCTIONS, OPERATORS
from estcli.model.indexing import indexed
from estcli.model.mentions import mentions
from estcli.spec import syntax
from estcli.spec.suggestions import listed

MOST_WIDTH = 1000  # of a slice that moves with the step

T = TypeVar("T")
Written = syntax.Law | syntax.Formula


class Member(NamedTuple):
    first: tuple[Written, ...]
    counter: str | None  # None for a name that is defined as a whole
    rule: Written
    location: Location

    @staticmethod
    def of(written: Written) -> Member:
        form = written.form if isinstance(written, syntax.Law) else written
        if isinstance(form, syntax.Chain | syntax.Recurrence):
            return Member(tuple(key.value for key in form.first), form.index, form.rule.value, form.location)
        return Member((), None, written, written.location)

    @property
    def is_law(self) -> bool:
        return isinstance(self.rule, syntax.Law)


class Members(Protocol):
    """What a step needs of its `group.Group`."""

    scope: Formulas
    members: dict[str, Member]
    steps: int
    head: int  # how many first steps are compiled one by one
    feeds: dict[Expr, Expr]
    seen: Callable[[str], Expr | None]

    def value(self, name: str, step: int | None, lag: int, location: Location) -> Expr: ...


class Step(Formulas):
    """The formulas of one member at one step."""

    def __init__(self, group: Members, name: str, step: int | None, index: str | None, *, is_entrywise: bool) -> None:
        super().__init__(group.scope.data, group.scope.labels)
        self.group, self.scope, self.name = group, group.scope, name
        self.step, self.index, self.is_entrywise = step, index, is_entrywise
        self.steps = np.arange(group.head, group.steps) if step is None else np.array([step])
        self._bound: dict[str, Expr] = {}
        self._counter: Expr | None = None
        self._picks: dict[tuple[object, ...], Expr] = {}

    def resolve(self, name: str, location: Location) -> Expr:
        if name in self._bound:
            return self._bound[name]
        if name == self.index:
            if self._counter is None:
                self._counter = self._fed(constant(self.steps), f"{self.name}'s {name}")
            return self._counter
        if name not in self.group.members:
            return self.scope.resolve(name, location)
        if self.is_entrywise:
            return self.group.value(name, self.step, 0, location)
        is_start = self.index is None and not self.group.members[self.name].is_law
        if is_start and (seen := self.group.seen(name)) is not None:
            return seen  # `h[0]: var(r)` starts from the data, whatever is simulated later
        raise Invalid(
            f"This uses all of `{name}`, and so looks ahead. Name an earlier entry, such as"
            f" `{name}[{self.index or 'k'}-1]`.",
            location,
        )

    def _fed(self, rows: Expr, name: str = "") -> Expr:
        """What stands for the row of this step."""
        if self.step is not None:
            return reshape(rows, rows.shape[1:])
        holder = variable(name, rows.shape[1:]) if name else fresh_variable(rows.shape[1:])
        self.group.feeds[holder] = rows
        return holder

    def _uses(self, part: object, names: Set[str | None]) -> bool:
        return any(name in names for name in mentions(part))

    def _compile(self, formula: syntax.Formula) -> Expr:
        own: Set[str | None] = {*self.group.members, *self._bound, self.index}
        if not self._uses(formula, own):
            x = self.scope.compile(formula)
            is_by_step = self.is_entrywise and x.shape[:1] == (self.group.steps,)
            return self._at(x, 0, self.steps) if is_by_step else x
        with located(formula.location):
            if isinstance(formula, syntax.Index):
                return self._entrywise_index(formula, own) if self.is_entrywise else self._indexed(formula)
            if self.is_entrywise and not (isinstance(formula, syntax.Name) or is_entrywise(formula)):
                raise self._mixes_steps()
        return super()._compile(formula)

    def _mixes_steps(self) -> Invalid:
        others = listed([name for name in self.group.members if name != self.name])
        return Invalid(
            f"`{self.name}` and {others} use each other, so each step must follow from earlier ones, and this may mix"
            f" the steps. Write `{self.name}[k]`, entry by entry."
        )

    def _entrywise_index(self, formula: syntax.Index, own: Set[str | None]) -> Expr:
        """`x[:, 0]` of a member, or `rate[s]` at one."""
        first, *rest = formula.indices
        if not self._uses(formula.target, own):
            return self._picked(self.scope.compile(formula.target), formula.indices)
        if not isinstance(first, syntax.Slice) or first.start or first.stop or first.step:
            raise self._mixes_steps()
        return self._picked(self.compile(formula.target), rest)

    def _picked(self, target: Expr, indices: Sequence[syntax.Formula | syntax.Slice]) -> Expr:
        places = [self._index(index) for index in indices]
        picked = linear(lambda part: indexed(part, places), target) if indices else target
        return self.labels.mark(picked, self.labels.of(target))

    def _indexed(self, formula: syntax.Index) -> Expr:
        target, indices = formula.target, formula.indices
        if isinstance(target, syntax.Name) and target.text in self.group.members:
            return self._picked(self._of_member(target, indices[0]), _after(indices, 0))
        whole = self.compile(target)
        fed = {x.name for x in self.group.feeds} | {name for name in whole.names if "[" in name}
        for axis, index in enumerate(indices[: len(whole.shape)] if whole.names.isdisjoint(fed) else ()):
            places = self._places(index) if self._uses(index, {self.index}) else None
            if places is not None:
                self._check_inside(formula, whole, axis, places)
                return self._picked(self._at(whole, axis, places), _after(indices, axis))
        return self._picked(whole, indices)

    def _at(self, whole: Expr, axis: int, places: np.ndarray) -> Expr:
        """An entry that is named twice has one holder, so that a matrix with `dt[k]` on both sides is symmetric."""
        if isinstance(whole, Complex):
            return Complex.of_pairs(picked := self._at(whole.pairs, axis, places), picked.shape[:-1])
        key = (whole, axis, places.shape, places.tobytes())
        if key not in self._picks:
            rows = rearrange(whole, lambda v: np.moveaxis(v.take(places, axis), axis, 0))
            self._picks[key] = self.labels.mark(self._fed(rows), self.labels.of(whole))
        return self._picks[key]

    def _places(self, index: syntax.Formula | syntax.Slice) -> np.ndarray | None:
        """[step], or [step, entry] for a slice, if the data alone fix them."""
        if isinstance(index, syntax.Slice):
            start, stop = (self._places(end) if end else None for end in (index.start, index.stop))
            widths = np.zeros(1) if start is None or stop is None else stop - start
            if start is None or index.step or np.ptp(widths) or not 0 < widths[0] <= MOST_WIDTH:
                raise Invalid(
                    f"A slice that moves with the step has a fixed width, of at most {MOST_WIDTH:,}, as `k-3:k` has."
                    " For a running total, write a recurrence or use `cumsum`."
                )
            return start[:, None] + np.arange(widths[0])
        places = by_rows(self.numbers(index), self.group.feeds)
        if not places.is_constant or len(places.shape) > 1 or self.is_condition(index):
            return None
        values = np.broadcast_to(places.value, self.steps.shape)
        if (is_odd := ~(np.abs(values) < 2**53) | (values % 1 != 0)).any():
            raise Invalid(f"There is no entry {values[is_odd][0]:g}: indices are whole numbers.")
        return values.astype(int)

    def _check_inside(self, formula: syntax.Index, whole: Expr, axis: int, places: np.ndarray) -> None:
        name = f"`{formula.target.text}`" if isinstance(formula.target, syntax.Name) else "the list"
        rows, size = places.reshape(len(places), -1), whole.shape[axis]
        ahead = rows.max(1) - self.steps
        if whole.names and size == self.group.steps and (ahead == ahead[0]).all() and ahead[0] > 0:
            raise Invalid(f"This looks ahead in {name}. An entry may use only those up to its own step.")
        for row, column in np.argwhere((rows < 0) | (rows >= size))[:1]:
            step, place = self.steps[row], rows[row, column]
            if place < 0:
                advice = f"before its start. Give the first entries one by one: add `{self.name}[{step}]`"
            else:
                advice = f"past its end: it has {size:,} entries, and there are {self.group.steps:,} steps"
            raise Invalid(f"At step {step:,} this is entry {place:,} of {name}, which lies {advice}.")

    def _of_member(self, target: syntax.Name, index: syntax.Formula | syntax.Slice) -> Expr:
        name, places = target.text, self._places(index)
        if places is None:
            raise Invalid(f"Here `{name}` takes an index that counts back from the step, such as `k-1`.")
        rows, entries = places.reshape(len(places), -1), []
        for column in rows.T:
            lags = self.steps - column
            if name in self._bound and not lags.any():
                entries.append(self._bound[name])
            elif not np.ptp(lags) or lags.min() < 0:
                entries.append(self.group.value(name, self.step, int(lags.min()), target.location))
            elif not np.ptp(column) and 0 <= column[0] < self.group.head:
                entries.append(self.group.value(name, int(column[0]), 0, target.location))
            else:
                raise Invalid(f"Here `{name}` takes an index a fixed number of steps back, such as `k-1`.")
        return linear(lambda *parts: stack(parts), *entries) if places.ndim > 1 else entries[0]

    def defines(self, name: str) -> bool:
        return name == self.index or self.scope.defines(name)

    def _is_own(self, formula: syntax.Formula) -> bool:
        return isinstance(formula, syntax.Name) and formula.text in (self.index, *self._bound, *self.group.members)

    def header(self, formula: syntax.Formula) -> str | None:
        return None if self._is_own(formula) or self.is_entrywise else self.scope.header(formula)

    def meaning(self, formula: syntax.Formula) -> syntax.Formula:
        return formula if self._is_own(formula) else self.scope.meaning(formula)

    def is_one_entry(self, x: Expr) -> bool:
        return any(symbol.name in x.names for symbol in self._bound.values())

    @contextmanager
    def binding(self, symbols: Mapping[str, Expr]) -> Iterator[None]:
        bound, self._bound = self._bound, self._bound | dict(symbols)
        try:
            yield
        finally:
            self._bound = bound

    def values_of(self, selector: Expr, name: syntax.Name) -> list[float]:
        return [self.labels.code(text) for text in self.labels.of(selector)] or self.scope.values_of(selector, name)

    def law_of(self, name: str) -> syntax.Law | Joint | None:
        return self.scope.law_of(name)

    def once(self, piece: Piece, names: Set[str], compile_it: Callable[[], T]) -> T:
        return compile_it()


def _after(indices: Sequence[syntax.Formula | syntax.Slice], axis: int) -> list[syntax.Formula | syntax.Slice]:
    """The indices that are left once that of this axis has been applied. A slice leaves its axis in place."""
    kept = [syntax.Slice(None, None, None)] if isinstance(indices[axis], syntax.Slice) else []
    return [*indices[:axis], *kept, *indices[axis + 1 :]]


def is_entrywise(formula: syntax.Formula) -> bool:
    """Whether it calls a function that, given lists, works on each entry apart."""
    if not isinstance(formula, syntax.Call):
        return False
    build = OPERATORS.get(formula.function) or getattr(FUNCTIONS.get(formula.function), "build", None)
    if build is None:
        return True  # it is reported as unknown
    x = fresh_variable((3,))
    try:
        result = build(*[x] * len(formula.arguments))
    except (Invalid, TypeError):
        return False
    used = entries_used(result, x) if result.shape == x.shape else None
    return used is not None and bool(((used == np.arange(3)) | (used < 0)).all())
