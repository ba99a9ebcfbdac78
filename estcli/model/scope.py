"""What each name in a spec means, worked out when it is first used."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estcli.distributions.base import Distribution
from estcli.errors import Invalid, Location
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Expr, Shape, constant, describe_shape, variable
from estcli.graph.pairs import Complex, linear
from estcli.graph.structure import is_same
from estcli.inference.target import Variable
from estcli.model.advice import DEFINE_IT, unknown_name
from estcli.model.formulas import Formulas, Joint, Piece, located
from estcli.model.functions import whole_number
from estcli.model.labels import Labels
from estcli.model.laws import compile_law
from estcli.model.levels import Levels
from estcli.model.memo import Memo
from estcli.model.mentions import mentions, names_behind, names_using
from estcli.model.model import Observed
from estcli.model.observations import ObservationReader, fits
from estcli.record import record
from estcli.spec import syntax
from estcli.spec.data import Data
from estcli.spec.suggestions import listed, quote

CONSTANTS = {"pi": np.pi, "e": np.e, "inf": np.inf}
MAX_CASES = 10_000

T = TypeVar("T")


def names_column(data: Data, name: str) -> bool:
    """A column `E` or `Flat` doesn't hide `e` or `flat`."""
    return name in data.names if name in (*CONSTANTS, "flat") else data.has(name)


@record
class Declared:
    """A variable, as the spec gives it."""

    law: syntax.Law | Joint
    location: Location
    labels: tuple[str, ...] = ()
    is_observed: bool = False
    observation: syntax.Observation | None = None
    is_summarized: bool = False  # by a formula such as mean(y), which needs every entry, and each exact
    shape: Shape = ()  # a shape that it must have at least
    is_interleaved: bool = False  # whether some hypothesis gives it a complex vector family
    is_latent: bool = False
    value: syntax.Formula | None = None  # what `given` sets it to: it is then no variable, but keeps its shape


class _Earlier(NamedTuple):
    """The last point of a sweep: what it compiled, the names that have changed since, and all that use those."""

    compiled: Mapping[tuple[Piece, frozenset[str]], Any]
    known: Mapping[str, Expr | Invalid]
    changed: Set[str]
    stale: Set[str]


