"""What a spec says, as written: typed, located, and with no name resolved yet."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import field
from functools import lru_cache
from threading import Lock
from typing import Generic, Self, TypeVar, dataclass_transform

import numpy as np

from estcli.errors import Location
from estcli.record import record
from estcli.spec.data import Data, Group

T = TypeVar("T", covariant=True)
_DEFINING = Lock()


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Syntax:
    """A `record` whose `__init__` is generated only when a spec first uses the class."""

    def __new__(cls, *_: object, **__: object) -> Self:
        with _DEFINING:
            if "__dataclass_fields__" not in cls.__dict__:
                record(cls)
        return super().__new__(cls)


class Entry(Syntax, Generic[T]):
    """`name: value` in a mapping, or `name=value` in a call. The location is the name's."""

    name: str
    value: T
    location: Location


Section = Mapping[str, Entry[T]]  # in the order written


# Formulas


class Number(Syntax):
    """A literal, with its sign. Never NaN. A bare `inf` is a Name, since a spec may define it."""

    value: float
    text: str
    location: Location


class Array(Syntax):
    """A YAML list or matrix of plain numbers, or the contents of `{file: PATH}`, or one complex number. Never NaN."""

    values: np.ndarray
    location: Location
    locate: Callable[[int], Location]  # flat index -> where that entry is written
    is_condition: bool = False  # saved as true and false


class Label(Syntax):
    text: str
    location: Location


class Name(Syntax):
    """A bare word. Where a label may stand (an observation, `given`, `at`), the model decides which it is."""

    text: str
    location: Location


class Call(Syntax):
    """A function, a distribution (`normal`, `scipy.gamma`) or an operator, located at its name or symbol.

    The operators are `+ - * / ^ % @ < <= > >= == != and or` (two arguments), `neg` and `not` (one), and
    `if` (condition, then, otherwise). `a < b < c` arrives as `a < b and b < c`.
    """

    function: str
    arguments: tuple[Formula, ...]
    named: Section[Formula]
    location: Location


class Listing(Syntax):
    """`[a, b]`, in a formula or in YAML."""

    items: tuple[Formula, ...]
    location: Location


class Slice(Syntax):
    start: Formula | None
    stop: Formula | None
    step: Formula | None


class Index(Syntax):
    """`v[i]`, `v[1:]` or `m[i, :]`: one index for each axis."""

    target: Formula
    indices: tuple[Formula | Slice, ...]
    location: Location


class Recurrence(Syntax):
    """A list under `let` or `derived`: `x[0]` and any other first entries, and `x[k]`, whose `index` is k."""

    first: tuple[Entry[Formula], ...]
    index: str
    rule: Entry[Formula]
    location: Location


Formula = Number | Array | Label | Name | Call | Listing | Index | Recurrence


def children(formula: Formula) -> tuple[Formula, ...]:
    match formula:
        case Call():
            return formula.arguments + tuple(entry.value for entry in formula.named.values())
        case Listing():
            return formula.items
        case Recurrence():
            return tuple(key.value for key in (*formula.first, formula.rule))
        case Index():
            parts = [(i.start, i.stop, i.step) if isinstance(i, Slice) else (i,) for i in formula.indices]
            return (formula.target, *(part for group in parts for part in group if part is not None))
    return ()


@lru_cache(maxsize=64)  # every point of a sweep asks about the same formulas
def walk(formula: Formula) -> tuple[Formula, ...]:
    """The formula and all its parts, each parent before its children."""
    pending, parts = [formula], []
    while pending:
        parts.append(pending.pop())
        pending.extend(reversed(children(parts[-1])))
    return tuple(parts)


# Distributions. The short form `x: normal(0, 1)` is a Law whose form is the Formula.


class Range(Syntax):
    """`[low, high]`, ends included."""

    low: Formula
    high: Formula
    location: Location


class Density(Syntax):
    """`pdf`, `logpdf`, `pmf` or `logpmf`, as a formula of the variable's own name."""

    formula: Formula
    is_discrete: bool
    is_log: bool
    location: Location


class Row(Syntax, Generic[T]):
    """One line of a `pmf` table or of `cases`. The keys of one table are all Labels or all numeric formulas."""

    text: str  # the key as written, which names a hypothesis
    key: Formula
    value: T


class Table(Syntax):
    rows: tuple[Row[Formula], ...]
    is_log: bool
    location: Location


class Mixture(Syntax):
    weights: tuple[Formula, ...]
    parts: tuple[Law, ...]
    location: Location


class Cases(Syntax):
    by: Name | Index
    rows: tuple[Row[Law], ...]
    location: Location


class Chain(Syntax):
    """A sequence's laws, as `Recurrence` has a list's formulas."""

    first: tuple[Entry[Law], ...]
    index: str
    rule: Entry[Law]
    location: Location


class Law(Syntax):
    """A variable's distribution. A Formula holds one family call, perhaps shifted and scaled, or none."""

    form: Formula | Density | Table | Mixture | Cases | Chain
    location: Location
    support: Range | None = None
    size: Formula | None = None
    normalize: bool = False
    circular: bool = False
    per: Formula | None = None  # the column with a label for each value
    reference: Label | None = None  # the label whose value is 0, or `first`
    ordered: bool = False


# The other sections


