"""A formula's syntax -> its expression."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from functools import partial
from os.path import basename
from types import TracebackType
from typing import TypeVar

import numpy as np

from estcli.distributions.catalogue import FAMILIES
from estcli.errors import Invalid, Location
from estcli.graph import pairs
from estcli.graph.arithmetic import equal
from estcli.graph.arrays import stack, sum_last
from estcli.graph.expr import Expr, constant, describe_shape, reshape
from estcli.graph.rewrite.stable import has_overflowed
from estcli.model import advice
from estcli.model.functions import FUNCTIONS, OPERATORS, Function, whole_number
from estcli.model.indexing import Condition, indexed
from estcli.model.labels import MICROSECONDS_IN_A_DAY, Labels
from estcli.model.levels import Levels
from estcli.numerics.ordering import distinct
from estcli.spec import syntax
from estcli.spec.data import Data
from estcli.spec.suggestions import each, listed, quote, suggest
from estcli.spec.tokens import is_date

MAX_DEPTH = 2000  # of a formula with its names written out
OVER_A_LIST = ("sum", "prod", "mean", "median", "cumsum", "len", "quantile", "cummin", "cummax", "norm", "logsumexp")
TOO_LARGE = "This number is too large: the limit is 1.8e308."
TAKE_LABELS = ("==", "!=", "if")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
TAKE_DATES = (*COMPARISONS, "-", "min", "max")

T = TypeVar("T")
Joint = syntax.JointDensity | syntax.JointTable
Piece = syntax.Law | Joint | syntax.Formula


class located:
    """Gives this place to any mistake inside it that has none yet."""

    def __init__(self, location: Location | None) -> None:
        self.location = location

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Invalid) and error.location is None:
            error.location = self.location


def real_only(x: Expr, location: Location | None) -> Expr:
    if isinstance(x, pairs.Complex):
        raise Invalid(
            "A real number is needed here, but this is complex. Take its `abs`, `real`, `imag` or `angle`.", location
        )
    return x


def is_family(call: syntax.Formula) -> bool:
    return isinstance(call, syntax.Call) and (call.function in FAMILIES or call.function.startswith("scipy."))


class Formulas(ABC):
    """Compiles formulas. A subclass says what names mean, and laws and observations ask no more of it than this."""

    def __init__(self, data: Data, labels: Labels) -> None:
        self.data, self.labels = data, labels
        self._depth = 0
        self._branches = 0  # how many `if`s are open: a branch may be undefined where it isn't taken

    @abstractmethod
    def resolve(self, name: str, location: Location) -> Expr: ...

    @abstractmethod
    def defines(self, name: str) -> bool: ...

    @abstractmethod
    def header(self, formula: syntax.Formula) -> str | None:
        """The data column that a formula is, if it is no more than that."""

    @abstractmethod
    def meaning(self, formula: syntax.Formula) -> syntax.Formula:
        """The formula that a `let` name stands for. Anything else stands for itself."""

    @abstractmethod
    def is_one_entry(self, x: Expr) -> bool:
        """Whether x uses the variable of the density that is being compiled."""

    @abstractmethod
    def binding(self, symbols: Mapping[str, Expr]) -> AbstractContextManager[None]:
        """Let names stand for other expressions, as a density's own variable does, in `let` formulas too."""

    @abstractmethod
    def values_of(self, selector: Expr, name: syntax.Name) -> list[float]:
        """The values that `by` must have cases for, as far as they are known."""

    @abstractmethod
    def law_of(self, name: str) -> syntax.Law | Joint | None:
        """How the spec gives a variable. None for any other name."""

    @abstractmethod
    def once(self, piece: Piece, names: Set[str], compile_it: Callable[[], T]) -> T:
        """A formula, or the law of these variables, compiled. The law is the same whatever is observed of them."""

    def observed_length(self, formula: syntax.Formula) -> int | None:
        """If it names an observed variable whose own law is asking, as `range(len(y))` may: how many rows were seen."""
        return None

    def compile(self, formula: syntax.Formula) -> Expr:
        """Numbers or labels."""
        if self._depth >= MAX_DEPTH:
            message = f"With its names written out, this formula is nested deeper than the limit of {MAX_DEPTH:,}."
            raise Invalid(message, formula.location)
        self._depth += 1
        try:
            return self._compile(formula)
        finally:
            self._depth -= 1

    def _compile(self, formula: syntax.Formula) -> Expr:
        match formula:
            case syntax.Number():
                return constant(formula.value)
            case syntax.Name():
                return self.resolve(formula.text, formula.location)
            case syntax.Array():
                return pairs.number(formula.values)
            case syntax.Label():
                return self.labels.encode(formula.text)
            case syntax.Recurrence():
                raise Invalid("A list that is defined step by step can't be used here.", formula.location)
        with located(formula.location):
            match formula:
                case syntax.Call():
                    return self._call(formula)
                case syntax.Listing():
                    return self.listing(each(self.compile, formula.items))
            target = self.compile(formula.target)
            levels, (first, *others) = self.labels.levels(target), formula.indices
            indices = [self._by_label(levels, first) if levels else self._index(first), *map(self._index, others)]
            picked = pairs.linear(partial(indexed, indices=indices), target)
            if isinstance(indices[0], slice) and indices[0] == slice(None):
                self.labels.per(picked, levels)
            return self.labels.mark(picked, self.labels.of(target))

    def numbers(self, formula: syntax.Formula) -> Expr:
        """Real ones."""
        return real_only(self.any_numbers(formula), formula.location)

    def any_numbers(self, formula: syntax.Formula) -> Expr:
        """Real or `Complex` ones."""
        return self._numeric(self.compile(formula), formula)

    def fixed(self, formula: syntax.Formula, what: str, may_be_complex: bool = False) -> np.ndarray:
        """Numbers that use no variable."""
        x = self.any_numbers(formula) if may_be_complex else self.numbers(formula)
        if not x.is_constant:
            raise Invalid(f"{what} must be fixed, but this uses {listed(sorted(x.names))}.", formula.location)
        return np.asarray(x.value)

    def number(self, formula: syntax.Formula, what: str) -> float:
        value = self.fixed(formula, what)
        if value.shape:
            raise Invalid(f"{what} must be a single number, not {describe_shape(value.shape)}.", formula.location)
        return float(value)

    def is_condition(self, formula: syntax.Formula) -> bool:
        """By how it is written, since `1*(x > 0)` has the same value and is a number. It must have compiled."""
        formula = self.meaning(formula)
        if header := self.header(formula):
            return self.data.cells(header).kind == "flags"
        match formula:
            case syntax.Call(function="if", arguments=(_, *items)) | syntax.Listing(items=(*items,)):
                return all(map(self.is_condition, items))
            case syntax.Call():
                return formula.function in (*COMPARISONS, "and", "or", "not")
            case syntax.Index():
                return self.is_condition(formula.target)
            case syntax.Recurrence(rule=syntax.Entry(value=syntax.Call(function=function))):
                return function in (*COMPARISONS, "and", "or", "not")
        return isinstance(formula, syntax.Array) and formula.is_condition

    def column(self, name: str, location: Location) -> Expr:
        cells = self.data.column(name, location)
        return pairs.number(cells) if cells.dtype.kind in "fc" else self.labels.encode(cells)

    def listing(self, items: Sequence[Expr]) -> Expr:
        if not items:
            raise Invalid("This list is empty.")
        if len({item.shape for item in items}) > 1:
            shapes = " and ".join(map(describe_shape, dict.fromkeys(item.shape for item in items)))
            raise Invalid(f"The entries of this list differ in size: {shapes}.")
        return self.labels.mark(pairs.linear(lambda *parts: stack(parts), *items), self._shared_labels(items))

    def _shared_labels(self, items: Sequence[Expr]) -> list[str]:
        if len({bool(self.labels.of(item)) for item in items}) > 1:
            label = next(text for item in items for text in self.labels.of(item))
            raise Invalid(f"This mixes numbers with labels such as {quote(label)}.")
        return [text for item in items for text in self.labels.of(item)]

    def _numeric(self, x: Expr, formula: syntax.Formula) -> Expr:
        if texts := self.labels.of(x):
            if self.labels.are_dates(x):
                raise Invalid(
                    "A date is not a number, and doesn't go with one. Two dates can be compared, or subtracted to get"
                    f' days, as in `day - date("{next(filter(is_date, texts))[:10]}")`.',
                    formula.location,
                )
            if header := self.header(
                self.meaning(formula)
            ):  # TRUE and FALSE are numbers; for other text the line is given
                return pairs.number(self.data.numbers(header, formula.location))
            raise Invalid(
                f"A number is needed here, but this holds labels such as {quote(texts[0])}."
                f' Compare them, as in `== "{texts[0][:40]}"`, or number them with `index`.'
                " A list that is declared with `per` takes them as its index.",
                formula.location,
            )
        return x

    def _index(self, index: syntax.Formula | syntax.Slice) -> Expr | Condition | slice:
        if not isinstance(index, syntax.Slice):
            x = self.numbers(index)
            return Condition(x) if self.is_condition(index) else x
        ends = (index.start, index.stop, index.step)
        start, stop, step = (end and whole_number(self.numbers(end), "Each part of a slice") for end in ends)
        if step == 0:
            raise Invalid("A slice's step can't be 0.")
        return slice(start, stop, step)

    def levels_of(self, column: syntax.Formula, reference: syntax.Label | None) -> Levels:
        """What `per` names."""
        x = self._as_labels(self.meaning(column))
        if not x.is_constant or len(x.shape) != 1:
            raise Invalid("`per` is a column of the data, or a fixed list, with a label for each row.", column.location)
        self._check_spellings(self.labels.of(x), x, column)
        return Levels(x.value, self._texts(x, distinct(x.value)), reference)

    def _texts(self, x: Expr, values: np.ndarray) -> list[str]:
        """Some values of x as labels."""
        if self.labels.of(x):
            return self.labels.entries(constant(values))
        return [repr(value + 0.0).removesuffix(".0") for value in values.tolist()]

    def _by_label(self, levels: Levels, index: syntax.Formula | syntax.Slice) -> Expr | Condition | slice:
        """The places that an index names in a list made by `per`. Numbers are labels if the labels are numbers."""
        if isinstance(index, syntax.Slice):
            return self._index(index)
        written = self.meaning(index)
        x = self._as_labels(written)
        if not x.is_constant and self.labels.of(x):
            codes = [self.labels.code(text) for text in levels.texts]
            return sum_last(equal(reshape(x, (*x.shape, 1)), np.array(codes)) * np.arange(len(codes)))
        is_numbered = isinstance(written, syntax.Call) and written.function in ("index", "range")
        is_mask = x.shape == (len(levels.texts),) and not self.header(written) and self.is_condition(index)
        if not x.is_constant or is_numbered or is_mask or not (self.labels.of(x) or levels.are_numbers):
            return self._index(index)
        values, inverse = np.unique(x.value, return_inverse=True)
        texts = self._texts(x, values)
        places = np.array([levels.place(text) for text in texts])[inverse].reshape(x.shape)
        if isinstance(index, syntax.Number) and places != index.value:
            raise Invalid(
                f'The labels are numbers, so this may be a label or a place. Write a label as `"{index.text}"`.',
                index.location,
            )
        if (places < 0).any():
            entry = int(np.argmax(places < 0))
            text, header = texts[inverse.flat[entry]], self.header(written)
            if header:
                raise self.data.cells(header).mistake(entry, levels.unknown(text))
            raise Invalid(f"{quote(text)} {levels.unknown(text)}", index.location)
        return constant(places)

    def _call(self, call: syntax.Call) -> Expr:
        name = call.function
        if name == "column":
            return self._named_column(call)
        if name == "date":
            return self._date(call)
        build = OPERATORS.get(name) or self._function(call).build
        if name == "len" and (rows := self.observed_length(call.arguments[0])):
            return constant(rows)
        if name in ("==", "!="):
            self._check_quoted(*call.arguments)
        self._branches += name == "if"
        try:
            args = each(self._argument_reader(call), call.arguments)
        finally:
            self._branches -= name == "if"
        if name in TAKE_DATES and all(map(self.labels.are_dates, args)):
            return self._of_dates(call, args, build)
        if name in TAKE_DATES and name not in TAKE_LABELS:
            args = each(lambda pair: self._numeric(*pair), zip(args, call.arguments, strict=True))
        if name in ("==", "!="):
            self._check_comparable(args, call.arguments)
        if name == "index" and self.header(self.meaning(call.arguments[0])):
            self._check_spellings(self.labels.of(args[0]), args[0], call.arguments[0])
        if name in OVER_A_LIST and not args[0].shape and self.is_one_entry(args[0]):
            raise Invalid(f"A density is written for one value of its variable, so `{name}` has no list to work on.")
        if name == "if":
            args[0] = self._numeric(args[0], call.arguments[0])
        if name not in ("*", "/", "log", "ln") and any(map(has_overflowed, args)):
            raise Invalid(TOO_LARGE)
        if any(isinstance(x, pairs.Complex) for x in args):
            from estcli.model.complex_functions import of_complex

            build = of_complex(name)
        result = build(*args, **self._axis(call, args[0]))
        if name == "if":
            self.labels.mark(result, self._shared_labels(args[1:]))
        if result.is_constant and not self._branches:
            _check_defined(name, args, result)
        return result

    def _axis(self, call: syntax.Call, x: Expr) -> dict[str, int]:
        if "axis" not in call.named:
            return {}
        with located(call.named["axis"].location):
            axis, rank = whole_number(self.numbers(call.named["axis"].value), "`axis`"), len(x.shape)
            if not -rank <= axis < rank:
                raise Invalid(f"This is {describe_shape(x.shape)}, which has no axis {axis}. Axes count from 0.")
        return {"axis": axis % rank}

    def _function(self, call: syntax.Call) -> Function:
        name = call.function
        if is_family(call):
            raise Invalid(f"The distribution `{name}` can't stand here.{advice.misplaced_family(name)}")
        if name not in FUNCTIONS:
            fix = advice.unknown_function(name, self.defines(name), self.data.names)
            raise Invalid(f"There is no function or distribution called {quote(name)}.{fix}")
        return _checked(call)

    def _argument_reader(self, call: syntax.Call) -> Callable[[syntax.Formula], Expr]:
        """A column is read as what it is compared with, so a group may be named 1 and a flag TRUE."""
        kinds = {type(argument) for argument in call.arguments} if call.function in ("==", "!=") else set()
        if syntax.Label in kinds:
            return self._as_labels
        if call.function in ("index", "len"):
            return self.groups
        return (
            self.compile
            if call.function in (*TAKE_LABELS, *TAKE_DATES) and syntax.Number not in kinds
            else self.any_numbers
        )

    def _as_labels(self, formula: syntax.Formula) -> Expr:
        header = self.header(formula)
        return self.labels.encode(self.data.labels(header, formula.location)) if header else self.compile(formula)

    def groups(self, formula: syntax.Formula) -> Expr:
        """Groups may be named 1, 2 and 2b."""
        try:
            return self.compile(formula)
        except Invalid:
            if self.header(formula):
                return self._as_labels(formula)
            raise

    def _named_column(self, call: syntax.Call) -> Expr:
        match call.arguments:
            case (syntax.Label(text=header),) if not call.named:
                return self.column(header, call.location)
        raise Invalid('`column` takes one header in quotes, as in `column("Weight (kg)")`.')

    def _date(self, call: syntax.Call) -> Expr:
        if len(call.arguments) == 1 and not call.named:
            x = self._as_labels(call.arguments[0])
            if x.is_constant and self.labels.of(x):
                self._instants(x, call.arguments[0])
                return x
        raise Invalid('`date` takes one date in quotes, as in `date("2024-03-01")`.')

    def _instants(self, x: Expr, formula: syntax.Formula) -> np.ndarray:
        return self.labels.instants(x, partial(self._entry_mistake, x, formula))

    def _of_dates(self, call: syntax.Call, args: Sequence[Expr], build: Callable[..., Expr]) -> Expr:
        """Counted from the first of them, so that floats hold every microsecond over 285 years."""
        times = [self._instants(x, formula) for x, formula in zip(args, call.arguments, strict=True)]
        origin = times[0].flat[0]
        result = build(*(constant(time - origin) for time in times))
        if call.function in COMPARISONS:
            return result
        if call.function == "-":
            return constant(result.value / MICROSECONDS_IN_A_DAY)
        return self.labels.encode(np.datetime_as_string((np.int64(result.value) + origin).view("datetime64[us]")))

    def _entry_mistake(self, x: Expr, formula: syntax.Formula, entry: int, complaint: str) -> Invalid:
        """About one entry of fixed labels, at its line if it is in a file."""
        if header := self.header(self.meaning(formula)):
            return self.data.cells(header).mistake(entry, complaint)
        return Invalid(f"{quote(self.labels.entries(x)[entry])} {complaint}", formula.location)

    def _check_quoted(self, subject: syntax.Formula, word: syntax.Formula) -> None:
        """In `site == North`, an undefined word beside a column of labels is one of them."""
        header = self.header(subject)
        if header and isinstance(word, syntax.Name) and not self.defines(word.text):
            kind = self.data.cells(header).kind
            if kind == "labels":
                raise Invalid(f'`{word.text}` is not defined. A label is in quotes: `"{word.text}"`.', word.location)
            if kind == "flags" and word.text.lower() in ("true", "false"):
                fix = "`not` before it" if word.text.lower() == "false" else "it alone"
                raise Invalid(f"{quote(header)} is a condition already, so write {fix}.", word.location)

    def _check_comparable(self, args: Sequence[Expr], formulas: Sequence[syntax.Formula]) -> None:
        """A comparison that can never hold is a slip, unless it is with data that merely lack that label."""
        self._shared_labels(args)
        sides = sorted(
            zip(args, formulas, strict=True), key=lambda x: (not x[0].is_constant, len(self.labels.of(x[0])))
        )
        (few, _), (many, written) = sides
        texts, known = self.labels.of(few), self.labels.of(many)
        if len(texts) == 1 and texts[0] not in known:
            fix = suggest(texts[0], known) or f" The labels are {listed(known)}."
            if self.labels.lookalikes(texts, known) or not many.is_constant:
                raise Invalid(f"There is no label {quote(texts[0])} here.{fix}")
            if many.shape and texts[0]:
                self.labels.notes[f"No entry has the label {quote(texts[0])}.{fix}"] = None
        if many.is_constant and many.shape:
            self._check_spellings(texts, many, written)

    def _check_spellings(self, wanted: Sequence[str], x: Expr, formula: syntax.Formula) -> None:
        """`Control` among `control` is a slip or another label, and only the user knows which."""
        header = self.header(self.meaning(formula))
        if self.labels.are_dates(x) or (header and self.data.holder(header).has_exact_labels):
            return
        if pair := self.labels.lookalikes(wanted, self.labels.of(x)):
            entries = self.labels.entries(x)
            usual, odd = pair if len(wanted) == 1 else sorted(pair, key=entries.count, reverse=True)
            if odd in entries:
                fix = (
                    f"write `data: {{file: {basename(self.data.holder(header).path)}, labels: exact}}`"
                    if header
                    else ""
                )
                complaint = f"is nearly {quote(usual)}. Spell them alike, or if they differ, {fix or 'rename one'}."
                raise self._entry_mistake(x, formula, entries.index(odd), complaint)