class Scope(Formulas):
    def __init__(
        self,
        data: Data,
        labels: Labels,
        definitions: Mapping[str, syntax.Formula | Expr | Declared],
        failed: Mapping[str, Invalid] | None = None,  # names whose definitions could not be read
    ) -> None:
        super().__init__(data, labels)
        self.definitions, self._failed = definitions, failed or {}
        self.variables: dict[str, Variable] = {}
        self.observation: dict[str, Observed] = {}
        self.memo = Memo()
        self._known: dict[str, Expr | Invalid] = {}
        self._compiled: dict[tuple[Piece, frozenset[str]], Any] = {}
        self._earlier = _Earlier({}, {}, set(), set())
        self._columns: dict[str, Expr] = {}
        self._bound: dict[str, Expr] = {}
        self._open: list[str] = []  # the names being worked out, outermost first
        self._reads_data = False
        self.steps: syntax.Formula | None = None  # as the spec gives them
        self._by_step: dict[str, Expr | Distribution] = {}

    def inherit(self, earlier: Scope, changed: Set[str]) -> None:
        """Take over all that was compiled at an earlier point of a sweep, unless it uses a name that has changed."""
        self.memo, self._columns = earlier.memo, earlier._columns
        if self._sequences:  # their length may have changed
            return
        stale = self.memo.get("stale", (changed,), lambda: names_using(changed, self.definitions))
        self._known = {name: x for name, x in earlier._known.items() if name not in stale and isinstance(x, Expr)}
        self.variables = {name: x for name, x in earlier.variables.items() if name in self._known}
        self.observation = {name: x for name, x in earlier.observation.items() if name in self._known}
        self._earlier = _Earlier(earlier._compiled, earlier._known, changed, stale)

    def once(self, piece: Piece, names: Set[str], compile_it: Callable[[], T]) -> T:
        if (key := (piece, frozenset(names))) not in self._compiled:
            is_kept = key in self._earlier.compiled and self._is_untouched(piece, names)
            self._compiled[key] = self._earlier.compiled[key] if is_kept else compile_it()
        compiled: T = self._compiled[key]
        return compiled

    def _is_untouched(self, piece: Piece, names: Set[str]) -> bool:
        """Whether all that it uses means what it did at the earlier point. A variable may have another law."""
        changed, stale = self._earlier.changed, self._earlier.stale
        used = self.memo.get(piece, (changed,), lambda: names_behind(piece, self.formulas))
        touched = [name for name in used if name in stale and name not in names]
        if not changed.isdisjoint(touched):
            return False
        return all(self._has_same_value(name) for name in touched if isinstance(self.definitions[name], Declared))

    def _has_same_value(self, name: str) -> bool:
        declared, before = self.definitions[name], self._earlier.known.get(name)
        assert isinstance(declared, Declared)
        if not isinstance(before, Expr) or (declared.is_observed and name not in self._known):
            return False  # the latter may be waiting for this very law
        now = self.resolve(name, declared.location)
        is_discrete = name in self.variables and self.variables[name].distribution.support.is_discrete
        if is_discrete or self.labels.levels(now):
            return False  # `by` reads the support, and an index the levels
        return now is before or (now.is_constant and is_same(now, before))

    def law_of(self, name: str) -> syntax.Law | Joint | None:
        definition = self.definitions.get(name)
        return definition.law if isinstance(definition, Declared) else None

    def defines(self, name: str) -> bool:
        return name in self.definitions or names_column(self.data, name)

    def header(self, formula: syntax.Formula) -> str | None:
        match formula:
            case syntax.Name(text=name) if name not in self._bound and self._is_column(name):
                return name
            case syntax.Call(function="column", arguments=(syntax.Label(text=header),)):
                return header
        return None

    def meaning(self, formula: syntax.Formula) -> syntax.Formula:
        seen = set(self._bound)
        while isinstance(formula, syntax.Name) and formula.text not in seen and not self.header(formula):
            seen.add(formula.text)
            definition = self.definitions.get(formula.text)
            formula = definition if isinstance(definition, syntax.Formula) else formula
        return formula

    def is_one_entry(self, x: Expr) -> bool:
        return any(symbol.name in x.names for symbol in self._bound.values())

    def _is_column(self, name: str) -> bool:
        """A defined name is the column too in `y: log(y)` under `observation`, and in `x: x/100` under `let`."""
        definition = self.definitions.get(name)
        if definition is None:
            return names_column(self.data, name)
        may_be = self._reads_data if isinstance(definition, Declared) else self._open[-1:] == [name]
        return may_be and self.data.has(name)

    def resolve(self, name: str, location: Location) -> Expr:
        if name in self._bound:
            return self._bound[name]
        if self._is_column(name):
            if name not in self._columns:
                self._columns[name] = self.column(name, location)
            return self._columns[name]
        definition = self.definitions.get(name)
        if definition is None:
            return self._constant(name, location)
        if name in self._open:
            raise self._circle([*self._open[self._open.index(name) :], name], location)
        if name not in self._known:
            self._define(name, definition)
        known = self._known[name]
        if isinstance(known, Invalid):
            raise known
        return known

    def observed_length(self, formula: syntax.Formula) -> int | None:
        name = formula.text if isinstance(formula, syntax.Name) and formula.text not in self._bound else ""
        declared = self.definitions.get(name)
        if not isinstance(declared, Declared) or declared.observation is None or self._is_column(name):
            return None
        if {name, *names_behind(declared.law, self._written)}.isdisjoint(self._open):
            return None
        from estcli.model.sequences.length import observed_rows

        return observed_rows(self._reader_of_data(), declared.observation)

    def _reader_of_data(self) -> Scope:
        """A scope in which a variable's name means its column."""
        reading = Scope(self.data, self.labels, self.definitions)
        reading._reads_data, reading._sequences = True, set()
        return reading

    def _circle(self, names: list[str], location: Location) -> Invalid:
        seen = [name for name in names if getattr(self.definitions[name], "is_observed", False)]
        fix = "Break the cycle."
        if len(set(names)) > len(set(seen)) > 0:
            values = f'`column("{seen[0]}")`' if self.data.has(seen[0]) else "a name of their own under `let`"
            fix += f" To use the observed values of `{seen[0]}` here, call them by {values}."
        return Invalid(f"These are defined in a circle: {' → '.join(map(quote, names))}. {fix}", location)

    @contextmanager
    def binding(self, symbols: Mapping[str, Expr]) -> Iterator[None]:
        bound, opened, known = self._bound, self._open, self._known
        self._bound = bound | dict(symbols)
        self._open = [name for name in opened if isinstance(self.definitions[name], Declared)]
        self._known = {name: x for name, x in known.items() if not self._uses(name, x, symbols)}
        try:
            yield
        finally:
            known |= {name: self._known[name] for name in self.variables if name in self._known}
            self._bound, self._open, self._known = bound, opened, known

    def _uses(self, name: str, x: Expr | Invalid, names: Mapping[str, Expr]) -> bool:
        return name not in self.variables and isinstance(x, Expr) and not x.names.isdisjoint(names)

    def values_of(self, selector: Expr, name: syntax.Name) -> list[float]:
        if selector.is_constant:
            return list(np.unique(selector.value).tolist())
        if selector.name not in self.variables:
            return []
        support = self.variables[selector.name].distribution.support
        if not support.is_discrete:
            raise Invalid(f"`by` needs a discrete variable, and `{name.text}` is continuous.", name.location)
        values = support.listed(MAX_CASES)
        if values is None and not self.variables[selector.name].distribution.names:
            raise Invalid(f"`{name.text}` has too many values to give a case for each.", name.location)
        return values or []

    def _constant(self, name: str, location: Location) -> Expr:
        if name in CONSTANTS:
            return constant(CONSTANTS[name])
        if name in self._failed:
            raise self._failed[name]
        fix = unknown_name(name, [*self.definitions, *self.data.names, *CONSTANTS], self._bound)
        if self._reads_data and fix == DEFINE_IT:
            fix = " An observation is a number, a list, a name under `let` or a column of the `data`."
        if self.data.files and not fix.startswith(" Did"):
            fix += f" The data's columns are {listed(self.data.names)}."
        raise Invalid(f"{quote(name)} is not defined.{fix}", location)

    def _define(self, name: str, definition: syntax.Formula | Expr | Declared) -> None:
        self._open.append(name)
        bound, reads_data, branches = self._bound, self._reads_data, self._branches
        try:
            if isinstance(definition, Declared):
                self._bound, self._reads_data, self._branches = {}, False, 0
                with located(definition.location):
                    self._known[name] = self._variable(name, definition)
            elif isinstance(whole := self._stepwise(name), Expr):
                self._known[name] = whole
            else:
                self._known[name] = definition if isinstance(definition, Expr) else self.compile(definition)
        except Invalid as mistake:
            self._known[name] = mistake
        finally:
            self._open.pop()
            self._bound, self._reads_data, self._branches = bound, reads_data, branches

    @cached_property
    def _written(self) -> dict[str, object]:
        """Each name's law or formula."""
        return {
            name: getattr(x, "value", None) or x.law if isinstance(x, Declared) else x
            for name, x in self.definitions.items()
        }

    @cached_property
    def _sequences(self) -> set[str]:
        forms = {name: getattr(x, "form", x) for name, x in self._written.items()}
        return {name for name, form in forms.items() if isinstance(form, syntax.Chain | syntax.Recurrence)}

    def _stepwise(self, name: str) -> Expr | Distribution | None:
        """The list or the law of a sequence, or of a name that one both uses and is used by. None for any other."""
        if self._sequences and name not in self._by_step:
            if (together := self._together(name)) & self._sequences:
                self._settle_summaries(together)
            if (together := self._together(name)) & self._sequences:
                from estcli.model.sequences.group import Group

                members = {other: x for other, x in self._written.items() if other in together}
                self._bound, self._reads_data = {}, False
                steps = self._step_count(next(iter(together & self._sequences)))
                self._by_step |= Group(self, members, steps, self._seen).compile()
        return self._by_step.get(name)

    def _together(self, name: str) -> set[str]:
        return {name, *names_behind(self._written[name], self._written)} & names_using([name], self._written)

    def _settle_summaries(self, together: set[str]) -> None:
        """One number from all the readings, such as `v: var(r)`, is that of the data, and so is no part of a step."""
        for name in sorted(together):
            if isinstance(formula := self.definitions[name], syntax.Call):
                used = together.intersection(mentions(formula))
                seen = {other: x for other in used if (x := self._seen(other)) is not None}
                if seen and len(seen) == len(used):
                    with self.binding(seen):
                        summary = self.compile(formula)
                    if not summary.shape:
                        self._by_step[name], self._written[name] = summary, None

    def _seen(self, name: str) -> Expr | None:
        seen = getattr(self.definitions[name], "observation", None)
        return self._reader_of_data().any_numbers(seen.values) if seen and seen.values else None

    def _step_count(self, name: str) -> int:
        from estcli.model.sequences.length import step_count

        seen = [x.observation for x in self.definitions.values() if isinstance(x, Declared) and x.observation]
        return step_count(self._reader_of_data(), self.steps, seen, getattr(self._written[name], "location", None))

    def _law(self, name: str, law: syntax.Law) -> Distribution:
        found = self._stepwise(name)
        return found if isinstance(found, Distribution) else compile_law(self, name, law)

    def _with_gaps(
        self, name: str, distribution: Distribution, labels: Sequence[str], declared: Declared
    ) -> tuple[Distribution, Observed]:
        """An observation of which some readings were not made."""
        from estcli.model.gaps import read_with_gaps

        def reader(data: Data) -> ObservationReader:
            reading = Scope(data, self.labels, self.definitions)
            reading._reads_data = True
            return ObservationReader(reading, name, distribution, labels)

        assert declared.observation is not None
        users = names_using([name], self._written) - {name}
        return read_with_gaps(self.data, reader, declared.observation, users)

    def _variable(self, name: str, declared: Declared) -> Expr:
        law, size = declared.law, None
        if isinstance(law, syntax.Law):
            if (value := self._known_value(name, law, declared)) is not None:
                return self._in_shape(value, law)
            distribution, size = self.once(law, {name}, lambda: self._law(name, law)), law.size
        else:
            from estcli.model.joint import joint_law

            distribution = joint_law(self, law, name)
        labels = declared.labels or [text for x in distribution.support.values or () for text in self.labels.of(x)]
        levels = self._levels(law, declared) if isinstance(law, syntax.Law) else None
        if levels:
            distribution = levels.law_of_each(distribution)
        shape = self._shape(distribution, size, levels)
        if isinstance(law, syntax.Law) and law.ordered:
            if declared.is_observed or labels or law.reference or distribution.is_complex:
                raise Invalid("`ordered` is for an unknown list of real numbers, with no `reference`.", law.location)
            from estcli.distributions.ordinal import ordered

            distribution = ordered(distribution, shape)
        if declared.observation is not None:
            self._reads_data = True
            reader = ObservationReader(self, name, distribution, labels)
            if any(self.data.unobserved(column) is not None for column in mentions(declared.observation.values)):
                distribution, seen = self._with_gaps(name, distribution, labels, declared)
            else:
                seen = reader.read(declared.observation, declared.is_summarized)
            self.observation[name] = seen
            if size is not None:
                _check_size(name, seen, shape, distribution, declared.observation.location)
            shape = seen.values.shape
        elif fits(shape, declared.shape):
            shape = declared.shape

        is_circular = isinstance(law, syntax.Law) and law.circular
        if is_circular:
            _check_circular(name, distribution, declared.is_observed)
        if distribution.is_complex:
            return self._by_level(self._complex_variable(name, declared, distribution, shape), levels)

        def declare() -> Variable:
            symbol = self.memo.get(("symbol", name), (shape, labels), lambda: variable(name, shape))
            self.labels.mark(symbol, labels)
            return Variable(
                symbol, distribution, declared.location, self.labels.decoding(labels), is_circular=is_circular
            )

        self.variables[name] = self.memo.get(("variable", name), (distribution, shape), declare)
        return self._by_level(self.variables[name].symbol, levels)

    def _by_level(self, free: Expr, levels: Levels | None) -> Expr:
        return self.labels.per(linear(levels.with_reference, free), levels) if levels else free

    def _complex_variable(self, name: str, declared: Declared, law: Distribution, shape: Shape) -> Expr:
        from estcli.model.complex_variables import real_form, seen_in_pairs

        def declare() -> Variable:
            return Variable(*real_form(name, law, shape, declared.is_interleaved), declared.location, None, shape)

        x = self.variables[name] = self.memo.get(("variable", name), (law, shape), declare)
        if name in self.observation:
            self.observation[name] = seen_in_pairs(self.observation[name], x.symbol, x.distribution)
        return Complex.of_pairs(x.symbol, shape)

    @property
    def complex_shapes(self) -> dict[str, Shape]:
        """Of the complex names that have been worked out."""
        return {name: x.shape for name, x in self._known.items() if isinstance(x, Complex)}

    def _levels(self, law: syntax.Law, declared: Declared | None = None) -> Levels | None:
        if law.per is None:
            return None
        if declared and declared.is_observed:
            raise Invalid("`per` goes under `prior` or `latent`. An observation has its own rows.", law.per.location)
        return self.levels_of(law.per, law.reference)

    def _known_value(self, name: str, law: syntax.Law, declared: Declared) -> Expr | None:
        """What `given` sets a variable to, or the point to which a latent one's law has narrowed."""
        if declared.value is not None:
            return self.compile(declared.value)
        try:
            if declared.is_latent:
                self.once(law, {name}, lambda: self._law(name, law))
            return None
        except Invalid:
            if name in self._sequences:
                raise
            from estcli.model.point_laws import narrowed_to_point

            point = narrowed_to_point(self, name, law, names_behind(law, self.formulas))
            if point is None:
                raise
            return point

    @property
    def formulas(self) -> dict[str, syntax.Formula]:
        return {name: x for name, x in self.definitions.items() if isinstance(x, syntax.Formula)}

    def _in_shape(self, value: Expr, law: syntax.Law) -> Expr:
        """One value stands for every entry that `per` or `size` asks for."""
        levels, labels = self._levels(law), self.labels.of(value)
        shape = self._lengths(law.size, levels) + self._event_shape(law)
        if fits(value.shape, shape):
            value = self._by_level(linear(partial(broadcast, shape=shape), value), levels)
        if levels and value.shape[:1] != (len(levels.texts),):
            raise Invalid(f"`per` has {len(levels.texts):,} labels, but this is {describe_shape(value.shape)}.")
        return self.labels.mark(self.labels.per(value, levels), labels)

    def _event_shape(self, law: syntax.Law) -> Shape:
        """Its parameters may be illegal, or undefined, under a hypothesis that has no use for them."""
        if isinstance(law.form, syntax.Chain):
            return (self._step_count(self._open[-1]),)

        def compiled() -> Shape | None:
            with suppress(Invalid):
                return compile_law(self, self._open[-1], law).event_shape
            return None

        first = self.memo.get(("event shape", law), (), compiled)  # a law of single values stays one
        return () if first == () else compiled() or ()

    def _lengths(self, size: syntax.Formula | None, levels: Levels | None) -> Shape:
        with located(size.location if size else None):
            sizes = np.ravel(self.fixed(size, "`size`")) if size else ()
            lengths = tuple(whole_number(constant(n), "`size`", 1) for n in sizes)
        return (levels.free_count, *lengths) if levels else lengths

    def _shape(self, distribution: Distribution, size: syntax.Formula | None, levels: Levels | None) -> Shape:
        if size is None and levels is None:
            return distribution.shape
        shape = self._lengths(size, levels) + distribution.event_shape
        with located(size.location if size else None):
            if not fits(distribution.shape, shape):
                raise Invalid(
                    f"`{'per' if levels else 'size'}` asks for {describe_shape(shape)}, but the parameters describe"
                    f" {describe_shape(distribution.shape)}."
                )
            return variable("size", shape).shape


def _check_circular(name: str, law: Distribution, is_observed: bool) -> None:
    if is_observed:
        raise Invalid("`circular` is for an unknown. An observed angle needs only a law such as `von_mises`.")
    low, high = law.support[:2]
    has_ends = low.is_constant and high.is_constant and np.isfinite(high.value - low.value).all()
    if not has_ends or law.support.is_discrete or law.event_shape or law.is_sequence:
        raise Invalid(f"A circular `{name}` needs a continuous range with fixed ends, as `uniform(-pi, pi)` has.")


def _check_size(name: str, seen: Observed, shape: Shape, distribution: Distribution, location: Location) -> None:
    each = int(np.prod(distribution.event_shape))
    count, wanted = seen.values.size / each if seen.counts is None else seen.counts.sum(), np.prod(shape) / each
    if count != wanted:
        raise Invalid(f"`{name}` has `size` {wanted:.0f}, but its observation holds {count:.0f}.", location)


def plain_number(formula: syntax.Formula) -> float:
    """The value of a formula that stands outside any spec, such as `sqrt(2)/2`."""
    return Scope(Data(), Labels(), {}).number(formula, "This")
