"""Sequences that use each other, compiled together.

Each is compiled once for each of the first steps, and once as a template for all the rest. A name of the group that has
no index, as `r: normal(mu, var=h)` has beside `h[k]`, is read entry by entry.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from estcli.distributions.base import Distribution
from estcli.distributions.complex_laws import ComplexExact, ComplexSequence, in_pairs
from estcli.distributions.stepwise import Definition, Stepwise
from estcli.distributions.tables import Exact
from estcli.errors import Invalid, Location
from estcli.graph.arrays import broadcast, concatenate, rearrange
from estcli.graph.expr import Expr, Shape, constant, describe_shape, reshape, variable
from estcli.graph.pairs import Complex, promoted
from estcli.graph.recurrences import states_before
from estcli.graph.rows import by_rows
from estcli.model.formulas import Formulas
from estcli.model.functions import whole_number
from estcli.model.laws import compile_law, labels_of
from estcli.model.observations import fits
from estcli.model.sequences.step import Member, Step
from estcli.spec import syntax
from estcli.spec.suggestions import quote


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
        formulas = Step(self, name, step, None if is_first else member.counter, is_entrywise=member.counter is None)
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