def _checked(call: syntax.Call) -> Function:
    name = call.function
    function = FUNCTIONS[name]
    if name == "norm" and (len(call.arguments) != 1 or call.named.keys() - {"axis"}):
        raise Invalid(f"`norm` is the length of one list.{advice.the_family(name)}")
    if call.named.keys() - {"axis"} or (call.named and not function.has_axis):
        raise Invalid(
            f"`{name}` takes its arguments by position, without names{', but for `axis`' * function.has_axis}."
        )
    if name == "log" and len(call.arguments) == 2:
        raise Invalid(
            "`log` is the natural logarithm. For another base write `log10(x)`, `log2(x)` or `log(x)/log(b)`."
        )
    least = function.count or len(call.arguments) or 1
    if not least <= len(call.arguments) <= least + function.optional:
        wanted = {None: "at least one argument", 1: "one argument"}.get(function.count, f"{function.count} arguments")
        wanted += " or two" * function.optional
        raise Invalid(
            f"`{name}` takes {wanted}, not {len(call.arguments)}." + " An axis is named: `axis=0`." * function.has_axis
        )
    return function


def _check_defined(name: str, args: Sequence[Expr], result: Expr) -> None:
    if np.isfinite(result.value).all() or has_overflowed(result) or not all(arg.is_constant for arg in args):
        return
    if np.isnan(result.value).any():
        place = f" at entry {np.flatnonzero(np.isnan(result.value))[0]} (counting from 0)" if result.shape else ""
        causes = {
            "cholesky": ": the matrix isn't positive definite",
            **dict.fromkeys(("inv", "solve"), ": the matrix is singular"),
        }
        raise Invalid(f"`{name}` has no value here{causes.get(name, place)}.")
    if name in ("^", "*", "/", "exp", "factorial") and all(not arg.shape and np.isfinite(arg.value) for arg in args):
        raise Invalid("This divides by zero." if args[-1].equals(0) else TOO_LARGE)
