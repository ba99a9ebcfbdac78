"""Lists that are defined step by step: syntax -> a `Stepwise` law, or a recurrence on the graph.

Names that use each other are compiled together, as a `Group`. Each is compiled once for each of the first steps, and
once as a template for all the rest. A name of the group that has no index, as `r: normal(mu, var=h)` has beside
`h[k]`, is read entry by entry.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estcli.distributions.base import Distribution
from estcli.distributions.complex_laws import ComplexExact, ComplexSequence, in_pairs
from estcli.distributions.stepwise import Definition, Stepwise
from estcli.distributions.tables import Exact
from estcli.errors import Invalid, Location
from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.arrays import broadcast, concatenate, rearrange, stack
from estcli.graph.expr import Expr, Shape, constant, describe_shape, fresh_variable, reshape, variable
from estcli.graph.pairs import Complex, linear, promoted
from estcli.graph.recurrences import states_before
from estcli.graph.rows import by_rows
from estcli.model.formulas import Formulas, Joint, Piece, located
from estcli.model.functions import FUNCTIONS, OPERATORS, whole_number
from estcli.model.indexing import indexed
from estcli.model.laws import compile_law, labels_of
from estcli.model.mentions import mentions
from estcli.model.observations import fits
from estcli.spec import syntax
from estcli.spec.suggestions import listed, quote

MOST_STEPS = 10_000_000
MOST_WIDTH = 1000  # of a slice that moves with the step

T = TypeVar("T")
Written = syntax.Law | syntax.Formula


def step_count(
    scope: Formulas, steps: syntax.Formula | None, seen: Sequence[syntax.Observation], location: Location | None
) -> int:
    """What the spec says, or else the most rows that are observed of any variable."""
    if steps is not None:
        with located(location := steps.location):
            count = whole_number(constant(scope.number(steps, "`steps`")), "`steps`", 1)
    else:
        count = max((observed_rows(scope, x) for x in seen), default=0)
    if not count:
        raise Invalid("No list is observed, so the length of this sequence is not known. Add `steps: 100`.", location)
    if count > MOST_STEPS:
        raise Invalid(f"There are {count:,} steps, and the limit is {MOST_STEPS:,}.", location)
    return count


def observed_rows(scope: Formulas, seen: syntax.Observation) -> int:
    """Words may be labels, and columns may have gaps, so neither is compiled."""
    formula = seen.values or seen.at_least or seen.at_most
    if formula is None:
        return 0
    formula = scope.meaning(formula)
    if isinstance(formula, syntax.Listing):
        return len(formula.items)
    if header := scope.header(formula):
        return scope.data.length(header)
    if isinstance(formula, syntax.Name) and not scope.defines(formula.text):
        return 0
    gaps = [scope.data.unobserved(name) for name in mentions(formula)]
    return next((len(x) for x in gaps if x is not None), 0) or (*scope.compile(formula).shape, 0)[0]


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


class ComplexEntry(NamedTuple):
    shape: Shape
    event_shape: Shape  # of a vector family, whose parts are interleaved


class Group:
    """Sequences that use each other, or one alone. A step of None is any of those after the first.

    `seen` gives the observed values of a name that has any.
    """

    def __init__(
        self, scope: Formulas, written: Mapping[str, Any], steps: int, seen: Callable[[str], Expr | None]
    ) -> None:
        self.scope, self.steps, self.seen = scope, steps, seen
        self.members = {name: Member.of(x) for name, x in written.items()}
        self.head = min(max(len(x.first) for x in self.members.values()), steps)
        self.feeds: dict[Expr, Expr] = {}
        self._labels = {name: labels_of(x) for name, x in written.items() if isinstance(x, syntax.Law)}
        self._lagged: dict[tuple[str, int], Expr] = {}
        self._compiled: dict[tuple[str, int | None], Expr | Distribution] = {}  # each after those that it uses
        self._open: list[tuple[str, int | None]] = []
        self._shapes: dict[str, Shape] = {}
        self._symbols: dict[str, Expr] = {}
        self._complex: dict[str, ComplexEntry] = {}  # the other fields hold their real pairs

    def compile(self) -> dict[str, Expr | Distribution]:
        """Each formula's whole list, and each variable's law."""
        later = [None] if self.head < self.steps else []
        for name, member in self.members.items():
            if member.counter and self.scope.law_of(member.counter) or self._is_let(member.counter):
                message = f"`{member.counter}` counts the steps of `{name}`, and is defined elsewhere too. Rename one."
                raise Invalid(message, member.location)
        for step in (*range(self.head), *later):
            for name in self.members:
                self._entry(name, step)
        found: dict[str, Expr | Distribution] = {name: self._as_written(name, x) for name, x in self._lists().items()}
        order = dict.fromkeys(name for name, step in self._compiled if step == (None if later else 0))
        definitions = [
            Definition(
                self._symbol(name),
                tuple(self._law(name, step) for step in range(self.head)),
                tuple(self._law(name, step) for step in later),
            )
            for name in order
        ]
        lags = {holder.name: place for place, holder in self._lagged.items()}
        laws = [Stepwise(name, definitions, self.feeds, lags) for name in order if self.members[name].is_law]
        for law in laws:
            _check_fixed_parameters(law.sharing_draws_with(laws[0]), self.members[law.name].location)
            entry = self._complex.get(law.name)
            found[law.name] = law if entry is None else ComplexSequence(law, entry.shape, entry.event_shape)
        return found

    def _is_let(self, name: str | None) -> bool:
        return name is not None and self.scope.defines(name) and not self.scope.data.has(name)

    def _law(self, name: str, step: int | None) -> Distribution:
        entry = self._compiled[name, step]
        return Exact(entry) if isinstance(entry, Expr) else entry

    def _entry(self, name: str, step: int | None, location: Location | None = None) -> Expr | Distribution:
        if (name, step) in self._open:
            names = [other for other, _ in self._open[self._open.index((name, step)) :]]
            raise Invalid(
                f"These use each other at the same step: {' → '.join(map(quote, [*names, name]))}."
                f" An entry may use only earlier entries of itself, such as `{name}[k-1]`.",
                location,
            )
        if (name, step) not in self._compiled:
            self._open.append((name, step))
            self._compiled[name, step] = self._compile(name, step)
            self._open.pop()
        return self._compiled[name, step]

    def _compile(self, name: str, step: int | None) -> Expr | Distribution:
        member = self.members[name]
        is_first = step is not None and step < len(member.first)
        written = member.first[step or 0] if is_first else member.rule
        formulas = _Step(self, name, step, None if is_first else member.counter, is_entrywise=member.counter is None)
        entry: Expr | Distribution
        if isinstance(written, syntax.Law):
            entry = _without_noise(formulas, written) or compile_law(formulas, name, written)
            shape = entry.shape
            if written.size is not None and member.counter is not None:
                size = tuple(
                    whole_number(constant(n), "`size`", 1) for n in np.ravel(formulas.fixed(written.size, "`size`"))
                )
                shape = (
                    np.broadcast_shapes(shape, size + entry.event_shape)
                    if fits(shape, size + entry.event_shape)
                    else shape
                )
        else:
            entry = formulas.compile(written)
            shape = entry.shape
        if name in self._complex or _is_complex(entry):
            entry, shape = self._in_pairs(name, entry, shape, written.location)
        wanted = self._shapes.setdefault(name, shape)
        if not fits(shape, wanted):
            message = f"This entry of `{name}` is {describe_shape(shape)}, but the first is {describe_shape(wanted)}."
            raise Invalid(message, written.location)
        if not isinstance(entry, Expr):
            return entry
        self._labels.setdefault(name, []).extend(self.scope.labels.of(entry))
        return self._marked(broadcast(entry, wanted), name)

    def _in_pairs(
        self, name: str, entry: Expr | Distribution, shape: Shape, location: Location
    ) -> tuple[Expr | Distribution, Shape]:
        may_be = isinstance(entry, Expr | Exact) or _is_complex(entry)
        if not may_be or (name in self._shapes and name not in self._complex):
            raise Invalid(f"Some entries of `{name}` are complex and some real. Write `0j` for a complex 0.", location)
        event = () if isinstance(entry, Expr) else entry.event_shape
        self._complex.setdefault(name, ComplexEntry(shape, event))
        if isinstance(entry, Expr):
            return promoted(entry).pairs, (*shape, 2)
        law = in_pairs(ComplexExact(entry.value) if isinstance(entry, Exact) else entry)
        return law, (*shape[:-1], 2 * shape[-1]) if event else (*shape, 2)

    def _as_written(self, name: str, x: Expr) -> Expr:
        """From the real form of an entry, or of a list of them."""
        if name not in self._complex:
            return x
        return Complex.of_pairs(x, x.shape[: len(x.shape) - len(self._shapes[name])] + self._complex[name].shape)

    def _marked(self, x: Expr, name: str) -> Expr:
        return self.scope.labels.mark(x, self._labels.get(name, ()))

    def _symbol(self, name: str) -> Expr:
        if name not in self._symbols:
            self._symbols[name] = variable(name, (self.steps, *self._shapes[name]))
        return self._symbols[name]

    def value(self, name: str, step: int | None, lag: int, location: Location) -> Expr:
        """The entry of a member that lies so many steps before this one."""
        return self._as_written(name, self._real_value(name, step, lag, location))

    def _real_value(self, name: str, step: int | None, lag: int, location: Location) -> Expr:
        own = self.head if step is None else step
        if lag < 0:
            raise Invalid(f"This looks ahead in `{name}`. An entry may use only those up to its own step.", location)
        if lag > own:
            user = self._open[-1][0]
            raise Invalid(
                f"At step {own} this is `{name}[{own - lag}]`, which doesn't exist. Give the first entries one by one:"
                f" add `{user}[{own}]`.",
                location,
            )
        if step is not None:
            entry = self._entry(name, step - lag, location)
            if not isinstance(entry, Expr):
                entry = self._marked(rearrange(self._symbol(name), lambda v: v[own - lag]), name)
            return entry
        if not lag and isinstance(entry := self._entry(name, None, location), Expr):
            return entry
        return self._holder(name, lag)

    def _holder(self, name: str, lag: int) -> Expr:
        if (name, lag) not in self._lagged:
            holder = self._lagged[name, lag] = self._marked(variable(f"{name}[k-{lag}]", self._shapes[name]), name)
            if self.members[name].is_law:
                self.feeds[holder] = self._rows(self._symbol(name), lag)
        return self._lagged[name, lag]

    def _rows(self, whole: Expr, lag: int) -> Expr:
        return rearrange(whole, lambda v: v[self.head - lag : self.steps - lag])

    def _formula(self, name: str, step: int | None) -> Expr:
        entry = self._compiled[name, step]
        assert isinstance(entry, Expr)
        return entry

    def _lists(self) -> dict[str, Expr]:
        """First those that no recurrence of formulas leads to, so that they stay plain formulas of their feeds."""
        pending = [name for name, member in self.members.items() if not member.is_law]
        found: dict[str, Expr] = {}
        while pending:
            unfed = {x.name for x in self._lagged.values() if x not in self.feeds}
            ready = [name for name in pending if not unfed or self._formula(name, None).names.isdisjoint(unfed)]
            if not ready:
                self._feed_by_recurrence()
            for name in ready:
                pending.remove(name)
                found[name] = self._whole(name)
                for (other, lag), holder in self._lagged.items():
                    if other == name and holder not in self.feeds:
                        self.feeds[holder] = self._rows(found[name], lag)
        return found

    def _whole(self, name: str) -> Expr:
        parts, shape = [self._formula(name, step) for step in range(self.head)], self._shapes[name]
        if self.head < self.steps:
            parts.append(broadcast(by_rows(self._formula(name, None), self.feeds), (self.steps - self.head, *shape)))
        whole = reshape(concatenate(parts), (self.steps, *shape))
        if whole.is_constant and np.isnan(whole.value).any():
            step = np.argwhere(np.isnan(whole.value))[0, 0]
            raise Invalid(f"`{name}` has no value at step {step:,} (counting from 0).", self.members[name].location)
        return self._marked(whole, name)

    def _feed_by_recurrence(self) -> None:
        """The list is then its rule at these states, so the rule's kinks and poles show in the graph."""
        rules, first = {}, []
        for name, most in {name: lag for (name, lag), x in sorted(self._lagged.items()) if x not in self.feeds}.items():
            for lag in range(1, most + 1):
                rules[self._holder(name, lag)] = self._holder(name, lag - 1) if lag > 1 else self._formula(name, None)
                first.append(self._formula(name, self.head - lag))
        self.feeds |= states_before(rules, first, self.feeds, self.steps - self.head)