class Like(Syntax):
    """Under `predict`: an observed variable, at other values of the names that it uses."""

    variable: str
    at: Section[Formula]
    location: Location


class Observation(Syntax):
    """Either `values` (perhaps censored), or one or both of `at_least` and `at_most`. `y: 3` sets `values`."""

    location: Location
    values: Formula | None = None
    counts: Formula | None = None
    right_censored: Formula | None = None
    left_censored: Formula | None = None
    at_least: Formula | None = None
    at_most: Formula | None = None


class JointDensity(Syntax):
    """`joint` with `pdf` or `pmf`."""

    unknown: Section[Range]
    observed: Section[Range]
    density: Density
    normalize: bool
    location: Location


class JointTable(Syntax):
    """`joint` with `table`: an axis for each variable, unknown first. Each variable lists its values."""

    unknown: Section[tuple[Row[None], ...]]
    observed: Section[tuple[Row[None], ...]]
    table: Formula
    normalize: bool
    location: Location


class Moments(Syntax):
    """Either `mean` (an entry for every variable) and `cov`, or `samples`."""

    unknown: tuple[Name, ...]
    observed: tuple[Name, ...]
    mean: Section[Formula]
    cov: Formula | None
    samples: Data | None
    location: Location
    where: tuple[Formula, ...] = ()  # conditions on the rows of `samples`


class Hypothesis(Syntax):
    """A number or formula under `given` is a Law whose form is a Formula with no family in it."""

    probability: Formula | None
    given: Section[Law]
    likelihood: Section[Law]


class Costs(Syntax):
    false_alarm: Formula
    miss: Formula
    location: Location


class Test(Syntax):
    """One of `rule`, `threshold`, `alpha` and `costs` at most, but that minimax and sequential rules take others."""

    location: Location
    rule: str | None = None  # ml, map, minimax, aic, bic, sequential or cusum
    threshold: Formula | None = None
    alpha: Formula | None = None
    beta: Formula | None = None
    run_length: Formula | None = None
    costs: Costs | Formula | None = None  # a Formula is the matrix costs[said][true]
    composite: str | None = None  # maximize or integrate
    statistic: Formula | None = None
    at: Section[Formula] = field(default_factory=dict)


class Risk(Syntax):
    """An estimator is None for map, ml, mmse and lmmse, and otherwise unknown -> formula. Empty: not given."""

    at: Section[Formula]
    estimators: Section[Section[Formula] | None]
    location: Location


class Node(Syntax):
    """A YAML value with aliases and merge keys resolved. Scalars are text; an empty value is "".

    `start` and `end` are character offsets into `Spec.text`, quotes and brackets included.
    """

    value: str | tuple[Node, ...] | Section[Node]
    location: Location
    start: int
    end: int
    is_quoted: bool = False  # so that `null` and `"null"` differ
    is_flow: bool = False  # a list or mapping in brackets
    numbers: np.ndarray | None = None  # a long list of numbers, read whole in place of its items; never in `expect`


class Spec(Syntax):
    file: str
    text: str  # the decoded file, without its byte-order mark, line ends untouched
    keys: Section[Node]  # the top level as YAML: keys["prior"].location says where a section starts
    data: Data  # holds no columns when the spec names no file
    where: tuple[Formula, ...] = ()  # the conditions on the data's rows
    title: str | None = None
    source: str | None = None
    prior: Section[Law] = field(default_factory=dict)
    latent: Section[Law] = field(default_factory=dict)
    likelihood: Section[Law] = field(default_factory=dict)
    observation: Section[Observation] = field(default_factory=dict)
    let: Section[Formula] = field(default_factory=dict)
    symbols: tuple[Name, ...] = ()  # each is a key of `let`
    derived: Section[Formula] = field(default_factory=dict)
    predict: Section[Law | Like] = field(default_factory=dict)
    report: tuple[Name, ...] = ()  # none for all
    start: Section[Formula] = field(default_factory=dict)
    level: Formula | None = None
    side: str | None = None  # lower or upper
    intervals: str | None = None  # exact or profile
    goodness: bool = False
    steps: Formula | None = None
    filtered: bool = False
    joint: JointDensity | JointTable | None = None
    moments: Moments | None = None
    hypotheses: Section[Hypothesis] = field(default_factory=dict)
    test: Test | None = None
    risk: Risk | None = None
    expect: Node | None = None  # a mapping: command -> what it should give
    labels: frozenset[str] = frozenset()  # those that its tables name
    group: Group | None = None  # under `--by`, the only rows that count

    @property
    def has_chain(self) -> bool:
        """Whether any variable's law is given step by step."""
        own = [section for x in self.hypotheses.values() for section in (x.value.given, x.value.likelihood)]
        laws = [x.value for section in (self.prior, self.latent, self.likelihood, *own) for x in section.values()]
        return any(isinstance(law.form, Chain) for law in laws)

    @property
    def observed_names(self) -> list[str]:
        """The variables that the model, under any hypothesis, describes as observed."""
        names = [*(self.joint.observed if self.joint else ()), *self.likelihood]
        names += [y.text for y in self.moments.observed] if self.moments else []
        names += [name for entry in self.hypotheses.values() for name in entry.value.likelihood]
        return list(dict.fromkeys(names))