def _is_complex(entry: Expr | Distribution) -> bool:
    return isinstance(entry, Complex) if isinstance(entry, Expr) else entry.is_complex


def _without_noise(formulas: Formulas, law: syntax.Law) -> Exact | None:
    """A normal step whose spread is set to 0, as under the hypothesis that a level doesn't drift."""
    call = law.form
    if isinstance(call, syntax.Call) and call.function == "normal" and not law.support:
        means = [*call.arguments, *(x.value for name, x in call.named.items() if name == "mean")]
        spreads = [x.value for name, x in call.named.items() if name in ("sd", "var")]
        if len(means) == len(spreads) == 1 and len(syntax.children(call)) == 2:
            spread = formulas.any_numbers(spreads[0])
            return Exact(formulas.numbers(means[0])) if not spread.shape and spread.equals(0) else None
    return None


def _check_fixed_parameters(law: Stepwise, location: Location) -> None:
    """A family checks fixed parameters when it is made, but those of a rule are fixed only once they are fed."""
    for piece in law.pieces():
        for condition in piece.law.conditions() if not piece.law.event_shape else ():
            margin = by_rows(condition.margin, piece.feeds)
            if margin.is_constant and not (margin.value >= 0).all():
                step = piece.steps[np.argwhere(~(margin.value >= 0))[0, 0]]
                raise Invalid(f"A parameter of `{law.name}` is illegal at step {step:,} (counting from 0).", location)


class _Step(Formulas):
    """The formulas of one member at one step."""

    def __init__(self, group: Group, name: str, step: int | None, index: str | None, *, is_entrywise: bool) -> None:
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
